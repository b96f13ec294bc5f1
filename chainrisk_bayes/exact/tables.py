"""Conditional probability tables, and summing out those that only pass values along."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

_SMALL = 1024  # Cells that a table may grow to by taking in a parent.


@dataclass(frozen=True)
class ConditionalTable:
    """`chances` has an axis for the variable's states, and then one for each parent's. An `internal` one is ours."""

    name: str
    states: list[str]
    parents: list[str]
    chances: np.ndarray
    internal: bool = False


def without_go_betweens(tables: Iterable[ConditionalTable]) -> dict[str, ConditionalTable]:
    """Sum each internal variable with one child into that child, while its table stays small. Parents come first."""
    kept = {table.name: table for table in tables}
    children = Counter(parent for table in kept.values() for parent in table.parents)
    for name in list(kept):
        while parent := next((p for p in kept[name].parents if children[p] == 1 and _fits(kept[p], kept[name])), None):
            children.subtract(set(kept[parent].parents) & set(kept[name].parents))
            kept[name] = _summed_into(kept.pop(parent), kept[name])
    return kept


def _axes(parent: ConditionalTable, child: ConditionalTable) -> dict[str, int]:
    sizes = [*zip((child.name, *child.parents), child.chances.shape, strict=True)]
    sizes += zip(parent.parents, parent.chances.shape[1:], strict=True)
    return {name: size for name, size in sizes if name != parent.name}


def _fits(parent: ConditionalTable, child: ConditionalTable) -> bool:
    axes = _axes(parent, child)
    return parent.internal and len(axes) < 12 and math.prod(axes.values()) <= max(_SMALL, child.chances.size)


def _summed_into(parent: ConditionalTable, child: ConditionalTable) -> ConditionalTable:
    names = list(_axes(parent, child))
    number = {name: i for i, name in enumerate((*names, parent.name))}
    own, inherited = ([number[name] for name in (table.name, *table.parents)] for table in (child, parent))
    return replace(
        child, parents=names[1:], chances=np.einsum(child.chances, own, parent.chances, inherited, range(len(names)))
    )
