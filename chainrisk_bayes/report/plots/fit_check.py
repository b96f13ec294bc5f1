"""The worst counts of a ledger, beside the intervals that the model predicts for them."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

_ROWS = 14


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    shown = answer.table.head(_ROWS)
    figure, ax = style.canvas(ax, 1.5 + 0.32 * len(shown), grid="x")
    if shown.empty:
        style.say(ax, "The ledger holds nothing that the model leaves open.")
        return figure
    shares = shown[["observed", "mean", "low", "high"]].div(shown["out_of"], axis=0)
    rows = np.arange(len(shown))
    ax.hlines(rows, shares["low"], shares["high"], style.PALE_BLUE, linewidth=7, label="predicted (90%)")
    ax.plot(shares["mean"], rows, "|", color=style.BLUE, markersize=8)
    misfit = (shown["verdict"] == "misfit").to_numpy()
    for chosen, colour, words in ((~misfit, style.INK, "observed"), (misfit, style.RED, "observed: a misfit")):
        if chosen.any():
            ax.plot(shares["observed"][chosen], rows[chosen], "o", color=colour, markersize=4.5, label=words)
    style.named_rows(ax, [style.label(words, 44, 2) for words in shown.index])
    style.chance_axis(ax, "x")
    ax.set_xlabel("Share of the runs or tasks that each count is out of")
    total = len(answer.table)
    ax.set_title(f"The {len(shown)} worst of {total:,} checks" if total > len(shown) else "All checks")
    ax.legend(loc="upper center", bbox_to_anchor=(0.45, 0), borderaxespad=3.9, ncols=3, columnspacing=0.8)
    return figure
