"""A LangGraph graph as the orders in which its nodes can run, so that it has a shape as traces do."""

import os
import random
from collections import Counter
from dataclasses import dataclass
from itertools import combinations

import networkx as nx

from chainrisk_bayes.errors import LedgerError, LimitError
from chainrisk_bayes.ledger.traces.naming import MOST_NODES, node_name
from chainrisk_bayes.ledger.traces.shapes import Order
from chainrisk_bayes.model.files import read_document

START = "__start__"
END = "__end__"
WALKS = 2000
WEIGHT_OF_END = 0.2  # Beside 1 for any other route, so that most walks go on.


@dataclass(frozen=True)
class Walks:
    """A graph's `nodes`, the `orders` in which they can run, and the pairs that can run in `parallel`."""

    nodes: tuple[str, ...]
    orders: frozenset[Order]
    parallel: frozenset[frozenset[str]]


def read_graph(source: object) -> nx.DiGraph:
    """Return a compiled graph, its ``get_graph()``, the ``to_json()`` of that, or a file with it."""
    if isinstance(source, str | os.PathLike):
        source = read_document(source)
    for method in ("compile", "get_graph", "to_json"):
        if hasattr(source, method):
            source = getattr(source, method)()
    graph = nx.DiGraph()
    try:
        for edge in source["edges"]:  # type: ignore[index]
            graph.add_edge(str(edge["source"]), str(edge["target"]), conditional=bool(edge.get("conditional")))
    except (KeyError, TypeError, AttributeError):
        graph.clear()
    if START not in graph:
        raise LedgerError("`graph` must be a LangGraph graph, or what its get_graph().to_json() gives, with `edges`.")
    size = len(graph) - len((START, END))
    if size > MOST_NODES:
        raise LimitError(f"The graph has {size:,} nodes, over the limit of {MOST_NODES}.")
    return graph.subgraph({START} | nx.descendants(graph, START)).copy()


def walk(graph: nx.DiGraph, attempts: int) -> Walks:
    """Return the orders of a fixed sample of runs, in which no node runs more than `attempts` times."""
    walker = _Walker(graph)
    samples = (walker.sample(attempts) for _ in range(WALKS))
    orders = frozenset(order for order in samples if order is not None)
    if not orders:
        raise LedgerError("No run of the graph reaches its end.")
    nodes = tuple(node for node in graph if node not in (START, END))
    return Walks(nodes, orders, frozenset(walker.concurrent_pairs() | _unordered_pairs(graph, orders)))


class _Walker:
    """Runs a graph as LangGraph does, a layer of nodes at a time, with routes drawn at random."""

    def __init__(self, graph: nx.DiGraph) -> None:
        self._graph = graph
        self._downstream = _downstream(graph)
        self._random = random.Random(0)
        self._times_taken: Counter[tuple[str, str]] = Counter()
        self._waited_together: set[frozenset[str]] = set()

    def sample(self, attempts: int) -> Order | None:
        """Return one run's order, or None if a node ran more than `attempts` times."""
        order: list[str] = []
        visits: Counter[str] = Counter()
        waiting = {START}
        while waiting:
            ready = self._ready(waiting)
            waiting.difference_update(ready)
            for node in ready:
                waiting |= self._successors(node)
            waiting.discard(END)
            visits.update(ready)
            if max(visits.values()) > attempts:
                return None
            order += [node_name(node) for node in ready if node != START]
        return tuple(order)

    def concurrent_pairs(self) -> set[frozenset[str]]:
        """Return the nodes that waited at the same time in some run, and of which neither leads to the other."""
        return {pair for pair in self._waited_together if not self._has_path_within(pair)}

    def _has_path_within(self, nodes: frozenset[str]) -> bool:
        return any(not nodes.isdisjoint(self._downstream.get(node, ())) for node in nodes)

    def _ready(self, waiting: set[str]) -> list[str]:
        """Return the nodes that run next. A join waits for the branches that can still reach it."""
        held_back = set[str]().union(*(self._downstream[node] for node in waiting))
        for pair in combinations(waiting, 2):
            if not held_back.issuperset(pair):
                self._waited_together.add(frozenset(map(node_name, pair)))
        return sorted(waiting - held_back)

    def _successors(self, node: str) -> set[str]:
        """Return the targets of all plain edges, and of one conditional edge."""
        edges = self._graph[node]
        routes = sorted(target for target, edge in edges.items() if edge["conditional"])
        successors = set(edges) - set(routes)
        if routes:
            [route] = self._random.choices(routes, [self._weight(node, target) for target in routes])
            self._times_taken[node, route] += 1
            successors.add(route)
        return successors

    def _weight(self, node: str, target: str) -> float:
        """Leaning to the edges least taken reaches the far ends of a deep graph."""
        weight = WEIGHT_OF_END if target == END else 1
        return weight / (1 + self._times_taken[node, target])


def _downstream(graph: nx.DiGraph) -> dict[str, set[str]]:
    """Return the nodes that each leads to without going back along a loop."""
    postorder = {node: rank for rank, node in enumerate(nx.dfs_postorder_nodes(graph, START))}
    forward = nx.DiGraph([(source, target) for source, target in graph.edges if postorder[source] > postorder[target]])
    forward.add_node(START)
    return {node: nx.descendants(forward, node) for node in forward}


def _unordered_pairs(graph: nx.DiGraph, orders: frozenset[Order]) -> set[frozenset[str]]:
    """Return the nodes that share a run, although no path of any kind joins them."""
    reachable = {node_name(node): set(map(node_name, nx.descendants(graph, node))) for node in graph}
    pairs = set()
    for nodes in set(map(frozenset, orders)):
        for first, second in combinations(nodes, 2):
            if first not in reachable[second] and second not in reachable[first]:
                pairs.add(frozenset((first, second)))
    return pairs
