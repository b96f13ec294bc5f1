"""The chances of events, as values of a circuit.

A parameter's key is its name. A scenario's settings are ``(context, level)``, which is 1 or 0, and each latent's name.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from chainrisk_bayes.engine.circuit import ONE, ZERO, CircuitBuilder
from chainrisk_bayes.exact.network import Event
from chainrisk_bayes.model.chances import By, Default, Logit, Parameter, Split, contexts_of, latents_of
from chainrisk_bayes.model.description import Condition, Model

# Given a yes-or-no event and its chances (no, yes), returns the chances to use instead.
type Adjust = Callable[[CircuitBuilder, Event, int, int], tuple[int, int]]


def context_event(model: Model, name: str) -> Event:
    """Return the draw of a condition's level, or of whether a shock is active."""
    context = model.contexts[name]
    if isinstance(context, Condition):
        return Event(name, "shares", context.shares, options=context.levels)
    return Event(name, "probability", context.probability, forced_by=name)


def contexts_behind(event: Event) -> list[str]:
    return list(dict.fromkeys([*contexts_of(event.form), *filter(None, [event.given])]))


def with_their_parents(model: Model, events: Collection[Event]) -> tuple[list[str], list[str]]:
    """Return the contexts and the latents that the events' chances rest on, at any remove, in the model's order."""
    contexts = {name for event in events for name in contexts_behind(event)}
    latents = {name for event in events for name in latents_of(event.form)}
    for name in reversed(list(model.contexts)):
        if name in contexts:
            form = context_event(model, name).form
            contexts.update(contexts_of(form))
            latents.update(latents_of(form))
    return [name for name in model.contexts if name in contexts], sorted(latents)


class Literals:
    """Gives the chance of each way an event falls. Contexts at `known` levels need no scenario."""

    def __init__(
        self,
        builder: CircuitBuilder,
        known: Mapping[str, str] | None = None,
        injected: str | None = None,
        adjust: Adjust | None = None,
    ) -> None:
        self.builder, self.known, self.injected, self.adjust = builder, known or {}, injected, adjust
        self._found: dict[Event, Sequence[int]] = {}

    def __call__(self, event: Event) -> Sequence[int]:
        if event not in self._found:
            self._found[event] = self._chances(event)
        return self._found[event]

    def at(self, context: str, level: str) -> int:
        if context in self.known:
            return ONE if self.known[context] == level else ZERO
        return self.builder.setting((context, level))

    def scenario_chance(self, model: Model, name: str) -> int:
        """Return the chance that a context takes the level that it has in the scenario."""
        levels = (self.at(name, level) for level in model.levels(name))
        return self.builder.dot(zip(levels, self(context_event(model, name)), strict=True))

    def _chances(self, event: Event) -> Sequence[int]:
        if event.forced_by is not None and event.forced_by == self.injected:
            return ZERO, ONE
        chances = self._form(event.form, event.options, ())
        if event.options:
            return chances
        no, yes = chances
        if event.given:
            active = self.at(event.given, "active")
            no, yes = (
                self.builder.pair(active, no, self.at(event.given, "inactive"), ONE),
                self.builder.pair(active, yes),
            )
        return self.adjust(self.builder, event, no, yes) if self.adjust else (no, yes)

    def _form(self, form: Any, options: tuple[str, ...], shifts: tuple[tuple[str, str], ...]) -> Sequence[int]:
        match form:
            case Default(value):
                return (ZERO, ONE) if value else (ONE, ZERO)
            case Parameter(name):
                yes, no = self.builder.link(name, shifts) if shifts else self.builder.parameter(name)
                return no, yes
            case Logit(base, loadings):
                return self._form(base, options, (*shifts, *((loading.name, latent) for latent, loading in loadings)))
            case Split(shares):
                rows = {option: self.builder.parameter(share.name)[0] for option, share in shares}
                return [rows.get(option, ZERO) for option in options]
        assert isinstance(form, By)
        levels = [self.at(form.context, level) for level, _ in form.values]
        branches = [self._form(inner, options, shifts) for _, inner in form.values]
        return [self.builder.dot(zip(levels, way, strict=True)) for way in zip(*branches, strict=True)]
