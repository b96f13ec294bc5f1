"""The manual, the README and the schema say what the product does."""

import inspect
import json
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from chainrisk_bayes.fault_tree import TreeResult
from chainrisk_bayes.model.schema import model_schema
from chainrisk_bayes.notices import SEVERITIES
from tests.random_models import random_document

ROOT = Path(__file__).parent.parent
README, PAGES = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "110")
    return tmp_path


def command(line):
    with pytest.raises(SystemExit) as stopped:
        main(shlex.split(line, comments=True)[1:])
    return stopped.value.code


def mean(result, top):
    return result.summary().loc[top, "mean"]


# What each page says that its examples give, from the names that they leave and the text that they print.
CLAIMS = {
    "agents.md": lambda page, printed: (
        page.traces.steps.loc["search_rooms", "errors"] == 111
        and page.result.contributions("failure").loc["change_booking.error", "share"] == pytest.approx(0.57, abs=0.03)
    ),
    "checking.md": lambda page, printed: (
        page.plain.notices[0].code == "model_refuted"
        and page.found.figures["add"] == "task_variation"
        and page.changed.figures["changes"] == 1
    ),
    "concepts.md": lambda page, printed: "0.024248" in printed and "0.005832" in printed,
    "decisions.md": lambda page, printed: (
        page.placed.figures["verdict"] == "met"
        and cr.load("gated.nc").pipeline == page.placed.pipeline
        and "family blind spot" in printed
    ),
    "fault-trees.md": lambda page, printed: (
        cr.load("wrong-result.xml").analyze(seed=1).summary()["mean"].item()
        == pytest.approx(mean(page.result, "wrong_result"), rel=0.05)
        and page.fitted.parameters().loc["valve-a", "mean"] == pytest.approx((1 + 3) / (200 + 400), rel=0.05)
    ),
    "fitting.md": lambda page, printed: (
        page.result.diagnostics()["settled"].all()
        and page.asked.values[1] > page.result.parameters().loc["stale policy.probability", "mean"]
    ),
    "libraries.md": lambda page, printed: (
        page.ranking.index[0] == "varied"
        and mean(page.extended, "failure") == pytest.approx(0.51, abs=0.015)
        and not page.extended.study.alarms
    ),
    "updating.md": lambda page, printed: page.now.parameters()["trials"].tolist() == [1100, 100],
    "index.md": lambda page, printed: page.result.summary()["mean"].item() == pytest.approx(0.58, rel=0.02),
    "judges.md": lambda page, printed: "0.058677" in printed and "spread 1.9" in printed,
    "ledgers.md": lambda page, printed: cr.read_ledger("days").reduce(page.pipeline)["count"].sum() == 2 * 200,
    "model-file.md": lambda page, printed: (
        cr.load("reply.yaml") == cr.Pipeline(page.built.model.document, name="reply")
    ),
    "regressions.md": lambda page, printed: (
        page.gate.figures["gate"] == "worse" and page.gate.figures["changes"][0]["tasks_changed"] == 12
    ),
    "report.md": lambda page, printed: (
        page.breaker.title in Path("report.html").read_text(encoding="utf-8")
        and all(Path(name).exists() for name in ("tables.xlsx", "tables", "layers.svg", "tree-2.pdf"))
    ),
    "review.md": lambda page, printed: (
        page.review.figures["unwatched_irreversible"] == 2 and page.sized.advice in printed
    ),
    "simulation.md": lambda page, printed: (
        len(page.ledger) == 10_000
        and page.campaign.attrs["parameters"] == page.truth
        and mean(page.result, "too_slow") == pytest.approx(page.timing.figures["late"], rel=0.05)
    ),
    "task-variation.md": lambda page, printed: mean(page.result, "wrong_answer") == pytest.approx(0.0873, rel=0.02),
    "verdicts.md": lambda page, printed: (
        page.result.summary().loc["wrong_answer", ["mean", "verdict", "basis"]].tolist() == [0.03, "missed", "ledger"]
        and page.result.to_dict()["top_events"]["wrong_answer"]["model"]["mean"] == pytest.approx(0.003, rel=0.15)
    ),
    "traces.md": lambda page, printed: len(page.traces.ledger) == 80 and page.traces.draft in printed,
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_a_pages_examples_give_what_it_says(page, scratch, capsys):
    names = {}
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), names)
    assert CLAIMS[page.name](SimpleNamespace(**names), capsys.readouterr().out)


def test_every_notice_is_in_the_manual_under_its_severity():
    text = (ROOT / "docs/notices.md").read_text(encoding="utf-8")
    listed = {}
    for severity in ("alarm", "warning", "note"):
        section = text.partition(f"## {severity.capitalize()}s\n")[2].partition("\n## ")[0]
        listed |= dict.fromkeys(re.findall(r"^\| `(\w+)` \|", section, re.M), severity)
    assert listed == SEVERITIES


def test_the_readme_prints_what_it_shows(scratch, capsys):
    Path("reply.yaml").write_text(blocks(README, "yaml")[0], encoding="utf-8")
    Path("counts.csv").write_text(blocks(README, "csv")[0], encoding="utf-8")
    line, *shown = blocks(README, "console")[0].splitlines()
    assert command(line.removeprefix("$ ")) == 0
    assert " ".join(" ".join(shown).split()) in " ".join(capsys.readouterr().out.split())
    exec("\n".join(blocks(README, "python")), {})
    assert Path("report.html").is_file()


@pytest.mark.slow
def test_every_command_is_in_the_manual_and_runs(scratch, capsys):
    lines = [line for block in blocks(ROOT / "docs/command-line.md", "sh") for line in block.splitlines()]
    assert {line: status for line in lines if (status := command(line))} == {}
    capsys.readouterr()
    command("chainrisk --help")
    assert set(re.findall(r"^  (\w\S*)", capsys.readouterr().out.partition("The main job:")[2], re.M)) == {
        line.split()[1] for line in lines
    }


def test_every_analysis_has_its_question_in_the_manual():
    table = (ROOT / "docs/questions.md").read_text(encoding="utf-8")
    owners = {"cr": cr, "result": cr.Result, "pipeline": cr.Pipeline, "tree": cr.FaultTree, "tree_result": TreeResult}
    named = re.findall(r"`(\w+)\.(\w+)`", table)
    assert [(owner, name) for owner, name in named if not hasattr(owners[owner], name)] == []
    calls = [call for owner in owners.values() for call in inspect.getmembers(owner, inspect.isfunction)]
    returns = {name: str(call.__annotations__.get("return")) for name, call in calls}
    analyses = {name for name, kind in returns.items() if re.search("Analysis|Placement|Suggestion", kind)}
    assert {"diagnose", "_analysis"} <= analyses
    assert analyses - {name for _, name in named} == {"_analysis"}


def test_every_command_that_takes_a_ledger_takes_all_of_its_options(capsys):
    command("chainrisk --help")
    names = re.findall(r"^  (\w\S*)", capsys.readouterr().out.partition("The main job:")[2], re.M)
    assert names[0] == "analyze"
    lacking = set()
    for name in names:
        command(f"chainrisk {name} --help")
        options = set(re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.M))
        if not {"--columns", "--blank", "--sheet", "--encoding"} <= options:
            lacking.add(name)
    assert lacking == {"schema", "template", "import", "chain"}


def test_the_schema_takes_every_model_and_refuses_a_slip():
    schema = json.loads(json.dumps(model_schema()))
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    files = [*(ROOT / "models").glob("*.yaml"), *(ROOT / "tests/cases").glob("[ce]*/*/model.yaml")]
    documents = [cr.load(path).model.document for path in files if len(path.suffixes) == 1]
    for document in (
        *documents,
        *(random_document(seed, effects=True, uncertain=True, latents=True) for seed in range(5)),
    ):
        validator.validate(document)
    for node in ({"error": 5}, {"error": 0.1, "detcet": 0.5}, {"error": {"maen": 0.1}}):
        assert not validator.is_valid({"nodes": {"draft": node}})


def test_the_manuals_model_loads(tmp_path):
    (tmp_path / "model.yaml").write_text(blocks(ROOT / "docs/model-file.md", "yaml")[0], encoding="utf-8")
    assert cr.load(tmp_path / "model.yaml").analyze().warnings == []
