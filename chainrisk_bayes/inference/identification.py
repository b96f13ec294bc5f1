"""What the ledgers could not tell: parameters left at their priors, confounded, or at odds with their priors."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import networkx as nx
import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.density import CENTRED, CHANCE, STICK, Density
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.priors import Totals, share_groups
from chainrisk_bayes.model.chances import Beta, Dirichlet, LogNormal, Parameter, parameters_of
from chainrisk_bayes.model.description import CHANCE_KEYS, Model
from chainrisk_bayes.notices import Notice, notice

_INFLATION = 10  # A parameter is confounded if knowing the others would shrink its variance this many times.
_FAINT = 0.03
_PRIOR_TAIL = 0.001
_SCORES = np.linspace(-5, 5, 41)
_SCORE_WEIGHTS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()

# What settles each chance of a node.
_REMEDIES = {
    "error": "record {node}.defect on an audited sample",
    "detect": "inject a defect at {node} and record {node}.detected",
    "recover": "record {node}.detected and {node}.recovered, in runs with an injected defect if need be",
    "check": "record {node}.flagged beside whether the work that reached it was wrong, or inject a defect before it",
    "check recover": "record {node}.flagged and {node}.recovered",
    "select": "record {node}.wrong and whether each of its candidates was wrong",
    "agree": "record {node}.wrong and whether each of its candidates was wrong",
    "timeout": "record {node}.timed_out",
    "applied": "inject {node}.timeout and record {node}.applied",
    "readback": "inject {node}.timeout and record {node}.applied and {node}.unknown_effect",
    "compensate": "record {node}.compensated",
    "routes": "record {node}.route",
}


def remedies(model: Model, names: Iterable[str]) -> str:
    """Say what to record or inject so that a ledger speaks of these parameters."""
    advice: dict[str, str] = {}

    def note(form: object, words: str) -> None:
        for parameter in parameters_of(form):
            loading = parameter.role == "loading"
            advice.setdefault(parameter.name, "repeat tasks, tied by the column `case`" if loading else words)

    for name, condition in model.conditions.items():
        note(condition.shares, f"record {name}")
    for name, shock in model.shocks.items():
        note(shock.probability, f"record {name}")
        for form in (shock.fail, shock.detect, shock.recover):
            note(form, f"inject {name} and record what it does at {listed(shock.affects[:1])}")
    for node in model.nodes.values():
        for key in ("routes", *CHANCE_KEYS):
            kind = ("check recover" if key == "recover" else "check") if node.kind == "check" else key
            note(getattr(node, key), _REMEDIES.get(kind, "").format(node=node.name))
    found = list(dict.fromkeys(advice.get(name, "add counts on it") for name in names))
    return "; ".join(found[:4]) + ("; and likewise for the rest" if len(found) > 4 else "")


def confounded(likelihood: Likelihood, density: Density, point: np.ndarray, prior: np.ndarray) -> list[list[str]]:
    """Return the groups of parameters of which the ledgers fix only a combination.

    The information matrix at `point`, on the scale of the priors' spread, shows them: each would be well known given
    the others, and stays wide without them.
    """
    spread = np.clip(density.points(prior).std(axis=0), 1e-9, 4)
    shifts = np.diag(spread * 1e-4)
    logs = likelihood.pointwise(density.values(np.concatenate([point + shifts, point - shifts])))
    scores = np.nan_to_num((logs[:, : len(point)] - logs[:, len(point) :]) / 2e-4)
    information = scores.T @ (scores * likelihood.units.counts[:, None])
    # Direct counts sit in the priors' part of the density, and its curvature at a mode is (a + b) p (1 - p).
    curvature = [
        (at.a + at.b) * width**2 / (2 + 2 * np.cosh(np.clip(x, -50, 50)))
        if at.kind in (CHANCE, STICK, CENTRED)
        else 0.0
        for at, x, width in zip(density.coordinates, point, spread, strict=True)
    ]
    # A prior alone gives about 1 of that. It is taken off, since the question is what the ledgers can tell.
    precision = information + np.diag(np.maximum(np.array(curvature) - 2, 0) + _FAINT)
    covariance = np.linalg.pinv(precision, hermitian=True, rtol=1e-14)
    variance = np.maximum(np.diag(covariance), 1e-300)
    loose = (variance * np.diag(precision) > _INFLATION) & (variance > 0.1) & (np.diag(information) > 0.5)
    tied = np.abs(covariance) > 0.3 * np.outer(variance**0.5, variance**0.5)
    names = list(likelihood.model.parameters)
    groups = []
    for group in nx.connected_components(nx.Graph(np.argwhere(tied & loose[:, None]).tolist())):
        members = [density.coordinates[i] for i in group]
        rows = {at.row for at in members} | {at.second for at in members if at.kind == STICK and at.second >= 0}
        groups.append([names[row] for row in sorted(rows)])
    return groups


def worth_in_trials(prior: np.ndarray, posterior: np.ndarray) -> float:
    """Return how many direct trials would narrow a chance as much as the ledgers did."""

    def weight(draws: np.ndarray) -> float:
        return float(draws.mean() * (1 - draws.mean()) / max(draws.var(), 1e-300))

    return max(0.0, weight(posterior) - weight(prior))


def unmoved(prior: np.ndarray, posterior: np.ndarray) -> bool:
    """Whether a posterior's quantiles lie where the prior's do, give or take the noise of sampling."""
    levels = np.linspace(0.1, 0.9, 9)
    ranks = np.searchsorted(np.sort(prior), np.quantile(posterior, levels)) / len(prior)
    return bool(np.abs(ranks - levels).max() < 0.06)


def contradicted(
    parameters: Mapping[str, Parameter], table: np.ndarray, informed: Collection[str], totals: Totals
) -> list[Notice]:
    """Return a warning for each prior that makes its counts unlikely, or whose far tail holds the posterior."""
    weight_of = {group: sum(weights.values()) for group, weights in share_groups(parameters).items()}
    warnings = []
    for (name, parameter), draws in zip(parameters.items(), table, strict=True):
        prior = parameter.prior
        if isinstance(prior, Dirichlet):
            prior = Beta(prior.weight, weight_of[prior.group] - prior.weight)
        if name not in informed or not isinstance(prior, Beta | LogNormal):
            continue
        found, (events, trials) = float(np.median(draws)), totals.get(name, (0, 0))
        below, above = _tails(prior, found)
        # A firm prior holds the posterior back, so only the counts themselves show the conflict.
        if events < trials:
            below = min(below, _SCORE_WEIGHTS @ _tails(prior, _quantiles(events + 1, trials - events))[0])
        if events > 0:
            above = min(above, _SCORE_WEIGHTS @ _tails(prior, _quantiles(events, trials - events + 1))[1])
        if min(below, above) < _PRIOR_TAIL:
            typical = prior.a / (prior.a + prior.b) if isinstance(prior, Beta) else np.exp(prior.mu)
            counted = f", against {events:,} in {trials:,}" if trials else ""
            text = (
                f"The ledger contradicts the prior of {name}, which put it near {typical:.3g}{counted}. The fit, at "
                f"{found:.3g}, is a compromise that may suit neither: check the prior's source, or loosen it."
            )
            warnings.append(notice("prior_contradicted", text, [name]))
    return warnings


def _quantiles(a: float, b: float) -> np.ndarray:
    from scipy.special import betaincinv, ndtr

    return betaincinv(a, b, ndtr(_SCORES))


def _tails(prior: Beta | LogNormal, at: Any) -> tuple[Any, Any]:
    """Return a prior's mass below and above some values. One that does not fall towards an end allows all there."""
    from scipy.special import betainc, ndtr

    if isinstance(prior, LogNormal):
        score = (np.log(np.maximum(at, 1e-320)) - prior.mu) / prior.sigma
        return ndtr(score), ndtr(-score)
    below = betainc(prior.a, prior.b, at) if prior.a > 1 else np.ones_like(at)
    return below, betainc(prior.b, prior.a, 1 - at) if prior.b > 1 else np.ones_like(at)
