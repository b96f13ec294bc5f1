"""Names what keeps the closest placement from what was asked, and says what to do about it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.analysis.decisions.gates.choosing import Choice
from chainrisk_bayes.analysis.decisions.gates.request import Request
from chainrisk_bayes.analysis.decisions.gates.search import Search
from chainrisk_bayes.analysis.decisions.judging import exceeds
from chainrisk_bayes.analysis.decisions.steps import count_downstream
from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.edit_gates import Gate
from chainrisk_bayes.study.contributions import BY_DESIGN
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import chance_met
from chainrisk_bayes.wording import counted, percent

_DOMINANT = 0.5  # The part of the top event that a shock needs, to be named.
_CAUSES_NAMED = 3


class Obstacle(NamedTuple):
    """`name` is a cause of the top event, or one of the other words that `Result.place_gates` lists for `bound`."""

    name: str
    advice: str


def find_obstacle(choice: Choice) -> Obstacle:
    """Return the first explanation that fits, from the most specific."""
    limit = _refusal(choice) or _held_limit(choice.request, choice.search)
    if limit:
        return limit
    residual = _ResidualRisk(choice.request, choice.trial.study, choice.trial.gates)
    return (
        residual.by_design()
        or residual.shock()
        or residual.useless_checks()
        or residual.uncertainty()
        or residual.ungated_step()
        or residual.length()
    )


def _refusal(choice: Choice) -> Obstacle | None:
    """Explain placements that the search took to be good enough, and their own studies did not."""
    if not choice.refused:
        return None
    others = [top for top in choice.trial.broken if top != choice.request.top]
    if others:
        return _in_the_way(others)
    return Obstacle("uncertainty", "The closest is under the target by less than the error of computation.")


def _in_the_way(tops: Sequence[str]) -> Obstacle:
    advice = (
        f"The limit on {listed(tops)} bounds it: the placements that would do break that limit. Loosen it with `hold`, "
        "or use checks that are quicker, recover more or raise fewer false alarms."
    )
    return Obstacle("held", advice)


def _held_limit(request: Request, search: Search) -> Obstacle | None:
    goal = request.goal
    placements, risks = search.judged.all()
    breaks_limit = goal.held_excess(risks) > 0
    if goal.budget is not None:
        breaks_limit = breaks_limit[goal.cost(placements) <= goal.budget]
    if breaks_limit.all():
        advice = "Gates cannot bring that down far enough: loosen the limit, or fix its own causes first."
        return Obstacle("held", advice)
    on_target = risks[goal.target_excess(risks) == 0]
    if not len(on_target):
        return None
    excesses = goal.excess(on_target[goal.held_excess(on_target).argmin()])
    return _in_the_way([top for top, excess in zip(request.searched, excesses, strict=True) if excess])


class _ResidualRisk:
    """What is left of the top event under the closest placement. Each method tries one explanation of it."""

    def __init__(self, request: Request, closest: Study, chosen: Sequence[Gate]) -> None:
        self._top = request.top
        self._target = float(request.goal.limits[0])
        self._probability = request.goal.probability
        self._model = closest.model
        self._gates = [gate.name for gate in chosen]
        self._mean = closest.chance(request.top).draws.mean()
        self._parts = closest.contributions(request.top).parts
        self._means = {cause: part.mean() for cause, part in self._parts.items()}
        causes = [cause for cause, mean in self._means.items() if mean > 0]
        self._largest = sorted(causes, key=lambda cause: -self._means[cause])[:_CAUSES_NAMED]
        self._opening = f"The closest, with {counted(len(chosen), 'gate')}, leaves {percent(self._mean)}."

    def _is_too_high(self, draws: np.ndarray) -> bool:
        return chance_met(draws, self._target) < self._probability

    def by_design(self) -> Obstacle | None:
        mean = self._means[BY_DESIGN]
        if not exceeds(mean, self._target):
            return None
        advice = f"{self._opening} {percent(mean)} is by design, with nothing going wrong: no gate helps."
        return Obstacle(BY_DESIGN, advice)

    def shock(self) -> Obstacle | None:
        shock = max(self._model.shocks, key=lambda name: self._means[name], default=None)
        if shock is None:
            return None
        part = self._parts[shock]
        total = np.sum(list(self._parts.values()), axis=0)
        is_dominant = part.mean() >= _DOMINANT * total.mean()
        is_decisive = self._is_too_high(part) or not self._is_too_high(total - part)
        if not (is_dominant and is_decisive):
            return None
        blinds_all = all(gate in self._model.shocks[shock].affects for gate in self._gates)
        passes = "passes every gate" if blinds_all else "gets past the gates"
        advice = (
            f"{self._opening} The shock {shock} {passes}, and alone adds {percent(part.mean())}. Cut its coupling, "
            "or add a check that it cannot blind, after the last step that it hits."
        )
        return Obstacle(shock, advice)

    def useless_checks(self) -> Obstacle | None:
        if self._gates:
            return None
        advice = (
            f"None of these checks lowers it from {percent(self._mean)}. A check helps only before what {self._top} "
            "looks at, and if stopped work counts too, only with `recover` or `attempts`."
        )
        return Obstacle("checks", advice)

    def uncertainty(self) -> Obstacle | None:
        if exceeds(self._mean, self._target):
            return None
        advice = f"{self._opening} That is under the target, but too uncertain: measure the rates before adding gates."
        return Obstacle("uncertainty", advice)

    def ungated_step(self) -> Obstacle | None:
        if not self._largest:
            return None
        cause = self._largest[0]
        step, _, _ = cause.rpartition(".")
        if step not in self._model.nodes:
            return None
        gates_after = count_downstream(self._model, self._gates)[step]
        if gates_after or not self._is_too_high(self._parts[cause]):
            return None
        advice = (
            f"{self._opening} {cause} alone adds {percent(self._means[cause])}, and no gate that helps comes "
            "after it. Improve that step, or offer a check there."
        )
        return Obstacle(cause, advice)

    def length(self) -> Obstacle:
        advice = (
            f"{self._opening} The chain is too long for these checks: too much slips past them, most from "
            f"{listed(self._largest)}. Remove or improve steps, or bring stronger checks."
        )
        return Obstacle("length", advice)
