"""A newcomer's slips with pipelines, builders and examples get an error that names what was found, or the remedy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr

DRAFT, REVIEW = cr.stage("draft", 0.1), cr.check("review", 0.9)
PIPELINE = cr.Pipeline(cr.serial(DRAFT, REVIEW))


@pytest.mark.parametrize(
    ("slip", "named"),
    [
        (lambda: cr.Pipeline([DRAFT, REVIEW]), r"list.*serial\("),
        (lambda: cr.Pipeline.from_networkx("model.yaml"), r"load\("),
        (lambda: PIPELINE.from_draws("draws.nc"), "'draws.nc'"),
        (lambda: PIPELINE.simulate(10, at=np.array([0.1, 0.9])), "^at .*ndarray"),
        (lambda: PIPELINE.tally(10, inject="draft.error"), "'draft'"),
        (lambda: PIPELINE.set_parameter("review.missed", 0.1), "'review.detect'"),
        (lambda: cr.load(cr.example_path("cooling.xml"), 1000), "1000.*mission_time"),
        (lambda: cr.example("cooling.xml"), "'cooling.xml'.*example_path"),
        (lambda: cr.example("refund-assistant.checks"), "'refund-assistant'"),
        (lambda: cr.example("seria"), "'serial'"),
        (lambda: cr.example(Path("serial")), "^name .*Path"),
        (lambda: cr.example_path(["serial.yaml"]), "^name .*list"),
        (lambda: cr.serial(step for step in (DRAFT, REVIEW)), r"\*"),
        (lambda: cr.serial(PIPELINE, REVIEW), "type Pipeline"),
        (lambda: cr.agent("helper", DRAFT, tools={"search": {"error": 0}}), "tools="),
        (lambda: cr.stop("blocked"), "outcome='blocked'"),
    ],
)
def test_a_slip_is_named(slip, named):
    with pytest.raises(cr.ChainRiskError, match=named):
        slip()


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [(["escalated"], "escalated"), (["blocked", "blocked"], "blocked"), (["blocked", "escalated"], "escalated")],
)
def test_a_stop_may_be_named_after_an_outcome_where_that_is_clear(arguments, outcome):
    assert cr.Pipeline(cr.stop(*arguments)).analyze().outcomes().loc[outcome, "mean"] == 1


def test_runs_are_held_at_a_column_of_values():
    runs = PIPELINE.simulate(20, at=pd.Series({"draft.error": 1.0, "review.detect": 0.0}))
    assert set(runs["outcome"]) == {"wrong"}


def test_the_case_of_repeats_may_be_named_among_the_columns():
    ledger = cr.Pipeline(cr.stage("draft", 0.1)).simulate(runs=8, seed=1, repeats=4, columns=["case", "outcome"])
    assert ledger.columns.tolist() == ["case", "outcome"]
