"""Other readings of the same evidence. A conclusion about a change stands only if it survives them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from chainrisk_bayes.analysis.decisions.regression import differences
from chainrisk_bayes.analysis.decisions.regression.differences import Difference
from chainrisk_bayes.analysis.decisions.regression.measuring import Measurement
from chainrisk_bayes.analysis.decisions.regression.tasks import Matching
from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.evidence import EMPTY
from chainrisk_bayes.model.chances import Beta, Parameter, parameters_of, parts
from chainrisk_bayes.model.description import Fact, facts_of
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks.tails import coincidence_tail
from chainrisk_bayes.study.independence import erring
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import Gate, gate
from chainrisk_bayes.wording import counted, percent, points

_LEVEL = 0.01
_VAGUE = 2  # The trials that a uniform prior is worth.
_SHARES_DIFFER = 3.3  # A z-score: 1 in 1,000.


@dataclass(frozen=True, eq=False)
class Objection:
    """An alarm that is raised unless another `reading` gives the same word, and always if there is none.

    A reading that is `weak` has too little power to confirm a pass, and only must not call it worse.
    """

    alarm: Notice
    reading: Difference | None = None
    weak: bool = False

    def holds(self, word: Gate, margin: float, tests: int) -> bool:
        if self.reading is None:
            return True
        other = gate(self.reading.least, self.reading.most, margin, tests)
        if self.weak:
            return (word, other) == ("passed", "worse")
        return word not in ("undecided", other)


def to_any_comparison(measured: Measurement) -> Iterator[Objection]:
    """Yield the signs that the tasks, or their trials, were chosen by how they fared."""
    top, matching = measured.top, measured.same_tasks
    if matching is None:
        return
    if not measured.paired:
        if len(matching.dropped) or len(matching.added):
            text = f"The change in {top} may come from the tasks that only one result has. Run both on the same tasks."
            dropped = matching.dropped["runs"].sum() / matching.before.table["runs"].sum()
            added = matching.added["runs"].sum() / matching.after.table["runs"].sum()
            yield Objection(notice("tasks_missing", text, [top]), measured.difference.allowing_for(dropped, added))
        return
    if matching.is_selected:
        text = (
            f"The {counted(len(matching.dropped), 'task')} that the new result lacks had fared otherwise on {top} than "
            "the rest, so chance alone moves the rest. Run all the baseline's tasks."
        )
        yield Objection(notice("pairing_in_doubt", text, [top]), differences.of_all_tasks(matching, measured.random))
    if matching.is_sorted:
        text = (
            f"Both ledgers number their rows and are sorted by {top}, which alone makes them agree. Give each task "
            "its own id as `case`, or leave that column out."
        )
        yield Objection(notice("pairing_in_doubt", text, [top]), measured.by_runs)
    if matching.before.is_uneven or matching.after.is_uneven:
        text = (
            f"How often a task was tried goes with how it fared, which can bias its rate of {top}, and the models do "
            "not confirm the change. Fix the number of trials beforehand."
        )
        yield Objection(notice("pairing_in_doubt", text, [top]), measured.by_model)


def to_a_gate(measured: Measurement) -> Iterator[Objection]:
    """Yield all else that keeps a change from being taken as shown."""
    before, after, _, own = measured.versions
    top = measured.top
    if not (before.evidence and after.evidence):
        text = "A gate needs a ledger of each version. Fit both, and compare the results."
        yield Objection(notice("change_unmeasured", text, [top]))
        return
    if before.model.top_events[top].timed and _limits(before) != _limits(after):
        text = f"The results have other deadlines or budgets, so {top} is another event. Fit both under the same."
        yield Objection(notice("change_unmeasured", text, [top]))
    if measured.paired:
        yield from _to_pairs(measured, measured.paired)
        return
    if lost := _outcomes_lost(own.before, own.after):
        text = (
            f"{percent(lost)} more of the new result's runs have no outcome, and the gate on {top} turns on how those "
            "fared. Label them, or waive tasks_missing if they were left out at random."
        )
        yield Objection(notice("tasks_missing", text, [top]), measured.difference.allowing_for(lost))
    if differing := _other_work(before, after):
        text = f"The results are of other work, by {listed(differing)}. Run both on the same tasks, with a `case`."
        yield Objection(notice("change_unmeasured", text, [top]))
    if measured.basis == "model" and own.shared:
        text = (
            f"Both results rest on {listed(own.shared)}, which cannot show a change in {top}. Fit the new runs alone, "
            "or name what has `changed` in the update. If equal rows are new runs, give them their `version`."
        )
        yield Objection(notice("evidence_shared", text, [top]))
    elif measured.basis == "model":
        yield from _to_models(measured)


def _limits(study: Study) -> object:
    return study.model.deadline, study.model.budgets


def _outcomes_lost(before: Study, after: Study) -> float:
    """Return by how much the share of runs without an outcome has risen, if that is beyond chance."""
    table = np.zeros((2, 2))
    for row, observed in zip(table, (before.observed, after.observed), strict=True):
        if observed is None:
            return 0.0
        is_open = observed.deliveries == EMPTY
        counts = observed.fair_counts * np.isin(observed.ledger_of, observed.ledger_of[~is_open])
        row[:] = np.bincount(is_open, counts, 2).round()
    if coincidence_tail(table.reshape(1, 4)) > _LEVEL:
        return 0.0
    old, new = table[:, 1] / table.sum(axis=1)
    return max(float(new - old), 0.0)


def _to_pairs(measured: Measurement, matching: Matching) -> Iterator[Objection]:
    top = measured.top
    lacking = len(matching.dropped) + int((matching.pairs["open_after"] > 0).sum())
    if lacking and not matching.is_selected:
        text = (
            f"The new result lacks runs or outcomes of {lacking:,} of the baseline's tasks, and the gate on {top} "
            "turns on how those fared. Run them, or waive tasks_missing if they were left out at random."
        )
        yield Objection(notice("tasks_missing", text, [top]), differences.of_all_tasks(matching, measured.random))
    text = (
        f"On the shared tasks {top} is within the margin, but on all the evidence it is worse. Run both versions on "
        "the same tasks, equally often."
    )
    for whole in filter(None, (measured.by_runs, measured.by_model)):
        yield Objection(notice("pairing_in_doubt", text, [top]), whole, weak=True)


def _to_models(measured: Measurement) -> Iterator[Objection]:
    before, after, _, _ = measured.versions
    top = measured.top
    if measured.by_runs and not measured.is_too_rare:
        low, high = np.quantile(measured.by_runs.least, 0.05), np.quantile(measured.by_runs.most, 0.95)
        text = (
            f"Without the models and their priors, the ledgers allow {top} any change from {points(low)} to "
            f"{points(high)}. Record more runs."
        )
        yield Objection(notice("change_unmeasured", text, [top]), measured.by_runs)
        return
    if count := measured.by_tasks or measured.by_runs:
        text = f"By the models {top} is within the margin, but by its own count it is worse. Record more runs."
        yield Objection(notice("change_unmeasured", text, [top]), count, weak=True)
    yield from _to_assumptions(measured)
    if after.untested:
        text = f"The gate on {top} turns on the untested independence of {listed(erring(after.model, after.untested))}."
        old, new = (study.at_usual_spread if study.untested else study for study in (before, after))
        yield Objection(
            notice("independence_untested", text, [top]), differences.of_models(old, new, top, measured.random)
        )


def _to_assumptions(measured: Measurement) -> Iterator[Objection]:
    """Yield the ways in which numbers that the models state, and no ledger shows, can hide a change."""
    before, after, _, _ = measured.versions
    top = measured.top
    if restated := _restated(before, after, top):
        text = (
            f"The models state {listed(restated, 6)} differently, which moves {top} with no evidence. Measure that in "
            "both versions, or fit both with the same."
        )
        yield Objection(notice("change_unmeasured", text, [top]))
        return
    if measured.rests_on_priors:
        text = f"The figures of {top} rest largely on priors or fixed numbers, which see no change. Record more runs."
        yield Objection(notice("change_unmeasured", text, [top]))
        return
    if unmeasured := _unmeasured(after, top):
        text = f"No ledger measures {listed(unmeasured, 6)}, and the gate on {top} turns on that being as before."
        apart = differences.of_models(before, after, top, measured.random)
        yield Objection(notice("change_unmeasured", text, [top]), apart)
    if firm := list(_firm_priors(before, top) | _firm_priors(after, top)):
        text = f"The gate on {top} turns on the priors of {listed(firm, 6)}, which see no change. Record more runs."
        old, new = (_without_firm_priors(study, top, measured.random) for study in (before, after))
        yield Objection(notice("change_unmeasured", text, [top]), differences.of_models(old, new, top, measured.random))


def _restated(before: Study, after: Study, top: str) -> list[str]:
    """Return what either model only states, and the other states otherwise or lacks."""
    stated = dict.fromkeys([*_stated(before, top), *_stated(after, top)])
    old, new = ({name: each.prior for name, each in study.parameters.items()} for study in (before, after))
    restated = [name for name in stated if old.get(name) != new.get(name)]
    latencies = dict.fromkeys([*_unmeasured_latencies(before, top), *_unmeasured_latencies(after, top)])
    restated += [name for name in latencies if before.model.durations.get(name) != after.model.durations.get(name)]
    return restated


def _unmeasured_latencies(study: Study, top: str) -> list[str]:
    """Return those that a top event rests on, and of which no ledger has durations."""
    if Fact("late") not in facts_of(study.model.top_events[top].when):
        return []
    return [name for name in study.model.durations if name not in study.latencies.statistics]


def _stated(study: Study, top: str) -> list[str]:
    """A judge's rates count too, since they turn its words into the event."""
    judge = study.model.judge
    rates = (judge.false_positive, judge.false_negative) if judge else ()
    of_judge = [parameter.name for rate in rates for parameter in parameters_of(rate)]
    learnt = {name for name in study.posterior.informed if study.parameters[name].uncertain}
    learnt -= {name for name in study.posterior.unmeasured if study.parameters[name].role != "variation"}
    return [name for name in (*study.rests_on(top), *of_judge) if name not in learnt]


def _firm_priors(study: Study, top: str) -> dict[str, Beta]:
    """Return the priors that are more than vague, of the chances that the ledgers count directly."""
    direct = study.posterior.trials.keys() - study.correlated
    priors = {name: study.parameters[name].prior for name in study.rests_on(top) if name in direct}
    return {name: prior for name, prior in priors.items() if isinstance(prior, Beta) and prior.a + prior.b > _VAGUE}


def _without_firm_priors(study: Study, top: str, random: np.random.Generator) -> Study:
    """Return the study with Jeffreys' prior in their place."""
    table = study.table.copy()
    for name, prior in _firm_priors(study, top).items():
        row, trials = study.model.index[name], study.posterior.trials[name]
        events = np.clip(table[row].mean() * (prior.a + prior.b + trials) - prior.a, 0, trials)
        table[row] = random.beta(events + 0.5, trials - events + 0.5, study.draws)
    return study.with_table(table)


def _unmeasured(study: Study, top: str) -> list[str]:
    measured = study.posterior.informed.keys() - set(study.posterior.unmeasured)
    names = [name for name in study.rests_on(top) if study.parameters[name].uncertain and name not in measured]
    names += [name for name in _unmeasured_latencies(study, top) if study.model.durations[name].weight is not None]
    return names


def _other_work(before: Study, after: Study) -> list[str]:
    """Return the conditions whose shares differ beyond chance, and the covariates whose means do."""
    names = [name for name in before.model.conditions if name in after.model.conditions]
    differing = [name for name in names if _shares_differ(before, after, name)]
    covariates = [name for name in before.model.mix.names if name in after.model.mix.names]
    return [*differing, *(name for name in covariates if _means_differ(before, after, name))]


def _shares_differ(before: Study, after: Study, condition: str) -> bool:
    shares = [part.name for part in parts(before.model.conditions[condition].shares) if isinstance(part, Parameter)]
    for name in filter(after.parameters.__contains__, shares):
        old, new = (study.table[study.model.index[name]] for study in (before, after))
        if not np.isclose(old.mean(), new.mean(), atol=_SHARES_DIFFER * np.hypot(old.std(), new.std())):
            return True
    return False


def _means_differ(before: Study, after: Study, covariate: str) -> bool:
    means, variance = [], 0.0
    for study in (before, after):
        mix = study.model.mix.marginal([covariate])
        xs = study.model.covariates[covariate].x(mix.values[:, 0])
        means.append(np.average(xs, weights=mix.shares))
        if study.observed and study.model.covariates[covariate].from_ledger:
            variance += np.average((xs - means[-1]) ** 2, weights=mix.shares) / study.observed.runs.counts.sum()
    return not np.isclose(means[0], means[1], atol=_SHARES_DIFFER * np.sqrt(variance))
