"""Finds where a posterior peaks, so that no chain starts on a hill that holds none of its mass."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.inference.density import Density

_MEMORY, _MOST_STEPS, _LONGEST_STEP, _FLAT = 10, 500, 3.0, 1e-3
_RIVAL = 6.0  # A peak this far below the highest, in log-density, may still hold mass.


class Mode(NamedTuple):
    log_density: float
    point: np.ndarray


def maximise(density: Density, start: np.ndarray) -> Mode:
    """Go uphill by L-BFGS. Importing SciPy's would take longer than all the searches of a small fit."""
    function, point = density.function(), start
    height, gradient = function(point)
    memory: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
    for _ in range(_MOST_STEPS):
        if height == -math.inf or np.abs(gradient).max(initial=0) < _FLAT:
            break
        step = _newton_step(gradient, memory)
        step *= min(1.0, _LONGEST_STEP / np.abs(step).max())
        while (found := function(point + step))[0] < height + 1e-4 * (step @ gradient) and np.abs(step).max() > 1e-12:
            step /= 3
        bend = gradient - found[1]
        if found[0] > height:
            point, (height, gradient) = point + step, found
        elif memory:
            bend = -step  # What was learnt leads nowhere, so try once more along the plain gradient.
        else:
            break
        if step @ bend > 0:
            memory.append((step, bend))
        else:
            memory.clear()
    return Mode(height, point)


def _newton_step(gradient: np.ndarray, memory: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the gradient times the inverse curvature that past steps and their changes of gradient suggest."""
    if not memory:
        return gradient / np.abs(gradient).max()
    direction, shares = gradient.copy(), []
    for step, bend in reversed(memory):
        shares.append(step @ direction / (step @ bend))
        direction -= shares[-1] * bend
    step, bend = memory[-1]
    direction *= step @ bend / (bend @ bend)
    for step, bend in memory:
        direction += (shares.pop() - bend @ direction / (step @ bend)) * step
    return direction


def find_modes(density: Density, starts: np.ndarray) -> tuple[list[Mode], bool]:
    """Return the highest peak that a start leads to with the distinct ones that rival it, and whether others exist."""
    peaks = sorted((maximise(density, start) for start in starts), key=lambda mode: -mode.log_density)
    modes = peaks[:1]
    for peak in peaks[1:]:
        if peak.log_density > modes[0].log_density - _RIVAL and all(
            np.abs(peak.point - m.point).max() > 0.5 for m in modes
        ):
            modes.append(peak)
    return modes, peaks[-1].log_density <= modes[0].log_density - _RIVAL
