"""A circuit's log-likelihood as a PyTensor Op. Importing this module imports PyTensor."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch import numba_funcify
from pytensor.tensor import TensorVariable

from chainrisk_bayes.inference.log_likelihood import LogLikelihood, Scratch, Units, evaluate

type _Compiled = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


class LogChance(Op):
    """A `LogLikelihood` of the vector of all parameters, and of how many of each unit there are.

    Its outputs are the total, its gradient, and the term of each unit.
    """

    def __init__(self, function: LogLikelihood) -> None:
        self.function = function

    def __str__(self) -> str:
        return "LogChance"

    def total(self, values: TensorVariable, counts: np.ndarray) -> TensorVariable:
        total, _, _ = self(values, counts)
        return total

    def pointwise(self, values: TensorVariable) -> TensorVariable:
        _, _, pointwise = self(values, np.zeros(len(self.function.units.counts)))
        return pointwise

    def make_node(self, values: TensorVariable, counts: TensorVariable | np.ndarray) -> Apply:
        inputs = [pt.cast(vector, "float64") for vector in (values, counts)]
        pointwise = pt.vector(shape=self.function.units.counts.shape, dtype="float64")
        return Apply(self, inputs, [pt.dscalar(), pt.dvector(), pointwise])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Sequence[list[np.ndarray]]) -> None:
        values, counts = inputs
        for cell, output in zip(outputs, self.function.recounted(counts).at(values), strict=True):
            cell[0] = np.asarray(output)

    def pullback(
        self, inputs: Sequence[TensorVariable], outputs: Sequence[TensorVariable], cotangents: Sequence[TensorVariable]
    ) -> list[TensorVariable]:
        values, counts = inputs
        _, gradient, _ = outputs
        by_total, by_gradient, by_unit = cotangents
        if not isinstance(by_gradient.type, DisconnectedType):
            raise NotImplementedError("The circuit has no second derivatives.")
        slopes = []
        if not isinstance(by_total.type, DisconnectedType):
            slopes.append(by_total * gradient)
        if not isinstance(by_unit.type, DisconnectedType):
            _, weighted_gradient, _ = self(values, by_unit)
            slopes.append(weighted_gradient)
        return [pt.add(*slopes), grad_not_implemented(self, 1, counts)]

    @cached_property
    def compiled(self) -> _Compiled:
        """It is kept, since a model may apply one Op many times."""
        size = self.function.length
        position = LogLikelihood._fields.index("units")
        before = tuple(self.function[:position])
        after = tuple(self.function[position + 1 :])
        starts, outputs, powers, _ = self.function.units

        @numba.njit
        def log_chance(values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            units = Units(starts, outputs, powers, counts.copy())
            # numba has no `_replace`.
            function = LogLikelihood(*before, units, *after)  # type: ignore[call-arg, arg-type]
            chance = values.copy()
            gradient = np.zeros(len(values))
            scratch = Scratch(np.zeros(size), np.zeros(size), np.zeros(len(counts)))
            wanted = len(values) if counts.any() else 0  # With no units, the gradient is 0 without a reverse pass.
            total = evaluate(function, chance, 1 - chance, gradient[:wanted], scratch)
            return np.asarray(total), gradient, scratch.pointwise

        return log_chance


@numba_funcify.register(LogChance)
def _funcify(op: LogChance, **_: object) -> _Compiled:
    return op.compiled
