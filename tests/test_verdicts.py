"""A verdict fails closed, and the headline follows it. All data are synthetic."""

import json

import numpy as np
import pandas as pd
import pytest
from lxml import html

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from tests.checking_data import about, fitted
from tests.verdict_cases import agent, alarms, failing_together, judged, outcomes, voter, wrong


@pytest.fixture(scope="module")
def refuted():
    """The model gives 0.3%, and the ledger shows 3%."""
    return fitted(voter(0.01), failing_together())


def test_with_no_alarm_the_model_decides_and_the_ledger_stands_beside_it():
    top, codes = judged(agent(0.05), outcomes(30, 1000))
    assert (codes, top["verdict"], top["basis"], top["reason"], top["observed"]) == (set(), "met", "model", "", 0.03)


def test_under_an_alarm_the_verdict_and_the_headline_are_the_ledgers(refuted):
    top = refuted.to_dict()["top_events"]["top"]
    assert (top["verdict"], top["basis"]) == ("missed", "ledger")
    assert (top["mean"], top["low"], top["high"]) == (0.03, top["observed_low"], top["observed_high"])
    assert top["model"]["mean"] == pytest.approx(float(refuted.idata["posterior"]["top"].mean()))
    assert top["model"]["high"] < 0.005
    assert judged(voter(0.05), failing_together())[0]["verdict"] == "met"


def test_under_an_alarm_with_no_count_of_the_event_nothing_is_decided():
    top, codes = judged(voter(0.01), failing_together().drop(columns="outcome"))
    assert (codes, top["verdict"], top["basis"]) == ({"model_refuted"}, "undecided", "model")
    assert np.isnan(top["probability_met"])


def test_every_analysis_gives_the_results_own_verdict_and_none_on_another_design(refuted):
    tiers = refuted.tiers()
    assert tiers.table.loc["top", ["mean", "tier"]].tolist() == [0.03, "tier 2"]
    assert refuted.sensitivity().figures["verdict"] == "missed"
    assert set(refuted.stress("a.error").table["verdict"]) == {"undecided"}
    compared = refuted.compare({"other": refuted.pipeline.set_parameter("a.error", 0.001)})
    assert compared.table["verdict"].tolist() == ["missed", "undecided"]
    assert refuted.fault_tree().analyze().summary()["verdict"].item() == "undecided"
    for analysis in (compared, refuted.sensitivity(), refuted.riskiest_steps(), refuted.tally(1000)):
        assert about(analysis, "rests_on_model") == [("top",)]
    assert about(tiers, "rests_on_model") == []


def test_the_display_the_report_and_the_exit_status_follow_the_ledger(refuted, tmp_path, capsys):
    reason = refuted.summary().loc["top", "reason"]
    assert reason in " ".join(repr(refuted).split())
    assert reason in html.fromstring(refuted._repr_html_()).text_content()
    refuted.save(tmp_path / "result.nc")
    report = tmp_path / "report.html"
    with pytest.raises(SystemExit, match="1"):
        main(["analyze", str(tmp_path / "result.nc"), "--require-targets", "--json", "--report", str(report)])
    printed = capsys.readouterr()
    assert json.loads(printed.out)["top_events"]["top"]["mean"] == 0.03
    assert reason in printed.err
    assert reason in html.parse(report).getroot().text_content()


def test_a_shock_that_hits_a_node_which_the_model_spares():
    shocks = {"outage": {"probability": "unknown", "affects": ["a"], "fail": "unknown"}}
    steps = cr.serial(cr.stage("a", "unknown"), cr.stage("b", "unknown"))
    runs = pd.DataFrame({"outage": [1, 1, 0, 0], "b.defect": [1, 0, 1, 0], "count": [200, 100, 100, 9600]})
    both = {"top": {"when": {"all": ["outage", "b.defect"]}, "target": 0.005}}
    top, codes = judged(cr.Pipeline(steps, shocks=shocks, top_events=both), runs)
    assert (top["verdict"], codes) == ("missed", {"top_event_contradicted"})
    assert judged(cr.Pipeline(steps, shocks=shocks, top_events=wrong(0.9)), runs)[1] == {"model_refuted"}


@pytest.mark.parametrize(
    ("error", "code"), [(0.001, "fixed_number_refuted"), ({"events": 10, "trials": 10_000}, "prior_contradicted")]
)
def test_one_wrong_parameter_raises_one_alarm(error, code):
    top, codes = judged(agent(0.01, error), outcomes(15, 200))
    assert (top["verdict"], top["mean"], codes) == ("missed", 0.075, {code})


def test_a_slight_flaw_in_a_huge_ledger_is_an_alarm_only_if_it_turns_the_verdict():
    runs = outcomes(205_000, 10**7)
    assert judged(agent(0.03, 0.02), runs)[1] == set()
    top, codes = judged(agent(0.0202, 0.02), runs)
    assert (top["verdict"], codes) == ("missed", {"top_event_contradicted"})


def test_more_trials_do_not_silence_a_misfit():
    failures = np.where(np.arange(60) % 3, 6_000, 4_000)
    runs = pd.concat(outcomes(count, 10_000, case=case) for case, count in enumerate(failures))
    assert "model_refuted" in judged(agent(0.9, task_variation="none"), runs)[1]


def test_a_waiver_turns_its_own_alarm_into_a_warning(tmp_path):
    waiver = {"finding": "sources_differ", "reason": "The second ledger is a stress test."}
    result = fitted(agent(0.025, waivers=[waiver]), outcomes(200, 20_000), outcomes(167, 2000))
    assert (result.summary().loc["top", "verdict"], alarms(result)) == ("met", set())
    (waived,) = [notice for notice in result.notices if notice.code == "sources_differ"]
    assert (waived.severity, waiver["reason"] in waived.text) == ("warning", True)
    assert about(result.review(), "key_unused") == []
    assert judged(voter(0.01, waivers=[waiver]), failing_together())[0]["verdict"] == "missed"


def test_a_waiver_at_one_node_does_not_cover_another():
    steps = cr.serial(cr.stage("a", 0.001), cr.stage("b", 0.001))
    waivers = [{"finding": "fixed_number_refuted", "at": "a", "reason": "Mended since."}]
    runs = pd.DataFrame({"b.defect": [1, 0], "count": [50, 950]})
    assert judged(cr.Pipeline(steps, top_events=wrong(0.01), waivers=waivers), runs)[1] == {"fixed_number_refuted"}


def test_runs_with_no_outcome_and_a_check_that_flags_the_wrong_way_are_warned_of():
    runs = pd.DataFrame({"run": range(100), "outcome": ["correct"] * 54 + ["wrong"] * 6 + [None] * 40})
    assert about(fitted(agent(0.2), runs), "outcomes_missing") == [("outcome",)]
    checked = cr.Pipeline(cr.serial(cr.stage("draft", "unknown"), cr.check("review", "unknown", false_alarm="unknown")))
    flagged = pd.DataFrame({"draft.wrong": [0, 1], "review.flagged": 1, "count": [300, 20]})
    assert about(fitted(checked, flagged), "check_inverted") == [("review",)]


def test_each_window_is_judged_by_the_same_rule():
    runs = pd.concat([failing_together().assign(version=version) for version in ("v1", "v2")])
    table = voter(0.01).drift(runs, by="version", seed=1).table
    assert table[["mean", "verdict", "basis"]].values.tolist() == [[0.03, "missed", "ledger"]] * 2


def test_a_refuted_number_spares_the_windows_of_a_top_event_that_does_not_rest_on_it():
    steps = cr.serial(cr.stage("a", 0.01), cr.stage("b", "unknown"))
    pipeline = cr.Pipeline(steps, top_events={"top": {"when": "b.defect", "target": 0.05}}, task_variation="none")
    cells = pd.DataFrame({"a.defect": [0, 1, 0, 1], "b.defect": [0, 0, 1, 1], "count": [693, 297, 7, 3]})
    drifted = pipeline.drift(pd.concat([cells.assign(version="v1"), cells.assign(version="v2")]), by="version", seed=1)
    assert alarms(drifted) == {"fixed_number_refuted"}
    assert drifted.table[["verdict", "basis"]].values.tolist() == [["met", "model"]] * 2


def test_more_recorded_shocks_than_can_be_summed_do_not_silence_a_misfit():
    shocks = {f"s{i}": {"probability": 0.01, "affects": ["a"], "fail": 0.1} for i in range(14)}
    steps = cr.serial(cr.stage("a", "unknown"), cr.stage("b", "unknown"))
    pipeline = cr.Pipeline(steps, shocks=shocks, top_events=wrong(0.5), task_variation="none")
    runs = pipeline.simulate(3000, seed=1, at={"a.error": 0.05, "b.error": 0.05}, columns=[*shocks, "*.defect"])
    assert judged(pipeline, runs)[1] == set()
    assert judged(pipeline, runs.assign(**{"b.defect": runs["a.defect"]}))[1] == {"model_refuted"}
