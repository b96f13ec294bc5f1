"""A circuit's outputs and derivatives for thousands of draws, summed over scenarios, on all cores."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self, cast

import numpy as np

from chainrisk_bayes.engine.averages import Averages, forward_averages, reverse_averages, settings_read
from chainrisk_bayes.engine.circuit import FIRST_PARAMETER, ONE, Circuit, Constant
from chainrisk_bayes.engine.gauss_rules import Rule
from chainrisk_bayes.engine.interrupts import in_threads, stop_flag, stop_if_interrupted
from chainrisk_bayes.engine.jit import CORES, in_place, subroutine
from chainrisk_bayes.engine.passes import (
    FLOAT_BYTES,
    VECTOR,
    fill,
    forward,
    forward_links,
    reverse_compacted,
    reverse_links,
    workspace,
)
from chainrisk_bayes.engine.varied import SMOOTH_SPREAD, Quantiles, forward_varied, reverse_varied

FEW_DRAWS = 8  # For so many, every varied chance is solved for.
_WIDEST = 32
_CACHE_BYTES = 2**20
_PARAMETERS_OF_A_BUSY_ROW = 8
_STEPS_WORTH_THREADS = 2**19
_STEPS_PER_JOB = 2**28  # About a tenth of a second, so that the cores end together.

type _Draws = slice | np.ndarray


@dataclass(frozen=True)
class Inputs:
    """Where a circuit's parameters come from: parameter i is `table[rows[i]]`, or `constants[i]` if that row is -1."""

    table: np.ndarray
    rows: np.ndarray
    constants: np.ndarray

    @classmethod
    def of(
        cls,
        circuit: Circuit,
        table: np.ndarray,
        index: Mapping[Hashable, int] | Mapping[str, int],
        constants: Mapping[Hashable, float] | None = None,
    ) -> Self:
        """Look each parameter's key up in `constants`, and else in `index`, which gives its row of `table`."""
        held = constants or {}
        row_of = cast(Mapping[Hashable, int], index)
        rows = [-1 if key in held else row_of[key] for key in circuit.parameters]
        fixed = [held.get(key, 0.0) for key in circuit.parameters]
        return cls(np.ascontiguousarray(table, np.float64), np.array(rows, np.int64), np.array(fixed, np.float64))

    def spreads(self, circuit: Circuit) -> np.ndarray:
        """Return each draw's largest spread among a circuit's varied chances."""
        positions = np.unique((circuit.varied[:, 1] - FIRST_PARAMETER) // 2)
        rows = self.rows[positions]
        return np.where(rows[:, None] < 0, self.constants[positions, None], self.table[rows]).max(axis=0, initial=0)


@dataclass(frozen=True)
class Scenarios:
    """The value of each setting in each scenario, and the weight with which that scenario's outputs are summed.

    Varied chances come from a table, up to the spread `solved_from`. `coarser` has fewer scenarios that will do for the
    draws whose spread is at most some limit, the smallest limit first.
    """

    weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    settings: Mapping[Hashable, np.ndarray] = field(default_factory=dict)
    solved_from: float = SMOOTH_SPREAD
    coarser: tuple[tuple[float, "Scenarios"], ...] = ()

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def usual(self) -> "Scenarios":
        """The scenarios that stand for the cost of most draws."""
        return self.coarser[len(self.coarser) // 2][1] if self.coarser else self

    def without_zeros(self) -> "Scenarios":
        return self.only(self.weights != 0)

    def only(self, kept: np.ndarray) -> "Scenarios":
        settings = {key: column[kept] for key, column in self.settings.items()}
        return replace(self, weights=self.weights[kept], settings=settings)

    def table(self, circuit: Circuit) -> np.ndarray:
        """Return a row for each scenario, with a column for each of the circuit's settings."""
        table = np.empty((len(self), len(circuit.settings)))
        for column, key in enumerate(circuit.settings):
            table[:, column] = key.value if isinstance(key, Constant) else self.settings[key]
        return table


class _Plan(NamedTuple):
    """A circuit, its inputs and its scenarios as the kernels take them."""

    table: np.ndarray
    rows: np.ndarray
    constants: np.ndarray
    ops: np.ndarray
    targets: np.ndarray
    static: int
    links: np.ndarray
    varied: Quantiles | None
    first_setting: int
    first_link: int
    first_varied: int
    first_op: int
    settings: np.ndarray
    weights: np.ndarray
    moves_links: np.ndarray
    moves_varied: np.ndarray
    averages: Averages | None
    moves_averages: np.ndarray
    stop: np.ndarray  # Once this is set, the work is given up.

    def for_thread(self, width: int) -> Self:
        return self._replace(varied=self.varied and self.varied.for_draws(width), stop=stop_flag())


class _Reused(NamedTuple):
    """The rows of the adjoints. Each is needed for as long as its value, so they are a compacted circuit's."""

    ops: np.ndarray
    targets: np.ndarray
    output: int


class _Points(NamedTuple):
    """The parameters at the positions `moved` all take each point of a rule in turn."""

    moved: np.ndarray
    rule: Rule


_AS_GIVEN = _Points(np.zeros(0, np.int64), Rule(np.zeros(1), np.ones(1)))


def _moves(settings: np.ndarray) -> np.ndarray:
    """Return whether each scenario is the first, or has other settings than the one before it."""
    return np.append(True, (settings[1:] != settings[:-1]).any(axis=1))


def _settings_among(circuit: Circuit, rows: np.ndarray) -> np.ndarray:
    """Return whether each setting is one of these rows."""
    is_among = np.zeros(circuit.first_op, bool)
    is_among[rows] = True
    return is_among[circuit.first_setting : circuit.first_average]


def _plan(circuit: Circuit, inputs: Inputs, scenarios: Scenarios, ops: np.ndarray, targets: np.ndarray) -> _Plan:
    settings = scenarios.table(circuit)
    weights = np.asarray(scenarios.weights, np.float64)
    bases = circuit.varied[:, 0]
    of_bases = _settings_among(circuit, circuit.links[(bases[bases >= circuit.first_link] - circuit.first_link) // 2])
    of_varied = of_bases | _settings_among(circuit, circuit.varied)
    # Scenarios that share the costliest values follow one another. The last key decides first.
    keys = np.hstack([settings[:, of_varied], settings[:, of_bases], settings_read(circuit, settings)])
    if keys.size:
        order = np.lexsort(keys.T)
        settings, weights = settings[order], weights[order]
    solved_from = scenarios.solved_from if inputs.table.shape[1] > FEW_DRAWS else 0.0
    return _Plan(
        table=inputs.table,
        rows=inputs.rows,
        constants=np.asarray(inputs.constants, np.float64),  # Or whole numbers would get kernels of their own.
        ops=ops,
        targets=targets,
        static=circuit.static,
        links=circuit.links,
        varied=Quantiles.of(circuit, scenarios.solved_from),
        first_setting=circuit.first_setting,
        first_link=circuit.first_link,
        first_varied=circuit.first_varied,
        first_op=circuit.first_op,
        settings=settings,
        weights=weights,
        moves_links=_moves(settings[:, of_varied | _settings_among(circuit, circuit.links)]),
        moves_varied=_moves(settings[:, of_varied]),
        averages=Averages.of(circuit, solved_from, _WIDEST),
        moves_averages=_moves(settings_read(circuit, settings)),
        stop=stop_flag(),
    )


def _parts(circuit: Circuit, inputs: Inputs, scenarios: Scenarios) -> Iterator[tuple[_Draws, Inputs, Scenarios]]:
    """Yield the draws that share their scenarios, with their inputs and those scenarios."""
    if not scenarios.coarser:
        yield slice(None), inputs, scenarios
        return
    limits, choices = zip(*scenarios.coarser, (math.inf, scenarios), strict=True)
    chosen = np.searchsorted(limits, inputs.spreads(circuit))
    for number in np.unique(chosen):
        draws = np.flatnonzero(chosen == number)
        yield draws, replace(inputs, table=np.ascontiguousarray(inputs.table[:, draws])), choices[number]


def evaluate(circuit: Circuit, inputs: Inputs, scenarios: Scenarios | None = None) -> np.ndarray:
    """Return each output (rows) for each draw (columns)."""
    result = np.empty((len(circuit.outputs), inputs.table.shape[1]))
    for draws, own_inputs, own_scenarios in _parts(circuit, inputs, scenarios or Scenarios()):
        result[:, draws] = _outputs(circuit, own_inputs, own_scenarios)
    return result


def differentiate(
    circuit: Circuit,
    inputs: Inputs,
    by: Sequence[int] | np.ndarray,
    scenarios: Scenarios | None = None,
    along: Rule | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first output for each draw, and its derivative by the parameters at the positions `by`.

    Both are integrated `along` a rule if one is given, with all those parameters at each of its points.
    """
    positions = np.asarray(by, np.int64)
    points = _Points(positions, along) if along else _AS_GIVEN
    if not (scenarios and scenarios.coarser):
        return _derivatives(circuit, inputs, scenarios or Scenarios(), positions, points)
    value = np.empty(inputs.table.shape[1])
    gradient = np.empty((len(by), len(value)))
    for draws, own_inputs, own_scenarios in _parts(circuit, inputs, scenarios):
        value[draws], gradient[:, draws] = _derivatives(circuit, own_inputs, own_scenarios, positions, points)
    return value, gradient


def _outputs(circuit: Circuit, inputs: Inputs, scenarios: Scenarios) -> np.ndarray:
    ops, targets, outputs = circuit.compacted
    plan = _plan(circuit, inputs, scenarios, ops, targets)
    rows = max(circuit.first_op, int(targets.max(initial=0)) + 1)
    draws = inputs.table.shape[1]
    result = np.zeros((len(outputs), draws))

    def run(width: int, start: int, stop: int) -> None:
        _evaluate(plan.for_thread(width), workspace(rows, width), width, start, stop, outputs, result)

    _spread(run, draws, _busy(circuit, rows), circuit.cost(len(scenarios)))
    return result


def _derivatives(
    circuit: Circuit, inputs: Inputs, scenarios: Scenarios, positions: np.ndarray, points: _Points
) -> tuple[np.ndarray, np.ndarray]:
    plan = _plan(circuit, inputs, scenarios, circuit.ops, circuit.targets)
    moved, targets, outputs = circuit.compacted
    reused = _Reused(moved, targets, int(outputs[0]))
    rows = max(circuit.first_op, int(targets.max(initial=0)) + 1)
    output = int(circuit.outputs[0])
    draws = inputs.table.shape[1]
    value = np.zeros(draws)
    gradient = np.zeros((len(positions), draws))

    def run(some: _Points, width: int, start: int, stop: int) -> None:
        values = workspace(circuit.rows, width)
        adjoints = workspace(rows, width)
        own_plan = plan.for_thread(width)
        _differentiate(own_plan, reused, some, values, adjoints, width, start, stop, output, positions, value, gradient)

    steps = circuit.cost(len(scenarios))
    at_once = max(1, _STEPS_PER_JOB // (_WIDEST * steps))
    for first in range(0, len(points.rule.points), at_once):
        rule = Rule(*(column[first : first + at_once] for column in points.rule))
        _spread(partial(run, _Points(points.moved, rule)), draws, 2 * _busy(circuit, rows), steps * len(rule.points))
    return value, gradient


def _busy(circuit: Circuit, rows: int) -> int:
    """Return the rows that have to stay in the cache. Parameters are read in order, and load sooner in wide rows."""
    return rows - circuit.first_setting + circuit.first_setting // _PARAMETERS_OF_A_BUSY_ROW


def _spread(run: Callable[[int, int, int], None], draws: int, rows: int, steps_per_draw: int) -> None:
    """Choose a width at which so many rows stay in the cache, and run stretches of the draws on all cores."""
    width = _WIDEST
    while width > VECTOR and (rows * width * FLOAT_BYTES > _CACHE_BYTES or width >= 2 * draws):
        width //= 2
    if steps_per_draw * draws <= _STEPS_WORTH_THREADS:
        run(width, 0, draws)
        stop_if_interrupted()
        return
    most_draws = min(math.ceil(draws / CORES), _STEPS_PER_JOB // steps_per_draw)
    stretch = width * max(1, math.ceil(most_draws / width))
    # Even a single stretch, since only in a thread can it be stopped.
    in_threads(lambda start: run(width, start, min(start + stretch, draws)), range(0, draws, stretch), CORES)


@subroutine
def _load(plan: _Plan, values: np.ndarray, width: int, start: int, lanes: int) -> None:
    """Set each parameter and its complement for some draws. Spare lanes get 0, which costs no varied chance."""
    table = plan.table
    fill(values, ONE * width, (ONE + 1) * width, 1.0)
    for i in range(len(plan.rows)):
        row = plan.rows[i]
        at = (FIRST_PARAMETER + 2 * i) * width
        drawn = 0 if row < 0 else lanes
        # Numba spends nothing on negative indices where they are unsigned.
        for lane in range(drawn):
            chance = table[np.uint64(row), np.uint64(start + lane)]
            values[np.uint64(at + lane)] = chance
            values[np.uint64(at + width + lane)] = 1.0 - chance
        chance = plan.constants[i] if row < 0 else 0.0
        for lane in range(drawn, width):
            values[np.uint64(at + lane)] = chance
            values[np.uint64(at + width + lane)] = 1.0 - chance


@subroutine
def _forward_scenario(plan: _Plan, scenario: int, values: np.ndarray, width: int) -> None:
    for i in range(plan.settings.shape[1]):
        at = (plan.first_setting + i) * width
        fill(values, at, at + width, plan.settings[scenario, i])
    if plan.moves_averages[scenario]:
        forward_averages(values, width, plan.averages)
    if plan.moves_links[scenario]:
        forward_links(values, width, plan.links, plan.first_link)
    if plan.moves_varied[scenario]:
        forward_varied(values, width, plan.varied)
    forward(values, width, plan.ops[plan.static :], plan.targets[plan.static :])


@in_place
def _evaluate(
    plan: _Plan,
    values: np.ndarray,
    width: int,
    start: int,
    stop: int,
    outputs: np.ndarray,
    result: np.ndarray,
) -> None:
    weights = plan.weights
    for block in range(start, stop, width):
        lanes = min(width, stop - block)
        _load(plan, values, width, block, lanes)
        forward(values, width, plan.ops[: plan.static], plan.targets[: plan.static])
        for scenario in range(len(weights)):
            if plan.stop[0]:
                return
            _forward_scenario(plan, scenario, values, width)
            for i in range(len(outputs)):
                for lane in range(lanes):
                    result[i, block + lane] += weights[scenario] * values[outputs[i] * width + lane]


@in_place
def _differentiate(
    plan: _Plan,
    reused: _Reused,
    points: _Points,
    values: np.ndarray,
    adjoints: np.ndarray,
    width: int,
    start: int,
    stop: int,
    output: int,
    positions: np.ndarray,
    value: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add to `value` and `gradient`. The draws are loaded once for all points."""
    static = plan.static
    scenarios = len(plan.weights)
    for block in range(start, stop, width):
        lanes = min(width, stop - block)
        _load(plan, values, width, block, lanes)
        fill(adjoints, 0, plan.first_op * width, 0.0)
        for point in range(len(points.rule.points)):
            t = points.rule.points[point]
            for i in range(len(points.moved)):
                at = (FIRST_PARAMETER + 2 * points.moved[i]) * width
                for lane in range(width):
                    values[np.uint64(at + lane)] = t
                    values[np.uint64(at + width + lane)] = 1.0 - t
            forward(values, width, plan.ops[:static], plan.targets[:static])
            for scenario in range(scenarios):
                if plan.stop[0]:
                    return
                weight = points.rule.weights[point] * plan.weights[scenario]
                _forward_scenario(plan, scenario, values, width)
                for lane in range(lanes):
                    value[block + lane] += weight * values[output * width + lane]
                    adjoints[reused.output * width + lane] += weight
                reverse_compacted(
                    values, adjoints, width, plan.ops[static:], reused.ops[static:], reused.targets[static:]
                )
                # An input's adjoint adds up over the scenarios for as long as its value stays.
                is_last = scenario + 1 == scenarios
                if is_last or plan.moves_varied[scenario + 1]:
                    reverse_varied(values, adjoints, width, plan.varied)
                    fill(adjoints, plan.first_varied * width, plan.first_op * width, 0.0)
                if is_last or plan.moves_links[scenario + 1]:
                    reverse_links(values, adjoints, width, plan.links, plan.first_link)
                    fill(adjoints, plan.first_link * width, plan.first_varied * width, 0.0)
                if is_last or plan.moves_averages[scenario + 1]:
                    reverse_averages(values, adjoints, width, plan.averages)
            reverse_compacted(values, adjoints, width, plan.ops[:static], reused.ops[:static], reused.targets[:static])
        for i in range(len(positions)):
            at = (FIRST_PARAMETER + 2 * positions[i]) * width
            for lane in range(lanes):
                gradient[i, block + lane] += adjoints[at + lane] - adjoints[at + width + lane]
