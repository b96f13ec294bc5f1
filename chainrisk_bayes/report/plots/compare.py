"""Designs side by side: each one's chance, split into its main causes, and the changes that are paired or gated."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.figure import Figure

from chainrisk_bayes.plain_json import JsonObject
from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

_MOST_ROWS = 15
_MOST_CAUSES = 4
_GATES = {"passed": style.GREEN, "worse": style.RED, "undecided": style.AMBER}
_MARKS = (("model", "o", "mean, 90% interval"), ("ledger", "D", "the ledger's own count;\nbars are the model's"))


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    changes = [own for own in answer.figures.get("changes", ()) if own["gate"] or own["change_by"] != "model"]
    height = 1.8 + 0.42 * min(len(answer.data["draws"]), _MOST_ROWS)
    if not changes:
        return _designs(answer, ax, height)
    above = 1.4 + 0.45 * min(len(changes), _MOST_ROWS)
    if ax is None:
        ax, below = style.new_figure(above + height).subplots(2, height_ratios=[above - 0.8, height - 0.8])
        _designs(answer, below, height)
    return _changes(changes, answer.figures["baseline"], ax)


def _changes(changes: list[JsonObject], baseline: str, ax: Axes) -> Figure:
    figure, ax = style.canvas(ax, grid="x")
    shown = changes[:_MOST_ROWS]
    ax.axvline(0, color=style.GREY, linewidth=1)
    for row, change in enumerate(shown):
        colour = _GATES.get(change["gate"], style.INK)
        ax.hlines(row, 100 * change["change_low"], 100 * change["change_high"], color=colour, linewidth=3)
        ax.plot(100 * change["change"], row, "o", color=colour, markersize=7)
        if change["gate"]:
            ax.hlines(row, 100 * change["least"], 100 * change["most"], color=colour, linewidth=1)
            ax.vlines(100 * change["margin"], row - 0.4, row + 0.4, color=style.RED, linestyle="--", linewidth=1)
    style.named_rows(ax, [style.label(f"{change['top_event']} in {change['design']}", 26) for change in shown])
    style.right_labels(ax, list(map(_remark, shown)))
    margins = "\nThin: the gate's bounds. Dashed: the margin." if any(change["gate"] for change in shown) else ""
    title = style.label(f"Change from {baseline}{style.first_of(_MOST_ROWS, len(changes))}", 55)
    ax.set(xlabel=f"percentage points, with the 90% interval{margins}", title=title)
    return figure


def _remark(change: JsonObject) -> str:
    basis = "unpaired"
    if change["change_by"] == "tasks":
        basis = f"{change['tasks']:,} paired"
        if change["tried_alike"]:
            basis += f": {change['tasks_worse']:,} worse, {change['tasks_better']:,} better"
    return "\n".join(filter(None, (change["gate"], basis)))


def _designs(answer: Answer, ax: Axes | None, height: float) -> Figure:
    top = answer.figures["top"]
    table = answer.data["designs"].loc[top].head(_MOST_ROWS)
    figure, ax = style.canvas(ax, height=height, grid="x")
    causes = pd.DataFrame(answer.data["causes"]).T.fillna(0.0).loc[table.index]
    legend = _stacked_causes(ax, causes)
    rows = np.arange(len(table))
    ax.hlines(rows, table["low"], table["high"], color=style.INK)
    for basis, marker, words in _MARKS:
        own = table["basis"].eq(basis).to_numpy()
        if own.any():
            (means,) = ax.plot(table["mean"][own], rows[own], marker, color=style.INK, markersize=4)
            legend.append((means, words))
    target = answer.data["target"]
    if target is not None:
        legend.append((ax.axvline(target, color=style.RED, linestyle="--", linewidth=1), "target"))
    ax.set_yticks(rows, [style.label(name, 26) for name in table.index])
    ax.invert_yaxis()
    cut = style.first_of(_MOST_ROWS, len(answer.data["draws"]))
    ax.set(xlabel="chance a run", title=style.label(f"{top} by design and cause{cut}", 55))
    style.chance_axis(ax, "x")
    handles, labels = zip(*legend, strict=True)
    ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _stacked_causes(ax: Axes, causes: pd.DataFrame) -> list[tuple[Artist | BarContainer, str]]:
    """Stack each design's causes, the negative ones to the left of 0, and return their entries in the legend."""
    sizes = causes.abs().max()
    main = list(sizes[sizes > 0].nlargest(_MOST_CAUSES).index)
    parts = [(style.label(name, 24), causes[name], colour) for name, colour in zip(main, style.SERIES, strict=False)]
    rest = causes.drop(columns=main).sum(axis=1)
    if rest.any():
        parts.append(("other causes", rest, style.GREY))

    rows = np.arange(len(causes))
    left_end = np.zeros(len(causes))
    right_end = np.zeros(len(causes))
    legend: list[tuple[Artist | BarContainer, str]] = []
    for words, part, colour in parts:
        bars = ax.barh(rows, part, height=0.6, left=np.where(part < 0, left_end, right_end), color=colour, alpha=0.55)
        legend.append((bars, words))
        left_end += part.clip(upper=0).to_numpy()
        right_end += part.clip(lower=0).to_numpy()
    return legend
