"""What lies before and after each node, as the review asks it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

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
            return possible(node.detect) and not node.panel
        case "panel":
            return sum(possible(model.nodes[member].detect) for member in model.panels[node.name]) >= node.k
        case "voter":
            return node.k != 1
        case "stage" | "router" | "redundant" | "stop":
            return False
    raise UnhandledKind("the review", node.kind)


def union(sets: Iterable[NodeSet]) -> NodeSet:
    return reduce(or_, sets, 0)


class _Work(NamedTuple):
    """Work on one path: the action of its last stage, and whether it can have gone wrong since the last gate."""

    action: str
    unchecked: bool


class Flow:
    """The forward edges of a model, fallbacks included."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.names = tuple(model.nodes)
        self.bit = {name: 1 << number for number, name in enumerate(self.names)}
        self.next = {name: list(model.successors[name]) for name in self.names}
        self.previous = {name: list(model.predecessors[name]) for name in self.names}
        for check, target in model.fallbacks.items():
            self.next[check].append(target)
            self.previous[target].append(check)
        self.before = self._closure(self.names, self.previous)
        self.after = self._closure(reversed(self.names), self.next)
        self.feeding = self._closure(self.names, model.predecessors)  # No work comes along a fallback edge.
        self.checks = self.mask(name for name, node in model.nodes.items() if node.traits.flags and not node.panel)
        self.effects = self.mask(name for name, node in model.nodes.items() if node.is_effect)

    def _closure(self, order: Iterable[str], neighbours: Mapping[str, Sequence[str]]) -> dict[str, NodeSet]:
        reached: dict[str, NodeSet] = {}
        for name in order:
            reached[name] = union(reached[other] | self.bit[other] for other in neighbours[name])
        return reached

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
        actions = {}
        leaving: dict[str, set[_Work]] = {}
        for name, node in self.model.nodes.items():
            arriving = set() if self.previous[name] else {_Work("read", unchecked=True)}
            for source in self.previous[name]:
                arriving |= leaving[source]
            actions[name] = {work.action for work in arriving if work.unchecked}
            leaving[name] = set() if node.traits.ends_work else {self._after(node, work) for work in arriving}
        return actions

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
