"""Counts of what simulated runs came to, in memory that does not grow with their number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.model.description import OUTCOMES, Fact, Model
from chainrisk_bayes.simulation.batches import Batch, Simulation, count_lanes, fact_slots
from chainrisk_bayes.simulation.blame import blame_words
from chainrisk_bayes.simulation.options import At, NamedShares


@dataclass(frozen=True, eq=False)
class Tally:
    """Numbers of runs. `by_draw` splits each top event's by draw, and `causes` each first cause's by outcome."""

    runs: int
    outcomes: Mapping[str, int]
    by_draw: Mapping[str, np.ndarray]
    causes: Mapping[str, Mapping[str, int]]

    @property
    def top_events(self) -> Mapping[str, int]:
        return {name: int(counts.sum()) for name, counts in self.by_draw.items()}


def tally(
    model: Model,
    table: np.ndarray,
    runs: int,
    seed: int | None = None,
    *,
    at: At = None,
    inject: NamedShares = None,
    repeats: int = 1,
    latencies: np.ndarray | None = None,
) -> Tally:
    """Count the runs that `simulate` would write for the same arguments."""
    simulation = Simulation(model, table, runs, seed, at=at, inject=inject, repeats=repeats, latencies=latencies)
    encoded, tops = simulation.encoded, list(model.top_events.values())
    shape = (len(encoded.cause_names), len(OUTCOMES))

    def read(batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]:
        if any(top.timed for top in tops):
            batch.measure()
        blamed = np.zeros(shape, np.int64)
        blame_words(encoded.code, batch.trace, blamed)
        ended = count_lanes(batch.trace[:, encoded.outcome : encoded.outcome + len(OUTCOMES)]).sum(axis=0)
        return blamed, ended, batch.words["draw"], [count_lanes(batch.holds(top.when)) for top in tops]

    causes, outcomes = np.zeros(shape, np.int64), np.zeros(len(OUTCOMES), np.int64)
    by_draw = {top.name: np.zeros(simulation.draws, np.int64) for top in tops}
    for blamed, ended, draws, happened in simulation.each(read):
        causes += blamed
        outcomes += ended
        for counts, in_words in zip(by_draw.values(), happened, strict=True):
            np.add.at(counts, draws, in_words)
    causes[0, 1:] += (outcomes - causes.sum(axis=0))[1:]  # What no cause explains is by design.
    found = {name: _by_outcome(row) for name, row in zip(encoded.cause_names, causes, strict=True) if row.any()}
    return Tally(simulation.runs, _by_outcome(outcomes), by_draw, found)


def count_any(model: Model, table: np.ndarray, runs: int, seed: int, events: Sequence[Sequence[Fact]]) -> np.ndarray:
    """Return [event, draw]: the runs that show any of an event's facts in any execution. It suits many events."""
    simulation = Simulation(model, table, runs, seed)
    slots = [[true for fact in facts for _, true in fact_slots(simulation.encoded, fact)] for facts in events]
    flat, starts = np.concatenate(slots), np.cumsum([0, *map(len, slots[:-1])])

    def read(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        return batch.words["draw"], count_lanes(np.bitwise_or.reduceat(batch.trace[:, flat], starts, axis=1))

    counts = np.zeros((simulation.draws, len(events)), np.int64)
    for draws, in_words in simulation.each(read):
        np.add.at(counts, draws, in_words)
    return counts.T


def _by_outcome(counts: np.ndarray) -> dict[str, int]:
    return dict(zip(OUTCOMES, counts.tolist(), strict=True))
