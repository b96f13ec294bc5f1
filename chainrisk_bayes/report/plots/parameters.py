"""Each uncertain parameter before the ledgers and after them."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style

MOST_PARAMETERS = 24
_DECADES_BELOW = 3  # Of the smallest mean. A vague prior's lower end may lie far below anything of interest.


@style.styled
def plot(prior: pd.DataFrame, posterior: pd.DataFrame | None, *, chances: bool, ax: Axes | None = None) -> Figure:
    """Draw the columns mean, low and high of both tables. `chances` says whether every parameter is one."""
    figure, ax = style.canvas(ax, 1.15 + 0.29 * min(len(prior), MOST_PARAMETERS), grid="x")
    if prior.empty:
        style.say(ax, "No parameter is uncertain.")
        return figure
    names, which = _chosen(prior, posterior)
    series = [(prior.loc[names], "prior", style.BLUE, 0.0)]
    if posterior is not None:
        series = [(prior.loc[names], "prior", style.GREY, -0.16), (posterior.loc[names], "posterior", style.BLUE, 0.16)]
    smallest = min(table["mean"].min() for table, *_ in series)
    log = smallest > 0 and all(table["low"].min() >= 0 for table, *_ in series)
    floor = smallest / 10**_DECADES_BELOW if log else -np.inf
    for table, words, colour, offset in series:
        rows = np.arange(len(names)) + offset
        ax.hlines(rows, table["low"].clip(lower=floor), table["high"].clip(lower=floor), color=colour, linewidth=2)
        ax.plot(table["mean"], rows, "o", color=colour, markersize=4, label=words)
        if (beyond := (table["low"] < floor).to_numpy()).any():
            ax.plot([floor] * beyond.sum(), rows[beyond], "<", color=colour, markersize=4)
    ax.set_yticks(range(len(names)), [style.label(name, 36, 2) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    if chances:
        style.chance_axis(ax, log=log)
    elif log:
        style.log_axis(ax)
    ax.set_title("Uncertain parameters" if posterior is None else "Parameters")
    ax.set_xlabel(f"Mean and 90% interval{which}")
    if posterior is not None:
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, handletextpad=0, columnspacing=1)
    return figure


def _chosen(prior: pd.DataFrame, posterior: pd.DataFrame | None) -> tuple[pd.Index, str]:
    if len(prior) <= MOST_PARAMETERS:
        return prior.index, ""
    if posterior is None:
        score, words = prior["sd"], "least certain"
    else:
        score = ((posterior["mean"] - prior["mean"]).abs() + (posterior["sd"] - prior["sd"]).abs()) / prior["sd"]
        words = "most moved"
    return score.fillna(0).nlargest(MOST_PARAMETERS).index, f" (the {MOST_PARAMETERS} {words} of {len(prior):,})"
