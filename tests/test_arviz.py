"""`to_arviz` against closed forms, and against ArviZ's own leave-one-out."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainrisk_bayes as cr

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
SAMPLE = ["chain", "draw"]
FLAT = {"beta": [1, 1]}


def counts(*rows):
    return pd.DataFrame(rows, columns=["parameter", "events", "trials"])


def outcomes(wrong, correct):
    return pd.DataFrame({"outcome": ["wrong", "correct"], "count": [wrong, correct]})


def repeated():
    rows = [(case, case < 6 or (case + trial) % 7 == 0) for case in range(40) for trial in range(4)]
    return pd.DataFrame(
        [(case, "wrong" if failed else "correct") for case, failed in rows], columns=["case", "outcome"]
    )


def by_pattern(tree, group):
    """Return the mean number of tasks that show each pattern."""
    codes = tree[group]["runs"].to_numpy()
    words = tree["constant_data"]["patterns"].to_numpy().tolist()
    return dict(
        zip(words, np.bincount(codes.ravel(), minlength=len(words)) * codes.shape[-1] / codes.size, strict=True)
    )


def test_runs_have_the_closed_form_of_a_beta():
    tree = cr.Pipeline(cr.stage("agent", {"beta": [2, 2]})).fit(outcomes(20, 80), seed=1).to_arviz()
    assert by_pattern(tree, "observed_data")["outcome=wrong"] == 20
    assert by_pattern(tree, "prior_predictive")["outcome=wrong"] == pytest.approx(50, rel=0.03)
    wrong = (tree["posterior_predictive"]["runs"] == 1).sum("task")
    assert (wrong.mean(), wrong.std()) == pytest.approx(
        (stats.betabinom.mean(100, 22, 82), stats.betabinom.std(100, 22, 82)), rel=0.04
    )
    error = tree["posterior"]["agent.error"]
    right = np.log(error.where(tree["observed_data"]["runs"] == 1, 1 - error))
    np.testing.assert_allclose(tree["log_likelihood"]["runs"], right)


def test_the_trials_of_a_task_are_predicted_together():
    pipeline = cr.Pipeline(cr.stage("agent", 0.25), task_variation={"spread": 1})
    predicted = by_pattern(pipeline.fit(repeated(), seed=1).to_arviz(), "posterior_predictive")
    right = 40 * stats.betabinom.pmf([0, 1], 4, 4 / 3, 4)
    assert predicted["4 × (outcome=correct)"] == pytest.approx(right[0], rel=0.02)
    assert predicted["3 × (outcome=correct) + 1 × (outcome=wrong)"] == pytest.approx(right[1], rel=0.02)


def test_an_audit_of_some_failures_is_predicted_as_one():
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", 0.1), cr.stage("b", 0.2)), task_variation="none")
    audit = {"outcome": ["correct", "wrong", "wrong", "wrong"], "a.defect": [None, None, "yes", "no"]}
    runs = cr.read_ledger(pd.DataFrame(audit | {"count": [70, 15, 5, 10]}), blank="unobserved")
    predicted = by_pattern(pipeline.fit(runs, seed=1).to_arviz(), "posterior_predictive")
    right = {"outcome=correct": 72, "outcome=wrong": 14, "a.defect=yes, outcome=wrong": 5, "any other": 0}
    assert predicted == pytest.approx(right | {"a.defect=no, outcome=wrong": 9}, rel=0.03)


def test_a_log_of_which_a_quarter_is_rated_is_predicted_as_one():
    runs = pd.DataFrame({"outcome": ["delivered", "correct", "wrong"], "count": [150, 38, 12]})
    predicted = by_pattern(cr.Pipeline(cr.stage("a", 0.2)).fit(runs, seed=1).to_arviz(), "posterior_predictive")
    right = {"outcome=delivered": 150, "outcome=correct": 40, "outcome=wrong": 10, "any other": 0}
    assert predicted == pytest.approx(right, rel=0.03)


def test_injected_faults_and_covariates_are_given():
    step = cr.stage("answer", {"base": 0.1, "slopes": {"tokens": 1}})
    pipeline = cr.Pipeline(step, covariates={"tokens": {"scale": "log", "reference": 1000}})
    rows = [(1000, None, "correct", 30), (9000, None, "correct", 20), (9000, None, "wrong", 20)]
    runs = pd.DataFrame([*rows, (9000, "answer", "wrong", 10)], columns=["tokens", "injected", "outcome", "count"])
    predicted = by_pattern(pipeline.fit(runs, seed=1).to_arviz(), "posterior_predictive")
    assert predicted == pytest.approx({"outcome=correct": 47, "outcome=wrong": 3 + 20 + 10, "any other": 0}, rel=0.01)


def test_counts_are_binomial_or_multinomial():
    steps = cr.serial(cr.stage("draft", FLAT), cr.check("review", 0.5))
    ledger = counts(("draft.error", 20, 100), ("wrong", 50, 500), ("correct", 400, 500), ("review.flagged", 9, 90))
    tree = cr.Pipeline(steps).fit(ledger, seed=1).to_arviz()
    error = tree["posterior"]["draft.error"]
    predicted = tree["posterior_predictive"].to_dataset().mean(SAMPLE)
    np.testing.assert_allclose(predicted["counts"], [100 * error.mean(), 45 * error.mean()], rtol=0.02)
    assert predicted["counts of outcomes"].sel({"counted in outcomes": "wrong"}) == pytest.approx(
        250 * error.mean().item(), 0.02
    )
    logs = tree["log_likelihood"]["counts"].sel(counted="review.flagged")
    np.testing.assert_allclose(logs, stats.binom.logpmf(9, 90, error / 2))


def test_levels_routes_and_attempts_are_dimensions():
    by_task = {"by": "task", "values": {"easy": {"beta": [1, 9]}, "hard": {"beta": [4, 6]}}}
    by_attempt = {"by": "attempt", "values": [by_task, {"by": "task", "values": {"easy": FLAT, "hard": FLAT}}]}
    partly_fixed = {"by": "task", "values": {"easy": 0.9, "hard": FLAT}}
    retried = cr.loop(cr.stage("a/b", by_attempt), cr.check("review", partly_fixed), attempts=2)
    steps = cr.router("triage", retried, cr.stage("long", 0.2), routes={"dirichlet": {"a/b": 30, "long": 10}})
    pipeline = cr.Pipeline(steps, conditions={"task": {"dirichlet": {"easy": 8, "hard": 2}}})
    result = pipeline.analyze(seed=1)
    tree = result.to_arviz()
    means = tree["posterior"].to_dataset().mean(SAMPLE)
    assert means["a∕b.error"].sel(attempt=1, task="hard") == pytest.approx(0.4, rel=0.03)
    assert means["triage.routes"].sel({"triage.route": "long"}) == pytest.approx(0.25, rel=0.03)
    assert means["task.shares"].sel(task="easy") == pytest.approx(0.8, rel=0.03)
    assert means["review.detect"].size == 1
    np.testing.assert_allclose(pipeline.from_draws(tree).study.table, result.study.table)


@pytest.mark.parametrize(("ledger", "bfmi"), [(outcomes(2000, 8000), 1), (counts(("b.error", 2000, 10_000)), 2)])
def test_energy_is_that_of_a_normal_posterior(tmp_path, ledger, bfmi):
    """In two dimensions its variance is 2. A trajectory hands half of it on, and an exact draw none."""
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", FLAT), cr.stage("b", FLAT)))
    pipeline.fit(ledger, counts(("a.error", 500, 5000)), seed=1).save(tmp_path / "fit.nc")
    energy = cr.load(tmp_path / "fit.nc").to_arviz()["sample_stats"]["energy"].to_numpy()
    assert energy.var() == pytest.approx(2, rel=0.2)
    assert (np.diff(energy) ** 2).mean() / energy.var() == pytest.approx(bfmi, rel=0.2)


def test_many_tasks_thin_the_draws_and_too_many_are_counted(monkeypatch):
    pipeline = cr.Pipeline(cr.stage("agent", FLAT))
    with pytest.warns(cr.ChainRiskWarning):
        tree = pipeline.fit(outcomes(2 * 10**8, 8 * 10**8), seed=1).to_arviz()
    assert "log_likelihood" not in tree.children
    predicted = tree["posterior_predictive"]["runs by pattern"].sel(shown="outcome=wrong")
    assert predicted.std() == pytest.approx((2 * 10**9 * 0.16) ** 0.5, rel=0.05)
    monkeypatch.setattr("chainrisk_bayes.exchange.arviz_tree.MOST_VALUES", 100_000)
    with pytest.warns(cr.ChainRiskWarning):
        tree = pipeline.fit(outcomes(20, 80), seed=1).to_arviz()
    assert tree["log_likelihood"]["runs"].shape == (*tree["posterior"]["failure"].shape, 100) == (4, 250, 100)


def selected_fits():
    """The second ledger holds only hard tasks, so its rows are predicted given that."""
    error = {"by": "task", "values": {"easy": FLAT, "hard": FLAT}}
    shares = {"task": {"dirichlet": {"easy": 8, "hard": 2}}}
    pipelines = [cr.Pipeline(cr.stage("agent", each), conditions=shares) for each in (error, FLAT)]
    ledgers = pd.concat([outcomes(8, 72).assign(task="easy"), outcomes(8, 12).assign(task="hard")])
    return [pipeline.fit(ledgers, outcomes(20, 25).assign(task="hard"), seed=1) for pipeline in pipelines]


def repeated_fits():
    return [
        cr.Pipeline(cr.stage("agent", FLAT), task_variation=how).fit(repeated(), seed=1) for how in ("auto", "none")
    ]


def sloped_fits():
    runs = pd.concat([outcomes(3, 40).assign(a=1), outcomes(9, 30).assign(a=2), outcomes(20, 15).assign(a=3)])
    sloped = cr.Pipeline(
        cr.stage("agent", {"base": FLAT, "slopes": {"a": {"normal": [0, 2]}}}), covariates={"a": {"reference": 2}}
    )
    return [pipeline.fit(runs, seed=1) for pipeline in (sloped, cr.Pipeline(cr.stage("agent", FLAT)))]


@pytest.mark.slow
@pytest.mark.parametrize("make", [repeated_fits, selected_fits, sloped_fits])
def test_compare_fits_agrees_with_arviz(make):
    import arviz as az

    fits = dict(zip(["better", "worse"], make(), strict=True))
    ours = cr.compare_fits(fits).table
    theirs = az.compare({name: fit.to_arviz() for name, fit in fits.items()}, round_to="none")
    assert list(theirs.index) == list(ours.index) == list(fits)
    np.testing.assert_allclose(ours["elpd"], theirs["elpd"], rtol=1e-3)
    np.testing.assert_allclose(ours[["se", "parameters", "behind_se"]], theirs[["se", "p", "dse"]], rtol=0.02)


def test_a_selected_ledger_is_predicted_given_its_selection():
    result, _ = selected_fits()
    tree = result.to_arviz()
    hard, easy, share = (
        result.idata["posterior"][name] for name in ("agent.error[hard]", "agent.error[easy]", "task[hard]")
    )
    right = 8 * np.log(easy) + 72 * np.log1p(-easy) + 28 * np.log(hard) + 37 * np.log1p(-hard)
    right += 20 * np.log(share) + 80 * np.log1p(-share)
    np.testing.assert_allclose(tree["log_likelihood"]["runs"].sum("task"), right)
