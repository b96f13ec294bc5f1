"""The No-U-Turn sampler's transitions, in the multinomial form of Betancourt (2017), as one kernel.

Momenta live in coordinates that the matrix `scale` whitens; one with a single row stands for a diagonal. A *phase* is
three rows: position, momentum, and the whitened gradient. A *span* of a trajectory is three too: the sum of its
momenta, its first and its last.
"""

import math

import numpy as np

from chainrisk_bayes.engine.jit import kernel
from chainrisk_bayes.inference.density import log_density

MOST_DEPTH = 10
_DIVERGENCE = 1000.0


@kernel
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    for row in range(len(source)):
        for i in range(source.shape[1]):
            target[row, i] = source[row, i]


@kernel
def _look(phase: np.ndarray, scale: np.ndarray, target: tuple) -> float:
    """Set the gradient at the phase's position, and return the log-density there."""
    height, gradient = log_density(phase[0], target[0], target[1], target[2], target[3])
    whitened = phase[2]
    for i in range(len(gradient)):
        whitened[i] = scale[0, i] * gradient[i if len(scale) == 1 else 0]
    for row in range(1, len(scale)):
        for i in range(len(gradient)):
            whitened[i] += scale[row, i] * gradient[row]
    return height


@kernel
def _leapfrog(phase: np.ndarray, step: float, scale: np.ndarray, target: tuple) -> float:
    """Move one step, and return the negative energy."""
    position, momentum, gradient = phase[0], phase[1], phase[2]
    for i in range(len(position)):
        momentum[i] += step / 2 * gradient[i]
    for i in range(len(position)):
        if len(scale) == 1:
            position[i] += step * scale[0, i] * momentum[i]
        else:
            velocity = 0.0
            for j in range(len(position)):
                velocity += scale[i, j] * momentum[j]
            position[i] += step * velocity
    height = _look(phase, scale, target)
    for i in range(len(position)):
        momentum[i] += step / 2 * gradient[i]
        height -= momentum[i] ** 2 / 2
    return height


@kernel
def _join(earlier: np.ndarray, later: np.ndarray) -> bool:
    """Extend a span by the next one. Return whether the whole, or either with the other's nearest point, turns back."""
    whole_first = whole_last = near_first = near_last = far_first = far_last = 0.0
    for i in range(earlier.shape[1]):
        whole, near, far = earlier[0, i] + later[0, i], earlier[0, i] + later[1, i], later[0, i] + earlier[2, i]
        whole_first, whole_last = whole_first + whole * earlier[1, i], whole_last + whole * later[2, i]
        near_first, near_last = near_first + near * earlier[1, i], near_last + near * later[1, i]
        far_first, far_last = far_first + far * earlier[2, i], far_last + far * later[2, i]
        earlier[0, i], earlier[2, i] = whole, later[2, i]
    return min(whole_first, whole_last, near_first, near_last, far_first, far_last) <= 0


@kernel
def _transition(current: np.ndarray, step: float, scale: np.ndarray, target: tuple) -> tuple[float, bool]:
    """Move `current` to the next draw. Return the mean chance of acceptance, and whether the trajectory diverged."""
    size = current.shape[1]
    ends, spans, offer = np.empty((2, 3, size)), np.empty((MOST_DEPTH + 2, 3, size)), np.empty((3, size))
    start = _look(current, scale, target)
    for i in range(size):
        current[1, i] = spans[0, 0, i] = np.random.standard_normal()
        start -= current[1, i] ** 2 / 2
    _copy(ends[0], current)
    _copy(ends[1], current)
    weight, accepted, steps = 1.0, 0.0, 0
    for depth in range(MOST_DEPTH):
        side = int(np.random.random() < 0.5)
        for i in range(size):
            spans[0, 1, i], spans[0, 2, i] = ends[1 - side, 1, i], ends[side, 1, i]
        added, open_spans = 0.0, 0
        for leaf in range(1, 2**depth + 1):
            gain = _leapfrog(ends[side], step if side else -step, scale, target) - start
            steps += 1
            if not gain > -_DIVERGENCE:
                return accepted / steps, True
            share = math.exp(min(gain, 600.0))
            accepted, added = accepted + min(share, 1.0), added + share
            if np.random.random() * added <= share:
                _copy(offer, ends[side])
            open_spans += 1
            for row in range(3):
                _copy(spans[open_spans, row : row + 1], ends[side, 1:2])
            # As in counting in binary, each trailing zero of the leaf's number closes a subtree.
            closed = 2
            while leaf % closed == 0:
                open_spans, closed = open_spans - 1, closed * 2
                if _join(spans[open_spans], spans[open_spans + 1]):
                    return accepted / steps, False
        if np.random.random() * weight < added:
            _copy(current, offer)
        weight += added
        if _join(spans[0], spans[1]):
            break
    return accepted / steps, False


@kernel
def advance(
    current: np.ndarray,
    phases: np.ndarray,
    diverged: np.ndarray,
    tuning: np.ndarray,
    scale: np.ndarray,
    target: tuple,
    seed: int,
) -> None:
    """Fill `phases` with the next draws.

    `tuning` holds the log step size, its running average, its anchor, the mean shortfall in acceptance, the draws so
    far, and the acceptance aimed at. If that is above 0, the step size follows Hoffman and Gelman's dual averaging.
    """
    np.random.seed(seed)
    for draw in range(len(phases)):
        step = math.exp(tuning[0]) * (0.9 + 0.2 * np.random.random())
        accepted, diverged[draw] = _transition(current, step, scale, target)
        _copy(phases[draw], current)
        if tuning[5] > 0:
            tuning[4] += 1
            tuning[3] += (tuning[5] - accepted - tuning[3]) / (tuning[4] + 10)
            tuning[0] = tuning[2] - math.sqrt(tuning[4]) / 0.1 * tuning[3]
            tuning[1] += (tuning[0] - tuning[1]) * tuning[4] ** -0.75
