"""Finds the cells on which it depends whether another cell is filled, as when only failed runs are audited.

A fit is right under such selection, but a plain count of the filled cells is not.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED

MOST_SELECTORS = 3
MOST_JOINT = 32  # Columns that may select all together.
_SIGNIFICANCE = 0.01
_JOINT_SIGNIFICANCE = 0.001
_MOST_VALUES = 50  # Of one column.


class _Indicators(NamedTuple):
    """The values that may select. Value i is of the column `columns[i]`, in the patterns where `shown[i]`."""

    columns: list[int]
    shown: np.ndarray

    @property
    def critical_value(self) -> float:
        """The chi-squared that is significant, with Bonferroni's correction."""
        return NormalDist().inv_cdf(_SIGNIFICANCE / 2 / max(1, len(self.columns))) ** 2


class Selection:
    """`cells` has a row of codes for each pattern, and `counts` says how many runs show it.

    `assumed` has, for some columns, those that are taken to select them without a test. `unseen` are whole numbers
    that are known of the patterns and stand in no column, so that no count can allow for a choice by them.
    """

    def __init__(
        self,
        cells: np.ndarray,
        counts: np.ndarray,
        assumed: Mapping[int, Sequence[int]] | None = None,
        unseen: Sequence[np.ndarray] = (),
    ) -> None:
        self._unseen = unseen
        self._assumed = assumed or {}
        self._cells = cells
        self._counts = counts.astype(float)
        self._filled = cells != EMPTY
        self._sizes = self._counts @ self._filled
        is_partly_filled = self._filled.any(axis=0) & ~self._filled.all(axis=0)
        self._partly_filled = np.flatnonzero(is_partly_filled).tolist()
        self._known_selectors: dict[int, frozenset[int] | None] = {}
        self._searched: dict[Hashable, frozenset[int] | None] = {}

    def behind(self, columns: set[int]) -> set[int] | None:
        """Return the columns that select these, and those that select them in turn; None if they are too many."""
        selectors: set[int] = set()
        pending = list(columns)
        while pending:
            direct = self._selectors(pending.pop())
            if direct is None:
                return None
            pending += direct - selectors
            selectors |= direct
        return selectors if len(selectors) <= MOST_JOINT + MOST_SELECTORS else None

    def _selectors(self, column: int) -> frozenset[int] | None:
        if column not in self._partly_filled:
            return frozenset()
        if column not in self._known_selectors:
            # The columns of one audit are filled alike, and are searched once.
            alike = (np.packbits(self._filled[:, column]).tobytes(), *self._assumed.get(column, ()))
            if alike not in self._searched:
                self._searched[alike] = self._search(column)
            self._known_selectors[column] = self._searched[alike]
        return self._known_selectors[column]

    def _search(self, column: int) -> frozenset[int] | None:
        """Runs are chosen by what is known of more of them. Where no few such columns tell how, all are taken."""
        fuller = np.flatnonzero(self._sizes > self._sizes[column]).tolist()
        assumed = [other for other in self._assumed.get(column, ()) if other in fuller]
        is_fuller = np.isin(self._indicators.columns, fuller)
        is_suspect = self._marginal_statistics[column] > self._indicators.critical_value
        selectors = self._stepwise(column, assumed, np.flatnonzero(is_fuller if assumed else is_fuller & is_suspect))
        if len(fuller) <= MOST_JOINT and (selectors is None or self._leaves_choice(column, selectors, fuller)):
            selectors = fuller
        if selectors is not None:
            selectors = self._stepwise(column, selectors, np.flatnonzero(~is_fuller & is_suspect))
        if selectors is None or self._is_chosen_by_unseen(column, selectors):
            return None
        return frozenset(selectors)

    def _is_chosen_by_unseen(self, column: int, selectors: list[int]) -> bool:
        for numbers in self._unseen:
            _, strata = distinct_rows(np.column_stack([self._cells[:, selectors], numbers >= 0]))
            if selects_jointly(numbers[:, None], strata, self._filled[:, column], self._counts):
                return True
        return False

    def _stepwise(self, column: int, known: list[int], indicators: np.ndarray) -> list[int] | None:
        """Add the strongest selector, and then look for what is left within its values."""
        selectors = list(known)
        while len(indicators):
            if selectors:
                _, strata = distinct_rows(self._cells[:, selectors])
                statistics = np.array([self._stratified_statistic(strata, each, column) for each in indicators])
            else:
                statistics = self._marginal_statistics[column][indicators]
            is_significant = statistics > self._indicators.critical_value
            if not is_significant.any():
                break
            if len(selectors) - len(known) == MOST_SELECTORS:
                return None
            selectors.append(self._indicators.columns[indicators[statistics.argmax()]])
            indicators = indicators[is_significant]
        return selectors

    def _leaves_choice(self, column: int, selectors: list[int], fuller: list[int]) -> bool:
        _, strata = distinct_rows(np.column_stack([self._cells[:, selectors], self._filled[:, fuller]]))
        return selects_jointly(self._cells[:, fuller], strata, self._filled[:, column], self._counts)

    @cached_property
    def _indicators(self) -> _Indicators:
        columns = []
        shown = []
        for column, codes in enumerate(self._cells.T):
            for code in _codes_to_try(codes):
                columns.append(column)
                shown.append(codes == code)
        return _Indicators(columns, np.array(shown, bool).reshape(len(columns), len(self._counts)))

    @cached_property
    def _marginal_statistics(self) -> dict[int, np.ndarray]:
        """Test every indicator against every partly filled column at once, by products of matrices."""
        columns, shown = self._indicators
        weighted = self._filled[:, self._partly_filled] * self._counts[:, None]
        excess, variance = _association(
            runs=self._sizes[columns, None],
            shown=(shown @ self._counts)[:, None],
            filled=(self._filled.T @ weighted)[columns],
            both=shown @ weighted,
        )
        return dict(zip(self._partly_filled, _chi_squared(excess, variance).T, strict=True))

    def _stratified_statistic(self, strata: np.ndarray, indicator: int, column: int) -> float:
        """Return the Cochran–Mantel–Haenszel statistic."""
        weights = self._counts * self._filled[:, self._indicators.columns[indicator]]
        shown = self._indicators.shown[indicator]
        filled = self._filled[:, column]
        excess, variance = _association(
            runs=np.maximum(np.bincount(strata, weights), 1),
            shown=np.bincount(strata, weights * shown),
            filled=np.bincount(strata, weights * filled),
            both=np.bincount(strata, weights * (shown & filled)),
        )
        return float(_chi_squared(excess.sum(), variance.sum()))


def selects_jointly(cells: np.ndarray, strata: np.ndarray, filled: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether whole rows of `cells` predict which are `filled`, within strata, as when judges disagree.

    It is Pearson's test, with Haldane's variance for sparse tables and Satterthwaite's scaling.
    """
    from scipy.special import chdtrc

    first, group = distinct_rows(np.column_stack([strata, cells]))
    runs = np.bincount(group, counts)
    share = (np.bincount(strata, counts * filled) / np.maximum(np.bincount(strata, counts), 1e-300))[strata[first]]
    variances = runs * share * (1 - share)
    is_open = variances > 1e-9
    freedom = is_open.sum() - len(np.unique(strata[first][is_open]))
    if not freedom:
        return False
    gaps = np.bincount(group, counts * filled) - runs * share
    statistic = (gaps[is_open] ** 2 / variances[is_open]).sum()
    kurtosis = (1 - 6 * share * (1 - share))[is_open] / variances[is_open]
    scale = 1 + max(kurtosis.sum(), 0) / (2 * freedom)
    return bool(chdtrc(freedom / scale, statistic / scale) < _JOINT_SIGNIFICANCE)


def _codes_to_try(codes: np.ndarray) -> np.ndarray:
    """Return the codes in a column. Of two, either tells all."""
    present = np.flatnonzero(np.bincount(codes[codes != EMPTY] - SKIPPED)) + SKIPPED  # SKIPPED is the lowest code.
    return present[1:] if len(present) <= 2 else present[:_MOST_VALUES]


def _association(
    runs: np.ndarray, shown: np.ndarray, filled: np.ndarray, both: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for two-by-two tables, the count of `both` beyond what independence gives, and its variance."""
    expected = shown * filled / runs
    return both - expected, expected * (1 - shown / runs) * (1 - filled / runs)


def _chi_squared(excess: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """With Yates's correction for continuity."""
    return np.maximum(np.abs(excess) - 0.5, 0) ** 2 / np.maximum(variance, 1e-9)
