"""A fault tree's curve, average and peak over its mission."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from chainrisk_bayes.arguments import is_amount
from chainrisk_bayes.errors import ChainRiskError, described
from chainrisk_bayes.inference.materiality import MATERIAL
from chainrisk_bayes.model.names import names_in
from chainrisk_bayes.study.answer import Answer, Conclusion
from chainrisk_bayes.study.estimates import HIGH, LOW, estimates, interval
from chainrisk_bayes.study.verdicts import Verdict
from chainrisk_bayes.trees.mission_average import LEAST_ERROR, average_of, relative_error
from chainrisk_bayes.trees.study import TreeStudy
from chainrisk_bayes.trees.timeline import Timeline

_ROWS = 12
_MOST_ROWS = 1000


def over_time(study: TreeStudy, top: str, times: float | Iterable[float] | None = None) -> Answer:
    timeline = Timeline(study.quantified, top)
    mission = timeline.mission
    asked = np.linspace(0, mission, _ROWS + 1)[1:] if times is None else _checked_times(times, mission)
    course, positions = timeline.whole_course()
    average = average_of(study.quantified, top, course)
    target = study.tree.targets.get(top)
    verdict, probability_met = (None, None) if target is None else study.on_average(top, average, target)
    at_end = timeline.at(np.array([mission]), positions)[0]
    draws = {"average": course.average, "peak": np.maximum(course.chances.max(axis=0), at_end), "at_end": at_end}
    curve = _curve(course.times, course.chances)
    figures = {key: value for name, values in draws.items() for key, value in interval(values, name).items()}
    at_peak = curve.index[curve["mean"] >= (1 - LEAST_ERROR) * curve["mean"].max()]
    figures |= {
        "peak_time": float(f"{at_peak[0]:.8g}"),
        "mission_time": mission,
        "relative_error": relative_error(course),
    }
    return Answer(
        kind="over_time",
        title=f"{top} over a mission of {mission:,g} hours",
        table=estimates(draws, "probability").rename({"at_end": "at the end"}),
        conclusion=_conclusion(top, figures, target, verdict),
        figures={"top": top, **figures, "target": target, "verdict": verdict, "probability_met": probability_met},
        details={"The curve": _curve(asked, timeline.at(asked, positions))},
        notices=average.notices,
        data={"curve": curve},
    )


def _checked_times(times: float | Iterable[float], mission: float) -> np.ndarray:
    given = names_in(times)
    for time in given:
        if not is_amount(time) or time > mission:
            raise ChainRiskError(
                f"times takes numbers of hours, each over 0 and up to the mission time of {mission:,g}, "
                f"not {described(time)}."
            )
    hours = np.unique(np.array(given, float))
    if not 0 < len(hours) <= _MOST_ROWS:
        raise ChainRiskError(f"times takes 1 to {_MOST_ROWS:,} numbers of hours, not {len(hours):,}.")
    return hours


def _curve(times: np.ndarray, chances: np.ndarray) -> pd.DataFrame:
    low, high = np.quantile(chances, (LOW, HIGH), axis=1)
    return pd.DataFrame({"mean": chances.mean(axis=1), "low": low, "high": high}, pd.Index(times, name="hours"))


def _conclusion(top: str, figures: dict[str, float], target: float | None, verdict: Verdict | None) -> Conclusion:
    average, low, high = (figures[name] for name in ("average", "average_low", "average_high"))
    spread = f"The average's 90% interval is {low:.3g} to {high:.3g}. " if low < high else ""
    doubt = ""
    if average > MATERIAL * figures["at_end"]:
        doubt = "The result's own figures are those at the end, which hide the average."
    elif verdict == "met" and target is not None and figures["at_end_high"] > target:
        doubt = "At the end of the mission it may be over the target, which is met only if it is meant for the average."
    judged = f", and on that average its target of {target:g} is {verdict}" if verdict else ""
    return Conclusion(
        answer=f"Over the mission, {top} has an average probability of {average:.3g}{judged}.",
        figure=(
            f"{spread}It peaks at {figures['peak']:.3g}, after {figures['peak_time']:,.6g} hours, and is "
            f"{figures['at_end']:.3g} at the end."
        ),
        doubt=doubt,
        step="Judge a system that waits for a demand by the average. The peak is its worst moment.",
    )
