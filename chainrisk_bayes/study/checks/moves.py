"""Counts on the calls that agents made: how many there were, of which tools, and what those showed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.exact.call_counts import chances_by_calls
from chainrisk_bayes.inference.paths import PathColumn, path_columns
from chainrisk_bayes.ledger.evidence import EMPTY
from chainrisk_bayes.model.description import Fact
from chainrisk_bayes.model.paths import parse_path
from chainrisk_bayes.study.checks.covariates import samples_workload
from chainrisk_bayes.study.checks.observed import Check, Observed
from chainrisk_bayes.wording import counted

MOST_STEPS = 300  # The chances of all numbers of calls cost the square of this.
_CUTS = (0.1, 0.5, 0.9, 0.99)  # The shares of the runs at which the number of calls is cut.
_FAILURES = ("defect", "detected", "flagged")


class PathCount(NamedTuple):
    """Something that `happened` or not in each of the `rows`, which have a path if the `selectors` say so."""

    words: str
    rows: np.ndarray
    happened: np.ndarray
    selectors: set[int]


def _selectors(observed: Observed, column: PathColumn) -> set[int] | None:
    """Return the columns that decide which runs have a path. Whether a tool ran is known in just those."""
    ran = observed.position.get(str(Fact("ran", column.agent.tools[0], column.attempts)))
    return None if ran is None else observed.selection.behind({ran})


def _cuts(calls: np.ndarray, counts: np.ndarray) -> list[int]:
    cuts: list[int] = np.unique(np.quantile(calls, _CUTS, weights=counts, method="inverted_cdf")).tolist()
    return cuts


def path_counts(observed: Observed) -> Iterator[PathCount]:
    """Yield the counts by which sources are set against each other."""
    runs = observed.with_paths
    for name, column in path_columns(observed.model, runs.columns).items():
        rows = np.flatnonzero((observed.calls[name] >= 0) & observed.natural & (observed.task_counts > 0))
        selectors = _selectors(observed, column)
        if selectors is None or not len(rows):
            continue
        calls = observed.calls[name][rows]
        place = name.rpartition(".")[0]
        for cut in _cuts(calls, observed.task_counts[rows]):
            yield PathCount(f"{place} made over {counted(cut, 'call')}", rows, calls > cut, selectors)
        codes, which = np.unique(runs.column(name)[rows], return_inverse=True)
        paths = [set(parse_path(runs.columns[name][code])) for code in codes.tolist()]
        distinct = set().union(*paths)
        for tool in column.agent.tools:
            own = {call for call in distinct if call.tool == tool}
            shown = {f"{tool} ran": own}
            for fact in _FAILURES:
                # Calls that were labelled only here and there are no fair sample.
                if all(fact in dict(call.facts) for call in own):
                    shown[f"some call has {tool}.{fact}"] = {call for call in own if (fact, True) in call.facts}
            for words, wanted in shown.items():
                happened = np.array([not wanted.isdisjoint(path) for path in paths])
                yield PathCount(words, rows, happened[which], selectors)


def length_checks(observed: Observed, table: np.ndarray) -> list[Check]:
    """Count the runs with over so many calls, and those that made all that they may."""
    checks = []
    for name, agent in observed.model.agents.items():
        rows = _fair_rows(observed, name)
        if len(rows):
            cuts = {*_cuts(observed.calls[f"{name}.path"][rows], observed.counts[rows]), agent.steps - 1}
            checks += checks_of_calls(observed, table, name, sorted(cuts - {agent.steps}))
    return checks


def limit_checks(observed: Observed, table: np.ndarray) -> list[Check]:
    """Count the runs that reached a limit, where some have no outcome to show how that ended."""
    checks = []
    for name, agent in observed.model.agents.items():
        calls = observed.calls.get(f"{name}.path")
        if calls is not None and (observed.deliveries[calls == agent.steps] == EMPTY).any():
            checks += checks_of_calls(observed, table, name, [agent.steps - 1])
    return checks


def checks_of_calls(observed: Observed, table: np.ndarray, agent: str, cuts: Sequence[int]) -> list[Check]:
    """Count the runs with more calls than each cut, among those in which the agent ran."""
    rows = _fair_rows(observed, agent)
    if not len(rows):
        return []
    model = observed.model
    every = range(model.nodes[agent].steps + 1)
    by_calls = chances_by_calls(model, table, agent, every, Fact("ran", agent)).runs
    counts = observed.counts[rows]
    checks = []
    for cut in cuts:
        chances = by_calls[cut + 1 :].sum(axis=0) / by_calls.sum(axis=0)
        if chances.min() < 1 - 1e-12 and chances.max() > 0:
            is_longer = observed.calls[f"{agent}.path"][rows] > cut
            effect = observed.effect(rows, is_longer)
            words = f"{agent} made over {counted(cut, 'call')}"
            checks.append(Check("length", words, (agent,), counts @ is_longer, counts.sum(), chances, effect))
    return checks


def _fair_rows(observed: Observed, agent: str) -> np.ndarray:
    """Return the patterns with an agent's path, if they are a fair sample of its runs and it runs once at most."""
    model = observed.model
    node = model.nodes[agent]
    calls = observed.calls.get(f"{agent}.path")
    if calls is None or model.loops_around[agent] or node.steps > MOST_STEPS:
        return np.zeros(0, np.int64)
    is_fair = observed.is_fair(f"{node.tools[0]}.ran") and samples_workload(observed)
    return np.flatnonzero(is_fair & (calls >= 0) & observed.natural & observed.unselected & (observed.counts > 0))
