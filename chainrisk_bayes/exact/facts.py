"""Facts and top events as variables of an unrolled pipeline."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

from chainrisk_bayes.exact import rules
from chainrisk_bayes.exact.effects import Effects
from chainrisk_bayes.exact.network import Variable
from chainrisk_bayes.exact.unrolling import Execution, Unrolled
from chainrisk_bayes.model.description import EFFECT_FACTS, OUTCOMES, Fact, When

# Each fact of an execution that ran: the part of the execution that it reads, and how.
_READERS: dict[str, tuple[str, Callable[[Any], Hashable]]] = {
    "ran": ("arrived", lambda _: True),
    "received_wrong": ("arrived", lambda work: work == rules.WRONG),
    "defect": ("causes", lambda causes: causes.missed or causes.detected),
    "detected": ("causes", lambda causes: causes.detected),
    "recovered": ("causes", lambda causes: causes.detected and not causes.unrecovered),
    "mended": ("output", lambda sent: sent.way == rules.MENDED),
    "wrong": ("output", lambda out: (out.work if isinstance(out, rules.Sent) else out) == rules.WRONG),
    "flagged": ("output", lambda sent: sent.way is not None),
    "route": ("output", lambda sent: sent.way or ""),
    "timed_out": ("calls", lambda calls: calls.timed_out),
    "applied": ("calls", lambda calls: calls.applied > 0),
}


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
        return [run for run in self.executions_of[fact.node] if run.attempts[: len(fact.attempts)] == fact.attempts]

    def shown_by(self, run: Execution, name: str) -> Variable:
        """Return a fact of one execution, which is None if the node did not run there."""
        part, read = _READERS["mended" if (name, run.node.kind) == ("recovered", "check") else name]
        source = getattr(run, part)

        def shown(arrived: rules.Work, value: Any = None) -> Hashable:
            if arrived not in rules.RUNS_ON:
                return None
            return source is not None and read(arrived if source is run.arrived else value)

        parents = (run.arrived,) if source in (None, run.arrived) else (run.arrived, source)
        return self.derived(f"{run.label}.{name}", parents, shown)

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
            return self._effects.fact(fact.name, self.model.nodes if fact.node is None else [fact.node])
        if fact.node is not None:
            shown = (self.shown_by(run, fact.name) for run in self.executions_in(fact))
            return self.folded(str(fact), shown, False, lambda last, value: last if value is None else bool(value))
        if fact.name in OUTCOMES:
            return self.derived(fact.name, (self.outcome,), lambda outcome: outcome == fact.name)
        return self.active(fact.name)
