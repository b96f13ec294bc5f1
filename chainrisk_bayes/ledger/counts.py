"""Counts ledgers: events and trials on named chances."""

import hashlib
import json
from collections.abc import Mapping, Sequence

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed, suggest, together
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.evidence import Counts, unused_columns
from chainrisk_bayes.ledger.grouping import distinct_rows
from chainrisk_bayes.ledger.headers import COUNTS_COLUMNS, DESCRIPTIVE
from chainrisk_bayes.ledger.mapping import Column
from chainrisk_bayes.ledger.names import is_near
from chainrisk_bayes.ledger.spelling import MOST_RUNS, Unreadable, Vocabulary, is_empty, tidy
from chainrisk_bayes.ledger.tables import ROW, SIZE, SourceTable
from chainrisk_bayes.model.chances import Default, Dirichlet, Fixed, Parameter, parameters_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice

CHANCES_OF_KIND = {
    "stage": ("error", "detect", "recover", "timeout", "applied", "readback", "compensate"),
    "router": ("error", "detect", "recover"),
    "redundant": ("error", "detect", "recover"),
    "voter": ("error", "detect", "recover", "agree"),
    "check": ("false_alarm", "recover"),
}


def is_counts(columns: Sequence[Column]) -> bool:
    if any(column.name == "outcome" for column in columns):
        return False
    return sum(any(is_near(column.name, name) for column in columns) for name in COUNTS_COLUMNS) > 1


def read_counts(
    name: str,
    parts: Sequence[tuple[SourceTable, Sequence[Column]]],
    parameters: Mapping[str, Parameter],
    aliases: Mapping[str, str],
    model: Model | None = None,
) -> Counts:
    """Return the tables' rows added up by parameter. A `model` makes the messages and notices more exact."""
    names = _Names(parameters, aliases, model)
    totals: dict[str, tuple[int, int]] = {}
    unused: list[str] = []
    for table, columns in parts:
        for parameter, events, trials in _rows(table, columns, names):
            before = totals.get(parameter, (0, 0))
            totals[parameter] = (before[0] + events, before[1] + trials)
        unused += [c.header for c in columns if c.name not in (*COUNTS_COLUMNS, *DESCRIPTIVE, "count")]
    if not totals:
        raise LedgerError(f"{name} has no rows of counts.")
    totals = dict(sorted(totals.items()))
    problems = [f"{n}: its trials add up to over {MOST_RUNS:.0e}." for n, (_, t) in totals.items() if t > MOST_RUNS]
    if problems := problems + _share_problems(totals, parameters):
        raise LedgerError(together(problems, name))
    notices = unused_columns(name, unused)
    notices += _shock_notices(model, totals) if model else []
    return Counts(name, hashlib.sha256(json.dumps(totals).encode()).hexdigest(), totals, tuple(notices))


def _rows(table: SourceTable, columns: Sequence[Column], names: "_Names") -> list[tuple[str, int, int]]:
    found, problems = {}, []
    for name in (*COUNTS_COLUMNS, "count"):
        fits = [column for column in columns if column.name == name]
        if len(fits) == 1:
            found[name] = fits[0]
        elif fits:
            problems.append(f"it has {len(fits)} columns {name!r}. Keep one.")
        elif name != "count":
            near = next((f" Is it {c.header!r}?" for c in columns if is_near(c.name, name)), "")
            problems.append(
                f"a counts ledger needs the column {name!r}.{near} `columns` can map your own header to it."
            )
    if problems:
        raise LedgerError(together(problems, table.name))
    decoder = Decoder(table, distinct_rows(table, [column.key for column in found.values()]).sort(ROW))
    cells = [
        decoder.decode(found["parameter"], names.find, pl.String),
        decoder.whole_numbers(found["events"]),
        decoder.whole_numbers(found["trials"]),
        decoder.whole_numbers(found["count"]).fill_null(1) if "count" in found else [1] * decoder.rows.height,
    ]
    was_read, rows = not decoder.problems, []
    for parameter, events, trials, each, size, row in zip(*cells, decoder.rows[SIZE], decoder.rows[ROW], strict=True):
        at = f"row {row}: " if row else ""
        if None not in (parameter, events, trials):
            if events > trials:
                decoder.problems.append(f"{at}{parameter} has {events} events in only {trials} trials.")
            rows.append((parameter, events * size * each, trials * size * each))
        elif was_read and (events, trials) != (None, None):  # A name alone is a template's row, left unfilled.
            empty = COUNTS_COLUMNS[(parameter, events, trials).index(None)]
            decoder.problems.append(f"{at}{found[empty].label} is empty. Fill it in, or remove the row.")
    decoder.finish()
    return rows


class _Names:
    """Finds the parameter that a cell names, or says why counts cannot move it."""

    def __init__(self, parameters: Mapping[str, Parameter], aliases: Mapping[str, str], model: Model | None) -> None:
        self.parameters, self.aliases = parameters, aliases
        self.defaults = _defaults(model) if model else {}
        self.words = Vocabulary(dict.fromkeys((*parameters, *aliases, *self.defaults)))

    def find(self, text: str | None) -> str | None:
        found = None if text is None else self.words.find(text)
        if found is None:
            if is_empty(text):
                return None
            stem = tidy(text)
            if parts := [name for name in self.words.words if name.startswith((f"{stem}[", f"{stem}.base"))]:
                raise Unreadable(f"is not one number in this model. Give counts for {listed(parts)}, or a run ledger.")
            raise Unreadable(f"is no parameter of this model. {suggest(stem, (*self.parameters, *self.aliases))}")
        name = found if found in self.parameters else self.aliases.get(found, found)
        if name not in self.parameters:
            raise Unreadable(_immovable(f"is left at its default of {self.defaults[name]:g}", self.defaults[name]))
        parameter = self.parameters[name]
        if parameter.role not in ("chance", "share"):
            raise Unreadable(f"is a {parameter.role}, not a chance, so it has no events and trials. Use a run ledger.")
        if isinstance(parameter.prior, Fixed):
            if parameter.role == "share":
                raise Unreadable(
                    "is a fixed share, which no ledger moves. Write the shares as {dirichlet: {NAME: 1, ...}}."
                )
            raise Unreadable(_immovable(f"is fixed at {parameter.prior.value:g}", parameter.prior.value))
        return name


def _immovable(why: str, value: float) -> str:
    mean = f"{value:g}" if 0 < value < 1 else "0.01" if value == 0 else "0.99"
    return f"{why}, so no ledger moves it. Give it a prior in the model: {{mean: {mean}}}, or unknown."


def _defaults(model: Model) -> dict[str, float]:
    """Return the chances that the model left out."""
    places = [(n, node, k) for n, node in model.nodes.items() for k in CHANCES_OF_KIND.get(node.kind, ())]
    places += [(node.component, node, k) for _, node, k in places if node.component]
    forms = {f"{name}.{k}": getattr(node, k) for name, node, k in places}
    forms |= {f"{n}.{k}": getattr(shock, k) for n, shock in model.shocks.items() for k in ("fail", "detect", "recover")}
    return {name: form.value for name, form in forms.items() if isinstance(form, Default)}


def _share_problems(totals: Mapping[str, tuple[int, int]], parameters: Mapping[str, Parameter]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for name, parameter in parameters.items():
        if isinstance(parameter.prior, Dirichlet):
            groups.setdefault(parameter.prior.group, []).append(name)
    problems = []
    for group, names in groups.items():
        given = [totals[name] for name in names if name in totals]
        if not given:
            continue
        trials, events = sorted({trials for _, trials in given}), sum(events for events, _ in given)
        if len(given) < len(names):
            missing = listed(name for name in names if name not in totals)
            problems.append(f"the shares {group} need a row for each name, even with 0 events. Missing: {missing}.")
        elif len(trials) > 1:
            problems.append(f"the shares {group} must all have the same trials, not {listed(trials)}.")
        elif events != trials[0]:
            problems.append(f"the events of the shares {group} add up to {events}, not to their {trials[0]} trials.")
    return problems


def _shock_notices(model: Model, totals: Mapping[str, tuple[int, int]]) -> list[Notice]:
    hit: dict[str, dict[str, None]] = {}
    for node, shocks in model.shocks_on.items():
        for parameter in parameters_of(model.nodes[node].error):
            if shocks and parameter.name in totals:
                hit.setdefault(parameter.name, {}).update(dict.fromkeys(shock.name for shock in shocks))
    notices = []
    if hit:
        causes = dict.fromkeys(shock for shocks in hit.values() for shock in shocks)
        text = (
            f"The counts on {listed(hit)} are taken to leave out hits from {listed(causes)}. If they hold such hits, "
            "those are counted twice: give a run ledger instead."
        )
        notices.append(notice("counts_exclude_shocks", text, hit))
    if bases := [name for name in totals if name.endswith(".base") or ".base[" in name]:
        text = (
            f"The counts on {listed(bases)} are taken to come from tasks of median difficulty. For counts over all "
            "tasks, give a run ledger instead."
        )
        notices.append(notice("counts_on_median_task", text, bases))
    return notices
