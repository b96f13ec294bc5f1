"""What is known of one run: cells that the user gives, or a row of a ledger. The ledgers' own reader reads both."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chainrisk_bayes.errors import LedgerError, described, listed, suggest
from chainrisk_bayes.inference.blanks import empty_rows, settle_blanks
from chainrisk_bayes.inference.rows import RowLogic
from chainrisk_bayes.ledger.codes import YES_NO
from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE, SKIPPED, Runs
from chainrisk_bayes.ledger.names import known_columns, match
from chainrisk_bayes.ledger.patterns import merge
from chainrisk_bayes.ledger.reading import OpenedLedger, read_ledger
from chainrisk_bayes.ledger.runs import read_runs
from chainrisk_bayes.ledger.spelling import fold
from chainrisk_bayes.model.description import TIMED_FACTS, Model
from chainrisk_bayes.notices import Notice, notice

type Cells = Mapping[str, object] | pd.Series | pd.DataFrame

_EXAMPLE = "{'outcome': 'wrong'}"


@dataclass(frozen=True, eq=False)
class KnownRun:
    """The filled cells of a run: `columns` and `codes` are as in `Runs`. `where` names the run in a message."""

    columns: Mapping[str, tuple[str, ...]]
    codes: np.ndarray
    where: str
    notices: tuple[Notice, ...]

    @property
    def words(self) -> dict[str, str]:
        """Each cell in standard spelling."""
        cells = zip(self.columns.items(), self.codes.tolist(), strict=True)
        return {name: "skipped" if code == SKIPPED else values[code] for (name, values), code in cells}


@contextmanager
def _without_advice_on_columns() -> Iterator[None]:
    """The ledgers' reader advises a mapping in `columns`, which cells cannot be given."""
    try:
        yield
    except LedgerError as error:
        lines = []
        for line in str(error).splitlines():
            sentences = re.split(r"(?<=[.?]) ", line)
            lines.append(" ".join(each for each in sentences if not re.search("`columns`|columns=", each)))
        error.args = ("\n".join(filter(None, lines)),)
        raise


@_without_advice_on_columns()
def given_run(model: Model, cells: Cells) -> KnownRun:
    """A row of a frame may have further columns, as a ledger may. In a mapping, each name has to mean something."""
    if isinstance(cells, pd.DataFrame):
        if len(cells) != 1:
            raise LedgerError(f"diagnose takes one run, and this frame has {len(cells):,} rows.")
        cells = cells.astype(object).iloc[0]
    if not isinstance(cells, Mapping | pd.Series):
        raise LedgerError(
            f"diagnose takes the cells of one run, as in {_EXAMPLE} or frame.iloc[0], not {described(cells)}."
        )
    row = {str(name): value for name, value in cells.items()}
    if not row:
        raise LedgerError(f"diagnose needs at least one cell, as in {_EXAMPLE}.")
    several = [name for name, value in row.items() if pd.api.types.is_list_like(value)]
    if several and isinstance(cells, Mapping):
        raise LedgerError(f"A cell holds one value, and that of {listed(several)} holds several.")
    # A ledger that no fit could learn from, such as one of `injected` alone, is refused unless it has such a column.
    if "true_outcome" not in map(fold, row):
        row["true_outcome"] = None
    ledger = read_ledger(pd.DataFrame([row]), name="cells")
    if ledger.kind != "runs":
        raise LedgerError(f"diagnose takes the cells of one run, as in {_EXAMPLE}, and not counts.")
    unknown = match(model, ledger.parts[0]).unused
    if unknown and isinstance(cells, Mapping):
        hint = _cell_meant(model, unknown[0])
        raise LedgerError(f"The model knows no cell called {listed(unknown)}. Rename it, or leave it out. {hint}")
    runs = ledger.evidence(model)
    assert isinstance(runs, Runs)
    return _known(runs, runs.columns, runs.cells[0], "the cells", runs.notices)


def _cell_meant(model: Model, name: str) -> str:
    known = list(known_columns(model))
    if name in model.top_events:
        return f"{name} is a top event, so give the outcome or the facts behind it, as in {_EXAMPLE}."
    if name in model.nodes:
        return f"Those of the node are {listed(column for column in known if column.startswith(f'{name}.'))}."
    return suggest(name, known)


def logged_run(model: Model, ledgers: Sequence[OpenedLedger], run: str, case: str | None) -> KnownRun:
    """Return the row whose `run` is this, within one `case` if that is given. Empty cells are read as in a fit."""
    numbered = [ledger for ledger in ledgers if ledger.kind == "runs" and "run" in ledger.names]
    if not numbered:
        raise LedgerError(
            f"Finding the run {run!r} takes a run ledger with the column `run`, as --ledger or --in. Map "
            "your own header to that in --columns, or give the run's cells."
        )
    tables = [_by_run(model, ledger) for ledger in numbered]
    found = [(runs, pattern) for runs in tables for pattern in _patterns_of(runs, run.strip(), case)]
    if not found:
        within = "" if case is None else f" in the case {case!r}"
        raise LedgerError(f"There is no run {run!r}{within} in {listed(ledger.name for ledger in numbered)}.")
    if len(found) > 1:
        places = listed((runs.where(pattern) for runs, pattern in found), 4)
        raise LedgerError(f"Several runs are called {run!r}: {places}. Pick one with --case, or its file with --in.")
    return _with_blanks_settled(model, *found[0])


def _by_run(model: Model, ledger: OpenedLedger) -> Runs:
    """A fit's evidence would have each covariate in coarse bins, and so not at the run's own value."""
    parts = ledger.once(model, ["run"]).parts
    pieces = [read_runs(model, part, by=["run"], blank=ledger.blank, ledger_name=ledger.name) for part in parts]
    return merge(pieces, ledger.name) if len(pieces) > 1 else pieces[0]


def _patterns_of(runs: Runs, run: str, case: str | None) -> list[int]:
    patterns = np.flatnonzero(runs.strata["run"] == run).tolist()
    if case is None:
        return patterns
    with_case = [pattern for pattern in patterns if runs.cases[pattern] != NO_CASE]
    return [pattern for pattern in with_case if runs.case_names[runs.cases[pattern]] == case.strip()]


def _with_blanks_settled(model: Model, runs: Runs, pattern: int) -> KnownRun:
    blank = [ran for ran, (rows, _) in empty_rows(model, runs).items() if pattern in rows]
    columns = {**runs.columns, **dict.fromkeys(blank, YES_NO)}
    cells = np.full((len(runs.counts), len(columns)), EMPTY, np.int32)
    cells[:, : len(runs.columns)] = runs.cells
    notices = settle_blanks(RowLogic(model, columns), runs, cells, only=pattern) if blank else []
    return _known(runs, columns, cells[pattern], runs.where(pattern), [*runs.notices, *notices])


def _known(
    runs: Runs, columns: Mapping[str, tuple[str, ...]], codes: np.ndarray, where: str, notices: Sequence[Notice]
) -> KnownRun:
    filled = {name: values for (name, values), code in zip(columns.items(), codes, strict=True) if code != EMPTY}
    timed = [*(f"{node}.latency" for node in runs.durations), *(name for name in TIMED_FACTS if name in runs.strata)]
    if timed:
        text = f"A diagnosis rests on no duration, deadline or budget, so it leaves out {listed(timed, 6)}."
        notices = [*notices, notice("durations_unused", text, timed)]
    if not filled:
        raise LedgerError(f"{where}: no cell that a diagnosis can use is filled. Give one, as in {_EXAMPLE}.")
    return KnownRun(filled, codes[codes != EMPTY].astype(np.int32), where, tuple(notices))
