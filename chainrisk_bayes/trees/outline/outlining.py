"""The outline of a top gate: which gates are developed, and the box of each."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.model import options
from chainrisk_bayes.trees.cut_sets import CutSets
from chainrisk_bayes.trees.description import Tree
from chainrisk_bayes.trees.outline.boxes import Box, CutSet, Outline, Symbol
from chainrisk_bayes.trees.outline.likeness import MOST_OWN_EVENTS, first_attempts, kind_of, own_events
from chainrisk_bayes.trees.outline.logic import COUNTING, Term, failure_logic
from chainrisk_bayes.trees.outline.statements import CONDITIONS_NAMED, condition_words, name_and_words
from chainrisk_bayes.trees.outline.tracing import traced
from chainrisk_bayes.trees.quantified import QuantifiedTree

USUAL_CUTOFF = 0.01
USUAL_PAGES = 4
_LEAST_SHARE = 1e-4  # Of a gate that is developed only because its page has room.
_TRACED = 5
_MOST_INPUTS = 12  # Under one box. Further ones go on under a box of their own.
_MODELS_TRIED = 4
_FEW = 2  # So many like gates each keep a box, which shows its chance.
_MANY = 5  # Past so many inputs, the like events of an AND or a vote share a box.


def outline(
    quantified: QuantifiedTree,
    top: str,
    cut_sets: Callable[[], CutSets],
    depth: int | None = None,
    cutoff: float | str | None = None,
) -> Outline:
    """With neither `depth` nor `cutoff`, it has the usual cutoff and at most the usual pages."""
    most_pages = USUAL_PAGES if depth is None and cutoff is None else None
    if depth is not None:
        depth = whole_number("depth", depth)
    if cutoff is None:
        cutoff = USUAL_CUTOFF if depth is None else 0.0
    cutoff = options.share(cutoff, "cutoff")
    tree = quantified.tree
    chances, draws = quantified.means
    likeliest = _likeliest(cut_sets)
    boxes = _Boxes(tree, failure_logic(tree, top, chances), likeliest, quantified.criticality(top))
    root = boxes.root(depth, _LEAST_SHARE if most_pages else cutoff)
    return Outline(
        tree,
        top,
        root,
        likeliest,
        depth,
        cutoff,
        most_pages,
        has_success_terms=not boxes.terms[-1].is_plain,
        lacks_chances=any(math.isnan(term.chance) for term in boxes.terms),
        fewer_draws=draws if draws < quantified.draws else None,
    )


def unsolved_outline(tree: Tree, top: str) -> Outline:
    """Return an outline of one page that has no chances, which is quick for a tree of any size."""
    boxes = _Boxes(tree, failure_logic(tree, top, {}), (), {})
    return Outline(tree, top, boxes.root(None, 0.0), (), None, 0.0, 1, not boxes.terms[-1].is_plain)


def _likeliest(cut_sets: Callable[[], CutSets]) -> list[CutSet]:
    """They are the head of the usual table, since a shorter one may break ties otherwise."""
    try:
        table = cut_sets().table().head(_TRACED)
    except LimitError:
        return []
    return list(map(CutSet, table["ids"], table["mean"]))


@dataclass
class _Group:
    """Inputs of a gate that share a box. If they are gates, they are like the `model`, but for their `own` events."""

    terms: list[Term]
    model: Term | None = None
    own: list[str] = field(default_factory=list)


class _Boxes:
    """What is decided for a gate holds for it in all attempts, so it is kept under its first attempt."""

    def __init__(
        self, tree: Tree, terms: Sequence[Term], cut_sets: Sequence[CutSet], criticality: Mapping[str, float]
    ) -> None:
        self.tree = tree
        self.terms = terms
        self.first = first_attempts(terms)
        self.held = traced(tree, terms, [each.ids for each in cut_sets])
        self.traced_ids = list(dict.fromkeys(event for each in cut_sets for event in each.ids))
        self.criticality: dict[str, float] = defaultdict(float)
        for name, value in criticality.items():
            self.criticality[tree.ids[name]] += value
        self.share, self.depth = self._shares_and_depths()
        self.developed: set[Term] = set()
        self.boxes: dict[Term, Box] = {}

    def _shares_and_depths(self) -> tuple[dict[Term, float], dict[Term, int]]:
        """A term that stands in several places has the greatest share, and the least depth, of any."""
        top = self.terms[-1]
        shares = {top: 1.0}
        depths = {top: 0}
        for term in reversed(self.terms):
            depth = depths[term] + 1
            for below, part in zip(term.inputs, _parts(term), strict=True):
                shares[below] = max(shares.get(below, 0.0), shares[term] * part)
                depths[below] = min(depths.get(below, depth), depth)
            for condition in term.conditions:
                shares.setdefault(condition, 0.0)
                depths.setdefault(condition, depth)
        return {term: max(shares[term], share) for term, share in self._critical_shares().items()}, depths

    def _critical_shares(self) -> dict[Term, float]:
        """Return the criticality of the events under each term, each split evenly among the places where it stands.

        A support system of two trains is a small part of each train's chance, yet may be most of the top event.
        """
        places = Counter(below for term in self.terms for below in term.inputs)
        shares: dict[Term, float] = {}
        for term in self.terms:
            parts = [shares[below] / places[below] for below in term.inputs]
            if term.is_event:
                shares[term] = max(self.criticality[term.id], 0.0)
            else:
                shares[term] = min(sum(parts) / max(term.k, 1), 1.0)
        return shares

    def root(self, depth: int | None, cutoff: float) -> Box:
        self.developed = {
            self.first[term]
            for term in self.terms
            if term.inputs
            and self.depth[term] < (depth or math.inf)
            and (self.share[term] >= cutoff or self.held[term])
        }
        for term in self.terms:
            model = self.first[term]
            if model not in self.developed:
                self.boxes[term] = self._leaf(term)
            elif model is term:
                self.boxes[term] = self._gate(term, cutoff)
            else:
                self.boxes[term] = self._shared(_Group([term], model))
        return self.boxes[self.terms[-1]]

    def _held(self, terms: Iterable[Term], but: Iterable[Term] = ()) -> list[str]:
        held = set[str]().union(*(self.held[term] for term in terms))
        held.difference_update(*(self.held[term] for term in but))
        return [event for event in self.traced_ids if event in held]

    def _leaf(self, term: Term) -> Box:
        held = self._held([term])
        return Box(
            term.id,
            *name_and_words(self.tree, term),
            self._leaf_symbol(term),
            chance=term.chance,
            share=self.share[term],
            criticality=self.criticality[term.id] if term.is_event else 0.0,
            listed=[event for event in held if event != term.id],
            held=held,
        )

    def _leaf_symbol(self, term: Term) -> Symbol:
        if term.is_success or term.name in self.tree.houses:
            return "house"
        event = self.tree.events.get(term.name)
        return "undeveloped" if not term.is_event or (event and event.undeveloped) else "basic"

    def _gate(self, term: Term, cutoff: float) -> Box:
        inputs = [self._shared(group) for group in self._groups(term)]
        symbol, rule = self._gate_symbol(term)
        return replace(
            self._leaf(term),
            symbol=symbol,
            rule=rule,
            inputs=_in_parts(term, inputs, cutoff),
            condition=self._condition(term.conditions) if term.conditions else None,
            listed=self._held([term], but=[*term.inputs, *term.conditions]),
        )

    def _gate_symbol(self, term: Term) -> tuple[Symbol, str]:
        count = len(term.inputs)
        if term.operator in ("and", "or") and count == 1:
            return "inhibit" if term.conditions else "line", ""
        rule = f"{term.k} of {count}" if term.operator == "atleast" else term.operator.upper()
        if term.operator == "cardinality":
            gate = self.tree.gates[term.name]
            rule = f"{gate.k}–{gate.most} of {count}"
        if term.negated and term.operator not in COUNTING:
            rule = f"not {rule}"
        return cast(Symbol, term.operator), rule

    def _condition(self, terms: Sequence[Term]) -> Box:
        held = self._held(terms)
        ids = ", ".join(term.id for term in terms[:CONDITIONS_NAMED])
        return Box(ids, "", condition_words(self.tree, terms), "condition", listed=held, held=held)

    def _groups(self, gate: Term) -> list[_Group]:
        """Return a gate's inputs in their order, with many like ones together where the first of them stood."""
        groups: list[_Group] = []
        models: dict[Hashable, list[Term]] = defaultdict(list)
        latest: dict[Term, _Group] = {}
        for term in gate.inputs:
            model, own = self._model(gate, term, models[kind_of(self.tree, term)])
            group = latest.get(model)
            if group and len(group.own) + len(own) <= MOST_OWN_EVENTS:
                group.terms.append(term)
                group.own += own
            elif term.inputs and model is not term:
                latest[model] = _Group([term], model, own)
                groups.append(latest[model])
            else:
                groups.append(_Group([term]))
                if term.is_event:
                    latest[model] = groups[-1]
        return [part for group in groups for part in self._apart_if_few(group)]

    def _model(self, gate: Term, term: Term, models: list[Term]) -> tuple[Term, list[str]]:
        """Return what an input is like, with its own events. If it is like nothing, it joins the `models`."""
        first = self.first[term]
        is_one_of_many = term.is_event and gate.operator != "or" and len(gate.inputs) > _MANY
        if first is not term and (term.is_event or first in self.developed):
            return first, []
        if term in self.developed or is_one_of_many:
            for model in models[-_MODELS_TRIED:]:
                if own := own_events(self.tree, model, term):
                    return model, own
            models.append(term)
        return term, []

    def _apart_if_few(self, group: _Group) -> list[_Group]:
        if not 1 < len(group.terms) <= _FEW:
            return [group]
        if group.model is None or not group.own:
            return [_Group([term], group.model) for term in group.terms]
        return [_Group([term], group.model, own_events(self.tree, group.model, term) or []) for term in group.terms]

    def _shared(self, group: _Group) -> Box:
        term, *others = group.terms
        if not (group.model or others):
            return self.boxes[term]
        held = self._held(group.terms)
        return replace(
            self._leaf(term),
            like=self.boxes[group.model] if group.model else None,
            others=[other.chance for other in others],
            listed=[event for event in dict.fromkeys([*group.own, *held]) if event != term.id],
            held=held,
        )


def _parts(gate: Term) -> list[float]:
    """Return the part of a gate's chance that each input takes part in. For a vote that is an estimate."""
    chances = [below.chance for below in gate.inputs]
    if gate.operator == "and":
        return [1.0] * len(chances)
    whole = gate.chance if gate.operator == "or" else sum(chances) / max(gate.k, 1)
    evenly = gate.k / max(len(chances), 1)
    return [min(chance / whole, 1.0) if whole > 0 and chance >= 0 else evenly for chance in chances]


def _in_parts(gate: Term, inputs: Sequence[Box], cutoff: float) -> list[Box]:
    """Return the inputs, or if they are many, the weightiest and a box under which the others go on."""
    if len(inputs) <= _MOST_INPUTS:
        return list(inputs)
    position = {box: number for number, box in enumerate(inputs)}
    ranked = sorted(inputs, key=lambda box: (bool(box.held), box.share), reverse=True)
    first, *later = (sorted(part, key=position.__getitem__) for part in itertools.batched(ranked, _MOST_INPUTS - 1))
    rest: list[Box] = []
    count = 0
    total = 0.0
    for part in reversed(later):
        count += sum(1 + len(box.others) for box in part)
        total += sum(box.chance + sum(box.others) for box in part)
        below = [*part, *rest]
        held = list(dict.fromkeys(event for box in below for event in box.held))
        share = max(box.share for box in below)
        bound = min(total, gate.chance) if gate.operator == "or" else math.nan
        box = Box(f"{gate.id} …", "", f"{count:,} further inputs of {gate.id}", "undeveloped", bound=bound, share=share)
        if count == 1:
            rest = below
        elif held or share >= cutoff:
            rest = [replace(box, symbol="line", inputs=below, held=held)]
        else:
            rest = [box]
    return [*first, *rest]
