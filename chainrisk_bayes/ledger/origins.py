"""Naming the source that each table of a ledger is from, so that a fit can tell whether its files differ."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from chainrisk_bayes.ledger.tables import SourceTable
from chainrisk_bayes.source_names import source_names

MOST_SOURCES = 32
# The files into which Spark, Arrow, Dask, DuckDB, polars and Hive cut one table.
ENGINE_PART = re.compile(r"(part[-.]\d+|data_\d+\.|0{4}[\da-f]{4}\.|\d{6}_\d+|[\da-f]{32}-\d+\.|[\da-f-]{36}[-.])")


def table_sources(tables: Sequence[SourceTable]) -> Sequence[str | None]:
    """Return each table's source by name, or None for each if they have only one."""
    paths = [str(_source_path(table.path)) if table.path else None for table in tables]
    name_of = source_names(filter(None, paths))
    frames = [table.name if table.is_named else f"table {number}" for number, table in enumerate(tables, 1)]
    names = [name_of[path] if path else frame for path, frame in zip(paths, frames, strict=True)]
    if len(set(names)) == 1:
        return [None] * len(names)
    groups = grouped(list(dict.fromkeys(names)))
    return [groups[name] for name in names]


def _source_path(file: Path) -> Path:
    """Return the file, or the folder of the table that an engine wrote it as a part of."""
    path = file.absolute()
    if not (ENGINE_PART.match(path.name) or "=" in path.parent.name):
        return path
    return next(folder for folder in path.parents if "=" not in folder.name)


def grouped(names: Sequence[str]) -> dict[str, str]:
    """Return for each name that of its group of neighbours, of which there are at most `MOST_SOURCES`."""
    groups: dict[str, str] = {}
    for positions in np.array_split(np.arange(len(names)), min(len(names), MOST_SOURCES)):
        members = [names[position] for position in positions.tolist()]
        label = members[0] if len(members) == 1 else f"{members[0]} to {members[-1]}"
        groups |= dict.fromkeys(members, label)
    return groups
