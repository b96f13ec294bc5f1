"""Minimal cut sets as a ZBDD, which counts and searches them without listing them.

They are the minimal solutions of Rauzy (1993). A *choice* is a run of adjacent levels, of which exactly one holds: the
first whose variable is true, or else the last. Sets that differ only in a choice, and cover all its levels, become one.
"""

import functools
import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.apply import AND, NODE, OR, UNCOVERED, WITHOUT
from chainrisk_bayes.engine.diagram import STEPS_PER_NODE, Diagram, TooManyNodes
from chainrisk_bayes.engine.formula import FALSE, TRUE
from chainrisk_bayes.engine.jit import kernel_if_large
from chainrisk_bayes.engine.nodes import HIGH, LEVEL, LOW, NEXT, TERMINALS
from chainrisk_bayes.engine.programs import Line, as_array, blank_values, node_by_node

_MOST_SPLITS = 300_000
_LEAST_CHANCE = math.ulp(0.0)


class _Path(NamedTuple):
    """A path from the root, as far as `node`. A cost is the negative logarithm of a chance."""

    least_cost: float  # Of any set that it can lead to.
    cost: float
    node: int
    room: int  # The order that the rest of the set may have.
    levels: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Family:
    """Sets of levels. `weights` is 1 for each level that counts towards a set's order, and else 0."""

    nodes: np.ndarray
    root: int
    weights: np.ndarray
    choices: Sequence[range]

    def _limit(self, order: int | None) -> tuple[int, np.ndarray]:
        """Return an order and its weights. One that excludes no set becomes an order of 0 to which nothing counts."""
        if order is not None:
            largest = np.zeros(len(self.nodes), np.int64)
            _fill_largest_orders(largest, self.nodes, self.weights)
            if order < largest[self.root]:
                return order, self.weights
        return 0, np.zeros_like(self.weights)

    def count(self, order: int | None = None) -> int:
        """Return the number of sets, or of those up to an order, as an exact integer of any size."""
        order, weights = self._limit(order)
        rows = self.nodes[TERMINALS:].tolist()
        weighs = weights.tolist()
        counts = [0] * len(self.nodes)
        for _ in range(order + 1):
            one_order_less = counts
            counts = [0, 1]
            for level, low, high in rows:
                holding = one_order_less[high] if weighs[level] else counts[high]
                counts.append(counts[low] + holding)
        return counts[self.root]

    def likeliest(self, chances: np.ndarray, order: int | None = None) -> Iterator[tuple[float, tuple[int, ...]]]:
        """Yield the sets with the products of their levels' chances, largest first."""
        order, weights = self._limit(order)
        costs = -np.log(np.maximum(chances, _LEAST_CHANCE))
        least = np.zeros((len(self.nodes), order + 1))
        _fill_least_costs(least, self.nodes, costs, weights)

        def extended(node: int, cost: float, room: int, levels: tuple[int, ...]) -> _Path:
            least_cost = cost + least[node, room] if room >= 0 else math.inf
            return _Path(least_cost, cost, node, room, levels)

        start = extended(self.root, 0.0, order, ())
        heap = [start] if start.least_cost < math.inf else []
        while heap:
            path = heapq.heappop(heap)
            # Each entry is followed down its cheapest way to the end, so a million ties cost no more than one.
            while path.node >= TERMINALS:
                level, low, high = self.nodes[path.node].tolist()
                without = extended(low, path.cost, path.room, path.levels)
                holding = extended(high, path.cost + costs[level], path.room - weights[level], (*path.levels, level))
                path, dearer = sorted((without, holding))
                if dearer.least_cost < math.inf:
                    heapq.heappush(heap, dearer)
            yield math.prod(chances[list(path.levels)].tolist()), path.levels


def minimal_cut_sets(
    nodes: np.ndarray, root: int, weights: np.ndarray, choices: Sequence[range], budget: int, *, monotone: bool
) -> Family:
    """Return the cut sets of a BDD. Unless it is `monotone`, they leave out which variables have to be false."""
    levels = len(weights)
    sets = Diagram(levels, budget, suppressed=np.ones(levels, np.bool_))
    # In a monotone function, a solution with a variable is minimal unless it is also one without it.
    minimise = WITHOUT if monotone else UNCOVERED
    nodes, root = sets.rooted_at(sets.copy_in(nodes, minimise)[root])
    if choices:
        choice_at = {level: choice for choice in choices for level in choice}
        mixed = Diagram(levels, budget, suppressed=~np.isin(np.arange(levels), list(choice_at)))
        by_choice = _by_choice(mixed, nodes, choice_at)[root]
        nodes, root = sets.rooted_at(_open_choices(mixed, by_choice, sets, choice_at))
        nodes, root = sets.rooted_at(sets.copy_in(nodes, UNCOVERED)[root])
    return Family(nodes, root, weights, choices)


def _by_choice(mixed: Diagram, nodes: np.ndarray, choice_at: Mapping[int, range]) -> np.ndarray:
    """Copy a ZBDD so that, for each way of choosing, it has the rest of the sets that agree with that way."""
    lines = []
    spare = len(nodes)
    for own, (level, low, high) in enumerate(nodes[TERMINALS:].tolist(), TERMINALS):
        choice = choice_at.get(level)
        if choice is None:
            lines.append(Line(NODE, own, low, high, level))
            continue
        if level == choice[-1]:
            lines.append(Line(OR, spare, high, FALSE))
        else:
            lines.append(Line(NODE, spare, FALSE, high, level))
        for earlier in reversed(range(choice[0], level)):
            lines.append(Line(NODE, spare, spare, FALSE, earlier))
        lines.append(Line(OR, own, low, spare))
    values = blank_values(spare + 1)
    mixed.run(as_array(lines), values)
    return values


def _open_choices(mixed: Diagram, root: int, sets: Diagram, choice_at: Mapping[int, range]) -> int:
    """Turn the sets for each way of choosing into sets that name only the choices they need."""
    done = {FALSE: FALSE, TRUE: TRUE}
    waiting_for: dict[int, list[int]] = {}
    todo = [int(root)]
    while todo:
        node = todo[-1]
        if node in done:
            todo.pop()
            continue
        level, low, high = mixed.nodes[node, :NEXT].tolist()
        choice = choice_at.get(level)
        if node not in waiting_for:
            waiting_for[node] = _cases(mixed, node, choice) if choice else [low, high]
            todo += waiting_for[node]
            if len(done) + len(waiting_for) > _MOST_SPLITS:
                raise TooManyNodes(f"The cut sets' routes, levels and flags need over {_MOST_SPLITS:,} diagram nodes.")
            continue
        parts = [done[part] for part in waiting_for.pop(node)]
        done[node] = _named_cases(sets, choice, *parts) if choice else sets.node(level, *parts)
    return done[root]


def _cases(mixed: Diagram, node: int, choice: range) -> list[int]:
    """Return what holds whichever level is chosen, and then what holds for each."""
    cases = []
    for level in choice:
        if mixed.nodes[node, LEVEL] == level:
            cases.append(int(mixed.nodes[node, HIGH]))
            node = int(mixed.nodes[node, LOW])
        else:
            cases.append(node)
    shared = functools.reduce(functools.partial(mixed.apply, AND), cases)
    return [shared, *cases]


def _named_cases(sets: Diagram, choice: range, shared: int, *cases: int) -> int:
    """Return the `shared` sets, and the further ones of each case with its level added."""
    family = shared
    for level, case in zip(reversed(choice), reversed(cases), strict=True):
        family = sets.node(level, family, sets.apply(WITHOUT, case, shared))
    return family


def unions(
    family: Family, groups: Sequence[Sequence[int]], top: tuple[np.ndarray, int] | None, budget: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each group of levels the BDD of "a set that holds one of them happens, and so does `top`".

    The roots of the groups that the budget does not reach are -1.
    """
    diagram = Diagram(len(family.weights), budget)
    size = len(family.nodes)
    level, low, high = family.nodes[TERMINALS:].T
    own = np.arange(TERMINALS, size)
    # The places: the union of each node's sets, a spare, the union of those that hold the group, and each level.
    spare = size
    holding = spare + 1
    happens = holding + size
    values = blank_values(happens + diagram.levels)
    roots = np.full(len(groups), -1)
    try:
        values[happens:] = _happenings(diagram, family.choices)
        given = TRUE
        if top:
            top_nodes, top_root = top
            given = int(diagram.copy_in(top_nodes)[top_root])
        diagram.run(node_by_node(Line(AND, spare, happens + level, high), Line(OR, own, low, spare)), values)
        for number, group in enumerate(groups):
            rest = np.where(np.isin(level, group), high, holding + high)
            with_level = Line(AND, spare, happens + level, rest)
            with_or_without = Line(OR, holding + own, holding + low, spare)
            diagram.run(node_by_node(with_level, with_or_without), values)
            roots[number] = diagram.apply(AND, given, values[holding + family.root])
            if diagram.steps + number * size > STEPS_PER_NODE * budget:
                break
    except TooManyNodes:
        pass
    nodes, new_roots = diagram.extract(np.maximum(roots, 0))
    return nodes, np.where(roots < 0, -1, new_roots)


def _happenings(diagram: Diagram, choices: Sequence[range]) -> list[int]:
    """Return the BDD of each level's holding. In a choice, that takes all the earlier ones not to."""
    holds = [diagram.node(level, FALSE, TRUE) for level in range(diagram.levels)]
    for choice in choices:
        none_yet = TRUE
        for level in choice[:-1]:
            variable = holds[level]
            holds[level] = diagram.apply(AND, none_yet, variable)
            none_yet = diagram.apply(WITHOUT, none_yet, variable)
        holds[choice[-1]] = none_yet
    return holds


@kernel_if_large
def _fill_largest_orders(largest: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> None:
    for node in range(TERMINALS, len(nodes)):
        holding = largest[nodes[node, HIGH]] + weights[nodes[node, LEVEL]]
        largest[node] = max(largest[nodes[node, LOW]], holding)


@kernel_if_large
def _fill_least_costs(least: np.ndarray, nodes: np.ndarray, costs: np.ndarray, weights: np.ndarray) -> None:
    """Turn zeros into the cost of each node's cheapest set (rows), for each limit on the order."""
    for room in range(least.shape[1]):
        least[FALSE, room] = np.inf
        for node in range(TERMINALS, len(nodes)):
            level = nodes[node, LEVEL]
            room_left = room - weights[level]
            holding = costs[level] + least[nodes[node, HIGH], room_left] if room_left >= 0 else np.inf
            least[node, room] = min(least[nodes[node, LOW], room], holding)
