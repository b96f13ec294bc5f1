"""A network as a chain of layers, each taking the state of the work in flight to the next state.

States that no later result can tell apart are merged, so a pipeline's diagram grows in step with its length.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from chainrisk_bayes.engine.circuit import ONE, ZERO, CircuitBuilder
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.exact.network import Branch, Event, Variable, with_ancestors

MOST_STATES = 100_000  # At one point of a run.
MOST_STATES_IN_ALL = 1_000_000  # Beyond those that a plain pipeline of the same length has.
_PLAIN = 30  # States for each variable.

type State = tuple[Hashable, ...]


class Exit(NamedTuple):
    """Where a layer ends: the next state, and the values of the layer's watched variables."""

    state: int
    shown: State


@dataclass(frozen=True)
class Layer:
    """A decision diagram with a root for each state that enters. A branch's children are earlier nodes."""

    nodes: list[Exit | Branch]
    roots: list[int]
    watched: tuple[Variable, ...]

    def weights[K](
        self, builder: CircuitBuilder, chances: Callable[[Event], Sequence[int]], key: Callable[[Exit], K | None]
    ) -> list[dict[K, int]]:
        """Return, for each state that enters, the chance of reaching the exits with each key other than None."""
        found: list[dict[K, int]] = []
        for node in self.nodes:
            if isinstance(node, Exit):
                found.append({} if (reached := key(node)) is None else {reached: ONE})
                continue
            children, ways, here = [found[child] for child in node.children], chances(node.event), {}
            for reached in {reached: None for child in children for reached in child}:
                rows = [child.get(reached, ZERO) for child in children]
                # Where the draw makes no difference, its chances add up to exactly 1.
                same = rows.count(rows[0]) == len(rows)
                if row := rows[0] if same else builder.dot(zip(ways, rows, strict=True)):
                    here[reached] = row
            found.append(here)
        return [found[root] for root in self.roots]


@dataclass(frozen=True)
class StateDiagram:
    """`endings` holds the values of the results for each state after the last layer."""

    layers: list[Layer]
    endings: list[State]

    def chances(self, builder: CircuitBuilder, chances: Callable[[Event], Sequence[int]]) -> dict[State, int]:
        """Return the chance of each ending."""
        mass = {0: ONE}
        for layer in self.layers:
            weights = layer.weights(builder, chances, itemgetter(0))
            flows: dict[int, list[tuple[int, int]]] = {}
            for state, row in mass.items():
                for target, weight in weights[state].items():
                    flows.setdefault(target, []).append((row, weight))
            mass = {target: builder.dot(terms) for target, terms in flows.items()}
        return {self.endings[state]: row for state, row in mass.items()}


type _Moves = list[tuple[Any, dict[Hashable, int]]]  # For each state: a decision tree, and the state after each value.


def _picker(positions: Sequence[int]) -> Callable[[State], State]:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def build_diagram(results: Sequence[Variable], watched: Sequence[Variable] = ()) -> StateDiagram:
    """Return the diagram that ends in the values of `results`, and shows `watched` as it passes them."""
    order = with_ancestors([*results, *watched])
    last_read = {parent: i for i, variable in enumerate(order) for parent in variable.parents}
    last_read |= dict.fromkeys(results, len(order))
    is_watched = set(watched)

    live: list[Variable] = []
    states: list[State] = [()]
    passed, total = [], 0
    for _, group in groupby(enumerate(order), key=lambda entry: entry[1].layer):
        steps: list[_Moves] = []
        shown: list[Variable] = []
        for i, variable in group:
            if variable in is_watched:
                shown.append(variable)
            given = _picker([live.index(parent) for parent in variable.parents])
            live.append(variable)
            kept = [at for at, held in enumerate(live) if last_read.get(held, -1) > i or held in shown]
            moves, states = _advance(variable, states, given, _picker(kept))
            steps.append(moves)
            live = [live[at] for at in kept]
            if (total := total + len(states)) > MOST_STATES_IN_ALL + _PLAIN * i:
                raise _too_wide(variable)
        kept = [at for at, held in enumerate(live) if last_read.get(held, -1) > i]
        keep, show = _picker(kept), _picker([live.index(variable) for variable in shown])
        onward: dict[State, int] = {}
        exits = [(onward.setdefault(keep(state), len(onward)), show(state)) for state in states]
        passed.append((steps, exits, tuple(shown)))
        live, states = [live[at] for at in kept], list(onward)

    endings = [tuple(state[live.index(result)] for result in results) for state in states]
    merged = list(range(len(states)))
    layers = []
    while passed:
        steps, exits, seen = passed.pop()
        layer, merged = _reduce(steps, [Exit(merged[state], values) for state, values in exits], seen)
        layers.append(layer)
    return StateDiagram(layers[::-1], endings)


def _advance(
    variable: Variable, states: list[State], given: Callable[[State], State], keep: Callable[[State], State]
) -> tuple[_Moves, list[State]]:
    reached: dict[State, int] = {}
    moves: _Moves = []
    for state in states:
        tree, values = variable.decide(given(state))
        moves.append((tree, {value: reached.setdefault(keep((*state, value)), len(reached)) for value in values}))
        if len(reached) > MOST_STATES:
            raise _too_wide(variable)
    return moves, list(reached)


def _too_wide(variable: Variable) -> LimitError:
    return LimitError(
        f"Too much work is in flight at {variable.name!r} for an exact answer: the limit is {MOST_STATES:,} states at "
        f"once and {MOST_STATES_IN_ALL:,} in all. Join parallel branches sooner, or split the model. `simulate` has "
        "no such limit."
    )


def _reduce(steps: list[_Moves], exits: list[Exit], watched: tuple[Variable, ...]) -> tuple[Layer, list[int]]:
    """Build one layer from its end back to its start. Also return the merged number of each state that enters."""
    nodes: dict[Exit | Branch, int] = {}

    def node_of(tree: Any, after: dict[Hashable, int]) -> int:
        if not isinstance(tree, Branch):
            return below[after[tree]]
        children = tuple([node_of(child, after) for child in tree.children])
        if children.count(children[0]) == len(children):
            return children[0]
        return nodes.setdefault(Branch(tree.event, children), len(nodes))

    below = [nodes.setdefault(exit_, len(nodes)) for exit_ in exits]
    for moves in reversed(steps):
        below = [node_of(tree, after) for tree, after in moves]
    roots: dict[int, int] = {}
    merged = [roots.setdefault(node, len(roots)) for node in below]
    return Layer(list(nodes), list(roots), watched), merged
