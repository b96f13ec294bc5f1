"""A pipeline and its ledgers as a PyMC model that users can extend. Importing this module imports PyMC."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import assert_never

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch import numba_funcify
from pytensor.tensor import TensorVariable
from scipy import special

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import ChainRiskWarning
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.inference.fitting import sorted_evidence
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.log_likelihood import LogLikelihood, Scratch, Units, evaluate
from chainrisk_bayes.inference.priors import NO_COUNTS, Totals, draw_parameters, needing_nuts, share_groups
from chainrisk_bayes.inference.sampling import Sampler
from chainrisk_bayes.inference.variation import choose_variation
from chainrisk_bayes.inference.workload import with_workload
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.chances import (
    Beta,
    Dirichlet,
    Fixed,
    HalfNormal,
    LogNormal,
    Normal,
    Parameter,
    Pooled,
    SquaredNormal,
)
from chainrisk_bayes.model.description import OUTCOMES, Model
from chainrisk_bayes.model.names import array_name

_ALL_SCENARIOS = 0  # The exact circuit's output for the chance of the scenarios. Outcomes follow it, and then events.


class LogChance(Op):
    """A `LogLikelihood` of the vector of all parameters: its value, and its gradient as a second output."""

    def __init__(self, function: LogLikelihood) -> None:
        self.function = function

    def __str__(self) -> str:
        return "LogChance"

    def make_node(self, values: TensorVariable) -> Apply:
        return Apply(self, [pt.as_tensor_variable(values)], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Sequence[list[np.ndarray]]) -> None:
        total, gradient, _ = self.function.at(inputs[0])
        total_cell, gradient_cell = outputs
        total_cell[0] = np.asarray(total)
        gradient_cell[0] = gradient

    def pullback(
        self, inputs: Sequence[TensorVariable], outputs: Sequence[TensorVariable], cotangents: Sequence[TensorVariable]
    ) -> list[TensorVariable]:
        _, gradient = outputs
        by_total, by_gradient = cotangents
        if not isinstance(by_gradient.type, DisconnectedType):
            raise NotImplementedError("The circuit has no second derivatives.")
        return [by_total * gradient]


@numba_funcify.register(LogChance)
def _compiled(op: LogChance, **_: object) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    function = op.function
    size = function.size
    units = len(function.units.counts)

    @numba.njit
    def log_chance(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chance = values.copy()
        gradient = np.zeros(len(values))
        scratch = Scratch(np.zeros(size), np.zeros(size), np.zeros(units))
        total = evaluate(function, chance, 1 - chance, gradient, scratch)
        return np.asarray(total), gradient

    return log_chance


def to_pymc(model: Model, evidence: Sequence[Evidence]) -> pm.Model:
    model, _, _, compiled_evidence = choose_variation(with_workload(model, evidence), evidence)
    totals, likelihood = compiled_evidence or sorted_evidence(model, evidence)
    starts = _starts(model, totals, likelihood) if likelihood else {}
    exact = compiled(model)
    scenarios = exact.summation(draw_parameters(model.parameters, 1000, 0, totals)).scenarios
    with pm.Model() as built:
        variables = _priors(model.parameters, totals, starts)
        scalars = [pt.cast(variables[name], "float64") for name in model.parameters]
        values = pt.stack(scalars or [np.float64(0)])
        if likelihood:
            log_likelihood, _ = LogChance(likelihood.log_likelihood)(values)
            pm.Potential("[runs]", log_likelihood)
        for position, name in enumerate(exact.events, start=1 + len(OUTCOMES)):
            # The event's chance over that of all scenarios, as for any other draws.
            ratio = Units.single(np.array([position, _ALL_SCENARIOS]), counts=np.array([1, -1]))
            log_chance, _ = LogChance(LogLikelihood.of(exact.circuit, model.index, scenarios, ratio))(values)
            pm.Deterministic(array_name(name), pt.exp(log_chance))
    return built


def _starts(model: Model, totals: Totals, likelihood: Likelihood) -> dict[str, float]:
    """Fit the latents' grid to the posterior, as `fit` does. Return its heaviest peak if a chain could miss that.

    Otherwise PyMC's own starts stay, since `pm.do` and `pm.observe` refuse a model with other ones.
    """
    present = [name for name in map(str, likelihood.circuit.parameters) if model.parameters[name].uncertain]
    names = needing_nuts(model.parameters, totals, present)
    sampler = Sampler(model.parameters, names, totals, likelihood)
    with small_matrices():
        peaks = sampler.peaks()
    if peaks.shape[1] > 1:
        text = (
            f"The posterior has {peaks.shape[1]} peaks that hold mass. Chains start on the heaviest, and may never "
            "leave it: use `fit`, which samples them in proportion."
        )
        warnings.warn(text, ChainRiskWarning, stacklevel=4)
    if not sampler.has_other_peaks:
        return {}
    fixed = [name for name, parameter in model.parameters.items() if not parameter.uncertain]
    return {name: float(peaks[model.index[name], 0]) for name in (*names, *fixed)}


def _priors(
    parameters: Mapping[str, Parameter], totals: Totals, starts: Mapping[str, float]
) -> dict[str, TensorVariable]:
    """Declare each parameter under its own name, with its counts. A helper's name has brackets, as no user's can."""
    variables: dict[str, TensorVariable] = {}
    for group, weights in share_groups(parameters).items():
        variables |= _shares(group, weights, totals, starts)
    for name, parameter in parameters.items():
        variables[name] = _variable(parameter, variables, starts)
        events, trials = totals.get(name, NO_COUNTS)
        if trials and parameter.role == "chance":
            pm.Binomial(f"[counts of {array_name(name)}]", trials, variables[name], observed=events)
    return variables


def _shares(
    group: str, weights: Mapping[str, float], totals: Totals, starts: Mapping[str, float]
) -> dict[str, TensorVariable]:
    start = np.array([starts[name] for name in weights]) if weights.keys() <= starts.keys() else None
    shares = pm.Dirichlet(f"[{array_name(group)}]", np.array(list(weights.values())), initval=start)
    variables = {name: pm.Deterministic(array_name(name), shares[i]) for i, name in enumerate(weights)}
    counts = [totals.get(name, NO_COUNTS)[0] for name in weights]
    if sum(counts):
        pm.Multinomial(f"[counts of {array_name(group)}]", sum(counts), shares, observed=counts)
    return variables


def _variable(
    parameter: Parameter, declared: Mapping[str, TensorVariable], starts: Mapping[str, float]
) -> TensorVariable:
    label = array_name(parameter.name)
    start = starts.get(parameter.name)
    match parameter.prior:
        case Fixed(value):
            return pt.constant(np.float64(value))
        case Beta(a, b):
            return pm.Beta(label, a, b, initval=start)
        case HalfNormal(scale):
            return pm.HalfNormal(label, scale, initval=start)
        case SquaredNormal(mean):
            root = pm.HalfNormal(f"[root of {label}]", math.sqrt(mean), initval=math.sqrt(start) if start else None)
            return pm.Deterministic(label, root**2)
        case Normal(mean, sd):
            return pm.Normal(label, mean, sd, initval=start)
        case LogNormal(mu, sigma):
            logarithm = pm.TruncatedNormal(
                f"[log {label}]", mu, sigma, upper=0, initval=math.log(start) if start else None
            )
            return pm.Deterministic(label, pt.exp(logarithm))
        case Pooled(centre, spread):
            score = (special.logit(start) - special.logit(starts[centre])) / starts[spread] if start else None
            offset = pm.Normal(f"[offset of {label}]", initval=score)
            logit = pm.math.logit(declared[centre]) + declared[spread] * offset
            return pm.Deterministic(label, pm.math.sigmoid(logit))
        case Dirichlet():
            return declared[parameter.name]  # With the rest of its group.
        case _:
            assert_never(parameter.prior)
