"""The lazy table that every source of a ledger becomes once it is opened."""

import csv
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Self

import narwhals as nw
import polars as pl
from narwhals.typing import IntoLazyFrame

from chainrisk_bayes.errors import LedgerError, LimitError
from chainrisk_bayes.ledger.forks import check_polars_can_run
from chainrisk_bayes.ledger.headers import is_known, unmarked
from chainrisk_bayes.ledger.remarks import is_markup, is_void, starts_with_units
from chainrisk_bayes.ledger.spelling import fold, tidy

MOST_COLUMNS = 20_000
LONGEST_CAUSE = 300
_NAMES_ROWS = re.compile(r"run|case|time|version|(.*[ _.])?id")
# As spreadsheets write it in the usual languages. In small letters, "sum" may well be a step.
_TOTAL_WORD = (
    r"(?i)^\s*((grand |sub-?|sous-)?totals?|total g[eé]n[eé]ral|totale|totaal|(?-i:Sum|SUM)|somme"
    r"|(gesamt|zwischen)?summe|(ins)?gesamt|gesamtergebnis|Итого|合计|合計|总计|総計):?\s*$"
)

# The columns that a frame may have beside the user's.
ROW = "row"  # The row's number as its user sees it, or 0 where that is not known. In every polars frame.
VOID = "void"  # Whether the row has nothing in it, or only the words of a footer. In sheets and text.
TOTAL = "total"  # Whether the row starts with that word. In sheets, text, and any table with counts.
SIZE = "size"  # How many of the source's rows it stands for. After grouping.

type EngineFrame = nw.LazyFrame[IntoLazyFrame]
# Words to follow a parser's complaint, or a function that looks into the file and returns words to replace it.
type Advice = str | Callable[[str], str]


@dataclass(frozen=True, eq=False)
class SourceTable:
    """A lazy table whose columns are named by `key`, so that no back end reads a meaning into a header.

    A `frame` that is not of polars stays in its own engine, such as DuckDB or Spark. `decimal_sign` is the one that is
    usual in such a file, if any is. `advice` names what usually keeps a source of this format from being read.
    `name` may be handed on, and a file's `path` may not.
    """

    name: str
    headers: tuple[str, ...]
    frame: pl.LazyFrame | EngineFrame
    decimal_sign: str = ""
    advice: Advice = ""
    path: Path | None = None
    sheet: str | None = None
    origin: object = None  # The frame that was given, by which it is known if it is given again.
    lineage: Mapping[str, int] | None = None  # The files that `reduce` made it from, where that is known.
    is_named: bool = False  # Whether it is a frame that its user gave a name.
    day_zero: datetime | None = None  # What a workbook counts its dates from.
    broken: Mapping[str, str] = field(default_factory=dict)  # Why a column of a sheet cannot be read, by its key.

    @cached_property
    def schema(self) -> nw.Schema:
        with reading(self.name, self.advice):
            return self.as_narwhals().collect_schema()

    @property
    def is_local(self) -> bool:
        return isinstance(self.frame, pl.LazyFrame)

    def header_of(self, column_key: str) -> str:
        return self.headers[int(column_key.removeprefix("c"))]

    def as_narwhals(self) -> EngineFrame:
        return nw.from_native(self.frame)

    def with_frame(self, frame: EngineFrame) -> Self:
        """Return the table with a frame that was made from `as_narwhals`."""
        native = frame.to_native()
        return replace(self, frame=native if isinstance(native, pl.LazyFrame) else frame)


def key(position: int) -> str:
    return f"c{position}"


def unmistakable(numbers: pl.Series) -> pl.Series:
    """Return the text of stored numbers, for a column that also has words, so that 3.125 cannot be read as 3,125."""
    return numbers.str.replace(r"^(-?[1-9]\d{0,2}\.\d{3})$", "${1}0")


def row_prefix(row: object, separator: str) -> str:
    """Return the start of a message about a row, or nothing if its number is not known."""
    return f"row {row}{separator} " if row else ""


@contextmanager
def reading(name: str, advice: Advice = "") -> Iterator[None]:
    """Turn a library's error about a file into a `LedgerError`. `advice` follows an error of polars' parsers."""
    check_polars_can_run()
    try:
        yield
    except UnicodeEncodeError as error:
        half = error.object[error.start]
        raise LedgerError(
            f"{name} cannot be read: it holds half of a character, {half!a}, as text that was cut short may."
        ) from error
    except UnicodeError as error:
        raise LedgerError(
            f"{name} cannot be read: it is in another encoding. Save it as UTF-8, or name its `encoding`, as in "
            "encoding='cp1252'."
        ) from error
    except (pl.exceptions.PolarsError, nw.exceptions.NarwhalsError) as error:
        fault = advice(_cause(error)) if callable(advice) else f"{_cause(error)}. {advice}"
        raise LedgerError(f"{name} cannot be read: {fault}".strip()) from error
    # polars' Parquet reader panics on some damaged files.
    except (OSError, EOFError, csv.Error, zlib.error, pl.exceptions.PanicException) as error:
        raise LedgerError(f"{name} cannot be read: {_cause(error)}.") from error


def _cause(error: BaseException) -> str:
    text = getattr(error, "strerror", None) or str(error)
    first_line = text.strip().split("\n")[0]
    return first_line[:LONGEST_CAUSE].rstrip(".")


def check_width(name: str, width: int) -> None:
    if width > MOST_COLUMNS:
        raise LimitError(f"{name} has {width:,} columns, over the limit of {MOST_COLUMNS:,}.")
    if not width:
        raise LedgerError(f"{name} has no columns.")


def local_table(name: str, frame: pl.LazyFrame) -> SourceTable:
    """Return a polars frame as a table. The fields of nested records become columns such as ``draft.defect``."""
    schema = frame.collect_schema()
    check_width(name, len(schema))
    leaves: list[tuple[str, pl.Expr]] = []
    for position, (header, dtype) in enumerate(schema.items()):
        leaves += _leaves(header, dtype, pl.nth(position))
    check_width(name, len(leaves))
    headers = tuple(tidy(header) for header, _ in leaves)
    keyed = frame.select(cells.alias(key(position)) for position, (_, cells) in enumerate(leaves))
    return SourceTable(name, headers, keyed.with_row_index(ROW, 1))


def _leaves(header: str, dtype: object, cells: pl.Expr) -> Iterator[tuple[str, pl.Expr]]:
    if isinstance(dtype, pl.Struct):
        for position, inner in enumerate(dtype.fields):
            yield from _leaves(f"{header}.{inner.name}", inner.dtype, cells.struct[position])
    else:
        yield header, cells


def sheet_table(
    name: str,
    headers: Sequence[str],
    frame: pl.LazyFrame,
    header_number: int,
    head: Sequence[Sequence[str]] = (),
    expected: Collection[str] = (),
) -> SourceTable:
    """Return a keyed frame of text as a table. Its first row is the header, which the user sees at `header_number`.

    `head` has the first rows under the header.
    """
    width = len(headers)
    last_above = header_number + starts_with_units(name, headers, head, expected)
    is_total = pl.first().str.contains(_TOTAL_WORD).fill_null(False)
    # A note or a task's text may itself start with #.
    first = fold(unmarked(headers, expected)[0])
    is_terse = first != "case" and (is_known(first) or bool(_NAMES_ROWS.fullmatch(first)))
    marks = {VOID: is_void(width, head), TOTAL: is_total, "markup": is_markup(width, is_first_terse=is_terse)}
    numbered = frame.with_columns(**marks).with_row_index(ROW, header_number)
    # Filtered, not sliced: a slice lets polars pass over an unclosed quote in the first row, and all that follows.
    body = numbered.filter(pl.col(ROW) > last_above, ~pl.col("markup")).drop("markup")
    return SourceTable(name, tuple(map(tidy, unmarked(headers, expected))), body)


def with_totals_marked(table: SourceTable) -> SourceTable:
    """Return any table with `TOTAL`, since a frame or a Parquet file may well have been made of a sheet."""
    if TOTAL in table.schema or table.schema[key(0)] not in (nw.String, nw.Categorical):
        return table
    is_total = nw.col(key(0)).cast(nw.String).str.contains(_TOTAL_WORD).fill_null(False)
    return table.with_frame(table.as_narwhals().with_columns(is_total.alias(TOTAL)))


def filled_rows(table: SourceTable, rows: pl.DataFrame, *, totals_anywhere: bool = False) -> pl.DataFrame:
    """Return the rows without a sheet's empty ones, and refuse a row of totals: a lone one, or any."""
    if VOID in rows.columns:
        is_kept = ~pl.col(VOID)
        if key(0) in rows.columns and not _NAMES_ROWS.fullmatch(fold(table.headers[0])):
            # In a column that is read, words may be a run's only cell as well as a footer.
            is_kept |= pl.col(key(0)).cast(pl.String).str.strip_chars().fill_null("") != ""
        rows = rows.filter(is_kept)
    if TOTAL not in rows.columns:
        return rows
    totals = rows.filter(TOTAL)
    total_count = totals[SIZE].sum() if SIZE in rows.columns else totals.height
    first = totals[ROW].min()
    is_at_foot = bool(first) and first == rows[ROW].max()
    may_be_a_case = fold(table.headers[0]) == "case" and not is_at_foot
    if (totals_anywhere and total_count) or (total_count == 1 and not may_be_a_case):
        raise totals_refused(table, first)
    return rows


def totals_refused(table: SourceTable, row: object) -> LedgerError:
    return LedgerError(
        f"{table.name}: {row_prefix(row, ':')}a row of totals would be counted as data. Remove it, or if it is data, "
        f"write another word under {table.headers[0]!r}."
    )
