"""A network as a chain of layers, each taking the state of the work in flight to the next state.

States that no later result can tell apart are merged, so a pipeline's diagram grows in step with its length.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple, cast

from chainrisk_bayes.engine.circuit import ONE, ZERO, CircuitBuilder
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.exact.network import Branch, DecisionTree, Event, Variable, with_ancestors
from chainrisk_bayes.model.chances import WORK, latents_of

MOST_STATES = 100_000  # At one point of a run.
MOST_STATES_IN_ALL = 1_000_000  # Beyond those that a plain pipeline of the same length has.
_PLAIN_STATES = 30  # For each variable.
_FEW_STATES = 200  # Up to here, setting aside what a layer does not read costs more than it saves.

type State = tuple[Hashable, ...]
type EventChances = Callable[[Event], Sequence[int]]  # The circuit's value for each way that an event falls.


class Exit(NamedTuple):
    """Where a layer ends: the next state, and the values of the layer's observed variables."""

    state: int
    observations: State


type _Node = Exit | Branch[int]


@dataclass(frozen=True)
class Layer:
    """A decision diagram with a root for each state that enters. A branch's children are earlier nodes."""

    nodes: list[_Node]
    roots: list[int]
    observed: tuple[Variable, ...]

    @cached_property
    def events(self) -> set[Event]:
        drawn = {node.event for node in self.nodes if isinstance(node, Branch)}
        return drawn.union(*(event.parts for event in drawn))

    def weights[K](
        self, builder: CircuitBuilder, chances: EventChances, key: Callable[[Exit], K | None]
    ) -> list[dict[K, int]]:
        """Return, for each state that enters, the chance of reaching the exits with each key other than None."""
        by_node: list[dict[K, int]] = []
        for node in self.nodes:
            if isinstance(node, Exit):
                reached = key(node)
                by_node.append({} if reached is None else {reached: ONE})
            else:
                children = [by_node[child] for child in node.children]
                by_node.append(_mixture(builder, chances(node.event), children))
        return [by_node[root] for root in self.roots]


def _mixture[K](builder: CircuitBuilder, ways: Sequence[int], children: Sequence[dict[K, int]]) -> dict[K, int]:
    """Return the chance of each key, given its chance after each way that an event falls."""
    terms: dict[K, list[tuple[int, int]]] = {}
    for way, child in zip(ways, children, strict=True):
        for key, row in child.items():
            terms.setdefault(key, []).append((way, row))
    mixture = {}
    for key, pairs in terms.items():
        # Where the draw makes no difference, its chances add up to exactly 1.
        _, first = pairs[0]
        all_same = len(pairs) == len(ways) and all(row == first for _, row in pairs)
        row = first if all_same else builder.dot(pairs)
        if row != ZERO:
            mixture[key] = row
    return mixture


def chances_of_leaves[V, K](
    builder: CircuitBuilder, chances: EventChances, tree: DecisionTree, key: Callable[[V], K | None]
) -> dict[K, int]:
    """Return the chance of reaching a tree's leaves with each key other than None."""
    if isinstance(tree, Branch):
        children = [chances_of_leaves(builder, chances, child, key) for child in tree.children]
        return _mixture(builder, chances(tree.event), children)
    reached = key(cast(V, tree))
    return {} if reached is None else {reached: ONE}


class Stretch(NamedTuple):
    """A single layer, or those of one ballot with a spread, whose product is averaged over `WORK`.

    `degree` counts the layers that rest on that latent.
    """

    layers: range
    degree: int = 0

    def averaged(self, builder: CircuitBuilder, value: int) -> int:
        return builder.average(value, self.degree) if self.degree else value


@dataclass(frozen=True)
class StateDiagram:
    """`endings` holds the values of the results for each state after the last layer."""

    layers: list[Layer]
    endings: list[State]

    @cached_property
    def stretches(self) -> list[Stretch]:
        by_ballot: dict[str, set[int]] = {}
        for number, layer in enumerate(self.layers):
            for event in layer.events:
                if event.ballot and WORK in latents_of(event.form):
                    by_ballot.setdefault(event.ballot, set()).add(number)
        ballots = {min(own): Stretch(range(min(own), max(own) + 1), len(own)) for own in by_ballot.values()}
        stretches = []
        start = 0
        while start < len(self.layers):
            stretches.append(ballots.get(start, Stretch(range(start, start + 1))))
            start = stretches[-1].layers.stop
        return stretches

    def telling(self, read: Callable[[State], Hashable]) -> "StateDiagram":
        """Return the diagram that ends in one function of the results, with all merged that this cannot tell apart."""
        endings, merged = _numbered((read(ending),) for ending in self.endings)
        layers = []
        for layer in reversed(self.layers):
            nodes: dict[_Node, int] = {}
            numbers = _rebuilt(layer.nodes, merged, nodes)
            roots, merged = _numbered(numbers[root] for root in layer.roots)
            layers.append(Layer(list(nodes), roots, layer.observed))
        return StateDiagram(layers[::-1], list(endings))

    def chances(self, builder: CircuitBuilder, chances: EventChances) -> dict[State, int]:
        """Return the chance of each ending."""
        mass = {0: ONE}
        for stretch in self.stretches:
            first, *others = (
                self.layers[layer].weights(builder, chances, attrgetter("state")) for layer in stretch.layers
            )
            if stretch.degree:
                whole = (reduce(partial(_flowed, builder), others, of_state) for of_state in first)
                first = [{end: stretch.averaged(builder, row) for end, row in ends.items()} for ends in whole]
            mass = _flowed(builder, mass, first)
        return {self.endings[state]: row for state, row in mass.items()}


def _flowed(builder: CircuitBuilder, mass: Mapping[int, int], weights: Sequence[Mapping[int, int]]) -> dict[int, int]:
    """Return the chance of each state after a layer, from that of each state before it."""
    flows: dict[int, list[tuple[int, int]]] = {}
    for state, row in mass.items():
        for target, weight in weights[state].items():
            flows.setdefault(target, []).append((row, weight))
    return {target: builder.dot(terms) for target, terms in flows.items()}


def build_diagram(
    results: Sequence[Variable], observed: Sequence[Variable] = (), given: Mapping[Variable, Hashable] | None = None
) -> StateDiagram:
    """Return the diagram that ends in the values of `results`, and gives those of `observed` as it passes them.

    It starts from the values that are `given`.
    A pass forwards finds the states that can occur, and a pass backwards merges those with the same future.
    """
    given = given or {}
    order = with_ancestors([*results, *observed], given)
    frontier = _Frontier(order, results, observed, given)
    unreduced = [frontier.pass_layer(list(variables)) for _, variables in groupby(order, key=attrgetter("layer"))]
    endings = frontier.values_of(results)

    merged = list(range(len(endings)))
    layers = []
    while unreduced:  # Each is dropped once it is reduced, which saves memory.
        last = unreduced.pop()
        layer, merged = _reduce_wide(last, merged) if isinstance(last, _WideLayer) else _reduce(last, merged)
        layers.append(layer)
    return StateDiagram(layers[::-1], endings)


# For each state: how a variable is settled there, and the number of the state after each of its values.
type _Transitions = list[tuple[DecisionTree, dict[Hashable, int]]]


class _UnreducedLayer(NamedTuple):
    transitions: list[_Transitions]  # For each of its variables.
    exits: list[Exit]  # For each state after the last of them.
    observed: tuple[Variable, ...]


class _Part(NamedTuple):
    """The nodes under one root of a layer, which is the last of them. An exit's state is a place in `states`."""

    nodes: list[_Node]
    states: list[int]


class _WideLayer(NamedTuple):
    """A layer whose states share a few `parts`, since they differ mostly in values that it does not read."""

    parts: list[_Part]
    crossings: list[tuple[int, tuple[int, ...]]]  # For each state that enters: its part, and the state after each exit.
    observed: tuple[Variable, ...]


class _Frontier:
    """The variables that are settled and will still be read, and the combinations of their values that can occur."""

    def __init__(
        self,
        order: Sequence[Variable],
        results: Sequence[Variable],
        observed: Sequence[Variable],
        given: Mapping[Variable, Hashable],
    ) -> None:
        self._observed = set(observed)
        self._last_read = dict.fromkeys((*given, *order), -1)  # By position in `order`.
        for position, variable in enumerate(order):
            for parent in variable.parents:
                self._last_read[parent] = position
        self._last_read |= dict.fromkeys(results, len(order))
        self._position = -1  # Of the variable that was settled last.
        self._variables = list(given)
        self._states: list[State] = [tuple(given.values())]
        self._states_in_all = 0

    def values_of(self, variables: Sequence[Variable]) -> list[State]:
        """Return the values of these variables in each state."""
        return list(map(_picker(self._variables, variables), self._states))

    def pass_layer(self, variables: Sequence[Variable]) -> _UnreducedLayer | _WideLayer:
        """Where states are many, work a layer out on only the values that it reads, and carry the others past it."""
        if len(self._states) <= _FEW_STATES:
            return self._pass(variables)
        parents = {parent for variable in variables for parent in variable.parents}
        read = [held for held in self._variables if held in parents]
        distinct, read_of = _numbered(self.values_of(read))
        if 2 * len(distinct) > len(self._states):
            return self._pass(variables)
        unread = [held for held in self._variables if held not in parents]
        carried, carried_of = _numbered(self.values_of(unread))
        self._variables = read
        self._states = distinct
        narrow = self._pass(variables)
        layer, part_of = _reduce(narrow, range(len(self._states)))
        parts = [_part_under(layer, root) for root in layer.roots]

        width = len(self._states)
        numbers: dict[int, int] = {}  # By what is carried, times the width, plus the layer's own state.
        crossings = []
        for entering, past in zip(read_of, carried_of, strict=True):
            part = part_of[entering]
            ends = [numbers.setdefault(past * width + state, len(numbers)) for state in parts[part].states]
            crossings.append((part, tuple(ends)))
            if len(numbers) > MOST_STATES:
                raise _too_wide(variables[-1])
        self._states = [carried[key // width] + self._states[key % width] for key in numbers]
        self._variables = [*unread, *self._variables]
        self._count_states(variables[-1], len(numbers) // 2)  # A state that is only carried costs less.
        return _WideLayer(parts, crossings, layer.observed)

    def _pass(self, variables: Sequence[Variable]) -> _UnreducedLayer:
        transitions = []
        observed = []
        for variable in variables:
            if variable in self._observed:
                observed.append(variable)
            transitions.append(self._settle(variable, observed))

        needed = [variable for variable in self._variables if self._last_read[variable] > self._position]
        numbers: dict[State, int] = {}
        exits = []
        for state, observations in zip(self.values_of(needed), self.values_of(observed), strict=True):
            number = numbers.setdefault(state, len(numbers))
            exits.append(Exit(number, observations))
        self._variables = needed
        self._states = list(numbers)
        return _UnreducedLayer(transitions, exits, tuple(observed))

    def _settle(self, variable: Variable, observed: Sequence[Variable]) -> _Transitions:
        """Move on past one variable. Those that are `observed` are held until the layer ends."""
        self._position += 1
        extended = [*self._variables, variable]
        needed = [held for held in extended if self._last_read[held] > self._position or held in observed]
        parent_values = _picker(self._variables, variable.parents)
        needed_values = _picker(extended, needed)

        decide = variable.decider(self._last_read)
        numbers: dict[State, int] = {}
        transitions: _Transitions = []
        for state in self._states:
            tree, values = decide(parent_values(state))
            following = {}
            for value in values:
                next_state = needed_values((*state, value))
                following[value] = numbers.setdefault(next_state, len(numbers))
            transitions.append((tree, following))
            if len(numbers) > MOST_STATES:
                raise _too_wide(variable)

        self._variables = needed
        self._states = list(numbers)
        self._count_states(variable, len(numbers))
        return transitions

    def _count_states(self, variable: Variable, states: int) -> None:
        self._states_in_all += states
        if self._states_in_all > MOST_STATES_IN_ALL + _PLAIN_STATES * self._position:
            raise _too_wide(variable)


def _picker(variables: list[Variable], wanted: Sequence[Variable]) -> Callable[[State], State]:
    """Return a fast function from the values of `variables` to those of the `wanted` among them."""
    positions = [variables.index(variable) for variable in wanted]
    if len(positions) > 1:
        return itemgetter(*positions)
    # For fewer, only a slice gives a tuple.
    start = positions[0] if positions else 0
    return itemgetter(slice(start, start + len(positions)))


def _too_wide(variable: Variable) -> LimitError:
    return LimitError(
        f"Too much work is in flight at {variable.name!r} for an exact answer: the limit is {MOST_STATES:,} states at "
        f"once and {MOST_STATES_IN_ALL:,} in all. Join parallel branches sooner, or split the model."
    )


def _rebuilt(nodes: Sequence[_Node], merged_after: Sequence[int], into: dict[_Node, int]) -> list[int]:
    """Add nodes to a reduced diagram, with other numbers for the states that leave. Return the number of each there."""
    numbers: list[int] = []
    for node in nodes:
        if isinstance(node, Exit):
            numbers.append(into.setdefault(Exit(merged_after[node.state], node.observations), len(into)))
            continue
        children = tuple([numbers[child] for child in node.children])
        all_same = children.count(children[0]) == len(children)
        numbers.append(children[0] if all_same else into.setdefault(Branch(node.event, children), len(into)))
    return numbers


def _numbered[T](items: Iterable[T]) -> tuple[list[T], list[int]]:
    """Return the distinct items, and the place of each item among those."""
    distinct: dict[T, int] = {}
    numbers = [distinct.setdefault(item, len(distinct)) for item in items]
    return list(distinct), numbers


def _part_under(layer: Layer, root: int) -> _Part:
    reached = {root}
    stack = [root]
    while stack:
        node = layer.nodes[stack.pop()]
        if isinstance(node, Branch):
            stack += set(node.children) - reached
            reached.update(node.children)
    places = {number: place for place, number in enumerate(sorted(reached))}
    part = _Part([], [])
    for node in map(layer.nodes.__getitem__, places):
        if isinstance(node, Exit):
            part.nodes.append(Exit(len(part.states), node.observations))
            part.states.append(node.state)
        else:
            part.nodes.append(Branch(node.event, tuple(places[child] for child in node.children)))
    return part


def _reduce_wide(layer: _WideLayer, merged_after: Sequence[int]) -> tuple[Layer, list[int]]:
    nodes: dict[_Node, int] = {}
    futures, future_of = _numbered((part, *map(merged_after.__getitem__, ends)) for part, ends in layer.crossings)
    roots, merged = _numbered(_rebuilt(layer.parts[part].nodes, ends, nodes)[-1] for part, *ends in futures)
    return Layer(list(nodes), roots, layer.observed), [merged[future] for future in future_of]


def _reduce(layer: _UnreducedLayer, merged_after: Sequence[int]) -> tuple[Layer, list[int]]:
    """Build one layer from its end back to its start.

    `merged_after` has the merged number of each state that leaves. Also return that of each state that enters.
    """
    nodes: dict[_Node, int] = {}

    def node_of(tree: DecisionTree, following: dict[Hashable, int], state_nodes: list[int]) -> int:
        if not isinstance(tree, Branch):
            return state_nodes[following[tree]]
        children = tuple([node_of(child, following, state_nodes) for child in tree.children])
        if children.count(children[0]) == len(children):
            return children[0]
        return nodes.setdefault(Branch(tree.event, children), len(nodes))

    exits = [Exit(merged_after[state], observations) for state, observations in layer.exits]
    state_nodes = [nodes.setdefault(exit_, len(nodes)) for exit_ in exits]
    for transitions in reversed(layer.transitions):
        state_nodes = [node_of(tree, following, state_nodes) for tree, following in transitions]
    roots, merged = _numbered(state_nodes)
    return Layer(list(nodes), roots, layer.observed), merged
