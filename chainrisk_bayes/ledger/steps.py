"""Reading the long form of a run ledger, which has a row for each step of each run."""

from collections.abc import Collection, Mapping, Sequence

import polars as pl

from chainrisk_bayes.errors import LedgerError, suggest
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.headers import NODE_COLUMNS, STEP_FACTS, WORDS, split
from chainrisk_bayes.ledger.mapping import Column, Part
from chainrisk_bayes.ledger.near_misses import OTHER_FACTS, is_near
from chainrisk_bayes.ledger.plain import identifiers
from chainrisk_bayes.ledger.spelling import Unreadable, Vocabulary, fact_word, fold, is_empty, tidy, whole_number
from chainrisk_bayes.ledger.tables import ROW, filled_rows, reading
from chainrisk_bayes.model.description import OUTCOME_CELLS, Model

STEP_COLUMNS = (*STEP_FACTS, "route", "latency")
RUN_PREFIX = "of run: "  # Marks the columns about the whole run, whose names may be any of the user's.

_OF_WIDE_FORM = frozenset(NODE_COLUMNS) - {"path"}  # A step may well have a `url.path`.
ORDER = "order"
TOOL = "tool"  # Of a call, whose `node` is then its agent.
AS_CALLS = (
    "A ledger with a row for each call names it in `tool` and numbers it in `order`: map your columns to those in "
    "`columns`, as in {'step': 'order'}."
)


def is_long(columns: Sequence[Column]) -> bool:
    names = {fold(column.name) for column in columns}
    if any(node and word in _OF_WIDE_FORM for node, word in map(split, names)):  # Then `node` is a machine, say.
        return False
    if {"node", "run"} <= names or {TOOL, ORDER, "run"} <= names:
        return True
    return not names.isdisjoint({"node", "step"}) and not names.isdisjoint(STEP_COLUMNS)


def read_steps(part: Part, model: Model | None) -> pl.DataFrame:
    """Return one table's steps: `ROW`, `run`, `node`, `attempt`, `ORDER`, `TOOL` and its other columns.

    An attempt is written as in a header, such as ``#2#1``, and is empty text if it has no number.
    """
    table = part.table
    if not isinstance(table.frame, pl.LazyFrame):
        raise LedgerError(f"{table.name} has a row for each step. Pivot it there to a row for each run, or collect it.")
    columns = _named_columns(part)
    with reading(table.name, table.advice):
        rows = table.frame.collect()
    decoder = Decoder(table, filled_rows(table, rows), run=columns["run"])
    cells = {ROW: decoder.rows[ROW].cast(pl.Int64), "attempt": pl.repeat("", decoder.rows.height, eager=True)}
    cells[ORDER] = _order(decoder, columns, model)
    for name, column in columns.items():
        if name == ORDER and model and model.agents:
            continue
        if decoder.rows[column.key].dtype.is_nested():
            if name in ("run", "node", "attempt"):
                decoder.problems.append(f"{column.label} holds lists, not single values.")
            cells[RUN_PREFIX + name] = decoder.empty(pl.String)
        elif name in ("run", "node", "attempt", *STEP_COLUMNS):
            cells[name] = _step_cells(decoder, name, column, model)
        elif name == "time":
            cells[RUN_PREFIX + name] = decoder.times(column)
        elif meant := _near_miss(name, columns, model):
            decoder.problems.append(f"{column.label} is not known. Did you mean {meant!r}? Map it in `columns`.")
        else:
            cells[RUN_PREFIX + name] = decoder.decode(column, _run_word, pl.String)
    decoder.finish()
    steps = pl.DataFrame(cells)
    _check_placed(decoder, columns, steps, has_calls=bool(model and model.agents))
    return _with_tools(steps.drop_nulls("run"), model)


def has_run(steps: pl.DataFrame) -> pl.Expr:
    """Return whether each step ran: as its `ran` says, or else unless one of its cells says that it was skipped."""
    words = [word for word in STEP_COLUMNS if word in steps.columns and word != "ran"]
    inferred = ~pl.any_horizontal(False, *(pl.col(word).str.to_lowercase().eq_missing("skipped") for word in words))
    return (pl.col("ran") == "yes").fill_null(inferred) if "ran" in steps.columns else inferred


def _order(decoder: Decoder, columns: Mapping[str, Column], model: Model | None) -> pl.Series:
    """Without a model the column may be about anything, so nothing in it is refused."""
    column = columns.get(ORDER)
    if column is None or (model and not model.agents) or decoder.rows[column.key].dtype.is_nested():
        return decoder.empty(pl.Float64)
    cells = decoder.rows[column.key]
    if cells.dtype.is_temporal():
        return cells.to_physical().cast(pl.Float64)
    reader = decoder if model else Decoder(decoder.table, decoder.rows)
    return reader.numbers(column, "a number that rises from each call to the next").cast(pl.Float64)


def _with_tools(steps: pl.DataFrame, model: Model | None) -> pl.DataFrame:
    """Put each call under its agent. Only a call has an order, where a model says which rows are calls."""
    if model is None or not model.agents:
        return steps.with_columns(pl.lit(None, pl.String).alias(TOOL))
    agents = {name: node.agent for name, node in model.nodes.items() if node.agent}
    is_call = pl.col("node").is_in(list(agents))
    return steps.with_columns(
        pl.when(is_call).then("node").alias(TOOL), pl.when(is_call).then(ORDER), pl.col("node").replace(agents)
    )


def _named_columns(part: Part) -> dict[str, Column]:
    """Return the columns by name. One called `tool` or `step` stands for `node`, if there is no such."""

    def name_of(column: Column) -> str:
        return fold(column.name) if fold(column.name) in (*STEP_COLUMNS, ORDER, TOOL) else column.name

    source = part.table.name
    columns = {name_of(column): column for column in part.columns}
    for column in part.columns:
        if columns[name_of(column)] is not column:
            raise LedgerError(f"{source}: two columns stand for {column.name}. Keep one.")
    if "node" not in columns and {TOOL, ORDER} <= columns.keys():
        columns["node"] = columns.pop(TOOL)
    if "step" in columns:
        columns.setdefault("node", columns.pop("step"))
    if "run" not in columns:
        raise LedgerError(
            f"{source} has a row for each step, so it needs a column `run`. If it holds each step's totals instead, it "
            "is a counts ledger, whose columns are `parameter`, `events` and `trials`. Map yours in `columns`."
        )
    return columns


def _step_cells(decoder: Decoder, name: str, column: Column, model: Model | None) -> pl.Series:
    if name == "node" and model is not None:
        return _nodes(decoder, column, model)
    if name == "attempt":
        return decoder.decode(column, _attempt, pl.String)
    if name in STEP_FACTS:
        return decoder.decode(column, fact_word, pl.String)
    if name == "latency":  # Read here, since each table has its own decimal sign.
        seconds = decoder.numbers(column, "a number of seconds, 0 or more")
        return seconds.cast(pl.String).fill_null(decoder.labels(column))
    return identifiers(decoder.labels(column)) if name == "run" else decoder.labels(column)


def _nodes(decoder: Decoder, column: Column, model: Model) -> pl.Series:
    nodes = Vocabulary(model.nodes)

    def read(text: str | None) -> str | None:
        node = None if text is None else nodes.find(text)
        if node is None and text is not None and not is_empty(text):
            if model.agents and text.strip().isdecimal():
                raise Unreadable(f"is no node or tool of this model. {AS_CALLS}")
            unknown = "is no node or tool of this model. If it is a tool, add it to its agent's `tools`."
            raise Unreadable(f"{unknown if model.agents else 'is no node of this model.'} {suggest(text, nodes.words)}")
        return node

    return decoder.decode(column, read, pl.String)


def _attempt(text: str | None) -> str:
    if is_empty(text):
        return ""
    numbers = [whole_number(part) for part in str(text).removeprefix("#").split("#")]
    if 0 in numbers:
        raise Unreadable("is no attempt. They count from 1.")
    return "".join(f"#{number}" for number in numbers)


def _run_word(text: str | None) -> str | None:
    if text is None or not text.strip():
        return None
    return fold(text) if fold(text) in OUTCOME_CELLS else tidy(text)


def _near_miss(name: str, present: Collection[str], model: Model | None) -> str | None:
    """Return the absent column of a step that an unknown one was probably meant to be."""
    if name in WORDS or (model and name in model.circumstances):
        return None
    synonym = OTHER_FACTS.get(fold(name))
    absent = [word for word in (*STEP_COLUMNS, "attempt") if word not in present]
    return next((word for word in absent if word == synonym or is_near(name, word)), None)


def _check_placed(decoder: Decoder, columns: Mapping[str, Column], steps: pl.DataFrame, *, has_calls: bool) -> None:
    """Refuse rows that say something of a step, but lack its run or its node."""
    of_step = [name for name in steps.columns if name in STEP_COLUMNS]
    is_step = steps.select(pl.any_horizontal(pl.col("node", *of_step).is_not_null())).to_series()
    if has_calls:
        is_step |= steps[ORDER].fill_null(0) > 0
    for name in ("run", "node"):
        is_unplaced = steps[name].is_null() & is_step
        if is_unplaced.any():
            decoder.complain(columns[name], is_unplaced, "", "is empty, but each step needs its run and its node.")
    decoder.finish()
