"""Opening what is already in Python: records, and pandas, polars, Arrow, DuckDB and Spark frames."""

from dataclasses import replace
from typing import Protocol, cast

import narwhals as nw
import pandas as pd
import polars as pl
from narwhals.typing import IntoLazyFrame

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.lineage import frame_lineage
from chainrisk_bayes.ledger.spelling import tidy
from chainrisk_bayes.ledger.tables import ROW, EngineFrame, SourceTable, check_width, key, local_table, reading

FRAME = "a data frame"


class _SparkFrame(Protocol):
    def toDF(self, *names: str) -> IntoLazyFrame: ...


@reading(FRAME)
def open_frame(source: object) -> SourceTable:
    """Return a frame, a list of records or a dict of columns as a table."""
    lineage = frame_lineage(source) if isinstance(source, pd.DataFrame) else None
    return replace(_table_of(source), origin=source, lineage=lineage)


def _table_of(source: object) -> SourceTable:
    if isinstance(source, dict | list | tuple):
        try:
            source = pd.DataFrame(source)
        except (ValueError, TypeError) as error:
            raise LedgerError(f"The {type(source).__name__} is no table: {error}.") from error
    if isinstance(source, pd.DataFrame):
        return _pandas_table(source)
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return local_table(FRAME, source.lazy())
    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return local_table(FRAME, frame.to_polars().lazy())
    if isinstance(frame, nw.LazyFrame):
        return _engine_table(frame)
    raise LedgerError(
        f"A {type(source).__name__} is no table. Give a path, or a pandas, polars, DuckDB or Spark frame."
    )


def _pandas_table(frame: pd.DataFrame) -> SourceTable:
    index_columns = [level for level in frame.index.names if level is not None and level not in frame.columns]
    if index_columns:
        frame = frame.reset_index(index_columns)
    headers = tuple(tidy(_dotted(label)) for label in frame.columns)
    check_width(FRAME, len(headers))
    cells = pl.DataFrame({key(position): from_pandas(frame.iloc[:, position]) for position in range(len(headers))})
    return SourceTable(FRAME, headers, cells.lazy().with_row_index(ROW, 1))


def _dotted(label: object) -> str:
    """Return a column's label as a header, with dots between the levels of a MultiIndex."""
    return ".".join(map(str, label)) if isinstance(label, tuple) else str(label)


def _engine_table(frame: EngineFrame) -> SourceTable:
    headers = list(frame.to_native().columns)
    keys = [key(position) for position in range(len(headers))]
    if frame.implementation.is_spark_like():  # Spark reads a dot in a name as a field of a record.
        keyed = nw.from_native(cast(_SparkFrame, frame.to_native()).toDF(*keys))
    else:
        keyed = frame.rename(dict(zip(headers, keys, strict=True)))
    return SourceTable(f"a {frame.implementation} frame", tuple(map(tidy, headers)), keyed)


def from_pandas(cells: pd.Series) -> pl.Series:
    """Return a column as polars holds it: as text if its values are mixed, or of a type that polars lacks."""
    if isinstance(cells.dtype, pd.CategoricalDtype) and not pd.api.types.is_string_dtype(cells.cat.categories):
        cells = cells.astype(object)
    is_foreign = isinstance(cells.dtype, pd.PeriodDtype | pd.IntervalDtype | pd.SparseDtype) or cells.dtype.kind == "c"
    if is_foreign or cells.dtype == object:
        cells = cells.astype("string")
    return pl.Series(pl.from_pandas(cells))
