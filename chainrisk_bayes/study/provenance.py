"""The work that a parameter holds for."""

from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.chances import parameters_of
from chainrisk_bayes.model.description import Model


def selected_work(model: Model) -> dict[str, str]:
    """Say of each parameter that is used only behind a fallback or on some routes that it holds for that work alone."""
    ways: dict[str, frozenset[tuple[str, str]]] = {}  # The routes and fallbacks that all work at a node has taken.
    handed = {target: check for check, target in model.fallbacks.items()}
    used_at: dict[str, list[str]] = {}
    for name, node in model.nodes.items():
        arrivals = [
            ways[source] | {(source, name)} if model.nodes[source].traits.routes else ways[source]
            for source in model.predecessors[name]
        ]
        if name in handed:
            arrivals = [ways[handed[name]] | {(handed[name], name)}]
        ways[name] = frozenset.intersection(*arrivals) if arrivals else frozenset()
        for parameter in (p for form in node.forms.values() for p in parameters_of(form)):
            used_at.setdefault(parameter.name, []).append(name)
    selected = {parameter: nodes for parameter, nodes in used_at.items() if all(ways[name] for name in nodes)}
    return {parameter: f"holds for the work that reaches {listed(nodes, 3)}" for parameter, nodes in selected.items()}
