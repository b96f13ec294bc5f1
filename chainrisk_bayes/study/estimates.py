"""Draws summed up as estimates with intervals, and judged against targets."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

LOW, HIGH = 0.05, 0.95
CONFIDENCE = 0.95
_ROUNDING = 1e-12  # So that a chance which equals its target in arithmetic does not miss it in floats.


def estimates(draws: Mapping[str, np.ndarray], label: str | None = None) -> pd.DataFrame:
    """Return a row for each name, with the columns mean, sd, low and high."""
    rows = []
    for values in draws.values():
        if (values == values[0]).all():
            rows.append((values[0], 0.0, values[0], values[0]))
        else:
            scale = np.abs(values).max()  # Squares of tiny chances would underflow.
            rows.append((values.mean(), (values / scale).std(ddof=1) * scale, *np.quantile(values, (LOW, HIGH))))
    return pd.DataFrame(rows, pd.Index(list(draws), name=label), ["mean", "sd", "low", "high"], dtype=float)


def chance_met(draws: np.ndarray, target: float) -> float:
    return float((draws <= target * (1 + _ROUNDING)).mean())


def verdict(draws: np.ndarray, target: float, error: float = 0.0) -> str:
    """Return met, missed or undecided. A relative `error` in the draws counts against either of the first two."""
    if chance_met(draws * (1 + error), target) >= CONFIDENCE:
        return "met"
    return "missed" if 1 - chance_met(draws * (1 - error), target) >= CONFIDENCE else "undecided"


@dataclass(frozen=True)
class TopEstimate:
    """A top event's draws with its definition. `extras` are further figures, such as an approximation's error."""

    draws: np.ndarray
    definition: str
    target: float | None = None
    probability_met: float | None = None
    verdict: str | None = None
    extras: Mapping[str, float] | None = None

    @classmethod
    def judged(
        cls,
        draws: np.ndarray,
        definition: str,
        target: float | None,
        *,
        error: float | None = None,
        doubted: bool = False,
    ) -> "TopEstimate":
        extras = None if error is None else {"relative_error": error}
        if target is None:
            return cls(draws, definition, extras=extras)
        found = "undecided" if doubted else verdict(draws, target, min(error or 0.0, 1e300))
        return cls(draws, definition, target, chance_met(draws, target), found, extras)
