"""Run ledgers as draws from categorical distributions, so that they can be observed and predicted.

A task's pattern is the cells of all its trials. Tasks are in one stratum if they were set up alike: the same number of
trials from the same ledgers, with the same injected faults, covariates and cells that the ledger was selected by. There
patterns exclude each other, provided that which cells are filled is a draw too. It is taken to go with the columns that
every row fills, as often as it does in the ledger. That is a constant factor, which moves no posterior.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.paths import path_columns
from chainrisk_bayes.inference.possibility import possible
from chainrisk_bayes.inference.rows import RowLogic, distinct_rows
from chainrisk_bayes.inference.tasks import task_groups
from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE, ONLY_DELIVERED, SKIPPED, Runs
from chainrisk_bayes.model.description import OUTCOME_COLUMNS, Model
from chainrisk_bayes.study.checks.deliveries import is_rated

if TYPE_CHECKING:
    from scipy.sparse import csr_array

OTHER = "any other"
_MOST_ADDED = 10_000
_FEWEST_RESULTS = 3

type _Trials = tuple[tuple[int, int], ...]  # Each kind of row in a task, and how often it stands there.


@dataclass(frozen=True, eq=False)
class Patterns:
    """The distinct patterns of tasks. A pattern's log chance is `offsets` + `powers` @ that of the units.

    `results` has in words what the model predicts of each, and `setups` what is given in each stratum. The ledgers'
    tasks are `repeats` of each pattern in `sequence`, in an order that is the same for any model.
    """

    counts: np.ndarray
    strata: np.ndarray
    offsets: np.ndarray
    powers: "csr_array"
    results: Sequence[str]
    setups: Sequence[str]
    sequence: np.ndarray
    repeats: np.ndarray

    # Cells are the patterns, and then one for each stratum that stands for any other pattern.

    @cached_property
    def cell_strata(self) -> np.ndarray:
        return np.concatenate([self.strata, np.arange(len(self.setups))])

    @cached_property
    def cell_counts(self) -> np.ndarray:
        return np.concatenate([self.counts, np.zeros(len(self.setups), np.int64)])

    @property
    def cell_results(self) -> list[str]:
        return [*self.results, *[OTHER] * len(self.setups)]

    @property
    def cell_labels(self) -> list[str]:
        setups = (self.setups[stratum] for stratum in self.cell_strata)
        return [" | ".join(filter(None, words)) for words in zip(self.cell_results, setups, strict=True)]

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of tasks in each stratum."""
        return np.bincount(self.strata, self.counts).astype(np.int64)

    def cell_chances(self, pointwise: np.ndarray) -> np.ndarray:
        """Return [cell, draw] from the log-likelihood of [unit, draw]."""
        seen = np.nan_to_num(np.exp(self.offsets[:, None] + self.powers @ pointwise), posinf=1)
        sums = np.zeros((len(self.setups), seen.shape[1]))
        np.add.at(sums, self.strata, seen)
        return np.vstack([seen / np.maximum(sums, 1)[self.strata], np.maximum(1 - sums, 0)])


class _Rows:
    """Numbers each row of the ledgers by several parts of it."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood
        cells = likelihood.cells
        names = list(likelihood.columns)
        covariates = likelihood.model.free_covariates
        self._ledger_of = np.repeat(np.arange(len(likelihood.ledgers)), [len(r.counts) for r in likelihood.ledgers])
        given = [np.isin(names, [*runs.given, "injected", *covariates]) for runs in likelihood.ledgers]
        self._is_given = np.array(given)[self._ledger_of]
        plain = np.where(np.isin(names, covariates), EMPTY, cells)

        _, part = self._numbered(np.where(self._is_given, plain, EMPTY))
        is_outcome = np.isin(names, OUTCOME_COLUMNS)
        # To say only `delivered` is another way of leaving a cell open.
        is_vague = is_outcome & (cells == ONLY_DELIVERED)
        core = np.where(_anywhere_in(part, is_vague) & is_rated(cells), ONLY_DELIVERED, plain)
        core = np.where(_anywhere_in(part, cells == EMPTY), EMPTY, core)
        is_open = is_vague | (plain == EMPTY)

        self.first, self.whole = self._numbered(cells)
        cells, core, plain, is_open = (each[self.first] for each in (cells, core, plain, is_open))
        self._ledger_of, self._is_given = self._ledger_of[self.first], self._is_given[self.first]
        self._first_of_setup, self.setup = self._numbered(np.where(self._is_given, cells, EMPTY))
        _, self.result = distinct_rows(plain)
        _, self.core = self._numbered(core)
        _, self.filling = self._numbered(np.column_stack([core, is_open]))
        _, self.setup_and_core = distinct_rows(np.column_stack([self.setup, self.core]))
        _, self.setup_and_filling = distinct_rows(np.column_stack([self.setup, self.filling]))

    def _numbered(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return distinct_rows(np.column_stack([self._ledger_of, cells]))

    def result_in_words(self, row: int) -> str:
        return self._in_words(row, ~self._is_given[row]) or "empty"

    def setup_in_words(self, setup: int) -> str:
        row = self._first_of_setup[setup]
        ledger = f"ledger {self._ledger_of[row] + 1}" if len(self._likelihood.ledgers) > 1 else ""
        return ", ".join(filter(None, [ledger, self._in_words(row, self._is_given[row])]))

    def _in_words(self, row: int, shown: np.ndarray) -> str:
        codes = np.where(shown, self._likelihood.cells[self.first[row]], EMPTY).tolist()
        return ", ".join(
            f"{name}={'skipped' if code == SKIPPED else values[code]}"
            for (name, values), code in zip(self._likelihood.columns.items(), codes, strict=True)
            if code != EMPTY
        )


def _anywhere_in(part_of: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Return for each cell whether its column has a mark in any row of the same part."""
    found = np.zeros((part_of.max() + 1, marks.shape[1]), np.bool_)
    np.logical_or.at(found, part_of, marks)
    return found[part_of]


def patterns_of(likelihood: Likelihood, is_real: np.ndarray | None = None) -> Patterns:
    """Return the patterns of a likelihood's run ledgers. A row that is not real is predicted, but was never seen."""
    rows = _Rows(likelihood)
    groups = task_groups(likelihood)
    repeats = groups.counts.copy()
    if is_real is not None:
        repeats[groups.of_pattern[~is_real]] = 0
    trials = _trials_by_group(likelihood, rows.whole, groups.of_pattern)
    seen: Counter[_Trials] = Counter()
    for task, count in zip(trials, repeats.tolist(), strict=True):
        seen[task] += count
    with_setup, with_core, with_filling = (_totals(seen, part) for part in (rows.setup, rows.core, rows.filling))
    tasks = [task for task in seen if with_setup[_by(task, rows.setup)] and with_filling[_by(task, rows.filling)]]
    tasks.sort(key=lambda task: (_by(task, rows.setup), [(row, -times) for row, times in task]))

    def offset(task: _Trials) -> float:
        share = with_filling[_by(task, rows.filling)] / with_core[_by(task, rows.core)]
        ways_of_cores = _log_orders(_by(task, rows.setup)) - _log_orders(_by(task, rows.setup_and_core))
        ways_of_rest = _log_orders(_by(task, rows.setup_and_filling)) - _log_orders(task)
        return math.log(share) + ways_of_cores + ways_of_rest

    stratum_of = {setup: number for number, setup in enumerate(sorted(+with_setup))}
    number_of = {task: number for number, task in enumerate(tasks)}
    group_of = {task: group for group, task in enumerate(trials)}
    # Covariates split patterns, so a model with them has its runs in the same order only if they are sorted without.
    places = np.arange(len(trials)) + len(rows.first)
    alone = likelihood.cases == NO_CASE
    places[groups.of_pattern[alone]] = rows.result[rows.whole[alone]]
    order = [group for group in np.argsort(places, kind="stable").tolist() if repeats[group]]
    return Patterns(
        counts=np.array([seen[task] for task in tasks], np.int64),
        strata=np.array([stratum_of[_by(task, rows.setup)] for task in tasks], np.int64),
        offsets=np.array(list(map(offset, tasks))),
        powers=groups.powers[[group_of[task] for task in tasks]],
        results=[_in_words([(rows.result_in_words(row), times) for row, times in task]) for task in tasks],
        setups=[_in_words([(rows.setup_in_words(each), times) for each, times in setup]) for setup in stratum_of],
        sequence=np.array([number_of[trials[group]] for group in order], np.int64),
        repeats=repeats[order],
    )


def _trials_by_group(likelihood: Likelihood, row_of: np.ndarray, group_of: np.ndarray) -> list[_Trials]:
    times = np.where(likelihood.cases == NO_CASE, 1, likelihood.counts)
    trials: dict[int, Counter[int]] = defaultdict(Counter)
    for group, row, count in zip(group_of.tolist(), row_of.tolist(), times.tolist(), strict=True):
        trials[group][row] += count
    return [tuple(sorted(trials[group].items())) for group in range(len(trials))]


def _by(task: _Trials, part_of: np.ndarray) -> _Trials:
    """Return a task's trials, told apart only by one part of their rows."""
    trials: dict[int, int] = defaultdict(int)
    for row, times in task:
        trials[int(part_of[row])] += times
    return tuple(sorted(trials.items()))


def _totals(seen: Mapping[_Trials, int], part_of: np.ndarray) -> Counter[_Trials]:
    totals: Counter[_Trials] = Counter()
    for task, count in seen.items():
        totals[_by(task, part_of)] += count
    return totals


def _log_orders(trials: _Trials) -> float:
    return sum(math.lgamma(times + 1) for _, times in trials)


def _in_words(trials: Sequence[tuple[str, int]]) -> str:
    if len(trials) == 1 and trials[0][1] == 1:
        return trials[0][0]
    return " + ".join(f"{times} × ({words or 'run'})" for words, times in trials)


def at_all_covariates(model: Model, runs: Runs) -> Runs:
    """Append a row for each common result at each of the ledger's covariates and paths, so that it can be predicted."""
    paths = path_columns(model, runs.columns)
    is_covariate = np.isin(list(runs.columns), [*model.free_covariates, *paths])
    if not is_covariate.any():
        return runs
    settings, _ = distinct_rows(runs.cells[:, is_covariate])
    results, which = distinct_rows(np.where(is_covariate, EMPTY, runs.cells))
    commonest = results[
        np.argsort(-np.bincount(which, runs.counts))[: max(_FEWEST_RESULTS, _MOST_ADDED // len(settings))]
    ]
    added = np.where(is_covariate, runs.cells[settings][:, None], runs.cells[commonest]).reshape(-1, len(is_covariate))
    if model.width_covariates or paths:  # What one number of copies, or one path, can show, another may not.
        added = added[possible(RowLogic(model, runs.columns), added)]

    def extended(values: np.ndarray, filler: int) -> np.ndarray:
        return np.append(values, np.full(len(added), filler))

    return replace(
        runs,
        cells=np.vstack([runs.cells, added]),
        counts=extended(runs.counts, 1),
        rows=extended(runs.rows, 0),
        cases=extended(runs.cases, NO_CASE),
        strata={},
        origins=None,
    )
