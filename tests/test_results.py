"""Results as users hold them: shown, handed to ArviZ, saved and opened, and printed by the command line."""

import json
import subprocess
import sys

import pandas as pd
import pytest
import xarray as xr

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from chainrisk_bayes.report.display import Section, as_text

DEMO = [str(cr.example_path(f"refund-assistant.{ending}")) for ending in ("yaml", "counts.csv")]
AWKWARD = "<script>$x$/检索"


@pytest.fixture(scope="module")
def result():
    steps = cr.serial(cr.stage(AWKWARD, {"beta": [2, 30]}), cr.stage("chain", {"beta": [2, 30]}, detect=0.5, recover=1))
    runs = pd.DataFrame(
        {"outcome": ["correct", "wrong", "wrong"], "chain.defect": [None, None, "yes"], "count": [90, 6, 2]}
    )
    counts = pd.DataFrame({"parameter": ["chain.error"], "events": [2], "trials": [40]})
    return cr.Pipeline(steps, top_events={"bad/answer": {"when": "wrong", "target": 0.2}}).fit(runs, counts, seed=1)


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        main(list(arguments))
    return stopped.value.code, *capsys.readouterr()


def test_a_result_shows_each_definition_beside_its_number_and_names_as_text(result):
    assert next(line for line in repr(result).splitlines() if "bad/answer" in line).split()[1] == "wrong"
    assert "<script>" not in result._repr_html_()
    assert "&lt;script&gt;" in result._repr_html_()


def test_arviz_takes_idata_as_it_is(result):
    import arviz as az

    summary = az.summary(result.idata, round_to="none")
    assert summary.loc["bad∕answer", "mean"] == pytest.approx(result.summary()["mean"].item())
    assert len(summary) == 3
    assert az.plot_trace_dist(result.idata, var_names=["chain.error"]).viz["figure"].item().axes


def test_a_loaded_result_answers_as_a_fresh_one(result, tmp_path):
    result.save(tmp_path / "result.nc")
    loaded = cr.load(tmp_path / "result.nc")
    loaded.save(tmp_path / "result.nc")
    assert cr.load(tmp_path / "result.nc").to_dict() == loaded.to_dict() == result.to_dict()
    assert loaded.pipeline == result.pipeline
    assert loaded.idata.equals(result.idata)
    assert loaded.simulate(runs=50, seed=1).equals(result.simulate(runs=50, seed=1))


def test_an_interrupted_save_leaves_the_old_file_whole(result, tmp_path, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    result.save(tmp_path / "result.nc")
    monkeypatch.setattr("os.fsync", interrupted)
    with pytest.raises(KeyboardInterrupt):
        result.save(tmp_path / "result.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["result.nc"]
    assert cr.load(tmp_path / "result.nc").summary().equals(result.summary())


def test_files_that_are_no_result_are_refused(result, tmp_path):
    result.save(tmp_path / "whole.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "whole.nc").read_bytes()[:5000])
    result.idata.to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "whole.nc", engine="h5netcdf") as tree:
        tree.load()["posterior"]["chain.error"][0, 0] = 0.5
        tree.to_netcdf(tmp_path / "changed.nc", engine="h5netcdf")
    for name in ("changed.nc", "cut.nc", "other.nc", "absent.nc", "absent.yaml", "model.txt"):
        with pytest.raises(cr.ChainRiskError, match=name):
            cr.load(tmp_path / name)


@pytest.mark.parametrize(
    ("error", "verdict"), [(0.02, "met"), (0.021, "missed"), ({"mean": 0.02, "weight": 99}, "undecided")]
)
def test_verdicts(error, verdict):
    pipeline = cr.Pipeline(cr.stage("a", error), top_events={"t": {"when": "wrong", "target": "tier 3"}})
    assert pipeline.analyze(seed=1).summary().loc["t", "verdict"] == verdict


def test_a_handful_of_draws_gives_no_verdict():
    result = cr.Pipeline(cr.stage("a", "unknown"), top_events={"t": {"when": "wrong", "target": 0.5}}).analyze(draws=1)
    assert result.summary().loc["t", "verdict"] == "undecided"
    assert "too few" in result.warnings[0]


def test_a_result_without_a_seed_records_the_one_that_makes_it_again():
    first = cr.example("serial").analyze()
    assert cr.example("serial").analyze(seed=first.to_dict()["method"]["seed"]).to_dict() == first.to_dict()


@pytest.mark.parametrize("options", [{"draws": 0}, {"draws": 2.5}, {"draws": 10**12}, {"seed": -1}, {"seed": "x"}])
def test_bad_options_are_refused(options):
    with pytest.raises(cr.ChainRiskError, match=next(iter(options))):
        cr.example("serial").analyze(**options)


def test_an_unnamed_or_unknown_top_event_is_refused():
    with pytest.raises(cr.ChainRiskError, match="wrong_answer, gave_up"):
        cr.example("loop").analyze().contributions()
    with pytest.raises(cr.ChainRiskError, match="Did you mean 'gave_up'"):
        cr.example("loop").analyze().contributions("gave up")


def test_the_command_reproduces_tau_bench(capsys):
    model, ledger = (str(cr.example_path(f"tau-airline.{ending}")) for ending in ("yaml", "counts.csv"))
    status, out, _ = run(capsys, "analyze", model, "--ledger", ledger, "--seed", "1", "--json")
    found = json.loads(out)
    top = found["top_events"]["task_failed"]
    assert (status, top["verdict"], len(found["outcomes"])) == (0, "missed", 7)
    assert top["low"] < 116 / 200 < top["high"]
    assert sum(top["contributions"].values()) == pytest.approx(top["mean"])


def test_exit_statuses(capsys, tmp_path):
    saved = str(tmp_path / "demo.nc")
    status, out, err = run(
        capsys, "analyze", DEMO[0], "--ledger", DEMO[1], "--seed", "1", "--save", saved, "--require-targets"
    )
    assert (status, "wrong_refund (undecided)" in err) == (1, True)
    assert run(capsys, "analyze", saved)[:2] == (0, out)
    assert run(capsys, "validate", DEMO[0], "--ledger", DEMO[1])[0] == 0
    for arguments in (
        ["analyze", "absent.yaml"],
        ["validate", DEMO[0], "--ledger", DEMO[0]],
        ["tiers", saved, "--ledger", DEMO[1]],
    ):
        status, out, err = run(capsys, *arguments)
        assert (status, out, err[:11]) == (2, "", "chainrisk: ")


def test_the_main_job_imports_no_heavy_library():
    heavy = "{'pymc', 'arviz', 'pgmpy', 'matplotlib', 'xarray', 'nutpie', 'scipy.stats'}"
    code = f"import atexit, sys; atexit.register(lambda: print({heavy} & set(sys.modules)))"
    code += "; from chainrisk_bayes.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "analyze", DEMO[0], "--ledger", DEMO[1]], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "set()")


@pytest.mark.parametrize("width", [80, 100, 120])
def test_a_table_that_is_too_wide_for_the_terminal_breaks_no_name_or_number(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    numbers = {f"change_{number}": 101 + number for number in range(12)}
    row = {"top_event": "wrong_booking", "design": "branch.nc", "verdict": "undecided", **numbers, "gate": "passed"}
    text = as_text([Section("", pd.DataFrame([row]).set_index(["top_event", "design"]))])
    assert set(map(str, row.values())) <= set(text.split())
    assert max(map(len, text.splitlines())) <= width
