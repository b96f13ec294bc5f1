"""Reads the plain values of a model's document, and collects every mistake with its place."""

import math
import numbers
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from chainrisk_bayes.errors import LimitError, ModelError, suggest, together
from chainrisk_bayes.model import limits
from chainrisk_bayes.notices import Notice, notice

type Place = tuple[str | int, ...]


def shown(value: Any) -> str:
    text = "nothing" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def as_name(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_number(value: Any) -> float | None:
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


def plain(document: Any) -> Any:
    """Return a copy made of dicts with text keys, lists and Python's own scalars, within the limits of size."""
    budget = limits.VALUES

    def copy(value: Any, depth: int) -> Any:
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > limits.NESTING:
            raise LimitError(f"A model may hold {limits.VALUES:,} values, nested {limits.NESTING} deep at most.")
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return str(value)
        if isinstance(value, Mapping):
            copied = {as_name(key): copy(inner, depth + 1) for key, inner in value.items()}
            if len(copied) < len(value):
                raise ModelError(f"Two of the keys {shown(list(value))} are the same as text. Rename one.")
            return copied
        if isinstance(value, list | tuple):
            return [copy(inner, depth + 1) for inner in value]
        if isinstance(value, set | frozenset):
            return [copy(inner, depth + 1) for inner in sorted(value, key=str)]
        if isinstance(value, numbers.Integral):
            return int(value)
        if isinstance(value, numbers.Real):
            try:
                return float(value)
            except OverflowError:
                return math.inf
        is_array = hasattr(type(value), "tolist")
        return copy(value.tolist(), depth + 1) if is_array else str(value)

    return copy(document, 0)


class Checker:
    """Each reader returns a harmless stand-in for a bad value, so that the mistakes after it are found too."""

    def __init__(self, source: str = "", lines: Mapping[Place, int] | None = None) -> None:
        self.source = source
        self.lines = lines or {}
        self.problems: list[str] = []
        self.notices: list[Notice] = []

    def warn(self, code: str, text: str, *about: str) -> None:
        self.notices.append(notice(code, text, about))

    def fail(self, place: Place, message: str) -> None:
        line = next((self.lines[place[:n]] for n in range(len(place), 0, -1) if place[:n] in self.lines), None)
        path = " > ".join(f"entry {part + 1}" if isinstance(part, int) else part[:80] for part in place)
        where = ", ".join(filter(None, [f"line {line}" if line else "", path]))
        self.problems.append(f"{where}: {message}" if where else message)

    def hint(self, word: Any, known: Collection[str]) -> str:
        """Suggest a name, unless so many mistakes are known that this one will not be shown."""
        return suggest(word, known) if len(self.problems) < 50 else ""

    def raise_problems(self) -> None:
        if self.problems:
            raise ModelError(together(list(dict.fromkeys(self.problems)), self.source))

    def mapping(
        self, value: Any, place: Place, keys: Collection[str] | None = None, required: Collection[str] = ()
    ) -> dict[str, Any]:
        """Return a mapping's known keys. Nothing written counts as an empty mapping."""
        if value is not None and not isinstance(value, dict):
            self.fail(place, f"expected a mapping of keys to values, found {shown(value)}.")
            return {}
        value = value or {}
        for key in value:
            if keys is not None and key not in keys:
                comma = key.rstrip("% ").isdecimal() and value[key] is None
                mend = "Write decimals with a point, not a comma." if comma else self.hint(key, keys)
                self.fail((*place, key), f"unknown key {shown(key)}. {mend}")
        for key in required:
            if key not in value:
                self.fail(place, f"the key {key!r} is required.")
        return {key: inner for key, inner in value.items() if keys is None or key in keys}

    def sequence(self, value: Any, place: Place, length: int | None = None) -> list[Any]:
        if isinstance(value, list) and length in (None, len(value)):
            return value
        if value is not None or length:
            self.fail(place, f"expected a list{f' of {length} numbers' if length else ''}, found {shown(value)}.")
        return []

    def name(self, value: Any, place: Place) -> str:
        text = as_name(value)
        if value is None or isinstance(value, dict | list) or not text.strip():
            self.fail(place, f"expected a name, found {shown(value)}.")
        elif any(mark in text for mark in "#[]") or any(c < " " or "\ud800" <= c <= "\udfff" for c in text):
            self.fail(place, f"the name {shown(text)} may not hold '#', '[', ']' or control characters.")
        return text

    def reference(self, value: Any, place: Place, known: Collection[str], what: str) -> str | None:
        text = as_name(value)
        if text in known:
            return text
        self.fail(place, f"there is no {what} {shown(text)}. {self.hint(text, known)}")
        return None

    def text(self, value: Any, place: Place) -> str:
        if isinstance(value, dict | list):
            self.fail(place, f"expected text, found {shown(value)}. Put it in quotes.")
        return "" if value is None else str(value).encode(errors="replace").decode()

    def choice(self, value: Any, place: Place, options: Collection[str]) -> str:
        word = as_name(value).strip().casefold()
        for spelling in (word, word.replace(" ", "_")):
            if spelling in options:
                return spelling
        self.fail(place, f"{shown(value)} is not one of {', '.join(options)}.")
        return next(iter(options))

    def flag(self, value: Any, place: Place) -> bool:
        return self.choice(value, place, ("false", "true", "no", "yes")) in ("true", "yes")

    def number(
        self,
        value: Any,
        place: Place,
        *,
        above: float | None = None,
        least: float | None = None,
        most: float = limits.AMOUNT,
    ) -> float:
        number = as_number(value)
        if number is None:
            comma = isinstance(value, str) and as_number(value.replace(",", ".")) is not None
            mend = " Write decimals with a point, and no separator of thousands." if comma else ""
            self.fail(place, f"expected a number, found {shown(value)}.{mend}")
        elif above is not None and number <= above:
            self.fail(place, f"{shown(value)} has to be above {above:g}.")
        elif least is not None and number < least:
            self.fail(place, f"{shown(value)} has to be at least {least:g}.")
        elif abs(number) > most:
            self.fail(place, f"{shown(value)} is too large: the limit is {most:g}.")
        else:
            return number
        return (above or least or 0) + 0.5

    def whole(self, value: Any, place: Place, least: int, most: int = 10**15) -> int:
        number = as_number(value)
        if number is None or not number.is_integer() or not least <= number <= most:
            self.fail(place, f"expected a whole number from {least} to {most:,}, found {shown(value)}.")
            return least
        return int(number)

    def probability(self, value: Any, place: Place, *, strictly: bool = False) -> float:
        number = self.number(value, place)
        if not 0 <= number <= 1:
            mend = f" Did you mean {number:g}%?" if 1 < number <= 100 and "%" not in str(value) else ""
            self.fail(place, f"{shown(value)} is not a chance between 0 and 1.{mend}")
        elif strictly and number in (0, 1):
            self.fail(place, f"a prior needs a chance strictly between 0 and 1, not {shown(value)}.")
        else:
            return number
        return 0.5
