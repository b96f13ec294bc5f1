"""Finds the cells on which it depends whether another cell is filled, as when only failed runs are audited.

A fit is right under such selection, but a plain count of the filled cells is not.
"""

from statistics import NormalDist

import numpy as np

from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.ledger.evidence import EMPTY

MOST_SELECTORS = 3
_LEVEL = 0.01


class Selection:
    """`cells` has a row of codes for each pattern, and `counts` says how many runs show it."""

    def __init__(self, cells: np.ndarray, counts: np.ndarray) -> None:
        self._cells, self._counts = cells, counts.astype(float)
        self._direct: dict[int, frozenset[int] | None] = {}
        self._filled = cells != EMPTY
        self._partial = np.flatnonzero(~self._filled.all(axis=0) & self._filled.any(axis=0)).tolist()
        self._column_of: list[int] = []
        if self._partial:
            self._screen()

    def behind(self, columns: set[int]) -> set[int] | None:
        """Return the columns that select these, and those that select them in turn; None if they are too many."""
        found: set[int] = set()
        todo = list(columns)
        while todo:
            if (direct := self._selectors(todo.pop())) is None:
                return None
            todo += direct - found
            found |= direct
        return found if len(found) <= 2 * MOST_SELECTORS else None

    def _screen(self) -> None:
        """Try every value of every column against every partly filled one, in three products of matrices."""
        marks = []
        for column, codes in enumerate(self._cells.T):
            seen = np.flatnonzero(np.bincount(codes[codes != EMPTY] + 2)) - 2
            for code in seen[1:] if len(seen) <= 2 else seen[:50]:
                self._column_of.append(column)
                marks.append(codes == code)
        self._marks = np.array(marks, bool).reshape(len(marks), len(self._counts))
        self._bar = NormalDist().inv_cdf(_LEVEL / 2 / max(1, len(marks))) ** 2
        weighted = self._filled[:, self._partial] * self._counts[:, None]
        runs = (self._counts @ self._filled)[self._column_of, None]
        marked, filled = (self._marks @ self._counts)[:, None], (self._filled.T @ weighted)[self._column_of]
        expected = marked * filled / runs
        variance = expected * (1 - marked / runs) * (1 - filled / runs)
        scores = _scores(self._marks @ weighted - expected, variance)
        self._screened = dict(zip(self._partial, scores.T, strict=True))

    def _selectors(self, column: int) -> frozenset[int] | None:
        if column not in self._partial:
            return frozenset()
        if column not in self._direct:
            same = (c for c in self._direct if (self._filled[:, c] == self._filled[:, column]).all())
            twin = next(same, None)
            self._direct[column] = self._chosen(column) if twin is None else self._direct[twin]
        return self._direct[column]

    def _chosen(self, column: int) -> frozenset[int] | None:
        """Take the strongest selector, and then look for what is left within its values."""
        chosen: list[int] = []
        scores = self._screened[column]
        while len(suspects := np.flatnonzero(scores > self._bar)):
            if len(chosen) == MOST_SELECTORS:
                return None
            chosen.append(self._column_of[int(scores.argmax())])
            strata = distinct_rows(self._cells[:, chosen])[1]
            scores = np.zeros(len(scores))
            for mark in suspects.tolist():
                scores[mark] = self._score_within(strata, mark, self._filled[:, column])
        return frozenset(chosen)

    def _score_within(self, strata: np.ndarray, mark: int, filled: np.ndarray) -> float:
        weights, marked = self._counts * self._filled[:, self._column_of[mark]], self._marks[mark]
        runs, a, b, both = (np.bincount(strata, weights * part) for part in (1, marked, filled, marked & filled))
        runs = np.maximum(runs, 1)
        expected = a * b / runs
        return float(_scores((both - expected).sum(), (expected * (1 - a / runs) * (1 - b / runs)).sum()))


def _scores(gaps: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(gaps) - 0.5, 0) ** 2 / np.maximum(variance, 1e-9)
