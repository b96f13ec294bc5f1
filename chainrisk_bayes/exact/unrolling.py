"""A pipeline as a network of variables, with every attempt of every loop spelt out."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.exact import rules
from chainrisk_bayes.exact.network import Draw, Event, Network, Variable
from chainrisk_bayes.exact.rules import CORRECT, WORK, Calls, Causes, Inputs, Sent, Work
from chainrisk_bayes.model.chances import ALWAYS, narrowed
from chainrisk_bayes.model.description import Loop, Model, Node, Shock

MOST_ROUTES = 250  # Each is carried past all the others, so the work grows with the square.


@dataclass(eq=False)
class Execution:
    """One place in the unrolled pipeline at which a node may run. `work` is the work after its own defects."""

    node: Node
    attempts: tuple[int, ...]
    arrived: Variable
    work: Variable
    output: Variable
    causes: Variable | None = None
    calls: Variable | None = None

    @property
    def label(self) -> str:
        return _label(self.node, self.attempts)

    def event(self, key: str, owner: Shock | None = None, **marks: Any) -> Event:
        """Return a draw of one of the node's chances, or of a shock's at this node."""
        form = narrowed(getattr(owner or self.node, key), {}, self.attempts[-1] if self.attempts else 1)
        return Event((owner or self.node).name, key, form, **marks)


def _label(node: Node, attempts: tuple[int, ...]) -> str:
    return node.name + "".join(f"#{attempt}" for attempt in attempts)


class Unrolled(Network):
    """The executions of a model, in running order.

    Shocks named in `inside` are variables; all others are left to the scenarios. `injected` names the draws that a
    ledger forces in some rows.
    """

    def __init__(self, model: Model, inside: Collection[str] = (), injected: Collection[str] = ()) -> None:
        super().__init__()
        self.model, self.inside, self.injected = model, inside, injected
        self.executions: list[Execution] = []
        self.executions_of: dict[str, list[Execution]] = {name: [] for name in model.nodes}
        self.outputs: dict[str, Variable] = {}
        self._shocks: dict[str, Variable] = {}
        self._spent: dict[str, Variable] = {}
        self._fallbacks_to: dict[str, list[str]] = {name: [] for name in model.nodes}
        for check in (name for name in model.nodes if name in model.fallbacks):
            self._fallbacks_to[model.fallbacks[check]].append(check)
        self._run(model.schedule, (), None)
        ends = (self.put_out(model.nodes[name], self.outputs[name]) for name in model.ends)
        self.outcome = self.folded("outcome so far", ends, None, rules.at_the_ends)

    @property
    def layer(self) -> int:
        return len(self.executions)

    def put_out(self, node: Node, output: Variable) -> Variable:
        """Return an output as plain work, without the route or the flag."""
        if node.kind not in ("router", "check"):
            return output
        return self.derived(f"{node.name} output", (output,), lambda sent: sent.work)

    def active(self, name: str) -> Variable:
        """Return whether a shock is active, drawn where it is first needed."""
        if name not in self._shocks:
            event = Event(name, "active", ALWAYS, given=name)
            if name in self.inside:
                event = Event(name, "probability", self.model.shocks[name].probability)
            self._shocks[name] = self.drawn(f"{name} active", (), lambda draw: bool(draw(event)), self.layer)
        return self._shocks[name]

    def _run(self, schedule: tuple[str | Loop, ...], attempts: tuple[int, ...], live: Variable | None) -> None:
        for step in schedule:
            if isinstance(step, str):
                self._execute(self.model.nodes[step], attempts, live)
                continue
            self._run(step.schedule, (*attempts, 1), live)
            # What leaves a loop is from its last attempt: the check's output, and that of any end inside it.
            leaving = sorted({step.check} | step.body.intersection(self.model.ends))
            for attempt in range(2, step.attempts + 1):
                before = {name: self.outputs[name] for name in leaving}
                again = self.derived(f"{step.check} goes back", (before[step.check],), lambda s: s.way == rules.BACK)
                self._run(step.schedule, (*attempts, attempt), again)
                for name in leaving:
                    both = (again, before[name], self.outputs[name])
                    self.outputs[name] = self.derived(f"{name} so far", both, lambda went, a, b: b if went else a)

    def _execute(self, node: Node, attempts: tuple[int, ...], live: Variable | None) -> None:
        arrived = self._arrival(node, _label(node, attempts), live)
        run = Execution(node, attempts, arrived, arrived, arrived)
        if node.kind == "check":
            self._check(run)
        elif node.kind == "stop":
            run.output = self.derived(run.label, (arrived,), lambda work: node.outcome if work in WORK else work)
        else:
            self._defects(run)
            if node.kind == "router":
                self._route(run)
            elif node.is_effect or not run.event("timeout").certain or f"{node.name}.timeout" in self.injected:
                self._calls(run)
        self.executions.append(run)
        self.executions_of[node.name].append(run)
        self.outputs[node.name] = run.output

    def _arrival(self, node: Node, label: str, live: Variable | None) -> Variable:
        fallbacks = self._fallbacks_to[node.name]
        sources = sorted([*self.model.predecessors[node.name], *fallbacks], key=lambda name: self.outputs[name].layer)

        def take(source: str, output: Work | Sent, so_far: Inputs = Inputs()) -> Inputs:  # noqa: B008
            by_fallback = self.model.fallbacks.get(source) == node.name
            work = rules.on_edge(self.model.nodes[source], output, node.name, by_fallback)
            return rules.gather(node, so_far, work, by_fallback)

        # Each input is taken in as soon as it exists, so that a wide join holds a tally and not every branch.
        parents: tuple[Variable, ...] = ()
        for source in sources[:-1]:
            parents = (self.derived(f"{label} inputs", (self.outputs[source], *parents), partial(take, source)),)
        parents = (*(self.outputs[source] for source in sources[-1:]), *parents)

        def rule(_: Draw, *values: Any) -> Work:
            if live is not None and not values[-1]:
                return None
            if not sources:
                return CORRECT
            return rules.arrival(node, take(sources[-1], *values[: len(parents)]), bool(fallbacks))

        return self.drawn(f"{label} input", (*parents, live) if live else parents, rule, self.layer)

    def _first(self, run: Execution, key: str, name: str, reached: Variable) -> tuple[list[Variable], Event, Event]:
        """Return a draw as a ledger may force it and as it is once spent, after the variable that says it is spent."""
        plain = run.event(key)
        if name not in self.injected:
            return [], plain, plain
        spent = [self._spent[name]] if name in self._spent else []
        self._spent[name] = self.derived(f"{name} spent", (reached, *spent), lambda w, was=False: was or w in WORK)
        return spent, run.event(key, forced_by=name), plain

    def _hit(self, run: Execution, shock: Shock) -> tuple[list[Variable], Event]:
        if shock.name in self.inside:
            return [self.active(shock.name)], run.event("fail", shock)
        return [], run.event("fail", shock, given=shock.name)

    def _defects(self, run: Execution) -> None:
        node, work = run.node, run.arrived
        if node.kind in ("voter", "redundant"):
            chance = run.event("agree" if node.kind == "voter" else "select")
            choose = lambda draw, arrived: rules.choose(draw, node, arrived, chance)  # noqa: E731
            work = self.drawn(f"{run.label} choice", (work,), choose, self.layer)
        spent, first, later = self._first(run, "error", node.name, work)
        barriers = run.event("detect"), run.event("recover")

        def local(draw: Draw, work: Work, was_spent: bool = False) -> Causes:
            if work not in WORK:
                return Causes()
            return rules.add_cause(draw, Causes(), later if was_spent else first, *barriers)

        def shocked(events: tuple[Event, ...], draw: Draw, work: Work, so_far: Causes, active: bool = True) -> Causes:
            return rules.add_cause(draw, so_far, *events) if active and work in WORK else so_far

        causes = self.drawn(f"{run.label} causes", (work, *spent), local, self.layer)
        for shock in self.model.shocks_on[node.name]:
            active, hit = self._hit(run, shock)
            rule = partial(shocked, (hit, run.event("detect", shock), run.event("recover", shock)))
            causes = self.drawn(f"{run.label} causes with {shock.name}", (work, causes, *active), rule, self.layer)
        run.causes = causes
        run.work = run.output = self.derived(f"{run.label} work", (work, causes), partial(rules.after_defects, node))

    def _route(self, run: Execution) -> None:
        route = run.event("routes", options=self.model.successors[run.node.name])

        if len(route.options) > MOST_ROUTES:
            raise LimitError(
                f"{run.node.name!r} has {len(route.options):,} routes; the limit is {MOST_ROUTES}. Nest routers, or "
                "merge routes that are alike."
            )

        def rule(draw: Draw, work: Work) -> Sent:
            return Sent(work, route.options[draw(route)] if work in WORK else None)

        run.output = self.drawn(f"{run.label} route", (run.work,), rule, self.layer)

    def _calls(self, run: Execution) -> None:
        node = run.node
        spent, first, later = self._first(run, "timeout", f"{node.name}.timeout", run.work)
        after = run.event("applied"), run.event("readback")

        def opening(draw: Draw, work: Work, was_spent: bool = False) -> Calls:
            return rules.call(draw, node, Calls(work in WORK), later if was_spent else first, *after)

        def retry(draw: Draw, so_far: Calls) -> Calls:
            return rules.call(draw, node, so_far, later, *after)

        run.calls = self.drawn(f"{run.label} call", (run.work, *spent), opening, self.layer)
        for _ in range(node.retries):
            run.calls = self.drawn(f"{run.label} retry", (run.calls,), retry, self.layer)
        run.output = self.derived(run.label, (run.work, run.calls), lambda work, calls: calls.stop or work)

    def _check(self, run: Execution) -> None:
        node, loop = run.node, self.model.loops.get(run.node.name)

        def blinded(hit: Event, before: int, draw: Draw, *values: bool) -> bool:
            return any(values[:before]) or (all(values[before:]) and bool(draw(hit)))

        blind: list[Variable] = []
        for shock in self.model.shocks_on[node.name]:
            active, hit = self._hit(run, shock)
            blind = [self.drawn(f"{run.label} blind", (*blind, *active), partial(blinded, hit, len(blind)), self.layer)]
        flags = {CORRECT: run.event("false_alarm"), rules.WRONG: run.event("detect")}
        recover = run.event("recover")
        remedy = rules.FALLBACK if node.name in self.model.fallbacks else rules.STOPPED
        if loop and run.attempts[-1] < loop.attempts:
            remedy = rules.BACK

        def rule(draw: Draw, work: Work, is_blind: bool = False) -> Sent:
            if is_blind or work not in flags:
                return Sent(work)
            return rules.judge(draw, node, work, flags[work], recover, remedy)

        run.output = self.drawn(f"{run.label} verdict", (run.arrived, *blind), rule, self.layer)
