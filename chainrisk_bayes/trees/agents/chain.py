"""An agent's calls as an absorbing Markov chain in arrays, whose last axis is the draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Transition(NamedTuple):
    """From the state `source`, the agent draws `option`, and each of the numbered `inputs` happens or does not.

    It leads to the state `target` with a `row` of `next`, or with no row to the ending `target`.
    """

    source: int
    option: int
    inputs: tuple[tuple[int, bool], ...]
    target: int
    row: int | None


class Trace(NamedTuple):
    """Asks how often a transition leads, by way of only the `kept` ones, to an ending of each of the `classes`."""

    kept: Sequence[bool]
    classes: Sequence[Sequence[int]]


@dataclass(frozen=True, eq=False)
class Chain:
    """It starts in state 0 and row 0. The draw after the last call is a step too."""

    states: int
    rows: int
    options: int
    endings: int
    steps: int
    transitions: Sequence[Transition]

    @property
    def cost(self) -> int:
        """The operations of one pass for one draw."""
        return self.steps * (self.states * self.rows * self.options // 4 + 4 * len(self.transitions))

    @cached_property
    def _taken(self) -> np.ndarray:
        return np.array([each.source * self.options + each.option for each in self.transitions])

    @cached_property
    def _reached(self) -> np.ndarray:
        live = self.states * self.rows
        return np.array(
            [
                live + each.target if each.row is None else each.target * self.rows + each.row
                for each in self.transitions
            ]
        )

    def chances(self, happens: np.ndarray, fails_to: np.ndarray) -> np.ndarray:
        """Return each transition's chance at one step, from each input's chance to happen there, and not to."""
        table = np.concatenate([np.stack([fails_to, happens], axis=1).reshape(-1, happens.shape[1]), happens[:1] ** 0])
        return table[self._factors].prod(axis=1)

    @cached_property
    def _factors(self) -> np.ndarray:
        factors = np.full((len(self.transitions), max(len(each.inputs) for each in self.transitions)), -1)
        for row, each in zip(factors, self.transitions, strict=True):
            row[: len(each.inputs)] = [2 * number + happens for number, happens in each.inputs]
        return factors

    def figures(self, moves: np.ndarray, chances: Sequence[np.ndarray], traces: Sequence[Trace]) -> np.ndarray:
        """Return each ending's chance, each transition's mean number of uses, and then the figures of each trace.

        `moves` goes by draw, row and option, and `chances` by step. A trace has a figure for each transition and class,
        and then one for the start and each class.
        """
        draws = len(moves)
        live = self.states * self.rows
        arrive = _Sums(self._reached, live + self.endings)
        position = np.zeros((live, draws))
        position[0] = 1
        endings = np.zeros((self.endings, draws))
        uses = np.zeros((len(self.transitions), draws))
        chosen = []
        for chance in chances:
            by_draw = np.ascontiguousarray(position.T).reshape(draws, self.states, self.rows)
            chosen.append(np.ascontiguousarray((by_draw @ moves).reshape(draws, -1).T))
            flow = chosen[-1][self._taken] * chance
            uses += flow
            position, ended = np.split(arrive(flow), [live])
            endings += ended
        return np.concatenate([endings, uses, *(self._traced(trace, moves, chances, chosen) for trace in traces)])

    def _traced(
        self, trace: Trace, moves: np.ndarray, chances: Sequence[np.ndarray], chosen: Sequence[np.ndarray]
    ) -> np.ndarray:
        """The backward pass of the forward–backward algorithm."""
        draws = len(moves)
        count = len(trace.classes)
        live = self.states * self.rows
        leave = _Sums(self._taken, self.states * self.options)
        ahead = np.zeros((live + self.endings, count, draws))
        for number, endings in enumerate(trace.classes):
            ahead[live + np.array(endings), number] = 1
        kept = np.array(trace.kept)[:, None]
        found = np.zeros((len(self.transitions), count, draws))
        for chance, choice in zip(reversed(chances), reversed(chosen), strict=True):
            through = (kept * chance)[:, None] * ahead[self._reached]
            found += choice[self._taken, None] * through
            by_option = leave(through).reshape(self.states, self.options, count, draws).transpose(3, 1, 0, 2)
            by_row = moves @ np.ascontiguousarray(by_option).reshape(draws, self.options, -1)
            ahead[:live] = (
                by_row.reshape(draws, self.rows, self.states, count).transpose(2, 1, 3, 0).reshape(live, count, -1)
            )
        return np.concatenate([found.reshape(-1, draws), ahead[0]])


class _Sums:
    """Adds each row of an array into its place among so many."""

    def __init__(self, places: np.ndarray, size: int) -> None:
        from scipy.sparse import csr_array

        count = len(places)
        self._matrix = csr_array((np.ones(count), (places, np.arange(count))), shape=(size, count))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        sums: np.ndarray = self._matrix @ values.reshape(len(values), -1)
        return sums.reshape(-1, *values.shape[1:])
