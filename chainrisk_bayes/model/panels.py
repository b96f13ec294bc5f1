"""Checks that a panel's members see one piece of work and only vote on it, and ties them to their panel."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.checker import Checker
from chainrisk_bayes.model.description import Node
from chainrisk_bayes.model.edges import Edge
from chainrisk_bayes.wording import with_article

_NOT_OF_A_MEMBER = ("recover", "on_flag")


class Wiring:
    """The edges into and out of each node. Those of loops leave a node, and enter none."""

    def __init__(self, nodes: Mapping[str, Node], edges: Collection[Edge]) -> None:
        self.nodes = nodes
        self.into: dict[str, list[Edge]] = {name: [] for name in nodes}
        self.out_of: dict[str, list[Edge]] = {name: [] for name in nodes}
        self.loop_starts = {edge.target: edge for edge in edges if edge.is_loop}
        for edge in edges:
            self.out_of[edge.source].append(edge)
            if not edge.is_loop:
                self.into[edge.target].append(edge)

    def sources(self, name: str) -> list[str]:
        return sorted(edge.source for edge in self.into[name])

    def is_meant_as_panel(self, name: str) -> bool:
        """Return whether this is a voter whose inputs are all checks on one piece of work."""
        sources = self.sources(name)
        are_checks = all(self.nodes[source].kind == "check" for source in sources)
        inputs = {tuple(self.sources(source)) for source in sources}
        return self.nodes[name].traits.votes and len(sources) > 1 and are_checks and len(inputs) == 1

    def panel_advice(self, voter: str) -> str:
        return (
            f"{listed(self.sources(voter), 6)} all check one piece of work, so {voter!r} is surely meant as a panel. "
            "Write `kind: panel`, with `on_flag` in place of `on_split`. Their own `on_flag` and any loop move to it."
        )


def with_panels(check: Checker, wiring: Wiring, keys_of: Callable[[str], Collection[str]]) -> dict[str, Node]:
    """Return the nodes, each member with its panel. `keys_of` gives the keys that are written for a node."""
    nodes = dict(wiring.nodes)
    for name, node in wiring.nodes.items():
        if wiring.is_meant_as_panel(name):
            cause = "A voter picks among candidates, so it never counts these checks' flags as votes."
            check.warn("panel_meant", f"{cause} {wiring.panel_advice(name)}", name)
        if not node.traits.polls:
            continue
        members = wiring.sources(name)
        if source := _before_all_others(wiring, members):
            remedy = "Remove that edge: only members lead into a panel, and they hand the work on."
            check.fail(("nodes", source), f"{source!r} leads to the members of {name!r}, and to it as well. {remedy}")
            members.remove(source)
        for member in members:
            for problem in _problems(wiring, name, member, members[0], keys_of(member)):
                check.fail(("nodes", member), f"{member!r} is a member of the panel {name!r}, {problem}")
            nodes[member] = replace(nodes[member], panel=name)
        if name in wiring.loop_starts:
            check.fail(wiring.loop_starts[name].place, f"a loop cannot start at the panel {name!r}, after its members.")
    return nodes


def _before_all_others(wiring: Wiring, members: Collection[str]) -> str | None:
    """Return the one of a panel's predecessors that hands its work to all the others."""
    fed = Counter(source for member in members for source in wiring.sources(member))
    return next((member for member in members if fed[member] == len(members) - 1 > 0), None)


def _problems(wiring: Wiring, panel: str, member: str, first: str, keys: Collection[str]) -> Iterator[str]:
    """Yield the end of a sentence for each rule that a member breaks."""
    kind = wiring.nodes[member].kind
    if kind != "check":
        yield f"so it has to be a check, not {with_article(kind)}. To choose among candidates, use a voter."
        return
    for key in _NOT_OF_A_MEMBER:
        if key in keys:
            yield f"so its flag is only a vote, and it may have no {key!r}. Write that on {panel!r}."
    for edge in wiring.out_of[member]:
        if edge.is_loop or edge.is_fallback:
            yield f"so it may have no {'loop' if edge.is_loop else 'fallback'}. Lead that edge from {panel!r}."
        elif edge.target != panel:
            yield f"so it may have no other successor, and it has {edge.target!r}. Lead that edge from {panel!r}."
    if wiring.sources(member) != wiring.sources(first):
        yield (
            f"and all members need the same predecessors: it has {listed(wiring.sources(member)) or 'none'}, and "
            f"{first!r} has {listed(wiring.sources(first)) or 'none'}."
        )
    is_one_way = any(edge.is_fallback or wiring.nodes[edge.source].traits.routes for edge in wiring.into[member])
    if is_one_way or member in wiring.loop_starts:
        yield "and a route, loop or fallback would lead to it alone. Lead that to a stage before all the members."
