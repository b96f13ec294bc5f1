"""A LangGraph graph as the orders in which its nodes can run, so that it has a shape as traces do."""

import os
import random
from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import networkx as nx

from chainrisk_bayes.errors import LedgerError, LimitError
from chainrisk_bayes.ledger.traces.executions import MOST_NODES, node_name
from chainrisk_bayes.ledger.traces.shapes import Order
from chainrisk_bayes.model.files import read_document

START, END = "__start__", "__end__"
WALKS = 2000


@dataclass(frozen=True)
class Walks:
    nodes: tuple[str, ...]
    orders: frozenset[Order]
    parallel: frozenset[frozenset[str]]


def read_graph(source: Any) -> nx.DiGraph:
    """Return a compiled graph, its ``get_graph()``, the ``to_json()`` of that, or a file with it."""
    if isinstance(source, str | os.PathLike):
        source = read_document(source)
    for method in ("compile", "get_graph", "to_json"):
        source = getattr(source, method)() if hasattr(source, method) else source
    graph = nx.DiGraph()
    try:
        for edge in source["edges"]:
            graph.add_edge(str(edge["source"]), str(edge["target"]), conditional=bool(edge.get("conditional")))
    except (KeyError, TypeError, AttributeError):
        graph.clear()
    if START not in graph:
        raise LedgerError("`graph` must be a LangGraph graph, or what its get_graph().to_json() gives, with `edges`.")
    if len(graph) > MOST_NODES + 2:
        raise LimitError(f"The graph has {len(graph) - 2:,} nodes, over the limit of {MOST_NODES}.")
    return graph.subgraph({START} | nx.descendants(graph, START)).copy()


def walk(graph: nx.DiGraph, attempts: int) -> Walks:
    """Return the orders of a fixed sample of runs, in which no node runs more than `attempts` times."""
    finish = {node: rank for rank, node in enumerate(nx.dfs_postorder_nodes(graph, START))}
    forward = nx.DiGraph([(a, b) for a, b in graph.edges if finish[a] > finish[b]])
    later = {node: nx.descendants(forward, node) for node in forward}
    draw, taken = random.Random(0), Counter[tuple[str, str]]()
    orders, parallel = set(), set()
    for _ in range(WALKS):
        waiting, order = {START}, list[str]()
        visits = Counter[str]()
        while waiting and max(visits.values(), default=0) <= attempts:
            # A join waits for the branches that can still reach it.
            ready = sorted(node for node in waiting if not any(node in later[other] for other in waiting))
            parallel |= {
                frozenset(map(node_name, pair)) for pair in combinations(sorted(waiting), 2) if set(pair) & set(ready)
            }
            waiting -= set(ready)
            for node in ready:
                options = sorted(to for to, edge in graph[node].items() if edge["conditional"])
                waiting |= graph[node].keys() - options
                if options:  # Leaning to the edges least taken reaches the far ends of a deep graph.
                    [chosen] = draw.choices(
                        options,
                        [1 / (1 + taken[node, to]) if to != END else 0.2 / (1 + taken[node, to]) for to in options],
                    )
                    taken[node, chosen] += 1
                    waiting.add(chosen)
            waiting.discard(END)
            visits.update(ready)
            order += [node_name(node) for node in ready if node != START]
        if max(visits.values()) <= attempts:
            orders.add(tuple(order))
    if not orders:
        raise LedgerError("No run of the graph reaches its end.")
    parallel = {pair for pair in parallel if not any(b in later.get(a, ()) for a in pair for b in pair)}
    reach = {node_name(node): set(map(node_name, nx.descendants(graph, node))) for node in graph}
    met = {pair for nodes in set(map(frozenset, orders)) for pair in combinations(sorted(nodes), 2)}
    parallel |= {frozenset((a, b)) for a, b in met if a not in reach[b] and b not in reach[a]}
    return Walks(tuple(node for node in graph if node not in (START, END)), frozenset(orders), frozenset(parallel))
