"""Opening CSV and other delimited text: its encoding, its separator and the line of its header."""

import csv
import gzip
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TextIO

import polars as pl

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.headers import HEAD_ROWS, find_header
from chainrisk_bayes.ledger.tables import SourceTable, check_width, key, sheet_table

SEPARATORS = ",;\t|"
HEAD_CHARACTERS = 4_000_000
UTF_8 = ("utf-8", "utf8", "utf-8-sig")
ADVICE = (
    "Look for a quote that is not closed, a row with more cells than the header, or an `encoding` other than UTF-8. "
    'A cell that holds the separator or a quote needs quotes around it, as in "1,000" and "5"" disk".'
)


class _Layout(NamedTuple):
    """What the first lines look like under one separator."""

    separator: str
    header_line: int
    known_names: int
    width: int


def checked_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise LedgerError(f"{encoding!r} is no known encoding. Usual ones are utf-8, cp1252 and utf-16.") from None
    return encoding


def open_delimited(path: Path, expected: Collection[str], encoding: str) -> SourceTable:
    """Return a text file as a table whose cells are all text."""
    lines = _first_lines(path, checked_encoding(encoding))
    if not any(line.strip() for line in lines):
        raise LedgerError(f"{path} is empty.")
    layouts = [_layout(lines, separator, expected) for separator in SEPARATORS]
    layout = max(layouts, key=lambda layout: (layout.known_names, layout.width))
    headers = _headers(path, lines[layout.header_line :], layout.separator)
    frame = pl.scan_csv(
        _in_utf_8(path, encoding),
        separator=layout.separator,
        has_header=False,
        missing_columns="insert",
        skip_lines=layout.header_line,
        schema={key(position): pl.String for position in range(len(headers))},
        eol_char="\r" if lines[layout.header_line].endswith("\r") else "\n",
        glob=False,
    )
    table = sheet_table(str(path), headers, frame, layout.header_line + 1)
    return replace(table, decimal_point=layout.separator == ",", advice=ADVICE)


def _open(path: Path, encoding: str) -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding, newline="")
    return path.open(encoding=encoding, newline="")


def _in_utf_8(path: Path, encoding: str) -> Path | bytes:
    """Return the file in the only encoding that polars scans."""
    if encoding.lower().replace("_", "-") in UTF_8:
        return path
    with _open(path, encoding) as file:
        return file.read().encode()


def _first_lines(path: Path, encoding: str) -> list[str]:
    """Return about `HEAD_ROWS` lines, not counting comments, and about `HEAD_CHARACTERS` at most."""
    lines = []
    budget = HEAD_CHARACTERS
    with _open(path, encoding) as file:
        while budget > 0 and (line := file.readline(HEAD_CHARACTERS)):
            lines.append(line.removeprefix("\ufeff"))
            is_comment = line.lstrip('"').startswith("#")
            budget -= len(line) if is_comment else max(len(line), HEAD_CHARACTERS // HEAD_ROWS)
    return lines


def _layout(lines: Sequence[str], separator: str, expected: Collection[str]) -> _Layout:
    # Line by line, since a title may hold an unmatched quote.
    rows = [_cells(line, separator) for line in lines]
    header = find_header(rows, expected)
    return _Layout(separator, header.position, header.known_names, len(rows[header.position]))


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # A cell longer than the csv module takes is no header.
        return []


def _headers(path: Path, lines: Sequence[str], separator: str) -> list[str]:
    """Return the cells of the first line, and an empty header for each separator that only ends later lines."""
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    headers = next(rows)
    check_width(str(path), len(headers))
    overhangs = (row[len(headers) :] for row in rows)
    unnamed = max((len(cells) for cells in overhangs if not any(cells)), default=0)
    return headers + [""] * unnamed
