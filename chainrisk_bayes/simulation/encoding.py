"""A model laid out as data for the simulator's kernels, with its loops unrolled."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.model.chances import NEVER
from chainrisk_bayes.model.description import OUTCOMES, Judge, Loop, Model, Node, Shock
from chainrisk_bayes.simulation import layout as at
from chainrisk_bayes.simulation.forms import Forms

BY_DESIGN = "by_design"


class Code(NamedTuple):
    """What the kernels take; `layout` explains the records. The last step gathers the ends into the outcome."""

    steps: np.ndarray
    inputs: np.ndarray
    causes: np.ndarray
    contexts: np.ndarray
    leaves: np.ndarray
    links: np.ndarray
    effects: np.ndarray  # For each effect node, its slots and whether it is idempotent.
    origins: np.ndarray  # In running order: a slot, its step, and the number of the cause's name.
    effect_facts: int
    injected: int  # Starts a slot for each fault and for none, and then one for each fault that is not yet forced.
    faults: int
    false_positive: int
    false_negative: int
    misjudged: int  # The slots of correct runs that the judge calls wrong, and of wrong ones that it calls correct.


class Execution(NamedTuple):
    """One step of a node: the attempts of the loops around it, its number and its first slot."""

    attempts: tuple[int, ...]
    step: int
    at: int


def attempts_of(model: Model, node: str) -> list[tuple[int, ...]]:
    """Return the attempts of the loops around a node for each of its possible executions, in running order."""
    return list(itertools.product(*(range(1, loop.attempts + 1) for loop in model.loops_around[node])))


def _records(rows: Sequence[Mapping[str, int]], dtype: np.dtype) -> np.ndarray:
    return np.array([tuple(row.get(name, 0) for name in dtype.names or ()) for row in rows], dtype)


class EncodedModel:
    """The kernels' `code` for a model, and where in a word's row each fact is found."""

    def __init__(self, model: Model, faults: Sequence[str] = ()) -> None:
        self.model, self.faults = model, tuple(faults)
        self.slots = at.FIRST_FREE
        self.level_slots = {name: self._named_slots(model.levels(name)) for name in model.contexts}
        self.effect_slots = {name: self._take(at.EFFECT_SLOTS) for name, node in model.nodes.items() if node.is_effect}
        self.effect_facts, self.injected = self._take(at.LASTING), self._take(2 * len(faults) + 1)
        self.late, self.over_budget, self.misjudged = self._take(), self._take(), self._take(2)
        self.executions: dict[str, list[Execution]] = {name: [] for name in model.nodes}
        self.route_slots: dict[int, dict[str, int]] = {}
        self.cause_names: dict[str, int] = {BY_DESIGN: 0}

        self._forms = Forms(model, self.level_slots)
        self._numbers = {name: number for number, name in enumerate(model.nodes)}
        self._unforced = {fault: self.injected + len(faults) + 1 + number for number, fault in enumerate(faults)}
        self._within: dict[tuple[str, tuple[int, ...]], list[Execution]] = defaultdict(list)
        self._undo_spans: dict[str, tuple[int, int]] = {}
        self._steps: list[dict[str, int]] = []
        self._inputs: list[dict[str, int]] = []
        self._causes: list[dict[str, int]] = []
        self._origins: list[tuple[int, int, int]] = []

        contexts = list(self._contexts())
        self._unroll(model.schedule, (), None)
        self.outcome = self._add_end()
        judge = model.judge or Judge(NEVER, NEVER)
        misjudging = self._forms.add(judge.false_positive), self._forms.add(judge.false_negative)
        effects = [(slot, model.nodes[name].idempotent) for name, slot in self.effect_slots.items()]
        self.code = Code(
            _records(self._steps, at.STEP),
            _records(self._inputs, at.INPUT),
            _records(self._causes, at.CAUSE),
            _records(contexts, at.CONTEXT),
            _records(self._forms.leaves, at.LEAF),
            np.array(self._forms.links, np.uint32),
            np.array(effects, np.uint32).reshape(-1, 2),
            np.array(self._origins, np.uint32).reshape(-1, 3),
            self.effect_facts,
            self.injected,
            len(faults),
            *misjudging,
            self.misjudged,
        )

    def within(self, node: str, attempts: tuple[int, ...]) -> list[Execution]:
        """Return a node's steps, in order, within these attempts of its outermost loops."""
        return self._within[node, attempts]

    def _take(self, count: int = 1) -> int:
        self.slots += count
        return self.slots - count

    def _named_slots(self, names: Sequence[str]) -> dict[str, int]:
        return {name: self._take() for name in names}

    def _contexts(self) -> Iterator[dict[str, int]]:
        if self.faults:
            options = len(self.faults) + 1
            yield {"chance": self._forms.add_faults(options), "at": self.injected, "options": options}
        for name, context in self.model.contexts.items():
            first = min(self.level_slots[name].values())
            if isinstance(context, Shock):
                forced = self.injected + self.faults.index(name) if name in self.faults else at.NOBODY
                yield {"is_shock": 1, "chance": self._forms.add(context.probability), "at": first, "forced": forced}
            else:
                shares = self._forms.add(context.shares, options=context.levels)
                yield {"chance": shares, "at": first, "options": len(context.levels), "per_case": 1}

    def _unroll(self, schedule: Sequence[str | Loop], attempts: tuple[int, ...], sent_by: Execution | None) -> None:
        for entry in schedule:
            if not isinstance(entry, Loop):
                self._add_step(self.model.nodes[entry], attempts, sent_by)
                continue
            for attempt in range(1, entry.attempts + 1):
                sender = sent_by if attempt == 1 else self.executions[entry.check][-1]
                self._unroll(entry.schedule, (*attempts, attempt), sender)

    def _add_step(self, node: Node, attempts: tuple[int, ...], sent_by: Execution | None) -> None:
        attempt = attempts[-1] if attempts else 1
        here = Execution(attempts, len(self._steps), self._take(at.STEP_SLOTS))
        step = {"kind": at.KINDS[node.kind], "node": self._numbers[node.name], "at": here.at, "gate": at.EVERYBODY}
        if sent_by:
            step |= {"gate": sent_by.at + at.WENT_BACK, "after": sent_by.step + 1}
        step["latency"] = self._forms.add(node.latency, attempt)
        step |= self._add_inputs(node.name, attempts) | self._add_causes(node, attempt) | self._own_keys(node, attempt)
        self._steps.append(step)
        self.executions[node.name].append(here)
        for depth in range(len(attempts) + 1):
            self._within[node.name, attempts[:depth]].append(here)

    @cached_property
    def _fallbacks_into(self) -> Mapping[str, list[str]]:
        found = defaultdict(list)
        for check, target in self.model.fallbacks.items():
            found[target].append(check)
        return found

    def _add_inputs(self, name: str, attempts: tuple[int, ...]) -> dict[str, int]:
        start, around = len(self._inputs), self.model.loops_around
        for is_fallback, sources in enumerate((self.model.predecessors[name], self._fallbacks_into[name])):
            for source in sources:
                shared = sum(name in loop.body for loop in around[source])
                self._add_edge(self.within(source, attempts[:shared]), name, is_fallback)
        needs_fallback = bool(self._fallbacks_into[name])
        return {"inputs": start, "inputs_end": len(self._inputs), "needs_fallback": needs_fallback}

    def _add_edge(self, sources: Sequence[Execution], target: str = "", is_fallback: int = 0) -> None:
        for source in reversed(sources):
            route = self.route_slots.get(source.step, {}).get(target, at.EVERYBODY)
            edge = {"source": source.step, "at": source.at, "route": route, "is_fallback": is_fallback}
            self._inputs.append(edge | {"latest": source is sources[-1], "carried": self._take()})

    def _add_end(self) -> int:
        start = len(self._inputs)
        for name in self.model.ends:
            self._add_edge(self.executions[name])
        step = {"kind": at.END, "at": self._take(at.STEP_SLOTS), "gate": at.EVERYBODY}
        self._steps.append(step | {"inputs": start, "inputs_end": len(self._inputs)})
        return step["at"]

    def _origin(self, name: str, slots: int = 1) -> int:
        slot = self._take(slots)
        self._origins.append((slot, len(self._steps), self.cause_names.setdefault(name, len(self.cause_names))))
        return slot

    def _add_causes(self, node: Node, attempt: int) -> dict[str, int]:
        start = len(self._causes)
        causes: list[tuple[str, int, object, Node | Shock]] = []
        if node.has_defects:
            causes.append((f"{node.name}.error", at.EVERYBODY, node.error, node))
        for shock in self.model.shocks_on[node.name]:
            causes.append((shock.name, self.level_slots[shock.name]["active"], shock.fail, shock))
        for name, exposed, chance, barrier in causes:
            chances = {"chance": chance, "detect": barrier.detect, "recover": barrier.recover}
            cause = {key: self._forms.add(form, attempt) for key, form in chances.items()}
            forced = self._unforced.get(node.name, at.NOBODY) if barrier is node else at.NOBODY
            self._causes.append(cause | {"exposed": exposed, "forced": forced, "origin": self._origin(name, 2)})
        stop = OUTCOMES.index(node.on_unrecovered) if node.on_unrecovered else 0
        return {"causes": start, "causes_end": len(self._causes), "on_unrecovered": stop}

    def _own_keys(self, node: Node, attempt: int) -> dict[str, int]:
        def chances(*keys: str) -> dict[str, int]:
            return {key: self._forms.add(getattr(node, key), attempt) for key in keys}

        match node.kind:
            case "router":
                options = self.model.successors[node.name]
                slots = self.route_slots[len(self._steps)] = self._named_slots(options)
                shares = self._forms.add(node.routes, attempt, options)
                return {"choice": shares, "routes": min(slots.values()), "options": len(options)}
            case "redundant":
                return {"choice": self._forms.add(node.select, attempt)}
            case "voter":
                agree = self._forms.add(node.agree, attempt)
                return {"choice": agree, "k": node.k, "stop": OUTCOMES.index(node.on_split)}
            case "stop":
                return {"stop": OUTCOMES.index(node.outcome), "origin": self._origin(BY_DESIGN)}
            case "check":
                loop, undoes = self.model.loops.get(node.name), self._undoes(node.name)
                return chances("detect", "recover") | {
                    "choice": self._forms.add(node.false_alarm, attempt),
                    "stop": OUTCOMES.index(node.on_flag),
                    "origin": self._origin(f"{node.name}.false_alarm"),
                    "may_loop": loop is not None and attempt < loop.attempts,
                    "has_fallback": node.name in self.model.fallbacks,
                    "undoes": undoes[0],
                    "undoes_end": undoes[1],
                }
        return chances("timeout", "applied", "readback", "compensate") | {
            "retries": node.retries,
            "calls": self._take(2 * node.retries + 2),
            "origin": self._origin(f"{node.name}.timeout"),
            "forced_timeout": self._unforced.get(f"{node.name}.timeout", at.NOBODY),
            "effect": self.effect_slots.get(node.name, 0),
            "idempotent": node.idempotent,
        }

    @cached_property
    def _undoable_before(self) -> Mapping[str, frozenset[str]]:
        """The effects with a compensation that reach each node by forward edges, itself included."""
        found: dict[str, frozenset[str]] = {}
        for name, node in self.model.nodes.items():
            sets = [found[source] for source in (*self.model.predecessors[name], *self._fallbacks_into[name])]
            if node.is_effect and node.compensate != NEVER:
                sets.append(frozenset([name]))
            found[name] = sets[0] if len(sets) == 1 else frozenset().union(*sets)
        return found

    def _undoes(self, check: str) -> tuple[int, int]:
        if check not in self._undo_spans:
            body = self.model.loops[check].body if check in self.model.loops else ()
            pairs = ((self.effect_slots[name], name in body) for name in sorted(self._undoable_before[check]))
            self._undo_spans[check] = self._forms.link(number for pair in pairs for number in pair)
        return self._undo_spans[check]
