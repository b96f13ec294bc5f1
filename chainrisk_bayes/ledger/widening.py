"""Turning the long form's row for each step into a row for each run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from chainrisk_bayes.errors import LedgerError, LimitError, ModelError, listed, together
from chainrisk_bayes.ledger.calls import check_calls, last_calls, runs_seen_in_part, with_paths, yes_or_no
from chainrisk_bayes.ledger.headers import COMPLETE, FILE_COLUMN, RUN_COLUMNS
from chainrisk_bayes.ledger.mapping import Column, Meaning, Part
from chainrisk_bayes.ledger.origins import table_sources
from chainrisk_bayes.ledger.outcomes import most_exact
from chainrisk_bayes.ledger.repeated_steps import TABLE, each_step_once, with_runs_apart
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.ledger.steps import ORDER, RUN_PREFIX, STEP_COLUMNS, TOOL, has_run, read_steps
from chainrisk_bayes.ledger.tables import MOST_COLUMNS, ROW, SourceTable, key, row_prefix
from chainrisk_bayes.model.description import OUTCOME_COLUMNS, Model, Node
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.paths import PATH
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.wording import counted

MOST_CELLS = 50_000_000
MOST_CELLS_PER_STEP = 20  # Past `MOST_CELLS`, the wide table may not be sparser than this.


def widen(name: str, parts: Sequence[Part], blank: str | None, model: Model | None) -> tuple[list[Part], list[Notice]]:
    """Return the steps as a table of runs, or as one for each table if those number their own runs.

    With ``blank="skipped"``, the steps listed are all that ran.
    """
    rows, are_apart = with_runs_apart(_all_steps(parts, model), [part.table.name for part in parts])
    steps = rows.drop_nulls("node").filter(pl.col(TOOL).is_null() | has_run(rows))
    if model is not None and model.agents:
        check_calls(name, steps, model)
    steps, notices = each_step_once(name, steps, model)
    runs = _run_columns(name, rows, model)
    run_ids = runs.select("run")
    node_columns = list(_tools_latencies(run_ids, steps))
    if model is not None and model.agents:
        steps = with_paths(name, steps, _runs_with_calls_logged(name, rows, parts), blank, model)
        runs = runs.drop(RUN_PREFIX + COMPLETE, strict=False)
    elif steps[ORDER].count():
        steps = last_calls(steps, ["run", "node", "attempt"])  # Its facts are those of the tool.
    _check_size(name, steps, runs.height)
    if model is not None:
        _check_attempts(name, steps, model)
    for (node,), own_steps in sorted(steps.partition_by("node", as_dict=True).items()):
        node_columns += _node_columns(run_ids, str(node), own_steps, blank, model)
    wide = runs.hstack(node_columns).drop("run")
    if not are_apart:
        return [_as_part(name, wide.drop(TABLE), parts)], notices
    tables = []
    for number, part in enumerate(parts):
        own = wide.filter(pl.col(TABLE) == number).drop(TABLE, RUN_PREFIX + FILE_COLUMN, strict=False)
        table, columns = _as_part(part.table.name, own, [part])
        tables.append(Part(replace(table, path=part.table.path), columns))
    return tables, notices


def _all_steps(parts: Sequence[Part], model: Model | None) -> pl.DataFrame:
    tables = []
    for number, source in enumerate(table_sources([part.table for part in parts])):
        table = read_steps(parts[number], model).with_columns(pl.lit(number).alias(TABLE))
        tables.append(table.with_columns(pl.lit(source).alias(RUN_PREFIX + FILE_COLUMN)) if source else table)
    rows = pl.concat(tables, how="diagonal_relaxed")
    # Of several files, a row's number would not say of which.
    return rows.with_columns(pl.lit(0).alias(ROW)) if len(parts) > 1 else rows


def _runs_with_calls_logged(name: str, rows: pl.DataFrame, parts: Sequence[Part]) -> pl.Series:
    ordered = [number for number, part in enumerate(parts) if any(fold(each.name) == ORDER for each in part.columns)]
    is_whole = ~pl.col("run").is_in(runs_seen_in_part(name, rows).implode())
    return rows.filter(pl.col(TABLE).is_in(ordered), is_whole)["run"].unique(maintain_order=True)


def _tools_latencies(run_ids: pl.DataFrame, steps: pl.DataFrame) -> Iterator[pl.Series]:
    if "latency" not in steps.columns:
        return
    calls = last_calls(steps.drop_nulls(TOOL), ["run", TOOL]).drop_nulls("latency")
    for (tool,), own in sorted(calls.partition_by(TOOL, as_dict=True).items()):
        table = _last_latencies(str(tool), own)
        yield from run_ids.join(table, on="run", how="left", maintain_order="left").drop("run")


def _as_part(name: str, runs: pl.DataFrame, long_parts: Sequence[Part]) -> Part:
    is_implied = any(column.meaning.implied for part in long_parts for column in part.columns)
    columns = []
    keyed = []
    for position, cells in enumerate(runs.drop(ROW)):
        header = cells.name.removeprefix(RUN_PREFIX)
        meaning = Meaning(header, implied=is_implied and header == "outcome")
        columns.append(
            Column(key(position), header, meaning, is_of_calls=cells.name == header and header.endswith(f".{PATH}"))
        )
        keyed.append(cells.alias(key(position)))
    signs = {part.table.decimal_sign for part in long_parts}
    table = SourceTable(
        name,
        headers=tuple(column.header for column in columns),
        frame=runs.select(ROW, *keyed).lazy(),
        decimal_sign=signs.pop() if len(signs) == 1 else "",
    )
    return Part(table, columns)


def _check_size(name: str, steps: pl.DataFrame, run_count: int) -> None:
    """Refuse steps that are nearly all different, such as span ids, since they would make a square table."""
    different = steps.n_unique(["node", "attempt"])
    most_cells = max(MOST_CELLS, MOST_CELLS_PER_STEP * steps.height)
    if different > MOST_COLUMNS or different * run_count > most_cells:
        raise LimitError(
            f"{name} has {different:,} different steps and attempts in {counted(run_count, 'run')}. The limit is "
            f"{MOST_COLUMNS:,}, and {MOST_CELLS:,} steps times runs if most runs lack most steps. "
            "Check the columns `node` and `attempt`."
        )


def _check_attempts(name: str, steps: pl.DataFrame, model: Model) -> None:
    """Refuse attempts that the model lacks, before each of them gets columns of its own."""
    later = steps.filter(~pl.col("attempt").is_in(["", "#1"]))
    first_of_each = later.unique(["node", "attempt"], keep="first").sort(ROW)
    problems = []
    for node, attempt, row in first_of_each.select("node", "attempt", ROW).iter_rows():
        try:
            parse_fact(model, f"{node}{attempt}.ran")
        except ModelError as error:
            problems.append(f"{row_prefix(row, ':')}{error}")
    if problems:
        raise LedgerError(together(problems, name))


def _run_columns(name: str, rows: pl.DataFrame, model: Model | None) -> pl.DataFrame:
    """Return a row for each run, with the columns about the whole run.

    A run's time is its earliest. Any other column that varies within a run is emptied, or refused if a fit needs it.
    """
    contexts = model.circumstances if model else ()
    needed = {fold(word) for word in (*RUN_COLUMNS, *contexts)}
    titles = [title for title in rows.columns if title.startswith(RUN_PREFIX)]
    rows = rows.with_columns(most_exact(title) for title in titles if title.removeprefix(RUN_PREFIX) in OUTCOME_COLUMNS)
    keyed = rows.select("run", ROW, TABLE, *(rows[title].alias(key(position)) for position, title in enumerate(titles)))
    values = []
    for position, title in enumerate(titles):
        header = title.removeprefix(RUN_PREFIX)
        run = _first_varying_run(keyed, key(position))
        if run is not None and fold(header) in needed:
            cells = keyed.filter(run=run)[key(position)].drop_nulls().unique(maintain_order=True)
            raise LedgerError(f"{name}: run {run!r} has more than one {header}: {listed(cells)}. A run has only one.")
        if run is None or header in ("time", FILE_COLUMN):
            values.append(pl.col(key(position)).min().alias(title))
        else:
            values.append(pl.lit(None, pl.String).alias(title))
    return keyed.group_by("run", maintain_order=True).agg(pl.col(ROW, TABLE).min(), *values)


def _first_varying_run(rows: pl.DataFrame, column: str) -> str | None:
    """Return the first run whose filled cells in the column differ by more than letter case."""
    value_count = pl.col(column).cast(pl.String).str.to_lowercase().n_unique()
    by_run = rows.drop_nulls(column).group_by("run", maintain_order=True).agg(value_count)
    varying = by_run.filter(pl.col(column) > 1)
    return varying["run"][0] if varying.height else None


def _node_columns(
    run_ids: pl.DataFrame, node: str, steps: pl.DataFrame, blank: str | None, model: Model | None
) -> Iterator[pl.Series]:
    """Yield one node's columns, in the order of `run_ids`."""
    words = [word for word in STEP_COLUMNS if word in steps.columns and word != "ran"]
    steps = steps.with_columns(ran=yes_or_no(has_run(steps)))
    if model is not None:
        words = _telling_words(model.nodes[node], steps, words)
    if PATH in steps.columns:
        words.append(PATH)
    executed = steps.filter(ran="yes")

    tables = _attempt_tables(node, steps, [word for word in words if word != "latency"])
    if "latency" in words and executed["latency"].count():
        tables.append(_last_latencies(node, executed))
    if_unlisted: dict[str, str | int] = {}
    if blank == "skipped" and (steps["attempt"] == "").all():
        if_unlisted[f"{node}.ran"] = "no"
        if_unlisted[f"{node}.{PATH}"] = "skipped"
    elif blank == "skipped":
        if_unlisted[f"{node}.attempts"] = 0
        tables.append(executed.group_by("run").len(f"{node}.attempts"))

    for table in tables:
        for cells in run_ids.join(table, on="run", how="left", maintain_order="left").drop("run"):
            yield cells.fill_null(if_unlisted[cells.name]) if cells.name in if_unlisted else cells


def _telling_words(node: Node, steps: pl.DataFrame, words: Sequence[str]) -> list[str]:
    """Leave out what the node cannot do and never did: a log with one shape for all steps says no to that."""
    possible = (*node.facts, "route", "latency")
    return [word for word in words if word in possible or (steps[word] == "yes").any()]


def _attempt_tables(node: str, steps: pl.DataFrame, facts: Sequence[str]) -> list[pl.DataFrame]:
    """Return for each attempt the runs that list it, with those of its columns that have a filled cell."""
    tables = []
    for (attempt,), rows in sorted(steps.partition_by("attempt", as_dict=True).items()):
        told = facts if PATH in facts and not rows[PATH].has_nulls() else ("ran", *facts)  # A path says that too.
        filled = [rows[fact].alias(f"{node}{attempt}.{fact}") for fact in told if rows[fact].count()]
        tables.append(rows.select("run", *filled))
    return tables


def _last_latencies(node: str, executed: pl.DataFrame) -> pl.DataFrame:
    attempt_numbers = pl.col("attempt").str.extract_all(r"\d+").cast(pl.List(pl.Int64))
    seconds = pl.col("latency").cast(pl.Float64, strict=False)
    return executed.sort(attempt_numbers).group_by("run").agg(seconds.last().alias(f"{node}.latency"))
