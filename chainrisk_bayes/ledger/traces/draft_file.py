"""The text of a draft. It is written line by line, since its comments are half of what it says."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import chain

from chainrisk_bayes.model.names import RESERVED

HEAD = """\
# A draft, from {origin}. It loads and fits as it is. Check each line marked "assumed".
#
# assumed: a step's `error` is its rate of visible errors, hence `detect: 1`, and `recover` is the chance that one
#   does no harm. Defects that raised no error are all put down to {silent_stage!r}, which only outcomes inform.
# assumed: routes and retries are drawn independently of the task and of each other.
format: 1
name: {name}"""


class DraftFile:
    """The lines of each section. Parameters, nodes and edges come from the pipeline's end back to its start."""

    def __init__(self, step_names: Iterable[str]) -> None:
        self.parameters: list[str] = []
        self.shocks: list[str] = []
        self.nodes: list[str] = []
        self.edges: list[str] = []
        self._taken = {name.casefold() for name in step_names}
        self._taken.update(chain.from_iterable(RESERVED.values()))

    def new_name(self, stem: str) -> str:
        """Return `stem`, with a number after it if that name is taken."""
        name = stem
        number = 1
        while name.casefold() in self._taken:
            number += 1
            name = f"{stem} {number}"
        self._taken.add(name.casefold())
        return name

    def add_node(self, name: str, keys: str, successors: Sequence[str], comment: str) -> None:
        self.nodes.append(f"  {quoted(name)}: {{{keys}}}")
        if comment:
            self.add_comment(comment)
        for successor in reversed(successors):
            self.edges.append(f"  - [{quoted(name)}, {quoted(successor)}]")

    def add_comment(self, *lines: str) -> None:
        """Put a comment above the nodes that have been added so far."""
        self.nodes += [f"  # {line}" for line in reversed(lines)]

    def text(self, name: str, origin: str, silent_stage: str, top_event: str) -> str:
        lines = [HEAD.format(origin=origin, silent_stage=silent_stage, name=quoted(name))]
        sections = {
            "parameters": self.parameters[::-1],
            "shocks": self.shocks,
            "nodes": self.nodes[::-1],
            "edges": self.edges[::-1],
            "top_events": [f"  {quoted(top_event)}: {{when: {{not: correct}}}}  # Add a `target`."],
        }
        for title, entries in sections.items():
            if entries:
                lines += ["", f"{title}:", *entries]
        return "\n".join(lines) + "\n"


def quoted(name: str) -> str:
    """Return a name as YAML, in quotes only if it needs them."""
    is_plain = re.fullmatch(r"[A-Za-z_][\w ./-]*", name) and name.lower() not in ("true", "false", "null")
    return name if is_plain else json.dumps(name, ensure_ascii=not name.isprintable())


def shares(options: Sequence[str]) -> str:
    """Return a router's routes, with a flat prior if there are several."""
    weights = ", ".join(f"{quoted(option)}: 1" for option in options)
    return f"{{dirichlet: {{{weights}}}}}" if len(options) > 1 else f"{{{weights}}}"


def by_attempt(values: Iterable[str]) -> str:
    return f"{{by: attempt, values: [{', '.join(values)}]}}"
