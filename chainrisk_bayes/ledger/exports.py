"""A table that has `run`, as it is set against others that may hold the same runs."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import narwhals as nw
import numpy as np
import polars as pl

from chainrisk_bayes.ledger.evidence import version_columns
from chainrisk_bayes.ledger.headers import DESCRIPTIVE
from chainrisk_bayes.ledger.mapping import Column, Part
from chainrisk_bayes.ledger.plain import WORLDWIDE_ID, identifiers, plain_cells, row_hashes, telling_columns
from chainrisk_bayes.ledger.repeated_rows import CASE_ID, IDS, RUN_ID, with_ids
from chainrisk_bayes.ledger.tables import VOID, EngineFrame, reading
from chainrisk_bayes.model.description import BUDGETS, TIMED_FACTS

_NO_EVIDENCE = {*DESCRIPTIVE, "count"} - {"duration", *BUDGETS, *TIMED_FACTS}
_LAST_NUMBER = r"(\d+)(\D*)$"
_HIGHEST_NUMBER = 10**12  # Above it, a number is a clock's or a random one.
_MOST_HELD = 30_000  # Rows.

type _Codes = tuple[np.ndarray, np.ndarray]  # Sorted hashes of ids, and codes[column, run] in their order.


class _Rows(NamedTuple):
    """Hashes of each run's id, in their order, and of what its row says."""

    ids: np.ndarray
    said: np.ndarray


class Export:
    """A table that has `run`."""

    def __init__(self, part: Part, names: Collection[str]) -> None:
        self.part = part
        self._names = names
        self.columns = telling_columns(part, names)
        self.evidence = self.columns.keys() - _NO_EVIDENCE
        self.joinable = self.evidence - {"case"} | {*version_columns(self.columns)}
        self.id_columns: dict[str, Column] = {
            name: column for name, column in self.columns.items() if name in {"run", "case"}
        }
        self._rows: dict[tuple[frozenset[str], int | None], _Rows] = {}
        self._codes: dict[tuple[frozenset[str], int | None], _Codes] = {}

    def with_part(self, part: Part) -> "Export":
        """Return the export with other rows or columns, whose runs are known by the same ids."""
        changed = Export(part, self._names)
        changed.id_columns = self.id_columns
        return changed

    def fetch(self, names: Collection[str] = (), most: int | None = None) -> pl.DataFrame:
        """Return the ids and these columns of the rows that have a `run`."""
        table = self.part.table
        keys = dict.fromkeys(self.columns[name].key for name in names)
        with reading(table.name, table.advice):
            frame = with_ids(table, self.id_columns).drop_nulls(RUN_ID).select(*IDS, *keys)
            return (frame.head(most) if most else frame).collect(backend="polars").to_polars()

    @cached_property
    def ids(self) -> np.ndarray:
        return id_hashes(self.fetch())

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
        own = id_hashes(rows)
        order = np.argsort(own)
        places = order[np.searchsorted(own[order], ids)]
        return {name: plain_cells(rows, self.columns[name]).gather(places) for name in names}

    def codes_of(self, ids: np.ndarray, names: frozenset[str], most: int | None) -> np.ndarray:
        """Return `cells_of` as hashes, 0 for an empty cell, with a row for each name in sorted order."""
        own, codes = self._codes.get((names, most)) or self._sorted_codes(names, most)
        if len(own) <= _MOST_HELD:  # Each of many tables is set against every other.
            self._codes[names, most] = own, codes
        return codes[:, np.searchsorted(own, ids)]

    def _sorted_codes(self, names: frozenset[str], most: int | None) -> _Codes:
        rows = self.fetch(names, most)
        ids = id_hashes(rows)
        order = np.argsort(ids)
        codes = np.empty((len(names), len(ids)), np.uint64)
        for position, name in enumerate(sorted(names)):
            cells = plain_cells(rows, self.columns[name]).cast(pl.String)
            codes[position] = cells.hash().set(cells.is_null(), 0).to_numpy()[order]
        return ids[order], codes

    def rows(self, names: frozenset[str], most: int | None) -> _Rows:
        if (names, most) not in self._rows:
            rows = self.fetch(names, most)
            ids = id_hashes(rows)
            order = np.argsort(ids)
            said = row_hashes(rows, {name: self.columns[name] for name in names}).to_numpy()
            self._rows[names, most] = _Rows(ids[order], said[order])
        return self._rows[names, most]

    @cached_property
    def has_worldwide_ids(self) -> bool:
        return bool(identifiers(self.fetch(most=10)[RUN_ID]).str.contains(WORLDWIDE_ID).all())

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The runs' numbers in the order of `ids`, if those are a plain numbering, such as 7 or run-7."""
        runs = self.fetch()[RUN_ID]
        if runs.dtype.is_integer():
            numbers = runs.cast(pl.Int64, strict=False)
        else:
            texts = identifiers(runs)
            if texts.str.replace(_LAST_NUMBER, "${2}").n_unique() > 1:
                return None
            numbers = texts.str.extract(_LAST_NUMBER).cast(pl.Int64, strict=False)
        return None if numbers.has_nulls() or (numbers > _HIGHEST_NUMBER).any() else numbers.to_numpy()

    def runs_among(self, ids: np.ndarray) -> pl.DataFrame:
        rows = self.fetch()
        return rows.filter(np.isin(id_hashes(rows), ids))


def id_hashes(rows: pl.DataFrame) -> np.ndarray:
    return pl.DataFrame([identifiers(rows[RUN_ID]), rows[CASE_ID].str.strip_suffix(".0")]).hash_rows().to_numpy()


def positions(ids: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which ids are among some sorted ones, and where those stand there."""
    if not len(among):
        return np.zeros(len(ids), bool), np.zeros(0, int)
    places = np.searchsorted(among, ids).clip(max=len(among) - 1)
    is_there = among[places] == ids
    return is_there, places[is_there]


def without(export: Export, ids: np.ndarray) -> Part:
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
