"""Designs side by side on the same draws: what is gained, why, and what gets worse."""

from collections.abc import Mapping, Sequence

import pandas as pd

from chainrisk_bayes.analysis.decisions.comparable import differences_of_setting
from chainrisk_bayes.analysis.decisions.contrasts import Change, Comparison, MeasuredChange, Worsening
from chainrisk_bayes.analysis.decisions.judging import joint_approximation_notices, simulation_notices
from chainrisk_bayes.analysis.decisions.tiers import under_workload
from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.chances import contexts_of
from chainrisk_bayes.model.circumstances import Shock
from chainrisk_bayes.model.description import Node
from chainrisk_bayes.notices import Notice, gravest_first, labelled, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.independence import erring
from chainrisk_bayes.study.verdicts import CONFIDENCE
from chainrisk_bayes.wording import belief, joined, percent, points

_CAUSES_SHOWN = 8
_NEGLIGIBLE_CHANGE = 1e-6  # Of one cause, relative to the top event's chance.

type Row = Mapping[str, object]


def compare(comparison: Comparison, caveats: Sequence[Notice]) -> Answer:
    """Compare each design with the first."""
    designs = comparison.designs
    top = comparison.top
    details = {
        f"Which is best on {top}": _ranking(comparison),
        f"Causes of {top} that changed": _changed_causes(comparison),
        "What got worse elsewhere": _worsening_table(comparison),
        "Expected loss a run": _loss_table(comparison),
    }
    figures = {
        "top": top,
        "baseline": comparison.baseline_name,
        "best": comparison.leader,
        "probability_best": comparison.probability_best,
        "targets_not_met": {name: comparison.unmet(name) for name in designs},
        "held_back_by": {name: comparison.held_back_by(name) for name in comparison.alternatives},
    }
    target = comparison.baseline.model.top_events[top].target
    table = _main_table(comparison)
    return Answer(
        kind="compare",
        title="Designs compared",
        table=table,
        conclusion=_conclusion(comparison),
        figures=figures,
        details={title: detail for title, detail in details.items() if len(detail)},
        notices=_notices(comparison, caveats),
        data={"draws": comparison.draws, "target": target, "causes": comparison.causes, "designs": table},
    )


def _notices(comparison: Comparison, caveats: Sequence[Notice]) -> tuple[Notice, ...]:
    notices = joint_approximation_notices(comparison.designs, comparison.tops)
    for name, design in comparison.designs.items():
        for top in comparison.tops:
            notices += [labelled(name, found) for found in simulation_notices(design, top)]
        notices += [labelled(name, alarm) for alarm in comparison.independence_alarms(name)]
        if alike := comparison.taken_as_alike(name):
            text = f"Tasks are taken as alike for {listed(alike, 6)} here and not in another design, which flatters it."
            notices.append(labelled(name, notice("not_like_for_like", text, alike)))
    notices += caveats
    for name in comparison.alternatives:
        notices += differences_of_setting(comparison.baseline.model, name, comparison.designs[name].model)
    notices += _notices_on_causes(comparison)
    method = f"Changes are from {comparison.baseline_name}, draw by draw, so what is uncertain in both designs cancels."
    if comparison.counted:
        method = (
            "`change` is from `before` to `after`. `mean` is each result's own figure, over all its evidence. Causes, "
            "outcomes and losses are model against model."
        )
    elif comparison.shows_counts:
        method += " They, the ranking and the causes are model against model, also where a row's basis is the ledger."
    return gravest_first([*notices, notice("method", method)])


def _notices_on_causes(comparison: Comparison) -> list[Notice]:
    if not all(design.has_causes(comparison.top) for design in comparison.designs.values()):
        return []
    on_baseline = comparison.baseline.contributions(comparison.top).notices
    notices = list(on_baseline)
    for name in comparison.alternatives:
        on_own = comparison.designs[name].contributions(comparison.top).notices
        notices += [labelled(name, own) for own in on_own if own not in on_baseline]
    return notices


# Tables


def _by_design(rows: Mapping[str, Row]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(rows, "index").rename_axis("design")


def _by_pair(rows: Mapping[tuple[str, str], Row], levels: list[str]) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=levels))


def _change_columns(change: Change) -> dict[str, float]:
    return {**change.estimate, "probability_better": change.probability_better}


def _main_table(comparison: Comparison) -> pd.DataFrame:
    rows = {}
    for top in comparison.tops:
        for name in comparison.designs:
            row = comparison.judgement(name, top).row()
            if comparison.shows_counts and not comparison.counted:
                row["model_mean"] = float(comparison.designs[name].chance(top).draws.mean())
            if name != comparison.baseline_name:
                change = comparison.change(name, top)
                if comparison.counted:
                    row.update(before=change.mean_before, after=change.mean_after)
                row.update(_change_columns(change))
            rows[top, name] = row
    return _by_pair(rows, ["top_event", "design"]).drop(columns="probability_met", errors="ignore")


def _ranking(comparison: Comparison) -> pd.DataFrame:
    workload = comparison.baseline.model.workload
    rows = {}
    for name, probability in comparison.probability_best.items():
        rows[name] = {"probability_best": probability}
        if workload:
            rows[name].update(under_workload(comparison.draws[name], workload))
    return _by_design(rows)


def _changed_causes(comparison: Comparison) -> pd.DataFrame:
    before = comparison.causes[comparison.baseline_name]
    rows = {}
    for name in comparison.alternatives:
        after = comparison.causes[name]
        changes = {cause: after.get(cause, 0.0) - before.get(cause, 0.0) for cause in before | after}
        negligible = _NEGLIGIBLE_CHANGE * max(sum(before.values()), sum(after.values()))
        largest_first = sorted(changes.items(), key=lambda entry: -abs(entry[1]))
        for cause, change in largest_first[:_CAUSES_SHOWN]:
            if abs(change) > negligible:
                rows[name, cause] = {"before": before.get(cause, 0.0), "after": after.get(cause, 0.0), "change": change}
    return _by_pair(rows, ["design", "initiator"])


def _worsening_table(comparison: Comparison) -> pd.DataFrame:
    rows = {}
    for worsening in comparison.worsenings:
        change = worsening.change
        rows[worsening.design, worsening.event] = {
            "before": change.mean_before,
            "after": change.mean_after,
            **change.estimate,
            "probability_worse": change.probability_worse,
        }
    return _by_pair(rows, ["design", "event"])


def _loss_table(comparison: Comparison) -> pd.DataFrame:
    rows = {}
    for name, loss in comparison.losses.items():
        rows[name] = loss.figures()
        if name != comparison.baseline_name:
            rows[name].update(_change_columns(comparison.change_of_loss(name)))
    return _by_design(rows)


# Advice


def _conclusion(comparison: Comparison) -> Conclusion:
    sentences = ["Model against model:"] if comparison.shows_counts and not comparison.counted else []
    for name in comparison.alternatives:
        sentences.append(f"{_effect_in_words(comparison, name)}{_remaining_cause_in_words(comparison, name)}.")
        worsenings = [worsening for worsening in comparison.worsenings if worsening.design == name]
        worsenings = [worse for worse in worsenings if worse.loses_target or not worse.change.is_negligible]
        if worsenings:
            sentences.append(_worsening_in_words(worsenings, bool(comparison.counted)))
    figure = joined(*sentences)
    if doubt := _why_none(comparison):
        return Conclusion("Choose none on these figures.", figure, doubt, heeds_alarms=True)
    choice, unmet = _choice_in_words(comparison)
    return Conclusion(choice, figure, unmet)


def _effect_in_words(comparison: Comparison, name: str) -> str:
    top = comparison.top
    after = comparison.judgement(name, top)
    change = comparison.change(name, top)
    if change.mean == 0:
        return f"{name} leaves {top} at {percent(change.mean_before)}"
    verdict = f"target {after.verdict}" if after.verdict else ""
    if verdict and after.basis == "ledger":
        verdict += " by its ledger's own count"
    if change.is_negligible:
        effect = f"{name} changes {top} by next to nothing, and leaves it at {percent(change.mean_after)}"
        return f"{effect} ({verdict})" if verdict else effect
    verb = "lowers" if change.mean < 0 else "raises"
    odds = f"better with probability {belief(change.probability_better)}"
    if (change.mean < 0) != (change.probability_better > 0.5):
        odds = f"on average, though {odds}"
    return f"{name} {verb} {top} {_from_to(change)} ({'; '.join(filter(None, (odds, verdict)))})"


def _from_to(change: Change) -> str:
    before, after = percent(change.mean_before), percent(change.mean_after)
    if before == after:
        return f"by {points(abs(change.mean), signed=False)} from {before}"
    return f"from {before} to {after}"


def _remaining_cause_in_words(comparison: Comparison, name: str) -> str:
    cause = comparison.held_back_by(name)
    if cause is None:
        return ""
    causes = comparison.causes[name]
    total = sum(part for part in causes.values() if part > 0)
    change = comparison.change(name, comparison.top)
    whole = "that" if change.mean > 0 or change.is_negligible else "what is left"
    opening = f"; {min(causes[cause] / total, 1):.0%} of {whole} comes from"
    model = comparison.designs[name].model
    if cause not in model.shocks:
        return f"{opening} {cause}"
    added = [node for node in model.nodes.values() if node.name not in comparison.baseline.model.nodes]
    also_hit = [node.name for node in added if _is_hit(node, model.shocks[cause])]
    if also_hit:
        return f"{opening} the shock {cause}, which hits {listed(also_hit)} too"
    return f"{opening} the shock {cause}"


def _is_hit(node: Node, shock: Shock) -> bool:
    chances = [getattr(node, key) for key in node.traits.chance_keys]
    return node.name in shock.affects or any(shock.name in contexts_of(chance) for chance in chances)


def _worsening_in_words(worsenings: Sequence[Worsening], beside_counts: bool) -> str:
    """Word the gravest: one that loses a target, or else the largest in a top event, or else in an outcome."""
    gravest = max(worsenings, key=lambda worse: (worse.loses_target, worse.is_top_event, worse.change.mean))
    change = gravest.change
    lost = ", and its target is no longer met" if gravest.loses_target else ""
    subject = "By the models, it" if beside_counts and not isinstance(change, MeasuredChange) else "It"
    verb = "raises" if change.probability_worse >= CONFIDENCE else "may raise"
    return f"{subject} {verb} {gravest.event} {_from_to(change)}{lost}."


def _why_none(comparison: Comparison) -> str:
    top = comparison.top
    if any(design.doubts_on_fit(top) for design in comparison.designs.values()):
        return "The doubt about the fit has to be cleared first."
    leader = comparison.leader
    if alike := comparison.taken_as_alike(leader):
        return (
            f"{leader} leads, but takes tasks as alike for {listed(alike, 6)}, and "
            "another design does not. Compare its pipeline with the fitted result, and leave out its `task_variation`."
        )
    if comparison.rests_on_independence(leader):
        design = comparison.designs[leader]
        untested = listed(erring(design.model, design.untested), 6)
        return f"{leader} leads, but rests on the untested independence of {untested}."
    return ""


def _choice_in_words(comparison: Comparison) -> tuple[str, str]:
    """Return the choice, and the targets that the designs which it names do not meet."""
    choice = _best_in_words(comparison)
    named = list(comparison.front)
    if comparison.losses and not all(comparison.change_of_loss(name).is_negligible for name in comparison.alternatives):
        cheapest = min(comparison.losses, key=lambda name: comparison.change_of_loss(name).mean)
        subject = "it also" if [cheapest] == comparison.front else f"but {cheapest}"
        loss = comparison.losses[cheapest].draws.mean()
        choice += f"; {subject} has the lowest expected loss, {loss:.3g} a run"
        named.append(cheapest)
    return f"{choice}.", joined(*(_unmet_in_words(comparison, name) for name in dict.fromkeys(named)))


def _best_in_words(comparison: Comparison) -> str:
    top, leader, front = comparison.top, comparison.leader, comparison.front
    if len(front) == len(comparison.designs):
        return f"On {top} there is next to nothing to choose between the designs"
    probability = sum(comparison.probability_best[name] for name in front)
    if len(front) > 1:
        lead = f"which lead together with probability {belief(probability)}"
        return f"On {top} there is next to nothing to choose between {' and '.join(front)}, {lead}"
    if probability < max(comparison.probability_best.values()):
        lead = f"has the lowest mean, but is best with probability {belief(probability)}"
        return f"On {top} no design is clearly best: {leader} {lead}"
    if probability < CONFIDENCE:
        return f"On {top} no design is clearly best: {leader} leads, with probability {belief(probability)}"
    if lost := [worse.event for worse in comparison.worsenings if worse.design == leader and worse.loses_target]:
        return f"On {top} alone {leader} is best, at the price of {listed(lost)}"
    return f"On {top}, choose {leader}"


def _unmet_in_words(comparison: Comparison, name: str) -> str:
    unmet = [f"{top} ({verdict})" for top, verdict in comparison.unmet(name).items()]
    return f"{name} does not meet the target of {', '.join(unmet)}." if unmet else ""
