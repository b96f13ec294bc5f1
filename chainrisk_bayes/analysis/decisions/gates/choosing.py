"""Builds the placements that the search ranks first, and takes the best whose own study keeps every limit.

The search knows nothing of deadlines and budgets, nor of the error of a sum at each placement.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from chainrisk_bayes.analysis.decisions.carrying import carried
from chainrisk_bayes.analysis.decisions.contrasts import Change
from chainrisk_bayes.analysis.decisions.gates.circuit import PlacementCircuit
from chainrisk_bayes.analysis.decisions.gates.request import Request
from chainrisk_bayes.analysis.decisions.gates.search import Search
from chainrisk_bayes.analysis.decisions.judging import independence_alarms
from chainrisk_bayes.model.edit_gates import Gate, with_gates
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.notices import Notice
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import CONFIDENCE, sides

_MOST_TRIED = 24
_MOST_NARROWINGS = 3
WITHOUT_FIT = (
    "The gates were placed on a fit, but the gated model holds only the priors. Its counts ledgers can be fitted "
    "again; runs from before the gates cannot. For the fit, use the placement's result, or save that as .nc."
)


@dataclass(frozen=True, eq=False)
class Trial:
    """A placement as a design of its own. `broken` names the top events whose limits it does not keep."""

    placement: np.ndarray
    gates: Sequence[Gate]
    study: Study
    caveats: Sequence[Notice]
    broken: Sequence[str]


@dataclass(frozen=True, eq=False)
class Choice:
    """`trial` does what is asked if `is_reached`, and else comes closest. The `refused` ranked before it."""

    request: Request
    search: Search
    trial: Trial
    is_reached: bool
    refused: Sequence[Trial]
    is_optimal: bool

    @property
    def cost(self) -> float:
        return float(self.request.goal.cost(self.trial.placement))

    @property
    def rank(self) -> tuple[float, float]:
        """The lower, the better."""
        mean = float(self.trial.study.chance(self.request.top).draws.mean())
        return (self.cost, mean) if self.request.goal.budget is None else (mean, self.cost)


def choose(study: Study, request: Request) -> Choice:
    """Where the best placement does its job only through untested independence, look for one that needs none."""
    choice = _narrowed(study, request)
    if not (choice.is_reached and untested_limits(request, choice.trial.study)):
        return choice
    sounder = _narrowed(study, replace(request, at_usual_spread=True))
    placed = sounder.trial.study
    is_met = placed.verdict(request.top, request.target) in ("met", None)
    if sounder.is_reached and is_met and not untested_limits(request, placed):
        return replace(sounder, is_optimal=False)
    return choice


def untested_limits(request: Request, placed: Study) -> list[Notice]:
    """Return an alarm for each limit that a design keeps only through independence that nothing has tested."""
    return [alarm for top, limit in request.limits.items() for alarm in independence_alarms(placed, top, limit)]


def _narrowed(study: Study, request: Request) -> Choice:
    """Where a timed limit refuses more placements than can be tried, search again without the check most to blame."""
    choices = [_choice(study, request)]
    for _ in range(_MOST_NARROWINGS):
        narrower = _without_worst_check(study, choices[-1])
        if narrower is None:
            break
        choices.append(_choice(study, narrower))
    reached = [choice for choice in choices if choice.is_reached]
    best = min(reached, key=lambda choice: choice.rank, default=choices[0])
    return replace(best, is_optimal=choices[0].is_optimal)


def gated(study: Study, gates: Sequence[Gate]) -> tuple[Study, list[Notice]]:
    """Return the design with these gates on the study's draws, and what to bear in mind about it."""
    if not gates:
        return study, []
    document = with_gates(study.model, gates)
    note = str(document.get("note") or "")
    if study.ledger_names and WITHOUT_FIT not in note:
        document["note"] = f"{note} {WITHOUT_FIT}".strip()
    return carried(study, read_model(document))


def _choice(study: Study, request: Request) -> Choice:
    goal = request.goal
    circuit = PlacementCircuit(study, request.gates, request.searched, at_usual_spread=request.at_usual_spread)
    search = Search(circuit, goal, request.method)
    placements, risks = search.judged.all()
    order = goal.order(placements, risks)
    reaching = order[goal.reaches(placements, risks)[order]]
    candidates = placements[reaching[:_MOST_TRIED]]
    if goal.budget is not None and len(reaching) > _MOST_TRIED:
        rest = reaching[_MOST_TRIED:]
        candidates = np.vstack([candidates, goal.frontier(placements[rest], risks[rest])[::-1]])

    refused: list[Trial] = []
    for placement in candidates:
        trial = _trial(study, request, placement)
        if not trial.broken:
            return Choice(request, search, trial, True, refused, search.is_exhaustive and len(refused) < _MOST_TRIED)
        refused.append(trial)
    closest = refused[0] if refused else _trial(study, request, search.best())
    return Choice(request, search, closest, False, refused, search.is_exhaustive and len(reaching) <= _MOST_TRIED)


def _trial(study: Study, request: Request, placement: np.ndarray) -> Trial:
    gates = request.gates_in(placement)
    placed, caveats = gated(study, gates)
    goal = request.goal
    limits = dict(request.held)
    if goal.budget is None:
        limits[request.top] = float(goal.limits[0])
    broken = [top for top, limit in limits.items() if _sureness(placed, top, limit) < goal.probability - 1e-9]
    broken += [top for top, target in request.kept.items() if not _keeps(study, placed, top, target)]
    if request.at_usual_spread:
        broken += [top for alarm in untested_limits(request, placed) for top in alarm.about]
    return Trial(placement, gates, placed, caveats, broken)


def _sureness(study: Study, top: str, limit: float) -> float:
    is_within, _ = sides(study.chance(top).draws, limit, study.accuracy(top))
    return float(is_within.mean())


def _keeps(before: Study, after: Study, top: str, target: float) -> bool:
    """Return whether the model is still sure of a target, or if it never was, whether the top event is no worse."""
    if _sureness(after, top, target) >= CONFIDENCE:
        return True
    return _sureness(before, top, target) < CONFIDENCE and Change.of_top(before, after, top).mean <= 0


def _without_worst_check(study: Study, choice: Choice) -> Request | None:
    if choice.is_optimal or not choice.refused:
        return None
    first = choice.refused[0]
    timed = [top for top in first.broken if study.model.top_events[top].timed]
    if not timed or not first.gates:
        return None

    def harm(check: str) -> float:
        alone, _ = gated(study, [gate for gate in first.gates if gate.check == check])
        return float(alone.chance(timed[0]).draws.mean())

    worst = max(dict.fromkeys(gate.check for gate in first.gates), key=harm)
    others = [gate for gate in choice.request.gates if gate.check != worst]
    return choice.request.among(others) if others else None
