"""Draws of each latency's lognormal, from its prior and any observed durations."""

import math
from collections.abc import Mapping

import numpy as np

from chainrisk_bayes.model.chances import Duration
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.simulation.streams import Stream

Z99 = 2.3263478740408408
DEFAULT_WEIGHT = 1.0  # What figures without a `weight` are worth once there are durations to learn from.
# These bounds keep the draws of a nearly weightless prior finite.
_MOST_DEVIATION = 50
_MOST_LOG_MEDIAN = 200


def log_deviation(duration: Duration) -> float:
    """Return the standard deviation of a latency's logarithm, which is 0 for a fixed one."""
    if duration.p99 > duration.median > 0:
        return math.log(duration.p99 / duration.median) / Z99
    return 0.0


def written_latencies(model: Model) -> np.ndarray:
    """Return the latencies just as the model writes them, as one draw."""
    pairs = [(duration.median, log_deviation(duration)) for duration in model.durations.values()]
    return np.array(pairs, np.float64).reshape(-1, 2, 1)


def draw_latencies(
    model: Model, draws: int, seed: int | None, observed: Mapping[str, np.ndarray] | None = None
) -> np.ndarray:
    """Return [latency, (median, deviation of the logarithm), draw], in the order of `model.durations`.

    `observed` has the number, sum and sum of squares of log seconds by latency. The prior is the conjugate
    normal-inverse-chi-squared, as if `weight` durations had shown the written figures.
    """
    random = np.random.default_rng(None if seed is None else [seed, Stream.LATENCIES])
    observed = observed or {}
    drawn = np.repeat(written_latencies(model), draws, axis=2)
    for row, duration in zip(drawn, model.durations.values(), strict=True):
        count, total, squares = observed.get(duration.name, (0, 0, 0))
        is_uncertain = duration.weight is not None or duration.name in observed
        if is_uncertain and log_deviation(duration) > 0:
            row[:] = _draw_posterior(duration, count, total, squares, draws, random)
    return drawn


def _draw_posterior(
    duration: Duration, count: float, total: float, squares: float, draws: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return draws of a latency's median, and of the deviation of its logarithm."""
    prior_weight = duration.weight or DEFAULT_WEIGHT
    prior_mean = math.log(duration.median)
    weight = prior_weight + count
    sample_mean = total / count if count else prior_mean
    posterior_mean = (prior_weight * prior_mean + total) / weight
    sum_of_squares = prior_weight * log_deviation(duration) ** 2 + max(squares - total * sample_mean, 0.0)
    sum_of_squares += prior_weight * count / weight * (sample_mean - prior_mean) ** 2

    chi_squared = np.maximum(random.chisquare(weight, draws), sum_of_squares / _MOST_DEVIATION**2)
    deviation = np.sqrt(sum_of_squares / chi_squared)
    log_median = random.normal(posterior_mean, deviation / math.sqrt(weight))
    return np.exp(np.clip(log_median, -_MOST_LOG_MEDIAN, _MOST_LOG_MEDIAN)), deviation
