"""Which columns JSON records have, and of which types. The field of a nested record is one such as `draft.defect`."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from types import NoneType
from typing import Annotated, cast

import msgspec
import polars as pl

from chainrisk_bayes.errors import LedgerError, LimitError
from chainrisk_bayes.ledger.headers import is_known
from chainrisk_bayes.ledger.spelling import fold, tidy
from chainrisk_bayes.ledger.tables import ROW, SourceTable, check_width, key, unmistakable

MOST_DEPTH = 100
MOST_KEYS = 200  # A nested record with more is keyed by ids, and only its known and mapped fields are columns.
MOST_HELD_CELLS = 200_000_000
_ESCAPED = re.compile(r'["\\\x00-\x1f]')  # msgspec takes no such name for a field.
_TYPES: dict[type, type[pl.DataType]] = {bool: pl.Boolean, int: pl.Int64, float: pl.Float64, str: pl.String}
_EXACT_IN_A_FLOAT = cast(type, Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)])

type Record = dict[str, object]


class TooDeep(Exception):
    """Values nest deeper than `MOST_DEPTH`."""


@dataclass
class _Field:
    """A field with the `kinds` of its values, the `largest` of its whole numbers, and the fields inside it."""

    header: str
    kinds: set[type] = field(default_factory=set)
    largest: int = 0
    inner: dict[str, "_Field"] = field(default_factory=dict)
    is_keyed_by_id: bool = False

    @property
    def is_nested(self) -> bool:
        """Whether it holds what no cell can."""
        return list in self.kinds or self.is_keyed_by_id

    @property
    def is_column(self) -> bool:
        return self.kinds != {dict} or self.is_nested

    @property
    def dtype(self) -> type[pl.DataType] | None:
        """The type that holds all its single values exactly, if there is one."""
        kinds = self.kinds - {dict, list}
        if kinds == {int, float} and self.largest <= 2**53:
            return pl.Float64
        if len(kinds) > 1 or self.largest >= 2**63:
            return None
        return _TYPES[next(iter(kinds), str)]

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], "_Field"]]:
        for name, inner in self.inner.items():
            yield (*path, name), inner
            yield from inner.walk((*path, name))

    def schema(self) -> dict[str, pl.DataType | type[pl.DataType]]:
        """Return the fields inside it for polars to scan, which passes over all others."""
        schema: dict[str, pl.DataType | type[pl.DataType]] = {}
        for name, inner in self.inner.items():
            if nested := inner.schema():
                schema[name] = pl.Struct(nested)
            elif inner.is_column and not inner.is_nested:
                schema[name] = inner.dtype or pl.String
        return schema

    def usual_type(self) -> type:
        """Return a type for msgspec, whose values would add nothing to what is known of the field."""
        if self.is_nested or (len(self.kinds) > 1 and self.kinds != {int, float}):
            return NoneType
        if self.inner:
            names = {f"field{number}": name for number, name in enumerate(self.inner)}
            fields = [(own, self.inner[name].usual_type() | None, None) for own, name in names.items()]
            return msgspec.defstruct("Usual", fields, rename=names, forbid_unknown_fields=True, gc=False)
        if self.kinds == {int}:
            return _EXACT_IN_A_FLOAT
        return next((kind for kind in (float, bool, str) if kind in self.kinds), NoneType)


def with_outer_fields(headers: Collection[str]) -> set[str]:
    """Return the headers, and those of the records that they lie in."""
    return {".".join(header.split(".")[:n]) for header in headers for n in range(1, header.count(".") + 2)}


def is_wanted(header: str, wanted: Collection[str]) -> bool:
    """Whether a field of a record that is keyed by ids is a column all the same."""
    return fold(header) in wanted or is_known(header)


class Fields:
    """The fields of all records that were added. The folded headers in `expected` are kept wherever they lie."""

    def __init__(self, name: str, expected: Collection[str]) -> None:
        self._name = name
        self._root = _Field("")
        self.record_count = 0
        self._field_count = 0
        self._wanted = with_outer_fields(expected)

    def add(self, records: Sequence[Record]) -> None:
        self.record_count += len(records)
        self._add(self._root, records, 1)

    def decoder(self) -> msgspec.json.Decoder[object] | None:
        """Return what decodes only records whose fields and types are known, unless those are too many or too odd."""
        if self._field_count > MOST_KEYS or any(_ESCAPED.search(path[-1]) for path, _ in self._root.walk()):
            return None
        return msgspec.json.Decoder(self._root.usual_type())

    def _add(self, outer: _Field, records: Sequence[Record], depth: int) -> None:
        if depth > MOST_DEPTH:
            raise TooDeep
        prefix = f"{outer.header}." if depth > 1 else ""
        names = dict.fromkeys(chain.from_iterable(records))
        if depth > 1 and (outer.is_keyed_by_id or len(names.keys() | outer.inner.keys()) > MOST_KEYS):
            outer.is_keyed_by_id = True
            _check_depth(records, depth)
            names = {name: None for name in names if is_wanted(prefix + name, self._wanted)}
            outer.inner = {name: inner for name, inner in outer.inner.items() if is_wanted(inner.header, self._wanted)}
        self._field_count += len(names.keys() - outer.inner.keys())
        if self._field_count:
            check_width(self._name, self._field_count)
        for name in names:
            inner = outer.inner.setdefault(name, _Field(prefix + name))
            values = [record.get(name) for record in records]
            kinds = set(map(type, values)) - {NoneType}
            inner.kinds |= kinds
            if int in kinds:
                numbers = [value for value in values if type(value) is int]
                inner.largest = max(inner.largest, max(numbers), -min(numbers))
            if list in kinds:
                _check_depth([value for value in values if isinstance(value, list)], depth + 1)
            if dict in kinds:
                self._add(inner, [value for value in values if isinstance(value, dict)], depth + 1)

    @property
    def can_be_scanned(self) -> bool:
        """Whether each field has one type, and a name that polars does not take for a pattern."""
        for path, each in self._root.walk():
            is_uniform = each.kinds == {dict} or (each.dtype and dict not in each.kinds)
            if not is_uniform or path[-1].startswith(("*", "^")):
                return False
        return bool(self.schema())

    def schema(self) -> dict[str, pl.DataType | type[pl.DataType]]:
        return self._root.schema()

    def table_of_scan(self, scan: pl.LazyFrame) -> SourceTable:
        """Return a table over a scan that has the `schema`."""
        columns = {}
        for position, (path, column) in enumerate(self._columns()):
            if not column.is_nested:
                cells = pl.col(path[0])
                for name in path[1:]:
                    cells = cells.struct.field(name)
                columns[key(position)] = cells
        return self._table(scan.select(**columns))

    def table_of_records(self, batches: Iterable[Sequence[Record]]) -> SourceTable:
        """Return a table that is held in memory, of the records that were added."""
        columns = {key(n): (path, column) for n, (path, column) in enumerate(self._columns()) if not column.is_nested}
        if not columns:
            raise LedgerError(f"{self._name} has no records with single values, such as an outcome.")
        if len(columns) * self.record_count > MOST_HELD_CELLS:
            raise LimitError(
                f"{self._name}: {self.record_count:,} records of {len(columns):,} fields are over the limit of "
                f"{MOST_HELD_CELLS:,} cells. Leave out the fields that are not used."
            )
        frames = [
            pl.DataFrame({name: _cells(records, *column) for name, column in columns.items()}) for records in batches
        ]
        return self._table(pl.concat(frames).lazy())

    def _columns(self) -> list[tuple[tuple[str, ...], _Field]]:
        return [(path, each) for path, each in self._root.walk() if each.is_column]

    def _table(self, single_values: pl.LazyFrame) -> SourceTable:
        columns = [column for _, column in self._columns()]
        unread = pl.lit(None, pl.List(pl.String))
        cells = {key(n): unread if column.is_nested else pl.col(key(n)) for n, column in enumerate(columns)}
        headers = tuple(tidy(_whole_characters(column.header)) for column in columns)
        return SourceTable(self._name, headers, single_values.select(**cells).with_row_index(ROW, 1))


def _check_depth(values: Sequence[object], depth: int) -> None:
    while values:
        if depth > MOST_DEPTH:
            raise TooDeep
        inside = (
            value.values() if isinstance(value, dict) else value for value in values if isinstance(value, Iterable)
        )
        values = [value for value in chain.from_iterable(inside) if isinstance(value, dict | list)]
        depth += 1


def _cells(records: Sequence[Record], path: Sequence[str], column: _Field) -> pl.Series:
    values: Sequence[object] = records
    for name in path:
        values = [value.get(name) if isinstance(value, dict) else None for value in values]
    if dict in column.kinds:
        values = [None if isinstance(value, dict) else value for value in values]
    if column.dtype not in (None, pl.String):
        return pl.Series(values, dtype=column.dtype)
    texts = pl.Series([None if value is None else _text(value) for value in values], dtype=pl.String)
    if float not in column.kinds:
        return texts
    return unmistakable(texts).zip_with(
        pl.Series([isinstance(value, float) for value in values], dtype=pl.Boolean), texts
    )


def _text(value: object) -> str:
    return _whole_characters(value) if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def _whole_characters(text: str) -> str:
    """A prompt that was cut short may end in half of a character."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
