"""The tornado: how far each parameter's range moves the top event."""

from collections.abc import Collection

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.study.answer import Answer

_MOST_ROWS = 15


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    table = answer.table.head(_MOST_ROWS)
    figures = answer.figures
    bars_height = 0.3 * max(len(table), 2)
    figure, ax = style.canvas(ax, height=1.7 + bars_height, grid="x")
    if table.empty:
        style.say(ax, answer.advice)
        return figure
    rows = range(len(table))
    mean = figures["model_mean"]
    ax.use_sticky_edges = False
    for end, colour in (("low", style.PALE_BLUE), ("high", style.BLUE)):
        ax.barh(rows, table[f"top_at_{end}"] - mean, height=0.65, left=mean, color=colour, label=f"at its {end} end")
    ax.axvline(mean, color=style.INK, linewidth=0.8)
    if figures["target"] is not None:
        ax.axvline(figures["target"], color=style.RED, linestyle="--", linewidth=1, label="target")
    style.named_rows(ax, [style.label(name) for name in table.index], margin=0.6)
    _variance_shares(ax, table, figures["critical"])
    ax.set_title(style.label(answer.title + style.first_of(_MOST_ROWS, len(answer.table)), 60))
    style.chance_axis(ax, "x")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.3 / (0.7 + bars_height)), ncols=3)
    return figure


def _variance_shares(ax: Axes, table: pd.DataFrame, critical: Collection[str]) -> None:
    labels = []
    for name, source, share in zip(table.index, table["source"], table["variance_share"], strict=True):
        words = "fixed" if source.endswith("fixed") else notation.share(share)
        labels.append(f"{words}, critical" if name in critical else words)
    axis = style.right_labels(ax, labels)
    for name, text in zip(table.index, axis.get_ticklabels(), strict=True):
        if name in critical:
            text.set_color(style.RED)
    axis.set_label_text("share of the variance")
