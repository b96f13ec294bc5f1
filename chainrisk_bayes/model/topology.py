"""Checks the shape of a pipeline, and warns of shapes that are legal but seldom meant."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce
from itertools import islice
from operator import and_, or_

import networkx as nx

from chainrisk_bayes.errors import MOST_PROBLEMS_SHOWN, listed
from chainrisk_bayes.model.chances import options_of
from chainrisk_bayes.model.checker import Checker, Place
from chainrisk_bayes.model.description import Node
from chainrisk_bayes.model.edges import Edge
from chainrisk_bayes.model.loops import Loop
from chainrisk_bayes.model.panels import Wiring
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import with_article


def forward_graph(check: Checker, wiring: Wiring, edges: Collection[Edge]) -> nx.DiGraph:
    """Return the graph of plain and fallback edges, after noting what is wrong with any edge."""
    nodes = wiring.nodes
    graph: nx.DiGraph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from((edge.source, edge.target, {"edge": edge}) for edge in edges if not edge.is_loop)
    _check_loops_and_fallbacks(check, wiring, edges)
    _check_acyclic(check, graph, nodes)
    for node in nodes.values():
        _check_routes(check, node, graph[node.name])
    return graph


def _check_loops_and_fallbacks(check: Checker, wiring: Wiring, edges: Iterable[Edge]) -> None:
    taken: set[tuple[str, str]] = set()
    for edge in edges:
        if not (edge.is_loop or edge.is_fallback):
            continue
        what = "loop" if edge.is_loop else "fallback"
        source = wiring.nodes[edge.source]
        if not source.traits.flags:
            remedy = (
                wiring.panel_advice(source.name) if wiring.is_meant_as_panel(source.name) else "Add a check after it."
            )
            check.fail(
                edge.place, f"a {what} starts at a check, and {source.name!r} is {with_article(source.kind)}. {remedy}"
            )
        elif (source.name, what) in taken:
            check.fail(edge.place, f"the check {source.name!r} may have only one {what}.")
        taken.add((source.name, what))


def _check_acyclic(check: Checker, graph: nx.DiGraph, nodes: Mapping[str, Node]) -> None:
    if nx.is_directed_acyclic_graph(graph):
        return
    self_loops = set(nx.nodes_with_selfloops(graph))
    component = next(names for names in nx.strongly_connected_components(graph) if len(names) > 1 or names & self_loops)
    cycle = nx.find_cycle(graph.subgraph(component), min(component))

    def looks_like_a_loop(edge: Edge) -> tuple[bool, bool, bool, Place]:
        """A loop leads from the check where work leaves a cycle to where it enters, and is often written last."""
        may_loop = nodes[edge.source].traits.flags and not nodes[edge.target].traits.polls
        enters = not component.issuperset(graph.pred[edge.target])
        leaves = not component.issuperset(graph.succ[edge.source])
        return may_loop, enters, leaves, edge.place

    back = max((graph.edges[ends]["edge"] for ends in cycle), key=looks_like_a_loop)
    check.fail(
        back.place,
        f"the cycle {listed(source for source, _ in cycle)} never ends. A loop needs a limit, on its edge from a "
        f"check: {{from: {back.source}, to: {back.target}, attempts: 3}}.",
    )


def _check_routes(check: Checker, node: Node, successors: Collection[str]) -> None:
    place = ("nodes", node.name, "routes")
    for route in options_of(node.routes):
        check.reference(route, place, successors, f"edge from {node.name!r} to")
        if route == "skipped":
            check.fail(place, "a route cannot be called 'skipped', which a ledger reads as: did not run.")


def shape_warnings(graph: nx.DiGraph, nodes: Mapping[str, Node]) -> list[Notice]:
    """Return warnings about shapes that are legal but seldom meant. `nodes` is in running order."""
    warnings = []
    isolated = list(nx.isolates(graph))
    if isolated and len(graph) > 1:
        text = f"No edge touches {listed(isolated)}: each runs on its own, and its output counts in the outcome."
        warnings.append(notice("node_isolated", text, isolated))
    for source, name, router in islice(_bypasses(graph, nodes), MOST_PROBLEMS_SHOWN):
        text = (
            f"The edge from {source!r} makes {name!r} run on every route of {router!r}, since a node runs "
            f"when any input arrives. If it only brings context, lead it into {router!r} instead."
        )
        warnings.append(notice("router_bypassed", text, [name, router]))
    for voter, router, routes in islice(_divided_votes(graph, nodes), MOST_PROBLEMS_SHOWN):
        text = (
            f"The candidates of {voter!r} never all run, since {router!r} takes only one of the routes "
            f"{listed(routes)}. One that does not run still counts, so the vote may end as {nodes[voter].on_split}. "
            "To ask them all, lead one route to a stage with `error: 0`, and that stage to each candidate."
        )
        warnings.append(notice("vote_divided", text, [voter, router]))
    return warnings


def nesting_warnings(loops: Iterable[Loop]) -> Iterator[Notice]:
    """Warn of loops with one start and equal attempts, which is how a shared loop looks if it is not marked."""
    alike: dict[tuple[str, int], list[Loop]] = {}
    for loop in loops:
        alike.setdefault((loop.start, loop.attempts), []).append(loop)
    for (start, attempts), nested in alike.items():
        if len(nested) > 1 and attempts > 1:
            checks = [name for loop in sorted(nested, key=lambda loop: len(loop.body)) for name in loop.checks]
            text = (
                f"The loops of {listed(checks)} lie one inside another, each with {attempts} attempts of its own, so "
                f"{start!r} can run {attempts ** len(nested):,} times. If they share the attempts, write one edge: "
                f"{{from: [{', '.join(checks)}], to: {start}, attempts: {attempts}}}. In networkx, give each of their "
                "edges shared=True."
            )
            yield notice("loops_nested", text, checks)


class _RouteSets:
    """Sets of routes as bit masks, which keep the work linear with thousands of routers."""

    def __init__(self, graph: nx.DiGraph, routers: Collection[str]) -> None:
        self._routes = list(graph.out_edges(routers))
        self._bit = {route: 1 << i for i, route in enumerate(self._routes)}
        self.of_router = {router: sum(self._bit[route] for route in graph.out_edges(router)) for router in routers}

    def of_edge(self, source: str, target: str) -> int:
        return self._bit.get((source, target), 0)

    def routers_in(self, routes: int) -> Iterator[str]:
        while routes:
            router, _ = self._routes[routes.bit_length() - 1]
            yield router
            routes &= ~self.of_router[router]


def _bypasses(graph: nx.DiGraph, nodes: Mapping[str, Node]) -> Iterator[tuple[str, str, str]]:
    """Yield the ends of each edge that enters a router's branch from outside, with that router."""
    sets = _RouteSets(graph, [name for name, node in nodes.items() if node.traits.routes])
    routes_to: dict[str, int] = {}
    for name in nodes:
        by_source = {source: routes_to[source] | sets.of_edge(source, name) for source in sorted(graph.pred[name])}
        routes_to[name] = reduce(or_, by_source.values(), 0)
        if len(by_source) < 2 or any(graph.edges[source, name]["edge"].is_fallback for source in by_source):
            continue
        on_some_inputs = routes_to[name] & ~reduce(and_, by_source.values())
        unjoined = 0  # The routes that lead here, of routers that have others which do not.
        for router in sets.routers_in(on_some_inputs):
            if sets.of_router[router] & ~routes_to[name]:
                unjoined |= sets.of_router[router] & routes_to[name]
        for source, routes in by_source.items():
            for router in sets.routers_in(unjoined & ~routes):
                if not routes & sets.of_router[router]:
                    yield source, name, router


def _divided_votes(graph: nx.DiGraph, nodes: Mapping[str, Node]) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each voter whose candidates need different routes of one router, with that router and those routes."""
    sets = _RouteSets(graph, [name for name, node in nodes.items() if node.traits.routes])
    needed: dict[str, int] = {}  # The routes without which a node does not run.
    for name, node in nodes.items():
        by_input = [needed[source] | sets.of_edge(source, name) for source in graph.pred[name]]
        needed[name] = reduce(and_, by_input) if by_input else 0
        if not node.traits.votes:
            continue
        for_all_inputs = reduce(or_, by_input, 0)
        for router in sets.routers_in(for_all_inputs & ~needed[name]):
            routes = [route for route in graph.succ[router] if for_all_inputs & sets.of_edge(router, route)]
            if len(routes) > 1:
                yield name, router, sorted(routes)
