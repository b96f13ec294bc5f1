"""What covariates change in the checks: whether a ledger is a sample of the workload, and the trials of a task."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE, Runs
from chainrisk_bayes.model.description import OUTCOMES
from chainrisk_bayes.study.checks.observed import Check, Observed, thinned

_KOLMOGOROV = 1.63  # The distance, times the root of the runs, that 1 fair sample in 100 exceeds.
_SURPRISE = 8.0  # Minus the log-chance of so few runs in a tail, as in Berk and Jones' test.
_ROUNDING = 1e-12
_MOST_TASKS = 5000
_DRAWS_FOR_GRID = 6


def samples_workload(observed: Observed) -> bool:
    """Whether the runs could be a fair sample of the workload, so that their own count speaks of the top events.

    Each covariate is tested, and the sum and the difference of each pair, which show how the two go together.
    """
    weights = observed.fair_counts
    if not observed.covariates or not weights.any():
        return True
    model = observed.model
    own = observed.model_of(np.arange(len(weights)), weights).mix
    xs = model.xs(np.concatenate([own.values, model.mix.values]))
    xs /= np.maximum(xs.std(axis=0), 1e-300)
    is_own = np.arange(len(xs)) < len(own.shares)
    shares = np.concatenate([own.shares, model.mix.shares])
    directions = [*xs.T, *(first + sign * second for first, second in combinations(xs.T, 2) for sign in (1, -1))]
    for x in directions:
        _, rank = np.unique(x, return_inverse=True)
        seen, stated = (np.bincount(rank, shares * side).cumsum()[:-1].clip(0, 1) for side in (is_own, ~is_own))
        is_far = np.abs(seen - stated) * np.sqrt(weights.sum()) > _KOLMOGOROV
        if is_far.any() or _lacks(seen, stated, weights.sum()) or _lacks(1 - seen, 1 - stated, weights.sum()):
            return False
    return True


def _lacks(seen: np.ndarray, stated: np.ndarray, runs: float) -> bool:
    """Whether the runs have too few from some tail of the workload. A small one can hold most of the failures."""
    from scipy.special import rel_entr

    is_short = seen < stated - _ROUNDING
    seen = seen[is_short]
    stated = np.minimum(stated[is_short], 1 - _ROUNDING)
    return bool((runs * (rel_entr(seen, stated) + rel_entr(1 - seen, 1 - stated)) > _SURPRISE).any())


def like_trials_checks(observed: Observed, table: np.ndarray) -> Iterator[Check]:
    """Count the tasks whose trials all have one outcome, against the chance of that at each trial's own covariates."""
    assert observed.tasks is not None
    if observed.tasks.stopped:
        raise LimitError(f"Trials that end at a pass are not checked beside {listed(observed.covariates)}.")
    outcomes = observed.codes("outcome")
    cases = observed.runs.cases
    kept = observed.natural & observed.unselected & (cases != NO_CASE) & (outcomes != EMPTY)
    repeated = np.flatnonzero(np.bincount(cases[kept], observed.runs.counts[kept]) > 1)
    tasks = np.random.default_rng(0).permutation(repeated)[:_MOST_TASKS]
    rows = np.flatnonzero(kept & np.isin(cases, tasks))
    _, first, task_of = np.unique(cases[rows], return_index=True, return_inverse=True)
    columns = {name: observed.runs.columns[name] for name in (*observed.covariates, "outcome")}
    cells = observed.cells[np.ix_(rows, [observed.position[name] for name in columns])]
    counts = observed.runs.counts[rows]
    for code in np.unique(outcomes[rows]).tolist():
        cells[:, -1] = code
        likelihood = Likelihood(
            observed.model, [Runs("", "", columns, cells, counts, 0 * counts, task_of)], checked=False
        )
        likelihood.refine(thinned(table, _DRAWS_FOR_GRID), 1e-3 * len(tasks))
        chances = np.exp(likelihood.pointwise(table))[likelihood.unit_of[first]].mean(axis=0)
        events = int((np.bincount(task_of, outcomes[rows] != code) == 0).sum())
        yield Check("repeats", f"all the trials of a task end {OUTCOMES[code]}", (), events, len(tasks), chances)
