"""A top gate's probability through the mission, with its average."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.study.answer import Answer


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    figure, ax = style.canvas(ax)
    curve = answer.data["curve"]
    figures = answer.figures
    if (curve["low"] < curve["high"]).any():
        band = ax.fill_between(curve.index, curve["low"], curve["high"], color=style.BLUE, alpha=0.2, linewidth=0)
        band.set(label="90% interval", rasterized=len(curve) > 5000)
    ax.plot(curve.index, curve["mean"], color=style.BLUE, linewidth=1.2, label="mean")
    average, at_end = (notation.chance(figures[name]) for name in ("average", "at_end"))
    ax.axhline(figures["average"], color=style.RED, linestyle="--", linewidth=1, label=f"average {average}")
    ax.plot(
        figures["mission_time"], figures["at_end"], "o", color=style.INK, clip_on=False, label=f"at the end {at_end}"
    )
    highest = curve[["mean", "high"]].to_numpy().max() or 1.0
    ax.set(xlim=(0, figures["mission_time"]), ylim=(0, 1.2 * highest), xlabel="hours", ylabel="probability")
    ax.set_title(answer.title)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    style.chance_axis(ax, "y")
    ax.legend(loc="upper left", ncols=4)
    return figure
