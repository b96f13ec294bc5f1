"""A tree's average and peak over its mission, against closed forms and dense sums."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import chainrisk_bayes as cr
from tests.open_psa import event, gate, refs, tag, write
from tests.scram import needs_scram

MISSION = "<system-mission-time/>"
YEAR = 8760


def tree_of(folder, mission_time=None, **chances):
    events = [event(name, chance) for name, chance in chances.items()]
    return cr.load(write(folder, gate("top", tag("or", refs(chances))), *events), mission_time=mission_time)


def proof_tested(rate, period, first=0):
    return tag("periodic-test", rate, period, first, MISSION)


def mean_down(rate, span):
    return 1 + np.expm1(-rate * span) / (rate * span)


def codes(result):
    return {notice.code for notice in result.notices}


@pytest.mark.parametrize(
    ("chance", "average", "peak"),
    [
        (tag("exponential", 1e-4, MISSION), mean_down(1e-4, YEAR), -math.expm1(-0.876)),
        (proof_tested(1e-4, 730), mean_down(1e-4, 730), -math.expm1(-0.073)),
        (proof_tested(1e-4, 1), mean_down(1e-4, 1), -math.expm1(-1e-4)),
        (tag("periodic-test", 1e-4, 365, 0, tag("div", MISSION, 2)), mean_down(1e-4, 365), -math.expm1(-0.0365)),
        (tag("GLM", 0.5, 0, 2, MISSION), 0.25 / YEAR, 0.5),
        (tag("ite", tag("and", tag("gt", MISSION, 1001), tag("lt", MISSION, 1003)), 0.5, 0), 1 / YEAR, 0.5),
        (tag("ite", tag("lt", tag("mod", MISSION, 730), 2), 1, 0), 2 / 730, 1),
        (tag("ite", tag("lt", tag("sqrt", MISSION), 50), 0.2, 0), 500 / YEAR, 0.2),
    ],
)
def test_the_average_and_peak_are_within_the_stated_error(chance, average, peak, tmp_path):
    figures = tree_of(tmp_path, a=chance).analyze(draws=10).over_time().figures
    assert figures["relative_error"] < 1e-4
    assert (figures["average"], figures["peak"]) == pytest.approx((average, peak), rel=figures["relative_error"] + 1e-6)


def test_intervals_follow_the_rate_also_after_saving(tmp_path):
    tree = tree_of(tmp_path, a=proof_tested(tag("gamma-deviate", 4, 1e-5), 730))
    tree.analyze(seed=1).save(tmp_path / "result.nc")
    course = cr.load(tmp_path / "result.nc").over_time(times=[100, 830])
    rates = stats.gamma(4, scale=1e-5).ppf([0.05, 0.95])
    assert tuple(course.table.loc["average", ["low", "high"]]) == pytest.approx(tuple(mean_down(rates, 730)), rel=0.04)
    assert course.details["The curve"]["high"].tolist() == pytest.approx([-math.expm1(-100 * rates[1])] * 2, rel=0.04)


def test_an_uncertain_interval_between_tests(tmp_path):
    result = tree_of(tmp_path, a=proof_tested(1e-5, tag("uniform-deviate", 600, 900))).analyze(draws=200, seed=1)
    periods = result.idata.posterior["a.uniform-deviate"].to_numpy().ravel()
    rest = YEAR % periods
    right = ((YEAR - rest) * mean_down(1e-5, periods) + rest * mean_down(1e-5, rest)).mean() / YEAR
    figures = result.over_time().figures
    assert figures["average"] == pytest.approx(right, rel=figures["relative_error"])
    assert figures["peak"] == pytest.approx(-np.expm1(-1e-5 * periods).mean(), rel=figures["relative_error"])


def test_doubt_on_a_probability_keeps_its_course(tmp_path):
    chance = proof_tested(1e-6, 720)
    around = tree_of(tmp_path, a=tag("lognormal-deviate", chance, 2, 0.95))
    for tree in (around, tree_of(tmp_path, a=chance).with_uncertainty(error_factor=2)):
        figures = tree.analyze(draws=100, seed=1).over_time().figures
        assert figures["peak"] / figures["at_end"] == pytest.approx(720 / 120, rel=1e-3)


def test_an_instant_below_the_average_is_warned_of(tmp_path):
    assert "average_higher" in codes(tree_of(tmp_path, a=proof_tested(1e-5, 720)).analyze())
    assert "average_higher" not in codes(tree_of(tmp_path, a=proof_tested(1e-5, 730)).analyze())
    too_long = tree_of(tmp_path, 1e9, a=proof_tested(1e-5, 720)).analyze()
    assert "average_higher" in codes(too_long)
    with pytest.raises(cr.ChainRiskError, match="50,000"):
        too_long.over_time()


def test_the_warning_states_how_much_higher_the_average_is(tmp_path):
    tree = tree_of(tmp_path, a=proof_tested(1e-6, 720), b=tag("lognormal-deviate", 1e-4, 5, 0.95))
    for seed in range(3):
        (warning,) = (found for found in tree.analyze(seed=seed).notices if found.code == "average_higher")
        stated = float(re.search(r"about ([\d.]+)", warning.text)[1])
        assert stated == pytest.approx((356e-6 + 1e-4) / (120e-6 + 1e-4), rel=0.06)


def test_a_tree_without_time_is_refused(tmp_path):
    with pytest.raises(cr.ChainRiskError, match="system-mission-time"):
        tree_of(tmp_path, a=tag("exponential", 1e-4, 100)).analyze().over_time()


@needs_scram
def test_the_command_agrees_with_scrams_average_of_hipps():
    from chainrisk_bayes.cli import app

    hipps = Path("/usr/share/scram/input/HIPPS/HIPPS.xml")
    shown = CliRunner().invoke(app, ["over-time", str(hipps), "--json"])
    assert json.loads(shown.stdout)["figures"]["average"] == pytest.approx(0.012366, rel=2e-3)


@pytest.mark.slow
def test_the_report_holds_the_curve(tmp_path):
    result = tree_of(tmp_path, a=proof_tested(1e-5, 720)).analyze(draws=100)
    result.report(tmp_path / "report.html")
    assert result.over_time().headline in (tmp_path / "report.html").read_text()
