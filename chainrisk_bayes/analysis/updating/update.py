"""Fits new ledgers together with the evidence that a study holds."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from chainrisk_bayes.analysis.decisions.carrying import on_rows_of
from chainrisk_bayes.analysis.updating.archive import history_after
from chainrisk_bayes.analysis.updating.changes import Change, as_written, change_between
from chainrisk_bayes.arguments import check_flag, checked_draws, checked_seed
from chainrisk_bayes.errors import ChainRiskError, LedgerError, listed
from chainrisk_bayes.inference.fitting import fit
from chainrisk_bayes.inference.periods import History
from chainrisk_bayes.ledger.evidence import Evidence, Runs
from chainrisk_bayes.ledger.reading import LedgerSource
from chainrisk_bayes.model import options
from chainrisk_bayes.model.chances import slopes_of
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.scaling import refuse_scaled
from chainrisk_bayes.model.workloads import on_workload_of
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.source_names import unnumbered
from chainrisk_bayes.study.checks.wide_ledgers import check_wide_ledgers
from chainrisk_bayes.study.counts.tallied_runs import untallied
from chainrisk_bayes.study.fitting import evidence_of
from chainrisk_bayes.study.study import Study


class Update(NamedTuple):
    """What the user asks for. `given_before` has the ledgers of the last fit, if they are still at hand."""

    ledgers: Sequence[LedgerSource]
    model: Model | None
    changed: object
    keep: float | str
    given_before: Sequence[LedgerSource]


def updated(study: Study, request: Update, draws: int, seed: int | None, progress: bool | None) -> Study:
    ledgers, model, changed, given_keep, given_before = request
    _check_request(study, ledgers)
    check_flag("progress", progress)
    keep = options.share(given_keep, "keep")
    old = as_written(study, study.model)
    new = old if model is None else on_workload_of(old, as_written(study, on_rows_of(study, model)))
    refuse_scaled(new.parameters)
    change = change_between(study, old, new, changed)
    history = history_after(study, old, new, change, keep)
    draws = checked_draws(draws, len(history.joint(new).parameters))
    is_again = any(ledger is other for ledger in ledgers for other in given_before)
    with evidence_of(new, ledgers) as read:
        repeated = [ledger for ledger in read if _is_held(ledger, history, is_known=is_again or bool(ledger.inputs))]
        evidence = [ledger for ledger in read if ledger not in repeated]
        is_unchanged = model is None and not change.restarted and keep
        evidence, of_tallies = untallied(new, evidence, study.evidence if is_unchanged else ())
        check_wide_ledgers(new, evidence)
        history = history.beside(evidence)
        fitted, posterior = fit(new, evidence, draws, checked_seed(seed), progress, history)
    posterior = replace(
        posterior,
        notices=[*posterior.notices, *of_tallies, *_notices(study, change, repeated)],
        durations=_durations(study, change.restarted, keep),
        ranges=_widened(posterior.ranges, _ranges(study, change.restarted) if keep else {}),
    )
    return Study(fitted, posterior, evidence, history.following(fitted))


def _check_request(study: Study, ledgers: Sequence[LedgerSource]) -> None:
    if not ledgers:
        raise ChainRiskError("update needs at least one new ledger.")
    if study.posterior.drawn_elsewhere:
        raise ChainRiskError(
            "update fits the ledgers alone, which would drop what was added for from_draws. Update a result of `fit`."
        )
    if study.posterior.carried_from:
        raise ChainRiskError(
            "This result has the draws of another design's fit, and none of its evidence, so it cannot be updated. "
            "Update that fit, and give this result's `pipeline` as the new one."
        )


def _is_held(ledger: Evidence, history: History, *, is_known: bool) -> bool:
    """Return whether a ledger is an earlier one again, and refuse one that holds an earlier one and more.

    Equal counts can be chance. They show a repeat only in a file or frame that `is_known` by name, or with equal runs.
    """
    marks = {*ledger.marks, *ledger.openings} if isinstance(ledger, Runs) else set()
    for source in reversed(history.sources):
        overlaps = not marks.isdisjoint(source.marks)
        if not history.weights[source.update]:
            break
        is_namesake = unnumbered(source.name) == unnumbered(ledger.source)
        if source.digest == ledger.digest and (overlaps or (is_known and is_namesake)):
            return True
        if overlaps:
            raise LedgerError(
                f"{ledger.source} holds runs that the result already rests on, from {source.name}: it has the same "
                "file, or starts with the same `run` and cells. Give only the new runs, or `fit` the whole export. If "
                "they are different runs, give each its own `run`, and each file its own name."
            )
    return False


def _notices(study: Study, change: Change, repeated: Sequence[Evidence]) -> Iterator[Notice]:
    for ledger in repeated:
        text = (
            f"The result already rests on {ledger.source}, with just these rows, and they count once. If they are new "
            "runs, give the ledger another name, and each run its own `run`."
        )
        yield notice("runs_repeated", text)
        yield from (found for found in ledger.notices if found.code == "runs_repeated")  # Of counts that tally it.
    learnt = {*study.posterior.informed, *study.latencies.statistics} if change.rewritten else set()
    if lost := [name for name in change.rewritten if name in learnt]:
        text = (
            f"The new pipeline gives {listed(lost, 6)} another prior or meaning, so the earlier evidence does not "
            "count there. If only your prior has changed and not the system, fit all the ledgers again."
        )
        yield notice("evidence_unused", text, lost)


def _durations(study: Study, restarted: Collection[str], keep: float) -> dict[str, list[float]]:
    statistics = study.latencies.statistics if study.model.durations and keep else {}
    return {name: (keep * sums).tolist() for name, sums in statistics.items() if name not in restarted}


def _ranges(study: Study, restarted: Collection[str]) -> dict[str, list[float]]:
    """Return how far the earlier ledgers reach in each covariate whose slopes all hold on."""
    slopes = [slope for form in study.model.forms() for slope in slopes_of(form)]
    renewed = {slope.covariate for slope in slopes if slope.parameter.name in restarted}
    return {name: ends for name, ends in study.posterior.ranges.items() if name not in renewed}


def _widened(*ranges: Mapping[str, list[float]]) -> dict[str, list[float]]:
    ends: dict[str, list[float]] = {}
    for own in ranges:
        for name, values in own.items():
            ends.setdefault(name, []).extend(values)
    return {name: [min(values), max(values)] for name, values in ends.items()}
