"""Fault trees of pipelines whose tasks differ, against closed forms, the exact engine and SCRAM."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special

import chainrisk_bayes as cr
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.trees import quantified
from tests.random_models import random_document
from tests.scram import needs_scram, scram

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")


def moment(mean, spread, power):
    """The chance that so many draws on one task all err."""
    a, b = spread**-2 / (1 - mean), spread**-2 / mean
    return np.exp(special.betaln(a + power, b) - special.betaln(a, b))


def vote(error, target=None, **keys):
    top = {"when": "wrong"} | ({"target": target} if target else {})
    return cr.Pipeline(cr.voter("vote", *(cr.stage(name, error) for name in "abc")), top_events={"top": top}, **keys)


def top_draws(result, top="top"):
    return result.idata.posterior[top].to_numpy().ravel()


@pytest.fixture(scope="module")
def fitted():
    random = np.random.default_rng(0)
    wrong = random.random((300, 3)) < random.beta(0.4, 2, (300, 1))
    return vote("unknown", 0.3).fit(pd.DataFrame(wrong, columns=["a.wrong", "b.wrong", "c.wrong"]), draws=1000, seed=1)


@pytest.mark.parametrize(("mean", "spread"), [(0.1, 2), (1e-5, 4), (0.6, 0.3), (0.3, 15)])
def test_every_figure_of_a_vote_is_the_beta_binomials(mean, spread):
    result = vote(mean, task_variation={"spread": spread}).analyze(draws=1)
    two, three = moment(mean, spread, 2), moment(mean, spread, 3)
    total = 3 * two - 2 * three
    chances = result.fault_tree().probabilities()
    assert (chances["top"], chances["a.error"]) == pytest.approx((total, mean), rel=3e-6, abs=0)
    always, never = 2 * mean - two, two
    measures = {
        "birnbaum": always - never,
        "criticality": 1 - never / total,
        "fussell_vesely": (2 * two - three) / total,
        "diagnostic": (2 * two - three) / total,
        "raw": always / total,
        "rrw": total / never,
    }
    for source in (result, result.fault_tree().analyze()):
        assert source.cut_sets()["mean"].tolist() == pytest.approx([two] * 3, rel=3e-6, abs=0)
        found = source.importance().loc["a.error", list(measures)].to_dict()
        assert found == pytest.approx(measures, rel=1e-3 if spread > 10 else 1e-5, abs=0)
        assert source.contributions().loc["a.error", "mean"] == pytest.approx(total / 3, rel=3e-6, abs=0)
    bounds = result.fault_tree().bounds().table.iloc[0].tolist()
    assert bounds == pytest.approx([total, total], rel=3e-6, abs=0)


@pytest.mark.parametrize("seed", range(6))
def test_any_tree_and_its_export_equal_the_circuit(seed, tmp_path):
    document = random_document(seed, size=5, effects=seed % 2 == 1, latents=seed == 2)
    pipeline = cr.Pipeline(document | {"task_variation": {"spread": 1.5}})
    for top, right in pipeline.analyze(draws=1).summary()["mean"].items():
        tree = pipeline.fault_tree(top)
        tree.save(tmp_path / "tree.xml")
        for found in (tree, cr.load(tmp_path / "tree.xml")):
            assert found.analyze(draws=1).summary()["mean"].item() == pytest.approx(right, rel=5e-6, abs=0), top


def test_it_is_applied_after_slopes():
    error = {"base": 0.1, "slopes": {"tokens": 0.7}}
    tokens = {"scale": "log", "reference": 100, "values": {"50": 0.5, "800": 0.5}}
    pipeline = vote(error, covariates={"tokens": tokens}, task_variation={"spread": 2})
    means = special.expit(special.logit(0.1) + 0.7 * np.log([0.5, 8]))
    right = np.mean(3 * moment(means, 2, 2) - 2 * moment(means, 2, 3))
    assert pipeline.fault_tree().probabilities()["top"] == pytest.approx(right, rel=3e-6)


def test_every_draw_of_a_wide_prior_is_right_though_memory_holds_only_some(monkeypatch):
    monkeypatch.setattr(quantified, "_MOST_CELLS", 20_000)
    result = vote(0.2, task_variation={"affects": list("abc")}).analyze(draws=200, seed=1)
    spreads = top_draws(result, "task_variation.spread")
    assert spreads.max() > 10
    spreads = np.maximum(spreads, 1e-3)  # SciPy loses its digits below that.
    right = 3 * moment(0.2, spreads, 2) - 2 * moment(0.2, spreads, 3)
    np.testing.assert_allclose(top_draws(result.fault_tree().analyze()), right, rtol=1e-5)


def test_a_cutoff_keeps_a_long_set_that_only_hard_tasks_make_likely():
    channels = cr.redundant("pick", *(cr.stage(name, 1e-3) for name in "abcde"), select=1)
    result = cr.Pipeline(channels, task_variation={"spread": 2}).analyze(draws=1)
    right = moment(1e-3, 2, 5)
    assert result.cut_sets(cutoff=right / 2)["mean"].tolist() == pytest.approx([right], rel=1e-5, abs=0)


def test_a_lone_varied_event_needs_no_levels(tmp_path):
    tree = cr.Pipeline(cr.stage("agent", {"beta": [2, 8]}), task_variation={"spread": 3}).fault_tree()
    tree.save(tmp_path / "tree.xml")
    assert len(cr.load(tmp_path / "tree.xml").tree.events) == 1


def test_a_fitted_tree_has_the_pipelines_events_and_draws_also_once_saved(fitted, tmp_path):
    tree = fitted.fault_tree()
    assert list(tree.tree.events) == ["a.error", "b.error", "c.error"]
    assert "tasks differ" in " ".join(" ".join(text.get_text() for text in tree.plot().axes[0].texts).split())
    tree.analyze().save(tmp_path / "tree.nc")
    for found in (tree.analyze(), cr.load(tmp_path / "tree.nc"), pickle.loads(pickle.dumps(tree)).analyze()):
        np.testing.assert_allclose(top_draws(found), top_draws(fitted), rtol=2e-5)
        assert "[task" not in f"{found!r} {found.fault_tree()!r} {found.to_dict()} {found.importance().attrs}"


def test_an_export_keeps_the_posterior(fitted, tmp_path):
    figures = ["mean", "low", "high"]
    fitted.fault_tree().analyze().save(tmp_path / "tree.nc")
    for source in (fitted, cr.load(tmp_path / "tree.nc")):
        source.fault_tree().save(tmp_path / "tree.xml")
        found = cr.load(tmp_path / "tree.xml").analyze(seed=1).summary()[figures]
        np.testing.assert_allclose(found, fitted.summary()[figures], rtol=0.02)


@needs_scram
def test_scram_agrees_on_an_export(fitted, tmp_path):
    vote(0.1, task_variation={"spread": 2}).fault_tree().save(tmp_path / "fixed.xml")
    right = 3 * moment(0.1, 2, 2) - 2 * moment(0.1, 2, 3)
    assert scram(tmp_path / "fixed.xml")["top"].probability == pytest.approx(right, rel=1e-5)
    fitted.fault_tree().save(tmp_path / "fitted.xml")
    assert scram(tmp_path / "fitted.xml")["top"].probability == pytest.approx(top_draws(fitted).mean(), rel=0.03)


def test_an_export_that_needs_too_many_levels_is_refused(tmp_path):
    channels = cr.redundant("pick", *(cr.stage(f"s{n}", {"beta": [20, 20]}) for n in range(40)), select=1)
    tree = cr.Pipeline(channels, task_variation={"spread": 4}).analyze(draws=20, seed=1).fault_tree()
    with pytest.raises(LimitError, match="task_variation"):
        tree.save(tmp_path / "tree.xml")


def test_no_tree_meets_a_target_on_untested_independence(tmp_path):
    """The vote fails 2.8% of tasks if they are alike, and 6.9% at a spread of 2."""
    pipeline = vote({"beta": [1000, 9000]}, 0.05)
    result = pipeline.analyze(draws=200, seed=1)
    result.fault_tree().analyze().save(tmp_path / "tree.nc")
    for tree in (pipeline.fault_tree(), result.fault_tree(), cr.load(tmp_path / "tree.nc").fault_tree()):
        for found in (tree.analyze(seed=1), tree.analyze(draws=100, seed=1)):
            assert found.summary()["verdict"].item() == "undecided"
            assert [notice.code for notice in found.notices if notice.severity == "alarm"] == ["independence_untested"]
        tree.save(tmp_path / "tree.xml")
        assert "exported_in_doubt" in [notice.code for notice in cr.load(tmp_path / "tree.xml").analyze().notices]
    waivers = [{"finding": "independence_untested", "reason": "Three unlike sensors."}]
    for sure in (vote(0.1, 0.05, task_variation="none"), vote(0.1, 0.12), vote(0.1, 0.05, waivers=waivers)):
        assert sure.fault_tree().analyze().summary()["verdict"].item() == "met"


def test_fewer_draws_cannot_meet_a_target_that_was_never_tested():
    pipeline = vote({"beta": [100, 900]})
    target = float(np.quantile(top_draws(pipeline.analyze(draws=400, seed=1)), 0.94))
    tree = vote({"beta": [100, 900]}, target).analyze(draws=400, seed=1).fault_tree()
    results = [tree.analyze(draws=40, seed=seed) for seed in range(6)]
    assert any((top_draws(result) <= target).mean() >= 0.95 for result in results)
    assert {result.summary()["verdict"].item() for result in results} == {"undecided"}
