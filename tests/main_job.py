"""The main job from end to end, through each dependency. `make floors` runs it on the oldest that are allowed."""

import sys
from pathlib import Path

import duckdb

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main


def run(folder):
    pipeline = cr.example("loop")
    runs = pipeline.simulate(runs=2000, seed=1, at="means", columns=["outcome", "review.attempts"])
    result = pipeline.fit(duckdb.from_df(runs), seed=1)
    assert result.diagnostics()["settled"].all()

    cr.read_ledger(runs).reduce(pipeline, path=folder / "runs.xlsx")
    assert pipeline.fit(folder / "runs.xlsx", seed=1).summary().equals(result.summary())

    result.save(folder / "result.nc")
    assert cr.load(folder / "result.nc").summary().equals(result.summary())
    result.fault_tree("wrong_answer").save(folder / "tree.xml")
    assert cr.load(folder / "tree.xml").analyze().count_cut_sets() > 0
    assert result.to_pgmpy().check_model()
    assert pipeline.to_pymc(runs).point_logps()
    assert cr.compare_fits([result, result]).figures["best"]
    assert len(cr.import_traces(cr.example_path("support-traces.jsonl")).ledger) == 80

    main(["analyze", str(folder / "result.nc"), "--report", str(folder / "report.html")])


if __name__ == "__main__":
    run(Path(sys.argv[1]))
