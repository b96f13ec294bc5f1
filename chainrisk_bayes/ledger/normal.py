"""A ledger's rows in standard spelling, for questions that need no model."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.headers import NODE_FACTS, split
from chainrisk_bayes.ledger.mapping import Column, Part, find_column, outcome_meaning
from chainrisk_bayes.ledger.outcomes import outcome_word
from chainrisk_bayes.ledger.spelling import attempt_count, defect_count, fact_word, fold
from chainrisk_bayes.ledger.tables import ROW, TOTAL, VOID, SourceTable, filled_rows, reading
from chainrisk_bayes.model.description import EFFECT_FACTS, OUTCOME_COLUMNS, TIMED_FACTS


def normal_table(table: SourceTable, columns: Sequence[Column], names: Sequence[str] | None) -> pl.DataFrame:
    """Return `ROW`, `count`, and all columns of single values or those in `names`."""
    wanted = _wanted_columns(Part(table, with_outcome(columns)), names)
    with reading(table.name, table.advice):
        schema = table.as_narwhals().collect_schema()
        wanted = {name: column for name, column in wanted.items() if not schema[column.key].is_nested()}
        wanted.pop(ROW, None)
        rows = _collect(table, wanted.values())
    decoder = Decoder(table, filled_rows(table, rows))
    cells = {ROW: decoder.rows[ROW].cast(pl.Int64), "count": decoder.repeats(None)}
    cells |= {name: _cells(decoder, column) for name, column in wanted.items()}
    decoder.finish()
    return pl.DataFrame(cells)


def with_outcome(columns: Sequence[Column]) -> Sequence[Column]:
    """Where there is no column of outcomes, take one that is called `correct` or `wrong` for it."""
    if any(column.name == "outcome" for column in columns):
        return columns
    return [replace(column, meaning=outcome_meaning(fold(column.name)) or column.meaning) for column in columns]


def _wanted_columns(part: Part, names: Sequence[str] | None) -> dict[str, Column]:
    if names is None:
        wanted = {column.name: column for column in part.columns}
    else:
        wanted = {name: find_column(part, name) for name in names}
        wanted |= {column.name: column for column in part.columns if column.name == "count"}
    all_names = [column.name for column in part.columns]
    for column in wanted.values():
        if all_names.count(column.name) > 1:
            raise LedgerError(f"{part.table.name}: two columns stand for {column.name}. Keep one.")
    return wanted


def _collect(table: SourceTable, columns: Collection[Column]) -> pl.DataFrame:
    """Return the columns' cells in every row."""
    keys = dict.fromkeys(column.key for column in columns)
    marks = [mark for mark in (ROW, VOID, TOTAL) if mark in table.schema]
    rows = table.as_narwhals().select(*keys, *marks).collect(backend="polars").to_polars()
    return rows if table.is_local else rows.with_columns(pl.lit(0).alias(ROW))


def _is_measure(column: Column) -> bool:
    return column.name in ("duration", "cost") or column.name.endswith(".latency")


def _cells(decoder: Decoder, column: Column) -> pl.Series:
    node, word = split(column.name)
    facts = NODE_FACTS if node else (*EFFECT_FACTS, *TIMED_FACTS)
    if _is_measure(column):
        return decoder.numbers(column, "a number")
    if column.name == "count":
        return decoder.repeats(column)
    if column.name == "time":
        return decoder.times(column)
    if column.name in OUTCOME_COLUMNS:
        return decoder.decode(column, outcome_word, pl.String)
    if word in facts:
        return decoder.decode(column, fact_word, pl.String)
    if node and word == "attempts":
        return decoder.decode(column, attempt_count, pl.Int64).cast(pl.String)
    if node and word == "defects":
        return decoder.decode(column, defect_count, pl.String)
    return decoder.labels(column)
