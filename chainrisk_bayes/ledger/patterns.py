"""Putting patterns in one order with each only once, whichever rows, files or back end they came from."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from chainrisk_bayes.ledger.evidence import EMPTY, NO_CASE, SKIPPED, Runs, stratum_series, version_columns
from chainrisk_bayes.ledger.forks import check_polars_can_run
from chainrisk_bayes.model.description import OUTCOME_COLUMNS
from chainrisk_bayes.model.paths import PATH

KEY_CAPACITY = 2**62
LOWEST_CODE = SKIPPED


def code_type(columns: Iterable[Sequence[str]]) -> type[np.signedinteger]:
    """Return an integer type that holds the codes of columns with these values."""
    return np.int16 if max(map(len, columns), default=0) < 2**15 else np.int32


def canonical(runs: Runs) -> Runs:
    """Return the runs with equal patterns added up, in sorted order, and with their digest."""
    distinct = _added_up(runs)
    return replace(distinct, digest=_digest(distinct))


def _added_up(runs: Runs) -> Runs:
    check_polars_can_run()
    keys = _sort_keys(runs)
    order = _sorted_order(runs, keys)
    is_new = np.arange(len(order)) == 0
    for key in keys:
        is_new[1:] |= np.diff(key[order]) != 0
    starts = np.flatnonzero(is_new)
    first = order[starts]
    return replace(
        runs,
        cells=runs.cells[first],
        counts=np.add.reduceat(runs.counts[order], starts),
        cases=runs.cases[first],
        rows=runs.rows[first],
        origins=None if runs.origins is None else runs.origins[first],
        strata={name: values[first] for name, values in runs.strata.items()},
        durations={node: np.add.reduceat(sums[order], starts) for node, sums in runs.durations.items()},
    )


def _sort_keys(runs: Runs) -> list[np.ndarray]:
    """Return each pattern as a few mixed-radix numbers, a digit to a column. Sorting on every column is far slower."""
    columns = [runs.cases, *map(_ranks, runs.strata.values()), *runs.cells.T]
    keys = [np.zeros(len(runs.counts), np.int64)]
    room = KEY_CAPACITY
    for codes in columns:
        radix = int(codes.max(initial=0)) - LOWEST_CODE + 1
        if radix > room:
            keys.append(np.zeros(len(runs.counts), np.int64))
            room = KEY_CAPACITY
        keys[-1] *= radix
        keys[-1] += codes
        keys[-1] -= LOWEST_CODE
        room //= radix
    return keys


def _ranks(values: np.ndarray) -> np.ndarray:
    """Return each value's place among the distinct values, from 1, with 0 for an empty one."""
    return stratum_series(values).rank("dense").fill_null(0).to_numpy().astype(np.int64)


def _sorted_order(runs: Runs, keys: Sequence[np.ndarray]) -> np.ndarray:
    """Return the patterns that have runs, in the order of their keys, and equal ones by file and row."""
    places = [runs.rows] if runs.origins is None else [runs.origins, runs.rows]
    table = pl.DataFrame([*keys, *places], orient="col")
    order = table.select(pl.arg_sort_by(table.columns)).to_series().to_numpy()
    return order[runs.counts[order] > 0]


def _digest(runs: Runs) -> str:
    """Of the strata only versions count, since the others depend on how the runs were cut into files."""
    versions = {name: runs.strata[name] for name in version_columns(runs.strata)}
    if len(versions) < len(runs.strata):
        runs = _added_up(replace(runs, strata=versions, durations={}))
    digest = hashlib.sha256(json.dumps(list(runs.columns.items())).encode())
    for array in (runs.cells, runs.counts, runs.cases):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def merge(parts: Sequence[Runs], source: str) -> Runs:
    """Return several ledgers of one model as one. A case with the same name in two of them is one case."""
    columns = _all_columns(parts)
    case_names, cases = _all_cases(parts)
    files, origins = _all_origins(parts)
    notices = (notice for part in parts for notice in part.notices)
    whole = Runs(
        source=source,
        digest="",
        columns=columns,
        cells=_all_cells(parts, columns),
        counts=np.concatenate([part.counts for part in parts]),
        rows=np.concatenate([part.rows for part in parts]),
        cases=cases,
        blank=parts[0].blank,
        strata=_all_strata(parts),
        durations=_all_durations(parts),
        notices=tuple(dict.fromkeys(notices)),
        case_names=case_names,
        files=files,
        origins=origins,
    )
    return canonical(whole)


def _all_columns(parts: Sequence[Runs]) -> dict[str, tuple[str, ...]]:
    columns: dict[str, tuple[str, ...]] = {}
    for part in parts:
        for name, values in part.columns.items():
            known = columns.setdefault(name, values)
            if name in OUTCOME_COLUMNS:
                columns[name] = max(known, values, key=len)
            elif known != values:  # Only paths and numbers differ: attempts and covariates.
                is_path = name.endswith(f".{PATH}")
                columns[name] = tuple(sorted({*known, *values}, key=str if is_path else float))
    return dict(sorted(columns.items()))


def _all_cells(parts: Sequence[Runs], columns: Mapping[str, tuple[str, ...]]) -> np.ndarray:
    pattern_count = sum(len(part.counts) for part in parts)
    cells = np.full((pattern_count, len(columns)), EMPTY, code_type(columns.values()), order="F")
    for position, name in enumerate(columns):
        cells[:, position] = np.concatenate([_recoded(part, name, columns[name]) for part in parts])
    return cells


def _recoded(runs: Runs, name: str, values: tuple[str, ...]) -> np.ndarray:
    own = runs.columns.get(name, values)
    if own == values:
        return runs.column(name)
    code_of = {value: code for code, value in enumerate(values)}
    # The two marks are -2 and -1, so they index the last two entries.
    return np.array([*(code_of[value] for value in own), SKIPPED, EMPTY])[runs.column(name)]


def _all_cases(parts: Sequence[Runs]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the names of all cases, and each pattern's code among them."""
    names = sorted({name for part in parts for name in part.case_names})
    codes = {name: code for code, name in enumerate(names)}
    cases = []
    for part in parts:
        new_codes = [codes[name] for name in part.case_names]
        new_codes.append(NO_CASE)  # As an index, `NO_CASE` picks the last.
        cases.append(np.array(new_codes)[part.cases])
    return tuple(names), np.concatenate(cases)


def _all_origins(parts: Sequence[Runs]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the names of all files, and each pattern's code among them."""
    codes: dict[str, int] = {}
    origins = []
    for part in parts:
        new_codes = [codes.setdefault(file, len(codes)) for file in part.files or [part.source]]
        own_origins = np.zeros(len(part.counts), np.int64) if part.origins is None else part.origins
        origins.append(np.array(new_codes)[own_origins])
    return tuple(codes), np.concatenate(origins)


def _all_strata(parts: Sequence[Runs]) -> dict[str, np.ndarray]:
    """Return each stratum that any part has, empty in the others."""

    def values(part: Runs, name: str) -> np.ndarray:
        return part.strata[name] if name in part.strata else np.full(len(part.counts), None, types[name])

    types = {name: stratum.dtype for part in parts for name, stratum in part.strata.items()}
    return {name: np.concatenate([values(part, name) for part in parts]) for name in types}


def _all_durations(parts: Sequence[Runs]) -> dict[str, np.ndarray]:
    def sums(part: Runs, node: str) -> np.ndarray:
        return part.durations.get(node, np.zeros((len(part.counts), width)))

    width = max((own.shape[1] for part in parts for own in part.durations.values()), default=0)
    nodes = sorted({node for part in parts for node in part.durations})
    return {node: np.concatenate([sums(part, node) for part in parts]) for node in nodes}
