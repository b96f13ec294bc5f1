"""The points at which a tree's latents are summed out. Each draw has its own, as fine as its spread of tasks needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.averages import grid_for
from chainrisk_bayes.model.chances import TASK, WORK
from chainrisk_bayes.trees.deviates import latent_grid

LEVELS = (3, 5, 9, 13, 19, 27, 41, 61, 91, 137, 205)
TOLERANCE = 1e-6
MOST_POINTS = 20_000  # For one draw.
_GENTLE_SPREAD = 2.0


class Points(NamedTuple):
    """The points of one draw after another. `draws` numbers each point's draw, and `starts` each draw's first point."""

    values: dict[str, np.ndarray]
    weights: np.ndarray
    draws: np.ndarray
    starts: np.ndarray

    def summed(self, values: np.ndarray) -> np.ndarray:
        """Return each draw's weighted sum, of an array whose last axis is the points."""
        return np.add.reduceat(values * self.weights, self.starts, axis=-1)


def task_splits(spreads: np.ndarray, points: int) -> np.ndarray:
    """Return into how many parts each draw divides a step of the task's difficulty, on a grid of so many points.

    A varied chance rises over a stretch that shrinks with the square of the spread.
    """
    return np.clip(np.ceil((spreads / _GENTLE_SPREAD) ** 2), 1, max(MOST_POINTS // points, 1)).astype(int)


def grid_points(latents: Sequence[str], levels: int, spreads: np.ndarray) -> Points:
    """Return the points for some draws, in which tasks differ by these `spreads`."""
    splits = task_splits(spreads, levels ** len(latents)).tolist()
    grids = {count: _grid(latents, levels, count) for count in set(splits)}
    return _joined(latents, [grids[count] for count in splits])


def ballot_sizes(spreads: np.ndarray, members: int) -> np.ndarray:
    """Return how many points each draw needs for the latent of a panel with so many members."""
    steps, reaches = np.array([grid_for(spread, members) for spread in spreads.tolist()]).T
    return 2 * np.ceil(reaches / steps).astype(int) + 1


def ballot_points(sizes: np.ndarray, members: int) -> Points:
    """Return the points of a panel's latent for some draws, which have these `ballot_sizes`."""
    _, reach = grid_for(0.0, members)
    grids = {}
    for size in set(sizes.tolist()):
        values = np.linspace(-reach, reach, size)
        density = np.exp(-(values**2) / 2)
        grids[size] = np.array([values, density / density.sum()])
    return _joined([WORK], [grids[size] for size in sizes.tolist()])


def _joined(latents: Sequence[str], grids: Sequence[np.ndarray]) -> Points:
    *values, weights = np.concatenate(grids, axis=1)
    sizes = np.array([grid.shape[1] for grid in grids])
    draws = np.repeat(np.arange(len(sizes)), sizes)
    return Points(dict(zip(latents, values, strict=True)), weights, draws, np.cumsum(sizes) - sizes)


def _grid(latents: Sequence[str], levels: int, splits: int) -> np.ndarray:
    """Return a row of values for each latent, and last the weights."""
    values, shares = zip(*(latent_grid(levels, splits if name == TASK else 1) for name in latents), strict=True)
    weights = np.prod(np.meshgrid(*shares), axis=0)
    return np.array([*np.meshgrid(*values), weights]).reshape(len(latents) + 1, -1)
