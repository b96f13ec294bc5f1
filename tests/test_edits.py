"""Edits, against closed forms and hand-written models; and what a comparison carries over from a fit."""

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.analysis.decisions.carrying import aligned, carried
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.standalone import compare
from tests.decision_cases import about, codes, with_refuted
from tests.random_models import random_document

approx = pytest.approx
REVIEWED = {
    "components": {"model": {"error": 0.1}},
    "shocks": {"blind": {"probability": 0.05, "affects": ["model", "review"]}},
    "nodes": {"a": {"component": "model"}, "b": {"component": "model"}, "review": {"kind": "check", "detect": 0.8}},
    "edges": [["a", "b", "review"]],
    "top_events": {"bad": "wrong", "none": "blocked"},
}


def chance(pipeline, top="bad"):
    return pipeline.analyze(draws=1).summary().loc[top, "mean"]


def counts(**rows):
    return pd.DataFrame(
        [(name.replace("_", "."), *row) for name, row in rows.items()], columns=["parameter", "events", "trials"]
    )


def pair(select):
    nodes = {"a": {"error": "unknown"}, "b": {"error": 0.2}, "pick": {"kind": "redundant", "select": select}}
    return cr.Pipeline({"nodes": nodes, "edges": [["a", "pick"], ["b", "pick"]]})


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda p: p.set_parameter("a.error", 0.3), 0.05 + 0.95 * (1 - 0.7 * 0.9) * 0.2),
        (lambda p: p.set_parameter("model.error", "30%"), 0.05 + 0.95 * 0.51 * 0.2),
        (lambda p: p.set_parameter("blind", 0.5), 0.5 + 0.5 * 0.19 * 0.2),
        (lambda p: p.set_parameter("blind.fail", 0), 0.19 * 0.2),
        (lambda p: p.make_deterministic("a"), 0.05 + 0.95 * 0.1 * 0.2),
        (lambda p: p.make_deterministic("a", shocks=[]).make_deterministic("b", shocks=[]), 0),
        (lambda p: p.insert_check("review", detect=0.5), (0.05 + 0.95 * 0.19 * 0.2) / 2),
        (lambda p: p.insert_check("a", detect=1, blinded_by="blind"), 0.05 + 0.95 * 0.9 * 0.1 * 0.2),
        (lambda p: p.add_reviewer("review"), 0.05 + 0.95 * 0.19 * 0.04),
        (lambda p: p.add_reviewer("review", blinded_by=[], detect=0.5), (0.05 + 0.95 * 0.19 * 0.2) / 2),
        (lambda p: p.cut_coupling("blind"), 0.19 * 0.2),
        (lambda p: p.cut_coupling("blind", "a"), 0.05 + 0.95 * 0.19 * 0.2),
        (lambda p: p.cut_coupling("blind", "review"), (0.05 + 0.95 * 0.19) * 0.2),
        (lambda p: p.cut_coupling("blind", "model"), 0.19 * (0.05 + 0.95 * 0.2)),
        (lambda p: p.set_attempts("review", 2, back_to="a"), 0.05 + 0.95 * 0.19 * 0.2 * (1 + 0.19 * 0.8)),
    ],
)
def test_an_edit_gives_its_closed_form_and_leaves_the_original(edit, expected):
    pipeline = cr.Pipeline(REVIEWED)
    assert chance(edit(pipeline)) == approx(expected, rel=1e-12)
    assert cr.Pipeline(pipeline.model.document) == cr.Pipeline(REVIEWED)


@pytest.mark.parametrize("seed", range(8))
def test_a_check_that_flags_nothing_changes_nothing_anywhere(seed):
    pipeline = cr.Pipeline(random_document(seed, effects=True))
    edited = pipeline
    for name, node in pipeline.model.nodes.items():
        if node.kind not in ("router", "stop"):
            edited = edited.insert_check(name, detect=0)
    before, after = (p.analyze(draws=1).summary()["mean"].to_numpy() for p in (pipeline, edited))
    assert after == approx(before, rel=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_every_parameter_can_be_set_by_its_name_without_compiling_again(seed):
    pipeline = cr.Pipeline(random_document(seed, latents=True))
    for name, parameter in pipeline.model.parameters.items():
        if parameter.prior.value < 1:
            edited = pipeline.set_parameter(name, 0.123).model
            assert edited.parameters[name].prior.value == approx(0.123)
            assert compiled(edited) is compiled(pipeline.model)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda p: p.set_parameter("reply.eror", 0.1), "Did you mean 'reply.error'"),
        (lambda p: p.set_parameter("reply.error", 5), "Did you mean 5%"),
        (lambda p: p.set_parameter("triage.routes[person]", 0.2), "Set 'triage.routes' as a whole"),
        (lambda p: p.insert_check("triage", detect=0.5), "would join its routes"),
        (lambda p: p.insert_check("person", detect=0.5), "would never run"),
        (lambda p: p.insert_check("replay", detect=0.5), "Did you mean 'reply'"),
        (lambda p: p.insert_check("reply"), "requires the key 'detect'"),
        (lambda p: p.insert_check("reply", name="identity", detect=0.5), "already"),
        (lambda p: p.insert_check("reply", detect=0.5, blinded_by="stale"), "no shock 'stale'"),
        (lambda p: p.add_reviewer("reply"), "not a check"),
        (lambda p: p.add_candidate("reply"), "is no candidate"),
        (lambda p: p.make_deterministic("authority"), "no error of its own"),
        (lambda p: p.cut_coupling("stale policy", "reply"), "does not affect reply"),
        (lambda p: p.set_attempts("authority", 0), "whole number from 1"),
        (lambda p: p.set_attempts("authority", 2, back_to="triage"), "edges out of its loop"),
        (lambda p: p.set_attempts("authority", 2, back_to="reply"), "is not before"),
        (lambda p: p.set_attempts("reply", 2), "Loops go back from authority"),
    ],
)
def test_a_bad_edit_says_what_is_wrong(edit, words):
    with pytest.raises(cr.ChainRiskError, match=words):
        edit(cr.example("refund-assistant"))


def test_a_second_reviewer_shares_the_fitted_rate():
    result = cr.example("second-reviewer").fit(counts(review_detect=(10, 100)), draws=500, seed=1)
    table = result.compare({"two": result.pipeline.add_reviewer("review")}).table
    drawn = {name: row.values.ravel() for name, row in result.idata["posterior"].items()}
    shock = drawn["family blind spot.probability"]
    expected = shock + (1 - shock) * drawn["draft.error"] * (1 - drawn["review.detect"]) ** 2
    assert table.loc[("wrong_answer", "two"), "mean"] == approx(expected.mean(), rel=1e-10)


def test_a_further_candidate_needs_a_new_select_and_never_inherits_the_fitted_one():
    result = pair("unknown").fit(counts(pick_select=(990, 1000), a_error=(100, 1000)), draws=2000, seed=1)
    with pytest.raises(cr.ChainRiskError, match="holds for 2 candidates only"):
        result.pipeline.add_candidate("a")
    three = result.pipeline.add_candidate("a", select="unknown")
    moved, _ = carried(result.study, three.model)
    rows = dict(zip(three.model.parameters, moved.table, strict=True))
    assert rows["pick.select"].mean() == approx(0.5, abs=0.03)
    assert rows["a.error"].mean() == approx(0.1, abs=0.01)
    compared = result.compare(three)
    assert about(compared, "extrapolated") == about(compared, "evidence_unused") == {"pick.select"}


def test_shares_carry_over_whole_or_not_at_all():
    result = cr.example("refund-assistant").fit(cr.example_path("refund-assistant.counts.csv"), draws=200, seed=1)
    routes = {"dirichlet": {"find answer": 55, "find order": 35, "person": 90}}
    model = result.pipeline.set_parameter("triage.routes", routes).model
    moved, _ = carried(result.study, model)
    shares = moved.table[[row for name, row in model.index.items() if name.startswith("triage")]]
    assert shares.sum(axis=0) == approx(1)
    assert shares[2].mean() == approx(0.5, abs=0.02)


def test_a_rate_fitted_behind_a_fallback_is_flagged_when_it_gets_other_work():
    nodes = {"cheap": {"error": 0.3}, "test": {"kind": "check", "detect": 0.9}, "strong": {"error": "unknown"}}
    cascade = cr.Pipeline(
        {"nodes": nodes, "edges": [["cheap", "test"], {"from": "test", "to": "strong", "when": "flagged"}]}
    )
    result = cascade.fit(counts(strong_error=(70, 100)), draws=200, seed=1)
    alone = cr.Pipeline({"nodes": {"strong": {"error": "unknown"}}})
    assert about(result.compare(alone), "selected_work") == {"strong.error"}
    assert "selected_work" not in codes(result.compare(cascade.set_parameter("cheap.error", 0.2)))


def test_two_fits_with_one_seed_do_not_err_together():
    pipeline = pair(0.9)
    first, second = (pipeline.fit(counts(a_error=(events, 1000)), draws=2000, seed=1) for events in (100, 101))
    other, _ = aligned(first.study, second.study)
    row = pipeline.model.index["a.error"]
    assert abs(np.corrcoef(first.study.table[row], other.table[row])[0, 1]) < 0.1
    assert 0.4 < compare(first, second).table["probability_better"].iloc[1] < 0.55


def test_a_second_reviewer_gains_little_a_test_much_and_the_shock_is_named():
    pipeline = cr.example("second-reviewer")
    designs = {"two reviewers": pipeline.add_reviewer("review"), "test": cr.example_path("second-reviewer-tested.yaml")}
    found = compare(pipeline, designs, seed=1)
    before, two, tested = found.table.loc["wrong_answer", "mean"]
    assert two > 0.85 * before
    assert tested < 0.25 * before
    assert found.figures["held_back_by"] == {"two reviewers": "family blind spot", "test": None}
    assert "the shock family blind spot, which hits second review too" in found.advice
    assert found.figures["best"] == "test"
    assert ("two reviewers", "no_answer") in found.details["What got worse elsewhere"].index
    means = found.table["mean"].unstack(0)
    losses = found.details["Expected loss a run"]["mean"]
    assert losses.to_dict() == approx((50 * means["wrong_answer"] + 4 * means["no_answer"]).to_dict())
    # On the same draws the change is far surer than either design's own chance.
    row = found.table.loc[("wrong_answer", "two reviewers")]
    assert row["change_high"] - row["change_low"] < (row["high"] - row["low"]) / 3


def test_the_same_design_twice_is_a_tie():
    found = compare(
        *[cr.example("refund-assistant").fit(cr.example_path("refund-assistant.counts.csv"), draws=200)] * 2
    )
    assert (found.table["change"].dropna() == 0).all()
    assert list(found.figures["probability_best"].values()) == [0.5, 0.5]


def test_redefined_top_events_are_left_out_or_refused():
    pipeline = cr.Pipeline(REVIEWED, deadline=5, top_events={"bad": "wrong", "slow": "late", "none": "blocked"})
    other = cr.Pipeline(pipeline.model.document, top_events={"bad": "wrong", "slow": "late", "none": "escalated"})
    assert about(compare(pipeline, other, draws=8), "left_out") == {"none"}
    with pytest.raises(cr.ChainRiskError, match="define it differently"):
        compare(pipeline, other, top="none", draws=8)


def test_a_design_with_another_mix_of_tasks_is_not_like_for_like():
    def with_mix(hard):
        draft = cr.stage("draft", {"by": "task", "values": {"easy": 0.01, "hard": 0.2}})
        return cr.Pipeline(draft, conditions={"task": {"easy": 1 - hard, "hard": hard}})

    assert about(compare(with_mix(0.5), with_mix(0.25)), "not_like_for_like") == {"task"}
    assert "not_like_for_like" not in codes(compare(with_mix(0.5), with_mix(0.5)))


def test_a_refuted_number_spoils_only_the_verdicts_that_still_rest_on_it():
    result = cr.Pipeline(REVIEWED, top_events={"bad": {"when": "wrong", "target": 0.5}}).analyze(draws=8)
    result = with_refuted(result, "model.error")
    designs = {
        "kept": result.pipeline.add_reviewer("review"),
        "anew": result.pipeline.set_parameter("model.error", 0.2),
    }
    found = result.compare(designs)
    assert found.table["verdict"].tolist() == ["undecided", "undecided", "met"]
    assert [notice.code for notice in found.notices if notice.severity == "alarm"] == ["fixed_number_refuted"]
    assert "Choose none" in found.advice


def test_a_check_goes_onto_an_edge_that_has_a_note():
    nodes = {"a": {"error": 0.2}, "b": {"error": 0}}
    pipeline = cr.Pipeline({"nodes": nodes, "edges": [{"from": "a", "to": "b", "note": "by queue"}]})
    assert pipeline.insert_check("a", detect=1).analyze().outcomes().loc["wrong", "mean"] == 0
