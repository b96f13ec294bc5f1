"""Finds the cells on which it depends whether another cell is filled, as when only failed runs are audited.

A fit is right under such selection, but a plain count of the filled cells is not.
"""

from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED

MOST_SELECTORS = 3
_SIGNIFICANCE = 0.01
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
    """`cells` has a row of codes for each pattern, and `counts` says how many runs show it."""

    def __init__(self, cells: np.ndarray, counts: np.ndarray) -> None:
        self._cells = cells
        self._counts = counts.astype(float)
        self._filled = cells != EMPTY
        is_partly_filled = self._filled.any(axis=0) & ~self._filled.all(axis=0)
        self._partly_filled = np.flatnonzero(is_partly_filled).tolist()
        self._known_selectors: dict[int, frozenset[int] | None] = {}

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
        return selectors if len(selectors) <= 2 * MOST_SELECTORS else None

    def _selectors(self, column: int) -> frozenset[int] | None:
        if column not in self._partly_filled:
            return frozenset()
        known = self._known_selectors
        if column not in known:
            filled = self._filled[:, column]
            filled_alike = (other for other in known if np.array_equal(self._filled[:, other], filled))
            twin = next(filled_alike, None)
            known[column] = self._stepwise(column) if twin is None else known[twin]
        return known[column]

    def _stepwise(self, column: int) -> frozenset[int] | None:
        """Take the strongest selector, and then look for what is left within its values."""
        selectors: list[int] = []
        statistics = self._marginal_statistics[column]
        while True:
            significant = np.flatnonzero(statistics > self._indicators.critical_value).tolist()
            if not significant:
                return frozenset(selectors)
            if len(selectors) == MOST_SELECTORS:
                return None
            selectors.append(self._indicators.columns[int(statistics.argmax())])
            _, strata = distinct_rows(self._cells[:, selectors])
            statistics = np.zeros(len(statistics))
            for indicator in significant:
                statistics[indicator] = self._stratified_statistic(strata, indicator, column)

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
            runs=(self._counts @ self._filled)[columns, None],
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
