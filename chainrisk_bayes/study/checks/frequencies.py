"""How often a top event happened in a ledger, with no model, allowing for audits and for trials of one task."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE
from chainrisk_bayes.model.description import TIMED_FACTS, Fact
from chainrisk_bayes.study.checks.observed import YES, Observed
from chainrisk_bayes.study.checks.selection import MOST_JOINT, selects_jointly
from chainrisk_bayes.study.checks.settling import Settling, timed_codes
from chainrisk_bayes.study.estimates import HIGH, LOW

_QUANTILES = 4000
_MOST_UNSETTLED = 0.05  # The share of runs, in strata with no settled row, beyond which a ledger has no figure.
_MOST_FACTS = 200  # Of a top event that only some rows settle.
_SELECTION_LEVEL = 0.01


@dataclass(frozen=True)
class Frequency:
    """A top event's `rate` among runs. `runs` settled it, and are worth `effective` independent ones.

    Nothing is known of the share `unsettled` of all runs, so the interval allows them any rate. `open_runs` do not
    settle the event, as those that were not audited, and the others are weighted to stand for them.
    """

    source: str
    rate: float
    runs: int
    effective: float
    unsettled: float = 0.0
    open_runs: int = 0

    @cached_property
    def draws(self) -> np.ndarray:
        """Evenly spaced quantiles of Jeffreys' posterior."""
        return self._quantiles((np.arange(_QUANTILES) + 0.5) / _QUANTILES)

    @cached_property
    def figures(self) -> dict[str, float]:
        """The rate with its standard deviation and its 90% interval, which always holds it."""
        low, high = self._quantiles(np.array([LOW, HIGH])).tolist()
        mean = (self.rate * self.effective + 0.5) / (self.effective + 1)
        variance = (1 - self.unsettled) ** 2 * mean * (1 - mean) / (self.effective + 2) + self.unsettled**2 / 8
        return {"mean": self.rate, "sd": variance**0.5, "low": min(low, self.rate), "high": max(high, self.rate)}

    def _quantiles(self, levels: np.ndarray) -> np.ndarray:
        from scipy.special import betaincinv

        events = self.rate * self.effective
        settled = betaincinv(events + 0.5, self.effective - events + 0.5, levels)
        unsettled = np.sin(levels * np.pi / 2) ** 2  # Jeffreys' prior.
        return (1 - self.unsettled) * settled + self.unsettled * unsettled


def frequency(
    observed: Observed, settling: Settling, rows: np.ndarray, source: str, *, selected: bool = False
) -> Frequency | None:
    """Return the frequency among these patterns, if they settle the top event. `selected` ledgers count on request."""
    counts = observed.task_counts * observed.natural if selected else observed.fair_counts
    rows = np.flatnonzero(rows & settling.speaks & (counts > 0))
    settled = settling.truth[rows] != EMPTY
    if not settled.any() or (not settled.all() and len(settling.variables) > _MOST_FACTS):
        return None
    strata = _Strata(observed, settling, counts)
    rate, unsettled = strata.estimate(rows, {}, weight=1.0)
    if unsettled > _MOST_UNSETTLED:
        return None
    rate = min(rate / (1 - unsettled), 1.0)
    runs = int(observed.runs.counts[rows[settled]].sum())
    open_runs = int(observed.runs.counts[rows[~settled]].sum())
    return Frequency(source, rate, runs, strata.effective_runs(rows, rate), unsettled, open_runs)


class _Estimate(NamedTuple):
    """The shares of some runs that have the event, and of which nothing is known."""

    rate: float
    unsettled: float


class _Strata:
    """Splits the runs until each stratum settles the event, and weights the strata back to all runs.

    A row counts for a cell only by whether that is filled, never by what it holds: "a or b" is settled by a yes alone,
    so the rows that settle it are no fair sample. Each pattern's influence on the rate gives the rate's variance.
    """

    def __init__(self, observed: Observed, settling: Settling, counts: np.ndarray) -> None:
        self._observed = observed
        self._settling = settling
        self._counts = counts
        self._influence = np.zeros(len(self._counts))
        self._heaviest = 1.0

    def estimate(self, rows: np.ndarray, known: dict[int, int], weight: float) -> _Estimate:
        """Each of the rows stands for `weight` runs, and has the `known` codes in some of the event's variables."""
        truth = self._settling.truth[rows]
        if (truth != EMPTY).all():
            rate = float(np.average(truth == YES, weights=self._counts[rows]))
            self._influence[rows] += weight * ((truth == YES) - rate)
            if self._settling.truth_given(known) == EMPTY:
                self._heaviest = max(self._heaviest, weight)
            return _Estimate(rate, 0.0)
        filled = self._counts[rows] @ (self._settling.cells[rows] != EMPTY)
        filled[list(known)] = 0
        if not filled.any():
            return _Estimate(0.0, 1.0)
        variable = int(filled.argmax())
        codes = self._settling.cells[rows, variable]
        if (codes != EMPTY).all():
            return self._split(rows, codes, known, weight, variable)
        for selector in self._selectors(rows, variable):
            if selector is not None:
                return self._split(rows, selector, known, weight, None)
        return self.estimate(rows[codes != EMPTY], known, weight * self._counts[rows].sum() / filled[variable])

    def _split(
        self, rows: np.ndarray, codes: np.ndarray, known: dict[int, int], weight: float, variable: int | None
    ) -> _Estimate:
        strata = {code: rows[codes == code] for code in np.unique(codes).tolist()}
        if variable is not None:
            self._heaviest = max(self._heaviest, weight)
        estimates = [
            self.estimate(part, known if variable is None else known | {variable: code}, weight)
            for code, part in strata.items()
        ]
        sizes = [self._counts[part].sum() for part in strata.values()]
        rate, unsettled = np.average(estimates, axis=0, weights=sizes).tolist()
        for part, estimate in zip(strata.values(), estimates, strict=True):
            self._influence[part] += weight * (estimate.rate - rate)
        return _Estimate(rate, unsettled)

    def _selectors(self, rows: np.ndarray, variable: int) -> Iterator[np.ndarray | None]:
        """Yield the ways in which the rows that fill a variable may have been chosen, as codes, the likeliest first."""
        filled = self._settling.cells[rows, variable] != EMPTY
        if self._settling.variables[variable] == Fact("true_outcome"):
            # The judge's word goes so closely with the truth that even a choice too mild to show would bias the count.
            words = self._observed.runs.column("outcome")[rows]
            yield words if np.ptp(words) else None
        yield self._selector(rows, filled)
        cells = self._observed.cells[rows]
        counts = self._counts[rows]
        fuller = cells[:, counts @ (cells != EMPTY) > counts @ filled]
        if 1 < fuller.shape[1] <= MOST_JOINT:
            _, fillings = distinct_rows((fuller != EMPTY).astype(np.int8))
            yield distinct_rows(fuller)[1] if selects_jointly(fuller, fillings, filled, counts) else None

    def _selector(self, rows: np.ndarray, filled: np.ndarray) -> np.ndarray | None:
        """Return the codes of the column that best predicts which of these rows are `filled`.

        It is judged where it is filled itself, or any column of the same audit would predict them perfectly.
        """
        from scipy.special import chdtrc

        candidates = []
        for codes in self._possible_selectors(rows, filled):
            shown = codes != EMPTY
            if not shown.any() or not np.ptp(codes[shown]) or filled[shown].all() or not filled[shown].any():
                continue
            counts = self._counts[rows[shown]]
            share = np.average(filled[shown], weights=counts)
            _, value = np.unique(codes[shown], return_inverse=True)
            sizes = np.bincount(value, counts)
            gaps = np.bincount(value, counts * filled[shown]) - sizes * share
            chi_square = float((gaps**2 / sizes).sum() / (share * (1 - share)))
            candidates.append((float(chdtrc(len(sizes) - 1, chi_square)), -chi_square, codes))
        if not candidates:
            return None
        tail, _, codes = min(candidates, key=lambda candidate: candidate[:2])
        return codes if tail < _SELECTION_LEVEL / len(candidates) else None

    def _possible_selectors(self, rows: np.ndarray, filled: np.ndarray) -> Iterator[np.ndarray]:
        yield from self._observed.cells[rows].T
        yield from (calls[rows] for calls in self._observed.calls.values())
        for name in TIMED_FACTS:
            yield timed_codes(self._observed, name)[rows]
        for labels in self._observed.source_labels.values():
            _, source = np.unique(labels[rows], return_inverse=True)
            if np.bincount(source, filled).all():  # A source with no count is dealt with as such.
                yield source

    def effective_runs(self, rows: np.ndarray, rate: float) -> float:
        """Return how many independent runs would give the rate as precisely.

        One imagined event, in the heaviest stratum and in all trials of a task, keeps that from coming out too high
        where events are few.
        """
        counts = self._counts[rows]
        influence = self._influence[rows]
        cases = self._observed.runs.cases[rows]
        tied = cases != NO_CASE
        total = counts.sum()
        by_task = np.bincount(cases[tied], (counts * influence)[tied])
        variance = by_task @ by_task + counts[~tied] @ influence[~tied] ** 2
        sizes = np.bincount(cases[tied], counts[tied])
        size = (sizes @ sizes + counts[~tied].sum()) / total
        heaviest = size * self._heaviest
        imagined = max(rate, 1 - rate) ** 2 * heaviest
        effect = (variance + imagined * heaviest) / (total * rate * (1 - rate) + imagined)
        return float(total / np.clip(effect, 1, heaviest))
