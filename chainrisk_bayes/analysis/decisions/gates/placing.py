"""Searches for a placement, builds the pipeline with it, and judges that pipeline as any other study is judged."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.carrying import carried
from chainrisk_bayes.analysis.decisions.gates.circuit import PlacementCircuit
from chainrisk_bayes.analysis.decisions.gates.obstacles import find_obstacle
from chainrisk_bayes.analysis.decisions.gates.request import Request, Wanted, read_request
from chainrisk_bayes.analysis.decisions.gates.search import Search
from chainrisk_bayes.analysis.decisions.judging import approximation_notices, as_it_stands, why_undecided
from chainrisk_bayes.analysis.decisions.steps import ranked_steps
from chainrisk_bayes.errors import listed
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.model.edit_gates import with_gates
from chainrisk_bayes.model.kinds import STOPS
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.notices import Notice, gravest_first, notice, texts
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.losses import expected_loss
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import chance_met
from chainrisk_bayes.wording import belief, percent

_STEPS_SHOWN = 10
_NOTEWORTHY_RISE = 1.05
_HEADLINE_COLUMNS = ("mean", "low", "high", "probability_met", "verdict")


def place_gates(study: Study, checks: Mapping[str, object] | PathLike, wanted: Wanted) -> Answer:
    """`data["model"]` is the pipeline with the gates in place, or None if no placement does what is wanted."""
    request = read_request(study, checks, wanted)
    top = request.top
    goal = request.goal
    search = Search(PlacementCircuit(study, request.gates, list(request.limits)), goal, request.method)
    best = search.best()
    chosen = request.gates_in(best)
    (risks,) = search.judged.risks_of(best[None])
    is_reached = goal.is_reached(risks)

    placed, caveats = carried(study, read_model(with_gates(study.model, chosen)))
    effects = _effects(study, placed, request)
    if is_reached:
        obstacle = None
        title = f"Gates for {top}"
        advice = _placement_in_words(request, search, best, effects) + _added_stops_in_words(study, placed)
    else:
        obstacle = find_obstacle(request, search, placed, chosen)
        title = f"The closest placement for {top}, which falls short"
        advice = f"{_shortfall_in_words(request, search, risks)} {obstacle.advice}"

    frontier = _frontier(request, search, best)
    after = effects.loc[top]
    figures = {
        "top": top,
        "target": request.target,
        "probability": goal.probability,
        "budget": goal.budget,
        "found": is_reached,
        "gates": [gate.name for gate in chosen],
        "cost": float(goal.cost(best)),
        "optimal": search.is_exhaustive,
        "bound": obstacle.name if obstacle else None,
        **{column: after[column] for column in _HEADLINE_COLUMNS if column in after},
        "frontier": frontier[["cost", "gates"]].to_dict("records"),
    }
    details = {
        "Before and after": effects,
        "The frontier of cost against risk": _in_brief(frontier),
        "The riskiest steps, before any gate": ranked_steps(study.model, study.contributions(top)).head(_STEPS_SHOWN),
        **_loss_details(study, placed),
    }
    return Answer(
        kind="gates",
        title=title,
        table=pd.DataFrame([(g.after, g.check, g.cost) for g in chosen], columns=["after", "check", "cost"]),
        advice=_under_doubt(advice, placed, request),
        figures=figures,
        details=details,
        notices=_notices(study, placed, request, [_search_notice(search), *caveats]),
        data={"model": placed.model if is_reached else None},
    )


# Tables


def _effects(before: Study, after: Study, request: Request) -> pd.DataFrame:
    """Return all top events of the placed pipeline, from a circuit of its own."""
    rows = {}
    for top in dict.fromkeys([*request.limits, *after.chances.tops]):
        target = request.limits.get(top, before.model.top_events[top].target)
        without_gates = as_it_stands(before, top, target)
        gated = as_it_stands(after, top, target)
        rows[top] = {"before": without_gates.mean, **gated.row()}
        if target is not None:
            rows[top] |= {"target": target, "verdict_before": without_gates.verdict}
    return pd.DataFrame.from_dict(rows, "index").rename_axis("top_event")


def _frontier(request: Request, search: Search, best: np.ndarray) -> pd.DataFrame:
    """Return placements that keep the held limits and that no cheaper one beats, with the chosen one among them."""
    goal = request.goal
    placements = goal.frontier(*search.judged.all())
    costs_as_best = np.isclose(goal.cost(placements), goal.cost(best), rtol=1e-12, atol=0)
    rows = []
    for placement in [*placements[~costs_as_best], best]:
        draws, *held_draws = search.circuit.of_one(placement)
        row: dict[str, object] = {"cost": float(goal.cost(placement)), **interval(draws)}
        if request.target is not None:
            row["probability_met"] = chance_met(draws, request.target)
        for name, chances in zip(request.held, held_draws, strict=True):
            row[f"{name} mean"] = float(chances.mean())
        row["chosen"] = placement is best
        row["gates"] = [gate.name for gate in request.gates_in(placement)]
        rows.append(row)
    return pd.DataFrame(rows).sort_values("cost", ignore_index=True)


def _in_brief(frontier: pd.DataFrame) -> pd.DataFrame:
    """Word each placement's gates as a change from the row above."""
    placements: list[list[str]] = [[], *frontier["gates"]]
    changes = []
    for before, after in pairwise(placements):
        added = [f"+ {gate}" for gate in after if gate not in before]
        removed = [f"- {gate}" for gate in before if gate not in after]
        changes.append(listed(added + removed, 3))
    return frontier.assign(gates=frontier["gates"].map(len), change=changes)


def _loss_details(before: Study, after: Study) -> dict[str, pd.DataFrame]:
    rows = []
    for study in (before, after):
        loss = expected_loss(before.model, study.outcomes, study.chances.tops)
        if loss is None:
            return {}
        rows.append(interval(loss))
    return {"Expected loss a run": pd.DataFrame(rows, pd.Index(["before", "after"], name="gates"))}


# Notices


def _search_notice(search: Search) -> Notice:
    if search.is_exhaustive:
        return notice("method", f"Optimal: all {len(search.judged):,} placements were judged on all draws.")
    text = (
        f"Not proven optimal: a greedy start and a beam search screened {search.screened:,} placements on a few "
        f"draws, and {len(search.judged):,} of them were judged on all. The figures shown are exact for their "
        "placements."
    )
    return notice("not_proven_optimal", text)


def _notices(study: Study, placed: Study, request: Request, caveats: Sequence[Notice]) -> tuple[Notice, ...]:
    notices = [*approximation_notices(placed, request.top), *caveats, *study.contributions(request.top).notices]
    # The study's own alarms go with every answer. The gates can raise more, as by bringing the first uncertainty.
    known_alarms = texts(study.alarms)
    for top in request.limits:
        notices += [alarm for alarm in placed.alarms_on(top) if alarm.text not in known_alarms]
    timed = [name for name, event in study.model.top_events.items() if event.timed]
    if timed:
        text = (
            f"{listed(timed)} and any loss on it are left out, as only simulation gives it. Analyse the new pipeline."
        )
        notices.append(notice("left_out", text, timed))
    return gravest_first(notices)


# Advice


def _under_doubt(advice: str, placed: Study, request: Request) -> str:
    for top in request.limits:
        doubt = why_undecided(placed, top, None)
        if doubt:
            return f"Do not rely on this placement. {doubt} On the figures as they stand: {advice}"
    return advice


def _placement_in_words(request: Request, search: Search, best: np.ndarray, effects: pd.DataFrame) -> str:
    top = request.top
    budget = request.goal.budget
    row = effects.loc[top]
    names = [gate.name for gate in request.gates_in(best)]
    within_target = ""
    if request.target is not None:
        within_target = f"within {percent(request.target)} with probability {belief(row['probability_met'])}"
    if not names and budget is None:
        return f"Add no gate: {top} is {within_target} already."
    if not names:
        return f"Add no gate: none within the budget of {budget:g} and the limits lowers {top}."

    merit = "cheapest placement" if budget is None else f"safest placement within a budget of {budget:g}"
    if not search.is_exhaustive:
        merit += " found"
    advice = (
        f"Add {listed(names, 4)}, at a cost of {float(request.goal.cost(best)):g}: the {merit}. It takes {top} from "
        f"{percent(row['before'])} to {percent(row['mean'])}"
    )
    if within_target:
        advice += f", {within_target}"
    return f"{advice}.{_lost_targets_in_words(effects)}"


def _lost_targets_in_words(effects: pd.DataFrame) -> str:
    if "verdict" not in effects:
        return ""
    lost = effects.index[effects["verdict_before"].eq("met") & effects["verdict"].ne("met")]
    return f" But {listed(lost)} then no longer meets its target: name it in `hold`." if len(lost) else ""


def _added_stops_in_words(before: Study, after: Study) -> str:
    """Say which stops the gates make likelier, since no top event need count them."""
    rises = []
    for stop in STOPS:
        old = float(before.outcomes[stop].mean())
        new = float(after.outcomes[stop].mean())
        if new > _NOTEWORTHY_RISE * old:
            rises.append(f"{stop} from {percent(old)} to {percent(new)}")
    return f" It raises the outcome {listed(rises)}." if rises else ""


def _shortfall_in_words(request: Request, search: Search, risks: np.ndarray) -> str:
    goal = request.goal
    subject = "No placement" if search.is_exhaustive else "No placement that the search found"
    if goal.held_excess(risks) > 0:
        aim = f"holds {listed(request.held)} under its limit"
    else:
        aim = f"brings {request.top} to {percent(goal.limits[0])}"
    return f"{subject} {aim} with probability {percent(goal.probability)}."
