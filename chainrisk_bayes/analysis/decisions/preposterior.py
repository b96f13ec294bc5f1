"""Preposterior analysis: the chance that a campaign of trials ends with a target met, and with it missed.

A campaign's possible counts come from the present draws, and the posterior after each count is those draws reweighted
by its likelihood. So nothing is fitted again, and parameters that are uncertain together stay so.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.analysis.decisions.ranks import Bins, stratified
from chainrisk_bayes.study.verdicts import CONFIDENCE

_BINS = 600
_COUNTS = 500
_SIMULATED_COUNTS = 32_000
_CAMPAIGNS = 1000
_CAMPAIGNS_AT_ONCE = 20
_FEWEST_EFFECTIVE_DRAWS = 100
_MOST_UNRELIABLE = 0.25  # The chance of the counts whose posteriors have fewer effective draws than that.
_LOWEST_LOG_WEIGHT = -30  # Lower ones count for nothing, and their squares would be slow subnormal numbers.
# A fit of 4,000 draws knows a probability of 95% only so well, so a count that ends near it may fall either way.
_MONTE_CARLO_ERROR = 0.004


@dataclass(frozen=True)
class Outlook:
    """The chances that a campaign ends with the target met, and with it missed."""

    met: float
    missed: float


class Sides(NamedTuple):
    """Which draws are within the target, and which are over it. One that its error leaves in doubt is neither."""

    is_within: np.ndarray
    is_over: np.ndarray


class _WeightSums(NamedTuple):
    """For each way in which a campaign can fall: sums of the draws' importance weights."""

    total: np.ndarray
    within_target: np.ndarray
    over_target: np.ndarray
    of_squares: np.ndarray


def single_outlook(values: np.ndarray, sides: Sides, trials: int, random: np.random.Generator) -> Outlook | None:
    """Sum over the counts of one binomial. Draws are pooled in bins, finest at their ends.

    `values` are draws of the chance that is counted. Return None if too few draws carry the posteriors.
    """
    # Counts are spaced by their chance, since a rare event's all lie in a sliver of those that are possible.
    simulated = random.binomial(trials, np.tile(values, math.ceil(_SIMULATED_COUNTS / len(values))))
    counts, strata = np.unique(simulated[stratified(simulated, _COUNTS)], return_counts=True)
    bins = Bins(values, _BINS)
    log_yes, log_no = _log_chances(bins.centres)
    log_likelihood = np.outer(counts, log_yes) + np.outer(trials - counts, log_no)
    log_weights = np.maximum(log_likelihood - log_likelihood.max(axis=1, keepdims=True), _LOWEST_LOG_WEIGHT)
    weights = np.exp(log_weights) * bins.sizes  # A row for each count, a column for each bin.
    sums = _WeightSums(
        total=weights.sum(axis=1),
        within_target=weights @ bins.means(sides.is_within.astype(float)),
        over_target=weights @ bins.means(sides.is_over.astype(float)),
        of_squares=weights**2 @ (1 / bins.sizes),
    )
    return _outlook(sums, strata / _COUNTS)


def joint_outlook(values: np.ndarray, sides: Sides, trials: int, random: np.random.Generator) -> Outlook | None:
    """Simulate campaigns that give each row of `values` this many trials. The rest is as in `single_outlook`."""
    # Truths spread evenly over the first parameter leave less noise than random ones.
    truths = values[:, stratified(values[0], _CAMPAIGNS)]
    counts = random.binomial(trials, truths).T
    log_chances = np.vstack(_log_chances(values))
    is_within, is_over = np.array(sides, np.float32)
    ones = np.ones_like(is_within)
    sums = _WeightSums(*np.empty((len(_WeightSums._fields), _CAMPAIGNS)))
    for start in range(0, _CAMPAIGNS, _CAMPAIGNS_AT_ONCE):
        batch = slice(start, start + _CAMPAIGNS_AT_ONCE)
        log_likelihood = np.hstack([counts[batch], trials - counts[batch]]) @ log_chances
        log_weights = (log_likelihood - log_likelihood.max(axis=1, keepdims=True)).astype(np.float32)
        weights = np.exp(np.maximum(log_weights, _LOWEST_LOG_WEIGHT))
        sums.total[batch] = weights.sum(axis=1)
        sums.within_target[batch] = weights @ is_within
        sums.over_target[batch] = weights @ is_over
        sums.of_squares[batch] = weights**2 @ ones
    return _outlook(sums, np.full(_CAMPAIGNS, 1 / _CAMPAIGNS))


def _log_chances(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the logarithms of the chances and of their complements, kept finite."""
    return np.log(np.maximum(chances, 1e-300)), np.log1p(-np.minimum(chances, 1 - 1e-16))


def _outlook(sums: _WeightSums, predictive: np.ndarray) -> Outlook | None:
    """`predictive` has the chance of each way in which the campaign can fall."""
    from scipy.special import ndtr

    has_too_few_draws = sums.total**2 < _FEWEST_EFFECTIVE_DRAWS * sums.of_squares
    if predictive[has_too_few_draws].sum() > _MOST_UNRELIABLE:
        return None

    def chance_of_confidence(probabilities: np.ndarray) -> float:
        return float(predictive @ ndtr((probabilities - CONFIDENCE) / _MONTE_CARLO_ERROR))

    return Outlook(
        met=chance_of_confidence(sums.within_target / sums.total),
        missed=chance_of_confidence(sums.over_target / sums.total),
    )
