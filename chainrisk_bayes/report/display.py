"""Shows sections in a terminal and in a notebook. Users' text stays text in both.

Rich and Jinja are imported only when they are needed, to keep start-up short.
"""

import io
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from chainrisk_bayes.notices import Notice
from chainrisk_bayes.report.commands import Reword
from chainrisk_bayes.report.notation import in_words, without_nines

if TYPE_CHECKING:
    from rich.console import RenderableType

_VERDICT_COLOURS = {"met": "green", "missed": "red", "undecided": "yellow"}
_VERDICT_COLOURS |= {"met under a waiver": "yellow", "missed under a waiver": "red"}
_GAP = 2  # Between columns.
_WIDEST_UNBROKEN = 24  # Longer text may take several lines.


@dataclass(frozen=True)
class Grid:
    """A frame's cells in words. `is_number` has an entry for each column. The first `labels` name the row."""

    header: list[str]
    rows: list[list[str]]
    is_number: list[bool]
    labels: int

    def with_columns(self, columns: Sequence[int]) -> "Grid":
        return Grid(
            [self.header[column] for column in columns],
            [[row[column] for column in columns] for row in self.rows],
            [self.is_number[column] for column in columns],
            self.labels,
        )


@dataclass(frozen=True)
class Picture:
    """A PNG in base64, and the pixels that it is shown across."""

    png: str
    width: int


@dataclass(frozen=True)
class Section:
    """A heading over a frame or over lines of text. `alarm` marks what must not be overlooked."""

    title: str
    body: pd.DataFrame | Sequence[str | Notice]
    alarm: bool = False
    picture: Picture | None = None  # For a notebook.

    @cached_property
    def grid(self) -> Grid | None:
        """The body in words, if it is a frame. An index that only counts the rows is left out."""
        if not isinstance(self.body, pd.DataFrame):
            return None
        only_counts = isinstance(self.body.index, pd.RangeIndex) and self.body.index.name is None
        flat = self.body.reset_index(drop=only_counts, allow_duplicates=True)
        return Grid(
            header=["" if name == "index" else in_words(name) for name in flat.columns],
            rows=[list(map(in_words, map(without_nines, flat.columns, row))) for row in flat.itertuples(index=False)],
            is_number=[dtype.kind in "fiu" for dtype in flat.dtypes],
            labels=len(flat.columns) - len(self.body.columns),
        )


def as_html(sections: Sequence[Section]) -> str:
    from chainrisk_bayes.report.templating import render

    return render("notebook.html", sections=sections)


def as_text(sections: Sequence[Section], *, colour: bool = False, reword: Reword = str) -> str:
    from rich.console import Console
    from rich.padding import Padding
    from rich.text import Text

    output = io.StringIO()
    width = max(80, shutil.get_terminal_size((120, 0)).columns)
    console = Console(file=output, width=width, force_terminal=colour, force_jupyter=False)
    for section in sections:
        if section.title:
            console.print(Text(in_words(section.title), "bold red" if section.alarm else "bold"))
        if section.grid:
            first, *further = _in_parts(section.grid, width)
            console.print(_for_terminal(first, width))
            for part in further:
                console.print()
                console.print(_for_terminal(part, width))
        else:
            bullet = "- " if len(section.body) > 1 else ""
            for line in section.body:
                console.print(Padding(Text(bullet + reword(in_words(line))), (0, 0, 0, 1)))
        console.print()
    return "\n".join(line.rstrip() for line in output.getvalue().rstrip().splitlines())


def _in_parts(grid: Grid, width: int) -> Iterator[Grid]:
    """Cut a table that is too wide into several with the same labels, so that no name or verdict is broken up."""
    widths = [_least_width(grid, column) + _GAP for column in range(len(grid.header))]
    labels = list(range(grid.labels))
    room = width - sum(widths[: grid.labels])
    columns: list[int] = []
    for column in range(grid.labels, len(widths)):
        if columns and sum(widths[each] for each in (*columns, column)) > room:
            yield grid.with_columns(labels + columns)
            columns = []
        columns.append(column)
    yield grid.with_columns(labels + columns)


def _least_width(grid: Grid, column: int) -> int:
    header = grid.header[column]
    lines = header.split("_", 1) if grid.is_number[column] else [header]
    return min(_WIDEST_UNBROKEN, max(map(len, [*lines, *(row[column] for row in grid.rows)])))


def _for_terminal(grid: Grid, width: int) -> "RenderableType":
    import rich.box
    import rich.table
    from rich.text import Text

    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    is_wide = sum(max(map(len, column)) + 2 for column in zip(grid.header, *grid.rows, strict=True)) > width
    for name, is_number in zip(grid.header, grid.is_number, strict=True):
        header = name.replace("_", "\n", 1) if is_wide and is_number else name  # Rather than names and verdicts.
        table.add_column(Text(header), justify="right" if is_number else "left", overflow="fold", no_wrap=is_number)
    for row in grid.rows:
        table.add_row(*(Text(cell, _VERDICT_COLOURS.get(cell, "")) for cell in row))
    return table
