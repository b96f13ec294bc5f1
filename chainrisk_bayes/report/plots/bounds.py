"""The range in which the probability of a tree that was not solved must lie."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.study.answer import Answer


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    figure, ax = style.canvas(ax, 1.3, grid="x")
    ends = answer.figures["lower_bound"], answer.figures["upper_bound"]
    ax.plot(ends, (0, 0), color=style.BLUE, linewidth=3, marker="|", markersize=14, markeredgewidth=2)
    ax.set_yticks([])
    ax.set_xlim(0, 1.1 * ends[1] or 1)
    style.chance_axis(ax)
    ax.set_title(f"{style.label(answer.table.index[0], 32, 1)} lies between {' and '.join(notation.alike(*ends))}")
    ax.set_xlabel("Bounds from truncated cut sets, not a credible interval")
    return figure
