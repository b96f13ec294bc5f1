"""The forward and reverse pass through a circuit, over many lanes at once.

Values lie in one flat array, `width` lanes to a row. The lanes are draws when a posterior is evaluated, and
scenarios when a likelihood is.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from chainrisk_bayes.engine.jit import kernel

VECTOR = 8  # A row's width is a multiple of this: one cache line.
_MOST_SHIFT = 700.0  # exp overflows just past it.


def _vectors(context: Any, builder: Any, array_type: Any, array: Any, offsets: Any) -> list[Any]:
    data = context.make_array(array_type)(context, builder, array).data
    pointer = ir.VectorType(ir.DoubleType(), VECTOR).as_pointer()
    return [builder.bitcast(builder.gep(data, [offset]), pointer) for offset in offsets]


# LLVM cannot prove that rows of one array do not overlap, so the vector instructions are spelt out.
@intrinsic
def _set_pair(typing: Any, values: Any, out: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, *sources = _vectors(context, builder, signature.args[0], args[0], args[1:])
        w, x, y, z = (builder.load(source, align=8) for source in sources)
        total = builder.fadd(builder.fmul(w, x, flags=["contract"]), builder.fmul(y, z), flags=["contract"])
        builder.store(total, target, align=8)

    return types.void(values, *[types.int64] * 5), generate


@intrinsic
def _add_product(typing: Any, adjoints: Any, out: Any, source: Any, values: Any, factor: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, adjoint = _vectors(context, builder, signature.args[0], args[0], args[1:3])
        (value,) = _vectors(context, builder, signature.args[3], args[3], args[4:])
        product = builder.fmul(builder.load(adjoint, align=8), builder.load(value, align=8), flags=["contract"])
        builder.store(builder.fadd(builder.load(target, align=8), product, flags=["contract"]), target, align=8)

    return types.void(adjoints, types.int64, types.int64, values, types.int64), generate


def workspace(rows: int, width: int) -> np.ndarray:
    """Return zeroed rows that start on a cache line."""
    spare = np.zeros(rows * width + VECTOR)
    start = -(spare.ctypes.data // 8) % VECTOR
    return spare[start : start + rows * width]


@kernel
def fill(values: np.ndarray, start: int, stop: int, value: float) -> None:
    part = values[start:stop]
    for i in range(len(part)):
        part[i] = value


@kernel
def forward(values: np.ndarray, width: int, ops: np.ndarray, targets: np.ndarray) -> None:
    for i in range(len(ops)):
        out, a, b, c, d = targets[i] * width, ops[i, 0] * width, ops[i, 1] * width, ops[i, 2] * width, ops[i, 3] * width
        for lane in range(0, width, VECTOR):
            _set_pair(values, out + lane, a + lane, b + lane, c + lane, d + lane)


@kernel
def reverse(values: np.ndarray, adjoints: np.ndarray, width: int, ops: np.ndarray, targets: np.ndarray) -> None:
    for i in range(len(ops) - 1, -1, -1):
        out, a, b, c, d = targets[i] * width, ops[i, 0] * width, ops[i, 1] * width, ops[i, 2] * width, ops[i, 3] * width
        for lane in range(0, width, VECTOR):
            _add_product(adjoints, a + lane, out + lane, values, b + lane)
            _add_product(adjoints, b + lane, out + lane, values, a + lane)
        if c:
            for lane in range(0, width, VECTOR):
                _add_product(adjoints, c + lane, out + lane, values, d + lane)
                _add_product(adjoints, d + lane, out + lane, values, c + lane)


@kernel
def forward_links(values: np.ndarray, width: int, links: np.ndarray, first: int) -> None:
    for i in range(len(links)):
        base, out = links[i, 0] * width, (first + 2 * i) * width
        for lane in range(width):
            shift = 0.0
            for j in range(1, links.shape[1], 2):
                shift += values[links[i, j] * width + lane] * values[links[i, j + 1] * width + lane]
            # As odds, a base of exactly 0 or 1 needs no special case.
            yes = values[base + lane] * math.exp(min(max(shift, -_MOST_SHIFT), _MOST_SHIFT))
            no = values[base + width + lane]
            values[out + lane] = yes / (yes + no)
            values[out + width + lane] = no / (yes + no)


@kernel
def reverse_links(values: np.ndarray, adjoints: np.ndarray, width: int, links: np.ndarray, first: int) -> None:
    for i in range(len(links)):
        base, out = links[i, 0] * width, (first + 2 * i) * width
        for lane in range(width):
            slope = values[out + lane] * values[out + width + lane]
            if slope == 0.0:
                continue
            by_logit = (adjoints[out + lane] - adjoints[out + width + lane]) * slope
            adjoints[base + lane] += by_logit / values[base + lane]
            adjoints[base + width + lane] -= by_logit / values[base + width + lane]
            for j in range(1, links.shape[1], 2):
                adjoints[links[i, j] * width + lane] += by_logit * values[links[i, j + 1] * width + lane]
