"""The passes through a circuit's averages: the outputs of its inner circuit, integrated over a latent of their own.

The inner circuit runs with the points of an even grid as its lanes. Each draw gets the grid that its spread needs.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from chainrisk_bayes.engine.circuit import FIRST_PARAMETER, INNER_LATENT, ONE, Circuit
from chainrisk_bayes.engine.jit import kernel
from chainrisk_bayes.engine.passes import VECTOR, fill, forward, forward_links, reverse, reverse_links
from chainrisk_bayes.engine.varied import Quantiles, forward_varied, reverse_varied

RELATIVE_ERROR = 1e-4  # Of an average. The grid's own is under a millionth, and the rest is the table of quantiles'.
_WIDEST = 64
_STEEPEST = 25.0  # A larger spread gets no finer grid.
_LATENT = -1  # In `Averages.sources`.


class Averages(NamedTuple):
    """An inner circuit, as kernels take it.

    `sources` has the outer row of each inner parameter, complement and setting. An outer lane shares the averages of
    its entry in `leaders`, which is itself or an earlier lane.
    """

    sources: np.ndarray
    first_row: int
    leaders: np.ndarray
    degree: int
    links: np.ndarray
    varied: Quantiles
    ops: np.ndarray
    targets: np.ndarray
    outputs: np.ndarray
    rows: int

    @classmethod
    def of(cls, circuit: Circuit, solved_from: float, leaders: np.ndarray) -> Self | None:
        """Return None for a circuit with no averages, whose kernels are then compiled without these passes."""
        inner = circuit.inner
        if inner is None:
            return None
        position = {key: number for number, key in enumerate(circuit.parameters)}
        sources = [FIRST_PARAMETER + 2 * position[key] + side for key in inner.parameters for side in (0, 1)]
        for key in inner.settings:
            sources.append(_LATENT if key == INNER_LATENT else circuit.first_setting + circuit.settings.index(key))
        return cls(
            sources=np.array(sources, np.int64),
            first_row=circuit.first_average,
            leaders=np.asarray(leaders, np.int64),
            degree=circuit.degree,
            links=inner.links,
            varied=Quantiles.of(inner, solved_from),
            ops=inner.ops,
            targets=inner.targets,
            outputs=inner.outputs,
            rows=inner.rows,
        )


def settings_read(circuit: Circuit, settings: np.ndarray) -> np.ndarray:
    """Return the columns of settings[scenario, setting] that a circuit's averages rest on."""
    read = circuit.inner.settings if circuit.inner else ()
    return settings[:, [key in read for key in circuit.settings]]


@kernel
def grid_for(spread: float, degree: int) -> tuple[float, float]:
    """Return the step and the reach for a product of varied chances. Both were measured against the beta-binomial."""
    spread = min(spread, _STEEPEST)
    return 1 / (1.3 + 0.2 * math.sqrt(degree) * spread * (1 + spread)), min(4.5 + math.sqrt(2 * degree), 20.0)


@kernel
def _grid(values: np.ndarray, width: int, lane: int, averages: Averages) -> tuple[np.ndarray, np.ndarray]:
    """Return the points and the weights for one outer lane."""
    spread = 0.0
    for link in averages.varied.links:
        spread = max(spread, values[averages.sources[link[1] - FIRST_PARAMETER] * width + lane])
    step, reach = grid_for(spread, averages.degree)
    half = int(reach / step)
    points = np.zeros(VECTOR * math.ceil((2 * half + 1) / VECTOR))
    weights = np.zeros(len(points))
    total = 0.0
    for i in range(2 * half + 1):
        points[i] = (i - half) * step
        weights[i] = math.exp(-(points[i] ** 2) / 2)
        total += weights[i]
    for i in range(len(weights)):
        weights[i] /= total
    return points, weights


@kernel
def _run_inner(
    values: np.ndarray, width: int, lane: int, averages: Averages, points: np.ndarray, inner: np.ndarray
) -> None:
    lanes = len(points)
    fill(inner, 0, lanes, 0.0)
    fill(inner, ONE * lanes, (ONE + 1) * lanes, 1.0)
    for i, source in enumerate(averages.sources):
        at = (FIRST_PARAMETER + i) * lanes
        for point in range(lanes):
            inner[at + point] = points[point] if source == _LATENT else values[source * width + lane]
    forward_links(inner, lanes, averages.links, FIRST_PARAMETER + len(averages.sources))
    forward_varied(inner, lanes, averages.varied)
    forward(inner, lanes, averages.ops, averages.targets)


@kernel
def forward_averages(values: np.ndarray, width: int, averages: Averages | None) -> None:
    if averages is None:
        return
    inner = np.empty(averages.rows * _WIDEST)
    first = averages.first_row * width
    for lane in range(width):
        leader = averages.leaders[lane]
        for i in range(len(averages.outputs)):
            values[first + i * width + lane] = 0.0 if leader == lane else values[first + i * width + leader]
        if leader != lane:
            continue
        points, weights = _grid(values, width, lane, averages)
        for start in range(0, len(points), _WIDEST):
            lanes = min(_WIDEST, len(points) - start)
            _run_inner(values, width, lane, averages, points[start : start + lanes], inner)
            for i, output in enumerate(averages.outputs):
                total = 0.0
                for point in range(lanes):
                    total += weights[start + point] * inner[output * lanes + point]
                values[first + i * width + lane] += total


@kernel
def reverse_averages(values: np.ndarray, adjoints: np.ndarray, width: int, averages: Averages | None) -> None:
    """Hand the averages' adjoints on to the parameters, in the leading lanes, and clear them."""
    if averages is None:
        return
    inner = np.empty(averages.rows * _WIDEST)
    inner_adjoints = np.empty(len(inner))
    first = averages.first_row * width
    for lane in range(width - 1, -1, -1):
        leader = averages.leaders[lane]
        if leader != lane:
            for i in range(len(averages.outputs)):
                adjoints[first + i * width + leader] += adjoints[first + i * width + lane]
            continue
        points, weights = _grid(values, width, lane, averages)
        for start in range(0, len(points), _WIDEST):
            lanes = min(_WIDEST, len(points) - start)
            _run_inner(values, width, lane, averages, points[start : start + lanes], inner)
            fill(inner_adjoints, 0, averages.rows * lanes, 0.0)
            for i, output in enumerate(averages.outputs):
                for point in range(lanes):
                    inner_adjoints[output * lanes + point] += (
                        weights[start + point] * adjoints[first + i * width + lane]
                    )
            _reverse_inner(adjoints, width, lane, averages, lanes, inner, inner_adjoints)
    fill(adjoints, first, first + len(averages.outputs) * width, 0.0)


@kernel
def _reverse_inner(
    adjoints: np.ndarray, width: int, lane: int, averages: Averages, lanes: int, inner: np.ndarray, own: np.ndarray
) -> None:
    reverse(inner, own, lanes, averages.ops, averages.targets)
    reverse_varied(inner, own, lanes, averages.varied)
    reverse_links(inner, own, lanes, averages.links, FIRST_PARAMETER + len(averages.sources))
    for i, source in enumerate(averages.sources):
        if source != _LATENT:
            for point in range(lanes):
                adjoints[source * width + lane] += own[(FIRST_PARAMETER + i) * lanes + point]
