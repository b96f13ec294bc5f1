"""Facts as variables of a pgmpy network, and its way through a BIF file."""

import numpy as np
import pytest
from pgmpy.inference import VariableElimination

import chainrisk_bayes as cr
from chainrisk_bayes.errors import ModelError


def chance(network, name, evidence=None):
    return VariableElimination(network).query([name], evidence, show_progress=False).get_value(**{name: "yes"})


def test_facts_are_evidence():
    pipeline = cr.Pipeline(cr.loop(cr.stage("draft", 0.2), cr.check("review", 0.9, false_alarm=0.1), attempts=2))
    for subject in pipeline, pipeline.analyze(draws=10):
        network = subject.to_pgmpy(facts=["draft#1.defect", "review#1.flagged", "draft#2.ran", "review", "wrong"])
        assert network.states["review.flagged"] == ["no", "yes"]
        assert chance(network, "draft#1.defect", {"review#1.flagged": "yes"}) == pytest.approx(0.18 / 0.26)
        assert chance(network, "draft#2.ran") == pytest.approx(0.26)
        assert chance(network, "review.flagged") == pytest.approx(0.26**2)
        assert chance(network, "wrong") == pytest.approx(0.02 * 1.26)


@pytest.mark.parametrize("fact", ["draft.flagged", "drat.defect", "late", "outage", "wrong"])
def test_a_fact_that_can_be_no_variable_is_refused(fact):
    shocks = {"outage": {"probability": 0.1, "affects": "draft"}}
    pipeline = cr.Pipeline(cr.stage("draft", 0.2), shocks=shocks, top_events={"wrong": "draft.detected"})
    with pytest.raises(ModelError, match=fact):
        pipeline.to_pgmpy(facts=fact)


def awkward():
    by_task = {"by": "kind of task", "values": {"very hard": 0.3, "easy": 0.1}}
    sloped = {"base": 0.1, "slopes": {"tokens": 1, "pages": 1}}
    retried = cr.loop(cr.stage("tableentry (v1, b)", sloped), cr.check("rev.iew", 0.9), attempts=2)
    return cr.Pipeline(
        cr.serial(cr.stage("first step", by_task), retried, cr.stage("_always", 0.1)),
        name="variable probability",
        conditions={"kind of task": {"very hard": 0.2, "easy": 0.8}},
        shocks={"stale policy": {"probability": 0.1, "affects": "first step"}},
        covariates={"tokens": {"values": {0: 0.5, 1: 0.5}}, "pages": {"values": {-1: 0.5, 1: 0.5}}},
        top_events={"wrong answer": "wrong"},
    ).to_pgmpy(facts="rev.iew#1.flagged")


def varied():
    panel = cr.panel("review", cr.check("a", 0.9), cr.check("b", 0.8), spread=0.1)
    return cr.Pipeline(cr.serial(cr.stage("draft", 0.2), panel), task_variation={"spread": 0.1}).to_pgmpy()


@pytest.mark.slow
@pytest.mark.parametrize("make", [awkward, varied, lambda: cr.example("refund-assistant").to_pgmpy()])
def test_names_states_and_tables_survive_bif(tmp_path, make):
    network = make()
    assert not any("BIF" in note for note in network.graph["notes"])
    network.save(str(tmp_path / "network.bif"))
    back = type(network).load(str(tmp_path / "network.bif"))
    assert (back.states, set(back.edges)) == (network.states, set(network.edges))
    for table in network.cpds:
        assert back.get_cpds(table.variable).variables == table.variables
        np.testing.assert_array_equal(back.get_cpds(table.variable).values, table.values)


def test_a_name_that_bif_cannot_hold_stays_and_is_noted():
    network = cr.Pipeline(cr.serial(*(cr.stage(name, 0.1) for name in ("a, b", "Draft", "draft")))).to_pgmpy()
    (note,) = network.graph["notes"]
    assert all(name in network and repr(name) in note for name in ("a, b", "Draft", "draft"))
