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
    given = ", ".join(f"{name} = {word}" for name, word in answer.figures["cells"].items())
    ax.set_title(f"What went wrong, given\n{style.label(given, 56, 1)}")
    ax.set_xlabel(axis_words("Chance that it happened", shown, len(possible)))
    return figure
