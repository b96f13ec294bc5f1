"""Marks by which a saved result knows its runs again, in a folder that has grown or at the start of a longer export.

Saved results are matched by these, so they never change.
"""

import hashlib
import zlib
from collections.abc import Collection

import polars as pl

from chainrisk_bayes.ledger.evidence import Runs
from chainrisk_bayes.ledger.exports import Export
from chainrisk_bayes.ledger.mapping import Part
from chainrisk_bayes.ledger.plain import plain_cells

_MOST_ROWS = 2000


def file_marks(part: Part, runs: Runs) -> list[str]:
    """Return the mark of a file's name and patterns, or none for a frame."""
    path = part.table.path
    if path is None:
        return []
    return [hashlib.sha256(f"{path.name} {part.table.sheet} {runs.digest}".encode()).hexdigest()[:32]]


def openings(part: Part, names: Collection[str]) -> list[str]:
    """Return a mark of the first row, of the first two, and so on, if a table has `run` and its rows have an order."""
    export = Export(part, names)
    if "run" not in export.columns or not part.table.is_local:
        return []
    told = sorted(export.evidence | (export.columns.keys() & {"run", "time"}))
    rows = export.fetch(told, _MOST_ROWS)
    cells = pl.DataFrame({name: plain_cells(rows, export.columns[name]) for name in told})
    marks = []
    checksum = 0
    for number, line in enumerate(cells.write_csv(include_header=False).encode().splitlines(), 1):
        checksum = zlib.crc32(line, checksum)
        marks.append(f"{number} {checksum:x}")
    return marks
