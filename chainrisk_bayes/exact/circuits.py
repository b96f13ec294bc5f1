"""A pipeline's outcomes and top events as one circuit, compiled once for each structure."""

import copy
import dataclasses
import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.engine.circuit import ONE, ZERO, Circuit, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Inputs, Scenarios, evaluate
from chainrisk_bayes.errors import LimitError, ModelError, listed, together
from chainrisk_bayes.exact.diagram import State, StateDiagram, build_diagram
from chainrisk_bayes.exact.facts import Facts
from chainrisk_bayes.exact.layouts import Layout, laid_out
from chainrisk_bayes.exact.literals import Adjust, Literals, with_their_parents
from chainrisk_bayes.exact.network import Event, Variable
from chainrisk_bayes.exact.summation import MOST_ENUMERATED, Summation, choose_summation, pilot_draws, reused
from chainrisk_bayes.exact.watching import diagrams_together
from chainrisk_bayes.garbage import collector_paused
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.model.copies import widths_of
from chainrisk_bayes.model.description import OUTCOMES, Fact, Model, When, facts_of
from chainrisk_bayes.progress import working

_MOST_REFUSALS = 3  # Each diagram that is too wide takes seconds to find so.


@dataclass(frozen=True)
class Chances:
    """Draws of each outcome's and each top event's chance. `errors` are relative, and empty for an exact sum.

    If some are left out, `limit` says which limit of the engine they are past.
    """

    outcomes: dict[str, np.ndarray]
    tops: dict[str, np.ndarray]
    summation: Summation
    errors: dict[str, float]
    limit: str = ""


class _TooWide(LimitError):
    """The diagram of an `event`, or else that of the outcomes, is past the limit."""

    event: str | None = None


def _diagram_of(results: Sequence[Variable], event: str | None = None) -> StateDiagram:
    try:
        return build_diagram(results)
    except LimitError as error:
        refusal = _TooWide(str(error))
        refusal.event = event
        raise refusal from None


class Exact:
    """The diagrams and the circuit for some events, which are the model's top events unless others are given.

    The circuit's outputs are the chance of the scenario itself, then of each outcome and each event within it.
    `limit` says why some top events, or the outcomes, are left out, if they are.
    """

    @collector_paused()
    def __init__(
        self,
        model: Model,
        events: Mapping[str, When] | None = None,
        outcomes: Sequence[str] = OUTCOMES,
        limit: str = "",
        *,
        together: bool = False,
    ) -> None:
        """Events that are built `together` cost less, but their circuits may read parameters that they do not need."""
        self._together = together
        self.model = model
        self.events = _untimed(model) if events is None else dict(events)
        self.outcomes = outcomes
        self.limit = limit
        self._outcomes, self._diagrams, self.saving = laid_out(model, self._build)
        draws = draws_in([self._outcomes, *self._diagrams.values()])
        self.contexts, self.latents = with_their_parents(model, draws)
        self._event_circuits: dict[tuple[str, Adjust | None], tuple[Circuit, Circuit]] = {}
        builder = CircuitBuilder()
        self.circuit = builder.build(self._rows(builder, outcomes, list(self.events), None))

    def _build(self, layout: Layout) -> tuple[StateDiagram, dict[str, StateDiagram], float]:
        """Return the diagram of outcomes, those of the events that cannot be read off it, and the layout's saving."""
        network = Facts(layout.model, layout.carried)
        outcomes = _diagram_of([network.outcome] if self.outcomes else [])
        others = {name: when for name, when in self.events.items() if not _about_outcomes(when)}
        if self._together:
            truths = {name: network.truth(when) for name, when in others.items()}
            return outcomes, diagrams_together(truths, network.outcome), layout.saving
        diagrams = {name: _diagram_of([network.truth(when)], name) for name, when in others.items()}
        return outcomes, diagrams, layout.saving

    def on_workload_of(self, model: Model) -> "Exact":
        """Return the same circuits for a model of the same structure, whose workload may differ."""
        other = copy.copy(self)
        other.model = model
        return other

    def _rows(
        self, builder: CircuitBuilder, outcomes: Sequence[str], events: Sequence[str], adjust: Adjust | None
    ) -> list[int]:
        """Return the chance of the scenario, and then its joint chance with each of these outcomes and events."""
        literals = Literals(builder, adjust=adjust)
        scenario = ONE
        for name in self.contexts:
            scenario = builder.pair(scenario, literals.scenario_chance(self.model, name))
        endings = functools.cache(lambda: self._outcomes.chances(builder, literals))

        def from_outcomes(when: When) -> int:
            return builder.total(row for (outcome,), row in endings().items() if _holds(when, outcome))

        rows = [ONE]
        rows += [from_outcomes(Fact(outcome)) for outcome in outcomes]
        for name in events:
            if name in self._diagrams:
                chances = self._diagrams[name].chances(builder, literals)
                rows.append(chances.get((True,), ZERO))
            elif adjust:  # Such a circuit is run many times over, and one event needs fewer states than all outcomes.
                alone = self._outcomes.telling(functools.partial(_holds_at, self.events[name]))
                rows.append(alone.chances(builder, literals).get((True,), ZERO))
            else:
                rows.append(from_outcomes(self.events[name]))
        return [builder.pair(scenario, row) for row in rows]

    @collector_paused()
    def circuits_of(self, event: str, adjust: Adjust | None = None) -> tuple[Circuit, Circuit]:
        """Return the circuit of one event and that of the scenario's chance, with each draw's chances adjusted."""
        if (event, adjust) not in self._event_circuits:
            builder = CircuitBuilder()
            scenario, row = self._rows(builder, (), [event], adjust)
            self._event_circuits[event, adjust] = (builder.build([row]), builder.build([scenario]))
        return self._event_circuits[event, adjust]

    def can_end_absent(self) -> bool:
        """Return whether some run leaves all the ends without work."""
        builder = CircuitBuilder()
        endings = self._outcomes.chances(builder, Literals(builder))
        return endings.get((None,), ZERO) != ZERO

    def summation(self, table: np.ndarray, most_enumerated: int = MOST_ENUMERATED) -> Summation:
        """Choose the scenarios to sum over for these draws."""
        pilot = pilot_draws(self.model, table)
        outputs = functools.partial(self._outputs, pilot)
        return choose_summation(self.model, self.contexts, self.latents, pilot, outputs, self._precise, most_enumerated)

    def summation_after(self, known: Summation, means: np.ndarray, table: np.ndarray) -> Summation:
        """Return scenarios that suit a changed table. The `known` ones were chosen for draws with these `means`."""
        if known.errors is None:
            return known
        if known.samples is None:
            return self.summation(table)
        before = dict(zip(self.model.parameters, means, strict=True))
        after = dict(zip(self.model.parameters, table.mean(axis=1), strict=True))
        growth = known.samples.growth(self.model, before, after)
        outputs = functools.partial(self._outputs, pilot_draws(self.model, table))
        return reused(known, growth, outputs, self._precise) or self.summation(table)

    @property
    def _precise(self) -> slice:
        """The outputs that a sample has to be precise on."""
        return slice(len(self.outcomes), None) if self.events else slice(None)

    def errors_under(self, summation: Summation) -> dict[str, float]:
        """Return each event's relative error, or nothing for an exact sum."""
        if summation.errors is None:
            return {}
        return dict(zip(self.events, summation.errors[len(self.outcomes) :].tolist(), strict=True))

    def _outputs(self, table: np.ndarray, scenarios: Scenarios) -> np.ndarray:
        sums = evaluate(self.circuit, Inputs.of(self.circuit, table, self.model.index), scenarios)
        # The scenarios' chances add up to 1, or nearly so if they are a sample.
        return np.minimum(sums[1:] / sums[0], 1.0)

    def evaluate(self, table: np.ndarray, summation: Summation | None = None) -> Chances:
        """Return the chances for a table of draws of this model, or of any other with the same structure."""
        distinct = distinct_draws(table)
        summation = summation or self.summation(distinct)
        chances = self._outputs(distinct, summation.scenarios)
        chances = np.repeat(chances, table.shape[1] // distinct.shape[1], axis=1)
        first_event = len(self.outcomes)
        outcomes = dict(zip(self.outcomes, chances[:first_event], strict=True))
        tops = dict(zip(self.events, chances[first_event:], strict=True))
        return Chances(outcomes, tops, summation, self.errors_under(summation), self.limit)


def distinct_draws(table: np.ndarray) -> np.ndarray:
    """Return only the first draw if all are the same, as they are when every parameter is fixed."""
    all_same = all((row == row[0]).all() for row in table)
    return table[:, :1] if all_same else table


def draws_in(diagrams: Sequence[StateDiagram]) -> set[Event]:
    """Return the events that some diagrams branch on."""
    events: set[Event] = set()
    for diagram in diagrams:
        for layer in diagram.layers:
            events |= layer.events
    return events


def _is_outcome(fact: Fact) -> bool:
    return fact.node is None and fact.name in OUTCOMES


def _about_outcomes(when: When) -> bool:
    return all(map(_is_outcome, facts_of(when)))


def _untimed(model: Model) -> dict[str, When]:
    return {name: top.when for name, top in model.top_events.items() if not top.timed}


def _holds(when: When, outcome: Hashable) -> bool:
    if isinstance(when, Fact):
        return when.name == outcome
    terms = [_holds(term, outcome) for term in when.terms]
    return {"any": any(terms), "all": all(terms), "not": not terms[0]}[when.operator]


def _holds_at(when: When, ending: State) -> bool:
    return _holds(when, *ending)


def _skeleton(value: object) -> object:
    """Return a description with each parameter reduced to its name."""
    if isinstance(value, Parameter):
        return value.name
    if isinstance(value, tuple):
        return tuple(map(_skeleton, value))
    if dataclasses.is_dataclass(value):
        return (type(value), *(_skeleton(getattr(value, field.name)) for field in dataclasses.fields(value)))
    return value


@dataclass(frozen=True)
class _Structure:
    """A model that equals any other with the same `key`."""

    key: tuple[object, ...]
    model: Model = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=8)
def compile_structure(structure: _Structure) -> Exact | str:
    """Return the circuit of all that is within the limits, or else the limit. Finding one takes seconds."""
    events = _untimed(structure.model)
    outcomes: Sequence[str] = OUTCOMES
    limits: list[str] = []
    while events or outcomes:
        try:
            with working("preparing the exact calculation"):
                return Exact(structure.model, events, outcomes, limits[0] if limits else "")
        except _TooWide as error:
            limits.append(str(error))
            if error.event is None:
                outcomes = ()
                events = {name: when for name, when in events.items() if not any(map(_is_outcome, facts_of(when)))}
            elif len(limits) < _MOST_REFUSALS:
                del events[error.event]
            else:
                untried = list(events)[list(events).index(error.event) :]
                events = {name: when for name, when in events.items() if name not in untried or _about_outcomes(when)}
        except LimitError as error:
            return str(error)
    return limits[0]


@functools.lru_cache(maxsize=8)
@collector_paused()
def compiled(model: Model, *, in_part: bool = False) -> Exact:
    """Return the model's circuit. Models that differ only in values, priors or workload share one.

    `in_part` accepts one without the top events, or the outcomes, that are past the engine's limits.
    """
    key = (
        _skeleton(tuple(model.nodes.values())),
        _skeleton(tuple(model.contexts.values())),
        model.schedule,
        tuple(widths_of(model, node) for node in model.nodes.values() if node.is_fan),
        model.step_scale,
        tuple(model.successors.items()),
        tuple(model.fallbacks.items()),
        tuple(model.index.items()),
        tuple(_untimed(model).items()),
    )
    exact = compile_structure(_Structure(key, model))
    if isinstance(exact, str):
        raise LimitError(exact)
    if exact.limit and not in_part:
        raise LimitError(exact.limit)
    return exact.on_workload_of(model) if model.free_covariates else exact


@contextmanager
def needed_for(job: str, remedy: str = "") -> Iterator[None]:
    """Name the job in a refusal by the exact engine, since simulation cannot stand in for it there."""
    try:
        yield
    except LimitError as error:
        raise LimitError(f"{job} needs the exact engine. {error} {remedy}".strip()) from None


def exact_chances(model: Model, table: np.ndarray) -> Chances:
    """Return the chances that are within the exact engine's limits."""
    try:
        return compiled(model, in_part=True).evaluate(table)
    except LimitError as error:
        return Chances({}, {}, Summation(Scenarios()), {}, str(error))


def check_some_end_delivers(model: Model, source: str = "") -> None:
    """Refuse a model in which a run can end with no output. Only a node that waits for a fallback can lose the work."""
    if not (model.fallbacks and _work_can_vanish(model)):
        return
    with needed_for("Checking that work which takes no fallback reaches an end"):
        exact = compiled(model, in_part=True)
        if not exact.outcomes:
            raise LimitError(exact.limit)
    if exact.can_end_absent():
        problem = (
            f"a run can leave all the ends ({listed(model.ends)}) without work, since "
            f"{listed(model.fallbacks.values())} runs only on flagged work. Give unflagged work a way to an end too."
        )
        raise ModelError(together([problem], source))


def _work_can_vanish(model: Model) -> bool:
    """Return False if every node that puts out work surely hands it to one that runs on it, which needs no circuit."""
    if any(model.loops_around[end] for end in model.ends if end not in model.loops):
        return True
    waiting = set(model.fallbacks.values())
    for name, node in model.nodes.items():
        waits = [successor in waiting for successor in model.successors[name]]
        # A router picks one successor, and other nodes hand the work to all.
        if any(waits) and (node.traits.routes or all(waits)):
            return True
    return False
