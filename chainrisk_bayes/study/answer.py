"""The one shape that every analysis answers in, which notebooks, terminals and the report all know how to show."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from chainrisk_bayes.notices import ALARMS, Notice, gravest_first, texts
from chainrisk_bayes.study.base import BaseStudy
from chainrisk_bayes.study.tables import resting_on_model, waivers
from chainrisk_bayes.wording import joined

_NOT_OF_THE_MODEL = ("tiers", "measurement", "fit_check", "fit_comparison")
WHICH_FIX = (
    "For which fix to make, see improvements()."  # Every other ranking says so, since each may lead with another.
)


@dataclass(frozen=True)
class Conclusion:
    """What an analysis found, in the order in which it is read.

    `answer` is one plain sentence, and `figure` the numbers behind it. `doubt` says what they do not show, and `step`
    what to do next. None of them has to mention an alarm, which the `Answer` adds. `heeds_alarms` is for an answer that
    holds under any alarm, such as "Do not rely on this model."
    """

    answer: str
    figure: str = ""
    doubt: str = ""
    step: str = ""
    heeds_alarms: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """A conclusion, and the tables behind it.

    `kind` names the analysis, and picks its plot. `figures` are its headline numbers, `details` its further tables by
    title, and `notices` its alarms, warnings and method. `data` is for the plot and for code, and is never shown.
    """

    kind: str
    title: str
    table: pd.DataFrame
    conclusion: Conclusion
    figures: Mapping[str, Any] = field(default_factory=dict)
    details: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notices: Sequence[Notice] = ()
    data: Mapping[str, Any] = field(default_factory=dict)

    @property
    def headline(self) -> str:
        """The answer in one sentence. Under an alarm it starts with "In doubt", or "Under a waiver" if waived."""
        answer = self.conclusion.answer
        if self.conclusion.heeds_alarms:
            return answer
        if self.alarms:
            return f"In doubt: {answer}"
        if any(found.code in ALARMS for found in self.notices):
            return f"Under a waiver: {answer}"
        return answer

    @property
    def advice(self) -> str:
        """One paragraph: the headline, the numbers behind it, the first alarm, any caveats and the next step."""
        found = self.conclusion
        is_told = any(alarm in found.doubt for alarm in self.alarms)
        alarm = self.alarms[0] if self.alarms and not is_told else ""
        return joined(self.headline, found.figure, alarm, found.doubt, found.step)

    @property
    def alarms(self) -> tuple[str, ...]:
        """The texts of the alarms. If there are any, do not rely on the figures."""
        return tuple(texts(self.notices, "alarm"))

    @property
    def notes(self) -> tuple[str, ...]:
        """The texts of the other notices: warnings, assumptions and method."""
        return tuple(texts(self.notices, "warning", "note"))


def under_alarms[A: Answer](answer: A, alarms: Iterable[Notice]) -> A:
    """Return the answer with the alarms of the studies that it rests on."""
    return replace(answer, notices=gravest_first([*alarms, *answer.notices]))


def of_study[A: Answer](answer: A, study: BaseStudy) -> A:
    """Return the answer with its study's alarms, waived or not, and a warning if its figures are not the headline's."""
    resting = [] if answer.kind in _NOT_OF_THE_MODEL else resting_on_model(study, study.top_names)
    return under_alarms(answer, [*study.alarms, *waivers(study), *resting])
