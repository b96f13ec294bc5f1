import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit

import chainrisk_bayes as cr
from tests.checking_data import (
    START,
    about,
    fitted,
    minute,
    paired,
    panel,
    side_by_side,
    task_chances,
    timeline,
    trials,
)

AGENT = cr.Pipeline(cr.stage("agent", "unknown"))


def versions(*wrong, runs=2000):
    rows = [(f"v{i}", word, n) for i, k in enumerate(wrong, 9) for word, n in (("wrong", k), ("correct", runs - k))]
    return pd.DataFrame(rows, columns=["version", "outcome", "count"])


def changes(found):
    return found.details["Changes, the clearest first"]


def test_each_window_is_the_fit_of_its_own_runs():
    table = AGENT.drift(versions(200, 300, 0), by="version", seed=1, draws=20_000).table.loc["failure"]
    assert table.index.tolist() == ["v9", "v10", "v11"]
    for wrong, (_, row) in zip((200, 300, 0), table.iterrows(), strict=True):
        exact = stats.beta(wrong + 0.5, 2000.5 - wrong)
        assert [row["mean"], row["high"]] == pytest.approx([exact.mean(), exact.ppf(0.95)], rel=0.05)


def test_the_probability_of_a_change_is_the_integral_that_defines_it():
    logits = np.linspace(-16, 16, 3201)
    before, after = (stats.binom.pmf(wrong, 500, expit(logits)) for wrong in (50, 72))
    prior = stats.cauchy.pdf(logits[:, None] - logits, scale=0.7) / np.cosh((logits[:, None] + logits) / 4)
    level = 1 / np.cosh(logits / 2)
    odds = (before @ prior @ after / prior.sum()) / (integrate.trapezoid(before * after * level) / level.sum())
    found = AGENT.drift(versions(50, 72, runs=500), by="version", seed=1)
    assert found.figures["probability"] == pytest.approx(odds / (1 + odds), rel=0.02)


def test_a_bad_spell_is_two_change_points_with_their_levels():
    found = AGENT.drift(timeline(np.repeat([0.1, 0.3, 0.1], 1500), 1), seed=1)
    assert sorted(map(minute, changes(found)["since"])) == pytest.approx([1500, 3000], abs=100)
    levels = found.details["Their parameters before and after"].sort_values("since")
    assert levels[["before", "after"]].to_numpy().ravel() == pytest.approx([0.1, 0.3, 0.3, 0.1], abs=0.025)


def test_steady_runs_show_no_change():
    found = AGENT.drift(timeline(np.full(4000, 0.1), 2), windows="day", seed=1)
    assert found.advice.startswith("No change shows")
    assert found.table.loc["failure", "runs"].to_dict() == {"2025-01-01": 1440, "2025-01-02": 1440, "2025-01-03": 1120}


def test_the_parameter_behind_a_change_is_named_even_if_it_is_fixed():
    nodes = {"draft": {"error": "unknown"}, "review": {"kind": "check", "detect": 0.9, "false_alarm": "unknown"}}
    pipeline, usual = cr.Pipeline({"nodes": nodes, "edges": [list(nodes)]}), {"draft.error": 0.2}
    parts = [
        pipeline.simulate(runs=2000, seed=seed, at=usual | {"review.detect": detect, "review.false_alarm": 0.05})
        for seed, detect in enumerate((0.9, 0.6))
    ]
    runs = pd.concat(parts, keys=["old", "new"], names=["review.version"]).reset_index(level=0)
    found = pipeline.drift(runs, by="review.version", seed=1)
    assert changes(found)[["parameter", "since", "verdict"]].to_numpy().tolist() == [
        ["review.detect", "new", "changed"]
    ]
    assert about(found, "fixed_number_refuted") == [("review.detect",)]


def test_a_shift_in_the_mix_of_tasks_is_not_blamed_on_the_agent():
    error = {"by": "task", "values": {"easy": "unknown", "hard": "unknown"}}
    pipeline = cr.Pipeline(cr.stage("agent", error), conditions={"task": {"dirichlet": {"easy": 1, "hard": 1}}})
    runs = pd.concat([versions(0, 0).assign(task="easy", count=[90, 810, 50, 450]), versions(0, 0).assign(task="hard")])
    runs.iloc[4:, 2] = [50, 50, 250, 250]
    assert changes(pipeline.drift(runs, by="version", seed=1))["parameter"].tolist() == ["task[easy]"]


def test_parameters_that_the_ledger_cannot_tell_apart_share_the_blame():
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", 0.06), cr.stage("b", 0.06)))
    found = pipeline.drift(versions(200, 300), by="version", seed=1)
    assert changes(found)["share"].tolist() == pytest.approx([0.5])
    assert "could also be" in found.advice


def test_tasks_count_once_in_each_version():
    pipeline = cr.Pipeline(cr.stage("agent", {"base": 0.5, "loadings": {"d": 8}}), latents=["d"])
    rows = [(f"v{v}", case, "wrong" if case < 8 + 4 * v else "correct", 50) for v in (0, 1) for case in range(20)]
    runs = pd.DataFrame(rows, columns=["version", "case", "outcome", "count"])
    assert pipeline.drift(runs, by="version", seed=1).figures["probability"] < 0.6
    assert pipeline.drift(runs.drop(columns="case"), by="version", seed=1).figures["probability"] > 0.99


def test_a_small_window_gets_no_number_and_runs_without_a_time_are_named():
    runs = timeline(np.full(1445, 0.1), 0)
    runs.loc[:2, "time"] = pd.NaT
    found = AGENT.drift(runs, windows="day", seed=1)
    last = found.table.iloc[-1]
    assert (last["runs"], last["verdict"], np.isnan(last["mean"])) == (5, "too few to judge", True)
    assert about(found, "left_out") == [("time",)]
    assert found.table["runs"].sum() == 1442


def test_the_model_is_checked_on_the_last_window_and_not_on_pooled_ones():
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", "unknown"), cr.stage("b", "unknown")), task_variation="none")

    def refuted(old, new):
        runs = pd.concat([paired(*old).assign(version="v1"), paired(*new).assign(version="v2")])
        runs.columns = runs.columns.str.replace("wrong", "defect")
        return about(pipeline.drift(runs, by="version", seed=1), "model_refuted")

    assert refuted((810, 90, 90, 10), (880, 20, 20, 80)) == [("a", "b")]
    assert not refuted((9025, 475, 475, 25), (250, 250, 250, 250))


def test_too_few_draws_leave_the_verdict_to_the_ledger_and_say_why():
    pipeline = cr.Pipeline(cr.stage("agent", "unknown"), top_events={"bad": {"when": "wrong", "target": 0.1}})
    runs = versions(20, 600)
    assert pipeline.drift(runs, by="version", seed=1).table["verdict"].tolist() == ["met", "missed"]
    few = pipeline.drift(runs, by="version", seed=1, draws=10)
    assert few.table[["verdict", "basis"]].values.tolist() == [["met", "ledger"], ["missed", "ledger"]]
    assert about(few, "too_few_draws")


def test_versions_stand_in_the_order_of_their_times():
    runs = versions(100, 100).assign(time=[START + pd.Timedelta(days=3)] * 2 + [START] * 2)
    assert AGENT.drift(runs, by="version", seed=1).table.loc["failure"].index.tolist() == ["v10", "v9"]
    newest_first = versions(100, 100).iloc[::-1].rename(columns={"version": "verdict"})
    assert [row["window"] for row in AGENT.drift(newest_first, by="verdict").to_dict()["table"]] == ["v9", "v10"]


@pytest.mark.parametrize(
    ("ledger", "options", "words"),
    [
        (versions(1, 1), {}, "no column 'time'"),
        (versions(1), {"by": "version"}, "the same version"),
        (versions(1, 1), {"by": "version", "windows": 3}, "applies to time"),
        (versions(*[1] * 101), {"by": "version"}, "limit is 100"),
        (timeline([0.1] * 9, 0), {"windows": "fortnight"}, "one of hour"),
        (timeline([0.1] * 9, 0), {"windows": 1}, "from 2 up"),
    ],
)
def test_mistakes_are_named(ledger, options, words):
    with pytest.raises(cr.ChainRiskError, match=words):
        AGENT.drift(ledger, **options)


@pytest.mark.slow
def test_a_change_of_five_points_is_found_and_placed():
    placed = 0
    for seed in range(100):
        found = changes(AGENT.drift(timeline(np.repeat([0.1, 0.15], 2000), seed), windows=2, draws=200, seed=1))
        placed += len(found) > 0 and abs(minute(found["since"][0]) - 2000) <= 500
    assert placed >= 80


@pytest.mark.slow
def test_windows_that_need_the_sampler_agree_with_fits_of_their_own():
    pipeline = cr.Pipeline(cr.serial(*(cr.stage(name, {"mean": 0.05, "weight": 20}) for name in "ab")))
    table = pipeline.drift(versions(200, 400), by="version", seed=1).table.loc["failure"]
    alone = pipeline.fit(versions(400), seed=1).summary().iloc[0]
    assert table.loc["v10", ["mean", "low", "high"]].tolist() == pytest.approx(alone.iloc[[0, 2, 3]].tolist(), rel=0.02)


def versions_of_tasks(*settings):
    """Each version has 400 tasks of its own, with a mean and a spread, and tries them 8 times."""
    random = np.random.default_rng(0)
    parts = [trials(random.binomial(8, task_chances(*setting, 400, random)), 8) for setting in settings]
    return pd.concat(part.assign(version=f"v{n}", case=part["case"] + 400 * n) for n, part in enumerate(parts))


def test_a_window_has_the_figures_of_its_own_fit_where_tasks_differ():
    agent = cr.Pipeline(cr.stage("agent", "unknown"))
    runs = versions_of_tasks(*[(0.2, 3)] * 6)
    found = agent.drift(runs, by="version", seed=1)
    assert found.figures["changes"] == 0
    assert not found.alarms
    own = fitted(agent, runs.query("version == 'v5'"), draws=4000).parameters()
    for name in ("agent.error", "task_variation.spread"):
        row = found.data["parameters"].loc[name, "v5"]
        assert row[["mean", "sd"]].tolist() == pytest.approx(own.loc[name, ["mean", "sd"]].tolist(), rel=0.1)


@pytest.mark.parametrize(
    ("after", "name", "value"), [((0.3, 1), "agent.error", 0.3), ((0.2, 2), "task_variation.spread", 2)]
)
def test_a_change_in_the_mean_is_told_from_one_in_the_spread(after, name, value):
    runs = versions_of_tasks((0.2, 1), (0.2, 1), after, after)
    changes = cr.Pipeline(cr.stage("agent", "unknown")).drift(runs, by="version", draws=200, seed=1).data["changes"]
    assert changes[["parameter", "since", "verdict"]].to_numpy().tolist() == [[name, "v2", "changed"]]
    assert changes["after"].item() == pytest.approx(value, rel=0.12)


def test_each_window_settles_for_itself_whether_tasks_differ():
    random = np.random.default_rng(0)
    alike = panel(random.random((20_000, 3)) < 0.3).assign(version="v1")
    varied = panel(random.random((1000, 3)) < task_chances(0.3, 2, (1000, 1), random)).assign(version="v2")
    found = side_by_side(3).drift(pd.concat([alike, varied]), by="version", draws=400, seed=1)
    assert found.data["parameters"].loc[("task_variation.spread", "v1"), "verdict"] == "tasks alike"
    all_fail = [(runs.filter(like="wrong") == 1).all(axis=1).mean() for runs in (alike, varied)]
    assert found.table["mean"].tolist() == pytest.approx(all_fail, rel=0.1)
    assert not found.alarms
