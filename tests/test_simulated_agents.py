"""Agents in the simulator: against the exact logic, pgmpy and closed forms. All models are synthetic."""

import numpy as np
import pytest
from scipy import special

import chainrisk_bayes as cr
from chainrisk_bayes.errors import ChainRiskError, LimitError
from chainrisk_bayes.exact.circuits import Exact
from chainrisk_bayes.ledger.reading import read_ledger
from chainrisk_bayes.model.facts import parse_fact
from chainrisk_bayes.model.paths import parse_path
from chainrisk_bayes.simulation.runs import simulate
from chainrisk_bayes.simulation.tally import tally
from tests.random_models import random_document
from tests.test_logic import query
from tests.test_simulator import assert_frequency, drawn

RUNS = 100_000


def assistant(tools=None, moves=None, steps=5, **keys):
    tools = tools or {"search": {"error": 0.3, "detect": 0.5, "recover": 1}, "book": {"error": 0.1, "action": "write"}}
    moves = moves or {"search": 0.5, "book": 0.2, "finish": 0.3}
    return {"assistant": {"kind": "agent", "steps": steps, "tools": tools, "next": moves, **keys}}


def paths(ledger, column="assistant.path"):
    return [parse_path(text) for text in ledger[column]]


@pytest.mark.parametrize("seed", range(30))
def test_the_tally_agrees_with_the_exact_logic(seed):
    options = {"size": 1 + seed % 6, "uncertain": seed % 2 == 0, "latents": seed % 5 == 0, "panels": seed % 7 == 0}
    document = random_document(seed, effects=True, agents=2, **options)
    if seed % 5 == 1:
        document["task_variation"] = {"spread": 1.5}
    model, table = drawn(document, 2)
    exact, found = Exact(model).evaluate(table), tally(model, table, 4 * RUNS, seed)
    for name, draws in exact.outcomes.items():
        assert_frequency(found.outcomes[name], 4 * RUNS, draws.mean(), name)
    for name, draws in exact.tops.items():
        for count, chance in zip(found.by_draw[name], draws, strict=True):
            assert_frequency(count, 2 * RUNS, chance, name)


@pytest.mark.parametrize("seed", range(100, 112))
def test_pgmpy_agrees_with_the_exact_logic(seed):
    document = random_document(seed, size=1 + seed % 4, effects=seed % 2 == 0, agents=1, shocks=seed % 3)
    pipeline = cr.Pipeline(document)
    result, network = pipeline.analyze(draws=1), pipeline.to_pgmpy()
    assert query(network, "outcome") == pytest.approx(result.outcomes()["mean"].to_dict(), rel=1e-7, abs=0)
    for top, chance in result.summary()["mean"].items():
        assert query(network, top)["yes"] == pytest.approx(chance, rel=1e-7, abs=0)


@pytest.mark.parametrize("seed", range(200, 204))
def test_every_column_agrees_with_the_exact_logic(seed):
    model, table = drawn(random_document(seed, size=2, effects=True, agents=1, shocks=1))
    ledger = simulate(model, table, 20_000, seed, hide="*.path")
    facts = {name: parse_fact(model, name) for name in ledger if "yes" in getattr(ledger[name].dtype, "categories", ())}
    for name, chance in Exact(model, facts).evaluate(table).tops.items():
        assert_frequency(ledger[name].eq("yes").sum(), len(ledger), chance[0], name)


@pytest.mark.parametrize("seed", range(300, 308))
def test_a_ledger_with_paths_is_read_back(seed):
    model, table = drawn(random_document(seed, size=3, effects=True, agents=2, shocks=1))
    ledger = simulate(model, table, 200, seed)
    runs = read_ledger(ledger).evidence(model)
    assert runs.counts.sum() == 200
    for name in ledger.filter(like=".path"):
        assert set(runs.columns.get(name, ())) == set(ledger[name]) - {"skipped"}


def test_a_path_has_every_call_with_its_facts():
    sloped = {"error": {"base": 0.1, "slopes": {"step": 1.5}}}
    ledger = cr.Pipeline({"nodes": assistant({"search": sloped, "book": {"error": 0.2}})}).simulate(20_000, seed=1)
    runs = paths(ledger)
    assert [sum(call.tool == "book" for call in path) for path in runs] == ledger["book.attempts"].tolist()
    for step in range(1, 6):
        calls = [path[step - 1] for path in runs if len(path) >= step]
        assert_frequency(len(calls), len(runs), 0.7**step)
        defects = [dict(call.facts)["defect"] for call in calls if call.tool == "search"]
        assert_frequency(sum(defects), len(defects), special.expit(special.logit(0.1) + 1.5 * np.log(step)))


def test_a_path_hides_the_facts_that_its_tools_columns_hide():
    pipeline = cr.Pipeline({"nodes": assistant()})
    bare = pipeline.simulate(500, seed=1, columns=["outcome", "assistant.path"])
    assert not any(call.facts for path in paths(bare) for call in path)
    ledger = pipeline.simulate(
        500, seed=1, columns=["assistant.path", "*.defect", "*.detected"], hide={"*.defect": 0.6}
    )
    for path, whole, is_hidden in zip(paths(ledger), paths(bare), ledger["book.defect"].isna(), strict=True):
        assert [call.tool for call in path] == [call.tool for call in whole]
        assert all(set(dict(call.facts)) == ({"detected"} if is_hidden else {"defect", "detected"}) for call in path)


def test_a_fault_is_forced_at_a_tools_first_call_only_even_in_a_loop():
    nodes = assistant({"search": {"error": 0}, "book": {"error": 0}}) | {"review": {"kind": "check", "detect": 1}}
    edges = [["assistant", "review"], {"from": "review", "to": "assistant", "attempts": 2}]
    pipeline = cr.Pipeline({"nodes": nodes, "edges": edges})
    ledger = pipeline.simulate(2000, seed=1, inject="book")
    for first, second in zip(ledger["assistant#1.path"], ledger["assistant#2.path"], strict=True):
        calls = [*parse_path(first), *(() if second == "skipped" else parse_path(second))]
        defects = [dict(call.facts)["defect"] for call in calls if call.tool == "book"]
        assert defects == [number == 0 for number in range(len(defects))]
    assert ledger["assistant#2.path"].ne("skipped").any()
    with pytest.raises(ChainRiskError, match=r"book\.timeout"):
        pipeline.simulate(10, inject="book.timeout")


def test_each_call_takes_time_costs_and_counts():
    tools = {
        "search": {"error": 0.3, "detect": 1, "on_unrecovered": "escalated", "latency": 2, "cost": 1},
        "book": {"error": 0, "action": "write", "latency": 5},
        "test": {"kind": "check", "detect": 1, "cost": 10},
    }
    moves = {"search": 0.3, "book": 0.3, "test": 0.2, "finish": 0.2}
    nodes = {"intake": {"error": 0, "latency": 100}} | assistant(tools, moves, latency=0.5)
    document = {"nodes": nodes, "edges": [["intake", "assistant"]], "budgets": {"calls": 4}}
    ledger = cr.Pipeline(document).simulate(2000, seed=1)
    search, book, test = (ledger[f"{name}.attempts"] for name in tools)
    assert ledger["duration"].eq(100.5 + 2 * search + 5 * book).all()
    assert ledger["cost"].eq(search + 10 * test).all()
    assert ledger["effects"].eq(book).all()
    assert ledger["duplicate_effect"].eq("no").all()
    assert ledger["steps"].eq(2 + search + book + test).all()
    assert ledger["over_budget"].eq("yes").equals(1 + search + book + test > 4)


def test_the_first_cause_is_the_first_call_that_was_not_mended():
    tools = {"search": {"error": 0.3}, "book": {"error": 0.3}, "test": {"kind": "check", "detect": 0.7, "recover": 0.7}}
    moves = {"search": 0.3, "book": 0.3, "test": 0.2, "finish": 0.2}
    nodes = {"intake": {"error": 0.2}} | assistant(tools, moves, error=0.1)
    ledger = cr.Pipeline({"nodes": nodes, "edges": [["intake", "assistant"]]}).simulate(3000, seed=1)
    for path, (_, run) in zip(paths(ledger), ledger.iterrows(), strict=True):
        causes = ["intake.error"] if run["intake.defect"] == "yes" else []
        for call in path:
            facts = dict(call.facts)
            if call.tool == "test" and facts["recovered"]:
                causes = []
            elif facts.get("defect"):
                causes.append(f"{call.tool}.error")
        causes.append("assistant.error" if run["assistant.defect"] == "yes" else "none")
        assert run["first_cause"] == ("by_design" if run["outcome"] == "blocked" else causes[0])


def test_a_held_share_of_a_move_leaves_the_rest_to_the_others():
    pipeline = cr.Pipeline({"nodes": assistant(moves="unknown")})
    ledger = pipeline.simulate(5000, seed=1, at={"assistant.next[start][finish]": 0.8}, columns="assistant.path")
    assert_frequency(ledger["assistant.path"].eq("finish").sum(), 5000, 0.8)


def test_too_many_possible_calls_are_refused():
    tools = {f"tool {number}": {"error": 0.1} for number in range(60)}
    with pytest.raises(LimitError, match="assistant"):
        cr.Pipeline({"nodes": assistant(tools, {"tool 1": 0.5, "finish": 0.5}, steps=2000)}).tally(10)
