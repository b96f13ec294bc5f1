import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import chainrisk_bayes as cr
from tests.checking_data import (
    FLAT,
    SHARED_LOADING,
    about,
    fitted,
    panel,
    real_runs,
    side_by_side,
    simplified,
    task_chances,
    trials,
)

MEASURED = {"events": 1000, "trials": 10_000}


def agent(error="unknown", **keys):
    return cr.Pipeline(cr.stage("agent", error), **keys)


def counts(name, events=1000, out_of=10_000):
    return pd.DataFrame({"parameter": [name], "events": events, "trials": out_of})


def mean_of(result):
    return result.summary()["mean"].item()


def long_contexts(slope, runs=4000, seed=0):
    """With a slope of 1, a tenth of the runs fail."""
    random = np.random.default_rng(seed)
    xs = random.normal(size=runs)
    wrong = random.random(runs) < expit(-2.56 + slope * xs)
    columns = {"tokens": (2000 * np.exp(xs)).round(), "documents": random.integers(0, 20, runs), "prompt": "hello"}
    return pd.DataFrame(columns | {"outcome": np.where(wrong, "wrong", "correct")})


def chain(slope, seed=0):
    names = [f"s{place}" for place in range(1, 7)]
    steps = cr.serial(*(cr.stage(name, component="llm") for name in names))
    failed = np.random.default_rng(seed).random((1500, 6)) < expit(logit(0.03) + slope * np.log(np.arange(1, 7)))
    runs = pd.DataFrame(failed.astype(int), columns=[f"{name}.defect" for name in names])
    return cr.Pipeline(steps, components={"llm": {"error": "unknown"}}, task_variation="none"), runs


def test_a_suggestion_needs_something_to_go_on():
    result = fitted(agent(), pd.DataFrame({"outcome": ["correct", "wrong"], "count": [70, 30]}))
    with pytest.raises(cr.ChainRiskError, match="Nothing in the ledger points"):
        result.suggest()
    with pytest.raises(cr.ChainRiskError, match="Did you mean 'agent'"):
        result.suggest(nodes="agnet")


# Tasks that differ


@pytest.mark.parametrize("stated", ["none", {"spread": 0}])
@pytest.mark.parametrize("is_counted", [True, False])
def test_a_few_hard_tasks_get_variation_and_keep_the_measured_mean(stated, is_counted):
    ledgers = [trials([20] * 3 + [0] * 27, 20), *([counts("agent.error")] if is_counted else [])]
    found = fitted(agent("unknown" if is_counted else MEASURED, task_variation=stated), *ledgers).suggest()
    assert found.figures["add"] == "task_variation"
    assert found.advice.startswith("Add task_variation")
    row = found.result.summary().iloc[0]
    assert [row["low"], row["high"]] == pytest.approx([0.095, 0.105], rel=0.02)


def test_nothing_is_added_to_a_fit_that_has_let_tasks_differ():
    result = fitted(agent(), real_runs("tau-repeats"))
    found = result.suggest()
    assert (found.result, found.figures["add"]) == (result, None)
    assert found.advice.startswith("Add nothing")


def test_a_gain_that_is_not_clear_is_not_turned_down():
    found = fitted(agent(task_variation="none"), trials([3, 2] + [1] * 4 + [0] * 24, 5)).suggest(tries=20)
    assert found.figures["add"] is None
    assert found.figures["disagreements"]
    assert found.advice.startswith("The runs do not settle")


def test_a_node_that_was_left_out_joins_the_variation():
    random = np.random.default_rng(0)
    failed = random.random((1000, 3)) < task_chances(0.2, 1.5, (1000, 1), random)
    stated = {"affects": ["n0", "n1"], "spread": {"half_normal": 3}}
    found = fitted(side_by_side(3, FLAT, task_variation=stated), panel(failed)).suggest()
    assert (found.figures["add"], found.figures["nodes"]) == ("task_variation", ("n2",))
    assert found.pipeline.model.document["task_variation"] == stated | {"affects": ["n0", "n1", "n2"]}
    assert mean_of(found.result) == pytest.approx(failed.all(axis=1).mean(), rel=0.15)


# Shocks


@pytest.mark.slow
def test_a_planted_shock_is_suggested_and_nothing_for_independent_nodes():
    random = np.random.default_rng(0)
    failed = random.random((1500, 4)) < 0.1
    result = fitted(side_by_side(4, FLAT, task_variation="none"), panel(failed))
    assert result.suggest().result is result
    failed[:, 1:3] |= random.random((1500, 1)) < 0.08
    found = fitted(side_by_side(4, FLAT, task_variation="none"), panel(failed), counts("n1.error", 1720)).suggest()
    assert (found.figures["add"], found.figures["nodes"]) == ("shock", ("n1", "n2"))
    assert not found.result.study.alarms
    # The counts were of all defects, so the shock's hits are no further ones.
    row = found.result.check_fit().table.loc["n1.wrong"]
    assert row["mean"] / row["out_of"] == pytest.approx(0.172, rel=0.02)


@pytest.mark.slow
def test_real_agents_need_task_variation():
    found = fitted(simplified("swebench-panel"), real_runs("swebench-panel")).suggest()
    assert (found.figures["add"], len(found.figures["nodes"])) == ("task_variation", 8)
    row = found.result.summary().iloc[0]
    assert row["low"] < 0.138 < row["high"]


@pytest.mark.slow
def test_real_judges_of_one_model_need_a_shock():
    found = fitted(simplified("llmbar-judges", SHARED_LOADING), real_runs("llmbar-judges")).suggest()
    assert (found.figures["add"], found.figures["nodes"]) == ("shock", ("gpt4 cot", "gpt4 metrics_ref", "gpt4 vanilla"))
    assert found.figures["gain"] > 2 * found.figures["gain_se"]


# Slopes


def test_a_column_that_predicts_errors_gets_a_slope(tmp_path):
    runs = long_contexts(1)
    runs.rename(columns={"tokens": "Prompt size"}).to_csv(tmp_path / "runs.csv", index=False)
    ledger = cr.read_ledger(tmp_path / "runs.csv", columns={"Prompt size": "tokens"})
    found = fitted(agent(), ledger).suggest()
    assert found.figures["add"] == "slope"
    assert mean_of(found.result) == pytest.approx((runs["outcome"] == "wrong").mean(), rel=0.02)
    at_length = found.result.curve("tokens", values=[20_000]).table["mean"].item()
    assert at_length == pytest.approx(expit(-2.56 + np.log(10)), rel=0.15)
    assert fitted(found.pipeline, ledger).study.evidence[0].digest == found.result.study.evidence[0].digest
    assert found.result.suggest().figures["add"] is None


@pytest.mark.parametrize(("is_counted", "declared"), [(True, {}), (False, {}), (False, {"tokens": {"scale": "log"}})])
def test_a_slope_keeps_a_measured_mean(is_counted, declared):
    ledgers = [long_contexts(1, runs=1000), *([counts("agent.error")] if is_counted else [])]
    result = fitted(agent("unknown" if is_counted else MEASURED, covariates=declared), *ledgers)
    found = result.suggest()
    assert found.figures["add"] == "slope"
    assert mean_of(found.result) == pytest.approx(mean_of(result), rel=0.02)
    assert found.result.summary()["sd"].item() < 0.006


def test_a_second_covariate_is_taken_jointly_with_the_first():
    random = np.random.default_rng(0)
    tokens = random.integers(1, 5, 6000)
    documents = tokens + random.integers(0, 3, 6000)
    wrong = random.random(6000) < expit(-8 + 0.8 * tokens + 0.8 * documents)
    runs = pd.DataFrame({"tokens": tokens, "documents": documents, "outcome": np.where(wrong, "wrong", "correct")})
    pipeline = agent({"base": "unknown", "slopes": {"tokens": {"normal": [0, 2]}}}, covariates={"tokens": {}})
    better = fitted(pipeline, runs).suggest().result
    assert better.pipeline.model.free_covariates == ("documents", "tokens")
    assert mean_of(better) == pytest.approx(wrong.mean(), rel=0.02)


def test_a_slope_goes_on_the_one_error_that_has_it():
    runs = long_contexts(1)
    failed = np.column_stack([np.random.default_rng(1).random(len(runs)) < 0.1, runs["outcome"] == "wrong"])
    found = fitted(side_by_side(2, task_variation="none"), panel(failed).assign(tokens=runs["tokens"])).suggest()
    assert (found.figures["add"], found.figures["nodes"]) == ("slope", ("n1",))


def test_later_steps_of_a_chain_get_a_slope_and_keep_their_counts():
    pipeline, runs = chain(1)
    found = fitted(pipeline, runs, counts("llm.error", 9570, 100_000)).suggest()
    assert found.figures["add"] == "slope"
    table = found.result.check_fit().table
    chances = [table.loc[column, "mean"] / len(runs) for column in runs]
    assert chances == pytest.approx(expit(logit(0.03) + np.log(np.arange(1, 7))), rel=0.25)
    assert np.mean(chances) == pytest.approx(0.0957, rel=0.01)
    assert found.result.parameters().loc["llm.error.base", "trials"] > 50_000


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_no_slope_is_proposed_on_noise(seed):
    assert fitted(agent(), long_contexts(0, runs=1000, seed=seed)).suggest().figures["add"] is None
    assert fitted(*chain(0, seed)).suggest().figures["add"] is None


def test_a_score_or_an_id_is_no_covariate():
    runs = long_contexts(0, runs=1000).sort_values("outcome")
    passed = runs["outcome"] == "correct"
    found = fitted(agent(), runs.assign(reward=passed * 1, score=1 + 4 * passed, task_id=range(1000))).suggest()
    assert found.figures["add"] is None
    assert about(found, "left_out") == [("score",)]


def test_columns_that_are_no_longer_at_hand_are_named(tmp_path):
    path = tmp_path / "runs.csv"
    long_contexts(1)[["tokens", "outcome"]].to_csv(path, index=False)
    result = fitted(agent(), path)
    with pytest.raises(cr.ChainRiskError, match="tokens: this result keeps only"):
        pickle.loads(pickle.dumps(result)).suggest()
    long_contexts(1, seed=1).to_csv(path, index=False)
    with pytest.raises(cr.ChainRiskError, match="tokens: the ledgers no longer hold"):
        result.suggest()
    path.unlink()
    with pytest.raises(cr.ChainRiskError, match="tokens: the ledgers cannot be read"):
        result.suggest()


@pytest.mark.parametrize(("cell", "add"), [("3k", None), (0, "slope")])
def test_one_stray_cell_does_not_hide_a_slope_in_silence(cell, add):
    runs = long_contexts(1)[["tokens", "outcome"]].astype(str)
    runs = runs.assign(prompt="some text", age=np.arange(len(runs)) % 7)
    runs.loc[5, "tokens"] = str(cell)
    found = fitted(agent(), runs).suggest()
    assert found.figures["add"] == add
    assert about(found, "left_out") == [("tokens",)]


def test_counts_on_voters_beside_outcomes_point_to_task_variation():
    failed = np.random.default_rng(0).random((3000, 3)) < np.random.default_rng(1).beta(0.27, 4.2, (3000, 1))
    totals = pd.DataFrame({"parameter": list("abc"), "events": failed.sum(axis=0), "trials": 3000})
    wrong = failed.sum(axis=1) >= 2
    vote = cr.Pipeline(cr.voter("vote", *(cr.stage(name, "unknown") for name in "abc")))
    result = fitted(vote, totals, pd.DataFrame({"outcome": np.where(wrong, "wrong", "correct")}))
    assert "`task_variation: {}`" in result.warnings[0]
    found = result.suggest()
    assert found.figures["add"] == "task_variation"
    assert not found.result.study.alarms
    assert mean_of(found.result) == pytest.approx(wrong.mean(), rel=0.05)
