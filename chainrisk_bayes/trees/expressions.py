"""The arithmetic of Open-PSA expressions, on single numbers and on arrays of draws alike."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

MANY = range(1, 10**9)


@dataclass(frozen=True)
class Expression:
    """`operator` is the name of an Open-PSA element."""

    operator: str
    arguments: tuple["Value", ...]


type Value = float | str | Expression  # Text names a parameter.


def call(operator: str, *arguments: Value) -> Expression:
    return Expression(operator, arguments)


def complement(value: Value) -> Value:
    return 1.0 - value if isinstance(value, float) else call("sub", 1.0, value)


def is_deviate(value: Value) -> bool:
    return isinstance(value, Expression) and value.operator in DEVIATES


def names_in(value: Value) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Expression):
        for argument in value.arguments:
            yield from names_in(argument)


def in_words(value: Value) -> str:
    if isinstance(value, Expression):
        return f"{value.operator}({', '.join(map(in_words, value.arguments))})"
    return value if isinstance(value, str) else f"{value:.4g}"


def compute(value: Value, known: Mapping[str, Any]) -> Any:
    """Return the value of an expression without deviates. What has no value comes out as NaN."""
    if isinstance(value, float):
        return np.float64(value)
    if isinstance(value, str):
        return known[value]
    with np.errstate(all="ignore"):
        return FUNCTIONS[value.operator][0](*(compute(argument, known) for argument in value.arguments))


def _folded(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(function, values)


def _test(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: np.asarray(function(*values), np.float64)


def _exponential(rate: Any, time: Any) -> Any:
    return np.where((rate < 0) | (time < 0), np.nan, -np.expm1(-rate * time))


def _glm(on_demand: Any, rate: Any, repair: Any, time: Any) -> Any:
    both = rate + repair
    settled = np.where(both > 0, rate / both, 0.0) * _exponential(both, time)
    return np.where((rate < 0) | (repair < 0), np.nan, settled + on_demand * np.exp(-both * time))


def _weibull(scale: Any, shape: Any, start: Any, time: Any) -> Any:
    chance = -np.expm1(-((np.maximum(time - start, 0.0) / scale) ** shape))
    return np.where((scale > 0) & (shape > 0), chance, np.nan)


def _periodic_test(rate: Any, *rest: Any) -> Any:
    """Unavailability under tests every `period` from `first` on. Repair is instant, or has the rate `rest[0]`."""
    period, first, time = rest[-3:]
    tests = np.where(time <= first, 0.0, np.ceil((time - first) / period))
    since = np.where(tests > 0, time - first - (tests - 1) * period, time)
    if len(rest) == 3:
        return np.where(period > 0, _exponential(rate, since), np.nan)
    repair = rest[0]

    def down(at_test: Any, span: Any) -> Any:
        """The chance of being down `span` after a test, which sends all that it finds down to repair."""
        gap = (repair - rate) * span
        mended = repair * span * np.exp(-rate * span) * np.where(gap == 0, 1.0, -np.expm1(-gap) / gap)
        return at_test * (1.0 - mended) + (1.0 - at_test) * _exponential(rate, span)

    # From one test to the next the chance is an affine map, so n tests are its nth power.
    offset = down(0.0, period)
    slope = down(1.0, period) - offset
    power = slope ** np.maximum(tests - 1, 0.0)
    series = np.where(slope == 1, tests - 1, (1.0 - power) / (1.0 - slope))
    chance = np.where(tests > 0, down(power * _exponential(rate, first) + offset * series, since), down(0.0, time))
    return np.where((period > 0) & (repair >= 0), chance, np.nan)


def _switch(*values: Any) -> Any:
    result = values[-1]
    for condition, value in reversed(list(zip(values[:-1:2], values[1::2], strict=True))):
        result = np.where(condition != 0, value, result)
    return result


def _logistic(base: Any, shift: Any) -> Any:
    odds = base * np.exp(np.clip(shift, -700.0, 700.0))
    return odds / (odds + (1.0 - base))


_UNARY: dict[str, Callable[..., Any]] = {"neg": np.negative, "not": _test(np.logical_not)}
_UNARY |= {"acos": np.arccos, "asin": np.arcsin, "atan": np.arctan}
_UNARY |= {name: getattr(np, name) for name in ("abs", "cos", "sin", "tan", "cosh", "sinh", "tanh", "exp", "log")}
_UNARY |= {name: getattr(np, name) for name in ("log10", "sqrt", "ceil", "floor")}
_FOLDS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "min": np.minimum, "max": np.maximum}
_TESTS = {"eq": np.equal, "df": np.not_equal, "lt": np.less, "gt": np.greater}
_TESTS |= {"leq": np.less_equal, "geq": np.greater_equal}

# Each operator's function, and the numbers of arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Any], range | tuple[int, ...]]] = {
    **{name: (function, (1,)) for name, function in _UNARY.items()},
    **{name: (_folded(function), MANY) for name, function in _FOLDS.items()},
    **{name: (_test(function), (2,)) for name, function in _TESTS.items()},
    "and": (_test(_folded(np.logical_and)), MANY),
    "or": (_test(_folded(np.logical_or)), MANY),
    "mean": (lambda *values: sum(values) / len(values), MANY),
    "pow": (np.power, (2,)),
    "mod": (lambda a, b: np.fmod(np.trunc(a), np.trunc(b)), (2,)),
    "ite": (_switch, (3,)),
    "switch": (_switch, MANY[::2]),
    "exponential": (_exponential, (2,)),
    "GLM": (_glm, (4,)),
    "Weibull": (_weibull, (4,)),
    "periodic-test": (_periodic_test, (4, 5)),
    "logistic": (_logistic, ()),  # Of a base chance and a shift of its logit. It is no element of Open-PSA.
}

# A histogram's arguments are its lowest value, and then each bin's upper end and weight.
DEVIATES: dict[str, range | tuple[int, ...]] = {
    "uniform-deviate": (2,),
    "normal-deviate": (2,),
    "lognormal-deviate": (2, 3),
    "gamma-deviate": (2,),
    "beta-deviate": (2,),
    "histogram": MANY[2::2],
}
