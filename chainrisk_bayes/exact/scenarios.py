"""The scenarios that a circuit is summed over: levels of conditions, active shocks and values of latents."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.engine.evaluation import Scenarios
from chainrisk_bayes.exact.literals import context_event
from chainrisk_bayes.exact.numbers import event_chances
from chainrisk_bayes.model.chances import contexts_of
from chainrisk_bayes.model.description import Model, enclosing_loops

_FEW_SHOCKS = 4
_INSIDE_AT_ONCE = 2
_TEMPERING = 0.8  # Below 1, rare scenarios are sampled more often than they occur, since they often matter more.


@dataclass(frozen=True)
class Grid:
    """Evenly spaced values of standard normal latents, out to the distance `reach`."""

    step: float
    reach: float

    def line(self, shift: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the points for one latent, and their weights."""
        half = int(self.reach / self.step)
        points = (np.arange(-half, half + 1) + shift) * self.step
        density = np.exp(-(points**2) / 2)
        return points, density / density.sum()

    def size(self, latents: int) -> float:
        """Return about how many points there are: the volume of a ball."""
        radius = self.reach / self.step + 0.5
        return math.exp(min(700, latents * math.log(math.sqrt(math.pi) * radius) - math.lgamma(latents / 2 + 1)))

    def points(self, latents: int) -> tuple[np.ndarray, np.ndarray]:
        points, weights = np.zeros((1, 0)), np.ones(1)
        for _ in range(latents):
            points, weights = _crossed(points, weights, *self.line())
            near = (points**2).sum(axis=1) <= self.reach**2
            points, weights = points[near], weights[near]
        return points, weights / weights.sum()


def _crossed(
    rows: np.ndarray, weights: np.ndarray, values: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Extend each row by each value. `shares` has a column for each value, and may have a row for each row."""
    longer = np.column_stack([np.repeat(rows, len(values), axis=0), np.tile(values, len(rows))])
    return longer, (weights[:, None] * shares).ravel()


def count_levels(model: Model, contexts: Sequence[str]) -> int:
    return math.prod(len(model.levels(name)) for name in contexts)


def _settings(model: Model, names: Sequence[str], rows: np.ndarray) -> dict[Hashable, np.ndarray]:
    settings: dict[Hashable, np.ndarray] = {}
    for name, column in zip(names, rows.T, strict=True):
        if name in model.contexts:
            settings |= {(name, level): (column == i) * 1.0 for i, level in enumerate(model.levels(name))}
        else:
            settings[name] = column
    return settings


def all_scenarios(model: Model, contexts: Sequence[str], latents: Sequence[str], grid: Grid) -> Scenarios:
    """Return every scenario, the last context changing fastest. Weights are the grid's: the circuit has the rest."""
    rows, weights = grid.points(len(latents))
    for name in contexts:
        count = len(model.levels(name))
        rows, weights = _crossed(rows, weights, np.arange(count), np.ones(count))
    return Scenarios(weights, _settings(model, [*latents, *contexts], rows))


def sampled_scenarios(
    model: Model, contexts: Sequence[str], latents: Sequence[str], values: Mapping[str, float], size: int, copies: int
) -> tuple[list[Scenarios], float]:
    """Return independent, unbiased samples of `size` scenarios and then their average, all on one table of settings.

    Also return the most chance that one sampled scenario stands for in that average.

    Scenarios grow by one context at a time. Those with few active shocks and the likeliest others are always kept, and
    the rest are thinned with weights that make up for it (Fearnhead and Clifford's resampling). `values` of the
    parameters only steer the choice.
    """
    names = [*latents, *contexts]
    samples = [_sample(model, names, values, size, np.random.default_rng(copy)) for copy in range(copies)]
    rows, position = np.unique(np.concatenate([rows for rows, _, _ in samples]), axis=0, return_inverse=True)
    weights = np.zeros((copies, len(rows)))
    owner = np.repeat(np.arange(copies), [len(rows) for rows, _, _ in samples])
    weights[owner, position.ravel()] = np.concatenate([weight for _, weight, _ in samples])
    settings = _settings(model, names, rows)
    grain = max(grain for _, _, grain in samples) / copies
    return [Scenarios(weight, settings) for weight in (*weights, weights.mean(axis=0))], grain


def _sample(
    model: Model, names: Sequence[str], values: Mapping[str, float], size: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    rows, weights, appeal, mass, grain = np.zeros((1, 0)), np.ones(1), np.ones(1), np.ones(1), 0.0
    for done, name in enumerate(names, start=1):
        if name in model.contexts:
            chances = event_chances(context_event(model, name), values, dict(zip(names, rows.T, strict=False)))
            likely = np.column_stack([np.broadcast_to(chance, len(rows)) for chance in chances])
            points, shares = np.arange(len(chances)), np.ones(len(chances))
        else:
            points, shares = Grid(0.5, 6).line(shift=random.uniform(-0.5, 0.5))
            likely = shares
        appeal = (appeal[:, None] * np.maximum(likely, 1e-12) ** _TEMPERING).ravel()
        mass = (mass[:, None] * likely).ravel()
        rows, weights = _crossed(rows, weights, points, shares)
        if len(rows) > size:
            active = rows[:, [i for i in range(done) if names[i] in model.shocks]].sum(axis=1)
            most = next((n for n in (2, 1, 0) if (active <= n).sum() <= size * 0.6), -1)
            inclusion = _inclusion(appeal, active <= most, size)
            # Systematic sampling, along scenarios ordered by their active shocks so that it is stratified by them.
            order = np.argsort(active, kind="stable")
            ticks = np.floor(np.cumsum(inclusion[order] % 1) + random.uniform())
            kept = order[(np.diff(ticks, prepend=0) > 0) | (inclusion[order] == 1)]
            grain = max(grain, (mass / inclusion)[inclusion < 1].max(initial=0))
            rows = rows[kept]
            weights, appeal, mass = (each[kept] / inclusion[kept] for each in (weights, appeal, mass))
        appeal /= appeal.max()
    return rows, weights, grain


def _inclusion(appeal: np.ndarray, sure: np.ndarray, size: int) -> np.ndarray:
    """Return chances of being kept that add up to `size`: 1 for the sure ones, and else in step with the appeal."""
    while True:
        inclusion = np.where(sure, 1.0, appeal * (size - sure.sum()) / appeal[~sure].sum())
        if not (inclusion > 1).any():
            return inclusion
        sure = inclusion >= 1


def shocks_to_carry(model: Model, forms: Sequence[object], outside: Sequence[str] = ()) -> frozenset[str]:
    """Return the shocks that go inside the diagram, because they touch stretches that few others touch.

    Each then doubles the diagram along its own stretch only, where a scenario would double all the work.
    """
    if len(model.shocks) <= _FEW_SHOCKS:
        return frozenset()
    barred = {*outside, *(name for form in forms for name in contexts_of(form))}
    spans = {name: (i, i) for i, name in enumerate(model.nodes)}
    for name, around in enclosing_loops(model.schedule):
        if around:  # A loop comes round again, so it counts as a whole.
            last = spans[around[0].check][1]
            spans[name] = last - len(around[0].body) + 1, last
    stretches = {
        name: (min(spans[node][0] for node in shock.affects), max(spans[node][1] for node in shock.affects) + 1)
        for name, shock in model.shocks.items()
        if shock.affects and name not in barred
    }
    load, carried = np.zeros(len(spans), int), set()
    for name, (start, stop) in sorted(stretches.items(), key=lambda entry: entry[1][1] - entry[1][0]):
        if load[start:stop].max() < _INSIDE_AT_ONCE:
            load[start:stop] += 1
            carried.add(name)
    return frozenset(carried)
