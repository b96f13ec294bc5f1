"""A gap, a retry or an unlike ledger does not hide a missed target. All ledgers are synthetic."""

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from tests.checking_data import fitted
from tests.verdict_cases import agent, judged, outcomes, wrong

JANUARY = {"version": "v1", "time": "2025-01-01"}
FEBRUARY = {"version": "v2", "time": "2025-02-01"}


def stacked(*tables):
    return pd.concat(tables, ignore_index=True)


def timed(when="late", **keys):
    steps = cr.stage("agent", "unknown", latency={"median": 4, "p99": 16})
    return cr.Pipeline(steps, deadline=30, top_events={"top": {"when": when, "target": 0.02}}, **keys)


def late(runs, of, **columns):
    return pd.DataFrame({"outcome": "correct", "duration": [45.0, 4.0], "count": [runs, of - runs], **columns})


def checked(when):
    steps = cr.serial(cr.stage("a", "unknown"), cr.check("c", "unknown", false_alarm="unknown", on_flag="blocked"))
    return cr.Pipeline(steps, top_events={"top": {"when": when, "target": 0.03}})


def test_a_gap_in_the_column_that_chose_the_audit_leaves_the_weights():
    rows = [(1, 1, 40), (1, 0, 10), (1, None, 950), (0, 1, 90), (0, 0, 8910), (None, 0, 1)]
    top, alarms = judged(checked("a.wrong"), pd.DataFrame(rows, columns=["c.flagged", "a.wrong", "count"]))
    assert (top["observed"], top["verdict"], alarms) == (pytest.approx(0.089, rel=1e-3), "missed", set())


def test_labels_that_go_by_lateness_are_weighted_back():
    rows = [("wrong", 45, 50), ("correct", 45, 50), (None, 45, 900), ("wrong", 4, 45), ("correct", 4, 8955)]
    top, _ = judged(timed("wrong"), pd.DataFrame(rows, columns=["outcome", "duration", "count"]))
    assert (top["observed"], top["verdict"]) == (pytest.approx(0.0545), "missed")


def trials(prefix, tasks, each, failing, **columns):
    """The first `failing` tasks fail all their trials."""
    case = np.repeat(np.arange(tasks), each)
    outcome = np.where(case < failing, "wrong", "correct")
    return pd.DataFrame({"case": [f"{prefix}{number}" for number in case], "outcome": outcome, **columns})


def test_versions_are_compared_though_one_had_more_trials():
    top, alarms = judged(agent(0.02), stacked(trials("a", 2000, 2, 10, **JANUARY), trials("b", 300, 1, 30, **FEBRUARY)))
    assert (top["mean"], top["verdict"], alarms) == (pytest.approx(0.1), "missed", {"sources_differ"})


@pytest.mark.parametrize("forced", [[], [trials("a", 1000, 1, 1000, injected="agent")]])
def test_trials_that_stop_at_a_pass_are_counted_by_the_first(forced):
    retried = trials("a", 50, 1, 10)  # Of the 50 that failed at first, 10 fail again.
    top, _ = judged(agent(0.02), stacked(trials("a", 1000, 1, 50), retried, *forced))
    assert top["observed"] == pytest.approx(0.05)


def test_one_run_with_no_duration_does_not_hide_a_slower_version():
    gap = pd.DataFrame({"outcome": ["correct"], "count": 1, **JANUARY})
    top, alarms = judged(timed(), stacked(late(10, 20_000, **JANUARY), late(150, 1000, **FEBRUARY), gap))
    assert (top["mean"], top["verdict"], alarms) == (pytest.approx(0.15), "missed", {"sources_differ"})


@pytest.mark.parametrize(("old", "new"), [(JANUARY, FEBRUARY), ({}, {})])
def test_a_good_ledger_does_not_speak_for_a_bad_one_with_other_columns(old, new):
    steps = pd.DataFrame({"agent.wrong": [1, 0], "count": [300, 700], **new})
    assert judged(agent(0.02), outcomes(100, 10_000, **old), steps)[0]["verdict"] == "undecided"


def test_runs_with_no_time_are_a_source():
    months = [outcomes(50, 10_000, time=time) for time in ("2025-01-01", "2025-02-01")]
    top, alarms = judged(agent(0.02), stacked(*months, outcomes(200, 1000)))
    assert (top["mean"], top["verdict"], alarms) == (pytest.approx(0.2), "missed", {"sources_differ"})
    assert judged(agent(0.02), stacked(*months, outcomes(5, 1000)))[1] == set()


def test_a_column_that_is_filled_only_where_it_applies_selects_nothing():
    shocks = {"outage": {"probability": {"mean": 0.001, "weight": 10_000}, "affects": ["agent"], "fail": 0.9}}
    top, _ = judged(agent(0.02, shocks=shocks), stacked(outcomes(450, 500, outage="yes"), outcomes(50, 9500)))
    assert (top["observed"], top["verdict"]) == (pytest.approx(0.05), "missed")


@pytest.mark.parametrize(
    ("later", "route", "failures", "expected"),
    [
        (FEBRUARY, "hard", 1000, "undecided"),
        (JANUARY | {"time": "2025-02-01"}, "hard", 1000, "undecided"),
        (JANUARY | {"time": "2025-02-01"}, "easy", 20, "met"),
        (JANUARY, "hard", 1000, "met"),
    ],
)
def test_a_ledger_of_one_route_may_be_the_present(later, route, failures, expected):
    branches = (cr.stage("easy", "unknown"), cr.stage("hard", "unknown"))
    pipeline = cr.Pipeline(cr.router("r", *branches, routes={"easy": 0.95, "hard": 0.05}), top_events=wrong(0.02))
    full = stacked(outcomes(19, 9500, **{"r.route": "easy"}), outcomes(50, 500, **{"r.route": "hard"}))
    one_route = outcomes(failures, 10_000, **{"r.route": route}, **later)
    assert judged(pipeline, full.assign(**JANUARY), one_route)[0]["verdict"] == expected


FLAGGED = pd.DataFrame({"c.flagged": 1, "a.wrong": [1, 0], "outcome": "blocked", "count": [120, 80]})


@pytest.mark.parametrize(
    "ledger",
    [FLAGGED, stacked(FLAGGED, pd.DataFrame({"outcome": ["blocked"], "count": 1})), FLAGGED.drop(columns="c.flagged")],
    ids=["whole", "with a gap", "by the outcome"],
)
def test_flagged_runs_alone_meet_no_target(ledger):
    top, alarms = judged(checked("wrong"), ledger)
    assert (top["verdict"], alarms) == ("undecided", {"only_flagged_runs"})


def test_forced_faults_that_were_all_caught_are_no_audit_of_flagged_runs():
    real = pd.DataFrame({"c.flagged": [1, 0], "count": [50, 950]})
    forced = pd.DataFrame({"injected": ["a"], "c.flagged": 1, "count": 200})
    detection = fitted(checked("wrong"), real, forced).parameters().loc["c.detect", "mean"]
    assert 1 - detection == pytest.approx(0.5 / 201, rel=0.3)


def test_flagged_runs_beside_all_flags_are_a_selected_ledger():
    rows = [(1, "blocked", 500), (0, "wrong", 100), (0, "correct", 9400)]
    top, alarms = judged(checked("a.wrong"), pd.DataFrame(rows, columns=["c.flagged", "outcome", "count"]), FLAGGED)
    assert (top["mean"], alarms) == (pytest.approx(0.05 * 0.6 + 0.01, rel=0.03), set())


@pytest.mark.parametrize(
    "lateness",
    [
        pd.DataFrame({"parameter": ["late"], "events": 300, "trials": 1000}),
        pd.DataFrame({"duration": [45.0, 4.0], "count": [300, 700]}),
    ],
)
def test_late_runs_count_against_a_top_event_that_only_rests_on_them(lateness):
    top, alarms = judged(timed(["late", "wrong"]), outcomes(10, 10_000), lateness)
    assert (top["verdict"], alarms) == ("undecided", {"model_refuted"})


@pytest.mark.parametrize(("marked", "expected"), [(300, {"model_refuted"}), (1, set())])
def test_late_runs_that_alone_are_marked_are_a_floor_and_no_count(marked, expected):
    top, alarms = judged(timed(), pd.DataFrame({"outcome": "correct", "late": ["yes", None], "count": [marked, 1000]}))
    assert np.isnan(top["observed"])
    assert alarms == expected


def test_late_runs_at_one_level_are_a_floor():
    pipeline = timed(conditions={"task": {"easy": 0.5, "hard": 0.5}})
    top, alarms = judged(pipeline, late(300, 1000, task="easy"))
    assert (top["verdict"], alarms) == ("undecided", {"model_refuted"})
