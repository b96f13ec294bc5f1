"""The chances of events as plain numbers, at one value of each parameter."""

from collections.abc import Mapping

import numpy as np

from chainrisk_bayes.engine.beta import quantiles
from chainrisk_bayes.exact.fan_draws import FanDraw
from chainrisk_bayes.exact.fan_sums import Arithmetic
from chainrisk_bayes.exact.network import Event
from chainrisk_bayes.model.chances import Default, Fold, Loadings, Parameter, Slopes, Split, Varied

type Numbers = float | np.ndarray

_PLAIN = Arithmetic[Numbers](dot=lambda terms: sum((a * b for a, b in terms), 0.0), constant=float)


def event_chances(event: Event, values: Mapping[str, float], at: Mapping[str, np.ndarray]) -> list[Numbers]:
    """Return the chance of each way an event falls. `at` holds contexts' level numbers, latents' values and xs."""
    if isinstance(event, FanDraw):
        width = event.widths_at(at[event.covariate.name]) if event.covariate else event.widths[0]
        holds: dict[int, Numbers] = {own: np.equal(width, own).astype(float) for own in event.widths}
        return event.chances(_PLAIN, lambda part: event_chances(part, values, at), holds)
    if event.options:
        return [_AsNumbers(values, at, option).fold(event.form) for option in event.options]
    yes = _AsNumbers(values, at).fold(event.form)
    if event.given:
        yes = yes * at[event.given]  # The level number of an active shock is 1.
    return [1 - yes, yes]


class _AsNumbers(Fold[Numbers]):
    """Gives a chance, or one option's share."""

    part = "the exact logic's plain numbers"

    def __init__(self, values: Mapping[str, float], at: Mapping[str, np.ndarray], option: str | None = None) -> None:
        self._values = values
        self._at = at
        self._option = option

    def default(self, form: Default) -> Numbers:
        return form.value

    def parameter(self, form: Parameter) -> Numbers:
        return self._values[form.name]

    def split(self, form: Split) -> Numbers:
        for option, share in form.shares:
            if option == self._option:
                return self._values[share.name]
        return 0.0

    def logit(self, base: Default | Parameter, loadings: Loadings) -> Numbers:
        return self.sloped(base, loadings, ())

    def sloped(self, base: Default | Parameter, loadings: Loadings, slopes: Slopes) -> Numbers:
        chance = self.fold(base)
        shift: Numbers = sum(self._values[loading.name] * self._at[latent] for latent, loading in loadings)
        for slope in slopes:
            x = self._at[slope.covariate] if slope.at is None else slope.at
            shift = shift + self._values[slope.parameter.name] * x
        tilted = chance * np.exp(np.clip(shift, -700, 700))
        return tilted / (tilted + (1 - chance))

    def varied(self, base: Parameter, slopes: Slopes, around: Varied) -> Numbers:
        return quantiles(self._at[around.latent], self.fold(base, slopes=slopes), self._values[around.spread.name])

    def by(self, context: str, values: Mapping[str, Numbers]) -> Numbers:
        levels = self._at[context]
        return sum(np.where(levels == number, value, 0.0) for number, value in enumerate(values.values()))
