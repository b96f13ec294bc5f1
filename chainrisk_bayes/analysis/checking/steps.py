"""Finds steps in single parameters along a row of blocks of runs, and says how probable each is.

For one parameter, the evidence for a step after a block is the likelihood integrated over its values before and after,
with all other parameters held. The likeliest step is taken, and the search goes on with it in place.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.priors import fixed_share_groups, share_groups
from chainrisk_bayes.study.estimates import HIGH, LOW

MOST_STEPS = 6
_STEP_SCALE = 0.7  # Of the Cauchy prior on a step in logits: half of all steps double or halve the odds, or more.
_REACH, _KNOTS, _POINTS = 16.0, 33, 161
_ALIKE = 0.15  # A rival parameter is named if it is this probable, beside the likeliest one.


@dataclass(frozen=True)
class Step:
    """A step in `parameter` just before the block `at`. `places` has the probability of each block for that.

    `shares` splits the step among the parameters that may be behind it. `before` and `after` are the mean and the 90%
    interval, as far as the parameter's next step on either side.
    """

    parameter: str
    probability: float
    shares: Mapping[str, float]
    at: int
    places: np.ndarray
    before: tuple[float, ...] = ()
    after: tuple[float, ...] = ()


@dataclass(frozen=True)
class _Stretch:
    """One parameter over blocks in which it is taken to be steady. `logs` is [block, logit]."""

    name: str
    start: int
    logits: np.ndarray
    logs: np.ndarray

    @cached_property
    def factors(self) -> np.ndarray:
        """The log Bayes factor of a step at each cut."""
        widths, middles = np.gradient(self.logits), (self.logits[:, None] + self.logits) / 2
        size = 1 / (_STEP_SCALE**2 + (self.logits[:, None] - self.logits) ** 2)
        prior = _jeffreys(middles) * size * widths[:, None] * widths
        whole, early = self.logs.sum(axis=0), self.logs.cumsum(axis=0)[:-1]
        sides = [early, whole - early]
        peaks = [side.max(axis=1, keepdims=True) for side in sides]
        before, after = (np.exp(side - peak) for side, peak in zip(sides, peaks, strict=True))
        stepped = np.log((before * (after @ prior)).sum(axis=1) / prior.sum()) + (peaks[0] + peaks[1])[:, 0]
        steady = _jeffreys(self.logits) * widths
        return stepped - whole.max() - np.log(np.exp(whole - whole.max()) @ steady / steady.sum())

    def level(self) -> tuple[float, float, float]:
        whole, chances = self.logs.sum(axis=0), 1 / (1 + np.exp(-self.logits))
        weights = np.exp(whole - whole.max()) * _jeffreys(self.logits) * np.gradient(self.logits)
        weights /= weights.sum()
        low, high = np.interp((LOW, HIGH), weights.cumsum() - weights / 2, chances)
        return float(weights @ chances), float(low), float(high)


class StepSearch:
    """`blocks` is a sparse matrix of how many of each unit (columns) each block holds."""

    def __init__(self, likelihood: Likelihood, blocks: Any, centre: np.ndarray) -> None:
        self._likelihood, self._blocks, model = likelihood, blocks, likelihood.model
        self._values = np.repeat(centre[:, None], blocks.shape[0], axis=1)
        groups = [*map(list, share_groups(model.parameters).values()), *fixed_share_groups(model.parameters).values()]
        self._siblings = {name: [model.index[n] for n in group if n != name] for group in groups for name in group}
        twins = {group[1] for group in groups if len(group) == 2}
        self.names = [
            name
            for name, parameter in model.parameters.items()
            if parameter.role in ("chance", "share")
            and 0 < centre[model.index[name]] < 1
            and name not in twins
            and name in likelihood.circuit.parameters
        ]
        self._cuts: dict[str, list[int]] = {name: [0, blocks.shape[0]] for name in self.names}

    def steps(self) -> tuple[list[Step], float | None]:
        """Return the steps that are more probable than not, and the probability of any; None if none could show."""
        found: list[Step] = []
        first = step = self._likeliest()
        while step and step.probability > 0.5:
            found.append(step)
            self._cuts[step.parameter] = sorted([*self._cuts[step.parameter], step.at])
            for start, stop in self._sides(step):
                mean = self._stretch(step.parameter, start, stop).level()[0]
                self._values[:, start:stop] = self._moved(self._values[:, start:stop], step.parameter, mean, 1 - mean)
            step = self._likeliest() if len(found) < MOST_STEPS else None
        for number, step in enumerate(found):
            before, after = (self._stretch(step.parameter, *side).level() for side in self._sides(step))
            found[number] = replace(step, before=before, after=after)
        return found, first.probability if first else None

    def _sides(self, step: Step) -> list[tuple[int, int]]:
        return [side for side in pairwise(self._cuts[step.parameter]) if step.at in side]

    def _moved(self, table: np.ndarray, name: str, chance: Any, rest: Any) -> np.ndarray:
        table = table.copy()
        if others := self._siblings.get(name):
            table[others] *= rest / table[others].sum(axis=0)
        table[self._likelihood.model.index[name]] = chance
        return table

    def _likeliest(self) -> Step | None:
        spans = [(name, *span) for name in self.names for span in pairwise(self._cuts[name]) if span[1] - span[0] > 1]
        stretches = (self._stretch(*span) for span in spans)
        found = [stretch for stretch in stretches if (np.ptp(stretch.logs, axis=1) > 1e-6).sum() > 1]
        if not found:
            return None
        peak = max(stretch.factors.max() for stretch in found)
        masses = np.array([np.exp(stretch.factors - peak).sum() for stretch in found])
        # Beforehand a step is as likely as none, and as likely in one parameter, or at one cut, as in another.
        log_odds = peak + np.log(masses.sum() / sum(len(stretch.factors) for stretch in found))
        shares = dict.fromkeys(self.names, 0.0)
        for stretch, mass in zip(found, masses / masses.sum(), strict=True):
            shares[stretch.name] += float(mass)
        best, places = found[int(masses.argmax())], np.zeros(self._blocks.shape[0])
        places[best.start + 1 : best.start + len(best.logs)] = np.exp(best.factors - best.factors.max())
        places /= places.sum()
        # The median is the best guess at one step's place, but between two steps it may fall where there is none.
        at = int(np.searchsorted(places.cumsum(), 0.5))
        at = at if places[at] > places.max() / 20 else int(places.argmax())
        bar = _ALIKE * shares[best.name]
        named = {name: share for name, share in sorted(shares.items(), key=lambda entry: -entry[1]) if share >= bar}
        return Step(best.name, float(0.5 + np.tanh(log_odds / 2) / 2), named, at, places)

    def _stretch(self, name: str, start: int, stop: int) -> _Stretch:
        """Evaluate the likelihood at a few values, and interpolate to many that crowd around its peak."""
        from scipy.interpolate import CubicSpline
        from scipy.special import expit, logit

        edges = sorted({cut for cuts in self._cuts.values() for cut in cuts if start <= cut <= stop})
        middle = float(logit(self._values[self._likelihood.model.index[name], start]))
        knots, parts = _spread(middle, 1.0, _KNOTS), []
        for first, last in pairwise(edges):
            table = np.repeat(self._values[:, [first]], _KNOTS, axis=1)
            logs = self._likelihood.pointwise(self._moved(table, name, expit(knots), expit(-knots)))
            parts.append(self._blocks[first:last] @ np.maximum(logs, -1e3))
        logs = np.concatenate(parts)
        whole, rough = CubicSpline(knots, logs.sum(axis=0)), np.linspace(-_REACH, _REACH, 8001)
        summit = float(rough[whole(rough).argmax()])
        logits = _spread(summit, 2 / np.sqrt(max(-whole(summit, 2), 1.0)), _POINTS)
        return _Stretch(name, start, logits, CubicSpline(knots, logs, axis=1)(logits))


def _spread(middle: float, scale: float, points: int) -> np.ndarray:
    """Return logits over the whole reach, which lie closest together within `scale` of the middle."""
    middle = float(np.clip(middle, 2 - _REACH, _REACH - 2))
    low, high = np.arcsinh((np.array([-_REACH, _REACH]) - middle) / scale)
    return middle + scale * np.sinh(np.linspace(low, high, points))


def _jeffreys(logits: np.ndarray) -> np.ndarray:
    return 1 / np.cosh(logits / 2)
