"""Simplifying a formula, and cutting it into modules: parts that share no variable with the rest."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from chainrisk_bayes.engine.formula import FALSE, TRUE, Formula

_MOST_ROUNDS = 12


@dataclass(frozen=True)
class Module:
    """The conjunctions under `root`, arguments first, down to `leaves`: variables, and the roots of other modules."""

    root: int
    gates: list[int]
    leaves: list[int]


def simplified(formula: Formula, root: int) -> tuple[Formula, int]:
    """Return an equal formula over the same variables, with fewer and larger modules laid bare."""
    size = None
    for _ in range(_MOST_ROUNDS):
        formula, root = _rewritten(formula, root)
        before, size = size, sum(len(formula.arguments[gate]) for gate in formula.under(root))
        if size == before:
            break
    return _grouped(formula, root)


def _rewritten(old: Formula, root: int) -> tuple[Formula, int]:
    """Merge conjunctions into their only parent, and factor out what alternatives have in common."""
    gates = old.under(root)
    uses = Counter(literal >> 1 for gate in gates for literal in old.arguments[gate])
    new = Formula(old.variables)
    moved = {node: 2 * node for node in range(old.variables + 1)}
    merged = {literal >> 1 for gate in gates for literal in old.arguments[gate] if not literal & 1}
    merged = {node for node in merged if node > old.variables and uses[node] == 1}
    for gate in gates:
        if gate in merged:
            continue
        literals, private, todo = [], set(), list(reversed(old.arguments[gate]))
        while todo:
            literal = todo.pop()
            if literal >> 1 in merged:
                todo += reversed(old.arguments[literal >> 1])
            else:
                literals.append(moved[literal >> 1] ^ (literal & 1))
                if uses[literal >> 1] == 1:
                    private.add(literals[-1])
        moved[gate] = new.all_of(_factored(new, _absorbed(new, literals), private))
    return new, moved[root >> 1] ^ (root & 1)


def _absorbed(formula: Formula, literals: list[int]) -> list[int]:
    """a and (a or b) is a."""
    given = set(literals)
    return [x for x in literals if not (x & 1 and any(y ^ 1 in given for y in formula.arguments[x >> 1]))]


def _factored(formula: Formula, literals: list[int], private: set[int]) -> list[int]:
    """(a or b) and (a or c) is a or (b and c), where nothing else uses those alternatives."""
    holders: dict[int, list[int]] = defaultdict(list)
    for literal in dict.fromkeys(literals):
        if literal & 1 and literal in private:
            for argument in formula.arguments[literal >> 1]:
                holders[argument].append(literal)
    replaced: dict[int, int] = {}
    for sharing in sorted((found for found in holders.values() if len(found) > 1), key=len, reverse=True):
        group = [literal for literal in sharing if literal not in replaced]
        if len(group) > 1:
            parts = [formula.arguments[literal >> 1] for literal in group]
            common = set(parts[0]).intersection(*parts[1:])
            rest = formula.any_of([formula.all_of([x for x in part if x not in common]) for part in parts])
            replaced |= dict.fromkeys(group, TRUE)
            replaced[group[0]] = formula.all_of([*(x for x in parts[0] if x in common), rest]) ^ 1
    return [replaced.get(literal, literal) for literal in literals]


def _grouped(old: Formula, root: int) -> tuple[Formula, int]:
    """Give literals that always stand together a conjunction of their own, which may be a module."""
    gates = old.under(root)
    parents: dict[int, list[int]] = defaultdict(list)
    for gate in gates:
        for literal in old.arguments[gate]:
            parents[literal].append(gate)
    independent = {module.root for module in modules_of(old, root)}
    together: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for literal, users in parents.items():
        if literal ^ 1 not in parents and (literal >> 1 <= old.variables or literal >> 1 in independent):
            together[tuple(users)].append(literal)
    groups = {literal: group for group in together.values() if len(group) > 1 for literal in group}
    new = Formula(old.variables)
    moved = {node: 2 * node for node in range(old.variables + 1)}
    for gate in gates:
        firsts = [groups.get(x, [x]) for x in old.arguments[gate] if x not in groups or groups[x][0] == x]
        moved[gate] = new.all_of([new.all_of([moved[x >> 1] ^ (x & 1) for x in group]) for group in firsts])
    return new, moved[root >> 1] ^ (root & 1)


def modules_of(formula: Formula, root: int) -> list[Module]:
    """Return the modules, each after those that it holds, by the visiting times of Dutuit and Rauzy (1996)."""
    gates = formula.under(root)
    if not gates or root in (FALSE, TRUE):
        return []
    first, last, left = {}, {}, {}
    todo, clock = [root >> 1], 0
    while todo:
        node, clock = todo.pop(), clock + 1
        if node < 0:
            left[-node] = clock
            continue
        last[node] = clock
        if node not in first:
            first[node] = clock
            todo.append(-node)
            todo += [literal >> 1 for literal in formula.arguments[node]]
    earliest, latest, roots = dict(first), dict(last), set()
    for gate in gates:
        soonest = min(earliest[literal >> 1] for literal in formula.arguments[gate])
        furthest = max(latest[literal >> 1] for literal in formula.arguments[gate])
        if first[gate] < soonest and furthest < left[gate]:
            roots.add(gate)
        earliest[gate], latest[gate] = min(soonest, first[gate]), max(furthest, last[gate])

    modules = {gate: Module(gate, [], []) for gate in sorted(roots)}
    home: dict[int, Module] = {}
    for gate in reversed(gates):
        module = modules.get(gate) or home[gate]
        module.gates.append(gate)
        for literal in formula.arguments[gate]:
            node = literal >> 1
            if node not in home:
                home[node] = module
                if node <= formula.variables or node in roots:
                    module.leaves.append(node)
    for module in modules.values():
        module.gates.reverse()
    return list(modules.values())
