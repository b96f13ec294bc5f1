"""Bounds for a formula whose diagram is too large: from its likeliest cut sets, and its likeliest path sets.

Each literal gets a small BDD that implies it, because the nodes that matter least are dropped at every step. That of
the formula gives a lower bound, and that of its negation an upper one.
"""

from collections.abc import Sequence

import numpy as np

from chainrisk_bayes.engine.apply import AND, OR
from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.engine.diagram import Diagram
from chainrisk_bayes.engine.formula import FALSE, TRUE, Formula, is_negated, literal_of, negation, node_of, signed_as
from chainrisk_bayes.engine.jit import kernel, on_all_cores
from chainrisk_bayes.engine.nodes import HIGH, LEVEL, LOW, TERMINALS, Rooted, terminals
from chainrisk_bayes.engine.solving import circuit_of

_NODES_IN_ALL = 6_000_000  # Shared out among the operations, which bounds the time.
_FEWEST_NODES = 30
_MOST_NODES = 3000
_SIZES_TRIED = 4


def bounding_circuits(
    formula: Formula, root: int, order: Sequence[int], chances: np.ndarray
) -> tuple[list[Circuit], list[Circuit]]:
    """Return circuits of lower and of upper bounds on a literal's probability, which are tight near these chances."""
    gates = formula.under(root)
    truncation = _Truncation(formula, gates, order, chances[list(order)])
    operations = sum(len(formula.arguments[gate]) for gate in gates)
    largest = min(max(_NODES_IN_ALL // max(1, operations), _FEWEST_NODES), _MOST_NODES)

    def bounds_from(literal: int) -> list[Circuit]:
        """What a size drops is a guess, and a smaller one is sometimes luckier. Each gives true bounds."""
        bdds = [truncation.implying(literal, largest // 2**halvings) for halvings in range(_SIZES_TRIED)]
        return [circuit_of(bdd.nodes, np.array([bdd.root]), order, negated=literal != root) for bdd in bdds]

    lower, upper = on_all_cores(bounds_from, [root, negation(root)])
    return lower, upper


class _Truncation:
    """Builds small BDDs that imply literals. `chances` are those of the variables in `order`."""

    def __init__(self, formula: Formula, gates: list[int], order: Sequence[int], chances: np.ndarray) -> None:
        self._formula = formula
        self._gates = gates
        self._chances = chances
        self._leaves = _leaf_diagrams(order)
        # Where no event helps by happening, a dropped node gives way to its low child, and else to false.
        self._monotone = {literal: not is_negated(literal) for literal in self._leaves}
        for gate in gates:
            for literal in _both_ways(gate):
                self._monotone[literal] = all(self._monotone[operand] for operand in self._operands(literal))

    def _operands(self, literal: int) -> list[int]:
        """Return what a gate is the conjunction of, or what its negation is the disjunction of."""
        return [signed_as(argument, literal) for argument in self._formula.arguments[node_of(literal)]]

    def implying(self, wanted: int, size: int) -> Rooted:
        """Return a BDD of about `size` nodes at most that implies a literal."""
        needed = {wanted}
        for gate in reversed(self._gates):
            for literal in needed.intersection(_both_ways(gate)):
                needed.update(self._operands(literal))
        bdds = dict(self._leaves)
        for literal in sorted(needed - bdds.keys()):
            operation = OR if is_negated(literal) else AND
            operands = [bdds[operand] for operand in self._operands(literal)]
            result, *shallower = sorted(operands, key=lambda bdd: -bdd.nodes[bdd.root, LEVEL])
            for other in shallower:
                result = _applied(operation, result, other, len(self._chances))
                result = _truncated(result, self._chances, size, self._monotone[literal])
            bdds[literal] = result
        return bdds[wanted]


def _both_ways(gate: int) -> tuple[int, int]:
    return literal_of(gate), negation(literal_of(gate))


def _leaf_diagrams(order: Sequence[int]) -> dict[int, Rooted]:
    """Return the BDDs of the constants, the variables and their negations."""
    ends = terminals(len(order))
    bdds = {constant: Rooted(np.array(ends, np.int32), constant) for constant in (FALSE, TRUE)}
    for level, variable in enumerate(order):
        literal = Formula.variable(variable)
        bdds[literal] = Rooted(np.array([*ends, (level, FALSE, TRUE)], np.int32), TERMINALS)
        bdds[negation(literal)] = Rooted(np.array([*ends, (level, TRUE, FALSE)], np.int32), TERMINALS)
    return bdds


def _applied(operation: int, a: Rooted, b: Rooted, levels: int) -> Rooted:
    diagram = Diagram(levels)
    root_a = diagram.copy_in(a.nodes)[a.root]
    root_b = diagram.copy_in(b.nodes)[b.root]
    return diagram.rooted_at(diagram.apply(operation, root_a, root_b))


def _truncated(bdd: Rooted, chances: np.ndarray, size: int, monotone: bool) -> Rooted:
    """Keep the nodes whose loss would cost the most probability."""
    nodes, root = bdd
    if len(nodes) <= size:
        return bdd
    losses = _losses(nodes, chances, _chances(nodes, chances), monotone)
    costliest = np.argpartition(-losses, size)[:size]
    kept = np.union1d(costliest, [FALSE, TRUE, root])
    number = _renumbered(nodes, kept, monotone)
    kept_nodes = nodes[kept]
    kept_nodes[:, LOW:] = number[kept_nodes[:, LOW:]]
    return Rooted(kept_nodes, int(number[root]))


@kernel
def _chances(nodes: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Return each node's chance of leading to true."""
    onward = np.zeros(len(nodes))
    onward[TRUE] = 1.0
    for node in range(TERMINALS, len(nodes)):
        chance = chances[nodes[node, LEVEL]]
        onward[node] = chance * onward[nodes[node, HIGH]] + (1.0 - chance) * onward[nodes[node, LOW]]
    return onward


@kernel
def _losses(nodes: np.ndarray, chances: np.ndarray, onward: np.ndarray, monotone: bool) -> np.ndarray:
    """Return the probability that is lost by dropping each node. The last node is the root."""
    reach = np.zeros(len(nodes))  # The chance of coming to each node, which is then turned into its loss.
    reach[-1] = 1.0
    for node in range(len(nodes) - 1, TERMINALS - 1, -1):
        chance = chances[nodes[node, LEVEL]]
        reach[nodes[node, HIGH]] += chance * reach[node]
        reach[nodes[node, LOW]] += (1.0 - chance) * reach[node]
        if_dropped = onward[nodes[node, LOW]] if monotone else 0.0
        reach[node] *= onward[node] - if_dropped
    return reach


@kernel
def _renumbered(nodes: np.ndarray, kept: np.ndarray, monotone: bool) -> np.ndarray:
    """Return the new number of each node that is kept, or of what takes its place."""
    number = np.zeros(len(nodes), np.int32)
    for new in range(len(kept)):
        number[kept[new]] = new
    if monotone:
        for node in range(TERMINALS, len(nodes)):
            if number[node] == 0:
                number[node] = number[nodes[node, LOW]]
    return number
