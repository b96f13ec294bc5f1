"""Chat logs in each form give the same ledger, which holds none of their words."""

import json

import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.errors import LedgerError

SECRET = "Ann Secret"
# Each run is its turns, each turn the tools that were called side by side, and ! marks an error.
RUNS = [[["search!", "read"], ["search"], ["book"]], [], [["book!"]]]
REWARDS = [1, 0, 0]
ROWS = [
    ("1", "search", 1, "yes", "correct"),
    ("1", "read", 2, "no", "correct"),
    ("1", "search", 3, "no", "correct"),
    ("1", "book", 4, "no", "correct"),
    ("2", "assistant", 0, 0, "wrong"),
    ("3", "book", 1, "yes", "wrong"),
]


def reply(tool):
    return f"Error: {SECRET}" if "!" in tool else f"No error for {SECRET}"


def function(tool):
    return {"name": tool.rstrip("!"), "arguments": json.dumps({"who": SECRET})}


def completions(turn):
    calls = [{"id": f"c{n}", "type": "function", "function": function(tool)} for n, tool in enumerate(turn)]
    results = [{"role": "tool", "tool_call_id": f"c{n}", "content": reply(tool)} for n, tool in enumerate(turn)]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results[::-1]]


def legacy(turn):
    messages = []
    for tool in turn:
        content = json.dumps({"error": SECRET if "!" in tool else None})
        messages.append({"role": "assistant", "content": None, "function_call": function(tool)})
        messages.append({"role": "function", "name": tool.rstrip("!"), "content": content})
    return messages


def responses(turn):
    calls = [{"type": "function_call", "call_id": n + 1, **function(tool)} for n, tool in enumerate(turn)]
    results = [{"type": "function_call_output", "call_id": n + 1, "output": reply(tool)} for n, tool in enumerate(turn)]
    return [{"type": "reasoning", "id": "r", "summary": []}, *calls, *results[::-1]]


def hosted(turn):
    return [
        {"type": "mcp_call", "id": "m", "output": SECRET, "error": SECRET if "!" in tool else None, **function(tool)}
        for tool in turn
    ]


def anthropic(turn):
    uses = [{"type": "tool_use", "id": f"t{n}", "name": tool.rstrip("!"), "input": {}} for n, tool in enumerate(turn)]
    results = [
        {"type": "tool_result", "tool_use_id": f"t{n}", "content": f"Error codes of {SECRET}", "is_error": "!" in tool}
        for n, tool in enumerate(turn)
    ]
    said = {"type": "text", "text": SECRET}
    return [{"role": "assistant", "content": [said, *uses]}, {"role": "user", "content": results[::-1]}]


def messages(turns, form=completions):
    middle = [message for turn in turns for message in form(turn)]
    return [{"role": "user", "content": SECRET}, *middle, {"role": "assistant", "content": SECRET}]


def records(runs=RUNS, form=completions):
    return [
        {"task": 7, "info": {"reward": reward}, "traj": messages(turns, form)}
        for turns, reward in zip(runs, REWARDS, strict=False)
    ]


def rows(traces):
    table = traces.ledger[["run", "node", "order", "detected", "outcome"]].astype(object).fillna(0)
    return list(table.itertuples(index=False, name=None))


def lines(documents):
    return "".join(f"{json.dumps(document)}\n" for document in documents)


@pytest.mark.parametrize("form", [completions, legacy, responses, hosted, anthropic])
def test_each_form_gives_the_same_ledger_and_none_of_its_words(form):
    traces = cr.import_traces(records(form=form), correct="info.reward = 1", case="task")
    assert rows(traces) == ROWS
    assert set(traces.ledger["case"]) == {"7"}
    assert "Secret" not in f"{traces.ledger.to_csv()}{traces.draft}{traces}"
    agent = traces.pipeline.model.nodes["assistant"]
    assert (agent.tools, agent.steps) == (("search", "book", "read"), 10)


LAYOUTS = {
    "array": lambda: json.dumps(records(), indent=1),
    "lines": lambda: lines(records()),
    "under a key": lambda: json.dumps({"simulations": records()}),
    "a list on each line": lambda: lines(map(messages, RUNS)),
    "lists in an array": lambda: json.dumps(list(map(messages, RUNS))),
    "a message on each line": lambda: lines(
        {"session_id": run, "message": message} for run, turns in enumerate(RUNS, 1) for message in messages(turns)
    ),
    "request and response": lambda: lines(
        {"request": {"messages": said[:-1]}, "response": {"choices": [{"message": said[-1]}]}}
        for said in map(messages, RUNS)
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_ledger(layout, tmp_path):
    path = tmp_path / "log.json"
    path.write_text(LAYOUTS[layout]())
    assert rows(cr.import_traces(path, path, labels={"run": [1, 2, 3], "ok": REWARDS}, correct="ok = 1")) == ROWS


def test_what_was_not_logged_is_not_observed():
    unanswered = {"reward": 1, "messages": completions(["book"])[:1]}
    traces = cr.import_traces([{"reward": 0}, unanswered, {"reward": 0, "messages": []}], correct="reward = 1")
    reduced = cr.read_ledger(traces.ledger).reduce(traces.pipeline).fillna("")
    assert reduced[["assistant.path", "outcome", "count"]].values.tolist() == [["", "wrong", 2], ["book", "correct", 1]]


def test_reserved_names_are_changed_and_said():
    turns = [["start", "finish", "finish tool", "Finish", "assistant", "failure", "start.detected", "none"]]
    traces = cr.import_traces(records([turns, []]))
    assert {"start tool", "finish tool 2", "finish tool", "start.detected tool"} <= set(traces.steps.index)
    assert "tools_renamed" in {notice.code for notice in traces.notices}
    paths = cr.read_ledger(traces.ledger).reduce(traces.pipeline)["assistant 2.path"]
    assert sorted(path.count("[") for path in paths) == [0, 8]


def test_the_rarest_of_too_many_tools_are_one():
    traces = cr.import_traces(records([[[f"tool {number}" for number in range(105)], ["tool 104"]]]))
    assert len(traces.steps) == 100
    assert traces.steps["executions"][["tool 104", "other tools"]].tolist() == [2, 6]


def test_a_tool_after_which_runs_always_stop_is_a_stop():
    runs = [[["search"], ["hand over"]], [["search"]], [["search"]]]
    labels = {"run": [1, 2, 3], "outcome": ["escalated", "correct", "abstained"]}
    nodes = cr.import_traces(records(runs), labels=labels).pipeline.model.nodes.values()
    stops = {(node.name, node.outcome) for node in nodes if node.kind == "stop"}
    assert stops == {("hand over", "escalated"), ("run abstained", "abstained")}


def test_an_id_is_one_run():
    first, _, third = (record | {"id": "a"} for record in records())
    assert cr.import_traces([first, first]).ledger["run"].tolist() == ["a"] * 4
    with pytest.raises(LedgerError, match="case='id'"):
        cr.import_traces([first, third])
    assert cr.import_traces([first, third], case="id").ledger["run"].nunique() == 2


@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        (records([[]]), {}, "no tool call"),
        (records(), {"case": "traj"}, "No score"),
        ([{"messages": [{"role": "assistant", "tool_calls": [{"id": "c"}]}]}], {}, "record 1 .* 'name'"),
        ([{"role": "system", "content": "Help."}, *messages(RUNS[0])] * 2, {}, "several runs"),
        ([{"messages": [], "choices": [{"message": completions(["book"])[0]}]}, *records()], {}, "log of requests"),
    ],
)
def test_bad_logs_are_refused(log, options, cause):
    with pytest.raises(LedgerError, match=cause):
        cr.import_traces(log, **options)


ASK = {"role": "user", "content": SECRET}
CALL, ANSWER = completions(["search"])


@pytest.mark.parametrize(
    ("result", "detected"),
    [
        ({"content": "{'error': 'busy'}"}, "yes"),
        ({"content": "{'error': None}"}, "no"),
        ({"content": '{"error": {"message": "cut sho'}, "yes"),
        ({"content": '{"success": false}'}, "yes"),
        ({"content": '{"errors": [{"message": "busy"}]}'}, "yes"),
        ({"content": '{"errors": [], "ok": true}'}, "no"),
        ({"content": '{"status": "ERROR"}'}, "yes"),
        ({"content": '[{"type": "text", "text": "Error: busy"}]'}, "yes"),
        ({"content": "[Error] busy"}, "yes"),
        ({"content": "Error-free"}, "no"),
        ({"content": '{"a":' + "[" * 100_000}, "no"),
        ({"is_error": "false"}, "no"),
        ({"is_error": "true"}, "yes"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_errors_as_harnesses_write_them(result, detected):
    assert list(cr.import_traces([{"messages": [ASK, CALL, ANSWER | result]}]).ledger["detected"]) == [detected]


@pytest.mark.parametrize("name", [f"Sure, I will now tell {SECRET} all", f"go<|channel|>{SECRET}", f"go\n{SECRET}"])
def test_a_models_words_in_place_of_a_name_are_not_kept(name):
    traces = cr.import_traces([{"messages": [ASK, *completions([name, "hand over"])]}])
    assert list(traces.ledger["node"]) == ["malformed call", "hand over"]
    assert SECRET not in f"{traces}{traces.draft}"


@pytest.mark.parametrize(
    "log",
    [
        [{"prompt": [ASK], "completion": [CALL, ANSWER], "info": {"reward": 0}}],
        [{"input": [ASK], "output": CALL, "info": {"reward": 0}}],
        [{"messages": [ASK, CALL], "examples": completions(["book"]), "info": {"reward": 0}}],
        [{"run_id": 7, "info": {"reward": 0}, **message} for message in (ASK, CALL, ANSWER)],
        [*({"run_id": 7, **message} for message in (ASK, CALL, ANSWER)), {"run_id": 7, "info": {"reward": 0}}],
        [{"id": n, "info": {"reward": 0}, **message} for n, message in enumerate((ASK, CALL, ANSWER, ASK))],
    ],
)
def test_a_runs_calls_and_score_are_found_where_they_stand_apart(log):
    ledger = cr.import_traces(log, correct="info.reward > 0").ledger
    assert ledger[["node", "outcome"]].to_numpy().tolist() == [["search", "wrong"]]


def with_own_id(letter):
    identifier = f"call_{letter * 24}"
    call = {"role": "assistant", "tool_calls": [{"id": identifier, "function": function("search")}]}
    return [call, ANSWER | {"tool_call_id": identifier}]


TURNS = [{"messages": [ASK, *with_own_id("a")]}, {"messages": [ASK, *with_own_id("a"), *with_own_id("b")]}]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (TURNS, "log of requests"),
        (TURNS[::-1], "log of requests"),
        ([{"chat_id": run, **message} for run in "xy" for message in (ASK, CALL, ANSWER)], "`run_id`"),
        ([{"outcome": run, **message} for run in ("wrong", "correct") for message in (ASK, CALL)], "`run_id`"),
        ([{"first run": [ASK, CALL], "second run": [ASK, *completions(["book"])]}], "several lists"),
        ([TURNS[0], {"input": [ASK], "output": {"messages": [ASK, CALL]}}], "several lists"),
        ([TURNS[0], {"messages": [{"role": "assistant", "content": [{"toolUse": {"name": "book"}}]}]}], "neither"),
    ],
)
def test_runs_are_not_merged_repeated_or_robbed_of_their_calls(log, cause):
    with pytest.raises(LedgerError, match=cause) as refusal:
        cr.import_traces(log)
    assert SECRET not in str(refusal.value)


def test_trials_that_start_alike_are_runs_of_their_own():
    done = {"role": "assistant", "content": "Done."}
    assert cr.import_traces([{"messages": [*turn["messages"], done]} for turn in TURNS]).ledger["run"].nunique() == 2


def test_a_labelled_stop_that_fails_the_rule_is_no_wrong_answer():
    endings = [("search", 1, "escalated"), ("search", 0, "gave up"), ("hand over", 0, "Escalated")]
    log = [{"messages": completions([tool]), "reward": reward, "outcome": label} for tool, reward, label in endings]
    traces = cr.import_traces(log, correct="reward = 1")
    assert list(traces.ledger["outcome"]) == ["correct", "wrong", "escalated"]
    assert traces.pipeline.model.nodes["hand over"].traits.ends_work
