"""Boolean formulas as a graph of conjunctions and negations, in which equal parts are shared.

A *literal* is twice a node's number, plus one if it is negated. Nodes come after their arguments.
"""

from collections.abc import Container, Iterable, Sequence

FALSE = 0
TRUE = 1


def literal_of(node: int) -> int:
    return 2 * node


def node_of(literal: int) -> int:
    return literal >> 1


def is_negated(literal: int) -> bool:
    return literal & 1 == 1


def negation(literal: int) -> int:
    return literal ^ 1


def signed_as(literal: int, other: int) -> int:
    """Return a literal, negated if the other one is."""
    return literal ^ (other & 1)


class Formula:
    """Node 0 is false, nodes 1 to `variables` are the variables, and every later node is a conjunction, or *gate*.

    `arguments` has the literals of each node, and `children` their nodes.
    """

    def __init__(self, variables: int) -> None:
        self.variables = variables
        self.arguments: list[tuple[int, ...]] = [()] * (variables + 1)
        self.children: list[tuple[int, ...]] = [()] * (variables + 1)
        self._known: dict[frozenset[int], int] = {}

    @staticmethod
    def variable(number: int) -> int:
        """Return the literal of a variable, counted from 0."""
        return literal_of(number + 1)

    def is_gate(self, node: int) -> bool:
        return node > self.variables

    def all_of(self, literals: Iterable[int]) -> int:
        kept = dict.fromkeys(literals)
        kept.pop(TRUE, None)
        if len(kept) < 2:
            return next(iter(kept), TRUE)
        children = tuple(map(node_of, kept))
        contradictory = len(set(children)) < len(children)
        if contradictory or FALSE in kept:
            return FALSE
        key = frozenset(kept)
        if key not in self._known:
            # A tree keeps its formula, so in this order an interrupt leaves at most a gate that nothing reads.
            node = len(self.arguments)
            self.children[node:] = [children]
            self.arguments.append(tuple(kept))
            self._known[key] = literal_of(node)
        return self._known[key]

    def any_of(self, literals: Iterable[int]) -> int:
        return negation(self.all_of(map(negation, literals)))

    def at_least(self, k: int, literals: Sequence[int]) -> int:
        if k <= 0:
            return TRUE
        if k == 1:
            return self.any_of(literals)
        if k == len(literals):
            return self.all_of(literals)
        if k > len(literals):
            return FALSE
        enough = [TRUE] + [FALSE] * k  # At least j of the literals taken so far.
        for taken, literal in enumerate(reversed(literals), 1):
            to_come = len(literals) - taken
            least_useful = max(1, k - to_come)
            for j in reversed(range(least_useful, min(k, taken) + 1)):
                enough[j] = self.any_of([self.all_of([literal, enough[j - 1]]), enough[j]])
        return enough[k]

    def differ(self, a: int, b: int) -> int:
        only_a = self.all_of([a, negation(b)])
        only_b = self.all_of([negation(a), b])
        return self.any_of([only_a, only_b])

    def under(self, root: int, known: Container[int] = ()) -> list[int]:
        """Return the gates that a literal rests on, arguments first, without looking below those `known`."""
        todo = [node_of(root)]
        reached = set(todo)
        while todo:
            for child in self.children[todo.pop()]:
                if child not in reached and child not in known:
                    reached.add(child)
                    todo.append(child)
        return sorted(filter(self.is_gate, reached))

    def monotone(self, root: int) -> bool:
        """Whether every variable stands under an even number of negations."""
        todo = [root]
        reached = {root}
        while todo:
            literal = todo.pop()
            node = node_of(literal)
            if is_negated(literal) and 0 < node <= self.variables:
                return False
            unvisited = {signed_as(argument, literal) for argument in self.arguments[node]} - reached
            reached |= unvisited
            todo += unvisited
        return True
