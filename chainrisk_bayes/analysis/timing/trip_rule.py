"""A circuit breaker's rule, and its figures as binomial tails."""

import bisect
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MONTH = 30 * 24 * 3600
PERCENT_STEPS = 10_000  # Rules in per cent are recommended to two decimals.


@dataclass(frozen=True)
class Traffic:
    """So many runs in a window of so many seconds."""

    runs: int
    window: float


def at_least(count: int, runs: int, chance: np.ndarray) -> np.ndarray:
    """Return the chance of `count` or more anomalies among the runs."""
    from scipy.special import betainc

    return betainc(count, runs - count + 1, chance) if count <= runs else np.zeros_like(chance)


@dataclass(frozen=True)
class Rule:
    """Trip at `size` anomalies in a window, or at `size` per cent of its runs."""

    size: float
    as_percent: bool = False
    sliding: bool = False

    def __str__(self) -> str:
        return (
            f"{self.size:g}% of runs"
            if self.as_percent
            else f"{int(self.size):,} anomal{'ies' if self.size > 1 else 'y'}"
        )

    def count(self, traffic: Traffic) -> int:
        return max(1, math.ceil(round(self.size * traffic.runs / 100, 6))) if self.as_percent else int(self.size)

    def trips_in_window(self, traffic: Traffic, chance: np.ndarray) -> np.ndarray:
        return at_least(self.count(traffic), traffic.runs, chance)

    def trips_a_month(self, traffic: Traffic, chance: np.ndarray) -> np.ndarray:
        fixed = self.trips_in_window(traffic, chance)
        if self.sliding:
            from scipy.stats import binom

            # The count rises to the threshold when an anomaly comes in and the run that drops out was none. One that
            # is over the threshold all the time never rises to it, yet trips as a fixed window does.
            rises = chance * (1 - chance) * binom.pmf(self.count(traffic) - 1, traffic.runs - 1, chance)
            fixed = np.maximum(fixed, traffic.runs * rises)
        return fixed * MONTH / traffic.window

    def runs_to_trip(self, traffic: Traffic, chance: np.ndarray) -> np.ndarray:
        """Return the mean number of runs from a window's start until the breaker trips."""
        count, runs, trips = self.count(traffic), traffic.runs, self.trips_in_window(traffic, chance)
        with np.errstate(all="ignore"):
            # A rule in per cent waits for the window's end. A count ends it early, at a negative binomial time.
            spent = (
                runs if self.as_percent else count / chance * at_least(count + 1, runs + 1, chance) + runs * (1 - trips)
            )
            return np.where(trips > 0, spent / trips, np.inf)


def smallest_quiet_rule(like: Rule, traffics: Sequence[Traffic], chance: np.ndarray, allowed: float) -> Rule | None:
    """Return the lowest such rule whose false trips are within `allowed` with 95% probability, at every traffic."""
    steps = PERCENT_STEPS if like.as_percent else max(traffic.runs for traffic in traffics)

    def rule(step: int) -> Rule:
        return dataclasses.replace(like, size=100 * step / steps if like.as_percent else step)

    def quiet(step: int) -> bool:
        trips = (rule(step).trips_a_month(traffic, chance) for traffic in traffics)
        return all(np.quantile(draws, 0.95, method="inverted_cdf") <= allowed for draws in trips)

    step = 1 + bisect.bisect_left(range(1, steps + 1), True, key=quiet)
    return rule(step) if step <= steps else None
