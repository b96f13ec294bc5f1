"""Counts on a fault tree as a PyMC model. Importing this module imports PyMC.

Expressions with the same operator and depth are one vector operation, so that a hundred like events compile as quickly
as one.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy.special import logit

from chainrisk_bayes.engine.circuit import Circuit
from chainrisk_bayes.engine.evaluation import Scenarios
from chainrisk_bayes.inference.log_likelihood import LogLikelihood, Units
from chainrisk_bayes.inference.pymc_op import LogChance
from chainrisk_bayes.trees.expressions import DEVIATES, Value, call, compute
from chainrisk_bayes.trees.functions import FUNCTIONS
from chainrisk_bayes.trees.likelihood import Count, Group, PriorDraws

_TINY = 1e-300
_BELOW_ONE = math.nextafter(1, 0)


@dataclass(eq=False)
class _Batch:
    """Like expressions, with the arguments of each. For deviates, `names` has their parameters."""

    label: str
    operator: str
    depth: int
    arguments: list[list["_Operand"]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Place:
    batch: _Batch
    position: int


type _Operand = float | _Place


class TreeModel:
    """The PyMC `model` of some groups' deviates and counts."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._batches: dict[tuple[int, str, int], _Batch] = {}
        self._parameters: dict[str, _Operand] = {}
        self._vectors: dict[_Batch, TensorVariable] = {}
        self._variables: dict[_Batch, TensorVariable] = {}
        for group in groups:
            for name, value in group.parameters.items():
                self._parameters[name] = self._operand(value, name)
        counts = sorted((count for group in groups for count in group.counts), key=lambda count: bool(count.circuit))
        plain = sum(not count.circuit for count in counts)
        inputs = [[self._operand(value) for value in count.inputs] for count in counts]
        with pm.Model() as self.model:
            for key in sorted(self._batches):
                batch = self._batches[key]
                self._vectors[batch] = self._vector(batch)
            chances = [self._gathered([operands[0] for operands in inputs[:plain]])] if plain else []
            for count, operands in zip(counts[plain:], inputs[plain:], strict=True):
                assert count.circuit is not None
                chances.append(_gate_chance(count.circuit, self._gathered(operands))[None])
            pm.Potential("counts", _log_likelihood(pt.concatenate(chances), counts))

    def _operand(self, value: Value, name: str = "") -> _Operand:
        """Return a number if the value rests on no deviate, and else its place in a batch."""
        if isinstance(value, float):
            return value
        if isinstance(value, str):
            return self._parameters[value]
        arguments = [self._operand(argument) for argument in value.arguments]
        numbers = [argument for argument in arguments if isinstance(argument, float)]
        if len(numbers) == len(arguments) and value.operator not in DEVIATES:
            return float(compute(call(value.operator, *numbers), {}))
        depth = 1 + max((argument.batch.depth for argument in arguments if isinstance(argument, _Place)), default=0)
        key = (depth, value.operator, len(arguments))
        batch = self._batches.setdefault(key, _Batch(f"batch {len(self._batches)}", value.operator, depth))
        batch.arguments.append(arguments)
        batch.names.append(name)
        return _Place(batch, len(batch.arguments) - 1)

    def _gathered(self, operands: Sequence[_Operand]) -> TensorVariable:
        """Return the operands as one vector."""
        numbers = [operand for operand in operands if isinstance(operand, float)]
        if len(numbers) == len(operands):
            return pt.constant(np.array(numbers))
        parts = [pt.constant(np.array(numbers))] if numbers else []
        offsets: dict[_Batch, int] = {}
        length = len(numbers)
        number_positions = iter(range(len(numbers)))
        positions = []
        for operand in operands:
            if not isinstance(operand, _Place):
                positions.append(next(number_positions))
                continue
            if operand.batch not in offsets:
                offsets[operand.batch] = length
                length += len(operand.batch.arguments)
                parts.append(self._vectors[operand.batch])
            positions.append(offsets[operand.batch] + operand.position)
        return _taken(pt.concatenate(parts), positions, length)

    def _vector(self, batch: _Batch) -> TensorVariable:
        arguments = [self._gathered(column) for column in zip(*batch.arguments, strict=True)]
        if batch.operator not in DEVIATES:
            return pt.cast(FUNCTIONS[batch.operator].apply(pt, *arguments), "float64")
        label = f"variable of {batch.label}"
        size = len(batch.names)
        if batch.operator == "beta-deviate":
            variable = values = pm.Beta(label, *arguments, shape=size)
        elif batch.operator == "gamma-deviate":
            shape, scale = arguments
            variable = values = pm.Gamma(label, shape, 1 / scale, shape=size)
        else:
            variable = pm.Normal(label, shape=size)
            values = _at_score(batch.operator, arguments, variable)
        self._variables[batch] = variable
        return pm.Deterministic(batch.label, values)

    def points(self, starts: Sequence[PriorDraws]) -> dict[str, np.ndarray]:
        """Return the groups' draws on the samplers' unbounded scale, with a row for each draw."""
        values = {name: row for start in starts for name, row in start.values.items()}
        scores = {name: row for start in starts for name, row in start.scores.items()}
        points = {}
        for batch, variable in self._variables.items():
            if batch.operator == "beta-deviate":
                columns = [logit(np.clip(values[name], _TINY, _BELOW_ONE)) for name in batch.names]
            elif batch.operator == "gamma-deviate":
                columns = [np.log(np.maximum(values[name], _TINY)) for name in batch.names]
            else:
                columns = [scores[name] for name in batch.names]
            points[self.model.rvs_to_values[variable].name] = np.column_stack(columns)
        return points

    def draws(self, posterior: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return each deviate's draws, one chain after another, from a sampler's arrays."""
        drawn: dict[str, np.ndarray] = {}
        for batch in self._variables:
            table = np.reshape(np.asarray(posterior[batch.label]), (-1, len(batch.names)))
            drawn.update(zip(batch.names, table.T, strict=True))
        return drawn


def _taken(vector: TensorVariable, positions: list[int], length: int) -> TensorVariable:
    """Index only where that changes something, since indexing takes long to compile."""
    return vector if positions == list(range(length)) else vector[np.array(positions)]


def _at_score(operator: str, arguments: Sequence[TensorVariable], score: TensorVariable) -> TensorVariable:
    """Return the quantiles that match a standard normal score, as `deviates.at_score` does for draws."""
    probability = pt.erfc(-score / math.sqrt(2)) / 2
    match operator, arguments:
        case "normal-deviate", [mean, sigma]:
            return mean + sigma * score
        case "lognormal-deviate", [mu, sigma]:
            return pt.exp(mu + sigma * score)
        case "lognormal-deviate", [mean, error_factor, level]:
            valid = (level > 0.5) & (level < 1) & (error_factor >= 1)
            sigma = pt.log(error_factor) / (math.sqrt(2) * pt.erfinv(2 * level - 1))
            return pt.where(valid, pt.exp(pt.log(mean) - sigma**2 / 2 + sigma * score), np.nan)
        case "uniform-deviate", [low, high]:
            return low + (high - low) * probability
        case "histogram", [lowest, *bins]:
            edges = pt.stack([lowest, *bins[::2]])
            weights = pt.stack(bins[1::2])
            shares = weights / weights.sum(axis=0)
            share_below = pt.cumsum(shares, axis=0) - shares
            filled = pt.clip((probability - share_below) / pt.maximum(shares, _TINY), 0, 1)
            return lowest + (filled * (edges[1:] - edges[:-1])).sum(axis=0)
    raise NotImplementedError(f"<{operator}> is not written for PyMC.")


def _gate_chance(circuit: Circuit, events: TensorVariable) -> TensorVariable:
    index = {str(key): position for position, key in enumerate(circuit.parameters)}
    function = LogLikelihood.of(circuit, index, Scenarios(), Units.single(np.zeros(1), np.ones(1)))
    log_chance = LogChance(function).total(pt.clip(events, 0, 1), function.units.counts)
    return pt.exp(log_chance)


def _log_likelihood(chances: TensorVariable, counts: Sequence[Count]) -> TensorVariable:
    """Return the binomial and Poisson terms. One with no events is left out, as its gradient can be 0 / 0."""
    exposures = np.array([count.exposure for count in counts])
    chances = pt.clip(chances, 0, np.where(exposures > 0, np.inf, 1.0))
    events = np.array([count.events for count in counts], float)
    non_events = np.array([0 if count.exposure else count.trials - count.events for count in counts], float)
    total = pt.constant(np.float64(0))
    for tally, log_chance in ((events, pt.log), (non_events, lambda chance: pt.log1p(-chance)), (exposures, pt.neg)):
        rows = np.flatnonzero(tally).tolist()
        if rows:
            total += (tally[rows] * log_chance(_taken(chances, rows, len(counts)))).sum()
    return pt.where(pt.isnan(total), -np.inf, total)
