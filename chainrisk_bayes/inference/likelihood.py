"""The exact likelihood of run ledgers, with everything that they leave unobserved summed out."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from chainrisk_bayes.engine.circuit import ONE
from chainrisk_bayes.engine.jit import CORES, on_all_cores
from chainrisk_bayes.errors import LedgerError, LimitError, listed
from chainrisk_bayes.exact.literals import context_event
from chainrisk_bayes.exact.scenarios import Grid, all_scenarios, count_levels
from chainrisk_bayes.inference.possibility import (
    empty_rows,
    hidden_contexts,
    refuse_impossible,
    selective_ledgers,
    settle_blanks,
)
from chainrisk_bayes.inference.program import Program, Units, log_likelihood
from chainrisk_bayes.inference.rows import RowLogic, distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED, Runs
from chainrisk_bayes.model.chances import contexts_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice

MOST_SCENARIOS = 50_000
GRID_TOLERANCE = 0.01  # In log-likelihood, between draws: it moves a posterior by about 1% of its spread.


class Likelihood:
    """Run ledgers, checked against a model and compiled.

    `cells`, `counts` and `cases` are the ledgers' patterns one after another, under the joint `columns`. `unit_of`
    gives the unit of evidence that each belongs to. With `checked` false, rows may be impossible and empty cells are
    simply not observed, which suits rows that are questions rather than evidence.
    """

    def __init__(self, model: Model, ledgers: Sequence[Runs], *, checked: bool = True) -> None:
        self.model, self.ledgers = model, ledgers
        self.notices: list[Notice] = []
        self.columns = _joint_columns(model, ledgers, checked)
        self._logic = RowLogic(model, self.columns)
        self._starts = np.cumsum([0, *(len(runs.counts) for runs in ledgers)])
        self.cells = np.concatenate([self._recoded(runs) for runs in ledgers])
        self.counts = np.concatenate([runs.counts for runs in ledgers])
        self.cases = self._joint_cases()
        if checked:
            self._check()
        self._share_conditions()
        self._compile()
        self.grid = Grid(0.3 if len(self.latents) < 2 else 0.6, 6)
        if not self._affordable(self.grid):
            raise LimitError(
                f"Summing over {listed([*self.latents, *self._hidden])} takes more than {MOST_SCENARIOS:,} scenarios, "
                "the limit of a fit. Use fewer latents, or record the hidden shocks and conditions."
            )
        self.program = self._program(self.grid)

    @property
    def latents(self) -> list[str]:
        return self._logic.latents

    def where(self, pattern: int) -> str:
        ledger = int(np.searchsorted(self._starts, pattern, side="right")) - 1
        return self.ledgers[ledger].where(pattern - int(self._starts[ledger]))

    def pointwise(self, table: np.ndarray, program: Program | None = None) -> np.ndarray:
        """Return the log-chance of each unit (rows) for each draw. `units.counts` says how often each was seen."""
        program = program or self.program
        logs = np.empty((table.shape[1], len(program.counts)))

        def some(first: int) -> None:
            scratch, gradient = program.scratch(), np.zeros(len(table))
            for draw in range(first, len(logs), CORES):
                point = table[:, draw].copy()
                log_likelihood(point, 1 - point, gradient, program.arrays, scratch)
                logs[draw] = scratch[2]

        on_all_cores(some, range(min(CORES, len(logs))))
        return logs.T

    def refine(self, table: np.ndarray, tolerance: float = GRID_TOLERANCE) -> float:
        """Make the latents' grid fine and wide enough for these draws, if it can be. Return the error that is left."""
        if not self.latents:
            return 0.0

        def change(grid: Grid) -> float:
            better = self.pointwise(table, self._program(grid))
            with np.errstate(invalid="ignore"):
                gaps = self.units.counts @ np.nan_to_num(better - found, posinf=1e3, neginf=-1e3)
            return float(np.abs(gaps).max())

        while True:
            found = self.pointwise(table)
            wider, finer = Grid(self.grid.step, self.grid.reach + 1.5), Grid(self.grid.step / 1.4, self.grid.reach)
            cut, coarse = change(wider), change(finer)
            better = wider if cut > coarse else finer
            if cut + coarse <= tolerance or not self._affordable(better):
                return cut + coarse
            self.grid, self.program = better, self._program(better)

    def _affordable(self, grid: Grid) -> bool:
        points = grid.size(len(self.latents))
        return not self.latents or (
            points * count_levels(self.model, self._hidden) <= MOST_SCENARIOS and grid.step > 0.004
        )

    def _program(self, grid: Grid) -> Program:
        scenarios = all_scenarios(self.model, self._hidden, self.latents, grid)
        inner = 2 ** sum(name in self.model.shocks for name in self._hidden)
        return Program.of(self.circuit, self.model.index, scenarios, self.units, inner)

    def _recoded(self, runs: Runs) -> np.ndarray:
        cells = np.full((len(runs.counts), len(self.columns)), EMPTY, np.int32)
        for (name, values), codes in zip(runs.columns.items(), runs.cells.T, strict=True):
            code_of = {value: code for code, value in enumerate(self.columns[name])}
            # The two marks are -2 and -1, so they index the last two entries.
            cells[:, self._logic.position[name]] = np.array([*map(code_of.__getitem__, values), SKIPPED, EMPTY])[codes]
        return cells

    def _joint_cases(self) -> np.ndarray:
        numbers: dict[str, int] = {}
        cases, shared = [], 0
        for runs in self.ledgers:
            names = runs.case_names or [str(code) for code in range(runs.cases.max(initial=-1) + 1)]
            shared += len(numbers.keys() & set(names))
            cases.append(np.array([*(numbers.setdefault(name, len(numbers)) for name in names), -1])[runs.cases])
        if shared:
            text = (
                f"{shared:,} values of `case` stand in several ledgers, and each was taken as one task. If the ledgers "
                "number their tasks apart, give their cases different names."
            )
            self.notices.append(notice("cases_shared", text, ["case"]))
        return np.concatenate(cases)

    def _check(self) -> None:
        refuse_impossible(self._logic, self.cells, self.where)
        before = self.cells.copy()
        for runs, start in zip(self.ledgers, self._starts, strict=False):
            self.notices += settle_blanks(self._logic, runs, self.cells[start : start + len(runs.counts)])
        self.notices += selective_ledgers(self._logic, self.ledgers)
        if (before != self.cells).any():
            refuse_impossible(self._logic, self.cells, self.where, "Empty cells were read as `skipped`. ")

    def _share_conditions(self) -> None:
        """Give every trial of a task the levels that any of them shows."""
        trials = np.flatnonzero(self.cases >= 0)
        if not len(trials):
            return
        for name in (name for name in self._logic.contexts if name in self.model.conditions):
            if shocks := self.model.shocks.keys() & contexts_of(context_event(self.model, name).form):
                raise LedgerError(
                    f"Rows of one `case` share the condition {name!r} but not the shock {min(shocks)!r}, which it is "
                    "`by`. Make that shock a condition, or leave out the column `case`."
                )
            if name in self.columns:
                column = self.cells[:, self._logic.position[name]]
                level = np.full(self.cases.max() + 1, EMPTY)
                np.maximum.at(level, self.cases[trials], column[trials])
                shared = level[self.cases[trials]]
                if len(clashes := np.flatnonzero((column[trials] != EMPTY) & (column[trials] != shared))):
                    one, other = (self.columns[name][code[clashes[0]]] for code in (column[trials], shared))
                    raise LedgerError(
                        f"{self.where(int(trials[clashes[0]]))}: {name} is {one!r} here, but {other!r} in another row "
                        "of the same `case`. Trials of one task share their conditions; what varies is a shock."
                    )
                column[trials] = shared

    def _compile(self) -> None:
        logic, model = self._logic, self.model
        first, kind = distinct_rows(self.cells)
        cells = self.cells[first]
        self._hidden = hidden_contexts(logic, cells)
        shocks = [name for name in logic.contexts if name in model.shocks]
        trial = logic.multiplied(logic.of_runs(cells), logic.of_contexts(cells, shocks, self._hidden))
        task = logic.of_contexts(cells, [name for name in logic.contexts if name in model.conditions], self._hidden)

        alone = self.cases < 0
        self.unit_of = np.zeros(len(alone), np.int64)
        kinds, self.unit_of[alone] = np.unique(kind[alone], return_inverse=True)
        outputs = logic.multiplied(trial[kinds], task[kinds]).tolist()
        starts, powers = list(range(len(kinds) + 1)), [1.0] * len(kinds)
        counts = np.bincount(self.unit_of[alone], self.counts[alone], len(kinds)).tolist()

        # A task's own chance does not depend on the shocks, so one of their scenarios alone carries it.
        once = ONE
        for name in (name for name in self._hidden if name in model.shocks):
            once = logic.builder.pair(once, logic.builder.setting((name, "inactive")))
        patterns_of: dict[int, list[int]] = {}
        for pattern in np.flatnonzero(~alone).tolist():
            patterns_of.setdefault(int(self.cases[pattern]), []).append(pattern)
        units: dict[tuple[tuple[int, int], ...], int] = {}
        for patterns in patterns_of.values():
            trials: Counter[int] = Counter()
            for pattern in patterns:
                trials[int(kind[pattern])] += int(self.counts[pattern])
            members = tuple(sorted(trials.items()))
            if members not in units:
                units[members] = len(counts)
                outputs += [logic.builder.pair(int(task[members[0][0]]), once), *(int(trial[k]) for k, _ in members)]
                powers += [1.0, *(float(times) for _, times in members)]
                starts.append(len(outputs))
                counts.append(0.0)
            self.unit_of[patterns] = units[members]
            counts[units[members]] += 1
        self.circuit = logic.builder.build(outputs)
        self.units = Units(np.array(starts), np.arange(len(outputs)), np.array(powers), np.array(counts, np.float64))

    def explain_zero(self, point: np.ndarray) -> LedgerError:
        """Return the error for a likelihood of 0 that no single row accounts for."""
        unit = int(np.argmin(np.nan_to_num(self.program(point)[2], nan=-math.inf)))
        pattern = int(np.flatnonzero(self.unit_of == unit)[0])
        if self.cases[pattern] >= 0:
            return LedgerError(f"{self.where(pattern)}: no one task can give all the rows of this `case`.")
        return LedgerError(f"{self.where(pattern)}: this row's chance is below 1e-308. Fit fewer columns at a time.")


def _joint_columns(model: Model, ledgers: Sequence[Runs], checked: bool) -> dict[str, tuple[str, ...]]:
    columns: dict[str, tuple[str, ...]] = {}
    for runs in ledgers:
        for name, values in runs.columns.items():
            known = model.conditions[name].levels if name in model.conditions else columns.get(name, ())
            columns[name] = tuple(dict.fromkeys((*known, *values)))
        if checked:
            for ran, (rows, said) in empty_rows(model, runs).items():
                if (len(rows) or len(ledgers) > 1) and (runs.blank == "skipped" or not said):
                    columns[ran] = "no", "yes"
    return dict(sorted(columns.items()))
