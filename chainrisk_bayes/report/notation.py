"""How numbers and other cells are written. A chance short of certain never reads as certain, nor a tiny one as 0."""

import math
import numbers
from collections.abc import Callable

import numpy as np
import pandas as pd

from chainrisk_bayes.study.base import TopEstimate

SMALLEST_PERCENT = 1e-4  # A smaller chance is written in powers of ten.
_ROUNDING = 1e-9
_LEAST_DECIMAL = 9.995e-4  # It rounds to 0.001.
STANDS = (
    "A count stands if the headline and the verdict rest on it. Under an alarm, that is the latest source's if their "
    "order is known, and otherwise the worst's."
)


def in_words(value: object) -> str:
    """Return a cell as people read it: three significant digits, more where a chance is close to 1."""
    if isinstance(value, tuple | list):
        return ", ".join(map(in_words, value))
    if _is_missing(value):
        return ""
    if isinstance(value, bool | np.bool):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    if isinstance(value, numbers.Real):
        return _decimal(float(value))
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in str(value))


def without_nines(column: object, value: object) -> object:
    """Return a cell, or a bound for it if it is all but sure. A rate needs its nines, and a degree of belief does not.

    >>> without_nines("probability", 0.9999999), without_nines("mean", 0.9999999)
    ('>0.999', 0.9999999)
    """
    is_belief = str(column).partition("_")[0] == "probability" or column == "share"
    return ">0.999" if is_belief and isinstance(value, float) and 0.999 < value < 1 - 1e-12 else value


def number(value: object) -> str:
    """Return a cell of a column of numbers."""
    if isinstance(value, float) and not math.isnan(value):
        return plain(value)
    return in_words(value)


def chance(value: float, digits: int = 3) -> str:
    """Return a chance as 1.25%, or as 3.1e-7 when it is tiny."""
    if not math.isfinite(value):
        return "–"
    if _is_tiny(value):
        return scientific(value, digits)
    if _is_nearly_certain(value):
        digits = max(digits, 3 - math.floor(math.log10(100 - 100 * value)))
    rounded = float(f"{100 * value:.{digits}g}")
    return f"{rounded:.12g}%"


def notation_for(*values: float) -> Callable[[float], str]:
    """Return one notation for chances that are read together, so that none is mistaken by a factor of 100."""
    return plain if any(map(_is_tiny, values)) else chance


def alike(*values: float) -> list[str]:
    return list(map(notation_for(*values), values))


def verdict_of(top: TopEstimate) -> str | None:
    return f"{top.verdict} under a waiver" if top.verdict and top.under_waiver else top.verdict


def plain(value: float) -> str:
    """Return a chance or any other number without percent: 0.0125, 3.1e-7, 1,250 or ∞."""
    if math.isnan(value):
        return "–"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if 0 < abs(value) < _LEAST_DECIMAL or abs(value) >= 1e7:
        return scientific(value, 3)
    return _decimal(float(value) + 0.0)  # Adding 0 turns -0 into 0.


def share(value: float) -> str:
    """Return a share of a whole, always in percent. One that would round to nothing or to all is marked ≈.

    >>> share(0.345), share(-0.00032), share(-1e-9), share(0.9996), share(1 - 1e-7)
    ('34%', '-0.03%', '≈0%', '99.96%', '≈100%')
    """
    if _is_tiny(value):
        return "≈0%"
    if _ROUNDING < 1 - value < SMALLEST_PERCENT:
        return "≈100%"
    if 0.999 < value < 1:
        return f"{round(100 * value, 2):g}%"
    if abs(value) < 0.001:
        return chance(value + 0.0, 1)
    return chance(value, 3 if abs(value) > 0.99 else 2)


def scientific(value: float, digits: int) -> str:
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}".removesuffix("e0")


def _decimal(value: float) -> str:
    if _is_nearly_certain(value):
        places = 1 - math.floor(math.log10(1 - value))
        return f"{value:.{places}f}"
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def _is_missing(value: object) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or value is pd.NA or value is pd.NaT


def _is_tiny(value: float) -> bool:
    return 0 < abs(value) < SMALLEST_PERCENT


def _is_nearly_certain(value: float) -> bool:
    return 0.99 < value < 1 - 1e-12
