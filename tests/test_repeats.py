import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import betaln, expit

import chainrisk_bayes as cr
from chainrisk_bayes import repeats
from chainrisk_bayes.analysis.checking import small_fits
from tests.checking_data import about, fitted, real_runs, simplified

TAU = [0.420, 0.273, 0.220, 0.200]
LOOP = [["agent", "test"], {"from": "test", "to": "agent", "attempts": 3}]


def trials(passes, tries):
    rows = [(i, outcome, n) for i, k in enumerate(passes) for outcome, n in (("correct", k), ("wrong", tries - k)) if n]
    return pd.DataFrame(rows, columns=["case", "outcome", "count"])


def test_the_real_pass_rates_are_reproduced_inside_the_intervals():
    for found in (
        repeats(real_runs("tau-repeats")),
        fitted(cr.example("tau-repeats"), real_runs("tau-repeats")).repeats(),
    ):
        table = found.table.loc["pass^k"]
        assert table["observed"].round(3).tolist() == TAU
        assert ((table["low"] < TAU) & (table["high"] > TAU)).all()
    # The posterior mean of a failure, by numerical integration of the example's model.
    assert table.loc[1, "mean"] == pytest.approx(1 - 0.5708, abs=0.008)


def test_stretching_four_tries_to_twenty_brings_a_warning():
    assert about(repeats(real_runs("tau-repeats"), tries=20), "extrapolated")
    assert not about(repeats(real_runs("tau-repeats")), "extrapolated")


def test_far_beyond_the_ledger_both_ways_in_give_the_posterior_of_the_beta_binomial():
    """The reference sums the posterior over a grid of the mean and of the root of the spread."""
    random = np.random.default_rng(0)
    passes = random.binomial(20, random.beta(0.2, 20, 200))
    mean = np.sin(np.linspace(1.3, np.pi / 2 - 0.005, 300)[:, None]) ** 2  # Jeffreys' prior is even in the angle.
    root = np.linspace(0.02, 4, 300)
    a, b = root**-4 / (1 - mean), root**-4 / mean
    logs = sum(n * (betaln(a + 20 - k, b + k) - betaln(a, b)) for k, n in enumerate(np.bincount(passes))) - root**2 / 4
    weights = np.exp(logs - logs.max())
    unsolved = np.exp(betaln(a + 5000, b) - betaln(a, b))
    low, high = np.quantile(unsolved, (0.05, 0.95), weights=weights, method="inverted_cdf")
    ledger = trials(passes, 20)
    result = fitted(cr.Pipeline(cr.stage("agent", "unknown")), ledger, draws=2000)
    for found in (repeats(ledger, tries=5000), result.repeats(tries=5000)):
        assert found.figures["unsolved"] == pytest.approx(np.average(unsolved, weights=weights), rel=0.04)
        assert (found.figures["unsolved_low"], found.figures["unsolved_high"]) == pytest.approx((low, high), rel=0.15)
        assert not found.figures["disagreements"]
        assert len(found.table) == 10_000
        assert len(repr(found).splitlines()) < 200


@pytest.mark.parametrize("spread", [0.1, 1, 2, 5])
@pytest.mark.parametrize("closed", [True, False])
def test_a_stated_spread_gives_the_beta_binomial_up_to_ten_thousand_tries(spread, closed):
    means = {"easy": 0.97} if closed else {"easy": 0.3, "hard": 0.999}
    keys = {} if closed else {"conditions": {"kind": {"easy": 0.5, "hard": 0.5}}}
    stage = cr.stage("agent", 0.97 if closed else {"by": "kind", "values": means})
    table = cr.Pipeline(stage, task_variation={"spread": spread}, **keys).analyze(draws=4).repeats(tries=10_000).table
    k = np.arange(1, 10_001)
    shapes = [(spread**-2 / (1 - mean), spread**-2 / mean) for mean in means.values()]
    all_pass = np.mean([stats.betabinom.pmf(0, k, *each) for each in shapes], axis=0)
    none_pass = np.mean([stats.betabinom.pmf(k, k, *each) for each in shapes], axis=0)
    assert table.loc["pass^k", "mean"].to_numpy() == pytest.approx(all_pass, rel=1e-6, abs=1e-15)
    assert 1 - table.loc["pass@k", "mean"].to_numpy() == pytest.approx(none_pass, rel=1e-6, abs=1e-15)


@pytest.mark.parametrize("other_error", [None, 0.05])
def test_the_check_of_a_fit_predicts_with_the_fitted_variation(other_error):
    random = np.random.default_rng(1)
    passing = random.beta(0.2, 0.1, 2000) * (1 - (other_error or 0))
    ledger = trials(random.binomial(10, passing), 10)
    stages = [cr.stage("agent", "unknown"), *([cr.stage("tool", other_error)] if other_error else [])]
    result = fitted(cr.Pipeline(cr.serial(*stages), task_variation={"affects": ["agent"]}), ledger)
    checks = result.check_fit().table.query("kind == 'repeats'")
    expected = checks.loc["a task passes none of its trials", "mean"]
    assert expected == pytest.approx(((1 - passing) ** 10).sum(), rel=0.05)
    assert not about(result, "model_refuted")
    assert about(fitted(cr.Pipeline(cr.serial(*stages), task_variation="none"), ledger), "model_refuted")


def test_very_many_tasks_are_sampled(monkeypatch):
    monkeypatch.setattr(small_fits, "MOST_TASKS", 2000)
    rows = [(1, "correct", 5 * 10**9), (2, "correct", 10**10 // 6), (2, "blocked", 10**10 // 3)]  # Even chances.
    found = repeats(pd.DataFrame(rows, columns=["agent.attempts", "outcome", "count"]), tries=9)
    assert found.figures["unsolved"] == pytest.approx(1 / 10, rel=0.3)


def test_three_real_attempts_predict_seven():
    runs = real_runs("alfworld-retries")
    for found in (repeats(runs, tries=7), fitted(cr.example("alfworld-retries"), runs).retries(tries=7, tasks=134)):
        table = found.table.loc["pass@k"]
        assert (table["observed"][:3] * 134).tolist() == pytest.approx([84, 94, 97])
        assert table["observed"][3:].isna().all()
        assert table.loc[7, "new_low"] < 101 / 134 < table.loc[7, "new_high"]
        assert found.figures["unsolved"] == pytest.approx(33 / 134, rel=0.15)
    independent = fitted(simplified("alfworld-retries"), runs).retries(tries=7)
    assert independent.figures["unsolved"] == pytest.approx(0.02, abs=0.004)
    assert independent.figures["disagreements"]


def test_trials_share_conditions_and_latents_while_attempts_share_shocks_too():
    error = {"base": {"by": "task", "values": {"easy": 0.1, "hard": 0.5}}, "loadings": {"difficulty": 3}}
    keys = {
        "conditions": {"task": {"easy": 0.7, "hard": 0.3}},
        "latents": ["difficulty"],
        "shocks": {"outage": {"probability": 0.2, "affects": ["agent"]}},
    }

    def mean(of):
        levels = ((0.7, np.log(1 / 9)), (0.3, 0))
        return sum(share * stats.norm.expect(lambda z, at=at: of(expit(at + 3 * z))) for share, at in levels)

    table = cr.Pipeline(cr.stage("agent", error), **keys).analyze(draws=4).repeats(tries=12).table["mean"]
    assert table["pass^k", 12] == pytest.approx(mean(lambda p: (0.8 * (1 - p)) ** 12), rel=1e-6)
    assert 1 - table["pass@k", 12] == pytest.approx(mean(lambda p: (0.2 + 0.8 * p) ** 12), rel=1e-6)
    nodes = {"agent": {"error": error}, "test": {"kind": "check", "detect": 1}}
    found = cr.Pipeline({"nodes": nodes, "edges": LOOP, **keys}).analyze(draws=4).retries(tries=5)
    assert found.figures["unsolved"] == pytest.approx(0.2 + 0.8 * mean(lambda p: p**5), rel=1e-6)


def test_tasks_cut_short_are_censored_in_either_form_of_ledger():
    rows = [(1, "correct", 50), (1, "blocked", 10), (2, "correct", 20), (3, "correct", 5), (3, "blocked", 15)]
    by_task = pd.DataFrame(rows, columns=["agent.attempts", "outcome", "count"])
    tasks = [(tries, outcome) for tries, outcome, count in rows for _ in range(count)]
    trials = [(case, last if k == n - 1 else "wrong") for case, (n, last) in enumerate(tasks) for k in range(n)]
    for ledger in (by_task, pd.DataFrame(trials, columns=["case", "outcome"])):
        table = repeats(ledger).table
        assert table["observed"].tolist() == pytest.approx([0.5, 1 - 0.5 * 0.5, 1 - 0.5 * 0.5 * 0.75])
        assert "pass^k" not in table.index


def test_the_fit_from_a_ledger_alone_recovers_a_known_mix():
    random = np.random.default_rng(0)
    wrong = random.random((3000, 5)) < np.where(random.random((3000, 1)) < 0.2, 0.95, 0.1)
    runs = pd.DataFrame({"case": np.repeat(range(3000), 5), "outcome": np.where(wrong.ravel(), "wrong", "correct")})
    found = repeats(runs, tries=10)
    assert found.figures["unsolved"] == pytest.approx(0.2 * 0.95**10, rel=0.15)
    assert not found.alarms


def test_tasks_that_no_small_pipeline_fits_raise_an_alarm():
    passes = np.repeat([0, 3, 6, 9], 300)
    answer = repeats(trials(passes, 9), tries=100)
    assert about(answer, "model_refuted")
    assert not [found for found in answer.notices if "result." in found.text]  # This user has none.


def test_mistakes_are_named():
    once = pd.DataFrame({"case": [1, 2], "outcome": ["correct", "wrong"]})
    result = cr.Pipeline(cr.stage("agent", 0.1)).analyze()
    for call, words in [
        (lambda: repeats(once), "no task was tried more than once"),
        (lambda: repeats(once.drop(columns="case")), "either `case` or"),
        (lambda: result.repeats(tries=0), "tries has to be a whole number from 1 up"),
        (lambda: result.repeats(tries=10**6), "limit"),
        (result.retries, "no retry loop"),
    ]:
        with pytest.raises(cr.ChainRiskError, match=words):
            call()
    assert about(result.repeats(), "extrapolated")


@pytest.mark.parametrize("analysis", ["repeats", "retries"])
def test_tries_that_nothing_has_measured_are_also_given_at_the_usual_spread(analysis):
    loop = cr.loop(cr.stage("agent", 0.4), cr.check("test", 1), attempts=1 if analysis == "repeats" else 2)
    a, b = 0.25 / 0.6, 0.25 / 0.4
    found = getattr(cr.Pipeline(loop).analyze(), analysis)(tries=12)
    usual = np.exp(betaln(a + 12, b) - betaln(a, b))
    assert found.figures["unsolved_at_usual_spread"] == pytest.approx(usual, rel=1e-3)
    assert f"{usual:.2%}" in found.advice
    for stated in ("none", {"spread": 1}):
        found = getattr(cr.Pipeline(loop, task_variation=stated).analyze(), analysis)(tries=12)
        assert found.figures["unsolved_at_usual_spread"] is None
