"""Models with much work in flight: exact where branches share sources, and simulated past the engine's limit."""

import itertools
import json
import math
import random

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainrisk_bayes as cr
from chainrisk_bayes.analysis.decisions.judging import is_blurred
from chainrisk_bayes.analysis.dossier.parts import next_steps
from chainrisk_bayes.analysis.simulating import first_causes
from chainrisk_bayes.engine.diagram import TooManyNodes
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.exact import circuits, diagram, unrolling
from chainrisk_bayes.exact.order import elimination_order
from chainrisk_bayes.inference.priors import prior_means
from chainrisk_bayes.model.outcomes import possible_outcomes
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.study import simulated
from chainrisk_bayes.study.denoising import denoised
from chainrisk_bayes.study.verdicts import Accuracy, stated_chance_met, verdict
from chainrisk_bayes.trees import quantified
from tests.random_models import random_document

SOURCE, ERROR, DETECT, RECOVER = 0.1, 0.05, 0.6, 0.5


def shared_sources(reads):
    """A vote of checked branches, each of which reads some sources."""
    nodes = {f"s{source}": {"error": SOURCE} for own in reads for source in own} | {"vote": {"kind": "voter"}}
    edges = []
    for branch, own in enumerate(reads):
        nodes |= {f"n{branch}": {"error": ERROR}, f"c{branch}": {"kind": "check", "detect": DETECT, "recover": RECOVER}}
        edges += [[f"s{source}", f"n{branch}", f"c{branch}", "vote"] for source in own]
    return {"nodes": nodes, "edges": edges, "top_events": {"bad": {"when": "wrong"}}}


def random_reads(branches, sources, each, seed):
    rng = random.Random(seed)
    return [rng.sample(range(sources), each) for _ in range(branches)]


def by_conditioning(reads, sources):
    """Return the chances of a correct and of a wrong majority. Given the sources, each is a sum of two binomials."""
    right = wrong = 0.0
    for failed in itertools.product([False, True], repeat=sources):
        weight = math.prod(SOURCE if each else 1 - SOURCE for each in failed)
        fed = sum(any(failed[source] for source in own) for own in reads)

        def majority(if_fed, if_not, fed=fed):
            counts = np.arange(len(reads) + 1)
            votes = np.convolve(stats.binom.pmf(counts, fed, if_fed), stats.binom.pmf(counts, len(reads) - fed, if_not))
            return votes[len(reads) // 2 + 1 :].sum()

        right += weight * majority(DETECT * RECOVER, 1 - ERROR + ERROR * DETECT * RECOVER)
        wrong += weight * majority(1 - DETECT, ERROR * (1 - DETECT))
    return right, wrong


@pytest.fixture
def fresh():
    """Circuits and refusals are kept, and those under another limit or order must not be."""

    def forget():
        circuits.compiled.cache_clear()
        circuits.compile_structure.cache_clear()

    forget()
    yield forget
    forget()


@pytest.fixture
def low_limit(monkeypatch, fresh):
    monkeypatch.setattr(diagram, "MOST_STATES", 10)
    monkeypatch.setattr(simulated, "FIRST_RUNS", 200_000)
    monkeypatch.setattr(simulated, "MOST_WORK", 10_000_000)


@pytest.mark.parametrize(
    ("branches", "sources", "each"), [(14, 6, 2), (15, 6, 3), pytest.param(30, 7, 2, marks=pytest.mark.slow)]
)
def test_a_vote_on_shared_sources_is_exact(branches, sources, each):
    reads = random_reads(branches, sources, each, seed=branches)
    result = cr.Pipeline(shared_sources(reads)).analyze()
    right, wrong = by_conditioning(reads, sources)
    outcomes = result.outcomes()["mean"]
    assert [outcomes["correct"], outcomes["wrong"], outcomes.sum()] == pytest.approx([right, wrong, 1], rel=1e-10)
    assert result.contributions()["mean"].sum() == pytest.approx(wrong, rel=1e-8)


def test_a_ring_of_sources_is_exact_however_its_branches_are_named():
    reads = [(source, (source + 1) % 40) for source in range(40)]
    in_turn = cr.Pipeline(shared_sources(reads)).analyze()
    random.Random(0).shuffle(reads)
    shuffled = cr.Pipeline(shared_sources(reads)).analyze()
    assert shuffled.summary()["mean"].item() == pytest.approx(in_turn.summary()["mean"].item(), rel=1e-10)


def test_another_order_changes_no_chance_of_effects_loops_shocks_or_fallbacks(monkeypatch, fresh):
    document = shared_sources([(0, 1), (2, 3), (4, 0), (1, 2), (3, 4), (0, 2), (0, 1)])
    document["nodes"] |= {"plan": {"error": 0.1}, "spare": {"error": 0.2}, "early": {"error": 0.1}}
    document["nodes"]["n1"] |= {"action": "write", "compensate": 0.7, "timeout": 0.2, "applied": 0.5}
    document["edges"] += [["plan", "s0"], ["plan", "s3"], ["early", "s4"], ["spare", "vote"]]
    document["edges"] += [{"from": "c1", "to": "n1", "attempts": 2}, {"from": "c2", "to": "spare", "when": "flagged"}]
    document["shocks"] = {"outage": {"probability": 0.2, "fail": 0.5, "affects": ["n3", "c3"]}}
    document["top_events"] |= {"undone": {"when": "n1.compensated"}, "twice": {"when": "duplicate_effect"}}
    model = read_model(document)
    assert elimination_order(model, model.schedule, ()) != model.schedule
    reordered = cr.Pipeline(document).analyze().summary()["mean"]
    fresh()
    monkeypatch.setattr(unrolling, "elimination_order", lambda _, schedule, __: schedule)
    assert reordered.tolist() == pytest.approx(cr.Pipeline(document).analyze().summary()["mean"].tolist(), rel=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_carrying_unread_values_changes_no_diagram(monkeypatch, seed):
    network = circuits.Facts(read_model(random_document(seed, size=9, effects=True)))
    observed = [run.output for run in network.executions[::3]]
    sizes = []
    for few in (0, math.inf):
        monkeypatch.setattr(diagram, "_FEW_STATES", few)
        layers = diagram.build_diagram([network.outcome], observed).layers
        sizes.append([(len(layer.roots), len(layer.nodes)) for layer in layers])
    assert sizes[0] == sizes[1]


READS = random_reads(9, 5, 2, seed=1)
RARE = {"all": ["wrong", "n0.detected"]}
UNCERTAIN = {"mean": SOURCE, "weight": 50}


def past_the_limit(source_error=SOURCE, **tops):
    document = shared_sources(READS)
    document["nodes"]["s0"]["error"] = source_error
    document["nodes"]["n0"]["detect"] = 1e-12
    return cr.Pipeline(document | {"top_events": tops, "task_variation": "none"})


def test_past_the_limit_the_error_of_simulation_is_in_the_verdict(low_limit):
    right, wrong = by_conditioning(READS, 5)
    targets = {"loose": 2 * wrong, "tight": wrong / 2, "close": wrong}
    tops = {name: {"when": "wrong", "target": target} for name, target in targets.items()}
    result = past_the_limit(**tops).analyze(draws=200, seed=1)
    summary = result.summary()
    assert summary["verdict"].tolist() == ["met", "missed", "undecided"]
    assert abs(summary["mean"]["close"] - wrong) < 4 * summary["monte_carlo_error"]["close"] < wrong / 5
    assert result.outcomes()["mean"]["correct"] == pytest.approx(right, rel=0.005)
    assert "past_exact_limit" in {found.code for found in result.notices}


@pytest.mark.parametrize("source_error", [SOURCE, UNCERTAIN])
def test_an_event_that_no_run_showed_is_undecided_and_not_0(low_limit, source_error):
    result = past_the_limit(source_error, rare={"when": RARE, "target": 1e-9}).analyze(draws=200, seed=1)
    rare = result.summary().loc["rare"]
    assert rare["verdict"] == "undecided"
    assert rare["low"] < 1e-13 < rare["mean"] < rare["high"]
    unseen = result.outcomes().loc["blocked"]
    assert unseen["low"] == 0 < unseen["mean"] < unseen["high"]


def test_losses_leave_out_what_cannot_happen_and_allow_for_what_was_not_seen(low_limit):
    document = shared_sources(READS)
    document["nodes"]["n0"] |= {"detect": 1e-7, "on_unrecovered": "clarified"}
    _, wrong = by_conditioning(READS, 5)

    def loss(**losses):
        result = cr.Pipeline(document | {"losses": losses}).analyze(draws=200, seed=1)
        return result.to_dict()["expected_loss"]["run"]

    plain = loss(wrong=1, escalated=1e9)
    assert abs(plain["mean"] - wrong) < 4 * plain["monte_carlo_error"] < wrong / 5
    unseen = loss(clarified=1e9)
    assert unseen["low"] == 0 < 3e9 / 250_000 < unseen["high"]


@pytest.mark.parametrize("seed", range(12))
def test_no_outcome_with_a_chance_is_taken_for_impossible(seed):
    model = read_model(random_document(seed, size=1 + seed % 3, effects=True, panels=True, agents=seed % 6 == 0))
    chances = circuits.Exact(model, {}).evaluate(prior_means(model.parameters)[:, None]).outcomes
    assert {outcome for outcome, chance in chances.items() if chance.any()} <= possible_outcomes(model)


def test_a_narrow_top_event_stays_exact_beside_wide_ones(low_limit):
    tops = {"bad": {"when": "wrong"}, "voted": {"when": "vote.wrong"}, "rare": {"when": "n0.detected", "target": 1e-9}}
    result = past_the_limit(**tops).analyze(draws=200, seed=1)
    summary = result.summary()
    assert summary["monte_carlo_error"].notna().tolist() == [True, True, False]
    assert summary["verdict"]["rare"] == "met"
    assert result.contributions("rare")["mean"].sum() == pytest.approx(ERROR * 1e-12, rel=1e-6)
    assert [found.about for found in result.notices if found.code == "past_exact_limit"] == [("bad", "voted")]


@pytest.mark.parametrize("wide", [1, 4])
def test_wide_top_events_leave_the_outcomes_exact(low_limit, monkeypatch, wide):
    names = [f"n{number}" for number in range(12)]
    crossed = {"any": [{"all": [f"{a}.defect", f"{b}.defect"]} for a, b in zip(names[:6], names[6:], strict=True)]}
    tops = {f"pair {number}": {"when": crossed} for number in range(wide)} | {"bad": {"when": "wrong"}}
    monkeypatch.setattr(diagram, "MOST_STATES", 30)
    document = {"nodes": {name: {"error": 0.1} for name in names}, "edges": [names], "top_events": tops}
    result = cr.Pipeline(document).analyze(draws=200, seed=1)
    summary = result.summary()
    assert [summary["mean"]["bad"], result.outcomes()["mean"]["wrong"]] == pytest.approx([1 - 0.9**12] * 2, rel=1e-12)
    assert abs(summary["mean"]["pair 0"] - (1 - 0.99**6)) < 4 * summary["monte_carlo_error"]["pair 0"]


def test_simulated_designs_are_compared(low_limit):
    pipeline = past_the_limit(bad={"when": "wrong"}, rare={"when": RARE})
    result = pipeline.analyze(draws=200, seed=1)
    worse = {"worse": pipeline.set_parameter("s0.error", 0.5)}
    table = result.compare(worse, top="bad").table
    assert table["change"]["bad", "worse"] > 0
    assert table["change_low"]["rare", "worse"] < 0 < table["change_high"]["rare", "worse"]


@pytest.mark.slow
def test_a_gate_allows_for_the_error_of_simulation(low_limit):
    pipeline = past_the_limit({"mean": 0.3, "weight": 3}, bad={"when": "wrong"}, rare={"when": RARE})
    before, after = (
        pipeline.fit(pd.DataFrame({"parameter": ["s0.error"], "events": [events], "trials": [1000]}), draws=400, seed=1)
        for events in (100, 500)
    )
    gates = [before.compare({"new": after}, top=top, margin=1e-9).table["gate"][top, "new"] for top in ("bad", "rare")]
    assert gates == ["worse", "undecided"]


def test_first_causes_stand_in_for_contributions(low_limit):
    result = past_the_limit(0.9, bad={"when": "wrong"}, rare={"when": RARE}).analyze(draws=200, seed=1)
    ((top, causes),) = first_causes(result.study).items()
    assert (top, causes.index[0]) == ("bad", "s0.error")
    assert "s0.error" in str(result)


@pytest.mark.parametrize("seed", range(3))
def test_the_margin_covers_the_interval_of_a_skewed_chance_of_many_parameters(seed):
    rng = np.random.default_rng(seed)
    errors = rng.beta(0.25, 0.75, (25, 4000))
    chances = stats.poisson_binom.sf(12, errors.T)
    each = round(0.4 / chances.mean())
    estimate = denoised(rng.binomial(each, chances), each, errors, seed)
    assert abs(np.quantile(chances, 0.95) - estimate.ends[1]) < simulated.MARGIN * estimate.interval_error


def test_the_exact_engine_is_tried_once(low_limit):
    result = past_the_limit(bad={"when": "wrong", "target": 0.5}).analyze(draws=200, seed=1)
    result.to_dict()
    for job in (
        result.contributions,
        result.sensitivity,
        lambda: result.repeats(tries=2),
        lambda: result.diagnose({"outcome": "wrong"}),
    ):
        with pytest.raises(LimitError):
            job()
    assert circuits.compile_structure.cache_info().misses == 1


@pytest.mark.slow
def test_a_simulated_fit_is_shown_saved_and_reported(low_limit, tmp_path):
    pipeline = past_the_limit(UNCERTAIN, bad={"when": "wrong", "target": 0.5})
    result = pipeline.fit(pd.DataFrame({"parameter": ["s0.error"], "events": [9], "trials": [100]}), draws=400, seed=1)
    assert "bad" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["top_events"]["bad"]["monte_carlo_error"] > 0
    result.report(tmp_path / "report.html")
    result.save(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(cr.load(tmp_path / "result.nc").summary(), result.summary())
    counted = pipeline.fit(pd.DataFrame({"outcome": ["correct", "wrong"]}), draws=400, seed=1)
    assert "evidence_unused" in {found.code for found in counted.notices}


@pytest.mark.parametrize("seed", range(3))
def test_the_probability_of_meeting_a_target_is_not_overstated(seed):
    rng = np.random.default_rng(seed)
    errors = rng.beta(0.25, 0.75, (25, 4000))
    chances = stats.poisson_binom.sf(12, errors.T)
    each = round(2 / chances.mean())
    found = simulated.SimulatedChance(**vars(denoised(rng.binomial(each, chances), each, errors, seed)))
    for truth in (0.7, 0.8, 0.85, 0.9, 0.95, 0.99):
        stated = stated_chance_met(found.draws, np.quantile(chances, truth), found.accuracy)
        assert truth < 0.95 if stated is None else stated <= truth + 0.001


def test_the_probability_of_meeting_a_target_agrees_with_the_verdict():
    draws = np.linspace(0.1, 0.2, 1001)
    accuracy = Accuracy(absolute=0.004)
    for target in np.linspace(0.09005, 0.21005, 61):
        stated = stated_chance_met(draws, target, accuracy)
        read = "undecided" if stated is None or 0.05 < stated < 0.95 else "met" if stated > 0.5 else "missed"
        assert read == verdict(draws, target, accuracy)


def test_more_evidence_is_not_ruled_out_where_it_settles_the_verdict(low_limit):
    def analysed(target):
        return past_the_limit(UNCERTAIN, bad={"when": "wrong", "target": target}, rare={"when": RARE, "target": 1e-9})

    edge = analysed(0.5).analyze(draws=200, seed=1).summary()["high"]["bad"] * 1.005
    study = analysed(edge).analyze(draws=200, seed=1).study
    assert is_blurred(study, "bad", edge)
    counts = pd.DataFrame({"parameter": ["s0.error"], "events": [100], "trials": [1000]})
    assert analysed(edge).fit(counts, draws=200, seed=1).summary()["verdict"].tolist() == ["met", "undecided"]
    steps = next_steps(study)
    assert steps["bad"] != steps["rare"]


@pytest.mark.parametrize(
    ("branches", "changes", "edges"),
    [
        (5, {}, []),
        (4, {"n0": {"copies": 2}}, []),
        (4, {}, []),
        (5, {"vote": {"k": 4}}, []),
        (5, {"vote": {"agree": 0.5}}, []),
        (5, {"n0": {"timeout": 0.1}}, []),
        (5, {"early": {"error": 0.1, "detect": 0.5, "on_unrecovered": "blocked"}}, [["early", "n0"]]),
        (5, {"late": {"kind": "check", "detect": 0.5}}, [["vote", "late"]]),
        (5, {"pick": {"kind": "router", "routes": {"n0": 0.5, "n1": 0.5}}}, [["pick", "n0"], ["pick", "n1"]]),
    ],
)
def test_a_split_is_possible_only_if_it_has_a_chance(branches, changes, edges):
    nodes = {f"n{number}": {"error": 0.2} for number in range(branches)}
    edges = [*edges, *([name, "vote"] for name in nodes)]
    nodes["vote"] = {"kind": "voter"}
    model = read_model(
        {"nodes": nodes | {name: nodes.get(name, {}) | changes[name] for name in changes}, "edges": edges}
    )
    chances = circuits.Exact(model, {}).evaluate(prior_means(model.parameters)[:, None]).outcomes
    assert ("abstained" in possible_outcomes(model)) == chances["abstained"].any()


def test_a_tree_is_found_too_large_once(monkeypatch):
    tries = []

    def refuse(*arguments):
        tries.append(arguments)
        raise TooManyNodes

    monkeypatch.setattr(quantified, "solve", refuse)
    result = cr.Pipeline(shared_sources(READS[:3])).analyze(draws=40)
    for job in (result.cut_sets, result.improvements, result.importance):
        with pytest.raises(LimitError):
            job()
    assert len(tries) == 1
