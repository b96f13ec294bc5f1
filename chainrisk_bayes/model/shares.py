"""Tells the form of some shares, and their options, before they are read."""

from chainrisk_bayes.model.checker import as_number
from chainrisk_bayes.model.distributions import Distribution
from chainrisk_bayes.model.grammar import ANNOTATIONS
from chainrisk_bayes.model.priors import Keys


def levels_written(value: object) -> list[str]:
    """Return the names that some shares mention, without judging them: `by` needs these before all is read."""
    if not isinstance(value, dict) or isinstance(value, Distribution):
        return []
    mark = shares_mark(value)
    if mark == "by":
        values = value["values"]
        branches = values.values() if isinstance(values, dict) else values
        return list(dict.fromkeys(level for branch in branches for level in levels_written(branch)))
    if mark == "dirichlet":
        return list(value["dirichlet"])
    return [key for key, share in value.items() if key not in ANNOTATIONS or as_number(share) is not None]


def shares_mark(written: Keys) -> str | None:
    """Return the mark of some shares' form, or None for fixed ones, whose options may be called `by` as well."""
    if "by" in written and isinstance(written.get("values"), dict | list):
        return "by"
    if isinstance(written.get("dirichlet"), dict):
        return "dirichlet"
    return None
