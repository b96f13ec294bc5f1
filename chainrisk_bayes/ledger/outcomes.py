"""Outcomes that are known in part: `delivered`, and several cells that speak of one run's outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import narwhals as nw
import polars as pl

from chainrisk_bayes.errors import suggest
from chainrisk_bayes.ledger.grouping import distinct_rows
from chainrisk_bayes.ledger.mapping import Column, Meaning, Part, outcome_meaning
from chainrisk_bayes.ledger.spelling import Unreadable, Vocabulary, fold, is_empty, labels
from chainrisk_bayes.ledger.tables import SourceTable, reading
from chainrisk_bayes.model.description import CORRECT_OR_WRONG, DELIVERED, OUTCOME_CELLS, OUTCOME_COLUMNS

_WORDS = Vocabulary(OUTCOME_CELLS)
_BETWEEN = " ‖ "  # The cells of several columns, in the one that stands for them.


def outcome_word(text: str | None) -> str | None:
    """Return a cell as one of `OUTCOME_CELLS`, or None if it is empty."""
    if is_empty(text):
        return None
    word = _WORDS.find_value(str(text))
    if word is None:
        advice = "`columns` can say what your own values mean."
        raise Unreadable(f"is no outcome. {suggest(text, OUTCOME_CELLS)} {advice}")
    return word


def says_more(exact: pl.Series, vague: pl.Series) -> pl.Series:
    """Return where one column says correct or wrong, and another only `delivered`."""
    return (exact.is_in(CORRECT_OR_WRONG) & (vague == DELIVERED)).fill_null(False)


def most_exact(name: str) -> pl.Expr:
    """Return a column of the long form, without `delivered` in the runs of which another row says more."""
    cells = pl.col(name)
    is_audited = cells.is_in(CORRECT_OR_WRONG).any().over("run")
    return pl.when(~(is_audited & (cells == DELIVERED))).then(cells).alias(name)


@dataclass(frozen=True)
class _Joint(Meaning):
    """The meaning of the cells of several columns, side by side. All that they say holds."""

    parts: tuple[Column, ...] = ()

    @property
    def translates(self) -> bool:
        return True

    def translate(self, text: str | None) -> str | None:
        if text is None:
            return None
        cells = text.split(_BETWEEN)
        if len(cells) != len(self.parts):
            raise Unreadable("is no outcome.")
        words = [_word_of(part, cell) for part, cell in zip(self.parts, cells, strict=True)]
        said = dict.fromkeys(filter(None, words))
        if any(word in said for word in CORRECT_OR_WRONG):
            said.pop(DELIVERED, None)
        if len(said) > 1:
            raise Unreadable(f"says both {' and '.join(said)}. {_advice(list(said))}")
        return next(iter(said), None)


def _word_of(column: Column, cell: str) -> str | None:
    try:
        return outcome_word(column.meaning.translate(cell or None))
    except Unreadable as reason:
        raise Unreadable(f"has {cell[:80]!r} under {column.header!r}, which {reason}") from None


def _advice(words: Sequence[str]) -> str:
    if set(words) == set(CORRECT_OR_WRONG):
        return (
            "If a column says only that the work went out, map that to `delivered`. If it is a fallible judge's, map "
            "the audit to `true_outcome`, and give the model a `judge`."
        )
    return "A run ends in one way. Correct the row, or map the value that does not apply to None."


def with_outcomes_joined(part: Part, *, is_long: bool) -> Part:
    """Return the table with one column for all that speak of `outcome`, and likewise for `true_outcome`."""
    for name in OUTCOME_COLUMNS:
        alike = [column for column in part.columns if column.name == name]
        mapped = [column for column in alike if column.mapped]
        audits = _yes_or_no_outcomes(part) if name == "outcome" and not is_long else []  # There, `wrong` is of a step.
        kept = _speaking(part.table, alike, mapped, audits)
        if len(kept) > 1:
            keys = {column.key for column in kept if not column.mapped}
            others = [column for column in part.columns if column.name != name and column.key not in keys]
            part = _joined(part.table, kept, others)
        elif mapped:
            part = part._replace(columns=[column for column in part.columns if column.mapped or column.name != name])
    return part


def _yes_or_no_outcomes(part: Part) -> list[Column]:
    """Return the columns that are called `correct` or `wrong`, as outcomes."""
    meanings = [(column, outcome_meaning(fold(column.name))) for column in part.columns if not column.mapped]
    return [replace(column, meaning=meaning) for column, meaning in meanings if meaning]


def _speaking(table: SourceTable, alike: list[Column], mapped: list[Column], audits: list[Column]) -> list[Column]:
    """A mapped column takes the place of one that happens to have its name. But a delivery log needs its audit."""
    has_rivals = audits or 0 < len(mapped) < len(alike)
    if not (has_rivals and any(_says_delivered(table, column) for column in alike)):
        return mapped
    return [column for column in (*alike, *audits) if not table.schema[column.key].is_nested()]


def _says_delivered(table: SourceTable, column: Column) -> bool:
    if DELIVERED in map(fold, (column.meaning.values or {}).values()):
        return True
    if table.schema[column.key].is_nested():
        return False
    cells = labels(distinct_rows(table, [column.key])[column.key])
    return DELIVERED in map(fold, cells)


def _joined(table: SourceTable, parts: Sequence[Column], others: Sequence[Column]) -> Part:
    """The cells are put side by side in the table's own engine, and read once the rows are grouped."""
    name = parts[0].name
    key = " ".join((name, *(part.key for part in parts)))
    with reading(table.name, table.advice):
        texts = [nw.col(part.key).cast(nw.String).fill_null("") for part in parts]
        table = table.with_frame(table.as_narwhals().with_columns(nw.concat_str(texts, separator=_BETWEEN).alias(key)))
    faults = [table.broken[part.key] for part in parts if part.key in table.broken]
    broken = {key: faults[0]} if faults else {}
    meaning = _Joint(name, implied=all(part.meaning.implied for part in parts), parts=tuple(parts))
    joint = Column(key, _BETWEEN.join(part.header for part in parts), meaning, mapped=True)
    return Part(replace(table, broken={**table.broken, **broken}), [*others, joint])
