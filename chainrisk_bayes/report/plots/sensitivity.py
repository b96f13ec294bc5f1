"""The tornado: how far each parameter's range moves the top event."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

_MOST_ROWS = 15


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    table, figures = answer.table.head(_MOST_ROWS), answer.figures
    figure, ax = style.canvas(ax, height=1.7 + 0.3 * max(len(table), 2), grid="x")
    if table.empty:
        style.say(ax, answer.advice)
        return figure
    rows, mean = range(len(table)), figures["mean"]
    ax.use_sticky_edges = False
    for end, colour in (("low", style.PALE_BLUE), ("high", style.BLUE)):
        ax.barh(rows, table[f"top_at_{end}"] - mean, 0.65, mean, color=colour, label=f"at its {end} end")
    ax.axvline(mean, color=style.INK, linewidth=0.8)
    if figures["target"] is not None:
        ax.axvline(figures["target"], color=style.RED, linestyle="--", linewidth=1, label="target")
    ax.set_yticks(rows, [style.label(name) for name in table.index])
    beside = ax.secondary_yaxis("right")
    words = [
        ("fixed" if source.endswith("fixed") else f"{share:.0%}")
        + (", critical" if name in figures["critical"] else "")
        for name, source, share in zip(table.index, table["source"], table["variance_share"], strict=True)
    ]
    beside.set_yticks(rows, words)
    for text, name in zip(beside.get_yticklabels(), table.index, strict=True):
        text.set_color(style.RED if name in figures["critical"] else style.MUTED)
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)
    beside.set_ylabel("share of the variance")
    cut = f" (the first {_MOST_ROWS})" if len(answer.table) > _MOST_ROWS else ""
    ax.set(ylim=(len(table) - 0.4, -0.6), title=style.label(answer.title + cut, 60))
    style.chance_axis(ax, "x")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.3 / (0.7 + 0.3 * max(len(table), 2))), ncols=3)
    return figure
