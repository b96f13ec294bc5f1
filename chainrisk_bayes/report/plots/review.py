"""The review's open findings, each with the chance that wrong work gets there."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.report import style
from chainrisk_bayes.study.answer import Answer

MOST_ROWS = 20
MARKS = {"high": (style.RED, "D"), "medium": (style.AMBER, "s"), "low": (style.MUTED, "o")}


@style.styled
def plot(answer: Answer, ax: Axes | None = None) -> Figure:
    rows = answer.table.head(MOST_ROWS)
    height = 0.6 if rows.empty else 1.3 + 0.27 * len(rows)
    figure, ax = style.canvas(ax, height, grid="x")
    if rows.empty:
        style.say(ax, "No open findings.")
        return figure
    for severity, findings in rows.groupby("severity", sort=False):
        colour, marker = MARKS[str(severity)]
        ax.hlines(findings.index, findings["low"], findings["high"], color=colour)
        ax.plot(findings["mean"], findings.index, marker, color=colour, markersize=5, label=severity, clip_on=False)
    names = zip(rows.index, rows["finding"], rows["at"], strict=True)
    ax.set_yticks(rows.index, [f"{rank}. {finding}: {style.label(at, 24, 1)}" for rank, finding, at in names])
    cut = f", {len(rows)} of {len(answer.table)}" if len(rows) < len(answer.table) else ""
    ax.set(title=f"Open findings, worst first{cut}", xlabel="chance that wrong work gets there, with its 90% interval")
    ax.set_xlim(left=0)
    ax.set_ylim(len(rows) + 0.6, 0.4)
    ax.legend(title="severity", loc="upper left", bbox_to_anchor=(1, 1))
    style.chance_axis(ax)
    return figure
