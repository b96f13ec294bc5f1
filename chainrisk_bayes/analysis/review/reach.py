"""How far a mistake can get: what is done after each step, and where it can last be stopped."""

import itertools
import math
from functools import reduce
from operator import or_

import pandas as pd

from chainrisk_bayes.analysis.review.flow import Flow, is_gate
from chainrisk_bayes.model.description import Node

MOST_WORK = 500_000  # Choices of routes times nodes. Past it, further routers count as taking all their routes.


def downstream_table(flow: Flow) -> pd.DataFrame:
    """Return, for each step, the effects that its wrong work sets off and the last gates that can still stop it.

    A gate is in time if it comes before any effect that cannot be undone, and before the work is delivered.
    """
    nodes = flow.model.nodes
    # For work that arrives at a node: the effects done before any gate and at all; the last gates that are in time; and
    # the lasting effects and ends that it can reach without passing a gate.
    at_once: dict[str, int] = {}
    ever: dict[str, int] = {}
    last_gates: dict[str, int] = {}
    unguarded: dict[str, int] = {}
    rows = {}
    for name, node in reversed(list(nodes.items())):
        own = flow.bit[name]
        # Wrong work does not take a fallback: that is a fresh start.
        onward = (
            [] if node.traits.ends_work else flow.routes(node) if node.traits.routes else flow.model.successors[name]
        )
        soon, later, gates, exits = (
            reduce(or_, (masks[other] for other in onward), 0) for masks in (at_once, ever, last_gates, unguarded)
        )
        soon, later = soon | own & flow.effects, later | own & flow.effects
        if node.is_effect and not flow.can_be_undone(node):
            gates, exits = 0, own
        elif not onward and not node.traits.ends_work:
            exits = own
        if node.has_defects:
            rows[name] = {
                "done before any check": flow.listed(soon) or "nothing",
                "done if the checks miss": flow.listed(later & ~soon) or "nothing",
                "last point to stop it": _last_point(flow, name, gates, exits),
            }
        if is_gate(node):
            soon, gates, exits = 0, gates | (own if exits or not gates else 0), 0
        at_once[name], ever[name], last_gates[name], unguarded[name] = soon, later, gates, exits
    return pd.DataFrame.from_dict(dict(reversed(rows.items())), orient="index").rename_axis("step")


def _last_point(flow: Flow, name: str, gates: int, exits: int) -> str:
    points = [flow.listed(gates)] if gates else []
    if exits & flow.effects & flow.bit[name]:
        return "none: it acts itself"
    if exits & flow.effects:
        points.append(f"none before {flow.listed(exits & flow.effects)}")
    if exits & ~flow.effects:
        points.append("none before it is delivered")
    return "; ".join(points) or "it always stops"


def unwatched_actions(flow: Flow) -> tuple[int, tuple[str, ...]]:
    """Return the most irreversible actions that a run can apply to work no gate has just seen, and their nodes."""
    model = flow.model
    times = {name: _applications(flow, node) for name, node in model.nodes.items() if _is_unwatched(flow, name)}
    upstream = reduce(or_, (flow.before[name] | flow.bit[name] for name in times), 0)
    names = list(flow.members(upstream))
    choices: dict[str, list[list[str]]] = {}
    for name in names:
        ways = [[route] for route in flow.routes(model.nodes[name])]
        ways += [list(model.successors[name]), [model.fallbacks[name]]] if name in model.fallbacks else []
        # In a loop, a router can choose differently at each attempt.
        repeats = model.nodes[name].traits.routes and model.loops_around[name]
        if ways and not repeats and len(ways) * math.prod(map(len, choices.values())) * len(names) <= MOST_WORK:
            choices[name] = ways
    best: tuple[int, tuple[str, ...]] = (0, ())
    for chosen in itertools.product(*choices.values()):
        taken, reached = dict(zip(choices, chosen, strict=True)), {name for name in names if not flow.previous[name]}
        for name in names:
            if name in reached and not model.nodes[name].traits.ends_work:
                reached.update(taken.get(name, flow.next[name]))
        acting = tuple(name for name in times if name in reached)
        best = max(best, (sum(times[name] for name in acting), acting), key=lambda found: found[0])
    return best


def _is_unwatched(flow: Flow, name: str) -> bool:
    """An irreversible action that follows another without a gate is unwatched, even if neither can err."""
    nodes = flow.model.nodes
    follows = any(nodes[source].action == "irreversible" for source in flow.previous[name])
    return nodes[name].action == "irreversible" and (follows or bool(flow.unchecked_from[name]))


def _applications(flow: Flow, node: Node) -> int:
    attempts = math.prod(loop.attempts for loop in flow.model.loops_around[node.name])
    return 1 if node.idempotent else attempts * (1 + node.retries)
