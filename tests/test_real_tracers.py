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


def test_a_loop_is_resumed_at_the_node_where_runs_begin():
    traces = cr.import_traces(FILES / "langsmith-loop.jsonl.gz")
    assert steps(traces) == {"agent": [4, 13, 1], "tools": [4, 8, 0]}
    assert traces.ledger["outcome"].count() == 0


@pytest.mark.parametrize("numbers", [(1, 1, 1), (0, 2, 3)], ids=["no checkpoints", "functional API"])
def test_a_new_input_after_a_crash_is_a_new_run(numbers):
    runs = {
        "trace_id": [1, 2, 3],
        "start_time": ["2026-01-01", "2026-01-02", "2026-01-03"],
        "error": [None, "down", None],
        "metadata.thread_id": ["a"] * 3,
        "metadata.langgraph_node": ["agent"] * 3,
        "metadata.langgraph_step": list(numbers),
    }
    assert steps(cr.import_traces(runs)) == {"agent": [3, 3, 1]}


@pytest.mark.parametrize("name", ["phoenix.csv.gz", "phoenix.jsonl.gz", "phoenix-otlp.jsonl.gz", "a frame of a page"])
def test_each_way_out_of_phoenix_tells_the_same_five_runs(name):
    source = FILES / name if name.endswith(".gz") else pd.DataFrame(records("phoenix")[0]["data"])
    assert steps(cr.import_traces(source)) == STEPS


@pytest.mark.parametrize("rule", ["invented = no", "invented != yes", "invented = 1", "invented >= 0.5"])
def test_an_annotations_label_and_score_are_not_taken_for_each_other(rule):
    traces = cr.import_traces(FILES / "phoenix.csv.gz", labels=FILES / "phoenix-annotations.csv.gz", correct=rule)
    assert traces.ledger["outcome"].fillna("").tolist() == ["correct", "wrong", "blocked", "", ""]


def test_the_judges_of_a_langfuse_experiment_are_no_step():
    traces = cr.import_traces(FILES / "langfuse-experiment.jsonl.gz")
    assert steps(traces) == {"search": [3, 3, 0], "answer": [3, 3, 1]}
    assert traces.ledger[["outcome", "version"]].fillna("").values.tolist() == [["", "r1"]] * 2 + [["blocked", "r1"]]


def test_the_agents_sdk_is_read_in_the_way_that_its_refusal_names():
    assert steps(cr.import_traces(FILES / "agents.jsonl.gz")) == {"triage": [2, 2, 0], "billing": [2, 2, 1]}


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("agents-own.jsonl.gz", "Agents SDK"),
        ("agents.pb.gz", "binary OTLP"),
        ("mlflow.jsonl.gz", "MLflow"),
        ("mlflow.csv.gz", "MLflow"),
    ],
)
def test_real_files_in_other_formats_are_refused_by_name(name, title):
    with pytest.raises(cr.ChainRiskError, match=f"{title}.*OTLP JSON"):
        cr.import_traces(FILES / name)


def test_the_folder_of_an_eval_set():
    traces = cr.import_traces(FILES / "inspect-set", correct="match = C")
    assert traces.ledger["outcome"].tolist() == ["wrong", "correct", "correct"]


def test_a_log_without_its_samples_is_not_passed_over():
    [log] = records("inspect-invalidated")
    with pytest.raises(cr.ChainRiskError, match="no samples"):
        cr.import_traces(FILES / "inspect-set", log | {"samples": None})


def test_a_scorers_time_is_no_part_of_the_run():
    [log] = records("inspect-invalidated")
    for sample in log["samples"]:
        sample["total_time"] += 600
    assert cr.import_traces(log).ledger["duration"].max() < 60
