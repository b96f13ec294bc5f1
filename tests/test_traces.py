"""Reading each format of traces, and what the ledger may and may not say of them."""

import gzip
import json
import re
import struct
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import zstandard
from typer.testing import CliRunner

import chainrisk_bayes as cr
from chainrisk_bayes.cli.app import app
from chainrisk_bayes.ledger.traces import documents
from tests.scripted_agent import PROMPT, Agent, otlp_lines

SHARED = Path(__file__).parents[2] / "shared" / "data"
EXAMPLE = cr.example_path("support-traces.jsonl")
LINES = EXAMPLE.read_text(encoding="utf-8").splitlines(keepends=True)
RULE = "helpful >= 0.5"
NUMBERED_SPAN = {"context": {"trace_id": "0x1", "span_id": "0x2"}, "name": 5, "status": {}}


@pytest.fixture(scope="module")
def example():
    return cr.import_traces(EXAMPLE, correct=RULE)


def written(path, lines):
    path.write_text("".join(lines), encoding="utf-8")
    return path


def counted(traces, words):
    return sum(count for what, count in traces.to_dict()["counted"].items() if words in what)


def span(trace, name, parent, start, end, *, error=False, **attributes):
    pairs = [{"key": key.replace("__", "."), "value": {"stringValue": value}} for key, value in attributes.items()]
    ids = {"traceId": f"{trace:032X}", "spanId": name.encode().hex()[:16].ljust(16, "0")}
    ids |= {"parentSpanId": parent.encode().hex()[:16].ljust(16, "0")} if parent else {}
    times = {"startTimeUnixNano": str(start * 10**9), "endTimeUnixNano": end * 10**9}
    return {**ids, **times, "name": name, "attributes": pairs, "status": {"code": "STATUS_CODE_ERROR"} if error else {}}


def request(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def test_a_ledger_says_only_what_traces_show(example, tmp_path):
    ledger = example.ledger
    assert not [header for header in ledger if header.endswith((".defect", ".wrong"))]
    assert (
        ledger["outcome"].count() == EXAMPLE.read_text().count("score.value") + (ledger["send.detected"] == "yes").sum()
    )
    assert ((ledger["retrieve.detected"] == "skipped") == (ledger["triage.route"] == "recall")).all()
    assert set(ledger["draft.version"]) == {"large-model"}
    assert set(cr.import_traces(EXAMPLE).ledger["outcome"].dropna()) == {"blocked"}
    example.save(tmp_path / "ledger.csv")
    assert PROMPT in LINES[0]
    assert PROMPT not in (tmp_path / "ledger.csv").read_text() + example.draft + repr(example)
    with pytest.raises(cr.ChainRiskError, match="prompts"):
        cr.import_traces(EXAMPLE, keep=["input.value"])


def test_the_printed_account_has_each_count_with_its_noun():
    printed = " ".join(repr(cr.import_traces({"trace": ["a", "a"], "name": ["plan", "act"]})).split())
    assert [
        part for part in ("2 spans ", "1 trace,", "0 scores,", "1 run,", "2 executions ") if part not in printed
    ] == []


def test_every_layout_of_the_same_spans_gives_the_same_ledger(example, tmp_path, monkeypatch):
    requests = [json.loads(line) for line in LINES]
    whole = {"resourceSpans": [resource for found in requests for resource in found["resourceSpans"]]}
    tempo = [
        line.replace("resourceSpans", "batches").replace("scopeSpans", "instrumentationLibrarySpans") for line in LINES
    ]
    (tmp_path / "zipped.jsonl.gz").write_bytes(gzip.compress(EXAMPLE.read_bytes()))
    sources = [
        written(tmp_path / "array.json", json.dumps(requests, indent=1)),
        written(tmp_path / "whole.json", json.dumps(whole)),
        written(tmp_path / "tempo.txt", reversed(tempo)),
        written(tmp_path / "console.log", [span.to_json() + "\n" for span in Agent(seed=1).spans(80)]),
        written(tmp_path / "marked.jsonl", ["\ufeff", *LINES]),
        written(tmp_path / "half a character.jsonl", [line.replace(PROMPT, "cut \\ud83d") for line in LINES]),
        tmp_path / "zipped.jsonl.gz",
        requests,
    ]
    monkeypatch.setattr(documents, "CHUNK", 701)
    monkeypatch.setattr(documents, "WINDOW", 3001)  # So that documents are cut up, as large ones are.
    for source in sources:
        found = cr.import_traces(source, correct=RULE).ledger  # The console rounds times to microseconds.
        pd.testing.assert_frame_equal(found.drop(columns="time"), example.ledger.drop(columns="time"), atol=1e-5)
        assert (found["time"] - example.ledger["time"]).abs().max() <= pd.Timedelta(1, "us")


def test_split_and_repeated_traces_are_joined_and_counted(example, tmp_path):
    written(tmp_path / "a.jsonl", LINES[:11])
    written(tmp_path / "b.jsonl", LINES[10:])
    traces = cr.import_traces(tmp_path, correct=RULE)
    pd.testing.assert_frame_equal(traces.ledger, example.ledger)
    assert counted(traces, "delivered twice") == 25
    assert counted(traces, "split over files") >= 2


def test_a_truncated_last_line_leaves_an_unfinished_run(example, tmp_path):
    traces = cr.import_traces(written(tmp_path / "cut.jsonl", [*LINES[:-1], LINES[-1][:999]]), correct=RULE)
    assert (counted(traces, "cut short"), counted(traces, "unfinished")) == (1, 1)
    assert counted(traces, "parent is missing")
    last = traces.ledger.iloc[-1]
    assert last["triage.detected"] == "no"
    assert last[["send.detected", "send.attempts", "outcome"]].isna().all()
    assert traces.pipeline.model.successors == example.pipeline.model.successors
    traces.pipeline.validate(traces.ledger)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"hello": 1}', "no known format. Known: OTLP.*Langfuse.*Inspect"),
        ("a.csv", "x,y\n1,2\n", r"Map its headers \(x, y\)"),
        ("a.pb", "\x00\x01", "no known format"),
        ("a.jsonl", LINES[0] + LINES[1][:500] + "\n" + LINES[2], "line 2: not valid JSON"),
        ("a.json", LINES[0][:500], "ends before"),
        ("a.jsonl", LINES[0].replace("spanId", "id"), "record 1.*spanId"),
        ("a.json", '{"a":' * 100_000, "too deep"),
        ("a.eval", "text", "Inspect log"),
        ("a.json", json.dumps(request(span(1, "a", "b", 1, 2), span(1, "b", "a", 1, 2))), "own ancestors"),
        ("a.log", json.dumps(NUMBERED_SPAN) + '\n{"cut', "record 1.*wrong form"),
    ],
    ids=range(10),
)
def test_bad_files_are_named(tmp_path, name, text, message):
    with pytest.raises(cr.ChainRiskError, match=message):
        cr.import_traces(written(tmp_path / name, text))


@pytest.mark.parametrize(
    ("rule", "message"),
    [("helpful", "must say which"), ("helpfull > 0", "Did you mean 'helpful'"), ("helpful = good", "cannot equal")],
)
def test_bad_rules_are_named(rule, message):
    with pytest.raises(cr.ChainRiskError, match=message):
        cr.import_traces(EXAMPLE, correct=rule)


def test_genai_agents_tools_and_scores_in_logs():
    agent = {"gen_ai__operation__name": "invoke_agent"}
    chat = {"gen_ai__operation__name": "chat"}
    spans = [
        span(1, "POST /", None, 1, 9, http__request__method="POST"),
        span(1, "flow", "POST /", 1, 9, gen_ai__operation__name="invoke_workflow"),
        span(1, "a1", "flow", 1, 4, gen_ai__agent__name="planner", **agent),
        span(1, "tool", "a1", 2, 3, gen_ai__operation__name="execute_tool", error__type="Timeout"),
        span(1, "a2", "flow", 5, 8, gen_ai__agent__name="writer", **agent),
        span(1, "chat m", "a2", 5, 8, gen_ai__request__model="m", gen_ai__response__id="r1", **chat),
        span(1, "lost", "nowhere", 6, 7, **chat),
        span(2, "GET /health", None, 1, 2, http__request__method="GET"),
    ]
    score = {"gen_ai.evaluation.name": "right", "gen_ai.evaluation.score.label": "fail", "gen_ai.response.id": "r1"}
    record = {"eventName": "gen_ai.evaluation.result", "attributes": span(0, "", "", 0, 0, **score)["attributes"]}
    traces = cr.import_traces(
        request(*spans), {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}, correct="right = pass"
    )
    assert traces.steps["errors"].to_dict() == {"planner": 1, "writer": 0}
    assert traces.ledger[["outcome", "writer.latency", "writer.version"]].values.tolist() == [["wrong", 3, "m"]]
    assert (counted(traces, "no step"), counted(traces, "parent is missing")) == (1, 1)


def test_phoenix_and_langsmith_frames_with_their_feedback(tmp_path):
    times = pd.to_datetime([0, 1, 3, 10, 11, 13], unit="s", utc=True)
    ids = list("abcdef")
    parents = [None, "a", "a", None, "d", "d"]
    names = ["app", "find", "answer"] * 2
    shared = {"name": names, "start_time": times, "end_time": times + pd.to_timedelta([5, 1, 1] * 2, "s")}
    phoenix = pd.DataFrame(
        {"context.trace_id": list("xxxyyy"), "parent_id": parents, "status_code": ["OK", "ERROR", *["UNSET"] * 4]}
        | {
            "span_kind": ["CHAIN", "RETRIEVER", "LLM"] * 2,
            "attributes.llm.input_messages": [[{"a": PROMPT}]] * 6,
            **shared,
        },
        pd.Index(ids, name="context.span_id"),
    )
    annotations = pd.DataFrame({"annotation_name": "qa", "result.score": [0.0]}, pd.Index(["f"], name="span_id"))
    langsmith = pd.DataFrame(
        {"id": ids, "trace_id": list("xxxyyy"), "parent_run_id": parents, "error": [None, "Traceback", *[None] * 4]}
        | {"run_type": ["chain", "retriever", "llm"] * 2, "inputs": [{"q": PROMPT}] * 6, **shared}
    )
    langsmith.to_json(tmp_path / "runs.jsonl", orient="records", lines=True, date_format="iso")
    feedback = {"run_id": ["d"], "key": ["qa"], "score": [0]}
    for spans, labels in [(phoenix, annotations), (langsmith, feedback), (tmp_path / "runs.jsonl", feedback)]:
        ledger = cr.import_traces(spans, labels=labels, correct="qa > 0.5").ledger
        assert ledger[["run", "outcome", "find.detected", "answer.latency"]].fillna("").values.tolist() == [
            ["x", "", "yes", 1],
            ["y", "wrong", "no", 1],
        ]


def test_a_mapped_table_with_labels_on_runs_and_steps():
    calls = {"job": [1, 1, 2, 2], "tool": ["b", "a", "a", "b"], "n": [2, 1, 1, 2], "ok": [1, 0, 1, None]}
    labels = {
        "job": [1.0, 2.0, 3.0],
        "outcome": ["Correct", "escalated", "wrong"],
        "fine": [0, 1, None],
        "task": list("ppq"),
    }
    options = {"columns": {"job": "trace", "tool": "name", "n": "order", "ok": "not error"}, "labels": labels}
    traces = cr.import_traces(calls, correct={"a": "fine = 1"}, case="task", **options)
    assert traces.ledger[["case", "outcome", "a.detected", "a.wrong", "b.detected"]].fillna("").values.tolist() == [
        ["p", "correct", "yes", "yes", "no"],
        ["p", "escalated", "no", "no", ""],
        ["q", "wrong", "", "", ""],
    ]
    assert traces.pipeline.model.variation_is_auto
    traces.pipeline.validate(traces.ledger)
    assert cr.import_traces(calls, blank="skipped", **options).ledger["a.detected"][2] == "skipped"
    with pytest.raises(cr.ChainRiskError, match="No label belongs"):
        cr.import_traces(calls, **options | {"labels": {"run": ["other"], "outcome": ["wrong"]}})


def test_a_kept_column_cannot_take_the_place_of_the_case():
    spans = {"trace": [1, 2], "name": ["a", "a"], "case": ["x", "y"], "task": ["p", "p"]}
    with pytest.raises(cr.ChainRiskError, match="`keep` names case"):
        cr.import_traces(spans, keep=["case"], case="task")


def test_a_kept_column_cannot_take_the_place_of_the_duration():
    spans = {"trace": [1], "name": ["a"], "start": ["2025-03-01 10:00:00"], "end": ["2025-03-01 10:00:09"]}
    with pytest.raises(cr.ChainRiskError, match="`keep` names duration"):
        cr.import_traces(spans, labels={"run": [1], "duration": ["long"]}, keep=["duration"])


def test_langfuse_lines(tmp_path):
    times = {"startTime": "2025-01-01T00:00:00Z", "endTime": "2025-01-01T00:00:02Z", "traceId": "t"}
    records = [
        {"id": "1", "type": "GENERATION", "name": "ask", "level": "ERROR", "model": "m", "latency": 2000, **times},
        {"id": "s", "traceId": "t", "name": "ok", "value": 1, "stringValue": "True", "dataType": "BOOLEAN"},
    ]
    ledger = cr.import_traces(
        written(tmp_path / "a.jsonl", [json.dumps(r) + "\n" for r in records]), correct="ok = true"
    ).ledger
    assert ledger[["outcome", "ask.detected", "ask.latency"]].values.tolist() == [["correct", "yes", 2]]


def zstandard_zip(path, members):
    """Write a ZIP whose members are marked with compression method 93, which zipfile writes only from Python 3.14."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, zstandard.compress(content.encode()))
    data = bytearray(path.read_bytes())
    for entry in list(re.finditer(b"PK\x01\x02", data)):  # The central directory has the method 10 bytes in.
        struct.pack_into("<H", data, entry.start() + 10, 93)
    path.write_bytes(data)
    return path


def test_inspect_epochs_are_trials_of_one_case(tmp_path):
    about = {"task": "quiz", "eval_id": "e", "model": "m", "created": "2025-01-01T00:00:00+00:00"}
    values = {(1, 1): "C", (1, 2): "I", (2, 1): float("nan")}
    samples = [{"id": n, "epoch": epoch, "scores": {"match": {"value": value}}} for (n, epoch), value in values.items()]
    samples.append({"id": 2, "epoch": 2, "error": {"message": "crash"}})
    members = {"header.json": json.dumps({"eval": about})} | {
        f"samples/{n}.json": json.dumps(s) for n, s in enumerate(samples)
    }
    for path in (
        written(tmp_path / "log.json", json.dumps({"eval": about, "samples": samples})),
        zstandard_zip(tmp_path / "log.eval", members),
    ):
        traces = cr.import_traces(path, correct="match = C")
        assert traces.ledger["case"].tolist() == ["quiz/1", "quiz/1", "quiz/2", "quiz/2"]
        assert traces.ledger["outcome"].fillna("").tolist() == ["correct", "wrong", "", "blocked"]
        traces.pipeline.validate(traces.ledger)


def test_the_command_writes_both_files_and_keeps_an_edited_draft(tmp_path):
    ledger = tmp_path / "ledger.csv"
    draft = tmp_path / "model.yaml"
    command = ["import", str(EXAMPLE), "--out", str(ledger), "--draft", str(draft), "--correct", RULE, "--json"]
    assert json.loads(CliRunner().invoke(app, command).stdout)["read"]["runs"] == 80
    cr.load(draft).validate(ledger)
    draft.write_text("edited")
    assert "exists" in str(CliRunner().invoke(app, command).exception)
    assert draft.read_text() == "edited"


def test_progress_is_shown_when_asked(capsys):
    cr.import_traces(EXAMPLE, progress=True)
    assert "100%" in capsys.readouterr().err


def test_the_example_is_what_the_scripted_agent_exports():
    assert json.loads(otlp_lines(Agent(seed=1).spans(3))[0]) == json.loads(LINES[0])


@pytest.mark.skipif(not SHARED.is_dir(), reason=f"the public traces are no part of the project, and not in {SHARED}")
def test_public_exports():
    rag = cr.import_traces(SHARED / "traces" / "otlp-openinference-rag.json").to_dict()["read"]
    assert (rag["traces"], rag["spans"]) == (1, 18)
    graph = cr.import_traces(SHARED / "traces" / "langfuse-langgraph.json")
    assert (graph.to_dict()["read"]["spans"], graph.to_dict()["read"]["scores"]) == (9, 2)
    assert graph.steps.loc["agent", "executions"] == 2
    log = cr.import_traces(SHARED / "traces" / "inspect-popularity.json", correct="match = C")
    assert log.ledger["outcome"].tolist() == ["correct", "correct", "wrong"]
