"""Simulating, reviewing and sizing as users do it: through pipelines, results and commands."""

import json
import sys

import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from tests.random_models import random_document

TIMED = str(cr.example_path("refund-assistant-timed.yaml"))
SLOW = {
    "shocks": {"load": {"probability": {"mean": 0.05}, "affects": ["$a$"], "fail": 0.5}},
    "nodes": {"$a$": {"error": "unknown", "detect": 0.5, "latency": {"median": 1, "p99": 3}, "action": "write"}},
    "deadline": 4,
    "top_events": {"slow": {"when": "late", "target": 0.05}},
}


@pytest.fixture(autouse=True)
def _short_simulations(monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.study.simulated.MOST_WORK", 1)


@pytest.fixture
def run(monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["chainrisk", *map(str, arguments)])
        try:
            main()
        except SystemExit as stop:
            return stop.code or 0, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return command


def test_a_rehearsed_campaign_recovers_the_values_that_it_was_simulated_at():
    pipeline = cr.Pipeline({"nodes": {"a": {"error": "unknown", "detect": "unknown", "recover": 0.5}}})
    ledger = pipeline.simulate(20_000, 1, at={"a.error": 0.01, "a.detect": 0.7}, inject={"a": 0.2})
    found = pipeline.fit(ledger, draws=500, seed=1).to_dict()["parameters"]
    for name in ("a.error", "a.detect"):
        assert found[name]["mean"] == pytest.approx(ledger.attrs["parameters"][name], abs=4 * found[name]["sd"])


@pytest.mark.parametrize("seed", range(6))
def test_the_likelihood_finds_every_simulated_row_possible(seed):
    pipeline = cr.Pipeline(random_document(seed, size=5, effects=True, uncertain=True, latents=seed % 3 == 0))
    nodes = pipeline.model.nodes.values()
    faults = ["shock 0", *[node.name for node in nodes if node.has_defects][:2]]
    faults += [f"{node.name}.timeout" for node in nodes if node.retries]
    ledger = pipeline.simulate(300, seed, inject=dict.fromkeys(faults, 0.1), repeats=2)
    pipeline.validate(ledger)
    impossible = ledger.head(1).assign(outcome="blocked" if ledger["outcome"][0] == "correct" else "correct")
    with pytest.raises(cr.ChainRiskError):
        pipeline.validate(impossible)


def test_a_fallible_judge_writes_the_ledgers_outcomes_but_not_the_tallys():
    pipeline = cr.Pipeline({"nodes": {"a": {"error": 0.2}}, "judge": {"false_positive": 0.1, "false_negative": 0.25}})
    assert pipeline.simulate(seed=1)["outcome"].eq("wrong").mean() == pytest.approx(0.8 * 0.1 + 0.2 * 0.75, rel=0.03)
    assert pipeline.tally(seed=1).table["share"]["a.error"] == pytest.approx(0.2, rel=0.01)


def test_durations_in_a_ledger_move_the_verdict_and_survive_saving(tmp_path):
    slower = cr.Pipeline(SLOW | {"nodes": {"$a$": SLOW["nodes"]["$a$"] | {"latency": {"median": 4, "p99": 9}}}})
    ledger = slower.simulate(3000, 1, at="means")
    assert cr.Pipeline(SLOW).analyze(draws=200, seed=1).summary()["verdict"]["slow"] == "met"
    result = cr.Pipeline(SLOW).fit(ledger, draws=200, seed=1)
    assert result.summary()["verdict"]["slow"] == "missed"
    assert result.summary()["mean"]["slow"] == pytest.approx(0.5, abs=0.03)
    result.save(tmp_path / "result.nc")
    assert cr.load(tmp_path / "result.nc").simulate(500, 2).equals(result.simulate(500, 2))


def test_each_analysis_is_plain_json_and_draws_itself():
    result = cr.Pipeline(SLOW).analyze(draws=100, seed=1)
    breaker = result.breaker("load", window=600, normal=600, peak=3000, percent=40)
    for analysis in (result.tally(5000, 1), result.review(), result.timing(runs=5000), breaker):
        assert json.loads(json.dumps(analysis.to_dict(), allow_nan=False))["table"]
        figure = analysis.plot()
        figure.draw_without_rendering()
        assert figure.axes[0].has_data()


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_simulate_writes_a_ledger_that_validates(run, tmp_path, ending):
    path = tmp_path / f"runs.{ending}"
    options = ["--at", "proposal.error=20%", "--inject", "execution.timeout=0.1", "--hide", "stale policy"]
    assert run("simulate", TIMED, "--runs", 300, "--seed", 1, "--out", path, *options)[0] == 0
    ledger = getattr(pd, f"read_{ending}")(path)
    assert (len(ledger), set(ledger["injected"].dropna())) == (300, {"execution.timeout"})
    assert "stale policy" not in ledger
    assert run("validate", TIMED, "--ledger", path)[0] == 0


def test_simulate_tallies_without_an_output(run):
    status, printed, _ = run("simulate", TIMED, "--runs", 2000, "--seed", 1, "--json")
    assert status == 0
    assert sum(row["runs"] for row in json.loads(printed)["details"]["Outcomes"]) == 2000


@pytest.mark.parametrize(
    ("model", "options", "status"),
    [("account-closure", [], 1), ("account-closure", ["--fail-on", "never"], 0), ("account-closure-mended", [], 0)],
)
def test_the_reviews_exit_status_serves_in_ci(run, model, options, status):
    assert run("review", cr.example_path(f"{model}.yaml"), "--draws", 50, *options)[0] == status


def test_timing_and_breaker_print_their_advice(run, tmp_path):
    cr.Pipeline(SLOW).save(path := tmp_path / "slow.yaml")
    assert "Speed up $a$ first" in " ".join(
        run("timing", path, "--draws", 50, "--seed", 1, "--runs", 20_000)[1].split()
    )
    breaker = ["breaker", path, "--seed", 1, "--shock", "load", "--window", 600, "--normal", 6000, "--anomaly"]
    assert "Trip at 1 anomaly" in run(*breaker, "load")[1]
    assert "No rule on this window" in run(*breaker, "wrong")[1]  # With `unknown`, nearly every run may be wrong.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--at", "proposal.error"], "NAME=NUMBER"),
        (["--hide", "reply"], "no --out"),
        (["--out", "runs.docx"], "Use .csv"),
        (["--inject", "replay"], "Did you mean 'reply'"),
    ],
)
def test_bad_options_exit_with_2(run, options, message):
    status, _, complaint = run("simulate", TIMED, *options)
    assert status == 2
    assert message in complaint
