"""Searches for a placement, builds the pipeline with it, and judges that pipeline as any other study is judged."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.gates.choosing import WITHOUT_FIT, Choice, choose, gated, untested_limits
from chainrisk_bayes.analysis.decisions.gates.obstacles import find_obstacle
from chainrisk_bayes.analysis.decisions.gates.request import Request, Wanted, read_request
from chainrisk_bayes.analysis.decisions.judging import (
    approximation_notices,
    as_it_stands,
    simulation_notices,
    why_undecided,
)
from chainrisk_bayes.analysis.decisions.steps import ranked_steps
from chainrisk_bayes.errors import listed
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.model.description import Fact, TopEvent, facts_of
from chainrisk_bayes.model.kinds import STOPS
from chainrisk_bayes.notices import Notice, gravest_first, notice, texts
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.independence import USUAL_SPREAD
from chainrisk_bayes.study.losses import loss_per_run
from chainrisk_bayes.study.simulated import MARGIN, simulated_chances
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import chance_met
from chainrisk_bayes.wording import belief, joined, percent

_STEPS_SHOWN = 10
_NOTEWORTHY_RISE = 1.05
_HEADLINE_COLUMNS = ("mean", "low", "high", "probability_met", "verdict")


def place_gates(study: Study, checks: Mapping[str, object] | PathLike, wanted: Wanted) -> tuple[Answer, Study | None]:
    """Return the answer, and the study of the design with its gates if a placement does what is wanted."""
    choice = choose(study, read_request(study, checks, wanted))
    request = choice.request
    top = request.top
    goal = request.goal
    placed = choice.trial.study
    chosen = choice.trial.gates
    doubt = next(filter(None, (why_undecided(placed, name, limit) for name, limit in request.limits.items())), None)

    effects = _effects(study, placed, request)
    if choice.is_reached:
        bound = "alarm" if doubt else _short_of_met(request, placed)
        title = f"Gates for {top}"
        costs = joined(_unmet_in_words(effects), _rises_in_words(study, choice))
        conclusion = replace(_placement_in_words(choice, effects), doubt=costs)
    else:
        bound, remedy = find_obstacle(choice)
        title = f"The closest placement for {top}, which falls short"
        conclusion = Conclusion(_shortfall_in_words(choice), remedy)
    if doubt:
        conclusion = Conclusion(
            "Do not rely on this placement.",
            joined("On the figures as they stand:", conclusion.answer, conclusion.figure),
            joined(doubt.answer, doubt.doubt, doubt.figure, conclusion.doubt),
            heeds_alarms=True,
        )

    frontier = _frontier(study, choice)
    after = effects.loc[top]
    figures = {
        "top": top,
        "target": request.target,
        "probability": goal.probability,
        "budget": goal.budget,
        "found": bound is None,
        "gates": [gate.name for gate in chosen],
        "cost": choice.cost,
        "optimal": choice.is_optimal,
        "bound": bound,
        **{column: after[column] for column in _HEADLINE_COLUMNS if column in after},
        "frontier": frontier[["cost", "gates"]].to_dict("records"),
    }
    details = {
        "Before and after": effects,
        "The frontier of cost against risk": _in_brief(frontier),
        "The riskiest steps, before any gate": ranked_steps(study.model, study.contributions(top)).head(_STEPS_SHOWN),
        **_loss_details(study, placed),
    }
    answer = Answer(
        kind="gates",
        title=title,
        table=pd.DataFrame([(g.after, g.check, g.cost) for g in chosen], columns=["after", "check", "cost"]),
        conclusion=conclusion,
        figures=figures,
        details=details,
        notices=_notices(study, choice),
    )
    return answer, placed if choice.is_reached and not doubt else None


def _short_of_met(request: Request, placed: Study) -> str | None:
    """Name the option by which a placement does what is asked and yet leaves the target not met."""
    if placed.verdict(request.top, request.target) in ("met", None):
        return None
    return "probability" if request.goal.budget is None else "budget"


# Tables


def _effects(before: Study, after: Study, request: Request) -> pd.DataFrame:
    """Return all top events of the placed pipeline, from a circuit of its own."""
    rows = {}
    for top in dict.fromkeys([*request.limits, *after.top_names]):
        target = request.limits.get(top, before.model.top_events[top].target)
        without_gates = as_it_stands(before, top, target)
        with_them = as_it_stands(after, top, target)
        rows[top] = {"before": without_gates.mean, **with_them.row()}
        if without_gates.basis == "ledger":
            rows[top] |= {"basis_before": "ledger", "model_before": float(before.chance(top).draws.mean())}
        if target is not None:
            rows[top] |= {"target": target, "verdict_before": without_gates.verdict}
    return pd.DataFrame.from_dict(rows, "index").rename_axis("top_event")


def _frontier(study: Study, choice: Choice) -> pd.DataFrame:
    """Return placements that keep the held limits and that no cheaper one beats, with the chosen one among them."""
    request = choice.request
    goal = request.goal
    best = choice.trial.placement
    refused = {trial.placement.tobytes() for trial in choice.refused}
    placements, risks = choice.search.judged.all()
    allowed = np.array([placement.tobytes() not in refused for placement in placements])
    placements = goal.frontier(placements[allowed], risks[allowed])
    costs_as_best = np.isclose(goal.cost(placements), goal.cost(best), rtol=1e-12, atol=0)
    rows = []
    for placement in [*placements[~costs_as_best], best]:
        (draws, *held_draws), error = _chances_under(study, choice, placement)
        row: dict[str, object] = {"cost": float(goal.cost(placement)), **interval(draws), **error}
        if request.target is not None:
            row["probability_met"] = chance_met(draws, request.target)
        for name, chances in zip(request.searched[1:], held_draws, strict=True):
            row[f"{name} mean"] = float(chances.mean())
        row["chosen"] = placement is best
        row["gates"] = [gate.name for gate in request.gates_in(placement)]
        rows.append(row)
    return pd.DataFrame(rows).sort_values("cost", ignore_index=True)


def _chances_under(study: Study, choice: Choice, placement: np.ndarray) -> tuple[np.ndarray, Mapping[str, float]]:
    """Return the searched top events' draws, and the first one's error. The search's scenarios need not suit them."""
    if choice.search.circuit.is_exact:
        return choice.search.circuit.of_one(placement), {}
    request = choice.request
    placed, _ = gated(study, request.gates_in(placement))
    return np.array([placed.chance(top).draws for top in request.searched]), placed.chance(request.top).errors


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
        loss = loss_per_run(study)
        if loss is None:
            return {}
        rows.append(loss.figures())
    return {"Expected loss a run": pd.DataFrame(rows, pd.Index(["before", "after"], name="gates"))}


# Notices


def _search_notice(choice: Choice) -> Notice:
    search = choice.search
    if choice.is_optimal:
        return notice("method", f"Optimal: all {len(search.judged):,} placements were judged on all draws.")
    if choice.request.at_usual_spread:
        text = (
            "Not proven optimal: the best placement on the model's figures rests on independence that nothing has "
            f"tested. This is the best found that also holds if tasks differ by a spread of {USUAL_SPREAD:g}."
        )
    elif search.is_exhaustive:
        text = "Not proven optimal: too many placements broke a limit when they were built for all to be tried."
    else:
        text = (
            f"Not proven optimal: a greedy start and a beam search screened {search.screened:,} placements on a few "
            f"draws, and {len(search.judged):,} of them were judged on all. The figures shown are exact for their "
            "placements."
        )
    return notice("not_proven_optimal", text)


def _notices(study: Study, choice: Choice) -> tuple[Notice, ...]:
    request = choice.request
    placed = choice.trial.study
    notices = [_search_notice(choice), *choice.trial.caveats, *study.contributions(request.top).notices]
    for top in placed.top_names:
        notices += [*approximation_notices(placed, top), *simulation_notices(placed, top)]
    # The study's own alarms go with every answer. The gates can raise more, as by bringing the first uncertainty.
    alarms = [*placed.alarms, *untested_limits(request, placed)]
    notices += [alarm for alarm in alarms if alarm.text not in texts(study.alarms)]
    if study.ledger_names:
        notices.append(notice("fit_carried", WITHOUT_FIT))
    timed = [top for top in request.limits if top not in request.searched]
    if timed:
        text = f"The limit on {listed(timed)} was checked for the chosen placement, and not along the frontier."
        notices.append(notice("method", text, timed))
    return gravest_first(notices)


# Advice


def _placement_in_words(choice: Choice, effects: pd.DataFrame) -> Conclusion:
    request = choice.request
    top = request.top
    budget = request.goal.budget
    row = effects.loc[top]
    names = [gate.name for gate in choice.trial.gates]
    within_target = ""
    if request.target is not None:
        probability = chance_met(choice.trial.study.chance(top).draws, request.target)
        within_target = f"within {percent(request.target)} with probability {belief(probability)}"
    if not names and budget is None:
        return Conclusion(f"Add no gate: {top} is {within_target} already.")
    if not names:
        return Conclusion(f"Add no gate: none within the budget of {budget:g} and the limits lowers {top}.")

    merit = "cheapest placement" if budget is None else f"safest placement within a budget of {budget:g}"
    if not choice.is_optimal:
        merit += " found"
    if request.at_usual_spread:
        merit += " that does not rest on untested independence"
    before = row["model_before" if row.get("basis_before") == "ledger" else "before"]
    effect = f"That takes {top} from {percent(before)} to {percent(row['mean'])}"
    if within_target:
        effect += f", {within_target}"
    return Conclusion(f"Add {listed(names, 4)}.", f"{effect}. At a cost of {choice.cost:g}, it is the {merit}.")


def _unmet_in_words(effects: pd.DataFrame) -> str:
    if "verdict" not in effects:
        return ""
    unmet = [f"{top} ({verdict})" for top, verdict in effects["verdict"].dropna().items() if verdict != "met"]
    return f"The design does not meet the target of {', '.join(unmet)}." if unmet else ""


def _rises_in_words(before: Study, choice: Choice) -> str:
    """Say which stops and overruns the gates make likelier, since no target need count them."""
    after = choice.trial.study
    changes = [
        (f"the outcome {stop}", float(before.outcomes[stop].mean()), float(after.outcomes[stop].mean()))
        for stop in STOPS
    ]
    changes += _unwatched_overruns(before, after, choice.request)
    rises = [
        f"{name} from {percent(old)} to {percent(new)}" for name, old, new in changes if new > _NOTEWORTHY_RISE * old
    ]
    return f"It raises {listed(rises)}." if rises else ""


def _unwatched_overruns(before: Study, after: Study, request: Request) -> Iterator[tuple[str, float, float]]:
    """Yield the chances, before and after, of passing a deadline or budget that no limit is about."""
    model = before.model
    watched = {fact for top in request.limits for fact in facts_of(model.top_events[top].when)}
    stated = {Fact("late"): model.deadline, Fact("over_budget"): model.budgets}
    events = [TopEvent(fact.name, fact) for fact, limit in stated.items() if limit and fact not in watched]
    if not events or after is before:
        return
    old, new = (
        simulated_chances(study.model, events, study.table, study.latencies.draws, study.seed)
        for study in (before, after)
    )
    for name in old:
        means = float(old[name].draws.mean()), float(new[name].draws.mean())
        if means[1] - means[0] > MARGIN * (old[name].monte_carlo_error + new[name].monte_carlo_error):
            yield name, *means


def _shortfall_in_words(choice: Choice) -> str:
    request = choice.request
    goal = request.goal
    subject = "No placement" if choice.is_optimal else "No placement that the search found"
    others = [top for top in choice.trial.broken if top != request.top]
    if not others:
        aim = f"brings {request.top} to {percent(goal.limits[0])}"
    elif choice.refused and goal.budget is None:
        aim = f"brings {request.top} to {percent(goal.limits[0])} and holds {listed(others)}"
    else:
        aim = f"holds {listed(others)} under its limit"
    return f"{subject} {aim} with probability {percent(goal.probability)}."
