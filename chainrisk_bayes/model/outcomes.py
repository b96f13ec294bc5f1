"""The ways in which a model's runs can end, read off its nodes."""

from collections.abc import Iterator

from chainrisk_bayes.model.chances import ALWAYS, NEVER
from chainrisk_bayes.model.copies import candidates_among, sources_of, votes_needed
from chainrisk_bayes.model.description import CORRECT_OR_WRONG, Model, Node


def possible_outcomes(model: Model) -> set[str]:
    """Return all outcomes but the stops that no node makes. Some may still have a chance of 0."""
    stops = {stop for node in model.nodes.values() for stop in _stops(model, node)}
    splits = {node.on_split for node in model.nodes.values() if node.traits.votes and _can_split(model, node)}
    return {*CORRECT_OR_WRONG, *stops, *splits}


def _can_split(model: Model, voter: Node) -> bool:
    """Return False only if an odd number of candidates all vote in every run, and any majority of them wins."""
    sources = sources_of(model, voter.name)
    if voter.agree != ALWAYS or any(isinstance(source.copies, str) for source in sources):
        return True
    if candidates_among(sources) != 2 * votes_needed(model, voter, 0) - 1:
        return True
    before = {source.name for source in sources}
    waiting = list(before)
    while waiting:
        node = model.nodes[waiting.pop()]
        if _can_withhold_work(model, node):
            return True
        earlier = {source.name for source in sources_of(model, node.name)} - before
        before |= earlier
        waiting += earlier
    return False


def _can_withhold_work(model: Model, node: Node) -> bool:
    return node.traits.routes or node.traits.votes or node.name in model.fallbacks or any(_stops(model, node))


def _stops(model: Model, node: Node) -> Iterator[str]:
    if node.on_unrecovered:
        yield node.on_unrecovered
    if node.timeout != NEVER:
        yield "blocked"
        if node.is_effect:
            yield "unknown_outcome"
    if node.traits.ends_work:
        yield node.outcome
    if node.traits.uses_tools:
        yield node.on_limit
    has_remedy = node.name in model.fallbacks or node.recover == ALWAYS
    if node.traits.flags and node.stops_flagged and not node.panel and not has_remedy:
        yield node.on_flag
