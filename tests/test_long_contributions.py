"""Contributions in a long pipeline, whose integrands fall off steeply, against closed forms."""

import gc

import numpy as np
import pytest
from scipy import integrate, special

import chainrisk_bayes as cr
from chainrisk_bayes.engine.gauss_rules import gauss_rule
from chainrisk_bayes.garbage import collector_paused
from chainrisk_bayes.study import contributions
from tests.random_models import long_document


@pytest.mark.parametrize(("power", "decay"), [(0, 0.0), (3, 0.0), (13, 0.0), (0, 14.0), (2, 200.0)])
@pytest.mark.parametrize("order", [1, 4, 40])
def test_a_rule_is_exact_for_its_factor_times_a_polynomial(order, power, decay):
    points, weights = gauss_rule(order, power, decay)
    for degree in (power, power + 2 * order - 1):
        truth = special.hyp1f1(degree + 1, degree + 2, -decay) / (degree + 1)
        assert weights @ (points**degree * np.exp(-decay * points)) == pytest.approx(truth, rel=1e-11, abs=0)


def test_a_fine_rule_also_suits_an_integrand_without_its_factor():
    points, weights = gauss_rule(224, 0, 200.0)
    assert weights @ np.cos(points) == pytest.approx(np.sin(1), rel=1e-11)


def test_a_steep_chain_has_the_shares_of_the_closed_form():
    errors = np.linspace(0.01, 0.2, 150)
    stages = [cr.stage(f"s{number}", float(error)) for number, error in enumerate(errors)]
    result = cr.Pipeline(cr.serial(*stages), top_events={"bad": {"when": "wrong"}}).analyze(draws=1, seed=1)
    found = result.contributions("bad")["mean"]

    def slope(t, error):
        return error / (1 - t * error) * np.prod(1 - t * errors)

    for number in (0, 70, 149):
        truth, _ = integrate.quad(slope, 0, 1, (errors[number],), epsabs=0, epsrel=1e-12)
        assert found[f"s{number}.error"] == pytest.approx(truth, rel=1e-9)


@pytest.mark.slow
def test_tiers_with_their_own_rules_give_what_one_plain_rule_gives(monkeypatch):
    study = cr.Pipeline(long_document(700)).analyze(draws=16, seed=1).study

    def parts():
        found = contributions.contributions(study.model, "wrong_answer", study.table, study.chances)
        assert not found.notices
        return np.array(list(found.parts.values()))

    found = parts()
    monkeypatch.setattr(contributions, "_COSTLY_DRAW", np.inf)
    monkeypatch.setattr(contributions, "_LEAST_DECAY", np.inf)
    monkeypatch.setattr(contributions, "_FEWEST_POINTS", 28)
    plain = parts()
    assert (np.abs(found - plain).sum(axis=0) < 1e-9 * np.abs(plain).sum(axis=0)).all()


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_collector_is_left_as_it_was_found(was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        with pytest.raises(KeyError), collector_paused():
            raise KeyError
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()
