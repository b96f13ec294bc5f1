"""The present ledgers and the earlier ones as one body of evidence, on one vector of parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from chainrisk_bayes.exact.scenarios import Grid
from chainrisk_bayes.inference.counts import Term, added, sorted_counts
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.model_rows import Part
from chainrisk_bayes.inference.periods import History, Period, numbered, update_of
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.inference.priors import Totals
from chainrisk_bayes.inference.selected import run_ledgers
from chainrisk_bayes.inference.unfitted import fitted_ledgers
from chainrisk_bayes.ledger.evidence import EMPTY, Counts, Evidence, Runs
from chainrisk_bayes.ledger.patterns import canonical
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.notices import Notice


@dataclass(frozen=True, eq=False)
class Joint:
    """`model` has the old values too. The `present` part takes in all that the present model explains."""

    model: Model
    totals: Totals
    present: Part
    earlier: Sequence[Part]
    weights: Sequence[float]

    def likelihood(self, grid: Grid | None = None) -> Likelihood | None:
        """Return the likelihood of all but the plain counts, after checking that."""
        present = self.present
        earlier = [part for part in self.earlier if part.ledgers or part.terms]
        if not (present.ledgers or present.terms or earlier):
            return None
        return Likelihood(self.model, present.ledgers, present.terms, grid=grid, earlier=earlier, weights=self.weights)


def joint_evidence(model: Model, evidence: Sequence[Evidence], history: History) -> Joint:
    ledgers, others = split_by_model(model, evidence, history)
    totals, present = _part(model, ledgers, {}, history.weights)
    earlier = []
    for period in others:
        own_totals, part = _part(period.fitted, period.ledgers, period.keys, history.weights)
        totals = added(totals, own_totals)
        earlier.append(part)
    return Joint(history.joint(model), totals, present, earlier, history.weights)


def split_by_model(model: Model, evidence: Sequence[Evidence], history: History) -> tuple[list[Evidence], list[Period]]:
    """Return the ledgers that the present model explains, and the other periods, the latest first."""
    ledgers = list(evidence)
    others = []
    for period in reversed(history.periods):
        if not period.ended and suits_workload(period.model, period.ledgers, model):
            ledgers += period.ledgers
        else:
            others.append(period)
    return ledgers, others


def suits_workload(own: Model, ledgers: Sequence[Evidence], other: Model) -> bool:
    """Return whether ledgers are as likely under another model's workload. Rows that give their covariates are."""
    if own.stated_mix == other.stated_mix:
        return True
    runs = [ledger for ledger in ledgers if isinstance(ledger, Runs)]
    _, terms = sorted_counts(own, ledgers)
    return not terms and all(_with_covariates(own, each).all() for each in runs)


def pooled_evidence(model: Model, evidence: Sequence[Evidence], history: History) -> Sequence[Evidence]:
    """Return the present ledgers, after all the earlier ones that have not faded and that the model has to explain."""
    earlier = []
    for period in (period for period in history.periods if not period.ended):
        for ledger in history.weighing(period):
            if suits_workload(period.model, [ledger], model):
                earlier.append(ledger)
            elif isinstance(ledger, Runs) and (rows := _with_covariates(model, ledger)).any():
                earlier.append(canonical(replace(ledger, counts=ledger.counts * rows)))
    return (*earlier, *(numbered(ledger, history.updates) for ledger in evidence)) if earlier else evidence


def _with_covariates(model: Model, runs: Runs) -> np.ndarray:
    return np.array([runs.column(name) != EMPTY for name in model.free_covariates]).all(axis=0)


def _part(
    model: Model, ledgers: Sequence[Evidence], keys: Mapping[str, str], weights: Sequence[float]
) -> tuple[Totals, Part]:
    totals: Totals = {}
    terms: list[Term] = []
    for ledger in ledgers:
        if isinstance(ledger, Counts):
            weight = weights[update_of(ledger)]
            plain, own_terms = sorted_counts(model, [ledger])
            totals = added(totals, {keys.get(name, name): (weight * k, weight * n) for name, (k, n) in plain.items()})
            terms += (term._replace(power=weight * term.power) for term in own_terms)
    return totals, Part(model, fitted_ledgers(model, run_ledgers(model, ledgers)), terms, keys)


def without_old_values(posterior: Posterior, model: Model, joint: Model) -> Posterior:
    """Return the posterior of the present model's parameters. Only notices still name old values."""
    old = joint.parameters.keys() - model.parameters.keys()
    if not old:
        return posterior

    def present[T](by_name: Mapping[str, T]) -> dict[str, T]:
        return {name: value for name, value in by_name.items() if name not in old}

    def own(names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in old]

    sampled = own(posterior.sampled)
    notices: list[Notice] = []
    for found in posterior.notices:
        if old.isdisjoint(found.about):
            notices.append(found)
        elif found.severity == "alarm" and sampled:  # A wrong old value may have pushed all that was sampled beside it.
            notices.append(replace(found, about=tuple(dict.fromkeys((*found.about, *sampled)))))
        elif own(found.about):
            notices.append(found)
    return replace(
        posterior,
        table=posterior.table[: len(model.parameters)].copy(),
        informed=present(posterior.informed),
        trials=present(posterior.trials),
        unmeasured=own(posterior.unmeasured),
        sampled=sampled,
        r_hat=present(posterior.r_hat),
        effective_draws=present(posterior.effective_draws),
        unsettled=own(posterior.unsettled),
        refuted=own(posterior.refuted),
        confounded=[own(group) for group in posterior.confounded if len(own(group)) > 1],
        notices=notices,
    )
