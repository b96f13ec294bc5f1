"""The rows of a sheet or a text file that hold no data: empty ones, rules, comments, footers and units."""

import re
from collections.abc import Collection, Sequence

import polars as pl

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.headers import is_known
from chainrisk_bayes.ledger.spelling import fold, is_empty

# A comment, a Markdown fence, a line across the page, or the count that a database prints.
_MARKUP = r"(?i)^\s*(#+\s+\S|```|~~~|[-=+*_][-=+*_ ]{3,}\s*$|\(?\d[\d,]* (rows?|records?)\b)"
_COMMENT = r"^\s*#+\s+\S"
_RULE = r"^\s*:?[-=]{3,}:?\s*$"
_PROSE = r"[^\W\d]{2}\S*\s+\S|\S\s+\S*[^\W\d]{2}"
_NUMBER = re.compile(r"\s*[+-]?[.,]?\d")
_OTHER_TIMES = r"[mµμun]s|msecs?|millis|(milli|micro|nano)seconds?|mins?|minutes?|h|hrs?|hours?"
_UNIT = re.compile(rf"[\[(]\D+[\])]|{_OTHER_TIMES}|s|secs?|seconds?|%|\$|€|£|usd|eur|gbp|tokens|runs|count|[kmg]b")
_NO_UNIT = re.compile(r"[\[(]\D+[\])]|units?:?|text|id|yes/no")


def is_markup(width: int, *, is_first_terse: bool) -> pl.Expr:
    """Whether a row of a frame of `width` columns of text only lays out the table, or comments on it.

    Where the first column holds no free text, a comment may have separators, as a row that was set aside has.
    """
    # A Markdown table starts with its separator, and so with an empty cell.
    lead = pl.coalesce(pl.nth(*range(min(width, 2))))
    is_rule = pl.all_horizontal(_is_blank(_cells(width)) | _cells(width).str.contains(_RULE))
    stands_alone = pl.first().str.contains(_MARKUP).fill_null(False) & _rest_is_blank(width)
    if is_first_terse:
        stands_alone |= pl.first().str.contains(_COMMENT).fill_null(False)
    return _only_if(lead.str.contains(f"{_MARKUP}|{_RULE}"), is_rule | stands_alone)


def is_void(width: int, head: Sequence[Sequence[str]]) -> pl.Expr:
    """Whether a row is empty, or is a footer: words in its first cell alone, where the rows of `head` have none."""
    is_idle = _is_blank(pl.first())
    firsts = pl.Series([row[0] for row in head if any(cell.strip() for cell in row[1:])], dtype=pl.String)
    if len(firsts) and not firsts.str.contains(_PROSE).any():
        is_idle |= _only_if(_is_blank(pl.nth(1)), is_prose(pl.first()))
    return _only_if(is_idle, _rest_is_blank(width))


def is_prose(cells: pl.Expr) -> pl.Expr:
    return cells.str.contains(_PROSE)


def are_blank(cells: pl.Expr) -> pl.Expr:
    return pl.all_horizontal(_is_blank(cells))


def starts_with_units(
    name: str, headers: Sequence[str], head: Sequence[Sequence[str]], expected: Collection[str]
) -> bool:
    """Whether the first row under the header gives units. Refuse a time that would be read, and is not in seconds."""
    if len(head) < 2:
        return False
    # Where a dash means not observed, no cell beside it is left empty, and some cell says something.
    are_dashes_units = "" in head[0] or (len(head[0]) > 1 and set(map(fold, head[0])) == {"-"})
    units = {}
    for position, cell in enumerate(map(fold, head[0][: len(headers)])):
        below = [row[position] for row in head[1:] if position < len(row) and not is_empty(row[position])]
        is_unit = are_dashes_units if cell == "-" else _UNIT.fullmatch(cell) and not is_empty(cell)
        if is_unit and below and all(map(_NUMBER.match, below)):
            units[headers[position]] = cell.strip("[()] ")
        elif not (is_empty(cell) or _NO_UNIT.fullmatch(cell)):
            return False
    for header, unit in units.items():
        if re.fullmatch(_OTHER_TIMES, unit) and (is_known(header) or fold(header) in expected):
            raise LedgerError(
                f"{name}: its row of units has {header!r} in {unit}, and times are read in seconds. Convert the "
                "column, and remove the row."
            )
    return bool(units)


def _cells(width: int) -> pl.Expr:
    return pl.nth(*range(width))


def _is_blank(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars().fill_null("") == ""


def _rest_is_blank(width: int) -> pl.Expr:
    return are_blank(pl.nth(*range(1, width))) if width > 1 else pl.lit(True)


def _only_if(quick: pl.Expr, slow: pl.Expr) -> pl.Expr:
    """Return both conditions, so that polars works out the slow one only where the quick one holds."""
    return pl.when(quick).then(slow).otherwise(False)
