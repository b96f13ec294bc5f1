"""`to_pymc` holds the posterior that `fit` samples, so PyMC's own samplers check ours."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main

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


FLAT = {"beta": [1, 1]}
RUNS = pd.DataFrame({"outcome": ["wrong", "correct"], "count": [200, 800]})
COUNTS = pd.DataFrame({"parameter": ["a.error"], "events": [5], "trials": [100]})


def two_stages():
    return cr.Pipeline(cr.serial(cr.stage("a", FLAT), cr.stage("b", FLAT)))


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*object mode")
def test_a_saved_fit_has_its_ledgers_as_observed_variables(tmp_path):
    import pymc as pm

    result = two_stages().fit(RUNS, COUNTS, seed=1)
    result.save(tmp_path / "fit.nc")
    model = cr.load(tmp_path / "fit.nc").to_pymc()
    assert not model.potentials
    assert "runs" in pm.model_to_graphviz(model).source
    predicted = pm.sample_posterior_predictive(result.idata, model=model, random_seed=1, progressbar=False)
    wrong = predicted["posterior_predictive"]["runs"].sel(pattern="outcome=wrong")
    assert (wrong.mean(), wrong.std()) == pytest.approx((200, (2 * 160) ** 0.5), rel=0.05)

    held = pm.do(model, {"a.error": np.float64(0.1), "b.error": np.float64(0.2)})
    right = stats.binom.logpmf([30, 5], [70, 100], [0.28, 0.1]).sum()
    assert pm.observe(held, {"runs": np.array([40, 30, 0])}).observedlogp.eval(mode="FAST_COMPILE") == pytest.approx(
        right
    )


@pytest.mark.slow
def test_do_acts_on_shocks_levels_and_fixed_numbers():
    import pymc as pm

    error = {"by": "task", "values": {"easy": FLAT, "hard": FLAT}}
    shocks = {
        "outage": {"probability": FLAT, "affects": ["a"]},
        "drift": {"probability": {"by": "task", "values": {"easy": 0.1, "hard": 0.3}}, "affects": ["a"]},
    }
    steps = cr.serial(cr.stage("a", error), cr.stage("b", 0.5))
    model = cr.Pipeline(steps, conditions={"task": {"easy": 0.5, "hard": 0.5}}, shocks=shocks).to_pymc()
    assert model.named_vars_to_dims["a.error"] == ("task",)
    right = 1 - 0.75 * 0.75 * (0.9 * 0.5 + 0.7 * 0.25) / 2
    for levels in ({"a.error": np.array([0.5, 0.75])}, {"a.error[easy]": 0.5, "a.error[hard]": 0.75}):
        held = pm.do(model, {"outage": 0.25, "b.error": 0.25, **levels})
        assert pm.draw([held["failure"], held["drift"]], mode="FAST_COMPILE") == pytest.approx([right, 0.2])


@pytest.mark.slow
def test_the_command_line_samples_with_pymc_and_agrees(tmp_path, capsys):
    two_stages().save(tmp_path / "model.yaml")
    RUNS.to_csv(tmp_path / "runs.csv", index=False)
    COUNTS.to_csv(tmp_path / "counts.csv", index=False)
    ledgers = [f"--ledger={tmp_path / name}" for name in ("runs.csv", "counts.csv")]
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "analyze",
                str(tmp_path / "model.yaml"),
                *ledgers,
                "--sampler",
                "pymc",
                "--seed=1",
                "--draws=2000",
                "--json",
            ]
        )
    theirs = json.loads(capsys.readouterr().out)
    assert [found["code"] for found in theirs["notices"]] == ["method"]
    for name, ours in two_stages().fit(RUNS, COUNTS, seed=1).parameters().iterrows():
        assert theirs["parameters"][name]["mean"] == pytest.approx(ours["mean"], abs=0.15 * ours["sd"])
        assert theirs["parameters"][name]["sd"] == pytest.approx(ours["sd"], rel=0.1)


@pytest.mark.slow
def test_chains_can_start_on_a_covariate_in_its_thousands():
    step = cr.stage("a", {"base": FLAT, "slopes": {"tokens": {"normal": [0, 1]}}})
    runs = pd.concat([RUNS.assign(tokens=500), RUNS.assign(tokens=4000)])
    model = cr.Pipeline(step, covariates={"tokens": {"reference": 1000}}).to_pymc(runs)
    jittered = {name: value + 1 for name, value in model.initial_point().items()}
    assert -2000 < model.compile_logp(mode="FAST_COMPILE")(jittered) < 0


@pytest.mark.slow
def test_tasks_that_were_tried_until_they_passed_get_a_warning():
    tries = [["correct"], ["wrong", "correct"], ["wrong"] * 3] * 10
    runs = pd.DataFrame([(case, end) for case, ends in enumerate(tries) for end in ends], columns=["case", "outcome"])
    with pytest.warns(cr.ChainRiskWarning, match="check_fit"):
        cr.Pipeline(cr.stage("a", FLAT), task_variation="none").to_pymc(runs)
