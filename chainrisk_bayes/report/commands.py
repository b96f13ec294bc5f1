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
_OPTION = re.compile(r"""(?P<option>by|top)=(?P<quote>['"])(?P<value>.*?)(?P=quote)""")
_CALL = re.compile(
    rf"(?<![\w.])(?:result\.|pipeline\.)?(?P<call>{'|'.join(_COMMANDS)})"
    rf"\((?P<ledger>ledger)?(?P<options>(?:(?:, )?{_OPTION.pattern}){{0,2}})\)"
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
    for option in _OPTION.finditer(found["options"]):
        words += [f"--{option['option']}", shlex.quote(option["value"])]
    return f"`{' '.join(words)}`"
