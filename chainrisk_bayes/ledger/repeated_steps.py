"""The long form's side of counting a run once: steps that are logged again, and tables that number their own runs."""

from collections.abc import Sequence

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.ledger.headers import FILE_COLUMN
from chainrisk_bayes.ledger.outcomes import most_exact
from chainrisk_bayes.ledger.repeated_rows import repeated_rows
from chainrisk_bayes.ledger.steps import ORDER, RUN_PREFIX
from chainrisk_bayes.ledger.tables import ROW
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice

TABLE = "table"  # The position of a row's table.
WRITTEN_RUN = RUN_PREFIX + "run"  # `run` itself also names the case or table, where that is needed to tell runs apart.
_STEP = ("run", "node", "attempt", ORDER)
_CASE = RUN_PREFIX + "case"
_OUTCOME = RUN_PREFIX + "outcome"


def with_runs_apart(rows: pl.DataFrame, table_names: Sequence[str]) -> tuple[pl.DataFrame, bool]:
    """Return the rows with one value of `run` for each run, and whether each table numbers its own."""
    rows = rows.with_columns(pl.col("run").alias(WRITTEN_RUN))
    if _CASE in rows.columns and not rows[_CASE].has_nulls():
        is_shared = pl.col(_CASE).str.to_lowercase().n_unique().over("run") > 1
        rows = rows.with_columns(run=pl.when(is_shared).then(pl.format("{} of {}", "run", _CASE)).otherwise("run"))
    if len(table_names) == 1 or not _tables_disagree(rows):
        return rows, False
    names = {number: f"{name} ({number + 1})" for number, name in enumerate(table_names)}
    return rows.with_columns(run=pl.format("{} in {}", "run", pl.col(TABLE).replace_strict(names))), True


def _tables_disagree(rows: pl.DataFrame) -> bool:
    """Whether two tables have the same step of a run, and say different things of it or of the run."""
    steps = rows.drop_nulls("node").unique([*_STEP, TABLE], keep="first")
    shared = steps.filter(pl.struct(_STEP).is_duplicated())
    if shared.is_empty():
        return False
    if shared.drop(ROW, TABLE, RUN_PREFIX + FILE_COLUMN, strict=False).n_unique() > shared.n_unique(_STEP):
        return True
    if _OUTCOME not in rows.columns:
        return False
    ended = rows.with_columns(most_exact(_OUTCOME)).drop_nulls(_OUTCOME)
    return ended.n_unique(["run", _OUTCOME]) > ended.n_unique("run")


def each_step_once(name: str, steps: pl.DataFrame, model: Model | None) -> tuple[pl.DataFrame, list[Notice]]:
    """Return the steps without repeats. In a loop, a step that is listed again with no attempt may have run again."""
    looped = [node for node in model.nodes if model.loops_around[node]] if model else []
    if model:
        first = pl.when(pl.col("node").is_in(looped)).then("attempt").otherwise(pl.col("attempt").replace("#1", ""))
        steps = steps.with_columns(attempt=first)
    else:
        is_numbered = (~pl.col("attempt").is_in(["", "#1"])).any().over("node")
        steps = steps.with_columns(attempt=pl.when(is_numbered).then("attempt").otherwise(pl.lit("")))
    if not steps.select(_STEP).is_duplicated().any():
        return steps, []
    said = [column for column in steps.columns if column not in (ROW, TABLE) and not column.startswith(RUN_PREFIX)]
    again_in_table = ~pl.struct(*_STEP, TABLE).is_first_distinct()
    may_be_retry = pl.col("node").is_in(looped) & (pl.col("attempt") == "") & again_in_table
    distinct = steps.filter(pl.struct(said).is_first_distinct() | may_be_retry)
    repeated = distinct.filter(pl.struct(_STEP).is_duplicated())
    if repeated.is_empty():
        return distinct, [repeated_rows(name, steps.height - distinct.height)]
    run, node = repeated.select("run", "node").row(0)
    numbers = repeated.filter(run=run, node=node)[ROW]
    where = f" (rows {listed(numbers)})" if numbers[0] else ""
    raise LedgerError(
        f"{name}: run {run!r} has {node!r} more than once{where}. Number the attempts of a loop in a column `attempt`, "
        "give different runs their own `run`, or remove the repeat."
    )
