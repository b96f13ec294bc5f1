"""Runs chains of NUTS on a density, on all cores.

The sampler is the package's own because a small fit takes less time than importing a general one does. `to_pymc` gives
the same posterior to PyMC's samplers, and the tests hold the two equal.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import methodcaller

import numpy as np

from chainrisk_bayes.engine.jit import on_all_cores
from chainrisk_bayes.inference.density import Density
from chainrisk_bayes.inference.trajectories import advance
from chainrisk_bayes.progress import progress_bar

CHAINS = 4
_WINDOWS = (0, 0.05, 0.12, 0.24, 0.44, 0.75, 1)  # Of the warm-up. The scale is learnt anew after each but the last.
_MOST_DENSE = 400
_BATCH = 100  # Draws between looks at the progress bar and at Ctrl-C.


@dataclass(frozen=True)
class Effort:
    """`thinning` draws are made for each one that is kept."""

    target_accept: float
    tune: int
    thinning: int


class _Chain:
    def __init__(self, density: Density, mode: np.ndarray, scale: np.ndarray, random: np.random.Generator) -> None:
        self.target, self.scale, self.random = density.arguments(), scale, random
        self.current, self.tuning = np.zeros((3, len(mode))), np.full(6, math.log(0.5))
        # Chains start further apart than the posterior is wide, so that their agreement means something.
        noise = 1.5 * random.standard_normal(len(mode))
        start = mode + np.clip(scale @ noise if len(scale) > 1 else scale[0] * noise, -2, 2)
        self.current[0] = start if np.isfinite(density.function()(start)[0]) else mode
        self.phases: list[np.ndarray] = []
        self.diverged: list[np.ndarray] = []

    def begin(self, target_accept: float) -> None:
        """Start a window afresh from the step size that the last one settled on. With 0, that size is kept."""
        step = self.tuning[1]
        self.tuning[:] = step, step, step, 0, 0, target_accept
        self.phases, self.diverged = [], []

    def run(self, draws: int) -> None:
        self.phases.append(np.empty((draws, *self.current.shape)))
        self.diverged.append(np.empty(draws, np.bool_))
        seed = int(self.random.integers(2**32))
        advance(self.current, self.phases[-1], self.diverged[-1], self.tuning, self.scale, self.target, seed)

    def learn_scale(self) -> None:
        """Balance the spread of the draws against that of their gradients, which needs far fewer draws than either."""
        phases = np.concatenate(self.phases)
        positions, gradients = (phases[:, row] - phases[:, row].mean(axis=0) for row in (0, 2))
        if len(self.scale) == 1:
            spread, steepness = (((part**2).sum(axis=0) + 3) for part in (positions / self.scale, gradients))
            self.scale = self.scale * (spread / steepness) ** 0.25
            return
        whitened, firmness = np.linalg.solve(self.scale, positions.T).T, 3 * np.eye(len(self.scale))
        spread, steepness = (part.T @ part + firmness for part in (whitened, gradients))
        root = _power(steepness, 0.5)
        self.scale = np.ascontiguousarray(self.scale @ _power(steepness, -0.5) @ _power(root @ spread @ root, 0.25))


def _power(matrix: np.ndarray, exponent: float, floor: float = 1e-9) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, floor) ** exponent) @ vectors.T


def _scale_at(density: Density, mode: np.ndarray) -> np.ndarray:
    """Return the spread that the curvature at a mode suggests."""
    function, shifts = density.function(), np.eye(len(mode)) * 1e-5
    curvature = np.nan_to_num([(function(mode - shift)[1] - function(mode + shift)[1]) / 2e-5 for shift in shifts])
    if len(mode) > _MOST_DENSE:
        return np.maximum(np.diag(curvature), 0.1)[None] ** -0.5
    return _power((curvature + curvature.T) / 2, -0.5, floor=0.1)


def run_nuts(
    density: Density, modes: Sequence[np.ndarray], each: int, effort: Effort, seed: int, progress: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return `each` points from every chain, one chain after another, and whether a divergence came before each."""
    starts = itertools.cycle([(mode, _scale_at(density, mode)) for mode in modes[:CHAINS]])
    streams = np.random.default_rng([seed, effort.tune]).spawn(CHAINS)
    chains = [_Chain(density, *start, random) for random, start in zip(streams, starts, strict=False)]
    windows = [round(effort.tune * (end - start)) for start, end in itertools.pairwise(_WINDOWS)]
    windows.append(each * effort.thinning)

    label = "Sampling" if effort.thinning == 1 else "Sampling with more care"
    with progress_bar(label, sum(windows), progress) as step:
        for number, draws in enumerate(windows):
            for chain in chains:
                if 0 < number < len(windows) - 1:
                    chain.learn_scale()
                chain.begin(effort.target_accept if number < len(windows) - 1 else 0)
            for done in range(0, draws, _BATCH):
                batch = min(_BATCH, draws - done)
                on_all_cores(methodcaller("run", batch), chains)
                step(batch)
    points = np.concatenate([np.concatenate(chain.phases)[:: effort.thinning, 0] for chain in chains])
    diverged = np.concatenate([part for chain in chains for part in chain.diverged])
    return points, diverged.reshape(-1, effort.thinning).any(axis=1)
