"""Designs side by side: each one's chance, split into its main causes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

_MOST_ROWS, _MOST_CAUSES = 15, 4


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    top = answer.figures["top"]
    table = answer.table.loc[top].head(_MOST_ROWS)
    figure, ax = style.canvas(ax, height=1.8 + 0.42 * len(table), grid="x")
    causes = pd.DataFrame(answer.data["causes"]).T.fillna(0.0).loc[table.index]
    sizes = causes.abs().max()
    main = list(sizes[sizes > 0].nlargest(_MOST_CAUSES).index)
    parts = [(style.label(name, 24), causes[name], colour) for name, colour in zip(main, style.SERIES, strict=False)]
    if (rest := causes.drop(columns=main).sum(axis=1)).any():
        parts.append(("other causes", rest, style.GREY))
    rows, right, left = np.arange(len(table)), np.zeros(len(table)), np.zeros(len(table))
    handles: list = []
    for _, part, colour in parts:
        handles.append(ax.barh(rows, part, 0.6, np.where(part < 0, left, right), color=colour, alpha=0.55))
        right, left = right + part.clip(lower=0).to_numpy(), left + part.clip(upper=0).to_numpy()
    ax.hlines(rows, table["low"], table["high"], color=style.INK)
    handles += ax.plot(table["mean"], rows, "o", color=style.INK, markersize=4)
    labels = [*(name for name, _, _ in parts), "mean, 90% interval"]
    if (target := answer.data["target"]) is not None:
        handles.append(ax.axvline(target, color=style.RED, linestyle="--", linewidth=1))
        labels.append("target")
    ax.set_yticks(rows, [style.label(name, 26) for name in table.index])
    ax.invert_yaxis()
    cut = f" (the first {_MOST_ROWS})" if len(answer.data["draws"]) > _MOST_ROWS else ""
    ax.set(xlabel="chance a run", title=style.label(f"{top} by design and cause{cut}", 55))
    style.chance_axis(ax, "x")
    ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
