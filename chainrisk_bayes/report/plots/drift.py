"""Top events, and the parameters that changed, window by window."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

_MOST_TOPS = 3
_MOST_PARAMETERS = 2
_MOST_TICKS = 12


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    series = _series_to_show(answer)
    if ax is None and len(series) > 1:
        figure = style.new_figure(0.8 + 1.5 * len(series))
        panels = [style.dressed(panel, grid="y") for panel in figure.subplots(len(series), sharex=True)]
    else:
        figure, ax = style.canvas(ax, 3.0, grid="y")
        panels = [ax]
    if not series:
        style.say(panels[0], "The ledger moves no figure of this model.")
        return figure
    for panel, (name, windows) in zip(panels, series, strict=False):
        _windows(panel, name, windows, answer.data["targets"].get(name))
        _change_points(panel, name, answer)
    _, windows = series[0]
    _window_axis(panels[-1], windows.index, answer)
    return figure


def _series_to_show(answer: Answer) -> list[tuple[str, pd.DataFrame]]:
    """Return the top events and the parameters that changed, or if there are neither, any that were learnt."""
    parameters = answer.data["parameters"]
    tops = list(answer.table.index.unique(0))
    learnt = list(parameters.index.unique(0))
    names = [name for name in answer.data["changes"]["parameter"].unique() if name in learnt]
    if not names and not tops:
        names = learnt
    series = [(name, answer.table.loc[name]) for name in tops[:_MOST_TOPS]]
    return series + [(name, parameters.loc[name]) for name in names[:_MOST_PARAMETERS]]


def _windows(ax: Axes, name: str, windows: pd.DataFrame, target: float | None) -> None:
    starts = np.arange(len(windows))
    ax.bar(starts + 0.5, windows["high"] - windows["low"], width=0.94, bottom=windows["low"], color=style.PALE_BLUE)
    ax.hlines(windows["mean"], starts + 0.03, starts + 0.97, style.BLUE)
    if len(windows) <= 2 * _MOST_TICKS:
        upright = ax.get_xaxis_transform()
        for start in starts[windows["mean"].isna()]:
            ax.text(start + 0.5, 0.5, "too few", transform=upright, ha="center", rotation=90, color=style.MUTED)
    title = style.label(name, 60, 1)
    if target is not None:
        ax.axhline(target, color=style.INK, linestyle="--", linewidth=0.9)
        title += " (dashed: its target)"
    ax.use_sticky_edges = False
    ax.set_xlim(0, len(windows))
    ax.set_ylim(bottom=0)
    style.chance_axis(ax, "y")
    ax.set_title(title)


def _change_points(ax: Axes, name: str, answer: Answer) -> None:
    """A top event has every change point marked, and a parameter its own."""
    changes = answer.data["changes"]
    is_top = name in answer.data["targets"]
    for place, parameter, verdict in zip(answer.data["places"], changes["parameter"], changes["verdict"], strict=True):
        if is_top or name == parameter:
            ax.axvline(place, color=style.RED if verdict == "changed" else style.AMBER, linewidth=1.1)


def _window_axis(ax: Axes, labels: pd.Index, answer: Answer) -> None:
    ticks = np.arange(0, len(labels), math.ceil(len(labels) / _MOST_TICKS))
    names = [style.label(label, 20, 1) for label in labels[ticks]]
    offset = 0 if answer.data["timed"] else 0.5  # A time stands at its window's start, and a name in its middle.
    ax.set_xticks(ticks + offset, names, rotation=30, ha="right")
    words = "Bands are 90% intervals"
    if len(answer.data["changes"]):
        words += "; an upright line marks a change"
    ax.set_xlabel(words)
