"""Groups the rows of run ledgers into independent units of evidence, and builds the circuit of their chances."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, Circuit
from chainrisk_bayes.inference.log_likelihood import Units
from chainrisk_bayes.inference.possibility import hidden_contexts
from chainrisk_bayes.inference.rows import RowLogic, distinct_rows

type _Trials = tuple[tuple[int, int], ...]  # Each distinct row of one task, and how often it stands there.


class CompiledUnits(NamedTuple):
    """`unit_of` gives the unit of each pattern, and `hidden` the contexts that scenarios have to cover."""

    circuit: Circuit
    units: Units
    unit_of: np.ndarray
    hidden: list[str]


class _UnitList:
    def __init__(self) -> None:
        self.starts = [0]
        self.outputs: list[int] = []
        self.powers: list[float] = []

    def __len__(self) -> int:
        return len(self.starts) - 1

    def append(self, members: Iterable[tuple[int, int]]) -> None:
        """Add the unit whose chance is the product of some values of the circuit, each raised to a power."""
        for value, power in members:
            self.outputs.append(value)
            self.powers.append(power)
        self.starts.append(len(self.outputs))

    def counted(self, counts: np.ndarray) -> Units:
        return Units(np.array(self.starts), np.arange(len(self.outputs)), np.array(self.powers, np.float64), counts)


def compile_units(logic: RowLogic, cells: np.ndarray, counts: np.ndarray, cases: np.ndarray) -> CompiledUnits:
    """Make a unit of each distinct run without a case, and of each distinct set of trials that share one."""
    first, row_of = distinct_rows(cells)
    rows = cells[first]
    hidden = hidden_contexts(logic, rows)
    shocks = [name for name in logic.contexts if name in logic.model.shocks]
    conditions = [name for name in logic.contexts if name in logic.model.conditions]
    trial_chance = logic.of_trials(rows, shocks, hidden)
    task_chance = logic.of_contexts(rows, conditions, hidden)

    units = _UnitList()
    unit_of = np.zeros(len(cases), np.int64)
    alone = cases < 0
    lone_rows, unit_of[alone] = np.unique(row_of[alone], return_inverse=True)
    for value in logic.multiplied(trial_chance[lone_rows], task_chance[lone_rows]).tolist():
        units.append([(value, 1)])

    no_shock = _no_shock(logic, hidden)
    unit_of_trials: dict[_Trials, int] = {}
    task_units = []
    for patterns, trials in _tasks(cases, row_of, counts):
        if trials not in unit_of_trials:
            unit_of_trials[trials] = len(units)
            any_row, _ = trials[0]
            # A task's own chance does not depend on the shocks, so one of their scenarios alone carries it.
            members = [(logic.builder.pair(int(task_chance[any_row]), no_shock), 1)]
            members += [(int(trial_chance[row]), times) for row, times in trials]
            units.append(members)
        unit_of[patterns] = unit_of_trials[trials]
        task_units.append(unit_of_trials[trials])

    unit_counts = np.zeros(len(units))
    np.add.at(unit_counts, unit_of[alone], counts[alone])
    np.add.at(unit_counts, np.array(task_units, np.int64), 1)
    return CompiledUnits(logic.builder.build(units.outputs), units.counted(unit_counts), unit_of, hidden)


def _no_shock(logic: RowLogic, hidden: Sequence[str]) -> int:
    """Return the value that is 1 in the scenarios where no hidden shock is active, and else 0."""
    product = ONE
    for name in hidden:
        if name in logic.model.shocks:
            product = logic.builder.pair(product, logic.builder.setting((name, "inactive")))
    return product


def _tasks(cases: np.ndarray, row_of: np.ndarray, counts: np.ndarray) -> Iterator[tuple[list[int], _Trials]]:
    """Yield the patterns and the trials of each case."""
    patterns_of = defaultdict(list)
    for pattern in np.flatnonzero(cases >= 0).tolist():
        patterns_of[int(cases[pattern])].append(pattern)
    for patterns in patterns_of.values():
        trials: Counter[int] = Counter()
        for pattern in patterns:
            trials[int(row_of[pattern])] += int(counts[pattern])
        yield patterns, tuple(sorted(trials.items()))
