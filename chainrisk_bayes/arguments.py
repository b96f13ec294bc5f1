"""Checks of the arguments that many calls take: whole numbers, amounts, seeds, draws and top events."""

import math
import secrets
from collections.abc import Sequence
from numbers import Integral, Real

from chainrisk_bayes.errors import ChainRiskError, LimitError, listed, suggest

DRAWS = 4000
_MOST_VALUES = 250_000_000  # Parameters times draws: 2 GB.
_MOST_COUNT = 10**12
_MOST_SEED = 2**128


def whole_number(name: str, value: object, least: int = 1, most: int = _MOST_COUNT) -> int:
    """Return a whole number within its limits. A float such as 1e6 is one, and True is not."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ChainRiskError(f"{name} has to be a whole number from {least} up, not {value!r}.")
    if int(value) > most:
        raise LimitError(f"{name}: {int(value):,} is over the limit of {most:,}.")
    return int(value)


def is_amount(value: object) -> bool:
    """Return whether a value is a finite number above 0."""
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def check_flag(name: str, value: object) -> None:
    """Refuse text such as "no", which Python takes as true."""
    if value not in (True, False, None):
        raise ChainRiskError(f"{name} has to be True or False, not {value!r}.")


def checked_seed(seed: int | None) -> int:
    """Return the seed, or a new one to record, so that every result can be made again."""
    if seed is None:
        return secrets.randbelow(2**32)
    return whole_number("seed", seed, 0, _MOST_SEED)


def checked_draws(draws: int, parameters: int) -> int:
    draws = whole_number("draws", draws)
    most = _MOST_VALUES // (parameters + 25)
    if draws > most:
        raise LimitError(f"With {parameters:,} parameters, the limit is {most:,} draws, not {draws:,}.")
    return draws


def uses_pymc(sampler: str) -> bool:
    if sampler not in ("auto", "pymc"):
        raise ChainRiskError(f"sampler has to be 'auto' or 'pymc', not {sampler!r}.")
    return sampler == "pymc"


def one_top(top: str | None, names: Sequence[str]) -> str:
    """Return the top event that is meant, which may be left out when there is only one."""
    if top is None and len(names) == 1:
        return names[0]
    if top is None:
        raise ChainRiskError(f"Say which top event is meant: {listed(names)}.")
    if not isinstance(top, str):
        raise ChainRiskError(
            f"top has to be the name of one top event ({listed(names)}), not {top!r:.80}. "
            "If that was meant for another argument, pass it by its keyword."
        )
    if top not in names:
        raise ChainRiskError(f"There is no top event {top!r}. {suggest(top, names)}")
    return top
