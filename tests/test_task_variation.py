"""Tasks differ: the meaning of a stated spread, against the beta-binomial and SciPy's quantiles."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import chainrisk_bayes as cr
from chainrisk_bayes.engine import beta
from chainrisk_bayes.engine.circuit import CircuitBuilder
from chainrisk_bayes.engine.evaluation import Inputs, Scenarios, differentiate
from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.inference import likelihood as likelihoods
from chainrisk_bayes.inference.fitting import sorted_evidence
from chainrisk_bayes.study.fitting import read_evidence


def shapes(mean, spread):
    return spread**-2 / (1 - mean), spread**-2 / mean


def vote(errors, spread, **keys):
    members = (cr.stage(name, error) for name, error in zip("abc", errors, strict=True))
    variation = {"affects": list("abc")} | ({} if spread is None else {"spread": spread})
    return cr.Pipeline(cr.voter("vote", *members), top_events={"top": "wrong"}, task_variation=variation, **keys)


def two_of_three(means, spread):
    """By SciPy's quantiles, on a fine grid of the task's rank."""
    z = np.linspace(-8, 8, 3201)
    a, b, c = (stats.beta.ppf(special.ndtr(z), *shapes(mean, spread)) for mean in means)
    return np.average(a * b + a * c + b * c - 2 * a * b * c, weights=np.exp(-(z**2) / 2))


def chance(pipeline):
    return pipeline.analyze(draws=1).summary()["mean"].item()


def likelihood_of(pipeline, ledger):
    return sorted_evidence(pipeline.model, read_evidence(pipeline.model, [ledger]))[1]


def test_quantiles_are_scipys_in_both_tails():
    random = np.random.default_rng(0)
    means = special.expit(random.normal(0, 5, 2000))
    spreads = np.exp(random.uniform(np.log(2e-3), np.log(3), 2000))
    z = random.uniform(-7, 7, 2000)
    tail = special.ndtr(-np.abs(z))
    right = np.where(
        z < 0, stats.beta.ppf(tail, *shapes(means, spreads)), stats.beta.isf(tail, *shapes(means, spreads))
    )
    assert beta.quantiles(z, means, spreads) == pytest.approx(right, rel=1e-8, abs=1e-300)


@pytest.mark.parametrize("spread", [0.1, 0.5, 2, 5])
@pytest.mark.parametrize("mean", [1e-6, 0.1, 0.6, 0.999])
def test_a_vote_is_the_beta_binomial_and_one_draw_keeps_its_mean(mean, spread):
    a, b = shapes(mean, spread)
    both = mean * (a + 1) / (a + b + 1)
    assert chance(vote([mean] * 3, spread)) == pytest.approx(both * (3 - 2 * (a + 2) / (a + b + 2)), rel=1e-6)
    assert chance(cr.Pipeline(cr.stage("a", mean), task_variation={"spread": spread})) == pytest.approx(mean, rel=1e-6)


@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("spread", [0.1, 1, 5])
@pytest.mark.parametrize(("tries", "fails"), [(2, 1), (20, 20), (10_000, 0), (10_000, 2500), (10_000, 10_000)])
def test_many_tries_of_a_task_are_the_beta_binomial(tries, fails, spread, closed, monkeypatch):
    """The quadrature, which serves where the closed form does not, is held to it too."""
    if not closed:
        monkeypatch.setattr(likelihoods, "lone_powers", lambda *_: None)
    mean = 0.3 if spread > 0.1 or 0 < fails < tries or tries < 100 else abs(0.003 - (fails > 0))
    pipeline = cr.Pipeline(cr.stage("a", mean), task_variation={"spread": spread})
    ledger = pd.DataFrame({"case": 1, "outcome": ["wrong", "correct"], "count": [fails, tries - fails]})
    likelihood = likelihood_of(pipeline, ledger[ledger["count"] > 0])
    values = np.array([[mean], [spread]])
    likelihood.solved_from = 0
    likelihood.start_on(None)
    likelihood.refine(values, 1e-7)
    a, b = shapes(mean, spread)
    assert bool(likelihood.gridded) != closed
    right = special.betaln(a + fails, b + tries - fails) - special.betaln(a, b)
    assert likelihood.pointwise(values).item() == pytest.approx(right, abs=1e-6)


def test_unlike_errors_rise_and_fall_together():
    means = (0.02, 0.3, 0.7)
    assert chance(vote(means, 1.5)) == pytest.approx(two_of_three(means, 1.5), rel=1e-6)
    assert chance(vote(means, 0)) == pytest.approx(0.02 * 0.3 + 0.02 * 0.7 + 0.3 * 0.7 - 2 * 0.02 * 0.3 * 0.7, rel=1e-9)


def test_every_draw_of_a_wide_prior_is_within_the_stated_error():
    model = vote([{"beta": [2, 18]}] * 3, None).model
    random = np.random.default_rng(0)
    means = random.beta(2, 18, 1000)
    spreads = np.maximum(random.gamma(0.5, 4, 1000), 0.02)  # Below that, SciPy loses digits.
    chances = compiled(model).evaluate(np.array([means, means, means, spreads]))
    right = stats.betabinom.sf(1, 3, *shapes(means, spreads))
    assert chances.errors["top"] < 1e-4
    assert chances.tops["top"] == pytest.approx(right, rel=chances.errors["top"])


def test_it_is_applied_after_levels_and_slopes():
    error = {"by": "kind", "values": {"easy": 0, "hard": {"base": 0.2, "slopes": {"size": 0.5}}}}
    keys = {"conditions": {"kind": {"easy": 0.7, "hard": 0.3}}, "covariates": {"size": {"values": {0: 0.5, 2: 0.5}}}}
    means = special.expit(special.logit(0.2) + np.array([0, 1]))
    right = 0.3 * stats.betabinom.sf(1, 3, *shapes(means, 2)).mean()
    pipeline = vote([error] * 3, 2, **keys)
    assert chance(pipeline) == pytest.approx(right, rel=1e-6)
    assert (pipeline.simulate(200_000, seed=1)["outcome"] == "wrong").mean() == pytest.approx(right, rel=0.03)


@pytest.mark.parametrize("spread", [0.4, 2, 6])
def test_simulated_trials_of_a_case_share_its_difficulty(spread):
    pipeline = cr.Pipeline(cr.stage("a", 0.3), task_variation={"spread": spread})
    runs = pipeline.simulate(100_000, seed=1, repeats=5)
    seen = np.bincount((runs["outcome"] == "wrong").groupby(runs["case"]).sum(), minlength=6)
    assert stats.chisquare(seen, 20_000 * stats.betabinom.pmf(range(6), 5, *shapes(0.3, spread))).pvalue > 1e-3


@pytest.mark.parametrize("columns", [["a.defect"], ["a.defect", "b.defect", "c.defect"]])
def test_the_likelihoods_gradient_is_its_slope(columns):
    pipeline = vote([0.1, 0.3, 0.5], 1.3)
    likelihood = likelihood_of(pipeline, pipeline.simulate(600, seed=1, repeats=20)[["case", *columns]])
    point = np.array([0.15, 0.25, 0.4, 1.7])
    function = likelihood.log_likelihood
    slopes = [(function.at(point + step).total - function.at(point - step).total) / 2e-6 for step in 1e-6 * np.eye(4)]
    assert function.at(point).gradient == pytest.approx(slopes, rel=1e-5, abs=1e-6)


def test_a_grid_is_narrowed_only_as_far_as_the_ledger_allows():
    means = [0.02, 0.05, 0.1]
    wrong = two_of_three(means, 1)
    reaches = []
    for scale in (1, 200):
        ledger = pd.DataFrame({"outcome": ["wrong", "correct"], "count": [3 * scale, 47 * scale]})
        likelihood = likelihood_of(vote(means, 1), ledger)
        point = np.array([*means, 1])
        likelihood.narrow(point[:, None], 0.005)
        right = scale * (3 * np.log(wrong) + 47 * np.log1p(-wrong))
        assert likelihood.log_likelihood.at(point).total == pytest.approx(right, abs=0.006)
        reaches.append(likelihood.grid.reach)
    assert reaches[0] < min(reaches[1], 5)


def test_the_best_gate_is_the_one_that_scipys_quantiles_choose():
    pipeline = vote([{"mean": 0.1}] * 3, 2)
    checks = {"look": {"after": list("abc"), "detect": 0.8, "recover": 1, "cost": 1}}
    result = pipeline.analyze(draws=40, seed=1)
    placed = result.place_gates(checks, "top", budget=1)
    z = np.linspace(-8, 8, 401)
    designs = []
    for name in "abc":
        chances = stats.beta.ppf(special.ndtr(z), *shapes(result.study.table[:3].T[..., None], 2))
        chances[:, "abc".index(name)] *= 0.2
        a, b, c = chances.transpose(1, 0, 2)
        designs.append(np.average(a * b + a * c + b * c - 2 * a * b * c, axis=1, weights=np.exp(-(z**2) / 2)).mean())
    assert list(placed.table["after"]) == ["abc"[np.argmin(designs)]]
    assert placed.figures["mean"] == pytest.approx(min(designs), rel=1e-4)


def test_scenarios_that_share_varied_chances_have_scipys_sum_and_its_slopes():
    builder = CircuitBuilder()
    sloped, _ = builder.varied(builder.link("a", [("slope", "x")])[0], "spread", "z")
    plain, _ = builder.varied(builder.parameter("b")[0], "spread", "z")
    loaded, _ = builder.link("c", [("slope", "y")])
    circuit = builder.build([builder.pair(builder.pair(sloped, loaded), builder.setting("on"), plain, sloped)])
    random = np.random.default_rng(0)
    z, x, y, on = random.permutation(list(itertools.product([-1.3, 0.4, 2.1], [0, 1.5], [-1, 1], [0.2, 1]))).T
    scenarios = Scenarios(random.random(len(z)), {"z": z, "x": x, "y": y, "on": on})
    index = {name: row for row, name in enumerate(circuit.parameters)}
    table = random.uniform(0.2, 0.8, (len(index), 70))

    def by_scipy(table):
        a, b, c, slope, spread = (table[index[name], :, None] for name in ("a", "b", "c", "slope", "spread"))
        means = special.expit(special.logit(a) + slope * x), b
        sloped, plain = (stats.beta.ppf(special.ndtr(z), *shapes(mean, spread)) for mean in means)
        return (sloped * (special.expit(special.logit(c) + slope * y) * on + plain)) @ scenarios.weights

    value, gradient = differentiate(circuit, Inputs.of(circuit, table, index), range(len(index)), scenarios)
    slopes = [(by_scipy(table + step) - by_scipy(table - step)) / 2e-5 for step in 1e-5 * np.eye(len(index))[..., None]]
    assert value == pytest.approx(by_scipy(table), rel=1e-6)
    assert gradient == pytest.approx(np.array(slopes), rel=1e-4, abs=1e-5)


def test_pgmpy_has_the_same_chance():
    from pgmpy.inference import VariableElimination

    network = vote((0.02, 0.3, 0.7), 1.5).to_pgmpy()
    found = VariableElimination(network).query(["top"], show_progress=False).get_value(top="yes")
    assert found == pytest.approx(two_of_three((0.02, 0.3, 0.7), 1.5), rel=1e-6)


def test_loadings_are_never_affected():
    loaded = {"base": 0.1, "loadings": {"hard": 1}}
    pipeline = vote([loaded, 0.1, 0.1], 2, latents=["hard"])
    assert pipeline.model.varied == ("b", "c")
    assert [(found.code, found.about) for found in pipeline.model.notices] == [("key_unused", ("a",))]


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ({"spread": -1}, "task_variation > spread: -1 is negative"),
        ({"spread": 500}, "limit"),
        ({"affects": ["d"]}, "task_variation > affects"),
        ({"affects": []}, "task_variation: none"),
        ({"sprad": 2}, "spread"),
        ("off", "'auto', 'none'"),
        (2, "spread: 2"),
    ],
)
def test_a_mistake_names_its_place_and_remedy(stated, words):
    with pytest.raises(ModelError, match=words):
        cr.Pipeline(cr.stage("a", 0.1), task_variation=stated)


def test_a_file_has_the_oldest_format_that_holds_it(tmp_path):
    for pipeline, number in ((cr.Pipeline(cr.stage("a", 0.1)), 1), (vote([0.1] * 3, 2), 2)):
        pipeline.save(tmp_path / f"{number}.yaml")
        assert (tmp_path / f"{number}.yaml").read_text().count(f"format: {number}") == 1
        assert chance(cr.load(tmp_path / f"{number}.yaml")) == chance(pipeline)


def test_edits_keep_the_variation():
    pipeline = vote([0.1] * 3, None).set_parameter("task_variation.spread", 2)
    five = pipeline.add_candidate("a").add_candidate("a")
    assert chance(five) == pytest.approx(stats.betabinom.sf(2, 5, *shapes(0.1, 2)), rel=1e-6)
