"""A timed top event keeps the doubt about the parameters, however rare it is."""

import numpy as np
import pytest
from scipy import stats

import chainrisk_bayes as cr

SLOW_IN_SHOCK = cr.stage("agent", 0.0, latency={"by": "slow", "values": {"inactive": 1, "active": 100}})
SKEWED = stats.beta(0.1, 20_000)


@pytest.fixture(autouse=True)
def _little_work(monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.study.simulated.MOST_WORK", 50_000_000)


def analysed(target, step=SLOW_IN_SHOCK, **keys):
    return cr.Pipeline(step, deadline=30, top_events={"top": {"when": "late", "target": target}}, **keys).analyze(
        seed=1
    )


def shock(probability):
    return {"slow": {"probability": probability, "affects": ["agent"], "fail": 0}}


def test_a_run_that_is_late_only_under_a_rare_shock_has_that_shocks_interval():
    result = analysed(1e-5, shocks=shock({"beta": [0.1, 20_000]}))
    found = result.summary().loc["top"]
    assert found["verdict"] == "undecided"
    assert found["mean"] == pytest.approx(SKEWED.mean(), rel=0.15)
    assert SKEWED.ppf(0.94) < found["high"] < 1.5 * SKEWED.ppf(0.95)
    assert not found["probability_met"] > 0.9
    assert result.timing(runs=1000).details["Chance for one run"].loc["late", "high"] > SKEWED.ppf(0.94)


def test_a_rare_level_gets_bounds_that_hold_its_interval_and_no_probability():
    step = cr.stage("agent", 0.0, latency={"by": "task", "values": {"usual": 1, "huge": 100}})
    result = analysed(2e-5, step, conditions={"task": {"dirichlet": {"huge": 0.1, "usual": 20_000}}})
    found = result.summary().loc["top"]
    assert found["low"] <= SKEWED.ppf(0.05) < SKEWED.ppf(0.95) <= found["high"]
    assert found["verdict"] == "undecided"
    assert np.isnan(found["probability_met"])
    assert "simulation_too_short" in {notice.code for notice in result.notices}
    assert result.tiers().table.loc["top", "high"] == found["high"]


def test_a_rare_late_run_can_still_meet_a_target_and_miss_one():
    firm = shock({"mean": 1e-5, "weight": 10**7})
    assert [analysed(target, shocks=firm).summary()["verdict"].item() for target in (1e-4, 1e-7)] == ["met", "missed"]
