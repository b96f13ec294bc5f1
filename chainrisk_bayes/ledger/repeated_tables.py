"""Tables that hold runs which another table holds too: the same one again, or an export that overlaps another."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl

from chainrisk_bayes.files import is_same_file
from chainrisk_bayes.ledger.exports import Export, positions, without
from chainrisk_bayes.ledger.joining import joined
from chainrisk_bayes.ledger.mapping import Part
from chainrisk_bayes.ledger.plain import telling_columns
from chainrisk_bayes.ledger.repeated_rows import RUN_ID
from chainrisk_bayes.ledger.same_runs import adds_cells, is_excerpt, shared_ids
from chainrisk_bayes.ledger.tables import SourceTable, reading
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import counted

type Remaining = tuple[list[Part | None], list[Notice]]  # What is left of each table, and why.


def each_source_once(parts: Sequence[Part], names: Collection[str]) -> Remaining:
    """Leave out a file or frame that is given again, unless other columns of it are read this time."""
    remaining: list[Part | None] = list(parts)
    notices = []
    kept: dict[object, list[int]] = {}
    for number in sorted(range(len(parts)), key=lambda number: -len(parts[number].columns)):
        part = parts[number]
        earlier = kept.setdefault(_place(part.table), [])
        if any(_is_read_within(part, parts[other], names) for other in earlier):
            remaining[number] = None
            notices.append(notice("runs_repeated", f"{part.table.name} is given twice, and counts once."))
        else:
            earlier.append(number)
    return remaining, notices


def _place(table: SourceTable) -> object:
    if table.path is None:
        return id(table.origin)
    with reading(table.name):
        return table.path.stat().st_ino, table.sheet


def _is_read_within(part: Part, other: Part, names: Collection[str]) -> bool:
    own, others = (telling_columns(each, names) for each in (part, other))
    if any(name not in others or others[name].key != column.key for name, column in own.items()):
        return False
    first, second = part.table, other.table
    if first.path and second.path:
        return is_same_file(first.path, second.path)
    if first.frame is second.frame or isinstance(first.origin, pl.LazyFrame):
        return True
    if isinstance(first.frame, pl.LazyFrame) and isinstance(second.frame, pl.LazyFrame):
        return first.frame.collect().equals(second.frame.collect())  # It may have been changed in between.
    return True


def each_export_once(parts: Sequence[Part], names: Collection[str]) -> Remaining:
    """Leave each run in one table, with the cells that any table has on it."""
    remaining: list[Part | None] = list(parts)
    notices = []
    kept: dict[int, Export] = {}
    for number, export in _overlapping(parts, names):
        kept[number] = export
        repeated = {}
        for other in list(kept)[:-1]:
            ids = shared_ids(kept[number], kept[other])
            if not len(ids):
                continue
            roles = _host_and_donor(kept, number, other, ids)
            if roles is None:
                repeated[kept[other]] = ids
                continue
            notices.append(_join(kept, remaining, *roles, ids))
            if number not in kept:
                break
        if repeated and number in kept:
            ids = np.unique(np.concatenate(list(repeated.values())))
            _remove(kept, remaining, number, ids, unnamed=max(other.unnamed for other in repeated))
            text = (
                f"{counted(len(ids), 'run')} of {export.part.table.name} are also in "
                f"{next(iter(repeated)).part.table.name}, with the same `run` and cells, and count once. If they are "
                "different runs, give each its own `run` or `time`."
            )
            notices.append(notice("runs_repeated", text, ["run"]))
    return remaining, notices


def _host_and_donor(kept: dict[int, Export], number: int, fuller: int, ids: np.ndarray) -> tuple[int, int] | None:
    """Return the table with the whole sample and the one that adds to it, or None if `number` only repeats `fuller`."""
    export, other = kept[number], kept[fuller]
    if adds_cells(export, other, ids):
        is_larger = len(export.ids) > len(other.ids) and not is_excerpt(export, other)
        return (number, fuller) if is_larger or is_excerpt(other, export) else (fuller, number)
    if len(ids) < len(export.ids) and (adds_cells(other, export, ids) or is_excerpt(other, export)):
        return number, fuller
    return None


def _join(kept: dict[int, Export], remaining: list[Part | None], host: int, donor: int, ids: np.ndarray) -> Notice:
    text = (
        f"{counted(len(ids), 'run')} of {kept[donor].part.table.name} are also in {kept[host].part.table.name}, and "
        "were joined to its rows by `run`. If they are different runs, give each its own `run` or `time`."
    )
    part = joined(kept[host], kept[donor], ids)
    remaining[host] = part
    kept[host] = kept[host].with_part(part)
    _remove(kept, remaining, donor, ids, unnamed=0)
    return notice("runs_repeated", text, ["run"])


def _remove(kept: dict[int, Export], remaining: list[Part | None], number: int, ids: np.ndarray, unnamed: int) -> None:
    """Take runs out of a table. If that is all of them, so many `unnamed` rows go too."""
    export = kept[number]
    if np.isin(export.ids, ids).all() and export.unnamed <= unnamed:
        remaining[number] = None
        del kept[number]
    else:
        part = without(export, ids)
        remaining[number] = part
        kept[number] = export.with_part(part)


def _overlapping(parts: Sequence[Part], names: Collection[str]) -> Iterator[tuple[int, Export]]:
    """Yield the tables that share an id with another, the fullest first."""
    exports = {number: Export(part, names) for number, part in enumerate(parts)}
    exports = {number: export for number, export in exports.items() if "run" in export.columns}
    if len(exports) < 2:
        return
    _match_without_cases(list(exports.values()))
    ids = np.concatenate([export.ids for export in exports.values()])
    ids.sort()
    shared = ids[1:][ids[1:] == ids[:-1]]
    overlapping = [item for item in exports.items() if positions(item[1].ids, shared)[0].any()]
    yield from sorted(overlapping, key=lambda item: item[1].fullness, reverse=True)


def _match_without_cases(exports: Sequence[Export]) -> None:
    """Where only some tables have `case`, know runs by `run` alone, if that tells them apart."""
    with_cases = [export for export in exports if "case" in export.columns]
    if len(with_cases) < len(exports) and not any(each.fetch()[RUN_ID].is_duplicated().any() for each in with_cases):
        for export in with_cases:
            del export.id_columns["case"]
