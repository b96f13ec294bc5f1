"""The chances of a pipeline as basic events: one for each execution, and for each level that the chance is `by`."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from chainrisk_bayes.model.chances import (
    Chance,
    Default,
    Fixed,
    Logit,
    Parameter,
    Shares,
    contexts_of,
    latents_of,
    narrowed,
)
from chainrisk_bayes.model.description import Condition, Model
from chainrisk_bayes.trees.description import BasicEvent
from chainrisk_bayes.trees.expressions import Value, call, complement
from chainrisk_bayes.trees.from_pipeline.sketch import NO, Sketch


def latent_grid(levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced values of a standard normal and their shares. A finer grid also reaches further out."""
    reach = min(1.15 * (levels - 1) ** 0.5, 9.0)
    values = np.linspace(-reach, reach, levels)
    density = np.exp(-(values**2) / 2)
    return values, density / density.sum()


def conditional_name(share: str) -> str:
    """Name the parameter that is a share's part of what the shares before it, by name, leave over."""
    return f"{share} given no earlier level"


@dataclass(frozen=True)
class _Case:
    """One combination of the levels that a chance depends on."""

    given: list[int]
    levels: Mapping[str, str]
    latents: Mapping[str, Value]
    suffix: str
    shock_suffix: str
    words: str


class Draws:
    """With `levels`, each latent is a choice among so many values; without, it stays a name in the chances.

    With `certain`, a chance that is written as 0 or 1 is still an event, which importance can force the other way.
    """

    def __init__(self, model: Model, sketch: Sketch, levels: int | None, *, certain: bool) -> None:
        self.model, self.sketch, self.certain = model, sketch, certain
        self.occurrences: dict[str, list[int]] = {}
        self.levelled: set[str] = set()  # The items with an event that counts only at some level.
        self._grids = {name: self._latent(name, levels) for name in model.latents} if levels else {}
        self.contexts: dict[str, dict[str, int]] = {}
        for name, context in model.contexts.items():
            if isinstance(context, Condition):
                events = {level: state(f"{name}[{level}]", f"{name} is {level}") for level in context.levels}
                self.contexts[name] = self.shares(context.shares, 1, events)
            else:
                label = f"common cause {name} is active"
                event = BasicEvent(name, 0.0, label, item=name, node=name, layer="common cause")
                active = self.happens(context.probability, 1, event)
                self.contexts[name] = {"active": active, "inactive": sketch.no(active)}

    def _latent(self, name: str, levels: int) -> list[tuple[int, float]]:
        values, shares = latent_grid(levels)
        events = [state(f"{name}[{value:+.2f}]", f"{name} is {value:+.2f} sd") for value in values]
        parts = self.sketch.choice(_conditional(events, shares.tolist()))
        return list(zip(parts, values.tolist(), strict=True))

    def _cases(self, form: Chance | Shares, attempt: int) -> Iterator[tuple[_Case, Chance]]:
        todo = [(_Case([], {}, {}, "", "", ""), narrowed(form, {}, attempt))]
        while todo:
            case, rest = todo.pop()
            if not (contexts := contexts_of(rest)):
                yield from ((finer, rest) for finer in self._on_grid(case, latents_of(rest)))
                continue
            context = contexts[0]
            for level, part in reversed(self.contexts[context].items()):
                if part != NO:
                    finer = replace(
                        case,
                        given=[*case.given, part],
                        levels={**case.levels, context: level},
                        suffix=f"{case.suffix}[{level}]",
                        shock_suffix=case.shock_suffix + (f"[{level}]" if context in self.model.shocks else ""),
                        words=f"{case.words}, {context} {level}",
                    )
                    todo.append((finer, narrowed(rest, {context: level})))

    def _on_grid(self, case: _Case, latents: Sequence[str]) -> Iterator[_Case]:
        if not self._grids:
            yield replace(case, latents={name: name for name in latents})
            return
        for point in itertools.product(*(self._grids[name] for name in latents)):
            values = {name: value for name, (_, value) in zip(latents, point, strict=True)}
            yield replace(
                case,
                given=[*case.given, *(part for part, _ in point)],
                latents=values,
                suffix=case.suffix + "".join(f"[{value:+.2f}]" for value in values.values()),
                words=case.words + "".join(f", {name} {value:+.2f} sd" for name, value in values.items()),
            )

    def _value(self, chance: Chance, case: _Case) -> Value:
        if isinstance(chance, Logit):
            terms = [call("mul", loading.name, case.latents[name]) for name, loading in chance.loadings]
            base = self._value(chance.base, case)
            return call("logistic", base, call("add", *terms) if terms[1:] else terms[0]) if terms else base
        assert isinstance(chance, Default | Parameter)
        return float(chance.value) if isinstance(chance, Default) else chance.name

    def _settled(self, chance: Chance, event: BasicEvent, inverted: bool) -> int | None:
        """Return whether the event happens, if that is sure and the tree need not show it."""
        while isinstance(chance, Logit):
            chance = chance.base
        if isinstance(chance, Default):
            return int(bool(chance.value) != inverted)
        prior = chance.prior if isinstance(chance, Parameter) else None
        if not isinstance(prior, Fixed) or prior.value not in (0, 1) or (self.certain and event.item):
            return None
        happens = bool(prior.value) != inverted
        return None if happens and event.role == "initiator" else int(happens)

    def either(
        self, form: Chance, attempt: int, event: BasicEvent, opposite: BasicEvent | None, *, inverted: bool = False
    ) -> tuple[int, int]:
        """Return where an event happens, and where its `opposite` does, which cut sets keep.

        An `inverted` event happens with one minus the chance.
        """
        sides: tuple[list[int], list[int]] = ([], [])
        for case, chance in self._cases(form, attempt):
            value = complement(self._value(chance, case)) if inverted else self._value(chance, case)
            if (settled := self._settled(chance, event, inverted)) is not None:
                parts = [settled, 1 - settled]
            elif opposite:
                parts = self.sketch.choice([_in(case, event, value), _in(case, opposite, 1.0)])
            else:
                parts = [self.sketch.event(_in(case, event, value)), NO]
            self.levelled.update([event.item] if case.given else [])
            for side, part in zip(sides, parts, strict=True):
                side.append(self.sketch.all([*case.given, part]))
        happens = self.sketch.any(sides[0], event.label)
        if event.item and not isinstance(form, Default):
            self.occurrences.setdefault(event.item, []).append(happens)
        return happens, self.sketch.any(sides[1], opposite.label if opposite else "")

    def happens(self, form: Chance, attempt: int, event: BasicEvent, *, inverted: bool = False) -> int:
        return self.either(form, attempt, event, None, inverted=inverted)[0]

    def shares(self, form: Shares, attempt: int, events: Mapping[str, BasicEvent]) -> dict[str, int]:
        """Return where each option is the one drawn."""
        found: dict[str, list[int]] = {option: [] for option in events}
        for case, split in self._cases(form, attempt):
            shares = sorted(split.shares, key=lambda share: share[1].name)  # type: ignore[union-attr]
            shares = [(option, share) for option, share in shares if share.prior != Fixed(0.0)]
            levels = [_in(case, events[option], conditional_name(share.name)) for option, share in shares]
            if not shares[0][1].uncertain:
                levels = _conditional(levels, [share.prior.value for _, share in shares])
            levels[-1] = replace(levels[-1], chance=1.0)
            for (option, _), part in zip(shares, self.sketch.choice(levels), strict=True):
                found[option].append(self.sketch.all([*case.given, part]))
        return {option: self.sketch.any(parts, events[option].label) for option, parts in found.items()}


def state(name: str, label: str) -> BasicEvent:
    return BasicEvent(name, 1.0, label, role="state")


def _in(case: _Case, event: BasicEvent, chance: Value) -> BasicEvent:
    label = f"{event.label} ({case.words.removeprefix(', ')})" if case.words else event.label
    return replace(
        event, name=event.name + case.suffix, chance=chance, label=label, short=event.name + case.shock_suffix
    )


def _conditional(levels: Sequence[BasicEvent], shares: Sequence[float]) -> list[BasicEvent]:
    left = list(itertools.accumulate(reversed(shares)))[::-1]
    return [replace(level, chance=share / rest) for level, share, rest in zip(levels, shares, left, strict=True)]
