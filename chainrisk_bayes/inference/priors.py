"""Draws of parameters from their priors, or from their posteriors where counts leave those in closed form."""

import hashlib
import math
from collections.abc import Mapping

import numpy as np

from chainrisk_bayes.engine.jit import CORES, on_all_cores
from chainrisk_bayes.model.chances import Beta, Dirichlet, Fixed, HalfNormal, LogNormal, Parameter, Pooled

type Totals = Mapping[str, tuple[int, int]]  # Events and trials, by parameter.


def generator(seed: int | None, name: str) -> np.random.Generator:
    """Return the stream of one parameter, so that editing a model leaves the draws of all others as they were."""
    key = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=16).digest())
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(key,))))


def share_groups(parameters: Mapping[str, Parameter]) -> dict[str, dict[str, float]]:
    """Return the Dirichlet weight of each uncertain share, by its group."""
    groups: dict[str, dict[str, float]] = {}
    for name, parameter in parameters.items():
        if isinstance(prior := parameter.prior, Dirichlet):
            groups.setdefault(prior.group, {})[name] = prior.weight
    return groups


def draw_parameters(
    parameters: Mapping[str, Parameter],
    draws: int,
    seed: int | None,
    totals: Totals | None = None,
    given: Mapping[str, np.ndarray] | None = None,
) -> np.ndarray:
    """Return a table of draws. `totals` update Beta and Dirichlet priors; `given` holds draws that are made already."""
    totals, given = totals or {}, given or {}
    table = np.empty((len(parameters), draws))
    rows = dict(zip(parameters, table, strict=True))
    for name in given:
        rows[name][:] = given[name]
    todo = [parameter for name, parameter in parameters.items() if name not in given]

    def draw_some(first: int) -> None:
        for parameter in todo[first::CORES]:
            rows[parameter.name][:] = _draw(parameter, draws, seed, totals)

    on_all_cores(draw_some, range(CORES))
    for group, weights in share_groups(parameters).items():
        names = sorted(weights)
        if names[0] not in given:
            updated = [weights[name] + totals.get(name, (0, 0))[0] for name in names]
            for name, shares in zip(names, generator(seed, group).dirichlet(updated, draws).T, strict=True):
                rows[name][:] = shares
    for parameter in todo:
        if isinstance(prior := parameter.prior, Pooled):
            shift = rows[prior.spread] * generator(seed, parameter.name).standard_normal(draws)
            odds = rows[prior.centre] * np.exp(np.clip(shift, -700, 700))
            rows[parameter.name][:] = odds / (odds + (1 - rows[prior.centre]))
    return table


def _draw(parameter: Parameter, draws: int, seed: int | None, totals: Totals) -> np.ndarray | float:
    match parameter.prior:
        case Fixed(value):
            return value
        case Beta(a, b):
            events, trials = totals.get(parameter.name, (0, 0))
            return generator(seed, parameter.name).beta(a + events, b + (trials - events), draws)
        case HalfNormal(scale):
            return scale * np.abs(generator(seed, parameter.name).standard_normal(draws))
        case LogNormal(mu, sigma):
            random = generator(seed, parameter.name)
            logs = random.normal(mu, sigma, draws)
            while (over := logs > 0).any():  # The median is below 1, so each round keeps over half.
                logs[over] = random.normal(mu, sigma, over.sum())
            return np.exp(logs)
    return math.nan  # Shares and pooled levels rest on others, and are drawn after them.


def prior_means(parameters: Mapping[str, Parameter]) -> np.ndarray:
    """Return each parameter's prior mean: exact, but for a pooled level, where 200,000 draws give it."""
    weight_of = {group: sum(weights.values()) for group, weights in share_groups(parameters).items()}
    pools: dict[Pooled, float] = {}

    def mean(parameter: Parameter) -> float:
        match parameter.prior:
            case Fixed(value):
                return value
            case Beta(a, b):
                return a / (a + b)
            case Dirichlet(group, weight):
                return weight / weight_of[group]
            case HalfNormal(scale):
                return scale * math.sqrt(2 / math.pi)
            case LogNormal(mu, sigma):
                from scipy.special import log_ndtr

                return math.exp(mu + sigma**2 / 2 + log_ndtr(-mu / sigma - sigma) - log_ndtr(-mu / sigma))
            case Pooled(centre, spread) as pool:
                if pool not in pools:
                    family = {name: parameters[name] for name in (centre, spread, parameter.name)}
                    pools[pool] = float(draw_parameters(family, 200_000, seed=0)[-1].mean())
                return pools[pool]

    return np.array([mean(parameter) for parameter in parameters.values()], np.float64)
