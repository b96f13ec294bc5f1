"""Finding a pipeline's shape from the orders in which its steps ran.

The method is that of the inductive miner in process mining: cut the steps into choices, sequences, parallel branches
or a loop, and do the same inside each part. Every order that it was given fits the shape that comes out.
"""

from collections.abc import Collection, Iterable
from itertools import chain, combinations, pairwise

import networkx as nx

from chainrisk_bayes.ledger.traces.shapes import Order, Shape

MOST_RETRIES = 12  # More turns than this are an agent at work, not attempts at one thing.
MOST_NESTED_LOOPS = 2


class FreeForm(Exception):
    """The steps ran in no order that a fixed graph can express."""


class Miner:
    """`parallel` holds the pairs of nodes that ran at the same time, and `tools` the nodes that call tools.

    A node that ran beside itself is a pair of one.
    """

    def __init__(self, parallel: Collection[frozenset[str]], tools: Collection[str]) -> None:
        self._parallel = parallel
        self._tools = frozenset(tools)

    def mine(self, orders: set[Order], depth: int = 0) -> Shape:
        """Return a shape that all `orders` fit. `depth` counts the loops around it. Raises `FreeForm`."""
        nodes = sorted(set(chain.from_iterable(orders)))
        if not nodes:
            return Shape("series")
        if () in orders:
            return _optional(self.mine(orders - {()}, depth))
        if orders == {(nodes[0],)}:
            return Shape("step", node=nodes[0])
        follows = _directly_follows(orders, nodes)
        concurrent = [pair for pair in combinations(nodes, 2) if frozenset(pair) in self._parallel]
        shape = (
            self._choice_cut(orders, follows, depth)
            or self._sequence_cut(orders, follows, concurrent, depth)
            or self._parallel_cut(orders, nodes, concurrent, depth)
            or self._loop_cut(orders, frozenset(nodes), depth)
        )
        if shape is None:
            raise FreeForm
        return shape

    def _choice_cut(self, orders: set[Order], follows: nx.DiGraph, depth: int) -> Shape | None:
        options = _components(follows.to_undirected())
        if len(options) == 1:
            return None
        parts = []
        for option in options:
            taken = {order for order in orders if order[0] in option}
            parts.append(self.mine(taken, depth))
        return Shape("choice", parts)

    def _sequence_cut(
        self, orders: set[Order], follows: nx.DiGraph, concurrent: list[tuple[str, str]], depth: int
    ) -> Shape | None:
        may_follow = follows.copy()
        may_follow.add_edges_from(concurrent)
        may_follow.add_edges_from((second, first) for first, second in concurrent)
        groups = _merge_optional_neighbours(_consecutive_groups(may_follow), orders)
        if len(groups) == 1:
            return None
        parts = []
        for group in groups:
            part = self.mine(_projected(orders, group), depth)
            parts += part.parts if part.kind == "series" else [part]
        return Shape("series", parts)

    def _parallel_cut(
        self, orders: set[Order], nodes: list[str], concurrent: list[tuple[str, str]], depth: int
    ) -> Shape | None:
        never_concurrent = nx.complete_graph(nodes)
        never_concurrent.remove_edges_from(concurrent)
        branches = _components(never_concurrent)
        if len(branches) == 1:
            return None
        return Shape("parallel", [self.mine(_projected(orders, branch), depth) for branch in branches])

    def _loop_cut(self, orders: set[Order], nodes: frozenset[str], depth: int) -> Shape | None:
        runs_beside_itself = any(frozenset([node]) in self._parallel for node in nodes)
        if depth >= MOST_NESTED_LOOPS or runs_beside_itself:
            return None
        starts = self._with_concurrent(frozenset(order[0] for order in orders), nodes)
        ends = self._with_concurrent(frozenset(order[-1] for order in orders), nodes)
        # Steps that come only on the way back, such as a critique, open the next attempt.
        on_return = _between(orders, ends, starts)
        are_all_tools = len(nodes) > 1 and nodes <= self._tools
        if on_return & self._tools or (are_all_tools and starts & ends):
            return None
        loop = Shape("loop", starts=starts | on_return, ends=ends)
        bodies: set[Order] = set()
        for order in orders:
            turns = loop.turns(order)
            loop.attempts = max(loop.attempts, len(turns))
            bodies.update(order[turn] for turn in turns)
        if not 1 < loop.attempts <= MOST_RETRIES:
            return None
        body = self.mine(bodies, depth + 1)
        if body.kind == "choice":
            return None
        loop.parts = [body]
        return loop

    def _with_concurrent(self, chosen: frozenset[str], nodes: frozenset[str]) -> frozenset[str]:
        """Return the `chosen` nodes, and those of `nodes` that ran beside one of them."""
        pairs = [pair for pair in self._parallel if pair & chosen and pair <= nodes]
        return chosen.union(*pairs)


def _optional(shape: Shape) -> Shape:
    if shape.may_be_empty:
        return shape
    options = shape.parts if shape.kind == "choice" else [shape]
    return Shape("choice", [*options, Shape("series")])


def _directly_follows(orders: set[Order], nodes: list[str]) -> nx.DiGraph:
    pairs = set(chain.from_iterable(map(pairwise, orders)))
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(sorted(pairs))
    return graph


def _components(graph: nx.Graph) -> list[set[str]]:
    return sorted(nx.connected_components(graph), key=min)


def _projected(orders: Iterable[Order], nodes: Collection[str]) -> set[Order]:
    return {tuple(node for node in order if node in nodes) for order in orders}


def _between(orders: Iterable[Order], ends: frozenset[str], starts: frozenset[str]) -> set[str]:
    """Return the nodes that ran after one of `ends` and before the next of `starts`."""
    between: set[str] = set()
    for order in orders:
        since_end: list[str] | None = None
        for node in order:
            if node in starts:
                between.update(since_end or ())
                since_end = None
            if node in ends:
                since_end = []
            elif since_end is not None:
                since_end.append(node)
    return between


def _consecutive_groups(follows: nx.DiGraph) -> list[set[str]]:
    """Return the groups of nodes that always run one after the other."""
    components = nx.condensation(follows)
    ordered = list(nx.topological_sort(components))
    groups: list[set[str]] = []
    group_end = -1
    for position, component in enumerate(ordered):
        if position > group_end:
            groups.append(set())
        groups[-1] |= components.nodes[component]["members"]
        # A group reaches to the last component that one of its members does not lead to.
        descendants = nx.descendants(components, component)
        unreached = [later for later in range(position, len(ordered)) if ordered[later] not in descendants]
        group_end = max(group_end, *unreached)
    return groups


def _merge_optional_neighbours(groups: list[set[str]], orders: set[Order]) -> list[set[str]]:
    """Put a group that runs only when its optional neighbour does on that neighbour's branch."""
    runs = {frozenset(order) for order in orders}
    merged: list[tuple[set[str], set[frozenset[str]]]] = []
    for group in groups:
        users = {run for run in runs if not run.isdisjoint(group)}
        while merged:
            previous, previous_users = merged[-1]
            is_nested = users <= previous_users or previous_users <= users
            if not is_nested or users | previous_users == runs:
                break
            merged.pop()
            group = previous | group
            users |= previous_users
        merged.append((group, users))
    return [group for group, _ in merged]
