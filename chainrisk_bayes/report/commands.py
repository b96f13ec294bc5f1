"""Advice names Python calls. On the command line, and in a report written from there, it names their commands."""

import re
import shlex
from collections.abc import Callable

type Reword = Callable[[str], str]

_COMMANDS = {
    "check_fit": "check-fit MODEL --ledger LEDGER",
    "drift": "drift MODEL --ledger LEDGER",
    "improvements": "improvements MODEL",
    "place_gates": "gates MODEL CHECKS",
    "over_time": "over-time MODEL",
    "plan_measurement": "measure MODEL --ledger LEDGER",
    "retries": "retries MODEL --ledger LEDGER",
    "sensitivity": "sensitivity MODEL",
    "suggest": "suggest MODEL --ledger LEDGER",
}
_CALL = re.compile(
    rf"(?<![\w.])(?:result\.|pipeline\.)?(?P<call>{'|'.join(_COMMANDS)})"
    r"""\((?P<ledger>ledger)?(?:, )?(?:(?P<option>by|top)=(?P<quote>['"])(?P<value>.*?)(?P=quote))?\)"""
)


def as_commands(text: str) -> str:
    """Return a text with the command in place of each call that has one.

    >>> as_commands("See pipeline.drift(ledger, by='version').")
    'See `chainrisk drift MODEL --ledger LEDGER --by version`.'
    """
    return _CALL.sub(_command, text)


def _command(found: re.Match[str]) -> str:
    words = ["chainrisk", _COMMANDS[found["call"]]]
    if found["call"] == "check_fit" and found["ledger"]:
        words.append("--against OTHER")
    if found["option"]:
        words += [f"--{found['option']}", shlex.quote(found["value"])]
    return f"`{' '.join(words)}`"
