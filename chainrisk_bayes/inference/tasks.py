"""The tasks of run ledgers: each run outside a case, and each case with all its trials."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.ledger.evidence import NO_CASE

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class TaskGroups(NamedTuple):
    """A group for each pattern outside a case, and then one for each case, whatever the model.

    A group holds `counts` equal tasks. The log-likelihood of one is its row of `powers` times that of the units, which
    allows for how its ledger was selected.
    """

    of_pattern: np.ndarray
    counts: np.ndarray
    powers: "csr_array"


def task_groups(likelihood: Likelihood) -> TaskGroups:
    alone = likelihood.cases == NO_CASE
    cases, case_of = np.unique(likelihood.cases[~alone], return_inverse=True)
    of_pattern = np.empty(len(alone), np.int64)
    of_pattern[alone] = np.arange(alone.sum())
    of_pattern[~alone] = alone.sum() + case_of
    counts = np.concatenate([likelihood.counts[alone], np.ones(len(cases), np.int64)])
    powers = likelihood.unit_counts(of_pattern)
    powers.data /= np.repeat(np.maximum(counts, 1), np.diff(powers.indptr))
    return TaskGroups(of_pattern, counts, powers)
