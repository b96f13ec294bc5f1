"""The most irreversible actions that one run can apply to work that no gate has just seen."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from chainrisk_bayes.analysis.review.flow import Flow, union
from chainrisk_bayes.model.copies import widths_of
from chainrisk_bayes.model.description import Node

MOST_WORK = 500_000  # Choices of routes times nodes. Past it, further routers count as taking all their routes.


class Unwatched(NamedTuple):
    actions: int
    nodes: tuple[str, ...]


def unwatched_actions(flow: Flow) -> Unwatched:
    """Try every choice of routes and fallbacks, and return the worst."""
    unwatched = [node for node in flow.model.nodes.values() if _is_unwatched(flow, node)]
    applications = {node.name: _most_applications(flow, node) for node in unwatched}
    upstream = list(flow.members(union(flow.up_to(node.agent or node.name) for node in unwatched)))
    choices = _choices(flow, upstream)

    worst = Unwatched(0, ())
    for chosen in itertools.product(*choices.values()):
        reached = _reached(flow, upstream, dict(zip(choices, chosen, strict=True)))
        acting = tuple(node.name for node in unwatched if (node.agent or node.name) in reached)
        actions = _in_all(flow, {name: applications[name] for name in acting})
        if actions > worst.actions:
            worst = Unwatched(actions, acting)
    return worst


def _in_all(flow: Flow, applications: Mapping[str, int]) -> int:
    """An agent's tools share its steps."""
    total = sum(applications.values())
    for agent in flow.model.agents.values():
        of_tools = sum(applications.get(tool, 0) for tool in agent.tools)
        total -= max(0, of_tools - agent.steps * _attempts(flow, agent))
    return total


def _attempts(flow: Flow, node: Node) -> int:
    return math.prod(loop.attempts for loop in flow.model.loops_around[node.name])


def _is_unwatched(flow: Flow, node: Node) -> bool:
    """An irreversible action that follows another without a gate is unwatched, even if neither can err."""
    if node.action != "irreversible":
        return False
    sources = [flow.model.nodes[name] for name in flow.previous[node.name]]
    sources += [flow.model.nodes[tool] for tool, options in flow.moves.items() if node.name in options]
    follows_another = any(source.action == "irreversible" for source in sources)
    return follows_another or bool(flow.unchecked_from[node.name])


def _most_applications(flow: Flow, node: Node) -> int:
    copies = widths_of(flow.model, node)[-1]
    if node.idempotent:
        return copies
    if node.agent and flow.after[node.name] & flow.bit[node.name]:
        return flow.model.nodes[node.agent].steps * _attempts(flow, node)
    return copies * _attempts(flow, node) * (1 + node.retries)


def _choices(flow: Flow, names: Sequence[str]) -> dict[str, list[list[str]]]:
    """Return, for each node at which a run goes one way or another, the successors on each way."""
    model = flow.model
    choices = {}
    combinations = 1
    for name in names:
        node = model.nodes[name]
        if node.traits.routes and model.loops_around[name]:
            continue  # It can choose differently at each attempt.
        ways = [[route] for route in flow.routes(node)]
        if name in model.fallbacks:
            ways += [list(model.successors[name]), [model.fallbacks[name]]]
        if ways and combinations * len(ways) * len(names) <= MOST_WORK:
            choices[name] = ways
            combinations *= len(ways)
    return choices


def _reached(flow: Flow, names: Sequence[str], taken: Mapping[str, Sequence[str]]) -> set[str]:
    reached = {name for name in names if not flow.previous[name]}
    for name in names:
        if name in reached and not flow.model.nodes[name].traits.ends_work:
            reached.update(taken.get(name, flow.next[name]))
    return reached
