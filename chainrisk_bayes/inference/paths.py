"""What a ledger's column `AGENT.path` says about the steps of an agent."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from chainrisk_bayes.exact.agents import Call
from chainrisk_bayes.model.description import Fact, Model, Node
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.paths import PATH, ToolCall


class PathColumn(NamedTuple):
    agent: Node
    attempts: tuple[int, ...]


def path_columns(model: Model, columns: Iterable[str]) -> dict[str, PathColumn]:
    """Return those of a ledger's columns that hold paths."""
    found = {}
    for name in columns if model.agents else ():
        place, _, word = name.rpartition(".")
        if word == PATH and place.partition("#")[0] in model.agents:
            fact: Fact = parse_fact(model, name, columns=True)
            found[name] = PathColumn(model.nodes[str(fact.node)], fact.attempts)
    return found


def agrees(model: Model, call: Call, recorded: ToolCall | None) -> bool:
    """Return whether a step is as a path records it. None is that the agent made no call there."""
    if recorded is None or call.tool != recorded.tool:
        return recorded is None and call.tool is None
    facts = call.facts(model.nodes[recorded.tool])
    return all(facts[name] == value for name, value in recorded.facts)


def at_step(path: Sequence[ToolCall], step: int) -> ToolCall | None:
    """Return a path's call at a step, counted from 0."""
    return path[step] if step < len(path) else None
