"""What a study's run ledgers say for themselves, and the alarms that follow. One cause raises one alarm."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.ledger.evidence import EMPTY, ONLY_DELIVERED
from chainrisk_bayes.model.chances import Form, Parameter, parameters_of
from chainrisk_bayes.model.description import TIMED_FACTS, Fact, Model, facts_of
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.checks import sources
from chainrisk_bayes.study.checks.covariates import samples_workload
from chainrisk_bayes.study.checks.deliveries import is_rated
from chainrisk_bayes.study.checks.misfits import misfit_alarm, quick_misfits
from chainrisk_bayes.study.checks.observed import Check, Observed
from chainrisk_bayes.study.checks.own_counts import OwnCount, contradiction, own_count
from chainrisk_bayes.study.checks.settling import Settling
from chainrisk_bayes.study.checks.silent_sources import (
    flagged_only_alarms,
    has_silent_ledger,
    has_silent_version,
    selected_present,
)
from chainrisk_bayes.study.checks.unchecked import unfair_columns
from chainrisk_bayes.study.waivers import is_waived
from chainrisk_bayes.wording import counted


class RunEvidence:
    def __init__(self, observed: Observed) -> None:
        self.observed = observed
        self.model = observed.model

    @cached_property
    def settlings(self) -> Mapping[str, Settling]:
        return {name: Settling(self.observed, top.when) for name, top in self.model.top_events.items()}

    @cached_property
    def timed_facts(self) -> Mapping[str, Settling]:
        """`late` and `over_budget`, where a top event rests on one without being just that."""
        whens = [top.when for top in self.model.top_events.values()]
        used = {fact for when in whens for fact in facts_of(when) if fact not in whens}
        return {name: Settling(self.observed, Fact(name)) for name in TIMED_FACTS if Fact(name) in used}

    @cached_property
    def differences(self) -> list[sources.Difference]:
        found = sources.differences(self.observed, {**self.timed_facts, **self.settlings})
        return found or selected_present(self.observed, self.settlings)

    @cached_property
    def own_counts(self) -> Mapping[str, OwnCount]:
        if not samples_workload(self.observed):
            return {}
        counts = {top: own_count(self.observed, settling, self.differences) for top, settling in self.settlings.items()}
        return {top: count for top, count in counts.items() if count}

    def speaks_for_all(self, top: str, predicted: float) -> bool:
        """Return whether the own count can stand for sources that have none. Those may have raised the model's mean."""
        settling = self.settlings[top]
        if self.observed.flagged_only or has_silent_version(self.observed, settling):
            return False
        return predicted <= self.own_counts[top].standing.rate or not has_silent_ledger(self.observed, settling)

    def sources_alarms(self) -> list[Notice]:
        return [sources.alarm_of(self.differences)] if self.differences else []

    def alarms(
        self,
        table: np.ndarray,
        draws_of: Callable[[str], np.ndarray],
        explained: Callable[[str], bool],
        wrong: set[str],
    ) -> list[Notice]:
        """Set a posterior against the runs.

        Alarms have already named the `wrong` parameters, and `explained` says whether one bears on a top event.
        """
        alarms = [*flagged_only_alarms(self.observed), *self.sources_alarms()]
        if not all(is_waived(self.model, alarm) for alarm in alarms):
            return alarms  # A blend of unlike runs fits no model.
        contradictions = list(self._contradictions(draws_of, explained))
        alarms += contradictions
        if not self.observed.fitted:
            return alarms
        try:
            misfits, unchecked = quick_misfits(self.observed.fitted, table)
        except ChainRiskError as error:
            return [*alarms, notice("not_checked", f"The model could not be checked against the ledger. {error}")]
        misfits = [check for check in misfits if not _follows(self.model, check, wrong)]
        if contradictions:
            misfits = [check for check in misfits if not self._repeats(check, contradictions)]
        if misfits:
            alarms.append(misfit_alarm(misfits[0]))
        return [*alarms, *unchecked]

    def _contradictions(
        self, draws_of: Callable[[str], np.ndarray], explained: Callable[[str], bool]
    ) -> Iterator[Notice]:
        is_exact = self.observed.fitted is self.observed
        advice = "result.check_fit() may show why." if is_exact else "Check the priors, and look for a common cause."
        for top, count in self.own_counts.items():
            if not explained(top):
                target = self.model.top_events[top].target
                alarm = contradiction(top, count.pooled, draws_of(top), target, len(self.own_counts), advice)
                if alarm:
                    yield alarm

    def _repeats(self, check: Check, contradictions: Sequence[Notice]) -> bool:
        """Return whether a misfit is a contradicted top event's own count over again."""
        for alarm in contradictions:
            variables = {str(variable) for variable in self.settlings[alarm.about[0]].variables}
            if check.columns and variables.issuperset(check.columns):
                return True
        return False

    def warnings(self) -> Iterator[Notice]:
        observed = self.observed
        yield from unfair_columns(observed)
        for number, name in enumerate(observed.ledger_names):
            rows = observed.natural & (observed.ledger_of == number)
            empty = int(observed.runs.counts[rows & (observed.deliveries == EMPTY)].sum())
            total = int(observed.runs.counts[rows].sum())
            if 0 < empty < total:
                text = (
                    f"{name}: {empty:,} of {counted(total, 'run')} have no outcome, and are taken to be like the "
                    "others with the same cells. If runs go unlabelled because they failed, every figure is too low."
                )
                yield notice("outcomes_missing", text, ["outcome"])
        yield from _audit_notes(observed)


def _audit_notes(observed: Observed) -> Iterator[Notice]:
    delivered = observed.runs.counts * (observed.natural & (observed.deliveries == ONLY_DELIVERED))
    audited = int(delivered @ is_rated(observed.runs.column(observed.truth_column)))
    if not 0 < audited < delivered.sum():
        return
    text = (
        f"{audited:,} of the {delivered.sum():,} delivered runs were audited, and the others are taken to be like "
        "those with the same cells. Whatever runs were chosen for audit by has to be a column that the fit reads."
    )
    yield notice("method", text, [observed.truth_column])
    notices = (found for ledger in observed.ledgers for found in ledger.notices)
    unused = sorted({header for found in notices if found.code == "columns_unused" for header in found.about})
    if unused:
        text = (
            f"Only some delivered runs were audited. If they were chosen by a column that was not used "
            f"({listed(unused)}), the figures can be far too high or too low. Map that column to its meaning, such "
            "as a check's `flagged` or a judge's `outcome`, and the others to None."
        )
        yield notice("audit_choice_unread", text, unused)


def _follows(model: Model, check: Check, wrong: set[str]) -> bool:
    """Return whether a wrong parameter can have thrown a count off: one of a context, or of a node at or before it."""
    if not wrong or check.kind == "repeats":
        return False
    if not check.nodes:
        return True
    order = list(model.nodes)
    later = order[max(map(order.index, check.nodes)) + 1 :]
    earlier = [node for node in model.nodes.values() if node.name not in later]
    of_nodes = {parameter.name for node in model.nodes.values() for parameter in _parameters_at(node.forms)}
    upstream = {parameter.name for node in earlier for parameter in _parameters_at(node.forms)}
    return bool(wrong & upstream or wrong - of_nodes)


def _parameters_at(forms: Mapping[str, Form]) -> Iterator[Parameter]:
    for form in forms.values():
        yield from parameters_of(form)
