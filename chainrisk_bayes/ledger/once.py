"""A run counts once, however often and in whatever form the tables of one analysis hold it."""

from collections.abc import Collection, Sequence

from chainrisk_bayes.ledger.count_column import check_count_column
from chainrisk_bayes.ledger.grouped_tables import check_not_grouped
from chainrisk_bayes.ledger.mapping import Part
from chainrisk_bayes.ledger.reduced_counts import without_reduced_counts
from chainrisk_bayes.ledger.reductions import without_reductions
from chainrisk_bayes.ledger.repeated_rows import each_run_once
from chainrisk_bayes.ledger.repeated_tables import each_export_once, each_source_once
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice

type Tables = Sequence[Sequence[Part]]  # By ledger.


def sources_once(ledgers: Tables, names: Collection[str]) -> tuple[Tables, list[Notice]]:
    """Return each ledger's tables without the files and frames that were given before."""
    remaining, notices = each_source_once(_flat(ledgers), names)
    return _by_ledger(ledgers, remaining), notices


def counts_once(ledgers: Tables, model: Model | None) -> tuple[Tables, list[Notice]]:
    """Return tables of counts without the reductions of others. Only a pipeline's counts can have been reduced."""
    if model is None:
        return ledgers, []
    remaining, notices = without_reduced_counts(_flat(ledgers), model)
    return _by_ledger(ledgers, remaining), notices


def runs_once(ledgers: Tables, names: Collection[str], binned: Collection[str] = ()) -> tuple[Tables, list[Notice]]:
    """Return tables of runs without any repeat. `names` are the user's own columns that are evidence.

    A reduced ledger has other values than its source in those that are `binned`.
    """
    notices = []
    parts = []
    for part in _flat(ledgers):
        notices += [*check_count_column(part, names), *check_not_grouped(part, names)]
        distinct, repeated = each_run_once(part, names)
        notices += repeated
        parts.append(distinct)
    remaining, overlapping = each_export_once(parts, names)
    ledgers = _by_ledger(ledgers, remaining)
    ledger_of = [number for number, tables in enumerate(ledgers) for _ in tables]
    remaining, reduced = without_reductions(_flat(ledgers), ledger_of, [name for name in names if name not in binned])
    return _by_ledger(ledgers, remaining), [*notices, *overlapping, *reduced]


def _flat(ledgers: Tables) -> list[Part]:
    return [part for tables in ledgers for part in tables]


def _by_ledger(ledgers: Tables, remaining: Sequence[Part | None]) -> Tables:
    rest = iter(remaining)
    return [[part for _ in tables if (part := next(rest))] for tables in ledgers]
