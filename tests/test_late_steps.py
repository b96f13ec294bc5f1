"""Durations that a lognormal does not describe, or that differ between sources, cannot meet a target on lateness."""

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.study.checks.late_steps import latency_findings
from chainrisk_bayes.study.durations import learn_latencies
from chainrisk_bayes.study.fitting import read_evidence

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")


def agent(latency=None, deadline=30):
    tops = {"slow": {"when": "late", "target": 0.02}, "bad": {"when": "wrong", "target": 0.05}}
    step = cr.stage("agent", "unknown", latency=latency or {"median": 4, "p99": 16})
    return cr.Pipeline(step, deadline=deadline, top_events=tops)


def seconds(count, median=4, seed=0):
    return np.random.default_rng(seed).lognormal(np.log(median), 0.3, count)


def findings(pipeline, *ledgers):
    evidence = read_evidence(pipeline.model, ledgers)
    draws = learn_latencies(pipeline.model, evidence, 500, 1, {}).draws
    return [found.code for found in latency_findings(pipeline.model, evidence, draws)]


HEAVY = pd.DataFrame({"outcome": "correct", "agent.latency": np.r_[seconds(950), [45] * 50]})


def test_a_heavy_tail_bears_on_lateness_alone_however_it_is_stored(tmp_path):
    result = agent().fit(cr.read_ledger(HEAVY).reduce(agent()), draws=500, seed=1)
    result.save(tmp_path / "result.nc")
    for each in (agent().fit(HEAVY, draws=500, seed=1), result, cr.load(tmp_path / "result.nc")):
        assert each.summary()["verdict"].to_dict() == {"slow": "undecided", "bad": "met"}
        assert [found.code for found in each.notices if found.severity == "alarm"] == ["model_refuted"]


def test_a_fixed_latency_is_refuted_too():
    assert findings(agent(latency=4), HEAVY[["agent.latency"]]) == ["model_refuted"]


def test_a_ledger_of_lateness_alone_decides():
    result = agent().fit({"late": ["yes", "no"], "count": [50, 950]}, draws=500, seed=1)
    assert result.summary().loc["slow", ["verdict", "basis"]].tolist() == ["missed", "ledger"]


def test_counts_under_another_deadline_are_refused_and_under_none_are_warned_of():
    with pytest.raises(cr.ChainRiskError, match="duration 60"):
        findings(agent(), cr.read_ledger(HEAVY).reduce(agent(deadline=60)))
    untimed = cr.Pipeline(cr.stage("agent", "unknown"))
    assert findings(agent(), cr.read_ledger(HEAVY).reduce(untimed)) == ["not_checked"]


@pytest.mark.parametrize("way", ["ledger", "version", "time"])
def test_a_quick_past_does_not_hide_a_slow_present(way):
    runs = pd.DataFrame({"agent.latency": np.r_[seconds(5000), seconds(100, median=6)]})
    ledgers = {
        "ledger": [runs[:5000], runs[5000:]],
        "version": [runs.assign(version=["v1"] * 5000 + ["v2"] * 100)],
        "time": [runs.assign(time=pd.date_range("2025-01-01", periods=5100, freq="min"))],
    }
    assert findings(agent(), *ledgers[way]) == ["sources_differ"]


def sound_alarms(fits):
    alarms = 0
    for seed in range(fits):
        count = (30, 300, 3000)[seed % 3]
        runs = pd.DataFrame({"agent.latency": seconds(count, median=4 + seed % 16, seed=seed)})
        runs = runs.assign(time=pd.date_range("2025-01-01", periods=count, freq="min"), version=np.arange(count) % 2)
        alarms += len(findings(agent(), runs))
    return alarms


def test_sound_durations_raise_no_alarm():
    assert sound_alarms(15) == 0


@pytest.mark.slow
def test_at_most_three_in_a_thousand_sound_fits_get_an_alarm():
    assert sound_alarms(1000) <= 3


def test_slow_steps_of_a_node_with_no_latency_stop_a_met():
    steps = cr.serial(cr.stage("lookup", 0.0, latency=1), cr.stage("agent", "unknown"))
    tops = {"slow": {"when": "late", "target": 0.02}, "bad": {"when": "wrong", "target": 0.05}}
    pipeline = cr.Pipeline(steps, deadline=30, top_events=tops)
    assert pipeline.fit(HEAVY, draws=500, seed=1).summary()["verdict"].to_dict() == {"slow": "undecided", "bad": "met"}
    assert findings(pipeline, {"agent.latency": seconds(1000, median=0.5)}) == []
