"""Draws summed up as estimates with their credible intervals."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

LOW, HIGH = 0.05, 0.95
FIGURES = ("mean", "sd", "low", "high")


def estimates(draws: Mapping[str, np.ndarray], label: str | None = None) -> pd.DataFrame:
    """Return a row for each name, with the columns mean, sd, low and high."""
    rows = [_estimate(values) for values in draws.values()]
    return pd.DataFrame(rows, pd.Index(list(draws), name=label), list(FIGURES), dtype=float)


def estimate(draws: np.ndarray) -> dict[str, float]:
    return dict(zip(FIGURES, map(float, _estimate(draws)), strict=True))


def _estimate(values: np.ndarray) -> tuple[float, float, float, float]:
    if (values == values[0]).all():
        return values[0], 0.0, values[0], values[0]
    scale = np.abs(values).max()  # Squares of tiny chances would underflow.
    low, high = np.quantile(values, (LOW, HIGH))
    return values.mean(), (values / scale).std(ddof=1) * scale, low, high


def interval(draws: np.ndarray, prefix: str = "") -> dict[str, float]:
    """Return mean, low and high; with a prefix, as PREFIX, PREFIX_low and PREFIX_high."""
    mean, _, low, high = map(float, _estimate(draws))
    if prefix:
        return {prefix: mean, f"{prefix}_low": low, f"{prefix}_high": high}
    return {"mean": mean, "low": low, "high": high}
