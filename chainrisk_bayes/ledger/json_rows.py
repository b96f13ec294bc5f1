"""Finding the rows in JSON documents: in a list, by id, or as columns."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.ledger.headers import DESCRIPTIVE, is_known
from chainrisk_bayes.ledger.json_fields import Record
from chainrisk_bayes.ledger.spelling import fold

ADVICE = "It must be valid JSON, with one record on each line or all in one array."
_SILENT_ON_RUNS = {*DESCRIPTIVE, "count", "case", "node", "step", "attempt"}


def checked_records(path: Path, values: Iterable[object]) -> list[Record]:
    records = []
    for value in values:
        if not isinstance(value, dict):
            raise LedgerError(f"{path} holds {json.dumps(value)[:40]} in place of a record with named fields. {ADVICE}")
        records.append(value)
    return records


def find_rows(
    path: Path, documents: Sequence[object], expected: Collection[str], rows_key: str | None
) -> tuple[list[Record], str | None]:
    """Return the records of a file that is held in memory, and their key if they lie under one."""
    records = checked_records(
        path, chain.from_iterable(each if isinstance(each, list) else [each] for each in documents)
    )
    if rows_key is not None:
        named = [tables_in(record, expected, rows_key).get(rows_key, []) for record in records]
        if any(named):
            return checked_records(path, chain.from_iterable(named)), rows_key
    if len(documents) != 1 or not isinstance(document := documents[0], dict):
        return records, None
    own = _telling_names([document], expected)
    if not own and (rows := _from_columns(document, expected)):
        return rows, None
    # An id before a fact, as in 17.draft.defect, looks like a name of the document's own.
    if not any(fold(name) in expected for name in own) and (rows := _from_ids(document, expected)):
        return rows, None
    tables = tables_in(document, expected, rows_key)
    if not tables:
        return records, None
    if own and rows_key is None and all(own.isdisjoint(_telling_names(rows, expected)) for rows in tables.values()):
        return records, None  # One run, with a list such as its messages.
    longest_first = sorted(tables, key=lambda name: -len(tables[name]))
    places = listed(f"{name!r} ({len(tables[name]):,})" for name in longest_first)
    raise LedgerError(
        f"{path} is one JSON document, whose rows seem to lie under {places}. Name their key with `sheet`."
    )


def tables_in(
    record: Record, expected: Collection[str], rows_key: str | None, prefix: str = ""
) -> dict[str, Sequence[object]]:
    """Return by dotted key what may be rows: lists of records, and records by id or columns that tell of runs."""
    tables: dict[str, Sequence[object]] = {}
    for name, value in record.items():
        place = prefix + name
        if isinstance(value, list) and any(isinstance(row, dict) for row in value):
            tables[place] = [row for row in value if row is not None]
        elif isinstance(value, dict):
            rows = _from_columns(value, expected) or _from_ids(value, expected)
            if rows and (place == rows_key or _telling_names(rows, expected)):
                tables[place] = rows
            else:
                tables |= tables_in(value, expected, rows_key, f"{place}.")
    return tables


def _telling_names(rows: Iterable[object], expected: Collection[str]) -> set[str]:
    names = {name for row in rows if isinstance(row, dict) for name in _names(row)}
    return {name for name in names if _tells_of_a_run(name, expected)}


def _names(record: Record, prefix: str = "") -> Iterator[str]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _names(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            yield f"{prefix}{name}"


def _tells_of_a_run(name: str, expected: Collection[str]) -> bool:
    return fold(name) in expected or (is_known(name) and fold(name) not in _SILENT_ON_RUNS)


def _from_columns(document: Record, expected: Collection[str]) -> list[Record]:
    """Return the rows of a document of columns: lists of one length, or as pandas writes them. Else none."""
    match document:
        case {"columns": list(names), "data": list(rows)} if all(isinstance(row, list) for row in rows):
            if all(len(row) == len(names) for row in rows):
                return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    is_named = any(_tells_of_a_run(name, expected) for name in document)
    columns = []
    for cells in document.values():
        if isinstance(cells, dict) and (is_named or all(map(str.isdecimal, cells))):
            columns.append(cells)
        elif isinstance(cells, list) and (is_named or not any(isinstance(cell, dict) for cell in cells)):
            columns.append(dict(enumerate(cells)))
        else:
            return []
    if not columns or any(cells.keys() != columns[0].keys() for cells in columns):
        return []
    return [{name: cells[row] for name, cells in zip(document, columns, strict=True)} for row in columns[0]]


def _from_ids(document: Record, expected: Collection[str]) -> list[Record]:
    """Return the records of a document that holds nothing else, each with its `key`, if most tell of a run."""
    rows = [{"key": name} | value for name, value in document.items() if isinstance(value, dict)]
    if len(rows) < len(document) or 2 * sum(bool(_telling_names([row], expected)) for row in rows) <= len(rows):
        return []
    return [] if any(_holds_runs(row.values(), expected) for row in rows) else rows


def _holds_runs(values: Iterable[object], expected: Collection[str]) -> bool:
    """Whether a record at any depth among the values tells of a run, so that what holds them may be a summary."""
    for value in values:
        if isinstance(value, dict) and any(_tells_of_a_run(name, expected) for name in value):
            return True
        if isinstance(value, dict | list) and _holds_runs(
            value.values() if isinstance(value, dict) else value, expected
        ):
            return True
    return False
