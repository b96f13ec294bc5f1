"""What a release stored opens whole in every later one. The samples are synthetic, and are never rewritten."""

import json
from pathlib import Path

import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.study.fitting import read_evidence

pytestmark = pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda f: f.name
)


@pytest.mark.parametrize("name", ["result.nc", "tree-result.nc"])
def test_saved_results_open_with_their_draws_and_ledgers(folder, name):
    expected, result = json.loads((folder / "expected.json").read_text())[name], cr.load(folder / name)
    assert result.parameters()["mean"].to_dict() == pytest.approx(expected["parameters"], rel=1e-12)
    for top, row in result.summary().iterrows():
        simulated = 5 * row["monte_carlo_error"] if row.get("monte_carlo_error", 0) > 0 else 0
        assert row["mean"] == pytest.approx(expected["top_events"][top], rel=1e-6, abs=simulated)
    assert [ledger["digest"] for ledger in result.to_dict()["method"]["ledgers"]] == expected["ledgers"]


def test_model_files_and_exported_trees_mean_what_they_did(folder):
    assert cr.load(folder / "model.yaml") == cr.load(folder / "model.json") == cr.load(folder / "result.nc").pipeline
    saved, fresh = cr.load(folder / "tree-result.nc").summary(), cr.load(folder / "tree.xml").analyze(seed=1).summary()
    assert fresh["mean"].item() == pytest.approx(saved["mean"].item(), abs=0.4 * saved["sd"].item())


def test_ledgers_give_the_evidence_that_the_saved_result_holds(folder):
    result = cr.load(folder / "result.nc")
    counts, runs = result.study.evidence
    assert read_evidence(result.pipeline.model, [folder / "counts.csv"])[0].totals == counts.totals
    for ledger in (cr.read_ledger(folder / "runs.csv", columns=folder / "columns.yaml"), folder / "reduced.parquet"):
        (read,) = read_evidence(result.pipeline.model, [ledger])
        assert (read.columns, read.cells.tolist(), read.cases.tolist()) == (
            runs.columns,
            runs.cells.tolist(),
            runs.cases.tolist(),
        )
        assert read.durations["first"][:, :3] == pytest.approx(runs.durations["first"][:, :3])
