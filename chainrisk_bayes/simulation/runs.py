"""Simulated runs as a run ledger."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from chainrisk_bayes.errors import ChainRiskError, LimitError
from chainrisk_bayes.model import options
from chainrisk_bayes.model.description import BUDGETS, TIMED_FACTS, Model
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.batches import Batch, Simulation
from chainrisk_bayes.simulation.clock import MEASURES, NODE_SECONDS
from chainrisk_bayes.simulation.columns import Column, ledger_columns, matching
from chainrisk_bayes.simulation.options import At, NamedShares, as_names
from chainrisk_bayes.simulation.paths import PathCells
from chainrisk_bayes.simulation.streams import Stream
from chainrisk_bayes.simulation.updates import apply_updates, update_array

MOST_LEDGER_BYTES = 4 * 10**9
_BYTES_OF_A_CALL = 60  # In the text of a path, with its facts.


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
    if columns is not None and repeats > 1:
        columns = [name for name in columns if name != "case"]  # Repeats always have it.
    hide = hide if isinstance(hide, Mapping) else as_names(hide)
    is_audited = "true_outcome" in (*(columns or ()), *hide)
    known = list(ledger_columns(simulation.code, simulation.slots, is_audited=is_audited))
    wanted, hidden = _selected(known, columns, hide)
    cells = _fill(simulation, wanted, hidden)

    ledger: dict[str, np.ndarray | ExtensionArray] = {}
    if repeats > 1:
        ledger["case"] = np.arange(simulation.runs) // simulation.repeats + 1
    dtypes = {labels: pd.CategoricalDtype(labels) for labels in {column.labels for column in wanted}}
    for column in wanted:
        ledger[column.name] = _typed(column, cells[column.name], dtypes[column.labels], nullable=column.name in hidden)
    if hidden:
        uniforms = _hiding_numbers(simulation)
        for name, share in hidden.items():
            ledger[name][uniforms < share] = np.nan

    frame = pd.DataFrame(ledger, index=pd.RangeIndex(simulation.runs), copy=False)
    if at is not None:
        frame.attrs["parameters"] = dict(zip(model.parameters, simulation.table[:, 0].tolist(), strict=True))
    return frame


def _hiding_numbers(simulation: Simulation) -> np.ndarray:
    """One number for each run settles all its hidden cells, so that an audited run is audited throughout."""
    return np.random.default_rng([simulation.seed, Stream.HIDDEN_CELLS]).random(simulation.runs)


def _typed(
    column: Column, cells: np.ndarray, categories: pd.CategoricalDtype, *, nullable: bool
) -> np.ndarray | ExtensionArray:
    if column.path_at is not None:
        return pd.Categorical(cells)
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
    names = as_names(columns)
    kept = matching(known, names, "columns")
    shares = _hidden_shares(known, hide)
    kept.add("injected")  # Without it, a fit would take the forced faults for natural ones.
    shares.pop("injected", None)
    wanted = [column for column in known if column.name in kept and shares.get(column.name, 0) < 1]
    if any(column.path_at is not None for column in wanted):
        wanted = [column for column in wanted if column.name in names or not column.yields_to_path]
    if not wanted:
        raise ChainRiskError("columns and hide: no column is left to write.")
    return wanted, {name: share for name, share in shares.items() if 0 < share < 1 and name in kept}


def _hidden_shares(known: Sequence[Column], hide: NamedShares) -> dict[str, float]:
    if not isinstance(hide, Mapping):
        hide = dict.fromkeys(as_names(hide), 1.0)
    shares: dict[str, float] = {}
    for name, share in hide.items():
        shares |= dict.fromkeys(matching(known, [name], "hide"), options.share(share, f"hide > {name}"))
    return shares


class _CodedCells:
    """The cells of some columns that are read off slots, as cells[column, run]."""

    def __init__(self, columns: Sequence[Column], runs: int, dtype: type[np.integer]) -> None:
        self.columns = columns
        starts = np.array([column.start for column in columns], dtype)
        self.cells = np.repeat(starts[:, None], runs, axis=1)
        numbered = ((number, update) for number, column in enumerate(columns) for update in column.updates)
        self._updates = update_array(numbered)

    def read(self, batch: Batch) -> None:
        used = batch.trace[:, layout.EVERYBODY].copy()
        apply_updates(self._updates, batch.trace, used, batch.words, batch.simulation.stride, self.cells)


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


def _bytes_of_a_path(model: Model, column: Column) -> int:
    """Return what a cell takes if no other run has its path, and the run goes a quarter of the way to the limit."""
    return _BYTES_OF_A_CALL * model.nodes[column.node or ""].steps // 4


def _fill(simulation: Simulation, columns: Sequence[Column], hidden: Mapping[str, float]) -> dict[str, np.ndarray]:
    """Simulate the runs, and return each column's cells."""
    narrow: list[Column] = []  # Their codes fit in a byte.
    wide: list[Column] = []
    timed: list[Column] = []
    of_paths: list[Column] = []
    for column in columns:
        if column.path_at is not None:
            of_paths.append(column)
        elif not column.updates:
            timed.append(column)
        elif 0 < len(column.labels) < 127:
            narrow.append(column)
        else:
            wide.append(column)
    runs = simulation.runs
    bytes_per_run = 1 + len(narrow) + 8 * (len(wide) + len(timed))
    bytes_per_run += sum(_bytes_of_a_path(simulation.model, column) for column in of_paths)
    if runs * bytes_per_run > MOST_LEDGER_BYTES:
        raise LimitError(
            f"runs: a ledger of {runs:,} runs and {len(columns):,} columns would take over "
            f"{MOST_LEDGER_BYTES // 10**9} GB. Ask for fewer runs or `columns`, or for a tally, which has no rows."
        )
    coded = [_CodedCells(narrow, runs, np.int8), _CodedCells(wide, runs, np.int32)]
    measured = _MeasuredCells(timed, runs)
    shares = {column.name: hidden.get(column.name, 0.0) for column in columns}
    uniforms = _hiding_numbers(simulation) if of_paths else np.empty(0)
    paths = [PathCells(column, simulation.slots, shares, uniforms) for column in of_paths]
    needs_clock = timed or any(column.name in TIMED_FACTS for column in columns)

    def read(batch: Batch) -> None:
        # The clock and the blame fill slots that coded columns read.
        if needs_clock:
            measured.read(batch)
        batch.blame()
        for block in coded:
            block.read(batch)
        for path in paths:
            path.read(batch)

    for _ in simulation.each(read):
        pass
    cells = {path.name: path.cells for path in paths}
    for block in (coded[0], coded[1], measured):
        cells |= {column.name: row for column, row in zip(block.columns, block.cells, strict=True)}
    return cells
