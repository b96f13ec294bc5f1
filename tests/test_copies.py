"""Stages with `copies`, against closed forms and against the same model with each copy written out."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainrisk_bayes as cr
from chainrisk_bayes.errors import ChainRiskError, LedgerError, LimitError, ModelError
from chainrisk_bayes.exact.circuits import Exact
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.priors import prior_means
from chainrisk_bayes.simulation.runs import simulate
from chainrisk_bayes.simulation.tally import tally
from chainrisk_bayes.study import simulated
from tests.written_out import over_widths, with_fans, written_out


def random_fans(seed, **options):
    return with_fans(seed, **{"size": 4 + seed % 4, "effects": seed % 2 == 1, "shocks": seed % 7} | options)


def chances(document):
    result = cr.Pipeline(document).analyze(draws=1)
    return pd.concat([result.outcomes()["mean"], result.summary()["mean"]])


def voted(copies, voter=None, others=None, model=None, **keys):
    nodes = {"solver": {"error": 0.3, "copies": copies} | keys, "vote": {"kind": "voter"} | (voter or {})}
    edges = [[name, "vote"] for name in ("solver", *(others or ()))]
    return {"nodes": nodes | (others or {}), "edges": edges} | (model or {})


def widths(values):
    return {"covariates": {"width": {"values": values} if values else {}}}


def assert_close(found, expected, rel=1e-9):
    assert found.to_dict() == pytest.approx(expected.to_dict(), rel=rel, abs=0)


def likelihood_of(model, frame):
    return Likelihood(model, [cr.read_ledger(frame).opened.evidence(model)], checked=False)


@pytest.mark.parametrize("seed", [seed for seed in range(40) if seed not in (13, 19, 26)])  # Slow when written out.
def test_the_circuit_equals_that_of_the_copies_written_out(seed):
    document = random_fans(seed)
    assert_close(chances(document), over_widths(document, chances))


STOPPING = {"detect": 0.5, "recover": 0.3, "on_unrecovered": "escalated", "timeout": 0.1}


@pytest.mark.parametrize("keys", [{}, STOPPING])
@pytest.mark.parametrize(
    ("copies", "k", "others"),
    [
        (9, None, {}),
        (8, None, {}),
        (9, 7, {}),
        (7, 7, {}),
        (9, None, {"one": {"error": 0.2, "timeout": 0.2}, "two": {"error": 0.4}}),
        (6, None, {"more": {"error": 0.2, "copies": 5, "timeout": 0.1}}),
        ("width", None, {"more": {"error": 0.2, "copies": 3, "timeout": 0.1}}),
    ],
)
def test_votes_of_fans_and_other_candidates(copies, k, others, keys):
    model = widths({1: 0.2, 2: 0.3, 9: 0.5}) if copies == "width" else {}
    document = voted(copies, {"agree": 0.7} | ({"k": k} if k else {}), others, model, **keys)
    document["nodes"]["before"] = {"error": 0.1, "timeout": 0.1}
    document["edges"].append(["before", "solver"])
    assert_close(chances(document), over_widths(document, chances))


def test_one_fan_before_two_voters():
    document = voted(7, **STOPPING)
    document["nodes"]["all"] = {"kind": "voter", "k": 6, "on_split": "clarified"}
    document["edges"].append(["solver", "all"])
    assert_close(chances(document), chances(written_out(document)))


@pytest.mark.parametrize(("copies", "error"), [(41, 1e-9), (1001, 0.3), (9999, 0.49), (9999, 0.35), (2001, 0.97)])
def test_a_wide_vote_keeps_its_digits(copies, error):
    found = chances(voted(copies, error=error))
    assert found["wrong"] == pytest.approx(stats.binom.sf(copies // 2, copies, error), rel=1e-8, abs=0)


@pytest.mark.parametrize(("error", "timeout"), [(0.45, 0.05), (0.25, 0.02), (0.02, 0.3)])
def test_a_wide_vote_with_stops_keeps_its_digits(error, timeout):
    live = np.arange(1, 1002)
    wrong = np.arange(501)[:, None]
    is_split = live - wrong < 501
    split = (stats.binom.pmf(live, 1001, 1 - timeout) * stats.binom.pmf(wrong, live, error) * is_split).sum()
    assert chances(voted(1001, error=error, timeout=timeout))["abstained"] == pytest.approx(split, rel=1e-8, abs=0)


@pytest.mark.parametrize("keys", [{}, {"timeout": 0.1}])
def test_the_circuit_grows_no_faster_than_the_copies(keys):
    few, many = (len(Exact(cr.Pipeline(voted(copies, **keys)).model).circuit.ops) for copies in (101, 1010))
    assert many < 12 * few


@pytest.mark.parametrize("seed", [0, 3, 6, 9])
def test_the_copies_are_one_initiator(seed):
    document = random_fans(seed, shocks=1)
    found = cr.Pipeline(document).analyze(draws=1).contributions("wrong_answer")["mean"]
    apart = cr.Pipeline(written_out(document)).analyze(draws=1).contributions("wrong_answer")["mean"]
    summed = apart.groupby(apart.index.str.replace(r" copy \d+", "", regex=True)).sum()
    assert found.to_dict() == pytest.approx(summed.to_dict(), rel=1e-7, abs=1e-12)


def test_tasks_differ_alike_for_all_copies():
    document = voted(5, model={"task_variation": {"spread": 2}})
    assert_close(chances(document), chances(written_out(document)), rel=1e-6)
    assert chances(document)["wrong"] > 1.3 * chances(voted(5))["wrong"]


@pytest.mark.parametrize("seed", range(12))
def test_pgmpy_equals_the_circuit(seed):
    from pgmpy.inference import VariableElimination

    pipeline = cr.Pipeline(random_fans(seed, size=4, shocks=seed % 3, latents=seed == 4))
    network = pipeline.to_pgmpy()
    assert network.check_model()
    for top, chance in pipeline.analyze(draws=1).summary()["mean"].items():
        factor = VariableElimination(network).query([top], show_progress=False)
        assert factor.get_value(**{top: "yes"}) == pytest.approx(chance, rel=1e-7, abs=0)


@pytest.mark.parametrize("seed", range(40))
def test_the_simulator_equals_the_circuit(seed):
    pipeline = cr.Pipeline(random_fans(seed, latents=seed % 10 == 0))
    result, runs = pipeline.analyze(draws=1), 100_000
    counted = tally(pipeline.model, result.study.posterior.table, runs, seed)
    for counts, table in ((counted.outcomes, result.outcomes()), (counted.top_events, result.summary())):
        for name, chance in table["mean"].items():
            assert stats.binomtest(counts[name], runs, chance).pvalue > 1e-6, name
    assert sum(sum(row.values()) for row in counted.causes.values()) == runs - counted.outcomes["correct"]


@pytest.mark.parametrize("seed", range(30))
def test_a_rows_chance_is_how_often_the_simulator_shows_it(seed):
    document = random_fans(seed, shocks=seed % 3)
    model, pick, runs = cr.Pipeline(document).model, random.Random(seed), 40_000
    fan = pick.choice([node.name for node in model.nodes.values() if node.is_fan])
    forced = [None, None, fan, f"{fan}.timeout" if "timeout" in document["nodes"][fan] else None][seed % 4]
    table = prior_means(model.parameters)[:, None]
    frame = simulate(model, table, runs, seed, inject=forced).drop(columns=["first_cause", "width"], errors="ignore")
    own = [name for name in frame if name.startswith((f"{fan}.", f"{fan}#"))]
    columns = {"outcome", f"{fan}.defects", *pick.sample(own, 2), *pick.sample(list(frame), 2), "injected"}
    likelihood = likelihood_of(model, frame[sorted(columns & set(frame))])
    for count, chance in zip(likelihood.units.counts, np.exp(likelihood.pointwise(table)[:, 0]), strict=True):
        assert stats.binomtest(int(count), runs, min(chance, 1)).pvalue > 1e-7


def test_a_row_is_conditional_on_its_own_width():
    """The workload has none of the ledger's widths, which are too many to keep unless they are never binned."""
    model = cr.Pipeline({"nodes": {"worker": {"error": 0.1, "copies": "width"}}} | widths({1: 1})).model
    frame = pd.DataFrame({"width": np.arange(2, 132), "worker.defects": np.arange(2, 132) // 9})
    found = likelihood_of(model, frame).pointwise(prior_means(model.parameters)[:, None]).sum()
    assert found == pytest.approx(stats.binom.logpmf(frame["worker.defects"], frame["width"], 0.1).sum(), rel=1e-10)


def test_counts_of_defects_give_the_conjugate_posterior():
    document = {"nodes": {"worker": {"error": "unknown", "copies": "width"}}, "task_variation": "none"} | widths(None)
    frame = pd.DataFrame({"width": [2, 5, 5, 30], "worker.defects": [0, 1, 0, 2], "count": [50, 10, 30, 10]})
    result = cr.Pipeline(document).fit(frame, seed=0)
    posterior = stats.beta(30.5, 570.5)
    assert result.parameters().loc["worker.error", "mean"] == pytest.approx(posterior.mean(), rel=0.02)
    curve = result.curve("width", [1, 60])
    assert curve.table.loc[60, "mean"] == pytest.approx(posterior.expect(lambda p: 1 - (1 - p) ** 60), rel=0.01)
    assert curve.table["extrapolated"].all()
    assert all(float(value).is_integer() for value in result.curve("width").table.index)
    with pytest.raises(ChainRiskError, match="whole number"):
        result.curve("width", [2.5])


def test_time_is_the_slowest_copys_and_cost_is_that_of_all():
    keys = {"error": 0, "copies": "width", "latency": {"median": 1, "p99": 5}, "cost": 2}
    document = {"nodes": {"send": keys | {"action": "write", "idempotent": True}}} | widths({1: 0.5, 6: 0.5})
    runs = cr.Pipeline(document).simulate(40_000, seed=0)
    assert (runs["cost"] == 2 * runs["width"]).all()
    assert all((runs[name] == runs["width"]).all() for name in ("steps", "calls", "effects"))
    assert (runs["duration"] < 1).groupby(runs["width"]).mean().tolist() == pytest.approx([1 / 2, 1 / 64], rel=0.2)


def test_another_width_is_an_edit():
    narrow = cr.Pipeline(voted(3))
    wide = narrow.set_parameter("solver.copies", 9)
    assert wide.analyze(draws=1).summary()["mean"].item() == pytest.approx(stats.binom.sf(4, 9, 0.3))
    assert cr.Pipeline(wide.to_networkx()).model.nodes["solver"].copies == 9
    assert "extrapolated" in {notice.code for notice in narrow.analyze().compare(wide).notices}


@pytest.mark.parametrize("document", [voted(3), {"nodes": {"solver": {"error": 0.1, "timeout": 0.1, "copies": 3}}}])
def test_no_check_is_placed_where_it_would_merge_the_copies(document):
    pipeline = cr.Pipeline(document)
    with pytest.raises(ModelError, match="copies"):
        pipeline.insert_check("solver", detect=0.8)
    with pytest.raises(ModelError, match="copies"):
        pipeline.analyze(draws=1).place_gates({"review": {"after": "solver", "detect": 0.8, "cost": 1}}, target=0.1)


def test_a_gate_goes_after_copies_that_are_merged():
    document = {"nodes": {"solver": {"error": 0.1, "copies": 3}}, "top_events": {"bad": {"when": "wrong"}}}
    gates = {"review": {"after": "solver", "detect": 0.8, "cost": 1}}
    placed = cr.Pipeline(document).analyze(draws=1).place_gates(gates, target=0.1)
    assert placed.pipeline.analyze(draws=1).summary()["mean"].item() == pytest.approx(0.2 * (1 - 0.9**3))


def test_at_fixes_a_width():
    document = voted("width", model=widths(None), at={"width": 5})
    assert_close(chances(document), chances(voted(5)))


LOOPED = {
    "nodes": {
        "pay": {"error": 0.1, "copies": 3, "action": "write", "compensate": 0.5},
        "review": {"kind": "check", "detect": 0.9},
    },
    "edges": [["pay", "review"], {"from": "review", "to": "pay", "attempts": 2}],
}


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (voted(0), "whole number"),
        (voted(2.5), "whole number"),
        (voted(10_001), "10,000"),
        (voted("documents"), "no covariate"),
        (voted("width", model=widths({0: 0.5, 3: 0.5})), "whole number"),
        (voted(9, {"k": 4}), "from 5 to 9"),
        (voted("width", {"k": 3}, model=widths({3: 0.5, 7: 0.5})), "over half"),
        (voted("width", {}, {"more": {"error": 0.1, "copies": "width"}}, widths({3: 1})), "only one"),
        (voted(3, {"copies": 2}), "no key 'copies'"),
        (LOOPED, "duplicates"),
    ],
)
def test_bad_models_are_refused(document, words):
    with pytest.raises(ModelError, match=words):
        cr.Pipeline(document)


@pytest.mark.parametrize(
    ("copies", "row", "words"),
    [
        (3, {"solver.defects": 4}, "more than the 3"),
        (3, {"solver.defects": "yes"}, "solver.defects"),
        (3, {"solver.defects": 0, "outcome": "wrong"}, "solver.defects"),
        ("width", {"width": 3, "solver.defects": 4}, "solver.defects"),
        ("width", {"width": 2.5, "outcome": "wrong"}, "whole number"),
        (1, {"solver.defects": 1}, "defects"),
    ],
)
def test_bad_rows_are_refused(copies, row, words):
    pipeline = cr.Pipeline(voted(copies, model=widths({5: 1}) if copies == "width" else {}, error="unknown"))
    with pytest.raises(LedgerError, match=words):
        pipeline.fit(pd.DataFrame([row]))


def test_too_many_copies_that_can_stop_have_no_exact_chances():
    with pytest.raises(LimitError, match="1,024"):
        cr.Pipeline(voted(2001, timeout=0.1)).analyze(draws=1).contributions()


@pytest.mark.parametrize("seed", range(14))
def test_the_tree_and_its_export_equal_the_circuit(seed, tmp_path):
    pipeline = cr.Pipeline(random_fans(seed, size=4 + seed % 2, shocks=seed % 2))
    for top, right in pipeline.analyze(draws=1).summary()["mean"].items():
        assert pipeline.fault_tree(top).probabilities()[top] == pytest.approx(right, rel=1e-9, abs=0), top
    pipeline.fault_tree(top).save(tmp_path / "tree.xml")
    assert cr.load(tmp_path / "tree.xml").analyze(draws=1).summary()["mean"].item() == pytest.approx(
        right, rel=1e-9, abs=0
    )


@pytest.mark.parametrize("join", [{}, {"kind": "redundant", "select": 1}])
def test_cut_sets_name_the_copies_and_keep_the_width(join):
    result = cr.Pipeline(voted("width", join, model=widths({1: 0.5, 3: 0.5}))).analyze(draws=1)
    errors = [f"solver[{number}].error" for number in (1, 2, 3)]
    of_three = [errors] if join else itertools.combinations(errors, 2)
    expected = [{"workload[width=1]", errors[0]}, *({"workload[width=3]", *own} for own in of_three)]
    assert set(map(frozenset, result.cut_sets()["events"])) == set(map(frozenset, expected))


def test_importance_forces_all_the_copies():
    table = cr.Pipeline(voted(5)).analyze(draws=1).importance()
    assert list(table.index) == ["solver.error"]
    assert table.loc["solver.error", "raw"] == pytest.approx(1 / stats.binom.sf(2, 5, 0.3))


def test_a_result_goes_to_arviz_and_to_a_file(tmp_path):
    """A row that one width allows is impossible at another, and is not predicted there."""
    document = voted("width", model=widths(None) | {"task_variation": "none"}, error="unknown")
    rows = {"width": [3, 3, 9], "solver.defects": [0, 2, 4], "outcome": ["correct", "wrong", "correct"], "count": 2}
    result = cr.Pipeline(document).fit(pd.DataFrame(rows), draws=100, seed=0)
    assert "posterior_predictive" in result.to_arviz().children
    result.save(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(cr.load(tmp_path / "result.nc").summary(), result.summary())


@pytest.mark.slow
@pytest.mark.parametrize(("copies", "has_tree"), [(5, True), (1001, False)])
def test_a_report_shows_the_width_and_leaves_out_a_tree_that_is_too_wide(tmp_path, copies, has_tree):
    cr.Pipeline(voted(copies)).analyze(draws=10).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"{copies:,} copies" in page
    assert ("solver[2]" in page) == has_tree


def fan_and_written_out(target):
    model = {"components": {"llm": {"error": "unknown"}}, "top_events": {"bad": {"when": "wrong", "target": target}}}
    fan = {"solver": {"component": "llm", "copies": 3}}
    apart = {f"solver {number}": {"component": "llm"} for number in range(3)}
    return [
        cr.Pipeline({"nodes": nodes | {"vote": {"kind": "voter"}}, "edges": [[name, "vote"] for name in nodes]} | model)
        for nodes in (fan, apart)
    ]


@pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
@pytest.mark.parametrize(("counted", "events"), [("solver.error", 30), ("solver.defect", 87)])
def test_a_vote_that_needs_untested_independence_is_not_met(counted, events):
    fan, _ = fan_and_written_out(0.006)
    result = fan.fit(pd.DataFrame({"parameter": [counted], "events": [events], "trials": [1000]}), draws=500, seed=1)
    assert result.summary().loc["bad", "mean"] == pytest.approx(stats.binom.sf(1, 3, 0.03), rel=0.1)
    assert result.summary().loc["bad", "verdict"] == "undecided"
    assert "independence_untested" in {found.code for found in result.notices}


@pytest.mark.slow
def test_counts_of_defects_measure_how_tasks_differ_as_the_copies_own_columns_do():
    draw = np.random.default_rng(0)
    defects = draw.random((1500, 3)) < stats.logistic.cdf(draw.normal(-3.3, 1.5, (1500, 1)))
    fan, apart = fan_and_written_out(0.02)
    by_count = fan.fit(pd.DataFrame({"solver.defects": defects.sum(axis=1)}), draws=1000, seed=1)
    by_copy = apart.fit(pd.DataFrame(defects * 1, columns=[f"solver {n}.defect" for n in range(3)]), draws=1000, seed=1)
    found, expected = (result.summary().loc["bad", "mean"] for result in (by_count, by_copy))
    assert found == pytest.approx(expected, rel=0.03)
    assert found == pytest.approx((defects.sum(axis=1) > 1).mean(), rel=0.2)


@pytest.mark.slow
def test_copies_count_towards_the_work_of_a_timed_event(monkeypatch):
    monkeypatch.setattr(simulated, "MOST_WORK", 15_000_000)
    document = voted(25, model={"deadline": 15, "top_events": {"slow": {"when": "late"}}})
    document["nodes"]["solver"]["latency"] = {"median": 1, "p99": 5}
    assert cr.Pipeline(document).analyze(draws=100, seed=1).study.simulated["slow"].runs < 600_000


@pytest.mark.slow
def test_pymc_has_the_binomial_likelihood_of_each_rows_width():
    import pymc as pm

    document = voted("width", error="unknown", model=widths(None) | {"task_variation": "none"})
    runs = pd.DataFrame({"width": [1, 3, 3, 5, 5], "solver.defects": [0, 1, 2, 0, 4]})
    built = cr.Pipeline(document).to_pymc(runs)
    low, high = (
        pm.do(built, {"solver.error": np.float64(error)}).observedlogp.eval(mode="FAST_COMPILE") for error in (0.1, 0.4)
    )
    logs = stats.binom.logpmf(runs["solver.defects"], runs["width"], [[0.1], [0.4]]).sum(axis=1)
    assert high - low == pytest.approx(logs[1] - logs[0], rel=1e-9)
