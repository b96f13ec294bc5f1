"""Tables of labels: a column for each score, or a row for each, as Phoenix and LangSmith give them."""

from collections.abc import Collection
from itertools import chain

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.ledger.mapping import Column, Meanings
from chainrisk_bayes.ledger.sources import TableSource, open_tables
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.ledger.tables import SourceTable, key, reading
from chainrisk_bayes.ledger.traces.spans import CASE, OUTCOME, VALUES, Spans
from chainrisk_bayes.ledger.traces.tables import (
    HEADERS,
    KNOWN_HEADERS,
    Fields,
    decoder_of,
    find_fields,
    is_langfuse_table,
    read_langfuse_table,
    short_text,
    whole_ids,
)

# The headers that say what a label belongs to, and those of a table with a row for each score.
OWNER_HEADERS = {
    "trace": HEADERS["trace"],
    "span": ("span", "context.span_id", "span_id", "observationid", "observation_id", "run_id"),
}
SCORE_HEADERS = {
    "name": ("annotation_name", "key", "name"),
    "value": ("result.score", "score", "value"),
    "label": ("result.label", "label", "stringvalue", "string_value", "value"),
}
REVISION_HEADERS = {"id": ("id",), "updated": ("updated_at", "updatedat", "modified_at")}


def read_labels(
    source: TableSource | None, meanings: Meanings, wanted: Collection[str], spans: pl.DataFrame, encoding: str
) -> pl.DataFrame:
    """Return the labels as `VALUES`, with ids spelt as in `spans`."""
    if source is None:
        return pl.DataFrame(schema=VALUES)
    labels = Spans(wanted)
    expected = KNOWN_HEADERS | set(map(fold, (*meanings, *wanted)))
    for table in open_tables(source, expected=expected, encoding=encoding):
        labels.decimal_sign = table.decimal_sign
        with reading(table.name):
            if is_langfuse_table(table, meanings):
                read_langfuse_table(table, labels)
            else:
                _read_table(table, meanings, labels)
    return _matched(labels.take_values(), spans)


def _read_table(table: SourceTable, meanings: Meanings, labels: Spans) -> None:
    owner_fields = _owner_fields(table, meanings)
    score_fields = _score_fields(table)
    wanted = {fold(name): name for name in (*labels.wanted, OUTCOME, CASE)}
    wanted_keys = {}
    for position, header in enumerate(map(fold, table.headers)):
        if header in wanted:
            wanted_keys[wanted[header]] = key(position)
    field_keys = [column.key for column in (*owner_fields.values(), *score_fields.values())]
    decoder = decoder_of(table, [*field_keys, *wanted_keys.values()])

    owners = pl.DataFrame({field: whole_ids(decoder.labels(column)) for field, column in owner_fields.items()})
    has_no_owner = owners.select(pl.all_horizontal(pl.all().is_null())).to_series()
    if has_no_owner.any():
        first_column = next(iter(owner_fields.values()))
        decoder.complain(first_column, has_no_owner, "", "is empty, but each label needs its run.")
    updated = score_fields.pop("updated", None)
    times = decoder.times(updated).dt.epoch("us") * 1000 if updated else None
    decoder.finish()

    for name, column_key in wanted_keys.items():
        labels.add_value_frame(owners.with_columns(name=pl.lit(name), value=short_text(decoder.rows[column_key])))
    if score_fields:
        cells = {field: short_text(decoder.rows[column.key]) for field, column in score_fields.items()}
        labels.add_value_frame(owners.with_columns(**cells, updated=times))
        return
    # Of the other columns only the names are kept, so that a misspelt rule can be told what there is.
    owner_headers = {column.header for column in owner_fields.values()}
    for header in table.headers:
        if header and header not in owner_headers and fold(header) not in wanted:
            labels.add_value(None, None, header, None)


def _owner_fields(table: SourceTable, meanings: Meanings) -> Fields:
    """`meanings` are those of the spans' tables, of which only the ids' apply here."""
    present = {fold(header) for header in table.headers}
    applicable = {}
    for header, its_meanings in meanings.items():
        if fold(header) in present and its_meanings and its_meanings[0].name in (*OWNER_HEADERS, "run"):
            applicable[header] = its_meanings
    fields = find_fields(table, applicable, OWNER_HEADERS)
    if not fields:
        known = listed(chain.from_iterable(OWNER_HEADERS.values()))
        raise LedgerError(f"{table.name}: labels need a column that names their run or span. Call it one of {known}.")
    return fields


def _score_fields(table: SourceTable) -> dict[str, Column]:
    """Return the fields of a table that has a row for each score, and none for any other."""
    fields = find_fields(table, {}, SCORE_HEADERS)
    if "name" not in fields or len(fields) == 1:
        return {}
    return fields | find_fields(table, {}, REVISION_HEADERS)


def _matched(labels: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Hexadecimal ids are the same in either letter case, and after the 0x that the console prints."""
    any_matches = False
    for field in OWNER_HEADERS:
        known = spans[field].unique().implode()
        written = pl.col(field)
        plain = written.str.to_lowercase().str.strip_prefix("0x")
        only_plain_matches = ~written.is_in(known) & plain.is_in(known)
        labels = labels.with_columns(pl.when(only_plain_matches).then(plain).otherwise(written).alias(field))
        any_matches |= labels[field].is_in(known).any()
    owners = labels.select(pl.coalesce("trace", "span")).to_series().drop_nulls()
    if len(owners) and not any_matches:
        raise LedgerError(
            f"No label belongs to a trace: labels name runs like {owners[0]!r}, traces like {spans['trace'][0]!r}."
        )
    return labels
