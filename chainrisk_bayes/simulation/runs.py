"""Simulated runs as a run ledger."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.errors import ChainRiskError, LimitError
from chainrisk_bayes.model.description import OUTCOMES, TIMED_FACTS, Model
from chainrisk_bayes.simulation import layout
from chainrisk_bayes.simulation.batches import Batch, Simulation
from chainrisk_bayes.simulation.blame import blame_words
from chainrisk_bayes.simulation.clock import MEASURES, NODE_SECONDS
from chainrisk_bayes.simulation.columns import ONE_MORE, Column, ledger_columns, matching
from chainrisk_bayes.simulation.compiling import lowest_lane, outer
from chainrisk_bayes.simulation.options import At, NamedShares, is_chance

MOST_LEDGER_BYTES = 4 * 10**9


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
    wanted, hidden = _selected(list(ledger_columns(simulation.encoded)), columns, hide)
    cells = _fill(simulation, wanted)
    ledger: dict[str, Any] = {"case": np.arange(simulation.runs) // simulation.repeats + 1} if repeats > 1 else {}
    # One number for each run settles all its hidden cells, so that an audited run is audited throughout.
    unaudited = np.random.default_rng([simulation.seed, 5]).random(simulation.runs if hidden else 0)
    dtypes = {labels: pd.CategoricalDtype(labels) for labels in {column.labels for column in wanted}}
    for column in wanted:
        values: Any = cells[column.name]
        if column.labels:
            values = pd.Categorical.from_codes(values, dtype=dtypes[column.labels], validate=False)
        elif column.strokes or column.name in ("steps", "calls", "effects"):
            values = values.astype(np.int64)
            values = pd.array(values, "Int64") if column.name in hidden else values
        if column.name in hidden:
            values[unaudited < hidden[column.name]] = np.nan
        ledger[column.name] = values
    frame = pd.DataFrame(ledger, index=pd.RangeIndex(simulation.runs), copy=False)
    if at is not None:
        frame.attrs["parameters"] = dict(zip(model.parameters, simulation.table[:, 0].tolist(), strict=True))
    return frame


def _selected(
    known: Sequence[Column], columns: str | Iterable[str] | None, hide: NamedShares
) -> tuple[list[Column], dict[str, float]]:
    """Return the columns to write, and the share of runs in which each partly hidden one is empty."""
    kept = matching(known, ["*"] if columns is None else [columns] if isinstance(columns, str) else columns, "columns")
    if not isinstance(hide, Mapping):
        hide = dict.fromkeys([hide] if isinstance(hide, str) else hide or (), 1.0)
    shares: dict[str, float] = {}
    for name, share in hide.items():
        if not is_chance(share):
            raise ChainRiskError(f"hide: {name!r}: {share!r} is not a share of the runs between 0 and 1.")
        shares |= dict.fromkeys(matching(known, [name], "hide"), share)
    kept.add("injected")  # Without it, a fit would take the forced faults for natural ones.
    shares.pop("injected", None)
    wanted = [column for column in known if column.name in kept and shares.get(column.name, 0) < 1]
    if not wanted:
        raise ChainRiskError("columns and hide: no column is left to write.")
    return wanted, {name: share for name, share in shares.items() if 0 < share < 1}


def _fill(simulation: Simulation, columns: Sequence[Column]) -> dict[str, np.ndarray]:
    encoded, runs = simulation.encoded, simulation.runs
    narrow = [column for column in columns if column.strokes and 0 < len(column.labels) < 127]
    wide = [column for column in columns if column.strokes and not 0 < len(column.labels) < 127]
    timed = [column for column in columns if not column.strokes]
    if runs * (1 + len(narrow) + 8 * (len(wide) + len(timed))) > MOST_LEDGER_BYTES:
        raise LimitError(
            f"runs: a ledger of {runs:,} runs and {len(columns):,} columns would take over "
            f"{MOST_LEDGER_BYTES // 10**9} GB. Ask for fewer runs or `columns`, or for a tally, which has no rows."
        )
    canvases = [_canvas(narrow, runs, np.int8), _canvas(wide, runs, np.int32)]
    kept = tuple(column.node for column in timed if column.node)
    numbers = np.empty((len(timed), runs))
    places = [NODE_SECONDS + kept.index(each.node) if each.node else MEASURES.index(each.name) for each in timed]
    needs_clock = timed or any(column.name in TIMED_FACTS for column in columns)

    def read(batch: Batch) -> None:
        if needs_clock:
            numbers[:, batch.rows] = batch.measure(kept=kept).transpose(1, 0, 2)[places][:, batch.used]
        blame_words(encoded.code, batch.trace, np.zeros((len(encoded.cause_names), len(OUTCOMES)), np.int64))
        for strokes, cells in canvases:
            _paint(batch.trace, batch.trace[:, layout.EVERYBODY].copy(), batch.words, simulation.stride, strokes, cells)

    for _ in simulation.each(read):
        pass
    rows = (*canvases[0][1], *canvases[1][1], *numbers)
    return {column.name: row for column, row in zip((*narrow, *wide, *timed), rows, strict=True)}


def _canvas(columns: Sequence[Column], runs: int, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    strokes = [(n, slot, code, code == ONE_MORE) for n, column in enumerate(columns) for slot, code in column.strokes]
    starts: np.ndarray = np.array([column.start for column in columns], dtype)
    return np.array(strokes, np.int64).reshape(-1, 4), np.repeat(starts[:, None], runs, axis=1)


@outer
def _paint(
    trace: np.ndarray, used: np.ndarray, words: np.ndarray, stride: int, strokes: np.ndarray, cells: np.ndarray
) -> None:
    for stroke in range(len(strokes)):
        column, slot, code, adds = strokes[stroke]
        for row in range(len(words)):
            lanes = trace[row, slot] & used[row]
            while lanes != 0:
                run = words[row].first_run + stride * lowest_lane(lanes)
                cells[column, run] = cells[column, run] + 1 if adds else code
                lanes &= lanes - 1
