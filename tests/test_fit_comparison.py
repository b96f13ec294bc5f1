import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes import compare_fits
from chainrisk_bayes.analysis.checking.proposals import with_latent, with_shock
from tests.checking_data import FLAT, SHARED_LOADING, fitted, panel, real_runs, refutations, side_by_side, simplified

OPEN, FIXED = (cr.Pipeline(cr.stage("agent", error)) for error in (FLAT, 0.5))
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
        (OPEN, "two or more results"),
    ]:
        with pytest.raises(cr.ChainRiskError, match=words):
            compare_fits([first, other])


def test_a_proposal_keeps_shared_parameters_and_takes_a_free_name():
    nodes = {"a": {"component": "llm"}, "difficulty": {"component": "llm"}, "c": {"error": 0}}
    model = cr.Pipeline({"components": {"llm": {"error": FLAT}}, "nodes": nodes, "edges": [list(nodes)]}).model
    proposal = with_latent(model, list(nodes), shared=False)
    assert set(proposal.model.parameters) == {"llm.error.base", "llm.error.difficulty 2", "c.error"}
    assert with_latent(proposal.model, list(nodes), shared=False) is None
    assert with_shock(model, ["c", "a"]).model.shocks["common cause"].affects == ("a", "c")
    assert "latents" not in model.document


def test_a_suggestion_needs_something_to_go_on():
    with pytest.raises(cr.ChainRiskError, match="Nothing in the ledger points"):
        fitted(OPEN, RUNS).suggest()
    with pytest.raises(cr.ChainRiskError, match="Did you mean 'agent'"):
        fitted(OPEN, RUNS).suggest(nodes="agnet")


@pytest.mark.slow
def test_a_planted_shock_is_suggested_and_nothing_for_independent_nodes():
    random = np.random.default_rng(0)
    failed = random.random((1500, 4)) < 0.1
    result = fitted(side_by_side(4, FLAT), panel(failed))
    assert result.suggest().result is result
    failed[:, 1:3] |= random.random((1500, 1)) < 0.08
    found = fitted(side_by_side(4, FLAT), panel(failed)).suggest()
    assert found.figures["nodes"] == ("n1", "n2")
    assert not refutations(found.result)


@pytest.mark.slow
def test_real_agents_need_difficulty_and_no_shock_on_top():
    found = fitted(simplified("swebench-panel"), real_runs("swebench-panel")).suggest()
    assert (found.figures["add"], len(found.figures["nodes"])) == ("latent", 8)
    row = found.result.summary().iloc[0]
    assert row["low"] < 0.138 < row["high"]
    sonnets = [name for name in found.figures["nodes"] if "sonnet" in name]
    assert found.result.suggest(nodes=sonnets).figures["add"] is None


@pytest.mark.slow
def test_real_judges_of_one_model_need_a_shock():
    found = fitted(simplified("llmbar-judges", SHARED_LOADING), real_runs("llmbar-judges")).suggest()
    assert (found.figures["add"], found.figures["nodes"]) == ("shock", ("gpt4 cot", "gpt4 metrics_ref", "gpt4 vanilla"))
    assert found.figures["gain"] > 2 * found.figures["gain_se"]


@pytest.mark.slow
def test_four_tries_stretched_to_twenty_depend_on_the_model():
    error = {"by": "task", "values": {"easy": {"beta": [1, 3]}, "hard": {"beta": [3, 1]}}}
    classes = cr.Pipeline(cr.stage("agent", error), conditions={"task": {"dirichlet": {"easy": 1, "hard": 1}}})
    fits = [fitted(pipeline, real_runs("tau-repeats")) for pipeline in (cr.example("tau-repeats"), classes)]
    assert not compare_fits(fits).figures["disagreements"]
    assert "all of 20 tries fail" in compare_fits(fits, tries=20).advice
