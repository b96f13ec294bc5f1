"""Each top event against the trust tiers."""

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
    floor = max(min(3e-4, points[points > 0].min(initial=1) / 2), 1e-12)
    shown, rows = table[["mean", "low", "high"]].clip(lower=floor), range(len(table))
    ends = [*TIERS.values(), floor]
    for i, tier in enumerate(TIERS):
        ax.axvspan(ends[i + 1], ends[i], color=style.GREEN, alpha=0.05 + 0.07 * i, linewidth=0)
        ax.text((ends[i] * ends[i + 1]) ** 0.5, -0.7, tier, ha="center", va="center", color=style.MUTED)
    ax.hlines(rows, shown["low"], shown["high"], color=style.BLUE, linewidth=2.5)
    ax.plot(shown["mean"], rows, "o", color=style.BLUE, markeredgecolor="white", clip_on=False)
    ax.set_yticks(rows, [style.label(name) for name in table.index])
    cut = f" (the first {_MOST_ROWS})" if len(answer.table) > _MOST_ROWS else ""
    ax.set(xlim=(floor, 1), ylim=(len(table) - 0.5, -1.1), title=f"Trust tiers{cut}")
    ax.set_xlabel("chance a run, with its 90% interval")
    style.chance_axis(ax, "x", log=True)
    return figure
