"""The manual, the README and the schema say what the product does."""

import inspect
import json
import re
import shutil
from contextlib import closing

import jsonschema
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.fault_tree import TreeResult
from chainrisk_bayes.model.schema import model_schema
from chainrisk_bayes.notices import SEVERITIES
from tests.manual import PAGES, ROOT, examples_of, exit_status, has_examples
from tests.random_models import random_document
from tests.shown_output import agrees


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "110")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_a_page_shows_what_its_examples_print(page):
    with closing(examples_of(page)) as examples:
        for example in examples:
            assert agrees(example.shown, example.printed), (
                f"{example.code}\nprints\n{example.printed}\n`python -m tests.manual` brings the page up to date."
            )
            assert example.picture is None or example.picture.is_file()


@pytest.mark.parametrize(
    ("shown", "is_right"),
    [
        ("risk   0.0213\n─────\nruns 1,200\nmet 0.98\n", True),
        ("risk 0.0211\n...\n", True),
        ("...\nruns 1,200\n...\n", True),
        ("risk 0.0211\n...\nmet 0.98\n", True),
        ("risk 0.0251\n...\n", False),
        ("...\nmet 0.95\n", False),
        ("...\nmissed 0.98\n", False),
        ("...\nruns 1,200\n", False),
        ("runs 1,200\n...\n", False),
        ("risk 0.0211\n", False),
        ("", False),
    ],
)
def test_a_stale_output_is_found(shown, is_right):
    assert agrees(shown, "risk 0.0211\n──\nruns 1,200\nmet 0.98\n") == is_right


def test_every_notice_is_in_the_manual_under_its_severity():
    text = (ROOT / "docs/notices.md").read_text(encoding="utf-8")
    listed = {}
    for severity in ("alarm", "warning", "note"):
        section = text.partition(f"## {severity.capitalize()}s\n")[2].partition("\n## ")[0]
        listed |= dict.fromkeys(re.findall(r"^\| `(\w+)` \|", section, re.M), severity)
    assert listed == SEVERITIES


@pytest.mark.slow
def test_every_command_is_in_the_manual_and_runs(scratch, capsys):
    lines = [line for block in blocks(ROOT / "docs/command-line.md", "sh") for line in block.splitlines()]
    assert {line: status for line in lines if (status := exit_status(line))} == {}
    capsys.readouterr()
    exit_status("chainrisk --help")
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
    exit_status("chainrisk --help")
    names = re.findall(r"^  (\w\S*)", capsys.readouterr().out.partition("The main job:")[2], re.M)
    assert names[0] == "analyze"
    lacking = set()
    for name in names:
        exit_status(f"chainrisk {name} --help")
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
