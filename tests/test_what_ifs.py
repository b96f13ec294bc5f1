"""What-ifs far from the model's own values, and plans for rare events, against sums and closed forms."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import chainrisk_bayes as cr
from chainrisk_bayes.analysis.decisions.what_if import Summed
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.study.verdicts import Accuracy
from tests.decision_cases import codes

approx = pytest.approx
pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
SHOCKS = [0.05] * 19 + [1e-7] * 2


def agent(error, target):
    return cr.Pipeline(cr.stage("agent", error), top_events={"top": {"when": "wrong", "target": target}})


@pytest.fixture(scope="module")
def shaken():
    """Two channels that fail together, under too many shocks to sum."""
    hits = {"affects": ["a", "b"], "fail": 0.3}
    shocks = {f"s{i}": {"probability": chance, **hits} for i, chance in enumerate(SHOCKS)}
    channels = cr.redundant("pick", cr.stage("a", 0.01), cr.stage("b", 0.01), select=1)
    return cr.Pipeline(channels, shocks=shocks, top_events={"top": "wrong"}).analyze(draws=50, seed=1)


def both_fail(chances):
    one_works = 0.99 * np.prod(1 - 0.3 * np.array(chances))
    both_work = 0.99**2 * np.prod(1 - 0.51 * np.array(chances))
    return 1 - 2 * one_works + both_work


def test_stress_on_shocks_that_the_sample_hardly_holds(shaken):
    assert shaken.study.chances.summation.sampled
    found = shaken.stress({"s19": [1e-7, 1], "s20": [1e-7, 1]})
    for point in itertools.product([1e-7, 1], repeat=2):
        row = found.table.loc[point]
        assert row["relative_error"] < 0.01
        assert row["mean"] == approx(both_fail([*SHOCKS[:19], *point]), rel=row["relative_error"] + 1e-9)
    assert "approximation" in codes(found)


def test_stress_and_sensitivity_on_a_loading_beyond_the_grid():
    panel = cr.voter("vote", *(cr.stage(name, component="model") for name in "abc"))
    model = {"model": {"error": {"base": 1e-5, "loadings": {"difficulty": 0.5}}}}
    result = cr.Pipeline(panel, components=model, latents=["difficulty"], top_events={"top": "wrong"}).analyze()
    z = np.linspace(-12, 12, 24_001)
    p = special.expit(special.logit(1e-5) + 6 * z)
    right = stats.norm.pdf(z) @ (3 * p**2 - 2 * p**3) * 0.001
    name = "model.error.difficulty"
    assert result.stress({name: [6]}).table["mean"].item() == approx(right, rel=1e-5)
    assert result.sensitivity(ranges={name: [0, 6]}).table.loc[name, "top_at_high"] == approx(right, rel=1e-5)


def settled(a, b, target, trials):
    events = np.arange(min(trials, 3000))
    under = stats.beta.cdf(target, a + events, b + trials - events)
    return stats.betabinom.pmf(events, trials, a, b)[(under >= 0.95) | (under <= 0.05)].sum()


@pytest.mark.parametrize(("a", "b", "target"), [(9.5, 1e6, 1e-5), (10.5, 1e5, 1e-4), (1.5, 1e7, 2e-7)])
def test_plans_and_clean_runs_for_a_rare_event(a, b, target):
    result = agent({"beta": [a, b]}, target).analyze(draws=8000, seed=1)
    plan = result.plan_measurement(probability=0.5).figures["plan"]
    assert plan["probability_settled"] >= 0.5
    assert plan["probability_settled"] == approx(settled(a, b, target, plan["trials"]), rel=0.08)
    (levels,) = result.tiers().details.values()
    assert levels.loc[("top", "its target"), "clean_runs"] == approx(stats.gamma.ppf(0.95, a) / target - b, rel=0.08)


def test_trials_are_not_said_to_remove_the_error_of_computation(monkeypatch):
    monkeypatch.setattr(Study, "accuracy", lambda *_: Accuracy(relative=0.04))
    monkeypatch.setattr(Summed, "accuracy", Accuracy(relative=0.04))
    result = agent({"mean": 0.099, "weight": 10**7}, 0.1).analyze(seed=1)
    (levels,) = result.tiers().details.values()
    assert np.isnan(levels.loc[("top", "its target"), "clean_runs"])
    assert result.plan_measurement(trials=1000).figures["plan"]["probability_settled"] == 0


def test_under_an_alarm_a_plan_is_on_the_ledgers_own_count():
    runs = pd.DataFrame({"outcome": ["wrong", "correct"], "count": [50, 450]})
    result = agent({"mean": 0.001, "weight": 10**6}, 0.1).fit(runs, seed=1)
    plan = result.plan_measurement(trials=2000).figures
    assert (plan["basis"], plan["plan"]["measure"]) == ("ledger", "top")
    assert plan["plan"]["probability_settled"] == approx(settled(50.5, 450.5, 0.1, 2000), rel=0.08)
    assert result.plan_measurement(target=0.01).figures["verdict"] == "missed"


def test_each_try_solves_a_share_of_the_tasks_that_had_it():
    rows = [(0, "correct", 1), (1, "correct", 1), (2, "wrong", 3), (3, "correct", 2), (3, "wrong", 1)]
    found = cr.repeats(pd.DataFrame(rows, columns=["case", "outcome", "count"]))
    gains = found.details["The share of all tasks that each try solves"]
    assert gains["observed"].tolist() == approx([2 / 3, 1 / 6, 0])
