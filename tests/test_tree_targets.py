"""Targets on trees from Open-PSA, against closed forms at the end of the mission and on average."""

import json
import math

import openpyxl
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import chainrisk_bayes as cr
from chainrisk_bayes.cli import app
from tests.open_psa import event, gate, refs, tag, write

MISSION = "<system-mission-time/>"
# Ten hours after its last test it is 1.0e-4, and on average it is 0.0050.
TESTED = tag("periodic-test", 1e-5, 1000, 1000, MISSION)
# After 8,010 hours it is 0.0770, and on average it is 0.0390.
UNREPAIRED = tag("exponential", 1e-5, MISSION)
HOURS = 8010


def one_event(folder, chance):
    return write(folder, gate("top", refs("a")), event("a", chance))


def judged(folder, chance, target, hours=HOURS, draws=100):
    return cr.load(one_event(folder, chance), mission_time=hours, target=target).analyze(draws=draws, seed=1)


def verdicts(result):
    return result.summary()["verdict"].item(), result.over_time().figures["verdict"]


def down_hours(rate, span):
    return span + math.expm1(-rate * span) / rate


TESTED_AVERAGE = (8 * down_hours(1e-5, 1000) + down_hours(1e-5, 10)) / HOURS
TESTED_END = -math.expm1(-1e-4)
UNREPAIRED_AVERAGE = down_hours(1e-5, HOURS) / HOURS
UNREPAIRED_END = -math.expm1(-1e-5 * HOURS)


@pytest.mark.parametrize(
    ("chance", "target", "expected"),
    [
        (TESTED, 1.001 * TESTED_AVERAGE, ("met", "met")),
        (TESTED, 0.999 * TESTED_AVERAGE, ("undecided", "missed")),
        (TESTED, 1.001 * TESTED_END, ("undecided", "missed")),
        (TESTED, 0.999 * TESTED_END, ("missed", "missed")),
        (UNREPAIRED, 1.001 * UNREPAIRED_END, ("met", "met")),
        (UNREPAIRED, 0.999 * UNREPAIRED_END, ("undecided", "met")),
        (UNREPAIRED, 1.001 * UNREPAIRED_AVERAGE, ("undecided", "met")),
        (UNREPAIRED, 0.999 * UNREPAIRED_AVERAGE, ("missed", "missed")),
    ],
)
def test_a_verdict_holds_at_the_end_and_on_average(tmp_path, chance, target, expected):
    assert verdicts(judged(tmp_path, chance, target)) == expected


def test_the_reason_gives_both_figures(tmp_path):
    row = judged(tmp_path, TESTED, 1e-3).summary().iloc[0]
    assert all(part in row["reason"] for part in (f"{TESTED_END:.3g}", f"{TESTED_AVERAGE:.3g}", "over_time"))
    assert math.isnan(row["probability_met"])


def test_an_average_that_is_met_tells_of_an_end_that_is_not(tmp_path):
    assert judged(tmp_path, UNREPAIRED, 0.05).over_time().conclusion.doubt
    assert not judged(tmp_path, UNREPAIRED, 0.1).over_time().conclusion.doubt


def test_the_probability_is_that_of_the_worse_figure(tmp_path):
    chance = tag("periodic-test", tag("gamma-deviate", 4, 1e-6), 1000, 1000, MISSION)
    rate = stats.gamma(4, scale=1e-6).ppf(0.8)
    result = judged(tmp_path, chance, down_hours(rate, 1000) / 1000, hours=8000.001, draws=4000)
    assert result.over_time().figures["probability_met"] == pytest.approx(0.8, rel=0.03)
    assert verdicts(result) == ("undecided", "undecided")
    rate = stats.gamma(4, scale=1e-6).ppf(0.97)
    result = judged(tmp_path, chance, -math.expm1(-rate * 1000), hours=8000, draws=4000)
    assert result.summary()["probability_met"].item() == pytest.approx(0.97, rel=0.01)


@pytest.mark.parametrize(
    ("chance", "hours", "cause"),
    [
        (tag("periodic-test", 1e-9, 0.01, 0, MISSION), HOURS, "50,000"),
        (tag("periodic-test", 1e-5, 1000, 1000, HOURS), None, "system-mission-time"),
        (UNREPAIRED, 0, "mission time is 0"),
    ],
)
def test_without_an_average_there_is_no_verdict(tmp_path, chance, hours, cause):
    row = judged(tmp_path, chance, 1e-3, hours).summary().iloc[0]
    assert row["high"] < 1e-3
    assert row["verdict"] == "undecided"
    assert cause in row["reason"]


def test_an_average_from_too_few_draws_gives_no_verdict(tmp_path, monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.trees.timeline._MOST_CELLS", 10_000)
    result = judged(tmp_path, tag("exponential", tag("gamma-deviate", 4, 1e-7), MISSION), 0.5)
    assert verdicts(result) == ("undecided", "undecided")
    assert "too_few_draws" in {notice.code for notice in result.over_time().notices}


def test_an_alarm_leaves_the_average_undecided(tmp_path):
    tree = cr.load(one_event(tmp_path, UNREPAIRED), mission_time=HOURS, target=0.5)
    with pytest.warns(cr.ChainRiskWarning):
        result = tree.fit(pd.DataFrame({"parameter": ["top"], "events": [300], "trials": [1000]}), seed=1)
    assert verdicts(result) == ("undecided", "undecided")


def test_targets_survive_a_fit_and_saving_but_no_export(tmp_path):
    path = write(tmp_path, gate("one", refs("a")), gate("two", refs("b")), event("a", 0.01), event("b", 0.2))
    assert cr.load(path, target="tier 3").analyze().summary()["verdict"].tolist() == ["met", "missed"]
    tree = cr.load(path, target={"one": "1%"}).with_uncertainty({"a": {"mean": 0.01, "weight": 100}})
    tree.fit(pd.DataFrame({"parameter": ["a"], "events": [6], "trials": [900]}), seed=1).save(tmp_path / "fit.nc")
    saved = cr.load(tmp_path / "fit.nc")
    assert saved.summary()["verdict"].tolist() == ["undecided", None]
    assert saved.summary().loc["one", "probability_met"] == pytest.approx(stats.beta(7, 993).cdf(0.01), rel=0.02)
    saved.fault_tree().save(tmp_path / "again.xml")
    assert not cr.load(tmp_path / "again.xml").tree.targets
    for holder in (tmp_path / "fit.nc", cr.example_path("serial.yaml")):
        with pytest.raises(cr.ChainRiskError, match="`target` is only for"):
            cr.load(holder, target=0.1)


@pytest.mark.parametrize("target", [2, -1, math.nan, True, "tier 9", [0.1], {"a": 0.1}, {"top": None}])
def test_a_wrong_target_is_refused(tmp_path, target):
    with pytest.raises(cr.ChainRiskError, match="target"):
        cr.load(one_event(tmp_path, 0.1), target=target)


@pytest.mark.parametrize(
    ("command", "target", "status"),
    [
        ("analyze", ["--target", "1e-1"], 0),
        ("analyze", ["--target", "top=0.05"], 1),
        ("over-time", ["--target", "top=0.05"], 0),
        ("over-time", ["--target", "tier 3"], 1),
    ],
)
def test_the_exit_status_follows_the_target(tmp_path, command, target, status):
    words = [command, str(one_event(tmp_path, UNREPAIRED)), "--mission-time", str(HOURS), "--draws", "50", "--json"]
    shown = CliRunner().invoke(app, [*words, *target, "--require-targets"])
    assert shown.exit_code == status
    assert json.loads(shown.stdout)
    assert isinstance(CliRunner().invoke(app, [*words, "--require-targets"]).exception, cr.ChainRiskError)


@pytest.mark.slow
def test_the_first_page_has_the_verdict_and_its_reason(tmp_path):
    result = judged(tmp_path, TESTED, 1e-3)
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "The target for top is undecided." in page
    assert result.summary()["reason"].item() in page


def test_sheets_with_counts_on_the_members_of_a_group(tmp_path):
    members = tag("members", '<basic-event name="a"/><basic-event name="b"/>')
    total = tag("distribution", '<parameter name="fails"/>')
    group = tag("define-CCF-group", members, total, tag("factor", 0.1, level=2), name="pumps", model="beta-factor")
    fails = tag("define-parameter", tag("beta-deviate", 1, 99), name="fails")
    tree = cr.load(write(tmp_path, gate("top", tag("and", refs("ab"))), group, fails))
    book = openpyxl.Workbook()
    for name, trials in {"a": 200, "b": 280}.items():
        sheet = book.create_sheet(name)
        sheet.append(["parameter", "events", "trials"])
        sheet.append([name, 2, trials])
    book.save(tmp_path / "plant.xlsx")
    result = tree.fit(*(cr.read_ledger(tmp_path / "plant.xlsx", sheet=name) for name in "ab"), seed=1)
    assert result.parameters().loc["fails", "trials"] == 480
    sources = [ledger["source"] for ledger in result.to_dict()["method"]["ledgers"]]
    assert sources == ["plant.xlsx (sheet a)", "plant.xlsx (sheet b)"]
    assert not any("node" in note or "attempt" in note for note in result.improvements().notes)


def test_a_sheet_that_was_fitted_beside_another_counts_once_in_an_update(tmp_path):
    book = openpyxl.Workbook()
    for name, trials in {"May (old)": 200, "June": 280}.items():
        sheet = book.create_sheet(name)
        sheet.append(["parameter", "events", "trials"])
        sheet.append(["draft.error", 2, trials])
    book.save(tmp_path / "plant.xlsx")
    may, june = (cr.read_ledger(tmp_path / "plant.xlsx", sheet=name) for name in ("May (old)", "June"))
    updated = cr.Pipeline(cr.stage("draft", "unknown")).fit(may, june, seed=1).update(may, seed=1)
    assert updated.parameters().loc["draft.error", "trials"] == 480
