"""Priors from SciPy and PyMC."""

import numpy as np
import pytest
from scipy import stats

import chainrisk_bayes as cr
from chainrisk_bayes.errors import ModelError


def everywhere(chance, rare, shares, loading, slope, spread):
    linked = {"base": chance, "loadings": {"hard": loading}, "slopes": {"tokens": slope}}
    steps = cr.router("triage", cr.stage("short", linked), cr.stage("long", rare), routes=shares)
    return cr.Pipeline(
        steps,
        latents=["hard"],
        covariates={"tokens": {"values": {1: 1}}},
        task_variation={"spread": spread},
        parameters={"spare": slope},
    )


def written():
    return everywhere(
        {"beta": [2, 30]},
        {"median": 0.01, "error_factor": 3},
        {"dirichlet": {"short": 30, "long": 10}},
        {"half_normal": 0.5},
        {"normal": [1, 0.5]},
        {"half_normal": 2},
    )


def numbers_of(prior):
    return [value for value in vars(prior).values() if not isinstance(value, str)]


def assert_same_priors(pipeline):
    expected = written().model.parameters
    assert pipeline.model.parameters.keys() == expected.keys()
    for name, parameter in pipeline.model.parameters.items():
        assert type(parameter.prior) is type(expected[name].prior)
        assert numbers_of(parameter.prior) == pytest.approx(numbers_of(expected[name].prior), rel=1e-12), name


SIGMA = np.log(3) / stats.norm.ppf(0.95)


@pytest.mark.parametrize("slope", [stats.norm(1, 0.5), stats.norm(scale=0.5, loc=1), stats.Normal(mu=1, sigma=0.5)])
def test_scipy_wherever_a_prior_stands(tmp_path, slope):
    chance, rare, shares = stats.beta(2, b=30), stats.lognorm(SIGMA, scale=0.01), stats.dirichlet([30, 10])
    pipeline = everywhere(chance, rare, shares, stats.halfnorm(0, 0.5), slope, stats.halfnorm(scale=2))
    assert_same_priors(pipeline)
    pipeline.save(tmp_path / "model.yaml")
    assert_same_priors(cr.load(tmp_path / "model.yaml"))
    assert_same_priors(cr.Pipeline(pipeline.set_parameter("triage.routes", {("short", "long"): shares}).to_networkx()))


@pytest.mark.slow
def test_pymc_in_any_parametrisation():
    import pymc as pm

    chance = pm.Beta.dist(mu=2 / 32, nu=32)
    rare, shares = pm.LogNormal.dist(np.log(0.01), SIGMA), pm.Dirichlet.dist([30, 10])
    loading, slope = pm.HalfNormal.dist(tau=4), pm.Normal.dist(1, tau=4)
    assert_same_priors(everywhere(chance, rare, shares, loading, slope, pm.HalfNormal.dist(2)))
    with pm.Model():
        named = pm.Beta("p", 2, 30)
    hierarchical = pm.Beta.dist(pm.HalfNormal.dist(1), 30)
    for prior in named, hierarchical, chance / 2, pm.Beta.dist(2, 30, shape=2), pm.Beta, pm.Gamma.dist(1, 1), slope:
        with pytest.raises(ModelError, match="A chance takes"):
            cr.Pipeline(cr.stage("draft", prior))


@pytest.mark.parametrize(
    "keys",
    [
        {"error": stats.beta(2, 30, scale=0.5)},
        {"error": stats.beta(2, 30, 0.1)},
        {"error": stats.beta([1, 2], 30)},
        {"error": stats.beta},
        {"error": stats.uniform(0, 0.5)},
        {"error": stats.lognorm(0.5, 0.01)},
        {"error": stats.lognorm(0.5)},
        {"error": stats.norm(0.1, 0.01)},
        {"error": stats.gamma(2)},
        {"error": stats.binom(3, 0.1)},
        {"error": stats.dirichlet([1, 2])},
        {"error": {"base": 0.1, "loadings": {"hard": stats.halfnorm(2)}}},
        {"error": {"base": 0.1, "loadings": stats.gamma(2)}},
        {"kind": "router", "routes": stats.dirichlet([1, 2])},
    ],
)
def test_others_are_refused_with_the_list(keys):
    with pytest.raises(ModelError, match="A chance takes") as raised:
        cr.Pipeline({"nodes": {"draft": keys}, "latents": ["hard"]})
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("median", [0.1, 2])
def test_a_latency_is_told_its_own_form(median):
    with pytest.raises(ModelError, match="p99") as raised:
        cr.Pipeline(cr.stage("draft", 0, latency=stats.lognorm(0.5, scale=median)))
    assert "chance" not in str(raised.value)


def test_a_beta_of_another_make_is_told_which_to_give():
    with pytest.raises(ModelError, match=r"stats\.beta"):
        cr.Pipeline(cr.stage("draft", stats.make_distribution(stats.beta)(a=2, b=30)))


def test_a_distribution_is_no_setting():
    for key in "task_variation", "shocks", "top_events", "deadline":
        with pytest.raises(ModelError, match="distribution"):
            cr.Pipeline(cr.stage("draft", 0.1), **{key: stats.gamma(2)})


def test_set_parameter_draws_as_scipy_does():
    for prior in stats.lognorm(0.5, scale=0.01), stats.uniform():
        pipeline = cr.Pipeline(cr.stage("draft", 0.1)).set_parameter("draft.error", prior)
        found = pipeline.analyze(draws=40_000, seed=1).summary().iloc[0]
        assert [found["mean"], found["high"]] == pytest.approx([prior.mean(), prior.ppf(0.95)], rel=0.02)


def test_a_trees_events_take_priors():
    priors = {"valve-a": stats.beta(2, 30), "tank-leaks": stats.lognorm(0.5, scale=0.01)}
    tree = cr.load(cr.example_path("cooling.xml"))
    before, after = tree.probabilities(), tree.with_uncertainty(priors).probabilities()
    assert [after[name] for name in priors] == pytest.approx([prior.mean() for prior in priors.values()], rel=0.03)
    assert after["valve-b"] == pytest.approx(before["valve-b"])
    for wrong in {"valve": 0.1}, {"valve-a": stats.norm()}:
        with pytest.raises(ModelError, match="priors > valve"):
            tree.with_uncertainty(wrong)
