"""Reading the expressions of an Open-PSA model. Every deviate becomes a parameter, so that it is drawn once."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from chainrisk_bayes.errors import listed, suggest
from chainrisk_bayes.trees.deviates import REQUIREMENTS, point_values
from chainrisk_bayes.trees.expressions import DEVIATES, Expression, Value, is_deviate, operator_of, parameters_in
from chainrisk_bayes.trees.functions import FUNCTIONS, Arities, Numbers
from chainrisk_bayes.trees.openpsa.definitions import Definition, Definitions
from chainrisk_bayes.trees.openpsa.documents import MOST_DEPTH, Element, tag_of
from chainrisk_bayes.trees.openpsa.units import PLAIN_UNITS
from chainrisk_bayes.trees.times import HOURS_IN_A_YEAR, MISSION_TIME, UNITS

TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_CAPPED_BETA = [("float", "1.0"), ("beta-deviate", None)]  # As an export writes a Beta.
_WRAPPERS = {"histogram": "bin", "switch": "case"}


class Values:
    """Collects the parameters. What cannot be read is complained of, and stands as 0."""

    def __init__(self, definitions: Definitions, mission_time: float | None) -> None:
        self.definitions = definitions
        self.children = definitions.documents.children
        self.parameters: dict[str, Value] = {}
        self.places: dict[str, Element] = {}
        self.units: dict[str, str] = {}
        self.has_units = False
        self._mission_time = mission_time
        written = [definition for definition in definitions.all if definition.kind == "parameter"]
        self._taken = {definition.name for definition in written}
        self._repeats: Counter[str] = Counter()
        for definition in written:
            self.parameters[definition.name] = self.only(definition.element, definition, hoist=False)
            self.places[definition.name] = definition.element
            self.units[definition.name] = self._unit(definition.element)

    def named(self, name: str, value: Value, element: Element) -> str:
        """Add a parameter under a name that is free."""
        wanted = name
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}[{self._repeats[wanted] + 1}]"
        self._taken.add(name)
        self.parameters[name] = value
        self.places[name] = element
        return name

    def only(self, parent: Element, owner: Definition, *, hoist: bool = True, name: str = "") -> Value:
        """Return the one expression inside an element. With `hoist`, a deviate there becomes a parameter."""
        inside = list(self.children(parent))
        if len(inside) != 1:
            problem = f'{owner.name} needs one expression, such as <float value="0.01"/>, and has {len(inside)}.'
            self.definitions.complain(parent, problem)
            return 0.0
        return self._read(inside[0], owner.scope, name or owner.name, 0, hoist)

    def _read(self, element: Element, scope: str, owner: str, depth: int, hoist: bool = True) -> Value:
        tag = tag_of(element)
        if "unit" in element.attrib and tag not in ("parameter", MISSION_TIME, "mission-time"):
            self.definitions.complain(element, f"<{tag}> takes no unit. Make it a parameter with that unit.")
        if tag in ("float", "int", "bool"):
            return self._number(element, tag)
        if tag == "pi":
            return math.pi
        if tag == "parameter":
            definition = self.definitions.find(element, scope)
            return self._reference(definition.name, element) if definition else 0.0
        if tag in (MISSION_TIME, "mission-time"):
            self.parameters.setdefault(MISSION_TIME, HOURS_IN_A_YEAR)
            self.places.setdefault(MISSION_TIME, element)
            return self._reference(MISSION_TIME, element)
        return self._expression(element, scope, owner, depth, hoist)

    def _unit(self, element: Element) -> str:
        unit = element.get("unit", "").strip()
        if unit and unit not in (*UNITS, *PLAIN_UNITS):
            self.definitions.complain(element, f"{unit!r} is no unit of Open-PSA, which has {listed(UNITS)}.")
        self.has_units |= unit in UNITS
        return unit

    def _reference(self, name: str, element: Element) -> Value:
        unit = self._unit(element)
        return Expression(unit, (name,)) if unit in UNITS else name

    def _expression(self, element: Element, scope: str, owner: str, depth: int, hoist: bool) -> Value:
        tag = tag_of(element)
        inside = list(self.children(element, unwrap=_WRAPPERS.get(tag, "")))
        if tag == "min" and [(tag_of(part), part.get("value")) for part in inside] == _CAPPED_BETA:
            return self._read(inside[1], scope, owner, depth, hoist)
        problem = _problem_with(tag, len(inside), depth)
        if problem:
            self.definitions.complain(element, problem)
            return 0.0
        value = Expression(tag, tuple(self._read(part, scope, owner, depth + 1) for part in inside))
        if hoist and is_deviate(value):
            return self.named(f"{owner}.{tag}" if depth else owner, value, element)
        return value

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
        if self._mission_time is not None and MISSION_TIME in self.parameters:
            self.parameters[MISSION_TIME] = float(self._mission_time)
        needs = {name: list(parameters_in(value)) for name, value in self.parameters.items()}
        return {name: self.parameters[name] for name in self.definitions.in_order(needs, self.places)}

    def checked(self, parameters: Mapping[str, Value]) -> dict[str, Numbers]:
        """Return the values at the deviates' means, and complain of those that have none."""
        known = point_values(parameters)
        for name, value in parameters.items():
            if not np.isfinite(known[name]) and all(np.isfinite(known[used]) for used in parameters_in(value)):
                operator = operator_of(value)
                need = f"needs {REQUIREMENTS[operator]}" if operator in REQUIREMENTS else "has no finite value"
                self.definitions.complain(self.places[name], f"the <{operator}> of {name} {need}.")
        return known


def _problem_with(tag: str, arguments: int, depth: int) -> str | None:
    """Say why an expression cannot be read."""
    arities: Arities = FUNCTIONS[tag].arities if tag in FUNCTIONS else DEVIATES.get(tag, ())
    if not arities:
        return f"<{tag}> is no supported expression. {suggest(tag, ['float', *DEVIATES, *FUNCTIONS])}"
    if arguments not in arities:
        wanted = " or ".join(map(str, arities)) if isinstance(arities, tuple) else "another number of"
        return f"<{tag}> is supported with {wanted} arguments, not with {arguments}."
    if depth > MOST_DEPTH:
        return f"expressions may nest {MOST_DEPTH} deep. Give a part of it a parameter's name."
    return None
