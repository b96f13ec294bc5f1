"""A circuit breaker's trade: false trips fall with its threshold, and the harm before it trips grows."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.analysis.timing.breaker import FALSE_TRIPS, HARMED
from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    """Draw both sides of the trade, or on given axes the false trips alone."""
    if ax is not None:
        figure, ax = style.canvas(ax)
        _false_trips(ax, answer)
        ax.legend(loc="best")
        return figure
    figure = style.new_figure(3.3)
    left, right = map(style.dressed, figure.subplots(1, 2))
    _harm(right, answer)
    _false_trips(left, answer)
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def _false_trips(ax: Axes, answer: Answer) -> None:
    _panel(ax, answer, FALSE_TRIPS)
    allowed = answer.data["allowed"]
    ax.axhline(allowed, color=style.RED, linewidth=1, linestyle=":", label="allowed")
    highest = max(curve[FALSE_TRIPS]["high"].max() for curve in answer.data["curves"].values())
    ax.set_ylim(allowed / 1e3, max(10 * allowed, 2 * highest))
    style.log_axis(ax, "y")


def _harm(ax: Axes, answer: Answer) -> None:
    _panel(ax, answer, HARMED)
    medians = np.concatenate([curve[HARMED]["median"] for curve in answer.data["curves"].values()])
    harm = medians[np.isfinite(medians) & (medians > 0)]
    if len(harm):
        ax.set_ylim(harm.min() / 3, min(3 * harm.max(), 1e4 * harm.min()))
        style.log_axis(ax, "y")


def _panel(ax: Axes, answer: Answer, name: str) -> None:
    for (traffic, curve), colour in zip(answer.data["curves"].items(), style.SERIES, strict=False):
        shown = curve[name].clip(upper=1e15)
        ax.fill_between(shown.index, shown["low"], shown["high"], color=colour, alpha=0.18, linewidth=0)
        ax.plot(shown.index, shown["median"], color=colour, label=f"{traffic} traffic")
    for role, rule in answer.data["rules"].items():
        colour = style.GREEN if role == "recommended" else style.MUTED
        ax.axvline(rule.size, color=colour, linestyle="--", linewidth=1.2, label=role)
    unit = "per cent of the runs" if "recommended_percent" in answer.figures else "anomalies"
    ax.set(title=name.capitalize(), xlabel=f"threshold: {unit} in a window", ylabel="median and 90% interval")
    ax.locator_params(axis="x", integer=unit == "anomalies")
