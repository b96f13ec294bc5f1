"""A top event along a covariate, with what lies beyond the ledgers shaded."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.study.answer import Answer


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    figure, ax = style.canvas(ax)
    table = answer.table.sort_index()
    values = table.index.to_numpy()
    if answer.data["log"]:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        if values[-1] > 10 * values[0]:
            ax.xaxis.set_minor_formatter(NullFormatter())
    ax.fill_between(values, table["low"], table["high"], color=style.BLUE, alpha=0.2, linewidth=0, label="90% interval")
    ax.vlines(values, table["low"], table["high"], color=style.BLUE, alpha=0.4, linewidth=1)
    ax.plot(values, table["mean"], color=style.BLUE, marker="o", markersize=3, label="mean")
    target = answer.figures["target"]
    if target is not None:
        ax.axhline(target, color=style.RED, linestyle="--", linewidth=1, label=f"target {notation.chance(target)}")
    if answer.figures["ledger_range"] and table["extrapolated"].any():
        _shade_beyond(ax, *answer.figures["ledger_range"])
    ax.set(ylim=(0, None), xlabel=answer.figures["covariate"], ylabel=answer.figures["top"], title=answer.title)
    style.chance_axis(ax, "y")
    ax.legend(loc="best")
    return figure


def _shade_beyond(ax: Axes, least: float, greatest: float) -> None:
    left, right = ax.get_xlim()
    label = "beyond the ledger"
    for start, stop in ((left, min(least, right)), (max(greatest, left), right)):
        if start < stop:
            ax.axvspan(start, stop, color=style.INK, alpha=0.08, linewidth=0, label=label)
            label = "_unlisted"
    ax.set_xlim(left, right)
