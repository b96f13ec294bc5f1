"""A copy of a model's document, with the small steps that edits are made of."""

from collections.abc import Iterable, Mapping
from itertools import count

from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.model.attributes import KEY as OWN
from chainrisk_bayes.model.attributes import attributes_in, section_of
from chainrisk_bayes.model.checker import Document, as_name, plain
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.edges import edge_entries, with_shared_loops
from chainrisk_bayes.model.kinds import DRAWN_KEYS
from chainrisk_bayes.model.names import known, names_in


class Draft:
    """A model's document under edit. Each edge is a mapping here, and what a shock affects is a list of names."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.document = plain(model.document)
        self.edges = [{"from": source, "to": target, **keys} for source, target, keys in edge_entries(self.document)]
        self._of_graph, self._of_nodes, of_edges = attributes_in(self.document)
        self.document.pop(OWN, None)
        for edge in self.edges:  # So that the user's attributes go with an edge that is moved.
            edge[OWN] = of_edges.get((edge["from"], edge["to"]))
        for shock in self.shocks.values():
            shock["affects"] = [as_name(name) for name in names_in(shock["affects"])]

    @property
    def nodes(self) -> dict[str, Document]:
        return self.document["nodes"]

    @property
    def _entries(self) -> dict[str, Document]:
        """What is written for each node and each tool."""
        tools = [keys.get("tools") or {} for keys in self.nodes.values() if keys]
        return {name: keys or {} for section in (self.nodes, *tools) for name, keys in section.items()}

    @property
    def shocks(self) -> dict[str, Document]:
        return self.document.get("shocks") or {}

    def finished(self) -> Document:
        """Return the document, with its plain edges written as paths again."""
        entries: list[Document | list[str]] = []
        of_edges = {(edge["from"], edge["to"]): edge[OWN] for edge in self.edges if edge.get(OWN) is not None}
        for with_attributes in self.edges:
            edge = {key: value for key, value in with_attributes.items() if key != OWN}
            last = entries[-1] if entries else None
            if not _is_bare(edge):
                entries.append(edge)
            elif isinstance(last, list) and last[-1] == edge["from"]:
                last.append(edge["to"])
            else:
                entries.append([edge["from"], edge["to"]])
        return (
            self.document | {"edges": with_shared_loops(entries)} | section_of(self._of_graph, self._of_nodes, of_edges)
        )

    def new_name(self, name: object, default: str) -> str:
        """Return a new node's name: the one given, or else the default, numbered if it is taken."""
        taken = self._entries
        if name is not None:
            if as_name(name) in taken:
                raise ModelError(f"There is a node {name!r} already. Choose another name.")
            return as_name(name)
        if default not in taken:
            return default
        numbered = (f"{default} {number}" for number in count(2))
        return next(option for option in numbered if option not in taken)

    def add_entry(self, section: str, name: str, value: object) -> None:
        self.document[section] = (self.document.get(section) or {}) | {name: value}

    def add_edge(self, source: str, target: str, **keys: object) -> None:
        self.edges.append({"from": source, "to": target, **keys})

    def add_node(self, after: str, name: str, keys: Mapping[str, object]) -> None:
        """Write a node just below another, with no edges."""
        entries = list(self.nodes.items())
        entries.insert(list(self.nodes).index(after) + 1, (name, dict(keys)))
        self.document["nodes"] = dict(entries)

    def splice(self, after: str, name: str, keys: Mapping[str, object]) -> None:
        """Put a new node on all the plain edges that leave another. Loops and fallbacks stay where they are."""
        moved = [i for i, edge in enumerate(self.edges) if edge["from"] == after and _is_plain(edge)]
        for i in moved:
            self.edges[i]["from"] = name
        position = moved[0] if moved else len(self.edges)
        self.edges.insert(position, {"from": after, "to": name})
        self.add_node(after, name, keys)

    def set_shocks(self, node: str, shocks: Iterable[object]) -> None:
        """Make exactly these shocks affect a node, spelling out any component through which another one would."""
        wanted = {known(shock, self.model.shocks, "shock") for shock in shocks}
        components = {name: as_name(keys.get("component", "")) for name, keys in self._entries.items()}
        component = components[node]
        for shock, keys in self.shocks.items():
            affects = [entry for entry in keys["affects"] if entry != node]
            if shock in wanted and component not in affects:
                affects.append(node)
            elif shock not in wanted and component in affects:
                peers = [other for other, own in components.items() if other != node and own == component]
                affects = [entry for entry in affects if entry != component] + peers
            keys["affects"] = affects

    def vary_like(self, node: str, like: str) -> None:
        """Let tasks differ for a new node if they do for another."""
        stated = self.document.get("task_variation")
        if self.model.nodes[like].task_spread and "affects" in stated:
            stated["affects"] = [*names_in(stated["affects"]), node]

    def twin_keys(self, node: str, overrides: Mapping[str, object]) -> Document:
        """Return the keys of a node that shares another's parameters: one uncertain rate, and draws of its own.

        The shared chances move under `parameters`, where they keep their names.
        """
        written = self.nodes[node]
        for key in DRAWN_KEYS:
            if key not in written or key in overrides:
                continue
            is_shared = isinstance(written[key], dict) and "use" in written[key]
            if not is_shared:
                self.add_entry("parameters", f"{node}.{key}", written[key])
                written[key] = {"use": f"{node}.{key}"}
        return plain({**written, **overrides})


def _is_plain(edge: Document) -> bool:
    return edge.keys().isdisjoint(("attempts", "when"))


def _is_bare(edge: Document) -> bool:
    return edge.keys() == {"from", "to"}
