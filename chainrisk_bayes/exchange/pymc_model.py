"""A pipeline and its ledgers as a PyMC model that users can extend. Importing this module imports PyMC."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from chainrisk_bayes.errors import ChainRiskError, listed, warn
from chainrisk_bayes.exact.circuits import compiled, needed_for
from chainrisk_bayes.exact.scenarios import Grid
from chainrisk_bayes.exchange.dimensions import free_name
from chainrisk_bayes.exchange.patterns import Patterns, patterns_of
from chainrisk_bayes.exchange.predicting import doubts_on_predictions
from chainrisk_bayes.exchange.pymc_priors import Variables, declare_parameters
from chainrisk_bayes.exchange.tallies import Tally, tallies_of
from chainrisk_bayes.inference.counted_chances import CountedChances
from chainrisk_bayes.inference.fitting import sorted_evidence
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.log_likelihood import LogLikelihood, Units
from chainrisk_bayes.inference.moves import with_borrowed_weights, with_shown_rows
from chainrisk_bayes.inference.paths import path_columns
from chainrisk_bayes.inference.priors import Totals, draw_parameters, share_tables, typical_values
from chainrisk_bayes.inference.pymc_op import LogChance
from chainrisk_bayes.inference.sampling import Modes, modes_of
from chainrisk_bayes.inference.variation import choose_variation
from chainrisk_bayes.inference.workload import with_workload
from chainrisk_bayes.ledger.counted import Counted, Happening
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.model.description import OUTCOMES, Fact, Model
from chainrisk_bayes.model.names import array_name
from chainrisk_bayes.study.checks.observed import observed_in
from chainrisk_bayes.study.earlier import refuse_earlier
from chainrisk_bayes.study.study import Study

_ALL_SCENARIOS = 0  # The exact circuit's output for the chance of the scenarios. Outcomes follow it, and then events.
_TINY = 1e-300  # A chance of exactly 0 or 1 has no gradient, even in a cell that holds no count.
_NEARLY_ONE = 1 - 1e-16


def of_pipeline(model: Model, evidence: Sequence[Evidence]) -> pm.Model:
    """Return the model that `fit` would sample, with the same choice of workload and of how tasks differ."""
    model = with_shown_rows(with_workload(model, evidence), evidence)
    model, _, _, compiled_evidence = choose_variation(model, evidence)
    return _with_warnings(model, evidence, *(compiled_evidence or sorted_evidence(model, evidence)))


def of_fit(study: Study) -> pm.Model:
    """Return the model that a fit did sample."""
    refuse_earlier(study.history, "to_pymc")
    if study.posterior.carried_from:
        raise ChainRiskError(
            "to_pymc: these draws were carried over from the fit of another design, so no model of this one gives "
            "them. Use that fit's to_pymc(), or this pipeline's with ledgers of its own."
        )
    if study.posterior.drawn_elsewhere:
        text = "The model has the priors and the ledgers, and nothing of what was added to them for from_draws."
        warn(text)
    return _with_warnings(study.model, study.evidence, *sorted_evidence(study.model, study.evidence))


def _with_warnings(
    model: Model, evidence: Sequence[Evidence], totals: Totals, likelihood: Likelihood | None
) -> pm.Model:
    timed = [name for name, top in model.top_events.items() if top.timed]
    if timed:
        warn(f"{listed(timed)} is left out: only simulation gives it.")
    for text in doubts_on_predictions(observed_in(model, evidence)):
        warn(text)
    if tables := share_tables(model.parameters):
        text = f"Here the rows of {listed(tables)} have fixed Dirichlet weights, where `fit` leaves those uncertain."
        warn(text)
    modes = modes_of(model.parameters, totals, likelihood)
    if modes.rivals > 1:
        text = (
            f"The posterior has {modes.rivals} peaks that hold mass. Chains start on the heaviest, and may never "
            "leave it: use `fit`, which samples them in proportion."
        )
        warn(text)
    return built(model, evidence, totals, likelihood, modes)


def built(
    model: Model, evidence: Sequence[Evidence], totals: Totals, likelihood: Likelihood | None, modes: Modes
) -> pm.Model:
    typical = draw_parameters(model.parameters, 1000, 0, totals)
    borrowing, _ = with_borrowed_weights(model.parameters, likelihood.moves if likelihood else {}, model.parameters)
    with pm.Model() as pymc_model:
        variables = declare_parameters(replace(model, parameters=borrowing), modes.starts)
        graph = _Graph(model, variables, typical_values(typical), likelihood.grid if likelihood else None)
        graph.declare_shocks()
        graph.declare_top_events(typical)
        graph.observe_counts(tallies_of(model, evidence, totals))
        if likelihood and likelihood.ledgers:
            graph.observe_runs(likelihood)
    return pymc_model


class _Graph:
    """Declares all that rests on the parameters in the current PyMC model."""

    def __init__(self, model: Model, variables: Variables, typical: np.ndarray, grid: Grid | None) -> None:
        self._model = model
        self._variables = variables
        self._typical = typical
        self._grid = grid

    def _values(self, used: Collection[object]) -> TensorVariable:
        """Return the vector of all parameters. Constants stand for those not `used`, so that the graph has no edge."""
        scalars = [
            pt.cast(self._variables[name], "float64") if name in used else typical
            for name, typical in zip(self._model.parameters, self._typical, strict=True)
        ]
        return pt.stack(scalars or [np.float64(0)])

    def _pointwise(self, likelihood: Likelihood) -> TensorVariable:
        return LogChance(likelihood.log_likelihood).pointwise(self._values(set(likelihood.circuit.parameters)))

    def _chances(self, counted: Sequence[Counted]) -> Mapping[Counted, TensorVariable]:
        asked = CountedChances(self._model, counted, self._grid)
        chances = {each: self._variables[name] for each, name in asked.parameters.items()}
        if asked.likelihood:
            logs = pt.maximum(self._pointwise(asked.likelihood)[asked.likelihood.term_units], np.log(_TINY))
            ratios = pt.minimum(pt.exp(logs[::2] - logs[1::2]), _NEARLY_ONE)
            chances |= {question: ratios[i] for i, question in enumerate(asked.questions)}
        return chances

    def declare_shocks(self) -> None:
        for name, shock in self._model.shocks.items():
            own = shock.probability
            if not isinstance(own, Parameter):
                (chance,) = self._chances([Happening(Fact(name))]).values()
                pm.Deterministic(array_name(name), chance)
                continue
            chance = pm.Deterministic(array_name(name), self._variables[own.name])
            is_shared = own.name != f"{name}.probability" or own.name in self._model.aliases.values()
            if not is_shared:  # Then `pm.do` acts under either name.
                self._variables[own.name] = chance

    def declare_top_events(self, draws: np.ndarray) -> None:
        with needed_for("A PyMC model"):
            exact = compiled(self._model)
        outputs = np.array([_ALL_SCENARIOS, *range(1 + len(OUTCOMES), 1 + len(OUTCOMES) + len(exact.events))])
        units = Units.single(outputs, np.zeros(len(outputs)))
        op = LogChance(LogLikelihood.of(exact.circuit, self._model.index, exact.summation(draws).scenarios, units))
        for unit, name in enumerate(exact.events, start=1):
            # The event's chance over that of all scenarios, as for any other draws.
            ratio = np.bincount([0, unit], [-1, 1], len(outputs))
            circuit, _ = exact.circuits_of(name)
            pm.Deterministic(array_name(name), pt.exp(op.total(self._values(set(circuit.parameters)), ratio)))

    def observe_counts(self, tallies: Sequence[Tally]) -> None:
        chance_of = self._chances([counted for tally in tallies for counted in tally.counted])
        for tally in tallies:
            pm.modelcontext(None).add_coord(tally.dim, tally.labels)
            chances = pt.stack([chance_of[counted] for counted in tally.counted])
            if tally.share_trials:
                shares = chances / chances.sum()
                pm.Multinomial(tally.name, tally.trials[0], shares, observed=tally.events, dims=tally.dim)
            else:
                pm.Binomial(tally.name, tally.trials, chances, observed=tally.events, dims=tally.dim)

    def observe_runs(self, likelihood: Likelihood) -> None:
        """Declare how many tasks show each pattern, which is multinomial within each stratum."""
        if path_columns(self._model, likelihood.columns):  # Hardly two paths are equal, so no pattern has a count.
            # The likelihood's other units are of counts ledgers, which are observed apart.
            (of_runs,) = likelihood.unit_counts(np.zeros(len(likelihood.counts), np.int64)).toarray()
            pm.Potential(free_name(self._model, "runs"), self._pointwise(likelihood) @ of_runs)
            return
        patterns = patterns_of(likelihood)
        powers = patterns.powers.tocoo()
        terms = powers.data * self._pointwise(likelihood)[powers.col]
        logs = patterns.offsets + _sums(terms, powers.row)
        others = pt.maximum(1 - _sums(pt.exp(logs), patterns.strata), _TINY)
        dim = free_name(self._model, "pattern")
        pm.modelcontext(None).add_coord(dim, patterns.cell_labels)
        multinomials = _Multinomials(patterns)
        pm.CustomDist(
            free_name(self._model, "runs"),
            pt.concatenate([logs, pt.log(others)]),
            dist=multinomials.dist,
            logp=multinomials.logp,
            signature="(p)->(p)",
            dtype="int64",
            class_name="Multinomials",
            observed=patterns.cell_counts,
            dims=dim,
        )


class _Multinomials:
    """A multinomial distribution for each stratum, by the logarithms of its cells' chances."""

    def __init__(self, patterns: Patterns) -> None:
        self._strata = patterns.cell_strata
        self._sizes = patterns.sizes

    def logp(self, counts: TensorVariable, logs: TensorVariable) -> TensorVariable:
        orders = pt.gammaln(_sums(counts, self._strata) + 1).sum() - pt.gammaln(counts + 1.0).sum()
        return orders + (counts * pt.where(counts > 0, logs, 0)).sum()

    def dist(self, logs: TensorVariable, _size: TensorVariable) -> TensorVariable:
        order = np.argsort(self._strata, kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(order)) - np.searchsorted(self._strata[order], self._strata[order])
        padded = pt.zeros((len(self._sizes), places.max() + 1))[self._strata, places].set(pt.exp(logs))
        return pm.Multinomial.dist(self._sizes, padded / padded.sum(axis=1, keepdims=True))[self._strata, places]


def _sums(terms: TensorVariable, groups: np.ndarray) -> TensorVariable:
    return pt.zeros(groups.max() + 1, "float64")[groups].inc(terms)
