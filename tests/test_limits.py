"""Input at a stated limit is read, input past it is refused, and work grows in step with the input."""

import cProfile
import pstats

import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.ledger import widening
from chainrisk_bayes.model import limits
from chainrisk_bayes.trees.openpsa import reading
from tests.fuzzers import small, written


def chain(n):
    return {"nodes": {f"n{i}": {"error": 1e-5} for i in range(n)}, "edges": [[f"n{i}" for i in range(n)]]}


def routes(n):
    ends = chain(n)["nodes"]
    router = {"kind": "router", "routes": {"dirichlet": dict.fromkeys(ends, 1)}}
    return {"nodes": ends | {"r": router}, "edges": [["r", end] for end in ends]}


def routers_side_by_side(n):
    nodes, edges = {"join": {"error": 0}}, []
    for i in range(n):
        nodes |= {f"r{i}": {"kind": "router", "routes": {f"a{i}": 1}}, f"a{i}": {"error": 0}, f"b{i}": {"error": 0}}
        edges += [[f"r{i}", f"{branch}{i}", "join"] for branch in "ab"]
    return {"nodes": nodes, "edges": edges}


def top_events(n):
    return chain(n) | {"top_events": {f"t{i}": f"n{i}.defect" for i in range(n)}}


def loops(n, *, nested=False, attempts=1):
    nodes, path, back = {}, [], []
    for i in range(n):
        nodes |= {f"s{i}": {"error": 0.1}, f"c{i}": {"kind": "check", "detect": 0.9}}
        path += [f"s{i}", f"c{i}"]
        back.append({"from": f"c{i}", "to": "s0" if nested else f"s{i}", "attempts": attempts})
    return {"nodes": nodes, "edges": [path, *back]}


def calls(function, *arguments):
    """Count function calls, which unlike seconds are the same on a busy machine."""
    with cProfile.Profile() as profile:
        function(*arguments)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("document", [chain, routes, routers_side_by_side, top_events, loops])
def test_reading_a_model_takes_linear_work(document):
    cr.Pipeline(document(4))
    assert calls(cr.Pipeline, document(400)) < 4.4 * calls(cr.Pipeline, document(100))


def inherited_levels(nodes):
    levels = {f"l{i}": 0.1 for i in range(99)}
    return {
        "conditions": {"c": {"dirichlet": levels}},
        "components": {"m": {"error": {"by": "c", "values": levels}}},
        "nodes": {f"n{i}": {"component": "m"} for i in range(nodes)},
    }


def shocks_on_all(shocks):
    return inherited_levels(8) | {"shocks": {f"s{i}": {"probability": 0, "affects": "m"} for i in range(shocks)}}


def retried(retries):
    return {"nodes": {"a": {"error": 0, "retries": retries}}}


@pytest.mark.parametrize(
    ("document", "most", "lowered", "message"),
    [
        (chain, 30, {"NODES": 30}, "30 nodes"),
        (inherited_levels, 8, {"CHANCES": 1000}, "1,000 chances"),
        (shocks_on_all, 10, {"HITS": 80}, "affect 80 nodes"),
        (lambda n: loops(n, nested=True), 12, {}, "nest 12 deep"),
        (lambda n: loops(1, attempts=n), 1000, {}, "1 to 1,000"),
        (lambda n: loops(n, attempts=1000), 25, {}, "limit is 50,000"),
        (lambda n: chain(2) | {"losses": {"wrong": f"1e{n}"}}, 30, {}, "too large"),
        (retried, 100, {}, "0 to 100"),
    ],
)
def test_a_model_at_a_limit_is_read_and_one_past_it_is_refused(document, most, lowered, message, monkeypatch):
    for name, value in lowered.items():
        monkeypatch.setattr(limits, name, value)
    assert cr.Pipeline(document(most)).to_networkx().nodes.keys() == document(most)["nodes"].keys()
    with pytest.raises(cr.ChainRiskError, match=message):
        cr.Pipeline(document(most + 1))


def test_steps_that_all_differ_are_refused_before_they_become_columns(monkeypatch):
    table = {"run": list(range(30)), "node": [f"span {i}" for i in range(30)], "defect": ["no"] * 30}
    monkeypatch.setattr(widening, "MOST_CELLS", 900)
    assert cr.read_ledger(table).opened.table().shape == (30, 63)
    monkeypatch.setattr(widening, "MOST_CELLS", 899)
    with pytest.raises(LimitError, match="30 different steps"):
        cr.read_ledger(table).opened.table()
    with pytest.raises(cr.ChainRiskError, match=r"row 3: .*attempts 1 to 2, not '3'"):
        small().validate({"run": [1, 2, 3], "node": ["draft"] * 3, "attempt": [1, 2, 3], "defect": ["no"] * 3})


def tree_file(folder, chance='<float value="0.1"/>', more="", depth=0):
    event = f'<define-basic-event name="e">{chance}</define-basic-event>'
    event = '<define-component name="c">' * depth + event + "</define-component>" * depth
    gate = '<define-gate name="top"><event name="e"/></define-gate>'
    return written(folder / "tree.xml", f"<opsa-mef>{gate}{event}{more}</opsa-mef>")


def test_components_nest_to_a_limit(tmp_path):
    assert cr.load(tree_file(tmp_path, depth=60)).probabilities()["top"] == pytest.approx(0.1)
    with pytest.raises(LimitError, match="nest 60 deep"):
        cr.load(tree_file(tmp_path, depth=61))


def test_common_cause_events_are_limited_over_all_groups(tmp_path, monkeypatch):
    groups = [
        f'<define-CCF-group name="g{n}" model="beta-factor"><members><event name="a{n}"/><event name="b{n}"/></members>'
        '<distribution><float value="0.1"/></distribution><factor><float value="0.1"/></factor></define-CCF-group>'
        for n in range(3)
    ]
    monkeypatch.setattr(reading, "MOST_SUBSETS_IN_ALL", 6)
    assert len(cr.load(tree_file(tmp_path, more="".join(groups[:2]))).tree.events) == 7
    with pytest.raises(LimitError, match="groups may make 6 events"):
        cr.load(tree_file(tmp_path, more="".join(groups)))


def test_deviates_of_one_expression_are_numbered(tmp_path):
    deviate = '<uniform-deviate><float value="0"/><float value="0.1"/></uniform-deviate>'
    names = cr.load(tree_file(tmp_path, f"<add>{deviate * 3}</add>")).tree.parameters
    assert sorted(names) == ["e.uniform-deviate", "e.uniform-deviate[2]", "e.uniform-deviate[3]"]
