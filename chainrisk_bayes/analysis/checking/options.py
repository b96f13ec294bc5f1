"""The options that several checks share."""

from collections.abc import Iterable

from chainrisk_bayes.arguments import whole_number
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.model.names import names_in

MOST_TRIES = 10_000
_MOST_UNASKED = 200


def checked_tries(tries: int | None, default: int, most: int = MOST_TRIES) -> int:
    if tries is None:
        return min(default, _MOST_UNASKED)
    return whole_number("tries", tries, 1, most)


def optional_tries(tries: int | None) -> int | None:
    return None if tries is None else whole_number("tries", tries, 1, MOST_TRIES)


def checked_names(names: str | Iterable[str] | None, option: str) -> list[str]:
    """Return the distinct names of an option that takes one, several or none."""
    given = names_in(names)
    if not all(isinstance(name, str) for name in given):
        raise ChainRiskError(f"{option} has to be a name or a list of names, not {names!r}.")
    return list(dict.fromkeys(given))
