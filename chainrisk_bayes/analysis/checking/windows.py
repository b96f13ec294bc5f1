"""A run ledger cut into windows, by time or by version, and into the finer blocks that change points lie between."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from chainrisk_bayes.errors import ChainRiskError, LedgerError, LimitError
from chainrisk_bayes.ledger.evidence import Runs
from chainrisk_bayes.notices import Notice, notice

MOST_WINDOWS = 100
_DEFAULT_WINDOWS = 8
_BLOCKS = 200
_NUMBER = re.compile(r"\d{1,18}")
_YEAR_LAST = re.compile(r"\d\d?([./-]\d\d?[./-]\d{4}|/\d\d?/\d\d)")  # Such dates do not sort by their numbers.
_PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
_TIME_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M:%S.%f")


@dataclass(frozen=True)
class Windows:
    """Each pattern of `runs` has its `window` and `block`, numbered in order. `starts` names each block's beginning.

    A task that comes up in several windows is a case of its own in each.
    """

    runs: Runs
    labels: list[str]
    window: np.ndarray
    starts: list[str]
    block: np.ndarray
    by_time: bool
    notices: tuple[Notice, ...] = ()

    @property
    def sizes(self) -> np.ndarray:
        """The number of runs in each window."""
        return np.bincount(self.window, self.runs.counts).astype(int)

    def runs_of(self, window: int) -> Runs:
        return replace(_subset(self.runs, self.window == window), strata={})

    def position_of(self, block: int) -> float:
        """Return where a block begins, on an axis on which window k reaches from k to k + 1."""
        runs_before = self.runs.counts[self.block < block].sum()
        window_edges = np.cumsum([0, *self.sizes])
        return float(np.interp(runs_before, window_edges, range(len(window_edges))))


def cut_into_windows(runs: Runs, by: str, length: int | str | None) -> Windows:
    """`length` is the user's `windows`: their number, or a period."""
    known = ~pd.isna(runs.strata[by])
    if not known.any():
        raise LedgerError(f"{runs.source}: every cell of {by} is empty.")
    notices = []
    if not known.all():
        notices.append(notice("left_out", f"{runs.counts[~known].sum():,} runs have no {by}, and are left out.", [by]))
        runs = _subset(runs, known)

    if _are_times(runs.strata[by]):
        windows = _by_time(runs, by, _DEFAULT_WINDOWS if length is None else length)
    elif length is None:
        windows = _by_label(runs, by)
    else:
        raise ChainRiskError(f"windows applies to time, and {by} is not that. To read it so, map it to `time`.")

    if len(windows.labels) > MOST_WINDOWS:
        remedy = "Ask for longer ones." if windows.by_time else "If it holds times, map it to `time`."
        raise LimitError(f"{by} makes {len(windows.labels):,} windows; the limit is {MOST_WINDOWS}. {remedy}")
    if len(windows.starts) < 2:
        raise LedgerError(f"{runs.source}: all runs have the same {by}, so there is nothing to compare.")
    windows = _with_cases_by_window(windows)
    return replace(windows, notices=(*notices, *windows.notices))


def _are_times(values: np.ndarray) -> bool:
    return values.dtype.kind == "M"


def _subset(runs: Runs, kept: np.ndarray) -> Runs:
    return replace(
        runs,
        cells=runs.cells[kept],
        counts=runs.counts[kept],
        rows=runs.rows[kept],
        cases=runs.cases[kept],
        origins=None if runs.origins is None else runs.origins[kept],
        strata={name: values[kept] for name, values in runs.strata.items()},
        durations={},
    )


def _with_cases_by_window(windows: Windows) -> Windows:
    """Make a task's trials in each window one case, and put them all in the block of the first."""
    runs = windows.runs
    in_case = runs.cases >= 0
    if not in_case.any():
        return windows
    _, new_cases = np.unique(runs.cases[in_case] * len(windows.labels) + windows.window[in_case], return_inverse=True)
    first_block = np.full(new_cases.max() + 1, len(windows.starts))
    np.minimum.at(first_block, new_cases, windows.block[in_case])

    cases = runs.cases.copy()
    cases[in_case] = new_cases
    block = windows.block.copy()
    block[in_case] = first_block[new_cases]

    notices = list(windows.notices)
    if (block != windows.block).any():
        text = "A task's trials in one window all count at the time of the first, which blurs a change point's place."
        notices.append(notice("approximation", text, ["case"]))
    if len(first_block) > len(np.unique(runs.cases[in_case])):
        text = "Tasks that come up in several windows count as new in each, so a change point is harder to see."
        notices.append(notice("approximation", text, ["case"]))

    used_blocks, block = np.unique(block, return_inverse=True)
    return replace(
        windows,
        runs=replace(runs, cases=cases, case_names=()),
        starts=[windows.starts[used] for used in used_blocks],
        block=block,
        notices=tuple(notices),
    )


def _by_label(runs: Runs, by: str) -> Windows:
    labels, order = _ordered_labels(runs, by)
    window = pd.Index(labels).get_indexer(runs.strata[by])
    note = notice("method", f"The values of {by} stand in the order of {order}.", [by])
    return Windows(runs, labels, window, starts=labels, block=window, by_time=False, notices=(note,))


def _ordered_labels(runs: Runs, by: str) -> tuple[list[str], str]:
    """Order the labels by their first time, or else by their numbers if only those differ, or else by their rows."""
    times = runs.strata.get("time")
    has_times = times is not None and _are_times(times) and not pd.isna(times).all()
    sort_keys = {
        "time": times if has_times else 0,
        "file": 0 if runs.origins is None else runs.origins,
        "row": runs.rows,
        "label": runs.strata[by],
    }
    labels = pd.DataFrame(sort_keys).sort_values(list(sort_keys))["label"].drop_duplicates().tolist()
    if has_times:
        return labels, "their first runs"
    only_numbers_differ = len({_NUMBER.sub("0", label) for label in labels}) == 1
    if only_numbers_differ and not _YEAR_LAST.match(labels[0]):
        return sorted(labels, key=lambda label: list(map(int, _NUMBER.findall(label)))), "their numbers"
    return labels, "their first rows" if runs.rows.any() else "the alphabet"


def _by_time(runs: Runs, by: str, length: int | str) -> Windows:
    moments, moment_of = np.unique(runs.strata[by], return_inverse=True)
    stamps = pd.DatetimeIndex(moments)
    sizes = np.bincount(moment_of, runs.counts)
    quantiles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    if not isinstance(length, str):
        window_keys = (quantiles * length).astype(int)
    elif length in _PERIODS:
        window_keys = stamps.to_period(_PERIODS[length]).asi8
    else:
        raise ChainRiskError(f"windows={length!r} is not a whole number, or one of {', '.join(_PERIODS)}.")
    _, window_firsts, window = np.unique(window_keys, return_index=True, return_inverse=True)
    block_keys = window * _BLOCKS + (quantiles * _BLOCKS).astype(int)  # No block straddles two windows.
    _, block_firsts, block = np.unique(block_keys, return_index=True, return_inverse=True)
    return Windows(
        runs,
        labels=_time_labels(stamps[window_firsts]),
        window=window[moment_of],
        starts=_time_labels(stamps[block_firsts]),
        block=block[moment_of],
        by_time=True,
    )


def _time_labels(stamps: pd.DatetimeIndex) -> list[str]:
    """Return times in the shortest form that tells them apart."""
    for time_format in _TIME_FORMATS:
        labels = stamps.strftime(time_format)
        if labels.is_unique:
            break
    return list(labels)
