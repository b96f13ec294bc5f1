"""Opening a workbook: the sheet that holds the ledger, its header, and its cells as their user sees them."""

import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from lxml import etree

from chainrisk_bayes.errors import LedgerError, LimitError, listed, suggest
from chainrisk_bayes.ledger.cells import are_rounded
from chainrisk_bayes.ledger.headers import HEAD_ROWS, HeaderRow, find_header, is_known, split
from chainrisk_bayes.ledger.mapping import Part
from chainrisk_bayes.ledger.sheet_survey import MOST_CELLS, UNCALCULATED, Cell, Ods, Survey, Xlsx, check_characters
from chainrisk_bayes.ledger.spelling import Vocabulary, fold, is_skipped
from chainrisk_bayes.ledger.tables import SourceTable, key, sheet_table, unmistakable

MOST_UNPACKED_BYTES = 1_000_000_000
DAYS_OF_DATES = (20_000, 80_000)  # From 1954 to 2119.
NO_DURATION = datetime(1899, 12, 31)  # A cell such as 0:01:30 comes as so long after this, or after 1904 began.


class _Sheet(NamedTuple):
    """A sheet's cells as text, from its first row. Each column is named by its number on the sheet."""

    cells: pl.DataFrame
    survey: Survey
    header: HeaderRow


def open_workbook(path: Path, expected: Collection[str], sheet: str | None) -> SourceTable:
    """Return the named sheet, or else the only visible one with a ledger's header."""
    import fastexcel

    try:
        with zipfile.ZipFile(path) as archive:
            book = _book(archive)
            surveys = _surveys(book, _sheets_to_open(path, book.visible, sheet))
        reader = fastexcel.read_excel(path)
        sheets = {}
        for survey in surveys:
            values = reader.load_sheet(survey.sheet, header_row=None, skip_rows=0, dtypes="string")
            cells = _placed(values.to_polars(), [column.absolute_index for column in values.selected_columns], survey)
            if cells.width:
                header = find_header(cells.head(HEAD_ROWS).fill_null("").rows(), expected)
                sheets[survey.sheet] = _Sheet(cells, survey, header)
    except LimitError as error:
        raise LimitError(f"{path}: {error}") from None
    except LedgerError:
        raise
    except (fastexcel.FastExcelError, zipfile.BadZipFile, etree.XMLSyntaxError, LookupError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise LedgerError(
            f"{path} cannot be read as a workbook: {cause}. Save it again as .xlsx, with no password."
        ) from error
    table = _table(path, sheets[_ledger_sheet(path, sheets, book.visible)], expected)
    return replace(table, day_zero=datetime(1904, 1, 1) if book.counts_from_1904 else datetime(1899, 12, 30))


def _book(archive: zipfile.ZipFile) -> Xlsx | Ods:
    if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
        raise LimitError(f"unpacked, it is over the limit of {MOST_UNPACKED_BYTES:,} bytes. Save the table as CSV.")
    return Ods(archive) if "content.xml" in archive.namelist() else Xlsx(archive)


def _sheets_to_open(path: Path, visible: Mapping[str, bool], sheet: str | None) -> list[str]:
    if sheet is None:
        return [name for name in visible if visible[name]]
    chosen = Vocabulary(visible).find(str(sheet))
    if chosen is None:
        raise LedgerError(f"{path} has no sheet {sheet!r}. {suggest(sheet, list(visible))}")
    return [chosen]


def _surveys(book: Xlsx | Ods, sheets: Iterable[str]) -> list[Survey]:
    surveys = []
    extent = 0
    for sheet in sheets:
        surveys.append(book.survey(sheet))
        extent += surveys[-1].extent
        if extent > MOST_CELLS:
            raise LimitError(f"its sheets span more than the limit of {MOST_CELLS:,} cells. Choose one with `sheet`.")
    check_characters(surveys)
    return surveys


def _placed(values: pl.DataFrame, numbers: Sequence[int], survey: Survey) -> pl.DataFrame:
    """Return the columns that hold anything, with the text of each broken formula in its cell."""
    height = max(values.height, survey.last.row + 1)
    columns = {
        number: cells.extend_constant(None, height - values.height)
        for number, cells in zip(numbers, values, strict=True)
        if cells.count()
    }
    broken: dict[int, dict[int, str]] = {}
    for cell, text in survey.broken.items():
        broken.setdefault(cell.column, {})[cell.row] = text
    for column, texts in broken.items():
        cells = columns.get(column, pl.Series(dtype=pl.String).clear(height))
        columns[column] = cells.scatter(list(texts), list(texts.values()))
    return pl.DataFrame({str(column): columns[column] for column in sorted(columns)})


def _ledger_sheet(path: Path, sheets: Mapping[str, _Sheet], visible: Mapping[str, bool]) -> str:
    if not sheets:
        hidden = [repr(name) for name in visible if not visible[name]]
        advice = f" To read a hidden sheet, name it with `sheet`: {listed(hidden)}." if hidden else ""
        raise LedgerError(f"{path} is empty.{advice}")
    tallest = max(sheet.cells.height for sheet in sheets.values())
    candidates = [name for name, sheet in sheets.items() if _heads_a_ledger(sheet.header)]
    advice = "" if candidates else " None has a ledger's headers, so also say with `columns` what yours mean."
    if all(_may_list_choices(sheets[name], tallest) for name in candidates):
        candidates = list(sheets)
    if len(candidates) > 1:
        names = listed(map(repr, candidates))
        raise LedgerError(f"{path} has tables on the sheets {names}. Choose one with `sheet`.{advice}")
    return candidates[0]


def _heads_a_ledger(header: HeaderRow) -> bool:
    # A sheet that explains the columns has their names down its side, one to a row.
    if header.known_names == 1:
        return header.position == 0
    return header.known_names > 1


def _may_list_choices(sheet: _Sheet, tallest: int) -> bool:
    """Whether it may only feed the drop-down lists of a longer sheet."""
    is_short = sheet.cells.height < tallest
    return is_short and sheet.header.known_names == 1 and all(c.drop_nulls().is_unique().all() for c in sheet.cells)


def _table(path: Path, sheet: _Sheet, expected: Collection[str]) -> SourceTable:
    survey = sheet.survey
    start, headers = _headers(sheet, expected)
    # A remark beside the table makes no row.
    width = max((number for number, header in enumerate(headers, 1) if header), default=len(headers))
    headers = headers[:width]
    cells = sheet.cells[:, :width]
    cells = _unmerged(cells, _without_headings(cells, [ends for ends in survey.merged if ends[0].row > start]))
    keys = {int(column): key(position) for position, column in enumerate(cells.columns)}
    titled = {column for column, header in zip(keys, headers, strict=True) if header}
    for cell in survey.summaries:
        if cell.row > start and cell.column in titled:
            raise LedgerError(
                f"{path}, row {cell.row + 1}: a row of totals would be counted as data, for {cell.address} sums up its "
                "column. Remove it."
            )
    texts = {}
    types = {}
    for column, name in keys.items():
        is_number = np.zeros(cells.height, bool)
        is_number[np.asarray(survey.numbers[column], int)] = True
        text = texts[name] = cells[str(column)].slice(start)
        if dtype := _number_type(text.slice(1), is_number[start + 1 :]):
            types[name] = dtype
        else:
            texts[name] = unmistakable(text).zip_with(pl.Series(is_number[start:]), text)
    head = cells.slice(start + 1, HEAD_ROWS).fill_null("").rows()
    table = sheet_table(str(path), headers, pl.LazyFrame(texts), start + 1, head, expected)
    assert isinstance(table.frame, pl.LazyFrame)
    # Not strict, since polars may cast the header before it leaves that row out.
    typed = table.frame.with_columns(pl.col(name).cast(dtype, strict=False) for name, dtype in types.items())
    return replace(table, frame=typed, sheet=survey.sheet, broken=_broken_columns(survey, start, keys))


def _headers(sheet: _Sheet, expected: Collection[str]) -> tuple[int, Sequence[str]]:
    """Return the header and its last row. It has two where a node's name is merged above those of its facts."""
    position = sheet.header.position
    headers = [cell or "" for cell in sheet.cells.row(position)]
    known = {header for header in headers if is_known(header) or fold(header) in expected}
    for top in (position, position - 1):
        merged = [(first, last) for first, last in sheet.survey.merged if first.row == top]
        if not merged or top + 1 >= sheet.cells.height:
            continue
        rows = _unmerged(sheet.cells.head(top + 2), merged).tail(2)
        joined = [".".join(dict.fromkeys(cells.drop_nulls())) for cells in rows]
        if known < {header for header in joined if is_known(header) or fold(header) in expected}:
            return top + 1, joined
    return position, headers


def _without_headings(cells: pl.DataFrame, merged: Sequence[tuple[Cell, Cell]]) -> list[tuple[Cell, Cell]]:
    """Leave out the headings and footers: cells that are merged from the first column on, and are all of their row."""
    filled_counts = cells.select(pl.sum_horizontal(pl.all().is_not_null())).to_series()
    lone_rows = set((filled_counts == 1).arg_true()) if merged else set()
    left = int(cells.columns[0])
    return [
        (first, last)
        for first, last in merged
        if not (first.row == last.row and first.column == left and first.row in lone_rows)
        or is_skipped(cells[first.row, 0])
    ]


def _unmerged(cells: pl.DataFrame, merged: Sequence[tuple[Cell, Cell]]) -> pl.DataFrame:
    """Return the cells with each merged value in its whole range. A row with nothing of its own stays empty."""
    if not merged:
        return cells
    is_filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy()
    columns = {int(column.name): column for column in cells}
    filled: dict[int, np.ndarray] = {}
    for first, last in merged:
        if first.column not in columns or first.row >= cells.height:
            continue
        rows = slice(first.row, last.row + 1)
        for column in filter(columns.__contains__, range(first.column, last.column + 1)):
            if column not in filled:
                filled[column] = columns[column].to_numpy().copy()
            filled[column][rows][is_filled[rows]] = columns[first.column][first.row]
    return cells.with_columns(pl.Series(str(column), texts.tolist(), pl.String) for column, texts in filled.items())


def _number_type(text: pl.Series, is_number: np.ndarray) -> type[pl.DataType] | None:
    """Return the type of a column in which every cell is a stored number, and none is shown as a date."""
    if text.count() and not text.filter(~is_number).count():
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.count() == text.count():
            is_whole = text.cast(pl.Int64, strict=False).count() == text.count()
            return pl.Int64 if is_whole and not are_rounded(numbers).any() else pl.Float64
    return None


def _broken_columns(survey: Survey, start: int, keys: Mapping[int, str]) -> dict[str, str]:
    problems: dict[str, str] = {}
    for cell, text in survey.broken.items():
        if cell.row <= start or cell.column not in keys or keys[cell.column] in problems:
            continue
        if text == UNCALCULATED:
            problem = f"{text}. Open the workbook in a spreadsheet program, calculate it, and save it."
            problems[keys[cell.column]] = f"{cell.address} holds {problem}"
        elif text != "#N/A":  # A lookup that found nothing says that nothing was observed.
            problems[keys[cell.column]] = f"{cell.address} holds a broken formula, {text}. Fix or clear it."
    return problems


def check_formulas(parts: Iterable[Part], names: Collection[str]) -> None:
    """Refuse a formula that has no value in a column that is read: a known one, or one of `names`."""
    wanted = set(map(fold, names))
    for table, columns in parts:
        for column in columns:
            is_read = is_known(column.name) and column.name not in ("cost", "first_cause")
            if column.key in table.broken and (is_read or fold(column.name) in wanted):
                raise LedgerError(f"{table.name}, {column.label}: {table.broken[column.key]}")


def with_sheet_times(part: Part) -> Part:
    """Return a sheet with its numbers of days under `time` as moments, and its durations as seconds."""
    frame = part.table.frame
    if part.table.day_zero is None or not isinstance(frame, pl.LazyFrame):
        return part
    for column in part.columns:
        is_duration = column.name == "duration" or split(column.name)[1] == "latency"
        if column.name == "time" or is_duration:
            cells = frame.select(column.key).collect()[column.key]
            read = (_as_seconds if is_duration else _as_dates)(cells, part.table.day_zero)
            frame = frame.collect().with_columns(read).lazy()
    return part._replace(table=replace(part.table, frame=frame))


def _as_dates(cells: pl.Series, day_zero: datetime) -> pl.Series:
    days = cells.cast(pl.Float64, strict=False)
    if not days.count() or not days.is_between(*DAYS_OF_DATES).all():
        return cells
    moments = pl.lit(day_zero) + pl.duration(milliseconds=(pl.lit(days) * 86_400_000).round().cast(pl.Int64))
    text = moments.dt.to_string("%Y-%m-%d %H:%M:%S%.f").fill_null(pl.lit(cells).cast(pl.String))
    return pl.select(text.alias(cells.name)).to_series()


def _as_seconds(cells: pl.Series, day_zero: datetime) -> pl.Series:
    if cells.dtype != pl.String:
        return cells
    moments = cells.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False, time_unit="ms")
    zero = max(NO_DURATION, day_zero)
    seconds = (moments - zero).dt.total_seconds(fractional=True).cast(pl.String)
    return unmistakable(seconds).zip_with((moments.dt.year() <= zero.year + 1).fill_null(False), cells)
