"""What a report is made of. Every string here is plain text, which the page escapes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd
from matplotlib.figure import Figure

from chainrisk_bayes.notices import Notice
from chainrisk_bayes.report.notation import in_words, number, plain, share, without_nines
from chainrisk_bayes.report.title_block import TitleBlock

type Line = str | Notice
type ColumnKind = Literal["text", "number", "verdict", "code", "prose", "sentence", "bar"]

_SENTENCE = 55  # Letters in an average cell, past which a column of a crowded table stands under its row.
_CROWDED = 6


@dataclass(frozen=True)
class Column:
    """A column of sentences stands under its row. `under` is small print for each cell, and `lengths` its bar."""

    header: str
    cells: Sequence[str]
    kind: ColumnKind = "text"
    under: Sequence[str] = ()
    lengths: Sequence[float] = ()


def words(header: str, values: Iterable[object], kind: ColumnKind = "text") -> Column:
    return Column(header, [in_words(value) for value in values], kind)


def numbers(header: str, values: Iterable[object]) -> Column:
    return Column(header, [number(value) for value in values], "number")


def shares(header: str, values: Iterable[float]) -> Column:
    return Column(header, [share(value) for value in values], "number")


def bars(header: str, values: pd.Series) -> Column:
    """Return shares, each with a bar whose full length is the whole."""
    lengths = values.abs().fillna(0).clip(upper=1).tolist()
    return Column(header, [share(value) for value in values], "bar", lengths=lengths)


def spans(lows: Iterable[float], highs: Iterable[float], write: Callable[[float], str] = plain) -> list[str]:
    """Return intervals in words. One with no width is left empty."""

    def span(low: float, high: float) -> str:
        if not low < high:
            return ""
        if write(low) == write(high):
            return write(low)
        return f"{write(low)} to {write(high)}"

    return [span(low, high) for low, high in zip(lows, highs, strict=True)]


def estimate(header: str, table: pd.DataFrame) -> list[Column]:
    """Return a table's means and their intervals."""
    return [numbers(header, table["mean"]), Column("90% interval", spans(table["low"], table["high"]), "number")]


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table with its index as columns, unless that only counts the rows."""
    only_counts = table.index.names == [None] and table.index.dtype.kind in "iu"
    return table.reset_index(drop=only_counts, allow_duplicates=True)


def as_they_are(table: pd.DataFrame) -> list[Column]:
    is_crowded = table.shape[1] >= _CROWDED
    columns: list[Column] = []
    for name, cells in flat(table).items():
        header = "" if name == "index" else in_words(name).replace("_", " ")
        is_numeric = cells.dtype.kind in "fiu"
        column = numbers(header, (without_nines(name, cell) for cell in cells)) if is_numeric else words(header, cells)
        is_wordy = sum(map(len, column.cells)) > _SENTENCE * len(cells)
        if name == "verdict":
            column = words(header, cells, "verdict")
        elif columns and is_wordy:
            column = words(header, cells, "sentence" if is_crowded else "prose")
        columns.append(column)
    return columns


@dataclass(frozen=True, eq=False)
class Table:
    """The page has the first `rows` of `data` as `show` words them, and the exported tables have all of it.

    A table of no `rows` is only exported.
    """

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
    words: Line
    kind: Literal["plain", "heading", "lead", "note", "advice", "alarm"] = "plain"


@dataclass(frozen=True)
class Points:
    lines: Sequence[Line]


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Card:
    """One top event in the verdict. `under` are lines of small print for its chance."""

    name: str
    meaning: str
    verdict: str | None
    chance: str
    under: Sequence[str]
    facts: Sequence[tuple[str, str]]


type Block = Table | Picture | Text | Points | Facts | Card


def notes(notices: Iterable[Notice]) -> list[Block]:
    """Return notices as small print. Alarms are left to the chapter, which has them at its head."""
    return [Text(notice, "note") for notice in notices if notice.severity != "alarm"]


@dataclass(frozen=True)
class Chapter:
    """`alarms` put its figures in doubt."""

    title: str
    blocks: Sequence[Block]
    alarms: Sequence[Notice] = ()


@dataclass(frozen=True)
class Headline:
    """`tone` is the verdict whose colour it has, if any."""

    words: str
    tone: str | None


def appendix_numbers(appendices: Sequence[Chapter]) -> list[tuple[str, Chapter]]:
    return [(f"A{position}", appendix) for position, appendix in enumerate(appendices, 1)]


@dataclass(frozen=True)
class Document:
    """`origin` says in the title block what the figures were made from."""

    title: TitleBlock
    origin: Sequence[tuple[str, str]]
    note: str
    headline: Headline
    verdict: Chapter
    chapters: Sequence[Chapter]
    appendices: Sequence[Chapter]

    @property
    def numbered(self) -> list[tuple[str, Chapter]]:
        chapters = [(str(position), chapter) for position, chapter in enumerate(self.chapters, 1)]
        return chapters + appendix_numbers(self.appendices)
