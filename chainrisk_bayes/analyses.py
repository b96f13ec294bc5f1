"""An analysis' answer, as users hold it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from chainrisk_bayes.plain_json import JsonObject, json_object
from chainrisk_bayes.progress import all_show_progress
from chainrisk_bayes.report.display import as_html, as_text
from chainrisk_bayes.report.sections import answer_sections
from chainrisk_bayes.study.answer import Answer

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@all_show_progress
@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Answer):
    """What every analysis returns: advice in plain words, a table, and the figures behind them.

    Print it, or show it in a notebook, to read it. ``result.report(path, sections=[analysis])`` puts it in a report.
    Each call that returns an analysis lists its own columns, figures and details.

    Attributes
    ----------
    table : DataFrame
        The main table.
    figures : Mapping
        The main numbers by name, for programs.
    details : Mapping
        Further tables, by title.
    notices : list of Notice
        Its alarms, warnings and notes, with the alarms of the results that it rests on.
    data : Mapping
        Arrays and tables that the plot uses, and that are not printed.
    kind : str
        Which analysis this is, such as ``"chain"``.
    title : str
        Its heading in a display or report.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> analysis = cr.chain(0.97, steps=40)
    >>> analysis.headline
    'End-to-end success over 40 steps is 29.6%, short of 90%.'
    >>> analysis.figures["longest_chain"]
    3
    """

    def __post_init__(self) -> None:
        object.__setattr__(self, "notices", list(self.notices))  # As a result has them.

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the analysis. Under an alarm, the plot is marked as in doubt.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on. By default, a new figure is made.

        Returns
        -------
        Figure
            The matplotlib figure.

        Raises
        ------
        ChainRiskError
            If this kind of analysis has no plot.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> figure = cr.chain(0.97, steps=40).plot()
        """
        from chainrisk_bayes.report.plotting import plot_answer

        return plot_answer(self, ax=ax)

    def to_dict(self) -> JsonObject:
        """Return the analysis as plain data for JSON.

        Returns
        -------
        dict
            The keys `kind`, `title`, `headline`, `advice`, `figures`, `table`, `details`, `notices`, `alarms` and
            `notes`.

        Examples
        --------
        >>> import chainrisk_bayes as cr
        >>> cr.chain(0.97, steps=40).to_dict()["figures"]["gates"]
        13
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
    """What `place_gates` returns: an analysis with the pipeline that has the gates in place.

    Attributes
    ----------
    pipeline : Pipeline or None
        The new pipeline, which does not hold the fit. It is None under an alarm, or if no placement does what was
        asked.
    result : Result or None
        That pipeline's result on the same draws, which holds the fit.
    """

    pipeline: P | None = None
    result: R | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Suggestion[P, R](Analysis):
    """An analysis that proposes a better pipeline.

    Attributes
    ----------
    pipeline : Pipeline
        The better pipeline, or the original one if nothing is better.
    result : Result
        Its result.
    """

    pipeline: P
    result: R


def as_analysis(answer: Answer) -> Analysis:
    return Analysis(**vars(answer))
