"""Putting patterns in one order with each only once, whichever rows, files or back end they came from."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from chainrisk_bayes.ledger.evidence import EMPTY, SKIPPED, Runs


def code_type(columns: Iterable[Sequence[str]]) -> type[np.signedinteger]:
    return np.int16 if max(map(len, columns), default=0) < 2**15 else np.int32


def ranks(values: np.ndarray) -> np.ndarray:
    """Return each value's place among the distinct values, from 1, with 0 for an empty one."""
    series = pl.Series(values.tolist(), dtype=pl.String) if values.dtype == object else pl.Series(values)
    return series.rank("dense").fill_null(0).to_numpy().astype(np.int64)


def _words(runs: Runs) -> list[np.ndarray]:
    """Pack the patterns into as few 64-bit words as hold them: sorting on every column would take far longer."""
    digits = [runs.cases, *map(ranks, runs.strata.values()), *runs.cells.T]
    words, room = [np.zeros(len(runs.counts), np.int64)], 2**62
    for digit in digits:
        base = int(digit.max(initial=0)) - SKIPPED + 1
        if base > room:
            words.append(np.zeros(len(runs.counts), np.int64))
            room = 2**62
        words[-1] *= base
        words[-1] += digit
        words[-1] -= SKIPPED
        room //= base
    return words


def canonical(runs: Runs) -> Runs:
    """Return the runs with equal patterns added up, in sorted order, and with their digest."""
    words = _words(runs)
    origins = np.zeros(len(runs.counts), np.int32) if runs.origins is None else runs.origins
    keys = pl.DataFrame([*words, origins, runs.rows], orient="col")
    order = keys.select(pl.arg_sort_by(keys.columns)).to_series().to_numpy()
    order = order[runs.counts[order] > 0]
    is_new = np.arange(len(order)) == 0
    for word in words:
        is_new[1:] |= np.diff(word[order]) != 0
    starts = np.flatnonzero(is_new)
    first = order[starts]
    cells, counts, cases = runs.cells[first], np.add.reduceat(runs.counts[order], starts), runs.cases[first]
    digest = hashlib.sha256(json.dumps(list(runs.columns.items())).encode())
    for array in (cells, counts, cases):
        digest.update(np.ascontiguousarray(array).data)
    return replace(
        runs,
        digest=digest.hexdigest(),
        cells=cells,
        counts=counts,
        cases=cases,
        rows=runs.rows[first],
        origins=None if runs.origins is None else origins[first],
        strata={name: values[first] for name, values in runs.strata.items()},
        durations={node: np.add.reduceat(sums[order], starts) for node, sums in runs.durations.items()},
    )


def merge(parts: Sequence[Runs], source: str) -> Runs:
    """Return several ledgers of one model as one. A case with the same name in two of them is one case."""
    columns: dict[str, tuple[str, ...]] = {}
    for part in parts:
        for name, values in part.columns.items():
            columns[name] = max(columns.get(name, ()), values, key=len)  # Only attempts differ, in how far they go.
    columns = dict(sorted(columns.items()))
    case_names = sorted({name for part in parts for name in part.case_names})
    codes = {name: code for code, name in enumerate(case_names)}
    cases = [np.array([*(codes[name] for name in part.case_names), -1])[part.cases] for part in parts]
    files = {file: n for n, file in enumerate(dict.fromkeys(f for part in parts for f in part.files or [part.source]))}
    origins = [
        np.full(len(part.counts), files[part.source])
        if part.origins is None
        else np.array([files[file] for file in part.files])[part.origins]
        for part in parts
    ]
    cells = np.full((sum(len(part.counts) for part in parts), len(columns)), EMPTY, code_type(columns.values()), "F")
    for position, name in enumerate(columns):
        cells[:, position] = np.concatenate([part.column(name) for part in parts])
    timed = sorted({node for part in parts for node in part.durations})
    whole = Runs(
        source,
        "",
        columns,
        cells,
        counts=np.concatenate([part.counts for part in parts]),
        rows=np.concatenate([part.rows for part in parts]),
        cases=np.concatenate(cases),
        blank=parts[0].blank,
        strata={name: np.concatenate([part.strata[name] for part in parts]) for name in parts[0].strata},
        durations={n: np.concatenate([p.durations.get(n, np.zeros((len(p.counts), 3))) for p in parts]) for n in timed},
        notices=tuple(dict.fromkeys(found for part in parts for found in part.notices)),
        case_names=tuple(case_names),
        files=tuple(files),
        origins=np.concatenate(origins),
    )
    return canonical(whole)
