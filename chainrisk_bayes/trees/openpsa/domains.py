"""Spells a tree's expressions so that SCRAM accepts them, and their values stay as they are.

SCRAM works out a range for each expression by interval arithmetic, with a rough one for each deviate, and refuses a
model in which any range leaves its domain. Such an expression gets the bound that our own draws keep to anyway.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.deviates import at_score, mean_of, point_values
from chainrisk_bayes.trees.expressions import DEVIATES, Expression, Value, call, compute
from chainrisk_bayes.trees.functions import FUNCTIONS, Numbers
from chainrisk_bayes.trees.times import MISSION_TIME, POWERS

TINY = 1e-300
_MARGIN = 1.001  # On the ends of a deviate's range, which SCRAM rounds in its own way.


class _Range(NamedTuple):
    low: float
    high: float


class _Ranged(NamedTuple):
    value: Value
    range: _Range


_ANY = _Range(-math.inf, math.inf)
_CHANCE = _Range(0.0, 1.0)
_POSITIVE = _Range(TINY, math.inf)
_NEGATIVE = _Range(-math.inf, -TINY)
_NOT_NEGATIVE = _Range(0.0, math.inf)
_SINE = _Range(-1.0, 1.0)
_DOMAINS = {
    ("exponential", 2): (_NOT_NEGATIVE, _NOT_NEGATIVE),
    ("GLM", 4): (_CHANCE, _POSITIVE, _NOT_NEGATIVE, _NOT_NEGATIVE),
    ("Weibull", 4): (_POSITIVE, _POSITIVE, _NOT_NEGATIVE, _NOT_NEGATIVE),
    ("periodic-test", 4): (_POSITIVE, _POSITIVE, _NOT_NEGATIVE, _NOT_NEGATIVE),
    ("periodic-test", 5): (_POSITIVE, _NOT_NEGATIVE, _POSITIVE, _NOT_NEGATIVE, _NOT_NEGATIVE),
    ("log", 1): (_POSITIVE,),
    ("log10", 1): (_POSITIVE,),
    ("sqrt", 1): (_NOT_NEGATIVE,),
    ("acos", 1): (_SINE,),
    ("asin", 1): (_SINE,),
}
_FIXED_RANGES = {
    **dict.fromkeys((operator for operator, _ in POWERS), _CHANCE),
    **dict.fromkeys(("logistic", "not", "and", "or", "eq", "df", "lt", "gt", "leq", "geq"), _CHANCE),
    **dict.fromkeys(("sin", "cos"), _SINE),
    **dict.fromkeys(("asin", "atan"), _Range(-math.pi / 2, math.pi / 2)),
    "acos": _Range(0.0, math.pi),
}
_FOLDED = ("add", "sub", "mul", "div", "min", "max", "mean")


def within_domains(tree: Tree) -> Tree:
    bounder = _Bounder(tree)
    parameters = {name: bounder.parameter(name, value) for name, value in tree.parameters.items()}
    events = {
        name: replace(event, chance=_kept_in(_CHANCE, bounder.ranged(event.chance)).value)
        for name, event in tree.events.items()
    }
    return replace(tree, parameters=parameters, events=events)


class _Bounder:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._ranges: dict[str, _Range] = {}

    @functools.cached_property
    def _means(self) -> dict[str, Numbers]:
        return point_values(self._tree.parameters)

    def parameter(self, name: str, value: Value) -> Value:
        value, reach = self.ranged(value)
        self._ranges[name] = _Range(0.0, reach.high) if name == MISSION_TIME else reach
        return value

    def ranged(self, value: Value) -> _Ranged:
        if isinstance(value, float):
            return _Ranged(value, _Range(value, value))
        if isinstance(value, str):
            return _Ranged(value, self._ranges.get(value, _ANY))
        operator = value.operator
        parts = [self.ranged(argument) for argument in value.arguments]
        if operator in DEVIATES:
            return self._deviate(value, [part.value for part in parts])
        if len(parts) == 1 and operator in _FOLDED:
            return parts[0]
        if len(parts) == 1 and operator in ("and", "or"):
            parts *= 2
        if domains := _DOMAINS.get((operator, len(parts))):
            parts = list(map(_kept_in, domains, parts))
        if operator == "div":
            return functools.reduce(lambda left, right: _away_from_zero(operator, [left, right], 1, TINY), parts)
        if operator == "mod":
            return _away_from_zero(operator, parts, 1, 1.0)
        if operator == "pow" and parts[1].range.low <= 0:
            return _away_from_zero(operator, parts, 0, TINY)
        return _applied(operator, parts)

    def _deviate(self, deviate: Expression, arguments: Sequence[Value]) -> _Ranged:
        """SCRAM takes a deviate's arguments at their means, and refuses one with no spread."""
        operator = deviate.operator
        value = call(operator, *arguments)
        if operator == "beta-deviate":  # It takes a Beta with any mass over 0.99 to reach past 1.
            return _Ranged(call("min", 1.0, value), _CHANCE)
        are_numbers = all(isinstance(argument, float) for argument in arguments)
        means = [compute(argument, {} if are_numbers else self._means) for argument in deviate.arguments]
        with np.errstate(all="ignore"):
            low, high = _reach(operator, means)
            if low == high:
                return self.ranged(arguments[0] if operator != "lognormal-deviate" else float(mean_of(operator, means)))
        if operator == "lognormal-deviate":
            low = TINY
        return _Ranged(value, _Range(low, high * _MARGIN if operator != "uniform-deviate" else high))


def _reach(operator: str, means: Sequence[Numbers]) -> Sequence[float]:
    """Return the ends of a deviate's range, as SCRAM estimates them."""
    if operator == "gamma-deviate":
        from scipy.special import gammaincc

        return TINY, float(means[1] / gammaincc(means[0], 0.01))
    if operator == "histogram":
        return float(means[0]), float(means[-2])
    if operator == "uniform-deviate":
        return float(means[0]), float(means[1])
    score = 6.0 if operator == "normal-deviate" else 3.0
    return at_score(operator, means, np.array([-score, score])).tolist()


def _kept_in(domain: _Range, part: _Ranged) -> _Ranged:
    low, high = (min(max(end, domain.low), domain.high) for end in part.range)
    value = part.value
    if isinstance(value, float):
        return _Ranged(low, _Range(low, high))
    if part.range.low < domain.low:
        value = call("max", domain.low, value)
    if part.range.high > domain.high:
        value = call("min", domain.high, value)
    return _Ranged(value, _Range(low, high))


def _away_from_zero(operator: str, parts: Sequence[_Ranged], position: int, gap: float) -> _Ranged:
    """Apply an operator with one argument kept off 0: on the side where it lies, or on each in turn."""
    part = parts[position]

    def on_side(domain: _Range) -> _Ranged:
        return _applied(operator, [*parts[:position], _kept_in(domain, part), *parts[position + 1 :]])

    if part.range.low >= 0:
        return on_side(_POSITIVE._replace(low=gap))
    below = on_side(_NEGATIVE._replace(high=-gap))
    if part.range.high <= 0:
        return below
    is_below = _Ranged(call("lt", part.value, 0.0), _CHANCE)
    return _applied("ite", [is_below, below, on_side(_POSITIVE._replace(low=gap))])


def _applied(operator: str, parts: Sequence[_Ranged]) -> _Ranged:
    value = call(operator, *(part.value for part in parts))
    ranges = [part.range for part in parts]
    if operator in _FIXED_RANGES:
        return _Ranged(value, _FIXED_RANGES[operator])
    if operator in ("ite", "switch"):
        return _Ranged(value, _hull([end for reach in (*ranges[1::2], ranges[-1]) for end in reach]))
    if operator == "mean":
        return _Ranged(value, _hull([end for reach in ranges for end in reach]))
    reach = _corners(operator, ranges[:2])
    for other in ranges[2:]:
        reach = _corners(operator, [reach, other])
    return _Ranged(value, reach)


def _corners(operator: str, ranges: Sequence[_Range]) -> _Range:
    """The ends of a lognormal or gamma are open at 0, but SCRAM closes them in all that it computes from them."""
    ends = [(0.0, reach.high) if reach.low == TINY and operator not in ("max", "div") else reach for reach in ranges]
    with np.errstate(all="ignore"):
        values = FUNCTIONS[operator].apply(np, *np.array(list(itertools.product(*ends))).T)
    return _hull(np.ravel(values).tolist())


def _hull(ends: Sequence[float]) -> _Range:
    return _ANY if any(map(math.isnan, ends)) else _Range(min(ends), max(ends))
