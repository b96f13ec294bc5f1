"""Counts ledgers as binomial and multinomial draws, so that they can be observed and predicted."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.errors import listed
from chainrisk_bayes.exchange.dimensions import free_name
from chainrisk_bayes.inference.priors import NO_COUNTS, Totals, share_groups
from chainrisk_bayes.inference.unfitted import is_unfitted
from chainrisk_bayes.ledger.counted import Counted, Ending, plain_parameter
from chainrisk_bayes.ledger.evidence import Counts, Evidence
from chainrisk_bayes.ledger.samples import samples_of
from chainrisk_bayes.model.description import OUTCOMES, Model


class Tally(NamedTuple):
    """One observed variable. It is multinomial if its rows `share_trials`, and else binomial."""

    name: str
    dim: str
    labels: Sequence[str]
    counted: Sequence[Counted]
    events: np.ndarray
    trials: np.ndarray
    share_trials: bool


def tallies_of(model: Model, evidence: Sequence[Evidence], totals: Totals) -> list[Tally]:
    """`totals` are the plain counts on parameters. Rows on the same thing are added up."""
    labels: dict[Counted, str] = {}
    events: Counter[Counted] = Counter()
    trials: Counter[Counted] = Counter()
    for name, parameter in model.parameters.items():
        if parameter.role == "chance" and name in totals:
            labels[parameter] = name
            events[parameter], trials[parameter] = map(round, totals[name])
    splits: dict[frozenset[Ending], Counter[Ending]] = defaultdict(Counter)
    ledgers = [ledger for ledger in evidence if isinstance(ledger, Counts)]
    for sample in (sample for ledger in ledgers for sample in samples_of(model, ledger)):
        counted, happened = next(iter(sample.events.items()))
        if is_unfitted(model, counted):
            continue
        if len(sample.names) > 1:
            splits[frozenset(sample.endings)].update(sample.endings)
        elif not plain_parameter(model, counted):
            labels.setdefault(counted, sample.names[0])
            events[counted] += happened
            trials[counted] += sample.trials
    tallies = [*_of_shares(model, totals), *_of_outcomes(model, list(splits.values()))]
    if not labels:
        return tallies
    seen, tried = (np.array([counts[each] for each in labels]) for counts in (events, trials))
    name, dim = free_name(model, "counts"), free_name(model, "counted")
    return [Tally(name, dim, list(labels.values()), list(labels), seen, tried, share_trials=False), *tallies]


def _of_shares(model: Model, totals: Totals) -> Iterator[Tally]:
    for group, weights in share_groups(model.parameters).items():
        events = {model.parameters[name]: round(totals.get(name, NO_COUNTS)[0]) for name in weights}
        if any(events.values()):
            yield _multinomial(model, group, list(weights), list(events), list(events.values()))


def _of_outcomes(model: Model, splits: Sequence[Mapping[Ending, int]]) -> Iterator[Tally]:
    for number, runs in enumerate(splits, start=1):
        labels = [listed(each for each in OUTCOMES if each in ending.outcomes) for ending in runs]
        subject = "outcomes" if len(splits) == 1 else f"outcomes {number}"
        yield _multinomial(model, subject, labels, list(runs), list(runs.values()))


def _multinomial(
    model: Model, subject: str, labels: Sequence[str], counted: Sequence[Counted], events: Sequence[int]
) -> Tally:
    name, dim = free_name(model, f"counts of {subject}"), free_name(model, f"counted in {subject}")
    return Tally(name, dim, labels, counted, np.array(events), np.full(len(events), sum(events)), share_trials=True)
