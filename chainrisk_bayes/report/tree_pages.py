"""Splits a fault tree over pages. Each gate is developed once, and transfers point there from its other places."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from chainrisk_bayes.trees.description import Tree

COLUMNS, ROWS = 5, 9
_LOOK_AHEAD = 4

type Key = tuple[str, int]


@dataclass(eq=False)
class Cell:
    """One box with its symbol. `inputs` is empty but for a gate that is developed here.

    A gate with more inputs than a page holds goes on elsewhere: `first` counts the inputs that come before these.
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

    def walk(self) -> Iterator["Cell"]:
        yield self
        for cell in self.inputs:
            yield from cell.walk()


class TreePages:
    """`pages` holds the roots on each page. `page` says where each gate is developed, and `number` its transfer."""

    def __init__(self, tree: Tree, top: str, chances: Mapping[str, float]) -> None:
        self.tree, self.top, self.chances = tree, top, chances
        self.pages: list[list[Cell]] = []
        self.page: dict[Key, int] = {}
        self.number: dict[Key, int] = {}
        waiting, free = deque([(top, 0)]), 0
        while waiting:
            if (key := waiting.popleft()) in self.page:
                continue
            root = self._developed(key, COLUMNS, free, whole=free < ROWS // 2) if free else None
            if root is None:
                self.pages.append([])
                root, free = self._developed(key, COLUMNS, ROWS, whole=False) or Cell(*key), ROWS
            shelf = [root]
            while True:
                for cell in filter(self.is_transfer, shelf[-1].walk()):
                    self.number.setdefault(cell.key, len(self.number) + 1)
                    waiting.append(cell.key)
                if not (beside := self._beside(shelf, waiting, free)):
                    break
                shelf.append(beside)
            _place(shelf, ROWS - free, free)
            self.pages[-1] += shelf
            free = ROWS - 1 - max(cell.row for root in shelf for cell in root.walk())

    def _beside(self, shelf: list[Cell], waiting: deque[Key], rows: int) -> Cell | None:
        """Return one of the next gates, if all of it fits in the columns that are left."""
        while waiting and waiting[0] in self.page:
            waiting.popleft()
        columns = COLUMNS - sum(_width(root, rows) for root in shelf)
        keys = (key for key in islice(waiting, _LOOK_AHEAD) if key not in self.page)
        return next(filter(None, (self._developed(key, columns, rows, whole=True) for key in keys)), None)

    def is_transfer(self, cell: Cell) -> bool:
        return not cell.inputs and cell.name in self.tree.gates and not self.negated(cell.name)

    def negated(self, name: str) -> str:
        """Return the event of a gate that is only "not this event", which is drawn as one box."""
        gate = self.tree.gates.get(name)
        plain = gate and gate.operator == "not" and name != self.top and gate.inputs[0] not in self.tree.gates
        return gate.inputs[0] if gate and plain else ""

    def _inputs(self, cell: Cell) -> list[Cell]:
        names = self.tree.gates[cell.name].inputs if cell.name in self.tree.gates else ()
        most = COLUMNS * (ROWS - 1)
        if len(names) - cell.first <= most:
            return [Cell(name) for name in names[cell.first :]]
        rest = cell.first + most - 1
        return [*(Cell(name) for name in names[cell.first : rest]), Cell(cell.name, rest)]

    def _developed(self, key: Key, columns: float, rows: int, *, whole: bool) -> Cell | None:
        """Develop gates level by level, the likeliest first, for as long as they fit. With `whole`, all have to."""
        level, done = [root := Cell(*key)], set[Key]()
        while level:
            for cell in sorted(level, key=self._unlikeliness):
                if self.is_transfer(cell) and cell.key not in self.page and cell.key not in done:
                    cell.inputs = self._inputs(cell)
                    if _width(root, rows) <= columns:
                        done.add(cell.key)
                    elif whole or cell is root:
                        return None
                    else:
                        cell.inputs = []
            level = [inner for cell in level for inner in cell.inputs]
        self.page |= dict.fromkeys(done, len(self.pages))
        return root

    def _unlikeliness(self, cell: Cell) -> float:
        chance = self.chances.get(cell.name, math.nan)
        return 0.0 if math.isnan(chance) else -chance


def _width(cell: Cell, rows: int, stack: int = ROWS) -> float:
    """Return the columns that a gate needs, with its undeveloped inputs in stacks at most `stack` high."""
    if not cell.inputs:
        return 1
    if rows < 2:
        return math.inf
    leaves = sum(not inner.inputs for inner in cell.inputs)
    below = sum(_width(inner, rows - 1, stack) for inner in cell.inputs if inner.inputs)
    return below + math.ceil(leaves / min(stack, rows - 1))


def _place(shelf: list[Cell], row: int, rows: int) -> None:
    """Spread roots across the page, with stacks as low as its width allows."""
    spare = {stack: COLUMNS - sum(_width(root, rows, stack) for root in shelf) for stack in range(1, ROWS + 1)}
    stack = next(stack for stack, columns in spare.items() if columns >= 0)

    def place(cell: Cell, left: float, depth: int) -> float:
        cell.row, cell.column = row + depth, left
        if not cell.inputs:
            return left + 1
        leaves = [inner for inner in cell.inputs if not inner.inputs]
        stacks = math.ceil(len(leaves) / min(stack, rows - depth - 1)) if leaves else 0
        # With no stack, inputs keep their written order, which an implication needs.
        heads = cell.inputs if stacks == len(leaves) else [*leaves[:stacks], *(i for i in cell.inputs if i.inputs)]
        for inner in heads:
            left = place(inner, left, depth + 1)
        for position, leaf in enumerate(leaves):
            leaf.column, leaf.row = leaves[position % stacks].column, cell.row + 1 + position // stacks
            leaf.stacked = position % stacks + stacks < len(leaves)
        cell.column = (heads[0].column + heads[-1].column) / 2
        return left

    left, gap = 0.0, spare[stack] / (len(shelf) + 1)
    for root in shelf:
        left = place(root, left + gap, 0)
