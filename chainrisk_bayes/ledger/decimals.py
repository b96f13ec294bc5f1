"""Reading a column as numbers. Text has one decimal sign in a column, and stored numbers are never parsed."""

from collections.abc import Iterable
from typing import NamedTuple

import narwhals as nw
import polars as pl

from chainrisk_bayes.ledger.spelling import NOT_AVAILABLE, THOUSANDS_OR_DECIMALS, Signs, as_text
from chainrisk_bayes.ledger.tables import EngineFrame, SourceTable, reading

# With its short exponent and fewer characters than the longest, a number is finite.
NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e-[0-9]+|e\+?0*[0-9][0-9]?)?$"
LONGEST_NUMBER = 200
SPACERS = " '’\u00a0\u202f"  # These can only stand between thousands.
_FIRST_LOOK = 1000  # Rows, which mostly show the decimal sign.
_OTHER = {".": ",", ",": "."}
_TEXT = "number text"
_PLAIN = "plain number text"


class _Notation(NamedTuple):
    """The characters that may be a column's decimal sign, and those that leave a cell such as 1,234 in doubt."""

    decimal: str
    doubtful: str


def number_key(key: str) -> str:
    return f"{key} number"


def unread_key(key: str) -> str:
    """Return the name under which a frame carries the text of a column's cells that are neither numbers nor empty."""
    return f"{key} unread"


def with_numbers(table: SourceTable, keys: Iterable[str]) -> SourceTable:
    """Return the table with a `number_key` and an `unread_key` for each of these columns. Durations are in seconds."""
    frame = table.as_narwhals()
    with reading(table.name, table.advice):
        for key in dict.fromkeys(keys):
            dtype = table.schema[key]
            if dtype.is_numeric() or dtype == nw.Duration:
                frame = _with_stored(frame, key, is_duration=dtype == nw.Duration)
            else:
                text = table.as_narwhals().select(nw.col(key).cast(nw.String))
                shown = _shown_signs(text.head(_FIRST_LOOK), key) or _shown_signs(text, key)
                frame = _with_written(frame, key, _notation(Signs(shown, table.decimal_sign)))
    return table.with_frame(frame)


def read_numbers(cells: pl.Series, usual_sign: str) -> tuple[pl.Series, pl.Series]:
    """Return cells that are in memory as numbers, and the text of those that are neither numbers nor empty."""
    if cells.dtype == pl.String and usual_sign != ",":
        simple = cells.cast(pl.Float64, strict=False)
        cells = simple if simple.is_finite().sum() == cells.count() else cells
    if cells.dtype.is_numeric() or cells.dtype == pl.Duration:
        frame = _with_stored(_lazy(cells), _TEXT, is_duration=cells.dtype == pl.Duration)
    else:
        frame = _with_written(_lazy(as_text(cells)), _TEXT, _notation(signs_of(cells, usual_sign)))
    read = frame.collect().to_polars()
    return read[number_key(_TEXT)], read[unread_key(_TEXT)]


def signs_of(cells: pl.Series, usual_sign: str) -> Signs:
    """Return what is known of the decimal sign of cells that are in memory."""
    if cells.dtype.is_numeric():
        return Signs(shown=".")
    return Signs(_shown_signs(_lazy(as_text(cells)), _TEXT), usual_sign)


def _lazy(cells: pl.Series) -> EngineFrame:
    return nw.from_native(pl.LazyFrame({_TEXT: cells}))


def _shown_signs(text: EngineFrame, key: str) -> str:
    """Return the characters that some cell can only have as its decimal sign."""
    cells = nw.col(key).str.strip_chars()
    marked = text.filter(nw.col(key).str.contains("[.,]"))
    telling = marked.filter(~cells.str.contains(f"^[+-]?{THOUSANDS_OR_DECIMALS.pattern}$"))
    found = telling.select(point=cells.str.contains(_showing(".")).any(), comma=cells.str.contains(_showing(",")).any())
    shows = found.collect(backend="polars").row(0)
    return "".join(sign for sign, is_shown in zip(".,", shows, strict=True) if is_shown)


def _showing(sign: str) -> str:
    other = _OTHER[sign]
    with_decimals = rf"(\d*|\d{{1,3}}([{other}{SPACERS}]\d{{3}})+)[{sign}]\d+([eE][+-]?\d+)?"
    millions = rf"\d{{1,3}}([{other}]\d{{3}}){{2,}}"
    return f"^[+-]?({with_decimals}|{millions})$"


def _notation(signs: Signs) -> _Notation:
    # Outside a file with decimal commas, 1.234 may be a stored number among text.
    if signs.shown == ",":
        return _Notation(",", doubtful="" if signs.usual == "," else ".")
    if signs.shown == ".":
        return _Notation(".", doubtful="," if signs.usual == "," else "")
    if not signs.shown and signs.usual == ".":
        return _Notation(".", doubtful="")
    if signs.usual == ",":
        return _Notation(",.", doubtful=".," if signs.shown else ".")
    return _Notation(".,", doubtful=",")


def _with_stored(frame: EngineFrame, key: str, *, is_duration: bool) -> EngineFrame:
    numbers = nw.col(key).dt.total_microseconds() / 1e6 if is_duration else nw.col(key).cast(nw.Float64)
    unread = nw.when(numbers.abs() == float("inf")).then(nw.lit("inf"))
    return frame.with_columns(
        nw.when(numbers.is_finite()).then(numbers).alias(number_key(key)), unread.alias(unread_key(key))
    )


def _with_written(frame: EngineFrame, key: str, notation: _Notation) -> EngineFrame:
    """Each step is a column of its own, since an engine would work out a shared expression again for each use."""
    numbers, text, plain = nw.col(number_key(key)), nw.col(_TEXT), nw.col(_PLAIN)
    frame = _with_simple_numbers(frame, key, notation)
    rest = nw.when(numbers.is_null()).then(nw.col(key).cast(nw.String).str.strip_chars().str.to_lowercase())
    frame = frame.with_columns(rest.alias(_PLAIN))
    frame = frame.with_columns(
        plain.alias(_TEXT), nw.when(~plain.is_null()).then(_plain(plain, notation)).alias(_PLAIN)
    )
    is_number = plain.str.contains(NUMBER) & (plain.str.len_chars() < LONGEST_NUMBER)
    parsed = nw.when(is_number).then(plain).cast(nw.Float64)
    frame = frame.with_columns(nw.when(plain.is_null()).then(numbers).otherwise(parsed).alias(number_key(key)))
    unread = nw.when(numbers.is_null()).then(nw.when(~text.is_in([*NOT_AVAILABLE, "skipped"])).then(text))
    return frame.with_columns(unread.alias(unread_key(key))).drop(_TEXT, _PLAIN)


def _with_simple_numbers(frame: EngineFrame, key: str, notation: _Notation) -> EngineFrame:
    """Read what a cast can, which is many times faster than a pattern. Only polars can pass over the rest."""
    native = frame.to_native()
    sign = notation.decimal[0]
    if not isinstance(native, pl.LazyFrame) or sign in notation.doubtful:
        return frame.with_columns(nw.lit(None, nw.Float64).alias(number_key(key)))
    text = pl.col(key).cast(pl.String)
    if sign == ",":
        text = pl.when(~text.str.contains(".", literal=True)).then(text.str.replace(",", ".", literal=True))
    numbers = pl.col(number_key(key))
    native = native.with_columns(text.cast(pl.Float64, strict=False).alias(number_key(key)))
    return nw.from_native(native.with_columns(pl.when(numbers.is_finite()).then(numbers)))


def _plain(text: nw.Expr, notation: _Notation) -> nw.Expr:
    """Return text with a decimal point and nothing between thousands, or no number if it is not in the notation."""
    between = SPACERS + _OTHER.get(notation.decimal, "")
    is_grouped = text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}([{between}]\d{{3}})+([{notation.decimal}]\d*)?$")
    bare = nw.when(is_grouped).then(text.str.replace_all(f"[{between}]", "")).otherwise(text)
    is_refused = ~is_grouped & text.str.contains(f"[{between}]")
    if notation.doubtful:
        is_refused |= text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}[{notation.doubtful}]\d{{3}}$")
    return nw.when(is_refused).then(nw.lit("")).otherwise(bare.str.replace_all(",", ".", literal=True))
