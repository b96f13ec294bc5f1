"""The circuit on seeded random pipelines, against pgmpy's inference, the simulator, and its own identities."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, special, stats

import chainrisk_bayes as cr
from chainrisk_bayes.exact.circuits import Exact, compiled
from chainrisk_bayes.model.chances import UnhandledForm
from chainrisk_bayes.model.kinds import KINDS, UnhandledKind
from chainrisk_bayes.simulation.tally import tally
from tests.random_models import long_document, random_document, seeds

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def random_pipeline(seed, **options):
    return cr.Pipeline(random_document(seed, **{"size": 4 + seed % 7, "effects": seed % 2 == 1} | options))


def codes(result):
    return {notice.code for notice in result.notices}


def query(network, name, evidence=None):
    from pgmpy.inference import VariableElimination

    factor = VariableElimination(network).query([name], evidence, show_progress=False)
    return dict(zip(factor.state_names[name], factor.values, strict=True))


@pytest.mark.parametrize(("seed", "panels"), seeds(24, with_panels=12))
def test_circuit_equals_pgmpy(seed, panels):
    shocks = 6 if seed % 8 == 2 else 2
    pipeline = random_pipeline(seed, size=4 + seed % 4, latents=seed % 6 == 0, shocks=shocks, panels=panels)
    result, network = pipeline.analyze(draws=1), pipeline.to_pgmpy()
    assert network.check_model()
    assert query(network, "outcome") == pytest.approx(result.outcomes()["mean"].to_dict(), rel=1e-7, abs=0)
    for top, chance in result.summary()["mean"].items():
        assert query(network, top)["yes"] == pytest.approx(chance, rel=1e-7, abs=0)


@pytest.mark.parametrize(("seed", "panels"), seeds(120, with_panels=30))
def test_circuit_equals_the_simulator(seed, panels):
    options = {"panels": True, "size": 3 + seed % 4, "shocks": seed % 5} if panels else {"shocks": seed % 7}
    pipeline = random_pipeline(seed, latents=seed % 5 == 0, uncertain=seed % 3 == 0, **options)
    result, runs = pipeline.analyze(draws=20, seed=seed), 100_000
    counted = tally(pipeline.model, result.study.posterior.table, runs, seed)
    for counts, table in ((counted.outcomes, result.outcomes()), (counted.top_events, result.summary())):
        for name, chance in table["mean"].items():
            assert stats.binomtest(counts[name], runs, chance).pvalue > 1e-6, name


@pytest.mark.parametrize("seed", range(40))
def test_outcomes_and_contributions_add_up(seed):
    result = random_pipeline(seed, uncertain=True, latents=seed % 8 == 0, shocks=seed % 7).analyze(draws=40, seed=seed)
    assert result.outcomes()["mean"].sum() == pytest.approx(1, rel=1e-12)
    for top, chance in result.summary()["mean"].items():
        assert result.contributions(top)["mean"].sum() == pytest.approx(chance, rel=1e-8, abs=1e-15)


@pytest.mark.parametrize("seed", range(10))
def test_the_order_of_writing_changes_nothing(seed):
    document, shuffle = random_document(seed, size=9, effects=True, uncertain=True), random.Random(seed).sample
    shuffled = document | {"edges": shuffle(document["edges"], len(document["edges"]))}
    for key in ("nodes", "shocks"):
        shuffled[key] = dict(shuffle(list(document[key].items()), len(document[key])))
    first, second = cr.Pipeline(document), cr.Pipeline(shuffled)
    assert first == second
    assert first.analyze(draws=8, seed=1).summary().equals(second.analyze(draws=8, seed=1).summary())


def test_pgmpy_tables_stay_small_and_answer_what_went_wrong():
    names = [f"m{i}" for i in range(41)]
    shocks = {f"s{i}": {"probability": 0.01, "affects": names[:3]} for i in range(20)}
    wide = cr.Pipeline(cr.voter("vote", *(cr.stage(name, 0.3) for name in names)), shocks=shocks).to_pgmpy()
    assert max(cpd.values.size for cpd in wide.cpds) < 2000

    steps = cr.serial(cr.stage("a", 0.1), cr.stage("b", 0.2))
    network = cr.Pipeline(steps, shocks={"outage": {"probability": 0.05, "affects": ["b"]}}).to_pgmpy()
    failure = 1 - 0.9 * 0.8 * 0.95
    assert query(network, "outage", {"failure": "yes"})["active"] == pytest.approx(0.05 / failure)
    assert query(network, "a", {"outcome": "wrong"})["wrong"] == pytest.approx(0.1 / failure)


def test_shocks_on_separate_stretches_are_summed_exactly():
    stages = [cr.stage(f"s{i:02}", 0.001) for i in range(60)]
    shocks = {
        f"k{i}": {"probability": 0.01, "affects": [f"s{2 * i:02}", f"s{2 * i + 1:02}"], "fail": 0.5} for i in range(30)
    }
    result = cr.Pipeline(cr.serial(*stages), shocks=shocks).analyze()
    assert result.summary()["mean"].item() == pytest.approx(1 - 0.999**60 * (1 - 0.01 * 0.75) ** 30, rel=1e-12)
    assert not codes(result) & {"approximation_too_rough", "approximation", "numerical_error"}


@pytest.mark.parametrize("probability", [0.001, 0.03, 0.3])
def test_many_coupled_shocks_stay_within_the_stated_error(probability):
    chances = {f"k{i}": probability * (0.5 + i / 24) for i in range(24)}
    shocks = {name: {"probability": p, "affects": ["first", "last"], "fail": 0.1} for name, p in chances.items()}
    result = cr.Pipeline(cr.serial(cr.stage("first", 1e-4), cr.stage("last", 1e-4)), shocks=shocks).analyze()
    right = 1 - (1 - 1e-4) ** 2 * math.prod(1 - p * 0.19 for p in chances.values())
    row = result.summary().loc["failure"]
    assert abs(row["mean"] / right - 1) <= row["relative_error"] < 0.02
    assert codes(result) & {"approximation_too_rough", "approximation"}
    assert result.contributions()["mean"].sum() == pytest.approx(row["mean"], rel=1e-5)


def test_a_top_event_of_several_rare_shocks_is_not_lost_in_silence():
    shocks = {f"k{i}": {"probability": 0.05, "affects": ["a", "b"], "fail": 0.1} for i in range(20)}
    shocks |= {name: {"probability": 1e-7, "affects": ["a", "b"]} for name in "xyz"}
    steps = cr.serial(cr.stage("a", 0.01), cr.stage("b", 0.01))
    result = cr.Pipeline(
        steps, shocks=shocks, top_events={"three": {"when": {"all": list("xyz")}, "target": 1e-25}}
    ).analyze()
    row = result.summary().loc["three"]
    assert row["relative_error"] > 1
    assert row["verdict"] != "met"
    (alarm,) = [notice for notice in result.notices if notice.code == "approximation_too_rough"]
    above_the_figures = repr(result).partition("chance per run")[0]
    assert " ".join(alarm.text.split()) in " ".join(above_the_figures.split())


def test_sampled_scenarios_against_full_enumeration():
    result = cr.Pipeline(long_document(30, shocks=16)).analyze(draws=16, seed=1)
    exact, table = compiled(result.study.model), result.study.posterior.table
    found = exact.evaluate(table, exact.summation(table, most_enumerated=64))
    right = exact.evaluate(table, exact.summation(table, most_enumerated=2**16))
    assert found.summation.sampled
    assert not right.errors
    ratio = found.tops["wrong_answer"].mean() / right.tops["wrong_answer"].mean()
    assert abs(ratio - 1) <= found.errors["wrong_answer"] + 1e-12


@pytest.mark.parametrize(("base", "loading"), [(0.1, 4), (1e-12, 2), (0.3, 25)])
def test_a_latent_stays_within_the_stated_error(base, loading):
    members = [cr.stage(f"m{i}", {"base": base, "loadings": {"z": loading}}) for i in range(15)]
    row = cr.Pipeline(cr.voter("vote", *members), latents=["z"]).analyze().summary().loc["failure"]

    def integrand(z):
        return stats.norm.pdf(z) * stats.binom.sf(7, 15, special.expit(special.logit(base) + loading * z))

    right = sum(integrate.quad(integrand, z, z + 1, epsabs=0, epsrel=1e-12)[0] for z in range(-9, 25))
    assert abs(row["mean"] / right - 1) <= row["relative_error"] + 1e-11
    assert row["relative_error"] < 1e-6


@pytest.mark.parametrize("count", [2, 7])
def test_several_latents(count):
    latents = [f"z{i}" for i in range(count)]
    steps = cr.serial(*(cr.stage(f"s{z}", {"base": 0.05, "loadings": {z: 1}}) for z in latents))
    row = cr.Pipeline(steps, latents=latents).analyze().summary().loc["failure"]

    def integrand(z):
        return stats.norm.pdf(z) * special.expit(special.logit(0.05) + z)

    each, _ = integrate.quad(integrand, -12, 12, epsrel=1e-12)
    assert abs(row["mean"] / (1 - (1 - each) ** count) - 1) <= row["relative_error"] + 1e-10


@pytest.mark.parametrize("chance", [0, 1, 1e-300])
def test_extreme_chances(chance):
    result = cr.Pipeline(cr.serial(cr.stage("a", chance), cr.stage("b", 0))).analyze()
    assert result.summary().loc["failure", "mean"] == chance
    assert result.contributions().loc["a.error", "mean"] == pytest.approx(chance, rel=1e-12, abs=0)


def test_a_change_of_parameters_does_not_compile_again():
    first, second = (
        cr.Pipeline(cr.serial(cr.stage("a", error), cr.stage("b", 0.1))) for error in (0.5, {"mean": 0.01})
    )
    assert compiled(first.model) is compiled(second.model)
    assert first.analyze().summary()["mean"].item() == pytest.approx(0.55)
    assert second.analyze(seed=1).summary()["mean"].item() == pytest.approx(0.109, rel=0.02)


def test_an_end_inside_a_loop_delivers_from_the_last_attempt():
    steps = cr.fallback(cr.stage("draft", 0.3), cr.check("review", 0.8), to=cr.stage("fix", 0.5))
    nodes = {"recheck": {"kind": "check", "detect": 0.9}}
    edges = [["fix", "recheck"], {"from": "recheck", "to": "draft", "attempts": 2}]
    pipeline, again = cr.Pipeline(steps, nodes=nodes, edges=edges), 0.3 * 0.8 * 0.5 * 0.9
    right = 1 - (0.7 + 0.3 * 0.8 * 0.5) * (1 + again)
    assert pipeline.analyze().summary()["mean"].item() == pytest.approx(right, rel=1e-12)
    assert pipeline.fault_tree().analyze().summary()["mean"].item() == pytest.approx(right, rel=1e-12)


def test_many_effects_before_one_check_are_one_bit():
    writes = [cr.stage(f"w{i}", 0.01, action="write", compensate=0.9) for i in range(40)]
    result = cr.Pipeline(cr.serial(*writes, cr.check("audit", 0.8)), top_events={"harm": "wrong_effect"}).analyze()
    first_wrong = 0.01 * 0.99 ** np.arange(40)
    assert result.summary()["mean"].item() == pytest.approx(
        first_wrong @ (1 - 0.8 * 0.9 ** np.arange(40, 0, -1)), rel=1e-12
    )


def simulate_a_few(model):
    return tally(model, np.array([[0.1]]), 10, 1)


def one_node_with(**fields):
    model = cr.Pipeline(cr.stage("a", 0.1)).model
    return replace(model, nodes={"a": replace(model.nodes["a"], **fields)})


@pytest.mark.parametrize("back_end", [Exact, simulate_a_few])
def test_a_new_kind_of_node_is_not_taken_for_an_old_one(back_end, monkeypatch):
    monkeypatch.setitem(KINDS, "novel", KINDS["stage"])
    with pytest.raises(UnhandledKind, match="novel"):
        back_end(one_node_with(kind="novel"))


@pytest.mark.parametrize("back_end", [Exact, simulate_a_few])
def test_a_new_form_of_chance_is_not_taken_for_an_old_one(back_end):
    class Novel:
        name = "a.error"

    with pytest.raises((UnhandledForm, AssertionError), match="Novel"):
        back_end(one_node_with(error=Novel()))
