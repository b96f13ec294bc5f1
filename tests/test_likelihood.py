"""The chance of a ledger's rows against the simulator's frequencies, and gradients against finite differences."""

import dataclasses
import random

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import chainrisk_bayes as cr
from chainrisk_bayes.inference.conjugacy import plain_counts
from chainrisk_bayes.inference.density import Density
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.priors import draw_parameters, prior_means
from chainrisk_bayes.simulation.runs import simulate
from tests.random_models import random_document, seeds


def likelihood_of(model, frame, **options):
    return Likelihood(model, [cr.read_ledger(frame).opened.evidence(model)], **options)


def logical(frame):
    return frame.drop(columns="first_cause", errors="ignore")


@pytest.mark.parametrize(("seed", "panels"), seeds(60, with_panels=20))
def test_a_rows_chance_is_how_often_the_simulator_shows_it(seed, panels):
    """Some columns of a complete ledger, which may have an injected fault in every run."""
    document = random_document(
        seed, size=4 + seed % 6, effects=seed % 2 == 1, latents=seed % 7 == 0, shocks=seed % 6, panels=panels
    )
    model, pick, runs = cr.Pipeline(document).model, random.Random(seed), 40_000
    forced = [name for name, node in model.nodes.items() if node.has_defects] + list(model.shocks)
    forced += [f"{name}.timeout" for name, keys in document["nodes"].items() if "timeout" in keys]
    table = prior_means(model.parameters)[:, None]
    frame = logical(simulate(model, table, runs, seed, inject=pick.choice(forced) if seed % 3 == 0 else None))
    columns = {*pick.sample(list(frame), min(len(frame.columns), 2 + seed % 9)), *({"injected"} & set(frame))}
    likelihood = likelihood_of(model, frame[sorted(columns)].assign(outcome=frame["outcome"]), checked=False)
    chances = np.exp(likelihood.pointwise(table)[:, 0])
    for count, chance in zip(likelihood.units.counts, chances, strict=True):
        assert stats.binomtest(int(count), runs, min(chance, 1)).pvalue > 1e-7


@pytest.mark.parametrize(("seed", "panels"), seeds(12, with_panels=4))
def test_sharing_work_between_rows_changes_no_chance(seed, panels):
    model = cr.Pipeline(random_document(seed, size=5 if seed % 2 else 8, effects=seed % 2 == 1, panels=panels)).model
    table = prior_means(model.parameters)[:, None]
    frame = logical(simulate(model, table, 150, seed)).astype(object)
    frame = frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.6)
    (runs,) = (together := likelihood_of(model, frame, checked=False)).ledgers
    logs = together.pointwise(table)[together.unit_of, 0]
    assert np.isfinite(logs).all()
    for row in range(0, len(logs), 30):
        one = dataclasses.replace(
            runs, **{key: getattr(runs, key)[row : row + 1] for key in ("cells", "counts", "cases")}
        )
        assert Likelihood(model, [one], checked=False).pointwise(table)[0, 0] == pytest.approx(
            logs[row], rel=1e-9, abs=1e-12
        )


@pytest.mark.parametrize("seed", range(12))
def test_complete_rows_are_accepted_and_leave_simple_chances_conjugate(seed):
    model = cr.Pipeline(random_document(seed, uncertain=True, shocks=0)).model
    frame = simulate(model, draw_parameters(model.parameters, 1, seed), 500, seed)
    found = plain_counts(likelihood_of(model, frame))
    assert found["task[easy]"] == ((frame["task"] == "easy").sum(), 500)
    for name in (name for name in model.nodes if f"{name}.error" in model.parameters and not model.loops_around[name]):
        if model.nodes[name].kind != "voter":
            assert found[f"{name}.error"] == (
                (frame[f"{name}.defect"] == "yes").sum(),
                (frame[f"{name}.ran"] == "yes").sum(),
            )


def test_trials_of_a_case_share_conditions_and_latents_but_not_shocks():
    error = {"base": {"by": "task", "values": {"easy": 0.1, "hard": 0.4}}, "loadings": {"z": 1.5}}
    keys = {"conditions": {"task": {"easy": 0.7, "hard": 0.3}}, "latents": ["z"]}
    shocks = {"outage": {"probability": {"by": "task", "values": {"easy": 0.1, "hard": 0.2}}, "affects": ["agent"]}}
    model = cr.Pipeline(cr.stage("agent", error), shocks=shocks, **keys).model
    rows = {
        "case": list("aabb"),
        "outcome": ["wrong", "correct"] * 2,
        "count": [3, 2, 1, 1],
        "task": [None] * 3 + ["hard"],
    }
    likelihood = likelihood_of(model, pd.DataFrame(rows))

    def task(base, outage, wrong, correct):
        def integrand(z):
            good = (1 - outage) * special.expit(-special.logit(base) - 1.5 * z)
            return stats.norm.pdf(z) * (1 - good) ** wrong * good**correct

        return integrate.quad(integrand, -10, 10)[0]

    right = (0.7 * task(0.1, 0.1, 3, 2) + 0.3 * task(0.4, 0.2, 3, 2)) * 0.3 * task(0.4, 0.2, 1, 1)
    assert np.exp(likelihood.log_likelihood.at(prior_means(model.parameters)).total) == pytest.approx(right, rel=1e-7)


@pytest.mark.parametrize("centred", [(), ("b.error[x]",)])
@pytest.mark.parametrize("repeats", [1, 3])
def test_gradients_match_finite_differences(centred, repeats):
    steps = cr.router(
        "split",
        cr.loop(
            cr.stage("a", {"base": "unknown", "loadings": {"z": {"half_normal": 2}}}, detect=0.5, recover="unknown"),
            cr.check("look", {"beta": [6, 2]}, false_alarm={"median": 0.05, "error_factor": 3}),
            attempts=2,
        ),
        cr.stage("b", {"by": "task", "pooled": {"mean": 0.2}}),
        cr.stop("person"),
        routes={"dirichlet": {"a": 5, "b": 3, "person": 1}},
    )
    shocks = {"outage": {"probability": {"mean": 0.1}, "affects": ["a", "b", "look"], "fail": {"beta": [3, 2]}}}
    model = cr.Pipeline(steps, shocks=shocks, latents=["z"], conditions={"task": {"x": 0.6, "y": 0.4}}).model
    means = prior_means(model.parameters)
    frame = simulate(model, means[:, None], 90, 1, repeats=repeats)
    frame = frame[[name for name in ("case", "outcome", "a.attempts", "b.defect") if name in frame]]
    totals = {"look.false_alarm": (2, 30), "b.error[x]": (3, 9)}
    density = Density(
        model.parameters, model.parameters, totals, means, likelihood_of(model, frame).log_likelihood, centred
    )
    function, point = density.function(), np.random.default_rng(1).normal(0, 0.7, len(density.coordinates))
    steps = np.eye(len(point)) * 1e-6
    differences = [(function(point + step)[0] - function(point - step)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(function(point)[1], differences, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(density.points(density.values(point[None]))[0], point, atol=1e-9)
