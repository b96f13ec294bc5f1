"""Where a top event's chance would fall most, and how sure that ranking is."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.report.ranking import axis_words, largest, ranked_bars


@style.styled
def plot(table: pd.DataFrame, top: str, *, ax: Axes | None = None) -> Figure:
    columns = {
        "criticality": "mean",
        "criticality_low": "low",
        "criticality_high": "high",
        "criticality_first": "first",
    }
    items = table[list(columns)].rename(columns=columns).dropna(subset="mean").query("mean != 0")
    if items.empty:
        figure, ax = style.canvas(ax, 1.0)
        style.say(ax, f"No failure bears on {top}, so there is nothing to rank.")
        return figure
    shown = largest(items)
    firsts = [notation.share(first) for first in shown["first"]]
    figure, ax = ranked_bars(shown, firsts, "ranks\nfirst", ax)
    ax.set_title(f"Importance for {style.label(top, 28, 1)}")
    ax.set_xlabel(axis_words("Criticality", shown, len(items)))
    return figure
