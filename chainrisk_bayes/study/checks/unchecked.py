"""What a ledger keeps the model check from looking at."""

from collections.abc import Iterator

from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.evidence import ONLY_DELIVERED
from chainrisk_bayes.model.description import OUTCOME_COLUMNS
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.deliveries import is_rated
from chainrisk_bayes.study.checks.observed import Observed, header_of


def unfair_columns(observed: Observed) -> Iterator[Notice]:
    """Tell of the columns that hold evidence, and yet cannot be counted."""
    unfair = []
    for name, column in observed.position.items():
        if name != "injected" and name not in observed.covariates:
            selectors = observed.selection.behind({column})
            if selectors is None or column in selectors:
                unfair.append(header_of(name))
    if unfair:
        unfair = list(dict.fromkeys(unfair))
        text = (
            f"Not checked: {listed(unfair)}, since too much decides which of their cells are filled. Fill the columns "
            "that runs are chosen by in every row."
        )
        yield notice("not_checked", text, unfair)


def unrecorded(observed: Observed) -> Iterator[Notice]:
    """Tell of what a model with judges or a delivery log rests on, and no row shows."""
    model = observed.model
    shows_truth = any(fact.name in ("defect", "defects", "wrong") for fact in observed.facts.values())
    if ONLY_DELIVERED in observed.deliveries and not is_rated(observed.runs.column(observed.truth_column)).any():
        if not is_rated(observed.runs.column("outcome")).any():
            yield notice("not_checked", "Not checked: how much of the delivered work is wrong.", ["outcome"])
        elif not shows_truth:
            text = "Not checked: how often the judge errs, since no run has a `true_outcome`."
            yield notice("not_checked", text, OUTCOME_COLUMNS)
    voted = {ballot.panel for ballot in observed.ballots}
    if panels := [name for name, members in model.panels.items() if len(members) > 1 and name not in voted]:
        text = f"Not checked: whether the members of {listed(panels)} err together, since no row has several votes."
        yield notice("not_checked", text, panels)
