"""`result.update` against closed forms, quadrature and one fit of all the ledgers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import chainrisk_bayes as cr
from chainrisk_bayes.cli import main
from chainrisk_bayes.inference.fitting import sorted_evidence

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
FLAT = {"beta": [1, 1]}
STORED = Path(__file__).parent / "stored"


def counts(*rows):
    return pd.DataFrame(rows, columns=["parameter", "events", "trials"])


def outcomes(wrong, runs, **cells):
    return pd.DataFrame({"outcome": ["wrong", "correct"], "count": [wrong, runs - wrong], **cells})


def defects(first, second, runs):
    """Runs in which two stages err independently, at these rates."""
    shares = np.outer([1 - first, first], [1 - second, second]).ravel()
    cells = {"find.defect": [False, False, True, True], "draft.defect": [False, True] * 2}
    return pd.DataFrame(cells | {"count": np.round(runs * shares).astype(int)})


def tries(wrong, each):
    """Tasks that were each tried so often, with so many wrong."""
    cases = np.arange(len(wrong))
    rows = {"case": [*cases, *cases], "outcome": np.repeat(["wrong", "correct"], len(wrong))}
    return pd.DataFrame(rows | {"count": [*wrong, *(each - np.array(wrong))]}).query("count > 0")


def two_stages(variation="none", **keys):
    return cr.Pipeline(cr.serial(cr.stage("find", FLAT), cr.stage("draft", FLAT)), task_variation=variation, **keys)


def agent(target=None, **keys):
    return cr.Pipeline(cr.stage("agent", FLAT), top_events={"top": {"when": "wrong", "target": target or 1}}, **keys)


def moments(result, name):
    return tuple(result.parameters().loc[name, ["mean", "sd"]])


def of_beta(a, b):
    return pytest.approx((stats.beta.mean(a, b), stats.beta.std(a, b)), rel=0.04)


def alarms(result):
    return [found.code for found in result.notices if found.severity == "alarm"]


def log_likelihood(result, values):
    """Return the joint log-likelihood at values by name, in which `old` marks those from before the first change."""
    study = result.study
    _, likelihood = sorted_evidence(study.model, study.evidence, study.history)
    names = [name.replace("[before update 1]", "old") for name in likelihood.model.parameters]
    point = np.array([values[name] for name in names])
    likelihood.refine(point[:, None], 1e-6)
    return likelihood.log_likelihood.at(point).total


# The posterior


def test_weights_multiply_and_a_change_starts_again():
    result = two_stages().fit(counts(("find", 50, 1000), ("draft", 20, 1000)), seed=1)
    result = result.update(defects(0.05, 0.2, 400), changed="draft", keep=0.5, seed=1)
    result = result.update(counts(("find.error", 6, 100), ("draft.error", 19, 100)), keep=0.3, seed=1)
    assert moments(result, "find.error") == of_beta(1 + 7.5 + 6 + 6, 1 + 142.5 + 114 + 94)
    assert moments(result, "draft.error") == of_beta(1 + 24 + 19, 1 + 96 + 81)
    assert result.diagnostics().empty  # Weighted counts are still conjugate.
    assert list(result.parameters().index) == ["find.error", "draft.error"]
    assert not alarms(result)


@pytest.mark.slow
def test_old_outcomes_are_explained_by_an_old_value():
    last = two_stages().fit(outcomes(60, 2000), seed=1)
    now = last.update(outcomes(30, 200), changed=["draft"], draws=8000, seed=1)
    find, draft = np.meshgrid(*[(np.arange(1500) + 0.5) / 3000] * 2, indexing="ij")
    wrong = 1 - (1 - find) * (1 - draft)
    density = stats.binom.pmf(60, 2000, wrong).sum(axis=1, keepdims=True) * stats.binom.pmf(30, 200, wrong)
    for name, values in {"find.error": find, "draft.error": draft}.items():
        assert moments(now, name)[0] == pytest.approx(np.average(values, weights=density), rel=0.04)
    assert set(now.idata["posterior"].data_vars) == {"find.error", "draft.error", "failure"}
    assert now.summary()["observed"].item() == pytest.approx(0.15, rel=0.02)


def test_old_runs_say_nothing_of_a_new_check():
    draft = cr.stage("draft", FLAT)
    last = cr.Pipeline(draft).fit(outcomes(100, 1000), seed=1)
    checked = cr.Pipeline(cr.serial(draft, cr.check("review", {"beta": [8, 2]})))
    now = last.update(counts(("draft.error", 10, 100)), pipeline=checked, seed=1)
    assert moments(now, "review.detect") == of_beta(8, 2)
    assert moments(now, "draft.error") == of_beta(111, 991)
    assert not alarms(now)


def test_a_lost_step_keeps_explaining_the_old_runs():
    last = two_stages().fit(defects(0.3, 0.1, 1000), seed=1)
    now = last.update(outcomes(10, 100), pipeline=cr.Pipeline(cr.stage("draft", FLAT), task_variation="none"), seed=1)
    assert moments(now, "draft.error") == of_beta(111, 991)
    again = now.update(counts(("draft", 1, 10)), pipeline=two_stages(), seed=1)
    assert moments(again, "find.error") == of_beta(1, 1)


@pytest.mark.parametrize(
    ("before", "after"),
    [(FLAT, {"beta": [1, 3]}), ({"base": FLAT, "slopes": {"a": 0}}, {"base": FLAT, "slopes": {"a": 0, "b": 0}})],
)
def test_another_prior_or_meaning_starts_again(before, after):
    covariates = {name: {"values": {0: 1}} for name in "ab"}
    old, new = (cr.Pipeline(cr.stage("agent", error), covariates=covariates) for error in (before, after))
    now = old.fit(outcomes(100, 1000), seed=1).update(outcomes(10, 20), pipeline=new, seed=1)
    assert now.summary()["mean"].item() == pytest.approx(11 / (24 if "beta" in after else 22), rel=0.03)
    assert "evidence_unused" in [found.code for found in now.notices]


@pytest.mark.slow
def test_a_changed_step_takes_its_pool_along():
    error = {"by": "task", "pooled": {"mean": 0.2}, "spread": 0.5}
    pipeline = cr.Pipeline(cr.stage("draft", error), conditions={"task": {"a": 0.5, "b": 0.5}})
    last = pipeline.fit(counts(("draft.error[a]", 7, 700), ("draft.error[b]", 7, 700)), seed=1)
    new = counts(("draft.error[a]", 20, 100))
    now, alone = last.update(new, changed="draft", seed=1), pipeline.fit(new, seed=2)
    assert moments(now, "draft.error[b]") == pytest.approx(moments(alone, "draft.error[b]"), rel=0.1)


def test_hidden_contexts_of_one_period_only_are_summed_once():
    by_kind = {"by": "kind", "values": {"easy": FLAT, "hard": FLAT}}
    kinds = {"kind": {"easy": 0.7, "hard": 0.3}}
    old = cr.Pipeline(
        cr.serial(cr.stage("find", FLAT), cr.stage("draft", by_kind)), conditions=kinds, task_variation="none"
    )
    new = two_stages(shocks={"outage": {"probability": FLAT, "affects": ["draft"]}})
    now = old.fit(tries([0, 2], 2), draws=40, seed=1).update(tries([1, 0, 1], 1), pipeline=new, draws=40, seed=1)
    values = {"find.error": 0.1, "draft.error": 0.2, "outage.probability": 0.05}
    values |= {
        "old draft.error[easy]": 0.05,
        "old draft.error[hard]": 0.6,
        "old kind[easy]": 0.7,
        "old kind[hard]": 0.3,
    }
    good, good_now = 0.9 * np.array([0.95, 0.4]), 0.9 * 0.8 * 0.95
    right = ([0.7, 0.3] @ good**2) * ([0.7, 0.3] @ (1 - good) ** 2) * good_now * (1 - good_now) ** 2
    assert log_likelihood(now, values) == pytest.approx(np.log(right), rel=1e-9)


def test_a_task_keeps_its_level_across_a_change():
    by_kind = {"by": "kind", "values": {"easy": FLAT, "hard": FLAT}}
    steps = cr.serial(cr.stage("find", by_kind), cr.stage("draft", FLAT))
    pipeline = cr.Pipeline(steps, conditions={"kind": {"easy": 0.7, "hard": 0.3}}, task_variation="none")
    last = pipeline.fit(tries([1, 0], 1).assign(kind=["hard", "easy"]), draws=40, seed=1)
    now = last.update(tries([1, 1], 1), changed="draft", draws=40, seed=1)
    values = {"find.error[easy]": 0.1, "find.error[hard]": 0.5, "kind[easy]": 0.7, "kind[hard]": 0.3}
    right = 0.3 * (1 - 0.5 * 0.8) * (1 - 0.5 * 0.6) * 0.7 * (0.9 * 0.8) * (1 - 0.9 * 0.6)
    assert log_likelihood(now, values | {"draft.error": 0.4, "old draft.error": 0.2}) == pytest.approx(np.log(right))
    with pytest.raises(cr.ChainRiskError, match="kind"):
        last.update(tries([1, 1], 1).assign(kind="easy"), changed="draft")


def test_recurring_tasks_weigh_old_trials_given_the_new():
    old, new = np.array([0, 0, 1, 5, 4, 0]), np.array([0, 1, 0, 5, 5, 0])
    now = (
        agent(task_variation={}).fit(tries(old, 5), draws=40, seed=1).update(tries(new, 5), keep=0.3, draws=40, seed=1)
    )

    def beta_binomial(wrong, each, a=1 / 4 / 0.7, b=1 / 4 / 0.3):
        return (special.betaln(a + wrong, b + each - wrong) - special.betaln(a, b)).sum()

    right = beta_binomial(new, 5) + 0.3 * (beta_binomial(old + new, 10) - beta_binomial(new, 5))
    assert log_likelihood(now, {"agent.error": 0.3, "task_variation.spread": 2}) == pytest.approx(right, rel=1e-7)


@pytest.mark.parametrize("variation", [{"spread": 2}, "none"])
def test_many_weights_of_a_task_are_rounded_only_if_its_trials_are_tied(variation):
    result = agent(task_variation=variation).fit(tries([1], 1), draws=40, seed=1)
    for _ in range(4):
        result = result.update(tries([1], 1), keep=0.6, draws=40, seed=1)
    if variation == "none":
        right = np.log(0.3) * (0.6 ** np.arange(5)).sum()
    else:  # The weights 1, 0.6, 0.36, 0.22 and 0.13 become 1, 0.5, 0.25, 0.25 and 0.25.
        right = np.log([stats.beta.moment(trials, 1 / 4 / 0.7, 1 / 4 / 0.3) for trials in (1, 2, 5)]) @ [
            0.5,
            0.25,
            0.25,
        ]
    assert log_likelihood(result, {"agent.error": 0.3, "task_variation.spread": 2}) == pytest.approx(right, rel=1e-6)


def test_a_task_stays_as_hard_when_one_step_changes():
    steps = cr.serial(*(cr.stage(name, {"beta": [20, 80]}) for name in ("find", "draft")))
    last = cr.Pipeline(steps, task_variation={"spread": 1}).fit(tries([0, 3, 1], 3), draws=40, seed=1)
    now = last.update(tries([1, 2, 0], 2), changed="draft", draws=40, seed=1)
    shares = (np.arange(20_000) + 0.5) / 20_000
    find, old, new = (stats.beta.ppf(shares, 1 / (1 - mean), 1 / mean) for mean in (0.1, 0.2, 0.3))
    before, after = 1 - (1 - find) * (1 - old), 1 - (1 - find) * (1 - new)
    tasks = [
        before**i * (1 - before) ** (3 - i) * after**j * (1 - after) ** (2 - j) for i, j in ((0, 1), (3, 2), (1, 0))
    ]
    values = {"find.error": 0.1, "old draft.error": 0.2, "draft.error": 0.3, "task_variation.spread": 1}
    assert log_likelihood(now, values) == pytest.approx(np.log(np.mean(tasks, axis=1)).sum(), rel=1e-4)


@pytest.mark.slow
def test_tasks_that_recur_only_across_weeks_are_found_to_differ():
    hard = np.arange(200) < 40
    weeks = [tries(np.roll(hard, shift).astype(int), 1) for shift in (0, 5)]
    last = agent().fit(weeks[0], seed=1)
    now, whole = last.update(weeks[1], seed=1), agent().fit(*weeks, seed=2)
    assert not last.pipeline.model.varied
    for name in ("agent.error", "task_variation.spread"):
        assert moments(now, name) == pytest.approx(moments(whole, name), rel=0.08)
    renewed = now.update(tries(np.roll(hard, 100).astype(int), 1), changed="agent", seed=1)
    assert list(renewed.parameters().index) == ["agent.error"]
    assert moments(renewed, "agent.error") == of_beta(41, 161)


def test_old_runs_do_not_show_a_changed_step_to_be_independent():
    vote = cr.voter("vote", *(cr.stage(name, FLAT) for name in "abc"))
    pipeline = cr.Pipeline(vote, top_events={"top": {"when": "wrong", "target": 0.04}})
    cells = np.array(np.meshgrid(*[[False, True]] * 3)).reshape(3, -1).T
    runs = pd.DataFrame(cells, columns=["a.defect", "b.defect", "c.defect"])
    last = pipeline.fit(runs.assign(count=np.where(cells, 1, 9).prod(axis=1) * 1000), seed=1)
    assert last.summary()["verdict"].item() == "met"
    new = counts(("a", 1000, 10_000), ("b", 1000, 10_000))
    assert not alarms(last.update(new, seed=1))
    assert alarms(last.update(new, changed=["a", "b"], seed=1)) == ["independence_untested"]


@pytest.mark.slow
def test_with_nothing_changed_it_is_one_fit():
    pipeline = cr.example("refund-assistant")
    columns = ["outcome", "triage.route", "authority.flagged"]
    weeks = [pipeline.simulate(runs=1500, seed=seed, at="means", columns=columns) for seed in range(3)]
    result = pipeline.fit(weeks[0], seed=1).update(weeks[1], seed=1).update(weeks[2], seed=1)
    whole = pipeline.fit(*weeks, seed=2)
    own, right = result.parameters(), whole.parameters()
    assert (abs(own["mean"] - right["mean"]) <= 0.12 * right["sd"] + 1e-12).all()
    pd.testing.assert_series_equal(result.summary()["observed"], whole.summary()["observed"])
    assert alarms(result) == alarms(whole)


def test_selected_ledgers_stay_selected():
    by_kind = {"by": "kind", "values": {"easy": FLAT, "hard": FLAT}}
    pipeline = cr.Pipeline(cr.stage("agent", by_kind), conditions={"kind": {"dirichlet": {"easy": 1, "hard": 1}}})
    fair = pd.concat([outcomes(9, 90, kind="easy"), outcomes(5, 10, kind="hard")])
    result = pipeline.fit(fair, seed=1).update(outcomes(100, 200, kind="hard"), seed=1)
    result = result.update(fair.copy(), keep=0.5, seed=1)
    assert moments(result, "kind[hard]") == of_beta(16, 136)
    assert moments(result, "agent.error[hard]") == of_beta(58.5, 58.5)
    renewed = result.update(fair.copy(), changed="kind[hard]", seed=1)
    assert moments(renewed, "kind[easy]") == of_beta(91, 11)


def test_the_workload_is_the_present_one_and_old_rows_keep_theirs():
    pipeline = cr.Pipeline(cr.stage("agent", {"base": FLAT, "slopes": {"size": 1}}), covariates={"size": {}})
    last = pipeline.fit(pd.concat([outcomes(100, 1000, size=0), outcomes(100, 1000)]), seed=1)
    now = last.update(outcomes(45, 100, size=2), seed=1)
    assert now.summary()["mean"].item() == pytest.approx(special.expit(special.logit(0.1) + 2), rel=0.02)
    assert now.study.posterior.ranges == {"size": [0, 2]}
    assert not alarms(now)


def test_latencies_are_kept_unless_their_step_has_changed():
    steps = [cr.stage(name, 0, latency={"median": 1, "p99": 10}) for name in ("find", "draft")]
    week = pd.DataFrame(dict.fromkeys(["find.latency", "draft.latency"], np.linspace(1, 3, 1000)))
    last = cr.Pipeline(cr.serial(*steps)).fit(week, seed=1)
    now = last.update(week[::10], changed="draft", keep=0.5, seed=1)
    assert now.study.latencies.observed == {"find.latency": 600, "draft.latency": 100}


# The checks


def test_new_runs_that_differ_raise_an_alarm_and_stand_alone():
    last = agent(0.2).fit(outcomes(2220, 12_000), seed=1)
    now = last.update(outcomes(627, 3000), seed=1)
    top = now.summary().loc["top"]
    assert alarms(now) == ["sources_differ"]
    assert (top["basis"], top["verdict"]) == ("ledger", "undecided")
    assert top["mean"] == pytest.approx(0.209, rel=0.01)
    assert alarms(now.update(outcomes(42, 200), seed=1)) == ["sources_differ"]  # The blend is still there.
    assert not alarms(now.update(outcomes(42, 200), changed="agent", seed=1))
    assert not alarms(last.update(outcomes(627, 3000), changed="agent", seed=1))


@pytest.mark.parametrize("week", [outcomes, lambda wrong, runs: counts(("agent.error", wrong, runs))])
def test_small_weeks_add_up_to_an_alarm(week):
    result = agent().fit(week(500, 5000), draws=400, seed=1)
    found = []
    for _ in range(8):
        result = result.update(week(16, 100), draws=400, seed=1)
        found.append(alarms(result))
    assert (found[0], found[-1]) == ([], ["sources_differ"])


@pytest.mark.parametrize("new", [defects(0.1, 0.3, 1000), counts(("find", 100, 1000), ("draft", 300, 1000))])
def test_a_change_that_was_not_named_beside_one_that_was(new):
    last = two_stages().fit(defects(0.05, 0.1, 2000), seed=1)
    assert alarms(last.update(new, changed="draft", seed=1)) == ["sources_differ"]
    assert not alarms(last.update(new, changed=["draft", "find"], seed=1))


@pytest.mark.parametrize("keep", [0.04, 0.001])
def test_a_large_ledger_at_a_small_weight_is_still_checked(keep, tmp_path):
    last = agent(0.05).fit(counts(("agent", 10_000, 1_000_000)), seed=1)
    last.update(counts(("agent", 30, 300)), keep=keep, seed=1).save(tmp_path / "now.nc")
    now = cr.load(tmp_path / "now.nc")
    assert (alarms(now), now.summary().loc["top", "verdict"]) == (["sources_differ"], "undecided")
    assert not alarms(last.update(counts(("agent", 30, 300)), keep=1e-6, seed=1))


def test_a_blend_stays_in_doubt_until_its_cause_is_named():
    blend = two_stages().fit(defects(0.05, 0.1, 2000), seed=1).update(defects(0.15, 0.1, 400), seed=1)
    assert alarms(blend.update(defects(0.1, 0.1, 100), changed="draft", seed=1)) == ["sources_differ"]
    assert not alarms(blend.update(defects(0.1, 0.1, 100), changed="find", seed=1))


def test_a_small_week_does_not_clear_a_refuted_model():
    together = defects(0.1, 0.1, 1000).assign(count=[870, 30, 30, 70])
    last = two_stages().fit(together, seed=1)
    small = together.assign(count=[9, 1, 0, 0])
    assert alarms(last) == alarms(last.update(small, seed=1)) == ["model_refuted"]
    assert alarms(last.update(small, changed="draft", seed=1)) == ["model_refuted"]
    assert not alarms(last.update(small, keep=0, seed=1))


def test_the_own_count_is_of_the_system_as_it_is():
    last = agent().fit(outcomes(100, 1000), seed=1)
    observed = [
        last.update(outcomes(12, 100), seed=1, **options).summary()["observed"].item()
        for options in ({}, {"keep": 0.9}, {"changed": "agent"})
    ]
    assert observed == pytest.approx([112 / 1100, 0.12, 0.12])
    longer = two_stages(top_events={"top": "wrong"}).fit(outcomes(100, 1000), draws=40, seed=1)
    assert "observed" not in longer.update(counts(("find", 5, 100)), changed="draft", draws=40).summary().dropna(axis=1)


def test_a_ledger_that_is_given_again_counts_once(tmp_path):
    frame, path = outcomes(100, 1000), tmp_path / "week.csv"
    frame.to_csv(path, index=False)
    for ledger in (frame, path):
        now = agent().fit(ledger, seed=1).update(ledger, seed=1)
        assert moments(now, "agent.error") == of_beta(101, 901)
        assert "runs_repeated" in [found.code for found in now.notices]


def test_a_growing_export_or_folder_is_refused(tmp_path):
    log = agent().simulate(runs=300, seed=1, at="means", columns=["outcome"]).assign(run=range(300))
    agent().fit(log[:200], seed=1).save(tmp_path / "last.nc")
    last = cr.load(tmp_path / "last.nc")
    assert [last.update(part).parameters()["trials"].item() for part in (log[:200], log[200:])] == [200, 300]
    with pytest.raises(cr.ChainRiskError, match="only the new runs"):
        last.update(log)
    (tmp_path / "logs").mkdir()
    outcomes(10, 100).to_csv(tmp_path / "logs/1.csv", index=False)
    last = agent().fit(tmp_path / "logs", seed=1)
    outcomes(12, 100).to_csv(tmp_path / "logs/2.csv", index=False)
    with pytest.raises(cr.ChainRiskError, match="only the new runs"):
        last.update(tmp_path / "logs")


# Files, refusals and the command


def test_a_saved_update_goes_on_as_the_one_in_memory(tmp_path):
    result = two_stages().fit(defects(0.05, 0.1, 2000), counts(("find", 5, 100)), seed=1)
    result = result.update(defects(0.05, 0.2, 400), changed="draft", keep=0.5, seed=1)
    result.save(tmp_path / "week.nc")
    loaded = cr.load(tmp_path / "week.nc")
    assert loaded.to_dict() == result.to_dict()
    assert [each["weight"] for each in loaded.to_dict()["method"]["earlier_ledgers"]] == [0.5, 0.5]
    first, second = (each.update(defects(0.05, 0.2, 200), keep=0.9, seed=1) for each in (result, loaded))
    assert first.to_dict() == second.to_dict()


def test_bad_input_is_named():
    last = two_stages().fit(outcomes(10, 100), draws=40, seed=1)
    for options, named in [
        ({"changed": ["drafts"]}, "drafts"),
        ({"changed": [3]}, "3"),
        ({"keep": 1.5}, "1.5"),
        ({"keep": float("nan")}, "nan"),
        ({"keep": "all"}, "all"),
        ({"pipeline": "model.yaml"}, "not 'model.yaml'"),
        ({"pipeline": cr.Pipeline(cr.stage("draft", {"times": 0.5, "of": FLAT}))}, "times"),
    ]:
        with pytest.raises(cr.ChainRiskError, match=named):
            last.update(outcomes(10, 100), **options)
    with pytest.raises(cr.ChainRiskError, match="ledger"):
        last.update()
    with pytest.raises(cr.ChainRiskError, match="update"):
        cr.load(cr.example_path("cooling.xml")).analyze(draws=40).update(counts(("a", 1, 2)))


def test_what_would_drop_the_earlier_evidence_refuses():
    now = agent().fit(outcomes(10, 100), seed=1).update(outcomes(12, 100), seed=1)
    asked = {"suggest": now.suggest, "compare_fits": lambda: cr.compare_fits({"a": now, "b": now})}
    asked |= {"to_pymc": now.to_pymc, "to_arviz": now.to_arviz}
    for name, ask in asked.items():
        with pytest.raises(cr.ChainRiskError, match=f"{name} .*updated"):
            ask()


def test_a_result_of_the_first_release_is_updated_and_keeps_its_alarm():
    last = cr.load(STORED / "0.1.0/alarms/prior_contradicted.nc")
    (name, trials), *_ = last.parameters()["trials"].items()
    now = last.update(counts((name, 1, 10)), seed=1)
    assert now.parameters().loc[name, "trials"] == trials + 10
    assert alarms(now) == ["prior_contradicted"]


def test_the_command_updates_a_saved_result(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    two_stages().fit(counts(("find", 50, 1000), ("draft", 20, 1000)), seed=1).save("week.nc")
    two_stages(top_events={"top": "wrong"}).save("new.yaml")
    counts(("find", 6, 100), ("draft", 15, 100)).to_csv("new.csv", index=False)

    def run(words):
        with pytest.raises(SystemExit) as stop:
            main(["analyze", *words.split()])
        return stop.value.code, capsys.readouterr()

    status, said = run("week.nc --ledger new.csv --changed draft --keep 0.5 --pipeline new.yaml --json --save next.nc")
    found = json.loads(said.out)
    assert (status, list(found["top_events"])) == (0, ["top"])
    assert [each["trials"] for each in found["parameters"].values()] == [600, 100]
    assert "updated" in [each.code for each in cr.load("next.nc").notices]
    for words, named in {
        "week.nc --ledger new.csv --changed drafts": "drafts",
        "week.nc --keep 0": "--keep",
        "new.yaml --ledger new.csv --changed draft": "--changed",
    }.items():
        status, said = run(words)
        assert (status, named in said.err) == (2, True)


def test_runs_of_a_check_that_the_model_lacks_point_to_the_new_pipeline():
    runs = pd.DataFrame({"outcome": ["correct", "escalated"], "audit.flagged": ["no", "yes"]})
    with pytest.raises(cr.ChainRiskError, match=r"audit\.flagged.*--pipeline"):
        two_stages().fit(counts(("find", 1, 10)), draws=100).update(runs)


def test_names_with_a_comma_are_not_taken_for_one_misspelt_name():
    with pytest.raises(cr.ChainRiskError, match="--changed"):
        two_stages().fit(counts(("find", 1, 10)), draws=100).update(counts(("find", 2, 10)), changed="find,draft")


@pytest.mark.parametrize("changed", ["extract", "extract.error"])
def test_a_shared_parameter_starts_again_only_with_a_node_that_still_uses_it(changed):
    def pipeline(extract):
        nodes = {"extract": extract, "draft": {"component": "llm"}}
        document = {"components": {"llm": {"error": FLAT}}, "nodes": nodes, "edges": [["extract", "draft"]]}
        return cr.Pipeline(document | {"task_variation": "none"})

    def after(**options):
        result = before.update(counts(("draft.error", 5, 100)), changed=[changed], seed=1, **options)
        return result.parameters().loc["llm.error", "mean"], result.study.history.changes[1]

    before = pipeline({"component": "llm"}).fit(counts(("llm.error", 100, 1000)), seed=1)
    assert after(pipeline=pipeline({"error": FLAT})) == (pytest.approx(106 / 1102, rel=0.03), [changed])
    assert after() == (pytest.approx(6 / 102, rel=0.03), [changed, "llm.error"])
