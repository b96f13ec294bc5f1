"""What a fit keeps of each run beside its facts: its versions, time and file, and whether it kept to its limits."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import narwhals as nw
import numpy as np
import polars as pl

from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.blocks import BLOCK, moments_of, with_blocks
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.decimals import number_key, unread_key, with_numbers
from chainrisk_bayes.ledger.evidence import FILE, TIME, version_columns
from chainrisk_bayes.ledger.headers import FILE_COLUMN, LIMIT_COLUMNS
from chainrisk_bayes.ledger.mapping import Column, Part
from chainrisk_bayes.ledger.spelling import Unreadable, fact_word, fold
from chainrisk_bayes.ledger.tables import SIZE, SourceTable
from chainrisk_bayes.model.description import ROUNDING, Model
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import counted

type Limits = Mapping[str, float]  # By the column that each is set against.


def limits_of(model: Model) -> dict[str, Limits]:
    """Return the limits behind each timed fact that the model has."""
    deadline = {} if model.deadline is None else {"duration": model.deadline}
    limits: dict[str, Limits] = {"late": deadline, "over_budget": dict(sorted(model.budgets.items()))}
    return {fact: of_fact for fact, of_fact in limits.items() if of_fact}


def limits_in_words(limits: Limits) -> str:
    return " and ".join(f"{name} {limit:.12g}" for name, limit in limits.items())


def timed_columns(model: Model) -> set[str]:
    """Return the names of the columns that can settle a timed fact of the model."""
    return {name for fact, limits in limits_of(model).items() for name in (fact, *limits)}


@dataclass(frozen=True)
class Kept:
    """A table that is ready to be grouped by `keys`, from which `read` then gives the strata."""

    table: SourceTable
    keys: tuple[str, ...]
    columns: Mapping[str, Column]
    limits: Mapping[str, Limits]
    unread_times: int

    def read(self, decoder: Decoder) -> tuple[dict[str, np.ndarray], list[Notice]]:
        strata = {name: decoder.labels(self.columns[name]) for name in version_columns(self.columns)}
        if FILE_COLUMN in self.columns:
            strata[FILE] = decoder.labels(self.columns[FILE_COLUMN])
        unread_times = self.unread_times
        if TIME in self.columns:
            strata[TIME], is_unread = moments_of(decoder.rows[BLOCK], in_order=False)
            unread_times += int(decoder.rows[SIZE].filter(is_unread).sum())
        notices = [_unread_times(self.table, unread_times)] if unread_times else []
        for fact, limits in self.limits.items():
            self._check_limits(decoder, fact, limits)
            strata[fact] = self._timed_fact(decoder, fact, limits)
            notices += self._never_denied(fact, limits, strata[fact])
        return {name: cells.to_numpy() for name, cells in strata.items()}, notices

    def _never_denied(self, fact: str, limits: Limits, words: pl.Series) -> list[Notice]:
        """Tell of rows that say yes or nothing, which give no count."""
        if not words.has_nulls() or (words == "no").any():
            return []
        missing = [name for name in limits if name not in self.columns]
        if 0 < len(missing) < len(limits):
            about = missing
            remedy = f"The model also has a budget on {listed(missing)}: add a column for each, or one for `{fact}`."
        elif words.count():
            about = [fact]
            measures = listed(f"`{name}`" for name in limits)
            remedy = f"An empty `{fact}` is not read as no: write no, or give {measures} in every row."
        else:
            return []
        text = f"{self.table.name}: no row shows that a run was not {fact}, so the ledger cannot count that. {remedy}"
        return [notice("limit_unsettled", text, about)]

    def _check_limits(self, decoder: Decoder, fact: str, limits: Limits) -> None:
        """A reduced ledger has lost the measures, so its word holds only for the limits that it was reduced under."""
        if LIMIT_COLUMNS[fact] not in self.columns:
            return
        wanted = limits_in_words(limits)
        for written in decoder.labels(self.columns[LIMIT_COLUMNS[fact]]).drop_nulls().unique().sort():
            if written != wanted:
                decoder.problems.append(
                    f"it was reduced under the limit of {written}, and this model's is {wanted}, so it cannot say "
                    f"which runs are {fact}. Reduce its source again."
                )

    def _timed_fact(self, decoder: Decoder, fact: str, limits: Limits) -> pl.Series:
        """What was measured comes before the ledger's own word, which may be of other limits."""
        is_over = pl.repeat(False, decoder.rows.height, eager=True)
        for name in limits:
            if name in self.columns:
                decoder.check_numbers(self.columns[name], "a plain number. To leave it out, map it to None")
                is_over |= decoder.rows[_over_key(name)]
            else:
                is_over |= decoder.empty(pl.Boolean)
        words = is_over.replace_strict({True: "yes", False: "no"}, return_dtype=pl.String)
        if fact in self.columns and words.has_nulls():
            words = words.fill_null(decoder.decode(self.columns[fact], _yes_or_no, pl.String))
        return words


def kept_of(model: Model, part: Part, *, taken: Collection[str], count: Column | None) -> Kept:
    """Find the columns to keep, but for those whose names are `taken` by the model or the user."""
    table = part.table
    schema = table.schema
    columns = _kept_columns(model, part, schema, taken)
    limits = {
        fact: of_fact
        for fact, of_fact in limits_of(model).items()
        if columns.keys() & {fact, LIMIT_COLUMNS[fact], *of_fact}
    }
    measured = {name: limit for of_fact in limits.values() for name, limit in of_fact.items() if name in columns}
    derived = {
        _over_key(name): nw.col(number_key(columns[name].key)) > limit * (1 + ROUNDING)
        for name, limit in measured.items()
    }
    keys = [column.key for name, column in columns.items() if name not in (TIME, *measured)]
    keys += [unread_key(columns[name].key) for name in measured]
    unread_times = 0
    if TIME in columns:
        table, unread_times = with_blocks(table, columns[TIME], count)
        keys.append(BLOCK)
    if derived:
        table = with_numbers(table, [columns[name].key for name in measured])
        table = table.with_frame(table.as_narwhals().with_columns(**derived))
    return Kept(table, (*keys, *derived), columns, limits, unread_times)


def _kept_columns(model: Model, part: Part, schema: nw.Schema, taken: Collection[str]) -> dict[str, Column]:
    uses = Counter(column.name for column in part.columns)
    wanted = {*version_columns(uses), TIME, FILE_COLUMN, *LIMIT_COLUMNS.values(), *timed_columns(model)}
    taken = {FILE_COLUMN if name == FILE else fold(name) for name in taken}
    columns = {}
    for column in part.columns:
        is_single = not schema[column.key].is_nested() and schema[column.key] != nw.Object
        if column.name in wanted and fold(column.name) not in taken and uses[column.name] == 1 and is_single:
            columns[column.name] = column
    return dict(sorted(columns.items()))


def _over_key(name: str) -> str:
    return f"{name} over"


def _yes_or_no(text: str | None) -> str | None:
    try:
        word = fact_word(text)
    except Unreadable:
        raise Unreadable("is not yes or no. Write yes, no, or nothing if it was not observed.") from None
    return None if word == "skipped" else word


def _unread_times(table: SourceTable, rows: int) -> Notice:
    text = (
        f"{table.name}: the `time` of {counted(rows, 'row')} cannot be read as a time, so earlier and later runs were "
        "not compared there. Write it as 2025-01-31 or 2025-01-31 14:30."
    )
    return notice("times_unread", text, [TIME])
