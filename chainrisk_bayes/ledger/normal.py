"""A ledger's rows in standard spelling, for questions that need no model."""

from collections.abc import Sequence
from dataclasses import replace

import narwhals as nw
import polars as pl

from chainrisk_bayes.errors import LedgerError, suggest
from chainrisk_bayes.ledger.cells import Decoder, number_cells
from chainrisk_bayes.ledger.headers import NODE_FACTS, split
from chainrisk_bayes.ledger.mapping import Column, outcome_meaning
from chainrisk_bayes.ledger.runs import find_column
from chainrisk_bayes.ledger.spelling import Unreadable, Vocabulary, fact_word, fold, is_empty, whole_number
from chainrisk_bayes.ledger.tables import ROW, TOTAL, VOID, SourceTable, filled_rows, reading
from chainrisk_bayes.model.description import EFFECT_FACTS, OUTCOMES, TIMED_FACTS

OUTCOME_WORDS = Vocabulary(OUTCOMES)


def normal_table(table: SourceTable, columns: Sequence[Column], names: Sequence[str] | None) -> pl.DataFrame:
    if not any(column.name == "outcome" for column in columns):
        columns = [replace(c, meaning=outcome_meaning(fold(c.name)) or c.meaning) for c in columns]
    if names is None:
        wanted = {column.name: column for column in columns}
    else:
        wanted = {name: find_column(table, columns, name) for name in names}
        wanted |= {column.name: column for column in columns if column.name == "count"}
    for column in wanted.values():
        if sum(other.name == column.name for other in columns) > 1:
            raise LedgerError(f"{table.name}: two columns stand for {column.name}. Keep one.")
    with reading(table.name, table.advice):
        frame = nw.from_native(table.frame)
        schema = frame.collect_schema()
        wanted = {name: column for name, column in wanted.items() if name != ROW and not schema[column.key].is_nested()}
        numbers = {}
        for column in filter(_is_measure, wanted.values()):
            numbers[f"{column.key} number"], numbers[f"{column.key} unread"] = number_cells(
                column.key, schema[column.key], decimal_point=table.decimal_point
            )
        keys = dict.fromkeys([*(column.key for column in wanted.values()), *({ROW, VOID, TOTAL} & set(schema))])
        rows = frame.select(*keys, **numbers).collect(backend="polars").to_native()
    rows = filled_rows(table, rows)
    decoder = Decoder(table, rows if table.is_local else rows.with_columns(pl.lit(0).alias(ROW)))
    cells = {ROW: decoder.rows[ROW].cast(pl.Int64), "count": pl.ones(rows.height, pl.Int64, eager=True)}
    cells |= {name: _cells(decoder, column) for name, column in wanted.items()}
    decoder.finish()
    return pl.DataFrame(cells)


def _is_measure(column: Column) -> bool:
    return column.name in ("duration", "cost") or column.name.endswith(".latency")


def _cells(decoder: Decoder, column: Column) -> pl.Series:
    node, word = split(column.name)
    if _is_measure(column):
        decoder.check_numbers(column, "a number")
        return decoder.rows[f"{column.key} number"]
    if column.name == "count":
        return decoder.whole_numbers(column).fill_null(1)
    if column.name == "time":
        return decoder.times(column)
    if column.name == "outcome":
        return decoder.decode(column, _outcome, pl.String)
    if word in (NODE_FACTS if node else (*EFFECT_FACTS, *TIMED_FACTS)):
        return decoder.decode(column, fact_word, pl.String)
    if node and word == "attempts":
        return decoder.decode(column, _attempts, pl.String)
    return decoder.labels(column)


def _outcome(text: str | None) -> str | None:
    if is_empty(text):
        return None
    if (found := OUTCOME_WORDS.find_value(str(text))) is None:
        raise Unreadable(f"is no outcome. {suggest(text, OUTCOMES)} `columns` can say what your own values mean.")
    return found


def _attempts(text: str | None) -> str | None:
    return None if is_empty(text) else "0" if fold(text) == "skipped" else str(whole_number(str(text)))
