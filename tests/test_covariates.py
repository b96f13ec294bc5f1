"""Slopes on covariates: every back end against closed forms, and fits against quadrature."""

import itertools
import json
import math
import warnings

import jsonschema
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from typer.testing import CliRunner

import chainrisk_bayes as cr
from chainrisk_bayes.cli.app import app
from chainrisk_bayes.model.schema import model_schema

approx = pytest.approx
TOKENS = {"scale": "log", "reference": 2000}
LEARNT = {"base": "unknown", "slopes": {"tokens": {"normal": [0, 1]}}}
MIXED = {
    "covariates": {
        "tokens": TOKENS | {"values": {500: 0.5, 8000: 0.3, 64000: 0.2}},
        "documents": {"reference": 3, "unit": 2, "values": {1: 0.6, 9: 0.4}},
        "place": {"scale": "log"},
    },
    "conditions": {"task": {"easy": 0.7, "hard": 0.3}},
    "parameters": {"steep": 0.6},
    "shocks": {"lost": {"probability": {"base": 0.02, "slopes": {"documents": 0.5}}, "affects": ["first"]}},
    "components": {
        "step": {
            "error": {
                "base": {"by": "task", "values": {"easy": 0.02, "hard": 0.1}},
                "slopes": {"tokens": {"use": "steep"}, "place": 0.4},
            }
        }
    },
    "nodes": {
        "first": {"component": "step", "at": {"place": 1}},
        "second": {"component": "step", "at": {"place": 5, "tokens": 4000}},
        "verify": {"kind": "check", "detect": {"base": 0.9, "slopes": {"tokens": -0.7}}},
    },
    "edges": [["first", "second", "verify"]],
    "top_events": {"top": {"when": "wrong"}},
}


def shifted(base, shift):
    return expit(logit(base) + shift)


def mixed_chance(tokens):
    total = 0.0
    x = np.log(tokens / 2000)
    for (documents, share), (base, of_task) in itertools.product([(1, 0.6), (9, 0.4)], [(0.02, 0.7), (0.1, 0.3)]):
        spared = 1 - shifted(0.02, 0.5 * (documents - 3) / 2)
        right = spared * (1 - shifted(base, 0.6 * x)) * (1 - shifted(base, 0.6 * np.log(2) + 0.4 * np.log(5)))
        total += share * of_task * (1 - right) * (1 - shifted(0.9, -0.7 * x))
    return total


MIXED_TOP = 0.5 * mixed_chance(500) + 0.3 * mixed_chance(8000) + 0.2 * mixed_chance(64000)


def true_chance(tokens):
    return shifted(0.1, 0.8 * np.log(tokens / 2000))


def ledger(runs=5000, median=4000, chance=true_chance, seed=0):
    random = np.random.default_rng(seed)
    tokens = random.lognormal(np.log(median), 1, runs).round() + 1
    return pd.DataFrame(
        {"tokens": tokens, "outcome": np.where(random.random(runs) < chance(tokens), "wrong", "correct")}
    )


def sloped(error=LEARNT, **tokens):
    return cr.Pipeline(cr.stage("answer", error), covariates={"tokens": TOKENS | tokens})


def fit(pipeline, *ledgers):
    with warnings.catch_warnings(action="ignore"):
        return pipeline.fit(*ledgers, draws=2000, seed=1)


def codes(result, severity=None):
    return {found.code for found in result.notices if severity in (None, found.severity)}


def mean_of(result):
    return result.summary()["mean"].item()


@pytest.fixture(scope="module")
def fitted():
    return fit(sloped(), ledger())


def test_the_engine_the_tree_and_the_curve_have_the_closed_form():
    pipeline = cr.Pipeline(MIXED)
    result = pipeline.analyze(draws=10)
    assert mean_of(result) == approx(MIXED_TOP, rel=1e-12)
    assert result.contributions()["mean"].sum() == approx(MIXED_TOP, rel=1e-9)
    assert pipeline.fault_tree().probabilities()["top"] == approx(MIXED_TOP, rel=1e-12)
    curve = result.curve("tokens", values=[100, 3e5]).table["mean"]
    assert curve.tolist() == approx([mixed_chance(100), mixed_chance(3e5)], rel=1e-12)
    jsonschema.validate(pipeline.model.document, model_schema())


def test_the_simulator_writes_the_values_that_it_ran_at():
    runs = cr.Pipeline(MIXED).simulate(400_000, seed=1)
    assert runs["tokens"].value_counts(normalize=True).to_dict() == approx({500: 0.5, 8000: 0.3, 64000: 0.2}, rel=0.02)
    assert "place" not in runs
    for tokens, wrong in runs["outcome"].eq("wrong").groupby(runs["tokens"]):
        assert abs(wrong.mean() - mixed_chance(tokens)) < 4 * np.sqrt(mixed_chance(tokens) / len(wrong))


def test_slopes_and_loadings_add_up():
    error = {"base": 0.1, "loadings": {"hard": 1.5}, "slopes": {"tokens": 0.8, "place": -0.5}}
    covariates = {"tokens": TOKENS | {"values": {500: 0.7, 64000: 0.3}}, "place": {}}
    pipeline = cr.Pipeline(cr.stage("answer", error, at={"place": 2}), latents=["hard"], covariates=covariates)
    points, weights = np.polynomial.hermite_e.hermegauss(80)
    chances = shifted(true_chance(np.array([[500], [64000]])), 1.5 * points - 1)
    right = [0.7, 0.3] @ chances @ weights / weights.sum()
    assert mean_of(pipeline.analyze(draws=10)) == approx(right, rel=1e-6)
    assert pipeline.fault_tree().probabilities()["failure"] == approx(right, rel=1e-5)
    assert pipeline.simulate(400_000, seed=1)["outcome"].eq("wrong").mean() == approx(right, rel=0.015)


def test_pgmpy_agrees_and_takes_evidence_on_a_covariate():
    from pgmpy.inference import VariableElimination

    network = VariableElimination(cr.Pipeline(MIXED).to_pgmpy())
    assert network.query(["top"]).get_value(top="yes") == approx(MIXED_TOP, rel=1e-10)
    assert network.query(["top"], {"tokens": "8000"}).get_value(top="yes") == approx(mixed_chance(8000), rel=1e-10)


@pytest.mark.slow
def test_pymc_has_the_top_event_and_the_likelihood():
    import pymc as pm

    assert pm.draw(cr.Pipeline(MIXED).to_pymc()["top"]) == approx(MIXED_TOP, rel=1e-10)
    runs = ledger(60)
    built = pm.do(
        sloped().to_pymc(runs), {"answer.error.base": np.float64(0.1), "answer.error.tokens": np.float64(0.8)}
    )
    chances = true_chance(runs["tokens"])
    assert built["failure"].eval() == approx(chances.mean(), rel=1e-9)
    orders = sum(math.lgamma(n + 1) for n in runs["tokens"].value_counts())
    orders -= sum(math.lgamma(n + 1) for n in runs[["tokens", "outcome"]].value_counts())
    right = np.log(np.where(runs["outcome"] == "wrong", chances, 1 - chances)).sum()
    assert built.observedlogp.eval() == approx(orders + right)


def test_sampled_scenarios_hold_the_workload():
    shocks = {
        f"s{i}": {"probability": {"base": 0.01, "slopes": {"tokens": 0.5}}, "affects": ["a", "b"]} for i in range(21)
    }
    covariates = {"tokens": TOKENS | {"values": {500: 0.9, 64000: 0.1}}}
    result = cr.Pipeline(cr.serial(cr.stage("a", 0), cr.stage("b", 0)), shocks=shocks, covariates=covariates).analyze(
        draws=10
    )
    assert result.study.chances.summation.sampled
    spared = (1 - shifted(0.01, 0.5 * np.log([0.25, 32]))) ** 21
    assert mean_of(result) == approx(1 - spared @ [0.9, 0.1], rel=2e-3)


def quadrature(runs, counted=(0, 0)):
    """Return the posterior's mean and deviation of the slope, and its mean of the top event, with no binning."""
    logits, slopes = np.meshgrid(np.linspace(-3.6, -1, 90), np.linspace(0, 1.6, 90))
    known = runs.dropna()
    chances = expit(logits[..., None] + slopes[..., None] * np.log(known["tokens"].to_numpy() / 2000))
    top = chances.mean(axis=2)
    empty = runs.loc[runs["tokens"].isna(), "outcome"]
    events = counted[0] + empty.eq("wrong").sum()
    trials = counted[1] + len(empty)
    log = np.log(np.where(known["outcome"] == "wrong", chances, 1 - chances)).sum(axis=2)
    log += events * np.log(top) + (trials - events) * np.log1p(-top)
    log += np.log(expit(logits) * expit(-logits)) / 2 - slopes**2 / 2
    weights = np.exp(log - log.max())
    slope = np.average(slopes, weights=weights)
    return slope, np.average((slopes - slope) ** 2, weights=weights) ** 0.5, np.average(top, weights=weights)


def test_a_fit_with_empty_cells_and_counts_equals_quadrature():
    runs = ledger(1000)
    runs.loc[:299, "tokens"] = np.nan
    result = fit(sloped(), runs, pd.DataFrame({"parameter": ["answer.error"], "events": 400, "trials": 2000}))
    slope, deviation, top = quadrature(runs, (400, 2000))
    found = result.parameters().loc["answer.error.tokens"]
    assert found["mean"] == approx(slope, abs=0.1 * deviation)
    assert found["sd"] == approx(deviation, rel=0.08)
    assert mean_of(result) == approx(top, rel=0.005)
    assert not codes(result, "alarm")


def test_a_linear_covariate_in_its_thousands_needs_no_unit():
    runs = ledger(3000, chance=lambda tokens: shifted(0.05, 1e-4 * tokens))
    result = fit(cr.Pipeline(cr.stage("answer", LEARNT), covariates={"tokens": {}}), runs)
    assert result.parameters().loc["answer.error.tokens", "mean"] == approx(1e-4, rel=0.2)
    assert not codes(result, "alarm")


def test_the_result_states_its_workload_and_keeps_the_true_range(fitted, tmp_path):
    runs = ledger()
    ends = [runs["tokens"].min(), runs["tokens"].max()]
    assert len(fitted.pipeline.model.mix.shares) <= 100
    assert "numerical_error" in codes(fitted)
    assert np.log(fitted.simulate(50_000, seed=1)["tokens"]).mean() == approx(np.log(runs["tokens"]).mean(), abs=0.02)
    fitted.save(tmp_path / "fit.nc")
    fitted.pipeline.save(tmp_path / "model.yaml")
    loaded = cr.load(tmp_path / "fit.nc")
    assert mean_of(loaded) == mean_of(fitted)
    assert cr.load(tmp_path / "model.yaml").model.mix == fitted.pipeline.model.mix
    curve = loaded.curve("tokens", values=[*ends, ends[1] + 1])
    assert curve.table["extrapolated"].tolist() == [False, False, True]
    assert "extrapolated" in codes(curve)
    assert "extrapolated" not in codes(loaded.curve("tokens"))
    assert curve.plot().axes[0].get_xscale() == "log"


def test_a_reduced_ledger_gives_the_same_fit_and_counts_once(fitted):
    reduced = cr.read_ledger(ledger()).reduce(sloped())
    assert len(reduced) <= 200
    assert mean_of(fit(sloped(), reduced)) == mean_of(fitted)
    assert fit(sloped(), reduced, ledger()).summary()["sd"].item() == approx(fitted.summary()["sd"].item(), rel=0.1)


def test_two_covariates_are_taken_jointly(tmp_path):
    runs = pd.DataFrame({"a": [0, 2], "b": [0, 2], "count": [70, 30]})
    step = cr.stage("answer", {"base": 0.1, "slopes": {"a": 1, "b": 0.5}})
    result = fit(cr.Pipeline(step, covariates={"a": {}, "b": {}}), runs)
    result.pipeline.save(tmp_path / "model.yaml")
    for each in (result, cr.load(tmp_path / "model.yaml").analyze(draws=10)):
        assert mean_of(each) == approx(0.7 * 0.1 + 0.3 * shifted(0.1, 3), rel=1e-12)


def test_a_ledger_of_other_lengths_than_the_workload_is_no_count_of_it():
    result = fit(sloped(values={200_000: 1}), ledger(median=500))
    assert not codes(result, "alarm")
    assert "extrapolated" in codes(result)
    assert result.summary()["observed"].isna().all()
    assert mean_of(result) == approx(true_chance(200_000), rel=0.15)


def test_sources_are_compared_like_with_like():
    short = ledger(median=1000)
    assert not codes(fit(sloped(), short, ledger(median=8000, seed=1)), "alarm")
    worse = ledger(median=8000, chance=lambda tokens: shifted(true_chance(tokens), 0.8), seed=1)
    assert codes(fit(sloped(), short, worse), "alarm") == {"sources_differ"}


def test_a_misfit_along_the_covariate_is_an_alarm(fitted):
    assert not codes(fitted, "alarm")
    assert not fitted.check_fit().figures["misfits"]
    cliff = ledger(chance=lambda tokens: np.where(tokens > 20_000, 0.7, 0.1))
    assert codes(fit(sloped(), cliff), "alarm") == {"model_refuted"}


def test_what_a_covariate_explains_of_joint_failures_is_no_alarm():
    random = np.random.default_rng(0)
    tokens = np.repeat(ledger(1000, median=8000)["tokens"].to_numpy(), 4)
    tokens[::8] *= 2
    failed = random.random((len(tokens), 3)) < true_chance(tokens)[:, None]
    runs = pd.DataFrame(failed, columns=["a.wrong", "b.wrong", "c.wrong"]).assign(tokens=tokens)
    runs = runs.assign(case=np.arange(len(runs)) // 4, outcome=np.where(failed.sum(axis=1) > 1, "wrong", "correct"))
    steps = cr.voter("vote", *(cr.stage(name, component="model") for name in "abc"))
    covariates = {"tokens": TOKENS | {"values": {2000: 1}}}
    result = fit(cr.Pipeline(steps, components={"model": {"error": LEARNT}}, covariates=covariates), runs)
    checked = result.check_fit()
    assert {"repeats", "k of n", "pair", "covariate"} <= set(checked.table["kind"])
    assert not codes(result, "alarm")
    assert not checked.figures["misfits"]


def test_another_design_takes_the_workload_of_the_fit(fitted):
    checked = sloped().insert_check("answer", detect=0.5, recover=1)
    table = fitted.compare({"checked": checked}).table
    assert table["mean"].tolist() == approx([mean_of(fitted), mean_of(fitted) / 2], rel=1e-9)
    assert "not_like_for_like" in codes(fitted.compare({"longer": sloped(values={64000: 1})}))


def test_a_place_beyond_the_steps_that_were_seen_is_an_extrapolation():
    steps = cr.serial(*(cr.stage(f"s{place}", component="step", at={"tokens": 1000 * place}) for place in (1, 2, 8)))
    pipeline = cr.Pipeline(steps, components={"step": {"error": LEARNT}}, covariates={"tokens": TOKENS})
    events = np.round(1e5 * true_chance(np.array([1000, 2000])))
    result = fit(pipeline, pd.DataFrame({"parameter": ["s1.error", "s2"], "events": events, "trials": 100_000}))
    assert mean_of(result) == approx(1 - np.prod(1 - true_chance(np.array([1000, 2000, 8000]))), rel=0.01)
    assert "extrapolated" in codes(result)
    with pytest.raises(cr.ChainRiskError, match="by their `at`"):
        pipeline.fit(pd.DataFrame({"parameter": ["step.error"], "events": 1, "trials": 9}))


def test_suggest_keeps_the_slopes_and_the_workload():
    step = cr.stage("answer", {"base": {"mean": 0.1, "weight": 500}, "slopes": {"tokens": 0.8}})
    truth = cr.Pipeline(
        step, task_variation={"spread": 2}, covariates={"tokens": TOKENS | {"values": {500: 0.5, 8000: 0.5}}}
    )
    result = fit(
        cr.Pipeline(cr.stage("answer", LEARNT), covariates={"tokens": TOKENS}, task_variation="none"),
        truth.simulate(2000, seed=1, at="means", repeats=5, columns=["outcome", "tokens"]),
    )
    assert codes(result, "alarm") == {"model_refuted"}
    better = result.suggest().result
    assert not codes(better, "alarm")
    assert better.pipeline.model.mix == result.pipeline.model.mix
    assert better.parameters().loc["answer.error.tokens", "mean"] == approx(0.8, abs=0.15)


def test_each_window_of_a_drift_has_its_own_workload():
    windows = [ledger(median=1000).assign(version="a"), ledger(median=8000, seed=1).assign(version="b")]
    found = sloped().drift(pd.concat(windows), by="version", seed=1)
    assert found.table["mean"].tolist() == approx([runs["outcome"].eq("wrong").mean() for runs in windows], rel=0.02)
    assert not found.figures["changes"]


def test_a_slope_can_be_edited():
    flat = sloped({"base": 0.1, "slopes": {"tokens": 1}}, values={8000: 1}).set_parameter("answer.error.tokens", -1)
    assert mean_of(flat.analyze(draws=10)) == approx(shifted(0.1, -np.log(4)))


def test_the_command(tmp_path):
    cr.Pipeline(MIXED).save(tmp_path / "model.yaml")
    ran = CliRunner().invoke(app, ["curve", str(tmp_path / "model.yaml"), "tokens", "--values", "100,9000", "--json"])
    assert [row["mean"] for row in json.loads(ran.stdout)["table"]] == approx([mixed_chance(100), mixed_chance(9000)])


@pytest.mark.parametrize(
    ("ask", "named"),
    [
        (lambda: sloped(values={0: 1}), "covariates > tokens > values > 0.*scale: linear"),
        (lambda: sloped(values={1: 0.5, 2: 0.4}), "covariates > tokens > values: the shares add up to 0.9"),
        (lambda: cr.Pipeline(cr.stage("answer", LEARNT)), "answer > error > slopes > tokens.*`covariates`"),
        (lambda: sloped({"base": 0.1, "slopes": {"tokens": {"normal": [0, -1]}}}), "tokens > normal.*above 0"),
        (lambda: sloped().analyze(), "covariates > tokens.*values"),
        (lambda: sloped().simulate(10), "covariates > tokens.*values"),
        (lambda: sloped().fit(ledger(9).drop(columns="tokens")), "covariates > tokens.*values"),
        (lambda: sloped().fit(ledger(3).assign(tokens=[5, 0, 7])), "row .*tokens.*scale: linear"),
        (lambda: sloped().fit(ledger(3).assign(tokens=["5", "12k", "7"])), "row .*tokens.*12k.*no unit"),
        (lambda: cr.Pipeline(MIXED).analyze(draws=10).curve("place"), "`at`"),
        (lambda: cr.Pipeline(MIXED).analyze(draws=10).curve("tokens", [0]), "scale: log"),
        (lambda: cr.Pipeline(MIXED).analyze(draws=10).repeats(tries=3), "share their documents"),
    ],
)
def test_bad_input_names_the_place_and_the_remedy(ask, named):
    with pytest.raises(cr.ChainRiskError, match=named):
        ask()


def test_a_curves_advice_has_its_crossing_and_says_what_is_extrapolated():
    top_events = {"bad": {"when": "wrong", "target": 0.2}}
    step = cr.stage("answer", {"base": 0.1, "slopes": {"tokens": 1}})
    runs = pd.DataFrame({"tokens": [1000, 8000], "outcome": ["correct", "wrong"]})
    result = fit(cr.Pipeline(step, covariates={"tokens": TOKENS}, top_events=top_events), runs)
    far = result.curve("tokens", values=[50_000, 1000, 4000, 5000])  # The odds are tokens / 18,000.
    assert "between 4,000 and 5,000" in far.advice
    assert [found.code for found in far.notices if found.text in far.advice] == ["extrapolated"]
    assert far.plot().axes[0].patches
    assert not result.curve("tokens").plot().axes[0].patches


def test_a_failure_is_one_single_point_at_all_values_of_the_workload(tmp_path):
    steps = cr.serial(cr.stage("answer", {"base": 0.1, "slopes": {"tokens": 1}}), cr.stage("send", 0.001))
    values = dict.fromkeys(range(1000, 21_000, 1000), 0.05)
    result = cr.Pipeline(steps, covariates={"tokens": TOKENS | {"values": values}}).analyze()
    result.save(tmp_path / "fit.nc")
    found = json.loads(CliRunner().invoke(app, ["cut-sets", str(tmp_path / "fit.nc"), "--json"]).stdout)
    assert found["figures"] == {"count": 21, "single_points": 2}


def test_an_unknown_slope_is_told_its_prior():
    with pytest.raises(cr.ChainRiskError, match="normal"):
        sloped({"base": "unknown", "slopes": {"tokens": "unknown"}})
