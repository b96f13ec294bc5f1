"""Checking the quotes of delimited text, since a stray one would swallow the rows up to the next."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from chainrisk_bayes.errors import LedgerError

_QUOTED = r'"(?:[^"]|"")*"'
_ESCAPE = re.compile(rb'\\[\\"]')
_LINE = pl.col("line")


class Text(NamedTuple):
    """Delimited text in UTF-8, whose header follows `skipped` lines and has `width` cells."""

    source: Path | bytes
    separator: str
    line_end: str
    skipped: int
    width: int


def row_pattern(separator: str, *, paired_quotes: bool = False) -> str:
    """Return the pattern of a whole row. With `paired_quotes`, a cell may also be such as: he said "no"."""
    bare = f'[^"{separator}]'
    unquoted = f' *(?:[^ "{separator}]{bare}*(?:"{bare}*"{bare}*)*)?' if paired_quotes else f"{bare}*"
    cell = f"(?:{_QUOTED}|{unquoted})"
    return f"^\ufeff?{cell}(?:[{separator}]{cell})*\r?$"


def stray_quote(name: str, text: Text) -> int | None:
    """Return the number of the first line whose quotes are not those of CSV, if any. Refuse ditto marks."""
    is_odd = _LINE.str.count_matches('"', literal=True) % 2 == 1
    # Only the first and the last line of a cell with line breaks have an odd number.
    ends_inside = is_odd.cum_sum() % 2 == 1
    starts_inside = ends_inside != is_odd
    closed = pl.concat_str(_quote_if(starts_inside), _LINE.str.strip_suffix("\r"), _quote_if(ends_inside))
    is_row = _LINE.str.contains(row_pattern(text.separator, paired_quotes=True))
    lines = (
        _lines_with_quotes(text)
        .filter(~is_row | _has_two_dittos(text))
        .select(
            "number",
            is_odd=is_odd,
            is_sound=closed.str.contains(row_pattern(text.separator)),
            may_be_ditto=_has_lone_quote(text),
            has_two_dittos=_has_two_dittos(text),
        )
        .collect(engine="streaming")
    )
    odd = lines.filter("is_odd")
    opens = pl.int_range(pl.len()) % 2 == 0
    dittos = odd.filter(opens & pl.col("may_be_ditto") & pl.col("may_be_ditto").shift(-1, fill_value=True))
    dittos = pl.concat([dittos, lines.filter("has_two_dittos")]).sort("number")
    if dittos.height:
        raise LedgerError(
            f"{name}, line {dittos['number'][0]}: a lone quote, as in a ditto mark, would swallow the rows up to the "
            "next quote. Write the value that it stands for."
        )
    stray = lines.filter(~pl.col("is_sound"))["number"]
    if len(stray):
        return int(stray[0])
    return int(odd["number"][-1]) if odd.height % 2 else None


def quotes_cells(text: Text) -> bool:
    """Whether any cell starts with a quote. If none does, quotes are only characters, as in 5" disk."""
    starts = _LINE.str.contains(f'(^\ufeff?|[{text.separator}]) *"')
    return bool(_lines_with_quotes(text).select(starts.any()).collect(engine="streaming").item())


def respellings(content: bytes, separator: str) -> Iterator[bytes]:
    """Yield the text with its quotes as polars needs them, for each way in which it may have been written."""
    if b'\\"' in content:  # Spark and MySQL escape a quote with a backslash.
        doubled = _ESCAPE.sub(lambda escape: b'""' if escape[0].endswith(b'"') else escape[0], content)
        yield _requoted(doubled, separator)
    yield _requoted(content, separator)


def _requoted(content: bytes, separator: str) -> bytes:
    """Take the spaces from around quoted cells, and put quotes around one such as: 5" disk."""
    ends = f"{separator}\r\n"
    quoted = ' *+(?P<quoted>"(?:[^"]++|"")*+") *+'
    bare = f'(?P<bare> *+[^"{ends}]++"[^{ends}]*+)'
    cell = re.compile(f"(?<![^{ends}])(?:{quoted}|{bare})(?![^{ends}])".encode())
    unmarked = content.removeprefix(codecs.BOM_UTF8)
    return cell.sub(lambda found: found["quoted"] or b'"%s"' % found["bare"].replace(b'"', b'""'), unmarked)


def _lines_with_quotes(text: Text) -> pl.LazyFrame:
    lines = pl.scan_csv(
        text.source,
        separator="\0",
        quote_char=None,
        has_header=False,
        truncate_ragged_lines=True,
        skip_lines=text.skipped,
        schema={"line": pl.String},
        eol_char=text.line_end,
        glob=False,
    )
    return lines.with_row_index("number", text.skipped + 1).filter(_LINE.str.contains('"', literal=True))


def _quote_if(condition: pl.Expr) -> pl.Expr:
    return pl.when(condition).then(pl.lit('"')).otherwise(pl.lit(""))


def _has_two_dittos(text: Text) -> pl.Expr:
    """Whether a line is as wide as a row only if two lone quotes in it do not make one cell of what lies between."""
    is_as_wide = _LINE.str.count_matches(text.separator, literal=True) == text.width - 1
    cell = f'[^"{text.separator}]*[{text.separator}]'
    return is_as_wide & _LINE.str.contains(f'^({cell})*"[{text.separator}]({cell})*"([{text.separator}]|\r?$)')


def _has_lone_quote(text: Text) -> pl.Expr:
    """Whether a line is as wide as a row, and has a cell that is one quote."""
    is_wide = _LINE.str.count_matches(text.separator, literal=True) >= text.width - 1
    return is_wide & _LINE.str.contains(f'(^|[{text.separator}]) *" *([{text.separator}]|\r?$)')
