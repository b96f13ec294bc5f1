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
    places, colours = np.arange(len(shown)), [_COLOURS[word] for word in shown["verdict"]]
    behind, reach = shown["behind"], 2 * shown["behind_se"]
    ax.hlines(places, behind - reach, behind + reach, colours)
    ax.scatter(behind, places, 26, colours, zorder=3)
    ax.axvline(0, color=style.INK, linewidth=0.8)
    ax.set_yticks(places, [f"{style.label(name, 30)} ({word})" for name, word in shown["verdict"].items()])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.set_xlabel("Log-chance of left-out runs behind the best, ± 2 standard errors")
    ax.set_title("Leave-one-out" + f": the best {_MODELS} of {len(answer.table)}" * (len(answer.table) > _MODELS))
    return figure
