"""Finding a table that was grouped, and whose counts would be taken for ids of runs, or passed over."""

import re
from collections.abc import Collection, Sequence

import narwhals as nw
import polars as pl

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.headers import DURATION_COLUMNS, MEASURES, is_known, split
from chainrisk_bayes.ledger.mapping import Column, Part
from chainrisk_bayes.ledger.spelling import fold, labels
from chainrisk_bayes.ledger.tables import VOID, reading
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import counted

_FEW_ROWS = 500
_FAR = 10  # Times the number of rows, or the least of the values.
_PLAIN = 50  # A largest value under this leaves doubt.
_LONGEST = 10**9  # A column with no value under this holds ids or times.
_NO_COUNT = re.compile(
    r"(?i:token|cost|price|amount|cents|score|byte|char|word|latency|duration|elapsed|time|second|seed|year)"
    r"|(^|[\W_])(?i:id|ms|s|usd|line|index|port|code|status)$|[a-z](Id|ID|Ms)$"
)


def check_not_grouped(part: Part, names: Collection[str]) -> list[Notice]:
    """Refuse a table that is plainly grouped but has no `count`, and tell of one that may be."""
    wanted = set(map(fold, names))
    columns = [column for column in part.columns if _is_single(part, column)]
    known = [column for column in columns if is_known(column.name) or fold(column.name) in wanted]
    suspects = _suspects(columns, known)
    if not suspects:
        return []
    rows = _first_rows(part, columns)
    if rows.height > _FEW_ROWS:
        return []
    for suspect in suspects:
        others = [column for column in columns if column.key != suspect.key and not _is_measure(column)]
        if found := _judged(part, rows, suspect, others, known):
            return [found]
    return []


def _suspects(columns: Sequence[Column], known: Sequence[Column]) -> list[Column]:
    if any(column.name == "count" for column in columns):
        return []
    named_run = [column for column in columns if column.name == "run"]
    return named_run or [column for column in columns if column not in known and not _NO_COUNT.search(column.name)]


def _judged(
    part: Part, rows: pl.DataFrame, suspect: Column, others: Sequence[Column], known: Sequence[Column]
) -> Notice | None:
    numbers = _whole_numbers(rows[suspect.key])
    if not _may_count(numbers, is_run=suspect.name == "run"):
        return None
    facts = [column for column in others if column in known and column.name not in ("time", "case")]
    # A group's key repeats, unlike a run's own time or note.
    keys = [column for column in others if column in facts or rows[column.key].n_unique() < rows.height]
    is_spread = max(numbers) >= max(_PLAIN, _FAR * min(numbers))
    may_be_ids = suspect.name == "run" and numbers == sorted(numbers)
    if _are_distinct(rows, facts) and is_spread and not may_be_ids:
        raise LedgerError(_doubt(part, suspect, numbers))
    if _are_distinct(rows, keys or others) and (is_spread or rows.height == 1 or _are_distinct(rows, facts)):
        text = f"{_doubt(part, suspect, numbers)} Each row was read as one run."
        return notice("looks_grouped", text, [suspect.header])
    return None


def _is_single(part: Part, column: Column) -> bool:
    dtype = part.table.schema[column.key]
    return not dtype.is_nested() and dtype != nw.Object


def _is_measure(column: Column) -> bool:
    return split(column.name)[1] in (*MEASURES, *DURATION_COLUMNS)


def _first_rows(part: Part, columns: Sequence[Column]) -> pl.DataFrame:
    table = part.table
    with reading(table.name, table.advice):
        frame = table.as_narwhals()
        frame = frame.filter(~nw.col(VOID)) if VOID in table.schema else frame
        keys = dict.fromkeys(column.key for column in columns)
        return frame.select(*keys).head(_FEW_ROWS + 1).collect(backend="polars").to_polars()


def _whole_numbers(cells: pl.Series) -> list[int]:
    """Return nothing unless every cell is one."""
    digits = labels(cells).str.replace(r"\.0$", "").str.replace_all(r"[, '’](\d{3})", "${1}")
    numbers = digits.cast(pl.UInt64, strict=False)
    return [] if numbers.has_nulls() else numbers.to_list()


def _may_count(numbers: Sequence[int], *, is_run: bool) -> bool:
    """Whether the numbers are far larger than a numbering of the rows, and not a stretch of a longer one."""
    if not numbers or max(numbers) < _FAR * len(numbers) or min(numbers) >= _LONGEST:
        return False
    return max(numbers) - min(numbers) >= _FAR * len(numbers) or (len(numbers) == 1 and not is_run)


def _are_distinct(rows: pl.DataFrame, columns: Sequence[Column]) -> bool:
    return bool(columns) and rows.select(*{column.key for column in columns}).n_unique() == rows.height


def _doubt(part: Part, column: Column, numbers: Sequence[int]) -> str:
    return (
        f"{part.table.name} looks grouped: it has {counted(len(numbers), 'row')}, none repeated, and {column.label} "
        f"goes up to {max(numbers):,}. If that says how many runs each row stands for, map it in `columns`, as in "
        f"{{{column.header!r}: 'count'}}. If each row is one run, map it to None."
    )
