"""The work that a parameter holds for."""

from chainrisk_bayes.errors import listed
from chainrisk_bayes.model.chances import parameters_of
from chainrisk_bayes.model.description import Model

type _Edges = frozenset[tuple[str, str]]


def selected_work(model: Model) -> dict[str, str]:
    """Say of each parameter that is used only behind a fallback or on some routes that it holds for that work alone."""
    selecting = _selecting_edges(model)
    scopes = {}
    for parameter, nodes in _nodes_by_parameter(model).items():
        if all(selecting[name] for name in nodes):
            scopes[parameter] = f"holds for the work that reaches {listed(nodes, 3)}"
    return scopes


def _selecting_edges(model: Model) -> dict[str, _Edges]:
    """Return, for each node, the routes and fallbacks that all its work has taken."""
    check_before = {fallback: check for check, fallback in model.fallbacks.items()}
    taken: dict[str, _Edges] = {}
    for name, node in model.nodes.items():
        place = node.agent or name
        is_fallback = place in check_before
        sources = (check_before[place],) if is_fallback else model.predecessors[place]
        arrivals = []
        for source in sources:
            edges = taken[source]
            if is_fallback or model.nodes[source].traits.routes:
                edges |= {(source, place)}
            arrivals.append(edges)
        taken[name] = frozenset.intersection(*arrivals) if arrivals else frozenset()
    return taken


def _nodes_by_parameter(model: Model) -> dict[str, list[str]]:
    nodes: dict[str, list[str]] = {}
    for node in model.nodes.values():
        for form in node.forms.values():
            for parameter in parameters_of(form):
                nodes.setdefault(parameter.name, []).append(node.name)
    return nodes
