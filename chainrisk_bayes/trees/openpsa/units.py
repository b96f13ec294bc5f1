"""The units of an Open-PSA model. A parameter keeps its own, and is converted where it meets another.

A plain number has no unit. Beside hours it is in hours. Beside years it could be in either, or be a conversion that
the author has made already, so that is refused.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from chainrisk_bayes.trees.expressions import Value, call, is_deviate
from chainrisk_bayes.trees.times import HOURS, MISSION_TIME, POWERS, UNITS, Unit

# An export writes conversions as factors, for readers that ignore `unit`. This attribute keeps what the unit was.
CONVERTED_UNIT = "converted-unit"
PLAIN_UNITS = ("bool", "int", "float", "demands")
_COMPARISONS = ("eq", "df", "lt", "gt", "leq", "geq")
_OF_LIKE_TERMS = ("neg", "abs", "add", "sub", "min", "max", "mean", "uniform-deviate", "normal-deviate")
_RATIO = Unit(0, 1.0)
_SCALED = (
    "multiplies or divides a value by a plain number, which may or may not convert its unit. Leave out a conversion of "
    "your own, and make any other such product a parameter with that value's unit."
)


class UnitProblem(Exception):
    """Its text goes on from the name of what has the problem."""


class _Measured(NamedTuple):
    """A `scaled` value is a product with a plain number, which may have changed its unit."""

    value: Value
    unit: Unit | None = None
    scaled: bool = False

    @property
    def needs_conversion(self) -> bool:
        return self.unit is not None and not math.isclose(self.unit.size, 1)


class Converter:
    """Takes each parameter after those that it uses. A reference that states a unit has it as its operator."""

    def __init__(self, stated: Mapping[str, str]) -> None:
        self._stated = stated
        self._known: dict[str, _Measured] = {}

    def units(self) -> dict[str, str]:
        """Return the unit of each parameter that states one, or plainly inherits one."""
        names = {unit: name for name, unit in UNITS.items()}
        return {name: names[unit] for name, (_, unit, scaled) in self._known.items() if unit in names and not scaled}

    def parameter(self, name: str, value: Value) -> Value:
        self._known[name] = _Measured(name)  # Its own problem is not told again of all that use it.
        measured = self._measured(value)
        stated = HOURS if name == MISSION_TIME else UNITS.get(self._stated.get(name, ""))
        if stated is None:
            self._known[name] = measured._replace(value=name)
            return measured.value
        self._known[name] = _Measured(name, stated)
        if measured.scaled and measured.unit is None and stated.size != 1:
            raise UnitProblem(_SCALED)
        if measured.unit is None or measured.unit == stated:
            return measured.value
        if is_deviate(value):
            raise UnitProblem("has another unit than the arguments of its deviate. Give them the same.")
        return _converted(measured, stated)

    def chance(self, value: Value) -> Value:
        return _converted(self._measured(value), _RATIO)

    def _measured(self, value: Value) -> _Measured:
        if isinstance(value, float):
            return _Measured(value)
        if isinstance(value, str):
            return self._known[value]
        operator = value.operator
        parts = [self._measured(argument) for argument in value.arguments]
        if operator in UNITS:
            return _referred(parts[0], UNITS[operator])
        if operator in ("mul", "div"):
            return _product(operator, parts)
        if (operator, len(parts)) in POWERS:
            return _built_in(operator, parts)
        like = set(_like_terms(operator, len(parts)))
        unit = _common_unit([parts[position] for position in sorted(like)])
        arguments = []
        for position, part in enumerate(parts):
            if unit and position in like:
                arguments.append(_converted(part, unit))
            elif part.needs_conversion:
                arguments.append(_converted(part, _RATIO))
            else:
                arguments.append(part.value)
        if operator in _COMPARISONS:
            return _Measured(call(operator, *arguments))
        is_scaled = unit is None and any(parts[position].scaled for position in like)
        return _Measured(call(operator, *arguments), unit, is_scaled)


def _like_terms(operator: str, arguments: int) -> Sequence[int]:
    """Return the positions of the arguments that have to share a unit."""
    if operator in (*_OF_LIKE_TERMS, *_COMPARISONS):
        return range(arguments)
    if operator in ("ite", "switch"):
        return [*range(1, arguments, 2), arguments - 1]
    if operator == "histogram":
        return [0, *range(1, arguments, 2)]
    return {("lognormal-deviate", 3): [0], ("gamma-deviate", 2): [1]}.get((operator, arguments), [])


def _common_unit(parts: Sequence[_Measured]) -> Unit | None:
    units = [part.unit for part in parts if part.unit]
    if not units:
        return None
    if len({unit.power for unit in units}) > 1:
        raise UnitProblem("adds or compares values whose units do not match, such as a time and a rate.")
    if any(part.needs_conversion for part in parts):
        _refuse_plain(parts)
    return units[0] if len(set(units)) == 1 else Unit(units[0].power, 1.0)


def _refuse_plain(parts: Sequence[_Measured]) -> None:
    if any(part.unit is None and part.value != 0.0 for part in parts):
        raise UnitProblem(
            "has a number with no unit beside a value in years, years-1 or fit, so it could be meant in hours or not. "
            "Make that number a parameter with a unit."
        )


def _referred(parameter: _Measured, unit: Unit) -> _Measured:
    if parameter.unit is None and unit.size != 1:
        raise UnitProblem(f"gives {parameter.value} a unit that its definition lacks. State the unit there.")
    return _Measured(_converted(parameter, unit), unit)


def _product(operator: str, parts: Sequence[_Measured]) -> _Measured:
    power, size = 0, 1.0
    for position, part in enumerate(parts):
        if part.unit:
            sign = -1 if operator == "div" and position else 1
            power += sign * part.unit.power
            size *= part.unit.size**sign
    value = call(operator, *(part.value for part in parts))
    if any(part.scaled or (part.unit is None and part.value != 1.0) for part in parts):
        if math.isclose(size, 1):
            return _Measured(value, None, scaled=bool(power))
        return _Measured(value, Unit(power, size), scaled=True)
    product = _Measured(value, Unit(power, size))
    return product if power else _Measured(_converted(product, _RATIO))


def _built_in(operator: str, parts: Sequence[_Measured]) -> _Measured:
    powers = POWERS[operator, len(parts)]
    timed = [part for part, power in zip(parts, powers, strict=True) if power]
    if any(part.needs_conversion and part.unit != UNITS["fit"] for part in timed):  # A FIT counts in hours too.
        _refuse_plain(timed)
    arguments = (_converted(part, Unit(power, 1.0)) for part, power in zip(parts, powers, strict=True))
    return _Measured(call(operator, *arguments))


def _converted(measured: _Measured, unit: Unit) -> Value:
    """Return a value in another unit. A plain number stays as it is."""
    if measured.unit is None:
        return measured.value
    if measured.scaled:
        raise UnitProblem(_SCALED)
    if measured.unit.power != unit.power:
        raise UnitProblem(f"has, by its unit, {_kind(measured.unit)} where {_kind(unit)} belongs.")
    factor = measured.unit.size / unit.size
    return measured.value if math.isclose(factor, 1) else call("mul", factor, measured.value)


def _kind(unit: Unit) -> str:
    return {-1: "a rate", 0: "a probability or a plain number", 1: "a time"}.get(unit.power, "a power of time")
