"""A fault tree as a pgmpy network. A wide gate counts its inputs one by one, so that its tables stay small."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from chainrisk_bayes.errors import ChainRiskError, LimitError
from chainrisk_bayes.exact.bayes_net import MOST_CELLS, gap_note, network_of
from chainrisk_bayes.exact.bif_names import for_bif
from chainrisk_bayes.exact.tables import ConditionalTable
from chainrisk_bayes.trees.description import Gate, Tree
from chainrisk_bayes.trees.quantified import QuantifiedTree, Sample

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork

_STATES = ["no", "yes"]
_MOST_PARENTS = 4


def tree_network(quantified: QuantifiedTree, remarks: Sequence[str]) -> "DiscreteBayesianNetwork":
    """Return the network with each basic event at its mean chance."""
    tree = quantified.tree
    if tree.has_latents:
        raise ChainRiskError(
            "to_pgmpy is refused for this tree, since its events differ together with the task or with a panel's "
            "spread. Call to_pgmpy() of its pipeline or result, whose network has that variable."
        )
    cells = sum(_cells(gate) for gate in tree.gates.values())
    if cells > MOST_CELLS:
        raise LimitError(f"The k-of-n gates would need tables of {cells:,} cells; the limit is {MOST_CELLS:,}.")
    means = quantified.sample().table.mean(axis=1, keepdims=True)
    own = {*tree.events, *tree.houses, *tree.gates}
    tables = list(_of_events(tree, dict(zip(tree.events, means[:, 0].tolist(), strict=True)), own))
    tables += [table for gate in tree.gates.values() for table in _of_gate(gate, own)]
    notes = [*remarks, *_gaps(quantified, Sample(means, None, np.zeros(1, int)))]
    return network_of(for_bif({table.name: table for table in tables}, own), tree.name, notes)


def _gaps(quantified: QuantifiedTree, at_means: Sample) -> Iterator[str]:
    for top in quantified.tree.tops if quantified.drawn else ():
        try:
            chance = at_means.chances(quantified.solution(top).circuit).item()
        except LimitError:
            yield f"With every event at its mean chance, {top} may have another chance than its own mean."
        else:
            yield from gap_note(top, chance, quantified.chance(top))


def _free(name: str, own: set[str]) -> str:
    while name in own:
        name += "'"
    return name


def _of_events(tree: Tree, chances: dict[str, float], own: set[str]) -> Iterator[ConditionalTable]:
    independent = {name: chance for name, chance in chances.items() if not tree.events[name].choice}
    for name, chance in (independent | {name: float(house.state) for name, house in tree.houses.items()}).items():
        yield ConditionalTable(name, _STATES, [], np.array([1 - chance, chance]))
    for choice, levels in tree.choices.items():
        given_no_earlier = np.array([*(chances[level] for level in levels[:-1]), 1.0])
        shares = given_no_earlier * np.cumprod([1.0, *(1 - given_no_earlier[:-1])])
        picked = _free(f"{choice} [level]", own)
        yield ConditionalTable(picked, list(levels), [], shares)
        for level, holds in zip(levels, np.eye(len(levels)), strict=True):
            yield ConditionalTable(level, _STATES, [picked], np.array([1 - holds, holds]))


class _Counter(NamedTuple):
    """A gate is true where from `least` to `most` of its `width` inputs are, or else by their parity."""

    width: int
    least: int
    most: int
    is_parity: bool = False

    def kept(self, count: int, seen: int) -> int:
        """Return the count that stands for all that lead to the same results, after so many inputs."""
        if self.is_parity:
            return count % 2
        hopeless = self.least - 1 - (self.width - seen)
        settled = self.least if self.most == self.width else self.most + 1
        return min(max(count, hopeless), settled)

    def counts(self, seen: int) -> range:
        return range(2) if self.is_parity else range(self.kept(0, seen), self.kept(seen, seen) + 1)

    def holds(self, count: int) -> bool:
        return self.least <= self.kept(count, self.width) <= self.most


def _counter(gate: Gate) -> _Counter:
    width = len(gate.inputs)
    if gate.operator in ("xor", "iff"):
        remainder = 1 if gate.operator == "xor" else width % 2
        return _Counter(width, remainder, remainder, is_parity=True)
    least, most = {
        "and": (width, width),
        "or": (1, width),
        "not": (0, 0),
        "nor": (0, 0),
        "atleast": (gate.k, width),
        "cardinality": (gate.k, gate.most),
        "nand": (width, width),  # Its result is negated.
        "imply": (1, width),  # Its premise is negated.
    }[gate.operator]
    return _Counter(width, least, most)


def _cells(gate: Gate) -> int:
    counter = _counter(gate)
    return sum(2 * len(counter.counts(seen)) ** 2 for seen in range(_MOST_PARENTS, counter.width))


def _of_gate(gate: Gate, own: set[str]) -> Iterator[ConditionalTable]:
    """Yield a table for the count after each input past the first few, and last the gate's own."""
    counter = _counter(gate)
    so_far: list[str] = []
    counts = range(1)
    start = 0
    for seen in range(min(_MOST_PARENTS, counter.width), counter.width + 1):
        inputs = gate.inputs[start:seen]
        parents = list(dict.fromkeys(inputs))
        sums = [
            _true_inputs(gate, inputs, parents, states) for states in itertools.product((0, 1), repeat=len(parents))
        ]
        totals = [count + more for count in counts for more in sums]
        shape = [len(counts)] * len(so_far) + [2] * len(parents)
        if seen == counter.width:
            results = [int(counter.holds(total) != (gate.operator == "nand")) for total in totals]
            yield ConditionalTable(gate.name, _STATES, [*so_far, *parents], _certain(results, 2, shape))
            return
        counts = counter.counts(seen)
        name = _free(f"{gate.name} [first {seen}]", own)
        results = [counter.kept(total, seen) - counts.start for total in totals]
        yield ConditionalTable(name, list(map(str, counts)), [*so_far, *parents], _certain(results, len(counts), shape))
        so_far = [name]
        start = seen


def _true_inputs(gate: Gate, inputs: Sequence[str], parents: Sequence[str], states: Sequence[int]) -> int:
    values = [states[parents.index(name)] for name in inputs]
    if gate.operator == "imply":
        values[0] = 1 - values[0]
    return sum(values)


def _certain(results: Sequence[int], states: int, shape: Sequence[int]) -> np.ndarray:
    """Return the table in which each combination of the parents' states gives one result."""
    table = np.zeros((states, math.prod(shape)))
    table[results, np.arange(len(results))] = 1
    return table.reshape(states, *shape)
