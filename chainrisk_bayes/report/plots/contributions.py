"""Each initiator's part of a top event's chance."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.report.ranking import axis_words, largest, ranked_bars


@style.styled
def plot(table: pd.DataFrame, top: str, *, ax: Axes | None = None) -> Figure:
    causes = table[table["mean"] != 0]
    if causes.empty:
        figure, ax = style.canvas(ax, 1.0)
        style.say(ax, f"Nothing contributes to {top}.")
        return figure
    shown = largest(causes)
    figure, ax = ranked_bars(shown, [notation.share(share) for share in shown["share"]], "share", ax)
    ax.set_title(f"Causes of {style.label(top, 32, 1)}")
    ax.set_xlabel(axis_words("Contribution", shown, len(causes)))
    return figure
