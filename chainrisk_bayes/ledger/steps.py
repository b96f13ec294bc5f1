"""The long form of a run ledger, with a row for each step of each run, turned into a row for each run."""

from collections.abc import Sequence

import polars as pl

from chainrisk_bayes.errors import LedgerError, LimitError, ModelError, listed, suggest, together
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.headers import NODE_COLUMNS, RUN_COLUMNS, STEP_FACTS, WORDS, split
from chainrisk_bayes.ledger.mapping import Column, Meaning
from chainrisk_bayes.ledger.names import OTHER_FACTS, is_near
from chainrisk_bayes.ledger.spelling import Unreadable, Vocabulary, fact_word, fold, is_empty, tidy, whole_number
from chainrisk_bayes.ledger.tables import MOST_COLUMNS, ROW, SourceTable, filled_rows, key, reading
from chainrisk_bayes.model.description import OUTCOMES, Model
from chainrisk_bayes.model.facts import parse_fact

STEP_COLUMNS = (*STEP_FACTS, "route", "latency")
MOST_CELLS = 50_000_000


def is_long(columns: Sequence[Column]) -> bool:
    names = {fold(column.name) for column in columns}
    if any(split(name)[0] and split(name)[1] in NODE_COLUMNS for name in names):  # Then `node` is a machine, say.
        return False
    return {"node", "run"} <= names or bool(names & {"node", "step"} and names & set(STEP_COLUMNS))


def widen(
    name: str, parts: Sequence[tuple[SourceTable, Sequence[Column]]], blank: str | None, model: Model | None
) -> tuple[SourceTable, list[Column]]:
    """Return the steps as a table of runs. With ``blank="skipped"``, the steps listed are all that ran."""
    steps = pl.concat([_steps(table, columns, model) for table, columns in parts], how="diagonal_relaxed")
    if len(parts) > 1:
        steps = steps.with_columns(pl.lit(0).alias(ROW))
    if (
        twice := steps.filter(pl.struct("run", "node", "attempt").is_duplicated() & pl.col("node").is_not_null())
    ).height:
        run, node = twice["run"][0], twice["node"][0]
        rows = twice.filter((pl.col("run") == run) & (pl.col("node") == node))[ROW]
        raise LedgerError(
            f"{name}: run {run!r} has {node!r} more than once{f' (rows {listed(rows)})' * (len(parts) == 1)}. "
            "Number the attempts of a loop in a column `attempt`, or remove the repeat."
        )
    runs, of_nodes = _run_columns(name, steps, model), steps.drop_nulls("node")
    _check_size(name, of_nodes, runs.height)
    if model is not None:
        _check_attempts(name, of_nodes, model)
    by_node = sorted(of_nodes.partition_by("node", as_dict=True).items())
    ids = runs.select("run")
    runs = runs.hstack(
        [cells for (node,), own in by_node for cells in _node_columns(ids, str(node), own, blank, model)]
    )
    headers = [header for header in runs.columns if header != ROW]
    frame = runs.select(ROW, *(runs[header].alias(key(n)) for n, header in enumerate(headers)))
    headers = [header.removeprefix("own ") for header in headers]
    columns = [Column(key(n), header, Meaning(header)) for n, header in enumerate(headers)]
    implied = any(column.meaning.implied for _, found in parts for column in found)
    columns = [Column(c.key, c.header, Meaning(c.name, implied=implied)) if c.name == "outcome" else c for c in columns]
    return SourceTable(name, tuple(headers), frame.lazy(), all(table.decimal_point for table, _ in parts)), columns


def _check_size(name: str, steps: pl.DataFrame, runs: int) -> None:
    """Refuse steps that are nearly all different, such as span ids, since they would make a square table."""
    kinds = steps.n_unique(["node", "attempt"])
    if kinds > MOST_COLUMNS or (kinds * runs > MOST_CELLS and kinds * runs > 20 * steps.height):
        raise LimitError(
            f"{name} has {kinds:,} different steps and attempts in {runs:,} run(s). The limit is {MOST_COLUMNS:,}, and "
            f"{MOST_CELLS:,} steps times runs if most runs lack most steps. Check the columns `node` and `attempt`."
        )


def _check_attempts(name: str, steps: pl.DataFrame, model: Model) -> None:
    """Refuse attempts that the model lacks, before each of them gets columns of its own."""
    problems = []
    numbered = steps.filter(~pl.col("attempt").is_in(["", "#1"])).unique(["node", "attempt"], keep="first").sort(ROW)
    for node, attempt, row in numbered.select("node", "attempt", ROW).iter_rows():
        try:
            parse_fact(model, f"{node}{attempt}.ran")
        except ModelError as error:
            problems.append(f"row {row}: {error}" if row else str(error))
    if problems:
        raise LedgerError(together(problems, name))


def _steps(table: SourceTable, columns: Sequence[Column], model: Model | None) -> pl.DataFrame:
    """Return one table's steps as text, with the columns about the whole run marked by a prefix."""
    if not table.is_local:
        raise LedgerError(f"{table.name} has a row for each step. Pivot it there to a row for each run, or collect it.")
    named = {fold(c.name) if fold(c.name) in STEP_COLUMNS else c.name: c for c in columns}
    if len(named) < len(columns):
        twice = next(c.name for c in columns if not any(c is kept for kept in named.values()))
        raise LedgerError(f"{table.name}: two columns stand for {twice}. Keep one.")
    named.setdefault("node", named.get("step"))  # type: ignore[arg-type]
    named.pop("step", None)
    if "run" not in named:
        raise LedgerError(f"{table.name} has a row for each step, so it needs a column `run`. Map yours in `columns`.")
    with reading(table.name):
        rows = table.frame.collect()
    decoder = Decoder(table, filled_rows(table, rows))
    cells = {ROW: decoder.rows[ROW].cast(pl.Int64), "attempt": pl.repeat("", decoder.rows.height, eager=True)}
    for title, column in named.items():
        if decoder.rows[column.key].dtype.is_nested():
            cells[f"own {title}"] = pl.repeat(None, decoder.rows.height, dtype=pl.String, eager=True)
        elif title == "node":
            cells[title] = _nodes(decoder, column, model)
        elif title == "attempt":
            cells[title] = decoder.decode(column, _attempt, pl.String)
        elif title in STEP_FACTS:
            cells[title] = decoder.decode(column, fact_word, pl.String)
        elif title in ("run", "route", "latency"):
            cells[title] = decoder.labels(column)
        elif title == "time":
            cells["own time"] = decoder.times(column)
        elif near := _near_miss(title, named, model):
            decoder.problems.append(f"{column.label} is not known. Did you mean {near!r}? Map it in `columns`.")
        else:
            cells[f"own {title}"] = decoder.decode(column, _run_word, pl.String)
    steps = pl.DataFrame(cells)
    if not decoder.problems:
        facts = [steps[title].is_not_null() for title in steps.columns if title in STEP_COLUMNS]
        has_facts = steps.select(pl.any_horizontal(steps["node"].is_not_null(), *facts)).to_series()
        for title in ("run", "node"):
            if (empty := steps[title].is_null() & has_facts).any():
                decoder.complain(named[title], empty, "", "is empty, but each step needs its run and its node.")
    decoder.finish()
    return steps.drop_nulls("run")


def _run_word(text: str | None) -> str | None:
    return None if text is None or not text.strip() else fold(text) if fold(text) in OUTCOMES else tidy(text)


def _near_miss(title: str, named: dict[str, Column], model: Model | None) -> str | None:
    if title in WORDS or (model and title in model.contexts):
        return None
    fits = [word for word in (*STEP_COLUMNS, "attempt") if is_near(title, word) or OTHER_FACTS.get(fold(title)) == word]
    return next((word for word in fits if word not in named), None)


def _nodes(decoder: Decoder, column: Column, model: Model | None) -> pl.Series:
    if model is None:
        return decoder.labels(column)
    nodes = Vocabulary(model.nodes)

    def read(text: str | None) -> str | None:
        if (found := None if text is None else nodes.find(text)) is None and not is_empty(text):
            raise Unreadable(f"is no node of this model. {suggest(text, nodes.words)}")
        return found

    return decoder.decode(column, read, pl.String)


def _attempt(text: str | None) -> str:
    numbers = [] if is_empty(text) else [whole_number(part) for part in str(text).removeprefix("#").split("#")]
    if 0 in numbers:
        raise Unreadable("is no attempt. They count from 1.")
    return "".join(f"#{number}" for number in numbers)


def _run_columns(name: str, steps: pl.DataFrame, model: Model | None) -> pl.DataFrame:
    """Return a row for each run, with the columns that say one thing of a run."""
    own = [title for title in steps.columns if title.startswith("own ")]
    steps = steps.with_columns(steps[title].alias(key(n)) for n, title in enumerate(own))
    bearing = {fold(word) for word in (*RUN_COLUMNS, *(model.contexts if model else ()))}
    values = []
    for n, title in enumerate(own):
        cells = pl.col(key(n))
        spelt = cells.cast(pl.String).str.to_lowercase()
        differing = (
            steps.drop_nulls(key(n)).group_by("run", maintain_order=True).agg(spelt.n_unique()).filter(cells > 1)
        )
        if differing.height and fold(title[4:]) in bearing:
            run = differing["run"][0]
            found = steps.filter(pl.col("run") == run)[key(n)].drop_nulls().unique(maintain_order=True)
            raise LedgerError(
                f"{name}: run {run!r} has more than one {title[4:]}: {listed(found)}. A run has only one."
            )
        values.append(
            (pl.lit(None, pl.String) if differing.height and title != "own time" else cells.min()).alias(title)
        )
    return steps.group_by("run", maintain_order=True).agg(pl.col(ROW).min(), *values)


def _node_columns(
    runs: pl.DataFrame, node: str, rows: pl.DataFrame, blank: str | None, model: Model | None
) -> list[pl.Series]:
    """Return one node's columns, in the order of `runs`, which has the one column `run`."""
    facts = [title for title in STEP_COLUMNS if title in rows.columns and title != "ran"]
    stated = rows["ran"] if "ran" in rows.columns else pl.lit(None, pl.String)
    skipped = pl.any_horizontal(False, *(pl.col(title).str.to_lowercase().eq_missing("skipped") for title in facts))
    ran = pl.when(skipped).then(pl.lit("no")).otherwise(pl.lit("yes"))
    rows = rows.with_columns(ran=pl.coalesce(stated, ran).replace("skipped", "no"))
    if model is not None:
        # A log with one shape for all steps says no to what a node cannot do.
        possible = (*model.nodes[node].facts, "route", "latency")
        facts = [title for title in facts if title in possible or (rows[title] == "yes").any()]
    if not (model.loops_around[node] if model else rows["attempt"].str.contains(r"#([^1]|1\d)").any()):
        rows = rows.with_columns(pl.col("attempt").replace("#1", ""))
    wide = [
        part.select(
            "run",
            *(part[t].alias(f"{node}{attempt}.{t}") for t in ("ran", *facts) if t != "latency" and part[t].count()),
        )
        for (attempt,), part in sorted(rows.partition_by("attempt", as_dict=True).items())
    ]
    executed = rows.filter(pl.col("ran") == "yes")
    if "latency" in facts and executed["latency"].count():
        order = pl.col("attempt").str.extract_all(r"\d+").cast(pl.List(pl.Int64))
        wide.append(executed.sort(order).group_by("run").agg(pl.col("latency").last().alias(f"{node}.latency")))
    absent: dict[str, str | int] = {}
    if blank == "skipped" and (rows["attempt"] == "").all():
        absent[f"{node}.ran"] = "no"
    elif blank == "skipped":
        absent[f"{node}.attempts"] = 0
        wide.append(executed.group_by("run").len(f"{node}.attempts"))
    joined = (runs.join(part, on="run", how="left", maintain_order="left").drop("run") for part in wide)
    return [cells.fill_null(absent[cells.name]) if cells.name in absent else cells for part in joined for cells in part]
