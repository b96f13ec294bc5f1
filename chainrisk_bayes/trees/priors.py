"""Draws of a fault tree's deviates, and the deviates that stand for a pipeline's parameters in its tree."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import assert_never

import numpy as np

from chainrisk_bayes.engine.interrupts import stop_if_interrupted
from chainrisk_bayes.engine.jit import CORES, on_all_cores
from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.inference.priors import draw_parameters, generator, prior_means, share_groups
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
)
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.scaling import with_sources
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.deviates import at_score, mean_of, point_values, values_of
from chainrisk_bayes.trees.expressions import Value, call, compute, parameters_in
from chainrisk_bayes.trees.functions import Numbers
from chainrisk_bayes.trees.times import changes_with, timed_parameters

type Drawn = Mapping[str, np.ndarray]  # The draws of each deviate, by name.

_MATCHING_DRAWS = 20_000
_NEGLIGIBLE_TAIL = 7.0  # Standard deviations, past which truncating a lognormal changes its mean by under 1e-11.


def draw_deviates(tree: Tree, draws: int, seed: int, given: Drawn | None = None) -> dict[str, np.ndarray]:
    """Return draws of every deviate. `given` holds those that are made already."""
    drawn = dict(given or {})

    def draw(name: str, operator: str, arguments: list[Numbers]) -> np.ndarray:
        stop_if_interrupted()
        if name not in drawn:
            drawn[name] = _sample(generator(seed, name), operator, arguments, draws)
        return drawn[name]

    independent = [name for name in tree.deviates if not any(parameters_in(tree.parameters[name]))]

    def draw_some(first: int) -> None:
        values_of({name: tree.parameters[name] for name in independent[first::CORES]}, draw)

    on_all_cores(draw_some, range(min(CORES, len(independent))))
    if len(drawn) < len(tree.deviates):
        values_of(tree.parameters, draw)
    return {name: drawn[name] for name in tree.deviates}


def _sample(random: np.random.Generator, operator: str, arguments: list[Numbers], draws: int) -> np.ndarray:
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
    values: dict[str, Value] = {}
    for name, event in tree.events.items():
        of_a_pipeline = event.choice or event.layer or (event.role == "hit" and not event.item)
        if not of_a_pipeline and not isinstance(event.chance, str):
            values[name] = event.chance
    values.update(tree.parameters)
    deviates = set(tree.deviates)
    fixed = [name for name, value in values.items() if name not in deviates and not tree.rests_on(value)]
    return {name: float(compute(values[name], known)) for name in fixed}


def widened(tree: Tree, error_factor: float) -> Tree:
    """Return a tree in which each fixed probability is a lognormal's mean. Events that name one parameter share it."""
    if not isinstance(error_factor, int | float) or not 1 < error_factor < math.inf:
        raise ModelError(f"error_factor has to be a number over 1, such as 3 or 10, not {error_factor!r}.")
    known = point_values(tree.parameters)
    parameters = dict(tree.parameters)
    events = dict(tree.events)
    timed = timed_parameters(tree.parameters)
    for name, event in tree.events.items():
        mean = float(compute(event.chance, known))
        if tree.rests_on(event.chance) or not 0 < mean < 1:
            continue
        deviate = event.chance if isinstance(event.chance, str) else name
        if deviate in tree.parameters:
            deviate += ".probability"
        parameters[deviate] = call("lognormal-deviate", mean, float(error_factor), 0.95)
        # One that changes with time keeps its course, scaled to the deviate at the mission's end.
        chance = call("mul", deviate, call("div", event.chance, mean)) if changes_with(timed, event.chance) else deviate
        events[name] = replace(event, chance=chance)
    note = f"Point probabilities are taken as the means of lognormals with an error factor of {error_factor:g}."
    return replace(tree, events=events, parameters=parameters, notes=(*tree.notes, note))


def matched_to(tree: Tree, drawn: Drawn) -> Tree:
    """Return the tree with some deviates changed to the mean and variance of their draws."""
    parameters = dict(tree.parameters)
    for name, draws in drawn.items():
        mean = float(draws.mean())
        variance = float(draws.var())
        if draws.min() < 0:
            parameters[name] = call("normal-deviate", mean, math.sqrt(variance))
        else:
            parameters[name] = _matching(mean, variance, is_chance=draws.max() <= 1)
    return replace(tree, parameters=parameters)


def conditional_name(share: str) -> str:
    """Name the parameter that is a share's part of what the shares before it, by name, leave over."""
    return f"{share} given no earlier level"


def pipeline_draws(model: Model, table: np.ndarray) -> dict[str, np.ndarray]:
    """Return a pipeline's table of draws by the names of its tree's deviates."""
    drawn = {name: table[row] for name, row in model.index.items() if model.parameters[name].uncertain}
    for weights in share_groups(model.parameters).values():
        left_over = np.zeros(table.shape[1])
        for name in sorted(weights, reverse=True):
            share = drawn.pop(name)
            left_over = left_over + share
            drawn[conditional_name(name)] = share / np.maximum(left_over, 5e-324)
    return drawn


def pipeline_deviates(model: Model) -> tuple[dict[str, Value], list[str]]:
    """Return a pipeline's priors as the parameters of its tree, and those that only match a mean and a deviation."""
    values: dict[str, Value] = {}
    inexact = {}
    for name, parameter in model.parameters.items():
        exact = _exact(parameter)
        if exact is not None:
            values[name] = exact
        elif parameter.role != "share":
            inexact[name] = parameter
    for weights in share_groups(model.parameters).values():
        names = sorted(weights)
        for position, name in enumerate(names[:-1]):
            rest = sum(weights[later] for later in names[position + 1 :])
            values[conditional_name(name)] = call("beta-deviate", float(weights[name]), float(rest))
    return values | _matching_priors(model, inexact), list(inexact)


def _exact(parameter: Parameter) -> Value | None:
    """Return the prior as Open-PSA has it, or None if the format lacks it."""
    match parameter.prior:
        case Fixed(value):
            return float(value)
        case Beta(a, b):
            return call("beta-deviate", float(a), float(b))
        case Normal(mean, sd):
            return call("normal-deviate", float(mean), float(sd))
        case LogNormal(mu, sigma) if mu + sigma * (sigma + _NEGLIGIBLE_TAIL) < 0:
            return call("lognormal-deviate", float(mu), float(sigma))
        case SquaredNormal(mean):
            return call("gamma-deviate", 0.5, 2.0 * mean)
        case LogNormal() | HalfNormal() | Dirichlet() | Pooled() | Scaled():
            return None
        case _:
            assert_never(parameter.prior)


def _matching_priors(model: Model, parameters: Mapping[str, Parameter]) -> dict[str, Value]:
    """Return deviates with the mean and variance of these parameters' priors."""
    needed = with_sources(model.parameters, parameters)
    table = draw_parameters(needed, _MATCHING_DRAWS, 0)
    deviates = {}
    for name, mean, draws in zip(needed, prior_means(needed), table, strict=True):
        if name in parameters:
            deviates[name] = _matching(float(mean), float(draws.var()), is_chance=parameters[name].role == "chance")
    return deviates


def _matching(mean: float, variance: float, *, is_chance: bool) -> Value:
    """Return a Beta deviate for a chance, and else a gamma one."""
    mean = max(mean, 1e-300)
    variance = max(variance, 1e-300)
    if is_chance:
        mean = min(mean, math.nextafter(1, 0))
        weight = max(min(mean * (1 - mean) / variance, 1e300) - 1, 1e-3)
        return call("beta-deviate", mean * weight, (1 - mean) * weight)
    shape = min(mean * mean / variance, 1e300)
    return call("gamma-deviate", shape, mean / shape)
