"""Opening what is already in Python: records, and pandas, polars, Arrow, DuckDB and Spark frames."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from chainrisk_bayes.errors import LedgerError, LimitError, described
from chainrisk_bayes.ledger.engines import engine_table
from chainrisk_bayes.ledger.json_fields import MOST_DEPTH, MOST_KEYS, is_wanted, with_outer_fields
from chainrisk_bayes.ledger.lineage import frame_lineage
from chainrisk_bayes.ledger.spelling import tidy
from chainrisk_bayes.ledger.tables import ROW, SourceTable, check_width, key, local_table, reading
from chainrisk_bayes.source_names import FRAME

_FEW_FILLED = 0.05  # Records with many fields, of which a row has less than this share, are keyed by ids.
_EXACT_IN_A_FLOAT = 2**53


@reading(FRAME)
def open_frame(source: object, expected: Collection[str] = ()) -> SourceTable:
    """Return a frame, a list of records or a dict of columns as a table."""
    lineage = frame_lineage(source) if isinstance(source, pd.DataFrame) else None
    return replace(_table_of(source, with_outer_fields(expected)), origin=source, lineage=lineage)


def _table_of(source: object, wanted: Collection[str]) -> SourceTable:
    if isinstance(source, dict | list | tuple):
        try:
            source = _untouched(source)
        except (ValueError, TypeError) as error:
            raise LedgerError(f"The {type(source).__name__} is no table: {error}.") from error
    if isinstance(source, pd.DataFrame):
        return _pandas_table(source, wanted)
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return local_table(FRAME, source.lazy())
    if isinstance(source, pa.Table | pa.RecordBatch):
        source = pa.table(source).cast(_in_utc(source.schema))
    frame = nw.from_native(source, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return local_table(FRAME, frame.to_polars().lazy())
    if isinstance(frame, nw.LazyFrame):
        return engine_table(frame)
    raise LedgerError(
        f"Expected a table, but got {described(source)}. Give a path, or a pandas, polars, DuckDB or Spark frame."
    )


def _untouched(source: Mapping[str, object] | list[object] | tuple[object, ...]) -> pd.DataFrame:
    """Return Python's values as they are. pandas would make floats of whole numbers beside a missing one."""
    if not isinstance(source, Mapping):
        return pd.DataFrame(source, dtype=object)
    lists = {name: cells for name, cells in source.items() if isinstance(cells, list | tuple)}
    return pd.DataFrame({**source, **{name: np.fromiter(cells, object, len(cells)) for name, cells in lists.items()}})


def scan_parquet(path: Path) -> pl.LazyFrame:
    """Scan a Parquet file, through Arrow if it has a zone such as +05:30, which polars lacks."""
    from pyarrow import parquet

    try:
        schema = parquet.read_schema(path)
        if _in_utc(schema) != schema:
            from pyarrow.dataset import dataset

            return pl.scan_pyarrow_dataset(dataset(path, schema=_in_utc(schema)), allow_pyarrow_filter=False)
    except (pa.ArrowException, OSError) as error:  # polars names any other damage.
        if "too deeply nested" in str(error):
            raise LimitError(f"{path}: its fields nest deeper than the limit of 100.") from None
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def _in_utc(schema: pa.Schema) -> pa.Schema:
    return pa.schema(map(_field_in_utc, schema))


def _field_in_utc(field: pa.Field) -> pa.Field:
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_field_in_utc, field.type)))
    if pa.types.is_timestamp(field.type) and (field.type.tz or "").startswith(("+", "-")):
        return field.with_type(pa.timestamp(field.type.unit, "UTC"))
    return field


def _pandas_table(frame: pd.DataFrame, wanted: Collection[str]) -> SourceTable:
    index_columns = [level for level in frame.index.names if level is not None and level not in frame.columns]
    if index_columns:
        frame = frame.reset_index(index_columns)
    check_width(FRAME, frame.shape[1])
    leaves = [leaf for label, cells in frame.items() for leaf in _leaves(_dotted(label), cells, wanted, depth=0)]
    check_width(FRAME, len(leaves))
    keyed = pl.DataFrame({key(position): from_pandas(_typed(cells)) for position, (_, cells) in enumerate(leaves)})
    return SourceTable(FRAME, tuple(tidy(header) for header, _ in leaves), keyed.lazy().with_row_index(ROW, 1))


def _leaves(header: str, cells: pd.Series, wanted: Collection[str], depth: int) -> Iterator[tuple[str, pd.Series]]:
    """Yield a column, or the fields of its records as columns such as ``draft.defect``."""
    if isinstance(cells.dtype, pd.ArrowDtype) and pa.types.is_struct(cells.dtype.pyarrow_dtype):
        cells = pd.Series(pa.array(cells).to_pylist(), dtype=object)
    if cells.dtype != object or not pd.api.types.infer_dtype(cells).startswith("mixed"):
        yield header, cells
        return
    records = [cell if isinstance(cell, dict) else {} for cell in cells]
    fields = dict.fromkeys(field for record in records for field in record)
    is_sparse = sum(map(len, records)) < _FEW_FILLED * len(fields) * len(records)
    if len(fields) > MOST_KEYS and is_sparse:
        fields = {field: None for field in fields if is_wanted(f"{header}.{field}", wanted)}
    if not fields:
        yield header, cells
        return
    if depth == MOST_DEPTH:
        raise LimitError(f"{FRAME} has records nested deeper than the limit of {MOST_DEPTH}.")
    others = cells.mask(np.array([isinstance(cell, dict) for cell in cells]))
    if others.notna().any():
        yield header, others
    for field in fields:
        values = pd.Series([record.get(field) for record in records], dtype=object)
        yield from _leaves(f"{header}.{field}", values, wanted, depth + 1)


def _typed(cells: pd.Series) -> pd.Series:
    """Return a column in the type that all its values have, or else with each as text that has one reading."""
    if isinstance(cells.dtype, pd.CategoricalDtype) and not pd.api.types.is_string_dtype(cells.cat.categories):
        cells = cells.astype(object)
    if cells.dtype.kind == "M" and getattr(cells.dt, "tz", None):
        return cells.dt.tz_convert("UTC")
    if cells.dtype != object:
        return cells
    filled = cells.dropna()
    kind = pd.api.types.infer_dtype(filled)
    if kind in ("string", "empty"):
        return cells
    if kind == "timedelta":
        return pd.to_timedelta(cells)
    has_integers = kind in ("integer", "mixed-integer-float")
    if kind == "floating" or (has_integers and filled.abs().max() < _EXACT_IN_A_FLOAT):
        return cells.where(cells.notna(), None).astype("Int64" if kind == "integer" else float)
    return pd.Series([_spelt(cell) for cell in cells], dtype=object)


def _spelt(cell: object) -> object:
    if isinstance(cell, timedelta | np.timedelta64):
        return pd.Timedelta(cell).total_seconds()
    if isinstance(cell, Decimal):
        if not cell.is_finite():
            return float(cell)
        return int(cell) if cell == cell.to_integral_value() else float(cell)
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell


def _dotted(label: object) -> str:
    """Return a column's label as a header, with dots between the levels of a MultiIndex."""
    levels = label if isinstance(label, tuple) else (label,)
    return ".".join(filter(None, map(str, levels)))


def from_pandas(cells: pd.Series) -> pl.Series:
    """Return a column as polars holds it: as text if its values are mixed, or of a type that polars lacks."""
    if isinstance(cells.dtype, pd.CategoricalDtype) and not pd.api.types.is_string_dtype(cells.cat.categories):
        cells = cells.astype(object)
    is_foreign = isinstance(cells.dtype, pd.PeriodDtype | pd.IntervalDtype | pd.SparseDtype) or cells.dtype.kind == "c"
    if is_foreign or cells.dtype == object:
        cells = cells.astype("string")
    return pl.Series(pl.from_pandas(cells))
