"""Counts ledgers: events and trials on named chances."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed, together
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.evidence import Counts, unused_columns
from chainrisk_bayes.ledger.grouping import distinct_rows
from chainrisk_bayes.ledger.headers import COUNTS_COLUMNS, DESCRIPTIVE
from chainrisk_bayes.ledger.mapping import Column, Part
from chainrisk_bayes.ledger.near_misses import is_near
from chainrisk_bayes.ledger.parameters import ParameterFinder
from chainrisk_bayes.ledger.spelling import MOST_RUNS
from chainrisk_bayes.ledger.tables import ROW, SIZE, row_prefix
from chainrisk_bayes.model.chances import Dirichlet, Parameter, parameters_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice

USED_COLUMNS = (*COUNTS_COLUMNS, "count")

type Totals = Mapping[str, tuple[int, int]]  # Events and trials by parameter.


class _Row(NamedTuple):
    parameter: str
    events: int
    trials: int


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
    """Return the tables' rows added up by parameter. A `model` makes the messages and notices more exact."""
    finder = ParameterFinder(parameters, aliases, model)
    totals = _totals(row for part in parts for row in _rows(part, finder))
    if not totals:
        raise LedgerError(f"{name} has no rows of counts.")
    problems = _size_problems(totals) + _share_problems(totals, parameters)
    if problems:
        raise LedgerError(together(problems, name))
    columns = [column for part in parts for column in part.columns]
    unused = [column.header for column in columns if column.name not in (*USED_COLUMNS, *DESCRIPTIVE)]
    notices = unused_columns(name, unused)
    if model:
        notices += _shock_notices(model, totals) + _base_notices(totals)
    digest = hashlib.sha256(json.dumps(totals).encode()).hexdigest()
    return Counts(name, digest, totals, tuple(notices))


def _totals(rows: Iterable[_Row]) -> Totals:
    totals: dict[str, tuple[int, int]] = {}
    for row in rows:
        events, trials = totals.get(row.parameter, (0, 0))
        totals[row.parameter] = (events + row.events, trials + row.trials)
    return dict(sorted(totals.items()))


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


def _rows(part: Part, finder: ParameterFinder) -> list[_Row]:
    """Return a table's distinct rows, each multiplied by how often it stands there."""
    columns = _used_columns(part)
    distinct = distinct_rows(part.table, [column.key for column in columns.values()]).sort(ROW)
    decoder = Decoder(part.table, distinct)
    decoded = zip(
        decoder.decode(columns["parameter"], finder.find, pl.String),
        decoder.whole_numbers(columns["events"]),
        decoder.whole_numbers(columns["trials"]),
        decoder.repeats(columns.get("count")),
        distinct[SIZE],
        distinct[ROW],
        strict=True,
    )
    all_readable = not decoder.problems  # Else an unreadable cell would be named again, as empty.
    rows = []
    for parameter, events, trials, repeats, size, number in decoded:
        if events is None and trials is None:  # A name alone is a template's row, left unfilled.
            continue
        at = row_prefix(number, ":")
        cells = (parameter, events, trials)
        if None not in cells:
            if events > trials:
                decoder.problems.append(f"{at}{parameter} has {events} events in only {trials} trials.")
            rows.append(_Row(parameter, events * size * repeats, trials * size * repeats))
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


def _shock_notices(model: Model, totals: Totals) -> list[Notice]:
    shocks_by_parameter: dict[str, list[str]] = {}
    for node, shocks in model.shocks_on.items():
        for parameter in parameters_of(model.nodes[node].error):
            if shocks and parameter.name in totals:
                shocks_by_parameter.setdefault(parameter.name, []).extend(shock.name for shock in shocks)
    if not shocks_by_parameter:
        return []
    causes = dict.fromkeys(shock for shocks in shocks_by_parameter.values() for shock in shocks)
    text = (
        f"The counts on {listed(shocks_by_parameter)} are taken to leave out hits from {listed(causes)}. If they hold "
        "such hits, those are counted twice: give a run ledger instead."
    )
    return [notice("counts_exclude_shocks", text, shocks_by_parameter)]


def _base_notices(totals: Totals) -> list[Notice]:
    bases = [name for name in totals if name.endswith(".base") or ".base[" in name]
    if not bases:
        return []
    text = (
        f"The counts on {listed(bases)} are taken to come from tasks of median difficulty. For counts over all "
        "tasks, give a run ledger instead."
    )
    return [notice("counts_on_median_task", text, bases)]
