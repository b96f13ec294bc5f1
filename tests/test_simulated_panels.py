"""Simulated panels and shared loops, with their time and cost, against closed forms. All models are synthetic."""

import numpy as np
import pytest
from scipy import stats

import chainrisk_bayes as cr
from chainrisk_bayes.simulation.runs import simulate
from chainrisk_bayes.simulation.tally import tally
from tests.test_breaker import sized
from tests.test_panels import at_least, escapes, judges
from tests.test_simulator import assert_frequency, drawn
from tests.test_timing import answer, learnt

RUNS = 200_000


def ledger_of(*steps, runs=RUNS, **options):
    return cr.Pipeline(cr.serial(*steps)).simulate(runs, seed=1, **options)


@pytest.mark.parametrize("spread", [0, 0.5, 4])
@pytest.mark.parametrize("k", [1, 3, 4])
def test_each_attempt_draws_the_latent_anew(k, spread):
    review = judges(4, 0.6, 0.1, k=k, **({"spread": spread} if spread else {}))
    ledger = ledger_of(cr.loop(cr.stage("draft", 0.7), review, attempts=3), columns="outcome")
    right = escapes(0.7, at_least(5 - k, 4, 0.4, spread), at_least(k, 4, 0.1, spread), 3)
    assert_frequency(ledger["outcome"].eq("wrong").sum(), RUNS, right)


def test_neither_two_panels_nor_two_trials_of_a_task_share_a_latent():
    first, second = (cr.panel(name, cr.check(f"{name} 0", 0.5), spread=8) for name in "ab")
    ledger = ledger_of(cr.stage("draft", 1), cr.parallel(first, second), repeats=2)
    assert_frequency((ledger["a.flagged"] == ledger["b.flagged"]).sum(), RUNS, 0.5)
    assert_frequency(ledger.groupby("case")["a.flagged"].nunique().eq(1).sum(), RUNS // 2, 0.5)


def test_each_member_votes_with_its_own_chances():
    members = [cr.check(f"j{i}", (i + 1) / 10, false_alarm=(9 - i) / 10) for i in range(8)]
    ledger = ledger_of(cr.stage("draft", 0.5), cr.panel("review", *members, k=3, spread=2))
    is_wrong = ledger["draft.wrong"].eq("yes")
    votes = ledger[[f"j{i}.flagged" for i in range(8)]].eq("yes")
    for i, name in enumerate(votes):
        assert_frequency(votes[name][is_wrong].sum(), is_wrong.sum(), (i + 1) / 10)
        assert_frequency(votes[name][~is_wrong].sum(), (~is_wrong).sum(), (9 - i) / 10)
    assert ledger["review.flagged"].eq("yes").equals(votes.sum(axis=1) >= 3)
    assert ledger["j7.wrong"].equals(ledger["draft.wrong"])


def test_a_stop_by_false_votes_is_put_down_to_the_first_of_them():
    pipeline = cr.Pipeline(cr.serial(cr.stage("draft", 0.2), judges(3, 0.7, 0.3)))
    causes = tally(*drawn(pipeline.model.document), RUNS, 1).causes
    assert causes.keys() == {"draft.error", "j0.false_alarm", "j1.false_alarm"}
    assert_frequency(causes["j0.false_alarm"]["blocked"], RUNS, 0.8 * 0.3 * (1 - 0.7**2))
    assert_frequency(causes["j1.false_alarm"]["blocked"], RUNS, 0.8 * 0.7 * 0.3**2)
    assert_frequency(causes["draft.error"]["blocked"], RUNS, 0.2 * at_least(2, 3, 0.7, 0))
    assert_frequency(causes["draft.error"]["wrong"], RUNS, 0.2 * at_least(2, 3, 0.3, 0))


def test_a_vote_undoes_no_effect():
    ledger = ledger_of(cr.stage("pay", 0.5, action="write", compensate=1), judges(3, 0.5), runs=2000)
    assert ledger["compensated"].eq("yes").equals(ledger["review.flagged"].eq("yes"))


def test_an_earlier_check_undoes_only_what_is_before_it_in_its_loop():
    book, write, build = (cr.stage(name, 0, action="write", compensate=1) for name in ("book", "write", "build"))
    lint, test = cr.check("lint", 1, false_alarm=0.4), cr.check("test", 1, false_alarm=0.3)
    ledger = ledger_of(book, cr.loop(write, lint, build, test, attempts=2, checks="lint"), runs=2000)
    yes = ledger.eq("yes")
    assert yes["book.compensated"].equals(ledger["outcome"].eq("blocked"))
    assert yes["write.compensated"].equals(yes["write#2.ran"])
    assert yes["build.compensated"].equals(yes["test#1.flagged"] | yes["test#2.flagged"])


def test_an_injected_shock_blinds_only_the_members_that_it_affects():
    shocks = {"outage": {"probability": 0.01, "affects": ["j0", "j1"]}}
    pipeline = cr.Pipeline(cr.serial(cr.stage("draft", 1), judges(3, 1)), shocks=shocks)
    ledger = pipeline.simulate(100, seed=1, inject="outage", hide="j0")
    assert ledger[["j1.flagged", "j2.flagged", "outcome"]].eq(["no", "yes", "wrong"]).all(axis=None)
    assert "j0.flagged" not in ledger


def test_members_run_side_by_side_and_each_is_paid():
    members = [cr.check(f"j{i}", 0.6, latency=seconds, cost=seconds) for i, seconds in enumerate([2, 7, 3])]
    steps = cr.loop(cr.stage("draft", 0.6, latency=10), cr.panel("review", *members, latency=1), attempts=3)
    ledger = cr.Pipeline(steps, deadline=36, budgets={"steps": 5}).simulate(2000, seed=1)
    attempts = ledger["j1.attempts"].to_numpy()
    assert set(attempts) == {1, 2, 3}
    assert (ledger[["duration", "cost", "steps", "calls"]] == np.outer(attempts, [18, 12, 5, 1])).all(axis=None)
    assert (ledger["late"].eq("yes") == (attempts == 3)).all()
    assert (ledger["over_budget"].eq("yes") == (attempts > 1)).all()


def test_a_panel_is_late_when_any_member_is():
    members = (cr.check(f"j{i}", 0.6, latency={"median": 0.2, "p99": 1}) for i in range(5))
    found = answer(cr.Pipeline(cr.panel("review", *members), deadline=1).model.document)
    assert found.figures["late"] == pytest.approx(1 - 0.99**5, rel=0.03)
    assert "left_out" not in [notice.code for notice in found.notices]


def shared_loop(build_latency=100, **keys):
    nodes = {
        "spec": {"error": 0, "latency": 0.5},
        "write": {"error": 0.5, "latency": 1},
        "lint": {"kind": "check", "detect": 0.6, "latency": 10},
        "build": {"error": 0, "latency": build_latency, "cost": 1},
        "test": {"kind": "check", "detect": 1, "latency": 1000},
    }
    loop = {"from": ["lint", "test"], "to": "write", "attempts": 3}
    return {"nodes": nodes, "edges": [["write", "lint", "build", "test"], ["spec", "build"], loop], **keys}


def test_the_rest_of_an_attempt_takes_no_time_once_the_work_is_sent_back():
    ledger = simulate(*drawn(shared_loop()), 5000, 1)
    built = sum(ledger[f"lint#{attempt}.flagged"].eq("no") for attempt in (1, 2, 3))
    assert (ledger["build.attempts"] == built).all()
    assert (ledger["cost"] == built).all()
    assert (ledger["duration"] == 11 * ledger["write.attempts"] + 1100 * built).all()


def test_a_slow_node_is_not_blamed_for_its_first_execution_in_a_later_attempt():
    found = answer(shared_loop(deadline=1115), 20_000)
    tested_again = 0.2 * (0.7 + 0.3 * 0.7) + 0.3 * 0.2 * 0.7
    shares = found.details["What makes runs late"]["share"]
    assert shares["test"] == pytest.approx(tested_again / (0.5 - 0.3**3), rel=0.05)


def test_the_executions_of_a_node_after_an_earlier_check_do_not_number_its_attempt():
    def document(*medians):
        return shared_loop({"by": "attempt", "values": [{"median": median, "p99": 2 * median} for median in medians]})

    ledger = simulate(*drawn(document(2, 30)), 10_000, 1)
    found = learnt(document(1, 1), ledger.filter(regex="^build"))
    assert found.draws[3:5, 0].mean(axis=1) == pytest.approx([2, 30], rel=0.02)
    found = learnt(document(1, 1), ledger[["build.attempts", "build.latency"]])
    assert found.observed == {}
    assert [notice.code for notice in found.notices] == ["durations_unused"]


def test_a_breaker_counts_the_panels_flag_and_no_lone_vote():
    shocks = {"outage": {"probability": 0.01, "affects": ["draft"]}}
    document = cr.Pipeline(cr.serial(cr.stage("draft", 0), judges(3, 0.8, 0.1)), shocks=shocks).model.document
    chances = sized(document, normal=600).details["Chances for one run"]["mean"]
    assert chances.iloc[:2].tolist() == pytest.approx(stats.binom.sf(1, 3, [0.1, 0.8]), rel=1e-9)
