"""What a reviewer needs to sign: the title block, the cards, every warning, and few pages."""

import datetime
import re
from collections import Counter
from dataclasses import replace
from functools import reduce

import pandas as pd
import pytest
from lxml import html

import chainrisk_bayes as cr
from chainrisk_bayes.analysis.dossier.gathering import gather
from chainrisk_bayes.cli import main
from chainrisk_bayes.notices import notice
from chainrisk_bayes.report.assembling import document_of
from chainrisk_bayes.report.chapters import titles as named
from chainrisk_bayes.report.chapters.basis import origin
from chainrisk_bayes.report.chapters.verdict import headline
from chainrisk_bayes.report.document import Text
from chainrisk_bayes.report.title_block import TitleBlock
from chainrisk_bayes.study.contributions import approximate
from tests.open_psa import event, gate, refs, tag, write
from tests.test_report import chapter, report, rows, section, tab, titles  # noqa: F401 (a fixture)

ERRORS = {"a": 0.01, "b": 0.04, "c": 0.002, "d": 0.02}


def facts(card):
    return {term.text: term.getnext().text_content() for term in card.iter("dt")}


def title_block(page):
    return {cell[0].text: cell[1].text for cell in page.find_class("title-block")[0] if len(cell) == 2}


def test_a_card_has_three_causes_and_the_best_fix(tmp_path):
    steps = cr.serial(*(cr.stage(name, error) for name, error in ERRORS.items()))
    (card,) = report(cr.Pipeline(steps).analyze(draws=10), tmp_path).find_class("card")
    causes = re.findall(r"(\w)\.error \((\d+)%\)", facts(card)["Main causes"])
    assert [name for name, _ in causes] == ["b", "d", "a"]
    shares = [100 * ERRORS[name] / sum(ERRORS.values()) for name in "bda"]
    assert [int(share) for _, share in causes] == pytest.approx(shares, rel=0.03)
    halved = 1 - reduce(lambda right, error: right * (1 - error), (ERRORS | {"b": 0.02}).values(), 1)
    assert re.fullmatch(rf"halving b\.error .* at {100 * halved:.3g}%", facts(card)["Best fix"])
    assert "4 assumed" in facts(card)["Rests on"]


def test_the_title_block_names_the_system_and_each_ledger(tmp_path):
    counts = pd.DataFrame({"parameter": ["a.error"], "events": [5], "trials": [100]})
    runs = pd.DataFrame({"outcome": ["wrong", "correct"], "count": [60, 1140]})
    march = cr.read_ledger(runs.assign(count=[15, 285]), name="March")
    result = cr.Pipeline(cr.stage("a", "unknown")).fit(runs, march, counts, draws=200, seed=1)
    page = report(result, tmp_path, system="Desk", author="Ann", revision=3, date=datetime.date(2025, 3, 1))
    block = title_block(page)
    assert [page.findtext(".//h1"), block["Author"], block["Revision"], block["Date"]] == [
        "Desk",
        "Ann",
        "3",
        "2025-03-01",
    ]
    assert block["Evidence"] == "data frame 1 (1,200 runs), March (300 runs), data frame 2 (counts on a.error)"


def test_a_frame_is_known_again_under_another_number():
    first, second = (pd.DataFrame({"parameter": ["a.error"], "events": [n], "trials": [100]}) for n in (4, 6))
    result = cr.Pipeline(cr.stage("a", "unknown")).fit(first, second, draws=100, seed=1)
    assert "runs_repeated" in [found.code for found in result.update(second, draws=100, seed=1).notices]


def test_the_command_fills_the_title_block(tmp_path):
    command = ["analyze", str(cr.example_path("serial.yaml")), "--draws", "50", "--author", "Ann", "--revision", "1.10"]
    for more, status in (([], 2), (["--report", str(tmp_path / "r.html"), "--date", "1 May", "--system", "Desk"], 0)):
        with pytest.raises(SystemExit) as ended:
            main([*command, *more])
        assert ended.value.code == status
    page = html.parse(tmp_path / "r.html").getroot()
    assert [page.findtext(".//h1"), *title_block(page).values()][:4] == ["Desk", "Ann", "1.10", "1 May"]


@pytest.mark.parametrize("tops", [1, pytest.param(5, marks=pytest.mark.slow)], ids=["on the first page", "no room"])
def test_every_notice_stands_once_and_code_is_set_as_code(tmp_path, tops):
    judges = {f"judge {n}": {"kind": "check", "detect": 0.8} for n in range(3)}
    nodes = {"draft": {"error": 0.1}, **judges, "vote": {"kind": "voter"}}
    edges = [["draft", judge, "vote"] for judge in judges]
    events = {f"top {n}": "wrong" for n in range(tops)}
    result = cr.Pipeline({"nodes": nodes, "edges": edges}, top_events=events).analyze(draws=10)
    page = report(result, tmp_path)
    assert {page.text_content().count(found.text) for found in result.notices} == {1}
    place = "verdict" if tops == 1 else named.LIMITS
    assert all(warning in section(page, place) for warning in result.warnings)
    assert "kind: panel" in page.xpath("//code/text()")
    assert page.xpath("//body//*[not(@hidden)]/text()[contains(., '`')]") == []


@pytest.mark.slow
def test_a_remark_on_a_panel_is_made_once(tmp_path):
    judges = {f"judge {n}": {"kind": "check", "detect": 0.8, "false_alarm": 0.1} for n in range(3)}
    nodes = {"draft": {"error": 0.1}, **judges, "vote": {"kind": "panel", "k": 2, "spread": 1}}
    document = {"nodes": nodes, "edges": [["draft", judge, "vote"] for judge in judges]}
    result = cr.Pipeline(document, top_events={"slip": "wrong", "held": "blocked"}).analyze(draws=10)
    small_print = " ".join(note.text_content() for note in report(result, tmp_path).find_class("note"))
    sentences = Counter(re.split(r"(?<=\.) (?=[A-Z])", small_print))
    assert any("judge 0.missed" in sentence for sentence in sentences)
    assert set(sentences.values()) == {1}


def test_empty_chapters_are_left_out_and_references_lead_somewhere(tmp_path):
    node = {"error": 0.1, "latency": {"median": 1, "p99": 5}}
    result = cr.Pipeline({"nodes": {"a": node}}, deadline=5, top_events={"slow": "late"}).analyze(draws=50, seed=1)
    page = report(result, tmp_path)
    assert not {named.CAUSES, named.TREES, named.CUT_SETS, named.IMPORTANCE} & set(titles(page))
    (number,) = re.findall(r"section (\d)", facts(page.find_class("card")[0])["Main causes"])
    assert chapter(page, f"section-{number}") is chapter(page, named.LIMITS)
    for lead in page.iter("h4"):
        if found := re.fullmatch(r"(.*) \(appendix (A\d+)\)", lead.text):
            assert chapter(page, f"section-{found[2]}") is chapter(page, found[1])


@pytest.mark.parametrize(("target", "is_tried"), [(0.5, True), (0.1, True), (0.001, False), (None, False)])
def test_sensitivity_is_kept_for_a_verdict_that_could_release(target, is_tried):
    top = {"when": "wrong"} | ({"target": target} if target else {})
    result = cr.Pipeline(cr.stage("a", {"mean": 0.1, "weight": 100}), top_events={"top": top}).analyze(
        draws=200, seed=1
    )
    assert ("sensitivity" in [analysis.kind for analysis in gather(result.study).usual]) == is_tried


@pytest.mark.slow
def test_a_long_pipeline_shows_the_part_that_is_to_blame(tmp_path):
    steps = [cr.stage(f"step {n}", 0.1 if n == 110 else 0.0001) for n in range(120)]
    result = cr.Pipeline(cr.serial(*steps), top_events={"top": {"when": "wrong", "target": 0.5}}).analyze(draws=10)
    page = report(result, tmp_path)
    system = chapter(page, named.SYSTEM)
    assert len(system.xpath("figure")) == 2
    assert "step 110" in system.xpath("figure//text/text()")
    assert rows(page, "Nodes")[0]["Node"] == "step 110"
    assert rows(page, "Parameters")[0]["Parameter"] == "step 110.error"
    (left_out,) = gather(result.study).left_out
    assert left_out.text in section(page, named.LIMITS)


def test_the_drawing_tells_a_shared_loop_from_nested_ones():
    def labels(*loops):
        check = {"kind": "check", "detect": 0.5}
        nodes = {"draft": {"error": 0.1}, "lint": check, "review": check}
        edges = [list(nodes), *({"from": checks, "to": "draft", "attempts": 3} for checks in loops)]
        texts = [text.get_text() for text in cr.Pipeline({"nodes": nodes, "edges": edges}).plot().axes[0].texts]
        return [text for text in texts if text.startswith("check")]

    assert labels(["lint", "review"]) == ["check, 3 shared"] * 2
    assert labels("lint", "review") == ["check, 3 inner", "check, 3 outer"]


@pytest.mark.slow
@pytest.mark.parametrize("tops", [3, 6])
def test_the_verdict_is_one_printed_page(tab, tmp_path, tops):  # noqa: F811
    names = [f"step {n}" for n in range(tops)]
    steps = cr.serial(*(cr.stage(name, {"mean": 0.05, "weight": 50}) for name in names))
    events = {f"wrong at {name}": {"when": f"{name}.wrong", "target": 0.15} for name in names}
    pipeline = cr.Pipeline(steps, top_events=events, workload={"runs_per_day": 100}, task_variation="none")
    runs = pipeline.simulate(300, seed=1)[[f"{name}.wrong" for name in names]]
    pipeline.fit(runs, draws=400, seed=1).report(tmp_path / "report.html")
    tab.goto((tmp_path / "report.html").as_uri())
    tab.emulate_media(media="print")
    tab.set_viewport_size({"width": 695, "height": 935})  # Between the margins: A4's width, and Letter's height.
    assert tab.evaluate("document.getElementById('verdict').getBoundingClientRect().bottom") < 935


def test_the_banner_is_not_green_beside_the_alarm_of_an_analysis():
    def tone(*sections):
        return headline(gather(result.study, sections)).tone

    tops = {"slip": {"when": "wrong", "target": 0.1}}
    result = cr.Pipeline(cr.stage("a", 0.01), top_events=tops).analyze(draws=10)
    alarmed = replace(result.review(), notices=(notice("model_refuted", "The ledger refutes the model."),))
    assert (tone(), tone(alarmed)) == ("met", "undecided")


def test_each_rough_table_says_so():
    dossier = gather(cr.Pipeline(cr.stage("a", 0.01), top_events={"x": "wrong", "y": "wrong"}).analyze(draws=10).study)
    tables = dossier.causes.contributions
    rough = {top: replace(table, notices=approximate(top, ["Rough."])) for top, table in tables.items()}
    dossier = replace(dossier, causes=replace(dossier.causes, contributions=rough))
    chapters = document_of(dossier, TitleBlock("", "", "", "")).chapters
    texts = [str(block.words) for each in chapters for block in each.blocks if isinstance(block, Text)]
    assert texts.count("Rough.") == 2


def test_the_title_block_owns_up_to_every_file_of_a_model():
    dossier = gather(cr.load(cr.example_path("cooling.xml")).analyze(draws=10).study)
    files = {**dossier.subject.sources, "pumps.xml": "0", "valves.xml": "1"}
    in_three = replace(dossier, subject=replace(dossier.subject, sources=files))
    assert dict(origin(in_three))["Model"] == dict(origin(dossier))["Model"] + ", and 2 more files"


def test_a_tree_that_is_tested_has_its_average_and_its_exposure(tmp_path):
    rate = tag("define-parameter", tag("gamma-deviate", 2, 1e-6), name="rate", unit="hours-1")
    tested = tag("periodic-test", '<parameter name="rate"/>', 4000, 4000, "<system-mission-time/>")
    path = write(tmp_path, gate("top", tag("or", refs("ab"))), event("a", tested), event("b", 1e-9), rate)
    field = pd.DataFrame({"parameter": ["rate"], "events": [2], "exposure": [1e6], "unit": ["hours"]})
    page = report(cr.load(path).fit(field, draws=1000, seed=1), tmp_path)
    (card,) = page.find_class("card")
    average, *_, peak, at_end = map(float, re.findall(r"([\d.]+)%", facts(card)["Over the mission"]))
    posterior_rate = (2 + 2) / (1e6 + 1e6)
    mean_age = (4000**2 + 760**2 / 2) / 8760
    expected = [100 * posterior_rate * age for age in (mean_age, 4000, 760)]
    assert [average, peak, at_end] == pytest.approx(expected, rel=0.06)
    assert float(re.findall(r"([\d.]+)%", card.text_content())[0]) == average
    assert title_block(page)["Evidence"].endswith("(counts on rate)")
    assert [(row["Events"], row["In"]) for row in rows(page, "ledgers' counts")] == [("2", "1,000,000 hours")]
    assert {row["Parameter"]: row["Unit"] for row in rows(page, "Parameters")}["rate"] == "hours-1"


def test_a_tree_that_only_wears_leads_with_the_end_of_its_mission(tmp_path):
    wearing = tag("exponential", 1e-6, "<system-mission-time/>")
    path = write(tmp_path, gate("top", tag("or", refs("ab"))), event("a", wearing), event("b", 1e-9))
    (card,) = report(cr.load(path).analyze(draws=10), tmp_path).find_class("card")
    assert float(re.findall(r"([\d.]+)%", card.text_content())[0]) == pytest.approx(100 * 1e-6 * 8760, rel=0.01)


def test_a_small_tree_has_all_its_cut_sets_and_events(tmp_path):
    names = "abcdefghijkl"
    path = write(tmp_path, gate("top", tag("or", refs(names))), *(event(name, 0.01) for name in names))
    page = report(cr.load(path).analyze(draws=10), tmp_path)
    assert len(rows(page, "Cut sets of")) == len(rows(page, "Importance by event")) == len(names)


def test_equal_counts_on_two_names_do_not_read_as_their_total(tmp_path):
    counts = pd.DataFrame({"parameter": ["a.error", "b.error"], "events": [1, 2], "trials": [360, 360]})
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", "unknown"), cr.stage("b", "unknown")))
    assert "360 trials each" in gather(pipeline.fit(counts, draws=100, seed=1).study).extent


def test_a_failure_on_two_routes_is_one_single_point_with_the_id_of_its_box(tmp_path):
    nodes = {
        "sort": {"kind": "router", "routes": {"x": 0.5, "y": 0.3, "desk": 0.2}},
        "x": {"error": 0.1},
        "y": {"error": 0.2},
        "desk": {"kind": "stop", "outcome": "escalated"},
        "review": {"kind": "check", "detect": 0.5},
        "send": {"error": 0.01},
    }
    edges = [["sort", "x", "review", "send"], ["sort", "y", "send"], ["sort", "desk"]]
    result = cr.Pipeline({"nodes": nodes, "edges": edges}).analyze(draws=10)
    dossier = gather(result.study)
    (cut_sets,) = dossier.causes.cut_sets.values()
    assert cut_sets.likeliest["single_point"].sum() == 4
    assert cut_sets.single_point_table["mean"].tolist() == pytest.approx([0.3 * 0.2, 0.5 * 0.1, 0.5 * 0.01])
    page = report(result, tmp_path)
    ids = result.fault_tree().tree.ids
    named_ids = {row["Cause"]: row["Id"] for row in rows(page, "Contributions to") if row["Id"]}
    assert named_ids == {name: ids[name] for name in ("x.error", "y.error", "send.error")}
    assert "sort.route[desk]" in section(page, named.CAUSES)
    marked = {row["Parameter"] for row in rows(page, "Parameters") if "†" in row["Source"]}
    assert marked == {"x.error", "y.error", "review.detect"}
