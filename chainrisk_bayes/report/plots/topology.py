"""A pipeline's nodes and edges, with its loops, fallbacks and shocks."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chainrisk_bayes.model.chances import Split
from chainrisk_bayes.model.copies import votes_in_words, width_in_words
from chainrisk_bayes.model.description import Model, Node
from chainrisk_bayes.model.kinds import ByKind
from chainrisk_bayes.model.loops import Loop
from chainrisk_bayes.report import layers, notation, style
from chainrisk_bayes.report.layers import NODE_WIDTH, Link, Place, Strip
from chainrisk_bayes.report.plots import tools
from chainrisk_bayes.report.sheet import Look, Point, Sheet, page_of
from chainrisk_bayes.wording import counted

# Lengths are in inches.
_NODE_HEIGHT = 0.48
_CONNECTOR_HEIGHT = 0.22
_GAP = 0.3
_KEY_ROW = 0.2
_MARGIN = 0.12
_ARROW = 0.07
_EFFECT_LINE = 2.0  # Points.
_MOST_BADGES = 3
_BADGE_WIDTH = 0.23
_MOST_SHOCKS_IN_KEY = 6
_FAN = 3  # So many links at one end of a lane are drawn square, and not curved.
_EDGES: Mapping[str, Look] = {
    "flow": {"ec": style.MUTED, "lw": 0.9},
    "fallback": {"ec": style.PURPLE, "lw": 1.1, "ls": (0, (1, 1.4))},
    "loop": {"ec": style.AMBER, "lw": 1.1, "ls": (0, (3.5, 1.8))},
}
_PORTS = {"flow": 0.0, "fallback": 0.28, "loop": 0.48}  # To the right of a node's middle.
_EDGE_KEY = {"loop": "flagged work goes back", "fallback": "flagged work falls back"}
_LOOP_KEY = {
    "shared": "shared: attempts in all, whoever flags",
    "inner": "inner: attempts in each outer attempt",
    "outer": "outer: attempts round an inner loop",
}
_CLEARING = {"fc": "white", "lw": 0, "pad": 0.3}


@dataclass(frozen=True)
class _Box:
    """How a kind of node is drawn. `role` gives the words under its name."""

    fill: str
    edge: str
    role: Callable[[Model, Node], str]
    corner: float = 0.05


def _stage_role(_: Model, node: Node) -> str:
    phrases = [width_in_words(node)] if node.is_fan else []
    if node.is_effect:
        phrases.append(node.action)
    if node.retries:
        phrases.append(f"{node.retries + 1} calls")
    return ", ".join(phrases)


def _check_role(model: Model, node: Node) -> str:
    return "check, votes" if node.panel else _with_attempts(model, node, "check")


def _panel_role(model: Model, node: Node) -> str:
    vote = f"{node.k} of {len(model.panels[node.name])}"
    return _with_attempts(model, node, vote) if node.name in model.loop_of else f"panel, {vote}"


def _with_attempts(model: Model, node: Node, role: str) -> str:
    loop = model.loop_of.get(node.name)
    if not loop:
        return role
    if kinds := _loop_kinds(model, loop):
        return f"{role}, {loop.attempts} {' '.join(kinds)}"  # The key says of what.
    return f"{role}, {counted(loop.attempts, 'attempt')}"


def _loop_kinds(model: Model, loop: Loop) -> list[str]:
    """Two checks with 3 attempts allow 3 in all if they share a loop, and 9 if one's loop is inside the other's."""
    kinds = ["shared"] if len(loop.checks) > 1 else []
    if any(loop.check in other.body for other in model.loops.values() if other is not loop):
        kinds.append("inner")
    elif any(isinstance(step, Loop) for step in loop.schedule):
        kinds.append("outer")
    return kinds


_BOXES = ByKind(
    "the drawing of a pipeline",
    stage=_Box("#eef4fa", style.BLUE, _stage_role),
    router=_Box("#f3eef9", style.PURPLE, lambda _, node: node.kind),
    redundant=_Box("#e9f6f7", style.TEAL, lambda _, node: node.kind),
    voter=_Box("#e9f6f7", style.TEAL, lambda _, node: f"voter, {votes_in_words(node)} must agree"),
    check=_Box("#ebf6ef", style.GREEN, _check_role),
    panel=_Box("#d7eddf", style.GREEN, _panel_role),
    agent=_Box("#f3eef9", style.PURPLE, lambda _, node: f"agent, up to {counted(node.steps, 'call')}"),
    stop=_Box("#f1f3f5", style.MUTED, lambda _, node: f"stop: {node.outcome}", corner=0.2),
)


@dataclass(frozen=True)
class _Position:
    x: float
    top: float
    bottom: float

    @property
    def y(self) -> float:
        return (self.top + self.bottom) / 2


def plot(model: Model, means: Mapping[str, float], *, page: int = 1, ax: Axes | None = None) -> Figure:
    pages = layers.pages(model)
    footer = f"Page {page} of {len(pages)}" if len(pages) > 1 else ""
    return draw(model, means, page_of(pages, page), footer, ax)


@style.styled
def draw(
    model: Model, means: Mapping[str, float], page: list[Strip], footer: str = "", ax: Axes | None = None
) -> Figure:
    """Draw one page. `means` are the parameters' means, for the shares of routes."""
    key = _key(model, page)
    names = layers.nodes_on(page)
    charts = [tools.ToolChart(model, node, means) for node in model.nodes.values() if node.tools and node.name in names]
    # The charts of agents stand beside the strips if there is room, and else under them.
    is_beside = bool(charts) and layers.width_of(page) + tools.WIDTH + _MARGIN / 2 <= style.WIDTH
    beside = tools.WIDTH + _MARGIN / 2 if is_beside else 0.0
    under_strips = max(map(_height, page)) + 2 * _MARGIN
    chart_tops = list(
        accumulate((chart.height + _MARGIN for chart in charts), initial=_MARGIN if is_beside else under_strips)
    )
    key_top = max(under_strips, chart_tops[-1])
    key_bottom = key_top + _KEY_ROW * math.ceil(len(key) / 2)
    footer_height = _KEY_ROW if footer else 0.0
    width = max(layers.width_of(page) + beside, 5.4 if key else 2.0, tools.WIDTH + _MARGIN if charts else 0.0)
    sheet = Sheet(ax, width, key_bottom + footer_height + 0.05)

    chart_left = width - beside if is_beside else (width - tools.WIDTH) / 2
    for chart, top in zip(charts, chart_tops, strict=False):
        chart.draw(sheet, chart_left, top, partial(_tool, sheet, model))

    gutter = (width - beside - sum(strip.width for strip in page)) / (len(page) + 1)
    left = gutter
    for strip in page:
        positions = _positions(strip, left)
        _links(sheet, strip.links, positions)
        for place, position in positions.items():
            _place(sheet, model, means, place, position)
        left += strip.width + gutter

    for entry, (mark, words) in enumerate(key):
        row, column = divmod(entry, 2)
        x = width / 2 - 2.6 + 2.7 * column
        y = key_top + _KEY_ROW * (row + 0.5)
        _key_mark(sheet, mark, x + 0.14, y)
        sheet.text(x + 0.36, y, style.label(words, 37, 1), 7.5, ha="left", color=style.MUTED)
    sheet.text(width / 2, key_bottom + _KEY_ROW / 2, footer, 7.5, color=style.MUTED)
    return sheet.figure


def _row_height(row: list[Place]) -> float:
    return _CONNECTOR_HEIGHT if row[0].kind == "connector" else _NODE_HEIGHT


def _height(strip: Strip) -> float:
    return sum(map(_row_height, strip.rows)) + _GAP * (len(strip.rows) - 1)


def _positions(strip: Strip, left: float) -> dict[Place, _Position]:
    positions = {}
    top = _MARGIN
    for row in strip.rows:
        height = _row_height(row)
        for place in row:
            positions[place] = _Position(left + place.x, top, top + height)
        top += height + _GAP
    return positions


def _links(sheet: Sheet, links: list[Link], positions: Mapping[Place, _Position]) -> None:
    leaving = Counter(link.upper for link in links if link.upper.is_lane)
    joining = Counter(link.lower for link in links if link.lower.is_lane)
    for link in links:
        in_a_fan = max(leaving[link.upper], joining[link.lower]) >= _FAN
        _link(sheet, link, positions[link.upper], positions[link.lower], in_a_fan=in_a_fan)


def _link(sheet: Sheet, link: Link, upper: _Position, lower: _Position, *, in_a_fan: bool) -> None:
    def port(place: Place) -> float:
        return _PORTS[link.kind] if place.kind == "node" else 0.0

    look = _EDGES[link.kind]
    start = (upper.x + port(link.upper), upper.bottom)
    end = (lower.x + port(link.lower), lower.top)
    if link.kind == "loop":
        if not link.upper.is_lane:
            start = _arrowhead(sheet, start, _ARROW, look["ec"])
    elif not link.lower.is_lane:
        end = _arrowhead(sheet, end, -_ARROW, look["ec"])
    if in_a_fan:
        # Edges that join a lane keep above those that leave one, so that wide fans do not run into each other.
        level = upper.bottom + _GAP * (0.25 if link.lower.is_lane else 0.58)
        sheet.line([start, (start[0], level), (end[0], level), end], **look)
    elif link.lower.is_lane:
        # It is in its lane before it comes level with the badges of the nodes beside that.
        bend = (end[0], end[1] - _GAP / 2)
        sheet.curve(start, bend, **look)
        sheet.line([bend, end], **look)
    else:
        sheet.curve(start, end, **look)


def _arrowhead(sheet: Sheet, tip: Point, length: float, colour: str) -> Point:
    """Draw a head whose base is `length` under its tip, and return the middle of the base."""
    x, y = tip
    base = y + length
    sheet.polygon([tip, (x - 0.033, base), (x + 0.033, base)], fc=colour, lw=0)
    return x, base


def _place(sheet: Sheet, model: Model, means: Mapping[str, float], place: Place, at: _Position) -> None:
    if place.kind == "lane":
        sheet.line([(at.x, at.top), (at.x, at.bottom)], **_EDGES[place.name])
    elif place.kind == "connector":
        sheet.circle(at.x, at.y, _CONNECTOR_HEIGHT / 2, ec=style.MUTED)
        sheet.text(at.x, at.y, place.name, 7)
    else:
        _node(sheet, model, model.nodes[place.name], at)
        _shock_badges(sheet, model, place.name, at)
        share = _route_share(model, means, place.name)
        sheet.text(at.x + 0.07, at.top - 0.07, share, 7, ha="left", color=style.PURPLE, bbox=_CLEARING)


def _node(sheet: Sheet, model: Model, node: Node, at: _Position) -> None:
    box = _BOXES[node.kind]
    line_width = _EFFECT_LINE if node.is_effect else 0.9
    sheet.box(at.x, at.y, NODE_WIDTH, _NODE_HEIGHT, corner=box.corner, fc=box.fill, ec=box.edge, lw=line_width)
    name = style.label(node.name, 18, 2)
    role = box.role(model, node)
    name_above = 0.055 if role else 0.0
    role_below = 0.15 if "\n" in name else 0.09
    sheet.text(at.x, at.y - name_above, name, 8)
    sheet.text(at.x, at.y + role_below, style.label(role, 21, 1), 7, color=style.MUTED)


def _tool(sheet: Sheet, model: Model, tool: Node, x: float, y: float) -> None:
    box = _BOXES[tool.kind]
    line_width = _EFFECT_LINE if tool.is_effect else 0.9
    sheet.box(x, y, tools.BOX_WIDTH, tools.BOX_HEIGHT, corner=0.04, fc=box.fill, ec=box.edge, lw=line_width)
    marks = [_shock_marks(model)[shock.name] for shock in model.shocks_on[tool.name]]
    if marks:
        _badge(sheet, marks[0] if len(marks) == 1 else f"+{len(marks)}", x - tools.BOX_WIDTH / 2 + 0.14, y)
    sheet.text(x + 0.11 * bool(marks), y, style.label(tool.name, 21 if marks else 25, 1), 7.5)


def _route_share(model: Model, means: Mapping[str, float], name: str) -> str:
    """Return the share of its router's work that a node gets, where that is one number. ≈ marks a mean."""
    routes = [model.nodes[source].routes for source in model.predecessors[name] if model.nodes[source].routes]
    if len(routes) != 1 or not isinstance(routes[0], Split):
        return ""
    share = dict(routes[0].shares).get(name)
    if share is None:
        return notation.chance(0.0)
    words = notation.chance(means[share.name], 2)
    return f"≈{words}" if share.uncertain else words


def _shock_marks(model: Model) -> dict[str, str]:
    return {name: f"S{number}" for number, name in enumerate(model.shocks, 1)}


def _shock_badges(sheet: Sheet, model: Model, name: str, at: _Position) -> None:
    mark_of = _shock_marks(model)
    marks = [mark_of[shock.name] for shock in model.shocks_on[name]]
    if len(marks) > _MOST_BADGES:
        shown = marks[: _MOST_BADGES - 1]
        marks = [*shown, f"+{len(marks) - len(shown)}"]
    for position, mark in enumerate(marks):
        _badge(sheet, mark, at.x - NODE_WIDTH / 2 + 0.04 + (_BADGE_WIDTH + 0.01) * position, at.top - 0.015)


def _badge(sheet: Sheet, mark: str, x: float, y: float) -> None:
    sheet.box(x, y, _BADGE_WIDTH, 0.135, corner=0.04, fc=style.RED, lw=0, zorder=4)
    sheet.text(x, y, mark, 7.2 if len(mark) < 4 else 6, color="white")


def _key(model: Model, page: list[Strip]) -> list[tuple[str, str]]:
    """Return the marks that this page uses, each with its meaning."""
    places: list[Place] = []
    link_kinds: set[str] = set()
    for strip in page:
        places += chain(*strip.rows)
        link_kinds.update(link.kind for link in strip.links)
    names = {name for node in layers.nodes_on(page) for name in (node, *model.nodes[node].tools)}

    key = _key_to_shocks(model, names)
    key += [(kind, words) for kind, words in _EDGE_KEY.items() if kind in link_kinds]
    loop_kinds = {kind for name in names & model.loop_of.keys() for kind in _loop_kinds(model, model.loop_of[name])}
    key += [("loop", words) for kind, words in _LOOP_KEY.items() if kind in loop_kinds]
    if any(model.nodes[name].is_effect for name in names):
        key.append(("effect", "has an effect"))
    if any(model.nodes[name].agent and model.nodes[name].traits.flags for name in names):
        key.append(("check", "a tool that checks"))
    if any(place.kind == "connector" for place in places):
        key.append(("connector", "goes on at the same number"))
    return key


def _key_to_shocks(model: Model, nodes: set[str]) -> list[tuple[str, str]]:
    mark_of = _shock_marks(model)
    shocks = [name for name, shock in model.shocks.items() if nodes.intersection(shock.affects)]
    if len(shocks) > _MOST_SHOCKS_IN_KEY:
        return [("S1", "shocks, in the model's order")]
    return [(mark_of[name], f"shock: {name}") for name in shocks]


def _key_mark(sheet: Sheet, mark: str, x: float, y: float) -> None:
    if mark in _EDGES:
        sheet.line([(x - 0.14, y), (x + 0.14, y)], **_EDGES[mark])
    elif mark == "effect":
        stage = _BOXES["stage"]
        sheet.box(x, y, 0.26, 0.12, corner=0.03, fc=stage.fill, ec=stage.edge, lw=_EFFECT_LINE)
    elif mark == "check":
        sheet.box(x, y, 0.26, 0.12, corner=0.03, fc=_BOXES["check"].fill, ec=_BOXES["check"].edge)
    elif mark == "connector":
        sheet.circle(x, y, 0.07, ec=style.MUTED)
    else:
        _badge(sheet, mark, x, y)
