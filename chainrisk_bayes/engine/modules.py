"""Simplifying a formula, and cutting it into modules: parts that share no variable with the rest."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from chainrisk_bayes.engine.formula import TRUE, Formula, is_negated, literal_of, negation, node_of

_MOST_ROUNDS = 12


@dataclass(frozen=True)
class Module:
    """The conjunctions under `root`, arguments first, down to `leaves`: variables, and the roots of other modules."""

    root: int
    gates: list[int]
    leaves: list[int]


def simplified(formula: Formula, root: int) -> tuple[Formula, int]:
    """Return an equal formula over the same variables, with fewer and larger modules laid bare."""
    last_size = None
    for _ in range(_MOST_ROUNDS):
        formula, root = _rewritten(formula, root)
        size = sum(len(formula.arguments[gate]) for gate in formula.under(root))
        if size == last_size:
            break
        last_size = size
    return _grouped(formula, root)


def count_uses(formula: Formula, gates: Iterable[int]) -> Counter[int]:
    """Return how many of the gates have each node as a child."""
    return Counter(itertools.chain.from_iterable(formula.children[gate] for gate in gates))


class _Translation(dict[int, int]):
    """The literal in a new formula for each literal of an old one. The variables stay as they are."""

    def __init__(self, variables: int) -> None:
        unchanged = range(literal_of(variables + 1))
        super().__init__(zip(unchanged, unchanged, strict=True))

    def add(self, old_gate: int, new_literal: int) -> None:
        old_literal = literal_of(old_gate)
        self[old_literal] = new_literal
        self[negation(old_literal)] = negation(new_literal)


def _rewritten(old: Formula, root: int) -> tuple[Formula, int]:
    """Merge conjunctions into their only parent, and factor out what alternatives have in common."""
    gates = old.under(root)
    uses = count_uses(old, gates)
    arguments = set().union(*(old.arguments[gate] for gate in gates))
    merged = {literal_of(gate) for gate in gates if uses[gate] == 1} & arguments
    new = Formula(old.variables)
    translation = _Translation(old.variables)
    for gate in gates:
        if literal_of(gate) in merged:
            continue
        flat = _flattened(old, gate, merged)
        literals = [translation[literal] for literal in flat]
        private = {translation[literal] for literal in flat if uses[node_of(literal)] == 1}
        translation.add(gate, new.all_of(_factored(new, _absorbed(new, literals), private)))
    return new, translation[root]


def _flattened(formula: Formula, gate: int, merged: set[int]) -> list[int]:
    """Return a gate's arguments, with those of each `merged` one in its place."""
    literals = []
    todo = list(reversed(formula.arguments[gate]))
    while todo:
        literal = todo.pop()
        if literal in merged:
            todo += reversed(formula.arguments[node_of(literal)])
        else:
            literals.append(literal)
    return literals


def _absorbed(formula: Formula, literals: list[int]) -> list[int]:
    """a and (a or b) is a."""
    false = set(map(negation, literals))
    kept = []
    for literal in literals:
        # A negated conjunction holds anyway if one of its arguments is false.
        if not is_negated(literal) or false.isdisjoint(formula.arguments[node_of(literal)]):
            kept.append(literal)
    return kept


def _factored(formula: Formula, literals: list[int], private: set[int]) -> list[int]:
    """(a or b) and (a or c) is a or (b and c), where nothing else uses those alternatives."""
    holders: dict[int, list[int]] = defaultdict(list)
    for literal in dict.fromkeys(literals):
        if literal in private and is_negated(literal):
            for argument in formula.arguments[node_of(literal)]:
                holders[argument].append(literal)
    sharing = [group for group in holders.values() if len(group) > 1]
    replaced: dict[int, int] = {}
    for candidates in sorted(sharing, key=len, reverse=True):
        group = [literal for literal in candidates if literal not in replaced]
        if len(group) > 1:
            replaced |= dict.fromkeys(group, TRUE)
            replaced[group[0]] = negation(_any_factored(formula, [node_of(literal) for literal in group]))
    return [replaced.get(literal, literal) for literal in literals]


def _any_factored(formula: Formula, gates: Sequence[int]) -> int:
    """Return the disjunction of some gates, with the arguments that they all have taken out."""
    terms = [formula.arguments[gate] for gate in gates]
    common = set(terms[0]).intersection(*terms[1:])
    remainders = [formula.all_of(literal for literal in term if literal not in common) for term in terms]
    factors = [literal for literal in terms[0] if literal in common]
    return formula.all_of([*factors, formula.any_of(remainders)])


def _grouped(old: Formula, root: int) -> tuple[Formula, int]:
    """Give literals that always stand together a conjunction of their own, which may be a module."""
    gates = old.under(root)
    group_of = _inseparable(old, gates, root)
    new = Formula(old.variables)
    translation = _Translation(old.variables)
    for gate in gates:
        arguments = []
        for literal in old.arguments[gate]:
            group = group_of.get(literal)
            if group is None:
                arguments.append(translation[literal])
            elif literal == group[0]:
                arguments.append(new.all_of(translation[member] for member in group))
        translation.add(gate, new.all_of(arguments))
    return new, translation[root]


def _inseparable(formula: Formula, gates: Sequence[int], root: int) -> dict[int, list[int]]:
    """Return the group of each variable or module that stands, with one sign only, in the same gates as others."""
    parents: dict[int, list[int]] = defaultdict(list)
    for gate in gates:
        for literal in formula.arguments[gate]:
            parents[literal].append(gate)
    module_roots = _module_roots(formula, gates, root)
    by_parents: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for literal, users in parents.items():
        node = node_of(literal)
        independent = not formula.is_gate(node) or node in module_roots
        if independent and negation(literal) not in parents:
            by_parents[tuple(users)].append(literal)
    group_of: dict[int, list[int]] = {}
    for group in by_parents.values():
        if len(group) > 1:
            group_of |= dict.fromkeys(group, group)
    return group_of


def modules_of(formula: Formula, root: int) -> list[Module]:
    """Return the modules, each after those that it holds."""
    gates = formula.under(root)
    modules = {gate: Module(gate, [], []) for gate in sorted(_module_roots(formula, gates, root))}
    home: dict[int, Module] = {}
    for gate in reversed(gates):
        module = modules.get(gate) or home[gate]
        module.gates.append(gate)
        for child in formula.children[gate]:
            if child not in home:
                home[child] = module
                if child in modules or not formula.is_gate(child):
                    module.leaves.append(child)
    for module in modules.values():
        module.gates.reverse()
    return list(modules.values())


def _module_roots(formula: Formula, gates: Sequence[int], root: int) -> set[int]:
    """Return the gates below which all is visited between entering and leaving them (Dutuit and Rauzy, 1996)."""
    first_visit, last_visit, exit_time = _visiting_times(formula, root)
    earliest = dict(first_visit)  # Of a node and all below it.
    latest = dict(last_visit)
    roots = set()
    for gate in gates:
        earliest_below = min(earliest[child] for child in formula.children[gate])
        latest_below = max(latest[child] for child in formula.children[gate])
        if first_visit[gate] < earliest_below and latest_below < exit_time[gate]:
            roots.add(gate)
        earliest[gate] = min(earliest_below, first_visit[gate])
        latest[gate] = max(latest_below, last_visit[gate])
    return roots


def _visiting_times(formula: Formula, root: int) -> tuple[Mapping[int, int], Mapping[int, int], Mapping[int, int]]:
    """Return when a depth-first search first comes to each node, last comes to it, and leaves it."""
    first_visit = {}
    last_visit = {}
    exit_time = {}
    todo = [(node_of(root), False)]
    clock = 0
    while todo:
        node, leaving = todo.pop()
        clock += 1
        if leaving:
            exit_time[node] = clock
            continue
        last_visit[node] = clock
        if node not in first_visit:
            first_visit[node] = clock
            todo.append((node, True))
            todo += [(child, False) for child in formula.children[node]]
    return first_visit, last_visit, exit_time
