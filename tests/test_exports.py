"""What is exported has the figures of the result that it came from, or says that it has not."""

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from tests.scram import needs_scram, scram

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")

FIGURES = ["mean", "low", "high"]


@pytest.fixture(scope="module")
def ridge():
    """2,000 wrong in 10,000 is 0.193 to 0.207, however the two steps share it."""
    steps = cr.serial(cr.stage("a", "unknown"), cr.stage("b", "unknown"))
    return cr.Pipeline(steps).fit(pd.DataFrame({"outcome": ["wrong", "correct"], "count": [2000, 8000]}), seed=1)


def reread(subject, folder):
    subject.fault_tree().save(folder / "tree.xml", overwrite=True)
    return cr.load(folder / "tree.xml").analyze(seed=1)


def figures(result):
    return result.summary()[FIGURES].iloc[0].tolist()


def test_an_exported_tree_keeps_a_posteriors_correlations(ridge, tmp_path):
    assert figures(reread(ridge, tmp_path)) == pytest.approx([0.2, 0.1935, 0.2066], rel=0.005)
    assert figures(reread(ridge.fault_tree().analyze(), tmp_path)) == pytest.approx([0.2, 0.1935, 0.2066], rel=0.005)


@needs_scram
def test_scram_reads_joint_draws_and_gives_their_mean(ridge, tmp_path):
    ridge.fault_tree().save(tmp_path / "tree.xml")
    (report,) = scram(tmp_path / "tree.xml", options=("--uncertainty", "1")).values()
    assert report.probability == pytest.approx(0.2, rel=0.005)


def test_an_exported_tree_keeps_the_correlations_of_pooled_levels(tmp_path):
    error = {"by": "task", "pooled": {"beta": [2, 20]}, "spread": {"half_normal": 0.2}}
    pipeline = cr.Pipeline(cr.stage("a", error), conditions={"task": dict.fromkeys("wxyz", 0.25)})
    assert figures(reread(pipeline, tmp_path)) == pytest.approx(figures(pipeline.analyze(seed=2)), rel=0.15)


@pytest.mark.slow
def test_a_fitted_imported_tree_keeps_its_correlations(tmp_path):
    unit = '<beta-deviate><float value="2"/><float value="8"/></beta-deviate>'
    (tmp_path / "own.xml").write_text(
        '<opsa-mef><define-fault-tree name="t"><define-gate name="top"><basic-event name="e"/></define-gate>'
        f'<define-basic-event name="e"><mul>{unit}{unit}</mul></define-basic-event></define-fault-tree></opsa-mef>'
    )
    counts = pd.DataFrame({"parameter": ["e"], "events": [400], "trials": [10_000]})
    fitted = cr.load(tmp_path / "own.xml").fit(counts, seed=1)
    assert figures(reread(fitted, tmp_path)) == pytest.approx([0.04, 0.0369, 0.0433], rel=0.02)


def test_independent_posteriors_stay_plain_deviates(tmp_path):
    counts = pd.DataFrame({"parameter": ["a.error", "b.error"], "events": [3, 40], "trials": [100, 900]})
    fitted = cr.Pipeline(cr.serial(cr.stage("a", "unknown"), cr.stage("b", "unknown"))).fit(counts, seed=1)
    assert len(reread(fitted, tmp_path).tree.deviates) == 2


def test_a_tree_that_cannot_keep_its_correlations_is_refused(ridge, tmp_path, monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.trees.exporting._MOST_CELLS", 10)
    with pytest.raises(cr.ChainRiskError, match=r"a\.error"):
        ridge.fault_tree().save(tmp_path / "tree.xml")
    assert not (tmp_path / "tree.xml").exists()


def test_an_alarm_goes_into_the_file_and_comes_back(tmp_path):
    result = cr.Pipeline(cr.stage("a", "unknown")).analyze(draws=5, seed=1)
    once = reread(result, tmp_path)
    once.save(tmp_path / "once.nc")
    (tmp_path / "again").mkdir()
    twice = reread(once, tmp_path / "again")
    for back in (once, twice, once.fault_tree().analyze(), cr.load(tmp_path / "once.nc")):
        (alarm,) = [notice for notice in back.notices if "too_few_draws" in notice.text]
        assert (alarm.code, alarm.severity) == ("exported_in_doubt", "alarm")


def test_a_network_names_a_top_event_whose_mean_it_does_not_give():
    channels = cr.redundant("pick", *(cr.stage(name, component="model") for name in "abc"), select=1)
    shared = cr.Pipeline(channels, components={"model": {"error": {"beta": [1, 9]}}}, top_events={"top": "wrong"})
    for subject in (shared, shared.analyze(seed=1)):
        (note,) = subject.to_pgmpy().graph["notes"]
        chances = [float(word.strip(",:")) for word in note.split() if word[0].isdigit()]
        np.testing.assert_allclose(chances, [0.1**3, 1 * 2 * 3 / (10 * 11 * 12)], rtol=0.2)
    assert not cr.Pipeline(cr.stage("a", {"beta": [1, 9]})).to_pgmpy().graph["notes"]


def test_a_tree_has_no_runs_to_give_its_chance_by():
    assert "per run" not in repr(cr.load(cr.example_path("cooling.xml")).analyze(draws=50, seed=1))
