"""A fault tree under construction: constants fold away, equal gates are shared, and unused ones are dropped."""

from collections import Counter, deque
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.trees.description import BasicEvent, Gate, HouseEvent

NO = 0
YES = 1
MOST_PARTS = 500_000


@dataclass
class _Draft:
    """A `loose` gate is merged into its parent, if it has only one and that is of the same kind."""

    operator: str
    inputs: tuple[int, ...]
    name: str
    loose: bool
    k: int = 0


class Finished(NamedTuple):
    """The parts of a tree. `names` has the name that each number of the sketch got."""

    names: dict[int, str]
    gates: dict[str, Gate]
    events: dict[str, BasicEvent]
    houses: dict[str, HouseEvent]


class Sketch:
    """Gates and events go by number until `finish` names them."""

    def __init__(self) -> None:
        self._parts: list[HouseEvent | BasicEvent | _Draft] = [
            HouseEvent("never", False, "no run of this model leads here"),
            HouseEvent("always", True, "every run of this model leads here"),
        ]
        self._known: dict[tuple[str, int, tuple[int, ...]], int] = {}  # By operator, k and inputs.
        self._opposites = {NO: YES, YES: NO}

    def _add(self, part: BasicEvent | _Draft) -> int:
        if len(self._parts) >= MOST_PARTS:
            raise LimitError(
                f"The fault tree needs over {MOST_PARTS:,} gates and events. Lower the attempts or retries, "
                "or the number of latents that one chance loads on."
            )
        self._parts.append(part)
        return len(self._parts) - 1

    def event(self, event: BasicEvent) -> int:
        return self._add(event)

    def choice(self, levels: Sequence[BasicEvent]) -> list[int]:
        """Add events of which exactly one happens."""
        if len(levels) == 1:
            return [YES]
        name = f"{levels[0].name} or another ({len(self._parts)})"
        numbers = [self._add(replace(level, choice=name)) for level in levels]
        if len(numbers) == 2:
            first, second = numbers
            self._opposites |= {first: second, second: first}
        return numbers

    def _gate(self, draft: _Draft) -> int:
        key = (draft.operator, draft.k, tuple(sorted(draft.inputs)))
        if key not in self._known:
            self._known[key] = self._add(draft)
        known = self._parts[self._known[key]]
        if isinstance(known, _Draft) and draft.name and not known.name:
            known.name = draft.name
            known.loose = draft.loose
        return self._known[key]

    def _joined(self, operator: str, inputs: Iterable[int], name: str, loose: bool) -> int:
        neutral = YES if operator == "and" else NO
        deciding = self._opposites[neutral]
        kept = dict.fromkeys(inputs)
        kept.pop(neutral, None)
        if deciding in kept or any(self._opposites.get(part) in kept for part in kept):
            return deciding
        if len(kept) < 2:
            return next(iter(kept), neutral)
        return self._gate(_Draft(operator, tuple(kept), name, loose or not name))

    def all(self, inputs: Iterable[int], name: str = "", *, loose: bool = False) -> int:
        return self._joined("and", inputs, name, loose)

    def any(self, inputs: Iterable[int], name: str = "", *, loose: bool = False) -> int:
        return self._joined("or", inputs, name, loose)

    def no(self, part: int) -> int:
        if part not in self._opposites:
            gate = self._add(_Draft("not", (part,), "", False))
            self._opposites |= {part: gate, gate: part}
        return self._opposites[part]

    def at_least(self, k: int, inputs: Sequence[int], name: str) -> int:
        k -= inputs.count(YES)
        undecided = [part for part in inputs if part not in (NO, YES)]
        if k < 1:
            return YES
        if k > len(undecided):
            return NO
        if k == 1:
            return self.any(undecided, name)
        if k == len(undecided):
            return self.all(undecided, name)
        # An input that counts twice needs a gate of its own: formats allow no repeats.
        distinct: list[int] = []
        for part in undecided:
            distinct.append(self.named(part, "") if part in distinct else part)
        return self._gate(_Draft("atleast", tuple(distinct), name, False, k))

    def apart(self, operator: str, parts: Sequence[int]) -> tuple[list[int], list[list[int]]]:
        """Write each part as an "and" or an "or", and return the terms that all have, and the others of each."""
        terms = [self._terms(operator, part) for part in parts]
        shared = set.intersection(*terms)
        common: dict[int, None] = {}
        own = []
        for part, below in zip(parts, terms, strict=True):
            sharing = set(shared)
            for term in sorted(below):
                if not sharing.isdisjoint(self._inputs(operator, term)):
                    sharing.add(term)
            rest = []
            opened = set()
            todo = [part]
            while todo:
                term = todo.pop()
                if term in shared:
                    common[term] = None
                elif term not in sharing:
                    rest.append(term)
                elif term not in opened:
                    opened.add(term)
                    todo += reversed(self._inputs(operator, term))
            own.append(rest)
        return list(common), own

    def _inputs(self, operator: str, number: int) -> tuple[int, ...]:
        part = self._parts[number]
        return part.inputs if isinstance(part, _Draft) and part.operator == operator else ()

    def _terms(self, operator: str, part: int) -> set[int]:
        """Return a part, and all that is under it through gates of this operator alone."""
        terms = {part}
        todo = [part]
        while todo:
            fresh = set(self._inputs(operator, todo.pop())) - terms
            terms |= fresh
            todo += fresh
        return terms

    def named(self, part: int, name: str) -> int:
        """Return a gate of its own that is true when `part` is."""
        return self._add(_Draft("or", (part,), name, False))

    def finish(self, top: int, name: str, label: str, others: Iterable[int], *, all_events: bool) -> Finished:
        """Return the gates, basic events and house events under `top` and `others`."""
        others = set(others)
        if top in others or not isinstance(self._parts[top], _Draft):
            top = self.named(top, name)
        kept, drafts = self._flat([top, *others, *others])  # What is used twice is never merged into a parent.
        kept.update(self._kept_events(kept, all_events))
        finished = Finished(self._names(top, name, kept, drafts), {}, {}, {})
        for number in sorted(kept):
            part = drafts.get(number, self._parts[number])
            own = finished.names[number]
            if isinstance(part, BasicEvent):
                finished.events[own] = replace(part, name=own)
            elif isinstance(part, HouseEvent):
                finished.houses[own] = replace(part, name=own)
            else:
                inputs = tuple(finished.names[below] for below in part.inputs)
                finished.gates[own] = Gate(own, part.operator, inputs, part.k, nested=not part.name and number != top)
        finished.gates[name] = replace(finished.gates[name], label=label)
        return finished

    def gate_ids(self, tops: Iterable[int], events: Container[str]) -> dict[int, str]:
        """Number the gates from each top down. One that has the name of one of the `events` is that event."""
        ids: dict[int, str] = {}
        for top in tops:
            _, drafts = self._flat([top])
            waiting = deque([top])
            while waiting:
                draft = drafts.pop(number := waiting.popleft(), None)
                if draft and draft.name not in events:
                    waiting += draft.inputs
                    if draft.operator != "not":
                        ids.setdefault(number, f"G{len(ids) + 1}")
        return ids

    def _flat(self, roots: Iterable[int]) -> tuple[set[int], dict[int, _Draft]]:
        """Return the parts under the roots once loose gates are merged, and the gates among them."""
        uses = self._uses(roots)
        kept = set(uses)
        drafts: dict[int, _Draft] = {}
        for number in sorted(uses, reverse=True):
            part = self._parts[number]
            if number in kept and isinstance(part, _Draft):
                drafts[number] = replace(part, inputs=self._flattened(part, uses, kept))
        return kept, drafts

    def _uses(self, roots: Iterable[int]) -> Counter[int]:
        """Count how often each part under the roots is a root or an input."""
        uses = Counter(roots)
        for number in reversed(range(len(self._parts))):
            part = self._parts[number]
            if number in uses and isinstance(part, _Draft):
                uses.update(part.inputs)
        return uses

    def _kept_events(self, used: set[int], all_events: bool) -> list[int]:
        """Return the events that stay even if no gate uses them: all, or the levels of any choice that is used."""
        events = {number: part for number, part in enumerate(self._parts) if isinstance(part, BasicEvent)}
        choices = {event.choice for number, event in events.items() if number in used} - {""}
        return [number for number, event in events.items() if all_events or event.choice in choices]

    def _names(self, top: int, name: str, kept: set[int], drafts: Mapping[int, _Draft]) -> dict[int, str]:
        """Return a distinct name for each part. Events get theirs before gates do."""
        names = {top: name}
        taken = Counter([name])
        for number in sorted(kept - {top}, key=lambda number: (number in drafts, number)):
            wanted = self._parts[number].name
            if not wanted:
                draft = drafts[number]
                wanted = f"not {names[draft.inputs[0]]}" if draft.operator == "not" else "combination"
            taken[wanted] += 1
            names[number] = wanted if taken[wanted] == 1 else f"{wanted} [{taken[wanted]}]"
        return names

    def _flattened(self, draft: _Draft, uses: Counter[int], kept: set[int]) -> tuple[int, ...]:
        """Return a gate's inputs with its loose ones merged in, and drop those from `kept`."""
        if draft.operator not in ("and", "or"):
            return draft.inputs
        inputs = []
        todo = list(reversed(draft.inputs))
        while todo:
            number = todo.pop()
            part = self._parts[number]
            if isinstance(part, _Draft) and part.loose and part.operator == draft.operator and uses[number] == 1:
                kept.discard(number)
                todo += reversed(part.inputs)
            else:
                inputs.append(number)
        return tuple(dict.fromkeys(inputs))
