"""A pipeline as a pgmpy network."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from chainrisk_bayes.engine.averages import grid_for
from chainrisk_bayes.errors import LimitError, ModelError, listed
from chainrisk_bayes.exact.bif_names import for_bif, network_name, notes_on_bif
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.exact.facts import Facts
from chainrisk_bayes.exact.literals import context_event, contexts_behind
from chainrisk_bayes.exact.network import Branch, DecisionTree, Event, Variable, with_ancestors
from chainrisk_bayes.exact.numbers import Numbers, event_chances
from chainrisk_bayes.exact.scenarios import Grid, with_xs
from chainrisk_bayes.exact.tables import ConditionalTable, sum_out_internal
from chainrisk_bayes.model.chances import WORK, latents_of
from chainrisk_bayes.model.covariates import MIX
from chainrisk_bayes.model.description import OUTCOMES, TIMED_FACTS, Fact, Model
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.names import names_in

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork

MOST_CELLS = 20_000_000  # In one table.
_GAP = 0.01  # Relative.


def to_pgmpy(
    model: Model, means: np.ndarray, remarks: Sequence[str] = (), facts: str | Iterable[str] = ()
) -> "DiscreteBayesianNetwork":
    """Return the network at these parameters. Its ``graph["notes"]`` say what it approximates or omits."""
    asked = _asked_facts(model, facts)
    grid, notes = _latent_grid(model, means)
    tables = for_bif(sum_out_internal(_Tabulator(model, means, grid, asked).tables()))
    if model.varied_panels:
        notes.append(
            f"The spread of {listed(model.varied_panels)} is a grid, with a relative error of about a millionth."
        )
    notes += [f"{name} is left out: only simulation gives it." for name, top in model.top_events.items() if top.timed]
    return network_of(tables, model.name, [*remarks, *notes])


def network_of(tables: Mapping[str, ConditionalTable], name: str, notes: Sequence[str]) -> "DiscreteBayesianNetwork":
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    network = DiscreteBayesianNetwork()
    network.add_nodes_from(tables)
    for table in tables.values():
        # The base class's method, since pgmpy's own searches the whole graph for a cycle at each edge.
        for parent in table.parents:
            super(DiscreteBayesianNetwork, network).add_edge(parent, table.name)
        cpd = TabularCPD(
            table.name,
            len(table.states),
            table.chances.reshape(len(table.states), -1),
            table.parents or None,
            table.chances.shape[1:] or None,
            state_names={variable: list(tables[variable].states) for variable in table.variables},
        )
        network.cpds.append(cpd)
    network.graph.update(name=network_name(name), notes=[*notes, *notes_on_bif(tables)])
    return network


def _asked_facts(model: Model, written: str | Iterable[str]) -> dict[str, Fact]:
    """Return the facts that need a variable, by its name. A node stands for all of its facts."""
    names = []
    for name in map(str, names_in(written)):
        names += [f"{name}.{fact}" for fact in model.nodes[name].facts] if name in model.nodes else [name]
    taken = {*model.nodes, *model.contexts, *model.latents, *model.covariates, *model.top_events}
    facts = {}
    for name in names:
        fact = parse_fact(model, name)
        if fact.node is None and fact.name in TIMED_FACTS:
            raise ModelError(f"The network cannot hold {name!r}: only simulation gives it.")
        if name not in taken:
            facts[name] = fact
        elif name not in model.top_events or model.top_events[name].when != fact:
            raise ModelError(f"The network has a variable {name!r} already. Leave it out of `facts`.")
    return facts


def gaps(model: Model, means: np.ndarray, table: np.ndarray) -> list[str]:
    """Say for which top events a network at the parameters' `means` does not give the mean over a table of draws."""
    try:
        at_means = compiled(model).evaluate(means[:, None]).tops
        over_draws = compiled(model).evaluate(table).tops
    except LimitError:
        return ["With every parameter at its mean, a top event may have another chance than its own mean."]
    return [note for name, draws in over_draws.items() for note in gap_note(name, float(at_means[name][0]), draws)]


def gap_note(top: str, chance: float, draws: np.ndarray) -> Iterator[str]:
    if abs(chance - draws.mean()) > _GAP * draws.mean() + 4 * draws.std() / math.sqrt(len(draws)):
        yield (
            f"This network gives {top} a chance of {chance:.3g}, where its mean is {draws.mean():.3g}: it has "
            "every parameter at its mean, and so loses their doubt and their correlations."
        )


def _latent_grid(model: Model, means: np.ndarray) -> tuple[Grid, list[str]]:
    """Return the grid on which latents are made discrete, and a note on its error."""
    if not model.latents:
        return Grid(1, 0), []
    summation = compiled(model).summation(means[:, None])
    if summation.grid is None or summation.errors is None:
        return Grid(0.25, 7), ["Each latent is an even grid of step 0.25 out to ±7, whose error was not measured."]
    return summation.grid, [f"{summation.method}: relative error at most {summation.errors.max():.1g}."]


class _Labelled(NamedTuple):
    """A variable's name and states in the network."""

    name: str
    states: Sequence[Hashable]


class _Tabulator:
    """Works out a model's conditional tables at one value of each parameter."""

    def __init__(self, model: Model, means: np.ndarray, grid: Grid, facts: Mapping[str, Fact]) -> None:
        self._model = model
        self._values = dict(zip(model.parameters, means.tolist(), strict=True))
        self._points, self._weights = grid.line()
        self._axes = {name: np.arange(len(model.levels(name))) for name in model.contexts}
        self._axes |= dict.fromkeys(model.latents, self._points)
        self._axes[MIX] = np.arange(len(model.mix.shares))
        self._of_ballots: dict[str, ConditionalTable] = {}
        self._public = _public_variables(model, facts)
        self._variables = dict.fromkeys(with_ancestors(self._public))
        self._labelled: dict[Variable, _Labelled] = {}
        self._name_counts: Counter[str] = Counter()

    def tables(self) -> Iterator[ConditionalTable]:
        """Yield a table for each latent, context and variable, parents first."""
        for name in self._model.latents:
            yield ConditionalTable(name, [f"{point:.6g}" for point in self._points], [], self._weights)
        yield from self._of_workload()
        for name in self._model.contexts:
            yield self._of_context(name)
        tables = [self._of_variable(variable) for variable in self._variables]
        yield from self._of_ballots.values()
        yield from tables

    def _enter_ballot(self, vote: Event) -> str:
        """Put `WORK` on the grid of a vote's panel, and return the name of its variable in that execution."""
        member = self._model.nodes[vote.owner]
        assert member.panel
        assert member.spread
        points, weights = Grid(
            *grid_for(self._values[member.spread.name], len(self._model.panels[member.panel]))
        ).line()
        self._axes[WORK] = points
        name = f"{vote.ballot} {WORK}"
        self._of_ballots[name] = ConditionalTable(name, [f"{point:.6g}" for point in points], [], weights)
        return name

    def _of_workload(self) -> Iterator[ConditionalTable]:
        """Yield the joint draw of the covariates, and each under its own name, for users to enter evidence on."""
        mix = self._model.mix
        if mix.names:
            yield ConditionalTable(MIX, list(mix.labels), [], np.array(mix.shares))
        for name in mix.names:
            own = mix.marginal([name])
            states = [label.removeprefix(f"{name}=") for label in own.labels]
            yield ConditionalTable(name, states, [MIX], (own.values == mix.column(name)).astype(float))

    def _of_context(self, name: str) -> ConditionalTable:
        levels = self._model.levels(name)
        ways = tuple(range(len(levels)))
        tree = Branch(context_event(self._model, name), ways)
        parents, chances = self._chances(_Labelled(name, ways), [tree], [])
        return ConditionalTable(name, list(levels), parents, chances)

    def _of_variable(self, variable: Variable) -> ConditionalTable:
        parents = [self._labelled[parent] for parent in variable.parents]
        combinations = itertools.product(*(parent.states for parent in parents))
        decisions = list(map(variable.decider(self._variables), combinations))
        reached = dict.fromkeys(itertools.chain.from_iterable(values for _, values in decisions))
        labelled = self._label(variable, list(reached))
        self._labelled[variable] = labelled

        trees = [tree for tree, _ in decisions]
        contexts, chances = self._chances(labelled, trees, [len(parent.states) for parent in parents])
        return ConditionalTable(
            name=labelled.name,
            states=[_state_name(state) for state in labelled.states],
            parents=[parent.name for parent in parents] + contexts,
            chances=chances,
            internal=variable not in self._public,
        )

    def _label(self, variable: Variable, reached: Sequence[Hashable]) -> _Labelled:
        if variable in self._public:
            name, always = self._public[variable]
            further = [state for state in (*OUTCOMES, None) if state in reached and state not in always]
            return _Labelled(name, [*always, *further])
        self._name_counts[variable.name] += 1
        number = self._name_counts[variable.name]
        return _Labelled(f"{variable.name} [{number}]", reached)  # No name of the user's can hold a bracket.

    def _chances(
        self, variable: _Labelled, trees: Sequence[DecisionTree], parent_sizes: Sequence[int]
    ) -> tuple[list[str], np.ndarray]:
        """Return the contexts and latents that the trees' draws rest on, and the table with axes for those last.

        There is a tree for each combination of the parents' states.
        """
        events = list(dict.fromkeys(itertools.chain.from_iterable(map(_events, trees))))
        behind = _contexts_and_latents(events)
        names = [self._enter_ballot(events[0]) if name == WORK else name for name in behind]
        axes = [self._axes[name] for name in behind]
        context_sizes = [len(axis) for axis in axes]
        shape = (len(variable.states), len(trees), *context_sizes)
        cells = math.prod(shape)
        if cells > MOST_CELLS:
            raise LimitError(f"The table of {variable.name!r} would have {cells:,} cells; the limit is {MOST_CELLS:,}.")
        mesh = with_xs(self._model, dict(zip(behind, np.ix_(*axes), strict=True)))
        ways = {event: event_chances(event, self._values, mesh) for event in events}
        rows = {state: row for row, state in enumerate(variable.states)}
        table = np.zeros(shape)

        def add_leaves(tree: DecisionTree, column: int, chance: Numbers) -> None:
            if isinstance(tree, Branch):
                for child, way in zip(tree.children, ways[tree.event], strict=True):
                    add_leaves(child, column, chance * way)
            else:
                table[rows[tree], column] += chance

        for column, tree in enumerate(trees):
            add_leaves(tree, column, 1.0)
        return names, table.reshape(len(rows), *parent_sizes, *context_sizes)


def _public_variables(model: Model, facts: Mapping[str, Fact]) -> dict[Variable, _Labelled]:
    """Return the variables that users ask for by name, each with the states that it has whether or not they occur."""
    network = Facts(model)
    public = {}
    for name, node in model.nodes.items():
        around = model.loops_around[name]
        if not node.agent and (not around or around[0].check == name):
            output = network.put_out(node, network.outputs[name])
            public[output] = _Labelled(name, ("correct", "wrong"))
    # A run with no outcome is refused when the model is read, so here it only fills columns that never occur.
    outcome = network.derived("outcome", (network.outcome,), lambda outcome: outcome or "correct")
    public[outcome] = _Labelled("outcome", OUTCOMES)
    tops = {name: top.when for name, top in model.top_events.items() if not top.timed}
    for name, when in {**tops, **facts}.items():
        happened = network.derived(name, (network.truth(when),), bool)
        public[happened] = _Labelled(name, (False, True))
    return public


def _events(tree: DecisionTree) -> Iterator[Event]:
    if isinstance(tree, Branch):
        yield tree.event
        yield from sorted(tree.event.parts, key=lambda part: (part.owner, part.key))
        for child in tree.children:
            yield from _events(child)


def _contexts_and_latents(events: Sequence[Event]) -> list[str]:
    names = []
    for event in events:
        names += contexts_behind(event)
        names += latents_of(event.form)
    return list(dict.fromkeys(names))


def _state_name(value: Hashable) -> str:
    if value is None:
        return "absent"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if hasattr(value, "_asdict"):  # A named tuple.
        return " ".join(f"{field}={_state_name(part)}" for field, part in value._asdict().items())
    return str(value)
