"""Decision diagrams in flat arrays: BDDs, ZBDDs, and diagrams that mix the two.

Nodes 0 and 1 are false and true, and every node comes after its children. Where a path skips a *suppressed* level, that
variable is false, as in a ZBDD. Where it skips any other level, the variable does not matter, as in a BDD.
"""

from typing import Any

import numpy as np

from chainrisk_bayes.engine.jit import kernel
from chainrisk_bayes.errors import LimitError

# WITHOUT is "a and not b". UNCOVERED keeps the sets of a, over the suppressed levels, that hold no set of b.
AND, OR, WITHOUT, UNCOVERED, NODE = range(5)
LEVEL, LOW, HIGH, _NEXT = range(4)
_wide: Any = np.int64  # So that numba gives each variable of a kernel one type.
MOST_NODES = 2**24
_FIRST_SIZE, _LARGEST_CACHE = 2**11, 2**21
_STEPS_PER_CALL = 2**22  # A fraction of a second, after which Ctrl-C is heard.
_COUNT, _STEPS, _DEPTH, _LINE = range(4)
_FULL, _PAUSED = -1, -2


class TooManyNodes(LimitError):
    """A diagram that outgrew its budget of nodes, or of steps."""


class Diagram:
    """A store of at most `budget` nodes over `levels` variables. It gives up after `4 * budget` steps of one task."""

    def __init__(self, levels: int, budget: int = MOST_NODES, suppressed: np.ndarray | None = None) -> None:
        self.levels, self.budget = levels, budget
        self.suppressed = np.zeros(levels + 1, np.bool_)
        if suppressed is not None:
            self.suppressed[:levels] = suppressed
        self._plain = not self.suppressed.any()
        self._stack = np.empty((levels + 2, 6), np.int32)
        self._state = np.array([2, 0, 0, 0], np.int64)
        self.nodes = np.array([[levels, 0, 0, 0], [levels, 1, 1, 0]], np.int32)
        self._cache, self._cache_since = np.zeros((0, 4), np.int32), 0
        self._resize(_FIRST_SIZE)

    def __len__(self) -> int:
        return int(self._state[_COUNT])

    @property
    def steps(self) -> int:
        return int(self._state[_STEPS])

    @property
    def line(self) -> int:
        """How far the program under way has come."""
        return int(self._state[_LINE])

    def _resize(self, size: int) -> None:
        nodes = np.empty((size, 4), np.int32)
        nodes[: len(self)] = self.nodes[: len(self)]
        self.nodes, self._buckets = nodes, np.zeros(size, np.int32)
        self._new_cache(max(size, len(self._cache)))
        _rehash(nodes, self._buckets, len(self))

    def _new_cache(self, size: int) -> None:
        self._cache, self._cache_since = np.zeros((min(size, _LARGEST_CACHE), 4), np.int32), self.steps

    def advance(self, program: np.ndarray, values: np.ndarray, steps: int, kept: np.ndarray | None = None) -> bool:
        """Go on with a program for about so many steps, and say whether it is done.

        A line is an operation, the place in `values` that it writes, the two that it reads, and for `NODE` a level.
        `kept` has the last line that needs each place: with it, all other nodes may be dropped to make room.
        """
        limit = self.steps + steps
        while True:
            store = (self.nodes, self._buckets, self._cache, self.suppressed, self._stack, self._state)
            # Work that makes few nodes still needs its results kept, or it repeats them without end.
            outgrown = limit if len(self._cache) >= _LARGEST_CACHE else self._cache_since + 2 * len(self._cache)
            status = _run(*store, self._plain, program, values, min(limit, outgrown))
            if status == _FULL:
                self._make_room(values, kept)
            elif status == _PAUSED and self.steps <= limit:
                self._new_cache(4 * len(self._cache))
            else:
                return status != _PAUSED

    def _make_room(self, values: np.ndarray, kept: np.ndarray | None) -> None:
        size = len(self.nodes)
        if kept is not None and 4 * size > self.budget:
            values[kept < self.line] = 0
            self._state[_COUNT] = _collect(self.nodes, len(self), values, self._stack, self._state[_DEPTH])
            if len(self) < (size // 2 if size < self.budget else size * 3 // 4):
                return self._resize(size)
        if size >= self.budget:
            self._state[_DEPTH] = 0
            raise TooManyNodes(f"The decision diagram needs over {self.budget:,} nodes.")
        return self._resize(min(size * (4 if size < 2**20 else 2), 1 << (self.budget - 1).bit_length()))

    def run(self, program: np.ndarray, values: np.ndarray, kept: np.ndarray | None = None) -> None:
        self._state[_LINE] = self._state[_DEPTH] = 0
        start = self.steps
        while not self.advance(program, values, _STEPS_PER_CALL, kept):
            if self.steps - start > 4 * self.budget:
                raise TooManyNodes(f"The decision diagram needs over {4 * self.budget:,} steps.")

    def apply(self, operation: int, a: int, b: int, level: int = 0) -> int:
        values = np.array([0, a, b], np.int32)
        self.run(np.array([[operation, 0, 1, 2, level]], np.int32), values)
        return int(values[0])

    def node(self, level: int, low: int, high: int) -> int:
        return self.apply(NODE, low, high, level)

    def extract(self, roots: list[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the level and children of the nodes under some roots, numbered afresh, and the roots' new numbers."""
        return _extract(self.nodes, np.asarray(roots, np.int32))


@kernel
def _mixed(a: int, b: int, c: int) -> int:
    key = a * 0x1E3779B97F4A7C15 + b * 0x42B2AE3D27D4EB4F + c * 0x165667B19E3779F9
    return key >> 30


@kernel
def _rehash(nodes: np.ndarray, buckets: np.ndarray, count: int) -> None:
    for node in range(2, count):
        bucket = _mixed(nodes[node, LOW], nodes[node, HIGH], nodes[node, LEVEL]) & (len(buckets) - 1)
        nodes[node, _NEXT] = buckets[bucket]
        buckets[bucket] = node


@kernel
def _run(
    nodes: np.ndarray,
    buckets: np.ndarray,
    cache: np.ndarray,
    suppressed: np.ndarray,
    stack: np.ndarray,
    state: np.ndarray,
    plain: bool,
    program: np.ndarray,
    values: np.ndarray,
    limit: int,
) -> int:
    """A frame of `stack` holds two operands, their high cofactors, the low result or -1, and the level.

    The stack is explicit so that an operation can pause and resume, and so that no tree is too deep for it.
    """
    count, steps, depth, line = state[_COUNT], state[_STEPS], state[_DEPTH], state[_LINE]
    cache_mask, bucket_mask, status = len(cache) - 1, len(buckets) - 1, 0
    while line < len(program) and status == 0:
        operation = _wide(program[line, 0])
        a, b, result = _wide(values[program[line, 2]]), _wide(values[program[line, 3]]), _wide(-1)
        if depth:  # The newest frame only records where the work stopped.
            depth -= 1
            a, b = _wide(stack[depth, 0]), _wide(stack[depth, 1])
        while True:
            # Each frame can add one node on the way up, so no room runs out there.
            if count + depth + 1 >= len(nodes) or steps > limit:
                status = _PAUSED if steps > limit else _FULL
                stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3], stack[depth, 4] = a, b, 0, 0, -1
                depth += 1
                break
            if operation == NODE:
                stack[0, 0], stack[0, 1], stack[0, 4], stack[0, 5] = 0, 0, a, program[line, 4]
                depth, result = 1, b
            else:
                if operation <= OR and a > b:
                    a, b = b, a
                if a == b:
                    result = a if operation <= OR else 0
                elif a == 0:
                    result = b if operation == OR else 0
                elif b == 0:
                    result = a
                elif b == 1 and (operation == UNCOVERED or (plain and operation == WITHOUT)):
                    result = 0
                elif plain and operation <= OR and a == 1:
                    result = b if operation == AND else 1
                else:
                    slot = _mixed(a, b, operation) & cache_mask
                    if cache[slot, 0] == a and cache[slot, 1] == b and cache[slot, 2] == operation:
                        result = cache[slot, 3]
                    else:
                        steps += 1
                        level = min(nodes[a, LEVEL], nodes[b, LEVEL])
                        frame = stack[depth]
                        frame[0], frame[1], frame[4], frame[5] = a, b, -1, level
                        if nodes[a, LEVEL] == level:
                            frame[2], a = nodes[a, HIGH], _wide(nodes[a, LOW])
                        else:
                            frame[2] = 0 if suppressed[level] else a
                        if nodes[b, LEVEL] == level:
                            frame[3], b = nodes[b, HIGH], _wide(nodes[b, LOW])
                        else:
                            frame[3] = 0 if suppressed[level] and operation != UNCOVERED else b
                        depth += 1
                        continue
            again = False
            while depth and stack[depth - 1, 4] >= 0:
                if operation == UNCOVERED and stack[depth - 1, 3] >= 0:
                    # A set with this level's variable is also covered by the sets of b without it.
                    level, b = stack[depth - 1, 5], _wide(stack[depth - 1, 1])
                    again = suppressed[level] and nodes[b, LEVEL] == level
                    if again:
                        stack[depth - 1, 3], a, b = -1, result, _wide(nodes[b, LOW])
                        break
                depth -= 1
                low, high, level = stack[depth, 4], result, stack[depth, 5]
                if high == (0 if suppressed[level] else low):
                    result = low
                else:
                    bucket = _mixed(low, high, level) & bucket_mask
                    result = buckets[bucket]
                    while result and (
                        nodes[result, LOW] != low or nodes[result, HIGH] != high or nodes[result, LEVEL] != level
                    ):
                        result = nodes[result, _NEXT]
                    if result == 0:
                        result = count
                        nodes[count, LEVEL], nodes[count, LOW], nodes[count, HIGH] = level, low, high
                        nodes[count, _NEXT], buckets[bucket] = buckets[bucket], count
                        count += 1
                a, b = _wide(stack[depth, 0]), _wide(stack[depth, 1])
                slot = _mixed(a, b, operation) & cache_mask
                cache[slot, 0], cache[slot, 1], cache[slot, 2], cache[slot, 3] = a, b, operation, result
            if again:
                continue
            if depth == 0:
                values[program[line, 1]] = result
                line += 1
                break
            stack[depth - 1, 4] = result
            a, b = _wide(stack[depth - 1, 2]), _wide(stack[depth - 1, 3])
    state[_COUNT], state[_STEPS], state[_DEPTH], state[_LINE] = count, steps, depth, line
    return status


@kernel
def _renumber(nodes: np.ndarray, number: np.ndarray) -> int:
    """Given 1 for the roots and 0 elsewhere, number the nodes under them afresh, and return their count."""
    for node in range(len(number) - 1, 1, -1):
        if number[node]:
            number[nodes[node, LOW]] = number[nodes[node, HIGH]] = 1
    number[0], number[1], count = 0, 1, 2
    for node in range(2, len(number)):
        if number[node]:
            number[node] = count
            count += 1
    return count


@kernel
def _move(nodes: np.ndarray, number: np.ndarray, target: np.ndarray) -> None:
    for node in range(len(number)):
        if number[node] or node == 0:
            new = number[node]
            target[new, LEVEL] = nodes[node, LEVEL]
            target[new, LOW], target[new, HIGH] = number[nodes[node, LOW]], number[nodes[node, HIGH]]


@kernel
def _collect(nodes: np.ndarray, count: int, values: np.ndarray, stack: np.ndarray, depth: int) -> int:
    number = np.zeros(count, np.int32)
    for node in values:
        number[node] = 1
    for frame in range(depth):
        for j in range(5):
            number[max(stack[frame, j], 0)] = 1
    count = _renumber(nodes, number)
    _move(nodes, number, nodes)
    for i in range(len(values)):
        values[i] = number[values[i]]
    for frame in range(depth):
        for j in range(5):
            if stack[frame, j] > 0:
                stack[frame, j] = number[stack[frame, j]]
    return count


@kernel
def _extract(nodes: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = 2
    for root in roots:
        size = max(size, root + 1)
    number = np.zeros(size, np.int32)
    for root in roots:
        number[root] = 1
    found = np.empty((_renumber(nodes, number), 3), np.int32)
    _move(nodes, number, found)
    moved = np.empty_like(roots)
    for i in range(len(roots)):
        moved[i] = number[roots[i]]
    return found, moved
