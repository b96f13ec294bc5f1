"""Cells in one spelling whatever their format, to tell whether two rows say the same of a run."""

from collections.abc import Collection
from contextlib import suppress

import narwhals as nw
import polars as pl

from chainrisk_bayes.ledger.blocks import moments_of
from chainrisk_bayes.ledger.decimals import read_numbers
from chainrisk_bayes.ledger.headers import DURATION_COLUMNS, MEASURES, is_known, split
from chainrisk_bayes.ledger.mapping import Column, Part
from chainrisk_bayes.ledger.normal import with_outcome
from chainrisk_bayes.ledger.outcomes import says_more
from chainrisk_bayes.ledger.spelling import Unreadable, fold, id_labels, is_empty, labels, truth
from chainrisk_bayes.model.chances import SHOCK_LEVELS
from chainrisk_bayes.model.description import OUTCOME_COLUMNS

# No two tables come by such an id by numbering their own runs: a UUID, or a trace's id. Its letter case says nothing.
WORLDWIDE_ID = r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|^(0x)?[\da-f]{32}$"
_DIGITS = 6  # What a 32-bit float or a spreadsheet keeps of a number.
_SYNONYMS = {"unknown": None, **dict(zip(SHOCK_LEVELS, ("no", "yes"), strict=True))}


def telling_columns(part: Part, names: Collection[str]) -> dict[str, Column]:
    """Return by folded name the columns of single values that any ledger knows, and those among `names`."""
    schema = part.table.schema
    wanted = set(map(fold, names))
    columns = {}
    for column in with_outcome(part.columns):
        is_single = not schema[column.key].is_nested() and schema[column.key] != nw.Object
        if is_single and (is_known(column.name) or not wanted.isdisjoint(map(fold, (column.name, column.header)))):
            columns[fold(column.name)] = column
    return columns


def plain_cells(rows: pl.DataFrame, column: Column) -> pl.Series:
    """Return a column's cells in a form that only serves to compare them. Nothing is refused here."""
    cells = rows[column.key]
    _, word = split(column.name)
    if word == "time":
        moments, is_unread = moments_of(cells, in_order=False)
        return labels(cells) if is_unread.any() else moments.dt.truncate("1s")
    if word in (*MEASURES, *DURATION_COLUMNS):
        numbers, unread = read_numbers(cells, usual_sign="")
        doubtful = unread.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        return numbers.fill_null(doubtful).round_sig_figs(_DIGITS)
    if word in ("run", "case"):
        return identifiers(cells)
    values = cells.unique() if cells.dtype != pl.Null else cells.head(1)
    texts = values.cast(pl.String) if values.dtype == pl.String else labels(values)
    words = pl.Series([_plain_word(column, text) for text in texts], dtype=pl.String)
    if not words.count():
        return pl.repeat(None, len(cells), dtype=pl.String, eager=True)
    return cells.replace_strict(values, words, return_dtype=pl.String)


def adds_to(name: str, cells: pl.Series, others: pl.Series) -> pl.Series:
    """Return where the plain cells of a column say more than those of another table."""
    fills = cells.is_not_null() & others.is_null()
    return fills | says_more(cells, others) if name in OUTCOME_COLUMNS else fills


def identifiers(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_integer():
        return cells.cast(pl.String)
    text = id_labels(cells)
    return text.str.to_lowercase().zip_with(text.str.contains(WORLDWIDE_ID).fill_null(False), text)


def _plain_word(column: Column, text: str | None) -> str | None:
    with suppress(Unreadable):
        text = column.meaning.translate(text)
    if is_empty(text):
        return None
    word = fold(text).replace(" ", "_").replace("-", "_")
    if truth(word) is not None:
        word = "yes" if truth(word) else "no"
    if column.name == "injected":
        return None if word == "no" else word.removesuffix(".error").removesuffix(".defect")
    if word == "skipped" and column.name.endswith((".ran", ".attempts")):
        return "no"
    return _SYNONYMS.get(word, word)


def row_hashes(rows: pl.DataFrame, columns: dict[str, Column]) -> pl.Series:
    """Return a number for what each row says. An empty cell and an absent column say the same."""
    total = pl.zeros(rows.height, pl.UInt64, eager=True)
    for name, column in columns.items():
        cells = plain_cells(rows, column)
        seed = pl.Series([name]).hash().item()
        total ^= (cells.hash() ^ seed).hash().set(cells.is_null(), 0)
    return total.hash()
