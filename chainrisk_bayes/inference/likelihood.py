"""The exact likelihood of run ledgers and of counts on events, with all that they leave unobserved summed out."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from chainrisk_bayes.engine.interrupts import stop_if_interrupted
from chainrisk_bayes.engine.jit import CORES, on_all_cores
from chainrisk_bayes.engine.varied import SMOOTH_SPREAD
from chainrisk_bayes.errors import LedgerError, LimitError, listed
from chainrisk_bayes.exact.scenarios import Grid, all_scenarios, count_levels
from chainrisk_bayes.inference.beta_binomial import lone_powers
from chainrisk_bayes.inference.counts import Term
from chainrisk_bayes.inference.log_likelihood import LogLikelihood, evaluate
from chainrisk_bayes.inference.model_rows import ModelRows, Part, independent_units
from chainrisk_bayes.inference.units import compile_units, with_all_contexts
from chainrisk_bayes.ledger.evidence import NO_CASE, UPDATE, Runs, joint_cases
from chainrisk_bayes.model.chances import TASK, latent_in_words
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_SCENARIOS = 50_000
GRID_TOLERANCE = 0.01  # In log-likelihood, between draws: it moves a posterior by about 1% of its spread.
_TABLE_TOLERANCE = 0.1  # Likewise. Solving for each varied chance costs ten times as much.
_MANY_TRIALS = 20  # Or attempts, on one task. Their likelihood is so steep that a sampler feels the grid's ripples.
_TASK_TOLERANCE = 3e-7  # In the log-likelihood of each unit, where there is such a task.
_WEIGHTS_OF_A_TASK = 4
_LEAST_REACH = 3.5


class Likelihood:
    """Run ledgers, checked against a model and compiled.

    `cells`, `counts` and `cases` are the ledgers' patterns one after another, under the joint `columns`. `unit_of`
    gives the unit of evidence that each belongs to. With `checked` false, rows may be impossible and empty cells are
    simply not observed, which suits rows that are questions rather than evidence. `term_units` gives the unit of each
    of the `terms`, which come from counts ledgers. The latents start on `grid`, if one is given.

    `injected` marks the units in all of whose runs a fault was forced. An agent's `moves` are units of their own,
    which the unit of a pattern lacks. `unit_counts` has both.

    Evidence that other models explain is in `earlier`, and has no patterns here, only units. `model` then has the
    parameters of all. `weights` has that of each earlier update's runs.
    """

    def __init__(
        self,
        model: Model,
        ledgers: Sequence[Runs],
        terms: Sequence[Term] = (),
        *,
        checked: bool = True,
        grid: Grid | None = None,
        earlier: Sequence[Part] = (),
        weights: Sequence[float] = (),
    ) -> None:
        self.model = model
        self.ledgers = ledgers
        self.terms = terms
        self.notices: list[Notice] = []
        self.is_whole = set(weights) <= {0, 1}
        parts = [Part(model, ledgers, terms), *earlier]
        all_ledgers = [runs for part in parts for runs in part.ledgers]
        ends = np.cumsum([sum(len(runs.counts) for runs in part.ledgers) for part in parts])[:-1]
        all_cases = self._joint_cases(all_ledgers)
        if not (self.is_whole or any(part.model.conditions or part.model.latents for part in parts)):
            all_cases[:] = NO_CASE  # A task's trials share nothing, and so each has just its own weight.
        cases = np.split(all_cases, ends)
        of_patterns = np.split(_weights_of(all_ledgers, all_cases, weights), ends)
        self._rows = ModelRows(parts[0], cases[0], checked=checked)
        self.columns = self._rows.columns
        self.cells = self._rows.cells
        self.counts = self._rows.counts
        self.cases = cases[0]
        self.notices += self._rows.notices
        blocks = [self._rows.block(of_patterns[0])]
        for part, own_cases, own_weights in zip(earlier, cases[1:], of_patterns[1:], strict=True):
            blocks.append(ModelRows(part, own_cases, checked=checked).block(own_weights, blocks[0].logic.builder))
        self._earlier_size = sum(float(np.abs(block.counts) @ block.weights) for block in blocks[1:])
        self._latents = sorted({name for block in blocks for name in block.logic.latents})
        self._setting = with_all_contexts(blocks)
        compiled = compile_units(blocks, self._setting)
        self.circuit, self.units, unit_of, self._hidden, self.injected, self._moves = compiled
        ends = np.cumsum([len(self.counts), len(self._rows.selecting.counts), len(terms)])
        self.unit_of, self._selecting_unit_of, self.term_units, _ = np.split(unit_of, ends)
        # The closed form takes the place of a grid, so it is for a task's difficulty alone.
        self._powers = lone_powers(self.circuit, self.units) if self._latents == [TASK] else None
        has_case = all_cases != NO_CASE
        all_counts = np.concatenate([self.counts[:0], *(runs.counts for runs in all_ledgers)])
        trials = np.bincount(all_cases[has_case], all_counts[has_case]).max(initial=0)
        attempts = max((loop.attempts for part in parts for loop in part.model.loops.values()), default=1)
        self.is_steep = checked and self.gridded == [TASK] and max(trials, attempts) >= _MANY_TRIALS
        self.solved_from = 0.0 if self.is_steep else math.inf  # The spread past which varied chances are solved for.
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
        return self._latents if self._powers is None else []

    @property
    def moves(self) -> Mapping[str, float]:
        """How often each tool followed which, by the share of that move, where paths leave no doubt."""
        return {share: float(self.units.counts[unit]) for share, unit in self._moves.unit_of_share.items()}

    @property
    def size(self) -> float:
        """The number of runs and trials, which bounds the error of rounding."""
        of_terms = sum(abs(term.power) for term in self.terms)
        return float(self.counts.sum()) + of_terms + sum(self.moves.values()) + self._earlier_size

    def unit_counts(self, group_of: np.ndarray) -> "csr_array":
        """Return how many of each unit (columns) each group of patterns holds."""
        from scipy.sparse import csr_array

        selecting = self._rows.selecting
        counts = np.concatenate([independent_units(self.cases, self.counts), selecting.counts]).astype(float)
        groups = np.concatenate([group_of, group_of[selecting.patterns]])
        units = np.concatenate([self.unit_of, self._selecting_unit_of])
        moves = self._moves
        is_own = moves.patterns < len(groups)  # The others are of earlier periods.
        patterns = moves.patterns[is_own]
        runs = np.concatenate([self.counts, selecting.counts])
        counts = np.concatenate([counts, moves.times[is_own] * runs[patterns]])
        groups = np.concatenate([groups, groups[patterns]])
        units = np.concatenate([units, moves.units[is_own]])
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

    def narrow(self, table: np.ndarray, tolerance: float) -> None:
        """Cut off the grid's ends, for as long as the units' changes add up to less than this in every draw."""
        current = self.pointwise(table)
        while self.grid.reach > _LEAST_REACH:
            narrower = Grid(self.grid.step, self.grid.reach - self.grid.step)
            function = self._on_grid(narrower)
            with np.errstate(invalid="ignore"):
                changes = np.abs(self.units.counts) @ np.abs(_pointwise(function, table) - current)
            if not changes.max() <= tolerance:
                return
            self.grid = narrower
            self.log_likelihood = function

    def widen(self, reach: float) -> None:
        wider = Grid(self.grid.step, reach)
        if reach > self.grid.reach and self._affordable(wider):
            self.start_on(wider)

    def explain_zero(self, point: np.ndarray) -> LedgerError:
        """Return the error for a likelihood of 0 that no single row accounts for."""
        pointwise = self.log_likelihood.at(point).pointwise
        unit = int(np.argmin(np.nan_to_num(pointwise, nan=-math.inf)))
        if unit in self.term_units:
            return LedgerError("The model gives a row of counts a chance below 1e-308.")
        if unit not in self.unit_of:
            return LedgerError("The model gives earlier runs, or a `case` that they share with the new, no chance.")
        pattern = int(np.flatnonzero(self.unit_of == unit)[0])
        where = self._rows.where(pattern)
        if self.cases[pattern] != NO_CASE:
            return LedgerError(f"{where}: no one task can give all the rows of this `case`.")
        return LedgerError(f"{where}: this row's chance is below 1e-308. Fit fewer columns at a time.")

    def _change(self, current: np.ndarray, grid: Grid, table: np.ndarray, tolerance: float) -> tuple[float, float]:
        """Return the most by which another grid changes a draw's log-likelihood, and how many tolerances that is."""
        other = _pointwise(self._on_grid(grid), table)
        with np.errstate(invalid="ignore"):
            changes = np.nan_to_num(other - current, posinf=1e3, neginf=-1e3)
        error = float(np.abs(self.units.counts @ changes).max())
        of_one_unit = float(np.abs(changes).max()) if self.is_steep else 0.0
        return error, max(error / tolerance, of_one_unit / _TASK_TOLERANCE)

    def _solve_if_steep(self, current: np.ndarray, table: np.ndarray) -> None:
        """Solve for varied chances if the table's error differs between draws, and so moves the posterior."""
        spreads = table[[parameter.role == "variation" for parameter in self.model.parameters.values()]]
        if not SMOOTH_SPREAD < spreads.max(initial=0) < self.solved_from:
            return
        solved = self.log_likelihood
        if varied := solved.varied:
            solved = solved._replace(varied=varied._replace(solved_from=SMOOTH_SPREAD))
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
        scenarios = grid.size(len(self.gridded)) * count_levels(self._setting, self._hidden)
        return scenarios <= MOST_SCENARIOS and grid.is_sound

    def _on_grid(self, grid: Grid) -> LogLikelihood:
        scenarios = all_scenarios(self._setting, self._hidden, self._latents, grid if self.gridded else Grid(1, 0))
        scenarios = replace(scenarios, solved_from=self.solved_from)
        shock_states = 2 ** sum(name in self._setting.shocks for name in self._hidden)
        return LogLikelihood.of(self.circuit, self.model.index, scenarios, self.units, shock_states, self._powers)

    def _joint_cases(self, ledgers: Sequence[Runs]) -> np.ndarray:
        names = [name for runs in ledgers for name in runs.task_names]
        shared = len(names) - len(set(names))
        if shared:
            text = (
                f"{shared:,} values of `case` stand in several ledgers, and each was taken as one task. If the ledgers "
                "number their tasks apart, give their cases different names."
            )
            self.notices.append(notice("cases_shared", text, ["case"]))
        return joint_cases(ledgers)


def _weights_of(ledgers: Sequence[Runs], cases: np.ndarray, by_update: Sequence[float]) -> np.ndarray:
    """Return each pattern's weight. A task costs a unit for each weight that it has, so many are rounded to a few."""
    if set(by_update) <= {1}:
        return np.ones(len(cases))
    updates = [runs.strata.get(UPDATE, np.full(len(runs.counts), -1)) for runs in ledgers]
    weights = np.array(by_update)[np.concatenate([cases[:0], *updates])]
    tied = cases != NO_CASE
    by_task = pd.Series(weights[tied]).groupby(cases[tied])
    step = by_task.transform("max").to_numpy() / _WEIGHTS_OF_A_TASK
    has_many = by_task.transform("nunique").to_numpy() > _WEIGHTS_OF_A_TASK
    weights[tied] = np.where(has_many, np.round(weights[tied] / step) * step, weights[tied])
    return weights


def _pointwise(function: LogLikelihood, table: np.ndarray) -> np.ndarray:
    draws = table.shape[1]
    terms = np.empty((draws, len(function.units.counts)))

    def evaluate_share(first: int) -> None:
        scratch = function.scratch()
        for draw in range(first, draws, CORES):
            stop_if_interrupted()
            point = table[:, draw].copy()
            evaluate(function, point, 1 - point, np.zeros(0), scratch)
            terms[draw] = scratch.pointwise

    on_all_cores(evaluate_share, range(min(CORES, draws)))
    return terms.T
