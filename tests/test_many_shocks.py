"""Models with many shocks, against sums that are written out here."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainrisk_bayes as cr
from chainrisk_bayes.exact import circuits, diagram
from chainrisk_bayes.exact.order import elimination_order

BAD = {"bad": {"when": "wrong"}}
FAIL = 0.6


def sliding(size, window, error=0.002):
    names = [f"n{i}" for i in range(size)]
    shocks = {
        f"s{i}": {"probability": 0.001 * (1 + i % 5), "fail": FAIL, "affects": names[i : i + window]}
        for i in range(size - window + 1)
    }
    nodes = {name: {"error": error if name == "n0" else 0.002} for name in names}
    return cr.Pipeline({"nodes": nodes, "edges": [names], "shocks": shocks, "top_events": BAD})


def unshocked(size, window):
    """Return the chance that no shock of `sliding` hits."""
    return np.prod([1 - 0.001 * (1 + i % 5) * (1 - (1 - FAIL) ** window) for i in range(size - window + 1)])


@pytest.mark.parametrize("window", [3, 6])
def test_sliding_shocks_are_summed_exactly(window):
    result = sliding(40, window).analyze(draws=100)
    assert not result.study.chances.summation.sampled
    expected = 1 - 0.998**40 * unshocked(40, window)
    assert result.summary().loc["bad", "mean"] == pytest.approx(expected, rel=1e-12)
    assert result.contributions()["mean"].sum() == pytest.approx(expected, rel=1e-9)


def test_a_layout_that_is_too_large_gives_way_to_the_plain_one(monkeypatch):
    monkeypatch.setattr(diagram, "MOST_STATES", 20)
    exact = circuits.Exact(sliding(14, 5).model)
    assert exact.contexts
    table = np.array([[parameter.prior.mean] for parameter in exact.model.parameters.values()])
    assert exact.evaluate(table).tops["bad"] == pytest.approx(1 - 0.998**14 * unshocked(14, 5), rel=1e-12)


@pytest.mark.slow
def test_a_ledger_is_fitted_under_sliding_shocks():
    pipeline = sliding(32, 4, error={"mean": 0.1, "weight": 10})
    fitted = pipeline.fit(pd.DataFrame({"outcome": ["wrong"] * 60 + ["correct"] * 240}), seed=1)
    errors = np.linspace(1e-6, 0.5, 5001)
    wrong = 1 - (1 - errors) * 0.998**31 * unshocked(32, 4)
    density = stats.beta.pdf(errors, 1, 9) * stats.binom.pmf(60, 300, wrong)
    assert fitted.summary().loc["bad", "mean"] == pytest.approx(density @ wrong / density.sum(), rel=0.015)


def vote(size, count, chance, seed):
    """Return a vote's document, its branches' errors, its shocks' chances and hits[shock, branch]."""
    rng = random.Random(seed)
    errors = np.array([rng.uniform(0.005, 0.03) for _ in range(size)])
    chances = np.array([chance * rng.uniform(0.5, 1.5) for _ in range(count)])
    affected = [rng.sample(range(size), size // 3) for _ in range(count)]
    document = {
        "nodes": {f"n{i}": {"error": error} for i, error in enumerate(errors.tolist())} | {"vote": {"kind": "voter"}},
        "edges": [[f"n{i}", "vote"] for i in range(size)],
        "shocks": {
            f"s{j}": {"probability": float(chances[j]), "fail": FAIL, "affects": [f"n{i}" for i in affected[j]]}
            for j in range(count)
        },
        "top_events": BAD,
    }
    return document, errors, chances, np.array([np.isin(range(size), own) for own in affected])


def outvoted(errors, chances, hits):
    active = np.array(list(itertools.product([0, 1], repeat=len(chances))))
    right = (1 - errors) * (1 - FAIL) ** (active @ hits)
    tally = np.zeros((len(active), len(errors) + 1), errors.dtype)
    tally[:, 0] = 1
    for chance in right.T:
        tally = tally * chance[:, None] + np.roll(tally, 1, axis=1) * (1 - chance[:, None])
    return np.where(active, chances, 1 - chances).prod(axis=1) @ tally[:, len(errors) // 2 + 1 :].sum(axis=1)


@pytest.mark.parametrize(("chance", "seed"), [(0.004, 1), (0.3, 2)])
def test_a_vote_under_many_shocks_and_its_contributions(chance, seed):
    document, errors, chances, hits = vote(15, 11, chance, seed)
    result = cr.Pipeline(document).analyze(draws=100)
    total = outvoted(errors, chances, hits)
    assert result.summary().loc["bad", "mean"] == pytest.approx(total, rel=1e-12)
    parts = result.contributions()["mean"]
    points, weights = np.polynomial.legendre.leggauss(13)
    values = np.concatenate([errors, chances])
    for name, number in {"n3.error": 3, "s0": 15, "s7": 22}.items():
        step = 1e-30j * (np.arange(len(values)) == number)  # A complex step gives a derivative to full precision.
        slopes = [outvoted(*np.split(values * (t + step), [15]), hits).imag * 1e30 for t in (points + 1) / 2]
        assert parts[name] == pytest.approx(weights @ slopes / 2, rel=1e-7)
    assert parts.sum() == pytest.approx(total, rel=1e-9)


def test_branches_change_places_whole_and_after_what_they_read():
    document, *_ = vote(12, 9, 0.01, seed=3)
    branches = [f"n{i}" for i in range(12)]
    document["nodes"] |= {"source": {"error": 0.01}} | {f"{name} after": {"error": 0.01} for name in branches}
    document["edges"] = [["source", name, f"{name} after", "vote"] for name in branches]
    model = cr.Pipeline(document).model
    first, *middle, last = elimination_order(model, model.schedule, model.shocks)
    assert (first, last) == ("source", "vote")
    assert sorted(middle[::2]) == sorted(branches)
    assert middle[1::2] == [f"{name} after" for name in middle[::2]]
    assert tuple(middle) != model.schedule[1:-1]


def test_a_panel_counts_its_votes_in_whatever_order_its_members_run():
    sources = [f"source {i}" for i in range(4)]
    members = [f"m{i}" for i in range(6)]
    nodes = {name: {"error": 0.1} for name in sources} | {name: {"kind": "check", "detect": 0.7} for name in members}
    document = {
        "nodes": nodes | {"panel": {"kind": "panel", "k": 4}},
        "edges": [[source, member, "panel"] for source in sources for member in members],
        "shocks": {f"s{i}": {"probability": 0.1, "fail": 0.5, "affects": members[i % 3 :: 3]} for i in range(6)},
        "top_events": BAD,
    }
    # Each pair of members has two shocks of its own.
    pair = sum(stats.binom.pmf(n, 2, 0.1) * stats.binom.pmf(range(3), 2, 0.7 * 0.5**n) for n in range(3))
    missed = np.convolve(np.convolve(pair, pair), pair)[:4].sum()
    found = cr.Pipeline(document).analyze(draws=100).summary().loc["bad", "mean"]
    assert found == pytest.approx((1 - 0.9**4) * missed, rel=1e-12)
