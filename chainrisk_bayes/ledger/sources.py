"""Opening files, folders and frames as lazy tables, without reading more than their first rows."""

import csv
import glob
import gzip
import os
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import narwhals as nw
import pandas as pd
import polars as pl
from narwhals.typing import IntoFrame

from chainrisk_bayes.errors import LedgerError, LimitError, listed, suggest
from chainrisk_bayes.files import PathLike, expanded
from chainrisk_bayes.ledger.headers import header_row
from chainrisk_bayes.ledger.spelling import Vocabulary, tidy

TEXT, WORKBOOKS = (".csv", ".tsv", ".txt", ".tab"), (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET, JSON = (".parquet", ".pq"), (".jsonl", ".ndjson", ".json")
SUFFIXES = (*TEXT, *WORKBOOKS, *PARQUET, *JSON)
MOST_COLUMNS = 20_000
HEAD_CHARACTERS, HEAD_ROWS = 4_000_000, 60
FRAME = "a data frame"
ROW, VOID, TOTAL = "row", "void", "total"

# A file, folder or glob; a frame; columns by header; or a list of records, or of any of these.
type TableSource = PathLike | pd.DataFrame | IntoFrame | Mapping[str, object] | Sequence[TableSource]


@dataclass(frozen=True, eq=False)
class SourceTable:
    """A lazy table whose columns are named by `key`, so that no back end reads a meaning into a header.

    A polars `frame` also has `ROW`, each row's number as its user sees it, and one from a sheet or text has `VOID`,
    true in rows with nothing in them, and `TOTAL`, true in those that start with that word. Any other frame
    is a narwhals one, and stays where it is.
    """

    name: str
    headers: tuple[str, ...]
    frame: Any
    decimal_point: bool = False

    @property
    def is_local(self) -> bool:
        return isinstance(self.frame, pl.LazyFrame)


def key(position: int) -> str:
    return f"c{position}"


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a library's complaint about a file into a `LedgerError`."""
    try:
        yield
    except (
        OSError,
        EOFError,
        UnicodeError,
        csv.Error,
        zlib.error,
        pl.exceptions.PanicException,  # What its Parquet reader does on some damaged files.
        pl.exceptions.PolarsError,
        nw.exceptions.NarwhalsError,
    ) as error:
        cause = (getattr(error, "strerror", None) or str(error)).strip().split("\n")[0][:300]
        if isinstance(error, UnicodeEncodeError):
            cause = f"it holds half of a character, {error.object[error.start]!a}, as text that was cut short may"
        elif isinstance(error, UnicodeError) or "utf-8" in cause.lower() or "utf8" in cause.lower():
            cause = "it is in another encoding. Save it as UTF-8, or name its `encoding`, as in encoding='cp1252'"
        elif " at character " in cause:
            cause = f"it is not valid JSON, with one record on each line or all in one array ({cause})"
        elif cause.startswith(("CSV malformed", 'could not parse `"')):
            cause = 'a quote is not closed. Put quotes around a cell that holds one, and double it: "5"" disk"'
        elif "more fields" in cause:
            cause = "a row has more cells than the header. Put quotes around cells that hold the separator"
        raise LedgerError(f"{name} cannot be read: {cause.rstrip('.')}.") from error


def open_tables(
    source: TableSource, *, expected: Collection[str] = (), sheet: str | None = None, encoding: str = "utf-8"
) -> list[SourceTable]:
    """Return a table for each file or frame in `source`. The folded headers in `expected` help to find the header."""
    if isinstance(source, list | tuple) and not any(isinstance(part, dict) for part in source):
        if not source:
            raise LedgerError("The list of files is empty.")
        options: dict[str, Any] = {"expected": expected, "sheet": sheet, "encoding": encoding}
        return [table for part in source for table in open_tables(part, **options)]
    if not isinstance(source, str | os.PathLike):
        with reading(FRAME):
            return [_frame(source)]
    tables = []
    for path, partitions in find_files(source, SUFFIXES):
        with reading(str(path)):
            tables.append(_partitioned(_file(path, expected, sheet, encoding), partitions))
    return tables


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def find_files(source: str | os.PathLike[str], suffixes: Collection[str]) -> list[tuple[Path, dict[str, str]]]:
    """Return the files that a path, folder or glob names, each with the ``name=value`` folders that it lies in."""
    root = expanded(source)
    if os.path.isfile(root):  # noqa: PTH113 (it answers no, where Path raises, for text too long to be a path)
        return [(root, {})]
    if os.path.isdir(root):  # noqa: PTH112
        paths = [path for path in root.rglob("*") if suffix(path) in suffixes]
    else:
        paths = [Path(name) for name in glob.glob(str(root), recursive=True)]  # noqa: PTH207
        root = next((folder for folder in root.parents if not glob.has_magic(str(folder))), root)
    # Spark and editors leave their own files beside the data.
    paths = [p for p in paths if p.is_file() and not any(n[0] in "._~" for n in p.relative_to(root).parts)]
    if not paths:
        raise LedgerError(f"{str(source)[:300]}: no such file, nor a folder or pattern with files that can be read.")
    folders = {path: (unquote(name).partition("=") for name in path.relative_to(root).parts[:-1]) for path in paths}
    return [(path, {name: value for name, is_pair, value in folders[path] if is_pair}) for path in sorted(paths)]


def _partitioned(table: SourceTable, partitions: dict[str, str]) -> SourceTable:
    for name, value in partitions.items():
        if name not in table.headers:
            cell = pl.lit(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pl.String)
            frame = table.frame.with_columns(cell.alias(key(len(table.headers))))
            table = replace(table, headers=(*table.headers, name), frame=frame)
    return table


def _file(path: Path, expected: Collection[str], sheet: str | None, encoding: str) -> SourceTable:
    kind = suffix(path)
    if not path.stat().st_size:
        raise LedgerError(f"{path} is empty.")
    if kind in WORKBOOKS:
        return _workbook(path, expected, sheet)
    if kind in PARQUET:
        return local_table(str(path), pl.scan_parquet(path, glob=False, hive_partitioning=False))
    if kind in JSON:
        with path.open("rb") as file:
            is_array = file.read(200).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
        if is_array:
            return local_table(str(path), pl.read_json(path, infer_schema_length=None).lazy())
        return local_table(str(path), pl.scan_ndjson(glob.escape(str(path)), infer_schema_length=None))
    if kind in TEXT or not kind:
        return _text(path, expected, encoding)
    raise LedgerError(f"{path}: {kind} is no known kind of table. Known: {listed(SUFFIXES, 20)}.")


def checked_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise LedgerError(f"{encoding!r} is no known encoding. Usual ones are utf-8, cp1252 and utf-16.") from None
    return encoding


def _text(path: Path, expected: Collection[str], encoding: str) -> SourceTable:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=checked_encoding(encoding), newline="") as file:
        lines, size = [], 0
        while size < HEAD_CHARACTERS and (line := file.readline(HEAD_CHARACTERS)):
            lines.append(line.removeprefix("\ufeff"))
            size += len(line) if line.lstrip('"').startswith("#") else max(len(line), HEAD_CHARACTERS // HEAD_ROWS)
    if not any(line.strip() for line in lines):
        raise LedgerError(f"{path} is empty.")
    readings = []
    for separator in ",;\t|":
        # Line by line, since a title may hold an unmatched quote.
        rows = [_cells(line, separator) for line in lines]
        at, known = header_row(rows, expected)
        readings.append(((known, len(rows[at])), separator, at))
    _, separator, at = max(readings, key=lambda reading: reading[0])
    reader = csv.reader(lines[at:], delimiter=separator, skipinitialspace=True)
    headers = next(reader)
    _check_width(str(path), len(headers))
    # Unnamed columns with nothing in them come from separators at the ends of lines.
    headers += [""] * max((len(row) - len(headers) for row in reader if not "".join(row[len(headers) :])), default=0)
    source: Any = path
    newline = "\r" if lines[at].endswith("\r") else "\n"
    if encoding.lower().replace("_", "-") not in ("utf-8", "utf8", "utf-8-sig"):
        with opener(path, "rt", encoding=encoding, newline="") as file:
            source = file.read().encode()
    frame = pl.scan_csv(
        source,
        separator=separator,
        has_header=False,
        missing_columns="insert",
        skip_lines=at,
        schema={key(position): pl.String for position in range(len(headers))},
        eol_char=newline,
        glob=False,
    )
    return _sheet(str(path), headers, frame, at + 1, decimal_point=separator == ",")


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # A cell longer than the csv module takes is no header.
        return []


def _workbook(path: Path, expected: Collection[str], sheet: str | None) -> SourceTable:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        names = book.sheet_names
        if sheet is not None:
            if (found := Vocabulary(names).find(str(sheet))) is None:
                raise LedgerError(f"{path} has no sheet {sheet!r}. {suggest(sheet, names)}")
            names = [found]
        sheets = {n: book.load_sheet(n, header_row=None, skip_rows=0, dtypes="string").to_polars() for n in names}
    except fastexcel.FastExcelError as error:
        raise LedgerError(f"{path} cannot be read as a workbook: {str(error).splitlines()[0]}.") from error
    heads = {
        name: [[cell or "" for cell in row] for row in islice(cells.iter_rows(), HEAD_ROWS)]
        for name, cells in sheets.items()
        if cells.height
    }
    if not heads:
        raise LedgerError(f"{path} is empty.")
    places = {name: header_row(rows, expected) for name, rows in heads.items()}
    # A sheet that explains the columns has their names down its side, not across its top.
    likely = [name for name, (at, known) in places.items() if known and not (at and known == 1)] or list(places)
    if len(likely) > 1:
        raise LedgerError(f"{path} has tables on the sheets {listed(map(repr, likely))}. Choose one with `sheet`.")
    name, at = likely[0], places[likely[0]][0]
    cells = sheets[name].slice(at)
    return _sheet(str(path), heads[name][at], _keyed(cells.lazy(), cells.width), at + 1)


def _sheet(
    name: str, headers: list[str], frame: pl.LazyFrame, header_at: int, decimal_point: bool = False
) -> SourceTable:
    void = pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "").alias(VOID)
    total = pl.first().str.contains(r"(?i)^\s*(grand )?totals?:?\s*$").fill_null(False).alias(TOTAL)
    # Filtered, not sliced: a slice lets polars pass over an unclosed quote in the first row, and all that follows.
    frame = frame.with_columns(void, total).with_row_index(ROW, header_at).filter(pl.col(ROW) > header_at)
    return SourceTable(name, tuple(map(tidy, headers)), frame, decimal_point)


def _keyed(frame: pl.LazyFrame, width: int) -> pl.LazyFrame:
    return frame.select(pl.nth(position).alias(key(position)) for position in range(width))


def local_table(name: str, frame: pl.LazyFrame) -> SourceTable:
    """Return a polars frame as a table. The fields of nested records become columns such as ``draft.defect``."""
    schema = frame.collect_schema()
    _check_width(name, len(schema))
    columns = [leaf for n, (header, kind) in enumerate(schema.items()) for leaf in _leaves(header, kind, pl.nth(n))]
    frame = frame.select(cells.alias(key(position)) for position, (_, cells) in enumerate(columns))
    return SourceTable(name, tuple(tidy(header) for header, _ in columns), frame.with_row_index(ROW, 1))


def _leaves(header: str, kind: Any, cells: pl.Expr) -> Iterator[tuple[str, pl.Expr]]:
    if isinstance(kind, pl.Struct):
        for position, field in enumerate(kind.fields):
            yield from _leaves(f"{header}.{field.name}", field.dtype, cells.struct[position])
    else:
        yield header, cells


def _frame(source: Any) -> SourceTable:
    name = FRAME
    if isinstance(source, dict | list | tuple):
        try:
            source = pd.DataFrame(source)
        except (ValueError, TypeError) as error:
            raise LedgerError(f"The {type(source).__name__} is no table: {error}.") from error
    if isinstance(source, pd.DataFrame):
        named = [level for level in source.index.names if level is not None and level not in source.columns]
        source = source.reset_index(named) if named else source
        headers = [".".join(map(str, h)) if isinstance(h, tuple) else str(h) for h in source.columns]
        cells = pl.DataFrame({key(n): from_pandas(source.iloc[:, n]) for n in range(len(headers))})
        _check_width(name, len(headers))
        return SourceTable(name, tuple(map(tidy, headers)), cells.lazy().with_row_index(ROW, 1))
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return local_table(name, source.lazy())
    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return local_table(name, frame.to_polars().lazy())
    if not isinstance(frame, nw.LazyFrame):
        raise LedgerError(
            f"A {type(source).__name__} is no table. Give a path, or a pandas, polars, DuckDB or Spark frame."
        )
    headers = list(frame.to_native().columns)
    keys = [key(position) for position in range(len(headers))]
    if frame.implementation.is_spark_like():  # Spark reads a dot in a name as a field of a record.
        frame = nw.from_native(frame.to_native().toDF(*keys))
    else:
        frame = frame.rename(dict(zip(headers, keys, strict=True)))
    return SourceTable(f"a {frame.implementation} frame", tuple(map(tidy, headers)), frame)


def from_pandas(cells: pd.Series) -> pl.Series:
    if isinstance(cells.dtype, pd.CategoricalDtype) and not pd.api.types.is_string_dtype(cells.cat.categories):
        cells = cells.astype(object)
    is_mixed = cells.dtype == object or isinstance(cells.dtype, pd.PeriodDtype | pd.IntervalDtype | pd.SparseDtype)
    return pl.Series(pl.from_pandas(cells.astype("string") if is_mixed or cells.dtype.kind == "c" else cells))


def _check_width(name: str, width: int) -> None:
    if width > MOST_COLUMNS:
        raise LimitError(f"{name} has {width:,} columns, over the limit of {MOST_COLUMNS:,}.")
    if not width:
        raise LedgerError(f"{name} has no columns.")
