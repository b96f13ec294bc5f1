"""BDDs of a long and narrow formula, such as a pipeline's in running order, from one pass over its variables.

Applying each gate in turn copies all the diagram above it, which takes time with the square of the length. A sweep
keeps only the values that later gates will read, as the bits of a word, and finds the words that can occur.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.bit_sets import as_flags, as_number
from chainrisk_bayes.engine.apply import AND, NODE
from chainrisk_bayes.engine.diagram import Diagram, TooManyNodes
from chainrisk_bayes.engine.formula import FALSE, TRUE, Formula, is_negated, literal_of, negation, node_of, signed_as
from chainrisk_bayes.engine.nodes import TERMINALS
from chainrisk_bayes.engine.programs import Line, blank_values, node_by_node

_BITS = 64
_MOST_STATES = 2**16  # At one level.
_MOST_STATES_IN_ALL = 2**23
_MANY_STATES = 2**10  # From so many on, it pays to look for values that no longer matter.
_GROWTH = 1.5  # Of the states, before it pays to look again.
_LOOK_AHEAD = 60  # Levels.


class _Step(NamedTuple):
    """Sets the node `target` to the conjunction of two literals."""

    target: int
    a: int
    b: int


class Level(NamedTuple):
    """`following` has the next state of each state that enters: where the variable is false (row 0), and true.

    `truths` has, in the same shape, the values of the wanted literals that this level settles.
    """

    following: np.ndarray
    truths: dict[int, np.ndarray]


def swept(
    formula: Formula, literals: Sequence[int], order: Sequence[int], budget: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and roots of some literals' BDDs, or raise `TooManyNodes` if the formula is too wide."""
    factors = [_factors(formula, literal) for literal in literals]
    wanted = dict.fromkeys(factor for own in factors for factor in own if factor not in (FALSE, TRUE))
    levels = list(_levels(_Schedule(formula, wanted, order), order))
    diagram = Diagram(len(order), budget)
    roots = {FALSE: FALSE, TRUE: TRUE} | _reduced(levels, diagram)
    products = [reduce(lambda a, b: diagram.apply(AND, a, b), map(roots.__getitem__, own)) for own in factors]
    return diagram.extract(products)


def levels_of(formula: Formula, literals: Iterable[int], last: int, order: Sequence[int]) -> list[Level]:
    """Return the levels that settle some literals, none of them a constant. The last level also gives `last`."""
    schedule = _Schedule(formula, dict.fromkeys([*literals, last]), order)
    schedule.hold_to_the_end(last)
    return list(_levels(schedule, order))


def _factors(formula: Formula, literal: int) -> Sequence[int]:
    """Conjunctions of many early literals with a late one would each double the states, so they are applied."""
    arguments = formula.arguments[node_of(literal)]
    return arguments if len(arguments) == 2 and not is_negated(literal) else (literal,)


class _Schedule:
    """Each gate as steps, each at the first level that settles it. Equal steps are made once."""

    def __init__(self, formula: Formula, literals: Iterable[int], order: Sequence[int]) -> None:
        self.steps: list[list[_Step]] = [[] for _ in order]
        self.settled: list[dict[int, int]] = [{} for _ in order]  # Each wanted literal, with the one that holds it.
        self.last_read: dict[int, int] = defaultdict(int)  # The level at which a step last reads each node.
        self._wanted: set[int] = set()
        self._level_of = {variable + 1: level for level, variable in enumerate(order)}
        self._held = {node: literal_of(node) for node in self._level_of}
        self._made: dict[tuple[int, int], int] = {}
        self._first_target = len(formula.arguments)
        for literal in literals:
            for gate in formula.under(literal, self._held):
                arguments = sorted(map(self._holder, formula.arguments[gate]), key=self._level)
                self._held[gate] = reduce(self._conjunction, arguments)
            holder = self._holder(literal)
            self.settled[self._level(holder)][literal] = holder
            self._wanted.add(node_of(holder))

    def hold_to_the_end(self, literal: int) -> None:
        holder = self._holder(literal)
        self.settled[-1][literal] = holder
        self.last_read[node_of(holder)] = len(self.settled) - 1

    def needs(self, level: int, truths: Mapping[int, int], everywhere: int) -> Mapping[int, int]:
        """Return the states in which each node still matters after a level. A set of states is a number's bits.

        `truths` has the states in which each node that is held is true. An attempt that is not made, or a route that is
        not taken, has values that would multiply the states until the step that discards them.
        """
        ahead = [step for steps in self.steps[level + 1 : level + 1 + _LOOK_AHEAD] for step in steps]
        holds: dict[int, int] = defaultdict(int)  # Where each literal is true, whatever the later variables are.
        for node, truth in truths.items():
            holds[literal_of(node)] = truth
            holds[negation(literal_of(node))] = everywhere ^ truth
        for target, a, b in ahead:
            holds[literal_of(target)] = holds[a] & holds[b]
            holds[negation(literal_of(target))] = holds[negation(a)] | holds[negation(b)]

        needed: dict[int, int] = defaultdict(int)
        for node in (*truths, *(step.target for step in ahead)):
            if node in self._wanted or self.last_read[node] > level + _LOOK_AHEAD:
                needed[node] = everywhere
        for target, a, b in reversed(ahead):
            left_open = needed[target] & ~holds[negation(a)]
            needed[node_of(b)] |= left_open
            needed[node_of(a)] |= needed[target] ^ (left_open & holds[negation(b)])
        return needed

    def _holder(self, literal: int) -> int:
        return signed_as(self._held[node_of(literal)], literal)

    def _level(self, literal: int) -> int:
        return self._level_of[node_of(literal)]

    def _conjunction(self, earlier: int, later: int) -> int:
        if (earlier, later) not in self._made:
            target = self._first_target + len(self._made)
            self._made[earlier, later] = literal_of(target)
            self._level_of[target] = self._level(later)
            self.steps[self._level(later)].append(_Step(target, earlier, later))
            for node in (node_of(earlier), node_of(later)):
                self.last_read[node] = max(self.last_read[node], self._level(later))
        return self._made[earlier, later]


class _States:
    """The combinations of values that can occur. A node takes a bit only if a later level reads it."""

    def __init__(self) -> None:
        self.words = np.zeros(1, np.uint64)
        self._bit_of: dict[int, np.uint64] = {}
        self._free = [np.uint64(1 << bit) for bit in reversed(range(_BITS))]
        self._fresh: dict[int, np.ndarray] = {}
        self._fewest = 1  # Since the last look for values that no longer matter.

    def branch(self, node: int) -> None:
        """Let a variable be false and true in each state."""
        self._fresh = {node: np.array([[False], [True]]).repeat(len(self.words), axis=1)}

    def truth(self, literal: int) -> np.ndarray:
        node = node_of(literal)
        values = self._fresh[node] if node in self._fresh else self.words & self._bit_of[node] != 0
        return ~values if is_negated(literal) else values

    def conjoin(self, step: _Step) -> None:
        self._fresh[step.target] = self.truth(step.a) & self.truth(step.b)

    def advance(self, schedule: _Schedule, level: int) -> np.ndarray:
        """Keep only what matters after a level, and return the number of the state that each one becomes."""
        read_later = {node for node in (*self._bit_of, *self._fresh) if schedule.last_read[node] > level}
        self._free += [self._bit_of.pop(node) for node in list(self._bit_of) if node not in read_later]
        words = np.tile(self.words & np.uint64(sum(self._bit_of.values())), (2, 1))
        for node, values in self._fresh.items():
            if node in read_later:
                if not self._free:
                    raise TooManyNodes(f"A sweep holds at most {_BITS} values at once.")
                self._bit_of[node] = self._free.pop()
                words |= values * self._bit_of[node]
        self.words, following = np.unique(words, return_inverse=True)
        self._fewest = min(self._fewest, len(self.words))
        if len(self.words) >= min(max(_MANY_STATES, _GROWTH * self._fewest), _MOST_STATES // 4):
            self.words, merged = np.unique(self._needed_bits(schedule, level), return_inverse=True)
            following = merged[following]
            self._fewest = len(self.words)
        return following.reshape(2, -1).astype(np.int32)

    def _needed_bits(self, schedule: _Schedule, level: int) -> np.ndarray:
        count = len(self.words)
        truths = {node: as_number(self.words & bit != 0) for node, bit in self._bit_of.items()}
        needed = schedule.needs(level, truths, (1 << count) - 1)
        words = self.words.copy()
        for node, bit in self._bit_of.items():
            if idle := truths[node] & ~needed[node]:
                words ^= as_flags(idle, count) * bit
        return words


def _levels(schedule: _Schedule, order: Sequence[int]) -> Iterator[Level]:
    states = _States()
    in_all = 0
    for level, variable in enumerate(order):
        states.branch(variable + 1)
        for step in schedule.steps[level]:
            states.conjoin(step)
        shape = (2, len(states.words))
        settled = schedule.settled[level].items()
        truths = {literal: np.broadcast_to(states.truth(holder), shape) for literal, holder in settled}
        yield Level(states.advance(schedule, level), truths)
        in_all += len(states.words)
        if len(states.words) > _MOST_STATES or in_all > _MOST_STATES_IN_ALL:
            raise TooManyNodes(f"A sweep holds at most {_MOST_STATES:,} states at once.")


def _reduced(levels: Sequence[Level], diagram: Diagram) -> dict[int, int]:
    """Return each wanted literal's root. The states become nodes, from the level that settles it back to the first."""
    first_state = np.cumsum([0, *(level.following.shape[1] for level in levels)])
    first_place = TERMINALS + first_state

    def lines(number: int, children: np.ndarray) -> np.ndarray:
        places = np.arange(first_place[number], first_place[number + 1])
        return node_by_node(Line(NODE, places, children[0], children[1], number))

    backwards = reversed(range(len(levels)))
    parts = [lines(number, first_place[number + 1] + levels[number].following) for number in backwards]
    program = np.concatenate(parts)
    values = blank_values(first_place[-1])
    roots = {}
    for number, level in enumerate(levels):
        for literal, truth in level.truths.items():
            diagram.run(lines(number, truth.astype(np.int32)), values)
            diagram.run(program[len(program) - first_state[number] :], values)
            roots[literal] = int(values[TERMINALS])
    return roots
