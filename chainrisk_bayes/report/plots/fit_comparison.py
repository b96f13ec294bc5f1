"""How far each model is behind the best one in leave-one-out."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

_MODELS = 20
_COLOURS = {"best": style.GREEN, "as good": style.BLUE, "worse": style.RED}


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    shown = answer.table.head(_MODELS)
    figure, ax = style.canvas(ax, 1.2 + 0.35 * len(shown), grid="x")
    rows = np.arange(len(shown))
    colours = [_COLOURS[verdict] for verdict in shown["verdict"]]
    behind = shown["behind"]
    margin = 2 * shown["behind_se"]
    ax.hlines(rows, behind - margin, behind + margin, colours)
    ax.scatter(behind, rows, s=26, c=colours, zorder=3)
    ax.axvline(0, color=style.INK, linewidth=0.8)
    style.named_rows(ax, [f"{style.label(name, 30)} ({verdict})" for name, verdict in shown["verdict"].items()])
    ax.set_xlabel("Log-chance of left-out runs behind the best, ± 2 standard errors")
    cut = f": the best {_MODELS} of {len(answer.table)}" if len(answer.table) > _MODELS else ""
    ax.set_title(f"Leave-one-out{cut}")
    return figure
