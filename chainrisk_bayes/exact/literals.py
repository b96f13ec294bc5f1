"""The chances of events, as values of a circuit.

A parameter's key is its name. A scenario's settings are ``(context, level)``, which is 1 or 0, and the name of
each latent and covariate, for its value or x, and ``(covariate, width)`` for a number of copies.
The workload counts as a context, `MIX`, whose setting is its share.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

from chainrisk_bayes.engine.circuit import INNER_LATENT, ONE, ZERO, CircuitBuilder, Constant
from chainrisk_bayes.exact.fan_draws import FanDraw
from chainrisk_bayes.exact.fan_sums import Arithmetic
from chainrisk_bayes.exact.network import Event
from chainrisk_bayes.model.chances import (
    WORK,
    Default,
    Fold,
    Loadings,
    Parameter,
    Slope,
    Slopes,
    Split,
    Varied,
    contexts_of,
    latents_of,
)
from chainrisk_bayes.model.circumstances import Condition
from chainrisk_bayes.model.covariates import MIX
from chainrisk_bayes.model.description import Model

# Given a yes-or-no event and its chances (no, yes), returns the chances to use instead.
type Adjust = Callable[[CircuitBuilder, Event, int, int], tuple[int, int]]


def context_event(model: Model, name: str) -> Event:
    """Return the draw of a condition's level, or of whether a shock is active."""
    context = model.contexts[name]
    if isinstance(context, Condition):
        return Event(name, "shares", context.shares, options=context.levels)
    return Event(name, "probability", context.probability, forced_by=name)


def contexts_behind(event: Event) -> list[str]:
    """Return the conditions and shocks, and `MIX`, that an event's chance rests on directly."""
    contexts = contexts_of(event.form)
    if event.covariates:
        contexts.append(MIX)
    if event.given and event.given not in contexts:
        contexts.append(event.given)
    return contexts


def with_their_parents(model: Model, events: Collection[Event]) -> tuple[list[str], list[str]]:
    """Return the contexts and a run's latents that the events' chances rest on, at any remove, in the model's order."""
    contexts: set[str] = set()
    latents: set[str] = set()
    for event in events:
        contexts.update(contexts_behind(event))
        latents.update(latents_of(event.form))
    for name in reversed(list(model.contexts)):
        if name in contexts:
            event = context_event(model, name)
            contexts.update(contexts_behind(event))
            latents.update(latents_of(event.form))
    return [name for name in (MIX, *model.contexts) if name in contexts], sorted(latents - {WORK})


class Literals:
    """Gives the chance of each way an event falls. `known` levels and covariates' `xs` need no scenario.

    `keys` has the key of each parameter that does not go by its own name.
    """

    def __init__(
        self,
        builder: CircuitBuilder,
        known: Mapping[str, str] | None = None,
        injected: str | None = None,
        adjust: Adjust | None = None,
        xs: Mapping[str, float] | None = None,
        keys: Mapping[str, str] | None = None,
    ) -> None:
        self.builder = builder
        self.known = known or {}
        self.injected = injected
        self.adjust = adjust
        self.xs = xs or {}
        self._keys = keys or {}
        self._cache: dict[Event, Sequence[int]] = {}

    def __call__(self, event: Event) -> Sequence[int]:
        if event not in self._cache:
            self._cache[event] = self._chances(event)
        return self._cache[event]

    def at(self, context: str, level: str) -> int:
        """Return 1 where a context is at this level, and else 0."""
        if context in self.known:
            return ONE if self.known[context] == level else ZERO
        return self.builder.setting((context, level))

    def key_of(self, parameter: Parameter) -> str:
        return self._keys.get(parameter.name, parameter.name)

    def x_of(self, slope: Slope) -> Hashable:
        """Return the key of the setting that a slope multiplies."""
        x = self.xs.get(slope.covariate) if slope.at is None else slope.at
        return slope.covariate if x is None else Constant(x)

    def scenario_chance(self, model: Model, name: str) -> int:
        """Return the chance that a context takes the level that it has in the scenario."""
        if name == MIX:
            return self.builder.setting(MIX)
        levels = (self.at(name, level) for level in model.levels(name))
        return self.builder.dot(zip(levels, self(context_event(model, name)), strict=True))

    def _constant(self, value: float) -> int:
        return ONE if value == 1 else self.builder.setting(Constant(value))

    def _widths(self, fan: FanDraw) -> dict[int, int]:
        if fan.covariate is None:
            return dict.fromkeys(fan.widths, ONE)
        name = fan.covariate.name
        if name in self.xs:
            return {int(fan.widths_at(self.xs[name])): ONE}
        return {width: self.builder.setting((name, width)) for width in fan.widths}

    def _chances(self, event: Event) -> Sequence[int]:
        if isinstance(event, FanDraw):
            return event.chances(Arithmetic(self.builder.dot, self._constant), self, self._widths(event))
        if event.forced_by is not None and event.forced_by == self.injected:
            return ZERO, ONE
        chances = _InCircuit(self, event.options).fold(event.form)
        if event.options:
            return chances
        no, yes = chances
        if event.given:
            active = self.at(event.given, "active")
            inactive = self.at(event.given, "inactive")
            no = self.builder.pair(active, no, inactive, ONE)
            yes = self.builder.pair(active, yes)
        if self.adjust:
            return self.adjust(self.builder, event, no, yes)
        return no, yes


class _InCircuit(Fold[Sequence[int]]):
    """Turns a chance into the circuit's values for no and yes, and shares into one for each option."""

    part = "the exact circuit"

    def __init__(self, literals: Literals, options: tuple[str, ...]) -> None:
        self._literals = literals
        self._builder = literals.builder
        self._key = literals.key_of
        self._options = options

    def default(self, form: Default) -> Sequence[int]:
        return (ZERO, ONE) if form.value else (ONE, ZERO)

    def parameter(self, form: Parameter) -> Sequence[int]:
        yes, no = self._builder.parameter(self._key(form))
        return no, yes

    def logit(self, base: Default | Parameter, loadings: Loadings) -> Sequence[int]:
        return self.sloped(base, loadings, ())

    def sloped(self, base: Default | Parameter, loadings: Loadings, slopes: Slopes) -> Sequence[int]:
        if isinstance(base, Default):  # No shift moves a chance of 0 or 1.
            return self.default(base)
        terms: list[tuple[str, Hashable]] = [(self._key(loading), latent) for latent, loading in loadings]
        terms += [(self._key(slope.parameter), self._literals.x_of(slope)) for slope in slopes]
        yes, no = self._builder.link(self._key(base), terms)
        return no, yes

    def varied(self, base: Parameter, slopes: Slopes, around: Varied) -> Sequence[int]:
        _, mean = self.fold(base, slopes=slopes)
        latent = INNER_LATENT if around.latent == WORK else around.latent
        yes, no = self._builder.varied(mean, self._key(around.spread), latent)
        return no, yes

    def split(self, form: Split) -> Sequence[int]:
        shares = {option: self._builder.parameter(self._key(share))[0] for option, share in form.shares}
        return [shares.get(option, ZERO) for option in self._options]

    def by(self, context: str, values: Mapping[str, Sequence[int]]) -> Sequence[int]:
        indicators = [self._literals.at(context, level) for level in values]
        by_way = zip(*values.values(), strict=True)
        return [self._builder.dot(zip(indicators, chances, strict=True)) for chances in by_way]
