"""A growing store of decision diagrams: BDDs, ZBDDs, and diagrams that mix the two."""

import numpy as np

from chainrisk_bayes.engine.apply import (
    CACHE_WIDTH,
    COUNTERS,
    DEPTH,
    FRAME_LEVEL,
    FRAME_WIDTH,
    FULL,
    LINE,
    NODE,
    NODE_COUNT,
    PAUSED,
    STEPS,
    Store,
    execute,
)
from chainrisk_bayes.engine.interrupts import stop_if_interrupted
from chainrisk_bayes.engine.nodes import NEXT, TERMINALS, Rooted, extract, move, rehash, renumber, terminals
from chainrisk_bayes.engine.programs import Line, blank_values, node_by_node
from chainrisk_bayes.errors import LimitError

MOST_NODES = 2**24
STEPS_PER_NODE = 4  # Of the budget, for one task.
_FIRST_SIZE = 2**11
_LARGE_SIZE = 2**20  # From here on the store doubles, where before it quadruples.
_LARGEST_CACHE = 2**21
_STEPS_PER_CALL = 2**22  # A fraction of a second, after which Ctrl-C is heard.


class TooManyNodes(LimitError):
    """A diagram that outgrew its budget of nodes, or of steps."""


class Diagram:
    """A store of at most `budget` nodes over `levels` variables. It gives up after `4 * budget` steps of one task."""

    def __init__(self, levels: int, budget: int = MOST_NODES, suppressed: np.ndarray | None = None) -> None:
        self.levels = levels
        self.budget = budget
        is_suppressed = np.zeros(levels + 1, np.bool_)
        if suppressed is not None:
            is_suppressed[:levels] = suppressed
        nodes = np.zeros((_FIRST_SIZE, NEXT + 1), np.int32)
        nodes[:TERMINALS, :NEXT] = terminals(levels)
        self._counters = np.zeros(COUNTERS, np.int64)
        self._counters[NODE_COUNT] = TERMINALS
        self._store = Store(
            nodes=nodes,
            buckets=np.zeros(_FIRST_SIZE, np.int32),
            cache=np.zeros((_FIRST_SIZE, CACHE_WIDTH), np.int32),
            stack=np.empty((levels + 2, FRAME_WIDTH), np.int32),
            counters=self._counters,
            suppressed=is_suppressed,
            plain=not is_suppressed.any(),
        )
        self._cache_since = 0

    def __len__(self) -> int:
        return int(self._counters[NODE_COUNT])

    @property
    def nodes(self) -> np.ndarray:
        return self._store.nodes

    @property
    def steps(self) -> int:
        return int(self._counters[STEPS])

    @property
    def line(self) -> int:
        """How far the program under way has come."""
        return int(self._counters[LINE])

    def apply(self, operation: int, a: int, b: int, level: int = 0) -> int:
        values = np.array([0, a, b], np.int32)
        line = Line(operation, target=0, a=1, b=2, level=level)
        self.run(np.array([line], np.int32), values)
        return int(values[0])

    def node(self, level: int, low: int, high: int) -> int:
        return self.apply(NODE, low, high, level)

    def copy_in(self, nodes: np.ndarray, operation: int | None = None) -> np.ndarray:
        """Return the copy here of each of some nodes. An `operation` first combines each high child with the low."""
        level, low, high = nodes[TERMINALS:].T
        own = np.arange(TERMINALS, len(nodes))
        spare = len(nodes)
        if operation is None:
            program = node_by_node(Line(NODE, own, low, high, level))
        else:
            program = node_by_node(Line(operation, spare, high, low), Line(NODE, own, low, spare, level))
        values = blank_values(spare + 1)
        self.run(program, values)
        return values[:spare]

    def run(self, program: np.ndarray, values: np.ndarray, last_use: np.ndarray | None = None) -> None:
        """Run a program from its start to its end. The arguments are those of `advance`."""
        self._counters[LINE] = 0
        self._counters[DEPTH] = 0
        start = self.steps
        most_steps = STEPS_PER_NODE * self.budget
        while not self.advance(program, values, _STEPS_PER_CALL, last_use):
            if self.steps - start > most_steps:
                raise TooManyNodes(f"The decision diagram needs over {most_steps:,} steps.")

    def advance(self, program: np.ndarray, values: np.ndarray, steps: int, last_use: np.ndarray | None = None) -> bool:
        """Go on with a program for about so many steps, and say whether it is done.

        Each row of `program` is a `Line`, whose places are those of `values`. `last_use` has the last line that needs
        each place: with it, all other nodes may be dropped to make room.
        """
        limit = self.steps + steps
        while True:
            stop_if_interrupted()
            # Work that makes few nodes still needs its results kept, or it repeats them without end.
            cache_size = len(self._store.cache)
            outgrown = self._cache_since + 2 * cache_size if cache_size < _LARGEST_CACHE else limit
            status = execute(self._store, program, values, min(limit, outgrown))
            if status == FULL:
                self._make_room(values, last_use)
            elif status == PAUSED and self.steps <= limit:
                self._renew_cache(4 * cache_size)
            else:
                return status != PAUSED

    def extract(self, roots: list[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the level and children of the nodes under some roots, numbered afresh, and the roots' new numbers."""
        return extract(self.nodes, np.asarray(roots, np.int32))

    def rooted_at(self, root: int) -> Rooted:
        nodes, (new_root,) = self.extract([root])
        return Rooted(nodes, int(new_root))

    def _make_room(self, values: np.ndarray, last_use: np.ndarray | None) -> None:
        size = len(self.nodes)
        may_grow = size < self.budget
        if last_use is not None and 4 * size > self.budget:
            values[last_use < self.line] = 0
            self._collect_garbage(values)
            roomy = size // 2 if may_grow else size * 3 // 4
            if len(self) < roomy:
                self._resize(size)
                return
        if not may_grow:
            self._counters[DEPTH] = 0
            raise TooManyNodes(f"The decision diagram needs over {self.budget:,} nodes.")
        growth = 4 if size < _LARGE_SIZE else 2
        largest = 1 << (self.budget - 1).bit_length()  # Sizes are powers of 2.
        self._resize(min(size * growth, largest))

    def _collect_garbage(self, values: np.ndarray) -> None:
        """Drop the nodes that neither the values nor the stack need, and renumber the rest there too."""
        frames = self._store.stack[: self._counters[DEPTH], :FRAME_LEVEL]
        holds_node = frames > 0
        number = np.zeros(len(self), np.int32)
        number[values] = 1
        number[frames[holds_node]] = 1
        self._counters[NODE_COUNT] = renumber(self.nodes, number)
        move(self.nodes, number, self.nodes)
        values[:] = number[values]
        frames[holds_node] = number[frames[holds_node]]

    def _resize(self, size: int) -> None:
        nodes = np.empty((size, NEXT + 1), np.int32)
        nodes[: len(self)] = self.nodes[: len(self)]
        buckets = np.zeros(size, np.int32)
        self._store = self._store._replace(nodes=nodes, buckets=buckets)
        self._renew_cache(max(size, len(self._store.cache)))
        rehash(nodes, buckets, len(self))

    def _renew_cache(self, size: int) -> None:
        cache = np.zeros((min(size, _LARGEST_CACHE), CACHE_WIDTH), np.int32)
        self._store = self._store._replace(cache=cache)
        self._cache_since = self.steps
