"""Small edits of a model that may allow cells which it cannot produce, each in the words of the model file."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from chainrisk_bayes.model.agents import entry_of
from chainrisk_bayes.model.chances import Default, Fixed, Parameter, parameters_of
from chainrisk_bayes.model.checker import Document, as_name, plain
from chainrisk_bayes.model.copies import candidates_among
from chainrisk_bayes.model.description import VOTE_KEYS, Fact, Model, Node
from chainrisk_bayes.model.edits import insert_check
from chainrisk_bayes.model.kinds import EFFECT_KEYS
from chainrisk_bayes.model.names import names_in

STOP_KEYS = ("on_split", "on_flag", "on_unrecovered", "on_limit", "outcome")
_SHOCK_KEYS = ("probability", "fail", "detect", "recover")


class Conflict(NamedTuple):
    """What some cells that cannot all hold speak of: `facts`, the `stops` that they ask for, numbers of attempts."""

    facts: Sequence[Fact]
    stops: Sequence[str] = ()
    attempts: Sequence[int] = ()
    is_of_outcome: bool = False


class Edit(NamedTuple):
    """One that `only_adds` leaves all rows possible that were."""

    words: str
    document: Document
    only_adds: bool = True


def stop_edits(model: Model, conflict: Conflict) -> Iterator[Edit]:
    """Yield the edits that give a stop another name."""
    for stop in conflict.stops:
        for key in STOP_KEYS:
            for node in model.nodes.values():
                if key in node.traits.keys and not node.panel and getattr(node, key) not in (None, stop):
                    yield _setting(model, node, {key: stop}, only_adds=False)


def other_edits(model: Model, conflict: Conflict) -> Iterator[Edit]:
    """Yield all other edits, those at the nodes that the cells name first."""
    named = _named_nodes(model, conflict)
    for node in named:
        if node.tools:
            yield _setting(model, node, {"next": "unknown"})
    for node in named:
        yield from _other_majorities(model, node)
    yield from _of_loops(model, conflict)
    for node in named:
        yield from _of_node(model, node, conflict)
    for node in named:
        if not (node.traits.routes or node.traits.ends_work or node.panel or node.agent or node.is_fan):
            words = (
                f"a node with `kind: check`, `detect: unknown` and `recover: unknown` after {node.name!r}, since "
                "only a check fixes work that came in wrong"
            )
            yield Edit(words, insert_check(model, node.name, None, (), None, _unknown(["detect", "recover"])))
    if conflict.is_of_outcome and not conflict.stops and not model.judge:
        judge = _unknown(["false_positive", "false_negative"])
        yield Edit("the model's key `judge`, if the outcomes' labels can err", plain(model.document) | {"judge": judge})
    yield from _of_shocks(model)
    others = [node for node in model.nodes.values() if node not in named]
    for node in sorted(others, key=lambda node: node.has_defects and not node.traits.joins):
        yield from _other_majorities(model, node)
        yield from _of_node(model, node, conflict)


def _named_nodes(model: Model, conflict: Conflict) -> list[Node]:
    """Return the nodes that the cells speak of, with the votes that those feed and the tools that they call."""
    names = {fact.node for fact in conflict.facts if fact.node}
    counting = [node for node in model.nodes.values() if node.traits.polls or node.traits.votes]
    names |= {node.name for node in counting if not names.isdisjoint(model.predecessors[node.name])}
    return [node for node in model.nodes.values() if node.name in names or node.agent in names]


def _of_node(model: Model, node: Node, conflict: Conflict) -> Iterator[Edit]:
    yield from _freed_chances(model, node, conflict)
    if node.traits.polls:
        yield from _of_members(model, node)
    if node.routes and any(share.prior == Fixed(0) for share in parameters_of(node.routes)):
        routes = {"routes": {"dirichlet": dict.fromkeys(model.successors[node.name], 1)}}
        yield Edit(f"`routes` with no share of 0 on {node.name!r}", _with_keys(model, [node.name], routes))
    if node.on_unrecovered:
        yield _setting(model, node, {"on_unrecovered": "none"}, only_adds=False)
    elif node.has_defects:
        detected = _unknown(["detect"]) if _is_certain(node.detect) else {}
        for stop in conflict.stops:
            yield _setting(model, node, detected | {"on_unrecovered": stop}, only_adds=False)
    if node.is_effect and node.idempotent:
        yield _setting(model, node, {"idempotent": False}, only_adds=False)
    if node.traits.calls and not node.retries and not _is_certain(node.timeout):
        yield _setting(model, node, {"retries": 1}, only_adds=False)


def _freed_chances(model: Model, node: Node, conflict: Conflict) -> Iterator[Edit]:
    certain = [key for key in (VOTE_KEYS if node.panel else node.traits.chance_keys) if _is_certain(getattr(node, key))]
    if node.agent or (not conflict.is_of_outcome and all(fact.name in ("wrong", "defect") for fact in conflict.facts)):
        # Work that timed out is not wrong either, but that is not what such labels mean.
        certain = [key for key in certain if key != "timeout"]
    groups = [[key] for key in certain if (node.is_effect and not node.agent) or key not in EFFECT_KEYS]
    if "detect" in certain and "recover" in certain:  # Nothing is recovered unless it is detected.
        groups.append(["detect", "recover"])
    for keys in groups:
        yield _setting(model, node, _unknown(keys))


def _of_members(model: Model, panel: Node) -> Iterator[Edit]:
    """One member's vote is seldom enough."""
    for key in VOTE_KEYS:
        certain = [name for name in model.panels[panel.name] if _is_certain(getattr(model.nodes[name], key))]
        if len(certain) > 1:
            words = f"`{key}: unknown` on the members of {panel.name!r}"
            yield Edit(words, _with_keys(model, certain, _unknown([key])))


def _other_majorities(model: Model, node: Node) -> Iterator[Edit]:
    """Yield the next values of `k`, and the least and the greatest."""
    sources = [model.nodes[name] for name in model.predecessors[node.name]]
    if not (node.traits.polls or node.traits.votes) or any(isinstance(source.copies, str) for source in sources):
        return
    inputs = candidates_among(sources)
    least = 1 if node.traits.polls else inputs // 2 + 1
    for k in dict.fromkeys((node.k - 1, node.k + 1, least, inputs)):
        if least <= k <= inputs and k != node.k:
            yield _setting(model, node, {"k": k}, only_adds=False)


def _of_loops(model: Model, conflict: Conflict) -> Iterator[Edit]:
    """A run that is stopped early, or sent back more often than all loops allow, speaks of another limit."""
    around = chain.from_iterable(model.loops_around[fact.node] for fact in conflict.facts if fact.node)
    numbered = [attempt for fact in conflict.facts for attempt in fact.attempts]
    for loop in dict.fromkeys(around):
        for attempts in sorted({*conflict.attempts, *numbered, 1, loop.attempts + 1} - {0, loop.attempts}):
            document = plain(model.document)
            for edge in document["edges"]:
                if isinstance(edge, dict) and "attempts" in edge and loop.check in map(as_name, names_in(edge["from"])):
                    edge["attempts"] = attempts
            yield Edit(f"`attempts: {attempts}` on the loop from {loop.check!r}", document, only_adds=False)


def _of_shocks(model: Model) -> Iterator[Edit]:
    for name, shock in model.shocks.items():
        for key in _SHOCK_KEYS:
            if _is_certain(getattr(shock, key)):
                document = plain(model.document)
                document["shocks"][name] |= _unknown([key])
                yield Edit(f"`{key}: unknown` on the shock {name!r}", document)


def _setting(model: Model, node: Node, keys: Mapping[str, object], *, only_adds: bool = True) -> Edit:
    words = " and ".join(f"`{key}: {str(value).lower()}`" for key, value in keys.items())
    return Edit(f"{words} on {node.name!r}", _with_keys(model, [node.name], keys), only_adds)


def _with_keys(model: Model, nodes: Collection[str], keys: Mapping[str, object]) -> Document:
    document = plain(model.document)
    for name in nodes:
        entry_of(document, model.nodes[name]).update(keys)
    return document


def _unknown(keys: Iterable[str]) -> dict[str, object]:
    return dict.fromkeys(keys, "unknown")


def _is_certain(chance: object) -> bool:
    return isinstance(chance, Default) or (isinstance(chance, Parameter) and chance.prior in (Fixed(0), Fixed(1)))
