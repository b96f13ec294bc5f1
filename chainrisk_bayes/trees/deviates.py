"""The random deviates of Open-PSA: their means, their quantiles, and the values of all that rests on them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from chainrisk_bayes.trees.expressions import Expression, Value, compute, is_deviate

REQUIREMENTS = {
    "uniform-deviate": "a lower end that is not above the upper one",
    "normal-deviate": "a standard deviation that is not negative",
    "lognormal-deviate": "a mean above 0, an error factor of 1 or more and a level between 0.5 and 1 (or mu and sigma)",
    "gamma-deviate": "a shape and a scale above 0",
    "beta-deviate": "two numbers above 0",
    "histogram": "bins that rise, and weights that are not negative and not all 0",
}


def standard(operator: str, arguments: Sequence[Any]) -> Sequence[Any]:
    """Return the arguments, with those of a lognormal as the mean and deviation of its logarithm."""
    if operator != "lognormal-deviate" or len(arguments) == 2:
        return arguments
    from scipy.special import ndtri

    mean, factor, level = arguments
    sigma = np.where((level > 0.5) & (level < 1) & (factor >= 1), np.log(factor) / ndtri(level), np.nan)
    return np.log(mean) - sigma**2 / 2, sigma


def mean_of(operator: str, arguments: Sequence[Any]) -> Any:
    """Return a deviate's mean, or NaN where its arguments allow it none."""
    if operator == "histogram":
        ends, weights = _bins(arguments)
        valid = (np.diff(ends, axis=0) > 0).all(axis=0) & (weights >= 0).all(axis=0)
        return np.where(valid, (weights * (ends[1:] + ends[:-1]) / 2).sum(axis=0), np.nan)
    a, b = standard(operator, arguments)
    match operator:
        case "uniform-deviate":
            return np.where(a <= b, (a + b) / 2, np.nan)
        case "normal-deviate":
            return np.where(b >= 0, a, np.nan)
        case "lognormal-deviate":
            mean = arguments[0] if len(arguments) == 3 else np.exp(a + b**2 / 2)
            return np.where((b >= 0) & np.isfinite(a), mean, np.nan)
    return np.where((a > 0) & (b > 0), a * b if operator == "gamma-deviate" else a / (a + b), np.nan)


def at_score(operator: str, arguments: Sequence[Any], score: np.ndarray) -> np.ndarray:
    """Return the quantiles that match some values of a standard normal."""
    if operator in ("normal-deviate", "lognormal-deviate"):
        a, b = standard(operator, arguments)
        return np.exp(a + b * score) if operator == "lognormal-deviate" else a + b * score
    from scipy import special

    share = special.ndtr(score)
    if operator == "histogram":
        ends, weights = (part if part.ndim > 1 else part[:, None] for part in _bins(arguments))
        filled = np.clip((share - (np.cumsum(weights, axis=0) - weights)) / np.maximum(weights, 1e-300), 0, 1)
        return ends[0] + (filled * np.diff(ends, axis=0)).sum(axis=0)
    a, b = arguments
    if operator == "uniform-deviate":
        return a + (b - a) * share
    tail = special.ndtr(-np.abs(score))  # Counted from the nearer end, so that a far tail keeps its digits.
    if operator == "gamma-deviate":
        return b * np.where(score < 0, special.gammaincinv(a, tail), special.gammainccinv(a, tail))
    return np.where(score < 0, special.betaincinv(a, b, tail), special.betainccinv(a, b, tail))


def _bins(arguments: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    rows = np.array(np.broadcast_arrays(*arguments))
    return np.concatenate([rows[:1], rows[1::2]]), rows[2::2] / rows[2::2].sum(axis=0)


def values_of(parameters: Mapping[str, Value], deviate: Callable[[str, str, list[Any]], Any]) -> dict[str, Any]:
    """Return each parameter's value. `deviate` gives a deviate's, from its name, operator and arguments."""
    known: dict[str, Any] = {}
    with np.errstate(all="ignore"):
        for name, value in parameters.items():
            if isinstance(value, Expression) and is_deviate(value):
                known[name] = deviate(name, value.operator, [compute(argument, known) for argument in value.arguments])
            else:
                known[name] = compute(value, known)
    return known


def point_values(parameters: Mapping[str, Value]) -> dict[str, Any]:
    """Return each parameter's value with every deviate at its mean."""
    return values_of(parameters, lambda _, operator, arguments: mean_of(operator, arguments))
