"""The grids that a fit and the exact engine choose for themselves, against SciPy's beta-binomial."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import chainrisk_bayes as cr
from chainrisk_bayes.exact.circuits import compiled
from chainrisk_bayes.inference.fitting import fit_likelihood, sorted_evidence
from chainrisk_bayes.study.fitting import read_evidence

SPREADS = [0.1, 0.3, 1, 3, 5]


def shapes(mean, spread):
    return spread**-2 / (1 - mean), spread**-2 / mean


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize(
    ("mean", "tries", "fails"),
    [(0.003, 20, 20), (0.9, 200, 30), (0.003, 10_000, 0), (0.3, 10_000, 3000), (0.9, 10_000, 10_000)],
)
def test_a_fits_likelihood_of_a_task_with_many_rows(mean, tries, fails, spread):
    """One run that shows a second stage keeps the closed form from applying."""
    model = cr.Pipeline(cr.serial(cr.stage("a", mean), cr.stage("b", 0.2)), task_variation={"spread": spread}).model
    cells = {"case": [1, 1, 2], "a.defect": [1, 0, 0], "b.defect": [None, None, 0], "count": [fails, tries - fails, 1]}
    totals, likelihood = sorted_evidence(model, read_evidence(model, [pd.DataFrame(cells).query("count > 0")]))
    table = fit_likelihood(model, totals, likelihood, draws=4, seed=0).table
    a, b = shapes(mean, spread)
    assert likelihood.gridded
    logs = likelihood.pointwise(table[:, :1])[likelihood.unit_of[likelihood.counts.argmax()]]
    assert logs.item() == pytest.approx(special.betaln(a + fails, b + tries - fails) - special.betaln(a, b), abs=1e-6)


@pytest.fixture(scope="module", params=[30, 1000])
def loop(request):
    nodes = {"agent": {"error": "unknown"}, "test": {"kind": "check", "detect": 1}}
    edges = [["agent", "test"], {"from": "test", "to": "agent", "attempts": request.param}]
    keys = {"top_events": {"unsolved": {"when": {"not": "correct"}}}, "task_variation": {"affects": ["agent"]}}
    return cr.Pipeline({"nodes": nodes, "edges": edges, **keys}).model


@pytest.mark.parametrize("draws", [1, 12])
@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("mean", [0.003, 0.6, 0.99])
def test_a_loop_of_many_attempts(loop, mean, spread, draws):
    means = mean * np.linspace(1, 0.95, draws)
    spreads = spread * np.linspace(1, 0.9, draws)
    values = {"agent.error": means, "test.detect": np.ones(draws), "task_variation.spread": spreads}
    found = compiled(loop).evaluate(np.array([values[name] for name in loop.parameters])).tops["unsolved"]
    attempts = loop.loops["test"].attempts
    assert found == pytest.approx(
        stats.betabinom.pmf(attempts, attempts, *shapes(means, spreads)), rel=1e-6, abs=1e-300
    )
