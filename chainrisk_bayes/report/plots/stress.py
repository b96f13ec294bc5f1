"""A top event along one swept parameter, or its verdict over two."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.study.answer import Answer

_MOST_TICKS = 12


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    if answer.table.index.nlevels == 2:
        figure, ax = style.canvas(ax, height=4.2, grid="")
        _map(answer, ax)
    else:
        figure, ax = style.canvas(ax, height=3.3)
        _curve(answer, ax)
    ax.set_title(style.label(answer.title, 60))
    return figure


def _curve(answer: Answer, ax: Axes) -> None:
    table = answer.table
    figures = answer.figures
    ((name, now),) = figures["now"].items()
    positive = table.index[table.index > 0]
    log = _spans_decades(positive)
    if log:
        table = table.loc[positive]
    ax.fill_between(table.index, table["low"], table["high"], color=style.PALE_BLUE, label="90% interval")
    ax.plot(table.index, table["mean"], "o-", color=style.BLUE, markersize=3, label="mean")
    ax.axvline(now, color=style.MUTED, linestyle=":", label="now")
    if figures["target"] is not None:
        ax.axhline(figures["target"], color=style.RED, linestyle="--", linewidth=1, label="target")
    crossings = [crossing["value"] for crossing in figures["crossings"] if crossing["verdict"] == "met"]
    if crossings:
        ax.plot(crossings, np.full(len(crossings), figures["target"]), "D", color=style.RED, label="target lost")
    ax.set(xlabel=style.label(name, 60), ylabel=style.label(figures["top"]))
    if log:
        style.log_axis(ax, "x")
    style.chance_axis(ax, "y", log=bool(log and table["low"].min() > 0))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _spans_decades(values: pd.Index) -> bool:
    """Return whether positive values would crowd at the low end of a linear axis."""
    return len(values) > 2 and values.max() > 50 * values.min() and np.median(values) < values.max() / 8


def _map(answer: Answer, ax: Axes) -> None:
    means = answer.table["mean"].unstack(0)
    if "verdict" in answer.table:
        code_of = {verdict: code for code, verdict in enumerate(style.VERDICTS)}
        codes = answer.table["verdict"].map(code_of).unstack(0)
        colours = ListedColormap(list(style.VERDICTS.values()))
        ax.pcolormesh(codes.to_numpy(float), cmap=colours, vmin=-0.5, vmax=2.5, alpha=0.4)
        patches = [Patch(color=colour, alpha=0.4, label=word) for word, colour in style.VERDICTS.items()]
        ax.legend(handles=patches, loc="upper left", bbox_to_anchor=(1, 1))
    else:
        mesh = ax.pcolormesh(means.to_numpy(float), cmap="Blues", alpha=0.6)
        style.chance_axis(ax.figure.colorbar(mesh, ax=ax).ax, "y")
    if max(means.shape) <= _MOST_TICKS:
        for (row, column), mean in np.ndenumerate(means.to_numpy()):
            if pd.notna(mean):
                ax.text(column + 0.5, row + 0.5, notation.chance(mean, 2), ha="center", va="center", fontsize=7)
    for axis, values in ((ax.xaxis, means.columns), (ax.yaxis, means.index)):
        ticks = np.arange(0, len(values), math.ceil(len(values) / _MOST_TICKS))
        axis.set_ticks(ticks + 0.5, [f"{value:.3g}" for value in values[ticks]])
        axis.set_label_text(style.label(values.name, 45))
