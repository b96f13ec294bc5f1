"""A draft model, as a commented YAML file, in which every run that was seen is possible.

Traces show a step's errors, never its silent defects. So each step's `error` is the rate of its visible errors, and
one last stage stands for all that went wrong unseen: a fit can then tell every parameter from the others.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.traces.executions import node_name
from chainrisk_bayes.ledger.traces.findings import Findings
from chainrisk_bayes.ledger.traces.shapes import Shape
from chainrisk_bayes.model.names import RESERVED

MOST_SHOCKS = 4
HEAD = """\
# A draft, from {origin}. It loads and fits as it is. Check each line marked "assumed".
#
# assumed: a step's `error` is its rate of visible errors, hence `detect: 1`, and `recover` is the chance that one
#   does no harm. Defects that raised no error are all put down to {silent}, which only outcomes inform.
# assumed: routes and retries are drawn independently of the task and of each other."""


@dataclass(frozen=True)
class Router:
    """A step that is a router, with the successor for each option of its choice."""

    name: str
    successors: tuple[str, ...]


def quoted(name: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][\w ./-]*", name) and name.lower() not in ("true", "false", "null")
    return name if is_plain else json.dumps(name, ensure_ascii=not name.isprintable())


class Draft:
    """Lays a shape out as nodes and edges, from its end back to its start.

    `routers` and `checks` say which nodes stand for the shape's choices and loops, and `finish` is the stage at which
    runs fail with no step to blame.
    """

    def __init__(self, findings: Findings, name: str, origin: str) -> None:
        self.findings = findings
        self.routers: dict[Shape, Router] = {}
        self.checks: dict[Shape, str] = {}
        self.finish: str | None = None
        self.notes: list[str] = []
        self._taken = {node.casefold() for node in findings.shape.nodes} | {w for ws in RESERVED.values() for w in ws}
        self._nodes: list[str] = []
        self._edges: list[str] = []
        self._parameters: list[str] = []
        silent, latent = self._new("silent defects"), self._new("difficulty") if findings.has_cases else None
        self._lay(findings.shape, self._ending(silent, latent))
        sections = {"parameters": self._parameters[::-1], "shocks": self._shocks()}
        sections |= {"nodes": self._nodes[::-1], "edges": self._edges[::-1]}
        sections["top_events"] = [f"  {quoted(self._new('failure'))}: {{when: {{not: correct}}}}  # Add a `target`."]
        lines = [HEAD.format(origin=origin, silent=repr(silent)), "format: 1", f"name: {quoted(node_name(name))}"]
        if latent:
            lines += ["", "# assumed: the trials of one case share its difficulty.", f"latents: [{quoted(latent)}]"]
        lines += [line for title, entries in sections.items() if entries for line in ("", f"{title}:", *entries)]
        self.text = "\n".join(lines) + "\n"

    def _new(self, stem: str) -> str:
        name, number = stem, 1
        while name.casefold() in self._taken:
            number += 1
            name = f"{stem} {number}"
        self._taken.add(name.casefold())
        return name

    def _node(self, name: str, keys: str, successors: Sequence[str], comment: str = "") -> list[str]:
        if name in self.findings.latencies:
            median, p99 = self.findings.latencies[name]
            keys += f", latency: {{median: {median:.3g}, p99: {p99:.3g}, weight: 1}}"
        self._nodes.append(f"  # {comment}\n" * bool(comment) + f"  {quoted(name)}: {{{keys}}}")
        self._edges += [f"  - [{quoted(name)}, {quoted(successor)}]" for successor in reversed(successors)]
        return [name]

    def _ending(self, silent: str, latent: str | None) -> list[str]:
        error = f"{{base: unknown, loadings: {{{quoted(latent)}: {{half_normal: 3}}}}}}" if latent else "unknown"
        entry = self._node(
            silent, f"error: {error}", [], "assumed: every defect that no span shows, wherever it arose."
        )
        if self.findings.stops:
            ends = [
                self._node(self._new(f"run {stop}"), f"kind: stop, outcome: {stop}", [])[0]
                for stop in self.findings.stops
            ]
            keys = f"kind: router, routes: {_shares([silent, *ends])}"
            entry = self._node(self._new("ending"), keys, [silent, *ends], "assumed: runs stop only at the end.")
        if self.findings.failed_late:
            self.finish = self._new("run error")
            comment = "assumed: runs that failed outside any one step are blocked, here."
            entry = self._node(self.finish, "error: unknown, detect: 1, on_unrecovered: blocked", entry, comment)
        return entry

    def _lay(self, shape: Shape, after: list[str]) -> list[str]:
        """Add a shape that leads to the nodes `after`, and return the nodes at which it starts."""
        if shape.kind == "step":
            return self._step(shape.node, after)
        if shape.kind == "choice":
            return self._choice(shape, after, None)
        if shape.kind == "loop":
            return self._loop(shape, after)
        if shape.kind == "parallel":
            return [entry for part in reversed(shape.parts) for entry in self._lay(part, after)][::-1]
        parts = list(shape.parts)
        while parts:
            part = parts.pop()
            if shape.kind == "series" and part.kind == "choice" and parts and self._is_plain(parts[-1]):
                after = self._choice(part, after, parts.pop().node)
            else:
                after = self._lay(part, after)
        if shape.kind == "free":
            self.notes.append(
                f"{listed(sorted(shape.nodes), 6)} ran in no order that a model can express, as in free-form tool use. "
                "The draft keeps how often each is used, called again and fails, but not their order."
            )
            self._nodes.append(
                "  # Coarse: the steps below ran in any order. Each is used or not, and called again or not.\n"
                "  # assumed: only a step's last call bears on the outcome."
            )
        return after

    def _is_plain(self, shape: Shape) -> bool:
        return shape.kind == "step" and shape.node not in self.findings.scored

    def _defects(self, node: str) -> str:
        detect = "unknown" if node in self.findings.scored else 1
        stop = ", on_unrecovered: blocked" * (node in self.findings.fatal)
        return f"error: unknown, detect: {detect}, recover: unknown{stop}"

    def _step(self, node: str, after: list[str]) -> list[str]:
        if node not in self.findings.scored:
            return self._node(node, self._defects(node), after)
        comment = f"assumed: later steps can make good what {node} got wrong."
        after = self._node(self._new(f"{node} made good"), "kind: check, detect: unknown, recover: 1", after, comment)
        return self._node(node, self._defects(node), after, "Its work is scored, so it has silent defects of its own.")

    def _single(self, entries: list[str]) -> str:
        if len(entries) > 1:
            entries = self._node(self._new("fan out"), "error: 0", entries, "No step: it starts parallel branches.")
        return entries[0]

    def _choice(self, shape: Shape, after: list[str], step: str | None) -> list[str]:
        options = [self._single(self._lay(part, after)) for part in reversed(shape.parts)][::-1]
        first, later = self.findings.routes.get(shape, (set(), set()))
        routes = _shares(options)
        if first and later and not first & later:
            each = ", ".join(_shares([options[n] for n in sorted(taken)]) for taken in (first, later))
            routes = f"{{by: attempt, values: [{each}]}}"
        if step is None:
            name = self._new(f"use {min(shape.nodes)}" if len(shape.nodes) == 1 else f"route to {_first(shape)}")
            return self._node(name, f"kind: router, routes: {routes}", options)
        if set(options) <= self.findings.shape.nodes:
            self.routers[shape] = Router(step, tuple(options))
        comment = f"assumed: {step} makes the choice. Add a `stop` node to a route that withholds the answer."
        return self._node(step, f"kind: router, routes: {routes}, {self._defects(step)}", options, comment)

    def _loop(self, shape: Shape, after: list[str]) -> list[str]:
        body = shape.parts[0]
        last = body.parts[-1] if body.kind == "series" else None
        if last and self._is_plain(last) and last.node not in self.findings.erring:
            check, body = last.node, Shape("series", body.parts[:-1])
        else:
            check = self._new(f"{_first(body)} again")
        self.checks[shape] = check
        # Errors tell a check's catches from its false alarms. Without them, one chance must stand for both.
        is_told_apart = bool(body.nodes & self.findings.erring) and not shape.repeat
        names = [self._new(f"{check} {word}") for word in (("on error", "otherwise") if is_told_apart else ("rate",))]
        self._parameters += [f"  {quoted(name)}: unknown" for name in reversed(names)]
        chances = [f"{{use: {quoted(name)}}}" for name in names]
        if shape in self.findings.exhausted:
            comment = f"assumed: {shape.attempts} attempts at most, after which the run is blocked."
        else:
            comment = f"assumed: {shape.attempts} attempts at most, the last of which always goes on."
            chances = [f"{{by: attempt, values: [{', '.join([one] * (shape.attempts - 1))}, 0]}}" for one in chances]
        if len(chances) == 1 and shape not in self.findings.exhausted:
            anchor = f"again{len(self.checks)}"
            chances = [f"&{anchor} {chances[0]}", f"*{anchor}"]
        self._node(check, f"kind: check, detect: {chances[0]}, false_alarm: {chances[-1]}", after, comment)
        back = len(self._edges)
        start = self._single(self._lay(body, [check]))
        self._edges.insert(back, f"  - {{from: {quoted(check)}, to: {quoted(start)}, attempts: {shape.attempts}}}")
        return [start]

    def _shocks(self) -> list[str]:
        shared = [
            (model, [n for n in nodes if n in self.findings.shape.nodes])
            for model, nodes in self.findings.models.items()
        ]
        lines = []
        for model, nodes in sorted(shared, key=lambda pair: -len(pair[1]))[:MOST_SHOCKS]:
            if len(nodes) > 1:
                lines += [
                    f"  # assumed: steps that share {node_name(model)} can all go wrong at once, with no error.",
                    f"  {quoted(self._new(node_name(model) + ' fault'))}:",
                    "    probability: {mean: 0.01, source: assumed}",
                    f"    affects: [{', '.join(map(quoted, nodes))}]",
                ]
        return lines


def _first(shape: Shape) -> str:
    return next(part.node for part, _ in shape.walk() if part.kind == "step")


def _shares(options: Sequence[str]) -> str:
    weights = ", ".join(f"{quoted(option)}: 1" for option in options)
    return f"{{dirichlet: {{{weights}}}}}" if len(options) > 1 else f"{{{weights}}}"
