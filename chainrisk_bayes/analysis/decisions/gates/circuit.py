"""One circuit for all placements: every gate is in it, times an indicator, and a gate that is absent flags nothing."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.analysis.decisions.carrying import carried
from chainrisk_bayes.engine.circuit import ONE, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Inputs, evaluate
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.exact.circuits import Exact, distinct_draws
from chainrisk_bayes.exact.network import Event
from chainrisk_bayes.model.chances import ByAttempt, parts
from chainrisk_bayes.model.description import Model, Node, facts_of
from chainrisk_bayes.model.edit_gates import Gate, with_gates
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.study.study import Study

_VALUES_AT_ONCE = 2_000_000
_SIDE_BY_SIDE = 32
_FLAGGING_KEYS = ("detect", "false_alarm")


@dataclass(frozen=True)
class _Indicator:
    """The circuit's parameter that is 1 where a gate is placed, and else 0."""

    gate: str


class PlacementCircuit:
    """Gives the chances of `tops` for any placement, which is a row of booleans, one for each gate.

    `cost` is the work for one placement and one draw.
    """

    def __init__(
        self, study: Study, gates: Sequence[Gate], tops: Sequence[str], *, at_usual_spread: bool = False
    ) -> None:
        _check_loops(study.model, gates)
        with_all_gates, _ = carried(study, read_model(with_gates(study.model, gates)))
        if at_usual_spread:
            with_all_gates = with_all_gates.at_usual_spread
        model = with_all_gates.model
        self._table = distinct_draws(with_all_gates.table).copy()
        self._gate_names = {gate.name for gate in gates}
        self.draws = self._table.shape[1]

        exact = Exact(model, {top: model.top_events[top].when for top in tops})
        summation = exact.summation(self._table)
        self._scenarios = summation.scenarios
        self.is_exact = summation.errors is None
        self._circuits = [exact.circuits_of(top, self._with_indicator)[0] for top in tops]
        self.cost = sum(circuit.cost(len(self._scenarios)) for circuit in self._circuits)

        # The indicators are numbered on from the last row of the table of draws.
        index: dict[Hashable, int] = {_Indicator(gate.name): len(self._table) + n for n, gate in enumerate(gates)}
        index.update(model.index.items())
        self._rows = [Inputs.of(circuit, self._table, index).rows for circuit in self._circuits]

        self._mass = np.ones(self.draws)  # Of the scenarios, which falls short of 1 where they are a sample.
        if summation.sampled:
            _, mass_circuit = exact.circuits_of(tops[0], self._with_indicator)
            inputs = Inputs.of(mass_circuit, self._table, model.index)
            self._mass = evaluate(mass_circuit, inputs, self._scenarios)[0]

    def _with_indicator(self, builder: CircuitBuilder, event: Event, no: int, yes: int) -> tuple[int, int]:
        """Return the chances that an event does not and does happen, with a gate flagging only if it is present."""
        if event.owner not in self._gate_names or event.key not in _FLAGGING_KEYS:
            return no, yes
        present, absent = builder.parameter(_Indicator(event.owner))
        return builder.pair(present, no, absent, ONE), builder.pair(present, yes)

    def of_one(self, placement: np.ndarray) -> np.ndarray:
        """Return each top event (rows) in all draws."""
        chances = []
        for circuit, rows in zip(self._circuits, self._rows, strict=True):
            is_indicator = rows >= len(self._table)
            constants = np.zeros(len(rows))
            constants[is_indicator] = placement[rows[is_indicator] - len(self._table)]
            inputs = Inputs(self._table, np.where(is_indicator, -1, rows), constants)
            chances.append(evaluate(circuit, inputs, self._scenarios)[0])
        return np.minimum(np.array(chances) / self._mass, 1.0)

    def of_each(self, placements: np.ndarray) -> Iterator[np.ndarray]:
        """Yield what `of_one` returns. Side by side, placements share a draw's varied chances, which cost the most."""
        if not any(len(circuit.varied) for circuit in self._circuits):
            yield from map(self.of_one, placements)
            return
        draws = np.arange(self.draws)
        for start in range(0, len(placements), _SIDE_BY_SIDE):
            batch = placements[start : start + _SIDE_BY_SIDE]
            chances = [self.of_many(batch, top, draws) for top in range(len(self._circuits))]
            yield from np.minimum(np.stack(chances, axis=1), 1.0)

    def of_many(self, placements: np.ndarray, top: int, draws: np.ndarray) -> np.ndarray:
        """Return one top event for each placement (rows) in the draws at these positions."""
        parameters = self._table[:, draws]
        rows = self._rows[top]
        values_per_placement = len(draws) * (len(parameters) + placements.shape[1])
        batch_size = max(1, _VALUES_AT_ONCE // values_per_placement)
        chances = []
        for start in range(0, len(placements), batch_size):
            table = _crossed(parameters, placements[start : start + batch_size])
            values = evaluate(self._circuits[top], Inputs(table, rows, np.zeros(len(rows))), self._scenarios)
            chances.append(values.reshape(len(draws), -1).T)
        return np.concatenate(chances) / self._mass[draws]


def _crossed(parameters: np.ndarray, placements: np.ndarray) -> np.ndarray:
    """Return a table of parameters and then indicators, with a column for each placement within each draw."""
    first_indicator, draws = parameters.shape
    count, gates = placements.shape
    table = np.empty((first_indicator + gates, draws, count))
    table[:first_indicator] = parameters[:, :, None]
    table[first_indicator:] = placements.T[:, None, :]
    return table.reshape(len(table), -1)


def _check_loops(model: Model, gates: Sequence[Gate]) -> None:
    """Refuse a retrying gate that would change what an attempt means even while it is absent."""
    facts = [fact for top in model.top_events.values() for fact in facts_of(top.when)]
    numbered = {model.nodes[fact.node].agent or fact.node for fact in facts if fact.node and fact.attempts}
    for gate in gates:
        if not (gate.attempts and model.loops_around[gate.after]):
            continue
        if gate.after in numbered or _varies_by_attempt(model, model.nodes[gate.after]):
            raise ChainRiskError(
                f"{gate.check!r} would retry {gate.after!r}, whose attempts another loop numbers already. Leave that "
                "step out of its `after`, or take away its `attempts`."
            )


def _varies_by_attempt(model: Model, node: Node) -> bool:
    forms = list(node.forms.values())
    for shock in model.shocks_on[node.name]:
        forms += [shock.fail, shock.detect, shock.recover]
    if any(_varies_by_attempt(model, model.nodes[tool]) for tool in node.tools):
        return True
    return any(isinstance(part, ByAttempt) for form in forms for part in parts(form))
