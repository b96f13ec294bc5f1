"""Searches placements of gates: all of them where they are few, and else those that a screen finds promising."""

import numpy as np

from chainrisk_bayes.analysis.decisions.gates.circuit import PlacementCircuit
from chainrisk_bayes.analysis.decisions.gates.goal import Goal, RiskCache, thinned
from chainrisk_bayes.analysis.decisions.gates.screening import Screen

MOST_EXHAUSTED = 16  # Gates.
_ALWAYS_EXHAUSTED = 6
_MOST_WORK = 4e10  # Operations times draws and placements: some ten seconds.
_SCREENING_ROUNDS = 4
_JUDGING_ROUNDS = 6
_SHORTLIST = 200
_JUDGED_AT_ONCE = 4
_SCREEN_ERRORS = (1.01, 1.0, 0.99, 0.97)  # Factors by which a screened risk may be off.


class Search:
    """A finished search. `judged` holds the placements that were judged on all draws. Only those are ever reported."""

    def __init__(self, circuit: PlacementCircuit, goal: Goal, method: str) -> None:
        self.circuit = circuit
        self.goal = goal
        self.judged = RiskCache(goal)
        self.screened = 0
        self.is_exhaustive = self._can_exhaust() if method == "auto" else method == "exhaustive"
        no_gate = np.zeros(goal.gates, bool)
        self._judge(np.array([no_gate, ~no_gate]))
        if self.is_exhaustive:
            self._judge(_all_placements(goal.gates))
        else:
            self._explore(no_gate)

    def best(self) -> np.ndarray:
        placements, risks = self.judged.all()
        return placements[self.goal.order(placements, risks)[0]]

    def _can_exhaust(self) -> bool:
        gates = self.goal.gates
        if gates <= _ALWAYS_EXHAUSTED:
            return True
        return gates <= MOST_EXHAUSTED and 2**gates * self.circuit.cost * self.circuit.draws <= _MOST_WORK

    def _judge(self, placements: np.ndarray) -> None:
        new = self.judged.missing(placements)
        if not len(new):
            return
        if self.circuit.draws == 1:  # The chance is then the risk, and all placements go through the circuit at once.
            only_draw = np.zeros(1, int)
            risks = np.hstack([self.circuit.of_many(new, top, only_draw) for top in range(len(self.goal.limits))])
        else:
            risks = np.array([self.goal.risks(chances) for chances in self.circuit.of_each(new)])
        self.judged.add(new, risks)

    def _explore(self, start: np.ndarray) -> None:
        """Screen around the best placement so far and judge the most promising, while that finds a better one."""
        screen = Screen(self.circuit, self.goal, start)
        beam = screen.greedy_path()
        self.screened += len(screen.cache)
        self._judge(thinned(beam))
        for round_number in range(_SCREENING_ROUNDS):
            anchor = self.best()
            screen = Screen(self.circuit, self.goal, anchor)
            beam = screen.beam_search(np.vstack([beam, anchor]))
            self.screened += len(screen.cache)
            self._judge_promising(*screen.cache.all())
            if round_number > 0 and (self.best() == anchor).all():
                break
        self._judge(self.goal.frontier(*screen.cache.all()))

    def _judge_promising(self, placements: np.ndarray, risks: np.ndarray) -> None:
        """Judge those that look best. Against a target, also those that would be if the screen were a little off."""
        goal = self.goal
        has_target = goal.budget is None
        factors = _SCREEN_ERRORS if has_target else (1.0,)
        orders = [goal.order(placements, risks * factor) for factor in factors]
        costs = goal.cost(placements)
        nearest_first = np.argsort(goal.excess(risks).sum(axis=1), kind="stable")
        for _ in range(_JUDGING_ROUNDS):
            best = self.best()
            for order in orders:
                self._judge_next(placements, order)
            if has_target:
                is_cheaper = costs[nearest_first] < goal.cost(best)
                self._judge_next(placements, nearest_first[is_cheaper])
            if (self.best() == best).all():
                return

    def _judge_next(self, placements: np.ndarray, order: np.ndarray) -> None:
        """Judge the first few in this order that have not been judged."""
        shortlist = placements[order[:_SHORTLIST]]
        self._judge(self.judged.missing(shortlist)[:_JUDGED_AT_ONCE])


def _all_placements(gates: int) -> np.ndarray:
    """Return the binary digits of each number under 2**gates, the lowest first."""
    numbers = np.arange(2**gates)[:, None]
    digits = (numbers >> np.arange(gates)) & 1
    return digits.astype(bool)
