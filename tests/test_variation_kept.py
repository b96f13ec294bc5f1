"""`task_variation` in contributions, PyMC, pgmpy, saved results, model files and on the command line."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from typer.testing import CliRunner

import chainrisk_bayes as cr
from chainrisk_bayes.cli.app import app
from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.model.schema import model_schema

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")

SPREAD = "task_variation.spread"
PASSES = [0, 0, 1, 5, 5, 5, 4, 2, 5, 0, 3, 5]  # Of five trials of each task.


def shapes(mean, spread):
    return spread**-2 / (1 - mean), spread**-2 / mean


def vote(error, **keys):
    members = (cr.stage(name, error) for name in "abc")
    return cr.Pipeline(cr.voter("vote", *members), name="vote", top_events={"top": "wrong"}, **keys)


def panel(tasks, spread, columns="abc"):
    random = np.random.default_rng(0)
    chances = random.beta(*shapes(0.1, spread), (tasks, 1))
    return pd.DataFrame(random.random((tasks, len(columns))) < chances, columns=[f"{name}.wrong" for name in columns])


def trials():
    rows = [
        (case, "correct" if trial < passes else "wrong") for case, passes in enumerate(PASSES) for trial in range(5)
    ]
    return pd.DataFrame(rows, columns=["case", "outcome"])


def test_contributions_add_up_in_every_draw_of_a_wide_prior():
    steps = cr.serial(cr.stage("plan", 0.05), cr.voter("vote", *(cr.stage(name, {"beta": [2, 18]}) for name in "abc")))
    shocks = {"outage": {"probability": 0.01, "affects": ["a", "b"]}}
    result = cr.Pipeline(steps, shocks=shocks, task_variation={}).analyze(draws=200, seed=1)
    causes = result.study.contributions("failure")
    assert result.pipeline.model.varied
    np.testing.assert_allclose(sum(causes.parts.values()), result.study.chance("failure").draws, rtol=1e-8)
    assert not causes.notices


def pymc_figures(model, point):
    """Return the ledgers' log-likelihood, the whole log density and the deterministics, at untransformed values."""
    from pymc.model.transform.conditioning import remove_value_transforms

    plain = remove_value_transforms(model)
    outputs = [plain.observedlogp, plain.logp(), *plain.replace_rvs_by_values(plain.deterministics)]
    runs, density, *values = plain.compile_fn(outputs, inputs=plain.value_vars, mode="FAST_COMPILE")(point)
    return runs, density, dict(zip((variable.name for variable in plain.deterministics), values, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("root", [0.5, 1.6])
def test_pymc_has_the_beta_binomials_density_and_top_event(root):
    spread = root**2
    a, b = shapes(0.3, spread)
    point = {"agent.error": 0.3, f"[root of {SPREAD}]": root}
    runs, density, _ = pymc_figures(cr.Pipeline(cr.stage("agent", {"beta": [2, 3]})).to_pymc(trials()), point)
    tasks = np.bincount(PASSES, minlength=6)
    right = stats.multinomial.logpmf(tasks, tasks.sum(), stats.betabinom.pmf(range(6), 5, b, a)).item()
    priors = stats.beta.logpdf(0.3, 2, 3) + stats.gamma.logpdf(spread, 0.5, scale=4) + np.log(2 * root)
    assert (runs, density) == pytest.approx((right, right + priors), rel=1e-7)

    point = {f"[root of {SPREAD}]": root}
    top = stats.betabinom.sf(1, 3, a, b)
    assert pymc_figures(vote(0.3, task_variation={}).to_pymc(), point)[2]["top"] == pytest.approx(top, rel=1e-4)

    ledger = panel(200, 2)
    point |= {f"{name}.error": 0.3 for name in "abc"}
    runs, _, values = pymc_figures(vote("unknown").to_pymc(ledger), point)
    wrong = ledger.sum(axis=1)
    orders = special.gammaln(len(ledger) + 1) - special.gammaln(ledger.value_counts() + 1).sum()
    right = (special.betaln(a + wrong, b + 3 - wrong) - special.betaln(a, b)).sum()
    assert runs == pytest.approx(orders + right, abs=0.02)
    assert values["top"] == pytest.approx(top, rel=1e-4)


def test_a_fits_network_has_the_beta_binomial_at_its_means():
    from pgmpy.inference import VariableElimination

    shared = cr.voter("vote", *(cr.stage(name, component="llm") for name in "abc"))
    pipeline = cr.Pipeline(shared, components={"llm": {"error": "unknown"}}, top_events={"top": "wrong"})
    result = pipeline.fit(panel(300, 2), draws=400, seed=1)
    means = result.parameters()["mean"]
    found = VariableElimination(result.to_pgmpy()).query(["top"], show_progress=False).get_value(top="yes")
    assert found == pytest.approx(stats.betabinom.sf(1, 3, *shapes(means["llm.error"], means[SPREAD])), rel=1e-6)


@pytest.mark.parametrize(
    ("ledger", "varied", "code"),
    [
        (panel(300, 2), "abc", None),
        (panel(40_000, 0.01, "abcde"), "", "tasks_alike"),
        (panel(40_000, 0.01, "ab"), "", "independence_untested"),
    ],
)
def test_a_saved_result_keeps_what_the_fit_chose(ledger, varied, code, tmp_path):
    five = cr.voter("vote", *(cr.stage(name, {"beta": [300, 2700]}) for name in "abcde"))
    result = cr.Pipeline(five, top_events={"top": {"when": "wrong", "target": 0.015}}).fit(ledger, draws=400, seed=1)
    result.save(tmp_path / "result.nc")
    opened = cr.load(tmp_path / "result.nc")
    assert list(opened.pipeline.model.varied) == list(varied)
    assert opened.study.posterior.paired == [column[0] for column in ledger]
    assert opened.pipeline == result.pipeline
    assert opened.notices == result.notices
    assert code is None or code in [notice.code for notice in opened.notices]
    pd.testing.assert_frame_equal(opened.summary(), result.summary())


@pytest.mark.parametrize(
    "stated",
    [
        "auto",
        "none",
        {},
        {"spread": 2},
        {"spread": 0},
        {"spread": {"value": 1.5, "source": "benchmark"}, "affects": "a"},
        {"spread": {"half_normal": 2}, "affects": ["a", "b"], "note": "as last year"},
        {"affects": ["c"]},
    ],
    ids=str,
)
def test_each_spelling_survives_files_and_graphs(stated, tmp_path):
    pipeline = vote(0.1, task_variation=stated)
    assert (pipeline == vote(0.1)) == (stated == "auto")
    assert cr.Pipeline.from_networkx(pipeline.to_networkx()) == pipeline
    for name in ("model.yaml", "model.json"):
        pipeline.save(tmp_path / name)
        assert cr.load(tmp_path / name) == pipeline
    document = json.loads((tmp_path / "model.json").read_text())
    assert (document["format"], document["task_variation"]) == (2, stated)
    jsonschema.validate(document, model_schema())


@pytest.mark.parametrize("stated", ["sometimes", {"spread": -1}, {"spred": 2}, {"spread": {"beta": [1, 1]}}], ids=str)
def test_the_schema_refuses_what_reading_does(stated):
    document = {"nodes": {"a": {"error": 0.1}}, "task_variation": stated}
    with pytest.raises(ModelError):
        cr.Pipeline(document)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, model_schema())


@pytest.mark.parametrize("head", ["", "format: 1\n"])
def test_a_fits_choice_saved_over_its_file_raises_the_format(head, tmp_path):
    path = tmp_path / "model.yaml"
    path.write_text(f"{head}nodes:\n  agent: {{error: unknown}}  # mine\n")
    chosen = cr.load(path).fit(trials(), draws=100, seed=1).pipeline
    chosen.set_parameter("agent.error", 0.2).save(path)
    assert "format: 2" in path.read_text()
    assert "# mine" in path.read_text()
    assert list(cr.load(path).model.varied) == ["agent"]


def test_the_stored_model_file_of_format_2_means_what_it_did():
    pipeline = cr.load(Path(__file__).parent / "stored/0.2.0/format-2/model.yaml")
    means = special.expit(special.logit(0.1) + 0.5 * np.log([0.5, 4]) + 0.1 * np.array([1, 3]))
    outvoted = stats.betabinom.sf(1, 3, *shapes(means, 2)) @ [0.75, 0.25]
    right = 1 - (1 - outvoted) * (1 - special.expit(special.logit(0.01) + 0.2 * 2))
    assert pipeline.analyze(draws=1).summary()["mean"].item() == pytest.approx(right, rel=1e-6)


def test_the_commands_follow_the_fit(tmp_path, monkeypatch):
    def run(line):
        ran = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert ran.exit_code == 0, ran.output
        assert "[task" not in ran.output
        return ran.stdout

    monkeypatch.chdir(tmp_path)
    vote("unknown").save("model.yaml")
    panel(300, 2).to_csv("runs.csv", index=False)
    run("analyze model.yaml --ledger runs.csv --draws 400 --seed 1 --save result.nc")
    right = cr.load("result.nc").summary()["mean"].item()
    assert list(cr.load("result.nc").pipeline.model.varied) == list("abc")
    run("tree result.nc --out tree.xml")
    assert cr.load("tree.xml").analyze(seed=1).summary()["mean"].item() == pytest.approx(right, rel=0.02)
    both = (panel(300, 2).sum(axis=1) >= 2).mean() / 3  # At least, for the likeliest pair.
    assert both < json.loads(run("cut-sets result.nc --json"))["table"][0]["mean"] < right
    run("importance result.nc")
