"""A fault tree in the standard symbols, with each event's chance, shaded by importance."""

import math
from collections.abc import Mapping
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure

from chainrisk_bayes.report import notation, style, symbols
from chainrisk_bayes.report.sheet import LEADING, Sheet, page_of
from chainrisk_bayes.report.symbols import SIZE
from chainrisk_bayes.report.tree_pages import COLUMNS, Cell, TreePages
from chainrisk_bayes.trees.description import Gate, Tree

_PITCH, _BOX = style.WIDTH / COLUMNS, 1.27
_FONT, _LETTERS, _LINES = 7.0, 21, 4
_STEM, _DROP, _MARGIN, _KEY = 0.04, 0.15, 0.06, 0.56
_SHADES = LinearSegmentedColormap.from_list("criticality", ["#ffffff", "#fde9c4", "#f8c08a", "#ee8f73"])
_KEY_SHAPES = {"basic": "basic event", "undeveloped": "undeveloped", "house": "house, route or state"}


def plot(
    tree: Tree,
    probabilities: Mapping[str, float],
    importance: Mapping[str, float],
    *,
    top: str,
    page: int = 1,
    doubted: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Draw one page of a tree. `importance` has each basic event's criticality."""
    return draw(TreePages(tree, top, probabilities), importance, page, doubted=doubted, ax=ax)


@style.styled
def draw(
    pages: TreePages, importance: Mapping[str, float], page: int, *, doubted: bool, ax: Axes | None = None
) -> Figure:
    roots = page_of(pages.pages, page)
    cells = [cell for root in roots for cell in root.walk()]
    words = {cell: _words(pages, cell) for cell in cells}
    lines = [2] * (max(cell.row for cell in cells) + 1)
    for cell in cells:
        lines[cell.row] = max(lines[cell.row], words[cell].count("\n") + 1)
    heights = [count * _FONT * LEADING + 0.07 for count in lines]
    tops = list(accumulate((height + _STEM + SIZE + _DROP for height in heights), initial=_MARGIN))
    sheet = Sheet(ax, style.WIDTH, tops[-1] + _KEY)
    for row in {root.row for root in roots} - {0}:
        sheet.line([(0, tops[row] - _DROP / 2), (style.WIDTH, tops[row] - _DROP / 2)], ec=style.GREY, ls=":")
    for cell in cells:
        x, top, height = _x(cell), tops[cell.row], heights[cell.row]
        fill = _shade(importance.get(cell.name, 0.0))
        sheet.box(x, top + height / 2, _BOX, height, fc="#f1f5f9" if cell.name in pages.tree.gates else fill)
        sheet.text(x, top + height / 2, words[cell], _FONT)
        sheet.line([(x, top + height), (x, top + height + _STEM + 0.03)])
        _symbol(sheet, pages, cell, x, top + height + _STEM, fill)
        _wires(sheet, cell, tops, heights)
    _key(sheet, pages, cells, tops[-1], bool(importance))
    sheet.text(
        style.WIDTH - 0.05,
        tops[-1] + 0.42,
        f"Tree page {page} of {len(pages.pages):,}",
        7.5,
        ha="right",
        color=style.MUTED,
    )
    sheet.text(4.95, tops[-1] + 0.42, "Figures in doubt" * doubted, 8, color=style.RED, weight="bold")
    return sheet.figure


def _x(cell: Cell) -> float:
    return (cell.column + 0.5) * _PITCH + 0.02


def _shade(criticality: float) -> str:
    return to_hex(_SHADES(math.sqrt(min(criticality, 1.0)) if criticality > 0 else 0.0))


def _words(pages: TreePages, cell: Cell) -> str:
    tree, negated = pages.tree, pages.negated(cell.name)
    name = negated or cell.name
    if gate := tree.gates.get(name):
        words = _gate_words(tree, gate)
        return style.label(f"further inputs of: {words}" if cell.first else words, _LETTERS, _LINES)
    label = (tree.events.get(name) or tree.houses[name]).label
    # Tables know an imported event by its name, so the box has that too.
    words = f"{name}: {label}" if label and label != name and tree.sources else label or name
    return style.label(f"NOT {words}" if negated else words, _LETTERS, _LINES)


def _gate_words(tree: Tree, gate: Gate) -> str:
    if gate.label or not gate.nested:
        return gate.label or gate.name
    if gate.operator == "not" and (inner := tree.gates.get(gate.inputs[0])):
        return f"NOT {_gate_words(tree, inner)}" if inner.label or not inner.nested else "NOT the following"
    named = [tree.gates.get(name) or tree.events.get(name) or tree.houses[name] for name in gate.inputs]
    if gate.operator in ("and", "or") and len(named) == 2 and not any(getattr(one, "nested", False) for one in named):
        return f" {gate.operator.upper()} ".join(one.label or one.name for one in named)
    return {"and": "all of these", "or": "any of these"}.get(gate.operator, "this combination")


def _shape(pages: TreePages, cell: Cell) -> str:
    if cell.inputs or pages.is_transfer(cell):
        return "gate" if cell.inputs else "transfer"
    event = pages.tree.events.get(pages.negated(cell.name) or cell.name)
    return "house" if event is None or event.role == "state" else "undeveloped" if event.undeveloped else "basic"


def _symbol(sheet: Sheet, pages: TreePages, cell: Cell, x: float, y: float, fill: str) -> None:
    shape, middle, left = _shape(pages, cell), y + SIZE / 2, ""
    right = "" if cell.first else notation.plain(pages.chances.get(cell.name, math.nan))
    if shape == "gate":
        gate = pages.tree.gates[cell.name]
        symbols.gate_symbol(sheet, gate, x, y)
        if cell.key in pages.number:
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
    sheet.text(x - 0.19, middle, left, _FONT, ha="right", color=style.MUTED)
    sheet.text(x + 0.2, middle, right, _FONT, ha="left", color=style.BLUE)


def _wires(sheet: Sheet, cell: Cell, tops: list[float], heights: list[float]) -> None:
    """Join a gate to its inputs: from above, or from the side where they stand in a stack."""
    if not cell.inputs:
        return
    x, bus = _x(cell), tops[cell.row + 1] - _DROP / 2
    sheet.line([(x, tops[cell.row] + heights[cell.row]), (x, bus)])
    drops = [x]
    for inner in cell.inputs:
        if inner.stacked:
            side, y = _x(inner) - _BOX / 2, tops[inner.row] + heights[inner.row] / 2
            drops.append(side - 0.07)
            sheet.line([(drops[-1], bus), (drops[-1], y), (side, y)])
        else:
            drops.append(_x(inner))
            sheet.line([(drops[-1], bus), (drops[-1], tops[inner.row])])
    sheet.line([(min(drops), bus), (max(drops), bus)])


def _key(sheet: Sheet, pages: TreePages, cells: list[Cell], y: float, shaded: bool) -> None:
    sheet.line([(0, y), (style.WIDTH, y)], ec=style.GRID)
    used = {_shape(pages, cell) for cell in cells} | {"transfer" for cell in cells if cell.key in pages.number}
    shapes = {
        shape: words
        for shape, words in (_KEY_SHAPES | {"transfer": "transfer to a tree page"}).items()
        if shape in used
    }
    x = 0.14
    for shape, words in ({"and": "AND", "or": "OR"} | shapes).items():
        symbols.symbol(sheet, shape, x, y + 0.09, size=0.16)
        sheet.text(x + 0.16, y + 0.17, words, 7.5, ha="left", color=style.MUTED)
        x += 0.42 + 0.058 * len(words)
    sheet.text(0.05, y + 0.42, "Mean chances in blue." + " Criticality:" * shaded, 7.5, ha="left", color=style.MUTED)
    for position, criticality in enumerate((0.0, 0.01, 0.1, 0.5, 1.0) * shaded):
        sheet.box(2.1 + 0.42 * position, y + 0.42, 0.42, 0.16, fc=_shade(criticality), ec=style.GREY, lw=0.5)
        sheet.text(2.1 + 0.42 * position, y + 0.42, notation.chance(criticality), 7)
