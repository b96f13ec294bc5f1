"""A ledger reduced to counts and matched to a model: all that a fit needs, and all that a saved result keeps."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from chainrisk_bayes.errors import listed
from chainrisk_bayes.guard.inputs import Input
from chainrisk_bayes.model.description import DELIVERED, OUTCOME_CELLS
from chainrisk_bayes.notices import Notice, notice

EMPTY = -1  # The code of a cell that was not observed.
SKIPPED = -2  # The code of a cell of a node that did not run.
NO_CASE = -1
ONLY_DELIVERED = OUTCOME_CELLS.index(DELIVERED)  # The code of an outcome that is correct or wrong.
# Beside versions and the timed facts, a fit keeps these strata, by which it tells whether its sources differ.
TIME = "time"
FILE = "file"
# Earlier evidence has this one too: the number of the update that brought it, which is 0 for the first fit.
UPDATE = "[update]"


type Labels = tuple[tuple[str, str], ...]  # A row's filled cells among its versions, `TIME` and `FILE`, by column.


class CountRow(NamedTuple):
    name: str
    events: int
    trials: int
    labels: Labels = ()


class ExposureRow(NamedTuple):
    """Events in a span of time. `unit` is empty if the ledger states none."""

    name: str
    events: int
    exposure: float
    unit: str = ""
    labels: Labels = ()


@dataclass(frozen=True, eq=False)
class Counts:
    """A counts ledger, with its rows added up by name and labels.

    A parameter has its own name, and a node is written as its fact. Every share of a group is there, all with the same
    trials in all.
    """

    source: str
    digest: str
    rows: tuple[CountRow, ...]
    notices: tuple[Notice, ...] = ()
    inputs: tuple[Input, ...] = ()  # Where it was read, which no output may disturb. It is not saved.
    exposures: tuple[ExposureRow, ...] = ()  # Only a fault tree has rates.

    @cached_property
    def totals(self) -> Mapping[str, tuple[int, int]]:
        """Events and trials by name."""
        totals: dict[str, tuple[int, int]] = {}
        for row in self.rows:
            events, trials = totals.get(row.name, (0, 0))
            totals[row.name] = (events + row.events, trials + row.trials)
        return totals


@dataclass(frozen=True, eq=False)
class Runs:
    """A run ledger as its distinct rows, the patterns. Every array has one entry, or one row, for each pattern.

    `columns` maps each column, by the model's name for it, to the values that its codes stand for: ``("no", "yes")``
    for a fact or shock, a condition's levels, a router's successors, ``("0", "1", ...)`` for attempts, the forced draws
    for `injected`, an agent's distinct paths, and `OUTCOMES`, followed by `delivered` if a cell says that.
    """

    source: str
    digest: str
    columns: Mapping[str, tuple[str, ...]]
    cells: np.ndarray  # For each column a code, `EMPTY` or `SKIPPED`.
    counts: np.ndarray  # How many runs show the pattern.
    rows: np.ndarray  # Where it first stands in its source, or 0 if that is not known.
    cases: np.ndarray  # Its task, as a position in `case_names`, or `NO_CASE`.
    blank: str | None = None
    strata: Mapping[str, np.ndarray] = field(default_factory=dict)  # Further columns that split the patterns.
    # By node: the number, the sum and the sum of squares of log seconds, and under a deadline the `OVERRUN_SUMS`.
    durations: Mapping[str, np.ndarray] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()
    case_names: tuple[str, ...] = ()  # Their `case_digests`, once the ledger has been read.
    files: tuple[str, ...] = ()
    origins: np.ndarray | None = None  # Its position in `files`, in a ledger of several.
    given: tuple[str, ...] = ()  # The columns that it was selected by. A fit works them out, and they are not stored.
    inputs: tuple[Input, ...] = ()  # As of `Counts`.
    marks: tuple[str, ...] = ()  # Those of its files, by which a later update knows them again.
    openings: tuple[str, ...] = ()  # Likewise of its first rows, from one up. Only the last is stored.

    @property
    def task_names(self) -> Sequence[str]:
        """Its `case_names`, or their numbers if it was not read from a ledger."""
        return self.case_names or [str(code) for code in range(self.cases.max(initial=NO_CASE) + 1)]

    def where(self, pattern: int) -> str:
        """Return the place where a pattern first stands, for a message."""
        source = self.source if self.origins is None else self.files[self.origins[pattern]]
        row = self.rows[pattern]
        return f"{source}, row {row}" if row else source

    def column(self, name: str) -> np.ndarray:
        """Return a column's codes, all `EMPTY` if the ledger does not have it."""
        if name not in self.columns:
            return np.full(len(self.counts), EMPTY, self.cells.dtype)
        return self.cells[:, list(self.columns).index(name)]


type Evidence = Counts | Runs


def joint_cases(ledgers: Iterable[Runs]) -> np.ndarray:
    """Return the task of each pattern, one ledger after another. A `case` that stands in several is one task."""
    numbers: dict[str, int] = {}
    cases = [np.zeros(0, np.int64)]
    for runs in ledgers:
        own = [numbers.setdefault(name, len(numbers)) for name in runs.task_names]
        cases.append(np.array([*own, NO_CASE])[runs.cases])
    return np.concatenate(cases)


def update_in_words(number: int) -> str:
    return f"update {number}" if number else "the first fit"


def version_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.rpartition(".")[2] == "version"]


def inputs_behind(ledgers: Iterable[Evidence]) -> list[Input]:
    return [source for ledger in ledgers for source in ledger.inputs]


def case_digests(texts: Iterable[str]) -> tuple[str, ...]:
    """Return what stands for the text of each case. Saved results are matched by these, so they never change."""
    return tuple(hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts)


def unused_columns(source: str, headers: Iterable[str]) -> list[Notice]:
    unused = list(dict.fromkeys(headers))
    if not unused:
        return []
    return [notice("columns_unused", f"{source}: columns that were not used: {listed(unused, 40)}.", unused)]


def stratum_series(values: np.ndarray) -> pl.Series:
    """Return one of the `strata` as a series of text or of times."""
    if values.dtype == object:
        return pl.Series(values.tolist(), dtype=pl.String)
    return pl.Series(values)
