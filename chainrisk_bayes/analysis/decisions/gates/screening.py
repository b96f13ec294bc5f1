"""A greedy search and a beam search over placements, on a handful of pilot draws."""

import numpy as np

from chainrisk_bayes.analysis.decisions.gates.circuit import PlacementCircuit
from chainrisk_bayes.analysis.decisions.gates.goal import TINY, Goal, RiskCache, log_risks
from chainrisk_bayes.analysis.decisions.ranks import stratified

_FEW_GATES = 30
_PILOT_DRAWS_FOR_FEW = 24
_PILOT_DRAWS_FOR_MANY = 4
_GREEDY_STEPS_PER_SPEED_UP = 30
_BEAM_WIDTH = 96
_ALWAYS_KEPT = 8
_SWEEPS = 2
_HELD_PENALTY = 1e6


class Screen:
    """Risks on a few draws, scaled to be right at one placement, the `anchor`. `cache` has all that were screened."""

    def __init__(self, circuit: PlacementCircuit, goal: Goal, anchor: np.ndarray) -> None:
        self._circuit = circuit
        self._goal = goal
        self.cache = RiskCache(goal)
        chances = circuit.of_one(anchor)
        self._pilots = _pilot_draws(goal, chances)
        pilot_means = np.array([draws[pilots].mean() for draws, pilots in zip(chances, self._pilots, strict=True)])
        self._scales = (goal.risks(chances) + TINY) / (pilot_means + TINY)

    def _risks(self, placements: np.ndarray) -> np.ndarray:
        new = self.cache.missing(placements)
        if len(new):
            means = [self._circuit.of_many(new, top, pilots).mean(axis=1) for top, pilots in enumerate(self._pilots)]
            self.cache.add(new, np.column_stack(means) * self._scales)
        return self.cache.risks_of(placements)

    def _only(self, gate: int) -> np.ndarray:
        """Return the placement of one gate."""
        return np.arange(self._goal.gates) == gate

    def greedy_path(self) -> np.ndarray:
        """Return the placements met by adding, again and again, the gates that remove most risk for their cost."""
        goal = self._goal
        costs = goal.costs + 1e-9 * (goal.costs.max() or 1)  # A gate may be free.
        single_gates = np.eye(goal.gates, dtype=bool)
        path = [np.zeros(goal.gates, bool)]
        while not path[-1].all():
            current = path[-1]
            absent = np.flatnonzero(~current)
            risks = self._risks(np.vstack([current, current | single_gates[absent]]))[:, 0]
            gain_for_cost = (risks[0] - risks[1:]) / costs[absent]
            if gain_for_cost.max() <= 0:
                break
            added_at_once = 1 + len(path) // _GREEDY_STEPS_PER_SPEED_UP
            for gate in absent[np.argsort(-gain_for_cost)[:added_at_once]]:
                path.append(path[-1] | single_gates[gate])
        return np.array(path)

    def beam_search(self, beam: np.ndarray) -> np.ndarray:
        """Widen the beam by its neighbours at one gate after another, and prune it each time."""
        risks = self._risks(beam)
        for _ in range(_SWEEPS):
            for gate in range(self._goal.gates):
                new = self.cache.missing(self._neighbours(beam, gate))
                if not len(new):
                    continue
                beam = np.vstack([beam, new])
                risks = np.vstack([risks, self._risks(new)])
                kept = _pruned(self._goal, beam, risks)
                beam = beam[kept]
                risks = risks[kept]
        return beam

    def _neighbours(self, beam: np.ndarray, gate: int) -> np.ndarray:
        """Return each placement with this gate toggled, and with this gate and the next swapped."""
        next_gate = (gate + 1) % self._goal.gates
        toggled = beam ^ self._only(gate)
        can_swap = beam[:, gate] != beam[:, next_gate]
        swapped = toggled[can_swap] ^ self._only(next_gate)
        return np.vstack([toggled, swapped])


def _pilot_draws(goal: Goal, chances: np.ndarray) -> list[np.ndarray]:
    """Return the positions of each top event's pilot draws.

    For a limit they rank next to the deciding draw, since a quantile moves as those do. For a mean they are stratified.
    """
    draws = chances.shape[1]
    wanted = _PILOT_DRAWS_FOR_FEW if goal.gates <= _FEW_GATES else _PILOT_DRAWS_FOR_MANY
    count = min(draws, wanted)
    centred = goal.deciding_rank(draws) - count // 2
    first = min(max(centred, 0), draws - count)
    pilots = [row.argsort()[first : first + count] for row in chances]
    if goal.budget is not None:
        pilots[0] = stratified(chances[0], count)
    return pilots


def _pruned(goal: Goal, placements: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """Return the positions of the safest in each band of cost. Bands are narrow near the best one's, wide far off."""
    costs = goal.cost(placements)
    best_first = goal.order(placements, risks)
    cost_unit = np.median(goal.costs[goal.costs > 0]) / 4 if goal.costs.any() else 1.0
    offsets = np.arcsinh((costs - costs[best_first[0]]) / cost_unit)
    bands = np.round(3 * offsets)

    ranks = np.full(len(placements), np.inf)
    for score in _scores(goal, risks):
        order = np.lexsort((costs, score, bands))
        band_starts = np.searchsorted(bands[order], bands[order])
        rank_in_band = np.arange(len(order)) - band_starts
        ranks[order] = np.minimum(ranks[order], rank_in_band)

    distances = np.abs(offsets)
    ranks *= 1 + distances
    ranks[best_first[:_ALWAYS_KEPT]] = -1
    ties_to_nearer = 1e-3 * distances
    return np.argsort(ranks + ties_to_nearer, kind="stable")[:_BEAM_WIDTH]


def _scores(goal: Goal, risks: np.ndarray) -> list[np.ndarray]:
    """Return the ways to say which placements are safest. Where a held limit binds, no one way will do."""
    logs = log_risks(risks)
    own_risk = logs[:, 0]
    held_excess = goal.held_excess(risks)
    if not held_excess.any():
        return [own_risk]
    return [own_risk, own_risk + _HELD_PENALTY * held_excess, logs.sum(axis=1)]
