"""Turning the conjunctions of a formula into a program of operations on a decision diagram."""

from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from chainrisk_bayes.engine.diagram import AND, NODE, OR, WITHOUT
from chainrisk_bayes.engine.formula import Formula


class Program:
    """Places 0 and 1 hold false and true, and line i writes place i + 2.

    A place may hold the negation of its node, so that a negation costs nothing until `place` is asked for it.
    """

    def __init__(self, formula: Formula, levels: Mapping[int, int]) -> None:
        self._formula, self._care = formula, 1
        self.lines: list[tuple[int, int, int, int, int]] = []
        # For each node: the first level that it can depend on, its place, and whether that place is negated.
        self._held = {node: (level, self.write(NODE, 0, 1, level), 0) for node, level in levels.items()}
        self._held[0] = (len(levels), 0, 0)

    @property
    def added(self) -> Container[int]:
        return self._held

    def write(self, operation: int, a: int, b: int, level: int = 0) -> int:
        self.lines.append((operation, len(self.lines) + 2, a, b, level))
        return len(self.lines) + 1

    def add(self, gates: Iterable[int]) -> None:
        held = self._held
        for gate in gates:
            if gate in held:
                continue
            # From the deepest argument up, each operation mostly adds to the top of the diagram.
            arguments = sorted(((*held[x >> 1], x & 1) for x in self._formula.arguments[gate]), reverse=True)
            _, place, stored, negated = arguments[0]
            flipped = stored ^ negated
            for _, other, stored, negated in arguments[1:]:
                if stored ^ negated:
                    place = self.write(OR if flipped else WITHOUT, place, other)
                else:
                    place, flipped = self.write(WITHOUT if flipped else AND, other, place), 0
            held[gate] = (arguments[-1][0], place, flipped)

    def restrict(self, counted: Sequence[int], most: int) -> None:
        """Make everything false where over `most` of the nodes `counted`, which are in order of level, are true."""
        room = [1] * (most + 1)
        for node in reversed(counted):
            level = self._held[node][0]
            room = [self.write(NODE, room[j], room[j - 1] if j else 0, level) for j in range(most + 1)]
        self._care = room[most]
        for node, (level, place, _) in self._held.items():
            self._held[node] = (level, self.write(AND, place, self._care), 0)

    def place(self, literal: int) -> int:
        """Return the place of a literal whose gates have been added."""
        _, place, flipped = self._held[literal >> 1]
        return self.write(WITHOUT, self._care, place) if flipped ^ (literal & 1) else place

    def arrays(self, wanted: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the lines, the values that they start from, and the last line that needs each place."""
        lines = np.array(self.lines, np.int32).reshape(-1, 5)
        kept = np.zeros(len(lines) + 2, np.int32)
        for operand in (2, 3):
            np.maximum.at(kept, lines[:, operand], np.arange(len(lines), dtype=np.int32))
        kept[[0, 1, *wanted]] = len(lines)
        return lines, blank_values(len(kept)), kept


def blank_values(size: int) -> np.ndarray:
    values = np.zeros(size, np.int32)
    values[1] = 1
    return values


def node_by_node(*steps: tuple[int | np.ndarray, ...]) -> np.ndarray:
    """Return a program that takes the same steps for each node of a diagram. A step is a line of arrays."""
    columns = np.broadcast_arrays(*(column for step in steps for column in step))
    return np.stack(columns, axis=1, dtype=np.int32, casting="same_kind").reshape(-1, 5)
