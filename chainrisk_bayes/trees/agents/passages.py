"""One passage through an agent, and the chances that make its independent events give the chain's own probabilities.

A way to end that has the chance W is an OR of its causes. A cause with the part s of the blame gets the chance
1 - (1 - W)^s: its net risk, as in Chiang's competing risks. That is then divided among an AND of layers.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.trees.agents.chain import Chain, Trace
from chainrisk_bayes.trees.expressions import Value, compute, parameters_in
from chainrisk_bayes.trees.functions import Numbers

type Measure = Sequence[int]  # The sum of these among the chain's figures.

PROBES = "[probes]"  # The key of a tree's `occurrences` that has where a passage loses the calls that `without` drops.
_DRAWS_AT_ONCE = 256


class Input(NamedTuple):
    """Something that can go wrong in a call, with its chance at each step, or with one for all steps."""

    item: str
    node: str
    layer: str
    chances: tuple[Value, ...]


class Layer(NamedTuple):
    """An OR of events, each with its blame. `met` is how often they happen, to any effect."""

    blame: Mapping[str, Measure]
    met: Measure


class Question(NamedTuple):
    """A way to end, against the other ways that are still open. Each of its `causes` is an AND of layers."""

    yes: Measure
    no: Measure
    causes: Sequence[Sequence[Layer]]


@dataclass(frozen=True, eq=False)
class Passage:
    """`moves` has for each row its options, each with its chance given no earlier one.

    The chain's input 0 is that the agent may still call, and the `inputs` follow. `probe` names the chance of the calls
    that are dropped, which is usually 0.
    """

    chain: Chain
    inputs: Sequence[Input]
    moves: Sequence[Sequence[tuple[int, Value]]]
    traces: Sequence[Trace] = ()
    questions: Sequence[Question] = ()
    probe: str = ""

    @property
    def outputs(self) -> list[str]:
        """The names of the chances that it gives."""
        layers = (layer for question in self.questions for cause in question.causes for layer in cause)
        return [self.probe, *(name for layer in layers for name in layer.blame)]

    @cached_property
    def values(self) -> Sequence[Value]:
        """The distinct chances of its inputs."""
        return list(dict.fromkeys(chance for each in self.inputs for chance in each.chances))

    @cached_property
    def names_used(self) -> frozenset[str]:
        shares = [share for row in self.moves for _, share in row]
        return frozenset(name for value in (*self.values, *shares) for name in parameters_in(value))

    @property
    def cells(self) -> int:
        """The numbers that are held for one draw."""
        return self.chain.rows * self.chain.options + len(self.values)

    def at(self, known: Mapping[str, Numbers], draws: int) -> "Evaluated":
        values = {value: np.broadcast_to(np.clip(compute(value, known), 0, 1), draws) for value in self.values}
        moves = np.zeros((self.chain.rows, self.chain.options, draws))
        for shares, row in zip(moves, self.moves, strict=True):
            left = np.ones(draws)
            for option, share in row:
                chance = compute(share, known)
                shares[option] = left * chance
                left = left * (1 - chance)
        inputs = [[values[chance] for chance in each.chances] for each in self.inputs]
        return Evaluated(self, inputs, np.ascontiguousarray(moves.transpose(2, 0, 1)))

    def possible(self) -> np.ndarray:
        """Return which of the chain's figures are over 0 for some values of the chances."""
        moves = np.zeros((1, self.chain.rows, self.chain.options))
        for shares, row in zip(moves[0], self.moves, strict=True):
            shares[[option for option, _ in row]] = 1 / len(row)
        return Evaluated(self, [[np.full(1, 0.5)]] * len(self.inputs), moves).figures(self.traces)[:, 0] > 0


@dataclass(frozen=True, eq=False)
class Evaluated:
    """A passage at some draws. The calls in which one of the `dropped` inputs happens are lost."""

    passage: Passage
    inputs: Sequence[Sequence[np.ndarray]]
    moves: np.ndarray
    dropped: Collection[int] = ()

    def numbers_of(self, items: Collection[str]) -> list[int]:
        return [number for number, each in enumerate(self.passage.inputs) if each.item in items]

    def forced(self, items: Collection[str], state: float) -> "Evaluated":
        sure = [np.full(len(self.moves), state)]
        return self.taking(items, replace(self, inputs=[sure] * len(self.inputs)))

    def taking(self, items: Collection[str], other: "Evaluated") -> "Evaluated":
        """Return it with the chances that another has for some items."""
        inputs = list(self.inputs)
        for number in self.numbers_of(items):
            inputs[number] = other.inputs[number]
        return replace(self, inputs=inputs)

    def without(self, items: Collection[str]) -> "Evaluated":
        """Return it given that none of these items happens in any call."""
        return replace(self, dropped=self.numbers_of(items))

    def figures(self, traces: Sequence[Trace]) -> np.ndarray:
        parts = (slice(first, first + _DRAWS_AT_ONCE) for first in range(0, len(self.moves), _DRAWS_AT_ONCE))
        return np.hstack([self.passage.chain.figures(self.moves[part], self._by_step(part), traces) for part in parts])

    def _by_step(self, part: slice) -> list[np.ndarray]:
        calls = self.passage.chain.steps - 1
        distinct = [self._at_step(part, step, 1.0) for step in range(max(map(len, self.inputs), default=1))]
        return [*distinct * (calls // len(distinct)), self._at_step(part, 0, 0.0)]

    def _at_step(self, part: slice, step: int, may_call: float) -> np.ndarray:
        rows = [chances[step % len(chances)][part] for chances in self.inputs]
        happens = np.array([np.full(len(self.moves[part]), may_call), *rows])
        fails_to = 1 - happens
        happens[[number + 1 for number in self.dropped]] = 0
        return self.passage.chain.chances(happens, fails_to)

    def chances(self, *, blamed: bool = True) -> dict[str, np.ndarray]:
        """Return its outputs. If not `blamed`, which is quicker, only each question's own probability is right."""
        passage = self.passage
        figures = self.figures(passage.traces if blamed else ())
        ended = figures[: passage.chain.endings].sum(axis=0)
        chances = {passage.probe: np.maximum(1 - ended, 0) if self.dropped else np.zeros_like(ended)}
        for question in passage.questions:
            yes = _total(figures, question.yes)
            chance = _ratio(yes, yes + _total(figures, question.no))
            chances.update(_blamed(chance, question.causes, figures) if blamed else _unblamed(chance, question.causes))
        return chances


def _total(figures: np.ndarray, measure: Measure) -> np.ndarray:
    return figures[list(measure)].sum(axis=0)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.minimum(np.divide(part, whole, out=np.zeros_like(part), where=whole > 0), 1.0)


def _net_risk(chance: np.ndarray, part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Return 1 - (1 - chance)^(part / whole)."""
    with np.errstate(all="ignore"):
        return np.where((part > 0) & (chance > 0), -np.expm1(np.log1p(-chance) * (part / whole)), 0.0)


def _blamed(
    chance: np.ndarray, causes: Sequence[Sequence[Layer]], figures: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    blames = np.array([_total(figures, [*itertools.chain(*layers[0].blame.values())]) for layers in causes])
    whole = blames.sum(axis=0)
    for layers, blame in zip(causes, blames, strict=True):
        left = _net_risk(chance, blame, whole)
        for layer in layers:
            met = np.maximum(_total(figures, layer.met), blame)
            own = left if layer is layers[-1] else _net_risk(left, met, blame)
            left = _ratio(left, own)
            for name, measure in layer.blame.items():
                yield name, _net_risk(own, _total(figures, measure), blame)


def _unblamed(chance: np.ndarray, causes: Sequence[Sequence[Layer]]) -> Iterator[tuple[str, np.ndarray]]:
    """The first cause gets the whole chance."""
    for layers in causes:
        for layer in layers:
            for position, name in enumerate(layer.blame):
                if position or layers is not causes[0]:
                    yield name, np.zeros_like(chance)
                else:
                    yield name, chance if layer is layers[0] else np.ones_like(chance)
