"""Failures in an exposure time, populations of rates, and counts on a whole system."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainrisk_bayes as cr
from chainrisk_bayes.ledger.evidence import Counts
from chainrisk_bayes.ledger.reading import read_ledger
from chainrisk_bayes.model.chances import Beta, Parameter
from chainrisk_bayes.trees.likelihood import counts_of, groups_of
from chainrisk_bayes.trees.quantified import QuantifiedTree
from chainrisk_bayes.trees.rates import exposed_rows
from tests.open_psa import event, gate, refs, tag, write

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
MISSION = "<system-mission-time/>"


def named(name):
    return f'<parameter name="{name}"/>'


def plant(folder, *parameters, **chances):
    events = [event(name, chance) for name, chance in chances.items()]
    return cr.load(write(folder, gate("top", tag("or", refs(chances))), *parameters, *events))


def define(name, value, **unit):
    return tag("define-parameter", value, name=name, **unit)


def running(rate):
    return tag("exponential", named(rate), MISSION)


def pump(folder, scale=1e-5, unit="hours-1"):
    rate = define("rate", tag("gamma-deviate", 2, scale), **({"unit": unit} if unit else {}))
    return plant(folder, rate, pump=running("rate"), valve=tag("beta-deviate", 1, 99))


def sheet(*rows, columns=("parameter", "events", "exposure")):
    return pd.DataFrame(rows, columns=columns)


def codes(result):
    return {notice.code for notice in result.notices}


def interval(result, name):
    return tuple(result.parameters().loc[name, ["low", "high"]])


@pytest.mark.parametrize("name", ["rate", "pump"])
@pytest.mark.parametrize(
    ("unit", "per_hour", "header", "exposure"),
    [
        ("hours-1", 1, "exposure", 87_600),
        ("hours-1", 1, "Exposure (years)", 10),
        ("", 1, "exposure_days", 3650),
        ("years-1", 8760, "exposure (years)", 10),
        ("years-1", 8760, "exposure [h]", 87_600),
        ("fit", 1e9, "exposure", 87_600),
        ("fit", 1e9, "exposure (yr)", 10),
    ],
)
def test_the_same_failures_in_any_unit_give_one_posterior(name, unit, per_hour, header, exposure, tmp_path):
    counts = sheet((name, 3, exposure), columns=("parameter", "events", header))
    result = pump(tmp_path, 1e-5 * per_hour, unit).fit(counts, draws=20_000, seed=1)
    right = stats.gamma(5, scale=1 / (1e5 + 87_600)).ppf([0.05, 0.95])
    assert interval(result, "rate") == pytest.approx(tuple(right * per_hour), rel=0.03)
    assert result.parameters().loc["rate", "source"] == "measured"


def test_a_handbooks_sheet_of_demands_and_hours_is_saved_whole(tmp_path):
    (tmp_path / "a.csv").write_text("parameter;events;exposure;unit\npump;3;87600,5;hours\nvalve;4;200;demands\n")
    (tmp_path / "b.csv").write_text("parameter,events,trials,exposure\npump,3,,87600.5\nvalve,4,200,\n")
    first, second = (pump(tmp_path).fit(tmp_path / name, seed=1) for name in ("a.csv", "b.csv"))
    pd.testing.assert_frame_equal(first.parameters(), second.parameters())
    assert interval(first, "valve") == pytest.approx(tuple(stats.beta(5, 295).ppf([0.05, 0.95])), rel=0.04)
    assert "columns_unused" not in codes(first)
    first.save(tmp_path / "result.nc")
    assert cr.load(tmp_path / "result.nc").study.evidence[0].exposures == first.study.evidence[0].exposures


def test_a_lognormal_rate_with_no_failures(tmp_path):
    tree = plant(tmp_path, pump=tag("periodic-test", tag("lognormal-deviate", -11, 1), 730, 0, MISSION))
    rates = np.exp(-11 + stats.norm.ppf(np.linspace(1e-6, 1 - 1e-6, 100_000)))
    result = tree.fit(sheet(("pump", 0, 2e5)), draws=20_000, seed=1)
    right = np.average(rates, weights=np.exp(-rates * 2e5))
    assert result.parameters().loc["pump.lognormal-deviate", "mean"] == pytest.approx(right, rel=0.02)


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        (sheet(("top", 1, 100)), "gate"),
        (sheet(("valve", 1, 100)), "no rate"),
        (sheet(("rate", 1, 0)), "exposure of 0"),
        (sheet(("rate", 1, -5)), "exposure of -5"),
        (sheet(("rate", 1, "6 years")), "plain number"),
        (sheet(("rate", 1, None)), "empty"),
        (sheet(("rate", 1, 9), columns=("parameter", "events", "trials")), "no trials"),
        (sheet(("rate", 1, 9, 9), columns=("parameter", "events", "trials", "exposure")), "both"),
        (sheet(("rate", 1, 9, "km"), columns=("parameter", "events", "exposure", "unit")), "no unit"),
        (sheet(("rate", 1, 9, "days"), columns=("parameter", "events", "exposure (h)", "unit")), "one unit"),
        (sheet(("rate", 1, 9, "y"), ("pump", 1, 8, None), columns=("parameter", "events", "exposure", "unit")), "Fill"),
    ],
)
def test_a_row_that_is_no_evidence_on_a_rate_is_refused(counts, words, tmp_path):
    with pytest.raises(cr.ChainRiskError, match=words):
        pump(tmp_path, 0.1, "years-1").fit(counts)


def exported(tree, folder):
    tree.save(folder / "again.xml")
    return cr.load(folder / "again.xml")


def test_an_exposure_whose_unit_is_open_is_refused(tmp_path):
    lifetime = define("lifetime", tag("gamma-deviate", 20, 1), unit="years")
    by_lifetime = plant(tmp_path, lifetime, pump=tag("exponential", tag("div", 1, named("lifetime")), MISSION))
    for tree in (pump(tmp_path, 0.1, "years-1"), by_lifetime):
        for same in (tree, exported(tree, tmp_path)):
            with pytest.raises(cr.ChainRiskError, match="in hours or in years"):
                same.fit(sheet(("pump", 0, 10)))
    with pytest.raises(cr.ChainRiskError, match="gives its rate no unit"):
        plant(tmp_path, a=tag("exponential", tag("gamma-deviate", 2, 1), 1)).fit(
            sheet(("a", 0, 10), columns=("parameter", "events", "exposure (years)"))
        )


@pytest.mark.parametrize("name", ["rate", "pump"])
@pytest.mark.parametrize(("unit", "per_hour", "header"), [("years-1", 8760, "exposure (h)"), ("fit", 1e9, "exposure")])
def test_an_export_keeps_the_unit_of_a_rate(name, unit, per_hour, header, tmp_path):
    tree = exported(pump(tmp_path, 1e-5 * per_hour, unit), tmp_path)
    result = tree.fit(sheet((name, 3, 87_600), columns=("parameter", "events", header)), draws=20_000, seed=1)
    assert result.parameters().loc["rate", "mean"] == pytest.approx(per_hour * 5 / (1e5 + 87_600), rel=0.02)


def test_a_pipeline_refuses_an_exposure():
    with pytest.raises(cr.ChainRiskError, match="`exposure` is for"):
        cr.Pipeline(cr.stage("draft", "unknown")).fit(sheet(("draft", 1, 100)))


def test_exposures_raise_alarms_only_where_they_should(tmp_path):
    tree = pump(tmp_path)

    def alarms(*ledgers, tree=tree):
        return [notice.code for notice in tree.fit(*ledgers, seed=1).notices if notice.severity == "alarm"]

    assert alarms(sheet(("rate", 18, 1e6)), sheet(("rate", 25, 1e6))) == []
    assert alarms(sheet(("rate", 40, 1e4))) == ["prior_contradicted"]
    assert alarms(sheet(("rate", 5, 1e6)), sheet(("rate", 50, 1e6))) == ["sources_differ"]
    shared = plant(tmp_path, define("rate", tag("gamma-deviate", 1, 3e-5)), a=running("rate"), b=running("rate"))
    assert alarms(sheet(("a", 2, 1e6), ("b", 70, 1e6)), tree=shared) == ["model_refuted"]


@pytest.mark.slow
def test_the_density_of_a_population_in_pymc(tmp_path):
    from chainrisk_bayes.trees.pymc_model import TreeModel

    member = tag("gamma-deviate", named("shape"), 0.5)
    parameters = [define("shape", tag("gamma-deviate", 3, 1)), define("r1", member), define("r2", member)]
    tree = plant(tmp_path, *parameters, a=running("r1"), b=running("r2")).tree
    ledger = read_ledger(sheet(("r1", 7, 2.5), ("r2", 0, 4))).counts_on(
        {n: Parameter(n, Beta(1, 1)) for n in ("r1", "r2")}
    )
    quantified = QuantifiedTree(tree, dict.fromkeys(tree.deviates, np.ones(1)))
    (group,) = groups_of(tree, counts_of(quantified, {}, exposed_rows(tree, [ledger])))
    built = TreeModel([group])
    prior = group.possible_draws(3, np.random.default_rng(0))
    points = built.points([prior])
    density = built.model.compile_logp(jacobian=False, mode="FAST_COMPILE")
    found = np.array([density({name: rows[draw] for name, rows in points.items()}) for draw in range(3)])
    shape, r1, r2 = (prior.values[name] for name in ("shape", "r1", "r2"))
    right = stats.gamma(3).logpdf(shape) + stats.gamma(shape, scale=0.5).logpdf([r1, r2]).sum(axis=0)
    right += stats.poisson(2.5 * r1).logpmf(7) + stats.poisson(4 * r2).logpmf(0)
    assert np.diff(found) == pytest.approx(np.diff(right), rel=1e-6)


# Counts on the whole system


def two_steps(target):
    steps = cr.serial(*(cr.stage(name, "unknown") for name in "ab"))
    return cr.Pipeline(steps, top_events={"system": {"when": "wrong", "target": target}})


def trials(*rows):
    return sheet(*rows, columns=("parameter", "events", "trials"))


def test_a_system_count_against_its_parts_is_not_met():
    parts = [("a", 10, 20_000), ("b", 10, 20_000)]
    assert two_steps(0.01).fit(trials(*parts), seed=1).summary()["verdict"].item() == "met"
    assert two_steps(0.01).fit(trials(*parts, ("system", 6, 100)), seed=1).summary()["verdict"].item() == "missed"


@pytest.mark.parametrize("name", ["system", "wrong", "a", "a.error"])
def test_counts_that_add_up_a_run_ledger_count_once(name):
    runs = pd.DataFrame({"outcome": ["correct", "wrong"], "a.defect": ["no", "yes"], "count": [297, 3]})
    alone = two_steps(0.02).fit(runs, draws=400, seed=1)
    twice = two_steps(0.02).fit(trials((name, 3, 300)), runs, draws=400, seed=1)
    pd.testing.assert_frame_equal(twice.summary(), alone.summary())
    assert "runs_repeated" in codes(twice)
    updated = alone.update(trials((name, 3, 300)), draws=400, seed=1)
    assert updated.summary()["observed_high"].item() == alone.summary()["observed_high"].item()
    assert "runs_repeated" in codes(updated)
    assert "runs_repeated" not in codes(two_steps(0.02).fit(trials((name, 4, 300)), runs, draws=400, seed=1))


ONE_IN_A_HUNDRED = pd.DataFrame({"outcome": ["correct", "wrong"], "count": [99, 1]})


def counted(result):
    totals = [ledger.totals["system"] for ledger in result.study.evidence if isinstance(ledger, Counts)]
    return [sum(column) for column in zip(*totals, strict=True)]


def test_a_run_ledger_takes_only_one_matching_row_out_of_a_series():
    days = trials(*(("system", day % 2, 100) for day in range(10))).assign(time=pd.date_range("2025-01-01", periods=10))
    for ledgers in ([days], [days[:4], days[4:]]):
        result = two_steps(0.02).fit(ONE_IN_A_HUNDRED, *ledgers, draws=400, seed=1)
        assert counted(result) == [4, 900]
        assert "runs_repeated" in codes(result)
    assert counted(two_steps(0.02).fit(*result.study.evidence, draws=400, seed=1)) == [4, 900]


def test_later_updates_keep_counts_that_match_old_runs():
    result = two_steps(0.02).fit(ONE_IN_A_HUNDRED, draws=400, seed=1)
    for events in (0, 1):
        result = result.update(trials(("system", events, 100)), draws=400, seed=1)
    assert counted(result) == [1, 100]


def test_a_tally_beside_runs_that_are_given_again_is_told_of():
    result = two_steps(0.02).fit(ONE_IN_A_HUNDRED, draws=400, seed=1)
    again = result.update(ONE_IN_A_HUNDRED, trials(("system", 1, 100)), draws=400, seed=1)
    assert any(found.code == "runs_repeated" and "system" in found.text for found in again.notices)


def test_a_whole_with_the_trials_of_a_part_is_warned_of(tmp_path):
    for model, part, whole in (
        (two_steps(0.1), "a", "system"),
        (plant(tmp_path, a=tag("beta-deviate", 1, 9)), "a", "top"),
    ):
        assert "trials_alike" in codes(model.fit(trials((part, 2, 100), (whole, 3, 100)), draws=400, seed=1))
        assert "trials_alike" not in codes(model.fit(trials((part, 2, 100), (whole, 3, 90)), draws=400, seed=1))


def test_a_column_of_equipment_called_unit_is_told_how_to_leave_it_out(tmp_path):
    tree = pump(tmp_path)
    log = sheet(("rate", 3, 100_000, "DG-A"), columns=("parameter", "events", "exposure (hours)", "Unit"))
    with pytest.raises(cr.ChainRiskError, match="None in `columns`"):
        tree.fit(log, seed=1)
    fitted = tree.fit(cr.read_ledger(log, columns={"Unit": None}), seed=1)
    assert fitted.parameters().loc["rate", "mean"] == pytest.approx(5 / 200_000, rel=0.05)


def test_trials_are_not_taken_for_hours(tmp_path):
    rate = define("rate", tag("beta-deviate", 1, 9999), unit="hours-1")
    tree = plant(tmp_path, rate, pump=running("rate"))
    with pytest.raises(cr.ChainRiskError, match=r"rate has the unit hours-1.*`exposure`"):
        tree.fit(sheet(("rate", 1, 200), columns=("parameter", "events", "trials")))
