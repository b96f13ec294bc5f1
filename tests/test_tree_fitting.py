"""Fitting fault trees to counts, against closed forms and quadrature."""

import math
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainrisk_bayes as cr
from chainrisk_bayes.ledger.reading import read_ledger
from chainrisk_bayes.model.chances import Beta, Parameter
from chainrisk_bayes.trees.fitting import fit_tree
from chainrisk_bayes.trees.functions import FUNCTIONS
from chainrisk_bayes.trees.likelihood import Count, groups_of
from chainrisk_bayes.trees.priors import draw_deviates
from chainrisk_bayes.trees.quantified import QuantifiedTree
from tests.open_psa import event, gate, refs, tag, write

COOLING = cr.example_path("cooling.xml")


@pytest.fixture
def without_grid(monkeypatch):
    """Send a single deviate to PyMC too, since that is the case that quadrature can check."""
    monkeypatch.setattr("chainrisk_bayes.trees.fitting.grid_draws", lambda *_: None)


@pytest.fixture(params=["grid", pytest.param("pymc", marks=pytest.mark.slow)])
def method(request):
    if request.param == "pymc":
        request.getfixturevalue("without_grid")
    return request.param


def tree_of(folder, *parameters, **chances):
    events = [event(name, chance) for name, chance in chances.items()]
    return cr.load(write(folder, gate("top", tag("or", refs(chances))), *parameters, *events))


def define(name, value):
    return tag("define-parameter", value, name=name)


def named(name):
    return f'<parameter name="{name}"/>'


def counts(**rows):
    return pd.DataFrame([(name, *row) for name, row in rows.items()], columns=["parameter", "events", "trials"])


def fitted(tree, **rows):
    """Return the deviates' draws and the record of the fit."""
    ledger = read_ledger(counts(**rows)).counts_on({name: Parameter(name, Beta(1, 1)) for name in rows})
    return fit_tree(QuantifiedTree(tree.tree, draw_deviates(tree.tree, 1, 0)), [ledger], 4000, seed=1)


def moments(values, log_density):
    weights = np.exp(log_density - log_density.max())
    mean = np.average(values, weights=weights)
    return mean, np.average((values - mean) ** 2, weights=weights) ** 0.5


def hold_to(draws, mean, sd):
    """The bounds are four standard errors of 1,000 effective draws."""
    assert draws.mean() == pytest.approx(mean, rel=0.13 * sd / abs(mean), abs=0)
    assert draws.std() == pytest.approx(sd, rel=0.12, abs=0)


def by_quadrature(prior, chance, events, trials):
    values = prior.ppf(np.linspace(0, 1, 200_001)[1:-1])
    return moments(values, stats.binom.logpmf(events, trials, np.clip(chance(values), 0, 1)))


def test_counts_on_a_beta_are_conjugate_and_a_result_saves_whole(tmp_path):
    result = cr.load(COOLING).fit(counts(**{"valve-a": (3, 60)}), counts(**{"valve-a": (2, 40)}), draws=20_000, seed=1)
    row = result.parameters().loc["valve-a"]
    assert row[["mean", "sd"]].tolist() == pytest.approx([0.02, (0.02 * 0.98 / 301) ** 0.5], rel=0.02)
    assert row[["source", "trials"]].tolist() == ["measured", 100]
    result.save(tmp_path / "result.nc")
    again = cr.load(tmp_path / "result.nc")
    assert again.to_dict() == result.to_dict()
    pd.testing.assert_frame_equal(again.cut_sets(), result.cut_sets())
    assert again.fault_tree().analyze().parameters().loc["valve-a", "prior"] == "beta-deviate(1, 199)"
    again.fault_tree().save(tmp_path / "fitted.xml")
    assert cr.load(tmp_path / "fitted.xml").probabilities()["valve-a"] == pytest.approx(0.02, rel=0.03)


def test_counts_reach_a_shared_rate_through_an_expression(method, tmp_path):
    result = cr.load(COOLING).fit(counts(**{"sensor-1": (30, 400), "sensor-2": (25, 300)}), seed=1)
    sigma, logs = math.log(3) / 1.6448536, np.linspace(-20, -9, 4001)
    chance = -np.expm1(-np.exp(logs) * 8760)
    density = (
        -(((logs - math.log(1e-6) + sigma**2 / 2) / sigma) ** 2) / 2 + 55 * np.log(chance) + 645 * np.log1p(-chance)
    )
    weights = np.exp(density - density.max())
    mean = np.average(np.exp(logs), weights=weights)
    sd = np.average((np.exp(logs) - mean) ** 2, weights=weights) ** 0.5
    assert result.parameters().loc["sensor-rate", "mean"] == pytest.approx(mean, rel=0.01)
    assert result.parameters().loc["sensor-rate", "sd"] == pytest.approx(sd, rel=0.05)
    assert result.diagnostics()["settled"].to_dict() == ({"sensor-rate": True} if method == "pymc" else {})
    result.save(tmp_path / "result.nc")
    again = cr.load(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(again.diagnostics(), result.diagnostics())
    assert again.study.posterior.libraries == (("pymc", "pytensor") if method == "pymc" else ())


@pytest.mark.slow
def test_counts_on_a_product_of_two_deviates(tmp_path):
    tree = tree_of(tmp_path, a=tag("mul", tag("uniform-deviate", 0, 1), tag("beta-deviate", 1, 1)))
    found = tree.fit(counts(a=(2000, 10_000)), seed=1).parameters()["mean"]
    assert found[["a.uniform-deviate", "a.beta-deviate"]].tolist() == pytest.approx([0.8 / math.log(5)] * 2, rel=0.04)


def test_counts_that_a_deviate_cannot_reach_are_called_out(tmp_path):
    posterior = fitted(tree_of(tmp_path, a=tag("beta-deviate", 1, 1e6)), a=(50, 100))[1]
    assert [(one.code, one.about) for one in posterior.notices] == [("prior_contradicted", ("a", "top"))]
    assert (posterior.sampled, posterior.libraries) == ([], ())


@pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
def test_a_contradicted_deviate_is_found_whatever_the_seed(tmp_path):
    assert stats.betabinom(1000, 1, 99).sf(99) < 1e-4
    tree = tree_of(tmp_path, a=tag("beta-deviate", 1, 99))
    for seed in range(40):
        assert "prior_contradicted" in {found.code for found in tree.fit(counts(a=(100, 1000)), seed=seed).notices}


def test_a_point_value_moves_only_once_it_is_uncertain(tmp_path):
    tree = tree_of(tmp_path, a=0.001)
    with pytest.raises(cr.ChainRiskError, match="a has a fixed probability"):
        tree.fit(counts(a=(200, 10_000)))
    result = tree.with_uncertainty(error_factor=10).fit(counts(a=(200, 10_000)), seed=1)
    assert result.parameters().loc["a", "mean"] == pytest.approx(0.02, rel=0.03)


def test_each_family_against_quadrature(method, tmp_path):
    cases = {
        "uniform": (tag("uniform-deviate", 1e-7, 9e-7), stats.uniform(1e-7, 8e-7), 1, (3, 10**7)),
        "normal": (tag("normal-deviate", 0.3, 0.03), stats.norm(0.3, 0.03), 1, (70, 200)),
        "lognormal": (tag("lognormal-deviate", -14, 1), stats.lognorm(1, scale=math.exp(-14)), 1, (0, 10**6)),
        "gamma": (tag("gamma-deviate", 0.5, 1e-4), stats.gamma(0.5, scale=1e-4), 10, (4, 5000)),
        "beta": (tag("beta-deviate", 2, 5), stats.beta(2, 5), 0.5, (20, 100)),
    }
    parameters = [define(f"{name}-value", case[0]) for name, case in cases.items()]
    chances = {name: tag("mul", named(f"{name}-value"), case[2]) for name, case in cases.items()}
    drawn, posterior = fitted(tree_of(tmp_path, *parameters, **chances), **{n: c[3] for n, c in cases.items()})
    for name, (_, prior, factor, tally) in cases.items():
        hold_to(drawn[f"{name}-value"], *by_quadrature(prior, lambda x, factor=factor: factor * x, *tally))
    assert posterior.r_hat.keys() == posterior.effective_draws.keys() == set(posterior.sampled)
    assert set(posterior.sampled) == (set(drawn) if method == "pymc" else set())
    assert {one.code for one in posterior.notices} <= {"method"}


X = named("x")
GAPPED = stats.rv_histogram(([3, 0, 1], [0, 0.1, 0.2, 0.6]), density=False)
HISTOGRAM = tag("histogram", 0, tag("bin", 0.1, 3), tag("bin", 0.2, 0), tag("bin", 0.6, 1))
ROUGH = {
    "gap": (HISTOGRAM, GAPPED, X, lambda x: x, (3, 20)),
    "two modes": (tag("normal-deviate", 0.05, 0.2), stats.norm(0.05, 0.2), tag("mul", X, X), np.square, (90, 1000)),
    "jump": (
        tag("uniform-deviate", 0, 1),
        stats.uniform(),
        tag("ite", tag("gt", X, 0.95), 0.3, 0.1),
        lambda x: np.where(x > 0.95, 0.3, 0.1),
        (7, 25),
    ),
    "wall": (tag("normal-deviate", 0.001, 0.02), stats.norm(0.001, 0.02), X, lambda x: x, (1, 300)),
}


@pytest.mark.parametrize("case", ROUGH)
def test_rough_posteriors_against_quadrature(case, method, tmp_path):
    deviate, prior, chance, function, tally = ROUGH[case]
    drawn, posterior = fitted(tree_of(tmp_path, define("x", deviate), a=chance), a=tally)
    hold_to(drawn["x"], *by_quadrature(prior, function, *tally))
    assert not posterior.unsettled
    assert ("pymc" in posterior.libraries) == (method == "pymc")


@pytest.mark.slow
def test_twelve_parameters_against_quadrature(tmp_path):
    parameters = define("mean", tag("beta-deviate", 1, 19)), define("weight", tag("gamma-deviate", 2, 50))
    mean, weight = named("mean"), named("weight")
    pooled = tag("beta-deviate", tag("mul", mean, weight), tag("mul", tag("sub", 1, mean), weight))
    rows = {f"e{n}": (3 + 4 * n, 500) for n in range(10)}
    drawn, posterior = fitted(tree_of(tmp_path, *parameters, **dict.fromkeys(rows, pooled)), **rows)
    means, weights = np.meshgrid(np.linspace(0.005, 0.15, 300), np.linspace(1, 600, 600))
    log_density = stats.beta.logpdf(means, 1, 19) + stats.gamma.logpdf(weights, 2, scale=50)
    for events, trials in rows.values():
        log_density += stats.betabinom.logpmf(events, trials, means * weights, (1 - means) * weights)
    hold_to(drawn["mean"], *moments(means, log_density))
    hold_to(drawn["weight"], *moments(weights, log_density))
    assert (len(posterior.sampled), posterior.unsettled) == (12, [])


@pytest.mark.slow
def test_pymc_has_the_likelihood_of_every_operator(tmp_path):
    from chainrisk_bayes.trees.pymc_model import TreeModel

    special = {
        "switch": tag("switch", tag("case", tag("gt", X, 0.5), X), 0.2),
        "mod": tag("mod", tag("mul", -20, X), tag("mul", 8, X)),
        "periodic-test": tag("periodic-test", X, 0.7, tag("add", 1, X), 0.5, 7),
        "Weibull": tag("Weibull", 2, X, X, 3),
        "level": tag("lognormal-deviate", X, tag("add", 2, X), tag("add", 0.5, tag("div", X, 2))),
        "bins": tag("histogram", 0, tag("bin", X, X), tag("bin", 1, 2)),
    }
    values = dict(special)
    for name, function in FUNCTIONS.items():
        if function.arities and name not in special:
            count = 2 if 2 in function.arities else function.arities[0]
            values[name] = tag(name, *[X, 0.4, X, 2][:count])
    chances = {f"e-{name}": tag("div", 1, tag("add", 2, tag("exp", value))) for name, value in values.items()}
    tree = tree_of(tmp_path, define("x", tag("uniform-deviate", 0.2, 0.8)), **chances)
    (group,) = groups_of(
        tree.tree, [Count(name, (tree.tree.events[name].chance,), n, 100) for n, name in enumerate(chances)]
    )
    prior = group.possible_draws(20, np.random.default_rng(1))
    built = TreeModel([group])
    log_likelihood = built.model.compile_fn(built.model.datalogp)
    points = built.points([prior])
    theirs = [log_likelihood({name: rows[n] for name, rows in points.items()}) for n in range(20)]
    assert theirs == pytest.approx(prior.log_likelihood, rel=1e-10)


@pytest.mark.parametrize("operator", ["and", "or"])
def test_a_connective_of_one_argument_is_a_truth_value(operator, tmp_path):
    assert tree_of(tmp_path, a=tag("mul", 0.5, tag(operator, 0.2))).probabilities()["a"] == 0.5


def test_impossible_counts_are_refused(tmp_path):
    tree = tree_of(tmp_path, a=tag("floor", tag("uniform-deviate", 0, 1)))
    with pytest.raises(cr.ChainRiskError, match="counts on a are impossible"):
        tree.fit(counts(a=(1, 10)))


@pytest.mark.slow
def test_a_posterior_that_no_sampler_settles_on_raises_an_alarm(tmp_path):
    unit = tag("uniform-deviate", 0, 1)
    thin_ring = tag("add", tag("pow", tag("sub", unit, 0.5), 2), tag("pow", tag("sub", unit, 0.5), 2))
    posterior = fitted(tree_of(tmp_path, a=thin_ring), a=(10**11, 10**12))[1]
    assert "not_settled" in [one.code for one in posterior.notices]
    assert posterior.unsettled


@pytest.mark.slow
def test_a_seed_gives_the_same_draws_in_another_process(tmp_path):
    shared = define("x", tag("lognormal-deviate", 0.1, 3, 0.95))
    chances = {"a": tag("mul", X, tag("beta-deviate", 2, 5)), "b": tag("mul", X, tag("gamma-deviate", 2, 0.1))}
    tree_of(tmp_path, shared, c=HISTOGRAM, **chances).save(tmp_path / "again.xml")
    counts(a=(3, 100), b=(5, 100), c=(3, 20)).to_csv(tmp_path / "counts.csv", index=False)
    script = (
        "import sys, chainrisk_bayes as cr;"
        "print(cr.load(sys.argv[1]).fit(sys.argv[2], seed=1).parameters()['mean'].tolist())"
    )
    command = [sys.executable, "-c", script, tmp_path / "again.xml", tmp_path / "counts.csv"]
    first, second = (
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": salt}, capture_output=True, check=True)
        for salt in "12"
    )
    assert first.stdout == second.stdout
    assert first.stdout.count(b"\n") == 1
