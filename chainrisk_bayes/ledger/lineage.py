"""Which files a reduced ledger was made from. Its frame and a Parquet file have room to say so, and CSV has none."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd
import polars as pl

from chainrisk_bayes.ledger.tables import SourceTable, reading

LINEAGE = "chainrisk_reduced"  # The key in a frame's `attrs`, and in Parquet's metadata.

type Lineage = Mapping[str, int]  # When each file was last changed, by a digest that does not give its path away.


def lineage_of(tables: Iterable[SourceTable]) -> Lineage:
    lineage = {}
    for table in tables:
        if table.path:
            with reading(table.name):
                place = json.dumps([str(table.path.resolve()), table.sheet])
                lineage[hashlib.sha256(place.encode()).hexdigest()[:32]] = table.path.stat().st_mtime_ns
    return lineage


def mark_frame(frame: pd.DataFrame, lineage: Lineage) -> None:
    frame.attrs[LINEAGE] = {"files": lineage, "shape": list(frame.shape)}


def frame_lineage(frame: pd.DataFrame) -> Lineage | None:
    """pandas hands the mark on to a slice, which no longer holds all the runs of those files."""
    mark = frame.attrs.get(LINEAGE)
    if mark is None:
        return None
    return dict(mark["files"]) if mark["shape"] == list(frame.shape) else {}


def stored_lineage(parquet: Path) -> Lineage | None:
    with parquet.open("rb") as file:
        text = pl.read_parquet_metadata(file).get(LINEAGE)
    return None if text is None else dict(json.loads(text))
