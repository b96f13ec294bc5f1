"""Repeated trials of tasks: what a ledger shows of them, and how a model spreads the chance of passing over tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from chainrisk_bayes.engine.evaluation import Inputs, Scenarios, evaluate
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.exact.scenarios import Grid, all_scenarios, count_levels
from chainrisk_bayes.model.chances import Chance, Default, Parameter
from chainrisk_bayes.model.description import OUTCOMES, Model
from chainrisk_bayes.simulation.options import trials_per_case

MOST_KINDS = 5000  # Of task: levels of conditions times points of the latents' grid.
_MOST_SCENARIOS = 200_000
_RELATED = 2.5  # A z-score.
_GRID_REACH = 6  # Standard deviations.
_TINY = 1e-300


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
        results = np.column_stack([passes, fails])[tried].astype(np.int64)
        distinct, position = np.unique(results, axis=0, return_inverse=True)
        passes, fails = distinct.T
        counts = np.bincount(position.ravel(), counts[tried], len(distinct))
        if stopped is None:
            stopped = _stop_at_first_pass(passes, fails, counts)
        return cls(passes, fails, counts, stopped)

    @classmethod
    def of_trials(cls, cases: np.ndarray, passed: np.ndarray, counts: np.ndarray) -> Self:
        passes = np.bincount(cases, counts * passed)
        fails = np.bincount(cases, counts * ~passed)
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
        matrix = np.cov(self.sizes, self.passes / self.sizes, aweights=self.counts, ddof=0)
        size_variance, rate_variance = matrix.diagonal()
        covariance = matrix[0, 1]
        # The correlation times the root of the number of tasks is a z-score. A variance may be 0, so nothing divides.
        return bool(covariance**2 * self.total > _RELATED**2 * size_variance * rate_variance + 1e-12)

    def all_pass(self, tries: int) -> np.ndarray:
        """Return the observed pass^1 to pass^tries, each over the tasks with that many trials."""
        return np.full(tries, np.nan) if self.stopped else self._all_of(self.passes, tries)

    def none_pass(self, tries: int) -> np.ndarray:
        """Return the observed share unsolved after each try: Kaplan and Meier's, if trials stop at a pass."""
        if not self.stopped:
            return self._all_of(self.fails, tries)
        length = max(tries, self.longest) + 1
        ended = np.bincount(self.sizes, self.counts, length)
        solved = np.bincount(self.sizes, self.counts * self.passes, length)
        at_risk = ended[::-1].cumsum()[::-1]
        hazard = solved / np.where(at_risk > 0, at_risk, np.nan)
        return np.cumprod(1 - hazard[1 : tries + 1])

    def first_pass(self, tries: int) -> np.ndarray:
        """Return the observed share of tasks that each try is the first to solve, over those with that many trials.

        It is for trials that go on after a pass.
        """
        shares = np.full(tries, np.nan)
        unsolved = np.ones(len(self.fails))
        for drawn in range(min(tries, self.longest)):
            left = np.maximum(self.sizes - drawn, 1)
            shares[drawn] = np.average(unsolved * self.passes / left, weights=self.counts * (self.sizes > drawn))
            unsolved *= np.maximum(self.fails - drawn, 0) / left
        return shares

    def _all_of(self, events: np.ndarray, tries: int) -> np.ndarray:
        """Return the chance that 1 to `tries` of a task's trials, drawn without replacement, are all events."""
        means = np.full(tries, np.nan)
        by_task = np.ones(len(events))
        for drawn in range(min(tries, self.longest)):
            by_task *= np.maximum(events - drawn, 0) / np.maximum(self.sizes - drawn, 1)
            has_another = self.sizes > drawn
            means[drawn] = np.average(by_task, weights=self.counts * has_another)
        return means


def _stop_at_first_pass(passes: np.ndarray, fails: np.ndarray, counts: np.ndarray) -> bool:
    """Guess so if no task passes twice, the numbers of trials differ, and solved tasks have the fewer."""
    sizes = passes + fails
    if passes.max(initial=0) != 1 or not np.ptp(sizes):
        return False
    solved = passes > 0
    if solved.all():
        return True
    trials_if_solved = np.average(sizes[solved], weights=counts[solved])
    trials_if_unsolved = np.average(sizes[~solved], weights=counts[~solved])
    return bool(trials_if_solved < trials_if_unsolved)


@dataclass(frozen=True)
class TaskMix:
    """Kinds of task (rows), for each draw (columns): their shares, and their chances of passing and of failing."""

    shares: np.ndarray
    passing: np.ndarray
    failing: np.ndarray

    def all_pass(self, tries: int) -> np.ndarray:
        return self._moments(self.passing, tries)

    def none_pass(self, tries: int) -> np.ndarray:
        return self._moments(self.failing, tries)

    def log_chances(self, passes: np.ndarray, fails: np.ndarray) -> np.ndarray:
        """Return the log-chance of so many passes and fails in one given order, for each draw (columns)."""
        log_shares = np.log(np.maximum(self.shares, _TINY))
        log_passing = np.log(np.maximum(self.passing, _TINY))
        log_failing = np.log(np.maximum(self.failing, _TINY))
        log_chances = np.empty((len(passes), self.shares.shape[1]))
        for row, passed, failed in zip(log_chances, passes, fails, strict=True):
            terms = log_shares + passed * log_passing + failed * log_failing
            largest = terms.max(axis=0)
            row[:] = largest + np.log(np.exp(terms - largest).sum(axis=0))
        return log_chances

    def _moments(self, chances: np.ndarray, tries: int) -> np.ndarray:
        moments = np.empty((tries, self.shares.shape[1]))
        terms = self.shares.copy()
        for row in moments:
            terms *= chances
            row[:] = terms.sum(axis=0)
        return np.minimum(moments, 1)


def has_plain_judge(model: Model) -> bool:
    if model.judge is None:
        return True
    rates = (model.judge.false_positive, model.judge.false_negative)
    return all(isinstance(rate, Parameter | Default) for rate in rates)


def need_one_workload(model: Model, job: str) -> None:
    """Refuse to predict the trials of a task where that rests on whether they share their covariates."""
    if len(model.mix.shares) > 1:
        raise ChainRiskError(
            f"{job}: the model does not say whether the trials of one task share their {listed(model.mix.names)}. "
            "Ask at one value, stated as in `values: {8000: 1}`, or make it a condition, which trials share."
        )


def task_grid(model: Model, table: np.ndarray, trials: int) -> Grid:
    """Return a grid that follows the steepest loadings through so many trials, as far as `MOST_KINDS` allows."""
    exact = compiled(model)
    is_loading = [parameter.steepens for parameter in model.parameters.values()]
    steepest = 1.0
    if any(is_loading):
        steepest_by_draw = np.abs(table[is_loading]).max(axis=0)
        steepest = max(1.0, float(np.quantile(steepest_by_draw, 0.95)))
    grid = Grid(min(0.25, 1.5 / steepest / np.sqrt(trials)), _GRID_REACH)
    levels = count_levels(model, [name for name in exact.contexts if name in model.conditions])
    while exact.latents and levels * grid.size(len(exact.latents)) > MOST_KINDS and grid.step < 0.5:
        grid = Grid(grid.step * 1.2, _GRID_REACH)
    return grid


def task_mix(model: Model, table: np.ndarray, grid: Grid, *, judged: bool = False) -> TaskMix:
    """Return the mix whose kinds are the conditions' levels and the latents' values. Each trial draws its shocks.

    It draws its covariates too.
    With `judged`, a pass is what the model's judge calls one. That needs `has_plain_judge`.
    """
    trials_per_case(model, 2)  # Refuses a model whose trials cannot share a task.
    exact = compiled(model)
    inputs = Inputs.of(exact.circuit, table, model.index)
    kinds = []
    for scenarios in _scenarios_by_kind(model, grid):
        outputs = evaluate(exact.circuit, inputs, scenarios)
        share, correct, wrong, *stops = outputs[: 1 + len(OUTCOMES)]
        kinds.append((share, correct, wrong, sum(stops)))
    shares, correct, wrong, stopped = np.array(kinds).transpose(1, 0, 2)

    passed = correct
    failed = wrong
    if judged and model.judge:
        false_positive = _plain_rate(model, table, model.judge.false_positive)
        false_negative = _plain_rate(model, table, model.judge.false_negative)
        passed = correct * (1 - false_positive) + wrong * false_negative
        failed = correct * false_positive + wrong * (1 - false_negative)
    divisor = np.maximum(shares, _TINY)
    return TaskMix(shares / shares.sum(axis=0), passed / divisor, (failed + stopped) / divisor)


def _scenarios_by_kind(model: Model, grid: Grid) -> Iterator[Scenarios]:
    """Yield, for each kind of task, its scenarios: one for each state of the shocks."""
    exact = compiled(model)
    conditions = [name for name in exact.contexts if name in model.conditions]
    shocks = [name for name in exact.contexts if name not in model.conditions]
    contexts = [*conditions, *shocks]  # The last vary fastest, so the scenarios of a kind follow one another.
    shock_states = count_levels(model, shocks)
    points = grid.size(len(exact.latents)) if exact.latents else 1
    size = count_levels(model, contexts) * points
    if size > _MOST_SCENARIOS or size / shock_states > MOST_KINDS:
        raise LimitError(
            f"{listed([*exact.latents, *contexts])} make over {MOST_KINDS:,} kinds of task or {_MOST_SCENARIOS:,} "
            "scenarios, the limits for repeated trials."
        )
    scenarios = all_scenarios(model, contexts, exact.latents, grid)
    for start in range(0, len(scenarios), shock_states):
        kind = slice(start, start + shock_states)
        settings = {key: values[kind] for key, values in scenarios.settings.items()}
        yield Scenarios(scenarios.weights[kind], settings)


def _plain_rate(model: Model, table: np.ndarray, rate: Chance) -> np.ndarray | float:
    if isinstance(rate, Parameter):
        return table[model.index[rate.name]]
    if isinstance(rate, Default):
        return rate.value
    raise TypeError(f"A judge's rate has to be a plain chance here, not {rate!r}.")
