"""Reads the ways to write one parameter's prior."""

import functools
import math
from collections.abc import Callable, Mapping

from chainrisk_bayes.model import limits
from chainrisk_bayes.model.chances import Z95, Beta, Fixed, HalfNormal, LogNormal, Normal, Prior, SquaredNormal
from chainrisk_bayes.model.checker import Checker, Place, as_number, shown
from chainrisk_bayes.model.grammar import CHANCE_FORMS, ERROR_FACTOR, LOADING_FORMS, OPEN_PROBABILITY, WEIGHT
from chainrisk_bayes.model.values import COUNT, NUMBER, POSITIVE

type Keys = Mapping[str, object]

# Outside these, floats cannot hold a Beta's draws.
_LEAST_WEIGHT = 1e-3
_MOST_WEIGHT = 1e305
_STAND_IN = Beta(1, 1)
DEFAULT_SPREAD = SquaredNormal(2.0)


def is_unknown(value: object) -> bool:
    return isinstance(value, str) and value.strip().casefold() == "unknown"


def read_bare_prior(check: Checker, value: object, place: Place) -> Prior:
    if is_unknown(value):
        return Beta(0.5, 0.5)
    has_comma = isinstance(value, str) and "," in value  # Reading it as a number gives better advice.
    if as_number(value) is None and not has_comma:
        check.fail(place, f"{shown(value)} is not a chance. Write 0.02, 2%, unknown, or a prior like {{mean: 0.02}}.")
        return Fixed(0.5)
    return Fixed(check.probability(value, place))


def read_prior(check: Checker, mark: str, keys: Keys, place: Place) -> Prior:
    """Return the prior of a chance that is written in one of `PRIOR_FORMS`."""
    prior = _READERS[mark](check, keys, place)
    if isinstance(prior, Beta) and (min(prior.a, prior.b) < _LEAST_WEIGHT or prior.a + prior.b > _MOST_WEIGHT):
        check.fail(
            (*place, mark),
            f"this gives Beta({prior.a:g}, {prior.b:g}), too extreme to draw from. Keep both weights above 0.001.",
        )
    return prior


def read_loading_prior(check: Checker, mark: str, value: object, place: Place) -> Prior:
    match mark:
        case "value":
            return Fixed(NUMBER.read(check, value, place))
        case "half_normal":
            return HalfNormal(POSITIVE.read(check, value, place))
        case "normal":
            here = (*place, "normal")
            mean, sd = check.sequence(value, here, length=2) or (0, 1)
            return Normal(NUMBER.read(check, mean, here), POSITIVE.read(check, sd, here))
    raise NotImplementedError(f"Nothing reads a loading or slope that is written with {mark!r}.")


def likely_role(value: object) -> str:
    """Tell from how a parameter is written whether it is meant as a chance, a loading or a slope."""
    if isinstance(value, dict) and "normal" in value:
        return "slope"
    if isinstance(value, dict):
        is_loading = any(key in LOADING_FORMS and key not in CHANCE_FORMS for key in value)
    else:
        is_loading = not 0 <= (as_number(value) or 0) <= 1
    return "loading" if is_loading else "chance"


def _value(check: Checker, keys: Keys, place: Place) -> Prior:
    return read_bare_prior(check, keys["value"], (*place, "value"))


def _beta(check: Checker, keys: Keys, place: Place) -> Beta:
    here = (*place, "beta")
    pair = check.sequence(keys["beta"], here, length=2)
    if not pair:
        return _STAND_IN
    a, b = (WEIGHT.read(check, weight, here) for weight in pair)
    return Beta(a, b)


def _mean(check: Checker, keys: Keys, place: Place) -> Beta:
    mean = OPEN_PROBABILITY.read(check, keys["mean"], (*place, "mean"))
    default_weight = 0.5 / min(mean, 1 - mean)
    weight = WEIGHT.read(check, keys.get("weight", default_weight), (*place, "weight"))
    return Beta(mean * weight, (1 - mean) * weight)


def _events(check: Checker, keys: Keys, place: Place) -> Beta:
    events = COUNT.read(check, keys["events"], (*place, "events"))
    trials = COUNT.read(check, keys.get("trials", events), (*place, "trials"))
    if events > trials:
        check.fail(place, f"{events} events cannot come from {trials} trials.")
        return _STAND_IN
    return Beta(events + 0.5, trials - events + 0.5)


def _between(check: Checker, keys: Keys, place: Place) -> Beta:
    here = (*place, "between")
    problems_before = len(check.problems)
    ends = [OPEN_PROBABILITY.read(check, end, here) for end in check.sequence(keys["between"], here, length=2)]
    if len(check.problems) > problems_before:
        return _STAND_IN
    low, high = ends
    if low >= high:
        check.fail(here, f"the 5% point {low:g} has to lie below the 95% point {high:g}.")
        return _STAND_IN
    beta = _beta_between(low, high)
    if beta is None:
        check.fail(here, f"no Beta was found with 5% and 95% points at {low:g} and {high:g}. Give mean and weight.")
        return _STAND_IN
    return beta


def _median(check: Checker, keys: Keys, place: Place) -> LogNormal:
    median = OPEN_PROBABILITY.read(check, keys["median"], (*place, "median"))
    error_factor = ERROR_FACTOR.read(check, keys.get("error_factor", 2), (*place, "error_factor"))
    return LogNormal(math.log(median), math.log(error_factor) / Z95)


_READERS: Mapping[str, Callable[[Checker, Keys, Place], Prior]] = {
    "value": _value,
    "beta": _beta,
    "mean": _mean,
    "events": _events,
    "between": _between,
    "median": _median,
}


@functools.cache
def _beta_between(low: float, high: float) -> Beta | None:
    """Return the Beta with these 5% and 95% points. For any b, one a gives the first; b is solved for the second."""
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
    return Beta(float(btdtria(0.05, b, low)), b)


def check_spread(check: Checker, prior: Prior, place: Place) -> None:
    match prior:
        case Fixed(size) if size < 0:
            check.fail(place, f"{size:g} is negative. Write 0 for work that is all alike; 1 to 4 is usual.")
        case Fixed(size) | HalfNormal(size) if size > limits.SPREAD:
            check.fail(place, f"{size:g} is above the limit of {limits.SPREAD}; 1 to 4 is usual.")


def written_spread(prior: Prior) -> object:
    """Return a spread's prior as a model file has it."""
    match prior:
        case Fixed(size):
            return size
        case HalfNormal(scale):
            return {"half_normal": scale}
    assert prior == DEFAULT_SPREAD
    return "unknown"
