"""An agent's tools in a column, with an arc for each likely move: onward on the right, and back on the left."""

from collections.abc import Callable, Mapping

from matplotlib.path import Path

from chainrisk_bayes.model.chances import Shares
from chainrisk_bayes.model.description import FINISH, START, Model, Node
from chainrisk_bayes.report import moves, style
from chainrisk_bayes.report.sheet import Sheet
from chainrisk_bayes.wording import counted

# Lengths are in inches.
WIDTH = 5.7
BOX_WIDTH = 1.6
BOX_HEIGHT = 0.19
_ROW = 0.245
_HEADING = 0.3
_MIDDLE = 1.4  # Of the boxes, from the left edge.
_WORDS = 2.78
_WIDEST_ARC = 0.48
_ARROW = 0.06
_PORT = 0.04  # Arcs arrive so far above a box's middle, and leave so far below.
MOST_TOOLS = 30
_MOVES_SHOWN = 2
_LEAST_SECOND_ARC = 0.25
_MOST_TOOLS_WITH_TWO_ARCS = 8


class ToolChart:
    """The chart of one agent. `means` are the parameters' means."""

    def __init__(self, model: Model, agent: Node, means: Mapping[str, float]) -> None:
        self._model = model
        self._agent = agent
        self._means = means
        self._rows = [START, *moves.tools_in_order(agent, means, MOST_TOOLS), FINISH]
        self.height = _HEADING + _ROW * len(self._rows) + 0.06

    def draw(self, sheet: Sheet, left: float, top: float, draw_tool: Callable[[Node, float, float], None]) -> None:
        """`draw_tool` draws a tool's box around a centre."""
        agent = self._agent
        sheet.box(left + WIDTH / 2, top + self.height / 2, WIDTH, self.height, corner=0.06, ec=style.PURPLE, zorder=0)
        rest = len(agent.tools) - MOST_TOOLS
        which = f", without {counted(rest, 'rarer one')}" if rest > 0 else ""
        title = f"The tools of {style.label(agent.name, 16, 1)}{which}"
        sheet.text(left + 0.1, top + _HEADING / 2, title, 8, ha="left", color=style.PURPLE)
        sheet.text(left + WIDTH - 0.1, top + _HEADING / 2, "likeliest moves", 7.5, ha="right", color=style.MUTED)
        x = left + _MIDDLE
        ys = {name: top + _HEADING + _ROW * (number + 0.5) for number, name in enumerate(self._rows)}
        has_room = len(agent.tools) <= _MOST_TOOLS_WITH_TWO_ARCS
        for name, y in ys.items():
            if name in (START, FINISH):
                sheet.box(x, y, BOX_WIDTH, BOX_HEIGHT, corner=0.09, ec=style.GREY)
                sheet.text(x, y, name, 7.5, color=style.MUTED)
            else:
                draw_tool(self._model.nodes[name], x, y)
            sheet.text(left + _WORDS, y, self._words(name), 7, ha="left", color=style.MUTED)
            for rank, (option, share) in enumerate(self._likeliest(name)):
                if option in ys and (rank == 0 or (has_room and share >= _LEAST_SECOND_ARC)):
                    _arc(sheet, x, y, ys[option], share, len(ys))

    def _shares(self, last: str) -> Shares | None:
        if last == FINISH or (last != START and self._model.nodes[last].traits.ends_work):
            return None
        return dict(self._agent.next)[self._agent.row_after(last)]

    def _likeliest(self, last: str) -> list[tuple[str, float]]:
        shares = self._shares(last)
        return moves.likeliest(shares, self._means)[:_MOVES_SHOWN] if shares else []

    def _words(self, last: str) -> str:
        shares = self._shares(last)
        if shares is None:
            return "" if last == FINISH else f"stop: {self._model.nodes[last].outcome}"
        options = [
            f"{'again' if option == last else style.label(option, 18, 1)} {moves.share_in_words(shares, share)}"
            for option, share in self._likeliest(last)
        ]
        return ",  ".join(options) or style.label(moves.without_a_likeliest(shares), 45, 1)


def _arc(sheet: Sheet, x: float, start: float, end: float, share: float, rows: int) -> None:
    side = 1 if end > start else -1
    edge = x + side * BOX_WIDTH / 2
    base = edge + side * _ARROW
    bulge = base + side * (0.1 + (_WIDEST_ARC + 0.05) * (abs(end - start) / (_ROW * rows)) ** 0.6)
    points = [(edge, start + _PORT), (bulge, start + _PORT), (bulge, end - _PORT), (base, end - _PORT)]
    curve = Path(points, [Path.MOVETO, Path.CURVE4, Path.CURVE4, Path.CURVE4])
    sheet.path(curve, fill=False, ec=style.PURPLE, lw=0.3 + 1.5 * share, zorder=1)
    sheet.polygon([(edge, end - _PORT), (base, end - _PORT - 0.03), (base, end - _PORT + 0.03)], fc=style.PURPLE, lw=0)
