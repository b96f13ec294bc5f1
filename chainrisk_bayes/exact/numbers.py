"""The chances of events as plain numbers, at one value of each parameter."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from chainrisk_bayes.exact.network import Event
from chainrisk_bayes.model.chances import By, Default, Logit, Parameter, Split


def event_chances(event: Event, values: Mapping[str, float], at: Mapping[str, np.ndarray]) -> list[Any]:
    """Return the chance of each way an event falls. `at` holds contexts' level numbers and latents' values."""
    if event.options:
        return [_number(event.form, values, at, option) for option in event.options]
    yes = _number(event.form, values, at, "") * (at[event.given] if event.given else 1)
    return [1 - yes, yes]


def _number(form: Any, values: Mapping[str, float], at: Mapping[str, np.ndarray], option: str) -> Any:
    match form:
        case Default(value):
            return value
        case Parameter(name):
            return values[name]
        case Split(shares):
            return next((values[share.name] for name, share in shares if name == option), 0.0)
        case Logit(base, loadings):
            chance = _number(base, values, at, option)
            shift = sum(values[loading.name] * at[latent] for latent, loading in loadings)
            odds = chance * np.exp(np.clip(shift, -700, 700))
            return odds / (odds + (1 - chance))
    assert isinstance(form, By)
    return sum((at[form.context] == i) * _number(inner, values, at, option) for i, (_, inner) in enumerate(form.values))
