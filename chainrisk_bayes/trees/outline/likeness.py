"""The parts of a tree that need be drawn only once: the attempts of a loop, and branches that are alike."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence

from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.ids import event_in_any_attempt, in_any_attempt
from chainrisk_bayes.trees.outline.logic import Term

MOST_OWN_EVENTS = 20  # That one box lists.
_ALIKE = 0.2  # The relative difference up to which chances are alike.
_MARK = re.compile(r"\b[A-Z]\b|\d+")  # What tells "pump A fails" from "pump B fails".


def first_attempts(terms: Sequence[Term]) -> dict[Term, Term]:
    """Return for each term the earliest that says the same, of the same events in the same logic, in any attempt."""
    shapes: dict[Hashable, int] = {}
    shape: dict[Term, int] = {}
    earliest: dict[Hashable, Term] = {}
    first = {}
    for term in terms:
        says = _in_any_attempt(term)
        below = [shape[each] for each in term.inputs]
        if term.operator not in ("and", "or") or not below:
            shape[term] = shapes.setdefault((says, term.k, *below), len(shapes))
        elif len(set(below)) == 1:  # However many attempts it spans.
            shape[term] = below[0]
        else:
            shape[term] = shapes.setdefault((term.operator, frozenset(below)), len(shapes))
        first[term] = earliest.setdefault((says, shape[term]), term)

    # A gate cannot be drawn as like one of its own parts.
    repeated = [model for model, count in Counter(first.values()).items() if count > 1 and model.inputs]
    bits = {model: 1 << position for position, model in enumerate(repeated)}
    parts: dict[Term, int] = {}
    for term in terms:
        parts[term] = 0
        for below_term in term.inputs:
            parts[term] |= parts[below_term] | bits.get(first[below_term], 0)
        if parts[term] & bits.get(first[term], 0):
            first[term] = term
    return first


def _in_any_attempt(term: Term) -> Hashable:
    """An event whose chance depends on the attempt is another event in each, or the drawing would hide that chance."""
    if term.is_event:
        return event_in_any_attempt(term.name), f"{term.chance:.3g}"
    return in_any_attempt(term.name), term.negated


def kind_of(tree: Tree, term: Term) -> Hashable:
    """Return what like terms have in common, apart from their chances and what is under them."""
    event = tree.events.get(term.name)
    if event is None:
        return term.operator, term.k, len(term.inputs), len(term.conditions), term.is_success, term.is_event
    if tree.sources:
        return term.negated, event.chance, _MARK.sub("", event.label), event.undeveloped
    return term.negated, event.role, event.layer


def own_events(tree: Tree, model: Term, other: Term) -> list[str] | None:
    """Return the ids of the events that `other` has in place of the model's, or None if the two are not alike."""
    pairs: dict[Term, Term] = {}
    own = []
    todo = [(model, other)]
    while todo:
        left, right = todo.pop()
        if left in pairs:
            if pairs[left] is not right:
                return None
            continue
        pairs[left] = right
        if left is right:
            continue
        if kind_of(tree, left) != kind_of(tree, right) or not math.isclose(left.chance, right.chance, rel_tol=_ALIKE):
            return None
        if not right.inputs:
            own.append(right.id)
        if len(own) > MOST_OWN_EVENTS:
            return None
        todo += reversed(list(zip(left.inputs, right.inputs, strict=True)))
    return own if len(set(pairs.values())) == len(pairs) else None
