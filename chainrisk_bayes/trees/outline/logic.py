"""A tree in failure logic: negations are pushed down, and what says that things go well is not developed.

Each term is a gate or event of the exact tree, or the complement of one, so it has that one's id and exact chance.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from chainrisk_bayes.engine.formula import FALSE, TRUE
from chainrisk_bayes.engine.solving import diagrams_of
from chainrisk_bayes.trees.description import Gate, Tree
from chainrisk_bayes.trees.formulas import TreeFormula
from chainrisk_bayes.trees.ids import in_any_attempt

NEGLIGIBLE = 0.01  # Conditions that take less than this share from a gate's chance are left out.
COUNTING = ("and", "or", "atleast")


@dataclass(eq=False)
class Term:
    """A gate needs `k` of its `inputs`, and all its `conditions`. Any other term has no inputs.

    A success term holds when nothing goes wrong, or by the routes alone. A `plain` term has no negation under it.
    """

    name: str
    id: str
    chance: float
    negated: bool = False
    is_event: bool = False
    is_success: bool = False
    is_plain: bool = False
    operator: str = ""
    k: int = 1
    inputs: list["Term"] = field(default_factory=list)
    conditions: list["Term"] = field(default_factory=list)


def failure_logic(tree: Tree, top: str, chances: Mapping[str, float]) -> list[Term]:
    """Return the terms under a top gate, each after its inputs. The last is the top."""
    terms = _Terms(tree, top, chances).terms
    reached = {terms[top, False]}
    order = list(dict.fromkeys(terms.values()))
    conditions: dict[Term, None] = {}
    for term in reversed(order):
        if term in reached:
            reached.update(term.inputs)
            conditions |= dict.fromkeys(term.conditions)
    return list(conditions | dict.fromkeys(term for term in order if term in reached))


def _without_failures(tree: Tree) -> dict[str, bool]:
    """Return the truth of each gate and event when nothing goes wrong, unless that depends on routes or levels."""
    failures = [name for name, event in tree.events.items() if event.role != "state"]
    logic = TreeFormula(tree, impossible=failures)
    literals = logic.literals
    undecided = [name for name, literal in literals.items() if literal not in (FALSE, TRUE)]
    if undecided:
        _, roots = diagrams_of(logic.formula, [literals[name] for name in undecided], range(len(tree.events)))
        literals |= zip(undecided, roots.tolist(), strict=True)
    return {name: value == TRUE for name, value in literals.items() if value in (FALSE, TRUE)}


def _has_plain_failure(inputs: Iterable[Term]) -> bool:
    """Such a gate as "nothing flags it, or compensation fails" holds normally, but it is where a barrier acts."""
    return any(below.is_plain and not below.is_success for below in inputs)


class _Terms:
    """`terms` has each gate and event under the top, by its name and whether it is negated."""

    def __init__(self, tree: Tree, top: str, chances: Mapping[str, float]) -> None:
        self.tree = tree
        self.top = top
        self.chances = chances
        self.normally = _without_failures(tree)
        self.terms: dict[tuple[str, bool], Term] = {}
        self._undeveloped: dict[Term, Term] = {}
        self._events_at_levels = {event.short for event in tree.events.values()}
        for name in (*tree.events, *tree.houses):
            self.terms |= {(name, negated): self._event(name, negated) for negated in (False, True)}
        for levels in tree.choices.values():
            if len(levels) == 2:
                self.terms |= {(one, True): self.terms[other, False] for one, other in (levels, levels[::-1])}
        below = tree.below([top])
        for name, gate in tree.gates.items():
            if name in below:
                self.terms |= {(name, negated): self._gate(gate, negated) for negated in (False, True)}

    def _bare(self, name: str, negated: bool) -> Term:
        chance = self.chances.get(name, math.nan)
        own_id = self.tree.ids[name]
        return Term(name, f"/{own_id}", 1 - chance, negated=True) if negated else Term(name, own_id, chance)

    def _event(self, name: str, negated: bool) -> Term:
        is_success = self.normally.get(name) != negated
        return replace(self._bare(name, negated), is_event=not negated, is_success=is_success, is_plain=not negated)

    def _gate(self, gate: Gate, negated: bool) -> Term:
        if gate.name in self._events_at_levels:
            return self._event(gate.name, negated)
        is_top = gate.name == self.top
        if gate.operator == "not" and not gate.label and not is_top:
            return self.terms[gate.inputs[0], not negated]
        term = self._bare(gate.name, negated)
        term.operator, term.k, inputs = self._logic(gate, negated)
        term.is_plain = not negated and all(below.is_plain for below in inputs)
        term.is_success = self._is_success(term, inputs)
        if term.is_success and not is_top:
            return term
        self._join(term, inputs)
        return self._simplest(term, gate)

    def _logic(self, gate: Gate, negated: bool) -> tuple[str, int, list[Term]]:
        """Return the operator, how many inputs it needs, and those inputs, by De Morgan's laws."""
        if gate.operator in ("xor", "iff", "cardinality"):
            return gate.operator, max(gate.k, 1), [self.terms[name, False] for name in gate.inputs]
        count = len(gate.inputs)
        k = {"and": count, "nand": count, "atleast": gate.k}.get(gate.operator, 1)
        flipped = negated != (gate.operator in ("not", "nand", "nor"))
        inputs = [self.terms[name, flipped] for name in gate.inputs]
        if gate.operator == "imply":
            inputs[0] = self.terms[gate.inputs[0], not flipped]
        if flipped:
            k = count - k + 1
        return {count: "and", 1: "or"}.get(k, "atleast"), k, inputs

    def _is_success(self, term: Term, inputs: list[Term]) -> bool:
        holds_normally = self.normally.get(term.name) == (not term.negated)
        if term.operator not in COUNTING or (term.negated and holds_normally):
            return holds_normally
        if all(below.is_success for below in inputs):
            return True
        return holds_normally and term.operator != "and" and not _has_plain_failure(inputs)

    def _needs_a_failure(self, term: Term) -> bool:
        return self.normally.get(term.name) == term.negated

    def _is_condition(self, term: Term, *, beside_a_failure: bool) -> bool:
        """That the work gets here can owe to a failure too, as by a fallback. Beside a failure, that is no cause."""
        if term.is_event:
            return False
        can_hold_normally = not (self._needs_a_failure(term) or _has_plain_failure(term.inputs))
        return term.is_success or (beside_a_failure and can_hold_normally)

    def _closed(self, term: Term) -> Term:
        if term.inputs and term not in self._undeveloped:
            self._undeveloped[term] = replace(term, is_success=True, inputs=[], conditions=[])
        return self._undeveloped.get(term, term)

    def _join(self, term: Term, inputs: list[Term]) -> None:
        """Give a gate its inputs. Of an AND, the success terms other than states become conditions."""
        has_failure = any(map(self._needs_a_failure, inputs))
        for below in inputs:
            if term.operator == "and" and self._is_condition(below, beside_a_failure=has_failure):
                term.conditions.append(self._closed(below))
            elif self._continues(term, below):
                term.inputs += below.inputs
                term.conditions += below.conditions
            else:
                term.inputs.append(below)
        if not term.inputs:
            term.inputs, term.conditions = term.conditions, []
        if term.operator in ("and", "or"):
            term.inputs = list(dict.fromkeys(term.inputs))
            term.conditions = list(dict.fromkeys(term.conditions))
            term.k = len(term.inputs) if term.operator == "and" else 1

    def _continues(self, term: Term, below: Term) -> bool:
        """Whether an input is only more of its gate: it has no name, or is that gate as of an earlier attempt."""
        if not below.inputs or below.operator != term.operator or term.operator not in ("and", "or"):
            return False
        return self.tree.gates[below.name].nested or in_any_attempt(below.name) == in_any_attempt(term.name)

    def _simplest(self, term: Term, gate: Gate) -> Term:
        """A gate that adds next to nothing to its only input gives way to it, unless the user wrote that gate."""
        if self.tree.sources or len(term.inputs) > 1 or term.operator not in ("and", "or"):
            return term
        (only,) = term.inputs
        if term.conditions and not term.chance >= (1 - NEGLIGIBLE) * only.chance:
            return term
        if gate.name != self.top:
            return only if term.conditions or gate.nested else term
        if only.inputs:
            return replace(term, operator=only.operator, k=only.k, inputs=only.inputs, conditions=only.conditions)
        return term
