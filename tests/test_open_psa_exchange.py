"""Units, includes, exports that SCRAM has to accept, and a tree's Bayesian network."""

import math

import networkx as nx
import pytest
from scipy import stats

import chainrisk_bayes as cr
from tests.open_psa import event, gate, refs, tag, write
from tests.scram import needs_scram, scram

MISSION = "<system-mission-time/>"
RATE, TIME = '<parameter name="rate"/>', '<parameter name="time"/>'


def define(name, value, unit):
    return tag("define-parameter", value, name=name, unit=unit)


def one_event(folder, value, *definitions, **options):
    return cr.load(write(folder, gate("top", refs("a")), event("a", value), *definitions), **options)


def chance(tree):
    return tree.probabilities()["top"]


YEARLY = define("rate", 0.01, "years-1")
CONVERTED = [
    (tag("exponential", RATE, MISSION), [YEARLY], 0.01),
    (tag("exponential", RATE, '<system-mission-time unit="years"/>'), [YEARLY], 0.01),
    (tag("exponential", '<parameter name="rate" unit="hours-1"/>', 876), [YEARLY], 0.001),
    (tag("exponential", RATE, 1000), [define("rate", 100, "fit")], 1e-4),
    (tag("exponential", RATE, TIME), [define("rate", 1e-6, "hours-1"), define("time", 2, "years")], 0.01752),
    (tag("exponential", tag("div", 1, TIME), MISSION), [define("time", 50, "years")], 0.02),
    (tag("sub", 1, tag("exp", tag("mul", tag("neg", RATE), MISSION))), [YEARLY], 0.01),
    (tag("periodic-test", RATE, TIME, 0, MISSION), [YEARLY, define("time", 0.4, "years")], 0.002),
    (
        tag("exponential", tag("add", RATE, '<parameter name="other"/>'), MISSION),
        [YEARLY, define("other", 1000, "fit")],
        0.01876,
    ),
    (
        tag("exponential", '<parameter name="part"/>', MISSION),
        [YEARLY, define("part", tag("mul", 0.1, RATE), "years-1")],
        0.001,
    ),
    (tag("exponential", '<parameter name="same"/>', 876), [YEARLY, define("same", RATE, "hours-1")], 0.001),
]


@pytest.mark.parametrize(("value", "definitions", "hazard"), CONVERTED)
def test_units_are_converted_there_and_back(value, definitions, hazard, tmp_path):
    tree = one_event(tmp_path, value, *definitions)
    tree.save(tmp_path / "again.xml")
    assert [chance(tree), chance(cr.load(tmp_path / "again.xml"))] == pytest.approx([-math.expm1(-hazard)] * 2)


@pytest.mark.parametrize(
    ("value", "definitions"),
    [
        (tag("exponential", RATE, 1), [YEARLY]),
        (tag("exponential", 1e-3, TIME), [define("time", 2, "years")]),
        (tag("exponential", tag("div", RATE, 8760), MISSION), [YEARLY]),
        (tag("exponential", '<parameter name="h"/>', 1), [YEARLY, define("h", tag("div", RATE, 8760), "hours-1")]),
        (tag("exponential", TIME, MISSION), [define("time", 2, "hours")]),
        (tag("exponential", '<parameter name="rate" unit="fit"/>', MISSION), [define("rate", 1, "float")]),
        (tag("exponential", RATE, MISSION), [define("rate", 1e-3, "days-1")]),
        (tag("exponential", '<float value="0.01" unit="years-1"/>', MISSION), []),
        (RATE, [YEARLY]),
        (
            tag("exponential", '<parameter name="sum"/>', MISSION),
            [define("rate", 1e-6, "hours-1"), define("sum", tag("add", *[tag("mul", 2, RATE)] * 2), "years-1")],
        ),
    ],
)
def test_a_unit_that_can_be_read_in_two_ways_is_refused(value, definitions, tmp_path):
    with pytest.raises(cr.ChainRiskError, match=r"tree\.xml, line \d+: .*unit"):
        one_event(tmp_path, value, *definitions)


def test_an_export_follows_the_mission_time(tmp_path):
    for hours in (None, 24):
        one_event(tmp_path, tag("exponential", 1e-4, MISSION), mission_time=hours).save(tmp_path / "again.xml")
        assert chance(cr.load(tmp_path / "again.xml")) == pytest.approx(-math.expm1(-1e-4 * (hours or 8760)))
        assert chance(cr.load(tmp_path / "again.xml", mission_time=10)) == pytest.approx(-math.expm1(-1e-3))


def test_an_include_stays_in_the_models_folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    data = tag("opsa-mef", tag("model-data", event("a", 0.1)))
    for place in (tmp_path, folder):
        (place / "data.xml").write_text(data)
    (folder / "link.xml").symlink_to(tmp_path / "data.xml")
    (folder / "up").symlink_to(tmp_path)
    (folder / "circle.xml").symlink_to(folder / "circle.xml")

    def load(include):
        (folder / "all.xml").write_text(
            tag("opsa-mef", tag("define-fault-tree", gate("top", refs("a")), name="t"), include)
        )
        return cr.load(folder / "all.xml")

    assert chance(load('<include file="data.xml"/>')) == pytest.approx(0.1)
    outside = tmp_path / "data.xml"
    for link in ("../data.xml", "%2e%2e/data.xml", "link.xml", "up/data.xml", "circle.xml", outside, outside.as_uri()):
        with pytest.raises(cr.ChainRiskError, match=r"all\.xml, line 1: the include"):
            load(f'<include file="{link}"/>')
    with pytest.raises(cr.ChainRiskError, match="the include"):  # On Windows, this names a share.
        load(f'<include file="/{folder.as_posix()}/data.xml"/>')
    for attribute in ('parse="text"', 'xml:base="up/"'):
        with pytest.raises(cr.ChainRiskError, match="only as XML"):
            load(f'<include href="data.xml" {attribute}/>')


def test_an_included_file_is_never_replaced_and_a_saved_result_does_without_it(tmp_path):
    data, whole = tmp_path / "data.xml", tmp_path / "all.xml"
    data.write_text(tag("opsa-mef", tag("model-data", YEARLY, event("a", tag("exponential", RATE, MISSION)))))
    logic = tag("define-fault-tree", gate("top", refs("a")), name="t")
    whole.write_text(tag("opsa-mef", logic, '<include file="data.xml"/>'))
    cr.load(whole).analyze(draws=10).save(tmp_path / "result.nc")
    for tree in (cr.load(whole), cr.load(tmp_path / "result.nc").fault_tree()):
        with pytest.raises(cr.ChainRiskError, match="one of the inputs"):
            tree.save(data, overwrite=True)
    data.unlink()
    saved = cr.load(tmp_path / "result.nc")
    assert saved.over_time().figures["average"] == pytest.approx(1 + math.expm1(-0.01) / 0.01)
    saved.fault_tree().save(whole, overwrite=True)
    assert cr.load(whole).tree.units["rate"] == "years-1"


def test_includes_that_multiply_are_refused(tmp_path):
    for level in range(12):
        inside = f'<include file="{level + 1}.xml"/>' * 10 if level < 11 else ""
        (tmp_path / f"{level}.xml").write_text(tag("opsa-mef", inside))
    with pytest.raises(cr.ChainRiskError, match="1,000 files"):
        cr.load(tmp_path / "0.xml")


LOGNORMAL, NORMAL = tag("lognormal-deviate", 1e-4, 3, 0.95), tag("normal-deviate", 1e-4, 2e-5)
BEYOND_SCRAMS_RANGES = [
    (tag("lognormal-deviate", 0.2, 5, 0.95), 0.2),
    (tag("lognormal-deviate", 0.2, 1, 0.95), 0.2),
    (tag("normal-deviate", 0.1, 0.05), 0.1),
    (tag("normal-deviate", 0.1, 0), 0.1),
    (tag("uniform-deviate", 0.1, 0.1), 0.1),
    (tag("uniform-deviate", -0.1, 1.1), 0.5),
    (tag("gamma-deviate", 0.1, 0.5), 0.05),
    (tag("gamma-deviate", tag("gamma-deviate", 2, 1), tag("div", 1, tag("gamma-deviate", 20, 2))), 0.05),
    (tag("beta-deviate", 0.5, 0.5), 0.5),
    (tag("histogram", 0, tag("bin", 0.2, 3), tag("bin", 1.2, 1)), 0.25),
    (tag("mul", 2, tag("beta-deviate", 1, 99)), 0.02),
    (tag("sub", 1, tag("lognormal-deviate", 0.5, 3, 0.95)), 0.5),
    (tag("div", 1e-6, NORMAL), 0.01),
    (tag("mul", 1e-6, tag("pow", NORMAL, -1)), 0.01),
    (tag("div", 87.6, MISSION), 0.01),
    (tag("sqrt", tag("abs", tag("sub", 0.04))), 0.2),
    (tag("div", tag("log10", tag("mul", 10, LOGNORMAL)), -30), 0.1),
    (tag("mul", 0.1, tag("and", 1)), 0.1),
    (tag("exponential", NORMAL, 100), -math.expm1(-0.01)),
    (tag("GLM", 0.1, 0, 0.01, 100), 0.1 / math.e),
    (tag("periodic-test", tag("mul", 0.5, LOGNORMAL), 200, 0, 200), -math.expm1(-0.01)),
    (tag("periodic-test", tag("beta-deviate", 1, 9999), 100, 0, 100), -math.expm1(-0.01)),
    (tag("Weibull", tag("uniform-deviate", 0, 200), 1, 0, 1), -math.expm1(-0.01)),
]


@needs_scram
def test_scram_accepts_every_export_and_gets_the_value_at_the_means(tmp_path):
    parts = [
        gate(f"g{n}", refs([f"e{n}"])) + event(f"e{n}", value) for n, (value, _) in enumerate(BEYOND_SCRAMS_RANGES)
    ]
    cr.load(write(tmp_path, *parts)).save(tmp_path / "again.xml")
    found = {top: report.probability for top, report in scram(tmp_path / "again.xml").items()}
    assert found == pytest.approx({f"g{n}": right for n, (_, right) in enumerate(BEYOND_SCRAMS_RANGES)}, rel=1e-5)


@needs_scram
def test_scram_gets_the_converted_value(tmp_path):
    one_event(tmp_path, tag("exponential", RATE, MISSION), YEARLY).save(tmp_path / "again.xml")
    assert scram(tmp_path / "again.xml")["top"].probability == pytest.approx(-math.expm1(-0.01), rel=1e-5)


def test_the_bounds_of_an_export_change_no_draw(tmp_path):
    tree = one_event(tmp_path, tag("lognormal-deviate", 0.2, 5, 0.95))
    tree.save(tmp_path / "again.xml")
    assert chance(cr.load(tmp_path / "again.xml")) == chance(tree)


def asked(network, name, **evidence):
    from pgmpy.inference import VariableElimination

    return VariableElimination(network).query([name], evidence, show_progress=False).get_value(**{name: "yes"})


@pytest.mark.slow
def test_a_trees_network_has_its_gates_at_any_width(tmp_path):
    names = [f"e{n}" for n in range(40)]
    failed, few = stats.binom(40, 0.1), stats.binom(7, 0.1)
    gates = {
        "or": (tag("or", refs(names)), failed.sf(0)),
        "nor": (tag("nor", refs(names)), failed.pmf(0)),
        "and": (tag("and", refs(names[:7])), 1e-7),
        "nand": (tag("nand", refs(names[:7])), 1 - 1e-7),
        "some": (tag("atleast", refs(names), min=6), failed.sf(5)),
        "most": (tag("atleast", refs(names[:7]), min=6), few.sf(5)),
        "between": (tag("cardinality", refs(names), min=3, max=5), failed.cdf(5) - failed.cdf(2)),
        "xor": (tag("xor", refs(names[:6])), (1 - 0.8**6) / 2),
        "iff3": (tag("iff", refs(names[:3])), 0.244),
        "iff6": (tag("iff", refs(names[:6])), (1 + 0.8**6) / 2),
        "imply": (tag("imply", refs(names[:1]), tag("not", refs(names[1:2]))), 0.99),
    }
    events = [event(name, 0.1) for name in names]
    tree = cr.load(write(tmp_path, *(gate(name, formula) for name, (formula, _) in gates.items()), *events))
    network = tree.to_pgmpy()
    assert network.check_model()
    assert max(cpd.values.size for cpd in network.cpds) < 200
    for name, (_, right) in gates.items():
        assert [asked(network, name), tree.probabilities()[name]] == pytest.approx([right, right], rel=1e-9), name
    assert asked(network, "e0", **{"or": "yes"}) == pytest.approx(0.1 / failed.sf(0))


@pytest.mark.slow
def test_the_network_of_a_pipelines_tree_keeps_its_routes_and_names():
    nodes = {
        "triage": {"kind": "router", "routes": {"a": 0.2, "b": 0.3, "c": 0.5}},
        **{name: {"error": error} for name, error in zip("abc", (0.1, 0.2, 0.4), strict=True)},
    }

    graph = nx.DiGraph(("triage", name) for name in "abc")
    nx.set_node_attributes(graph, nodes)
    network = cr.Pipeline(graph, top_events={"top": "wrong"}).fault_tree().to_pgmpy()
    assert asked(network, "triage.route[b]", top="yes") == pytest.approx(0.06 / 0.28)


@pytest.mark.slow
def test_a_network_says_what_a_shared_deviate_loses(tmp_path):
    shared = define("rate", tag("beta-deviate", 1, 9), "float")
    tree = cr.load(write(tmp_path, gate("top", tag("and", refs("ab"))), event("a", RATE), event("b", RATE), shared))
    (note,) = tree.analyze(seed=1).fault_tree().to_pgmpy().graph["notes"]
    assert "top" in note
