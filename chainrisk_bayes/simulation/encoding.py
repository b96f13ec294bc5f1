"""A model laid out as data for the simulator's kernels, with its loops unrolled."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.model.chances import NEVER, WORK, Chance
from chainrisk_bayes.model.circumstances import Shock
from chainrisk_bayes.model.copies import widths_of
from chainrisk_bayes.model.description import OUTCOMES, Judge, Model, Node
from chainrisk_bayes.model.kinds import BY_RUN, ByKind
from chainrisk_bayes.model.loops import Loop
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.agents import Turns
from chainrisk_bayes.simulation.forms import Leaves
from chainrisk_bayes.simulation.records import (
    Cause,
    Code,
    Compensation,
    Context,
    Effect,
    Input,
    Leaf,
    Loading,
    Origin,
    Step,
    as_array,
)
from chainrisk_bayes.simulation.slots import Execution, SlotMap

BY_DESIGN = "by_design"


def attempts_of(model: Model, node: str) -> list[tuple[int, ...]]:
    """Return the attempts of the loops around a node for each of its possible executions, in running order."""
    numbers = [range(1, loop.attempts + 1) for loop in model.loops_around[node]]
    return list(itertools.product(*numbers))


def encode(model: Model, faults: Sequence[str]) -> tuple[Code, SlotMap]:
    """Return what the kernels take to run a model with these faults injected, and where they leave each fact."""
    slots = SlotMap(model, faults)
    return _Encoder(model, slots).encode(), slots


def _may_repeat(effect: Node) -> bool:
    return effect.idempotent or effect.agent is not None


class _Place(NamedTuple):
    """Where a step stands in the unrolled loops. Fields that are named as a `Step`'s become those."""

    attempts: tuple[int, ...] = ()
    gate: int = layout.EVERYBODY
    senders: range = range(0)
    next_attempt: int = layout.NOBODY  # Of the innermost loop.


class _Encoder:
    """Collects the records of one model. The step that is being filled gets the number `len(self.steps)`."""

    def __init__(self, model: Model, slots: SlotMap) -> None:
        self.model = model
        self.slots = slots
        self.leaves = Leaves(model, slots.levels)
        self.steps: list[Step] = []
        self.inputs: list[Input] = []
        self.causes: list[Cause] = []
        self.compensations: list[Compensation] = []
        self.origins: list[Origin] = []
        self._turns = Turns(slots, self.leaves, self.steps, self.inputs, self._add_filled)
        self._node_numbers = {name: number for number, name in enumerate(model.nodes)}
        fans = [node for node in model.nodes.values() if node.is_fan]
        units = itertools.count(len(model.nodes))
        self._units = {fan.name: [next(units) for _ in range(widths_of(model, fan)[-1])] for fan in fans}
        self._effects = {  # The base of each effect, or of each of its copies.
            name: [slots.take(layout.EFFECT_SLOTS) for _ in self._units[name]] if name in self._units else [base]
            for name, base in slots.effects.items()
        }
        self._compensation_spans: dict[str, tuple[int, int]] = {}
        self._fallbacks_into: dict[str, list[str]] = defaultdict(list)
        for check, target in model.fallbacks.items():
            self._fallbacks_into[target].append(check)

    def encode(self) -> Code:
        model = self.model
        slots = self.slots
        slots.causes[BY_DESIGN] = 0
        contexts = list(self._contexts())
        self._unroll(model.schedule, _Place())
        self._add_end()
        judge = model.judge or Judge(NEVER, NEVER)
        false_positive = self.leaves.add(judge.false_positive)
        false_negative = self.leaves.add(judge.false_negative)
        effects = [
            Effect(base, _may_repeat(model.nodes[name]), slots.effects[name])
            for name, bases in self._effects.items()
            for base in bases
        ]
        return Code(
            steps=as_array(Step, self.steps),
            inputs=as_array(Input, self.inputs),
            causes=as_array(Cause, self.causes),
            contexts=as_array(Context, contexts),
            leaves=as_array(Leaf, self.leaves.leaves),
            loadings=as_array(Loading, self.leaves.loadings),
            links=np.array(self.leaves.links, np.uint32),
            effects=as_array(Effect, effects),
            compensations=as_array(Compensation, self.compensations),
            origins=as_array(Origin, self.origins),
            effect_facts=slots.effect_facts,
            faults=len(slots.faults),
            injected=slots.injected,
            pending=slots.pending,
            false_positive=false_positive,
            false_negative=false_negative,
            judged_wrong=slots.judged_wrong,
            judged_correct=slots.judged_correct,
            latents=len(model.latents),
            workload=np.cumsum(model.mix.shares),
            xs=np.ascontiguousarray(model.xs(model.mix.values)),
            point_bits=slots.point_bits.start,
            widths=self._widths(),
        )

    def _widths(self) -> np.ndarray:
        mix = self.model.mix
        spans = np.empty((len(mix.shares), len(self.slots.has_copy), 2), np.int64)
        for column, (name, has_copy) in enumerate(self.slots.has_copy.items()):
            spans[:, column, 0] = has_copy.start
            spans[:, column, 1] = has_copy.start + mix.column(name)
        return spans

    def _contexts(self) -> Iterator[Context]:
        slots = self.slots
        if slots.faults:
            options = len(slots.faults) + 1
            yield Context(self.leaves.add_fault_shares(options), slots.injected, options)
        for name, context in self.model.contexts.items():
            base = min(slots.levels[name].values())
            if isinstance(context, Shock):
                chance = self.leaves.add(context.probability)
                yield Context(chance, base, is_shock=True, forced=slots.of_fault(name, slots.injected))
            else:
                shares = self.leaves.add(context.shares, options=context.levels)
                yield Context(shares, base, len(context.levels), per_case=True)

    def _unroll(self, schedule: Sequence[str | Loop], place: _Place) -> None:
        for entry in schedule:
            if isinstance(entry, Loop):
                self._unroll_loop(entry, place)
                continue
            step = self._add_step(self.model.nodes[entry], place)
            if step.next_attempt:  # Work that it sends back skips the rest of the body.
                place = place._replace(gate=step.base + layout.WENT_ON)

    def _unroll_loop(self, loop: Loop, outer: _Place) -> None:
        gate = outer.gate
        senders = outer.senders
        for attempt in range(1, loop.attempts):
            next_attempt = self.slots.take()
            self._unroll(loop.schedule, _Place((*outer.attempts, attempt), gate, senders, next_attempt))
            gate = next_attempt
            senders = self._add_edges_back(loop)
        self._unroll(loop.schedule, _Place((*outer.attempts, loop.attempts), gate, senders))

    def _add_edges_back(self, loop: Loop) -> range:
        """Add an input from each check of the attempt that was just unrolled, and return where they are."""
        start = len(self.inputs)
        for check in loop.checks:
            sender = self.slots.executions(check)[-1]
            went_back = sender.base + layout.WENT_BACK
            self.inputs.append(Input(sender.step, sender.base, went_back, False, True, carried=went_back))
        return range(start, len(self.inputs))

    def _add_step(self, node: Node, place: _Place) -> Step:
        attempt = place.attempts[-1] if place.attempts else 1
        step = Step(self.slots.take(layout.STEP_SLOTS), place.gate, node=self._node_numbers[node.name])
        step.senders = place.senders.start
        step.senders_end = place.senders.stop
        if node.name in self.model.loop_of:
            step.next_attempt = place.next_attempt
        self._add_inputs(step, node.name, place.attempts)
        if node.is_fan:
            return self._add_fan(step, node, place, attempt)
        if node.tools:
            step = self._turns.add(step, node, place.attempts)
        self._add_filled(step, node, place.attempts)
        return step

    def _add_filled(self, step: Step, node: Node, attempts: tuple[int, ...]) -> None:
        attempt = attempts[-1] if attempts else 1
        step.node = step.unit = self._node_numbers[node.name]
        step.latency = self.leaves.add(node.latency, attempt)
        self._add_causes(step, node, attempt)
        _FILL_STEP[node.kind](self, step, node, attempt)
        self.slots.add_execution(node.name, Execution(attempts, len(self.steps), step.base))
        self.steps.append(step)

    def _add_fan(self, fork: Step, node: Node, place: _Place, attempt: int) -> Step:
        """Add the step that has the node's inputs as a fork, then each copy, and then their merge."""
        fork.kind = layout.FORK
        source = len(self.steps)
        self.steps.append(fork)
        copies = []
        for number, unit in enumerate(self._units[node.name]):
            copy = Step(self.slots.take(layout.STEP_SLOTS), place.gate, node=fork.node, unit=unit, is_copy=True)
            copy.latency = self.leaves.add(node.latency, attempt)
            copy.inputs = len(self.inputs)
            self.inputs.append(Input(source, fork.base, self._has_copy(node, number), False, True, self.slots.take()))
            copy.inputs_end = len(self.inputs)
            self._add_causes(copy, node, attempt)
            self.fill_stage(copy, node, attempt)
            copy.effect = self._effects[node.name][number] if node.is_effect else 0
            copies.append(Execution(place.attempts, len(self.steps), copy.base))
            self.steps.append(copy)
        fan = Step(self.slots.take(layout.STEP_SLOTS), place.gate, layout.FAN, layout.MERGE, fork.node)
        fan.inputs = len(self.inputs)
        for execution in copies:
            self._add_edge([execution])
        fan.inputs_end = len(self.inputs)
        fan.any_copy = self.slots.take(layout.STEP_SLOTS)
        fan.forced_error = self.slots.of_fault(node.name, self.slots.pending)
        fan.forced_timeout = self.slots.of_fault(f"{node.name}.timeout", self.slots.pending)
        self.slots.add_execution(node.name, Execution(place.attempts, len(self.steps), fan.any_copy, copies))
        self.steps.append(fan)
        return fan

    def _has_copy(self, node: Node, number: int) -> int:
        return self.slots.has_copy[node.copies][number] if isinstance(node.copies, str) else layout.EVERYBODY

    def _add_edges_of_fan(self, node: Node, fan: Execution, target: Node | None) -> None:
        """A join and the run's end take each copy's output. Any other node would only merge them again."""
        if target and not target.traits.joins:
            self._add_edge([fan._replace(base=self.steps[fan.step].base)])
            return
        for number, copy in enumerate(fan.copies):
            self._add_edge([copy])
            if target and target.k == BY_RUN:
                self.inputs[-1].counted = self._has_copy(node, number)

    def _add_edges(self, source: str, executions: Sequence[Execution], target: str = "") -> None:
        node = self.model.nodes[source]
        if node.is_fan:  # It cannot end a loop, so only one of its executions leads here.
            self._add_edges_of_fan(node, executions[0], self.model.nodes.get(target))
        else:
            self._add_edge(executions, target)

    def _add_end(self) -> None:
        step = Step(self.slots.outcome, gate=layout.EVERYBODY, kind=layout.END, join=layout.MERGE_ENDS)
        step.inputs = len(self.inputs)
        for name in self.model.ends:
            self._add_edges(name, self.slots.executions(name))
        step.inputs_end = len(self.inputs)
        self.steps.append(step)

    def _add_inputs(self, step: Step, name: str, attempts: tuple[int, ...]) -> None:
        def executions_of(source: str) -> list[Execution]:
            shared_loops = sum(name in loop.body for loop in self.model.loops_around[source])
            return self.slots.executions(source, attempts[:shared_loops])

        step.inputs = len(self.inputs)
        for source in self.model.predecessors[name]:
            self._add_edges(source, executions_of(source), name)
        for check in self._fallbacks_into[name]:
            self._add_edge(executions_of(check), name, is_fallback=True)
            step.needs_fallback = True
        step.inputs_end = len(self.inputs)

    def _add_edge(self, sources: Sequence[Execution], target: str = "", *, is_fallback: bool = False) -> None:
        for source in reversed(sources):
            route = self.slots.routes.get(source.step, {}).get(target, layout.EVERYBODY)
            latest = source is sources[-1]
            self.inputs.append(Input(source.step, source.base, route, is_fallback, latest, carried=self.slots.take()))

    def _add_origin(self, cause: str) -> int:
        """Return a new slot for the runs that this cause spoils or stops at the present step."""
        slot = self.slots.take()
        number = self.slots.causes.setdefault(cause, len(self.slots.causes))
        self.origins.append(Origin(slot, len(self.steps), number))
        return slot

    def _add_causes(self, step: Step, node: Node, attempt: int) -> None:
        def add(name: str, chance: Chance, owner: Node | Shock, exposed: int, forced: int) -> None:
            cause = Cause(
                exposed=exposed,
                chance=self.leaves.add(chance, attempt),
                detect=self.leaves.add(owner.detect, attempt),
                recover=self.leaves.add(owner.recover, attempt),
                forced=forced,
                origin=self._add_origin(name),
                unrecovered=self.slots.take(),
            )
            self.causes.append(cause)

        step.causes = len(self.causes)
        if node.has_defects:
            forced = self.slots.of_fault(node.name, self.slots.pending)
            add(f"{node.name}.error", node.error_on_task, node, layout.EVERYBODY, forced)
        for shock in self.model.shocks_on[node.name]:
            add(shock.name, shock.fail, shock, self.slots.levels[shock.name]["active"], layout.NOBODY)
        step.causes_end = len(self.causes)
        if node.on_unrecovered:
            step.on_unrecovered = OUTCOMES.index(node.on_unrecovered)

    def fill_stage(self, step: Step, node: Node, attempt: int) -> None:
        step.kind = layout.STAGE
        step.join = layout.MERGE
        step.timeout = self.leaves.add(node.timeout, attempt)
        step.applied = self.leaves.add(node.applied, attempt)
        step.readback = self.leaves.add(node.readback, attempt)
        step.compensate = self.leaves.add(node.compensate, attempt)
        step.retries = node.retries
        step.calls_made = self.slots.take(node.retries + 1)
        step.calls_applied = self.slots.take(node.retries + 1)
        step.forced_timeout = self.slots.of_fault(f"{node.name}.timeout", self.slots.pending)
        if step.timeout or step.forced_timeout:
            step.origin = self._add_origin(f"{node.name}.timeout")
        step.effect = self.slots.effects.get(node.name, 0)
        step.idempotent = node.idempotent

    def fill_router(self, step: Step, node: Node, attempt: int) -> None:
        options = self.model.successors[node.name]
        route_slots = self.slots.take_named(options)
        self.slots.routes[len(self.steps)] = route_slots
        step.kind = layout.ROUTER
        step.join = layout.MERGE
        step.routes = self.leaves.add(node.routes, attempt, options)
        step.route_slots = route_slots[options[0]]
        step.options = len(options)

    def fill_redundant(self, step: Step, node: Node, attempt: int) -> None:
        step.kind = layout.REDUNDANT
        step.join = layout.SELECT
        step.select = self.leaves.add(node.select, attempt)

    def fill_voter(self, step: Step, node: Node, attempt: int) -> None:
        step.kind = layout.VOTER
        step.join = layout.VOTE
        step.agree = self.leaves.add(node.agree, attempt)
        candidates = sum(edge.latest for edge in self.inputs[step.inputs : step.inputs_end])
        step.halves = candidates + 1 if node.k == BY_RUN else 2 * node.k
        step.stop = OUTCOMES.index(node.on_split)

    def fill_check(self, step: Step, node: Node, attempt: int) -> None:
        step.join = layout.MERGE
        step.detect = self.leaves.add(node.drawn("detect"), attempt)
        step.false_alarm = self.leaves.add(node.drawn("false_alarm"), attempt)
        if node.panel:
            step.kind = layout.MEMBER
            step.draws_latent = node.spread is not None and node.name == self.model.panels[node.panel][0]
            step.latent = self.leaves.rows[WORK]
        else:
            step.kind = layout.CHECK
            step.origin = self._add_origin(f"{node.name}.false_alarm")
            self._fill_remedies(step, node, attempt)

    def fill_panel(self, step: Step, node: Node, attempt: int) -> None:
        step.kind = layout.PANEL
        step.join = layout.MERGE
        step.halves = 2 * node.k
        origins = [self._add_origin(f"{member}.false_alarm") for member in self.model.panels[node.name]]
        step.origin = origins[0]
        self._fill_remedies(step, node, attempt)

    def _fill_remedies(self, step: Step, node: Node, attempt: int) -> None:
        step.recover = self.leaves.add(node.recover, attempt)
        step.stop = OUTCOMES.index(node.on_flag) if node.stops_flagged else 0
        step.has_fallback = node.name in self.model.fallbacks
        step.compensations, step.compensations_end = self._compensation_span(node.name)

    def fill_agent(self, step: Step, node: Node, attempt: int) -> None:
        step.kind = layout.AGENT
        step.join = layout.MERGE

    def fill_stop(self, step: Step, node: Node, attempt: int) -> None:
        step.kind = layout.STOP
        step.join = layout.MERGE
        step.stop = OUTCOMES.index(node.outcome)
        step.origin = self._add_origin(BY_DESIGN)

    @cached_property
    def _undoable_before(self) -> Mapping[str, frozenset[str]]:
        """The effects with a compensation that reach each node by forward edges, itself included."""
        effects: dict[str, frozenset[str]] = {}
        for name, node in self.model.nodes.items():
            sources = (*self.model.predecessors[name], *self._fallbacks_into[name])
            sets = [effects[source] for source in sources]
            if node.is_effect and node.compensate != NEVER:
                sets.append(frozenset([name]))
            effects[name] = sets[0] if len(sets) == 1 else frozenset().union(*sets)  # A chain shares one set.
        return effects

    def _compensation_span(self, check: str) -> tuple[int, int]:
        """Return where in `compensations` those of a check start and end. All its attempts share them."""
        if check not in self._compensation_spans:
            loop = self.model.loop_of.get(check)
            start = len(self.compensations)
            for name in sorted(self._undoable_before[check]):
                in_loop = loop is not None and name in loop.body
                self.compensations += [Compensation(base, in_loop) for base in self._effects[name]]
            self._compensation_spans[check] = (start, len(self.compensations))
        return self._compensation_spans[check]


_FILL_STEP = ByKind(
    "the simulator",
    stage=_Encoder.fill_stage,
    router=_Encoder.fill_router,
    redundant=_Encoder.fill_redundant,
    voter=_Encoder.fill_voter,
    check=_Encoder.fill_check,
    panel=_Encoder.fill_panel,
    agent=_Encoder.fill_agent,
    stop=_Encoder.fill_stop,
)
