"""What is known of each top event's chance, against its target."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.study.base import TopEstimate
from chainrisk_bayes.study.estimates import HIGH, LOW

MOST_TOPS = 6
_BINS = 48
_WIDE = 30  # A ratio past which only a logarithmic axis shows both ends.


@style.styled
def plot(tops: Mapping[str, TopEstimate], *, ax: Axes | None = None) -> Figure:
    """Draw a panel for each top event. With `ax` there is one."""
    shown = list(tops)[:MOST_TOPS]
    if ax is None:
        figure = style.new_figure(0.6 + 1.3 * len(shown) + 0.6 * (len(shown) == 1))
        panels = [style.dressed(panel, grid="") for panel in figure.subplots(len(shown), squeeze=False)[:, 0]]
    else:
        figure, ax = style.canvas(ax, grid="")
        panels = [ax]
    for name, panel in zip(shown, panels, strict=True):
        _panel(panel, name, tops[name])
    left_out = f". The first {len(shown)} of {len(tops):,} top events" if len(tops) > len(shown) else ""
    dark = " (dark: the 90% credible interval)" * any(panel.patches for panel in panels)
    panels[-1].set_xlabel(f"Chance{dark}{left_out}")
    return figure


def _panel(ax: Axes, name: str, top: TopEstimate) -> None:
    draws, mean = top.draws, float(top.draws.mean())
    first, low, high, last = np.quantile(draws, (0.002, LOW, HIGH, 0.998)).tolist()
    reach = [low, high, *([top.target] if top.target is not None else [])]
    log = bool(min(reach) > 0 and max(reach) > _WIDE * min(reach))
    at, lower, upper, target = notation.alike(mean, low, high, top.target or 0.0)
    if last - first > 1e-9 * last:
        first = max(first, low / 100) if log else first
        edges = (np.geomspace if log else np.linspace)(first, last, _BINS + 1)
        counts = np.histogram(draws, edges)[0]
        heights = counts / counts.max(initial=1)
        ax.stairs(heights, edges, fill=True, color=style.PALE_BLUE)
        ax.stairs(heights, edges.clip(low, high), fill=True, color=style.BLUE, alpha=0.6)
        words = f"mean {at}\n{lower} to {upper}"
    else:
        reach += [mean / 2, min(2 * mean, 1)] if log else [0, min(1.5 * mean, 1) or 0.01]
        words = f"{at},\na point value"
    ax.plot([mean, mean], [0, 1.08], color=style.INK, linewidth=1.3, label=words)
    if top.target is not None:
        colour, words = style.VERDICTS[top.verdict or "undecided"], f"target {target}\n{top.verdict}"
        ax.plot([top.target] * 2, [0, 1.08], color=colour, linestyle="--", label=words)
    ax.update_datalim([(x, 0) for x in reach])
    ax.use_sticky_edges = False
    ax.autoscale_view()
    style.chance_axis(ax, log=log)
    left, right = ax.get_xlim()
    ax.set(xlim=(max(left, -0.01 * right), min(right, 1.01)), ylim=(0, 1.1), yticks=[])
    ax.spines["left"].set_visible(False)
    ax.set_title(style.label(name, 70, 1))
    ax.legend(loc="center left", bbox_to_anchor=(1.01, 0.5), handlelength=1.5)
