"""The passes through a circuit's averages: the outputs of its inner circuit, integrated over a latent of their own.

The inner circuit runs with the points of an even grid as its lanes. Each draw gets the grid that its spread needs.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from chainrisk_bayes.engine.circuit import FIRST_PARAMETER, INNER_LATENT, ONE, Circuit
from chainrisk_bayes.engine.jit import inlined, kernel, subroutine
from chainrisk_bayes.engine.passes import VECTOR, fill, forward, forward_links, reverse, reverse_links
from chainrisk_bayes.engine.varied import Quantiles, forward_varied, reverse_varied

RELATIVE_ERROR = 1e-4  # Of an average. The grid's own is under a millionth, and the rest is the table of quantiles'.
_WIDEST = 64
_STEEPEST = 25.0  # A larger spread gets no finer grid.
_LATENT = -1  # In `Averages.sources`.


class Averages(NamedTuple):
    """An inner circuit, as kernels take it.

    `sources` has the outer row of each inner parameter, complement and setting. An outer lane shares the averages of
    its entry in `leaders`, and the varied chances of its entry in `owners`. Each is itself or an earlier lane.
    """

    sources: np.ndarray
    first_row: int
    leaders: np.ndarray
    owners: np.ndarray
    degree: int
    links: np.ndarray
    varied: Quantiles
    ops: np.ndarray
    targets: np.ndarray
    outputs: np.ndarray
    rows: int

    @classmethod
    def of(cls, circuit: Circuit, solved_from: float, width: int, settings: np.ndarray | None = None) -> Self | None:
        """Return None for a circuit with no averages, whose kernels are then compiled without these passes.

        If the outer lanes are scenarios and not draws, `settings` has a row for each.
        """
        inner = circuit.inner
        if inner is None:
            return None
        position = {key: number for number, key in enumerate(circuit.parameters)}
        sources = [FIRST_PARAMETER + 2 * position[key] + side for key in inner.parameters for side in (0, 1)]
        for key in inner.settings:
            sources.append(_LATENT if key == INNER_LATENT else circuit.first_setting + circuit.settings.index(key))
        leaders = owners = np.arange(width)
        if settings is not None:
            read = settings_read(circuit, settings)
            rows = [
                inner.first_setting + inner.settings.index(key) for key in circuit.settings if key in inner.settings
            ]
            leaders = _first_alike(read, width)
            owners = _first_alike(read[:, np.isin(rows, inner.links)], width)
        varied = Quantiles.of(inner, solved_from) or Quantiles(inner.varied, 0, np.zeros((0, 0, 0)), 0.0)
        return cls(
            sources=np.array(sources, np.int64),
            first_row=circuit.first_average,
            leaders=leaders,
            owners=owners,
            degree=circuit.degree,
            links=inner.links,
            varied=varied,
            ops=inner.ops,
            targets=inner.targets,
            outputs=inner.outputs,
            rows=inner.rows,
        )


def settings_read(circuit: Circuit, settings: np.ndarray) -> np.ndarray:
    """Return the columns of settings[scenario, setting] that a circuit's averages rest on."""
    read = circuit.inner.settings if circuit.inner else ()
    return settings[:, [key in read for key in circuit.settings]]


def _first_alike(rows: np.ndarray, width: int) -> np.ndarray:
    """Return the position of the first row that equals each. The spare lanes, up to `width`, get the very first."""
    _, first, which = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.pad(first[which], (0, width - len(rows)))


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


@inlined
def _load(values: np.ndarray, width: int, lane: int, averages: Averages, points: np.ndarray, inner: np.ndarray) -> None:
    """Give the inner circuit the parameters and settings of one outer lane, and some points of the grid."""
    lanes = len(points)
    fill(inner, 0, lanes, 0.0)
    fill(inner, ONE * lanes, (ONE + 1) * lanes, 1.0)
    for i, source in enumerate(averages.sources):
        at = (FIRST_PARAMETER + i) * lanes
        for point in range(lanes):
            inner[at + point] = points[point] if source == _LATENT else values[source * width + lane]


@subroutine
def _run_inner(
    values: np.ndarray, width: int, lane: int, averages: Averages, points: np.ndarray, inner: np.ndarray
) -> None:
    """Run the inner circuit for a leading lane. Its owner's varied chances have to be in place, unless it is that."""
    _load(values, width, lane, averages, points, inner)
    if averages.owners[lane] == lane:
        forward_links(inner, len(points), averages.links, FIRST_PARAMETER + len(averages.sources))
        forward_varied(inner, len(points), averages.varied)
    forward(inner, len(points), averages.ops, averages.targets)


@inlined
def _leads_under(averages: Averages, lane: int, owner: int) -> bool:
    return bool(averages.leaders[lane] == lane and averages.owners[lane] == owner)


@inlined
def forward_averages(values: np.ndarray, width: int, averages: Averages | None) -> None:
    if averages is not None:
        _forward(values, width, averages)


@kernel
def _forward(values: np.ndarray, width: int, averages: Averages) -> None:
    inner = np.empty(averages.rows * _WIDEST)
    outputs = averages.outputs
    own = values[averages.first_row * width : (averages.first_row + len(outputs)) * width]
    fill(own, 0, len(own), 0.0)
    for owner in range(width):
        if averages.owners[owner] != owner:
            continue
        points, weights = _grid(values, width, owner, averages)
        for start in range(0, len(points), _WIDEST):
            lanes = min(_WIDEST, len(points) - start)
            for lane in range(owner, width):
                if not _leads_under(averages, lane, owner):
                    continue
                _run_inner(values, width, lane, averages, points[start : start + lanes], inner)
                for i in range(len(outputs)):
                    total = 0.0
                    for point in range(lanes):
                        total += weights[start + point] * inner[outputs[i] * lanes + point]
                    own[i * width + lane] += total
    for i in range(len(outputs)):
        for lane in range(width):
            own[i * width + lane] = own[i * width + averages.leaders[lane]]


@inlined
def reverse_averages(values: np.ndarray, adjoints: np.ndarray, width: int, averages: Averages | None) -> None:
    """Hand the averages' adjoints on to the parameters, in the owners' lanes, and clear them."""
    if averages is None:
        return
    outputs = averages.outputs
    own = adjoints[averages.first_row * width : (averages.first_row + len(outputs)) * width]
    for i in range(len(outputs)):
        for lane in range(width):
            if averages.leaders[lane] != lane:
                own[i * width + averages.leaders[lane]] += own[i * width + lane]
    for owner in range(width):
        if averages.owners[owner] == owner:
            _reverse_under(values, adjoints, width, owner, averages)
    fill(own, 0, len(own), 0.0)


@kernel
def _reverse_under(values: np.ndarray, adjoints: np.ndarray, width: int, owner: int, averages: Averages) -> None:
    inner = np.empty(averages.rows * _WIDEST)
    slopes = np.empty(len(inner))
    first_op = averages.rows - len(averages.ops)
    points, weights = _grid(values, width, owner, averages)
    for start in range(0, len(points), _WIDEST):
        lanes = min(_WIDEST, len(points) - start)
        fill(slopes, 0, first_op * lanes, 0.0)
        for lane in range(owner, width):
            if not _leads_under(averages, lane, owner):
                continue
            _run_inner(values, width, lane, averages, points[start : start + lanes], inner)
            fill(slopes, first_op * lanes, averages.rows * lanes, 0.0)
            for i, output in enumerate(averages.outputs):
                adjoint = adjoints[(averages.first_row + i) * width + lane]
                for point in range(lanes):
                    slopes[output * lanes + point] += weights[start + point] * adjoint
            reverse(inner, slopes, lanes, averages.ops, averages.targets)
        reverse_varied(inner, slopes, lanes, averages.varied)
        reverse_links(inner, slopes, lanes, averages.links, FIRST_PARAMETER + len(averages.sources))
        for i, source in enumerate(averages.sources):
            if source != _LATENT:
                total = 0.0
                for point in range(lanes):
                    total += slopes[(FIRST_PARAMETER + i) * lanes + point]
                adjoints[source * width + owner] += total
