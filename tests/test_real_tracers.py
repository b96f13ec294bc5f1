"""What real tracers wrote of scripted runs. `traces/make.py` has the script, and so the right answers."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

import chainrisk_bayes as cr

FILES = Path(__file__).parent / "traces"
TRACERS = ("langsmith", "langfuse", "openinference", "openllmetry")
# Runs, executions and errors.
STEPS = {"triage": [5, 5, 0], "fetch": [5, 7, 2], "approve": [5, 5, 0], "answer": [4, 4, 1]}


def records(name):
    with gzip.open(FILES / f"{name}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def steps(traces):
    return {node: counts.tolist() for node, counts in traces.steps.iterrows()}


@pytest.mark.parametrize("tracer", TRACERS)
def test_every_tracer_tells_the_same_five_runs(tracer):
    traces = cr.import_traces(FILES / f"{tracer}.jsonl.gz")
    assert steps(traces) == STEPS
    ledger = traces.ledger.astype(object).fillna("")
    assert ledger["outcome"].tolist() == ["", "", "blocked", "", ""]
    assert ledger["approve.detected"].tolist() == ["no", "no", "no", "no", ""]
    assert ledger["answer.detected"].tolist() == ["no", "no", "yes", "no", ""]
    assert "runs_partial" in {notice.code for notice in traces.notices}
    traces.pipeline.validate(traces.ledger)


@pytest.mark.parametrize("form", ["frame", "csv", "flat csv"])
def test_langsmiths_runs_as_a_table(form, tmp_path):
    source = (pd.json_normalize if form == "flat csv" else pd.DataFrame)(records("langsmith"))
    if form != "frame":
        source.to_csv(source := tmp_path / "runs.csv")
    assert steps(cr.import_traces(source)) == STEPS


def test_a_resumed_run_has_its_last_score_and_not_the_wait():
    runs = records("langsmith")
    parts = [run["id"] for run in runs if not run["parent_run_id"] and run["extra"]["metadata"]["thread_id"] == "c"]
    for run in runs:
        if run["trace_id"] in parts[1:]:
            run |= {key: str(pd.Timestamp(run[key]) + pd.Timedelta(days=1)) for key in ("start_time", "end_time")}
    labels = {"trace_id": parts, "ok": [0, 0, 1]}
    ledger = cr.import_traces(runs, labels=labels, correct="ok = 1").ledger.set_index("run")
    assert len(ledger) == 5
    assert ledger.loc[parts[0], "outcome"] == "correct"
    assert ledger.loc[parts[0], ["duration", "approve.latency"]].max() < 60


def test_a_pause_that_left_no_sign_is_known_by_the_numbers_of_the_steps():
    runs = records("langsmith")
    unmarked = [run | {"error": None} if "GraphInterrupt" in str(run["error"]) else run for run in runs]
    assert steps(cr.import_traces(unmarked)) == STEPS
    # With `interrupt_before`, the node that waits has no span.
    before = [run for run in runs if "GraphInterrupt" not in str(run["error"])]
    assert steps(cr.import_traces(before)) == STEPS | {"approve": [4, 4, 0]}


@pytest.mark.parametrize(
    ("name", "outcomes", "is_retried"),
    [
        ("cancelled", ["blocked"], False),
        ("scorer-fails", ["wrong", "correct", ""], False),
        ("sample-retried", ["wrong", "correct", "correct"], True),
        ("log-retried", ["wrong", "correct", "correct"], True),
        ("invalidated", ["wrong", "correct"], False),
        ("cached", ["wrong", "correct", "correct"] * 2, False),
    ],
)
def test_each_sample_of_inspect_counts_once(name, outcomes, is_retried):
    rule = None if name == "cancelled" else "match >= 0.5"
    traces = cr.import_traces(FILES / f"inspect-{name}.jsonl.gz", correct=rule)
    assert traces.ledger["outcome"].fillna("").tolist() == outcomes
    assert ("errors_retried" in {notice.code for notice in traces.notices}) == is_retried
    traces.pipeline.validate(traces.ledger)


def test_replays_stand_for_runs_that_are_not_given():
    _, replayed = records("inspect-cached")
    assert len(cr.import_traces(replayed).ledger) == 6


def test_a_samples_error_is_that_of_its_last_solver():
    retried, failed = records("inspect-log-retried")
    assert steps(cr.import_traces(failed)) == {"prepare": [3, 3, 1], "generate": [2, 2, 0]}
    assert steps(cr.import_traces(failed, retried)) == {"prepare": [3, 3, 0], "generate": [3, 3, 0]}
