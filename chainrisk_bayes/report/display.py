"""Shows results in a terminal and in a notebook. Users' text stays text in both."""

import html
import io
import math
import numbers
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

_VERDICT_COLOURS = {"met": "green", "missed": "red", "undecided": "yellow"}
_VERDICT_STYLES = {"met": "#1a7f37", "missed": "#cf222e", "undecided": "#9a6700"}


@dataclass(frozen=True)
class Section:
    """A heading over a table or over lines of text. `alarm` marks what must not be overlooked."""

    title: str
    body: pd.DataFrame | Sequence[str]
    alarm: bool = False


def in_words(value: Any) -> str:
    """Return a cell as people read it: three significant digits, more where a chance is close to 1."""
    if isinstance(value, tuple | list):
        return ", ".join(map(in_words, value))
    if value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and math.isnan(value)):
        return ""
    if str(value) in ("True", "False") and not isinstance(value, str):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    if not isinstance(value, numbers.Real):
        return "".join(c if c.isprintable() or c == "\n" else " " for c in str(value))
    number = float(value)
    if 0.99 < number < 1 - 1e-12:
        return f"{number:.{1 - math.floor(math.log10(1 - number))}f}"
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e12 else f"{number:.3g}"


def _cells(frame: pd.DataFrame) -> tuple[list[str], list[list[str]], list[bool]]:
    """Return the header, the rows, and which columns are numbers. An index that only counts is left out."""
    flat = frame.reset_index(
        drop=isinstance(frame.index, pd.RangeIndex) and frame.index.name is None, allow_duplicates=True
    )
    header = ["" if name == "index" else in_words(name) for name in flat.columns]
    rows = [[in_words(value) for value in row] for row in flat.itertuples(index=False)]
    return header, rows, [dtype.kind in "fiu" for dtype in flat.dtypes]


def as_text(sections: Sequence[Section], *, colour: bool = False) -> str:
    from rich import box
    from rich.console import Console
    from rich.padding import Padding
    from rich.table import Table
    from rich.text import Text

    width = max(80, shutil.get_terminal_size((120, 0)).columns)
    console = Console(file=(text := io.StringIO()), width=width, force_terminal=colour, force_jupyter=False)
    for section in sections:
        if section.title:
            console.print(Text(in_words(section.title), "bold red" if section.alarm else "bold"))
        if isinstance(section.body, pd.DataFrame):
            header, rows, numeric = _cells(section.body)
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
            for name, is_number in zip(header, numeric, strict=True):
                table.add_column(
                    Text(name), justify="right" if is_number else "left", overflow="fold", no_wrap=is_number
                )
            for row in rows:
                table.add_row(*(Text(cell, _VERDICT_COLOURS.get(cell, "")) for cell in row))
            console.print(table)
        else:
            for line in section.body:
                console.print(Padding(Text(("- " if len(section.body) > 1 else "") + in_words(line)), (0, 0, 0, 1)))
        console.print()
    return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines())


def as_html(sections: Sequence[Section]) -> str:
    parts = []
    for section in sections:
        body = f"<p><strong>{html.escape(section.title)}</strong></p>" if section.title else ""
        if isinstance(section.body, pd.DataFrame):
            header, rows, numeric = _cells(section.body)
            lines = [_html_row("th", header, numeric), *(_html_row("td", row, numeric) for row in rows)]
            body += f"<table><thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody></table>"
        else:
            body += "".join(f"<p>{html.escape(line)}</p>" for line in section.body)
        parts.append(
            f'<div style="border-left:4px solid #cf222e;padding-left:.7em">{body}</div>' if section.alarm else body
        )
    # The classes keep MathJax from reading two dollar signs in a name as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_row(tag: str, cells: Sequence[str], numeric: Sequence[bool]) -> str:
    def style(cell: str, is_number: bool) -> str:
        verdict = f";font-weight:bold;color:{_VERDICT_STYLES[cell]}" if cell in _VERDICT_STYLES else ""
        return f"text-align:{'right' if is_number else 'left'}{verdict}"

    row = (f'<{tag} style="{style(*cell)}">{html.escape(cell[0])}</{tag}>' for cell in zip(cells, numeric, strict=True))
    return f"<tr>{''.join(row)}</tr>"
