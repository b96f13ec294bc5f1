"""Sets the evidence from before a change against the present, on all that the change should have left alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.inference.conjugacy import probe_points
from chainrisk_bayes.inference.counted_chances import CountedChances
from chainrisk_bayes.inference.counts import added
from chainrisk_bayes.inference.periods import History, Period
from chainrisk_bayes.inference.unfitted import is_unfitted
from chainrisk_bayes.ledger.counted import meaning
from chainrisk_bayes.ledger.evidence import UPDATE, CountRow, Counts, Evidence, Runs
from chainrisk_bayes.ledger.patterns import canonical
from chainrisk_bayes.model.description import TIMED_FACTS, Model
from chainrisk_bayes.notices import Notice, labelled, notice
from chainrisk_bayes.study.checks.count_sources import CountSources, series_of
from chainrisk_bayes.study.checks.evidence import RunEvidence
from chainrisk_bayes.study.checks.observed import header_of, observed_in
from chainrisk_bayes.study.checks.questions import answers, questions_within, single_questions
from chainrisk_bayes.study.waivers import waived

_SAME = 1e-3  # The relative difference within which two chances are one. It allows for a latent's grid.
_OFF_THE_PRIORS = slice(3, None)  # Of the probes. A prior's own draws may all be at 0 or 1.
_OF_A_BLEND = ("model_refuted", "top_event_contradicted")  # One cause raises one alarm.
_REMEDY = "If the system has changed, name what changed in `changed`, at the update that brought its first runs."


class _Tally(NamedTuple):
    """A count in a counts ledger, or in a run ledger's `column`, and its chance at some scattered points."""

    words: str
    events: float
    trials: float
    chances: np.ndarray
    column: str = ""


def with_earlier(model: Model, pooled: Sequence[Evidence], history: History, found: Sequence[Notice]) -> list[Notice]:
    """Add to what was `found` in the ledgers since the last change all that the earlier ones give cause for."""
    alarms = list(found)
    if not history.periods:
        return alarms
    if all(alarm.code != "sources_differ" for alarm in alarms):
        differing = _across_changes(model, pooled, history)
        if any(waived(model, alarm).severity == "alarm" for alarm in differing):
            alarms = [alarm for alarm in alarms if alarm.code not in _OF_A_BLEND]
        alarms += differing
    return [*map(_with_remedy, alarms), *_standing_alarms(model, history)]


def _with_remedy(alarm: Notice) -> Notice:
    return replace(alarm, text=f"{alarm.text} {_REMEDY}") if alarm.code == "sources_differ" else alarm


def _across_changes(model: Model, evidence: Sequence[Evidence], history: History) -> list[Notice]:
    """Return an alarm if counts of different periods differ, although their models give them the same chance."""
    ended = [(period, ledgers) for period in history.periods if period.ended and (ledgers := history.weighing(period))]
    if not ended:
        return []
    joint = history.joint(model)
    probes = probe_points(joint.parameters)[:, _OFF_THE_PRIORS]
    try:
        by_update = {history.last_change: list(_tallies(model, evidence, probes[: len(model.parameters)]))}
        for period, ledgers in ended:
            table = probes[[joint.index[name] for name in period.parameters]]
            if blend := _blend_within(period, ledgers, table):
                return [blend]
            by_update.setdefault(_start_of(period, history), []).extend(_tallies(period.fitted, ledgers, table))
    except LimitError as error:
        return [notice("not_checked", f"The new evidence could not be set against that before a change. {error}")]
    alarm = CountSources(_series(by_update)).alarm()
    return [alarm] if alarm else []


def _start_of(period: Period, history: History) -> int:
    assert period.ended
    return max((update for update in history.changes if update < period.ended), default=0)


def _series(by_update: dict[int, list[_Tally]]) -> dict[str, list[CountRow]]:
    """Return the largest count of each period on each chance that is uncertain, under whatever name."""
    series: dict[str, list[CountRow]] = {}
    known: list[np.ndarray] = []
    for update in sorted(by_update, reverse=True):
        taken = set()
        for tally in sorted(by_update[update], key=lambda tally: -tally.trials):
            if np.ptp(tally.chances) <= _SAME * tally.chances.max():
                continue
            alike = np.flatnonzero(_are_same(np.reshape(known, (-1, len(tally.chances))), tally.chances))
            if len(alike):
                words = list(series)[alike[0]]
            else:
                words = tally.words if tally.words not in series else f"{tally.words} ({len(series)})"
                known.append(tally.chances)
            if words not in taken:
                taken.add(words)
                row = CountRow(words, round(tally.events), round(tally.trials), ((UPDATE, str(update)),))
                series.setdefault(words, []).append(row)
    return series


def _are_same(chances: np.ndarray, others: np.ndarray) -> np.ndarray:
    gaps = np.abs(chances - others)
    return np.all(gaps <= _SAME * np.minimum(others, 1 - others) + 1e-12, axis=-1)


def _tallies(model: Model, evidence: Sequence[Evidence], table: np.ndarray) -> Iterator[_Tally]:
    whole = observed_in(model, evidence)
    if observed := whole and whole.fitted:
        questions = [*single_questions(observed), *questions_within(observed)]
        for question, check in answers(observed, questions, table, refine=False).items():
            events, trials = check.events / check.effect, check.trials / check.effect
            yield _Tally(check.words, events, trials, check.chances, header_of(question.column))
    totals = added(*(ledger.totals for ledger in evidence if isinstance(ledger, Counts)))
    meanings = {name: meaning(model, name) for name, (_, trials) in totals.items() if trials}
    exact = {name: each for name, each in meanings.items() if not is_unfitted(model, each)}
    chances = CountedChances(model, exact.values()).at(table)
    for name, counted in exact.items():
        yield _Tally(name, *totals[name], chances[counted])


def _blend_within(period: Period, ledgers: Sequence[Evidence], table: np.ndarray) -> Notice | None:
    """A period that pooled unlike sources stays in doubt, unless they differ only in what has changed since."""
    if all(alarm.code != "sources_differ" for alarm in period.alarms):
        return None
    model = period.fitted
    is_old = np.array([name in period.keys for name in model.parameters], bool)
    moved = np.where(is_old[:, None], np.roll(table, 1, axis=1), table)
    tallies = _tallies(model, ledgers, np.hstack([table, moved]))
    touched = {tally.column or tally.words for tally in tallies if not _are_same(*np.split(tally.chances, 2))}
    rest = [_without(ledger, touched) for ledger in ledgers]
    observed = observed_in(model, rest)
    alarms = [*(RunEvidence(observed).sources_alarms() if observed else ()), CountSources(series_of(rest)).alarm()]
    return next((labelled(f"Before update {period.ended}", alarm) for alarm in alarms if alarm), None)


def _without(ledger: Evidence, names: set[str]) -> Evidence:
    if isinstance(ledger, Counts):
        return replace(ledger, rows=tuple(row for row in ledger.rows if row.name not in names))
    return canonical(_runs_without(ledger, names))


def _runs_without(runs: Runs, names: set[str]) -> Runs:
    columns = {name: values for name, values in runs.columns.items() if name not in names}
    strata = {name: values for name, values in runs.strata.items() if name not in TIMED_FACTS}
    cells = runs.cells[:, [name in columns for name in runs.columns]]
    return replace(runs, columns=columns, cells=cells, strata=strata)


def _standing_alarms(model: Model, history: History) -> Iterator[Notice]:
    """Yield the alarms of runs from before a change that their own model did not explain. They still move the fit."""
    for period in history.periods:
        if not (period.alarms and history.weighing(period)):
            continue
        renewed = {name for update, names in history.changes.items() if update >= (period.ended or 0) for name in names}
        renewed |= period.model.nodes.keys() - model.nodes.keys()
        for alarm in period.alarms:
            is_mended = alarm.code == "model_refuted" and alarm.about and renewed.issuperset(alarm.about)
            if alarm.code != "sources_differ" and not is_mended:
                text = f"{alarm.text} Those runs still count: fit them again to a model that suits them, or use keep=0."
                yield labelled(f"Before update {period.ended}", replace(alarm, text=text))
