"""Chooses the scenarios for some draws, and measures the error where they are not all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.engine.evaluation import Scenarios
from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.exact.scenarios import Grid, all_scenarios, count_levels, sampled_scenarios
from chainrisk_bayes.model.description import Model

MOST_ENUMERATED = 4096  # Twelve coupled shocks.
MOST_SAMPLED = 200
_MOST_POINTS = 40_000
_GRID_TOLERANCE = 1e-7
_SAMPLE_TOLERANCE = 5e-4
_SAMPLE_SIZES = (1024, 2048, 4096, 8192)
_COPIES = 10
_STUDENT = 4.78  # Two-sided 99.9% for that many copies.
_MISSED = 7  # What a sample should meet this often on average, it misses less than once in 1,000.
_LAST_RESORT = 2**17
_PILOT_DRAWS = 48


@dataclass(frozen=True)
class Summation:
    """Scenarios, with the words for an approximation and each output's relative error under it.

    `unseen` bounds the chance of the scenarios that no sample met, and is part of those errors.
    """

    scenarios: Scenarios
    method: str = ""
    errors: np.ndarray | None = None
    grid: Grid | None = None
    sampled: bool = False
    unseen: float = 0.0


def pilot_draws(model: Model, table: np.ndarray) -> np.ndarray:
    """Return some draws on which to try a method: an even spread, and those with the steepest loadings."""
    picked = np.linspace(0, table.shape[1] - 1, _PILOT_DRAWS).astype(int)
    loadings = table[[parameter.role == "loading" for parameter in model.parameters.values()]]
    steepest = np.argsort(np.abs(loadings).sum(axis=0))[-8:] if len(loadings) else picked
    return np.ascontiguousarray(table[:, np.union1d(picked, steepest)])


def choose_summation(
    model: Model,
    contexts: Sequence[str],
    latents: Sequence[str],
    pilot: np.ndarray,
    outputs: Callable[[Scenarios], np.ndarray],
    watched: slice,
    most_enumerated: int = MOST_ENUMERATED,
) -> Summation:
    """`outputs` gives the chances on the `pilot` draws. Sampling goes on until the `watched` ones are precise."""
    levels, grid = count_levels(model, contexts), Grid(0.7, 6)
    if levels > most_enumerated or (latents and levels * grid.size(len(latents)) > _MOST_POINTS):
        return _sampled(model, contexts, latents, pilot, outputs, watched)
    scenarios = all_scenarios(model, contexts, latents, grid)
    if not latents:
        return Summation(scenarios)

    def change(other: Grid) -> np.ndarray:
        better = outputs(all_scenarios(model, contexts, latents, other))
        return (np.abs(found - better) / np.maximum(better, 1e-300)).max(axis=1)

    while True:
        found = outputs(scenarios)
        wider = Grid(grid.step, grid.reach + 1.5)
        # The error falls faster than any power of the step, so a smaller cut shows it where halving costs too much.
        cut, coarse = change(wider), change(Grid(grid.step / (2 if len(latents) < 3 else 1.3), grid.reach))
        better = wider if cut.max() > coarse.max() else Grid(grid.step / 1.4, grid.reach)
        errors = 2 * (cut + coarse)
        if errors.max() <= _GRID_TOLERANCE or levels * better.size(len(latents)) > _MOST_POINTS or better.step < 0.005:
            method = f"{listed(latents)}: integrated on an even grid of step {grid.step:.3g} out to ±{grid.reach:g}"
            return Summation(scenarios, f"{method}, checked against a finer and a wider one", errors, grid)
        grid, scenarios = better, all_scenarios(model, contexts, latents, better)


def _sampled(
    model: Model,
    contexts: Sequence[str],
    latents: Sequence[str],
    pilot: np.ndarray,
    outputs: Callable[[Scenarios], np.ndarray],
    watched: slice,
) -> Summation:
    if len(contexts) + len(latents) > MOST_SAMPLED:
        raise LimitError(
            f"{len(contexts) + len(latents):,} shocks, conditions and latents are coupled here; the limit is "
            f"{MOST_SAMPLED}. Merge shocks that hit the same nodes."
        )
    values = dict(zip(model.parameters, pilot.mean(axis=1), strict=True))
    for size in _SAMPLE_SIZES:
        (*copies, pooled), grain = sampled_scenarios(model, contexts, latents, values, size, _COPIES)
        found = np.array([outputs(copy.without_zeros()) for copy in copies])
        # The error of a typical draw, which also bounds that of their mean.
        spread = np.sqrt(found.var(axis=0, ddof=1).mean(axis=1) / _COPIES)
        # A rare event can hide among the scenarios that were not met, and then the copies agree on missing it.
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = np.nan_to_num(
                np.hypot(_STUDENT * spread, _MISSED * grain) / found.mean(axis=(0, 2)), posinf=np.inf
            )
        if errors[watched].max() <= _SAMPLE_TOLERANCE or len(pooled) > _MOST_POINTS / 2:
            break
    if errors[watched].max() > 10 * _SAMPLE_TOLERANCE and not latents and count_levels(model, contexts) <= _LAST_RESORT:
        return Summation(all_scenarios(model, contexts, (), Grid(1, 0)))
    method = (
        f"{listed([*contexts, *latents], 4)}: too many combinations to sum, so {len(pooled):,} stand for them, "
        f"the likeliest in full and the rest by sampling; the error is a 99.9% bound from {_COPIES} separate samples, "
        f"and a chance below {_MISSED * grain:.1g} can go unseen"
    )
    return Summation(pooled, method, errors, sampled=True, unseen=_MISSED * grain)
