"""Minimal cut sets as a ZBDD, which counts and searches them without listing them.

They are the minimal solutions of Rauzy (1993). A *choice* is a run of adjacent levels, of which exactly one holds: the
first whose variable is true, or else the last. Sets that differ only in a choice, and cover all its levels, become one.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.engine.diagram import AND, HIGH, LEVEL, LOW, NODE, OR, UNCOVERED, WITHOUT, Diagram, TooManyNodes
from chainrisk_bayes.engine.jit import kernel
from chainrisk_bayes.engine.programs import blank_values, node_by_node

_MOST_SPLITS = 300_000


@dataclass(frozen=True, eq=False)
class Family:
    """Sets of levels. `weights` is 1 for each level that counts towards a set's order, and else 0."""

    nodes: np.ndarray
    root: int
    weights: np.ndarray
    choices: Sequence[range]

    def count(self, order: int | None = None) -> int:
        """Return the number of sets, or of those up to an order, as an exact integer of any size."""
        rows, weights = self.nodes[2:].tolist(), self.weights.tolist()
        if order is None or order >= _largest_order(self.nodes, self.weights)[self.root]:
            order, weights = 0, [0] * len(weights)
        counts = [0] * len(self.nodes)
        for _ in range(order + 1):
            smaller, counts = counts, [0, 1]
            for level, low, high in rows:
                counts.append(counts[low] + (smaller if weights[level] else counts)[high])
        return counts[self.root]

    def likeliest(self, chances: np.ndarray, order: int | None = None) -> Iterator[tuple[float, tuple[int, ...]]]:
        """Yield the sets with the products of their levels' chances, largest first."""
        weights = self.weights
        if order is None or order >= _largest_order(self.nodes, weights)[self.root]:
            order, weights = 0, np.zeros_like(weights)
        costs = -np.log(np.maximum(chances, 5e-324))
        best = _least_costs(self.nodes, costs, weights, order)
        # Each entry is followed down its cheapest path to the end, so a million ties cost no more than one.
        start = (best[self.root, order], 0.0, self.root, order, ())
        heap: list[tuple[float, float, int, int, tuple[int, ...]]] = [start] if start[0] < math.inf else []
        while heap:
            _, spent, node, room, levels = heapq.heappop(heap)
            while node > 1:
                level, low, high = self.nodes[node].tolist()
                left, paid = room - weights[level], spent + costs[level]
                without = (spent + best[low, room], spent, low, room, levels)
                holding = (paid + best[high, left] if left >= 0 else math.inf, paid, high, left, (*levels, level))
                (_, spent, node, room, levels), other = sorted((without, holding))
                if other[0] < math.inf:
                    heapq.heappush(heap, other)
            yield math.prod(chances[list(levels)].tolist()), levels


def minimal_cut_sets(
    nodes: np.ndarray, root: int, weights: np.ndarray, choices: Sequence[range], budget: int, *, monotone: bool
) -> Family:
    """Return the cut sets of a BDD. Unless it is `monotone`, they leave out which variables have to be false."""
    every = np.ones(len(weights), np.bool_)
    sets = Diagram(len(weights), budget, every)
    # In a monotone function, a solution with a variable is minimal unless it is also one without it.
    nodes, (root,) = sets.extract([_copied(sets, nodes, WITHOUT if monotone else UNCOVERED)[root]])
    if choices:
        mixed = Diagram(len(weights), budget, ~np.isin(np.arange(len(weights)), np.concatenate(choices)))
        nodes, (root,) = sets.extract([_open_choices(mixed, _by_choice(mixed, nodes, choices)[root], sets, choices)])
        nodes, (root,) = sets.extract([_copied(sets, nodes, UNCOVERED)[root]])
    return Family(nodes, int(root), weights, choices)


def _copied(diagram: Diagram, nodes: np.ndarray, operation: int | None = None) -> np.ndarray:
    """Return each node's copy in a diagram. An `operation` combines each high child with the low one."""
    level, low, high = nodes[2:].T
    own, spare = np.arange(2, len(nodes)), len(nodes)
    combine = (OR, spare, high, 0, 0) if operation is None else (operation, spare, high, low, 0)
    values = blank_values(spare + 1)
    diagram.run(node_by_node(combine, (NODE, own, low, spare, level)), values)
    return values


def _by_choice(mixed: Diagram, nodes: np.ndarray, choices: Sequence[range]) -> np.ndarray:
    """Copy a ZBDD so that, for each way of choosing, it has the rest of the sets that agree with that way."""
    choice_at = {level: choice for choice in choices for level in choice}
    lines, spare = [], len(nodes)
    for own, (level, low, high) in enumerate(nodes[2:].tolist(), 2):
        if choice := choice_at.get(level):
            lines.append((OR, spare, high, 0, 0) if level == choice[-1] else (NODE, spare, 0, high, level))
            lines += [(NODE, spare, spare, 0, earlier) for earlier in reversed(range(choice[0], level))]
            lines.append((OR, own, low, spare, 0))
        else:
            lines.append((NODE, own, low, high, level))
    values = blank_values(spare + 1)
    mixed.run(np.array(lines, np.int32).reshape(-1, 5), values)
    return values


def _open_choices(mixed: Diagram, root: int, sets: Diagram, choices: Sequence[range]) -> int:
    """Turn the sets for each way of choosing into sets that name only the choices they need."""
    choice_at = {level: choice for choice in choices for level in choice}
    done, todo = {0: 0, 1: 1}, [int(root)]
    parts: dict[int, list[int]] = {}
    while todo:
        node = todo[-1]
        if node in done:
            todo.pop()
            continue
        level, low, high, _ = mixed.nodes[node].tolist()
        choice = choice_at.get(level)
        if node not in parts:
            parts[node] = _cases(mixed, node, choice) if choice else [low, high]
            todo += parts[node]
            if len(done) + len(parts) > _MOST_SPLITS:
                raise TooManyNodes(f"The cut sets' routes, levels and flags need over {_MOST_SPLITS:,} diagram nodes.")
            continue
        shared, *cases = (done[part] for part in parts.pop(node))
        if choice:
            found = shared
            for at, case in reversed(list(zip(choice, cases, strict=True))):
                found = sets.node(at, found, sets.apply(WITHOUT, case, shared))
            done[node] = found
        else:
            done[node] = sets.node(level, shared, cases[0])
    return done[root]


def _cases(mixed: Diagram, node: int, choice: range) -> list[int]:
    """Return what holds whichever level is chosen, and then what holds for each."""
    cases = []
    for level in choice:
        tested = mixed.nodes[node, LEVEL] == level
        cases.append(int(mixed.nodes[node, HIGH]) if tested else node)
        node = int(mixed.nodes[node, LOW]) if tested else node
    *_, shared = itertools.accumulate(cases, lambda a, b: mixed.apply(AND, a, b))
    return [shared, *cases]


def unions(
    family: Family, groups: Sequence[Sequence[int]], top: tuple[np.ndarray, int] | None, budget: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each group of levels the BDD of "a set that holds one of them happens, and so does `top`".

    The roots of the groups that the budget does not reach are -1.
    """
    levels, size = len(family.weights), len(family.nodes)
    level, low, high = family.nodes[2:].T
    own, diagram = np.arange(2, size), Diagram(levels, budget)
    spare, holding, literal = size, size + 1, 2 * size + 1  # Places, after those of each node's whole union.
    values, roots = blank_values(literal + levels), np.full(len(groups), -1)
    try:
        values[literal:] = _happenings(diagram, family.choices)
        given = int(_copied(diagram, top[0])[top[1]]) if top else 1
        diagram.run(node_by_node((AND, spare, literal + level, high, 0), (OR, own, low, spare, 0)), values)
        for number, group in enumerate(groups):
            rest = np.where(np.isin(level, group), high, holding + high)
            steps = (AND, spare, literal + level, rest, 0), (OR, holding + own, holding + low, spare, 0)
            diagram.run(node_by_node(*steps), values)
            roots[number] = diagram.apply(AND, given, values[holding + family.root])
            if diagram.steps + number * size > 4 * budget:
                break
    except TooManyNodes:
        pass
    nodes, moved = diagram.extract(np.maximum(roots, 0))
    return nodes, np.where(roots < 0, -1, moved)


def _happenings(diagram: Diagram, choices: Sequence[range]) -> list[int]:
    found = [diagram.node(level, 0, 1) for level in range(diagram.levels)]
    for choice in choices:
        none_yet = 1
        for level in choice[:-1]:
            found[level], none_yet = (diagram.apply(step, none_yet, found[level]) for step in (AND, WITHOUT))
        found[choice[-1]] = none_yet
    return found


@kernel
def _largest_order(nodes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    largest = np.zeros(len(nodes), np.int64)
    for node in range(2, len(nodes)):
        largest[node] = max(largest[nodes[node, LOW]], largest[nodes[node, HIGH]] + weights[nodes[node, LEVEL]])
    return largest


@kernel
def _least_costs(nodes: np.ndarray, costs: np.ndarray, weights: np.ndarray, order: int) -> np.ndarray:
    best = np.zeros((len(nodes), order + 1))
    for room in range(order + 1):
        best[0, room] = np.inf
        for node in range(2, len(nodes)):
            level = nodes[node, LEVEL]
            left = room - weights[level]
            holding = costs[level] + best[nodes[node, HIGH], left] if left >= 0 else np.inf
            best[node, room] = min(best[nodes[node, LOW], room], holding)
    return best
