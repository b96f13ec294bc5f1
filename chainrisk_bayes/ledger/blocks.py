"""Coarsening a ledger's times to the starts of a few blocks, by which a fit compares earlier and later runs."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import narwhals as nw
import numpy as np
import polars as pl

from chainrisk_bayes.ledger.decimals import number_key, with_numbers
from chainrisk_bayes.ledger.mapping import Column
from chainrisk_bayes.ledger.spelling import labels
from chainrisk_bayes.ledger.tables import EngineFrame, SourceTable, reading
from chainrisk_bayes.ledger.times import COMPACT_DATE, MOMENT, times

BLOCK = "block"  # The column that `with_blocks` adds.
EVEN_BLOCKS = 16
MOST_BLOCKS = 32
FEWEST_RUNS = 30  # The last block is halved down to about so many.
EARLIEST_EPOCH = 1e8  # Seconds, which is in 1973. Smaller numbers may say how long a run took.
_FIRST_LOOK = 10_000  # Rows, which mostly show already that there are many times.
_CELLS = "cells"
_RUNS = "runs"
_THROUGH = "through"


def coarsened(moments: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
    """Return the start of each moment's block. Few distinct moments stay as they are."""
    is_known = ~np.isnat(moments)
    ticks = moments.view(np.int64)
    if counts is None:
        ordered = np.sort(ticks[is_known])
    else:
        is_counted = is_known & (counts > 0)
        order = np.argsort(ticks[is_counted])
        ordered = ticks[is_counted][order]
    if np.count_nonzero(ordered[1:] != ordered[:-1]) < MOST_BLOCKS:
        return moments
    if counts is None:
        starts = ordered[_marks(len(ordered))]
    else:
        through = counts[is_counted][order].cumsum()
        starts = ordered[np.searchsorted(through, _marks(through[-1]), side="right")]
    blocks = starts[np.searchsorted(starts[1:], ticks, side="right")]
    return np.where(is_known, blocks, ticks).view(moments.dtype)


def _marks(runs: float) -> list[int]:
    """Return how many runs lie before each block."""
    marks = [int(runs) * block // EVEN_BLOCKS for block in range(EVEN_BLOCKS)]
    last = int(runs) - marks[-1]
    while last >= 1.5 * FEWEST_RUNS and len(marks) < MOST_BLOCKS:
        last //= 2
        marks.append(int(runs) - last)
    return marks


def with_blocks(table: SourceTable, time: Column, count: Column | None) -> tuple[SourceTable, int]:
    """Return the table with the column `BLOCK`, and how many of its rows have a time that cannot be read."""
    with reading(table.name, table.advice):
        frame = table.as_narwhals()
        schema = frame.collect_schema()
        counted = frame
        runs = {}
        if count and not schema[count.key].is_nested():
            counted = with_numbers(table, [count.key]).as_narwhals()
            runs[_RUNS] = nw.col(number_key(count.key)).fill_null(1)
        timed = counted.select(nw.col(time.key).alias(_CELLS), **runs)
        if isinstance(table.frame, pl.LazyFrame):
            blocks, unread = _local_blocks(timed.collect(engine="streaming").to_polars())
            return replace(table, frame=pl.concat([table.frame, blocks.lazy()], how="horizontal")), unread
        block = nw.col(time.key)
        if schema[time.key] in (nw.Datetime, nw.Date):
            block = _engine_block(timed if runs else timed.with_columns(nw.lit(1).alias(_RUNS)), block)
        return replace(table, frame=frame.with_columns(block.alias(BLOCK))), 0


def _local_blocks(timed: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    moments, is_unread = moments_of(timed[_CELLS], in_order=True)
    counts = timed[_RUNS].to_numpy() if _RUNS in timed.columns else None
    return pl.DataFrame({BLOCK: coarsened(moments.to_numpy(), counts)}), int(is_unread.sum())


def moments_of(cells: pl.Series, *, in_order: bool) -> tuple[pl.Series, pl.Series]:
    """Return the cells as times, and which are filled but are none.

    Small numbers serve as an order only where they rise from row to row, which takes cells that are `in_order`.
    """
    numbers = _small_numbers(cells)
    if numbers is None:
        moments = times(cells)
    elif in_order and cells.dtype != pl.Duration and numbers.drop_nulls().is_sorted():
        moments = (numbers * 1e6).cast(pl.Int64, strict=False).cast(MOMENT)
    else:
        moments = pl.repeat(None, len(cells), dtype=MOMENT, eager=True)
    if moments.null_count() == cells.null_count():
        return moments, pl.repeat(False, len(cells), eager=True)
    return moments, moments.is_null() & labels(cells).is_not_null()


def _small_numbers(cells: pl.Series) -> pl.Series | None:
    """Return the cells as numbers, if they are such and are neither dates like 20250131 nor counted from 1970."""
    sample = labels(cells.drop_nulls().head(100)).drop_nulls()
    if sample.is_empty() or sample.str.contains(COMPACT_DATE).all():
        return None
    if not (sample.cast(pl.Float64, strict=False).abs() < EARLIEST_EPOCH).any():
        return None
    numbers = (cells if cells.dtype.is_numeric() else labels(cells)).cast(pl.Float64, strict=False).fill_nan(None)
    return None if (numbers >= EARLIEST_EPOCH).any() else numbers


def _engine_block(timed: EngineFrame, moment: nw.Expr) -> nw.Expr:
    """Return what `coarsened` does as an expression. Only the blocks' starts leave the engine."""
    runs = nw.col(_RUNS)
    counted = timed.drop_nulls(_CELLS).filter(runs > 0)
    by_time = counted.group_by(_CELLS).agg(runs.sum())
    looks = (counted.head(_FIRST_LOOK).unique(_CELLS), by_time)
    if all(len(look.head(MOST_BLOCKS + 1).collect(backend="polars")) <= MOST_BLOCKS for look in looks):
        return moment
    total = counted.select(runs.sum()).collect(backend="polars").item()
    through = nw.col(_THROUGH)
    holds_mark = nw.any_horizontal(
        *((through - runs <= mark) & (through > mark) for mark in _marks(total)), ignore_nulls=True
    )
    cumulated = by_time.with_columns(runs.cum_sum().over(order_by=_CELLS).alias(_THROUGH))
    starts = cumulated.filter(holds_mark).collect(backend="polars")[_CELLS].sort().to_list()
    return nw.when(~moment.is_null()).then(_start_before(moment, starts))


def _start_before(moment: nw.Expr, starts: Sequence[date]) -> nw.Expr:
    """Return a binary search as an expression."""
    if len(starts) == 1:
        return nw.lit(starts[0])
    middle = len(starts) // 2
    earlier, later = (_start_before(moment, half) for half in (starts[:middle], starts[middle:]))
    return nw.when(moment < starts[middle]).then(earlier).otherwise(later)
