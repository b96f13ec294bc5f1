"""A fault tree as plain JSON, for a saved result."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import TypedDict, cast

from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.trees.description import BasicEvent, Gate, HouseEvent, Tree
from chainrisk_bayes.trees.expressions import Expression, Value

type _StoredValue = float | str | list[_StoredValue]  # An expression is its operator, and then its arguments.


class _StoredTree(TypedDict):
    """The fields of a `Tree` that JSON does not give back as they were."""

    tops: list[str]
    gates: list[dict]
    events: list[dict]
    houses: list[dict]
    parameters: dict[str, _StoredValue]
    occurrences: dict[str, list[str]]
    latents: list[str]
    notes: list[str]


def tree_to_json(tree: Tree) -> dict[str, object]:
    if tree.passages:
        raise ChainRiskError(
            "The analysis of a tree with an agent cannot be saved. Save the pipeline's result, or the tree as Open-PSA."
        )
    stored = {field.name: getattr(tree, field.name) for field in fields(tree) if field.name != "passages"}
    stored["gates"] = [vars(gate) for gate in tree.gates.values()]
    stored["events"] = [vars(event) | {"chance": _stored_value(event.chance)} for event in tree.events.values()]
    stored["houses"] = [vars(house) for house in tree.houses.values()]
    stored["parameters"] = {name: _stored_value(value) for name, value in tree.parameters.items()}
    return stored


def tree_from_json(document: Mapping[str, object]) -> Tree:
    """Raise `KeyError` or `TypeError` if a part is missing."""
    stored = cast(_StoredTree, document)
    gates = [replace(Gate(**gate), inputs=tuple(gate["inputs"])) for gate in stored["gates"]]
    events = [replace(BasicEvent(**event), chance=_value(event["chance"])) for event in stored["events"]]
    restored: dict = dict(
        document,
        tops=tuple(stored["tops"]),
        gates={gate.name: gate for gate in gates},
        events={event.name: event for event in events},
        houses={house["name"]: HouseEvent(**house) for house in stored["houses"]},
        parameters={name: _value(value) for name, value in stored["parameters"].items()},
        occurrences={item: tuple(names) for item, names in stored["occurrences"].items()},
        latents=tuple(stored["latents"]),
        notes=tuple(stored["notes"]),
    )
    return Tree(**restored)


def _stored_value(value: Value) -> _StoredValue:
    if isinstance(value, Expression):
        return [value.operator, *map(_stored_value, value.arguments)]
    return value


def _value(stored: _StoredValue) -> Value:
    if isinstance(stored, list):
        operator, *arguments = stored
        return Expression(str(operator), tuple(map(_value, arguments)))
    return stored
