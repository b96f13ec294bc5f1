"""The long form's rows for an agent's tools, which become the agent's paths."""

from collections.abc import Iterator, Sequence

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed, together
from chainrisk_bayes.ledger.cells import MOST_BAD_VALUES
from chainrisk_bayes.ledger.headers import COMPLETE, STEP_FACTS
from chainrisk_bayes.ledger.names import always_runs
from chainrisk_bayes.ledger.paths import NOT_RUN, PathReader
from chainrisk_bayes.ledger.repeated_steps import TABLE
from chainrisk_bayes.ledger.spelling import Unreadable, is_empty, truth
from chainrisk_bayes.ledger.steps import ORDER, RUN_PREFIX, TOOL, has_run
from chainrisk_bayes.ledger.tables import ROW
from chainrisk_bayes.model.description import FINISH, Model
from chainrisk_bayes.model.paths import BETWEEN, PATH

_EXECUTION = ("run", "node", "attempt")


def check_calls(name: str, steps: pl.DataFrame, model: Model) -> None:
    """Refuse calls that cannot be put in one order, or in one execution of their agent."""
    calls = steps.drop_nulls(TOOL)
    if calls.is_empty():
        return
    if found := _first(calls.filter(pl.col(ORDER).is_null())):
        raise LedgerError(
            f"{name}: {found} has no order. Number each run's calls in a column `order`, or map yours to that name in "
            "`columns`. The order of the rows is not relied on."
        )
    depths = {agent: len(model.loops_around[agent]) for agent in calls["node"].unique()}
    depth = pl.col("node").replace_strict(depths, return_dtype=pl.Int64)
    if found := _first(calls.filter(pl.col("attempt").str.count_matches("#") < depth)):
        raise LedgerError(
            f"{name}: {found} does not say which attempt it belongs to, and its agent is in a loop. Give the agent's "
            "attempt in a column `attempt`: 1, 2, ..., or 2#1 in nested loops."
        )
    tied = calls.filter(calls.select(*_EXECUTION, ORDER, TABLE).is_duplicated())
    if found := _first(tied):
        raise LedgerError(
            f"{name}: {found} has the same `order` as another call, {tied[ORDER][0]:.15g}. Give each call a number of "
            "its own, also those made side by side. Give different runs their own `run`, and remove any repeated row."
        )


def _first(calls: pl.DataFrame) -> str | None:
    if calls.is_empty():
        return None
    run, tool, row = calls.select("run", TOOL, ROW).row(0)
    return f"in run {run!r}, the call of {tool!r}" + (f" (row {row})" if row else "")


def runs_seen_in_part(name: str, rows: pl.DataFrame) -> pl.Series:
    column = RUN_PREFIX + COMPLETE
    if column not in rows.columns:
        return rows["run"].clear()
    denials = []
    for run, word in rows.drop_nulls(column).unique(column).select("run", column).iter_rows():
        if truth(word) is None and not is_empty(word):
            raise LedgerError(f"{name}: run {run!r} has {word!r} under {COMPLETE}. Write yes or no.")
        if truth(word) is False:
            denials.append(word)
    return rows.filter(pl.col(column).is_in(denials))["run"]


def with_paths(name: str, steps: pl.DataFrame, logged: pl.Series, blank: str | None, model: Model) -> pl.DataFrame:
    """Return the steps with a `PATH` for each execution of an agent, in place of its calls.

    `logged` has the runs whose calls are all listed. Only an agent with a call in some run gets paths.
    """
    calls = steps.drop_nulls(TOOL).filter(pl.col("run").is_in(logged.implode())).sort(ORDER)
    others = steps.filter(pl.col(TOOL).is_null())
    if calls.is_empty():
        return others
    paths = calls.group_by(_EXECUTION, maintain_order=True).agg(_call_text(calls).str.join(BETWEEN), pl.col(ROW).min())
    joined = others.join(paths, on=_EXECUTION, how="full", coalesce=True, maintain_order="left_right")
    joined = joined.with_columns(pl.coalesce(ROW, f"{ROW}_right"), ran=yes_or_no(has_run(joined))).drop(f"{ROW}_right")
    agents = sorted(paths["node"].unique())
    tables = [joined.filter(~pl.col("node").is_in(agents))]
    for agent in agents:
        tables += _executions(name, joined.filter(node=agent), logged, blank, model)
    return pl.concat(tables, how="diagonal_relaxed")


def _call_text(calls: pl.DataFrame) -> pl.Expr:
    facts = [pl.format(f"{fact}={{}}", fact) for fact in STEP_FACTS if fact in calls.columns and fact != "ran"]
    said = pl.concat_str(pl.lit(""), *facts, separator=",", ignore_nulls=True)
    return pl.format("{}[{}]", TOOL, said).alias(PATH)


def _executions(
    name: str, own: pl.DataFrame, logged: pl.Series, blank: str | None, model: Model
) -> Iterator[pl.DataFrame]:
    """Yield one agent's rows. Where it ran and no call is listed, it made none."""
    agent = own["node"][0]
    depth = len(model.loops_around[agent])
    own = own.with_columns(_read(name, own, PathReader(model, agent)))
    denied = own.filter(pl.col(PATH).is_not_null(), ran="no")
    if denied.height:
        raise LedgerError(
            f"{name}: run {denied['run'][0]!r} has calls of {agent}, whose own row says that it did not run."
        )
    is_whole = pl.col("run").is_in(logged.implode()) & (pl.col("attempt").str.count_matches("#") == depth)
    no_calls = pl.when(ran="no").then(pl.lit(NOT_RUN)).otherwise(pl.lit(FINISH))
    yield own.with_columns(pl.col(PATH).fill_null(pl.when(is_whole).then(no_calls)))

    first = "#1" * depth
    is_sure = always_runs(model, agent)
    listed_runs = own.filter(attempt=first)["run"] if is_sure else own["run"]
    unlisted = logged.filter(~logged.is_in(listed_runs.implode()))
    if is_sure:
        cells = {"node": agent, "attempt": first, "ran": "yes", PATH: FINISH, ROW: 0}
        yield unlisted.to_frame("run").with_columns(pl.lit(cell).alias(column) for column, cell in cells.items())
    elif blank is None and len(unlisted):
        raise LedgerError(
            f"{name}: run {listed(map(repr, unlisted.head(3)))} has no call of {agent}, which either did not run or "
            f"finished at once. Give {agent} a row of its own wherever it ran without a call, and say with "
            "blank='skipped' that the log is then complete."
        )


def _read(name: str, executions: pl.DataFrame, reader: PathReader) -> pl.Series:
    """Return the paths in their one spelling, so that a reduced ledger is known for that of its source."""
    distinct = executions.drop_nulls(PATH).unique(PATH, keep="first", maintain_order=True)
    texts = []
    problems = []
    for run, text in distinct.select("run", PATH).iter_rows():
        try:
            texts.append(reader(text))
        except Unreadable as reason:
            problems.append(f"run {run!r} {reason}")
            if len(problems) == MOST_BAD_VALUES:
                break
    if problems:
        raise LedgerError(together(problems, name))
    return executions[PATH].replace_strict(distinct[PATH], texts, default=None, return_dtype=pl.String)


def yes_or_no(holds: pl.Expr) -> pl.Expr:
    return pl.when(holds).then(pl.lit("yes")).otherwise(pl.lit("no"))


def last_calls(steps: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Return the last of the rows that have the same `key`, by attempt and order."""
    attempts = pl.col("attempt").str.extract_all(r"\d+").cast(pl.List(pl.Int64))
    return steps.sort(attempts, ORDER).unique(key, keep="last", maintain_order=True)
