"""Simulated runs as a run ledger."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from chainrisk_bayes.engine.jit import kernel
from chainrisk_bayes.engine.jit import trailing_zeros as lowest_lane
from chainrisk_bayes.errors import ChainRiskError, LimitError
from chainrisk_bayes.model.description import BUDGETS, TIMED_FACTS, Model
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.batches import Batch, Simulation
from chainrisk_bayes.simulation.clock import MEASURES, NODE_SECONDS
from chainrisk_bayes.simulation.columns import Column, Update, ledger_columns, matching
from chainrisk_bayes.simulation.options import At, NamedShares, as_names, is_chance
from chainrisk_bayes.simulation.streams import Stream

MOST_LEDGER_BYTES = 4 * 10**9
_UPDATE = np.dtype([(name, np.int64) for name in ("column", *Update._fields)])


def simulate(
    model: Model,
    table: np.ndarray,
    runs: int,
    seed: int | None = None,
    *,
    at: At = None,
    inject: NamedShares = None,
    repeats: int = 1,
    columns: str | Iterable[str] | None = None,
    hide: NamedShares = None,
    latencies: np.ndarray | None = None,
) -> pd.DataFrame:
    """Return a ledger with a row for each run. Unless `at` holds them, the runs cycle through the table's draws."""
    simulation = Simulation(model, table, runs, seed, at=at, inject=inject, repeats=repeats, latencies=latencies)
    columns = None if columns is None else as_names(columns)
    hide = hide if isinstance(hide, Mapping) else as_names(hide)
    is_audited = "true_outcome" in (*(columns or ()), *hide)
    known = list(ledger_columns(simulation.code, simulation.slots, is_audited=is_audited))
    wanted, hidden = _selected(known, columns, hide)
    cells = _fill(simulation, wanted)

    ledger: dict[str, np.ndarray | ExtensionArray] = {}
    if repeats > 1:
        ledger["case"] = np.arange(simulation.runs) // simulation.repeats + 1
    dtypes = {labels: pd.CategoricalDtype(labels) for labels in {column.labels for column in wanted}}
    for column in wanted:
        ledger[column.name] = _typed(column, cells[column.name], dtypes[column.labels], nullable=column.name in hidden)
    if hidden:
        # One number for each run settles all its hidden cells, so that an audited run is audited throughout.
        uniforms = np.random.default_rng([simulation.seed, Stream.HIDDEN_CELLS]).random(simulation.runs)
        for name, share in hidden.items():
            ledger[name][uniforms < share] = np.nan

    frame = pd.DataFrame(ledger, index=pd.RangeIndex(simulation.runs), copy=False)
    if at is not None:
        frame.attrs["parameters"] = dict(zip(model.parameters, simulation.table[:, 0].tolist(), strict=True))
    return frame


def _typed(
    column: Column, cells: np.ndarray, categories: pd.CategoricalDtype, *, nullable: bool
) -> np.ndarray | ExtensionArray:
    if column.labels:
        return pd.Categorical.from_codes(cells, dtype=categories, validate=False)
    if column.values:
        return np.array(column.values)[cells]
    is_count = column.updates or column.name in BUDGETS
    if not is_count:
        return cells
    counts = cells.astype(np.int64)
    return pd.array(counts, "Int64") if nullable else counts


def _selected(
    known: Sequence[Column], columns: str | Iterable[str] | None, hide: NamedShares
) -> tuple[list[Column], dict[str, float]]:
    """Return the columns to write, and the share of runs in which each partly hidden one is empty."""
    if columns is None:
        columns = "*"
    kept = matching(known, [columns] if isinstance(columns, str) else columns, "columns")
    shares = _hidden_shares(known, hide)
    kept.add("injected")  # Without it, a fit would take the forced faults for natural ones.
    shares.pop("injected", None)
    wanted = [column for column in known if column.name in kept and shares.get(column.name, 0) < 1]
    if not wanted:
        raise ChainRiskError("columns and hide: no column is left to write.")
    return wanted, {name: share for name, share in shares.items() if 0 < share < 1 and name in kept}


def _hidden_shares(known: Sequence[Column], hide: NamedShares) -> dict[str, float]:
    if not isinstance(hide, Mapping):
        hide = dict.fromkeys(as_names(hide), 1.0)
    shares: dict[str, float] = {}
    for name, share in hide.items():
        if not is_chance(share):
            raise ChainRiskError(f"hide: {name!r}: {share!r} is not a share of the runs between 0 and 1.")
        shares |= dict.fromkeys(matching(known, [name], "hide"), share)
    return shares


class _CodedCells:
    """The cells of some columns that are read off slots, as cells[column, run]."""

    def __init__(self, columns: Sequence[Column], runs: int, dtype: type[np.integer]) -> None:
        self.columns = columns
        starts = np.array([column.start for column in columns], dtype)
        self.cells = np.repeat(starts[:, None], runs, axis=1)
        updates = []
        for number, column in enumerate(columns):
            updates += [(number, *update) for update in column.updates]
        self._updates = np.array(updates, _UPDATE)

    def read(self, batch: Batch) -> None:
        used = batch.trace[:, layout.EVERYBODY].copy()
        _apply_updates(self._updates, batch.trace, used, batch.words, batch.simulation.stride, self.cells)


class _MeasuredCells:
    """The cells of the clock's columns, as cells[column, run]."""

    def __init__(self, columns: Sequence[Column], runs: int) -> None:
        self.columns = columns
        self.cells = np.empty((len(columns), runs))
        self._nodes = tuple(column.node for column in columns if column.node)
        self._measures = [
            NODE_SECONDS + self._nodes.index(column.node) if column.node else MEASURES.index(column.name)
            for column in columns
        ]

    def read(self, batch: Batch) -> None:
        by_measure = batch.measure(kept=self._nodes).transpose(1, 0, 2)
        self.cells[:, batch.rows] = by_measure[self._measures][:, batch.used]


def _fill(simulation: Simulation, columns: Sequence[Column]) -> dict[str, np.ndarray]:
    """Simulate the runs, and return each column's cells."""
    narrow: list[Column] = []  # Their codes fit in a byte.
    wide: list[Column] = []
    timed: list[Column] = []
    for column in columns:
        if not column.updates:
            timed.append(column)
        elif 0 < len(column.labels) < 127:
            narrow.append(column)
        else:
            wide.append(column)
    runs = simulation.runs
    bytes_per_run = 1 + len(narrow) + 8 * (len(wide) + len(timed))
    if runs * bytes_per_run > MOST_LEDGER_BYTES:
        raise LimitError(
            f"runs: a ledger of {runs:,} runs and {len(columns):,} columns would take over "
            f"{MOST_LEDGER_BYTES // 10**9} GB. Ask for fewer runs or `columns`, or for a tally, which has no rows."
        )
    coded = [_CodedCells(narrow, runs, np.int8), _CodedCells(wide, runs, np.int32)]
    measured = _MeasuredCells(timed, runs)
    needs_clock = timed or any(column.name in TIMED_FACTS for column in columns)

    def read(batch: Batch) -> None:
        # The clock and the blame fill slots that coded columns read.
        if needs_clock:
            measured.read(batch)
        batch.blame()
        for block in coded:
            block.read(batch)

    for _ in simulation.each(read):
        pass
    cells: dict[str, np.ndarray] = {}
    for block in (coded[0], coded[1], measured):
        cells |= {column.name: row for column, row in zip(block.columns, block.cells, strict=True)}
    return cells


@kernel
def _apply_updates(
    updates: np.ndarray, trace: np.ndarray, used: np.ndarray, words: np.ndarray, stride: int, cells: np.ndarray
) -> None:
    for update in updates:
        # Read once, or else each write to a cell would have them read again.
        column = update.column
        code = update.code
        adds = update.adds
        for row in range(len(words)):
            lanes = trace[row, update.slot] & used[row]
            while lanes != 0:
                run = words[row].first_run + stride * lowest_lane(lanes)
                cells[column, run] = cells[column, run] + code if adds else code
                lanes &= lanes - 1
