"""The measures of how two nodes fail together, with their intervals."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from chainrisk_bayes.analysis.checking.panel import Panel
from chainrisk_bayes.study.checks.observed import YES
from chainrisk_bayes.study.checks.tails import coincidence, coincidence_tail, design_effect, margins, two_by_twos
from chainrisk_bayes.study.estimates import HIGH, LOW

FEWEST_RUNS, FEWEST_FAILURES = 20, 3
DRAWS = 4000
TOGETHER, APART, UNSHOWN = "fail together", "fail apart", "none shown"
TOO_FEW, NEVER_SEEN = "too few to judge", "never observed together"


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
    def lack(self) -> str | None:
        """Why no number can be given, if that is so."""
        first, second, runs = margins(self.table)
        if not runs:
            return NEVER_SEEN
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

    def judged(self, level: float) -> dict[str, Any]:
        if self.lack:
            return {"verdict": self.lack}
        tail, expected = coincidence_tail(self.tables, self.effect), coincidence(self.tables)[0]
        return {"expected": expected, "tail": tail, "verdict": verdict(self.table[3] > expected, tail, level)}


def verdict(more: bool, tail: float, level: float) -> str:
    return UNSHOWN if tail >= level else TOGETHER if more else APART


def pairs_of(panel: Panel, *, within: bool = False) -> Iterator[Pair]:
    for first, second in combinations(range(len(panel.nodes)), 2):
        kept = (panel.cells[:, first] >= 0) & (panel.cells[:, second] >= 0)
        kept &= panel.strata >= 0 if within else True
        a, b, counts = panel.cells[kept, first] == YES, panel.cells[kept, second] == YES, panel.counts[kept]
        strata = panel.strata[kept] if within else np.zeros(len(counts), int)
        tables, effect = two_by_twos(a, b, counts, strata), 1.0
        if (panel.cases[kept] >= 0).any():
            with_a, with_b, runs = (part[strata] for part in margins(tables))
            effect = design_effect((a - with_a / runs) * (b - with_b / runs), counts, panel.cases[kept])
        yield Pair(first, second, tables, effect)


def measures(tables: np.ndarray) -> dict[str, np.ndarray]:
    """Return each measure of tables of counts or of chances.

    The beta factor is the share of a node's failures that a shock on both would have to cause to give this table, so
    it is 0 under independence. `worth` is the number of independent nodes, as good as these, that fail together as
    seldom as these two do.
    """
    chances = tables / tables.sum(axis=-1, keepdims=True)
    neither, only_second, only_first, both = np.moveaxis(chances, -1, 0)
    first, second = only_first + both, only_second + both
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "ratio": both / (first * second),
            "beta_factor": (1 - (1 - first) * (1 - second) / neither) / ((first + second) / 2),
            "odds_ratio": both * neither / (only_first * only_second),
            "worth": 2 * np.log(both) / np.log(first * second),
        }


def with_intervals(pair: Pair, random: np.random.Generator) -> dict[str, tuple[float, float, float]]:
    """Return each measure as observed, with its 90% interval. An empty cell leaves one end of that open."""
    if pair.lack:
        return {}
    found, drawn = {}, measures(pair.draws(random))
    for name, value in measures(pair.table).items():
        seen, (low, high) = float(value), np.quantile(drawn[name], (LOW, HIGH)).tolist()
        found[name] = seen if np.isfinite(seen) else np.nan, min(low, seen), max(high, seen)
    return found


def ratio_to(pair: Pair, expected: float, random: np.random.Generator) -> tuple[float, float, float]:
    """Return the joint failures over those expected, with the interval that their own count leaves."""
    both, runs = pair.table[3], pair.table.sum()
    shares = random.beta(both / pair.effect + 0.5, (runs - both) / pair.effect + 0.5, DRAWS)
    low, high = np.quantile(shares, (LOW, HIGH)) * runs
    return both / expected, min(low, both) / expected, max(high, both) / expected
