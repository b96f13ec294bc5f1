"""The manual, the README and the schema say what the product does."""

import inspect
import json
import re
import shlex
import shutil
from pathlib import Path

import jsonschema
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from chainrisk_bayes.model.schema import model_schema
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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_a_pages_examples_run(page, scratch):
    names = {}
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), names)
    assert "cr" in names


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
    assert set(re.findall(r"^  (\w\S*)", capsys.readouterr().out.partition("Commands:")[2], re.M)) == {
        line.split()[1] for line in lines
    }


def test_every_public_name_is_in_the_manual_with_an_example():
    names = [name for name in cr.__all__ if name != "__version__"]
    assert set(re.findall(r"^::: chainrisk_bayes\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.M)) == set(names)
    public = {name: getattr(cr, name) for name in names}
    for owner in [found for found in public.values() if inspect.isclass(found) and not issubclass(found, Exception)]:
        methods = inspect.getmembers(owner, lambda member: inspect.isfunction(member) or inspect.ismethod(member))
        public |= {f"{owner.__name__}.{name}": method for name, method in methods if not name.startswith("_")}
    assert [name for name, found in public.items() if ">>>" not in (inspect.getdoc(found) or "")] == []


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
