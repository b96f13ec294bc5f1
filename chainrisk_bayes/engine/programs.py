"""Programs of operations on a decision diagram, and how the conjunctions of a formula become one.

A program reads and writes numbered *places*, each of which holds a node. Places 0 and 1 hold false and true.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.apply import AND, LINE_WIDTH, NODE, OR, READ_A, READ_B, WITHOUT
from chainrisk_bayes.engine.formula import FALSE, TRUE, Formula, is_negated, node_of
from chainrisk_bayes.engine.nodes import TERMINALS


class Line(NamedTuple):
    """An operation, the place that it writes and the two that it reads. Arrays stand for one line at each node."""

    operation: int
    target: int | np.ndarray
    a: int | np.ndarray
    b: int | np.ndarray = FALSE
    level: int | np.ndarray = 0  # Of a `NODE`.


class _Held(NamedTuple):
    """Where a node of the formula is held."""

    level: int  # The first that it can depend on.
    place: int
    negated: bool  # The place holds its negation.


class Program:
    """Line i writes place i + 2.

    A place may hold the negation of its node, so that a negation costs nothing until `place` is asked for it.
    """

    def __init__(self, formula: Formula, levels: Mapping[int, int]) -> None:
        self._formula = formula
        self._lines: list[tuple[int, int, int, int, int]] = []  # Plain tuples are made far sooner than a `Line`.
        self._care_set = TRUE
        self._held = {node_of(FALSE): _Held(len(levels), FALSE, False)}
        for node, level in levels.items():
            self._held[node] = _Held(level, self._write(NODE, FALSE, TRUE, level), False)

    @property
    def added(self) -> Container[int]:
        return self._held

    def _write(self, operation: int, a: int, b: int, level: int = 0) -> int:
        target = TERMINALS + len(self._lines)
        self._lines.append((operation, target, a, b, level))
        return target

    def add(self, gates: Iterable[int]) -> None:
        for gate in gates:
            if gate not in self._held:
                self._held[gate] = self._conjunction(self._formula.arguments[gate])

    def _conjunction(self, literals: Sequence[int]) -> _Held:
        operands = []
        for literal in literals:
            level, place, negated = self._held[node_of(literal)]
            operands.append((level, place, negated != is_negated(literal)))
        # From the deepest argument up, each operation mostly adds to the top of the diagram.
        operands.sort(reverse=True)
        level, place, negated = operands[0]
        for other_level, other, other_negated in operands[1:]:
            level = other_level
            if other_negated:
                place = self._write(OR if negated else WITHOUT, place, other)
            else:
                place = self._write(WITHOUT if negated else AND, other, place)
                negated = False
        return _Held(level, place, negated)

    def restrict(self, counted: Sequence[int], most: int) -> None:
        """Make everything false where over `most` of the nodes `counted`, which are in order of level, are true."""
        at_most = [TRUE] * (most + 1)  # At most j of the nodes taken so far are true.
        for node in reversed(counted):
            level = self._held[node].level
            one_fewer = [FALSE, *at_most[:-1]]
            at_most = [self._write(NODE, low, high, level) for low, high in zip(at_most, one_fewer, strict=True)]
        self._care_set = at_most[most]
        for node, held in self._held.items():
            self._held[node] = _Held(held.level, self._write(AND, held.place, self._care_set), False)

    def place(self, literal: int) -> int:
        """Return the place of a literal whose gates have been added."""
        held = self._held[node_of(literal)]
        if held.negated == is_negated(literal):
            return held.place
        return self._write(WITHOUT, self._care_set, held.place)

    def arrays(self, wanted: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the lines, the values that they start from, and the last line that needs each place."""
        lines = as_array(self._lines)
        last_use = np.zeros(TERMINALS + len(lines), np.int32)
        for operand in (READ_A, READ_B):
            np.maximum.at(last_use, lines[:, operand], np.arange(len(lines), dtype=np.int32))
        last_use[[FALSE, TRUE, *wanted]] = len(lines)
        return lines, blank_values(len(last_use)), last_use


def blank_values(places: int) -> np.ndarray:
    values = np.zeros(places, np.int32)
    values[TRUE] = TRUE
    return values


def as_array(lines: Sequence[tuple[object, ...]]) -> np.ndarray:
    return np.array(lines, np.int32).reshape(-1, LINE_WIDTH)


def node_by_node(*lines: Line) -> np.ndarray:
    """Return a program that takes the same few lines for each node of a diagram in turn."""
    columns = np.broadcast_arrays(*(column for line in lines for column in line))
    return np.stack(columns, axis=1, dtype=np.int32, casting="same_kind").reshape(-1, LINE_WIDTH)
