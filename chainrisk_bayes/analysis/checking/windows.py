"""A run ledger cut into windows, by time or by version, and into the finer blocks among which a step is sought."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from chainrisk_bayes.errors import ChainRiskError, LedgerError, LimitError
from chainrisk_bayes.ledger.evidence import Runs

MOST_WINDOWS, WINDOWS = 100, 8
_BLOCKS = 200
_YEAR_LAST = re.compile(r"\d\d?([./-]\d\d?[./-]\d{4}|/\d\d?/\d\d)")  # Such dates do not sort by their numbers.
_PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}


@dataclass(frozen=True)
class Windows:
    """Each pattern of `runs` has its `window` and `block`, numbered in order. `starts` names each block's beginning.

    A task that comes up in several windows is a case of its own in each.
    """

    runs: Runs
    labels: list[str]
    window: np.ndarray
    block: np.ndarray
    starts: list[str]
    notes: list[str]
    timed: bool


def cut_up(runs: Runs, by: str, windows: int | str | None) -> Windows:
    values, notes = runs.strata[by], []
    known = ~pd.isna(values)
    if not known.any():
        raise LedgerError(f"{runs.source}: every cell of {by} is empty.")
    if not known.all():
        notes.append(f"{runs.counts[~known].sum():,} runs have no {by}, and are left out.")
        runs, values = some_of(runs, known), values[known]
    if values.dtype.kind == "M":
        window, labels, block, starts = _by_time(values, runs.counts, WINDOWS if windows is None else windows)
    elif windows is not None:
        raise ChainRiskError(f"windows applies to time, and {by} is not that. To read it so, map it to `time`.")
    else:
        window, labels, order = _by_label(runs, values)
        block, starts = window, labels
        notes.append(f"The values of {by} stand in the order {order}.")
    if len(labels) > MOST_WINDOWS:
        mend = "Ask for longer ones." if values.dtype.kind == "M" else "If it holds times, map it to `time`."
        raise LimitError(f"{by} makes {len(labels):,} windows; the limit is {MOST_WINDOWS}. {mend}")
    if len(starts) < 2:
        raise LedgerError(f"{runs.source}: all runs have the same {by}, so there is nothing to compare.")
    tied = runs.cases >= 0
    if tied.any():
        cases, block = runs.cases.copy(), block.copy()
        cases[tied] = np.unique(runs.cases[tied] * len(labels) + window[tied], return_inverse=True)[1]
        first = np.full(cases.max() + 1, len(starts))
        np.minimum.at(first, cases[tied], block[tied])
        if (first[cases[tied]] != block[tied]).any():
            notes.append(
                "A task's trials in one window all count at the time of the first, which blurs a step's place."
            )
        if cases.max() + 1 > len(np.unique(runs.cases[tied])):
            notes.append("Tasks that come up in several windows count as new in each, so a step is harder to see.")
        block[tied] = first[cases[tied]]
        used, block = np.unique(block, return_inverse=True)
        runs, starts = replace(runs, cases=cases, case_names=()), [starts[at] for at in used]
    return Windows(runs, labels, window, block, starts, notes, values.dtype.kind == "M")


def some_of(runs: Runs, kept: np.ndarray) -> Runs:
    parts = {name: getattr(runs, name)[kept] for name in ("cells", "counts", "rows", "cases")}
    return replace(
        runs,
        **parts,
        origins=None if runs.origins is None else runs.origins[kept],
        strata={name: values[kept] for name, values in runs.strata.items()},
        durations={},
    )


def _by_label(runs: Runs, values: np.ndarray) -> tuple[np.ndarray, list[str], str]:
    """Order the labels by their first time, or else by their numbers if only those differ, or else by their rows."""
    times = runs.strata.get("time")
    timed = times is not None and times.dtype.kind == "M" and not pd.isna(times).all()
    files = 0 if runs.origins is None else runs.origins
    frame = pd.DataFrame({"time": times if timed else 0, "file": files, "row": runs.rows, "label": values})
    labels = frame.sort_values(list(frame.columns))["label"].drop_duplicates().tolist()
    order = "of their first runs" if timed else "of their first rows" if runs.rows.any() else "of the alphabet"
    if (
        not timed
        and len({re.sub(r"\d{1,18}", "0", label) for label in labels}) == 1
        and not _YEAR_LAST.match(labels[0])
    ):
        labels.sort(key=lambda label: [int(number) for number in re.findall(r"\d{1,18}", label)])
        order = "of their numbers"
    return pd.Index(labels).get_indexer(values), labels, order


def _by_time(
    times: np.ndarray, counts: np.ndarray, windows: int | str
) -> tuple[np.ndarray, list[str], np.ndarray, list[str]]:
    moments, which = np.unique(times, return_inverse=True)
    sizes, stamps = np.bincount(which, counts), pd.DatetimeIndex(moments)
    reached = (sizes.cumsum() - sizes / 2) / sizes.sum()
    if isinstance(windows, str):
        if windows not in _PERIODS:
            raise ChainRiskError(f"windows={windows!r} is not a whole number, or one of {', '.join(_PERIODS)}.")
        window = np.unique(stamps.to_period(_PERIODS[windows]).asi8, return_inverse=True)[1]
    else:
        window = np.unique((reached * windows).astype(int), return_inverse=True)[1]
    _, firsts, block = np.unique(window * _BLOCKS + (reached * _BLOCKS).astype(int), True, True)
    labels = _written(stamps[np.unique(window, return_index=True)[1]])
    return window[which], labels, block[which], _written(stamps[firsts])


def _written(stamps: pd.DatetimeIndex) -> list[str]:
    """Return times in the shortest form that tells them apart."""
    forms = ("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M:%S.%f")
    return next(texts for form in forms if len(set(texts := list(stamps.strftime(form)))) == len(stamps))
