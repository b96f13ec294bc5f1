"""Turns a study's present evidence into earlier evidence."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import networkx as nx

from chainrisk_bayes.analysis.updating.changes import Change
from chainrisk_bayes.inference.blanks import empty_rows
from chainrisk_bayes.inference.joint import suits_workload
from chainrisk_bayes.inference.periods import History, Period, Source, numbered, old_value
from chainrisk_bayes.ledger.evidence import FILE, TIME, Evidence, Runs, case_digests
from chainrisk_bayes.ledger.patterns import merge
from chainrisk_bayes.model.chances import TASK
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.variation import SPREAD
from chainrisk_bayes.study.study import Study

_MERGED = "the earlier runs"
_FORGOTTEN = 1e-9  # A weight at which a billion runs count as one.
_OF_RUNS = ("sources_differ", "model_refuted", "top_event_contradicted", "only_flagged_runs")


def history_after(study: Study, old: Model, new: Model, change: Change, keep: float) -> History:
    """Return all the study's evidence as the history of its next update. `old` is its model as written."""
    before = study.history
    update = before.updates + 1
    periods = _with_present(study, old)
    changes = dict(before.changes)
    if not change.is_same_system:
        alarms = tuple(alarm for alarm in study.agreement.alarms if alarm.code in _OF_RUNS)
        periods = [period if period.ended else replace(period, ended=update, alarms=alarms) for period in periods]
        periods = _bearing_on(new, [_after(period, change, update) for period in periods])
        changes[update] = list(dict.fromkeys([*change.named, *change.shared, *change.rewritten]))
    sources = [*before.sources, *(_source(ledger, before.updates) for ledger in study.evidence)]
    history = History(tuple(periods), (*(keep * weight for weight in before.weights), 1.0), tuple(sources), changes)
    if history.weights[0] >= _FORGOTTEN:
        return history
    periods = [replace(period, ledgers=tuple(history.weighing(period, _FORGOTTEN))) for period in periods]
    return replace(history, periods=tuple(period for period in periods if period.ledgers))


def _source(ledger: Evidence, update: int) -> Source:
    if not isinstance(ledger, Runs):
        return Source(update, ledger.source, ledger.digest)
    return Source(
        update, ledger.source, ledger.digest, int(ledger.counts.sum()), [*ledger.marks, *ledger.openings[-1:]]
    )


def _with_present(study: Study, model: Model) -> list[Period]:
    periods = list(study.history.periods)
    if not study.evidence:
        return periods
    ledgers = _reduced(study)
    last = periods[-1] if periods else None
    if last and not last.ended and suits_workload(last.model, last.ledgers, model):
        ledgers = [*periods.pop().ledgers, *ledgers]
    stated = (*model.varied, *model.varied_panels)
    varied = tuple(name for name in (*study.model.varied, *study.model.varied_panels) if name not in stated)
    return [*periods, Period(model, _merged(model, ledgers), varied)]


def _reduced(study: Study) -> list[Evidence]:
    """A ledger that is selected or in doubt has to be judged by itself again. The others need no name or times."""
    is_in_doubt = any(alarm.code in ("sources_differ", "only_flagged_runs") for alarm in study.agreement.alarms)
    fitted = study.pooled_runs.observed.ledgers if study.pooled_runs else ()
    selected = {runs.digest for runs in fitted if runs.given}
    reduced = []
    for given in study.evidence:
        ledger = replace(numbered(given, study.history.updates), notices=(), inputs=())
        if isinstance(ledger, Runs) and not is_in_doubt and ledger.digest not in selected:
            strata = {name: values for name, values in ledger.strata.items() if name not in (FILE, TIME)}
            ledger = replace(ledger, source=_MERGED, strata=strata, files=(), origins=None, rows=0 * ledger.rows)
        reduced.append(ledger)
    return reduced


def _merged(model: Model, ledgers: Sequence[Evidence]) -> tuple[Evidence, ...]:
    """Make one table of the run ledgers whose empty cells mean the same."""
    apart = []
    alike: dict[Hashable, list[Runs]] = {}
    for ledger in ledgers:
        if isinstance(ledger, Runs) and ledger.source == _MERGED:
            skips = tuple(blanks.marks_skips for blanks in empty_rows(model, ledger).values())
            form = (tuple(ledger.columns), ledger.blank, skips, frozenset(ledger.strata), frozenset(ledger.durations))
            alike.setdefault(form, []).append(ledger)
        else:
            apart.append(ledger)
    return (*(merge(tables, _MERGED) for tables in alike.values()), *apart)


def _after(period: Period, change: Change, update: int) -> Period:
    """Give a period old values of its own. If all that made tasks hard has changed, it has tasks of its own too."""
    keys = {name: old_value(name, update) for name in sorted(change.restarted)} | dict(period.keys)
    model = period.model
    if SPREAD not in change.restarted or model.conditions or not set(model.latents) <= {TASK}:
        return replace(period, keys=keys)
    return replace(period, keys=keys, ledgers=tuple(_with_own_tasks(ledger, update) for ledger in period.ledgers))


def _with_own_tasks(ledger: Evidence, update: int) -> Evidence:
    if not isinstance(ledger, Runs):
        return ledger
    return replace(ledger, case_names=case_digests(old_value(name, update) for name in ledger.task_names))


def _bearing_on(model: Model, periods: Sequence[Period]) -> list[Period]:
    """Return the periods that share an uncertain parameter with the present, at any remove. No other can move it."""
    ties = nx.Graph((model, name) for name in (*model.parameters, SPREAD))
    for period in periods:
        ties.add_edges_from((period, name) for name, parameter in period.parameters.items() if parameter.uncertain)
    tied = nx.node_connected_component(ties, model)
    return [period for period in periods if period in tied]
