"""Two simple accounts of how tasks differ, fitted to their passes and fails alone: by degrees, and in two classes."""

from collections.abc import Callable

import numpy as np

from chainrisk_bayes.exact.scenarios import Grid
from chainrisk_bayes.study.checks.tasks import TaskMix, Tasks

DRAWS = 2000
_ZOOMS = 6
_NEGLIGIBLE = 12.0  # In log density, below the mode.
_SCALE = 3.0  # Of the loading's half-normal prior.

type _Mixer = Callable[[np.ndarray], TaskMix]


def by_difficulty(tasks: Tasks, tries: int, random: np.random.Generator) -> TaskMix:
    """A normal latent on the logit of failing. The median task's chance is uniform, and the loading half-normal."""
    from scipy.special import expit, logit, ndtri

    points, weights = Grid(float(np.clip(0.4 / np.sqrt(max(tries, tasks.longest)), 0.02, 0.15)), 5.5).line()

    def mix(cube: np.ndarray) -> TaskMix:
        logits = logit(cube[0]) + _SCALE * ndtri(0.5 + cube[1] / 2) * points[:, None]
        return TaskMix(np.broadcast_to(weights[:, None], logits.shape), expit(-logits), expit(logits))

    return _fitted(mix, 2, 32, tasks, random)


def by_class(tasks: Tasks, random: np.random.Generator) -> TaskMix:
    """Easy and hard tasks, with their share and both chances of failing uniform."""

    def mix(cube: np.ndarray) -> TaskMix:
        hard = np.sqrt(cube[1])  # The larger of two uniform chances.
        failing = np.stack([hard, hard * cube[2]])
        return TaskMix(np.stack([cube[0], 1 - cube[0]]), 1 - failing, failing)

    return _fitted(mix, 3, 40, tasks, random)


def _fitted(mix: _Mixer, size: int, steps: int, tasks: Tasks, random: np.random.Generator) -> TaskMix:
    """Draw from a posterior whose prior is uniform on the unit cube, on a grid that closes in on its mass."""
    low = np.zeros((size, 1))
    high = np.ones((size, 1))
    places = np.indices([steps] * size).reshape(size, -1) + 0.5
    for _ in range(_ZOOMS):
        step = (high - low) / steps
        cube = low + step * places
        mixes = mix(cube)
        parts = np.array_split(np.arange(len(tasks.counts)), len(tasks.counts) // 100 + 1)
        logs = sum(tasks.counts[part] @ mixes.log_chances(tasks.passes[part], tasks.fails[part]) for part in parts)
        log_density = logs - np.max(logs)
        held = cube[:, log_density > -_NEGLIGIBLE]
        low = np.maximum(held.min(axis=1, keepdims=True) - 1.5 * step, 0)
        high = np.minimum(held.max(axis=1, keepdims=True) + 1.5 * step, 1)
        if (high - low > 0.7 * steps * step).all():
            break
    density = np.exp(log_density)
    chosen = cube[:, random.choice(len(density), DRAWS, p=density / density.sum())]
    return mix(np.clip(chosen + step * random.uniform(-0.5, 0.5, chosen.shape), 1e-12, 1 - 1e-12))


def pointwise_loo(mix: TaskMix, tasks: Tasks) -> np.ndarray:
    """Return the log-chance of each kind of record under a fit to the other tasks, by importance sampling."""
    from scipy.special import logsumexp

    logs = mix.log_chances(tasks.passes, tasks.fails)
    return np.log(logs.shape[1]) - logsumexp(-logs, axis=1)
