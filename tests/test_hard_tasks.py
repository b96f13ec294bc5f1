"""Decisions follow the variation between tasks, and never pass on untested independence. Against the beta-binomial."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import chainrisk_bayes as cr
from chainrisk_bayes.analysis.decisions.carrying import carried
from tests.decision_cases import about, codes

approx = pytest.approx
SPREAD = "task_variation.spread"
RETRY = {"detect": 1, "attempts": 3, "cost": 1}
WAIVED = [{"finding": "independence_untested", "reason": "Each try has another model."}]


def at_least(failures, tries, mean, spread):
    law = stats.betabinom(tries, spread**-2 / (1 - mean), spread**-2 / mean)
    return sum(law.pmf(count) for count in range(failures, tries + 1))


def error_of_vote(chance):
    """Return the error at which two of three fail with this chance, at a spread of 2."""
    return optimize.brentq(lambda mean: at_least(2, 3, mean, 2) - chance, 1e-6, 0.5)


def top(target=None):
    return {"top": {"when": {"not": "correct"}} | ({"target": target} if target else {})}


def agent(error=0.1, target=None, **keys):
    return cr.Pipeline(cr.stage("a", error), top_events=top(target), **keys)


def retried(pipeline, attempts=3):
    return pipeline.insert_check("a", name="test", detect=1, attempts=attempts)


def vote(error=0.1, target=None, **keys):
    members = (cr.stage(name, component="model") for name in "abc")
    return cr.Pipeline(
        cr.voter("vote", *members), components={"model": {"error": error}}, top_events=top(target), **keys
    )


def best_of(names, **keys):
    members = (cr.stage(name, "unknown" if name == "a" else 0.2) for name in names)
    return cr.Pipeline(cr.redundant("pick", *members, select=1), top_events=top(), **keys)


def draws(study, name):
    return study.table[study.model.index[name]]


@pytest.fixture(scope="module")
def fitted():
    """300 tasks with 6 tries each, at a mean of 0.2 and a spread of 2."""
    random = np.random.default_rng(0)
    wrong = random.binomial(6, random.beta(0.25 / 0.8, 0.25 / 0.2, 300))
    rows = [(i, word, n) for i, k in enumerate(wrong) for word, n in (("wrong", k), ("correct", 6 - k)) if n]
    return agent("unknown").fit(pd.DataFrame(rows, columns=["case", "outcome", "count"]), draws=400, seed=1)


def all_fail(result, tries):
    return at_least(tries, tries, draws(result.study, "a.error"), draws(result.study, SPREAD))


# Other designs


@pytest.mark.parametrize("edited", ["as written", "as fitted"])
def test_more_attempts_meet_the_same_hard_tasks_draw_by_draw(fitted, edited):
    pipeline = agent("unknown") if edited == "as written" else fitted.pipeline
    compared = fitted.compare({"retried": retried(pipeline, 4)})
    assert compared.data["draws"]["retried"] == approx(all_fail(fitted, 4), rel=1e-3)
    assert not {"evidence_unused", "not_like_for_like"} & codes(compared)


def test_a_copy_of_a_varied_step_varies_with_it(fitted):
    copies = best_of("ab").add_candidate("a", select=1).set_parameter("b.error", 1)
    design, notices = carried(fitted.study, copies.model)
    assert design.chance("top").draws == approx(all_fail(fitted, 2), rel=1e-3)
    assert design.posterior.paired == ["a", "a 2"]
    assert "extrapolated" not in {found.code for found in notices}


def test_a_new_or_renamed_step_gets_the_fitted_spread_with_a_warning(fitted):
    compared = fitted.compare({"others": best_of("xy")})
    assert compared.data["draws"]["others"] == approx(at_least(2, 2, 0.2, draws(fitted.study, SPREAD)), rel=1e-3)
    assert about(compared, "extrapolated") == {"x", "y"}


def test_a_stated_spread_goes_to_a_design_that_states_none_of_its_own():
    compared = cr.compare(agent(task_variation={"spread": 3}), {"retried": retried(agent())}, draws=1)
    assert compared.data["draws"]["retried"] == approx(at_least(3, 3, 0.1, 3), rel=1e-4)


def test_a_design_that_drops_the_variation_is_not_chosen_for_it(fitted):
    designs = {"same": retried(fitted.pipeline), "alike": retried(agent("unknown", task_variation="none"))}
    compared = fitted.compare(designs)
    assert compared.data["draws"]["alike"] == approx(draws(fitted.study, "a.error") ** 3)
    assert about(compared, "not_like_for_like") == {"a"}
    assert compared.advice.count("Choose none") == 1


def test_copies_of_steps_that_were_shown_to_be_alike_need_no_further_test():
    runs = pd.DataFrame(np.random.default_rng(0).random((40_000, 3)) < 0.1, columns=["a.wrong", "b.wrong", "c.wrong"])
    result = vote("unknown", 0.02).fit(runs, draws=200, seed=1)
    assert "tasks_alike" in codes(result)
    five = result.pipeline.add_candidate("a").add_candidate("a")
    assert carried(result.study, five.model)[0].untested == []
    assert result.compare({"five": five}).table.loc[("top", "five"), "verdict"] == "met"


def test_a_step_that_the_ledger_never_paired_is_still_tested_in_another_design():
    runs = pd.DataFrame({"case": np.repeat(range(100), 4), "b.defect": np.repeat(np.arange(100) < 2, 4)})
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", 0.3), cr.stage("b", "unknown")), top_events=top(0.11))
    result = pipeline.fit(runs, draws=200, seed=1)
    assert result.study.posterior.paired == ["b"]
    compared = result.compare({"retried": retried(result.pipeline)})
    assert compared.table.loc[("top", "retried"), "high"] < 0.11
    assert compared.table.loc[("top", "retried"), "verdict"] == "undecided"


def test_each_design_answers_for_its_own_independence():
    """At a spread of 2, three votes fail 6.9% of tasks, and the sure step 1%."""
    compared = cr.compare({"vote": vote(0.1, 0.05), "sure": agent(0.01), "alike": vote(task_variation="none")}, draws=1)
    assert compared.table["verdict"].tolist() == ["undecided", "met", "met"]
    by_baseline = cr.compare({"one": agent(0.1, 0.05), "vote": vote()}, draws=1)
    assert by_baseline.table["verdict"].tolist() == ["missed", "undecided"]
    assert "independence_untested" in codes(by_baseline)


# Gates


@pytest.mark.parametrize("own_target", [True, False])
def test_gates_that_retry_do_not_meet_a_target_on_untested_independence(own_target):
    assert 0.1**3 < 0.01 < at_least(3, 3, 0.1, 2)
    result = agent(0.1, 0.01 if own_target else None).analyze(draws=1)
    placed = result.place_gates({"retry": RETRY}, target=0.01)
    assert (placed.figures["found"], placed.figures["bound"], placed.figures["verdict"]) == (
        False,
        "alarm",
        "undecided",
    )
    assert placed.result is None
    assert "independence_untested" in codes(placed)


@pytest.mark.parametrize("keys", [{"task_variation": "none"}, {"waivers": WAIVED}])
def test_independence_may_be_stated_or_waived(keys):
    assert agent(**keys).analyze(draws=1).place_gates({"retry": RETRY}, target=0.01).figures["found"]
    assert set(vote(**keys).analyze(draws=1).stress({"model.error": [0.1]}, target=0.05).table["verdict"]) == {"met"}


def test_a_dearer_gate_that_needs_no_independence_is_found_instead():
    checks = {"retry": RETRY, "mend": {"detect": 0.95, "recover": 1, "cost": 5}}
    placed = agent().analyze(draws=1).place_gates(checks, target=0.01)
    assert (placed.figures["found"], placed.figures["gates"]) == (True, ["mend after a"])
    assert placed.figures["mean"] == approx(0.1 * 0.05)


def test_gates_are_placed_on_the_fitted_spread(fitted):
    checks = {"few": RETRY, "many": RETRY | {"attempts": 12, "cost": 1.5}}
    target = np.quantile(all_fail(fitted, 12), 0.99)
    placed = fitted.place_gates(checks, target=target)
    assert placed.figures["gates"] == ["many after a"]
    assert placed.result.study.chance("top").draws == approx(all_fail(fitted, 12), rel=1e-3)


# Other values


@pytest.mark.parametrize(("error", "own_target"), [(0.1, 0.05), (0.01, None), (0, None)])
def test_a_stress_test_is_met_only_as_far_as_it_would_be_if_tasks_differed(error, own_target):
    stressed = vote(error, own_target).analyze(draws=1).stress({"model.error": [0.01, 0.1, 0.3]}, target=0.05)
    assert stressed.table["verdict"].tolist() == ["met", "undecided", "missed"]
    assert stressed.figures["crossings"][0]["value"] == approx(error_of_vote(0.05), rel=1e-3)
    assert "needs_independence" in codes(stressed)


def test_a_ledger_that_meets_the_target_speaks_for_better_values_and_not_for_worse():
    runs = pd.DataFrame({"outcome": ["wrong", "correct"], "count": [280, 9720]})
    result = vote("unknown", 0.05).fit(runs, draws=200, seed=1)
    assert result.stress({"model.error": [0.09, 0.12]}).table["verdict"].tolist() == ["met", "undecided"]


def test_hopeful_guesses_do_not_pass_on_untested_independence():
    """With its odds halved the error is 0.111: the vote fails 3.4% of tasks, or 7.8% at a spread of 2."""
    needed = [
        vote(0.2, 0.05, **keys).analyze(draws=1).sensitivity().figures["optimistic_guesses_needed"]
        for keys in ({}, {"task_variation": "none"})
    ]
    assert needed == [None, 1]


def test_no_count_of_one_step_is_planned_to_settle_independence():
    loose = {"mean": 0.13, "weight": 100}
    tested = vote(loose, 0.05, task_variation="none").analyze(draws=1000, seed=1).plan_measurement()
    untested = vote(loose, 0.05).analyze(draws=1000, seed=1).plan_measurement()
    assert tested.table["ends_met"].max() > 0.4
    # Even with the error known, the target is met only where it would be at a spread of 2.
    assert untested.table["ends_met"].max() < stats.beta.cdf(error_of_vote(0.05), 13, 87) + 0.02 < 0.1
    for result in (vote(0.1, 0.05).analyze(draws=50), vote().analyze(draws=50)):
        plan = result.plan_measurement(target=0.05)
        assert (plan.figures["verdict"], plan.figures["plan"]) == ("undecided", None)
        assert "independence_untested" in codes(plan)


def test_no_tier_is_claimed_on_untested_independence():
    assert 3 * 0.05**2 < 0.02 < at_least(2, 3, 0.05, 2)
    tiers = vote(0.05).analyze(draws=50).tiers()
    (levels,) = tiers.details.values()
    assert tiers.figures["tier"] == {"top": "tier 2"}
    assert levels.loc[("top", "tier 3"), ["probability_met", "clean_runs"]].isna().all()


# The spread as a parameter


def test_the_spread_is_stressed_beyond_1():
    result = vote(task_variation={"spread": 2}).analyze(draws=1)
    means = result.stress(SPREAD).table["mean"]
    assert means.loc[0] == approx(0.028)
    assert means.iloc[1:].to_numpy() == approx(at_least(2, 3, 0.1, means.index[1:].to_numpy()), rel=1e-4)
    assert result.stress({SPREAD: [8]}).table["mean"].item() == approx(at_least(2, 3, 0.1, 8), rel=1e-4)


@pytest.mark.parametrize(("ranges", "ends"), [(None, [1.0, 4.0]), ({SPREAD: [0.5, 3]}, [0.5, 3])])
def test_a_fixed_spread_ranges_over_its_value(ranges, ends):
    row = vote(task_variation={"spread": 2}).analyze(draws=1).sensitivity(ranges=ranges).table.loc[SPREAD]
    assert row[["low", "high"]].tolist() == ends
    assert row[["top_at_low", "top_at_high"]].tolist() == approx(at_least(2, 3, 0.1, np.array(ends)), rel=1e-4)


def test_the_spread_is_not_measured_as_a_chance_is():
    result = vote({"mean": 0.1, "weight": 300}, 0.05, task_variation={}).analyze(draws=1000, seed=1)
    plan = result.plan_measurement()
    assert not any(SPREAD in measure for measure in plan.data["curves"]["measure"])
    assert SPREAD in plan.advice


@pytest.mark.parametrize("value", [-1, 21, "wide"])
def test_a_value_that_is_no_spread_is_refused(value):
    result = vote(task_variation={"spread": 2}).analyze(draws=1)
    for ask in (
        lambda: result.stress({SPREAD: [value]}),
        lambda: result.sensitivity(ranges={SPREAD: [value, value]}),
        lambda: result.simulate(10, at={SPREAD: value}),
        lambda: result.pipeline.set_parameter(SPREAD, value),
    ):
        with pytest.raises(cr.ChainRiskError, match="spread"):
            ask()


def test_runs_are_simulated_at_another_spread():
    runs = vote(task_variation={"spread": 0.5}).analyze(draws=1).simulate(100_000, seed=1, at={SPREAD: 3})
    assert (runs["outcome"] != "correct").mean() == approx(at_least(2, 3, 0.1, 3), rel=0.04)


def test_a_curve_a_breakdown_and_a_breaker_follow_the_variation():
    stated = {"task_variation": {"spread": 2}}
    by_class = {"by": "kind", "values": {"easy": 0.05, "hard": 0.3}}
    classes = vote(by_class, conditions={"kind": {"easy": 0.8, "hard": 0.2}}, **stated).analyze(draws=1).breakdown()
    assert classes.table["mean"].tolist() == approx(at_least(2, 3, np.array([0.05, 0.3]), 2), rel=1e-4)

    sloped = vote({"base": 0.1, "slopes": {"x": np.log(9)}}, covariates={"x": {"values": {0: 1}}}, **stated)
    curve = sloped.analyze(draws=1).curve("x", values=[0, 1])
    assert curve.table["mean"].tolist() == approx(at_least(2, 3, np.array([0.1, 0.5]), 2), rel=1e-4)

    shocked = vote(shocks={"outage": {"probability": 0.01, "affects": ["model"]}}, **stated).analyze(draws=1)
    (chances,) = shocked.breaker("outage", window=60, anomaly="top", normal=6000).details.values()
    assert chances["mean"].iloc[0] == approx(at_least(2, 3, 0.1, 2), rel=1e-4)


def test_no_analysis_shows_the_latents_own_name(fitted):
    result = fitted.place_gates({"retry": RETRY}, target=0.2).result
    for analysis in (result.review(), result.sensitivity(), result.stress(SPREAD), result.tiers()):
        assert "[task" not in str(analysis.to_dict())
    assert "a" in about(result.review(), "method")
