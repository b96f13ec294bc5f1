"""The posterior of a single deviate, on a grid of its normal scores. It needs no sampler, and takes milliseconds."""

import numpy as np

from chainrisk_bayes.trees.likelihood import Group

_REACH = 8.0
_POINTS = 20_001
_NEGLIGIBLE = 25  # In log density, below the peak.
_FEWEST_POINTS = 2000  # With a density that is not negligible.
_ZOOMS = 3


def grid_draws(group: Group, draws: int, random: np.random.Generator) -> np.ndarray | None:
    """Return independent draws, or None if the group has several deviates or the grid cannot resolve the posterior."""
    if len(group.deviates) > 1:
        return None
    (name,) = group.deviates
    scores = np.linspace(-_REACH, _REACH, _POINTS)
    for _ in range(_ZOOMS):
        points = group.at_scores(scores[None])
        log_density = points.log_likelihood - scores**2 / 2
        held = np.flatnonzero(log_density > log_density.max() - _NEGLIGIBLE)
        if not len(held) or held[0] == 0 or held[-1] == _POINTS - 1:
            return None
        if len(held) >= _FEWEST_POINTS:
            density = np.exp(log_density - log_density.max())
            drawn = random.choice(scores, draws, p=density / density.sum())
            drawn += (scores[1] - scores[0]) * random.uniform(-0.5, 0.5, draws)
            return group.at_scores(drawn[None]).values[name]
        if not group.suits_gradients(points.values):  # A second narrow mode could lie between the points.
            return None
        scores = np.linspace(scores[held[0] - 1], scores[held[-1] + 1], _POINTS)
    return None
