"""Finds the priors that the ledgers contradict."""

from collections.abc import Collection, Mapping
from typing import assert_never

import numpy as np

from chainrisk_bayes.inference.materiality import differ_materially
from chainrisk_bayes.inference.priors import NO_COUNTS, Totals, group_weights
from chainrisk_bayes.model.chances import (
    Beta,
    Dirichlet,
    Fixed,
    HalfNormal,
    LogNormal,
    Normal,
    Parameter,
    Pooled,
    Prior,
    Scaled,
    SquaredNormal,
)
from chainrisk_bayes.notices import Notice, notice

_LEAST_TAIL = 0.001
_FALSE_ALARMS = 0.005  # Over all the priors of a large model together.
# A quadrature rule over standard normal scores.
_SCORES = np.linspace(-5, 5, 41)
_SCORE_WEIGHTS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()


def contradicted(
    parameters: Mapping[str, Parameter], table: np.ndarray, informed: Collection[str], totals: Totals
) -> list[Notice]:
    """Return an alarm for each prior that makes its counts unlikely, or whose far tail holds the posterior."""
    weight_of = group_weights(parameters)
    level = min(_LEAST_TAIL, _FALSE_ALARMS / 2 / max(1, len(informed)))
    notices = []
    for (name, parameter), draws in zip(parameters.items(), table, strict=True):
        prior = _testable(parameter.prior, weight_of)
        if name not in informed or prior is None:
            continue
        median = float(np.median(draws))
        events, trials = totals.get(name, NO_COUNTS)
        typical = prior.median if isinstance(prior, LogNormal) else prior.mean
        matters = isinstance(prior, Normal) or differ_materially(typical, events / trials if trials else median)
        if matters and _least_tail(prior, median, events, trials) < level:
            counted = f", against {events:,.0f} in {trials:,.0f}" if trials else ""
            text = (
                f"The ledger contradicts the prior of {name}, which put it near {typical:.3g}{counted}. The fit, at "
                f"{median:.3g}, is a compromise that may suit neither: check the prior's source, or loosen it."
            )
            if ".base" in name:
                text += " A `base` is not the mean: it is the chance on a median task, at each covariate's `reference`."
            notices.append(notice("prior_contradicted", text, [name]))
    return notices


def _testable(prior: Prior, weight_of: Mapping[str, float]) -> Beta | LogNormal | Normal | None:
    """Return a parameter's marginal prior, or None where this test does not apply."""
    match prior:
        case Beta() | LogNormal() | Normal():
            return prior
        case Dirichlet(group, weight, table):
            return None if table else Beta(weight, weight_of[group] - weight)
        case Fixed() | HalfNormal() | SquaredNormal() | Pooled() | Scaled():
            return None
        case _:
            assert_never(prior)


def _least_tail(prior: Beta | LogNormal | Normal, median: float, events: float, trials: float) -> float:
    """Return the least of the prior's tails beyond the posterior's median, and its predictive tails at the counts."""
    tails = [*_tails(prior, np.array(median))]
    # A firm prior holds the posterior back, so only the counts themselves show the conflict.
    if events < trials:
        below, _ = _tails(prior, _beta_quantiles(events + 1, trials - events))
        tails.append(_SCORE_WEIGHTS @ below)
    if events > 0:
        _, above = _tails(prior, _beta_quantiles(events, trials - events + 1))
        tails.append(_SCORE_WEIGHTS @ above)
    return min(map(float, tails))


def _beta_quantiles(a: float, b: float) -> np.ndarray:
    from scipy.special import betaincinv, ndtr

    return betaincinv(a, b, ndtr(_SCORES))


def _tails(prior: Beta | LogNormal | Normal, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a prior's mass below and above some values. One that does not fall towards an end allows all there."""
    from scipy.special import betainc, ndtr

    if isinstance(prior, Normal):
        return ndtr((at - prior.mean) / prior.sd), ndtr((prior.mean - at) / prior.sd)
    if isinstance(prior, LogNormal):
        score = (np.log(np.maximum(at, 1e-320)) - prior.mu) / prior.sigma
        return ndtr(score), ndtr(-score)
    below = betainc(prior.a, prior.b, at) if prior.a > 1 else np.ones_like(at)
    above = betainc(prior.b, prior.a, 1 - at) if prior.b > 1 else np.ones_like(at)
    return below, above
