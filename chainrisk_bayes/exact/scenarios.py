"""The scenarios that a circuit is summed over: levels of conditions, active shocks, latents and covariates."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.engine.evaluation import Scenarios
from chainrisk_bayes.model.covariates import MIX
from chainrisk_bayes.model.description import Model

_FINEST_STEP = 0.001
_FARTHEST = 35


@dataclass(frozen=True)
class Grid:
    """Evenly spaced values of standard normal latents, out to the distance `reach`."""

    step: float
    reach: float

    @property
    def is_sound(self) -> bool:
        """Whether it is coarse enough to be worth its cost, and ends before a normal's density underflows."""
        return self.step > _FINEST_STEP and self.reach < _FARTHEST

    def line(self, shift: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the points for one latent, and their weights."""
        half = int(self.reach / self.step)
        points = (np.arange(-half, half + 1) + shift) * self.step
        density = np.exp(-(points**2) / 2)
        return points, density / density.sum()

    def size(self, latents: int) -> float:
        """Return about how many points there are: the volume of a ball."""
        radius = self.reach / self.step + 0.5
        log_volume = latents * math.log(math.sqrt(math.pi) * radius) - math.lgamma(latents / 2 + 1)
        return math.exp(min(700, log_volume))

    def points(self, latents: int) -> tuple[np.ndarray, np.ndarray]:
        """Return points[point, latent] within `reach` of the origin, and their weights."""
        points = np.zeros((1, 0))
        weights = np.ones(1)
        for _ in range(latents):
            points, weights = crossed(points, weights, *self.line())
            near = (points**2).sum(axis=1) <= self.reach**2
            points = points[near]
            weights = weights[near]
        return points, weights / weights.sum()


def crossed(
    rows: np.ndarray, weights: np.ndarray, values: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Extend each row by each value, and multiply its weight by that value's share."""
    longer = np.column_stack([np.repeat(rows, len(values), axis=0), np.tile(values, len(rows))])
    return longer, (weights[:, None] * shares).ravel()


def count_levels(model: Model, contexts: Sequence[str]) -> int:
    """Return the number of combinations of these contexts' levels."""
    return math.prod(len(model.levels(name)) for name in contexts)


def with_xs(model: Model, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add each covariate's x to some columns, if one of them numbers the points of the workload."""
    if MIX not in columns:
        return dict(columns)
    points = columns[MIX].astype(int)
    return {**columns, **{name: model.covariates[name].x(model.mix.column(name))[points] for name in model.mix.names}}


def settings_of(model: Model, names: Sequence[str], rows: np.ndarray) -> dict[Hashable, np.ndarray]:
    """Return the circuit's settings for rows that hold each named latent's value or context's level number."""
    settings: dict[Hashable, np.ndarray] = {}
    for name, column in with_xs(model, dict(zip(names, rows.T, strict=True))).items():
        if name == MIX:
            settings[name] = np.array(model.mix.shares)[column.astype(int)]
            for covariate in model.width_covariates:
                widths = model.mix.column(covariate)
                for width in np.unique(widths):
                    settings[covariate, int(width)] = (widths[column.astype(int)] == width).astype(np.float64)
        elif name in model.contexts:
            for number, level in enumerate(model.levels(name)):
                settings[name, level] = (column == number).astype(np.float64)
        else:
            settings[name] = column
    return settings


def all_scenarios(model: Model, contexts: Sequence[str], latents: Sequence[str], grid: Grid) -> Scenarios:
    """Return every scenario, the last context changing fastest. Weights are the grid's: the circuit has the rest."""
    rows, weights = grid.points(len(latents))
    for name in contexts:
        count = len(model.levels(name))
        rows, weights = crossed(rows, weights, np.arange(count), np.ones(count))
    return Scenarios(weights, settings_of(model, [*latents, *contexts], rows))
