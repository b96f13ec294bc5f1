"""Rows of one table that have the same `run`: they count once if they agree, and are refused if not."""

from collections.abc import Collection, Mapping
from typing import NoReturn

import narwhals as nw
import polars as pl

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.ledger.cells import ROUNDED_IDS, ROUNDED_TEXT, are_rounded
from chainrisk_bayes.ledger.mapping import Column, Part
from chainrisk_bayes.ledger.plain import WORLDWIDE_ID, plain_cells, row_hashes, telling_columns
from chainrisk_bayes.ledger.spelling import NOT_AVAILABLE, fold, labels
from chainrisk_bayes.ledger.steps import AS_CALLS, ORDER, TOOL
from chainrisk_bayes.ledger.tables import ROW, EngineFrame, SourceTable, reading
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import counted

RUN_ID = "run id"
CASE_ID = "case id"
IDS = [RUN_ID, CASE_ID]
REMEDIES = (
    "If they are different runs, give each its own `run`, name their task in `case`, or leave the column out by "
    "mapping it to None in `columns`. If one corrects the other, remove the old one."
)
_ROWS = "rows"
_FIRST_LOOK = 10_000  # Rows. A column that is no id of runs is refused before all of its table is fetched.


def with_ids(table: SourceTable, columns: Mapping[str, Column]) -> EngineFrame:
    """Return the frame with `IDS`. The run's is null where it has none."""
    case = _id(table, columns["case"]).cast(nw.String).fill_null("") if "case" in columns else nw.lit("")
    return table.as_narwhals().with_columns(_id(table, columns["run"]).alias(RUN_ID), case.alias(CASE_ID))


def _id(table: SourceTable, column: Column) -> nw.Expr:
    cells = nw.col(column.key)
    dtype = table.schema[column.key]
    if dtype.is_float():
        return nw.when(~cells.is_nan()).then(cells)
    if dtype.is_integer() or dtype == nw.Binary:
        return cells
    text = cells.cast(nw.String).str.strip_chars()
    lower = text.str.to_lowercase()
    spelling = nw.when(text.str.contains(WORLDWIDE_ID)).then(lower).otherwise(text)
    return nw.when(~lower.is_in(sorted(NOT_AVAILABLE))).then(spelling)


def each_run_once(part: Part, names: Collection[str]) -> tuple[Part, list[Notice]]:
    """Return the table with one row for each run. `names` are the user's own columns that rows have to agree on."""
    table = part.table
    with reading(table.name, table.advice):
        columns = telling_columns(part, names)
        if "run" not in columns or not _may_repeat(table, columns):
            return part, []
        frame = with_ids(table, columns)
        named = frame.drop_nulls(RUN_ID)
        sizes = named.group_by(*IDS).agg(nw.len().alias(_ROWS))
        runs, rows = sizes.select(nw.len(), nw.col(_ROWS).sum()).collect(backend="polars").row(0)
        if not runs or runs == rows:
            return part, []
        _check_exact(table, named, columns["run"])
        # A run that is logged again may well get another time.
        _check_agreement(part, named, {name: column for name, column in columns.items() if name != "time"})
        firsts = named.unique(IDS, keep="first", order_by=ROW) if table.is_local else named.unique(IDS)
        once = nw.concat([firsts, frame.filter(nw.col(RUN_ID).is_null())]).drop(*IDS)
        once = once.sort(ROW) if table.is_local else once
    return part._replace(table=table.with_frame(once)), [repeated_rows(table.name, int(rows) - runs)]


def repeated_rows(source: str, rows: int) -> Notice:
    text = (
        f"{source}: {counted(rows, 'row')} repeat another with the same `run`, and each run counts once. If they are "
        "different runs, give each its own `run`, or map that column to None."
    )
    return notice("runs_repeated", text, ["run"])


def _may_repeat(table: SourceTable, columns: Mapping[str, Column]) -> bool:
    """Rule repeats out quickly where that can be done: hashes sort several times faster than ids are grouped."""
    if not isinstance(table.frame, pl.LazyFrame):
        return True
    ids = []
    for column in (columns[name] for name in ("run", "case") if name in columns):
        if table.schema[column.key] == nw.String:
            text = pl.col(column.key).str.strip_chars().str.to_lowercase()
            ids.append(text.fill_null("") if column.name == "case" else text)
        else:
            ids.append(pl.col(column.key))
    hashes = table.frame.select(pl.struct(ids).hash()).collect(engine="streaming").to_series().to_numpy(writable=True)
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def _check_exact(table: SourceTable, named: EngineFrame, column: Column) -> None:
    ids = nw.col(RUN_ID)
    if table.schema[column.key].is_float():
        suspects = named.select(ids.abs().max())
    elif table.schema[column.key] == nw.String:
        suspects = named.filter(ids.str.contains(ROUNDED_TEXT)).select(ids).head(1)
    else:
        return
    suspect = suspects.collect(backend="polars").to_polars().to_series()
    if are_rounded(suspect).any():
        raise LedgerError(f"{table.name}, {column.label}: {suspect[0]} {ROUNDED_IDS}")


def _check_agreement(part: Part, named: EngineFrame, columns: dict[str, Column]) -> None:
    """Only the runs that are written in several ways leave the engine, to see whether those mean the same."""
    keys = list(dict.fromkeys(column.key for column in columns.values()))
    row = nw.col(ROW).min() if part.table.is_local else nw.len().alias(ROW)
    spellings = named.group_by(*IDS, *keys).agg(row)
    doubtful = spellings.filter(nw.len().over(*IDS) > 1).sort(*IDS, ROW)
    for look in (doubtful.head(_FIRST_LOOK), doubtful):
        rows = look.collect(backend="polars").to_polars()
        said = rows.with_columns(said=row_hashes(rows, columns))
        disagreeing = said.filter(pl.col("said").n_unique().over(IDS) > 1)
        if disagreeing.height:
            _refuse(part, disagreeing.join(disagreeing.head(1), on=IDS, how="semi"), columns)
        if rows.height < _FIRST_LOOK:
            return


def _refuse(part: Part, rows: pl.DataFrame, columns: Mapping[str, Column]) -> NoReturn:
    table = part.table
    differing = [column.header for column in columns.values() if plain_cells(rows, column).n_unique() > 1]
    case = rows[CASE_ID][0]
    run = repr(labels(rows[RUN_ID])[0]) + (f" of case {case!r}" if case else "")
    where = f" {listed(rows[ROW].sort(), 4)}" if table.is_local and rows[ROW].min() else ""
    may_be_calls = any(fold(column.name) in (TOOL, ORDER, "step") for column in part.columns)
    remedies = f"{AS_CALLS} {REMEDIES}" if may_be_calls else REMEDIES
    raise LedgerError(f"{table.name}: run {run} has rows{where} that disagree on {listed(differing)}. {remedies}")
