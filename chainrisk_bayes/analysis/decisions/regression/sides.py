"""Which ledgers speak for each of two results alone. Runs that both rest on cannot show a change between them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from chainrisk_bayes.inference.rows import distinct_rows
from chainrisk_bayes.ledger.evidence import NO_CASE, TIME, Counts, Evidence, Runs, version_columns
from chainrisk_bayes.study.study import Study

_RANDOM_TASKS = 5  # So many whose trials differ do not come out the same twice.


class Sides(NamedTuple):
    """Two results, each with only its own latest ledgers. `shared` names the evidence that both posteriors hold."""

    before: Study
    after: Study
    shared: list[str]


def own_sides(before: Study, after: Study) -> Sides:
    held = [new for new in after.evidence if any(_holds_runs_of(new, old) for old in before.evidence)]
    fresh = [new for new in after.evidence if new not in held]
    # A ledger that the new result adds to is still the baseline's, if that has no other.
    own = [old for old in before.evidence if not any(_holds_runs_of(new, old) for new in held)] or before.evidence
    shared = [*(ledger.source for ledger in held), *_pooled_from(after, before), *_pooled_from(before, after)]
    return Sides(_with_only(before, own), _with_only(after, fresh), list(dict.fromkeys(shared)))


def are_of_other_runs(before: Study, after: Study) -> bool:
    return bool(before.evidence and after.evidence) and not own_sides(before, after).shared


def _with_only(study: Study, ledgers: Sequence[Evidence]) -> Study:
    """The draws stay those of all its evidence, so this is only good for counting."""
    if len(ledgers) == len(study.evidence) and not study.history.updates:
        return study
    return Study(study.model, study.posterior, ledgers)


def _unchanged_since(study: Study) -> dict[str, str]:
    """Return the names, by digest, of the earlier ledgers that an updated study takes to be of the present system."""
    history = study.history
    sources = (source for source in history.sources if source.update >= history.last_change)
    return {source.digest: source.name for source in sources if history.weights[source.update]}


def _pooled_from(study: Study, other: Study) -> list[str]:
    digests = {*_unchanged_since(other), *(ledger.digest for ledger in other.evidence)}
    return [name for digest, name in _unchanged_since(study).items() if digest in digests]


def _holds_runs_of(new: Evidence, old: Evidence) -> bool:
    if isinstance(new, Counts) and isinstance(old, Counts):
        has_grown = all(row.labels for row in old.rows) and set(old.rows) < set(new.rows)
        return has_grown or (new.rows == old.rows and new.source == old.source)
    if isinstance(new, Counts) or isinstance(old, Counts):
        return False
    for name in (*version_columns(new.strata), TIME):
        own, theirs = _values(new, name), _values(old, name)
        if own and theirs and own.isdisjoint(theirs):
            return False
    return _is_same(new, old) if new.digest == old.digest else _has_grown(new, old)


def _is_same(new: Runs, old: Runs) -> bool:
    """A deterministic system gives equal rows twice, so those are the same runs only if nothing tells them apart."""
    if new.case_names != old.case_names:
        return False
    if new.openings and old.openings:
        return new.openings[-1] == old.openings[-1]
    _, distinct = distinct_rows(new.cells)
    trials = pd.Series(distinct).groupby(new.cases).nunique().drop(NO_CASE, errors="ignore")
    return new.source == old.source or (trials > 1).sum() >= _RANDOM_TASKS


def _has_grown(new: Runs, old: Runs) -> bool:
    """Whether a ledger has another's file or first rows, its version beside others, or its start and a later end."""
    if not {*new.marks, *new.openings}.isdisjoint([*old.marks, *old.openings[-1:]]):
        return True
    if any(set() < _values(old, name) < _values(new, name) for name in version_columns(new.strata)):
        return True
    own, theirs = _values(new, TIME), _values(old, TIME)
    return bool(own and theirs) and min(own) == min(theirs) and max(own) > max(theirs)


def _values(runs: Runs, stratum: str) -> set[str]:
    """Times as text sort as they do in time."""
    values = runs.strata.get(stratum, np.zeros(0))
    return set(pd.Series(values).dropna().drop_duplicates().map(str))
