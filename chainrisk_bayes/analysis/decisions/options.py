"""Reads the options of an analysis as a model file's values are read, and words numbers for advice."""

from collections.abc import Callable
from typing import Any

from chainrisk_bayes.errors import ChainRiskError, together
from chainrisk_bayes.model.checker import Checker, plain
from chainrisk_bayes.model.top_events import read_target


def _read[T](read: Callable[..., T], value: Any, name: str, *more: Any, **bounds: Any) -> T:
    check = Checker()
    found = read(check, plain(value), (name,), *more, **bounds)
    if check.problems:
        raise ChainRiskError(together(check.problems))
    return found


def chance(value: Any, name: str) -> float:
    return _read(Checker.probability, value, name)


def chance_or_tier(value: Any, name: str = "target") -> float:
    return _read(read_target, value, name)


def number(value: Any, name: str, *, above: float | None = None, least: float | None = None) -> float:
    return _read(Checker.number, value, name, above=above, least=least)


def whole(value: Any, name: str, least: int, most: int) -> int:
    return _read(Checker.whole, value, name, least, most)


def percent(value: float) -> str:
    """Return a chance to three digits, and with more where those would round it to 100%."""
    digits = next((n for n in range(3, 15) if value == 1 or f"{100 * value:.{n}g}" != "100"), 15)
    return f"{100 * value:.{digits}g}%"


def belief(part: float) -> str:
    """Return a share of the draws as a probability, which no number of draws makes 0 or 100%."""
    return "over 99%" if part > 0.99 else "under 1%" if part < 0.01 else f"{int(100 * part + 1e-9)}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
