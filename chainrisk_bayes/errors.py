"""The errors that bad input causes, and the wording that they share."""

import difflib
import heapq
import os
import warnings
from collections.abc import Iterable, Sequence
from numbers import Real
from operator import eq
from pathlib import Path

MOST_PROBLEMS_SHOWN = 50


class ChainRiskError(Exception):
    """The base class of every error that bad input causes: a model, a ledger, a file or an argument.

    The message says where the mistake is and what was found. It lists up to 50 mistakes of one input together. A
    notebook shows the message without a traceback.

    Examples
    --------
    >>> import chainrisk_bayes as cr
    >>> try:
    ...     cr.Pipeline({"nodes": {"draft": {"error": 5}}})
    ... except cr.ChainRiskError as error:
    ...     print(error)
    nodes > draft > error: 5 is not a chance between 0 and 1. Did you mean 5%?
    """

    def _render_traceback_(self) -> list[str]:
        """IPython shows this instead of a traceback through the package, which would bury the message."""
        return f"{type(self).__name__}: {self}".splitlines()


class ModelError(ChainRiskError):
    """A pipeline or fault tree that cannot be read as it is written."""


class LedgerError(ChainRiskError):
    """A ledger or trace that cannot be read, or that the model cannot have produced."""


class ImpossibleRows(LedgerError):
    """A ledger has rows that the model cannot produce."""


class LimitError(ChainRiskError):
    """Input past a stated limit of size or nesting."""


class ChainRiskWarning(UserWarning):
    """The category of the package's Python warnings.

    A fit issues one for each [alarm](notices.md), and the result's `warnings` has the same text. An export or a save
    issues one if it leaves something out. The example turns them into errors.

    Examples
    --------
    >>> import warnings
    >>> import chainrisk_bayes as cr
    >>> with warnings.catch_warnings(action="error", category=cr.ChainRiskWarning):
    ...     result = cr.example("tau-airline").fit(cr.example_path("tau-airline.counts.csv"))
    """


def warn(text: str) -> None:
    """Issue a warning at the user's own line."""
    warnings.warn(text, ChainRiskWarning, skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",))


def listed(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, cutting a long list short."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def described(value: object) -> str:
    """Return a wrong argument for a message: a plain value as it is, and anything else by its type."""
    if value is None or isinstance(value, Real):
        return str(value)
    if isinstance(value, str):
        return f"{value!r:.80}"
    return f"an object of type {type(value).__name__}"


def suggest(word: object, known: Iterable[str]) -> str:
    """Return a sentence with the known name nearest to a misspelt one, or else with the known names."""
    by_folded = {name.casefold(): name for name in known}
    folded = str(word).casefold()[:200]

    def shared_ends(name: str) -> int:
        return sum(map(eq, name, folded)) + sum(map(eq, reversed(name), reversed(folded)))

    # difflib is slow, so among thousands of names it gets only those that start or end alike.
    if close := difflib.get_close_matches(folded, heapq.nlargest(200, by_folded, key=shared_ends), n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Known: {listed(by_folded.values())}." if by_folded else "None is defined."


def together(problems: Sequence[str], source: str = "") -> str:
    """Return one message for all the mistakes in one input."""
    if len(problems) == 1:
        return f"{source}: {problems[0]}" if source else problems[0]
    lines = [f"{source or 'The input'} has {len(problems)} mistakes:"]
    lines += [f"  - {problem}" for problem in problems[:MOST_PROBLEMS_SHOWN]]
    if len(problems) > MOST_PROBLEMS_SHOWN:
        lines.append(f"  ... and {len(problems) - MOST_PROBLEMS_SHOWN} more")
    return "\n".join(lines)
