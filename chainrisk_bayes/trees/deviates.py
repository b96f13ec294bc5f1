"""The random deviates of Open-PSA: their means, their quantiles, and the values of all that rests on them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.trees.expressions import Expression, Value, compute, is_deviate
from chainrisk_bayes.trees.functions import Numbers

type DeviateValue = Callable[[str, str, list[Numbers]], Numbers]  # From its name, operator and arguments.

REQUIREMENTS = {
    "uniform-deviate": "a lower end that is not above the upper one",
    "normal-deviate": "a standard deviation that is not negative",
    "lognormal-deviate": "a mean above 0, an error factor of 1 or more and a level between 0.5 and 1 (or mu and sigma)",
    "gamma-deviate": "a shape and a scale above 0",
    "beta-deviate": "two numbers above 0",
    "histogram": "bins that rise, and weights that are not negative and not all 0",
}


def _mu_and_sigma(arguments: Sequence[Numbers]) -> Sequence[Numbers]:
    """Return the mean and the deviation of a lognormal's logarithm."""
    if len(arguments) == 2:
        return arguments
    from scipy.special import ndtri

    mean, error_factor, level = arguments
    valid = (level > 0.5) & (level < 1) & (error_factor >= 1)
    sigma = np.where(valid, np.log(error_factor) / ndtri(level), np.nan)
    return np.log(mean) - sigma**2 / 2, sigma


def _bins(arguments: Sequence[Numbers]) -> tuple[np.ndarray, np.ndarray]:
    """Return a histogram's edges, and the share of each bin."""
    rows = np.array(np.broadcast_arrays(*arguments))
    edges = np.concatenate([rows[:1], rows[1::2]])
    weights = rows[2::2]
    return edges, weights / weights.sum(axis=0)


def mean_of(operator: str, arguments: Sequence[Numbers]) -> Numbers:
    """Return a deviate's mean, or NaN where its arguments allow it none."""
    match operator:
        case "uniform-deviate":
            low, high = arguments
            return np.where(low <= high, (low + high) / 2, np.nan)
        case "normal-deviate":
            mean, sigma = arguments
            return np.where(sigma >= 0, mean, np.nan)
        case "lognormal-deviate":
            mu, sigma = _mu_and_sigma(arguments)
            mean = arguments[0] if len(arguments) == 3 else np.exp(mu + sigma**2 / 2)
            return np.where((sigma >= 0) & np.isfinite(mu), mean, np.nan)
        case "gamma-deviate":
            shape, scale = arguments
            return np.where((shape > 0) & (scale > 0), shape * scale, np.nan)
        case "beta-deviate":
            a, b = arguments
            return np.where((a > 0) & (b > 0), a / (a + b), np.nan)
        case "histogram":
            edges, shares = _bins(arguments)
            valid = (np.diff(edges, axis=0) > 0).all(axis=0) & (shares >= 0).all(axis=0)
            return np.where(valid, (shares * (edges[1:] + edges[:-1]) / 2).sum(axis=0), np.nan)
    raise NotImplementedError(f"The mean of <{operator}> is not written.")


def at_score(operator: str, arguments: Sequence[Numbers], score: np.ndarray) -> np.ndarray:
    """Return the quantiles that match some values of a standard normal."""
    if operator == "normal-deviate":
        mean, sigma = arguments
        return mean + sigma * score
    if operator == "lognormal-deviate":
        mu, sigma = _mu_and_sigma(arguments)
        return np.exp(mu + sigma * score)
    from scipy import special

    tail = special.ndtr(-np.abs(score))  # Counted from the nearer end, so that a far tail keeps its digits.
    match operator:
        case "uniform-deviate":
            low, high = arguments
            return low + (high - low) * special.ndtr(score)
        case "gamma-deviate":
            shape, scale = arguments
            return scale * np.where(score < 0, special.gammaincinv(shape, tail), special.gammainccinv(shape, tail))
        case "beta-deviate":
            a, b = arguments
            return np.where(score < 0, special.betaincinv(a, b, tail), special.betainccinv(a, b, tail))
        case "histogram":
            return _histogram_quantile(arguments, special.ndtr(score))
    raise NotImplementedError(f"The quantiles of <{operator}> are not written.")


def score_of(name: str, operator: str, arguments: Sequence[Numbers], values: Numbers) -> np.ndarray:
    """Return the values of a standard normal that match a normal or lognormal deviate's."""
    if operator not in ("normal-deviate", "lognormal-deviate"):
        raise ModelError(
            f"The <{operator}> of {name} has arguments that change with time, which only a normal or lognormal one "
            "may. Put the deviate on the rate."
        )
    mean, sigma = arguments if operator == "normal-deviate" else _mu_and_sigma(arguments)
    distance = (values if operator == "normal-deviate" else np.log(values)) - mean
    return np.where(sigma > 0, distance / sigma, 0.0)


def _histogram_quantile(arguments: Sequence[Numbers], probability: np.ndarray) -> np.ndarray:
    edges, shares = (part.reshape(len(part), -1) for part in _bins(arguments))
    share_below = np.cumsum(shares, axis=0) - shares
    filled = np.clip((probability - share_below) / np.maximum(shares, 1e-300), 0, 1)
    return edges[0] + (filled * np.diff(edges, axis=0)).sum(axis=0)


def latent_grid(levels: int, splits: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced values of a standard normal and their shares.

    More `levels` also reach further out, while `splits` only divides each step.
    """
    reach = min(1.15 * (levels - 1) ** 0.5, 9.0)
    values = np.linspace(-reach, reach, (levels - 1) * splits + 1)
    density = np.exp(-(values**2) / 2)
    return values, density / density.sum()


def values_of(parameters: Mapping[str, Value], deviate: DeviateValue) -> dict[str, Numbers]:
    """Return each parameter's value. `deviate` gives a deviate's."""
    known: dict[str, Numbers] = {}
    with np.errstate(all="ignore"):
        for name, value in parameters.items():
            if isinstance(value, Expression) and is_deviate(value):
                arguments = [compute(argument, known) for argument in value.arguments]
                known[name] = deviate(name, value.operator, arguments)
            else:
                known[name] = compute(value, known)
    return known


def values_given(parameters: Mapping[str, Value], drawn: Mapping[str, np.ndarray]) -> dict[str, Numbers]:
    """Return each parameter's value given draws of deviates. What rests on any other deviate is NaN."""
    return values_of(parameters, lambda name, *_: drawn.get(name, np.float64(np.nan)))


def point_values(parameters: Mapping[str, Value]) -> dict[str, Numbers]:
    """Return each parameter's value with every deviate at its mean."""
    return values_of(parameters, lambda _, operator, arguments: mean_of(operator, arguments))
