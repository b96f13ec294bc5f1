"""Stands a few draws, or a few bins of them, in for all, by their ranks."""

import numpy as np


def stratified(values: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of the values at the middles of `count` equal strata, the lowest first."""
    ranks = (np.arange(count) + 0.5) * len(values) / count
    return values.argsort()[ranks.astype(int)]


def chebyshev_grid(last: int, points: int) -> np.ndarray:
    """Return whole numbers from 0 to `last`, closest together at both ends."""
    fractions = np.sin(np.linspace(0, np.pi / 2, points)) ** 2
    return np.unique(np.round(last * fractions)).astype(int)


class Bins:
    """Draws in bins by the rank of their `values`, finest in the tails. `centres` are the bins' mean values."""

    def __init__(self, values: np.ndarray, bins: int) -> None:
        edges = chebyshev_grid(len(values), bins)
        self._order = values.argsort()
        self._starts = edges[:-1]
        self.sizes = np.diff(edges)
        self.centres = self.means(values)

    def means(self, draws: np.ndarray) -> np.ndarray:
        return np.add.reduceat(draws[self._order], self._starts) / self.sizes
