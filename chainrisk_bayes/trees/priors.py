"""Draws of a fault tree's deviates, and the deviates that stand for a pipeline's parameters in its tree."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from chainrisk_bayes.engine.jit import CORES, on_all_cores
from chainrisk_bayes.errors import ModelError, listed
from chainrisk_bayes.inference.priors import draw_parameters, generator, prior_means, share_groups
from chainrisk_bayes.model.chances import Beta, Fixed, LogNormal, Parameter, Pooled
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.deviates import at_score, mean_of, point_values, values_of
from chainrisk_bayes.trees.expressions import Value, call, compute, names_in
from chainrisk_bayes.trees.from_pipeline.draws import conditional_name

type Drawn = Mapping[str, np.ndarray]  # The draws of each deviate, by name.

_MATCHING_DRAWS = 20_000
_NEGLIGIBLE_TAIL = 7.0  # Standard deviations, past which truncating a lognormal changes its mean by under 1e-11.


def draw_deviates(tree: Tree, draws: int, seed: int, given: Drawn | None = None) -> dict[str, np.ndarray]:
    """Return draws of every deviate. `given` holds those that are made already."""
    drawn = dict(given or {})

    def draw(name: str, operator: str, arguments: list[Any]) -> np.ndarray:
        if name not in drawn:
            drawn[name] = _sample(generator(seed, name), operator, arguments, draws)
        return drawn[name]

    plain = [name for name in tree.deviates if not any(names_in(tree.parameters[name]))]
    shares = [{name: tree.parameters[name] for name in plain[first::CORES]} for first in range(min(CORES, len(plain)))]
    on_all_cores(lambda share: values_of(share, draw), shares)
    if len(drawn) < len(tree.deviates):
        values_of(tree.parameters, draw)
    return {name: drawn[name] for name in tree.deviates}


def _sample(random: np.random.Generator, operator: str, arguments: list[Any], draws: int) -> np.ndarray:
    if np.isnan(mean_of(operator, arguments)).any():  # Uncertain arguments may leave their range: it shows as NaN.
        return np.full(draws, np.nan)
    if operator == "beta-deviate":
        return random.beta(arguments[0], arguments[1], draws)
    if operator == "gamma-deviate":
        return random.gamma(arguments[0], arguments[1], draws)
    if operator == "uniform-deviate":
        return random.uniform(arguments[0], arguments[1], draws)
    return at_score(operator, arguments, random.standard_normal(draws))


def fixed_values(tree: Tree) -> dict[str, float]:
    """Return the parameters that rest on no deviate, and the probabilities of such events that name no parameter."""
    known = point_values(tree.parameters)
    own = {name: e.chance for name, e in tree.events.items() if not (e.choice or e.layer or e.role == "hit")}
    values = {name: value for name, value in own.items() if not isinstance(value, str)} | dict(tree.parameters)
    random = set(tree.deviates)
    return {n: float(compute(v, known)) for n, v in values.items() if n not in random and not tree.rests_on(v)}


def widened(tree: Tree, error_factor: float) -> Tree:
    """Return a tree in which each fixed probability is a lognormal's mean. Events that name one parameter share it."""
    if not isinstance(error_factor, int | float) or not 1 < error_factor < math.inf:
        raise ModelError(f"error_factor has to be a number over 1, such as 3 or 10, not {error_factor!r}.")
    known, parameters, events = point_values(tree.parameters), dict(tree.parameters), dict(tree.events)
    for name, event in tree.events.items():
        if not tree.rests_on(event.chance) and 0 < (mean := float(compute(event.chance, known))) < 1:
            own = event.chance if isinstance(event.chance, str) else name
            own = f"{own}.probability" if own in tree.parameters else own
            parameters[own] = call("lognormal-deviate", mean, float(error_factor), 0.95)
            events[name] = replace(event, chance=own)
    note = f"Point probabilities are taken as the means of lognormals with an error factor of {error_factor:g}."
    return replace(tree, events=events, parameters=parameters, notes=(*tree.notes, note))


def matched_to(tree: Tree, drawn: Drawn) -> Tree:
    """Return the tree with some deviates changed to the mean and variance of their draws."""
    parameters = dict(tree.parameters)
    for name, draws in drawn.items():
        mean, variance = float(draws.mean()), float(draws.var())
        parameters[name] = _matching(mean, variance, is_chance=draws.max() <= 1)
        if draws.min() < 0:
            parameters[name] = call("normal-deviate", mean, math.sqrt(variance))
    note = f"The deviates of {listed(drawn)} only match the posterior's mean and deviation, and lose its correlations."
    return replace(tree, parameters=parameters, notes=(*tree.notes, *[note] * bool(drawn)))


def pipeline_draws(model: Model, table: np.ndarray) -> dict[str, np.ndarray]:
    """Return a pipeline's table of draws by the names of its tree's deviates."""
    drawn = {name: table[row] for name, row in model.index.items() if model.parameters[name].uncertain}
    for weights in share_groups(model.parameters).values():
        left = np.zeros(table.shape[1])
        for name in sorted(weights, reverse=True):
            left = left + (share := drawn.pop(name))
            drawn[conditional_name(name)] = share / np.maximum(left, 5e-324)
    return drawn


def pipeline_deviates(model: Model) -> tuple[dict[str, Value], list[str]]:
    """Return a pipeline's priors as the parameters of its tree, and those that only match a mean and a deviation."""
    values = {name: exact for name, parameter in model.parameters.items() if (exact := _exact(parameter)) is not None}
    for weights in share_groups(model.parameters).values():
        names = sorted(weights)
        for position, name in enumerate(names[:-1]):
            rest = sum(weights[later] for later in names[position + 1 :])
            values[conditional_name(name)] = call("beta-deviate", float(weights[name]), float(rest))
    others = {name: one for name, one in model.parameters.items() if name not in values and one.role != "share"}
    pools = [one.prior for one in others.values() if isinstance(one.prior, Pooled)]
    family = {name: model.parameters[name] for pool in pools for name in (pool.centre, pool.spread)} | others
    for name, mean, draws in zip(family, prior_means(family), draw_parameters(family, _MATCHING_DRAWS, 0), strict=True):
        if name in others:
            values[name] = _matching(float(mean), float(draws.var()), is_chance=others[name].role == "chance")
    return values, list(others)


def _exact(parameter: Parameter) -> Value | None:
    match parameter.prior:
        case Fixed(value):
            return float(value)
        case Beta(a, b):
            return call("beta-deviate", float(a), float(b))
        case LogNormal(mu, sigma) if mu + sigma * (sigma + _NEGLIGIBLE_TAIL) < 0:
            return call("lognormal-deviate", float(mu), float(sigma))
    return None


def _matching(mean: float, variance: float, *, is_chance: bool) -> Value:
    mean = min(max(mean, 1e-300), math.nextafter(1, 0) if is_chance else math.inf)
    weight = min(mean * ((1 - mean) if is_chance else mean) / max(variance, 1e-300), 1e300)
    if is_chance:
        weight = max(weight - 1, 1e-3)
        return call("beta-deviate", mean * weight, (1 - mean) * weight)
    return call("gamma-deviate", weight, mean / weight)
