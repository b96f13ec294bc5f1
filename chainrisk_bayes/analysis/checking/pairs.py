"""The measures of how two nodes fail together, with their intervals."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.checking.panel import Panel
from chainrisk_bayes.study.checks.observed import YES
from chainrisk_bayes.study.checks.tails import coincidence, coincidence_tail, design_effect, margins, two_by_twos
from chainrisk_bayes.study.estimates import HIGH, LOW

FEWEST_RUNS = 20
FEWEST_FAILURES = 3
DRAWS = 4000
BOTH = 3  # The cell of a two-by-two table in which both nodes fail.

TOGETHER = "fail together"
APART = "fail apart"
NONE_SHOWN = "none shown"
TOO_FEW = "too few to judge"
NEVER_OBSERVED = "never observed together"


class Interval(NamedTuple):
    """A measure as observed, with its 90% interval."""

    value: float
    low: float
    high: float


class Judgement(TypedDict):
    """A pair's association, and where there is one, the joint failures expected and the tail of those observed."""

    verdict: str
    expected: NotRequired[float]
    tail: NotRequired[float]


@dataclass(frozen=True)
class Pair:
    """`tables` has a row for each stratum: runs where neither failed, only the second, only the first, and both."""

    first: int
    second: int
    tables: np.ndarray
    effect: float

    @property
    def table(self) -> np.ndarray:
        return self.tables.sum(axis=0)

    @property
    def runs(self) -> float:
        return self.table.sum()

    @property
    def both(self) -> float:
        return self.table[BOTH]

    @property
    def lack(self) -> str | None:
        """Why no number can be given, if that is so."""
        first, second, runs = margins(self.table)
        if not runs:
            return NEVER_OBSERVED
        if runs / self.effect < FEWEST_RUNS or min(first, second, runs - first, runs - second) < FEWEST_FAILURES:
            return TOO_FEW
        if len(self.tables) > 1:  # Only strata in which both nodes vary say anything.
            first, second, runs = margins(self.tables)
            least = np.min([first, second, runs - first, runs - second], axis=0)
            return TOO_FEW if least.sum() < FEWEST_FAILURES else None
        return None

    def draws(self, random: np.random.Generator) -> np.ndarray:
        """Return draws (rows) of the four chances, from Jeffreys' prior."""
        return random.dirichlet(self.table / self.effect + 0.5, DRAWS)

    def judged(self, level: float) -> Judgement:
        if self.lack:
            return {"verdict": self.lack}
        tail = coincidence_tail(self.tables, self.effect)
        expected, _ = coincidence(self.tables)
        return {"expected": expected, "tail": tail, "verdict": association(self.both > expected, tail, level)}


def association(more: bool, tail: float, level: float) -> str:
    if tail >= level:
        return NONE_SHOWN
    return TOGETHER if more else APART


def pairs_of(panel: Panel, *, within: bool = False) -> Iterator[Pair]:
    for first, second in combinations(range(len(panel.nodes)), 2):
        kept = (panel.cells[:, first] >= 0) & (panel.cells[:, second] >= 0)
        if within:
            kept &= panel.strata >= 0
        first_failed = panel.cells[kept, first] == YES
        second_failed = panel.cells[kept, second] == YES
        counts = panel.counts[kept]
        strata = panel.strata[kept] if within else np.zeros(len(counts), int)
        tables = two_by_twos(first_failed, second_failed, counts, strata)
        effect = 1.0
        if (panel.cases[kept] >= 0).any():
            first_failures, second_failures, runs = (margin[strata] for margin in margins(tables))
            products = (first_failed - first_failures / runs) * (second_failed - second_failures / runs)
            effect = design_effect(products, counts, panel.cases[kept])
        yield Pair(first, second, tables, effect)


def pair_frame(
    panel: Panel, pairs: Sequence[Pair], rows: Sequence[Mapping[str, object]], columns: list[str]
) -> pd.DataFrame:
    names = [(panel.nodes[pair.first], panel.nodes[pair.second]) for pair in pairs]
    return pd.DataFrame(rows, pd.MultiIndex.from_tuples(names, names=["first", "second"]), columns)


def measures(tables: np.ndarray) -> dict[str, np.ndarray]:
    """Return each measure of tables of counts or of chances.

    The beta factor is the share of a node's failures that a shock on both would have to cause to give this table, so
    it is 0 under independence. `worth` is the number of independent nodes, as good as these, that fail together as
    seldom as these two do.
    """
    chances = tables / tables.sum(axis=-1, keepdims=True)
    neither, only_second, only_first, both = np.moveaxis(chances, -1, 0)
    first = only_first + both
    second = only_second + both
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "ratio": both / (first * second),
            "beta_factor": (1 - (1 - first) * (1 - second) / neither) / ((first + second) / 2),
            "odds_ratio": both * neither / (only_first * only_second),
            "worth": 2 * np.log(both) / np.log(first * second),
        }


def with_intervals(pair: Pair, random: np.random.Generator) -> dict[str, Interval]:
    """Return each measure as observed, with its 90% interval. An empty cell leaves one end of that open."""
    if pair.lack:
        return {}
    drawn = measures(pair.draws(random))
    intervals = {}
    for name, measure in measures(pair.table).items():
        observed = float(measure)
        low, high = np.quantile(drawn[name], (LOW, HIGH)).tolist()
        value = observed if np.isfinite(observed) else np.nan
        intervals[name] = Interval(value, min(low, observed), max(high, observed))
    return intervals


def ratio_to(pair: Pair, expected: float, random: np.random.Generator) -> Interval:
    """Return the joint failures over those expected, with the interval that their own count leaves."""
    both = pair.both
    shares = random.beta(both / pair.effect + 0.5, (pair.runs - both) / pair.effect + 0.5, DRAWS)
    low, high = np.quantile(shares, (LOW, HIGH)) * pair.runs
    return Interval(both / expected, min(low, both) / expected, max(high, both) / expected)
