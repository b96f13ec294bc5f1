"""Reducing a table to its distinct rows where it lives, so that only those come back to be decoded."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from chainrisk_bayes.errors import LedgerError, together
from chainrisk_bayes.ledger.mapping import Column
from chainrisk_bayes.ledger.sources import ROW, TOTAL, VOID, SourceTable, reading
from chainrisk_bayes.ledger.spelling import NOT_AVAILABLE, Unreadable, as_text, is_empty, labels, times, whole_number

SIZE = "size"
MOST_BAD_VALUES = 5
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e-\d+|e\+?0*\d\d?)?$"


def number_cells(table: SourceTable, frame: Any, key: str) -> tuple[Any, Any]:
    """Return expressions for a column's numbers, and for the text of its cells that are neither numbers nor empty."""
    kind, cells = frame.collect_schema()[key], nw.col(key)
    if kind == nw.Duration:
        cells = cells.dt.total_nanoseconds() / 1e9
    if kind == nw.Duration or kind.is_numeric():
        cells = cells.cast(nw.Float64)
        is_infinite = cells.abs() == float("inf")
        return nw.when(cells.is_finite()).then(cells), nw.when(is_infinite).then(nw.lit("inf"))
    text = cells.cast(nw.String).str.strip_chars().str.to_lowercase()
    plain = text.str.replace_all(",", ".", literal=True)
    if table.decimal_point:
        is_grouped = text.str.contains(r"^[1-9]\d{0,2}(,\d{3})+(\.\d*)?$")
        plain = nw.when(is_grouped).then(text.str.replace_all(",", "", literal=True)).otherwise(plain)
    is_number = plain.str.contains(NUMBER) & (plain.str.len_chars() < 200)  # With its short exponent, it is finite.
    is_unread = ~is_number & ~text.is_in([*NOT_AVAILABLE, "skipped"])
    return nw.when(is_number).then(plain).cast(nw.Float64), nw.when(is_unread).then(text)


def distinct_rows(
    table: SourceTable, keys: Iterable[str], seconds: Sequence[str] = (), sums: Sequence[str] = ()
) -> pl.DataFrame:
    """Return the distinct rows of the columns `keys`, each with its `SIZE` and first `ROW`.

    A column in `sums` gives ``KEY sum``. One in `seconds` gives ``KEY count``, ``KEY logs``, ``KEY squares`` and
    ``KEY zeros``. Either has its unreadable cells in ``KEY unread``.
    """
    with reading(table.name):
        frame = nw.from_native(table.frame)
        schema = frame.collect_schema()
        keys = list(dict.fromkeys(keys))
        if nested := [key for key in (*keys, *seconds, *sums) if schema[key].is_nested() or schema[key] == nw.Object]:
            header = table.headers[int(nested[0][1:])]
            raise LedgerError(f"{table.name}: column {header!r} holds lists or objects, not single values.")
        added, unread = {}, {}
        for key in (*seconds, *sums):
            numbers, text = number_cells(table, frame, key)
            if key in sums:
                added[f"{key} sum"] = numbers
            else:
                text = nw.when(numbers < 0).then(numbers.cast(nw.String)).otherwise(text)
                logs = nw.when(numbers > 0).then(numbers).log()
                added[f"{key} count"], added[f"{key} zeros"] = (
                    (numbers > 0).cast(nw.Int64),
                    (numbers == 0).cast(nw.Int64),
                )
                added[f"{key} logs"], added[f"{key} squares"] = logs, logs * logs
            unread[f"{key} unread"] = text
        totals = [nw.len().alias(SIZE), *(nw.col(name).sum() for name in added)]
        totals += [nw.col(ROW).min()] if table.is_local else []
        frame = frame.with_columns(**added, **unread) if added else frame
        grouped = frame.group_by(*keys, *unread, *([VOID, TOTAL] if VOID in schema else [])).agg(*totals)
        if table.is_local:
            return grouped.to_native().collect(engine="streaming")
        return grouped.collect(backend="polars").to_native().with_columns(pl.lit(0).alias(ROW))


def filled_rows(table: SourceTable, rows: pl.DataFrame) -> pl.DataFrame:
    """Return a sheet's rows without the empty ones, and refuse a row of totals at its foot."""
    if VOID not in rows.columns:
        return rows
    rows = rows.filter(~pl.col(VOID))
    totals = rows.filter(TOTAL)
    if totals.height == 1 and totals[ROW][0] == rows[ROW].max() and (SIZE not in rows.columns or totals[SIZE][0] == 1):
        raise LedgerError(f"{table.name}, row {totals[ROW][0]}: a row of totals would be counted as data. Remove it.")
    return rows


class Decoder:
    """Reads the cells of a frame, each distinct value once, and gathers all that cannot be read."""

    def __init__(self, table: SourceTable, rows: pl.DataFrame) -> None:
        self.table, self.rows = table, rows
        self.problems: list[str] = []

    def decode(self, column: Column, read: Callable[[str | None], Any], kind: Any) -> pl.Series:
        """Return `read` of each cell, after the column's mapping."""
        cells = self.rows[column.key]
        if not (cells.dtype.is_integer() or cells.dtype.is_float() or cells.dtype == pl.Boolean):
            cells = as_text(cells)
        values = cells.unique(maintain_order=True)
        meanings, unread = [], 0
        for position, text in enumerate(values.cast(pl.String)):
            try:
                meanings.append(read(column.meaning.translate(text)))
            except Unreadable as reason:
                if (unread := unread + 1) > MOST_BAD_VALUES:
                    self.problems.append(f"{column.label} has more values that cannot be read.")
                    return pl.repeat(None, len(cells), dtype=kind, eager=True)
                self.complain(column, cells.eq_missing(values.slice(position, 1)), text, str(reason))
                meanings.append(None)
        if not meanings:
            return pl.Series(dtype=kind)
        return cells.replace_strict(values, pl.Series(meanings, dtype=kind), return_dtype=kind)

    def whole_numbers(self, column: Column) -> pl.Series:
        def read(text: str | None) -> int | None:
            return None if is_empty(text) else whole_number(str(text), decimal_point=self.table.decimal_point)

        return self.decode(column, read, pl.Int64)

    def labels(self, column: Column) -> pl.Series:
        if column.meaning.values is None and not column.meaning.negated:
            return labels(self.rows[column.key])
        return labels(self.decode(column, lambda text: text, pl.String))

    def times(self, column: Column) -> pl.Series:
        cells = self.rows[column.key]
        moments = times(cells)
        if (
            moments.null_count() > cells.null_count()
            and (unread := moments.is_null() & labels(cells).is_not_null()).any()
        ):
            reason = "is no time, or its day and month could be swapped. Write it as 2025-01-31 or 2025-01-31 14:30."
            self.complain(column, unread, as_text(cells.filter(unread))[0], reason)
        return moments

    def check_numbers(self, column: Column, wanted: str) -> None:
        """Complain of the cells that `number_cells` could not read."""
        cells = self.rows[f"{column.key} unread"]
        for text in cells.drop_nulls().unique().sort().head(MOST_BAD_VALUES):
            self.complain(column, cells.eq_missing(text), text, f"is not {wanted}.")

    def complain(self, column: Column, where: pl.Series, text: str | None, reason: str) -> None:
        rows = self.rows.filter(where)
        first = int(np.min(rows[ROW].to_numpy()))
        others = int(rows[SIZE].sum() if SIZE in rows.columns else rows.height) - 1
        at = f"row {first}" + (f" and {others:,} more" if others else "") + ", " if first else ""
        self.problems.append(f"{at}{column.label}: {(text or '')[:80]!r} {reason}")

    def finish(self) -> None:
        if self.problems:
            raise LedgerError(together(self.problems, self.table.name))
