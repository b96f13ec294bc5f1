"""The forward and reverse pass through a circuit, over many lanes at once.

Values lie in one flat array, `width` lanes to a row. The lanes are draws when a posterior is evaluated, and
scenarios when a likelihood is.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from chainrisk_bayes.engine.circuit import ONE
from chainrisk_bayes.engine.jit import inlined, subroutine

FLOAT_BYTES = 8
VECTOR = 8  # A row's width is a multiple of this: one cache line.
_MOST_SHIFT = 700.0  # exp overflows just past it.
_MAY_FUSE = ("contract",)  # Lets LLVM fuse a product with a sum.

type _Intrinsic = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], None]]


def _vector_at(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Array, array: ir.Value, at: ir.Value
) -> ir.Value:
    data = context.make_array(kind)(context, builder, array).data
    pointer = ir.VectorType(ir.DoubleType(), VECTOR).as_pointer()
    return builder.bitcast(builder.gep(data, [at]), pointer)


# LLVM cannot prove that rows of one array do not overlap, so the vector instructions are spelt out.
@intrinsic
def _set_pair(
    typing: object,
    values: types.Array,
    out: types.Integer,
    a: types.Integer,
    b: types.Integer,
    c: types.Integer,
    d: types.Integer,
) -> _Intrinsic:
    """values[out] = values[a] * values[b] + values[c] * values[d], for one vector of lanes."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        array, *offsets = args
        target, *sources = (_vector_at(context, builder, values, array, offset) for offset in offsets)
        w, x, y, z = (builder.load(source, align=FLOAT_BYTES) for source in sources)
        total = builder.fadd(builder.fmul(w, x, flags=_MAY_FUSE), builder.fmul(y, z), flags=_MAY_FUSE)
        builder.store(total, target, align=FLOAT_BYTES)

    return types.void(values, types.int64, types.int64, types.int64, types.int64, types.int64), generate


@intrinsic
def _add_product(
    typing: object,
    adjoints: types.Array,
    out: types.Integer,
    source: types.Integer,
    values: types.Array,
    factor: types.Integer,
) -> _Intrinsic:
    """adjoints[out] += adjoints[source] * values[factor], for one vector of lanes."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        adjoint_array, out_at, source_at, value_array, factor_at = args
        target = _vector_at(context, builder, adjoints, adjoint_array, out_at)
        adjoint = builder.load(_vector_at(context, builder, adjoints, adjoint_array, source_at), align=FLOAT_BYTES)
        value = builder.load(_vector_at(context, builder, values, value_array, factor_at), align=FLOAT_BYTES)
        product = builder.fmul(adjoint, value, flags=_MAY_FUSE)
        total = builder.fadd(builder.load(target, align=FLOAT_BYTES), product, flags=_MAY_FUSE)
        builder.store(total, target, align=FLOAT_BYTES)

    return types.void(adjoints, types.int64, types.int64, values, types.int64), generate


@intrinsic
def _pass_back(
    typing: object,
    values: types.Array,
    operands: types.UniTuple,
    adjoints: types.Array,
    out: types.Integer,
    moved: types.UniTuple,
    lane: types.Integer,
) -> _Intrinsic:
    """Hand adjoints[out] on to the `moved` rows of an operation's operands, and clear it, for one vector of lanes."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        value_array, operands_at, adjoint_array, out_at, moved_at, first_lane = args

        def vector(array: ir.Value, row_at: ir.Value) -> ir.Value:
            return _vector_at(context, builder, values, array, builder.add(row_at, first_lane))

        source = vector(adjoint_array, out_at)
        adjoint = builder.load(source, align=FLOAT_BYTES)
        rows = [builder.extract_value(operands_at, partner) for partner in (1, 0, 3, 2)]
        factors = [builder.load(vector(value_array, row), align=FLOAT_BYTES) for row in rows]
        builder.store(ir.Constant(adjoint.type, None), source, align=FLOAT_BYTES)
        for operand, factor in enumerate(factors):
            target = vector(adjoint_array, builder.extract_value(moved_at, operand))
            product = builder.fmul(adjoint, factor, flags=_MAY_FUSE)
            total = builder.fadd(builder.load(target, align=FLOAT_BYTES), product, flags=_MAY_FUSE)
            builder.store(total, target, align=FLOAT_BYTES)

    four = types.UniTuple(types.int64, 4)
    return types.void(values, four, adjoints, types.int64, four, types.int64), generate


def workspace(rows: int, width: int) -> np.ndarray:
    """Return zeroed rows that start on a cache line."""
    padded = np.zeros(rows * width + VECTOR)
    start = -(padded.ctypes.data // FLOAT_BYTES) % VECTOR
    return padded[start : start + rows * width]


@subroutine
def fill(values: np.ndarray, start: int, stop: int, value: float) -> None:
    part = values[start:stop]
    for i in range(len(part)):
        part[i] = value


@inlined
def _operands(ops: np.ndarray, i: int, width: int) -> tuple[int, int, int, int]:
    """Return where the rows that an operation reads begin."""
    return ops[i, 0] * width, ops[i, 1] * width, ops[i, 2] * width, ops[i, 3] * width


@subroutine
def forward(values: np.ndarray, width: int, ops: np.ndarray, targets: np.ndarray) -> None:
    for i in range(len(ops)):
        out = targets[i] * width
        a, b, c, d = _operands(ops, i, width)
        for lane in range(0, width, VECTOR):
            _set_pair(values, out + lane, a + lane, b + lane, c + lane, d + lane)


@subroutine
def reverse(values: np.ndarray, adjoints: np.ndarray, width: int, ops: np.ndarray, targets: np.ndarray) -> None:
    for i in range(len(ops) - 1, -1, -1):
        out = targets[i] * width
        a, b, c, d = _operands(ops, i, width)
        for lane in range(0, width, VECTOR):
            _add_product(adjoints, a + lane, out + lane, values, b + lane)
            _add_product(adjoints, b + lane, out + lane, values, a + lane)
        if c:
            for lane in range(0, width, VECTOR):
                _add_product(adjoints, c + lane, out + lane, values, d + lane)
                _add_product(adjoints, d + lane, out + lane, values, c + lane)


@subroutine
def reverse_compacted(
    values: np.ndarray, adjoints: np.ndarray, width: int, ops: np.ndarray, moved: np.ndarray, targets: np.ndarray
) -> None:
    """The reverse pass with adjoints in the reused rows of `Circuit.compacted`, which it leaves at zero."""
    for i in range(len(ops) - 1, -1, -1):
        out = targets[i] * width
        operands = _operands(ops, i, width)
        moved_operands = _operands(moved, i, width)
        for lane in range(0, width, VECTOR):
            _pass_back(values, operands, adjoints, out, moved_operands, lane)


@inlined
def forward_one(values: np.ndarray, ops: np.ndarray, targets: np.ndarray) -> None:
    """The forward pass over a single lane, which takes an eighth of a vector's memory."""
    for i in range(len(ops)):
        a, b, c, d = _unsigned(ops, i)
        values[np.uint32(targets[i])] = values[a] * values[b] + values[c] * values[d]


@inlined
def reverse_one(values: np.ndarray, adjoints: np.ndarray, ops: np.ndarray, targets: np.ndarray) -> None:
    for i in range(len(ops) - 1, -1, -1):
        adjoint = adjoints[np.uint32(targets[i])]
        a, b, c, d = _unsigned(ops, i)
        adjoints[a] += adjoint * values[b]
        adjoints[b] += adjoint * values[a]
        if d == ONE:  # A plain sum. Adding to the adjoint of 1 would make each operation wait for the last.
            adjoints[c] += adjoint
        elif c:
            adjoints[c] += adjoint * values[d]
            adjoints[d] += adjoint * values[c]


@inlined
def _unsigned(ops: np.ndarray, i: int) -> tuple[np.uint32, np.uint32, np.uint32, np.uint32]:
    """Numba then spends nothing on negative indices."""
    return np.uint32(ops[i, 0]), np.uint32(ops[i, 1]), np.uint32(ops[i, 2]), np.uint32(ops[i, 3])


@inlined
def shifted(chance: float, complement: float, shift: float) -> tuple[float, float]:
    """Return a chance and its complement after a shift on the logit scale."""
    yes = chance * math.exp(min(max(shift, -_MOST_SHIFT), _MOST_SHIFT))
    return yes / (yes + complement), complement / (yes + complement)


@subroutine
def forward_links(values: np.ndarray, width: int, links: np.ndarray, first_link: int) -> None:
    for i in range(len(links)):
        base = links[i, 0] * width
        out = (first_link + 2 * i) * width
        # In a likelihood, the lanes of a row with a known covariate all have one shift.
        last_shift = 0.0
        factor = 1.0
        for lane in range(width):
            shift = 0.0
            for j in range(1, links.shape[1], 2):
                shift += values[links[i, j] * width + lane] * values[links[i, j + 1] * width + lane]
            if shift != last_shift:
                factor = math.exp(min(max(shift, -_MOST_SHIFT), _MOST_SHIFT))
                last_shift = shift
            # As odds, a base of exactly 0 or 1 needs no special case.
            yes = values[base + lane] * factor
            no = values[base + width + lane]
            values[out + lane] = yes / (yes + no)
            values[out + width + lane] = no / (yes + no)


@subroutine
def reverse_links(values: np.ndarray, adjoints: np.ndarray, width: int, links: np.ndarray, first_link: int) -> None:
    for i in range(len(links)):
        base = links[i, 0] * width
        out = (first_link + 2 * i) * width
        for lane in range(width):
            slope = values[out + lane] * values[out + width + lane]
            by_logit = (adjoints[out + lane] - adjoints[out + width + lane]) * slope
            if slope == 0.0 or by_logit == 0.0:
                continue
            adjoints[base + lane] += by_logit / values[base + lane]
            adjoints[base + width + lane] -= by_logit / values[base + width + lane]
            for j in range(1, links.shape[1], 2):
                adjoints[links[i, j] * width + lane] += by_logit * values[links[i, j + 1] * width + lane]
