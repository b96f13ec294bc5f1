"""The riskiest steps: their contributions, and how much lies downstream."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

_MOST_ROWS = 15


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    table = answer.table[answer.table["mean"] != 0].head(_MOST_ROWS)
    figure, ax = style.canvas(ax, height=1.2 + 0.32 * max(len(table), 2), grid="x")
    if table.empty:
        style.say(ax, answer.advice)
        return figure
    rows = range(len(table))
    ax.barh(rows, table["mean"], color=style.PALE_BLUE, height=0.65)
    ax.hlines(rows, table["low"], table["high"], color=style.BLUE)
    ax.set_yticks(rows, [style.label(name) for name in table.index])
    beside = ax.secondary_yaxis("right")
    beside.set_yticks(rows, [f"{count:,} downstream" for count in table["downstream"]], color=style.MUTED)
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)
    ax.invert_yaxis()
    ax.set_title(style.label(answer.title + (f" (the first {_MOST_ROWS})" if len(table) == _MOST_ROWS else ""), 70))
    ax.set_xlabel("contribution, with its 90% interval")
    style.chance_axis(ax, "x")
    return figure
