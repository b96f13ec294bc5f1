"""What the plots of ratios between pairs of nodes share."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from chainrisk_bayes.report import style


def clearest(table: pd.DataFrame, most: int) -> pd.DataFrame:
    """Return the pairs whose intervals lie furthest from a ratio of 1."""
    distance = np.maximum(table["low"], 1 / table["high"])
    return table.loc[distance.nlargest(most).index]


def finish(ax: Axes, shown: pd.DataFrame, total: int, title: str) -> None:
    """Name the pairs, and make the axis one of ratios. Call it after drawing."""
    ax.axvline(1, color=style.INK, linewidth=0.8)
    names = [f"{style.label(first, 24, 1)} + {style.label(second, 24, 1)}" for first, second in shown.index]
    style.named_rows(ax, names)
    style.log_axis(ax, "x")
    if total > len(shown):
        title += f": the clearest {len(shown)} of {total:,} pairs"
    ax.set_title(title)
