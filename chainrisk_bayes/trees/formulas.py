"""A tree's gates as a Boolean formula over independent variables, one for each basic event."""

from collections.abc import Iterable, Sequence
from functools import reduce

from chainrisk_bayes.engine.formula import FALSE, TRUE, Formula
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.trees.description import Gate, Tree

MOST_COUNTING_STEPS = 500_000


class TreeFormula:
    """A level of a choice is true where its own variable is and no earlier level's. The last one's is never read."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.formula = tree, Formula(len(tree.events))
        self.number = {name: number for number, name in enumerate(tree.events)}
        self.literals = {name: self.formula.variable(number) for name, number in self.number.items()}
        self.literals |= {name: TRUE if house.state else FALSE for name, house in tree.houses.items()}
        for levels in tree.choices.values():
            none_yet = TRUE
            for level in levels[:-1]:
                own = self.literals[level]
                self.literals[level], none_yet = (self.formula.all_of([none_yet, x]) for x in (own, own ^ 1))
            self.literals[levels[-1]] = none_yet
        counting = (gate for gate in tree.gates.values() if gate.operator in ("atleast", "cardinality"))
        steps = sum(k * (len(gate.inputs) - k + 1) for gate in counting for k in (gate.k, gate.most))
        if steps > MOST_COUNTING_STEPS:
            raise LimitError(
                f"The k-of-n gates of {tree.name} are too wide: k(n - k + 1) adds up to {steps:,}, and the limit is "
                f"{MOST_COUNTING_STEPS:,}."
            )
        for name, gate in tree.gates.items():
            self.literals[name] = self._gate(gate, [self.literals[below] for below in gate.inputs])

    def _gate(self, gate: Gate, inputs: list[int]) -> int:
        formula = self.formula
        match gate.operator:
            case "and" | "nand":
                return formula.all_of(inputs) ^ (gate.operator == "nand")
            case "or" | "nor" | "not":
                return formula.any_of(inputs) ^ (gate.operator != "or")
            case "atleast":
                return formula.at_least(gate.k, inputs)
            case "cardinality":
                return formula.all_of([formula.at_least(gate.k, inputs), formula.at_least(gate.most + 1, inputs) ^ 1])
            case "xor":
                return reduce(formula.differ, inputs)
            case "iff":
                return formula.differ(*inputs) ^ 1
        return formula.any_of([inputs[0] ^ 1, inputs[1]])

    def for_cut_sets(self, top: str) -> tuple[Formula, int]:
        """Return a gate's formula in which a choice may be left open, by none of its variables being true.

        It is true where the gates settle it so without the open choices, as in Kleene's logic. So a cut set holds a
        route or flag only if its own way through the tree passes it.
        """
        if not self.tree.choices:
            return self.formula, self.literals[top]
        formula = Formula(len(self.number))
        sides = {name: (self.literals[name] ^ 1, self.literals[name]) for name in (*self.number, *self.tree.houses)}
        for levels in self.tree.choices.values():
            variables, none_yet = [formula.variable(self.number[level]) for level in levels], TRUE
            made = formula.any_of(variables)
            for level, own in zip(levels, variables, strict=True):
                holds, none_yet = (formula.all_of([none_yet, x]) for x in (own, own ^ 1))
                sides[level] = formula.all_of([made, holds ^ 1]), holds
        for name, gate in self.tree.gates.items():  # Only a pipeline's tree has choices, and it has only these gates.
            false, true = zip(*(sides[below] for below in gate.inputs), strict=True)
            k = {"and": len(true), "or": 1, "not": 1, "atleast": gate.k}[gate.operator]
            found = formula.at_least(len(true) - k + 1, false), formula.at_least(k, true)
            sides[name] = found[::-1] if gate.operator == "not" else found
        return formula, sides[top][1]

    def gathered(self, order: Iterable[int]) -> list[int]:
        """Return an order with the levels of each choice side by side, where the first of them stood."""
        events = list(self.tree.events.values())
        groups = (self.tree.choices.get(events[number].choice, (events[number].name,)) for number in order)
        return [self.number[name] for group in dict.fromkeys(groups) for name in group]

    def hints(self) -> Sequence[Sequence[int]]:
        """Return orders that suit a pipeline, whose events come in running order after its shocks and levels."""
        events = list(self.tree.events.values())
        if not any(event.layer for event in events):
            return ()
        first = next((n for n, e in enumerate(events) if e.role != "state" and e.layer != "common cause"), len(events))
        return self.gathered([*range(first), *range(len(events) - 1, first - 1, -1)]), range(len(events))
