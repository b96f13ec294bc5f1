"""Circuit-breaker figures against binomial tails and simulated incidents."""

import numpy as np
import pytest
from scipy.stats import binom

from chainrisk_bayes.analysis.timing.breaker import size_breaker
from chainrisk_bayes.analysis.timing.question import Question
from chainrisk_bayes.analysis.timing.trip_rule import MONTH, Rule, Traffic
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.inference.priors import draw_parameters
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.study.study import Study

DOCUMENT = {
    "shocks": {"outage": {"probability": 0.001, "affects": ["draft"], "fail": 0.4}},
    "nodes": {
        "draft": {
            "error": 0.02,
            "latency": {"by": "outage", "values": {"active": {"median": 2, "p99": 9}, "inactive": 1}},
        },
        "verify": {"kind": "check", "detect": 0.5, "false_alarm": 0.01},
    },
    "edges": [["draft", "verify"]],
    "deadline": 2,
    "workload": {"runs_per_day": 600 * 24},
    "top_events": {"harm": {"when": "wrong"}},
}
DEFECT = 1 - 0.98 * 0.6
QUIET, SHOCKED, HARM = 0.02 * 0.5 + 0.98 * 0.01, DEFECT * 0.5 + (1 - DEFECT) * 0.01, DEFECT * 0.5


def sized(document=DOCUMENT, draws=4, **options):
    model = read_model(document)
    question = Question(**{"shock": "outage", "window": 300} | options)
    table = draw_parameters(model.parameters, draws, 1)
    return size_breaker(Study(model, Posterior(table, chains=1, seed=1)), question)


def figure(answer, traffic, name):
    return answer.table["mean"].xs((traffic, name), level=("traffic", "figure")).iloc[0]


@pytest.mark.parametrize(("rule", "counts"), [({"count": 6}, (6, 6)), ({"percent": 14}, (7, 28))])
def test_trips_are_binomial_tails(rule, counts):
    answer = sized(peak=2400, **rule)
    for traffic, runs, count in zip(("normal", "peak"), (50, 200), counts, strict=True):
        false_trips = binom.sf(count - 1, runs, QUIET) * 30 * 24 * 12
        assert figure(answer, traffic, "false trips a month") == pytest.approx(false_trips, rel=1e-9)
        trips = binom.sf(count - 1, runs, SHOCKED)
        assert figure(answer, traffic, "chance to trip in one window") == pytest.approx(trips, rel=1e-9)


@pytest.mark.parametrize("rule", [{"count": 12}, {"percent": 24}])
def test_time_and_harm_match_simulated_incidents(rule):
    incidents, windows = 10_000, 25
    uniform = np.random.default_rng(1).random((incidents, windows, 50), np.float32)
    reached = (uniform < SHOCKED).cumsum(axis=2, dtype=np.int8) >= 12
    if "percent" in rule:
        reached[:, :, :-1] = False
    runs = reached.reshape(incidents, -1).argmax(axis=1) + 1
    harmed = (uniform > 1 - HARM).reshape(incidents, -1).cumsum(axis=1, dtype=np.int16)[np.arange(incidents), runs - 1]
    answer = sized(**rule)
    assert figure(answer, "normal", "seconds to trip") == pytest.approx(6 * runs.mean(), rel=0.03)
    assert figure(answer, "normal", "harmful runs before it trips") == pytest.approx(harmed.mean(), rel=0.03)


def test_a_sliding_window_counts_every_rise_to_the_threshold():
    anomalies = np.r_[0, (np.random.default_rng(1).random(3_000_000) < 0.02).cumsum()]
    over = anomalies[50:] - anomalies[:-50] >= 4
    rises = (over[1:] & ~over[:-1]).mean() * MONTH / 6
    assert Rule(4, sliding=True).trips_a_month(Traffic(50, 300), np.array([0.02])) == pytest.approx([rises], rel=0.04)


def test_the_recommended_count_is_the_lowest_that_is_quiet_at_peak():
    count = sized(peak=2400).figures["recommended_count"]
    assert binom.sf(count - 1, 200, QUIET) * 8640 <= 1 < binom.sf(count - 2, 200, QUIET) * 8640


def test_uncertain_chances_raise_the_recommended_count():
    nodes = DOCUMENT["nodes"] | {"verify": {"kind": "check", "detect": 0.5, "false_alarm": {"mean": 0.01}}}
    assert sized(DOCUMENT | {"nodes": nodes}, 400).figures["recommended_count"] > sized().figures["recommended_count"]


def test_lateness_can_be_the_anomaly():
    answer = sized(anomaly="late")
    assert {"simulated", "simulation_too_short"} <= {notice.code for notice in answer.notices}
    chances = answer.details["Chances for one run"]["mean"]
    assert chances["anomaly, during outage"] == pytest.approx(0.5, rel=0.01)
    assert 0 < chances["anomaly, without outage"] < 1e-5


def test_anomalies_may_come_as_an_array():
    facts = ["wrong", "verify.flagged"]
    assert sized(anomaly=np.array(facts)).table.equals(sized(anomaly=facts).table)


def test_advice_says_when_the_anomaly_cannot_show_the_shock():
    assert "No breaker on this anomaly can see outage" in sized(anomaly="draft.ran").advice


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shock": "outtage"}, "Did you mean 'outage'"),
        ({"window": 0}, "window: 0 is not a number above 0"),
        ({"window": 1}, "hold 0.167 runs"),
        ({"count": 3, "percent": 5}, "not both"),
        ({"count": 2.5}, "whole number"),
        ({"percent": 120}, "at most 100"),
        ({"top": "ham"}, "Did you mean 'harm'"),
        ({"anomaly": "verify.flaged"}, "Did you mean 'flagged'"),
    ],
)
def test_bad_questions_are_refused(options, message):
    with pytest.raises(ChainRiskError, match=message):
        sized(**options)
