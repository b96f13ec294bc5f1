import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import chainrisk_bayes as cr
from chainrisk_bayes.study.checks.tails import predictive_tail
from tests.checking_data import about, fitted, panel, real_runs, refutations, side_by_side, simplified, trials
from tests.random_models import random_document

AGENT = cr.Pipeline(cr.stage("agent", "unknown"))
ALIKE = cr.Pipeline(cr.stage("agent", "unknown"), task_variation="none")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("swebench-panel", "all 8 candidates of pick fail in 69 of 500 runs"),
        ("tau-repeats", "a task passes all its trials in 10 of 50 tasks"),
        ("alfworld-retries", "agent.attempts is 2 in 10 of 134 runs"),
    ],
)
def test_a_fit_that_assumes_independence_warns_on_real_runs(name, words):
    with pytest.warns(cr.ChainRiskWarning, match=words):
        result = simplified(name).fit(real_runs(name), seed=1)
    assert "warning" in result.summary()
    advice = result.check_fit().advice
    assert advice.startswith("Do not rely")
    assert "`task_variation`" in advice


def test_the_tail_is_the_beta_binomials():
    chances = np.random.default_rng(0).beta(20, 180, 200_000)
    assert predictive_tail(35, 200, chances) == pytest.approx(2 * stats.betabinom.sf(34, 200, 20, 180), rel=0.02)


def test_predictions_are_the_closed_forms():
    shocks = {"outage": {"probability": 0.1, "affects": ["n0", "n1", "n2"], "fail": 0.5}}
    result = side_by_side(3, 0.2, shocks=shocks).analyze(seed=1)
    table = result.check_fit(panel(list(itertools.product((0, 1), repeat=3))).assign(count=100)).table
    assert table.loc["n0.wrong and n1.wrong", "mean"] == pytest.approx(400 * (0.9 * 0.04 + 0.1 * 0.36) / 0.24)
    two = 0.9 * stats.binom.sf(1, 3, 0.2) + 0.1 * stats.binom.sf(1, 3, 0.6)
    row = table.loc["2 or more of the 3 candidates of pick fail"]
    assert row["mean"] == pytest.approx(800 * two)
    assert [row["low"], row["high"]] == pytest.approx(stats.binom.ppf([0.05, 0.95], 800, two), abs=1)


def test_predictions_are_the_beta_binomials_where_tasks_differ():
    tasks = stats.betabinom(3, 0.25 / 0.8, 0.25 / 0.2)
    result = side_by_side(3, 0.2, task_variation={"spread": 2}).analyze(seed=1)
    table = result.check_fit(panel(list(itertools.product((0, 1), repeat=3))).assign(count=100)).table
    assert table.loc["2 or more of the 3 candidates of pick fail", "mean"] == pytest.approx(800 * tasks.sf(1), rel=1e-3)
    both = tasks.pmf(3) + tasks.pmf(2) / 3
    assert table.loc["n0.wrong and n1.wrong", "mean"] == pytest.approx(400 * both / 0.2, rel=1e-3)
    agent = cr.Pipeline(cr.stage("agent", 0.2), task_variation={"spread": 2}).analyze(seed=1)
    table = agent.check_fit(trials([0, 1, 2, 3] * 25, 3)).table
    assert table.loc["a task passes none of its trials", "mean"] == pytest.approx(100 * tasks.pmf(3), rel=1e-3)


def test_a_default_fit_predicts_other_tasks_of_the_same_kind():
    random = np.random.default_rng(0)
    seen, unseen = (trials(random.binomial(8, random.beta(0.3, 1.2, 300)), 8) for _ in range(2))
    assert fitted(AGENT, seen).check_fit(unseen).figures["misfits"] == 0
    assert fitted(ALIKE, seen).check_fit(unseen).figures["misfits"] > 0


def ledger_of(pipeline, kind, seed):
    """Simulated runs of the pipeline itself, recorded in one of the awkward ways that real ledgers are."""
    injectable = [name for name, node in pipeline.model.nodes.items() if node.has_defects]
    options = {"injected": {"inject": {injectable[0]: 0.3}}, "cases": {"repeats": 8}}.get(kind, {})
    runs = pipeline.simulate(runs=2000, seed=seed, at="means", **options)
    columns = [name for name in runs if name.endswith((".defect", ".flagged", ".route", ".attempts"))]
    runs = runs[[name for name in ("outcome", "injected", "case") if name in runs] + columns].astype(object)
    random = np.random.default_rng(seed)
    if kind == "audited":
        runs.loc[(runs["outcome"] == "correct") & (random.random(len(runs)) < 0.9), columns] = None
    elif kind == "patchy":
        runs[columns] = runs[columns].mask(random.random((len(runs), len(columns))) < 0.3)
    elif kind == "blank":
        runs = runs.mask(runs == "skipped")
    return cr.read_ledger(runs, blank="skipped" if kind == "blank" else "unobserved")


def misfits_of_true_models(kind, seeds):
    found = []
    for seed in seeds:
        pipeline = cr.Pipeline(random_document(seed, size=4))
        means = pipeline.analyze(seed=1).study.table.mean(axis=1, keepdims=True)
        result = pipeline.analyze(draws=8, seed=1)
        result.study.posterior.table[:] = means
        try:
            ledger = ledger_of(pipeline, kind, seed)
        except (cr.ChainRiskError, IndexError):  # No node to inject at, or a condition that repeats cannot share.
            continue
        found.append(result.check_fit(ledger).table.query("verdict == 'misfit'"))
    return found


@pytest.mark.parametrize("kind", ["whole", "injected", "cases", "audited", "patchy", "blank"])
def test_the_true_model_fits_however_its_runs_are_recorded(kind):
    found = misfits_of_true_models(kind, range(4))
    assert len(found) >= 2
    assert not any(map(len, found))


def test_a_hidden_shock_shows_through_selective_audits():
    nodes = {name: {"error": "unknown"} for name in "abc"}
    truth = {"nodes": {name: {"error": 0.05} for name in nodes}, "edges": [list(nodes)]}
    model = cr.Pipeline({"nodes": nodes, "edges": [list(nodes)]})
    shocked = cr.Pipeline(truth, shocks={"source": {"probability": 0.04, "affects": ["a", "c"]}})
    assert not refutations(fitted(model, ledger_of(cr.Pipeline(truth), "audited", 1)))
    assert "a.defect and c.defect" in fitted(model, ledger_of(shocked, "audited", 1)).check_fit().table.index[0]


def test_one_coupled_pair_among_thirty_nodes_is_found_by_the_cheap_check():
    random = np.random.default_rng(3)
    failed = random.random((3000, 30)) < 0.03
    assert not refutations(fitted(side_by_side(30), panel(failed)))
    failed[:, [4, 21]] |= random.random((3000, 1)) < 0.01
    assert about(fitted(side_by_side(30), panel(failed)), "model_refuted") == [("n21", "n4")]


def test_trials_that_stop_at_a_pass_are_checked_as_tasks():
    random = np.random.default_rng(4)
    failed = random.random((400, 6)) < expit(2 * random.normal(size=(400, 1)))
    rows = [(case, "wrong" if f[i] else "correct") for case, f in enumerate(failed) for i in range(6) if f[:i].all()]
    runs = pd.DataFrame(rows, columns=["case", "outcome"])
    right = cr.Pipeline(cr.stage("agent", {"base": 0.5, "loadings": {"d": 2}}), latents=["d"])
    table = right.analyze(seed=1).check_fit(runs).table
    assert (set(table["kind"]), set(table["verdict"])) == ({"repeats"}, {"fits"})
    assert "unsolved after" in refutations(fitted(ALIKE, runs))[0].text
    assert not refutations(fitted(AGENT, runs))


def test_a_condition_that_the_model_ignores_is_named():
    pipeline = cr.Pipeline(cr.stage("agent", "unknown"), conditions={"task": {"dirichlet": {"easy": 1, "hard": 1}}})
    runs = pd.DataFrame({"task": ["easy"] * 2 + ["hard"] * 2, "outcome": ["correct", "wrong"] * 2})
    assert "`by` that condition" in refutations(fitted(pipeline, runs.assign(count=[950, 50, 150, 50])))[0].text


def test_a_slight_flaw_in_a_huge_ledger_is_listed_but_raises_no_alarm():
    runs = panel([[0, 0], [0, 1], [1, 0], [1, 1]]).assign(count=[8_103_000, 897_000, 897_000, 103_000])
    result = fitted(side_by_side(2), runs)
    assert not refutations(result)
    assert result.check_fit().table.loc["n0.wrong and n1.wrong", "verdict"] == "misfit"


def test_a_fit_warns_when_it_pools_versions_that_differ():
    runs = pd.DataFrame({"agent.version": ["v1", "v1", "v2", "v2"], "outcome": ["correct", "wrong"] * 2})
    with pytest.warns(cr.ChainRiskWarning, match="pools values of agent.version that differ"):
        AGENT.fit(runs.assign(count=[1800, 200, 1700, 300]), seed=1)
    assert not fitted(AGENT, runs.assign(count=[1800, 200, 1790, 210])).warnings
    apart = [runs.assign(count=[1800, 200, 1700, 300]).iloc[part] for part in (slice(2), slice(2, 4))]
    assert about(fitted(AGENT, *apart), "sources_differ") == [("agent.version", "ledger")]


def test_versions_that_only_got_other_tasks_differ_in_their_shares_alone():
    error = {"by": "task", "values": {"easy": "unknown", "hard": "unknown"}}
    pipeline = cr.Pipeline(cr.stage("agent", error), conditions={"task": {"dirichlet": {"easy": 1, "hard": 1}}})
    rows = itertools.product(["v1", "v2"], ["easy", "hard"], ["correct", "wrong"])
    runs = pd.DataFrame(rows, columns=["version", "task", "outcome"])
    (alarm,) = fitted(pipeline, runs.assign(count=[900, 100, 50, 50, 90, 10, 500, 500])).notices
    assert (alarm.code, "task is easy" in alarm.text) == ("sources_differ", True)


def test_a_check_past_a_limit_is_owned_up_to_and_spares_the_fit(monkeypatch):
    def refuse(*_):
        raise cr.errors.LimitError("Too many scenarios.")

    monkeypatch.setattr("chainrisk_bayes.study.checks.misfits.repeat_checks", refuse)
    result = AGENT.fit(pd.DataFrame({"outcome": ["correct", "wrong"]}), seed=1)
    assert about(result, "not_checked") == [()]


def test_only_runs_that_were_fitted_are_said_to_flatter_the_model():
    runs = pd.DataFrame({"outcome": ["correct", "wrong"], "count": [70, 30]})
    result = fitted(AGENT, runs)
    assert about(result.check_fit(), "in_sample")
    assert not about(result.check_fit(runs), "in_sample")


def test_counts_alone_cannot_be_checked():
    with pytest.raises(cr.ChainRiskError, match="needs a run ledger"):
        AGENT.analyze().check_fit()


def test_a_judges_known_errors_no_longer_bias_the_estimate():
    random = np.random.default_rng(5)
    wrong = random.random(20_000) < 0.05
    judged = np.where(wrong, random.random(20_000) > 0.2, random.random(20_000) < 0.1)
    runs = pd.DataFrame({"outcome": np.where(judged, "wrong", "correct")})
    assert fitted(AGENT, runs).summary().iloc[0]["low"] > 0.12
    labelled = {"false_positive": {"events": 100, "trials": 1000}, "false_negative": {"events": 20, "trials": 100}}
    widths = []
    for judge in ({"false_positive": 0.1, "false_negative": 0.2}, labelled):
        result = fitted(cr.Pipeline(cr.stage("agent", "unknown"), judge=judge), runs)
        row = result.summary().iloc[0]
        assert row["low"] < 0.05 < row["high"]
        assert not refutations(result)
        widths.append(row["high"] - row["low"])
    assert widths[0] < 0.015 < widths[1]


@pytest.mark.slow
def test_fits_of_independent_nodes_rarely_warn():
    model, chances = side_by_side(6), [0.01, 0.03, 0.1, 0.1, 0.2, 0.5]
    ledgers = (panel(np.random.default_rng(seed).random((1000, 6)) < chances) for seed in range(100))
    assert sum(bool(refutations(fitted(model, runs))) for runs in ledgers) <= 5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["whole", "injected", "cases", "audited", "patchy", "blank"])
def test_true_models_rarely_misfit(kind):
    assert sum(len(table) > 0 for table in misfits_of_true_models(kind, range(4, 24))) <= 1
