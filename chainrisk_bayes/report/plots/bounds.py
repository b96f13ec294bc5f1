"""The range in which the probability of a tree that was not solved must lie."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style
from chainrisk_bayes.study.answer import Answer


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    figure, ax = style.canvas(ax, 1.3, grid="x")
    lower = answer.figures["lower_bound"]
    upper = answer.figures["upper_bound"]
    ax.plot((lower, upper), (0, 0), color=style.BLUE, linewidth=3, marker="|", markersize=14, markeredgewidth=2)
    ax.set_yticks([])
    ax.set_xlim(0, 1.1 * upper or 1)
    style.chance_axis(ax)
    top = style.label(answer.table.index[0], 32, 1)
    ax.set_title(f"{top} lies between {' and '.join(notation.alike(lower, upper))}")
    ax.set_xlabel("Bounds from truncated cut sets, not a credible interval")
    return figure
