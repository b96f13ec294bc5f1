"""Reducing a table to its distinct rows where it lives, so that only those come back to be decoded."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import narwhals as nw
import polars as pl

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.decimals import number_key, unread_key, with_numbers
from chainrisk_bayes.ledger.headers import OVERRUNS
from chainrisk_bayes.ledger.tables import ROW, SIZE, TOTAL, VOID, SourceTable, reading
from chainrisk_bayes.model.description import ROUNDING


class LatencyKeys(NamedTuple):
    """The columns in which the distinct rows hold the totals of a column of seconds."""

    positives: str
    logs: str
    squares: str
    zeros: str

    @classmethod
    def of(cls, key: str) -> Self:
        return cls(*(f"{key} {total}" for total in cls._fields))


def sum_key(key: str) -> str:
    return f"{key} sum"


def overrun_key(key: str, word: str) -> str:
    return f"{key} {word}"


def distinct_rows(
    table: SourceTable,
    keys: Iterable[str],
    seconds: Sequence[str] = (),
    sums: Sequence[str] = (),
    deadline: float | None = None,
) -> pl.DataFrame:
    """Return the distinct rows of the columns `keys`, each with its `SIZE` and first `ROW`.

    A column in `sums` is added up under its `sum_key`, and one in `seconds` under its `LatencyKeys`. Either has its
    unreadable cells under its `unread_key`. With a `deadline`, seconds are also counted under each `overrun_key`.
    """
    keys = list(dict.fromkeys(keys))
    with reading(table.name, table.advice):
        schema = table.schema
        _check_single_values(table, schema, (*keys, *seconds, *sums))
        frame = with_numbers(table, (*seconds, *sums)).as_narwhals()
        summands = {}
        unread = {}
        for key in (*seconds, *sums):
            numbers, text = nw.col(number_key(key)), nw.col(unread_key(key))
            if key in sums:
                summands[sum_key(key)] = numbers
                unread[unread_key(key)] = text
            else:
                summands |= _latency_summands(key, numbers, deadline)
                unread[unread_key(key)] = nw.when(numbers < 0).then(numbers.cast(nw.String)).otherwise(text)
        if summands:
            frame = frame.with_columns(**summands, **unread)
        marks = [mark for mark in (VOID, TOTAL) if mark in schema]
        groups = frame.group_by(*keys, *unread, *marks)
        totals = [nw.len().alias(SIZE), *(nw.col(name).sum() for name in summands)]
        if table.is_local:
            return groups.agg(*totals, nw.col(ROW).min()).collect(engine="streaming").to_polars()
        return groups.agg(*totals).collect(backend="polars").to_polars().with_columns(pl.lit(0).alias(ROW))


def _check_single_values(table: SourceTable, schema: nw.Schema, keys: Iterable[str]) -> None:
    for key in keys:
        if schema[key].is_nested() or schema[key] == nw.Object:
            raise LedgerError(
                f"{table.name}: column {table.header_of(key)!r} holds lists or objects, not single values."
            )


def _latency_summands(key: str, seconds: nw.Expr, deadline: float | None) -> dict[str, nw.Expr]:
    names = LatencyKeys.of(key)
    logs = nw.when(seconds > 0).then(seconds).log()
    limits = {word: deadline * share * (1 + ROUNDING) for word, share in OVERRUNS.items()} if deadline else {}
    return {
        **{overrun_key(key, word): (seconds > limit).cast(nw.Int64) for word, limit in limits.items()},
        names.positives: (seconds > 0).cast(nw.Int64),
        names.zeros: (seconds == 0).cast(nw.Int64),
        names.logs: logs,
        names.squares: logs * logs,
    }
