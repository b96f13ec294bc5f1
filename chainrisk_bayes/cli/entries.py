"""Options whose entries are NAME=VALUE."""

from typing import Any

from chainrisk_bayes.errors import ChainRiskError


def pair(entry: str, flag: str) -> tuple[str, str]:
    name, mark, value = entry.rpartition("=")
    if not mark:
        raise ChainRiskError(f"{flag} takes NAME=VALUE, not {entry!r}.")
    return name.strip(), value.strip()


def pairs(entries: list[str] | None, flag: str, *, bare: bool = False) -> dict[str, Any]:
    """Read NAME=VALUE entries. With `bare`, a name may stand alone, and then has the value None."""
    values: dict[str, str | None] = {}
    for entry in entries or ():
        name, value = (entry.strip(), None) if bare and "=" not in entry else pair(entry, flag)
        if name in values:
            raise ChainRiskError(f"{flag} names {name!r} twice. Keep one.")
        values[name] = value
    return values


def one_or_pairs(entries: list[str] | None, flag: str) -> str | dict[str, str] | None:
    """Read one value for all top events, or a NAME=VALUE for each."""
    if not entries:
        return None
    if len(entries) == 1 and "=" not in entries[0]:
        return entries[0]
    return pairs(entries, flag)
