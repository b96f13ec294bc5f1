"""A fault tree in the standard symbols, with each event's chance, shaded by importance."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, chain

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style, symbols
from chainrisk_bayes.report.sheet import LEADING, Sheet, page_of
from chainrisk_bayes.report.symbols import SIZE
from chainrisk_bayes.report.tree_pages import COLUMNS, Cell, TreePages
from chainrisk_bayes.trees.description import BasicEvent, Gate, HouseEvent, Tree

# Lengths are in inches.
_COLUMN_WIDTH = style.WIDTH / COLUMNS
_BOX_WIDTH = 1.27
_STEM = 0.04  # From a box to its symbol.
_DROP = 0.15  # From a symbol to the next row.
_MARGIN = 0.06
_KEY_HEIGHT = 0.56
_FOOTER = 0.42  # From the top of the key to its last line.
_REMARK = 0.2  # From there to a remark below it.
_FONT = 7.0
_LETTERS = 21
_LINES = 4
_GATE_FILL = "#f1f5f9"
_SHADES = LinearSegmentedColormap.from_list("criticality", ["#ffffff", "#fde9c4", "#f8c08a", "#ee8f73"])
_SHADES_IN_KEY = (0.0, 0.01, 0.1, 0.5, 1.0)
_SHAPES_IN_KEY = {
    "and": "AND",
    "or": "OR",
    "basic": "basic event",
    "undeveloped": "undeveloped",
    "house": "house, route or state",
    "transfer": "transfer to a tree page",
}


@dataclass(frozen=True)
class _Row:
    """Where the boxes of one row stand."""

    top: float
    height: float

    @property
    def middle(self) -> float:
        return self.top + self.height / 2

    @property
    def bottom(self) -> float:
        return self.top + self.height

    @property
    def bus(self) -> float:
        """The level of the horizontal wires over the row."""
        return self.top - _DROP / 2


def plot(
    tree: Tree,
    probabilities: Mapping[str, float],
    importance: Mapping[str, float],
    *,
    top: str,
    page: int = 1,
    under_alarm: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Draw one page of a tree. `importance` has each basic event's criticality."""
    return draw(TreePages(tree, top, probabilities), importance, page, under_alarm=under_alarm, ax=ax)


@style.styled
def draw(
    pages: TreePages, importance: Mapping[str, float], page: int, *, under_alarm: bool, ax: Axes | None = None
) -> Figure:
    roots = page_of(pages.pages, page)
    cells = list(chain.from_iterable(root.walk() for root in roots))
    labels = {cell: style.label(_words(pages, cell), _LETTERS, _LINES) for cell in cells}
    rows, key_top = _rows(labels)
    remark = _remark(pages.tree)
    sheet = Sheet(ax, style.WIDTH, key_top + _KEY_HEIGHT + (_REMARK if remark else 0.0))
    for shelf in {root.row for root in roots if root.row}:
        sheet.line([(0, rows[shelf].bus), (style.WIDTH, rows[shelf].bus)], ec=style.GREY, ls=":")
    for cell in cells:
        x = _x(cell)
        row = rows[cell.row]
        fill = _shade(importance.get(cell.name, 0.0))
        sheet.box(x, row.middle, _BOX_WIDTH, row.height, fc=_GATE_FILL if cell.name in pages.tree.gates else fill)
        sheet.text(x, row.middle, labels[cell], _FONT)
        sheet.line([(x, row.bottom), (x, row.bottom + _STEM + 0.03)])
        _symbol(sheet, pages, cell, row.bottom + _STEM, fill)
        if cell.inputs:
            _wires(sheet, cell, rows)

    _key_to_shapes(sheet, pages, cells, key_top)
    footer = key_top + _FOOTER
    if pages.chances:
        _key_to_colours(sheet, footer, shaded=bool(importance))
    page_number = f"Tree page {page} of {len(pages.pages):,}"
    sheet.text(style.WIDTH - 0.05, footer, page_number, 7.5, ha="right", color=style.MUTED)
    if remark:
        sheet.text(style.WIDTH / 2, footer + _REMARK, remark, 7.5, color=style.MUTED)
    if under_alarm:
        sheet.text(4.95, footer, "Figures in doubt", 8, color=style.RED, weight="bold")
    return sheet.figure


def _remark(tree: Tree) -> str:
    if tree.varied and tree.ballots:
        cause = "Tasks differ, and a panel's members err together"
    elif tree.varied:
        cause = "Tasks differ, so defects come together"
    elif tree.ballots:
        cause = "A panel's members err together"
    else:
        return ""
    return f"{cause}: a gate's chance does not follow from its inputs' alone."


def _rows(labels: Mapping[Cell, str]) -> tuple[list[_Row], float]:
    """Return the rows, each as high as its longest label needs, and where the last one ends."""
    lines = dict.fromkeys(range(max(cell.row for cell in labels) + 1), 2)
    for cell, label in labels.items():
        lines[cell.row] = max(lines[cell.row], label.count("\n") + 1)
    heights = [count * _FONT * LEADING + 0.07 for count in lines.values()]
    *tops, end = accumulate((height + _STEM + SIZE + _DROP for height in heights), initial=_MARGIN)
    return list(map(_Row, tops, heights)), end


def _x(cell: Cell) -> float:
    return (cell.column + 0.5) * _COLUMN_WIDTH + 0.02


def _shade(criticality: float) -> str:
    darkness = math.sqrt(min(criticality, 1.0)) if criticality > 0 else 0.0
    return to_hex(_SHADES(darkness))


def _element(tree: Tree, name: str) -> Gate | BasicEvent | HouseEvent:
    return tree.gates.get(name) or tree.events.get(name) or tree.houses[name]


def _is_formula(element: Gate | BasicEvent | HouseEvent) -> bool:
    return isinstance(element, Gate) and element.nested


def _words(pages: TreePages, cell: Cell) -> str:
    negated = pages.negated(cell.name)
    element = _element(pages.tree, negated or cell.name)
    if isinstance(element, Gate):
        words = _gate_words(pages.tree, element)
        return f"further inputs of: {words}" if cell.first else words
    words = element.label or element.name
    if pages.tree.sources and words != element.name:  # Tables know an imported event by its name.
        words = f"{element.name}: {words}"
    return f"NOT {words}" if negated else words


def _gate_words(tree: Tree, gate: Gate) -> str:
    if gate.label or not gate.nested:
        return gate.label or gate.name
    inputs = [_element(tree, name) for name in gate.inputs]
    if gate.operator == "not" and isinstance(inputs[0], Gate):
        is_unnamed = inputs[0].nested and not inputs[0].label
        return "NOT the following" if is_unnamed else f"NOT {_gate_words(tree, inputs[0])}"
    if gate.operator in ("and", "or") and len(inputs) == 2 and not any(map(_is_formula, inputs)):
        return f" {gate.operator.upper()} ".join(element.label or element.name for element in inputs)
    return {"and": "all of these", "or": "any of these"}.get(gate.operator, "this combination")


def _shape(pages: TreePages, cell: Cell) -> str:
    if cell.inputs:
        return "gate"
    if pages.is_transfer(cell):
        return "transfer"
    event = pages.tree.events.get(pages.negated(cell.name) or cell.name)
    if event is None or event.role == "state":
        return "house"
    return "undeveloped" if event.undeveloped else "basic"


def _symbol(sheet: Sheet, pages: TreePages, cell: Cell, y: float, fill: str) -> None:
    """Draw a cell's symbol, with its operator or page to the left and its chance to the right."""
    x = _x(cell)
    shape = _shape(pages, cell)
    left = ""
    right = "" if cell.first or not pages.chances else notation.plain(pages.chances.get(cell.name, math.nan))
    if shape == "gate":
        gate = pages.tree.gates[cell.name]
        symbols.gate_symbol(sheet, gate, x, y)
        if cell.key in pages.number:  # Its transfer takes the room to the left.
            symbols.transfer(sheet, pages.number[cell.key], x - 0.43, y)
            sheet.line([(x - 0.43, y - _STEM), (x - 0.43, y)])
            if gate.operator not in ("and", "or"):
                right = f"{symbols.operator_words(gate)}\n{right}"
        else:
            left = symbols.operator_words(gate)
    elif shape == "transfer":
        symbols.transfer(sheet, pages.number[cell.key], x, y)
        left = f"p. {pages.page[cell.key]}"
    else:
        symbols.symbol(sheet, shape, x, y, fill=fill)
    middle = y + SIZE / 2
    sheet.text(x - 0.19, middle, left, _FONT, ha="right", color=style.MUTED)
    sheet.text(x + 0.2, middle, right, _FONT, ha="left", color=style.BLUE)


def _wires(sheet: Sheet, gate: Cell, rows: list[_Row]) -> None:
    """Join a gate to its inputs: from above, or from the side where they stand in a stack."""
    bus = rows[gate.row + 1].bus
    sheet.line([(_x(gate), rows[gate.row].bottom), (_x(gate), bus)])
    drops = [_x(gate)]
    for cell in gate.inputs:
        row = rows[cell.row]
        if cell.stacked:
            side = _x(cell) - _BOX_WIDTH / 2
            drop = side - 0.07
            sheet.line([(drop, bus), (drop, row.middle), (side, row.middle)])
        else:
            drop = _x(cell)
            sheet.line([(drop, bus), (drop, row.top)])
        drops.append(drop)
    sheet.line([(min(drops), bus), (max(drops), bus)])


def _key_to_shapes(sheet: Sheet, pages: TreePages, cells: list[Cell], y: float) -> None:
    sheet.line([(0, y), (style.WIDTH, y)], ec=style.GRID)
    used = {"and", "or", *(_shape(pages, cell) for cell in cells)}
    if any(cell.key in pages.number for cell in cells):
        used.add("transfer")
    x = 0.14
    for shape, words in _SHAPES_IN_KEY.items():
        if shape in used:
            symbols.symbol(sheet, shape, x, y + 0.09, size=0.16)
            sheet.text(x + 0.16, y + 0.17, words, 7.5, ha="left", color=style.MUTED)
            x += 0.42 + 0.058 * len(words)


def _key_to_colours(sheet: Sheet, y: float, *, shaded: bool) -> None:
    words = "Mean chances in blue. Criticality:" if shaded else "Mean chances in blue."
    sheet.text(0.05, y, words, 7.5, ha="left", color=style.MUTED)
    if not shaded:
        return
    for position, criticality in enumerate(_SHADES_IN_KEY):
        x = 2.1 + 0.42 * position
        sheet.box(x, y, 0.42, 0.16, fc=_shade(criticality), ec=style.GREY, lw=0.5)
        sheet.text(x, y, notation.chance(criticality), 7)
