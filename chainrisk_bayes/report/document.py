"""What a report is made of. Every string here is plain text, which the page escapes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from chainrisk_bayes.report.display import in_words
from chainrisk_bayes.report.style import plain, share

_SENTENCE = 55  # Letters in an average cell, past which a column of a crowded table stands under its row.
_CROWDED = 6


@dataclass(frozen=True)
class Column:
    """`kind` is text, number, verdict, code, or sentence, which stands under its row. `under` is small print."""

    header: str
    cells: Sequence[str]
    kind: str = "text"
    under: Sequence[str] = ()


def words(header: str, values: Iterable[Any], kind: str = "text") -> Column:
    return Column(header, [in_words(value) for value in values], kind)


def numbers(header: str, values: Iterable[Any]) -> Column:
    return Column(header, [number(value) for value in values], "number")


def shares(header: str, values: Iterable[float]) -> Column:
    return Column(header, [share(value) for value in values], "number")


def number(value: Any) -> str:
    fraction = isinstance(value, float) and not math.isnan(value)
    return plain(value) if fraction else in_words(value)


def spans(lows: Iterable[float], highs: Iterable[float], write: Callable[[float], str] = plain) -> list[str]:
    """Return intervals in words. One with no width is left empty."""
    ends = ((write(low), write(high), low < high) for low, high in zip(lows, highs, strict=True))
    return ["" if not wide else low if low == high else f"{low} to {high}" for low, high, wide in ends]


def estimate(header: str, table: pd.DataFrame) -> list[Column]:
    """Return a table's means and their intervals."""
    return [numbers(header, table["mean"]), Column("90% interval", spans(table["low"], table["high"]), "number")]


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table with its index as columns, unless that only counts the rows."""
    counts = table.index.names == [None] and table.index.dtype.kind in "iu"
    return table.reset_index(drop=counts, allow_duplicates=True)


def as_they_are(table: pd.DataFrame) -> list[Column]:
    columns: list[Column] = []
    for name, cells in flat(table).items():
        header = "" if name == "index" else in_words(name).replace("_", " ")
        column = numbers(header, cells) if cells.dtype.kind in "fiu" else words(header, cells)
        if name == "verdict":
            column = words(header, cells, "verdict")
        elif columns and table.shape[1] >= _CROWDED and sum(map(len, column.cells)) > _SENTENCE * len(cells):
            column = words(header, cells, "sentence")
        columns.append(column)
    return columns


@dataclass(frozen=True, eq=False)
class Table:
    """The page has the first `rows` of `data` as `show` words them, and the exported tables have all of it."""

    title: str
    data: pd.DataFrame
    show: Callable[[pd.DataFrame], list[Column]] = as_they_are
    rows: int = 30

    @property
    def columns(self) -> list[Column]:
        return [column for column in self.show(self.data.head(self.rows)) if any(column.cells)]


@dataclass(frozen=True)
class Picture:
    """It is drawn only as the page is written, so that one figure is held at a time."""

    caption: str
    draw: Callable[[], Figure]


@dataclass(frozen=True)
class Text:
    """`kind` is plain, heading, note, advice or alarm."""

    words: str
    kind: str = "plain"


@dataclass(frozen=True)
class Points:
    lines: Sequence[str]


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Card:
    """One top event in the verdict."""

    name: str
    meaning: str
    verdict: str | None
    chance: str
    interval: str
    facts: Sequence[tuple[str, str]]


type Block = Table | Picture | Text | Points | Facts | Card


def notes(lines: Iterable[str]) -> list[Block]:
    return [Text(line, "note") for line in lines]


@dataclass(frozen=True)
class Chapter:
    """`alarms` put its figures in doubt."""

    title: str
    blocks: Sequence[Block]
    alarms: Sequence[str] = ()


@dataclass(frozen=True)
class Document:
    """`tone` is the verdict that the `headline` stands for, if any."""

    name: str
    byline: str
    note: str
    headline: str
    tone: str | None
    verdict: Chapter
    chapters: Sequence[Chapter]
    annexes: Sequence[Chapter] = ()

    @property
    def numbered(self) -> list[tuple[str, Chapter]]:
        main = [(str(position), chapter) for position, chapter in enumerate(self.chapters, 1)]
        return main + [(f"A{position}", chapter) for position, chapter in enumerate(self.annexes, 1)]
