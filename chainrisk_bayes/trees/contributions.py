"""Splits a fault tree's top gate among its initiators: their Aumann–Shapley values."""

import itertools

import numpy as np

from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.study.contributions import BY_DESIGN, Contributions, approximate
from chainrisk_bayes.trees.quantified import QuantifiedTree, Sample

_ORDERS = (4, 8, 16, 32, 64, 128, 256)
_TOLERANCE = 1e-9
_PILOT_DRAWS = 8


def tree_contributions(quantified: QuantifiedTree, top: str, draws: int) -> Contributions:
    """Integrate each initiator's part of dP/dt by Gauss–Legendre. In an imported tree, all but hits are initiators."""
    circuit = quantified.solution(top).circuit
    below = quantified.tree.below([top])
    events = list(quantified.tree.events.values())
    rows = [row for row, event in enumerate(events) if event.role == "initiator" and event.name in below]
    order = _quadrature_order(quantified, circuit, rows)
    sample = quantified.sample(12 * order * (len(circuit.ops) + circuit.first_op), f"The contributions to {top}")
    parts = _integrated(sample, circuit, rows, order)

    notes = sample.notes
    gap = np.abs(parts.sum(axis=0) - sample.chances(circuit)[0])
    worst = (gap / np.maximum(np.abs(parts).sum(axis=0), 1e-300)).max()
    if worst > 1e-6:
        notes += (f"The contributions to {top} add up to its chance only to a relative error of {worst:.1g}.",)

    items = [events[row].item or events[row].short or events[row].name for row in rows]
    names = [f"{item} (event)" if item == BY_DESIGN else item for item in items]
    by_item: dict[str, np.ndarray] = {}
    for name, part in zip([*names, BY_DESIGN], parts, strict=True):
        by_item[name] = by_item.get(name, 0.0) + part
    positions = sample.positions if quantified.drawn else np.arange(draws)
    by_draw = {name: np.broadcast_to(part, len(positions)) for name, part in by_item.items()}
    return Contributions(by_draw, positions, approximate(top, notes))


def _quadrature_order(quantified: QuantifiedTree, circuit: Circuit, rows: list[int]) -> int:
    """Return the lowest order that agrees with the next one on a few draws."""
    pilot = quantified.sample_at(quantified.spread_positions(_PILOT_DRAWS), quantified.tree.levels)
    coarse = _integrated(pilot, circuit, rows, _ORDERS[0])
    for order, finer_order in itertools.pairwise(_ORDERS):
        fine = _integrated(pilot, circuit, rows, finer_order)
        if (np.abs(fine - coarse).sum(axis=0) <= _TOLERANCE * np.abs(fine).sum(axis=0)).all():
            return order
        coarse = fine
    return _ORDERS[-1]


def _integrated(sample: Sample, circuit: Circuit, rows: list[int], order: int) -> np.ndarray:
    """Return each row's part, and last what remains at t = 0."""
    points, weights = np.polynomial.legendre.leggauss(order)
    mean_slopes = np.zeros((len(rows), sample.table.shape[1]))
    for t, weight in zip((points + 1) / 2, weights / 2, strict=True):
        _, slopes = sample.scaled(rows, t).slopes(circuit)
        mean_slopes += weight * slopes[rows]
    return sample.summed(np.vstack([mean_slopes * sample.table[rows], sample.at_points(circuit, rows, 0.0)]))
