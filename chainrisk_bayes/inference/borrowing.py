"""Draws the Dirichlet weights that the rows of an unknown table of shares have in common.

The weights are a concentration times a typical row. The typical row is uniform on the simplex, and the concentration
is lognormal around 4, with 90% of its mass from 0.3 to 47: rows may be all alike, or have next to nothing in common.
Given the weights each row is conjugate, so the rows are integrated out and only the weights need a Markov chain.
"""

import math

import numpy as np

from chainrisk_bayes.engine.jit import kernel, subroutine

_LOG_CONCENTRATION = math.log(4)
_LOG_SPREAD = 1.5
_BATCHES = 50  # Between them, Ctrl-C is heard.
_WARM_UP = 300
_MOST_SWEEPS = 1000  # Further draws of the rows use the same weights again.
_TRIES = 2  # At each weight, in one sweep.
_LOG_STEPS = (math.log(0.01), math.log(3))  # So wide a range of steps suits any amount of evidence.


def draw_table(counts: np.ndarray, draws: int, random: np.random.Generator) -> np.ndarray:
    """Return shares[row, option, draw], given counts[row, option]."""
    weights = draw_weights(counts, draws, random).T
    shares = np.empty((*counts.shape, draws))
    for row, own in zip(shares, counts, strict=True):
        shape = weights + own[:, None]
        # A gamma variate with a tiny shape underflows, so it is drawn by its logarithm.
        logs = np.log(random.standard_gamma(shape + 1)) - random.standard_exponential(shape.shape) / shape
        row[:] = np.exp(logs - logs.max(axis=0))
        row /= row.sum(axis=0)
    return shares


def draw_weights(counts: np.ndarray, draws: int, random: np.random.Generator) -> np.ndarray:
    """Return weights[draw, option]."""
    options = counts.shape[1]
    if not counts.any():
        concentrations = random.lognormal(_LOG_CONCENTRATION, _LOG_SPREAD, (draws, 1))
        return concentrations * random.dirichlet(np.ones(options), draws)
    sweeps = min(draws, _MOST_SWEEPS)
    shape = (_WARM_UP + sweeps, _TRIES * (options + 1))
    jumps = random.standard_normal(shape) * np.exp(random.uniform(*_LOG_STEPS, shape))
    pooled = counts.sum(axis=0) + 1
    weights = math.exp(_LOG_CONCENTRATION) * pooled / pooled.sum()
    by_option = np.ascontiguousarray(counts.T, np.float64)
    totals = by_option.sum(axis=0)
    allowances = random.standard_exponential(shape)
    batches = zip(np.array_split(jumps, _BATCHES), np.array_split(allowances, _BATCHES), strict=True)
    chain = np.concatenate([_metropolis(by_option, totals, weights, *batch) for batch in batches])
    return chain[_WARM_UP + np.arange(draws) * sweeps // draws]


@subroutine
def _log_rising(weight: float, counts: np.ndarray) -> float:
    total = 0.0
    of_weight = math.lgamma(weight)
    for count in counts:
        if count > 0:
            total += math.lgamma(weight + count) - of_weight
    return total


@subroutine
def _of_option(weight: float, counts: np.ndarray) -> float:
    """Return the part of the log density of the weights' logarithms that rests on one weight alone."""
    return math.log(weight) + _log_rising(weight, counts)


@subroutine
def _of_sum(concentration: float, options: int, totals: np.ndarray) -> float:
    score = (math.log(concentration) - _LOG_CONCENTRATION) / _LOG_SPREAD
    return -score * score / 2 - options * math.log(concentration) - _log_rising(concentration, totals)


@kernel
def _metropolis(
    by_option: np.ndarray, totals: np.ndarray, weights: np.ndarray, jumps: np.ndarray, allowances: np.ndarray
) -> np.ndarray:
    """Move each weight in turn, and then all together. A move may lower the log density by its allowance."""
    options = len(weights)
    chain = np.empty((len(jumps), options))
    for sweep in range(len(jumps)):
        for move in range(jumps.shape[1]):
            factor = math.exp(jumps[sweep, move])
            which = move % (options + 1)
            first, stop = (which, which + 1) if which < options else (0, options)
            gain = before = after = 0.0
            for option in range(options):
                weight = weights[option]
                before += weight
                if first <= option < stop:
                    gain += _of_option(factor * weight, by_option[option]) - _of_option(weight, by_option[option])
                    weight *= factor
                after += weight
            gain += _of_sum(after, options, totals) - _of_sum(before, options, totals)
            if gain > -allowances[sweep, move]:
                for option in range(first, stop):
                    weights[option] *= factor
        for option in range(options):
            chain[sweep, option] = weights[option]
    return chain
