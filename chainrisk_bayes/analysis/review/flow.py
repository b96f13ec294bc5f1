"""What lies before and after each node, as the review asks it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

import networkx as nx

from chainrisk_bayes.analysis.review.moves import first_moves, moves_after
from chainrisk_bayes.model.chances import ALWAYS, Chance, Fixed, Parameter, Split, contexts_of, latents_of, parts
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.kinds import UnhandledKind

type NodeSet = int  # A bit mask, with the nodes in running order.

PERSON = ("escalated", "clarified")  # The stops that put a question to somebody.
_MOST_LISTED = 6


def possible(chance: Chance) -> bool:
    """Return whether a chance can be above 0."""
    for part in parts(chance):
        if part == ALWAYS:
            return True
        if isinstance(part, Parameter) and not part.shifts and part.prior != Fixed(0.0):
            return True
    return False


def is_gate(model: Model, node: Node) -> bool:
    """Return whether a node can hold wrong work back: a check or panel that can detect it, or a vote."""
    match node.kind:
        case "check":
            return possible(node.detect) and not node.panel and (node.stops_flagged or possible(node.recover))
        case "panel":
            return sum(possible(model.nodes[member].detect) for member in model.panels[node.name]) >= node.k
        case "voter":
            return node.k != 1
        case "stage" | "router" | "redundant" | "agent" | "stop":
            return False
    raise UnhandledKind("the review", node.kind)


def union(sets: Iterable[NodeSet]) -> NodeSet:
    return reduce(or_, sets, 0)


class _Work(NamedTuple):
    """Work on one path: the action of its last stage, and whether it can have gone wrong since the last gate."""

    action: str
    unchecked: bool


class Flow:
    """The forward edges of a model, fallbacks included. A tool has none: `moves` has what may follow it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.names = tuple(model.nodes)
        self.bit = {name: 1 << number for number, name in enumerate(self.names)}
        self.next = {name: list(model.successors[name]) for name in self.names}
        self.previous = {name: list(model.predecessors[name]) for name in self.names}
        for check, target in model.fallbacks.items():
            self.next[check].append(target)
            self.previous[target].append(check)
        self.moves = {name: moves_after(model, node) for name, node in model.nodes.items() if node.agent}
        self.before = self._closure(self.names, self._through_tools(self.previous))
        # No work comes along a fallback edge.
        self.feeding = self._closure(self.names, self._through_tools(model.predecessors))
        self.after = self._closure(reversed(self.names), self._onward_through_tools())
        self._add_other_calls()
        self.checks = self.mask(name for name, node in model.nodes.items() if node.traits.flags and not node.panel)
        self.effects = self.mask(name for name, node in model.nodes.items() if node.is_effect)

    def _closure(self, order: Iterable[str], neighbours: Mapping[str, Sequence[str]]) -> dict[str, NodeSet]:
        reached: dict[str, NodeSet] = {}
        for name in order:
            reached[name] = union(reached[other] | self.bit[other] for other in neighbours[name])
        return reached

    def _through_tools(self, sources: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        return {name: [*sources[node.agent or name], *node.tools] for name, node in self.model.nodes.items()}

    def _onward_through_tools(self) -> dict[str, list[str]]:
        nodes = self.model.nodes
        onward = {name: [each for to in self.next[name] for each in (to, *nodes[to].tools)] for name in nodes}
        return onward | {tool: [agent.name] for agent in self.model.agents.values() for tool in agent.tools}

    def _add_other_calls(self) -> None:
        """Put the tools that may be called later after each tool. That can be the tool itself."""
        graph = nx.DiGraph(self.moves)
        for tool, options in self.moves.items():
            for later in set(options).union(nx.descendants(graph, tool)) & self.moves.keys():
                self.after[tool] |= self.bit[later]
                if later != tool:
                    self.before[later] |= self.bit[tool]
                    self.feeding[later] |= self.bit[tool]
            if any(option in self.moves and nx.has_path(graph, option, tool) for option in options):
                self.after[tool] |= self.bit[tool]

    def entered(self, names: Iterable[str]) -> list[str]:
        """Return where work goes first when it is handed to these nodes, which for an agent is any first move."""
        nodes = [self.model.nodes[name] for name in names]
        return [each for node in nodes for each in (first_moves(node) if node.tools else [node.name])]

    def mask(self, names: Iterable[str]) -> NodeSet:
        return union(self.bit[name] for name in names)

    def up_to(self, name: str) -> NodeSet:
        """Return a node with all that come before it."""
        return self.before[name] | self.bit[name]

    def members(self, nodes: NodeSet) -> Iterator[str]:
        while nodes:
            lowest_bit = nodes & -nodes
            yield self.names[lowest_bit.bit_length() - 1]
            nodes ^= lowest_bit

    def listed(self, nodes: NodeSet) -> str:
        """Name the first few nodes, without walking the rest as `errors.listed` would."""
        shown = ", ".join(itertools.islice(self.members(nodes), _MOST_LISTED))
        rest = nodes.bit_count() - _MOST_LISTED
        return f"{shown} and {rest} more" if rest > 0 else shown

    def can_err(self, node: Node) -> bool:
        return node.has_defects and (possible(node.error) or bool(self.model.shocks_on[node.name]))

    def can_be_undone(self, node: Node) -> bool:
        return possible(node.compensate) and bool(self.after[node.name] & self.checks)

    def routes(self, router: Node) -> list[str]:
        """Return the successors that a router can choose."""
        routes = []
        for part in parts(router.routes):
            if isinstance(part, Split):
                routes += [name for name, share in part.shares if possible(share)]
        return list(dict.fromkeys(routes))

    @cached_property
    def unchecked_from(self) -> dict[str, set[str]]:
        """For each node, the actions of the last stages on the paths by which unchecked work arrives.

        Work is unchecked from the start, and again after any node that can err. A path with no stage counts as a read.
        """
        actions: dict[str, set[str]] = {}
        leaving: dict[str, set[_Work]] = {}
        for name, node in self.model.nodes.items():
            if node.agent:
                continue
            arriving = set() if self.previous[name] else {_Work("read", unchecked=True)}
            for source in self.previous[name]:
                arriving |= leaving[source]
            at_each = self._within(node, arriving) if node.tools else {name: arriving}
            actions |= {place: {work.action for work in works if work.unchecked} for place, works in at_each.items()}
            arriving = at_each[name]
            leaving[name] = set() if node.traits.ends_work else {self._after(node, work) for work in arriving}
        return actions

    def _within(self, agent: Node, given: set[_Work]) -> dict[str, set[_Work]]:
        """Return the work that can arrive at each tool of an agent, and under its own name at its finish."""
        arriving: dict[str, set[_Work]] = {name: set() for name in (*agent.tools, agent.name)}
        pending = list(itertools.product(first_moves(agent), given))
        while pending:
            name, work = pending.pop()
            if work not in arriving[name]:
                arriving[name].add(work)
                pending += [(option, self._after(self.model.nodes[name], work)) for option in self.moves.get(name, ())]
        return arriving

    def _after(self, node: Node, work: _Work) -> _Work:
        action = node.action if node.traits.calls else work.action
        unchecked = not is_gate(self.model, node) and (work.unchecked or self.can_err(node))
        return _Work(action, unchecked)

    @cached_property
    def causes(self) -> dict[str, list[str]]:
        """The common causes that each node is exposed to: its component, shocks and latents."""
        return {name: self._causes_of(node) for name, node in self.model.nodes.items()}

    def _causes_of(self, node: Node) -> list[str]:
        shocks = [shock.name for shock in self.model.shocks_on[node.name]]
        latents: list[str] = []
        for chance in (node.error, node.detect, node.recover, node.select, node.agree):
            shocks += [context for context in contexts_of(chance) if context in self.model.shocks]
            latents += latents_of(chance)
        causes = [f"the component {node.component}"] if node.component else []
        causes += [f"the shock {shock}" for shock in shocks]
        causes += [f"the latent {latent}" for latent in latents]
        return list(dict.fromkeys(causes))

    @cached_property
    def exposed(self) -> dict[str, NodeSet]:
        """The nodes that each common cause reaches."""
        exposed: dict[str, NodeSet] = {}
        for name, causes in self.causes.items():
            for cause in causes:
                exposed[cause] = exposed.get(cause, 0) | self.bit[name]
        return exposed
