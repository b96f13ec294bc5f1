"""The simulator against closed forms and the exact logic, and the ledgers that it writes."""

import math
import tracemalloc

import numpy as np
import pytest

from chainrisk_bayes.analysis.simulating import simulated_tally
from chainrisk_bayes.engine import jit
from chainrisk_bayes.errors import ChainRiskError, LimitError
from chainrisk_bayes.exact.circuits import Exact
from chainrisk_bayes.inference.priors import draw_parameters
from chainrisk_bayes.ledger.reading import read_ledger
from chainrisk_bayes.model.description import Fact
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.simulation import batches
from chainrisk_bayes.simulation.runs import simulate
from chainrisk_bayes.simulation.tally import tally
from tests.random_models import random_document, seeds

LOOP = {
    "conditions": {"task": {"easy": 0.7, "hard": 0.3}},
    "shocks": {"outage": {"probability": 0.1, "affects": ["draft"], "fail": 0.5}},
    "nodes": {
        "draft": {"error": {"mean": 0.2, "weight": 5}},
        "verify": {"kind": "check", "detect": 0.8, "false_alarm": 0.1},
        "pay": {"error": 0.01, "action": "external", "timeout": 0.2, "applied": 0.5, "retries": 1},
    },
    "edges": [["draft", "verify", "pay"], {"from": "verify", "to": "draft", "attempts": 2}],
}


def drawn(document, draws=1):
    model = read_model(document)
    return model, draw_parameters(model.parameters, draws, 0)


def assert_frequency(count, runs, chance, label=""):
    expected = runs * chance
    allowed = 5 * math.sqrt(expected * max(1 - chance, 0)) + 1e-6
    if 0 < expected < 10:  # Too few for the normal approximation.
        allowed += 3
    assert abs(count - expected) <= allowed, f"{label}: {count / runs} against {chance}"


@pytest.mark.parametrize("chance", [0, 1e-5, 0.003, 0.25, 0.5, 0.731, 1 - 1e-5, 1])
def test_a_draw_has_its_chance(chance):
    runs = 5_000_001
    assert_frequency(tally(*drawn({"nodes": {"a": {"error": chance}}}), runs, 1).outcomes["wrong"], runs, chance)


def test_runs_are_independent_of_their_neighbours():
    wrong = simulate(*drawn({"nodes": {"a": {"error": 0.5}}}), 400_000, 1)["outcome"].eq("wrong").to_numpy()
    for lag in (1, 2, 63, 64, 65, 4096):
        assert_frequency((wrong[lag:] == wrong[:-lag]).sum(), len(wrong) - lag, 0.5, f"lag {lag}")


@pytest.mark.parametrize(("seed", "panels"), seeds(40, with_panels=10))
def test_the_tally_agrees_with_the_exact_logic(seed, panels):
    document = random_document(seed, size=9, effects=True, uncertain=True, latents=seed % 4 == 0, panels=panels)
    model, table = drawn(document, 5)
    exact, runs = Exact(model).evaluate(table), 400_000
    found = tally(model, table, runs, seed)
    for name, draws in exact.outcomes.items():
        assert_frequency(found.outcomes[name], runs, draws.mean(), name)
    for name, draws in exact.tops.items():
        for count, chance in zip(found.by_draw[name], draws, strict=True):
            assert_frequency(count, runs // 5, chance, name)
    assert sum(sum(row.values()) for row in found.causes.values()) == runs - found.outcomes["correct"]


@pytest.mark.parametrize(("seed", "panels"), seeds(8, with_panels=6, first=100))
def test_every_column_agrees_with_the_exact_logic_and_is_read_back(seed, panels):
    model, table = drawn(random_document(seed, size=5, effects=True, panels=panels))
    ledger = simulate(model, table, 50_000, seed)
    facts = {name: parse_fact(model, name) for name in ledger if "yes" in getattr(ledger[name].dtype, "categories", ())}
    for name, chance in Exact(model, facts).evaluate(table).tops.items():
        assert_frequency(ledger[name].eq("yes").sum(), len(ledger), chance[0], name)
        if (fact := facts[name]).node and fact.name != "ran":
            assert ledger[name].eq("skipped").equals(ledger[str(Fact("ran", fact.node, fact.attempts))].eq("no"))
    assert read_ledger(ledger.head(500)).evidence(model).counts.sum() == 500


def test_the_ledger_holds_the_runs_of_the_tally():
    model, table = drawn(LOOP, 7)
    ledger, found = simulate(model, table, 1003, 5, repeats=3), tally(model, table, 1003, 5, repeats=3)
    assert ledger["outcome"].value_counts().to_dict() == found.outcomes
    for cause, outcomes in found.causes.items():
        assert ledger["outcome"][ledger["first_cause"] == cause].value_counts().to_dict() == outcomes
    assert (ledger["draft.attempts"] == 1 + ledger["draft#2.ran"].eq("yes")).all()


def test_a_seed_gives_the_same_runs_on_any_number_of_cores(monkeypatch):
    model, table = drawn(LOOP | {"nodes": LOOP["nodes"] | {"pay": {"error": 0, "latency": {"median": 1, "p99": 3}}}}, 9)
    ledgers = []
    for cores in (1, 3):
        monkeypatch.setattr(jit, "CORES", cores)
        monkeypatch.setattr(batches, "BATCHES_AT_ONCE", cores)
        ledgers.append(simulate(model, table, 300_000, 2))
    assert ledgers[0].equals(ledgers[1])
    assert not ledgers[0].equals(simulate(model, table, 300_000, 3))


def test_the_memory_of_a_tally_does_not_grow_with_the_runs():
    model, table = drawn(LOOP)
    tally(model, table, 10, 1)
    peaks = []
    for runs in (64 * 1024 * batches.BATCHES_AT_ONCE * times for times in (2, 12)):
        tracemalloc.start()
        tally(model, table, runs, 1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_the_first_cause_is_the_earliest_that_was_not_mended():
    nodes = {"a": {"error": 0.3}, "mend": {"kind": "check", "detect": 0.5, "recover": 1}, "b": {"error": 0.2}}
    nodes["gate"] = {"kind": "check", "detect": 0.4, "false_alarm": 0.1}
    runs = 1_000_000
    causes = tally(*drawn({"nodes": nodes, "edges": [list(nodes)]}), runs, 1).causes
    assert_frequency(causes["a.error"]["wrong"], runs, 0.15 * 0.6)
    assert_frequency(causes["a.error"]["blocked"], runs, 0.15 * 0.4)
    assert_frequency(causes["b.error"]["wrong"], runs, 0.85 * 0.2 * 0.6)
    assert_frequency(causes["gate.false_alarm"]["blocked"], runs, 0.85 * 0.8 * 0.1)


def test_an_outvoted_defect_is_no_cause():
    nodes = {"a": {"error": 0.5}, "b": {"error": 0}, "c": {"error": 0}, "vote": {"kind": "voter", "error": 0.1}}
    edges = [[name, "vote"] for name in "abc"]
    assert list(tally(*drawn({"nodes": nodes, "edges": edges}), 9999, 1).causes) == ["vote.error"]


def test_a_fault_is_forced_once_and_only_where_it_is_named():
    inject = {"draft": 0.3, "pay.timeout": 0.2, "outage": 0.1}
    ledger = simulate(*drawn(LOOP), 200_000, 1, inject=inject, at={"draft.error": 0.2})
    for fault, share in inject.items():
        assert_frequency(ledger["injected"].eq(fault).sum(), len(ledger), share)
    forced = ledger[ledger["injected"].eq("draft") & ledger["outage"].eq("no")]
    assert forced["draft#1.defect"].eq("yes").all()
    assert_frequency(forced["draft#2.defect"].eq("yes").sum(), forced["draft#2.ran"].eq("yes").sum(), 0.2)
    timed_out = ledger[ledger["injected"].eq("pay.timeout") & ledger["pay.ran"].eq("yes")]
    assert timed_out["pay.timed_out"].eq("yes").all()
    assert_frequency(timed_out["unknown_effect"].eq("yes").sum(), len(timed_out), 0.2)
    assert ledger["outage"][ledger["injected"].eq("outage")].eq("yes").all()
    natural = ledger[ledger["injected"].isna()]
    assert_frequency(natural["outage"].eq("yes").sum(), len(natural), 0.1)


def test_trials_of_a_task_share_conditions_and_latents_but_no_shock():
    nodes = {"draft": {"error": 0}, "solve": {"error": {"base": 0.5, "loadings": {"difficulty": 1000}}}}
    document = LOOP | {"latents": ["difficulty"], "nodes": nodes, "edges": []}
    by_case = simulate(*drawn(document, 3), 40_000, 1, repeats=2).groupby("case")
    assert by_case["task"].nunique().eq(1).all()
    assert by_case["solve.defect"].nunique().eq(1).mean() > 0.995
    assert_frequency(by_case["outage"].nunique().eq(2).sum(), 20_000, 2 * 0.1 * 0.9)


@pytest.mark.parametrize("at", [None, "means", "draw", 3, {"draft.error": 0.6}])
def test_parameters_are_held_where_they_are_asked_to_be(at):
    model, table = drawn({"nodes": {"draft": {"error": "unknown"}}}, 8)
    ledger = simulate(model, table, 80_000, 1, at=at)
    truth = table.mean() if at is None else ledger.attrs["parameters"]["draft.error"]
    expected = {"None": [truth], "means": [table.mean()], "draw": table[0], "3": [table[0, 3]]}.get(str(at), [0.6])
    assert truth in expected
    assert_frequency(ledger["outcome"].eq("wrong").sum(), len(ledger), truth)


def test_shares_that_are_not_given_keep_their_proportions():
    document = {"conditions": {"task": {"a": 0.5, "b": 0.3, "c": 0.2}}, "nodes": {"n": {"error": 0}}}
    held = simulate(*drawn(document), 1, at={"task[a]": 0.8}).attrs["parameters"]
    assert [held[f"task[{level}]"] for level in "abc"] == pytest.approx([0.8, 0.12, 0.08])


def test_columns_are_hidden_wholly_or_in_a_share_of_the_runs():
    model, table = drawn(LOOP)
    ledger = simulate(model, table, 20_000, 1, hide={"outage": 1, "pay": 1, "draft*": 0.9, "verify": 0.9})
    assert not [name for name in ledger if name == "outage" or name.startswith("pay.")]
    assert_frequency(ledger["draft.attempts"].isna().sum(), len(ledger), 0.9)
    assert ledger["draft#1.defect"].isna().equals(ledger["verify.flagged"].isna())
    assert ledger["outcome"].equals(simulate(model, table, 20_000, 1)["outcome"])
    assert list(simulate(model, table, 5, columns="outcome", inject="draft")) == ["injected", "outcome"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 0}, "runs has to be a whole number from 1 up, not 0"),
        ({"seed": -1}, "seed has to be a whole number from 0 up, not -1"),
        ({"inject": "darft"}, "Did you mean 'draft'"),
        ({"inject": "verify"}, "the check 'verify' has no defects"),
        ({"inject": {"draft": 0.7, "outage": 0.7}}, "add up to 1.4"),
        ({"at": {"draft.eror": 0.1}}, "Did you mean 'draft.error'"),
        ({"at": {"draft.error": 5}}, "not a chance"),
        ({"at": {"task[easy]": 0.5, "task[hard]": 0.2}}, "add up to 0.7"),
        ({"at": 9}, "draw from 0 to 0"),
        ({"hide": "outtage"}, "Did you mean 'outage'"),
        ({"hide": {"draft": 90}}, "not a share"),
        ({"hide": "*"}, "no column is left"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ChainRiskError, match=message):
        simulate(*drawn(LOOP), **{"runs": 10} | options)


@pytest.mark.parametrize("option", ["inject", "hide"])
def test_names_may_come_as_an_array(option):
    names = ["draft", "outage"]
    from_array = simulate(*drawn(LOOP), 50, 1, **{option: np.array(names)})
    assert from_array.equals(simulate(*drawn(LOOP), 50, 1, **{option: names}))


def test_a_tally_takes_its_faults_as_an_array():
    counted = simulated_tally(read_model(LOOP), 50, 1, None, np.array(["draft", "outage"]))
    assert "faults_injected" in [notice.code for notice in counted.notices]


def test_a_ledger_too_large_for_memory_is_refused():
    with pytest.raises(LimitError, match="tally"):
        simulate(*drawn(LOOP), np.int64(10**10))
