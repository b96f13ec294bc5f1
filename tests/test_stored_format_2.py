"""What only format 2 can hold opens whole. The samples are synthetic, and are never rewritten."""

import json
from pathlib import Path

import pytest

import chainrisk_bayes as cr

FOLDER = Path(__file__).parent / "stored/0.2.0/format-2"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_saved_results_keep_their_figures_and_ledgers(name):
    result, expected = cr.load(FOLDER / name), EXPECTED[name]
    assert result.parameters()["mean"].to_dict() == pytest.approx(expected["parameters"], rel=1e-12)
    assert result.summary()["mean"].to_dict() == pytest.approx(expected["top_events"], rel=1e-5)
    assert [ledger["digest"] for ledger in result.to_dict()["method"]["ledgers"]] == expected["ledgers"]


@pytest.mark.parametrize(("model", "result"), [("model", "covariates"), ("panel", "panel"), ("agent", "agent")])
def test_model_files_mean_what_their_saved_results_hold(model, result):
    assert cr.load(FOLDER / f"{model}.yaml") == cr.load(FOLDER / f"{result}.nc").pipeline


def test_a_reduced_ledger_of_calls_gives_the_saved_fit():
    saved = cr.load(FOLDER / "agent.nc")
    again = cr.load(FOLDER / "agent.yaml").fit(FOLDER / "calls.parquet", draws=400, seed=1)
    assert again.parameters()["trials"].to_dict() == pytest.approx(saved.parameters()["trials"].to_dict(), rel=0.01)


def test_an_updated_result_keeps_its_earlier_period():
    (period,) = cr.load(FOLDER / "updated.nc").study.history.periods
    (runs,) = period.ledgers
    assert runs.counts.sum() == 200
