"""A fault tree as plain JSON, for a saved result."""

from typing import Any

from chainrisk_bayes.trees.description import BasicEvent, Gate, HouseEvent, Tree
from chainrisk_bayes.trees.expressions import Expression, Value


def tree_to_json(tree: Tree) -> dict[str, Any]:
    return {key: getattr(tree, key) for key in tree.__dataclass_fields__} | {
        "gates": [vars(gate) for gate in tree.gates.values()],
        "events": [vars(event) | {"chance": _listed(event.chance)} for event in tree.events.values()],
        "houses": [vars(house) for house in tree.houses.values()],
        "parameters": {name: _listed(value) for name, value in tree.parameters.items()},
    }


def tree_from_json(stored: dict[str, Any]) -> Tree:
    parts: dict[str, Any] = {
        "gates": {gate["name"]: Gate(**gate | {"inputs": tuple(gate["inputs"])}) for gate in stored["gates"]},
        "events": {
            event["name"]: BasicEvent(**event | {"chance": _value(event["chance"])}) for event in stored["events"]
        },
        "houses": {house["name"]: HouseEvent(**house) for house in stored["houses"]},
        "parameters": {name: _value(value) for name, value in stored["parameters"].items()},
        "occurrences": {item: tuple(names) for item, names in stored["occurrences"].items()},
    }
    parts |= {key: tuple(stored[key]) for key in ("tops", "latents", "notes")}
    return Tree(**stored | parts)


def _listed(value: Value) -> Any:
    return [value.operator, *map(_listed, value.arguments)] if isinstance(value, Expression) else value


def _value(stored: Any) -> Value:
    return Expression(stored[0], tuple(map(_value, stored[1:]))) if isinstance(stored, list) else stored
