"""Orders of a module's leaves. A diagram's size hangs on the order, and no one rule suits every tree."""

from collections.abc import Callable, Iterator

from chainrisk_bayes.engine.formula import Formula
from chainrisk_bayes.engine.modules import Module, count_uses

_WIDEST_RECHOSEN = 64


def candidate_orders(formula: Formula, module: Module) -> Iterator[list[int]]:
    """Yield depth-first orders: most shared argument first, least new first, and largest first."""
    children = {gate: formula.children[gate] for gate in module.gates}
    uses = count_uses(formula, module.gates)
    # The leaves under each node, as a set of bits.
    support = {leaf: 1 << bit for bit, leaf in enumerate(module.leaves)}
    for gate in module.gates:
        support[gate] = 0
        for child in children[gate]:
            support[gate] |= support[child]
    size = {node: leaves.bit_count() for node, leaves in support.items()}

    def most_shared(node: int, unplaced: int) -> tuple[int, int]:
        return -uses[node], -size[node]

    def least_new(node: int, unplaced: int) -> tuple[int, int]:
        return (support[node] & unplaced).bit_count(), -uses[node]

    def largest(node: int, unplaced: int) -> tuple[int, int]:
        after_private_leaves = node in children or uses[node] > 1
        return after_private_leaves, -size[node]

    def depth_first(rank: Callable[[int, int], tuple[int, int]], *, afresh: bool = False) -> list[int]:
        """With `afresh`, a gate's next argument is chosen only once the last one is placed."""
        order = []
        unplaced = support[module.root]
        todo = [module.root]
        while todo:
            node = todo.pop()
            if not support[node] & unplaced:
                continue
            if node not in children:
                order.append(node)
                unplaced ^= support[node]
                continue
            open_children = [child for child in children[node] if support[child] & unplaced]
            open_children.sort(key=lambda child: rank(child, unplaced))
            if afresh and len(open_children) <= _WIDEST_RECHOSEN:
                todo += [node, open_children[0]]
            else:
                todo += reversed(open_children)
        return order

    yield depth_first(most_shared)
    yield depth_first(least_new, afresh=True)
    yield depth_first(largest)
