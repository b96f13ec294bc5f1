"""Gated and compared designs keep the fit, and answer for every target, timed ones too."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainrisk_bayes as cr
from tests.decision_cases import codes
from tests.test_decisions import run

approx = pytest.approx
pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
CHECK = {"detect": 0.9, "on_flag": "escalated"}
WRONG = {"top": {"when": "wrong", "target": 0.02}}
RUNS = pd.DataFrame({"outcome": ["wrong", "correct"], "count": [1000, 9000]})


def agent(error=0.1, latency=10, **other):
    tops = WRONG | ({"other": other} if other else {})
    return cr.Pipeline(cr.stage("agent", error, latency=latency), deadline=25, top_events=tops)


@pytest.mark.parametrize(("when", "flaw"), [("escalated", {"false_alarm": 0.4}), ("late", {"latency": 600})])
def test_gates_hold_every_target(when, flaw):
    result = agent(when=when, target=0.15, loss=10).analyze(draws=100, seed=1)
    checks = {"cheap": CHECK | flaw, "sound": CHECK | {"cost": 2}}
    placed = result.place_gates(checks, "top")
    assert (placed.figures["gates"], placed.figures["optimal"]) == (["sound after agent"], True)
    assert set(placed.result.summary()["verdict"]) == {"met"}
    let_go = result.place_gates(checks, "top", hold={"other": 1})
    assert let_go.details["Expected loss a run"].loc["after", "mean"] == approx(10 if when == "late" else 4.5, rel=1e-4)
    assert result.place_gates({"cheap": checks["cheap"]}, "top").figures["bound"] == "held"


def test_a_target_that_is_missed_already_gets_no_worse():
    result = agent(latency={"median": 20, "p99": 60}, when="late", target=0.01).analyze(draws=100, seed=1)
    placed = result.place_gates({"slow": CHECK | {"latency": 2}, "quick": CHECK | {"cost": 2}}, "top")
    assert (placed.figures["gates"], placed.figures["found"]) == (["quick after agent"], True)
    result = agent(when={"not": "correct"}, target=0.01).analyze(draws=100, seed=1)
    placed = result.place_gates({"noisy": CHECK | {"false_alarm": 0.01}, "calm": CHECK | {"cost": 2}}, "top")
    assert placed.figures["gates"] == ["calm after agent"]


@pytest.mark.slow
def test_a_slow_check_is_dropped_when_too_many_placements_hold_it():
    steps = cr.serial(*(cr.stage(f"s{i}", 0.1 if i == 0 else 0, latency=1) for i in range(6)))
    tops = WRONG | {"slow": {"when": "late", "target": 0.01}}
    checks = {"cheap": CHECK | {"latency": 600}, "sound": CHECK | {"cost": 50, "after": "s5"}}
    placed = cr.Pipeline(steps, deadline=25, top_events=tops).analyze(draws=100, seed=1).place_gates(checks, "top")
    assert (placed.figures["gates"], placed.figures["optimal"]) == (["sound after s5"], False)


def test_found_needs_the_verdict_met():
    result = agent().analyze(draws=100, seed=1)
    within = result.place_gates({"weak": {"detect": 0.5, "latency": 600}}, budget=1)
    assert (within.figures["found"], within.figures["bound"]) == (False, "budget")
    assert within.result.summary()["mean"].item() == approx(0.05)
    assert "late from 0% to 100%" in within.advice
    doubted = agent({"mean": 0.001, "weight": 10**6}).fit(RUNS, draws=400, seed=1).place_gates({"test": CHECK})
    assert (doubted.figures["found"], doubted.figures["bound"], doubted.pipeline) == (False, "alarm", None)


def test_a_gated_result_keeps_the_fit_and_the_learnt_latencies(tmp_path):
    seconds = stats.lognorm(0.5, scale=15).ppf((np.arange(2000) + 0.5) / 2000)
    runs = pd.DataFrame({"outcome": np.where(np.arange(2000) % 10, "correct", "wrong"), "agent.latency": seconds})
    fitted = agent("unknown", {"median": 1, "p99": 3}, when="late", target=0.4).fit(runs, draws=400, seed=1)
    placed = fitted.place_gates({"test": CHECK | {"latency": 5}}, "top")
    placed.result.save(tmp_path / "gated.nc")
    loaded = cr.load(tmp_path / "gated.nc")
    right = [0.01, stats.lognorm(0.5, scale=15).sf(20)]
    assert loaded.summary()["mean"].tolist() == approx(right, rel=0.04)
    assert "fit_carried" in codes(loaded) & codes(placed)
    assert placed.pipeline.model.document["note"]
    for design in (placed.pipeline, loaded):
        table = fitted.compare({"gated": design}).table.xs("gated", level="design")
        assert table["mean"].tolist() == approx(right, rel=0.04)
        assert table["probability_better"].tolist() == [1, 0]
    loaded.report(tmp_path / "report.html")


def test_the_gates_command_saves_the_fit(capsys, tmp_path):
    agent("unknown").save(tmp_path / "model.yaml")
    RUNS.to_csv(tmp_path / "runs.csv", index=False)
    (tmp_path / "checks.yaml").write_text("test: {detect: 0.9}\n")
    model, checks, runs, saved = (str(tmp_path / name) for name in ("model.yaml", "checks.yaml", "runs.csv", "out.nc"))
    assert run(capsys, "gates", model, checks, "--ledger", runs, "--seed", "1", "--save", saved)[0] == 0
    assert cr.load(saved).summary()["mean"].item() == approx(0.01, rel=0.02)
    assert run(capsys, "gates", model, checks, "--ledger", runs, "--budget", "0")[0] == 1


def test_a_comparison_holds_late_runs_with_their_loss_and_target():
    steps = cr.loop(cr.stage("draft", 0.3, latency=10), cr.check("review", 0.95, on_flag="escalated"), attempts=2)
    tops = {"slow": {"when": "late", "target": 0.01, "loss": 100}, "failure": {"when": {"not": "correct"}}}
    pipeline = cr.Pipeline(steps, deadline=25, top_events=tops)
    designs = pipeline, {"five": pipeline.set_attempts("review", 5)}
    compared = cr.compare(*designs, draws=100, seed=1)
    assert compared.details["Expected loss a run"].loc["five", "mean"] == approx(100 * 0.285**2, rel=0.03)
    assert (compared.figures["best"], compared.figures["targets_not_met"]["five"]) == ("five", {"slow": "missed"})
    assert "choose five" not in compared.advice
    on_time = cr.compare(*designs, top="slow", draws=100, seed=1)
    assert on_time.figures["probability_best"]["five"] == 0
    on_time.plot().draw_without_rendering()


def test_a_comparison_has_the_alarm_of_a_design_that_is_no_result():
    pipeline = agent()
    compared = cr.compare(pipeline, pipeline.set_parameter("agent.error", "unknown"), draws=8, seed=1)
    assert compared.notices[0].code == "too_few_draws"
