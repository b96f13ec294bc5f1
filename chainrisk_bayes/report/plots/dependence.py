"""Each pair's joint failures over those expected, and how many nodes fail at once."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import pairs, style
from chainrisk_bayes.study.answer import Answer

_PAIRS = 15
_COLOURS = {"fail together": style.RED, "fail apart": style.GREEN, "none shown": style.MUTED}
_RIVAL_MARKS = ((style.BLUE, "s"), (style.PURPLE, "D"))


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    table = answer.table.dropna(subset="ratio")
    spread = answer.data["spread"]
    height = 1.3 + 0.3 * min(len(table), _PAIRS)
    if ax is None and spread is not None and len(spread) > 3:
        figure = style.new_figure(height + 2.3)
        upper, lower = figure.subfigures(2, squeeze=False, height_ratios=[height, 2.3])[:, 0]
        ax = style.dressed(upper.add_subplot(), grid="x")
        _spread(style.dressed(lower.add_subplot(), grid="y"), spread)
    else:
        figure, ax = style.canvas(ax, height, grid="x")
    if table.empty:
        style.say(ax, "No pair has enough runs and failures to judge.")
        return figure
    shown = pairs.clearest(table, _PAIRS)
    rows = np.arange(len(shown))
    floor = min(0.5, shown["high"].min() / 10)
    colours = [_COLOURS[word] for word in shown["verdict"]]
    ax.hlines(rows, shown["low"].clip(lower=floor), shown["high"], colours)
    ax.scatter(shown["ratio"].where(shown["ratio"] > 0), rows, s=22, c=colours, zorder=3, label="over all runs")
    for (words, rival), (colour, marker) in zip(answer.data["rivals"].items(), _RIVAL_MARKS, strict=False):
        ratios = rival.loc[shown.index, "ratio"]
        name = style.label(words, 28, 1)
        ax.plot(ratios.where(ratios > 0), rows, marker, color=colour, markersize=4.5, mfc="white", label=name)
    pairs.finish(ax, shown, len(table), "Failing together")
    ax.set_xlabel("Joint failures over those expected (90% interval)")
    if answer.data["rivals"]:
        ax.legend(loc="upper center", bbox_to_anchor=(0.4, 0), borderaxespad=3.9, ncols=3, columnspacing=0.8)
    return figure


def _spread(ax: Axes, spread: pd.DataFrame) -> None:
    ax.bar(spread.index, spread["observed"], color=style.PALE_BLUE, label="observed")
    ax.plot(spread.index, spread["independent"], "o-", color=style.INK, markersize=3.5, label="if independent")
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="Nodes that fail in one run", ylabel="Runs", title="How many fail at once")
    ax.legend()
