"""Reads the ways to write one parameter's prior."""

import functools
import math
from typing import Any

from chainrisk_bayes.model.chances import Z95, Beta, Fixed, HalfNormal, LogNormal, Prior
from chainrisk_bayes.model.checker import Checker, Place, as_number, shown

# The key that marks each form, with the further keys that it requires and allows.
PRIOR_FORMS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "value": ((), ()),
    "beta": ((), ()),
    "mean": ((), ("weight",)),
    "events": (("trials",), ()),
    "between": ((), ()),
    "median": (("error_factor",), ()),
}
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-3, 1e305  # Outside these, floats cannot hold a Beta's draws.


def read_bare_prior(check: Checker, value: Any, place: Place) -> Prior:
    if isinstance(value, str) and value.strip().casefold() == "unknown":
        return Beta(0.5, 0.5)
    if as_number(value) is None and "," not in (value if isinstance(value, str) else ""):
        check.fail(place, f"{shown(value)} is not a chance. Write 0.02, 2%, unknown, or a prior like {{mean: 0.02}}.")
        return Fixed(0.5)
    return Fixed(check.probability(value, place))


def read_prior(check: Checker, form: str, keys: dict[str, Any], place: Place) -> Prior:
    here = (*place, form)
    if form == "value":
        return read_bare_prior(check, keys[form], here)
    if form == "median":
        median = check.probability(keys[form], here, strictly=True)
        factor = check.number(keys.get("error_factor", 2), (*place, "error_factor"), above=1)
        return LogNormal(math.log(median), math.log(factor) / Z95)
    a, b = _beta_weights(check, form, keys, place)
    if min(a, b) < _LEAST_WEIGHT or a + b > _MOST_WEIGHT:
        check.fail(here, f"this gives Beta({a:g}, {b:g}), too extreme to draw from. Keep both weights above 0.001.")
    return Beta(a, b)


def _beta_weights(check: Checker, form: str, keys: dict[str, Any], place: Place) -> tuple[float, float]:
    here = (*place, form)
    if form == "mean":
        mean = check.probability(keys[form], here, strictly=True)
        written = keys.get("weight", 0.5 / min(mean, 1 - mean))
        weight = check.number(written, (*place, "weight"), above=0, most=math.inf)
        return mean * weight, (1 - mean) * weight
    if form == "events":
        events = check.whole(keys[form], here, 0)
        trials = check.whole(keys.get("trials", events), (*place, "trials"), 0)
        if events > trials:
            check.fail(place, f"{events} events cannot come from {trials} trials.")
        return events + 0.5, abs(trials - events) + 0.5
    pair = check.sequence(keys[form], here, 2)
    if not pair:
        return 1, 1
    if form == "beta":
        a, b = (check.number(weight, here, above=0, most=math.inf) for weight in pair)
        return a, b
    known = len(check.problems)
    low, high = (check.probability(end, here, strictly=True) for end in pair)
    if len(check.problems) > known:
        return 1, 1
    if low >= high:
        check.fail(here, f"the 5% point {low:g} has to lie below the 95% point {high:g}.")
    elif weights := _beta_between(low, high):
        return weights
    else:
        check.fail(here, f"no Beta was found with 5% and 95% points at {low:g} and {high:g}. Give mean and weight.")
    return 1, 1


@functools.cache
def _beta_between(low: float, high: float) -> tuple[float, float] | None:
    from scipy.optimize import brentq
    from scipy.special import betainc, btdtria

    def overshoot(log_b: float) -> float:
        b = math.exp(log_b)
        return betainc(btdtria(0.05, b, low), b, high) - 0.95

    # The normal approximation puts b within a few powers of e, and keeps the search off the extremes.
    middle = (low + high) / 2
    guess = math.log((1 - middle) ** 2) + math.log(middle) + 2 * math.log(2 * Z95 / (high - low))
    try:
        b = math.exp(brentq(overshoot, min(guess, 0) - 4, max(guess, 0) + 4, xtol=1e-13))
    except (ValueError, ArithmeticError, RuntimeError):
        return None
    return float(btdtria(0.05, b, low)), b


def read_loading_prior(check: Checker, form: str, value: Any, place: Place) -> Prior:
    if form == "half_normal":
        return HalfNormal(check.number(value, place, above=0))
    return Fixed(check.number(value, place))
