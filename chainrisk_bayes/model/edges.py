"""Reads the edges of a model, and sorts them into plain, fallback and loop edges."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from chainrisk_bayes.model.checker import Checker, Document, Place, as_name, shown
from chainrisk_bayes.model.grammar import ATTEMPTS, EDGE

_ENDS = ("from", "to")


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    attempts: int | None = None
    is_fallback: bool = False
    place: Place = field(default=(), compare=False)

    @property
    def is_loop(self) -> bool:
        return self.attempts is not None


def read_edges(check: Checker, written: object, nodes: Collection[str]) -> list[Edge]:
    """Return each edge once: paths may overlap."""
    edges: dict[tuple[str, str], Edge] = {}
    for position, entry in enumerate(check.sequence(written, ("edges",))):
        for edge in _read_entry(check, entry, ("edges", position), nodes):
            first = edges.setdefault((edge.source, edge.target), edge)
            if edge != first:
                check.fail(edge.place, f"the edge from {edge.source!r} to {edge.target!r} is given in two ways.")
    return list(edges.values())


def _read_entry(check: Checker, entry: object, place: Place, nodes: Collection[str]) -> list[Edge]:
    if isinstance(entry, list) and len(entry) > 1:
        return [Edge(source, target, place=place) for source, target in _links(check, entry, place, nodes)]
    if not isinstance(entry, dict):
        check.fail(place, f"expected a path such as [a, b, c], or {{from: a, to: b}}; found {shown(entry)}.")
        return []
    keys = EDGE.read(check, entry, place)
    attempts = ATTEMPTS.read(check, keys["attempts"], (*place, "attempts")) if "attempts" in keys else None
    is_fallback = "when" in keys
    if is_fallback:
        check.choice(keys["when"], (*place, "when"), ("flagged",))
    if attempts and is_fallback:
        check.fail(place, "an edge is a loop (`attempts`) or a fallback (`when: flagged`), not both.")
    ends = [keys[end] for end in _ENDS if end in keys]
    return [Edge(source, target, attempts, is_fallback, place) for source, target in _links(check, ends, place, nodes)]


def _links(check: Checker, path: Sequence[object], place: Place, nodes: Collection[str]) -> list[tuple[str, str]]:
    """Return the pairs of neighbours on a path, without those in which a name is unknown."""
    names = [check.reference(name, place, nodes, "node") for name in path]
    return [(source, target) for source, target in pairwise(names) if source is not None and target is not None]


def edge_entries(document: Document) -> Iterator[tuple[str, str, Document]]:
    """Yield the ends and the further keys of each edge of a valid document."""
    for entry in document.get("edges") or []:
        if isinstance(entry, dict):
            keys = {key: value for key, value in entry.items() if key not in _ENDS}
            yield as_name(entry["from"]), as_name(entry["to"]), keys
        else:
            for source, target in pairwise(entry):
                yield as_name(source), as_name(target), {}
