"""A sum of logarithms of a circuit's outputs and its gradient, at one point, with the scenarios as lanes."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from chainrisk_bayes.engine.averages import Averages, forward_averages, reverse_averages
from chainrisk_bayes.engine.beta import log_moment
from chainrisk_bayes.engine.circuit import FIRST_PARAMETER, ONE, Circuit, CircuitBuilder
from chainrisk_bayes.engine.evaluation import Scenarios
from chainrisk_bayes.engine.jit import in_place, inlined, kernel
from chainrisk_bayes.engine.passes import (
    VECTOR,
    fill,
    forward,
    forward_links,
    forward_one,
    reverse,
    reverse_links,
    reverse_one,
    workspace,
)
from chainrisk_bayes.engine.varied import Quantiles, forward_varied, reverse_varied
from chainrisk_bayes.errors import LimitError

MOST_VALUES = 100_000_000  # Rows times scenarios: 1.6 GB for each chain that runs.
_NEGLIGIBLE = 40.0  # A term whose logarithm is so far below another's is lost in their sum.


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


class Tasks(NamedTuple):
    """What the units with several members need."""

    trial_rows: np.ndarray  # Their distinct outputs.
    trial_of: np.ndarray  # The position among those of each member.
    shock_states: int  # So many scenarios in a row differ only in their shocks, which a task's trials do not share.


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
    """A function of the vector of all parameters. It is a tuple of arrays so that kernels can take it.

    Kernels are compiled without the code for a field that is None.
    """

    sources: np.ndarray  # The position in that vector of each of the circuit's parameters.
    settings: np.ndarray  # A row for each setting, and a lane for each scenario.
    weights: np.ndarray  # Of the scenarios.
    averages: Averages | None
    first_link: int
    links: np.ndarray
    varied: Quantiles | None
    powers: np.ndarray  # Those of `lone_powers`, if tasks are averaged over in closed form. Otherwise it is empty.
    ops: np.ndarray
    targets: np.ndarray
    units: Units  # With rows of the circuit as their outputs.
    tasks: Tasks | None
    length: int  # Rows times lanes.

    @classmethod
    def of(
        cls,
        circuit: Circuit,
        index: Mapping[str, int],
        scenarios: Scenarios,
        units: Units,
        shock_states: int = 1,
        powers: np.ndarray | None = None,
    ) -> Self:
        is_scalar = len(scenarios) == 1 and circuit.inner is None
        width = 1 if is_scalar else math.ceil(len(scenarios) / VECTOR) * VECTOR
        if width * circuit.rows > MOST_VALUES:
            raise LimitError(
                f"This likelihood needs {circuit.rows:,} values in each of {len(scenarios):,} scenarios; the limit is "
                f"{MOST_VALUES:,} in all. Record a hidden shock or condition, drop a latent, or fit fewer columns."
            )
        # Spare lanes repeat the last scenario, whose links and varied chances are not worked out again.
        settings = scenarios.table(circuit).T[:, np.minimum(np.arange(width), len(scenarios) - 1)].copy()
        outputs = circuit.outputs[units.outputs].astype(np.int64)
        sizes = np.diff(units.starts)
        trial_rows = np.unique(outputs[np.repeat(sizes > 1, sizes)])
        return cls(
            sources=np.array([index[str(key)] for key in circuit.parameters], np.int64),
            settings=settings,
            weights=np.ascontiguousarray(scenarios.weights, np.float64),
            averages=Averages.of(circuit, scenarios.solved_from, width, settings.T[: len(scenarios)]),
            first_link=circuit.first_link,
            links=circuit.links,
            varied=Quantiles.of(circuit, scenarios.solved_from),
            powers=np.zeros((0, 3), np.int64) if powers is None else powers,
            ops=circuit.ops,
            targets=circuit.targets,
            units=units._replace(outputs=outputs),
            tasks=Tasks(trial_rows, np.searchsorted(trial_rows, outputs), shock_states) if len(trial_rows) else None,
            length=circuit.rows * width,
        )

    @classmethod
    def flat(cls) -> Self:
        """Return the log-likelihood of no evidence."""
        no_units = Units.single(np.zeros(0), np.zeros(0))
        return cls.of(CircuitBuilder().build([ONE]), {}, Scenarios(), no_units)

    def emptied(self) -> Self:
        """Return `flat`, with the fields that this has, so that the same compiled kernels serve both."""
        return self.flat()._replace(
            varied=self.varied and self.varied._replace(links=self.varied.links[:0]),
            tasks=self.tasks and self.tasks._replace(trial_rows=self.tasks.trial_rows[:0], shock_states=1),
        )

    def recounted(self, counts: np.ndarray) -> Self:
        return self._replace(units=self.units._replace(counts=np.asarray(counts, np.float64)))

    def scratch(self) -> Scratch:
        return Scratch(workspace(self.length, 1), workspace(self.length, 1), np.zeros(len(self.units.counts)))

    def at(self, point: np.ndarray) -> Evaluation:
        chance = np.array(point, np.float64)
        gradient = np.zeros(len(point))
        scratch = self.scratch()
        total = evaluate(self, chance, 1 - chance, gradient, scratch)
        return Evaluation(total, gradient, scratch.pointwise)


@in_place
def evaluate(
    function: LogLikelihood, chance: np.ndarray, complement: np.ndarray, gradient: np.ndarray, scratch: Scratch
) -> float:
    """Return the log-likelihood, and fill `scratch.pointwise`, and `gradient` unless it is empty."""
    values, adjoints, pointwise = scratch
    sources = function.sources
    settings = function.settings
    width = settings.shape[1]
    first_setting = FIRST_PARAMETER + 2 * len(sources)

    fill(values, ONE * width, (ONE + 1) * width, 1.0)
    for i in range(len(sources)):
        at = (FIRST_PARAMETER + 2 * i) * width
        if width == 1:  # Calls would cost more than the work.
            values[at], values[at + 1] = chance[sources[i]], complement[sources[i]]
        else:
            fill(values, at, at + width, chance[sources[i]])
            fill(values, at + width, at + 2 * width, complement[sources[i]])
    for i in range(len(settings)):
        for lane in range(width):
            values[(first_setting + i) * width + lane] = settings[i, lane]
    forward_averages(values, width, function.averages)
    forward_links(values, width, function.links, function.first_link)
    varied = function.varied
    is_closed = len(function.powers) > 0
    if is_closed:
        _leave_out(values, width, varied)
    else:
        forward_varied(values, width, varied)
    if width == 1:
        forward_one(values, function.ops, function.targets)
    else:
        forward(values, width, function.ops, function.targets)

    fill(adjoints, 0, len(adjoints), 0.0)
    units = function.units
    _run_terms(values, adjoints, width, units, function.weights, pointwise)
    _any_task_terms(scratch, width, units, function.weights, function.tasks)
    _add_moments(scratch, width, units.counts, function.powers, varied)
    total = 0.0
    for unit in range(len(pointwise)):
        if units.counts[unit]:
            total += units.counts[unit] * pointwise[unit]
    if not len(gradient):
        return total

    if width == 1:
        reverse_one(values, adjoints, function.ops, function.targets)
    else:
        reverse(values, adjoints, width, function.ops, function.targets)
    if not is_closed:
        reverse_varied(values, adjoints, width, varied)
    reverse_links(values, adjoints, width, function.links, function.first_link)
    reverse_averages(values, adjoints, width, function.averages)
    fill(gradient, 0, len(gradient), 0.0)
    for i in range(len(sources)):
        at = (FIRST_PARAMETER + 2 * i) * width
        slope = 0.0
        for lane in range(len(function.weights)):
            slope += adjoints[at + lane] - adjoints[at + width + lane]
        gradient[sources[i]] = slope
    return total


@inlined
def _leave_out(values: np.ndarray, width: int, varied: Quantiles | None) -> None:
    """Make each output the factor in front of its powers of a varied chance."""
    if varied is not None:
        fill(values, varied.first_row * width, (varied.first_row + 2 * len(varied.links)) * width, 1.0)


@inlined
def _run_terms(
    values: np.ndarray, adjoints: np.ndarray, width: int, units: Units, weights: np.ndarray, pointwise: np.ndarray
) -> None:
    """Set the terms of the units with one member, and seed the adjoints of their outputs."""
    starts, outputs, _, counts = units
    for unit in range(len(counts)):
        if starts[unit + 1] - starts[unit] > 1:
            continue
        at = outputs[starts[unit]] * width
        if width == 1:  # Slices would cost more than the logarithm.
            pointwise[unit] = math.log(weights[0] * values[at])
            adjoints[at] += counts[unit] / values[at] if values[at] > 0 else 0.0
            continue
        lanes = values[at : at + width]
        seeds = adjoints[at : at + width]
        likelihood = 0.0
        for lane in range(len(weights)):
            likelihood += weights[lane] * lanes[lane]
        pointwise[unit] = math.log(likelihood)
        slope = counts[unit] / likelihood if likelihood > 0 else 0.0
        for lane in range(len(weights)):
            seeds[lane] += slope * weights[lane]


@inlined
def _any_task_terms(scratch: Scratch, width: int, units: Units, weights: np.ndarray, tasks: Tasks | None) -> None:
    if tasks is not None:
        _task_terms(scratch, width, units, weights, tasks)


@kernel
def _task_terms(scratch: Scratch, width: int, units: Units, weights: np.ndarray, tasks: Tasks) -> None:
    """Do the same for tasks. Their trials are multiplied in logarithms, since hundreds of them would underflow."""
    values, adjoints, pointwise = scratch
    starts, _, powers, counts = units
    rows, trial_of, states = tasks
    kinds = len(weights) // states
    chances = np.zeros((len(rows), kinds))
    log_chances = np.zeros((len(rows), kinds))
    for trial in range(len(rows)):
        for kind in range(kinds):
            for lane in range(kind * states, (kind + 1) * states):
                chances[trial, kind] += values[rows[trial] * width + lane]
            log_chances[trial, kind] = math.log(chances[trial, kind])
    log_weights = np.empty(kinds)
    for kind in range(kinds):
        log_weights[kind] = math.log(weights[kind * states])

    expected = np.zeros((len(rows), kinds))  # How many of each trial were on each kind of task.
    shares = np.empty(kinds)
    for unit in range(len(counts)):
        if starts[unit + 1] - starts[unit] == 1:
            continue
        for kind in range(kinds):
            shares[kind] = log_weights[kind]
        for member in range(starts[unit], starts[unit + 1]):
            _add_multiple(shares, powers[member], log_chances[trial_of[member]])
        pointwise[unit] = _normalise(shares)
        if pointwise[unit] > -math.inf:
            for member in range(starts[unit], starts[unit + 1]):
                _add_multiple(expected[trial_of[member]], counts[unit] * powers[member], shares)

    for trial in range(len(rows)):
        for kind in range(kinds):
            if expected[trial, kind]:
                for lane in range(kind * states, (kind + 1) * states):
                    adjoints[rows[trial] * width + lane] += expected[trial, kind] / chances[trial, kind]


@inlined
def _add_multiple(totals: np.ndarray, factor: float, terms: np.ndarray) -> None:
    for i in range(len(totals)):
        totals[i] += factor * terms[i]


@inlined
def _normalise(logs: np.ndarray) -> float:
    """Turn logarithms into the shares of their sum, and return the logarithm of that."""
    largest = -math.inf
    for i in range(len(logs)):
        largest = max(largest, logs[i])
    if largest == -math.inf:
        return largest
    total = 0.0
    for i in range(len(logs)):
        logs[i] = math.exp(logs[i] - largest) if logs[i] > largest - _NEGLIGIBLE else 0.0
        total += logs[i]
    for i in range(len(logs)):
        logs[i] *= 1 / total
    return largest + math.log(total)


@inlined
def _add_moments(
    scratch: Scratch, width: int, counts: np.ndarray, powers: np.ndarray, varied: Quantiles | None
) -> None:
    """Add to each unit's term the mean over tasks of its powers of a varied chance."""
    if varied is None:
        return
    values, adjoints, pointwise = scratch
    for unit in range(len(powers)):
        link, events, others = powers[unit, 0], powers[unit, 1], powers[unit, 2]
        if events + others == 0:
            continue
        mean = varied.links[link, 0] * width
        spread = varied.links[link, 1] * width
        term, by_mean, by_spread = log_moment(values[mean], values[mean + width], values[spread], events, others)
        pointwise[unit] += term
        adjoints[mean] += counts[unit] * by_mean
        adjoints[spread] += counts[unit] * by_spread
