"""Draws that were made elsewhere. They are exact draws of Betas here, so that no sampler has to run."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
FLAT = {"beta": [1, 1]}
SAMPLE = ("chain", "draw")
PIPELINE = cr.Pipeline(
    cr.serial(cr.stage("draft", FLAT), cr.stage("send", 0.001)), top_events={"top": {"when": "wrong", "target": 0.1}}
)
RUNS = pd.DataFrame({"outcome": ["wrong", "correct"], "count": [20, 980]})


def beta(a, b, shape=(3, 1000)):
    return np.random.default_rng(1).beta(a, b, shape)


def tree(error, beside=None, **groups):
    def dataset(variables):
        return xr.Dataset({name: (SAMPLE, v) if isinstance(v, np.ndarray) else v for name, v in variables.items()})

    groups["posterior"] = {"draft.error": error} | (beside or {})
    return xr.DataTree.from_dict({name: dataset(variables) for name, variables in groups.items()})


def codes(result):
    return {found.code for found in result.notices}


def verdict(result):
    return result.summary()["verdict"].item()


def test_sound_draws_give_a_whole_result(tmp_path):
    draws = beta(20, 981)
    result = PIPELINE.from_draws(tree(draws), RUNS)
    assert result.summary()["mean"].item() == pytest.approx(1 - 0.999 * (1 - draws.mean()))
    assert (verdict(result), result.parameters().loc["draft.error", "source"]) == ("met", "measured")
    result.save(tmp_path / "result.nc")
    again = cr.load(tmp_path / "result.nc")
    assert again.notices == result.notices
    assert "drawn_elsewhere" in codes(again)
    assert "energy" not in again.to_arviz()["sample_stats"]
    with pytest.raises(cr.ChainRiskError, match="from_draws"):
        again.suggest()


@pytest.mark.parametrize("fail", [{}, {"fail": 0.8}])
def test_a_shock_with_fixed_numbers_comes_back(fail):
    shocks = {"outage": {"probability": FLAT, "affects": ["draft"], **fail}}
    error, outage = beta(20, 981), beta(10, 991)
    idata = tree(error, {"outage.probability": outage, "outage": outage})
    result = cr.Pipeline(cr.stage("draft", FLAT), shocks=shocks).from_draws(idata)
    expected = 1 - (1 - error) * (1 - outage * fail.get("fail", 1))
    assert result.summary()["mean"].item() == pytest.approx(expected.mean())


def test_too_few_draws_are_told_how_many_it_takes():
    notices = PIPELINE.from_draws(tree(beta(20, 981, (2, 100)))).notices
    (text,) = (found.text for found in notices if found.code == "not_settled")
    assert "400" in text
    assert "more draws" in text


@pytest.mark.parametrize(
    "idata",
    [
        tree(beta(20, 981) + np.array([[0], [0], [0.004]])),
        tree(beta(20, 981, (3, 50))),
        tree(beta(20, 981, (1, 3000))),
        tree(np.full((3, 1000), 0.02)),
        tree(beta(20, 981), sample_stats={"diverging": beta(1, 1) < 0.01}),
        tree(beta(20, 981), {"their own": beta(1, 1) + np.array([[0], [0], [1]])}),
    ],
    ids=["apart", "short", "one chain", "stuck", "diverging", "their own variable"],
)
@pytest.mark.parametrize("ledgers", [(), (RUNS,)], ids=["alone", "runs"])
def test_draws_that_did_not_settle_never_meet_a_target(idata, ledgers):
    result = PIPELINE.from_draws(idata, *ledgers)
    assert "not_settled" in codes(result)
    assert verdict(result) == "undecided"


@pytest.mark.parametrize(
    ("idata", "cause"),
    [
        ({"draft.error": beta(1, 9)}, "DataTree"),
        (tree(beta(1, 9, (2, 3))), "8 draws"),
        (xr.DataTree.from_dict({"posterior": xr.Dataset({"x": (SAMPLE, beta(1, 9))})}), "draft.error"),
        (tree(beta(1, 9) * 5), "from 0 to 1"),
        (tree(beta(1, 9) * np.nan), "from 0 to 1"),
        (tree(beta(1, 9), constant_data={"send.error": 0.0}), "send.error"),
        (tree(beta(1, 9), {"send.error": beta(1, 9)}), "send.error"),
        (tree(beta(1, 9), {"top": beta(1, 9) / 2}), "another pipeline"),
        (tree(beta(1, 9), {"task_variation.spread": beta(1, 9)}), "spread"),
        (tree(beta(1, 9), observed_data={"runs": ("pattern", [980, 20, 0])}), "ledgers"),
    ],
)
def test_draws_of_something_else_are_refused(idata, cause):
    with pytest.raises(cr.ChainRiskError, match=cause):
        PIPELINE.from_draws(idata)


def test_added_evidence_moves_the_figures_and_not_the_source():
    result = PIPELINE.from_draws(tree(beta(30, 970)))
    assert verdict(result) == "met"
    assert result.parameters().loc["draft.error", "source"] == "assumed"
    assert [found.about for found in result.notices if found.code == "drawn_elsewhere"] == [("draft.error",)]


def test_draws_without_a_ledger_are_never_taken_for_the_priors(tmp_path):
    result = PIPELINE.from_draws(tree(beta(30, 970)))
    result.fault_tree().save(tmp_path / "tree.xml")
    assert cr.load(tmp_path / "tree.xml").analyze(seed=1).summary()["mean"].item() == pytest.approx(0.031, rel=0.03)
    compared = PIPELINE.analyze(seed=1).compare({"extended": result})
    assert compared.table["mean"].tolist() == pytest.approx([0.5, 0.031], rel=0.05)


@pytest.mark.parametrize(
    ("ledger", "draws", "right"),
    [
        (RUNS, beta(3000, 7000), "undecided"),
        (pd.DataFrame({"parameter": ["draft.error"], "events": [30], "trials": [100]}), beta(100, 9900), "undecided"),
        (RUNS.assign(count=[300, 700]), beta(100, 9900), "missed"),
    ],
)
def test_neither_side_of_a_conflict_meets_a_target(ledger, draws, right):
    result = PIPELINE.from_draws(tree(draws), ledger)
    assert [found.code for found in result.notices if found.severity == "alarm"] == ["draws_contradicted"]
    assert verdict(result) == right


def test_auto_comes_to_what_it_does_in_a_fit():
    pipeline, ledger = cr.Pipeline(cr.stage("draft", FLAT)), cr.example_path("tau-repeats.runs.csv")
    fitted = pipeline.fit(ledger, seed=1)
    assert pipeline.from_draws(fitted.idata, ledger).pipeline == fitted.pipeline != pipeline
    with pytest.raises(cr.ChainRiskError, match="task_variation"):
        pipeline.from_draws(tree(beta(58, 42)), ledger)


def test_a_sampler_that_cannot_be_used_is_refused_by_name():
    with pytest.raises(cr.ChainRiskError, match="'stan'"):
        PIPELINE.fit(RUNS, sampler="stan")
    with pytest.raises(cr.ChainRiskError, match="fault tree"):
        PIPELINE.fault_tree().fit(RUNS, sampler="pymc")
    with pytest.raises(SystemExit, match="2"):
        main(["analyze", str(cr.example_path("serial.yaml")), "--sampler", "pymc"])


def counts(events, trials):
    return pd.DataFrame({"parameter": ["draft.error"], "events": [events], "trials": [trials]})


def test_a_slight_conflict_wins_no_target():
    draws = tree(beta(9600, 90_400))
    result = PIPELINE.from_draws(draws, counts(10_400, 100_000))
    assert ("draws_contradicted" in codes(result), verdict(result)) == (True, "undecided")
    assert verdict(PIPELINE.from_draws(draws, counts(9000, 100_000))) == "met"


@pytest.mark.parametrize("ledgers", [(), (counts(16, 100),)], ids=["left out", "newer"])
def test_the_draws_of_another_fit_meet_no_target(ledgers):
    old = PIPELINE.fit(counts(80, 1000), seed=1)
    assert verdict(PIPELINE.from_draws(old.idata, counts(80, 1000))) == "met"
    result = PIPELINE.from_draws(old.idata, *ledgers)
    assert ("draws_contradicted" in codes(result), verdict(result)) == (True, "undecided")


def test_a_conflict_is_found_in_draws_that_did_not_settle_too():
    result = PIPELINE.from_draws(tree(beta(100, 9900, (1, 3000))), counts(30, 100))
    assert codes(result) >= {"not_settled", "draws_contradicted"}


def test_the_ledgers_have_to_be_those_that_the_draws_observed():
    runs = xr.DataArray([980, 20, 0], {"pattern": ["outcome=correct", "outcome=wrong", "any other"]})
    idata = tree(beta(20, 981), observed_data={"runs": runs})
    assert verdict(PIPELINE.from_draws(idata, RUNS)) == "met"
    for ledgers in (RUNS, counts(3, 100)), (RUNS.assign(count=[980, 20]),):
        with pytest.raises(cr.ChainRiskError, match="other"):
            PIPELINE.from_draws(idata, *ledgers)


@pytest.mark.parametrize("call", ["to_arviz", "to_pymc"])
def test_a_fault_trees_result_refuses_by_name(call):
    result = cr.load(cr.example_path("cooling.xml")).analyze(draws=40, seed=1)
    with pytest.raises(cr.ChainRiskError, match=call):
        getattr(result, call)()
