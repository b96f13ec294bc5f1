"""What to measure next: the chance that each campaign of labels or injected faults settles a verdict.

A campaign's possible counts come from the present draws, and the posterior after each count is those draws reweighted
by its likelihood. So nothing is fitted again, and parameters that are uncertain together stay so.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions import options
from chainrisk_bayes.analysis.decisions.judging import approximation_notes, exact_top, judged, target_of, why_undecided
from chainrisk_bayes.analysis.decisions.sensitivity import main_effect
from chainrisk_bayes.analysis.decisions.what_if import SHUFFLES, WhatIf, ends_first, parameter_named, pooled
from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.engine.jit import small_matrices
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.inference.priors import generator
from chainrisk_bayes.model.chances import Logit, parameters_of, parts
from chainrisk_bayes.model.checker import plain
from chainrisk_bayes.model.description import CHANCE_KEYS, Model
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import CONFIDENCE
from chainrisk_bayes.wording import percent

TRIALS = (20, 50, 100, 200, 500, 1000, 2000, 5000)
MOST_SIZES = 50
_BINS, _COUNTS, _CAMPAIGNS = 600, 400, 1000
_FEWEST_EFFECTIVE_DRAWS = 100
_CANDIDATES = 8
_WORTH_DOING = 0.05
# A fit of 4,000 draws knows a probability of 95% only so well, so a count that ends near it may fall either way.
_BLUR = 0.004

_ACTIONS = {
    "error": "label executions of {owner} for a defect of its own",
    "detect": "inject defects at {owner} and count those detected",
    "recover": "inject defects at {owner} and count the detected ones that are recovered",
    "false_alarm": "send correct work through {owner} and count the flags",
    "select": "give {owner} mixed candidates and count its right choices",
    "agree": "label votes of {owner} with a wrong majority for whether the answers coincide",
    "timeout": "count the timeouts among calls of {owner}",
    "applied": "inject timeouts at {owner} and count the calls that took effect",
    "readback": "inject timeouts at {owner} and count those after which it learns the truth",
    "compensate": "flag applied effects of {owner} and count those undone",
    "routes": "count the routes that {owner} takes",
    "probability": "label runs for whether {owner} was active",
    "fail": "force {owner} and count the executions that it hits",
}


@dataclass(frozen=True)
class Outlook:
    """The chances that a campaign ends with the target met, and with it missed."""

    met: float
    missed: float


def _action(model: Model, name: str) -> str:
    owners: list[Any] = [*model.nodes.values(), *model.shocks.values()]
    for owner in owners:
        for key in (*CHANCE_KEYS, "routes", "probability", "fail"):
            if any(parameter.name == name for parameter in parameters_of(getattr(owner, key, None))):
                shared = getattr(owner, "component", None)
                words = _ACTIONS[key].format(owner=shared if name.startswith(f"{shared}.") else owner.name)
                return f"{words}, at {name[name.index('[') :]}" if "[" in name and key != "routes" else words
    return f"label runs for {name}"


def _sums(weights: np.ndarray, met: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """`weights` has a row for each way a campaign can fall. Return their sum, that where met, and that of squares."""
    return np.array([weights.sum(axis=1), weights @ met, weights**2 @ squares], float)


def _ending(sums: np.ndarray, likely: np.ndarray) -> Outlook | None:
    """Return None if too few draws carry the posteriors."""
    from scipy.special import ndtr

    total, met, squares = sums
    if likely[total**2 < _FEWEST_EFFECTIVE_DRAWS * squares].sum() > 0.25:
        return None
    after = met / np.maximum(total, 1e-300)
    return Outlook(*(float(likely @ ndtr((side - CONFIDENCE) / _BLUR)) for side in (after, 1 - after)))


def _logs(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.log(np.maximum(chances, 1e-300)), np.log1p(-np.minimum(chances, 1 - 1e-16))


def single_outlook(values: np.ndarray, met: np.ndarray, trials: int) -> Outlook | None:
    """Sum over the counts of one binomial. Draws are pooled in bins, and counts thinned, both finest at their ends."""
    from scipy.special import gammaln

    sizes, (centres, share_met) = pooled(values, [values, met], _BINS)
    counts = np.arange(trials + 1) if trials <= _COUNTS else ends_first(trials, _COUNTS)
    yes, no = _logs(centres)
    ways = gammaln(trials + 1) - gammaln(counts + 1) - gammaln(trials - counts + 1)
    weights = np.exp(ways[:, None] + np.outer(counts, yes) + np.outer(trials - counts, no)) * sizes
    likely = weights.sum(axis=1) * np.gradient(counts)
    return _ending(_sums(weights, share_met, 1 / sizes), likely / likely.sum()) if likely.sum() else None


def joint_outlook(values: np.ndarray, met: np.ndarray, trials: int, random: np.random.Generator) -> Outlook | None:
    """Simulate campaigns that give each row of `values` this many trials."""
    # Truths spread evenly over the first parameter leave less noise than random ones.
    truths = values[0].argsort()[((np.arange(_CAMPAIGNS) + 0.5) * len(met) / _CAMPAIGNS).astype(int)]
    counts, terms, sums = random.binomial(trials, values[:, truths]).T, np.vstack(_logs(values)), []
    for some in np.array_split(counts, _CAMPAIGNS // 20):
        logs = np.hstack([some, trials - some]) @ terms
        weights = np.exp(np.maximum((logs - logs.max(axis=1, keepdims=True)).astype(np.float32), -30))
        sums.append(_sums(weights, met.astype(np.float32), np.ones(len(met), np.float32)))
    return _ending(np.hstack(sums), np.full(_CAMPAIGNS, 1 / _CAMPAIGNS))


def _measurable(study: Study, top: str) -> list[str]:
    """Return the parameters that a count bears on directly. One that a latent shifts is never seen on its own."""
    model = study.model
    forms = (part for form in model.forms() for part in parts(form) if isinstance(part, Logit))
    shifted = {parameter.name for form in forms for parameter in parameters_of(form)}
    return [name for name in study.rests_on(top) if model.parameters[name].uncertain and name not in shifted]


def _prices(model: Model, top: str, costs: Mapping[str, Any] | None) -> dict[str, float]:
    if costs is not None and not isinstance(costs, Mapping):
        raise ChainRiskError(f"costs maps a parameter's name to the cost of one trial, and cannot be {costs!r}.")
    return {
        name if name == top else parameter_named(model, name): options.number(cost, name, above=0)
        for name, cost in (costs or {}).items()
    }


def plan_measurement(
    study: Study, top: str, target: float | str | None, trials: Any, probability: float, costs: Mapping[str, Any] | None
) -> Answer:
    model, goal = study.model, target_of(study, exact_top(study, top, "a measurement plan"), target)
    if goal is None:
        raise ChainRiskError(f"{top} has no target, so there is no verdict to settle. Give `target`.")
    if doubt := why_undecided(study, top):
        raise ChainRiskError(f"No measurement can settle the verdict yet. {doubt}")
    sizes = sorted({whole_number("trials", n, most=10**9) for n in names_in(plain(trials))}) or list(TRIALS)
    if len(sizes) > MOST_SIZES:
        raise LimitError(f"A plan may try {MOST_SIZES} sizes of campaign, not {len(sizes):,}.")
    wanted, prices = options.chance(probability, "probability"), _prices(model, top, costs)
    now, what_if = judged(study, top, study.chances.tops[top], goal), WhatIf(study, top, SHUFFLES)
    with small_matrices():
        campaigns = _campaigns(what_if, goal, sizes, prices) if now["verdict"] == "undecided" else []
    rows = [
        (" + ".join(names), size, size * sum(prices.get(name, 1.0) for name in names), found.met, found.missed)
        for names, size, found in campaigns
    ]
    curves = pd.DataFrame(rows, columns=["measure", "trials", "cost", "ends_met", "ends_missed"]).round(12)
    curves.insert(3, "probability_settled", (curves["ends_met"] + curves["ends_missed"]).clip(upper=1))
    actions = {
        " + ".join(names): "; ".join(f"label whole runs for {top}" if n == top else _action(model, n) for n in names)
        for names in dict.fromkeys(names for names, _, _ in campaigns)
    }
    plans = _best_of_each(curves, wanted)
    plans = plans.assign(how=[actions[name] for name in plans.index])
    useless = plans.index[1:][plans["probability_settled"].iloc[1:] < 0.005]
    plans = plans.drop(useless)
    best = plans.reset_index().iloc[0].to_dict() if len(plans) else None
    figures = {"top": top, "target": goal, **now, "plan": best}
    fixed = [n for n in study.rests_on(top) if not model.parameters[n].uncertain and study.source(n) == "assumed"]
    method = _method(fixed, list(useless), len(curves) < len(actions) * len(sizes)) if best else []
    wide = curves.pivot(index="measure", columns="trials", values="probability_settled").reindex(plans.index)
    details = {"The chance of settling it, by the number of trials": wide.round(2).rename(columns=str)} if best else {}
    notes, data = (*approximation_notes(study, top), *what_if.notes, *method), {"curves": curves, "wanted": wanted}
    title = f"What to measure next for {top}"
    return Answer("measurement", title, plans, _advice(figures, wanted, curves), figures, details, methods(notes), data)


def _campaigns(
    what_if: WhatIf, goal: float, sizes: Sequence[int], prices: Mapping[str, float]
) -> list[tuple[tuple[str, ...], int, Outlook]]:
    """Try the parameters that tell most for their price, the best of them together, and whole runs."""
    study, top, table = what_if.study, what_if.top, what_if.reshuffled()
    chances = what_if.on(table)
    met = (chances <= goal * (1 + 1e-12)).astype(float)
    columns = {name: table[study.model.index[name]] for name in _measurable(study, top)}
    worth = {name: main_effect(values[:8000], met[:8000]) / prices.get(name, 1) for name, values in columns.items()}
    ranked = sorted(worth, key=lambda name: -worth[name])[:_CANDIDATES]
    # Counts on two shares of one whole are one multinomial, not two binomials.
    apart = [name for i, name in enumerate(ranked) if set(ranked[:i]).isdisjoint(what_if.siblings.get(name, ()))]
    measures = [*((name,) for name in (*ranked, top)), *(tuple(apart[:n]) for n in (2, 3) if len(apart) >= n)]
    columns[top], random, found = chances, generator(study.posterior.seed, "campaigns"), []
    for names in measures:
        values = np.array([columns[name] for name in names])
        for size in sizes:
            outlook = joint_outlook(values, met, size, random) if names[1:] else single_outlook(values[0], met, size)
            if outlook is None:
                break
            found.append((names, size, outlook))
    return found


def _best_of_each(curves: pd.DataFrame, wanted: float) -> pd.DataFrame:
    """Return each measure's smallest campaign with the wanted chance, or else its likeliest. The best come first."""
    shortfall = (wanted - curves["probability_settled"].astype(float)).clip(lower=0)
    ordered = curves.assign(short=np.ceil(shortfall * 100)).sort_values(["short", "cost"], kind="stable")
    return ordered.drop_duplicates("measure").drop(columns="short").set_index("measure")


def _method(fixed: Sequence[str], useless: Sequence[str], cut_short: bool) -> list[str]:
    notes = [
        "A verdict is settled when it is met or missed. Trials are taken as independent, labelled without error, and "
        "like the work that the stage really sees; an injected fault has to be as hard to catch as a natural one.",
        "The chances come from reweighting the draws, and are good to a few points. With several measures, each "
        "gets that many trials. A trial costs 1 unless `costs` says otherwise.",
    ]
    if useless:
        notes.append(f"Measuring only one of {listed(useless, 6)} would hardly ever settle it.")
    if cut_short:
        notes.append("Campaigns that would leave too few draws in play are left out. More draws bring them in.")
    if fixed:
        notes.append(
            f"{listed(fixed, 6)}: assumed and fixed, so no ledger moves them. Give them priors to plan for them."
        )
    return notes


def _advice(figures: Mapping[str, Any], wanted: float, curves: pd.DataFrame) -> str:
    top, plan = figures["top"], figures["plan"]
    if figures["verdict"] != "undecided":
        return (
            f"The target of {percent(figures['target'])} for {top} is {figures['verdict']} already, so no measurement "
            "is needed to settle it. See sensitivity for the guesses that this rests on."
        )
    if plan is None:
        return "Too few draws are left in play to plan on. Analyse again with more draws, or try fewer trials."
    chance = plan["probability_settled"]
    if chance < _WORTH_DOING:
        return (
            f"None of these campaigns is likely to settle {top}. Try more trials, or change the design to gain a "
            "margin."
        )
    short = (
        f" None of those tried reaches {wanted:.0%}; a design with more margin would need fewer."
        if chance < wanted
        else ""
    )
    nearly = curves[(curves["probability_settled"] >= 0.8 * chance) & (curves["cost"] <= plan["cost"] / 3)]
    if short and len(nearly):
        cheap = nearly.loc[nearly["cost"].idxmin()]
        short += (
            f" For far less, {cheap['trials']:,} trials of {cheap['measure']} give {cheap['probability_settled']:.0%}."
        )
    each = " each" if ";" in plan["how"] else ""
    return (
        f"Measure {plan['measure']} next, with {plan['trials']:,} trials{each}: {plan['how']}. That settles {top} with "
        f"probability {chance:.0%} ({plan['ends_met']:.0%} met, {plan['ends_missed']:.0%} missed).{short}"
    )
