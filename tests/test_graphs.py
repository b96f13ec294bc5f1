"""Pipelines from networkx: the user's own attributes, near misses, defaults, and graphs from files and frames."""

import copy
import datetime
import io
import json
import pickle

import jsonschema
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.errors import ModelError
from chainrisk_bayes.model.schema import model_schema

OUTAGE = {"outage": {"probability": 0.5, "affects": ["send"]}}


def mean(pipeline):
    return pipeline.analyze(draws=10).summary()["mean"].item()


def looped():
    graph = nx.DiGraph(team="support")
    graph.add_node("draft", error=0.2, owner="writers", pos=(0, 1), name=7)
    graph.add_node("review", kind="check", detect=0.9, tags=["no", "2026-01-01", {"at": 1.5}])
    graph.add_node("send", error=0)
    graph.add_edge("draft", "review", weight=3)
    graph.add_edge("review", "draft", attempts=3, colour="red")
    graph.add_edge("review", "send", queue="out")
    return graph


def test_keys_beside_a_graph_leave_it_untouched():
    graph = looped()
    graph.graph["node_default"] = {"timeout": 0.0}
    before = copy.deepcopy(graph)
    pipeline = cr.Pipeline(
        graph, shocks={"outage": {"probability": 0.5, "affects": ["send"]}}, top_events={"t": "wrong"}
    )
    assert mean(pipeline) == pytest.approx(0.024248 + 0.5 * 0.8 * (1 + 0.18 + 0.18**2), rel=1e-9)
    assert nx.utils.graphs_equal(graph, before)
    graph.nodes["review"]["tags"].clear()
    pipeline.to_networkx().nodes["review"]["tags"].clear()
    assert pipeline.to_networkx().nodes["review"] == before.nodes["review"]


@pytest.mark.parametrize("name", ["model.yaml", "model.json", "result.nc"])
def test_own_attributes_survive_edits_and_files(tmp_path, name):
    edited = cr.Pipeline(looped()).set_attempts("review", 2).insert_check("review", name="last", detect=0.5)
    edited = edited.set_parameter("draft.error", 0.1)
    assert edited.to_networkx().nodes["draft"]["pos"] == (0, 1)
    jsonschema.validate(edited.model.document, model_schema())
    (edited.analyze(draws=10) if name == "result.nc" else edited).save(tmp_path / name)
    loaded = cr.load(tmp_path / name)
    back = getattr(loaded, "pipeline", loaded).to_networkx()
    assert (back.graph["team"], back.graph["format"]) == ("support", 2)
    assert back.nodes["draft"] == {"error": 0.1, "owner": "writers", "pos": [0, 1], "name": 7}
    assert back.nodes["review"] == looped().nodes["review"]
    assert {(a, b): keys for a, b, keys in back.edges(data=True)} == {
        ("draft", "review"): {"weight": 3},
        ("review", "draft"): {"attempts": 2, "colour": "red"},
        ("review", "last"): {},
        ("last", "send"): {"queue": "out"},
    }


def test_each_edge_of_a_shared_loop_keeps_its_own():
    steps = cr.loop(cr.stage("a", 0.1), cr.check("b", 0.5), cr.check("c", 0.5), attempts=2, checks="b")
    graph = cr.Pipeline(steps).to_networkx()
    nx.set_edge_attributes(graph, {("b", "a"): 1, ("c", "a"): 2}, "id")
    pipeline = cr.Pipeline(graph)
    assert pipeline == cr.Pipeline(steps)
    assert nx.get_edge_attributes(pipeline.set_attempts("c", 3).to_networkx(), "id") == {("b", "a"): 1, ("c", "a"): 2}


def test_what_no_file_holds_stays_in_memory_and_saving_says_so(tmp_path):
    graph, endless = looped(), []
    endless.append(endless)
    odd = {"run": lambda: 1, "loop": endless, "vector": np.zeros(20_000), "top": np.inf, "half": "\ud800"}
    graph.nodes["send"].update(odd, day=datetime.date(2026, 1, 2), size=np.int64(3))
    pipeline = cr.Pipeline(graph).set_parameter("draft.error", 0.1)
    assert all(pipeline.to_networkx().nodes["send"][name] is value for name, value in odd.items())
    assert pickle.loads(pickle.dumps(pipeline)) == pipeline
    with pytest.warns(cr.ChainRiskWarning, match="'run' of 'send'"):
        pipeline.save(tmp_path / "model.yaml")
    assert cr.load(tmp_path / "model.yaml").to_networkx().nodes["send"] == {"error": 0, "day": "2026-01-02", "size": 3}


def test_a_files_attributes_never_become_keys():
    document = {"nodes": {"a": {"error": 0.1}}, "attributes": {"nodes": {"a": {"error": 0.9, "recovery": 1}}}}
    assert mean(cr.Pipeline(cr.Pipeline(document).to_networkx())) == pytest.approx(0.1)
    for wrong in {"nodes": {"b": {}}}, {"edges": {"a": {"a": {}}}}, {"nodes": {"a": 3}}, {"owner": "me"}:
        with pytest.raises(ModelError, match="attributes"):
            cr.Pipeline(document | {"attributes": wrong})
    with pytest.raises(ModelError, match="owner"):
        cr.Pipeline({"nodes": {"a": {"error": 0.1, "owner": "me"}}})


def part_of(graph, where):
    return graph.graph if where is None else graph.edges[where] if isinstance(where, tuple) else graph.nodes[where]


NEAR = {
    "draft": "recovery Error ERROR eror erorr errors error_rate errorRate p_error retires retry max_retries detection "
    "dectect detect_prob self_detect recovry time_out Timeout timeouts latency_ms latncy cots cost_usd compensation "
    "idempotency Kind acton componet attempts max_attempts shock recall on-unrecovered read_back K",
    "review": "false-alarm falseAlarm false_alarms false_alarm_rate false_positive_rate fpr onflag Detect",
    ("review", "draft"): "attempt Attempts atempts max_attempts wehn error timeout latency",
    None: "shock Shocks top_event topEvents condition task-variation dead_line budget node_defaults error target",
}
OWN = {
    "draft": "owner model team prompt description url host type id label pos x y color size shape weight version tags "
    "temperature notes node comment degree thread entries section caption selected router retriever timeout_ms "
    "error_budget cost_center parameters output feedback function time timestamp status layer _recovery provider "
    "cache batch latent "
    "retrieval reviewer receiver context tokens max_tokens title shape_type viz active actor category source rate",
    ("review", "draft"): "weight id key label capacity kind type color source target from to share length width",
    None: "team mode description keywords author version owner created model id title label start end graph config",
}


@pytest.mark.parametrize("where", NEAR, ids=str)
def test_a_near_miss_is_an_error(where):
    for name in NEAR[where].split():
        graph = looped()
        part_of(graph, where)[name] = 0.5
        with pytest.raises(ModelError, match=repr(name)):
            cr.Pipeline(graph)


@pytest.mark.parametrize("where", OWN, ids=str)
def test_ordinary_names_are_the_users_own(where):
    graph, own = looped(), dict.fromkeys(OWN[where].split(), 0.5)
    part_of(graph, where).update(own)
    assert part_of(cr.Pipeline(graph).to_networkx(), where).items() >= own.items()


@pytest.mark.parametrize(
    ("where", "name", "value"),
    [
        ("draft", "type", "check"),
        ("send", "effect", "irreversible"),
        (("review", "send"), "condition", "flagged"),
        ("send", "is_irreversible", True),
        (("review", "send"), "fallback", np.True_),
        (None, "common_causes", OUTAGE),
        (None, "outage", OUTAGE["outage"]),
    ],
)
def test_one_of_our_words_under_another_name_is_an_error(where, name, value):
    graph = looped()
    part_of(graph, where)[name] = value
    with pytest.raises(ModelError, match=repr(name)):
        cr.Pipeline(graph)


def test_a_default_holds_where_the_kind_has_the_key_and_nothing_else_gives_it():
    graph = nx.DiGraph(node_default={"error": 0.1, "owner": "all"}, components={"model": {"error": 0.3}})
    nx.add_path(graph, "abcd")
    keys = {
        "a": {"error": np.nan},
        "b": {"error": 0.2},
        "c": {"component": "model"},
        "d": {"kind": "check", "detect": 0},
    }
    nx.set_node_attributes(graph, keys)
    assert mean(cr.Pipeline(graph)) == pytest.approx(1 - 0.9 * 0.8 * 0.7)
    assert cr.Pipeline(graph).to_networkx().nodes["d"]["owner"] == "all"
    with pytest.raises(ModelError, match="recover"):
        cr.Pipeline(graph, node_default={"error": 0.1, "recovery": 1})


def test_a_default_of_edges_holds():
    graph = nx.DiGraph([("doubt", "large")], edge_default={"when": "flagged"})
    nx.set_node_attributes(
        graph, {"doubt": {"kind": "check", "detect": 1, "false_alarm": 0.5}, "large": {"error": 0.2}}
    )
    assert mean(cr.Pipeline(graph)) == pytest.approx(0.1)


def through(write, read):
    def convert(graph):
        file = io.BytesIO()
        write(graph, file)
        return read(io.BytesIO(file.getvalue()))

    return convert


@pytest.mark.parametrize(
    "convert",
    [
        through(nx.write_graphml, nx.read_graphml),
        through(nx.write_gexf, nx.read_gexf),
        lambda graph: nx.node_link_graph(
            json.loads(json.dumps(nx.node_link_data(graph, edges="edges"))), edges="edges"
        ),
        nx.MultiDiGraph,
    ],
    ids=["GraphML", "GEXF", "node-link", "multigraph"],
)
def test_a_graph_comes_back_from_networkxs_formats(convert):
    retried = cr.loop(cr.stage("router", 0.2), cr.check("a", 0.5), cr.check("b", 0.9), attempts=3, checks="a")
    pipeline = cr.Pipeline(cr.serial(retried, cr.stage("send", 0, action="write", idempotent=True)))
    assert cr.Pipeline(convert(pipeline.to_networkx())) == pipeline


def test_keys_that_gexf_drops_are_missed():
    pipeline = cr.Pipeline(cr.stage("send", 0.1), shocks=OUTAGE, top_events={"t": "wrong"})
    graph = pipeline.to_networkx()
    back = through(nx.write_gexf, nx.read_gexf)(graph)
    with pytest.raises(ModelError, match="shocks"):
        cr.Pipeline(back, top_events={"t": "wrong"})
    assert cr.Pipeline(back, shocks=OUTAGE, top_events={"t": "wrong"}) == pipeline
    del graph.graph["shocks"]
    assert mean(cr.Pipeline(graph)) == pytest.approx(0.1)
    assert "attributes" not in cr.Pipeline(graph).model.document


def test_shocks_beside_a_graph_drop_none_of_its_own():
    graph = cr.Pipeline(cr.stage("send", 0), shocks=OUTAGE).to_networkx()
    rare = {"probability": 0.1, "affects": ["send"]}
    with pytest.raises(ModelError, match="outage"):
        cr.Pipeline(graph, shocks={"drift": rare})
    for shocks, right in (OUTAGE | {"drift": rare}, 0.55), ({"outage": rare}, 0.1), ({}, 0):
        assert mean(cr.Pipeline(graph, shocks=shocks)) == pytest.approx(right)


def test_nested_values_may_be_text():
    graph = nx.DiGraph(shocks='{"outage": {"probability": 0.5, "affects": ["a"]}}')
    graph.add_node("a", error="{beta: [2, 30]}", note="[draft]")
    shocks = {"outage": {"probability": 0.5, "affects": ["a"]}}
    assert cr.Pipeline(graph) == cr.Pipeline(cr.stage("a", {"beta": [2, 30]}, note="[draft]"), shocks=shocks)


@pytest.mark.parametrize("typed", [lambda frame: frame, pd.DataFrame.convert_dtypes])
def test_frames_with_empty_cells(typed):
    edges = pd.DataFrame(
        {"source": [1, 2], "target": [2.0, 1.0], "attempts": [None, 3], "when": None, "tag": [1, None]}
    )
    nodes = pd.DataFrame({"kind": [None, "check"], "error": [0.2, None], "detect": [None, 0.9]}, [1, 2])
    graph = nx.DiGraph()
    graph.add_nodes_from(typed(nodes).to_dict("index").items())
    graph.update(nx.from_pandas_edgelist(typed(edges), edge_attr=True, create_using=nx.DiGraph))
    pipeline = cr.Pipeline(graph)
    assert pipeline == cr.Pipeline(cr.loop(cr.stage("1", 0.2), cr.check("2", 0.9), attempts=3))
    assert repr(pipeline.to_networkx().edges["2", "1"]) == "{'attempts': 3}"


@pytest.mark.parametrize("keys", [{"attempts": 0}, {"attempts": 2}, {}, {"when": "always"}])
def test_an_error_names_the_edge_by_its_ends(keys):
    graph = looped()
    graph.add_edge("send", "draft", **keys)
    with pytest.raises(ModelError, match=r"edges > '\w+' to '\w+'") as raised:
        cr.Pipeline(graph)
    assert "entry" not in str(raised.value)


def test_graphs_that_are_no_pipelines_get_one_message():
    twice = nx.MultiDiGraph(looped())
    twice.add_edge("draft", "review")
    cases = {
        "set_node_attributes": nx.path_graph(20, nx.DiGraph),
        "node_default": nx.compose(looped(), nx.path_graph(3, nx.DiGraph)),
        "create_using": nx.Graph(looped()),
        "'draft' to 'review'": twice,
        "NaN": nx.DiGraph([("a", np.nan)]),
        "'1'": nx.DiGraph([(1, "1")]),
    }
    for words, graph in cases.items():
        with pytest.raises(ModelError, match=words) as raised:
            cr.Pipeline(graph)
        assert "\n" not in str(raised.value)
