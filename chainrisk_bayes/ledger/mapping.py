"""The `columns` mapping: from users' own headers and values to a ledger's."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chainrisk_bayes.errors import LedgerError, suggest, together
from chainrisk_bayes.ledger.headers import standard
from chainrisk_bayes.ledger.spelling import Unreadable, Vocabulary, fold, is_empty, tidy, truth
from chainrisk_bayes.ledger.tables import SourceTable, key

FORMS = "a name, 'not NAME', {NAME: {cell: meaning, ...}}, a list of these, or None to leave the column out"


@dataclass(frozen=True)
class Meaning:
    """What a user's column stands for. `implied` marks yes-or-no cells that were said to mean `correct` or `wrong`."""

    name: str
    values: Mapping[str, str | None] | None = None
    negated: bool = False
    implied: bool = False

    @cached_property
    def _cells(self) -> Vocabulary:
        return Vocabulary(self.values or ())

    def translate(self, text: str | None) -> str | None:
        """Return a cell in the ledger's own words."""
        if text is None:
            return (self.values or {}).get("")
        if self.values is not None:
            if (found := self._cells.find_value(text)) is not None:
                return self.values[found]
            if is_empty(text):
                return self.values.get("", text)
            if truth(text) is not None:  # To pass it on would guess at its polarity.
                raise Unreadable(f"has no meaning in `columns`, which gives one for {', '.join(self.values)}.")
        if self.negated and (meaning := truth(text)) is not None:
            return "no" if meaning else "yes"
        return text


@dataclass(frozen=True)
class Column:
    """One column of a table: its `key` in the frame, its `header` as written, and what it stands for."""

    key: str
    header: str
    meaning: Meaning
    mapped: bool = False

    @property
    def name(self) -> str:
        return self.meaning.name

    @property
    def label(self) -> str:
        return f"column {self.header!r}" + (f" ({self.name})" if self.mapped and self.name != self.header else "")


type Meanings = Mapping[str, tuple[Meaning, ...]]


def read_mapping(columns: Any) -> Meanings:
    """Return the meanings that a mapping, or a YAML or JSON file with one, gives to each header."""
    source = "`columns`"
    if isinstance(columns, str | os.PathLike):
        from chainrisk_bayes.model.files import read_document

        source, columns = str(columns), read_document(columns)
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise LedgerError(f"{source} must map each of your headers to {FORMS}.")
    meanings, problems = {}, []
    for header, entry in columns.items():
        entries = entry if isinstance(entry, list | tuple) else [] if entry is None else [entry]
        found = [_meanings(part) for part in entries]
        if not all(found):
            problems.append(f"{header!r} is mapped to {entry!r}. Give {FORMS}.")
        meanings[tidy(header)] = tuple(meaning for part in found for meaning in part)
    if problems:
        raise LedgerError(together(problems, source))
    return meanings


def _meanings(entry: Any) -> list[Meaning]:
    if isinstance(entry, str) and entry.strip():
        negated = fold(entry).startswith("not ")
        name = standard(tidy(entry)[4:] if negated else tidy(entry))
        return [outcome_meaning(fold(name), negated) or Meaning(name, negated=negated)]
    if isinstance(entry, Mapping) and all(isinstance(values, Mapping) for values in entry.values()):
        return [Meaning(standard(tidy(name)), _values(values)) for name, values in entry.items()]
    return []


def outcome_meaning(word: str, negated: bool = False) -> Meaning | None:
    """Return the meaning of a yes-or-no column that is called `correct` or `wrong`."""
    if word not in ("correct", "wrong"):
        return None
    yes, no = ("correct", "wrong") if (word == "correct") != negated else ("wrong", "correct")
    return Meaning("outcome", {"yes": yes, "no": no}, implied=True)


def _values(values: Mapping[Any, Any]) -> dict[str, str | None]:
    return {"" if cell is None else tidy(cell): None if to is None else str(to) for cell, to in values.items()}


def bind(tables: Sequence[SourceTable], meanings: Meanings) -> list[list[Column]]:
    """Return each table's columns under the names that they stand for."""
    bound, used = [], set()
    for table in tables:
        headers = Vocabulary(dict.fromkeys(table.headers))
        entries = {found: header for header in meanings if (found := headers.find(header)) is not None}
        used |= set(entries.values())
        columns = []
        for position, header in enumerate(table.headers):
            if header in entries:
                columns += [Column(key(position), header, meaning, True) for meaning in meanings[entries[header]]]
            elif header:
                columns.append(Column(key(position), header, Meaning(standard(header))))
        # A column that is mapped to a name takes the place of one that happens to have it.
        taken = {column.name for column in columns if column.mapped}
        bound.append([column for column in columns if column.mapped or column.name not in taken])
    known = list(dict.fromkeys(header for table in tables for header in table.headers))
    if problems := [
        _absent(header, meanings[header], known) for header in meanings if header not in used and meanings[header]
    ]:
        raise LedgerError(together(problems, tables[0].name))
    return bound


def _absent(header: str, meanings: tuple[Meaning, ...], known: list[str]) -> str:
    if (name := meanings[0].name) in known:
        return f"`columns` goes from your header to its meaning. Write {name!r}: {header!r}."
    return f"`columns` names {header!r}, which is no column here. {suggest(header, known)}"
