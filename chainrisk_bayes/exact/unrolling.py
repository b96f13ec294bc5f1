"""A pipeline as a network of variables, with every attempt of every loop spelt out."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.exact import rules
from chainrisk_bayes.exact.agents import OTHER_PATH, AgentRules, Call, chain, passage
from chainrisk_bayes.exact.fans import Fan, arrival_at_join, truth_rank
from chainrisk_bayes.exact.network import Draw, Event, Network, Rule, Variable
from chainrisk_bayes.exact.order import elimination_order
from chainrisk_bayes.exact.rules import CORRECT, WORK, WRONG, Calls, Causes, Inputs, Sent, Work
from chainrisk_bayes.model.chances import ALWAYS, narrowed
from chainrisk_bayes.model.circumstances import Shock
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.kinds import ByKind
from chainrisk_bayes.model.loops import Loop

MOST_ROUTES = 250  # Each is carried past all the others, so the work grows with the square.
_NO_INPUTS = Inputs()
_PARTS_OF_A_CALL = ("arrived", "work", "output", "own_cause", "causes", "calls")


@dataclass(eq=False)
class Execution:
    """One place in the unrolled pipeline at which a node may run. `work` is the work after its own defects."""

    node: Node
    attempts: tuple[int, ...]
    arrived: Variable
    work: Variable
    output: Variable
    own_cause: Variable | None = None  # The `causes` without any shock's.
    causes: Variable | None = None
    calls: Variable | None = None
    steps: Sequence[Variable] = ()  # An agent's, each a `Call`.
    passage: Variable | None = None  # In their place, where it is `replayed`.
    fan: Fan | None = None  # Then all but `arrived` are those of one copy.

    def of_any_copy(self, variable: Variable, rank: Callable[..., int] = truth_rank) -> Variable:
        return self.fan.highest(variable, rank) if self.fan else variable

    @property
    def label(self) -> str:
        return _label(self.node.name, self.attempts)

    def event(
        self,
        key: str,
        shock: Shock | None = None,
        *,
        options: tuple[str, ...] = (),
        given: str | None = None,
        forced_by: str | None = None,
    ) -> Event:
        """Return a draw of one of the node's chances, or of a shock's at this node."""
        owner = shock or self.node
        attempt = self.attempts[-1] if self.attempts else 1
        form = narrowed(getattr(shock, key) if shock else self.node.drawn(key), {}, attempt)
        ballot = _label(self.node.panel, self.attempts) if self.node.panel else None
        return Event(owner.name, key, form, options, given, forced_by, ballot)


@dataclass(frozen=True)
class _Injectable:
    """A draw that a ledger may force, the first time that it is reached. `spent` says whether that time has passed."""

    first: Event
    later: Event
    spent: Variable | None = None

    def event(self, is_spent: bool) -> Event:
        return self.later if is_spent else self.first


def _label(node: str, attempts: tuple[int, ...]) -> str:
    return node + "".join(f"#{attempt}" for attempt in attempts)


def _present(*variables: Variable | None) -> list[Variable]:
    """Return the parents that exist. The rule has to do without the others."""
    return [variable for variable in variables if variable is not None]


class Unrolled(Network):
    """The executions of a model, in running order.

    Shocks named in `inside` are variables; all others are left to the scenarios. `injected` names the draws that a
    ledger forces in some rows, and `widths` the numbers of copies that its covariates hold. The calls of the `replayed`
    agents are one draw, and cannot be asked about.
    """

    def __init__(
        self,
        model: Model,
        inside: Collection[str] = (),
        injected: Collection[str] = (),
        widths: Mapping[str, Collection[int]] | None = None,
        replayed: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.model = model
        self.inside = inside
        self.injected = injected
        self._widths = widths or {}
        self.replayed = replayed
        self.executions: list[Execution] = []
        self.executions_of: dict[str, list[Execution]] = {name: [] for name in model.nodes}
        self.outputs: dict[str, Variable] = {}
        self._shocks: dict[str, Variable] = {}
        self._spent: dict[str, Variable] = {}
        self._polled: dict[str, tuple[Variable, Variable, int]] = {}  # A panel's work, flags and votes to come.
        self._fallbacks_to: dict[str, list[str]] = {name: [] for name in model.nodes}
        for name in model.nodes:
            if name in model.fallbacks:
                self._fallbacks_to[model.fallbacks[name]].append(name)
        self._run(elimination_order(model, model.schedule, inside), (), None)
        ends = (self.put_out(model.nodes[name], self.outputs[name]) for name in model.ends)
        self.outcome = self.folded("outcome so far", ends, None, rules.at_the_ends)

    def put_out(self, node: Node, output: Variable) -> Variable:
        """Return an output as plain work, without the route or the flag."""
        if node.traits.routes or node.traits.flags:
            return self.derived(f"{node.name} output", (output,), lambda sent: sent.work)
        return output

    def active(self, name: str) -> Variable:
        """Return whether a shock is active, drawn where it is first needed."""
        if name not in self._shocks:
            if name in self.inside:
                event = Event(name, "probability", self.model.shocks[name].probability)
            else:
                self.new_layer()  # In one layer, the ways of all the shocks that are asked about would multiply.
                event = Event(name, "active", ALWAYS, given=name)
            self._shocks[name] = self.drawn(f"{name} active", (), lambda draw: bool(draw(event)), self.layer)
        return self._shocks[name]

    def _run(self, schedule: tuple[str | Loop, ...], attempts: tuple[int, ...], live: Variable | None) -> None:
        """Unroll a schedule. `live` says whether the run comes to these attempts, unless all runs do."""
        for step in schedule:
            if isinstance(step, Loop):
                self._run_loop(step, attempts, live)
                continue
            self._execute(self.model.nodes[step], attempts, live)
            if step in self.model.loop_of and step not in self.model.loops:  # It may end the attempt early.
                live = self.derived(f"{step} lets work on", _present(self.outputs[step], live), _goes_on)

    def _run_loop(self, loop: Loop, attempts: tuple[int, ...], live: Variable | None) -> None:
        def latest(repeated: bool, before: Hashable, after: Hashable) -> Hashable:
            return after if repeated else before

        self._run(loop.schedule, (*attempts, 1), live)
        # What leaves a loop is from its last attempt: the check's output, and that of any end inside it.
        leaving = sorted({loop.check} | loop.body.intersection(self.model.ends))
        for attempt in range(2, loop.attempts + 1):
            before = {name: self.outputs[name] for name in leaving}
            repeated = self.folded(
                f"{loop.check} goes back", map(self.outputs.__getitem__, loop.checks), False, _went_back
            )
            self._run(loop.schedule, (*attempts, attempt), repeated)
            for name in leaving:
                parents = (repeated, before[name], self.outputs[name])
                self.outputs[name] = self.derived(f"{name} so far", parents, latest)

    def _execute(self, node: Node, attempts: tuple[int, ...], live: Variable | None) -> None:
        polled = self._polled.get(node.panel or node.name)
        arrived = polled[0] if polled else self._arrival(node, _label(node.name, attempts), live)
        run = Execution(node, attempts, arrived, work=arrived, output=arrived)
        (Unrolled._fan if node.is_fan else self._BY_KIND[node.kind])(self, run)
        self.executions.append(run)
        self.executions_of[node.name].append(run)
        self.outputs[node.name] = run.fan.handed_on() if run.fan else run.output
        self.new_layer()

    def _arrival(self, node: Node, label: str, live: Variable | None) -> Variable:
        fallbacks = self._fallbacks_to[node.name]
        sources = sorted([*self.model.predecessors[node.name], *fallbacks], key=lambda name: self.outputs[name].layer)
        if not sources:
            return self.drawn(f"{label} input", _present(live), _fresh_work, self.layer)
        if node.traits.joins and any(self.model.nodes[name].is_fan for name in sources):
            inputs = {name: self.executions_of[name][-1].fan or self.outputs[name] for name in sources}
            return arrival_at_join(self, self.model, node, label, inputs, live)

        to_come = {source: len(sources) - taken for taken, source in enumerate(sources, 1)}

        def take(source: str, output: Work | Sent, so_far: Inputs = _NO_INPUTS) -> Inputs:
            by_fallback = self.model.fallbacks.get(source) == node.name
            work = rules.on_edge(self.model.nodes[source], output, node.name, by_fallback)
            return rules.gather(node, so_far, work, by_fallback, to_come[source])

        # Each input is taken in as soon as it exists, so that a wide join holds a tally and not every branch.
        *earlier, last = sources
        gathered = None
        for source in earlier:
            gathered = self.derived(f"{label} inputs", _present(self.outputs[source], gathered), partial(take, source))

        def rule(_: Draw, output: Work | Sent, so_far: Inputs = _NO_INPUTS, is_live: bool = True) -> Work:
            if not is_live:
                return None
            return rules.arrival(node, take(last, output, so_far), awaits_fallback=bool(fallbacks))

        parents = _present(self.outputs[last], gathered, live)
        if gathered is None and live is not None:
            return self.drawn(f"{label} input", parents, partial(_with_one_input, rule), self.layer)
        return self.drawn(f"{label} input", parents, rule, self.layer)

    def _injectable(self, run: Execution, key: str, fault: str) -> _Injectable:
        """Return the draw of the chance `key`, which a ledger forces where it names `fault`."""
        plain = run.event(key)
        if fault not in self.injected:
            return _Injectable(plain, plain)

        def spent_after(work: Work, was_spent: bool = False) -> bool:
            return was_spent or work in WORK

        spent = self._spent.get(fault)
        self._spent[fault] = self.derived(f"{fault} spent", _present(run.work, spent), spent_after)
        return _Injectable(run.event(key, forced_by=fault), plain, spent)

    def _hit(self, run: Execution, shock: Shock) -> tuple[Variable | None, Event]:
        """Return whether a shock is active, unless the scenario says so, and the draw of its hit."""
        if shock.name in self.inside:
            return self.active(shock.name), run.event("fail", shock)
        return None, run.event("fail", shock, given=shock.name)

    def _defects(self, run: Execution) -> None:
        """Add the node's local defect and the shocks' hits to `run.work`."""
        node = run.node
        error = self._injectable(run, "error", node.name)
        barriers = (run.event("detect"), run.event("recover"))

        def local(draw: Draw, work: Work, is_spent: bool = False) -> Causes:
            if work not in WORK:
                return Causes()
            return rules.add_cause(draw, Causes(), error.event(is_spent), *barriers)

        def shocked(events: tuple[Event, ...], draw: Draw, work: Work, so_far: Causes, active: bool = True) -> Causes:
            if not active or work not in WORK:
                return so_far
            return rules.add_cause(draw, so_far, *events)

        causes = self.drawn(f"{run.label} causes", _present(run.work, error.spent), local, self.layer)
        run.own_cause = causes
        # With the shocks of the scenario last, all states share the chance of their hits.
        for shock in sorted(self.model.shocks_on[node.name], key=lambda shock: shock.name not in self.inside):
            active, hit = self._hit(run, shock)
            rule = partial(shocked, (hit, run.event("detect", shock), run.event("recover", shock)))
            parents = _present(run.work, causes, active)
            causes = self.drawn(f"{run.label} causes with {shock.name}", parents, rule, self.layer)
        run.causes = causes
        run.work = self.derived(f"{run.label} work", (run.work, causes), partial(rules.after_defects, node))
        run.output = run.work

    def _calls(self, run: Execution) -> None:
        node = run.node
        timeout = self._injectable(run, "timeout", f"{node.name}.timeout")
        applied = run.event("applied")
        readback = run.event("readback")

        def first_call(draw: Draw, work: Work, is_spent: bool = False) -> Calls:
            return rules.call(draw, node, Calls(calling=work in WORK), timeout.event(is_spent), applied, readback)

        def retry(draw: Draw, so_far: Calls) -> Calls:
            return rules.call(draw, node, so_far, timeout.later, applied, readback)

        run.calls = self.drawn(f"{run.label} call", _present(run.work, timeout.spent), first_call, self.layer)
        for _ in range(node.retries):
            run.calls = self.drawn(f"{run.label} retry", (run.calls,), retry, self.layer)
        run.output = self.derived(run.label, (run.work, run.calls), lambda work, calls: calls.stop or work)

    def _blindness(self, run: Execution) -> Variable | None:
        """Return whether a shock has blinded a check, or None if none can."""

        def by_first(hit: Event, draw: Draw, active: bool = True) -> bool:
            return active and bool(draw(hit))

        def by_further(hit: Event, draw: Draw, already: bool, active: bool = True) -> bool:
            return already or by_first(hit, draw, active)

        blind = None
        for shock in self.model.shocks_on[run.node.name]:
            active, hit = self._hit(run, shock)
            rule = partial(by_first, hit) if blind is None else partial(by_further, hit)
            blind = self.drawn(f"{run.label} blind", _present(blind, active), rule, self.layer)
        return blind

    def _remedy(self, run: Execution) -> str:
        """Return what a check does with flagged work that it does not mend."""
        loop = self.model.loop_of.get(run.node.name)
        if loop and run.attempts[-1] < loop.attempts:
            return rules.BACK
        return rules.FALLBACK if run.node.name in self.model.fallbacks else rules.STOPPED

    def _stage(self, run: Execution) -> None:
        self._defects(run)
        can_time_out = run.event("timeout").certain_way != 0 or f"{run.node.name}.timeout" in self.injected
        if run.node.is_effect or can_time_out:
            self._calls(run)

    def _fan(self, run: Execution) -> None:
        first = run.work = self.derived(f"{run.label} copy", (run.arrived,), lambda work: work)
        self._stage(run)
        assert run.causes is not None
        run.fan = Fan(self, self.model, run.node, first, run.causes, run.output, self._widths)
        for fault in self._spent.keys() & {run.node.name, f"{run.node.name}.timeout"}:
            self._spent[fault] = run.of_any_copy(self._spent[fault])

    def _router(self, run: Execution) -> None:
        self._defects(run)
        route = run.event("routes", options=self.model.successors[run.node.name])
        if len(route.options) > MOST_ROUTES:
            raise LimitError(
                f"{run.node.name!r} has {len(route.options):,} routes; the limit is {MOST_ROUTES}. Nest routers, or "
                "merge routes that are alike."
            )

        def rule(draw: Draw, work: Work) -> Sent:
            if work not in WORK:
                return Sent(work)
            return Sent(work, route.options[draw(route)])

        run.output = self.drawn(f"{run.label} route", (run.work,), rule, self.layer)

    def _redundant(self, run: Execution) -> None:
        rule = partial(rules.select, run.event("select"))
        run.work = self.drawn(f"{run.label} choice", (run.arrived,), rule, self.layer)
        self._defects(run)

    def _voter(self, run: Execution) -> None:
        rule = partial(rules.vote, run.node, run.event("agree"))
        run.work = self.drawn(f"{run.label} choice", (run.arrived,), rule, self.layer)
        self._defects(run)

    def _check(self, run: Execution) -> None:
        blind = self._blindness(run)
        flags = {CORRECT: run.event("false_alarm"), WRONG: run.event("detect")}
        after_flag = self._after_flag(run)

        def rule(draw: Draw, work: Work, is_blind: bool = False) -> Sent:
            if is_blind or work not in flags or not draw(flags[work]):
                return Sent(work)
            return Sent(work, rules.VOTED) if run.node.panel else after_flag(draw)

        run.output = self.drawn(f"{run.label} verdict", _present(run.arrived, blind), rule, self.layer)
        if run.node.panel:
            self._count_vote(run, self.model.nodes[run.node.panel])

    def _count_vote(self, run: Execution, panel: Node) -> None:
        _, so_far, to_come = self._polled.get(panel.name, (None, None, len(self.model.panels[panel.name])))
        flags = self.derived(f"{run.label} flags", _present(run.output, so_far), _vote_counter(panel.k, to_come - 1))
        self._polled[panel.name] = run.arrived, flags, to_come - 1

    def _panel(self, run: Execution) -> None:
        _, flags, _ = self._polled.pop(run.node.name)
        blind = self._blindness(run)
        after_flag = self._after_flag(run)

        def rule(draw: Draw, work: Work, flags: int, is_blind: bool = False) -> Sent:
            return Sent(work) if is_blind or flags < run.node.k else after_flag(draw)

        run.output = self.drawn(f"{run.label} verdict", _present(run.arrived, flags, blind), rule, self.layer)

    def _after_flag(self, run: Execution) -> Callable[[Draw], Sent]:
        return partial(rules.after_flag, node=run.node, recover=run.event("recover"), remedy=self._remedy(run))

    def _agent(self, run: Execution) -> None:
        agent = AgentRules(self.model, run.node, run.attempts[-1] if run.attempts else 1)
        if run.node.name in self.replayed:
            run.passage = passage(self, agent, run.label, run.arrived)
            run.work = self.derived(
                f"{run.label} finish", (run.passage,), lambda way: None if way == OTHER_PATH else way
            )
        else:
            never = self.derived("not spent", (), bool)
            spent = {tool: self._spent.get(tool, never) for tool in run.node.tools if tool in self.injected}
            run.steps, run.work, spent = chain(self, agent, run.label, run.arrived, spent)
            self._spent |= spent
        self._defects(run)

    def executions_of_node(self, name: str) -> list[Execution]:
        """A tool has one at each step of its agent. Few are ever asked about, so they are made only then."""
        tool = self.model.nodes[name]
        assert tool.agent not in self.replayed
        if tool.agent and not self.executions_of[name]:
            readers = {part: partial(Call.part, tool=tool, name=part) for part in _PARTS_OF_A_CALL}
            for run in self.executions_of[tool.agent]:
                for call in run.steps:
                    parts = {part: self.derived(f"{name} {part}", (call,), read) for part, read in readers.items()}
                    self.executions_of[name].append(Execution(tool, run.attempts, steps=(), fan=None, **parts))
        return self.executions_of[name]

    def _stop(self, run: Execution) -> None:
        outcome = run.node.outcome
        run.output = self.derived(run.label, (run.arrived,), lambda work: outcome if work in WORK else work)

    # Each fills in an execution whose `arrived` is set.
    _BY_KIND: ClassVar[ByKind[Callable[["Unrolled", Execution], None]]] = ByKind(
        "the exact logic",
        stage=_stage,
        router=_router,
        redundant=_redundant,
        voter=_voter,
        check=_check,
        panel=_panel,
        agent=_agent,
        stop=_stop,
    )


@cache
def _vote_counter(k: int, to_come: int) -> Callable[..., int]:
    """All attempts get one function, and so one table."""
    return partial(rules.count_vote, k, to_come)


def _goes_on(verdict: Sent, is_live: bool = True) -> bool:
    return is_live and verdict.way != rules.BACK


def _went_back(already: bool, verdict: Sent) -> bool:
    return already or verdict.way == rules.BACK


def _fresh_work(_: Draw, is_live: bool = True) -> Work:
    """The rule for the input of a node with no edge into it."""
    return CORRECT if is_live else None


def _with_one_input(rule: Rule, draw: Draw, output: Work | Sent, is_live: bool) -> Hashable:
    """Call the rule for a node's input where nothing was gathered before."""
    return rule(draw, output, _NO_INPUTS, is_live)
