"""What terminals, notebooks, reports, plots and analyses show beside a verdict. The ledgers are synthetic."""

import re
import shlex
import sys

import pandas as pd
import pytest
from lxml import html

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from chainrisk_bayes.report.commands import as_commands
from tests.checking_data import fitted
from tests.verdict_cases import agent, outcomes, wrong

OLD = outcomes(50, 20_000, time="2025-01-01", version="v1")
NEW = outcomes(100, 1000, time="2025-02-01", version="v2")
WAIVER = {"finding": "sources_differ", "reason": "Known."}


@pytest.fixture(scope="module")
def drifted():
    return fitted(agent(0.02), OLD, NEW)


@pytest.fixture(scope="module")
def waived():
    return fitted(agent(0.02, waivers=[WAIVER]), OLD, NEW)


def in_one_line(text):
    return " ".join(text.split())


def displays(result):
    return [in_one_line(repr(result)), in_one_line(html.fromstring(result._repr_html_()).text_content())]


def page_of(result, folder):
    result.report(folder / "report.html")
    return html.parse(folder / "report.html").getroot()


def standing(result):
    return [row["stands"] for row in result.to_dict()["top_events"]["top"]["observed_by_source"].values()]


def status_of(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code


def test_a_verdict_under_a_waiver_says_so_everywhere(waived, tmp_path):
    row = waived.summary().loc["top"]
    assert (row["verdict"], row["basis"], "sources_differ" in row["reason"]) == ("met", "model", True)
    assert all(row["reason"] in shown and "met under a waiver" in shown for shown in displays(waived))
    (banner,) = page_of(waived, tmp_path).find_class("headline")
    assert (banner.get("data-verdict"), "waiver" in banner.text) == ("undecided", True)
    assert set(standing(waived)) == {False}
    for analysis in (waived.tiers(), waived.compare(agent(0.02, 0.001))):
        assert "sources_differ" in [found.code for found in analysis.notices]


def test_a_waiver_that_a_verdict_does_not_need_is_not_named():
    steps = cr.serial(cr.stage("a", 0.01), cr.stage("b", "unknown"))
    tops = {f"at_{name}": {"when": f"{name}.defect", "target": 0.05} for name in "ab"}
    waivers = [WAIVER, {"finding": "fixed_number_refuted", "reason": "Mended since."}]
    runs = pd.DataFrame({"a.defect": [0, 1], "count": [700, 300]})
    counts = pd.DataFrame({"parameter": ["b.error"], "events": [9], "trials": [900]})
    result = fitted(cr.Pipeline(steps, top_events=tops, waivers=waivers), runs, counts)
    assert result.summary()["reason"].astype(bool).to_dict() == {"at_a": True, "at_b": False}
    assert all("1,000 runs and counts of 900 trials" in shown for shown in displays(result))


def test_the_same_runs_are_shown_once_and_the_count_names_them(drifted, tmp_path):
    assert (len(standing(drifted)), sum(standing(drifted))) == (6, 1)
    page = page_of(drifted, tmp_path)
    counted, sources = (
        [[cell.text for cell in row] for row in page.xpath(f"//table[contains(caption, '{title}')]/tbody/tr")]
        for title in ("as the ledgers show", "sources that differ")
    )
    assert [row[1:4] for row in counted] == [["version v2", "1,000", "0.1"]]
    assert [(row[2], row[-1]) for row in sources] == [("20,000", "no"), ("1,000", "yes")]
    assert "1,000 runs (version v2)" in drifted.plot().axes[0].get_title("left")
    assert all("with 21,000 runs" in shown for shown in displays(drifted))


def test_a_card_has_one_unit(tmp_path):
    steps = cr.serial(cr.stage("a", {"mean": 0.003, "weight": 5000}))
    result = fitted(cr.Pipeline(steps, top_events=wrong(0.015)), outcomes(0, 200))
    (card,) = page_of(result, tmp_path).find_class("card")
    figures = [card.findtext(".//strong"), card.xpath("string(.//dt[.='The ledger shows']/following-sibling::dd)")]
    assert ["%" in words for words in figures] == [True, True]
    result = fitted(agent(0.015), outcomes(1, 3000))  # Its interval starts under 0.01%.
    (card,) = page_of(result, tmp_path).find_class("card")
    assert "%" not in card.findtext(".//strong") + card.xpath("string(.//dt[.='The ledger shows']/following::dd)")


def test_an_undecided_verdict_names_a_command_that_runs(tmp_path, capsys):
    agent(0.02).save(model := tmp_path / "model.yaml")
    outcomes(4, 200).to_csv(ledger := tmp_path / "runs.csv", index=False)
    assert status_of("analyze", model, "--ledger", ledger, "--seed", 1, "--require-targets") == 1
    printed = capsys.readouterr()
    (advised,) = {re.search("`chainrisk (.*?)`", in_one_line(text))[1] for text in printed}
    words = [{"MODEL": model, "LEDGER": ledger}.get(word, word) for word in shlex.split(advised)]
    assert (words[0], status_of(*words, "--trials", 100, "--draws", 400)) == ("measure", 0)


@pytest.mark.parametrize(
    ("call", "command"),
    [
        ("result.check_fit()", "check-fit MODEL --ledger LEDGER"),
        ("check_fit(ledger)", "check-fit MODEL --ledger LEDGER --against OTHER"),
        ("pipeline.drift(ledger, by='my version')", "drift MODEL --ledger LEDGER --by 'my version'"),
    ],
)
def test_calls_become_commands(call, command):
    assert as_commands(f"See {call}, not my_drift().") == f"See `chainrisk {command}`, not my_drift()."


def test_one_log_of_the_gate_has_each_reason_once_and_tells_of_a_replaced_file(drifted, tmp_path, monkeypatch):
    drifted.save(source := tmp_path / "result.nc")
    drifted.save(copy := tmp_path / "copy.nc")
    report = tmp_path / "report.html"
    with (tmp_path / "log").open("w", encoding="utf-8") as log, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", log)
        patch.setattr(sys, "stderr", log)
        assert status_of("analyze", source, "--require-targets", "--save", copy, "--report", report) == 1
    logged = in_one_line((tmp_path / "log").read_text(encoding="utf-8"))
    alarm = as_commands(drifted.warnings[0])
    assert [logged.count(text) for text in (alarm, drifted.summary().loc["top", "reason"])] == [1, 1]
    assert f"Replaced {copy} Wrote {report}" in logged
    assert "pipeline.drift(" not in logged + report.read_text(encoding="utf-8")


def test_an_analysis_shows_the_figure_that_its_verdict_rests_on(drifted):
    blend = pytest.approx(150 / 21_000, rel=0.03)
    compared = drifted.compare(drifted.pipeline.set_parameter("agent.error", 0.001))
    before, after = compared.table.to_dict("records")
    assert (before["mean"], before["verdict"], before["basis"], before["model_mean"]) == (
        0.1,
        "missed",
        "ledger",
        blend,
    )
    assert (after["basis"], after["mean"] - after["change"]) == ("model", blend)
    figures = drifted.sensitivity().figures
    assert (figures["mean"], figures["basis"], figures["model_mean"]) == (0.1, "ledger", blend)
    placed = drifted.place_gates({"test": {"detect": 0.9}}, target=0.002)
    row = placed.details["Before and after"].loc["top"]
    assert (row["before"], row["basis_before"], row["model_before"]) == (0.1, "ledger", blend)
    assert "from 10%" not in placed.advice + compared.advice
