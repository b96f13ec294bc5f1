"""Draws of the change in a top event's chance: from paired tasks, from two counts, or from two models."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.regression.tasks import Matching
from chainrisk_bayes.study.checks.frequencies import Frequency
from chainrisk_bayes.study.study import Study

_DRAWS = 20_000
_BINS = 100  # On each side of no change.
_Z = 1.645  # The 95% point of a normal,
_UNSEEN = 3.0  # and the most events that can be expected where none was seen, at the same level.
_MOST_TASKS = 1e9


@dataclass(frozen=True, eq=False)
class Difference:
    """A chance `before` and `after`, with `draws` of the change. `least` and `most` allow for what those leave out."""

    before: float
    after: float
    draws: np.ndarray
    least: np.ndarray
    most: np.ndarray

    @property
    def change(self) -> float:
        return round(self.after - self.before, 15)

    def allowing_for(self, dropped: float, added: float = 0.0) -> Self:
        """Return the bounds if a share of the work was `dropped`, and one `added`, which may have fared in any way."""
        lowest = np.clip((self.before + self.least - added) / (1 - added), 0, 1) * (1 - dropped)
        highest = np.clip((self.before + self.most) / (1 - added), 0, 1) * (1 - dropped) + dropped
        return replace(self, least=lowest - self.before, most=highest - self.before)


def of_tasks(pairs: pd.DataFrame, random: np.random.Generator) -> Difference:
    """Return the mean change over tasks, by the Bayesian bootstrap with one imagined task.

    That task has turned wholly worse in `most`, wholly better in `least` (Gaffke's bounds), and half each way in
    `draws`. With one trial a task these are the exact McNemar test, and Jeffreys' Dirichlet on the paired table.
    """
    total, weight = _weighted_sums((pairs["rate_after"] - pairs["rate_before"]).to_numpy(), random)
    worse, better = random.standard_gamma(0.5, (2, _DRAWS))
    imagined = worse + better
    draws, least, most = ((total + own) / (weight + imagined) for own in (worse - better, -imagined, imagined))
    return Difference(float(pairs["rate_before"].mean()), float(pairs["rate_after"].mean()), draws, least, most)


def of_all_tasks(matching: Matching, random: np.random.Generator) -> Difference:
    """Return the bounds over all the baseline's tasks, if each run that the new result lacks may have gone any way."""
    before = matching.before.table["rate"]
    after = matching.after.table.reindex(before.index)
    unknown = after["open"].fillna(1.0)
    lowest = after["rate"].fillna(0.0) * (1 - unknown)
    best = of_tasks(pd.DataFrame({"rate_before": before, "rate_after": lowest}), random)
    worst = of_tasks(pd.DataFrame({"rate_before": before, "rate_after": lowest + unknown}), random)
    return replace(worst, least=best.least)


def _weighted_sums(changes: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Tasks with about the same change share one weight, so the cost does not grow with their number."""
    scale = np.abs(changes).max() or 1.0
    _, group, tasks = np.unique(np.round(_BINS * changes / scale), return_inverse=True, return_counts=True)
    weights = random.standard_gamma(tasks, (_DRAWS, len(tasks)))
    return weights @ (np.bincount(group, changes) / tasks), weights.sum(axis=1)


def tasks_needed(pairs: pd.DataFrame, margin: float) -> int | None:
    """Return about how many tasks like these would bring the change's upper bound within a margin, if any would."""
    changes = (pairs["rate_after"] - pairs["rate_before"]).to_numpy()
    tasks = np.geomspace(1.2 * len(changes), _MOST_TASKS, 400)
    bounds = changes.mean() + _Z * np.sqrt((changes.var() + 1 / tasks) / tasks) + (_UNSEEN - _Z) / tasks
    enough = tasks[bounds <= margin]
    return math.ceil(float(f"{enough[0]:.2g}")) if len(enough) else None


def of_counts(before: Frequency, after: Frequency, random: np.random.Generator) -> Difference:
    """Return the change between two unrelated counts. The bounds are Clopper and Pearson's on each."""
    old, old_low, old_high = _rates(before, random)
    new, new_low, new_high = _rates(after, random)
    return Difference(before.rate, after.rate, new - old, new_low - old_high, new_high - old_low)


def _rates(count: Frequency, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    events = random.standard_gamma(count.rate * count.effective, _DRAWS)
    others = random.standard_gamma((1 - count.rate) * count.effective, _DRAWS)
    event, other = random.standard_gamma(0.5, (2, _DRAWS))
    total = events + others + event + other
    known = (1 - count.unsettled) / total
    return (events + event) / total, events * known, (events + event + other) * known + count.unsettled


def of_models(before: Study, after: Study, top: str, random: np.random.Generator | None = None) -> Difference:
    """Return the change by the models: draw by draw or, with `random`, as if they had nothing in common."""
    old, new = (study.chance(top).draws for study in (before, after))
    means = float(old.mean()), float(new.mean())
    if random:
        old, new = (random.permutation(np.resize(draws, _DRAWS)) for draws in (old, new))
    error = _error(before, top, old) + _error(after, top, new)
    return Difference(*means, new - old, new - old - error, new - old + error)


def _error(study: Study, top: str, draws: np.ndarray) -> np.ndarray:
    accuracy = study.accuracy(top)
    return draws * min(accuracy.relative, 1e300) + accuracy.absolute + accuracy.unseen
