"""A sum of logarithms of a circuit's outputs and its gradient, at one point, with the scenarios as lanes."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from chainrisk_bayes.engine.circuit import FIRST_PARAMETER, ONE, Circuit, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Scenarios
from chainrisk_bayes.engine.jit import kernel
from chainrisk_bayes.engine.passes import VECTOR, fill, forward, forward_links, reverse, reverse_links, workspace
from chainrisk_bayes.errors import LimitError

MOST_VALUES = 100_000_000  # Rows times scenarios: 1.6 GB for each chain that runs.


class Units(NamedTuple):
    """Independent units of evidence: a distinct run, or all the trials of a task.

    Unit u has the members `starts[u]` to `starts[u + 1]`. Each is an output of the circuit, raised to a power.
    `counts[u]` says how many such units were observed.
    """

    starts: np.ndarray
    outputs: np.ndarray
    powers: np.ndarray
    counts: np.ndarray

    @classmethod
    def single(cls, outputs: np.ndarray, counts: np.ndarray) -> Self:
        """Return units of one member each."""
        size = len(outputs)
        return cls(np.arange(size + 1), np.asarray(outputs, np.int64), np.ones(size), np.asarray(counts, np.float64))


class Scratch(NamedTuple):
    """Memory for one thread. `pointwise` receives the log-likelihood of each unit."""

    values: np.ndarray
    adjoints: np.ndarray
    pointwise: np.ndarray


class Evaluation(NamedTuple):
    """The log-likelihood at a point, its gradient by each parameter, and the term of each unit."""

    total: float
    gradient: np.ndarray
    pointwise: np.ndarray


class LogLikelihood(NamedTuple):
    """A function of the vector of all parameters. It is a tuple of arrays so that kernels can take it."""

    sources: np.ndarray  # The position in that vector of each of the circuit's parameters.
    settings: np.ndarray  # A row for each setting, and a lane for each scenario.
    weights: np.ndarray  # Of the scenarios.
    shock_states: int  # So many scenarios in a row differ only in their shocks, which a task's trials do not share.
    links: np.ndarray
    ops: np.ndarray
    targets: np.ndarray
    units: Units  # With rows of the circuit as their outputs.
    size: int  # Rows times lanes.

    @classmethod
    def of(
        cls, circuit: Circuit, index: Mapping[str, int], scenarios: Scenarios, units: Units, shock_states: int = 1
    ) -> Self:
        width = math.ceil(len(scenarios) / VECTOR) * VECTOR
        if width * circuit.rows > MOST_VALUES:
            raise LimitError(
                f"This likelihood needs {circuit.rows:,} values in each of {len(scenarios):,} scenarios; the limit is "
                f"{MOST_VALUES:,} in all. Record a hidden shock or condition, drop a latent, or fit fewer columns."
            )
        settings = np.zeros((len(circuit.settings), width))
        settings[:, : len(scenarios)] = scenarios.table(circuit).T
        return cls(
            sources=np.array([index[str(key)] for key in circuit.parameters], np.int64),
            settings=settings,
            weights=np.ascontiguousarray(scenarios.weights, np.float64),
            shock_states=shock_states,
            links=circuit.links,
            ops=circuit.ops,
            targets=circuit.targets,
            units=units._replace(outputs=circuit.outputs[units.outputs].astype(np.int64)),
            size=circuit.rows * width,
        )

    @classmethod
    def flat(cls) -> Self:
        """Return the log-likelihood of no evidence."""
        no_units = Units.single(np.zeros(0), np.zeros(0))
        return cls.of(CircuitBuilder().build([ONE]), {}, Scenarios(), no_units)

    def recounted(self, counts: np.ndarray) -> Self:
        return self._replace(units=self.units._replace(counts=np.asarray(counts, np.float64)))

    def scratch(self) -> Scratch:
        return Scratch(workspace(self.size, 1), workspace(self.size, 1), np.zeros(len(self.units.counts)))

    def at(self, point: np.ndarray) -> Evaluation:
        chance = np.array(point, np.float64)
        gradient = np.zeros(len(point))
        scratch = self.scratch()
        total = evaluate(self, chance, 1 - chance, gradient, scratch)
        return Evaluation(total, gradient, scratch.pointwise)


@kernel
def evaluate(
    function: LogLikelihood, chance: np.ndarray, complement: np.ndarray, gradient: np.ndarray, scratch: Scratch
) -> float:
    """Return the log-likelihood, and fill `gradient` and `scratch.pointwise`."""
    values, adjoints, pointwise = scratch
    sources = function.sources
    settings = function.settings
    width = settings.shape[1]
    first_setting = FIRST_PARAMETER + 2 * len(sources)
    first_link = first_setting + len(settings)

    fill(values, ONE * width, (ONE + 1) * width, 1.0)
    for i in range(len(sources)):
        at = (FIRST_PARAMETER + 2 * i) * width
        fill(values, at, at + width, chance[sources[i]])
        fill(values, at + width, at + 2 * width, complement[sources[i]])
    for i in range(len(settings)):
        for lane in range(width):
            values[(first_setting + i) * width + lane] = settings[i, lane]
    forward_links(values, width, function.links, first_link)
    forward(values, width, function.ops, function.targets)

    fill(adjoints, 0, len(adjoints), 0.0)
    total = _sum_units(values, adjoints, width, function.weights, function.shock_states, function.units, pointwise)

    reverse(values, adjoints, width, function.ops, function.targets)
    reverse_links(values, adjoints, width, function.links, first_link)
    fill(gradient, 0, len(gradient), 0.0)
    for i in range(len(sources)):
        at = (FIRST_PARAMETER + 2 * i) * width
        slope = 0.0
        for lane in range(len(function.weights)):
            slope += adjoints[at + lane] - adjoints[at + width + lane]
        gradient[sources[i]] = slope
    return total


@kernel
def _sum_units(
    values: np.ndarray,
    adjoints: np.ndarray,
    width: int,
    weights: np.ndarray,
    shock_states: int,
    units: Units,
    pointwise: np.ndarray,
) -> float:
    """Return the log-likelihood, and seed the adjoints of the circuit's outputs with its derivatives."""
    starts, outputs, powers, counts = units
    total = 0.0
    for unit in range(len(counts)):
        first = starts[unit]
        last = starts[unit + 1]
        if last - first == 1:
            at = outputs[first] * width
            lanes = values[at : at + width]
            seeds = adjoints[at : at + width]
            likelihood = 0.0
            for lane in range(len(weights)):
                likelihood += weights[lane] * lanes[lane]
            pointwise[unit] = math.log(likelihood)
            slope = counts[unit] / likelihood if likelihood > 0 else 0.0
            for lane in range(len(weights)):
                seeds[lane] += slope * weights[lane]
        else:
            pointwise[unit] = _task_term(
                values, adjoints, width, weights, shock_states, outputs[first:last], powers[first:last], counts[unit]
            )
        if counts[unit]:
            total += counts[unit] * pointwise[unit]
    return total


@kernel
def _task_term(
    values: np.ndarray,
    adjoints: np.ndarray,
    width: int,
    weights: np.ndarray,
    shock_states: int,
    outputs: np.ndarray,
    powers: np.ndarray,
    count: float,
) -> float:
    """Multiply a task's trials in logarithms, since hundreds of them would underflow, and sum over kinds of task."""
    kinds = len(weights) // shock_states
    chances = np.zeros((kinds, len(outputs)))
    logs = np.empty(kinds)
    largest = -math.inf
    for kind in range(kinds):
        logs[kind] = math.log(weights[kind * shock_states])
        for member in range(len(outputs)):
            for lane in range(kind * shock_states, (kind + 1) * shock_states):
                chances[kind, member] += values[outputs[member] * width + lane]
            logs[kind] += powers[member] * math.log(chances[kind, member])
        largest = max(largest, logs[kind])
    if largest == -math.inf:
        return largest

    masses = logs  # Overwritten in place, to save an allocation for each task.
    total = 0.0
    for kind in range(kinds):
        masses[kind] = math.exp(logs[kind] - largest)
        total += masses[kind]
    for kind in range(kinds):
        if masses[kind] > 0:
            for member in range(len(outputs)):
                slope = count * masses[kind] / total * powers[member] / chances[kind, member]
                for lane in range(kind * shock_states, (kind + 1) * shock_states):
                    adjoints[outputs[member] * width + lane] += slope
    return largest + math.log(total)
