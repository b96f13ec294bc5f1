import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import chainrisk_bayes as cr
from chainrisk_bayes import repeats
from tests.checking_data import fitted, real_runs, simplified

TAU = [0.420, 0.273, 0.220, 0.200]
LOOP = [["agent", "test"], {"from": "test", "to": "agent", "attempts": 3}]


def test_the_real_pass_rates_are_reproduced_inside_the_intervals():
    for found in (
        repeats(real_runs("tau-repeats")),
        fitted(cr.example("tau-repeats"), real_runs("tau-repeats")).repeats(),
    ):
        table = found.table.loc["pass^k"]
        assert table["observed"].round(3).tolist() == TAU
        assert ((table["low"] < TAU) & (table["high"] > TAU)).all()
        # The posterior mean of a failure, by numerical integration of this model.
        assert table.loc[1, "mean"] == pytest.approx(1 - 0.5692, abs=0.008)


def test_stretching_four_tries_to_twenty_brings_a_warning():
    assert "Do not rely on figures beyond the 4 tries" in repeats(real_runs("tau-repeats"), tries=20).advice
    assert "beyond" not in repeats(real_runs("tau-repeats")).advice.lower()


def test_three_real_attempts_predict_seven():
    runs = real_runs("alfworld-retries")
    for found in (repeats(runs, tries=7), fitted(cr.example("alfworld-retries"), runs).retries(tries=7, tasks=134)):
        table = found.table.loc["pass@k"]
        assert (table["observed"][:3] * 134).tolist() == pytest.approx([84, 94, 97])
        assert table["observed"][3:].isna().all()
        assert table.loc[7, "new_low"] < 101 / 134 < table.loc[7, "new_high"]
    independent = fitted(simplified("alfworld-retries"), runs).retries(tries=7)
    assert independent.figures["unsolved"] == pytest.approx(0.02, abs=0.004)
    assert "Do not rely" in independent.advice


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
    assert "easy and hard tasks" in found.notes[0]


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
    assert "rests on the model's assumptions" in result.repeats().advice
