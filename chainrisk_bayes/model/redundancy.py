"""The nodes whose errors other draws can make up for, so that a top event rests on how often they err together."""

from collections import Counter
from collections.abc import Iterator

import networkx as nx

from chainrisk_bayes.model.description import Combination, Model, When, facts_of


def forward_graph(model: Model) -> nx.DiGraph:
    """Return the plain forward edges and the fallbacks."""
    graph: nx.DiGraph = nx.DiGraph()
    graph.add_nodes_from(model.nodes)
    graph.add_edges_from((source, target) for source, targets in model.successors.items() for target in targets)
    graph.add_edges_from(model.fallbacks.items())
    return graph


def redundant_nodes(model: Model) -> frozenset[str]:
    """Return the nodes on the branches of a join, in a loop, around a fallback, or joined by `all` in a top event."""
    graph = forward_graph(model)
    nodes: set[str] = set()
    for name, node in model.nodes.items():
        if node.traits.joins:
            nodes |= _on_branches(graph, model.predecessors[name])
    for loop in model.loops.values():
        if loop.attempts > 1:
            nodes |= loop.body
    for check, fallback in model.fallbacks.items():
        nodes |= _up_to(graph, check) | _on_branches(graph, (check, *_reached_only_by(graph, fallback, model)))
    for top in model.top_events.values():
        for named in _joined_by_all(top.when):
            nodes.update(*(_up_to(graph, name) for name in named))
    return frozenset(nodes)


def _up_to(graph: nx.DiGraph, name: str) -> set[str]:
    return {name, *nx.ancestors(graph, name)}


def _on_branches(graph: nx.DiGraph, ends: tuple[str, ...]) -> set[str]:
    """Return the nodes that lead to some of these ends, but not to all."""
    reached = Counter(name for end in ends for name in _up_to(graph, end))
    return {name for name, count in reached.items() if count < len(ends)}


def _reached_only_by(graph: nx.DiGraph, fallback: str, model: Model) -> list[str]:
    """Return a fallback, and the nodes after it that unflagged work never comes to."""
    own = {fallback: None}
    for name in model.nodes:
        sources = list(graph.predecessors(name))
        if sources and all(source in own for source in sources):
            own[name] = None
    return list(own)


def _joined_by_all(when: When, negated: bool = False) -> Iterator[set[str]]:
    if not isinstance(when, Combination):
        return
    if when.operator == ("any" if negated else "all") and len(when.terms) > 1:
        yield {fact.node for fact in facts_of(when) if fact.node}
    for term in when.terms:
        yield from _joined_by_all(term, negated != (when.operator == "not"))
