"""Samples the parameters that are not conjugate, trying harder until the draws can be trusted."""

import math
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.jit import CORES, small_matrices
from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.condensing import condensed
from chainrisk_bayes.inference.conjugacy import probe_points
from chainrisk_bayes.inference.convergence import MOST_DIVERGING, Mixing, effective_needed
from chainrisk_bayes.inference.density import CHANCE, Density
from chainrisk_bayes.inference.identification import confounded
from chainrisk_bayes.inference.likelihood import GRID_TOLERANCE, Likelihood
from chainrisk_bayes.inference.log_likelihood import LogLikelihood
from chainrisk_bayes.inference.mixtures import Mixture, in_proportion
from chainrisk_bayes.inference.modes import maximise
from chainrisk_bayes.inference.nuts import CHAINS, Effort, Run, run_nuts
from chainrisk_bayes.inference.peaks import Peak, find_peaks
from chainrisk_bayes.inference.priors import Totals, draw_parameters, needing_nuts, typical_values
from chainrisk_bayes.inference.ridge import sample_along
from chainrisk_bayes.model.chances import Parameter, Pooled
from chainrisk_bayes.progress import print_aside, working

_QUICK = Effort(target_accept=0.85, tune=300, thinning=1)
_CAREFUL = Effort(target_accept=0.97, tune=1000, thinning=2)
_UTMOST = Effort(target_accept=0.995, tune=2000, thinning=6)
_PILOT = Effort(target_accept=0.85, tune=100, thinning=1)
_PILOT_EACH = 50
_FEWEST_EACH = 500
_APART = 1.3  # Chains with such an R-hat sit on different peaks, and smaller steps will not join them.
_GRID_DRAWS = 24  # The latents' grid is checked at about so many.
_STEPS_A_DRAW = 7  # About the fewest gradients that a draw takes.
LONG_MINUTES = 1

type Derived = Callable[[np.ndarray], Mapping[str, np.ndarray]]


class _UnsuitedError(Exception):
    """The quick sampler does not suit this posterior."""


class _Draws(NamedTuple):
    """Points, with the settings of the sampler that made them."""

    mixture: Mixture
    settings: Mapping[str, float]


@dataclass(frozen=True)
class Sample:
    """`table` holds `CHAINS` whole chains, which may be more draws than were asked for.

    Unless it is `in_proportion`, the posterior has peaks that did not get their due share of the draws.
    """

    table: np.ndarray
    diverged: np.ndarray
    mixing: Mixing
    settings: Mapping[str, float]
    confounded: list[list[str]]
    grid_error: float
    in_proportion: bool
    energy: np.ndarray | None

    def is_final(self, *, was_quick: bool) -> bool:
        """Whether the draws can be trusted, or more effort would not help."""
        mixed = not self.mixing.poor(effective_needed(len(self.diverged)))
        if was_quick:
            return mixed and not self.diverged.any()
        if max(self.mixing.r_hat.values(), default=1) > _APART:
            return True
        return mixed and bool(self.diverged.mean() <= MOST_DIVERGING)


class Sampler:
    """Draws the parameters in `names`. `likelihood` is None if `totals` are all the evidence on them."""

    def __init__(
        self, parameters: Mapping[str, Parameter], names: Collection[str], totals: Totals, likelihood: Likelihood | None
    ) -> None:
        self.parameters = parameters
        self.names = names
        self.totals = totals
        self.likelihood = likelihood
        self.has_other_peaks = False
        self._has_all_peaks = True
        self._given_counts = draw_parameters(parameters, 64, 0, totals)
        self._whole = self._condensed = LogLikelihood.flat()

    def _density(self, centred: Collection[str] = (), angles: Collection[str] = ()) -> Density:
        if self.likelihood and self.likelihood.log_likelihood is not self._whole:  # It is new after a change of grid.
            self._whole = self.likelihood.log_likelihood
            self._condensed = condensed(self._whole)
        # The likelihood is a product in which the other parameters stand apart, so any sound value of them will do.
        held = typical_values(self._given_counts)
        return Density(self.parameters, self.names, self.totals, held, self._condensed, centred, angles)

    def peaks(self) -> np.ndarray:
        """Return a table with the posterior's modes, the heaviest first, after fitting the latents' grid to them."""
        density = self._density()
        starts = density.held[:, None]
        if self.likelihood:
            starts = np.column_stack([starts, probe_points(self.parameters), self._given_counts[:, :4]])
        # Counts are part of what a run ledger may conflict with. Without one, they are what conflicts.
        counted = self.totals if self.likelihood else {}
        prior = Density(self.parameters, self.names, counted, density.held, density.log_likelihood.emptied())
        found = find_peaks(density.function(), prior.function(), prior.firm, density.points(starts, edge=1e-4))
        modes = found.rivals
        self.has_other_peaks = found.found > 1
        self._has_all_peaks = found.complete
        table = density.values(np.array([mode.point for mode in modes]))
        if self.likelihood:
            if not np.isfinite(modes[0].log_density):
                raise self.likelihood.explain_zero(table[:, 0])
            self.likelihood.refine(np.column_stack([table, self._steeper(table)]), GRID_TOLERANCE / 2)
        return table

    def _steeper(self, table: np.ndarray) -> np.ndarray:
        """Draws will have steeper loadings than a mode or a pilot has, and so need a finer grid."""
        steeper = table.copy()
        steeper[[p.steepens and p.uncertain for p in self.parameters.values()]] *= 1.25
        return steeper

    def sample(self, draws: int, seed: int, derived: Derived, progress: bool | None) -> Sample:
        each = max(_FEWEST_EACH, math.ceil(draws / CHAINS))
        if progress is not False:
            self._say_if_long(each)
        with working("looking for the posterior's peaks"):
            peaks = self.peaks()
            groups = self._confounded(peaks)
        if peaks.shape[1] == 1:
            # An independence sampler mixes alike on all that is derived from its draws, so that needs no check.
            with suppress(_UnsuitedError):
                sample = self._run(partial(self._along_spread, peaks, each, seed), (), seed, lambda _: {}, groups)
                if sample.is_final(was_quick=True):
                    return sample
        # A confounded posterior is a curved ridge, on which the quick effort fails without always showing it.
        efforts = [_CAREFUL, _UTMOST] if groups else [_QUICK, _CAREFUL, _UTMOST]
        centred: set[str] = set()
        for effort in efforts:
            angles = self._near_zero(peaks) if effort == _QUICK else ()
            method = partial(_by_nuts, peaks, each, effort, seed, progress)
            with nullcontext() if effort == _QUICK else self._narrow_grid(peaks, seed):
                sample = self._run(method, centred, seed, derived, groups, angles)
            if sample.is_final(was_quick=effort == _QUICK) or not self._has_all_peaks:
                break
            rows = dict(zip(self.parameters, sample.table, strict=True))
            centred = {name for name in self.names if _is_well_measured_level(self.parameters[name], rows)}
        return sample

    def _say_if_long(self, each: int) -> None:
        """Each hidden shock doubles the work, and the bar of the sampler would show that only after minutes."""
        likelihood = self.likelihood
        hidden = [name for name in likelihood.model.contexts if name not in likelihood.columns] if likelihood else []
        if not hidden:
            return
        density = self._density()
        function = density.function()
        point = density.points(density.held[:, None], edge=1e-4)[0]
        function(point)  # The first call may compile.
        started = time.thread_time()
        function(point)
        seconds = time.thread_time() - started
        minutes = seconds * _STEPS_A_DRAW * (_QUICK.tune + each) * math.ceil(CHAINS / CORES) / 60
        if minutes > LONG_MINUTES:
            text = (
                f"chainrisk: this fit may take {math.ceil(minutes)} minutes or more. It has to sum over "
                f"{listed(hidden, 6)}: record them in the ledger, or merge those that act alike."
            )
            print_aside(text, sys.stderr)

    @contextmanager
    def _narrow_grid(self, peaks: np.ndarray, seed: int) -> Iterator[None]:
        """Let a short run show how much of the grid a long one needs. A small ledger says nothing of its far ends."""
        likelihood = self.likelihood
        if not (likelihood and likelihood.gridded) or likelihood.is_steep or peaks.shape[1] > 1:
            yield
            return
        reach = likelihood.grid.reach
        density = self._density()
        pilot = density.values(_by_nuts(peaks, _PILOT_EACH, _PILOT, seed, False, density).mixture.points)
        likelihood.narrow(self._steeper(pilot), GRID_TOLERANCE / 2)
        yield
        likelihood.widen(reach)  # Checks go on to other values than the posterior's.

    def _along_spread(self, peaks: np.ndarray, each: int, seed: int, density: Density) -> _Draws:
        """Where the spread of tasks is fitted, a much quicker sampler than NUTS often will do."""
        roles = [parameter.role for parameter in self.parameters.values()]
        axes = [axis for axis, at in enumerate(density.coordinates) if roles[at.row] == "variation"]
        if len(axes) != 1:
            raise _UnsuitedError
        function = density.function()
        run = sample_along(density, Peak(function, *maximise(function, density.points(peaks)[0])), axes[0], each, seed)
        if run is None:
            raise _UnsuitedError
        mixture = Mixture(run.points, np.zeros(len(run.points), bool), None, weighed=True)
        return _Draws(mixture, {"acceptance": run.acceptance, "thinning": run.thinning})

    def _near_zero(self, peaks: np.ndarray) -> list[str]:
        """Return the unknown chances that the runs show to be small.

        As logits they have a long tail below and a wall above, which no one step size suits. Angles have neither.
        """
        if peaks.shape[1] > 1:
            return []
        density = self._density()
        function = density.function()
        point = density.points(peaks)[0]
        highest = point + 2 * np.linalg.norm(Peak(function, function(point)[0], point).root, axis=1)
        names = list(self.parameters)
        pairs = zip(density.coordinates, highest.tolist(), strict=True)
        return [names[at.row] for at, logit in pairs if at.kind == CHANCE and at.a == at.b == 0.5 and logit < 0]

    def _confounded(self, peaks: np.ndarray) -> list[list[str]]:
        if not self.likelihood:
            return []
        # Pooled levels are judged as themselves: their offsets could never be told from their centre.
        density = self._density(centred=self.names)
        prior = draw_parameters(self.parameters, 1000, 0)
        return confounded(self.likelihood, density, density.points(peaks)[0], prior)

    def _run(
        self,
        method: Callable[[Density], _Draws],
        centred: Collection[str],
        seed: int,
        derived: Derived,
        groups: list[list[str]],
        angles: Collection[str] = (),
    ) -> Sample:
        """Return draws of all parameters. If they need a finer grid, draw again on that."""
        while True:
            before = self.likelihood.log_likelihood if self.likelihood else None
            density = self._density(centred, angles)
            drawn = method(density)
            points = drawn.mixture.points
            rows = dict(zip(self.parameters, density.values(points), strict=True))
            given = {name: rows[name] for name in self.names}
            table = draw_parameters(self.parameters, len(points), seed, self.totals, given)
            few_draws = table[:, :: len(points) // _GRID_DRAWS]
            grid_error = self.likelihood.refine(few_draws, 3 * GRID_TOLERANCE) if self.likelihood else 0.0
            if not self.likelihood or self.likelihood.log_likelihood is before:
                break
        mixing = Mixing.of(given | dict(derived(table)), CHAINS)
        is_whole = drawn.mixture.weighed and self._has_all_peaks
        return Sample(
            table, drawn.mixture.diverged, mixing, drawn.settings, groups, grid_error, is_whole, drawn.mixture.energy
        )


class Modes(NamedTuple):
    """How many peaks hold the posterior's mass. `starts` has the heaviest, if a chain could miss it."""

    rivals: int
    starts: Mapping[str, float]


def modes_of(parameters: Mapping[str, Parameter], totals: Totals, likelihood: Likelihood | None) -> Modes:
    """Search the posterior for another sampler's sake, and fit the latents' grid to it as a fit does."""
    if likelihood is None:
        return Modes(1, {})
    present = [name for name in map(str, likelihood.circuit.parameters) if parameters[name].uncertain]
    names = needing_nuts(parameters, totals, present)
    sampler = Sampler(parameters, names, totals, likelihood)
    with small_matrices():
        peaks = sampler.peaks()
    # From a prior's slope on a covariate in its thousands, no chain finds the posterior either.
    if not (sampler.has_other_peaks or any(parameters[name].role == "slope" for name in names)):
        return Modes(1, {})
    heaviest = dict(zip(parameters, peaks[:, 0].tolist(), strict=True))
    starts = {name: value for name, value in heaviest.items() if name in names or not parameters[name].uncertain}
    return Modes(peaks.shape[1], starts)


def _by_nuts(
    table: np.ndarray, each: int, effort: Effort, seed: int, progress: bool | None, density: Density
) -> _Draws:
    """Run chains from each peak in a table."""
    function = density.function()
    peaks = [Peak(function, function(point)[0], point) for point in density.points(table)]

    def run_from(peak: Peak) -> Run:
        return run_nuts(density, peak, each, effort, seed + peaks.index(peak), progress, scattered=len(peaks) == 1)

    mixture = in_proportion(peaks, run_from, np.random.default_rng([seed, effort.tune, len(peaks)]))
    return _Draws(mixture, asdict(effort))


def _is_well_measured_level(parameter: Parameter, rows: Mapping[str, np.ndarray]) -> bool:
    """Whether this is a pooled level that its own evidence holds much tighter than its pool does."""
    if not isinstance(parameter.prior, Pooled):
        return False
    chances = np.clip(rows[parameter.name], 1e-300, 1 - 1e-16)
    logits = np.log(chances / (1 - chances))
    return bool(logits.std() < np.quantile(rows[parameter.prior.spread], 0.25))
