"""What stands behind a parameter: its prior in words, and the work that it holds for."""

import math

from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.chances import (
    Beta,
    Dirichlet,
    Fixed,
    HalfNormal,
    LogNormal,
    Pooled,
    Prior,
    parameters_of,
)
from chainrisk_bayes.model.description import CHANCE_KEYS, Model
from chainrisk_bayes.model.priors import Z95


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
