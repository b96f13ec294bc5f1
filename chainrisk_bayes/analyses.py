"""An analysis' answer, as users hold it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from chainrisk_bayes.plain_json import JsonObject, json_object
from chainrisk_bayes.report.display import as_html, as_text
from chainrisk_bayes.report.sections import answer_sections
from chainrisk_bayes.study.answer import Answer

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Answer):
    """What every analysis returns: plain `advice`, a pandas `table`, its main `figures` and its `notices`.

    The advice opens with the `headline`, which is the answer in one sentence. The figure and the doubt follow.

    `result.report(path, sections=[analysis])` puts it in the report.

    >>> import chainrisk_bayes as cr
    >>> review = cr.example("account-closure").review()
    >>> isinstance(review, cr.Analysis), len(review.table) > 0
    (True, True)
    """

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the analysis, and return the matplotlib figure.

        >>> import chainrisk_bayes as cr
        >>> len(cr.chain(0.97, steps=40).plot().axes)
        1
        """
        from chainrisk_bayes.report.plotting import plot_answer

        return plot_answer(self, ax=ax)

    def to_dict(self) -> JsonObject:
        """Return everything that is shown, as plain JSON.

        >>> import chainrisk_bayes as cr
        >>> cr.chain(0.97, steps=40).to_dict()["kind"]
        'chain'
        """
        shown = ("kind", "title", "figures", "table", "details", "alarms", "notes", "headline", "advice")
        entries = {key: getattr(self, key) for key in shown}
        return json_object(entries | {"notices": [vars(found) for found in self.notices]})

    def __repr__(self) -> str:
        return as_text(answer_sections(self))

    def _repr_html_(self) -> str:
        return as_html(answer_sections(self))


@dataclass(frozen=True, eq=False, repr=False)
class Placement[P, R](Analysis):
    """What `place_gates` returns: the `pipeline` with the gates in place, and its `result` on the same draws.

    Only the result holds a fit. Both are None if no placement does what is asked, or under an alarm.
    """

    pipeline: P | None = None
    result: R | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Suggestion[P, R](Analysis):
    """An analysis with the better `pipeline` and its `result`. They are those that were asked, if nothing is better."""

    pipeline: P
    result: R


def as_analysis(answer: Answer) -> Analysis:
    return Analysis(**vars(answer))
