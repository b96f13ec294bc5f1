"""An agent's calls in a ledger: as a column of paths, and as a row for each call."""

import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.ledger.reading import open_together, read_ledger
from chainrisk_bayes.ledger.storage import from_arrays, to_arrays, to_table
from chainrisk_bayes.ledger.template import template_text

TOOLS = {
    "search": {"error": "unknown", "detect": "unknown", "recover": 1},
    "book": {"error": "unknown", "action": "write"},
    "test": {"kind": "check", "detect": 0.5},
    "hand over": {"kind": "stop", "outcome": "escalated"},
}
AGENT = {"kind": "agent", "steps": 4, "tools": TOOLS, "next": "unknown"}
ALONE = cr.Pipeline({"nodes": {"bot": AGENT}}).model
GATE = {"kind": "check", "detect": 0.5, "false_alarm": 0.1}
GUARDED = cr.Pipeline({"nodes": {"gate": GATE, "bot": AGENT}, "edges": [["gate", "bot"]]}).model
RETRY = {"from": "gate", "to": "bot", "attempts": 2}
LOOPED = cr.Pipeline(
    {
        "nodes": {"bot": AGENT, "gate": GATE},
        "edges": [["bot", "gate"], RETRY],
    }
).model
CALLS = pd.DataFrame(
    [
        ("a", "book", 10, None, "correct", "t1"),
        ("a", "search", 2, "yes", None, None),
        ("a", "search", 3, "no", None, None),
        ("b", None, None, None, "wrong", "t1"),
        ("c", "test", 1, "no", None, "t2"),
        ("c", "hand over", 2, "no", "escalated", "t2"),
    ],
    columns=["run", "node", "order", "detected", "outcome", "case"],
)
PATHS = ["search[detected=yes] # search[detected=no] # book", "finish", "test # hand over"]
WIDE = pd.DataFrame({"bot.path": PATHS, "outcome": ["correct", "wrong", "escalated"], "case": ["t1", "t1", "t2"]})


def evidence(table, model=ALONE, **options):
    return read_ledger(table, **options).evidence(model, case_text=True)


def rows(table, model=ALONE, **options):
    return set(to_table(evidence(table, model, **options), model).drop("count").iter_rows())


def calls(*tools, **columns):
    return pd.DataFrame({"run": "r7", "node": tools, "order": range(len(tools))} | columns)


def test_a_row_for_each_call_gives_the_paths():
    assert rows(CALLS) == {("t1", PATHS[0], "correct"), ("t1", "finish", "wrong"), ("t2", PATHS[2], "escalated")}
    assert evidence(CALLS).digest == evidence(WIDE).digest
    assert evidence(CALLS.rename(columns={"node": "Tool"})).digest == evidence(WIDE).digest
    assert evidence(CALLS, blank="skipped").digest == evidence(WIDE).digest


def test_a_typed_path_has_one_spelling():
    typed = [" Search [ Detected ]#search[detected=0, timed_out=no] # book[applied=Y] # finish", "FINISH ", PATHS[2]]
    assert evidence(WIDE.assign(**{"bot.path": typed})).digest == evidence(WIDE).digest


@pytest.mark.parametrize(
    ("table", "model", "remedy"),
    [
        (calls(*["search"] * 5), ALONE, "`steps`"),
        (calls("search", "pay"), ALONE, "`tools`"),
        (calls("search", "book").drop(columns="order"), ALONE, "`order`"),
        (calls("search", "book", order=[1, None]), ALONE, "`order`"),
        (calls("search", "search", order=[1, 1]), ALONE, "`order`"),
        (calls("search", None), ALONE, "its node"),
        (calls("hand over", "book"), ALONE, "stage"),
        (calls("search", flagged="yes"), ALONE, "`kind`"),
        (calls("search", "bot", ran=["yes", "no"]), ALONE, "did not run"),
        (calls("search"), LOOPED, "`attempt`"),
        (calls("search", "gate", run=["r1", "r7"]), GUARDED, "blank='skipped'"),
    ],
)
def test_bad_calls_name_the_run_and_the_remedy(table, model, remedy):
    with pytest.raises(LedgerError, match=f"'r7'.*{remedy}"):
        evidence(table, model)


def test_a_header_alone_has_no_runs():
    with pytest.raises(LedgerError, match="no runs"):
        evidence(CALLS[:0])


def test_each_attempt_of_a_loop_has_its_own_path():
    table = calls("search", "book", "bot", "book", run=[1, 1, 2, 3], attempt=[1, 2, 2, 1], order=1)
    assert list(evidence(table, LOOPED).columns) == ["bot#1.path", "bot#2.path"]
    assert rows(table, LOOPED) == {("search", "book"), ("finish", "finish"), ("book", None)}


def test_an_agent_that_a_run_may_skip():
    table = calls("search", "gate", "bot", run=[1, 2, 3])
    assert rows(table, GUARDED, blank="skipped") == {("search", "no"), ("skipped", "yes"), ("finish", "no")}


def test_a_tools_own_columns_join_the_path():
    table = pd.DataFrame({"bot.path": ["search # search", "book", None], "search.defect": ["yes", "skipped", "no"]})
    table["search.attempts"] = [2, 0, None]
    assert rows(table) == {("search # search[defect=yes]", None), ("book", None), (None, "no")}
    for column, cell in {"search.attempts": 1, "search.ran": "no", "book.defect": "no", "search.defect": "no"}.items():
        with pytest.raises(LedgerError, match=column):
            evidence(pd.DataFrame({"bot.path": ["search # search[defect=yes]"], column: cell}))


def test_a_yes_or_no_outcome_is_refused_only_if_the_limit_was_reached():
    model = cr.Pipeline(cr.agent("bot", cr.stage("search", 0.1), steps=2, next="unknown")).model
    assert rows(calls("search", reward=0), model, columns={"reward": "correct"}) == {("search", "wrong")}
    with pytest.raises(LedgerError, match="two values"):
        evidence(calls("search", "search", reward=0), model, columns={"reward": "correct"})


def test_paths_are_reduced_merged_and_saved(tmp_path):
    whole = evidence(CALLS)
    to_table(evidence(CALLS[:4]), ALONE).write_csv(tmp_path / "1.csv")
    to_table(evidence(CALLS[4:]), ALONE).write_csv(tmp_path / "2.csv")
    assert evidence(tmp_path).digest == whole.digest
    assert from_arrays(*to_arrays(whole)).columns == whole.columns


def test_runs_count_once():
    assert evidence([CALLS, CALLS[:4].copy()]).digest == evidence(CALLS).digest
    assert len(open_together([CALLS, to_table(evidence(CALLS), ALONE)], ALONE)) == 1
    days = [calls("search", "book", run=1), calls("book", run=1)]
    assert evidence(days).columns["bot.path"] == ("book", "search # book")


def test_calls_beside_a_table_of_outcomes_have_to_account_for_runs_with_none():
    outcomes = pd.DataFrame({"run": ["a", "b", "c"], "outcome": ["correct", "wrong", "escalated"]})
    log = CALLS.drop(columns=["outcome", "case"])
    (joined,) = open_together([log, outcomes], ALONE)
    assert rows(joined) == set(zip(PATHS, outcomes["outcome"], strict=True))
    with pytest.raises(LedgerError, match="calls_complete"):
        open_together([log.dropna(subset="node"), outcomes], ALONE)
    (joined,) = open_together([log.assign(calls_complete=log["run"] != "b"), outcomes], ALONE)
    assert (None, "wrong") in rows(joined)


def test_without_a_model_a_tools_facts_are_of_its_last_call():
    table = read_ledger(CALLS).table()
    assert table["search.detected"].to_list() == ["no", None, None]


def test_the_template_asks_for_paths():
    header = template_text(LOOPED).splitlines()[-1]
    assert "bot#1.path,bot#2.path" in header
    assert "search" not in header


def test_a_write_that_stops_the_run_is_not_applied():
    book = cr.stage("book", {"beta": [1, 1]}, detect=1, on_unrecovered="blocked", action="write")
    pipeline = cr.Pipeline(cr.agent("bot", book, steps=3, next={"book": 0.5, "finish": 0.5}), task_variation="none")
    applied = ["no"] * 10 + ["yes"] * 30
    long = pd.DataFrame({"run": range(40), "node": "book", "order": 1, "applied": applied})
    wide = pd.DataFrame({"bot.path": "book", "book.applied": applied})
    assert rows(long, pipeline.model) == rows(wide, pipeline.model) == {("book[applied=no]",), ("book[applied=yes]",)}
    fitted = pipeline.fit(long, seed=1, draws=1000).parameters()
    assert fitted.loc["book.error", "mean"] == pytest.approx(11 / 42, rel=0.05)


def test_the_drawing_of_a_result_has_the_fitted_moves():
    tools = cr.stage("search", 0.1), cr.stage("book", 0.1)
    pipeline = cr.Pipeline(cr.agent("bot", *tools, steps=9, next="unknown"), task_variation="none")
    paths = pd.DataFrame({"bot.path": ["search # book"] * 300 + ["book"] * 100})
    result = pipeline.fit(paths, seed=1, draws=1000)
    assert any("≈75%" in text.get_text() for text in result.plot("pipeline").axes[0].texts)
    for kind in ("pipeline", "posterior"):
        with pytest.raises(cr.ChainRiskError, match="page"):
            result.plot(kind, page=2)


@pytest.mark.parametrize("facts", [{}, {"detected": "no"}])
def test_calls_that_are_numbered_in_step_get_a_hint_at_order(facts):
    table = calls("search", "search", outcome="correct", **facts).rename(columns={"node": "tool", "order": "step"})
    with pytest.raises(LedgerError, match="`order`"):
        cr.Pipeline({"nodes": {"bot": AGENT}}).fit(table)
    assert len(rows(table, columns={"step": "order"})) == 1
