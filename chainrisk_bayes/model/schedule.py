"""Finds the loops of a pipeline, and puts its nodes in running order."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import networkx as nx

from chainrisk_bayes.errors import MOST_PROBLEMS_SHOWN, LimitError
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.checker import Checker
from chainrisk_bayes.model.edges import Edge
from chainrisk_bayes.model.loops import Loop, Schedule


def find_schedule(check: Checker, graph: nx.DiGraph, edges: Iterable[Edge]) -> Schedule:
    """Return the nodes in running order, each loop standing as one step with its own order inside."""
    position = {name: i for i, name in enumerate(nx.topological_sort(graph))}
    path_length = _longest_paths(graph, list(position))

    # Inner loops come first, and each loop's check then stands for its whole body.
    loop_edges = sorted((edge for edge in edges if edge.is_loop), key=lambda edge: position[edge.source])
    step_of = {name: name for name in graph}
    loops: dict[str, Loop] = {}
    depth: Counter[str] = Counter()

    def schedule_of(members: Collection[str]) -> Schedule:
        return tuple(loops.get(step, step) for step in _running_order(graph, members, step_of, path_length))

    for edge in loop_edges:
        if len(check.problems) >= MOST_PROBLEMS_SHOWN:  # Each wrong loop may take a walk through the whole graph.
            break
        checks = tuple(sorted(edge.shared_by or [edge.source], key=position.__getitem__))
        if edge.source != checks[-1] or not (body := _body(check, graph, position, edge)):
            continue
        if problem := next(_misplaced_checks(graph, edge, body, step_of), None):
            check.fail(edge.place, problem)
            continue
        steps = {step_of[name] for name in body}
        crossed = [step for step in steps if step in loops and not loops[step].body <= body]
        if crossed:
            check.fail(edge.place, f"the loops of {edge.source!r} and {min(crossed)!r} overlap. Nest or part them.")
            continue
        depth[edge.source] = 1 + max(depth[step] for step in steps)
        if depth[edge.source] > limits.LOOP_DEPTH:
            raise LimitError(f"Loops may nest {limits.LOOP_DEPTH} deep; that of {edge.source!r} is deeper.")
        loops[edge.source] = Loop(checks, edge.target, edge.attempts or 1, body, schedule_of(body))
        step_of |= dict.fromkeys(body, edge.source)
    return () if check.problems else schedule_of(graph.nodes)


def _longest_paths(graph: nx.DiGraph, topological_order: list[str]) -> dict[str, int]:
    """Return the number of nodes on the longest path from each node to an end."""
    length: dict[str, int] = {}
    for name in reversed(topological_order):
        length[name] = 1 + max((length[successor] for successor in graph[name]), default=0)
    return length


def _body(check: Checker, graph: nx.DiGraph, position: Mapping[str, int], edge: Edge) -> frozenset[str]:
    """Return the nodes on the paths from a loop's start to its check, or none if the loop is a mistake."""
    start = edge.target
    end = edge.source
    after_start = _reached(start, graph.succ, lambda name: position[name] <= position[end])
    if start == end or end not in after_start:
        check.fail(edge.place, f"a loop goes back to another node before its check; {start!r} is not before {end!r}.")
        return frozenset()
    body = frozenset(_reached(end, graph.pred, lambda name: name in after_start))
    exits = [(source, target) for source, target in graph.out_edges(body - {end}) if target not in body]
    if exits:
        inside, outside = min(exits)
        message = f"only the check {end!r} may have edges out of its loop; {inside!r} has one to {outside!r}."
        check.fail(edge.place, message)
        return frozenset()
    return body


def _misplaced_checks(graph: nx.DiGraph, edge: Edge, body: frozenset[str], step_of: Mapping[str, str]) -> Iterator[str]:
    """Yield what is wrong with each of a shared loop's earlier checks. `edge` is that of its last."""
    rule = "Every path through a loop has to pass each of its checks."
    path = f"path from {edge.target!r} to {edge.source!r}"
    for name in sorted(edge.shared_by - {edge.source}):
        if name == edge.target:
            yield f"a loop goes back to another node before its checks, and {name!r} is one of them."
        elif name not in body:
            yield f"{name!r} is on no {path}. {rule} For checks side by side, use a panel."
        elif edge.source in _reached(edge.target, graph.succ, (body - {name}).__contains__):
            yield f"a {path} goes round {name!r}. {rule}"
        elif step_of[name] != name:
            yield f"{name!r} lies in the inner loop of {step_of[name]!r}, so it cannot share this one."


def _reached(start: str, neighbours: Mapping[str, Iterable[str]], allowed: Callable[[str], bool]) -> set[str]:
    """Walk only what is reached. A search in a view of networkx counts all the graph's nodes, once for each loop."""
    reached = {start}
    stack = [start]
    while stack:
        new = [name for name in neighbours[stack.pop()] if name not in reached and allowed(name)]
        reached.update(new)
        stack += new
    return reached


def _running_order(
    graph: nx.DiGraph, members: Collection[str], step_of: Mapping[str, str], path_length: Mapping[str, int]
) -> list[str]:
    """Order the steps so that little work is in flight at once, which is what keeps the exact engine small.

    One branch is followed to its join before the next is begun, and short side branches are finished first.
    """
    before: dict[str, set[str]] = {step_of[name]: set() for name in members}
    after: dict[str, set[str]] = {step: set() for step in before}
    for name in members:
        for successor in graph[name]:
            if successor in members and step_of[successor] != step_of[name]:
                before[step_of[successor]].add(step_of[name])
                after[step_of[name]].add(step_of[successor])

    def shortest_on_top(steps: Iterable[str]) -> list[str]:
        return sorted(steps, key=lambda step: (path_length[step], step), reverse=True)

    def longest_on_top(steps: Iterable[str]) -> list[str]:
        return sorted(steps, key=lambda step: (-path_length[step], step), reverse=True)

    waits_for = {step: shortest_on_top(sources) for step, sources in before.items()}
    stack = longest_on_top(step for step in before if not before[step])
    done: dict[str, None] = {}
    while stack:
        step = stack[-1]
        sources = waits_for[step]
        while sources and sources[-1] in done:
            sources.pop()
        if sources:
            stack.append(sources[-1])
            continue
        stack.pop()
        if step not in done:
            done[step] = None
            stack += shortest_on_top(after[step])
    return list(done)
