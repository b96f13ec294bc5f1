"""Covariates, and the mix of their values that top events are averaged over."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

MIX = "[workload]"  # The draw of a run's covariates, among conditions and shocks. No user's name has brackets.


@dataclass(frozen=True)
class Covariate:
    """A number that is known of each run. Slopes multiply its `x`.

    If its workload is `from_ledger`, a fit wrote that, and the next fit replaces it.
    """

    name: str
    scale: str = "linear"
    reference: float = 0.0
    unit: float = 1.0
    from_ledger: bool = False

    @property
    def is_log(self) -> bool:
        return self.scale == "log"

    def x(self, values: np.ndarray | Sequence[float]) -> np.ndarray:
        numbers = np.asarray(values, np.float64)
        return np.log(numbers / self.reference) if self.is_log else (numbers - self.reference) / self.unit

    def values_at(self, xs: np.ndarray) -> np.ndarray:
        return self.reference * np.exp(xs) if self.is_log else self.reference + xs * self.unit


STEP = Covariate("step", "log", 1.0)  # The number of an agent's call, unless the model declares another scale.


class Completed(NamedTuple):
    """Rows of values with no gap. Each stands for the `shares` part of the row `sources`."""

    sources: np.ndarray
    values: np.ndarray
    shares: np.ndarray


@dataclass(frozen=True)
class Mix:
    """The workload: a joint distribution of covariates. Each point has a value for each name, and a share above 0."""

    names: tuple[str, ...] = ()
    points: tuple[tuple[float, ...], ...] = ((),)
    shares: tuple[float, ...] = (1.0,)

    @classmethod
    def of(cls, names: Sequence[str], values: np.ndarray, weights: np.ndarray) -> Self:
        """Return the mix of some weighted rows of values, with equal ones added up."""
        kept = weights > 0
        points, which = np.unique(values[kept], axis=0, return_inverse=True)
        totals = np.bincount(which.ravel(), weights[kept])
        return cls(tuple(names), tuple(map(tuple, points.tolist())), tuple((totals / totals.sum()).tolist()))

    @property
    def values(self) -> np.ndarray:
        """values[point, covariate]."""
        return np.array(self.points, np.float64)

    @property
    def labels(self) -> tuple[str, ...]:
        """Each point in words, with as many digits as tell all of them apart."""
        for digits in (6, 17):
            labels = tuple(
                ", ".join(f"{name}={value:.{digits}g}" for name, value in zip(self.names, point, strict=True))
                for point in self.points
            )
            if len(set(labels)) == len(labels):
                break
        return labels

    def column(self, name: str) -> np.ndarray:
        return self.values[:, self.names.index(name)]

    def marginal(self, names: Sequence[str]) -> "Mix":
        return Mix.of(names, self.values[:, [self.names.index(name) for name in names]], np.array(self.shares))

    def crossed(self, other: "Mix") -> "Mix":
        """Return the mix of two that are independent."""
        points = tuple(own + theirs for own in self.points for theirs in other.points)
        return Mix(self.names + other.names, points, tuple(np.outer(self.shares, other.shares).ravel().tolist()))

    def held(self, name: str, value: float) -> "Mix":
        """Return the mix with one covariate at one value, and the others as they are."""
        values = self.values
        values[:, self.names.index(name)] = value
        return Mix.of(self.names, values, np.array(self.shares))

    def completed(self, values: np.ndarray) -> Completed:
        """Fill the NaNs in values[row, covariate] in every way that the mix has."""
        is_empty = np.isnan(values)
        parts = [Completed(np.zeros(0, np.int64), values[:0], np.zeros(0))]
        for gaps in np.unique(is_empty, axis=0):
            rows = np.flatnonzero((is_empty == gaps).all(axis=1))
            names = [name for name, is_gap in zip(self.names, gaps, strict=True) if is_gap]
            fills = self.marginal(names) if names else Mix()
            sources = np.repeat(rows, len(fills.shares))
            filled = values[sources]
            filled[:, gaps] = np.tile(fills.values, (len(rows), 1))
            parts.append(Completed(sources, filled, np.tile(fills.shares, len(rows))))
        return Completed(*map(np.concatenate, zip(*parts, strict=True)))
