"""A surface for diagrams, measured in inches from its top left corner."""

from collections.abc import Sequence
from typing import Any, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import BoxStyle, Circle, FancyBboxPatch, PathPatch
from matplotlib.path import Path
from matplotlib.text import Text

from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.report import style

type Point = tuple[float, float]

LEADING = 1.2 / 72  # Inches from line to line, for each point of the font's size.
_LARGEST_SCALE = 1.5


class _Lettering(Text):
    """Text that keeps its size against the diagram, however its axes are resized later."""

    def __init__(self, x: float, y: float, words: str, points: float, **look: Any) -> None:
        super().__init__(x, y, words, size=points, in_layout=False, **look)
        self.points = points

    def draw(self, renderer: Any) -> None:
        (left, _), (right, _) = self.get_transform().transform([(0, 0), (1, 0)])
        self.set_fontsize(self.points * (right - left) / renderer.points_to_pixels(72))
        super().draw(renderer)


class Sheet:
    """On a user's axes the whole diagram is scaled to fit, text and lines included, so that nothing overlaps."""

    def __init__(self, ax: Axes | None, width: float, height: float) -> None:
        self.ax = style.Drawing(figsize=(width, height)).add_axes((0, 0, 1, 1)) if ax is None else ax
        self.figure = cast(Figure, self.ax.figure.figure)
        room_x, room_y = self.ax.bbox.width / self.figure.dpi, self.ax.bbox.height / self.figure.dpi
        self.scale = min(room_x / width, room_y / height, _LARGEST_SCALE)
        spare = room_x / self.scale - width
        self.ax.set(xlim=(-spare / 2, width + spare / 2), ylim=(room_y / self.scale, 0), aspect="equal")
        self.ax.set_axis_off()

    def text(self, x: float, y: float, words: str, size: float, *, ha: str = "center", **look: Any) -> None:
        """Write words from `style.label`, centred on `y`. Each line stands alone, so that SVG aligns it in any font."""
        lines = words.splitlines()
        for row, line in enumerate(lines):
            baseline = y + (row - (len(lines) - 1) / 2 + 0.29) * size * LEADING
            self.ax.add_artist(_Lettering(x, baseline, line, size, ha=ha, zorder=5, clip_on=False, **look))

    def box(self, x: float, y: float, width: float, height: float, *, corner: float = 0.0, **look: Any) -> None:
        """Draw a box around a centre."""
        shape = BoxStyle("Round", pad=0, rounding_size=corner) if corner else BoxStyle("Square", pad=0)
        self.ax.add_artist(FancyBboxPatch((x - width / 2, y - height / 2), width, height, shape, **self._look(look)))

    def circle(self, x: float, y: float, radius: float, **look: Any) -> None:
        self.ax.add_artist(Circle((x, y), radius, **self._look(look)))

    def polygon(self, corners: Sequence[Point], **look: Any) -> None:
        self.path(Path([*corners, corners[0]], closed=True), **look)

    def line(self, points: Sequence[Point], **look: Any) -> None:
        self.path(Path(points), **{"fill": False, "zorder": 1, **look})

    def curve(self, start: Point, end: Point, **look: Any) -> None:
        """Draw a line that leaves and arrives vertically."""
        middle = (start[1] + end[1]) / 2
        path = Path([start, (start[0], middle), (end[0], middle), end], [Path.MOVETO, *[Path.CURVE4] * 3])
        self.path(path, **{"fill": False, "zorder": 1, **look})

    def path(self, path: Path, **look: Any) -> None:
        self.ax.add_artist(PathPatch(path, **self._look(look)))

    def _look(self, look: dict[str, Any]) -> dict[str, Any]:
        look = {"fc": "white", "ec": style.INK, "lw": 0.8, "zorder": 2, "clip_on": False, **look}
        return look | {"lw": look["lw"] * self.scale}


def page_of[T](pages: Sequence[T], page: int) -> T:
    if isinstance(page, bool) or page not in range(1, len(pages) + 1):
        raise ChainRiskError(f"There is no page {page!r}. The drawing has {len(pages):,}, numbered from 1.")
    return pages[int(page) - 1]
