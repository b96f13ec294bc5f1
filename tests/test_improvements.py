"""Which fix buys most, against the exact engine on models that are edited by hand. All pipelines are synthetic."""

import json

import numpy as np
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.model.chances import parameters_of
from tests.random_models import random_document, seeds

BARRIERS = {"missed": "detect", "unrecovered": "recover", "misselected": "select", "unconfirmed": "readback"}
BARRIERS |= {"uncompensated": "compensate"}


def codes(analysis):
    return {found.code for found in analysis.notices}


def by_the_engine(result, top, name, factor):
    """Return the top event's draws with the parameters behind a row scaled, which nothing else may share."""
    model = result.study.model
    owner, _, key = (name, "", "probability") if name in model.shocks else name.rpartition(".")
    form = getattr(model.shocks.get(owner) or model.nodes[owner], BARRIERS.get(key, key))
    rows = [model.index[parameter.name] for parameter in parameters_of(form)]
    table = result.study.table.copy()
    table[rows] = 1 - factor * (1 - table[rows]) if key in BARRIERS else factor * table[rows]
    return compiled(model).evaluate(table).tops[top]


def assert_as_the_engine(result, top, factor, rel):
    table = result.improvements(top, factor).table
    assert set(table.index) == set(result.importance(top).index)
    for name, row in table.iterrows():
        draws = by_the_engine(result, top, name, factor)
        expected = [draws.mean(), *np.quantile(draws, [0.05, 0.95])]
        assert row[["mean", "low", "high"]].tolist() == pytest.approx(expected, rel=rel, abs=0), name


@pytest.mark.parametrize(("seed", "panels"), seeds(4, with_panels=2))
def test_each_row_is_the_model_with_that_chance_scaled(seed, panels):
    document = random_document(seed, size=5, effects=True, uncertain=True, panels=panels)
    result = cr.Pipeline(document).analyze(draws=8, seed=seed)
    assert_as_the_engine(result, "wrong_answer", 0.3, rel=3e-4 if panels else 1e-9)


@pytest.mark.parametrize("factor", [0.5, 0])
def test_where_tasks_and_judges_differ_the_mean_is_scaled(factor):
    members = [cr.check(name, {"mean": 0.8, "weight": 30}, false_alarm=0.1) for name in "xyz"]
    retry = cr.loop(
        cr.stage("draft", {"mean": 0.3, "weight": 30}), cr.panel("review", *members, spread=1.5), attempts=2
    )
    steps = cr.serial(cr.stage("plan", 0.05), retry)
    result = cr.Pipeline(steps, task_variation={"spread": 2}, top_events={"top": "wrong"}).analyze(draws=8, seed=1)
    assert_as_the_engine(result, "top", factor, rel=2e-4)


def test_a_rare_remainder_keeps_its_digits():
    result = cr.Pipeline(cr.serial(cr.stage("a", 0.3), cr.stage("b", 1e-15))).analyze(draws=10)
    assert result.improvements(factor=0).table.loc["a.error", "mean"] == pytest.approx(1e-15, rel=1e-9, abs=0)


def sharing_a_model():
    nodes = {"a": {"component": "llm"}, "b": {"component": "llm"}, "c": {"error": 0.15}}
    document = {"components": {"llm": {"error": {"beta": [10, 90]}}}, "nodes": nodes, "edges": [list(nodes)]}
    return cr.Pipeline(document).analyze(seed=1)


def test_a_shared_component_is_improved_at_one_node():
    result = sharing_a_model()
    error = result.idata["posterior"]["llm.error"].to_numpy()
    expected = np.mean(1 - (1 - error / 2) * (1 - error) * 0.85)
    assert result.improvements().table.loc["a.error", "mean"] == pytest.approx(expected)


def test_contributions_by_component_add_up_draw_by_draw():
    result = sharing_a_model()
    error = result.idata["posterior"]["llm.error"].to_numpy()
    part = 2 * error * (1 - (error + 0.15) / 2 + error * 0.15 / 3)
    table = result.contributions(by="component")
    assert list(table.index) == ["llm", "c", "by_design"]
    assert table.loc["llm", ["mean", "high"]].tolist() == pytest.approx([part.mean(), np.quantile(part, 0.95)])
    assert result.plot("contributions", by="component").axes[0].get_yticklabels()[0].get_text() == "llm"
    with pytest.raises(cr.ChainRiskError, match="compnent"):
        result.contributions(by="compnent")


@pytest.mark.parametrize(
    ("first", "second", "is_clear"),
    [(0.2, 0.1, True), (0.1, 0.1, False), (0.1, 0.098, False), ({"mean": 0.2}, {"mean": 0.1}, False)],
)
def test_a_leader_that_is_not_clearly_ahead_is_marked(first, second, is_clear):
    found = cr.Pipeline(cr.serial(cr.stage("a", first), cr.stage("b", second))).analyze(seed=1).improvements()
    assert (found.figures["best"], found.figures["clearly_ahead"]) == ("a.error", is_clear)
    assert ("no_clear_leader" in codes(found)) != is_clear
    assert found.table["probability_best"].sum() == pytest.approx(1)


def test_a_fix_that_does_harm_is_not_the_best():
    steps = cr.serial(cr.stage("draft", 0), cr.check("review", 1, false_alarm=0.2))
    found = cr.Pipeline(steps, top_events={"sent": "correct"}).analyze(draws=10).improvements()
    assert found.table.loc["review.false_alarm", "reduction"] == pytest.approx(-0.1 / 0.8)
    assert found.figures["best"] is None
    assert not found.plot().axes[0].patches


@pytest.mark.parametrize("factor", [2, -0.5, float("nan"), "half", None])
def test_a_factor_that_is_no_improvement_is_refused(factor):
    with pytest.raises(cr.ChainRiskError, match="factor"):
        sharing_a_model().improvements(factor=factor)


def test_a_fault_tree_has_improvements_on_the_command_line_and_in_its_report(tmp_path, capsys):
    path = tmp_path / "tree.xml"
    cr.Pipeline(cr.serial(cr.stage("a", 0.1), cr.stage("b", 0.2))).fault_tree().save(path)
    with pytest.raises(SystemExit):
        main(["improvements", str(path), "--factor", "0.25", "--json"])
    assert [row["mean"] for row in json.loads(capsys.readouterr().out)["table"]] == pytest.approx([0.145, 0.22])
    result = cr.load(path).analyze()
    result.report(tmp_path / "report.html")
    assert "halving b_error" in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(cr.ChainRiskError, match="component"):
        result.contributions(by="component")


def test_by_component_a_shared_model_is_improved_at_all_its_nodes():
    result = sharing_a_model()
    error = result.idata["posterior"]["llm.error"].to_numpy()
    found = result.improvements(by="component")
    expected = {"llm": np.mean(1 - (1 - error / 2) ** 2 * 0.85), "c": np.mean(1 - (1 - error) ** 2 * 0.925)}
    assert found.table["mean"].to_dict() == pytest.approx(expected)
    assert (found.figures["best"], result.improvements().figures["best"]) == ("llm", "c.error")
    with pytest.raises(cr.ChainRiskError, match="compnent"):
        result.improvements(by="compnent")
    with pytest.raises(cr.ChainRiskError, match="component"):
        result.fault_tree().analyze().improvements(by="component")


def test_by_component_a_panel_of_one_model_is_improved_like_its_edit():
    def result(detect, false_alarm):
        members = [cr.check(name, detect, false_alarm=false_alarm, component="judge") for name in "xyz"]
        steps = cr.serial(cr.stage("draft", 0.3), cr.panel("review", *members, spread=1.5))
        return cr.Pipeline(steps, components={"judge": {}}, top_events={"top": "wrong"}).analyze(draws=8)

    found = result(0.8, 0.1).improvements(by="component").table
    assert found.loc["judge", "mean"] == pytest.approx(result(0.9, 0.05).summary()["mean"].item(), rel=2e-4)


def test_the_command_ranks_by_component_as_its_advice_says(tmp_path, capsys):
    sharing_a_model().pipeline.save(tmp_path / "m.yaml")
    with pytest.raises(SystemExit):
        main(["improvements", str(tmp_path / "m.yaml")])
    assert "--by component" in " ".join(capsys.readouterr().out.split())
    with pytest.raises(SystemExit):
        main(["improvements", str(tmp_path / "m.yaml"), "--by", "component", "--json"])
    assert json.loads(capsys.readouterr().out)["figures"]["best"] == "llm"


def test_a_component_in_place_of_its_chance_is_told_the_name():
    with pytest.raises(cr.ChainRiskError, match=r"llm\.error"):
        sharing_a_model().pipeline.set_parameter("llm", "0.5x")


def test_an_outcome_that_is_a_top_event_gets_worse_only_once():
    steps = cr.serial(cr.stage("a", 0.1), cr.check("b", 0.5, on_flag="escalated"))
    pipeline = cr.Pipeline(steps, top_events={"bad": "wrong", "person": "escalated"})
    designs = {
        "sharper": pipeline.set_parameter("b.missed", "0.5x"),
        "blunter": pipeline.set_parameter("b.detect", 0.2),
    }
    worse = cr.compare(pipeline, designs, draws=10).details["What got worse elsewhere"]
    assert list(worse.index) == [("sharper", "person")]
