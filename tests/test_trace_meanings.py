"""Which traces count, what their scores say, and the envelopes that they come in."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.ledger.traces import documents, spans
from tests.test_traces import request, span

LLM = {"openinference__span__kind": "LLM"}
TOOL = {"openinference__span__kind": "TOOL"}
AGENT = {"openinference__span__kind": "AGENT"}


def run(number, failed=False, **fields):
    root = span(number, "run", None, 1, 9, error=failed)
    return [root | fields, span(number, "answer", "run", 2, 3, error=failed) | fields]


def outcomes(traces):
    return traces.ledger["outcome"].fillna("").tolist()


def codes(traces):
    return {notice.code for notice in traces.notices}


def scored(rule, **scores):
    runs = [f"r{number}" for number in range(len(next(iter(scores.values()))))]
    return cr.import_traces(
        {"trace": runs, "name": ["answer"] * len(runs)}, labels={"run": runs} | scores, correct=rule
    )


def test_ok_overrules_the_type_of_an_error_in_spans_and_tables():
    typed = [span(code + 1, "find", None, 1, 2, error__type="404") | {"status": {"code": code}} for code in (0, 1, 2)]
    table = {"trace": [1, 2, 3], "name": ["find"] * 3, "status_code": [0, 1, 2], "error.type": ["404"] * 3}
    for source in (request(*typed), table):
        assert cr.import_traces(source).ledger["find.detected"].tolist() == ["yes", "no", "yes"]
    with pytest.raises(cr.ChainRiskError, match="status"):
        cr.import_traces({"trace": [1], "name": ["find"], "status": [1]})


def test_a_step_outlives_its_model_in_a_table_too():
    table = {"trace": [1, 2], "name": ["embeddings a", "embeddings b"], "model": ["a", "b"]}
    assert cr.import_traces(table).ledger["embeddings.version"].tolist() == ["a", "b"]


def test_an_agents_error_ends_the_run_unless_a_step_follows():
    def agents(number, first, second):
        return [
            span(number, "flow", None, 1, 9, **AGENT),
            span(number, "triage", "flow", 2, 3, error=first, graph__node__id="triage", **AGENT),
            span(number, "billing", "flow", 4, 5, error=second, graph__node__id="billing", **AGENT),
        ]

    assert outcomes(cr.import_traces(request(*agents(1, True, False), *agents(2, False, True)))) == ["", "blocked"]


def test_a_tool_under_a_call_comes_after_it():
    found = [
        span(1, "run", None, 1, 9),
        span(1, "ask", "run", 2, 6, **LLM),
        span(1, "find", "ask", 3, 6, error=True, **TOOL),
    ]
    ledger = cr.import_traces(request(*found)).ledger
    assert ledger[["ask.detected", "ask.latency", "find.detected"]].values.tolist() == [["no", 1, "yes"]]


def test_ids_that_pandas_wrote_as_decimals_find_their_spans(tmp_path):
    table = {"trace": 1, "span": [1, 2, 3], "parent": [None, 1, 1], "name": ["run", "find", "answer"]}
    pd.DataFrame(table).to_csv(tmp_path / "spans.csv", index=False, encoding="utf-16")
    assert cr.import_traces(tmp_path / "spans.csv").steps.index.tolist() == ["find", "answer"]


@pytest.mark.parametrize("judged", ["run", "answer"])
def test_a_judges_calls_are_neither_runs_nor_steps(judged):
    def judge(number, parent):
        evaluator = span(number, "judge", parent, 4, 8, openinference__span__kind="EVALUATOR")
        return [evaluator, span(number, "grade", "judge", 5, 6, error=True, **LLM)]

    traces = cr.import_traces(request(*run(1), *judge(1, judged), *judge(2, None)))
    assert (len(traces.ledger), traces.steps["errors"].to_dict()) == (1, {"answer": 0})


@pytest.mark.parametrize(
    ("always", "rarely"),
    [
        ({"traceState": "ot=th:0"}, {"traceState": "x=1,ot=rv:00000000000001;th:c"}),
        tuple({"attributes": [{"key": "SampleRate", "value": {"intValue": rate}}]} for rate in "14"),
    ],
)
def test_runs_that_were_kept_at_unlike_rates_become_a_fair_sample(always, rarely):
    """20 of 200 runs failed. All of them were kept, and a quarter of the rest."""
    failures = [part for number in range(1, 21) for part in run(number, True, **always)]
    others = [part for number in range(21, 66) for part in run(number, **rarely)]
    traces = cr.import_traces(request(*failures, *others))
    assert (len(traces.ledger), outcomes(traces).count("blocked")) == (50, 5)
    assert "runs_thinned" in codes(traces)
    assert len(cr.import_traces(request(*others)).ledger) == 45
    for labelled, expected in ((65, 50), (200, 200)):
        ids = [f"{number:032x}" for number in range(1, labelled + 1)]
        labels = {"run": ids, "outcome": ["blocked"] * 20 + ["correct"] * (labelled - 20)}
        found = outcomes(cr.import_traces(request(*failures, *others), labels=labels))
        assert (len(found), found.count("blocked")) == (expected, expected / 10)
    with pytest.raises(cr.ChainRiskError, match="sampled"):
        cr.import_traces(request(*others, *run(99, True)))


@pytest.mark.parametrize("asked_after_failure", [False, True])
@pytest.mark.parametrize("share_asked", [1, 0.2])
def test_a_missing_score_leaves_the_share_of_wrong_runs_as_it_is(asked_after_failure, share_asked):
    accurate = np.arange(1000) >= 100
    is_asked = (np.arange(1000) % 5 < 5 * share_asked) & (accurate | asked_after_failure)
    traces = scored("accuracy = 1 and toxicity < 0.1", accuracy=accurate * 1, toxicity=np.where(is_asked, 0, np.nan))
    assert outcomes(traces).count("correct") == 900 * share_asked
    assert outcomes(traces).count("wrong") == 100 * share_asked


@pytest.mark.parametrize(
    ("cells", "first"), [(["1,200", "0.5"], "wrong"), (["1,200", "0,5"], "correct"), (["1.200,5", "3"], "wrong")]
)
def test_a_score_has_one_decimal_sign(cells, first):
    assert outcomes(scored("cost < 50", cost=cells)) == [first, "correct"]


@pytest.mark.parametrize(("rule", "cells"), [("cost < 50", ["1,200", "3"]), ("cost < 1,200", ["2", "3"])])
def test_a_number_with_two_readings_is_refused(rule, cells):
    with pytest.raises(cr.ChainRiskError, match="1,200"):
        scored(rule, cost=cells)


def test_a_judged_answer_outlives_an_error_on_the_root():
    answered = [span(1, "run", None, 1, 9, error=True), span(1, "answer", "run", 2, 3)]
    source = request(*answered, *run(2, True))
    ids = [f"{number:032x}" for number in (1, 2)]
    assert outcomes(cr.import_traces(source, labels={"run": ids, "outcome": ["escalated", "wrong"]})) == [
        "escalated",
        "wrong",
    ]
    traces = cr.import_traces(source, labels={"run": ids, "ok": [0, 0]}, correct="ok = 1")
    assert outcomes(traces) == ["wrong", "blocked"]
    assert "scored_without_answer" in {notice["code"] for notice in traces.to_dict()["notices"]}


def storage_export():
    """Langfuse's server cannot run here, so this follows its reference of the export's fields."""
    day = "2026-01-01 00:00:0{}.000000".format
    environments = {"a": "default", "b": "default", "j": "langfuse-llm-as-a-judge"}
    traces = [{"id": name, "timestamp": day(0), "name": "app", "project_id": "p", "release": "r1"} for name in "abj"]
    call = {"type": "GENERATION", "name": "answer", "parent_observation_id": None, "level": "DEFAULT"}
    call |= {"start_time": day(1), "end_time": day(2), "provided_model_name": "m"}
    observations = [call | {"id": f"{name}1", "trace_id": name, "environment": to} for name, to in environments.items()]
    score = {"name": "invented", "data_type": "CATEGORICAL", "value": 0, "timestamp": day(3), "observation_id": None}
    scores = [
        score | {"id": f"s{name}", "trace_id": name, "string_value": word, "updated_at": day(second)}
        for name, word, second in (("a", "no", 3), ("b", "yes", 9), ("b", "no", 3))
    ]
    return {"traces": traces, "observations": observations, "scores": scores}


@pytest.mark.parametrize("ending", ["jsonl", "json", "csv", "csv.gz", "parquet"])
def test_langfuses_storage_export(tmp_path, ending):
    for name, records in storage_export().items():
        frame, path = pd.DataFrame(records), tmp_path / f"{name}.{ending}"
        if "json" in ending:
            frame.to_json(path, orient="records", lines=ending == "jsonl")
        else:
            (frame.to_parquet if ending == "parquet" else frame.to_csv)(path, index=False)
    ledger = cr.import_traces(tmp_path, correct="invented = no").ledger
    assert ledger[["outcome", "version", "answer.version"]].values.tolist() == [
        ["correct", "r1", "m"],
        ["wrong", "r1", "m"],
    ]
    apart = cr.import_traces(
        tmp_path / f"observations.{ending}", labels=tmp_path / f"scores.{ending}", correct="invented = no"
    )
    assert outcomes(apart) == ["correct", "wrong"]
    with pytest.raises(cr.ChainRiskError, match="no number"):
        cr.import_traces(tmp_path, correct="invented < 0.5")


def test_feedback_that_was_edited_has_its_last_value():
    feedback = {"id": ["f", "f"], "trace_id": ["a", "a"], "key": ["ok", "ok"], "score": [0, 1]}
    feedback["modified_at"] = ["2026-01-02", "2026-01-01"]
    assert outcomes(cr.import_traces({"trace": ["a"], "name": ["x"]}, labels=feedback, correct="ok = 1")) == ["wrong"]


@pytest.mark.parametrize("envelope", ["trace", "result"])
@pytest.mark.parametrize("window", [documents.WINDOW, 300])
def test_otlp_in_an_envelope(tmp_path, monkeypatch, envelope, window):
    monkeypatch.setattr(documents, "CHUNK", 100)
    monkeypatch.setattr(documents, "WINDOW", window)
    monkeypatch.setattr(documents, "LONGEST_RECORD", 2 * window)
    path = tmp_path / "traces.json"
    path.write_text(json.dumps({envelope: request(*run(1), *run(2, True), *run(3)), "metrics": {}}), encoding="utf-16")
    assert outcomes(cr.import_traces(path)) == ["", "blocked", ""]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ({"info": {"trace_id": "tr-1"}, "data": {"spans": []}}, "MLflow"),
        ({"data": [{"traceID": "1", "spans": [], "processes": {}}], "total": 0}, "Jaeger"),
        ({"object": "trace.span", "id": "s", "trace_id": "t", "span_data": {"name": "x"}}, "Agents SDK"),
        ([{"traceId": "1", "id": "2", "name": "x", "localEndpoint": {}}], "Zipkin"),
        (b"\n\x9a\x02\n\x1c\n\x1a\n\x0cservice.name\x12\n\n\x08an agent", "binary OTLP"),
        (b"\x00\x00\x00\x30\x28\xb5\x2f\xfd\x00\x58", "compressed"),
        (b"\x00\x00\x01\x1d\n\x9a\x02\n\x1c\n\x1a\n\x0cservice.name", "binary OTLP"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, content, name):
    path = tmp_path / "traces.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(cr.ChainRiskError, match=f"{name}.*OTLP JSON"):
        cr.import_traces(path)


def test_the_limits_on_nesting_and_size(tmp_path, monkeypatch):
    def nested(depth):
        path = tmp_path / "traces.jsonl"
        path.write_text(json.dumps(request(*run(1)))[:-1] + ', "x": ' + "[" * depth + "]" * depth + "}\n")
        return path

    assert len(cr.import_traces(nested(documents.DEEPEST - 1)).ledger) == 1
    with pytest.raises(cr.ChainRiskError, match=f"limit of {documents.DEEPEST}"):
        cr.import_traces(nested(100_000))
    monkeypatch.setattr(spans, "MOST_ROWS", 3)
    with pytest.raises(cr.ChainRiskError, match="limit of 3"):
        cr.import_traces(request(*run(1), *run(2)))


def test_a_storage_export_has_more_in_its_folder_than_traces(tmp_path):
    files = {
        "manifests/1.json": json.dumps({"version": 1, "exportSource": "EVENTS", "files": []}).encode(),
        "DEPRECATION_NOTICE.txt": b"This export will end.",
        "scores/1.json": b"[]",
        "scores/2.csv.gz": gzip.compress(b""),
        "observations/1.json": json.dumps(storage_export()["observations"]).encode(),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert cr.import_traces(tmp_path).ledger["run"].tolist() == ["a", "b"]


@pytest.mark.parametrize("form", ["no nulls", "datetimes", "milliseconds", "no names"])
def test_observations_as_other_tools_pass_them_on(form):
    times = {"start_time": pd.Timestamp("2026-01-01"), "end_time": pd.Timestamp("2026-01-01 00:00:02")}
    if form == "milliseconds":
        times = {key: time.value // 10**6 for key, time in times.items()}
    shared = {"trace_id": "a", "project_id": "p", **times}
    root = {"id": "r", "type": "SPAN", "name": "run", "level": "ERROR", **shared}
    root |= {} if form == "no nulls" else {"parent_observation_id": None}
    call = {"id": "c", "type": "TOOL", "name": "tool", "level": "DEFAULT", "parent_observation_id": "r", **shared}
    source = pd.DataFrame([root, call | {"name": None}]) if form == "no names" else [root, call]
    ledger = cr.import_traces(source).ledger
    assert ledger[["outcome", "tool.latency"]].values.tolist() == [["blocked", 2]]


def test_observations_with_no_level_are_not_called_clean():
    core = [record | {"name": None, "level": None} for record in storage_export()["observations"]]
    with pytest.raises(cr.ChainRiskError, match="level"):
        cr.import_traces(core)


CALL = {"traceId": "1", "id": "2", "name": "find", "startTime": "2026-01-01T00:00:00"}


@pytest.mark.parametrize(
    "source",
    [
        [CALL | {"status": "error"}],
        [CALL | {"status": {"code": 2}}],
        {"trace": [1], "name": ["find"], "error.type": ["Timeout"]},
        pd.DataFrame({"trace": [1], "name": ["find"], "attributes.error": [{"type": "Timeout"}]}),
        request(span(1, "find", None, 1, 2, langfuse__observation__level="ERROR")),
        {"resource_spans": [{"scope_spans": [{"spans": [span(1, "find", None, 1, 2, error=True)]}]}]},
    ],
)
def test_each_sign_of_an_error_is_seen(source):
    assert cr.import_traces(source).ledger["find.detected"].tolist() == ["yes"]


@pytest.mark.parametrize(("header", "suffix"), [("gen_ai.request.model", ""), ("model", "-2026-01-01")])
def test_a_step_outlives_its_model_however_a_table_names_it(header, suffix):
    table = {"trace": [1, 2], "name": ["chat a", "chat b"], header: [f"a{suffix}", f"b{suffix}"]}
    assert cr.import_traces(table).ledger["chat.version"].tolist() == table[header]


def test_clickhouse_has_durations_in_nanoseconds():
    table = {"TraceId": ["t"], "SpanName": ["find"], "Timestamp": ["2026-01-01"], "Duration": [1_500_000_000]}
    assert cr.import_traces(table).ledger["find.latency"].tolist() == [1.5]


def test_a_judges_trace_is_known_in_spans_and_in_printed_metadata():
    judge = span(2, "grade", None, 1, 2, error=True, langfuse__environment="langfuse-llm-as-a-judge")
    printed = ["{}", "{'metadata': {'reference_run_id': UUID('0b1c')}}"]
    for source in (request(*run(1), judge), {"trace": [1, 2], "name": ["answer", "grade"], "extra": printed}):
        assert len(cr.import_traces(source).ledger) == 1


def test_a_judge_that_comes_later_does_not_lengthen_the_run():
    judge = span(1, "judge", "run", 3600, 3601, openinference__span__kind="EVALUATOR")
    assert cr.import_traces(request(*run(1), judge)).ledger["duration"].tolist() == [8]


def attribute(key, value):
    return {"attributes": [{"key": key, "value": {"stringValue": str(value)}}]}


@pytest.mark.parametrize("holder", ["span", "resource"])
def test_many_rates_with_few_runs_at_each_are_evened_out(holder):
    """The failures stand for 1 + 2 + ... + 20 = 210 runs, and the others for 10,000."""
    resources = []
    for number in range(1, 121):
        rate = attribute("SampleRate", number if number <= 20 else 100)
        scopes = [{"spans": run(number, number <= 20, **(rate if holder == "span" else {}))}]
        resources.append({"resource": rate if holder == "resource" else {}, "scopeSpans": scopes})
    found = outcomes(cr.import_traces({"resourceSpans": resources}))
    assert (len(found), found.count("blocked")) == (102, 2)


@pytest.mark.parametrize("key", ["tailsampling.policy", "tailsampling.composite_policy"])
@pytest.mark.parametrize("state", ["", "vendor=1", "ot=th:0"])
def test_a_tail_sampler_with_no_rates_is_refused(key, state):
    names = ["errors", "some"]
    scopes = [
        {"scope": attribute(key, name), "spans": run(number, traceState=state)} for number, name in enumerate(names, 1)
    ]
    for source in ({"resourceSpans": [{"scopeSpans": scopes}]}, {"trace": [1, 2], "name": ["a", "a"], key: names}):
        with pytest.raises(cr.ChainRiskError, match="tail sampler"):
            cr.import_traces(source)


def test_a_part_of_a_trace_from_tempo_is_refused():
    with pytest.raises(cr.ChainRiskError, match="Tempo"):
        cr.import_traces({"trace": request(*run(1)), "status": "PARTIAL"})


@pytest.mark.parametrize(
    ("rule", "labels", "values"),
    [
        ("q = no", ["no", "maybe"], [1, 0]),
        ("q = no", ["no", "yes"], [0, 0]),
        ("q = 1", ["1", "2"], [0, 1]),
        ("q = true", ["CORRECT", "INCORRECT"], [1, 0]),
    ],
)
@pytest.mark.parametrize("header", ["label", "string_value"])
def test_a_word_is_compared_with_the_label_and_a_numeral_with_the_number(rule, labels, values, header):
    table = {"trace_id": ["a", "b"], "name": ["q", "q"], "value": values, header: labels}
    if header == "string_value":
        table["config_id"] = ["c", "c"]
    traces = cr.import_traces({"trace": ["a", "b"], "name": ["x", "x"]}, labels=table, correct=rule)
    assert outcomes(traces) == ["correct", "wrong"]


def test_a_score_has_the_decimal_sign_of_its_file(tmp_path):
    def first_outcome(text):
        (tmp_path / "labels.csv").write_text(text)
        traces = cr.import_traces({"trace": ["a"], "name": ["x"]}, labels=tmp_path / "labels.csv", correct="cost < 50")
        return outcomes(traces)[0]

    assert first_outcome('run,cost\na,"1,200"\n') == "wrong"
    assert first_outcome("run;cost\na;1,200\n") == "correct"
    with pytest.raises(cr.ChainRiskError, match=r"1\.200"):
        first_outcome("run;cost\na;1.200\n")


def test_a_stored_score_is_never_parsed_as_text():
    scores = [
        {"traceId": run, "name": "q", "dataType": "NUMERIC", "value": q} for run, q in (("a", 1.125), ("b", "2,5"))
    ]
    traces = cr.import_traces({"trace": ["a", "b"], "name": ["x", "x"]}, scores, correct="q < 2")
    assert outcomes(traces) == ["correct", "wrong"]


def test_a_scores_name_is_the_same_in_any_letter_case():
    labels = {"run": ["a", "b"], "name": ["ok", "OK"], "score": [1, 0]}
    traces = cr.import_traces({"trace": ["a", "b"], "name": ["x", "x"]}, labels=labels, correct="ok = 1")
    assert outcomes(traces) == ["correct", "wrong"]


def table_of_steps(*runs):
    """Each run is its score and its steps, of which those in capitals had an error."""
    rows = [
        (number, step.lower(), step.isupper(), score) for number, (score, *steps) in enumerate(runs) for step in steps
    ]
    return pd.DataFrame(rows, columns=["trace", "name", "error", "score"])


def test_in_a_flat_table_an_unscored_run_that_stops_at_an_error_is_blocked():
    table = table_of_steps(
        (1, "read", "mail"),
        (None, "READ"),
        (None, "READ", "mail"),
        (0, "read", "MAIL"),  # Runs outlive an error here.
        (None, "read", "MAIL"),  # And one that ends here without an error has no score either.
    )
    assert outcomes(cr.import_traces(table, correct="score = 1")) == ["correct", "blocked", "", "wrong", ""]
    assert outcomes(cr.import_traces(table)) == [""] * 5


@pytest.mark.parametrize(
    ("scored", "unscored", "outlived", "errors", "blocked"),
    [
        (10, 190, 0, 20, 0),  # A sample of one in 20 misses them all by chance a third of the time.
        (10, 190, 0, 100, 100),
        (200, 0, 5, 20, 20),  # Every answer is scored, so these gave none, although others outlived an error.
        (100, 100, 20, 20, 0),
        (0, 0, 5, 20, 0),
    ],
)
def test_the_lack_of_a_score_shows_a_crash_only_beyond_chance(scored, unscored, outlived, errors, blocked):
    runs = [(1, "mail")] * scored + [(None, "mail")] * unscored + [(1, "MAIL")] * outlived + [(None, "MAIL")] * errors
    assert outcomes(cr.import_traces(table_of_steps(*runs), correct="score = 1")).count("blocked") == blocked


def test_a_step_that_some_runs_skip_does_not_make_them_another_version():
    table = table_of_steps(*[(1, "read", "mail"), (1, "read", "look", "mail")] * 100)
    traces = cr.import_traces(table.assign(version=np.where(table["trace"] < 101, "a", "b")), correct="score = 1")
    assert traces.ledger["look.version"].tolist() == ["a"] * 101 + ["b"] * 99
    result = traces.pipeline.fit(traces.ledger, draws=400, seed=1)
    assert "sources_differ" not in {notice.code for notice in result.notices}


def test_a_column_can_be_mapped_to_the_release():
    table = table_of_steps((1, "read")).assign(Build="v4")
    assert cr.import_traces(table, columns={"Build": "release"}).ledger["version"].tolist() == ["v4"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"columns": {"Took (ms)": "duration"}}, "divide it by 1,000"),
        ({"columns": {"Ticket": "case"}}, "option `case`"),
        ({"columns": {"Ticket": "score"}}, "rule `correct`"),
        ({"case": "tickets"}, "Did you mean 'Ticket'"),
    ],
)
def test_a_mistake_about_a_tables_columns_gets_its_remedy(options, advice):
    table = table_of_steps((1, "read")).assign(start="2026-03-02", Ticket="a", **{"Took (ms)": 1800})
    with pytest.raises(cr.ChainRiskError, match=advice):
        cr.import_traces(table, **options)


def test_a_misspelt_attribute_is_suggested():
    with pytest.raises(cr.ChainRiskError, match=r"Did you mean 'eval\.field_f1'"):
        cr.import_traces(request(span(1, "read", None, 1, 2, eval__field_f1="1")), correct="field_f1 >= 0.9")
