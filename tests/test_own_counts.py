"""The ledger's own count of a top event, against closed forms and against the truth behind synthetic audits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainrisk_bayes as cr
from chainrisk_bayes.study.checks.evidence import RunEvidence
from chainrisk_bayes.study.checks.observed import observed_in
from chainrisk_bayes.study.fitting import read_evidence
from tests.verdict_cases import agent, outcomes

TWO_STEPS = cr.serial(cr.stage("a", "unknown"), cr.stage("b", "unknown"))
EITHER = cr.Pipeline(TWO_STEPS, top_events={"top": {"when": ["a.defect", "b.defect"]}})


def counted(pipeline, *ledgers):
    """Return the figures with no fit, which they do not need."""
    observed = observed_in(pipeline.model, read_evidence(pipeline.model, ledgers))
    own = RunEvidence(observed).own_counts.get("top")
    return own and own.standing.figures


def shown(facts, filled):
    return pd.Series(facts, dtype="boolean").where(filled)


@pytest.mark.parametrize(("failures", "runs"), [(1, 100), (300, 10_000), (7, 10**7)])
def test_the_interval_is_jeffreys(failures, runs):
    jeffreys = stats.beta(failures + 0.5, runs - failures + 0.5)
    right = {"mean": failures / runs, "sd": jeffreys.std(), "low": jeffreys.ppf(0.05), "high": jeffreys.ppf(0.95)}
    assert counted(agent(0.1), outcomes(failures, runs)) == pytest.approx(right, rel=1e-9)


def test_with_no_event_the_interval_starts_at_zero():
    found = counted(agent(0.1), outcomes(0, 100))
    assert (found["mean"], found["low"]) == (0, 0)
    assert found["high"] == pytest.approx(stats.beta.ppf(0.95, 0.5, 100.5), rel=1e-9)


@pytest.mark.parametrize("failing", [0, 4])
def test_tasks_whose_trials_agree_count_once(failing):
    runs = pd.DataFrame({"case": range(20), "outcome": ["wrong"] * failing + ["correct"] * (20 - failing), "count": 10})
    right = stats.beta.ppf(0.95, failing + 0.5, 20 - failing + 0.5)
    assert counted(agent(0.1), runs)["high"] == pytest.approx(right, rel=1e-9)


def test_tasks_that_are_tried_more_often_because_they_are_hard_weigh_no_more():
    easy = pd.DataFrame({"case": range(90), "outcome": "correct", "count": 2})
    hard = pd.DataFrame({"case": range(90, 100), "outcome": "wrong", "count": 50})
    assert counted(agent(0.1), pd.concat([easy, hard]))["mean"] == pytest.approx(0.1)


def test_injected_runs_are_left_out():
    campaign = pd.DataFrame({"outcome": ["wrong"], "injected": "agent", "count": 500})
    assert counted(agent(0.1), pd.concat([outcomes(5, 100), campaign])) == counted(agent(0.1), outcomes(5, 100))


def test_a_fallible_judges_word_settles_no_outcome_that_it_may_have_turned():
    judged = agent(0.1, judge={"false_positive": 0.1, "false_negative": 0.1})
    assert counted(judged, outcomes(5, 100)) is None


def test_a_yes_in_one_column_does_not_stand_for_a_column_that_is_missing():
    assert counted(EITHER, pd.DataFrame({"a.defect": [1, 0], "count": [10, 990]})) is None


def test_the_default_top_event_needs_only_the_outcome_where_there_is_no_effect():
    result = cr.Pipeline(cr.stage("agent", "unknown")).fit(outcomes(5, 100), seed=1)
    assert result.summary().loc["failure", "observed"] == pytest.approx(0.05)


def test_a_node_on_another_route_has_no_defect():
    steps = cr.router("triage", cr.stage("a", "unknown"), cr.stage("b", "unknown"), routes={"a": 0.8, "b": 0.2})
    runs = pd.DataFrame({"triage.route": ["a", "b", "b"], "b.defect": [None, "yes", "no"], "count": [800, 20, 180]})
    assert counted(cr.Pipeline(steps, top_events={"top": "b.defect"}), runs)["mean"] == pytest.approx(0.02)


def flagged_audited_more(random, a, b):
    filled = random.random(len(a)) < np.where(a, 0.6, 0.1)
    return {"a.defect": a, "b.defect": shown(b, filled)}


def audited_apart(random, a, b):
    return {"a.defect": shown(a, random.random(len(a)) < 0.5), "b.defect": shown(b, random.random(len(a)) < 0.5)}


def second_only_if_first_is_clean(random, a, b):
    audited = random.random(len(a)) < 0.3
    return {"a.defect": shown(a, audited), "b.defect": shown(b, audited & ~a)}


@pytest.mark.parametrize(
    ("audit", "event"),
    [(flagged_audited_more, "second"), (audited_apart, "either"), (second_only_if_first_is_clean, "either")],
)
def test_an_audited_sample_is_weighted_back_to_all_runs(audit, event):
    pipeline = EITHER if event == "either" else cr.Pipeline(TWO_STEPS, top_events={"top": "b.defect"})
    truth = 0.1 + 0.9 * 0.03 if event == "either" else 0.1 * 0.4 + 0.9 * 0.03
    figures = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        a = random.random(4000) < 0.1
        b = random.random(4000) < np.where(a, 0.4, 0.03)
        figures.append(counted(pipeline, cr.read_ledger(pd.DataFrame(audit(random, a, b)), blank="unobserved")))
    table = pd.DataFrame(figures)
    assert table["mean"].mean() == pytest.approx(truth, rel=0.05)
    assert table["sd"].mean() == pytest.approx(table["mean"].std(), rel=0.3)
    assert (table["low"].le(truth) & table["high"].ge(truth)).sum() >= 32
