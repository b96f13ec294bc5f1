"""The ways in which people write a cell: yes and no, not available, a level, a number, a label."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

import polars as pl

YES = frozenset({"yes", "y", "true", "t", "1"})
NO = frozenset({"no", "n", "false", "f", "0"})
NOT_AVAILABLE = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "none", "nil", "\\n", "(null)", "(blank)"}
    | {"-", "--", "–", "—", ".", "?", "missing", "not available", "not observed", "unobserved"}
)
MOST_RUNS = 10**15  # Sums of counts stay exact in a float.

# A spreadsheet may split on another separator than the file's, so a formula can also start after one of those.
CELL_START = r"(^\s*|[;\t\r\n]\s*)"
FORMULA_SIGN = r"([=+\-@])"
ESCAPED_FORMULA = re.compile(f"{CELL_START}'{FORMULA_SIGN}")
WHOLE_WITH_DECIMALS = re.compile(r"(-?\d+)[.,]0+")
THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
GROUPED_DIGITS = re.compile(
    r"(?P<digits>[1-9]\d{0,2}(?P<separator>[., '’_])\d{3}(?:(?P=separator)\d{3})*)"
    r"(?:(?!(?P=separator))[.,]0+)?"  # Zeros may follow a decimal sign, if that is another character.
)
UNSIGNED_NUMBER = re.compile(r"\+?\d{1,30}([.,]\d{0,30})?([eE][+-]?\d{1,2})?")


class Unreadable(Exception):
    """A cell that does not hold what its column should. The text says what would do."""


class Signs(NamedTuple):
    """The decimal signs that a column's cells have `shown`, and the one that is `usual` in its file, if any."""

    shown: str = ""
    usual: str = ""


UNKNOWN_SIGNS = Signs()


def tidy(text: object) -> str:
    """Return text without stray spaces, nor the apostrophe that keeps a spreadsheet from running it."""
    visible = unicodedata.normalize("NFC", str(text)).replace("\ufeff", "").replace("\u200b", "")
    if "'" in visible:
        visible = ESCAPED_FORMULA.sub(r"\1\2", visible)
    return " ".join(visible.split())


def fold(text: object) -> str:
    """Return the form in which two spellings of one word or whole number are equal."""
    word = unicodedata.normalize("NFKC", tidy(text)).casefold()
    whole = WHOLE_WITH_DECIMALS.fullmatch(word)
    return whole[1] if whole else word


def truth(text: object) -> bool | None:
    word = fold(text)
    if word in YES:
        return True
    if word in NO:
        return False
    return None


def is_empty(text: object) -> bool:
    return text is None or fold(text) in NOT_AVAILABLE


def is_skipped(text: object) -> bool:
    return fold(text) == "skipped"


def fact_word(text: str | None) -> str | None:
    """Return a fact's cell as yes, no, skipped or None."""
    if is_empty(text) or fold(text) == "unknown":
        return None
    if is_skipped(text):
        return "skipped"
    is_true = truth(text)
    if is_true is None:
        raise Unreadable(
            "is not yes or no. Write yes, no, skipped, or nothing if it was not observed. `columns` can say what your "
            "own values mean."
        )
    return "yes" if is_true else "no"


def attempt_count(text: str | None) -> int | None:
    """Return how many times a node ran, or None if that was not observed."""
    if is_empty(text):
        return None
    return 0 if is_skipped(text) else whole_number(str(text))


def defect_count(text: str | None) -> str | None:
    """Return how many copies had a defect, in digits, or ``skipped``, or None if that was not observed."""
    if is_empty(text):
        return None
    return "skipped" if is_skipped(text) else str(whole_number(str(text)))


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
        value = self.find(text) or self.find(re.sub(r"[ -]", "_", tidy(text)))
        if value:
            return value
        meaning = truth(text)
        if meaning is None or any(truth(word) is None for word in self.words):
            return None
        fits = [word for word in self.words if truth(word) is meaning]
        return fits[0] if len(fits) == 1 else None


def whole_number(text: str, signs: Signs = UNKNOWN_SIGNS) -> int:
    """Return a count."""
    word = tidy(text)
    if THOUSANDS_OR_DECIMALS.fullmatch(word):
        word = _without_doubt(word, signs)
    elif grouped := GROUPED_DIGITS.fullmatch(word):
        word = grouped["digits"].replace(grouped["separator"], "")
    if UNSIGNED_NUMBER.fullmatch(word):
        number = Decimal(word.replace(",", "."))
        if number > MOST_RUNS:
            raise Unreadable(f"is over the limit of {MOST_RUNS:.0e}.")
        if number == int(number):
            return int(number)
    raise Unreadable("is not a whole number of 0 or more.")


def _without_doubt(word: str, signs: Signs) -> str:
    """Return a count such as 1,200 as it is if that is a decimal sign, and else as digits."""
    units, sign, rest = word[:-4], word[-4], word[-3:]
    if signs.shown == sign:
        return word
    is_round = rest == "000"
    if sign == ",":
        is_thousands = not is_round or "." in (signs.shown, signs.usual)
    else:  # Outside a file with decimal commas, this may be a stored number among text.
        is_thousands = signs.usual == "," and (not is_round or signs.shown == ",")
    if not is_thousands:
        raise Unreadable(
            f"could be {units if is_round else word} or {units}{rest}. Write a whole number, without the separator."
        )
    return units + rest


def as_text(cells: pl.Series) -> pl.Series:
    """Return cells of any plain type as text, durations in seconds. Bytes that are no text keep their escapes."""
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_seconds(fractional=True)
    elif cells.dtype == pl.Decimal:
        return cells.cast(pl.String).str.replace(r"\.0+$|(\.\d*[1-9])0+$", "${1}")
    elif cells.dtype in (pl.Binary, pl.Object):
        words = (cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell for cell in cells)
        return pl.Series(cells.name, [None if word is None else str(word) for word in words], pl.String)
    return cells.cast(pl.String)


def labels(cells: pl.Series) -> pl.Series:
    """Return identifiers as text, the same whether a number came as 7, 7.0 or "7"."""
    text = as_text(cells).str.strip_chars().str.normalize("NFC")
    if text.str.contains("'", literal=True).any():
        text = text.str.replace_all(ESCAPED_FORMULA.pattern, "${1}${2}")
    if cells.dtype.is_float():
        text = text.str.replace(r"^(-?\d+)\.0$", "${1}")
    is_missing = text.str.to_lowercase().is_in(list(NOT_AVAILABLE)).fill_null(False)
    return text.set(is_missing, None)


def id_labels(cells: pl.Series) -> pl.Series:
    """Return `labels` without the .0 that pandas writes after every whole number in a column with a gap."""
    text = labels(cells)
    if text.str.ends_with(".0").all() and text.str.contains(r"^\d+\.0$").all():
        return text.str.strip_suffix(".0")
    return text
