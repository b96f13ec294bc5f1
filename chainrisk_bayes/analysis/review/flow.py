"""What lies before and after each node, as the review asks it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from chainrisk_bayes.model.chances import ALWAYS, Chance, Fixed, Parameter, Split, contexts_of, latents_of, parts
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.kinds import UnhandledKind

PERSON = ("escalated", "clarified")  # The stops that put a question to somebody.


def possible(chance: Chance) -> bool:
    """Return whether a chance can be above 0."""
    return any(
        part.role != "loading" and part.prior != Fixed(0.0) if isinstance(part, Parameter) else part == ALWAYS
        for part in parts(chance)
    )


def is_gate(node: Node) -> bool:
    """Return whether a node can hold wrong work back: a check that can detect it, or a vote."""
    match node.kind:
        case "check":
            return possible(node.detect)
        case "voter":
            return node.k > 1
        case "stage" | "router" | "redundant" | "stop":
            return False
    raise UnhandledKind("the review", node.kind)


class Flow:
    """The forward edges of a model, fallbacks included. A set of nodes is a bit mask, in running order."""

    def __init__(self, model: Model) -> None:
        self.model, self.names = model, tuple(model.nodes)
        self.bit = {name: 1 << number for number, name in enumerate(self.names)}
        self.next = {name: list(model.successors[name]) for name in self.names}
        self.previous = {name: list(model.predecessors[name]) for name in self.names}
        for check, target in model.fallbacks.items():
            self.next[check].append(target)
            self.previous[target].append(check)
        self.before, self.after = self._closure(self.names, self.previous), self._closure(self.names[::-1], self.next)
        self.feeding = self._closure(self.names, model.predecessors)  # No work comes along a fallback edge.
        self.checks = self.mask(name for name, node in model.nodes.items() if node.traits.flags)
        self.effects = self.mask(name for name, node in model.nodes.items() if node.is_effect)

    def _closure(self, order: Iterable[str], neighbours: Mapping[str, Sequence[str]]) -> dict[str, int]:
        found: dict[str, int] = {}
        for name in order:
            found[name] = 0
            for other in neighbours[name]:
                found[name] |= found[other] | self.bit[other]
        return found

    def mask(self, names: Iterable[str]) -> int:
        return sum(self.bit[name] for name in set(names))

    def members(self, mask: int) -> Iterator[str]:
        while mask:
            yield self.names[(mask & -mask).bit_length() - 1]
            mask &= mask - 1

    def listed(self, mask: int, most: int = 6) -> str:
        shown = [name for name, _ in zip(self.members(mask), range(most), strict=False)]
        return ", ".join(shown) + (f" and {mask.bit_count() - most} more" if mask.bit_count() > most else "")

    def can_err(self, node: Node) -> bool:
        return node.has_defects and (possible(node.error) or bool(self.model.shocks_on[node.name]))

    def can_be_undone(self, node: Node) -> bool:
        return possible(node.compensate) and bool(self.after[node.name] & self.checks)

    def routes(self, router: Node) -> list[str]:
        """Return the successors that a router can choose."""
        splits = (part for part in parts(router.routes) if isinstance(part, Split))
        return list(dict.fromkeys(name for split in splits for name, share in split.shares if possible(share)))

    @cached_property
    def unchecked_from(self) -> dict[str, set[str]]:
        """For each node, the actions of the last stages on the paths by which work arrives that no gate has seen.

        Work is unseen from the start, and again after any node that can err. A path with no stage counts as a read.
        """
        arriving: dict[str, set[tuple[str, bool]]] = {}
        leaving: dict[str, set[tuple[str, bool]]] = {}
        for name, node in self.model.nodes.items():
            sources = self.previous[name]
            arriving[name] = set().union(*(leaving[source] for source in sources)) if sources else {("read", True)}
            leaving[name] = {
                (node.action if node.traits.calls else action, not is_gate(node) and (unseen or self.can_err(node)))
                for action, unseen in arriving[name]
                if not node.traits.ends_work
            }
        return {name: {action for action, unseen in paths if unseen} for name, paths in arriving.items()}

    @cached_property
    def causes(self) -> dict[str, list[str]]:
        """The common causes that each node is exposed to: its component, shocks and latents."""
        found = {}
        for name, node in self.model.nodes.items():
            chances = (node.error, node.detect, node.recover, node.select, node.agree)
            shocks = [shock.name for shock in self.model.shocks_on[name]]
            shocks += [by for chance in chances for by in contexts_of(chance) if by in self.model.shocks]
            causes = [f"the component {node.component}"] if node.component else []
            causes += [f"the shock {shock}" for shock in shocks]
            causes += [f"the latent {latent}" for chance in chances for latent in latents_of(chance)]
            found[name] = list(dict.fromkeys(causes))
        return found

    @cached_property
    def exposed(self) -> dict[str, int]:
        """The nodes that each common cause reaches."""
        found: dict[str, int] = {}
        for name, causes in self.causes.items():
            for cause in causes:
                found[cause] = found.get(cause, 0) | self.bit[name]
        return found
