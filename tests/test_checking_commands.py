import io
import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import chainrisk_bayes as cr
from chainrisk_bayes import standalone
from chainrisk_bayes.cli.app import app
from tests.checking_data import fitted, paired, panel, real_runs, side_by_side, simplified, timeline


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("checking")
    paired(880, 20, 20, 80).to_csv(path / "before.csv", index=False)
    paired(820, 80, 80, 20).to_csv(path / "after.csv", index=False)
    timeline(np.repeat([0.1, 0.3], 1500), 0).to_csv(path / "timed.csv", index=False)
    for name, error in (("open", "unknown"), ("firm", {"mean": 0.5, "weight": 100_000})):
        cr.Pipeline(cr.stage("agent", error)).save(path / f"{name}.yaml")
    cr.Pipeline(cr.stage("agent", "unknown"), task_variation="none").save(path / "alike.yaml")
    simplified("alfworld-retries").save(path / "loop.yaml")
    for name in ("tau-repeats", "alfworld-retries"):
        (path / f"{name}.csv").write_bytes(real_runs(name).read_bytes())
    return path


@pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("dependence before.csv --node a --node b", 0, "8 times as often"),
        ("compare-dependence before.csv after.csv --substituted prompt", 0, "The coupling fell"),
        ("check-fit open.yaml --ledger tau-repeats.csv --require-fit", 0, "does not contradict"),
        ("check-fit alike.yaml --ledger tau-repeats.csv --require-fit", 1, "passes all its trials"),
        ("check-fit open.yaml --ledger timed.csv --against timed.csv --require-fit", 0, "does not contradict"),
        ("compare-fits open.yaml firm.yaml --ledger timed.csv", 0, "Use open.yaml"),
        ("repeats --ledger tau-repeats.csv --tries 20", 0, "beyond the 4 tries"),
        ("repeats open.yaml --ledger tau-repeats.csv", 0, "After 4 tries"),
        ("retries loop.yaml --ledger alfworld-retries.csv --tries 7", 0, "After 7 tries"),
        ("drift open.yaml --ledger timed.csv --windows 4", 0, "agent.error rose"),
        ("suggest alike.yaml --ledger tau-repeats.csv --save new.yaml", 0, "Add task_variation"),
    ],
)
def test_each_command_prints_json(folder, monkeypatch, line, status, words):
    monkeypatch.chdir(folder)
    ran = CliRunner().invoke(app, [*line.split(), "--seed", "1", "--json"], catch_exceptions=False)
    assert ran.exit_code == status
    assert words in json.loads(ran.stdout)["advice"]
    if "--save" in line:
        assert "task_variation.spread" in cr.load("new.yaml").analyze().parameters().index


@pytest.mark.slow
def test_every_analysis_draws_and_goes_into_the_report(folder):
    runs, agent = real_runs("swebench-panel"), cr.load(folder / "open.yaml")
    result = fitted(simplified("swebench-panel"), runs)
    analyses = [
        standalone.dependence(runs),
        standalone.dependence(paired(3, 1, 1, 0)),
        standalone.compare_dependence(folder / "before.csv", folder / "after.csv"),
        standalone.compare_fits([fitted(side_by_side(2, p), panel(np.eye(40, 2))) for p in ("unknown", 0.5)]),
        standalone.repeats(real_runs("tau-repeats"), tries=9),
        result.check_fit(),
        agent.drift(folder / "timed.csv", seed=1),
    ]
    for analysis in analyses:
        own = Figure()
        assert analysis.plot(ax=own.add_subplot()) is own
        analysis.plot().savefig(io.BytesIO(), format="svg")
        assert repr(analysis).split()[:4] == analysis.headline.split()[:4]
    result.report(folder / "report.html", sections=analyses)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("agent.error rose", "The coupling fell", "After 9 tries"))
