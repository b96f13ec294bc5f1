"""A tree's gates as a Boolean formula over independent variables, one for each basic event."""

from collections.abc import Iterable, Sequence
from functools import reduce

from chainrisk_bayes.engine.formula import FALSE, TRUE, Formula
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.trees.description import Gate, Tree

MOST_COUNTING_STEPS = 500_000


class TreeFormula:
    """A level of a choice is true where its own variable is and no earlier level's. The last one's is never read."""

    def __init__(self, tree: Tree, impossible: Iterable[str] = ()) -> None:
        _check_width(tree)
        self.tree = tree
        self.formula = Formula(len(tree.events))
        self.number = {name: number for number, name in enumerate(tree.events)}
        self.literals = {name: self.formula.variable(number) for name, number in self.number.items()}
        self.literals |= dict.fromkeys(impossible, FALSE)
        self.literals |= {name: TRUE if house.state else FALSE for name, house in tree.houses.items()}
        for levels in tree.choices.values():
            none_yet = TRUE
            for level in levels[:-1]:
                own = self.literals[level]
                self.literals[level] = self.formula.all_of([none_yet, own])
                none_yet = self.formula.all_of([none_yet, _negated(own)])
            self.literals[levels[-1]] = none_yet
        for name, gate in tree.gates.items():
            self.literals[name] = self._gate(gate, [self.literals[below] for below in gate.inputs])

    def _gate(self, gate: Gate, inputs: list[int]) -> int:
        formula = self.formula
        match gate.operator:
            case "and":
                return formula.all_of(inputs)
            case "nand":
                return _negated(formula.all_of(inputs))
            case "or":
                return formula.any_of(inputs)
            case "nor" | "not":
                return _negated(formula.any_of(inputs))
            case "atleast":
                return formula.at_least(gate.k, inputs)
            case "cardinality":
                enough = formula.at_least(gate.k, inputs)
                too_many = formula.at_least(gate.most + 1, inputs)
                return formula.all_of([enough, _negated(too_many)])
            case "xor":
                return reduce(formula.differ, inputs)
            case "iff":
                # It is associative: (a iff b) iff c. So an even number of its inputs are false.
                parity = reduce(formula.differ, inputs)
                return parity if len(inputs) % 2 else _negated(parity)
            case "imply":
                premise, conclusion = inputs
                return formula.any_of([_negated(premise), conclusion])
        raise NotImplementedError(f"The gate {gate.operator!r} has no formula.")

    def for_cut_sets(self, top: str) -> tuple[Formula, int]:
        """Return a gate's formula in which a choice may be left open, by none of its variables being true.

        It is true where the gates settle it so without the open choices, as in Kleene's logic. So a cut set holds a
        route or flag only if its own way through the tree passes it.
        """
        if not self.tree.choices:
            return self.formula, self.literals[top]
        formula = Formula(len(self.number))
        true = {name: self.literals[name] for name in (*self.number, *self.tree.houses)}
        false = {name: _negated(literal) for name, literal in true.items()}
        for levels in self.tree.choices.values():
            variables = [formula.variable(self.number[level]) for level in levels]
            is_made = formula.any_of(variables)
            none_yet = TRUE
            for level, own in zip(levels, variables, strict=True):
                true[level] = formula.all_of([none_yet, own])
                none_yet = formula.all_of([none_yet, _negated(own)])
                false[level] = formula.all_of([is_made, _negated(true[level])])
        for name, gate in self.tree.gates.items():  # Only a pipeline's tree has choices, and it has only these gates.
            width = len(gate.inputs)
            k = {"and": width, "or": 1, "not": 1, "atleast": gate.k}[gate.operator]
            false[name] = formula.at_least(width - k + 1, [false[below] for below in gate.inputs])
            true[name] = formula.at_least(k, [true[below] for below in gate.inputs])
            if gate.operator == "not":
                true[name], false[name] = false[name], true[name]
        return formula, true[top]

    def gathered(self, order: Iterable[int]) -> list[int]:
        """Return an order with the events of each choice or ballot side by side, where the first of them stood."""
        tree = self.tree
        names = list(tree.events)
        group_of = {name: group for group in (*tree.choices.values(), *tree.ballots.values()) for name in group}
        groups = (group_of.get(names[number], (names[number],)) for number in order)
        return [self.number[name] for group in dict.fromkeys(groups) for name in group]

    def hints(self) -> Sequence[Sequence[int]]:
        """Return orders that suit a pipeline, whose events come in running order after its shocks and levels."""
        events = list(self.tree.events.values())
        if not self.tree.is_of_pipeline:
            return ()
        of_nodes = (n for n, event in enumerate(events) if event.role != "state" and event.layer != "common cause")
        first = next(of_nodes, len(events))
        nodes_backwards = [*range(first), *reversed(range(first, len(events)))]
        return self.gathered(nodes_backwards), range(len(events))


def _negated(literal: int) -> int:
    return literal ^ 1


def _check_width(tree: Tree) -> None:
    steps = 0
    for gate in tree.gates.values():
        if gate.operator in ("atleast", "cardinality"):
            steps += sum(k * (len(gate.inputs) - k + 1) for k in (gate.k, gate.most))
    if steps > MOST_COUNTING_STEPS:
        raise LimitError(
            f"The k-of-n gates of {tree.name} are too wide: k(n - k + 1) adds up to {steps:,}, and the limit is "
            f"{MOST_COUNTING_STEPS:,}."
        )
