"""Where in a word's row each fact of one model is found."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from chainrisk_bayes.model.description import CALL_DETECTED, EFFECT_FACTS, OUTCOMES, Fact, Model
from chainrisk_bayes.simulation import layout

_NODE_FACTS = {
    "ran": layout.RAN,
    "received_wrong": layout.RECEIVED_WRONG,
    "defect": layout.DEFECT,
    "detected": layout.DETECTED,
    "recovered": layout.RECOVERED,
    "wrong": layout.WRONG,
    "flagged": layout.FLAGGED,
    "timed_out": layout.TIMED_OUT,
    "applied": layout.APPLIED,
}


class Execution(NamedTuple):
    """One step of a node: the attempts of the loops around it, its number and its first slot."""

    attempts: tuple[int, ...]
    step: int
    base: int
    copies: Sequence["Execution"] = ()  # Of a fan, whose `base` is that of the facts of any copy.


class FactSlots(NamedTuple):
    """The slots of the lanes in which one step settles a fact, and of those in which it is true."""

    settled: int
    true: int


class SlotMap:
    """Hands out slots and remembers their meaning. `records.Code` explains those that are named as its fields."""

    def __init__(self, model: Model, faults: Sequence[str]) -> None:
        self.model = model
        self.faults = tuple(faults)
        self.count = layout.FIRST_FREE
        self.levels = {name: self.take_named(model.levels(name)) for name in model.contexts}
        self.effects = {name: self.take(layout.EFFECT_SLOTS) for name, node in model.nodes.items() if node.is_effect}
        self.effect_facts = self.take(layout.EFFECT_FACT_SLOTS)
        self.injected = self.take(len(faults) + 1)
        self.pending = self.take(len(faults))
        self.late = self.take()
        self.over_budget = self.take()
        self.judged_wrong = self.take()
        self.judged_correct = self.take()
        self.outcome = self.take(layout.STEP_SLOTS)  # The base of the last step.
        digits = len(model.mix.shares).bit_length() if model.free_covariates else 0
        self.point_bits = range(self.take(digits), self.count)
        # For each covariate of widths: a slot for each copy, with the lanes that have it.
        most = {name: int(model.mix.column(name).max()) for name in model.width_covariates}
        self.has_copy = {name: range(self.take(count), self.count) for name, count in most.items()}
        self.routes: dict[int, dict[str, int]] = {}  # By a router's step, and then by successor.
        self.causes: dict[str, int] = {}  # The number of each cause's name.
        self._executions: dict[tuple[str, tuple[int, ...]], list[Execution]] = defaultdict(list)

    def take(self, count: int = 1) -> int:
        """Return the first of so many new slots."""
        first = self.count
        self.count += count
        return first

    def take_named(self, names: Sequence[str]) -> dict[str, int]:
        return {name: self.take() for name in names}

    def add_execution(self, node: str, execution: Execution) -> None:
        for depth in range(len(execution.attempts) + 1):
            self._executions[node, execution.attempts[:depth]].append(execution)

    def executions(self, node: str, attempts: tuple[int, ...] = ()) -> list[Execution]:
        """Return a node's steps, in order, within these attempts of its outermost loops."""
        return self._executions[node, attempts]

    def of_fault(self, fault: str, first: int) -> int:
        """Return a fault's slot among those that start at `first`, or the empty slot if it is not injected."""
        return first + self.faults.index(fault) if fault in self.faults else layout.NOBODY

    def of_fact(self, fact: Fact) -> list[FactSlots]:
        """Return the slots of each step that settles a fact. Later ones overrule earlier ones."""
        if fact.node is None:
            return [FactSlots(layout.EVERYBODY, self._of_run_fact(fact.name))]
        if fact.name == CALL_DETECTED:
            tools = [self.model.nodes[name] for name in self.model.nodes[fact.node].tools]
            signals = [Fact("flagged" if tool.traits.flags else "detected", tool.name, fact.attempts) for tool in tools]
            return [FactSlots(call.true, call.true) for signal in signals for call in self.of_fact(signal)]
        bases = [execution.base for execution in self.executions(fact.node, fact.attempts)]
        if fact.name in EFFECT_FACTS:
            slot = self.effects[fact.node] + EFFECT_FACTS.index(fact.name)
            return [FactSlots(base + layout.RAN, slot) for base in bases]
        return [FactSlots(base + layout.RAN, base + _NODE_FACTS[fact.name]) for base in bases]

    def _of_run_fact(self, name: str) -> int:
        if name in self.model.shocks:
            return self.levels[name]["active"]
        if name in OUTCOMES:
            return self.outcome + OUTCOMES.index(name)
        if name in EFFECT_FACTS:
            return self.effect_facts + EFFECT_FACTS.index(name)
        return {"late": self.late, "over_budget": self.over_budget}[name]
