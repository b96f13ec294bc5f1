"""The nodes whose errors other draws can make up for, so that a top event rests on how often they err together."""

import operator
from collections.abc import Iterable, Iterator
from functools import reduce

import networkx as nx
import numpy as np

from chainrisk_bayes.bit_sets import as_flags
from chainrisk_bayes.model.description import RUN_FACTS, Combination, Model, When, facts_of


def forward_graph(model: Model) -> nx.DiGraph:
    """Return the plain forward edges and the fallbacks. A tool lies between its agent's sources and its agent."""
    graph: nx.DiGraph = nx.DiGraph()
    graph.add_nodes_from(model.nodes)
    graph.add_edges_from((source, target) for source, targets in model.successors.items() for target in targets)
    graph.add_edges_from(model.fallbacks.items())
    for agent in model.agents.values():
        sources = list(graph.predecessors(agent.name))
        graph.add_edges_from((source, tool) for source in sources for tool in agent.tools)
        graph.add_edges_from((tool, agent.name) for tool in agent.tools)
    return graph


def redundant_nodes(model: Model) -> frozenset[str]:
    """Return the nodes on the branches of a join, in a loop, around a fallback, or joined by `all` in a top event."""
    return frozenset(name for sides in redundancies(model) for side in sides for name in side)


def redundancies(model: Model) -> Iterator[list[set[str]]]:
    """Yield each redundancy as its sides, which can make up for one another. A loop or a fan has but one."""
    graph = forward_graph(model)
    upstream = _Upstream(graph)
    for name, node in model.nodes.items():
        if node.traits.joins:
            branches = [upstream.up_to([end]) for end in model.predecessors[name]]
            common = reduce(operator.and_, branches, -1)
            yield [upstream.names(branch & ~common) for branch in branches]
        if node.is_fan:  # Under a merge too, how often any copy errs rests on how often they err together.
            yield [{name}]
    for loop in model.loops.values():
        if loop.attempts > 1:
            yield [{name for step in loop.body for name in (step, *model.nodes[step].tools)}]
    for check, fallback in model.fallbacks.items():
        first = upstream.up_to([check])
        second = upstream.up_to(reached_only_by(graph, fallback, model)) & ~first
        yield [upstream.names(first), upstream.names(second)]
    for top in model.top_events.values():
        for terms in _joined_by_all(top.when):
            sides = [side for term in terms if (side := _behind(model, upstream, term))]
            if len(sides) > 1:
                yield sides


class _Upstream:
    """Sets of nodes as the bits of a number, so that a long pipeline is not walked anew from each join."""

    def __init__(self, graph: nx.DiGraph) -> None:
        self._order = np.array(list(nx.topological_sort(graph)), object)
        self._up_to: dict[str, int] = {}
        for bit, name in enumerate(self._order):
            self._up_to[name] = 1 << bit | self.up_to(graph.predecessors(name))

    def up_to(self, names: Iterable[str]) -> int:
        """Return these nodes with all their ancestors."""
        return reduce(operator.or_, map(self._up_to.__getitem__, names), 0)

    def names(self, nodes: int) -> set[str]:
        return set(self._order[as_flags(nodes, len(self._order))])


def _behind(model: Model, upstream: _Upstream, when: When) -> set[str]:
    """Return the nodes that a part of a top event may rest on: all, if it speaks of the whole run."""
    facts = list(facts_of(when))
    if any(fact.node is None and fact.name in RUN_FACTS for fact in facts):
        return set(model.nodes)
    return upstream.names(upstream.up_to(fact.node for fact in facts if fact.node))


def reached_only_by(graph: nx.DiGraph, first: str, model: Model) -> list[str]:
    """Return the first node of a fallback or a route, and the nodes after it that no other work comes to."""
    reached = [*model.nodes[first].tools, first]
    own = set(reached)
    for source in reached:
        for name in graph.successors(source):
            if name not in own and own.issuperset(graph.predecessors(name)):
                own.add(name)
                reached.append(name)
    return reached


def _joined_by_all(when: When, negated: bool = False) -> Iterator[tuple[When, ...]]:
    if not isinstance(when, Combination):
        return
    if when.operator == ("any" if negated else "all") and len(when.terms) > 1:
        yield when.terms
    for term in when.terms:
        yield from _joined_by_all(term, negated != (when.operator == "not"))
