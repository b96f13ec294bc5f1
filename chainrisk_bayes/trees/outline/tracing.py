"""Where the events of some cut sets are to be found in a tree's failure logic."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.outline.logic import Term


class _Edge(NamedTuple):
    """`lacking` counts the events that the gate needs beside this input, and that the cut set does not have."""

    gate: Term
    below: Term
    lacking: int


def traced(tree: Tree, terms: Sequence[Term], cut_sets: Sequence[Collection[str]]) -> dict[Term, set[str]]:
    """Return for each term the ids of the cut sets' events whose way to the top passes it."""
    under = _ids_under(tree, {event for events in cut_sets for event in events})
    held: dict[Term, set[str]] = {term: set() for term in terms}
    for events in cut_sets:
        for term, found in _trace(terms, set(events), under).items():
            held[term] |= found
    return held


def _ids_under(tree: Tree, wanted: set[str]) -> dict[str, set[str]]:
    """Return the wanted ids that each gate and event rests on. A level rests on all of its choice."""
    under = {name: {tree.ids[name]} & wanted for name in (*tree.events, *tree.houses)}
    for levels in tree.choices.values():
        under |= dict.fromkeys(levels, {tree.ids[level] for level in levels} & wanted)
    for name, gate in tree.gates.items():
        under[name] = set[str]().union(*(under[below] for below in gate.inputs))
    return under


def _trace(terms: Sequence[Term], events: set[str], under: Mapping[str, set[str]]) -> dict[Term, set[str]]:
    """Follow each event up along the ways on which the fewest other events are lacking: as a rule, none."""
    top = terms[-1]
    lacking: dict[Term, int] = {}
    edges: list[_Edge] = []
    for term in terms:
        if term.inputs:
            lacking[term] = sum(sorted(lacking[below] for below in term.inputs)[: term.k])
            edges += _edges(term, lacking)
        else:
            is_given = term.is_success and not term.is_event
            lacking[term] = 0 if is_given or term.id in events else 1
    above = {top: 0}
    for gate, below, beside in reversed(edges):
        way = above[gate] + beside
        above[below] = min(way, above.get(below, way))

    found: dict[Term, set[str]] = defaultdict(set, {top: set(events)})
    leaves = {term: above[term] + lacking[term] for term in terms if not term.inputs}
    for event in events:
        for place in _places(event, leaves, under):
            found[place].add(event)
    for gate, below, beside in edges:
        if above[gate] + beside == above[below]:
            found[gate] |= found[below]
    return found


def _edges(gate: Term, lacking: Mapping[Term, int]) -> Iterator[_Edge]:
    needed = sorted(lacking[below] for below in gate.inputs)[: gate.k]
    dearest = max(needed, default=0)
    for below in gate.inputs:
        yield _Edge(gate, below, lacking[gate] - min(lacking[below], dearest))
    for condition in gate.conditions:
        yield _Edge(gate, condition, lacking[gate])


def _places(event: str, leaves: Mapping[Term, int], under: Mapping[str, set[str]]) -> list[Term]:
    """Return an event's own boxes, and if those lack other events, any that hide it and lack none.

    A complement comes only as a last resort.
    """
    own = [term for term in leaves if term.id == event]
    hiding = [term for term in leaves if event in under[term.name] and term.id != event]
    if own:
        is_astray = all(leaves[term] for term in own)
        hiding = [term for term in hiding if is_astray and not leaves[term] and term.is_success and not term.is_event]
    if own or any(not term.negated for term in hiding):
        hiding = [term for term in hiding if not term.negated]
    least = min((leaves[term] for term in hiding), default=0)
    return own + [term for term in hiding if leaves[term] == least]
