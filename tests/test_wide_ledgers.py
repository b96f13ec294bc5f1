"""Ledgers on events that are too wide for the exact engine. All data are synthetic."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import chainrisk_bayes as cr
from chainrisk_bayes.cli import app
from chainrisk_bayes.errors import LimitError
from tests.test_wide_models import READS, by_conditioning, fresh, low_limit, shared_sources  # noqa: F401

pytestmark = [pytest.mark.usefixtures("low_limit"), pytest.mark.filterwarnings("ignore")]

RUNS = 2000
RIGHT, WRONG = by_conditioning(READS, 5)
SPLIT = 1 - RIGHT - WRONG
TARGET = 2 * WRONG
OFTEN = 4 * WRONG
FIT = {"draws": 200, "seed": 1}


def pipeline(when="wrong"):
    document = shared_sources(READS)
    document["nodes"]["s0"]["error"] = {"mean": 0.1, "weight": 200}
    return cr.Pipeline(document | {"top_events": {"bad": {"when": when, "target": TARGET}}, "task_variation": "none"})


def sheet(rate, name="wrong"):
    return pd.DataFrame({"parameter": [name], "events": [round(rate * RUNS)], "trials": [RUNS]})


def runs(rate):
    number = np.arange(RUNS)
    outcome = np.select(
        [number < round(rate * RUNS), number < round((rate + SPLIT) * RUNS)], ["wrong", "abstained"], "correct"
    )
    return pd.DataFrame({"outcome": outcome, "s0.defect": np.where(number % 9 == 0, "yes", "no")})


def outcomes(rate):
    return runs(rate)[["outcome"]]


def word(result):
    return tuple(result.summary().loc["bad", ["verdict", "basis"]])


def codes(result):
    return {found.code for found in result.notices}


@pytest.mark.parametrize("ledger", [sheet, lambda rate: sheet(rate, "bad"), runs, outcomes])
def test_a_ledger_overrules_the_model_only_if_it_contradicts_it(ledger):
    against, agreeing = (pipeline().fit(ledger(rate), **FIT) for rate in (OFTEN, WRONG))
    assert [word(against), word(agreeing)] == [("missed", "ledger"), ("met", "model")]
    assert against.summary()["mean"]["bad"] == pytest.approx(OFTEN, rel=0.02)
    assert {"top_event_contradicted", "evidence_unused"} <= codes(against)
    assert "evidence_unused" in codes(agreeing)
    assert "not_checked" not in codes(agreeing)
    assert np.array_equal(against.study.table, agreeing.study.table)


@pytest.mark.parametrize("step", [1, 4])
def test_the_other_columns_are_fitted(step):
    ledger = runs(WRONG)
    ledger.loc[ledger.index % step > 0, "s0.defect"] = None
    defects = ledger["s0.defect"].dropna() == "yes"
    study = pipeline().fit(ledger, **FIT).study
    mean = study.table[study.model.index["s0.error"]].mean()
    assert mean == pytest.approx((20 + defects.sum()) / (200 + len(defects)), rel=0.025)


def test_a_count_on_a_part_of_the_top_event_refutes_the_model():
    result = pipeline({"any": ["wrong", "blocked"]}).fit(sheet(OFTEN), **FIT)
    assert word(result)[0] == "undecided"
    assert "model_refuted" in codes(result)


def test_an_audit_of_failures_is_refused():
    ledger = runs(OFTEN)
    failed = ledger["outcome"] == "wrong"
    mostly_failures = ledger.assign(**{"s0.defect": ledger["s0.defect"].where(failed | (ledger.index % 10 == 0))})
    for audit in (mostly_failures, ledger[failed]):
        with pytest.raises(LimitError, match=r"outcome.*s0\.defect"):
            pipeline().fit(audit, **FIT)


def test_a_column_that_is_too_wide_is_named():
    for ledger in (runs(WRONG), runs(WRONG).drop(columns="outcome")):
        with pytest.raises(LimitError, match=r"vote\.wrong"):
            pipeline().fit(ledger.assign(**{"vote.wrong": "no"}), **FIT)


@pytest.mark.parametrize("ledger", [sheet, runs])
def test_the_ledgers_word_holds_through_saving_and_updating(ledger, tmp_path):
    result = pipeline().fit(ledger(OFTEN), **FIT)
    result.save(tmp_path / "fit.nc")
    loaded = cr.load(tmp_path / "fit.nc")
    assert (word(loaded), codes(loaded)) == (("missed", "ledger"), codes(result))
    updated = loaded.update(ledger(1.05 * OFTEN), **FIT)
    assert word(updated) == ("missed", "ledger")
    assert updated.summary()["mean"]["bad"] == pytest.approx(1.025 * OFTEN, rel=0.01)


def test_a_ledger_of_one_level_can_refute_the_model():
    document = shared_sources(READS) | {"conditions": {"task": {"easy": 0.5, "hard": 0.5}}, "task_variation": "none"}
    document["top_events"]["bad"]["target"] = TARGET
    hard = [cr.Pipeline(document).fit(outcomes(rate).assign(task="hard"), **FIT) for rate in (2 * OFTEN, WRONG)]
    assert [word(result)[0] for result in hard] == ["undecided", "met"]


def test_the_command_line_and_the_report_give_the_ledgers_word(tmp_path):
    model, ledger, report = (tmp_path / name for name in ("model.yaml", "runs.csv", "report.html"))
    pipeline().save(model)
    runs(OFTEN).to_csv(ledger, index=False)
    done = CliRunner().invoke(
        app, ["analyze", str(model), "--ledger", str(ledger), "--draws", "200", "--report", str(report)]
    )
    assert "missed" in done.output
    assert "contradicts the model on bad" in report.read_text(encoding="utf-8")
