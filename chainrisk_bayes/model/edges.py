"""Reads the edges of a model, and sorts them into plain, fallback and loop edges."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from chainrisk_bayes.errors import ModelError, listed
from chainrisk_bayes.model.checker import Checker, Document, Place, as_name, shown
from chainrisk_bayes.model.grammar import ATTEMPTS, EDGE
from chainrisk_bayes.model.names import names_in

SHARED = "shared"
_ENDS = ("from", "to")


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    attempts: int | None = None
    is_fallback: bool = False
    shared_by: frozenset[str] = frozenset()  # The checks of a loop that has several.
    place: Place = field(default=(), compare=False)

    @property
    def is_loop(self) -> bool:
        return self.attempts is not None


def read_edges(check: Checker, written: object, nodes: Collection[str], tools: Collection[str]) -> list[Edge]:
    """Return each edge once: paths may overlap."""
    known = dict.fromkeys([*nodes, *tools])
    edges: dict[tuple[str, str], Edge] = {}
    for position, entry in enumerate(check.sequence(written, ("edges",))):
        if not check.lines and (label := _label_of(entry)):
            check.labels["edges", position] = label
        for edge in _read_entry(check, entry, ("edges", position), known):
            if at_tools := [end for end in (edge.source, edge.target) if end not in nodes]:
                check.fail(edge.place, f"{at_tools[0]!r} is a tool, and has no edges. Name its agent instead.")
                continue
            first = edges.setdefault((edge.source, edge.target), edge)
            if edge != first:
                check.fail(edge.place, f"the edge from {edge.source!r} to {edge.target!r} is given in two ways.")
    return list(edges.values())


def edge_label(*path: object) -> str:
    return " to ".join(map(shown, path))


def _label_of(entry: object) -> str:
    """Name an entry by its ends, which says more than its number where there is no file to look at."""
    if isinstance(entry, dict) and entry.keys() >= set(_ENDS):
        return edge_label(entry["from"], entry["to"])
    return edge_label(*entry) if isinstance(entry, list) and len(entry) == 2 else ""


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
    if not keys.keys() >= set(_ENDS):
        return []
    sources = keys["from"] if isinstance(keys["from"], list) else [keys["from"]]
    if len(sources) != 1 and not (sources and attempts):
        check.fail((*place, "from"), "name one node, or the checks that share a loop's `attempts`.")
    links = [link for source in sources for link in _links(check, [source, keys["to"]], place, nodes)]
    shared_by = frozenset(source for source, _ in links if len(set(links)) > 1)
    return [Edge(source, target, attempts, is_fallback, shared_by, place) for source, target in links]


def _links(check: Checker, path: Sequence[object], place: Place, nodes: Collection[str]) -> list[tuple[str, str]]:
    """Return the pairs of neighbours on a path, without those in which a name is unknown."""
    names = [check.reference(name, place, nodes, "node") for name in path]
    return [(source, target) for source, target in pairwise(names) if source is not None and target is not None]


def edge_entries(document: Document) -> Iterator[tuple[str, str, Document]]:
    """Yield the ends and the further keys of each edge of a valid document.

    A loop with several checks is an edge from each, and those have one value of `SHARED`.
    """
    for entry in document.get("edges") or []:
        if not isinstance(entry, dict):
            yield from ((as_name(source), as_name(target), {}) for source, target in pairwise(entry))
            continue
        keys = {key: value for key, value in entry.items() if key not in _ENDS}
        sources = [as_name(source) for source in names_in(entry["from"])]
        shared = {SHARED: sources[-1]} if len(sources) > 1 else {}
        yield from ((source, as_name(entry["to"]), keys | shared) for source in sources)


def with_shared_loops[E](entries: Iterable[E | Document]) -> list[E | Document]:
    """Write edges that have one target and one value of `SHARED` as one entry, as a file has them."""
    merged: list[E | Document] = []
    loops: dict[tuple[str, str], Document] = {}
    for entry in entries:
        if not isinstance(entry, dict) or entry.get(SHARED) is None or entry[SHARED] is False:
            merged.append({key: entry[key] for key in entry if key != SHARED} if isinstance(entry, dict) else entry)
            continue
        name = (entry["to"], repr(entry[SHARED]))
        if name not in loops:
            loops[name] = {key: value for key, value in entry.items() if key != SHARED} | {"from": []}
            merged.append(loops[name])
        loop = loops[name]
        loop["from"].append(entry["from"])
        if entry.get("attempts") != loop.get("attempts"):
            raise ModelError(
                f"The edges from {listed(loop['from'])} to {loop['to']!r} share a loop, and differ in `attempts`."
            )
    return merged
