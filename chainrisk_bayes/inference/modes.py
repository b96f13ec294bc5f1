"""Climbs to a mode of a density, and measures its width."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_REACH = 6.0  # Of one round of the search, in each coordinate.
_MOST_ROUNDS = 100
_MOST_STEPS = 500  # In a round.
_FLAT = 1e-3
_MOST_DENSE = 400  # With more dimensions, a scale is diagonal.
_LEAST_CURVATURE = 0.1
_DIFFERENCE = 1e-5  # The step of finite differences.

type Function = Callable[[np.ndarray], tuple[float, np.ndarray]]  # A log density and its gradient, at a point.


class Mode(NamedTuple):
    log_density: float
    point: np.ndarray


def maximise(function: Function, start: np.ndarray, pinned: np.ndarray | None = None) -> Mode:
    """Return the mode that L-BFGS-B reaches from a start, without moving the coordinates that are `pinned`.

    Each round keeps to a box around its start. Far out on the logit scale a density without a prior is flat, and an
    unbounded search that overshoots stops there.
    """
    reach = np.full(len(start), _REACH) if pinned is None else np.where(pinned, 0, _REACH)
    point = start
    for _ in range(_MOST_ROUNDS):
        last_point = point
        point = _maximise_nearby(function, last_point, reach)
        if np.abs(point - last_point).max(initial=0) < 0.99 * _REACH:
            break
    log_density, _ = function(point)
    return Mode(log_density, point)


def _maximise_nearby(function: Function, start: np.ndarray, reach: np.ndarray) -> np.ndarray:
    at_start, first_gradient = function(start)
    # Dividing by this makes the first step 1, be the start on a cliff or on a plateau.
    steepness = np.abs(first_gradient[reach > 0]).max(initial=0)
    if at_start == -math.inf or steepness < _FLAT:
        return start
    from scipy.optimize import Bounds, minimize  # Slow to import, and most analyses need no search.

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        log_density, gradient = function(point)
        if log_density == -math.inf:
            # The line search gives up at an infinity, but steps back from any value that is worse than the start's 0.
            return 1.0, np.zeros_like(point)
        return (at_start - log_density) / steepness, -gradient / steepness

    box = Bounds(start - reach, start + reach)
    # Only a flat gradient ends the search: a test of the relative gain would end it early on a large ledger.
    options = {"gtol": _FLAT / steepness, "ftol": 0, "maxiter": _MOST_STEPS}
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=box, options=options).x


def scale_at(function: Function, mode: np.ndarray) -> np.ndarray:
    """Return the scale that the curvature at a mode suggests. A single row stands for a diagonal matrix."""
    curvature = np.empty((len(mode), len(mode)))
    for row, shift in enumerate(np.eye(len(mode)) * _DIFFERENCE):
        _, gradient_before = function(mode - shift)
        _, gradient_after = function(mode + shift)
        curvature[row] = (gradient_before - gradient_after) / (2 * _DIFFERENCE)
    curvature = np.nan_to_num(curvature)
    if len(mode) > _MOST_DENSE:
        return np.maximum(np.diag(curvature), _LEAST_CURVATURE)[None] ** -0.5
    return matrix_power((curvature + curvature.T) / 2, -0.5, _LEAST_CURVATURE)


def matrix_power(matrix: np.ndarray, exponent: float, least_eigenvalue: float = 1e-9) -> np.ndarray:
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(eigenvalues, least_eigenvalue) ** exponent) @ vectors.T
