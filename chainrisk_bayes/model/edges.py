"""Reads the edges of a model, and sorts them into plain, fallback and loop edges."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from chainrisk_bayes.model import limits
from chainrisk_bayes.model.checker import Checker, Place, as_name, shown

EDGE_KEYS = ("from", "to", "attempts", "when", "note")


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    attempts: int | None = None
    flagged: bool = False
    place: Place = field(default=(), compare=False)


def read_edges(check: Checker, written: Any, nodes: Collection[str]) -> list[Edge]:
    """Return each edge once: paths may overlap."""
    edges: dict[tuple[str, str], Edge] = {}
    for position, entry in enumerate(check.sequence(written, ("edges",))):
        for edge in _read_entry(check, entry, ("edges", position), nodes):
            if edges.setdefault((edge.source, edge.target), edge) != edge:
                check.fail(edge.place, f"the edge from {edge.source!r} to {edge.target!r} is given in two ways.")
    return list(edges.values())


def _read_entry(check: Checker, entry: Any, place: Place, nodes: Collection[str]) -> Iterator[Edge]:
    attempts, flagged = None, False
    if isinstance(entry, dict):
        keys = check.mapping(entry, place, EDGE_KEYS, ("from", "to"))
        path = [keys[end] for end in ("from", "to") if end in keys]
        if "attempts" in keys:
            attempts = check.whole(keys["attempts"], (*place, "attempts"), 1, limits.ATTEMPTS)
        if "when" in keys:
            flagged = bool(check.choice(keys["when"], (*place, "when"), ("flagged",)))
        if attempts and flagged:
            check.fail(place, "an edge is a loop (`attempts`) or a fallback (`when: flagged`), not both.")
    elif isinstance(entry, list) and len(entry) > 1:
        path = entry
    else:
        check.fail(place, f"expected a path such as [a, b, c], or {{from: a, to: b}}; found {shown(entry)}.")
        return
    for source, target in pairwise([check.reference(end, place, nodes, "node") for end in path]):
        if source is not None and target is not None:
            yield Edge(source, target, attempts, flagged, place)


def edge_entries(written: Any) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the ends and the further keys of each edge of a valid document."""
    for entry in written or []:
        if isinstance(entry, dict):
            keys = {key: value for key, value in entry.items() if key not in ("from", "to")}
            yield as_name(entry["from"]), as_name(entry["to"]), keys
        else:
            yield from ((as_name(source), as_name(target), {}) for source, target in pairwise(entry))
