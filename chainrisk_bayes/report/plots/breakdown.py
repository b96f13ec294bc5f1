"""A top event's chance in each task class and on each route, beside the average and the target."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.report.ranking import axis_words, largest, ranked_bars
from chainrisk_bayes.study.answer import Answer


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    table = answer.table
    top = answer.figures["top"]
    target = answer.figures["target"]
    if table.empty:
        figure, ax = style.canvas(ax, 1.0)
        style.say(ax, answer.advice)
        return figure
    shown = largest(table).sort_values("mean", ascending=False)
    shown.index = [f"{by}: {level}" for by, level in shown.index]
    figure, ax = ranked_bars(shown, [notation.share(runs) for runs in shown["runs"]], "share\nof runs", ax)
    ax.axvline(answer.figures["mean"], color=style.MUTED, linewidth=1.1, linestyle=":", label="all runs")
    if target is not None:
        ax.axvline(target, color=style.RED, linewidth=1.1, linestyle="--", label="target")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0, borderaxespad=0.3)
    ax.set_title(f"{style.label(top, 24, 1)} by class")
    ax.set_xlabel(axis_words("Chance within the class", shown, len(table)))
    return figure
