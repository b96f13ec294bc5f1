"""The exact likelihood of run ledgers and of counts on events, with all that they leave unobserved summed out."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from chainrisk_bayes.engine.jit import CORES, on_all_cores
from chainrisk_bayes.engine.varied import SMOOTH_SPREAD
from chainrisk_bayes.errors import LedgerError, LimitError, listed
from chainrisk_bayes.exact.literals import context_event
from chainrisk_bayes.exact.scenarios import Grid, all_scenarios, count_levels
from chainrisk_bayes.inference.beta_binomial import lone_powers
from chainrisk_bayes.inference.blanks import empty_rows, settle_blanks
from chainrisk_bayes.inference.counts import Term
from chainrisk_bayes.inference.impossible_rows import refuse_impossible, refuse_impossible_counts
from chainrisk_bayes.inference.log_likelihood import LogLikelihood, evaluate
from chainrisk_bayes.inference.rows import RowLogic
from chainrisk_bayes.inference.units import compile_units
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED, Runs, joint_cases
from chainrisk_bayes.model.chances import TASK, contexts_of, latent_in_words
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_SCENARIOS = 50_000
GRID_TOLERANCE = 0.01  # In log-likelihood, between draws: it moves a posterior by about 1% of its spread.
_TABLE_TOLERANCE = 0.1  # Likewise. Solving for each varied chance costs ten times as much.
_MANY_TRIALS = 20  # Or attempts, on one task. Their likelihood is so steep that a sampler feels the grid's ripples.
_TASK_TOLERANCE = 3e-7  # In the log-likelihood of each unit, where there is such a task.
_NO_CASE = -1


class _Selecting(NamedTuple):
    """Rows that divide the chance of a selected ledger's `patterns` by that of their being selected."""

    cells: np.ndarray
    counts: np.ndarray
    patterns: np.ndarray


class Likelihood:
    """Run ledgers, checked against a model and compiled.

    `cells`, `counts` and `cases` are the ledgers' patterns one after another, under the joint `columns`. `unit_of`
    gives the unit of evidence that each belongs to. With `checked` false, rows may be impossible and empty cells are
    simply not observed, which suits rows that are questions rather than evidence. `term_units` gives the unit of each
    of the `terms`, which come from counts ledgers. The latents start on `grid`, if one is given.
    """

    def __init__(
        self,
        model: Model,
        ledgers: Sequence[Runs],
        terms: Sequence[Term] = (),
        *,
        checked: bool = True,
        grid: Grid | None = None,
    ) -> None:
        self.model = model
        self.ledgers = ledgers
        self.notices: list[Notice] = []
        self.terms = terms
        asked = dict.fromkeys(question for term in terms for question in term.answers)
        self._column_of = {question: f"[{number}]" for number, question in enumerate(asked)}  # No name has brackets.
        self.columns = _joint_columns(model, ledgers, checked) | dict.fromkeys(self._column_of.values(), ("no", "yes"))
        self._logic = RowLogic(model, self.columns, {name: question for question, name in self._column_of.items()})
        self._starts = np.cumsum([0, *(len(runs.counts) for runs in ledgers)])
        term_cells = self._term_cells()
        self.cells = np.concatenate([term_cells[:0], *(self._recoded(runs) for runs in ledgers)])
        self.counts = np.concatenate([np.zeros(0, np.int64), *(runs.counts for runs in ledgers)])
        self.cases = self._joint_cases()
        if checked:
            self._check()
            self._check_terms(term_cells)
        self._share_conditions()
        self._selecting = self._selections()
        self.circuit, self.units, unit_of, self._hidden = compile_units(
            self._logic,
            np.concatenate([self.cells, self._selecting.cells, term_cells]),
            np.concatenate([self.counts, self._selecting.counts, [term.power for term in terms]]),
            np.concatenate([self.cases, np.full(len(self._selecting.counts) + len(terms), _NO_CASE)]),
        )
        ends = np.cumsum([len(self.counts), len(self._selecting.counts)])
        self.unit_of, self._selecting_unit_of, self.term_units = np.split(unit_of, ends)
        # The closed form takes the place of a grid, so it is for a task's difficulty alone.
        self._powers = lone_powers(self.circuit, self.units) if self._logic.latents == [TASK] else None
        has_case = self.cases != _NO_CASE
        trials = np.bincount(self.cases[has_case], self.counts[has_case]).max(initial=0)
        attempts = max((loop.attempts for loop in model.loops.values()), default=1)
        self._is_steep = checked and self.gridded == [TASK] and max(trials, attempts) >= _MANY_TRIALS
        self.solved_from = 0.0 if self._is_steep else math.inf  # The spread past which varied chances are solved for.
        self.start_on(grid)

    def start_on(self, grid: Grid | None) -> None:
        """Put the latents on a grid, or on one that suits most ledgers, from which `refine` goes on."""
        self.grid = grid or Grid(step=0.3 if len(self.gridded) < 2 else 0.6, reach=6)
        if not self._affordable(self.grid):
            raise LimitError(
                f"Summing over {listed([*map(latent_in_words, self.gridded), *self._hidden])} takes more than "
                f"{MOST_SCENARIOS:,} scenarios, the limit of a fit. Use fewer latents, or record the hidden shocks and "
                "conditions."
            )
        self.log_likelihood = self._on_grid(self.grid)

    @property
    def gridded(self) -> list[str]:
        """The latents that are summed on a grid."""
        return self._logic.latents if self._powers is None else []

    @property
    def size(self) -> float:
        """The number of runs and trials, which bounds the error of rounding."""
        return float(self.counts.sum()) + sum(abs(term.power) for term in self.terms)

    @property
    def term_counts(self) -> np.ndarray:
        """How many of each unit the counts ledgers hold."""
        return np.bincount(self.term_units, [term.power for term in self.terms], len(self.units.counts))

    def where(self, pattern: int) -> str:
        ledger = int(np.searchsorted(self._starts, pattern, side="right")) - 1
        return self.ledgers[ledger].where(pattern - int(self._starts[ledger]))

    def unit_counts(self, group_of: np.ndarray) -> "csr_array":
        """Return how many of each unit (columns) each group of patterns holds."""
        from scipy.sparse import csr_array

        counts = np.concatenate([_independent_units(self.cases, self.counts), self._selecting.counts]).astype(float)
        groups = np.concatenate([group_of, group_of[self._selecting.patterns]])
        units = np.concatenate([self.unit_of, self._selecting_unit_of])
        return csr_array((counts, (groups, units)), (group_of.max() + 1, len(self.units.counts)))

    def within(self, unit_counts: np.ndarray, kept: np.ndarray) -> Self:
        """Return the same compiled likelihood for a part of the evidence: the patterns `kept`, and their units."""
        part = copy.copy(self)
        part.units = self.units._replace(counts=unit_counts)
        part.log_likelihood = self.log_likelihood.recounted(unit_counts)
        part.counts = self.counts * kept
        return part

    def pointwise(self, table: np.ndarray) -> np.ndarray:
        """Return the log-likelihood of each unit (rows) for each draw. `units.counts` says how often each counts."""
        return _pointwise(self.log_likelihood, table)

    def refine(self, table: np.ndarray, tolerance: float = GRID_TOLERANCE) -> float:
        """Make the latents' grid fine and wide enough for these draws, if it can be. Return the error that is left."""
        if not self.gridded:
            if self.log_likelihood.averages:
                self._solve_if_steep(self.pointwise(table), table)
            return 0.0
        while True:
            current = self.pointwise(table)
            wider = Grid(self.grid.step, self.grid.reach + 1.5)
            finer = Grid(self.grid.step / 1.4, self.grid.reach)
            reach_error, reach_excess = self._change(current, wider, table, tolerance)
            step_error, step_excess = self._change(current, finer, table, tolerance)
            better = wider if reach_excess > step_excess else finer
            if reach_excess + step_excess <= 1 or not self._affordable(better):
                self._solve_if_steep(current, table)
                return reach_error + step_error
            self.log_likelihood = self._on_grid(better)
            self.grid = better

    def explain_zero(self, point: np.ndarray) -> LedgerError:
        """Return the error for a likelihood of 0 that no single row accounts for."""
        pointwise = self.log_likelihood.at(point).pointwise
        unit = int(np.argmin(np.nan_to_num(pointwise, nan=-math.inf)))
        if unit in self.term_units:
            return LedgerError("The model gives a row of counts a chance below 1e-308.")
        pattern = int(np.flatnonzero(self.unit_of == unit)[0])
        if self.cases[pattern] != _NO_CASE:
            return LedgerError(f"{self.where(pattern)}: no one task can give all the rows of this `case`.")
        return LedgerError(f"{self.where(pattern)}: this row's chance is below 1e-308. Fit fewer columns at a time.")

    def _change(self, current: np.ndarray, grid: Grid, table: np.ndarray, tolerance: float) -> tuple[float, float]:
        """Return the most by which another grid changes a draw's log-likelihood, and how many tolerances that is."""
        other = _pointwise(self._on_grid(grid), table)
        with np.errstate(invalid="ignore"):
            changes = np.nan_to_num(other - current, posinf=1e3, neginf=-1e3)
        error = float(np.abs(self.units.counts @ changes).max())
        of_one_unit = float(np.abs(changes).max()) if self._is_steep else 0.0
        return error, max(error / tolerance, of_one_unit / _TASK_TOLERANCE)

    def _solve_if_steep(self, current: np.ndarray, table: np.ndarray) -> None:
        """Solve for varied chances if the table's error differs between draws, and so moves the posterior."""
        spreads = table[[parameter.role == "variation" for parameter in self.model.parameters.values()]]
        if not SMOOTH_SPREAD < spreads.max(initial=0) < self.solved_from:
            return
        solved = self.log_likelihood._replace(varied=self.log_likelihood.varied._replace(solved_from=SMOOTH_SPREAD))
        if panels := solved.averages:
            solved = solved._replace(averages=panels._replace(varied=panels.varied._replace(solved_from=SMOOTH_SPREAD)))
        with np.errstate(invalid="ignore"):
            changes = self.units.counts @ np.nan_to_num(_pointwise(solved, table) - current, posinf=0, neginf=0)
        if changes.std() > _TABLE_TOLERANCE:
            self.solved_from = SMOOTH_SPREAD
            self.log_likelihood = solved

    def _affordable(self, grid: Grid) -> bool:
        if not self.gridded:
            return True
        scenarios = grid.size(len(self.gridded)) * count_levels(self.model, self._hidden)
        return scenarios <= MOST_SCENARIOS and grid.is_sound

    def _on_grid(self, grid: Grid) -> LogLikelihood:
        scenarios = all_scenarios(self.model, self._hidden, self._logic.latents, grid if self.gridded else Grid(1, 0))
        scenarios = replace(scenarios, solved_from=self.solved_from)
        shock_states = 2 ** sum(name in self.model.shocks for name in self._hidden)
        return LogLikelihood.of(self.circuit, self.model.index, scenarios, self.units, shock_states, self._powers)

    def _recoded(self, runs: Runs) -> np.ndarray:
        """Return a ledger's cells under the joint columns and their codes."""
        cells = np.full((len(runs.counts), len(self.columns)), EMPTY, np.int32)
        for (name, values), codes in zip(runs.columns.items(), runs.cells.T, strict=True):
            code_of = {value: code for code, value in enumerate(self.columns[name])}
            # The two marks are -2 and -1, so they index the last two entries.
            joint_codes = np.array([*(code_of[value] for value in values), SKIPPED, EMPTY])
            cells[:, self._logic.position[name]] = joint_codes[codes]
        return cells

    def _term_cells(self) -> np.ndarray:
        cells = np.full((len(self.terms), len(self.columns)), EMPTY, np.int32)
        for row, term in zip(cells, self.terms, strict=True):
            for question, answer in term.answers.items():
                row[self._logic.position[self._column_of[question]]] = answer
        return cells

    def _check_terms(self, cells: np.ndarray) -> None:
        has_happened = np.array([term.power > 0 for term in self.terms], bool)
        refuse_impossible_counts(self._logic, cells[has_happened], [term for term in self.terms if term.power > 0])

    def _joint_cases(self) -> np.ndarray:
        names = [name for runs in self.ledgers for name in runs.task_names]
        shared = len(names) - len(set(names))
        if shared:
            text = (
                f"{shared:,} values of `case` stand in several ledgers, and each was taken as one task. If the ledgers "
                "number their tasks apart, give their cases different names."
            )
            self.notices.append(notice("cases_shared", text, ["case"]))
        return joint_cases(self.ledgers)

    def _selections(self) -> _Selecting:
        """Counts are negative. A task's trials share its conditions, so all but one get back the chance of those."""
        parts = [_Selecting(self.cells[:0], self.counts[:0], np.zeros(0, np.int64))]
        is_condition = np.isin(list(self.columns), list(self.model.conditions))
        for runs, start in zip(self.ledgers, self._starts, strict=False):
            if not runs.given:
                continue
            self.notices.append(_selection_notice(runs))
            patterns = start + np.arange(len(runs.counts))
            cells = np.where(
                np.isin(list(self.columns), [*runs.given, "injected", *self.model.free_covariates]),
                self.cells[patterns],
                EMPTY,
            )
            parts.append(_Selecting(cells, -runs.counts, patterns))
            further_trials = runs.counts - _independent_units(runs.cases, runs.counts)
            further = further_trials > 0
            conditions = np.where(is_condition, cells[further], EMPTY)
            parts.append(_Selecting(conditions, further_trials[further], patterns[further]))
        return _Selecting(*map(np.concatenate, zip(*parts, strict=True)))

    def _check(self) -> None:
        refuse_impossible(self._logic, self.cells, self.counts, self.where)
        before = self.cells.copy()
        for runs, start in zip(self.ledgers, self._starts, strict=False):
            self.notices += settle_blanks(self._logic, runs, self.cells[start : start + len(runs.counts)])
        if (before != self.cells).any():
            refuse_impossible(self._logic, self.cells, self.counts, self.where, "Empty cells were read as `skipped`. ")

    def _share_conditions(self) -> None:
        """Give every trial of a task the levels that any of them shows."""
        trials = np.flatnonzero(self.cases != _NO_CASE)
        if not len(trials):
            return
        for name in self._logic.contexts:
            if name not in self.model.conditions:
                continue
            if shocks := self.model.shocks.keys() & contexts_of(context_event(self.model, name).form):
                raise LedgerError(
                    f"Rows of one `case` share the condition {name!r} but not the shock {min(shocks)!r}, which it is "
                    "`by`. Make that shock a condition, or leave out the column `case`."
                )
            if name in self.columns:
                self._share_level(name, trials)

    def _share_level(self, condition: str, trials: np.ndarray) -> None:
        column = self._logic.position[condition]
        own = self.cells[trials, column]
        level_of_case = np.full(self.cases.max() + 1, EMPTY)
        np.maximum.at(level_of_case, self.cases[trials], own)
        shared = level_of_case[self.cases[trials]]
        clashes = np.flatnonzero((own != EMPTY) & (own != shared))
        if len(clashes):
            first = clashes[0]
            levels = self.columns[condition]
            raise LedgerError(
                f"{self.where(int(trials[first]))}: {condition} is {levels[own[first]]!r} here, but "
                f"{levels[shared[first]]!r} in another row of the same `case`. Trials of one task share their "
                "conditions; what varies is a shock."
            )
        self.cells[trials, column] = shared


def _independent_units(cases: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the units of evidence in each pattern. A case counts once, at its first."""
    units = np.where(cases == _NO_CASE, counts, 0)
    distinct, first = np.unique(cases, return_index=True)
    units[first[distinct != _NO_CASE]] = 1
    return units


def _selection_notice(runs: Runs) -> Notice:
    values = (f"{name} is {runs.columns[name][runs.column(name).max()]}" for name in runs.given)
    text = (
        f"{runs.source} holds only runs in which {' and '.join(values)}. It was taken as selected by that, and says "
        "nothing of how common such runs are. If all real work is like that, state those shares or give counts on them."
    )
    return notice("ledger_selective", text, runs.given)


def _pointwise(function: LogLikelihood, table: np.ndarray) -> np.ndarray:
    draws = table.shape[1]
    terms = np.empty((draws, len(function.units.counts)))

    def evaluate_share(first: int) -> None:
        scratch = function.scratch()
        for draw in range(first, draws, CORES):
            point = table[:, draw].copy()
            evaluate(function, point, 1 - point, np.zeros(0), scratch)
            terms[draw] = scratch.pointwise

    on_all_cores(evaluate_share, range(min(CORES, draws)))
    return terms.T


def _joint_columns(model: Model, ledgers: Sequence[Runs], checked: bool) -> dict[str, tuple[str, ...]]:
    """Return the ledgers' columns with their values, and a column `ran` wherever blanks may have to be settled."""
    columns: dict[str, tuple[str, ...]] = {}
    for runs in ledgers:
        for name, values in runs.columns.items():
            known = model.conditions[name].levels if name in model.conditions else columns.get(name, ())
            columns[name] = tuple(dict.fromkeys((*known, *values)))
        if not checked:
            continue
        for ran, (rows, marks_skips) in empty_rows(model, runs).items():
            may_be_blank = len(rows) > 0 or len(ledgers) > 1
            if may_be_blank and (runs.blank == "skipped" or not marks_skips):
                columns[ran] = ("no", "yes")
    return dict(sorted(columns.items()))
