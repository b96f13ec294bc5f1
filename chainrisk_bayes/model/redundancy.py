"""The nodes whose errors other draws can make up for, so that a top event rests on how often they err together."""

from collections.abc import Collection, Iterator

import networkx as nx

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
    for name, node in model.nodes.items():
        if node.traits.joins:
            branches = [_up_to(graph, [end]) for end in model.predecessors[name]]
            common = set(model.nodes).intersection(*branches)
            yield [branch - common for branch in branches]
        if node.is_fan:  # Under a merge too, how often any copy errs rests on how often they err together.
            yield [{name}]
    for loop in model.loops.values():
        if loop.attempts > 1:
            yield [{name for step in loop.body for name in (step, *model.nodes[step].tools)}]
    for check, fallback in model.fallbacks.items():
        first = _up_to(graph, [check])
        yield [first, _up_to(graph, reached_only_by(graph, fallback, model)) - first]
    for top in model.top_events.values():
        for terms in _joined_by_all(top.when):
            sides = [side for term in terms if (side := _behind(graph, term))]
            if len(sides) > 1:
                yield sides


def _up_to(graph: nx.DiGraph, names: Collection[str]) -> set[str]:
    return set(names).union(*(nx.ancestors(graph, name) for name in names))


def _behind(graph: nx.DiGraph, when: When) -> set[str]:
    """Return the nodes that a part of a top event may rest on: all, if it speaks of the whole run."""
    facts = list(facts_of(when))
    if any(fact.node is None and fact.name in RUN_FACTS for fact in facts):
        return set(graph)
    return _up_to(graph, {fact.node for fact in facts if fact.node})


def reached_only_by(graph: nx.DiGraph, first: str, model: Model) -> list[str]:
    """Return the first node of a fallback or a route, and the nodes after it that no other work comes to."""
    own = dict.fromkeys((*model.nodes[first].tools, first))
    for name in model.nodes:
        sources = list(graph.predecessors(name))
        if sources and all(source in own for source in sources):
            own[name] = None
    return list(own)


def _joined_by_all(when: When, negated: bool = False) -> Iterator[tuple[When, ...]]:
    if not isinstance(when, Combination):
        return
    if when.operator == ("any" if negated else "all") and len(when.terms) > 1:
        yield when.terms
    for term in when.terms:
        yield from _joined_by_all(term, negated != (when.operator == "not"))
