"""The chance of a top event together with the number of calls that an agent makes."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, ZERO, Circuit, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Inputs, Scenarios, evaluate
from chainrisk_bayes.exact.agents import Call
from chainrisk_bayes.exact.circuits import distinct_draws, draws_in
from chainrisk_bayes.exact.diagram import StateDiagram, build_diagram
from chainrisk_bayes.exact.facts import Facts
from chainrisk_bayes.exact.layouts import Layout, laid_out
from chainrisk_bayes.exact.literals import Literals, with_their_parents
from chainrisk_bayes.exact.network import Variable
from chainrisk_bayes.exact.summation import Summation, choose_summation, pilot_draws
from chainrisk_bayes.model.description import Fact, Model, When


class ByCalls(NamedTuple):
    """runs[count, draw] is the chance of so many calls, and `with_event` that of those calls and the event."""

    runs: np.ndarray
    with_event: np.ndarray
    summation: Summation


def chances_by_calls(model: Model, table: np.ndarray, agent: str, counts: Sequence[int], when: When) -> ByCalls:
    """The calls of all attempts add up. A run in which the agent does not run has no count."""

    def build(layout: Layout) -> StateDiagram:
        network = Facts(layout.model, layout.carried)
        ran = network.truth(Fact("ran", agent))
        return build_diagram([ran, _count(network, agent, frozenset(counts)), network.truth(when)])

    diagram = laid_out(model, build)
    contexts, latents = with_their_parents(model, draws_in([diagram]))
    circuit = _circuit(model, diagram, contexts, counts)

    def outputs(draws: np.ndarray, scenarios: Scenarios) -> np.ndarray:
        sums = evaluate(circuit, Inputs.of(circuit, draws, model.index), scenarios)
        return np.minimum(sums[1:] / sums[0], 1.0)

    distinct = distinct_draws(table)
    pilot = pilot_draws(model, distinct)
    summation = choose_summation(model, contexts, latents, pilot, partial(outputs, pilot), slice(None))
    runs, with_event = np.split(outputs(distinct, summation.scenarios), 2)
    return ByCalls(runs, with_event, summation)


def _count(network: Facts, agent: str, wanted: frozenset[int]) -> Variable:
    """A count that can no longer come to a wanted one is None, which keeps the states few."""
    most = max(wanted)

    def add(is_last_attempt: bool, total: int | None, call: Call) -> int | None:
        if total is None:
            return None
        if call.tool is not None:
            return total + 1 if total < most else None
        return None if is_last_attempt and total not in wanted else total

    runs = network.executions_of[agent]
    total = network.derived("calls", (), int)
    for run in runs:
        add_call = partial(add, run is runs[-1])
        for call in run.steps:
            total = network.derived("calls", (total, call), add_call)
    return total


def _circuit(model: Model, diagram: StateDiagram, contexts: Sequence[str], counts: Sequence[int]) -> Circuit:
    """Its outputs are the scenario's chance, then that with each count, and then that with the event as well."""
    builder = CircuitBuilder()
    literals = Literals(builder)
    scenario = ONE
    for name in contexts:
        scenario = builder.pair(scenario, literals.scenario_chance(model, name))
    endings = diagram.chances(builder, literals)
    with_event = [endings.get((True, count, True), ZERO) for count in counts]
    without = [endings.get((True, count, False), ZERO) for count in counts]
    runs = [builder.total(pair) for pair in zip(with_event, without, strict=True)]
    return builder.build([builder.pair(scenario, row) for row in (ONE, *runs, *with_event)])
