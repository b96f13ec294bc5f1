"""By what factor each pair's coupling changed."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import pairs, style
from chainrisk_bayes.study.answer import Answer

_PAIRS = 20
_COLOURS = {"fell": style.GREEN, "rose": style.RED, "undecided": style.MUTED}


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    table = answer.table.dropna(subset="factor")
    figure, ax = style.canvas(ax, 1.2 + 0.3 * min(len(table), _PAIRS), grid="x")
    if table.empty:
        style.say(ax, "No pair has enough runs and failures on both sides to judge.")
        return figure
    shown = pairs.clearest(table, _PAIRS)
    rows = np.arange(len(shown))
    colours = [_COLOURS[verdict] for verdict in shown["verdict"]]
    ax.hlines(rows, shown["low"], shown["high"], colours)
    ax.scatter(shown["factor"], rows, s=22, c=colours, zorder=3)
    pairs.finish(ax, shown, len(table), "Change in coupling")
    ax.set_xlabel("Odds ratio after over before (90% interval); under 1 it fell")
    return figure
