"""The fault tree of a pipeline's top event, written gate by gate with every loop unrolled."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property

from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.model.description import EFFECT_FACTS, STOPS, Fact, Loop, Model, When
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.expressions import Value, names_in
from chainrisk_bayes.trees.from_pipeline.draws import Draws
from chainrisk_bayes.trees.from_pipeline.executions import Execution
from chainrisk_bayes.trees.from_pipeline.sketch import NO, YES, Sketch
from chainrisk_bayes.trees.from_pipeline.work import Work, attempt_words, lifted, merged, one_of, only_if, with_stop

_EFFECT_WORDS = {
    "wrong_effect": "a wrong effect stands",
    "duplicate_effect": "an effect is applied twice",
    "unknown_effect": "an effect's outcome is unknown",
    "compensated": "an effect is undone",
}


def pipeline_tree(
    model: Model, top: str, parameters: Mapping[str, Value], *, levels: int | None = None, whole: bool = False
) -> Tree:
    """Return a top event's tree. With `levels`, each latent is a choice among so many values.

    The `whole` tree is for importance and breakdowns: it also has the events that cannot happen or do not matter,
    and the gates that say which route a run takes.
    """
    event = model.top_events[top]
    if event.timed:
        raise ModelError(
            f"{top} rests on a deadline or budget, so only simulation gives its chance: it has no fault tree, cut sets "
            "or importance. A top event without `late` and `over_budget` has them."
        )
    run = _Run(model, Draws(model, Sketch(), levels, certain=whole))
    root = run.when(event.when)
    every, levelled = run.draws.occurrences, run.draws.levelled
    occurrences = {item: parts for item, parts in every.items() if whole or parts[1:] or item in levelled}
    splits = run.splits() if whole else {}
    others = [
        part for group in (*occurrences.values(), *(split.values() for split in splits.values())) for part in group
    ]
    label = top if str(event.when) == top else f"{top}: {event.when}"
    names, gates, events, houses = run.sketch.finish(root, top, label, others, all_events=whole)
    used = {name for basic in events.values() for name in names_in(basic.chance)}
    return Tree(
        model.name,
        (top,),
        gates,
        events,
        houses,
        {name: value for name, value in parameters.items() if name in used},
        {item: tuple(names[part] for part in parts) for item, parts in occurrences.items()},
        {by: {level: names[part] for level, part in split.items()} for by, split in splits.items()},
        tuple(name for name in model.latents if name in used),
        whole=whole,
        targets={} if event.target is None else {top: event.target},
    )


class _Run:
    """Every execution that a run can hold, in running order, and the facts that follow from them."""

    def __init__(self, model: Model, draws: Draws) -> None:
        self.model, self.draws, self.sketch = model, draws, draws.sketch
        self.executions: list[Execution] = []
        self._by_node: dict[str, list[Execution]] = {name: [] for name in model.nodes}
        self._outputs: dict[str, Work] = {}
        self._routed: dict[str, Mapping[str, Work]] = {}
        self._fallbacks: dict[str, Work] = {}
        self._falling: dict[str, list[str]] = {}
        for check in model.nodes:
            if check in model.fallbacks:
                self._falling.setdefault(model.fallbacks[check], []).append(check)
        self._effects = cache(self._effect_facts)
        self._steps(model.schedule, (), YES)

    def _steps(self, schedule: Sequence[str | Loop], attempts: tuple[int, ...], happens: int) -> None:
        for step in schedule:
            if isinstance(step, Loop):
                self._loop(step, attempts, happens)
            else:
                self._execute(step, attempts, happens)

    def _execute(self, name: str, attempts: tuple[int, ...], happens: int) -> None:
        s, model, node = self.sketch, self.model, self.model.nodes[name]
        execution = Execution(self.draws, node, attempts, [happens])
        inputs = [self._routed[p][name] if p in self._routed else self._outputs[p] for p in model.predecessors[name]]
        if fallbacks := [self._fallbacks[check] for check in self._falling.get(name, ())]:
            there = [part for work in fallbacks for part in (s.all([*work.taken, work.live]), *work.stops.values())]
            used = s.any(there, f"a fallback leads to {execution.at}")
            words = f"as context for {execution.at}"
            inputs = [*(only_if(s, lifted(s, work, 0), used, words) for work in inputs), *fallbacks]
        output = execution.run(inputs or [Work()])
        self.executions.append(execution)
        self._by_node[name].append(execution)
        if node.kind == "router":
            self._routed[name] = execution.route(output, model.successors[name])
        if node.kind == "check":
            execution.goes_back = name in model.loops and attempts[-1] < model.loops[name].attempts
            leaves = NO if execution.goes_back else execution.unmended
            if name in model.fallbacks:
                self._fallbacks[name] = Work(leaves, NO, output.stops, output.routes)
            else:
                output = with_stop(s, output, node.on_flag, leaves, execution.at)
        self._outputs[name] = output

    def _loop(self, loop: Loop, outer: tuple[int, ...], happens: int) -> None:
        """Each attempt is written as if it took place, and then joined to the flags that make it take place."""
        s, outputs, fallbacks = self.sketch, [], []
        again, routes = YES, list[int]()
        # A check whose only way on is its fallback is an end inside the body: the last attempt made gives its output.
        ends: dict[str, list[Work]] = {end: [] for end in self.model.ends if end in loop.body and end != loop.check}
        for attempt in range(1, loop.attempts + 1):
            self._steps(loop.schedule, (*outer, attempt), s.all([happens, *routes, again]))
            check, output = self.executions[-1], self._outputs[loop.check]
            depth = sum(route.router not in loop.body for route in output.routes)
            words = f"from {loop.check}{attempt_words((*outer, attempt))}"
            outputs.append(only_if(s, lifted(s, output, depth), again, words))
            if loop.check in self.model.fallbacks:
                fallbacks.append(
                    only_if(s, lifted(s, self._fallbacks[loop.check], depth), again, f"in fallback {words}")
                )
            made, routes = s.all([*routes, again]), output.taken[:depth]
            again = s.all([again, *output.taken[depth:], check.unmended], f"{check.at} sends the work back")
            last = s.all([made, s.no(s.all([*routes, again])) if check.goes_back else YES], f"{check.at} ends the loop")
            for end, found in ends.items():
                found.append(only_if(s, lifted(s, self._outputs[end], 0), last, f"from {end} as of {check.at}"))
        where = f"from the loop of {loop.check}{attempt_words(outer)}"
        self._outputs[loop.check] = one_of(s, outputs, where)
        self._outputs |= {end: one_of(s, found, f"from {end} after its loop") for end, found in ends.items()}
        if fallbacks:
            self._fallbacks[loop.check] = one_of(s, fallbacks, f"in fallback {where}")

    def when(self, when: When) -> int:
        if isinstance(when, Fact):
            return self._fact(when)
        terms = [self.when(term) for term in when.terms]
        if when.operator == "not":
            return self.sketch.no(terms[0])
        return (self.sketch.any if when.operator == "any" else self.sketch.all)(terms, str(when))

    @cached_property
    def _outcomes(self) -> dict[str, int]:
        s, ends = self.sketch, [self._outputs[name] for name in self.model.ends]
        work = lifted(s, merged(s, ends, "at the end", ends=True), 0)
        found = {"wrong": work.wrong} | {stop: work.stops.get(stop, NO) for stop in STOPS}
        return found | {"correct": s.no(s.any(found.values(), "the outcome is not correct", loose=True))}

    def _fact(self, fact: Fact) -> int:
        s = self.sketch
        if fact.name in EFFECT_FACTS:
            nodes = [fact.node] if fact.node else [name for name, node in self.model.nodes.items() if node.is_effect]
            return s.any([self._effects(name)[fact.name] for name in nodes], _EFFECT_WORDS[fact.name])
        if fact.node is None:
            shock = fact.name in self.model.shocks
            return self.draws.contexts[fact.name]["active"] if shock else self._outcomes[fact.name]
        executions = [e for e in self._by_node[fact.node] if e.attempts[: len(fact.attempts)] == fact.attempts]
        return self._last(executions, [[e.facts[fact.name]] for e in executions], fact.name)

    def _last(self, executions: Sequence[Execution], facts: Sequence[list[int]], name: str) -> int:
        """Return a fact of the last of these executions in which the node ran."""
        s, found = self.sketch, NO
        for execution, fact in zip(executions, facts, strict=True):
            ran = s.all([*execution.given, execution.facts["ran"]], f"{execution.at} runs")
            here = s.all([*execution.given, *fact], f"{execution.at} runs and shows {name}")
            before = found if name == "ran" else s.all([found, s.no(ran)])
            found = s.any([before, here], f"{name} as of {execution.at}", loose=True)
        return found

    def _effect_facts(self, name: str) -> dict[str, int]:
        s, node = self.sketch, self.model.nodes[name]
        reached, todo = set[str](), [name]
        while todo:
            source = todo.pop()
            fresh = {*self.model.successors[source], self.model.fallbacks.get(source, source)} - reached
            reached |= fresh
            todo += fresh
        found: dict[str, list[int]] = {fact: [] for fact in EFFECT_FACTS}
        flags = NO  # A later check flags, in a way that counts for this node.
        for e in reversed(self.executions):
            if e.node.kind == "check" and e.node.name in reached:
                leaves_it_out = e.goes_back and name not in self.model.loops[e.node.name].body
                flag = s.all([*e.given, e.facts["recovered" if leaves_it_out else "flagged"]])
                flags = s.any([flag, flags], f"{e.at} or a later check flags the work of {name}", loose=True)
            elif e.node.name == name:
                stands = s.any([s.no(flags), e.facts["uncompensated"]], f"{e.at} is not undone")
                found["wrong_effect"].append(
                    s.all([*e.given, e.facts["wrong_effect"], stands], f"wrong effect of {e.at}")
                )
                found["duplicate_effect"] += [s.all([*e.given, call, stands]) for call in reversed(e.calls)]
                found["unknown_effect"].append(s.all([*e.given, e.facts["unknown_effect"]]))
                found["compensated"].append(s.all([*e.given, e.facts["applied"], s.no(stands)], f"{e.at} is undone"))
        calls = found.pop("duplicate_effect")[::-1]
        twice = NO if node.idempotent else s.at_least(2, calls, f"two or more calls of {name} stand")
        facts = {fact: s.any(parts[::-1], f"{_EFFECT_WORDS[fact]} at {name}") for fact, parts in found.items()}
        return facts | {"duplicate_effect": twice}

    def splits(self) -> dict[str, dict[str, int]]:
        """Return the ways to split runs: by each condition's level, and by each router's last route."""
        found = {name: self.draws.contexts[name] for name in self.model.conditions}
        for name in self._routed:
            executions = self._by_node[name]
            routes = {
                target: self._last(executions, [[e.facts["routed"], e.routes[target]] for e in executions], target)
                for target in self.model.successors[name]
            }
            found[f"{name}.route"] = routes | {"[none]": self.sketch.no(self.sketch.any(routes.values()))}
        return found
