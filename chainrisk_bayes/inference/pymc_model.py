"""A pipeline and its ledgers as a PyMC model that users can extend. Importing this module imports PyMC."""

from collections.abc import Mapping, Sequence
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch import numba_funcify

from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.inference.fitting import needing_nuts, sorted_evidence
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.log_likelihood import LogLikelihood, Scratch, Units, evaluate
from chainrisk_bayes.inference.priors import Totals, draw_parameters, share_groups
from chainrisk_bayes.inference.sampling import Sampler
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.chances import Beta, Fixed, HalfNormal, LogNormal, Parameter, Pooled
from chainrisk_bayes.model.description import OUTCOMES, Model
from chainrisk_bayes.model.names import array_name


class LogChance(Op):
    """A `LogLikelihood` of the vector of all parameters: its value, and its gradient as a second output."""

    def __init__(self, program: LogLikelihood) -> None:
        self.program = program

    def __str__(self) -> str:
        return "LogChance"

    def make_node(self, values: Any) -> Any:
        return Apply(self, [pt.as_tensor_variable(values)], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        total, gradient, _ = self.program.at(inputs[0])
        outputs[0][0], outputs[1][0] = np.asarray(total), gradient

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise NotImplementedError("The circuit has no second derivatives.")
        return [cotangents[0] * outputs[1]]


@numba_funcify.register(LogChance)
def _compiled(op: LogChance, **_: Any) -> Any:
    arrays, size, units = op.program, op.program.size, len(op.program.units.counts)

    @numba.njit
    def log_chance(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chance, gradient = values.copy(), np.zeros(len(values))
        total = evaluate(arrays, chance, 1 - chance, gradient, Scratch(np.zeros(size), np.zeros(size), np.zeros(units)))
        return np.asarray(total), gradient

    return log_chance


def to_pymc(model: Model, evidence: Sequence[Evidence]) -> Any:
    totals, likelihood = sorted_evidence(model, evidence)
    starts = _modes(model, totals, likelihood) if likelihood else {}
    exact = compiled(model)
    scenarios = exact.summation(draw_parameters(model.parameters, 1000, 0, totals)).scenarios
    with pm.Model() as built:
        variables = _priors(model.parameters, totals, starts)
        values = pt.stack([pt.cast(variables[name], "float64") for name in model.parameters] or [np.float64(0)])
        if likelihood:
            pm.Potential("[runs]", LogChance(likelihood.log_likelihood)(values)[0])
        for position, name in enumerate(exact.events, start=1 + len(OUTCOMES)):
            # The event's chance over that of all scenarios, as for any other draws.
            ratio = Units.single(np.array([position, 0]), np.array([1, -1]))
            chance = pt.exp(LogChance(LogLikelihood.of(exact.circuit, model.index, scenarios, ratio))(values)[0])
            pm.Deterministic(array_name(name), chance)
    return built


def _modes(model: Model, totals: Totals, likelihood: Likelihood) -> dict[str, float]:
    """Fit the latents' grid to the posterior, as `fit` does. Return its highest peak if a chain could miss that.

    Otherwise PyMC's own starts stay, since `pm.do` and `pm.observe` refuse a model with other ones.
    """
    present = [name for name in map(str, likelihood.circuit.parameters) if model.parameters[name].uncertain]
    names = needing_nuts(model.parameters, totals, present)
    sampler = Sampler(model.parameters, names, totals, likelihood)
    with small_matrices():
        peak = sampler.peaks()[:, 0]
    return {name: float(peak[model.index[name]]) for name in names} if sampler.has_false_peaks else {}


def _priors(parameters: Mapping[str, Parameter], totals: Totals, starts: Mapping[str, float]) -> dict[str, Any]:
    """Declare each parameter under its own name, with its counts. A helper's name has brackets, as no user's can."""
    variables: dict[str, Any] = {}
    for group, weights in share_groups(parameters).items():
        shares = pm.Dirichlet(f"[{array_name(group)}]", np.array(list(weights.values())))
        variables |= {name: pm.Deterministic(array_name(name), shares[i]) for i, name in enumerate(weights)}
        if sum(counts := [totals.get(name, (0, 0))[0] for name in weights]):
            pm.Multinomial(f"[counts of {array_name(group)}]", sum(counts), shares, observed=counts)
    for name, parameter in parameters.items():
        label = array_name(name)
        match parameter.prior:
            case Fixed(value):
                variables[name] = pt.constant(np.float64(value))
            case Beta(a, b):
                variables[name] = pm.Beta(label, a, b, initval=starts.get(name))
            case HalfNormal(scale):
                variables[name] = pm.HalfNormal(label, scale, initval=starts.get(name))
            case LogNormal(mu, sigma):
                variables[name] = pm.Deterministic(
                    label, pt.exp(pm.TruncatedNormal(f"[log {label}]", mu, sigma, upper=0))
                )
            case Pooled(centre, spread):
                logit = pm.math.logit(variables[centre]) + variables[spread] * pm.Normal(f"[offset of {label}]")
                variables[name] = pm.Deterministic(label, pm.math.sigmoid(logit))
        events, trials = totals.get(name, (0, 0))
        if trials and parameter.role == "chance":
            pm.Binomial(f"[counts of {label}]", trials, variables[name], observed=events)
    return variables
