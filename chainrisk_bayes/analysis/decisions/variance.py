"""One parameter at a time: a top event's draws at both ends of its range, and its Sobol indices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.analysis.decisions.ranks import Bins
from chainrisk_bayes.analysis.decisions.what_if import Summed, WhatIf
from chainrisk_bayes.study.estimates import HIGH, LOW

KNOTS = (0.0, LOW, 0.5, HIGH, 0.99, 1.0)  # The quantiles at which an uncertain parameter is held.
_BINS = 40
_DEGREE = 5


@dataclass(frozen=True, eq=False)
class Variation:
    """A top event's draws with one parameter at its `low` and its `high`. The shares are NaN where there are none."""

    low: float
    high: float
    at_low: Summed
    at_high: Summed
    variance_share: float = math.nan
    total_share: float = math.nan


def main_effect(values: np.ndarray, chances: np.ndarray) -> float:
    """Return the variance of E[chance | value], by regression on the value and its rank, less what noise explains."""
    ranks = values.argsort().argsort()
    scaled_ranks = 2 * (ranks + 0.5) / len(values) - 1
    standardised = (values - values.mean()) / (values.std() or 1)
    design = np.column_stack([np.polynomial.legendre.legvander(scaled_ranks, _DEGREE), standardised])
    fitted = design @ np.linalg.lstsq(design, chances)[0]
    slopes = design.shape[1] - 1
    explained_by_noise = (chances - fitted).var() * slopes / len(values)
    return max(0.0, float(fitted.var() - explained_by_noise))


class OneAtATime:
    """Varies one parameter of a top event. `chances` are its draws with nothing varied."""

    def __init__(self, what_if: WhatIf) -> None:
        self._what_if = what_if
        self.chances = what_if.as_given.draws
        self._scale = float(self.chances.max()) or 1.0  # Squares of tiny chances would underflow.
        # Pairing the draws anew takes out the chance correlations between parameters.
        reshuffled = what_if.on(what_if.reshuffled()).draws
        varies = np.ptp(reshuffled) > 1e-12 * self._scale
        self._variance = float((reshuffled / self._scale).var()) if varies else 0.0

    def fixed(self, name: str, low: float, high: float) -> Variation:
        """Vary a fixed number between two ends."""
        return Variation(low, high, self._what_if.at({name: low}), self._what_if.at({name: high}))

    def independent(self, name: str) -> Variation:
        """Vary an uncertain parameter whose draws do not depend on any other's."""
        values = self._what_if.draws_of(name).copy()
        low, high = np.quantile(values, (LOW, HIGH)).tolist()
        knots = sorted({*np.quantile(values, KNOTS).tolist(), low, high})
        at = {knot: self._what_if.at({name: knot}) for knot in knots}
        first_order, total = self._sobol_indices(values, {knot: summed.draws for knot, summed in at.items()})
        return Variation(low, high, at[low], at[high], first_order, total)

    def correlated(self, name: str) -> Variation:
        """Holding it alone would leave the posterior, so look at the draws in which it is low, and high."""
        values = self._what_if.draws_of(name)
        low, high = np.quantile(values, (LOW, HIGH)).tolist()
        first_order = self._share(main_effect(values, self.chances / self._scale))
        at_low = self._what_if.in_tail(name, high=False)
        at_high = self._what_if.in_tail(name, high=True)
        return Variation(low, high, at_low, at_high, first_order)

    def _sobol_indices(self, values: np.ndarray, draws_at: Mapping[float, np.ndarray]) -> tuple[float, float]:
        """Return the first-order and the total index.

        Each draw's chance is taken as a curve in this parameter alone, which is a straight line outside loops.
        """
        from scipy.interpolate import PchipInterpolator

        if len(draws_at) == 1:
            return 0.0, 0.0
        unit = np.abs(values).max()  # Knots near 1e-300 would overflow the slopes.
        knots = np.array(list(draws_at)) / unit
        chances = np.array(list(draws_at.values())) / self._scale
        bins = Bins(values, _BINS)
        curves = PchipInterpolator(knots, chances)(bins.centres / unit)  # A row for each bin, a column for each draw.
        weights = bins.sizes / len(values)
        deviations = curves - weights @ curves
        variance_of_mean = weights @ deviations.mean(axis=1) ** 2
        mean_of_variance = weights @ (deviations**2).mean(axis=1)
        return self._share(variance_of_mean), self._share(mean_of_variance)

    def _share(self, variance: float) -> float:
        return min(variance / self._variance, 1.0) if self._variance else 0.0
