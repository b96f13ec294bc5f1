"""Footers that spill out of their first cell, which are known only once it is known which columns are read."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from chainrisk_bayes.ledger.headers import HEAD_ROWS, is_known
from chainrisk_bayes.ledger.mapping import Column, Part, outcome_meaning
from chainrisk_bayes.ledger.remarks import are_blank, is_prose
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.ledger.tables import VOID, key, reading

_NO_EVIDENCE = ("run", "case", "time", "version", "cost", "first_cause")


def without_footers(part: Part, names: Collection[str] | None) -> Part:
    """Leave out a sheet's rows that have no evidence, and words in a first column in which its runs have none.

    `names` are the columns that are read beside the known ones. With None, any may be.
    """
    table = part.table
    if not isinstance(table.frame, pl.LazyFrame) or VOID not in table.schema:
        return part
    wanted = {fold(name) for name in ((column.name for column in part.columns) if names is None else names)}
    evidence = {column.key for column in part.columns if _is_evidence(column, wanted)}
    if not evidence or key(0) in evidence:
        return part
    is_unobserved = are_blank(pl.col(*sorted(evidence)).cast(pl.String))
    has_words = is_prose(pl.col(key(0)).cast(pl.String))
    with reading(table.name, table.advice):
        of_runs = table.frame.head(HEAD_ROWS).filter(~is_unobserved).select(has_words).collect().to_series()
    if of_runs.is_empty() or of_runs.any():
        return part
    is_footer = pl.when(has_words).then(is_unobserved).otherwise(False)
    return part._replace(table=replace(table, frame=table.frame.filter(~is_footer)))


def _is_evidence(column: Column, wanted: Collection[str]) -> bool:
    if column.name in _NO_EVIDENCE:
        return False
    name = fold(column.name)
    return is_known(name) or outcome_meaning(name) is not None or name in wanted or fold(column.header) in wanted
