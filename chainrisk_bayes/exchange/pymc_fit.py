"""A fit by PyMC's sampler, as the independent check of our own. Importing this module imports PyMC."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
from pymc.exceptions import SamplingError
from xarray import DataTree

from chainrisk_bayes.arguments import checked_draws
from chainrisk_bayes.engine.interrupts import in_threads, stop_if_interrupted
from chainrisk_bayes.errors import ChainRiskError, listed
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.exchange.adopting import figures_of, shifted, with_draws
from chainrisk_bayes.exchange.draws import Draws, read_draws
from chainrisk_bayes.exchange.predicting import PILOT_DRAWS
from chainrisk_bayes.exchange.pymc_model import built
from chainrisk_bayes.inference.fitting import evenly_spaced, sorted_evidence
from chainrisk_bayes.inference.nuts import CHAINS, Effort
from chainrisk_bayes.inference.posterior import chains_for
from chainrisk_bayes.inference.priors import is_of_table, share_tables
from chainrisk_bayes.inference.pymc_logs import quietly
from chainrisk_bayes.inference.sampling import modes_of
from chainrisk_bayes.ledger.evidence import Evidence
from chainrisk_bayes.model.description import Model
from chainrisk_bayes.model.names import array_name
from chainrisk_bayes.notices import notice
from chainrisk_bayes.progress import working
from chainrisk_bayes.study.checks.observed import thinned
from chainrisk_bayes.study.fitting import fit_study
from chainrisk_bayes.study.study import Study

_EFFORTS = (Effort(target_accept=0.9, tune=500, thinning=1), Effort(target_accept=0.99, tune=1000, thinning=3))
_FEWEST_EACH = 500
_MOST_DENSE = 40  # Parameters whose covariance the warm-up can learn.


def fit_with_pymc(model: Model, evidence: Sequence[Evidence], draws: int, seed: int | None) -> Study:
    """Return PyMC's draws, with what our own fit says of the ledgers, and an alarm if the two samplers disagree."""
    draws = checked_draws(draws, len(model.parameters))
    each = max(_FEWEST_EACH, math.ceil(draws / CHAINS))
    own = fit_study(model, evidence, each * CHAINS, seed, progress=False)
    model = own.model
    if not any(parameter.uncertain for parameter in model.parameters.values()):
        raise ChainRiskError("sampler 'pymc': every parameter is fixed, so there is nothing to sample.")
    totals, likelihood = sorted_evidence(model, evidence)
    modes = modes_of(model.parameters, totals, likelihood)
    if likelihood:
        likelihood.refine(thinned(own.table, PILOT_DRAWS))
    with quietly():
        pymc_model = built(model, evidence, totals, likelihood, modes)
        for effort in _EFFORTS:
            drawn = _sample(model, pymc_model, each, effort, own.seed)
            tops = compiled(model).evaluate(drawn.table).tops
            posterior = with_draws(own, drawn, tops, modes.rivals)
            if not posterior.unsettled or modes.rivals > 1:
                break

    notices = [*posterior.notices, notice("method", "The draws come from PyMC's No-U-Turn sampler.")]
    apart = shifted(figures_of(model, own.table, own.chances.tops), figures_of(model, drawn.table, tops))
    if tables := share_tables(model.parameters):  # Their priors differ, so the samplers need not agree on them.
        apart = [name for name in apart if name in tops or not is_of_table(model.parameters[name])]
        text = f"The rows of {listed(tables)} have fixed Dirichlet weights here, so their intervals are narrower."
        notices.append(notice("method", text, tables))
    if apart and not posterior.unsettled:
        text = f"PyMC's sampler and the default one disagree on {listed(apart, 8)}, so one of them has not converged."
        notices.append(notice("not_settled", text, apart))
    kept = evenly_spaced(len(drawn.diverged) // CHAINS, draws)
    posterior = replace(
        posterior,
        table=np.ascontiguousarray(drawn.table[:, kept]),
        chains=chains_for(draws),
        sampler={**posterior.sampler, **vars(effort)},
        diverged=np.flatnonzero(drawn.diverged[kept]).tolist(),
        energy=drawn.energy[kept].tolist(),
        unsettled=posterior.unsettled or apart,
        libraries=("pymc", "pytensor"),
        notices=notices,
    )
    return Study(model, posterior, evidence)


def _sample(model: Model, pymc_model: pm.Model, each: int, effort: Effort, seed: int) -> Draws:
    names = [array_name(name) for name, parameter in model.parameters.items() if parameter.uncertain]

    def sample(of: pm.Model) -> DataTree:
        # PyMC's own NUTS, since nutpie's draws for one seed have differed between processes.
        return pm.sample(
            each * effort.thinning,
            tune=effort.tune,
            target_accept=effort.target_accept,
            nuts_sampler="pymc",
            init="jitter+adapt_full" if 1 < len(names) <= _MOST_DENSE else "jitter+adapt_diag",
            chains=CHAINS,
            cores=1,
            var_names=names,
            random_seed=seed,
            model=of,
            quiet=True,
            callback=lambda **_: after_draw(),
            compute_convergence_checks=False,
        )

    def after_draw() -> None:
        stop_if_interrupted()
        activity.advance(1)

    try:
        # In the main thread PyMC would catch an interrupt, and return the draws so far as if they were all.
        with working("sampling", CHAINS * (effort.tune + each * effort.thinning)) as activity:
            (idata,) = in_threads(sample, [pymc_model], 1)
    except SamplingError as error:
        raise ChainRiskError(f"sampler 'pymc' could not start. Use the default one. PyMC says: {error}") from None
    return read_draws(model, idata)
