"""Finds a reduced ledger that is given beside its source, by their holding just the same runs."""

import glob
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import narwhals as nw
import polars as pl

from chainrisk_bayes.guard.seals import is_sealed
from chainrisk_bayes.ledger.blocks import moments_of
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.grouping import LatencyKeys, distinct_rows, sum_key
from chainrisk_bayes.ledger.headers import DESCRIPTIVE, DURATION_COLUMNS, FILE_COLUMN, split
from chainrisk_bayes.ledger.mapping import Part
from chainrisk_bayes.ledger.plain import row_hashes, telling_columns
from chainrisk_bayes.ledger.repeated_tables import Remaining
from chainrisk_bayes.ledger.tables import SIZE, VOID, reading
from chainrisk_bayes.ledger.writing import REDUCED
from chainrisk_bayes.notices import notice

_LOG_SUM = "latency_log_sum"
_SECONDS = "seconds"

# How many runs say each thing, and under `_SECONDS` the sum of all log latencies.
type _Tally = Counter[int | str]


class _Table:
    def __init__(self, part: Part, names: Collection[str]) -> None:
        self.part = part
        self.columns = telling_columns(part, names)
        self._tallies: dict[frozenset[str], _Tally] = {}

    @cached_property
    def is_marked(self) -> bool:
        """Whether `reduce` is known to have made it. A copy loses the mark."""
        table = self.part.table
        if "count" not in self.columns or table.path is None:
            return table.is_reduced
        with reading(table.name):
            return is_sealed(table.path, table.path.suffix.casefold(), REDUCED.label)

    @cached_property
    def kept(self) -> frozenset[str]:
        """The columns whose cells `reduce` would have kept as they are."""
        names = self.columns.keys() - {*DESCRIPTIVE, "count"} | self.columns.keys() & {"version"}
        return frozenset(name for name in names if split(name)[1] not in DURATION_COLUMNS or name.endswith(_LOG_SUM))

    @cached_property
    def start(self) -> object:
        """The first time, which is also that of a reduced ledger's first block."""
        table = self.part.table
        if "time" not in self.columns:
            return None
        with reading(table.name, table.advice):
            cells = table.as_narwhals().select(self.columns["time"].key).collect(backend="polars").to_polars()
        return moments_of(cells.to_series(), in_order=table.is_local)[0].min()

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
    """Leave out counts that are those of other tables. Two tables of counts are two days, unless only one is marked."""
    remaining: list[Part | None] = list(parts)
    if len(parts) < 2:
        return remaining, []
    notices = []
    tables = [_Table(part, names) for part in parts]
    for number, table in enumerate(tables):
        if "count" not in table.columns or "run" in table.columns:
            continue
        sources = {
            other: ledger
            for other, ledger in zip(tables, ledger_of, strict=True)
            if "count" not in other.columns or (table.is_marked and not other.is_marked)
        }
        rest, found = _reduced_from(table, sources)
        if found:
            remaining[number] = rest
            text = (
                f"{table.part.table.name} holds the counts of {found.part.table.name}, and those runs count once. If "
                "they are different runs, reduce both ledgers."
            )
            notices.append(notice("runs_repeated", text))
    return remaining, notices


def _reduced_from(table: _Table, sources: dict[_Table, int]) -> tuple[Part | None, _Table | None]:
    """Return what is left of a table of counts, and one of the tables that the rest was reduced from."""
    for group in _groups(sources):
        if _is_reduction(table, group):
            return None, group[0]
    if not sources or FILE_COLUMN not in table.columns:
        return table.part, None
    # A folder may have gained or lost files since it was reduced.
    whole = table.part.table
    file = nw.col(table.columns[FILE_COLUMN].key)
    labels = distinct_rows(whole, [table.columns[FILE_COLUMN].key]).to_series().drop_nulls().cast(pl.String)
    found = {}
    for label in labels:
        group = _named(label, list(sources))
        piece = table.part._replace(table=whole.with_frame(whole.as_narwhals().filter(file == label)))
        if group and _is_reduction(_Table(piece, table.columns), group, by_start=False):
            found[label] = group[0]
    if len(found) == len(labels):
        return None, next(iter(found.values()), None)
    rest = whole.with_frame(whole.as_narwhals().filter(~file.is_in(list(found)) | file.is_null()))
    return table.part._replace(table=rest), next(iter(found.values()), None)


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
