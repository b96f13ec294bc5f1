"""Designs side by side on the same draws: what is gained, why, and what gets worse."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.decisions.judging import approximation_notes, judged, why_undecided
from chainrisk_bayes.analysis.decisions.tiers import under_workload
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.model.chances import contexts_of, parts
from chainrisk_bayes.model.description import CHANCE_KEYS, OUTCOMES, Combination, Model, When
from chainrisk_bayes.notices import methods, texts
from chainrisk_bayes.study.answer import Answer
from chainrisk_bayes.study.contributions import BY_DESIGN
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.losses import expected_loss
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import CONFIDENCE
from chainrisk_bayes.wording import belief, percent

_SAME = 1e-9  # Relative. Two circuits for one chance differ by rounding.
_CAUSES_SHOWN = 8
_LITTLE = 0.5  # A design that leaves more of the risk than this is told what holds it back.


def _meaning(when: When) -> object:
    if isinstance(when, Combination):
        return when.operator, frozenset(map(_meaning, when.terms))
    return when


def _shared_tops(designs: Mapping[str, Study], top: str | None) -> tuple[list[str], list[str]]:
    """Return the top events that mean the same in all designs, the one asked about first, and notes on the others."""
    first, *others = (study.model for study in designs.values())
    shared, notes = [], []
    for name in dict.fromkeys(name for model in (first, *others) for name in model.top_events):
        found = [model.top_events.get(name) for model in (first, *others)]
        # The default top event names only the effects that its model has, and means the same with or without them.
        written = any(model.document.get("top_events") for model in (first, *others))
        if None in found:
            reason = "not every design has it"
        elif any(event and event.timed for event in found):
            reason = "it rests on a deadline or budget, so only simulation gives it; analyse each design for it"
        elif written and len({_meaning(event.when) for event in found if event}) > 1:
            reason = "the designs define it differently"
        else:
            shared.append(name)
            continue
        if name == top:
            raise ChainRiskError(f"{name} cannot be compared: {reason}.")
        notes.append(f"{name} is left out, and so is any loss on it: {reason}.")
    if not shared:
        raise ChainRiskError(f"The designs have no top event to compare. {' '.join(notes)}")
    return sorted(shared, key=lambda name: name != top), notes


def _change(before: np.ndarray, after: np.ndarray, error: float = 0.0) -> np.ndarray:
    change = after - before
    return np.where(np.abs(change) <= (_SAME + error) * np.maximum(np.abs(before), np.abs(after)), 0.0, change)


def _against(change: np.ndarray) -> dict[str, float]:
    return {**interval(change, "change"), "probability_better": float((change < 0).mean())}


def _best_shares(draws: Sequence[np.ndarray]) -> np.ndarray:
    """Return the chance that each is the lowest. A tie is shared."""
    lowest = np.min(draws, axis=0)
    winners = np.array([_change(lowest, row) == 0 for row in draws])
    return (winners / winners.sum(axis=0)).mean(axis=1)


def _workload_notes(first: Model, name: str, model: Model) -> list[str]:
    def mix(of: Model) -> dict[str, list[object]]:
        return {c: [getattr(part, "prior", None) for part in parts(found.shares)] for c, found in of.conditions.items()}

    def losses(of: Model) -> object:
        return of.losses, {top.name: top.loss for top in of.top_events.values() if top.loss is not None}

    notes = []
    if differing := [c for c, shares in mix(model).items() if mix(first).get(c, shares) != shares]:
        notes.append(
            f"{name}: the shares of {listed(differing)} differ, so part of the change is workload, not design."
        )
    targets = any(top.target != first.top_events.get(top.name, top).target for top in model.top_events.values())
    if targets or model.workload != first.workload or losses(model) != losses(first):
        notes.append(f"{name} states other targets, losses or workload. The first design's are used for all.")
    return notes


def compare(designs: Mapping[str, Study], top: str | None, remarks: Sequence[str] = ()) -> Answer:
    """Compare each design with the first. All have draws that belong together, column by column."""
    (base_name, base), *others = designs.items()
    tops, notes = _shared_tops(designs, top)
    top, model = tops[0], base.model
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    worse: dict[tuple[str, str], dict[str, Any]] = {}
    for event in tops:
        before, target = base.chances.tops[event], model.top_events[event].target
        for name, design in designs.items():
            row = rows[event, name] = judged(design, event, design.chances.tops[event], target)
            if name != base_name:
                error = sum(study.chances.errors.get(event, 0.0) for study in (base, design))
                row |= _against(change := _change(before, design.chances.tops[event], error))
                if event != top and change.mean() > 0:
                    worse[name, event] = _worsening(before, change)
    for name, design in others:
        notes += _workload_notes(model, name, design.model)
        for outcome in OUTCOMES[1:]:
            before = base.chances.outcomes[outcome]
            if (change := _change(before, design.chances.outcomes[outcome])).mean() > 0:
                worse[name, f"outcome {outcome}"] = _worsening(before, change)

    table = pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["top_event", "design"]))
    draws = {name: design.chances.tops[top] for name, design in designs.items()}
    best = dict(zip(designs, _best_shares(list(draws.values())).tolist(), strict=True))
    causes = {name: design.contributions(top) for name, design in designs.items()}
    means = {name: {cause: float(part.mean()) for cause, part in found.parts.items()} for name, found in causes.items()}
    overview = {name: {"probability_best": best[name]} for name in designs}
    if model.workload:
        overview = {name: row | under_workload(draws[name], model.workload) for name, row in overview.items()}
    details = {
        f"Which is best on {top}": pd.DataFrame.from_dict(overview, "index").rename_axis("design"),
        f"Causes of {top} that changed": _changed_causes(means),
        "What got worse elsewhere": _frame(worse, ["design", "event"]),
    }
    losses = _losses(designs, tops)
    if losses:
        details["Expected loss a run"] = pd.DataFrame.from_dict(losses, "index").rename_axis("design")

    reasons = {name: _holding_back(means[name], draws[name], draws[base_name]) for name, design in others}
    sentences = [
        _in_words(name, top, rows[top, base_name], rows[top, name])
        + _why(base.model, design.model, reasons[name], means[name])
        + _costs(name, worse, rows, base_name)
        for name, design in others
    ]
    leader = min(designs, key=lambda name: _change(draws[base_name], draws[name]).mean())
    doubts = list(dict.fromkeys(note for design in designs.values() for note in approximation_notes(design, top)))
    sentences.append(_choice(leader, best, losses, top, any(why_undecided(design, top) for design in designs.values())))
    method = f"Changes are from {base_name}, draw by draw, so what is uncertain in both designs cancels."
    figures = {"top": top, "baseline": base_name, "best": leader, "probability_best": best, "held_back_by": reasons}
    said = (*doubts, *remarks, *notes, *(note for found in causes.values() for note in texts(found.notices)), method)
    data = {"draws": draws, "target": model.top_events[top].target, "causes": means}
    kept = {title: frame for title, frame in details.items() if len(frame)}
    shown = table.drop(columns="probability_met", errors="ignore")
    return Answer(
        "compare", "Designs compared", shown, " ".join(sentences), figures, kept, methods(dict.fromkeys(said)), data
    )


def _frame(rows: Mapping[tuple[str, str], Mapping[str, Any]], levels: list[str]) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=levels))


def _worsening(before: np.ndarray, change: np.ndarray) -> dict[str, float]:
    return {
        "before": float(before.mean()),
        "after": float((before + change).mean()),
        **interval(change, "change"),
        "probability_worse": float((change > 0).mean()),
    }


def _changed_causes(means: Mapping[str, Mapping[str, float]]) -> pd.DataFrame:
    (_, before), *others = means.items()
    rows = {}
    for name, after in others:
        changes = {cause: after.get(cause, 0.0) - before.get(cause, 0.0) for cause in {**before, **after}}
        floor = 1e-6 * max(sum(before.values()), sum(after.values()))
        for cause in sorted(changes, key=lambda cause: -abs(changes[cause]))[:_CAUSES_SHOWN]:
            if abs(changes[cause]) > floor:
                old, new = before.get(cause, 0.0), after.get(cause, 0.0)
                rows[name, cause] = {"before": old, "after": new, "change": changes[cause]}
    return _frame(rows, ["design", "initiator"])


def _losses(designs: Mapping[str, Study], tops: Sequence[str]) -> dict[str, dict[str, float]]:
    first = next(iter(designs.values()))
    rows: dict[str, dict[str, float]] = {}
    before = None
    for name, design in designs.items():
        loss = expected_loss(first.model, design.chances.outcomes, {top: design.chances.tops[top] for top in tops})
        if loss is None:
            return {}
        rows[name] = dict(interval(loss)) | ({} if before is None else _against(_change(before, loss)))
        before = loss if before is None else before
    return rows


def _holding_back(causes: Mapping[str, float], after: np.ndarray, before: np.ndarray) -> str | None:
    """Return the largest cause that is left, where a design has gained little."""
    largest = max(causes, key=lambda cause: causes[cause])
    return largest if after.mean() > _LITTLE * before.mean() and causes[largest] > 0 and largest != BY_DESIGN else None


def _in_words(name: str, top: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    if after["change"] == 0:
        return f"{name} leaves {top} at {percent(before['mean'])}"
    verb = "lowers" if after["change"] < 0 else "raises"
    verdict = f"; target {after['verdict']}" if "verdict" in after else ""
    return (
        f"{name} {verb} {top} from {percent(before['mean'])} to {percent(after['mean'])} (better with probability "
        f"{belief(after['probability_better'])}{verdict})"
    )


def _why(old: Model, new: Model, cause: str | None, causes: Mapping[str, float]) -> str:
    if cause is None:
        return "."
    share = f"{min(causes[cause] / sum(part for part in causes.values() if part > 0), 1):.0%}"
    if cause not in new.shocks:
        return f"; {share} of what is left comes from {cause}."
    added = [
        name
        for name, node in new.nodes.items()
        if name not in old.nodes
        and (name in new.shocks[cause].affects or any(cause in contexts_of(getattr(node, key)) for key in CHANCE_KEYS))
    ]
    return f"; {share} of what is left comes from the shock {cause}" + (
        f", which hits {listed(added)} too." if added else "."
    )


def _costs(
    name: str, worse: Mapping[tuple[str, str], Mapping], rows: Mapping[tuple[str, str], Mapping], base: str
) -> str:
    """Word the largest worsening, in a top event if there is one."""
    own = {event: row for (design, event), row in worse.items() if design == name}
    if not own:
        return ""

    def loses_target(event: str) -> bool:
        return (event, name) in rows and rows[event, base].get("verdict") == "met" != rows[event, name].get("verdict")

    event = max(own, key=lambda event: (loses_target(event), (event, name) in rows, own[event]["change"]))
    lost = ", and its target is no longer met" if loses_target(event) else ""
    return f" It raises {event} from {percent(own[event]['before'])} to {percent(own[event]['after'])}{lost}."


def _choice(leader: str, best: Mapping[str, float], losses: Mapping[str, Mapping], top: str, doubted: bool) -> str:
    if doubted:
        return "Choose none on these figures until the doubt about the fit is cleared."
    if best[leader] >= CONFIDENCE:
        words = f"On {top}, choose {leader}"
    else:
        words = f"On {top} no design is clearly best: {leader} leads, with probability {best[leader]:.0%}"
    if losses:
        cheapest = min(losses, key=lambda name: losses[name].get("change", 0.0))
        words += "; it also has" if cheapest == leader else f"; but {cheapest} has"
        words += f" the lowest expected loss, {losses[cheapest]['mean']:.3g} a run"
    return f"{words}."
