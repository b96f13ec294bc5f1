"""A ledger reduced to counts and matched to a model: all that a fit needs, and all that a saved result keeps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.notices import Notice, notice

EMPTY, SKIPPED = -1, -2


@dataclass(frozen=True, eq=False)
class Counts:
    """A counts ledger: events and trials by each parameter's own name, its rows added up.

    Every share of a group is there, all with the same trials.
    """

    source: str
    digest: str
    totals: Mapping[str, tuple[int, int]]
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True, eq=False)
class Runs:
    """A run ledger as its distinct rows.

    `columns` maps each column, by the model's name for it, to the values that its codes stand for: ``("no", "yes")``
    for a fact or shock, `OUTCOMES`, a condition's levels, a router's successors, ``("0", "1", ...)`` for attempts, and
    the forced draws for `injected`. `cells` has a row of codes, `EMPTY` or `SKIPPED` for each pattern. `counts` says
    how many runs show it, and `rows` where it first stands in the source (0 if that is not known). Patterns with the
    same `cases` entry, other than -1, are trials of one task. `strata` holds further columns that the patterns were
    split by. `durations` has, by node, the number, sum and sum of squares of log seconds for each pattern.
    `case_names` has each case as it was written. A ledger of several `files` has each pattern's file in `origins`.
    """

    source: str
    digest: str
    columns: Mapping[str, tuple[str, ...]]
    cells: np.ndarray
    counts: np.ndarray
    rows: np.ndarray
    cases: np.ndarray
    blank: str | None = None
    strata: Mapping[str, np.ndarray] = field(default_factory=dict)
    durations: Mapping[str, np.ndarray] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()
    case_names: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    origins: np.ndarray | None = None

    def where(self, pattern: int) -> str:
        """Return the place where a pattern first stands, for a message."""
        return place(self.source if self.origins is None else self.files[self.origins[pattern]], self.rows[pattern])

    def column(self, name: str) -> np.ndarray:
        """Return a column's codes, all `EMPTY` if the ledger does not have it."""
        if name not in self.columns:
            return np.full(len(self.counts), EMPTY, self.cells.dtype)
        return self.cells[:, list(self.columns).index(name)]


type Evidence = Counts | Runs


def unused_columns(source: str, headers: Iterable[str]) -> list[Notice]:
    unused = list(dict.fromkeys(headers))
    if not unused:
        return []
    return [notice("columns_unused", f"{source}: columns that were not used: {listed(unused, 40)}.", unused)]


def place(source: str, row: int) -> str:
    return f"{source}, row {row}" if row else source
