"""Each parameter's estimate beside where it comes from, how much evidence it has, and what work it holds for."""

import math
from collections.abc import Mapping

import pandas as pd

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.model.chances import (
    Beta,
    Dirichlet,
    Fixed,
    HalfNormal,
    LogNormal,
    Parameter,
    Pooled,
    Prior,
    parameters_of,
)
from chainrisk_bayes.model.description import CHANCE_KEYS, Model
from chainrisk_bayes.model.priors import Z95
from chainrisk_bayes.study.estimates import estimates


def prior_in_words(prior: Prior) -> str:
    match prior:
        case Fixed():
            return "fixed"
        case Beta(a, b):
            return f"Beta({a:.3g}, {b:.3g})"
        case LogNormal(mu, sigma):
            return f"lognormal, median {math.exp(mu):.3g}, error factor {math.exp(sigma * Z95):.3g}"
        case HalfNormal(scale):
            return f"half-normal({scale:.3g})"
        case Dirichlet(_, weight):
            return f"Dirichlet, weight {weight:.3g}"
        case Pooled(centre):
            return f"pooled around {centre}"


def parameter_table(
    parameters: Mapping[str, Parameter], posterior: Posterior, scopes: Mapping[str, str]
) -> pd.DataFrame:
    """`source` is the ledger's kind of evidence where that moved the parameter, and else the prior's own source."""
    table = estimates(dict(zip(parameters, posterior.table, strict=True)), "parameter")
    confounded = {name for group in posterior.confounded for name in group}

    def remarks(parameter: Parameter) -> str:
        marks = (
            (confounded, "not told apart from others"),
            (posterior.refuted, "refuted by the ledger"),
            (posterior.unsettled, "the sampler did not settle"),
        )
        words = [
            parameter.note,
            scopes.get(parameter.name),
            *(text for names, text in marks if parameter.name in names),
        ]
        return "; ".join(filter(None, words))

    return table.assign(
        source=[posterior.informed.get(name, parameter.source) for name, parameter in parameters.items()],
        trials=[posterior.trials.get(name, math.nan if name in posterior.informed else 0.0) for name in parameters],
        prior=[prior_in_words(parameter.prior) for parameter in parameters.values()],
        prior_source=[parameter.source for parameter in parameters.values()],
        note=[remarks(parameter) for parameter in parameters.values()],
    )


def selected_work(model: Model) -> dict[str, str]:
    """Say of each parameter that is used only behind a fallback or on some routes that it holds for that work alone."""
    ways: dict[str, frozenset[tuple[str, str]]] = {}  # The routes and fallbacks that all work at a node has taken.
    handed = {target: check for check, target in model.fallbacks.items()}
    used_at: dict[str, list[str]] = {}
    for name, node in model.nodes.items():
        arrivals = [
            ways[source] | {(source, name)} if model.nodes[source].kind == "router" else ways[source]
            for source in model.predecessors[name]
        ]
        if name in handed:
            arrivals = [ways[handed[name]] | {(handed[name], name)}]
        ways[name] = frozenset.intersection(*arrivals) if arrivals else frozenset()
        for parameter in (p for key in ("routes", *CHANCE_KEYS) for p in parameters_of(getattr(node, key))):
            used_at.setdefault(parameter.name, []).append(name)
    selected = {parameter: nodes for parameter, nodes in used_at.items() if all(ways[name] for name in nodes)}
    return {parameter: f"holds for the work that reaches {listed(nodes, 3)}" for parameter, nodes in selected.items()}
