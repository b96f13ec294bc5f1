"""Makes a study: reads the ledgers for a model, and draws from its priors or its posterior."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from chainrisk_bayes.arguments import DRAWS, checked_draws, checked_seed
from chainrisk_bayes.errors import ChainRiskError, ImpossibleRows, LedgerError, warn
from chainrisk_bayes.inference.fitting import fit, sorted_evidence
from chainrisk_bayes.inference.priors import draw_parameters
from chainrisk_bayes.inference.unfitted import unfitted_notices
from chainrisk_bayes.inference.workload import with_workload
from chainrisk_bayes.ledger.evidence import Counts, Evidence, Runs
from chainrisk_bayes.ledger.reading import LedgerSource, open_together
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.scaling import refuse_scaled
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.study.base import BaseStudy
from chainrisk_bayes.study.checks.wide_ledgers import check_wide_ledgers
from chainrisk_bayes.study.counts.tallied_runs import without_tallies
from chainrisk_bayes.study.study import Study

_MOST_RUNS_READ_AGAIN = 100_000


def read_evidence(
    model: Model, ledgers: Sequence[LedgerSource | Evidence], *, each_row: bool = False
) -> list[Evidence]:
    """Match each ledger to the model, and raise one error for the mistakes of all."""
    evidence = []
    problems = []
    for ledger in open_together(ledgers, model):
        try:
            evidence.append(ledger if isinstance(ledger, Counts | Runs) else ledger.evidence(model, each_row=each_row))
        except LedgerError as error:
            problems.append(str(error))
    if problems:
        raise LedgerError("\n".join(problems))
    if all(isinstance(ledger, Counts | Runs) for ledger in ledgers):  # A study's own, whose tallies are out already.
        return evidence
    return without_tallies(model, evidence)


@contextmanager
def evidence_of(model: Model, ledgers: Sequence[LedgerSource | Evidence]) -> Iterator[list[Evidence]]:
    """Read ledgers for a fit. If that finds impossible rows, read them again row by row, so as to name them all."""
    evidence = read_evidence(model, ledgers)
    try:
        yield evidence
    except ImpossibleRows:
        if sum(runs.counts.sum() for runs in evidence if isinstance(runs, Runs)) > _MOST_RUNS_READ_AGAIN:
            raise
        try:
            check_evidence(model, read_evidence(model, ledgers, each_row=True))
        except ImpossibleRows as error:
            raise error from None
        raise


def check_evidence(model: Model, evidence: Sequence[Evidence]) -> list[Notice]:
    """Raise the error that a fit would, or return the notices that need no draws."""
    if evidence:
        refuse_scaled(model.parameters)
    check_wide_ledgers(model, evidence)
    _, likelihood = sorted_evidence(with_workload(model, evidence), evidence)
    notices = [*model.notices, *unfitted_notices(model, evidence)]
    for ledger in evidence:
        notices += ledger.notices
    if likelihood:
        notices += likelihood.notices
    return notices


def fit_study(
    model: Model,
    evidence: Sequence[Evidence] = (),
    draws: int = DRAWS,
    seed: int | None = None,
    progress: bool | None = None,
) -> Study:
    """Return the study of a model given its evidence. With none, the draws are the priors'.

    The study's model states the workload that was used, and how tasks differ.
    """
    if evidence:
        refuse_scaled(model.parameters)
    draws = checked_draws(draws, len(model.parameters))
    check_wide_ledgers(model, evidence)
    return Study(*fit(model, evidence, draws, checked_seed(seed), progress), evidence)


def prior_table(model: Model, seed: int | None, draws: int = DRAWS) -> np.ndarray:
    return draw_parameters(model.parameters, checked_draws(draws, len(model.parameters)), checked_seed(seed))


def need_ledgers(ledgers: Sequence[object]) -> None:
    if not ledgers:
        raise ChainRiskError("fit needs at least one ledger. For the priors alone, use analyze().")


def warn_of_alarms(study: BaseStudy) -> None:
    """Raise each alarm as a Python warning, at the user's call of `fit`."""
    for alarm in study.alarms:
        warn(alarm.text)
