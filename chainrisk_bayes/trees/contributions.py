"""Splits a fault tree's top gate among its initiators: their Aumann–Shapley values."""

from dataclasses import replace

import numpy as np

from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.study.contributions import BY_DESIGN, Contributions, approximate
from chainrisk_bayes.trees.quantified import QuantifiedTree, Sample

_ORDERS = (4, 8, 16, 32, 64, 128, 256)
_TOLERANCE = 1e-9


def tree_contributions(quantified: QuantifiedTree, top: str, draws: int) -> Contributions:
    """Integrate each initiator's part of dP/dt by Gauss–Legendre. In an imported tree, every event is an initiator."""
    circuit, below = quantified.solution(top).circuit, quantified.tree.below([top])
    events = {n: e for n, e in enumerate(quantified.tree.events.values()) if e.role == "initiator" and e.name in below}
    rows = list(events)
    pilot = quantified.sample_at(np.unique(np.linspace(0, quantified.draws - 1, 8).astype(int)), 1)
    order, found = _ORDERS[0], _integrated(pilot, circuit, rows, _ORDERS[0])
    for finer in _ORDERS[1:]:
        coarse, found = found, _integrated(pilot, circuit, rows, finer)
        if (np.abs(found - coarse).sum(axis=0) <= _TOLERANCE * np.abs(found).sum(axis=0)).all():
            break
        order = finer

    sample = quantified.sample(12 * order * (len(circuit.ops) + circuit.first_op), f"The contributions to {top}")
    parts, total, notes = _integrated(sample, circuit, rows, order), sample.chances(circuit)[0], sample.notes
    worst = (np.abs(parts.sum(axis=0) - total) / np.maximum(np.abs(parts).sum(axis=0), 1e-300)).max()
    if worst > 1e-6:
        notes += (f"The contributions to {top} add up to its chance only to a relative error of {worst:.1g}.",)
    positions = sample.positions if quantified.drawn else np.arange(draws)
    by_item: dict[str, np.ndarray] = {}
    items = [f"{event.item} (event)" if event.item == BY_DESIGN else event.item for event in events.values()]
    for name, part in zip([*items, BY_DESIGN], parts, strict=True):
        by_item[name] = by_item.get(name, 0.0) + part
    return Contributions(
        {name: np.broadcast_to(part, len(positions)) for name, part in by_item.items()},
        positions,
        approximate(top, notes),
    )


def _integrated(sample: Sample, circuit: Circuit, rows: list[int], order: int) -> np.ndarray:
    """Return each row's part, and last what remains at t = 0."""
    points, weights = np.polynomial.legendre.leggauss(order)
    scaled, parts = replace(sample, table=sample.table.copy()), np.zeros((len(rows), sample.table.shape[1]))
    for t, weight in zip((points + 1) / 2, weights / 2, strict=True):
        scaled.table[rows] = t * sample.table[rows]
        parts += weight * scaled.slopes(circuit)[1][rows]
    return np.vstack([parts * sample.table[rows], sample.at_points(circuit, rows, 0.0)])
