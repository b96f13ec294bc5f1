"""What the run ledgers of two results show of a top event on each task, and which tasks they have in common."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE, case_digests
from chainrisk_bayes.study.checks.evidence import RunEvidence
from chainrisk_bayes.study.checks.observed import YES
from chainrisk_bayes.study.checks.tails import coincidence_tail, two_by_twos

_MOST_OPEN = 0.05  # The share of runs that may leave the event open, whatever chose them.
_LEAST_SHARED = 0.1  # Of either's tasks. With fewer in common the ledgers are of other work, as two weeks' logs are.
_LEVEL = 0.01


class Tally:
    """One result's real runs of each task, by the digest of its `case`. Injected runs are no trials."""

    def __init__(self, runs: RunEvidence, top: str) -> None:
        self._observed = runs.observed
        self._own_count = runs.own_counts.get(top)
        settling = runs.settlings[top]
        self._happened = settling.truth == YES
        self._is_settled = settling.truth != EMPTY
        self._weights = runs.observed.fair_counts * (settling.speaks | ~self._is_settled.any())

    @cached_property
    def shows_event(self) -> bool:
        """Whether the rows that settle the event can stand for their tasks, which those of an audit cannot."""
        if self._own_count is None:
            return False
        is_open = ~self._is_settled
        if self._weights @ is_open <= _MOST_OPEN * self._weights.sum():
            return True
        is_unaudited = is_open & (self._observed.deliveries != EMPTY)
        share = self._weights @ self._happened / (self._weights @ self._is_settled)
        return not self._weights @ is_unaudited and math.isclose(share, self._own_count.pooled.rate)

    @property
    def is_uneven(self) -> bool:
        """Whether tasks were tried again by how they fared, in a way that leaves no trial known to be the first."""
        tries = self._observed.tries
        return bool(tries and tries.uneven and not tries.stopped)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The tasks with a result: `events` in `trials`, their `rate`, and the share of `runs` that leave it `open`."""
        is_real = self._observed.natural & self._observed.unselected
        counts = self._observed.runs.counts * is_real
        has_result = self._is_settled | ((self._observed.deliveries != EMPTY) & (not self.shows_event))
        columns = {
            "runs": counts,
            "trials": counts * self._is_settled,
            "events": counts * self._happened,
            "weight": self._weights,
            "settled": self._weights * self._is_settled,
            "happened": self._weights * self._happened,
            "results": self._weights * (has_result | ~has_result.any()),
        }
        sums = pd.DataFrame(columns).groupby(self._observed.runs.cases).sum().drop(NO_CASE, errors="ignore")
        sums.index = pd.Index(self._observed.runs.case_names, dtype=object)[sums.index]
        sums = sums[sums["results"] > 0]
        shares = {"rate": sums["happened"] / sums["settled"], "open": 1 - sums["settled"] / sums["weight"]}
        return sums[["runs", "trials", "events"]].assign(**shares)

    @cached_property
    def numbering(self) -> tuple[str, ...]:
        """The tasks in order, if each has one run and their ids only count up from 0 or 1."""
        names = set(self._observed.runs.case_names)
        if not names or self.table["runs"].max() > 1:
            return ()
        first = 0 if names.issuperset(case_digests(["0"])) else 1
        if not names.issuperset(case_digests([str(first + len(names) - 1)])):
            return ()
        numbers = case_digests(map(str, range(first, first + len(names))))
        return numbers if names.issuperset(numbers) else ()

    @cached_property
    def is_sorted(self) -> bool:
        """Whether numbered rows have all their events in one block, and too many for that to be chance."""
        rates = self.table["rate"].reindex(self.numbering).dropna().to_numpy()
        switches = np.count_nonzero(np.diff(rates))
        return bool(0 < switches <= 2 and 2 * switches < rates.sum() * (1 - rates.mean()))


@dataclass(frozen=True, eq=False)
class Matching:
    """The tasks of a baseline and of a new result."""

    before: Tally
    after: Tally

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The tasks of both, with each one's columns as NAME_before and NAME_after."""
        return self.before.table.add_suffix("_before").join(self.after.table.add_suffix("_after"), how="inner")

    @cached_property
    def dropped(self) -> pd.DataFrame:
        return self.before.table.drop(self.pairs.index)

    @cached_property
    def added(self) -> pd.DataFrame:
        return self.after.table.drop(self.pairs.index)

    @property
    def shows_event(self) -> bool:
        return self.before.shows_event and self.after.shows_event

    @property
    def shares_tasks(self) -> bool:
        return len(self.pairs) >= max(1, _LEAST_SHARED * min(len(self.before.table), len(self.after.table)))

    @property
    def is_sorted(self) -> bool:
        return self.before.is_sorted and self.after.is_sorted

    @cached_property
    def may_be_row_numbers(self) -> bool:
        """Whether both only number their rows. Many suites number their tasks too, but then the results go together."""
        if not (self.before.numbering and self.after.numbering):
            return False
        if self.is_sorted or not self.shows_event:
            return True
        first, second = (self.pairs[column].to_numpy(int) for column in ("events_before", "events_after"))
        return coincidence_tail(two_by_twos(first, second, np.ones(len(first)), 0 * first)) > _LEVEL

    @property
    def is_by_row_numbers(self) -> bool:
        """Pairs of unrelated runs give the right change too, so row numbers matter only where some would be lost."""
        return self.may_be_row_numbers and self.before.numbering != self.after.numbering

    @cached_property
    def is_selected(self) -> bool:
        """Whether the dropped tasks had fared otherwise than the rest, as when only failures are run again."""
        rates = self.before.table["rate"]
        is_dropped = ~rates.index.isin(self.pairs.index)
        is_hard = (rates > rates.mean()).to_numpy()
        return coincidence_tail(two_by_twos(is_dropped, is_hard, np.ones(len(rates)), 0 * is_hard)) < _LEVEL
