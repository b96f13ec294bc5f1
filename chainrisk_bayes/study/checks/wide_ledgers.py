"""Refuses a run ledger whose outcomes are too wide to fit, where the rest of it cannot do without them."""

from collections.abc import Sequence

from chainrisk_bayes.errors import LimitError, listed
from chainrisk_bayes.inference.moves import with_shown_rows
from chainrisk_bayes.inference.observations import DELIVERY
from chainrisk_bayes.inference.unfitted import refuse_wide_columns, wide_outcomes
from chainrisk_bayes.inference.workload import with_workload
from chainrisk_bayes.ledger.evidence import EMPTY, ONLY_DELIVERED, Evidence, Runs
from chainrisk_bayes.model.description import OUTCOME_COLUMNS, Model
from chainrisk_bayes.study.checks.covariates import samples_workload
from chainrisk_bayes.study.checks.deliveries import CORRECT
from chainrisk_bayes.study.checks.observed import Observed

_OUTCOMES = (DELIVERY, *OUTCOME_COLUMNS)


def check_wide_ledgers(model: Model, evidence: Sequence[Evidence]) -> None:
    ledgers = [runs for runs in evidence if isinstance(runs, Runs) and len(runs.counts)]
    if not ledgers:
        return
    model = with_shown_rows(with_workload(model, evidence), evidence)  # As the fit has it, so that both share circuits.
    for runs in ledgers:
        if not wide_outcomes(model, runs):
            continue
        refuse_wide_columns(model, runs)
        if cause := _need_of_outcomes(Observed(model, [runs])):
            raise LimitError(f"{runs.source}: the column outcome is too wide for the exact engine to fit, and {cause}")


def _need_of_outcomes(observed: Observed) -> str | None:
    model = observed.model
    if model.judge and observed.truth_column not in observed.position:
        return "a judge's word is no count of the event. Audit a sample of the runs, as `true_outcome`."
    if not samples_workload(observed):
        return "its runs are no sample of the stated workload. To count them, take the workload from the ledger."
    others = [name for name in observed.position if name not in (*_OUTCOMES, "injected", *model.covariates)]
    if chosen := [name for name in others if _is_chosen_by_outcome(observed, name)]:
        return (
            f"which runs have {listed(chosen, 8)} filled depends on it, as in an audit of failures, so a fit without "
            "it would be biased. Keep the outcomes of all runs, and leave out those columns, or fill them in runs "
            "that are picked at random."
        )
    if others and observed.tries and observed.tries.uneven:
        return (
            f"how often each `case` was tried depends on it, so a fit of {listed(others, 8)} without it would be "
            "biased. Keep the outcomes and leave out those columns, or give only each task's first trial."
        )
    return None


def _is_chosen_by_outcome(observed: Observed, name: str) -> bool:
    outcomes = {observed.position[each] for each in _OUTCOMES if each in observed.position}
    selectors = observed.selection.behind({observed.position[name]})
    if selectors is None or selectors & outcomes:
        return True
    # An audit of failures may also be a file of its own, or the only rows that have an outcome.
    rows = observed.natural & (observed.codes(name) != EMPTY) & (observed.deliveries != EMPTY)
    words = observed.runs.column("outcome")[rows]
    may_have_passed = (words == CORRECT) | ((words == EMPTY) & (observed.deliveries[rows] == ONLY_DELIVERED))
    return bool(rows.any() and not may_have_passed.any())
