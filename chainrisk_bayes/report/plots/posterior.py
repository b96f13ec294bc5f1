"""What is known of each top event's chance, against its target."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.study.base import TopEstimate, runs_behind

MOST_TOPS = 6
_BINS = 48
_WIDE = 30  # A ratio past which only a logarithmic axis shows both ends.


@style.styled
def plot(tops: Mapping[str, TopEstimate], *, ax: Axes | None = None) -> Figure:
    """Draw a panel for each top event. With `ax` there is one."""
    shown = list(tops)[:MOST_TOPS]
    if ax is None:
        figure = style.new_figure(2.5 if len(shown) == 1 else 0.6 + 1.3 * len(shown))
        panels = [style.dressed(panel, grid="") for panel in figure.subplots(len(shown), squeeze=False)[:, 0]]
    else:
        figure, ax = style.canvas(ax, grid="")
        panels = [ax]
    for name, panel in zip(shown, panels, strict=True):
        _panel(panel, name, tops[name])
    left_out = f". The first {len(shown)} of {len(tops):,} top events" if len(tops) > len(shown) else ""
    dark = " (dark: the 90% credible interval)" if any(panel.patches for panel in panels) else ""
    panels[-1].set_xlabel(f"Chance{dark}{left_out}")
    return figure


def _panel(ax: Axes, name: str, top: TopEstimate) -> None:
    mean, low, high = (top.figures[name] for name in ("mean", "low", "high"))
    first, last = np.quantile(top.headline, (0.002, 0.998)).tolist()
    in_view = [low, high] if top.target is None else [low, high, top.target]
    log = bool(min(in_view) > 0 and max(in_view) > _WIDE * min(in_view))
    mean_words, low_words, high_words, target_words = notation.alike(mean, low, high, top.target or 0.0)
    if last - first > 1e-9 * last:
        start = max(first, low / 100) if log else first
        spaced = np.geomspace if log else np.linspace
        edges = spaced(start, last, _BINS + 1)
        _histogram(ax, top.headline, edges, low, high)
        words = f"{'counted' if top.counted else 'mean'} {mean_words}\n{low_words} to {high_words}"
    else:
        in_view += _around(mean, log=log)
        words = f"{mean_words},\n" + (f"within {low_words} to {high_words}" if top.reach else "a point value")
    ax.plot([mean, mean], [0, 1.08], color=style.INK, linewidth=1.3, label=words)
    if top.target is not None:
        is_plain = not (top.under_waiver and top.verdict == "met")
        colour = style.VERDICTS[top.verdict if top.verdict and is_plain else "undecided"]
        words = f"target {target_words}\n{notation.verdict_of(top)}"
        ax.plot([top.target, top.target], [0, 1.08], color=colour, linestyle="--", label=words)
    _frame(ax, in_view, log=log)
    title = f"{name}, counted in {runs_behind(top.counted)}" if top.counted else name
    ax.set_title(style.label(title, 70, 1))
    ax.legend(loc="center left", bbox_to_anchor=(1.01, 0.5), handlelength=1.5)


def _histogram(ax: Axes, draws: np.ndarray, edges: np.ndarray, low: float, high: float) -> None:
    counts, _ = np.histogram(draws, edges)
    heights = counts / counts.max(initial=1)
    ax.stairs(heights, edges, fill=True, color=style.PALE_BLUE)
    ax.stairs(heights, edges.clip(low, high), fill=True, color=style.BLUE, alpha=0.6)


def _around(point: float, *, log: bool) -> list[float]:
    """Return the ends of a range in which to show a point value."""
    if log:
        return [point / 2, min(2 * point, 1)]
    return [0, min(1.5 * point, 1) or 0.01]


def _frame(ax: Axes, in_view: list[float], *, log: bool) -> None:
    ax.update_datalim([(x, 0) for x in in_view])
    ax.use_sticky_edges = False
    ax.autoscale_view()
    style.chance_axis(ax, log=log)
    left, right = ax.get_xlim()
    ax.set(xlim=(max(left, -0.01 * right), min(right, 1.01)), ylim=(0, 1.1), yticks=[])
    ax.spines["left"].set_visible(False)
