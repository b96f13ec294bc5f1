"""A flat arithmetic circuit, and the builder that shares its equal parts.

Every operation is ``a*b + c*d`` over earlier rows, which is one node of a decision diagram. Nothing is ever
subtracted, so a chance of 1e-20 keeps all its digits.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from chainrisk_bayes.engine.jit import kernel_if_large

ZERO = 0
ONE = 1
FIRST_PARAMETER = 2
_ROWS_OF_A_QUANTILE = 200  # So many operations take as long.
_POINTS_OF_AN_AVERAGE = 30  # Likewise.
_LEAF = (-1, -1, -1, -1)  # Stands in for the operation of a value that is an input.


@dataclass(frozen=True)
class Constant:
    """The key of a setting that has this value in every scenario."""

    value: float


class _InnerLatent(Constant):
    """Only an inner circuit gives it values. In a circuit that was built `flat`, it is at its median."""


INNER_LATENT = _InnerLatent(0.0)


@dataclass(frozen=True, eq=False)
class Circuit:
    """Rows, in order: 0, 1, parameters, settings, averages, links, varied chances and `ops`.

    The complement of a parameter, a link or a varied chance follows it.

    A *parameter* changes from draw to draw and a *setting* from scenario to scenario. A *link* is a parameter
    shifted on the logit scale by parameters times settings: `links[i]` holds the row of the base and then
    pairs of rows to multiply. A *varied* chance is a quantile around a parameter or a link: `varied[i]` holds the rows
    of that, of the spread and of the latent. The first `static` operations read only parameters, and run once a draw.

    An *average* is an output of the `inner` circuit, integrated over `INNER_LATENT`. The inner circuit's other inputs
    are this one's too, and it multiplies at most `degree` varied chances together.
    """

    parameters: tuple[Hashable, ...]
    ops: np.ndarray
    outputs: np.ndarray
    static: int
    settings: tuple[Hashable, ...] = ()
    links: np.ndarray = field(default_factory=lambda: np.zeros((0, 1), np.int32))
    varied: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int32))
    inner: "Circuit | None" = None
    degree: int = 0

    @property
    def first_setting(self) -> int:
        return FIRST_PARAMETER + 2 * len(self.parameters)

    @property
    def first_average(self) -> int:
        return self.first_setting + len(self.settings)

    @property
    def first_link(self) -> int:
        return self.first_average + (len(self.inner.outputs) if self.inner else 0)

    @property
    def first_varied(self) -> int:
        return self.first_link + 2 * len(self.links)

    @property
    def first_op(self) -> int:
        """The row that the first operation writes."""
        return self.first_varied + 2 * len(self.varied)

    @property
    def rows(self) -> int:
        return self.first_op + len(self.ops)

    @property
    def targets(self) -> np.ndarray:
        """The row that each operation writes."""
        return np.arange(self.first_op, self.rows, dtype=np.int32)

    def cost(self, scenarios: int) -> int:
        """Return the rows that one draw computes over so many scenarios."""
        each = len(self.ops) - self.static + _ROWS_OF_A_QUANTILE * len(self.varied)
        of_inner = _POINTS_OF_AN_AVERAGE * self.inner.cost(1) if self.inner else 0
        return self.first_op + self.static + of_inner + each * scenarios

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
        self._varied: dict[tuple[int, ...], int] = {}
        self._averages: dict[int, int] = {}
        self._degree = 0

    def __len__(self) -> int:
        return len(self._ops)

    def _input[K](self, inputs: dict[K, int], key: K, size: int) -> int:
        if key not in inputs:
            inputs[key] = len(self._ops)
            self._ops += [_LEAF] * size
        return inputs[key]

    def parameter(self, key: Hashable) -> tuple[int, int]:
        """Return a parameter's value and its complement."""
        value = self._input(self._parameters, key, 2)
        return value, value + 1

    def setting(self, key: Hashable) -> int:
        return self._input(self._settings, key, 1)

    def link(self, base: Hashable, terms: Iterable[tuple[Hashable, Hashable]]) -> tuple[int, int]:
        """Return logistic(logit(base) + sum of parameter * setting) and its complement."""
        rows = [self.parameter(base)[0]]
        for loading, setting in terms:
            rows += [self.parameter(loading)[0], self.setting(setting)]
        value = self._input(self._links, tuple(rows), 2)
        return value, value + 1

    def varied(self, mean: int, spread: Hashable, latent: Hashable) -> tuple[int, int]:
        """Return the Φ(latent) quantile of a Beta around a parameter's or a link's value, and its complement."""
        value = self._input(self._varied, (mean, self.parameter(spread)[0], self.setting(latent)), 2)
        return value, value + 1

    def average(self, value: int, degree: int) -> int:
        """Return a value's mean over `INNER_LATENT`. It rests on no other average, and on `degree` varied chances."""
        if value <= ONE:
            return value
        self._degree = max(self._degree, degree)
        return self._input(self._averages, value, 1)

    def pair(self, a: int, b: int, c: int = ZERO, d: int = ZERO) -> int:
        """Return a*b + c*d."""
        if a < b:
            a, b = b, a
        if c < d:
            c, d = d, c
        if d == ZERO:
            c = ZERO
        if b == ZERO:  # Only the second product is left, and it becomes the first.
            a, b = c, d
            c = d = ZERO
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

    def build(self, outputs: Sequence[int] | np.ndarray, *, flat: bool = False) -> Circuit:
        """In a `flat` circuit, each average is just the value that it is of."""
        ops = np.array(self._ops, np.int32)
        if flat:
            for value, average in self._averages.items():
                ops[average] = (value, ONE, ZERO, ZERO)
        wanted = np.asarray(outputs, np.int64)
        needed = np.zeros(len(ops), np.bool_)
        needed[wanted] = True
        varying = np.zeros(len(ops), np.bool_)
        varying[[*self._settings.values(), *_with_complements([*self._links.values(), *self._varied.values()])]] = True
        varying[list(self._averages.values())] = True
        _propagate(ops, needed, varying)

        averages = {value: average for value, average in self._averages.items() if needed[average] and not flat}
        inner = self.build(list(averages)) if averages else None
        if inner:
            needed[[self._parameters[key] for key in inner.parameters]] = True
            needed[[self._settings[key] for key in inner.settings]] = True
        varied = _needed_pairs(self._varied, needed)
        needed[[row for operands in varied for row in operands]] = True
        links = _needed_pairs(self._links, needed)
        needed[[row for operands in links for row in operands]] = True
        parameters = _needed_pairs(self._parameters, needed)
        settings = {key: value for key, value in self._settings.items() if needed[value]}
        inputs = [
            ZERO,
            ONE,
            *_with_complements(parameters.values()),
            *settings.values(),
            *averages.values(),
            *_with_complements(links.values()),
            *_with_complements(varied.values()),
        ]
        computed = needed & (ops[:, 0] >= 0)
        static = np.flatnonzero(computed & ~varying)
        order = np.concatenate([static, np.flatnonzero(computed & varying)])
        row_of = np.zeros(len(ops), np.int32)
        row_of[np.concatenate([inputs, order])] = np.arange(len(inputs) + len(order))

        link_rows = np.zeros((len(links), max(map(len, links), default=1)), np.int32)
        for padded, operands in zip(link_rows, links, strict=True):
            padded[: len(operands)] = row_of[list(operands)]
        varied_rows = row_of[np.array(list(varied), np.int64).reshape(-1, 3)]
        return Circuit(
            parameters=tuple(parameters),
            ops=row_of[ops[order]],
            outputs=row_of[wanted],
            static=len(static),
            settings=tuple(settings),
            links=link_rows,
            varied=varied_rows,
            inner=inner,
            degree=self._degree,
        )


def _with_complements(values: Iterable[int]) -> list[int]:
    return [side for value in values for side in (value, value + 1)]


def _needed_pairs[K](inputs: dict[K, int], needed: np.ndarray) -> dict[K, int]:
    """Return the inputs whose value or complement is needed."""
    return {key: value for key, value in inputs.items() if needed[value] or needed[value + 1]}


@kernel_if_large
def _propagate(ops: np.ndarray, needed: np.ndarray, varying: np.ndarray) -> None:
    """What reads a varying value varies, and what a needed value reads is needed."""
    for i in range(len(ops)):
        if ops[i, 0] >= 0:
            for j in range(4):
                varying[i] |= varying[ops[i, j]]
    for i in range(len(ops) - 1, -1, -1):
        if needed[i] and ops[i, 0] >= 0:
            for j in range(4):
                needed[ops[i, j]] = True


def _reuse_rows(
    ops: np.ndarray, outputs: np.ndarray, first_op: int, static: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    last_read = np.zeros(first_op + len(ops), np.int32)
    last_read[outputs] = len(ops)
    row_of = np.arange(len(last_read), dtype=np.int32)
    _choose_rows(ops, static, last_read, np.empty(len(ops), np.int32), row_of)
    return row_of[ops], row_of[first_op:], row_of[outputs]


@kernel_if_large
def _choose_rows(
    ops: np.ndarray, static: int, last_read: np.ndarray, free_rows: np.ndarray, row_of: np.ndarray
) -> None:
    """Give each operation in `row_of` a row whose value will not be read again."""
    count = len(ops)
    first_op = len(row_of) - count
    for i in range(count):
        for j in range(4):
            # A static value that scenarios read has to outlast them all, as an output does.
            outlasts = last_read[ops[i, j]] == count or (i >= static and ops[i, j] < first_op + static)
            last_read[ops[i, j]] = count if outlasts else i

    free_count = 0
    unused_row = first_op
    for i in range(count):
        for j in range(4):
            source = ops[i, j]
            if source >= first_op and last_read[source] == i:
                last_read[source] = -1  # An operation may read one row twice.
                free_rows[free_count] = row_of[source]
                free_count += 1
        if free_count:
            free_count -= 1
            row_of[first_op + i] = free_rows[free_count]
        else:
            row_of[first_op + i] = unused_row
            unused_row += 1
