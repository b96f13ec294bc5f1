"""A ledger of an agent's paths in all that takes a fit: its checks, comparisons, updates and exports."""

import math

import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.priors import prior_means
from chainrisk_bayes.inference.tasks import task_groups
from chainrisk_bayes.study.fitting import read_evidence

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")

PATH = "assistant.path"
MOVES = {"search": 0.4, "book": 0.3, "finish": 0.3}
OTHER_MOVES = {"search": 0.15, "book": 0.55, "finish": 0.3}
QUICK = {"draws": 400, "seed": 1}


def agent(search="unknown", book="unknown", moves="unknown", steps=5, **keys):
    tools = cr.stage("search", search, **keys), cr.stage("book", book)
    return cr.Pipeline(cr.agent("assistant", *tools, steps=steps, next=moves), task_variation="none")


def runs(moves=MOVES, size=400, seed=1):
    """Both tools err alike, so that only the calls tell two sets of moves apart."""
    return agent(0.1, 0.1, moves).simulate(size, seed=seed, columns=["outcome", PATH])


def codes(found):
    return {notice.code for notice in found.notices}


@pytest.fixture(scope="module")
def fitted():
    return agent().fit(runs(), **QUICK)


def test_a_left_out_run_takes_its_moves_along():
    model = agent(0.2, 0.1, MOVES).model
    ledger = pd.DataFrame({PATH: ["search # search # book", "finish"], "outcome": "correct", "count": [3, 2]})
    likelihood = Likelihood(model, read_evidence(model, [ledger]))
    groups = task_groups(likelihood)
    logs = groups.powers @ likelihood.log_likelihood.at(prior_means(model.parameters)).pointwise
    right = {3: math.log((0.4 * 0.8) ** 2 * 0.3 * 0.9 * 0.3), 2: math.log(0.3)}
    assert dict(zip(groups.counts.tolist(), logs, strict=True)) == pytest.approx(right, rel=1e-12)


@pytest.mark.slow
def test_a_model_with_the_wrong_moves_compares_worse(fitted):
    table = cr.compare_fits({"learnt": fitted, "wrong": agent(moves=OTHER_MOVES).fit(runs(), **QUICK)}).table
    assert table["verdict"].to_dict() == {"learnt": "best", "wrong": "worse"}


@pytest.mark.slow
def test_drift_fits_each_window_its_own_moves():
    ledger = pd.concat([runs().assign(version="v1"), runs(OTHER_MOVES, seed=2).assign(version="v2")])
    found = agent().drift(ledger, by="version", **QUICK)
    by_version = found.details["Parameters by version"].loc["assistant.next[start][book]", "mean"]
    assert by_version.tolist() == pytest.approx([0.3, 0.55], rel=0.2)
    assert found.figures["changes"]


@pytest.mark.parametrize(("moves", "differ"), [(MOVES, False), (OTHER_MOVES, True)])
def test_ledgers_that_differ_only_in_their_moves_are_not_pooled_in_silence(moves, differ):
    assert ("sources_differ" in codes(agent().fit(runs(), runs(moves, seed=2), **QUICK))) == differ


def test_outcomes_of_the_short_runs_alone_are_no_count_of_all():
    ledger = runs(size=800)
    ledger["outcome"] = ledger["outcome"].where(ledger[PATH].str.count("#") < 2)
    result = agent().fit(ledger, **QUICK)
    right = agent(0.1, 0.1, MOVES).analyze(draws=2).summary()["mean"].item()
    assert result.summary()["mean"].item() == pytest.approx(right, rel=0.15)
    assert not result.study.alarms


def with_stuck_runs(outcome):
    """A chain with the same mean length reaches 12 calls far less often."""
    paths = ["search", "search # search", " # ".join(["search"] * 12)]
    return pd.DataFrame({PATH: paths, "outcome": ["correct", "correct", outcome], "count": [600, 330, 70]})


def test_runs_at_the_limit_refute_the_chain_even_with_no_outcome():
    assert "model_refuted" in codes(agent(steps=12).fit(with_stuck_runs(None), **QUICK))


def test_a_lower_limit_is_in_doubt_where_the_chain_misses_the_long_runs(fitted):
    def is_doubted(result, steps):
        return "model_refuted" in codes(result.compare({"shorter": agent(steps=steps)}))

    stuck = agent(steps=40).fit(with_stuck_runs("correct"), **QUICK)
    assert not stuck.study.alarms
    assert is_doubted(stuck, 11)
    assert not is_doubted(fitted, 3)
    assert "misfit" in set(stuck.check_fit().table.query("kind == 'length'")["verdict"])
    assert set(fitted.check_fit().table.query("kind == 'length'")["verdict"]) == {"fits"}


@pytest.mark.slow
def test_an_update_with_outcomes_alone_keeps_the_moves_after_a_detected_cause():
    paths = ["search[detected=yes] # search[detected=no]", "search[detected=no]"]
    first = pd.DataFrame({PATH: paths, "outcome": "correct", "count": [20, 80]})
    result = agent(detect=0.9, recover=1).fit(first, **QUICK).update(pd.DataFrame({"outcome": ["correct"]}), **QUICK)
    assert result.parameters().loc["assistant.next[search.detected][search]", "mean"] > 0.8


def test_a_count_on_a_last_call_allows_for_the_retries_after_a_defect():
    """The agent calls again after each detected defect, so a last call has a defect only if that was missed."""
    rows = {"start": {"search": 1}, "search": {"finish": 1}, "search.detected": {"search": 1}, "book": {"finish": 1}}
    pipeline = agent(book=0, moves={"by": "last", "values": rows}, steps=20, detect=0.75, recover=1)
    counts = pd.DataFrame({"parameter": ["search.defect"], "events": [1000], "trials": [7000]})
    # An error of 0.4 gives 0.4 * 0.25 / (1 - 0.4 * 0.75) = 1 / 7.
    assert pipeline.fit(counts, **QUICK).parameters().loc["search.error", "mean"] == pytest.approx(0.4, rel=0.03)


def test_a_count_over_calls_of_unknown_numbers_is_refused():
    counts = pd.DataFrame({"parameter": ["search.error"], "events": [40], "trials": [200]})
    with pytest.raises(cr.ChainRiskError, match=r"search\.error\.base"):
        agent({"base": "unknown", "slopes": {"step": 1}}).fit(counts)


def test_blame_is_marked_as_attribution_wherever_it_is_read(fitted):
    (text,) = (notice.text for notice in fitted.notices if notice.code == "blame_attributed")
    assert text in " ".join(str(fitted).split())
    assert text in fitted.contributions().attrs["notes"]
    assert text in fitted.improvements().advice


def test_one_labelled_call_does_not_confirm_the_blame():
    labelled = pd.DataFrame({PATH: ["search[defect=no] # book[defect=no]"], "outcome": "correct"})
    assert "blame_attributed" in codes(agent().fit(pd.concat([runs(), labelled]), **QUICK))


@pytest.mark.slow
def test_arviz_has_the_moves_as_a_table_and_each_outcome_given_its_calls(fitted):
    tree = fitted.to_arviz()
    share = tree["posterior"]["assistant.next"].sel({"assistant.last": "search", "assistant.option": "book"})
    assert float(share.mean()) == pytest.approx(fitted.parameters().loc["assistant.next[search][book]", "mean"])
    (logs,) = tree["log_likelihood"].data_vars.values()
    certain = np.isclose(logs, 0).all(axis=(0, 1)).sum()
    assert certain == (runs()[PATH] == "finish").sum()


@pytest.mark.slow
def test_pymc_counts_each_run_and_each_count_once():
    ledger = pd.DataFrame({PATH: ["search # book"], "outcome": "correct", "count": 3})
    counts = pd.DataFrame({"parameter": ["failure"], "events": [20], "trials": [90]})
    model = agent(book=0.1, moves=MOVES).to_pymc(ledger, counts)
    of_runs = model["runs"].eval({model["search.error"]: 0.2}, mode="FAST_COMPILE")
    assert of_runs == pytest.approx(3 * math.log(0.4 * 0.8 * 0.3 * 0.9 * 0.3), rel=1e-9)


@pytest.mark.slow
def test_the_draws_of_an_agent_come_back_from_arviz():
    result = agent().fit(runs(), seed=1)
    again = agent().from_draws(result.idata, runs())
    assert again.summary()["mean"].item() == pytest.approx(result.summary()["mean"].item())
    assert not again.study.alarms
