"""What users ask of an agent: edits, curves, comparisons, the review and the drawing. All models are synthetic."""

import itertools
import json

import jsonschema
import numpy as np
import pytest
from typer.testing import CliRunner

import chainrisk_bayes as cr
from chainrisk_bayes.analysis.decisions.campaigns import how_to_measure
from chainrisk_bayes.analysis.decisions.carrying import carried
from chainrisk_bayes.analysis.decisions.moves import MOST_MOVES
from chainrisk_bayes.analysis.dossier.parts import parameter_means
from chainrisk_bayes.analysis.timing.question import Question, anomaly_of
from chainrisk_bayes.cli import app
from chainrisk_bayes.errors import ChainRiskError, ModelError
from chainrisk_bayes.exact.circuits import Exact
from chainrisk_bayes.model.description import facts_of
from chainrisk_bayes.model.schema import model_schema
from chainrisk_bayes.report.moves import likeliest
from chainrisk_bayes.simulation.tally import count_any
from tests.random_models import random_document
from tests.test_simulated_agents import assistant
from tests.test_simulator import assert_frequency

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")

TOOLS = {
    "search": {"component": "llm", "detect": 0.5, "recover": 1},
    "book": {"component": "llm", "action": "write"},
    "test": {"kind": "check", "detect": 0.6, "recover": 0.8},
    "hand over": {"kind": "stop", "outcome": "escalated"},
}
MOVES = {"search": 0.4, "book": 0.2, "test": 0.1, "hand over": 0.05, "finish": 0.25}


def desk(moves=MOVES, **keys):
    document = {
        "components": {"llm": {"error": 0.1}},
        "shocks": {"outage": {"probability": 0.1, "affects": ["llm"]}},
        "nodes": {"intake": {"component": "llm"}} | assistant(TOOLS, moves),
        "edges": [["intake", "assistant"]],
    }
    return cr.Pipeline(document | keys)


def one_tool(steps=5, error=0.1, finish=0.3, **keys):
    nodes = assistant({"search": {"error": error}}, {"search": 1 - finish, "finish": finish}, steps)
    return cr.Pipeline({"nodes": nodes, **keys})


def table_of(rows):
    return {"by": "last", "values": rows}


def failure(pipeline):
    return pipeline.analyze(draws=2, seed=1).summary()["mean"].iloc[0]


def codes(answer):
    return {notice.code for notice in answer.notices}


def findings(pipeline):
    table = pipeline.review().table
    return set(zip(table["finding"], table["at"], strict=True))


# Curves


def test_the_curve_by_calls_has_its_closed_form():
    table = one_tool(steps=100).analyze(draws=2).curve("assistant.calls").table
    calls = table.index.to_numpy()[:-1]
    assert table["mean"].iloc[:-1].to_numpy() == pytest.approx(1 - 0.9**calls, rel=1e-9)
    assert table["runs"].iloc[:-1].to_numpy() == pytest.approx(0.3 * 0.7**calls, rel=1e-9, abs=0)
    assert table.loc[100, "mean"] == pytest.approx(1 - 0.3 * 0.9**100, rel=1e-9)


def test_the_curve_is_quoted_at_calls_that_runs_have_made():
    result = one_tool(steps=29).fit({"assistant.path": ["finish", " # ".join(["search"] * 3)]}, draws=50, seed=1)
    assert "27.1%" in result.curve("assistant.calls").advice  # 1 - 0.9^3
    with pytest.raises(ChainRiskError, match="set_parameter"):
        result.curve("assistant.steps")


@pytest.mark.parametrize("seed", range(400, 408))
def test_the_curve_by_calls_agrees_with_simulated_runs(seed):
    document = random_document(seed, size=1 + seed % 4, agents=1, shocks=1, latents=seed % 4 == 0)
    pipeline = cr.Pipeline(document)
    (agent,) = pipeline.model.agents.values()
    table = pipeline.analyze(draws=1).curve(f"{agent.name}.calls", top="wrong_answer").table
    ledger = pipeline.simulate(50_000, seed=seed, hide="*.path")
    ran = ledger[ledger[f"{agent.name}.ran"] == "yes"]
    calls = sum(ran[f"{tool}.attempts"] for tool in agent.tools)
    for count, row in table.iterrows():
        assert_frequency(calls.eq(count).sum(), len(ledger), row["runs"])
        assert_frequency(ran["outcome"][calls == count].eq("wrong").sum(), calls.eq(count).sum(), row["mean"])


@pytest.mark.parametrize("values", [[6], [1.5], [-1], []])
def test_a_count_that_no_run_has_is_refused(values):
    with pytest.raises(ChainRiskError, match="values"):
        one_tool().analyze(draws=2).curve("assistant.calls", values)


def test_the_command_gives_the_curve_by_calls(tmp_path):
    one_tool().save(tmp_path / "agent.yaml")
    ran = CliRunner().invoke(app, ["curve", str(tmp_path / "agent.yaml"), "assistant.calls", "--values", "2", "--json"])
    assert [row["mean"] for row in json.loads(ran.stdout)["table"]] == pytest.approx([0.19])


# Another limit


def test_another_limit_keeps_the_whole_fit():
    nodes = assistant({"search": {"error": 0.1, "detect": 0.5}, "book": {"error": 0.2}}, "unknown", steps=6)
    pipeline = cr.Pipeline({"nodes": nodes, "task_variation": "none"})
    runs = cr.Pipeline({"nodes": assistant(steps=3, on_limit="blocked")}).simulate(300, seed=1, columns="*.path")
    result = pipeline.fit(runs, draws=200, seed=1)
    design, notices = carried(result.study, pipeline.set_parameter("assistant.steps", 12).model)
    assert list(design.parameters) == list(result.study.parameters)
    np.testing.assert_array_equal(design.table, result.study.table)
    assert [notice.code for notice in notices] == ["extrapolated"]
    assert "extrapolated" not in codes(result.compare(pipeline.set_parameter("assistant.steps", 2)))
    assert result.curve("assistant.calls").table["extrapolated"].tolist() == [False] * 4 + [True] * 3


def test_another_limit_has_its_closed_form():
    table = cr.compare(one_tool(error=0), {"longer": one_tool(error=0).set_parameter("assistant.steps", 9)}).table
    assert table.loc[("failure", "longer"), "change"] == pytest.approx(0.7**10 - 0.7**6)


# Edits and files


def test_edits_of_a_tool_equal_the_model_as_written():
    edited = desk().make_deterministic("book", error=0.01, shocks=[])
    nodes = {"intake": {"component": "llm"}} | assistant(TOOLS | {"book": {"error": 0.01, "action": "write"}}, MOVES)
    written = desk(nodes=nodes, shocks={"outage": {"probability": 0.1, "affects": ["intake", "search"]}})
    assert failure(edited) == pytest.approx(failure(written), rel=1e-12)
    assert failure(desk().set_parameter("book.error", "0.1x").cut_coupling("outage", "book")) == pytest.approx(
        failure(written), rel=1e-12
    )
    assert set(desk().cut_coupling("outage", "intake").model.shocks["outage"].affects) == {"search", "book"}


def test_a_share_of_a_move_makes_room():
    edited = one_tool().set_parameter("assistant.next[finish]", 0.6)
    assert failure(edited) == pytest.approx(failure(one_tool(finish=0.6)), rel=1e-12)


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda pipeline: pipeline.insert_check("book", detect=0.5), "tool of 'assistant'"),
        (lambda pipeline: pipeline.insert_check("assistant", name="test", detect=0.5), "'test' already"),
        (lambda pipeline: pipeline.add_reviewer("test"), "tool of 'assistant'"),
        (lambda pipeline: pipeline.add_candidate("book"), "'book'"),
        (lambda pipeline: pipeline.make_deterministic("assistant"), "search, book"),
        (lambda pipeline: pipeline.set_attempts("test", 2, back_to="search"), "assistant.steps"),
        (lambda pipeline: pipeline.set_parameter("assistant.steps", "2x"), "assistant.steps"),
        (lambda pipeline: pipeline.set_parameter("book.retries", 2), "retries"),
        (lambda pipeline: pipeline.set_parameter("assistant.next[start][book]", 0.5), "'assistant.next' as a whole"),
        (lambda pipeline: pipeline.set_parameter("assistant.next[start]", MOVES), "'assistant.next' as a whole"),
    ],
)
def test_an_edit_that_cannot_apply_is_refused_by_name(edit, named):
    with pytest.raises(ModelError, match=named):
        edit(desk("unknown"))


@pytest.mark.parametrize("seed", range(500, 504))
def test_graphs_files_and_the_schema_hold_an_agent(seed, tmp_path):
    pipeline = cr.Pipeline(random_document(seed, size=2, agents=1, uncertain=seed % 2 == 0))
    jsonschema.validate(json.loads(json.dumps(pipeline.model.document)), model_schema())
    pipeline.save(tmp_path / "model.yaml")
    for again in cr.Pipeline(pipeline.to_networkx()), cr.load(tmp_path / "model.yaml"):
        assert again.model.nodes == pipeline.model.nodes


# Analyses


def test_tools_rank_by_what_they_spoil_and_share_their_agents_place():
    tools = {"a": {"error": 0.01}, "b": {"error": 0.2, "action": "write"}, "c": {"error": 0.05}}
    nodes = {"intake": {"error": 0.001}, "reply": {"error": 0.001}}
    nodes |= assistant(tools, {"a": 0.25, "b": 0.25, "c": 0.25, "finish": 0.25})
    result = cr.Pipeline({"nodes": nodes, "edges": [["intake", "assistant", "reply"]]}).analyze(draws=2)
    table = result.riskiest_steps().table
    assert list(table.index[:3]) == ["b", "c", "a"]
    assert table["downstream"].to_dict() == {"a": 1, "b": 1, "c": 1, "intake": 2, "reply": 0}
    assert table["effects_downstream"].to_dict() == {"a": 1, "b": 0, "c": 1, "intake": 1, "reply": 0}


@pytest.mark.parametrize("is_labelled", [True, False])
def test_a_simulated_ledger_is_fitted_as_it_is_and_unlabelled_blame_is_marked(is_labelled):
    nodes = assistant({"search": {"error": "unknown"}, "book": {"error": "unknown", "action": "write"}})
    pipeline = cr.Pipeline({"nodes": nodes, "task_variation": "none"})
    truth = {"search.error": 0.05, "book.error": 0.3}
    runs = pipeline.simulate(1500, seed=1, at=truth, columns=None if is_labelled else ["outcome", "assistant.path"])
    result = pipeline.fit(runs, draws=400, seed=1)
    fitted = result.parameters().loc[list(truth)]
    assert (abs(fitted["mean"] - list(truth.values())) < 4 * fitted["sd"]).all()
    assert fitted["sd"].max() < 0.04
    marks = [notice for notice in result.notices if notice.code == "blame_attributed"]
    assert [notice.about for notice in marks] == ([] if is_labelled else [("search", "book")])
    assert all(notice.text in result.riskiest_steps().advice for notice in marks)


def test_sensitivity_varies_the_weightiest_moves_only(monkeypatch):
    random = np.random.default_rng(0)
    tools = {name: {"error": error} for name, error in zip("abcde", (0.3, 0.1, 0.02, 0.01, 0), strict=True)}
    options = [*tools, "finish"]
    rows = {row: dict(zip(options, random.dirichlet(np.ones(6)).tolist(), strict=True)) for row in ["start", *tools]}
    result = cr.Pipeline({"nodes": assistant(tools, table_of(rows))}).analyze(draws=2)
    few = result.sensitivity()
    monkeypatch.setattr("chainrisk_bayes.analysis.decisions.moves.MOST_MOVES", 100)
    every = result.sensitivity().table
    assert few.table.index.str.contains(".next", regex=False).sum() == MOST_MOVES < len(every) - len(tools)
    assert list(few.table.index[:15]) == list(every.index[:15])
    assert "left_out" in codes(few)


def test_a_share_of_a_move_has_a_way_to_measure_it():
    assert "assistant" in how_to_measure(desk("unknown").model, "failure", ["assistant.next[start][book]"])


def test_a_breaker_counts_a_signal_at_any_call():
    model = cr.Pipeline({"nodes": assistant({"search": {"error": 0.2, "detect": 1}}, {"search": 1}, steps=3)}).model
    anomaly = anomaly_of(model, Question("outage", 60))
    table = np.array([[parameter.prior.value] for parameter in model.parameters.values()])
    assert Exact(model, {"any": anomaly}).evaluate(table).tops["any"] == pytest.approx([1 - 0.8**3])
    assert_frequency(count_any(model, table, 20_000, 1, [list(facts_of(anomaly))]).item(), 20_000, 1 - 0.8**3)


def test_a_tool_behind_a_route_holds_for_that_routes_work():
    nodes = {"triage": {"kind": "router", "routes": {"assistant": 0.5, "faq": 0.5}}, "faq": {"error": 0.1}}
    pipeline = cr.Pipeline({"nodes": nodes | assistant(), "edges": [["triage", "assistant"], ["triage", "faq"]]})
    assert "search.error" in pipeline.analyze(draws=2).study.scopes


@pytest.mark.parametrize("always_checks", [True, False])
def test_the_review_follows_the_moves_that_can_happen(always_checks):
    tools = {
        "search": {"error": 0.1},
        "test": {"kind": "check", "detect": 0.9, "on_flag": "escalated"},
        "pay": {"error": 0, "action": "irreversible"},
    }
    rows = {
        "start": {"search": 1},
        "search": {"test": 1} if always_checks else {"test": 0.9, "pay": 0.1},
        "test": {"pay": 1},
        "pay": {"finish": 1} if always_checks else {"pay": 0.5, "finish": 0.5},
    }
    found = findings(cr.Pipeline({"nodes": assistant(tools, table_of(rows), on_limit="escalated")}))
    flaws = {("unchecked_crossing", "pay"), ("unwatched_irreversible", "pay")}
    assert {finding for finding in found if finding[0] != "missing_budget"} == (set() if always_checks else flaws)


def test_the_review_sees_through_an_agent_to_its_tools():
    nodes = assistant(TOOLS, MOVES) | {"review": {"kind": "check", "detect": 0.5}}
    shocks = {"outage": {"probability": 0.1, "affects": ["search", "review"]}}
    assert ("same_route_check", "review") in findings(desk(nodes=nodes, edges=[["assistant", "review"]], shocks=shocks))


# The drawing


def test_unknown_moves_have_no_likeliest_before_a_fit():
    result = desk("unknown").analyze(draws=50, seed=1)
    means = parameter_means(result.study)
    assert not any(likeliest(shares, means) for _, shares in result.study.model.agents["assistant"].next)


@pytest.mark.parametrize("count", [3, 40])
def test_the_drawing_has_the_tools_and_their_likeliest_moves(count):
    names = [f"t{number}" for number in range(count)]
    rows = {last: {tool: 0.7, "finish": 0.3} for last, tool in itertools.pairwise(["start", *names])}
    nodes = assistant(
        {name: {"error": 0.1} for name in reversed(names)}, table_of(rows | {names[-1]: {"finish": 1}}), 50
    )
    texts = [text.get_text() for text in cr.Pipeline({"nodes": nodes}).plot().axes[0].texts]
    assert [text for text in texts if text in names] == names[:30]
    assert any("t2 70%" in text for text in texts)


def test_a_limit_that_next_to_no_run_reaches_is_said_to_change_next_to_nothing():
    short, long = (one_tool(steps, error={"beta": [10, 90]}) for steps in (40, 60))
    answer = cr.compare({"short": short, "long": long}, draws=200, seed=1)
    assert answer.table["change"].iloc[-1] < 0
    assert answer.advice.count("next to nothing") == 2
    assert "probability" not in answer.advice
    beside = cr.compare(
        {"tiny": one_tool(2, error={"beta": [10, 90]}), "short": short, "long": long}, draws=200, seed=1
    )
    assert "between short and long" in beside.headline


def test_the_top_event_may_stand_before_the_design():
    result = one_tool(top_events={"bad": "wrong", "stuck": "abstained"}).analyze(draws=2)
    assert (
        result.compare("stuck", one_tool(9, top_events={"bad": "wrong", "stuck": "abstained"})).figures["top"]
        == "stuck"
    )
    with pytest.raises(ChainRiskError, match="only one"):
        result.compare("stuck", one_tool(9), "bad")


def test_the_review_takes_an_agents_steps_for_a_budget():
    def missing(pipeline):
        return list(pipeline.review().table["finding"]).count("missing_budget")

    assert [missing(one_tool()), missing(desk()), missing(cr.Pipeline(cr.stage("draft", 0.1)))] == [0, 1, 2]


@pytest.mark.slow
def test_the_report_leaves_the_shares_of_moves_to_the_exported_tables(tmp_path):
    result = one_tool().analyze(draws=2)
    result.report(tmp_path / "report.html", tables=tmp_path / "tables.xlsx")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    shown = page.partition("Parameters <i>")[2].partition("</table>")[0]
    assert "search.error" in shown
    assert "assistant.next" not in shown
