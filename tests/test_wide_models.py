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
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.exact import circuits, diagram, unrolling
from chainrisk_bayes.exact.order import elimination_order
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.study import simulated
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


@pytest.mark.parametrize("source_error", [SOURCE, {"mean": SOURCE, "weight": 50}])
def test_an_event_that_no_run_showed_is_undecided_and_not_0(low_limit, source_error):
    result = past_the_limit(source_error, rare={"when": "n0.detected", "target": 1e-9}).analyze(draws=200, seed=1)
    rare = result.summary().loc["rare"]
    assert rare["verdict"] == "undecided"
    assert rare["low"] < 1e-13 < rare["mean"] < rare["high"]
    unseen = result.outcomes().loc["escalated"]
    assert unseen["low"] == 0 < unseen["mean"] < unseen["high"]


def test_the_exact_engine_is_tried_once(low_limit):
    result = past_the_limit(bad={"when": "wrong", "target": 0.5}).analyze(draws=200, seed=1)
    result.to_dict()
    for job in (result.contributions, result.sensitivity, lambda: result.repeats(tries=2)):
        with pytest.raises(LimitError):
            job()
    assert circuits.compile_structure.cache_info().misses == 1


@pytest.mark.slow
def test_a_simulated_fit_is_shown_saved_and_reported(low_limit, tmp_path):
    pipeline = past_the_limit({"mean": SOURCE, "weight": 50}, bad={"when": "wrong", "target": 0.5})
    result = pipeline.fit(pd.DataFrame({"parameter": ["s0.error"], "events": [9], "trials": [100]}), draws=400, seed=1)
    assert "bad" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["top_events"]["bad"]["monte_carlo_error"] > 0
    result.report(tmp_path / "report.html")
    result.save(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(cr.load(tmp_path / "result.nc").summary(), result.summary())
    with pytest.raises(LimitError):
        pipeline.fit(pd.DataFrame({"outcome": ["correct", "wrong"]}))
