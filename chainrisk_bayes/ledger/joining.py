"""Adding to a table's rows the cells that another table has on the same runs, such as an audit's labels."""

from dataclasses import replace

import numpy as np
import polars as pl

from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.evidence import version_columns
from chainrisk_bayes.ledger.exports import Export, id_hashes
from chainrisk_bayes.ledger.headers import COMPLETE, FILE_COLUMN, split
from chainrisk_bayes.ledger.mapping import Column, Meaning, Part
from chainrisk_bayes.ledger.normal import with_outcome
from chainrisk_bayes.ledger.plain import adds_to, plain_cells
from chainrisk_bayes.ledger.repeated_rows import IDS, with_ids
from chainrisk_bayes.ledger.spelling import THOUSANDS_OR_DECIMALS, as_text, fold
from chainrisk_bayes.ledger.tables import ROW, key, reading
from chainrisk_bayes.model.description import DELIVERED, FINISH
from chainrisk_bayes.wording import counted


def joined(host: Export, donor: Export, ids: np.ndarray) -> Part:
    """Return the host with the donor's further columns, and its cells where the host's say less, for these runs."""
    table = host.part.table
    rows, own_ids = _collected(host)
    given, given_ids = _collected(donor)
    order = np.argsort(given_ids)
    places = order[np.searchsorted(given_ids[order], own_ids).clip(max=len(order) - 1)]
    is_shared = np.isin(own_ids, ids)
    given = given.select(pl.all().gather(pl.Series(places).set(pl.Series(~is_shared), None)))

    headers = list(table.headers)
    columns = list(with_outcome(host.part.columns))
    for column in _given_columns(donor, is_stretch=int(np.ptp(np.flatnonzero(is_shared))) < len(ids)):
        cells = given[column.key]
        are_numbers = _are_numbers(donor, column, cells)
        if are_numbers and cells.dtype == pl.String:
            cells = _numbers(donor, given, column)
        name = fold(column.name)
        own = next((each for each in columns if fold(each.name) == name), None)
        if own is None and column.is_of_calls:
            _check_absent_runs(host, donor, cells, is_shared)
        if own is not None:
            if name not in host.joinable & donor.joinable:
                continue
            said = plain_cells(rows, own)
            is_open = adds_to(name, plain_cells(given, column), said)
            if not is_open.any():
                continue
            read = _numbers if are_numbers else _words
            cells = read(donor, given.with_columns(cells), column).zip_with(is_open, read(host, rows, own))
            columns.remove(own)
            # A delivery log tells the stops, so an audit's yes or no cannot be hiding one.
            is_implied = own.meaning.implied or (column.meaning.implied and DELIVERED not in said)
            column = replace(own, meaning=Meaning(own.name, implied=is_implied))
        columns.append(replace(column, key=key(len(headers))))
        rows = rows.with_columns(cells.alias(key(len(headers))))
        headers.append(column.header)
    return Part(replace(table, headers=tuple(headers), frame=rows.lazy()), columns)


def _check_absent_runs(host: Export, donor: Export, paths: pl.Series, is_shared: np.ndarray) -> None:
    """A log of calls may lack just the runs that made none, and to leave those unobserved would bias the rest."""
    listed = paths.filter(is_shared)
    if is_shared.all() or listed.has_nulls() or FINISH in listed:
        return
    raise LedgerError(
        f"{counted(int((~is_shared).sum()), 'run')} of {host.part.table.name} have no row in {donor.part.table.name}, "
        "which does not say whether they made no call or were not logged. Give each a row there with only its `run`, "
        f"and with no under `{COMPLETE}` if its calls were not logged."
    )


def _collected(export: Export) -> tuple[pl.DataFrame, np.ndarray]:
    table = export.part.table
    with reading(table.name, table.advice):
        rows = with_ids(table, export.id_columns).collect(backend="polars").to_polars()
    rows = rows if ROW in rows.columns else rows.with_columns(pl.lit(0, pl.UInt32).alias(ROW))
    return rows.drop(IDS), id_hashes(rows)


def _given_columns(donor: Export, *, is_stretch: bool) -> list[Column]:
    """A time or version on scattered runs alone would set those apart from their sample again."""
    columns = with_outcome(donor.part.columns)
    labels = () if is_stretch else ("time", *version_columns(column.name for column in columns))
    return [column for column in columns if column.name not in (FILE_COLUMN, *labels)]


def _are_numbers(donor: Export, column: Column, cells: pl.Series) -> bool:
    """Whether the cells are seconds, or are read and have a number such as 1,234, which only their table explains."""
    word = split(column.name)[1]
    if word in ("latency", "duration"):
        return True
    if cells.dtype != pl.String or word in ("run", "case", "version", "time") or fold(column.name) not in donor.columns:
        return False
    return bool(cells.str.contains(rf"^\s*[+-]?{THOUSANDS_OR_DECIMALS.pattern}\s*$").any())


def _numbers(export: Export, rows: pl.DataFrame, column: Column) -> pl.Series:
    """Read text as numbers, since each table may have its own decimal sign."""
    decoder = Decoder(export.part.table, rows.with_columns(pl.col(ROW).fill_null(0)))
    numbers = decoder.numbers(column, "a number")
    decoder.finish()
    return numbers.alias(column.key)


def _words(export: Export, rows: pl.DataFrame, column: Column) -> pl.Series:
    """Return cells as text in the ledger's own words, since each table may have its own mapping."""
    if not column.meaning.translates:
        return as_text(rows[column.key])
    decoder = Decoder(export.part.table, rows.with_columns(pl.col(ROW).fill_null(0)))
    words = decoder.decode(column, lambda text: text, pl.String)
    decoder.finish()
    return words
