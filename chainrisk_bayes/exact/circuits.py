"""A pipeline's outcomes and top events as one circuit, compiled once for each structure."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, ZERO, Circuit, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Inputs, Scenarios, evaluate
from chainrisk_bayes.errors import ModelError, listed
from chainrisk_bayes.exact.diagram import StateDiagram, build_diagram
from chainrisk_bayes.exact.facts import Facts
from chainrisk_bayes.exact.literals import Adjust, Literals, with_their_parents
from chainrisk_bayes.exact.network import Branch, Event
from chainrisk_bayes.exact.scenarios import shocks_to_carry
from chainrisk_bayes.exact.summation import MOST_ENUMERATED, Summation, choose_summation, pilot_draws
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.model.description import OUTCOMES, Fact, Model, When, facts_of


@dataclass(frozen=True)
class Chances:
    """Draws of each outcome's and each top event's chance. `errors` are relative, and empty for an exact sum."""

    outcomes: dict[str, np.ndarray]
    tops: dict[str, np.ndarray]
    summation: Summation
    errors: dict[str, float]


class Exact:
    """The diagrams and the circuit for some events, which are the model's top events unless others are given.

    The circuit's outputs are the chance of the scenario itself, then of each outcome and each event within it.
    """

    def __init__(self, model: Model, events: Mapping[str, When] | None = None) -> None:
        self.model = model
        self.events = _untimed(model) if events is None else dict(events)
        network = Facts(model, shocks_to_carry(model, list(model.forms())))
        self._outcomes = build_diagram([network.outcome])
        self._diagrams = {
            name: build_diagram([network.truth(when)])
            for name, when in self.events.items()
            if not all(fact.node is None and fact.name in OUTCOMES for fact in facts_of(when))
        }
        self.contexts, self.latents = with_their_parents(model, draws_in([self._outcomes, *self._diagrams.values()]))
        self._dialled: dict[tuple[str, Adjust | None], tuple[Circuit, Circuit]] = {}
        builder = CircuitBuilder()
        self.circuit = builder.build(self._rows(builder, [*map(Fact, OUTCOMES), *self.events], None))

    def _rows(self, builder: CircuitBuilder, wanted: Sequence[Fact | str], adjust: Adjust | None) -> list[int]:
        literals, scenario = Literals(builder, adjust=adjust), ONE
        for name in self.contexts:
            scenario = builder.pair(scenario, literals.scenario_chance(self.model, name))
        outcomes = functools.cache(lambda: self._outcomes.chances(builder, literals))
        rows = [ONE]
        for asked in wanted:
            if isinstance(asked, str) and asked in self._diagrams:
                rows.append(self._diagrams[asked].chances(builder, literals).get((True,), ZERO))
            else:
                when = self.events[asked] if isinstance(asked, str) else asked
                rows.append(builder.total(row for (outcome,), row in outcomes().items() if _holds(when, outcome)))
        return [builder.pair(scenario, row) for row in rows]

    def circuits_of(self, event: str, adjust: Adjust | None = None) -> tuple[Circuit, Circuit]:
        """Return the circuit of one event and that of the scenario's chance, with each draw's chances adjusted."""
        if (event, adjust) not in self._dialled:
            builder = CircuitBuilder()
            scenario, row = self._rows(builder, [event], adjust)
            self._dialled[event, adjust] = builder.build([row]), builder.build([scenario])
        return self._dialled[event, adjust]

    def can_end_absent(self) -> bool:
        return bool(self._outcomes.chances(builder := CircuitBuilder(), Literals(builder)).get((None,)))

    def summation(self, table: np.ndarray, most_enumerated: int = MOST_ENUMERATED) -> Summation:
        pilot = pilot_draws(self.model, table)
        watched = slice(len(OUTCOMES), None) if self.events else slice(None)
        outputs = functools.partial(self._outputs, pilot)
        return choose_summation(self.model, self.contexts, self.latents, pilot, outputs, watched, most_enumerated)

    def _outputs(self, table: np.ndarray, scenarios: Scenarios) -> np.ndarray:
        found = evaluate(self.circuit, Inputs.of(self.circuit, table, self.model.index), scenarios)
        # The scenarios' chances add up to 1, or nearly so if they are a sample.
        return np.minimum(found[1:] / found[0], 1.0)

    def evaluate(self, table: np.ndarray, summation: Summation | None = None) -> Chances:
        """Return the chances for a table of draws of this model, or of any other with the same structure."""
        distinct = distinct_draws(table)
        summation = summation or self.summation(distinct)
        found = self._outputs(distinct, summation.scenarios)
        found = np.repeat(found, table.shape[1] // distinct.shape[1], axis=1)
        count = len(OUTCOMES)
        errors = (
            {} if summation.errors is None else dict(zip(self.events, summation.errors[count:].tolist(), strict=True))
        )
        return Chances(
            dict(zip(OUTCOMES, found[:count], strict=True)),
            dict(zip(self.events, found[count:], strict=True)),
            summation,
            errors,
        )


def distinct_draws(table: np.ndarray) -> np.ndarray:
    """Return only the first draw if all are the same, as they are when every parameter is fixed."""
    return table[:, :1] if all((row == row[0]).all() for row in table) else table


def draws_in(diagrams: Sequence[StateDiagram]) -> set[Event]:
    return {
        node.event
        for diagram in diagrams
        for layer in diagram.layers
        for node in layer.nodes
        if isinstance(node, Branch)
    }


def _untimed(model: Model) -> dict[str, When]:
    return {name: top.when for name, top in model.top_events.items() if not top.timed}


def _holds(when: When, outcome: Hashable) -> bool:
    if isinstance(when, Fact):
        return when.name == outcome
    terms = [_holds(term, outcome) for term in when.terms]
    return {"any": any(terms), "all": all(terms), "not": not terms[0]}[when.operator]


def _skeleton(value: Any) -> Any:
    """Return a description with each parameter reduced to its name."""
    if isinstance(value, Parameter):
        return value.name
    if isinstance(value, tuple):
        return tuple(map(_skeleton, value))
    return (type(value), *map(_skeleton, vars(value).values())) if dataclasses.is_dataclass(value) else value


@dataclass(frozen=True)
class _Structure:
    key: Hashable
    model: Model = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=8)
def compile_structure(structure: _Structure) -> Exact:
    return Exact(structure.model)


@functools.lru_cache(maxsize=8)
def compiled(model: Model) -> Exact:
    """Return the model's circuit. Models that differ only in their parameters' values and priors share one."""
    shape = (model.successors, model.fallbacks, model.index, _untimed(model))
    parts = _skeleton((*model.nodes.values(), *model.contexts.values()))
    return compile_structure(_Structure((parts, model.schedule, *(tuple(part.items()) for part in shape)), model))


def check_some_end_delivers(model: Model, source: str = "") -> None:
    """Refuse a model in which a run can end with no output. Only a node that waits for a fallback can lose the work."""
    if model.fallbacks and _work_can_vanish(model) and compiled(model).can_end_absent():
        raise ModelError(
            f"{source + ': ' if source else ''}a run can leave all the ends ({listed(model.ends)}) without work, since "
            f"{listed(model.fallbacks.values())} runs only on flagged work. Give unflagged work a way to an end too."
        )


def _work_can_vanish(model: Model) -> bool:
    """Return False if every node that puts out work surely hands it to one that runs on it, which needs no circuit."""
    waiting = set(model.fallbacks.values())
    return any(model.loops_around[end] for end in model.ends if end not in model.loops) or any(
        (any if node.kind == "router" else all)(successor in waiting for successor in model.successors[name])
        for name, node in model.nodes.items()
        if model.successors[name]
    )
