"""The quick arithmetic, tiers, stress, sensitivity and measurement plans, against closed forms; and their commands."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from chainrisk_bayes.standalone import chain
from chainrisk_bayes.study.study import Study
from tests.decision_cases import about, codes, settled_rate, undecided_pipeline, with_refuted

approx = pytest.approx


def serial(*errors, **keys):
    return cr.Pipeline(cr.serial(*(cr.stage(f"s{i}", error) for i, error in enumerate(errors))), **keys)


def routed(**keys):
    nodes = {"r": {"kind": "router", "routes": {"easy": 0.6, "hard": 0.1, "other": 0.3}}}
    nodes |= {"easy": {"error": 0.01}, "hard": {"error": 0.3}, "other": {"error": 0.04}}
    return cr.Pipeline({"nodes": nodes, "edges": [["r", name] for name in ("easy", "hard", "other")]}, **keys)


@pytest.mark.parametrize(
    ("rate", "steps", "percent"),
    [(0.97, 40, 29.6), (0.9, 10, 34.9), (0.999, 50, 95.1), (0.99, 50, 60.5), (0.95, 50, 7.7)],
)
def test_end_to_end_success(rate, steps, percent):
    assert round(100 * chain(rate, steps=steps).figures["success"], 1) == percent


def test_the_longest_chain_and_the_fewest_gates():
    figures = chain(0.97, steps=40, target=0.9).figures
    assert (figures["longest_chain"], figures["segments"], figures["gates"]) == (3, 14, 13)
    assert figures["needed_per_step"] ** 40 == approx(0.9)
    assert 0.97 ** figures["break_even_length"] == approx(0.9)
    assert chain(0.9, steps=4, target=0.81).figures["segments"] == 2
    assert chain([0.99, 0.92, 0.95, 0.99, 0.99]).data["gates_after"] == [2]
    assert chain(1, steps=5, target="tier 4").to_dict()["figures"]["longest_chain"] == "inf"
    assert "step 2 alone gives 0%" in chain([0.99, 0, 0.95]).advice


@pytest.mark.parametrize(
    ("success", "options", "words"),
    [
        (97, {"steps": 4}, "Did you mean 97%"),
        (0.9, {}, "number of steps"),
        (0.9, {"steps": 0}, "whole number from 1"),
        (0.9, {"steps": 10**9}, "may have 100,000"),
        ([0.9, 0.8], {"steps": 3}, "lists 2 rates"),
        ([0.9, float("nan")], {}, "step 2"),
        (0.9, {"steps": 3, "target": "tier 7"}, "not one of"),
    ],
)
def test_a_bad_chain_is_refused(success, options, words):
    with pytest.raises(cr.ChainRiskError, match=words):
        chain(success, **options)


def test_tiers_workload_and_loss_follow_the_beta():
    tops = {"bad": {"when": "wrong", "target": "tier 3", "loss": 10}}
    keys = {"top_events": tops, "workload": {"runs_per_day": 5, "horizon_days": 10}, "losses": {"correct": -1}}
    found = serial({"beta": [2, 98]}, **keys).analyze(draws=40_000, seed=1).tiers()
    row = found.table.loc["bad"]
    assert row["tier"] == "tier 2"
    assert (row["per_day"], row["days_between"]) == approx((0.1, 10), rel=0.02)
    assert row["none_in_horizon"] == approx(stats.betabinom.pmf(0, 50, 2, 98), rel=0.02)
    assert found.figures["expected_loss"]["mean"] == approx(0.2 - 0.98, rel=0.01)
    level = next(iter(found.details.values())).loc[("bad", "tier 3")]
    assert level["clean_runs"] == approx(
        next(n for n in range(999) if stats.beta.cdf(0.02, 2, 98 + n) >= 0.95), rel=0.04
    )
    assert level["clean_runs_alone"] == 149


def test_stress_finds_the_share_at_which_the_target_is_lost():
    result = routed().analyze()
    found = result.stress("r.routes[hard]", target=0.1)
    assert found.table["mean"].to_numpy() == approx(0.02 + 0.28 * found.table.index.to_numpy())
    assert [crossing["value"] for crossing in found.figures["crossings"]] == approx([0.08 / 0.28] * 2, rel=1e-5)
    both = result.stress({"r.routes[hard]": [0, 0.5, 0.9], "r.routes[other]": [0, 0.5]}).table["mean"]
    assert both.to_dict() == approx({(h, o): 0.3 * h + 0.04 * o + 0.01 * (1 - h - o) for h, o in both.index})
    assert len(both) == 5
    assert result.summary()["mean"].item() == approx(0.048)


def test_stress_of_a_task_mix_and_of_recovery_under_load():
    node = {"error": 0.2, "detect": 1, "recover": {"by": "load", "values": {"low": 0.9, "high": 0.5}}}
    result = cr.Pipeline({"conditions": {"load": {"low": 0.8, "high": 0.2}}, "nodes": {"s": node}}).analyze()
    found = result.stress({"s.recover[high]": None, "load[high]": [0.5]}, target=0.05)
    assert found.figures["crossings"][-1] == {
        "load[high]": 0.5,
        "verdict": "met",
        "side": "above",
        "value": approx(0.6, rel=1e-5),
    }
    for vary, words in (
        ("s.recover", "Name one of"),
        ("s.eror", "Did you mean"),
        (["load[low]", "load[high]"], "No share"),
    ):
        with pytest.raises(cr.ChainRiskError, match=words):
            result.stress(vary)


def test_variance_shares_match_the_closed_form_of_a_product():
    priors = [(2, 8), (3, 3), (5, 40)]
    table = serial(*({"beta": list(p)} for p in priors)).analyze(draws=8000, seed=1).sensitivity().table.sort_index()
    mean, variance = np.array([stats.beta(b, a).stats() for a, b in priors]).T
    square = variance + mean**2
    whole = square.prod() - (mean**2).prod()
    assert table["variance_share"].to_numpy() == approx(variance * (mean**2).prod() / mean**2 / whole, rel=0.06)
    assert table["total_share"].to_numpy() == approx(variance * square.prod() / square / whole, rel=0.06)


def test_variance_shares_match_salib_where_retries_bend_the_curve():
    reason = "SALib, the peer for Sobol indices, is not installed"
    sobol = pytest.importorskip("SALib.analyze.sobol", reason=reason)
    sampling = pytest.importorskip("SALib.sample.sobol", reason=reason)
    nodes = {"s": {"error": {"beta": [1, 1]}}, "c": {"kind": "check", "detect": {"beta": [1, 1]}}}
    edges = [["s", "c"], {"from": "c", "to": "s", "attempts": 3}]
    pipeline = cr.Pipeline({"nodes": nodes, "edges": edges, "top_events": {"none": "blocked"}})
    problem = {"num_vars": 2, "names": ["s.error", "c.detect"], "bounds": [[0, 1]] * 2}
    peer = sobol.analyze(problem, sampling.sample(problem, 4096, seed=1).prod(axis=1) ** 3, seed=1)
    table = pipeline.analyze(draws=16_000, seed=1).sensitivity().table.loc[problem["names"]]
    assert table["variance_share"].to_numpy() == approx(peer["S1"], abs=0.025)
    assert table["total_share"].to_numpy() == approx(peer["ST"], abs=0.04)


def test_parameters_that_are_uncertain_together_are_never_moved_apart():
    result = serial("unknown", "unknown").analyze(draws=2000, seed=1)
    first = np.random.default_rng(0).uniform(0, 0.3, 2000)
    ridge = np.array([first, 1 - 0.7 / (1 - first)])  # The ledger has fixed the whole at 30%, and no more.
    posterior = replace(result.study.posterior, table=ridge, sampled=["s0.error", "s1.error"])
    result = cr.Result(result.pipeline, Study(result.pipeline.model, posterior))
    found = result.sensitivity(target=0.35)
    assert found.table[["top_at_low", "top_at_high"]].to_numpy() == approx(0.3)
    assert found.figures["critical"] == []


def test_assumed_fixed_numbers_are_not_exempt():
    result = serial(0.08, {"value": 0.001, "source": "measured"}, 0).analyze()
    found = result.sensitivity(target=0.1)
    assert found.figures["critical"] == ["s0.error"]
    assert found.table["high"].to_dict() == approx({"s0.error": 0.16 / 1.08, "s2.error": 0.01})
    assert about(found, "left_out") == {"s1.error"}
    assert "but not if every guess is pessimistic" in found.advice
    assert result.sensitivity(target=0.1, ranges={"s0.error": [0.07, 0.09], "s1.error": [0, 0.1]}).figures[
        "critical"
    ] == ["s1.error"]


@pytest.mark.parametrize(
    ("target", "words"),
    [(0.035, "only if every guess is optimistic"), (0.055, "it takes 1 of the 3"), (0.02, "not met even if")],
)
def test_how_much_optimism_a_pass_takes(target, words):
    assert words in serial(0.02, 0.02, 0.02).analyze().sensitivity(target=target).advice


def test_a_mean_that_equals_the_target_but_for_rounding_is_not_over_it():
    result = serial(0.2).analyze()
    found = result.sensitivity(target=0.3, ranges={"s0.error": [0.1, 0.1 + 0.2]})
    assert found.table.loc["s0.error", "top_at_high"] > 0.3
    assert found.figures["critical"] == []


def test_a_tally_warns_of_injected_faults():
    result = serial(0.1).analyze(seed=1)
    assert "faults_injected" in codes(result.tally(100, inject="s0"))
    assert "faults_injected" not in codes(result.tally(100))


def test_a_plan_for_one_rate_matches_the_beta_binomial():
    curves = (
        serial({"beta": [2, 18]}).analyze(seed=1).plan_measurement(target=0.1, trials=[20, 200, 1000]).data["curves"]
    )
    for row in curves.itertuples():
        events = np.arange(row.trials + 1)
        likely, after = (
            stats.betabinom.pmf(events, row.trials, 2, 18),
            stats.beta.cdf(0.1, 2 + events, 18 + row.trials - events),
        )
        assert (row.ends_met, row.ends_missed) == approx(
            (likely[after >= 0.95].sum(), likely[after <= 0.05].sum()), abs=0.03
        )
    assert len(curves) == 6


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["draft.error", "review.detect", "draft.error + review.detect"])
def test_a_plan_settles_as_often_as_simulated_campaigns_do(measure):
    pipeline = undecided_pipeline()
    curves = pipeline.analyze(seed=1).plan_measurement(trials=200).data["curves"]
    plan = curves[curves["measure"] == measure].iloc[0]
    assert settled_rate(pipeline, "wrong_answer", plan, 1000) == approx(plan["probability_settled"], abs=0.05)


def test_a_plan_heeds_costs_and_knows_when_none_is_needed():
    result = undecided_pipeline().analyze(draws=1000, seed=1)
    options = {"probability": 0.2, "trials": [50, 100]}
    assert result.plan_measurement(**options).figures["plan"]["measure"] in ("draft.error", "wrong_answer")
    assert result.plan_measurement(**options, costs={"draft.error": 100}).figures["plan"]["measure"] == "wrong_answer"
    assert result.plan_measurement(target=0.9).figures["plan"] is None


def test_a_refuted_number_reaches_every_verdict():
    result = serial(0.01, {"mean": 0.01}, top_events={"bad": {"when": "wrong", "target": 0.3}}).analyze(
        draws=100, seed=1
    )
    result = with_refuted(result, "s0.error")
    found = [
        result.tiers(),
        result.sensitivity(),
        result.stress("s1.error"),
        result.place_gates({"t": {"detect": 0.5}}),
    ]
    assert all(analysis.notices[0].code == "fixed_number_refuted" for analysis in found)
    assert found[0].figures["tier"] == {"bad": None}
    assert found[1].figures["verdict"] == found[3].figures["verdict"] == "undecided"
    assert set(found[2].table["verdict"]) == {"undecided"}
    assert all("refutes" in analysis.advice for analysis in found[1:])
    assert "met" in set(result.stress("s0.error").table["verdict"])
    with pytest.raises(cr.ChainRiskError, match="refutes"):
        result.plan_measurement()


def test_a_timed_top_event_is_refused():
    result = serial(0.1, deadline=1, top_events={"slow": {"when": "late", "target": 0.1}}).analyze(draws=8)
    asks = [result.sensitivity, result.plan_measurement, result.riskiest_steps, lambda: result.stress("s0.error")]
    for ask in (*asks, lambda: result.place_gates({"t": {"detect": 0.5}})):
        with pytest.raises(cr.ChainRiskError, match="deadline or budget"):
            ask()


def test_every_analysis_shows_and_draws_with_awkward_names_and_no_uncertainty():
    name = "_$\\frac{$ <b>"
    for error in (0, 0.1, {"mean": 0.1}):
        result = cr.Pipeline(cr.stage(name, error), top_events={name + "!": {"when": "wrong", "target": 0.05}}).analyze(
            draws=400, seed=1
        )
        analyses = [result.tiers(), result.riskiest_steps(), result.sensitivity(), result.plan_measurement(trials=20)]
        analyses += [result.stress(f"{name}.error"), result.place_gates({"t": {"detect": 0.5}}), chain(0.9, steps=1)]
        for analysis in [*analyses, result.compare({name: result.pipeline.make_deterministic(name)})]:
            assert json.loads(json.dumps(analysis.to_dict(), allow_nan=False))["advice"].endswith(".")
            assert "<b>" not in analysis._repr_html_()
            if error != 0.1:
                analysis.plot().draw_without_rendering()


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(
            [
                str(cr.example_path(word)) if word.endswith((".yaml", ".csv")) and "/" not in word else word
                for word in arguments
            ]
        )
    return ended.value.code, *capsys.readouterr()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("chain --steps 40 --success 0.97 --target 0.9", "14 segments with 13 gates"),
        ("chain --success 0.99,90% --success 0.5", "44.5%"),
        ("tiers refund-assistant.yaml --ledger refund-assistant.counts.csv", "wrong_result meets tier 2"),
        ("steps second-reviewer.yaml --top wrong_answer", "The shock family blind spot"),
        ("compare second-reviewer.yaml second-reviewer-tested.yaml --reviewer review", "choose second-reviewer-tested"),
        (
            "compare refund-assistant.yaml --set reply.error=0.9 --attempts authority=1 --deterministic reply",
            "= 0.9 raises",
        ),
        ("stress second-reviewer.yaml --top no_answer --vary draft.error=0:0.4:5", "only while draft.error is below"),
        ("sensitivity second-reviewer.yaml --top wrong_answer --target 5%", "family blind spot.probability moves"),
        ("measure second-reviewer.yaml --top wrong_answer --target 0.05 --trials 500", "500 trials"),
    ],
)
def test_commands(capsys, command, words):
    sampling = [] if command.startswith("chain") else ["--draws", "800", "--seed", "1"]
    status, out, _ = run(capsys, *command.split(), *sampling, "--json")
    assert status == 0
    assert words in json.loads(out)["advice"]


def test_the_gates_command_writes_a_model_only_if_it_meets_the_target(capsys, tmp_path):
    path = tmp_path / "gated.yaml"
    command = [
        "gates",
        "refund-assistant.yaml",
        "refund-assistant.checks.yaml",
        "--top",
        "wrong_result",
        "--draws",
        "200",
    ]
    status, out, _ = run(capsys, *command, "--target", "1e-9", "--save", str(path))
    assert (status, "No placement" in out, path.exists()) == (1, True, False)
    assert run(capsys, *command, "--seed", "1", "--save", str(path))[0] == 0
    assert cr.load(path).analyze(seed=2).summary().loc["wrong_result", "probability_met"] > 0.9
    status, _, err = run(capsys, "chain", "--success", "0,97", "--steps", "2")
    assert (status, "with a point" in err) == (2, True)
