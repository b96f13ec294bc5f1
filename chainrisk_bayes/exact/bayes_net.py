"""A pipeline as a pgmpy network."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.exact.facts import Facts
from chainrisk_bayes.exact.literals import context_event, contexts_behind
from chainrisk_bayes.exact.network import Branch, Event, Variable, with_ancestors
from chainrisk_bayes.exact.numbers import event_chances
from chainrisk_bayes.exact.scenarios import Grid
from chainrisk_bayes.exact.tables import ConditionalTable, without_go_betweens
from chainrisk_bayes.model.chances import latents_of
from chainrisk_bayes.model.description import OUTCOMES, Model

MOST_CELLS = 20_000_000  # In one table.


def to_pgmpy(model: Model, means: np.ndarray) -> Any:
    """Return the network at these parameters. Its ``graph["notes"]`` say what it approximates or omits."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    grid, notes = _latent_grid(model, means)
    tables = without_go_betweens(tables_of(model, means, grid))
    network = DiscreteBayesianNetwork()
    network.add_nodes_from(tables)
    for table in tables.values():
        # The base class's method, since pgmpy's own searches the whole graph for a cycle at each edge.
        for parent in table.parents:
            super(DiscreteBayesianNetwork, network).add_edge(parent, table.name)
    network.cpds.extend(
        TabularCPD(
            table.name,
            len(table.states),
            table.chances.reshape(len(table.states), -1),
            table.parents or None,
            table.chances.shape[1:] or None,
            state_names={name: tables[name].states for name in (table.name, *table.parents)},
        )
        for table in tables.values()
    )
    notes += [f"{name} is left out: only simulation gives it." for name, top in model.top_events.items() if top.timed]
    network.graph.update(name=model.name, notes=notes)
    return network


def _latent_grid(model: Model, means: np.ndarray) -> tuple[Grid, list[str]]:
    if not model.latents:
        return Grid(1, 0), []
    summation = compiled(model).summation(means[:, None])
    if summation.grid is None or summation.errors is None:
        return Grid(0.25, 7), ["Each latent is an even grid of step 0.25 out to ±7, whose error was not measured."]
    return summation.grid, [f"{summation.method}: relative error at most {summation.errors.max():.1g}."]


def tables_of(model: Model, means: np.ndarray, grid: Grid) -> Iterator[ConditionalTable]:
    """Yield a table for each latent, context and variable, parents first."""
    values = dict(zip(model.parameters, means.tolist(), strict=True))
    points, weights = grid.line()
    axes = {name: np.arange(len(model.levels(name))) for name in model.contexts} | dict.fromkeys(model.latents, points)
    for name in model.latents:
        yield ConditionalTable(name, [f"{point:.6g}" for point in points], [], weights)
    for name in model.contexts:
        event = context_event(model, name)
        ways = tuple(range(len(model.levels(name))))
        parents, chances = _chances(name, [Branch(event, ways)], [], {way: way for way in ways}, values, axes)
        yield ConditionalTable(name, list(model.levels(name)), parents, chances)

    named = _named_variables(model)
    names: dict[Variable, str] = {}
    domains: dict[Variable, list[Hashable]] = {}
    taken: Counter[str] = Counter()
    for variable in with_ancestors(named):
        shape = [len(domains[parent]) for parent in variable.parents]
        decided = [variable.decide(given) for given in itertools.product(*(domains[p] for p in variable.parents))]
        reached = list(dict.fromkeys(value for _, found in decided for value in found))
        if variable in named:
            names[variable], always = named[variable]
            domains[variable] = [*always, *(v for v in (*OUTCOMES, None) if v in reached and v not in always)]
        else:
            # No name of the user's can hold a bracket.
            taken[variable.name] += 1
            names[variable], domains[variable] = f"{variable.name} [{taken[variable.name]}]", reached
        position = {value: i for i, value in enumerate(domains[variable])}
        contexts, chances = _chances(names[variable], [tree for tree, _ in decided], shape, position, values, axes)
        parents = [*(names[parent] for parent in variable.parents), *contexts]
        states = [_state_name(value) for value in domains[variable]]
        yield ConditionalTable(names[variable], states, parents, chances, internal=variable not in named)


def _named_variables(model: Model) -> dict[Variable, tuple[str, Sequence[Hashable]]]:
    """Return the variables that users ask for by name, each with the states that it has whether or not they occur."""
    network = Facts(model)
    named: dict[Variable, tuple[str, Sequence[Hashable]]] = {}
    for name, node in model.nodes.items():
        around = model.loops_around[name]
        if not around or around[0].check == name:
            named[network.put_out(node, network.outputs[name])] = name, ("correct", "wrong")
    # A run with no outcome is refused when the model is read, so here it only fills columns that never occur.
    named[network.derived("outcome", (network.outcome,), lambda outcome: outcome or "correct")] = "outcome", OUTCOMES
    for name, top in model.top_events.items():
        if not top.timed:
            named[network.derived(name, (network.truth(top.when),), bool)] = name, (False, True)
    return named


def _events(tree: Any) -> Iterator[Event]:
    if isinstance(tree, Branch):
        yield tree.event
        for child in tree.children:
            yield from _events(child)


def _chances(
    name: str,
    trees: Sequence[Any],
    shape: Sequence[int],
    position: Mapping[Hashable, int],
    values: Mapping[str, float],
    axes: Mapping[str, np.ndarray],
) -> tuple[list[str], np.ndarray]:
    """Return the contexts and latents that the trees' draws rest on, and the table with axes for those last."""
    events = list(dict.fromkeys(event for tree in trees for event in _events(tree)))
    behind = list(dict.fromkeys(at for event in events for at in (*contexts_behind(event), *latents_of(event.form))))
    extent = [len(axes[at]) for at in behind]
    if (cells := len(position) * len(trees) * math.prod(extent)) > MOST_CELLS:
        raise LimitError(f"The table of {name!r} would have {cells:,} cells; the limit is {MOST_CELLS:,}.")
    mesh = dict(zip(behind, np.ix_(*(axes[at] for at in behind)), strict=True))
    ways = {event: event_chances(event, values, mesh) for event in events}
    table = np.zeros((len(position), len(trees), *extent))

    def spread(tree: Any, column: int, chance: Any) -> None:
        if isinstance(tree, Branch):
            for child, way in zip(tree.children, ways[tree.event], strict=True):
                spread(child, column, chance * way)
        else:
            table[position[tree], column] += chance

    for column, tree in enumerate(trees):
        spread(tree, column, 1.0)
    return behind, table.reshape(len(position), *shape, *extent)


def _state_name(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        fields = getattr(value, "_fields", range(len(value)))
        return " ".join(f"{field}={_state_name(part)}" for field, part in zip(fields, value, strict=True))
    return "absent" if value is None else str(value)
