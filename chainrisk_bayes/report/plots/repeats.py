"""pass^k and pass@k by the number of tries, beside the ledger and beside independence."""

from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

_LOOKS = {"pass@k": (style.BLUE, "solved within k (pass@k)"), "pass^k": (style.AMBER, "passes all k (pass^k)")}


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    figure, ax = style.canvas(ax, 3.6)
    for measure in answer.table.index.unique("measure"):
        curve = answer.table.loc[measure]
        colour, words = _LOOKS[measure]
        ax.fill_between(curve.index, curve["low"], curve["high"], color=colour, alpha=0.2, linewidth=0)
        ax.plot(curve.index, curve["mean"], color=colour, marker="_" if len(curve) == 1 else "", label=words)
        ax.plot(curve.index, curve["independent"], ":", color=colour, linewidth=1.2)
        ax.plot(curve.index, curve["observed"], "o", color=style.INK, markersize=4)
    ax.plot([], [], ":", color=style.MUTED, label="if tries were independent")
    if answer.table["observed"].notna().any():
        ax.plot([], [], "o", color=style.INK, markersize=4, label="observed")
    observed = answer.figures["tries_observed"]
    tries = answer.figures["tries"]
    if 0 < observed < tries:
        ax.axvspan(observed, tries, color=style.GRID, alpha=0.45, zorder=0, label="beyond the ledger")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    style.chance_axis(ax, "y")
    ax.set(xlabel="Tries, k", ylabel="Share of tasks (90% interval)", title="What more tries buy")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
