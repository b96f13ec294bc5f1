"""How far a mistake can get: what is done after each step, and where it can last be stopped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from chainrisk_bayes.analysis.review.flow import Flow, NodeSet, is_gate, union
from chainrisk_bayes.model.description import Node


@dataclass(frozen=True)
class _Reach:
    """What lies ahead of wrong work."""

    effects_before_gate: NodeSet
    effects: NodeSet
    last_gates: NodeSet  # The last that are in time.
    unguarded: NodeSet  # The lasting effects and the ends that it can reach without passing a gate.


def downstream_table(flow: Flow) -> pd.DataFrame:
    """Return, for each step, the effects that its wrong work sets off and the last gates that can still stop it.

    A gate is in time if it comes before any effect that cannot be undone, and before the work is delivered.
    """
    nodes = list(flow.model.nodes.values())
    of_input: dict[str, _Reach] = {}
    of_output: dict[str, _Reach] = {}

    def settle(node: Node) -> bool:
        before = of_input.get(node.name)
        onward = [of_input[name] for name in _onward(flow, node)]
        reach = _reach_from(flow, node, onward)
        of_output[node.name] = reach
        of_input[node.name] = _behind_gate(flow, node, reach) if is_gate(flow.model, node) else reach
        return of_input[node.name] != before

    for node in reversed(nodes):
        if node.agent:
            continue
        settle(node)
        # Calls go round in circles, so start each from what lies beyond the finish, and repeat until none changes.
        of_input |= dict.fromkeys(node.tools, of_input[node.name])
        for _ in range(2 * len(node.tools)):
            changed = [tool for tool in node.tools if settle(flow.model.nodes[tool])]
            if not changed:
                break
    rows = {node.name: _row(flow, node, of_output[node.name]) for node in nodes if node.has_defects}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("step")


def _onward(flow: Flow, node: Node) -> Sequence[str]:
    """Return the nodes that wrong work goes on to. It does not take a fallback, which is a fresh start."""
    if node.traits.ends_work:
        return []
    if node.agent:
        return flow.moves[node.name]
    return flow.entered(flow.routes(node) if node.traits.routes else flow.model.successors[node.name])


def _reach_from(flow: Flow, node: Node, onward: Sequence[_Reach]) -> _Reach:
    itself = flow.bit[node.name]
    own_effect = itself & flow.effects
    reach = _Reach(
        effects_before_gate=own_effect | union(later.effects_before_gate for later in onward),
        effects=own_effect | union(later.effects for later in onward),
        last_gates=union(later.last_gates for later in onward),
        unguarded=union(later.unguarded for later in onward),
    )
    lasts = node.is_effect and not flow.can_be_undone(node)
    delivers = not onward and not node.traits.ends_work
    if lasts or delivers:
        return replace(reach, last_gates=0, unguarded=itself)
    return reach


def _behind_gate(flow: Flow, gate: Node, reach: _Reach) -> _Reach:
    last_gates = reach.last_gates
    if reach.unguarded or not last_gates:
        last_gates |= flow.bit[gate.name]
    return replace(reach, effects_before_gate=0, last_gates=last_gates, unguarded=0)


def _row(flow: Flow, node: Node, reach: _Reach) -> dict[str, str]:
    return {
        "done before any check": flow.listed(reach.effects_before_gate) or "nothing",
        "done if the checks miss": flow.listed(reach.effects & ~reach.effects_before_gate) or "nothing",
        "last point to stop it": _last_point(flow, node, reach),
    }


def _last_point(flow: Flow, node: Node, reach: _Reach) -> str:
    unguarded_effects = reach.unguarded & flow.effects
    unguarded_ends = reach.unguarded & ~flow.effects
    if unguarded_effects & flow.bit[node.name]:
        return "none: it acts itself"
    points = []
    if reach.last_gates:
        points.append(flow.listed(reach.last_gates))
    if unguarded_effects:
        points.append(f"none before {flow.listed(unguarded_effects)}")
    if unguarded_ends:
        points.append("none before it is delivered")
    return "; ".join(points) or "it always stops"
