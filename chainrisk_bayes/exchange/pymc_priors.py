"""A pipeline's parameters as variables of the current PyMC model. Importing this module imports PyMC."""

import math
from collections.abc import Mapping
from typing import assert_never

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable
from scipy import special

from chainrisk_bayes.exchange.dimensions import Family, families
from chainrisk_bayes.inference.priors import share_groups
from chainrisk_bayes.model.chances import (
    Beta,
    Dirichlet,
    Fixed,
    HalfNormal,
    LogNormal,
    Normal,
    Parameter,
    Pooled,
    Scaled,
    SquaredNormal,
    slopes_of,
)
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.names import array_name
from chainrisk_bayes.model.scaling import cannot_be_fitted

type Variables = dict[str, TensorVariable]

_USUAL_REACH = 4


class _Stretched(Transform):
    """Samplers start within 1 of a point. On a covariate in its thousands, that makes rows certain or impossible."""

    name = "stretched"
    ndim_supp = 0

    def __init__(self, factor: float) -> None:
        self._factor = factor

    def forward(self, value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        return value * self._factor

    def backward(self, value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        return value / self._factor

    def log_jac_det(self, value: TensorVariable, *_: TensorVariable) -> TensorVariable:
        return pt.full_like(value, -math.log(self._factor))


def _stretches(model: Model) -> dict[str, Transform]:
    """Return a transform for each slope on a covariate that reaches far from its reference."""
    reaches: dict[str, float] = {}
    for slope in (slope for form in model.forms() for slope in slopes_of(form)):
        name = slope.covariate
        xs = model.covariates[name].x(model.mix.column(name)) if slope.at is None else slope.at
        reaches[slope.parameter.name] = max(reaches.get(slope.parameter.name, 0), float(np.abs(xs).max()))
    return {name: _Stretched(reach) for name, reach in reaches.items() if reach > _USUAL_REACH}


def declare_parameters(model: Model, starts: Mapping[str, float]) -> Variables:
    """Declare each parameter under its own name, and each family as an array. A helper's name has brackets.

    Return the variables to build on, which rest on both, so that `pm.do` acts through either.
    """
    arrays = {frozenset(family.members): family for family in families(model)}
    for family in arrays.values():
        pm.modelcontext(None).add_coords(family.coords)
    variables: Variables = {}
    for group, weights in share_groups(model.parameters).items():
        variables |= _shares(group, weights, arrays.pop(frozenset(weights), None), starts)
    stretches = _stretches(model)
    for name, parameter in model.parameters.items():
        variables[name] = _variable(parameter, variables, starts, stretches.get(name))
    for family in arrays.values():
        members = pt.stack([variables[name] for name in family.members])
        array = pm.Deterministic(family.name, members.reshape(family.shape), dims=tuple(family.coords))
        variables |= {name: array.ravel()[i] for i, name in enumerate(family.members)}
    return variables


def _starting_at(family: type[pm.Distribution], start: float | np.ndarray | None) -> type[pm.Distribution]:
    """Return the same distribution with this as its support point, since `pm.do` refuses a model with an `initval`."""
    if start is None:
        return family
    op = type(family.rv_op)
    members = {"rv_op": type(op.__name__, (op,), {})(), "support_point": lambda *_: pt.constant(np.asarray(start))}
    return type(family.__name__, (family,), members)


def _shares(group: str, weights: Mapping[str, float], family: Family | None, starts: Mapping[str, float]) -> Variables:
    names = family.members if family else list(weights)
    start = np.array([starts[name] for name in names]) if weights.keys() <= starts.keys() else None
    dirichlet = _starting_at(pm.Dirichlet, start)
    concentrations = np.array([weights[name] for name in names])
    if family and len(family.coords) == 1:
        shares = dirichlet(family.name, concentrations, dims=tuple(family.coords))
    else:
        shares = dirichlet(f"[{array_name(group)}]", concentrations)
    return {name: pm.Deterministic(array_name(name), shares[i]) for i, name in enumerate(names)}


def _variable(
    parameter: Parameter, declared: Variables, starts: Mapping[str, float], stretch: Transform | None
) -> TensorVariable:
    label = array_name(parameter.name)
    start = starts.get(parameter.name)
    match parameter.prior:
        case Fixed(value):
            return pm.Data(label, np.float64(value))
        case Beta(a, b):
            return _starting_at(pm.Beta, start)(label, a, b)
        case HalfNormal(scale):
            return _starting_at(pm.HalfNormal, start)(label, scale)
        case SquaredNormal(mean):
            half_normal = _starting_at(pm.HalfNormal, math.sqrt(start) if start else None)
            return pm.Deterministic(label, half_normal(f"[root of {label}]", math.sqrt(mean)) ** 2)
        case Normal(mean, sd):
            return _starting_at(pm.Normal, start)(label, mean, sd, default_transform=stretch)
        case LogNormal(mu, sigma):
            normal = _starting_at(pm.TruncatedNormal, math.log(start) if start else None)
            return pm.Deterministic(label, pt.exp(normal(f"[log {label}]", mu, sigma, upper=0)))
        case Pooled(centre, spread):
            score = (special.logit(start) - special.logit(starts[centre])) / starts[spread] if start else None
            offset = _starting_at(pm.Normal, score)(f"[offset of {label}]")
            logit = pm.math.logit(declared[centre]) + declared[spread] * offset
            return pm.Deterministic(label, pm.math.sigmoid(logit))
        case Dirichlet():
            return declared[parameter.name]  # With the rest of its group.
        case Scaled():
            raise cannot_be_fitted(parameter.name)
        case _:
            assert_never(parameter.prior)
