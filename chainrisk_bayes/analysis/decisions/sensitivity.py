"""Which parameters move a top event, which of them decide the release, and how much rests on guesses."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from chainrisk_bayes.analysis.decisions.guesses import Guess, Guesswork
from chainrisk_bayes.analysis.decisions.judging import (
    exceeds,
    in_words,
    independence_alarms,
    target_of,
    why_undecided,
)
from chainrisk_bayes.analysis.decisions.moves import MOST_MOVES, left_out, minor_moves
from chainrisk_bayes.analysis.decisions.variance import KNOTS, OneAtATime, Variation
from chainrisk_bayes.analysis.decisions.what_if import WhatIf, parameter_named
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.inference.variation import SLIGHT_SPREAD
from chainrisk_bayes.model import limits, options
from chainrisk_bayes.model.agents import shares_of_moves
from chainrisk_bayes.model.chances import Pooled
from chainrisk_bayes.model.checker import plain
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import Verdict
from chainrisk_bayes.wording import joined, percent

_EDGE = 0.01  # How far a chance that is assumed to be 0 or 1 may be off.
_COLUMNS = ("source", "low", "high", "top_at_low", "top_at_high", "variance_share", "total_share")
_CRITICAL_COLUMNS = ("low", "top_at_low", "verdict_at_low", "high", "top_at_high", "verdict_at_high")


class _Range(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class _Influence:
    """One parameter's row. The verdicts are None without a target."""

    name: str
    source: str
    low: float
    high: float
    top_at_low: float
    top_at_high: float
    variance_share: float
    total_share: float
    verdict_at_low: Verdict | None
    verdict_at_high: Verdict | None
    critical: bool = False

    @property
    def swing(self) -> float:
        return abs(self.top_at_high - self.top_at_low)


def sensitivity(
    study: Study, top: str, target: float | str | None, factor: float, ranges: Mapping[str, object] | None
) -> Answer:
    study.require_exact(top, "sensitivity")
    goal = target_of(study, top, target)
    factor = options.number(factor, "factor", above=1)
    stated = _read_ranges(study, ranges)
    what_if = WhatIf(study, top, _evaluations(study, top))
    varier = OneAtATime(what_if)
    verdict = study.verdict(top, goal)

    influences = []
    exempt = []
    behind = _parameters_behind(what_if)
    minor = minor_moves(what_if, behind, factor).difference(stated)
    for name in behind:
        if name in minor:
            continue
        variation = _vary(varier, study, name, stated.get(name) or _assumed_range(study, name, factor))
        if variation is None:
            exempt.append(name)
        else:
            influences.append(_influence(what_if, name, variation, goal, verdict))
    ranked = sorted(influences, key=lambda influence: -influence.swing)
    critical = [influence for influence in ranked if influence.critical]
    guesswork = Guesswork(what_if, _guesses(what_if, ranked), goal)

    now = study.judged(top)
    model_mean = float(varier.chances.mean())
    figures = {
        "top": top,
        "mean": now.figures["mean"] if now.counted else model_mean,
        "basis": now.basis,
        "model_mean": model_mean,
        "target": goal,
        "verdict": verdict,
        "critical": [influence.name for influence in critical],
        "guesses": guesswork.names,
        "optimistic_guesses_needed": guesswork.needed,
    }
    details = {}
    if guesswork.names:
        details["With the guesses at the ends of their ranges"] = guesswork.table()
    if critical:
        details["Decision-critical parameters"] = _table(critical, _CRITICAL_COLUMNS)
    method = _method(study, [influence.name for influence in influences], exempt, factor, goal)
    return Answer(
        kind="sensitivity",
        title=f"What moves {top}",
        table=_table(ranked, _COLUMNS if goal is None else (*_COLUMNS, "critical")),
        conclusion=why_undecided(study, top, goal) or _conclusion(study, top, ranked, guesswork, goal),
        figures=figures,
        details=details,
        notices=(*independence_alarms(study, top, goal), *what_if.notices, *method, *left_out(minor)),
    )


# The parameters and their ranges


def _read_ranges(study: Study, written: Mapping[str, object] | None) -> dict[str, _Range]:
    if written is None:
        return {}
    if not isinstance(written, Mapping):
        raise ChainRiskError(f"ranges maps a parameter's name to its low and high ends, and cannot be {written!r}.")
    ranges = {}
    for name, written_ends in written.items():
        parameter = study.parameters[parameter_named(study.model, name)]
        if parameter.uncertain:
            raise ChainRiskError(f"{name} has a prior, which is its range. `ranges` is for fixed numbers.")
        ends = [options.value_of(parameter, end, name) for end in names_in(plain(written_ends))]
        if len(ends) != 2 or ends[0] > ends[1]:
            raise ChainRiskError(f"{name}: a range is a low and then a high end, not {written_ends!r}.")
        ranges[parameter.name] = _Range(*ends)
    return ranges


def _assumed_range(study: Study, name: str, factor: float) -> _Range | None:
    """Return the range of a fixed number that is only assumed, or that the ledger refutes."""
    parameter = study.parameters[name]
    is_doubtful = study.source(name) == "assumed" or name in study.posterior.refuted
    if parameter.uncertain or not is_doubtful:
        return None
    value = float(study.table[study.model.index[name], 0])
    if parameter.role == "variation":
        return _Range(value / factor, min(value * factor, limits.SPREAD) or SLIGHT_SPREAD)
    if parameter.shifts:
        return _Range(*sorted((value / factor, value * factor)))
    if value == 0:
        return _Range(0.0, _EDGE)
    if value == 1:
        return _Range(1 - _EDGE, 1.0)
    with_odds_divided = value / (value + (1 - value) * factor)
    with_odds_multiplied = value * factor / (value * factor + 1 - value)
    return _Range(with_odds_divided, with_odds_multiplied)


def _evaluations(study: Study, top: str) -> int:
    moves = shares_of_moves(study.model)
    behind = study.rests_on(top)
    varied = [name for name in behind if name not in moves] + [name for name in behind if name in moves][:MOST_MOVES]
    return sum(len(KNOTS) if study.parameters[name].uncertain else 2 for name in varied)


def _parameters_behind(what_if: WhatIf) -> list[str]:
    """Return the top event's parameters, with the other shares of their wholes and what their pools leave uncertain."""
    parameters = what_if.study.parameters
    behind = set()
    for name in what_if.study.rests_on(what_if.top):
        behind |= {name, *what_if.share_set(name)}
        prior = parameters[name].prior
        if isinstance(prior, Pooled):
            behind |= {other for other in (prior.centre, prior.spread) if parameters[other].uncertain}
    # The only share of a whole is always 1.
    return [name for name in parameters if name in behind and len(what_if.share_set(name)) != 1]


# Each parameter's influence


def _vary(varier: OneAtATime, study: Study, name: str, fixed_range: _Range | None) -> Variation | None:
    """Return None for a fixed number that has no range."""
    if name in study.correlated:
        return varier.correlated(name)
    if study.parameters[name].uncertain:
        return varier.independent(name)
    if fixed_range is not None:
        return varier.fixed(name, fixed_range.low, fixed_range.high)
    return None


def _influence(
    what_if: WhatIf, name: str, variation: Variation, goal: float | None, verdict_as_given: Verdict | None
) -> _Influence:
    study = what_if.study
    source = study.source(name)
    influence = _Influence(
        name=name,
        source=source if study.parameters[name].uncertain else f"{source}, fixed",
        low=variation.low,
        high=variation.high,
        top_at_low=float(variation.at_low.draws.mean()),
        top_at_high=float(variation.at_high.draws.mean()),
        variance_share=variation.variance_share,
        total_share=variation.total_share,
        verdict_at_low=what_if.verdict(variation.at_low, goal),
        verdict_at_high=what_if.verdict(variation.at_high, goal),
    )
    if goal is None:
        return influence
    verdicts = {verdict_as_given, influence.verdict_at_low, influence.verdict_at_high}
    verdict_turns = "met" in verdicts and len(verdicts) > 1
    mean_crosses = exceeds(influence.top_at_low, goal) != exceeds(influence.top_at_high, goal)
    return replace(influence, critical=verdict_turns or mean_crosses)


def _guesses(what_if: WhatIf, ranked: Sequence[_Influence]) -> list[Guess]:
    """Return the assumed numbers that matter and can be moved alone, with only the weightiest share of each whole."""
    guesses: dict[str, Guess] = {}
    for influence in ranked:
        name = influence.name
        matters = influence.swing > 1e-12 * influence.top_at_low
        moves_alone = name not in what_if.study.posterior.sampled and what_if.uses(name)
        is_first_share = guesses.keys().isdisjoint(what_if.share_set(name))
        if not (what_if.study.source(name) == "assumed" and matters and moves_alone and is_first_share):
            continue
        if influence.top_at_low <= influence.top_at_high:
            guesses[name] = Guess(name, optimistic=influence.low, pessimistic=influence.high)
        else:
            guesses[name] = Guess(name, optimistic=influence.high, pessimistic=influence.low)
    return list(guesses.values())


# The answer


def _table(influences: Sequence[_Influence], columns: Sequence[str]) -> pd.DataFrame:
    index = pd.Index([influence.name for influence in influences], name="parameter")
    return pd.DataFrame([vars(influence) for influence in influences], index, list(columns))


def _method(
    study: Study, varied: Sequence[str], exempt: Sequence[str], factor: float, goal: float | None
) -> list[Notice]:
    text = (
        "top_at_low and top_at_high are the mean chance with one parameter at its 5% and 95% points. variance_share "
        "is the part of the variance that knowing it would remove (Sobol's first order); total_share adds its "
        "interactions. Both are estimated from the draws. Shares of one whole move together, so theirs overlap."
    )
    notices = [notice("method", text)]
    if not all(study.parameters[name].uncertain for name in varied):
        text = (
            f"Unless `ranges` says otherwise, an assumed fixed number ranges over its odds divided and multiplied by "
            f"{factor:g} (a loading, a slope or a spread over its value), and 0 or 1 may be off by "
            f"{_EDGE:g}. It has no part in the variance."
        )
        notices.append(notice("method", text))
    if exempt:
        text = f"{listed(exempt, 6)}: fixed, with a source, so taken as exact. Give `ranges` to test them too."
        notices.append(notice("left_out", text, exempt))
    correlated = [name for name in varied if name in study.correlated]
    if correlated:
        text = (
            f"{listed(correlated, 6)} are uncertain together, so each is judged on the tenth of the draws in which it "
            "is lowest and highest, and their shares overlap."
        )
        notices.append(notice("method", text, correlated))
    if goal is not None:
        text = (
            "A parameter is critical if the target is met at one point of its range and not at another, or if the mean "
            "crosses the target there."
        )
        notices.append(notice("method", text))
    return notices


def _conclusion(
    study: Study, top: str, ranked: Sequence[_Influence], guesswork: Guesswork, goal: float | None
) -> Conclusion:
    if not ranked:
        return Conclusion(f"{top} rests on no parameter with a range.")
    leader = ranked[0]
    name = in_words(study, leader.name)
    lowest, highest = sorted([leader.top_at_low, leader.top_at_high])
    share = "" if math.isnan(leader.variance_share) else f", and holds {leader.variance_share:.0%} of its variance"
    swing = f"from {percent(lowest)} to {percent(highest)}{share}."
    if goal is None:
        step = "Give a target to see which parameters decide the release."
        return Conclusion(f"{name} moves {top} most.", f"Over its range, it takes {top} {swing}", step=step)
    figure = joined(f"{name} moves {top} most, {swing}", guesswork.in_words() if guesswork.names else "")
    critical = [in_words(study, influence.name) for influence in ranked if influence.critical]
    if not critical:
        return Conclusion(f"No single parameter turns the decision on {top} within its range.", figure)
    answer = f"The decision on {top} turns on {listed(critical, 5)}."
    return Conclusion(answer, figure, step="Measure before relying on it: plan_measurement() says what first.")
