"""Sums the latent of each execution of a panel out of a diagram, at a cost that adds up over the executions.

The events of one execution, its *ballot*, stand side by side in the diagram's order. Each path enters that stretch at
one node and leaves it for another. The chance of that passage, averaged over the latent, takes the stretch's place.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from chainrisk_bayes.engine.circuit import FIRST_PARAMETER, ONE, ZERO, Circuit, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Inputs, differentiate, evaluate
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.trees.grids import Points

MOST_BALLOT_NODES = 2**21
_MOST_OPERATIONS = 4_000_000
_CELLS_AT_ONCE = 1e7


class _Split(NamedTuple):
    """`inner` gives the passages' chances at one value of the latent. `outer` reads their averages.

    A parameter's key is an event's number, and the passages are numbered on from the last event. `passages` has
    their values in the inner circuit's `builder`.
    """

    outer: Circuit
    inner: Circuit
    builder: CircuitBuilder
    passages: list[int]


class _Splitter:
    """Takes apart the circuit of a diagram, in which each operation is a node."""

    def __init__(self, circuit: Circuit, ballots: Sequence[str]) -> None:
        self.outer = CircuitBuilder()
        self.inner = CircuitBuilder()
        self.passages: dict[int, int] = {}
        self._ballots = ballots
        self._values = {ZERO: ZERO, ONE: ONE}
        self._stretch: dict[int, str] = {}  # The ballot of each node that is in one.
        self._exits: dict[int, dict[int, int]] = {}  # Its chance of leaving the stretch for each node.
        for node, operation in enumerate(circuit.ops.tolist(), circuit.first_op):
            self._add(node, *operation)

    def _add(self, node: int, yes: int, high: int, no: int, low: int) -> None:
        event = (yes - FIRST_PARAMETER) // 2
        ballot = self._ballots[event]
        happens, does_not = (self.inner if ballot else self.outer).parameter(event)
        if no == ONE:  # In a sum over cut sets.
            does_not = ONE
        if not ballot:
            self._values[node] = self.outer.pair(happens, self.value(high), does_not, self.value(low))
            return
        above, below = self._exits_from(high, ballot), self._exits_from(low, ballot)
        self._stretch[node] = ballot
        self._exits[node] = {
            to: self.inner.pair(happens, above.get(to, ZERO), does_not, below.get(to, ZERO)) for to in above | below
        }
        if len(self.inner) > _MOST_OPERATIONS:
            raise LimitError(
                f"Summing out the spread at {ballot} needs over {_MOST_OPERATIONS:,} operations. Give that panel "
                "fewer members, or take its figures from the result's `summary` and `contributions`."
            )

    def _exits_from(self, node: int, ballot: str) -> dict[int, int]:
        if self._stretch.get(node) == ballot:
            return self._exits[node]
        return {} if node == ZERO else {self.value(node): ONE}

    def value(self, node: int) -> int:
        """Return a node's value in the outer circuit, for a path that has met no event of its ballot yet."""
        if node not in self._values:
            terms = []
            for to, chance in self._exits[node].items():
                passage = self.passages.setdefault(chance, len(self._ballots) + len(self.passages))
                terms.append((self.outer.parameter(passage)[0], to))
            self._values[node] = self.outer.dot(terms)
        return self._values[node]


@functools.lru_cache(maxsize=4)
def _split(circuit: Circuit, ballots: tuple[str, ...]) -> _Split:
    splitter = _Splitter(circuit, ballots)
    outer = splitter.outer.build([splitter.value(node) for node in circuit.outputs.tolist()])
    passages = list(splitter.passages)
    return _Split(outer, splitter.inner.build(passages), splitter.inner, passages)


@functools.lru_cache(maxsize=2)
def _weighted_sum(circuit: Circuit, ballots: tuple[str, ...]) -> Circuit:
    """Return the circuit that adds up a diagram's passages, each times a parameter."""
    _, _, builder, passages = _split(circuit, ballots)
    terms = [(builder.parameter(key)[0], chance) for key, chance in enumerate(passages, len(ballots))]
    return builder.build([builder.dot(terms)])


def _inputs(
    circuit: Circuit, table: np.ndarray, rows: Mapping[int, int] | range, forced: Mapping[int, float]
) -> Inputs:
    keys = np.array(circuit.parameters, int).tolist()
    sources = np.array([-1 if key in forced else rows[key] for key in keys], np.int64)
    return Inputs(np.ascontiguousarray(table), sources, np.array([forced.get(key, 0.0) for key in keys], float))


@dataclass(frozen=True, eq=False)
class Ballots:
    """`names` has each event's ballot, if any. `rows` has where `table` holds such an event's chance at the `points`.

    The methods' `outer` is the table of all events. Its columns are the draws, or the `points` of a run's latents.
    """

    names: tuple[str, ...]
    rows: Mapping[int, int]
    table: np.ndarray
    points: Points

    def scaled(self, events: Sequence[int], factor: float) -> Self:
        rows = {event: self.rows[event] + len(self.table) for event in events if event in self.rows}
        return replace(self, rows={**self.rows, **rows}, table=np.vstack([self.table, factor * self.table]))

    def together(self, events: Sequence[int]) -> np.ndarray:
        """Return for each draw the chance that all of these events happen, each of which is in a ballot."""
        by_ballot: dict[str, list[int]] = {}
        for event in events:
            by_ballot.setdefault(self.names[event], []).append(self.rows[event])
        return np.prod([self._mean_product(tuple(sorted(rows))) for rows in by_ballot.values()], axis=0)

    @functools.cached_property
    def _products(self) -> dict[tuple[int, ...], np.ndarray]:
        return {}

    def _mean_product(self, rows: tuple[int, ...]) -> np.ndarray:
        if rows not in self._products:
            self._products[rows] = self.points.summed(self.table[list(rows)].prod(axis=0))
        return self._products[rows]

    def norms(self, power: int) -> dict[int, float]:
        """Return each event's norm: the root of the mean of this power of its chance."""
        norms = self.points.summed(self.table**power).mean(axis=1) ** (1 / power)
        return {event: float(norms[row]) for event, row in self.rows.items()}

    def evaluate(
        self, circuit: Circuit, outer: np.ndarray, points: Points | None, forced: Mapping[int, float]
    ) -> np.ndarray:
        """Return a diagram's outputs for each column."""
        split = _split(circuit, self.names)
        draws = points.draws if points else np.arange(outer.shape[1])
        outputs = []
        for part, columns, own_draws in self._parts(len(split.passages), draws):
            inputs = part.outer_inputs(split, outer[:, columns], own_draws, forced)
            outputs.append(evaluate(split.outer, inputs))
        return np.hstack(outputs)

    def _parts(self, rows: int, draws: np.ndarray) -> Iterator[tuple[Self, slice, np.ndarray]]:
        """Yield as many draws at a time as memory allows: their ballots, their columns and those columns' draws."""
        count = len(self.points.starts)
        step = math.ceil(_CELLS_AT_ONCE * count / ((rows + 1) * (len(draws) + len(self.points.draws))))
        for first in range(0, count, step):
            columns = slice(*np.searchsorted(draws, [first, first + step]))
            own = slice(*np.searchsorted(self.points.draws, [first, first + step]))
            starts = self.points.starts[first : first + step] - own.start
            points = Points({}, self.points.weights[own], self.points.draws[own] - first, starts)
            yield replace(self, table=self.table[:, own], points=points), columns, draws[columns] - first

    def outer_inputs(self, split: _Split, outer: np.ndarray, draws: np.ndarray, forced: Mapping[int, float]) -> Inputs:
        """Return what the outer circuit reads, in columns that belong to these `draws`."""
        averages = self.points.summed(evaluate(split.inner, _inputs(split.inner, self.table, self.rows, forced)))
        table = np.vstack([outer, averages[:, draws]])
        return _inputs(split.outer, table, range(len(table)), forced)

    def slopes(self, circuit: Circuit, outer: np.ndarray, points: Points | None) -> tuple[np.ndarray, np.ndarray]:
        """Return a diagram's value and derivatives for each column, as `Sample.slopes` describes them."""
        split = _split(circuit, self.names)
        draws = points.draws if points else np.arange(outer.shape[1])
        inputs = self.outer_inputs(split, outer, draws, {})
        value, by_parameter = differentiate(split.outer, inputs, range(len(inputs.rows)))
        by_key = np.zeros_like(inputs.table)
        by_key[inputs.rows] = by_parameter
        slopes, by_passage = np.split(by_key, [len(outer)])
        if points:
            by_passage = points.summed(by_passage)
        for event, slope in self._inner_slopes(_weighted_sum(circuit, self.names), by_passage):
            slopes[event] = slope[draws]
        return value, slopes

    def _inner_slopes(self, total: Circuit, by_passage: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Hand the derivatives by the passages on to the ballots' events, by the chain rule."""
        table = np.vstack([self.table, by_passage[:, self.points.draws]])
        rows = {len(self.names) + number: len(self.table) + number for number in range(len(by_passage))}
        events = [event for event in self.rows if event in total.parameters]
        positions = [total.parameters.index(event) for event in events]
        _, slopes = differentiate(total, _inputs(total, table, {**self.rows, **rows}, {}), positions)
        for event, slope in zip(events, slopes, strict=True):
            chance = self.table[self.rows[event]]
            yield event, self.points.summed(slope * chance) / np.maximum(self.points.summed(chance), 1e-300)
