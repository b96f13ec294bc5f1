"""Where the gates go: the cheapest placement that meets a target, or the safest within a budget."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions import options
from chainrisk_bayes.analysis.decisions.carrying import carried
from chainrisk_bayes.analysis.decisions.judging import approximation_notes, exact_top, judged, target_of, why_undecided
from chainrisk_bayes.analysis.decisions.search import Goal, Search, efficient, spread
from chainrisk_bayes.analysis.decisions.steps import downstream, ranked_steps
from chainrisk_bayes.analysis.decisions.switchboard import Switchboard
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.files import PathLike
from chainrisk_bayes.model.description import STOPS
from chainrisk_bayes.model.edit_gates import Gate, read_gates, with_gates
from chainrisk_bayes.model.files import read_document
from chainrisk_bayes.model.names import known, names_in
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.contributions import BY_DESIGN
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.losses import expected_loss
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import chance_met
from chainrisk_bayes.wording import belief, counted, percent

METHODS = ("auto", "exhaustive", "beam")
MOST_EXHAUSTED = 16
_MOST_STEPS = 4e10  # Operations times draws and placements: some ten seconds.
_STEPS_SHOWN = 10


@dataclass(frozen=True)
class Wanted:
    """What the user asked of a placement, as it was given."""

    top: str
    target: float | str | None
    probability: float
    budget: float | None
    hold: Any
    method: str


def _limits(study: Study, wanted: Wanted) -> dict[str, float | None]:
    """Return the limit of the top event, and then of each that is held."""
    limits = {wanted.top: target_of(study, wanted.top, wanted.target)}
    if limits[wanted.top] is None and wanted.budget is None:
        raise ChainRiskError(f"{wanted.top} has no target. Give `target`, or a `budget` to do the best within.")
    held = wanted.hold if isinstance(wanted.hold, Mapping) else dict.fromkeys(map(str, names_in(wanted.hold)))
    for name, limit in held.items():
        if known(name, study.model.top_events, "top event") == wanted.top:
            raise ChainRiskError(f"{name} is the top event that the gates are for. `hold` takes another one.")
        limits[name] = study.model.top_events[name].target if limit is None else options.chance_or_tier(limit, name)
        if limits[name] is None:
            raise ChainRiskError(f"{name} has no target to hold it under. Give its limit, as in {{{name!r}: 0.1}}.")
    return {exact_top(study, name, "gate placement"): limit for name, limit in limits.items()}


def _searched(
    study: Study, gates: Sequence[Gate], wanted: Wanted, limits: Mapping[str, float | None]
) -> tuple[Search, bool]:
    if wanted.method not in METHODS:
        raise ChainRiskError(f"method is one of {listed(METHODS)}, not {wanted.method!r}.")
    if wanted.method == "exhaustive" and len(gates) > MOST_EXHAUSTED:
        raise LimitError(f"An exhaustive search takes {MOST_EXHAUSTED} checks times places at most, not {len(gates)}.")
    probability = options.chance(wanted.probability, "probability")
    if probability == 0:
        raise ChainRiskError("probability has to be above 0.")
    budget = None if wanted.budget is None else options.number(wanted.budget, "budget", least=0)
    bounds = np.array([1.0 if limit is None else limit for limit in limits.values()])
    board = Switchboard(study, gates, list(limits))
    search = Search(board, Goal(np.array([gate.cost for gate in gates]), bounds, probability, budget))
    small = len(gates) <= 6 or (
        len(gates) <= MOST_EXHAUSTED and 2 ** len(gates) * board.steps * board.draws <= _MOST_STEPS
    )
    exhaustive = wanted.method == "exhaustive" or (wanted.method == "auto" and small)
    search.exhaust() if exhaustive else search.explore()
    return search, exhaustive


def place_gates(study: Study, checks: Mapping[str, object] | PathLike, wanted: Wanted) -> Answer:
    """`data["model"]` is the pipeline with the gates in place, or None if no placement does what is wanted."""
    top = exact_top(study, wanted.top, "gate placement")
    if isinstance(checks, str | os.PathLike):
        gates = read_gates(study.model, read_document(checks), str(checks))
    else:
        gates = read_gates(study.model, checks)
    limits = _limits(study, wanted)
    search, exhaustive = _searched(study, gates, wanted, limits)
    goal, best = search.goal, search.best()
    chosen = [gate for gate, on in zip(gates, best, strict=True) if on]
    placed, remarks = carried(study, read_model(with_gates(study.model, chosen)))
    excess = goal.excess(search.exact.risks_of(best[None]))[0]
    found = not excess[goal.budget is not None :].any()
    cost, effects = float(goal.cost(best)), _effects(study, placed, limits)
    bound, why = (None, "") if found else _bound(search, placed, limits, chosen)

    after = effects.loc[top]
    if found:
        advice = _advice(chosen, cost, effects, top, goal, exhaustive) + _stops_added(study, placed)
    else:
        verb = "No placement" if exhaustive else "No placement that the search found"
        aim = (
            f"holds {listed(list(limits)[1:])} under its limit"
            if excess[1:].any()
            else f"brings {top} to {percent(goal.limits[0])}"
        )
        advice = f"{verb} {aim} with probability {percent(goal.probability)}. {why}"
    doubts = [doubt for name in limits if (doubt := why_undecided(placed, name))]
    if doubts:
        advice = f"Do not rely on this placement. {doubts[0]} On the figures as they stand: {advice}"
    figures: dict[str, Any] = {
        "top": top,
        "target": limits[top],
        "probability": goal.probability,
        "budget": goal.budget,
        "found": found,
    }
    figures |= {"gates": [gate.name for gate in chosen], "cost": cost, "optimal": exhaustive, "bound": bound}
    figures |= {key: after[key] for key in ("mean", "low", "high", "probability_met", "verdict") if key in after}
    frontier = _frontier(search, gates, limits, best)
    figures["frontier"] = frontier[["cost", "gates"]].to_dict("records")
    details = {
        "Before and after": effects,
        "The frontier of cost against risk": _in_brief(frontier),
        "The riskiest steps, before any gate": ranked_steps(study.model, study.contributions(top)).head(_STEPS_SHOWN),
    }
    losses = [expected_loss(study.model, of.chances.outcomes, of.chances.tops) for of in (study, placed)]
    if losses[0] is not None and losses[1] is not None:
        rows = [interval(losses[0]), interval(losses[1])]
        details["Expected loss a run"] = pd.DataFrame(rows, pd.Index(["before", "after"], name="gates"))
    notes = [*approximation_notes(placed, top), *doubts, _method(search, exhaustive), *remarks]
    if timed := [name for name, event in study.model.top_events.items() if event.timed]:
        notes.append(
            f"{listed(timed)} and any loss on it are left out, as only simulation gives it. Analyse the new pipeline."
        )
    table = pd.DataFrame([(g.after, g.check, g.cost) for g in chosen], columns=["after", "check", "cost"])
    title = f"Gates for {top}" if found else f"The closest placement for {top}, which falls short"
    data = {"model": placed.model if found else None}
    return Answer("gates", title, table, advice, figures, details, methods(dict.fromkeys(notes)), data)


def _stops_added(before: Study, after: Study) -> str:
    """Say which stops the gates make likelier, since no top event need count them."""
    pairs = {stop: [float(of.chances.outcomes[stop].mean()) for of in (before, after)] for stop in STOPS}
    risen = [f"{stop} from {percent(was)} to {percent(now)}" for stop, (was, now) in pairs.items() if now > 1.05 * was]
    return f" It raises the outcome {listed(risen)}." if risen else ""


def _effects(before: Study, after: Study, limits: Mapping[str, float | None]) -> pd.DataFrame:
    """Return all top events of the placed pipeline, from a circuit of its own."""
    rows = {}
    for name in dict.fromkeys([*limits, *after.chances.tops]):
        target = limits.get(name, before.model.top_events[name].target)
        was = judged(before, name, before.chances.tops[name], target)
        rows[name] = {"before": was["mean"], **judged(after, name, after.chances.tops[name], target)}
        if target is not None:
            rows[name] |= {"target": target, "verdict_before": was["verdict"]}
    return pd.DataFrame.from_dict(rows, "index").rename_axis("top_event")


def _frontier(
    search: Search, gates: Sequence[Gate], limits: Mapping[str, float | None], best: np.ndarray
) -> pd.DataFrame:
    """Return placements that keep the other limits and that no cheaper one beats, with the chosen one among them."""
    goal, (placements, risks) = search.goal, search.exact.all()
    held = goal.excess(risks)[:, 1:].sum(axis=1) == 0
    points = placements[held][spread(efficient(goal.cost(placements[held]), risks[held, 0]))]
    same = np.isclose(goal.cost(points), goal.cost(best), rtol=1e-12, atol=0)
    (_, target), *others = limits.items()
    rows = []
    for placement in [*points[~same], best]:
        chances = search.board.of_one(placement)
        row: dict[str, Any] = {"cost": float(goal.cost(placement)), **interval(chances[0])}
        if target is not None:
            row["probability_met"] = chance_met(chances[0], target)
        row |= {f"{name} mean": float(draws.mean()) for (name, _), draws in zip(others, chances[1:], strict=True)}
        names = [gate.name for gate, on in zip(gates, placement, strict=True) if on]
        rows.append(row | {"chosen": placement is best, "gates": names})
    return pd.DataFrame(rows).sort_values("cost", ignore_index=True)


def _in_brief(frontier: pd.DataFrame) -> pd.DataFrame:
    """Word each placement's gates as a change from the row above."""
    placements: list[list[str]] = [[], *frontier["gates"]]
    changes = [
        listed([*(f"+ {n}" for n in after if n not in before), *(f"- {n}" for n in before if n not in after)], 3)
        for before, after in pairwise(placements)
    ]
    return frontier.assign(gates=frontier["gates"].map(len), change=changes)


def _bound(
    search: Search, closest: Study, limits: Mapping[str, float | None], chosen: Sequence[Gate]
) -> tuple[str, str]:
    """Name what keeps the closest placement from the target, and say what to do about it."""
    goal, (top, *held), (placements, risks) = search.goal, limits, search.exact.all()
    excess = goal.excess(risks)
    allowed = np.ones(len(risks), bool) if goal.budget is None else goal.cost(placements) <= goal.budget
    if (excess[allowed, 1:].sum(axis=1) > 0).all():
        return "held", "Gates cannot bring that down far enough: loosen the limit, or mend its own causes first."
    if (excess[:, 0] == 0).any():
        return "held", (
            f"The limit on {listed(held)} bounds it: the placements that reach the target break that limit. Loosen "
            "it, or use checks that recover more and raise fewer false alarms."
        )
    draws, target = closest.chances.tops[top], float(goal.limits[0])
    reached = f"The closest, with {counted(len(chosen), 'gate')}, leaves {percent(draws.mean())}."
    parts, model = closest.contributions(top).parts, closest.model
    total = np.sum(list(parts.values()), axis=0)

    def too_high(chances: np.ndarray) -> bool:
        return chance_met(chances, target) < goal.probability

    if parts[BY_DESIGN].mean() > target:
        return (
            BY_DESIGN,
            f"{reached} {percent(parts[BY_DESIGN].mean())} is by design, with nothing going wrong: no gate helps.",
        )
    shock = max(model.shocks, key=lambda name: parts[name].mean(), default=None)
    if (
        shock
        and parts[shock].mean() >= 0.5 * total.mean()
        and (too_high(parts[shock]) or not too_high(total - parts[shock]))
    ):
        blinded = all(gate.name in model.shocks[shock].affects for gate in chosen)
        passes = "passes every gate" if blinded else "gets past the gates"
        return shock, (
            f"{reached} The shock {shock} {passes}, and alone adds {percent(parts[shock].mean())}. Cut its coupling, "
            "or add a check that it cannot blind, after the last step that it hits."
        )
    if not chosen:
        return "checks", (
            f"None of these checks lowers it from {percent(draws.mean())}. A check helps only before what {top} looks "
            "at, and if stopped work counts too, only with `recover` or `attempts`."
        )
    if draws.mean() <= target:
        return (
            "uncertainty",
            f"{reached} That is under the target, but too uncertain: measure the rates before adding gates.",
        )
    largest = sorted((name for name in parts if parts[name].mean() > 0), key=lambda name: -parts[name].mean())[:3]
    step = largest[0].rpartition(".")[0] if largest else ""
    gated = sum(1 << i for i, name in enumerate(model.nodes) if name in {gate.name for gate in chosen})
    if step in model.nodes and not downstream(model)[step] & gated and too_high(parts[largest[0]]):
        return largest[0], (
            f"{reached} {largest[0]} alone adds {percent(parts[largest[0]].mean())}, and no gate that helps comes "
            "after it. Improve that step, or offer a check there."
        )
    return "length", (
        f"{reached} The chain is too long for these checks: too much slips past them, most from {listed(largest)}. "
        "Remove or improve steps, or bring stronger checks."
    )


def _advice(chosen: Sequence[Gate], cost: float, effects: pd.DataFrame, top: str, goal: Goal, optimal: bool) -> str:
    row = effects.loc[top]
    if not chosen and goal.budget is None:
        sure = belief(row["probability_met"])
        return f"Add no gate: {top} is within {percent(row['target'])} with probability {sure} already."
    if not chosen:
        return f"Add no gate: none within the budget of {goal.budget:g} and the limits lowers {top}."
    best = "cheapest placement" if goal.budget is None else f"safest placement within a budget of {goal.budget:g}"
    words = (
        f"Add {listed((gate.name for gate in chosen), 4)}, at a cost of {cost:g}: the "
        f"{best}{'' if optimal else ' found'}. It takes {top} from {percent(row['before'])} to {percent(row['mean'])}"
    )
    if pd.notna(row.get("target")):
        words += f", within {percent(row['target'])} with probability {belief(row['probability_met'])}"
    if "verdict" in effects and len(
        lost := effects.index[effects["verdict_before"].eq("met") & effects["verdict"].ne("met")]
    ):
        return f"{words}. But {listed(lost)} then no longer meets its target: name it in `hold`."
    return f"{words}."


def _method(search: Search, exhaustive: bool) -> str:
    if exhaustive:
        return f"Optimal: all {len(search.exact):,} placements were judged on all draws."
    return (
        f"Not proven optimal: a greedy start and a beam search screened {search.screened:,} placements on a few "
        f"draws, and {len(search.exact):,} of them were judged on all. The figures shown are exact for their "
        "placements."
    )
