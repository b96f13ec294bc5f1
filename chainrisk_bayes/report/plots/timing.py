"""The share of runs that take longer than each time, and the nodes behind the late ones."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.study.answer import Answer

MOST_NODES = 8


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    late = answer.data["late"]
    if ax is None and len(late):
        figure = style.new_figure(3.2)
        ax, beside = map(style.dressed, figure.subplots(1, 2, width_ratios=(2, 1)))
        _late_nodes(style.dressed(beside, grid="x"), late.head(MOST_NODES))
    else:
        figure, ax = style.canvas(ax)
    measure = "duration" if "duration" in answer.data["curves"] else "steps"
    values, above = answer.data["curves"][measure]
    floor = 5 / answer.figures["runs"]
    ax.step([0.9 * values[0], *values], [1, *above.clip(floor / 2)], where="post", color=style.BLUE)
    unit = "seconds" if measure == "duration" else "steps"
    if limit := answer.data["limits"].get(measure):
        name = "deadline" if measure == "duration" else "budget"
        over = notation.chance(answer.table["over_limit"][measure], 2)
        words = f"{name} of {limit:g} {unit}: {over} over"
        ax.axvline(limit, color=style.RED, linestyle="--", linewidth=1.2, label=words)
        ax.legend(loc="lower left")
    ax.set(title="How long runs take", xlabel=unit, ylabel="share of runs that take more", ylim=(floor, 1.5))
    if values[0] > 0 and values[-1] > 30 * values[0]:
        style.log_axis(ax, "x")
    style.chance_axis(ax, "y", log=True)
    return figure


def _late_nodes(ax: Axes, late: pd.DataFrame) -> None:
    ax.barh(range(len(late)), late["share"], color=style.RED)
    ax.set_yticks(range(len(late)), [style.label(name, 16) for name in late.index])
    ax.set(title="What makes runs late", xlabel="share of late runs", ylim=(max(len(late), 4) - 0.4, -0.6))
    style.chance_axis(ax)
