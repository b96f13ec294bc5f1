"""The ways in which a model's runs can end, read off its nodes."""

from collections.abc import Iterator

from chainrisk_bayes.model.chances import ALWAYS, NEVER
from chainrisk_bayes.model.description import CORRECT_OR_WRONG, Model, Node


def possible_outcomes(model: Model) -> set[str]:
    """Return all outcomes but the stops that no node makes. Some may still have a chance of 0."""
    return {*CORRECT_OR_WRONG, *(stop for node in model.nodes.values() for stop in _stops(model, node))}


def _stops(model: Model, node: Node) -> Iterator[str]:
    if node.on_unrecovered:
        yield node.on_unrecovered
    if node.timeout != NEVER:
        yield "blocked"
        if node.is_effect:
            yield "unknown_outcome"
    if node.traits.votes:
        yield node.on_split
    if node.traits.ends_work:
        yield node.outcome
    if node.traits.uses_tools:
        yield node.on_limit
    has_remedy = node.name in model.fallbacks or node.recover == ALWAYS
    if node.traits.flags and node.stops_flagged and not node.panel and not has_remedy:
        yield node.on_flag
