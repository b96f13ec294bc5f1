"""The kernel that applies operations to decision diagrams: Bryant's (1986) recursion, on an explicit stack.

The stack is explicit so that an operation can pause and resume, and so that no tree is too deep for it.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from chainrisk_bayes.engine.jit import inlined, kernel_if_large
from chainrisk_bayes.engine.nodes import HIGH, LEVEL, LOW, NEXT, hashed

# WITHOUT is "a and not b". UNCOVERED keeps the sets of a, over the suppressed levels, that hold no set of b.
# NODE makes the node with the children a and b.
AND, OR, WITHOUT, UNCOVERED, NODE = range(5)

LINE_WIDTH = 5
OPERATION, TARGET, READ_A, READ_B, NODE_LEVEL = range(LINE_WIDTH)  # The columns of a program's line.
CACHE_WIDTH = 4
_CACHED_A, _CACHED_B, _CACHED_OPERATION, _CACHED_RESULT = range(CACHE_WIDTH)
FRAME_WIDTH = 6
_A, _B, _A_HIGH, _B_HIGH, _LOW_RESULT, FRAME_LEVEL = range(FRAME_WIDTH)  # Those before the level hold nodes.
COUNTERS = 4
NODE_COUNT, STEPS, DEPTH, LINE = range(COUNTERS)

DONE = 0
FULL = -1
PAUSED = -2
_NO_NODE = -1

_wide = cast(Callable[[int], int], np.int64)  # So that numba compiles each part for one type of integer only.


class Store(NamedTuple):
    """The arrays of a `Diagram`."""

    nodes: np.ndarray
    buckets: np.ndarray  # The unique table: the newest node with each hash.
    cache: np.ndarray  # Results of operations. A new one overwrites an old one.
    stack: np.ndarray
    counters: np.ndarray
    suppressed: np.ndarray  # By level.
    plain: bool  # No level is suppressed.


@kernel_if_large
def execute(store: Store, program: np.ndarray, values: np.ndarray, step_limit: int) -> int:
    """Go on with a program until it is `DONE`, the nodes are `FULL`, or it has `PAUSED` past the limit."""
    counters = store.counters
    while counters[LINE] < len(program):
        line = counters[LINE]
        operation = _wide(program[line, OPERATION])
        a = _wide(values[program[line, READ_A]])
        b = _wide(values[program[line, READ_B]])
        if operation != NODE:
            result = _apply(store, operation, a, b, step_limit)
        elif counters[NODE_COUNT] + 1 < len(store.nodes):
            result = _node(store, _wide(program[line, NODE_LEVEL]), a, b)
        else:
            result = FULL
        if result < 0:
            return result
        values[program[line, TARGET]] = result
        counters[LINE] += 1
    return DONE


@inlined
def _apply(store: Store, operation: int, a: int, b: int, step_limit: int) -> int:
    """Return the node of an operation's result, or else `FULL` or `PAUSED` with the work left on the stack."""
    stack = store.stack
    counters = store.counters
    steps = counters[STEPS]
    depth = counters[DEPTH]
    if depth:  # The newest frame only records where the work stopped.
        depth -= 1
        a = _wide(stack[depth, _A])
        b = _wide(stack[depth, _B])
    while True:
        # Each frame can add one node on the way up, so no room runs out there.
        if steps > step_limit or counters[NODE_COUNT] + depth + 1 >= len(store.nodes):
            _bookmark(stack, depth, a, b)
            counters[STEPS] = steps
            counters[DEPTH] = depth + 1
            return PAUSED if steps > step_limit else FULL
        if operation <= OR and a > b:  # These two commute.
            a, b = b, a
        result = _known_result(store, operation, a, b)
        if result == _NO_NODE:
            a, b = _push(store, depth, operation, a, b)
            steps += 1
            depth += 1
            continue
        while depth and _is_last_result(store, depth - 1, operation):
            depth -= 1
            result = _pop(store, depth, operation, result)
        if depth == 0:
            counters[STEPS] = steps
            counters[DEPTH] = 0
            return result
        a, b = _next_operands(store, depth - 1, result)


@inlined
def _bookmark(stack: np.ndarray, frame: int, a: int, b: int) -> None:
    stack[frame, _A] = a
    stack[frame, _B] = b
    stack[frame, _A_HIGH] = _NO_NODE
    stack[frame, _B_HIGH] = _NO_NODE
    stack[frame, _LOW_RESULT] = _NO_NODE


@inlined
def _known_result(store: Store, operation: int, a: int, b: int) -> int:
    """Return the result if it is a terminal case or in the cache, and else `_NO_NODE`."""
    if a == b:
        return a if operation <= OR else 0
    if a == 0:
        return b if operation == OR else 0
    if b == 0:
        return a
    if b == 1 and (operation == UNCOVERED or (store.plain and operation == WITHOUT)):
        return 0
    if a == 1 and store.plain and operation <= OR:
        return b if operation == AND else 1
    cache = store.cache
    slot = hashed(a, b, operation, len(cache))
    if cache[slot, _CACHED_A] == a and cache[slot, _CACHED_B] == b and cache[slot, _CACHED_OPERATION] == operation:
        return cache[slot, _CACHED_RESULT]
    return _NO_NODE


@inlined
def _push(store: Store, frame: int, operation: int, a: int, b: int) -> tuple[int, int]:
    """Split the operands at their first level. Keep the high cofactors in a new frame, and return the low ones."""
    nodes = store.nodes
    stack = store.stack
    level = min(nodes[a, LEVEL], nodes[b, LEVEL])
    stack[frame, _A] = a
    stack[frame, _B] = b
    stack[frame, _LOW_RESULT] = _NO_NODE
    stack[frame, FRAME_LEVEL] = level
    if nodes[a, LEVEL] == level:
        stack[frame, _A_HIGH] = nodes[a, HIGH]
        a = _wide(nodes[a, LOW])
    else:
        stack[frame, _A_HIGH] = 0 if store.suppressed[level] else a
    if nodes[b, LEVEL] == level:
        stack[frame, _B_HIGH] = nodes[b, HIGH]
        b = _wide(nodes[b, LOW])
    else:
        stack[frame, _B_HIGH] = 0 if store.suppressed[level] and operation != UNCOVERED else b
    return a, b


@inlined
def _is_last_result(store: Store, frame: int, operation: int) -> bool:
    """Whether the result that has just come in is the last one that a frame waits for."""
    stack = store.stack
    if stack[frame, _LOW_RESULT] == _NO_NODE:
        return False
    if operation != UNCOVERED or stack[frame, _B_HIGH] == _NO_NODE:
        return True
    # A set with this level's variable is also covered by the sets of b without it, which takes a further round.
    level = stack[frame, FRAME_LEVEL]
    return not (store.suppressed[level] and store.nodes[stack[frame, _B], LEVEL] == level)


@inlined
def _next_operands(store: Store, frame: int, result: int) -> tuple[int, int]:
    """Hand a frame a result that is not its last, and return the operands that it needs next."""
    stack = store.stack
    if stack[frame, _LOW_RESULT] == _NO_NODE:
        stack[frame, _LOW_RESULT] = result
        return _wide(stack[frame, _A_HIGH]), _wide(stack[frame, _B_HIGH])
    stack[frame, _B_HIGH] = _NO_NODE  # Marks the further round of `UNCOVERED`.
    return result, _wide(store.nodes[stack[frame, _B], LOW])


@inlined
def _pop(store: Store, frame: int, operation: int, high_result: int) -> int:
    """Return the result of a frame, and cache it."""
    stack = store.stack
    cache = store.cache
    result = _node(store, _wide(stack[frame, FRAME_LEVEL]), _wide(stack[frame, _LOW_RESULT]), high_result)
    a = _wide(stack[frame, _A])
    b = _wide(stack[frame, _B])
    slot = hashed(a, b, operation, len(cache))
    cache[slot, _CACHED_A] = a
    cache[slot, _CACHED_B] = b
    cache[slot, _CACHED_OPERATION] = operation
    cache[slot, _CACHED_RESULT] = result
    return result


@inlined
def _node(store: Store, level: int, low: int, high: int) -> int:
    """Return the one node with this level and these children, reduced, and made if it is new."""
    redundant_high = 0 if store.suppressed[level] else low
    if high == redundant_high:
        return low
    nodes = store.nodes
    buckets = store.buckets
    bucket = hashed(low, high, level, len(buckets))
    node = _wide(buckets[bucket])
    while node:
        if nodes[node, LOW] == low and nodes[node, HIGH] == high and nodes[node, LEVEL] == level:
            return node
        node = _wide(nodes[node, NEXT])
    node = store.counters[NODE_COUNT]
    store.counters[NODE_COUNT] = node + 1
    nodes[node, LEVEL] = level
    nodes[node, LOW] = low
    nodes[node, HIGH] = high
    nodes[node, NEXT] = buckets[bucket]
    buckets[bucket] = node
    return node
