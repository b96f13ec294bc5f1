"""Opening JSON: records on lines, in an array, or under a key of one document."""

import codecs
import glob
import gzip
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import msgspec
import polars as pl

from chainrisk_bayes.errors import LedgerError, LimitError
from chainrisk_bayes.ledger.json_fields import MOST_DEPTH, Fields, Record, TooDeep
from chainrisk_bayes.ledger.json_rows import ADVICE, checked_records, find_rows, tables_in
from chainrisk_bayes.ledger.tables import SourceTable

BATCH_CHARACTERS = 200_000
MOST_CHARACTERS = 250_000_000  # Of a line, or of a document that is not in lines.
_SPACE = re.compile(r"[\s\ufeff]*")
_STRICT_LINES = msgspec.json.Decoder(dict)
# Python writes NaN for a missing number, and pandas for a missing value of any type.
_LENIENT = json.JSONDecoder(parse_constant=lambda word: None if word == "NaN" else float(word))


def open_json(path: Path, expected: Collection[str], rows_key: str | None, encoding: str) -> SourceTable:
    """Return a file's records as a table. `rows_key` names the list that holds them inside one document."""
    file = _JsonFile(path, encoding)
    fields = Fields(str(path), expected)
    with _refusing_deep_values(path):
        if file.is_in_lines() and not _has_rows_in_each_line(file, expected, rows_key):
            file.add_lines_to(fields)
            if file.is_strict and fields.can_be_scanned:
                scan = pl.scan_ndjson(glob.escape(str(path)), schema=fields.schema())
                return replace(fields.table_of_scan(scan), advice=ADVICE)
            return fields.table_of_records(file.batches())
        records, rows_key = find_rows(path, file.documents(), expected, rows_key)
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
        return (self._records(text, lines_before) for text, lines_before in self._pieces())

    def add_lines_to(self, fields: Fields) -> None:
        """Add all records. Those like the ones before are only checked, which is several times faster."""
        usual = None
        for text, lines_before in self._pieces():
            if usual is not None:
                with suppress(msgspec.MsgspecError):
                    record_count = len(usual.decode_lines(text))
                    self._check_one_to_a_line(text, record_count)
                    fields.record_count += record_count
                    continue
            fields.add(self._records(text, lines_before))
            usual = fields.decoder() if self.is_strict else None

    def _pieces(self) -> Iterator[tuple[str, int]]:
        """Yield whole lines, and how many came before them."""
        lines_before = 0
        with self._open() as file:
            while text := file.read(BATCH_CHARACTERS) + self._within_limit(file.readline(MOST_CHARACTERS + 1)):
                yield text, lines_before
                lines_before += text.count("\n")

    def _records(self, text: str, lines_before: int) -> list[Record]:
        try:
            records = _STRICT_LINES.decode_lines(text)
        except msgspec.MsgspecError:
            self.is_strict = False
            return checked_records(self._path, self._values(text, lines_before))
        self._check_one_to_a_line(text, len(records))
        return records

    def _check_one_to_a_line(self, text: str, record_count: int) -> None:
        self.is_strict &= record_count == text.count("\n") + (not text.endswith("\n"))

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


def _has_rows_in_each_line(file: _JsonFile, expected: Collection[str], rows_key: str | None) -> bool:
    if rows_key is None:
        return False
    return any(rows_key in tables_in(record, expected, rows_key) for record in next(file.batches()))
