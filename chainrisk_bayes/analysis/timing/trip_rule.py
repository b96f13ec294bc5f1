"""A circuit breaker's rule, and its figures as binomial tails."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

MONTH = 30 * 24 * 3600
PERCENT_STEPS = 10_000  # Rules in per cent are recommended to two decimals.


@dataclass(frozen=True)
class Traffic:
    """So many runs in a window of so many seconds."""

    runs: int
    window: float


def _at_least(count: int, runs: int, chance: np.ndarray) -> np.ndarray:
    """Return the chance of `count` or more anomalies among the runs."""
    from scipy.special import betainc

    if count > runs:
        return np.zeros_like(chance)
    return betainc(count, runs - count + 1, chance)


@dataclass(frozen=True)
class Rule:
    """Trip at `size` anomalies in a window, or at `size` per cent of its runs."""

    size: float
    as_percent: bool = False
    sliding: bool = False

    def __str__(self) -> str:
        if self.as_percent:
            return f"{self.size:g}% of runs"
        noun = "anomalies" if self.size > 1 else "anomaly"
        return f"{int(self.size):,} {noun}"

    def count(self, traffic: Traffic) -> int:
        """Return the anomalies in one window that trip the breaker."""
        if not self.as_percent:
            return int(self.size)
        anomalies = round(self.size * traffic.runs / 100, 6)  # So that a float's error does not add a whole one.
        return max(1, math.ceil(anomalies))

    def trips_in_window(self, traffic: Traffic, chance: np.ndarray) -> np.ndarray:
        return _at_least(self.count(traffic), traffic.runs, chance)

    def trips_a_month(self, traffic: Traffic, chance: np.ndarray) -> np.ndarray:
        trips = self.trips_in_window(traffic, chance)
        if self.sliding:
            from scipy.stats import binom

            # The count rises to the threshold when an anomaly comes in and the run that drops out was none. One that
            # is over the threshold all the time never rises to it, yet trips as a fixed window does.
            one_short = binom.pmf(self.count(traffic) - 1, traffic.runs - 1, chance)
            rises = chance * (1 - chance) * one_short
            trips = np.maximum(trips, traffic.runs * rises)
        return trips * MONTH / traffic.window

    def runs_to_trip(self, traffic: Traffic, chance: np.ndarray) -> np.ndarray:
        """Return the mean number of runs from a window's start until the breaker trips."""
        trips = self.trips_in_window(traffic, chance)
        with np.errstate(all="ignore"):
            if self.as_percent:  # It waits for the window's end.
                return np.where(trips > 0, traffic.runs / trips, np.inf)
            # A count ends the window early, at a negative binomial time.
            count = self.count(traffic)
            if_tripped = count / chance * _at_least(count + 1, traffic.runs + 1, chance)
            runs_a_window = if_tripped + traffic.runs * (1 - trips)
            return np.where(trips > 0, runs_a_window / trips, np.inf)


def smallest_quiet_rule(like: Rule, traffics: Sequence[Traffic], chance: np.ndarray, allowed: float) -> Rule | None:
    """Return the lowest such rule whose false trips are within `allowed` with 95% probability, at every traffic."""
    steps = PERCENT_STEPS if like.as_percent else max(traffic.runs for traffic in traffics)

    def rule_at(step: int) -> Rule:
        size = 100 * step / steps if like.as_percent else step
        return replace(like, size=size)

    def is_quiet(step: int) -> bool:
        trips = (rule_at(step).trips_a_month(traffic, chance) for traffic in traffics)
        return all(np.quantile(draws, 0.95, method="inverted_cdf") <= allowed for draws in trips)

    step = 1 + bisect.bisect_left(range(1, steps + 1), True, key=is_quiet)
    return rule_at(step) if step <= steps else None
