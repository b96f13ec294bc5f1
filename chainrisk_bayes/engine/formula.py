"""Boolean formulas as a graph of conjunctions and negations, in which equal parts are shared.

A *literal* is twice a node's number, plus one if it is negated. Nodes come after their arguments.
"""

from collections.abc import Container, Iterable, Sequence

FALSE, TRUE = 0, 1


class Formula:
    """Node 0 is false, nodes 1 to `variables` are the variables, and every later node is a conjunction."""

    def __init__(self, variables: int) -> None:
        self.variables = variables
        self.arguments: list[tuple[int, ...]] = [()] * (variables + 1)
        self._known: dict[frozenset[int], int] = {}

    @staticmethod
    def variable(number: int) -> int:
        return 2 * number + 2

    def all_of(self, literals: Iterable[int]) -> int:
        kept = dict.fromkeys(literals)
        kept.pop(TRUE, None)
        if FALSE in kept or any(literal ^ 1 in kept for literal in kept):
            return FALSE
        if len(kept) < 2:
            return next(iter(kept), TRUE)
        literal = self._known.setdefault(frozenset(kept), 2 * len(self.arguments))
        if literal == 2 * len(self.arguments):
            self.arguments.append(tuple(kept))
        return literal

    def any_of(self, literals: Iterable[int]) -> int:
        return self.all_of([literal ^ 1 for literal in literals]) ^ 1

    def at_least(self, k: int, literals: Sequence[int]) -> int:
        if k <= 1:
            return self.any_of(literals) if k == 1 else TRUE
        if k >= len(literals):
            return self.all_of(literals) if k == len(literals) else FALSE
        enough = [TRUE] + [FALSE] * k  # At least j of the literals seen so far.
        for seen, literal in enumerate(reversed(literals), 1):
            for j in range(min(k, seen), max(0, k - 1 - len(literals) + seen), -1):
                enough[j] = self.any_of([self.all_of([literal, enough[j - 1]]), enough[j]])
        return enough[k]

    def differ(self, a: int, b: int) -> int:
        return self.any_of([self.all_of([a, b ^ 1]), self.all_of([a ^ 1, b])])

    def under(self, root: int, known: Container[int] = ()) -> list[int]:
        """Return the conjunctions that a literal rests on, arguments first, without looking below those `known`."""
        found, todo = {root >> 1}, [root >> 1]
        while todo:
            for literal in self.arguments[todo.pop()]:
                if literal >> 1 not in found and literal >> 1 not in known:
                    found.add(literal >> 1)
                    todo.append(literal >> 1)
        return sorted(node for node in found if node > self.variables)

    def monotone(self, root: int) -> bool:
        """Whether every variable stands under an even number of negations."""
        found, todo = {root}, [root]
        while todo:
            literal = todo.pop()
            if literal & 1 and 0 < literal >> 1 <= self.variables:
                return False
            fresh = {argument ^ (literal & 1) for argument in self.arguments[literal >> 1]} - found
            found |= fresh
            todo += fresh
        return True
