"""The chance that each initiator happened in one run."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.report.ranking import axis_words, largest, ranked_bars
from chainrisk_bayes.study.answer import Answer


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    possible = answer.table[answer.table["mean"] > 0]
    if possible.empty:
        figure, ax = style.canvas(ax, 1.0)
        style.say(ax, answer.advice)
        return figure
    shown = largest(possible)
    figure, ax = ranked_bars(shown, [notation.share(mean) for mean in shown["mean"]], "chance", ax)
    ax.set_title(style.label(answer.title, 56, 2))
    ax.set_xlabel(axis_words("Chance that it happened", shown, len(possible)))
    return figure
