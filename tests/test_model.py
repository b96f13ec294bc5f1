"""The three ways to write a pipeline, and one bad input for each mistake."""

import json

import networkx as nx
import numpy as np
import pytest
from scipy import stats

import chainrisk_bayes as cr
from tests.random_models import random_document

SUPPORT = """
format: 1
name: support
shocks:
  stale: {probability: {mean: 0.02}, affects: [retrieve, verify], fail: 70%}
nodes:
  parse: {error: 1e-3}
  retrieve: {error: {mean: 0.03, source: benchmark}, detect: 0.6, recover: 0.9}
  draft: {error: unknown}
  verify: {kind: check, detect: {between: [0.7, 0.95]}, on_flag: escalated}
  send: {error: 0.001}
edges:
  - [parse, retrieve, draft, verify, send]
  - {from: verify, to: draft, attempts: 3}
"""
STALE = {"stale": {"probability": {"mean": 0.02}, "affects": ["retrieve", "verify"], "fail": 0.7}}


@pytest.fixture
def load(tmp_path):
    def load(text, name="model.yaml", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return cr.load(tmp_path / name)

    return load


def test_file_graph_and_builders_give_the_same_pipeline(load):
    graph = nx.DiGraph(name="support", shocks=STALE)
    graph.add_node("send", error=np.float64(0.001), pos=(0, 1))
    graph.add_node("verify", kind="check", detect={"between": (0.7, 0.95)}, on_flag="escalated")
    graph.add_nodes_from([("parse", {"error": "0.1%"}), ("draft", {"error": "unknown"})])
    graph.add_node("retrieve", error={"mean": 0.03, "source": "benchmark"}, detect=0.6, recover=0.9)
    nx.add_path(graph, ["parse", "retrieve", "draft", "verify", "send"])
    graph.add_edge("verify", "draft", attempts=np.int64(3))

    retrieve = cr.stage("retrieve", {"mean": 0.03, "source": "benchmark"}, detect=0.6, recover=0.9)
    verify = cr.check("verify", {"between": [0.7, 0.95]}, on_flag="escalated")
    retried = cr.loop(cr.stage("draft", "unknown"), verify, attempts=3)
    built = cr.Pipeline(
        cr.serial(cr.stage("parse", 0.001), retrieve, retried, cr.stage("send", 0.001)), name="support", shocks=STALE
    )

    assert load(SUPPORT) == cr.Pipeline.from_networkx(graph) == built
    assert built != load(SUPPORT.replace("0.9}", "0.91}"))


@pytest.mark.parametrize("seed", range(12))
def test_a_pipeline_survives_every_round_trip(seed, tmp_path):
    pipeline = cr.Pipeline(random_document(seed, effects=True, uncertain=seed % 2, latents=True))
    assert cr.Pipeline.from_networkx(pipeline.to_networkx()) == pipeline
    for name in ("model.yaml", "model.json"):
        pipeline.save(tmp_path / name)
        assert cr.load(tmp_path / name) == pipeline


def test_names_stay_as_they_are_typed(load, tmp_path):
    names = ["1.10", "007", "no", "true", "null", "2024-01-01", "a: b", "检索", "<b>", "1e3", "- x", "~", "<<"]
    pipeline = cr.Pipeline(cr.serial(*(cr.stage(name, 0.1) for name in names)))
    pipeline.save(tmp_path / "names.yaml")
    assert list(cr.load(tmp_path / "names.yaml").to_networkx()) == names
    typed = load("nodes: {1.10: {error: 0}, 007: {error: 0}, no: {error: 0}}\nedges: [[1.10, 007, no]]")
    assert list(typed.to_networkx().edges) == [("1.10", "007"), ("007", "no")]


def test_a_pipeline_does_not_change_with_what_it_was_made_from_or_gave_out():
    document = {"nodes": {"a": {"error": {"mean": 0.1}}}}
    pipeline = cr.Pipeline(document)
    document["nodes"]["a"]["error"]["mean"] = pipeline.to_networkx().nodes["a"]["error"]["mean"] = 0.5
    assert pipeline.to_networkx().nodes["a"] == {"error": {"mean": 0.1}}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(load, encoding):
    assert load(SUPPORT.replace("kind: check", "kind: Check").replace("\n", "\r\n"), encoding=encoding) == load(SUPPORT)
    assert load(json.dumps(load(SUPPORT).model.document, indent="\t"), "m.JSON", encoding) == load(SUPPORT)


def test_yaml_anchors_and_merges(load):
    merged = load("nodes:\n  a: &step {error: 0.1, detect: 0.5}\n  b: {<<: *step, error: 0.2}\nedges: [[a, b]]")
    assert merged.to_networkx().nodes["b"] == {"error": 0.2, "detect": 0.5}


def test_builders_put_in_the_steps_that_a_shape_needs():
    pair = cr.parallel(cr.stage("x", 0.1), cr.stage("y", 0.1))
    vote = cr.voter("vote", pair, cr.stage("b", 0.19), cr.stage("c", 0.19))
    assert cr.Pipeline(vote).analyze().summary()["mean"].item() == pytest.approx(stats.binom.sf(1, 3, 0.19))
    retried = cr.Pipeline(cr.loop(pair, cr.check("look", 1), attempts=2))
    assert retried.analyze().outcomes().loc["blocked", "mean"] == pytest.approx(0.19**2)
    with pytest.raises(cr.ChainRiskError, match="used twice"):
        cr.serial(pair, pair)


@pytest.mark.parametrize(
    "ends", [(0.7, 0.95), (1e-9, 1e-7), (0.001, 0.999), (0.5, 0.5001), (0.9999, 0.999999), (1e-12, 0.5)]
)
def test_between_gives_its_two_points(ends):
    prior = cr.Pipeline(cr.stage("a", {"between": ends})).model.parameters["a.error"].prior
    assert stats.beta(prior.a, prior.b).cdf(ends) == pytest.approx([0.05, 0.95], abs=1e-6)


def test_parameters_are_named_after_their_place():
    tries = {"by": "attempt", "values": [0.1, {"use": "shared"}]}
    error = {"by": "task", "source": "benchmark", "values": {"x": tries, "y": {"base": 0.1, "loadings": {"z": 1}}}}
    keys = {"conditions": {"task": {"x": 0.5, "y": 0.5}}, "latents": ["z"], "parameters": {"shared": "unknown"}}
    found = (
        cr.Pipeline(cr.stage("a", component="llm"), components={"llm": {"error": error}}, **keys).analyze().parameters()
    )
    assert found["source"].to_dict() == {
        "task[x]": "assumed",
        "task[y]": "assumed",
        "llm.error[x][1]": "benchmark",
        "shared": "assumed",
        "llm.error[y].base": "benchmark",
        "llm.error[y].z": "benchmark",
    }


A, B, C = "a: {error: 0.1}", "b: {error: 0.1}", "c: {kind: check, detect: 0.9}"
D = "d: {kind: check, detect: 0.9}"
MISTAKES = {
    "nodes: {a: {}}": "requires the key 'error'",
    "nodes: {a: {error: 0,02}}": "point, not a comma",
    "nodes:\n  a:\n    error: 0,02": "with a point",
    "nodes: {a: {error: .nan}}": "nan is not a chance",
    "nodes: {a: {error: true}}": "True is not a chance",
    "nodes: {a: {error: }}": "nothing is not a chance",
    "nodes: {a: {error: {mean: 0}}}": "strictly between",
    "nodes: {a: {error: {mean: 0.1, beta: [1, 2]}}}": "unknown key 'mean'",
    "nodes: {a: {error: {maen: 0.1}}}": "Did you mean 'mean'",
    "nodes: {a: {error: {between: [0.9, 0.1]}}}": "has to lie below",
    "nodes: {a: {error: {events: 5, trials: 2}}}": "5 events cannot",
    "nodes: {a: {error: {median: 0.1, error_factor: 0.5}}}": "above 1",
    "nodes: {a: {error: {use: x}}}\nparameters: {x: {use: x}}": "circle",
    "nodes: {a: {error: {base: 0.1, loadings: {z: 1}}}}": "no entry under `latents` called 'z'",
    "nodes: {a: {error: 0.1, select: 1}}": "kind: redundant",
    "nodes: {a: {error: 0.1, action: write, timeout: 0.1}}": "requires `applied`",
    "nodes: {a: {component: lmm}}\ncomponents: {llm: {error: 0.1}}": "Did you mean 'llm'",
    "nodes: {'a#1': {error: 0.1}}": "may not hold",
    "nodes: {outcome: {error: 0.1}}": "already means",
    "nodes: {failure: {error: 0.1}}": "also a name under `nodes`",
    f"nodes: {{{A}}}\nshocks: {{wrong: {{probability: 0.1, affects: [a]}}}}": "already means",
    f"nodes: {{{A}}}\nshocks: {{a.wrong: {{probability: 0.1, affects: [a]}}}}": "reads as a fact",
    f"nodes: {{{A}}}\nshocks: {{s: {{probability: 0.1}}}}": "'affects' is required",
    f"nodes: {{{A}}}\nconditions: {{t: {{by: t, values: {{x: {{x: 1}}}}}}}}": "goes round",
    f"nodes: {{{A}}}\nconditions: {{attempt: {{x: 1}}}}": "already means",
    f"nodes: {{{A}}}\ntop_events: {{t: {{when: a.flagged}}}}": "has no fact 'flagged'",
    f"nodes: {{{A}}}\ntop_events: {{t: {{when: 'a#2.wrong'}}}}": "in 0 loop",
    f"nodes: {{{A}}}\ntop_events: {{t: {{when: []}}}}": "expected a fact",
    f"nodes: {{{A}}}\ntop_events: {{t: {{when: late}}}}": "needs a `deadline`",
    f"nodes: {{{A}}}\nformat: 3": "reads formats 1 and 2",
    f"nodes: {{{A}, {B}, v: {{kind: voter, k: 1}}}}\nedges: [[a, v], [b, v]]": "from 2 to 2",
    f"nodes: {{{A}, {B}, r: {{kind: router, routes: {{b: 1}}}}}}\nedges: [[r, a, b]]": "no edge from 'r' to 'b'",
    f"nodes: {{{A}, {B}}}\nedges: [[a, b], {{from: b, to: a, attempts: 2}}]": "starts at a check",
    f"nodes: {{{A}, {C}}}\nedges: [{{from: c, to: a, attempts: 2}}]": "'a' is not before 'c'",
    f"nodes: {{{A}, {B}, {C}}}\nedges: [[a, c], [a, b], {{from: c, to: a, attempts: 2}}]": "'a' has one to 'b'",
    f"nodes: {{{A}, {B}, {C}, {D}}}\nedges: [[a, b, c, d], {{from: c, to: a, attempts: 2}}, "
    f"{{from: d, to: b, attempts: 2}}]": "overlap",
    f"nodes: {{{B}, {C}, {D}}}\nedges: [[c, d], {{from: c, to: b, when: flagged}}, [c, b]]": "two ways",
    f"nodes: {{{A}, {B}, {C}}}\nedges: [[a, c], {{from: c, to: b, when: flagged}}, [b, x]]": "no node 'x'",
    f"nodes: {{{A}, {B}, {C}, {D}}}\nedges: [[a, c, b], [d, a], {{from: d, to: b, when: flagged}}]": "without work",
    "nodes:\n\ta: {error: 0.1}": "not tabs",
    "- a\n- b": "expected a model",
    "": "expected a model",
}


@pytest.mark.parametrize(("text", "words"), MISTAKES.items(), ids=MISTAKES.values())
def test_each_mistake_is_named(load, text, words):
    with pytest.raises(cr.ChainRiskError, match=r"model\.yaml") as refusal:
        load(text)
    assert words in str(refusal.value)


def test_all_of_a_files_mistakes_come_together_with_their_lines(load):
    with pytest.raises(cr.ChainRiskError) as refusal:
        load(SUPPORT.replace("1e-3", "3").replace("on_flag", "onflag").replace("verify, send", "verify, sned"))
    assert [line.split(",")[0] for line in sorted(str(refusal.value).splitlines()[:0:-1])] == [
        f"  - line {n}" for n in (10, 13, 7)
    ]


def notices_of(pipeline):
    return {(notice.code, *notice.about) for notice in pipeline.model.notices}


def test_legal_slips_are_warned_of():
    steps = cr.serial(
        cr.stage("context", 0), cr.router("r", cr.stage("x", 0), cr.stage("y", 0), routes={"x": 0.5, "y": 0.5})
    )
    slipped = cr.Pipeline(steps, edges=[["context", "y"]], parameters={"spare": 0.1})
    assert notices_of(slipped) == {("router_bypassed", "y", "r"), ("parameter_unused", "spare")}
    joined = cr.Pipeline(cr.serial(steps, cr.stage("join", 0)), edges=[["context", "join"]])
    assert notices_of(joined) == set()


@pytest.mark.parametrize(
    ("paths", "is_divided"),
    [
        (["r a v", "r b v", "r c v"], True),
        (["r x a v", "x b v", "r y c v"], True),
        (["r x a v", "x b v", "x c v", "r y"], False),
        (["r x a v", "r y a", "b v", "c v"], False),
    ],
)
def test_candidates_on_different_routes_are_warned_of(paths, is_divided):
    edges = [path.split() for path in paths]
    routes = {edge[1]: 1 for edge in edges if edge[0] == "r"}
    nodes = {name: {"error": 0.1} for edge in edges for name in edge}
    nodes |= {"r": {"kind": "router", "routes": {"dirichlet": routes}}, "v": {"kind": "voter"}}
    pipeline = cr.Pipeline({"nodes": nodes, "edges": edges})
    assert (("vote_divided", "v", "r") in notices_of(pipeline)) == is_divided
    assert (pipeline.analyze(seed=1).outcomes().loc["abstained", "mean"] > 0) == is_divided


@pytest.mark.parametrize("shares", ["unknown", 0.5, [0.5, 0.5]])
def test_shares_without_names_are_one_mistake_that_shows_the_forms(shares):
    steps = cr.router("r", cr.stage("x", 0), cr.stage("y", 0), routes=shares)
    with pytest.raises(cr.ChainRiskError, match="dirichlet") as refusal:
        cr.Pipeline(steps)
    assert len(str(refusal.value).splitlines()) == 1


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"nodes": {"a": {"error": 0}, "b": {"error": 0}}}, ("node_isolated", "a", "b")),
        ({"nodes": {"a": {"error": 0, "readback": 1}}}, ("key_unused", "a")),
        ({"nodes": {"a": {"component": "c"}}, "components": {"c": {"error": 0, "k": 1}}}, ("key_unused", "a")),
        ({"nodes": {"a": {"error": 0}}, "top_events": {"t": "wrong_effect"}}, ("fact_never_true", "t")),
        (
            {
                "nodes": {"a": {"kind": "stop", "outcome": "blocked"}},
                "shocks": {"s": {"probability": 1, "affects": "a"}},
            },
            ("shock_hits_nothing", "s"),
        ),
    ],
)
def test_what_plays_no_part_is_warned_of(document, expected):
    assert notices_of(cr.Pipeline(document)) == {expected}


@pytest.mark.parametrize("word", [None, "none", "None", " none "])
def test_none_is_no_stop_however_it_is_spelt(word):
    assert cr.Pipeline(cr.stage("a", 0.2, on_unrecovered=word)).model.nodes["a"].on_unrecovered is None


def nested_loops(depth, attempts):
    block = cr.stage("a", 0.1)
    for level in range(depth):
        block = cr.loop(block, cr.check(f"c{level}", 0.9), attempts=attempts)
    return block


def test_limits_of_size(load):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 30))
    for text, words in ((bomb, "aliases"), ("#" * 5_000_001, "larger than"), ("nodes: " + "[" * 5000, "nest|depth")):
        with pytest.raises(cr.ChainRiskError, match=words):
            load(text)
    many = {"nodes": {i: {"error": 0} for i in range(20_001)}}
    for steps, words in (
        (many, "20,000 nodes"),
        (nested_loops(5, 100), "executions"),
        (nested_loops(13, 1), "nest 12"),
    ):
        with pytest.raises(cr.ChainRiskError, match=words):
            cr.Pipeline(steps)
