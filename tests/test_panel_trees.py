"""Fault trees of panels and shared loops, against closed forms, the exact engine and SCRAM. All data are synthetic."""

import pickle

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.trees import ballots, importance
from tests.random_models import random_document
from tests.scram import needs_scram, scram
from tests.test_panels import TOP, at_least, blinded, escapes, judges
from tests.test_variation_in_trees import moment, top_draws

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")


def looped(review, attempts=3, error=0.3, **keys):
    return cr.Pipeline(cr.loop(cr.stage("draft", error), review, attempts=attempts), **{"top_events": TOP} | keys)


def once(review, error=0.3, **keys):
    return cr.Pipeline(cr.serial(cr.stage("draft", error), review), **{"top_events": TOP} | keys)


def close(right, rel=3e-6):
    return pytest.approx(right, rel=rel, abs=0)


def hold_equal(pipeline, folder=None):
    """Hold each top event's tree, and with a folder its export, to the exact engine."""
    result = pipeline.analyze(draws=1)
    for top, right in result.summary()["mean"].items():
        trees = [result.fault_tree(top)]
        if folder:
            trees[0].save(folder / "tree.xml")
            trees.append(cr.load(folder / "tree.xml"))
        for tree in trees:
            assert tree.analyze(draws=1).summary()["mean"].item() == close(right, 1e-5), top


@pytest.fixture(scope="module")
def fitted():
    random = np.random.default_rng(0)
    missed = random.random((300, 3)) < random.beta(0.4, 1.6, (300, 1))
    runs = pd.DataFrame(~missed, columns=[f"j{i}#1.flagged" for i in range(3)])
    return looped(judges(3, "unknown"), attempts=2, error=1).fit(runs, draws=600, seed=1)


def test_a_panel_is_a_k_of_n_gate_over_its_members():
    tops = {"slips": "wrong", "alarm": {"when": {"all": ["review.flagged", {"not": "draft.wrong"}]}}}
    result = once(judges(5, 0.8, k=2, spread=1), top_events=tops).analyze(draws=1)
    for top, k, key in (("slips", 4, "missed"), ("alarm", 2, "false_alarm")):
        gates = {(gate.k, gate.inputs) for gate in result.fault_tree(top).tree.gates.values()}
        assert (k, tuple(f"j{i}.{key}" for i in range(5))) in gates


@pytest.mark.parametrize("spread", [0, 0.3, 6])
@pytest.mark.parametrize(("count", "k", "miss"), [(3, 2, 0.2), (4, 1, 1e-4), (15, 8, 0.1), (1, 1, 0.3)])
def test_each_attempt_has_a_latent_of_its_own(count, k, miss, spread):
    tree = looped(judges(count, 1 - miss, k=k, **({"spread": spread} if spread else {})), attempts=5).fault_tree()
    right = escapes(0.3, at_least(count - k + 1, count, miss, spread), at_least(k, count, 0.05, spread), 5)
    assert tree.probabilities()["top"] == close(right)
    lower, upper = tree.bounds(limit=1).table.iloc[0] if count < 5 else (right, right)
    assert (lower, upper) == close((right, right))


def test_every_figure_of_a_vote_is_the_beta_binomials():
    result = once(judges(3, 0.9, spread=2)).analyze(draws=1)
    two, three = moment(0.1, 2, 2), moment(0.1, 2, 3)
    total = 3 * two - 2 * three
    always, never = 0.2 - two, two
    measures = {
        "birnbaum": 0.3 * (always - never),
        "criticality": 1 - never / total,
        "fussell_vesely": (2 * two - three) / total,
        "diagnostic": (2 * two - three) / total,
        "raw": always / total,
        "rrw": total / never,
    }
    for source in (result, result.fault_tree().analyze()):
        assert source.cut_sets()["mean"].tolist() == close([0.3 * two] * 3)
        assert source.importance().loc["j0.missed", list(measures)].to_dict() == close(measures)


def test_a_cut_set_over_two_attempts_has_two_latents():
    result = looped(judges(2, 0.9, false_alarm=0.05, k=2, spread=2), attempts=2).analyze(draws=1)
    sets = result.cut_sets().set_index("events")["mean"]
    events = ("j0#1.false_alarm", "j1#1.false_alarm", "draft#2.error", "j0#2.missed")
    assert sets[events] == close(moment(0.05, 2, 2) * 0.3 * 0.1)


def test_a_cutoff_keeps_a_long_set_that_only_hard_work_makes_likely():
    right = 0.3 * moment(1e-3, 2, 8)
    result = once(judges(8, 0.999, k=1, spread=2)).analyze(draws=1)
    assert result.cut_sets(cutoff=right / 2)["mean"].tolist() == close([right], 1e-5)


def test_fussell_vesely_past_the_budget_adds_up_the_sets(monkeypatch):
    real = importance.unions
    monkeypatch.setattr(importance, "unions", lambda *given: (real(*given)[0], np.full(len(given[1]), -1)))
    result = once(judges(3, 0.9, k=1, spread=2)).analyze(draws=1)
    assert result.importance().loc["j0.missed", "fussell_vesely"] == close(1)


def test_with_shocks_and_hard_tasks_a_tree_equals_its_result_draw_by_draw(monkeypatch):
    monkeypatch.setattr(ballots, "_CELLS_AT_ONCE", 5000)
    pipeline = blinded({"beta": [8, 2]}, {"half_normal": 2}, task_variation={"spread": 1, "affects": ["draft"]})
    result = pipeline.analyze(draws=20, seed=1)
    found = result.fault_tree().analyze()
    np.testing.assert_allclose(top_draws(found), top_draws(result), rtol=1e-5)
    ours, right = found.contributions()["mean"], result.contributions()["mean"]
    assert ours[right.index].to_dict() == pytest.approx(right.to_dict(), rel=1e-4, abs=1e-12)


def test_criticality_is_what_the_exact_engine_loses_without_the_event():
    def chance(false_alarm):
        members = [cr.check(name, 0.8, false_alarm=p) for name, p in zip("abc", (false_alarm, 0.1, 0.2), strict=True)]
        review = cr.panel("review", *members, spread=2, on_flag="escalated")
        return looped(review, top_events={"top": "escalated"}).analyze(draws=1)

    result = chance(0.3)
    total, never, always = (top_draws(found).item() for found in (result, chance(0), chance(1)))
    row = result.importance().loc["a.false_alarm"]
    assert (row["criticality"], row["raw"]) == close((1 - never / total, always / total), 1e-5)


def shared_loop(spread):
    """An effect lies between the loop's two checks, and the stage after the first has an input from outside."""
    nodes = {
        "context": {"error": 0.1, "timeout": 0.1},
        "draft": {"error": 0.3},
        "lint": {"kind": "check", "detect": 0.5, "false_alarm": 0.1, "recover": 0.2},
        "pay": {"error": 0.1, "action": "write", "compensate": 0.7},
        **{name: {"kind": "check", "detect": 0.7, "false_alarm": 0.1} for name in "abc"},
        "review": {"kind": "panel", "recover": 0.1, **spread},
        "person": {"error": 0.05},
    }
    edges = [
        ["draft", "lint", "pay"],
        ["context", "pay"],
        *(["pay", name, "review"] for name in "abc"),
        {"from": ["lint", "review"], "to": "draft", "attempts": 2},
        {"from": "review", "to": "person", "when": "flagged"},
    ]
    facts = [f"{node}.{fact}" for node in ("a", "b#1", "review", "review#2") for fact in ("ran", "flagged", "wrong")]
    facts += ["wrong", "escalated", "blocked", "wrong_effect", "duplicate_effect", "compensated", "pay#1.ran"]
    shocks = {"outage": {"probability": 0.1, "affects": ["a", "review"], "fail": 0.6}}
    tops = {f"top{number}": fact for number, fact in enumerate([*facts, "review.recovered", "a.recovered"])}
    return cr.Pipeline({"nodes": nodes, "edges": edges, "shocks": shocks, "top_events": tops})


@pytest.mark.parametrize("spread", [{}, {"spread": 1.5}])
def test_all_facts_of_a_shared_loop_equal_the_circuit(spread):
    hold_equal(shared_loop(spread))


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 30))])
def test_any_tree_with_panels_and_shared_loops_equals_the_circuit(seed):
    hold_equal(cr.Pipeline(random_document(seed, effects=seed % 2 == 1, panels=True)))


def test_members_may_have_slopes_and_sure_chances(tmp_path):
    tokens = {"scale": "log", "reference": 100, "values": {"50": 0.5, "800": 0.5}}
    sloped = cr.check("a", {"base": 0.8, "slopes": {"tokens": -0.7}}, false_alarm=0.1)
    review = cr.panel("review", sloped, cr.check("b", 1, false_alarm=0), cr.check("c", 0.6), spread=1)
    pipeline = once(review, covariates={"tokens": tokens})
    hold_equal(pipeline, tmp_path)
    blind = once(
        cr.panel("review", sloped, cr.check("b", 0), cr.check("c", 0.6), spread=1), covariates={"tokens": tokens}
    )
    result = pipeline.analyze(draws=1)
    right = top_draws(blind.analyze(draws=1)).item() / top_draws(result).item()
    assert result.importance().loc["b.missed", "raw"] == close(right)


def test_a_breakdown_sums_the_spread_out():
    detect = {"by": "task", "values": {"easy": 0.9, "hard": 0.6}}
    result = once(judges(3, detect, spread=2), conditions={"task": {"easy": 0.7, "hard": 0.3}}).analyze(draws=1)
    right = [0.3 * at_least(2, 3, miss, 2) for miss in (0.1, 0.4)]
    assert result.breakdown().table["mean"].tolist() == close(right)


def test_a_member_with_loadings_follows_its_own_latent(tmp_path):
    loaded = cr.check("a", {"base": 0.8, "loadings": {"mood": 1}}, false_alarm=0.1)
    review = cr.panel("review", loaded, cr.check("b", 0.7), cr.check("c", 0.6), spread=1)
    hold_equal(looped(review, attempts=2, latents=["mood"]), tmp_path)


def test_a_fitted_tree_has_the_results_draws_also_once_saved(fitted, tmp_path):
    tree = fitted.fault_tree()
    assert list(tree.tree.ballots) == ["review#1", "review#2"]
    assert any("members err together" in text.get_text() for text in tree.plot().axes[0].texts)
    tree.analyze().save(tmp_path / "tree.nc")
    for found in (tree.analyze(), cr.load(tmp_path / "tree.nc"), pickle.loads(pickle.dumps(tree)).analyze()):
        np.testing.assert_allclose(top_draws(found), top_draws(fitted), rtol=2e-5)
        assert "[work" not in f"{found!r} {found.fault_tree()!r} {found.to_dict()} {found.importance().attrs}"


@pytest.mark.slow
def test_an_export_keeps_the_posterior(fitted, tmp_path):
    figures = ["mean", "low", "high"]
    fitted.fault_tree().save(tmp_path / "tree.xml")
    found = cr.load(tmp_path / "tree.xml").analyze(seed=1).summary()[figures]
    np.testing.assert_allclose(found, fitted.summary()[figures], rtol=0.01)


@needs_scram
@pytest.mark.parametrize("spread", [0, 2])
def test_scram_agrees_on_an_export(spread, tmp_path):
    looped(judges(3, 0.8, **({"spread": spread} if spread else {}))).fault_tree().save(tmp_path / "tree.xml")
    right = escapes(0.3, at_least(2, 3, 0.2, spread), at_least(2, 3, 0.05, spread), 3)
    assert scram(tmp_path / "tree.xml", order=4)["top"].probability == close(right, 1e-5)


def test_an_export_that_needs_too_many_levels_is_refused(tmp_path):
    tree = once(judges(40, {"beta": [20, 20]}, spread=4)).analyze(draws=20, seed=1).fault_tree()
    with pytest.raises(LimitError, match="panel's `spread`"):
        tree.save(tmp_path / "tree.xml")


def test_no_tree_meets_a_target_on_a_panels_untested_independence(tmp_path):
    """A majority misses 2.8% of wrong work if its members err apart, and 6.9% at a spread of 2."""
    tops = {"top": {"when": "wrong", "target": 0.05}}
    pipeline = once(judges(3, {"beta": [9000, 1000]}), error=1, top_events=tops)
    for tree in (pipeline.fault_tree(), pipeline.analyze(draws=200, seed=1).fault_tree()):
        tree.save(tmp_path / "tree.xml")
        assert tree.analyze(seed=1).summary()["verdict"].item() == "undecided"
        assert "exported_in_doubt" in [notice.code for notice in cr.load(tmp_path / "tree.xml").analyze().notices]
    for spread, verdict in ((0, "met"), (2, "missed")):
        tree = once(judges(3, 0.9, spread=spread), error=1, top_events=tops).fault_tree()
        assert tree.analyze().summary()["verdict"].item() == verdict
