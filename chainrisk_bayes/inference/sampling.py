"""Samples the parameters that are not conjugate, trying harder until the draws can be trusted."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.inference.conjugacy import probe_points
from chainrisk_bayes.inference.convergence import LEAST_EFFECTIVE, MOST_DIVERGING, Mixing
from chainrisk_bayes.inference.density import Density
from chainrisk_bayes.inference.identification import confounded
from chainrisk_bayes.inference.likelihood import GRID_TOLERANCE, Likelihood
from chainrisk_bayes.inference.log_likelihood import LogLikelihood
from chainrisk_bayes.inference.modes import find_modes
from chainrisk_bayes.inference.nuts import CHAINS, Effort, run_nuts
from chainrisk_bayes.inference.priors import Totals, draw_parameters
from chainrisk_bayes.model.chances import Parameter, Pooled

# A confounded posterior is a curved ridge, on which the first effort fails without always showing it.
EFFORTS = (Effort(0.85, 300, 1), Effort(0.97, 1000, 2), Effort(0.995, 2000, 6))
_FEWEST_EACH = 500
_APART = 1.3  # Chains with such an R-hat sit on different peaks, and smaller steps will not join them.

type Derived = Callable[[np.ndarray], Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class Sample:
    """`table` holds `CHAINS` whole chains, which may be more draws than were asked for."""

    table: np.ndarray
    diverged: np.ndarray
    mixing: Mixing
    effort: Effort
    confounded: list[list[str]]
    grid_error: float


class Sampler:
    """NUTS for the parameters in `names`. `likelihood` is None if `totals` are all the evidence on them."""

    def __init__(
        self, parameters: Mapping[str, Parameter], names: Collection[str], totals: Totals, likelihood: Likelihood | None
    ) -> None:
        self.parameters, self.names, self.totals, self.likelihood = parameters, names, totals, likelihood
        # The likelihood is a product in which the other parameters stand apart, so any sound value of them will do.
        self._prior = draw_parameters(parameters, 1000, 0)
        self._near = draw_parameters(parameters, 64, 0, totals)
        self.has_false_peaks = False

    def _density(self, centred: Collection[str] = ()) -> Density:
        program = self.likelihood.log_likelihood if self.likelihood else LogLikelihood.flat()
        held = np.where(np.ptp(self._near, axis=1) > 0, self._near.mean(axis=1), self._near[:, 0])
        return Density(self.parameters, self.names, self.totals, held, program, centred)

    def peaks(self) -> np.ndarray:
        """Return a table with the posterior's modes, the highest first, after fitting the latents' grid to them."""
        density = self._density()
        starts = np.column_stack([density.held, probe_points(self.parameters), self._near[:, :4]])
        points = density.points(starts if self.likelihood else starts[:, :1], edge=1e-4)
        modes, self.has_false_peaks = find_modes(density, points)
        table = density.values(np.array([mode.point for mode in modes]))
        if self.likelihood:
            if not np.isfinite(modes[0].height):
                raise self.likelihood.explain_zero(table[:, 0])
            # Draws will have steeper loadings than a mode has, and so need a finer grid.
            steeper = np.where([[p.role == "loading" and p.uncertain] for p in self.parameters.values()], 1.25, 1)
            self.likelihood.refine(np.column_stack([table, table * steeper]), GRID_TOLERANCE / 2)
        return table

    def sample(self, draws: int, seed: int, derived: Derived, progress: bool | None) -> Sample:
        peaks, groups = self.peaks(), []
        if self.likelihood:
            # Pooled levels are judged as themselves: their offsets could never be told from their centre.
            density = self._density(centred=self.names)
            groups = confounded(self.likelihood, density, density.points(peaks)[0], self._prior)
        each, rung = max(_FEWEST_EACH, -(-draws // CHAINS)), 1 if groups else 0
        centred: set[str] = set()
        while True:
            density = self._density(centred)
            points, diverged = run_nuts(density, list(density.points(peaks)), each, EFFORTS[rung], seed, progress)
            rows = dict(zip(self.parameters, density.values(points), strict=True))
            given = {name: rows[name] for name in self.names}
            table = draw_parameters(self.parameters, len(points), seed, self.totals, given)
            grid_error = 0.0
            if self.likelihood:
                grid_error = self.likelihood.refine(table[:, :: len(points) // 24], 3 * GRID_TOLERANCE)
                if self.likelihood.log_likelihood is not density.program:
                    continue
            mixing = Mixing.of(given | dict(derived(table)), CHAINS)
            good = not mixing.poor(max(LEAST_EFFECTIVE, len(points) / 10))
            good &= diverged.mean() <= (MOST_DIVERGING if rung else 0)
            if good or rung == len(EFFORTS) - 1 or (rung and max(mixing.r_hat.values(), default=1) > _APART):
                return Sample(table, diverged, mixing, EFFORTS[rung], groups, grid_error)
            rung += 1
            centred = _well_measured_levels(self.parameters, rows, self.names)


def _well_measured_levels(
    parameters: Mapping[str, Parameter], rows: Mapping[str, np.ndarray], names: Collection[str]
) -> set[str]:
    """Return the pooled levels that their own evidence holds much tighter than their pool does."""
    centred = set()
    for name in names:
        if isinstance(prior := parameters[name].prior, Pooled):
            chances = np.clip(rows[name], 1e-300, 1 - 1e-16)
            if np.log(chances / (1 - chances)).std() < np.quantile(rows[prior.spread], 0.25):
                centred.add(name)
    return centred
