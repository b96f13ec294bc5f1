"""Gate placement, against brute force on real pipelines and against dynamic programming on a chain."""

import itertools
import random

import pytest

import chainrisk_bayes as cr
from tests.decision_cases import codes, placement_problem

approx = pytest.approx


def chain_of(errors, **keys):
    steps = [cr.stage(f"s{i}", error) for i, error in enumerate(errors)]
    return cr.Pipeline(cr.serial(*steps), top_events={"bad": "wrong", "none": "blocked"}, **keys)


@pytest.mark.parametrize("seed", [0, 4, 12])
def test_the_optimum_is_that_of_building_and_analysing_every_placement(seed):
    result, checks, options = placement_problem(seed, places=4, draws=1)
    tried = []
    for subset in itertools.chain.from_iterable(itertools.combinations(checks, size) for size in range(5)):
        pipeline = result.pipeline
        for name in subset:
            pipeline = pipeline.insert_check(name=name, **checks[name])
        means = pipeline.analyze(draws=1).summary()["mean"]
        if all(means[name] <= limit for name, limit in options.get("hold", {}).items()):
            tried.append((sum(checks[name]["cost"] for name in subset), means["wrong_answer"]))
    placed = result.place_gates(checks, **options)
    cost, risk = min(entry for entry in tried if entry[1] <= options["target"])
    assert (placed.figures["cost"], placed.figures["optimal"]) == (approx(cost), True)
    assert placed.pipeline.analyze(draws=1).summary().loc["wrong_answer", "mean"] == approx(risk, rel=1e-10)
    frontier = placed.details["The frontier of cost against risk"]
    for row in frontier.itertuples():
        assert row.mean == approx(min(risk for cost, risk in tried if cost <= row.cost + 1e-9), rel=1e-9)
    within = result.place_gates(checks, **options, budget=6).figures
    assert within["mean"] == approx(min(risk for cost, risk in tried if cost <= 6), rel=1e-10)


@pytest.mark.parametrize("seed", [1, 3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(100, 124))])
def test_the_beam_comes_within_five_percent_of_exhaustive_search(seed):
    result, checks, options = placement_problem(seed, draws=100)
    best, beam = (result.place_gates(checks, **options, method=way) for way in ("exhaustive", "beam"))
    assert beam.figures["found"] == best.figures["found"]
    assert not beam.figures["optimal"]
    assert "not_proven_optimal" in codes(beam)
    assert "not_proven_optimal" not in codes(best)
    if best.figures["found"]:
        assert best.figures["cost"] <= beam.figures["cost"] <= 1.05 * best.figures["cost"]
        assert beam.figures["probability_met"] >= 0.95


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_sixty_places_come_within_five_percent_of_dynamic_programming(seed):
    source = random.Random(seed)
    errors = [source.uniform(0.001, 0.02) for _ in range(60)]
    gates = [(source.uniform(0.05, 0.4), source.randint(3, 30)) for _ in errors]
    lowest = {0: 0.0}  # The lowest chance of wrong work so far, by what has been spent.
    for error, (detect, cost) in zip(errors, gates, strict=True):
        lowest = {spent: wrong + (1 - wrong) * error for spent, wrong in lowest.items()}
        for spent, wrong in list(lowest.items()):
            lowest[spent + cost] = min(lowest.get(spent + cost, 1), wrong * (1 - detect))
    target = 1.3 * min(lowest.values())
    checks = {f"g{i}": {"after": f"s{i}", "detect": d, "recover": 1, "cost": c} for i, (d, c) in enumerate(gates)}
    cost = chain_of(errors).analyze(draws=1).place_gates(checks, "bad", target=target).figures["cost"]
    assert 1 <= cost / min(spent for spent, wrong in lowest.items() if wrong <= target) <= 1.05


def test_a_surer_target_costs_more_and_the_fit_is_used():
    result = cr.example("refund-assistant").fit(cr.example_path("refund-assistant.counts.csv"), draws=400, seed=1)
    checks = cr.example_path("refund-assistant.checks.yaml")
    loose, sure = (result.place_gates(checks, "wrong_result", target=0.012, probability=p) for p in (0.5, 0.99))
    assert loose.figures["cost"] < sure.figures["cost"]
    assert sure.figures["probability_met"] >= 0.99
    again = result.compare({"gated": sure.pipeline}).table.loc[("wrong_result", "gated"), "mean"]
    assert again == approx(sure.figures["mean"], rel=1e-10)


def test_a_gate_may_send_the_work_back():
    checks = {"test": {"detect": 0.9, "attempts": 3, "after": "s0"}}
    placed = chain_of([0.2]).analyze().place_gates(checks, "bad", target=0.03, hold={"none": 0.01})
    assert placed.details["Before and after"]["mean"].tolist() == approx([0.02 * (1 + 0.18 + 0.18**2), 0.18**3])


@pytest.mark.parametrize("method", ["exhaustive", "beam"])
@pytest.mark.parametrize(
    ("keys", "options", "bound", "words"),
    [
        ({"detect": 0.3}, {"target": 0.001}, "length", "chain is too long"),
        ({"detect": 0.99, "blinded_by": "outage"}, {"target": 0.005}, "outage", "outage passes every gate"),
        ({"detect": 0.99, "after": "s2"}, {"target": 0.01}, "s3.error", "no gate that helps comes after it"),
        ({"detect": 0}, {"target": 0.05}, "checks", "None of these checks lowers it"),
        ({"detect": 0.99}, {"target": 0.005, "hold": {"none": 0.01}}, "held", "The limit on none bounds it"),
    ],
)
def test_an_unreachable_target_says_what_bounds_it(keys, options, bound, words, method):
    result = chain_of([0.05] * 4, shocks={"outage": {"probability": 0.01, "affects": ["s0"]}}).analyze()
    placed = result.place_gates({"test": keys}, "bad", **options, method=method)
    assert (placed.pipeline, placed.figures["found"], placed.figures["bound"]) == (None, False, bound)
    assert placed.advice.startswith("No placement")
    assert words in placed.advice


def test_a_target_that_is_met_needs_no_gate_and_another_is_not_given_up_unasked():
    tops = {"bad": "wrong", "none": {"when": "blocked", "target": 0.01}}
    result = cr.Pipeline(cr.stage("s0", 0.1), top_events=tops).analyze()
    assert result.place_gates({"test": {"detect": 0.9}}, "bad", target=0.1).table.empty
    refused = result.place_gates({"test": {"detect": 0.9}}, "bad", target=0.02)
    assert (refused.result, refused.figures["found"], refused.figures["bound"]) == (None, False, "held")
    let_go = result.place_gates({"test": {"detect": 0.9}}, "bad", target=0.02, hold={"none": 1})
    assert let_go.result.summary()["mean"].tolist() == approx([0.01, 0.09])


def test_an_alarm_that_the_gates_bring_reaches_the_answer():
    result = chain_of([0.2]).analyze(draws=8, seed=1)
    assert not result.notices
    placed = result.place_gates({"test": {"detect": {"mean": 0.9, "weight": 1000}}}, "bad", target=0.1)
    assert (placed.figures["verdict"], placed.figures["found"], placed.result) == ("undecided", False, None)
    assert placed.notices[0].code == "too_few_draws"


@pytest.mark.parametrize(
    ("checks", "options", "words"),
    [
        ({}, {}, "at least one"),
        ([{"detect": 0.5}], {}, "expected a mapping"),
        ({"t": {"detct": 0.5, "after": "s9", "cost": -1}}, {}, "(?s)Did you mean 'detect'.*at least 0.*no node 's9'"),
        ({"t": {"detect": 0.5, "blinded_by": "x"}}, {}, "no shock 'x'"),
        ({"s0": {"detect": 0.5}}, {}, "a name in the model already"),
        ({f"t{i}": {"detect": 0.5} for i in range(400)}, {}, "may come to 600"),
        ({f"t{i}": {"detect": 0.5} for i in range(9)}, {"method": "exhaustive"}, "takes 16"),
        ({"t": {"detect": 0.5}}, {"target": None}, "has no target"),
        ({"t": {"detect": 0.5}}, {"hold": "none"}, "no target to hold"),
        ({"t": {"detect": 0.5}}, {"hold": "nome"}, "Did you mean 'none'"),
        ({"t": {"detect": 0.5}}, {"probability": 95}, "Did you mean 95%"),
        ({"t": {"detect": 0.5}}, {"budget": -1}, "at least 0"),
    ],
)
def test_bad_input_is_refused(checks, options, words):
    with pytest.raises(cr.ChainRiskError, match=words):
        chain_of([0.1, 0.1]).analyze().place_gates(checks, "bad", **({"target": 0.1} | options))
