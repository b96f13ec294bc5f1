"""Counts on facts, outcomes and top events, and what they do to a verdict."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import chainrisk_bayes as cr

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
GRID = (np.arange(20_000) + 0.5) / 20_000
FLAT = {"beta": [1, 1]}


def counts(*rows, **columns):
    return pd.DataFrame(rows, columns=["parameter", "events", "trials"]).assign(**columns)


def outcomes(wrong, runs):
    return pd.DataFrame({"outcome": ["wrong", "correct"], "count": [wrong, runs - wrong]})


def wrong(target):
    return {"top": {"when": "wrong", "target": target}}


def agent(target=0.5, error=FLAT, **keys):
    return cr.Pipeline(cr.stage("agent", error), top_events=wrong(target), **keys)


def two(target=0.5, first=FLAT):
    return cr.Pipeline(cr.serial(cr.stage("a", first), cr.stage("b", FLAT)), top_events=wrong(target))


def judged(pipeline, *ledgers):
    result = pipeline.fit(*ledgers, draws=2000, seed=1)
    return result.summary().loc["top"], [found.code for found in result.notices if found.severity == "alarm"]


def assert_posterior(result, name, chances, events, trials):
    """Under a flat prior, against quadrature. `chances` are the event's, along `GRID`."""
    weights = stats.binom.pmf(events, trials, chances)
    mean = np.average(GRID, weights=weights)
    sd = np.average((GRID - mean) ** 2, weights=weights) ** 0.5
    assert result.parameters().loc[name, "mean"] == pytest.approx(mean, rel=0.02)
    assert result.parameters().loc[name, "sd"] == pytest.approx(sd, rel=0.08)


@pytest.mark.parametrize("name", ["agent", "agent.defect", "agent.wrong", "wrong", "top"])
def test_plain_counts_under_any_name_stay_conjugate(name):
    result = agent().fit(counts((name, 5, 100)), seed=1)
    assert result.parameters().equals(agent().fit(counts(("agent.error", 5, 100)), seed=1).parameters())


def test_a_nodes_defects_hold_the_hits_of_its_shocks():
    pipeline = agent(shocks={"outage": {"probability": 0.04, "affects": ["agent"]}})
    result = pipeline.fit(counts(("agent", 200, 2000)), seed=1)
    assert_posterior(result, "agent.error", 1 - 0.96 * (1 - GRID), 200, 2000)


def test_a_nodes_fact_is_counted_among_the_runs_in_which_it_ran():
    nodes = {
        "r": {"kind": "router", "routes": {"dirichlet": {"a": 1, "c": 1}}},
        "a": {"error": FLAT},
        "c": {"error": 0},
    }
    nodes["review"] = {"kind": "check", "detect": 0.8, "false_alarm": 0.1}
    pipeline = cr.Pipeline({"nodes": nodes, "edges": [["r", "a", "review"], ["r", "c"]]})
    result = pipeline.fit(counts(("review.flagged", 120, 400)), seed=1)
    assert_posterior(result, "a.error", 0.1 + 0.7 * GRID, 120, 400)
    assert result.parameters().loc["r.routes[a]", "mean"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("name", ["review.missed", "not review.detect", "review.undetected", "draft.correct"])
def test_the_opposite_of_a_name_is_not_taken_for_a_misspelling(name):
    pipeline = cr.Pipeline(cr.serial(cr.stage("draft", FLAT), cr.check("review", FLAT)))
    ledger = cr.read_ledger(counts(("Mine", 4, 40)), columns={"parameter": {"parameter": {"Mine": name}}})
    with pytest.raises(cr.ChainRiskError, match=f"'Mine'.*'{name}'.*trials minus"):
        pipeline.fit(ledger)


def test_a_word_of_a_nodes_name_does_not_make_an_opposite():
    with pytest.raises(cr.ChainRiskError, match=r"'first pass\.error'"):
        cr.Pipeline(cr.stage("first pass", FLAT)).fit(counts(("first pass.error rate", 4, 40)))


def test_a_node_in_a_loop_speaks_of_its_last_attempt_unless_it_is_numbered():
    pipeline = cr.Pipeline(cr.loop(cr.stage("draft", FLAT), cr.check("verify", 0.9), attempts=2))
    last = pipeline.fit(counts(("draft", 40, 400)), seed=1)
    assert_posterior(last, "draft.error", 0.1 * GRID + 0.9 * GRID**2, 40, 400)
    assert "counts_on_last_attempt" in {found.code for found in last.notices}
    for name in ("draft#1", "draft#2.wrong"):
        assert_posterior(pipeline.fit(counts((name, 40, 400)), seed=1), "draft.error", GRID, 40, 400)


@pytest.mark.parametrize(
    ("name", "is_warned"),
    [
        ("spare", True),
        ("polish", True),
        ("spare.error", False),
        ("spare.defect", False),
        ("unshocked", False),
        ("draft", False),
        ("send", False),
    ],
)
def test_a_bare_name_in_a_fallback_under_a_shock_is_warned_of(name, is_warned):
    spare = cr.serial(*(cr.stage(step, FLAT) for step in ("spare", "unshocked", "polish")))
    steps = cr.serial(cr.fallback(cr.stage("draft", FLAT), cr.check("verify", 0.9), to=spare), cr.stage("send", FLAT))
    outage = {"probability": 0.01, "affects": ["draft", "spare", "polish", "send"]}
    result = cr.Pipeline(steps, shocks={"outage": outage}).fit(counts((name, 40, 400)), draws=400, seed=1)
    assert ("counts_on_fallback" in {found.code for found in result.notices}) == is_warned


def test_a_chance_with_loadings_is_counted_over_all_tasks():
    pipeline = agent(error={"base": FLAT, "loadings": {"difficulty": 2}}, latents=["difficulty"])
    scores, weights = np.polynomial.hermite_e.hermegauss(60)
    means = special.expit(special.logit(GRID)[:, None] + 2 * scores) @ weights / weights.sum()
    assert_posterior(pipeline.fit(counts(("agent.error", 100, 1000)), seed=1), "agent.error.base", means, 100, 1000)


def test_outcomes_that_share_their_trials_are_one_sample():
    result = agent().fit(counts(("wrong", 5, 100), ("correct", 95, 100), ("top", 5, 100), ("blocked", 0, 100)), seed=1)
    assert_posterior(result, "agent.error", GRID, 5, 100)
    assert result.parameters().loc["agent.error", "trials"] == 100


def test_a_judges_word_is_corrected_and_is_not_the_ledgers_own_count():
    pipeline = agent(judge={"false_positive": 0.02, "false_negative": 0.5})
    result = pipeline.fit(counts(("wrong", 100, 1000)), seed=1)
    assert_posterior(result, "agent.error", 0.02 + 0.48 * GRID, 100, 1000)
    assert np.isnan(result.summary().get("observed", pd.Series([np.nan])).item())
    with pytest.raises(cr.ChainRiskError, match=r"agent\.wrong"):
        pipeline.validate(counts(("top", 100, 1000)))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("review", 1, 10)], "review.flagged"),
        ([("a#2.wrong", 1, 10)], "0 loop"),
        ([("escalated", 1, 10)], "no run of this model"),
        ([("wrong", 1, 10), ("correct", 9, 10), ("wrong", 1, 5)], "some rows only"),
        ([("bad", 2, 10), ("done", 9, 10)], "overlap"),
    ],
)
def test_rows_that_cannot_be_read_are_refused(rows, message):
    tops = {"bad": {"when": ["wrong", "blocked"]}, "done": {"when": ["wrong", "correct"]}}
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", FLAT), cr.check("review", 0.5)), top_events=tops)
    with pytest.raises(cr.ChainRiskError, match=message):
        pipeline.validate(counts(*rows))


def test_counts_on_a_timed_top_event_overrule_the_model():
    step = cr.stage("agent", 0.01, latency={"median": 4, "p99": 16})
    pipeline = cr.Pipeline(step, deadline=30, top_events={"top": {"when": "late", "target": 0.02}})
    top, alarms = judged(pipeline, counts(("late", 50, 1000)))
    assert (top["verdict"], top["observed"], alarms) == ("missed", 0.05, ["top_event_contradicted"])


@pytest.mark.parametrize("name", ["agent.error", "wrong"])
@pytest.mark.parametrize("told_by", ["ledger", "version", "time"])
def test_a_good_past_does_not_hide_a_bad_present(name, told_by, tmp_path):
    both = counts((name, 200, 20_000), (name, 167, 2000))
    labels = {"version": ["v1", "v2"], "time": ["2025-01-01", "2025-02-01"]}
    pipeline = agent(0.025)
    ledgers = [both[:1], both[1:]]
    if told_by in labels:
        ledgers = [cr.read_ledger(both.assign(**{told_by: labels[told_by]})).reduce(pipeline)]
    result = pipeline.fit(*ledgers, draws=500, seed=1)
    assert [found.code for found in result.notices if found.severity == "alarm"] == ["sources_differ"]
    assert result.summary()["verdict"].item() == ("missed" if name == "wrong" else "undecided")
    result.save(tmp_path / "result.nc")
    assert cr.load(tmp_path / "result.nc").summary().equals(result.summary())
    assert pickle.loads(pickle.dumps(result)).summary().equals(result.summary())


def test_the_latest_counts_stand_where_their_order_is_known():
    mended = counts(("wrong", 167, 2000), ("wrong", 20, 2000), version=["v1", "v2"])
    assert judged(agent(0.025), mended)[0]["verdict"] == "missed"
    assert judged(agent(0.025), mended.assign(time=["2025-01-01", "2025-02-01"]))[0]["verdict"] == "met"


@pytest.mark.parametrize("name", ["agent.error", "wrong"])
@pytest.mark.parametrize("sizes", [(200, 100_000), (2000, 2000), (100_000, 200)])
@pytest.mark.parametrize("rates", [(0.01, 0.08), (0.08, 0.01)])
def test_counts_and_runs_that_differ_give_no_met(name, sizes, rates):
    (events, failed), (trials, runs) = np.multiply(sizes, rates).astype(int), sizes
    top, alarms = judged(agent(0.05), counts((name, events, trials)), outcomes(failed, runs))
    assert alarms == ["sources_differ"]
    assert top["verdict"] != "met"


def test_counts_and_runs_that_agree_are_counted_together():
    top, alarms = judged(agent(0.05), counts(("correct", 980, 1000)), outcomes(70, 3000))
    assert (top["verdict"], alarms) == ("met", [])
    assert judged(agent(0.05), counts(("top", 20, 1000)), outcomes(70, 3000))[0]["observed"] == pytest.approx(0.0225)


def test_counts_on_facts_that_cannot_all_hold_refute_the_model():
    assert judged(two(), counts(("a", 100, 1000), ("b.wrong", 30, 1001)))[1] == ["model_refuted"]
    assert judged(two(), counts(("a", 100, 1000), ("b.wrong", 130, 1001)))[1] == []


def test_counts_on_a_fact_refute_a_fixed_number_or_a_firm_prior():
    assert judged(two(first=0.01), counts(("a", 80, 1000)))[1] == ["fixed_number_refuted"]
    firm = agent(error={"mean": 0.01, "weight": 100_000}, shocks={"s": {"probability": 0.001, "affects": ["agent"]}})
    assert judged(firm, counts(("agent", 30, 300)))[1] in (["prior_contradicted"], ["fixed_number_refuted"])


@pytest.mark.parametrize("error", [FLAT, {"base": FLAT, "loadings": {"z": 1}}], ids=["plain", "loaded"])
def test_counts_under_a_shock_are_ambiguous_only_if_the_verdict_turns_on_it(error):
    keys = {"shocks": {"outage": {"probability": 0.04, "affects": ["agent"]}}, "latents": ["z"]}
    result = agent(0.07, error, **keys).fit(counts(("agent.error", 500, 10_000)), draws=1000, seed=1)
    (alarm,) = (found for found in result.notices if found.severity == "alarm")
    assert (alarm.code, alarm.about, result.summary()["verdict"].item()) == ("counts_ambiguous", ("top",), "undecided")
    assert "agent.defect" in alarm.text
    assert judged(agent(0.2, error, **keys), counts(("agent.error", 500, 10_000)))[1] == []
    assert judged(agent(0.045, error, **keys), counts(("agent.error", 200, 10_000)))[1] == []  # Too few for the hits.


def test_only_what_a_ledger_measures_is_called_measured():
    def sources(pipeline, *rows):
        return pipeline.fit(counts(*rows), draws=2000, seed=1).parameters()["source"].to_dict()

    for firm in ({"mean": 0.001, "weight": 10_000}, {"median": 0.001, "error_factor": 3}):
        assert sources(agent(error=firm), ("agent", 0, 1)) == {"agent.error": "assumed"}
        assert sources(agent(error=firm), ("agent", 50, 50_000)) == {"agent.error": "measured"}
    assert sources(two(), ("wrong", 500, 10_000)) == {"a.error": "assumed", "b.error": "assumed"}
    assert sources(two(), ("wrong", 500, 10_000), ("a", 100, 5000)) == {"a.error": "measured", "b.error": "measured"}
    pool = agent(error={"by": "t", "pooled": {"mean": 0.05}}, conditions={"t": {"x": 0.5, "y": 0.5}})
    found = sources(pool, ("agent.error[x]", 30, 1000))
    assert (found["agent.error[x]"], found["agent.error[y]"]) == ("measured", "assumed")


@pytest.mark.slow
def test_pymc_has_the_same_likelihood():
    model = two().to_pymc(counts(("wrong", 30, 100)))
    point = {"a.error_logodds__": special.logit(0.1), "b.error_logodds__": special.logit(0.2)}
    assert model.compile_logp(model.observed_RVs)(point) == pytest.approx(stats.binom.logpmf(30, 100, 0.28))


def tree(tmp_path, first, second):
    events = f'<define-basic-event name="a">{first}</define-basic-event>'
    events += f'<define-basic-event name="b">{second}</define-basic-event>'
    gate = '<define-gate name="top"><or><basic-event name="a"/><basic-event name="b"/></or></define-gate>'
    text = (
        f'<opsa-mef><define-fault-tree name="t">{gate}</define-fault-tree><model-data>{events}</model-data></opsa-mef>'
    )
    (tmp_path / "tree.xml").write_text(text)
    return cr.load(tmp_path / "tree.xml")


BETA = '<beta-deviate><float value="1"/><float value="1"/></beta-deviate>'
POINT = '<float value="0.04"/>'


def test_counts_on_a_gate_fit_a_tree_or_contradict_it(tmp_path):
    result = tree(tmp_path, BETA, POINT).fit(counts(("top", 200, 2000)), seed=1)
    assert_posterior(result, result.parameters()["sd"].idxmax(), 1 - 0.96 * (1 - GRID), 200, 2000)
    top, alarms = judged(tree(tmp_path, POINT, POINT), counts(("top", 400, 2000)))
    assert (top["mean"], alarms) == (0.2, ["top_event_contradicted"])
    assert judged(tree(tmp_path, BETA, POINT), counts(("a", 1, 500)), counts(("a", 50, 400)))[1] == ["sources_differ"]


@pytest.mark.slow
def test_counts_on_a_gate_over_several_deviates(tmp_path):
    result = tree(tmp_path, BETA, BETA).fit(counts(("top", 60, 200), ("a", 20, 200)), seed=1)
    a, b = np.meshgrid(GRID[::40], GRID[::40])
    weights = stats.binom.pmf(60, 200, a + b - a * b) * stats.binom.pmf(20, 200, a)
    right = [np.average(each, weights=weights) for each in (a, b)]
    assert sorted(result.parameters()["mean"]) == pytest.approx(right, rel=0.02)
