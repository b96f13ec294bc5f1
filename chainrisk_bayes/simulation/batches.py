"""Runs cut into batches of words, which the cores simulate side by side."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from chainrisk_bayes.engine.jit import CORES, on_all_cores
from chainrisk_bayes.model.description import EFFECT_FACTS, OUTCOMES, Combination, Fact, Model, When
from chainrisk_bayes.simulation import clock
from chainrisk_bayes.simulation import layout as at
from chainrisk_bayes.simulation.encoding import EncodedModel
from chainrisk_bayes.simulation.kernel import run_words
from chainrisk_bayes.simulation.latencies import draw_latencies
from chainrisk_bayes.simulation.options import At, NamedShares, fault_shares, held, trials_per_case, whole_number

BATCH_SLOTS = 2**19
BATCHES_AT_ONCE = 16 * CORES
ROUNDING = 1e-12  # So that fixed latencies of 0.1 and 0.2 meet a deadline of 0.3.
WORD = np.dtype([(name, np.int64) for name in ("group", "trial", "draw", "lanes", "first_run")])
NODE_FACTS = {
    "ran": at.RAN,
    "received_wrong": at.RECEIVED_WRONG,
    "defect": at.DEFECT,
    "detected": at.DETECTED,
    "recovered": at.RECOVERED,
    "wrong": at.WRONG,
    "flagged": at.FLAGGED,
    "timed_out": at.TIMED_OUT,
    "applied": at.APPLIED,
}


class Simulation:
    """So many runs of a model. A task's trials follow one another, and the tasks cycle through the draws.

    A word holds runs with the same draw and trial, `stride` apart. Nothing depends on the number of cores.
    """

    def __init__(
        self,
        model: Model,
        table: np.ndarray,
        runs: int,
        seed: int | None,
        *,
        at: At = None,
        inject: NamedShares = None,
        repeats: int = 1,
        latencies: np.ndarray | None = None,
    ) -> None:
        self.model, self.runs = model, whole_number("runs", runs)
        self.repeats = min(trials_per_case(model, repeats), self.runs)
        self.seed = (
            int(np.random.default_rng().integers(2**63)) if seed is None else whole_number("seed", seed, 0, 2**128)
        )
        if latencies is None:
            latencies = draw_latencies(model, table.shape[1], self.seed)
        self.table, latencies = held(model, table, latencies, at, self.seed)
        self.draws = self.table.shape[1]
        self.stride = self.draws * self.repeats
        faults = fault_shares(model, inject)
        self.encoded = EncodedModel(model, list(faults))
        shares = [*faults.values(), max(0.0, 1 - sum(faults.values()))]
        every_draw = np.ones(self.draws)
        rows = [
            self.table,
            np.outer([0, 1], every_draw),
            latencies.reshape(-1, self.draws),
            np.outer(shares, every_draw),
        ]
        self.values = np.ascontiguousarray(np.vstack(rows).T, np.float64)
        self._key = np.random.SeedSequence([self.seed, 3]).generate_state(1, np.uint64)[0]
        self._costs = np.array([node.cost for node in model.nodes.values()], np.float64)
        self._batch_words = min(max(BATCH_SLOTS // self.encoded.slots, 4), 1024)
        self._scratch = threading.local()

    def each[R](self, read: Callable[["Batch"], R]) -> Iterator[R]:
        """Simulate all the runs, and yield in order what `read` makes of each batch, which it may not keep."""
        rounds, rest = divmod(self.runs, self.stride * at.LANES)
        words = rounds * self.stride + min(rest, self.stride)
        starts = range(0, words, self._batch_words)
        for first in range(0, len(starts), BATCHES_AT_ONCE):
            jobs = starts[first : first + BATCHES_AT_ONCE]
            yield from on_all_cores(lambda start: read(self._run(start, min(start + self._batch_words, words))), jobs)

    def _run(self, start: int, stop: int) -> "Batch":
        numbers, words = np.arange(start, stop), np.empty(stop - start, WORD)
        words["group"], words["trial"] = np.divmod(numbers, self.repeats)
        words["draw"] = words["group"] % self.draws
        words["first_run"] = numbers // self.stride * self.stride * at.LANES + numbers % self.stride
        words["lanes"] = np.minimum(-((words["first_run"] - self.runs) // self.stride), at.LANES)
        if not hasattr(self._scratch, "trace"):
            self._scratch.trace = np.empty((self._batch_words, self.encoded.slots), np.int64)
        code, trace = self.encoded.code, self._scratch.trace[: len(words)]
        latents, counter = np.empty((len(self.model.latents), at.LANES)), np.empty(len(code.inputs) + 2, np.int64)
        run_words(code, self.values, words, self._key, trace, latents, counter)
        return Batch(self, start, words, trace)


@dataclass
class Batch:
    """Simulated words: trace[word, slot] holds the lanes in which the slot's fact is true."""

    simulation: Simulation
    start: int
    words: np.ndarray
    trace: np.ndarray

    @cached_property
    def used(self) -> np.ndarray:
        """Which [word, lane] are runs."""
        return np.arange(at.LANES) < self.words["lanes"][:, None]

    @property
    def rows(self) -> np.ndarray:
        """The number of each run, in the order of `used`."""
        return (self.words["first_run"][:, None] + self.simulation.stride * np.arange(at.LANES))[self.used]

    def measure(self, usual: Mapping[str, float] | None = None, kept: tuple[str, ...] = ()) -> np.ndarray:
        """Return [word, measure, lane] as `clock` orders it, with the `kept` nodes' seconds; settle the timed facts."""
        simulation, model, encoded = self.simulation, self.simulation.model, self.simulation.encoded
        measured = np.zeros((len(self.words), clock.NODE_SECONDS + len(kept), at.LANES))
        measured[:, clock.NODE_SECONDS :] = np.nan
        places = {name: clock.NODE_SECONDS + number for number, name in enumerate(kept)}
        clock.time_words(
            encoded.code,
            simulation.values,
            self.words,
            self.trace,
            simulation._costs,
            np.array([(usual or {}).get(name, 0.0) for name in model.nodes], np.float64),
            np.array([places.get(name, 0) for name in model.nodes], np.int64),
            np.random.default_rng([simulation.seed, 4, self.start]),
            measured,
        )
        if model.deadline is not None:
            self._mark(encoded.late, measured[:, clock.DURATION] > model.deadline * (1 + ROUNDING))
        for name, budget in model.budgets.items():
            self._mark(encoded.over_budget, measured[:, clock.MEASURES.index(name)] > budget)
        return measured

    def _mark(self, slot: int, lanes: np.ndarray) -> None:
        self.trace[:, slot] |= np.packbits(lanes, axis=1, bitorder="little").view("<i8")[:, 0]

    def holds(self, when: When) -> np.ndarray:
        """Return, for each word, the lanes in which a top event's condition is true."""
        everybody = self.trace[:, at.EVERYBODY]
        if isinstance(when, Combination):
            terms = [self.holds(term) for term in when.terms]
            if when.operator == "all":
                return reduce(np.bitwise_and, terms, everybody)
            some = reduce(np.bitwise_or, terms, self.trace[:, at.NOBODY])
            return everybody & ~some if when.operator == "not" else some
        lanes = self.trace[:, at.NOBODY]
        for settled, true in fact_slots(self.simulation.encoded, when):
            lanes = lanes & ~self.trace[:, settled] | self.trace[:, true]
        return lanes & everybody


def fact_slots(encoded: EncodedModel, fact: Fact) -> list[tuple[int, int]]:
    """Return pairs of slots: the lanes that a step settles the fact in, and those where it is true. Later ones win."""
    if fact.node is None:
        if fact.name in encoded.model.shocks:
            slot = encoded.level_slots[fact.name]["active"]
        elif fact.name in OUTCOMES:
            slot = encoded.outcome + OUTCOMES.index(fact.name)
        elif fact.name in EFFECT_FACTS:
            slot = encoded.effect_facts + EFFECT_FACTS.index(fact.name)
        else:
            slot = encoded.late if fact.name == "late" else encoded.over_budget
        return [(at.EVERYBODY, slot)]
    executions = encoded.within(fact.node, fact.attempts)
    if fact.name in EFFECT_FACTS:
        slot = encoded.effect_slots[fact.node] + EFFECT_FACTS.index(fact.name)
        return [(execution.at + at.RAN, slot) for execution in executions]
    return [(execution.at + at.RAN, execution.at + NODE_FACTS[fact.name]) for execution in executions]


def count_lanes(masks: np.ndarray) -> np.ndarray:
    return np.bitwise_count(masks.view(np.uint64)).astype(np.int64)
