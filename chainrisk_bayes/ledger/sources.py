"""Finding a source's files, and opening each by its format, without reading more than its first rows."""

import gzip
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import polars as pl
from narwhals.typing import IntoFrame

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.files import PathLike, expanded, real_path
from chainrisk_bayes.guard.inputs import Input, suffix
from chainrisk_bayes.ledger.delimited import encoding_of, naming_undecodable_line, open_delimited
from chainrisk_bayes.ledger.frames import open_frame, scan_parquet
from chainrisk_bayes.ledger.json_files import open_json
from chainrisk_bayes.ledger.lineage import stored_lineage
from chainrisk_bayes.ledger.origins import ENGINE_PART
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.ledger.tables import VOID, SourceTable, key, local_table, reading
from chainrisk_bayes.ledger.workbooks import open_workbook
from chainrisk_bayes.source_names import FRAME, frame_name, sheet_name, source_names, unnumbered

TEXT = (".csv", ".tsv", ".txt", ".tab")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
PARQUET = (".parquet", ".pq")
JSON = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*TEXT, *WORKBOOKS, *PARQUET, *JSON)
# Tables that are not read. To pass over one in a folder would lose its runs.
OTHER_TABLES = (".orc", ".avro", ".feather", ".arrow")
PACKED = (".zip", ".bz2", ".xz", ".zst", ".zstd", ".snappy", ".lz4", ".deflate")
REPORT_CONTENTS = "0-contents.csv"
REPORT_TABLE = re.compile(r"0-contents\.csv|a?\d+-\d+-\D.*\.csv")
EMPTY_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Such a table's folder also keeps files that were replaced, or never committed. What marks it, and what reads it:
TABLE_FORMATS = {
    "_delta_log": ("a Delta table", "polars.scan_delta"),
    "metadata/*.metadata.json": ("an Iceberg table", "polars.scan_iceberg"),
    ".hoodie": ("a Hudi table", "Spark"),
    "_spark_metadata": ("the output of a Spark stream", "Spark"),
}

# A file, folder or glob; a frame; columns by header; or a list of records, or of any of these.
type TableSource = PathLike | pd.DataFrame | IntoFrame | Mapping[str, object] | Sequence[TableSource]


def open_tables(
    source: TableSource, *, expected: Collection[str] = (), sheet: str | None = None, encoding: str = "utf-8"
) -> list[SourceTable]:
    """Return a table for each file or frame in `source`. The folded headers in `expected` help to find the header."""
    return named_apart(_open_all(source, expected, sheet, encoding))


def named_apart(tables: Sequence[SourceTable]) -> list[SourceTable]:
    """Return the tables with each file under the shortest name that tells it from the others, and frames numbered.

    Several sheets of one workbook have their own names too.
    """
    sheets = Counter(path for path, _ in {(table.path, table.sheet) for table in tables})
    names = source_names(str(table.path) for table in tables if table.path)
    numbers = count(1)

    def name_of(table: SourceTable) -> str:
        if table.path and sheets[table.path] > 1:
            return sheet_name(names[str(table.path)], table.sheet)
        if table.path:
            return names[str(table.path)]
        is_nameless = unnumbered(table.name) == FRAME and not table.is_named
        return frame_name(next(numbers)) if is_nameless else table.name

    return [replace(table, name=name_of(table)) for table in tables]


def _open_all(source: TableSource, expected: Collection[str], sheet: str | None, encoding: str) -> list[SourceTable]:
    tables: list[SourceTable] = []
    if isinstance(source, list | tuple) and not any(isinstance(part, dict) for part in source):
        if not source:
            raise LedgerError("The list of files is empty.")
        for part in [part for part in source if not _is_empty_part(part)] or source:
            tables += _open_all(part, expected, sheet, encoding)
    elif isinstance(source, str | os.PathLike):
        _refuse_unread_tables(source)
        files = find_files(source, SUFFIXES)
        _refuse_report_tables(source, [path for path, _ in files])
        # Spark writes its first part even when no row falls in it.
        filled = [(path, partitions) for path, partitions in files if not _is_empty_part(path)]
        for path, partitions in filled or files:
            with reading(str(path)), naming_undecodable_line(path):
                table = _open_file(path, expected, sheet, encoding)
                tables.append(_with_partitions(replace(table, path=path), partitions))
    else:
        tables.append(open_frame(source, expected))
    return tables


def _is_empty_part(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    path = expanded(source)
    return bool(ENGINE_PART.match(path.name)) and Input(path).is_file and _is_empty(path)


def _is_empty(path: Path) -> bool:
    with reading(str(path)), gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        return not file.read(1)


def _refuse_unread_tables(source: PathLike) -> None:
    paths = Input(expanded(source), (*OTHER_TABLES, *PACKED)).files()
    unread = [
        path.name
        for path in paths
        if suffix(path) in OTHER_TABLES or (suffix(path) in PACKED and suffix(path.with_suffix("")) in SUFFIXES)
    ]
    if unread:
        raise LedgerError(
            f"{source}: {listed(unread, 3)} cannot be read. Unpack such a table or save it as Parquet, give its frame, "
            "or choose the other files with a pattern such as *.csv."
        )


def _refuse_report_tables(source: PathLike, paths: Sequence[Path]) -> None:
    """A report's tables are known by their names and the list of contents beside them, which a copy keeps too."""
    own = [
        path.name for path in paths if REPORT_TABLE.fullmatch(path.name) and (path.parent / REPORT_CONTENTS).exists()
    ]
    if own:
        raise LedgerError(
            f"{source} holds tables that chainrisk itself wrote for a report ({listed(own, 3)}), which are no ledgers. "
            "Move them out, and give `--tables` a folder of its own."
        )


def find_files(source: PathLike, suffixes: Collection[str]) -> list[tuple[Path, dict[str, str]]]:
    """Return the files that a path, folder or glob names, each with the ``name=value`` folders that it lies in."""
    place = Input(expanded(source), suffixes)
    files = place.files()
    _refuse_linked_folders(place, files)
    if not files:
        raise LedgerError(f"{str(source)[:300]}: no such file, nor a folder or pattern with files that can be read.")
    _refuse_table_formats(files)
    root = place.root
    return [(path, _partitions(path, root)) for path in files]


def _refuse_linked_folders(place: Input, files: Sequence[Path]) -> None:
    """A link may lead to runs that belong here, or to an archive. One such as `latest` leads to no others."""
    links = place.linked_folders()
    taken = set(map(real_path, files)) if links else set()
    for link in links:
        if unread := [path for path in Input(link, place.endings).files() if real_path(path) not in taken]:
            pattern = place.root / "**" / f"*{unread[0].suffix}"
            raise LedgerError(
                f"{link} is a link to a folder, whose files would be left out. To read them too, give a pattern such "
                f"as '{pattern}'. Otherwise move the link, or start its name with _."
            )


def _refuse_table_formats(files: Sequence[Path]) -> None:
    for folder in sorted({folder for path in files for folder in path.absolute().parents}):
        for mark, (kind, reader) in TABLE_FORMATS.items():
            if any(folder.glob(mark)):
                raise LedgerError(
                    f"{folder} is {kind}, and only its log says which of its files count. Open it with {reader} and "
                    "give that frame, or export it as plain Parquet."
                )


def _partitions(path: Path, root: Path) -> dict[str, str]:
    """A file keeps its columns however it was picked."""
    above = takewhile(lambda folder: "=" in folder, reversed(root.absolute().parts))
    folders = (*reversed(list(above)), *path.relative_to(root).parts[:-1])
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(name): unquote(value) for name, value in pairs}


def _with_partitions(table: SourceTable, partitions: Mapping[str, str]) -> SourceTable:
    for name, value in partitions.items():
        if fold(name) in map(fold, table.headers):
            continue
        assert isinstance(table.frame, pl.LazyFrame)  # Files are opened by polars.
        cell = pl.lit(None if value == EMPTY_PARTITION else value, pl.String)
        frame = table.frame.with_columns(cell.alias(key(len(table.headers))))
        if VOID in table.schema and table.path and ENGINE_PART.match(table.path.name):
            frame = frame.with_columns(pl.lit(False).alias(VOID))  # The folder's name may be all that a run has.
        table = replace(table, headers=(*table.headers, name), frame=frame)
    return table


def _open_file(path: Path, expected: Collection[str], sheet: str | None, encoding: str) -> SourceTable:
    ending = suffix(path)
    if _is_empty(path):
        raise LedgerError(f"{path} is empty.")
    if ending in (".xls", ".xlsb"):
        raise LedgerError(
            f"{path}: in an {ending} workbook, merged cells and broken formulas would pass for empty. Save it as .xlsx."
        )
    if ending in WORKBOOKS:
        return open_workbook(path, expected, sheet)
    if ending in PARQUET:
        table = local_table(str(path), scan_parquet(path))
        return replace(table, lineage=stored_lineage(path))
    if ending in JSON:
        return open_json(path, expected, sheet, encoding_of(path, encoding))
    if ending in TEXT or not ending:
        return open_delimited(path, expected, encoding_of(path, encoding))
    raise LedgerError(f"{path}: {ending} is no known kind of table. Known: {listed(SUFFIXES, 20)}.")
