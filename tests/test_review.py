"""The review finds planted flaws, and nothing where they are mended."""

import math
from pathlib import Path

import pytest

from chainrisk_bayes.analysis.review.findings import review
from chainrisk_bayes.analysis.review.flaws import KINDS
from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.exact.circuits import Exact
from chainrisk_bayes.inference.posterior import Posterior
from chainrisk_bayes.inference.priors import draw_parameters, prior_means
from chainrisk_bayes.model.description import Combination, Fact
from chainrisk_bayes.model.files import load_model
from chainrisk_bayes.model.reading import read_model
from chainrisk_bayes.simulation.encoding import attempts_of
from chainrisk_bayes.simulation.runs import simulate
from chainrisk_bayes.study.study import Study
from tests.random_models import random_document

MODELS = Path(__file__).parents[1] / "models"
PLANTED = {
    *(("unchecked_crossing", at) for at in ("cancel renewal", "delete data", "send email")),
    ("no_route_to_person", "classify"),
    ("no_compensation", "cancel renewal"),
    ("unwatched_irreversible", "delete data"),
    ("nominal_redundancy", "agree"),
    ("same_route_check", "audit"),
    ("quiet_limit", "audit"),
    ("unsafe_retry", "book refund"),
    ("no_readback", "book refund"),
    ("missing_budget", "(model)"),
}
STAGE, CHECK = {"error": 0.1}, {"kind": "check", "detect": 0.9, "on_flag": "escalated"}
PAY = {"error": 0, "action": "irreversible"}


def reviewed(model, table=None):
    if table is None:
        table = prior_means(model.parameters)[:, None]
    return review(Study(model, Posterior(table, chains=1, seed=1)))


def about(answer, code):
    return [notice.about for notice in answer.notices if notice.code == code]


def of(nodes, edges=None, **more):
    return reviewed(read_model({"nodes": nodes, "edges": [list(nodes)] if edges is None else edges} | more))


def places(answer, kind):
    return set(answer.table["at"][answer.table["finding"] == kind])


def test_each_planted_flaw_is_found_worst_first():
    table = reviewed(load_model(MODELS / "account-closure.yaml")).table
    assert set(zip(table["finding"], table["at"], strict=True)) == PLANTED
    assert set(table["finding"]) == set(KINDS)
    assert list(dict.fromkeys(table["severity"])) == ["high", "medium", "low"]
    assert all(rows["mean"].is_monotonic_decreasing for _, rows in table.groupby("severity"))
    assert table.set_index(["finding", "at"])["mean"]["unchecked_crossing"]["delete data"] == pytest.approx(
        1 - 0.97 * 0.999, rel=1e-12
    )


def test_the_mended_chain_has_no_finding_and_needs_no_waiver():
    answer = reviewed(load_model(MODELS / "account-closure-mended.yaml"))
    assert answer.figures == {"findings": 0, "waived": 0, "unwatched_irreversible": 0}
    steps = answer.details["If a step was wrong"]
    assert steps.loc["classify", "last point to stop it"] == "audit"
    assert steps.loc["cancel renewal", "done before any check"] == "cancel renewal"
    assert len(answer.details["What stops and undoes each type of step"]) == 6


@pytest.mark.parametrize(
    ("between", "found"), [({}, False), ({"tidy": {"error": 0}}, False), ({"rewrite": STAGE}, True)]
)
def test_a_check_covers_a_crossing_until_something_can_err_again(between, found):
    answer = of({"draft": STAGE, "verify": CHECK, **between, "pay": PAY})
    assert places(answer, "unchecked_crossing") == ({"pay"} if found else set())


def test_a_check_that_is_bypassed_or_blind_covers_nothing():
    nodes = {"draft": STAGE, "verify": CHECK, "pay": PAY}
    assert places(of(nodes, [list(nodes), ["draft", "pay"]]), "unchecked_crossing") == {"pay"}
    assert places(of(nodes | {"verify": CHECK | {"detect": 0}}), "unchecked_crossing") == {"pay"}


def test_the_chance_counts_wrong_work_at_any_attempt():
    nodes = {"draft": {"error": 0.2}, "pay": PAY, "verify": CHECK | {"false_alarm": 0.5}}
    table = of(nodes, [list(nodes), {"from": "verify", "to": "draft", "attempts": 2}]).table.set_index("finding")
    assert table.loc["unsafe_retry", "mean"] == pytest.approx(0.2 + 0.8 * 0.5 * 0.2, rel=1e-12)


def test_a_shared_shock_or_latent_spoils_a_check():
    hard = {"base": 0.1, "loadings": {"difficulty": 1}}
    by_latent = of({"draft": {"error": hard}, "verify": CHECK | {"detect": hard}}, latents=["difficulty"])
    by_shock = of({"draft": STAGE, "verify": CHECK}, shocks={"s": {"probability": 0.1, "affects": ["draft", "verify"]}})
    assert places(by_latent, "same_route_check") == places(by_shock, "same_route_check") == {"verify"}


@pytest.mark.parametrize(("affects", "found"), [(["a", "b"], {"pick"}), (["source", "a"], set()), (["a"], set())])
def test_redundancy_is_nominal_when_the_branches_share_a_cause(affects, found):
    nodes = {"source": STAGE, "a": STAGE, "b": STAGE, "pick": {"kind": "redundant", "select": 0.9}}
    edges = [["source", name, "pick"] for name in "ab"]
    assert (
        places(of(nodes, edges, shocks={"s": {"probability": 0.1, "affects": affects}}), "nominal_redundancy") == found
    )


def test_a_fallback_on_the_same_component_is_nominal():
    nodes = {"first": {"component": "llm"}, "verify": CHECK, "second": {"component": "llm"}}
    edges = [["first", "verify"], {"from": "verify", "to": "second", "when": "flagged"}]
    assert places(of(nodes, edges, components={"llm": STAGE}), "nominal_redundancy") == {"second"}


@pytest.mark.parametrize(
    ("outcome", "share", "found"), [("escalated", 0.1, 0), ("escalated", 0, 1), ("abstained", 0.1, 1)]
)
def test_a_router_needs_a_route_to_a_person(outcome, share, found):
    nodes = {"triage": {"kind": "router", "routes": {"a": 1 - share, "out": share}}, "a": STAGE}
    nodes["out"] = {"kind": "stop", "outcome": outcome}
    assert len(places(of(nodes, [["triage", "a"], ["triage", "out"]]), "no_route_to_person")) == found


def test_a_compensation_that_no_check_sets_off_is_none():
    write = {"error": 0, "action": "write", "compensate": 0.9}
    assert places(of({"write": write}, []), "no_compensation") == {"write"}
    assert places(of({"write": write, "verify": CHECK}), "no_compensation") == set()


def test_unwatched_actions_add_up_in_parallel_but_not_across_routes():
    nodes, edges = {"a": PAY, "b": PAY | {"retries": 2}}, [["start", "a"], ["start", "b"]]
    router = {"kind": "router", "routes": {"a": 0.5, "b": 0.5}}
    assert of(nodes | {"start": STAGE}, edges).figures["unwatched_irreversible"] == 4
    assert of(nodes | {"start": router}, edges).figures["unwatched_irreversible"] == 3


def test_a_budget_that_no_top_event_counts_ends_quietly():
    budgets = {"budgets": {"steps": 3, "calls": 3}}
    assert list(of({"a": STAGE}, [], **budgets).table["finding"]) == ["quiet_limit"]
    assert of({"a": STAGE}, [], **budgets, top_events={"runaway": {"when": "over_budget"}}).table.empty


def test_waivers_move_findings_aside_and_stale_ones_are_reported():
    waivers = [
        {"finding": "unchecked_crossing", "at": "pay", "reason": "Capped at one euro."},
        {"finding": "missing_budget", "reason": "A straight chain."},
        {"finding": "no_readback", "at": "pay", "reason": "Old."},
    ]
    answer = of({"draft": STAGE, "mail": {"error": 0, "action": "external"}, "pay": PAY}, waivers=waivers)
    assert list(answer.table["at"]) == ["mail"]
    assert answer.details["Waived"]["reason"].iloc[0] == "Capped at one euro."
    assert about(answer, "key_unused") == [("pay",)]
    with pytest.raises(ModelError, match="Did you mean 'no_readback'"):
        of({"a": STAGE}, [], waivers=[{"finding": "no readback", "reason": "x"}])


@pytest.mark.parametrize("seed", range(8))
def test_the_simulated_chances_of_a_large_model_agree_with_the_exact_ones(seed, monkeypatch):
    model = read_model(random_document(seed, size=9, effects=True, uncertain=True))
    table = draw_parameters(model.parameters, 200, seed)
    exact = reviewed(model, table)
    monkeypatch.setattr("chainrisk_bayes.analysis.review.chances.MOST_EXACT_WORK", 0)
    simulated = reviewed(model, table)
    assert about(simulated, "simulated")
    assert not about(exact, "simulated")
    one, other = (answer.table.sort_values(["finding", "at", "mend"]) for answer in (exact, simulated))
    assert (abs(other["mean"].fillna(0).to_numpy() - one["mean"]) <= 5e-3 * one["mean"] ** 0.5).all()
    common = (one["mean"] > 0.01).to_numpy()
    assert other["high"][common].to_numpy() == pytest.approx(one["high"][common].to_numpy(), rel=0.1)


@pytest.mark.parametrize("keys", [{}, {"effects": True}, {"panels": True}, {"agents": 1}])
@pytest.mark.parametrize("seed", range(4))
def test_events_built_together_have_the_chances_that_they_have_alone(seed, keys):
    model = read_model(random_document(seed, size=6, **keys))
    events = {
        f"{name}.{fact}": Combination("any", tuple(Fact(fact, name, each) for each in attempts_of(model, name)))
        for name, node in model.nodes.items()
        for fact in ("received_wrong", *(("duplicate_effect",) if node.is_effect else ()))
    }
    table = prior_means(model.parameters)[:, None]
    alone, together = (Exact(model, events, together=way).evaluate(table).tops for way in (False, True))
    for name in events:
        assert together[name] == pytest.approx(alone[name], rel=1e-9, abs=0)


def test_a_chance_that_no_simulated_run_shows_is_bounded_and_not_zero(monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.analysis.review.chances.MOST_EXACT_WORK", 0)
    row = (
        of({"draft": {"error": 1e-9, "action": "read"}, "pay": PAY})
        .table.set_index("finding")
        .loc["unchecked_crossing"]
    )
    assert math.isnan(row["mean"])
    assert row["low"] <= 1e-9 < row["high"] < 1e-4


@pytest.mark.parametrize("seed", range(12))
def test_simulated_runs_stay_within_what_the_review_says_is_possible(seed):
    model = read_model(random_document(seed, effects=True))
    answer, ledger = reviewed(model), simulate(model, prior_means(model.parameters)[:, None], 5000, seed)
    for name, node in model.nodes.items():
        if node.is_effect and ledger[f"{name}.duplicate_effect"].eq("yes").any():
            assert name in places(answer, "unsafe_retry")
    crossings = [name for name in places(answer, "unchecked_crossing") if model.nodes[name].action == "irreversible"]
    assert (
        ledger[[f"{name}.applied" for name in crossings]].eq("yes").sum(axis=1).max()
        <= answer.figures["unwatched_irreversible"]
    )
