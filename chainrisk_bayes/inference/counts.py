"""Counts ledgers as plain counts on parameters, and as terms of the likelihood for all else that they name."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from chainrisk_bayes.errors import listed
from chainrisk_bayes.inference.priors import NO_COUNTS, Totals
from chainrisk_bayes.inference.unfitted import is_unfitted
from chainrisk_bayes.ledger.counted import Happening, Question, plain_parameter
from chainrisk_bayes.ledger.evidence import Counts, Evidence
from chainrisk_bayes.ledger.samples import Sample, samples_of
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.model.description import Model


class Term(NamedTuple):
    """The chance that a run gives these answers, to the `power`. `impossible` is the error if that is 0.

    `names` are those of its rows.
    """

    answers: Mapping[Question, bool]
    power: float
    impossible: str = ""
    names: tuple[str, ...] = ()


def added[N: (int, float)](*parts: Mapping[str, tuple[N, N]]) -> Mapping[str, tuple[N, N]]:
    totals: dict[str, tuple[N, N]] = {}
    for part in parts:
        for name, (events, trials) in part.items():
            earlier_events, earlier_trials = totals.get(name, NO_COUNTS)
            totals[name] = (earlier_events + events, earlier_trials + trials)
    return totals


def sorted_counts(model: Model, evidence: Sequence[Evidence]) -> tuple[Totals, list[Term]]:
    plain = []
    terms: list[Term] = []
    for ledger in evidence:
        if not isinstance(ledger, Counts):
            continue
        for sample in samples_of(model, ledger):
            counted, events = next(iter(sample.events.items()))
            if parameter := plain_parameter(model, counted):
                plain.append({parameter.name: (events, sample.trials)})
            elif not is_unfitted(model, counted):
                terms += (term._replace(names=sample.names) for term in _terms(ledger.source, sample) if term.power)
    return added(*plain), terms


def answers_to(question: Question) -> tuple[dict[Question, bool], dict[Question, bool]]:
    """Return the answers of a run in which something happens, and those of any run that is a trial of it."""
    if isinstance(question, Happening) and question.among:
        return {Happening(question.when): True}, {Happening(question.among): True}
    return {question: True}, {}


def _terms(source: str, sample: Sample) -> Iterator[Term]:
    named = f"{source}: the counts on {listed(sample.names)}"
    for ending, runs in sample.endings.items():
        outcomes = " or ".join(sorted(ending.outcomes)) or "in no way"
        yield Term({ending: True}, runs, f"{named} leave {runs:,} runs that end {outcomes}")
    if sample.endings:
        return
    ((counted, events),) = sample.events.items()
    assert not isinstance(counted, Parameter)
    happened, is_trial = answers_to(counted)
    others = sample.trials - events
    yield Term(happened, events, f"{named} have {events:,} trials with the event")
    yield Term(is_trial | dict.fromkeys(happened, False), others, f"{named} have {others:,} trials without the event")
    if is_trial:
        yield Term(is_trial, -sample.trials)
