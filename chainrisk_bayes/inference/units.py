"""Groups the rows of run ledgers into independent units of evidence, and builds the circuit of their chances."""

import functools
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, Circuit
from chainrisk_bayes.errors import LedgerError, ModelError
from chainrisk_bayes.inference.log_likelihood import Units
from chainrisk_bayes.inference.possibility import hidden_contexts
from chainrisk_bayes.inference.rows import RowLogic, distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY
from chainrisk_bayes.model.circumstances import Condition
from chainrisk_bayes.model.description import Model

type _Trials = tuple[tuple[int, int], ...]  # Each distinct row of one task, and how often it stands there.


class Block(NamedTuple):
    """The patterns that one model explains. Each stands `counts` times, and its chance is raised to its weight."""

    logic: RowLogic
    cells: np.ndarray
    counts: np.ndarray
    cases: np.ndarray
    weights: np.ndarray


class Moves(NamedTuple):
    """The plain moves of agents. Each run of the pattern `patterns[i]` has `times[i]` of the unit `units[i]`."""

    unit_of_share: Mapping[str, int]
    patterns: np.ndarray
    units: np.ndarray
    times: np.ndarray


class CompiledUnits(NamedTuple):
    """`unit_of` gives the unit of each pattern, and `hidden` the contexts that scenarios have to cover."""

    circuit: Circuit
    units: Units
    unit_of: np.ndarray
    hidden: list[str]
    injected: np.ndarray  # Whether a fault was forced in all the runs of a unit.
    moves: Moves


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


def with_all_contexts(blocks: Sequence[Block]) -> Model:
    """Return the first block's model, with the conditions, levels and shocks of the others too."""
    model = blocks[0].logic.model
    contexts = dict(model.contexts)
    for block in blocks[1:]:
        for name, context in block.logic.model.contexts.items():
            known = contexts.setdefault(name, context)
            if type(known) is not type(context):
                raise ModelError(f"{name!r} is a shock in one period and a condition in another. Rename the new one.")
            if isinstance(known, Condition) and isinstance(context, Condition):
                contexts[name] = replace(known, levels=tuple(dict.fromkeys((*known.levels, *context.levels))))
    return model if contexts == model.contexts else replace(model, contexts=contexts)


class _Chances:
    """The chances of all blocks' distinct rows, numbered one after another, under the same scenarios."""

    def __init__(self, blocks: Sequence[Block], setting: Model) -> None:
        self.builder = blocks[0].logic.builder
        self._setting = setting
        self._logics = [block.logic for block in blocks]
        distinct = [distinct_rows(block.cells) for block in blocks]
        self._rows = [block.cells[first] for block, (first, _) in zip(blocks, distinct, strict=True)]
        self._starts = np.cumsum([0, *map(len, self._rows)]).tolist()
        self.row_of = np.concatenate([which + start for (_, which), start in zip(distinct, self._starts, strict=False)])
        tables = list(zip(self._logics, self._rows, strict=True))
        hidden = dict.fromkeys(name for logic, rows in tables for name in hidden_contexts(logic, rows))
        self.hidden = sorted(hidden, key=lambda name: name in setting.shocks)
        self.trials = np.concatenate([self._of_trials(logic, rows) for logic, rows in tables])
        self.tasks = np.concatenate([self._of_tasks(logic, rows) for logic, rows in tables])
        self.injected = np.concatenate([_codes(logic, rows, "injected") != EMPTY for logic, rows in tables])
        self._across = functools.cache(self._across_blocks)

    def _of_trials(self, logic: RowLogic, rows: np.ndarray) -> np.ndarray:
        shocks = self._setting.shocks
        chances = logic.of_trials(rows, [name for name in logic.contexts if name in shocks], self.hidden)
        return logic.multiplied(chances, np.full(len(rows), self.once(shocks.keys() - logic.contexts)))

    def _of_tasks(self, logic: RowLogic, rows: np.ndarray) -> np.ndarray:
        conditions = self._setting.conditions
        chances = logic.of_contexts(rows, [name for name in logic.contexts if name in conditions], self.hidden)
        return logic.multiplied(chances, np.full(len(rows), self.once(conditions.keys() - logic.contexts)))

    def once(self, contexts: Collection[str]) -> int:
        """Return the value that is 1 at the first level of these, so that what does not rest on them counts once."""
        product = ONE
        for name in self.hidden:
            if name in contexts:
                product = self.builder.pair(product, self.builder.setting((name, self._setting.levels(name)[0])))
        return product

    def of_task(self, rows: Sequence[int]) -> int:
        """Return the chance of a task's conditions, given the rows of its trials in order."""
        first_rows: dict[int, int] = {}
        for row in rows:
            first_rows.setdefault(bisect_right(self._starts, row) - 1, row)
        return int(self.tasks[rows[0]]) if len(first_rows) == 1 else self._across(tuple(first_rows.items()))

    def _across_blocks(self, first_rows: tuple[tuple[int, int], ...]) -> int:
        """A task's level is drawn once, by the latest model that knows the condition. Any trial may show it."""
        tables = [(self._logics[block], self._rows[block][[row - self._starts[block]]]) for block, row in first_rows]
        product = ONE
        for name in self._setting.conditions:
            knowing = [(logic, row) for logic, row in tables if name in logic.contexts]
            if not knowing:
                product = self.builder.pair(product, self.once([name]))
                continue
            latest, cells = knowing[0]
            product = self.builder.pair(product, int(latest.of_contexts(cells, [name], self.hidden)[0]))
            codes = [(logic, _codes(logic, row, name)[0]) for logic, row in knowing]
            shown = sorted({logic.columns[name][code] for logic, code in codes if code != EMPTY})
            if len(shown) > 1:
                raise LedgerError(
                    f"A `case` has {name} {shown[0]!r} in one period and {shown[1]!r} in another. Trials of one task "
                    "share their conditions. If these are different tasks, give the new cases other names."
                )
            if shown and name in self.hidden:
                product = self.builder.pair(product, self.builder.setting((name, shown[0])))
        return product


def _codes(logic: RowLogic, rows: np.ndarray, column: str) -> np.ndarray:
    return rows[:, logic.position[column]] if column in logic.position else np.full(len(rows), EMPTY)


def compile_units(blocks: Sequence[Block], setting: Model) -> CompiledUnits:
    """Make a unit of each distinct run without a case, and of each distinct set of trials that share one. Last comes
    one for each of the agents' plain moves.

    The latest block is first, and `setting` has the contexts of all.
    """
    chances = _Chances(blocks, setting)
    builder = chances.builder
    counts = np.concatenate([block.counts for block in blocks])
    cases = np.concatenate([block.cases for block in blocks])
    weights = np.concatenate([block.weights for block in blocks])

    units = _UnitList()
    unit_of = np.zeros(len(cases), np.int64)
    alone = cases < 0
    lone_rows, unit_of[alone] = np.unique(chances.row_of[alone], return_inverse=True)
    for value in blocks[0].logic.multiplied(chances.trials[lone_rows], chances.tasks[lone_rows]).tolist():
        units.append([(value, 1)])
    unit_counts = np.bincount(unit_of[alone], (counts * weights)[alone], len(units)).tolist()
    injected = chances.injected[lone_rows].tolist()

    # A task's own chance does not depend on the shocks, so one of their scenarios alone carries it.
    no_shock = chances.once(setting.shocks)
    unit_of_trials: dict[_Trials, int] = {}
    unit_of_case = np.zeros(cases.max(initial=0) + 1, np.int64)
    for case, trials, weight in _tasks(cases[~alone], chances.row_of[~alone], counts[~alone], weights[~alone]):
        if trials not in unit_of_trials:
            unit_of_trials[trials] = len(units)
            rows = [row for row, _ in trials]
            members = [(builder.pair(chances.of_task(rows), no_shock), 1)]
            members += [(int(chances.trials[row]), times) for row, times in trials]
            units.append(members)
            unit_counts.append(0.0)
            injected.append(chances.injected[rows].all())
        unit_of_case[case] = unit_of_trials[trials]
        unit_counts[unit_of_trials[trials]] += weight
    unit_of[~alone] = unit_of_case[cases[~alone]]
    of_any_scenario = chances.once(chances.hidden)
    moves = _plain_moves(blocks, len(units))
    for name in moves.unit_of_share:
        share, _ = builder.parameter(name)
        units.append([(builder.pair(share, of_any_scenario), 1)])
        injected.append(False)
    made = np.bincount(moves.units, moves.times * (counts * weights)[moves.patterns], len(units))
    unit_counts += made[len(unit_counts) :].tolist()
    counted = units.counted(np.array(unit_counts, np.float64))
    circuit = builder.build(units.outputs)
    return CompiledUnits(circuit, counted, unit_of, chances.hidden, np.array(injected, bool), moves)


def _plain_moves(blocks: Sequence[Block], first_unit: int) -> Moves:
    unit_of_share: dict[str, int] = {}
    patterns: list[int] = []
    units: list[int] = []
    times: list[int] = []
    start = 0
    for block in blocks:
        for row, made in block.logic.plain_moves(block.cells):
            patterns += [start + row] * len(made)
            units += (unit_of_share.setdefault(share, first_unit + len(unit_of_share)) for share in made)
            times += made.values()
        start += len(block.cells)
    return Moves(unit_of_share, np.array(patterns, np.int64), np.array(units, np.int64), np.array(times, np.int64))


def _tasks(
    cases: np.ndarray, rows: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> Iterator[tuple[int, _Trials, float]]:
    """Yield each case with its trials and their weight.

    Older trials weigh less, and it is their chance given the later ones that is raised to that power. That comes to
    a unit for the trials from each time on, and weights that add up to the latest's: a task never counts twice.
    """
    distinct_weights, ages = np.unique(-weights, return_inverse=True)
    first, which = distinct_rows(np.column_stack([cases, ages, rows]))
    entries = np.column_stack([cases[first], ages[first], rows[first], np.bincount(which, counts).astype(np.int64)])
    weight_at = (-distinct_weights).tolist()
    for case, of_case in groupby(entries.tolist(), key=itemgetter(0)):
        trials: dict[int, int] = {}
        weight = 0.0
        for _, age, row, times in of_case:
            if weight_at[age] < weight:
                yield case, tuple(sorted(trials.items())), weight - weight_at[age]
            weight = weight_at[age]
            trials[row] = trials.get(row, 0) + times
        if weight:
            yield case, tuple(sorted(trials.items())), weight
