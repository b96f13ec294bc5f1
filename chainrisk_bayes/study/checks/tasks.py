"""What a ledger shows of the repeated trials of its tasks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_RELATED = 2.5  # A z-score.


@dataclass(frozen=True)
class Tasks:
    """`counts[i]` tasks passed `passes[i]` of their trials and failed `fails[i]`.

    `stopped` says that a task's trials end at its first pass, so that an unsolved one is censored.
    """

    passes: np.ndarray
    fails: np.ndarray
    counts: np.ndarray
    stopped: bool

    @classmethod
    def of(cls, passes: np.ndarray, fails: np.ndarray, counts: np.ndarray, stopped: bool | None = None) -> Self:
        tried = (passes + fails > 0) & (counts > 0)
        results = np.column_stack([passes, fails])[tried].astype(np.int64)
        distinct, position = np.unique(results, axis=0, return_inverse=True)
        passes, fails = distinct.T
        counts = np.bincount(position.ravel(), counts[tried], len(distinct))
        if stopped is None:
            stopped = _stop_at_first_pass(passes, fails, counts)
        return cls(passes, fails, counts, stopped)

    @classmethod
    def of_trials(cls, cases: np.ndarray, passed: np.ndarray, counts: np.ndarray) -> Self:
        passes = np.bincount(cases, counts * passed)
        fails = np.bincount(cases, counts * ~passed)
        return cls.of(passes, fails, np.ones(len(passes)))

    @property
    def sizes(self) -> np.ndarray:
        return self.passes + self.fails

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    @property
    def longest(self) -> int:
        return int(self.sizes.max(initial=0))

    @property
    def uneven(self) -> bool:
        """Whether how often a task was tried goes with how it fared, so that its trials are no fair sample."""
        if self.stopped or self.total < 3 or not np.ptp(self.sizes):
            return self.stopped
        matrix = np.cov(self.sizes, self.passes / self.sizes, aweights=self.counts, ddof=0)
        size_variance, rate_variance = matrix.diagonal()
        covariance = matrix[0, 1]
        # The correlation times the root of the number of tasks is a z-score. A variance may be 0, so nothing divides.
        return bool(covariance**2 * self.total > _RELATED**2 * size_variance * rate_variance + 1e-12)

    def all_pass(self, tries: int) -> np.ndarray:
        """Return the observed pass^1 to pass^tries, each over the tasks with that many trials."""
        return np.full(tries, np.nan) if self.stopped else self._all_of(self.passes, tries)

    def none_pass(self, tries: int) -> np.ndarray:
        """Return the observed share unsolved after each try: Kaplan and Meier's, if trials stop at a pass."""
        if not self.stopped:
            return self._all_of(self.fails, tries)
        length = max(tries, self.longest) + 1
        ended = np.bincount(self.sizes, self.counts, length)
        solved = np.bincount(self.sizes, self.counts * self.passes, length)
        at_risk = ended[::-1].cumsum()[::-1]
        hazard = solved / np.where(at_risk > 0, at_risk, np.nan)
        return np.cumprod(1 - hazard[1 : tries + 1])

    def first_pass(self, tries: int) -> np.ndarray:
        """Return the observed share of tasks that each try is the first to solve, over those with that many trials.

        It is for trials that go on after a pass.
        """
        shares = np.full(tries, np.nan)
        unsolved = np.ones(len(self.fails))
        for drawn in range(min(tries, self.longest)):
            left = np.maximum(self.sizes - drawn, 1)
            shares[drawn] = np.average(unsolved * self.passes / left, weights=self.counts * (self.sizes > drawn))
            unsolved *= np.maximum(self.fails - drawn, 0) / left
        return shares

    def _all_of(self, events: np.ndarray, tries: int) -> np.ndarray:
        """Return the chance that 1 to `tries` of a task's trials, drawn without replacement, are all events."""
        means = np.full(tries, np.nan)
        by_task = np.ones(len(events))
        for drawn in range(min(tries, self.longest)):
            by_task *= np.maximum(events - drawn, 0) / np.maximum(self.sizes - drawn, 1)
            has_another = self.sizes > drawn
            means[drawn] = np.average(by_task, weights=self.counts * has_another)
        return means


def _stop_at_first_pass(passes: np.ndarray, fails: np.ndarray, counts: np.ndarray) -> bool:
    """Guess so if no task passes twice, the numbers of trials differ, and solved tasks have the fewer."""
    sizes = passes + fails
    if passes.max(initial=0) != 1 or not np.ptp(sizes):
        return False
    solved = passes > 0
    if solved.all():
        return True
    trials_if_solved = np.average(sizes[solved], weights=counts[solved])
    trials_if_unsolved = np.average(sizes[~solved], weights=counts[~solved])
    return bool(trials_if_solved < trials_if_unsolved)
