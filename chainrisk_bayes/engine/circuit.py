"""A flat arithmetic circuit, and the builder that shares its equal parts.

Every operation is ``a*b + c*d`` over earlier rows, which is one node of a decision diagram. Nothing is ever
subtracted, so a chance of 1e-20 keeps all its digits.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from chainrisk_bayes.engine.jit import kernel

ZERO, ONE = 0, 1
_LEAF = (-1, -1, -1, -1)


@dataclass(frozen=True, eq=False)
class Circuit:
    """Rows, in order: 0, 1, each parameter and its complement, each setting, each link and its complement, `ops`.

    A *parameter* changes from draw to draw and a *setting* from scenario to scenario. A *link* is a parameter
    shifted on the logit scale by parameters times settings: `links[i]` holds the row of the base and then
    pairs of rows to multiply. The first `static` operations read no setting or link, so they run once a draw.
    """

    parameters: tuple[Hashable, ...]
    ops: np.ndarray
    outputs: np.ndarray
    static: int
    settings: tuple[Hashable, ...] = ()
    links: np.ndarray = field(default_factory=lambda: np.zeros((0, 1), np.int32))

    @property
    def first_op(self) -> int:
        """The row that the first operation writes."""
        return 2 + 2 * len(self.parameters) + len(self.settings) + 2 * len(self.links)

    @cached_property
    def compacted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The operations, their target rows and the outputs, with rows reused so that they stay in the cache."""
        return _reuse_rows(self.ops, self.outputs, self.first_op, self.static)


class CircuitBuilder:
    """Collects operations on numbered values. `build` keeps those that some outputs need."""

    def __init__(self) -> None:
        self._ops: list[tuple[int, int, int, int]] = [_LEAF, _LEAF]
        self._known: dict[tuple[int, int, int, int], int] = {}
        self._parameters: dict[Hashable, int] = {}
        self._settings: dict[Hashable, int] = {}
        self._links: dict[tuple[int, ...], int] = {}

    def __len__(self) -> int:
        return len(self._ops)

    def _leaves[K](self, table: dict[K, int], key: K, size: int) -> int:
        if key not in table:
            table[key] = len(self._ops)
            self._ops += [_LEAF] * size
        return table[key]

    def parameter(self, key: Hashable) -> tuple[int, int]:
        """Return a parameter's value and its complement."""
        value = self._leaves(self._parameters, key, 2)
        return value, value + 1

    def setting(self, key: Hashable) -> int:
        return self._leaves(self._settings, key, 1)

    def link(self, base: Hashable, terms: Iterable[tuple[Hashable, Hashable]]) -> tuple[int, int]:
        """Return logistic(logit(base) + sum of parameter * setting) and its complement."""
        rows = [self.parameter(base)[0]]
        for loading, setting in terms:
            rows += [self.parameter(loading)[0], self.setting(setting)]
        value = self._leaves(self._links, tuple(rows), 2)
        return value, value + 1

    def pair(self, a: int, b: int, c: int = ZERO, d: int = ZERO) -> int:
        """Return a*b + c*d."""
        if a < b:
            a, b = b, a
        if c < d:
            c, d = d, c
        if d == ZERO:
            c = ZERO
        if b == ZERO:
            a, b, c, d = c, d, ZERO, ZERO
        if c == ZERO and b <= ONE:
            return a
        op = (a, b, c, d)
        value = self._known.get(op)
        if value is None:
            value = self._known[op] = len(self._ops)
            self._ops.append(op)
        return value

    def dot(self, terms: Iterable[tuple[int, int]]) -> int:
        """Return the sum of the products."""
        kept = [term for term in terms if term[0] and term[1]]
        if len(kept) < 2:
            return self.pair(*kept[0]) if kept else ZERO
        total = self.pair(*kept[0], *kept[1])
        for a, b in kept[2:]:
            total = self.pair(a, b, total, ONE)
        return total

    def total(self, values: Iterable[int]) -> int:
        return self.dot((value, ONE) for value in values)

    def build(self, outputs: Sequence[int] | np.ndarray) -> Circuit:
        ops = np.array(self._ops, np.int32)
        needed = np.zeros(len(ops), np.bool_)
        needed[np.asarray(outputs, np.int64)] = True
        varying = np.zeros(len(ops), np.bool_)
        varying[[*self._settings.values(), *(row + side for row in self._links.values() for side in (0, 1))]] = True
        _mark(ops, needed, varying)

        links = {rows: value for rows, value in self._links.items() if needed[value] or needed[value + 1]}
        needed[[row for rows in links for row in rows]] = True
        parameters = {key: value for key, value in self._parameters.items() if needed[value] or needed[value + 1]}
        settings = {key: value for key, value in self._settings.items() if needed[value]}
        inputs = [
            ZERO,
            ONE,
            *(value + side for value in parameters.values() for side in (0, 1)),
            *settings.values(),
            *(value + side for value in links.values() for side in (0, 1)),
        ]
        computed = needed & (ops[:, 0] >= 0)
        static = np.flatnonzero(computed & ~varying)
        order = np.concatenate([static, np.flatnonzero(computed & varying)])
        row = np.zeros(len(ops), np.int32)
        row[np.concatenate([inputs, order])] = np.arange(len(inputs) + len(order))

        link_rows = np.zeros((len(links), max(map(len, links), default=1)), np.int32)
        for padded, rows in zip(link_rows, links, strict=True):
            padded[: len(rows)] = row[list(rows)]
        wanted = row[np.asarray(outputs, np.int64)]
        return Circuit(tuple(parameters), row[ops[order]], wanted, len(static), tuple(settings), link_rows)


@kernel
def _mark(ops: np.ndarray, needed: np.ndarray, varying: np.ndarray) -> None:
    for i in range(len(ops)):
        if ops[i, 0] >= 0:
            for j in range(4):
                varying[i] |= varying[ops[i, j]]
    for i in range(len(ops) - 1, -1, -1):
        if needed[i] and ops[i, 0] >= 0:
            for j in range(4):
                needed[ops[i, j]] = True


@kernel
def _reuse_rows(
    ops: np.ndarray, outputs: np.ndarray, first: int, static: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = len(ops)
    last_read = np.zeros(first + count, np.int32)
    for i in range(count):
        for j in range(4):
            # A static value that scenarios read has to outlast them all.
            last_read[ops[i, j]] = count if i >= static and ops[i, j] < first + static else i
    for output in outputs:
        last_read[output] = count
    row = np.empty(first + count, np.int32)
    for i in range(first):
        row[i] = i
    moved, free = np.empty_like(ops), np.empty(count, np.int32)
    spare, fresh = 0, first
    for i in range(count):
        for j in range(4):
            source = ops[i, j]
            moved[i, j] = row[source]
            if source >= first and last_read[source] == i:
                last_read[source] = -1
                free[spare] = row[source]
                spare += 1
        if spare:
            spare -= 1
            row[first + i] = free[spare]
        else:
            row[first + i] = fresh
            fresh += 1
    kept = np.empty_like(outputs)
    for i in range(len(outputs)):
        kept[i] = row[outputs[i]]
    return moved, row[first:], kept
