"""A top gate's chance with one initiator or barrier at a time made to fail less often, draw by draw."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.expressions import Expression, Value, call
from chainrisk_bayes.trees.importance import CANCELLED, Row, plain_groups, rows_of, work_of_calls
from chainrisk_bayes.trees.quantified import QuantifiedTree, Sample
from chainrisk_bayes.trees.variants import with_other_chances

_WORK_OF_A_ROW = 200  # Summing up its draws, as operations a draw. This also bounds the memory.


@dataclass(frozen=True, eq=False)
class Improved:
    """Draws of a top gate's chance `now`, and `after` each row's improvement. `notes` say if they are not all."""

    now: np.ndarray
    after: Mapping[str, np.ndarray]
    notes: tuple[str, ...]


def improved(
    quantified: QuantifiedTree, top: str, factor: float, components: Mapping[str, str] | None = None
) -> Improved:
    """The chance is linear in that of a single event, so one reverse pass serves all those. Other rows take a pass.

    With the `components` of nodes, a row is a whole component, or a node or shock that has none.
    """
    tree = quantified.tree
    rows = rows_of(tree, top, "event") if components is None else _merged(rows_of(tree, top, "node"), components)
    circuit = quantified.solution(top).circuit
    passes = 10 + sum(not row.is_linear for row in rows.values())
    work = len(circuit.ops) * passes + _WORK_OF_A_ROW * len(rows) + work_of_calls(quantified.tree, rows)
    sample = quantified.sample(work, "The improvements")
    better = _all_improved(quantified, sample, factor)
    mixer = _Mixer(tree, sample, better, circuit)
    at_points = with_other_chances(quantified.solution(top), sample, plain_groups(rows), [better.table])
    after = {}
    for name, row in rows.items():
        after[name] = np.minimum(sample.summed(at_points[name][0]), 1.0) if name in at_points else mixer.after(row)
    return Improved(mixer.now, after, sample.notes)


def _merged(rows: Mapping[str, Row], components: Mapping[str, str]) -> dict[str, Row]:
    merged: dict[str, Row] = {}
    for node, row in rows.items():
        whole = merged.setdefault(components.get(node, node), Row())
        whole.events += row.events
        whole.votes |= row.votes
    return merged


def _all_improved(quantified: QuantifiedTree, sample: Sample, factor: float) -> Sample:
    """Return the sample with every chance multiplied. One that varies does so around its new mean."""
    tree = quantified.tree
    if not (tree.varied or tree.votes or tree.passages):
        return replace(sample, table=factor * sample.table)

    def scaled(chance: Value) -> Value:
        if isinstance(chance, Expression) and chance.operator == "varied":
            mean, *around = chance.arguments
            return call("varied", call("mul", factor, mean), *around)
        return call("mul", factor, chance)

    events = {name: replace(event, chance=scaled(event.chance)) for name, event in tree.events.items()}
    passages = tuple(
        replace(passage, inputs=[each._replace(chances=tuple(map(scaled, each.chances))) for each in passage.inputs])
        for passage in tree.passages
    )
    better = QuantifiedTree(replace(tree, events=events, passages=passages), quantified.drawn, like=quantified)
    return better.sample_at(sample.positions, tree.levels)


class _Mixer:
    """Evaluates a circuit with some events' chances taken from a `better` sample on the same points."""

    def __init__(self, tree: Tree, sample: Sample, better: Sample, circuit: Circuit) -> None:
        self._tree = tree
        self._better_calls = dict(zip(sample.passages, better.passages, strict=True))
        self._better = better
        self._circuit = circuit
        self._value, self._slopes = sample.slopes(circuit)
        self.now = np.minimum(sample.summed(self._value), 1.0)
        # The table is changed in place and put back, since a copy of it can cost more than the evaluation.
        self._sample = replace(sample, table=sample.table.copy())
        self._better_rows: dict[int, int] = {}
        if sample.ballots and better.ballots:
            own = sample.ballots
            self._better_rows = {event: len(own.table) + row for event, row in better.ballots.rows.items()}
            both = replace(own, table=np.vstack([own.table, better.ballots.table]))
            self._sample = replace(self._sample, ballots=both)

    def after(self, row: Row) -> np.ndarray:
        if row.is_linear:
            (event,) = row.events
            change = self._better.table[event] - self._sample.table[event]
            value = self._value + change * self._slopes[event]
            if (value >= CANCELLED * self._value).all():
                return np.minimum(self._sample.summed(value), 1.0)
        return self._evaluated(row)

    def _evaluated(self, row: Row) -> np.ndarray:
        events = row.events
        items = row.in_calls
        sample = self._sample.with_calls(self._tree, items, lambda own: own.taking(items, self._better_calls[own]))
        if sample.ballots:
            moved = {event: self._better_rows[event] for event in events if event in self._better_rows}
            sample = replace(sample, ballots=replace(sample.ballots, rows={**sample.ballots.rows, **moved}))
        before = sample.table[events]
        sample.table[events] = self._better.table[events]
        chances = sample.chances(self._circuit)[0]
        sample.table[events] = before
        return chances
