"""Finding a source's files, and opening each by its format, without reading more than its first rows."""

import glob
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import polars as pl
from narwhals.typing import IntoFrame

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.files import PathLike, expanded
from chainrisk_bayes.guard.inputs import Input, suffix
from chainrisk_bayes.ledger.delimited import open_delimited
from chainrisk_bayes.ledger.frames import open_frame, scan_parquet
from chainrisk_bayes.ledger.lineage import stored_lineage
from chainrisk_bayes.ledger.tables import SourceTable, key, local_table, reading
from chainrisk_bayes.ledger.workbooks import open_workbook
from chainrisk_bayes.source_names import source_names

TEXT = (".csv", ".tsv", ".txt", ".tab")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
JSON = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*TEXT, *WORKBOOKS, *PARQUET, *JSON)
JSON_ADVICE = "It must be valid JSON in UTF-8, with one record on each line or all in one array."
REPORT_CONTENTS = "0-contents.csv"
REPORT_TABLE = re.compile(r"0-contents\.csv|a?\d+-\d+-\D.*\.csv")
EMPTY_PARTITION = "__HIVE_DEFAULT_PARTITION__"

# A file, folder or glob; a frame; columns by header; or a list of records, or of any of these.
type TableSource = PathLike | pd.DataFrame | IntoFrame | Mapping[str, object] | Sequence[TableSource]


def open_tables(
    source: TableSource, *, expected: Collection[str] = (), sheet: str | None = None, encoding: str = "utf-8"
) -> list[SourceTable]:
    """Return a table for each file or frame in `source`. The folded headers in `expected` help to find the header."""
    return named_apart(_open_all(source, expected, sheet, encoding))


def named_apart(tables: Sequence[SourceTable]) -> list[SourceTable]:
    """Return the tables with each file under the shortest name that tells it from the others."""
    names = source_names(str(table.path) for table in tables if table.path)
    return [replace(table, name=names[str(table.path)]) if table.path else table for table in tables]


def _open_all(source: TableSource, expected: Collection[str], sheet: str | None, encoding: str) -> list[SourceTable]:
    tables: list[SourceTable] = []
    if isinstance(source, list | tuple) and not any(isinstance(part, dict) for part in source):
        if not source:
            raise LedgerError("The list of files is empty.")
        for part in source:
            tables += _open_all(part, expected, sheet, encoding)
    elif isinstance(source, str | os.PathLike):
        files = find_files(source, SUFFIXES)
        _refuse_report_tables(source, [path for path, _ in files])
        for path, partitions in files:
            with reading(str(path)):
                table = _open_file(path, expected, sheet, encoding)
                tables.append(_with_partitions(replace(table, path=path), partitions))
    else:
        tables.append(open_frame(source))
    return tables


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
    if not files:
        raise LedgerError(f"{str(source)[:300]}: no such file, nor a folder or pattern with files that can be read.")
    root = place.root
    return [(path, _partitions(path.relative_to(root))) for path in files]


def _partitions(path: Path) -> dict[str, str]:
    partitions = {}
    for folder in path.parts[:-1]:
        name, equals, value = unquote(folder).partition("=")
        if equals:
            partitions[name] = value
    return partitions


def _with_partitions(table: SourceTable, partitions: Mapping[str, str]) -> SourceTable:
    for name, value in partitions.items():
        if name in table.headers:
            continue
        assert isinstance(table.frame, pl.LazyFrame)  # Files are opened by polars.
        cell = pl.lit(None if value == EMPTY_PARTITION else value, pl.String)
        frame = table.frame.with_columns(cell.alias(key(len(table.headers))))
        table = replace(table, headers=(*table.headers, name), frame=frame)
    return table


def _open_file(path: Path, expected: Collection[str], sheet: str | None, encoding: str) -> SourceTable:
    ending = suffix(path)
    if not path.stat().st_size:
        raise LedgerError(f"{path} is empty.")
    if ending in WORKBOOKS:
        return open_workbook(path, expected, sheet)
    if ending in PARQUET:
        table = local_table(str(path), scan_parquet(path))
        return replace(table, lineage=stored_lineage(path))
    if ending in JSON:
        return _open_json(path)
    if ending in TEXT or not ending:
        return open_delimited(path, expected, encoding)
    raise LedgerError(f"{path}: {ending} is no known kind of table. Known: {listed(SUFFIXES, 20)}.")


def _open_json(path: Path) -> SourceTable:
    with path.open("rb") as file:
        start = file.read(200).lstrip(b"\xef\xbb\xbf \t\r\n")
    with reading(str(path), JSON_ADVICE):
        if start.startswith(b"["):
            frame = pl.read_json(path, infer_schema_length=None).lazy()
        else:
            frame = pl.scan_ndjson(glob.escape(str(path)), infer_schema_length=None)
        return replace(local_table(str(path), frame), advice=JSON_ADVICE)
