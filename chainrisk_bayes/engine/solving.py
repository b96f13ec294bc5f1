"""A formula's exact probability as a circuit: one BDD for each module, in the order that wins a race."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.engine.diagram import HIGH, LEVEL, LOW, MOST_NODES, Diagram, TooManyNodes
from chainrisk_bayes.engine.formula import Formula
from chainrisk_bayes.engine.jit import on_all_cores
from chainrisk_bayes.engine.modules import Module, modules_of, simplified
from chainrisk_bayes.engine.orders import candidate_orders
from chainrisk_bayes.engine.programs import Program

_HEAD_START = 30_000  # Steps in which the first order finishes most modules, with no need of a race.
_LONGEST_ROUND = 2**21
_STEPS_PER_NODE = 3  # A race ends after this many steps in all for each node of the budget.


@dataclass(frozen=True, eq=False)
class Solution:
    """`formula` and `root` are simplified. `order` has all the variables, those of each module side by side."""

    formula: Formula
    root: int
    order: list[int]
    circuit: Circuit


def solve(formula: Formula, root: int, budget: int = MOST_NODES, hints: Sequence[Sequence[int]] = ()) -> Solution:
    """Return the circuit of a literal, whose parameters are the variables. `hints` are orders of them worth trying."""
    formula, root = simplified(formula, root)
    modules = modules_of(formula, root)
    ranks = [{variable + 1: rank for rank, variable in enumerate(hint)} for hint in hints]
    first = size = 2 + 2 * formula.variables
    rows = {literal: literal for literal in range(first)}
    orders, ops = {}, [np.zeros((0, 4), np.int32)]
    for module in modules:
        for rank in ranks:
            rank[module.root] = min(rank[leaf] for leaf in module.leaves)
        if len(module.gates) == 1:
            orders[module.root], nodes = _conjunction(formula.arguments[module.root])
        else:
            hinted = (sorted(module.leaves, key=rank.__getitem__) for rank in ranks)
            tried = itertools.chain(hinted, candidate_orders(formula, module))
            orders[module.root], nodes = _race(formula, module, tried, budget)
        leaves = np.array([(rows[2 * leaf], rows[2 * leaf + 1]) for leaf in orders[module.root]], np.int32)
        # A module inside another is needed both ways round, as a circuit never subtracts.
        for literal in (root,) if module.root == root >> 1 else (2 * module.root, 2 * module.root + 1):
            module_ops, places = _operations(nodes[0], leaves, size, negated=bool(literal & 1))
            ops.append(module_ops)
            rows[literal], size = int(places[nodes[1]]), size + len(module_ops)
    circuit = Circuit(
        tuple(range(formula.variables)), np.concatenate(ops), np.array([rows[root]], np.int32), size - first
    )
    return Solution(formula, root, _flat_order(formula, root, orders), circuit)


def likely_order(formula: Formula, root: int) -> list[int]:
    """Return an order of all the variables without building anything."""
    orders = {module.root: list(candidate_orders(formula, module))[-1] for module in modules_of(formula, root)}
    return _flat_order(formula, root, orders)


def _flat_order(formula: Formula, root: int, orders: dict[int, list[int]]) -> list[int]:
    found, todo = [], [root >> 1]
    while todo:
        node = todo.pop()
        if node in orders:
            todo += reversed(orders[node])
        elif node:
            found.append(node - 1)
    return list(dict.fromkeys([*found, *range(formula.variables)]))


type _Built = tuple[list[int], tuple[np.ndarray, int]]  # An order of leaves, and the nodes and root of its BDD.


def _conjunction(literals: tuple[int, ...]) -> _Built:
    nodes = [(len(literals), 0, 0), (len(literals), 1, 1)]
    for level in reversed(range(len(literals))):
        nodes.append((level, len(nodes) - 1, 0) if literals[level] & 1 else (level, 0, len(nodes) - 1))
    return [literal >> 1 for literal in literals], (np.array(nodes, np.int32), len(nodes) - 1)


class _Runner:
    def __init__(self, formula: Formula, module: Module, order: list[int], budget: int) -> None:
        program = Program(formula, {leaf: level for level, leaf in enumerate(order)})
        program.add(module.gates)
        self.order, self.place = order, program.place(2 * module.root)
        self.lines, self.values, self.kept = program.arrays([self.place])
        self.diagram, self.done, self.lost = Diagram(len(order), budget), False, False

    def advance(self, steps: int) -> None:
        try:
            self.done = self.diagram.advance(self.lines, self.values, steps, self.kept)
        except TooManyNodes:
            self.lost = True

    def built(self) -> _Built:
        nodes, (root,) = self.diagram.extract([self.values[self.place]])
        return self.order, (nodes, int(root))


def _race(formula: Formula, module: Module, orders: Iterator[list[int]], budget: int) -> _Built:
    """Steps decide, not seconds, so that the same tree always gives the same diagram."""
    runners = [_Runner(formula, module, next(orders), budget)]
    runners[0].advance(_HEAD_START)
    if runners[0].done:
        return runners[0].built()
    runners += [_Runner(formula, module, order, budget) for order in orders]
    steps, spent = _HEAD_START, 0
    while runners and spent < _STEPS_PER_NODE * budget:
        shares = [(runner, steps if rank < 2 else steps // 4) for rank, runner in enumerate(runners)]
        if steps == _HEAD_START:
            shares = [(runner, steps) for runner in runners[1:]]
        on_all_cores(lambda share: share[0].advance(share[1]), shares)
        if finished := [runner.built() for runner in runners if runner.done]:
            return min(finished, key=lambda built: len(built[1][0]))
        runners = sorted((runner for runner in runners if not runner.lost), key=lambda runner: -runner.diagram.line)
        spent += sum(share for _, share in shares)
        steps = min(steps * 4 // 3, _LONGEST_ROUND)
    raise TooManyNodes(f"No order of the basic events that was tried fits the budget of {budget:,} diagram nodes.")


def _operations(nodes: np.ndarray, leaves: np.ndarray, first: int, *, negated: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return an operation for each node, and each node's row. `leaves` has the rows of a level's two branches."""
    rows = np.arange(first - 2, first - 2 + len(nodes), dtype=np.int32)
    rows[:2] = (1, 0) if negated else (0, 1)
    ops = np.empty((len(nodes) - 2, 4), np.int32)
    ops[:, 0::2] = leaves[nodes[2:, LEVEL]]
    ops[:, 1], ops[:, 3] = rows[nodes[2:, HIGH]], rows[nodes[2:, LOW]]
    return ops, rows


def circuit_of(
    nodes: np.ndarray, roots: np.ndarray, order: Sequence[int], *, negated: bool = False, products: bool = False
) -> Circuit:
    """Return the probabilities of BDDs, or with `products` the sums of the products of a ZBDD's sets."""
    rows = 2 + 2 * np.asarray(order, np.int32)
    leaves = np.stack([rows, np.ones_like(rows) if products else rows + 1], axis=1)
    ops, places = _operations(nodes, leaves, 2 + 2 * len(order), negated=negated)
    return Circuit(tuple(range(len(order))), ops, places[roots], len(ops))


def diagrams_of(
    formula: Formula,
    literals: Sequence[int],
    order: Sequence[int],
    budget: int = MOST_NODES,
    within: tuple[Iterable[int], int] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the BDDs of some literals in one order: their nodes, and their roots, or -1 for those past the budget.

    `within` has some variables and a number: the BDDs are then false where more of those variables are true.
    """
    program = Program(formula, {variable + 1: level for level, variable in enumerate(order)})
    if within:
        counted = set(within[0])
        program.restrict([variable + 1 for variable in order if variable in counted], within[1])
    places = []
    for literal in literals:
        program.add(formula.under(literal, program.added))
        places.append(program.place(literal))
    lines, values, kept = program.arrays(places)
    diagram = Diagram(len(order), budget)
    with contextlib.suppress(TooManyNodes):
        diagram.run(lines, values, kept)
    nodes, roots = diagram.extract(values[places])
    return nodes, np.where(np.array(places) - 2 < diagram.line, roots, -1)
