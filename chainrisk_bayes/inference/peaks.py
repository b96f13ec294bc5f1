"""Finds the peaks that hold a posterior's mass.

Where priors and a ledger conflict, any one of several parameters may give way, and each makes a peak of its own. So
from every peak that matters, the search takes the blame off each strained parameter and offers it to all the others.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chainrisk_bayes.inference.modes import Function, Mode, maximise, scale_at

_MOST_PEAKS = 16
_RIVAL = 7.0  # A peak whose log mass is this far below the heaviest's holds under a thousandth.
_HOPELESS = 40.0  # No width makes up for a log density that is this much lower.
_APART = 0.5  # Distinct peaks differ by more than this in some coordinate.
_STRAINED = 5.0  # The square of a standard score under the prior.
_MOST_STRAINED = 8
_MOST_CLIMBS = 24  # From the scans around one peak.
_SCAN = np.arange(-27, 28, 1.5)


@dataclass(frozen=True, eq=False)
class Peak:
    """A mode, with the normal distribution that its curvature suggests."""

    function: Function
    log_density: float
    point: np.ndarray

    @cached_property
    def scale(self) -> np.ndarray:
        return scale_at(self.function, self.point)

    @cached_property
    def root(self) -> np.ndarray:
        """A square root of the covariance."""
        return np.diag(self.scale[0]) if len(self.scale) == 1 else self.scale

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root).logabsdet)

    @property
    def log_mass(self) -> float:
        return self.log_density + self.log_volume

    def squared_distances(self, points: np.ndarray) -> np.ndarray:
        """Return how far some points (rows) lie from the mode, in its own scale."""
        return (np.linalg.solve(self.root, (points - self.point).T) ** 2).sum(axis=0)


@dataclass(frozen=True)
class Peaks:
    """`rivals` hold the mass, the heaviest first. Unless the search is `complete`, there are more of them."""

    rivals: list[Peak]
    found: int
    complete: bool


def find_peaks(posterior: Function, prior: Function, firm: np.ndarray, starts: Iterable[np.ndarray]) -> Peaks:
    """Search from some starts, and on from their peaks. Only a `firm` coordinate's prior can be in conflict."""
    peaks: list[Peak] = []
    explored: list[Peak] = []
    while True:
        for start in starts:
            _add(peaks, Peak(posterior, *maximise(posterior, start)))
        rivals = _rivals(peaks)
        unexplored = [peak for peak in rivals if peak not in explored and np.isfinite(peak.log_density)]
        complete = not unexplored
        if complete or len(rivals) > _MOST_PEAKS or len(explored) > 2 * _MOST_PEAKS:
            return Peaks(rivals[:_MOST_PEAKS], len(peaks), complete)
        explored.append(unexplored[0])
        starts = _blaming_others(posterior, prior, firm, unexplored[0].point)


def _add(peaks: list[Peak], new: Peak) -> None:
    for position, peak in enumerate(peaks):
        if np.abs(peak.point - new.point).max(initial=0) <= _APART:
            if new.log_density > peak.log_density + 0.01:
                peaks[position] = new
            return
    peaks.append(new)


def _rivals(peaks: list[Peak]) -> list[Peak]:
    highest = max(peaks, key=lambda peak: peak.log_density)
    near = [peak for peak in peaks if peak.log_density > highest.log_density - _HOPELESS]
    if len(near) < 2:
        return [highest]
    near.sort(key=lambda peak: -peak.log_mass)
    return [peak for peak in near if peak.log_mass > near[0].log_mass - _RIVAL]


def _blaming_others(posterior: Function, prior: Function, firm: np.ndarray, peak: np.ndarray) -> Iterator[np.ndarray]:
    """Yield starts at which other coordinates than a peak's own explain the ledger."""
    if not firm.any():
        return
    # A prior that does not give way at all shows no strain, so every firm coordinate is offered the blame as it is.
    crests = list(_crests(posterior, peak, np.flatnonzero(firm), peak))
    at_rest = maximise(prior, peak).point
    _, slopes = prior(peak)
    strain = np.where(firm, slopes * (at_rest - peak), 0)
    strained = [at for at in np.argsort(-strain)[:_MOST_STRAINED] if strain[at] > _STRAINED]
    groups = [[at] for at in strained]
    if len(strained) > 1:
        groups.append(strained)
    for group in groups:
        is_relieved = np.isin(np.arange(len(peak)), group)
        relieved = np.where(is_relieved, at_rest, peak)
        crests += _crests(posterior, relieved, np.flatnonzero(~is_relieved), peak)
        # It may take several coordinates together, as it does for the channels of a redundant stage.
        yield maximise(posterior, np.where(is_relieved, at_rest, 0.0), pinned=is_relieved).point
    crests.sort(key=lambda crest: -crest.log_density)
    yield from (crest.point for crest in crests[:_MOST_CLIMBS])


def _crests(function: Function, start: np.ndarray, coordinates: np.ndarray, known: np.ndarray) -> Iterator[Mode]:
    """Yield the local maxima along each coordinate through a start, but for those beside a `known` peak."""
    from scipy.optimize import brentq

    def moved(value: float, at: int) -> np.ndarray:
        point = start.copy()
        point[at] = value
        return point

    def slope(value: float, at: int) -> float:
        log_density, gradient = function(moved(value, at))
        return float(gradient[at]) if np.isfinite(log_density) else 0.0

    for at in coordinates:
        slopes = np.array([slope(value, at) for value in _SCAN])
        for cell in np.flatnonzero((slopes[:-1] > 0) & (slopes[1:] < 0)):
            low, high = _SCAN[cell : cell + 2]
            if low <= known[at] <= high:
                continue
            point = moved(brentq(slope, low, high, args=(at,), xtol=1e-6, disp=False), at)
            if abs(point[at] - known[at]) > _APART:
                yield Mode(function(point)[0], point)
