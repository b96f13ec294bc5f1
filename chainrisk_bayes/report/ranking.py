"""Named figures as bars with their intervals, the largest first."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style

MOST_BARS = 15


def largest(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that fit, by size whatever their sign."""
    return table[table["mean"].abs().rank(ascending=False, method="first") <= MOST_BARS]


def ranked_bars(table: pd.DataFrame, remarks: Sequence[str], heading: str, ax: Axes | None) -> tuple[Figure, Axes]:
    """Draw the columns mean, low and high. `remarks` stand to the right of the bars, under `heading`."""
    figure, ax = style.canvas(ax, 1.05 + 0.29 * max(len(table), 2), grid="x")
    rows = range(len(table))
    colours = [style.BLUE if mean >= 0 else style.GREEN for mean in table["mean"]]
    ax.barh(rows, table["mean"], height=0.62, color=colours, alpha=0.6)
    ax.hlines(rows, table["low"], table["high"], color=style.INK, linewidth=1.1)
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    style.named_rows(ax, [style.label(name, 34, 2) for name in table.index], margin=0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    for row, remark in zip(rows, remarks, strict=True):
        ax.text(1.02, row, remark, transform=ax.get_yaxis_transform(), va="center", size=8.5)
    ax.text(1.02, 1, heading, transform=ax.transAxes, va="bottom", size=8, color=style.MUTED)
    style.chance_axis(ax)
    return figure, ax


def axis_words(measure: str, shown: pd.DataFrame, of: int) -> str:
    words = measure
    if (shown["low"] < shown["high"]).any():
        words += ", with 90% interval"
    if of > len(shown):
        words += f" (the {len(shown)} largest of {of:,})"
    return words
