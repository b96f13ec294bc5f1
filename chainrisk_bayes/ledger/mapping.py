"""The `columns` mapping: from users' own headers and values to a ledger's."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from chainrisk_bayes.errors import LedgerError, suggest, together
from chainrisk_bayes.ledger.headers import standard
from chainrisk_bayes.ledger.spelling import Unreadable, Vocabulary, fold, is_empty, tidy, truth
from chainrisk_bayes.ledger.tables import SourceTable, key, reading
from chainrisk_bayes.model.description import OUTCOME_COLUMNS
from chainrisk_bayes.model.files import read_document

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

    @property
    def translates(self) -> bool:
        """Whether it changes any cell."""
        return self.values is not None or self.negated

    def translate(self, text: str | None) -> str | None:
        """Return a cell in the ledger's own words."""
        if self.values is not None:
            return self._look_up(self.values, text)
        if not self.negated or text is None:
            return text
        is_true = truth(text)
        if is_true is None:
            return text
        return "no" if is_true else "yes"

    def _look_up(self, values: Mapping[str, str | None], text: str | None) -> str | None:
        cell = None if text is None else self._cells.find_value(text)
        if cell is not None:
            return values[cell]
        if is_empty(text):
            return values.get("", text)
        if truth(text) is not None:  # To pass it on would guess at its polarity.
            raise Unreadable(f"has no meaning in `columns`, which gives one for {', '.join(values)}.")
        return text


@dataclass(frozen=True)
class Column:
    """One column of a table: its `key` in the frame, its `header` as written, and what it stands for."""

    key: str
    header: str
    meaning: Meaning
    mapped: bool = False
    is_of_calls: bool = False  # It was made from a row for each call.

    @property
    def name(self) -> str:
        return self.meaning.name

    @property
    def label(self) -> str:
        if self.mapped and self.name != self.header:
            return f"column {self.header!r} ({self.name})"
        return f"column {self.header!r}"


class Part(NamedTuple):
    """One table of a ledger, with its columns under the names that they stand for."""

    table: SourceTable
    columns: Sequence[Column]


type Meanings = Mapping[str, tuple[Meaning, ...]]


def read_mapping(columns: object) -> Meanings:
    """Return the meanings that a mapping, or a YAML or JSON file with one, gives to each header."""
    source = "`columns`"
    if isinstance(columns, str | os.PathLike):
        source = str(columns)
        columns = read_document(columns)
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise LedgerError(f"{source} must map each of your headers to {FORMS}.")
    meanings = {}
    problems = []
    for header, entry in columns.items():
        of_each_form = [_meanings(form) for form in _forms(entry)]
        if not all(of_each_form):
            problems.append(f"{header!r} is mapped to {entry!r}. Give {FORMS}.")
        meanings[tidy(header)] = tuple(meaning for of_form in of_each_form for meaning in of_form)
    if problems:
        raise LedgerError(together(problems, source))
    with reading(source):
        json.dumps(meanings, default=vars, ensure_ascii=False).encode()  # Half of a character fails here, by name.
    return meanings


def _forms(entry: object) -> Sequence[object]:
    if entry is None:
        return []
    return entry if isinstance(entry, list | tuple) else [entry]


def _meanings(form: object) -> list[Meaning]:
    """Return what one of the `FORMS` says, or nothing if it is none of them."""
    if isinstance(form, str) and form.strip():
        negated = fold(form).startswith("not ")
        name = standard(tidy(form)[len("not ") :] if negated else tidy(form))
        return [outcome_meaning(fold(name), negated) or Meaning(name, negated=negated)]
    if isinstance(form, Mapping) and all(isinstance(values, Mapping) for values in form.values()):
        return [Meaning(standard(tidy(name)), _values(values)) for name, values in form.items()]
    return []


def outcome_meaning(word: str, negated: bool = False) -> Meaning | None:
    """Return the meaning of a yes-or-no column that is called `correct` or `wrong`."""
    if word not in ("correct", "wrong"):
        return None
    yes_is_correct = (word == "correct") != negated
    values = {"yes": "correct", "no": "wrong"} if yes_is_correct else {"yes": "wrong", "no": "correct"}
    return Meaning("outcome", values, implied=True)


def _values(values: Mapping[object, object]) -> dict[str, str | None]:
    texts: dict[str, str | None] = {}
    for cell, meaning in values.items():
        written = "" if cell is None else tidy(cell)
        texts[written] = None if meaning is None else str(meaning)
    return texts


def bind(tables: Sequence[SourceTable], meanings: Meanings) -> list[list[Column]]:
    """Return each table's columns under the names that they stand for."""
    bound = []
    used_entries: set[str] = set()
    for table in tables:
        entries = _entries_by_header(table, meanings)
        used_entries.update(entries.values())
        bound.append(_columns(table, {header: meanings[entry] for header, entry in entries.items()}))
    absent = [entry for entry in meanings if meanings[entry] and entry not in used_entries]
    if absent:
        headers = list(dict.fromkeys(header for table in tables for header in table.headers))
        problems = [_absent_problem(entry, meanings[entry][0].name, headers) for entry in absent]
        raise LedgerError(together(problems, tables[0].name))
    return bound


def _entries_by_header(table: SourceTable, meanings: Meanings) -> dict[str, str]:
    """Return each header that the mapping speaks of, with its spelling there."""
    headers = Vocabulary(dict.fromkeys(table.headers))
    entries = {}
    for entry in meanings:
        header = headers.find(entry)
        if header is not None:
            entries[header] = entry
    return entries


def _columns(table: SourceTable, meanings: Meanings) -> list[Column]:
    columns = []
    for position, header in enumerate(table.headers):
        if header in meanings:
            columns += [Column(key(position), header, meaning, mapped=True) for meaning in meanings[header]]
        elif header:
            columns.append(Column(key(position), header, Meaning(standard(header))))
    # A column that is mapped to a name takes the place of one that happens to have it. Outcomes are joined later.
    taken = {column.name for column in columns if column.mapped}.difference(OUTCOME_COLUMNS)
    return [column for column in columns if column.mapped or column.name not in taken]


def _absent_problem(entry: str, name: str, headers: Sequence[str]) -> str:
    if name in headers:
        return f"`columns` goes from your header to its meaning. Write {name!r}: {entry!r}."
    return f"`columns` names {entry!r}, which is no column here. {suggest(entry, headers)}"


def find_column(part: Part, name: str) -> Column:
    """Return the column that has this name, or else this header."""
    by_name = {column.name: column for column in part.columns}
    by_header = {column.header: column for column in part.columns}
    for columns in (by_name, by_header):
        spelling = Vocabulary(columns).find(name)
        if spelling is not None:
            return columns[spelling]
    raise LedgerError(f"{part.table.name} has no column {name!r}. {suggest(name, by_name)}")
