"""A formula's exact probability as a circuit: one BDD for each module, in the order that wins a race."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.circuit import FIRST_PARAMETER, ONE, ZERO, Circuit
from chainrisk_bayes.engine.diagram import MOST_NODES, Diagram, TooManyNodes
from chainrisk_bayes.engine.formula import FALSE, Formula, is_negated, literal_of, negation, node_of
from chainrisk_bayes.engine.jit import on_all_cores
from chainrisk_bayes.engine.modules import Module, modules_of, simplified
from chainrisk_bayes.engine.nodes import HIGH, LEVEL, LOW, TERMINALS, Rooted, terminals
from chainrisk_bayes.engine.orders import candidate_orders
from chainrisk_bayes.engine.programs import Program
from chainrisk_bayes.engine.sweeping import swept

_HEAD_START = 30_000  # Steps in which the first order finishes most modules, with no need of a race.
_LONGEST_ROUND = 2**21
_LEADERS = 2  # So many orders get a whole round's steps, and the others a quarter.
_STEPS_PER_NODE = 3  # A race ends after this many steps in all for each node of the budget.
_NARROW = 64  # Nodes for each variable, up to which no other order is worth a race.
_SHARES_OF_BUDGET = (16, 1)  # So that a bad order seldom uses up a whole budget.


@dataclass(frozen=True, eq=False)
class Solution:
    """`formula` and `root` are simplified. `order` has all the variables, those of each module side by side.

    `bdd` is the whole diagram in that order, if a sweep has made it.
    """

    formula: Formula
    root: int
    order: list[int]
    circuit: Circuit
    bdd: Rooted | None = None


class _Built(NamedTuple):
    """An order of a module's leaves, and its BDD in that order."""

    order: list[int]
    bdd: Rooted


def solve(formula: Formula, root: int, budget: int = MOST_NODES, hints: Sequence[Sequence[int]] = ()) -> Solution:
    """Return the circuit of a literal, whose parameters are the variables. `hints` are orders of them worth trying."""
    formula, root = simplified(formula, root)
    ranks = [_positions(hint) for hint in hints]
    built = {}
    for module in modules_of(formula, root):
        for rank in ranks:
            rank[module.root] = min(rank[leaf] for leaf in module.leaves)
        if len(module.gates) == 1:
            built[module.root] = _conjunction(formula, module.root)
        else:
            hinted = (sorted(module.leaves, key=rank.__getitem__) for rank in ranks)
            built[module.root] = _race(
                formula, module, itertools.chain(hinted, candidate_orders(formula, module)), budget
            )
    orders = {gate: order for gate, (order, _) in built.items()}
    return Solution(formula, root, _flat_order(formula, root, orders), _joined_circuit(formula, root, built))


def solve_whole(formula: Formula, root: int, orders: Sequence[list[int]], budget: int) -> Solution:
    """Return the circuit of a literal as one diagram with no modules, in whichever of the orders makes it smallest."""
    for share in _SHARES_OF_BUDGET:
        diagrams = [(order, *diagrams_of(formula, [root], order, budget // share)) for order in orders]
        if built := [(order, nodes, roots) for order, nodes, roots in diagrams if roots[0] >= 0]:
            order, nodes, roots = min(built, key=lambda diagram: len(diagram[1]))
            return Solution(formula, root, order, circuit_of(nodes, roots, order))
    raise _over_budget(budget)


def solve_narrow(formula: Formula, root: int, order: list[int], budget: int) -> Solution:
    """Return the circuit of a literal from one sweep, or raise `TooManyNodes` if it is not narrow in that order."""
    formula, root = simplified(formula, root)
    nodes, roots = swept(formula, [root], order, min(budget, _NARROW * len(order)))
    return Solution(formula, root, order, circuit_of(nodes, roots, order), Rooted(nodes, int(roots[0])))


def _over_budget(budget: int) -> TooManyNodes:
    return TooManyNodes(f"No order of the basic events that was tried fits the budget of {budget:,} diagram nodes.")


def likely_order(formula: Formula, root: int) -> list[int]:
    """Return an order of all the variables without building anything."""
    orders = {module.root: list(candidate_orders(formula, module))[-1] for module in modules_of(formula, root)}
    return _flat_order(formula, root, orders)


def _positions(order: Sequence[int]) -> dict[int, int]:
    """Return where the node of each variable stands in an order of the variables."""
    return {variable + 1: position for position, variable in enumerate(order)}


def _flat_order(formula: Formula, root: int, orders: Mapping[int, list[int]]) -> list[int]:
    """Put each module's own order in its place, and last the variables that the root does not need."""
    variables = []
    todo = [node_of(root)]
    while todo:
        node = todo.pop()
        if node in orders:
            todo += reversed(orders[node])
        elif node != node_of(FALSE):
            variables.append(node - 1)
    return list(dict.fromkeys([*variables, *range(formula.variables)]))


def _conjunction(formula: Formula, gate: int) -> _Built:
    """Return the BDD of a module with one gate, which is a chain."""
    literals = formula.arguments[gate]
    nodes = terminals(len(literals))
    for level in reversed(range(len(literals))):
        rest = len(nodes) - 1
        if is_negated(literals[level]):
            nodes.append((level, rest, FALSE))
        else:
            nodes.append((level, FALSE, rest))
    return _Built(list(formula.children[gate]), Rooted(np.array(nodes, np.int32), len(nodes) - 1))


class _Runner:
    """Builds a module's BDD in one order, a few steps at a time."""

    def __init__(self, formula: Formula, module: Module, order: list[int], budget: int) -> None:
        program = Program(formula, {leaf: level for level, leaf in enumerate(order)})
        program.add(module.gates)
        self._order = order
        self._place = program.place(literal_of(module.root))
        self._lines, self._values, self._last_use = program.arrays([self._place])
        self.diagram = Diagram(len(order), budget)
        self.done = False
        self.over_budget = False

    def advance(self, steps: int) -> None:
        try:
            self.done = self.diagram.advance(self._lines, self._values, steps, self._last_use)
        except TooManyNodes:
            self.over_budget = True

    def built(self) -> _Built:
        return _Built(self._order, self.diagram.rooted_at(self._values[self._place]))


def _race(formula: Formula, module: Module, orders: Iterator[list[int]], budget: int) -> _Built:
    """Steps decide, not seconds, so that the same tree always gives the same diagram."""
    runners = [_Runner(formula, module, next(orders), budget)]
    runners[0].advance(_HEAD_START)
    if runners[0].done:
        return runners[0].built()
    runners += [_Runner(formula, module, order, budget) for order in orders]
    shares = dict.fromkeys(runners[1:], _HEAD_START)
    steps = _HEAD_START
    spent = 0
    while runners and spent < _STEPS_PER_NODE * budget:
        _run_round(shares)
        if finished := [runner.built() for runner in runners if runner.done]:
            return min(finished, key=lambda built: len(built.bdd.nodes))
        spent += sum(shares.values())
        runners = [runner for runner in runners if not runner.over_budget]
        runners.sort(key=lambda runner: -runner.diagram.line)
        steps = min(steps * 4 // 3, _LONGEST_ROUND)
        shares = dict.fromkeys(runners[:_LEADERS], steps) | dict.fromkeys(runners[_LEADERS:], steps // 4)
    raise _over_budget(budget)


def _run_round(shares: Mapping[_Runner, int]) -> None:
    on_all_cores(lambda runner: runner.advance(shares[runner]), shares)


def _joined_circuit(formula: Formula, root: int, built: Mapping[int, _Built]) -> Circuit:
    """Return the circuit of the modules' BDDs, each of which comes after those that it holds."""
    first_op = FIRST_PARAMETER + 2 * formula.variables
    row_of = {literal: literal for literal in range(first_op)}  # Constants and variables are numbered alike in both.
    ops = [np.zeros((0, 4), np.int32)]
    next_row = first_op
    for gate, (order, bdd) in built.items():
        branches = np.array([(row_of[leaf], row_of[negation(leaf)]) for leaf in map(literal_of, order)], np.int32)
        # A module inside another is needed both ways round, as a circuit never subtracts.
        both_ways = (literal_of(gate), negation(literal_of(gate)))
        needed = (root,) if gate == node_of(root) else both_ways
        for literal in needed:
            module_ops, rows = _operations(bdd.nodes, branches, next_row, negated=is_negated(literal))
            ops.append(module_ops)
            row_of[literal] = int(rows[bdd.root])
            next_row += len(module_ops)
    outputs = np.array([row_of[root]], np.int32)
    return Circuit(tuple(range(formula.variables)), np.concatenate(ops), outputs, static=next_row - first_op)


def _operations(
    nodes: np.ndarray, branches: np.ndarray, first_row: int, *, negated: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return an operation for each node, and each node's row. `branches` has each level's rows for high and low."""
    inner = nodes[TERMINALS:]
    rows = np.arange(first_row - TERMINALS, first_row + len(inner), dtype=np.int32)
    rows[:TERMINALS] = (ONE, ZERO) if negated else (ZERO, ONE)
    ops = np.empty((len(inner), 4), np.int32)
    ops[:, 0::2] = branches[inner[:, LEVEL]]
    ops[:, 1] = rows[inner[:, HIGH]]
    ops[:, 3] = rows[inner[:, LOW]]
    return ops, rows


def circuit_of(
    nodes: np.ndarray, roots: np.ndarray, order: Sequence[int], *, negated: bool = False, products: bool = False
) -> Circuit:
    """Return the probabilities of BDDs, or with `products` the sums of the products of a ZBDD's sets."""
    high = FIRST_PARAMETER + 2 * np.asarray(order, np.int32)
    low = np.full_like(high, ONE) if products else high + 1
    first_op = FIRST_PARAMETER + 2 * len(order)
    ops, rows = _operations(nodes, np.column_stack([high, low]), first_op, negated=negated)
    return Circuit(tuple(range(len(order))), ops, rows[roots], static=len(ops))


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
    program = Program(formula, _positions(order))
    if within:
        variables, most = within
        counted = set(variables)
        program.restrict([variable + 1 for variable in order if variable in counted], most)
    places = []
    for literal in literals:
        program.add(formula.under(literal, program.added))
        places.append(program.place(literal))
    lines, values, last_use = program.arrays(places)
    diagram = Diagram(len(order), budget)
    with contextlib.suppress(TooManyNodes):
        diagram.run(lines, values, last_use)
    nodes, roots = diagram.extract(values[places])
    written = np.array(places) < TERMINALS + diagram.line
    return nodes, np.where(written, roots, -1)
