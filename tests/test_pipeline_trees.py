"""A pipeline's fault tree against the pipeline's own circuit, brute force and SCRAM."""

import itertools
import math
import re

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.trees.openpsa.writing import safe_names
from chainrisk_bayes.trees.questions import cut_sets
from tests.random_models import random_document
from tests.scram import needs_scram, scram

WRONG = {"wrong_answer": {"when": "wrong"}}


def means(result):
    return result.summary()["mean"]


def listed_sets(result, top=None, **options):
    return [set(events) for events in result.cut_sets(top, **options)["events"]]


def hold_equal(seed, folder, **options):
    pipeline = cr.Pipeline(random_document(seed, **options))
    for top, right in means(pipeline.analyze(draws=1)).items():
        tree = pipeline.fault_tree(top)
        tree.save(folder / "tree.xml")
        for found in (tree, cr.load(folder / "tree.xml")):
            expected = pytest.approx(right, rel=3e-6 if options.get("latents") else 1e-10, abs=0)
            assert means(found.analyze(draws=1)).tolist() == [expected], (seed, top)


@pytest.mark.parametrize("seed", range(16))
def test_tree_and_its_export_equal_the_circuit(seed, tmp_path):
    hold_equal(seed, tmp_path, effects=seed % 2 == 1, latents=seed % 8 == 2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 180))
def test_larger_trees_equal_the_circuit(seed, tmp_path):
    hold_equal(seed, tmp_path, size=11, effects=seed % 2 == 1, latents=seed % 15 == 3)


@pytest.mark.parametrize("seed", range(4))
def test_a_results_tree_equals_it_draw_by_draw(seed):
    result = cr.Pipeline(random_document(seed, effects=True, uncertain=True)).analyze(draws=40, seed=seed)
    for top in result.summary().index:
        found = result.fault_tree(top).analyze().idata.posterior[top]
        np.testing.assert_allclose(found, result.idata.posterior[top], rtol=1e-9)
        assert result.fault_tree(top).probabilities()[top] == pytest.approx(means(result)[top], rel=1e-9, abs=0)


@needs_scram
@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5])
def test_scram_agrees_on_an_exported_tree(seed, tmp_path):
    pipeline = cr.Pipeline(random_document(seed, size=5, effects=seed % 2 == 1))
    for top, right in means(pipeline.analyze(draws=1)).items():
        if not 0 < right < 1 - 1e-9:
            continue
        pipeline.fault_tree(top).save(tmp_path / "tree.xml")
        theirs, ours = scram(tmp_path / "tree.xml")[top], cr.load(tmp_path / "tree.xml").analyze(draws=1)
        assert theirs.probability == pytest.approx(right, rel=1e-5)
        assert theirs.cut_sets == set(map(frozenset, listed_sets(ours, limit=None)))
        table = ours.importance().loc[list(theirs.importance)]
        rows = pd.DataFrame(theirs.importance.values(), table.index, ["MIF", "CIF", "DIF", "RAW"]).astype(float)
        # In some trees with negations SCRAM 0.16 has every sign wrong, and so gives chances below 0 for DIF.
        flipped = (rows["MIF"] * table["birnbaum"]).sum() < 0
        found = (
            -table[["birnbaum", "criticality"]] if flipped else table[["birnbaum", "criticality", "diagnostic", "raw"]]
        )
        np.testing.assert_allclose(found, rows.iloc[:, : found.shape[1]], rtol=1e-5, atol=1e-12)
        assert not flipped or "negations" in " ".join(ours.cut_sets().attrs["notes"])


@needs_scram
def test_scram_reads_priors_posteriors_and_latents(tmp_path):
    hard = {"base": {"mean": 0.1, "weight": 30}, "loadings": {"difficulty": {"half_normal": 1}}}
    nodes = {
        "pick": {"kind": "router", "routes": {"dirichlet": {"a": 2, "b": 3, "c": 5}}},
        "a": {"error": {"median": 0.1, "error_factor": 5}},
        "b": {"error": {"median": 1e-5, "error_factor": 2}},
        "c": {"error": hard},
    }
    document = {"nodes": nodes, "edges": [["pick", end] for end in "abc"], "latents": ["difficulty"]}
    pipeline = cr.Pipeline(document)
    counts = pd.DataFrame({"parameter": ["c.error.base"], "events": [40], "trials": [100]})
    for source in (pipeline, pipeline.fit(counts, draws=400, seed=1)):
        source.fault_tree().save(tmp_path / "tree.xml")
        found = scram(tmp_path / "tree.xml", options=["--uncertainty", "1"])["failure"].probability
        assert found == pytest.approx(source.fault_tree().probabilities()["failure"], rel=0.1)
        assert re.search("only match the|joint draws", (tmp_path / "tree.xml").read_text())


def brute_force(tree, top):
    """Yield each way that all the events can fall, with its chance and each gate's truth."""
    chance = tree.probabilities()
    groups = [[{level} for level in levels] for levels in tree.tree.choices.values()]
    groups += [[set(), {name}] for name, event in tree.tree.events.items() if not event.choice]
    for picks in itertools.product(*groups):
        true = set().union(*picks)
        weight = math.prod(
            chance[name] if name in true else 1 if event.choice else 1 - chance[name]
            for name, event in tree.tree.events.items()
        )
        state = true | {name for name, house in tree.tree.houses.items() if house.state}
        for name, gate in tree.tree.gates.items():
            count = sum(below in state for below in gate.inputs)
            needed = {"and": len(gate.inputs), "or": 1}.get(gate.operator, gate.k)
            state |= {name} if (count == 0 if gate.operator == "not" else count >= needed) else set()
        yield frozenset(true), weight, top in state


def test_cut_sets_and_fussell_vesely_match_their_definitions():
    checked = 0
    for seed in range(18):
        result = cr.Pipeline(random_document(seed, size=3, shocks=1, effects=seed % 3 == 0)).analyze(draws=1)
        for top, total in means(result).items():
            tree = result.fault_tree(top)
            events = tree.tree.events
            if len(events) > 11 or total == 0:
                continue
            ways = list(brute_force(tree, top))
            sets, names = cut_sets(result.study, top), list(events)
            right = [{names[sets.order[n]] for n in held} for _, held in sets.family.likeliest(np.ones(len(names)))]
            assert result.count_cut_sets(top) == len(right) == len(result.cut_sets(top, limit=None))
            assert not any(one < other for one in right for other in right)
            for true, _, fails in ways:
                failures = {name for name in true if not events[name].choice}
                assert not fails or any(held <= true for held in right), "a way to fail has no cut set"
                assert fails or not any(failures <= held <= true for held in right), "a cut set does not suffice"
            for item, found in result.importance(top)["fussell_vesely"].items():
                holding = [names for names in right if any(events[name].item == item for name in names)]
                union = sum(weight for true, weight, fails in ways if fails and any(s <= true for s in holding))
                assert found == pytest.approx(union / total, rel=1e-9), (seed, top, item)
            checked += bool(tree.tree.choices)
    assert checked > 8


def retried(error=None, detect=0.8):
    error = {"by": "task", "values": {"easy": 0.1, "hard": 0.5}} if error is None else error
    return cr.Pipeline(
        {
            "conditions": {"task": {"easy": 0.9, "hard": 0.1}},
            "nodes": {"draft": {"error": error}, "review": {"kind": "check", "detect": detect, "false_alarm": 0.05}},
            "edges": [["draft", "review"], {"from": "review", "to": "draft", "attempts": 2}],
            "top_events": WRONG,
        }
    ).analyze(draws=1)


def test_cut_sets_keep_attempts_flags_and_levels():
    assert listed_sets(retried(), limit=4) == [
        {"task[easy]", "draft#1.error", "review#1.missed"},
        {"task[hard]", "draft#1.error", "review#1.missed"},
        {"task[hard]", "draft#1.error", "review#1.flagged", "draft#2.error", "review#2.missed"},
        {"task[easy]", "draft#1.error", "review#1.flagged", "draft#2.error", "review#2.missed"},
    ]
    assert retried().cut_sets()["mean"][2] == pytest.approx(0.1 * 0.5 * 0.8 * 0.5 * 0.2)
    assert not retried().cut_sets()["single_point"].any()


def test_a_blinded_check_needs_no_flag():
    nodes = {"draft": {"error": 0.1}, "review": {"kind": "check", "detect": 0.8}}
    shocks = {"stale": {"probability": 0.01, "affects": ["review"]}}
    tops = {"wrong_answer": {"when": "wrong"}, "held": {"when": "blocked"}, "bad": {"when": {"not": "correct"}}}
    result = cr.Pipeline({"nodes": nodes, "edges": [list(nodes)], "shocks": shocks, "top_events": tops}).analyze()
    assert listed_sets(result, "wrong_answer") == [{"draft.error", "review.missed"}, {"draft.error", "stale"}]
    assert listed_sets(result, "held") == [{"draft.error", "review.flagged"}]
    assert listed_sets(result, "bad") == [{"draft.error"}]


def test_importance_forces_all_attempts_and_levels():
    total, table = means(retried()).item(), retried().importance()
    for event, always, never in [
        ("draft.error", retried(error=1), retried(error=0)),
        ("review.missed", retried(detect=0), retried(detect=1)),
    ]:
        high, low = means(always).item(), means(never).item()
        assert table.loc[event, ["birnbaum", "raw", "rrw"]].tolist() == pytest.approx(
            [high - low, high / total, np.inf]
        )
        assert table.loc[event, ["diagnostic", "rrw_first"]].tolist() == pytest.approx([1, 1])
    alarmed = sum(share * 0.05 * (e * 0.2 + (1 - 0.2 * e) * e * 0.2) for share, e in [(0.9, 0.1), (0.1, 0.5)])
    late = 0.95 * 0.05 * sum(share * (e * 0.2 + e * 0.8 * e * 0.2) for share, e in [(0.9, 0.1), (0.1, 0.5)])
    assert table.loc["review.false_alarm", "diagnostic"] == pytest.approx((alarmed + late) / total)
    assert table.loc["review.false_alarm", "rrw_first"] == 0


def test_a_pipelines_tree_has_the_importance_of_the_pipeline():
    result = retried(error={"by": "task", "values": {"easy": 0.1, "hard": 0.5}}, detect=0.3)
    for source in (result, cr.Pipeline(random_document(2, size=5, latents=True)).analyze(draws=1)):
        found = source.fault_tree("wrong_answer").analyze(draws=1).importance()[["birnbaum", "diagnostic", "raw"]]
        right = source.importance("wrong_answer").loc[found.index, found.columns]
        pd.testing.assert_frame_equal(found, right, rtol=1e-4, atol=1e-9)
    nodes = {"a": {"error": {"by": "task", "values": {"easy": 0.1, "hard": 0.5}}}, "b": {"error": 0.2}}
    tree = cr.Pipeline({"conditions": {"task": {"easy": 0.9, "hard": 0.1}}, "nodes": nodes}).fault_tree()
    assert tree.analyze().importance().loc["a.error", "diagnostic"] == pytest.approx(0.14 / (1 - 0.86 * 0.8))


def test_a_barrier_written_as_perfect_has_a_row_but_no_cut_set():
    result = retried(error=0.1, detect=1)
    assert result.count_cut_sets() == 0
    assert result.cut_sets().empty
    assert result.importance().loc["review.missed", "birnbaum"] == pytest.approx(0.1 + 0.9 * 0.05 * 0.1)
    assert np.isnan(result.importance().loc["review.missed", "raw"])


def test_importance_by_node_and_by_layer():
    nodes = {name: {"error": 0.1, "detect": 0.9, "recover": 0.5} for name in "ab"}
    result = cr.Pipeline({"nodes": nodes, "edges": [["a", "b"]]}).analyze(draws=1)
    total = 1 - (1 - 0.055) ** 2
    layers = result.importance(by="layer")["criticality"].to_dict()
    left = {"defect": 0, "recovery": 1 - 0.99**2, "detection": 1 - 0.95**2}
    assert layers == pytest.approx({layer: 1 - rest / total for layer, rest in left.items()})
    assert result.importance(by="node").loc["a", "rrw"] == pytest.approx(total / 0.055)
    with pytest.raises(cr.ChainRiskError, match="Did you mean 'layer'"):
        result.importance(by="layers")


def routed():
    return cr.Pipeline(
        {
            "conditions": {"task": {"routine": 0.9, "unusual": 0.1}},
            "nodes": {
                "triage": {"kind": "router", "error": 0.001, "routes": {"faq": 0.8, "refund": 0.2}},
                "faq": {"error": 0.002},
                "refund": {"error": {"by": "task", "values": {"routine": 0.01, "unusual": 0.9}}},
                "send": {"error": 0},
            },
            "edges": [["triage", "faq", "send"], ["triage", "refund", "send"]],
            "top_events": {"wrong_reply": {"when": "wrong", "target": 0.03}},
        }
    ).analyze(draws=1)


def test_a_route_stands_only_in_the_cut_sets_that_need_it():
    assert listed_sets(routed()) == [
        {"task[unusual]", "triage.route[refund]", "refund.error"},
        {"task[routine]", "triage.route[refund]", "refund.error"},
        {"triage.route[faq]", "faq.error"},
        {"triage.error"},
    ]
    assert routed().cut_sets()["single_point"].all()
    assert "wrong work comes by the refund route" in routed().fault_tree().tree.gates["wrong_reply"].inputs


def test_breakdown_shows_the_class_that_the_average_hides():
    found = routed().breakdown()
    unusual, refund = 1 - 0.999 * (1 - 0.8 * 0.002 - 0.2 * 0.9), 1 - 0.999 * (1 - 0.099)
    assert found.table.loc[("task", "unusual"), ["runs", "mean"]].tolist() == pytest.approx([0.1, unusual])
    assert found.table.loc[("triage.route", "refund"), ["runs", "mean"]].tolist() == pytest.approx([0.2, refund])
    assert found.table["share"].groupby("by").sum().tolist() == pytest.approx([1, 1])
    assert "task is unusual" in found.advice
    assert "over the target" in found.advice


def test_a_billion_cut_sets_are_counted_and_the_likeliest_listed():
    branches = {f"{step}{n}": {"error": 0.5 if step == "a" else 0.25} for n in range(30) for step in "ab"}
    edges = [[f"a{n}", f"b{n}", "pick"] for n in range(30)]
    result = cr.Pipeline({"nodes": branches | {"pick": {"kind": "redundant", "select": 1}}, "edges": edges}).analyze()
    assert (result.count_cut_sets(), result.count_cut_sets(order=29)) == (2**30, 0)
    assert result.cut_sets(limit=3)["mean"].tolist() == pytest.approx([0.5**30, 0.5**31, 0.5**31], rel=1e-12, abs=0)
    assert len(result.cut_sets(limit=None, cutoff=0.5**31)) == 31


def test_a_latent_is_summed_out_of_cut_sets_and_its_error_is_stated():
    hard = {"base": 0.05, "loadings": {"difficulty": 2}}
    nodes = {"a": {"error": hard}, "b": {"error": hard}, "pick": {"kind": "redundant", "select": 1}}
    result = cr.Pipeline({"latents": ["difficulty"], "nodes": nodes, "edges": [["a", "pick"], ["b", "pick"]]}).analyze()
    assert listed_sets(result) == [{"a.error", "b.error"}]
    assert result.cut_sets()["mean"][0] == pytest.approx(means(result).item(), rel=3e-6)
    assert result.importance().loc["a.error", "fussell_vesely"] == pytest.approx(1)
    assert "discrete levels" in result.fault_tree().tree.notes[0]
    assert result.fault_tree().tree.notes[0] in result.importance().attrs["notes"]


@pytest.mark.parametrize("share", [1, 0.25])
def test_an_end_inside_a_loop_gives_the_output_of_the_last_attempt_made(share):
    nodes = {"triage": {"kind": "router", "routes": {"draft": share, "other": 1 - share}}, "other": {"error": 0}}
    nodes |= {"draft": {"error": 0.3}, "review": {"kind": "check", "detect": 0.8}}
    nodes |= {"fix": {"error": 0.5}, "recheck": {"kind": "check", "detect": 0.9}}
    edges = [["triage", "other"], ["triage", "draft", "review"], ["fix", "recheck"]]
    edges += [{"from": "review", "to": "fix", "when": "flagged"}, {"from": "recheck", "to": "draft", "attempts": 2}]
    wrong, back = 0.3 * 0.2 + 0.3 * 0.8 * 0.5 * 0.1, 0.3 * 0.8 * 0.5 * 0.9
    found = cr.Pipeline({"nodes": nodes, "edges": edges}).fault_tree().probabilities()["failure"]
    assert found == pytest.approx(share * (wrong * (1 + back) + back**2))


def test_a_timed_top_event_has_no_tree():
    steps = {"nodes": {"a": {"error": 0.1, "latency": 1}}, "deadline": 2, "top_events": {"slow": {"when": "late"}}}
    with pytest.raises(cr.ChainRiskError, match="only simulation"):
        cr.Pipeline(steps).fault_tree()


def test_an_export_keeps_real_names_as_labels(tmp_path):
    names = ["a b", "a/b", "a_b", "検索", "<b>&", "1st"]
    cr.Pipeline({"nodes": {name: {"error": 0.1} for name in names}, "edges": [names]}).fault_tree().save(
        tmp_path / "t.xml"
    )
    events = cr.load(tmp_path / "t.xml").tree.events
    assert [event.label.partition(": ")[0] for event in events.values()] == [f"{name}.error" for name in names]
    assert len(set(map(str.lower, safe_names([*names, "A B", "a_b_2"]).values()))) == len(names) + 2


@pytest.mark.parametrize("fail", [0.999, {"beta": [2, 2]}])
def test_a_shock_that_defeats_all_channels_is_a_single_point(fail, tmp_path):
    channels = cr.redundant("pick", *(cr.stage(name, 1e-3) for name in "abcdefg"), select=1)
    shocks = {"power": {"probability": 0.01, "affects": list("abcdefg"), "fail": fail}}
    result = cr.Pipeline(channels, shocks=shocks).analyze(draws=50, seed=1)
    alone = result.cut_sets(order=1)
    assert [(len(row.events), row.order, row.single_point) for row in alone.itertuples()] == [(8, 1, True)]
    assert (result.count_cut_sets(order=1), result.count_cut_sets(order=2)) == (1, 8)
    (truncated,) = result.fault_tree().bounds().details.values()
    assert truncated["order"].iloc[0] == 1
    result.fault_tree().save(tmp_path / "tree.xml")
    assert cr.load(tmp_path / "tree.xml").analyze(draws=50, seed=1).count_cut_sets(order=1) == 1
