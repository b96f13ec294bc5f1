"""Searches placements of gates: all of them where they are few, and else by a beam on a handful of telling draws."""

import math
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.analysis.decisions.switchboard import Switchboard

_ROUNDING = 1 + 1e-12
_TINY = 1e-300
_PILOT_DRAWS = 24, 4  # For up to `_FEW_GATES`, and for more.
_FEW_GATES = 30
_BEAM = 96
_ROUNDS = 4
_SWEEPS = 2
_CHECKED_AT_ONCE = 4
_FRONTIER_POINTS = 24


@dataclass(frozen=True)
class Goal:
    """`limits` bound each top event with `probability`. With a `budget`, the first is made small instead."""

    costs: np.ndarray
    limits: np.ndarray
    probability: float
    budget: float | None

    def position(self, draws: int) -> int:
        """Return the rank of the draw that has to be within a limit."""
        return max(math.ceil(self.probability * draws - 1e-9), 1) - 1

    def risks(self, chances: np.ndarray) -> np.ndarray:
        """Reduce each top event's draws to the one number that is searched on."""
        at = self.position(chances.shape[1])
        found = np.partition(chances, at, axis=1)[:, at]
        if self.budget is not None:
            found[0] = chances[0].mean()
        return found

    def excess(self, risks: np.ndarray) -> np.ndarray:
        """Return by how much each risk is over its limit, on a log scale."""
        return np.maximum(np.log(risks + _TINY) - np.log(self.limits * _ROUNDING + _TINY), 0.0)

    def order(self, placements: np.ndarray, risks: np.ndarray) -> np.ndarray:
        """Return the placements' numbers, the best first. Those that keep the other limits come before all others."""
        costs, excess = self.cost(placements), self.excess(risks)
        count, held = placements.sum(axis=1), excess[:, 1:].sum(axis=1)
        risk = np.round(np.log(risks[:, 0] + _TINY), 10)  # A gate that changes only the rounding is not worth having.
        if self.budget is None:
            return np.lexsort((count, risk, costs, np.round(excess[:, 0], 10), excess[:, 0] > 0, held))
        return np.lexsort((count, costs, risk, held, np.maximum(costs - self.budget * _ROUNDING, 0)))

    def cost(self, placements: np.ndarray) -> np.ndarray:
        """Return total costs, rounded so that 0.1 + 0.2 costs as much as 0.3."""
        return np.round(placements @ self.costs, 10 - math.floor(math.log10(self.costs.max() or 1.0)))


class Tried:
    """Placements with their risks, each worked out once."""

    def __init__(self, gates: int, tops: int) -> None:
        self._risks: dict[bytes, np.ndarray] = {}
        self._shape = gates, tops

    def __len__(self) -> int:
        return len(self._risks)

    def unseen(self, placements: np.ndarray) -> np.ndarray:
        fresh = {key: i for i, key in enumerate(map(np.ndarray.tobytes, placements)) if key not in self._risks}
        return placements[list(fresh.values())]

    def add(self, placements: np.ndarray, risks: np.ndarray) -> None:
        self._risks.update(zip(map(np.ndarray.tobytes, placements), risks, strict=True))

    def risks_of(self, placements: np.ndarray) -> np.ndarray:
        return np.array([self._risks[placement.tobytes()] for placement in placements])

    def all(self) -> tuple[np.ndarray, np.ndarray]:
        gates, tops = self._shape
        placements = np.frombuffer(b"".join(self._risks), bool).reshape(-1, gates)
        return placements, np.array(list(self._risks.values())).reshape(-1, tops)


def efficient(costs: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """Return the numbers of those that nothing as cheap is as safe as, the cheapest first."""
    order = np.lexsort((risks, costs))
    lowest = np.minimum.accumulate(risks[order])
    return order[np.concatenate([[True], lowest[1:] < lowest[:-1] * (1 - 1e-9)])[: len(order)]]


def spread(numbers: np.ndarray, most: int = _FRONTIER_POINTS) -> np.ndarray:
    return numbers[np.unique(np.linspace(0, len(numbers) - 1, min(most, len(numbers))).round().astype(int))]


class Search:
    """`exact` holds the placements that were judged on all draws. Only those are ever reported."""

    def __init__(self, board: Switchboard, goal: Goal) -> None:
        self.board, self.goal, self.gates = board, goal, len(goal.costs)
        self.exact = Tried(self.gates, len(goal.limits))
        self.screened = 0
        self.judge(np.array([[False] * self.gates, [True] * self.gates]))

    def judge(self, placements: np.ndarray) -> None:
        fresh = self.exact.unseen(placements)
        if self.board.draws == 1 and len(fresh):
            tops = range(len(self.goal.limits))
            self.exact.add(fresh, np.hstack([self.board.of_many(fresh, top, np.zeros(1, int)) for top in tops]))
        else:
            self.exact.add(fresh, np.array([self.goal.risks(self.board.of_one(placement)) for placement in fresh]))

    def best(self) -> np.ndarray:
        placements, risks = self.exact.all()
        return placements[self.goal.order(placements, risks)[0]]

    def exhaust(self) -> None:
        self.judge((np.arange(2**self.gates)[:, None] >> np.arange(self.gates) & 1).astype(bool))

    def explore(self) -> None:
        """Screen around the best placement so far and judge the most promising, while that finds a better one."""
        screen = _Screen(self, np.zeros(self.gates, bool))
        beam = screen.greedy()
        self.judge(spread(beam))
        for round_ in range(_ROUNDS):
            before = self.best()
            screen = _Screen(self, before)
            beam = screen.sweep(np.vstack([beam, before]))
            self._judge_promising(*screen.tried.all())
            if round_ and (self.best() == before).all():
                break
        placements, risks = screen.tried.all()
        held = self.goal.excess(risks)[:, 1:].sum(axis=1) == 0
        self.judge(placements[held][spread(efficient(self.goal.cost(placements[held]), risks[held, 0]))])

    def _judge_promising(self, placements: np.ndarray, risks: np.ndarray) -> None:
        """Judge those that look best, and those that would be if the screen were a little too gloomy."""
        orders = [self.goal.order(placements, risks * slack) for slack in (1.01, 1.0, 0.99, 0.97)]
        costs, near = self.goal.cost(placements), np.argsort(self.goal.excess(risks).sum(axis=1), kind="stable")
        for _ in range(6):
            before = self.best()
            cheaper = near[costs[near] < self.goal.cost(before)]
            for order in [orders[1]] if self.goal.budget is not None else [*orders, cheaper]:
                self.judge(self.exact.unseen(placements[order[:200]])[:_CHECKED_AT_ONCE])
            if (self.best() == before).all():
                return


class _Screen:
    """Risks on a few draws, scaled to be right at one placement.

    For a limit they are the draws that rank next to the deciding one there, since a quantile moves as those do.
    """

    def __init__(self, search: Search, anchor: np.ndarray) -> None:
        self.search, self.goal, self.gates = search, search.goal, search.gates
        chances = search.board.of_one(anchor)
        count = min(chances.shape[1], _PILOT_DRAWS[self.gates > _FEW_GATES])
        first = min(max(self.goal.position(chances.shape[1]) - count // 2, 0), chances.shape[1] - count)
        self.draws = [row.argsort()[first : first + count] for row in chances]
        if self.goal.budget is not None:
            self.draws[0] = chances[0].argsort()[((np.arange(count) + 0.5) * chances.shape[1] / count).astype(int)]
        means = np.array([row[draws].mean() for row, draws in zip(chances, self.draws, strict=True)])
        self.scales = (self.goal.risks(chances) + _TINY) / (means + _TINY)
        self.tried = Tried(self.gates, len(chances))

    def risks(self, placements: np.ndarray) -> np.ndarray:
        if len(fresh := self.tried.unseen(placements)):
            found = [self.search.board.of_many(fresh, top, draws).mean(axis=1) for top, draws in enumerate(self.draws)]
            self.tried.add(fresh, np.column_stack(found) * self.scales)
            self.search.screened += len(fresh)
        return self.tried.risks_of(placements)

    def greedy(self) -> np.ndarray:
        """Return the placements met by adding, again and again, the gates that remove most risk for their cost."""
        path = [np.zeros(self.gates, bool)]
        while len(free := np.flatnonzero(~path[-1])):
            risks = self.risks(np.vstack([path[-1], path[-1] | np.eye(self.gates, dtype=bool)[free]]))[:, 0]
            worth = (risks[0] - risks[1:]) / (self.goal.costs[free] + 1e-9 * (self.goal.costs.max() or 1))
            if worth.max() <= 0:
                break
            for gate in free[np.argsort(-worth)[: 1 + len(path) // 30]]:
                path.append(path[-1] | (np.arange(self.gates) == gate))
        return np.array(path)

    def sweep(self, beam: np.ndarray) -> np.ndarray:
        """Gate by gate, try every placement of the beam with that gate switched, and with it moved on by one."""
        risks = self.risks(beam)
        for gate in [*range(self.gates)] * _SWEEPS:
            switched = beam ^ (np.arange(self.gates) == gate)
            onward = (gate + 1) % self.gates
            moved = switched[beam[:, gate] != beam[:, onward]] ^ (np.arange(self.gates) == onward)
            if len(fresh := self.tried.unseen(np.vstack([switched, moved]))):
                beam, risks = np.vstack([beam, fresh]), np.vstack([risks, self.risks(fresh)])
                kept = self._keep(beam, risks)
                beam, risks = beam[kept], risks[kept]
        return beam

    def _keep(self, placements: np.ndarray, risks: np.ndarray) -> np.ndarray:
        """Keep the safest in each band of cost. Bands are narrow near the best placement's cost, and wide far off."""
        goal, costs = self.goal, self.goal.cost(placements)
        order = goal.order(placements, risks)
        unit = np.median(goal.costs[goal.costs > 0]) / 4 if goal.costs.any() else 1.0
        away = np.arcsinh((costs - costs[order[0]]) / unit)
        band, logs = np.round(3 * away), np.log(risks + _TINY)
        lenses = [logs[:, 0]]
        if (held := goal.excess(risks)[:, 1:].sum(axis=1)).any():
            lenses += [logs[:, 0] + 1e6 * held, logs.sum(axis=1)]
        rank = np.full(len(costs), np.inf)
        for lens in lenses:
            within = np.lexsort((costs, lens, band))
            place = np.arange(len(within)) - np.searchsorted(band[within], band[within])
            rank[within] = np.minimum(rank[within], place)
        rank *= 1 + np.abs(away)
        rank[order[:8]] = -1
        return np.argsort(rank + 1e-3 * np.abs(away), kind="stable")[:_BEAM]
