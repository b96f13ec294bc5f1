"""Facts and top events as variables of an unrolled pipeline."""

from collections.abc import Callable, Collection, Hashable
from functools import cached_property
from typing import NamedTuple

from chainrisk_bayes.exact import rules
from chainrisk_bayes.exact.effects import Effects
from chainrisk_bayes.exact.network import Variable
from chainrisk_bayes.exact.unrolling import Execution, Unrolled
from chainrisk_bayes.model.description import CALL_DETECTED, EFFECT_FACTS, OUTCOMES, Fact, When


class _Reader(NamedTuple):
    """How to tell a fact of an execution that ran: the field of `Execution` that holds it, and a function of that."""

    part: str
    read: Callable[..., Hashable]


def _is_wrong(output: rules.Work | rules.Sent) -> bool:
    work = output.work if isinstance(output, rules.Sent) else output
    return work == rules.WRONG


_READERS = {
    "ran": _Reader("arrived", lambda _: True),
    "received_wrong": _Reader("arrived", _is_wrong),
    "defect": _Reader("causes", rules.Causes.occurred),
    "detected": _Reader("causes", lambda causes: causes.detected),
    "recovered": _Reader("causes", lambda causes: causes.detected and not causes.unrecovered),
    "wrong": _Reader("output", _is_wrong),
    "flagged": _Reader("output", lambda sent: sent.way is not None),
    "route": _Reader("output", lambda sent: sent.way or ""),
    "timed_out": _Reader("calls", lambda calls: calls.timed_out),
    "applied": _Reader("calls", lambda calls: calls.applied > 0),
}
# A check has no defects, so what it recovers is the work that it flagged.
_CHECK_READERS = _READERS | {"recovered": _Reader("output", lambda sent: sent.way == rules.MENDED)}


def _latest(so_far: bool, value: Hashable) -> bool:
    """A node's fact is that of the last execution in which it ran."""
    return so_far if value is None else bool(value)


def _true_or_none(happened: Hashable) -> bool | None:
    return True if happened else None


def _false_alarm(arrived: rules.Work, verdict: rules.Sent) -> bool | None:
    return _true_or_none(arrived == rules.CORRECT and verdict.way is not None)


def _own_defect(cause: rules.Causes) -> bool | None:
    return _true_or_none(cause.occurred())


class Facts(Unrolled):
    """An unrolled pipeline that can be asked about.

    Beyond the facts that users write, a `Fact` may be ``received_wrong``: the node ran on wrong work.
    """

    @cached_property
    def _effects(self) -> Effects:
        return Effects(self)

    def executions_in(self, fact: Fact) -> list[Execution]:
        """Return the executions that a fact of a node may speak of."""
        assert fact.node is not None
        return [
            run for run in self.executions_of_node(fact.node) if run.attempts[: len(fact.attempts)] == fact.attempts
        ]

    def fact_of(self, run: Execution, name: str) -> Variable:
        """Return a fact of one execution, which is None if the node did not run there."""
        readers = _CHECK_READERS if run.node.traits.flags else _READERS
        part, read = readers[name]
        source: Variable | None = getattr(run, part)
        label = f"{run.label}.{name}"

        def if_ran(arrived: rules.Work, value: Hashable) -> Hashable:
            return read(value) if arrived in rules.RUNS_ON else None

        if source is None:  # Such as the calls of a stage that cannot time out.
            return self.derived(label, (run.arrived,), lambda arrived: False if arrived in rules.RUNS_ON else None)
        if source is run.arrived:
            return self.derived(label, (source,), lambda arrived: if_ran(arrived, arrived))
        return run.of_any_copy(self.derived(label, (run.arrived, source), if_ran))

    def defects_of(self, run: Execution, told: Collection[int]) -> Variable:
        """Return how many copies had a defect: None if they did not run, and -1 for a count that is not `told`."""
        assert run.fan is not None
        parents = (run.arrived, run.fan.defects(told))
        return self.derived(f"{run.label}.defects", parents, lambda work, count: count if work in rules.WORK else None)

    def occurrences(self, initiator: str) -> list[Variable]:
        """Return a variable for each place at which an initiator can happen: True if it does there, and else None."""
        if initiator in self.model.shocks:
            return [self.derived(initiator, (self.active(initiator),), _true_or_none)]
        node, _, key = initiator.rpartition(".")
        return [self._occurrence(run, key) for run in self.executions_of_node(node)]

    def _occurrence(self, run: Execution, key: str) -> Variable:
        label = f"{run.label}.{key}"
        if key == "false_alarm":
            return self.derived(label, (run.arrived, run.output), _false_alarm)
        if key == "timeout":
            return self.derived(label, (self.fact_of(run, "timed_out"),), _true_or_none)
        assert run.own_cause is not None
        return run.of_any_copy(self.derived(label, (run.own_cause,), _own_defect))

    def truth(self, when: When) -> Variable:
        """Return a variable that is true in the runs that `when` describes."""
        if isinstance(when, Fact):
            return self._fact(when)
        terms = [self.truth(term) for term in when.terms]
        if when.operator == "not":
            return self.derived("not", terms, lambda value: not value)
        if when.operator == "all":
            return self.folded("all", terms, True, lambda total, value: total and value)
        return self.any_of("any", terms)

    def _fact(self, fact: Fact) -> Variable:
        if fact.name in EFFECT_FACTS:
            nodes = self.model.nodes if fact.node is None else [fact.node]
            return self._effects.fact(fact.name, nodes)
        if fact.name == CALL_DETECTED:
            calls = [call for run in self.executions_in(fact) for call in run.steps]
            return self.folded(str(fact), calls, False, lambda so_far, call: so_far or call.is_detected)
        if fact.node is not None:
            in_executions = [self.fact_of(run, fact.name) for run in self.executions_in(fact)]
            return self.folded(str(fact), in_executions, False, _latest)
        if fact.name in OUTCOMES:
            return self.derived(fact.name, (self.outcome,), lambda outcome: outcome == fact.name)
        return self.active(fact.name)
