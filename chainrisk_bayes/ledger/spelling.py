"""The ways in which people write a cell: yes and no, not available, a level, a number, a time."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

import polars as pl

YES = frozenset({"yes", "y", "true", "t", "1"})
NO = frozenset({"no", "n", "false", "f", "0"})
NOT_AVAILABLE = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "none", "nil", "\\n", "(null)", "(blank)"}
    | {"-", "--", "–", "—", ".", "?", "missing", "not available", "not observed", "unobserved"}
)
MOST_RUNS = 10**15  # Sums of counts stay exact in a float.


class Unreadable(Exception):
    """A cell that does not hold what its column should. The text says what would do."""


def tidy(text: object) -> str:
    """Return text without stray spaces, nor the apostrophe that keeps a spreadsheet from running it."""
    words = " ".join(unicodedata.normalize("NFC", str(text)).replace("\ufeff", "").replace("\u200b", "").split())
    return re.sub(r"(^|; ?)'([=+\-@])", r"\1\2", words) if "'" in words else words


def fold(text: object) -> str:
    """Return the form in which two spellings of one word or whole number are equal."""
    word = tidy(text).casefold()
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)[.,]0+", word)) else word


def truth(text: object) -> bool | None:
    word = fold(text)
    return True if word in YES else False if word in NO else None


def is_empty(text: object) -> bool:
    return text is None or fold(text) in NOT_AVAILABLE


class Vocabulary:
    """Known words, found by their exact spelling or else by a looser one that fits only one of them."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = tuple(words)
        self._exact = set(self.words)
        self._loose: dict[str, list[str]] = {}
        for word in self.words:
            self._loose.setdefault(fold(word), []).append(word)

    def find(self, text: str) -> str | None:
        for spelling in (text, tidy(text)):
            if spelling in self._exact:
                return spelling
        fits = self._loose.get(fold(text), [])
        return fits[0] if len(fits) == 1 else None

    def find_value(self, text: str) -> str | None:
        """Find a cell's value, which may also have spaces for underscores, or be another spelling of yes or no."""
        if found := self.find(text) or self.find(re.sub(r"[ -]", "_", tidy(text))):
            return found
        if (meaning := truth(text)) is None or any(truth(word) is None for word in self.words):
            return None
        fits = [word for word in self.words if truth(word) is meaning]
        return fits[0] if len(fits) == 1 else None


def whole_number(text: str, *, decimal_point: bool = False) -> int:
    """Return a count. `decimal_point` says that a comma cannot be the decimal sign."""
    word = tidy(text)
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", word) and not (decimal_point and "," in word):
        raise Unreadable(f"could be {word[:-4]} or {word[:-4]}000. Write it without the separator.")
    if grouped := re.fullmatch(r"([1-9]\d{0,2}([., '’_])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]0+)?", word):
        word = grouped[1].replace(grouped[2], "")
    if re.fullmatch(r"\+?\d{1,30}([.,]\d{0,30})?([eE][+-]?\d{1,2})?", word):
        number = Decimal(word.replace(",", "."))
        if number > MOST_RUNS:
            raise Unreadable(f"is over the limit of {MOST_RUNS:.0e}.")
        if number == int(number):
            return int(number)
    raise Unreadable("is not a whole number of 0 or more.")


def as_text(cells: pl.Series) -> pl.Series:
    """Return cells of any plain type as text, durations in seconds. Bytes that are no text keep their escapes."""
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_seconds(fractional=True)
    elif cells.dtype in (pl.Binary, pl.Object):
        words = (cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell for cell in cells)
        return pl.Series(cells.name, [None if word is None else str(word) for word in words], pl.String)
    return cells.cast(pl.String)


def labels(cells: pl.Series) -> pl.Series:
    """Return identifiers as text, the same whether a number came as 7, 7.0 or "7"."""
    text = as_text(cells).str.strip_chars().str.replace(r"^'([=+\-@])", "${1}")
    if cells.dtype.is_float():
        text = text.str.replace(r"^(-?\d+)\.0$", "${1}")
    return text.set(text.str.to_lowercase().is_in(list(NOT_AVAILABLE)).fill_null(False), None)


def times(cells: pl.Series) -> pl.Series:
    """Return moments in UTC, without a zone; null where a cell is empty or no unambiguous time.

    Numbers count from 1970 in seconds, or in milli-, micro- or nanoseconds if they are too large for that.
    """
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
        cells = cells.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.cast(pl.Datetime("us"))
    text = labels(cells)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count() and not text.str.contains(r"^(19|20)\d{6}$").all():
        size = numbers.abs().to_frame("size").select(pl.col("size").median()).item() or 0
        if len(text) > text.null_count() and numbers.is_between(20_000, 80_000).all():
            numbers = numbers.clear(len(numbers))  # As likely a spreadsheet's days as seconds.
        scale = 1e6 if size < 1e11 else 1e3 if size < 1e14 else 1 if size < 1e17 else 1e-3
        return (numbers * scale).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
    text = text.str.replace(r"(?i)\s*(Z|UTC|GMT)$", "+00:00").str.replace(r"(\d)T(\d)", "${1} ${2}")
    days = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%d.%m.%Y"]
    day_first = text.str.contains(r"^(1[3-9]|2\d|3[01])[/-]\d\d?[/-]\d{4}").any()
    if day_first != text.str.contains(r"^\d\d?[/-](1[3-9]|2\d|3[01])[/-]\d{4}").any():
        days += ["%d/%m/%Y", "%d-%m-%Y"] if day_first else ["%m/%d/%Y", "%m-%d-%Y"]
    found = pl.repeat(None, len(text), dtype=pl.Datetime("us"), eager=True).alias(cells.name)
    text = text.set(~text.str.contains(r"\d{4}").fill_null(True), None)  # 01/02/03 could be any of three days.
    for day in days:
        for clock in (" %H:%M:%S%.f%#z", " %H:%M:%S%.f", "", " %H:%M%#z", " %H:%M", " %I:%M:%S %p", " %I:%M %p"):
            if found.null_count() == text.null_count():
                return found
            read = text.str.to_datetime(day + clock, time_unit="us", strict=False).dt.replace_time_zone(None)
            found = found.fill_null(read)
    return found
