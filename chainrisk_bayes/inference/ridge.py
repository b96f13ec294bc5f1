"""Independence Metropolis-Hastings for a posterior that is near normal once one coordinate is given.

The spread of tasks is such a coordinate. The others follow it along a curved ridge, on which NUTS needs many small
steps. Laplace's approximation at points along the ridge gives a proposal instead, and Metropolis' rule makes up for
what that misses. Only the ridge's ends, where the density has fallen by a factor of 160,000, are cut off.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.jit import CORES, on_all_cores
from chainrisk_bayes.inference.density import Density, log_densities
from chainrisk_bayes.inference.modes import Function, maximise
from chainrisk_bayes.inference.nuts import CHAINS
from chainrisk_bayes.inference.peaks import Peak

_MOST_DIMENSIONS = 60
_END = 12.0  # The fall in log mass at which the ridge ends.
_MOST_STATIONS = 60  # On each side of the peak.
_CELLS = 4000
_PILOT = 400
_LEAST_ACCEPTANCE = 0.2
_GOOD_ACCEPTANCE = 0.7  # From here on, every step of a chain is kept.
_STICKY = 0.01  # No one proposal may carry so much of all the weight.


class RidgeRun(NamedTuple):
    """`points` holds one chain after another. `thinning` proposals were made for each."""

    points: np.ndarray
    acceptance: float
    thinning: int


class _Station(NamedTuple):
    """The peak of the other coordinates, at one place along the ridge."""

    place: float
    across: Peak


def sample_along(density: Density, peak: Peak, axis: int, each: int, seed: int) -> RidgeRun | None:
    """Return `each` points from every chain, or None if the proposal is too far from the posterior."""
    stations = _stations(peak, axis) if len(peak.point) <= _MOST_DIMENSIONS else None
    if stations is None:
        return None
    proposal = _Proposal(stations, axis)
    random = np.random.default_rng([seed, axis])

    def proposed(count: int) -> tuple[np.ndarray, np.ndarray]:
        points, log_proposal = proposal.draw(count, random)
        shares = on_all_cores(lambda share: log_densities(share, density.target()), np.array_split(points, CORES))
        return points, np.concatenate(shares) - log_proposal

    _, pilot = proposed(_PILOT)
    acceptance = _acceptance(_walk(pilot, random))
    if acceptance < _LEAST_ACCEPTANCE:
        return None
    thinning = 1 if acceptance >= _GOOD_ACCEPTANCE else math.ceil(1.2 / acceptance)
    points, log_weights = proposed(CHAINS * each * thinning)
    if np.exp(log_weights - log_weights.max()).sum() < 1 / _STICKY:
        return None
    chains = [share[_walk(log_weights[share], random)] for share in np.split(np.arange(len(points)), CHAINS)]
    kept = np.concatenate([chain[::thinning] for chain in chains])
    return RidgeRun(points[kept], _acceptance(np.concatenate(chains)), thinning)


def _walk(log_weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the proposal that a chain is at after each one. It starts from a draw by weight, and needs no warm-up."""
    current = int(np.argmax(log_weights + random.gumbel(size=len(log_weights))))
    weights = log_weights.tolist()
    bars = (log_weights + random.exponential(size=len(log_weights))).tolist()
    visited = []
    for step, bar in enumerate(bars):
        if bar > weights[current]:
            current = step
        visited.append(current)
    return np.array(visited)


def _acceptance(visited: np.ndarray) -> float:
    return float((np.diff(visited) != 0).mean())


def _stations(peak: Peak, axis: int) -> list[_Station] | None:
    """Return stations from end to end of the ridge, unless it goes on."""
    middle = _station(peak.function, axis, peak.point[axis], np.delete(peak.point, axis))
    deviation = float(np.linalg.norm(peak.root[axis]))
    stations = [middle]
    for side in (-1, 1):
        for station in _outwards(peak.function, axis, middle, side * deviation):
            if not np.isfinite(station.across.log_density):
                return None
            stations.append(station)
            if station.across.log_mass < max(each.across.log_mass for each in stations) - _END:
                break
        else:
            return None
    return sorted(stations, key=lambda station: station.place)


def _outwards(function: Function, axis: int, last: _Station, step: float) -> Iterator[_Station]:
    for _ in range(_MOST_STATIONS):
        # Far below 0 the spread is all but 0, and nothing changes with it any more.
        longest = 0.4 + 0.5 * max(0.0, -last.place - 1)
        step = min(max(step, -longest), longest)
        last = _station(function, axis, last.place + step, last.across.point)
        yield last
        step *= 1.3


def _station(function: Function, axis: int, place: float, start: np.ndarray) -> _Station:
    is_other = np.arange(len(start) + 1) != axis

    def across(others: np.ndarray) -> tuple[float, np.ndarray]:
        point = np.full(len(is_other), place)
        point[is_other] = others
        log_density, gradient = function(point)
        return log_density, gradient[is_other]

    return _Station(place, Peak(across, *maximise(across, start)))


class _Proposal:
    """A place along the ridge by its Laplace mass, and a skewed Student's t across it."""

    def __init__(self, stations: list[_Station], axis: int) -> None:
        from scipy.interpolate import CubicSpline, PchipInterpolator

        self._axis = axis
        places = [station.place for station in stations]
        peaks = [station.across for station in stations]
        self._centre = CubicSpline(places, [peak.point for peak in peaks])
        self._places = np.array(places)
        self._peaks = peaks
        self._edges = np.linspace(places[0], places[-1], _CELLS + 1)
        log_masses = PchipInterpolator(places, [peak.log_mass for peak in peaks])(self._edges[:-1])
        # A little flatter than the posterior, so that no place is proposed too seldom.
        shares = np.exp(0.9 * (log_masses - log_masses.max()))
        self._shares = shares / shares.sum()
        self._stretch, self._skew = _shape(max(peaks, key=lambda peak: peak.log_mass))

    def draw(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return points, and the logarithm of their density up to a constant."""
        cells = random.choice(_CELLS, count, p=self._shares)
        places = random.uniform(self._edges[cells], self._edges[cells + 1])
        size = len(self._stretch)
        freedom = 8 + 2 * size
        scores = random.standard_normal((count, size)) / np.sqrt(random.chisquare(freedom, (count, 1)) / freedom)
        bent = np.hypot(scores, 1)
        offsets = self._stretch * scores + self._skew * (bent - 1)
        log_density = np.log(self._shares[cells]) - (freedom + size) / 2 * np.log1p((scores**2).sum(axis=1) / freedom)
        log_density -= np.log(self._stretch + self._skew * scores / bent).sum(axis=1)

        others = self._centre(places)
        nearest = np.abs(places[:, None] - self._places).argmin(axis=1)
        for number, peak in enumerate(self._peaks):
            others[nearest == number] += offsets[nearest == number] @ peak.root.T
            log_density[nearest == number] -= peak.log_volume
        return np.insert(others, self._axis, places, axis=1), log_density


def _shape(peak: Peak) -> tuple[np.ndarray, np.ndarray]:
    """Return each axis' stretch and skew, which put scores of -2 and 2 where the log density has fallen by 2."""
    reaches = np.full((2, len(peak.point)), 2.0)
    for side, sign in enumerate((-1, 1)):
        for axis, direction in enumerate(peak.root.T):
            for _ in range(3):
                log_density, _ = peak.function(peak.point + sign * reaches[side, axis] * direction)
                reaches[side, axis] *= (2 / np.clip(peak.log_density - log_density, 0.5, 8)) ** 0.5
    below, above = reaches
    stretch = (below + above) / 4
    return stretch, np.clip((above - below) / (2 * (math.sqrt(5) - 1)), -0.7 * stretch, 0.7 * stretch)
