"""Splits a fault tree over pages. Each gate is developed once, and transfers point there from its other places.

A page is a grid that is filled from the top with shelves: parts of the tree that stand side by side.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice

from chainrisk_bayes.trees.description import Tree

COLUMNS = 5
ROWS = 9
_MOST_INPUTS = COLUMNS * (ROWS - 1)
_LOOK_AHEAD = 4

type Key = tuple[str, int]  # A cell's name and its `first`.


@dataclass(eq=False)
class Cell:
    """One box with its symbol. `inputs` is empty but for a gate that is developed here.

    A gate with more inputs than a page holds goes on elsewhere: `first` counts the inputs that come before these.
    A `stacked` cell shares its column with other inputs of its gate.
    """

    name: str
    first: int = 0
    inputs: list["Cell"] = field(default_factory=list)
    column: float = 0.0
    row: int = 0
    stacked: bool = False

    @property
    def key(self) -> Key:
        return self.name, self.first

    @property
    def leaves(self) -> list["Cell"]:
        """The inputs that are not developed here."""
        return [cell for cell in self.inputs if not cell.inputs]

    @property
    def branches(self) -> list["Cell"]:
        return [cell for cell in self.inputs if cell.inputs]

    def walk(self) -> Iterator["Cell"]:
        yield self
        for cell in self.inputs:
            yield from cell.walk()


class TreePages:
    """`pages` holds the roots on each page. `page` says where each gate is developed, and `number` its transfer."""

    def __init__(self, tree: Tree, top: str, chances: Mapping[str, float]) -> None:
        self.tree = tree
        self.top = top
        self.chances = chances
        self.pages: list[list[Cell]] = []
        self.page: dict[Key, int] = {}
        self.number: dict[Key, int] = {}
        self._waiting = deque([(top, 0)])
        self._free_rows = 0
        while self._waiting:
            key = self._waiting.popleft()
            if key not in self.page:
                self._add_shelf(key)

    def is_transfer(self, cell: Cell) -> bool:
        return not cell.inputs and cell.name in self.tree.gates and not self.negated(cell.name)

    def negated(self, name: str) -> str:
        """Return the event of a gate that is only "not this event", which is drawn as one box."""
        gate = self.tree.gates.get(name)
        if gate is None or gate.operator != "not" or name == self.top or gate.inputs[0] in self.tree.gates:
            return ""
        return gate.inputs[0]

    def _add_shelf(self, key: Key) -> None:
        shelf = []
        root: Cell | None = self._first_root(key)
        while root:
            shelf.append(root)
            for cell in filter(self.is_transfer, root.walk()):
                self.number.setdefault(cell.key, len(self.number) + 1)
                self._waiting.append(cell.key)
            root = self._root_beside(shelf)
        _place_shelf(shelf, self._free_rows)
        self.pages[-1] += shelf
        last_row = max(_last_row(cell) for cell in shelf)
        self._free_rows = ROWS - 1 - last_row

    def _first_root(self, key: Key) -> Cell:
        """Develop a gate on what is left of the page, or else on a new one. A small rest has to hold all of it."""
        if self._free_rows:
            root = self._developed(key, COLUMNS, whole=self._free_rows < ROWS // 2)
            if root:
                return root
        self.pages.append([])
        self._free_rows = ROWS
        return self._developed(key, COLUMNS, whole=False) or Cell(*key)

    def _root_beside(self, shelf: list[Cell]) -> Cell | None:
        """Return one of the next gates, if all of it fits in the columns that are left."""
        while self._waiting and self._waiting[0] in self.page:
            self._waiting.popleft()
        columns = COLUMNS - sum(_width(root, self._free_rows) for root in shelf)
        for key in islice(self._waiting, _LOOK_AHEAD):
            root = None if key in self.page else self._developed(key, columns, whole=True)
            if root:
                return root
        return None

    def _developed(self, key: Key, columns: float, *, whole: bool) -> Cell | None:
        """Develop gates level by level, the likeliest first, for as long as they fit. With `whole`, all have to."""
        root = Cell(*key)
        developed = set[Key]()
        level = [root]
        while level:
            for cell in sorted(level, key=self._chance, reverse=True):
                if not self.is_transfer(cell) or cell.key in self.page or cell.key in developed:
                    continue
                cell.inputs = self._inputs(cell)
                if _width(root, self._free_rows) <= columns:
                    developed.add(cell.key)
                elif whole or cell is root:
                    return None
                else:
                    cell.inputs = []
            level = list(chain.from_iterable(cell.inputs for cell in level))
        self.page |= dict.fromkeys(developed, len(self.pages))
        return root

    def _inputs(self, cell: Cell) -> list[Cell]:
        names = self.tree.gates[cell.name].inputs[cell.first :]
        if len(names) <= _MOST_INPUTS:
            return [Cell(name) for name in names]
        shown = [Cell(name) for name in names[: _MOST_INPUTS - 1]]
        return [*shown, Cell(cell.name, first=cell.first + len(shown))]

    def _chance(self, cell: Cell) -> float:
        chance = self.chances.get(cell.name, 0.0)
        return 0.0 if math.isnan(chance) else chance


def _last_row(root: Cell) -> int:
    return max(cell.row for cell in root.walk())


def _stacks(gate: Cell, rows: int, stack_height: int) -> int:
    """Return the number of stacks for a gate's leaves. `rows` includes the gate's own."""
    return math.ceil(len(gate.leaves) / min(stack_height, rows - 1))


def _width(cell: Cell, rows: int, stack_height: int = ROWS) -> float:
    """Return the columns that a cell needs, with its leaves in stacks that are at most so high."""
    if not cell.inputs:
        return 1
    if rows < 2:
        return math.inf
    branches = sum(_width(branch, rows - 1, stack_height) for branch in cell.branches)
    return branches + _stacks(cell, rows, stack_height)


def _place_shelf(shelf: list[Cell], free_rows: int) -> None:
    """Spread roots across the page, with stacks as low as its width allows."""
    for stack_height in range(1, ROWS + 1):
        spare = COLUMNS - sum(_width(root, free_rows, stack_height) for root in shelf)
        if spare >= 0:
            break
    gap = spare / (len(shelf) + 1)
    left = 0.0
    for root in shelf:
        left = _place(root, ROWS - free_rows, left + gap, stack_height)


def _place(cell: Cell, row: int, left: float, stack_height: int) -> float:
    """Place a cell and all under it, and return the first column that is still free."""
    cell.row = row
    if not cell.inputs:
        cell.column = left
        return left + 1
    leaves = cell.leaves
    stacks = _stacks(cell, ROWS - row, stack_height)
    # If no leaf stands under another, inputs keep their written order, which an implication needs.
    heads = cell.inputs if stacks == len(leaves) else leaves[:stacks] + cell.branches
    for head in heads:
        left = _place(head, row + 1, left, stack_height)
    for position, leaf in enumerate(leaves):
        depth, stack = divmod(position, stacks)
        leaf.column = leaves[stack].column
        leaf.row = row + 1 + depth
        leaf.stacked = stack + stacks < len(leaves)
    cell.column = (heads[0].column + heads[-1].column) / 2
    return left
