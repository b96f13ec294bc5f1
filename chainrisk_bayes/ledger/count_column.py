"""Doubts about how many runs a row stands for: a count under another name, or an empty one."""

import re
from collections.abc import Collection

import narwhals as nw
import polars as pl

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.ledger.mapping import Column, Part
from chainrisk_bayes.ledger.spelling import fold, labels
from chainrisk_bayes.ledger.tables import ROW, VOID, SourceTable, reading
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import counted

# What people, pandas, polars, Arrow and SQL engines call the size of a group. Any could also be something else.
_MAY_COUNT = re.compile(
    r"len|length|size|cnt|ct|n|nn|num|number|freq|frequency|counts|tally|total|weight|occurr?ences|qty|quantity|0|_col\d+|_c\d+|f\d+_"
    r"|(n|num|number|no|total|count)?[_ .]*(of[_ ])?(runs|rows|records|obs|samples|traces)"
    r"|(run|row|record|trace|outcome|total|group|value)[_ ]?(counts?|cnt|size)|count_(all|star|\d+)|(count|sum)\(.*\)"
    r"|count of (outcome|run|case)|sum of count"
)
_SAMPLE = 1000


def check_count_column(part: Part, names: Collection[str]) -> list[Notice]:
    """Refuse a column that may be the count, unless it is among `names`, and tell of counts that are empty."""
    by_name = {column.name: column for column in part.columns}
    with reading(part.table.name, part.table.advice):
        if "count" in by_name:
            return _empty_counts(part.table, by_name["count"])
        if "run" in by_name:  # Then each row is one run.
            return []
        wanted = set(map(fold, names))
        for column in part.columns:
            may_count = _MAY_COUNT.fullmatch(fold(column.name)) and fold(column.name) not in wanted
            if may_count and _holds_whole_numbers(part.table, column):
                raise LedgerError(
                    f"{part.table.name}: {column.label} may say how many runs each row stands for. Did you mean "
                    "'count'? Map it in `columns`: to that name, or to None to leave it out."
                )
    return []


def _holds_whole_numbers(table: SourceTable, column: Column) -> bool:
    if table.schema[column.key].is_nested():
        return False
    cells = table.as_narwhals().select(column.key).head(_SAMPLE).collect(backend="polars").to_polars().to_series()
    is_whole = labels(cells).drop_nulls().str.contains(r"^\d+([., '’_]\d{3})*([.,]0+)?$")
    return 2 * is_whole.sum() > len(is_whole)


def _empty_counts(table: SourceTable, count: Column) -> list[Notice]:
    if table.schema[count.key].is_nested():
        return []
    frame = table.as_narwhals()
    frame = frame.filter(~nw.col(VOID)) if VOID in table.schema else frame
    sizes = frame.group_by(count.key).agg(nw.len()).collect(backend="polars").to_polars()
    empty = sizes.filter(labels(sizes[count.key]).is_null())
    if empty.height in (0, sizes.height):
        return []
    where = ""
    native = frame.to_native()
    if isinstance(native, pl.LazyFrame):
        rows = native.join(empty.lazy(), on=count.key, how="semi", nulls_equal=True).select(ROW).collect()[ROW].sort()
        where = f" (row {listed(rows)})" if rows.min() else ""
    how_many = counted(int(empty["len"].sum()), "row")
    text = (
        f"{table.name}: {count.label} is empty in {how_many}{where}, and each of those was "
        "taken for one run. If it stands for none or for more, write the number."
    )
    return [notice("count_empty", text, ["count"])]
