"""A ledger that has been opened but not yet read: it needs a model to say which of its columns matter."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol, cast, runtime_checkable

import numpy as np
import pandas as pd
import polars as pl

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.guard.inputs import Input, inputs_of
from chainrisk_bayes.ledger.blocks import coarsened
from chainrisk_bayes.ledger.counts import is_counts, read_counts
from chainrisk_bayes.ledger.covariates import with_few_values
from chainrisk_bayes.ledger.evidence import FILE, TIME, Counts, Evidence, Runs, case_digests, stratum_series
from chainrisk_bayes.ledger.footers import without_footers
from chainrisk_bayes.ledger.mapping import Column, Meanings, Part, bind, read_mapping
from chainrisk_bayes.ledger.marks import file_marks, openings
from chainrisk_bayes.ledger.names import nodes_with_facts
from chainrisk_bayes.ledger.normal import normal_table
from chainrisk_bayes.ledger.once import counts_once, runs_once, sources_once
from chainrisk_bayes.ledger.origins import table_sources
from chainrisk_bayes.ledger.outcomes import with_outcomes_joined
from chainrisk_bayes.ledger.patterns import canonical, merge
from chainrisk_bayes.ledger.runs import read_runs
from chainrisk_bayes.ledger.sources import SUFFIXES, TableSource, named_apart, open_tables
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.ledger.steps import is_long
from chainrisk_bayes.ledger.tables import SourceTable, with_totals_marked
from chainrisk_bayes.ledger.widening import widen
from chainrisk_bayes.ledger.workbooks import check_formulas, with_sheet_times
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.model.description import TIMED_FACTS, Model
from chainrisk_bayes.notices import Notice, notice

BLANKS = ("skipped", "unobserved")
MERGE_AT = 1_000_000  # Patterns that may wait to be merged, while the files of a folder are read one by one.


@contextmanager
def _options_placed() -> Iterator[None]:
    """Say once where the options go that a message advises, since `fit` itself takes none."""
    try:
        yield
    except LedgerError as error:
        advised = [option for option in ("columns", "sheet", "encoding") if f"`{option}`" in str(error)]
        if advised and "In Python, pass read_ledger(" not in str(error):
            keywords = ", ".join(f"{option}=..." for option in advised)
            flags = " and ".join(f"--{option}" for option in advised)
            advice = f"In Python, pass read_ledger(source, {keywords}) as the ledger; in a command, {flags}."
            error.args = (f"{error}\n{advice}",)
        raise


@dataclass(frozen=True, eq=False, repr=False)
class OpenedLedger:
    """One or more tables of the same kind, each with its columns under the names that they stand for."""

    name: str
    parts: tuple[Part, ...]
    blank: str | None = None
    inputs: tuple[Input, ...] = ()
    notices: tuple[Notice, ...] | None = None  # What was found in counting each run once, when that has been done.

    @property
    def kind(self) -> str:
        return "counts" if is_counts(self.parts[0].columns) else "runs"

    @property
    def names(self) -> tuple[str, ...]:
        """The columns, after mapping."""
        parts, _ = self.widened(None)
        return _column_names(parts)

    @_options_placed()
    def evidence(
        self, model: Model, *, by: Sequence[str] = (), case_text: bool = False, each_row: bool = False
    ) -> Evidence:
        """Return the ledger reduced to counts. The columns in `by` are kept whole in `strata`, beside the usual.

        Cases are known by their digests. Only a reduced ledger, which is read again, needs their `case_text`.
        Only an error that names rows needs `each_row` as a pattern of its own.
        """
        by = [by] if isinstance(by, str) else list(by)
        once = self.once(model, by)
        if self.kind == "counts":
            if by:
                raise LedgerError(f"{self.name} is a counts ledger. Only a run ledger can be split by {listed(by)}.")
            counts = read_counts(self.name, once.parts, model.parameters, model.aliases, model)
            return once.told_in(counts)
        parts = once.parts
        runs = with_few_values(model, _with_few_strata(self._merged_runs(model, parts, by, each_row), by))
        if not len(runs.counts):
            raise LedgerError(f"{self.name} has no runs.")
        if not runs.columns and not runs.durations and runs.strata.keys().isdisjoint(TIMED_FACTS):
            raise LedgerError(f"{self.name}: every cell that the model could use is empty.")
        if not case_text:
            runs = replace(runs, case_names=case_digests(runs.case_names))
        return once.told_in(replace(runs, notices=(*runs.notices, *self._unfilled_notices(model, parts, runs))))

    @_options_placed()
    def counts_on(self, parameters: Mapping[str, Parameter], aliases: Mapping[str, str] | None = None) -> Counts:
        """Return a counts ledger's totals on parameters that belong to no pipeline, such as a fault tree's."""
        if self.kind != "counts":
            raise LedgerError(
                f"{self.name} is no counts ledger, with the columns parameter, events, and trials or exposure."
            )
        once = self.once()
        return once.told_in(read_counts(self.name, once.parts, parameters, aliases or {}))

    def told_in[E: (Counts, Runs)](self, evidence: E) -> E:
        """Return what was read from the ledger, with the ledger's notices and inputs."""
        return replace(evidence, notices=(*(self.notices or ()), *evidence.notices), inputs=self.inputs)

    @_options_placed()
    def table(self, names: Sequence[str] | None = None) -> pl.DataFrame:
        """Return every row in standard spelling, with no model: `row`, `count`, and all columns or those in `names`."""
        tables = [normal_table(table, columns, names) for table, columns in self.once(None, names or ()).parts]
        return pl.concat(tables, how="diagonal_relaxed")

    def once(self, model: Model | None = None, names: Sequence[str] = ()) -> "OpenedLedger":
        """Return the ledger with each run once, and its `notices`. `names` are further columns that will be read."""
        if self.notices is not None:
            return self
        (ledger,) = _counted_once([self], model, names)
        assert ledger is not None  # A table is left out only for another that stays.
        return ledger

    def widened(self, model: Model | None) -> tuple[Sequence[Part], list[Notice]]:
        if self.kind == "runs" and self.notices is None and is_long(self.parts[0].columns):
            return widen(self.name, self.parts, self.blank, model)
        return self.parts, []

    def _merged_runs(self, model: Model, parts: Sequence[Part], by: Sequence[str], each_row: bool) -> Runs:
        """Read the tables one by one, and merge them on the way so that memory follows the distinct patterns."""
        pieces: list[Runs] = []
        marks = []
        for part, source in zip(parts, table_sources([part.table for part in parts]), strict=True):
            runs = read_runs(model, part, by=by, blank=self.blank, ledger_name=self.name, each_row=each_row)
            marks += file_marks(part, runs)
            pieces.append(runs if source is None or FILE in by else _from_source(runs, source))
            merged, *waiting = (len(piece.counts) for piece in pieces)
            if sum(waiting) > max(MERGE_AT, merged):
                pieces = [merge(pieces, self.name)]
        whole = merge(pieces, self.name) if len(pieces) > 1 else pieces[0]
        return replace(whole, marks=tuple(marks), openings=tuple(openings(parts[0], model.circumstances)))

    def _unfilled_notices(self, model: Model, parts: Sequence[Part], runs: Runs) -> list[Notice]:
        if self.blank != "skipped":
            return []
        unfilled = sorted(nodes_with_facts(model, _column_names(parts)) - nodes_with_facts(model, runs.columns))
        if not unfilled:
            return []
        text = (
            f"{self.name}: no cell of {listed(unfilled)} is filled, so that was read as not observed, despite "
            "blank='skipped'. If it never ran, write `skipped` in its cells."
        )
        return [notice("column_empty", text, unfilled)]

    def __repr__(self) -> str:
        return f"<Ledger of {self.kind} from {self.name}: {listed(_column_names(self.parts))}>"


def _from_source(runs: Runs, source: str) -> Runs:
    """Name the runs' file. A reduced ledger may itself be of several."""
    files = np.full(len(runs.counts), source, object)
    if FILE in runs.strata:
        files = (f"{source}: " + stratum_series(runs.strata[FILE])).fill_null(source).to_numpy()
    return replace(runs, strata={**runs.strata, FILE: files})


def _with_few_strata(runs: Runs, by: Sequence[str]) -> Runs:
    """Leave out the empty strata and coarsen the times, except for those that were asked for."""
    if not runs.strata:
        return runs
    kept = {name: values for name, values in sorted(runs.strata.items()) if name not in by and pd.notna(values).any()}
    if TIME in kept:
        kept[TIME] = coarsened(kept[TIME], runs.counts)
    return canonical(replace(runs, strata={name: runs.strata[name] for name in by} | kept))


def _column_names(parts: Sequence[Part]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(column.name for part in parts for column in part.columns))


@runtime_checkable
class HoldsLedger(Protocol):
    """The public `Ledger`, which belongs to a higher layer."""

    @property
    def opened(self) -> OpenedLedger: ...


type LedgerSource = TableSource | OpenedLedger | HoldsLedger


@_options_placed()
def read_ledger(
    source: LedgerSource,
    *,
    columns: object = None,
    blank: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
    name: str | None = None,
    shares_columns: bool = False,
) -> OpenedLedger:
    """Open a file, folder, glob, frame or list of these as one ledger.

    If it `shares_columns` with other ledgers, it may have none of the headers that the mapping is for.
    """
    if blank is not None and blank not in BLANKS:
        raise LedgerError(f"blank={blank!r} is not known. An empty cell can mean 'skipped' or 'unobserved'.")
    meanings = read_mapping(columns)
    if isinstance(source, HoldsLedger):  # Not getattr, which finds a frame's column of that name.
        source = source.opened
    if isinstance(source, list | tuple) and any(isinstance(each, HoldsLedger | OpenedLedger) for each in source):
        source = _as_one([read_ledger(each, blank=blank, sheet=sheet, encoding=encoding) for each in source])
    if isinstance(source, OpenedLedger):
        blank = blank or source.blank
        tables = [part.table for part in source.parts]
        inputs = source.inputs
        if columns is None and name is None:
            return replace(source, blank=blank)
    else:
        tables = open_tables(source, expected=set(map(fold, meanings)), sheet=sheet, encoding=encoding)
        inputs = tuple(inputs_of(source, SUFFIXES))
    if name is not None:
        tables = _named(tables, name)
    if shares_columns and not _is_mapped(tables, meanings):
        meanings = {header: meaning for header, meaning in meanings.items() if not meaning}
    if isinstance(source, OpenedLedger) and columns is None:
        bound: Sequence[Sequence[Column]] = [part.columns for part in source.parts]
    else:
        bound = bind(tables, meanings)
    parts = tuple(_with_totals(with_sheet_times(Part(*each))) for each in zip(tables, bound, strict=True))
    parts = tuple(with_outcomes_joined(part, is_long=is_long(part.columns)) for part in parts)
    _check_one_form(_ledger_name(tables), parts)
    return OpenedLedger(_ledger_name(tables), parts, blank, (*inputs, *inputs_of(columns)))


def _with_totals(part: Part) -> Part:
    """Only a table with counts is looked at, since its first column may otherwise be long and never be read."""
    if any(column.name in ("count", "trials") for column in part.columns) or is_counts(part.columns):
        return part._replace(table=with_totals_marked(part.table))
    return part


def _is_mapped(tables: Sequence[SourceTable], meanings: Meanings) -> bool:
    headers = {fold(header) for table in tables for header in table.headers}
    return any(meaning and fold(header) in headers for header, meaning in meanings.items())


def _named(tables: Sequence[SourceTable], name: str) -> list[SourceTable]:
    if not isinstance(name, str) or not name.strip():
        raise LedgerError(f"name={name!r} is no name. Give some text, such as 'March'.")
    if any(table.path for table in tables):
        raise LedgerError(f"name={name!r} is for a frame. A file goes by its own name.")
    names = [name] if len(tables) == 1 else [f"{name} {number}" for number in range(1, len(tables) + 1)]
    return [replace(table, name=own, is_named=True) for table, own in zip(tables, names, strict=True)]


def _as_one(ledgers: Sequence[OpenedLedger]) -> OpenedLedger:
    """Return one ledger of the tables of several, each with its own columns."""
    parts = tuple(part for ledger in told_apart(ledgers) for part in ledger.parts)
    name = _ledger_name([part.table for part in parts])
    _check_one_form(name, parts)
    if len({ledger.blank for ledger in ledgers}) > 1:
        raise LedgerError(f"{name} are read as one ledger here, so they need the same `blank`.")
    return OpenedLedger(name, parts, ledgers[0].blank, tuple(each for ledger in ledgers for each in ledger.inputs))


def told_apart(ledgers: Sequence[OpenedLedger]) -> list[OpenedLedger]:
    """Return ledgers that are used together, under names that tell their files apart."""
    tables = iter(named_apart([part.table for ledger in ledgers for part in ledger.parts]))
    renamed = []
    for ledger in ledgers:
        parts = tuple(part._replace(table=next(tables)) for part in ledger.parts)
        renamed.append(replace(ledger, name=_ledger_name([part.table for part in parts]), parts=parts))
    return renamed


def open_together[E: Evidence](
    sources: Sequence[LedgerSource | E], model: Model | None = None
) -> list[OpenedLedger | E]:
    """Open the ledgers of one fit so that each run counts once, with one error for all. Evidence stays as it is."""
    sources = [
        source
        for number, source in enumerate(sources)
        if not (isinstance(source, Counts | Runs) and any(source is other for other in sources[:number]))
    ]
    opened = []
    problems = []
    for source in sources:
        try:
            if not isinstance(source, Counts | Runs):
                opened.append(read_ledger(source))
        except LedgerError as error:
            problems.append(str(error))
    if problems:
        raise LedgerError("\n".join(problems))
    once = iter(_counted_once(told_apart(opened), model, ()))
    ledgers = [cast(E, source) if isinstance(source, Counts | Runs) else next(once) for source in sources]
    return [ledger for ledger in ledgers if ledger is not None]


@_options_placed()
def _counted_once(
    ledgers: Sequence[OpenedLedger], model: Model | None, names: Sequence[str]
) -> list[OpenedLedger | None]:
    """Return each ledger with a row for each run and no repeat, or None if others have all its runs."""
    names = [*names, *(model.circumstances if model else ())]
    check_formulas((part for ledger in ledgers for part in ledger.parts), names)
    bodies = [[without_footers(part, names if model else None) for part in ledger.parts] for ledger in ledgers]
    distinct, notices = sources_once(bodies, names)
    wide = []
    for ledger, parts in zip(ledgers, distinct, strict=True):
        tables, repeats = replace(ledger, parts=tuple(parts)).widened(model) if parts else ((), [])
        wide.append(tables if ledger.kind == "runs" else ())
        notices += repeats
    of_runs, repeats = runs_once(wide, names, binned=model.free_covariates if model else ())
    notices += repeats
    of_counts, repeats = counts_once(
        [parts if ledger.kind == "counts" else () for ledger, parts in zip(ledgers, distinct, strict=True)], model
    )
    notices += repeats
    # The first that remains tells of those that do not, and guards their files.
    inputs = tuple(source for ledger in ledgers for source in ledger.inputs)
    once: list[OpenedLedger | None] = []
    for ledger, counts, runs in zip(ledgers, of_counts, of_runs, strict=True):
        parts = runs if ledger.kind == "runs" else counts
        own = replace(ledger, parts=tuple(parts), notices=()) if parts else None
        once.append(replace(own, notices=tuple(notices), inputs=inputs) if own and not any(once) else own)
    return once


def _ledger_name(tables: Sequence[SourceTable]) -> str:
    return listed(dict.fromkeys(table.name for table in tables), 3)


def _check_one_form(name: str, parts: Sequence[Part]) -> None:
    examples = {_form(part.columns): part.table.name for part in parts}
    if len(examples) > 1:
        each = ", and ".join(f"{file} has {form}" for form, file in examples.items())
        raise LedgerError(f"{name} holds ledgers of different kinds: {each}. Give them to the fit one by one.")


def _form(columns: Sequence[Column]) -> str:
    if is_counts(columns):
        return "counts"
    return "a row for each step" if is_long(columns) else "a row for each run"
