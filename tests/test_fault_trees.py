"""Analysing imported fault trees."""

import csv
import itertools
import json
import math
import random
from pathlib import Path

import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from chainrisk_bayes.errors import LimitError
from chainrisk_bayes.trees.quantified import QuantifiedTree
from chainrisk_bayes.trees.sources import SourcedTree
from tests.open_psa import event, gate, refs, tag, write
from tests.scram import needs_scram, scram

ARALIA = Path(__file__).parents[2] / "shared" / "data" / "aralia"
COOLING = cr.example_path("cooling.xml")
MEASURES = ["birnbaum", "criticality", "fussell_vesely", "diagnostic", "raw", "rrw"]


def a_or_b_and_c(folder, a=0.1, b=0.5, c=0.2):
    top = gate("top", tag("or", refs("a"), tag("and", refs("bc"))))
    return cr.load(write(folder, top, event("a", a), event("b", b), event("c", c)))


def test_the_textbook_example(tmp_path):
    result = a_or_b_and_c(tmp_path).analyze()
    right = [0.18, 0.473684, 0.526316, 0.736842, 1.473684, 1.9]
    assert result.importance().loc["b", MEASURES].tolist() == pytest.approx(right, rel=1e-6)
    assert result.cut_sets()[["events", "single_point"]].to_numpy().tolist() == [[("a",), True], [("b", "c"), False]]
    parts = {"a": 0.1 - 0.01 / 3, "b": 0.05 - 0.01 / 3, "c": 0.05 - 0.01 / 3, "by_design": 0}
    assert result.contributions()["mean"].to_dict() == pytest.approx(parts)


@needs_scram
def test_scram_agrees_on_the_exported_textbook_example(tmp_path):
    a_or_b_and_c(tmp_path).save(tmp_path / "again.xml")
    theirs = scram(tmp_path / "again.xml")["top"]
    assert (theirs.probability, theirs.cut_sets) == (0.19, {frozenset("a"), frozenset("bc")})
    for name, row in a_or_b_and_c(tmp_path).analyze().importance().iterrows():
        right = [float(theirs.importance[name][key]) for key in ("MIF", "CIF", "DIF", "RAW", "RRW")]
        assert row[["birnbaum", "criticality", "diagnostic", "raw", "rrw"]].tolist() == pytest.approx(right, rel=1e-5)


def test_names_that_arrays_keep_for_themselves_are_saved(tmp_path):
    shared = tag("define-parameter", tag("beta-deviate", 1, 9), name="top")
    events = (
        event("draw", tag("beta-deviate", 2, 8)),
        event("chain", '<parameter name="top"/>'),
        event("by_design", 0.5),
    )
    result = cr.load(write(tmp_path, gate("top", tag("or", refs(["draw", "chain", "by_design"]))), shared, *events))
    result.analyze(seed=1).save(tmp_path / "result.nc")
    again = cr.load(tmp_path / "result.nc")
    assert again.to_dict() == result.analyze(seed=1).to_dict()
    assert again.contributions().loc["by_design", "mean"] == 0


def test_tiny_chances_keep_their_digits(tmp_path):
    table = a_or_b_and_c(tmp_path, a=1e-40, b=1e-9, c=1e-9).analyze().importance()
    assert table.loc["b", "rrw"] == pytest.approx(1e22, rel=1e-9)
    assert table.loc["a", "criticality"] == pytest.approx(1e-22, rel=1e-9, abs=0)


def test_intervals_and_the_chance_of_ranking_first(tmp_path):
    table = a_or_b_and_c(tmp_path, a=tag("uniform-deviate", 0, 0.4)).analyze(draws=20_000, seed=1).importance()
    assert table.loc["b", ["birnbaum_low", "birnbaum_high"]].tolist() == pytest.approx([0.124, 0.196], rel=0.01)
    assert table["criticality_first"].to_dict() == pytest.approx({"a": 0.75, "b": 0.25, "c": 0.25}, abs=0.015)


def random_tree(seed, folder, events, gates, operators):
    """Return a tree, its chances, and a function that says whether the top gate is true."""
    source, chances, rules = random.Random(seed), {}, {}
    chances = {f"e{n}": round(source.uniform(0.02, 0.4), 3) for n in range(events)}
    for number in range(gates):
        unused = [name for name in rules if not any(name in inputs for _, inputs in rules.values())]
        picked = source.sample([*chances, *rules], 3) + (unused if number == gates - 1 else [])
        rules[f"g{number}"] = source.choice(operators) if number < gates - 1 else "atleast", list(dict.fromkeys(picked))
    tests = {
        "and": all,
        "or": any,
        "nor": lambda x: not any(x),
        "xor": lambda x: sum(x) % 2,
        "atleast": lambda x: sum(x) > 1,
    }

    def holds(true):
        true = set(true)
        for name, (operator, inputs) in rules.items():
            true |= {name} if tests[operator]([below in true for below in inputs]) else set()
        return name in true

    parts = [
        gate(n, tag(op, refs(inputs), **({"min": 2} if op == "atleast" else {}))) for n, (op, inputs) in rules.items()
    ]
    return cr.load(write(folder, *parts, *itertools.starmap(event, chances.items()))), chances, holds


@pytest.mark.parametrize("seed", range(30))
def test_random_trees_against_their_truth_tables(seed, tmp_path):
    operators = ["and", "or", "and", "or", "atleast", *(["nor", "xor"] * (seed % 2))]
    tree, chances, holds = random_tree(seed, tmp_path, 8, 9, operators)
    ways = (frozenset(true) for n in range(9) for true in itertools.combinations(chances, n))
    failing = {true: math.prod(p if e in true else 1 - p for e, p in chances.items()) for true in ways if holds(true)}
    minimal, total = {s for s in failing if not any(t < s for t in failing)}, sum(failing.values())
    result = tree.analyze(draws=1)
    assert result.summary()["mean"].item() == pytest.approx(total, rel=1e-12)
    assert result.contributions()["mean"].sum() == pytest.approx(total, rel=1e-8)
    table = result.cut_sets(limit=None)
    assert set(map(frozenset, table["events"])) == minimal
    assert result.cut_sets(limit=3)["mean"].tolist() == pytest.approx(table["mean"][:3].tolist())
    assert result.count_cut_sets(order=2) == len(result.cut_sets(order=2)) == sum(len(s) <= 2 for s in minimal)
    for name, row in result.importance().iterrows():
        with_it = sum(weight for true, weight in failing.items() if name in true)
        union = sum(weight for true, weight in failing.items() if any(name in s and s <= true for s in minimal))
        assert row[["diagnostic", "fussell_vesely"]].tolist() == pytest.approx([with_it / total, union / total])
    bounds = tree.bounds().figures
    assert [bounds["lower_bound"], bounds["upper_bound"]] == pytest.approx([total, total])
    assert bounds["count"] == sum(len(s) <= 6 for s in minimal)


def tangled(folder, budget):
    source = random.Random(1)
    names = [f"e{n}" for n in range(36)]
    sets = "".join(tag("and", refs(source.sample(names, 3))) for _ in range(50))
    tree = cr.load(write(folder, gate("top", tag("or", sets)), *(event(name, 0.05) for name in names)))
    return cr.FaultTree(SourcedTree(QuantifiedTree(tree.tree, {}, budget), lambda: tree.tree))


def test_past_the_budget_there_are_bounds(tmp_path):
    exact = tangled(tmp_path, 2**24).analyze().summary()["mean"].item()
    with pytest.raises(LimitError, match=r"too large to solve exactly.*only bounds.*lies between"):
        tangled(tmp_path, 2**13).analyze()
    found = tangled(tmp_path, 2**17).bounds()
    assert 0.9 * exact < found.figures["lower_bound"] < exact < found.figures["upper_bound"] < 10 * exact
    assert found.figures["count"] == 50
    assert "truncated" in found.title


@pytest.mark.parametrize("options", [{"limit": -1}, {"order": 1.5}, {"cutoff": 2}, {"top": "pump-a"}])
def test_bad_options(options):
    with pytest.raises(cr.ChainRiskError, match=next(iter(options))):
        cr.load(COOLING).analyze().cut_sets(**options)


def test_the_commands(tmp_path, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main([*map(str, arguments)])
        return capsys.readouterr().out

    assert json.loads(run("cut-sets", COOLING, "--json"))["figures"] == {"count": 9, "single_points": 2}
    assert json.loads(run("importance", COOLING, "--json", "--seed", 1))["table"][0]["event"] == "[pump-a pump-b]"
    model = cr.example_path("refund-assistant.yaml")
    result = cr.load(model).analyze(seed=1)
    top = result.summary().index[0]
    mean = json.loads(run("breakdown", model, "--top", top, "--seed", 1, "--json"))["figures"]["mean"]
    assert mean == pytest.approx(result.summary().loc[top, "mean"], rel=0.02)
    run("tree", model, "--top", top, "--out", tmp_path / "tree.xml")
    exported = cr.load(tmp_path / "tree.xml").analyze(seed=1).summary().loc[top]
    assert exported["mean"] == pytest.approx(result.summary().loc[top, "mean"], abs=0.1 * exported["sd"])


def aralia():
    if not ARALIA.is_dir():
        reason = f"the Aralia benchmark is no part of the project, and is not at {ARALIA}"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    rows = csv.DictReader((ARALIA / "expected.csv").read_text().splitlines())
    quick = ("baobab1", "das9209", "das9601", "edf9202", "isp9602")
    return [pytest.param(row, id=row["tree"], marks=() if row["tree"] in quick else pytest.mark.slow) for row in rows]


@pytest.mark.parametrize("row", aralia())
def test_aralia(row):
    tree = cr.load(ARALIA / f"{row['tree']}.xml")
    if not row["probability"]:
        found = tree.bounds().figures
        assert 0 < found["lower_bound"] < found["upper_bound"] < 2 * found["lower_bound"]
        return
    result = tree.analyze(draws=1)
    assert result.summary()["mean"].item() == pytest.approx(float(row["probability"]), rel=1e-9, abs=0)
    assert not row["minimal_cut_sets"] or result.count_cut_sets() == int(row["minimal_cut_sets"])
