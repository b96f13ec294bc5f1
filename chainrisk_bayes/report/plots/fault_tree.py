"""The pages of a fault tree's outline, in the standard symbols. Lengths are in inches."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.report import notation, style, tree_text
from chainrisk_bayes.report.sheet import Sheet, TextLook, page_of
from chainrisk_bayes.report.symbols import SIZE, SYMBOLS, draw_symbol
from chainrisk_bayes.report.tree_pages import COLUMNS, HEAD, KEY_ROW, UNDER_BOX, Cell, Shelf, TreePages, placed
from chainrisk_bayes.report.tree_text import FONT, LINE, STRIP, Line
from chainrisk_bayes.trees.outline.boxes import Box

MOST_IN_ONE_PICTURE = 30
_COLUMN_WIDTH = style.WIDTH / COLUMNS
_BOX_WIDTH = 1.3
_STEM = 0.04  # From a box to its symbol.
_BUS = 0.06  # From the horizontal wires to the boxes under them.
_MARGIN = 0.05
_HEAVY = 1.7  # The line width of a box on a likely cut set's way.
_LETTER = 0.056
_GATE_FILL = "#f1f5f9"
_SHADES = LinearSegmentedColormap.from_list("criticality", ["#ffffff", "#fde9c4", "#f8c08a", "#ee8f73"])
_SHADES_IN_KEY = (0.01, 0.1, 0.5, 1.0)
_SHADE_WIDTH = 0.36
_LOOKS: Mapping[str, TextLook] = {"name": {"weight": "bold"}, "plain": {}, "note": {"color": style.MUTED}}
_IN_KEY = {name: look.meaning for name, look in SYMBOLS.items()} | {
    "heavy": "in a likeliest cut set",
    "with": "ids: events inside",
    "shade": "criticality:",
}


class _Place(NamedTuple):
    """Where a box stands: its middle, and its upper and lower edges."""

    x: float
    top: float
    bottom: float


class _KeyEntry(NamedTuple):
    name: str
    x: float
    row: int


@style.styled
def draw(pages: TreePages, page: int, *, under_alarm: bool, ax: Axes | None = None) -> Figure:
    """Draw one page."""
    drawing = _Page(pages, page)
    sheet = Sheet(ax, style.WIDTH, drawing.height)
    drawing.draw(sheet, under_alarm)
    return sheet.figure


@style.styled
def draw_all(pages: TreePages, *, under_alarm: bool) -> Figure:
    """Draw all the pages in one picture, each under the one before."""
    if len(pages.pages) > MOST_IN_ONE_PICTURE:
        raise LimitError(
            f"The drawing has {len(pages.pages):,} pages, and one picture holds {MOST_IN_ONE_PICTURE}. Write a .pdf, "
            "ask for one page, or raise the cutoff."
        )
    drawings = [_Page(pages, page) for page in range(1, len(pages.pages) + 1)]
    gap = 0.4
    height = sum(drawing.height + gap for drawing in drawings) - gap
    figure = style.Drawing(figsize=(style.WIDTH, height))
    bottom = height + gap
    for drawing in drawings:
        bottom -= drawing.height + gap
        ax = figure.add_axes((0, bottom / height, 1, drawing.height / height))
        drawing.draw(Sheet(ax, style.WIDTH, drawing.height), under_alarm)
    return figure


class _Page:
    def __init__(self, pages: TreePages, number: int) -> None:
        self.pages = pages
        self.number = number
        self.places: dict[Cell, _Place] = {}
        self.dividers: list[float] = []
        top = HEAD
        for shelf in page_of(pages.pages, number):
            self._place(shelf, top)
            top += pages.shelf_height(shelf)
            self.dividers.append(top - _BUS)
        self.key_top = self.dividers.pop()
        self.key = list(_key_entries({name for cell in self.places for name in self._uses(cell)}))
        self.foot_top = self.key_top + (self.key[-1].row + 1) * KEY_ROW + _MARGIN
        undeveloped = any(self._symbol(cell) == "undeveloped" for cell in self.places)
        self.foot = tree_text.foot_of(
            pages.outline, first=number == 1, undeveloped=undeveloped, out_of_pages=pages.ran_out
        )
        self.height = self.foot_top + tree_text.height_of(self.foot)

    def _place(self, shelf: Shelf, top: float) -> None:
        rows = []
        for height in self.pages.row_heights(shelf):
            rows.append((top, top + height))
            top += height + UNDER_BOX
        for cell, column, row in placed(shelf):
            self.places[cell] = _Place((column + 0.5) * _COLUMN_WIDTH + 0.015, *rows[row])

    def _symbol(self, cell: Cell) -> str:
        if self.pages.is_undeveloped(cell):
            return "undeveloped"
        if cell.target:
            return "like" if cell.box.like else "transfer"
        return cell.box.symbol

    def _is_target(self, cell: Cell) -> bool:
        return bool(cell.inputs) and cell.box in self.pages.targets

    def _uses(self, cell: Cell) -> Iterator[str]:
        """Yield what the key has to explain of a cell."""
        yield self._symbol(cell)
        if self._is_target(cell):
            yield "transfer"
        if cell.inputs and cell.box.condition:
            yield "condition"
        if _is_heavy(cell):
            yield "heavy"
        if tree_text.ids_inside(cell.box, developed=bool(cell.inputs)):
            yield "with"
        if cell.box.criticality > 0:
            yield "shade"

    def draw(self, sheet: Sheet, under_alarm: bool) -> None:
        self._head(sheet, under_alarm)
        for y in self.dividers:
            sheet.line([(0, y), (style.WIDTH, y)], ec=style.GREY, ls=":")
        for cell, place in self.places.items():
            self._box(sheet, cell, place)
            self._under_box(sheet, cell, place)
            if cell.inputs:
                self._wires(sheet, cell, place)
        sheet.line([(0, self.key_top), (style.WIDTH, self.key_top)], ec=style.GREY, lw=0.5)
        for entry in self.key:
            _draw_key_entry(sheet, entry, self.key_top + (entry.row + 0.65) * KEY_ROW)
        _write(sheet, self.foot, _MARGIN, (self.foot_top + self.height) / 2, ha="left")

    def _head(self, sheet: Sheet, under_alarm: bool) -> None:
        top = style.label(self.pages.outline.top, 45, 1)
        count = len(self.pages.pages)
        part = "" if count == 1 else ": summary" if self.number == 1 else ": detail"
        sheet.text(_MARGIN, 0.1, f"Fault tree of {top}{part}", 8.5, ha="left", weight="bold")
        page = f"Tree page {self.number} of {count:,}"
        sheet.text(style.WIDTH - _MARGIN, 0.1, page, FONT, ha="right", color=style.MUTED)
        if under_alarm:
            sheet.text(style.WIDTH - 1.3, 0.1, "Figures in doubt", 8, ha="right", color=style.RED, weight="bold")

    def _box(self, sheet: Sheet, cell: Cell, place: _Place) -> None:
        box = cell.box
        x, top, bottom = place
        fill = _GATE_FILL if cell.inputs or cell.target else _shade(box.criticality)
        sheet.box(x, (top + bottom) / 2, _BOX_WIDTH, bottom - top, fc=fill, lw=_HEAVY if _is_heavy(cell) else 0.7)
        left = x - _BOX_WIDTH / 2
        right = x + _BOX_WIDTH / 2
        sheet.line([(left, top + STRIP), (right, top + STRIP)], ec=style.GREY, lw=0.4, zorder=3)
        middle = top + STRIP / 2 + 0.005
        sheet.text(left + _MARGIN, middle, tree_text.in_strip(box), FONT, ha="left", weight="bold")
        sheet.text(right - _MARGIN, middle, tree_text.chance_of(box), FONT, ha="right", color=style.BLUE)
        lines = tree_text.lines_of(box, developed=bool(cell.inputs), note=cell.note)
        _write(sheet, lines, x, (top + STRIP + bottom) / 2)

    def _under_box(self, sheet: Sheet, cell: Cell, place: _Place) -> None:
        """Draw the symbol, with a transfer to it on the left, and its condition, rule or page on the right."""
        box = cell.box
        x = place.x
        y = place.bottom + _STEM
        symbol = self._symbol(cell)
        if symbol != "line":
            sheet.line([(x, place.bottom), (x, y + 0.03)])
            draw_symbol(sheet, symbol, x, y, fill=_shade(box.criticality))
        if self._is_target(cell):
            sheet.line([(x - 0.45, place.bottom), (x - 0.45, y)])
            draw_symbol(sheet, "transfer", x - 0.45, y, size=0.8 * SIZE)
        middle = y + SIZE / 2
        words = box.rule if cell.inputs else ""
        if cell.inputs and box.condition:
            _draw_condition(sheet, box.condition, x, middle)
            words = ""
        elif cell.target in self.pages.page:
            page = self.pages.page[cell.target]
            words = "this page" if page == self.number else f"page {page}"
        sheet.text(x + 0.16, middle, words, FONT, ha="left", color=style.MUTED)
        if symbol == "like" and box.like:
            like = style.label(box.like.id, 8, 2)
            sheet.text(x - 0.16, middle, like, FONT, ha="right", weight="bold")

    def _wires(self, sheet: Sheet, gate: Cell, place: _Place) -> None:
        """Join a gate to its inputs: from above, or from the side where they stand in a stack."""
        bus = place.bottom + UNDER_BOX - _BUS
        sheet.line([(place.x, place.bottom), (place.x, bus)])
        drops = [place.x]
        for cell in gate.inputs:
            x, top, _ = self.places[cell]
            if cell.stacked:
                side = x - _BOX_WIDTH / 2
                drops.append(side - 0.06)
                sheet.line([(drops[-1], bus), (drops[-1], top + STRIP), (side, top + STRIP)])
            else:
                drops.append(x)
                sheet.line([(x, bus), (x, top)])
        sheet.line([(min(drops), bus), (max(drops), bus)])


def _is_heavy(cell: Cell) -> bool:
    """Whether a box is an event of the likeliest cut sets, or stands for one."""
    return bool(cell.box.held) and not cell.inputs


def _shade(criticality: float) -> str:
    darkness = math.sqrt(min(criticality, 1.0)) if criticality > 0 else 0.0
    return to_hex(_SHADES(darkness))


def _write(sheet: Sheet, lines: Sequence[Line], x: float, middle: float, ha: str = "center") -> None:
    for row, (words, kind) in enumerate(lines):
        sheet.text(x, middle + (row - (len(lines) - 1) / 2) * LINE, words, FONT, ha=ha, **_LOOKS[kind])


def _draw_condition(sheet: Sheet, condition: Box, gate_x: float, y: float) -> None:
    """It stands in the next column, and ends above the wires to the gate's inputs."""
    lines = tree_text.lines_of(condition)
    height = tree_text.height_of(lines)
    x = gate_x + _COLUMN_WIDTH
    middle = y + SIZE / 2 - height / 2
    sheet.line([(gate_x, y), (x, y)])
    sheet.box(x, middle, _BOX_WIDTH, height, corner=min(height / 2, 0.22), lw=0.7)
    _write(sheet, lines, x, middle)


def _key_entries(used: set[str]) -> Iterator[_KeyEntry]:
    x = _MARGIN
    row = 0
    for name, words in _IN_KEY.items():
        if name in used:
            width = _LETTER * len(words) + (_SHADE_WIDTH * len(_SHADES_IN_KEY) if name == "shade" else 0.36)
            if x + width > style.WIDTH:
                x = _MARGIN
                row += 1
            yield _KeyEntry(name, x, row)
            x += width


def _draw_key_entry(sheet: Sheet, entry: _KeyEntry, y: float) -> None:
    words = _IN_KEY[entry.name]
    sheet.text(entry.x + (0 if entry.name == "shade" else 0.25), y, words, FONT, ha="left", color=style.MUTED)
    if entry.name == "heavy":
        sheet.box(entry.x + 0.1, y, 0.18, 0.11, lw=_HEAVY)
    elif entry.name == "with":
        sheet.text(entry.x - 0.03, y, "with", FONT, ha="left", weight="bold", color=style.MUTED)
    elif entry.name == "shade":
        for position, criticality in enumerate(_SHADES_IN_KEY):
            x = entry.x + _LETTER * len(words) + _SHADE_WIDTH * (position + 0.3)
            sheet.box(x, y, _SHADE_WIDTH, 0.14, fc=_shade(criticality), ec=style.GREY, lw=0.5)
            sheet.text(x, y, notation.chance(criticality), FONT)
    else:
        draw_symbol(sheet, entry.name, entry.x + 0.1, y - 0.07, size=0.14)
