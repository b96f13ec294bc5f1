"""Opening CSV and other delimited text: its encoding, its separator and the line of its header."""

import codecs
import csv
import gzip
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import polars as pl

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.headers import HEAD_ROWS, find_header
from chainrisk_bayes.ledger.quotes import Text, quotes_cells, respellings, row_pattern, stray_quote
from chainrisk_bayes.ledger.tables import SourceTable, check_width, key, reading, sheet_table

SEPARATORS = ",;\t|"
HEAD_CHARACTERS = 4_000_000
HEADER_LINES = 20  # The line breaks that a header may hold.
CHUNK_BYTES = 2**20
DECIMAL_COMMA = re.compile(r"-?\d+,(\d\d?|\d{4,})|-?0,\d+")
DECIMAL_POINT = re.compile(r"-?0\.\d{2,}|-?\d+\.\d{5,}")  # No day, and hardly a version.
UTF_8 = ("utf-8", "utf8", "utf-8-sig")
UNDECODED = re.compile("[\udc80-\udcff]")  # What "surrogateescape" makes of a byte that is not UTF-8.
QUOTING = 'A cell that holds the separator or a quote needs quotes around it, as in "1,000" and "5"" disk".'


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
    lines = _first_lines(path, encoding)
    if not any(line.strip() for line in lines):
        raise LedgerError(f"{path} is empty.")
    layouts = [_layout(lines, separator, expected) for separator in SEPARATORS]
    layout = max(layouts, key=lambda layout: (layout.known_names, layout.width))
    headers, *head = _first_rows(path, lines[layout.header_line :], layout.separator)
    line_end = "\r" if lines[layout.header_line].endswith("\r") else "\n"
    text = Text(_in_utf_8(path, encoding), layout.separator, line_end, layout.header_line, len(headers))
    with reading(str(path), partial(_fault, text, '"')):
        source, quote = _quoting(path, text)
    frame = pl.scan_csv(
        source,
        separator=layout.separator,
        quote_char=quote,
        has_header=False,
        missing_columns="insert",
        skip_lines=layout.header_line,
        schema={key(position): pl.String for position in range(len(headers))},
        eol_char=line_end,
        glob=False,
    )
    table = sheet_table(str(path), headers, frame, layout.header_line + 1, head, expected)
    advice = partial(_fault, text._replace(source=source), quote)
    return replace(table, decimal_sign=_usual_sign(layout.separator, head), advice=advice)


def _fault(text: Text, quote: str | None, complaint: str) -> str:
    """Say which line polars has refused, since its `complaint` does not."""
    if fault := _undecodable_line(text.source):
        return fault
    with _open(text.source, "utf-8-sig") as file, suppress(csv.Error):
        rows = csv.reader(islice(file, text.skipped, None), delimiter=text.separator, quotechar=quote)
        for row in rows:
            if len(row) > text.width:
                return f"line {text.skipped + rows.line_num} has more cells than the header. {QUOTING}"
    return f"{complaint}. Look for a quote that is not closed, or a row with more cells than the header. {QUOTING}"


def _undecodable_line(source: Path | bytes) -> str | None:
    with io.TextIOWrapper(_binary(source), "utf-8", "surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if UNDECODED.search(line):
                return (
                    f"line {number} is not in UTF-8. Save the file as UTF-8, or name its `encoding`, as in "
                    "encoding='cp1252'."
                )
    return None


@contextmanager
def naming_undecodable_line(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        if error.encoding == "utf-8" and (fault := _undecodable_line(path)):
            raise LedgerError(f"{path} cannot be read: {fault}") from error
        raise


def _usual_sign(separator: str, head: Sequence[Sequence[str]]) -> str:
    """Return the decimal sign that goes with the separator, unless cells of any column speak against it."""
    cells = [cell for row in head for cell in row]
    has_comma = any(map(DECIMAL_COMMA.fullmatch, cells))
    if separator == ",":
        return "" if has_comma else "."
    if has_comma or (separator == ";" and not any(map(DECIMAL_POINT.fullmatch, cells))):
        return ","
    return ""


def _quoting(path: Path, text: Text) -> tuple[Path | bytes, str | None]:
    """Return the text to scan, and the character that quotes its cells, if one does."""
    with _binary(text.source) as file:
        has_quotes = any(b'"' in chunk for chunk in iter(lambda: file.read(CHUNK_BYTES), b""))
    line = stray_quote(str(path), text) if has_quotes else None
    if line is None:
        return text.source, '"'
    if not quotes_cells(text):
        return text.source, None
    with _binary(text.source) as file:
        content = file.read()
    for respelt in respellings(content, text.separator):
        if stray_quote(str(path), text._replace(source=respelt)) is None:
            return respelt, '"'
    raise LedgerError(
        f"{path} cannot be read: line {line} has a quote that is not closed, or that stands inside a cell. A cell "
        'that holds a quote needs quotes around it and its own doubled, as in "5"" disk".'
    )


def _binary(source: Path | bytes) -> io.BufferedReader | io.BytesIO | gzip.GzipFile:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    return gzip.open(source) if source.suffix.lower() == ".gz" else source.open("rb")


def encoding_of(path: Path, named: str) -> str:
    """Return the encoding that the file's byte-order mark states, or else the `named` one."""
    with _binary(path) as file:
        start = file.read(4)
    shown = json.detect_encoding(start)
    if shown in ("utf-8-sig", "utf-16", "utf-32"):
        return shown
    is_text = start.decode(shown, "replace").strip().isprintable()
    if shown not in ("utf-8", codecs.lookup(checked_encoding(named)).name) and is_text:
        raise LedgerError(
            f"{path} seems to be in {shown.upper()} with no byte-order mark. Save it as UTF-8, or name its `encoding`: "
            f"encoding={shown!r}."
        )
    return named


def _open(source: Path | bytes, encoding: str) -> TextIO:
    return io.TextIOWrapper(_binary(source), encoding, newline="")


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
    rows = [_cells(record, separator) for record in _records(lines, separator)]
    header = find_header(rows, expected)
    return _Layout(separator, header.position, header.known_names, len(rows[header.position]))


def _records(lines: Sequence[str], separator: str) -> list[str]:
    """Return the lines, with a row that holds line breaks joined in its first. A title may hold an unmatched quote."""
    records = list(lines)
    odd = [number for number, line in enumerate(lines) if line.count('"') % 2]
    row = re.compile(row_pattern(separator))
    for first in odd:
        joined = records[first]
        for last in range(first + 1, min(first + HEADER_LINES, len(lines)) if joined else 0):
            joined += lines[last]
            if joined.count('"') % 2 == 0:
                if row.match(joined.rstrip("\r\n")):
                    records[first : last + 1] = [joined] + [""] * (last - first)
                break
    return records


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # A cell longer than the csv module takes is no header.
        return []


def _first_rows(path: Path, lines: Sequence[str], separator: str) -> list[list[str]]:
    """Return the header and the rows under it. It gets an empty cell for each separator that only ends later lines."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    headers = next(reader)
    rows = []
    with suppress(csv.Error):  # A cell longer than the csv module takes, such as a transcript, only ends this look.
        for row in reader:
            rows.append(row)
    check_width(str(path), len(headers))
    overhangs = (row[len(headers) :] for row in rows)
    unnamed = max((len(cells) for cells in overhangs if not any(cells)), default=0)
    return [headers + [""] * unnamed, *(row[: len(headers)] for row in rows)]
