"""A networkx graph as a model, and back."""

import copy
import math
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from chainrisk_bayes.errors import ModelError, described, listed
from chainrisk_bayes.model.attributes import Attributes, Ends, as_given, attributes_in, kept, section_of
from chainrisk_bayes.model.builders.steps import Block
from chainrisk_bayes.model.checker import Checker, Document, Place, as_name, plain, shown
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.edges import SHARED, edge_entries, edge_label, with_shared_loops
from chainrisk_bayes.model.files import read_inline
from chainrisk_bayes.model.kinds import CHANCE_KEYS, DEFAULT_KIND, KINDS
from chainrisk_bayes.model.near_misses import GRAPH, LINK, NODE, OWN_MARK, Part, objection
from chainrisk_bayes.model.reading import read_model

_WHOLE = ("attempts", "steps", "retries", "copies", "k", "component", SHARED)  # A column with gaps has 3.0 for 3.
_REAL = (*CHANCE_KEYS, "cost", "latency", "spread")  # GEXF takes one type for a key, so not 0 beside 0.1.
_TEXT = ("name", "note", SHARED)
_GRAPH_KEYS = f"{OWN_MARK}graph_keys"  # GEXF keeps a node's attributes and not the graph's, so a node names those.
_MAY_BE_LOST = ("format", "name", "note")
_LOST_UNSEEN = ("shocks", "budgets", "losses", "node_default", "edge_default")  # Nothing else need name their entries.


class _Sorted(NamedTuple):
    """The attributes of one owner: our keys, and the user's own."""

    keys: Document
    own: Attributes


def need_directed(graph: object) -> nx.DiGraph:
    if isinstance(graph, nx.DiGraph):
        return graph
    remedy = " Read a graph's file with networkx first, and a model file with load(path)."
    if isinstance(graph, nx.Graph):
        remedy = (
            " Its edges have no direction: build it with create_using=nx.DiGraph, or declare it directed in its file."
        )
    raise ModelError(f"A pipeline is a networkx.DiGraph, not {described(graph)}.{remedy}")


def read_graph(graph: nx.DiGraph, keys: Mapping[str, object]) -> Model:
    """Return a graph's model. `keys` take the place of the graph's attributes of the same name."""
    for key in ("edges", "nodes"):
        if key in graph.graph:
            raise ModelError(f"The graph has an attribute {key!r}; add those with add_node and add_edge instead.")
    check = Checker()
    names = _names(graph)
    whole = _sorted(check, GRAPH, graph.graph, ())
    _check_own(check, GRAPH, whole, (), GRAPH.keys)
    beside = plain(keys)
    _check_none_dropped(check, whole.keys, beside)
    settings = whole.keys | beside
    _need_keys_that_gexf_drops(graph, settings)
    node_default = _default(check, NODE, settings.pop("node_default", None), "node_default")
    edge_default = _default(check, LINK, settings.pop("edge_default", None), "edge_default")

    nodes = {
        names[node]: _node(check, names[node], attributes, node_default, settings.get("components"))
        for node, attributes in graph.nodes(data=True)
    }
    edges: dict[Ends, _Sorted] = {}
    for source, target, attributes in graph.edges(data=True):
        ends = (names[source], names[target])
        if ends in edges:
            check.fail(("edges", edge_label(*ends)), "the graph has this edge more than once. Keep one.")
        edges[ends] = _edge(check, ends, attributes, edge_default)
    if not check.problems and "nodes" not in settings:
        _need_chances(nodes)

    entries = [edge.keys | {"from": a, "to": b} if edge.keys else [a, b] for (a, b), edge in edges.items()]
    steps = Block({name: node.keys for name, node in nodes.items()}, tuple(with_shared_loops(entries)), (), ())
    own = section_of(
        kept(whole.own) if whole.own else None,
        {name: kept(node.own) for name, node in nodes.items() if node.own},
        {ends: kept(edge.own) for ends, edge in edges.items() if edge.own},
    )
    return read_model(steps.document(settings | own), check)


def _check_none_dropped(check: Checker, of_graph: Document, beside: Document) -> None:
    """Shocks beside a graph may be meant as further ones, or as the only ones."""
    for key in _LOST_UNSEEN:
        had, given = of_graph.get(key), beside.get(key)
        if not (isinstance(had, Mapping) and isinstance(given, Mapping) and given):
            continue
        if dropped := [repr(name) for name in had if as_name(name) not in given]:
            check.fail(
                (key,),
                f"the graph has {listed(dropped)}, which {key}= beside it would drop. Give them all there, or first "
                f"del graph.graph[{key!r}].",
            )


def _need_keys_that_gexf_drops(graph: nx.DiGraph, settings: Document) -> None:
    is_from_gexf = graph.graph.keys() >= {"mode", "edge_default"}  # Its reader always adds both.
    if not is_from_gexf:
        return
    for node, had in nx.get_node_attributes(graph, _GRAPH_KEYS).items():
        if lost := [key for key in str(had).split() if key not in settings]:
            raise ModelError(
                f"This graph had {listed(lost)}, which GEXF does not keep. Give that again beside the graph, as in "
                f"Pipeline(graph, {lost[0]}=...). To do without, del graph.nodes[{node!r}][{_GRAPH_KEYS!r}]."
            )


def _names(graph: nx.DiGraph) -> dict[Hashable, str]:
    if any(map(_is_missing, graph)):
        raise ModelError("The graph has a node with no name (NaN). Drop the rows whose source or target is empty.")
    names = {node: as_name(node) for node in graph}
    if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise ModelError(f"Two nodes are both called {twice[0]!r} as text. Rename one.")
    return names


def _is_missing(value: object) -> bool:
    """Whether it is how pandas fills an empty cell."""
    return value is pd.NA or value is pd.NaT or (isinstance(value, float | np.floating) and math.isnan(value))


def _sorted(check: Checker, part: Part, attributes: Attributes, place: Place) -> _Sorted:
    keys, own = {}, {}
    for name, value in attributes.items():
        if _is_missing(value) or name == _GRAPH_KEYS:
            continue
        if not isinstance(name, str) or name not in part.keys:
            own[name] = value
        elif value is not None and not (isinstance(value, str) and not value.strip()):
            keys[name] = _value(check, name, value, (*place, name))
    return _Sorted(keys, own)


def _value(check: Checker, key: str, given: object, place: Place) -> object:
    if key in ("node_default", "edge_default"):
        return given
    value = plain(given)
    if key in _WHOLE and isinstance(value, float) and value.is_integer():
        return int(value)
    if key not in _TEXT and isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return read_inline(check, key, value, place)  # GraphML and GEXF hold nothing nested.
    return value


def _check_own(check: Checker, part: Part, owner: _Sorted, place: Place, takes: tuple[str, ...]) -> None:
    for name, value in owner.own.items():
        if why := _objection(part, name, value, owner.keys, takes, place):
            remedy = f"If it is an attribute of your own, call it {OWN_MARK + str(name)!r}."
            check.fail((*place, str(name)), f"unknown key {shown(name)}. {why} {remedy}")


def _objection(part: Part, name: object, value: object, keys: Document, takes: tuple[str, ...], place: Place) -> str:
    if isinstance(value, str) and place[1:] == (value,):  # A label that repeats a node's name, as GEXF adds.
        value = None
    return objection(part, name, value, keys, takes)


def _default(check: Checker, part: Part, written: object, key: str) -> _Sorted:
    if not isinstance(written, Mapping):
        check.mapping(written, (key,))
        return _Sorted({}, {})
    default = _sorted(check, part, written, (key,))
    _check_own(check, part, default, (key,), part.keys)
    return default


def _node(check: Checker, name: str, attributes: Attributes, default: _Sorted, components: object) -> _Sorted:
    """A default holds where the node's kind has that key, and neither the node nor its component gives it."""
    place = ("nodes", name)
    node = _sorted(check, NODE, attributes, place)
    component = as_name((default.keys | node.keys).get("component", ""))
    shared = components.get(component) if isinstance(components, dict) else None
    shared = shared if isinstance(shared, dict) else {}
    kind = as_name((default.keys | shared | node.keys).get("kind", DEFAULT_KIND)).strip().casefold()
    takes = KINDS[kind].keys if kind in KINDS else NODE.keys
    _check_own(check, NODE, _Sorted(_with_kind(node.keys, kind), node.own), place, takes)
    defaults = {key: value for key, value in default.keys.items() if key in takes and key not in shared}
    return _Sorted(defaults | node.keys, {**default.own, **node.own})


def _with_kind(keys: Document, kind: str) -> Document:
    """A kind that comes from a component or a default is stated as well."""
    return keys if kind == DEFAULT_KIND else keys | {"kind": kind}


def _edge(check: Checker, ends: Ends, attributes: Attributes, default: _Sorted) -> _Sorted:
    place = ("edges", edge_label(*ends))
    edge = _sorted(check, LINK, attributes, place)
    _check_own(check, LINK, edge, place, LINK.keys)
    return _Sorted(default.keys | edge.keys, {**default.own, **edge.own})


def _need_chances(nodes: Mapping[str, _Sorted]) -> None:
    """Give one message where each of many nodes would get the same."""
    bare = [name for name, node in nodes.items() if not node.keys]
    if bare and len(bare) == len(nodes):
        raise ModelError(
            "No node of this graph has an `error`, its chance of a defect. To start, write "
            'nx.set_node_attributes(graph, "unknown", "error"), or give a number such as 0.02.'
        )
    if len(bare) > 1:
        raise ModelError(
            f"The nodes {listed(bare)} have no `error`, their chance of a defect. Give each its own, or write "
            'graph.graph["node_default"] = {"error": "unknown"}.'
        )


def graph_of(model: Model) -> nx.DiGraph:
    of_graph, of_nodes, of_edges = attributes_in(model.document)
    document = copy.deepcopy(dict(model.document))
    graph: nx.DiGraph = nx.DiGraph()
    settings = {key: value for key, value in document.items() if key in GRAPH.keys}
    graph.graph.update(settings | _own(GRAPH, of_graph, settings, GRAPH.keys, ()))
    for name, written in document["nodes"].items():
        node = model.nodes[name]
        keys = {key: _for_graph(key, value) for key, value in (written or {}).items()}
        own = _own(NODE, of_nodes.get(name), _with_kind(keys, node.kind), node.traits.keys, ("nodes", name))
        graph.add_nodes_from([(name, keys | own)])
    for source, target, keys in edge_entries(document):
        graph.add_edges_from([(source, target, keys | _own(LINK, of_edges.get((source, target)), keys, LINK.keys, ()))])
    if needed := [key for key, value in settings.items() if value and key not in _MAY_BE_LOST]:
        graph.nodes[list(graph)[-1]][_GRAPH_KEYS] = " ".join(needed)
    return graph


def _for_graph(key: str, value: object) -> object:
    if key == "on_unrecovered" and value is None:  # On a graph that would be an empty cell.
        return "none"
    return float(value) if key in _REAL and isinstance(value, int) else value


def _own(
    part: Part, attributes: Document | None, keys: Document, takes: tuple[str, ...], place: Place
) -> dict[Hashable, object]:
    """Return an owner's attributes. A file may give them any name, so those that would pass for ours are marked."""
    own: dict[Hashable, object] = {}
    for name, value in as_given(attributes).items():
        is_like_ours = name in part.keys or _objection(part, name, value, keys, takes, place)
        own[f"{OWN_MARK}{name}" if is_like_ours else name] = value
    return own
