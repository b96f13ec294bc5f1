"""Samples a fault tree's deviates with PyMC, trying harder until the draws can be trusted.

NUTS takes the smooth posteriors. PyMC's sequential Monte Carlo takes those that may jump or have several modes, and
those on which NUTS does not settle. Importing this module imports PyMC.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
from pymc.exceptions import SamplingError

from chainrisk_bayes.inference.convergence import MOST_DIVERGING, Mixing
from chainrisk_bayes.inference.priors import generator
from chainrisk_bayes.inference.pymc_logs import quietly
from chainrisk_bayes.trees.likelihood import Group, PriorDraws
from chainrisk_bayes.trees.priors import Drawn
from chainrisk_bayes.trees.pymc_model import TreeModel

CHAINS = 8  # Only far modes are searched for beforehand, so more chains than usual have to agree.
_PILOT_DRAWS = 1000
_MOST_DENSE = 40


@dataclass(frozen=True)
class _Effort:
    target_accept: float
    tune: int
    fewest_each: int
    max_treedepth: int
    dense: bool  # A dense mass matrix is quick on a straight ridge, and slow on a curved one.


_USUAL = _Effort(target_accept=0.9, tune=400, fewest_each=500, max_treedepth=6, dense=True)
_CAREFUL = _Effort(target_accept=0.99, tune=800, fewest_each=1000, max_treedepth=10, dense=False)
_PARTICLES = (1000, 4000)  # In each chain of sequential Monte Carlo: at first, and if that does not settle.


@dataclass(frozen=True)
class Run:
    """`CHAINS` whole chains, one after another, which may be more draws than were asked for."""

    method: str
    drawn: Drawn
    diverged: np.ndarray
    mixing: Mixing

    @property
    def diverges(self) -> bool:
        return bool(self.diverged.mean() > MOST_DIVERGING)

    @property
    def settled(self) -> bool:
        return not self.diverges and not self.mixing.poor()

    def kept(self, draws: int) -> np.ndarray:
        """Return the positions of so many draws, evenly spread over all the chains."""
        return np.linspace(0, len(self.diverged) - 1, draws).round().astype(int)


def sample_groups(groups: Sequence[Group], draws: int, seed: int) -> list[Run]:
    """Return runs that together hold every deviate of the groups once."""
    sampler = _Sampler(groups, math.ceil(draws / CHAINS), seed)
    smooth = [group for group in groups if group.suits_gradients(sampler.pilots[group].values)]
    rough = [group for group in groups if group not in smooth]
    with quietly():
        runs = sampler.together(smooth) if smooth else []
        return runs + [_first_settled(sampler.smc_runs(group)) for group in rough]


class _Sampler:
    def __init__(self, groups: Sequence[Group], each: int, seed: int) -> None:
        self.each = each
        self.streams = {group: generator(seed, group.deviates[0]) for group in groups}
        self.pilots = {group: group.possible_draws(_PILOT_DRAWS, self.streams[group]) for group in groups}

    def together(self, groups: Sequence[Group]) -> list[Run]:
        """Sample the groups as one model, which compiles once. If that fails, halve them to find the hard ones."""
        if len(groups) == 1:
            return [_first_settled(self._smooth_runs(groups[0]))]
        run = self._nuts(groups, _USUAL)
        if run and run.settled:
            return [run]
        half = len(groups) // 2
        return self.together(groups[:half]) + self.together(groups[half:])

    def _smooth_runs(self, group: Group) -> Iterator[Run]:
        """Yield the cheaper attempts first."""
        smc_runs = self.smc_runs(group)
        for effort in (_USUAL, _CAREFUL):
            run = self._nuts([group], effort)
            if run:
                yield run
            yield next(smc_runs)

    def _starts(self, group: Group) -> PriorDraws:
        """Return a start for each chain: draws of the prior, chosen by their likelihood and without replacement."""
        pilot = self.pilots[group]
        keys = pilot.log_likelihood + self.streams[group].gumbel(size=_PILOT_DRAWS)
        return pilot.at(np.argsort(keys)[-CHAINS:])

    def _nuts(self, groups: Sequence[Group], effort: _Effort) -> Run | None:
        """Return None if the gradient has no value at a start."""
        built = TreeModel(groups)
        points = built.points([self._starts(group) for group in groups])
        try:
            # PyMC's own NUTS, since nutpie's draws for one seed have differed between processes.
            trace = pm.sample(
                max(self.each, effort.fewest_each),
                tune=effort.tune,
                target_accept=effort.target_accept,
                max_treedepth=effort.max_treedepth,
                early_max_treedepth=min(effort.max_treedepth, 8),
                nuts_sampler="pymc",
                init="adapt_full" if effort.dense and _suits_dense_mass_matrix(groups) else "adapt_diag",
                initvals=[{name: rows[chain] for name, rows in points.items()} for chain in range(CHAINS)],
                chains=CHAINS,
                cores=1,
                random_seed=self.streams[groups[0]],
                model=built.model,
                quiet=True,
                compute_convergence_checks=False,
            )
        except SamplingError:
            return None
        drawn = built.draws(trace.posterior)
        diverged = trace.sample_stats["diverging"].to_numpy().ravel()
        return Run("NUTS", drawn, diverged, Mixing.of(drawn, CHAINS))

    def smc_runs(self, group: Group) -> Iterator[Run]:
        built = TreeModel([group])
        random = self.streams[group]
        for fewest in _PARTICLES:
            particles = max(self.each, fewest)
            trace = pm.sample_smc(
                particles,
                start=[built.points([group.possible_draws(particles, random)]) for _ in range(CHAINS)],
                correlation_threshold=0.001,
                chains=CHAINS,
                cores=1,
                random_seed=random,
                model=built.model,
                progressbar=False,
                compute_convergence_checks=False,
            )
            drawn = built.draws(trace.posterior)
            yield Run("sequential Monte Carlo", drawn, np.zeros(CHAINS * particles, bool), Mixing.of(drawn, CHAINS))


def _suits_dense_mass_matrix(groups: Sequence[Group]) -> bool:
    """Whether deviates may be correlated, and are few enough for the warm-up to learn their covariance."""
    deviates = sum(len(group.deviates) for group in groups)
    return len(groups) < deviates <= _MOST_DENSE


def _first_settled(runs: Iterator[Run]) -> Run:
    """Return the first run that settles, or else the one whose chains agree best."""
    tried = []
    for run in runs:
        if run.settled:
            return run
        tried.append(run)
    return min(tried, key=lambda run: max(run.mixing.r_hat.values(), default=1))
