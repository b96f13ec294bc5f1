"""Counts ledgers: events and trials on named chances, facts and events."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed, together
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.counted import Ending, Happening, first_attempt, loaded_chances, meaning
from chainrisk_bayes.ledger.evidence import FILE, TIME, CountRow, Counts, Labels, unused_columns, version_columns
from chainrisk_bayes.ledger.grouping import distinct_rows
from chainrisk_bayes.ledger.headers import COUNTS_COLUMNS, DESCRIPTIVE, FILE_COLUMN
from chainrisk_bayes.ledger.mapping import Column, Part
from chainrisk_bayes.ledger.near_misses import is_near
from chainrisk_bayes.ledger.origins import table_sources
from chainrisk_bayes.ledger.parameters import ParameterFinder
from chainrisk_bayes.ledger.samples import samples_of
from chainrisk_bayes.ledger.spelling import MOST_RUNS, Unreadable, as_text, is_empty, is_skipped
from chainrisk_bayes.ledger.tables import ROW, SIZE, filled_rows, key, row_prefix
from chainrisk_bayes.ledger.times import times
from chainrisk_bayes.model.chances import Dirichlet, Parameter, base_of, slopes_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice

USED_COLUMNS = (*COUNTS_COLUMNS, "count")
_FORMULA_ERROR = re.compile(r"\s*#(N/?[AVD]|\S+[!?])\s*", re.IGNORECASE)  # Such as #N/A, or #REF! in any language.

type Totals = Mapping[str, tuple[int, int]]  # Events and trials by parameter.


class _Row(NamedTuple):
    """A row as it was written, which stands in its table so many `times`."""

    counts: CountRow
    times: int


def is_counts(columns: Sequence[Column]) -> bool:
    """Whether a table has no outcomes, and at least two headers that are near those of a counts ledger."""
    if any(column.name == "outcome" for column in columns):
        return False
    present = [name for name in COUNTS_COLUMNS if _near_column(columns, name)]
    return len(present) >= 2


def _near_column(columns: Iterable[Column], name: str) -> Column | None:
    return next((column for column in columns if is_near(column.name, name)), None)


def read_counts(
    name: str,
    parts: Sequence[Part],
    parameters: Mapping[str, Parameter],
    aliases: Mapping[str, str],
    model: Model | None = None,
) -> Counts:
    """Return the tables' rows added up. With a `model`, they may name its facts and events too."""
    finder = ParameterFinder(parameters, aliases, model)
    files = table_sources([part.table for part in parts])
    written = [row for part, file in zip(parts, files, strict=True) for row in _rows(part, finder, file)]
    if not written:
        raise LedgerError(f"{name} has no rows of counts.")
    counts = Counts(name, "", _added(written))
    problems = _size_problems(counts.totals) + _share_problems(counts.totals, parameters)
    if model:
        problems += _sharing_problems(model, written, counts)
    if problems:
        raise LedgerError(together(problems, name))
    columns = [column for part in parts for column in part.columns]
    known = (*USED_COLUMNS, *DESCRIPTIVE, *_label_names(columns))
    notices = unused_columns(name, [column.header for column in columns if column.name not in known])
    if model:
        samples_of(model, counts)  # Refuses rows on outcomes that overlap.
        notices += _reading_notices(model, counts.totals, finder.bare_in_loops)
    return replace(counts, digest=_digest(counts), notices=tuple(notices))


def _added(written: Iterable[_Row]) -> tuple[CountRow, ...]:
    sums: dict[tuple[str, Labels], tuple[int, int]] = {}
    for row, repeats in written:
        events, trials = sums.get((row.name, row.labels), (0, 0))
        sums[row.name, row.labels] = (events + row.events * repeats, trials + row.trials * repeats)
    return tuple(CountRow(name, *counts, labels) for (name, labels), counts in sorted(sums.items()))


def _digest(counts: Counts) -> str:
    is_labelled = any(column != FILE for row in counts.rows for column, _ in row.labels)
    return hashlib.sha256(json.dumps(counts.rows if is_labelled else counts.totals).encode()).hexdigest()


def _label_names(columns: Sequence[Column]) -> list[str]:
    names = [column.name for column in columns]
    return sorted({*version_columns(names), *({TIME, FILE_COLUMN} & set(names))})


def _labels(decoder: Decoder, columns: Sequence[Column], file: str | None) -> list[Labels]:
    """Return each row's labels. Times that cannot be read, such as "week 3", still tell rows apart."""
    cells = {FILE: [file] * decoder.rows.height}
    for column in columns:
        texts = decoder.labels(column)
        if column.name == TIME:
            moments = times(decoder.rows[column.key])
            if moments.null_count() <= texts.null_count():
                texts = moments.dt.to_string("%Y-%m-%d %H:%M:%S")
        cells[FILE if column.name == FILE_COLUMN else column.name] = texts.to_list()
    rows = zip(*cells.values(), strict=True)
    return [tuple(sorted((name, label) for name, label in zip(cells, row, strict=True) if label)) for row in rows]


def _used_columns(part: Part) -> dict[str, Column]:
    used = {}
    problems = []
    for name in USED_COLUMNS:
        fits = [column for column in part.columns if column.name == name]
        if len(fits) == 1:
            used[name] = fits[0]
        elif fits:
            problems.append(f"it has {len(fits)} columns {name!r}. Keep one.")
        elif name in COUNTS_COLUMNS:
            near = _near_column(part.columns, name)
            guess = f" Is it {near.header!r}?" if near else ""
            problems.append(
                f"a counts ledger needs the column {name!r}.{guess} `columns` can map your own header to it."
            )
    if problems:
        raise LedgerError(together(problems, part.table.name))
    return used


def _counted_rows(rows: pl.DataFrame, columns: Mapping[str, Column]) -> pl.DataFrame:
    """Leave out the rows with no counts, such as headings and a template's, and those that their user set aside."""
    names, events, trials = (as_text(rows[columns[name].key]) for name in COUNTS_COLUMNS)
    is_counted = [
        not (name is not None and _is_set_aside(columns["parameter"], name))
        and not is_skipped(event_count)
        and not (_is_unfilled(event_count) and _is_unfilled(trial_count))
        for name, event_count, trial_count in zip(names, events, trials, strict=True)
    ]
    return rows.filter(pl.Series(is_counted, dtype=pl.Boolean))


def _is_unfilled(cell: str | None) -> bool:
    return is_empty(cell) and not _FORMULA_ERROR.fullmatch(cell or "")


def _is_set_aside(parameter: Column, name: str) -> bool:
    if _FORMULA_ERROR.fullmatch(name):
        return False
    try:
        return name.lstrip().startswith("#") or (not is_empty(name) and parameter.meaning.translate(name) is None)
    except Unreadable:  # It is named when the column is read.
        return False


def _rows(part: Part, finder: ParameterFinder, file: str | None) -> list[_Row]:
    """Return a table's distinct rows."""
    columns = _used_columns(part)
    label_names = _label_names(part.columns)
    labelling = [column for column in part.columns if column.name in label_names]
    distinct = distinct_rows(part.table, [column.key for column in (*columns.values(), *labelling)]).sort(ROW)
    # Only under `parameter` can the word be a name of the model's.
    distinct = filled_rows(part.table, distinct, totals_anywhere=columns["parameter"].key != key(0))
    distinct = _counted_rows(distinct, columns)
    decoder = Decoder(part.table, distinct)
    decoded = zip(
        decoder.decode(columns["parameter"], finder.find, pl.String),
        decoder.whole_numbers(columns["events"]),
        decoder.whole_numbers(columns["trials"]),
        decoder.repeats(columns.get("count")),
        _labels(decoder, labelling, file),
        distinct[SIZE],
        distinct[ROW],
        strict=True,
    )
    all_readable = not decoder.problems  # Else an unreadable cell would be named again, as empty.
    rows = []
    for parameter, events, trials, repeats, row_labels, size, number in decoded:
        if events is None and trials is None:
            continue
        at = row_prefix(number, ":")
        cells = (parameter, events, trials)
        if None not in cells:
            if events > trials:
                decoder.problems.append(f"{at}{parameter} has {events} events in only {trials} trials.")
            rows.append(_Row(CountRow(parameter, events, trials, row_labels), size * repeats))
        elif all_readable:
            empty = columns[COUNTS_COLUMNS[cells.index(None)]]
            decoder.problems.append(f"{at}{empty.label} is empty. Fill it in, or remove the row.")
    decoder.finish()
    return rows


def _size_problems(totals: Totals) -> list[str]:
    too_large = [name for name, (_, trials) in totals.items() if trials > MOST_RUNS]
    return [f"{name}: its trials add up to over {MOST_RUNS:.0e}." for name in too_large]


def _share_problems(totals: Totals, parameters: Mapping[str, Parameter]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for name, parameter in parameters.items():
        if isinstance(parameter.prior, Dirichlet):
            groups.setdefault(parameter.prior.group, []).append(name)
    problems = (_group_problem(totals, group, names) for group, names in groups.items())
    return [problem for problem in problems if problem]


def _group_problem(totals: Totals, group: str, names: Sequence[str]) -> str | None:
    missing = [name for name in names if name not in totals]
    if len(missing) == len(names):
        return None
    if missing:
        return f"the shares {group} need a row for each name, even with 0 events. Missing: {listed(missing)}."
    events, trials = zip(*(totals[name] for name in names), strict=True)
    if len(set(trials)) > 1:
        return f"the shares {group} must all have the same trials, not {listed(sorted(set(trials)))}."
    if sum(events) != trials[0]:
        return f"the events of the shares {group} add up to {sum(events)}, not to their {trials[0]} trials."
    return None


def _sharing_problems(model: Model, written: Sequence[_Row], counts: Counts) -> list[str]:
    """Find the rows on outcomes of which some share their trials and some do not. Added up, they would seem apart."""
    total_trials = {(row.name, row.labels): row.trials for row in counts.rows}
    sharing: dict[tuple[Labels, int], dict[str, int]] = {}
    for row, _ in written:
        if row.trials and isinstance(meaning(model, row.name), Ending):
            sharing.setdefault((row.labels, row.trials), {})[row.name] = total_trials[row.name, row.labels]
    uneven = dict.fromkeys(listed(totals) for totals in sharing.values() if len(set(totals.values())) > 1)
    return [
        f"{names} have the same trials in some rows only. Give each sample a row for each of them, even with 0 events, "
        "or a `time` or a ledger of its own."
        for names in uneven
    ]


def _reading_notices(model: Model, totals: Totals, bare_in_loops: Sequence[str]) -> Iterator[Notice]:
    """Yield a warning for each kind of name whose meaning is seldom what was counted."""
    for base, (chance, form) in {base_of(form): (name, form) for name, form in loaded_chances(model).items()}.items():
        if isinstance(base, Parameter) and base.name in totals:
            task = "a task with each covariate at its `reference`" if slopes_of(form) else "a median task"
            text = (
                f"{base.name} is the chance on {task}, and so its counts are taken to come from such tasks alone. For "
                f"counts over all tasks, write {chance}."
            )
            yield notice("counts_on_median_task", text, [base.name])
    for node in dict.fromkeys(bare_in_loops):
        text = (
            f"{node} is in a loop, so its counts speak of the last attempt in each run. For first attempts, or for a "
            f"test of the step alone, write {first_attempt(model, node)}."
        )
        yield notice("counts_on_last_attempt", text, [node])
    timed = [name for name in totals if isinstance(event := meaning(model, name), Happening) and event.timed]
    if timed:
        text = (
            f"Only simulation gives {listed(timed)}, so counts on it move no parameter. Those on a top event are its "
            "own count, which can overrule the model."
        )
        yield notice("evidence_unused", text, timed)
