"""A pipeline's nodes and edges, with its loops, fallbacks and shocks."""

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.model.chances import Split
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.report import layers, notation, style
from chainrisk_bayes.report.layers import NODE_WIDTH, Link, Place, Strip
from chainrisk_bayes.report.sheet import Sheet, page_of

_HEIGHT = {"node": 0.48, "connector": 0.22}
_GAP, _KEY_ROW, _MARGIN = 0.3, 0.2, 0.12
_BADGES, _SHOCKS_IN_KEY, _FAN = 3, 6, 3
_NODES: dict[str, dict[str, Any]] = {
    "stage": {"fc": "#eef4fa", "ec": style.BLUE},
    "router": {"fc": "#f3eef9", "ec": style.PURPLE},
    "redundant": {"fc": "#e9f6f7", "ec": style.TEAL},
    "voter": {"fc": "#e9f6f7", "ec": style.TEAL},
    "check": {"fc": "#ebf6ef", "ec": style.GREEN},
    "stop": {"fc": "#f1f3f5", "ec": style.MUTED, "corner": 0.2},
}
_EDGES: dict[str, dict[str, Any]] = {
    "flow": {"ec": style.MUTED, "lw": 0.9},
    "fallback": {"ec": style.PURPLE, "lw": 1.1, "ls": (0, (1, 1.4))},
    "loop": {"ec": style.AMBER, "lw": 1.1, "ls": (0, (3.5, 1.8))},
}
_PORTS = {"flow": 0.0, "fallback": 0.28, "loop": 0.48}
_CLEARING = {"fc": "white", "lw": 0, "pad": 0.3}
_EDGE_KEY = {"loop": "flagged work goes back", "fallback": "flagged work falls back"}


def plot(model: Model, means: Mapping[str, float], *, page: int = 1, ax: Axes | None = None) -> Figure:
    pages = layers.pages(model)
    return draw(model, means, page_of(pages, page), f"Page {page} of {len(pages)}" * (len(pages) > 1), ax)


@style.styled
def draw(
    model: Model, means: Mapping[str, float], page: list[Strip], footer: str = "", ax: Axes | None = None
) -> Figure:
    """Draw one page. `means` are the parameters' means, for the shares of routes."""
    key = _key(model, page)
    body = max(sum(_heights(strip)) + _GAP * (len(strip.rows) - 1) for strip in page) + 2 * _MARGIN
    width = max(layers.width_of(page), 5.4 if key else 2.0)
    sheet = Sheet(ax, width, body + _KEY_ROW * ((len(key) + 1) // 2 + bool(footer)) + 0.05)
    gutter = (width - sum(strip.width for strip in page)) / (len(page) + 1)
    lefts = accumulate((strip.width + gutter for strip in page), initial=gutter)
    numbers = {name: number for number, name in enumerate(model.shocks, 1)}
    for strip, left in zip(page, lefts, strict=False):
        heights = _heights(strip)
        tops = accumulate((height + _GAP for height in heights), initial=_MARGIN)
        spans = {p: (top, top + h) for row, top, h in zip(strip.rows, tops, heights, strict=False) for p in row}
        ends = Counter(end for link in strip.links for end in _lane_ends(link))
        for link in strip.links:
            fan = any(ends[end] >= _FAN for end in _lane_ends(link))
            _link(sheet, link, left, spans[link.upper][1], spans[link.lower][0], fan=fan)
        for place, (top, bottom) in spans.items():
            x, y = left + place.x, (top + bottom) / 2
            if place.kind == "lane":
                sheet.line([(x, top), (x, bottom)], **_EDGES[place.name])
            elif place.kind == "connector":
                sheet.circle(x, y, 0.11, ec=style.MUTED)
                sheet.text(x, y, place.name, 7)
            else:
                _node(sheet, model, model.nodes[place.name], x, y)
                _badges(sheet, [numbers[shock.name] for shock in model.shocks_on[place.name]], x, top)
                share = _share(model, means, place.name)
                sheet.text(x + 0.07, top - 0.07, share, 7, ha="left", color=style.PURPLE, bbox=_CLEARING)
    for position, (mark, words) in enumerate(key):
        x, y = width / 2 - 2.6 + 2.7 * (position % 2), body + _KEY_ROW * (position // 2 + 0.5)
        _mark(sheet, mark, x + 0.14, y)
        sheet.text(x + 0.36, y, style.label(words, 37, 1), 7.5, ha="left", color=style.MUTED)
    sheet.text(width / 2, body + _KEY_ROW * ((len(key) + 1) // 2 + 0.5), footer, 7.5, color=style.MUTED)
    return sheet.figure


def _heights(strip: Strip) -> list[float]:
    return [_HEIGHT.get(row[0].kind, _HEIGHT["node"]) for row in strip.rows]


def _lane_ends(link: Link) -> list[tuple[Place, int]]:
    return [(place, end) for end, place in enumerate((link.upper, link.lower)) if place.kind == "lane"]


def _link(sheet: Sheet, link: Link, left: float, top: float, bottom: float, *, fan: bool) -> None:
    def port(place: Place) -> float:
        return left + place.x + _PORTS[link.kind] * (place.kind == "node")

    look, upwards = _EDGES[link.kind], link.kind == "loop"
    ends = [(port(link.upper), top), (port(link.lower), bottom)]
    if (link.upper if upwards else link.lower).kind != "lane":
        x, tip = ends[not upwards]
        base = tip + (0.07 if upwards else -0.07)
        sheet.polygon([(x, tip), (x - 0.033, base), (x + 0.033, base)], fc=look["ec"], lw=0)
        ends[not upwards] = (x, base)
    if fan:
        # Edges that join a lane keep above those that leave one, so that wide fans do not run into each other.
        level = top + _GAP * (0.25 if link.lower.kind == "lane" else 0.58)
        sheet.line([ends[0], (ends[0][0], level), (ends[1][0], level), ends[1]], **look)
    else:
        sheet.curve(ends[0], ends[1], **look)


def _node(sheet: Sheet, model: Model, node: Node, x: float, y: float) -> None:
    look = {"corner": 0.05, "lw": 2.0 if node.is_effect else 0.9} | _NODES[node.kind]
    sheet.box(x, y, NODE_WIDTH, _HEIGHT["node"], **look)
    role, name = _role(model, node), style.label(node.name, 18, 2)
    sheet.text(x, y - 0.055 * bool(role), name, 8)
    sheet.text(x, y + (0.15 if "\n" in name else 0.09), style.label(role, 21, 1), 7, color=style.MUTED)


def _role(model: Model, node: Node) -> str:
    if node.name in model.loops:
        attempts = model.loops[node.name].attempts
        return f"check, {attempts} attempt{'s' * (attempts > 1)}"
    if node.kind == "voter":
        return f"voter, {node.k} must agree"
    if node.kind == "stop":
        return f"stop: {node.outcome}"
    if node.kind == "stage":
        return ", ".join([node.action] * node.is_effect + [f"{node.retries + 1} calls"] * bool(node.retries))
    return node.kind


def _share(model: Model, means: Mapping[str, float], name: str) -> str:
    """Return the share of its router's work that a node gets, where that is one number. ≈ marks a mean."""
    routes = [model.nodes[source].routes for source in model.predecessors[name] if model.nodes[source].routes]
    if len(routes) != 1 or not isinstance(routes[0], Split):
        return ""
    share = dict(routes[0].shares).get(name)
    return "≈" * bool(share and share.uncertain) + notation.chance(means[share.name] if share else 0.0, 2)


def _badges(sheet: Sheet, numbers: list[int], x: float, y: float) -> None:
    marks = [f"S{number}" for number in numbers]
    if len(marks) > _BADGES:
        marks[_BADGES - 1 :] = [f"+{len(marks) - _BADGES + 1}"]
    for position, mark in enumerate(marks):
        _mark(sheet, mark, x - NODE_WIDTH / 2 + 0.04 + 0.215 * position, y - 0.015)


def _mark(sheet: Sheet, mark: str, x: float, y: float) -> None:
    if mark in _EDGES:
        sheet.line([(x - 0.14, y), (x + 0.14, y)], **_EDGES[mark])
    elif mark == "effect":
        sheet.box(x, y, 0.26, 0.12, corner=0.03, lw=2.0, **_NODES["stage"])
    elif mark == "connector":
        sheet.circle(x, y, 0.07, ec=style.MUTED)
    elif mark:
        sheet.box(x, y, 0.205, 0.135, corner=0.04, fc=style.RED, lw=0, zorder=4)
        sheet.text(x, y, mark, 6.5 if len(mark) < 3 else 6, color="white")


def _key(model: Model, page: list[Strip]) -> list[tuple[str, str]]:
    """Return the marks that this page uses, each with its meaning."""
    places = [place for strip in page for row in strip.rows for place in row]
    names = [place.name for place in places if place.kind == "node"]
    kinds = {link.kind for strip in page for link in strip.links}
    here = {shock.name for name in names for shock in model.shocks_on[name]}
    key = [(f"S{number}", f"shock: {name}") for number, name in enumerate(model.shocks, 1) if name in here]
    if len(key) > _SHOCKS_IN_KEY:
        key = [("S1", "shocks, in the model's order")]
    key += [(kind, words) for kind, words in _EDGE_KEY.items() if kind in kinds]
    key += [("effect", "has an effect")] * any(model.nodes[name].is_effect for name in names)
    return key + [("connector", "goes on at the same number")] * any(place.kind == "connector" for place in places)
