"""The chance of settling a verdict, by what is measured and how many times."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

_MOST_CURVES = 6


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    figure, ax = style.canvas(ax, height=3.4)
    curves = answer.data["curves"]
    plan = answer.figures["plan"]
    if plan is None:
        style.say(ax, answer.advice)
        return figure
    names = answer.table.index[:_MOST_CURVES]
    handles = []
    for name, colour in zip(names, style.SERIES, strict=False):
        curve = curves[curves["measure"] == name]
        handles += ax.plot(curve["trials"], curve["probability_settled"], "o-", color=colour, markersize=3)
    handles += ax.plot(
        plan["trials"], plan["probability_settled"], "o", color=style.INK, fillstyle="none", markersize=11
    )
    ax.axhline(answer.data["wanted"], color=style.MUTED, linestyle=":")
    ax.set(ylim=(0, 1.03), xlabel="trials of each", ylabel="chance that the verdict is settled")
    ax.set_title(style.label(answer.title, 55))
    style.log_axis(ax, "x")
    style.chance_axis(ax, "y")
    labels = [*(style.label(name, 28, 3) for name in names), "the plan"]
    ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
