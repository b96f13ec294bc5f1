"""What `task_variation: auto` chooses, its posterior, and the alarm where nothing measures it. Data are synthetic."""

import numpy as np
import pandas as pd
import pytest
from lxml import html
from scipy import special, stats

import chainrisk_bayes as cr
from chainrisk_bayes.inference import sampling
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
