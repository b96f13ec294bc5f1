"""A model's document as a networkx graph, and back."""

import copy
from typing import Any

import networkx as nx

from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.model.checker import as_name
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.edges import edge_entries

# What layout and drawing functions leave on a graph. None of it can be mistaken for a key of the model.
_FOR_DRAWING = {"pos", "color", "label", "layer", "subset", "shape", "style", "size", "node_default", "edge_default"}


def document_of(graph: nx.DiGraph) -> dict[str, Any]:
    if not isinstance(graph, nx.DiGraph) or graph.is_multigraph():
        raise ModelError(f"A pipeline is a networkx.DiGraph, not a {type(graph).__name__}.")
    if clashes := sorted(graph.graph.keys() & {"nodes", "edges"}):
        raise ModelError(f"The graph has an attribute {clashes[0]!r}; add those with add_node and add_edge instead.")

    def kept(attributes: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in attributes.items() if key not in _FOR_DRAWING}

    edges: list[Any] = []
    for source, target, attributes in graph.edges(data=True):
        ends = [as_name(source), as_name(target)]
        edges.append(kept(attributes) | {"from": ends[0], "to": ends[1]} if kept(attributes) else ends)
    return kept(graph.graph) | {"nodes": {name: kept(keys) for name, keys in graph.nodes(data=True)}, "edges": edges}


def graph_of(model: Model) -> nx.DiGraph:
    document = copy.deepcopy(dict(model.document))
    graph: nx.DiGraph = nx.DiGraph()
    graph.add_nodes_from((name, keys or {}) for name, keys in document.pop("nodes").items())
    graph.add_edges_from(edge_entries(document.pop("edges", None)))
    graph.graph.update(document)
    return graph
