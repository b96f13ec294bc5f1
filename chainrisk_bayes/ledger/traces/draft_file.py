"""The text of a draft. It is written line by line, since its comments are half of what it says."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import chain

from chainrisk_bayes.ledger.traces.findings import Latency
from chainrisk_bayes.model.names import RESERVED

HEAD = """\
# A draft, from {origin}. It loads and fits as it is. Check each line marked "assumed".
#
{assumed}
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
            self.nodes.append(f"  # {comment}")
        self._add_edges(name, successors)

    def add_block(self, name: str, lines: Sequence[str], successors: Sequence[str]) -> None:
        """Add a node with a line for each key."""
        self.nodes.append("\n    ".join((f"  {quoted(name)}:", *lines)))
        self._add_edges(name, successors)

    def _add_edges(self, name: str, successors: Sequence[str]) -> None:
        for successor in reversed(successors):
            self.edges.append(f"  - [{quoted(name)}, {quoted(successor)}]")

    def add_stops(self, answer: str, outcomes: Sequence[str]) -> str:
        """Add a choice between the node `answer` and each outcome that withholds one, if there is any."""
        if not outcomes:
            return answer
        options = [answer]
        for outcome in outcomes:
            options.append(self.new_name(f"run {outcome}"))
            self.add_node(options[-1], f"kind: stop, outcome: {outcome}", (), "")
        ending = self.new_name("ending")
        self.add_node(
            ending, f"kind: router, routes: {shares(options)}", options, "assumed: runs stop only at the end."
        )
        return ending

    def text(self, name: str, origin: str, assumed: str, top_event: str) -> str:
        lines = [HEAD.format(origin=origin, assumed=assumed, name=quoted(name))]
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


def latency_key(latency: Latency | None) -> str:
    return f", latency: {{median: {latency.median:.3g}, p99: {latency.p99:.3g}, weight: 1}}" if latency else ""


def by_attempt(values: Iterable[str]) -> str:
    return f"{{by: attempt, values: [{', '.join(values)}]}}"
