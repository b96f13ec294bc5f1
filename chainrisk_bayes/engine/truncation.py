"""Bounds for a formula whose diagram is too large: from its likeliest cut sets, and its likeliest path sets.

Each literal gets a small BDD that implies it, because the nodes that matter least are dropped at every step. That of
the formula gives a lower bound, and that of its negation an upper one.
"""

from collections.abc import Sequence

import numpy as np

from chainrisk_bayes.engine.diagram import AND, HIGH, LEVEL, LOW, NODE, OR, Diagram
from chainrisk_bayes.engine.formula import Formula
from chainrisk_bayes.engine.jit import kernel, on_all_cores
from chainrisk_bayes.engine.programs import blank_values, node_by_node

_NODES_IN_ALL = 6_000_000  # Shared out among the operations, which bounds the time.
_FEWEST, _MOST = 30, 3000

type _Part = tuple[np.ndarray, int]


def bounds(formula: Formula, root: int, order: Sequence[int], chances: np.ndarray) -> tuple[float, float]:
    """Return a lower and an upper bound on a literal's probability, given each variable's."""
    gates, by_level = formula.under(root), chances[list(order)]
    size = _NODES_IN_ALL // max(1, sum(len(formula.arguments[gate]) for gate in gates))
    largest, levels = min(max(size, _FEWEST), _MOST), len(order)
    ends = [(levels, 0, 0), (levels, 1, 1)]
    leaves: dict[int, _Part] = {literal: (np.array(ends, np.int32), literal) for literal in (0, 1)}
    for level, variable in enumerate(order):
        for side in (0, 1):
            leaves[formula.variable(variable) + side] = np.array([*ends, (level, side, 1 - side)], np.int32), 2

    # Where no event helps by happening, a dropped node gives way to its low child, and else to false.
    rising = {literal: not literal & 1 for literal in leaves}
    for literal in (2 * gate + side for gate in gates for side in (0, 1)):
        rising[literal] = all(rising[x ^ (literal & 1)] for x in formula.arguments[literal >> 1])

    def bound(wanted: int, size: int) -> float:
        needed, parts = {wanted}, dict(leaves)
        for gate in reversed(gates):
            needed |= {x ^ side for side in (0, 1) if 2 * gate + side in needed for x in formula.arguments[gate]}
        for literal in sorted(needed - parts.keys()):
            arguments = [parts[x ^ (literal & 1)] for x in formula.arguments[literal >> 1]]
            found, *others = sorted(arguments, key=lambda part: -part[0][part[1], LEVEL])
            for other in others:
                found = _joined(OR if literal & 1 else AND, found, other, by_level, size, rising[literal])
            parts[literal] = found
        nodes, top = parts[wanted]
        return float(_chances(nodes, by_level, int(wanted == root))[top])

    # What a size drops is a guess, and a smaller one is sometimes luckier. Each gives true bounds.
    sizes = [largest // 2**halvings for halvings in range(4)]
    lower, upper = on_all_cores(lambda wanted: [bound(wanted, size) for size in sizes], [root, root ^ 1])
    return max(lower), min(upper)


def _joined(operation: int, a: _Part, b: _Part, chances: np.ndarray, size: int, rising: bool) -> _Part:
    diagram = Diagram(len(chances))
    nodes, (root,) = diagram.extract([diagram.apply(operation, _copied(diagram, *a), _copied(diagram, *b))])
    if len(nodes) > size:
        losses = _losses(nodes, chances, _chances(nodes, chances, 1), rising)
        kept = np.union1d(np.argpartition(-losses, size)[:size], [0, 1, root])
        number = _renumbered(nodes, kept, rising)
        nodes, root = nodes[kept], number[root]
        nodes[:, LOW:] = number[nodes[:, LOW:]]
    return nodes, int(root)


def _copied(diagram: Diagram, nodes: np.ndarray, root: int) -> int:
    values, (level, low, high) = blank_values(len(nodes)), nodes[2:].T
    diagram.run(node_by_node((NODE, np.arange(2, len(nodes)), low, high, level)), values)
    return int(values[root])


@kernel
def _chances(nodes: np.ndarray, chances: np.ndarray, end: int) -> np.ndarray:
    """Return each node's chance of leading to the node `end`."""
    found = np.zeros(len(nodes))
    found[end] = 1.0
    for node in range(2, len(nodes)):
        chance = chances[nodes[node, LEVEL]]
        found[node] = chance * found[nodes[node, HIGH]] + (1.0 - chance) * found[nodes[node, LOW]]
    return found


@kernel
def _losses(nodes: np.ndarray, chances: np.ndarray, onward: np.ndarray, rising: bool) -> np.ndarray:
    """Return the probability that is lost by dropping each node. The last node is the root."""
    reach = np.zeros(len(nodes))
    reach[-1] = 1.0
    for node in range(len(nodes) - 1, 1, -1):
        chance = chances[nodes[node, LEVEL]]
        reach[nodes[node, HIGH]] += chance * reach[node]
        reach[nodes[node, LOW]] += (1.0 - chance) * reach[node]
        reach[node] *= onward[node] - (onward[nodes[node, LOW]] if rising else 0.0)
    return reach


@kernel
def _renumbered(nodes: np.ndarray, kept: np.ndarray, rising: bool) -> np.ndarray:
    number = np.zeros(len(nodes), np.int32)
    for new in range(len(kept)):
        number[kept[new]] = new
    for node in range(2, len(nodes)):
        if number[node] == 0 and rising:
            number[node] = number[nodes[node, LOW]]
    return number
