"""Each draw's chance from a count of simulated runs, with the simulation's noise taken out of their spread.

Plain frequencies would widen a credible interval by their binomial noise. So they are regressed on the parameters,
what is left over is shrunk by the share of it that is noise, and the whole is scaled to the variance that the
frequencies have beyond their noise. Repeating this on counts drawn from the answer shows how far to trust it.
"""

import math
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.engine.jit import small_matrices

LOW_AND_HIGH = (0.05, 0.95)
MOST_REGRESSORS, DRAWS_PER_REGRESSOR, REPLICATES = 20, 50, 16
FEW_EVENTS = 200  # Below this, a spread across the draws cannot be seen at all.


@dataclass(frozen=True, eq=False)
class Estimate:
    """`monte_carlo_error` is the standard error of the draws' mean, `interval_error` that of their interval's ends."""

    draws: np.ndarray
    runs: int
    events: int
    monte_carlo_error: float
    interval_error: float

    def summary(self) -> dict[str, float]:
        """Return the figures, with no interval where too few events hide it."""
        low, high = np.quantile(self.draws, LOW_AND_HIGH).tolist() if self.events >= FEW_EVENTS else (math.nan,) * 2
        errors = {"monte_carlo_error": self.monte_carlo_error, "interval_error": self.interval_error}
        return {"mean": self.events / self.runs, "low": low, "high": high, **errors}


def denoised(counts: np.ndarray, each: int, inputs: np.ndarray, seed: int | None) -> Estimate:
    """Return the estimate from counts[draw] of `each` runs a draw, made under inputs[any uncertain value, draw]."""
    runs, events = each * len(counts), int(counts.sum())
    frequencies, inputs = counts / each, inputs[np.ptp(inputs, axis=1) > 0]
    # Twice the floor is the rule of three, for an event that never or always happened.
    error = max(math.sqrt(_noise(frequencies, each) / len(counts)), 1.5 / runs)
    rarer = min(events, runs - events)
    if not len(inputs) or rarer < FEW_EVENTS:
        unseen = 2 * rarer / runs if len(inputs) else 0.0
        return Estimate(np.full(len(counts), events / runs), runs, events, error, error + unseen)
    random = np.random.default_rng(None if seed is None else [seed, 6])
    with small_matrices():
        draws = _smoothed(frequencies, each, inputs)
        again = [_smoothed(random.binomial(each, draws) / each, each, inputs) for _ in range(REPLICATES)]
    misses = np.quantile(again, LOW_AND_HIGH, axis=1).T - np.quantile(draws, LOW_AND_HIGH)
    return Estimate(draws, runs, events, error, max(error, float(np.sqrt((misses**2).mean(axis=0)).max())))


def denoised_roughly(counts: np.ndarray, each: int) -> np.ndarray:
    """Return the draws by shrinkage alone, which is quick however many parameters there are."""
    return _smoothed(counts / each, each, np.empty((0, len(counts))))


def _noise(frequencies: np.ndarray, each: int) -> float:
    return float((frequencies * (1 - frequencies)).mean()) / (each - 1)


def _smoothed(frequencies: np.ndarray, each: int, inputs: np.ndarray) -> np.ndarray:
    mean, count = frequencies.mean(), len(frequencies)
    if not np.ptp(frequencies):
        return frequencies
    design = _design(frequencies, inputs)
    fitted = _logistic_fit(design, frequencies)
    scale, left = fitted * (1 - fitted), frequencies - fitted
    unexplained = (left**2).sum() / (count - design.shape[1]) - _noise(frequencies, each)
    # What the inputs explain is known far better than the rest, and stands even where that comes out below 0.
    variance = frequencies.var() - _noise(frequencies, each) * (count - 1) / count + max(-unexplained, 0.0)
    signal = max(unexplained, 0.0) * scale**2 / (scale**2).mean()
    draws = fitted + left * np.sqrt(signal / (signal + scale / each))
    if np.ptp(draws) > 1e-9 * mean:
        draws = mean + (draws - draws.mean()) * math.sqrt(max(variance, 0.0) / draws.var())
    return np.clip(draws, 0, 1)


def _design(frequencies: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return a constant, and each input that clearly matters as it is, as a logarithm and as that squared."""
    count = len(frequencies)
    strength = np.abs(inputs @ (frequencies - frequencies.mean())) / (inputs.std(axis=1) * frequencies.std() * count)
    best = np.argsort(-strength, kind="stable")[: min(MOST_REGRESSORS, count // DRAWS_PER_REGRESSOR)]
    chosen = inputs[best[strength[best] * math.sqrt(count) > 3]]
    logs = _standardised(np.log(np.abs(chosen) + 1e-3 * np.abs(chosen).mean(axis=1, keepdims=True)))
    return np.vstack([np.ones(count), _standardised(chosen), logs, logs**2]).T


def _standardised(rows: np.ndarray) -> np.ndarray:
    return (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)


def _logistic_fit(design: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    fitted = (frequencies + frequencies.mean()) / 2
    for _ in range(8):
        weights = fitted * (1 - fitted)
        working = weights * np.log(fitted / (1 - fitted)) + frequencies - fitted
        slopes = np.linalg.lstsq(design.T * weights @ design, design.T @ working)[0]
        fitted = 1 / (1 + np.exp(-np.clip(design @ slopes, -30, 30)))
    return fitted
