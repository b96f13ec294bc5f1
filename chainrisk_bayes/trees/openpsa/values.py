"""Reading the expressions of an Open-PSA model. Every deviate becomes a parameter, so that it is drawn once."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from chainrisk_bayes.errors import listed, suggest
from chainrisk_bayes.trees.deviates import REQUIREMENTS, point_values
from chainrisk_bayes.trees.expressions import DEVIATES, Expression, Value, is_deviate, names_in
from chainrisk_bayes.trees.functions import FUNCTIONS
from chainrisk_bayes.trees.openpsa.definitions import Definition, Definitions
from chainrisk_bayes.trees.openpsa.documents import MOST_DEPTH, Element, tag_of

MISSION_TIME = "system-mission-time"
TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_CAPPED_BETA = [("float", "1.0"), ("beta-deviate", None)]  # As an export writes a Beta.
_WRAPPERS = {"histogram": "bin", "switch": "case"}


class Values:
    """Collects the parameters. What cannot be read is complained of, and stands as 0."""

    def __init__(self, definitions: Definitions, mission_time: float) -> None:
        self.definitions, self.children = definitions, definitions.documents.children
        self.parameters: dict[str, Value] = {}
        self.places: dict[str, Element] = {}
        self._mission_time = float(mission_time)
        written = [definition for definition in definitions.all if definition.kind == "parameter"]
        self._taken = {definition.name for definition in written}
        self._repeats: Counter[str] = Counter()
        for definition in written:
            value = self.only(definition.element, definition, hoist=False)
            self.parameters[definition.name], self.places[definition.name] = value, definition.element

    def named(self, name: str, value: Value, element: Element) -> str:
        """Add a parameter under a name that is free."""
        wanted = name
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}[{self._repeats[wanted] + 1}]"
        self._taken.add(name)
        self.parameters[name], self.places[name] = value, element
        return name

    def only(self, parent: Element, owner: Definition, *, hoist: bool = True, name: str = "") -> Value:
        """Return the one expression inside an element."""
        found = list(self.children(parent))
        if len(found) != 1:
            self.definitions.complain(
                parent, f'{owner.name} needs one expression, such as <float value="0.01"/>, and has {len(found)}.'
            )
            return 0.0
        return self._read(found[0], owner.scope, name or owner.name, 0, hoist)

    def _read(self, element: Element, scope: str, owner: str, depth: int, hoist: bool = True) -> Value:
        tag, complain = tag_of(element), self.definitions.complain
        if tag in ("float", "int", "bool"):
            return self._number(element, tag)
        if tag == "pi":
            return math.pi
        if tag == "parameter":
            found = self.definitions.find(element, scope)
            return found.name if found else 0.0
        if tag in (MISSION_TIME, "mission-time"):
            self.parameters.setdefault(MISSION_TIME, self._mission_time)
            self.places.setdefault(MISSION_TIME, element)
            return MISSION_TIME
        counts = DEVIATES.get(tag) or (FUNCTIONS[tag].arities if tag in FUNCTIONS else ())
        inside = [
            part
            for child in self.children(element)
            for part in (self.children(child) if tag_of(child) == _WRAPPERS.get(tag) else [child])
        ]
        if tag == "min" and [(tag_of(part), part.get("value")) for part in inside] == _CAPPED_BETA:
            return self._read(inside[1], scope, owner, depth, hoist)
        if not counts:
            complain(element, f"<{tag}> is no supported expression. {suggest(tag, ['float', *DEVIATES, *FUNCTIONS])}")
        elif len(inside) not in counts:
            wanted = listed(counts).replace(", ", " or ") if isinstance(counts, tuple) else "another number of"
            complain(element, f"<{tag}> is supported with {wanted} arguments, not with {len(inside)}.")
        elif depth > MOST_DEPTH:
            complain(element, f"expressions may nest {MOST_DEPTH} deep. Give a part of it a parameter's name.")
        else:
            value = Expression(tag, tuple(self._read(part, scope, owner, depth + 1) for part in inside))
            if not (hoist and is_deviate(value)):
                return value
            return self.named(f"{owner}.{tag}" if depth else owner, value, element)
        return 0.0

    def _number(self, element: Element, tag: str) -> float:
        text = element.get("value", "").strip()
        try:
            value = float(TRUTHS[text.lower()] if tag == "bool" else text)
        except (KeyError, ValueError):
            value = math.nan
        if math.isfinite(value) and "_" not in text and (tag != "int" or value.is_integer()):
            return value
        hint = " Write the decimal mark as a point." if "," in text else ""
        self.definitions.complain(element, f"{text!r} is no value for <{tag}>.{hint}")
        return 0.0

    def ordered(self) -> dict[str, Value]:
        needs = {name: list(names_in(value)) for name, value in self.parameters.items()}
        return {name: self.parameters[name] for name in self.definitions.in_order(needs, self.places)}

    def checked(self, parameters: Mapping[str, Value]) -> dict[str, Any]:
        """Return the values at the deviates' means, and complain of those that have none."""
        known = point_values(parameters)
        for name, value in parameters.items():
            if not np.isfinite(known[name]) and all(np.isfinite(known[used]) for used in names_in(value)):
                operator = value.operator if isinstance(value, Expression) else ""
                need = f"needs {REQUIREMENTS[operator]}" if operator in REQUIREMENTS else "has no finite value"
                self.definitions.complain(self.places[name], f"the <{operator}> of {name} {need}.")
        return known
