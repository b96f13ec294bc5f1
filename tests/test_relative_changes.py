"""Half of what it is: a change that keeps the posterior. All pipelines and ledgers are synthetic."""

import json

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
TASK = {"task": {"easy": 0.75, "hard": 0.25}}


def counts(*rows):
    return pd.DataFrame(rows, columns=["parameter", "events", "trials"])


def draws_of(result, name):
    return result.study.table[result.study.model.index[name]]


def compared(result, design):
    """Return the design's row, and the codes of the comparison."""
    found = result.compare({"new": design})
    return found.table.iloc[-1], {each.code for each in found.notices}


def assert_has_draws(row, draws):
    assert row[["mean", "low", "high"]].tolist() == pytest.approx([draws.mean(), *np.quantile(draws, [0.05, 0.95])])


def checked():
    steps = cr.serial(cr.stage("draft", "unknown"), cr.check("review", "unknown"))
    return cr.Pipeline(steps, top_events={"top": {"when": "wrong", "target": 0.5}})


def fitted():
    return checked().fit(counts(("draft.error", 20, 100), ("review.detect", 45, 50)), draws=400, seed=1)


@pytest.mark.slow
def test_correlations_are_kept():
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", "unknown"), cr.stage("b", "unknown")))
    result = pipeline.fit(pd.DataFrame({"outcome": ["wrong", "correct"], "count": [200, 800]}), draws=400, seed=1)
    a, b = draws_of(result, "a.error"), draws_of(result, "b.error")
    assert np.corrcoef(a, b)[0, 1] < -0.9
    row, codes = compared(result, result.pipeline.set_parameter("a.error", "0.5x"))
    assert_has_draws(row, 1 - (1 - a / 2) * (1 - b))
    assert "not_identified" in codes
    assert codes.isdisjoint({"evidence_unused", "not_informed", "parameter_unused"})


@pytest.mark.parametrize("ending", ["yaml", "json"])
def test_changes_add_up_and_survive_other_edits_and_saving(tmp_path, ending):
    result = fitted()
    design = result.pipeline.set_parameter("draft.error", "0.5x").set_parameter("review.missed", " .1 X")
    design = design.set_parameter("draft.error", "20x").set_parameter("review.false_alarm", 0.1)
    design.save(tmp_path / f"design.{ending}")
    error, detect = draws_of(result, "draft.error"), draws_of(result, "review.detect")
    assert_has_draws(compared(result, tmp_path / f"design.{ending}")[0], np.minimum(10 * error, 1) * (1 - detect) / 10)


def test_a_copy_of_a_changed_check_is_changed_too():
    result = fitted()
    design = result.pipeline.set_parameter("review.missed", "0.5x").add_reviewer("review")
    missed = (1 - draws_of(result, "review.detect")) / 2
    assert_has_draws(compared(result, design)[0], draws_of(result, "draft.error") * missed**2)


@pytest.mark.parametrize(("name", "factors"), [("a.error", (0.5, 1)), ("llm.error", (0.5, 0.5))])
def test_an_inherited_chance_changes_at_one_node_or_at_all(name, factors):
    nodes = {"a": {"component": "llm"}, "b": {"component": "llm"}}
    pipeline = cr.Pipeline({"components": {"llm": {"error": "unknown"}}, "nodes": nodes, "edges": [list(nodes)]})
    result = pipeline.fit(counts(("llm.error", 20, 100)), draws=400, seed=1)
    a, b = np.outer(factors, draws_of(result, "llm.error"))
    assert_has_draws(compared(result, pipeline.set_parameter(name, "0.5x"))[0], 1 - (1 - a) * (1 - b))


@pytest.mark.parametrize(
    ("error", "name", "of_easy"),
    [
        ({"by": "task", "values": {"easy": 0.1, "hard": "unknown"}}, "a.error", 0.5),
        ({"by": "task", "values": {"easy": 0.1, "hard": "unknown"}}, "a.error[hard]", 1),
        ({"by": "task", "pooled": {"mean": 0.1}}, "a.error", 0.5),
    ],
)
def test_levels_change_together_or_alone(error, name, of_easy):
    result = cr.Pipeline(cr.stage("a", error), conditions=TASK).analyze(draws=400, seed=1)
    expected = 0.75 * of_easy * draws_of(result, "a.error[easy]") + 0.125 * draws_of(result, "a.error[hard]")
    assert_has_draws(compared(result, result.pipeline.set_parameter(name, "0.5x"))[0], expected)


def test_it_agrees_with_improvements_where_tasks_differ():
    retry = cr.loop(cr.stage("draft", {"mean": 0.2, "weight": 20}), cr.check("review", {"mean": 0.8}), attempts=2)
    shocks = {"outage": {"probability": {"mean": 0.1}, "affects": "draft"}}
    result = cr.Pipeline(retry, shocks=shocks, task_variation={"spread": 1.5}).analyze(draws=50, seed=1)
    for name, mean in result.improvements().table["mean"].items():
        assert compared(result, result.pipeline.set_parameter(name, "0.5x"))[0]["mean"] == pytest.approx(mean, rel=1e-4)


@pytest.mark.parametrize("shared", [False, True])
def test_half_of_a_refuted_number_is_not_met(shared):
    document = {"nodes": {"a": {"error": 0.01}}, "top_events": {"top": {"when": "wrong", "target": 0.02}}}
    if shared:
        document |= {"components": {"llm": {"error": 0.01}}, "nodes": {"a": {"component": "llm"}}}
    result = cr.Pipeline(document).fit(pd.DataFrame({"a.defect": ["yes", "no"], "count": [300, 700]}), seed=1)
    row, _ = compared(result, result.pipeline.set_parameter("a.error", "0.5x"))
    assert (row["mean"], row["verdict"]) == (0.005, "undecided")


def test_half_of_a_chance_whose_prior_is_contradicted_is_not_met():
    pipeline = cr.Pipeline(
        cr.stage("a", {"mean": 0.01, "weight": 5000}), top_events={"top": {"when": "wrong", "target": 0.1}}
    )
    result = pipeline.fit(counts(("a.error", 50, 100)), seed=1)
    assert compared(result, pipeline.set_parameter("a.error", "0.5x"))[0]["verdict"] == "undecided"


@pytest.mark.slow
def test_every_back_end_has_the_changed_chance(tmp_path):
    design = cr.Pipeline(cr.stage("a", {"beta": [20, 30]})).set_parameter("a.error", "0.5x")
    design.analyze(seed=1).save(tmp_path / "result.nc")
    result = cr.load(tmp_path / "result.nc")
    result.fault_tree().save(tmp_path / "tree.xml")
    result.report(tmp_path / "report.html")
    chances = [
        result.summary()["mean"].item(),
        design.simulate(200_000, seed=1)["outcome"].eq("wrong").mean(),
        design.fault_tree().probabilities()["failure"],
        cr.load(tmp_path / "tree.xml").analyze(seed=1).summary()["mean"].item(),
        design.to_pgmpy().get_cpds("a").get_value(a="wrong"),
    ]
    assert chances == pytest.approx([0.2] * 5, rel=0.02)
    for refused in (design.fit, design.validate, design.to_pymc):
        with pytest.raises(cr.ChainRiskError, match=r"a\.error"):
            refused(counts(("a.error", 1, 10)))


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("task[hard]", "0.5x", "task"),
        ("task", "0.5x", "task"),
        ("a.retries", "2x", "a.retries"),
        ("a.missed", "0.5x", "a.detect"),
        ("a.error", "-1x", "times"),
        ("b.error", "0.5x", "base"),
        ("b.error.skill", "0.5x", "b.error.skill"),
        ("c.error", "0.5x", "c.error"),
    ],
)
def test_what_has_no_multiple_is_refused_by_name(name, value, named):
    steps = cr.serial(cr.stage("a", 0.1), cr.stage("b", {"base": 0.1, "loadings": {"skill": 1}}))
    with pytest.raises(cr.ChainRiskError, match=named):
        cr.Pipeline(steps, conditions=TASK, latents=["skill"]).set_parameter(name, value)


def test_the_chance_before_a_change_is_not_stressed_in_vain():
    result = checked().set_parameter("draft.error", "0.5x").analyze(draws=50, seed=1)
    with pytest.raises(cr.ChainRiskError, match="multiple"):
        result.stress("draft.error [before]")


def test_the_command_line_has_the_same_spelling(tmp_path, capsys):
    fitted().save(tmp_path / "result.nc")
    with pytest.raises(SystemExit):
        main(["compare", str(tmp_path / "result.nc"), "--set", "draft.error=0.5x", "--json"])
    before, after = (row["mean"] for row in json.loads(capsys.readouterr().out)["table"])
    assert after == pytest.approx(before / 2)
