"""Decoding a run ledger's distinct rows against a model."""

from collections.abc import Callable, Mapping, Sequence
from math import prod

import numpy as np
import polars as pl

from chainrisk_bayes.errors import LedgerError, suggest
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED, Runs, unused_columns
from chainrisk_bayes.ledger.grouping import distinct_rows
from chainrisk_bayes.ledger.headers import DURATION_SUMS, RUN_COLUMNS, split
from chainrisk_bayes.ledger.mapping import Column
from chainrisk_bayes.ledger.names import can_skip, match
from chainrisk_bayes.ledger.patterns import canonical, code_type
from chainrisk_bayes.ledger.spelling import MOST_RUNS, Unreadable, Vocabulary, fold, is_empty, truth, whole_number
from chainrisk_bayes.ledger.tables import ROW, SIZE, VOID, SourceTable, filled_rows
from chainrisk_bayes.model.chances import SHOCK_LEVELS
from chainrisk_bayes.model.description import OUTCOMES, Model
from chainrisk_bayes.notices import Notice, notice

YES_NO = ("no", "yes")
type Reader = Callable[[str | None], int]


def read_runs(
    model: Model, table: SourceTable, columns: Sequence[Column], *, by: Sequence[str], blank: str | None, name: str
) -> Runs:
    """Return one table's patterns. `name` is that of the whole ledger, for the notices."""
    matched = match(model, table.name, columns, by)
    strata = {stratum: find_column(table, columns, stratum) for stratum in by}
    timed = {n: c for n, c in matched.columns.items() if _word(model, n) in ("latency", *DURATION_SUMS)}
    plain = {n: c for n, c in sorted(matched.columns.items()) if n not in timed}
    rows = distinct_rows(
        table,
        [column.key for column in (*plain.values(), *strata.values())],
        seconds=[column.key for n, column in timed.items() if n.endswith(".latency")],
        sums=[column.key for n, column in timed.items() if not n.endswith(".latency")],
    )
    notices = unused_columns(name, matched.unused)
    filled = filled_rows(table, rows)
    # Where a run may have nothing to write in any column, an empty row may be such a run.
    may_be_runs = can_skip(model) and len(matched.columns) == len(columns) and all(_word(model, n) for n in plain)
    if may_be_runs and plain and filled.height < rows.height:
        notices.append(
            notice(
                "rows_empty", f"{table.name}: its {rows.filter(VOID)[SIZE].sum():,} empty row(s) were taken to be runs."
            )
        )
    else:
        rows = filled
    decoder = Decoder(table, rows)
    count, case = plain.pop("count", None), plain.pop("case", None)
    each = decoder.whole_numbers(count).fill_null(1).to_numpy() if count else np.ones(rows.height, np.int64)
    sizes = rows[SIZE].to_numpy().astype(np.int64)
    values, codes = {}, {}
    for title, column in plain.items():
        words, read = _reader(model, title)
        found = decoder.decode(column, read, pl.Int32).fill_null(EMPTY).to_numpy()
        if ((found != EMPTY) & (each > 0)).any():
            values[title] = words or tuple(map(str, range(found[each > 0].max() + 1)))
            codes[title] = found.astype(code_type([values[title]]))
    cases = decoder.labels(case) if case else pl.repeat(None, rows.height, dtype=pl.String, eager=True)
    layers = {n: (decoder.times(c) if c.name == "time" else decoder.labels(c)).to_numpy() for n, c in strata.items()}
    durations = _durations(decoder, timed, each, notices)
    decoder.finish()
    if each.astype(float) @ sizes > MOST_RUNS:
        raise LedgerError(f"{table.name}: its counts add up to more than the limit of {MOST_RUNS:.0e} runs.")
    cells = np.empty((rows.height, len(codes)), code_type(values.values()), "F")
    for position, title in enumerate(values):
        cells[:, position] = codes.pop(title)
    runs = Runs(
        table.name,
        "",
        values,
        cells,
        counts=each * sizes,
        rows=rows[ROW].to_numpy().astype(np.int64),
        cases=cases.rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1,
        blank=blank,
        strata=layers,
        durations=durations,
        notices=tuple(notices),
        case_names=tuple(cases.drop_nulls().unique().sort()),
    )
    return canonical(runs)


def find_column(table: SourceTable, columns: Sequence[Column], name: str) -> Column:
    """Return the column that has this name, or else this header."""
    for known in ({column.name: column for column in columns}, {column.header: column for column in columns}):
        if (found := Vocabulary(known).find(name)) is not None:
            return known[found]
    raise LedgerError(f"{table.name} has no column {name!r}. {suggest(name, (column.name for column in columns))}")


def _word(model: Model, name: str) -> str | None:
    """Return what a node's column says of its node, or None for a column about the whole run."""
    return None if name in RUN_COLUMNS or name in model.contexts else split(name)[1]


def forced_draws(model: Model) -> tuple[str, ...]:
    """Return what the column `injected` may hold."""
    nodes = model.nodes.values()
    timeouts = (f"{node.name}.timeout" for node in nodes if node.kind == "stage")
    return (*(node.name for node in nodes if node.has_defects), *timeouts, *model.shocks)


def _reader(model: Model, name: str) -> tuple[tuple[str, ...], Reader]:
    """Return a column's values, and the function from a cell to its code."""
    word, node = _word(model, name), name.rpartition(".")[0].split("#")[0]
    if name in model.conditions:
        return _choice(model.conditions[name].levels, f"level of {name}")
    if name == "outcome":
        return _choice(OUTCOMES, "outcome", "`columns` can say what your own values mean.")
    if name == "injected":
        others = {f"{n}.{word}": n for n, at in model.nodes.items() if at.has_defects for word in ("error", "defect")}
        return _choice(forced_draws(model), "stage, NODE.timeout or shock that can be forced", others=others)
    if word == "route":
        return _choice(model.successors[node], f"successor of {node}", of_node=True)
    if word == "attempts":
        return (), _attempts(node, prod(loop.attempts for loop in model.loops_around[node]))

    def read(text: str | None) -> int:
        if is_empty(text) or fold(text) == "unknown":
            return EMPTY
        if (meaning := truth(text)) is not None:
            return int(meaning)
        if word and fold(text) == "skipped":
            return 0 if word == "ran" else SKIPPED
        if name in model.shocks and fold(text) in SHOCK_LEVELS:
            return SHOCK_LEVELS.index(fold(text))
        raise Unreadable(
            f"is not yes or no. Write yes, no, {'skipped, ' * bool(word)}or nothing if it was not observed."
        )

    return YES_NO, read


def _choice(
    values: tuple[str, ...],
    what: str,
    hint: str = "",
    *,
    of_node: bool = False,
    others: Mapping[str, str] | None = None,
) -> tuple[tuple[str, ...], Reader]:
    codes = {value: code for code, value in enumerate(values)}
    codes = {other: codes[value] for other, value in (others or {}).items()} | codes
    words = Vocabulary(codes)

    def read(text: str | None) -> int:
        # A level may well be called "none", so the model's words come first.
        if text is not None and (found := words.find_value(text)) is not None:
            return codes[found]
        if is_empty(text) or (others is not None and truth(text) is False):
            return EMPTY
        if of_node and fold(text) == "skipped":
            return SKIPPED
        raise Unreadable(f"is no {what}. {suggest(text, values)} {hint}".strip())

    return values, read


def _attempts(node: str, most: int) -> Reader:
    def read(text: str | None) -> int:
        if is_empty(text):
            return EMPTY
        number = 0 if fold(text) == "skipped" else whole_number(str(text))
        if number > most:
            raise Unreadable(f"is more than the {most} time(s) that {node} can run. A call's retries do not count.")
        return number

    return read


def _impossible_sums(sums: np.ndarray) -> np.ndarray:
    """Return where no durations have this count, sum of logarithms and sum of their squares."""
    count, logs, squares = np.clip(sums, -1e100, 1e100).T
    # A float's logarithm is within 750 of 0, and rounding in a spreadsheet may make a variance a little negative.
    return (count < 0) | (squares < 0) | (squares > 750**2 * count) | (logs**2 > 1.001 * count * squares + 1e-9)


def _durations(
    decoder: Decoder, timed: Mapping[str, Column], each: np.ndarray, notices: list[Notice]
) -> dict[str, np.ndarray]:
    def totals(*names: str) -> np.ndarray:
        return decoder.rows.select(pl.col(*names).cast(pl.Float64).fill_null(0)).to_numpy()

    durations: dict[str, np.ndarray] = {}
    for name, column in sorted(timed.items()):
        node, _, word = name.rpartition(".")
        sums = durations.setdefault(node, np.zeros((len(each), 3)))
        if word == "latency":
            decoder.check_numbers(column, "a number of seconds, 0 or more")
            sums += each[:, None] * totals(f"{column.key} positives", f"{column.key} logs", f"{column.key} squares")
            if zeros := int(each @ totals(f"{column.key} zeros")[:, 0]):
                text = f"{decoder.table.name}: {zeros:,} duration(s) of 0 in {name} say nothing of its latency."
                notices.append(notice("durations_unused", text, [name]))
        else:
            decoder.check_numbers(column, "a number")
            sums[:, DURATION_SUMS.index(word)] += totals(f"{column.key} sum")[:, 0]
            if missing := [other for other in DURATION_SUMS if f"{node}.{other}" not in timed]:
                decoder.problems.append(f"{column.label} needs {node}.{missing[0]} beside it.")
    for node, sums in durations.items():
        if (wrong := _impossible_sums(sums)).any():
            column = next(column for name, column in timed.items() if name.rpartition(".")[0] == node)
            row = decoder.rows[ROW].filter(wrong).min()
            at = f"row {row!s}, " if row else ""
            decoder.problems.append(f"{at}{column.label}: no durations have this count and these sums. Reduce again.")
    return {node: sums for node, sums in durations.items() if sums[:, 0].any()}
