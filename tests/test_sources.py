"""Sources that differ are not blended, and a selected ledger does not move the shares. All data are synthetic."""

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from tests.checking_data import about, fitted, timeline
from tests.verdict_cases import agent, alarms, judged, outcomes, wrong

BY_TASK = {"by": "task", "values": {"easy": "unknown", "hard": "unknown"}}
SHARES = {"dirichlet": {"easy": 1, "hard": 1}}


def by_task(target=0.04, shares=SHARES):
    return agent(target, BY_TASK, conditions={"task": shares})


def routed():
    steps = cr.router("triage", cr.stage("easy", "unknown"), cr.stage("hard", "unknown"), routes=SHARES)
    return cr.Pipeline(steps, top_events=wrong(0.04))


def mixed(column, easy=500, hard=500):
    """Easy work fails at 1%, and hard work at 20%."""
    return pd.concat([outcomes(easy // 100, easy, **{column: "easy"}), outcomes(hard // 5, hard, **{column: "hard"})])


@pytest.mark.parametrize("order", [1, -1])
def test_of_ledgers_in_no_known_order_the_worst_stands(order):
    result = fitted(agent(0.025), *[outcomes(200, 20_000), outcomes(167, 2000)][::order])
    top = result.to_dict()["top_events"]["top"]
    assert (alarms(result), top["verdict"], top["mean"]) == ({"sources_differ"}, "missed", pytest.approx(167 / 2000))
    assert sorted(source["observed"] for source in top["observed_by_source"].values()) == pytest.approx([0.01, 0.0835])


@pytest.mark.parametrize(("past", "present", "verdict"), [(0.01, 0.08, "missed"), (0.08, 0.01, "met")])
@pytest.mark.parametrize("told_by", ["time", "version", "ledger"])
def test_where_the_order_is_known_the_latest_stands(told_by, past, present, verdict):
    runs = timeline(np.repeat([past, present], [20_000, 2000]), seed=1)
    ledgers = {
        "time": [runs],
        "version": [runs.assign(version=np.repeat(["b", "a"], [20_000, 2000]))],
        "ledger": [runs[20_000:], runs[:20_000]],
    }[told_by]
    top, codes = judged(agent(0.025), *ledgers)
    assert (codes, top["verdict"]) == ({"sources_differ"}, verdict)
    assert top["mean"] == pytest.approx(present, rel=0.35)


def test_of_versions_that_ran_side_by_side_the_worst_stands():
    runs = timeline(np.tile([0.08, 0.01], 5000), seed=1).assign(version=np.tile(["a", "b"], 5000))
    assert judged(agent(0.06), runs)[0]["verdict"] == "missed"


def test_a_short_bad_spell_at_the_end_is_found():
    top, codes = judged(agent(0.025), timeline(np.repeat([0.01, 0.2], [50_000, 300]), seed=1))
    assert (codes, top["verdict"]) == ({"sources_differ"}, "missed")


def test_sources_differ_in_their_shares_though_each_level_is_alike():
    result = fitted(by_task(0.05), mixed("task", 19_000, 1000), mixed("task"))
    top = result.summary().loc["top"]
    assert (alarms(result), top["verdict"], top["mean"]) == ({"sources_differ"}, "missed", pytest.approx(0.105))


def test_a_source_with_no_count_of_its_own_may_be_the_worst():
    defects = pd.DataFrame({"agent.defect": [1, 0], "count": [160, 1840]})
    full = outcomes(200, 20_000, **{"agent.defect": [1, 0]})
    top, codes = judged(agent(0.025), full, defects)
    assert (codes, top["verdict"]) == ({"sources_differ"}, "undecided")


def test_like_sources_are_seldom_told_apart():
    raised = 0
    for seed in range(30):
        runs = timeline(np.full(3000, 0.03), seed).assign(version=np.repeat(list("abc"), 1000))
        raised += bool(judged(agent(0.05), runs[:1500], runs[1500:])[1])
    assert raised <= 1


@pytest.mark.parametrize(
    ("pipeline", "column", "share"),
    [(by_task(), "task", "task[easy]"), (routed(), "triage.route", "triage.routes[easy]")],
)
def test_a_ledger_of_one_level_or_route_tells_of_it_and_leaves_its_share(pipeline, column, share):
    result = fitted(pipeline, mixed(column), outcomes(100, 10_000, **{column: "easy"}))
    assert (alarms(result), about(result, "ledger_selective")) == (set(), [(column,)])
    assert result.parameters().loc[share, "trials"] == 1000
    assert result.parameters()["trials"].max() == 10_500
    assert result.summary().loc["top", ["mean", "observed"]].tolist() == pytest.approx([0.105, 0.105], rel=0.02)


def test_a_route_that_only_its_nodes_cells_show_is_selected_too():
    result = fitted(routed(), pd.DataFrame({"easy.defect": [1, 0], "count": [100, 9900]}))
    assert about(result, "ledger_selective") == [("easy.ran",)]
    assert result.parameters().loc["triage.routes[easy]", "mean"] == pytest.approx(0.5, rel=0.05)


def test_trials_of_selected_tasks_leave_the_share_too():
    tried = pd.DataFrame({"task": "easy", "case": range(300), "outcome": "correct", "count": 5})
    result = fitted(by_task(), mixed("task"), tried)
    assert result.parameters().loc["task[easy]", "trials"] == 1000


def test_a_ledger_that_merely_missed_a_rare_level_is_a_fair_sample():
    result = fitted(by_task(), mixed("task", 5000, 5), outcomes(2, 200, task="easy"))
    assert (about(result, "ledger_selective"), result.parameters().loc["task[easy]", "trials"]) == ([], 5205)


def test_a_selected_ledger_refutes_no_fixed_share_and_moves_none_in_a_window():
    easy = outcomes(100, 10_000, task="easy")
    assert judged(by_task(shares={"easy": 0.5, "hard": 0.5}), easy)[1] == set()
    versions = pd.concat([easy.assign(version="v1"), easy.assign(version="v2")])
    assert "met" not in set(by_task().drift(versions, by="version", seed=1).table["verdict"])
