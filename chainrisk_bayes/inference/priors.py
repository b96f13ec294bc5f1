"""Draws of parameters from their priors, or from their posteriors where counts leave those in closed form."""

import hashlib
import math
from collections.abc import Collection, Mapping
from typing import assert_never

import numpy as np

from chainrisk_bayes.engine.interrupts import stop_if_interrupted
from chainrisk_bayes.engine.jit import CORES, on_all_cores
from chainrisk_bayes.inference.borrowing import draw_table
from chainrisk_bayes.model.chances import (
    Beta,
    Dirichlet,
    Fixed,
    HalfNormal,
    LogNormal,
    Normal,
    Parameter,
    Pooled,
    Prior,
    Scaled,
    SquaredNormal,
)
from chainrisk_bayes.model.scaling import with_sources

type Totals = Mapping[str, tuple[float, float]]  # Events and trials, by parameter. Earlier ones may count in part.

NO_COUNTS = (0, 0)
_POOL_DRAWS = 200_000
_MOST_SHIFT = 700  # exp overflows just past it.


def generator(seed: int | None, name: str) -> np.random.Generator:
    """Return the stream of one parameter, so that editing a model leaves the draws of all others as they were."""
    key = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest())
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(key,))))


def share_groups(parameters: Mapping[str, Parameter]) -> dict[str, dict[str, float]]:
    """Return the Dirichlet weight of each uncertain share, by its group."""
    groups: dict[str, dict[str, float]] = {}
    for name, parameter in parameters.items():
        prior = parameter.prior
        if isinstance(prior, Dirichlet):
            groups.setdefault(prior.group, {})[name] = prior.weight
    return groups


def is_of_table(parameter: Parameter) -> bool:
    return isinstance(parameter.prior, Dirichlet) and bool(parameter.prior.table)


def share_tables(parameters: Mapping[str, Parameter]) -> dict[str, list[list[str]]]:
    """Return the names of the shares in each table whose rows borrow strength, by row and then by option."""
    tables: dict[str, list[list[str]]] = {}
    for _, group in sorted(share_groups(parameters).items()):
        prior = parameters[min(group)].prior
        if isinstance(prior, Dirichlet) and prior.table:
            tables.setdefault(prior.table, []).append(sorted(group))
    return tables


def group_weights(parameters: Mapping[str, Parameter]) -> dict[str, float]:
    """Return the total Dirichlet weight of each group of uncertain shares."""
    return {group: sum(weights.values()) for group, weights in share_groups(parameters).items()}


def fixed_share_groups(parameters: Mapping[str, Parameter]) -> dict[str, list[str]]:
    """Return the names of the fixed shares, by their group."""
    groups: dict[str, list[str]] = {}
    for name, parameter in parameters.items():
        if parameter.role == "share" and not parameter.uncertain:
            group, _, _ = name.rpartition("[")
            groups.setdefault(group, []).append(name)
    return groups


def counts_need_sampler(prior: Prior) -> bool:
    """Whether counts on a parameter with this prior leave a posterior that `draw_parameters` cannot draw from."""
    match prior:
        case LogNormal() | Pooled() | Scaled():
            return True
        case Beta() | Dirichlet():
            return False
        case Fixed() | HalfNormal() | SquaredNormal() | Normal():  # No counts move these.
            return False
        case _:
            assert_never(prior)


def needing_nuts(parameters: Mapping[str, Parameter], totals: Totals, entangled: Collection[str] = ()) -> list[str]:
    """Return the `entangled` parameters and those that counts leave with no closed form, with their kin."""
    names = set(entangled)
    for name, (_, trials) in totals.items():
        if trials and counts_need_sampler(parameters[name].prior):
            names.add(name)
    for name in list(names):
        prior = parameters[name].prior
        if isinstance(prior, Pooled):
            names |= {prior.centre, prior.spread}
    for group in share_groups(parameters).values():
        if not names.isdisjoint(group):
            names |= group.keys()
    return [name for name, parameter in parameters.items() if name in names and parameter.uncertain]


def typical_values(table: np.ndarray) -> np.ndarray:
    """Return the mean of each row of a table of draws. A fixed number keeps its last digit, which a mean may not."""
    varies = np.ptp(table, axis=1) > 0
    return np.where(varies, table.mean(axis=1), table[:, 0])


def draw_parameters(
    parameters: Mapping[str, Parameter],
    draws: int,
    seed: int | None,
    totals: Totals | None = None,
    given: Mapping[str, np.ndarray] | None = None,
) -> np.ndarray:
    """Return a table of draws. `totals` update Beta and Dirichlet priors; `given` holds draws that are made already."""
    totals = totals or {}
    given = given or {}
    table = np.empty((len(parameters), draws))
    rows = dict(zip(parameters, table, strict=True))
    for name in given:
        rows[name][:] = given[name]
    todo = [parameter for name, parameter in parameters.items() if name not in given]

    def draw_some(first: int) -> None:
        for parameter in todo[first::CORES]:
            stop_if_interrupted()
            rows[parameter.name][:] = _draw(parameter, draws, seed, totals)

    on_all_cores(draw_some, range(CORES))
    for name, groups in share_tables(parameters).items():
        counts = np.array([[totals.get(share, NO_COUNTS)[0] for share in group] for group in groups], np.float64)
        for group, shares_of_group in zip(groups, draw_table(counts, draws, generator(seed, name)), strict=True):
            for share, drawn in zip(group, shares_of_group, strict=True):
                rows[share][:] = given.get(share, drawn)
    for group_name, weights in share_groups(parameters).items():
        if min(weights) not in given and not is_of_table(parameters[min(weights)]):
            for name, shares in _draw_shares(weights, draws, generator(seed, group_name), totals).items():
                rows[name][:] = shares
    for parameter in todo:
        prior = parameter.prior
        if isinstance(prior, Pooled):
            random = generator(seed, parameter.name)
            stop_if_interrupted()
            rows[parameter.name][:] = _draw_level(rows[prior.centre], rows[prior.spread], random)
        elif isinstance(prior, Scaled):
            rows[parameter.name][:] = prior.of(rows[prior.before])
    return table


def _draw(parameter: Parameter, draws: int, seed: int | None, totals: Totals) -> np.ndarray | float:
    match parameter.prior:
        case Fixed(value):
            return value
        case Beta(a, b):
            events, trials = totals.get(parameter.name, NO_COUNTS)
            return generator(seed, parameter.name).beta(a + events, b + (trials - events), draws)
        case HalfNormal(scale):
            return scale * np.abs(generator(seed, parameter.name).standard_normal(draws))
        case SquaredNormal(mean):
            return mean * generator(seed, parameter.name).standard_normal(draws) ** 2
        case Normal(mean, sd):
            return generator(seed, parameter.name).normal(mean, sd, draws)
        case LogNormal() as prior:
            return _draw_log_normal(prior, draws, generator(seed, parameter.name))
        case Dirichlet() | Pooled() | Scaled():
            return math.nan  # These rest on others, and are drawn after them.
        case _:
            assert_never(parameter.prior)


def _draw_log_normal(prior: LogNormal, draws: int, random: np.random.Generator) -> np.ndarray:
    logs = random.normal(prior.mu, prior.sigma, draws)
    over_one = logs > 0
    while over_one.any():  # The median is below 1, so each round keeps over half.
        logs[over_one] = random.normal(prior.mu, prior.sigma, over_one.sum())
        over_one = logs > 0
    return np.exp(logs)


def _draw_shares(
    weights: Mapping[str, float], draws: int, random: np.random.Generator, totals: Totals
) -> dict[str, np.ndarray]:
    names = sorted(weights)
    updated = [weights[name] + totals.get(name, NO_COUNTS)[0] for name in names]
    return dict(zip(names, random.dirichlet(updated, draws).T, strict=True))


def _draw_level(centre: np.ndarray, spread: np.ndarray, random: np.random.Generator) -> np.ndarray:
    shift = spread * random.standard_normal(len(centre))
    # As odds, a centre of exactly 0 or 1 needs no special case.
    yes = centre * np.exp(np.clip(shift, -_MOST_SHIFT, _MOST_SHIFT))
    return yes / (yes + (1 - centre))


def prior_means(parameters: Mapping[str, Parameter]) -> np.ndarray:
    """Return each parameter's prior mean: exact, but 200,000 draws give a pooled level's or a capped multiple's."""
    weight_of = group_weights(parameters)
    pool_means: dict[Pooled, float] = {}

    def by_drawing(parameter: Parameter) -> float:
        return float(draw_parameters(with_sources(parameters, [parameter.name]), _POOL_DRAWS, seed=0)[-1].mean())

    def mean(parameter: Parameter) -> float:
        prior = parameter.prior
        match prior:
            case Fixed() | Beta() | HalfNormal() | SquaredNormal() | LogNormal() | Normal():
                return prior.mean
            case Dirichlet():
                return prior.weight / weight_of[prior.group]
            case Pooled():
                if prior not in pool_means:
                    pool_means[prior] = by_drawing(parameter)
                return pool_means[prior]
            case Scaled():
                return by_drawing(parameter) if prior.factor > 1 else float(prior.of(mean(parameters[prior.before])))
            case _:
                assert_never(prior)

    return np.array([mean(parameter) for parameter in parameters.values()], np.float64)
