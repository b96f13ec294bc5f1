"""Fits against closed forms and quadrature, and what they tell users about their evidence."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import chainrisk_bayes as cr
from chainrisk_bayes.inference.convergence import Mixing
from chainrisk_bayes.inference.density import Density
from chainrisk_bayes.inference.log_likelihood import LogLikelihood
from chainrisk_bayes.inference.prior_conflict import contradicted
from chainrisk_bayes.inference.priors import draw_parameters, needing_nuts, prior_means
from chainrisk_bayes.inference.sampling import Sampler
from chainrisk_bayes.model.chances import Parameter
from chainrisk_bayes.study.fitting import check_evidence, read_evidence

CASES = Path(__file__).parent / "cases"
FLAT = {"beta": [1, 1]}


def counts(**rows):
    return pd.DataFrame([(name, *numbers) for name, numbers in rows.items()], columns=["parameter", "events", "trials"])


def outcomes(correct, wrong):
    return pd.DataFrame({"outcome": ["correct", "wrong"], "count": [correct, wrong]})


def codes(result):
    return {notice.code for notice in result.notices}


def only(result, code):
    (notice,) = (notice for notice in result.notices if notice.code == code)
    return notice


def validated(pipeline, *ledgers):
    """The code and the subject of each notice, of which `validate` gives only the text."""
    notices = check_evidence(pipeline.model, read_evidence(pipeline.model, ledgers))
    return [(notice.code, notice.about) for notice in notices]


def routed():
    branches = cr.stage("short", FLAT), cr.stage("long", FLAT)
    return cr.Pipeline(cr.router("triage", *branches, routes={"dirichlet": {"short": 1, "long": 1}}))


def test_ledgers_of_both_kinds_add_up_and_stay_conjugate():
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", FLAT), cr.stage("b", FLAT)))
    runs = pd.DataFrame({"a.defect": ["yes", "no"], "count": [3, 47]})
    more = pd.DataFrame({"a.defect": ["yes", "no"], "count": [4, 46]})
    result = pipeline.fit(runs, counts(**{"a.error": (2, 50)}), more, draws=40_000, seed=1)
    row = result.parameters().loc["a.error"]
    assert (row["low"], row["high"]) == pytest.approx(stats.beta(10, 142).ppf([0.05, 0.95]), rel=0.02)
    assert (row["source"], row["trials"]) == ("measured", 150)
    assert result.diagnostics().empty
    assert only(result, "not_informed").about == ("b.error",)
    assert "b.defect" in only(result, "not_informed").text


def test_a_weak_tie_to_another_parameter_is_not_taken_for_conjugacy():
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", FLAT), cr.stage("b", FLAT)))
    rows = pd.DataFrame(
        {"a.defect": ["no", "yes", None], "outcome": ["correct", "wrong", "wrong"], "count": [10**7, 900, 1]}
    )
    assert pipeline.fit(rows, seed=1).to_dict()["method"]["sampled"] == ["a.error", "b.error"]


def test_a_long_chain_known_only_by_its_outcomes():
    pipeline = cr.Pipeline(
        cr.serial(*(cr.stage(f"s{i}", component="step") for i in range(200))), components={"step": {"error": FLAT}}
    )
    assert pipeline.fit(outcomes(900, 100), seed=1).summary()["mean"].item() == pytest.approx(101 / 1001, rel=0.01)


@pytest.mark.parametrize("prior", [{"median": 0.02, "error_factor": 4}, {"base": FLAT, "loadings": {"z": 0}}])
def test_nuts_matches_quadrature(prior):
    result = cr.Pipeline(cr.stage("a", prior, detect=0.5, recover=1), latents=["z"]).fit(
        outcomes(97, 3), draws=20_000, seed=1
    )
    p = np.linspace(1e-6, 1, 400_000)
    density = stats.lognorm(np.log(4) / stats.norm.ppf(0.95), scale=0.02).pdf(p) if "median" in prior else 1
    mass = np.cumsum(density * stats.binom.pmf(3, 100, p / 2))
    right = np.interp([0.05, 0.95], mass / mass[-1], p / 2)
    assert tuple(result.summary().iloc[0][["low", "high"]]) == pytest.approx(right, rel=0.04)


def test_the_peak_of_a_rare_event_is_where_its_counts_put_it():
    """On the logit scale, a beta density peaks at its mean."""
    parameters = cr.Pipeline(cr.stage("a", FLAT)).model.parameters
    peaks = Sampler(parameters, ["a.error"], {"a.error": (3, 10**9)}, None).peaks()
    assert peaks.tolist() == [[pytest.approx(4 / (10**9 + 2), rel=1e-3)]]


@pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
@pytest.mark.parametrize(
    ("steps", "written", "correct", "wrong"),
    [(1, 1e-9, 400, 600), (1, 1e-30, 5, 10**6), (2000, 1e-5, 1, 10**4), (2000, 0.003, 50, 50), (2000, 1e-8, 1, 10**7)],
)
def test_a_refutation_finds_the_likeliest_value_however_far_off(steps, written, correct, wrong):
    """Past that value the likelihood is flat, or in a long chain it underflows."""
    chain = cr.serial(*(cr.stage(f"s{i}", component="step") for i in range(steps)))
    result = cr.Pipeline(chain, components={"step": {"error": written}}).fit(outcomes(correct, wrong), seed=1)
    likeliest = 1 - (correct / (correct + wrong)) ** (1 / steps)
    assert f"points to {likeliest:.3g})" in only(result, "fixed_number_refuted").text


def test_a_fit_to_counts_does_not_import_the_optimiser():
    code = (
        "import sys, chainrisk_bayes as cr\n"
        "cr.example('tau-airline').fit(cr.example_path('tau-airline.counts.csv')).summary()\n"
        "print('scipy.optimize' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"


@pytest.mark.parametrize(
    "step",
    [
        prior_means,
        lambda parameters: draw_parameters(parameters, 10, 1),
        lambda parameters: needing_nuts(parameters, {"a": (1, 2)}),
        lambda parameters: Density(parameters, ["a"], {}, np.array([0.5]), LogLikelihood.flat()),
        lambda parameters: contradicted(parameters, np.array([[0.5]]), ["a"], {}),
    ],
)
def test_an_unknown_family_of_priors_is_never_passed_over(step):
    with pytest.raises(AssertionError, match="Cauchy"):
        step({"a": Parameter("a", "Cauchy")})


def test_a_diagonal_scale_samples_the_same_posterior(monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.inference.modes._MOST_DENSE", 0)
    folder = CASES / "runs/hidden-shock"
    found = cr.load(folder / "model.yaml").fit(folder / "ledger.csv", seed=1).parameters()
    for name, right in json.loads((folder / "expected.json").read_text())["parameters"].items():
        assert found.loc[name, "mean"] == pytest.approx(right["mean"], abs=0.15 * right["sd"])


def test_a_rare_class_borrows_strength_without_being_averaged_away():
    levels = {"a": (20, 1000), "b": (26, 1000), "c": (17, 1000), "rare": (2, 6), "unseen": (0, 0)}
    error = {"by": "task", "pooled": {"beta": [1, 19]}, "spread": 0.8}
    pipeline = cr.Pipeline(cr.stage("draft", error), conditions={"task": dict.fromkeys(levels, 0.2)})
    result = pipeline.fit(counts(**{f"draft.error[{level}]": n for level, n in levels.items()}), draws=20_000, seed=1)

    logits = np.linspace(-9, 3, 1200)
    p, around = special.expit(logits), stats.norm.pdf(logits[None] - logits[:, None], scale=0.8)
    centre = stats.beta(1, 19).pdf(p) * p * (1 - p)
    fits = {level: around * stats.binom.pmf(*n, p) for level, n in levels.items()}
    for level in ("a", "rare", "unseen"):
        joint = (centre * np.prod([fit.sum(axis=1) for other, fit in fits.items() if other != level], axis=0)) @ fits[
            level
        ]
        assert result.parameters().loc[f"draft.error[{level}]", "mean"] == pytest.approx(
            joint @ p / joint.sum(), rel=0.03
        )


def test_pooled_levels_with_much_data_and_an_uncertain_spread_settle():
    rates = dict(zip("abcdef", (100, 400, 2500, 900, 50, 6000), strict=True))
    tasks = {"t": dict.fromkeys(rates, 1 / 6)}
    pipeline = cr.Pipeline(cr.stage("s", {"by": "t", "pooled": "unknown"}), conditions=tasks)
    rows = [(level, outcome, n) for level, k in rates.items() for outcome, n in (("wrong", k), ("correct", 50_000 - k))]
    result = pipeline.fit(pd.DataFrame(rows, columns=["t", "outcome", "count"]), seed=1)
    assert result.diagnostics()["settled"].all()
    hidden = cr.Pipeline(
        cr.serial(cr.stage("s", {"by": "t", "pooled": "unknown"}), cr.stage("u", 1e-4)), conditions=tasks
    )
    assert "not_identified" not in codes(hidden.fit(pd.DataFrame(rows, columns=["t", "outcome", "count"]), seed=1))
    assert result.parameters().loc["s.error[c]", "sd"] == pytest.approx(np.sqrt(0.05 * 0.95 / 50_000), rel=0.08)


def test_a_refuted_fixed_number_leaves_only_its_own_verdicts_undecided():
    tops = {"wrong_answer": {"when": "wrong", "target": 0.05}, "early": {"when": "a.wrong", "target": 0.05}}
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", 0.01), cr.stage("b", 0.01)), top_events=tops, task_variation="none")
    rows = pd.DataFrame({"a.defect": ["no", "no", "yes"], "b.defect": ["no", "yes", "no"], "count": [300, 200, 5]})
    with pytest.warns(cr.ChainRiskWarning) as raised:
        result = pipeline.fit(rows)
    refuted = only(result, "fixed_number_refuted")
    assert refuted.about == ("b.error",)
    assert any(refuted.text in str(warning.message) for warning in raised)
    assert result.summary()["verdict"].to_dict() == {"wrong_answer": "undecided", "early": "met"}
    assert "warning" in result.summary()
    assert only(result, "evidence_unused").about == ("a.error",)


@pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
def test_fixed_shares_can_be_refuted_and_a_number_that_others_make_up_for_is_not():
    pipeline = cr.Pipeline(cr.router("r", cr.stage("x", 0), cr.stage("y", 0), routes={"x": 0.9, "y": 0.1}))
    result = pipeline.fit(pd.DataFrame({"r.route": ["x", "y"], "count": [50, 50]}))
    assert only(result, "fixed_number_refuted").about == ("r.routes[x]", "r.routes[y]")
    forgiving = cr.Pipeline(cr.serial(cr.stage("a", 0.01), cr.stage("b", FLAT)))
    assert "fixed_number_refuted" not in codes(forgiving.fit(outcomes(600, 400), seed=1))


@pytest.mark.parametrize(
    ("prior", "events", "said"),
    [({"mean": 0.01, "weight": 500}, 90, True), ({"mean": 0.01, "weight": 1e6}, 30, True), ("unknown", 0, False)],
)
def test_a_contradicted_prior_is_named(prior, events, said):
    result = cr.Pipeline(cr.stage("a", prior)).fit(counts(**{"a.error": (events, 500 if said else 10**8)}))
    named = [notice.about for notice in result.notices if notice.code == "prior_contradicted"]
    assert named == ([("a.error",)] if said else [])


@pytest.mark.parametrize(("prior", "wrong"), [({"mean": 0.05}, 20), ("unknown", 2)])
def test_steps_in_series_are_not_told_apart_by_outcomes_however_few(prior, wrong):
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", prior), cr.stage("b", prior)))
    confounded = only(pipeline.fit(outcomes(9 * wrong, wrong), seed=1), "not_identified")
    assert confounded.about == ("a.error", "b.error")
    assert "a.defect" in confounded.text
    audited = pipeline.fit(outcomes(9 * wrong, wrong), counts(**{"a.error": (10, 200)}), seed=1)
    assert "not_identified" not in codes(audited)


def two_shocks_that_can_swap():
    names, prior = list("abcdef"), {"probability": FLAT, "fail": FLAT}
    shocks = {"one": {"probability": 0.3, "fail": 0.3}, "two": {"probability": 0.1, "fail": 0.97}}

    def pipeline(keys):
        return cr.Pipeline(
            cr.parallel(*(cr.stage(n, 0.001) for n in names)),
            shocks={k: v | {"affects": names} for k, v in keys.items()},
        )

    ledger = pipeline(shocks).simulate(runs=20_000, seed=1)[[f"{name}.wrong" for name in names]]
    return pipeline(dict.fromkeys(shocks, prior)).fit(ledger, seed=1)


def test_shocks_that_can_swap_get_the_same_posterior():
    means = two_shocks_that_can_swap().parameters()["mean"]
    assert means[["one.fail", "two.fail"]].tolist() == pytest.approx([(0.3 + 0.97) / 2] * 2, rel=0.05)


def test_peaks_that_are_not_weighed_are_flagged_wherever_the_result_is_shown(monkeypatch):
    monkeypatch.setattr("chainrisk_bayes.inference.mixtures._LEAST_OVERLAP", np.inf)
    with pytest.warns(cr.ChainRiskWarning):
        result = two_shocks_that_can_swap()
    alarm = only(result, "not_settled")
    assert "one.fail" in alarm.about
    assert alarm.text[:40] in repr(result)
    assert alarm.text[:40] in result._repr_html_()
    assert "did not converge" in result.parameters().loc["one.fail", "note"]
    assert "warning" in result.contributions()


def test_what_empty_cells_mean_has_to_be_said():
    rows = pd.DataFrame(
        {"long.defect": ["no", "yes", None], "outcome": ["correct", "wrong", "correct"], "count": [31, 9, 160]}
    )
    with pytest.raises(cr.ChainRiskError, match=r"'long' has no filled cell(.|\n)*blank='skipped'"):
        routed().validate(rows)
    skipped = routed().fit(cr.read_ledger(rows, blank="skipped"), seed=1)
    assert skipped.parameters().loc["triage.routes[long]", "mean"] == pytest.approx(41 / 202, rel=0.02)
    assert "holds for the work that reaches long" in skipped.parameters().loc["long.error", "note"]
    assert validated(routed(), cr.read_ledger(rows, blank="unobserved")) == [("blank_unobserved", ("long",))]
    assert routed().validate(rows.assign(**{"triage.route": ["long", "long", "short"]})) == []


def test_the_same_trap_spread_over_two_ledgers_is_warned_of():
    audited = pd.DataFrame({"long.defect": ["no", "yes"], "count": [17, 3]})
    assert validated(routed(), audited, outcomes(75, 5)) == [("ledger_selective", ("long.ran",))]
    serial = cr.Pipeline(cr.serial(cr.stage("short", FLAT), cr.stage("long", FLAT)))
    assert serial.validate(audited, outcomes(75, 5)) == []


def test_blank_skipped_is_applied_or_said_not_to_be():
    attempts = cr.read_ledger({"long.attempts": [1, 0, None], "count": [10, 1, 89]}, blank="skipped")
    assert routed().fit(attempts, seed=1).parameters().loc["triage.routes[long]", "mean"] == pytest.approx(
        11 / 102, rel=0.03
    )
    written = cr.read_ledger({"long.defect": ["no", "skipped", None], "count": [10, 1, 89]}, blank="skipped")
    assert validated(routed(), written) == [("blank_unobserved", ("long",))]


@pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
def test_a_refuted_number_also_voids_the_verdict_on_what_it_pushed():
    tops = {"late defect": {"when": "b.defect", "target": 0.01}}
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", 0.3), cr.stage("b", "unknown")), top_events=tops)
    assert pipeline.fit(outcomes(950, 50), seed=1).summary()["verdict"].item() == "undecided"


def test_each_numbered_attempt_is_a_node_of_its_own():
    pipeline = cr.Pipeline(cr.loop(cr.stage("draft", FLAT), cr.check("review", FLAT), attempts=2))
    rows = pd.DataFrame({"draft#1.defect": ["yes", "yes"], "draft#2.defect": ["no", None]})
    with pytest.raises(cr.ChainRiskError, match="'draft#2'"):
        pipeline.validate(rows)
    assert pipeline.validate(rows.assign(**{"draft.attempts": [2, 1]})) == []


def test_an_impossible_row_names_only_the_cells_in_conflict():
    rows = pd.DataFrame({"triage.route": ["short", "short"], "long.defect": ["skipped", "no"], "outcome": "correct"})
    with pytest.raises(cr.ChainRiskError, match=r"has long\.defect = no with triage\.route = short\."):
        routed().fit(rows)


def test_trials_of_a_case_cannot_differ_in_a_condition():
    pipeline = cr.Pipeline(cr.stage("a", FLAT), conditions={"task": {"easy": 0.5, "hard": 0.5}})
    with pytest.raises(cr.ChainRiskError, match="same `case`"):
        pipeline.fit(pd.DataFrame({"case": [1, 1], "task": ["easy", "hard"]}))


def test_a_task_with_a_million_trials():
    rows = {"case": ["p", "p", "q"], "outcome": ["correct", "wrong", "correct"], "count": [10**6, 99, 1]}
    alike = cr.Pipeline(cr.stage("a", FLAT), task_variation="none").fit(rows, seed=1)
    assert alike.summary()["mean"].item() == pytest.approx(1e-4, rel=0.02)
    # Two tasks say little of the others, however often one of them is tried.
    assert cr.Pipeline(cr.stage("a", FLAT)).fit(rows, seed=1).summary()["high"].item() > 0.01


def test_a_forced_draw_is_no_evidence_on_its_own_chance():
    shocks = {"outage": {"probability": FLAT, "affects": ["a"], "fail": FLAT}}
    rows = pd.DataFrame({"injected": "outage", "outcome": ["wrong", "correct"], "count": [30, 10]})
    found = cr.Pipeline(cr.stage("a", 0), shocks=shocks).fit(rows, seed=1).parameters()
    assert found.loc["outage.fail", ["source", "trials"]].tolist() == ["injected", 40]
    assert found.loc["outage.probability", "trials"] == 0


@pytest.mark.filterwarnings("ignore:Under 40 draws")
@pytest.mark.parametrize("draws", [1, 50, 1001])
def test_draws_is_the_total_over_all_chains(draws):
    result = cr.Pipeline(cr.serial(cr.stage("a", {"beta": [2, 20]}), cr.stage("b", 0.05))).fit(
        outcomes(90, 10), draws=draws
    )
    assert result.idata["posterior"]["a.error"].size == draws


def test_the_same_seed_gives_the_same_draws_in_another_process_with_one_core(monkeypatch):
    model, ledger = (str(CASES / "runs/hidden-shock" / name) for name in ("model.yaml", "ledger.csv"))
    code = f"import chainrisk_bayes as cr; print(cr.load({model!r}).fit({ledger!r}, seed=3).summary()['sd'].item())"
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert float(printed) == cr.load(model).fit(ledger, seed=3).summary()["sd"].item()


@pytest.mark.parametrize("memory", [0, 0.9, -0.4])
def test_convergence_figures_are_arvizs(memory):
    import arviz as az
    from scipy.signal import lfilter

    chains = lfilter([1], [1, -memory], np.random.default_rng(1).standard_t(3, (4, 1000))) + np.array(
        [[0], [0], [0], [0.2]]
    )
    found, data = Mixing.of({"x": chains.ravel()}, 4), az.from_dict({"posterior": {"x": chains}})
    assert found.r_hat["x"] == pytest.approx(az.rhat(data)["x"].item(), rel=1e-6)
    right = min(az.ess(data)["x"].item(), az.ess(data, method="tail", prob=(0.05, 0.95))["x"].item())
    assert found.effective["x"] == pytest.approx(right, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["not-identified", "loop", "hidden-shock", "outcomes-only"])
def test_hard_posteriors_come_out_right_whatever_the_seed(case):
    folder = CASES / "runs" / case
    expected = json.loads((folder / "expected.json").read_text())["parameters"]
    alike = cr.Pipeline(cr.load(folder / "model.yaml").to_networkx(), task_variation="none")  # As the answers take it.
    for seed in range(12):
        found = alike.fit(folder / "ledger.csv", draws=8000, seed=seed).parameters()
        for name, right in expected.items():
            for key, slack in {"mean": 0.15, "sd": 0.3, "low": 0.6, "high": 0.8}.items():
                assert found.loc[name, key] == pytest.approx(right[key], abs=slack * right["sd"]), (seed, name, key)


@pytest.mark.parametrize(
    ("columns", "named"),
    [
        (["a.wrong", "b.wrong"], ["`kind: check`", "`recover: unknown` after 'a'", "a.defect, b.defect"]),
        (["a.defect", "b.wrong"], ["`detect: unknown` and `recover: unknown` on 'a'"]),
    ],
)
def test_an_impossible_row_names_the_key_that_would_allow_it(columns, named):
    runs = pd.DataFrame([(0, 0), (1, 0), (1, 1), (1, 0), (1, 0)], columns=columns)
    with pytest.raises(cr.ChainRiskError) as refusal:
        cr.Pipeline(cr.serial(cr.stage("a", "unknown"), cr.stage("b", "unknown"))).fit(runs)
    assert all(words in str(refusal.value) for words in [*named, "row 2, row 4, row 5:"])
    assert "timeout" not in str(refusal.value)


@pytest.mark.parametrize(("column", "is_asked_for"), [("outcome", True), ("draft.defect", False)])
def test_a_column_that_every_run_has_is_not_asked_for(column, is_asked_for):
    shocks = {"outage": {"probability": {"beta": [2, 30]}, "affects": ["draft"]}}
    pipeline = cr.Pipeline(cr.stage("draft", {"beta": [2, 30]}), shocks=shocks)
    cells = ["wrong", "correct"] if column == "outcome" else ["yes", "no"]
    result = pipeline.fit(pd.DataFrame({column: cells, "count": [200, 1800]}), seed=1)
    text = only(result, "not_identified").text
    assert "record outage" in text
    assert ("draft.defect" in text) == is_asked_for
