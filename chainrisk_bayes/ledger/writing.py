"""Writing tables so that users' text stays text in a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from math import isfinite, isnan
from typing import IO, TYPE_CHECKING

import pandas as pd
import polars as pl

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.guard.outputs import Content, Output
from chainrisk_bayes.ledger.forks import check_polars_can_run
from chainrisk_bayes.ledger.frames import from_pandas
from chainrisk_bayes.ledger.spelling import CELL_START, FORMULA_SIGN
from chainrisk_bayes.ledger.tables import key

if TYPE_CHECKING:
    from xlsxwriter import Workbook
    from xlsxwriter.worksheet import Worksheet

FORMATS = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl")
SIMULATED = Content("simulated ledger", FORMATS)
IMPORTED = Content("imported ledger", FORMATS)
REDUCED = Content("reduced ledger", FORMATS)
SHEET_ROWS = 1_048_576
SHEET_COLUMNS = 16_384
CELL_CHARACTERS = 32_767
FORMULA = CELL_START + FORMULA_SIGN

type Frame = pd.DataFrame | pl.DataFrame


def write_table(
    frame: Frame, output: Output, *, comments: Sequence[str] = (), metadata: dict[str, str] | None = None
) -> None:
    """Write a frame's columns, not its index, in the format that the path ends in.

    `comments` go above the header of a CSV or TSV file, and `metadata` into a Parquet file.
    """
    if output.ending == ".xlsx":
        write_workbook({"table": frame}, output)
        return
    table = _polars(frame)
    if output.ending == ".parquet":
        packed = io.BytesIO()  # On a file, polars reports a full disk as a fault of the data.
        table.write_parquet(packed, metadata=metadata)
        output.write(packed.getvalue())
        return
    with output.opened() as file:
        if output.ending == ".jsonl":
            table.write_ndjson(file)
        else:
            write_text(table, file, "," if output.ending == ".csv" else "\t", comments)


def _polars(frame: Frame) -> pl.DataFrame:
    check_polars_can_run()
    if isinstance(frame, pl.DataFrame):
        return frame
    return pl.DataFrame({str(header): from_pandas(cells) for header, cells in frame.infer_objects().items()})


def write_text(table: pl.DataFrame, file: IO[bytes], separator: str, comments: Sequence[str]) -> None:
    """Write delimited text, with an apostrophe before all that a spreadsheet would take for a formula."""
    check_polars_can_run()
    head = io.StringIO()
    lines = csv.writer(head, delimiter=separator, lineterminator="\n")
    for comment in comments:
        one_line = " ".join(comment.split())
        lines.writerow([_escaped(f"# {one_line}")])
    lines.writerow(map(_escaped, table.columns))
    file.write(head.getvalue().encode())
    file.flush()
    body = pl.DataFrame([_escaped_cells(cells) for cells in table])
    body.write_csv(file, separator=separator, include_header=False)


def _escaped(text: str) -> str:
    return re.sub(FORMULA, r"\1'\2", text)


def _escaped_cells(cells: pl.Series) -> pl.Series:
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    return cells.cast(pl.String).str.replace_all(FORMULA, "${1}'${2}")


def write_workbook(frames: Mapping[str, Frame], output: Output) -> None:
    """Write each frame as a sheet, under its title."""
    import xlsxwriter

    tables = {title: _polars(frame) for title, frame in frames.items()}
    for title, table in tables.items():
        if table.height >= SHEET_ROWS or table.width > SHEET_COLUMNS:
            raise LimitError(
                f"{output.path}: {title} has {table.height:,} rows and {table.width:,} columns, and a sheet holds "
                f"{SHEET_ROWS - 1:,} and {SHEET_COLUMNS:,}. Write CSV or Parquet."
            )
    packed = io.BytesIO()
    with xlsxwriter.Workbook(packed, {"remove_timezone": True, "in_memory": True}) as book:
        for title, table in tables.items():
            _add_sheet(book, title, table)
    output.write(packed.getvalue())


def _add_sheet(book: "Workbook", title: str, table: pl.DataFrame) -> None:
    sheet = book.add_worksheet(_sheet_name(book, title))
    sheet.add_write_handler(str, _write_string)
    sheet.add_write_handler(float, _write_float)
    # The header stands outside polars' table, which is left unwritten if two headers differ only in letter case.
    sheet.write_row(0, 0, table.columns, book.add_format({"bold": True}))
    body = pl.DataFrame({key(position): _sheet_cells(cells) for position, cells in enumerate(table)})
    body.write_excel(
        book,
        sheet,
        position="A2",
        include_header=False,
        freeze_panes="A2",
        column_formats={pl.selectors.numeric(): "General"},  # The default shows a rare event's chance as 0.000.
    )
    for position, cells in enumerate(table):
        sheet.set_column(position, position, _column_width(cells))


def _sheet_cells(cells: pl.Series) -> pl.Series:
    """Return a column as it is if a sheet has cells of its type, and else as text."""
    if (
        cells.dtype.is_integer()
        or cells.dtype.is_float()
        or cells.dtype in (pl.String, pl.Boolean, pl.Date, pl.Datetime)
    ):
        return cells
    return pl.Series([None if cell is None else str(cell) for cell in cells.to_list()], dtype=pl.String)


def _write_string(sheet: "Worksheet", row: int, column: int, text: str, *style: object) -> int:
    """Write text as text, never as a formula or a link, and never cut short."""
    if len(text) > CELL_CHARACTERS:
        raise LimitError(f"Row {row + 1} has text longer than the {CELL_CHARACTERS:,} characters that a cell holds.")
    return sheet.write_string(row, column, text, *style)


def _write_float(sheet: "Worksheet", row: int, column: int, number: float, *style: object) -> int:
    """Write a number. A sheet has no infinity, which becomes text, and no NaN, which is left out."""
    if isfinite(number):
        return sheet.write_number(row, column, number, *style)
    if isnan(number):
        return sheet.write_blank(row, column, None)
    return sheet.write_string(row, column, str(number))


def _column_width(cells: pl.Series) -> int:
    texts = [cells.name, *map(str, cells.head(200).drop_nulls())]
    return min(max(map(len, texts)) + 2, 90)


def _sheet_name(book: "Workbook", title: str) -> str:
    """Return a name that Excel allows, and that no sheet of the book has yet."""
    taken = {sheet.name.casefold() for sheet in book.worksheets()}
    stem = re.sub(r"[\[\]:*?/\\]", " ", title)[:31].strip("' ") or "sheet"
    name = stem
    number = 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem[:26]} {number}"
    return name
