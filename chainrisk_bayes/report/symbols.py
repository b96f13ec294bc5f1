"""The symbols of a fault tree, as in NUREG-0492 and IEC 61025. Each hangs from a point, and is `SIZE` inches high."""

from itertools import pairwise
from typing import NamedTuple

from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from chainrisk_bayes.report.sheet import Sheet

SIZE = 0.22
_GATE_FILL = "#dfe9f4"
_AND = Path(
    [(-0.5, 1), (-0.5, 0.5), (-0.5, 0), (0, 0), (0.5, 0), (0.5, 0.5), (0.5, 1), (0, 0)],
    [Path.MOVETO, Path.LINETO, *[Path.CURVE3] * 4, Path.LINETO, Path.CLOSEPOLY],
)
_OR = Path(
    [(-0.5, 1), (-0.55, 0.25), (0, 0), (0.55, 0.25), (0.5, 1), (0, 0.6), (-0.5, 1), (0, 0)],
    [Path.MOVETO, *[Path.CURVE3] * 6, Path.CLOSEPOLY],
)


def _polygon(*corners: tuple[float, float]) -> Path:
    return Path([*corners, corners[0]], closed=True)


def _marked(shape: Path, *points: tuple[float, float]) -> Path:
    return Path.make_compound_path(shape, *(Path(pair) for pair in pairwise(points)))


class Look(NamedTuple):
    """`meaning` is what the legend says."""

    path: Path
    meaning: str
    is_gate: bool = False


_VOTE = _marked(_OR, (-0.42, 0.52), (0.42, 0.52))
SYMBOLS = {
    "and": Look(_AND, "AND", True),
    "or": Look(_OR, "OR", True),
    "atleast": Look(_VOTE, "at least k of n", True),
    "cardinality": Look(_marked(_VOTE, (-0.3, 0.3), (0.3, 0.3)), "a range of k of n", True),
    "xor": Look(_marked(_OR, (-0.5, 1), (0, 0), (0.5, 1)), "exclusive OR", True),
    "iff": Look(_marked(_AND, (-0.5, 0.7), (0.5, 0.7)), "equivalence", True),
    "inhibit": Look(
        _polygon((0, 0), (0.45, 0.25), (0.45, 0.75), (0, 1), (-0.45, 0.75), (-0.45, 0.25)),
        "INHIBIT: input and condition",
        True,
    ),
    "condition": Look(
        Path.circle((0, 0), 0.4).transformed(Affine2D().scale(1.8, 1).translate(0, 0.5)), "condition; /X means not X"
    ),
    "basic": Look(Path.circle((0, 0.5), 0.5), "basic event"),
    "house": Look(_polygon((0, 0), (0.45, 0.38), (0.45, 1), (-0.45, 1), (-0.45, 0.38)), "state or normal event"),
    "undeveloped": Look(_polygon((0, 0), (0.65, 0.5), (0, 1), (-0.65, 0.5)), "undeveloped"),
    "transfer": Look(_polygon((0, 0), (0.6, 1), (-0.6, 1)), "transfer"),
    "like": Look(_polygon((-0.6, 0), (0.6, 0), (0, 1)), "like the gate named, with its own events"),
}


def draw_symbol(sheet: Sheet, name: str, x: float, y: float, *, size: float = SIZE, fill: str = "white") -> None:
    look = SYMBOLS[name]
    placed = look.path.transformed(Affine2D().scale(size).translate(x, y))
    sheet.path(placed, fc=_GATE_FILL if look.is_gate else fill, zorder=3)
