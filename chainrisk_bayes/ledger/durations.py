"""A run ledger's latencies, as the number, the sum and the sum of squares of log seconds in each distinct row."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from chainrisk_bayes.ledger.cells import Decoder
from chainrisk_bayes.ledger.grouping import LatencyKeys, overrun_key, sum_key
from chainrisk_bayes.ledger.headers import DURATION_SUMS, OVERRUN_SUMS, OVERRUNS
from chainrisk_bayes.ledger.mapping import Column
from chainrisk_bayes.ledger.tables import ROW, row_prefix
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.wording import counted

LARGEST_LOG = 750  # No float's logarithm is further from 0.


def read_durations(
    decoder: Decoder, columns: Mapping[str, Column], repeats: np.ndarray, *, has_deadline: bool
) -> tuple[dict[str, np.ndarray], list[Notice]]:
    """Return each row's `Runs.durations`, from columns of seconds and of saved sums, and any notices."""
    words = (*DURATION_SUMS, *OVERRUN_SUMS) if has_deadline else DURATION_SUMS
    durations: dict[str, np.ndarray] = {}
    notices = []
    for name, column in sorted(columns.items()):
        node, _, word = name.rpartition(".")
        sums = durations.setdefault(node, np.zeros((len(repeats), len(words))))
        if word == "latency":
            decoder.check_numbers(column, "a number of seconds, 0 or more")
            keys = LatencyKeys.of(column.key)
            totals = [keys.positives, keys.logs, keys.squares]
            if has_deadline:
                totals += [keys.positives, *(overrun_key(column.key, overrun) for overrun in OVERRUNS)]
            sums += repeats[:, None] * _totals(decoder, *totals)
            zeros = int(repeats @ _totals(decoder, keys.zeros).ravel())
            if zeros:
                text = (
                    f"{decoder.table.name}: {name} has {counted(zeros, 'duration')} of 0. "
                    "Such durations say nothing of its latency."
                )
                notices.append(notice("durations_unused", text, [name]))
        elif word in words:
            decoder.check_numbers(column, "a number")
            # Saved sums already cover all the runs that their row stands for.
            sums[:, words.index(word)] += _totals(decoder, sum_key(column.key)).ravel()
            needed = words if word in OVERRUN_SUMS else DURATION_SUMS
            missing = [other for other in needed if f"{node}.{other}" not in columns]
            if missing:
                decoder.problems.append(f"{column.label} needs {node}.{missing[0]} beside it.")
    for node, sums in durations.items():
        _check_possible(decoder, columns, node, sums)
    return {node: sums for node, sums in durations.items() if _has_durations(sums)}, notices


def _totals(decoder: Decoder, *keys: str) -> np.ndarray:
    return np.column_stack([decoder.rows[key].cast(pl.Float64).fill_null(0).to_numpy() for key in keys])


def _has_durations(sums: np.ndarray) -> bool:
    count, *_ = sums.T
    return bool(count.any())


def _check_possible(decoder: Decoder, columns: Mapping[str, Column], node: str, sums: np.ndarray) -> None:
    count, logs, squares, *overruns = np.clip(sums, -1e100, 1e100).T
    out_of_range = (count < 0) | (squares < 0) | (squares > LARGEST_LOG**2 * count)
    # Rounding in a spreadsheet may make a variance a little negative.
    negative_variance = logs**2 > 1.001 * count * squares + 1e-9
    is_impossible = out_of_range | negative_variance
    for over in overruns:
        is_impossible |= (over < 0) | (over > np.minimum(count, overruns[0]))
    if is_impossible.any():
        column = next(column for name, column in columns.items() if name.rpartition(".")[0] == node)
        at = row_prefix(decoder.rows[ROW].filter(is_impossible).min(), ",")
        decoder.problems.append(f"{at}{column.label}: no durations have this count and these sums. Reduce again.")
