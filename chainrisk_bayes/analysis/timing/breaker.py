"""Sizing a circuit breaker: how often it trips for nothing, and what harm is done before it trips for cause."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from chainrisk_bayes.analysis.timing.question import Question, anomaly_of, checked_traffics
from chainrisk_bayes.analysis.timing.run_chances import RunChances, run_chances
from chainrisk_bayes.analysis.timing.trip_rule import Rule, Traffic, smallest_quiet_rule
from chainrisk_bayes.model.description import TopEvent
from chainrisk_bayes.notices import methods
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.estimates import HIGH, LOW
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import counted, joined

FALSE_TRIPS = "false trips a month"
SECONDS = "seconds to trip"
HARMED = "harmful runs before it trips"
IN_ONE_WINDOW = "chance to trip in one window"

_CURVE_POINTS = 40
_CURVE_DRAWS = 500
_CURVE_REACH = 1.6  # Times the highest threshold that the plot marks.


def size_breaker(study: Study, asked: Question) -> Answer:
    """Return the figures of the rule that was asked about, and of the recommended one."""
    traffics = checked_traffics(study.model, asked)
    anomaly = anomaly_of(study.model, asked)
    harm = study.model.top_events[study.one_top(asked.top)]
    chances = run_chances(study, asked.shock, anomaly, harm.when)
    recommended = smallest_quiet_rule(asked.rule, list(traffics.values()), chances.quiet, asked.false_trips)

    rules = {}
    if asked.has_threshold:
        rules["asked"] = asked.rule
    if recommended:
        rules["recommended"] = recommended
    conclusion = _conclusion(asked, recommended, traffics, chances)

    return Answer(
        kind="breaker",
        title=f"A circuit breaker for {asked.shock}",
        table=_table(rules, traffics, chances),
        conclusion=replace(conclusion, figure=joined(conclusion.figure, _percent_as_read(asked, traffics))),
        figures=_headline(asked, recommended, traffics),
        details={"Chances for one run": _chance_table(asked.shock, harm, chances)},
        notices=(*chances.notices, *methods([_definitions(asked, harm), _method(asked.rule)])),
        data={"curves": _curves(asked.rule, rules, traffics, chances), "rules": rules, "allowed": asked.false_trips},
    )


def _performance(rule: Rule, traffic: Traffic, chances: RunChances) -> dict[str, np.ndarray]:
    """Return draws of each of a rule's four figures."""
    runs = rule.runs_to_trip(traffic, chances.shocked)
    runs_at_risk = np.where(chances.harm > 0, runs, 0)  # Endless runs without harm must give 0, not NaN.
    return {
        FALSE_TRIPS: rule.trips_a_month(traffic, chances.quiet),
        SECONDS: runs * (traffic.window / traffic.runs),
        HARMED: runs_at_risk * chances.harm,  # Wald's identity, so harm may go with the anomalies.
        IN_ONE_WINDOW: rule.trips_in_window(traffic, chances.shocked),
    }


def _summary(draws: np.ndarray) -> dict[str, float]:
    """Summarise draws that may be huge or infinite, as the time is for a breaker that never trips."""
    mean = float((draws / len(draws)).sum())
    median, low, high = np.quantile(draws, (0.5, LOW, HIGH), method="inverted_cdf").tolist()
    return {"mean": mean, "median": median, "low": low, "high": high}


def _table(rules: Mapping[str, Rule], traffics: Mapping[str, Traffic], chances: RunChances) -> pd.DataFrame:
    rows = []
    for role, rule in rules.items():
        for name, traffic in traffics.items():
            for figure, draws in _performance(rule, traffic, chances).items():
                rows.append({"rule": f"{role}: {rule}", "traffic": name, "figure": figure, **_summary(draws)})
    index = ["rule", "traffic", "figure"]
    return pd.DataFrame(rows, columns=[*index, "mean", "median", "low", "high"]).set_index(index)


def _headline(asked: Question, recommended: Rule | None, traffics: Mapping[str, Traffic]) -> dict[str, float | None]:
    label = "recommended_percent" if asked.rule.as_percent else "recommended_count"
    figures = {label: recommended.size if recommended else None}
    for name, traffic in traffics.items():
        figures[f"runs_a_window_{name}"] = traffic.runs
    return figures


def _chance_table(shock: str, harm: TopEvent, chances: RunChances) -> pd.DataFrame:
    rows = {
        f"anomaly, without {shock}": _summary(chances.quiet),
        f"anomaly, during {shock}": _summary(chances.shocked),
        f"{harm.name}, during {shock}": _summary(chances.harm),
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("event")


def _curves(
    like: Rule, rules: Mapping[str, Rule], traffics: Mapping[str, Traffic], chances: RunChances
) -> dict[str, pd.DataFrame]:
    """Return, for each traffic, the false trips and the harm over a range of thresholds."""
    thresholds = _thresholds(like, rules, traffics)
    chances = chances.thinned(_CURVE_DRAWS)
    curves = {}
    for name, traffic in traffics.items():
        points = [_performance(replace(like, size=size), traffic, chances) for size in thresholds]
        false_trips = pd.DataFrame([_summary(point[FALSE_TRIPS]) for point in points], thresholds)
        harmed = pd.DataFrame([_summary(point[HARMED]) for point in points], thresholds)
        curves[name] = pd.concat({FALSE_TRIPS: false_trips, HARMED: harmed}, axis=1)
    return curves


def _thresholds(like: Rule, rules: Mapping[str, Rule], traffics: Mapping[str, Traffic]) -> np.ndarray:
    marked = [rule.size for rule in rules.values()]
    if like.as_percent:
        highest = _CURVE_REACH * max(marked, default=100)
        percents = np.linspace(0, highest, _CURVE_POINTS + 1)[1:]
        return percents[percents <= 100]
    most_runs = max(traffic.runs for traffic in traffics.values())
    highest = _CURVE_REACH * max(marked, default=most_runs) + 3
    counts = np.linspace(0, highest, _CURVE_POINTS + 1)[1:]
    return np.unique(np.ceil(counts))


def _definitions(asked: Question, harm: TopEvent) -> str:
    anomaly = " or ".join(asked.anomalies) or "any flag, detected defect or timeout"
    return f"An anomaly is a run that shows: {anomaly}. Harm is {harm.name}: {harm.when}."


def _method(rule: Rule) -> str:
    if rule.sliding:
        windows = (
            "The window slides. False trips count every time that the anomalies in it rise to the threshold, and "
            "the time and harm are those of fixed windows: all are upper bounds."
        )
    else:
        trips = "at a window's end" if rule.as_percent else "as soon as the count is reached"
        windows = (
            f"Windows follow one another, and the breaker trips {trips}. The shock starts with a window; one that "
            "starts within a window can take up to a window longer."
        )
    return (
        f"{windows} Time and harm are means over incidents, and intervals are the parameters' uncertainty. Runs come "
        "evenly and independently, other shocks included; each traffic is taken to last a whole month of 30 days."
    )


def _percent_as_read(asked: Question, traffics: Mapping[str, Traffic]) -> str:
    """Elsewhere 0.05 means 5%, so say what was made of `percent`."""
    rule = asked.rule
    if not rule.as_percent:
        return ""
    traffic = traffics["normal"]
    reading = (
        f"Your own rule trips at {rule}, which is {rule.count(traffic):,} of the {counted(traffic.runs, 'run')} in a "
        "window at normal traffic."
    )
    if rule.size >= 1 or "%" in str(asked.percent):
        return reading
    return f"{reading} If you meant {100 * rule.size:g}%, give {100 * rule.size:g} as `percent`."


def _conclusion(asked: Question, rule: Rule | None, traffics: Mapping[str, Traffic], chances: RunChances) -> Conclusion:
    quiet = float(chances.quiet.mean())
    shocked = float(chances.shocked.mean())
    if shocked <= quiet * (1 + 1e-9):
        return Conclusion(
            f"No breaker on this anomaly can see {asked.shock}.",
            f"{shocked:.2%} of runs show it during the shock, and {quiet:.2%} without.",
            step="Count something that the shock makes more common.",
        )
    allowed = f"{asked.false_trips:g} false {'trip' if asked.false_trips == 1 else 'trips'} a month"
    if rule is None:
        step = "Lengthen the window, or count a rarer anomaly."
        return Conclusion(f"No rule on this window stays within {allowed}.", step=step)

    figures = [f"That is the lowest threshold that stays within {allowed}, with 95% probability."]
    too_slow = {}
    for name, traffic in traffics.items():
        performance = _performance(rule, traffic, chances)
        medians = {figure: _summary(draws)["median"] for figure, draws in performance.items()}
        if medians[IN_ONE_WINDOW] >= 0.5:
            figures.append(
                f"At {name} traffic it trips about {math.ceil(medians[SECONDS]):,} s into {asked.shock}, "
                f"after {medians[HARMED]:,.1f} harmful runs."
            )
        else:
            share = "under 1%" if medians[IN_ONE_WINDOW] < 0.01 else f"{medians[IN_ONE_WINDOW]:.0%}"
            too_slow[name] = f"At {name} traffic it trips in {share} of the windows during {asked.shock}."
    answer = f"Trip at {rule} in {asked.window:g} s"
    if not too_slow:
        return Conclusion(f"{answer}.", joined(*figures))
    remedy = "Lengthen the window" if rule.as_percent or len(traffics) == 1 else "Try a rule in per cent"
    return Conclusion(
        f"{answer}, though that is too slow at {' and '.join(too_slow)} traffic.",
        joined(*figures),
        joined(*too_slow.values()),
        f"{remedy}, or count an anomaly that tells the shock apart better.",
    )
