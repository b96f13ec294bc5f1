"""Repeated trials of tasks: what a ledger shows of them, and how a model spreads the chance of passing over tasks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from chainrisk_bayes.engine.evaluation import Inputs, Scenarios, evaluate
from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.exact.scenarios import Grid, all_scenarios, count_levels
from chainrisk_bayes.model.chances import Default, Parameter
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.simulation.options import trials_per_case

MOST_KINDS = 5000  # Of task: levels of conditions times points of the latents' grid.
_MOST_SCENARIOS = 200_000
_RELATED = 2.5  # A z-score.


@dataclass(frozen=True)
class Tasks:
    """`counts[i]` tasks passed `passes[i]` of their trials and failed `fails[i]`.

    `stopped` says that a task's trials end at its first pass, so that an unsolved one is censored.
    """

    passes: np.ndarray
    fails: np.ndarray
    counts: np.ndarray
    stopped: bool

    @classmethod
    def of(cls, passes: np.ndarray, fails: np.ndarray, counts: np.ndarray, stopped: bool | None = None) -> Self:
        tried = (passes + fails > 0) & (counts > 0)
        kinds, which = np.unique(np.column_stack([passes, fails])[tried].astype(np.int64), axis=0, return_inverse=True)
        (passes, fails), counts = kinds.T, np.bincount(which.ravel(), counts[tried], len(kinds))
        if stopped is None:
            sizes, solved = passes + fails, passes > 0
            stopped = bool(passes.max(initial=0) == 1 and np.ptp(sizes) > 0)
            if stopped and not solved.all():
                mean_sizes = [np.average(sizes[part], weights=counts[part]) for part in (solved, ~solved)]
                stopped = bool(mean_sizes[0] < mean_sizes[1])
        return cls(passes, fails, counts, stopped)

    @classmethod
    def of_trials(cls, cases: np.ndarray, passed: np.ndarray, counts: np.ndarray) -> Self:
        passes, fails = (np.bincount(cases, counts * side) for side in (passed, ~passed))
        return cls.of(passes, fails, np.ones(len(passes)))

    @property
    def sizes(self) -> np.ndarray:
        return self.passes + self.fails

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    @property
    def longest(self) -> int:
        return int(self.sizes.max(initial=0))

    @property
    def uneven(self) -> bool:
        """Whether how often a task was tried goes with how it fared, so that its trials are no fair sample."""
        if self.stopped or self.total < 3 or not np.ptp(self.sizes):
            return self.stopped
        spread = np.cov(self.sizes, self.passes / self.sizes, aweights=self.counts, ddof=0)
        return bool(spread[0, 1] ** 2 * self.total > _RELATED**2 * spread[0, 0] * spread[1, 1] + 1e-12)

    def all_pass(self, tries: int) -> np.ndarray:
        """Return the observed pass^1 to pass^tries, each over the tasks with that many trials."""
        return np.full(tries, np.nan) if self.stopped else self._all_of(self.passes, tries)

    def none_pass(self, tries: int) -> np.ndarray:
        """Return the observed share unsolved after each try: Kaplan and Meier's, if trials stop at a pass."""
        if not self.stopped:
            return self._all_of(self.fails, tries)
        length = max(tries, self.longest) + 1
        tried = np.bincount(self.sizes, self.counts, length)[::-1].cumsum()[::-1][1 : tries + 1]
        solved = np.bincount(self.sizes, self.counts * self.passes, length)[1 : tries + 1]
        return np.cumprod(1 - solved / np.where(tried > 0, tried, np.nan))

    def _all_of(self, events: np.ndarray, tries: int) -> np.ndarray:
        found, chance = np.full(tries, np.nan), np.ones(len(events))
        for k in range(min(tries, self.longest)):
            chance *= np.maximum(events - k, 0) / np.maximum(self.sizes - k, 1)
            found[k] = np.average(chance, weights=self.counts * (self.sizes > k))
        return found


@dataclass(frozen=True)
class TaskMix:
    """Kinds of task (rows), for each draw (columns): their shares, and their chances of passing and of failing."""

    shares: np.ndarray
    passing: np.ndarray
    failing: np.ndarray

    def all_pass(self, tries: int) -> np.ndarray:
        return self._powers(self.passing, tries)

    def none_pass(self, tries: int) -> np.ndarray:
        return self._powers(self.failing, tries)

    def log_chances(self, passes: np.ndarray, fails: np.ndarray) -> np.ndarray:
        """Return the log-chance of so many passes and fails in one given order, for each draw (columns)."""
        shares, passing, failing = (np.log(np.maximum(part, 1e-300)) for part in vars(self).values())
        found = np.empty((len(passes), shares.shape[1]))
        for row, good, bad in zip(found, passes, fails, strict=True):
            terms = shares + good * passing + bad * failing
            peak = terms.max(axis=0)
            row[:] = peak + np.log(np.exp(terms - peak).sum(axis=0))
        return found

    def _powers(self, chances: np.ndarray, tries: int) -> np.ndarray:
        found, terms = np.empty((tries, self.shares.shape[1])), self.shares.copy()
        for row in found:
            terms *= chances
            row[:] = terms.sum(axis=0)
        return np.minimum(found, 1)


def has_plain_judge(model: Model) -> bool:
    return model.judge is None or all(isinstance(rate, Parameter | Default) for rate in vars(model.judge).values())


def task_grid(model: Model, table: np.ndarray, trials: int) -> Grid:
    """Return a grid that follows the steepest loadings through so many trials, as far as `MOST_KINDS` allows."""
    exact = compiled(model)
    loadings = np.abs(table[[parameter.role == "loading" for parameter in model.parameters.values()]])
    steepest = max(1.0, float(np.quantile(loadings.max(axis=0), 0.95))) if len(loadings) else 1.0
    grid = Grid(min(0.25, 1.5 / steepest / np.sqrt(trials)), 6)
    levels = count_levels(model, [name for name in exact.contexts if name in model.conditions])
    while exact.latents and levels * grid.size(len(exact.latents)) > MOST_KINDS and grid.step < 0.5:
        grid = Grid(grid.step * 1.2, 6)
    return grid


def task_mix(model: Model, table: np.ndarray, grid: Grid, *, judged: bool = False) -> TaskMix:
    """Return the mix whose kinds are the conditions' levels and the latents' values. Each trial draws its shocks."""
    trials_per_case(model, 2)
    exact = compiled(model)
    contexts = sorted(exact.contexts, key=model.shocks.__contains__)
    inner = 2 ** sum(name in model.shocks for name in contexts)
    size = count_levels(model, contexts) * (grid.size(len(exact.latents)) if exact.latents else 1)
    if size > _MOST_SCENARIOS or size / inner > MOST_KINDS:
        raise LimitError(
            f"{listed([*exact.latents, *contexts])} make over {MOST_KINDS:,} kinds of task or {_MOST_SCENARIOS:,} "
            "scenarios, the limits for repeated trials."
        )
    scenarios, inputs = (
        all_scenarios(model, contexts, exact.latents, grid),
        Inputs.of(exact.circuit, table, model.index),
    )
    kinds = []
    for start in range(0, len(scenarios), inner):
        part = slice(start, start + inner)
        settings = {key: values[part] for key, values in scenarios.settings.items()}
        share, correct, wrong, *stops = evaluate(exact.circuit, inputs, Scenarios(scenarios.weights[part], settings))[
            :8
        ]
        kinds.append((share, correct, wrong, sum(stops)))
    shares, correct, wrong, stopped = np.array(kinds).transpose(1, 0, 2)
    if judged and model.judge:
        harsh, lenient = (
            table[model.index[rate.name]] if isinstance(rate, Parameter) else rate.value
            for rate in vars(model.judge).values()
        )
        correct, wrong = correct * (1 - harsh) + wrong * lenient, correct * harsh + wrong * (1 - lenient)
    scale = np.maximum(shares, 1e-300)
    return TaskMix(shares / shares.sum(axis=0), correct / scale, (wrong + stopped) / scale)
