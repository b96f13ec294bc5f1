"""What went wrong in one run, against closed forms and pgmpy. All pipelines are synthetic."""

import itertools
import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from chainrisk_bayes.exact.bayes_net import to_pgmpy
from chainrisk_bayes.model.description import Combination, Fact, TopEvent
from tests.random_models import random_document, seeds

WRONG = {"outcome": "wrong"}


def means(pipeline, cells):
    return pipeline.analyze(draws=10).diagnose(cells).table["mean"].to_dict()


def codes(analysis):
    return {found.code for found in analysis.notices}


def two_stages(first=0.1, second=0.2, **keys):
    return cr.Pipeline(cr.serial(cr.stage("a", first), cr.stage("b", second)), **keys)


def retried(error, false_alarm=0.0, **keys):
    return cr.Pipeline(
        cr.loop(cr.stage("draft", error), cr.check("verify", 0.9, false_alarm=false_alarm), attempts=3), **keys
    )


def as_facts(model, initiator):
    """Return the facts of which any says that an initiator happened, or None where a shock's hits hide that."""
    if initiator in model.shocks:
        return [Fact(initiator)]
    node, _, key = initiator.rpartition(".")
    places = list(itertools.product(*(range(1, loop.attempts + 1) for loop in model.loops_around[node])))
    if key == "timeout":
        return [Fact("timed_out", node, place) for place in places]
    if key == "error":
        return None if model.shocks_on[node] else [Fact("defect", node, place) for place in places]
    was_correct = [Combination("not", (Fact("received_wrong", node, place),)) for place in places]
    return [
        Combination("all", (Fact("flagged", node, place), ok)) for place, ok in zip(places, was_correct, strict=True)
    ]


def small_pipeline(seed, panels):
    """Return a random pipeline with so few executions that pgmpy's tables stay small."""
    for own_seed in itertools.count(1000 * seed):
        pipeline = cr.Pipeline(random_document(own_seed, size=4, effects=seed % 2 == 1, panels=panels))
        model = pipeline.model
        executions = sum(math.prod(loop.attempts for loop in around) for around in model.loops_around.values())
        if executions <= 10 and bool(model.panels) == panels and (model.loops or seed % 3 == 0):
            return pipeline


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "panels"), seeds(6, with_panels=4))
def test_a_diagnosis_equals_that_of_pgmpy(seed, panels):
    from pgmpy.inference import VariableElimination

    pipeline = small_pipeline(seed, panels)
    model = pipeline.model
    result = pipeline.analyze(draws=10)
    runs = result.simulate(200, seed=seed)
    row = runs.sort_values("outcome").iloc[-1]
    ran = [name for name in model.nodes if row.get(f"{name}.wrong") in ("yes", "no")]
    seen = ran[len(ran) // 2]
    cells = {name: row[name] for name in ("outcome", f"{seen}.wrong", *model.conditions)}
    found = result.diagnose(cells).table["mean"]

    says = Fact("wrong", seen) if cells[f"{seen}.wrong"] == "yes" else Combination("not", (Fact("wrong", seen),))
    evidence = {name: cells[name] for name in ("outcome", *model.conditions)} | {"seen": "yes"}
    compared = [name for name in found.index if as_facts(model, name)]
    assert found[compared].any()
    for name in compared:
        asked = {
            "seen": Combination("all", (Fact("ran", seen), says)),
            "it": Combination("any", tuple(as_facts(model, name))),
        }
        tops = {top: TopEvent(top, when) for top, when in asked.items()}
        network = to_pgmpy(replace(model, top_events=tops), result.study.table[:, 0])
        query = VariableElimination(network).query(["it"], evidence, show_progress=False)
        assert found[name] == pytest.approx(query.get_value(it="yes"), rel=1e-4 if panels else 1e-6, abs=1e-12), name


@pytest.mark.parametrize("error", [0.4, 1e-14])
def test_in_a_loop_it_is_the_chance_of_at_least_once(error):
    caught = 0.9 * error
    after_a_defect = caught + caught**2
    found = means(retried(error), {"outcome": "correct"})
    assert found["draft.error"] == pytest.approx(after_a_defect / (1 + after_a_defect), rel=1e-9, abs=0)


def test_attempts_and_flags_tell_a_false_alarm_from_a_defect():
    found = means(retried(0.2, 0.1), {"Verify.Attempts": 2.0, "OUTCOME": " Correct", "verify#1.flagged": True})
    assert found == pytest.approx({"draft.error": 0.18 / 0.26, "verify.false_alarm": 0.08 / 0.26})


def test_a_shock_is_told_from_a_nodes_own_defect():
    pipeline = cr.Pipeline(cr.stage("a", 0.1), shocks={"outage": {"probability": 0.2, "affects": "a", "fail": 0.5}})
    assert means(pipeline, {"a.defect": 1}) == pytest.approx({"outage": 0.2 * 0.55 / 0.19, "a.error": 0.1 / 0.19})
    assert means(pipeline, {"a.defect": 1, "outage": "active"}) == pytest.approx({"outage": 1, "a.error": 0.1 / 0.55})


def test_tasks_that_differ_tie_two_errors():
    found = means(two_stages(0.1, 0.1, task_variation={"spread": 2}), {"a.defect": "yes"})
    a, b = 0.25 / 0.9, 0.25 / 0.1
    assert found["b.error"] == pytest.approx((a + 1) / (a + b + 1), rel=1e-5)


def test_the_members_flags_say_what_the_panel_saw():
    panel = cr.panel("review", cr.check("x", 0.9, false_alarm=0.1), cr.check("y", 0.6, false_alarm=0.2), k=2)
    found = means(cr.Pipeline(cr.serial(cr.stage("draft", 0.2), panel)), {"x.flagged": "yes", "y.flagged": "no"})
    wrong, right = 0.2 * 0.9 * 0.4, 0.8 * 0.1 * 0.8
    expected = {"draft.error": wrong, "x.false_alarm": right, "y.false_alarm": 0}
    assert found == pytest.approx({name: chance / (wrong + right) for name, chance in expected.items()})


def test_an_injected_fault_happened_and_explains_the_outcome():
    for cells in ({"injected": "a"}, {"injected": "a", **WRONG}):
        assert means(two_stages(), cells) == pytest.approx({"a.error": 1, "b.error": 0.2})


def test_a_judges_word_is_not_the_truth():
    pipeline = two_stages(0.1, 0, judge={"false_positive": 0.2, "false_negative": 0.3})
    assert means(pipeline, WRONG)["a.error"] == pytest.approx(0.07 / (0.07 + 0.18))
    assert means(pipeline, {"correct": False, "TRUE_OUTCOME": "correct"})["a.error"] == 0


def test_a_covariate_counts_at_its_value_or_over_the_workload():
    tokens = {"scale": "log", "reference": 1000, "values": {1000: 0.5, 9000: 0.5}}
    pipeline = two_stages({"base": 0.1, "slopes": {"tokens": 1}}, covariates={"tokens": tokens})
    for cells, chance in (({"tokens": 3000}, 0.25), ({"tokens": None}, 0.3)):
        assert means(pipeline, WRONG | cells)["a.error"] == pytest.approx(chance / (chance + (1 - chance) * 0.2))


def test_draws_are_weighed_by_the_cells():
    result = two_stages({"beta": [1, 1]}, 0.1).analyze(draws=40_000, seed=1)
    found = result.diagnose(WRONG).table.loc["a.error"]
    # Given the cells, the error's density is (0.1 + 0.9 p) / 0.55.
    ends = (np.sqrt(0.01 + 1.8 * 0.55 * np.array([0.05, 0.95])) - 0.1) / 0.9
    assert found.tolist() == pytest.approx([0.5 / 0.55, *(ends / (0.1 + 0.9 * ends))], rel=0.01)


def test_a_run_that_few_draws_explain_is_an_alarm():
    steps = [cr.stage(f"s{number}", {"mean": 0.01}) for number in range(12)]
    result = cr.Pipeline(cr.serial(*steps)).analyze(seed=1)
    assert "too_few_draws" in codes(result.diagnose({f"s{number}.defect": "yes" for number in range(11)}))
    assert "too_few_draws" not in codes(result.diagnose(WRONG))


def test_many_shocks_on_the_same_nodes_are_told_apart():
    shocks = {f"s{number}": {"probability": 0.001 * (number + 1), "affects": ["a", "b"]} for number in range(18)}
    found = two_stages(0.1, 0, shocks=shocks).analyze(draws=10).diagnose(WRONG)
    wrong = 1 - 0.9 * np.prod([1 - shock["probability"] for shock in shocks.values()])
    assert found.table.loc[["s0", "s17"], "mean"].tolist() == pytest.approx([0.001 / wrong, 0.018 / wrong], rel=1e-10)


@pytest.mark.slow
def test_more_shocks_than_can_be_summed_are_sampled(monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.exact.layouts._MOST_AT_ONCE", 2)
    shocks = {f"s{number}": {"probability": 0.01, "affects": ["a", "b"]} for number in range(16)}
    found = two_stages(0.1, 0, shocks=shocks).analyze(draws=10).diagnose(WRONG)
    assert found.table.loc["s7", "mean"] == pytest.approx(0.01 / (1 - 0.9 * 0.99**16), rel=0.01)
    assert "approximation" in codes(found)


@pytest.mark.slow
def test_a_simulated_row_is_taken_whole():
    result = cr.example("refund-assistant-timed").analyze(draws=100, seed=1)
    row = result.simulate(300, seed=1).query("first_cause == 'proposal.error'").iloc[0]
    for cells in (row, row.to_dict()):
        found = result.diagnose(cells)
        assert found.table.loc["proposal.error", "mean"] == 1
        assert "durations_unused" in codes(found)
    assert found.plot().axes[0].get_yticklabels()[0].get_text() == found.figures["likeliest"]


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        ({"outcome": "correct", "a.wrong": "yes"}, "a.wrong"),
        ({"outcome": "wrong", "retrieval.defect": "yes"}, "retrieval.defect"),
        ({"verdict": "yes"}, "no cell called verdict"),
        ({"outcome": "wrnog"}, "wrnog"),
        ({"outcome": ["wrong", "correct"]}, "outcome"),
        ({"b.defect": "skipped"}, "b.defect"),
        ({"outcome": None}, "cells"),
        ({}, "cell"),
        ("wrong", "not 'wrong'"),
        (pd.DataFrame([WRONG, WRONG]), "2 rows"),
        ({"b": "yes"}, r"are b\.defect"),
    ],
)
def test_bad_cells_are_named(cells, named):
    with pytest.raises(cr.ChainRiskError, match=named):
        means(two_stages(), cells)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    nodes = {"triage": {"kind": "router", "error": 0.1, "routes": {"x": 0.5, "y": 0.5}}, "x": {"error": 0.2}}
    cr.Pipeline({"nodes": nodes | {"y": {"error": 0.4}}, "edges": [["triage", "x"], ["triage", "y"]]}).save("m.yaml")
    runs = {"run": [7, 8, 8], "case": list("ppq"), "outcome": ["wrong"] * 3, "x.defect": [None, "no", "yes"]}
    pd.DataFrame(runs).to_csv("runs.csv", index=False)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["diagnose", "m.yaml", "--json", *arguments])
        printed = capsys.readouterr()
        if ended.value.code:
            return printed.err
        return {row["initiator"]: row["mean"] for row in json.loads(printed.out)["table"]}

    return run


def test_the_command_takes_cells_or_a_run(command):
    on_y = pytest.approx({"y.error": 0.4 / 0.46, "triage.error": 0.1 / 0.46, "x.error": 0})
    assert command("outcome=wrong", "x.defect=skipped") == on_y
    assert command("--run", "7", "--in", "runs.csv", "--blank", "skipped") == on_y
    assert command("--run", "8", "--case", "p", "--in", "runs.csv")["triage.error"] == 1


@pytest.mark.slow
def test_the_command_finds_a_run_in_the_ledger_that_it_fits(command):
    assert command("--run", "8", "--case", "q", "--ledger", "runs.csv", "--blank", "skipped")["x.error"] == 1


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--run 7 --in runs.csv", "--blank"),
        ("--run 8 --in runs.csv", "--case"),
        ("--run 9 --in runs.csv", "'9'"),
        ("--run 7", "--ledger"),
        ("outcome=wrong --run 7", "--run"),
        ("wrong", "'wrong'"),
    ],
)
def test_the_command_names_what_is_missing(command, arguments, named):
    assert named in command(*arguments.split())


def test_a_saved_result_finds_the_run_in_a_ledger_without_fitting_it(command, capsys):
    cr.load("m.yaml").analyze(draws=10).save("m.nc")
    with pytest.raises(SystemExit):
        main(["diagnose", "m.nc", "--json", "--run", "7", "--ledger", "runs.csv", "--blank", "skipped"])
    assert json.loads(capsys.readouterr().out)["table"][0]["mean"] == pytest.approx(0.4 / 0.46)


def test_a_frame_of_one_row_is_a_run():
    assert means(two_stages(), pd.DataFrame([WRONG])) == pytest.approx({"a.error": 0.1 / 0.28, "b.error": 0.2 / 0.28})


def test_a_run_that_probably_went_well_blames_nothing_in_its_headline():
    result = cr.Pipeline(cr.stage("draft", 0.1, detect=0.9, recover=1)).analyze(draws=10)
    assert "draft" not in result.diagnose({"outcome": "correct"}).headline
    assert "draft" in result.diagnose(WRONG).headline
