"""Lays a pipeline out in rows from top to bottom (Sugiyama's method), and cuts a long one into strips and pages."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import numpy as np
from scipy.optimize import isotonic_regression

from chainrisk_bayes.model.description import Model
from chainrisk_bayes.report.style import WIDTH

NODE_WIDTH = 1.24
_ROOM = {"node": NODE_WIDTH + 0.16, "lane": 0.13, "connector": 0.3}
_NODES_IN_A_ROW = 5
_ROWS_IN_A_STRIP = 10
_GUTTER = 0.2
_SWEEPS = 6


@dataclass(eq=False)
class Place:
    """A node, a lane in which long edges pass a row, or a numbered connector where a strip is cut."""

    kind: str
    name: str = ""
    x: float = 0.0


@dataclass(frozen=True)
class Link:
    """A piece of an edge between neighbouring rows. `kind` is flow, fallback or loop; a loop runs upwards."""

    upper: Place
    lower: Place
    kind: str


@dataclass(frozen=True)
class Strip:
    rows: list[list[Place]]
    links: list[Link]
    width: float


def pages(model: Model) -> list[list[Strip]]:
    """Return the strips that stand side by side on each page."""
    rows, links = _layered(model)
    _untangle(rows, links)
    found: list[list[Strip]] = []
    for strip in _strips(rows, links):
        if not found or width_of([*found[-1], strip]) > WIDTH:
            found.append([])
        found[-1].append(strip)
    return found


def width_of(page: list[Strip]) -> float:
    return sum(strip.width for strip in page) + _GUTTER * (len(page) - 1)


def _ranks(model: Model) -> dict[str, int]:
    after = {name: list(targets) for name, targets in model.successors.items()}
    for check, target in model.fallbacks.items():
        after[check].append(target)
    rank, earliest, taken = dict[str, int](), dict.fromkeys(model.nodes, 0), Counter[int]()
    for name in model.nodes:
        row = earliest[name]
        while taken[row] == _NODES_IN_A_ROW:
            row += 1
        rank[name] = row
        taken[row] += 1
        for target in after[name]:
            earliest[target] = max(earliest[target], row + 1)
    return rank


def _layered(model: Model) -> tuple[list[list[Place]], list[list[Link]]]:
    """Return the rows, and the links that leave each row downwards."""
    rank = _ranks(model)
    rows: list[list[Place]] = [[] for _ in range(max(rank.values()) + 1)]
    links: list[dict[Link, None]] = [{} for _ in rows]
    nodes = {name: Place("node", name) for name in model.nodes}
    for name, place in nodes.items():
        rows[rank[name]].append(place)
    edges = [(source, target, "flow") for source in model.nodes for target in model.successors[source]]
    edges += [(check, target, "fallback") for check, target in model.fallbacks.items()]
    edges += [(loop.start, check, "loop") for check, loop in model.loops.items()]
    lanes: dict[tuple[object, int], Place] = {}
    for source, target, kind in edges:
        # Edges with one source, or with one target, share a lane: it is still plain where each goes.
        fans_out = len(model.successors[source]) > len(model.predecessors[target])
        bundle = (source, target, kind) if kind != "flow" else ("from", source) if fans_out else ("to", target)
        lower = nodes[target]
        for row in range(rank[target] - 1, rank[source] - 1, -1):
            if row > rank[source] and (bundle, row) not in lanes:
                rows[row].append(lanes.setdefault((bundle, row), Place("lane", kind)))
            upper = lanes[bundle, row] if row > rank[source] else nodes[source]
            links[row][Link(upper, lower, kind)] = None
            lower = upper
    return rows, [list(found) for found in links]


def _neighbours(links: list[Link]) -> tuple[dict[Place, list[Place]], dict[Place, list[Place]]]:
    above, below = defaultdict(list), defaultdict(list)
    for link in links:
        above[link.lower].append(link.upper)
        below[link.upper].append(link.lower)
    return above, below


def _untangle(rows: list[list[Place]], links: list[list[Link]]) -> None:
    """Order each row by where its neighbours stand, down and up in turn. Loops keep to the right."""
    above, below = _neighbours([link for found in links for link in found])
    for sweep in range(_SWEEPS + 1):
        near = below if sweep % 2 else above
        for row in rows[::-1] if sweep % 2 else rows:
            for place in row:
                place.x = fmean(other.x for other in near[place]) if near[place] else place.x
            row.sort(key=lambda place: place.x + 10 * ((place.kind, place.name) == ("lane", "loop")))
            for position, place in enumerate(row):
                place.x = (position + 0.5) / len(row)


def _strips(rows: list[list[Place]], links: list[list[Link]]) -> Iterator[Strip]:
    start, numbered, entering = 0, 0, list[Link]()
    while start < len(rows):
        end = _cut(start, links)
        inner = [*entering, *(link for found in links[start : end - 1] for link in found)]
        first = sorted({link.upper: None for link in entering}, key=lambda place: int(place.name))
        last, entering = [], []
        for place in rows[end - 1]:
            for kind in ("flow", "fallback", "loop"):
                if crossing := [link for link in links[end - 1] if (link.upper, link.kind) == (place, kind)]:
                    numbered += 1
                    last.append(Place("connector", str(numbered)))
                    inner.append(Link(place, last[-1], kind))
                    onward = Place("connector", str(numbered))
                    entering += [Link(onward, link.lower, kind) for link in crossing]
        yield _spaced([row for row in (first, *rows[start:end], last) if row], inner)
        start = end


def _cut(start: int, links: list[list[Link]]) -> int:
    """Return where the strip ends: near an even share of the rows that are left, where few edges cross."""
    left = len(links) - start
    if left <= _ROWS_IN_A_STRIP:
        return len(links)
    even = math.ceil(left / math.ceil(left / _ROWS_IN_A_STRIP))
    ends = range(start + even - 1, start + _ROWS_IN_A_STRIP + 1)
    return min(ends, key=lambda end: (len({link.upper for link in links[end - 1]}), abs(end - start - even)))


def _spaced(rows: list[list[Place]], links: list[Link]) -> Strip:
    """Move each place as near to its neighbours as its row's order and the strip's width allow."""
    above, below = _neighbours(links)
    rooms = [[_ROOM[place.kind] for place in row] for row in rows]
    width = max(map(sum, rooms))
    for row in rows:
        for place in row:
            place.x = width / 2
    for sweep in range(_SWEEPS + 1):
        near = below if sweep % 2 else above
        for row, room in list(zip(rows, rooms, strict=True))[:: -1 if sweep % 2 else 1]:
            packed = np.cumsum([room[0] / 2, *((left + right) / 2 for left, right in pairwise(room))])
            wanted = [_wanted(place, near[place]) for place in row]
            weights = [3 if place.kind == "lane" else 1 for place in row]
            shifts = isotonic_regression(wanted - packed, weights=weights).x.clip(0, width - sum(room))
            for place, x in zip(row, packed + shifts, strict=True):
                place.x = float(x)
    return Strip(rows, links, width)


def _wanted(place: Place, near: list[Place]) -> float:
    """Nodes line up with nodes, and lanes with lanes, so that both run straight."""
    alike = [other for other in near if (other.kind == "lane") == (place.kind == "lane")] or near
    return fmean(other.x for other in alike) if alike else place.x
