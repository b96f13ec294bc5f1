"""The frontier of cost against risk, with the chosen placement."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    figure, ax = style.canvas(ax, height=3.5)
    figures = answer.figures
    frontier = answer.details["The frontier of cost against risk"]
    cost = frontier["cost"]
    chosen = frontier[frontier["chosen"]]
    ax.fill_between(cost, frontier["low"], frontier["high"], step="post", color=style.PALE_BLUE, label="90% interval")
    ax.vlines(cost, frontier["low"], frontier["high"], color=style.BLUE, linewidth=0.6)
    ax.step(cost, frontier["mean"], "o-", where="post", color=style.BLUE, markersize=3.5, label="best at each cost")
    word, colour = ("chosen", style.GREEN) if figures["found"] else ("closest", style.AMBER)
    ax.plot(chosen["cost"], chosen["mean"], "o", color=colour, markersize=9, markeredgecolor="white", label=word)
    if figures["target"]:
        ax.axhline(figures["target"], color=style.RED, linestyle="--", linewidth=1, label="target")
    if figures["budget"] is not None:
        ax.axvline(figures["budget"], color=style.MUTED, linestyle=":", label="budget")
    ax.set(xlabel="cost of the gates", ylabel=style.label(figures["top"]), title=style.label(answer.title, 70))
    is_wide = bool(0 < 8 * frontier["low"].min() < frontier["high"].max())
    style.chance_axis(ax, "y", log=is_wide)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure
