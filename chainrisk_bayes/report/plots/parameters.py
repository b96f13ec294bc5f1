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
    tables = [table.loc[names] for table in (prior, posterior) if table is not None]
    smallest = min(table["mean"].min() for table in tables)
    log = smallest > 0 and all(table["low"].min() >= 0 for table in tables)
    floor = smallest / 10**_DECADES_BELOW if log else -np.inf
    if posterior is None:
        _intervals(ax, prior.loc[names], "prior", style.BLUE, floor)
    else:
        _intervals(ax, prior.loc[names], "prior", style.GREY, floor, offset=-0.16)
        _intervals(ax, posterior.loc[names], "posterior", style.BLUE, floor, offset=0.16)
    style.named_rows(ax, [style.label(name, 36, 2) for name in names], margin=0.6)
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


def _intervals(ax: Axes, table: pd.DataFrame, words: str, colour: str, floor: float, offset: float = 0.0) -> None:
    """An interval that goes on under the `floor` ends in an arrowhead."""
    rows = np.arange(len(table)) + offset
    ax.hlines(rows, table["low"].clip(lower=floor), table["high"].clip(lower=floor), color=colour, linewidth=2)
    ax.plot(table["mean"], rows, "o", color=colour, markersize=4, label=words)
    cut_off = rows[table["low"] < floor]
    if len(cut_off):
        ax.plot(np.full(len(cut_off), floor), cut_off, "<", color=colour, markersize=4)


def _chosen(prior: pd.DataFrame, posterior: pd.DataFrame | None) -> tuple[pd.Index, str]:
    """Return the parameters to draw, and words that say which they are."""
    if len(prior) <= MOST_PARAMETERS:
        return prior.index, ""
    if posterior is None:
        score = prior["sd"]
        words = "least certain"
    else:
        shift = (posterior["mean"] - prior["mean"]).abs()
        narrowing = (posterior["sd"] - prior["sd"]).abs()
        score = (shift + narrowing) / prior["sd"]
        words = "most moved"
    return score.fillna(0).nlargest(MOST_PARAMETERS).index, f" (the {MOST_PARAMETERS} {words} of {len(prior):,})"
