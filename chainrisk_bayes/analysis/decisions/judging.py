"""What the decision analyses share in judging a design: its target, its row of figures, and its doubts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.analysis.decisions.what_if import Summed, WhatIf
from chainrisk_bayes.errors import listed
from chainrisk_bayes.model import options
from chainrisk_bayes.model.variation import SPREAD
from chainrisk_bayes.notices import Notice, labelled, notice
from chainrisk_bayes.study.answer import Conclusion
from chainrisk_bayes.study.approximations import approximation_code
from chainrisk_bayes.study.estimates import interval
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import Verdict, chance_met, verdict, within


@dataclass(frozen=True)
class Judgement:
    """A top event's chance with its credible interval, and how it stands to its target if it has one."""

    mean: float
    low: float
    high: float
    probability_met: float | None
    verdict: Verdict | None
    relative_error: float | None = None
    basis: str | None = None

    def row(self) -> dict[str, object]:
        return {column: value for column, value in vars(self).items() if value is not None}


def as_it_stands(study: Study, top: str, target: float | None) -> Judgement:
    """Return the study's own verdict on a top event with the figures that it rests on, which may be the ledger's."""
    now = study.judged(top)
    return Judgement(
        mean=now.figures["mean"],
        low=now.figures["low"],
        high=now.figures["high"],
        probability_met=None if target is None else study.chance_of_meeting(top, target),
        verdict=study.verdict(top, target),
        basis=now.basis,
    )


def judged(what_if: WhatIf, summed: Summed, target: float | None, replaced: Collection[str] = ()) -> Judgement:
    """Judge a top event with other values of the `replaced` parameters."""
    return Judgement(
        **interval(summed.draws),
        probability_met=None if target is None else chance_met(summed.draws, target),
        verdict=what_if.verdict(summed, target, replaced),
        relative_error=summed.relative_error,
        basis=None,
    )


def is_blurred(study: Study, top: str, target: float) -> bool:
    """Return whether only the error of computation keeps the model from a verdict."""
    if study.alarms_on(top) or study.verdict(top, target) != "undecided" or study.needs_independence(top, target):
        return False
    return verdict(study.chance(top).draws, target) != "undecided"


def exceeds(mean: float, target: float) -> bool:
    """Return whether a mean is over a target by more than rounding. This is for advice, and is no verdict."""
    return not within(np.asarray(mean), target)


def target_of(study: Study, top: str, given: float | str | None) -> float | None:
    if given is None:
        return study.model.top_events[top].target
    return options.chance_or_tier(given)


def independence_alarms(study: Study, top: str, target: float | None) -> list[Notice]:
    """Return the alarm that the study would raise if this target were the top event's own."""
    if target is None or not study.rests_on_independence(top, target):
        return []
    return [study.independence_alarm(top)]


def in_words(study: Study, name: str) -> str:
    """Return a parameter's name, with what it means where that is no chance of a node."""
    if study.parameters[name].role != "variation":
        return name
    return f"{name} (how much tasks differ)" if name == SPREAD else f"{name} (how much members err on the same work)"


def why_undecided(study: Study, top: str, target: float | None, replaced: Collection[str] = ()) -> Conclusion | None:
    """Say why the model can give no verdict on a top event, if so. The `replaced` parameters no longer count."""
    if replaced:
        alarms = study.doubts_on_fit(top, replaced)
    else:
        alarms = study.alarms_on(top) or independence_alarms(study, top, target)
    if not alarms:
        return None
    counted = ""
    if target is not None and study.standing_count(top) is not None:
        counted = f"By the ledger's own count, its target is {study.verdict(top, target)} as things stand."
    return Conclusion(f"The model can give no verdict on {top}.", counted, alarms[0].text, heeds_alarms=True)


def simulation_notices(study: Study, top: str) -> list[Notice]:
    """State the error of a top event that only simulation gives."""
    if not study.is_simulated(top):
        return []
    found = study.simulated[top]
    text = f"{top} is simulated on the same draws, with a Monte Carlo error of {found.monte_carlo_error:.1g}."
    return [*found.notices, notice("simulated", text, [top])]


def approximation_notices(study: Study, top: str) -> list[Notice]:
    """State the error of summing over circumstances."""
    error = study.chance(top).errors.get("relative_error")
    if not error:
        return []
    summation = study.chances.summation
    code = approximation_code(summation, error)
    return [notice(code, f"{summation.method}. Relative error at most {error:.1g} for {top}.", [top])]


def joint_approximation_notices(designs: Mapping[str, Study], tops: Sequence[str]) -> list[Notice]:
    """State that error once for all the designs and top events that have the same method and gravity."""
    groups: dict[tuple[str, str], list[tuple[str, str, float]]] = {}
    for name, study in designs.items():
        summation = study.chances.summation
        for top in tops:
            if error := study.chances.errors.get(top):
                key = approximation_code(summation, error), summation.method
                groups.setdefault(key, []).append((name, top, error))
    notices = []
    for (code, method), members in groups.items():
        names, about, errors = (list(dict.fromkeys(column)) for column in zip(*members, strict=True))
        text = f"{method}. Relative error at most {max(errors):.1g} for {listed(about)}."
        notices.append(labelled(listed(names), notice(code, text, about)))
    return notices
