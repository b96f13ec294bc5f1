"""Reading one table of a run ledger against a model: match its columns, group its rows, and decode their cells."""

from collections.abc import Iterable, Mapping, Sequence

import narwhals as nw
import numpy as np
import polars as pl

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.codes import coding_of
from chainrisk_bayes.ledger.covariates import read_covariate
from chainrisk_bayes.ledger.durations import read_durations
from chainrisk_bayes.ledger.evidence import EMPTY, ONLY_DELIVERED, Runs, unused_columns
from chainrisk_bayes.ledger.grouping import distinct_rows
from chainrisk_bayes.ledger.headers import DURATION_COLUMNS
from chainrisk_bayes.ledger.mapping import Column, Part, find_column
from chainrisk_bayes.ledger.names import Matched, can_skip, match, node_word
from chainrisk_bayes.ledger.paths import Coded, agents_columns, check_outcome_is_plain, read_paths, with_tools_merged
from chainrisk_bayes.ledger.patterns import canonical, code_type
from chainrisk_bayes.ledger.spelling import MOST_RUNS
from chainrisk_bayes.ledger.strata import kept_of
from chainrisk_bayes.ledger.tables import ROW, SIZE, VOID, SourceTable, filled_rows
from chainrisk_bayes.model.description import OUTCOME_COLUMNS, OUTCOMES, Model
from chainrisk_bayes.model.paths import PATH
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import counted

_EACH_ROW = "[row]"  # No user's column has brackets.


def read_runs(
    model: Model, part: Part, *, by: Sequence[str], blank: str | None, ledger_name: str, each_row: bool = False
) -> Runs:
    """Return one table's patterns, split by the columns in `by` and by those that every fit keeps.

    With `each_row`, equal rows stay apart, so that a message can name them all.
    """
    table = part.table
    matched = match(model, part, by)
    stratum_columns = {name: find_column(part, name) for name in by}
    timed = {name: column for name, column in matched.columns.items() if node_word(model, name) in DURATION_COLUMNS}
    discrete = {name: column for name, column in sorted(matched.columns.items()) if name not in timed}
    kept = kept_of(model, part, taken=[*matched.columns, *by], count=discrete.get("count"))

    keys = [column.key for column in (*discrete.values(), *stratum_columns.values())]
    grouped = kept.table
    if each_row and table.is_local:
        grouped = grouped.with_frame(grouped.as_narwhals().with_columns(nw.col(ROW).alias(_EACH_ROW)))
        keys.append(_EACH_ROW)
    rows = _group(grouped, [*keys, *kept.keys], timed, model.deadline)
    rows, row_notices = _rows_of_runs(table, rows, keep_empty=_run_may_be_empty(model, part, matched, discrete))

    decoder = Decoder(table, rows)
    repeats = decoder.repeats(discrete.pop("count", None)).to_numpy()
    case_column = discrete.pop("case", None)
    values, cells = _coded_cells(model, decoder, discrete, repeats.astype(float) * rows[SIZE].to_numpy())
    cases = decoder.labels(case_column) if case_column else decoder.empty(pl.String)
    strata = {name: _stratum(decoder, column) for name, column in stratum_columns.items()}
    kept_strata, strata_notices = kept.read(decoder)
    durations, duration_notices = read_durations(decoder, timed, repeats, has_deadline=model.deadline is not None)
    decoder.finish()
    if _EACH_ROW in keys:
        strata[_EACH_ROW] = rows[_EACH_ROW].to_numpy()

    runs = Runs(
        source=table.name,
        digest="",
        columns=values,
        cells=cells,
        counts=_counts(table, rows, repeats),
        rows=rows[ROW].to_numpy().astype(np.int64),
        cases=cases.rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1,
        blank=blank,
        strata=strata | kept_strata,
        durations=durations,
        notices=(*unused_columns(ledger_name, matched.unused), *row_notices, *strata_notices, *duration_notices),
        case_names=tuple(cases.drop_nulls().unique().sort()),
    )
    return canonical(runs)


def _group(
    table: SourceTable, keys: Iterable[str], timed: Mapping[str, Column], deadline: float | None
) -> pl.DataFrame:
    return distinct_rows(
        table,
        keys,
        seconds=[column.key for name, column in timed.items() if name.endswith(".latency")],
        sums=[column.key for name, column in timed.items() if not name.endswith(".latency")],
        deadline=deadline,
    )


def _run_may_be_empty(model: Model, part: Part, matched: Matched, discrete: Mapping[str, Column]) -> bool:
    """Whether a run may have nothing to write in any column, since all are of nodes that it may skip."""
    if not discrete or len(matched.columns) != len(part.columns):
        return False
    return can_skip(model) and all(node_word(model, name) for name in discrete)


def _rows_of_runs(table: SourceTable, rows: pl.DataFrame, *, keep_empty: bool) -> tuple[pl.DataFrame, list[Notice]]:
    filled = filled_rows(table, rows)
    if not keep_empty or filled.height == rows.height:
        return filled, []
    empty_count = int(rows.filter(VOID)[SIZE].sum())
    text = f"{table.name} has {counted(empty_count, 'empty row')}. An empty row is taken to be a run."
    return rows, [notice("rows_empty", text)]


def _coded_cells(
    model: Model, decoder: Decoder, columns: Mapping[str, Column], runs: np.ndarray
) -> tuple[dict[str, tuple[str, ...]], np.ndarray]:
    """Return the values and the codes of the columns that are filled in a row that stands for any `runs`."""
    is_counted = runs > 0
    values = {}
    codes = {}
    of_agents = {name: _coded(model, decoder, name, columns[name], runs) for name in agents_columns(model, columns)}
    of_agents = with_tools_merged(model, decoder, columns, of_agents)
    for name, column in columns.items():
        words, column_codes = of_agents[name] if name in of_agents else _coded(model, decoder, name, column, runs)
        if not ((column_codes != EMPTY) & is_counted).any():
            continue
        is_counting = node_word(model, name) in ("attempts", "defects")
        values[name] = _numbers_up_to(column_codes[is_counted].max()) if is_counting else words
        if node_word(model, name) == PATH:
            check_outcome_is_plain(model, decoder, columns, name, words)
        if name in OUTCOME_COLUMNS and ONLY_DELIVERED not in column_codes[is_counted]:
            values[name] = OUTCOMES  # A ledger's digest then stays that of earlier releases.
        codes[name] = column_codes.astype(code_type([values[name]]))
    cells = np.empty((decoder.rows.height, len(values)), code_type(values.values()), order="F")
    for position, name in enumerate(values):
        cells[:, position] = codes.pop(name)  # Popped, so that no column is held twice.
    return values, cells


def _coded(model: Model, decoder: Decoder, name: str, column: Column, runs: np.ndarray) -> Coded:
    if name in model.free_covariates:
        return read_covariate(decoder, column, model, name, runs)
    if node_word(model, name) == PATH:
        return read_paths(model, decoder, column, name)
    words, read = coding_of(model, name)
    return words or (), decoder.decode(column, read, pl.Int32).fill_null(EMPTY).to_numpy()


def _numbers_up_to(most: int) -> tuple[str, ...]:
    return tuple(str(number) for number in range(most + 1))


def _stratum(decoder: Decoder, column: Column) -> np.ndarray:
    cells = decoder.times(column) if column.name == "time" else decoder.labels(column)
    return cells.to_numpy()


def _counts(table: SourceTable, rows: pl.DataFrame, repeats: np.ndarray) -> np.ndarray:
    """Return how many runs each distinct row stands for."""
    sizes = rows[SIZE].to_numpy().astype(np.int64)
    if repeats.astype(float) @ sizes > MOST_RUNS:
        raise LedgerError(f"{table.name}: its counts add up to more than the limit of {MOST_RUNS:.0e} runs.")
    return repeats * sizes
