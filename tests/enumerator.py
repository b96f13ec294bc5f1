"""Walks every possible run of a small model in plain Python. It shares no code with the product.

It takes the content of a model file in which every chance is a number, or `use`, `by` or `base` over numbers.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field

import networkx as nx

STOPS = ("unknown_outcome", "escalated", "blocked", "clarified", "abstained")
EFFECT_FACTS = ("wrong_effect", "duplicate_effect", "unknown_effect", "compensated")
WORK = ("correct", "wrong")


@dataclass
class Execution:
    node: str
    attempt: tuple  # The attempt of each loop around the node, outermost first.
    facts: set = field(default_factory=lambda: {"ran"})
    route: str | None = None
    applied: int = 0
    on_wrong_work: bool = False
    ended_unknown: bool = False
    undone: bool | None = None  # None until its one draw of `compensate` is made.


class Layout:
    """The nodes with their components' keys, the forward edges, and the loops by their checks."""

    def __init__(self, document):
        self.document, shared = document, document.get("components", {})
        self.nodes = {
            name: {"kind": "stage", **shared.get(keys.get("component"), {}), **keys}
            for name, keys in document["nodes"].items()
        }
        self.forward, self.attempts, starts = nx.DiGraph(), {}, {}
        self.forward.add_nodes_from(self.nodes)
        for edge in document.get("edges", ()):
            if isinstance(edge, list):
                self.forward.add_edges_from(itertools.pairwise(edge), fallback=False)
            elif "attempts" in edge:
                starts[edge["from"]], self.attempts[edge["from"]] = edge["to"], edge["attempts"]
            else:
                self.forward.add_edge(edge["from"], edge["to"], fallback="when" in edge)
        self.order = list(nx.topological_sort(self.forward))
        self.reach = {name: nx.descendants(self.forward, name) | {name} for name in self.nodes}
        self.bodies = {
            check: {name for name in self.reach[start] if check in self.reach[name]} for check, start in starts.items()
        }
        outermost_first = sorted(self.bodies, key=lambda check: -len(self.bodies[check]))
        self.around = {name: [check for check in outermost_first if name in self.bodies[check]] for name in self.nodes}
        self.inputs = {name: list(self.forward.in_edges(name, "fallback")) for name in self.nodes}
        self.outputs = {name: list(self.forward.out_edges(name, "fallback")) for name in self.nodes}
        self.ends = [name for name in self.nodes if all(fallback for *_, fallback in self.outputs[name])]
        self.shocks = document.get("shocks", {})
        self.hit_by = {
            name: [
                at for at, shock in self.shocks.items() if {name, keys.get("component")} & {*shock.get("affects", ())}
            ]
            for name, keys in self.nodes.items()
        }


class Run:
    """One run, whose draws follow `script` and then take the first choice that can happen."""

    def __init__(self, layout, script, injected, latents, scale):
        self.layout, self.script, self.injected, self.latents, self.scale = layout, script, injected, latents, scale
        self.chance, self.widths, self.slopes = 1.0, [], defaultdict(float)
        self.levels, self.edges, self.results, self.executions = {}, {}, {}, []
        for name in [*layout.document.get("conditions", {}), *layout.shocks]:
            self.level(name)
        self.run_nodes([], ())
        ends = {self.results[name] for name in layout.ends}
        self.outcome = next((outcome for outcome in ("wrong", *STOPS, "correct") if outcome in ends), None)

    def choose(self, shares):
        choices = [(choice, share) for choice, share in shares.items() if share > 0]
        if len(self.widths) == len(self.script):
            self.script.append(0)
        choice, share = choices[self.script[len(self.widths)]]
        self.widths.append(len(choices))
        self.chance *= share
        return choice

    def value(self, form, attempt=()):
        if not isinstance(form, dict):
            return form
        if "use" in form:
            return self.value(self.layout.document["parameters"][form["use"]], attempt)
        if "base" in form:
            base = self.value(form["base"], attempt)
            odds = math.exp(sum(self.value(load) * self.latents[name] for name, load in form["loadings"].items()))
            return base * odds / (1 - base + base * odds)
        if form.get("by") == "attempt":
            return self.value(form["values"][min(attempt[-1] if attempt else 1, len(form["values"])) - 1], attempt)
        return self.value(form["values"][self.level(form["by"])], attempt) if "by" in form else form

    def happens(self, form, attempt=()):
        chance = self.value(form, attempt)
        return self.choose({False: 1 - chance, True: chance})

    def initiates(self, name, form, attempt=(), forced_as=None):
        if self.injected is not None and self.injected == forced_as:
            self.injected = None
            return True
        chance = self.value(form, attempt)
        happened = self.happens(chance * self.scale)
        self.slopes[name] += 1 / self.scale if happened else -chance / (1 - chance * self.scale)
        return happened

    def level(self, name):
        if name not in self.levels and name in self.layout.shocks:
            active = self.initiates(name, self.layout.shocks[name]["probability"], forced_as=name)
            self.levels[name] = "active" if active else "inactive"
        elif name not in self.levels:
            self.levels[name] = self.choose(self.value(self.layout.document["conditions"][name]))
        return self.levels[name]

    def run_nodes(self, loops, attempt):
        """Run the body of the innermost of `loops`, and return whether its check goes back."""
        again = False
        for name in self.layout.order:
            around = self.layout.around[name]
            if around == loops:
                again = self.run_node(name, attempt)
            elif around == [*loops, name]:
                number = 1
                while self.run_nodes(around, (*attempt, number)):
                    number += 1
        return again

    def run_node(self, name, attempt):
        keys, inputs = self.layout.nodes[name], self.layout.inputs[name]
        arrived = [self.edges[source, name] for source, *_ in inputs] or ["correct"]
        fallbacks = [self.edges[source, name] for source, _, fallback in inputs if fallback]
        work = next((state for state in (*STOPS, "wrong", "correct") if state in arrived), None)
        candidates = [state for state in arrived if state in WORK]
        if fallbacks and not any(fallbacks):
            work, candidates = None, []
        if work not in WORK and not (candidates and keys["kind"] in ("redundant", "voter")):
            self.hand_on(name, work, work)
            return False
        execution = Execution(name, attempt)
        self.executions.append(execution)
        output = getattr(self, keys["kind"])(execution, keys, work, candidates)
        if output == "again":
            return True
        execution.facts |= {"wrong"} if output == "wrong" else set()
        if output == "fallback":
            self.hand_on(name, None, "correct")
        else:
            self.hand_on(name, output, None, execution.route)
        return False

    def hand_on(self, name, output, on_fallback, route=None):
        self.results[name] = output
        for _, target, fallback in self.layout.outputs[name]:
            self.edges[name, target] = on_fallback if fallback else output if route in (None, target) else None

    def hits(self, execution):
        shocks = [self.layout.shocks[name] for name in self.layout.hit_by[execution.node] if self.holds(name)]
        return [shock for shock in shocks if self.happens(shock.get("fail", 1), execution.attempt)]

    def own_defects(self, execution, keys, work):
        name, attempt = execution.node, execution.attempt
        local = self.initiates(f"{name}.error", keys.get("error", 0), attempt, forced_as=name)
        fates = set()
        for cause in [keys] * local + self.hits(execution):
            if not self.happens(cause.get("detect", 0), attempt):
                fates.add("missed")
            else:
                fates.add("mended" if self.happens(cause.get("recover", 0), attempt) else "unmended")
        found = fates - {"missed"}
        facts = {"defect": fates, "detected": found, "recovered": found == {"mended"}}
        execution.facts |= {fact for fact, true in facts.items() if true}
        if "unmended" in fates and "on_unrecovered" in keys:
            return keys["on_unrecovered"]
        return "wrong" if fates - {"mended"} else work

    def stage(self, execution, keys, work, _):
        work = self.own_defects(execution, keys, work)
        if work not in WORK:
            return work
        name, attempt, effect = execution.node, execution.attempt, keys.get("action", "read") != "read"
        execution.on_wrong_work = work == "wrong"
        for _ in range(1 + keys.get("retries", 0)):
            answered = not self.initiates(f"{name}.timeout", keys.get("timeout", 0), attempt, f"{name}.timeout")
            execution.facts |= set() if answered else {"timed_out"}
            if effect and (answered or self.happens(keys["applied"], attempt)):
                execution.applied += 1
                execution.facts.add("applied")
            knows = answered or not effect or self.happens(keys.get("readback", 0), attempt)
            if answered or (knows and execution.applied):
                return work
        execution.ended_unknown = not knows
        return "blocked" if knows else "unknown_outcome"

    def router(self, execution, keys, work, _):
        work = self.own_defects(execution, keys, work)
        if work in WORK:
            execution.route = self.choose(self.value(keys["routes"], execution.attempt))
        return work

    def redundant(self, execution, keys, _, candidates):
        if len(set(candidates)) == 2:
            candidates = ["correct" if self.happens(keys["select"], execution.attempt) else "wrong"]
        return self.own_defects(execution, keys, candidates[0])

    def voter(self, execution, keys, _, candidates):
        k = keys.get("k", len(self.layout.inputs[execution.node]) // 2 + 1)
        if candidates.count("correct") >= k:
            return self.own_defects(execution, keys, "correct")
        if candidates.count("wrong") >= k and self.happens(keys.get("agree", 1), execution.attempt):
            return self.own_defects(execution, keys, "wrong")
        return keys.get("on_split", "abstained")

    def stop(self, execution, keys, *_):
        return keys["outcome"]

    def check(self, execution, keys, work, _):
        name, attempt = execution.node, execution.attempt
        if self.hits(execution):
            return work
        if work == "wrong" and not self.happens(keys["detect"], attempt):
            return work
        if work == "correct" and not self.initiates(f"{name}.false_alarm", keys.get("false_alarm", 0), attempt):
            return work
        execution.facts.add("flagged")
        if self.happens(keys.get("recover", 0), attempt):
            execution.facts.add("recovered")
            output = "correct"
        elif name in self.layout.attempts and attempt[-1] < self.layout.attempts[name]:
            output = "again"
        elif any(fallback for *_, fallback in self.layout.outputs[name]):
            output = "fallback"
        else:
            output = keys.get("on_flag", "blocked")
        for earlier in self.executions:
            counts = earlier.node in self.layout.bodies[name] if output == "again" else True
            if counts and earlier.applied and earlier.undone is None and name in self.layout.reach[earlier.node]:
                earlier.undone = self.happens(self.layout.nodes[earlier.node].get("compensate", 0), earlier.attempt)
        return output

    def effect_fact(self, name, fact):
        executions = [execution for execution in self.executions if execution.node == name]
        standing = [execution for execution in executions if execution.applied and not execution.undone]
        return {
            "wrong_effect": any(execution.on_wrong_work for execution in standing),
            "duplicate_effect": sum(execution.applied for execution in standing) > 1
            and not self.layout.nodes[name].get("idempotent"),
            "unknown_effect": any(execution.ended_unknown for execution in executions),
            "compensated": any(execution.undone for execution in executions),
        }[fact]

    def cell(self, column):
        """Return what a complete ledger shows: True, False, a name, a count, ``"skipped"``, or None for no route."""
        if column == "outcome":
            return self.outcome
        if column in self.levels:
            return self.levels[column] == "active" if column in self.layout.shocks else self.levels[column]
        if column in EFFECT_FACTS:
            return any(self.effect_fact(name, column) for name in self.layout.nodes)
        place, fact = column.rsplit(".", 1)
        name, *numbers = place.split("#")
        attempt = tuple(map(int, numbers))
        found = [run for run in self.executions if run.node == name and run.attempt[: len(attempt)] == attempt]
        if fact in ("attempts", "ran"):
            return len(found) if fact == "attempts" else bool(found)
        if not found:
            return "skipped"
        if fact in EFFECT_FACTS:
            return self.effect_fact(name, fact)
        return found[-1].route if fact == "route" else fact in found[-1].facts

    def holds(self, when):
        if isinstance(when, list):
            return any(map(self.holds, when))
        if isinstance(when, dict):
            return all(map(self.holds, when["all"])) if "all" in when else not self.holds(when["not"])
        return self.outcome == when if when in (*WORK, *STOPS) else self.cell(when) is True


def every_run(document, *, injected=None, latents=None, scale=1.0):
    """Yield each run that can happen. `scale` multiplies the initiators' chances, and `latents` gives their values.

    A run has its `chance`, and as `slopes` each initiator's part in the slope of its logarithm along `scale`.
    """
    layout, script = Layout(document), []
    while True:
        run = Run(layout, script, injected, latents, scale)
        yield run
        while script and script[-1] + 1 == run.widths[len(script) - 1]:
            script.pop()
        if not script:
            return
        script[-1] += 1
