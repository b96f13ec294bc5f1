"""The arithmetic of each Open-PSA operator.

Every function takes the array library first, as `xp`: NumPy for draws, or PyTensor for a fit. So a fit and an analysis
share one writing of each formula.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from chainrisk_bayes.engine.varied import varied_chances

type Numbers = np.ndarray | np.float64
type Arities = range | tuple[int, ...]
type _Apply = Callable[..., Numbers]

MANY = range(1, 10**9)


@dataclass(frozen=True)
class Function:
    """`arities` has the numbers of arguments that a file may give it. One that `jumps` is not continuous."""

    apply: _Apply
    arities: Arities
    jumps: bool = False


def _from_library(name: str) -> _Apply:
    return lambda xp, *values: getattr(xp, name)(*values)


def _from_python(function: _Apply) -> _Apply:
    return lambda xp, *values: function(*values)


def _folded(pairwise: _Apply) -> Function:
    return Function(lambda xp, *values: functools.reduce(functools.partial(pairwise, xp), values), MANY)


def _indicator(test: Callable[..., np.ndarray | np.bool_]) -> _Apply:
    return lambda xp, *values: xp.where(test(*values), 1.0, 0.0)


def _equal(a: Numbers, b: Numbers | float) -> np.ndarray | np.bool_:
    return (a <= b) & (a >= b)  # PyTensor's `==` compares the variables, not their values.


def _is_true(value: Numbers) -> np.ndarray | np.bool_:
    return ~_equal(value, 0.0)


def _mean(xp: ModuleType, *values: Numbers) -> Numbers:
    return functools.reduce(operator.add, values) / len(values)


def _mod(xp: ModuleType, dividend: Numbers, divisor: Numbers) -> Numbers:
    """The remainder of the whole parts, with the dividend's sign."""
    return xp.sign(dividend) * (xp.floor(xp.abs(dividend)) % xp.floor(xp.abs(divisor)))


def _switch(xp: ModuleType, *values: Numbers) -> Numbers:
    """The arguments are pairs of a condition and a value, and then a default."""
    cases = list(zip(values[:-1:2], values[1::2], strict=True))
    chosen = values[-1]
    for condition, value in reversed(cases):
        chosen = xp.where(_is_true(condition), value, chosen)
    return chosen


def _exponential(xp: ModuleType, rate: Numbers, time: Numbers) -> Numbers:
    return xp.where((rate < 0) | (time < 0), np.nan, -xp.expm1(-rate * time))


def _glm(xp: ModuleType, on_demand: Numbers, rate: Numbers, repair: Numbers, time: Numbers) -> Numbers:
    total_rate = rate + repair
    steady_state = xp.where(total_rate > 0, rate / total_rate, 0.0)
    chance = steady_state * _exponential(xp, total_rate, time) + on_demand * xp.exp(-total_rate * time)
    return xp.where((rate < 0) | (repair < 0), np.nan, chance)


def _weibull(xp: ModuleType, scale: Numbers, shape: Numbers, start: Numbers, time: Numbers) -> Numbers:
    hazard = (xp.maximum(time - start, 0.0) / scale) ** shape
    return xp.where((scale > 0) & (shape > 0), -xp.expm1(-hazard), np.nan)


def _periodic_test(xp: ModuleType, rate: Numbers, *rest: Numbers) -> Numbers:
    """Unavailability under tests every `period` from `first` on. Repair is instant, or has the rate `rest[0]`."""
    period, first, time = rest[-3:]
    tests = xp.where(time <= first, 0.0, xp.ceil((time - first) / period))
    since_test = xp.where(tests > 0, time - first - (tests - 1) * period, time)
    if len(rest) == 3:
        return xp.where(period > 0, _exponential(xp, rate, since_test), np.nan)
    repair = rest[0]

    def unavailability(at_test: Numbers | float, span: Numbers) -> Numbers:
        """The chance of being down `span` after a test, which sends all that it finds down to repair."""
        gap = (repair - rate) * span
        repaired = repair * span * xp.exp(-rate * span) * xp.where(_equal(gap, 0.0), 1.0, -xp.expm1(-gap) / gap)
        return at_test * (1.0 - repaired) + (1.0 - at_test) * _exponential(xp, rate, span)

    # From one test to the next the chance is an affine map, so n tests are its nth power.
    offset = unavailability(0.0, period)
    slope = unavailability(1.0, period) - offset
    power = slope ** xp.maximum(tests - 1, 0.0)
    geometric_sum = xp.where(_equal(slope, 1.0), tests - 1, (1.0 - power) / (1.0 - slope))
    at_last_test = power * _exponential(xp, rate, first) + offset * geometric_sum
    chance = xp.where(tests > 0, unavailability(at_last_test, since_test), unavailability(0.0, time))
    return xp.where((period > 0) & (repair >= 0), chance, np.nan)


def _logistic(xp: ModuleType, base: Numbers, shift: Numbers) -> Numbers:
    odds = base * xp.exp(xp.clip(shift, -700.0, 700.0))
    return odds / (odds + (1.0 - base))


def _connective(test: Callable[..., np.ndarray | np.bool_]) -> Function:
    pairwise = _indicator(lambda a, b: test(_is_true(a), _is_true(b)))
    fold = _folded(pairwise).apply
    # The first argument goes in twice, so that a single one becomes 0 or 1 too.
    return Function(lambda xp, first, *rest: fold(xp, first, first, *rest), MANY, jumps=True)


def _comparison(test: Callable[..., np.ndarray | np.bool_]) -> Function:
    return Function(_indicator(test), (2,), jumps=True)


_SAME_NAME = ("abs", "cos", "sin", "tan", "cosh", "sinh", "tanh", "exp", "log", "log10", "sqrt")

FUNCTIONS: Mapping[str, Function] = {
    "neg": Function(_from_python(operator.neg), (1,)),
    "not": Function(_indicator(lambda value: ~_is_true(value)), (1,), jumps=True),
    "acos": Function(_from_library("arccos"), (1,)),
    "asin": Function(_from_library("arcsin"), (1,)),
    "atan": Function(_from_library("arctan"), (1,)),
    **{name: Function(_from_library(name), (1,)) for name in _SAME_NAME},
    "ceil": Function(_from_library("ceil"), (1,), jumps=True),
    "floor": Function(_from_library("floor"), (1,), jumps=True),
    "add": _folded(_from_python(operator.add)),
    "sub": _folded(_from_python(operator.sub)),
    "mul": _folded(_from_python(operator.mul)),
    "div": _folded(_from_python(operator.truediv)),
    "min": _folded(_from_library("minimum")),
    "max": _folded(_from_library("maximum")),
    "eq": _comparison(_equal),
    "df": _comparison(lambda a, b: ~_equal(a, b)),
    "lt": _comparison(operator.lt),
    "gt": _comparison(operator.gt),
    "leq": _comparison(operator.le),
    "geq": _comparison(operator.ge),
    "and": _connective(operator.and_),
    "or": _connective(operator.or_),
    "mean": Function(_mean, MANY),
    "pow": Function(_from_library("power"), (2,)),
    "mod": Function(_mod, (2,), jumps=True),
    # These two jump only with their conditions.
    "ite": Function(_switch, (3,)),
    "switch": Function(_switch, MANY[::2]),
    "exponential": Function(_exponential, (2,)),
    "GLM": Function(_glm, (4,)),
    "Weibull": Function(_weibull, (4,)),
    "periodic-test": Function(_periodic_test, (4, 5)),
    # These two are no elements of Open-PSA.
    "logistic": Function(_logistic, ()),  # Of a base chance and a shift of its logit.
    "varied": Function(_from_python(varied_chances), ()),  # Of a mean chance, the spread of tasks and one's difficulty.
}
