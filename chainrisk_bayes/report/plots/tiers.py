"""Each top event against the trust tiers."""

from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.model.description import TIERS
from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

_MOST_ROWS = 20


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    table = answer.table.head(_MOST_ROWS)
    figure, ax = style.canvas(ax, height=1.4 + 0.36 * len(table), grid="")
    points = table[["low", "mean"]].to_numpy()
    smallest = points[points > 0].min(initial=1)
    floor = max(min(smallest / 2, 3e-4), 1e-12)
    shown = table[["mean", "low", "high"]].clip(lower=floor)
    rows = range(len(table))
    bands = pairwise([*TIERS.values(), floor])
    for position, (tier, (upper, lower)) in enumerate(zip(TIERS, bands, strict=True)):
        ax.axvspan(lower, upper, color=style.GREEN, alpha=0.05 + 0.07 * position, linewidth=0)
        ax.text((lower * upper) ** 0.5, -0.7, tier, ha="center", va="center", color=style.MUTED)
    ax.hlines(rows, shown["low"], shown["high"], color=style.BLUE, linewidth=2.5)
    ax.plot(shown["mean"], rows, "o", color=style.BLUE, markeredgecolor="white", clip_on=False)
    ax.set_yticks(rows, [style.label(name) for name in table.index])
    cut = style.first_of(_MOST_ROWS, len(answer.table))
    ax.set(xlim=(floor, 1), ylim=(len(table) - 0.5, -1.1), title=f"Trust tiers{cut}")
    ax.set_xlabel("chance a run, with its 90% interval")
    style.chance_axis(ax, "x", log=True)
    return figure
