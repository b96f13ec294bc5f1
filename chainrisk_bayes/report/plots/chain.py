"""The decay of success along a chain."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.study.answer import Answer

_MOST_GATES = 100  # More marks would run together.


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    figure, ax = style.canvas(ax)
    curve = np.append(1.0, answer.data["curve"])
    target = answer.figures["target"]
    gates = answer.data["gates_after"]
    ax.plot(curve, color=style.BLUE, label=f"end to end: {notation.chance(curve[-1])}")
    ax.axhline(target, color=style.RED, linestyle="--", linewidth=1, label=f"target {notation.chance(target)}")
    if 0 < len(gates) <= _MOST_GATES:
        ax.plot(gates, curve[gates], "|", color=style.INK, markersize=9, label=f"gates: {len(gates)}")
    ax.set(xlim=(0, len(curve) - 1), ylim=(0, 1.02), xlabel="steps", ylabel="success", title=answer.title)
    ax.locator_params(axis="x", integer=True)
    style.chance_axis(ax, "y")
    ax.legend(loc="best")
    return figure
