"""Reads the options of a call as a model file's values are read, so that ``5%`` and ``tier 2`` mean the same."""

from collections.abc import Iterator
from contextlib import contextmanager

from chainrisk_bayes.errors import ChainRiskError, together
from chainrisk_bayes.model import limits
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.model.checker import Checker, plain
from chainrisk_bayes.model.top_events import read_target


@contextmanager
def checking() -> Iterator[Checker]:
    """A bad option is no mistake of the model, so it does not raise the checker's own `ModelError`."""
    check = Checker()
    yield check
    if check.problems:
        raise ChainRiskError(together(check.problems))


def chance(value: object, name: str) -> float:
    with checking() as check:
        return check.probability(plain(value), (name,))


def share(value: object, name: str) -> float:
    with checking() as check:
        return check.probability(plain(value), (name,), noun="share")


def chance_or_tier(value: object, name: str = "target") -> float:
    with checking() as check:
        return read_target(check, plain(value), (name,))


def value_of(parameter: Parameter, value: object, name: str) -> float:
    """Read a value that a parameter can take."""
    if parameter.role == "variation":
        with checking() as check:
            return check.number(plain(value), (name,), least=0, most=limits.SPREAD)
    return number(value, name) if parameter.shifts else chance(value, name)


def number(value: object, name: str, *, above: float | None = None, least: float | None = None) -> float:
    with checking() as check:
        return check.number(plain(value), (name,), above=above, least=least)
