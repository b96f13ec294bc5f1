"""Runs cut into batches of words, which the cores simulate side by side."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.engine.jit import CORES, on_all_cores
from chainrisk_bayes.model.description import OUTCOMES, ROUNDING, Fact, Model, When
from chainrisk_bayes.progress import working
from chainrisk_bayes.simulation import clock, layout
from chainrisk_bayes.simulation.blame import blame_words
from chainrisk_bayes.simulation.encoding import encode
from chainrisk_bayes.simulation.forms import draw_values, latent_rows
from chainrisk_bayes.simulation.kernel.words import run_words
from chainrisk_bayes.simulation.latencies import draw_latencies
from chainrisk_bayes.simulation.layout import LANES
from chainrisk_bayes.simulation.options import At, NamedShares, fault_shares, held, trials_per_case
from chainrisk_bayes.simulation.streams import Stream

BATCH_SLOTS = 2**19
BATCHES_AT_ONCE = 16 * CORES
# A word's place. Words of one `group` are trials of the same tasks. `lanes` counts those that are runs.
WORD = np.dtype([(name, np.int64) for name in ("group", "trial", "draw", "lanes", "first_run")])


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
        self.model = model
        self.runs = whole_number("runs", runs)
        self.repeats = min(trials_per_case(model, repeats), self.runs)
        if seed is None:
            seed = int(np.random.default_rng().integers(2**63))
        self.seed = whole_number("seed", seed, 0, 2**128)
        if latencies is None:
            latencies = draw_latencies(model, table.shape[1], self.seed)
        self.table, latencies = held(model, table, latencies, at, self.seed)
        self.draws = self.table.shape[1]
        self.stride = self.draws * self.repeats
        faults = fault_shares(model, inject)
        self.code, self.slots = encode(model, list(faults))
        self.values = draw_values(self.table, latencies, list(faults.values()))
        # A word's latents and xs. The kernel draws all but those that nodes fix.
        self._shifts = np.array([0.0 if isinstance(row, str) else row for row in latent_rows(model)])
        self._key = np.random.SeedSequence([self.seed, Stream.RUNS]).generate_state(1, np.uint64)[0]
        self._batch_words = min(max(BATCH_SLOTS // self.slots.count, 4), 1024)
        self._scratch = threading.local()

    def each[R](self, read: Callable[["Batch"], R]) -> Iterator[R]:
        """Simulate all the runs, and yield in order what `read` makes of each batch, which it may not keep."""
        rounds, rest = divmod(self.runs, self.stride * LANES)
        words = rounds * self.stride + min(rest, self.stride)
        starts = range(0, words, self._batch_words)

        def run_and_read(start: int) -> R:
            stop = min(start + self._batch_words, words)
            return read(self._run(start, stop))

        for first in range(0, len(starts), BATCHES_AT_ONCE):
            with working("simulating", len(starts)) as activity:  # Not across a yield, where other work goes on.
                activity.done = first
                readings = on_all_cores(run_and_read, starts[first : first + BATCHES_AT_ONCE])
            yield from readings

    def _words(self, start: int, stop: int) -> np.ndarray:
        numbers = np.arange(start, stop)
        words = np.empty(len(numbers), WORD)
        words["group"], words["trial"] = np.divmod(numbers, self.repeats)
        words["draw"] = words["group"] % self.draws
        rounds, offsets = np.divmod(numbers, self.stride)
        words["first_run"] = rounds * self.stride * LANES + offsets
        last_lane = (self.runs - 1 - words["first_run"]) // self.stride
        words["lanes"] = np.minimum(last_lane + 1, LANES)
        return words

    def _run(self, start: int, stop: int) -> "Batch":
        words = self._words(start, stop)
        if not hasattr(self._scratch, "trace"):
            self._scratch.trace = np.empty((self._batch_words, self.slots.count), np.int64)
        trace = self._scratch.trace[: len(words)]
        latents = np.repeat(self._shifts[:, None], LANES, axis=1)
        at_least = np.empty(len(self.code.inputs) + 2, np.int64)
        run_words(self.code, self.values, words, self._key, trace, latents, at_least)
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
        return np.arange(LANES) < self.words["lanes"][:, None]

    @property
    def rows(self) -> np.ndarray:
        """The number of each run, in the order of `used`."""
        numbers = self.words["first_run"][:, None] + self.simulation.stride * np.arange(LANES)
        return numbers[self.used]

    def measure(self, usual: Mapping[str, float] | None = None, kept: tuple[str, ...] = ()) -> np.ndarray:
        """Return [word, measure, lane] as `clock` orders it, with the `kept` nodes' seconds; settle the timed facts."""
        simulation = self.simulation
        model = simulation.model
        usual = usual or {}
        rows = {name: clock.NODE_SECONDS + number for number, name in enumerate(kept)}
        records = [(node.cost, usual.get(name, 0.0), rows.get(name, 0)) for name, node in model.nodes.items()]
        nodes = np.array(records, clock.NODE)
        measured = np.zeros((len(self.words), clock.NODE_SECONDS + len(kept), LANES))
        measured[:, clock.NODE_SECONDS :] = np.nan
        random = np.random.default_rng([simulation.seed, Stream.CLOCK, self.start])
        clock.time_words(simulation.code, simulation.values, self.words, self.trace, nodes, random, measured)

        if model.deadline is not None:
            self._mark(simulation.slots.late, measured[:, clock.DURATION] > model.deadline * (1 + ROUNDING))
        for name, budget in model.budgets.items():
            self._mark(simulation.slots.over_budget, measured[:, clock.MEASURES.index(name)] > budget)
        return measured

    def blame(self) -> np.ndarray:
        """Settle the slots of first causes, and return counts[cause, outcome] of the runs that they explain."""
        counts = np.zeros((len(self.simulation.slots.causes), len(OUTCOMES)), np.int64)
        blame_words(self.simulation.code, self.trace, counts)
        return counts

    def _mark(self, slot: int, true: np.ndarray) -> None:
        """Add to a slot the lanes in which true[word, lane]."""
        masks = np.packbits(true, axis=1, bitorder="little").view("<i8")
        self.trace[:, slot] |= masks[:, 0]

    def holds(self, when: When) -> np.ndarray:
        """Return, for each word, the lanes in which a top event's condition is true."""
        everybody = self.trace[:, layout.EVERYBODY]
        nobody = self.trace[:, layout.NOBODY]
        if isinstance(when, Fact):
            lanes = nobody
            for settled, true in self.simulation.slots.of_fact(when):
                lanes = (lanes & ~self.trace[:, settled]) | self.trace[:, true]
            return lanes & everybody
        terms = [self.holds(term) for term in when.terms]
        if when.operator == "all":
            return reduce(np.bitwise_and, terms, everybody)
        some = reduce(np.bitwise_or, terms, nobody)
        return everybody & ~some if when.operator == "not" else some
