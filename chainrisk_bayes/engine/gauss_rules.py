"""Gaussian quadrature on [0, 1] for integrands that have a known factor."""

import functools
from typing import NamedTuple

import numpy as np

_SPARE_POINTS = 64


class Rule(NamedTuple):
    points: np.ndarray
    weights: np.ndarray


@functools.lru_cache(maxsize=64)
def _legendre(order: int) -> Rule:
    roots, weights = np.polynomial.legendre.leggauss(order)
    return Rule((roots + 1) / 2, weights / 2)


def gauss_rule(order: int, power: int = 0, decay: float = 0.0) -> Rule:
    """Return the rule that is exact for t^power exp(-decay t) times any polynomial of a degree below twice the order.

    Stieltjes' procedure finds the polynomials that are orthonormal under that factor, on a finer plain rule.
    """
    if not (power or decay):
        return _legendre(order)

    def root_of_factor(t: np.ndarray) -> np.ndarray:
        return t ** (power / 2) * np.exp(-decay * t / 2)

    fine = _legendre(_SPARE_POINTS * (2 + int(order + power + decay) // _SPARE_POINTS))
    first = root_of_factor(fine.points) * np.sqrt(fine.weights)
    size = np.linalg.norm(first)
    centres = np.zeros(order)
    spans = np.zeros(order + 1)
    earlier, current = np.zeros_like(first), first / size
    for k in range(order):
        centres[k] = fine.points @ current**2
        following = (fine.points - centres[k]) * current - spans[k] * earlier
        spans[k + 1] = np.linalg.norm(following)
        earlier, current = current, following / spans[k + 1]
    points = np.linalg.eigvalsh(np.diag(centres) + np.diag(spans[1:-1], -1))

    # Eigenvectors would give a weight no digits where the factor is tiny, and Christoffel's sum does.
    squares = np.zeros(order)
    earlier, current = np.zeros(order), root_of_factor(points) / size
    for k in range(order):
        squares += current**2
        earlier, current = current, ((points - centres[k]) * current - spans[k] * earlier) / spans[k + 1]
    return Rule(points, 1 / squares)
