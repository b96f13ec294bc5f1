"""A model's document as a networkx graph, and back."""

import copy
from collections.abc import Mapping

import networkx as nx

from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.model.checker import Document, as_name
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.edges import edge_entries, with_shared_loops

# What layout and drawing functions leave on a graph. None of it can be mistaken for a key of the model.
_FOR_DRAWING = {"pos", "color", "label", "layer", "subset", "shape", "style", "size", "node_default", "edge_default"}


def document_of(graph: nx.DiGraph) -> Document:
    if not isinstance(graph, nx.DiGraph) or graph.is_multigraph():
        raise ModelError(f"A pipeline is a networkx.DiGraph, not a {type(graph).__name__}.")
    for key in ("edges", "nodes"):
        if key in graph.graph:
            raise ModelError(f"The graph has an attribute {key!r}; add those with add_node and add_edge instead.")
    nodes = {name: _model_keys(attributes) for name, attributes in graph.nodes(data=True)}
    edges = [_edge_entry(source, target, attributes) for source, target, attributes in graph.edges(data=True)]
    return _model_keys(graph.graph) | {"nodes": nodes, "edges": with_shared_loops(edges)}


def _model_keys(attributes: Mapping[str, object]) -> Document:
    return {key: value for key, value in attributes.items() if key not in _FOR_DRAWING}


def _edge_entry(source: object, target: object, attributes: Mapping[str, object]) -> Document | list[str]:
    keys = _model_keys(attributes)
    if keys:
        return keys | {"from": as_name(source), "to": as_name(target)}
    return [as_name(source), as_name(target)]


def graph_of(model: Model) -> nx.DiGraph:
    document = copy.deepcopy(dict(model.document))
    graph: nx.DiGraph = nx.DiGraph()
    graph.add_nodes_from((name, keys or {}) for name, keys in document["nodes"].items())
    graph.add_edges_from(edge_entries(document))
    graph.graph.update({key: value for key, value in document.items() if key not in ("nodes", "edges")})
    return graph
