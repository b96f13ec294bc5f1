"""All the copies of a stage as one draw, with a way for each answer to what is asked of them."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.exact.diagram import Exit, StateDiagram
from chainrisk_bayes.exact.fan_sums import Arithmetic, Sort, Spread, Summary, Sums, Voters
from chainrisk_bayes.exact.network import Event
from chainrisk_bayes.exact.rules import CORRECT, WRONG, Work
from chainrisk_bayes.model.covariates import Covariate

MOST_TALLIES = 1000  # Each is met with each of the voter's other tallies.

type Answers = tuple[Hashable, ...]  # One for each question that is asked.


class Window(NamedTuple):
    """The counts of votes that a voter tells apart: `size` of them, above one that rests on the fan's width."""

    size: int
    floor: Callable[[int], int]

    def votes(self, count: int, width: int) -> int:
        return min(max(count - self.floor(width), 0), self.size)

    def cuts(self, width: int) -> range:
        floor = self.floor(width)
        return range(max(floor, 0) + 1, min(floor + self.size, width) + 1)


class Copy(NamedTuple):
    """One way that a copy can go. Its `output` and its defect are left out where they are not counted."""

    bits: int
    output: Work
    has_defect: bool


class Together(NamedTuple):
    """One way that all the copies can go. A count stands for all those that no question tells from it."""

    bits: int
    correct: int
    wrong: int
    defects: int


@dataclass(frozen=True)
class Copies:
    """One copy's `diagram`, with a `Copy` for each of its endings, and what is counted over all of them."""

    name: str
    diagram: StateDiagram
    endings: Sequence[Copy]
    windows: Sequence[Window]
    counts_defects: bool
    answers: Callable[[Together, int], Answers]  # Also takes the width.

    def chances[T](
        self, arithmetic: Arithmetic[T], ways: Callable[[Event], Sequence[T]], widths: Sequence[int]
    ) -> Iterator[dict[Answers, T]]:
        """Yield, for each width, the chance of each of the answers that can be given."""
        sums = Sums(arithmetic, self.name)
        of_copy = self._of_one(arithmetic, ways)

        def spread(belongs: Callable[[Copy], bool]) -> Spread[T]:
            return sums.total({self._summary(copy): chance} for copy, chance in of_copy if belongs(copy))

        voters = sums.voters(
            spread(lambda copy: copy.output == CORRECT),
            spread(lambda copy: copy.output == WRONG),
            spread(lambda copy: copy.output not in (CORRECT, WRONG)),
        )
        flawed = Sort(spread(lambda copy: copy.has_defect))
        sound = Sort(spread(lambda copy: not copy.has_defect))
        one = arithmetic.constant(1.0)
        for width in widths:
            classes = _by_defects(sums, width, flawed, sound) if self.counts_defects else self._by(sums, width, voters)
            terms: dict[Answers, list[tuple[T, T]]] = {}
            for together, chance in classes:
                terms.setdefault(self.answers(together, width), []).append((chance, one))
            yield {answers: arithmetic.dot(own) for answers, own in terms.items()}

    def _summary(self, copy: Copy) -> Summary:
        """Only one count at a time is had by the binomial theorem, so beside the defects the votes are carried."""
        if self.counts_defects:
            return Summary(copy.bits, int(copy.output == CORRECT), int(copy.output == WRONG))
        return Summary(copy.bits)

    def _of_one[T](self, arithmetic: Arithmetic[T], ways: Callable[[Event], Sequence[T]]) -> list[tuple[Copy, T]]:
        (layer,) = self.diagram.layers
        one = arithmetic.constant(1.0)
        flows = {layer.roots[0]: [(one, one)]}
        endings = []
        for number, node in reversed(list(enumerate(layer.nodes))):
            mass = arithmetic.dot(flows.pop(number))
            if isinstance(node, Exit):
                endings.append((self.endings[node.state], mass))
            else:
                for child, way in zip(node.children, ways(node.event), strict=True):
                    flows.setdefault(child, []).append((mass, way))
        return endings

    def _by[T](self, sums: Sums[T], width: int, voters: Voters[T]) -> Iterator[tuple[Together, T]]:
        """Yield the chances by the counts of votes, of which there is one class if no voter follows."""
        if not self.windows:
            for summary, chance in sums.product([(voters.every, width)]).items():
                yield Together(summary.bits, 0, 0, 0), chance
            return
        cuts = sorted({0, width + 1}.union(*(window.cuts(width) for window in self.windows)))
        spans = list(itertools.starmap(range, itertools.pairwise(cuts)))
        tallies = 0
        for correct, wrong in itertools.product(spans, spans):
            can_fill = bool(voters.stopped.spread) or correct[-1] + wrong[-1] >= width
            if correct.start + wrong.start > width or not can_fill:
                continue
            spread = sums.votes(width, voters, correct, wrong)
            tallies += bool(spread)
            if tallies > MOST_TALLIES:
                raise LimitError(
                    f"The voter after {self.name!r} has to tell over {MOST_TALLIES:,} tallies of its `copies` apart, "
                    "for its other candidates are many too. Give each fan a voter of its own, or take fewer copies."
                )
            for summary, chance in spread.items():
                yield Together(summary.bits, correct.start, wrong.start, 0), chance


def _by_defects[T](sums: Sums[T], width: int, flawed: Sort[T], sound: Sort[T]) -> Iterator[tuple[Together, T]]:
    for count in range(width + 1):
        for summary, chance in sums.binomial(width, range(count, count + 1), flawed, sound).items():
            yield Together(*summary, count), chance


@dataclass(frozen=True, eq=False, kw_only=True)
class FanDraw(Event):
    """Its ways are the `answers`. It has one of its `widths`, which a `covariate` picks if they are several."""

    copies: Copies
    answers: Sequence[Answers]
    widths: Sequence[int]
    covariate: Covariate | None

    @property
    def parts(self) -> set[Event]:
        return self.copies.diagram.layers[0].events

    @property
    def covariates(self) -> list[str]:
        return [self.covariate.name] if self.covariate else []

    def widths_at(self, xs: float | np.ndarray) -> np.ndarray:
        assert self.covariate
        return np.rint(self.covariate.values_at(np.asarray(xs))).astype(int)

    def chances[T](
        self, arithmetic: Arithmetic[T], ways: Callable[[Event], Sequence[T]], widths: Mapping[int, T]
    ) -> list[T]:
        """Return the chance of each way. `widths` has a value for each, which is 1 where it holds and else 0."""
        terms: dict[Answers, list[tuple[T, T]]] = {answers: [] for answers in self.answers}
        for holds, chances in zip(widths.values(), self.copies.chances(arithmetic, ways, list(widths)), strict=True):
            for answers, chance in chances.items():
                terms[answers].append((holds, chance))
        return [arithmetic.dot(own) for own in terms.values()]
