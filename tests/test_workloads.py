"""A workload that comes from ledgers, how far they reach, and slopes on tasks that differ. Data are synthetic."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainrisk_bayes as cr
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.workload import covariate_ranges
from chainrisk_bayes.study.fitting import read_evidence
from tests.test_covariates import LEARNT, TOKENS, codes, fit, mean_of, shifted, sloped, true_chance
from tests.test_task_variation import shapes

approx = pytest.approx
KNOWN = {"base": 0.1, "slopes": {"tokens": 0.8}}


def lengths(short, long, **columns):
    return pd.DataFrame({"tokens": [500, 8000], "count": [short, long], **columns})


def on_share(long):
    return (1 - long) * true_chance(500) + long * true_chance(8000)


def test_a_further_fit_replaces_a_workload_that_came_from_ledgers(tmp_path):
    fit(sloped(KNOWN), lengths(99, 1)).pipeline.save(tmp_path / "model.yaml")
    saved = cr.load(tmp_path / "model.yaml")
    assert mean_of(fit(saved, lengths(10, 90))) == approx(on_share(0.9), rel=1e-12)
    for no_sample in (lengths(10, 90, injected="answer"), pd.DataFrame({"outcome": ["correct"]})):
        assert mean_of(fit(saved, no_sample)) == approx(on_share(0.01), rel=1e-12)
    stated = sloped(KNOWN, values={500: 0.99, 8000: 0.01})
    assert mean_of(fit(stated, lengths(10, 90))) == approx(on_share(0.01), rel=1e-12)


def test_a_further_fit_keeps_the_joint_values_that_the_user_stated():
    step = cr.stage("answer", {"base": 0.1, "slopes": dict.fromkeys("abcd", 1)})
    joint = [{"a": 0, "b": 0, "share": 0.7}, {"a": 1, "b": 1, "share": 0.3}]
    pipeline = cr.Pipeline(step, covariates={name: {} for name in "abcd"}, joint_values=joint)
    first = fit(pipeline, pd.DataFrame({"c": [0, 1], "d": [0, 1]}))
    second = fit(first.pipeline, pd.DataFrame({"c": [2], "d": [-1]}))
    assert mean_of(second) == approx(0.7 * shifted(0.1, 1) + 0.3 * shifted(0.1, 3), rel=1e-12)


@pytest.mark.parametrize(("tries", "long"), [(1, 0.5), (np.repeat([1, 9], 10), 0.9)])
def test_the_workload_weighs_rows_and_not_tasks(tries, long):
    runs = pd.DataFrame({"case": range(20), "tokens": np.repeat([500, 8000], 10), "count": tries})
    assert mean_of(fit(sloped(KNOWN), runs)) == approx(on_share(long), rel=1e-12)


@pytest.mark.parametrize(("long", "is_counted"), [(0, False), (55, True)])
def test_runs_that_lack_the_workloads_rare_tail_are_no_count_of_it(long, is_counted):
    rows = [(500, "correct", 1930), (500, "wrong", 70), (500_000, "wrong", long)]
    runs = pd.DataFrame(rows, columns=["tokens", "outcome", "count"]).query("count > 0")
    result = fit(sloped(KNOWN, values={500: 0.97, 500_000: 0.03}), runs)
    assert ("observed" in result.summary().dropna(axis=1)) == is_counted
    assert ("extrapolated" in codes(result)) != is_counted


@pytest.mark.parametrize(
    ("cells", "greatest"),
    [
        ({"fetch.defect": "no"}, 500),
        ({"fetch.wrong": "no"}, 500),
        ({"send.defect": "no"}, 500),
        ({"answer.defect": "skipped"}, 500),
        ({"answer.defect": "yes", "injected": "answer"}, 500),
        ({"answer.defect": "no"}, 8000),
        ({"send.wrong": "no"}, 8000),
        ({"outcome": "correct"}, 8000),
    ],
)
def test_a_ledger_reaches_only_as_far_as_it_shows_the_sloped_chance(cells, greatest):
    steps = cr.serial(cr.stage("fetch", 0.1), cr.stage("answer", LEARNT), cr.stage("send", 0.1))
    model = cr.Pipeline(steps, covariates={"tokens": TOKENS}).model
    runs = pd.DataFrame([{"tokens": 500, "answer.defect": "no"}, {"tokens": 8000, **cells}])
    assert covariate_ranges(model, read_evidence(model, [runs])) == {"tokens": [500, greatest]}


def test_the_trials_of_a_task_share_its_difficulty_at_their_own_covariates():
    covariates = {"tokens": TOKENS | {"values": {500: 0.7, 8000: 0.3}}}
    model = cr.Pipeline(cr.stage("answer", KNOWN), covariates=covariates, task_variation={"spread": 1.5}).model
    runs = pd.DataFrame({"case": 1, "tokens": [500, 8000, None], "outcome": ["wrong", "correct", "wrong"]})
    likelihood = Likelihood(model, read_evidence(model, [runs]))
    table = np.array([[parameter.prior.mean] for parameter in model.parameters.values()])
    likelihood.refine(table, 1e-6)
    levels = (np.arange(20_000) + 0.5) / 20_000
    short, long = (stats.beta.ppf(levels, *shapes(true_chance(tokens), 1.5)) for tokens in (500, 8000))
    right = np.mean(short * (1 - long) * (0.7 * short + 0.3 * long))
    assert np.exp(likelihood.pointwise(table)).item() == approx(right, rel=1e-3)


def test_a_limit_names_the_workload_in_words():
    conditions = {f"kind {number}": dict.fromkeys("abcde", 0.2) for number in range(6)}
    steps = [cr.stage(name + " step", {"by": name, "values": dict.fromkeys("abcde", 0.1)}) for name in conditions]
    covariates = {"tokens": TOKENS | {"values": {500: 1}}}
    pipeline = cr.Pipeline(cr.serial(cr.stage("answer", KNOWN), *steps), conditions=conditions, covariates=covariates)
    with pytest.raises(cr.ChainRiskError, match="the workload"):
        pipeline.analyze(draws=10).repeats()
