"""A circuit's outputs and derivatives for thousands of draws, summed over scenarios, on all cores."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.engine.jit import CORES, kernel, on_all_cores
from chainrisk_bayes.engine.passes import VECTOR, fill, forward, forward_links, reverse, reverse_links, workspace

_WIDEST = 32
_CACHE_BYTES = 2**20
_STEPS_PER_JOB = 2**28  # About a tenth of a second, after which Ctrl-C is heard.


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
    ) -> "Inputs":
        """Look each parameter's key up in `constants`, and else in `index`, which gives its row of `table`."""
        held = constants or {}
        rows = [-1 if key in held else index[key] for key in circuit.parameters]  # type: ignore[index]
        fixed = [held.get(key, 0.0) for key in circuit.parameters]
        return cls(np.ascontiguousarray(table, np.float64), np.array(rows, np.int64), np.array(fixed, np.float64))


@dataclass(frozen=True)
class Scenarios:
    """The value of each setting in each scenario, and the weight with which that scenario's outputs are summed."""

    weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    settings: Mapping[Hashable, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.weights)

    def without_zeros(self) -> "Scenarios":
        kept = self.weights != 0
        return Scenarios(self.weights[kept], {key: column[kept] for key, column in self.settings.items()})

    def table(self, circuit: Circuit) -> np.ndarray:
        """Return a row for each scenario, with a column for each of the circuit's settings."""
        table = np.empty((len(self), len(circuit.settings)))
        for column, key in enumerate(circuit.settings):
            table[:, column] = self.settings[key]
        return table


def evaluate(circuit: Circuit, inputs: Inputs, scenarios: Scenarios | None = None) -> np.ndarray:
    """Return each output (rows) for each draw (columns)."""
    ops, targets, outputs = circuit.compacted
    rows = max(circuit.first_op, int(targets.max(initial=0)) + 1)
    result = np.zeros((len(outputs), inputs.table.shape[1]))
    shared = _arguments(circuit, inputs, scenarios, ops, targets)

    def run(width: int, start: int, stop: int) -> None:
        _evaluate(workspace(rows, width), width, start, stop, *shared, outputs, result)

    _spread(run, circuit, rows, inputs, scenarios)
    return result


def differentiate(
    circuit: Circuit, inputs: Inputs, by: Sequence[int] | np.ndarray, scenarios: Scenarios | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first output for each draw, and its derivative by the parameters at the positions `by`."""
    rows = circuit.first_op + len(circuit.ops)
    draws = inputs.table.shape[1]
    value, gradient = np.zeros(draws), np.zeros((len(by), draws))
    shared = _arguments(circuit, inputs, scenarios, circuit.ops, np.arange(circuit.first_op, rows, dtype=np.int32))
    positions, output = np.asarray(by, np.int64), int(circuit.outputs[0])

    def run(width: int, start: int, stop: int) -> None:
        values, adjoints = workspace(rows, width), workspace(rows, width)
        _differentiate(values, adjoints, width, start, stop, *shared, output, positions, value, gradient)

    _spread(run, circuit, 2 * rows, inputs, scenarios)
    return value, gradient


type _Arguments = tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...], np.ndarray, np.ndarray, int]


def _arguments(
    circuit: Circuit, inputs: Inputs, scenarios: Scenarios | None, ops: np.ndarray, targets: np.ndarray
) -> _Arguments:
    scenarios = scenarios or Scenarios()
    by_draw = (inputs.table, inputs.rows, inputs.constants)
    by_scenario = (scenarios.table(circuit), np.asarray(scenarios.weights, np.float64), circuit.links)
    return by_draw, by_scenario, ops, targets, circuit.static


def _spread(
    run: Callable[[int, int, int], None], circuit: Circuit, rows: int, inputs: Inputs, scenarios: Scenarios | None
) -> None:
    draws = inputs.table.shape[1]
    width = _WIDEST
    while width > VECTOR and (rows * width * 8 > _CACHE_BYTES or width >= 2 * draws):
        width //= 2
    steps = circuit.first_op + circuit.static + (len(circuit.ops) - circuit.static) * len(scenarios or Scenarios())
    share = -(-draws // CORES) if steps * draws > 2**19 else draws
    size = width * max(1, -(-min(share, _STEPS_PER_JOB // steps) // width))
    on_all_cores(lambda start: run(width, start, min(start + size, draws)), range(0, draws, size))


@kernel
def _load_draws(values: np.ndarray, width: int, start: int, lanes: int, by_draw: tuple) -> None:
    table, rows, constants = by_draw
    fill(values, width, 2 * width, 1.0)
    for i in range(len(rows)):
        at = (2 + 2 * i) * width
        chance, complement = values[at : at + width], values[at + width : at + 2 * width]
        if rows[i] < 0:
            fill(values, at, at + width, constants[i])
        else:
            drawn = table[rows[i], start : start + lanes]
            for lane in range(lanes):
                chance[lane] = drawn[lane]
        for lane in range(width):
            complement[lane] = 1.0 - chance[lane]


@kernel
def _load_scenario(values: np.ndarray, width: int, first: int, settings: np.ndarray, links: np.ndarray) -> None:
    for i in range(len(settings)):
        fill(values, (first + i) * width, (first + i + 1) * width, settings[i])
    forward_links(values, width, links, first + len(settings))


@kernel
def _evaluate(
    values: np.ndarray,
    width: int,
    start: int,
    stop: int,
    by_draw: tuple,
    by_scenario: tuple,
    ops: np.ndarray,
    targets: np.ndarray,
    static: int,
    outputs: np.ndarray,
    result: np.ndarray,
) -> None:
    settings, weights, links = by_scenario
    first_setting = 2 + 2 * len(by_draw[1])
    for block in range(start, stop, width):
        lanes = min(width, stop - block)
        _load_draws(values, width, block, lanes, by_draw)
        forward(values, width, ops[:static], targets[:static])
        for scenario in range(len(weights)):
            _load_scenario(values, width, first_setting, settings[scenario], links)
            forward(values, width, ops[static:], targets[static:])
            for i in range(len(outputs)):
                for lane in range(lanes):
                    result[i, block + lane] += weights[scenario] * values[outputs[i] * width + lane]


@kernel
def _differentiate(
    values: np.ndarray,
    adjoints: np.ndarray,
    width: int,
    start: int,
    stop: int,
    by_draw: tuple,
    by_scenario: tuple,
    ops: np.ndarray,
    targets: np.ndarray,
    static: int,
    output: int,
    positions: np.ndarray,
    value: np.ndarray,
    gradient: np.ndarray,
) -> None:
    settings, weights, links = by_scenario
    first_setting = 2 + 2 * len(by_draw[1])
    first_link = first_setting + settings.shape[1]
    first_op = first_link + 2 * len(links)
    for block in range(start, stop, width):
        lanes = min(width, stop - block)
        _load_draws(values, width, block, lanes, by_draw)
        forward(values, width, ops[:static], targets[:static])
        fill(adjoints, 0, (first_op + static) * width, 0.0)
        for scenario in range(len(weights)):
            _load_scenario(values, width, first_setting, settings[scenario], links)
            forward(values, width, ops[static:], targets[static:])
            fill(adjoints, first_link * width, first_op * width, 0.0)
            fill(adjoints, (first_op + static) * width, len(adjoints), 0.0)
            for lane in range(lanes):
                value[block + lane] += weights[scenario] * values[output * width + lane]
                adjoints[output * width + lane] += weights[scenario]
            reverse(values, adjoints, width, ops[static:], targets[static:])
            reverse_links(values, adjoints, width, links, first_link)
        reverse(values, adjoints, width, ops[:static], targets[:static])
        for i in range(len(positions)):
            at = (2 + 2 * positions[i]) * width
            for lane in range(lanes):
                gradient[i, block + lane] = adjoints[at + lane] - adjoints[at + width + lane]
