"""Counts of what simulated runs came to, in memory that does not grow with their number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.model.description import OUTCOMES, Fact, Model
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.batches import Batch, Simulation
from chainrisk_bayes.simulation.encoding import BY_DESIGN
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


class _BatchCounts(NamedTuple):
    causes: np.ndarray  # [cause, outcome]
    outcomes: np.ndarray
    draws: np.ndarray  # Of each word.
    top_events: dict[str, np.ndarray]  # In each word.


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
    cause_numbers = simulation.slots.causes
    causes = np.zeros((len(cause_numbers), len(OUTCOMES)), np.int64)
    outcomes = np.zeros(len(OUTCOMES), np.int64)
    by_draw = {name: np.zeros(simulation.draws, np.int64) for name in model.top_events}
    for counts in simulation.each(_count_batch):
        causes += counts.causes
        outcomes += counts.outcomes
        for name, in_words in counts.top_events.items():
            np.add.at(by_draw[name], counts.draws, in_words)

    unexplained = outcomes - causes.sum(axis=0)
    unexplained[layout.CORRECT] = 0
    causes[cause_numbers[BY_DESIGN]] += unexplained
    by_cause = {name: _by_outcome(row) for name, row in zip(cause_numbers, causes, strict=True) if row.any()}
    return Tally(simulation.runs, _by_outcome(outcomes), by_draw, by_cause)


def _count_batch(batch: Batch) -> _BatchCounts:
    tops = batch.simulation.model.top_events
    if any(top.timed for top in tops.values()):
        batch.measure()
    first = batch.simulation.slots.outcome
    return _BatchCounts(
        causes=batch.blame(),
        outcomes=_count_lanes(batch.trace[:, first : first + len(OUTCOMES)]).sum(axis=0),
        draws=batch.words["draw"],
        top_events={name: _count_lanes(batch.holds(top.when)) for name, top in tops.items()},
    )


def count_any(model: Model, table: np.ndarray, runs: int, seed: int, events: Sequence[Sequence[Fact]]) -> np.ndarray:
    """Return [event, draw]: the runs that show any of an event's facts in any execution. It suits many events."""
    simulation = Simulation(model, table, runs, seed)
    slots: list[int] = []
    starts = []  # Of each event's slots.
    for facts in events:
        starts.append(len(slots))
        for fact in facts:
            slots += [step.true for step in simulation.slots.of_fact(fact)]
    columns = np.array(slots)

    def read(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        happened = np.bitwise_or.reduceat(batch.trace[:, columns], starts, axis=1)
        return batch.words["draw"], _count_lanes(happened)

    counts = np.zeros((simulation.draws, len(events)), np.int64)
    for draws, in_words in simulation.each(read):
        np.add.at(counts, draws, in_words)
    return counts.T


def _count_lanes(masks: np.ndarray) -> np.ndarray:
    return np.bitwise_count(masks.view(np.uint64)).astype(np.int64)


def _by_outcome(counts: np.ndarray) -> dict[str, int]:
    return dict(zip(OUTCOMES, counts.tolist(), strict=True))
