"""Reading and writing Open-PSA, against closed forms and SCRAM."""

import math
from pathlib import Path

import numpy as np
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.errors import LimitError
from tests.open_psa import event, gate, refs, tag, write
from tests.scram import needs_scram, scram

A, B, C = 0.1, 0.5, 0.2
ABC = event("a", A) + event("b", B) + event("c", C)
TWO = A * B + A * C + B * C - 2 * A * B * C
SCRAM_INPUTS = Path("/usr/share/scram/input")
XI = 'xmlns:xi="http://www.w3.org/2001/XInclude"'


def chance(*paths):
    return cr.load(*paths).analyze(seed=1).summary()["mean"].item()


@pytest.mark.parametrize(
    ("formula", "right"),
    [
        (tag("and", refs("abc")), A * B * C),
        (tag("or", refs("abca")), 1 - 0.9 * 0.5 * 0.8),
        (tag("nand", refs("ab")), 1 - A * B),
        (tag("nor", refs("ac")), 0.9 * 0.8),
        (tag("not", refs("a")), 0.9),
        (tag("xor", refs("ac")), A * 0.8 + 0.9 * C),
        (tag("xor", refs("abc")), 0.5),
        (tag("iff", refs("ac")), A * C + 0.9 * 0.8),
        (tag("imply", refs("ac")), 1 - A * 0.8),
        (tag("atleast", refs("abc"), min=2), TWO),
        (tag("atleast", refs("abc"), min=3), A * B * C),
        (tag("cardinality", refs("abc"), min=2, max=2), TWO - A * B * C),
        (tag("cardinality", refs("abc"), min=0, max=1), 1 - TWO),
        (refs("c"), C),
        (tag("and", refs("a"), '<constant value="true"/>', tag("or", refs("c"), '<house-event name="off"/>')), A * C),
    ],
)
def test_each_gate_there_and_back(formula, right, tmp_path):
    path = write(tmp_path, gate("top", formula), ABC, '<define-house-event name="off"/>')
    cr.load(path).save(tmp_path / "again.xml")
    assert [chance(path), chance(tmp_path / "again.xml")] == pytest.approx([right, right], rel=1e-12)


EXPRESSIONS = [
    tag("exponential", 1e-5, "<system-mission-time/>"),
    tag("GLM", 0.01, 1e-3, 0.1, 20),
    tag("Weibull", 1000, 1.5, 100, 600),
    *(tag("periodic-test", 1e-4, 100, 50, time) for time in (30, 250, 777)),
    *(tag("periodic-test", 1e-3, 0.05, 100, 50, time) for time in (30, 120, 777)),
    tag("div", tag("sub", 5, 1, 1), tag("mul", 2, tag("add", 1, 2, 3))),
    tag("ite", tag("lt", 1, 2), tag("pow", 0.5, 3), 0.9),
    tag("switch", tag("case", tag("gt", 1, 2), 0.1), tag("case", '<bool value="true"/>', 0.2), 0.3),
    tag("mean", tag("exp", tag("neg", 2)), tag("min", 0.3, tag("sqrt", 0.04)), tag("div", tag("mod", 7, 4), "<pi/>")),
    tag("lognormal-deviate", 0.01, 3, 0.95),
    tag("lognormal-deviate", -5, 0.5),
    tag("uniform-deviate", 0.1, 0.3),
    tag("normal-deviate", 0.3, 0.01),
    tag("gamma-deviate", 2, 0.01),
    tag("beta-deviate", 0.5, 0.5),
    tag("histogram", 0.1, tag("bin", 0.2, 3), tag("bin", 0.6, 1)),
]


@needs_scram
def test_expressions_agree_with_scram(tmp_path):
    parts = [gate(f"g{n}", refs([f"e{n}"])) + event(f"e{n}", value) for n, value in enumerate(EXPRESSIONS)]
    tree = cr.load(write(tmp_path, *parts))
    tree.save(tmp_path / "again.xml")
    ours = tree.analyze(draws=100_000, seed=1).summary()
    # SCRAM refuses the bare Beta, which an export caps.
    for theirs in (scram(write(tmp_path, *parts[:-2], parts[-1])), scram(tmp_path / "again.xml")):
        for top, report in theirs.items():
            slack = 1e-5 * report.probability + 4 * ours.loc[top, "sd"] / 100_000**0.5
            assert abs(ours.loc[top, "mean"] - report.probability) < slack, EXPRESSIONS[int(top[1:])]
    assert len(theirs) == len(EXPRESSIONS)


def test_a_lognormal_has_its_mean_and_error_factor_and_a_parameter_is_drawn_once(tmp_path):
    shared = tag("define-parameter", tag("lognormal-deviate", 1e-3, 3, 0.95), name="p")
    events = [event(name, '<parameter name="p"/>') for name in "ab"]
    result = cr.load(write(tmp_path, gate("top", tag("and", refs("ab"))), shared, *events)).analyze(
        draws=200_000, seed=1
    )
    drawn, sigma = result.idata.posterior["p"].to_numpy(), math.log(3) / 1.6448536
    assert [drawn.mean(), np.quantile(drawn, 0.95) / np.median(drawn)] == pytest.approx([1e-3, 3], rel=0.015)
    assert result.summary()["mean"].item() == pytest.approx(1e-6 * math.exp(sigma**2), rel=0.03)


def test_mission_time_and_clipping_are_stated(tmp_path):
    parts = event("a", tag("exponential", 1e-3, "<system-mission-time/>")), event("b", tag("normal-deviate", 0, 1e-30))
    result = cr.load(write(tmp_path, gate("top", tag("or", refs("ab"))), *parts), mission_time=24).analyze(seed=1)
    assert result.summary()["mean"].item() == pytest.approx(-math.expm1(-0.024))
    notices = {notice.code: notice for notice in result.notices}
    assert "24 hours" in notices["method"].text
    assert "tree_remark" not in notices
    assert "tree_remark" in {notice.code for notice in cr.load(tmp_path / "tree.xml").analyze(seed=1).notices}
    assert notices["draws_clipped"].about == ("b",)


def group(model, factors, members="abc"):
    levels = "".join(tag("factor", value, level=level) for level, value in factors.items())
    names = "".join(f'<basic-event name="{name}"/>' for name in members)
    parts = tag("members", names), tag("distribution", 0.1), tag("factors", levels)
    return tag("define-CCF-group", *parts, name="group", model=model)


GROUPS = [
    ("beta-factor", {3: 0.2}, (0.08, 0, 0.02)),
    ("MGL", {2: 0.2, 3: 0.1}, (0.08, 0.009, 0.002)),
    ("MGL", {2: 0.2}, (0.08, 0.01, 0)),
    ("alpha-factor", {1: 0.7, 2: 0.2, 3: 0.1}, (0.07 / 1.4, 0.02 / 1.4, 0.03 / 1.4)),
    ("phi-factor", {1: 0.7, 2: 0.2, 3: 0.1}, (0.07, 0.02, 0.01)),
]


@pytest.mark.parametrize(("model", "factors", "subsets"), GROUPS)
def test_common_cause_in_closed_form(model, factors, subsets, tmp_path):
    one, two, three = subsets
    survives = (1 - two) ** 3 * (1 - three) * ((1 - one) ** 3 + 3 * one * (1 - one) ** 2)
    path = write(tmp_path, gate("top", tag("atleast", refs("abc"), min=2)), group(model, factors))
    assert chance(path) == pytest.approx(1 - survives, rel=1e-12)


@needs_scram
@pytest.mark.parametrize(("model", "factors", "subsets"), GROUPS)
def test_common_cause_agrees_with_scram(model, factors, subsets, tmp_path):
    path = write(tmp_path, gate("top", tag("atleast", refs("abc"), min=2)), group(model, factors))
    theirs = scram(path)["top"]
    assert chance(path) == pytest.approx(theirs.probability, rel=1e-5)
    assert set(map(frozenset, cr.load(path).analyze().cut_sets()["events"])) == theirs.cut_sets


@needs_scram
@pytest.mark.skipif(not SCRAM_INPUTS.is_dir(), reason=f"SCRAM's examples are not at {SCRAM_INPUTS}")
@pytest.mark.parametrize(
    "names",
    [
        "BSCU/BSCU",
        "Baobab/baobab2 Baobab/baobab2-basic-events",
        "Chinese/chinese Chinese/chinese-basic-events",
        "Lift/lift",
        "Theatre/theatre",
        "ThreeMotor/three_motor",
        "TwoTrain/common_cause",
        "ne574/ne574",
    ],
)
def test_scrams_own_examples(names, tmp_path):
    paths = [SCRAM_INPUTS / f"{name}.xml" for name in names.split()]
    tree = cr.load(*paths)
    tree.save(tmp_path / "again.xml")
    result = tree.analyze(seed=1)
    for (top, theirs), again in zip(scram(*paths).items(), scram(tmp_path / "again.xml").values(), strict=True):
        assert (again.probability, len(again.cut_sets)) == (theirs.probability, len(theirs.cut_sets))
        assert result.count_cut_sets(top) == len(theirs.cut_sets)
        if not tree.tree.deviates:
            assert result.summary().loc[top, "mean"] == pytest.approx(theirs.probability, rel=1e-5)
            ours = sorted(result.importance(top).query("birnbaum > 0")["raw"])
            assert ours == pytest.approx(sorted(float(row["RAW"]) for row in theirs.importance.values()), rel=1e-5)


def test_private_names_stay_apart(tmp_path):
    def train(name, value):
        return tag("define-component", gate("fails", refs(["pump"])), event("pump", value), name=name, role="private")

    top = gate("top", tag("and", refs(["left.fails", "tree.right.fails", "pump"])))
    assert chance(write(tmp_path, top, train("left", A), train("right", B), event("pump", C))) == pytest.approx(
        A * B * C
    )
    with pytest.raises(cr.ChainRiskError, match="'fails' is not defined"):
        cr.load(write(tmp_path, gate("top", refs(["fails"])), train("left", A)))


def test_several_files_and_includes(tmp_path):
    logic = write(tmp_path, gate("top", tag("and", refs("ab"))))
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "events.xml").write_text(f"<opsa-mef><model-data>{ABC}</model-data></opsa-mef>")
    links = '<xi:include href="tree.xml" xpointer="xpointer(/opsa-mef/*)"/><xi:include href="data/events.xml"/>'
    (tmp_path / "all.xml").write_text(f"<opsa-mef {XI}>{links}</opsa-mef>")
    assert [chance(logic, tmp_path / "data" / "events.xml"), chance(tmp_path / "all.xml")] == pytest.approx([A * B] * 2)
    assert len(cr.load(tmp_path / "all.xml").tree.sources) == 3


@pytest.mark.parametrize(
    ("link", "words"), [("../tree.xml", "inside the model's folder"), ("all.xml", "includes itself")]
)
def test_bad_includes(link, words, tmp_path):
    write(tmp_path, gate("top", refs("a")), ABC)
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "all.xml").write_text(f'<opsa-mef {XI}>\n<xi:include href="{link}"/></opsa-mef>')
    with pytest.raises(cr.ChainRiskError, match=rf"all\.xml, line 2: .*{words}"):
        cr.load(tmp_path / "model" / "all.xml")


def test_entities_are_off(tmp_path):
    (tmp_path / "note.txt").write_text("a note")
    path = write(tmp_path, gate("top", "<label>&note;</label>" + refs("a")), ABC)
    path.write_text('<!DOCTYPE opsa-mef [<!ENTITY note SYSTEM "note.txt">]>' + path.read_text())
    with pytest.raises(cr.ChainRiskError, match="entities, which are not read"):
        cr.load(path)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (gate("loop", tag("or", refs(["a", "loop"]))), "cycle: loop > loop"),
        (gate("g", refs(["A"])), "'A' is not defined. Did you mean 'a'"),
        (gate("g", '<gate name="a"/>'), "used as a gate, but is defined as a basic-event"),
        (event("b", 0.1), "b is defined twice, first at .*line 3"),
        (gate("g", tag("majority", refs("ab"))), "<majority> is no supported formula"),
        (gate("g", tag("atleast", refs("ab"), min=3)), "min from 0 to 2, not '3'"),
        (gate("g", tag("atleast", refs("aab"), min=2)), "same input twice"),
        (gate("g", tag("not", refs("ab"))), "takes 1 input"),
        (event("d", 1.5), "1.5, which is no chance"),
        (event("d", '<float value="0,5"/>'), "decimal mark"),
        (event("d", ""), "d needs one expression"),
        (event("d", tag("beta-deviate", 0, 1)), "two numbers above 0"),
        (event("d", tag("periodic-test", *[0.5] * 11)), "4 or 5 arguments"),
        (tag("define-parameter", '<parameter name="p"/>', name="p"), "cycle: p > p"),
        (group("phi-factor", {1: 0.5, 2: 0.1}, "xy"), "add up to 0.6"),
        (group("MGL", {3: 0.5}, "xyz"), "each level from 2"),
        ('<define-event-tree name="fire"/>', "'fire': event trees are not supported"),
        ('<define-substitution name="swap"/>', "'swap': substitutions are not supported"),
        ('<define-alignment name="phases"/>', "'phases': alignments are not supported"),
        ("<define-gate", "not well-formed"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(mistake, words, tmp_path):
    with pytest.raises(cr.ChainRiskError, match=rf"tree\.xml, line [45]: .*{words}"):
        cr.load(write(tmp_path, gate("top", tag("or", refs("abc"))), ABC, mistake))


def test_all_mistakes_come_together(tmp_path):
    with pytest.raises(cr.ChainRiskError, match="3 mistakes"):
        cr.load(write(tmp_path, gate("top", tag("or", refs("axy"))), ABC, event("a", 0.1)))


def test_a_deep_chain_is_read_and_a_vast_vote_refused(tmp_path):
    steps = [gate(f"g{n}", tag("and" if n % 2 else "or", refs([f"g{n + 1}", f"e{n}"]))) for n in range(1500)]
    events = [event(f"e{n}", 0.5) for n in range(1500)]
    assert chance(write(tmp_path, *steps, *events, event("g1500", 0.5))) == pytest.approx(2 / 3)
    with pytest.raises(LimitError, match="too wide"):
        cr.load(write(tmp_path, gate("top", tag("atleast", refs(f"e{n}" for n in range(1500)), min=750)), *events))
