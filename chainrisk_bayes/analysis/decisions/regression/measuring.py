"""How the change in one top event between two results is measured: by tasks, by runs, or by the models."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from chainrisk_bayes.analysis.decisions.regression import differences
from chainrisk_bayes.analysis.decisions.regression.differences import Difference
from chainrisk_bayes.analysis.decisions.regression.sides import Sides
from chainrisk_bayes.analysis.decisions.regression.tasks import Matching, Tally
from chainrisk_bayes.errors import listed
from chainrisk_bayes.ledger.evidence import Counts
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.simulation.latencies import draw_latencies
from chainrisk_bayes.study.checks.frequencies import Frequency
from chainrisk_bayes.study.fitting import fit_study
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.wording import counted, percent

type Basis = Literal["tasks", "runs", "model"]

_FEW_EVENTS = 10  # In both ledgers together.
_SHARPER = 0.5  # Of a count's standard deviation.
_MOST_PRIOR = 0.25  # The share of the priors' variance that a fit may leave, which is about their weight in it.
_PRIOR_DRAWS = 1000


class Versions(NamedTuple):
    """A baseline and a new design, as they were given. `aligned` is the new one on the baseline's draws."""

    before: Study
    after: Study
    aligned: Study
    own: Sides


@dataclass(frozen=True, eq=False)
class Measurement:
    versions: Versions
    top: str
    random: np.random.Generator

    @cached_property
    def matching(self) -> Matching | None:
        """The tasks, if both results have run ledgers of their own with a `case`."""
        before, after = self.versions.own.before.run_evidence, self.versions.own.after.run_evidence
        if not (before and after and before.observed.runs.case_names and after.observed.runs.case_names):
            return None
        return Matching(Tally(before, self.top), Tally(after, self.top))

    @cached_property
    def same_tasks(self) -> Matching | None:
        """The tasks, if the results are of the same ones, at least in part."""
        matching = self.matching
        return matching if matching and matching.shares_tasks and not matching.is_by_row_numbers else None

    @cached_property
    def counts(self) -> tuple[Frequency, Frequency] | None:
        before, after = (side.own_count(self.top) for side in (self.versions.own.before, self.versions.own.after))
        return (before.standing, after.standing) if before and after else None

    @cached_property
    def by_runs(self) -> Difference | None:
        return differences.of_counts(*self.counts, self.random) if self.counts else None

    @cached_property
    def by_model(self) -> Difference:
        return differences.of_models(self.versions.before, self.versions.aligned, self.top)

    @cached_property
    def by_tasks(self) -> Difference | None:
        if self.same_tasks is None or not self.same_tasks.shows_event:
            return None
        return differences.of_tasks(self.same_tasks.pairs, self.random)

    @cached_property
    def rests_on_priors(self) -> bool:
        """Whether priors and fixed numbers, which cannot see a change, make much of either model's figure."""
        return any(_rests_on_priors(study, self.top) for study in (self.versions.before, self.versions.after))

    @cached_property
    def is_too_rare(self) -> bool:
        """Whether counting the event tells far less than the models do, from what the ledgers show of its causes."""
        before, after, _, own = self.versions
        by_count = self.by_tasks or self.by_runs
        if not (by_count and self.counts) or sum(count.rate * count.runs for count in self.counts) >= _FEW_EVENTS:
            return False
        if own.shared or any(study.alarms_on(self.top) or not _shows_causes(study) for study in (before, after)):
            return False
        return bool(self.by_model.draws.std() < _SHARPER * by_count.draws.std()) and not self.rests_on_priors

    @cached_property
    def _chosen(self) -> tuple[Basis, Difference]:
        if self.by_tasks and not self.is_too_rare:
            return "tasks", self.by_tasks
        if self.versions.own.shared and self.by_runs:
            return "runs", self.by_runs
        return "model", self.by_model

    @property
    def basis(self) -> Basis:
        return self._chosen[0]

    @property
    def difference(self) -> Difference:
        return self._chosen[1]

    @property
    def paired(self) -> Matching | None:
        return self.same_tasks if self.basis == "tasks" else None

    @cached_property
    def why_unpaired(self) -> str:
        matching = self.matching
        if not self.versions.own.after.evidence or not self.versions.own.before.evidence:
            return "they do not each have a ledger of their own"
        if matching is None:
            return "their ledgers do not both have a `case`"
        if not matching.shares_tasks:
            return f"they have {counted(len(matching.pairs), 'task')} in common"
        if matching.is_by_row_numbers:
            return "`case` seems only to number their rows"
        if not matching.shows_event:
            return "their rows do not show the event on each task"
        return "the event is too rare to count, and the ledgers show its causes"

    def notices(self) -> Iterator[Notice]:
        """Say how the change was measured, and which tasks were left out or do not match."""
        top, own = self.top, self.versions.own
        if self.paired:
            text = f"{top} is compared task by task, with no model, on {counted(len(self.paired.pairs), 'task')}."
            if self.paired.may_be_row_numbers:
                text += " Their ids may be mere row numbers."
            yield notice("method", text, [top])
        else:
            how = "by the runs that are each one's own" if self.basis == "runs" else "model against model"
            yield notice("unpaired", f"{top} is compared unpaired, {how}, since {self.why_unpaired}.", [top])
        if own.shared and self.basis == "model" and own.after.evidence:
            text = f"Both results rest on {listed(own.shared)}, which draws their figures together."
            yield notice("not_like_for_like", text)
        if self.paired and {each.digest for each in own.before.evidence} == {
            each.digest for each in own.after.evidence
        }:
            text = "Its ledger has just the baseline's rows. It is taken for a new run that repeats them, not a copy."
            yield notice("runs_repeated", text)
        if self.same_tasks and (len(self.same_tasks.dropped) or len(self.same_tasks.added)):
            yield notice("not_like_for_like", self._unmatched_in_words(self.same_tasks), ["case"])

    def _unmatched_in_words(self, matching: Matching) -> str:
        sides = {"the baseline": matching.dropped, "the new result": matching.added}
        parts = []
        for side, tasks in sides.items():
            if len(tasks):
                rate = f" ({self.top}: {percent(tasks['rate'].mean())})" if self.paired else ""
                parts.append(f"{side} has a result for {counted(len(tasks), 'task')}{rate}")
        effect = "The change leaves those out." if self.paired else "Part of the change may be that of the tasks."
        return f"Only {', and only '.join(parts)}. {effect}"


def _shows_causes(study: Study) -> bool:
    has_counts = any(isinstance(ledger, Counts) for ledger in study.evidence)
    return has_counts or bool(study.observed and study.observed.failures)


def _rests_on_priors(study: Study, top: str) -> bool:
    unfitted = fit_study(study.model, (), _PRIOR_DRAWS, 0)
    # A latency without a `weight` is fixed in an unfitted model, but its durations were given a vague prior.
    no_durations = dict.fromkeys(study.latencies.statistics, np.zeros(3))
    unfitted.latencies = replace(unfitted.latencies, draws=draw_latencies(study.model, _PRIOR_DRAWS, 0, no_durations))
    prior = unfitted.chance(top).draws
    return not np.ptp(prior) or bool(study.chance(top).draws.var() > _MOST_PRIOR * prior.var())
