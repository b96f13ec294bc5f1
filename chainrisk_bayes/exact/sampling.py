"""Samples of scenarios, for when there are too many to sum.

Scenarios grow by one context at a time. Those with few active shocks and the likeliest others are always kept, and the
rest are thinned with weights that make up for it (Fearnhead and Clifford's resampling).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.evaluation import Scenarios
from chainrisk_bayes.exact.literals import context_event
from chainrisk_bayes.exact.numbers import event_chances
from chainrisk_bayes.exact.scenarios import Grid, crossed, settings_of, with_xs
from chainrisk_bayes.model.covariates import MIX
from chainrisk_bayes.model.description import Model

_TEMPERING = 0.8  # Below 1, rare scenarios are sampled more often than they occur, since they often matter more.
_LATENT_GRID = Grid(0.5, 6)
_MOST_SURE = 0.6  # The share of a sample that may go to scenarios that are kept for their few active shocks.


class Samples(NamedTuple):
    """Independent, unbiased samples and their average, all on one table of settings."""

    copies: list[Scenarios]
    pooled: Scenarios
    resolution: float  # The most chance that one sampled scenario stands for in the average.
    columns: Mapping[str, np.ndarray]  # Each latent's values and each context's level numbers.

    def growth(self, model: Model, before: Mapping[str, float], after: Mapping[str, float]) -> float:
        """Return the most by which a scenario's chance is multiplied when the parameters' values change."""
        growth = 1.0
        for name in self.columns:
            if name in model.contexts:
                event = context_event(model, name)
                old = event_chances(event, before, self.columns)
                new = event_chances(event, after, self.columns)
                ratios = [np.max(now / np.maximum(was, 1e-300)) for was, now in zip(old, new, strict=True)]
                growth *= float(max(ratios))
        return growth


def sampled_scenarios(
    model: Model, contexts: Sequence[str], latents: Sequence[str], values: Mapping[str, float], size: int, copies: int
) -> Samples:
    """Return samples of `size` scenarios each. `values` of the parameters only steer the choice."""
    names = [*latents, *contexts]
    samples = [_Sample(model, values, size, seed=copy) for copy in range(copies)]
    for sample in samples:
        for name in names:
            sample.add(name)

    all_rows = np.concatenate([sample.rows for sample in samples])
    rows, positions = np.unique(all_rows, axis=0, return_inverse=True)
    owners = np.repeat(np.arange(copies), [len(sample.rows) for sample in samples])
    weights = np.zeros((copies, len(rows)))
    weights[owners, positions.ravel()] = np.concatenate([sample.weights for sample in samples])
    settings = settings_of(model, names, rows)
    return Samples(
        copies=[Scenarios(of_copy, settings) for of_copy in weights],
        pooled=Scenarios(weights.mean(axis=0), settings),
        resolution=max(sample.resolution for sample in samples) / copies,
        columns=with_xs(model, dict(zip(names, rows.T, strict=True))),
    )


class _Sample:
    """One growing sample. It has a row for each scenario, with a column for each latent or context so far."""

    def __init__(self, model: Model, values: Mapping[str, float], size: int, seed: int) -> None:
        self._model = model
        self._values = values
        self._size = size
        self._random = np.random.default_rng(seed)
        self._names: list[str] = []
        self.rows = np.zeros((1, 0))
        self.weights = np.ones(1)  # Without the contexts' chances, which the circuit has.
        self.resolution = 0.0  # The most chance that a scenario stood for when it was sampled.
        self._mass = np.ones(1)  # The chance that each stands for.
        self._priority = np.ones(1)  # Its tempered chance, up to a factor.

    def add(self, name: str) -> None:
        """Extend the scenarios by a latent or a context, and thin them if they are now too many."""
        if name == MIX or name in self._model.contexts:
            chances = self._level_chances(name)
            points = np.arange(chances.shape[1])
            shares = np.ones(chances.shape[1])
        else:
            points, shares = _LATENT_GRID.line(shift=self._random.uniform(-0.5, 0.5))
            chances = shares
        self._names.append(name)
        self.rows, self.weights = crossed(self.rows, self.weights, points, shares)
        self._mass = (self._mass[:, None] * chances).ravel()
        tempered = np.maximum(chances, 1e-12) ** _TEMPERING
        self._priority = (self._priority[:, None] * tempered).ravel()
        if len(self.rows) > self._size:
            self._thin()
        self._priority /= self._priority.max()

    def _level_chances(self, context: str) -> np.ndarray:
        """Return chances[scenario, level]."""
        if context == MIX:
            return np.tile(self._model.mix.shares, (len(self.rows), 1))
        so_far = with_xs(self._model, dict(zip(self._names, self.rows.T, strict=True)))
        chances = event_chances(context_event(self._model, context), self._values, so_far)
        return np.column_stack([np.broadcast_to(chance, len(self.rows)) for chance in chances])

    def _thin(self) -> None:
        is_shock = [name in self._model.shocks for name in self._names]
        active = self.rows[:, is_shock].sum(axis=1)
        inclusion = _inclusion_chances(self._priority, _with_few_shocks(active, self._size), self._size)
        # Systematic sampling, along scenarios ordered by their active shocks so that it is stratified by them.
        order = np.argsort(active, kind="stable")
        ticks = np.floor(np.cumsum(inclusion[order] % 1) + self._random.uniform())
        is_sampled = np.diff(ticks, prepend=0) > 0
        kept = order[is_sampled | (inclusion[order] == 1)]

        mass = self._mass / inclusion
        self.resolution = max(self.resolution, mass[inclusion < 1].max(initial=0))
        self.rows = self.rows[kept]
        self.weights = self.weights[kept] / inclusion[kept]
        self._priority = self._priority[kept] / inclusion[kept]
        self._mass = mass[kept]


def _with_few_shocks(active: np.ndarray, size: int) -> np.ndarray:
    """Return which scenarios have at most two active shocks, or fewer if those would take up too much of the sample."""
    for most in (2, 1, 0):
        few = active <= most
        if few.sum() <= size * _MOST_SURE:
            return few
    return np.zeros(len(active), bool)


def _inclusion_chances(priority: np.ndarray, sure: np.ndarray, size: int) -> np.ndarray:
    """Return chances of being kept that add up to `size`: 1 for the sure ones, and else in step with the priority."""
    while True:
        inclusion = np.where(sure, 1.0, priority * (size - sure.sum()) / priority[~sure].sum())
        if not (inclusion > 1).any():
            return inclusion
        sure = inclusion >= 1
