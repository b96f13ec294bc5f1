"""A fault tree under construction: constants fold away, equal gates are shared, and unused ones are dropped."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.trees.description import BasicEvent, Gate, HouseEvent

NO, YES = 0, 1
MOST_PARTS = 500_000


@dataclass
class _Draft:
    """A `loose` gate is merged into its parent, if it has only one and that is of the same kind."""

    operator: str
    inputs: tuple[int, ...]
    name: str
    loose: bool
    k: int = 0


class Sketch:
    """Gates and events go by number until `finish` names them."""

    def __init__(self) -> None:
        self._parts: list[HouseEvent | BasicEvent | _Draft] = [HouseEvent("never"), HouseEvent("always", True)]
        self._known: dict[tuple, int] = {}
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
        found = [self._add(replace(level, choice=name)) for level in levels]
        if len(found) == 2:
            self._opposites |= {found[0]: found[1], found[1]: found[0]}
        return found

    def _gate(self, draft: _Draft) -> int:
        key = (draft.operator, draft.k, *sorted(draft.inputs))
        if key not in self._known:
            self._known[key] = self._add(draft)
        known = self._parts[self._known[key]]
        if isinstance(known, _Draft) and draft.name and not known.name:
            known.name, known.loose = draft.name, draft.loose
        return self._known[key]

    def _joined(self, operator: str, inputs: Iterable[int], name: str, loose: bool) -> int:
        neutral = YES if operator == "and" else NO
        kept = dict.fromkeys(inputs)
        kept.pop(neutral, None)
        if 1 - neutral in kept or any(self._opposites.get(part) in kept for part in kept):
            return 1 - neutral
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
        k, open_ = k - inputs.count(YES), [part for part in inputs if part > YES]
        if not 1 < k < len(open_):
            return (
                YES if k < 1 else NO if k > len(open_) else self._joined("or" if k == 1 else "and", open_, name, False)
            )
        # An input that counts twice needs a gate of its own: formats allow no repeats.
        distinct = [part if part not in open_[:i] else self.named(part, "") for i, part in enumerate(open_)]
        return self._gate(_Draft("atleast", tuple(distinct), name, False, k))

    def named(self, part: int, name: str) -> int:
        """Return a gate of its own that is true when `part` is."""
        return self._add(_Draft("or", (part,), name, False))

    def finish(
        self, top: int, name: str, label: str, others: Iterable[int] = (), *, all_events: bool = False
    ) -> tuple[dict[int, str], dict[str, Gate], dict[str, BasicEvent], dict[str, HouseEvent]]:
        """Return the name of each number, and the gates, basic events and house events under `top` and `others`."""
        others, part = set(others), self._parts[top]
        if top in others or not isinstance(part, _Draft):
            top = self.named(top, name)
        uses = Counter([top, *others, *others])
        for number in range(len(self._parts) - 1, -1, -1):
            if number in uses and isinstance(draft := self._parts[number], _Draft):
                uses.update(draft.inputs)
        events = {n: part for n, part in enumerate(self._parts) if isinstance(part, BasicEvent)}
        choices = {event.choice for number, event in events.items() if number in uses} - {""}
        kept = {*uses, *(n for n, event in events.items() if all_events or event.choice in choices)}

        inputs: dict[int, tuple[int, ...]] = {}
        for number in sorted(uses, reverse=True):
            if number in kept and isinstance(draft := self._parts[number], _Draft):
                inputs[number] = self._flattened(draft, uses, kept)
        names, taken = {top: name}, Counter([name])
        for number in sorted(kept - {top}, key=lambda n: (n in inputs, n)):
            part = self._parts[number]
            negates = isinstance(part, _Draft) and part.operator == "not"
            wanted = part.name or (f"not {names[inputs[number][0]]}" if negates else "combination")
            taken[wanted] += 1
            names[number] = wanted if taken[wanted] == 1 else f"{wanted} [{taken[wanted]}]"
        gates = {}
        for number in sorted(inputs):
            draft = self._parts[number]
            assert isinstance(draft, _Draft)
            below, nested = tuple(names[n] for n in inputs[number]), not draft.name and number != top
            gates[names[number]] = Gate(names[number], draft.operator, below, draft.k, nested=nested)
        gates[name] = replace(gates[name], label=label)
        return (
            names,
            gates,
            {names[n]: replace(event, name=names[n]) for n, event in events.items() if n in kept},
            {names[n]: HouseEvent(names[n], n == YES) for n in (NO, YES) if n in kept},
        )

    def _flattened(self, draft: _Draft, uses: Counter[int], kept: set[int]) -> tuple[int, ...]:
        if draft.operator not in ("and", "or"):
            return draft.inputs
        found, todo = [], list(reversed(draft.inputs))
        while todo:
            number = todo.pop()
            part = self._parts[number]
            if isinstance(part, _Draft) and part.loose and part.operator == draft.operator and uses[number] == 1:
                kept.discard(number)
                todo += reversed(part.inputs)
            else:
                found.append(number)
        return tuple(dict.fromkeys(found))
