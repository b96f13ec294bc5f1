"""A surface for diagrams, measured in inches from its top left corner."""

from collections.abc import Mapping, Sequence
from typing import TypedDict, Unpack

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.patches import BoxStyle, Circle, FancyBboxPatch, Patch, PathPatch
from matplotlib.path import Path
from matplotlib.text import Text

from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.report import style

type Point = tuple[float, float]

LEADING = 1.2 / 72  # Inches from line to line, for each point of the font's size.
_BASELINE = 0.29  # How far a baseline lies under the middle of its line, in lines.
_LARGEST_SCALE = 1.5


class Look(TypedDict, total=False):
    """The look of a shape, in matplotlib's short names: face colour, edge colour, line width and line style."""

    fc: str
    ec: str
    lw: float
    ls: str | tuple[float, tuple[float, float]]
    fill: bool
    zorder: int


class TextLook(TypedDict, total=False):
    color: str
    weight: str
    bbox: Mapping[str, object]


_SHAPE: Look = {"fc": "white", "ec": style.INK, "lw": 0.8, "zorder": 2}
_LINE: Look = {"fill": False, "zorder": 1}


class _Lettering(Text):
    """Text that keeps its size against the diagram, however its axes are resized later."""

    def __init__(self, x: float, y: float, words: str, points: float, ha: str, look: TextLook) -> None:
        super().__init__(x, y, words, size=points, ha=ha, in_layout=False, zorder=5, clip_on=False, **look)
        self.points = points

    def draw(self, renderer: RendererBase) -> None:
        (left, _), (right, _) = self.get_transform().transform([(0, 0), (1, 0)])
        self.set_fontsize(self.points * (right - left) / renderer.points_to_pixels(72))
        # Hinting rounds each letter to whole pixels, which at a low resolution makes a line wider than its box.
        with mpl.rc_context({"text.hinting": "no_hinting"}):
            super().draw(renderer)


class Sheet:
    """On a user's axes the whole diagram is scaled to fit, text and lines included, so that nothing overlaps."""

    def __init__(self, ax: Axes | None, width: float, height: float) -> None:
        self.ax = style.Drawing(figsize=(width, height)).add_axes((0, 0, 1, 1)) if ax is None else ax
        self.figure = style.figure_of(self.ax)
        room_x = self.ax.bbox.width / self.figure.dpi
        room_y = self.ax.bbox.height / self.figure.dpi
        self.scale = min(room_x / width, room_y / height, _LARGEST_SCALE)
        spare = room_x / self.scale - width
        self.ax.set(xlim=(-spare / 2, width + spare / 2), ylim=(room_y / self.scale, 0), aspect="equal")
        self.ax.set_axis_off()

    def text(
        self, x: float, y: float, words: str, size: float, *, ha: str = "center", **look: Unpack[TextLook]
    ) -> None:
        """Write words from `style.label`, centred on `y`. Each line stands alone, so that SVG aligns it in any font."""
        lines = words.splitlines()
        middle = (len(lines) - 1) / 2
        for row, line in enumerate(lines):
            baseline = y + (row - middle + _BASELINE) * size * LEADING
            self.ax.add_artist(_Lettering(x, baseline, line, size, ha, look))

    def box(
        self, x: float, y: float, width: float, height: float, *, corner: float = 0.0, **look: Unpack[Look]
    ) -> None:
        """Draw a box around a centre."""
        shape = BoxStyle("Round", pad=0, rounding_size=corner) if corner else BoxStyle("Square", pad=0)
        self._add(FancyBboxPatch((x - width / 2, y - height / 2), width, height, shape), look)

    def circle(self, x: float, y: float, radius: float, **look: Unpack[Look]) -> None:
        self._add(Circle((x, y), radius), look)

    def polygon(self, corners: Sequence[Point], **look: Unpack[Look]) -> None:
        self.path(Path([*corners, corners[0]], closed=True), **look)

    def line(self, points: Sequence[Point], **look: Unpack[Look]) -> None:
        self._add(PathPatch(Path(points)), _LINE | look)

    def curve(self, start: Point, end: Point, **look: Unpack[Look]) -> None:
        """Draw a line that leaves and arrives vertically."""
        middle = (start[1] + end[1]) / 2
        points = [start, (start[0], middle), (end[0], middle), end]
        path = Path(points, [Path.MOVETO, Path.CURVE4, Path.CURVE4, Path.CURVE4])
        self._add(PathPatch(path), _LINE | look)

    def path(self, path: Path, **look: Unpack[Look]) -> None:
        self._add(PathPatch(path), look)

    def _add(self, patch: Patch, look: Look) -> None:
        look = _SHAPE | look
        patch.update({**look, "lw": look["lw"] * self.scale, "clip_on": False})
        self.ax.add_artist(patch)


def page_of[T](pages: Sequence[T], page: int) -> T:
    if isinstance(page, bool) or page not in range(1, len(pages) + 1):
        raise ChainRiskError(f"There is no page {page!r}. The drawing has {len(pages):,}, numbered from 1.")
    return pages[int(page) - 1]
