"""A pipeline's model with its draws and its evidence. Every analysis is a function of one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from chainrisk_bayes.engine.averages import RELATIVE_ERROR
from chainrisk_bayes.errors import ChainRiskError, LimitError, listed
from chainrisk_bayes.exact.circuits import Chances, compiled, exact_chances
from chainrisk_bayes.inference.fitting import fit_likelihood, sorted_evidence
from chainrisk_bayes.inference.joint import pooled_evidence, without_old_values
from chainrisk_bayes.inference.materiality import differ_materially
from chainrisk_bayes.inference.periods import NO_HISTORY, History
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.inference.unfitted import fitted_ledgers, unfitted_notices
from chainrisk_bayes.ledger.evidence import Counts, Evidence, Runs
from chainrisk_bayes.model.chances import Parameter, Pooled, Scaled
from chainrisk_bayes.model.description import OUTCOME_COLUMNS, OUTCOMES, Model, TopEvent, When
from chainrisk_bayes.model.scaling import with_sources
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.approximations import approximation_code
from chainrisk_bayes.study.attribution import attributed_blame
from chainrisk_bayes.study.base import OF_PARAMETERS, BaseStudy, TopChance, kept_with_study
from chainrisk_bayes.study.checks.earlier import with_earlier
from chainrisk_bayes.study.checks.evidence import RunEvidence
from chainrisk_bayes.study.checks.late_steps import latency_findings
from chainrisk_bayes.study.checks.observed import Observed, observed_in, thinned
from chainrisk_bayes.study.checks.own_counts import OwnCount
from chainrisk_bayes.study.contributions import Contributions, components_of, contributions
from chainrisk_bayes.study.counts.ambiguity import ambiguous_counts
from chainrisk_bayes.study.counts.evidence import REFIT_DRAWS, Agreement, CountEvidence
from chainrisk_bayes.study.counts.simulated_parts import timed_misfit, wide_misfit
from chainrisk_bayes.study.denoising import Estimate
from chainrisk_bayes.study.durations import Latencies, learn_latencies
from chainrisk_bayes.study.earlier import history_in_words
from chainrisk_bayes.study.extrapolation import beyond_ledgers
from chainrisk_bayes.study.independence import at_usual_spread, erring, untested_alarm, untested_errors
from chainrisk_bayes.study.provenance import selected_work
from chainrisk_bayes.study.simulated import (
    SimulatedChance,
    past_limit,
    simulated_chances,
    simulated_outcomes,
    simulated_top_events,
    simulation_remarks,
)
from chainrisk_bayes.study.variation import Variation, described, unmeasured
from chainrisk_bayes.study.verdicts import EXACT, Accuracy, verdict
from chainrisk_bayes.study.waivers import is_waived, waived
from chainrisk_bayes.wording import percent

_UNTESTED_DRAWS = 1000


class Study(BaseStudy):
    def __init__(
        self, model: Model, posterior: Posterior, evidence: Sequence[Evidence] = (), history: History = NO_HISTORY
    ) -> None:
        super().__init__(model.name, model.parameters, posterior, evidence, history)
        self.model = model

    def with_table(self, table: np.ndarray) -> "Study":
        """Return the study with other draws from the same posterior, which need not be checked again."""
        study = self._at(table)
        study.run_evidence = self.run_evidence
        study.pooled_runs = self.pooled_runs
        study.agreement = self.agreement
        study.ledger_alarms = self.ledger_alarms
        return study

    def _at(self, table: np.ndarray) -> "Study":
        chains = 1 if table.shape[1] % self.posterior.chains else self.posterior.chains
        return Study(self.model, replace(self.posterior, table=table, chains=chains), self.evidence, self.history)

    # Chances

    @cached_property
    def chances(self) -> Chances:
        """The outcomes and the top events that the exact engine gives."""
        return exact_chances(self.model, self.table)

    @property
    def is_past_limit(self) -> bool:
        """Whether the outcomes or any top event are too much for the exact engine."""
        return bool(self.chances.limit)

    def is_simulated(self, top: str) -> bool:
        return self.model.top_events[top].timed or top not in self.chances.tops

    @property
    def past_limit_tops(self) -> list[str]:
        return [name for name, top in self.model.top_events.items() if not top.timed and self.is_simulated(name)]

    def require_exact(self, top: str, job: str) -> None:
        if self.model.top_events[top].timed:
            raise ChainRiskError(
                f"{top} rests on a deadline or budget, so only simulation gives it, and {job} needs exact chances. "
                "Ask about another top event, or analyse each variant of the model in turn."
            )
        if self.is_simulated(top):
            raise LimitError(f"Only simulation gives {top}, and {job} needs exact chances. {self.chances.limit}")

    def require_columns(self, columns: Collection[str], job: str) -> None:
        """Refuse at once a ledger's outcome, if the model's is known to be past the exact engine."""
        if not self.chances.outcomes and any(column in columns for column in OUTCOME_COLUMNS):
            raise LimitError(f"{job} needs the exact chance of a run's outcome. {self.chances.limit}")

    @cached_property
    def simulated(self) -> Mapping[str, SimulatedChance]:
        """The top events that only simulation gives."""
        tops = [top for name, top in self.model.top_events.items() if self.is_simulated(name)]
        return simulated_top_events(self.model, tops, self.table, self.latencies.draws, self.seed) if tops else {}

    @cached_property
    def simulated_outcomes(self) -> Mapping[str, Estimate]:
        if self.chances.outcomes:
            return {}
        return simulated_outcomes(self.model, self.simulated, self.table, self.latencies.draws, self.seed)

    @cached_property
    def latencies(self) -> Latencies:
        return learn_latencies(self.model, self.evidence, self.draws, self.seed, self.posterior.durations)

    @property
    def top_names(self) -> list[str]:
        return list(self.model.top_events)

    @property
    def outcomes(self) -> Mapping[str, np.ndarray]:
        return {name: found.draws for name, found in self.simulated_outcomes.items()} or self.chances.outcomes

    def chance(self, top: str) -> TopChance:
        event = self.model.top_events[top]
        if self.is_simulated(top):
            found = self.simulated[top]
            errors = {"monte_carlo_error": found.monte_carlo_error}
            return TopChance(found.draws, str(event.when), event.target, errors, found.reach)
        errors = {"relative_error": self.chances.errors[top]} if top in self.chances.errors else {}
        return TopChance(self.chances.tops[top], str(event.when), event.target, errors)

    def accuracy(self, top: str) -> Accuracy:
        if self.is_simulated(top):
            return self.simulated[top].accuracy
        of_panels = RELATIVE_ERROR if self.model.varied_panels else 0.0
        return Accuracy(relative=self.chances.errors.get(top, 0.0) + of_panels, unseen=self.chances.summation.unseen)

    def has_causes(self, top: str) -> bool:
        return not self.is_simulated(top)

    def components(self) -> Mapping[str, str]:
        return components_of(self.model)

    def _split(self, top: str) -> Contributions:
        self.require_exact(top, "a split into contributions")
        return contributions(self.model, top, self.table, self.chances)

    # Parameters

    def rests_on(self, top: str) -> list[str]:
        if self.is_simulated(top):
            return list(self.parameters)
        circuit, _ = compiled(self.model, in_part=True).circuits_of(top)
        used = set(circuit.parameters)
        return [name for name in self.parameters if name in used]

    @cached_property
    def correlated(self) -> frozenset[str]:
        """The parameters whose draws may depend on each other's, shares of one whole aside."""
        names = set(self.posterior.sampled)
        for name, parameter in self.parameters.items():
            if isinstance(parameter.prior, Pooled | Scaled):
                names.update(with_sources(self.parameters, [name]))
        return frozenset(name for name in names if self.parameters[name].uncertain)

    @cached_property
    def scopes(self) -> Mapping[str, str]:
        return selected_work(self.model)

    def prior_in_words(self, name: str) -> str:
        return self.parameters[name].prior.in_words()

    # Evidence

    @cached_property
    def run_evidence(self) -> RunEvidence | None:
        observed = observed_in(self.model, self.evidence)
        return RunEvidence(observed) if observed else None

    @property
    def observed(self) -> Observed | None:
        """The run ledgers as one table, if there are any."""
        return self.run_evidence.observed if self.run_evidence else None

    @property
    def run_ledgers(self) -> Sequence[Runs]:
        return fitted_ledgers(self.model, self.observed.ledgers) if self.observed else ()

    @cached_property
    def pooled(self) -> Sequence[Evidence]:
        """The ledgers that the checks take to be of the system as it is: all since the last change."""
        return pooled_evidence(self.model, self.evidence, self.history)

    @cached_property
    def pooled_runs(self) -> RunEvidence | None:
        if self.pooled is self.evidence:
            return self.run_evidence
        observed = observed_in(self.model, self.pooled)
        return RunEvidence(observed) if observed else None

    @cached_property
    def _counts_all(self) -> bool:
        """Whether the own count is of all `pooled` ledgers. Earlier runs count only if they are as good as the new."""
        if self.pooled is self.evidence:
            return True
        has_own_workload = any(covariate.from_ledger for covariate in self.model.covariates.values())
        if has_own_workload or not self.history.is_pooled_whole:
            return False
        return all(alarm.code != "sources_differ" for alarm in self.agreement.alarms)

    @kept_with_study
    def _count_evidence(self, *, of_all: bool) -> CountEvidence | None:
        evidence, runs = (self.pooled, self.pooled_runs) if of_all else (self.evidence, self.run_evidence)
        if not any(isinstance(ledger, Counts) for ledger in evidence):
            return None
        return CountEvidence(self, self.model, evidence, runs, self._refit)

    def _refit(self, evidence: Sequence[Evidence]) -> "Study":
        """Fit a part of the `pooled` ledgers, beside all from before a change.

        The workload and the choice of how tasks differ stay, so that the draws suit this study's model.
        """
        history = self.history.only_ended()
        joint = history.joint(self.model)
        totals, likelihood = sorted_evidence(self.model, evidence, history)
        posterior = fit_likelihood(joint, totals, likelihood, REFIT_DRAWS, self.seed, progress=False)
        return Study(self.model, without_old_values(posterior, self.model, joint), evidence)

    @property
    def _counted_runs(self) -> RunEvidence | None:
        return self.pooled_runs if self._counts_all else self.run_evidence

    def _own_count(self, top: str) -> OwnCount | None:
        if counts := self._count_evidence(of_all=self._counts_all):
            own = counts.own_count(top, self.agreement)
        else:
            own = self._counted_runs.own_counts.get(top) if self._counted_runs else None
        # Evidence that was added elsewhere has no count here, and may be worse.
        return replace(own, complete=False) if own and self.posterior.drawn_elsewhere else own

    def own_count(self, top: str) -> OwnCount | None:
        runs = self._counted_runs
        own = self._own_count(top)
        if own and runs and top in runs.own_counts and self.alarms:
            is_whole = runs.speaks_for_all(top, float(self.chance(top).draws.mean()))
            return replace(own, complete=own.complete and is_whole)
        return own

    @cached_property
    def agreement(self) -> Agreement:
        """What the checks of the posterior against its `pooled` ledgers find."""
        named = [found for found in self.posterior.notices if found.code in OF_PARAMETERS]
        named = [alarm for alarm in named if not is_waived(self.model, alarm)]

        def explained(top: str) -> bool:
            return any(self._bears_on(alarm, top, ()) for alarm in named)

        alarms = []
        if self.pooled_runs:
            wrong = {name for alarm in named for name in alarm.about}
            alarms = self.pooled_runs.alarms(self.table, lambda top: self.chance(top).draws, explained, wrong)
        counts = self._count_evidence(of_all=True)
        return counts.agreement(alarms, explained) if counts else Agreement(alarms)

    @cached_property
    def ledger_alarms(self) -> list[Notice]:
        alarms = with_earlier(self.model, self.pooled, self.history, self.agreement.alarms)
        if not any(self._waived(found).severity == "alarm" for found in alarms):
            alarms += self._wide_misfits(alarms) or ambiguous_counts(self, self.model, self._at)
        return alarms

    def _wide_misfits(self, known: Sequence[Notice]) -> list[Notice]:
        if any(found.code == "top_event_contradicted" for found in known):  # Even a waived one has the same cause.
            return []
        misfit = wide_misfit(self.model, self.table, self.pooled, self.pooled_runs, self._simulated)
        return [misfit] if misfit else []

    @cached_property
    def _latency_findings(self) -> list[Notice]:
        """What durations and late runs say against the simulation, unless an alarm on the runs has the same cause."""
        timed = {name for name, top in self.model.top_events.items() if top.timed}
        has_durations = any(isinstance(ledger, Runs) and ledger.durations for ledger in self.pooled)
        if not (has_durations or (timed and self.pooled)):
            return []
        for alarm in self.ledger_alarms:
            if alarm.code == "sources_differ" and not is_waived(self.model, alarm):
                return []
            if alarm.code == "top_event_contradicted" and timed.issuperset(alarm.about):
                return []
        found = latency_findings(self.model, self.pooled, self.latencies.draws) if has_durations else []
        if timed and all(finding.severity != "alarm" for finding in found):
            misfit = timed_misfit(self.model, self.table, self.pooled, self.pooled_runs, self._simulated)
            found += [misfit] if misfit else []
        return found

    def _simulated(self, when: When) -> np.ndarray:
        for name, top in self.model.top_events.items():
            if top.when == when:
                return self.chance(name).draws
        if str(when) in OUTCOMES:
            return self.outcomes[str(when)]
        event = TopEvent(str(when), when)
        return simulated_chances(self.model, [event], self.table, self.latencies.draws, self.seed)[event.name].draws

    def _bears_on(self, alarm: Notice, top: str, replaced: Collection[str]) -> bool:
        if alarm.code in ("model_refuted", "sources_differ") and alarm in self._latency_findings:
            return top not in self.model.top_events or self.model.top_events[top].timed
        return super()._bears_on(alarm, top, replaced)

    # How tasks differ

    @cached_property
    def variation(self) -> Variation:
        if self.model.varied or self.model.varied_panels:
            return described(self.model, self.table, self.chances.tops)
        if alike := [found.text for found in self.posterior.notices if found.code == "tasks_alike"]:
            return Variation(alike[0])
        is_said = any(found.code == "independence_untested" for found in self.notices_of_fit)
        return unmeasured(erring(self.model, self.untested)) if self.untested and not is_said else Variation()

    @cached_property
    def untested(self) -> list[str]:
        """The redundant errors whose independence is neither stated nor measured."""
        return untested_errors(self.model, self.posterior)

    def if_tasks_differ(self, errors: Collection[str]) -> "Study":
        """Return the study in which these errors have the usual spread, with its draws `thinned`."""
        model, draws = at_usual_spread(self.model, thinned(self.table, _UNTESTED_DRAWS), errors)
        study = Study(model, replace(self.posterior, table=draws), self.evidence, self.history)
        if not (self.chances.outcomes or self.chances.tops):  # A spread makes it no smaller.
            study.chances = self.chances
        return study

    @cached_property
    def at_usual_spread(self) -> "Study":
        return self.if_tasks_differ(self.untested)

    def ledger_meets(self, top: str, target: float) -> bool:
        """Return whether the ledger's own count meets a target, which takes no independence."""
        own = self._own_count(top)
        return bool(own and own.complete and verdict(own.standing.draws, target) == "met")

    def needs_independence(self, top: str, target: float) -> bool:
        if not self.untested or verdict(self.chance(top).draws, target, self.accuracy(top)) != "met":
            return False
        if self.ledger_meets(top, target):
            return False
        varied = self.at_usual_spread
        accuracy = varied.accuracy(top) if top in varied.past_limit_tops else EXACT
        return verdict(varied.chance(top).draws, target, accuracy) != "met"

    def independence_alarm(self, top: str) -> Notice:
        """Return the alarm for a top event with a target that `needs_independence`."""
        alike, varied = (float(each.chance(top).draws.mean()) for each in (self, self.at_usual_spread))
        return untested_alarm(self.model, top, self.untested, alike, varied)

    def _independence_alarms(self, others: Sequence[Notice]) -> Iterator[Notice]:
        """One cause raises one alarm, so a top event that is in doubt already gets none."""
        alarms = [found for found in map(self._waived, others) if found.severity == "alarm"]
        for name, top in self.model.top_events.items():
            if top.target is None or any(self._bears_on(alarm, name, ()) for alarm in alarms):
                continue
            if self.needs_independence(name, top.target):
                yield self.independence_alarm(name)

    # Notices

    def _waived(self, found: Notice) -> Notice:
        return waived(self.model, found)

    def _findings(self) -> list[Notice]:
        notices = list(self.posterior.notices)
        if self.run_evidence and all(found.code != "not_checked" for found in self.ledger_alarms):
            # Release 0.1.0 stored what its own checks found. That stands only if the present ones cannot be made.
            notices = [found for found in notices if found.code not in ("model_refuted", "sources_differ")]
        if any(found.code == "sources_differ" and not is_waived(self.model, found) for found in self.ledger_alarms):
            # A blend of unlike runs can refute a number that holds for the present ones.
            notices = [found for found in notices if found.code not in OF_PARAMETERS]
        of_ledgers = self.ledger_alarms
        if any(found.code == "draws_contradicted" and not is_waived(self.model, found) for found in notices):
            of_ledgers = [
                found for found in of_ledgers if found.code not in ("top_event_contradicted", "model_refuted")
            ]
        notices += [*of_ledgers, *self._latency_findings, *self._approximation()]
        return [*notices, *self._independence_alarms(notices)]

    def _approximation(self) -> list[Notice]:
        errors = self.chances.errors
        if not errors:
            return []
        summation = self.chances.summation
        code = approximation_code(summation, max(errors.values()))
        about = [top for top, error in errors.items() if approximation_code(summation, error) == code]
        stated = listed(f"{error:.1g} for {top}" for top, error in errors.items())
        return [notice(code, f"{summation.method}. Relative error at most {stated}.", about)]

    def _remarks(self) -> list[Notice]:
        notices = [*self.model.notices, *self._inverted_checks(), *beyond_ledgers(self.model, self.posterior.ranges)]
        if panels := self.model.varied_panels:
            text = f"The spread of {listed(panels)} is summed on a grid, to a relative error of {RELATIVE_ERROR:g}."
            notices.append(notice("numerical_error", text, panels))
        notices += attributed_blame(self.model, self.pooled, self.posterior.informed)
        notices += unfitted_notices(self.model, self.pooled)
        if self.history.updates:
            notices.append(notice("updated", history_in_words(self.history)))
        if self.pooled_runs:
            notices += self.pooled_runs.warnings()
        if any(isinstance(ledger, Runs) and ledger.durations for ledger in self.evidence):
            notices += self.latencies.notices
        notices += simulation_remarks(self.model, self.simulated)
        if self.is_past_limit:
            tops = {top: self.simulated[top] for top in self.past_limit_tops}
            notices.append(past_limit(self.chances.limit, tops, self.simulated_outcomes))
        selected = [name for name in self.scopes if name in self.posterior.informed]
        if selected:
            each = "Each of " if len(selected) > 1 else ""
            text = (
                f"{each}{listed(selected)} holds for the work that reaches its route or fallback, which may be "
                "harder than the rest. Do not carry it over to other work."
            )
            notices.append(notice("selected_work", text, selected))
        return notices

    def _inverted_checks(self) -> Iterator[Notice]:
        for node in self.model.nodes.values():
            rates = [rate.name for rate in (node.detect, node.false_alarm) if isinstance(rate, Parameter)]
            if not node.traits.flags or len(rates) < 2 or self.posterior.informed.keys().isdisjoint(rates):
                continue
            detection, false_alarm = self.table[[self.model.index[name] for name in rates]]
            # Two rates that the ledger cannot tell apart are in either order half the time.
            is_plain = differ_materially(false_alarm.mean(), detection.mean()) or false_alarm.mean() > 0.5
            if is_plain and (false_alarm > detection).mean() > 0.5:
                text = (
                    f"By this fit, {node.name} flags correct work ({percent(false_alarm.mean())}) about as often as "
                    f"wrong work ({percent(detection.mean())}), or more. A ledger of only flagged runs does that: "
                    "give all."
                )
                yield notice("check_inverted", text, [node.name])
