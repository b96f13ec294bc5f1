import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes import compare_fits
from tests.checking_data import FLAT, fitted, real_runs

OPEN, FIXED = (cr.Pipeline(cr.stage("agent", error), task_variation="none") for error in (FLAT, 0.5))
RUNS = pd.DataFrame({"outcome": ["correct", "wrong"], "count": [70, 30]})


def elpd(ledger):
    return compare_fits({"open": fitted(OPEN, ledger, draws=8000), "fixed": fitted(FIXED, ledger)}).table


def test_a_count_leaves_out_one_run_at_a_time():
    each = np.repeat(np.log([70 / 101, 30 / 101]), [70, 30])
    table = elpd(RUNS)
    assert table.loc["open", "elpd"] == pytest.approx(each.sum(), abs=0.05)
    assert table.loc["open", "se"] == pytest.approx(10 * each.std(), rel=0.01)
    assert table.loc["fixed", ["elpd", "parameters"]].tolist() == pytest.approx([100 * np.log(0.5), 0])
    assert table.loc["fixed", "behind_se"] == pytest.approx(10 * each.std(), rel=0.01)
    pd.testing.assert_frame_equal(table, elpd(RUNS.loc[RUNS.index.repeat(RUNS["count"]), ["outcome"]]))


def test_a_case_is_left_out_whole():
    from scipy.special import betaln

    runs = pd.read_csv(real_runs("tau-repeats"))
    fails = (runs["outcome"] == "wrong").groupby(runs["case"]).sum().to_numpy()
    exact = betaln(117, 85) - betaln(117 - fails, 85 - (4 - fails))
    table = elpd(runs)
    assert table.loc["open", "elpd"] == pytest.approx(exact.sum(), abs=0.1)
    assert table.loc["open", "se"] == pytest.approx(np.sqrt(50) * exact.std(), rel=0.02)


def test_a_task_is_left_out_whole_where_tasks_differ():
    from scipy import special, stats

    runs = pd.read_csv(real_runs("tau-repeats"))
    fails = (runs["outcome"] == "wrong").groupby(runs["case"]).sum().to_numpy()[:, None]
    mean, root = (axis.ravel() for axis in np.meshgrid(np.linspace(0.2, 0.9, 100), np.linspace(0.3, 2.5, 100)))
    each = stats.betabinom.pmf(fails, 4, root**-4 / (1 - mean), root**-4 / mean) / special.comb(4, fails)
    posterior = each.prod(axis=0) * np.exp(-(root**2) / 4)
    exact = np.log(posterior.sum() / (posterior / each).sum(axis=1))
    varied = fitted(cr.Pipeline(cr.stage("agent", FLAT)), runs, draws=4000)
    table = compare_fits({"varied": varied, "alike": fitted(OPEN, runs)}).table
    assert table.loc["varied", "elpd"] == pytest.approx(exact.sum(), rel=0.002)
    assert table.loc["varied", "se"] == pytest.approx(np.sqrt(50) * exact.std(), rel=0.03)
    assert table.loc["alike", "verdict"] == "worse"


def test_a_fit_with_a_slope_is_compared_with_one_without():
    runs = pd.DataFrame({"tokens": [1, 1, 9, 9], "outcome": ["correct", "wrong"] * 2, "count": [45, 5, 25, 25]})
    step = cr.stage("agent", {"base": 0.1, "slopes": {"tokens": 1}})
    sloped = fitted(cr.Pipeline(step, covariates={"tokens": {"scale": "log"}}), runs)
    table = compare_fits({"flat": fitted(FIXED, runs), "sloped": sloped}).table
    gaps = np.repeat(np.log([1.8, 0.2, 1, 1]), runs["count"])
    assert table.loc["flat", ["behind", "behind_se"]].tolist() == pytest.approx([gaps.sum(), 10 * gaps.std()])
    with pytest.raises(cr.ChainRiskError, match="not fitted to the same runs"):
        compare_fits([sloped, fitted(FIXED, runs.assign(count=25))])


def test_models_that_tie_but_disagree_are_pointed_out():
    runs = pd.DataFrame({"draft.wrong": ["no", "yes"], "count": [90, 10]})
    fits = [
        fitted(cr.Pipeline(cr.serial(cr.stage("draft", FLAT), cr.stage("send", error)), name="same"), runs)
        for error in (0.01, 0.4, 0.011)
    ]
    assert "Yet they disagree: failure is" in compare_fits(fits[:2]).advice
    assert "their intervals overlap" in compare_fits(fits[::2]).advice


def test_fits_of_different_runs_are_refused():
    first = fitted(OPEN, RUNS)
    with_task = cr.Pipeline(cr.stage("agent", FLAT), conditions={"task": {"a": 0.5, "b": 0.5}})
    for other, words in [
        (fitted(OPEN, RUNS.assign(count=[71, 29])), "not fitted to the same runs"),
        (fitted(with_task, RUNS.assign(task="a")), "only one of them predicts task"),
        (OPEN.analyze(), "no run ledger"),
        (OPEN, "takes results .* Pipeline"),
    ]:
        with pytest.raises(cr.ChainRiskError, match=words):
            compare_fits([first, other])


def test_both_comparisons_take_their_subjects_singly_or_in_a_list():
    fits = [fitted(OPEN, RUNS), fitted(FIXED, RUNS)]
    assert compare_fits(*fits).table.equals(compare_fits(fits).table)
    assert cr.compare(*fits).table.equals(cr.compare(fits).table)
    with pytest.raises(cr.ChainRiskError, match="at least two"):
        compare_fits(fits[0])


@pytest.mark.slow
def test_four_tries_stretched_to_twenty_depend_on_the_model():
    error = {"by": "task", "values": {"easy": {"beta": [1, 3]}, "hard": {"beta": [3, 1]}}}
    conditions = {"task": {"dirichlet": {"easy": 1, "hard": 1}}}
    classes = cr.Pipeline(cr.stage("agent", error), conditions=conditions, task_variation="none")
    fits = [fitted(pipeline, real_runs("tau-repeats")) for pipeline in (cr.example("tau-repeats"), classes)]
    assert not compare_fits(fits).figures["disagreements"]
    assert "all of 20 tries fail" in compare_fits(fits, tries=20).advice
