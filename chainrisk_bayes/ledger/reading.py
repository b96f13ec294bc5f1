"""A ledger that has been opened but not yet read: it needs a model to say which of its columns matter."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import polars as pl

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.ledger.counts import is_counts, read_counts
from chainrisk_bayes.ledger.evidence import Counts, Evidence, Runs
from chainrisk_bayes.ledger.mapping import Column, bind, read_mapping
from chainrisk_bayes.ledger.names import unfilled_nodes
from chainrisk_bayes.ledger.normal import normal_table
from chainrisk_bayes.ledger.patterns import merge
from chainrisk_bayes.ledger.runs import read_runs
from chainrisk_bayes.ledger.sources import TableSource, open_tables
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.ledger.steps import is_long, widen
from chainrisk_bayes.ledger.tables import SourceTable
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import notice

BLANKS = ("skipped", "unobserved")
MERGE_AT = 1_000_000  # Patterns that may wait to be merged, while the files of a folder are read one by one.

type Part = tuple[SourceTable, Sequence[Column]]


@contextmanager
def _options_placed() -> Iterator[None]:
    """Say once where the options go that a message advises, since `fit` itself takes none."""
    try:
        yield
    except LedgerError as error:
        if advised := [option for option in ("columns", "sheet", "encoding") if f"`{option}`" in str(error)]:
            call, flags = ", ".join(f"{option}=..." for option in advised), " and ".join(f"--{o}" for o in advised)
            error.args = (
                f"{error}\nIn Python, pass read_ledger(source, {call}) as the ledger; in a command, {flags}.",
            )
        raise


@dataclass(frozen=True, eq=False, repr=False)
class OpenedLedger:
    """One or more tables of the same kind, each with its columns under the names that they stand for."""

    name: str
    parts: tuple[Part, ...]
    blank: str | None = None

    @property
    def kind(self) -> str:
        return "counts" if is_counts(self.parts[0][1]) else "runs"

    @property
    def names(self) -> tuple[str, ...]:
        """The columns, after mapping."""
        return tuple(dict.fromkeys(column.name for _, columns in self._wide(None) for column in columns))

    @_options_placed()
    def evidence(self, model: Model, *, by: Sequence[str] = ()) -> Evidence:
        """Return the ledger reduced to counts. Each column in `by` splits the patterns, and is kept in `strata`."""
        by = [by] if isinstance(by, str) else list(by)
        if self.kind == "counts":
            if by:
                raise LedgerError(f"{self.name} is a counts ledger. Only a run ledger can be split by {listed(by)}.")
            return read_counts(self.name, self.parts, model.parameters, model.aliases, model)
        found: list[Runs] = []
        parts = self._wide(model)
        for table, columns in parts:
            found.append(read_runs(model, table, columns, by=by, blank=self.blank, name=self.name))
            if sum(len(runs.counts) for runs in found[1:]) > max(MERGE_AT, len(found[0].counts)):
                found = [merge(found, self.name)]
        runs = merge(found, self.name) if len(found) > 1 else found[0]
        if not len(runs.counts):
            raise LedgerError(f"{self.name} has no runs.")
        if not runs.columns and not runs.durations:
            raise LedgerError(f"{self.name}: every cell that the model could use is empty.")
        if self.blank == "skipped" and (
            empty := unfilled_nodes(model, (c for _, cs in parts for c in cs), runs.columns)
        ):
            note = (
                f"{self.name}: no cell of {listed(empty)} is filled, so that was read as not observed, despite "
                "blank='skipped'. If it never ran, write `skipped` in its cells."
            )
            return replace(runs, notices=(*runs.notices, notice("column_empty", note, empty)))
        return runs

    @_options_placed()
    def counts_on(self, parameters: Mapping[str, Parameter], aliases: Mapping[str, str] | None = None) -> Counts:
        """Return a counts ledger's totals on parameters that belong to no pipeline, such as a fault tree's."""
        if self.kind != "counts":
            raise LedgerError(f"{self.name} is no counts ledger, which has the columns parameter, events and trials.")
        return read_counts(self.name, self.parts, parameters, aliases or {})

    @_options_placed()
    def table(self, names: Sequence[str] | None = None) -> pl.DataFrame:
        """Return every row in standard spelling, with no model: `row`, `count`, and all columns or those in `names`."""
        tables = [normal_table(table, columns, names) for table, columns in self._wide(None)]
        return pl.concat(tables, how="diagonal_relaxed")

    def _wide(self, model: Model | None) -> Sequence[Part]:
        if self.kind == "runs" and is_long(self.parts[0][1]):
            return [widen(self.name, self.parts, self.blank, model)]
        return self.parts

    def __repr__(self) -> str:
        headers = listed(dict.fromkeys(column.name for _, columns in self.parts for column in columns))
        return f"<Ledger of {self.kind} from {self.name}: {headers}>"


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
    columns: Any = None,
    blank: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> OpenedLedger:
    """Open a file, folder, glob, frame or list of these as one ledger, reading only its header."""
    if blank is not None and blank not in BLANKS:
        raise LedgerError(f"blank={blank!r} is not known. An empty cell can mean 'skipped' or 'unobserved'.")
    meanings = read_mapping(columns)
    if isinstance(source, HoldsLedger):  # Not getattr, which finds a frame's column of that name.
        source = source.opened
    if isinstance(source, OpenedLedger):
        if columns is None:
            return replace(source, blank=blank or source.blank)
        tables, blank, name = [table for table, _ in source.parts], blank or source.blank, source.name
    else:
        tables = open_tables(source, expected=set(map(fold, meanings)), sheet=sheet, encoding=encoding)
        files = Counter(Path(table.name).resolve() for table in tables if Path(table.name).is_file())
        if twice := [file for file, times in files.items() if times > 1]:
            raise LedgerError(f"{twice[0]} is given twice, so its runs would count twice.")
        is_folder = len(tables) > 1 and isinstance(source, str | os.PathLike)
        name = str(source) if is_folder else listed(dict.fromkeys(table.name for table in tables), 3)
    parts = tuple(zip(tables, bind(tables, meanings), strict=True))
    forms = {_form(found): table.name for table, found in parts}
    if len(forms) > 1:
        each = ", and ".join(f"{file} has {form}" for form, file in forms.items())
        raise LedgerError(f"{name} holds ledgers of different kinds: {each}. Give them to the fit one by one.")
    return OpenedLedger(name, parts, blank)


def _form(columns: Sequence[Column]) -> str:
    return "counts" if is_counts(columns) else "a row for each step" if is_long(columns) else "a row for each run"
