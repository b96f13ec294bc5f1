"""A log-likelihood with the same total and fewer operations, for samplers, which need no unit's own term.

With one scenario, the logarithm of a product is the sum of its factors' logarithms. Runs in which nothing went wrong
are then only counts on a few factors, however many distinct runs there are.
"""

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, ZERO
from chainrisk_bayes.inference.log_likelihood import LogLikelihood, Units


def condensed(function: LogLikelihood) -> LogLikelihood:
    if len(function.weights) > 1 or len(function.powers) or not len(function.ops):
        return function
    first_op = int(function.targets[0])
    rows = first_op + len(function.ops)
    starts, outputs, powers, counts = function.units
    times = np.bincount(outputs, np.repeat(counts, np.diff(starts)) * powers, rows).tolist()
    is_read = [False] * rows
    for row, (a, b, c, d) in zip(range(rows - 1, -1, -1), reversed(function.ops.tolist()), strict=False):
        if c == ZERO:
            times[a] += times[row]
            times[b] += times[row]
            times[row] = 0.0
        if times[row] or is_read[row]:
            is_read[row] = is_read[a] = is_read[b] = is_read[c] = is_read[d] = True
    times[ONE] = 0.0

    kept = first_op + np.flatnonzero(is_read[first_op:])
    # Operations of one depth do not wait for one another, so the processor overlaps them.
    kept = kept[np.argsort(_depths(function.ops, first_op)[kept], kind="stable")]
    targets = np.arange(first_op, first_op + len(kept), dtype=np.int32)
    row_of = np.arange(rows, dtype=np.int32)
    row_of[kept] = targets
    factors = np.flatnonzero(times)
    return function._replace(
        ops=row_of[function.ops[kept - first_op]],
        targets=targets,
        units=Units.single(row_of[factors], np.array(times)[factors]),
        tasks=None,
        length=function.length // rows * (first_op + len(kept)),
    )


def _depths(ops: np.ndarray, first_op: int) -> np.ndarray:
    depths = [0] * first_op
    for a, b, c, d in ops.tolist():
        depths.append(1 + max(depths[a], depths[b], depths[c], depths[d]))
    return np.array(depths)
