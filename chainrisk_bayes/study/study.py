"""A pipeline's model with its draws and its evidence. Every analysis is a function of one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.exact.circuits import Chances, compiled
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.ledger.evidence import Evidence, Runs
from chainrisk_bayes.model.chances import Pooled
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice, notice
from chainrisk_bayes.study.base import BaseStudy, TopChance
from chainrisk_bayes.study.checks.misfits import quick_alarms
from chainrisk_bayes.study.checks.observed import Observed, observed_in
from chainrisk_bayes.study.contributions import Contributions, contributions
from chainrisk_bayes.study.durations import Latencies, learn_latencies
from chainrisk_bayes.study.provenance import selected_work
from chainrisk_bayes.study.timed import TimedChance, timed_top_events
from chainrisk_bayes.study.verdicts import Accuracy

NOTEWORTHY_ERROR = 1e-6
_ALARMING_ERROR = 0.05


class Study(BaseStudy):
    def __init__(self, model: Model, posterior: Posterior, evidence: Sequence[Evidence] = ()) -> None:
        super().__init__(model.name, model.parameters, posterior, evidence)
        self.model = model

    def with_table(self, table: np.ndarray) -> "Study":
        """Return the study with other draws from the same posterior, which need not be checked again."""
        study = Study(self.model, replace(self.posterior, table=table), self.evidence)
        study.misfits = self.misfits
        return study

    # Chances

    @cached_property
    def chances(self) -> Chances:
        """The outcomes, and the top events that the exact engine gives."""
        return compiled(self.model).evaluate(self.table)

    @cached_property
    def timed(self) -> Mapping[str, TimedChance]:
        """The top events that only simulation gives."""
        if not any(top.timed for top in self.model.top_events.values()):
            return {}
        return timed_top_events(self.model, self.table, self.latencies.draws, self.seed)

    @cached_property
    def latencies(self) -> Latencies:
        return learn_latencies(self.model, self.evidence, self.draws, self.seed)

    @property
    def top_names(self) -> list[str]:
        return list(self.model.top_events)

    @property
    def outcomes(self) -> Mapping[str, np.ndarray]:
        return self.chances.outcomes

    def chance(self, top: str) -> TopChance:
        event = self.model.top_events[top]
        errors = {}
        if event.timed:
            draws = self.timed[top].draws
            errors["monte_carlo_error"] = self.timed[top].monte_carlo_error
        else:
            draws = self.chances.tops[top]
        if top in self.chances.errors:
            errors["relative_error"] = self.chances.errors[top]
        return TopChance(draws, str(event.when), event.target, errors)

    def accuracy(self, top: str) -> Accuracy:
        if self.model.top_events[top].timed:
            return self.timed[top].accuracy
        return Accuracy(relative=self.chances.errors.get(top, 0.0), unseen=self.chances.summation.unseen)

    def has_causes(self, top: str) -> bool:
        return not self.model.top_events[top].timed

    def _split(self, top: str) -> Contributions:
        if not self.has_causes(top):
            raise ChainRiskError(
                f"{top} rests on a deadline or budget, so it comes from simulation and has no contributions."
            )
        return contributions(self.model, top, self.table, self.chances.summation)

    # Parameters

    def rests_on(self, top: str) -> list[str]:
        if self.model.top_events[top].timed:
            return list(self.parameters)
        circuit, _ = compiled(self.model).circuits_of(top)
        used = set(circuit.parameters)
        return [name for name in self.parameters if name in used]

    @cached_property
    def correlated(self) -> frozenset[str]:
        """The parameters whose draws may depend on each other's, shares of one whole aside."""
        names = set(self.posterior.sampled)
        for name, parameter in self.parameters.items():
            if isinstance(parameter.prior, Pooled):
                names |= {name, parameter.prior.centre, parameter.prior.spread}
        return frozenset(name for name in names if self.parameters[name].uncertain)

    @cached_property
    def scopes(self) -> Mapping[str, str]:
        return selected_work(self.model)

    def prior_in_words(self, name: str) -> str:
        return self.parameters[name].prior.in_words()

    # Evidence

    @cached_property
    def observed(self) -> Observed | None:
        """The run ledgers as one table, if there are any."""
        return observed_in(self.model, self.evidence)

    @cached_property
    def misfits(self) -> list[Notice]:
        """The notices of the cheap check of the model against its run ledgers."""
        try:
            return quick_alarms(self.observed, self.table) if self.observed else []
        except Exception as error:  # A finished fit is worth more than its check, as long as the gap is owned up to.
            reason = str(error) if isinstance(error, ChainRiskError) else repr(error)
            return [notice("not_checked", f"The model could not be checked against the ledger. {reason}")]

    # Notices

    def _findings(self) -> list[Notice]:
        return [*self.misfits, *self._approximation()]

    def _approximation(self) -> list[Notice]:
        errors = self.chances.errors
        if not errors:
            return []
        summation = self.chances.summation
        worst = max(errors.values())
        if worst > _ALARMING_ERROR:
            code = "approximation_too_rough"
        elif summation.sampled or worst > NOTEWORTHY_ERROR:
            code = "approximation"
        else:
            code = "numerical_error"
        stated = listed(f"{error:.1g} for {top}" for top, error in errors.items())
        return [notice(code, f"{summation.method}. Relative error at most {stated}.", errors)]

    def _remarks(self) -> list[Notice]:
        notices = list(self.model.notices)
        if any(isinstance(ledger, Runs) and ledger.durations for ledger in self.evidence):
            notices += self.latencies.notices
        for name, timed in self.timed.items():
            text = f"{name} comes from simulation, so contributions, trees and exports leave it out."
            notices += [*timed.notices, notice("simulated", text, [name])]
        selected = [name for name in self.scopes if name in self.posterior.informed]
        if selected:
            text = (
                f"Each of {listed(selected)} holds for the work that reaches its route or fallback, which may be "
                "harder than the rest. Do not carry it over to other work."
            )
            notices.append(notice("selected_work", text, selected))
        return notices
