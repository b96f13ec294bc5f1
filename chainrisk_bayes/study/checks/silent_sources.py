"""Sources with no fair count of a top event, which may yet be the present, so that no other can speak for them."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.evidence import EMPTY, ONLY_DELIVERED, TIME, version_columns
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.count_sources import FALSE_ALARMS, frequencies_differ
from chainrisk_bayes.study.checks.frequencies import frequency
from chainrisk_bayes.study.checks.observed import Observed
from chainrisk_bayes.study.checks.settling import Settling
from chainrisk_bayes.study.checks.sources import Difference, Sources, ways_of
from chainrisk_bayes.wording import percent


def has_silent_version(observed: Observed, settling: Settling) -> bool:
    """Return whether a version that may be the present one settles the event in none of its runs."""
    names = version_columns(observed.runs.strata)
    return any(_is_silent(observed, settling, sources) for sources in ways_of(observed) if sources.name in names)


def has_silent_ledger(observed: Observed, settling: Settling) -> bool:
    return any(_is_silent(observed, settling, sources) for sources in ways_of(observed) if sources.name == "ledger")


def _is_silent(observed: Observed, settling: Settling, sources: Sources) -> bool:
    real = observed.fair_counts > 0
    groups = np.unique(sources.groups[real])
    current = groups[-1:] if sources.ordered else groups
    is_settled = settling.truth != EMPTY
    is_delivered = real & (observed.deliveries == ONLY_DELIVERED)
    # Stops settle `wrong` too, but say nothing of the work that went out.
    unaudited = np.setdiff1d(sources.groups[is_delivered], sources.groups[is_delivered & is_settled])
    return not np.isin(current, np.setdiff1d(sources.groups[real & is_settled], unaudited)).all()


def selected_present(observed: Observed, tops: Mapping[str, Settling]) -> list[Difference]:
    """Find a ledger of one route or level that may show no selection, but how things now are."""
    if observed.unselected.all() or not observed.unselected.any():
        return []
    ledgers = Sources("ledger", observed.ledger_of, observed.ledger_names)
    for number, runs in enumerate(observed.ledgers):
        rows = (observed.ledger_of == number) & observed.natural
        if not (runs.given and rows.any()):
            continue
        held = f"{observed.ledger_names[number]} holds only one value of {listed(runs.given)}"
        if version := next(_own_versions(observed, rows), None):
            return [Difference(ledgers, f"{held}, and is all there is of {version}")]
        if _is_latest(observed, rows) and (worse := next(_worse_tops(observed, rows, tops), None)):
            return [Difference(ledgers, f"{held} and is the latest, and {worse}")]
    return []


def _own_versions(observed: Observed, rows: np.ndarray) -> Iterator[str]:
    for name in version_columns(observed.runs.strata):
        labels = observed.runs.strata[name]
        elsewhere = set(pd.Series(labels[observed.unselected]).dropna())
        if elsewhere:
            yield from (f"{name} {label}" for label in pd.Series(labels[rows]).dropna() if label not in elsewhere)


def _is_latest(observed: Observed, rows: np.ndarray) -> bool:
    if TIME not in observed.runs.strata:
        return False
    times = pd.Series(observed.runs.strata[TIME])
    return bool(times[rows].median() > times[observed.unselected].max())


def _worse_tops(observed: Observed, rows: np.ndarray, tops: Mapping[str, Settling]) -> Iterator[str]:
    for name, settling in tops.items():
        inside = frequency(observed, settling, rows, "", selected=True)
        fair = frequency(observed, settling, observed.natural, "")
        if inside and fair and inside.rate > fair.rate and frequencies_differ(inside, fair, FALSE_ALARMS / len(tops)):
            yield f"{name} happens in {percent(inside.rate)} of its runs, and in {percent(fair.rate)} of the others"


def flagged_only_alarms(observed: Observed) -> Iterator[Notice]:
    """Flagged runs alone cannot show what a check lets through."""
    for number, column in observed.flagged_only.items():
        text = (
            f"By {column}, no run of {observed.ledger_names[number]} passed, so it shows nothing of the work that "
            "does. Give all runs, or fill `flagged` in every row and give a ledger of all flags beside it. Waive this "
            "if the check really flags everything."
        )
        node, _, _ = column.rpartition(".")
        yield notice("only_flagged_runs", text, [node] if node else [])
