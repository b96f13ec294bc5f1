"""Finds a reduced ledger that is given beside its source, or beside another reduction of the same files."""

import glob
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, time
from functools import cached_property
from typing import cast

import narwhals as nw
import polars as pl

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.guard.seals import is_sealed
from chainrisk_bayes.ledger.blocks import EARLIEST_EPOCH, moments_of
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.grouping import LatencyKeys, distinct_rows, sum_key
from chainrisk_bayes.ledger.headers import DESCRIPTIVE, DURATION_COLUMNS, FILE_COLUMN, split
from chainrisk_bayes.ledger.lineage import Lineage, lineage_of
from chainrisk_bayes.ledger.mapping import Part
from chainrisk_bayes.ledger.plain import row_hashes, telling_columns
from chainrisk_bayes.ledger.repeated_tables import Remaining
from chainrisk_bayes.ledger.tables import SIZE, VOID, SourceTable, reading
from chainrisk_bayes.ledger.writing import REDUCED
from chainrisk_bayes.notices import Notice, notice

_LOG_SUM = "latency_log_sum"
_SECONDS = "seconds"

# How many runs say each thing, and under `_SECONDS` the sum of all log latencies.
type _Tally = Counter[int | str]


def is_reduced(table: SourceTable) -> bool:
    """Whether `reduce` is known to have made the table. A copy of a text file loses the mark."""
    if table.lineage is not None or table.path is None:
        return table.lineage is not None
    with reading(table.name):
        return is_sealed(table.path, table.path.suffix.casefold(), REDUCED.label)


class _Table:
    def __init__(self, part: Part, names: Collection[str]) -> None:
        self.part = part
        self.columns = telling_columns(part, names)
        self._tallies: dict[frozenset[str], _Tally] = {}

    @cached_property
    def is_marked(self) -> bool:
        return "count" in self.columns and is_reduced(self.part.table)

    @property
    def lineage(self) -> Lineage:
        return self.part.table.lineage or {}

    @cached_property
    def size(self) -> int:
        return sum(runs for said, runs in self.tally(self.kept).items() if said != _SECONDS)

    def head(self, rows: int) -> "_Table":
        table = self.part.table
        frame = table.as_narwhals()
        frame = frame.filter(~nw.col(VOID)) if VOID in table.schema else frame
        return _Table(self.part._replace(table=table.with_frame(frame.head(rows))), self.columns)

    @cached_property
    def kept(self) -> frozenset[str]:
        """The columns whose cells `reduce` would have kept as they are."""
        names = self.columns.keys() - {*DESCRIPTIVE, "count"} | self.columns.keys() & {"version"}
        return frozenset(name for name in names if split(name)[1] not in DURATION_COLUMNS or name.endswith(_LOG_SUM))

    @cached_property
    def start(self) -> datetime | None:
        """The first time, which is also that of a reduced ledger's first block."""
        table = self.part.table
        if "time" not in self.columns:
            return None
        with reading(table.name, table.advice):
            cells = table.as_narwhals().select(self.columns["time"].key).collect(backend="polars").to_polars()
        return cast(datetime | None, moments_of(cells.to_series(), in_order=table.is_local)[0].min())

    def tally(self, names: frozenset[str]) -> _Tally:
        if names not in self._tallies:
            self._tallies[names] = self._count(names)
        return self._tallies[names]

    def _count(self, names: frozenset[str]) -> _Tally:
        timed = {name for name in names if name.endswith(_LOG_SUM)}
        latencies = {name.removesuffix("_log_sum") for name in timed}
        discrete = {name: column for name, column in self.columns.items() if name in names - timed}
        count = self.columns.get("count")
        seconds = [column.key for name, column in self.columns.items() if name in latencies]
        sums = [column.key for name, column in self.columns.items() if name in timed]
        keys = [column.key for column in (*discrete.values(), count) if column]
        if not keys and not seconds and not sums:
            return Counter()
        rows = distinct_rows(self.part.table, keys, seconds, sums)
        rows = rows.filter(~pl.col(VOID)) if VOID in rows.columns else rows
        repeats = Decoder(self.part.table, rows).repeats(count)
        runs = pl.DataFrame({"said": row_hashes(rows, discrete), "runs": repeats * rows[SIZE]})
        tally: _Tally = Counter(dict(runs.filter(pl.col("runs") > 0).group_by("said").sum().iter_rows()))
        logs = [*(rows[LatencyKeys.of(key).logs] * repeats for key in seconds), *(rows[sum_key(key)] for key in sums)]
        tally.update({_SECONDS: sum(cells.sum() for cells in logs)})
        return tally


def without_reductions(parts: Sequence[Part], ledger_of: Sequence[int], names: Collection[str]) -> Remaining:
    """Leave out counts that are those of other tables. Two tables of counts are two days, unless a mark says more."""
    if len(parts) < 2:
        return list(parts), []
    tables = [_Table(part, names) for part in parts]
    remaining: dict[_Table, Part | None] = {table: table.part for table in tables}
    counted = [table for table in tables if "count" in table.columns and "run" not in table.columns]
    notices = []
    for table, fuller in _reduced_again(counted):
        remaining[table] = None
        notices.append(reduction_notice(table.part.table, fuller.part.table))
    unclaimed = {table: ledger for table, ledger in zip(tables, ledger_of, strict=True) if remaining[table]}
    files = lineage_of(table.part.table for table in tables if not table.lineage)
    # A source has one reduction, and further equal counts are other days. Those that name it come first.
    for table in sorted(filter(remaining.get, counted), key=lambda table: files.keys().isdisjoint(table.lineage)):
        sources = {
            other: ledger
            for other, ledger in unclaimed.items()
            if "count" not in other.columns or (table.is_marked and not other.is_marked)
        }
        remaining[table], found = _reduced_from(table, sources)
        if found:
            notices.append(reduction_notice(table.part.table, found[0].part.table))
            unclaimed = {other: ledger for other, ledger in unclaimed.items() if other not in found}
    return list(remaining.values()), notices


def reduction_notice(counts: SourceTable, source: SourceTable) -> Notice:
    text = (
        f"{counts.name} holds counts of runs that {source.name} has too, and those count once. If they are different "
        "runs, give each ledger its `time`, or reduce both."
    )
    return notice("runs_repeated", text)


def _reduced_again(tables: Sequence[_Table]) -> Iterator[tuple[_Table, _Table]]:
    """Yield each reduction whose runs a fuller one of the same files has too, with that one."""
    readers = Counter(file for table in tables for file in table.lineage)
    related = [table for table in tables if any(readers[file] > 1 for file in table.lineage)]
    kept: list[_Table] = []
    for table in sorted(related, key=lambda table: -table.size):
        sharing = [other for other in kept if _share_runs(table, other)]
        fuller = next((other for other in sharing if _lies_within(table, other)), None)
        if fuller:
            yield table, fuller
        elif sharing:
            raise LedgerError(
                f"{table.part.table.name} and {sharing[0].part.table.name} were reduced in part from the same file, "
                "whose runs would count twice. Reduce all the sources together, or each of them once."
            )
        else:
            kept.append(table)


def _share_runs(table: _Table, other: _Table) -> bool:
    """A file that has changed in between may have been written anew, unless it still starts at the same instant."""
    files = table.lineage.keys() & other.lineage.keys()
    if not files or table.kept.isdisjoint(other.kept - {"case", "version"}):
        return False
    if any(table.lineage[file] == other.lineage[file] for file in files):
        return True
    start = table.start
    return bool(start and start == other.start and start.time() != time() and start.timestamp() > EARLIEST_EPOCH)


def _lies_within(table: _Table, fuller: _Table) -> bool:
    others = fuller.tally(table.kept)
    has_all = all(runs <= others[said] for said, runs in table.tally(table.kept).items() if said != _SECONDS)
    return has_all and table.lineage.keys() <= fuller.lineage.keys()


def _reduced_from(table: _Table, sources: dict[_Table, int]) -> tuple[Part | None, list[_Table]]:
    """Return what is left of a table of counts, and the tables that the rest was reduced from."""
    for group in _groups(sources):
        if _is_reduction(table, group):
            return None, group
    for source in sources:
        if _may_be_of(table, source) and _has_grown(table, source):
            return None, [source]
    if not sources or FILE_COLUMN not in table.columns:
        return table.part, []
    # A folder may have gained or lost files since it was reduced.
    whole = table.part.table
    file = nw.col(table.columns[FILE_COLUMN].key)
    labels = distinct_rows(whole, [table.columns[FILE_COLUMN].key]).to_series().cast(pl.String).unique()
    found = {}
    for label in labels.drop_nulls().sort():
        group = _named(label, list(sources))
        piece = _Table(
            table.part._replace(table=whole.with_frame(whole.as_narwhals().filter(file == label))), table.columns
        )
        if group and (_is_reduction(piece, group, by_start=False) or _has_grown(piece, group[0], by_start=False)):
            found[label] = group
    claimed = [source for group in found.values() for source in group]
    if not found:
        return table.part, []
    if len(found) == len(labels):
        return None, claimed
    rest = whole.with_frame(whole.as_narwhals().filter(~file.is_in(list(found)) | file.is_null()))
    return table.part._replace(table=rest), claimed


def _may_be_of(table: _Table, source: _Table) -> bool:
    """Whether the counts are a reduction that names this source, or whose equal start would be no coincidence."""
    if not table.is_marked:
        return False
    if table.part.table.lineage is None:
        return source.part.table.path is not None
    if not table.lineage and "run" in source.columns:  # It is of a frame, of which this may be a longer export.
        return True
    is_named = not table.lineage.keys().isdisjoint(lineage_of([source.part.table]))
    return is_named or table.start is not None or bool(table.tally(table.kept)[_SECONDS])


def _has_grown(table: _Table, source: _Table, *, by_start: bool = True) -> bool:
    """Whether the counts are those of the source's first rows."""
    if "count" in source.columns or not source.part.table.is_local or not table.size:
        return False
    return _is_reduction(table, [source.head(table.size)], by_start=by_start)


def _groups(sources: dict[_Table, int]) -> Iterator[list[_Table]]:
    """Yield all that may have been reduced together: each table, each ledger's, and all."""
    yield from ([source] for source in sources)
    for ledger in dict.fromkeys(sources.values()):
        yield [source for source in sources if sources[source] == ledger]
    if sources:
        yield list(sources)


def _named(label: str, sources: Sequence[_Table]) -> list[_Table]:
    """Return the file, or the run of neighbouring files, that a label of `FILE_COLUMN` stands for."""
    paths = [source.part.table.path for source in sources]
    ends = (label, label) if " to " not in label else label.split(" to ", 1)
    first, last = (
        [n for n, path in enumerate(paths) if path and path.absolute().match(glob.escape(end))] for end in ends
    )
    return list(sources[first[0] : last[0] + 1]) if first and last else []


def _is_reduction(table: _Table, sources: Sequence[_Table], *, by_start: bool = True) -> bool:
    own = table.tally(table.kept).copy()
    others: _Tally = Counter()
    for source in sources:
        others.update(source.tally(table.kept))
    if not math.isclose(own.pop(_SECONDS, 0), others.pop(_SECONDS, 0), rel_tol=1e-6, abs_tol=1e-9) or own != others:
        return False
    if not by_start or table.start is None:
        return True
    return any(source.start == table.start for source in sources)
