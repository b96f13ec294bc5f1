"""Edits, decisions, the review, checks and drawings, on panels and shared loops. All data are synthetic."""

from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import chainrisk_bayes as cr
from chainrisk_bayes.errors import ChainRiskError, ModelError
from chainrisk_bayes.model.schema import model_schema
from chainrisk_bayes.report import layers
from tests.checking_data import fitted
from tests.test_panels import FLAT, TOP, at_least, escapes, judges
from tests.test_task_variation import shapes

STORED = Path(__file__).parent / "stored/0.2.0/format-2/panel.yaml"


def mean(pipeline):
    return pipeline.analyze(draws=1).summary()["mean"].item()


def right(attempts=3, count=3, k=2, spread=1.5):
    """The stored model's top event."""
    missed = 0.5 * at_least(count - k + 1, count, 0.2, spread)
    false_alarm = 1 - 0.98 * (1 - at_least(k, count, 0.05, spread))
    return escapes(0.3, missed, false_alarm, attempts)


def voted(review=None, **keys):
    """All drafts are wrong, so the top event is the panel's miss."""
    return cr.Pipeline(cr.serial(cr.stage("draft", 1), review or judges(3, 0.8)), **{"top_events": TOP} | keys)


def votes(runs, spread, seed=1):
    random = np.random.default_rng(seed)
    misses = random.beta(*shapes(0.2, spread), (runs, 1))
    return pd.DataFrame(random.random((runs, 3)) > misses, columns=[f"j{i}.flagged" for i in range(3)])


def codes(answer):
    return {notice.code for notice in answer.notices}


@pytest.fixture(scope="module")
def fit():
    return voted().fit(votes(600, 2), draws=400, seed=1)


def spreads(fit):
    return fit.idata["posterior"]["review.spread"].to_numpy().ravel()


def missed_by(fit, count, k):
    return np.mean([at_least(count - k + 1, count, 0.2, spread) for spread in spreads(fit)])


def test_the_stored_model_file_means_what_it_did():
    pipeline = cr.load(STORED)
    assert mean(pipeline) == pytest.approx(right(), rel=1e-6)
    jsonschema.validate(pipeline.set_parameter("review.spread", "unknown").model.document, model_schema())


# Edits


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda p: p.set_attempts("lint", 5), {"attempts": 5}),
        (lambda p: p.set_attempts("review", 1), {"attempts": 1}),
        (lambda p: p.set_attempts("lint", 2, back_to="draft"), {"attempts": 2}),
        (lambda p: p.add_reviewer("a"), {"count": 4, "k": 3}),
        (lambda p: p.add_reviewer("a").add_reviewer("a"), {"count": 5, "k": 3}),
        (lambda p: p.add_reviewer("b", k=1), {"count": 4, "k": 1}),
        (lambda p: p.set_parameter("review.k", 3), {"k": 3}),
        (lambda p: p.set_parameter("review.spread", 0), {"spread": 0}),
        (lambda p: p.insert_check("lint", detect=0).insert_check("review", detect=0), {}),
    ],
)
def test_edits_keep_the_panel_and_the_shared_loop(edit, expected):
    assert mean(edit(cr.load(STORED))) == pytest.approx(right(**expected), rel=1e-6)


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda p: p.insert_check("a", detect=0.5), "panel 'review'"),
        (lambda p: p.analyze(draws=1).place_gates({"x": {"detect": 1, "after": "a"}}, budget=1), "panel 'review'"),
        (lambda p: p.add_reviewer("review"), "a, b, c"),
        (lambda p: p.add_candidate("a"), "add_reviewer"),
        (lambda p: p.set_attempts("a", 2, back_to="draft"), "panel, 'review'"),
        (lambda p: p.set_parameter("review.k", 1).add_reviewer("a"), "`k` for 4"),
        (lambda p: p.set_parameter("task_variation.spread", 1), "review.spread"),
    ],
)
def test_an_edit_with_no_one_meaning_is_refused(edit, named):
    with pytest.raises(ModelError, match=named):
        edit(cr.load(STORED))


def test_a_new_member_has_the_shocks_of_its_like():
    pipeline = voted(shocks={"outage": {"probability": 0.1, "affects": ["j0"]}}).add_reviewer("j0", name="twin")
    assert set(pipeline.model.shocks["outage"].affects) == {"j0", "twin"}
    assert mean(pipeline.cut_coupling("outage")) == pytest.approx(at_least(2, 4, 0.2, 0))


def test_a_panel_follows_a_fixed_spread_of_tasks_until_it_has_its_own():
    pipeline = voted(task_variation={"spread": 1})
    assert mean(pipeline.set_parameter("task_variation.spread", 3)) == pytest.approx(at_least(2, 3, 0.2, 3), rel=1e-6)
    own = pipeline.set_parameter("review.spread", 2).set_parameter("task_variation.spread", 3)
    assert mean(own) == pytest.approx(at_least(2, 3, 0.2, 2), rel=1e-6)


# Other designs


def test_other_designs_get_the_fitted_spread_draw_by_draw(fit):
    strangers = cr.panel("jury", *(cr.check(name, 0.8) for name in "vwxyz"))
    designs = {
        "as written": (voted(), 3, 2),
        "five": (voted(judges(5, 0.8)), 5, 3),
        "edited": (fit.pipeline.add_reviewer("j0"), 4, 3),
        "any": (fit.pipeline.set_parameter("review.k", 1), 3, 1),
        "strangers": (voted(strangers), 5, 3),
    }
    compared = fit.compare({name: design for name, (design, _, _) in designs.items()})
    for name, (_, count, k) in designs.items():
        assert compared.table.loc[("top", name), "mean"] == pytest.approx(missed_by(fit, count, k), rel=1e-5), name
    assert "extrapolated" not in codes(fit.compare(voted()))
    assert "extrapolated" in codes(fit.compare(designs["any"][0]))


def test_setting_the_spread_of_tasks_leaves_a_panels_own_draws():
    first = voted(task_variation={})
    compared = cr.compare(first, {"alike": first.set_parameter("task_variation.spread", 0)}, draws=100, seed=1)
    before, after = compared.table["mean"]
    assert after == pytest.approx(before, rel=1e-6)


def test_a_spread_stated_on_the_panel_goes_to_a_design_that_leaves_it_out():
    compared = cr.compare(voted(judges(3, 0.8, spread=2)), {"five": voted(judges(5, 0.8))}, draws=1)
    assert compared.table.loc[("top", "five"), "mean"] == pytest.approx(at_least(3, 5, 0.2, 2), rel=1e-6)


@pytest.mark.parametrize("stated", ["none", {"affects": ["draft"]}])
def test_a_design_that_states_independence_is_not_like_for_like(fit, stated):
    assert "not_like_for_like" in codes(fit.compare(voted(task_variation=stated)))


def test_placed_gates_keep_the_spread(fit):
    placed = fit.place_gates({"test": {"detect": 0.5, "after": "review"}}, budget=1)
    assert placed.result.summary()["mean"].item() == pytest.approx(missed_by(fit, 3, 2) / 2, rel=1e-5)


def test_a_saved_fit_keeps_the_spread(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    compared = cr.load(tmp_path / "fit.nc").compare({"five": voted(judges(5, 0.8))})
    assert compared.table.loc[("top", "five"), "mean"] == pytest.approx(missed_by(fit, 5, 3), rel=1e-5)


@pytest.mark.parametrize("stated", [0, 1.5])
def test_a_panels_spread_can_be_stressed(stated):
    result = cr.load(STORED).set_parameter("review.spread", stated).analyze(draws=1)
    table = result.stress({"review.spread": [0, 1, 6]}).table
    assert table["mean"].tolist() == pytest.approx([right(spread=spread) for spread in (0, 1, 6)], rel=1e-6)


def test_a_what_if_is_not_met_through_untested_votes():
    result = voted(top_events={"top": {"when": "wrong", "target": 0.07}}).analyze(draws=1)
    stressed = result.stress({"j0.detect": [0.95]})
    assert stressed.table["mean"].item() < 0.07
    assert stressed.table["verdict"].item() == "undecided"
    assert "needs_independence" in codes(stressed)


def test_a_plan_says_when_the_spread_holds_the_variance():
    pipeline = voted(judges(3, {"beta": [160, 40]}, spread="unknown"))
    result = pipeline.analyze(draws=500, seed=1)
    assert "review.spread" in result.plan_measurement(target=0.15).advice
    with pytest.raises(ChainRiskError, match="no chance"):
        result.plan_measurement(target=0.15, costs={"review.spread": 2})


# The review


def findings(pipeline, kind):
    table = pipeline.review().table
    return table.loc[table["finding"] == kind, "at"].tolist()


def test_the_panel_is_the_gate_and_no_member_is():
    def paying(k):
        review = cr.panel("review", cr.check("sharp", 0.9), cr.check("blind", 0), k=k)
        return cr.Pipeline(cr.serial(cr.stage("draft", 0.1), review, cr.stage("pay", 0, action="irreversible")))

    assert findings(paying(2), "unchecked_crossing") == ["pay"]
    assert findings(paying(1), "unchecked_crossing") == []
    assert paying(1).review().details["If a step was wrong"].loc["draft", "last point to stop it"] == "review"


@pytest.mark.parametrize(
    ("affects", "nominal", "same_route"),
    [
        (["j0"], [], []),
        (["j0", "j1"], ["review"], []),
        (["review"], ["review"], []),
        (["draft", "j0"], [], ["review"]),
    ],
)
def test_common_causes_of_members_are_found_at_the_panel(affects, nominal, same_route):
    pipeline = voted(shocks={"outage": {"probability": 0.1, "affects": affects}})
    assert findings(pipeline, "nominal_redundancy") == nominal
    assert findings(pipeline, "same_route_check") == same_route


def test_each_check_of_a_shared_loop_can_give_up_quietly():
    assert findings(cr.load(STORED), "quiet_limit") == ["lint"]


# Checking


@pytest.mark.parametrize("check", [None, "lint", "review"])
def test_retries_follow_a_shared_loop(check):
    accepted = 0.7 * 0.98 * (1 - at_least(2, 3, 0.05, 1.5))
    again = 1 - accepted - right(attempts=1)
    table = cr.load(STORED).analyze(draws=1).retries(tries=4, check=check).table
    assert table["mean"].tolist() == pytest.approx(np.cumsum(accepted * again ** np.arange(4)), rel=1e-6)


def test_only_the_first_check_counts_a_shared_loops_attempts():
    steps = cr.loop(cr.stage("draft", FLAT), cr.check("lint", 0.5), cr.check("test", 1), attempts=2, checks="lint")
    pipeline = cr.Pipeline(steps, task_variation="none")

    def observed(column):
        runs = pd.DataFrame({column: [1, 2], "outcome": "correct", "count": [30, 10]})
        return pipeline.fit(runs, draws=200, seed=1).retries().table.get("observed", pd.Series()).dropna().tolist()

    assert observed("lint.attempts") == [0.75, 1]
    assert observed("test.attempts") == []


@pytest.mark.slow
def test_drift_finds_a_change_in_a_panels_spread():
    runs = pd.concat([votes(3000, 0.5).assign(version="a"), votes(3000, 3, seed=2).assign(version="b")])
    drift = voted().drift(runs, by="version", draws=400, seed=1)
    right = [at_least(2, 3, 0.2, spread) for spread in (0.5, 3)]
    assert drift.table["mean"].tolist() == pytest.approx(right, rel=0.06)
    change = drift.details["Their parameters before and after"].iloc[0]
    assert change["parameter"] == "review.spread"
    assert change["after"] == pytest.approx(3, rel=0.15)


@pytest.mark.slow
def test_suggest_proposes_a_panels_spread():
    result = fitted(voted(judges(3, FLAT), task_variation="none"), votes(600, 2))
    suggestion = result.suggest()
    assert suggestion.pipeline.model.varied_panels == ("review",)


@pytest.mark.slow
def test_suggest_frees_a_spread_that_a_panel_fixes():
    suggestion = fitted(voted(judges(3, FLAT, spread=0.3)), votes(600, 2)).suggest()
    assert suggestion.pipeline.model.parameters["review.spread"].uncertain


@pytest.mark.slow
def test_pymc_has_the_beta_binomial_density():
    runs = votes(200, 2)
    model = voted(judges(3, 0.8, spread={"half_normal": 2})).to_pymc(runs)
    log_density = model.compile_logp(jacobian=False)
    misses = 3 - runs.sum(axis=1)
    orders = special.gammaln(201) - special.gammaln(runs.value_counts() + 1).sum()  # The patterns are multinomial.
    for spread in (0.3, 2, 3):
        by_count = stats.betabinom.logpmf(misses, 3, *shapes(0.2, spread)) - stats.binom.logpmf(misses, 3, 0.5)
        right = (by_count - np.log(8)).sum() + stats.halfnorm.logpdf(spread, scale=2)
        assert log_density({"review.spread_log__": np.log(spread)}) - orders == pytest.approx(right, rel=1e-5)


# The drawing


def test_the_drawing_has_the_vote_and_each_way_back():
    pipeline = cr.load(STORED)
    assert "2 of 3, 3 shared" in [text.get_text() for text in pipeline.plot().axes[0].texts]
    ((strip,),) = layers.pages(pipeline.model)
    sending = {link.lower.name for link in strip.links if link.kind == "loop" and not link.lower.is_lane}
    assert sending == {"lint", "review"}
