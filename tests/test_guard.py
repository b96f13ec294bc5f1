"""No output replaces an input or a user's work, and running again stays easy."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import xarray as xr

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from chainrisk_bayes.cli.options import Fitting

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
MODEL = """\
# Reviewed by the safety board.
nodes:
  # The first step.
  1.10: {error: 2%}
  agent:
    error: {mean: 0.1, weight: 100}  # From the March audit.
edges:
  - [1.10, agent]  # The only path.
top_events:
  top: {when: wrong, target: 0.05}  # Agreed with support.
"""
RUNS = "run,outcome,notes\n1,wrong,Audited\n2,correct,Audited\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("logs", "traces"):
        Path(name).mkdir()
    for name in ("runs.csv", "other.csv", "logs/monday.csv"):
        Path(name).write_text(RUNS)
    for name in ("notes.html", "notes.nc", "notes.xml", "notes.png", "notes.xlsx", "notes.yaml"):
        Path(name).write_text("Mine.")
    Path("model.yaml").write_text(MODEL)
    Path("checks.yaml").write_text("test: {detect: 0.95}\n")
    Path("link.csv").symlink_to("runs.csv")
    Path("hard.csv").hardlink_to("runs.csv")
    Path("shelf").symlink_to("logs")
    Path("page.html").symlink_to("new.nc")
    shutil.copyfile(cr.example_path("cooling.xml"), "cooling.xml")
    shutil.copyfile(cr.example_path("support-traces.jsonl"), "traces/all.jsonl")


def status(line):
    with pytest.raises(SystemExit) as ended:
        main(line.split())
    return ended.value.code


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


NEVER = [
    "analyze model.yaml --save model.yaml",
    "analyze model.yaml --save other.csv",
    "analyze model.yaml --save new.nc --report page.html",
    "analyze model.yaml --ledger logs --report new.html --tables logs",
    "analyze model.yaml --ledger logs --report new.html --tables logs/tables",
    "analyze model.yaml --ledger logs --report new.html --tables logs/tables.xlsx",
    "simulate model.yaml --ledger runs.csv --out logs/../runs.csv",
    "simulate model.yaml --ledger runs.csv --out link.csv",
    "simulate model.yaml --ledger runs.csv --out hard.csv",
    "simulate model.yaml --ledger logs --out logs/monday.csv",
    "simulate model.yaml --ledger logs --out shelf/new.csv",
    "simulate model.yaml --ledger **/mon*.csv --out traces/month.csv",
    "reduce model.yaml --ledger logs/*.csv --out logs/new.csv",
    "import traces --out traces/all.jsonl",
    "import traces --out traces/new.csv",
    "import traces --labels runs.csv --out runs.csv",
    "import --graph notes.yaml --draft notes.yaml",
    "gates model.yaml checks.yaml --save checks.yaml",
    "suggest model.yaml --ledger runs.csv --columns notes.yaml --save notes.yaml",
]
UNASKED = [
    "analyze model.yaml --save notes.nc",
    "analyze model.yaml --save fresh.nc --report notes.html",
    "analyze model.yaml --report new.html --tables notes.xlsx",
    "simulate model.yaml --out other.csv",
    "reduce model.yaml --ledger runs.csv --out other.csv",
    "template model.yaml --out other.csv",
    "import traces --out new.csv --draft model.yaml",
    "gates model.yaml checks.yaml --save model.yaml",
    "suggest model.yaml --ledger runs.csv --save notes.yaml",
    "tree cooling.xml --out cooling.xml",
    "tree model.yaml --out notes.xml",
    "tree model.yaml --out notes.png",
]


@pytest.mark.parametrize("line", [*NEVER, *(f"{line} --overwrite" for line in NEVER), *UNASKED])
def test_a_command_refuses_before_its_work_and_changes_nothing(line, monkeypatch):
    monkeypatch.setattr(Fitting, "any_result", lambda *_: pytest.fail("fitted"))
    monkeypatch.setattr("chainrisk_bayes.cli.ledgers.import_traces", lambda *_, **__: pytest.fail("imported"))
    before = everything()
    assert status(line) == 2
    assert everything() == before


@pytest.mark.parametrize(
    "line",
    [
        *(f"simulate model.yaml --runs 20 --out new.{ending}" for ending in ("csv", "xlsx", "parquet", "jsonl")),
        "reduce model.yaml --ledger logs/mon*.csv --out logs/counts.csv",
        "import traces --draft traces/new.yaml --out new.csv",
        "template model.yaml --out new.tsv",
        "gates model.yaml checks.yaml --draws 200 --seed 1 --save new.yaml",
        *(f"tree model.yaml --out new.{ending}" for ending in ("xml", "svg", "png", "pdf")),
    ],
)
def test_a_command_runs_again_until_its_output_is_edited(line):
    assert (status(line), status(line)) == (0, 0)
    file = Path(line.split()[-1])
    file.write_bytes(edited := file.read_bytes() + b"\n")
    assert (status(line), file.read_bytes()) == (2, edited)
    assert status(f"{line} --overwrite") == 0
    assert file.read_bytes() != edited


def test_simulated_runs_do_not_replace_imported_ones():
    assert status("import traces --out new.csv") == 0
    assert status("simulate model.yaml --runs 20 --out new.csv") == 2


def test_a_seal_hides_from_other_readers_and_survives_a_copy():
    assert status("simulate model.yaml --runs 20 --out new.xlsx") == 0
    assert zipfile.ZipFile("new.xlsx").comment.startswith(b"chainrisk")
    assert openpyxl.load_workbook("new.xlsx").active.max_row == 21
    shutil.copyfile("new.xlsx", "copy.xlsx")
    assert status("simulate model.yaml --runs 20 --out copy.xlsx") == 0


@pytest.mark.slow
def test_a_report_is_written_again_until_one_of_its_tables_is_edited():
    line = "analyze model.yaml --draws 100 --save new.nc --report new.html --tables tables"
    assert (status(line), status(line)) == (0, 0)
    max(Path("tables").iterdir()).write_text("Mine.")
    before = everything()
    assert (status(line), everything()) == (2, before)


@pytest.mark.slow
def test_a_report_removes_only_the_unedited_tables_of_the_one_before():
    result = cr.load("model.yaml").analyze(draws=100, seed=1)
    extras = [cr.chain(0.9, steps=3), result.stress(result.parameters().index[0])]
    result.report("new.html", tables="fresh")
    result.report("new.html", tables="tables", sections=extras)
    fresh = {file.name for file in Path("fresh").iterdir()}
    edited, renamed, *stale = sorted(file for file in Path("tables").iterdir() if file.name not in fresh)
    assert stale
    edited.write_text("Mine.")
    renamed = renamed.rename(renamed.with_stem(f"{renamed.stem}-kept"))
    result.report("new.html", tables="tables", overwrite=True)
    assert {file.name for file in Path("tables").iterdir()} == {*fresh, edited.name, renamed.name}


def test_python_calls_know_their_inputs():
    pipeline = cr.load("model.yaml")
    result = pipeline.fit(cr.read_ledger("logs"), draws=100, seed=1)
    traces = cr.import_traces("traces")
    pipeline.fault_tree().save("tree.xml")
    before = everything()
    for call in (
        lambda: result.report("new.html", tables="logs", overwrite=True),
        lambda: result.save("runs.csv", overwrite=True),
        lambda: cr.read_ledger("logs").reduce(pipeline, path="logs/new.csv", overwrite=True),
        lambda: traces.save("traces/all.jsonl", overwrite=True),
        lambda: traces.save("new.csv", draft="model.yaml"),
        lambda: cr.load("tree.xml").with_uncertainty(error_factor=3).save("tree.xml"),
        lambda: cr.example("loop").save("model.yaml"),
    ):
        with pytest.raises(cr.ChainRiskError):
            call()
    assert everything() == before


def test_a_stored_result_is_replaced_unless_a_group_was_added():
    result = cr.load("model.yaml").analyze(draws=20, seed=1)
    shutil.copyfile(min((Path(__file__).parent / "stored").rglob("*.nc")), "old.nc")
    result.save("old.nc")
    xr.Dataset({"mine": 1}).to_netcdf("old.nc", mode="a", group="predictions", engine="h5netcdf")
    with pytest.raises(cr.ChainRiskError):
        result.save("old.nc")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_keeps_the_mode_and_the_link(mode):
    Path("new.csv").touch()
    Path("new.csv").chmod(mode)
    Path("latest.csv").symlink_to("new.csv")
    assert [status("simulate model.yaml --runs 20 --out latest.csv") for _ in range(2)] == [0, 0]
    assert (Path("latest.csv").is_symlink(), Path("new.csv").stat().st_mode & 0o777) == (True, mode)
    assert len(pd.read_csv("new.csv")) == 20


def test_an_edited_model_keeps_the_other_lines_of_its_file():
    pipeline = cr.load("model.yaml")
    pipeline.save("model.yaml")
    assert Path("model.yaml").read_text() == MODEL
    for detect in (0.8, 0.9):  # As when a cell is changed and run again.
        edited = pipeline.insert_check("agent", detect=detect).set_parameter("agent.error", {"mean": 0.2, "weight": 9})
        edited.save("model.yaml")
        assert cr.load("model.yaml") == edited
    lines = Path("model.yaml").read_text().splitlines()
    assert set(MODEL.splitlines()[:5]) | {MODEL.splitlines()[-1]} <= set(lines)
    assert any("0.2" in line and "March audit" in line for line in lines)
    assert any("[1.10, agent" in line and "only path" in line for line in lines)
    with pytest.raises(cr.ChainRiskError):
        cr.example("loop").save("model.yaml")


def test_a_model_does_not_undo_what_was_typed_since_it_was_read():
    pipeline = cr.load("model.yaml").set_parameter("agent.error", 0.3)
    Path("model.yaml").write_text(MODEL + "# Typed later.\n")
    with pytest.raises(cr.ChainRiskError):
        pipeline.save("model.yaml")
    pipeline.save("model.yaml", overwrite=True)
    assert cr.load("model.yaml") == pipeline
    assert "# Typed later." in Path("model.yaml").read_text()


def test_an_edit_under_an_anchor_leaves_its_aliases_and_comments():
    Path("model.yaml").write_text("nodes:\n  a: &step {error: 0.1}  # Measured.\n  b: *step\nedges: [[a, b]]\n")
    edited = cr.load("model.yaml").set_parameter("a.error", 0.3)
    edited.save("model.yaml")
    assert cr.load("model.yaml") == edited
    assert "# Measured." in Path("model.yaml").read_text()


def test_gates_saved_over_their_model_keep_its_comments():
    assert status("gates model.yaml checks.yaml --draws 200 --seed 1 --save model.yaml --overwrite") == 0
    assert len(cr.load("model.yaml").model.nodes) > 2
    assert Path("model.yaml").read_text().count("#") == MODEL.count("#")


FULL_DISK = """
import resource, sys
from chainrisk_bayes.cli import main

def status(line):
    try:
        main([*line.split(), "--overwrite"])
    except SystemExit as ended:
        return ended.code

for line in sys.argv[1:]:
    first = status(line)
    name = line.split()[-1]
    before = open(name, "rb").read()
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, resource.RLIM_INFINITY))
    second = status(line)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert (first, second, open(name, "rb").read() == before) == (0, 2, True), line
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="it limits the size of files")
def test_a_full_disk_is_an_error_and_leaves_the_old_file():
    lines = [
        "analyze model.yaml --draws 100 --save new.nc",
        "analyze model.yaml --draws 100 --report new.html",
        *(f"simulate model.yaml --runs 900 --out new.{ending}" for ending in ("csv", "xlsx", "parquet", "jsonl")),
        *(f"tree model.yaml --out new.{ending}" for ending in ("xml", "png", "pdf")),
        "gates model.yaml checks.yaml --draws 200 --seed 1 --save new.yaml",
    ]
    child = subprocess.run([sys.executable, "-c", FULL_DISK, *lines], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    assert child.stderr.count("cannot be written (File too large") == len(lines)
    assert not list(Path().glob(".chainrisk-*"))
