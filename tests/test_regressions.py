"""Two results compared task by task, and the regression gate."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.text import Text
from scipy import stats

import chainrisk_bayes as cr
from chainrisk_bayes.analysis.decisions.regression.tasks import Matching, Tally
from chainrisk_bayes.cli import main
from chainrisk_bayes.report.markdown import gate_summary
from chainrisk_bayes.study.checks.evidence import RunEvidence
from chainrisk_bayes.study.checks.observed import observed_in
from chainrisk_bayes.study.fitting import read_evidence

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")


def agent(error="unknown", **keys):
    return cr.Pipeline(cr.stage("agent", error), **keys)


def runs(wrong, trials=1, cases=None):
    """Task i is wrong in `wrong[i]` of its trials."""
    wrong = np.asarray(wrong, int)
    cases = [f"task {number}" for number in range(len(wrong))] if cases is None else list(cases)
    counts = np.column_stack([wrong, trials - wrong]).ravel()
    rows = pd.DataFrame({"case": np.repeat(cases, 2), "outcome": ["wrong", "correct"] * len(wrong), "count": counts})
    return rows[rows["count"] > 0].reset_index(drop=True)


def table(both, better, worse, neither):
    """Return what each task did before and after, in a random order."""
    kinds = np.random.default_rng(0).permutation(np.repeat(range(4), [both, better, worse, neither]))
    return np.isin(kinds, [0, 1]), np.isin(kinds, [0, 2])


def fit(ledger, pipeline=None):
    return (pipeline or agent()).fit(ledger, draws=1000, seed=1)


def compared(before, after, pipeline=None, **options):
    return cr.compare({"old": fit(before, pipeline), "new": fit(after, pipeline)}, **options)


def change(answer):
    return answer.figures["changes"][0]


def codes(answer, severity=None):
    return {found.code for found in answer.notices if severity in (None, found.severity)}


def stopped(answer):
    """Return the alarms of a gate that is undecided."""
    assert answer.figures["gate"] == "undecided"
    return codes(answer, "alarm")


def counts(**events):
    return pd.DataFrame([(name, *own) for name, own in events.items()], columns=["parameter", "events", "trials"])


BEFORE, AFTER = table(80, 10, 10, 400)


@pytest.mark.parametrize("trials", [1, 7])
def test_tasks_are_tallied_only_if_both_versions_tried_them_as_often(trials):
    """One night against a week: most tasks that failed once in the week pass, however bad the new version is."""
    tasks = np.arange(150)
    answer = compared(runs(tasks < 43, 7), runs((tasks >= 123) * trials, trials), margin=0.05)
    assert (change(answer)["gate"], change(answer)["tasks_better"]) == ("worse", 43)
    drawn = " ".join(text.get_text() for text in answer.plot().findobj(Text))
    for text in (answer.advice, gate_summary(answer), drawn):
        assert ("43 better" in text) == (trials == 7)


def test_one_trial_a_task_gives_the_dirichlet_on_the_paired_table():
    answer = compared(*map(runs, table(100, 46, 27, 327)), margin=0)
    cells = np.random.default_rng(1).dirichlet([100.5, 46.5, 27.5, 327.5], 200_000)
    row = answer.table.iloc[-1]
    assert row["change"] == pytest.approx(-19 / 500)
    ends = np.quantile(cells[:, 2] - cells[:, 1], [0.05, 0.95])
    assert [row["change_low"], row["change_high"]] == pytest.approx(ends, rel=0.06)
    assert row["probability_worse"] == pytest.approx(stats.beta(27.5, 46.5).sf(0.5), rel=0.15)
    assert answer.figures["probability_best"]["new"] == pytest.approx(row["probability_better"])
    assert (answer.figures["best"], change(answer)["tasks_changed"], row["gate"]) == ("new", 0, "passed")


@pytest.mark.parametrize(("better", "worse"), [(0, 4), (0, 5), (4, 11), (4, 13), (5, 0), (4, 0)])
def test_without_a_margin_to_spare_the_gate_is_the_exact_mcnemar_test(better, worse):
    tails = {
        "worse": stats.binom.cdf(better, better + worse, 0.5),
        "passed": stats.binom.cdf(worse, better + worse, 0.5),
    }
    right = next((word for word, tail in tails.items() if tail <= 0.05), "undecided")
    assert compared(*map(runs, table(20, better, worse, 60)), margin=0).figures["gate"] == right


def test_no_event_passes_only_by_the_rule_of_three():
    for tasks, word in ((135, "undecided"), (165, "passed")):
        ledger = runs(np.zeros(tasks))
        assert compared(ledger.assign(version="1"), ledger.assign(version="2"), margin="2%").figures["gate"] == word


@pytest.mark.slow
def test_a_task_counts_once_however_often_it_is_tried():
    before, after = table(20, 5, 12, 63)
    trials = np.random.default_rng(0).integers(2, 12, 100)
    once = change(compared(runs(before), runs(after)))
    often = change(compared(runs(before * 6, 6), runs(after * trials, trials), agent(task_variation="none")))
    for figure in ("change", "change_low", "change_high"):
        assert often[figure] == pytest.approx(once[figure])


@pytest.mark.slow
def test_only_tasks_whose_own_trials_show_it_have_changed(tmp_path):
    random = np.random.default_rng(0)
    chances = random.beta(0.5, 1.5, 200)
    before, after = random.binomial(10, chances, (2, 200))
    before[:3], after[:3] = [0, 0, 10], [10, 10, 0]
    results = {"old": fit(runs(before, 10)), "new": fit(runs(after, 10))}
    named = cr.compare(results, cases=runs(after, 10))
    assert list(named.details["Tasks that changed"].index.get_level_values("task")) == ["task 0", "task 1", "task 2"]
    assert len(named.data["tasks"]) == (before != after).sum()
    shown = json.dumps(cr.compare(results).to_dict())
    assert hashlib.sha256(b"task 2").hexdigest()[:12] in shown
    assert "task 2" not in shown


@pytest.mark.parametrize("keeps_failures", [False, True])
def test_tasks_that_were_chosen_by_how_they_fared_pass_no_gate(keeps_failures):
    before, after = table(60, 40, 40, 360)
    results = {"old": fit(runs(before)), "new": fit(runs(after)[before == keeps_failures])}
    assert codes(cr.compare(results), "alarm") == {"pairing_in_doubt"}
    assert stopped(cr.compare(results, margin=0.02)) == {"pairing_in_doubt"}


@pytest.mark.parametrize("how", ["no rows", "no outcome", "injected"])
def test_what_the_new_result_lacks_may_have_failed(how):
    def lacking(tasks):
        rows = runs(AFTER)
        is_lost = rows.index < tasks
        if how == "injected":
            return rows.assign(
                injected=np.where(is_lost, "agent", None), outcome=rows["outcome"].mask(is_lost, "wrong")
            )
        return rows[~is_lost] if how == "no rows" else rows.assign(outcome=rows["outcome"].mask(is_lost))

    assert compared(runs(BEFORE), lacking(2), margin=0.03).figures["gate"] == "passed"
    answer = compared(runs(BEFORE), lacking(40), margin=0.03)
    assert stopped(answer) == {"tasks_missing"}
    assert change(answer)["change"] == pytest.approx(AFTER[40:].mean() - BEFORE[40:].mean())


def test_a_waiver_lets_a_random_sample_of_the_tasks_pass():
    waiving = agent(waivers=[{"finding": "tasks_missing", "reason": "A random half."}])
    answer = compared(runs(BEFORE), runs(AFTER)[:250], waiving, margin=0.05)
    assert answer.figures["gate"] == "passed"
    assert "tasks_missing" in codes(answer, "warning")
    assert "**Waived**" in gate_summary(answer)


def test_added_tasks_cannot_hide_a_regression_nor_be_passed_if_they_fail():
    before, after = table(80, 2, 40, 378)
    assert compared(runs(before), runs([*after, *[0] * 500]), margin=0.02).figures["gate"] == "worse"
    assert stopped(compared(runs(BEFORE), runs([*AFTER, *[1] * 200]), margin=0.03)) == {"pairing_in_doubt"}


def test_row_numbers_are_not_taken_for_tasks():
    random = np.random.default_rng(0)
    unrelated = [runs(random.random(size) < 0.2, cases=range(size)) for size in (900, 600)]
    answer = compared(*unrelated, margin=0.1)
    assert (change(answer)["change_by"], answer.figures["gate"]) == ("model", "passed")
    assert "unpaired" in codes(answer)
    in_order = [runs(np.arange(500) < wrong, cases=range(1, 501)) for wrong in (100, 101)]
    assert stopped(compared(*in_order, margin=0.02)) == {"pairing_in_doubt"}
    numbered_tasks = compared(runs(BEFORE, cases=range(500)), runs(AFTER[:499], cases=range(499)), margin=0.03)
    assert (change(numbered_tasks)["change_by"], numbered_tasks.figures["gate"]) == ("tasks", "passed")


def test_the_same_runs_on_both_sides_pass_no_gate():
    result = fit(runs(BEFORE))
    assert stopped(cr.compare(result, result, margin=0.5)) == {"evidence_shared"}
    assert stopped(cr.compare(result, result.pipeline, margin=0.5)) == {"change_unmeasured"}
    log = pd.concat([runs(BEFORE), runs(AFTER, cases=range(500))]).drop(columns="count").assign(run=range(1000))
    assert stopped(compared(log[:500], log, margin=0.5)) == {"evidence_shared"}
    versions = pd.concat([runs(BEFORE).assign(version="1"), runs(AFTER, cases=range(500)).assign(version="2")])
    assert stopped(compared(versions[:500], versions, margin=0.5)) == {"evidence_shared"}


@pytest.mark.slow
def test_an_update_is_compared_by_its_new_runs_alone():
    before, after = table(40, 40, 60, 360)
    old = fit(runs(before))
    for new in (old.update(runs(after), seed=1), agent().fit(runs(before), runs(after), seed=1)):
        assert change(cr.compare(old, new))["change"] == pytest.approx(20 / 500)
    old = fit(runs([2000], 20_000).drop(columns="case"))
    answer = cr.compare(old, old.update(runs([12], 100).drop(columns="case"), seed=1), margin=0.02)
    assert (change(answer)["change"], answer.figures["gate"]) == (pytest.approx(0.02), "undecided")


def test_an_update_of_counts_passes_only_if_it_names_the_change():
    old = fit(counts(a=(50, 5000), b=(50, 5000)), cr.Pipeline(cr.serial(*(cr.stage(n, "unknown") for n in "ab"))))
    week = counts(b=(10, 1000))
    assert stopped(cr.compare(old, old.update(week, seed=1), margin=0.02)) == {"evidence_shared"}
    assert cr.compare(old, old.update(week, changed=["b"], seed=1), margin=0.02).figures["gate"] == "passed"


def test_a_firm_prior_does_not_vouch_for_the_new_version():
    firm = {"mean": 0.02, "weight": 5000}
    ledgers = [runs([wrong], trials).drop(columns="case") for wrong, trials in ((20, 1000), (1, 20))]
    assert stopped(compared(*ledgers, agent(firm), margin=0.01)) == {"change_unmeasured"}
    two = cr.Pipeline(cr.serial(cr.stage("a", firm), cr.stage("b", firm)))
    few = counts(a=(0, 20), b=(1, 20)), counts(a=(1, 20), b=(1, 20))
    assert stopped(compared(*few, two, margin=0.01)) == {"change_unmeasured"}


def test_a_firm_prior_beside_a_vague_one_hides_no_rise():
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", {"mean": 0.02, "weight": 5000}), cr.stage("b", "unknown")))
    ledgers = counts(a=(10, 500), b=(50, 5000)), counts(a=(18, 500), b=(50, 5000))
    assert stopped(compared(*ledgers, pipeline, margin=0.01)) == {"change_unmeasured"}
    assert compared(*ledgers, pipeline, margin=0.05).figures["gate"] == "passed"


@pytest.mark.parametrize("seed", [1, 2])
def test_equal_counts_of_other_runs_do_not_make_the_chances_equal(tmp_path, seed):
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", "unknown"), cr.stage("b", "unknown")))
    results = {}
    for name, own_seed in (("old", 1), ("new", seed)):
        counts(a=(0, 100), b=(0, 100)).to_csv(tmp_path / f"{name}.csv", index=False)
        results[name] = pipeline.fit(tmp_path / f"{name}.csv", seed=own_seed)
    answer = cr.compare(results, margin=0.001)
    old, new = np.random.default_rng(0).beta(100.5, 0.5, (2, 2, 100_000)).prod(axis=1)
    assert change(answer)["change_high"] == pytest.approx(np.quantile(old - new, 0.95), rel=0.15)
    assert answer.figures["gate"] == "undecided"


@pytest.mark.parametrize("detects", [[0.9], [{"beta": [900, 100]}], [0.5, 0.8]])
def test_an_edit_of_the_model_does_not_make_up_for_a_measured_rise(detects):
    def result(errors, *detects):
        checks = (cr.check(f"check {number}", detect) for number, detect in enumerate(detects))
        pipeline = cr.Pipeline(cr.serial(cr.stage("a", "unknown"), *checks), top_events={"t": "wrong"})
        return fit(counts(a=(errors, 10_000)), pipeline)

    old = result(1000, 0.5)
    assert stopped(cr.compare(old, result(2000, *detects), margin=0.01)) == {"change_unmeasured"}
    assert cr.compare(old, result(1001, 0.5), margin=0.01).figures["gate"] == "passed"


@pytest.mark.slow
def test_a_kinder_account_of_the_judge_hides_no_rise():
    def result(flagged, false_positive):
        pipeline = agent(judge={"false_positive": false_positive, "false_negative": 0.1})
        return fit(runs([flagged], 5000).drop(columns="case"), pipeline)

    old = result(500, 0.02)
    assert stopped(cr.compare(old, result(800, 0.1), margin=0.02)) == {"change_unmeasured"}
    assert cr.compare(old, result(800, 0.02), margin=0.02).figures["gate"] == "worse"


@pytest.mark.slow
def test_the_causes_of_a_rare_event_do_not_overrule_its_count():
    pipeline = cr.Pipeline(cr.serial(cr.stage("a", "unknown"), cr.check("c", "unknown")), top_events={"t": "wrong"})
    old, new = (
        pipeline.fit(
            runs(np.arange(200) < wrong),
            counts(**{"a.error": (600 + wrong, 20_000), "c.detect": (10_000 + wrong, 20_000)}),
            draws=1000,
            seed=1,
        )
        for wrong in (0, 6)
    )
    assert stopped(cr.compare(old, new, margin=0.002)) == {"change_unmeasured"}


def test_what_no_ledger_measures_is_not_taken_to_be_as_before():
    checked = cr.Pipeline(
        cr.serial(cr.stage("a", "unknown"), cr.check("c", {"beta": [5, 5]})), top_events={"t": "wrong"}
    )
    answer = compared(counts(a=(1000, 10_000)), counts(a=(1001, 10_000)), checked, margin=0.01)
    assert stopped(answer) == {"change_unmeasured"}


def test_unpaired_runs_that_lost_their_outcome_may_have_failed():
    before = pd.DataFrame({"outcome": ["wrong", "correct", None], "agent.ran": "yes", "count": [200, 1800, 0]})
    assert compared(before, before.assign(count=[201, 1799, 0]), margin=0.03).figures["gate"] == "passed"
    assert stopped(compared(before, before.assign(count=[180, 1620, 200]), margin=0.03)) == {"tasks_missing"}


@pytest.mark.slow
def test_an_easier_mix_of_work_passes_no_gate():
    by_level = agent(
        {"by": "task", "values": {"easy": "unknown", "hard": "unknown"}},
        conditions={"task": {"dirichlet": {"easy": 1, "hard": 1}}},
    )
    rows = pd.DataFrame({"task": ["easy", "easy", "hard", "hard"], "outcome": ["wrong", "correct"] * 2})
    answer = compared(
        rows.assign(count=[50, 950, 400, 600]), rows.assign(count=[270, 1530, 100, 100]), by_level, margin=0
    )
    assert stopped(answer) == {"change_unmeasured"}


def test_an_audit_is_compared_by_the_models_and_dropped_tasks_still_count():
    def audited(wrong, first):
        rows = runs(wrong)
        return rows.assign(outcome=rows["outcome"].where(rows.index % 2 == first, "delivered"))

    answer = compared(audited(BEFORE, 0), audited(AFTER, 1), margin=0.15)
    assert (change(answer)["change_by"], answer.figures["gate"]) == ("model", "passed")
    assert stopped(compared(audited(BEFORE, 0), audited(AFTER, 1)[~BEFORE], margin=0)) == {"tasks_missing"}


@pytest.mark.slow
def test_trying_the_failures_again_hides_no_regression():
    random = np.random.default_rng(0)
    before, first = random.random((2, 1000)) < [[0.2], [0.3]]
    again = runs(first * (1 + random.binomial(3, 0.3, 1000)), 1 + 3 * first)
    answer = compared(runs(before), again, margin=0.02)
    assert change(answer)["change"] < 0
    assert "pairing_in_doubt" in stopped(answer)


@pytest.mark.slow
def test_an_event_too_rare_to_count_is_compared_by_its_causes():
    steps = cr.serial(cr.stage("a", "unknown"), cr.check("c", "unknown"))
    pipeline = cr.Pipeline(steps, top_events={"t": "wrong"})
    log = runs(np.zeros(200))
    old, new = (
        pipeline.fit(
            log.assign(version=str(errors)),
            counts(**{"a.error": (errors, 20_000), "c.detect": (1980 + more, 2000)}),
            seed=1,
        )
        for errors, more in ((100, 0), (20, 1))
    )
    answer = cr.compare(old, new, margin=1e-5)
    assert (change(answer)["change_by"], answer.figures["gate"]) == ("model", "passed")


def test_an_alarm_on_either_result_stops_a_pass_but_not_a_failure():
    refuted = agent(0.01)
    for pipelines in ((refuted, None), (None, refuted)):
        results = [fit(runs(wrong), own) for wrong, own in zip((BEFORE, AFTER), pipelines, strict=True)]
        assert "fixed_number_refuted" in stopped(cr.compare(*results, margin=0.05))
    assert compared(*map(runs, table(80, 2, 40, 378)), refuted, margin=0.02).figures["gate"] == "worse"


def test_every_top_event_is_gated_unless_some_are_named():
    pipeline = agent(top_events={"right": "correct", "bad": "wrong"})
    results = {"old": fit(runs(BEFORE), pipeline), "new": fit(runs(BEFORE | (np.arange(500) < 60)), pipeline)}
    assert cr.compare(results, margin=0.02).table["gate"].dropna().tolist() == ["passed", "worse"]
    assert cr.compare(results, margin=0.02, top="right").figures["gate"] == "passed"
    assert cr.compare(results, margin={"right": 0, "bad": "20%"}).figures["gate"] == "passed"
    assert "**Not gated**\n\n- `bad`\n\n" in gate_summary(cr.compare(results, margin={"right": 0}))
    with pytest.raises(cr.ChainRiskError, match="bad"):
        cr.compare(results, margin={"right": 0}, top="bad")
    other = fit(runs(AFTER), agent(top_events={"bad": "wrong"}))
    with pytest.raises(cr.ChainRiskError, match="right"):
        results["old"].compare(other, margin=0.02)
    with pytest.raises(cr.ChainRiskError, match=r"bad \(wrong\).* failure"):
        other.compare(fit(runs(AFTER)))
    for margin in (-0.1, 1, 2, "wide", {}, {"absent": 0.1}, float("nan"), True):
        with pytest.raises(cr.ChainRiskError):
            cr.compare(results, margin=margin)


def status(line):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    return stop.value.code


@pytest.mark.slow
def test_the_command_gates_saved_results_and_keeps_text_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hostile = "` @all | <img src=x> [a](b)\n# `` *c* #1"
    ids = [hostile, *(f"task {number}" for number in range(99))]
    pipeline = agent(top_events={"<b>_bad_": "wrong"})
    random = np.random.default_rng(0)
    before, later = random.binomial(20, random.beta(1, 3, 100), (2, 100))
    before[0] = 0
    after = runs([20, *later[1:]], 20, ids)
    after.to_csv("new.csv", index=False)
    fit(runs(before, 20, ids), pipeline).save("old.nc")
    fit(after, pipeline).save("new.nc")
    assert status("compare old.nc new.nc --margin 10% --summary gate.md") == 0
    assert "@all" not in Path("gate.md").read_text()
    assert status("compare old.nc new.nc --margin 0 --summary gate.md --cases new.csv") == 1
    blocks = MarkdownIt("commonmark").enable("table").parse(Path("gate.md").read_text())
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} == {"text", "code_inline", "strong_open", "strong_close"}
    assert {" ".join(hostile.split()), "<b>_bad_"} <= {span.content for span in spans if span.type == "code_inline"}
    assert status("compare old.nc old.nc --margin 0.5") == 1
    Path("notes.md").write_text("mine")
    assert status("compare old.nc new.nc --margin 0.1 --summary notes.md") == 2
    assert status("compare old.nc new.nc --summary gate.md") == 2
    assert Path("notes.md").read_text() == "mine"


def test_a_result_of_the_first_release_can_be_paired():
    stored = Path(__file__).parent / "stored" / "0.1.0"
    old = cr.load(stored / "result.nc").study
    ledger = cr.read_ledger(stored / "runs.csv", columns=stored / "columns.yaml", blank=old.evidence[1].blank)
    new = RunEvidence(observed_in(old.model, read_evidence(old.model, [ledger])))
    matching = Matching(Tally(old.run_evidence, "second try"), Tally(new, "second try"))
    assert matching.shows_event
    assert len(matching.pairs) == 58
    assert matching.pairs["rate_before"].tolist() == matching.pairs["rate_after"].tolist()


def test_the_plot_shows_the_change_beside_its_margin():
    answer = compared(runs(BEFORE), runs(AFTER), margin=0.03)
    interval, _, margin = (lines.get_segments()[0][:, 0] for lines in answer.plot().axes[0].collections)
    assert interval == pytest.approx([100 * change(answer)[end] for end in ("change_low", "change_high")])
    assert margin == pytest.approx([3, 3])


def timed(**keys):
    return cr.Pipeline(cr.stage("a", 0, **keys), deadline=2, top_events={"slow": {"when": "late", "target": 0.5}})


def durations(seed):
    return pd.DataFrame({"a.latency": np.random.default_rng(seed).lognormal(0, 0.7, 200), "version": f"v{seed}"})


@pytest.mark.slow
@pytest.mark.parametrize("after", [durations(2), durations(1).assign(version="v2")])
def test_latencies_of_two_fits_with_one_seed_do_not_err_together(after):
    pipeline = timed(latency={"median": 1, "p99": 5})
    old, new = fit(durations(1), pipeline), fit(after, pipeline)
    found = change(cr.compare({"old": old, "new": new}, margin=0.15))
    apart = np.hypot(*(result.summary()["sd"].item() for result in (old, new)))
    assert found["change_high"] - found["change_low"] == pytest.approx(2 * 1.645 * apart, rel=0.15)
    assert found["gate"] == "passed"


def test_an_edited_latency_passes_no_gate():
    old, new = (
        fit(counts(**{"a.timeout": (timeouts, 2000)}), timed(timeout="unknown", retries=2, latency=seconds))
        for timeouts, seconds in [(200, 1.5), (400, 0.9)]
    )
    assert stopped(cr.compare({"old": old, "new": new}, margin=0.01)) == {"change_unmeasured"}


def test_a_counted_change_stands_beside_the_figures_that_it_is_between():
    answer = compared(runs(BEFORE), runs(AFTER[:400]), margin=0.05)
    (row,) = answer.table.to_dict("records")
    assert [row["before"], row["after"]] == pytest.approx([BEFORE[:400].mean(), AFTER[:400].mean()])
    assert row["change"] == pytest.approx(row["after"] - row["before"])
    assert "mean" not in row
    assert answer.details["Each result by itself"]["mean"].iloc[0] == pytest.approx(BEFORE.mean(), rel=0.03)


def test_the_summary_explains_digests_only_where_it_shows_them():
    before, after = runs([0] * 30, 20), runs([20] + [0] * 29, 20)
    results = {"old": fit(before), "new": fit(after)}
    assert "--cases" in gate_summary(cr.compare(results, margin=0.01))
    assert "--cases" not in gate_summary(cr.compare(results, margin=0.01, cases=after))


def test_the_error_of_integration_is_stated_once():
    def design(error):
        steps = cr.loop(cr.stage("draft", error), cr.check("verify", 0.8), attempts=3)
        return cr.Pipeline(steps, task_variation={"spread": 0.3}, top_events={"bad": "wrong", "lost": "blocked"})

    answer = cr.compare({"old": design(0.2), "new": design(0.19)}, draws=2, seed=1)
    assert [found.about for found in answer.notices if found.code == "numerical_error"] == [("bad", "lost")]
