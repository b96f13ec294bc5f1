import hashlib
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from lxml import html

import chainrisk_bayes as cr
from chainrisk_bayes.analysis.dossier import causes
from chainrisk_bayes.analysis.dossier.gathering import gather
from chainrisk_bayes.model.kinds import KINDS, UnhandledKind
from chainrisk_bayes.report.assembling import document_of
from chainrisk_bayes.report.chapters import titles as named
from chainrisk_bayes.report.title_block import title_block
from chainrisk_bayes.study.study import Study
from chainrisk_bayes.trees import questions
from tests.random_models import long_document

MARKUP = '</text></svg></title><script>document.title="ran"</script><img src="x.png" onerror="alert(1)">'
FORMULA = "=SUM(A1:A9)"


def report(result, folder, **options):
    path = folder / "report.html"
    result.report(path, **options)
    return html.parse(path).getroot()


def chapter(page, title):
    (found,) = page.xpath("//section[@id=$title or h2/text()=$title]", title=title)
    return found


def section(page, title):
    return " ".join(chapter(page, title).text_content().split())


def titles(page):
    return [span.tail for span in page.xpath("//section/h2/span")]


def rows(page, caption):
    (table,) = page.xpath("//table[contains(caption, $caption)]", caption=caption)
    return [
        dict(zip(table.xpath(".//th/text()"), (next(td.itertext(), None) for td in tr), strict=True))
        for tr in table.xpath("tbody/tr")
    ]


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """A checked stage whose figures are known by hand, under names that a page or spreadsheet could take for code."""
    pipeline = cr.Pipeline(
        cr.serial(cr.stage(FORMULA, 0.1), cr.check(MARKUP, 0.8)),
        name=MARKUP,
        note=MARKUP,
        workload={"runs_per_day": 1000, "horizon_days": 30},
        top_events={
            "slip": {"when": "wrong", "target": 0.01, "note": MARKUP},
            "held": {"when": "blocked", "target": 0.1},
        },
    )
    folder = tmp_path_factory.mktemp("checked")
    result = pipeline.analyze(draws=20, seed=77)
    return report(result, folder, tables=folder / "tables", author=MARKUP, revision='</style>\\"', date=MARKUP), folder


def test_the_verdict_comes_first_and_says_what_was_missed(checked):
    page, _ = checked
    assert page.xpath("//section/@id")[0] == "verdict"
    assert titles(page)[:5] == [named.RESULTS, named.CAUSES, named.FINDINGS, named.LIMITS, named.SYSTEM]
    verdict = section(page, "verdict")
    assert verdict.startswith("1 of 2 targets is met. Missed: slip.")
    assert "20 of 1,000 runs a day; 600 in 30 days" in verdict


def test_the_tables_hold_the_closed_forms(checked):
    page, _ = checked
    results = rows(page, "Top events against their targets")
    assert [(row["Top event"], row["Chance"]) for row in results] == [("slip", "0.02"), ("held", "0.08")]
    assert rows(page, "Cut sets of slip") == [
        {"Events": f"{FORMULA}.error · {MARKUP}.missed", "Order": "2", "Chance": "0.02", "Share": "100%"}
    ]
    importance = {row["Event"]: (row["RAW"], row["RRW"]) for row in rows(page, "Importance by event for slip")}
    assert importance == {f"{FORMULA}.error": ("10", "∞"), f"{MARKUP}.missed": ("5", "∞")}
    assert "Seed77" in section(page, named.METHOD)


def test_names_stay_text_and_nothing_is_loaded(checked):
    page, _ = checked
    assert page.xpath("//h1/text()") == [MARKUP]
    assert page.xpath("//script | //img | //link | //@src | //@*[starts-with(name(), 'on')]") == []
    ids = page.xpath("//@id")
    assert len(ids) == len(set(ids))
    assert set(page.xpath("//@href")) <= {f"#{name}" for name in ids}


def test_csv_tables_are_exact_and_hold_no_formula(checked):
    folder = checked[1] / "tables"
    table = pd.read_csv(folder / "2-1-contributions-to-slip.csv")
    assert table["initiator"].tolist() == [f"'{FORMULA}.error"]
    assert table["mean"].tolist() == pytest.approx([0.02], rel=1e-12)
    contents = pd.read_csv(folder / "0-contents.csv", dtype=str)
    assert len(contents) == len([*folder.iterdir()]) - 1
    exported = dict(contents.to_numpy().tolist())
    for caption in checked[0].xpath("//caption/b"):
        assert exported[caption.text.removeprefix("Table ")] == caption.tail.strip()


def test_an_imported_tree_is_reported_like_any_other(tmp_path):
    source = cr.example_path("cooling.xml")
    result = cr.load(source).analyze(draws=200, seed=1)
    page = report(result, tmp_path, tables=tmp_path / "tables.xlsx", sections=[cr.load(source).bounds()])
    assert {named.CAUSES, named.TREES, named.CUT_SETS, named.IMPORTANCE} < set(titles(page))
    assert hashlib.sha256(source.read_bytes()).hexdigest() in section(page, named.METHOD)
    assert f"Minimal cut sets: {result.count_cut_sets()}. Single points of failure: 2." in section(page, named.CUT_SETS)
    book = openpyxl.load_workbook(tmp_path / "tables.xlsx")
    header, first = next(sheet for sheet in book if sheet.title.startswith("1.1")).values
    assert first[header.index("mean")] == pytest.approx(result.summary()["mean"].iloc[0], rel=1e-12)


def test_alarms_stand_wherever_figures_do(tmp_path):
    pipeline = cr.Pipeline(cr.stage("draft", 0.001), top_events={"slip": {"when": "wrong", "target": 0.01}})
    with pytest.warns(cr.ChainRiskWarning):
        result = pipeline.fit(pd.DataFrame({"outcome": ["wrong", "correct"], "count": [200, 800]}), draws=100, seed=1)
    page = report(result, tmp_path, tables=tmp_path / "tables")
    assert result.warnings[0] in section(page, "verdict")
    assert "The target for slip is missed" in section(page, "verdict")
    of_figures = set(titles(page)) - {named.LIMITS, named.SYSTEM, named.METHOD}
    assert all(chapter(page, title).find_class("alarm") for title in of_figures)
    tables = [path for path in (tmp_path / "tables").iterdir() if re.match(r"[12]-|a[1-5]-", path.name)]
    assert {"warning" in pd.read_csv(path) for path in tables} == {True}
    assert result.check_fit().title in titles(page)
    for figure in (result.plot(), result.fault_tree().plot()):
        assert any("in doubt" in text.get_text().lower() for text in figure.axes[0].texts)


def with_posterior(result, **changes):
    study = result.study
    return cr.Result(result.pipeline, Study(study.model, replace(study.posterior, **changes), study.evidence))


def test_an_alarm_on_the_contributions_alone_stands_in_the_verdict(tmp_path):
    """Half of the chains blame one stage and half the other, so they agree on the top event only."""
    steps = cr.serial(cr.stage("a", "unknown"), cr.stage("b", "unknown"))
    prior = cr.Pipeline(steps, top_events={"slip": {"when": "wrong", "target": 0.5}}).analyze(draws=2000, seed=1)
    table = np.random.default_rng(1).normal([[0.2], [0.02]], 0.002, (2, 2000))
    table[:, 1000:] = table[::-1, 1000:].copy()
    result = with_posterior(prior, table=table, sampled=["a.error", "b.error"])
    (alarm,) = result.study.contributions("slip").notices
    assert alarm.code == "not_settled"
    assert result.notices == []

    page = report(result, tmp_path, tables=tmp_path / "tables")
    assert section(page, "verdict").startswith("The target for slip is met. The contributions are in doubt.")
    assert alarm.text in chapter(page, "verdict").find_class("alarm")[0].text_content()
    assert [len(chapter(page, title).find_class("alarm")) for title in (named.RESULTS, named.CAUSES)] == [0, 1]
    assert "warning" in pd.read_csv(tmp_path / "tables" / "2-1-contributions-to-slip.csv")
    assert alarm.text in result._repr_html_()
    assert any("In doubt" in text.get_text() for text in result.plot("contributions").axes[0].texts)


def test_a_warning_on_the_contributions_stands_under_them(tmp_path, monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.study.contributions._MOST_STEPS", 0)  # No small model is that costly.
    result = cr.example("serial").analyze(draws=200, seed=1)
    (warning,) = result.study.contributions(result.summary().index[0]).notices
    assert warning.severity == "warning"
    assert warning.text in section(report(result, tmp_path), named.CAUSES)


def test_simulation_and_approximation_state_their_errors(tmp_path):
    node = {"error": {"base": 0.1, "loadings": {"difficulty": 1}}, "latency": {"median": 1, "p99": 5}}
    top_events = {"slow": {"when": "late"}, "slip": {"when": "wrong"}}
    pipeline = cr.Pipeline({"nodes": {"a": node}}, latents=["difficulty"], deadline=5, top_events=top_events)
    result = pipeline.analyze(draws=100, seed=1)
    page = report(result, tmp_path)
    summary = result.summary()
    slow, slip = rows(page, "Top events")
    assert float(slow["Monte Carlo error"]) == pytest.approx(summary.loc["slow", "monte_carlo_error"], rel=0.01)
    assert float(slip["Relative error"]) == pytest.approx(summary.loc["slip", "relative_error"], rel=0.01, abs=0)
    assert "Monte Carlo error of" in section(page, "verdict")
    assert "Only simulation gives slow" in section(page, named.LIMITS)
    assert "discrete levels" in page.text_content()
    assert result.timing().title in titles(page)


def test_a_given_analysis_gets_one_section(tmp_path):
    result = cr.example("serial").analyze(draws=50, seed=1)
    tally = result.tally(runs=1000, seed=1)
    review = result.review()
    page = report(result, tmp_path, sections=[review, tally])
    assert titles(page)[titles(page).index(named.PARAMETERS) + 1 :][:2] == [review.title, tally.title]
    assert "From further analyses" in page.text_content()
    assert hashlib.sha256(cr.example_path("serial.yaml").read_bytes()).hexdigest() in section(page, named.METHOD)
    assert titles(page).count(review.title) == 1
    last = chapter(page, tally.title)
    assert last.xpath("figure/svg")
    assert last.xpath("div/table")
    assert all(words in last.text_content() for words in (tally.advice, *tally.notes))


@pytest.mark.slow
def test_what_is_left_out_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(causes, "MOST_TOPS", 1)
    result = cr.example("refund-assistant").analyze(draws=50, seed=1)
    explained = gather(result.study).causes
    (left_out,) = explained.left_out
    assert left_out.code == "left_out"
    assert set(left_out.about) == set(result.summary().index) - set(explained.contributions)
    page = report(result, tmp_path)
    assert left_out.text in section(page, named.LIMITS)


def test_a_part_past_its_limit_leaves_the_rest(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise cr.errors.LimitError("Too many nodes.")

    monkeypatch.setattr(questions, "cut_set_table", refuse)
    page = report(cr.example("serial").analyze(draws=50, seed=1), tmp_path)
    assert "Too many nodes." in section(page, named.CUT_SETS)
    assert "could not be worked out" in section(page, "verdict")
    assert "Criticality" in section(page, named.IMPORTANCE)


def test_a_huge_pipeline_gets_less_and_is_told_so(monkeypatch, tmp_path):
    monkeypatch.setattr(causes, "MOST_NODES_FOR_A_TREE", 1)
    result = cr.example("serial").analyze(draws=50, seed=1)
    (left_out,) = gather(result.study).causes.left_out
    page = report(result, tmp_path)
    assert left_out.text in section(page, named.LIMITS)
    assert {named.CAUSES, named.TREES, named.CUT_SETS, named.IMPORTANCE} & set(titles(page)) == {named.CAUSES}


def test_an_analysis_that_cannot_be_made_is_named_in_the_verdict(tmp_path, monkeypatch):
    def refuse(*_):
        raise cr.errors.LimitError("Too many nodes.")

    monkeypatch.setattr("chainrisk_bayes.analysis.dossier.gathering.review", refuse)
    page = report(cr.example("serial").analyze(draws=50, seed=1), tmp_path)
    assert all(
        "The design review could not be made: Too many nodes." in section(page, at) for at in ("verdict", named.LIMITS)
    )


def test_a_kind_of_node_that_the_report_does_not_know_is_refused(monkeypatch):
    monkeypatch.setitem(KINDS, "oracle", KINDS["stage"])
    dossier = gather(cr.Pipeline(cr.stage("ask", 0.1)).analyze(draws=10).study)
    model = replace(dossier.subject, nodes={"ask": replace(dossier.subject.nodes["ask"], kind="oracle")})
    with pytest.raises(UnhandledKind, match="the report"):
        document_of(replace(dossier, subject=model), title_block(None, None, None, None))


LIBRARIES = ["numpy", "scipy", "numba", "pandas", "matplotlib"]


def libraries(page):
    (listed,) = page.xpath("//dt[.='Libraries']/following-sibling::dd[1]/text()")
    return [entry.split()[0] for entry in listed.split(", ")]


def test_a_library_is_credited_only_if_it_sampled(checked):
    assert libraries(checked[0]) == LIBRARIES
    result = with_posterior(cr.example("serial").analyze(draws=50, seed=1), libraries=("pymc",))
    assert list(gather(result.study).provenance.libraries) == [*LIBRARIES, "pymc"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("example('serial').analyze(draws=100)", LIBRARIES),
        ("example('tau-repeats').fit(cr.example_path('tau-repeats.runs.csv'), draws=400)", [*LIBRARIES, "polars"]),
        ("load(cr.example_path('cooling.xml')).analyze(draws=100)", LIBRARIES),
    ],
    ids=["priors", "nuts", "tree"],
)
def test_the_libraries_credited_are_those_that_a_fresh_process_loads(tmp_path, call, expected):
    code = f"import sys, chainrisk_bayes as cr; cr.{call}.report(sys.argv[1]); print(*sys.modules)"
    path = tmp_path / "report.html"
    loaded = subprocess.run(
        [sys.executable, "-c", code, path], check=True, capture_output=True, text=True
    ).stdout.split()
    assert libraries(html.parse(path)) == expected
    assert set(expected) <= set(loaded)
    assert not {"nutpie", "pymc", "pytensor", "arviz"} & set(loaded)


def test_jinja_is_imported_only_for_html():
    code = (
        "import sys, chainrisk_bayes as cr, chainrisk_bayes.cli; chain = cr.chain(0.97, steps=4); repr(chain); "
        "assert 'jinja2' not in sys.modules; chain._repr_html_(); assert 'jinja2' in sys.modules; "
        "assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_names_stay_text_in_a_notebook():
    result = cr.Pipeline(cr.stage(MARKUP, 0.1), name=MARKUP, parameters={"<b>spare": 0.2}).analyze(draws=10)
    shown = html.fromstring(result._repr_html_())
    assert shown.xpath("//script | //img | //b") == []
    assert shown.xpath("//strong/text()")[0].startswith(MARKUP)
    assert f"{MARKUP}.error" in shown.xpath("//td/text()")
    assert result.warnings[0] in shown.xpath("//p/text()")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("report.pdf", {}, "print"),
        ("missing/report.html", {}, "folder does not exist"),
        ("report.html", {"tables": "tables.ods"}, "ends in .xlsx"),
        ("report.html", {"revision": 1.10}, "revision is text"),
        ("report.html", {"author": "A" * 500}, "500 characters"),
        ("report.html", {"sections": ["review"]}, "not 'review'"),
        ("report.html", {"sections": pd.DataFrame()}, "of type DataFrame"),
    ],
)
def test_a_mistaken_request_writes_nothing(tmp_path, name, options, words):
    with pytest.raises(cr.ChainRiskError, match=words):
        cr.example("serial").analyze(draws=10).report(tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def tab():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        # Without the page's own policy, so that escaping alone has to hold.
        yield driver.chromium.launch(executable_path=chromium).new_page(offline=True, bypass_csp=True)


@pytest.mark.slow
def test_a_browser_loads_nothing_and_runs_nothing(tab, checked):
    events = []
    address = (checked[1] / "report.html").as_uri()
    tab.on("request", lambda request: events.append(request.url))
    tab.on("dialog", lambda dialog: (events.append("dialog"), dialog.dismiss()))
    tab.goto(address)
    assert events == [address]
    assert tab.title() == f"{MARKUP}: reliability report"
    assert tab.evaluate("document.scripts.length + document.images.length") == 0


FLAWS = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
    const frame = svg.getBoundingClientRect(), scale = frame.width / svg.viewBox.baseVal.width;
    const texts = [...svg.querySelectorAll("text")].map(text => [text, text.getBoundingClientRect()]);
    const inside = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
    return texts.filter(([text, box], n) =>
        box.left < frame.left - 1 || box.right > frame.right + 1 || box.top < frame.top - 1
        || box.bottom > frame.bottom + 1 || parseFloat(getComputedStyle(text).fontSize) * scale < 7.5
        || texts.slice(0, n).some(([, other]) => inside(box, other))
    ).map(([text]) => `${svg.ariaLabel}: ${text.textContent}`);
}).concat([...document.querySelectorAll("table")]
    .filter(table => table.offsetWidth > table.parentNode.clientWidth + 1).map(table => table.caption.innerText))"""


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["demo", "long", "tree"])
def test_nothing_overlaps_or_is_cut_off_on_screen_or_paper(tab, tmp_path, subject):
    if subject == "demo":
        result = cr.example("refund-assistant").fit(cr.example_path("refund-assistant.counts.csv"), draws=400, seed=1)
    else:
        model = cr.Pipeline(long_document(60)) if subject == "long" else cr.load(cr.example_path("cooling.xml"))
        result = model.analyze(draws=200, seed=1)
    path = tmp_path / "report.html"
    result.report(path)
    tab.goto(path.as_uri())
    for media, width in (("screen", 1280), ("print", 695)):  # The width between the margins of A4.
        tab.emulate_media(media=media)
        tab.set_viewport_size({"width": width, "height": 900})
        assert tab.evaluate(FLAWS) == []
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
