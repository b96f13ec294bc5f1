"""The scenarios that a circuit is summed over: levels of conditions, active shocks, latents and covariates."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.engine.evaluation import Scenarios
from chainrisk_bayes.model.chances import Form, contexts_of
from chainrisk_bayes.model.covariates import MIX
from chainrisk_bayes.model.description import Model

_FINEST_STEP = 0.001
_FARTHEST = 35
_FEW_SHOCKS = 4
_INSIDE_AT_ONCE = 2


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


def shocks_to_carry(model: Model, forms: Sequence[Form], outside: Sequence[str] = ()) -> frozenset[str]:
    """Return the shocks that go inside the diagram, because they touch stretches that few others touch.

    Each then doubles the diagram along its own stretch only, where a scenario would double all the work.
    """
    if len(model.shocks) <= _FEW_SHOCKS:
        return frozenset()
    barred = set(outside)
    for agent in model.agents.values():  # A tool's shocks are part of the transition matrix.
        barred.update(shock.name for tool in agent.tools for shock in model.shocks_on[tool])
    for form in forms:
        barred.update(contexts_of(form))
    spans = _spans(model)
    stretches = {}
    for name, shock in model.shocks.items():
        if shock.affects and name not in barred:
            start = min(spans[node].start for node in shock.affects)
            stop = max(spans[node].stop for node in shock.affects)
            stretches[name] = range(start, stop)

    carried = set()
    carried_at = np.zeros(len(model.nodes), int)  # How many, at each node.
    for name in sorted(stretches, key=lambda name: len(stretches[name])):
        along = carried_at[stretches[name].start : stretches[name].stop]
        if along.max() < _INSIDE_AT_ONCE:
            along += 1
            carried.add(name)
    return frozenset(carried)


def _spans(model: Model) -> dict[str, range]:
    """Return each node's positions in running order. A loop comes round again, so it counts as a whole."""
    positions = {name: position for position, name in enumerate(model.nodes)}
    spans = {}
    for name, position in positions.items():
        loops = model.loops_around[name]
        if loops:
            stop = positions[loops[0].check] + 1
            spans[name] = range(stop - len(loops[0].body), stop)
        else:
            spans[name] = range(position, position + 1)
    return spans
