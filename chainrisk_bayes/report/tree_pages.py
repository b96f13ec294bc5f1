"""Lays an outline out on pages. Each gate is developed once, the weightiest first, and transfers point there.

A page is filled from the top with shelves: parts of the tree that stand side by side. Lengths are in inches.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from chainrisk_bayes.report import tree_text
from chainrisk_bayes.trees.outline.boxes import Box, Outline

COLUMNS = 5
PAGE_HEIGHT = 8.5  # With a key of two rows.
HEAD = 0.26
KEY_ROW = 0.2
UNDER_BOX = 0.38  # For the symbol, and the wires to the next row.
_KEY_ROWS = 2
_OVAL_OVERHANG = 0.25  # How far an oval may reach under its gate's box.
_HIGHEST_STACK = 6
_LOOK_AHEAD = 4
_PER_LEVEL = 0.6
_HELD_SHARE = 0.15  # A gate that a likeliest cut set passes ranks as if it had at least this.
_LEAST_ROOM = 3.5  # In less, only a part that fits whole is begun.

type _Rank = tuple[bool, float, int]
type Contour = list[tuple[float, float]]  # The leftmost and the rightmost column of each row.


@dataclass(eq=False)
class Cell:
    """A box in one place. `inputs` is empty but for a gate that is developed here.

    `column` and `row` count from those of its gate. A `stacked` cell shares its column with other inputs of that gate.
    """

    box: Box
    depth: int = 0
    inputs: list["Cell"] = field(default_factory=list)
    column: float = 0.0
    row: int = 0
    stacked: bool = False
    note: str = ""

    @property
    def target(self) -> Box | None:
        """The gate that has to be developed elsewhere, for this cell to be a transfer."""
        if self.inputs:
            return None
        return self.box if self.box.inputs else self.box.like

    def develop(self) -> None:
        self.inputs = [Cell(box, self.depth + 1) for box in self.box.inputs]

    def walk(self, column: float = 0.0, row: int = 0) -> Iterator[tuple["Cell", float, int]]:
        """Yield this cell and all under it, each with its column and row on the shelf."""
        column += self.column
        row += self.row
        yield self, column, row
        for cell in self.inputs:
            yield from cell.walk(column, row)


type Shelf = list[Cell]


def placed(shelf: Shelf) -> list[tuple[Cell, float, int]]:
    return [place for root in shelf for place in root.walk()]


class TreePages:
    """`page` says where each gate is developed. One that is not there is drawn as undeveloped."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.pages: list[list[Shelf]] = []
        self.page: dict[Box, int] = {}
        self.targets: set[Box] = set()
        self._heights: dict[tuple[Box, bool, str], float] = {}
        self._numbers = itertools.count()
        self._waiting: list[tuple[_Rank, Box, str]] = [(self._rank(outline.root), outline.root, "")]
        while self._next_gates() and len(self.pages) < (outline.most_pages or math.inf):
            self._fill_page()

    def is_undeveloped(self, cell: Cell) -> bool:
        return cell.target is not None and cell.target not in self.page

    @property
    def ran_out(self) -> bool:
        """Whether gates stay undeveloped for want of pages."""
        return any(box not in self.page for _, box, _ in self._waiting)

    def row_heights(self, shelf: Shelf) -> list[float]:
        """Return the height of the boxes in each row."""
        heights: dict[int, float] = {}
        for cell, _, row in placed(shelf):
            height = tree_text.STRIP + self._height(cell.box, bool(cell.inputs), cell.note)
            if cell.inputs and cell.box.condition:
                height = max(height, self._height(cell.box.condition, False, "") - _OVAL_OVERHANG)
            heights[row] = max(heights.get(row, 0.0), height)
        return [heights[row] for row in sorted(heights)]

    def shelf_height(self, shelf: Shelf) -> float:
        return sum(height + UNDER_BOX for height in self.row_heights(shelf))

    def _height(self, box: Box, developed: bool, note: str) -> float:
        key = (box, developed, note)
        if key not in self._heights:
            self._heights[key] = tree_text.height_of(tree_text.lines_of(box, developed=developed, note=note))
        return self._heights[key]

    def _rank(self, box: Box, depth: int = 0) -> _Rank:
        """Depth counts against a gate, so that a page shows all the main branches before the detail of one."""
        weight = max(box.share, _HELD_SHARE if box.held else 0.0) * _PER_LEVEL**depth
        return self._is_minor(box), -weight, next(self._numbers)

    def _is_minor(self, box: Box) -> bool:
        """Whether a gate is developed only where there is room, and never by a transfer."""
        return self.outline.most_pages is not None and box.share < self.outline.cutoff and not box.held

    def _next_gates(self) -> list[Cell]:
        """Return a root for each of the weightiest gates that transfers are waiting for."""
        entries: dict[Box, tuple[_Rank, Box, str]] = {}
        while self._waiting and len(entries) < _LOOK_AHEAD:
            entry = heapq.heappop(self._waiting)
            if entry[1] not in self.page:
                entries.setdefault(entry[1], entry)
        for entry in entries.values():
            heapq.heappush(self._waiting, entry)
        return [Cell(box, note=note) for _, box, note in entries.values()]

    def _fill_page(self) -> None:
        foot = tree_text.height_of(tree_text.foot_of(self.outline, first=not self.pages))
        room = PAGE_HEIGHT - HEAD - _KEY_ROWS * KEY_ROW - foot
        self.pages.append([])
        while shelf := self._shelf(room):
            self.pages[-1].append(shelf)
            room -= self.shelf_height(shelf)

    def _shelf(self, room: float) -> Shelf:
        """Return a shelf of the next gates, if any fits. An empty page takes the first in any case."""
        shelf: Shelf = []
        while any(self._added(shelf, root, room) for root in self._next_gates()):
            self._await_transfers(shelf[-1])
        if not shelf and not self.pages[-1]:
            root = self._next_gates()[0]
            root.develop()
            self.page[root.box] = len(self.pages)
            self._await_transfers(root)
            shelf.append(root)
        self._placed_height(shelf)  # The last attempt to add to it may have moved its cells.
        return shelf

    def _await_transfers(self, root: Cell) -> None:
        for cell, _, _ in root.walk():
            if cell.target:
                self.targets.add(cell.target)
            if cell.target and not self._is_minor(cell.box):
                heapq.heappush(
                    self._waiting, (self._rank(cell.box, cell.depth), cell.target, f"from page {len(self.pages)}")
                )

    def _added(self, shelf: Shelf, root: Cell, room: float) -> bool:
        """Develop gates, the weightiest first, for as long as they fit. Beside another part, all of them have to."""
        whole = bool(shelf) or (bool(self.pages[-1]) and room < _LEAST_ROOM)
        developed: set[Box] = set()
        more_to_come = len(self._next_gates()) > 1
        todo = [(self._rank(root.box), root)]
        while todo:
            _, cell = heapq.heappop(todo)
            if not cell.box.inputs or cell.box in self.page or cell.box in developed:
                continue
            is_minor = cell is not root and self._is_minor(cell.box)
            limit = self._placed_height([*shelf, root]) if is_minor and more_to_come else room
            cell.develop()
            if self._placed_height([*shelf, root]) <= limit:
                developed.add(cell.box)
                for below in cell.inputs:
                    heapq.heappush(todo, (self._rank(below.box, below.depth), below))
            elif cell is root or (whole and not is_minor):
                return False
            else:
                cell.inputs = []
                more_to_come |= not is_minor
        self.page |= dict.fromkeys(developed, len(self.pages))
        shelf.append(root)
        return True

    def _placed_height(self, shelf: Shelf) -> float:
        """Place a shelf with stacks as low as the page's width allows. Its height is infinite if it is too wide."""
        for stack, reorder in itertools.product(range(1, _HIGHEST_STACK + 1), (False, True)):
            contours = [_place(root, stack, reorder) for root in shelf]
            spare = COLUMNS - sum(map(_width, contours))
            if spare >= -1e-9:
                gap = spare / (len(shelf) + 1)
                left = gap
                for root, contour in zip(shelf, contours, strict=True):
                    root.column = left - min(low for low, _ in contour)
                    left += _width(contour) + gap
                return self.shelf_height(shelf)
        return math.inf


def _width(contour: Contour) -> float:
    return max(high for _, high in contour) - min(low for low, _ in contour) + 1


def _place(gate: Cell, stack: int, reorder: bool) -> Contour:
    """Place all under a cell, each part as close to its neighbour as their rows allow, and return the contour."""
    if not gate.inputs:
        return [(0.0, 0.0)]
    leaves = [cell for cell in gate.inputs if not cell.inputs]
    count = math.ceil(len(leaves) / stack)
    stacks = {leaves[first]: leaves[first::count] for first in range(count)}
    contours = {cell: _place(cell, stack, reorder) for cell in gate.inputs if cell.inputs}
    branches = list(contours)
    contours |= {head: [(0.0, 0.0)] * len(cells) for head, cells in stacks.items()}
    written = [cell for cell in gate.inputs if cell in contours]
    orders = [written, [*stacks, *branches], [*branches, *stacks]] if reorder else [written]
    packed = [(order, *_side_by_side([contours[cell] for cell in order])) for order in orders]
    order, columns, contour = min(packed, key=lambda each: _width(each[2]))
    middle = (columns[0] + columns[-1]) / 2
    for head, column in zip(order, columns, strict=True):
        cells = stacks.get(head, [head])
        for row, cell in enumerate(cells, 1):
            cell.column = column - middle
            cell.row = row
            cell.stacked = len(cells) > 1
    own_row = (0.0, 1.0 if gate.box.condition else 0.0)
    return [own_row, *((low - middle, high - middle) for low, high in contour)]


def _side_by_side(contours: Sequence[Contour]) -> tuple[list[float], Contour]:
    """Return the column of each part, and the contour of them all."""
    columns = []
    joint: Contour = []
    for contour in contours:
        column = max((high + 1 - low for (_, high), (low, _) in zip(joint, contour, strict=False)), default=0.0)
        columns.append(column)
        for row, (low, high) in enumerate(contour):
            if row < len(joint):
                joint[row] = (joint[row][0], high + column)
            else:
                joint.append((low + column, high + column))
    return columns, joint
