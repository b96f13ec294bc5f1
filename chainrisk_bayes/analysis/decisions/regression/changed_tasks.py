"""The tasks that fared otherwise, and which of them did so beyond chance when so many are looked at."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from chainrisk_bayes.ledger.evidence import case_digests
from chainrisk_bayes.ledger.reading import LedgerSource, read_ledger
from chainrisk_bayes.study.checks.tails import coincidence_tail

FALSE_DISCOVERIES = 0.05
_COUNTS = ["events_before", "trials_before", "events_after", "trials_after"]
_DIGITS = 12  # Of a digest.
_ROUNDING = 1e-9


def case_texts(ledger: LedgerSource) -> dict[str, str]:
    """Return the text of each `case` in a ledger, by its digest."""
    texts = read_ledger(ledger).table(["case"])["case"].drop_nulls().unique().to_list()
    return dict(zip(case_digests(texts), texts, strict=True))


def differing_tasks(pairs: pd.DataFrame, texts: Mapping[str, str]) -> pd.DataFrame:
    """Return the tasks whose rates differ: first those that `changed`, and the worst first among each."""
    tasks = pairs[_COUNTS].astype(np.int64)
    change = tasks["events_after"] / tasks["trials_after"] - tasks["events_before"] / tasks["trials_before"]
    tasks = tasks.assign(change=change, changed=_discoveries(tasks.to_numpy()))[change != 0]
    tasks.index = pd.Index([texts.get(digest, digest[:_DIGITS]) for digest in tasks.index], name="task")
    return tasks.sort_values(["changed", "change", "task"], ascending=[False, False, True])


def tried_alike(pairs: pd.DataFrame) -> bool:
    """Whether a typical task has as many trials before as after, so that the tasks can be tallied as worse or better.

    Otherwise the tally leans: a task that fails now and then looks better in the version with fewer trials.
    """
    return bool((pairs["trials_after"] - pairs["trials_before"]).median() == 0)


def _discoveries(counts: np.ndarray) -> np.ndarray:
    """Fisher's exact test of each task, with Benjamini and Hochberg's rule over all.

    As in Tarone's and Gilbert's methods, a tail competes only with the tasks that could have given one so small.
    """
    distinct, kind = np.unique(counts, axis=0, return_inverse=True)
    tails, smallest = np.array([_tails(*row) for row in distinct.tolist()])[kind.ravel()].T
    ordered = np.sort(tails)
    rivals = np.searchsorted(np.sort(smallest), ordered * (1 + _ROUNDING), side="right")
    found = ordered[ordered * rivals <= FALSE_DISCOVERIES * np.arange(1, len(ordered) + 1)]
    return tails <= found.max(initial=-1.0)


def _tails(events_before: int, trials_before: int, events_after: int, trials_after: int) -> tuple[float, float]:
    """Return a task's two-sided tail, and the smallest that so many events in these trials allow."""
    events = events_before + events_after

    def tail(after: int) -> float:
        before = events - after
        return coincidence_tail(np.array([[trials_before - before, before, trials_after - after, after]], float))

    return tail(events_after), min(tail(min(events, trials_after)), tail(max(events - trials_before, 0)))
