"""The facts of a run, which top events are made of, as gates over its executions."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from chainrisk_bayes.model.description import EFFECT_FACTS, Fact, When
from chainrisk_bayes.model.kinds import STOPS
from chainrisk_bayes.trees.from_pipeline.executions import Execution
from chainrisk_bayes.trees.from_pipeline.sketch import NO
from chainrisk_bayes.trees.from_pipeline.unrolling import Unrolled
from chainrisk_bayes.trees.from_pipeline.work import lifted, merged

_EFFECT_WORDS = {
    "wrong_effect": "a wrong effect stands",
    "duplicate_effect": "an effect is applied twice",
    "unknown_effect": "an effect's outcome is unknown",
    "compensated": "an effect is undone",
}


class Facts:
    def __init__(self, run: Unrolled) -> None:
        self.run = run
        self.model = run.model
        self.sketch = run.sketch
        self._effects = cache(self._effect_facts)

    def when(self, when: When) -> int:
        if isinstance(when, Fact):
            return self._fact(when)
        terms = [self.when(term) for term in when.terms]
        match when.operator:
            case "not":
                return self.sketch.no(terms[0])
            case "any":
                return self.sketch.any(terms, str(when))
            case "all":
                return self.sketch.all(terms, str(when))
        raise NotImplementedError(f"The operator {when.operator!r} has no gate.")

    def splits(self) -> dict[str, dict[str, int]]:
        """Return the ways to split runs: by each condition's level, and by each router's last route."""
        splits = {name: self.run.draws.contexts[name] for name in self.model.conditions}
        for name in self.run.routed:
            executions = self.run.by_node[name]
            routes = {}
            for target in self.model.successors[name]:
                taken = [[execution.facts["routed"], execution.routes[target]] for execution in executions]
                routes[target] = self._last(executions, taken, target)
            splits[f"{name}.route"] = routes | {"[none]": self.sketch.no(self.sketch.any(routes.values()))}
        return splits

    @cached_property
    def _outcomes(self) -> dict[str, int]:
        sketch = self.sketch
        ends = [work for name in self.model.ends for work in self.run.outputs_of(name)]
        work = lifted(sketch, merged(sketch, ends, "at the end", ends=True), 0)
        outcomes = {"wrong": work.wrong} | {stop: work.stops.get(stop, NO) for stop in STOPS}
        not_correct = sketch.any(outcomes.values(), "the outcome is not correct", loose=True)
        return outcomes | {"correct": sketch.no(not_correct)}

    def _fact(self, fact: Fact) -> int:
        if fact.name in EFFECT_FACTS:
            nodes = [fact.node] if fact.node else [name for name, node in self.model.nodes.items() if node.is_effect]
            parts = [self._effects(name)[fact.name] for name in nodes if not self.model.nodes[name].agent]
            return self.sketch.any([*parts, *self._effects_of_tools(fact)], _EFFECT_WORDS[fact.name])
        if fact.node is None:
            if fact.name in self.model.shocks:
                return self.run.draws.contexts[fact.name]["active"]
            return self._outcomes[fact.name]
        depth = len(fact.attempts)
        executions = [one for one in self.run.by_node[fact.node] if one.attempts[:depth] == fact.attempts]
        return self._last(executions, [[execution.facts[fact.name]] for execution in executions], fact.name)

    def _effects_of_tools(self, fact: Fact) -> Iterator[int]:
        """A tool's effect is never undone, repeated or unknown. An agent has the wrong effects of all its tools."""
        for name in [fact.node] if fact.node else self.model.agents:
            if fact.node is None or self.model.nodes[name].agent:
                for execution in self.run.by_node[name]:
                    parts = [*execution.given, execution.facts.get(fact.name, NO)]
                    yield self.sketch.all(parts, f"a wrong effect of {execution.at} stands")

    def _last(self, executions: Sequence[Execution], facts: Sequence[list[int]], name: str) -> int:
        """Return a fact of the last of these executions in which the node ran."""
        sketch = self.sketch
        so_far = NO
        for execution, fact in zip(executions, facts, strict=True):
            ran = sketch.all([*execution.given, execution.facts["ran"]], f"{execution.at} runs")
            here = sketch.all([*execution.given, *fact], f"{execution.at} runs, with the fact {name}")
            words = f"the last execution is before {execution.at}, with the fact {name}"
            before = so_far if name == "ran" else sketch.all([so_far, sketch.no(ran)], words)
            so_far = sketch.any([before, here], f"the fact {name} holds as of {execution.at}", loose=True)
        return so_far

    def _downstream(self, name: str) -> set[str]:
        """Return a node and those that its work can reach, by edges and fallbacks."""
        reached = {name}
        todo = [name]
        while todo:
            source = todo.pop()
            fresh = {*self.model.successors[source], self.model.fallbacks.get(source, source)} - reached
            reached |= fresh
            todo += fresh
        return reached

    def _effect_facts(self, name: str) -> dict[str, int]:
        """Each copy of an effect has its own calls, and so its own duplicates."""
        if not self.model.nodes[name].is_fan:
            return self._of_one_effect(name)
        copies = [self._of_one_effect(name, number) for number in range(len(self.run.by_node[name][0].copies))]
        return {
            fact: self.sketch.any([own[fact] for own in copies], f"{words} at a copy of {name}")
            for fact, words in _EFFECT_WORDS.items()
        }

    def _of_one_effect(self, name: str, copy: int | None = None) -> dict[str, int]:
        sketch = self.sketch
        downstream = self._downstream(name)
        latest_first: dict[str, list[int]] = {fact: [] for fact in EFFECT_FACTS}
        flagged_later = NO
        for execution in reversed(self.run.executions):
            if execution.node.traits.flags and not execution.node.panel and execution.node.name in downstream:
                words = f"{execution.at} or a later check flags the work of {name}"
                flagged_later = sketch.any([self._flags(execution, name), flagged_later], words, loose=True)
            elif execution.node.name == name:
                own = execution if copy is None else execution.copies[copy]
                for fact, parts in self._effects_of(own, flagged_later).items():
                    latest_first[fact] += parts
        calls = latest_first.pop("duplicate_effect")[::-1]
        twice = NO
        if not self.model.nodes[name].idempotent:
            twice = sketch.at_least(2, calls, f"two or more calls of {name} stand")
        facts = {"duplicate_effect": twice}
        for fact, parts in latest_first.items():
            facts[fact] = sketch.any(parts[::-1], f"{_EFFECT_WORDS[fact]} at {name}")
        return facts

    def _flags(self, check: Execution, effect: str) -> int:
        """Return where a check flags in a way that counts for an effect, which a loop without it does not."""
        loops_without_it = check.goes_back and effect not in self.model.loop_of[check.node.name].body
        fact = "recovered" if loops_without_it else "flagged"
        return self.sketch.all([*check.given, check.facts[fact]], f"{check.at} runs, with the fact {fact}")

    def _effects_of(self, execution: Execution, flagged_later: int) -> dict[str, list[int]]:
        """Return one execution's parts in each fact on effects, the latest call first."""
        sketch = self.sketch
        given = execution.given
        facts = execution.facts
        at = execution.at
        stands = sketch.any([sketch.no(flagged_later), facts["uncompensated"]], f"{at} is not undone")
        calls = [
            sketch.all([*given, call, stands], f"the effect of call {number} of {at} stands")
            for number, call in enumerate(execution.calls, 1)
        ]
        return {
            "wrong_effect": [sketch.all([*given, facts["wrong_effect"], stands], f"a wrong effect of {at} stands")],
            "duplicate_effect": calls[::-1],
            "unknown_effect": [sketch.all([*given, facts["unknown_effect"]], f"the effect of {at} is unknown")],
            "compensated": [sketch.all([*given, facts["applied"], sketch.no(stands)], f"{at} is undone")],
        }
