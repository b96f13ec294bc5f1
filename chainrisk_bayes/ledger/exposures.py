"""The column `exposure` of a counts ledger, and the unit of time that its header or a column `unit` gives it."""

import re

import polars as pl

from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.mapping import Column
from chainrisk_bayes.ledger.spelling import Unreadable, fold, is_empty

EXPOSURE = "exposure"
UNIT = "unit"
DEMANDS = "demands"  # Handbooks have one column for demands and hours alike.
_SPELLINGS = {
    "seconds": ("s", "sec", "second"),
    "minutes": ("min", "minute"),
    "hours": ("h", "hr", "hrs", "hour"),
    "days": ("day",),  # Not d, which handbooks use for demands.
    "weeks": ("week",),
    "months": ("month",),
    "years": ("y", "yr", "yrs", "year"),
    DEMANDS: ("demand",),
}
HOURS_IN = {"seconds": 1 / 3600, "minutes": 1 / 60, "hours": 1, "days": 24, "weeks": 168, "months": 730, "years": 8760}
_UNITS = {spelling: unit for unit, others in _SPELLINGS.items() for spelling in (unit, *others)}
_MULTIPLE = re.compile(r"thousand|million|000|10\^|\de\d|\bk\b")


def is_exposure(name: str) -> bool:
    """Whether a column is called `exposure`, perhaps with a unit, as `Exposure (h)` is."""
    first, *rest = _words(name) or [""]
    return first == EXPOSURE and all(word in (*_UNITS, "in", "time") for word in rest)


def read_exposures(decoder: Decoder, column: Column | None, units: Column | None) -> list[tuple[float | None, str]]:
    """Return each row's exposure, and its unit if one is stated. Stored durations come in seconds."""
    if column is None:
        return [(None, "")] * decoder.rows.height
    times = decoder.numbers(column, "a plain number. Its unit goes into the header, or into a column `unit`")
    if decoder.rows[column.key].dtype == pl.Duration:
        return [(time, "seconds") for time in times]
    if _MULTIPLE.search(column.header.casefold()):
        decoder.problems.append(f"{column.label} may be in thousands or another multiple. Write the times in full.")
    in_header = {_UNITS[word] for word in _words(column.header.replace("'s", "")) if word in _UNITS}
    usual = next(iter(in_header)) if len(in_header) == 1 else ""
    stated = decoder.decode(units, _unit_word, pl.String) if units else decoder.empty(pl.String)
    rows = [(time, unit or usual) for time, unit in zip(times, stated, strict=True)]
    found = {unit for time, unit in rows if time is not None}
    if in_header and not found <= in_header:
        decoder.problems.append(f"{column.label} and the rows do not agree on one unit. State it in a column `unit`.")
    elif "" in found and not found.isdisjoint(HOURS_IN):
        decoder.problems.append(f"{column.label} has a unit of time in some rows and none in others. Fill them all in.")
    return rows


def _unit_word(text: str | None) -> str | None:
    if is_empty(text):
        return None
    if fold(text) not in _UNITS:
        raise Unreadable(
            "is no unit of exposure. Write hours, days, years or demands. If the column names equipment, leave it out: "
            "map its header to None in `columns`."
        )
    return _UNITS[fold(text)]


def _words(header: str) -> list[str]:
    return re.findall(r"[^\W_]+", header.casefold())
