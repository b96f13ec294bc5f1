"""Checks the shape of a pipeline, finds its loops, and puts its nodes in running order."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import reduce
from itertools import islice
from operator import and_, or_

import networkx as nx

from chainrisk_bayes.errors import MOST_PROBLEMS_SHOWN, LimitError, listed
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.chances import Split, parts
from chainrisk_bayes.model.checker import Checker
from chainrisk_bayes.model.description import Loop, Node
from chainrisk_bayes.model.edges import Edge
from chainrisk_bayes.notices import Notice, notice


def forward_graph(check: Checker, nodes: Mapping[str, Node], edges: Collection[Edge]) -> nx.DiGraph:
    """Return the graph of plain and fallback edges, after noting what is wrong with any edge."""
    graph: nx.DiGraph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from((edge.source, edge.target, {"edge": edge}) for edge in edges if not edge.attempts)
    special: Counter[tuple[str, str]] = Counter()
    for edge in (edge for edge in edges if edge.attempts or edge.flagged):
        what = "loop" if edge.attempts else "fallback"
        special[edge.source, what] += 1
        if (kind := nodes[edge.source].kind) != "check":
            check.fail(
                edge.place, f"a {what} starts at a check, and {edge.source!r} is a {kind}. Add a check after it."
            )
        elif special[edge.source, what] > 1:
            check.fail(edge.place, f"the check {edge.source!r} may have only one {what}.")
    if not nx.is_directed_acyclic_graph(graph):
        tangle = next(c for c in nx.strongly_connected_components(graph) if len(c) > 1 or graph.has_edge(*c, *c))
        cycle = nx.find_cycle(graph.subgraph(tangle), min(tangle))
        closing = max((graph.edges[ends]["edge"] for ends in cycle), key=lambda edge: edge.place)
        mend = f"A loop needs a limit, on its edge from a check: {{from: {closing.source}, to: {closing.target}, "
        check.fail(closing.place, f"the cycle {listed(a for a, _ in cycle)} never ends. {mend}attempts: 3}}.")
    for node in nodes.values():
        for option in (o for part in parts(node.routes) if isinstance(part, Split) for o, _ in part.shares):
            place = ("nodes", node.name, "routes")
            check.reference(option, place, graph[node.name], f"edge from {node.name!r} to")
            if option == "skipped":
                check.fail(place, "a route cannot be called 'skipped', which a ledger reads as: did not run.")
    return graph


def find_schedule(check: Checker, graph: nx.DiGraph, edges: Iterable[Edge]) -> tuple[str | Loop, ...]:
    """Return the nodes in running order, each loop standing as one step with its own order inside."""
    position = {name: i for i, name in enumerate(nx.topological_sort(graph))}
    height: dict[str, int] = {}
    for name in reversed(position):
        height[name] = 1 + max((height[after] for after in graph[name]), default=0)

    # Inner loops come first, and each loop's check then stands for its whole body.
    owner = {name: name for name in graph}
    steps: dict[str, str | Loop] = {name: name for name in graph}
    depth: Counter[str] = Counter()
    for edge in sorted((e for e in edges if e.attempts), key=lambda e: position[e.source]):
        if len(check.problems) >= MOST_PROBLEMS_SHOWN:  # Each wrong loop may take a walk through the whole graph.
            break
        body = _body(check, graph, position, edge)
        inner = {owner[name] for name in body}
        crossed = [step for name in inner if isinstance(step := steps[name], Loop) and not step.body <= body]
        if crossed:
            check.fail(edge.place, f"the loops of {edge.source!r} and {crossed[0].check!r} overlap. Nest or part them.")
        if crossed or not body:
            continue
        depth[edge.source] = 1 + max(depth[name] for name in inner)
        if depth[edge.source] > limits.LOOP_DEPTH:
            raise LimitError(f"Loops may nest {limits.LOOP_DEPTH} deep; that of {edge.source!r} is deeper.")
        order = tuple(steps[name] for name in _running_order(graph, body, owner, height))
        steps[edge.source] = Loop(edge.source, edge.target, edge.attempts or 1, body, order)
        owner |= dict.fromkeys(body, edge.source)
    if check.problems:
        return ()
    return tuple(steps[name] for name in _running_order(graph, graph.nodes, owner, height))


def _body(check: Checker, graph: nx.DiGraph, position: Mapping[str, int], edge: Edge) -> frozenset[str]:
    start, end = edge.target, edge.source
    after = _reached(start, graph.succ, lambda name: position[name] <= position[end])
    if start == end or end not in after:
        check.fail(edge.place, f"a loop goes back to another node before its check; {start!r} is not before {end!r}.")
        return frozenset()
    body = frozenset(_reached(end, graph.pred, after.__contains__))
    if leaks := sorted((name, out) for name in body - {end} for out in graph[name] if out not in body):
        inside, outside = leaks[0]
        check.fail(
            edge.place, f"only the check {end!r} may have edges out of its loop; {inside!r} has one to {outside!r}."
        )
        return frozenset()
    return body


def _reached(start: str, steps: Mapping[str, Iterable[str]], allowed: Callable[[str], bool]) -> set[str]:
    """Walk only what is reached. A search in a view of networkx counts all the graph's nodes, once for each loop."""
    found, todo = {start}, [start]
    while todo:
        new = [name for name in steps[todo.pop()] if name not in found and allowed(name)]
        found.update(new)
        todo += new
    return found


def _running_order(
    graph: nx.DiGraph, members: Collection[str], owner: Mapping[str, str], height: Mapping[str, int]
) -> list[str]:
    """Order the steps so that little work is in flight at once, which is what keeps the exact engine small.

    One branch is followed to its join before the next is begun, and short side branches are finished first.
    """
    before: dict[str, set[str]] = {owner[name]: set() for name in members}
    after: dict[str, set[str]] = {step: set() for step in before}
    for name in members:
        for successor in graph[name]:
            if successor in members and owner[successor] != owner[name]:
                before[owner[successor]].add(owner[name])
                after[owner[name]].add(owner[successor])

    def last_first(steps: Iterable[str]) -> list[str]:
        return sorted(steps, key=lambda step: (height[step], step), reverse=True)

    waiting = {step: last_first(sources) for step, sources in before.items()}
    stack = sorted((step for step in before if not before[step]), key=lambda step: (-height[step], step), reverse=True)
    done: dict[str, None] = {}
    while stack:
        step = stack[-1]
        while waiting[step] and waiting[step][-1] in done:
            waiting[step].pop()
        if waiting[step]:
            stack.append(waiting[step][-1])
        elif stack.pop() not in done:
            done[step] = None
            stack += last_first(after[step])
    return list(done)


def slips(graph: nx.DiGraph, nodes: Mapping[str, Node]) -> list[Notice]:
    """Return warnings about shapes that are legal but seldom meant. `nodes` is in running order."""
    warnings = []
    if len(graph) > 1 and (lone := list(nx.isolates(graph))):
        warnings.append(
            notice(
                "node_isolated",
                f"No edge touches {listed(lone)}: each runs on its own, and its output counts in the outcome.",
                lone,
            )
        )
    return [*warnings, *islice(_bypassed_routers(graph, nodes), MOST_PROBLEMS_SHOWN)]


def _bypassed_routers(graph: nx.DiGraph, nodes: Mapping[str, Node]) -> Iterator[Notice]:
    routers = [name for name, node in nodes.items() if node.kind == "router"]
    routes = [(router, branch) for router in routers for branch in graph[router]]
    bit = {route: 1 << i for i, route in enumerate(routes)}
    all_routes = {router: sum(bit[router, branch] for branch in graph[router]) for router in routers}

    def routers_of(mask: int) -> Iterator[str]:
        while mask:
            yield (router := routes[mask.bit_length() - 1][0])
            mask &= ~all_routes[router]

    behind: dict[str, int] = {}  # The routes that lead to each node.
    for name in nodes:
        brought = {source: behind[source] | bit.get((source, name), 0) for source in sorted(graph.pred[name])}
        behind[name] = reduce(or_, brought.values(), 0)
        if len(brought) < 2 or any(graph.edges[source, name]["edge"].flagged for source in brought):
            continue
        differing = routers_of(behind[name] & ~reduce(and_, brought.values()))
        unjoined = sum(all_routes[router] for router in differing if all_routes[router] & ~behind[name])
        for source, mask in brought.items():
            yield from (
                notice(
                    "router_bypassed",
                    f"The edge from {source!r} makes {name!r} run on every route of {router!r}, since a node runs "
                    f"when any input arrives. If it only brings context, lead it into {router!r} instead.",
                    [name, router],
                )
                for router in routers_of(behind[name] & unjoined & ~mask)
                if not mask & all_routes[router]
            )
