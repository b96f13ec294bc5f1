"""One circuit for all placements: every gate is in it, behind a switch, and a gate that is off flags nothing."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.analysis.decisions.carrying import carried
from chainrisk_bayes.engine.circuit import ONE, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Inputs, evaluate
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.exact.circuits import Exact, distinct_draws
from chainrisk_bayes.exact.network import Event
from chainrisk_bayes.model.chances import ByAttempt, parts
from chainrisk_bayes.model.description import CHANCE_KEYS, Model, facts_of
from chainrisk_bayes.model.edit_gates import Gate, with_gates
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.study.study import Study

_VALUES_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class _Switch:
    gate: str


def _check_loops(model: Model, gates: Sequence[Gate]) -> None:
    """Refuse a retrying gate that would change what an attempt means even while it is off."""
    numbered = {fact.node for top in model.top_events.values() for fact in facts_of(top.when) if fact.attempts}
    for gate in (gate for gate in gates if gate.attempts and model.loops_around[gate.after]):
        node = model.nodes[gate.after]
        forms = [getattr(node, key) for key in CHANCE_KEYS]
        forms += [form for shock in model.shocks_on[node.name] for form in (shock.fail, shock.detect, shock.recover)]
        if node.name in numbered or any(isinstance(part, ByAttempt) for form in forms for part in parts(form)):
            raise ChainRiskError(
                f"{gate.check!r} would retry {node.name!r}, whose attempts another loop numbers already. Leave that "
                "step out of its `after`, or take away its `attempts`."
            )


class Switchboard:
    """A placement is a row of booleans, one for each gate. `steps` is the work for one placement and one draw."""

    def __init__(self, study: Study, gates: Sequence[Gate], tops: Sequence[str]) -> None:
        _check_loops(study.model, gates)
        model = read_model(with_gates(study.model, gates))
        self.table = distinct_draws(carried(study, model)[0].table).copy()
        names = {gate.name for gate in gates}

        def switched(builder: CircuitBuilder, event: Event, no: int, yes: int) -> tuple[int, int]:
            if event.owner not in names or event.key not in ("detect", "false_alarm"):
                return no, yes
            on, off = builder.parameter(_Switch(event.owner))
            return builder.pair(on, no, off, ONE), builder.pair(on, yes)

        exact = Exact(model, {top: model.top_events[top].when for top in tops})
        summation = exact.summation(self.table)
        self._scenarios = summation.scenarios
        self._circuits = [exact.circuits_of(top, switched)[0] for top in tops]
        index: dict[Hashable, int] = {_Switch(gate.name): len(self.table) + i for i, gate in enumerate(gates)}
        index.update(model.index.items())
        self._rows = [Inputs.of(circuit, self.table, index).rows for circuit in self._circuits]
        self._mass = np.ones(self.draws)
        if summation.sampled:
            whole = exact.circuits_of(tops[0], switched)[1]
            self._mass = evaluate(whole, Inputs.of(whole, self.table, model.index), self._scenarios)[0]
        self.steps = sum(c.first_op + c.static + (len(c.ops) - c.static) * len(self._scenarios) for c in self._circuits)

    @property
    def draws(self) -> int:
        return self.table.shape[1]

    def of_one(self, placement: np.ndarray) -> np.ndarray:
        """Return each top event (rows) in all draws."""
        found, count = [], len(self.table)
        for circuit, rows in zip(self._circuits, self._rows, strict=True):
            constants = np.where(rows >= count, placement[np.maximum(rows - count, 0)], 0.0)
            inputs = Inputs(self.table, np.where(rows >= count, -1, rows), constants)
            found.append(evaluate(circuit, inputs, self._scenarios)[0])
        return np.minimum(np.array(found) / self._mass, 1.0)

    def of_many(self, placements: np.ndarray, top: int, draws: np.ndarray) -> np.ndarray:
        """Return one top event for each placement (rows) in a few of the draws."""
        few, rows, found = self.table[:, draws], self._rows[top], []
        batch = max(1, _VALUES_AT_ONCE // (len(draws) * (len(few) + placements.shape[1])))
        for start in range(0, len(placements), batch):
            some = placements[start : start + batch]
            table = np.empty((len(few) + some.shape[1], len(draws), len(some)))
            table[: len(few)], table[len(few) :] = few[:, :, None], some.T[:, None, :]
            inputs = Inputs(table.reshape(len(table), -1), rows, np.zeros(len(rows)))
            found.append(evaluate(self._circuits[top], inputs, self._scenarios).reshape(len(draws), -1).T)
        return np.concatenate(found) / self._mass[draws]
