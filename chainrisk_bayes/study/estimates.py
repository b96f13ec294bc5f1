"""Draws summed up as estimates with their credible intervals."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

LOW, HIGH = 0.05, 0.95
FIGURES = ("mean", "sd", "low", "high")
_BATCH = 32


def estimates(draws: Mapping[str, np.ndarray], label: str | None = None) -> pd.DataFrame:
    """Return a row for each name, with the columns mean, sd, low and high."""
    rows = [row for batch in _batches(draws.values()) for row in _estimates(np.array(batch, float))]
    return pd.DataFrame(rows, pd.Index(list(draws), name=label), list(FIGURES), dtype=float)


def estimate(draws: np.ndarray) -> dict[str, float]:
    return dict(zip(FIGURES, map(float, _estimate(draws)), strict=True))


def _batches(draws: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield neighbours of one length, a few at a time so that they stay in the cache."""
    for _, alike in itertools.groupby(draws, key=len):
        yield from itertools.batched(alike, _BATCH)


def _estimate(values: np.ndarray) -> np.ndarray:
    return _estimates(np.array([values], float))[0]


def _estimates(table: np.ndarray) -> np.ndarray:
    """Return the four figures of each row."""
    first = table[:, 0]
    figures = np.column_stack([first, np.zeros(len(table)), first, first])
    varies = (table != first[:, None]).any(axis=1)
    if varies.any():
        rows = table[varies]
        scale = np.abs(rows).max(axis=1)  # Squares of tiny chances would underflow.
        sd = (rows / scale[:, None]).std(axis=1, ddof=1) * scale
        low, high = np.quantile(np.sort(rows), (LOW, HIGH), axis=1)  # NumPy sorts far faster than it selects.
        figures[varies] = np.column_stack([rows.mean(axis=1), sd, low, high])
    return figures


def interval(draws: np.ndarray, prefix: str = "") -> dict[str, float]:
    """Return mean, low and high; with a prefix, as PREFIX, PREFIX_low and PREFIX_high."""
    mean, _, low, high = map(float, _estimate(draws))
    if prefix:
        return {prefix: mean, f"{prefix}_low": low, f"{prefix}_high": high}
    return {"mean": mean, "low": low, "high": high}
