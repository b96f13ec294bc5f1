"""Runs chains of the No-U-Turn sampler (Hoffman and Gelman, 2014) on a density, on all cores.

The warm-up has windows. In each the step size is adapted by dual averaging, and after each the mass matrix is
estimated from the draws and their gradients, as in nutpie. `trajectories` has the transitions.

The sampler is the package's own because a small fit takes less time than importing a general one does. `to_pymc` gives
the same posterior to PyMC's samplers, and the tests hold the two equal.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.jit import on_all_cores
from chainrisk_bayes.inference.convergence import Mixing, effective_needed
from chainrisk_bayes.inference.density import Density, log_densities
from chainrisk_bayes.inference.modes import matrix_power
from chainrisk_bayes.inference.peaks import Peak
from chainrisk_bayes.inference.trajectories import GRADIENT, MOMENTUM, POSITION, Memory, StepSize, advance
from chainrisk_bayes.progress import working

CHAINS = 4
_WINDOWS = (0, 0.05, 0.12, 0.24, 0.44, 0.75, 1)  # Of the warm-up. The scale is learnt anew after each but the last.
_FIRST_STEP = 0.5
_OLD_SCALE_DRAWS = 3  # An estimate of the scale is shrunk towards the last one, as if by so many draws.
_MOST_LACK = 2  # The factor on the effective draws that going on may have to make up.
_RESERVE = 1.4
_BATCH = 100  # Draws between looks at the progress bar.


@dataclass(frozen=True)
class Effort:
    """`thinning` draws are made for each one that is kept."""

    target_accept: float
    tune: int
    thinning: int


class Run(NamedTuple):
    """Points, one chain after another, whether a divergence came before each, and the Hamiltonian at each."""

    points: np.ndarray
    diverged: np.ndarray
    energy: np.ndarray


class _Chain:
    """`states` and `diverged` hold the draws of the current window, in batches."""

    def __init__(self, density: Density, peak: Peak, random: np.random.Generator, *, scattered: bool) -> None:
        self.target = density.target()
        self.scale = peak.scale
        self.random = random
        self.current = np.zeros((3, len(peak.point)))
        self.current[POSITION] = self._start(density, peak.point) if scattered else peak.point
        log_step = math.log(_FIRST_STEP)
        self.step_size = StepSize(log_step, log_step, log_step, target_accept=0.0, adapting=False)
        self.states: list[np.ndarray] = []
        self.diverged: list[np.ndarray] = []

    @property
    def _diagonal(self) -> bool:
        return len(self.scale) == 1

    def _start(self, density: Density, mode: np.ndarray) -> np.ndarray:
        """Chains start further apart than the posterior is wide, so that their agreement means something."""
        noise = 1.5 * self.random.standard_normal(len(mode))
        offset = self.scale[0] * noise if self._diagonal else self.scale @ noise
        start = mode + np.clip(offset, -2, 2)
        log_density, _ = density.function()(start)
        return start if np.isfinite(log_density) else mode

    def start_window(self, target_accept: float, *, adapting: bool) -> None:
        """Start afresh from the step size that the last window settled on."""
        settled = self.step_size.mean_log_step
        self.step_size = StepSize(settled, settled, settled, target_accept, adapting)
        self.states = []
        self.diverged = []

    def run(self, draws: int) -> None:
        states = np.empty((draws, *self.current.shape))
        diverged = np.empty(draws, np.bool_)
        seed = int(self.random.integers(2**32))
        memory = Memory.of(self.current.shape[1])
        self.step_size = advance(self.current, states, diverged, self.step_size, self.scale, self.target, memory, seed)
        self.states.append(states)
        self.diverged.append(diverged)

    def learn_scale(self) -> None:
        """Balance the scatter of the draws against that of their gradients, which needs far fewer draws than either."""
        states = np.concatenate(self.states)
        positions = states[:, POSITION] - states[:, POSITION].mean(axis=0)
        gradients = states[:, GRADIENT] - states[:, GRADIENT].mean(axis=0)
        if self._diagonal:
            position_scatter = ((positions / self.scale) ** 2).sum(axis=0) + _OLD_SCALE_DRAWS
            gradient_scatter = (gradients**2).sum(axis=0) + _OLD_SCALE_DRAWS
            self.scale = self.scale * (position_scatter / gradient_scatter) ** 0.25
            return
        whitened = np.linalg.solve(self.scale, positions.T).T
        shrinkage = _OLD_SCALE_DRAWS * np.eye(len(self.scale))
        position_scatter = whitened.T @ whitened + shrinkage
        gradient_scatter = gradients.T @ gradients + shrinkage
        # A square root of the geometric mean of the one matrix and the other's inverse.
        root = matrix_power(gradient_scatter, 0.5)
        inverse_root = matrix_power(gradient_scatter, -0.5)
        self.scale = np.ascontiguousarray(
            self.scale @ inverse_root @ matrix_power(root @ position_scatter @ root, 0.25)
        )

    def kept(self, each: int) -> Run:
        """Return so many evenly spaced draws. Each has the divergences up to the next."""
        made = np.concatenate(self.states)
        places = np.arange(each) * len(made) // each
        states = made[places]
        points = np.ascontiguousarray(states[:, POSITION])
        diverged = np.logical_or.reduceat(np.concatenate(self.diverged), places)
        kinetic = (states[:, MOMENTUM] ** 2).sum(axis=1) / 2
        return Run(points, diverged, kinetic - log_densities(points, self.target))


def _run_window(
    chains: Sequence[_Chain],
    draws: int,
    effort: Effort,
    report: Callable[[int], object],
    *,
    adapting: bool,
) -> None:
    for chain in chains:
        chain.start_window(effort.target_accept, adapting=adapting)
    _run_chains(chains, draws, report)


def _run_chains(chains: Sequence[_Chain], draws: int, report: Callable[[int], object]) -> None:
    for done in range(0, draws, _BATCH):
        batch = min(_BATCH, draws - done)
        on_all_cores(partial(_Chain.run, draws=batch), chains)
        report(batch)


def run_nuts(
    density: Density, peak: Peak, each: int, effort: Effort, seed: int, progress: bool | None, *, scattered: bool
) -> Run:
    """Return `each` points from every chain.

    Chains that are not `scattered` start on the peak itself, so that none starts on the slope of another.
    """
    streams = np.random.default_rng([seed, effort.tune]).spawn(CHAINS)
    chains = [_Chain(density, peak, random, scattered=scattered) for random in streams]
    warm_up = [round(effort.tune * (end - start)) for start, end in itertools.pairwise(_WINDOWS)]
    draws = each * effort.thinning

    label = "sampling" if effort.thinning == 1 else "sampling with more care"
    with working(label, sum(warm_up) + draws, progress) as activity:
        report = activity.advance
        for window in warm_up[:-1]:
            _run_window(chains, window, effort, report, adapting=True)
            for chain in chains:
                chain.learn_scale()
        _run_window(chains, warm_up[-1], effort, report, adapting=True)
        _run_window(chains, draws, effort, report, adapting=False)
        run = _joined(chains, each)
        if more := _further_draws(density, run, draws):
            _run_chains(chains, more, report)
            run = _joined(chains, each)
    return run


def _joined(chains: Sequence[_Chain], each: int) -> Run:
    return Run(*map(np.concatenate, zip(*(chain.kept(each) for chain in chains), strict=True)))


def _further_draws(density: Density, run: Run, made: int) -> int:
    """Chains that move freely, and lack only a few effective draws, go on: to start again would cost far more."""
    if run.diverged.any():
        return 0
    values = density.values(run.points)
    mixing = Mixing.of({str(at.row): values[at.row] for at in density.coordinates}, CHAINS)
    lack = effective_needed(len(run.points)) / max(min(mixing.effective.values(), default=math.inf), 1)
    return round(made * (_RESERVE * lack - 1)) if 1 < lack <= _MOST_LACK else 0
