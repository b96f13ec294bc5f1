"""Finds where a posterior peaks, so that no chain starts on a peak that holds none of its mass."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.inference.density import Density

_REACH = 6.0  # Of one round of the search, in each coordinate.
_MOST_ROUNDS = 100
_MOST_STEPS = 500  # In a round.
_FLAT = 1e-3
_RIVAL = 6.0  # A peak this far below the highest, in log density, may still hold mass.
_APART = 0.5  # Distinct peaks differ by more than this in some coordinate.


class Mode(NamedTuple):
    log_density: float
    point: np.ndarray


def maximise(density: Density, start: np.ndarray) -> Mode:
    """Return the mode that L-BFGS-B reaches from a start.

    Each round keeps to a box around its start. Far out on the logit scale a density without a prior is flat, and an
    unbounded search that overshoots stops there.
    """
    function = density.function()
    point = start
    for _ in range(_MOST_ROUNDS):
        last_point = point
        point = _maximise_nearby(function, last_point)
        if np.abs(point - last_point).max(initial=0) < 0.99 * _REACH:
            break
    log_density, _ = function(point)
    return Mode(log_density, point)


def _maximise_nearby(function: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray) -> np.ndarray:
    at_start, first_gradient = function(start)
    # Dividing by this makes the first step 1, be the start on a cliff or on a plateau.
    steepness = np.abs(first_gradient).max(initial=0)
    if at_start == -math.inf or steepness < _FLAT:
        return start
    from scipy.optimize import Bounds, minimize  # Slow to import, and most analyses need no search.

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        log_density, gradient = function(point)
        if log_density == -math.inf:
            # The line search gives up at an infinity, but steps back from any value that is worse than the start's 0.
            return 1.0, np.zeros_like(point)
        return (at_start - log_density) / steepness, -gradient / steepness

    box = Bounds(start - _REACH, start + _REACH)
    # Only a flat gradient ends the search: a test of the relative gain would end it early on a large ledger.
    options = {"gtol": _FLAT / steepness, "ftol": 0, "maxiter": _MOST_STEPS}
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=box, options=options).x


def find_modes(density: Density, starts: np.ndarray) -> tuple[list[Mode], bool]:
    """Return the highest peak that a start leads to with the distinct ones that rival it, and whether others exist."""
    peaks = sorted((maximise(density, start) for start in starts), key=lambda mode: -mode.log_density)
    threshold = peaks[0].log_density - _RIVAL
    modes = [peaks[0]]
    for peak in peaks[1:]:
        if peak.log_density > threshold and all(_distance(peak, mode) > _APART for mode in modes):
            modes.append(peak)
    has_false_peaks = peaks[-1].log_density <= threshold
    return modes, has_false_peaks


def _distance(a: Mode, b: Mode) -> float:
    return float(np.abs(a.point - b.point).max())
