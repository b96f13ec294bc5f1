"""Open-PSA expressions as data, and their values on single numbers and on arrays of draws alike."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.trees.functions import FUNCTIONS, MANY, Arities, Numbers

# A histogram's arguments are its lowest value, and then each bin's upper end and weight.
DEVIATES: Mapping[str, Arities] = {
    "uniform-deviate": (2,),
    "normal-deviate": (2,),
    "lognormal-deviate": (2, 3),
    "gamma-deviate": (2,),
    "beta-deviate": (2,),
    "histogram": MANY[2::2],
}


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


def operator_of(value: Value) -> str:
    """Return an expression's operator, or "" for a number or a name."""
    return value.operator if isinstance(value, Expression) else ""


def is_deviate(value: Value) -> bool:
    return operator_of(value) in DEVIATES


def subexpressions(value: Value) -> Iterator[Expression]:
    """Yield an expression and all those inside it."""
    if isinstance(value, Expression):
        yield value
        for argument in value.arguments:
            yield from subexpressions(argument)


def parameters_in(value: Value) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Expression):
        for argument in value.arguments:
            yield from parameters_in(argument)


def in_words(value: Value) -> str:
    if isinstance(value, Expression):
        return f"{value.operator}({', '.join(map(in_words, value.arguments))})"
    return value if isinstance(value, str) else f"{value:.4g}"


def compute(value: Value, known: Mapping[str, Numbers]) -> Numbers:
    """Return the value of an expression without deviates. What has no value comes out as NaN."""
    if isinstance(value, float):
        return np.float64(value)
    if isinstance(value, str):
        return known[value]
    arguments = [compute(argument, known) for argument in value.arguments]
    with np.errstate(all="ignore"):
        return FUNCTIONS[value.operator].apply(np, *arguments)
