"""The chances of what many like copies do together, from those of one.

A `Spread` gives the chance of each summary of some copies. The product of two is that of both groups together, so N
copies are an Nth power, and counting those of one sort is the binomial theorem. Nothing is subtracted. Coefficients and
powers are taken together, since apart they overflow and underflow from about a thousand copies.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from chainrisk_bayes.errors import LimitError

MOST_PRODUCTS = 5_000_000
MOST_THAT_CAN_STOP = 1024  # Under a voter. The binomial coefficients of more do not fit a float.
_BLOCK = 32  # Terms that share one power. Their coefficients differ by at most the width to this power.
_DIRECT = 256  # Up to this degree a product of powers is safe as it stands.


class Arithmetic[T](NamedTuple):
    """Sums of products, and constants, as values of a circuit or as plain numbers."""

    dot: Callable[[list[tuple[T, T]]], T]
    constant: Callable[[float], T]


class Summary(NamedTuple):
    """Of some copies: a bit for each thing that any of them did, and their votes where those are carried along."""

    bits: int = 0
    correct: int = 0
    wrong: int = 0


type Spread[T] = dict[Summary, T]
type _Powers[T] = Sequence[tuple[Sort[T], int]]


class Sort[T]:
    """Some of the ways that one copy can go, with the powers that have been taken of them."""

    def __init__(self, spread: Spread[T]) -> None:
        self.spread = spread
        self.powers = [spread]  # From the first.


class Voters[T](NamedTuple):
    """The copies by their output, and the sorts that these make together."""

    correct: Sort[T]
    wrong: Sort[T]
    stopped: Sort[T]
    not_correct: Sort[T]
    not_wrong: Sort[T]
    every: Sort[T]


def _log_comb(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1) if 0 < k < n else 0.0


def _within(counts: range, least: int, most: int) -> range:
    return range(max(counts.start, least), min(counts.stop, most + 1))


class Sums[T]:
    """Sums over the copies of the node `name`."""

    def __init__(self, arithmetic: Arithmetic[T], name: str) -> None:
        self._arithmetic = arithmetic
        self._name = name
        self._products = 0
        self._one = self._constant(1.0)

    def _constant(self, value: float) -> Spread[T]:
        return {Summary(): self._arithmetic.constant(value)}

    def _dot(self, *pairs: tuple[Spread[T], Spread[T]]) -> Spread[T]:
        terms: dict[tuple[int, int, int], list[tuple[T, T]]] = {}
        for first, second in pairs:
            self._products += len(first) * len(second)
            if self._products > MOST_PRODUCTS:
                raise LimitError(
                    f"The `copies` of {self._name!r} need over {MOST_PRODUCTS:,} terms for an exact answer. Take fewer "
                    "copies or widths, or leave its column `defects` out of the ledger. `simulate` has no such limit."
                )
            for (bits, correct, wrong), a in first.items():
                for (more_bits, more_correct, more_wrong), b in second.items():
                    terms.setdefault((bits | more_bits, correct + more_correct, wrong + more_wrong), []).append((a, b))
        return {Summary(*key): self._arithmetic.dot(own) for key, own in terms.items()}

    def total(self, spreads: Iterable[Spread[T]]) -> Spread[T]:
        return self._dot(*((spread, self._one) for spread in spreads))

    def _power(self, sort: Sort[T], exponent: int) -> Spread[T]:
        while len(sort.powers) < exponent:
            sort.powers.append(self._dot((sort.powers[-1], sort.spread)))
        return sort.powers[exponent - 1] if exponent else self._one

    def product(self, powers: _Powers[T], log_factor: float = 0.0) -> Spread[T]:
        """Return a product of powers and a factor. A long one is the square of its root, which is never as extreme."""
        if sum(exponent for _, exponent in powers) <= _DIRECT:
            value = self._constant(math.exp(log_factor))
        else:
            root = self.product([(sort, exponent // 2) for sort, exponent in powers], log_factor / 2)
            value = self._dot((root, root))
            powers = [(sort, exponent % 2) for sort, exponent in powers]
        for sort, exponent in powers:
            if exponent:
                value = self._dot((value, self._power(sort, exponent)))
        return value

    def binomial(
        self, n: int, counts: range, sort: Sort[T], rest: Sort[T], beside: _Powers[T] = (), log_factor: float = 0.0
    ) -> Spread[T]:
        """Return where the number of `n` copies that are of a `sort` is among `counts`, by Horner's rule in blocks."""
        counts = _within(counts, 0 if rest.spread else n, n if sort.spread else 0)
        blocks = []
        for first in counts[::_BLOCK]:
            last = min(first + _BLOCK, counts.stop) - 1
            block = self._one
            ratio = 1.0
            for count in range(first + 1, last + 1):
                ratio *= (n - count + 1) / count
                block = self._dot((block, rest.spread), (self._power(sort, count - first), self._constant(ratio)))
            shared = self.product([(sort, first), (rest, n - last), *beside], log_factor + _log_comb(n, first))
            blocks.append((shared, block))
        return self._dot(*blocks)

    def voters(self, correct: Spread[T], wrong: Spread[T], stopped: Spread[T]) -> Voters[T]:
        unions = ([correct], [wrong], [stopped], [wrong, stopped], [correct, stopped], [correct, wrong, stopped])
        return Voters(*(Sort(self.total(spreads)) for spreads in unions))

    def votes(self, n: int, voters: Voters[T], correct: range, wrong: range) -> Spread[T]:
        """Return where the numbers of correct and of wrong outputs among `n` copies lie in these ranges."""
        correct = _within(correct, 0, n if voters.correct.spread else 0)
        wrong = _within(wrong, 0, n if voters.wrong.spread else 0)
        if not voters.stopped.spread:
            counts = _within(wrong, n - correct.stop + 1, n - correct.start)
            return self.binomial(n, counts, voters.wrong, voters.correct)
        if wrong.start == 0 and wrong.stop > n - correct.start:
            return self.binomial(n, correct, voters.correct, voters.not_correct)
        if correct.start == 0 and correct.stop > n - wrong.start:
            return self.binomial(n, wrong, voters.wrong, voters.not_wrong)
        if correct == wrong and correct.start == 0 and len(correct) > 1:
            return self._both_under(n, len(correct), voters)
        sides = [(correct, voters.correct), (wrong, voters.wrong)]
        (few, outer), (many, inner) = sorted(sides, key=lambda side: len(side[0]))
        return self.total(
            self.binomial(n - count, many, inner, voters.stopped, [(outer, count)], _log_comb(n, count))
            for count in few
        )

    def _both_under(self, n: int, k: int, voters: Voters[T]) -> Spread[T]:
        """Return where fewer than `k` are correct and fewer than `k` wrong, in `k` steps and not in its square.

        Each step adds a copy and raises the bound by one. All that was under the bound stays so, and is joined by what
        was just at it, if the new copy is of another sort.
        """
        if n > MOST_THAT_CAN_STOP:
            raise LimitError(
                f"{self._name!r} has {n:,} `copies` that can stop, before a voter; the limit for an exact answer is "
                f"{MOST_THAT_CAN_STOP:,}. Take fewer, or leave out its `timeout` and `on_unrecovered`."
            )
        scale = math.exp(_log_comb(n, k) / 2)  # Moved from the large factor of each term to its small one.
        stops = [self._constant(scale)]
        for _ in range(n - k):
            stops.append(self._dot((stops[-1], voters.stopped.spread)))
        correct_at_bound = self._at_bound(k, scale, stops, voters.correct, voters.wrong)
        wrong_at_bound = self._at_bound(k, scale, stops, voters.wrong, voters.correct)
        under: Spread[T] = {}
        for (only_correct, both), (only_wrong, _) in zip(correct_at_bound, wrong_at_bound, strict=True):
            under = self._dot(
                (under, voters.every.spread),
                (only_correct, voters.not_correct.spread),
                (only_wrong, voters.not_wrong.spread),
                (both, voters.stopped.spread),
            )
        return under

    def _at_bound(
        self, k: int, scale: float, stops: Sequence[Spread[T]], sort: Sort[T], other: Sort[T]
    ) -> Iterator[tuple[Spread[T], Spread[T]]]:
        """Yield, for each bound below `k`, where a sort is at it with the other under it, and where both are at it."""
        rest = len(stops) - 1  # The copies that are not of the sort, the same number at each bound.
        of_sort = self._constant(1 / scale)
        of_other = self._one
        fewer: Spread[T] = {}
        for bound in range(k):
            as_many = self._dot((of_other, stops[rest - bound])) if bound <= rest else {}
            yield self._dot((of_sort, fewer)), self._dot((of_sort, as_many))
            fewer = self.total([fewer, as_many])
            of_sort = self._times(of_sort, sort, (rest + bound + 1) / (bound + 1))
            of_other = self._times(of_other, other, (rest - bound) / (bound + 1)) if bound < rest else {}

    def _times(self, spread: Spread[T], sort: Sort[T], factor: float) -> Spread[T]:
        return self._dot((self._dot((spread, sort.spread)), self._constant(factor)))
