"""Simulated runs by their first escaped cause, split by outcome."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.model.description import OUTCOMES
from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

MOST_ROWS = 20
COLOURS = {
    "wrong": style.RED,
    "unknown_outcome": style.PURPLE,
    "escalated": style.BLUE,
    "blocked": style.AMBER,
    "clarified": style.TEAL,
    "abstained": style.GREY,
}


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    rows = answer.table.head(MOST_ROWS)
    figure, ax = style.canvas(ax, height=1.3 + 0.28 * len(rows), grid="x")
    if rows.empty:
        style.say(ax, "Every simulated run ended correct.")
        return figure
    places = np.arange(len(rows))
    left = np.zeros(len(rows))
    outcomes = [outcome for outcome in OUTCOMES if outcome != "correct" and outcome in rows]
    for outcome in outcomes:
        shares = rows[outcome].to_numpy() / answer.figures["runs"]
        ax.barh(places, shares, left=left, color=COLOURS[outcome], label=outcome)
        left += shares
    ax.set_yticks(places, [style.label(name) for name in rows.index])
    ax.invert_yaxis()
    cut = f", {len(rows)} of {len(answer.table)}" if len(rows) < len(answer.table) else ""
    ax.set(title=f"First escaped causes{cut}", xlabel=f"share of {answer.figures['runs']:,} simulated runs")
    ax.legend(loc="lower right")
    style.chance_axis(ax)
    return figure
