"""The posterior of deviates whose counts put them on one of several far peaks, which no draw of the prior comes near.

It is drawn by importance sampling around the peaks, on the scale of the deviates' normal scores.
"""

from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.inference.peaks import Peak, find_peaks
from chainrisk_bayes.trees.likelihood import Group
from chainrisk_bayes.trees.priors import Drawn

_FAR = 3.0  # A score that a sampler's starts, which are draws of the prior, may not reach.
_PILOT_DRAWS = 1000
_STARTS = 8
_CLOSE = 2.0  # To the best log likelihood that any chances could have.
_STEP = 1e-5
_FREEDOM = 4  # Of the Student distributions, whose tails have to cover the posterior's.
_PROPOSALS = 100_000


@dataclass(frozen=True)
class Weighed:
    """`effective` is how many independent draws these are worth: none, if there are more peaks than were sampled."""

    drawn: Drawn
    effective: float


def conflict_draws(group: Group, draws: int, random: np.random.Generator) -> Weighed | None:
    """Return None unless the posterior has several peaks, and one that matters lies far out in the prior."""
    from scipy.special import logsumexp
    from scipy.stats import multivariate_t

    pilot = group.possible_draws(_PILOT_DRAWS, random)
    best = pilot.at(np.argsort(pilot.log_likelihood)[-_STARTS:])
    if best.log_likelihood.min() > _best_log_likelihood(group) - _CLOSE:
        return None
    starts = np.column_stack(list(best.scores.values()))
    size = len(group.deviates)

    def posterior(point: np.ndarray) -> tuple[float, np.ndarray]:
        shifts = _STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        values = _log_density(group, point + shifts)
        if not np.isfinite(values).all():
            return -np.inf, np.zeros(size)
        return float(values[0]), (values[1 : size + 1] - values[size + 1 :]) / (2 * _STEP)

    peaks = find_peaks(posterior, lambda point: (-float(point @ point) / 2, -point), np.ones(size, bool), starts)
    if peaks.found < 2 or not any(map(_is_far, peaks.rivals)):
        return None
    parts = [
        multivariate_t(peak.point, peak.root @ peak.root.T, _FREEDOM, allow_singular=True) for peak in peaks.rivals
    ]
    each = max(_PROPOSALS, 10 * draws) // len(parts)
    points = np.vstack([part.rvs(each, random_state=random).reshape(each, size) for part in parts])
    log_weights = _log_density(group, points) - logsumexp([part.logpdf(points) for part in parts], axis=0)
    weights = np.exp(log_weights - logsumexp(log_weights))
    chosen = points[random.choice(len(points), draws, p=weights / weights.sum())]
    return Weighed(group.at_scores(chosen.T).values, 1 / float(weights @ weights) if peaks.complete else 0.0)


def _is_far(peak: Peak) -> bool:
    return bool(np.isfinite(peak.log_density) and np.abs(peak.point).max() > _FAR)


def _log_density(group: Group, points: np.ndarray) -> np.ndarray:
    return group.at_scores(points.T).log_likelihood - (points**2).sum(axis=1) / 2


def _best_log_likelihood(group: Group) -> float:
    counts = [count for count in group.counts if count.trials or count.exposure]
    return sum(count.log_likelihood(np.array([count.observed])).item() for count in counts)
