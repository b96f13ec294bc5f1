"""A top event's chance after each fix, beside its chance now and its target."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.report.ranking import MOST_BARS, ranked_bars
from chainrisk_bayes.study.answer import Answer


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    figures = answer.figures
    helpful = answer.table[answer.table["reduction"] > 0]
    if helpful.empty:
        figure, ax = style.canvas(ax, 1.0)
        style.say(ax, answer.advice)
        return figure
    shown = helpful.head(MOST_BARS)
    figure, ax = ranked_bars(shown, [notation.share(part) for part in shown["reduction"]], "rarer\nby", ax)
    ax.axvline(figures["now"], color=style.MUTED, linewidth=1.1, linestyle=":", label="now")
    if figures["target"] is not None:
        ax.axvline(figures["target"], color=style.RED, linewidth=1.1, linestyle="--", label="target")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0, borderaxespad=0.3)
    ax.set_title(f"Fixes for {style.label(figures['top'], 24, 1)}")
    words = f"New chance with that failure at {figures['factor']:g}x"
    if (shown["low"] < shown["high"]).any():
        words += ", with 90% interval"
    if len(helpful) > len(shown):
        words += f" (the best {len(shown)} of {len(helpful):,})"
    ax.set_xlabel(words)
    return figure
