"""A newcomer's wrong argument gets a message that names it, and is never read as something else."""

import pandas as pd
import pytest

import chainrisk_bayes as cr

TRACES = cr.example_path("support-traces.jsonl")
PIPELINE = cr.Pipeline(cr.stage("agent", "unknown"))
OUTCOMES = {"outcome": ["correct", "wrong"]}

MISTAKES = {
    "times as text": (lambda result: result.over_time(times="24"), "times .*'24'"),
    "a time past the mission": (lambda result: result.over_time(times=[24, 9000]), "times .*8,760.*9000"),
    "no times": (lambda result: result.over_time(times=[]), "times .*not 0"),
    "a factor for priors": (lambda _: cr.load(cr.example_path("cooling.xml")).with_uncertainty(3), "error_factor=3"),
    "a pipeline for a rate": (lambda _: cr.chain(PIPELINE), "success .*Pipeline"),
    "a result for a ledger": (cr.repeats, "table.*TreeResult"),
    "a number for a result": (lambda _: cr.compare_fits(1, 2), "results.*not 1"),
    "a path for a pipeline": (lambda _: cr.read_ledger(OUTCOMES).reduce("model.yaml"), "load.*'model.yaml'"),
    "a list of rules": (lambda _: cr.import_traces(TRACES, correct=["helpful >= 0.5"]), "correct.*list"),
    "a path for a Ledger": (lambda _: cr.Ledger("runs.csv"), "read_ledger"),
    "a path for Traces": (lambda _: cr.Traces("spans.jsonl"), "import_traces"),
}


@pytest.fixture(scope="module")
def result():
    return cr.load(cr.example_path("cooling.xml")).analyze(draws=100, seed=1)


@pytest.mark.parametrize(("call", "named"), MISTAKES.values(), ids=MISTAKES)
def test_a_wrong_argument_is_named(call, named, result):
    with pytest.raises(cr.ChainRiskError, match=named):
        call(result)


def test_one_time_needs_no_list(result):
    assert result.over_time(times=24).details["The curve"].index.tolist() == [24]


def test_nodes_may_come_from_a_generator():
    runs = pd.DataFrame({f"{node}.wrong": [0, 1] for node in "abc"}).assign(count=100)
    assert cr.dependence(runs, nodes=(node for node in "ab")).table.index.tolist() == [("a", "b")]


def test_a_chain_takes_the_values_of_a_mapping():
    assert cr.chain({"plan": 0.9, "act": 0.8}.values()).figures["success"] == pytest.approx(0.72)
