"""Finds the rows of a counts ledger that only add up a run ledger beside it, so that those runs count once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.counted import Counted, Ending, Happening, meaning, of_fact
from chainrisk_bayes.ledger.evidence import EMPTY, CountRow, Counts, Evidence, Runs, inputs_behind
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.model.description import CORRECT_OR_WRONG, DELIVERED, OUTCOME_CELLS, Fact, Model
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.observed import YES, Observed
from chainrisk_bayes.study.checks.settling import Settling


def without_tallies(model: Model, evidence: Sequence[Evidence]) -> list[Evidence]:
    """Return ledgers that are fitted together. The first of runs tells of what is left out, and guards its file."""
    kept, notices = untallied(model, evidence, evidence)
    if notices:
        first = next(ledger for ledger in kept if isinstance(ledger, Runs))
        inputs = tuple(inputs_behind(evidence))
        kept[kept.index(first)] = replace(first, notices=(*first.notices, *notices), inputs=inputs)
    return kept


def untallied(
    model: Model, evidence: Sequence[Evidence], beside: Sequence[Evidence]
) -> tuple[list[Evidence], list[Notice]]:
    """Leave out counts with just the events and trials of a run ledger `beside` them, or of all those.

    Other runs can match by chance, so each run is left out once at most. To leave out every match would take all
    the days with one failure out of a series, and keep those with none.
    """
    runs = [ledger for ledger in beside if isinstance(ledger, Runs) and ledger.columns]
    if not runs or not any(isinstance(ledger, Counts) for ledger in evidence):
        return list(evidence), []
    observed = Observed(model, runs)
    counted = {name for ledger in evidence if isinstance(ledger, Counts) for name in ledger.totals}
    tallies = {name: _Tallies(observed, name) for name in counted}
    kept: list[Evidence] = []
    notices = []
    for ledger in evidence:
        repeated = _repeated_rows(tallies, ledger) if isinstance(ledger, Counts) else set()
        if not (isinstance(ledger, Counts) and repeated):
            kept.append(ledger)
            continue
        names = sorted({row.name for row in repeated})
        text = (
            f"{ledger.source}: counts on {listed(names)} have just the events and trials of a run ledger, so they are "
            "left out as a tally of its runs. If they are of other runs, give those as a run ledger, with a `count`."
        )
        notices.append(notice("runs_repeated", text, names))
        if rows := tuple(row for row in ledger.rows if row not in repeated):
            kept.append(replace(ledger, rows=rows))
    return kept, notices


class _Tallies:
    """The events and trials that each run ledger shows for one name, until counts are matched to them."""

    def __init__(self, observed: Observed, name: str) -> None:
        happened, is_trial = _shown(observed, meaning(observed.model, name))
        runs = observed.runs.counts * observed.natural * is_trial
        events, trials = (np.bincount(observed.ledger_of, weights).astype(int) for weights in (runs * happened, runs))
        self._left = [pair for pair in zip(events.tolist(), trials.tolist(), strict=True) if pair[1]]

    def take(self, events: int, trials: int) -> bool:
        """Return whether these are the counts of one ledger that is left or of them all, and strike those off."""
        if (events, trials) in self._left:
            self._left.remove((events, trials))
            return True
        if self._left and (events, trials) == tuple(np.sum(self._left, axis=0)):
            self._left.clear()
            return True
        return False


def _repeated_rows(tallies: Mapping[str, _Tallies], counts: Counts) -> set[CountRow]:
    whole = {name for name, total in counts.totals.items() if tallies[name].take(*total)}
    return {row for row in counts.rows if row.name in whole or tallies[row.name].take(row.events, row.trials)}


def _shown(observed: Observed, counted: Counted) -> tuple[np.ndarray, np.ndarray]:
    """Return the patterns in which something happened, and those that are a trial of it."""
    model = observed.model
    if isinstance(counted, Parameter):
        node = next((node for node in model.nodes.values() if counted.name == f"{node.name}.error"), None)
        counted = of_fact(model, Fact("defect", node.name)) if node else counted
    if isinstance(counted, Ending):
        inside = [cell in counted.outcomes for cell in OUTCOME_CELLS]
        inside[OUTCOME_CELLS.index(DELIVERED)] = counted.outcomes.issuperset(CORRECT_OR_WRONG)
        codes = observed.runs.column("outcome")
        is_open = (codes == OUTCOME_CELLS.index(DELIVERED)) & (
            len(counted.outcomes.intersection(CORRECT_OR_WRONG)) == 1
        )
        return np.isin(codes, np.flatnonzero(inside)), (codes != EMPTY) & ~is_open
    if isinstance(counted, Happening):
        truth = Settling(observed, counted.when).truth
        ran = Settling(observed, counted.among).truth == YES if counted.among else True
        return truth == YES, (truth != EMPTY) & ran
    nowhere = np.zeros(len(observed.runs.counts), bool)
    return nowhere, nowhere
