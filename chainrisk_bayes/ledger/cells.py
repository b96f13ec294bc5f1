"""Reading a column's cells as facts, numbers, labels or times, and naming those that cannot be read."""

import re
from collections.abc import Callable

import polars as pl

from chainrisk_bayes.errors import LedgerError, together
from chainrisk_bayes.ledger.decimals import read_numbers, signs_of, unread_key
from chainrisk_bayes.ledger.mapping import Column
from chainrisk_bayes.ledger.spelling import Unreadable, as_text, fold, id_labels, is_empty, labels, whole_number
from chainrisk_bayes.ledger.tables import ROW, SIZE, TOTAL, VOID, SourceTable, totals_refused
from chainrisk_bayes.ledger.times import times

MOST_BAD_VALUES = 5
ID_COLUMNS = ("run", "case", "trace", "span", "parent")
ROUNDED_IDS = (
    "is an id stored as a float, which has lost its last digits. Spreadsheets do that to long numbers, and pandas to "
    "those beside a missing one: keep the column as text, or as Int64."
)
ROUNDED_TEXT = r"^\s*\d[.,]\d+[eE]\+(1[1-9]|[2-9]\d)\s*$"  # As a spreadsheet or pandas saves a long number.
_MARKED_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)+")


def are_rounded(ids: pl.Series) -> pl.Series:
    """Return which ids are floats too large for each whole number to have its own, or the text of such."""
    if ids.dtype == pl.String:
        return ids.str.contains(ROUNDED_TEXT).fill_null(False)
    if not ids.dtype.is_float():
        return pl.repeat(False, len(ids), eager=True)
    exact = 2.0**24 if ids.dtype == pl.Float32 else 2.0**53
    return (ids.is_finite() & (ids.abs() >= exact)).fill_null(False)


class Decoder:
    """Reads the cells of a frame, each distinct value once, and gathers all that cannot be read."""

    def __init__(self, table: SourceTable, rows: pl.DataFrame, run: Column | None = None) -> None:
        self.table = table
        self.run = run  # If given, a problem names its run too.
        self.rows = rows
        self.problems: list[str] = []

    def decode(self, column: Column, read: Callable[[str | None], object], dtype: type[pl.DataType]) -> pl.Series:
        """Return `read` of each cell, after the column's mapping."""
        cells = self.rows[column.key]
        if not (cells.dtype.is_integer() or cells.dtype.is_float() or cells.dtype == pl.Boolean):
            cells = as_text(cells)
        values = cells.unique(maintain_order=True)
        meanings = []
        bad_values = 0
        for position, text in enumerate(values.cast(pl.String)):
            meant = text
            try:
                meant = column.meaning.translate(text)
                meanings.append(read(meant))
            except Unreadable as reason:
                bad_values += 1
                if bad_values > MOST_BAD_VALUES:
                    self.problems.append(f"{column.label} has more values that cannot be read.")
                    return self.empty(dtype)
                mapped = "" if meant in (text, None) else f"(mapped to {meant!r}) "
                self.complain(column, cells.eq_missing(values.slice(position, 1)), text, f"{mapped}{reason}")
                meanings.append(None)
        if not meanings:
            return pl.Series(dtype=dtype)
        return cells.replace_strict(values, pl.Series(meanings, dtype=dtype), return_dtype=dtype)

    def empty(self, dtype: type[pl.DataType]) -> pl.Series:
        """Return a column with nothing in any row."""
        return pl.repeat(None, self.rows.height, dtype=dtype, eager=True)

    def whole_numbers(self, column: Column) -> pl.Series:
        signs = signs_of(self.rows[column.key], self.table.decimal_sign)

        def read(text: str | None) -> int | None:
            if fold(text) == "#n/a":
                raise Unreadable("is a formula's error, not a count. Fix the formula, or write the number.")
            return None if is_empty(text) else whole_number(str(text), signs)

        return self.decode(column, read, pl.Int64)

    def repeats(self, count: Column | None) -> pl.Series:
        """Return how often each row counts: once, unless its cell in the column `count` says otherwise."""
        numbers = self.whole_numbers(count) if count else self.empty(pl.Int64)
        repeats = numbers.fill_null(1)
        if count and TOTAL in self.rows.columns:
            self._check_totals(repeats)
        return repeats

    def _check_totals(self, repeats: pl.Series) -> None:
        """Refuse rows called Total that add up the others: once, or twice as subtotals and a grand total do."""
        runs = repeats.cast(pl.Float64) * (self.rows[SIZE] if SIZE in self.rows.columns else 1)
        is_total = self.rows[TOTAL]
        others = runs.filter(~is_total).sum()
        if others and runs.filter(is_total).sum() in (others, 2 * others):
            raise totals_refused(self.table, self.rows[ROW].filter(is_total).min())

    def numbers(self, column: Column, wanted: str) -> pl.Series:
        """Return the cells as numbers, after the column's mapping, and durations in seconds."""
        cells = self.rows[column.key] if column.meaning.values is None else self.labels(column)
        numbers, unread = read_numbers(cells, self.table.decimal_sign)
        self._check_unread(column, unread, wanted)
        return numbers

    def labels(self, column: Column) -> pl.Series:
        cells = self.rows[column.key]
        if column.name in ID_COLUMNS and (is_rounded := are_rounded(cells)).any():
            self.complain(column, is_rounded, str(cells.filter(is_rounded)[0]), ROUNDED_IDS)
        if not column.meaning.translates:
            return id_labels(cells) if column.name in ID_COLUMNS else labels(cells)
        return labels(self.decode(column, lambda text: text, pl.String))

    def times(self, column: Column) -> pl.Series:
        cells = self.rows[column.key]
        moments = times(cells)
        if moments.null_count() <= cells.null_count():
            return moments
        is_unread = moments.is_null() & labels(cells).is_not_null()
        if is_unread.any():
            reason = "is no time, or its day and month could be swapped. Write it as 2025-01-31 or 2025-01-31 14:30."
            self.complain(column, is_unread, as_text(cells.filter(is_unread))[0], reason)
        return moments

    def check_numbers(self, column: Column, wanted: str) -> None:
        """Complain of the cells that `with_numbers` could not read."""
        self._check_unread(column, self.rows[unread_key(column.key)], wanted)

    def _check_unread(self, column: Column, unread: pl.Series, wanted: str) -> None:
        for text in unread.drop_nulls().unique().sort().head(MOST_BAD_VALUES):
            reason = f"is not {wanted}."
            if _MARKED_NUMBER.fullmatch(text) and not text.startswith("-"):
                reason = "leaves the decimal sign in doubt. Use one sign in the column, and none between thousands."
            self.complain(column, unread.eq_missing(text), text, reason)

    def complain(self, column: Column, where: pl.Series, text: str | None, reason: str) -> None:
        """Note a problem with a column's cells in the rows that `where` marks."""
        rows = self.rows.filter(where)
        first = int(rows[ROW].to_numpy().min())
        row_count = int(rows[SIZE].sum()) if SIZE in rows.columns else rows.height
        if not first:
            place = column.label
        elif row_count == 1:
            place = f"row {first}, {column.label}"
        else:
            place = f"row {first} and {row_count - 1:,} more, {column.label}"
        if self.run and column != self.run and not rows[self.run.key].dtype.is_nested():
            run = labels(rows.sort(ROW)[self.run.key].head(1))[0]
            place = f"run {run!r}, {place}" if run else place
        if VOID in rows.columns and rows[VOID].all():
            reason += " If the row is a footer, remove it."
        shown = (text or "")[:80]
        self.problems.append(f"{place}: {shown!r} {reason}")

    def finish(self) -> None:
        """Raise one error for all the problems, if there are any."""
        if self.problems:
            raise LedgerError(together(self.problems, self.table.name))
