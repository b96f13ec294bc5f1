"""Time, cost and budgets against closed forms."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from chainrisk_bayes.analysis.timing.percentiles import timing
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.inference.priors import draw_parameters
from chainrisk_bayes.ledger.reading import read_ledger
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.simulation.runs import simulate
from chainrisk_bayes.study.durations import learn_latencies
from chainrisk_bayes.study.study import Study

Z99 = stats.norm.ppf(0.99)
SLOW_IN_SHOCK = {"error": 0, "latency": {"by": "load", "values": {"active": 9, "inactive": 1}}}


def drawn(document, draws=1):
    model = read_model(document)
    return model, draw_parameters(model.parameters, draws, 0)


def late_study(document, draws=1000, target=None):
    top = {"when": "late"} | ({} if target is None else {"target": target})
    model, table = drawn(document | {"top_events": {"slow": top}}, draws)
    return Study(model, Posterior(table, chains=1, seed=1))


def late(document, draws=1000):
    study = late_study(document, draws)
    return study.simulated["slow"], study.table[study.model.index.get("load.probability", 0)]


def shocked(probability):
    return {
        "nodes": {"a": SLOW_IN_SHOCK},
        "shocks": {"load": {"probability": probability, "affects": ["a"]}},
        "deadline": 5,
    }


def answer(document, runs=200_000):
    model, table = drawn(document, 10)
    return timing(Study(model, Posterior(table, chains=1, seed=1)), runs)


def learnt(document, ledger):
    model = read_model(document)
    return learn_latencies(model, [read_ledger(ledger).evidence(model)], 2000, 1, {})


def test_twenty_parallel_services_at_their_99th_percentile():
    nodes = {f"service {i}": {"error": 0, "latency": {"median": 0.2, "p99": 1}} for i in range(20)}
    edges = [[name, "join"] for name in nodes]
    found, _ = late({"nodes": nodes | {"join": {"error": 0}}, "edges": edges, "deadline": 1})
    assert found.draws.mean() == pytest.approx(1 - 0.99**20, abs=4 * found.monte_carlo_error)
    assert found.monte_carlo_error == pytest.approx(math.sqrt(0.182 * 0.818 / found.runs), rel=0.02)
    assert np.ptp(found.draws) == 0  # Nothing is uncertain, so noise must not pass for a credible interval.


@pytest.mark.parametrize("weight", [30, 500, 20_000])
def test_the_interval_is_the_posteriors_and_not_the_noise(weight):
    found, truth = late(shocked({"mean": 0.02, "weight": weight}))
    assert found.draws.std() == pytest.approx(truth.std(), rel=0.05, abs=2 * found.interval_error)
    assert found.interval_error < 0.25 * truth.std()
    ends = np.quantile(found.draws, (0.05, 0.95))
    assert ends == pytest.approx(np.quantile(truth, (0.05, 0.95)), abs=4 * found.interval_error)
    assert np.corrcoef(found.draws, truth)[0, 1] > 0.9


@pytest.mark.parametrize(("target", "verdict"), [(0.021, "met"), (0.019, "missed"), (0.02, "undecided")])
def test_a_verdict_respects_the_monte_carlo_error(target, verdict, monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.study.simulated.MOST_WORK", 10_000_000)
    study = late_study(shocked(0.02), target=target)
    assert study.tops["slow"].verdict == verdict
    assert any(notice.code == "simulation_too_short" for notice in study.notices) == (verdict == "undecided")


def test_an_event_that_was_never_simulated_does_not_meet_a_target_below_the_simulations_reach(monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.study.simulated.MOST_WORK", 1)
    study = late_study(shocked(1e-9), target=1e-10)
    assert (study.simulated["slow"].events, study.tops["slow"].verdict) == (0, "undecided")


def test_loops_and_retries_add_up_and_fan_out_waits_for_the_slowest():
    nodes = {
        "start": {"error": 0, "latency": 1},
        "quick": {"error": 0.4, "latency": 2, "cost": 1},
        "slow": {"error": 0, "latency": {"by": "attempt", "values": [10, 20]}},
        "verify": {"kind": "check", "detect": 1, "latency": 100},
        "pay": {"error": 0, "action": "write", "timeout": 0.5, "applied": 0, "retries": 1, "latency": 1000, "cost": 50},
    }
    edges = [["start", "quick", "verify", "pay"], ["start", "slow", "verify"]]
    edges.append({"from": "verify", "to": "start", "attempts": 2})
    ledger = simulate(*drawn({"nodes": nodes, "edges": edges, "deadline": 1111, "budgets": {"calls": 5}}), 3000, 1)
    attempts, paid = ledger["start.attempts"], ledger["pay.ran"].eq("yes").astype(int)
    pay_calls = paid + ledger["pay.timed_out"].eq("yes")
    assert (ledger["duration"] == 111 + 121 * (attempts - 1) + 1000 * pay_calls).all()
    assert (ledger["cost"] == attempts + 50 * pay_calls).all()
    assert (ledger["steps"] == 4 * attempts + paid).all()
    assert (ledger["calls"] == 3 * attempts + pay_calls).all()
    assert (ledger["effects"] == ledger["pay.applied"].eq("yes")).all()
    assert (ledger["pay.latency"].fillna(0) == 1000 * pay_calls).all()
    assert ledger["late"].eq("yes").equals(ledger["duration"] > 1111)
    assert ledger["over_budget"].eq("yes").equals(ledger["calls"] > 5)


def test_a_run_does_not_wait_for_a_route_or_fallback_that_it_did_not_take():
    nodes = {
        "route": {"kind": "router", "routes": {"a": 0.5, "b": 0.5}},
        "a": {"error": 0.3, "latency": 0.1},
        "b": {"error": 0, "latency": 7},
        "verify": {"kind": "check", "detect": 1, "latency": 0.2},
        "person": {"error": 0, "latency": 60},
        "send": {"error": 0},
    }
    edges = [["route", "a", "verify", "send"], ["route", "b", "send"], ["person", "send"]]
    edges.append({"from": "verify", "to": "person", "when": "flagged"})
    ledger = simulate(*drawn({"nodes": nodes, "edges": edges, "deadline": 0.3}), 2000, 1)
    expected = np.where(ledger["route.route"] == "b", 7, 0.3 + 60 * ledger["a.wrong"].eq("yes"))
    assert ledger["duration"].to_numpy() == pytest.approx(expected)
    assert (ledger["late"].eq("yes") == (expected > 1)).all()


def test_percentiles_are_the_lognormals():
    found = answer({"nodes": {"a": {"error": 0, "latency": {"median": 2, "p99": 20}}}})
    errors = found.details["Monte Carlo error of the percentiles"].loc["duration"]
    for name, share in (("p50", 0.5), ("p90", 0.9), ("p99", 0.99)):
        truth = 2 * 10 ** (stats.norm.ppf(share) / Z99)
        assert found.table.loc["duration", name] == pytest.approx(truth, abs=4 * errors[name])
        assert errors[name] < 0.02 * truth


def test_lateness_is_put_down_to_the_node_that_overran_not_the_one_that_is_always_slow():
    nodes = {"steady": {"error": 0, "latency": 9}, "erratic": {"error": 0, "latency": {"median": 0.3, "p99": 3}}}
    nodes["aside"] = {"error": 0, "latency": {"median": 0.1, "p99": 2}}
    found = answer({"nodes": nodes, "edges": [["steady", "erratic"]], "deadline": 10})
    assert found.details["What makes runs late"]["share"]["erratic"] > 0.99
    assert found.figures["late"] == pytest.approx(stats.norm.sf(Z99 * math.log10(1 / 0.3)), rel=0.03)


def test_a_node_without_a_latency_and_a_limit_that_is_never_passed_are_warned_of(monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.study.simulated.MOST_WORK", 1)
    nodes = {"a": {"error": 0, "latency": 1}, "b": {"error": 0}}
    notices = answer({"nodes": nodes, "edges": [["a", "b"]], "deadline": 2}, 1000).notices
    warnings = {notice.code: notice.about for notice in notices if notice.severity == "warning"}
    assert warnings == {"simulation_too_short": ("late",), "left_out": ("b",)}


@pytest.mark.parametrize("weight", [{}, {"weight": 5}])
def test_durations_move_a_latency_with_or_without_a_weight(weight):
    seconds = np.random.default_rng(1).lognormal(math.log(4), 0.5, 5000)
    document = {"nodes": {"a": {"error": 0, "latency": {"median": 1, "p99": 2} | weight}}}
    found = learnt(document, pd.DataFrame({"a.latency": seconds}))
    (median, sigma), logs = found.draws[0], np.log(seconds)
    assert (np.log(median).mean(), sigma.mean()) == pytest.approx((logs.mean(), logs.std()), rel=0.01)
    assert np.log(median).std() == pytest.approx(0.5 / math.sqrt(5000), rel=0.1)
    assert (found.observed, found.notices) == ({"a.latency": 5000}, ())


def test_durations_are_sorted_by_level_and_attempt_and_retried_ones_left_out():
    def document(*medians):
        first, second, loaded = ({"median": median, "p99": 2 * median} for median in medians)
        latency = {"by": "load", "values": {"active": loaded, "inactive": {"by": "attempt", "values": [first, second]}}}
        return {
            "shocks": {"load": {"probability": 0.3, "affects": ["a"], "fail": 0.1}},
            "nodes": {
                "a": {"error": 0.4, "timeout": 0.3, "retries": 2, "latency": latency},
                "v": {"kind": "check", "detect": 1},
            },
            "edges": [["a", "v"], {"from": "v", "to": "a", "attempts": 3}],
        }

    ledger = simulate(*drawn(document(2, 5, 30)), 20_000, 1)
    for columns in (list(ledger), ["load", "a.attempts", "a.timed_out", "a.latency"]):
        found = learnt(document(1, 1, 1), ledger[columns])
        assert sorted(found.draws[:, 0].mean(axis=1)) == pytest.approx([2, 5, 30], rel=0.02)
    found = learnt(document(1, 1, 1), ledger[["a.latency"]])
    assert found.observed == {}
    assert {(notice.code, notice.about) for notice in found.notices} == {("durations_unused", ("a",))}


@pytest.mark.parametrize(("keys", "message"), [({"latency": 2}, "which is fixed"), ({}, "has no `latency`")])
def test_durations_that_can_move_nothing_are_reported(keys, message):
    (note,) = learnt({"nodes": {"a": {"error": 0} | keys}}, pd.DataFrame({"a.latency": [1.0, 3.0]})).notices
    assert note.code == "durations_unused"
    assert message in note.text
