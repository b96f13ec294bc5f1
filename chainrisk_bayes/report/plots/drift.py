"""Top events, and the parameters that changed, window by window."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

_TOPS, _PARAMETERS, _TICKS = 3, 2, 12


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    parameters, changes = answer.data["parameters"], answer.data["changes"]
    learnt = list(parameters.index.unique(0))
    changed = [name for name in dict.fromkeys(changes["parameter"]) if name in learnt]
    panels = [(name, answer.table.loc[name]) for name in answer.table.index.unique(0)[:_TOPS]]
    panels += [(name, parameters.loc[name]) for name in (changed or learnt * (not panels))[:_PARAMETERS]]
    if ax is None and len(panels) > 1:
        figure = style.new_figure(0.8 + 1.5 * len(panels))
        axes = [style.dressed(each, grid="y") for each in figure.subplots(len(panels), sharex=True)]
    else:
        figure, ax = style.canvas(ax, 3.0, grid="y")
        axes = [ax]
    if not panels:
        style.say(axes[0], "The ledger moves no figure of this model.")
        return figure
    for panel, (name, rows) in zip(axes, panels, strict=False):
        _series(panel, name, rows, answer.data["targets"].get(name))
        for place, parameter, word in zip(answer.data["places"], changes["parameter"], changes["verdict"], strict=True):
            if name == parameter or name in answer.data["targets"]:
                panel.axvline(place, color=style.RED if word == "changed" else style.AMBER, linewidth=1.1)
    labels = panels[0][1].index
    ticks = np.arange(0, len(labels), -(-len(labels) // _TICKS))
    names = [style.label(labels[at], 20, 1) for at in ticks]
    axes[-1].set_xticks(ticks + (0 if answer.data["timed"] else 0.5), names, rotation=30, ha="right")
    axes[-1].set_xlabel("Bands are 90% intervals" + "; an upright line marks a change" * bool(len(changes)))
    return figure


def _series(ax: Axes, name: str, rows: pd.DataFrame, target: float | None) -> None:
    starts = np.arange(len(rows))
    ax.bar(starts + 0.5, rows["high"] - rows["low"], 0.94, rows["low"], color=style.PALE_BLUE)
    ax.hlines(rows["mean"], starts + 0.03, starts + 0.97, style.BLUE)
    for start in starts[rows["mean"].isna()] if len(rows) <= 2 * _TICKS else ():
        upright = ax.get_xaxis_transform()
        ax.text(start + 0.5, 0.5, "too few", transform=upright, ha="center", rotation=90, color=style.MUTED)
    if target is not None:
        ax.axhline(target, color=style.INK, linestyle="--", linewidth=0.9)
    ax.use_sticky_edges = False
    ax.set_xlim(0, len(rows))
    ax.set_ylim(bottom=0)
    style.chance_axis(ax, "y")
    ax.set_title(style.label(name, 60, 1) + " (dashed: its target)" * (target is not None))
