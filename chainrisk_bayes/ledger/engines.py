"""Opening a frame that stays in its own engine, such as DuckDB or Spark."""

from collections.abc import Iterator
from typing import Protocol, TypedDict, cast

import narwhals as nw
from narwhals.typing import IntoDType, IntoLazyFrame

from chainrisk_bayes.ledger.spelling import tidy
from chainrisk_bayes.ledger.tables import EngineFrame, SourceTable, check_width, key

type _Path = tuple[str, ...]  # A column, and the fields that lead from it to a value.


class _SparkField(TypedDict):
    name: str
    type: "str | _SparkType"


class _SparkType(TypedDict, total=False):
    fields: list[_SparkField]


class _SparkSchema(Protocol):
    def jsonValue(self) -> _SparkType: ...


class _SparkFrame(Protocol):
    schema: _SparkSchema

    def toDF(self, *names: str) -> IntoLazyFrame: ...

    def selectExpr(self, *expressions: str) -> IntoLazyFrame: ...


class _Relation(Protocol):
    def project(self, expressions: str) -> IntoLazyFrame: ...


def engine_table(frame: EngineFrame) -> SourceTable:
    """Return the frame as a table, with the fields of its records as columns and its intervals in seconds."""
    name = f"a {frame.implementation} frame"
    headers = list(frame.to_native().columns)
    keys = [key(position) for position in range(len(headers))]
    is_spark = frame.implementation.is_spark_like()
    if is_spark:  # Spark reads a dot in a name as a field of a record.
        frame = nw.from_native(cast(_SparkFrame, frame.to_native()).toDF(*keys))
    elif frame.implementation.is_duckdb():  # By position, since a join may have two columns of one name.
        positions = ", ".join(f"#{number} AS {column}" for number, column in enumerate(keys, 1))
        frame = nw.from_native(cast(_Relation, frame.to_native()).project(positions))
    else:
        return SourceTable(name, tuple(map(tidy, headers)), frame.rename(dict(zip(headers, keys, strict=True))))

    header_of = dict(zip(keys, headers, strict=True))
    if is_spark:
        leaves = list(_spark_leaves((), cast(_SparkFrame, frame.to_native()).schema.jsonValue()))
    else:
        leaves = list(_leaves((), nw.Struct(frame.collect_schema())))
    check_width(name, len(leaves))
    dotted = tuple(tidy(".".join((header_of[column], *fields))) for (column, *fields), _ in leaves)
    # In SQL, since narwhals leaves out the hours and days of DuckDB's intervals.
    cells = [f"{_sql(*leaf, is_spark=is_spark)} AS {key(position)}" for position, leaf in enumerate(leaves)]
    if is_spark:
        return SourceTable(name, dotted, nw.from_native(cast(_SparkFrame, frame.to_native()).selectExpr(*cells)))
    return SourceTable(name, dotted, nw.from_native(cast(_Relation, frame.to_native()).project(", ".join(cells))))


def _leaves(path: _Path, dtype: IntoDType) -> Iterator[tuple[_Path, bool]]:
    """Yield the way to each single value, and whether it is an interval."""
    if isinstance(dtype, nw.Struct):
        for field in dtype.fields:
            yield from _leaves((*path, field.name), field.dtype)
    else:
        yield path, dtype == nw.Duration


def _spark_leaves(path: _Path, kind: str | _SparkType) -> Iterator[tuple[_Path, bool]]:
    """narwhals knows none of Spark's intervals."""
    if isinstance(kind, dict) and "fields" in kind:
        for field in kind["fields"]:
            yield from _spark_leaves((*path, field["name"]), field["type"])
    else:
        yield path, str(kind).startswith(("interval day", "interval hour", "interval minute", "interval second"))


def _sql(path: _Path, is_interval: bool, *, is_spark: bool) -> str:
    quote = "`" if is_spark else '"'
    value = ".".join(quote + name.replace(quote, 2 * quote) + quote for name in path)
    if not is_interval:
        return value
    # Spark casts an interval to a number of its smallest unit.
    return f"CAST(CAST({value} AS INTERVAL DAY TO SECOND) AS DECIMAL(38, 6))" if is_spark else f"epoch({value})"
