"""What the box of each term says."""

from collections.abc import Sequence

from chainrisk_bayes.trees.description import Gate, Tree
from chainrisk_bayes.trees.outline.logic import Term

_INPUTS_NAMED = 4
CONDITIONS_NAMED = 2
_LONGEST_QUOTES = 60
_FORMULAS = {
    "and": "{all} occur together",
    "or": "{any} occurs",
    "not": "{any} does not occur",
    "nand": "{all} do not occur together",
    "nor": "none of {all} occurs",
    "atleast": "at least {k} of {all} occur",
    "cardinality": "{k} to {most} of {all} occur",
    "xor": "an odd number of {all} occur",
    "iff": "all but an even number of {all} occur",
    "imply": "{last} occurs, or {first} does not",
}
_OF_TWO = {"xor": "either {any} occurs, and not both", "iff": "both or neither of {all} occur"}


def name_and_words(tree: Tree, term: Term) -> tuple[str, str]:
    """Return the name by which the tables know a term, unless its id or its words are that name, and its words."""
    if term.negated:
        words = _short_statement(tree, term.name)
        is_on_work = words.startswith(("work ", "wrong work "))
        return "", f"no {words}" if is_on_work else _denial(tree, term.name)
    words = _statement(tree, term.name)
    if tree.sources:
        is_known = term.name == term.id or _is_nested(tree, term.name) or term.name in tree.stated_ids
        return "" if is_known else term.name, words or f"{term.id} occurs"
    if term.name in tree.tops:
        return term.name, "" if words == term.name else f"when: {words.removeprefix(f'{term.name}: ')}"
    return term.name if term.is_event and term.name != words else "", words


def condition_words(tree: Tree, conditions: Sequence[Term]) -> str:
    named = conditions[:CONDITIONS_NAMED]
    clauses = [f"{'unless' if term.negated else 'if'} {_short_statement(tree, term.name)}" for term in named]
    if len(conditions) > len(named):
        clauses.append(f"and {len(conditions) - len(named)} more")
    return "; ".join(clauses)


def _label(tree: Tree, name: str) -> str:
    """A pipeline's gate has its statement as its name."""
    element = tree.gates.get(name) or tree.events.get(name) or tree.houses[name]
    return element.label or ("" if tree.sources or _is_nested(tree, name) else name)


def _is_nested(tree: Tree, name: str) -> bool:
    return name in tree.gates and tree.gates[name].nested


def _statement(tree: Tree, name: str) -> str:
    label = _label(tree, name)
    return _formula(tree, tree.gates[name]) if name in tree.gates and not label else label


def _short_statement(tree: Tree, name: str) -> str:
    return _statement(tree, name) if _is_nested(tree, name) else _label(tree, name) or f"{tree.ids[name]} occurs"


def _denial(tree: Tree, name: str) -> str:
    words = _statement(tree, name) if _is_nested(tree, name) else _label(tree, name)
    return f"not: {words}" if words else f"{tree.ids[name]} does not occur"


def _formula(tree: Tree, gate: Gate) -> str:
    """A gate with no words of its own is told by its inputs: by their words if those are few, or else their ids."""
    labels = [_label(tree, name) for name in gate.inputs]
    if gate.operator == "not" and labels[0]:
        return _denial(tree, gate.inputs[0])
    is_brief = len(labels) <= 2 and sum(map(len, labels)) <= _LONGEST_QUOTES
    parts = [
        f"“{label}”" if label and is_brief else _drawn_id(tree, name)
        for name, label in zip(gate.inputs, labels, strict=True)
    ]
    if len(parts) > _INPUTS_NAMED:
        parts[_INPUTS_NAMED - 1 :] = [f"{len(parts) - _INPUTS_NAMED + 1} more"]
    absent = [part.removeprefix("/") for part in parts if part.startswith("/")]
    if gate.operator == "and" and 0 < len(absent) < len(parts) == len(gate.inputs):
        present = [part for part in parts if not part.startswith("/")]
        return f"{_joined(present, 'and')} {'occur' if present[1:] else 'occurs'} without {_joined(absent, 'or')}"
    operator = "or" if gate.operator == "and" and len(parts) == 1 else gate.operator
    form = (_FORMULAS | _OF_TWO if len(parts) == 2 else _FORMULAS)[operator]
    joined = {"all": _joined(parts, "and"), "any": _joined(parts, "or")}
    return form.format(**joined, first=parts[0], last=parts[-1], k=gate.k, most=gate.most)


def _drawn_id(tree: Tree, name: str) -> str:
    """A NOT gate with no words is drawn as the complement of its input."""
    negated = False
    while name in tree.gates and tree.gates[name].operator == "not" and not tree.gates[name].label:
        name = tree.gates[name].inputs[0]
        negated = not negated
    return f"/{tree.ids[name]}" if negated else tree.ids[name]


def _joined(parts: Sequence[str], conjunction: str) -> str:
    return f"{', '.join(parts[:-1])} {conjunction} {parts[-1]}" if len(parts) > 1 else parts[0]
