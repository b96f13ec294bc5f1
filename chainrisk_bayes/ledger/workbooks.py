"""Opening a workbook: the sheet that holds the ledger, and the row of its header."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed, suggest
from chainrisk_bayes.ledger.headers import HEAD_ROWS, HeaderRow, find_header
from chainrisk_bayes.ledger.spelling import Vocabulary
from chainrisk_bayes.ledger.tables import SourceTable, key, sheet_table


def open_workbook(path: Path, expected: Collection[str], sheet: str | None) -> SourceTable:
    """Return the named sheet, or else the only one with a ledger's header, as a table whose cells are all text."""
    sheets = _load_sheets(path, sheet)
    first_rows = {name: _first_rows(cells) for name, cells in sheets.items() if cells.height}
    if not first_rows:
        raise LedgerError(f"{path} is empty.")
    header_rows = {name: find_header(rows, expected) for name, rows in first_rows.items()}
    name = _ledger_sheet(path, header_rows)
    start = header_rows[name].position
    cells = sheets[name].slice(start)
    keyed = cells.lazy().select(pl.nth(position).alias(key(position)) for position in range(cells.width))
    headers, *head = first_rows[name][start:]
    return replace(sheet_table(str(path), headers, keyed, start + 1, head, expected), sheet=name)


def _load_sheets(path: Path, sheet: str | None) -> dict[str, pl.DataFrame]:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        names = book.sheet_names
        if sheet is not None:
            chosen = Vocabulary(names).find(str(sheet))
            if chosen is None:
                raise LedgerError(f"{path} has no sheet {sheet!r}. {suggest(sheet, names)}")
            names = [chosen]
        return {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars() for name in names
        }
    except fastexcel.FastExcelError as error:
        raise LedgerError(f"{path} cannot be read as a workbook: {str(error).splitlines()[0]}.") from error


def _first_rows(cells: pl.DataFrame) -> list[tuple[str, ...]]:
    return cells.head(HEAD_ROWS).fill_null("").rows()


def _ledger_sheet(path: Path, header_rows: Mapping[str, HeaderRow]) -> str:
    likely = [name for name, header in header_rows.items() if _heads_a_ledger(header)]
    candidates = likely or list(header_rows)
    if len(candidates) > 1:
        raise LedgerError(f"{path} has tables on the sheets {listed(map(repr, candidates))}. Choose one with `sheet`.")
    return candidates[0]


def _heads_a_ledger(header: HeaderRow) -> bool:
    # A sheet that explains the columns has their names down its side, one to a row.
    if header.known_names == 1:
        return header.position == 0
    return header.known_names > 1
