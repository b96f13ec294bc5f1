"""Posteriors with several far peaks, against quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainrisk_bayes as cr

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")

RUNS = pd.DataFrame({"outcome": ["wrong", "correct"], "count": [1000, 999_000]})
FIRM = {"median": 1e-6, "error_factor": 10}


def sigma(prior):
    return np.log(prior["error_factor"]) / stats.norm.ppf(0.95)


def share_of_first(*priors):
    """Each peak's mass is its prior's density at the ledger's rate, since the other chances are next to nothing."""
    rates = stats.beta(1000, 999_000).ppf(np.linspace(0.001, 0.999, 999))
    masses = [stats.lognorm(sigma(prior), scale=prior["median"]).pdf(rates).mean() for prior in priors]
    return masses[0] / sum(masses)


def in_series(*priors):
    stages = [cr.stage(f"s{number}", prior) for number, prior in enumerate(priors)]
    return cr.Pipeline(cr.serial(*stages), top_events={"top": "s0.defect"})


def codes(result):
    return {notice.code for notice in result.notices}


@pytest.mark.parametrize(
    "others",
    [
        [{"median": 1e-9, "error_factor": 55}],
        [{"median": 1e-9, "error_factor": 120}],
        [{"median": 1e-12, "error_factor": 10_000}],
        [FIRM] * 4,
    ],
)
def test_far_peaks_are_sampled_in_proportion(others):
    result = in_series(FIRM, *others).fit(RUNS, seed=1)
    assert result.summary()["mean"].item() == pytest.approx(1e-3 * share_of_first(FIRM, *others), rel=0.12, abs=1e-5)
    assert "not_settled" not in codes(result)


def test_more_peaks_than_can_be_sampled_raise_an_alarm(monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.inference.peaks._MOST_PEAKS", 2)
    assert "not_settled" in codes(in_series(FIRM, FIRM, FIRM).fit(RUNS, seed=1))


def test_draws_from_elsewhere_are_not_trusted_to_weigh_peaks():
    pipeline = in_series(FIRM, {"median": 1e-9, "error_factor": 55})
    with pytest.warns(cr.ChainRiskWarning, match="2 peaks"):
        assert "not_settled" in codes(pipeline.from_draws(pipeline.fit(RUNS, seed=1).idata, RUNS))


@pytest.mark.slow
def test_pymc_starts_on_the_heaviest_peak_and_warns_of_the_other():
    import pymc as pm

    with pytest.warns(cr.ChainRiskWarning, match="2 peaks"):
        model = in_series(FIRM, {"median": 1e-9, "error_factor": 55}).to_pymc(RUNS)
    start = pm.do(model, {"s1.error": 0.0}).initial_point()["[log s0.error]_interval__"]
    assert np.exp(-np.exp(start)) == pytest.approx(1e-3, rel=0.05)


@pytest.mark.parametrize("error_factor", [55, 120])
def test_a_tree_samples_far_peaks_in_proportion(tmp_path, error_factor):
    priors = {"a": FIRM, "b": {"median": 1e-9, "error_factor": error_factor}}
    deviates = "".join(
        f'<define-parameter name="{name}"><lognormal-deviate><float value="{np.log(prior["median"])}"/>'
        f'<float value="{sigma(prior)}"/></lognormal-deviate></define-parameter>'
        for name, prior in priors.items()
    )
    (tmp_path / "tree.xml").write_text(
        '<opsa-mef><define-fault-tree name="t"><define-gate name="top"><basic-event name="e"/></define-gate>'
        '<define-basic-event name="e"><add><parameter name="a"/><parameter name="b"/></add></define-basic-event>'
        f"{deviates}</define-fault-tree></opsa-mef>"
    )
    counts = pd.DataFrame({"parameter": ["e"], "events": [1000], "trials": [10**6]})
    result = cr.load(tmp_path / "tree.xml").fit(counts, seed=1)
    assert result.parameters().loc["a", "mean"] == pytest.approx(1e-3 * share_of_first(*priors.values()), rel=0.08)
    assert "not_settled" not in codes(result)
