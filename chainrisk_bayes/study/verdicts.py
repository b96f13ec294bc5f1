"""The one rule that decides whether a target is met, for every result, analysis, window and tier."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from chainrisk_bayes.notices import Notice

type Verdict = Literal["met", "missed", "undecided"]
type Gate = Literal["passed", "worse", "undecided"]

CONFIDENCE = 0.95
_ROUNDING = 1e-12  # So that a chance which equals its target in arithmetic does not miss it in floats.


@dataclass(frozen=True)
class Accuracy:
    """How far draws may be off by their computation. That counts against met and against missed alike.

    `unseen` is the chance of the scenarios that a sample of them can have missed. `hidden` bounds the mean of a part
    whose spread over the draws is unknown; `absolute` allows for it. `in_share` is how far the share of the draws on
    one side of a target may be off, where they are only some of a result's.
    """

    relative: float = 0.0
    absolute: float = 0.0
    unseen: float = 0.0
    hidden: float = 0.0
    in_share: float = 0.0


EXACT = Accuracy()


def subsample_error(draws: int) -> float:
    """Return two standard errors of a share of so many draws, at the share that decides a verdict."""
    return 2 * math.sqrt(CONFIDENCE * (1 - CONFIDENCE) / draws)


def within(draws: np.ndarray, target: float) -> np.ndarray:
    """Return which draws are at or under a target."""
    return draws <= target * (1 + _ROUNDING)


def chance_met(draws: np.ndarray, target: float) -> float:
    return float(within(draws, target).mean())


def sides(draws: np.ndarray, target: float, accuracy: Accuracy = EXACT) -> tuple[np.ndarray, np.ndarray]:
    """Return which draws are within a target whatever their error, and which are over it whatever their error."""
    error = draws * min(accuracy.relative, 1e300) + accuracy.absolute
    can_be_seen = target >= min(2 * accuracy.unseen, 1)
    return within(np.minimum(draws + error, 1), target) & can_be_seen, ~within(draws - error, target)


def stated_chance_met(draws: np.ndarray, target: float, accuracy: Accuracy) -> float | None:
    """Return the probability that a target holds, or None if the draws' error leaves that wide open.

    It is the least that their error allows, or the most if the target is missed, and so agrees with the verdict.
    """
    is_within, is_over = sides(draws, target, accuracy)
    least, most = float(is_within.mean()), float((~is_over).mean())
    if is_over.mean() >= CONFIDENCE:
        return most
    if most - least > 0.5 or (~is_within).mean() >= CONFIDENCE:
        return None
    if accuracy.hidden and 0 < target < 1:
        return min(least, max(1 - accuracy.hidden / target, 0.0))  # By Markov's inequality.
    return least


def verdict(
    draws: np.ndarray,
    target: float,
    accuracy: Accuracy = EXACT,
    alarms: Sequence[Notice] = (),
    counted: np.ndarray | None = None,
) -> Verdict:
    """Return the verdict on a model's draws of a chance.

    Under `alarms` that bear on it, the model's word does not count, and the verdict is on the draws that the ledger's
    own count gives, if it has `counted` the event.
    """
    if alarms:
        return "undecided" if counted is None else verdict(counted, target)
    is_within, is_over = sides(draws, target, accuracy)
    if is_within.mean() >= CONFIDENCE + accuracy.in_share:
        return "met"
    if is_over.mean() >= CONFIDENCE + accuracy.in_share:
        return "missed"
    return "undecided"


def over_mission(at_end: Verdict, on_average: Verdict) -> Verdict:
    """Return the verdict on a chance that changes with time.

    Either figure can be too low: that at the end just after a proof test, and the average where nothing is repaired.
    """
    return at_end if at_end == on_average else "undecided"


def gate(
    least: np.ndarray,
    most: np.ndarray,
    margin: float,
    tests: int,
    alarms: Sequence[Notice] = (),
    is_counted: bool = False,
) -> Gate:
    """Return whether a change is within a margin, from draws of the `least` and the `most` that it can be.

    One change that is worse fails all the `tests` of a gate, so they share the false alarms. Under `alarms` nothing
    passes, and only a change that `is_counted` in the ledgers can be worse.
    """
    if chance_met(most, margin) >= CONFIDENCE:
        return "undecided" if alarms else "passed"
    if chance_met(least, margin) <= (1 - CONFIDENCE) / tests and (is_counted or not alarms):
        return "worse"
    return "undecided"
