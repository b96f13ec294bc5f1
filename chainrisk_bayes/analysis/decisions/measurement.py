"""What to measure next: the chance that each campaign of labels or injected faults settles a verdict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.campaigns import Campaign, how_to_measure, try_campaigns, try_counting
from chainrisk_bayes.analysis.decisions.judging import (
    approximation_notices,
    in_words,
    independence_alarms,
    is_blurred,
    target_of,
    why_undecided,
)
from chainrisk_bayes.analysis.decisions.variance import main_effect
from chainrisk_bayes.analysis.decisions.what_if import SHUFFLES, WhatIf, parameter_named
from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.model import options
from chainrisk_bayes.model.checker import plain
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.model.variation import SPREAD
from chainrisk_bayes.notices import Notice, methods, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.independence import erring
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import within
from chainrisk_bayes.wording import joined, percent

TRIALS = (20, 50, 100, 200, 500, 1000, 2000, 5000)
_EVENTS_AT_TARGET = (1, 3, 10, 30, 100)  # What the further sizes for a rare event would show.
_FEW_EVENTS = 10
MOST_SIZES = 50
_MOST_TRIALS = 10**9
_WORTH_DOING = 0.05  # The chance of settling the verdict, for a plan to be advised.
_WORTH_SHOWING = 0.005
_WORTH_REPEATING = 0.2  # The spread's part of the top event's variance, for repeated tasks to be advised.

_PAIRS = "record several steps in each run's row, or repeat tasks under `case`"
_VOTES = "record each member's `flagged` in each run's row"
_METHOD = (
    "A verdict is settled when it is met or missed. Trials are taken as on separate tasks, labelled without error, "
    "and like the work that the stage really sees; an injected fault has to be as hard to catch as a natural one.",
    "The chances come from reweighting the draws, and are good to a few points. With several measures, each "
    "gets that many trials. A trial costs 1 unless `costs` says otherwise.",
)


@dataclass(frozen=True)
class _Plan:
    """A row of the table of plans."""

    measure: str
    trials: int
    cost: float
    probability_settled: float
    ends_met: float
    ends_missed: float
    how: str


def plan_measurement(
    study: Study,
    top: str,
    target: float | str | None,
    trials: int | Iterable[int],
    probability: float | str,
    costs: Mapping[str, object] | None,
) -> Answer:
    goal = _read_goal(study, top, target)
    sizes = _read_sizes(trials) or _usual_sizes(goal)
    wanted = options.chance(probability, "probability")
    prices = _read_prices(study.model, top, costs)
    now = study.judged(top)
    verdict = study.verdict(top, goal)
    campaigns: list[Campaign] = []
    untested = independence_alarms(study, top, goal)
    notices = [*untested, *approximation_notices(study, top)]
    with small_matrices():
        if verdict == "undecided" and now.counted:
            campaigns = try_counting(study, top, goal, sizes, prices)
        elif verdict == "undecided" and not untested:
            what_if = WhatIf(study, top, SHUFFLES)
            campaigns = try_campaigns(what_if, goal, sizes, prices)
            notices = what_if.notices

    curves = _curves(campaigns)
    plans = _best_of_each(curves, wanted)
    names_of = {campaign.measure: campaign.names for campaign in campaigns}
    plans = plans.assign(how=[how_to_measure(study.model, top, names_of[measure]) for measure in plans.index])
    runners_up = plans.iloc[1:]
    useless = list(runners_up.index[runners_up["probability_settled"] < _WORTH_SHOWING])
    plans = plans.drop(useless)

    best = None
    details = {}
    if plans.empty:
        conclusion = _without_plan(study, top, goal, untested)
    else:
        best = plans.reset_index().iloc[0].to_dict()
        doubt = joined(_basis_in_words(study, top, goal), _pairs_in_words(study, top, goal))
        conclusion = replace(_of_plan(top, _Plan(**best), wanted, curves), doubt=doubt, heeds_alarms=bool(now.counted))
        details["The chance of settling it, by the number of trials"] = _by_trials(curves, plans.index)
        is_cut_short = len(campaigns) < len(names_of) * len(sizes)
        notices += [*methods(_METHOD), *_omissions(study, top, useless, is_cut_short)]
    figures = {
        "top": top,
        "target": goal,
        **{figure: now.figures[figure] for figure in ("mean", "low", "high")},
        "probability_met": study.chance_of_meeting(top, goal),
        "verdict": verdict,
        "basis": now.basis,
        "plan": best,
    }
    return Answer(
        kind="measurement",
        title=f"What to measure next for {top}",
        table=plans,
        conclusion=conclusion,
        figures=figures,
        details=details,
        notices=tuple(notices),
        data={"curves": curves, "wanted": wanted},
    )


def _read_goal(study: Study, top: str, target: float | str | None) -> float:
    """Return the target, if there is a verdict on it that a measurement could settle."""
    study.require_exact(top, "a measurement plan")
    goal = target_of(study, top, target)
    if goal is None:
        raise ChainRiskError(f"{top} has no target, so there is no verdict to settle. Give `target`.")
    has_no_figure = study.chance_of_meeting(top, goal) is None and study.verdict(top, goal) == "undecided"
    if has_no_figure and not (study.rests_on_independence(top, goal) or is_blurred(study, top, goal)):
        why = why_undecided(study, top, goal)
        raise ChainRiskError(joined("No measurement can settle the verdict yet.", why.doubt if why else ""))
    return goal


def _basis_in_words(study: Study, top: str, goal: float) -> str:
    if study.judged(top).counted:
        return "The model is in doubt, so the verdict is the ledger's own count, which only whole runs add to."
    if is_blurred(study, top, goal):
        return (
            f"{top} is undecided through the error of the sum over scenarios, which no trial removes. Merge shocks "
            "or latents that act alike."
        )
    return ""


def _pairs_in_words(study: Study, top: str, goal: float) -> str:
    """Say if the verdict rests on how errors go together, which no count on one step shows."""
    if study.alarms_on(top):
        return ""
    draws = study.chance(top).draws
    behind = (study.parameters[name] for name in study.rests_on(top))
    spreads = [parameter.name for parameter in behind if parameter.role == "variation" and parameter.uncertain]
    explained = {name: main_effect(study.table[study.model.index[name]], draws) for name in spreads}
    weightiest = max(spreads, key=explained.__getitem__, default=None)
    if weightiest and explained[weightiest] > _WORTH_REPEATING * draws.var():
        share = explained[weightiest] / draws.var()
        remedy = _PAIRS if weightiest == SPREAD else _VOTES
        return f"{in_words(study, weightiest)} holds {share:.0%} of the variance. To narrow it, {remedy}."
    if not study.untested or study.is_waived("independence_untested", top):
        return ""
    if within(draws.mean(), goal) and not within(study.at_usual_spread.chance(top).draws.mean(), goal):
        errors = listed(erring(study.model, study.untested), 6)
        remedies = dict.fromkeys(_VOTES if name in study.model.panels else _PAIRS for name in study.untested)
        return f"To be met, it also needs the errors of {errors} to be shown independent: {'; '.join(remedies)}."
    return ""


def _usual_sizes(goal: float) -> list[int]:
    """Go on to larger campaigns where the usual ones would hardly show an event as rare as the target."""
    if not 0 < goal * TRIALS[-1] < _FEW_EVENTS:
        return list(TRIALS)
    larger = [float(f"{events / goal:.1g}") for events in _EVENTS_AT_TARGET]
    return [*TRIALS, *(int(size) for size in larger if TRIALS[-1] < size <= _MOST_TRIALS)]


def _read_sizes(trials: int | Iterable[int]) -> list[int]:
    sizes = {whole_number("trials", size, most=_MOST_TRIALS) for size in names_in(plain(trials))}
    if len(sizes) > MOST_SIZES:
        raise LimitError(f"A plan may try {MOST_SIZES} sizes of campaign, not {len(sizes):,}.")
    return sorted(sizes)


def _read_prices(model: Model, top: str, costs: Mapping[str, object] | None) -> dict[str, float]:
    if costs is None:
        return {}
    if not isinstance(costs, Mapping):
        raise ChainRiskError(f"costs maps a parameter's name to the cost of one trial, and cannot be {costs!r}.")
    prices = {}
    for written_name, cost in costs.items():
        name = top if written_name == top else parameter_named(model, written_name)
        if name != top and model.parameters[name].role == "variation":
            raise ChainRiskError(f"costs: {name} is no chance, so it has no trials of its own. Leave it out.")
        prices[name] = options.number(cost, written_name, above=0)
    return prices


def _curves(campaigns: Sequence[Campaign]) -> pd.DataFrame:
    rows = [
        (campaign.measure, campaign.trials, campaign.cost, campaign.outlook.met, campaign.outlook.missed)
        for campaign in campaigns
    ]
    curves = pd.DataFrame(rows, columns=["measure", "trials", "cost", "ends_met", "ends_missed"]).round(12)
    settled = (curves["ends_met"] + curves["ends_missed"]).clip(upper=1)
    curves.insert(3, "probability_settled", settled)
    return curves


def _best_of_each(curves: pd.DataFrame, wanted: float) -> pd.DataFrame:
    """Return each measure's smallest campaign with the wanted chance, or else its likeliest. The best come first."""
    shortfall = (wanted - curves["probability_settled"].astype(float)).clip(lower=0)
    points_short = np.ceil(shortfall * 100)
    ordered = curves.assign(points_short=points_short).sort_values(["points_short", "cost"], kind="stable")
    return ordered.drop_duplicates("measure").drop(columns="points_short").set_index("measure")


def _by_trials(curves: pd.DataFrame, measures: pd.Index) -> pd.DataFrame:
    wide = curves.pivot(index="measure", columns="trials", values="probability_settled")
    return wide.reindex(measures).round(2).rename(columns=str)


def _omissions(study: Study, top: str, useless: Sequence[str], is_cut_short: bool) -> list[Notice]:
    notices = []
    if useless:
        notices.append(notice("method", f"Measuring only one of {listed(useless, 6)} would hardly ever settle it."))
    if is_cut_short:
        text = "Campaigns that would leave too few draws in play are left out. More draws bring them in."
        notices.append(notice("left_out", text))
    fixed = [name for name in study.rests_on(top) if not study.parameters[name].uncertain]
    assumed = [name for name in fixed if study.source(name) == "assumed"]
    if assumed:
        text = f"{listed(assumed, 6)}: assumed and fixed, so no ledger moves them. Give them priors to plan for them."
        notices.append(notice("left_out", text, assumed))
    return notices


def _without_plan(study: Study, top: str, goal: float, untested: Sequence[Notice]) -> Conclusion:
    verdict = study.verdict(top, goal)
    basis = _basis_in_words(study, top, goal)
    if verdict != "undecided":
        is_counted = bool(study.judged(top).counted)
        return Conclusion(
            f"Nothing needs measuring: the target of {percent(goal)} for {top} is {verdict} already.",
            doubt=basis,
            step="" if is_counted else "For the guesses that this rests on, see sensitivity().",
            heeds_alarms=is_counted,
        )
    if untested:
        answer = f"No count on single steps can settle {top}."
        return Conclusion(answer, doubt=joined(basis, untested[0].text), heeds_alarms=True)
    if is_blurred(study, top, goal):
        return Conclusion(f"No campaign can settle {top}.", doubt=basis)
    step = "Analyse again with more draws, or try fewer trials."
    return Conclusion("Too few draws are left in play to plan on.", doubt=basis, step=step)


def _of_plan(top: str, plan: _Plan, wanted: float, curves: pd.DataFrame) -> Conclusion:
    if plan.probability_settled < _WORTH_DOING:
        return Conclusion(
            f"None of these campaigns is likely to settle {top}.",
            f"The best does so with probability {plan.probability_settled:.0%}.",
            step="Try more trials, or change the design to gain a margin.",
        )
    figure = (
        f"That settles {top} with probability {plan.probability_settled:.0%} ({plan.ends_met:.0%} met, "
        f"{plan.ends_missed:.0%} missed)."
    )
    if plan.probability_settled < wanted:
        short = f"No campaign tried reaches {wanted:.0%}; a design with more margin would need fewer trials."
        figure = joined(figure, short, _bargain_in_words(plan, curves))
    each = " each" if ";" in plan.how else ""
    answer = f"Measure {plan.measure} next, with {plan.trials:,} trials{each}."
    return Conclusion(answer, figure, step=f"To do so, {plan.how}.")


def _bargain_in_words(plan: _Plan, curves: pd.DataFrame) -> str:
    is_nearly_as_likely = curves["probability_settled"] >= 0.8 * plan.probability_settled
    is_far_cheaper = curves["cost"] <= plan.cost / 3
    bargains = curves[is_nearly_as_likely & is_far_cheaper]
    if bargains.empty:
        return ""
    cheapest = bargains.loc[bargains["cost"].idxmin()]
    settled = cheapest["probability_settled"]
    return f"For far less, {cheapest['trials']:,} trials of {cheapest['measure']} give {settled:.0%}."
