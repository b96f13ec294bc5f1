"""Conditional probability tables, and summing out those that only pass values along."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

_SMALL = 1024  # Cells that a table may grow to by taking in a parent.
_MOST_AXES = 11


@dataclass(frozen=True)
class ConditionalTable:
    """`chances` has an axis for the variable's states, and then one for each parent's.

    Users do not ask about an `internal` variable, so it may be summed out.
    """

    name: str
    states: list[str]
    parents: list[str]
    chances: np.ndarray
    internal: bool = False

    @property
    def variables(self) -> list[str]:
        """The variable of each axis."""
        return [self.name, *self.parents]

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.variables, self.chances.shape, strict=True))


def sum_out_internal(tables: Iterable[ConditionalTable]) -> dict[str, ConditionalTable]:
    """Sum each internal variable with one child into that child, while its table stays small. Parents come first."""
    kept = {table.name: table for table in tables}
    children: Counter[str] = Counter()
    for table in kept.values():
        children.update(table.parents)

    def parent_to_sum_out(child: ConditionalTable) -> ConditionalTable | None:
        for name in child.parents:
            if children[name] == 1 and kept[name].internal and _stays_small(kept[name], child):
                return kept[name]
        return None

    for name in list(kept):
        while parent := parent_to_sum_out(kept[name]):
            children.subtract(set(parent.parents) & set(kept[name].parents))
            kept[name] = _summed_into(parent, kept[name])
            del kept[parent.name]
    return kept


def _axes(parent: ConditionalTable, child: ConditionalTable) -> dict[str, int]:
    """Return the size of each axis that a child's table has once this parent is summed out."""
    sizes = child.sizes | parent.sizes
    del sizes[parent.name]
    return sizes


def _stays_small(parent: ConditionalTable, child: ConditionalTable) -> bool:
    axes = _axes(parent, child)
    return len(axes) <= _MOST_AXES and math.prod(axes.values()) <= max(_SMALL, child.chances.size)


def _summed_into(parent: ConditionalTable, child: ConditionalTable) -> ConditionalTable:
    names = list(_axes(parent, child))
    numbers = {name: number for number, name in enumerate((*names, parent.name))}
    child_axes = [numbers[name] for name in child.variables]
    parent_axes = [numbers[name] for name in parent.variables]
    chances = np.einsum(child.chances, child_axes, parent.chances, parent_axes, range(len(names)))
    return replace(child, parents=names[1:], chances=chances)
