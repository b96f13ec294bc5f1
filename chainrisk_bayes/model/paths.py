"""An agent's path: its calls in one execution, in order, as a ledger's column `AGENT.path` holds them.

>>> path = (ToolCall("search", (("detected", True),)), ToolCall("book"))
>>> path_text(path)
'search[detected=yes] # book'
>>> parse_path(path_text(path)) == path
True
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from chainrisk_bayes.model.description import FINISH

PATH = "path"
BETWEEN = " # "  # No name holds this sign, or a bracket.


class ToolCall(NamedTuple):
    """`facts` are those that were observed of this call, in alphabetical order."""

    tool: str
    facts: tuple[tuple[str, bool], ...] = ()


type Path = tuple[ToolCall, ...]


def path_text(path: Iterable[ToolCall]) -> str:
    """Return the cell for a path. That of no calls is ``finish``."""
    return BETWEEN.join(map(_call_text, path)) or FINISH


def _call_text(call: ToolCall) -> str:
    facts = ",".join(f"{fact}={'yes' if value else 'no'}" for fact, value in call.facts)
    return f"{call.tool}[{facts}]" if facts else call.tool


def parse_path(text: str) -> Path:
    """Return the path in a cell that `path_text` wrote."""
    return () if text == FINISH else tuple(map(_parse_call, text.split(BETWEEN)))


@lru_cache(maxsize=4096)
def _parse_call(text: str) -> ToolCall:
    tool, _, facts = text.partition("[")
    pairs = (pair.partition("=") for pair in facts.removesuffix("]").split(",") if pair)
    return ToolCall(tool, tuple((fact, value == "yes") for fact, _, value in pairs))
