"""Reading a column's cells as facts, numbers, labels or times, and naming those that cannot be read."""

from collections.abc import Callable
from typing import NamedTuple

import narwhals as nw
import polars as pl
from narwhals.dtypes import DType

from chainrisk_bayes.errors import LedgerError, together
from chainrisk_bayes.ledger.mapping import Column
from chainrisk_bayes.ledger.spelling import NOT_AVAILABLE, Unreadable, as_text, is_empty, labels, whole_number
from chainrisk_bayes.ledger.tables import ROW, SIZE, SourceTable
from chainrisk_bayes.ledger.times import times

MOST_BAD_VALUES = 5
# With its short exponent and fewer characters than the longest, a number is finite.
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e-\d+|e\+?0*\d\d?)?$"
LONGEST_NUMBER = 200
THOUSANDS = r"^[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"


class NumberCells(NamedTuple):
    """Expressions for a column's numbers, and for the text of its cells that are neither numbers nor empty."""

    numbers: nw.Expr
    unread: nw.Expr


def number_cells(key: str, dtype: DType, *, decimal_point: bool) -> NumberCells:
    """Return a column as numbers, durations in seconds, in expressions that any engine can run."""
    cells = nw.col(key)
    if dtype == nw.Duration:
        return _typed_numbers(cells.dt.total_nanoseconds() / 1e9)
    if dtype.is_numeric():
        return _typed_numbers(cells)
    return _written_numbers(cells, decimal_point)


def _typed_numbers(cells: nw.Expr) -> NumberCells:
    numbers = cells.cast(nw.Float64)
    is_infinite = numbers.abs() == float("inf")
    return NumberCells(nw.when(numbers.is_finite()).then(numbers), nw.when(is_infinite).then(nw.lit("inf")))


def _written_numbers(cells: nw.Expr, decimal_point: bool) -> NumberCells:
    text = cells.cast(nw.String).str.strip_chars().str.to_lowercase()
    plain = text.str.replace_all(",", ".", literal=True)
    if decimal_point:
        ungrouped = text.str.replace_all(",", "", literal=True)
        plain = nw.when(text.str.contains(THOUSANDS)).then(ungrouped).otherwise(plain)
    is_number = plain.str.contains(NUMBER) & (plain.str.len_chars() < LONGEST_NUMBER)
    is_unread = ~is_number & ~text.is_in([*NOT_AVAILABLE, "skipped"])
    return NumberCells(nw.when(is_number).then(plain).cast(nw.Float64), nw.when(is_unread).then(text))


def unread_key(key: str) -> str:
    """Return the name under which a frame carries a column's `NumberCells.unread`, for `Decoder.check_numbers`."""
    return f"{key} unread"


class Decoder:
    """Reads the cells of a frame, each distinct value once, and gathers all that cannot be read."""

    def __init__(self, table: SourceTable, rows: pl.DataFrame) -> None:
        self.table = table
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
            try:
                meanings.append(read(column.meaning.translate(text)))
            except Unreadable as reason:
                bad_values += 1
                if bad_values > MOST_BAD_VALUES:
                    self.problems.append(f"{column.label} has more values that cannot be read.")
                    return self.empty(dtype)
                self.complain(column, cells.eq_missing(values.slice(position, 1)), text, str(reason))
                meanings.append(None)
        if not meanings:
            return pl.Series(dtype=dtype)
        return cells.replace_strict(values, pl.Series(meanings, dtype=dtype), return_dtype=dtype)

    def empty(self, dtype: type[pl.DataType]) -> pl.Series:
        """Return a column with nothing in any row."""
        return pl.repeat(None, self.rows.height, dtype=dtype, eager=True)

    def whole_numbers(self, column: Column) -> pl.Series:
        def read(text: str | None) -> int | None:
            return None if is_empty(text) else whole_number(str(text), decimal_point=self.table.decimal_point)

        return self.decode(column, read, pl.Int64)

    def repeats(self, count: Column | None) -> pl.Series:
        """Return how often each row counts: once, unless its cell in the column `count` says otherwise."""
        numbers = self.whole_numbers(count) if count else self.empty(pl.Int64)
        return numbers.fill_null(1)

    def labels(self, column: Column) -> pl.Series:
        if column.meaning.values is None and not column.meaning.negated:
            return labels(self.rows[column.key])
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
        """Complain of the cells that `number_cells` could not read."""
        cells = self.rows[unread_key(column.key)]
        for text in cells.drop_nulls().unique().sort().head(MOST_BAD_VALUES):
            self.complain(column, cells.eq_missing(text), text, f"is not {wanted}.")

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
        shown = (text or "")[:80]
        self.problems.append(f"{place}: {shown!r} {reason}")

    def finish(self) -> None:
        """Raise one error for all the problems, if there are any."""
        if self.problems:
            raise LedgerError(together(self.problems, self.table.name))
