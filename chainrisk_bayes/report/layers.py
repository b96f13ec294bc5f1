"""Lays a pipeline out in rows from top to bottom (Sugiyama's method), and cuts a long one into strips and pages."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np
from scipy.optimize import isotonic_regression

from chainrisk_bayes.model.description import Model
from chainrisk_bayes.report.style import WIDTH

type LinkKind = Literal["flow", "fallback", "loop"]

NODE_WIDTH = 1.24
_LINK_KINDS: tuple[LinkKind, ...] = ("flow", "fallback", "loop")
_ROOM = {"node": NODE_WIDTH + 0.16, "lane": 0.13, "connector": 0.3}
_NODES_IN_A_ROW = 5
_ROWS_IN_A_STRIP = 10
_GUTTER = 0.2
_SWEEPS = 7  # Odd, so that the last goes downwards.
_LANE_WEIGHT = 3  # Against a node's 1: a bent lane is harder to follow than a node that is out of line.


@dataclass(eq=False)
class Place:
    """A node, a lane in which long edges pass a row, or a numbered connector where a strip is cut.

    A lane is named for the kind of its links.
    """

    kind: Literal["node", "lane", "connector"]
    name: str
    x: float = 0.0

    @property
    def is_lane(self) -> bool:
        return self.kind == "lane"


@dataclass(frozen=True)
class Link:
    """A piece of an edge between neighbouring rows. A loop runs upwards."""

    upper: Place
    lower: Place
    kind: LinkKind


@dataclass(frozen=True)
class Strip:
    rows: list[list[Place]]
    links: list[Link]
    width: float


def pages(model: Model) -> list[list[Strip]]:
    """Return the strips that stand side by side on each page."""
    rows, links = _layered(model)
    _reduce_crossings(rows, links)
    pages: list[list[Strip]] = []
    for strip in _strips(rows, links):
        if pages and width_of([*pages[-1], strip]) <= WIDTH:
            pages[-1].append(strip)
        else:
            pages.append([strip])
    return pages


def width_of(page: list[Strip]) -> float:
    return sum(strip.width for strip in page) + _GUTTER * (len(page) - 1)


def nodes_on(page: list[Strip]) -> set[str]:
    return {place.name for strip in page for row in strip.rows for place in row if place.kind == "node"}


def _ranks(model: Model) -> dict[str, int]:
    """Put each node in the first row that is under all its sources and has room. Tools are drawn apart."""
    targets = {name: list(successors) for name, successors in model.successors.items()}
    for check, fallback in model.fallbacks.items():
        targets[check].append(fallback)
    ranks = {}
    earliest = dict.fromkeys(model.nodes, 0)
    nodes_in_row = Counter[int]()
    for name in (name for name, node in model.nodes.items() if not node.agent):
        row = earliest[name]
        while nodes_in_row[row] == _NODES_IN_A_ROW:
            row += 1
        ranks[name] = row
        nodes_in_row[row] += 1
        for target in targets[name]:
            earliest[target] = max(earliest[target], row + 1)
    return ranks


def _edges(model: Model) -> Iterator[tuple[str, str, LinkKind]]:
    """Yield each edge from its upper node to its lower one."""
    for source in model.nodes:
        for target in model.successors[source]:
            yield source, target, "flow"
    for check, fallback in model.fallbacks.items():
        yield check, fallback, "fallback"
    for check, loop in model.loop_of.items():
        yield loop.start, check, "loop"


def _bundle(model: Model, source: str, target: str, kind: LinkKind) -> Hashable:
    """Flows with one source, or with one target, share a lane: it is still plain where each goes."""
    if kind != "flow":
        return source, target, kind
    if len(model.successors[source]) > len(model.predecessors[target]):
        return "from", source
    return "to", target


def _layered(model: Model) -> tuple[list[list[Place]], list[list[Link]]]:
    """Return the rows, and the links that leave each row downwards."""
    ranks = _ranks(model)
    rows: list[list[Place]] = [[] for _ in range(max(ranks.values()) + 1)]
    nodes = {name: Place("node", name) for name in ranks}
    for name, place in nodes.items():
        rows[ranks[name]].append(place)

    links: list[list[Link]] = [[] for _ in rows]
    lanes: dict[tuple[Hashable, int], Place] = {}
    for source, target, kind in _edges(model):
        bundle = _bundle(model, source, target, kind)
        way = [nodes[source]]
        for row in range(ranks[source] + 1, ranks[target]):
            if (bundle, row) not in lanes:
                lanes[bundle, row] = Place("lane", kind)
                rows[row].append(lanes[bundle, row])
            way.append(lanes[bundle, row])
        way.append(nodes[target])
        for row, (upper, lower) in enumerate(itertools.pairwise(way), ranks[source]):
            links[row].append(Link(upper, lower, kind))
    return rows, [list(dict.fromkeys(leaving)) for leaving in links]


def _sweeps(rows: list[list[Place]], links: list[Link]) -> Iterator[tuple[list[Place], dict[Place, list[Place]]]]:
    """Yield the rows downwards and upwards in turn, each with the neighbours on the side that the sweep comes from."""
    above = defaultdict(list)
    below = defaultdict(list)
    for link in links:
        above[link.lower].append(link.upper)
        below[link.upper].append(link.lower)
    for sweep in range(_SWEEPS):
        if sweep % 2 == 0:
            yield from ((row, above) for row in rows)
        else:
            yield from ((row, below) for row in reversed(rows))


def _reduce_crossings(rows: list[list[Place]], links: list[list[Link]]) -> None:
    """Order each row by the barycentres of its neighbours. Loops keep to the right."""
    for row, neighbours in _sweeps(rows, list(itertools.chain(*links))):
        for place in row:
            if neighbours[place]:
                place.x = fmean(other.x for other in neighbours[place])
        row.sort(key=lambda place: (place.is_lane and place.name == "loop", place.x))
        for position, place in enumerate(row):
            place.x = (position + 0.5) / len(row)


def _strips(rows: list[list[Place]], links: list[list[Link]]) -> Iterator[Strip]:
    numbers = itertools.count(1)
    entering: list[Link] = []
    start = 0
    while start < len(rows):
        end = _end_of_strip(start, links)
        leaving, onward = _cut(rows[end - 1], links[end - 1], numbers)
        entries = list(dict.fromkeys(link.upper for link in entering))
        exits = [link.lower for link in leaving]
        strip_rows = [row for row in (entries, *rows[start:end], exits) if row]
        inner = itertools.chain(*links[start : end - 1])
        yield _spaced(strip_rows, [*entering, *inner, *leaving])
        entering = onward
        start = end


def _end_of_strip(start: int, links: list[list[Link]]) -> int:
    """Return where the strip ends: near an even share of the rows that are left, where few edges cross."""
    rows_left = len(links) - start
    if rows_left <= _ROWS_IN_A_STRIP:
        return len(links)
    strips_left = math.ceil(rows_left / _ROWS_IN_A_STRIP)
    even_end = start + math.ceil(rows_left / strips_left)

    def cost(end: int) -> tuple[int, int]:
        crossing = {link.upper for link in links[end - 1]}
        return len(crossing), abs(end - even_end)

    return min(range(even_end - 1, start + _ROWS_IN_A_STRIP + 1), key=cost)


def _cut(row: list[Place], links: list[Link], numbers: Iterator[int]) -> tuple[list[Link], list[Link]]:
    """Cut the links under a row. Return those into the connectors, and those from their twins in the next strip."""
    leaving = []
    onward = []
    for place, kind in itertools.product(row, _LINK_KINDS):
        targets = [link.lower for link in links if link.upper is place and link.kind == kind]
        if targets:
            number = str(next(numbers))
            leaving.append(Link(place, Place("connector", number), kind))
            twin = Place("connector", number)
            onward += [Link(twin, target, kind) for target in targets]
    return leaving, onward


def _spaced(rows: list[list[Place]], links: list[Link]) -> Strip:
    """Move each place as near to its neighbours as its row's order and the strip's width allow."""
    width = max(sum(_rooms(row)) for row in rows)
    for place in itertools.chain(*rows):
        place.x = width / 2
    for row, neighbours in _sweeps(rows, links):
        rooms = _rooms(row)
        pitches = [(left + right) / 2 for left, right in itertools.pairwise(rooms)]
        packed = np.cumsum([rooms[0] / 2, *pitches])
        wanted = [_in_line(place, neighbours[place]) for place in row]
        weights = [_LANE_WEIGHT if place.is_lane else 1 for place in row]
        # Shifts from the packed row that never fall from left to right keep the places apart.
        shifts = isotonic_regression(wanted - packed, weights=weights).x.clip(0, width - sum(rooms))
        for place, x in zip(row, packed + shifts, strict=True):
            place.x = float(x)
    return Strip(rows, links, width)


def _rooms(row: list[Place]) -> list[float]:
    return [_ROOM[place.kind] for place in row]


def _in_line(place: Place, neighbours: list[Place]) -> float:
    """Nodes line up with nodes, and lanes with lanes, so that both run straight."""
    if not neighbours:
        return place.x
    alike = [other for other in neighbours if other.is_lane == place.is_lane]
    return fmean(other.x for other in alike or neighbours)
