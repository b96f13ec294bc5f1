"""Draws of each latency's lognormal, from its prior and any observed durations."""

import math
from collections.abc import Mapping

import numpy as np

from chainrisk_bayes.model.chances import Duration
from chainrisk_bayes.model.description import Model

Z99 = 2.3263478740408408
DEFAULT_WEIGHT = 1.0  # What figures without a `weight` are worth once there are durations to learn from.


def log_deviation(duration: Duration) -> float:
    return math.log(duration.p99 / duration.median) / Z99 if duration.p99 > duration.median > 0 else 0.0


def written_latencies(model: Model) -> np.ndarray:
    """Return the latencies just as the model writes them, as one draw."""
    return np.array([(each.median, log_deviation(each)) for each in model.durations.values()]).reshape(-1, 2, 1)


def draw_latencies(
    model: Model, draws: int, seed: int | None, observed: Mapping[str, np.ndarray] | None = None
) -> np.ndarray:
    """Return [latency, (median, deviation of the logarithm), draw], in the order of `model.durations`.

    `observed` has the number, sum and sum of squares of log seconds by latency. The prior is the conjugate
    normal-inverse-chi-squared, as if `weight` durations had shown the written figures.
    """
    random = np.random.default_rng(None if seed is None else [seed, 1])
    drawn = np.empty((len(model.durations), 2, draws))
    for row, duration in zip(drawn, model.durations.values(), strict=True):
        sigma = log_deviation(duration)
        count, total, squares = (observed or {}).get(duration.name, (0, 0, 0))
        if sigma == 0 or (duration.weight is None and count == 0):
            row[0], row[1] = duration.median, sigma
            continue
        prior_weight, prior_mean = duration.weight or DEFAULT_WEIGHT, math.log(duration.median)
        weight, mean = prior_weight + count, total / count if count else prior_mean
        scatter = prior_weight * sigma**2 + max(squares - total * mean, 0.0)
        scatter += prior_weight * count / weight * (mean - prior_mean) ** 2
        # The bounds keep the draws of a nearly weightless prior finite.
        row[1] = np.sqrt(scatter / np.maximum(random.chisquare(weight, draws), scatter / 50**2))
        centre = (prior_weight * prior_mean + total) / weight
        row[0] = np.exp(np.clip(random.normal(centre, row[1] / math.sqrt(weight)), -200, 200))
    return drawn
