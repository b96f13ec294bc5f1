"""Opening JSON: records on lines, in an array, or under a key of one document."""

import codecs
import glob
import gzip
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TextIO

import msgspec
import polars as pl

from chainrisk_bayes.errors import LedgerError, LimitError, listed
from chainrisk_bayes.ledger.headers import DESCRIPTIVE, is_known
from chainrisk_bayes.ledger.json_fields import MOST_DEPTH, Fields, Record, TooDeep
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.ledger.tables import SourceTable

BATCH_CHARACTERS = 200_000
MOST_CHARACTERS = 250_000_000  # Of a line, or of a document that is not in lines.
ADVICE = "It must be valid JSON, with one record on each line or all in one array."
_SILENT_ON_RUNS = {*DESCRIPTIVE, "count", "case", "node", "step", "attempt"}
_SPACE = re.compile(r"[\s\ufeff]*")
_STRICT_LINES = msgspec.json.Decoder(dict)
# Python writes NaN for a missing number, and pandas for a missing value of any type.
_LENIENT = json.JSONDecoder(parse_constant=lambda word: None if word == "NaN" else float(word))


def open_json(path: Path, expected: Collection[str], rows_key: str | None, encoding: str) -> SourceTable:
    """Return a file's records as a table. `rows_key` names the list that holds them inside one document."""
    file = _JsonFile(path, encoding)
    fields = Fields(str(path), expected)
    with _refusing_deep_values(path):
        if file.is_in_lines():
            for batch in file.batches():
                fields.add(batch)
            if file.is_strict and fields.can_be_scanned:
                scan = pl.scan_ndjson(glob.escape(str(path)), schema=fields.schema())
                return replace(fields.table_of_scan(scan), advice=ADVICE)
            return fields.table_of_records(file.batches())
        records, rows_key = _records(path, file.documents(), expected, rows_key)
        fields.add(records)
        return replace(fields.table_of_records([records]), sheet=rows_key)


@contextmanager
def _refusing_deep_values(path: Path) -> Iterator[None]:
    try:
        yield
    except (RecursionError, TooDeep):
        raise LimitError(f"{path}: values nest deeper than the limit of {MOST_DEPTH}.") from None


class _JsonFile:
    """`is_strict` says whether all that was read so far is what polars can scan: JSON in UTF-8, a record to a line."""

    def __init__(self, path: Path, encoding: str) -> None:
        self._path = path
        self._encoding = encoding
        self.is_strict = codecs.lookup(encoding).name == "utf-8"

    def _open(self) -> TextIO:
        if self._path.suffix.lower() == ".gz":
            return gzip.open(self._path, "rt", encoding=self._encoding, newline="")
        return self._path.open(encoding=self._encoding, newline="")

    def is_in_lines(self) -> bool:
        """Whether a first line with a whole record has another after it."""
        with self._open() as file:
            lines = (self._within_limit(line) for line in iter(lambda: file.readline(MOST_CHARACTERS + 1), ""))
            filled = (text for line in lines if (text := line.strip("\ufeff \t\r\n")))
            first = next(filled, "")
            return first.startswith("{") and first.endswith("}") and any(filled)

    def batches(self) -> Iterator[list[Record]]:
        lines_before = 0
        with self._open() as file:
            while text := file.read(BATCH_CHARACTERS) + self._within_limit(file.readline(MOST_CHARACTERS + 1)):
                line_count = text.count("\n")
                try:
                    records = _STRICT_LINES.decode_lines(text)
                except msgspec.MsgspecError:
                    self.is_strict = False
                    records = _checked(self._path, self._values(text, lines_before))
                self.is_strict &= len(records) == line_count + (not text.endswith("\n"))
                lines_before += line_count
                yield records

    def documents(self) -> list[object]:
        with self._open() as file:
            pieces = []
            size = 0
            while size <= MOST_CHARACTERS and (piece := file.read(BATCH_CHARACTERS)):
                pieces.append(piece)
                size += len(piece)
        return self._values(self._within_limit("".join(pieces)), 0)

    def _within_limit(self, text: str) -> str:
        if len(text) > MOST_CHARACTERS:
            raise LimitError(
                f"{self._path}: one JSON document is over the limit of {MOST_CHARACTERS:,} characters. Write a record "
                "on each line."
            )
        return text

    def _values(self, text: str, lines_before: int) -> list[object]:
        values = []
        position = 0
        try:
            while (space := _SPACE.match(text, position)) and space.end() < len(text):
                value, position = _LENIENT.raw_decode(text, space.end())
                values.append(value)
        except json.JSONDecodeError as error:
            line = lines_before + error.lineno
            raise LedgerError(f"{self._path}, line {line}, cannot be read: {error.msg}. {ADVICE}") from error
        except ValueError as error:  # Python's own limit on the digits of a number.
            raise LedgerError(f"{self._path} cannot be read: {str(error).split(';')[0]}.") from error
        return values


def _checked(path: Path, values: Iterable[object]) -> list[Record]:
    records = []
    for value in values:
        if not isinstance(value, dict):
            raise LedgerError(f"{path} holds {json.dumps(value)[:40]} in place of a record with named fields. {ADVICE}")
        records.append(value)
    return records


def _records(
    path: Path, documents: Sequence[object], expected: Collection[str], rows_key: str | None
) -> tuple[list[Record], str | None]:
    """Return the records of a file that is not in lines, and their key if they lie under one."""
    if len(documents) != 1 or not isinstance(document := documents[0], dict):
        return _checked(
            path, chain.from_iterable(each if isinstance(each, list) else [each] for each in documents)
        ), None
    lists = dict(_lists_of_records(document))
    if rows_key in lists:
        return lists[rows_key], rows_key
    if not lists:
        return _from_columns(document) or [document], None
    own = {name for name in _names(document) if _tells_of_a_run(name, expected)}
    if own and all(own.isdisjoint(_names(records[0])) for records in lists.values()):
        return [document], None  # One run, with a list such as its messages.
    longest_first = sorted(lists, key=lambda name: -len(lists[name]))
    places = listed(f"{name!r} ({len(lists[name]):,})" for name in longest_first)
    raise LedgerError(
        f"{path} is one JSON document, whose rows seem to lie under {places}. Name their key with `sheet`."
    )


def _lists_of_records(record: Record, prefix: str = "") -> Iterator[tuple[str, list[Record]]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _lists_of_records(value, f"{prefix}{name}.")
        elif isinstance(value, list) and set(map(type, value)) == {dict}:
            yield f"{prefix}{name}", value


def _names(record: Record, prefix: str = "") -> Iterator[str]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _names(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            yield f"{prefix}{name}"


def _tells_of_a_run(name: str, expected: Collection[str]) -> bool:
    return fold(name) in expected or (is_known(name) and fold(name) not in _SILENT_ON_RUNS)


def _from_columns(document: Record) -> list[Record] | None:
    """Return the rows of a document of columns: lists of one length, or cells by row number as pandas writes them."""
    columns = []
    for cells in document.values():
        if isinstance(cells, dict) and all(map(str.isdecimal, cells)):
            columns.append(cells)
        elif isinstance(cells, list):
            columns.append(dict(enumerate(cells)))
        else:
            return None
    if not columns or any(cells.keys() != columns[0].keys() for cells in columns):
        return None
    return [{name: cells[row] for name, cells in zip(document, columns, strict=True)} for row in columns[0]]
