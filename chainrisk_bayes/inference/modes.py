"""Finds where a posterior peaks, so that no chain starts on a hill that holds none of its mass."""

import math
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.collector import collector_paused
from chainrisk_bayes.inference.density import Density

_RIVAL = 6.0  # A peak this far below the highest, in log-density, may still hold mass.


class Mode(NamedTuple):
    height: float
    point: np.ndarray


def climb(density: Density, start: np.ndarray) -> Mode:
    with collector_paused():
        from scipy.optimize import minimize

    function = density.function()
    best = Mode(function(start)[0], start)
    if not len(start) or best.height == -math.inf:
        return best

    def descent(x: np.ndarray) -> tuple[float, np.ndarray]:
        height, gradient = function(x)
        # The line search cannot back away from an infinite value, only from a bad one.
        return (-height, -gradient) if height > -math.inf else (abs(best.height) * 10 + 1e6, np.zeros_like(x))

    found = minimize(descent, start, jac=True, method="L-BFGS-B", options={"maxiter": 500, "ftol": 1e-12, "gtol": 1e-3})
    return Mode(-found.fun, found.x) if -found.fun > best.height else best


def find_modes(density: Density, starts: np.ndarray) -> tuple[list[Mode], bool]:
    """Return the highest peak that a start leads to with the distinct ones that rival it, and whether others exist."""
    peaks = sorted((climb(density, start) for start in starts), key=lambda mode: -mode.height)
    modes = peaks[:1]
    for peak in peaks[1:]:
        if peak.height > modes[0].height - _RIVAL and all(np.abs(peak.point - m.point).max() > 0.5 for m in modes):
            modes.append(peak)
    return modes, peaks[-1].height <= modes[0].height - _RIVAL
