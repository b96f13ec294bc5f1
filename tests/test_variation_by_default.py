"""What `task_variation: auto` chooses, its posterior, and the alarm where nothing measures it. Data are synthetic."""

import numpy as np
import pandas as pd
import pytest
from lxml import html
from scipy import special, stats

import chainrisk_bayes as cr
from chainrisk_bayes.inference import sampling
from chainrisk_bayes.inference.pairing import paired_errors
from chainrisk_bayes.study.fitting import read_evidence
from tests.checking_data import about, fitted
from tests.test_task_variation import shapes
from tests.verdict_cases import agent, alarms, wrong

SPREAD = "task_variation.spread"
FLAT = {"beta": [1, 1]}


def tries_of(failures, tries):
    cases = np.arange(len(failures))
    counts = np.concatenate([failures, tries - failures])
    return pd.DataFrame(
        {"case": np.tile(cases, 2), "outcome": np.repeat(["wrong", "correct"], len(cases)), "count": counts}
    )


def vote(error=FLAT, target=0.05, **keys):
    return cr.Pipeline(cr.voter("vote", *(cr.stage(name, error) for name in "abc")), top_events=wrong(target), **keys)


def votes(spread, runs, columns=("*.defect",)):
    truth = vote(0.1, task_variation={"spread": spread, "affects": list("abc")})
    return truth.simulate(runs, seed=1, columns=list(columns)).filter(regex=r"^[abc]\.|outcome")


def on_a_grid(failures, tries):
    """Return the posterior's means, spreads and weights, from SciPy's beta-binomial and the documented priors."""
    means = special.expit(np.linspace(-5, 2, 200))[:, None]
    spreads = np.linspace(0.004, 3.2, 400) ** 2
    counts, tasks = np.unique(failures, return_counts=True)
    logs = sum(
        n * stats.betabinom.logpmf(k, tries, *shapes(means, spreads)) for k, n in zip(counts, tasks, strict=True)
    )
    logs += np.log(means * (1 - means)) + stats.gamma.logpdf(spreads, 0.5, scale=4) + np.log(spreads) / 2
    weights = np.exp(logs - logs.max())
    return *np.broadcast_arrays(means, spreads), weights / weights.sum()


@pytest.mark.parametrize("by_nuts", [False, True])
@pytest.mark.parametrize(("tasks", "spread"), [(15, 0.3), (200, 2)])
def test_the_posterior_is_that_of_the_beta_binomial(tasks, spread, by_nuts, monkeypatch):
    if by_nuts:
        monkeypatch.setattr(sampling, "sample_along", lambda *_: None)
    failures = stats.betabinom.rvs(6, *shapes(0.2, spread), size=tasks, random_state=1)
    result = fitted(agent(0.5, FLAT), tries_of(failures, 6))
    assert ("acceptance" in result.to_dict()["method"]["sampler"]) != by_nuts
    *grids, weights = on_a_grid(failures, 6)
    for name, values in zip(["agent.error", SPREAD], grids, strict=True):
        mean = np.average(values, weights=weights)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        found = result.parameters().loc[name]
        assert (found["mean"], found["sd"]) == pytest.approx((mean, sd), abs=0.12 * sd)


@pytest.mark.parametrize(
    ("columns", "affected"),
    [
        (["a.defect", "b.defect", "c.defect"], "abc"),
        (["a.defect", "b.defect"], "ab"),
        (["a.defect"], ""),
        (["outcome"], ""),
    ],
)
def test_it_affects_the_errors_that_a_row_shows_in_pairs(columns, affected):
    runs = votes(2, 600, ["*.defect", "outcome"])[columns]
    assert list(fitted(vote(), runs).pipeline.model.varied) == list(affected)


def test_attempts_of_a_loop_are_draws_on_one_task():
    def looped(error, **keys):
        return cr.Pipeline(cr.loop(cr.stage("draft", error), cr.check("tests", 1), attempts=4), **keys)

    runs = looped(0.3, task_variation={"spread": 2}).simulate(2000, seed=1, columns=["draft.attempts", "outcome"])
    spread = fitted(looped(FLAT), runs).parameters().loc[SPREAD]
    assert spread["low"] < 2 < spread["high"] < 2.5


def test_it_spares_errors_under_a_hidden_uncertain_shock():
    shocks = {"outage": {"probability": {"beta": [2, 30]}, "affects": ["a", "b", "c"]}}
    assert not fitted(vote(shocks=shocks), votes(2, 600)).pipeline.model.varied


def test_it_is_left_out_only_where_the_ledger_bounds_it():
    many = fitted(agent(0.5, FLAT), tries_of(stats.binom.rvs(20, 0.2, size=3000, random_state=1), 20))
    assert (about(many, "tasks_alike"), SPREAD in many.parameters().index) == ([("agent",)], False)
    few = fitted(vote(), votes(0, 100))
    assert (about(few, "tasks_alike"), SPREAD in few.parameters().index) == ([], True)


def test_a_target_that_needs_untested_independence_is_undecided():
    result = vote(0.1).analyze()
    assert (result.summary().loc["top", "verdict"], alarms(result)) == ("undecided", {"independence_untested"})
    shocked = vote(0.1, shocks={"outage": {"probability": 0.001, "affects": ["a", "b", "c"]}})
    for settled in (vote(0.1, task_variation="none"), vote(0.1, target=0.12), shocked):
        result = settled.analyze()
        assert (result.summary().loc["top", "verdict"], alarms(result)) == ("met", set())


def test_the_summary_and_the_report_say_what_the_variation_does(tmp_path):
    result = vote(0.1, task_variation={"spread": 2, "affects": list("abc")}).analyze()
    variation = result.to_dict()["task_variation"]
    assert variation["affects"] == list("abc")
    assert variation["if_alike"]["top"]["mean"] == pytest.approx(stats.binom.sf(1, 3, 0.1), rel=1e-9)
    assert f"{stats.betabinom.sf(1, 3, *shapes(0.1, 2)):.2%} in place of 2.8%" in variation["text"]
    assert variation["text"] in " ".join(repr(result).split())
    result.report(tmp_path / "report.html")
    page = html.parse(tmp_path / "report.html").getroot().text_content()
    assert variation["text"] in page
    assert "[task" not in page


def two_steps_and_a_vote():
    steps = cr.voter("vote", *(cr.stage(name, 0.1) for name in "abc"))
    nodes = cr.serial(cr.stage("s", FLAT), cr.stage("t", FLAT), steps)
    return cr.Pipeline(nodes, top_events={"top": {"when": {"all": ["a.defect", "b.defect"]}, "target": 0.02}})


@pytest.mark.parametrize(("counts", "varied"), [([850, 50, 50, 50], ("s", "t")), ([25_000] * 4, ())])
def test_a_fits_pipeline_does_not_state_independence_that_the_fit_left_untested(counts, varied, tmp_path):
    runs = pd.DataFrame({"s.defect": [0, 1, 0, 1], "t.defect": [0, 0, 1, 1], "count": counts})
    result = fitted(two_steps_and_a_vote(), runs)
    result.pipeline.save(tmp_path / "model.yaml")
    again = fitted(cr.load(tmp_path / "model.yaml"), runs)
    for each in (result, again, result.pipeline.analyze(draws=100)):
        assert each.pipeline.model.varied == varied
        assert (each.summary().loc["top", "verdict"], alarms(each)) == ("undecided", {"independence_untested"})


def test_a_further_fit_of_a_fits_pipeline_takes_in_the_errors_that_it_pairs():
    first = fitted(vote(), votes(2, 600)[["a.defect", "b.defect"]])
    assert fitted(first.pipeline, votes(2, 600)).pipeline.model.varied == ("a", "b", "c")
    stated = vote(task_variation={"affects": ["a", "b"]})
    assert fitted(stated, votes(0, 100)).pipeline.model.varied == ("a", "b")


@pytest.mark.parametrize(
    ("groups", "probability", "verdict"),
    [
        (["ab", "cd"], 1e-4, "undecided"),
        (["abcd"], 0, "undecided"),
        (["ac", "bd"], 1e-4, "met"),
        (["abcd"], 1e-4, "met"),
    ],
)
def test_only_a_cause_across_the_branches_answers_for_their_independence(groups, probability, verdict):
    branches = (cr.serial(*(cr.stage(name, 0.05) for name in names)) for names in ("ab", "cd"))
    shocks = {group: {"probability": probability, "affects": list(group)} for group in groups}
    top = cr.Pipeline(cr.voter("vote", *branches), shocks=shocks, top_events=wrong(0.02)).analyze().summary().loc["top"]
    assert (top["verdict"], top["mean"]) == (verdict, pytest.approx((1 - 0.95**2) ** 2, rel=0.03))


def test_a_shock_on_two_voters_leaves_the_third_untested():
    result = vote(0.1, shocks={"outage": {"probability": {"beta": [10, 1e5]}, "affects": ["a", "b"]}}).analyze(seed=1)
    (alarm,) = [found for found in result.notices if found.code == "independence_untested"]
    assert f"{stats.betabinom.sf(1, 3, *shapes(0.1, 2)):.1%}"[:-1] in alarm.text
    assert "outage" in alarm.text  # Without that column, a fit would spare a and b.


def test_a_fact_of_the_whole_run_is_a_side_of_all():
    nodes = {"a": {"error": 0.1}, "pay": {"error": 0.1, "action": "write"}}
    top = {"when": {"all": ["a.wrong", "wrong_effect"]}, "target": 0.02}
    assert alarms(cr.Pipeline({"nodes": nodes, "top_events": {"top": top}}).analyze()) == {"independence_untested"}


CHECKED = {"x": {"error": FLAT}, "check": {"kind": "check", "detect": 1}}
LOOPED = {"nodes": CHECKED, "edges": [["x", "check"], {"from": "check", "to": "x", "attempts": 3}]}
CASCADE = {
    "nodes": CHECKED | {"y": {"error": FLAT}},
    "edges": [["x", "check"], {"from": "check", "to": "y", "when": "flagged"}],
}
ROUTED = {
    "nodes": {"pick": {"kind": "router", "routes": {"x": 0.9, "y": 0.1}}, "x": {"error": FLAT}, "y": {"error": FLAT}},
    "edges": [["pick", "x"], ["pick", "y"]],
}
BOTH = {"nodes": {name: {"error": FLAT, "detect": 0.5, "recover": 0.5} for name in "xy"}, "edges": [["x", "y"]]}


@pytest.mark.parametrize(
    ("model", "runs", "paired"),
    [
        (CASCADE, {"y.ran": [0, 1, 1], "outcome": ["correct", "correct", "wrong"]}, "xy"),
        (CASCADE, {"y.ran": [0, 1], "check.flagged": [0, 1]}, ""),
        (LOOPED, {"x#2.ran": [0, 1, 1], "x#3.ran": [0, 0, 1]}, "x"),
        (LOOPED, {"x#2.ran": [0, 1], "x#1.defect": [0, 1]}, ""),
        (ROUTED, {"pick.route": "x", "outcome": ["correct", "wrong"], "case": 1}, "x"),
        (ROUTED, {"pick.route": ["x", None], "outcome": ["correct", "wrong"], "case": 1}, "xy"),
        (BOTH, {"x.recovered": [0, 1], "y.recovered": [0, 1]}, "xy"),
        (BOTH, {"injected": "x", "x.defect": [1, 1], "y.defect": [0, 1]}, ""),
        (BOTH, {"injected": ["x", None], "x.defect": [1, 0], "case": 1}, ""),
        (BOTH, {"injected": "x", "y.defect": [0, 1], "case": 1}, "y"),
        (BOTH, {"x.defect": [1, None], "case": 1, "count": 1}, ""),
    ],
)
def test_what_counts_as_two_draws_on_one_task(model, runs, paired):
    model = cr.Pipeline(model).model
    assert paired_errors(model, read_evidence(model, [pd.DataFrame(runs)])) == list(paired)
