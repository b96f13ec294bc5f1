"""Whether two tables that share values of `run` hold the same runs, or each number their own."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from chainrisk_bayes.errors import LedgerError, listed
from chainrisk_bayes.ledger.evidence import version_columns
from chainrisk_bayes.ledger.exports import Export, positions
from chainrisk_bayes.ledger.headers import FILE_COLUMN, split
from chainrisk_bayes.ledger.outcomes import says_more
from chainrisk_bayes.ledger.plain import adds_to, identifiers
from chainrisk_bayes.ledger.repeated_rows import REMEDIES, RUN_ID
from chainrisk_bayes.model.description import CORRECT_OR_WRONG, DELIVERED, OUTCOME_COLUMNS
from chainrisk_bayes.wording import counted

_FIRST_LOOKS = (1000, 30_000)  # Rows. Most tables that number their own runs show it within these,
_ENOUGH = 12  # by so many runs that they disagree on.
_BY_CHANCE = 1e-5
_MIXER = 0x9E3779B97F4A7C15
_CLOSER = 4  # The same runs disagree so many times less often than neighbouring runs do.
_MOST_CORRECTED = 0.1
_DENSE = 0.8  # The share of the numbers in its range that a table has, if it numbers its own.
# Unlike levels, routes or forced faults, these do not follow from a test's plan.
_RESULTS = (
    *OUTCOME_COLUMNS,
    "defect",
    "defects",
    "wrong",
    "flagged",
    "detected",
    "recovered",
    "timed_out",
    "latency",
    "duration",
)


class _Overlap:
    """The ids that two tables share within their first rows, or in all. `ids` are sorted."""

    def __init__(self, export: Export, fuller: Export, most: int | None) -> None:
        self.export = export
        self.fuller = fuller
        self.most = most
        self.names = frozenset(export.columns.keys() & fuller.columns.keys()) - {*export.id_columns, FILE_COLUMN}
        if export.has_worldwide_ids:
            self.names -= {"time"}
        own, others = export.rows(self.names, most), fuller.rows(self.names, most)
        is_shared, places = positions(own.ids, others.ids)
        self.ids = own.ids[is_shared]
        self.is_identical = np.array_equal(own.said[is_shared], others.said[places])

    @cached_property
    def codes(self) -> tuple[np.ndarray, np.ndarray]:
        """What each table says, as codes[column, run], with 0 where either has nothing."""
        own, others = (each.codes_of(self.ids, self.names, self.most) for each in (self.export, self.fuller))
        is_filled = (own != 0) & (others != 0)
        for name, (first, second) in self._outcomes.items():
            is_audited = says_more(first, second) | says_more(second, first)
            is_filled[sorted(self.names).index(name)] &= ~is_audited.to_numpy()
        return own * is_filled, others * is_filled

    @cached_property
    def _outcomes(self) -> dict[str, tuple[pl.Series, pl.Series]]:
        """The cells of both tables, in the columns where either says `delivered`."""
        delivered = pl.Series([DELIVERED]).hash().item()
        tables = (self.export, self.fuller)
        codes = [each.codes_of(self.ids, self.names, self.most) for each in tables]
        names = [
            name
            for position, name in enumerate(sorted(self.names))
            if name in OUTCOME_COLUMNS and any(delivered in own[position] for own in codes)
        ]
        if not names:
            return {}
        own, others = (each.cells_of(self.ids, names, self.most) for each in tables)
        return {name: (own[name], others[name]) for name in names}

    def _is_audit_of_log(self) -> bool:
        """Whether one table only has the judge's word or `delivered`, and the other only what an audit found."""
        outcomes = {frozenset(each.columns.keys() & OUTCOME_COLUMNS) for each in (self.export, self.fuller)}
        if outcomes == {frozenset([name]) for name in OUTCOME_COLUMNS}:
            return not self.conflicts
        for first, second in self._outcomes.values():
            for log, audit in ((first, second), (second, first)):
                if not log.is_in(CORRECT_OR_WRONG).any() and DELIVERED not in audit and says_more(audit, log).any():
                    return not self.conflicts
        return False

    @cached_property
    def conflicts(self) -> dict[str, np.ndarray]:
        """For each column in which there are any, the runs for which both tables say something, and not the same."""
        if self.is_identical:
            return {}
        own, others = self.codes
        differs = own != others
        names = sorted(self.names)
        return {names[position]: differs[position] for position in np.flatnonzero(differs.any(axis=1))}

    @cached_property
    def disputed(self) -> np.ndarray:
        return self.ids[np.any(list(self.conflicts.values()), axis=0)] if self.conflicts else self.ids[:0]

    @cached_property
    def is_evident(self) -> bool:
        """Whether more than their ids' being equal shows that these are the same runs."""
        if self.export.has_worldwide_ids or self._has_same_times() or self._is_audit_of_log():
            return True
        labels = self.conflicts.keys() & {"time", *version_columns(self.names)}
        if any(self.conflicts[name].mean() > 1 / 2 for name in labels):
            return False
        own, others = self.export.numbers, self.fuller.numbers
        if own is None or others is None:
            return True
        is_borrowed = _is_borrowed(own, others) or _is_borrowed(others, own)
        if is_borrowed and len(self.disputed) <= _MOST_CORRECTED * len(self.ids):
            return True
        return self._agrees_beyond_chance(own)

    def _has_same_times(self) -> bool:
        """A day or a batch's start is shared by unrelated runs too, so the times have to tell the runs apart."""
        if "time" not in self.names or ("time" in self.conflicts and self.conflicts["time"].mean() >= 1 / 2):
            return False
        own, others = (each.cells_of(self.ids, ["time"], self.most)["time"] for each in (self.export, self.fuller))
        if not own.dtype.is_temporal() or own.dtype != others.dtype:
            return False
        same = own.filter(own == others)
        return 2 * same.n_unique() > len(own) and (len(same) > 2 or bool((same != same.dt.truncate("1d")).any()))

    def _agrees_beyond_chance(self, numbers: np.ndarray) -> bool:
        from scipy.special import pdtrc

        names = [name for name in self.names if name in self.conflicts or split(name)[1] in _RESULTS]
        if not names:
            return False
        by_id = np.argsort(self.export.ids)
        order = np.argsort(numbers[by_id[np.searchsorted(self.export.ids[by_id], self.ids)]], kind="stable")
        own, others = (said[order] for said in self._said(names))
        # Tables that were both sorted by outcome agree as well when one is shifted by a row.
        if _CLOSER * (own != others).sum() > (own[1:] != others[:-1]).sum():
            return False
        _, patterns = np.unique(np.concatenate([own, others]), return_inverse=True)
        own_runs, other_runs = (np.bincount(half, minlength=patterns.max() + 1) for half in np.split(patterns, 2))
        by_chance = own_runs * other_runs / len(own)
        usual = by_chance.argmax()
        coinciding = ((own == others) & (patterns[: len(own)] != usual)).sum()
        return bool(coinciding and pdtrc(coinciding - 1, by_chance.sum() - by_chance[usual]) < _BY_CHANCE)

    def _said(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return a number for what each table says of each run, in the cells that both have filled."""
        is_named = np.array([name in names for name in sorted(self.names)])
        # A factor for each column keeps equal words in two columns apart.
        factors = np.cumprod(np.full(len(names), _MIXER, np.uint64))
        own, others = self.codes
        return factors @ own[is_named], factors @ others[is_named]


def _is_borrowed(numbers: np.ndarray, others: np.ndarray) -> bool:
    """Whether a table's numbers were picked from the other's, or go on from among them."""
    if _is_dense(numbers):
        return bool(max(others.min(), 1) < numbers.min() <= others.max())
    return _are_picked(numbers, others)


def _is_dense(numbers: np.ndarray) -> bool:
    return bool(len(numbers) >= _DENSE * (np.ptp(numbers) + 1))


def _are_picked(numbers: np.ndarray, others: np.ndarray) -> bool:
    within = numbers[(numbers >= others.min()) & (numbers <= others.max())]
    return not _is_dense(numbers) and bool(np.isin(within, others).all())


def shared_ids(export: Export, fuller: Export) -> np.ndarray:
    """Return the ids of the runs that both tables hold. Refuse tables that hold the same runs and disagree."""
    none = export.ids[:0]
    for most in (*_FIRST_LOOKS, None):
        overlap = _Overlap(export, fuller, most)
        if len(overlap.disputed) >= _ENOUGH and not overlap.is_evident:
            return none
        if most and most >= max(len(export.ids), len(fuller.ids)):
            break
    if not len(overlap.ids):
        return none
    tables = f"{fuller.part.table.name} and {export.part.table.name}"
    if overlap.conflicts:
        if not overlap.is_evident:
            return none
        run = identifiers(export.runs_among(overlap.disputed)[RUN_ID])[0]
        headers = [export.columns[name].header for name in overlap.conflicts]
        raise LedgerError(
            f"{tables} have {counted(len(overlap.ids), 'run')} in common, and disagree on {listed(headers)} in "
            f"{len(overlap.disputed):,} of them, such as run {run!r}. {REMEDIES}"
        )
    common = (export.evidence & fuller.evidence) - {"case"}
    if (common and not adds_cells(export, fuller, overlap.ids)) or overlap.is_evident:
        return overlap.ids
    # Numbered runs that are all alike agree by chance.
    if export.joinable - fuller.joinable and any(
        cells.n_unique() > 1 for cells in export.cells_of(overlap.ids, common, overlap.most).values()
    ):
        raise LedgerError(
            f"{tables} have {counted(len(overlap.ids), 'run')} in common, whose {listed(sorted(common))} would count "
            "twice, and each has columns that the other lacks. Join them on `run` into one table. If they are "
            "different runs, give each its own `run`."
        )
    return none


def adds_cells(export: Export, other: Export, ids: np.ndarray) -> bool:
    """Whether a table has evidence or versions on these runs that the other lacks."""
    names = export.joinable
    own = export.cells_of(ids, names, None)
    others = other.cells_of(ids, names & other.joinable, None)
    return any(
        (adds_to(name, cells, others[name]) if name in others else cells.is_not_null()).any()
        for name, cells in own.items()
    )


def is_excerpt(export: Export, other: Export) -> bool:
    """Whether a table holds only some of the other's runs, here and there."""
    if export.numbers is None or other.numbers is None:
        return len(export.ids) < len(other.ids) and bool(np.isin(export.ids, other.ids).all())
    return _are_picked(export.numbers, other.numbers) and not _are_picked(other.numbers, export.numbers)
