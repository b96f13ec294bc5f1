"""A top gate's average over the mission, in the form that a verdict needs."""

from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.verdicts import CONFIDENCE, Accuracy, subsample_error
from chainrisk_bayes.trees.quantified import QuantifiedTree
from chainrisk_bayes.trees.timeline import Course, Timeline, tested_at_fixed_times

LEAST_ERROR = 1e-9
_TOO_ROUGH = 0.01


@dataclass(frozen=True, eq=False)
class Average:
    """Draws of the average. Its `notices` are on their computation alone."""

    draws: np.ndarray
    accuracy: Accuracy
    notices: tuple[Notice, ...]

    @property
    def alarms(self) -> list[Notice]:
        return [found for found in self.notices if found.severity == "alarm"]


def relative_error(course: Course) -> float:
    return max(course.average_error, course.peak_error, LEAST_ERROR)


def mission_average(quantified: QuantifiedTree, top: str) -> Average | str:
    """Return the average, or else why it cannot be worked out."""
    if stopped := _stopped_clocks(quantified, top):
        return stopped
    try:
        course, _ = Timeline(quantified, top).whole_course()
    except ChainRiskError as error:
        return str(error)
    return average_of(quantified, top, course)


def average_of(quantified: QuantifiedTree, top: str, course: Course) -> Average:
    error = relative_error(course)
    text = (
        f"The average and the peak come from {len(course.times):,} times in the mission, with an estimated relative "
        f"error of {error:.1g}. Each draw has its own peak."
    )
    notices = [notice("approximation_too_rough" if error > _TOO_ROUGH else "numerical_error", text, [top])]
    used = len(course.average)
    if used < quantified.draws:
        noise = course.average.std() / max(course.average.mean(), 1e-300) / used**0.5
        text = (
            f"These figures come from {used:,} of the {quantified.draws:,} draws, to bound their cost. That leaves a "
            f"relative Monte Carlo error of {noise:.1g} in the average."
        )
        notices.append(notice("fewer_draws", text, [top]))
    in_share = subsample_error(used) if used < quantified.draws and quantified.tree.deviates else 0.0
    if top in quantified.tree.targets:
        if CONFIDENCE + in_share > 1:
            text = f"The average has only {used:,} draws, too few for a verdict. Load the tree with a shorter mission."
            notices.append(notice("too_few_draws", text, [top]))
        if stopped := _stopped_clocks(quantified, top):
            notices.append(notice("approximation_too_rough", stopped, [top]))
    accuracy = Accuracy(relative=quantified.tree.error + course.average_error, in_share=in_share)
    return Average(course.average, accuracy, tuple(notices))


def _stopped_clocks(quantified: QuantifiedTree, top: str) -> str:
    names = tested_at_fixed_times(quantified.tree, top)
    if not names:
        return ""
    return (
        f"The <periodic-test> of {listed(names)} is read at one fixed time, which may be just after a test. Write "
        "<system-mission-time/> as its time."
    )
