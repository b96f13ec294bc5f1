"""Counts ledgers: events, and trials or an exposure, on named chances, facts and events."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed, together
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.counted import Ending, Happening, first_attempt, loaded_chances, meaning
from chainrisk_bayes.ledger.evidence import (
    FILE,
    TIME,
    CountRow,
    Counts,
    ExposureRow,
    Labels,
    unused_columns,
    version_columns,
)
from chainrisk_bayes.ledger.exposures import DEMANDS, EXPOSURE, UNIT, is_exposure, read_exposures
from chainrisk_bayes.ledger.grouping import distinct_rows
from chainrisk_bayes.ledger.headers import COUNTS_COLUMNS, DESCRIPTIVE, FILE_COLUMN
from chainrisk_bayes.ledger.mapping import Column, Part
from chainrisk_bayes.ledger.near_misses import is_near
from chainrisk_bayes.ledger.origins import table_sources
from chainrisk_bayes.ledger.parameters import ParameterFinder
from chainrisk_bayes.ledger.samples import samples_of
from chainrisk_bayes.ledger.spelling import MOST_RUNS, Unreadable, as_text, fold, is_empty, is_skipped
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
    has_exposure = any(is_exposure(column.name) for column in columns)
    return len(present) >= 2 or (has_exposure and "parameter" in present)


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
    tables = [_rows(part, finder, file) for part, file in zip(parts, files, strict=True)]
    written = [row for rows, _ in tables for row in rows]
    exposed = sorted(row for _, rows in tables for row in rows)
    if not (written or exposed):
        raise LedgerError(f"{name} has no rows of counts.")
    if model and exposed:
        raise LedgerError(
            f"{name}: `exposure` is for the rates of a fault tree, and a pipeline has only chances per run. Give "
            f"{listed(dict.fromkeys(row.name for row in exposed))} the number of runs or draws, under `trials`."
        )
    counts = Counts(name, "", _added(written), exposures=tuple(exposed))
    problems = _size_problems(counts.totals) + _share_problems(counts.totals, parameters)
    if model:
        problems += _sharing_problems(model, written, counts)
    if problems:
        raise LedgerError(together(problems, name))
    columns = [column for part in parts for column in part.columns]
    known = (*USED_COLUMNS, *DESCRIPTIVE, *_label_names(columns))
    used = {column.header for part in parts for column in _used_columns(part).values()}
    unused = [column.header for column in columns if column.name not in known and column.header not in used]
    notices = unused_columns(name, unused)
    if model:
        samples_of(model, counts)  # Refuses rows on outcomes that overlap.
        wholes = {name for name in counts.totals if _is_of_whole(model, name)}
        of_nodes = [name for name in counts.totals if name.rpartition(".")[2] in ("defect", "error")]
        notices += alike_trials(counts, dict.fromkeys(wholes, of_nodes))
        notices += _reading_notices(model, counts.totals)
        notices += _bare_node_notices(model, finder.bare_nodes)
    return replace(counts, digest=_digest(counts), notices=tuple(notices))


def _is_of_whole(model: Model, name: str) -> bool:
    return name in model.top_events or isinstance(meaning(model, name), Ending)


def alike_trials(counts: Counts, parts_of: Mapping[str, Collection[str]]) -> Iterator[Notice]:
    """Warn of rows on a whole that have the trials of a row on one of its parts, as one set of runs would give."""
    samples: dict[tuple[Labels, int], set[str]] = {}
    for row in counts.rows:
        samples.setdefault((row.labels, row.trials), set()).add(row.name)
    alike = [names for (_, trials), names in samples.items() if trials]
    wholes = sorted({name for names in alike for name in names if names.intersection(parts_of.get(name, ())) - {name}})
    if wholes:
        text = (
            f"{counts.source}: the counts on {listed(wholes)} have as many trials as those on a part. Each row is read "
            "as trials of its own, so if they are of the same runs, those count twice. Then keep one or the other."
        )
        yield notice("trials_alike", text, wholes)


def _added(written: Iterable[_Row]) -> tuple[CountRow, ...]:
    sums: dict[tuple[str, Labels], tuple[int, int]] = {}
    for row, repeats in written:
        events, trials = sums.get((row.name, row.labels), (0, 0))
        sums[row.name, row.labels] = (events + row.events * repeats, trials + row.trials * repeats)
    return tuple(CountRow(name, *counts, labels) for (name, labels), counts in sorted(sums.items()))


def _digest(counts: Counts) -> str:
    is_labelled = any(column != FILE for row in counts.rows for column, _ in row.labels)
    text = json.dumps(counts.rows if is_labelled else counts.totals)
    if counts.exposures:
        text += json.dumps(counts.exposures)
    return hashlib.sha256(text.encode()).hexdigest()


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


def _role(column: Column) -> str:
    """Return the name that a column has in a counts ledger."""
    if is_exposure(column.name):
        return EXPOSURE
    return UNIT if fold(column.name) in (UNIT, "units", "exposure_unit", "exposure unit") else column.name


def _used_columns(part: Part) -> dict[str, Column]:
    used = {}
    problems = []
    has_exposure = any(_role(column) == EXPOSURE for column in part.columns)
    for name in (*USED_COLUMNS, EXPOSURE, UNIT) if has_exposure else USED_COLUMNS:
        fits = [column for column in part.columns if _role(column) == name]
        if len(fits) == 1:
            used[name] = fits[0]
        elif fits:
            problems.append(f"it has {len(fits)} columns {name!r}. Keep one.")
        elif name in COUNTS_COLUMNS and not (name == "trials" and has_exposure):
            near = _near_column(part.columns, name)
            guess = f" Is it {near.header!r}?" if near else ""
            if name == "trials":
                guess += " A fault tree's rate takes 'exposure' instead."
            problems.append(
                f"a counts ledger needs the column {name!r}.{guess} `columns` can map your own header to it."
            )
    if problems:
        raise LedgerError(together(problems, part.table.name))
    return used


def _counted_rows(rows: pl.DataFrame, columns: Mapping[str, Column]) -> pl.DataFrame:
    """Leave out the rows with no counts, such as headings and a template's, and those that their user set aside."""
    cells = [as_text(rows[columns[name].key]) for name in (*COUNTS_COLUMNS, EXPOSURE) if name in columns]
    is_counted = [
        not (name is not None and _is_set_aside(columns["parameter"], name))
        and not is_skipped(counts[0])
        and not all(map(_is_unfilled, counts))
        for name, *counts in zip(*cells, strict=True)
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


def _rows(part: Part, finder: ParameterFinder, file: str | None) -> tuple[list[_Row], list[ExposureRow]]:
    """Return a table's distinct rows: those with trials, and those with an exposure."""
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
        decoder.whole_numbers(columns["trials"]) if "trials" in columns else decoder.empty(pl.Int64),
        read_exposures(decoder, columns.get(EXPOSURE), columns.get(UNIT)),
        decoder.repeats(columns.get("count")),
        _labels(decoder, labelling, file),
        distinct[SIZE],
        distinct[ROW],
        strict=True,
    )
    all_readable = not decoder.problems  # Else an unreadable cell would be named again, as empty.
    rows = []
    exposed = []
    for name, events, trials, (time, unit), repeats, row_labels, size, number in decoded:
        at = row_prefix(number, ":")
        cells = {"parameter": name, "events": events, "trials": time if trials is None else trials}
        if empty := [column for column, cell in cells.items() if cell is None]:
            if all_readable and not {"events", "trials"}.issubset(empty):
                wanted = ("trials", EXPOSURE) if empty[0] == "trials" else empty[:1]
                label = " or ".join(columns[column].label for column in wanted if column in columns)
                remedy = "Write 0 if there were none" if empty[0] == "events" else "Fill it in"
                decoder.problems.append(f"{at}{label} is empty or marked as unknown. {remedy}, or remove the row.")
        elif problem := _row_problem(events, trials, time, unit):
            decoder.problems.append(f"{at}{name} {problem}")
        elif time is None or unit == DEMANDS:
            rows.append(_Row(CountRow(name, events, int(cells["trials"]), row_labels), size * repeats))
        else:
            exposed.append(ExposureRow(name, events * size * repeats, time * size * repeats, unit, row_labels))
    decoder.finish()
    return rows, exposed


def _row_problem(events: int, trials: int | None, time: float | None, unit: str) -> str | None:
    if time is None:
        return f"has {events} events in only {trials} trials." if events > (trials or 0) else None
    if trials is not None:
        return "has both trials and an exposure. Keep trials for a probability, and the exposure for a rate."
    if not 0 <= time <= MOST_RUNS:
        return f"has an exposure of {time:g}, which has to lie between 0 and {MOST_RUNS:.0e}."
    if unit == DEMANDS and not time.is_integer():
        return f"has {time:g} demands, which is no whole number."
    if unit == DEMANDS:
        return _row_problem(events, int(time), None, "")
    return f"has {events} events in an exposure of 0." if events and not time else None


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


def _reading_notices(model: Model, totals: Totals) -> Iterator[Notice]:
    """Yield a warning for each kind of name whose meaning is seldom what was counted."""
    for base, (chance, form) in {base_of(form): (name, form) for name, form in loaded_chances(model).items()}.items():
        if isinstance(base, Parameter) and base.name in totals:
            task = "a task with each covariate at its `reference`" if slopes_of(form) else "a median task"
            text = (
                f"{base.name} is the chance on {task}, and so its counts are taken to come from such tasks alone. For "
                f"counts over all tasks, write {chance}."
            )
            yield notice("counts_on_median_task", text, [base.name])
    timed = [name for name in totals if isinstance(event := meaning(model, name), Happening) and event.timed]
    if timed:
        text = (
            f"Only simulation gives {listed(timed)}, so counts on it move no parameter. Those on a top event are its "
            "own count, which can overrule the model."
        )
        yield notice("evidence_unused", text, timed)


def _bare_node_notices(model: Model, places: Sequence[str]) -> Iterator[Notice]:
    """Warn where a node's bare name speaks of other tries than a test of that step would."""
    in_fallbacks = _in_fallbacks(model)
    for place in dict.fromkeys(places):
        node = place.partition("#")[0]
        if place == node and model.loops_around[node]:
            text = (
                f"{node} is in a loop, so its counts speak of the last attempt in each run. For first attempts, or for "
                f"a test of the step alone, write {first_attempt(model, node)}."
            )
            yield notice("counts_on_last_attempt", text, [node])
        if node in in_fallbacks and model.shocks_on[node]:
            shocks = listed(shock.name for shock in model.shocks_on[node])
            text = (
                f"{node} is in a fallback, so its counts speak of the runs that fell back, and include the hits of "
                f"{shocks} in those. For a test of the step alone, write {node}.error."
            )
            yield notice("counts_on_fallback", text, [node])


def _in_fallbacks(model: Model) -> set[str]:
    """Return the nodes that run only when a fallback is taken."""
    nodes = set(model.fallbacks.values())
    for name, sources in model.predecessors.items():
        if sources and nodes.issuperset(sources):
            nodes.add(name)
    return nodes
