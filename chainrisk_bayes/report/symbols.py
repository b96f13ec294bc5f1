"""The standard symbols of a fault tree. Each hangs from a point, and is `SIZE` inches high."""

from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from chainrisk_bayes.report.sheet import Sheet
from chainrisk_bayes.trees.description import Gate

SIZE = 0.28
_AND = Path(
    [(-0.5, 1), (-0.5, 0.5), (-0.5, 0), (0, 0), (0.5, 0), (0.5, 0.5), (0.5, 1), (0, 0)],
    [Path.MOVETO, Path.LINETO, *[Path.CURVE3] * 4, Path.LINETO, Path.CLOSEPOLY],
)
_OR = Path(
    [(-0.5, 1), (-0.55, 0.25), (0, 0), (0.55, 0.25), (0.5, 1), (0, 0.6), (-0.5, 1), (0, 0)],
    [Path.MOVETO, *[Path.CURVE3] * 6, Path.CLOSEPOLY],
)
_SHAPES = {
    "and": _AND,
    "or": _OR,
    "not": Path([(-0.45, 1), (0, 0.2), (0.45, 1), (0, 0)], closed=True),
    "undeveloped": Path([(0, 0), (0.65, 0.5), (0, 1), (-0.65, 0.5), (0, 0)], closed=True),
    "house": Path([(0, 0), (0.45, 0.38), (0.45, 1), (-0.45, 1), (-0.45, 0.38), (0, 0)], closed=True),
    "transfer": Path([(0, 0), (0.7, 1), (-0.7, 1), (0, 0)], closed=True),
    "basic": Path.circle((0, 0.5), 0.5),
}
_GATE_FILL = "#dfe9f4"
_GATE_SHAPES = {
    "and": "and",
    "nand": "and",
    "iff": "and",
    "or": "or",
    "nor": "or",
    "xor": "or",
    "imply": "or",
    "atleast": "or",
    "cardinality": "or",
    "not": "not",
}


def symbol(sheet: Sheet, shape: str, x: float, y: float, *, size: float = SIZE, fill: str = "white") -> None:
    placed = _SHAPES[shape].transformed(Affine2D().scale(size).translate(x, y))
    sheet.path(placed, fc=fill, zorder=3)


def transfer(sheet: Sheet, number: int, x: float, y: float) -> None:
    symbol(sheet, "transfer", x, y)
    sheet.text(x, y + 0.74 * SIZE, str(number), 7 if number < 1000 else 5.5)


def gate_symbol(sheet: Sheet, gate: Gate, x: float, y: float) -> None:
    """Draw a gate. One that only passes its input on is a line."""
    if _passes_on(gate):
        return
    operator = gate.operator
    symbol(sheet, _GATE_SHAPES[operator], x, y, fill=_GATE_FILL)
    if operator in ("not", "nand", "nor"):
        sheet.circle(x, y + 0.02, 0.033, zorder=4)
    if operator == "xor":
        sheet.line([(x - SIZE / 2, y + SIZE), (x, y), (x + SIZE / 2, y + SIZE)], zorder=4)
    if operator == "atleast" and gate.k < 100:
        sheet.text(x, y + 0.47 * SIZE, str(gate.k), 7)


def operator_words(gate: Gate) -> str:
    if gate.operator == "atleast":
        return f"{gate.k} of {len(gate.inputs)}"
    if gate.operator == "cardinality":
        return f"{gate.k}–{gate.most} of {len(gate.inputs)}"
    return "" if _passes_on(gate) else gate.operator.upper()


def _passes_on(gate: Gate) -> bool:
    return gate.operator in ("and", "or") and len(gate.inputs) == 1
