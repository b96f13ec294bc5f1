"""How well a fit predicts each of its runs or tasks when that one is left out."""

import math
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from chainrisk_bayes.errors import ChainRiskError, LimitError
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.tasks import task_groups
from chainrisk_bayes.study.base import kept_with_study
from chainrisk_bayes.study.checks.observed import thinned
from chainrisk_bayes.study.study import Study

MOST_UNITS = 100_000
CLEAR_ERRORS = 2.0
CLEAR_GAIN = 4.0  # Under this, a difference's standard error is not to be trusted.
_MOST_VALUES = 40_000_000
_FEWEST_DRAWS = 100
_DRAWS_FOR_GRID = 24


class Total(NamedTuple):
    """A sum over units, with its standard error."""

    value: float
    error: float


def total(values: ArrayLike, counts: ArrayLike) -> Total:
    """Return the sum of values that each stand for `counts` units."""
    values = np.asarray(values)
    counts = np.asarray(counts)
    deviations = values - np.average(values, weights=counts)
    return Total(float(counts @ values), math.sqrt(counts @ deviations**2))


def is_clear(gain: Total) -> bool:
    return gain.value > max(CLEAR_ERRORS * gain.error, CLEAR_GAIN)


def gain_over(study: Study, other: Study) -> Total:
    """Return how much higher one study's elpd is than that of another of the same runs."""
    units = pointwise_loo(study)
    gaps = units["elpd"].to_numpy() - pointwise_loo(other)["elpd"].to_numpy()
    return total(gaps, units["count"])


@kept_with_study
def pointwise_loo(study: Study) -> pd.DataFrame:
    """Return a row for each distinct run outside a case, with its `count`, and then one for each case."""
    likelihood = Likelihood(study.model, study.run_ledgers)
    units = len(likelihood.units.counts)
    if units > MOST_UNITS:
        raise LimitError(f"Leave-one-out takes up to {MOST_UNITS:,} distinct runs or cases, not {units:,}.")
    table = thinned(study.table, _MOST_VALUES // units)
    likelihood.refine(thinned(table, _DRAWS_FOR_GRID))
    effective_draws = min(study.posterior.effective_draws.values(), default=math.inf)
    _, counts, powers = task_groups(likelihood)
    lists = powers.tolil()
    kinds, _ = pd.Series(zip(map(tuple, lists.rows), map(tuple, lists.data), strict=True)).factorize()
    _, firsts = np.unique(kinds, return_index=True)
    by_kind = _psis_loo(powers[firsts] @ likelihood.pointwise(table), min(1.0, effective_draws / table.shape[1]))
    return by_kind.iloc[kinds].assign(count=counts)


def _psis_loo(log_likelihood: np.ndarray, relative_efficiency: float) -> pd.DataFrame:
    """Return ArviZ's pointwise figures from [unit, draw]. Of many equal runs, one is left out."""
    from arviz_stats.base import array_stats

    # A unit that no uncertain parameter touches is predicted as it is.
    by_unit = pd.DataFrame({"elpd": log_likelihood[:, 0], "pareto_k": 0.0, "p": 0.0})
    varies = np.ptp(log_likelihood, axis=1) > 1e-9
    if not varies.any():
        return by_unit
    draws = log_likelihood.shape[1]
    if draws < _FEWEST_DRAWS:
        raise ChainRiskError(f"Leave-one-out needs a fit of {_FEWEST_DRAWS} draws or more, not {draws}.")
    as_one_chain = log_likelihood[varies][:, None]
    with warnings.catch_warnings(action="ignore"):
        by_unit.loc[varies] = np.column_stack(array_stats.loo(as_one_chain, r_eff=relative_efficiency))
    return by_unit
