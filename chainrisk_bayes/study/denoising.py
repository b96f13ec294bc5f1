"""Each draw's chance from a count of simulated runs, with the simulation's noise taken out of their spread.

Plain frequencies would widen a credible interval by their binomial noise. So they are regressed on the parameters,
what is left over is shrunk by the share of it that is noise, and the whole is scaled to the variance that the
frequencies have beyond their noise. Repeating this on counts drawn from the answer shows how far to trust it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.simulation.streams import Stream
from chainrisk_bayes.study.estimates import HIGH, LOW

LOW_AND_HIGH = (LOW, HIGH)
MOST_REGRESSORS = 20
DRAWS_PER_REGRESSOR = 50
REPLICATES = 16
FEW_EVENTS = 200  # Below this, a spread across the draws cannot be seen at all.
_LEAST_Z_SCORE = 3  # Of an input that clearly matters.
_NEWTON_STEPS = 8
_SHAPES = np.geomspace(0.01, 1e6, 200)  # Those tried for the smaller parameter of a beta.


@dataclass(frozen=True, eq=False)
class Estimate:
    """`monte_carlo_error` is the standard error of the draws' mean, `interval_error` that of their interval's ends.

    `hidden` bounds the mean of a part that was simulated too rarely to show how it varies between the draws.
    """

    draws: np.ndarray
    runs: int
    events: int
    monte_carlo_error: float
    interval_error: float
    hidden: float = 0.0

    @property
    def reach(self) -> float:
        """How far the hidden part can move an end of the interval, by Markov's inequality."""
        return self.hidden / LOW

    @property
    def ends(self) -> tuple[float, float]:
        """The credible interval, or bounds on it."""
        low, high = np.quantile(self.draws, LOW_AND_HIGH).tolist()
        return max(low - self.reach, 0.0), min(high + self.reach, 1.0)

    @property
    def is_bound(self) -> bool:
        """Whether the hidden part makes up much of the interval."""
        low, high = self.ends
        return self.reach > max((high - low) / 10, high / 100)

    def summary(self) -> dict[str, float]:
        low, high = self.ends
        return {
            "mean": float(self.draws.mean()),
            "low": low,
            "high": high,
            "monte_carlo_error": self.monte_carlo_error,
            "interval_error": self.interval_error,
        }


def denoised(counts: np.ndarray, each: int, inputs: np.ndarray, seed: int | None) -> Estimate:
    """Return the estimate from counts[draw] of `each` runs a draw, made under inputs[any uncertain value, draw]."""
    runs = each * len(counts)
    events = int(counts.sum())
    frequencies = counts / each
    varying = inputs[np.ptp(inputs, axis=1) > 0]
    standard_error = math.sqrt(_noise_variance(frequencies, each) / len(counts))
    # Twice the floor is the rule of three, for an event that never or always happened.
    error = max(standard_error, 1.5 / runs)

    rarer = min(events, runs - events)
    if not len(varying) or rarer < FEW_EVENTS:
        hidden = rarer / runs + 2 * error if len(varying) else 0.0
        return Estimate(np.full(len(counts), events / runs), runs, events, error, error, hidden)
    with small_matrices():
        draws = _smoothed(frequencies, each, varying)
        random = np.random.default_rng(None if seed is None else [seed, Stream.BOOTSTRAP])
        noise = _bootstrap_error(draws, each, varying, random)
    interval_error = math.hypot(noise, _shape_error(draws, counts, each, random))
    return Estimate(draws, runs, events, error, max(error, interval_error))


def mixed(parts: Sequence[tuple[np.ndarray, Estimate]]) -> Estimate:
    """Return the estimate over strata, from each one's chance in each draw. It has the runs and events of the last."""
    _, last = parts[-1]
    mean_errors = [weights.mean() * part.monte_carlo_error for weights, part in parts]
    interval_error = hidden = 0.0
    for weights, part in parts:
        large_weight = float(max(weights.mean(), np.quantile(weights, HIGH)))
        interval_error += large_weight * part.interval_error
        hidden += large_weight * part.hidden
    draws = np.sum([weights * part.draws for weights, part in parts], axis=0)
    return Estimate(np.minimum(draws, 1), last.runs, last.events, math.hypot(*mean_errors), interval_error, hidden)


def widest(mean: float, count: int) -> np.ndarray:
    """Return draws of a rare chance with about the widest interval that their mean allows: all of it lies in a few."""
    few = min(math.ceil(LOW * count) + 1, count)
    draws = np.zeros(count)
    draws[np.random.default_rng(0).choice(count, few, replace=False)] = min(mean * count / few, 1)
    return draws


def denoised_roughly(counts: np.ndarray, each: int, *, uncertain: bool) -> np.ndarray:
    """Return the draws by shrinkage alone, which is quick however many parameters there are."""
    if uncertain and counts.sum() < FEW_EVENTS:
        return widest(counts.mean() / each, len(counts))
    no_inputs = np.empty((0, len(counts)))
    return _smoothed(counts / each, each, no_inputs)


def _bootstrap_error(draws: np.ndarray, each: int, inputs: np.ndarray, random: np.random.Generator) -> float:
    """Return the root mean square error of the interval's worse end, by a parametric bootstrap."""
    replicates = [_smoothed(random.binomial(each, draws) / each, each, inputs) for _ in range(REPLICATES)]
    errors = np.quantile(replicates, LOW_AND_HIGH, axis=1).T - np.quantile(draws, LOW_AND_HIGH)
    return float(np.sqrt((errors**2).mean(axis=0)).max())


def _shape_error(draws: np.ndarray, counts: np.ndarray, each: int, random: np.random.Generator) -> float:
    """Return half of how far the interval of a beta-binomial fit to the counts reaches beyond that of the draws.

    A few events a draw do not show a skewed chance's shape. The draws then have too narrow an interval, which their
    own bootstrap cannot tell. That fit tends to have too wide a one.
    """
    from scipy.special import betaln

    mean = counts.mean() / each
    alpha, beta = np.outer([mean, 1 - mean], _SHAPES / min(mean, 1 - mean))[..., None]
    seen, times = np.unique(counts, return_counts=True)
    best = np.argmax((betaln(alpha + seen, beta + each - seen) - betaln(alpha, beta)) @ times)
    fitted = random.beta(alpha[best] + counts, beta[best] + each - counts, (REPLICATES, len(counts)))
    below, above = np.quantile(fitted, LOW_AND_HIGH) - np.quantile(draws, LOW_AND_HIGH)
    return float(max(-below, above, 0.0)) / 2


def _noise_variance(frequencies: np.ndarray, each: int) -> float:
    """Return the mean binomial variance of a frequency."""
    return float((frequencies * (1 - frequencies)).mean()) / (each - 1)


def _smoothed(frequencies: np.ndarray, each: int, inputs: np.ndarray) -> np.ndarray:
    if not np.ptp(frequencies):
        return frequencies
    count = len(frequencies)
    noise = _noise_variance(frequencies, each)
    design = _design_matrix(frequencies, inputs)
    fitted = _logistic_fit(design, frequencies)

    residuals = frequencies - fitted
    unexplained = (residuals**2).sum() / (count - design.shape[1]) - noise
    bernoulli_variance = fitted * (1 - fitted)
    signal = max(unexplained, 0.0) * bernoulli_variance**2 / (bernoulli_variance**2).mean()
    shrinkage = np.sqrt(signal / (signal + bernoulli_variance / each))
    draws = fitted + residuals * shrinkage

    # What the inputs explain is known far better than the rest, and stands even where that comes out below 0.
    variance = frequencies.var() - noise * (count - 1) / count + max(-unexplained, 0.0)
    mean = frequencies.mean()
    if np.ptp(draws) > 1e-9 * mean:
        draws = mean + (draws - draws.mean()) * math.sqrt(max(variance, 0.0) / draws.var())
    return np.clip(draws, 0, 1)


def _design_matrix(frequencies: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return a constant, and each input that clearly matters as it is, as a logarithm and as that squared."""
    count = len(frequencies)
    centred = frequencies - frequencies.mean()
    correlations = np.abs(inputs @ centred) / (inputs.std(axis=1) * frequencies.std() * count)
    most = min(MOST_REGRESSORS, count // DRAWS_PER_REGRESSOR)
    strongest = np.argsort(-correlations, kind="stable")[:most]
    is_clear = correlations[strongest] * math.sqrt(count) > _LEAST_Z_SCORE
    regressors = inputs[strongest[is_clear]]

    sizes = np.abs(regressors)
    offsets = 1e-3 * sizes.mean(axis=1, keepdims=True)  # A draw may be 0.
    logs = _standardised(np.log(sizes + offsets))
    return np.vstack([np.ones(count), _standardised(regressors), logs, logs**2]).T


def _standardised(rows: np.ndarray) -> np.ndarray:
    return (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)


def _logistic_fit(design: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Return the fitted chances, by iteratively reweighted least squares."""
    fitted = (frequencies + frequencies.mean()) / 2
    for _ in range(_NEWTON_STEPS):
        weights = fitted * (1 - fitted)
        weighted_response = weights * np.log(fitted / (1 - fitted)) + frequencies - fitted
        coefficients = np.linalg.lstsq(design.T * weights @ design, design.T @ weighted_response)[0]
        log_odds = np.clip(design @ coefficients, -30, 30)
        fitted = 1 / (1 + np.exp(-log_odds))
    return fitted
