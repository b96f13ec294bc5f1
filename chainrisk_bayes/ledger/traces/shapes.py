"""Finding a pipeline's shape from the orders in which its steps ran.

The method is that of the inductive miner in process mining: cut the steps into choices, sequences, parallel branches
or a loop, and do the same inside each part. Every order that it was given fits the shape that comes out.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, pairwise

import networkx as nx

MOST_RETRIES = 12  # More turns than this are an agent at work, not attempts at one thing.
MOST_CALLS = 50

type Order = tuple[str, ...]


@dataclass(eq=False)
class Shape:
    """A `kind` of step, series, choice, parallel, loop or free.

    A series with no `parts` is nothing at all. A loop has its body as its one part, and starts again where one of
    `ends` is followed by one of `starts`; it is a mere `repeat` if its turns are no attempts at one thing. The parts
    of a free shape ran in any order.
    """

    kind: str
    parts: list["Shape"] = field(default_factory=list)
    node: str = ""
    attempts: int = 1
    starts: frozenset[str] = frozenset()
    ends: frozenset[str] = frozenset()
    repeat: bool = False

    @cached_property
    def nodes(self) -> frozenset[str]:
        return frozenset([self.node]) if self.kind == "step" else frozenset().union(*(p.nodes for p in self.parts))

    @property
    def may_be_empty(self) -> bool:
        if self.kind == "choice":
            return not self.parts[-1].nodes
        return self.kind not in ("step", "loop") and all(part.may_be_empty for part in self.parts)

    def walk(self, loops: tuple["Shape", ...] = ()) -> Iterator[tuple["Shape", tuple["Shape", ...]]]:
        """Yield this shape and all inside it, each with the loops around it."""
        yield self, loops
        for part in self.parts:
            yield from part.walk((*loops, self) if self.kind == "loop" else loops)

    def turns(self, order: Sequence[str]) -> list[slice]:
        cuts = [n for n, (last, then) in enumerate(pairwise(order), 1) if last in self.ends and then in self.starts]
        return [slice(*ends) for ends in pairwise([0, *cuts, len(order)])]


class Miner:
    """`parallel` holds the pairs of nodes that ran at the same time, and `tools` the nodes that call tools."""

    def __init__(self, parallel: Collection[frozenset[str]] = (), tools: Collection[str] = ()) -> None:
        self.parallel, self.tools = parallel, frozenset(tools)

    def mine(self, orders: Iterable[Order], depth: int = 0) -> Shape:
        orders = set(orders)
        nodes = sorted({node for order in orders for node in order})
        if not nodes:
            return Shape("series")
        if () in orders:
            rest = self.mine(orders - {()}, depth)
            if rest.may_be_empty:
                return rest
            return Shape("choice", [*(rest.parts if rest.kind == "choice" else [rest]), Shape("series")])
        if orders == {(nodes[0],)}:
            return Shape("step", node=nodes[0])
        follows = nx.DiGraph()
        follows.add_nodes_from(nodes)
        follows.add_edges_from(sorted({pair for order in orders for pair in pairwise(order)}))
        if len(options := _components(follows.to_undirected())) > 1:
            return Shape("choice", [self.mine({o for o in orders if o[0] in option}, depth) for option in options])
        together = {(a, b) for a, b in combinations(nodes, 2) if frozenset((a, b)) in self.parallel}
        follows.add_edges_from([*together, *((b, a) for a, b in together)])
        if len(stretches := _stretches(follows, orders)) > 1:
            parts = [self.mine(_within(orders, stretch), depth) for stretch in stretches]
            return Shape("series", [inner for p in parts for inner in (p.parts if p.kind == "series" else [p])])
        apart = nx.complete_graph(nodes)
        apart.remove_edges_from(together)
        if len(branches := _components(apart)) > 1:
            return Shape("parallel", [self.mine(_within(orders, branch), depth) for branch in branches])
        return self._loop(orders, nodes, depth) or _free(orders, nodes)

    def _loop(self, orders: set[Order], nodes: list[str], depth: int) -> Shape | None:
        if depth > 1 or any(frozenset([node]) in self.parallel for node in nodes):
            return None
        starts, ends = (frozenset(order[end] for order in orders) for end in (0, -1))
        starts, ends = (s.union(*(p for p in self.parallel if p & s and p <= set(nodes))) for s in (starts, ends))
        # Steps that come only on the way back, such as a critique, open the next attempt.
        on_return: set[str] = set()
        for order in orders:
            since: list[str] | None = None
            for node in order:
                if node in starts and since:
                    on_return.update(since)
                since = [] if node in ends else None if node in starts or since is None else [*since, node]
        if on_return & self.tools or (len(nodes) > 1 and set(nodes) <= self.tools and starts & ends):
            return None
        loop = Shape("loop", starts=starts | on_return, ends=ends)
        turns = {order: loop.turns(order) for order in orders}
        loop.attempts = max(map(len, turns.values()))
        if not 1 < loop.attempts <= MOST_RETRIES:
            return None
        body = self.mine({order[turn] for order, found in turns.items() for turn in found}, depth + 1)
        if body.kind == "choice" or any(shape.kind == "free" for shape, _ in body.walk()):
            return None
        loop.parts = [body]
        return loop


def _components(graph: nx.Graph) -> list[set[str]]:
    return sorted(nx.connected_components(graph), key=min)


def _within(orders: Iterable[Order], nodes: Collection[str]) -> set[Order]:
    return {tuple(node for node in order if node in nodes) for order in orders}


def _stretches(follows: nx.DiGraph, orders: set[Order]) -> list[set[str]]:
    """Return the groups of nodes that always run one after the other."""
    cycles = nx.condensation(follows)
    line = list(nx.topological_sort(cycles))
    later = {cycle: nx.descendants(cycles, cycle) for cycle in line}
    groups: list[set[str]] = []
    reach = -1
    for position, cycle in enumerate(line):
        if position > reach:
            groups.append(set())
        groups[-1] |= cycles.nodes[cycle]["members"]
        reach = max([reach, *(n for n in range(position, len(line)) if line[n] not in later[cycle])])
    # Neighbours that run only when an optional group does belong on its branch.
    sets = {frozenset(order) for order in orders}
    present = [{nodes for nodes in sets if not nodes.isdisjoint(group)} for group in groups]
    position = 0
    while position < len(groups) - 1:
        first, second = present[position], present[position + 1]
        if (first <= second or second <= first) and first | second != sets:
            groups[position : position + 2] = [groups[position] | groups[position + 1]]
            present[position : position + 2] = [first | second]
            position = max(position - 1, 0)
        else:
            position += 1
    return groups


def _free(orders: set[Order], nodes: list[str]) -> Shape:
    parts = []
    for node in nodes:
        calls = {order.count(node) for order in orders}
        part = Shape("step", node=node)
        if max(calls) > 1:
            alone = frozenset([node])
            part = Shape("loop", [part], attempts=min(max(calls), MOST_CALLS), starts=alone, ends=alone, repeat=True)
        parts.append(Shape("choice", [part, Shape("series")]) if 0 in calls else part)
    return Shape("free", parts)
