"""Which calls of an agent can follow which."""

from chainrisk_bayes.model.chances import Fixed, Split, parts
from chainrisk_bayes.model.description import FINISH, START, Model, Node


def first_moves(agent: Node) -> list[str]:
    """Return the tools that an agent may call first. Its own name stands for finishing."""
    return _options(agent, {agent.row_after(START)})


def moves_after(model: Model, tool: Node) -> list[str]:
    """Likewise, after a call of a tool."""
    if tool.traits.ends_work:
        return []
    agent = model.nodes[tool.agent or ""]
    return _options(agent, {agent.row_after(tool.name), agent.row_after(tool.name, is_detected=True)})


def _options(agent: Node, rows: set[str]) -> list[str]:
    splits = [part for row, form in agent.next if row in rows for part in parts(form) if isinstance(part, Split)]
    options = [option for split in splits for option, share in split.shares if share.prior != Fixed(0.0)]
    return list(dict.fromkeys(agent.name if option == FINISH else option for option in options))
