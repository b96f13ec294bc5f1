"""Runs nutpie's NUTS on a density."""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chainrisk_bayes.engine.jit import CORES
from chainrisk_bayes.inference.density import Density

CHAINS = 4


@dataclass(frozen=True)
class Effort:
    """`thinning` draws are made for each one that is kept."""

    target_accept: float
    tune: int
    thinning: int


def run_nuts(
    density: Density, starts: Sequence[np.ndarray], each: int, effort: Effort, seed: int, progress: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return `each` points from every chain, one chain after another, and whether a divergence came before each."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    size = len(density.spec)

    def sample(chains: int, start: np.ndarray, chain_seed: int) -> list[Any]:
        model = from_pyfunc(
            size,
            density.function,
            lambda *_: lambda x: {"x": np.array(x)},
            [np.dtype(np.float64)],
            [(size,)],
            ["x"],
            make_initial_point_fn=lambda key: start + np.random.default_rng(key).normal(0, 0.3, size),
        )
        sampler = nutpie.sample(
            model,
            draws=each * effort.thinning,
            tune=effort.tune,
            chains=chains,
            cores=CORES,
            seed=chain_seed,
            target_accept=effort.target_accept,
            progress_bar=_watched() if progress is None else progress,
            save_warmup=False,
            blocking=False,  # When it blocks, nutpie answers Ctrl-C with a short trace instead of stopping.
        )
        try:
            trace = sampler.wait()
        except BaseException:
            sampler.cancel()
            raise
        return [trace["posterior"]["x"].to_numpy(), trace["sample_stats"]["diverging"].to_numpy()]

    # nutpie does not say which chain asks for a start, so the chains of each mode are a run of their own.
    mode_of = sorted(itertools.islice(itertools.cycle(range(len(starts))), CHAINS))
    seeds = np.random.SeedSequence(seed, spawn_key=(effort.thinning,)).generate_state(len(starts)).tolist()
    runs = [sample(mode_of.count(mode), starts[mode], seeds[mode]) for mode in sorted(set(mode_of))]
    points, diverged = (np.concatenate(part) for part in zip(*runs, strict=True))
    return points[:, :: effort.thinning].reshape(-1, size), diverged.reshape(-1, effort.thinning).any(axis=1)


def _watched() -> bool:
    """Whether someone is there to see a progress bar."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules
