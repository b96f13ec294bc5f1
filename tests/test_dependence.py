import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import chainrisk_bayes as cr
from chainrisk_bayes import compare_dependence, dependence
from chainrisk_bayes.study.checks.tails import coincidence_tail
from tests.checking_data import about, paired, panel, real_runs


def measures(found):
    return next(table for title, table in found.details.items() if title.startswith("Beta factor")).iloc[0]


def test_eighty_shared_errors_of_a_hundred_are_eight_times_independence():
    found = dependence(paired(880, 20, 20, 80))
    row, more = found.table.iloc[0], measures(found)
    assert (row["expected"], row["ratio"], row["verdict"]) == (pytest.approx(10), pytest.approx(8), "fail together")
    assert 6.5 < row["low"] < 8 < row["high"] < 9.5
    assert more["odds_ratio"] == pytest.approx(176)
    assert more["worth"] == pytest.approx(np.log(0.08) / np.log(0.1))
    assert "names no cause" in found.advice


def test_the_beta_factor_is_the_share_of_failures_from_a_shock():
    shock, own = 0.04, 0.1
    cells = np.array([(1 - own) ** 2, own * (1 - own), own * (1 - own), own**2]) * (1 - shock) + [0, 0, 0, shock]
    found = dependence(paired(*np.round(cells * 1e6).astype(int)))
    assert measures(found)["beta_factor"] == pytest.approx(shock / (shock + own - shock * own))


@pytest.mark.slow
def test_the_interval_of_the_ratio_covers_the_truth():
    random = np.random.default_rng(1)
    rows = [dependence(paired(*random.multinomial(500, [0.83, 0.07, 0.07, 0.03]))).table.iloc[0] for _ in range(80)]
    assert 64 <= sum(row["low"] <= 3 <= row["high"] for row in rows) <= 79


@pytest.mark.parametrize("cells", [(50, 8, 5, 7), (990, 4, 4, 2), (30, 30, 30, 10), (9000, 4100, 4000, 2000)])
def test_the_tail_is_fishers(cells):
    sides = [stats.fisher_exact(np.reshape(cells, (2, 2)), side).pvalue for side in ("less", "greater")]
    assert coincidence_tail(np.array([cells], float)) == pytest.approx(2 * min(sides), rel=0.03)


def test_negative_dependence_is_reported_and_an_empty_cell_leaves_an_end_open():
    found = dependence(paired(600, 200, 200, 0))
    assert found.table.iloc[0][["ratio", "low", "verdict"]].tolist() == [0, 0, "fail apart"]
    assert np.isnan(measures(found)["worth"])
    assert measures(found)["worth_low"] > 2
    assert "covering for each other" in found.advice


def test_what_cannot_be_judged_gets_no_number():
    runs = panel(np.random.default_rng(0).random((400, 3)) < 0.3).astype(float)
    runs.loc[:199, "n0.wrong"] = runs.loc[200:, "n1.wrong"] = np.nan
    runs["kind"] = ["rare"] * 6 + ["usual"] * 394
    found = dependence(runs, by="kind")
    strata = found.details["Each stratum of kind"]
    never, small = found.table.loc[("n0", "n1")], strata.loc[("rare", "n1", "n2")]
    assert (never["verdict"], small["verdict"]) == ("never observed together", "too few to judge")
    for row in (never, small):
        assert row[["expected", "ratio", "low", "high"]].isna().all()
    assert strata.loc[("usual", "n1", "n2"), "runs"] == 194
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["table"][-1]["ratio"] is None


def test_a_task_class_explains_coupling_away():
    runs = pd.concat([paired(9025, 475, 475, 25).assign(task="easy"), paired(250, 250, 250, 250).assign(task="hard")])
    found = dependence(runs, by="task")
    assert found.table["verdict"].tolist() == ["fail together"]
    rest = found.details["What remains within task"].iloc[0]
    assert (rest["ratio"], rest["verdict"]) == (pytest.approx(1), "none shown")


@pytest.mark.parametrize("shock", [0, 0.08])
def test_difficulty_leaves_only_a_real_shared_cause(shock):
    random = np.random.default_rng(2)
    failed = random.random((3000, 5)) < expit(np.linspace(-3, -1, 5) + 1.5 * random.normal(size=(3000, 1)))
    failed[:, :2] |= random.random((3000, 1)) < shock
    found = dependence(panel(failed))
    rest = found.details["What remains after difficulty"]
    assert found.figures["fail_together"] == 10
    assert rest.index[rest["verdict"] == "fail together"].tolist() == ([("n0", "n1")] if shock else [])


def test_a_sample_of_many_nodes_and_runs_leaves_only_a_real_shared_cause():
    random = np.random.default_rng(3)
    means = np.linspace(0.05, 0.4, 18)
    failed = random.random((4000, 18)) < stats.beta.ppf(random.random((4000, 1)), 0.5 / (1 - means), 0.5 / means)
    failed[:, 3:5] |= random.random((4000, 1)) < 0.08
    rest = dependence(panel(failed)).details["What remains after difficulty"]
    assert rest.index[rest["verdict"] == "fail together"].tolist() == [("n3", "n4")]
    assert rest.loc[("n16", "n17"), "ratio"] == pytest.approx(1, rel=0.05)


def test_real_judges_of_one_model_stay_coupled_and_real_agents_do_not():
    left = {}
    for name in ("llmbar-judges", "swebench-panel"):
        found = dependence(real_runs(name))
        left[name] = found.details["What remains after difficulty"].query("verdict == 'fail together'").index
    assert [all(node.startswith("gpt4") for node in pair) for pair in left["llmbar-judges"]] == [True] * 3
    assert left["swebench-panel"].empty
    assert found.figures["all_fail"] == 69
    assert found.figures["all_fail_expected"] / 500 == pytest.approx(8.2e-5, rel=0.02)
    assert found.details["Runs in which so many fail"].sum().tolist() == pytest.approx([500, 500])


def test_repeating_the_same_tasks_adds_no_evidence():
    once = panel(np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [40, 12, 12, 8], axis=0))
    again = once.assign(case=once.index, count=30)
    assert dependence(again.drop(columns="case")).table["verdict"].tolist() == ["fail together"]
    tied, plain = dependence(again).table.iloc[0], dependence(once).table.iloc[0]
    assert tied["verdict"] == "none shown"
    assert tied["high"] == pytest.approx(plain["high"], rel=0.05)


def test_injected_and_skipped_runs_do_not_count_and_selective_audits_are_named():
    extra = pd.DataFrame({"a.wrong": ["yes", "skipped"], "b.wrong": "yes", "count": 500, "injected": ["a", None]})
    found = dependence(pd.concat([paired(810, 90, 90, 10).astype(str), extra.astype({"count": str})]))
    assert found.table.iloc[0][["runs", "ratio"]].tolist() == [1000, pytest.approx(1)]
    assert about(found, "left_out") == [("injected",)]
    audited = paired(20, 90, 90, 10).assign(outcome=["correct", "wrong", "wrong", "wrong"])
    runs = pd.concat([audited, pd.DataFrame({"outcome": ["correct"], "count": [790]})])
    assert about(dependence(runs), "selected_work") == [("outcome",)]


def test_a_substitution_is_judged_by_coupling_and_not_by_error_rates():
    before = paired(880, 20, 20, 80)
    found = compare_dependence(before, paired(820, 80, 80, 20).iloc[:, ::-1], substituted="the model of b")
    assert found.table.iloc[0]["probability_fell"] > 0.999
    assert "caused" in found.advice
    assert "names no cause" in compare_dependence(before, paired(820, 80, 80, 20)).advice
    rarer = compare_dependence(before, paired(3520, 40, 40, 80)).table.iloc[0]  # The same odds ratio.
    assert (rarer["verdict"], rarer["probability_fell"]) == ("undecided", pytest.approx(0.5, abs=0.05))
    assert compare_dependence(before, paired(10, 1, 1, 0)).table["verdict"].tolist() == ["too few to judge"]


@pytest.mark.parametrize(
    ("ledger", "options", "words"),
    [
        (paired(1, 1, 1, 1), {"nodes": ["a", "bb"]}, "Did you mean 'b'"),
        (paired(1, 1, 1, 1), {"nodes": ["a", "a.wrong"]}, "two or more different"),
        (paired(1, 1, 1, 1), {"by": "task"}, "no column 'task'"),
        (paired(1, 1, 1, 1), {"by": 3}, "list of names"),
        (pd.DataFrame({"x": [0, 1], "y": [0, 7]}), {"nodes": ["x", "y"]}, "column 'y': '7' is not yes or no"),
        (pd.DataFrame({"parameter": ["a"], "events": [1], "trials": [2]}), {}, "counts ledger"),
        (panel(np.zeros((2, 101))), {}, "limit is 100"),
    ],
)
def test_mistakes_are_named(ledger, options, words):
    with pytest.raises(cr.ChainRiskError, match=words):
        dependence(ledger, **options)


@pytest.mark.slow
def test_independent_nodes_rarely_raise_a_warning():
    alarms = 0
    for seed in range(100):
        found = dependence(panel(np.random.default_rng(seed).random((1000, 6)) < [0.01, 0.03, 0.1, 0.1, 0.2, 0.5]))
        alarms += found.figures["fail_together"] + found.figures["fail_apart"] > 0
    assert alarms <= 5
