"""Panels and shared loops, against closed forms. All data are synthetic."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.inference import VariableElimination
from scipy import special, stats

import chainrisk_bayes as cr
from chainrisk_bayes.engine.averages import RELATIVE_ERROR
from chainrisk_bayes.errors import ModelError
from tests.checking_data import about, fitted
from tests.test_task_variation import chance, likelihood_of, shapes
from tests.verdict_cases import alarms, wrong

FLAT = {"beta": [1, 1]}
TOP = {"top": "wrong"}


def judges(count, detect, false_alarm=0.05, **keys):
    return cr.panel("review", *(cr.check(f"j{i}", detect, false_alarm=false_alarm) for i in range(count)), **keys)


def at_least(k, count, mean, spread):
    counts = range(k, count + 1)
    pmf = stats.betabinom.pmf(counts, count, *shapes(mean, spread)) if spread else stats.binom.pmf(counts, count, mean)
    return pmf.sum()


def escapes(error, missed, false_alarm, attempts):
    again = error * (1 - missed) + (1 - error) * false_alarm
    return error * missed * sum(again**attempt for attempt in range(attempts))


@pytest.mark.parametrize("spread", [0, 0.1, 2, 8])
@pytest.mark.parametrize(("count", "k", "miss"), [(3, 2, 0.2), (4, 1, 1e-3), (15, 8, 0.1), (7, 7, 0.3)])
def test_each_attempt_draws_the_panels_latent_anew(count, k, miss, spread):
    review = judges(count, 1 - miss, k=k, **({"spread": spread} if spread else {}))
    result = cr.Pipeline(cr.loop(cr.stage("draft", 0.3), review, attempts=3), top_events=TOP).analyze(draws=1)
    right = escapes(0.3, at_least(count - k + 1, count, miss, spread), at_least(k, count, 0.05, spread), 3)
    assert result.summary()["mean"].item() == pytest.approx(right, rel=1e-6)
    assert result.contributions()["mean"].sum() == pytest.approx(right, rel=1e-6)


def test_every_draw_is_within_the_stated_error():
    members = (cr.check(name, component="judge") for name in "abcde")
    steps = cr.serial(cr.stage("draft", 1), cr.panel("review", *members, spread={"half_normal": 3}))
    pipeline = cr.Pipeline(steps, components={"judge": {"detect": {"beta": [4, 0.5]}}}, top_events=TOP)
    draws = pipeline.analyze(draws=300, seed=1).idata["posterior"]
    detect, spread, top = (draws[name].to_numpy().ravel() for name in ("judge.detect", "review.spread", "top"))
    assert top == pytest.approx(
        [at_least(3, 5, 1 - d, s) for d, s in zip(detect, spread, strict=True)], rel=RELATIVE_ERROR
    )


def blinded(detect=0.8, spread=2, probability=0.1, **keys):
    shocks = {"outage": {"probability": probability, "affects": ["j0", "j1"], "fail": 0.7}}
    steps = cr.loop(cr.stage("draft", keys.pop("error", 0.3)), judges(3, detect, spread=spread), attempts=2)
    return cr.Pipeline(steps, shocks=shocks, top_events=TOP, **keys)


def test_a_shock_blinds_members_and_pgmpy_agrees():
    z = np.linspace(-8, 8, 1601)

    def majority(mean, sight):
        c = stats.beta.ppf(special.ndtr(z), *shapes(mean, 2))
        a = sight * c
        return np.average(a * a + 2 * a * c - 2 * a * a * c, weights=np.exp(-(z**2) / 2))

    by_shock = [escapes(0.3, 1 - majority(0.8, sight), majority(0.05, sight), 2) for sight in (1, 0.3)]
    right = np.dot([0.9, 0.1], by_shock)
    assert chance(blinded()) == pytest.approx(right, rel=1e-6)
    asked = VariableElimination(blinded().to_pgmpy()).query(["top"], show_progress=False)
    assert asked.get_value(top="yes") == pytest.approx(right, rel=1e-6)


def test_a_row_of_votes_has_the_beta_binomials_chance():
    """A member's column speaks of the last attempt, which is the second if the first was flagged."""
    pipeline = cr.Pipeline(cr.loop(cr.stage("draft", 1), judges(4, 0.7, k=2, spread=1.5), attempts=2))
    votes = pd.DataFrame(itertools.product([0, 1], repeat=4), columns=[f"j{i}.flagged" for i in range(4)])
    likelihood = likelihood_of(pipeline, votes)
    values = np.array([[parameter.prior.value] for parameter in pipeline.model.parameters.values()])
    flags = likelihood.cells.sum(axis=1)
    once = stats.betabinom.pmf(flags, 4, *shapes(0.7, 1.5)) / special.comb(4, flags)
    right = once * (at_least(2, 4, 0.7, 1.5) + (flags < 2))
    assert np.exp(likelihood.pointwise(values)[likelihood.unit_of, 0]) == pytest.approx(right, rel=1e-5)


def test_the_likelihoods_gradient_is_its_slope():
    pipeline = blinded(FLAT, {"half_normal": 2}, FLAT, error=FLAT, task_variation={"affects": ["draft"]})
    rows = np.random.default_rng(0).integers(0, 2, (12, 3))
    runs = pd.DataFrame(rows, columns=["j0.flagged", "j1.flagged", "j2#1.flagged"]).assign(case=np.arange(12) // 2)
    function = likelihood_of(pipeline, runs).log_likelihood
    point = np.linspace(0.2, 0.8, len(pipeline.model.parameters))
    steps = 1e-5 * np.eye(len(point))
    slopes = [(function.at(point + step).total - function.at(point - step).total) / 2e-5 for step in steps]
    assert function.at(point).gradient == pytest.approx(slopes, rel=1e-3)


@pytest.mark.slow
def test_a_fit_finds_that_judges_miss_the_same_drafts():
    random = np.random.default_rng(0)
    missed = random.random((4000, 3)) < random.beta(*shapes(0.2, 2), (4000, 1))
    runs = pd.DataFrame(~missed, columns=[f"j{i}.flagged" for i in range(3)])
    pipeline = cr.Pipeline(cr.serial(cr.stage("draft", 1), judges(3, "unknown")), top_events=TOP)
    result = fitted(pipeline, runs)
    assert result.parameters().loc["review.spread", "mean"] == pytest.approx(2, rel=0.1)
    assert result.summary()["mean"].item() == pytest.approx(at_least(2, 3, 0.2, 2), rel=0.08)
    assert (result.to_dict()["task_variation"]["affects"], alarms(result)) == (["review"], set())
    assert "review.spread" not in fitted(pipeline, runs[["j0.flagged"]]).parameters().index


def test_a_panel_follows_the_models_task_variation():
    def panel(**keys):
        return cr.Pipeline(cr.serial(cr.stage("draft", 1), judges(3, 0.9)), top_events=wrong(0.05), **keys)

    assert alarms(panel().analyze()) == {"independence_untested"}
    assert panel(task_variation="none").analyze().summary()["verdict"].item() == "met"
    assert chance(panel(task_variation={"spread": 2})) == pytest.approx(at_least(2, 3, 0.1, 2), rel=1e-6)
    assert chance(panel(task_variation={"spread": 2, "affects": "draft"})) == pytest.approx(0.028)


BY_TASK = {"by": "task", "values": {"easy": 0.9, "hard": 0.89}}
RARELY = {"by": "task", "values": {"easy": 0.05, "hard": 0.06}}


@pytest.mark.parametrize(
    ("detect", "false_alarm", "groups", "is_untested"),
    [
        (0.9, RARELY, [], True),
        (BY_TASK, 0.05, [], False),
        (0.9, 0.05, [["j0", "j1"], ["j2", "j3"]], True),
        (0.9, 0.05, [["j0", "j1", "j2", "j3"]], False),
    ],
)
def test_only_a_common_cause_of_all_members_misses_spares_the_alarm(detect, false_alarm, groups, is_untested):
    pipeline = cr.Pipeline(
        cr.serial(cr.stage("draft", 1), judges(4, detect, false_alarm, k=2)),
        conditions={"task": {"easy": 0.5, "hard": 0.5}},
        shocks={f"outage {i}": {"probability": 0.001, "affects": group} for i, group in enumerate(groups)},
        top_events=wrong(0.02),
    )
    assert at_least(3, 4, 0.11, 0) < 0.01 < 0.03 < at_least(3, 4, 0.1, 2)
    assert alarms(pipeline.analyze(draws=1)) == ({"independence_untested"} if is_untested else set())


def test_a_miswritten_spread_for_a_panel_alone_is_named():
    with pytest.raises(ModelError, match="task_variation > spread"):
        cr.Pipeline(judges(3, 0.9), task_variation={"spread": {"mean": 2}, "affects": "review"})


def test_a_large_spread_is_solved_for_where_the_table_would_move_the_fit():
    pipeline = cr.Pipeline(cr.serial(cr.stage("draft", 1), judges(3, 0.8, spread="unknown")))
    votes = pd.DataFrame(np.tri(4, 3, -1, dtype=int), columns=[f"j{i}.flagged" for i in range(3)])
    likelihood = likelihood_of(pipeline, votes.assign(count=100_000))
    spreads = np.array([4.0, 5.0, 7.0])
    parameters = pipeline.model.parameters.values()
    values = np.array([spreads if each.uncertain else np.full(3, each.prior.value) for each in parameters])
    likelihood.refine(values)
    flags = likelihood.cells.sum(axis=1)[:, None]
    right = stats.betabinom.pmf(flags, 3, *shapes(0.8, spreads)) / special.comb(3, flags)
    assert np.exp(likelihood.pointwise(values)[likelihood.unit_of]) == pytest.approx(right, rel=2e-6)


def shared_loop(**keys):
    steps = cr.stage("write", 0.3), cr.check("lint", 0.5), cr.stage("build", 0.1), cr.check("test", 0.8)
    return cr.Pipeline(cr.loop(*steps, attempts=3, checks="lint"), top_events=TOP, **keys)


def test_checks_share_a_loops_attempts():
    reaches_test_wrong = 0.15 + 0.7 * 0.1
    again = 0.15 + 0.8 * reaches_test_wrong
    assert chance(shared_loop()) == pytest.approx(0.2 * reaches_test_wrong * (1 + again + again**2), rel=1e-12)


def test_an_input_from_outside_does_not_run_the_rest_of_an_attempt():
    with_context = shared_loop(nodes={"spec": {"error": 0}}, edges=[["spec", "build"]])
    assert chance(with_context) == pytest.approx(chance(shared_loop()), rel=1e-12)


@pytest.mark.parametrize("pipeline", [shared_loop(), blinded()])
def test_they_come_back_from_a_graph_and_a_file(pipeline, tmp_path):
    assert cr.Pipeline.from_networkx(pipeline.to_networkx()) == pipeline
    pipeline.save(tmp_path / "pipeline.yaml")
    assert cr.load(tmp_path / "pipeline.yaml") == pipeline
    assert "format: 2" in (tmp_path / "pipeline.yaml").read_text()


def graph_with(nodes, edges):
    graph = cr.Pipeline(cr.serial(cr.stage("draft", 0.1), judges(3, 0.9), cr.stage("send", 0))).to_networkx()
    graph.add_nodes_from(nodes.items())
    graph.add_edges_from(edges)
    return graph


@pytest.mark.parametrize(
    ("nodes", "edges", "words"),
    [
        ({}, [("j1", "send")], "'j1' is a member of the panel 'review', so it may have no other successor"),
        ({}, [("j1", "draft", {"attempts": 2})], "'j1' is a member.*no loop"),
        ({}, [("review", "j1", {"attempts": 2})], "'j1' is a member.*would lead to it alone"),
        ({"j1": {"on_flag": "blocked"}}, [], "'j1' is a member.*no 'on_flag'"),
        ({"other": {"error": 0}}, [("other", "j2")], "'j2' is a member.*the same predecessors"),
        ({}, [("draft", "review")], "'draft' leads to the members.*Remove that edge"),
        ({"j1": {"kind": "stage", "error": 0}}, [], "'j1' is a member.*has to be a check"),
        ({"review": {"on_split": "blocked"}}, [], "Did you mean 'on_flag'"),
        ({"review": {"threshold": 3}}, [], "Did you mean 'k'"),
        ({}, [("review", "draft")], "{from: review, to: draft, attempts: 3}"),
        ({"review": {"k": 4}}, [], "review > k: k is 4, but with 3 members"),
        ({"review": {"spread": -1}}, [], "review > spread: -1 is negative"),
        ({"review": {"kind": "voter"}}, [("review", "draft", {"attempts": 2})], "Write `kind: panel`"),
    ],
)
def test_a_mistake_in_a_panel_names_the_node_and_the_rule(nodes, edges, words):
    with pytest.raises(ModelError, match=words):
        cr.Pipeline.from_networkx(graph_with(nodes, edges))


def test_a_members_stray_edge_is_one_mistake_in_a_loop_too():
    graph = graph_with({}, [("review", "draft", {"attempts": 3}), ("j1", "send")])
    with pytest.raises(ModelError, match=r"^nodes > j1: [^\n]*$"):
        cr.Pipeline(graph)


def test_loops_that_look_shared_and_are_nested_get_a_warning():
    graph = shared_loop().to_networkx()
    assert not about(cr.Pipeline(graph).analyze(), "loops_nested")
    del graph.edges["lint", "write"]["shared"]
    assert about(cr.Pipeline(graph).analyze(), "loops_nested") == [("lint", "test")]
    graph.edges["lint", "write"]["attempts"] = 2
    assert not about(cr.Pipeline(graph).analyze(), "loops_nested")


def test_a_loop_takes_its_checks_as_steps_or_by_name():
    steps = cr.stage("write", 0.3), cr.check("lint", 0.5), cr.stage("build", 0.1), cr.check("test", 0.8)
    for checks in (steps[1], steps[1::2]):
        assert cr.Pipeline(cr.loop(*steps, attempts=3, checks=checks), top_events=TOP) == shared_loop()
    with pytest.raises(ModelError, match=r"Put a \*"):
        cr.loop(steps, attempts=3)


def test_a_voter_over_checks_is_told_that_it_means_a_panel():
    voter = cr.Pipeline.from_networkx(graph_with({"review": {"kind": "voter"}}, []))
    assert about(voter.analyze(), "panel_meant") == [("review",)]


@pytest.mark.parametrize(
    ("edges", "words"),
    [
        ([("write", "build")], "a path from 'write' to 'test' goes round 'lint'"),
        ([("lint", "log")], "only the check 'test' may have edges out of its loop; 'lint'"),
        ([("build", "peek"), ("peek", "test"), ("peek", "write", {"attempts": 2})], "only the check 'peek'"),
        ([("lint", "write", {"attempts": 2})], "differ in `attempts`"),
    ],
)
def test_a_mistake_in_a_shared_loop_names_the_node_and_the_rule(edges, words):
    graph = shared_loop().to_networkx()
    graph.add_edges_from(edges)
    nx.set_node_attributes(graph, {"log": {"error": 0}, "peek": {"kind": "check", "detect": 1}})
    with pytest.raises(ModelError, match=words):
        cr.Pipeline.from_networkx(graph)


def test_a_check_in_an_inner_loop_cannot_share_an_outer_one():
    inner = cr.loop(cr.stage("write", 0.1), cr.check("lint", 0.5), cr.check("types", 0.5), attempts=2)
    with pytest.raises(ModelError, match="'lint' lies in the inner loop of 'types'"):
        cr.Pipeline(cr.loop(inner, cr.check("test", 0.5), attempts=2, checks=["lint"]))


@pytest.mark.slow
def test_the_fit_holds_the_share_of_real_items_that_a_majority_gets_wrong():
    runs = pd.read_csv(cr.example_path("llmbar-panel.runs.csv"))
    majority = runs.filter(like="flagged").sum(axis=1) >= 2
    assert runs["count"][majority != runs["draft.wrong"]].sum() == 12
    top = fitted(cr.example("llmbar-panel"), runs).summary().loc["misjudged"]
    assert (top["mean"], top["basis"]) == (pytest.approx(0.12, rel=0.1), "model")


def test_members_chances_may_have_slopes_and_levels():
    """Such a row's chance is that of the same panel with the row's own numbers."""
    detect = {"base": {"by": "task", "values": {"easy": 0.9, "hard": 0.5}}, "slopes": {"pages": -1}}
    keys = {"conditions": {"task": {"easy": 0.7, "hard": 0.3}}, "covariates": {"pages": {"values": {0: 0.4, 1: 0.6}}}}
    pipeline = cr.Pipeline(cr.serial(cr.stage("draft", 1), judges(3, detect, spread=2)), top_events=TOP, **keys)
    missed = {x: [at_least(2, 3, special.expit(x - special.logit(d)), 2) for d in (0.9, 0.5)] for x in (0, 1)}
    by_pages = [np.dot([0.7, 0.3], missed[x]) for x in (0, 1)]
    assert chance(pipeline) == pytest.approx(np.dot([0.4, 0.6], by_pages), rel=1e-6)
    likelihood = likelihood_of(pipeline, pd.DataFrame({"pages": [0, 1], "outcome": "wrong"}))
    values = np.array([[parameter.prior.value] for parameter in pipeline.model.parameters.values()])
    assert np.exp(likelihood.pointwise(values)[likelihood.unit_of, 0]) == pytest.approx(by_pages, rel=1e-4)
