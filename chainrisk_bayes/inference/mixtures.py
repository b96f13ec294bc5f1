"""Samples a posterior whose peaks no chain passes between: each on its own, and then all in proportion to their mass.

The masses come from bridge sampling (Meng and Wong, 1996). Each chain works them out for itself, so that chains which
disagree on them show it in their R-hat.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.inference.nuts import CHAINS, Run
from chainrisk_bayes.inference.peaks import Peak

_FEWEST_VISITS = 5  # Of every chain to a peak, for that peak to need no chains of its own.
_FEWEST_DRAWS = 50  # Of a chain in a region, to weigh that region by.
_LEAST_OVERLAP = 10.0  # In draws, between a region and the normal distribution that it is weighed against.
_BRIDGE_STEPS = 50


class Mixture(NamedTuple):
    """Unless it is `weighed`, the peaks' shares of the points are not to be trusted.

    It has an `energy` only if its points are those of unbroken chains of NUTS.
    """

    points: np.ndarray
    diverged: np.ndarray
    energy: np.ndarray | None
    weighed: bool


class _Regions:
    """Splits the space among the runs. A point belongs to the run that reached the peak which explains it best."""

    def __init__(self, peaks: Sequence[Peak]) -> None:
        self.peaks = peaks
        self.owners = np.full(len(peaks), -1)

    def _nearest(self, points: np.ndarray) -> np.ndarray:
        return np.argmin([peak.squared_distances(points) / 2 - peak.log_density for peak in self.peaks], axis=0)

    def of(self, points: np.ndarray) -> np.ndarray:
        return self.owners[self._nearest(points)]

    def claim(self, run: int, points: np.ndarray) -> None:
        """Give a run the peaks that all its chains visit."""
        size = points.shape[1]
        typical = size + 4 * math.sqrt(2 * size)
        nearest = self._nearest(points)
        for number in np.flatnonzero(self.owners < 0).tolist():
            visits = (nearest == number) & (self.peaks[number].squared_distances(points) < typical)
            if visits.reshape(CHAINS, -1).sum(axis=1).min() >= _FEWEST_VISITS:
                self.owners[number] = run


def in_proportion(peaks: Sequence[Peak], run_from: Callable[[Peak], Run], random: np.random.Generator) -> Mixture:
    """Return as many points as one run has. `run_from` runs chains that start on a peak."""
    if len(peaks) == 1:
        return Mixture(*run_from(peaks[0]), weighed=True)
    regions = _Regions(peaks)
    runs: list[Run] = []
    for number, peak in enumerate(peaks):
        if regions.owners[number] < 0:
            regions.owners[number] = len(runs)
            run = run_from(peak)
            regions.claim(len(runs), run.points)
            runs.append(run)
    if len(runs) == 1:
        return Mixture(*runs[0], weighed=True)

    # The runs' draws take turns in each chain, which keeps the order in time that the diagnostics need.
    size = len(peaks[0].point)
    points = np.stack([run.points for run in runs], axis=1).reshape(CHAINS, -1, size)
    diverged = np.stack([run.diverged for run in runs], axis=1).reshape(CHAINS, -1)
    labels = regions.of(points.reshape(-1, size)).reshape(CHAINS, -1)
    each = labels.shape[1] // len(runs)
    kept = np.empty((CHAINS, each), int)
    weighed = True
    for chain in range(CHAINS):
        weights, overlap = _weights(regions, points, labels, chain, random)
        weighed &= overlap >= _LEAST_OVERLAP
        positions = (np.arange(each) + random.random(each)) / each
        cumulative = np.cumsum(weights)
        kept[chain] = np.searchsorted(cumulative, positions * cumulative[-1])
    chains = np.arange(CHAINS)[:, None]
    return Mixture(points[chains, kept].reshape(-1, size), diverged[chains, kept].ravel(), None, weighed)


def _weights(
    regions: _Regions, points: np.ndarray, labels: np.ndarray, chain: int, random: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Return the weight of each of a chain's draws, and the least overlap that a region's mass rests on."""
    is_other = (np.arange(CHAINS) != chain)[:, None]
    log_weights = np.full(labels.shape[1], np.nan)
    overlaps = []
    for region in np.unique(labels[chain]):
        inside = labels[chain] == region
        others = points[is_other & (labels == region)]
        if inside.sum() >= _FEWEST_DRAWS and len(others) >= _FEWEST_DRAWS + points.shape[2]:
            log_mass, overlap = _log_mass(regions, region, points[chain, inside], others, random)
            log_weights[inside] = log_mass - math.log(inside.sum())
            overlaps.append(overlap)
    if not overlaps:
        return np.ones(len(log_weights)), 0.0
    weights = np.exp(log_weights - np.nanmax(log_weights))
    # Chains are free to leave a region that has so few draws, which therefore has about its due share of them.
    return np.nan_to_num(weights, nan=float(np.nanmean(weights))), min(overlaps)


def _log_mass(
    regions: _Regions, region: int, own: np.ndarray, others: np.ndarray, random: np.random.Generator
) -> tuple[float, float]:
    """Bridge from a chain's `own` draws in a region to a normal fitted to the `others`. Return the overlap too."""
    from scipy.special import expit

    centre = others.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(others.T)))
    deviations = np.sqrt(np.maximum(variances, 1e-18))
    function = regions.peaks[0].function

    def log_ratios(points: np.ndarray) -> np.ndarray:
        scores = (points - centre) @ axes / deviations
        log_normal = -(scores**2).sum(axis=1) / 2 - np.log(deviations).sum()
        log_density = np.array([function(point)[0] for point in points])
        return np.where(regions.of(points) == region, log_density - log_normal, -np.inf)

    at_own = log_ratios(own)
    at_proposed = log_ratios(centre + (random.standard_normal(own.shape) * deviations) @ axes.T)
    log_mass = float(np.median(at_own))
    overlap = 0.0
    for _ in range(_BRIDGE_STEPS):
        overlap = float(expit(at_proposed - log_mass).sum())
        if not overlap:
            break
        log_mass += math.log(overlap / expit(log_mass - at_own).sum())
    return log_mass, overlap
