"""Finds change points of single parameters along a row of blocks of runs, and says how probable each is.

For one parameter, the marginal likelihood of a change point is the likelihood integrated over its values before and
after, with all other parameters held. The likeliest change point is taken, and the search goes on with it in place.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.priors import fixed_share_groups, share_groups
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.study.estimates import HIGH, LOW

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_CHANGE_POINTS = 6
_CHANGE_SCALE = 0.7  # Of the Cauchy prior on a change in log odds, whose median size is then about ln 2.
_LARGEST_LOGIT = 16.0
_KNOTS = 33  # Logits at which the likelihood is evaluated.
_GRID_POINTS = 161  # Logits to which it is interpolated.
_WIDEST_SPREAD = 10.0  # A spread is searched as a share of this.
_RIVAL_SHARE = 0.15  # Another parameter is named if it is this probable, relative to the likeliest one.


class Level(NamedTuple):
    """A parameter's mean and 90% interval between two of its change points."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Candidate:
    """A change in `parameter` just before `block`. `locations` has each block's probability of being that one.

    `shares` splits the change among the parameters that may be behind it.
    """

    parameter: str
    probability: float
    shares: Mapping[str, float]
    block: int
    locations: np.ndarray


@dataclass(frozen=True)
class ChangePoint(Candidate):
    """A candidate that is more probable than not, with the parameter's level on either side."""

    before: Level
    after: Level


@dataclass(frozen=True)
class _Segment:
    """One parameter over blocks in which it is taken to be steady. `log_likelihood` is [block, logit]."""

    parameter: str
    scale: float
    start: int
    logits: np.ndarray
    log_likelihood: np.ndarray

    @property
    def can_show_change(self) -> bool:
        informative_blocks = np.ptp(self.log_likelihood, axis=1) > 1e-6
        return bool(informative_blocks.sum() > 1)

    @cached_property
    def log_bayes_factors(self) -> np.ndarray:
        """For a change after each block but the last, against none."""
        return self._log_marginals_changed() - self._log_marginal_steady()

    def _log_marginals_changed(self) -> np.ndarray:
        widths = np.gradient(self.logits)
        midpoints = (self.logits[:, None] + self.logits) / 2
        cauchy = 1 / (_CHANGE_SCALE**2 + (self.logits[:, None] - self.logits) ** 2)
        prior = _jeffreys(midpoints) * cauchy * widths[:, None] * widths
        log_before = self.log_likelihood.cumsum(axis=0)[:-1]
        log_after = self.log_likelihood.sum(axis=0) - log_before
        before, before_peak = _scaled_to_peak(log_before)
        after, after_peak = _scaled_to_peak(log_after)
        return np.log((before * (after @ prior)).sum(axis=1) / prior.sum()) + (before_peak + after_peak)

    def _log_marginal_steady(self) -> np.ndarray:
        prior = _jeffreys(self.logits) * np.gradient(self.logits)
        likelihood, peak = _scaled_to_peak(self.log_likelihood.sum(axis=0))
        return np.log(likelihood @ prior / prior.sum()) + peak

    def level(self) -> Level:
        likelihood, _ = _scaled_to_peak(self.log_likelihood.sum(axis=0))
        weights = likelihood * _jeffreys(self.logits) * np.gradient(self.logits)
        weights /= weights.sum()
        chances = self.scale / (1 + np.exp(-self.logits))
        low, high = np.interp((LOW, HIGH), weights.cumsum() - weights / 2, chances)
        return Level(float(weights @ chances), float(low), float(high))


class ChangePointSearch:
    """`unit_counts` says how many of each unit (columns) each block holds. `pooled` has the parameters' means."""

    def __init__(self, likelihood: Likelihood, unit_counts: "csr_array", pooled: np.ndarray) -> None:
        self._likelihood = likelihood
        self._index = likelihood.model.index
        self._unit_counts = unit_counts
        self._blocks = unit_counts.shape[0]
        self._values = np.repeat(pooled[:, None], self._blocks, axis=1)

        parameters = likelihood.model.parameters
        groups = [*map(list, share_groups(parameters).values()), *fixed_share_groups(parameters).values()]
        self._scales = {name: _scale(parameter) for name, parameter in parameters.items()}
        self._other_shares: dict[str, list[int]] = {}
        for group in groups:
            for name in group:
                self._other_shares[name] = [self._index[other] for other in group if other != name]
        # For each parameter that is searched, the blocks at which its segments begin and end.
        self._bounds = {name: [0, self._blocks] for name in _searchable(likelihood, pooled, groups)}

    def run(self) -> tuple[list[ChangePoint], float | None]:
        """Return the change points, and the probability that there is any; None if none could show."""
        candidate = self._likeliest()
        if candidate is None:
            return [], None
        probability = candidate.probability
        accepted = []
        while candidate and candidate.probability > 0.5:
            accepted.append(candidate)
            self._split_at(candidate)
            if len(accepted) == MOST_CHANGE_POINTS:
                break
            candidate = self._likeliest()
        return [self._with_levels(candidate) for candidate in accepted], probability

    def _split_at(self, candidate: Candidate) -> None:
        name = candidate.parameter
        self._bounds[name] = sorted([*self._bounds[name], candidate.block])
        for start, stop in self._sides(candidate):
            mean = self._segment(name, start, stop).level().mean / self._scales[name]
            self._values[:, start:stop] = self._with_value(self._values[:, start:stop], name, mean, 1 - mean)

    def _with_levels(self, candidate: Candidate) -> ChangePoint:
        before, after = (self._segment(candidate.parameter, *side).level() for side in self._sides(candidate))
        return ChangePoint(**vars(candidate), before=before, after=after)

    def _sides(self, candidate: Candidate) -> list[tuple[int, int]]:
        return [side for side in pairwise(self._bounds[candidate.parameter]) if candidate.block in side]

    def _with_value(
        self, table: np.ndarray, name: str, chance: float | np.ndarray, complement: float | np.ndarray
    ) -> np.ndarray:
        """Return the table with one chance set. The other shares of its whole make room in proportion."""
        table = table.copy()
        if others := self._other_shares.get(name):
            table[others] *= complement / table[others].sum(axis=0)
        table[self._index[name]] = chance * self._scales[name]
        return table

    def _likeliest(self) -> Candidate | None:
        segments = self._divisible_segments()
        if not segments:
            return None
        peak = max(segment.log_bayes_factors.max() for segment in segments)
        masses = np.array([np.exp(segment.log_bayes_factors - peak).sum() for segment in segments])
        # The prior gives a change point a probability of 0.5, spread evenly over parameters and locations.
        hypotheses = sum(len(segment.log_bayes_factors) for segment in segments)
        log_odds = peak + np.log(masses.sum() / hypotheses)
        probability = float(0.5 + np.tanh(log_odds / 2) / 2)

        best = segments[int(masses.argmax())]
        locations = np.zeros(self._blocks)
        locations[best.start + 1 : best.start + len(best.log_likelihood)], _ = _scaled_to_peak(best.log_bayes_factors)
        locations /= locations.sum()
        shares = _shares_by_parameter(segments, masses, best.parameter)
        return Candidate(best.parameter, probability, shares, _best_location(locations), locations)

    def _divisible_segments(self) -> list[_Segment]:
        segments = []
        for name, bounds in self._bounds.items():
            segments += [self._segment(name, start, stop) for start, stop in pairwise(bounds) if stop - start > 1]
        return [segment for segment in segments if segment.can_show_change]

    def _segment(self, name: str, start: int, stop: int) -> _Segment:
        """Evaluate the likelihood at a few values, and interpolate to many that crowd around its mode."""
        from scipy.interpolate import CubicSpline
        from scipy.special import logit

        current = float(logit(self._values[self._index[name], start] / self._scales[name]))
        knots = _logit_grid(current, 1.0, _KNOTS)
        at_knots = self._log_likelihood_by_block(name, start, stop, knots)
        total = CubicSpline(knots, at_knots.sum(axis=0))
        even_grid = np.linspace(-_LARGEST_LOGIT, _LARGEST_LOGIT, 8001)
        mode = float(even_grid[total(even_grid).argmax()])
        curvature = max(-total(mode, 2), 1.0)
        logits = _logit_grid(mode, 2 / np.sqrt(curvature), _GRID_POINTS)
        return _Segment(name, self._scales[name], start, logits, CubicSpline(knots, at_knots, axis=1)(logits))

    def _log_likelihood_by_block(self, name: str, start: int, stop: int, logits: np.ndarray) -> np.ndarray:
        """Return [block, logit]. The other parameters' values are steady only between their own change points."""
        from scipy.special import expit

        all_bounds = set().union(*self._bounds.values())
        parts = []
        for first, last in pairwise(sorted(bound for bound in all_bounds if start <= bound <= stop)):
            table = np.repeat(self._values[:, [first]], len(logits), axis=1)
            by_unit = self._likelihood.pointwise(self._with_value(table, name, expit(logits), expit(-logits)))
            parts.append(self._unit_counts[first:last] @ np.maximum(by_unit, -1e3))
        return np.concatenate(parts)


def _searchable(likelihood: Likelihood, pooled: np.ndarray, groups: Sequence[Sequence[str]]) -> list[str]:
    """Return the likelihood's chances, shares and spreads. Of two shares of one whole, the first stands for both."""
    complements = {group[1] for group in groups if len(group) == 2}
    eligible = set(likelihood.circuit.parameters) - complements
    model = likelihood.model
    roles = ("chance", "share", "variation")
    scales = {name: _scale(parameter) for name, parameter in model.parameters.items() if parameter.role in roles}
    return [name for name, scale in scales.items() if name in eligible and 0 < pooled[model.index[name]] < scale]


def _scale(parameter: Parameter) -> float:
    return _WIDEST_SPREAD if parameter.role == "variation" else 1.0


def _shares_by_parameter(segments: Sequence[_Segment], masses: np.ndarray, best: str) -> dict[str, float]:
    """Return the probability that each parameter is behind the change, largest first, without the negligible."""
    shares: dict[str, float] = {}
    for segment, share in zip(segments, masses / masses.sum(), strict=True):
        shares[segment.parameter] = shares.get(segment.parameter, 0.0) + float(share)
    ranked = sorted(shares, key=lambda name: -shares[name])
    return {name: shares[name] for name in ranked if shares[name] >= _RIVAL_SHARE * shares[best]}


def _best_location(locations: np.ndarray) -> int:
    """The median is the best guess for one change point, but between two it may fall where there is none."""
    median = int(np.searchsorted(locations.cumsum(), 0.5))
    if locations[median] > locations.max() / 20:
        return median
    return int(locations.argmax())


def _scaled_to_peak(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the exponentials divided by their largest along the last axis, and the logarithm of that."""
    peak = logs.max(axis=-1)
    return np.exp(logs - peak[..., None]), peak


def _logit_grid(centre: float, scale: float, points: int) -> np.ndarray:
    """Return logits over the whole range, which lie closest together within `scale` of the centre."""
    centre = float(np.clip(centre, 2 - _LARGEST_LOGIT, _LARGEST_LOGIT - 2))
    low, high = np.arcsinh((np.array([-_LARGEST_LOGIT, _LARGEST_LOGIT]) - centre) / scale)
    return centre + scale * np.sinh(np.linspace(low, high, points))


def _jeffreys(logits: np.ndarray) -> np.ndarray:
    return 1 / np.cosh(logits / 2)
