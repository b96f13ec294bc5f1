"""A draft model in which every run that was seen is possible.

Traces show a step's errors, never its silent defects. So each step's `error` is the rate of its visible errors, and
one last stage stands for all that went wrong unseen: a fit can then tell every parameter from the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from chainrisk_bayes.ledger.traces.draft_file import DraftFile, by_attempt, latency_key, quoted, shares
from chainrisk_bayes.ledger.traces.findings import Findings, OptionsTaken
from chainrisk_bayes.ledger.traces.naming import node_name
from chainrisk_bayes.ledger.traces.shapes import Shape

MOST_SHOCKS = 4
ASSUMED = """\
# assumed: a step's `error` is its rate of visible errors, hence `detect: 1`, and `recover` is the chance that one
#   does no harm. Defects that raised no error are all put down to {silent_stage!r}, which only outcomes inform.
# assumed: routes and retries are drawn independently of the task and of each other."""


@dataclass(frozen=True)
class Router:
    """A step that is a router, with the successor for each option of its choice."""

    name: str
    successors: tuple[str, ...]


class Draft:
    """Lays a shape out as nodes and edges, from its end back to its start, and has the model file as its `text`.

    `routers` and `checks` say which nodes stand for the shape's choices and loops, and `error_stage` is the stage at
    which runs fail with no step to blame.
    """

    def __init__(self, findings: Findings, name: str, origin: str) -> None:
        self.routers: dict[Shape, Router] = {}
        self.checks: dict[Shape, str] = {}
        self.error_stage: str | None = None
        self._findings = findings
        self._file = DraftFile(findings.shape.nodes)

        silent_stage = self._add_silent_stage()
        ending = self._add_error_stage(self._file.add_stops(silent_stage, findings.stops))
        self._add(findings.shape, [ending])
        self._add_shocks()
        assumed = ASSUMED.format(silent_stage=silent_stage)
        self.text = self._file.text(name, origin, assumed, top_event=self._file.new_name("failure"))

    def _add_node(self, name: str, keys: str, successors: Sequence[str] = (), comment: str = "") -> str:
        keys += latency_key(self._findings.latencies.get(name))
        self._file.add_node(name, keys, successors, comment)
        return name

    def _add_new_node(self, stem: str, keys: str, successors: Sequence[str] = (), comment: str = "") -> str:
        """Add a node that stands for no step, and return the name that it got."""
        return self._add_node(self._file.new_name(stem), keys, successors, comment)

    def _add_silent_stage(self) -> str:
        comment = "assumed: every defect that no span shows, wherever it arose."
        return self._add_new_node("silent defects", "error: unknown", comment=comment)

    def _add_error_stage(self, successor: str) -> str:
        if not self._findings.unexplained_failures:
            return successor
        keys = "error: unknown, detect: 1, on_unrecovered: blocked"
        comment = "assumed: runs that failed outside any one step are blocked, here."
        self.error_stage = self._add_new_node("run error", keys, [successor], comment)
        return self.error_stage

    def _add(self, shape: Shape, successors: list[str]) -> list[str]:
        """Add a shape that leads to `successors`, and return the nodes at which it starts."""
        match shape.kind:
            case "step":
                return [self._add_step(shape.node, successors)]
            case "series":
                return self._add_series(shape, successors)
            case "choice":
                return [self._add_choice(shape, successors)]
            case "parallel":
                return self._add_parallel(shape, successors)
            case "loop":
                return [self._add_loop(shape, successors)]

    def _add_with_one_start(self, shape: Shape, successors: list[str]) -> str:
        starts = self._add(shape, successors)
        if len(starts) == 1:
            return starts[0]
        return self._add_new_node("fan out", "error: 0", starts, "No step: it starts parallel branches.")

    def _add_step(self, node: str, successors: list[str]) -> str:
        if node not in self._findings.scored:
            return self._add_node(node, self._defect_keys(node), successors)
        keys = "kind: check, detect: unknown, recover: 1"
        comment = f"assumed: later steps can make good what {node} got wrong."
        repair = self._add_new_node(f"{node} made good", keys, successors, comment)
        comment = "Its work is scored, so it has silent defects of its own."
        return self._add_node(node, self._defect_keys(node), [repair], comment)

    def _defect_keys(self, node: str) -> str:
        detect = "unknown" if node in self._findings.scored else "1"
        keys = f"error: unknown, detect: {detect}, recover: unknown"
        if node in self._findings.fatal_nodes:
            keys += ", on_unrecovered: blocked"
        return keys

    def _is_unscored_step(self, shape: Shape) -> bool:
        return shape.kind == "step" and shape.node not in self._findings.scored

    def _add_series(self, shape: Shape, successors: list[str]) -> list[str]:
        parts = list(shape.parts)
        while parts:
            part = parts.pop()
            if part.kind == "choice" and parts and self._is_unscored_step(parts[-1]):
                chooser = parts.pop().node
                successors = [self._add_choice(part, successors, chooser)]
            else:
                successors = self._add(part, successors)
        return successors

    def _add_parallel(self, shape: Shape, successors: list[str]) -> list[str]:
        starts: list[str] = []
        for part in reversed(shape.parts):
            starts += self._add(part, successors)
        return starts[::-1]

    def _add_choice(self, shape: Shape, successors: list[str], chooser: str | None = None) -> str:
        """Add the options and their router, which is the step `chooser` or else a new node."""
        options = [self._add_with_one_start(part, successors) for part in reversed(shape.parts)]
        options.reverse()
        keys = f"kind: router, routes: {self._routes(shape, options)}"
        if chooser is None:
            verb = "use" if len(shape.nodes) == 1 else "route to"
            return self._add_new_node(f"{verb} {shape.nodes_in_order()[0]}", keys, options)
        if set(options) <= self._findings.shape.nodes:
            self.routers[shape] = Router(chooser, tuple(options))
        comment = f"assumed: {chooser} makes the choice. Add a `stop` node to a route that withholds the answer."
        return self._add_node(chooser, f"{keys}, {self._defect_keys(chooser)}", options, comment)

    def _routes(self, choice: Shape, options: list[str]) -> str:
        taken = self._findings.options_taken.get(choice, OptionsTaken())
        depends_on_attempt = taken.first and taken.later and taken.first.isdisjoint(taken.later)
        if not depends_on_attempt:
            return shares(options)
        first = [options[number] for number in sorted(taken.first)]
        later = [options[number] for number in sorted(taken.later)]
        return by_attempt([shares(first), shares(later)])

    def _add_loop(self, loop: Shape, successors: list[str]) -> str:
        body, check = self._body_and_check(loop)
        self.checks[loop] = check
        if loop in self._findings.exhausted_loops:
            comment = f"assumed: {loop.attempts} attempts at most, after which the run is blocked."
        else:
            comment = f"assumed: {loop.attempts} attempts at most, the last of which always goes on."
        self._add_node(check, self._check_keys(loop, body, check), successors, comment)
        # The edge back stands beside the check's others, but its target is known only once the body is laid out.
        position = len(self._file.edges)
        start = self._add_with_one_start(body, [check])
        edge_back = f"  - {{from: {quoted(check)}, to: {quoted(start)}, attempts: {loop.attempts}}}"
        self._file.edges.insert(position, edge_back)
        return start

    def _body_and_check(self, loop: Shape) -> tuple[Shape, str]:
        """A loop's last step is its check, if that step never had an error. Otherwise the check is a new node."""
        if loop.body.kind == "series":
            *earlier, last = loop.body.parts
            if self._is_unscored_step(last) and last.node not in self._findings.nodes_with_errors:
                return Shape("series", earlier), last.node
        return loop.body, self._file.new_name(f"{loop.nodes_in_order()[0]} again")

    def _check_keys(self, loop: Shape, body: Shape, check: str) -> str:
        # Errors tell a check's catches from its false alarms. Without them, one chance must stand for both.
        if body.nodes & self._findings.nodes_with_errors:
            parameters = [self._file.new_name(f"{check} on error"), self._file.new_name(f"{check} otherwise")]
        else:
            parameters = [self._file.new_name(f"{check} rate")]
        self._file.parameters += [f"  {quoted(name)}: unknown" for name in reversed(parameters)]
        detect = self._chance_of_retry(loop, parameters[0])
        false_alarm = self._chance_of_retry(loop, parameters[-1])
        if len(parameters) == 1 and loop not in self._findings.exhausted_loops:
            anchor = f"again{len(self.checks)}"  # So that the long list is written once.
            detect = f"&{anchor} {detect}"
            false_alarm = f"*{anchor}"
        return f"kind: check, detect: {detect}, false_alarm: {false_alarm}"

    def _chance_of_retry(self, loop: Shape, parameter: str) -> str:
        chance = f"{{use: {quoted(parameter)}}}"
        if loop in self._findings.exhausted_loops:
            return chance
        before_the_last = [chance] * (loop.attempts - 1)
        return by_attempt([*before_the_last, "0"])

    def _add_shocks(self) -> None:
        users = {}
        for model, nodes in self._findings.models.items():
            users[model] = [node for node in nodes if node in self._findings.shape.nodes]
        shared = [model for model in users if len(users[model]) > 1]
        shared.sort(key=lambda model: len(users[model]), reverse=True)
        for model in shared[:MOST_SHOCKS]:
            shock = self._file.new_name(f"{node_name(model)} fault")
            self._file.shocks += [
                f"  # assumed: steps that share {node_name(model)} can all go wrong at once, with no error.",
                f"  {quoted(shock)}:",
                "    probability: {mean: 0.01, source: assumed}",
                f"    affects: [{', '.join(map(quoted, users[model]))}]",
            ]
