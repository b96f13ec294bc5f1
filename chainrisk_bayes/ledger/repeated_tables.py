"""Tables that hold runs which another table holds too: the same one again, or an export that overlaps another."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import narwhals as nw
import numpy as np
import polars as pl

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.files import is_same_file
from chainrisk_bayes.ledger.evidence import version_columns
from chainrisk_bayes.ledger.headers import DESCRIPTIVE, FILE_COLUMN
from chainrisk_bayes.ledger.mapping import Column, Part
from chainrisk_bayes.ledger.plain import identifiers, plain_cells, row_hashes, telling_columns
from chainrisk_bayes.ledger.repeated_rows import CASE_ID, IDS, REMEDIES, RUN_ID, with_ids
from chainrisk_bayes.ledger.tables import VOID, EngineFrame, SourceTable, reading
from chainrisk_bayes.model.description import BUDGETS, TIMED_FACTS
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import counted

type Remaining = tuple[list[Part | None], list[Notice]]  # What is left of each table, and why.

_NO_EVIDENCE = {*DESCRIPTIVE, "count"} - {"duration", *BUDGETS, *TIMED_FACTS}
_FIRST_LOOK = 1000  # Rows. Most tables that number their own runs disagree within these.
# No two tables come by such an id by numbering their own runs: a UUID, or a trace's id.
_WORLDWIDE = r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|^(0x)?[\da-f]{32}$"


def each_source_once(parts: Sequence[Part], names: Collection[str]) -> Remaining:
    """Leave out a file or frame that is given again, unless other columns of it are read this time."""
    remaining: list[Part | None] = list(parts)
    notices = []
    kept: dict[object, list[int]] = {}
    for number in sorted(range(len(parts)), key=lambda number: -len(parts[number].columns)):
        part = parts[number]
        earlier = kept.setdefault(_place(part.table), [])
        if any(_is_read_within(part, parts[other], names) for other in earlier):
            remaining[number] = None
            notices.append(notice("runs_repeated", f"{part.table.name} is given twice, and counts once."))
        else:
            earlier.append(number)
    return remaining, notices


def _place(table: SourceTable) -> object:
    if table.path is None:
        return id(table.origin)
    with reading(table.name):
        return table.path.stat().st_ino, table.sheet


def _is_read_within(part: Part, other: Part, names: Collection[str]) -> bool:
    own, others = (telling_columns(each, names) for each in (part, other))
    if any(name not in others or others[name].key != column.key for name, column in own.items()):
        return False
    first, second = part.table, other.table
    if first.path and second.path:
        return is_same_file(first.path, second.path)
    if first.frame is second.frame or isinstance(first.origin, pl.LazyFrame):
        return True
    if isinstance(first.frame, pl.LazyFrame) and isinstance(second.frame, pl.LazyFrame):
        return first.frame.collect().equals(second.frame.collect())  # It may have been changed in between.
    return True


class _Rows(NamedTuple):
    """Hashes of each run's id, in their order, and of what its row says."""

    ids: np.ndarray
    said: np.ndarray


class _Export:
    """A table that has `run`."""

    def __init__(self, part: Part, names: Collection[str]) -> None:
        self.part = part
        self.columns = telling_columns(part, names)
        self.evidence = self.columns.keys() - _NO_EVIDENCE
        self.id_columns: dict[str, Column] = {
            name: column for name, column in self.columns.items() if name in {"run", "case"}
        }
        self._rows: dict[tuple[frozenset[str], int | None], _Rows] = {}

    def fetch(self, names: Collection[str] = (), most: int | None = None) -> pl.DataFrame:
        """Return the ids and these columns of the rows that have a `run`."""
        table = self.part.table
        keys = dict.fromkeys(self.columns[name].key for name in names)
        with reading(table.name, table.advice):
            frame = with_ids(table, self.id_columns).drop_nulls(RUN_ID).select(*IDS, *keys)
            return (frame.head(most) if most else frame).collect(backend="polars").to_polars()

    @cached_property
    def ids(self) -> np.ndarray:
        return _id_hashes(self.fetch())

    @cached_property
    def unnamed(self) -> int:
        """The number of rows that have no `run`."""
        table = self.part.table
        with reading(table.name, table.advice):
            frame = with_ids(table, self.id_columns).filter(nw.col(RUN_ID).is_null())
            frame = frame.filter(~nw.col(VOID)) if VOID in table.schema else frame
            return int(frame.select(nw.len()).collect(backend="polars").item())

    @property
    def fullness(self) -> tuple[int, ...]:
        """Of a run's rows, the one to keep has the most evidence, and then says the most of its version and time."""
        rows = self.fetch(self.evidence)
        filled = sum(plain_cells(rows, self.columns[name]).count() for name in self.evidence - {"case"})
        labels = self.columns.keys() & {"time", *version_columns(self.columns)}
        return len(self.evidence - {"case"}), "case" in self.columns, len(labels), filled, len(self.ids), self.unnamed

    def cells_of(self, ids: np.ndarray, names: Collection[str], most: int | None) -> dict[str, pl.Series]:
        """Return the plain cells of these runs, in the order of their ids, which are sorted."""
        rows = self.fetch(names, most)
        own = _id_hashes(rows)
        order = np.argsort(own)
        rows = rows[order[np.searchsorted(own[order], ids)]]
        return {name: plain_cells(rows, self.columns[name]) for name in names}

    def rows(self, names: frozenset[str], most: int | None) -> _Rows:
        if (names, most) not in self._rows:
            rows = self.fetch(names, most)
            ids = _id_hashes(rows)
            order = np.argsort(ids)
            said = row_hashes(rows, {name: self.columns[name] for name in names}).to_numpy()
            self._rows[names, most] = _Rows(ids[order], said[order])
        return self._rows[names, most]

    @cached_property
    def has_worldwide_ids(self) -> bool:
        return bool(identifiers(self.fetch(most=10)[RUN_ID]).str.contains(_WORLDWIDE).all())

    def runs_among(self, ids: np.ndarray) -> pl.DataFrame:
        rows = self.fetch()
        return rows.filter(np.isin(_id_hashes(rows), ids))


def _id_hashes(rows: pl.DataFrame) -> np.ndarray:
    return pl.DataFrame([identifiers(rows[RUN_ID]), rows[CASE_ID].str.strip_suffix(".0")]).hash_rows().to_numpy()


def each_export_once(parts: Sequence[Part], names: Collection[str]) -> Remaining:
    """Leave out the runs that a fuller table has too. Tables that disagree on a shared `run` each number their own."""
    remaining: list[Part | None] = list(parts)
    notices = []
    kept: list[_Export] = []
    for number, export in _overlapping(parts, names):
        shared = {other: ids for other in kept if len(ids := _shared_ids(export, other))}
        if not shared:
            kept.append(export)
            continue
        repeated = np.unique(np.concatenate(list(shared.values())))
        is_whole = len(repeated) == len(export.ids) and export.unnamed <= max(other.unnamed for other in shared)
        remaining[number] = None if is_whole else _without(export, repeated)
        if remaining[number]:
            kept.append(export)
        text = (
            f"{counted(len(repeated), 'run')} of {export.part.table.name} are also in "
            f"{next(iter(shared)).part.table.name}, with the same `run` and cells, and count once. If they are "
            "different runs, give each its own `run` or `time`."
        )
        notices.append(notice("runs_repeated", text, ["run"]))
    return remaining, notices


def _overlapping(parts: Sequence[Part], names: Collection[str]) -> Iterator[tuple[int, _Export]]:
    """Yield the tables that share an id with another, the fullest first."""
    exports = {number: _Export(part, names) for number, part in enumerate(parts)}
    exports = {number: export for number, export in exports.items() if "run" in export.columns}
    if len(exports) < 2:
        return
    _match_without_cases(list(exports.values()))
    ids = np.concatenate([export.ids for export in exports.values()])
    ids.sort()
    shared = ids[1:][ids[1:] == ids[:-1]]
    overlapping = [item for item in exports.items() if _positions(item[1].ids, shared)[0].any()]
    yield from sorted(overlapping, key=lambda item: item[1].fullness, reverse=True)


def _match_without_cases(exports: Sequence[_Export]) -> None:
    """Where only some tables have `case`, know runs by `run` alone, if that tells them apart."""
    with_cases = [export for export in exports if "case" in export.columns]
    if len(with_cases) < len(exports) and not any(each.fetch()[RUN_ID].is_duplicated().any() for each in with_cases):
        for export in with_cases:
            del export.id_columns["case"]


def _positions(ids: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which ids are among some sorted ones, and where those stand there."""
    if not len(among):
        return np.zeros(len(ids), bool), np.zeros(0, int)
    places = np.searchsorted(among, ids).clip(max=len(among) - 1)
    is_there = among[places] == ids
    return is_there, places[is_there]


def _shared_ids(export: _Export, fuller: _Export) -> np.ndarray:
    """Return the ids of the runs that both tables hold."""
    none = export.ids[:0]
    common = (export.evidence & fuller.evidence) - {"case"}
    if not common:
        return none
    names = frozenset(export.columns.keys() & fuller.columns.keys()) - {*export.id_columns, FILE_COLUMN}
    if export.has_worldwide_ids:
        names -= {"time"}
    tables = f"{fuller.part.table.name} and {export.part.table.name}"
    for most in (_FIRST_LOOK, None):
        own, others = export.rows(names, most), fuller.rows(names, most)
        is_shared, places = _positions(own.ids, others.ids)
        differing = own.ids[is_shared][own.said[is_shared] != others.said[places]]
        disagreeing = _disagreeing(export, fuller, differing, names, most)
        if len(disagreeing) and export.has_worldwide_ids:
            run = export.runs_among(disagreeing[:1])[RUN_ID][0]
            raise LedgerError(f"{tables} both have run {run!r}, and disagree on it. {REMEDIES}")
        if len(disagreeing):
            return none
    shared = own.ids[is_shared]
    if not len(shared) or {*export.evidence, *version_columns(export.columns)} <= fuller.columns.keys():
        return shared
    vary = any(cells.n_unique() > 1 for cells in export.cells_of(shared, common, None).values())
    if export.has_worldwide_ids or vary:  # Numbered runs that are all alike agree by chance.
        raise LedgerError(
            f"{tables} have {counted(len(shared), 'run')} in common, whose {listed(sorted(common))} would count twice, "
            "and each has columns that the other lacks. Join them on `run` into one table. If they are different "
            "runs, give each its own `run`."
        )
    return none


def _disagreeing(
    export: _Export, fuller: _Export, ids: np.ndarray, names: Collection[str], most: int | None
) -> np.ndarray:
    """Return those of the runs whose rows differ by more than cells that the fuller table has filled in since."""
    if not len(ids):
        return ids
    own, others = (each.cells_of(ids, names, most) for each in (export, fuller))
    differs = np.zeros(len(ids), bool)
    for name, cells in own.items():
        differs |= (cells.is_not_null() & cells.cast(pl.String).ne_missing(others[name].cast(pl.String))).to_numpy()
    return ids[differs]


def _without(export: _Export, ids: np.ndarray) -> Part:
    """Return the table without these runs."""
    table = export.part.table
    repeats = export.runs_among(ids)
    with reading(table.name, table.advice):
        frame = with_ids(table, export.id_columns)
        native = frame.to_native()
        rest: EngineFrame
        if isinstance(native, pl.LazyFrame):
            rest = nw.from_native(native.join(repeats.lazy(), on=IDS, how="anti", maintain_order="left"))
        else:  # An engine cannot be joined to a local frame.
            label = nw.concat_str(nw.col(CASE_ID), nw.col(RUN_ID).cast(nw.String), separator="\t")
            labels = repeats.select(pl.concat_str(CASE_ID, RUN_ID, separator="\t")).to_series().to_list()
            rest = frame.filter(nw.col(RUN_ID).is_null() | ~label.is_in(labels))
    return export.part._replace(table=table.with_frame(rest.drop(*IDS)))
