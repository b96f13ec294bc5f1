"""What the user says of a report: the system, the author, the revision and the date."""

import datetime
from dataclasses import dataclass

from chainrisk_bayes.errors import ChainRiskError, described

MOST_LETTERS = 120


@dataclass(frozen=True)
class TitleBlock:
    """An empty `system` stands for the model's name. An empty author or revision is left to be written by hand."""

    system: str
    author: str
    revision: str
    date: str


def title_block(system: object, author: object, revision: object, date: object) -> TitleBlock:
    if isinstance(date, datetime.date):
        date = f"{date:%Y-%m-%d}"
    return TitleBlock(
        _text("system", system),
        _text("author", author),
        _text("revision", revision),
        _text("date", date) or str(datetime.date.today()),
    )


def _text(name: str, value: object) -> str:
    """A float is refused, since revision 1.10 would print as 1.1."""
    if value is None:
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ChainRiskError(f"The report's {name} is text, not {described(value)}. Write it in quotes.")
    text = " ".join(str(value).split())
    if len(text) > MOST_LETTERS:
        raise ChainRiskError(f"The report's {name} has {len(text):,} characters, and at most {MOST_LETTERS} fit.")
    return text
