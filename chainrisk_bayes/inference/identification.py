"""What the ledgers could not tell: parameters that are confounded or left at their priors, and what would help."""

from collections.abc import Iterable, Iterator, Sequence

import networkx as nx
import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.density import CENTRED, CHANCE, NO_ROW, STICK, Coordinate, Density
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.inference.priors import share_tables
from chainrisk_bayes.ledger.evidence import EMPTY, Evidence, Runs
from chainrisk_bayes.model.chances import Form, parameters_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice

_INFLATION = 10  # A parameter is confounded if knowing the others would shrink its variance this many times.
_LEAST_PRECISION = 0.03
_LEAST_CORRELATION = 0.3
_DIFFERENCE = 1e-4  # The step of finite differences, in the priors' spreads.
_MOST_REMEDIES = 4

# What settles each chance of a node, by its key.
_AUDIT_CANDIDATES = "record {node}.wrong and whether each of its candidates was wrong"
_REMEDIES = {
    "routes": "record {node}.route",
    "next": "record the calls of {node}, in order",
    "error": "record {node}.defect on an audited sample",
    "detect": "inject a defect at {node} and record {node}.detected",
    "recover": "record {node}.detected and {node}.recovered, in runs with an injected defect if need be",
    "select": _AUDIT_CANDIDATES,
    "agree": _AUDIT_CANDIDATES,
    "timeout": "record {node}.timed_out",
    "applied": "inject {node}.timeout and record {node}.applied",
    "readback": "inject {node}.timeout and record {node}.applied and {node}.unknown_effect",
    "compensate": "record {node}.compensated",
}
_REPEAT = "repeat tasks, tied by the column `case`"
_AUDIT_FLAGS = "record {node}.flagged beside whether the work that reached it was wrong, or inject a defect before it"
_CHECK_REMEDIES = {
    "detect": _AUDIT_FLAGS,
    "false_alarm": _AUDIT_FLAGS,
    "recover": "record {node}.flagged and {node}.recovered",
}


def unlearnt_notices(model: Model, posterior: Posterior, evidence: Sequence[Evidence]) -> list[Notice]:
    """Return warnings of the parameters that the ledgers confound, and of those that they did not move."""
    notices = []
    audited = _audited_errors(model, evidence)
    for group in posterior.confounded:
        present = [name for name in group if name in model.parameters]  # No record can reach an old value.
        unrecorded = [name for name in present if name not in audited] or present
        text = (
            f"The ledger cannot tell {listed(group, 20)} apart: it fixes only a combination of them, so each one's "
            f"figure and its contribution rest on the priors. To separate them: {remedies(model, unrecorded)}."
        )
        notices.append(notice("not_identified", text, group))
    spoken_of = set(posterior.informed).union(*posterior.confounded)
    for table in share_tables(model.parameters).values():
        shares = {name for row in table for name in row}
        if not spoken_of.isdisjoint(shares):  # A row with no evidence of its own follows the others.
            spoken_of |= shares
    idle = [name for name, parameter in model.parameters.items() if parameter.uncertain and name not in spoken_of]
    if idle:
        guesses = [name for name in idle if model.parameters[name].source != "measured"]
        priors = "their priors" if len(idle) > 1 else "its prior"
        text = f"The ledger left {listed(idle, 20)} at {priors}. To learn more: {remedies(model, guesses or idle)}."
        notices.append(notice("not_informed", text, idle))
    return notices


def _audited_errors(model: Model, evidence: Sequence[Evidence]) -> set[str]:
    """Return the errors of the nodes whose `defect` every run has already, so that an audit would add nothing."""
    ledgers = [ledger for ledger in evidence if isinstance(ledger, Runs)]
    audited = set()
    for name, node in model.nodes.items():
        is_recorded = bool(ledgers) and all((runs.column(f"{name}.defect") != EMPTY).all() for runs in ledgers)
        if is_recorded and "error" in node.forms:
            audited |= {error.name for error in parameters_of(node.forms["error"]) if error.role == "chance"}
    return audited


def remedies(model: Model, names: Iterable[str]) -> str:
    """Say what to record or inject so that a ledger speaks of these parameters."""
    remedy_of: dict[str, str] = {}
    for form, remedy in _remedies_by_form(model):
        for parameter in parameters_of(form):
            if parameter.role == "loading":
                remedy_of.setdefault(parameter.name, _REPEAT)
            elif parameter.role == "slope":
                remedy_of.setdefault(parameter.name, f"{remedy}, in runs that differ in the covariate")
            else:
                remedy_of.setdefault(parameter.name, remedy)
    distinct = list(dict.fromkeys(remedy_of.get(name, "add counts on it") for name in names))
    if len(distinct) > _MOST_REMEDIES:
        distinct[_MOST_REMEDIES:] = ["and likewise for the rest"]
    return "; ".join(distinct)


def _remedies_by_form(model: Model) -> Iterator[tuple[Form, str]]:
    for name, condition in model.conditions.items():
        yield condition.shares, f"record {name}"
    for name, shock in model.shocks.items():
        yield shock.probability, f"record {name}"
        for chance in (shock.fail, shock.detect, shock.recover):
            yield chance, f"inject {name} and record what it does at {listed(shock.affects[:1])}"
    for node in model.nodes.values():
        templates = _CHECK_REMEDIES if node.traits.flags else _REMEDIES
        for key, form in node.forms.items():
            if parameters_of(form):
                yield form, templates[key.partition("[")[0]].format(node=node.name)
        if node.task_spread:
            yield node.task_spread, _REPEAT
        if node.traits.polls and node.spread:
            yield (
                node.spread,
                f"record {listed((f'{name}.flagged' for name in model.panels[node.name]), 3)} in each row",
            )


def confounded(likelihood: Likelihood, density: Density, point: np.ndarray, prior: np.ndarray) -> list[list[str]]:
    """Return the groups of parameters of which the ledgers fix only a combination.

    The information matrix at `point`, on the scale of the priors' spread, shows them: each would be well known given
    the others, and stays wide without them.
    """
    spreads = np.clip(density.points(prior).std(axis=0), 1e-9, 4)
    information = _information(likelihood, density, point, spreads)
    curvature = np.array(list(map(_curvature_of_counts, density.coordinates, point, spreads)))
    # A prior alone gives about 1 of that. It is taken off, since the question is what the ledgers can tell.
    precision = information + np.diag(np.maximum(curvature - 2, 0) + _LEAST_PRECISION)
    covariance = np.linalg.pinv(precision, hermitian=True, rtol=1e-14)
    variance = np.maximum(np.diag(covariance), 1e-300)

    inflated = variance * np.diag(precision) > _INFLATION
    still_wide = variance > 0.1
    spoken_of = np.diag(information) > 0.5
    loose = inflated & still_wide & spoken_of
    correlated = np.abs(covariance) > _LEAST_CORRELATION * np.outer(variance**0.5, variance**0.5)
    ties = nx.Graph(np.argwhere(correlated & loose[:, None]).tolist())

    names = list(likelihood.model.parameters)
    groups = []
    for component in nx.connected_components(ties):
        members = [density.coordinates[i] for i in component]
        rows = {at.row for at in members} | {at.remainder for at in members}
        groups.append([names[row] for row in sorted(rows - {NO_ROW})])
    return groups


def _information(likelihood: Likelihood, density: Density, point: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Return the empirical Fisher information: the sum of the outer products of the units' scores."""
    shifts = np.diag(spreads * _DIFFERENCE)
    shifted = density.values(np.concatenate([point + shifts, point - shifts]))
    above, below = np.hsplit(likelihood.pointwise(shifted), 2)
    scores = np.nan_to_num((above - below) / (2 * _DIFFERENCE))
    return scores.T @ (scores * likelihood.units.counts[:, None])


def _curvature_of_counts(at: Coordinate, logit: float, spread: float) -> float:
    """Direct counts sit in the priors' part of the density, and its curvature is (a + b) p (1 - p)."""
    if at.kind not in (CHANCE, STICK, CENTRED):
        return 0.0
    return (at.a + at.b) * spread**2 / (2 + 2 * np.cosh(np.clip(logit, -50, 50)))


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
