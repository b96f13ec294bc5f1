"""The look that every plot shares, and text that stays text."""

import functools
import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, cast

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.rcsetup import cycler
from matplotlib.textpath import TextToPath

from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.report.notation import SMALLEST_PERCENT, chance, scientific

if TYPE_CHECKING:
    from matplotlib.typing import RcKeyType

type GridLines = Literal["x", "y", "both", ""]

INK = "#1c2430"
MUTED = "#5b6675"
GREY = "#9aa4b1"
GRID = "#e3e7ec"
BLUE = "#23629f"
PALE_BLUE = "#c5daee"
RED = "#b8322a"
AMBER = "#b7730a"
GREEN = "#22794a"
PURPLE = "#74509e"
TEAL = "#1b8a92"
SERIES = (BLUE, AMBER, GREEN, PURPLE, RED, TEAL, MUTED)
VERDICTS = {"met": GREEN, "missed": RED, "undecided": AMBER}
WIDTH = 7.2  # Inches between the margins of a printed page, so that text prints at its own size.

_MEASURING_FONT = FontProperties(family="DejaVu Sans", size=10)
_AVERAGE_LETTER = 0.57  # Of the font's size.
_LOOK: dict["RcKeyType", object] = {
    "font.size": 9,
    "text.color": INK,
    "text.usetex": False,
    "text.parse_math": True,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelsize": 9,
    "axes.labelcolor": MUTED,
    "axes.prop_cycle": cycler(color=SERIES),
    "axes.facecolor": "white",
    "figure.facecolor": "white",
    "figure.titlesize": 10,
    "figure.titleweight": "bold",
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
}


@contextmanager
def _any_script() -> Iterator[None]:
    # SVG keeps such letters as text, for the browser's fonts. A bitmap needs a font in matplotlib's `font.family`.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does not support")
        yield


class Drawing(Figure):
    """A figure that pyplot does not hold: it needs no screen and no closing, and a notebook shows it once."""

    def draw(self, renderer: RendererBase) -> None:
        with _any_script():
            super().draw(renderer)

    def savefig(self, *args: Any, **options: Any) -> None:
        with _any_script(), mpl.rc_context({"svg.fonttype": "none"}):
            super().savefig(*args, **options)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=200)
        return image.getvalue(), {"width": round(100 * self.get_figwidth())}


def styled[**P, R](plot: Callable[P, R]) -> Callable[P, R]:
    """Give a plot the shared look, leaving the user's own matplotlib settings as they were."""

    @functools.wraps(plot)
    def draw(*args: P.args, **options: P.kwargs) -> R:
        with mpl.rc_context(_LOOK), _any_script():
            return plot(*args, **options)

    return draw


def new_figure(height: float = 3.2, width: float = WIDTH) -> Figure:
    """Return an empty figure, for plots of several panels. Pass each panel through `dressed`."""
    return Drawing(figsize=(width, height), layout="constrained")


def canvas(
    ax: Axes | None, height: float = 3.2, width: float = WIDTH, *, grid: GridLines = "both"
) -> tuple[Figure, Axes]:
    """Return the figure and axes to draw on: the user's, or new ones of this size in inches."""
    ax = new_figure(height, width).add_subplot() if ax is None else ax
    return figure_of(ax), dressed(ax, grid=grid)


def figure_of(ax: Axes) -> Figure:
    """Return the whole figure, also for axes in a subfigure."""
    if not isinstance(ax, Axes):
        raise ChainRiskError(f"ax has to be one matplotlib Axes, such as plt.gca(), not {ax!r:.80}.")
    return cast(Figure, ax.figure.figure)


def dressed(ax: Axes, *, grid: GridLines = "both") -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=8.5)
    ax.set_axisbelow(True)
    ax.grid(False)
    if grid:
        ax.grid(True, axis=grid, color=GRID, linewidth=0.7)
    return ax


def label(text: object, width: int = 32, lines: int = 2) -> str:
    """Return a user's text for a plot: wrapped, cut in the middle if too long, and never read as a formula."""
    printable = "".join(letter if letter.isprintable() else " " for letter in str(text))
    words = " ".join(printable.split())
    room = 2 * width * lines
    rows = _wrapped(_shortened(words, room), width)
    while len(rows) > lines and room > 1:
        room = min(room, len(words)) - 1
        rows = _wrapped(_shortened(words, room), width)
    return "\n".join(rows).replace("$", r"\$")


@functools.cache
def _letter_width(letter: str) -> float:
    """Return a letter's width in average letters. One that the font lacks may be as wide as it is high."""
    with _any_script():
        width = TextToPath().get_text_width_height_descent(f"|{letter}|", _MEASURING_FONT, ismath=False)[0]
        bars = TextToPath().get_text_width_height_descent("||", _MEASURING_FONT, ismath=False)[0]
    return (width - bars) / _MEASURING_FONT.get_size() / _AVERAGE_LETTER


def _shortened(words: str, room: int) -> str:
    """Names often differ only at their ends, so the middle goes."""
    if len(words) <= room:
        return words
    tail = room // 3
    head = room - 1 - tail
    return f"{words[:head]}…{words[len(words) - tail :]}"


def _wrapped(words: str, width: int) -> list[str]:
    """Wrap at spaces, within a name at its dots, underscores and brackets, and anywhere if need be."""

    def fits(row: str) -> bool:
        return sum(map(_letter_width, row.rstrip())) <= width

    rows = [""]
    for piece in re.split(r"(?<=[ _-])|(?<=\S/)|(?<=\.)(?!\d)|(?=\[)", words):
        parts = [piece] if fits(piece) else list(piece)
        for part in parts:
            if rows[-1] and not fits(rows[-1] + part):
                rows.append("")
            rows[-1] += part
    return [row.strip() for row in rows]


class _Chances(ticker.Formatter):
    """Writes all of an axis' ticks in the same way."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return chance(x)

    def format_ticks(self, values: list[float]) -> list[str]:
        low, high = sorted(self.axis.get_view_interval()) if self.axis else (0, 1)
        in_view = [value for value in values if low <= value <= high]
        if any(0 < value < SMALLEST_PERCENT / 10 for value in in_view):
            return [scientific(value, 6) for value in values]
        return [f"{round(100 * value, 12):z.6g}%" for value in values]


def chance_axis(ax: Axes, which: Literal["x", "y"] = "x", *, log: bool = False) -> None:
    """Mark an axis in percent, or in powers of ten where its chances are tiny. Call it after drawing."""
    axis = ax.xaxis if which == "x" else ax.yaxis
    if log:
        log_axis(ax, which)
    else:
        axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10]))
    axis.set_major_formatter(_Chances())


def log_axis(ax: Axes, which: Literal["x", "y"] = "x") -> None:
    """Make an axis logarithmic, with ticks as plain numbers. Call it after drawing."""
    if which == "x":
        ax.set_xscale("log")
        axis: Axis = ax.xaxis
    else:
        ax.set_yscale("log")
        axis = ax.yaxis
    low, high = sorted(axis.get_view_interval())
    ticks_in_a_decade = (1, 2, 5) if high < 300 * low else (1,)
    axis.set_major_locator(ticker.LogLocator(subs=ticks_in_a_decade, numticks=8))
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}" if 1e-3 <= value < 1e7 else scientific(value, 3))
    axis.set_minor_formatter(ticker.NullFormatter())


def named_rows(ax: Axes, labels: Sequence[str], margin: float = 0.5) -> None:
    """Label the rows 0, 1, 2, … from the top down. `margin` is the room over the first row and under the last."""
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 1 + margin, -margin)


def right_labels(ax: Axes, labels: Sequence[str]) -> Axis:
    """Put a second label to the right of each row."""
    right = ax.secondary_yaxis("right")
    right.set_yticks(range(len(labels)), labels, color=MUTED)
    right.tick_params(length=0)
    right.spines["right"].set_visible(False)
    return right.yaxis


def first_of(shown: int, total: int) -> str:
    """Return the end of a title that owns up to rows that are left out."""
    return f" (the first {shown})" if total > shown else ""


def say(ax: Axes, words: str) -> None:
    """Put a sentence in place of a plot that has nothing to show."""
    ax.set_axis_off()
    ax.text(0.5, 0.5, label(words, 70, 4), ha="center", va="center", color=MUTED, transform=ax.transAxes)


def flag(ax: Axes, words: str) -> None:
    """Write a warning in red over the top right corner."""
    ax.annotate(
        words,
        xy=(1, 1),
        xycoords="axes fraction",
        xytext=(0, 19),
        textcoords="offset points",
        color=RED,
        size=9,
        weight="bold",
        ha="right",
        va="bottom",
    )
