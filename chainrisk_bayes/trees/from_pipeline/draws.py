"""The chances of a pipeline as basic events: one for each execution, and for each level that the chance is `by`."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, assert_never

from chainrisk_bayes.model.chances import (
    TASK,
    WORK,
    Chance,
    Default,
    Fixed,
    Fold,
    Loadings,
    Parameter,
    Shares,
    Slopes,
    Split,
    Varied,
    contexts_of,
    covariates_of,
    latents_of,
    narrowed,
)
from chainrisk_bayes.model.circumstances import Condition, Shock
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.trees.agents.passages import Passage
from chainrisk_bayes.trees.description import BasicEvent, conditional, state
from chainrisk_bayes.trees.deviates import latent_grid
from chainrisk_bayes.trees.expressions import Expression, Value, call, complement
from chainrisk_bayes.trees.from_pipeline.sketch import NO, YES, Sketch
from chainrisk_bayes.trees.ids import EventIds
from chainrisk_bayes.trees.priors import conditional_name


@dataclass(frozen=True)
class Case:
    """One combination of the levels that a chance depends on, which holds where all of `given` do.

    `suffix` names all the levels, `shock_suffix` only those of shocks, and `words` says them in a label.
    """

    given: tuple[int, ...] = ()
    latents: Mapping[str, Value] = field(default_factory=dict)
    xs: Mapping[str, float] = field(default_factory=dict)
    suffix: str = ""
    shock_suffix: str = ""
    words: tuple[str, ...] = ()
    levels: Mapping[str, str] = field(default_factory=dict)  # Only a joint case has them.

    def event(self, event: BasicEvent, chance: Value) -> BasicEvent:
        """Return the event that stands for `event` in this case."""
        label = f"{event.label} ({', '.join(self.words)})" if self.words else event.label
        short = event.name + self.shock_suffix
        return replace(event, name=event.name + self.suffix, chance=chance, label=label, short=short)


class _Leaf(NamedTuple):
    """A chance in one case: its `base`, and its value once latents and covariates have shifted that."""

    base: Default | Parameter
    value: Value


class _ChanceIn(Fold[_Leaf]):
    part = "a fault tree's chances"

    def __init__(self, case: Case) -> None:
        self.latents = case.latents
        self.xs = case.xs

    def default(self, form: Default) -> _Leaf:
        return _Leaf(form, float(form.value))

    def parameter(self, form: Parameter) -> _Leaf:
        return _Leaf(form, form.name)

    def logit(self, base: Default | Parameter, loadings: Loadings) -> _Leaf:
        return self.sloped(base, loadings, ())

    def sloped(self, base: Default | Parameter, loadings: Loadings, slopes: Slopes) -> _Leaf:
        terms = [call("mul", loading.name, self.latents[latent]) for latent, loading in loadings]
        for slope in slopes:
            terms.append(call("mul", slope.parameter.name, self.xs[slope.covariate] if slope.at is None else slope.at))
        shift = terms[0] if len(terms) == 1 else call("add", *terms)
        return _Leaf(base, call("logistic", self.fold(base).value, shift))

    def varied(self, base: Parameter, slopes: Slopes, around: Varied) -> _Leaf:
        mean = self.fold(base, slopes=slopes).value
        return _Leaf(base, call("varied", mean, around.spread.name, around.latent))


class _PossibleShares(Fold[dict[str, Parameter]]):
    """The options that can be drawn, in the order of their shares' names."""

    part = "a fault tree's shares"

    def split(self, form: Split) -> dict[str, Parameter]:
        shares = dict(form.shares)
        options = sorted(shares, key=lambda option: shares[option].name)
        return {option: shares[option] for option in options if shares[option].prior != Fixed(0.0)}


def _levels_of(shares: Mapping[str, Parameter], events: Sequence[BasicEvent]) -> list[BasicEvent]:
    """Give each option's event its chance given that no earlier one is drawn."""
    fixed = [share.prior.value for share in shares.values() if isinstance(share.prior, Fixed)]
    if fixed:  # Shares are all fixed, or all uncertain.
        levels = conditional(events, fixed)
    else:
        pairs = zip(events, shares.values(), strict=True)
        levels = [replace(event, chance=conditional_name(share.name)) for event, share in pairs]
    levels[-1] = replace(levels[-1], chance=1.0)
    return levels


def _opposite(chance: Value) -> Value:
    """The complement of a varied chance varies around the complement of its mean, with the latent turned round.

    That is safe for a member's miss, since no piece of work can suffer both a miss and a false alarm.
    """
    if isinstance(chance, Expression) and chance.operator == "varied":
        mean, *around = chance.arguments
        return call("varied", complement(mean), *around)
    return complement(chance)


class Draws:
    """With `levels`, each latent is a choice among so many values; without, it stays a name in the chances.

    The task's difficulty always stays a name, since most fitted pipelines have it, and levels would swamp their trees.
    So does a panel's latent.

    With `certain`, a chance that is written as 0 or 1 is still an event, which importance can force the other way.
    """

    def __init__(self, model: Model, sketch: Sketch, levels: int | None, *, certain: bool) -> None:
        self.model = model
        self.sketch = sketch
        self.certain = certain
        self.occurrences: dict[str, list[int]] = {}
        self.levelled: set[str] = set()  # The items with an event that counts only at some level.
        self.ids = EventIds()
        self.passages: list[Passage] = []
        self.probes: list[int] = []  # Where each passage is made, and its probe happens.
        self.labels: dict[str, str] = {}  # Of the gates that are one event at all its levels, and have its name.
        self._grids = {name: self._latent(name, levels) for name in model.latents if levels and name != TASK}
        self._workload = self._points_of_workload()
        self.contexts: dict[str, dict[str, int]] = {}
        for name, context in model.contexts.items():
            self.contexts[name] = self._context(name, context)

    def _context(self, name: str, context: Condition | Shock) -> dict[str, int]:
        """Return where each level of a condition or a shock holds."""
        match context:
            case Condition():
                events = {level: state(f"{name}[{level}]", f"{name} is {level}") for level in context.levels}
                return self.shares(context.shares, 1, events)
            case Shock():
                label = f"common cause {name} is active"
                event = BasicEvent(name, 0.0, label, item=name, node=name, layer="common cause")
                active = self.happens(context.probability, 1, event)
                return {"active": active, "inactive": self.sketch.no(active)}
            case _:
                assert_never(context)

    def _points_of_workload(self) -> list[Case]:
        mix = self.model.mix
        if not mix.names:
            return []
        events = [state(f"workload[{label}]", label) for label in mix.labels]
        for event in events:
            self.ids.add(event.name, "", is_state=True)
        parts = self.sketch.choice(conditional(events, mix.shares))
        xs = self.model.xs(mix.values)
        return [
            Case((holds,), xs=dict(zip(mix.names, point, strict=True)), suffix=f"[{label}]", words=(label,))
            for holds, label, point in zip(parts, mix.labels, xs.tolist(), strict=True)
        ]

    def widths(self, copies: int | str) -> dict[int, int]:
        """Return where a stage has each number of `copies`."""
        if isinstance(copies, int):
            return {copies: YES}
        points: dict[int, list[int]] = {}
        for width, point in zip(self.model.mix.column(copies).tolist(), self._workload, strict=True):
            points.setdefault(int(width), []).extend(point.given)
        return {width: self.sketch.any(parts, f"{copies} is {width}") for width, parts in points.items()}

    def _over_workload(self, case: Case) -> Iterator[Case]:
        for point in self._workload:
            given = case.given + point.given
            yield replace(
                case, given=given, xs=point.xs, suffix=case.suffix + point.suffix, words=case.words + point.words
            )

    def _latent(self, name: str, levels: int) -> list[tuple[int, float]]:
        values, shares = latent_grid(levels)
        events = [state(f"{name}[{value:+.2f}]", f"{name} is {value:+.2f} sd") for value in values]
        parts = self.sketch.choice(conditional(events, shares.tolist()))
        return list(zip(parts, values.tolist(), strict=True))

    def _cases(self, form: Chance | Shares, attempt: int) -> Iterator[tuple[Case, Chance | Shares]]:
        """Yield each case, with what is left of the form in it."""
        todo: list[tuple[Case, Chance | Shares]] = [(Case(), narrowed(form, {}, attempt))]
        while todo:
            case, rest = todo.pop()
            contexts = contexts_of(rest)
            if not contexts:
                for at_point in self._over_workload(case) if covariates_of(rest) else [case]:
                    yield from ((finer, rest) for finer in self._on_grid(at_point, latents_of(rest)))
                continue
            context = contexts[0]
            for level, holds in reversed(self.contexts[context].items()):
                if holds != NO:
                    finer = replace(
                        case,
                        given=(*case.given, holds),
                        suffix=f"{case.suffix}[{level}]",
                        shock_suffix=case.shock_suffix + (f"[{level}]" if context in self.model.shocks else ""),
                        words=(*case.words, f"{context} {level}"),
                    )
                    todo.append((finer, narrowed(rest, {context: level})))

    def _on_grid(self, case: Case, latents: Sequence[str]) -> Iterator[Case]:
        if not self._grids or TASK in latents or WORK in latents:
            yield replace(case, latents={name: name for name in latents})
            return
        for point in itertools.product(*(self._grids[name] for name in latents)):
            values = {name: value for name, (_, value) in zip(latents, point, strict=True)}
            yield replace(
                case,
                given=(*case.given, *(holds for holds, _ in point)),
                latents=values,
                suffix=case.suffix + "".join(f"[{value:+.2f}]" for value in values.values()),
                words=(*case.words, *(f"{name} {value:+.2f} sd" for name, value in values.items())),
            )

    def joint_cases(self, forms: Sequence[Chance | Shares], shocks: Iterable[str]) -> Iterator[Case]:
        """Yield each case that settles some shocks, and all that any of these forms depends on."""
        needed = {*shocks, *(name for form in forms for name in contexts_of(form))}
        latents = {name: name for form in forms for name in latents_of(form)}
        cases = [Case()]
        for context in (name for name in self.contexts if name in needed):
            cases = [finer for case in cases for finer in self._at_levels(case, context)]
        if any(covariates_of(form) for form in forms):
            cases = [finer for case in cases for finer in self._over_workload(case)]
        for case in cases:
            for finer in self._on_grid(case, [name for name in latents if name != TASK]):
                yield replace(finer, latents={**latents, **finer.latents})

    def _at_levels(self, case: Case, context: str) -> Iterator[Case]:
        for level, holds in self.contexts[context].items():
            if holds == NO:
                continue
            finer = replace(case, given=(*case.given, holds), levels={**case.levels, context: level})
            finer = replace(finer, words=(*case.words, f"{context} {level}"))
            yield finer if context in self.model.shocks else replace(finer, suffix=f"{case.suffix}[{level}]")

    def chance_in(self, case: Case, form: Chance | Shares, event: BasicEvent) -> Value | bool:
        """Return an event's chance in a joint case, or whether it happens if that is sure."""
        base, value = _ChanceIn(case).fold(narrowed(form, case.levels))
        inverted = event.role == "barrier"
        outcome = self._known_outcome(base, event, inverted)
        if outcome is not None:
            return outcome
        return _opposite(value) if inverted else value

    def shares_in(self, case: Case, form: Chance | Shares) -> dict[str, Value]:
        """Return each option's chance in a joint case, given that no earlier one is drawn."""
        shares = _PossibleShares().fold(narrowed(form, case.levels))
        levels = _levels_of(shares, [state(option, "") for option in shares])
        return {level.name: level.chance for level in levels}

    def number(self, event: BasicEvent, form: Chance | Shares) -> None:
        if event.role == "hit" or not isinstance(form, Default):
            self._number(Case(), [event])

    def _known_outcome(self, base: Default | Parameter, event: BasicEvent, inverted: bool) -> bool | None:
        """Return whether the event happens, if that is sure and the tree need not show it."""
        if isinstance(base, Default):
            return bool(base.value) != inverted
        if not isinstance(base.prior, Fixed) or base.prior.value not in (0, 1) or (self.certain and event.item):
            return None
        happens = bool(base.prior.value) != inverted
        return None if happens and event.role == "initiator" else happens

    def either(
        self, form: Chance, attempt: int, event: BasicEvent, opposite: BasicEvent | None, *, inverted: bool = False
    ) -> tuple[int, int]:
        """Return where an event happens, and where its `opposite` does, which cut sets keep.

        An `inverted` event happens with one minus the chance.
        """
        with_event = []
        with_opposite = []
        cases = list(self._cases(form, attempt))
        for case, chance in cases:
            base, value = _ChanceIn(case).fold(chance)
            drawn = case.event(event, _opposite(value) if inverted else value)
            if not isinstance(base, Default):  # Whether or not this tree needs them, so that all trees agree.
                self._number(case, [event, opposite] if opposite else [event])
            outcome = self._known_outcome(base, event, inverted)
            if outcome is not None:
                happens, does_not = (YES, NO) if outcome else (NO, YES)
            elif opposite:
                happens, does_not = self.sketch.choice([drawn, case.event(opposite, 1.0)])
            else:
                happens = self.sketch.event(drawn)
                does_not = NO
            if case.given:
                self.levelled.add(event.item)
            with_event.append(self._in_case(case, event, happens))
            with_opposite.append(self._in_case(case, opposite or event, does_not))
        by_shock = any(case.shock_suffix for case, _ in cases)
        in_any_case = self._in_any_case(event, with_event, by_shock=by_shock)
        if event.item and not isinstance(form, Default):
            self.occurrences.setdefault(event.item, []).append(in_any_case)
        return in_any_case, self._in_any_case(opposite, with_opposite, by_shock=by_shock) if opposite else NO

    def _number(self, case: Case, events: Iterable[BasicEvent]) -> None:
        for event in events:
            self.ids.add(event.name + case.shock_suffix, event.item, is_state=event.role == "state")

    def _in_case(self, case: Case, event: BasicEvent, happens: int) -> int:
        return self.sketch.all([*case.given, happens], f"{event.label}, with {' and '.join(case.words)}")

    def _in_any_case(self, event: BasicEvent, parts: Sequence[int], *, by_shock: bool) -> int:
        """Cut sets tell apart the events at a shock's levels. At any other levels, they are one event."""
        if by_shock:
            return self.sketch.any(parts, event.label)
        self.labels[event.name] = event.label
        return self.sketch.any(parts, event.name)

    def happens(self, form: Chance, attempt: int, event: BasicEvent, *, inverted: bool = False) -> int:
        return self.either(form, attempt, event, None, inverted=inverted)[0]

    def shares(self, form: Shares, attempt: int, events: Mapping[str, BasicEvent]) -> dict[str, int]:
        """Return where each option is the one drawn."""
        cases: dict[str, list[int]] = {option: [] for option in events}
        by_shock = False
        for case, split in self._cases(form, attempt):
            by_shock |= bool(case.shock_suffix)
            shares = _PossibleShares().fold(split)
            self._number(case, [events[option] for option in shares])
            levels = _levels_of(shares, [case.event(events[option], 1.0) for option in shares])
            for option, chosen in zip(shares, self.sketch.choice(levels), strict=True):
                cases[option].append(self._in_case(case, events[option], chosen))
        return {option: self._in_any_case(events[option], parts, by_shock=by_shock) for option, parts in cases.items()}
