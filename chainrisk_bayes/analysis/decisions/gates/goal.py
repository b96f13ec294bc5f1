"""What makes one placement better than another. The search goes by this; verdicts come from the study.

Arrays of placements have a row for each, and a boolean for each gate. Arrays of risks have a row for each placement,
and a column for each top event: first the one that the gates are for, and then those that are held.
"""

import math
from dataclasses import dataclass

import numpy as np

TINY = 1e-300  # Keeps the logarithm of a risk of 0 finite.
_ROUNDING = 1 + 1e-12
_DECIMALS = 10
_FRONTIER_POINTS = 24


def log_risks(risks: np.ndarray) -> np.ndarray:
    return np.log(risks + TINY)


def thinned(rows: np.ndarray) -> np.ndarray:
    """Return as many rows as a frontier shows, evenly spaced and with both ends."""
    positions = np.linspace(0, len(rows) - 1, min(_FRONTIER_POINTS, len(rows)))
    return rows[np.unique(positions.round().astype(int))]


@dataclass(frozen=True)
class Goal:
    """`limits` bound each top event with `probability`. With a `budget`, the first is made small instead."""

    costs: np.ndarray
    limits: np.ndarray
    probability: float
    budget: float | None

    @property
    def gates(self) -> int:
        return len(self.costs)

    def deciding_rank(self, draws: int) -> int:
        """Return the rank, from 0, of the draw that has to be within a limit."""
        return max(math.ceil(self.probability * draws - 1e-9), 1) - 1

    def risks(self, chances: np.ndarray) -> np.ndarray:
        """Reduce each top event's draws to the one number that is searched on: a quantile, or for a budget the mean."""
        rank = self.deciding_rank(chances.shape[1])
        risks = np.partition(chances, rank, axis=1)[:, rank]
        if self.budget is not None:
            risks[0] = chances[0].mean()
        return risks

    def cost(self, placements: np.ndarray) -> np.ndarray:
        """Return total costs, rounded so that 0.1 + 0.2 costs as much as 0.3."""
        magnitude = math.floor(math.log10(self.costs.max() or 1.0))
        return np.round(placements @ self.costs, _DECIMALS - magnitude)

    def excess(self, risks: np.ndarray) -> np.ndarray:
        """Return by how much each risk is over its limit, on a log scale."""
        return np.maximum(log_risks(risks) - log_risks(self.limits * _ROUNDING), 0.0)

    def target_excess(self, risks: np.ndarray) -> np.ndarray:
        return self.excess(risks)[..., 0]

    def held_excess(self, risks: np.ndarray) -> np.ndarray:
        """Return the total excess of the held top events."""
        return self.excess(risks)[..., 1:].sum(axis=-1)

    def reaches(self, placements: np.ndarray, risks: np.ndarray) -> np.ndarray:
        """Return which placements keep the held limits, and the target or else the budget."""
        keeps_held = self.held_excess(risks) == 0
        if self.budget is None:
            return keeps_held & (self.target_excess(risks) == 0)
        return keeps_held & (self.cost(placements) <= self.budget * _ROUNDING)

    def order(self, placements: np.ndarray, risks: np.ndarray) -> np.ndarray:
        """Return the placements' positions, the best first. Those that keep the held limits come before all others."""
        costs = self.cost(placements)
        gate_counts = placements.sum(axis=1)
        held_excess = self.held_excess(risks)
        # Rounded, since a gate that changes only the last digits is not worth having.
        risk = np.round(log_risks(risks[:, 0]), _DECIMALS)
        if self.budget is None:
            excess = self.target_excess(risks)
            criteria = [held_excess, excess > 0, np.round(excess, _DECIMALS), costs, risk, gate_counts]
        else:
            over_budget = np.maximum(costs - self.budget * _ROUNDING, 0)
            criteria = [over_budget, held_excess, risk, costs, gate_counts]
        return np.lexsort(criteria[::-1])

    def frontier(self, placements: np.ndarray, risks: np.ndarray) -> np.ndarray:
        """Return placements that keep the held limits and that nothing as cheap is as safe as, the cheapest first."""
        allowed = self.held_excess(risks) == 0
        candidates = placements[allowed]
        risk = risks[allowed, 0]
        order = np.lexsort((risk, self.cost(candidates)))
        lowest_so_far = np.minimum.accumulate(risk[order])
        improves = np.ones(len(order), bool)
        improves[1:] = lowest_so_far[1:] < lowest_so_far[:-1] * (1 - 1e-9)
        return candidates[thinned(order[improves])]


class RiskCache:
    """Placements with their risks, so that each is worked out once."""

    def __init__(self, goal: Goal) -> None:
        self._goal = goal
        self._risks: dict[bytes, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self._risks)

    def missing(self, placements: np.ndarray) -> np.ndarray:
        """Return the placements that are not here yet, each once."""
        keys = map(np.ndarray.tobytes, placements)
        positions = {key: position for position, key in enumerate(keys) if key not in self._risks}
        return placements[list(positions.values())]

    def add(self, placements: np.ndarray, risks: np.ndarray) -> None:
        self._risks.update(zip(map(np.ndarray.tobytes, placements), risks, strict=True))

    def risks_of(self, placements: np.ndarray) -> np.ndarray:
        return np.array([self._risks[placement.tobytes()] for placement in placements])

    def all(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all the placements, and their risks."""
        placements = np.frombuffer(b"".join(self._risks), bool).reshape(-1, self._goal.gates)
        risks = np.array(list(self._risks.values())).reshape(-1, len(self._goal.limits))
        return placements, risks
