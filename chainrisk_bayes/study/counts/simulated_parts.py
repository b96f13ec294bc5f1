"""Sets the simulation against the counts that no fit takes in, and that no top event's own count covers."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.unfitted import wide_rows
from chainrisk_bayes.ledger.counted import Happening, of_fact
from chainrisk_bayes.ledger.evidence import NO_CASE, Counts, Evidence, Runs
from chainrisk_bayes.model.description import OUTCOMES, TIMED_FACTS, Fact, Model, When, facts_of
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.evidence import RunEvidence
from chainrisk_bayes.study.checks.frequencies import Frequency, frequency
from chainrisk_bayes.study.checks.observed import NO, YES, thinned
from chainrisk_bayes.study.checks.own_counts import contradiction
from chainrisk_bayes.study.checks.settling import Settling, timed_codes
from chainrisk_bayes.wording import percent

_DRAWS = 200  # For the share of work that a selected ledger stands for.
_TIMED_ADVICE = "Check the latencies and costs, or record all that the top event needs in one ledger of all runs."

type _Count = tuple[Happening, Frequency]


def timed_misfit(
    model: Model,
    table: np.ndarray,
    evidence: Sequence[Evidence],
    runs: RunEvidence | None,
    chance_of: Callable[[When], np.ndarray],
) -> Notice | None:
    """Return an alarm, which concerns only the timed top events. `chance_of` simulates an event's draws."""
    counted = [*_in_counts(model, evidence), *(_in_runs(runs) if runs else ())]
    floors = [*_in_runs_without_a_no(runs), *_in_selected_runs(runs, table, _timed_events(runs))] if runs else []
    return _misfit(counted, floors, chance_of, _TIMED_ADVICE)


def wide_misfit(
    model: Model,
    table: np.ndarray,
    evidence: Sequence[Evidence],
    runs: RunEvidence | None,
    chance_of: Callable[[When], np.ndarray],
) -> Notice | None:
    """Return an alarm if the simulation misses a count that is too wide for the exact engine."""
    counted = list(_wide_in_counts(model, evidence))
    floors: list[_Count] = []
    if runs and runs.observed.fitted is not runs.observed:
        outcomes: dict[When, Settling] = {fact: Settling(runs.observed, fact) for fact in map(Fact, OUTCOMES)}
        counted += _wide_in_runs(runs, outcomes)
        floors += _in_selected_runs(runs, table, outcomes)
    return _misfit(counted, floors, chance_of, "Check the priors, and look for a common cause.")


def _misfit(
    counted: Sequence[_Count], floors: Sequence[_Count], chance_of: Callable[[When], np.ndarray], advice: str
) -> Notice | None:
    """`floors` are the least that a frequency can be."""

    @functools.cache
    def simulated(event: Happening) -> np.ndarray:
        draws = chance_of(event.when)
        return np.minimum(draws / np.maximum(chance_of(event.among), 1e-300), 1) if event.among else draws

    tests = len(counted) + len(floors)
    exceeded = [(event, floor) for event, floor in floors if floor.rate > simulated(event).mean()]
    for event, figure in (*counted, *exceeded):
        if contradiction(str(event.when), figure, simulated(event), None, tests):
            share = f"{'' if (event, figure) in counted else 'at least '}{percent(figure.rate)}"
            text = (
                f"The ledger shows {event.when} in {share} of {'its trials' if event.among else 'all runs'}, where "
                f"the model gives {percent(simulated(event).mean())}. {advice}"
            )
            return notice("model_refuted", text, [str(event.when)])
    return None


def _wide_in_counts(model: Model, evidence: Sequence[Evidence]) -> Iterator[_Count]:
    whens = [top.when for top in model.top_events.values()]
    for ledger in (ledger for ledger in evidence if isinstance(ledger, Counts)):
        for name in wide_rows(model, ledger):
            if name in model.top_events:
                continue
            fact = parse_fact(model, name)
            counted = of_fact(model, fact)
            event = counted if isinstance(counted, Happening) else Happening(fact)
            events, trials = ledger.totals[name]
            if event.among or fact not in whens:
                yield event, Frequency("", events / trials, trials, trials)


def _wide_in_runs(runs: RunEvidence, outcomes: Mapping[When, Settling]) -> Iterator[_Count]:
    tested = [runs.model.top_events[top].when for top in runs.own_counts]
    for when, settling in outcomes.items():
        if when not in tested and (figure := frequency(runs.observed, settling, runs.observed.natural, "")):
            yield Happening(when), figure


def _in_counts(model: Model, evidence: Sequence[Evidence]) -> Iterator[_Count]:
    whens = [top.when for top in model.top_events.values()]
    used = {fact for when in whens for fact in facts_of(when) if fact not in whens}
    totals: list[Mapping[str, tuple[int, int]]] = [ledger.totals for ledger in evidence if isinstance(ledger, Counts)]
    for name in TIMED_FACTS:
        for events, trials in (of_ledger[name] for of_ledger in totals if name in of_ledger):
            if trials and Fact(name) in used:
                yield Happening(Fact(name)), Frequency("", events / trials, trials, trials)


def _in_runs(runs: RunEvidence) -> Iterator[_Count]:
    for name, settling in runs.timed_facts.items():
        tops = (top for top in runs.model.top_events.values() if Fact(name) in facts_of(top.when))
        if all(top.name in runs.own_counts for top in tops):
            continue
        if figure := frequency(runs.observed, settling, runs.observed.natural, ""):
            yield Happening(Fact(name)), figure


def _in_runs_without_a_no(runs: RunEvidence) -> Iterator[_Count]:
    """Yield the least that the frequency can be, where a ledger marks the runs that it knows of and no others."""
    observed = runs.observed
    used = {fact for top in runs.model.top_events.values() for fact in facts_of(top.when)}
    for name in (name for name in TIMED_FACTS if Fact(name) in used):
        codes = timed_codes(observed, name)
        for number in range(len(observed.ledgers)):
            counts = observed.fair_counts * (observed.ledger_of == number)
            events = counts @ (codes == YES)
            if 0 < events < counts.sum() and not counts @ (codes == NO):
                yield Happening(Fact(name)), Frequency("", events / counts.sum(), round(counts.sum()), counts.sum())


def _timed_events(runs: RunEvidence) -> dict[When, Settling]:
    tops = {top.when: runs.settlings[name] for name, top in runs.model.top_events.items() if top.timed}
    return tops | {Fact(name): settling for name, settling in runs.timed_facts.items()}


def _in_selected_runs(runs: RunEvidence, table: np.ndarray, events: Mapping[When, Settling]) -> Iterator[_Count]:
    """Yield the least that the frequency can be: that within a selected ledger's share of the work."""
    observed = runs.observed
    for number, ledger in enumerate(observed.ledgers):
        for when, settling in events.items() if ledger.given else ():
            if figure := frequency(observed, settling, observed.ledger_of == number, "", selected=True):
                settled = _share_selected(runs.model, ledger, table) * (1 - figure.unsettled)
                yield Happening(when), replace(figure, rate=figure.rate * settled, unsettled=0.0)


def _share_selected(model: Model, ledger: Runs, table: np.ndarray) -> float:
    """Return a low estimate, so that the doubt about the share raises no alarm."""
    one = np.ones(1, np.int64)
    columns = {name: ledger.columns[name] for name in ledger.given}
    cells = np.array([[ledger.column(name).max() for name in ledger.given]])
    row = Runs("", "", columns, cells, one, 0 * one, NO_CASE * one)
    (log_chances,) = Likelihood(model, [row], checked=False).pointwise(thinned(table, _DRAWS))
    return float(np.exp(np.quantile(log_chances, 0.05)))
