"""The trees of models with an agent, against the exact engine and closed forms."""

import copy

import numpy as np
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.errors import ChainRiskError, LimitError
from tests.random_models import random_document
from tests.scram import needs_scram, scram
from tests.test_pipeline_trees import hold_equal, listed_sets, means

TOPS = {"bad": {"when": "wrong"}, "stuck": {"when": "blocked"}, "harm": {"when": "wrong_effect"}}


def assistant(**keys):
    """It searches, may book, and sums up. Nothing is booked after that."""
    tools = {
        "search": {"error": 0.1, "detect": 0.6, "recover": 1},
        "book": {"error": {"base": 0.05, "slopes": {"step": 0.5}}, "action": "write"},
        "sum up": {"error": 0.02},
    }
    moves = {
        "start": {"search": 1},
        "search": {"search": 0.5, "book": 0.3, "sum up": 0.2},
        "book": {"search": 0.2, "sum up": 0.8},
        "sum up": {"finish": 1},
    }
    agent = {"kind": "agent", "steps": 6, "tools": tools, "next": {"by": "last", "values": moves}}
    nodes = {"assistant": agent, "review": {"kind": "check", "detect": 0.8, "on_flag": "escalated"}}
    return {"nodes": nodes, "edges": [["assistant", "review"]], "top_events": TOPS, **keys}


def exact(document, top, **tools):
    changed = copy.deepcopy(document)
    for tool, keys in tools.items():
        changed["nodes"]["assistant"]["tools"][tool] |= keys
    return means(cr.Pipeline(changed).analyze(draws=1))[top]


@pytest.mark.parametrize("seed", [2, 3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 1, 6))])
def test_tree_and_its_export_equal_the_circuit(seed, tmp_path):
    hold_equal(seed, tmp_path, size=4, agents=1 + seed % 2, effects=seed % 4 > 0, shocks=1)


@pytest.mark.slow
def test_a_results_tree_equals_it_draw_by_draw():
    result = cr.Pipeline(random_document(1, size=3, agents=1, uncertain=True, shocks=1)).analyze(draws=20, seed=1)
    for top in result.summary().index:
        found = result.fault_tree(top).analyze().idata.posterior[top]
        np.testing.assert_allclose(found, result.idata.posterior[top], rtol=1e-9)


def test_covariates_and_latents_reach_the_tools(tmp_path):
    document = assistant(covariates={"tokens": {"values": {0: 0.5, 2: 0.5}}}, latents=["hard"])
    error = {"base": 0.1, "slopes": {"tokens": 0.5, "step": 0.3}, "loadings": {"hard": 0.8}}
    document["nodes"]["assistant"]["tools"]["search"]["error"] = error
    cr.Pipeline(document).fault_tree("bad").save(tmp_path / "tree.xml")
    found = means(cr.load(tmp_path / "tree.xml").analyze(draws=1)).item()
    assert found == pytest.approx(exact(document, "bad"), rel=3e-6)


def test_cut_sets_go_by_tool():
    result = cr.Pipeline(assistant()).analyze(draws=1)
    assert sorted(listed_sets(result, "bad"), key=sorted) == [
        {"book.error", "review.missed"},
        {"search.error", "search.missed", "review.missed"},
        {"sum up.error", "review.missed"},
    ]
    assert listed_sets(result, "stuck") == [{"assistant.limit"}]
    assert sorted(listed_sets(result, "harm"), key=len) == [{"book.error"}, {"search.error", "search.missed"}]


def test_a_check_tool_that_cannot_be_passed_by_is_in_every_cut_set():
    tools = {"edit": {"error": 0.1}, "test": {"kind": "check", "detect": 0.7, "recover": 1}}
    moves = {"start": {"edit": 1}, "edit": {"test": 1}, "test": {"edit": 0.5, "finish": 0.5}}
    agent = {"kind": "agent", "steps": 8, "tools": tools, "next": {"by": "last", "values": moves}}
    result = cr.Pipeline({"nodes": {"coder": agent}, "top_events": {"bad": {"when": "wrong"}}}).analyze(draws=1)
    assert listed_sets(result) == [{"edit.error", "test.missed[edit]"}]


def test_the_events_of_one_rare_call_have_its_chances():
    tools = {"search": {"error": 1e-9, "detect": 0.6, "recover": 0.75}}
    moves = {"by": "last", "values": {"start": {"search": 1}, "search": {"finish": 1}}}
    nodes = {"assistant": {"kind": "agent", "steps": 3, "tools": tools, "next": moves}}
    chances = cr.Pipeline({"nodes": nodes, "top_events": {"bad": {"when": "wrong"}}}).fault_tree("bad").probabilities()
    assert chances["search.error"] == pytest.approx(1e-9, rel=1e-6, abs=0)
    assert chances["bad"] == pytest.approx(1e-9 * (0.4 + 0.6 * 0.25), rel=1e-9, abs=0)


@pytest.mark.parametrize("top", ["bad", "harm"])
def test_importance_and_improvements_change_every_call(top):
    document = assistant(shocks={"outage": {"probability": 0.1, "affects": ["search"], "fail": 0.5}})
    result = cr.Pipeline(document).analyze(draws=1)
    now = means(result)[top]
    table = result.importance(top)
    for row, key, always, never in [("search.error", "error", 1, 0), ("search.missed", "detect", 0, 1)]:
        assert table.loc[row, "raw"] * now == pytest.approx(exact(document, top, search={key: always}), rel=1e-9)
        assert now / table.loc[row, "rrw"] == pytest.approx(exact(document, top, search={key: never}), rel=1e-9)
    halved = result.improvements(top).table.loc["search.missed", "mean"]
    assert halved == pytest.approx(exact(document, top, search={"detect": 0.8}), rel=1e-9)
    assert {"outage", "outage.hit[search]"} <= set().union(*listed_sets(result, top))


def test_diagnostic_importance_is_of_a_defect_in_any_call():
    document = assistant()
    document["top_events"] = {**TOPS, "both": {"when": {"all": ["wrong", "sum up.defect"]}}}
    result = cr.Pipeline(document).analyze(draws=1)
    right = means(result)["both"] / means(result)["bad"]  # It is called at most once.
    assert result.importance("bad").loc["sum up.error", "diagnostic"] == pytest.approx(right, rel=1e-9)


@pytest.mark.slow
def test_tasks_may_differ(tmp_path):
    document = assistant(task_variation={"spread": 1.0})
    result = cr.Pipeline(document).analyze(draws=1)
    now = means(result)["bad"]
    assert now != pytest.approx(exact(assistant(), "bad"), rel=0.01)
    result.fault_tree("bad").save(tmp_path / "tree.xml")
    assert means(cr.load(tmp_path / "tree.xml").analyze(draws=1)).item() == pytest.approx(now, rel=1e-5)
    halved = result.improvements("bad").table.loc["search.error", "mean"]
    assert halved == pytest.approx(exact(document, "bad", search={"error": 0.05}), rel=1e-5)


@needs_scram
def test_scram_agrees(tmp_path):
    document = assistant(shocks={"outage": {"probability": 0.1, "affects": ["search", "review"]}})
    cr.Pipeline(document).fault_tree("bad").save(tmp_path / "tree.xml")
    assert scram(tmp_path / "tree.xml")["bad"].probability == pytest.approx(exact(document, "bad"), rel=1e-5)


def test_corners_are_refused(tmp_path):
    facts = [f"{tool}.{fact}" for tool in ("search", "book", "sum up") for fact in ("defect", "wrong")]
    with pytest.raises(LimitError, match="assistant"):
        cr.Pipeline(assistant(top_events={"many": {"when": facts}})).fault_tree("many")
    with pytest.raises(ChainRiskError, match="Open-PSA"):
        cr.Pipeline(assistant()).fault_tree("bad").analyze().save(tmp_path / "tree.result")


def test_draws_in_which_an_agent_never_finishes_do_not_blur_importance():
    """A call is made, and then the agent finishes or runs into its limit. So `search` is behind all wrong work."""
    tools = {"search": {"error": 0.1, "detect": {"beta": [5, 5]}, "recover": 1}, "wait": {"error": {"beta": [1, 9]}}}
    moves = {"start": {"search": 1}, "search": {"dirichlet": {"finish": 0.03, "wait": 1}}, "wait": {"wait": 1}}
    agent = {"kind": "agent", "steps": 4, "tools": tools, "next": {"by": "last", "values": moves}}
    result = cr.Pipeline({"nodes": {"assistant": agent}, "top_events": TOPS}).analyze(draws=1000, seed=1)
    table = result.importance("bad")
    assert table.loc["search.error", "raw"] == pytest.approx(10, rel=1e-5)
    assert table.loc["wait.error", "criticality"] == pytest.approx(0, abs=1e-5)


@pytest.mark.slow
def test_a_fit_of_paths_has_its_tree():
    truth = cr.Pipeline(assistant())
    document = assistant(task_variation="none")
    document["nodes"]["assistant"]["next"] = "unknown"
    document["nodes"]["assistant"]["tools"]["search"]["error"] = "unknown"
    result = cr.Pipeline(document).fit(truth.simulate(300, seed=1)[["assistant.path", "outcome"]], draws=100, seed=1)
    found = result.fault_tree("bad").analyze().idata.posterior["bad"]
    np.testing.assert_allclose(found.values.ravel(), result.idata.posterior["bad"].values.ravel(), rtol=1e-9)
