"""Reads the plain values of a model's document, and collects every mistake with its place."""

import math
import numbers
import re
from collections.abc import Collection, Hashable, Mapping
from decimal import Decimal
from typing import Any, overload

from chainrisk_bayes.errors import MOST_PROBLEMS_SHOWN, LimitError, ModelError, suggest, together
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.distributions import FAMILIES, Distribution, as_form, is_distribution, named_shares
from chainrisk_bayes.notices import Notice, notice

type Place = tuple[str | int, ...]
type Document = dict[str, Any]  # A model file's content, or a part of it, in the shape that `grammar` gives.

_NOT_IN_NAMES = re.compile(r"[#\[\]\x00-\x1f\ud800-\udfff]")  # The last are halves of characters.


class Given(dict[str, object]):
    """Users' own attributes as a file holds them, with the `originals` that a graph gets back. Nothing changes it."""

    def __init__(self, in_file: Mapping[str, object], originals: Mapping[Hashable, object]) -> None:
        super().__init__(in_file)
        self.originals = originals

    def __reduce__(self) -> tuple[type[dict[str, object]], tuple[dict[str, object]]]:
        """An original may be a function or a connection, so a pickle holds what a file does."""
        return dict, (dict(self),)


def shown(value: object) -> str:
    text = "nothing" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def as_name(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_number(value: object) -> float | None:
    """Return a finite number, also from text such as ``2%``, or None."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        if isinstance(value, str) and value.strip().endswith("%"):
            value = Decimal(value.strip()[:-1]) / 100  # So that 7% is the same float as 0.07.
        number = float(value)
    except (ValueError, ArithmeticError):
        return None
    return number if math.isfinite(number) else None


@overload
def plain[K](document: Mapping[K, object]) -> Document: ...
@overload
def plain(document: object) -> object: ...
def plain(document: object) -> object:
    """Return a copy made of dicts with text keys, lists and Python's own scalars, within the limits of size.

    A distribution of SciPy or PyMC becomes its form.
    """
    budget = limits.VALUES

    def copy(value: object, depth: int) -> object:
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > limits.NESTING:
            raise LimitError(f"A model may hold {limits.VALUES:,} values, nested {limits.NESTING} deep at most.")
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return str(value)
        if isinstance(value, Mapping):
            return copy_mapping(value, depth)
        if isinstance(value, set | frozenset):
            value = sorted(value, key=str)
        if isinstance(value, list | tuple):
            return [copy(inner, depth + 1) for inner in value]
        if isinstance(value, numbers.Real):
            return _plain_number(value)
        if is_distribution(value):
            return as_form(value)
        to_list = getattr(type(value), "tolist", None)  # Of arrays and series.
        return copy(to_list(value), depth + 1) if to_list else str(value)

    def copy_mapping(value: Mapping[object, object], depth: int) -> Document:
        copied: Document = {}
        for key, inner in value.items():
            shares = named_shares(key, inner) if isinstance(key, tuple) else None
            copied |= copy_mapping(dict(shares.items()), depth) if shares else {as_name(key): copy(inner, depth + 1)}
        if len(copied) < len(value):
            raise ModelError(f"Two of the keys {shown(list(value))} are the same as text. Rename one.")
        if isinstance(value, Distribution):
            return Distribution(copied, value.called, value.flaw)
        return value if isinstance(value, Given) else copied

    return copy(document, 0)


def _plain_number(value: numbers.Real) -> int | float:
    if isinstance(value, numbers.Integral):
        return int(value)
    try:
        return float(value)
    except OverflowError:
        return math.inf


class Checker:
    """Each reader returns a harmless stand-in for a bad value, so that the mistakes after it are found too."""

    def __init__(self, source: str = "", lines: Mapping[Place, int] | None = None) -> None:
        self.source = source
        self.lines = lines or {}
        self.labels: dict[Place, str] = {}  # What to call entries of a list that have no line.
        self.problems: list[str] = []
        self.notices: list[Notice] = []

    def warn(self, code: str, text: str, *about: str) -> None:
        self.notices.append(notice(code, text, about))

    def fail(self, place: Place, message: str) -> None:
        where = []
        line = self._line_of(place)
        if line:
            where.append(f"line {line}")
        path = " > ".join(self._label_of(place[: end + 1]) for end in range(len(place)))
        if path:
            where.append(path)
        self.problems.append(f"{', '.join(where)}: {message}" if where else message)

    def _label_of(self, place: Place) -> str:
        last = place[-1]
        return self.labels.get(place, f"entry {last + 1}") if isinstance(last, int) else last[:80]

    def refuse(self, distribution: Distribution, place: Place) -> None:
        sentences = (f"{distribution.called} cannot stand here.", distribution.flaw, FAMILIES)
        self.fail(place, " ".join(filter(None, sentences)))

    def _line_of(self, place: Place) -> int | None:
        """Return the line of a place, or of the nearest one around it that is written."""
        while place and place not in self.lines:
            place = place[:-1]
        return self.lines[place] if place else None

    def hint(self, word: object, known: Collection[str]) -> str:
        """Suggest a name, unless so many mistakes are known that this one will not be shown."""
        return suggest(word, known) if len(self.problems) < MOST_PROBLEMS_SHOWN else ""

    def raise_problems(self) -> None:
        if self.problems:
            raise ModelError(together(list(dict.fromkeys(self.problems)), self.source))

    def mapping(
        self,
        value: object,
        place: Place,
        keys: Collection[str] | None = None,
        required: Collection[str] = (),
        misplaced: Mapping[str, str] | None = None,
    ) -> dict[str, object]:
        """Return a mapping's known keys. Nothing written counts as an empty mapping.

        `misplaced` has advice on keys that belong elsewhere, for which a key of like spelling would be a bad guess.
        """
        if value is None:
            value = {}
        if isinstance(value, Distribution):
            self.refuse(value, place)
            return {}
        if not isinstance(value, dict):
            self.fail(place, f"expected a mapping of keys to values, found {shown(value)}.")
            return {}
        known = {}
        for key, inner in value.items():
            if keys is None or key in keys:
                known[key] = inner
            elif inner is None and key.rstrip("% ").isdecimal():  # YAML reads {error: 0,02} as two keys.
                self.fail((*place, key), f"unknown key {shown(key)}. Write decimals with a point, not a comma.")
            else:
                advice = (misplaced or {}).get(key) or self.hint(key, keys)
                self.fail((*place, key), f"unknown key {shown(key)}. {advice}")
        for key in required:
            if key not in value:
                self.fail(place, f"the key {key!r} is required.")
        return known

    def sequence(self, value: object, place: Place, length: int | None = None) -> list[object]:
        """Return a list. Nothing written counts as an empty one, unless a `length` is asked for."""
        if isinstance(value, list) and length in (None, len(value)):
            return value
        if length:
            self.fail(place, f"expected a list of {length} numbers, found {shown(value)}.")
        elif value is not None:
            self.fail(place, f"expected a list, found {shown(value)}.")
        return []

    def name(self, value: object, place: Place) -> str:
        text = as_name(value)
        if value is None or isinstance(value, dict | list) or not text.strip():
            self.fail(place, f"expected a name, found {shown(value)}.")
        elif _NOT_IN_NAMES.search(text):
            self.fail(place, f"the name {shown(text)} may not hold '#', '[', ']' or control characters.")
        return text

    def reference(self, value: object, place: Place, known: Collection[str], what: str) -> str | None:
        text = as_name(value)
        if text in known:
            return text
        self.fail(place, f"there is no {what} {shown(text)}. {self.hint(text, known)}")
        return None

    def text(self, value: object, place: Place) -> str:
        if isinstance(value, dict | list):
            self.fail(place, f"expected text, found {shown(value)}. Put it in quotes.")
        return "" if value is None else str(value).encode(errors="replace").decode()

    def choice(self, value: object, place: Place, options: Collection[str]) -> str:
        word = as_name(value).strip().casefold()
        for spelling in (word, word.replace(" ", "_")):
            if spelling in options:
                return spelling
        self.fail(place, f"{shown(value)} is not one of {', '.join(options)}.")
        return next(iter(options))

    def flag(self, value: object, place: Place) -> bool:
        return self.choice(value, place, ("false", "true", "no", "yes")) in ("true", "yes")

    def number(
        self,
        value: object,
        place: Place,
        *,
        above: float | None = None,
        least: float | None = None,
        most: float = limits.AMOUNT,
    ) -> float:
        number = as_number(value)
        if number is None:
            has_comma = isinstance(value, str) and as_number(value.replace(",", ".")) is not None
            advice = " Write decimals with a point, and no separator of thousands." if has_comma else ""
            self.fail(place, f"expected a number, found {shown(value)}.{advice}")
        elif above is not None and number <= above:
            self.fail(place, f"{shown(value)} has to be above {above:g}.")
        elif least is not None and number < least:
            self.fail(place, f"{shown(value)} has to be at least {least:g}.")
        elif abs(number) > most:
            self.fail(place, f"{shown(value)} is too large: the limit is {most:g}.")
        else:
            return number
        return (above or least or 0) + 0.5

    def whole(self, value: object, place: Place, least: int, most: int = limits.WHOLE) -> int:
        number = as_number(value)
        if number is None or not number.is_integer() or not least <= number <= most:
            self.fail(place, f"expected a whole number from {least} to {most:,}, found {shown(value)}.")
            return least
        return int(number)

    def probability(self, value: object, place: Place, *, strictly: bool = False, noun: str = "chance") -> float:
        number = self.number(value, place)
        if not 0 <= number <= 1:
            advice = f" Did you mean {number:g}%?" if 1 < number <= 100 and "%" not in str(value) else ""
            self.fail(place, f"{shown(value)} is not a {noun} between 0 and 1.{advice}")
        elif strictly and number in (0, 1):
            self.fail(place, f"a prior needs a chance strictly between 0 and 1, not {shown(value)}.")
        else:
            return number
        return 0.5
