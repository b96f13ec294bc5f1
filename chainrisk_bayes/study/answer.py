"""The one shape that every analysis answers in, which notebooks, terminals and the report all know how to show."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from chainrisk_bayes.notices import Notice, gravest_first, texts
from chainrisk_bayes.study.base import BaseStudy
from chainrisk_bayes.study.tables import resting_on_model, waivers

_NOT_OF_THE_MODEL = ("tiers", "measurement", "fit_check", "fit_comparison")


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """A table that ends in advice.

    `kind` names the analysis, and picks its plot. `figures` are its headline numbers, `details` its further tables by
    title, and `notices` its alarms, warnings and method. `data` is for the plot and for code, and is never shown.
    """

    kind: str
    title: str
    table: pd.DataFrame
    advice: str
    figures: Mapping[str, Any] = field(default_factory=dict)
    details: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()
    data: Mapping[str, Any] = field(default_factory=dict)

    @property
    def alarms(self) -> tuple[str, ...]:
        """The texts of the notices that put the figures in doubt."""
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
