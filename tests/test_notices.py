"""Notices have codes, come gravest first, and do not depend on what was asked before."""

import json
import pickle

import pandas as pd
import pytest

import chainrisk_bayes as cr

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")


@pytest.fixture(scope="module")
def refuted():
    runs = pd.DataFrame({"outcome": ["correct", "wrong"], "count": [700, 300], "colour": "red"})
    return cr.Pipeline(cr.stage("agent", 0.01), parameters={"spare": 0.2}).fit(runs, draws=100, seed=1)


def test_notices_come_gravest_first_with_what_they_are_about(refuted):
    severities = [notice.severity for notice in refuted.notices]
    assert severities == sorted(severities, key=["alarm", "warning", "note"].index)
    about = {notice.code: notice.about for notice in refuted.notices}
    assert about["fixed_number_refuted"] == ("agent.error",)
    assert about["columns_unused"] == ("colour",)
    assert about["parameter_unused"] == ("spare",)


def test_every_form_of_a_result_holds_the_same_notices(refuted, tmp_path):
    refuted.cut_sets()
    refuted.save(tmp_path / "result.nc")
    assert cr.load(tmp_path / "result.nc").notices == refuted.notices
    assert pickle.loads(pickle.dumps(refuted)).notices == refuted.notices
    as_json = json.loads(json.dumps([vars(notice) for notice in refuted.notices]))
    assert refuted.to_dict()["notices"] == as_json
    assert refuted.warnings == [notice.text for notice in refuted.notices if notice.severity != "note"]


def test_an_alarm_reaches_analyses_and_trees(refuted):
    for answer in (refuted.tiers(), refuted.review(), refuted.tally(1000), refuted.fault_tree().analyze()):
        assert "fixed_number_refuted" in [notice.code for notice in answer.notices]


def test_asking_for_contributions_changes_no_notice(monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.study.contributions._MOST_STEPS", 1)
    pipeline = cr.example("serial")
    asked = pipeline.analyze(draws=400, seed=1)
    (top,) = asked.to_dict()["top_events"].values()
    assert [notice["code"] for notice in top["contribution_notices"]] == ["contributions_approximate"]
    assert top["contribution_notices"][0]["text"] in " ".join(repr(asked).split())
    assert asked.notices == pipeline.analyze(draws=400, seed=1).notices


def test_the_report_prints_a_note(monkeypatch, tmp_path):
    note = cr.Notice("method", "note", "Tasks were taken as alike.")
    monkeypatch.setattr("chainrisk_bayes.study.study.Study._remarks", lambda _: [note])
    cr.Pipeline(cr.stage("agent", 0.1)).analyze(draws=10).report(tmp_path / "report.html")
    assert note.text in (tmp_path / "report.html").read_text(encoding="utf-8")
