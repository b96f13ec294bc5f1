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
    style.right_labels(ax, [f"{count:,} downstream" for count in table["downstream"]])
    ax.invert_yaxis()
    cut = f" (the first {_MOST_ROWS})" if len(table) == _MOST_ROWS else ""
    ax.set_title(style.label(answer.title + cut, 70))
    ax.set_xlabel("contribution, with its 90% interval")
    style.chance_axis(ax, "x")
    return figure
