"""`to_pymc` holds the posterior that `fit` samples, so PyMC's own samplers check ours."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr

CASES = Path(__file__).parent / "cases"


def sampled(model):
    import pymc as pm

    options = {"nuts_sampler": "nutpie", "target_accept": 0.95, "progressbar": False, "random_seed": 1}
    return pm.sample(2000, tune=600, chains=2, cores=1, model=model, **options)["posterior"]


def assert_same_posterior(pipeline, *ledgers):
    theirs, ours = sampled(pipeline.to_pymc(*ledgers)), pipeline.fit(*ledgers, draws=8000, seed=1).idata["posterior"]
    for name, draws in ours.data_vars.items():
        assert theirs[name].mean().item() == pytest.approx(draws.mean().item(), abs=0.15 * draws.std().item()), name
        assert theirs[name].std().item() == pytest.approx(draws.std().item(), rel=0.15), name


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*object mode")
def test_pymc_agrees_with_fit_on_every_kind_of_prior_and_ledger():
    steps = cr.router(
        "triage",
        cr.stage("openai/gpt", {"base": {"beta": [3, 20]}, "loadings": {"z": {"half_normal": 1}}}),
        cr.stage("tools", {"by": "task", "pooled": {"beta": [3, 20]}, "spread": {"half_normal": 0.5}}),
        routes={"dirichlet": {"openai/gpt": 2, "tools": 2}},
        error={"median": 0.03, "error_factor": 2},
    )
    pipeline = cr.Pipeline(steps, latents=["z"], conditions={"task": {"easy": 0.7, "hard": 0.3}})
    runs = pipeline.simulate(runs=300, seed=1, at="means")[["task", "triage.route", "outcome"]]
    rows = [("triage.error", 3, 80), ("triage.routes[tools]", 9, 20), ("triage.routes[openai/gpt]", 11, 20)]
    assert_same_posterior(pipeline, runs, pd.DataFrame(rows, columns=["parameter", "events", "trials"]))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["counts/tau-airline", "runs/hidden-shock", "real/tau-repeats"])
def test_pymc_agrees_with_fit_on_reference_cases(case):
    assert_same_posterior(cr.load(CASES / case / "model.yaml"), *(CASES / case).glob("*.csv"))


def test_users_can_put_their_own_evidence_on_a_top_event():
    import pymc as pm

    pipeline = cr.Pipeline(cr.serial(cr.stage("a", {"beta": [2, 20]}), cr.stage("b", 0.05)))
    with pipeline.to_pymc() as model:
        pm.Binomial("seen", 200, model["failure"], observed=50)
    ours = pipeline.fit(pd.DataFrame({"outcome": ["wrong", "correct"], "count": [50, 150]}), seed=1).summary()
    np.testing.assert_allclose(sampled(model)["failure"].mean(), ours["mean"], rtol=0.015)
