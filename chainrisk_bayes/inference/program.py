"""A sum of logarithms of a circuit's outputs and its gradient, at one point, with the scenarios as lanes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.circuit import Circuit, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Scenarios
from chainrisk_bayes.engine.jit import kernel
from chainrisk_bayes.engine.passes import VECTOR, fill, forward, forward_links, reverse, reverse_links, workspace
from chainrisk_bayes.errors import LimitError

MOST_VALUES = 100_000_000  # Rows times scenarios: 1.6 GB for each chain that runs.


class Units(NamedTuple):
    """Independent units of evidence: a distinct run, or all the trials of a task.

    Unit u has the members `starts[u]` to `starts[u + 1]`. Each is an output of the circuit, raised to a power.
    `counts[u]` says how many such units were seen.
    """

    starts: np.ndarray
    outputs: np.ndarray
    powers: np.ndarray
    counts: np.ndarray

    @classmethod
    def single(cls, outputs: np.ndarray, counts: np.ndarray) -> "Units":
        size = len(outputs)
        return cls(np.arange(size + 1), np.asarray(outputs, np.int64), np.ones(size), np.asarray(counts, np.float64))


@dataclass(frozen=True, eq=False)
class Program:
    """The kernel's arguments. Runs of `inner` scenarios differ only in their shocks, which trials do not share."""

    arrays: tuple
    size: int

    @classmethod
    def of(
        cls, circuit: Circuit, index: Mapping[str, int], scenarios: Scenarios, units: Units, inner: int = 1
    ) -> "Program":
        width, rows = -(-len(scenarios) // VECTOR) * VECTOR, circuit.first_op + len(circuit.ops)
        if width * rows > MOST_VALUES:
            raise LimitError(
                f"This likelihood needs {rows:,} values in each of {len(scenarios):,} scenarios; the limit is "
                f"{MOST_VALUES:,} in all. Record a hidden shock or condition, drop a latent, or fit fewer columns."
            )
        settings = np.zeros((len(circuit.settings), width))
        settings[:, : len(scenarios)] = scenarios.table(circuit).T
        members = units._replace(outputs=circuit.outputs[units.outputs].astype(np.int64))
        sources = np.array([index[str(key)] for key in circuit.parameters], np.int64)
        targets = np.arange(circuit.first_op, rows, dtype=np.int32)
        weights = np.ascontiguousarray(scenarios.weights, np.float64)
        return cls((sources, settings, weights, circuit.links, circuit.ops, targets, *members, inner), rows * width)

    @classmethod
    def empty(cls) -> "Program":
        return cls.of(CircuitBuilder().build([1]), {}, Scenarios(), Units.single(np.zeros(0), np.zeros(0)))

    @property
    def counts(self) -> np.ndarray:
        return self.arrays[-2]

    def recounted(self, counts: np.ndarray) -> "Program":
        return Program((*self.arrays[:-2], np.asarray(counts, np.float64), self.arrays[-1]), self.size)

    def scratch(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return memory for one thread: values, adjoints, and the logarithm of each unit's chance."""
        return workspace(self.size, 1), workspace(self.size, 1), np.zeros(len(self.counts))

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the sum, its gradient by each row of the table, and each unit's term."""
        chance, scratch, gradient = np.array(point, np.float64), self.scratch(), np.zeros(len(point))
        return log_likelihood(chance, 1 - chance, gradient, self.arrays, scratch), gradient, scratch[2]


@kernel
def log_likelihood(
    chance: np.ndarray, complement: np.ndarray, gradient: np.ndarray, arrays: tuple, scratch: tuple
) -> float:
    sources, settings, weights, links, ops, targets, starts, outputs, powers, counts, inner = arrays
    values, adjoints, logs = scratch
    width = settings.shape[1]
    first_setting = 2 + 2 * len(sources)
    fill(values, width, 2 * width, 1.0)
    for i in range(len(sources)):
        fill(values, (2 + 2 * i) * width, (3 + 2 * i) * width, chance[sources[i]])
        fill(values, (3 + 2 * i) * width, (4 + 2 * i) * width, complement[sources[i]])
    for i in range(len(settings)):
        for lane in range(width):
            values[(first_setting + i) * width + lane] = settings[i, lane]
    forward_links(values, width, links, first_setting + len(settings))
    forward(values, width, ops, targets)

    fill(adjoints, 0, len(adjoints), 0.0)
    total = 0.0
    for unit in range(len(counts)):
        first, last = starts[unit], starts[unit + 1]
        if last - first == 1:
            at = outputs[first] * width
            lanes, seeds = values[at : at + width], adjoints[at : at + width]
            likelihood = 0.0
            for lane in range(len(weights)):
                likelihood += weights[lane] * lanes[lane]
            logs[unit] = math.log(likelihood)
            slope = counts[unit] / likelihood if likelihood > 0 else 0.0
            for lane in range(len(weights)):
                seeds[lane] += slope * weights[lane]
        else:
            members = outputs[first:last], powers[first:last]
            logs[unit] = _task(values, adjoints, width, weights, inner, members, counts[unit])
        if counts[unit]:
            total += counts[unit] * logs[unit]

    reverse(values, adjoints, width, ops, targets)
    reverse_links(values, adjoints, width, links, first_setting + len(settings))
    fill(gradient, 0, len(gradient), 0.0)
    for i in range(len(sources)):
        at = (2 + 2 * i) * width
        slope = 0.0
        for lane in range(len(weights)):
            slope += adjoints[at + lane] - adjoints[at + width + lane]
        gradient[sources[i]] = slope
    return total


@kernel
def _task(
    values: np.ndarray, adjoints: np.ndarray, width: int, weights: np.ndarray, inner: int, members: tuple, count: float
) -> float:
    """Multiply a task's trials in logarithms, since hundreds of them would underflow."""
    outputs, powers = members
    outer = len(weights) // inner
    chances, logs = np.zeros((outer, len(outputs))), np.empty(outer)
    peak = -math.inf
    for task in range(outer):
        logs[task] = math.log(weights[task * inner])
        for member in range(len(outputs)):
            for lane in range(task * inner, (task + 1) * inner):
                chances[task, member] += values[outputs[member] * width + lane]
            logs[task] += powers[member] * math.log(chances[task, member])
        peak = max(peak, logs[task])
    if peak == -math.inf:
        return peak
    mass = 0.0
    for task in range(outer):
        logs[task] = math.exp(logs[task] - peak)
        mass += logs[task]
    for task in range(outer):
        if logs[task] > 0:
            for member in range(len(outputs)):
                slope = count * logs[task] / mass * powers[member] / chances[task, member]
                for lane in range(task * inner, (task + 1) * inner):
                    adjoints[outputs[member] * width + lane] += slope
    return peak + math.log(mass)
