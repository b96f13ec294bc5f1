"""The passes through a circuit's varied chances: each is the Φ(z) quantile of a Beta around its base.

Solving for a quantile is too slow for every draw and scenario, so one table serves all models. It has the shifts of
`beta.quantile_shift`, over spread * (1 + spread), on even steps of z and of smooth functions of mean and spread.
"""

import functools
import math
from typing import NamedTuple, Self

import numpy as np
from numba import uint64 as unsigned  # Such an index needs no test for counting from the end.
from numpy.typing import ArrayLike

from chainrisk_bayes.engine.beta import quantile_shift
from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.engine.jit import in_place, inlined, kernel, on_all_cores, subroutine
from chainrisk_bayes.engine.passes import shifted

SMOOTH_SPREAD = 3.0  # Up to it, the table moves a chance that is averaged over tasks by about a millionth.
_NODES = 6  # Of the interpolating polynomial, on each axis.
_MEANS = 56
_SPREADS = 40
_Z_REACH = 10.0  # Beyond it, quantiles are solved for.
_Z_STEP = 0.25
_ZS = 2 * round(_Z_REACH / _Z_STEP) + 1
_MIDDLE_SPREAD = 3.0
_SATURATED = 1e-14  # At a large spread most quantiles are so far below their mean, and count for nothing beside it.
_DIFFERENCE = 1e-5  # The relative step of finite differences.
_FACTORS = np.array([1 / math.prod(i - j for j in range(_NODES) if j != i) for i in range(_NODES)])

_SHIFT, _BY_MEAN, _BY_SPREAD = range(3)  # The *curves* over z of one mean and spread: the shift, and its derivatives.
_MEAN_AT, _REST_AT, _SPREAD_AT = range(_ZS, _ZS + 3)  # After its values, a curve has what it was made for.
_CURVES_SHAPE = (_BY_SPREAD + 1, _SPREAD_AT + 1)


class Quantiles(NamedTuple):
    """A circuit's varied chances, as kernels take them. Past the spread `solved_from`, the table is only a start.

    Unless it is empty, `curves` keeps those of each chance in each lane from one pass to the next.
    """

    links: np.ndarray
    first_row: int
    table: np.ndarray
    solved_from: float
    curves: np.ndarray = np.zeros((0, *_CURVES_SHAPE))

    @classmethod
    def of(cls, circuit: Circuit, solved_from: float) -> Self | None:
        """Return None for a circuit with no varied chances, whose kernels are then compiled without these passes."""
        if not len(circuit.varied):
            return None
        return cls(circuit.varied, circuit.first_varied, shift_table(), float(solved_from))

    def for_draws(self, width: int) -> Self:
        """Return a copy for one thread whose lanes are draws, and so have the same curves in many scenarios."""
        curves = np.empty((len(self.links) * width, *_CURVES_SHAPE))
        curves[:, :, _MEAN_AT] = math.nan
        return self._replace(curves=curves)


def varied_chances(mean: ArrayLike, spread: ArrayLike, z: ArrayLike) -> np.ndarray:
    """Return the quantiles for arrays that broadcast. Those of a single mean and spread are all solved for."""
    solved_from = SMOOTH_SPREAD if np.ndim(mean) or np.ndim(spread) else 0.0
    rows = np.stack(np.broadcast_arrays(mean, np.subtract(1, mean), spread, z, 0.0, 0.0), dtype=np.float64)
    links = np.array([[0, 2, 3]], np.int32)  # The rows of the mean, the spread and z. The last two take the result.
    _forward(rows.reshape(-1), rows[0].size, Quantiles(links, 4, shift_table(), solved_from))
    return rows[4].copy()


@functools.cache
def shift_table() -> np.ndarray:
    """Return table[spread, mean, z]."""
    table = np.empty((_SPREADS, _MEANS, _ZS))
    places = np.linspace(-1, 1, _MEANS)[: _MEANS // 2]
    # The inverse of `_mean_place`: the fourth roots of the mean and of its complement differ by the place.
    middle = np.sqrt(np.sqrt(places**4 / 2 + 0.5) - 0.75 * places**2)
    means = np.maximum(middle + places / 2, 0) ** 4
    shares = np.minimum(np.linspace(0, 1, _SPREADS), 1 - 1e-3)
    spreads = np.maximum(_MIDDLE_SPREAD * shares / (1 - shares), 1e-12)
    on_all_cores(lambda row: _tabulate(table[row], means, spreads[row]), range(_SPREADS))
    table[:, len(means) :] = -table[:, len(means) - 1 :: -1, ::-1]
    return table


@in_place
def _tabulate(rows: np.ndarray, means: np.ndarray, spread: float) -> None:
    scale = spread * (1 + spread)
    for i in range(len(means)):
        row = rows[i]
        for k in range(_ZS):
            guess = 3 * (row[k - 1] - row[k - 2]) + row[k - 3] if k >= 3 else 0.0
            row[k] = quantile_shift(k * _Z_STEP - _Z_REACH, means[i], 1 - means[i], spread, guess * scale) / scale


@inlined
def _stencil(place: float, size: int, weights: np.ndarray, axis: int) -> int:
    """Set Lagrange's weights for a place on an axis, and return the first node that they belong to."""
    first = min(max(int(place) - (_NODES // 2 - 1), 0), size - _NODES)
    offset = place - first
    before = 1.0
    for i in range(_NODES):
        weights[axis, i] = before * _FACTORS[i]
        before *= offset - i
    after = 1.0
    for i in range(_NODES - 1, -1, -1):
        weights[axis, i] *= after
        after *= offset - i
    return first


@inlined
def _slope_stencil(offset: float, weights: np.ndarray, axis: int) -> None:
    """Set the weights of the derivative, at so far from the first node."""
    for i in range(_NODES):
        product = 1.0
        slope = 0.0
        for j in range(_NODES):
            if j != i:
                slope = slope * (offset - j) + product
                product *= offset - j
        weights[axis, i] = slope * _FACTORS[i]


@inlined
def _mean_place(mean: float, rest: float) -> tuple[float, float]:
    """Return a mean's place on its axis, and the derivative of that by the mean's logit."""
    low = math.sqrt(math.sqrt(mean))
    high = math.sqrt(math.sqrt(rest))
    half = (_MEANS - 1) / 2
    return (low - high + 1) * half, (low * rest + high * mean) / 4 * half


@inlined
def _spread_place(spread: float) -> tuple[float, float]:
    """Return a spread's place on its axis, and the derivative of that."""
    total = spread + _MIDDLE_SPREAD
    return spread / total * (_SPREADS - 1), _MIDDLE_SPREAD / (total * total) * (_SPREADS - 1)


@inlined
def _z_place(z: float) -> float:
    return (min(max(z, -_Z_REACH), _Z_REACH) + _Z_REACH) / _Z_STEP


_OF_SPREAD, _OF_MEAN, _OF_Z, _SLOPE = range(4)  # The rows of weights: on each axis, and of the spread's derivative.


@subroutine
def _make_curve(
    table: np.ndarray, weights: np.ndarray, curves: np.ndarray, slot: int, kind: int, beta: tuple[float, float, float]
) -> None:
    """Interpolate between the table's curves, for a mean, its complement and a spread."""
    mean, rest, spread = beta
    spread_place, spread_rate = _spread_place(spread)
    mean_place, mean_rate = _mean_place(mean, rest)
    first_spread = _stencil(spread_place, _SPREADS, weights, _OF_SPREAD)
    first_mean = _stencil(mean_place, _MEANS, weights, _OF_MEAN)
    scale = spread * (1 + spread)
    if kind == _BY_MEAN:
        _slope_stencil(mean_place - first_mean, weights, _OF_MEAN)
        scale *= mean_rate
    elif kind == _BY_SPREAD:
        _slope_stencil(spread_place - first_spread, weights, _SLOPE)
    curve = curves[slot, kind]
    for k in range(_ZS):
        curve[k] = 0.0
    for i in range(_NODES):
        weight = weights[_OF_SPREAD, i] * scale
        if kind == _BY_SPREAD:
            weight = weights[_SLOPE, i] * spread_rate * scale + weights[_OF_SPREAD, i] * (1 + 2 * spread)
        known = table[first_spread + i, first_mean:]
        # Numbers of their own let the compiler take several zs at once.
        w0, w1, w2, w3, w4, w5 = weights[_OF_MEAN]
        for k in range(_ZS):
            low = w0 * known[0, k] + w1 * known[1, k] + w2 * known[2, k]
            high = w3 * known[3, k] + w4 * known[4, k] + w5 * known[5, k]
            curve[k] += weight * (low + high)
    curve[_MEAN_AT], curve[_REST_AT], curve[_SPREAD_AT] = beta


@kernel
def _unmade_curves() -> np.ndarray:
    curves = np.empty((1, *_CURVES_SHAPE))
    for kind in range(curves.shape[1]):
        curves[0, kind, _MEAN_AT] = math.nan
    return curves


@inlined
def _is_made(curves: np.ndarray, slot: int, kind: int, beta: tuple[float, float, float]) -> bool:
    return beta == (curves[slot, kind, _MEAN_AT], curves[slot, kind, _REST_AT], curves[slot, kind, _SPREAD_AT])


@inlined
def _on_curve(curves: np.ndarray, slot: int, kind: int, weights: np.ndarray, first: int) -> float:
    total = 0.0
    for k in range(_NODES):
        total += weights[_OF_Z, k] * curves[slot, kind, unsigned(first + k)]
    return total


@inlined
def forward_varied(values: np.ndarray, width: int, varied: Quantiles | None) -> None:
    if varied is not None:
        _forward(values, width, varied)


@inlined
def reverse_varied(values: np.ndarray, adjoints: np.ndarray, width: int, varied: Quantiles | None) -> None:
    if varied is not None:
        _reverse(values, adjoints, width, varied)


@kernel
def _forward(values: np.ndarray, width: int, varied: Quantiles) -> None:
    links, first_row, table, solved_from, kept = varied
    curves = kept if len(kept) else _unmade_curves()
    weights = np.empty((_SLOPE + 1, _NODES))
    last_z, first_z = math.nan, 0
    yes = no = 0.0
    last = (math.nan, 0.0, 0.0)
    for i in range(len(links)):
        base, spread_at, z_at = links[i, 0] * width, links[i, 1] * width, links[i, 2] * width
        out = (first_row + 2 * i) * width
        for lane in range(width):
            mean, rest, spread = beta = values[base + lane], values[base + width + lane], values[spread_at + lane]
            z = values[z_at + lane]
            if z != last_z or beta != last:  # In a likelihood, neighbours often differ only in their shocks.
                slot = unsigned(i * width + lane if len(kept) else 0)
                if not _is_made(curves, slot, _SHIFT, beta):
                    _make_curve(table, weights, curves, slot, _SHIFT, beta)
                if z != last_z:
                    first_z = _stencil(_z_place(z), _ZS, weights, _OF_Z)
                last_z, last = z, beta
                shift = _on_curve(curves, slot, _SHIFT, weights, first_z)
                yes, no = shifted(mean, rest, shift)
                is_saturated = spread > SMOOTH_SPREAD and (yes < _SATURATED * mean or no < _SATURATED * rest)
                if abs(z) > _Z_REACH or (spread > solved_from and not is_saturated):
                    yes, no = shifted(mean, rest, quantile_shift(z, mean, rest, spread, shift))
            values[out + lane], values[out + width + lane] = yes, no


@kernel
def _reverse(values: np.ndarray, adjoints: np.ndarray, width: int, varied: Quantiles) -> None:
    """Slopes are the table's, also for a quantile that was solved for: they only steer searches and samplers."""
    links, first_row, table, _, kept = varied
    curves = kept if len(kept) else _unmade_curves()
    weights = np.empty((_SLOPE + 1, _NODES))
    last_z, first_z = math.nan, 0
    for i in range(len(links)):
        base, spread_at, z_at = links[i, 0] * width, links[i, 1] * width, links[i, 2] * width
        out = (first_row + 2 * i) * width
        for lane in range(width):
            slope = values[out + lane] * values[out + width + lane]
            by_logit = (adjoints[out + lane] - adjoints[out + width + lane]) * slope
            if by_logit == 0.0:
                continue
            mean, rest, spread = beta = values[base + lane], values[base + width + lane], values[spread_at + lane]
            z = values[z_at + lane]
            if abs(z) > _Z_REACH:
                mean_slope, spread_slope = _solved_slopes(z, mean, rest, spread)
            else:
                slot = unsigned(i * width + lane if len(kept) else 0)
                if not _is_made(curves, slot, _BY_MEAN, beta):
                    for kind in (_BY_MEAN, _BY_SPREAD):
                        _make_curve(table, weights, curves, slot, kind, beta)
                if z != last_z:
                    last_z, first_z = z, _stencil(_z_place(z), _ZS, weights, _OF_Z)
                mean_slope = _on_curve(curves, slot, _BY_MEAN, weights, first_z)
                spread_slope = _on_curve(curves, slot, _BY_SPREAD, weights, first_z)
            adjoints[base + lane] += by_logit * (1 + mean_slope) / mean
            adjoints[base + width + lane] -= by_logit * (1 + mean_slope) / rest
            adjoints[spread_at + lane] += by_logit * spread_slope


@subroutine
def _solved_slopes(z: float, mean: float, rest: float, spread: float) -> tuple[float, float]:
    """Return the derivatives of a shift by the mean's logit and by the spread, from central differences."""
    shift = quantile_shift(z, mean, rest, spread, 0.0)
    by_mean = by_spread = 0.0
    for step in (-_DIFFERENCE, _DIFFERENCE):
        other_mean, other_rest = shifted(mean, rest, step)
        by_mean += quantile_shift(z, other_mean, other_rest, spread, shift) / (2 * step)
        by_spread += quantile_shift(z, mean, rest, spread + step * (1 + spread), shift) / (2 * step * (1 + spread))
    return by_mean, by_spread
