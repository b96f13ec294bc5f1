"""What a sheet holds beside its values: its extent, merged cells, formulas, and which cells are numbers.

The library that reads the values tells none of these, and asks for memory for every cell within the extent.
"""

from __future__ import annotations

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple
from zipfile import ZipFile

from lxml import etree

from chainrisk_bayes.errors import LimitError

MOST_CELLS = 20_000_000
MOST_CHARACTERS = 250_000_000
UNCALCULATED = "a formula that was never calculated"
_ADDRESS = re.compile(r"([A-Z]{1,3})(\d+)")
# A sum or the like of a range in one column, or of a column of an Excel table.
_SUMMARY = re.compile(r"(?:SUM|SUBTOTAL|AVERAGE|COUNT\w*)\((?:\d+[,;])?(?:([A-Z]+)\d+:\1\d+|\w*\[[^\[@]+\])[^()]*\)")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_ODS_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
_ODS_STRING = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}string-value"
_CALC_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"

type Element = etree._Element  # noqa: SLF001 (lxml documents it under this name)


class Cell(NamedTuple):
    """A place on a sheet, counted from 0."""

    row: int
    column: int

    @property
    def address(self) -> str:
        letters = ""
        rest = self.column + 1
        while rest:
            rest, letter = divmod(rest - 1, 26)
            letters = chr(ord("A") + letter) + letters
        return f"{letters}{self.row + 1}"


@dataclass
class Survey:
    """`broken` has the text of each formula's error, and `numbers` the rows of each column's stored numbers."""

    sheet: str
    last: Cell = Cell(0, 0)  # noqa: RUF009 (it is immutable)
    characters: int = 0  # Of text that is stored once, and copied into each cell that shows it.
    merged: list[tuple[Cell, Cell]] = field(default_factory=list)
    broken: dict[Cell, str] = field(default_factory=dict)
    summaries: list[Cell] = field(default_factory=list)
    numbers: defaultdict[int, array[int]] = field(default_factory=lambda: defaultdict(lambda: array("L")))

    @property
    def extent(self) -> int:
        """The number of cells from A1 to the last filled row and column."""
        return (self.last.row + 1) * (self.last.column + 1)

    def reach(self, row: int, column: int) -> None:
        """Extend the sheet to a filled cell."""
        if row > self.last.row or column > self.last.column:
            self.last = Cell(max(row, self.last.row), max(column, self.last.column))
            if self.extent > MOST_CELLS:
                raise LimitError(
                    f"with its cell {Cell(row, column).address}, the sheet {self.sheet!r} spans more than the limit of "
                    f"{MOST_CELLS:,} cells. Clear any stray cell, choose another `sheet`, or save the table as CSV."
                )

    def add_formula(self, cell: Cell, formula: str) -> None:
        summary = _SUMMARY.fullmatch(formula.replace("$", ""))
        if not summary:
            return
        letters = summary[1]
        is_of_own_column = _column(letters) == cell.column if letters else formula.startswith("SUBTOTAL")
        if is_of_own_column:
            self.summaries.append(cell)


def check_characters(surveys: Iterable[Survey]) -> None:
    if sum(survey.characters for survey in surveys) > MOST_CHARACTERS:
        raise LimitError(
            f"with each repeated text spelt out, its cells hold more than the limit of {MOST_CHARACTERS:,} characters. "
            "Remove the columns of long text, or save the table as CSV."
        )


@cache
def _column(letters: str) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def _elements(archive: ZipFile, member: str, *tags: str) -> Iterator[Element]:
    """Yield the elements with these tags, and forget each afterwards."""
    with archive.open(member) as file:
        for _, element in etree.iterparse(file, tag=tags, resolve_entities=False):
            yield element
            element.clear()
            if (previous := element.getprevious()) is not None:
                element.getparent().remove(previous)


def _text_length(element: Element) -> int:
    return sum(map(len, element.itertext()))


class Xlsx:
    """An Excel workbook. `visible` tells of each sheet whether it is shown."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        members = {PurePosixPath(member).name.lower(): member for member in archive.namelist()}
        links = _elements(archive, members["workbook.xml.rels"], "{*}Relationship")
        targets = {link.get("Id"): PurePosixPath(link.get("Target", "")) for link in links}
        shared = _elements(archive, members["sharedstrings.xml"], "{*}si") if "sharedstrings.xml" in members else ()
        self._shared_lengths = array("L", map(_text_length, shared))
        self._members: dict[str, str] = {}
        self.visible: dict[str, bool] = {}
        self.counts_from_1904 = False
        self._awaits_calculation = False
        for element in _elements(archive, members["workbook.xml"], "{*}sheet", "{*}workbookPr", "{*}calcPr"):
            self.counts_from_1904 |= element.get("date1904") in ("1", "true")
            self._awaits_calculation |= element.get("fullCalcOnLoad") in ("1", "true")
            link = next((value for name, value in element.items() if name.endswith("}id")), None)
            if link in targets and targets[link].parent.name == "worksheets":
                name = element.get("name", "")
                self._members[name] = "xl/" + str(targets[link]).lstrip("/").removeprefix("xl/")
                self.visible[name] = element.get("state", "visible") == "visible"

    def survey(self, sheet: str) -> Survey:
        survey = Survey(sheet)
        row = -1
        for element in _elements(self._archive, self._members[sheet], "{*}row", "{*}mergeCell"):
            if element.tag.endswith("row"):
                row = int(element.get("r", row + 2)) - 1
                self._add_row(survey, row, element)
            elif corners := _ADDRESS.findall(element.get("ref", "")):
                cells = [Cell(int(digits) - 1, _column(letters)) for letters, digits in corners]
                survey.merged.append((cells[0], cells[-1]))
        return survey

    def _add_row(self, survey: Survey, row: int, cells: Element) -> None:
        column = -1
        for cell in cells:
            address = cell.get("r")
            column = _column(address.rstrip("0123456789")) if address else column + 1
            if not len(cell):
                continue
            if address and int(address.lstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZ")) != row + 1:
                raise ValueError(f"the cell {address} stands in row {row + 1}")
            survey.reach(row, column)
            kind = cell.get("t", "n")
            if kind == "n":
                survey.numbers[column].append(row)
            elif kind == "s" and (number := cell.findtext("{*}v")):
                survey.characters += self._shared_lengths[int(number)]
            elif kind == "e":
                survey.broken[Cell(row, column)] = cell.findtext("{*}v") or "#VALUE!"
            if cell[0].tag.endswith("}f"):
                survey.add_formula(Cell(row, column), cell[0].text or "")
                if self._is_uncalculated(kind, cell.findtext("{*}v")):
                    survey.broken[Cell(row, column)] = UNCALCULATED

    def _is_uncalculated(self, kind: str, value: str | None) -> bool:
        """Programs that do not calculate store no value, or a 0 and the request to calculate on opening."""
        if kind == "str":
            return value is None
        return not value or (value == "0" and self._awaits_calculation)


class Ods:
    """An OpenDocument workbook, which has all its sheets in one part."""

    counts_from_1904 = False

    def __init__(self, archive: ZipFile) -> None:
        self._surveys: dict[str, Survey] = {}
        self.visible: dict[str, bool] = {}
        hidden_styles: set[str] = set()
        row = 0
        for element in _elements(archive, "content.xml", "{*}table-properties", f"{_ODS_TABLE}table-row"):
            if element.get(f"{_ODS_TABLE}display") == "false":
                hidden_styles.update(value for name, value in element.getparent().items() if name.endswith("}name"))
            for table in element.iterancestors(f"{_ODS_TABLE}table"):
                name = table.get(f"{_ODS_TABLE}name", "")
                if name not in self._surveys:
                    row = 0
                    self._surveys[name] = Survey(name)
                    self.visible[name] = table.get(f"{_ODS_TABLE}style-name") not in hidden_styles
                rows = range(row, row + _ods_count(element, "rows-repeated"))
                _add_ods_rows(self._surveys[name], rows, element)
                row = rows.stop
        check_characters(self._surveys.values())  # All its sheets are loaded, whichever is asked for.

    def survey(self, sheet: str) -> Survey:
        return self._surveys[sheet]


def _ods_count(element: Element, of: str) -> int:
    return int(element.get(f"{_ODS_TABLE}number-{of}", 1))


def _add_ods_rows(survey: Survey, rows: range, cells: Element) -> None:
    columns = range(0)
    for cell in cells:
        columns = range(columns.stop, columns.stop + _ods_count(cell, "columns-repeated"))
        kind = cell.get(_CALC_TYPE) or cell.get(_ODS_TYPE)
        formula = cell.get(f"{_ODS_TABLE}formula")
        if not (kind or formula):
            continue
        first = Cell(rows.start, columns.start)
        survey.reach(rows.stop - 1, columns.stop - 1)
        spaces = sum(int(run.get(f"{_ODS_TEXT}c", 1)) for run in cell.iter(f"{_ODS_TEXT}s"))
        length = _text_length(cell) + spaces + len(cell.get(_ODS_STRING, ""))
        survey.characters += length * len(rows) * len(columns)
        height, width = _ods_count(cell, "rows-spanned"), _ods_count(cell, "columns-spanned")
        if height * width > 1:
            survey.merged.append((first, Cell(first.row + height - 1, first.column + width - 1)))
        if formula:
            survey.add_formula(first, re.sub(r"^\w*:?=|[\[\].]", "", formula))
        if kind in (None, "error"):
            text = "".join(cell.itertext()).strip() if kind else UNCALCULATED
            survey.broken |= {Cell(row, column): text for row in rows for column in columns}
        elif kind == "float":
            for column in columns:
                survey.numbers[column].extend(rows)
