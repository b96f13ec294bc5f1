"""By what factor each pair's coupling changed."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style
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
    shown = table.loc[np.maximum(table["low"], 1 / table["high"]).nlargest(_PAIRS).index]
    places, colours = np.arange(len(shown)), [_COLOURS[word] for word in shown["verdict"]]
    ax.hlines(places, shown["low"], shown["high"], colours)
    ax.scatter(shown["factor"], places, 22, colours, zorder=3)
    ax.axvline(1, color=style.INK, linewidth=0.8)
    ax.set_yticks(places, [f"{style.label(a, 24, 1)} + {style.label(b, 24, 1)}" for a, b in shown.index])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    style.log_axis(ax, "x")
    ax.set_xlabel("Odds ratio after over before (90% interval); under 1 it fell")
    ax.set_title("Change in coupling" + f": the clearest {_PAIRS} of {len(table):,} pairs" * (len(table) > _PAIRS))
    return figure
