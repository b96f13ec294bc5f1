"""Chooses the scenarios for some draws, and measures the error where they are not all of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from chainrisk_bayes.engine.evaluation import FEW_DRAWS, Scenarios
from chainrisk_bayes.engine.varied import SMOOTH_SPREAD
from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.exact.sampling import Samples, sampled_scenarios
from chainrisk_bayes.exact.scenarios import Grid, all_scenarios, count_levels
from chainrisk_bayes.model.chances import TASK, latent_in_words
from chainrisk_bayes.model.description import Model

MOST_ENUMERATED = 4096  # Twelve coupled shocks.
MOST_SAMPLED = 200
_MOST_POINTS = 40_000
_GRID_TOLERANCE = 1e-7
_SAMPLE_TOLERANCE = 5e-4
_SAMPLE_SIZES = (1024, 2048, 4096, 8192)
_COPIES = 10
_TOLERATED_RISE = 3  # Of a sample's error at other values, before a new sample is worth its cost.
_STUDENT = 4.78  # Two-sided 99.9% for that many copies.
_MISSED = 7  # What a sample should meet this often on average, it misses less than once in 1,000.
_LAST_RESORT = 2**17
_TINY = 1e-300
_PILOT_DRAWS = 48
_STEEPEST_DRAWS = 8
_FIRST_GRID = Grid(0.7, 6)
_FARTHEST_GRID = Grid(0.7, 34)
_STEP_TIMES_SQUARED_SPREAD = 2.0  # So fine a step follows a varied chance whatever its mean.
_FEW_ATTEMPTS = 10  # A loop with more multiplies the table's error, so there too.
_TABLE_TOLERANCE = 1e-5  # Elsewhere, a finer grid would gain nothing on the table's own error.

type Outputs = Callable[[Scenarios], np.ndarray]  # Returns chances[output, pilot draw].


@dataclass(frozen=True)
class Summation:
    """Scenarios, with the words for an approximation and each output's relative error under it.

    `unseen` bounds the chance of the scenarios that no sample met, and is part of those errors.
    """

    scenarios: Scenarios
    method: str = ""
    errors: np.ndarray | None = None
    grid: Grid | None = None
    samples: Samples | None = None
    unseen: float = 0.0

    @property
    def sampled(self) -> bool:
        return self.samples is not None


def pilot_draws(model: Model, table: np.ndarray) -> np.ndarray:
    """Return some draws on which to try a method: an even spread, and those with the steepest loadings."""
    picked = np.linspace(0, table.shape[1] - 1, _PILOT_DRAWS).astype(int)
    loadings = table[[parameter.role == "loading" for parameter in model.parameters.values()]]
    loadings = np.vstack([loadings, table[model.rows_of_task_spreads]])
    if len(loadings):
        steepest = np.argsort(np.abs(loadings).sum(axis=0))[-_STEEPEST_DRAWS:]
        picked = np.concatenate([picked, steepest])
    return np.ascontiguousarray(table[:, np.unique(picked)])


def choose_summation(
    model: Model,
    contexts: Sequence[str],
    latents: Sequence[str],
    pilot: np.ndarray,
    outputs: Outputs,
    precise: slice,
    most_enumerated: int = MOST_ENUMERATED,
) -> Summation:
    """`outputs` gives the chances on the `pilot` draws. Sampling goes on until those in `precise` are so."""
    levels = count_levels(model, contexts)
    if levels > most_enumerated or (latents and levels * _FIRST_GRID.size(len(latents)) > _MOST_POINTS):
        return _sampled(model, contexts, latents, pilot, outputs, precise)
    if latents:
        return _integrated(model, contexts, latents, pilot, outputs)
    return _enumerated(model, contexts)


def _enumerated(model: Model, contexts: Sequence[str]) -> Summation:
    return Summation(all_scenarios(model, contexts, (), Grid(1, 0)))


def _integrated(
    model: Model, contexts: Sequence[str], latents: Sequence[str], pilot: np.ndarray, outputs: Outputs
) -> Summation:
    """Widen or refine a grid over the latents, whichever gains more, until its error is small or it is too large.

    Only the few draws with a large spread of tasks need a fine grid, so the others keep the first that suits them.
    """
    levels = count_levels(model, contexts)
    # The error falls faster than any power of the step, so a smaller cut shows it where halving costs too much.
    refinement = 2 if len(latents) < 3 else 1.3
    has_many_spreads = TASK in latents and pilot.shape[1] > FEW_DRAWS
    uses_table = has_many_spreads and all(loop.attempts <= _FEW_ATTEMPTS for loop in model.loops.values())
    tolerance = _TABLE_TOLERANCE if uses_table else _GRID_TOLERANCE
    spreads = pilot[model.rows_of_task_spreads].max(axis=0, initial=0)
    coarser: list[tuple[float, Scenarios]] = []
    skipped = all_scenarios(model, contexts, latents, Grid(1, 0))  # One point costs little, and shows no change.

    def on(grid: Grid) -> Scenarios:
        scenarios = all_scenarios(model, contexts, latents, grid)
        return replace(scenarios, solved_from=SMOOTH_SPREAD if uses_table else 0.0, coarser=tuple(coarser))

    def is_too_large(grid: Grid) -> bool:
        return levels * grid.size(len(latents)) > _MOST_POINTS or not grid.is_sound

    grid = _reaching(lambda grid: outputs(on(grid))) if len(latents) == 1 and model.loops else _FIRST_GRID
    while True:
        wider = Grid(grid.step, grid.reach + 1.5)
        finer = Grid(grid.step / 1.4, grid.reach)
        # The pilot may lack the steepest means of a spread, which are those near a half.
        most_spread = math.sqrt(_STEP_TIMES_SQUARED_SPREAD / grid.step) if has_many_spreads else math.inf
        # Larger spreads are tried only if this grid may be the last, whose error on them has to be stated.
        most_tried = math.inf if is_too_large(wider) or is_too_large(finer) else most_spread
        trials = grid, wider, Grid(grid.step / refinement, grid.reach)
        chances, on_wider, on_finer = (outputs(_on_trial(on(trial), most_tried, skipped)) for trial in trials)
        truncation_error = _relative_change(chances, on_wider)
        step_error = _relative_change(chances, on_finer)
        by_draw = 2 * (truncation_error + step_error)
        is_narrow = truncation_error.max() > max(step_error.max(), tolerance / 4)
        next_grid = wider if is_narrow else finer
        is_off = (by_draw.max(axis=0) > tolerance) | (spreads > most_spread)
        scenarios = on(grid)
        if not is_off.any() or is_too_large(next_grid):
            break
        suited = spreads[spreads < spreads[is_off].min()]
        if has_many_spreads and len(suited) >= FEW_DRAWS and (not coarser or suited.max() > coarser[-1][0]):
            coarser.append((float(suited.max()), replace(scenarios, coarser=())))
        grid = next_grid
    errors = np.maximum(by_draw.max(axis=1), tolerance if coarser else 0.0)
    if uses_table:
        solved = replace(scenarios, coarser=tuple((limit, replace(own, solved_from=0.0)) for limit, own in coarser))
        table_error = _relative_change(outputs(scenarios), outputs(replace(solved, solved_from=0.0))).max(axis=1)
        errors += 2 * table_error
    method = (
        f"Integrated over {listed(map(latent_in_words, latents))} on an even grid of step {grid.step:.3g} out to "
        f"±{grid.reach:g}, checked against a finer and a wider one"
    )
    return Summation(scenarios, method, errors, grid)


def _relative_change(chances: np.ndarray, better: np.ndarray) -> np.ndarray:
    return np.abs(chances - better) / np.maximum(better, _TINY)


def _on_trial(scenarios: Scenarios, most_spread: float, skipped: Scenarios) -> Scenarios:
    """Keep these scenarios for the draws up to a spread that have no coarser ones. All others get the `skipped`."""
    if most_spread == math.inf and not scenarios.coarser:
        return scenarios
    own = replace(scenarios, coarser=())
    settled = max((limit for limit, _ in scenarios.coarser), default=-math.inf)
    return replace(skipped, coarser=((settled, skipped), (most_spread, own)))


def _reaching(chances_on: Callable[[Grid], np.ndarray]) -> Grid:
    """Return the first grid that sees every output. Many attempts can all fail on so few tasks that one finds 0."""
    grid = _FIRST_GRID
    is_missed = chances_on(grid) <= _TINY
    if is_missed.any():
        is_missed &= chances_on(_FARTHEST_GRID) > _TINY
    while is_missed.any():
        grid = Grid(grid.step, grid.reach + 2)
        is_missed &= chances_on(grid) <= _TINY
    return grid


def _sampled(
    model: Model, contexts: Sequence[str], latents: Sequence[str], pilot: np.ndarray, outputs: Outputs, precise: slice
) -> Summation:
    coupled = [*contexts, *latents]
    if len(coupled) > MOST_SAMPLED:
        raise LimitError(
            f"{len(coupled):,} shocks, conditions and latents are coupled here; the limit is "
            f"{MOST_SAMPLED}. Merge shocks that hit the same nodes."
        )
    values = dict(zip(model.parameters, pilot.mean(axis=1), strict=True))
    for size in _SAMPLE_SIZES:
        samples = sampled_scenarios(model, contexts, latents, values, size, _COPIES)
        unseen = _MISSED * samples.resolution
        errors = _sampling_errors(samples.copies, outputs, unseen)
        if errors[precise].max() <= _SAMPLE_TOLERANCE or len(samples.pooled) > _MOST_POINTS / 2:
            break
    can_enumerate = not latents and count_levels(model, contexts) <= _LAST_RESORT
    if errors[precise].max() > 10 * _SAMPLE_TOLERANCE and can_enumerate:
        return _enumerated(model, contexts)
    names = listed(map(latent_in_words, coupled), 4)
    method = (
        f"{names}: too many combinations to sum, so {len(samples.pooled):,} stand for them, "
        f"the likeliest in full and the rest by sampling; the error is a 99.9% bound from {_COPIES} separate samples, "
        f"and a chance below {unseen:.1g} can go unseen"
    )
    return Summation(samples.pooled, method, errors, samples=samples, unseen=unseen)


def reused(summation: Summation, growth: float, outputs: Outputs, precise: slice) -> Summation | None:
    """Return a sample with its errors at other values, if it suits them. `growth` is as in `Samples.growth`."""
    unseen = summation.unseen * growth
    if summation.samples is None or summation.errors is None or not unseen < 1:
        return None
    errors = _sampling_errors(summation.samples.copies, outputs, unseen)
    tolerated = max(_SAMPLE_TOLERANCE, _TOLERATED_RISE * summation.errors[precise].max())
    return replace(summation, errors=errors, unseen=unseen) if errors[precise].max() <= tolerated else None


def _sampling_errors(copies: Sequence[Scenarios], outputs: Outputs, unseen: float) -> np.ndarray:
    """Return a bound on each output's relative error in the average of independent samples."""
    chances = np.array([outputs(copy.without_zeros()) for copy in copies])  # [copy, output, draw]
    # The error of a typical draw, which also bounds that of their mean.
    standard_error = np.sqrt(chances.var(axis=0, ddof=1).mean(axis=1) / len(copies))
    # A rare event can hide among the scenarios that were not met, and then the copies agree on missing it.
    bound = np.hypot(_STUDENT * standard_error, unseen)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(bound / chances.mean(axis=(0, 2)), posinf=np.inf)
