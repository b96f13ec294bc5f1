"""Writing tables so that users' text stays text in a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from math import isfinite
from pathlib import Path
from typing import IO, Any

import pandas as pd
import polars as pl

from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.files import PathLike, replacing
from chainrisk_bayes.ledger.frames import from_pandas

FORMATS = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl")
SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767
# A spreadsheet may split on another separator than the file's, so a formula can also start after one of those.
FORMULA = r"(^\s*|[;\t\r\n]\s*)([=+\-@])"

type Frame = pd.DataFrame | pl.DataFrame


def write_table(frame: Frame, path: PathLike, *, comments: Sequence[str] = ()) -> None:
    """Write a frame's columns, not its index, in the format that the path ends in.

    `comments` go above the header of a CSV or TSV file.
    """
    kind = table_format(path)
    if kind == ".xlsx":
        write_sheets({"table": frame}, path)
        return
    table = _polars(frame)
    with replacing(path) as scratch:
        if kind == ".parquet":
            table.write_parquet(scratch)
        elif kind == ".jsonl":
            table.write_ndjson(scratch)
        else:
            with scratch.open("wb") as file:
                write_text(table, file, "," if kind == ".csv" else "\t", comments)


def table_format(path: PathLike) -> str:
    if (kind := Path(path).suffix.lower()) not in FORMATS:
        raise ChainRiskError(
            f"{path}: a table cannot be written as {kind or 'a file with no ending'}. Use {listed(FORMATS)}."
        )
    return kind


def _polars(frame: Frame) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame):
        return frame
    frame = frame.infer_objects()
    return pl.DataFrame({str(header): from_pandas(frame.iloc[:, n]) for n, header in enumerate(frame.columns)})


def write_text(table: pl.DataFrame, file: IO[bytes], separator: str, comments: Sequence[str]) -> None:
    def safe(text: str) -> str:
        return re.sub(FORMULA, r"\1'\2", text)

    head = io.StringIO()
    lines = csv.writer(head, delimiter=separator, lineterminator="\n")
    lines.writerows([safe(f"# {' '.join(comment.split())}")] for comment in comments)
    lines.writerow(map(safe, table.columns))
    columns = [
        cells.cast(pl.String).str.replace_all(FORMULA, "${1}'${2}")
        if cells.dtype in (pl.String, pl.Categorical, pl.Enum)
        else cells
        for cells in table
    ]
    file.write(head.getvalue().encode())
    file.flush()
    pl.DataFrame(columns).write_csv(file, separator=separator, include_header=False)


def write_sheets(sheets: Mapping[str, Frame], path: PathLike) -> None:
    """Write a workbook with a sheet for each frame."""
    import xlsxwriter

    if Path(path).suffix.lower() != ".xlsx":
        raise ChainRiskError(f"{path}: several sheets need a workbook. End the name in .xlsx.")
    tables = {title: _polars(frame) for title, frame in sheets.items()}
    for title, table in tables.items():
        if table.height >= SHEET_ROWS or table.width > SHEET_COLUMNS:
            raise LimitError(
                f"{path}: {title} has {table.height:,} rows and {table.width:,} columns, and a sheet holds "
                f"{SHEET_ROWS - 1:,} and {SHEET_COLUMNS:,}. Write CSV or Parquet."
            )
    options = {"constant_memory": True, "remove_timezone": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with replacing(path) as scratch, xlsxwriter.Workbook(scratch, options) as book:
        bold, taken = book.add_format({"bold": True}), set[str]()
        for title, table in tables.items():
            sheet = book.add_worksheet(_sheet_name(title, taken))
            sheet.freeze_panes(1, 0)
            for column, cells in enumerate(table):
                longest = max((len(str(cell)) for cell in cells.head(200) if cell is not None), default=0)
                sheet.set_column(column, column, min(max(longest, len(cells.name)) + 2, 90))
                sheet.write_string(0, column, cells.name, bold)
            for row, values in enumerate(table.iter_rows(), 1):
                for column, value in enumerate(values):
                    _write_cell(sheet, row, column, value)


def _write_cell(sheet: Any, row: int, column: int, value: Any) -> None:
    if value is None or value != value:
        return
    if isinstance(value, bool | date | datetime) or (isinstance(value, int | float) and isfinite(value)):
        sheet.write(row, column, value)
    elif len(str(value)) > CELL_CHARACTERS:
        raise LimitError(f"Row {row + 1} has text longer than the {CELL_CHARACTERS:,} characters that a cell holds.")
    else:
        sheet.write_string(row, column, str(value))


def _sheet_name(title: str, taken: set[str]) -> str:
    stem = re.sub(r"[\[\]:*?/\\]", " ", title)[:31].strip("' ") or "sheet"
    name, number = stem, 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem[:26]} {number}"
    taken.add(name.casefold())
    return name
