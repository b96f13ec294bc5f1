"""Orders of a module's leaves. A diagram's size hangs on the order, and no one rule suits every tree."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from chainrisk_bayes.engine.formula import Formula
from chainrisk_bayes.engine.modules import Module

_WIDEST_RECHOSEN = 64


def candidate_orders(formula: Formula, module: Module) -> Iterator[list[int]]:
    """Yield depth-first orders: most shared argument first, least new first, and largest first."""
    children = {gate: [literal >> 1 for literal in formula.arguments[gate]] for gate in module.gates}
    uses = Counter(child for found in children.values() for child in found)
    support = {leaf: 1 << bit for bit, leaf in enumerate(module.leaves)}
    for gate, found in children.items():
        support[gate] = 0
        for child in found:
            support[gate] |= support[child]
    size = {node: bits.bit_count() for node, bits in support.items()}

    def depth_first(key: Callable[[int, int], Any], *, afresh: bool = False) -> list[int]:
        """With `afresh`, a gate's next argument is chosen only once the last one is placed."""
        order, todo, unplaced = [], [module.root], support[module.root]
        while todo:
            node = todo.pop()
            if not support[node] & unplaced:
                continue
            if node in children:
                left = [child for child in children[node] if support[child] & unplaced]
                left.sort(key=lambda child: key(child, unplaced))
                todo += [node, left[0]] if afresh and len(left) <= _WIDEST_RECHOSEN else left[::-1]
            else:
                order.append(node)
                unplaced ^= support[node]
        return order

    yield depth_first(lambda node, _: (-uses[node], -size[node]))
    yield depth_first(lambda node, unplaced: ((support[node] & unplaced).bit_count(), -uses[node]), afresh=True)
    yield depth_first(lambda node, _: (node in children or uses[node] > 1, -size[node]))
