"""Finds a reduced counts ledger that is given beside its source, by their having the same totals."""

from collections import Counter
from collections.abc import Sequence

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.counts import read_counts
from chainrisk_bayes.ledger.evidence import FILE, Labels
from chainrisk_bayes.ledger.mapping import Part
from chainrisk_bayes.ledger.reductions import is_reduced, reduction_notice
from chainrisk_bayes.ledger.repeated_tables import Remaining
from chainrisk_bayes.model.description import Model

type _Totals = Counter[tuple[str, Labels, str]]


def without_reduced_counts(parts: Sequence[Part], model: Model) -> Remaining:
    """Leave out a reduction of one of the other tables or of them all, and a second one of the same files."""
    remaining: list[Part | None] = list(parts)
    marked = [number for number, part in enumerate(parts) if len(parts) > 1 and is_reduced(part.table)]
    if not marked:
        return remaining, []
    sources = [part for number, part in enumerate(parts) if number not in marked]
    groups = [[source] for source in sources] + ([sources] if len(sources) > 1 else [])
    unclaimed = [(group[0].table, _totals(group, model)) for group in groups]
    notices = []
    for number in marked:
        table = parts[number].table
        totals = _totals([parts[number]], model)
        twins = [
            (other.table, _totals([other], model))
            for other in parts[:number]
            if table.lineage and other.table.lineage == table.lineage
        ]
        source = next((source for source, own in (*twins, *unclaimed) if totals and own == totals), None)
        if source:
            remaining[number] = None
            unclaimed = [(other, own) for other, own in unclaimed if other is not source]
            notices.append(reduction_notice(table, source))
    return remaining, notices


def _totals(parts: Sequence[Part], model: Model) -> _Totals:
    totals: _Totals = Counter()
    try:
        counts = read_counts("", parts, model.parameters, model.aliases, model)
    except LedgerError:  # It is raised when their whole ledger is read, if it holds of that too.
        return totals
    for row in counts.rows:
        labels = tuple(label for label in row.labels if label[0] != FILE)
        totals.update({(row.name, labels, "events"): row.events, (row.name, labels, "trials"): row.trials})
    return totals
