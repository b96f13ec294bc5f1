"""Delivery logs and audits: reading them, their likelihood, their own count, and the checks. All data are synthetic."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.errors import LedgerError
from chainrisk_bayes.inference.likelihood import Likelihood
from chainrisk_bayes.inference.pairing import paired_errors
from chainrisk_bayes.study.checks.evidence import RunEvidence
from chainrisk_bayes.study.checks.observed import observed_in
from chainrisk_bayes.study.fitting import prior_table, read_evidence

pytestmark = pytest.mark.filterwarnings("ignore::chainrisk_bayes.ChainRiskWarning")
MEMBERS = ("a", "b", "c")
UNKNOWN_JUDGE = {"false_positive": "unknown", "false_negative": "unknown"}
COLUMNS = {
    "Status": {"outcome": {"sent": "delivered", "handoff": "escalated"}},
    "QA": {"outcome": {1: "correct", 0: "wrong"}},
}
LOG = pd.DataFrame(
    {"Status": ["handoff"] * 20 + ["sent"] * 80, "QA": [None] * 20 + [1, None, None, None] * 18 + [0, None] * 4}
).assign(run=[f"r{number:x}x" for number in range(100)])
COUNTS = {"escalated": 20, "delivered": 58, "correct": 18, "wrong": 4}


def triaged(error="unknown", routes=None, **keys):
    routes = routes or {"dirichlet": {"answer": 1, "person": 1}}
    steps = cr.router("triage", cr.stage("answer", error), cr.stop("person", "escalated"), routes=routes)
    return cr.Pipeline(steps, top_events={"top": "wrong"}, **keys)


def reviewed(error="unknown", detect="unknown", false_alarm="unknown", panel=(), **keys):
    members = (cr.check(name, detect, false_alarm=false_alarm) for name in MEMBERS)
    steps = cr.serial(cr.stage("draft", error), cr.panel("review", *members, **dict(panel)))
    return cr.Pipeline(steps, top_events={"top": "wrong"}, **keys)


def model_of(nodes, edges):
    return cr.Pipeline({"format": 1, "nodes": nodes, "edges": edges})


def tally(*ledgers):
    totals = {}
    for runs in read_evidence(triaged().model, ledgers):
        for code, count in zip(runs.column("outcome"), runs.counts, strict=True):
            word = runs.columns["outcome"][code]
            totals[word] = totals.get(word, 0) + count
    return totals


def counted(pipeline, ledger):
    observed = observed_in(pipeline.model, read_evidence(pipeline.model, [ledger]))
    own = RunEvidence(observed).own_counts.get("top")
    return own and own.standing.figures


def words(is_wrong):
    return pd.Series(np.where(is_wrong, "wrong", "correct"))


def alarms(result):
    return [notice.code for notice in result.notices if notice.severity == "alarm"]


# Reading


@pytest.mark.parametrize("kind", ["pandas", "polars", "duckdb", "csv", "xlsx", "parquet", "long"])
def test_several_columns_give_one_outcome(kind, tmp_path):
    path = tmp_path / f"log.{kind}"
    frame = pl.from_pandas(LOG)
    writers = {"csv": frame.write_csv, "xlsx": frame.write_excel, "parquet": frame.write_parquet}
    if kind in writers:
        writers[kind](path)
    steps = pd.concat([LOG.assign(node="triage", QA=None), LOG.assign(node=None)])
    sources = {"pandas": LOG, "polars": frame, "duckdb": duckdb.from_df(LOG), "long": steps}
    assert tally(cr.read_ledger(sources.get(kind, path), columns=COLUMNS)) == COUNTS


@pytest.mark.parametrize(("status", "advised"), [("escalated", "None"), ("correct", "true_outcome")])
def test_cells_that_contradict_one_another_are_refused(status, advised):
    ledger = cr.read_ledger(
        {"log": ["delivered", status], "qa": ["wrong", "wrong"]}, columns={"log": "outcome", "qa": "outcome"}
    )
    with pytest.raises(LedgerError, match=f"row .*log.*qa.*{status} and wrong.*{advised}"):
        tally(ledger)


def test_a_delivery_log_called_outcome_is_not_displaced_by_its_audit():
    log = LOG.assign(outcome=LOG["Status"].map(COLUMNS["Status"]["outcome"])).drop(columns="Status")
    assert tally(cr.read_ledger(log, columns={"QA": "correct"})) == COUNTS


def test_an_audit_called_outcome_is_not_displaced_by_its_delivery_log():
    log = LOG.assign(outcome=LOG["QA"].map(COLUMNS["QA"]["outcome"])).drop(columns="QA")
    assert tally(cr.read_ledger(log, columns={"Status": COLUMNS["Status"]})) == COUNTS


@pytest.mark.parametrize("audit", [{"correct": LOG["QA"]}, {"Wrong": 1 - LOG["QA"]}])
def test_a_yes_or_no_audit_beside_a_delivery_log_is_read(audit):
    assert tally(pd.DataFrame({"outcome": LOG["Status"].map(COLUMNS["Status"]["outcome"]), **audit})) == COUNTS
    assert tally(cr.read_ledger(LOG[["Status"]].assign(**audit), columns={"Status": COLUMNS["Status"]})) == COUNTS


def test_a_steps_wrong_is_no_audit():
    steps = pd.DataFrame({"run": ["ab", "cd"], "node": "triage", "wrong": [1, 0], "outcome": "delivered"})
    assert tally(steps) == {"delivered": 2}


@pytest.mark.parametrize("name", ["delivered", "true_outcome"])
def test_counts_of_an_audit_are_sent_to_a_run_ledger(name):
    with pytest.raises(LedgerError, match="run ledger"):
        triaged().fit({"parameter": [name], "events": [8], "trials": [10]})


def test_an_audit_of_the_first_runs_is_joined_to_the_judges_words():
    log = pd.DataFrame({"run": range(50), "outcome": ["wrong"] * 10 + ["correct"] * 40})
    audit = pd.DataFrame({"run": range(12), "true_outcome": ["wrong"] * 7 + ["correct"] * 5})
    (runs,) = read_evidence(triaged(judge=UNKNOWN_JUDGE).model, [log, audit])
    assert sorted(runs.counts) == [2, 3, 7, 38]


@pytest.mark.parametrize("runs", [LOG["run"], range(100, 0, -1)])
def test_an_audit_is_joined_to_its_log(runs):
    table = LOG.assign(run=runs)
    log = cr.read_ledger(table[["run", "Status"]], columns={"Status": COLUMNS["Status"]})
    audit = cr.read_ledger(table[["run", "QA"]].dropna(), columns={"QA": "correct"})
    assert tally(log, audit) == tally(audit, log) == COUNTS


def test_an_audit_of_the_first_runs_is_joined_too():
    log = pd.DataFrame({"run": range(50), "outcome": ["delivered"] * 40 + ["escalated"] * 10})
    audit = pd.DataFrame({"run": range(10), "outcome": ["correct"] * 9 + ["wrong"]})
    assert tally(log, audit) == {"correct": 9, "wrong": 1, "delivered": 30, "escalated": 10}


def test_an_audit_of_a_run_that_was_stopped_is_refused():
    log = pd.DataFrame({"run": ["ab", "cd", "ef"], "outcome": ["delivered", "escalated", "delivered"]})
    with pytest.raises(LedgerError, match="disagree"):
        tally(log, pd.DataFrame({"run": ["ab", "cd"], "outcome": "wrong"}))


def test_reduced_and_saved_ledgers_keep_what_was_only_delivered(tmp_path):
    ledger = cr.read_ledger(LOG, columns=COLUMNS)
    ledger.reduce(triaged(), path=tmp_path / "log.parquet")
    assert tally(tmp_path / "log.parquet") == tally(tmp_path / "log.parquet", ledger) == COUNTS
    pd.DataFrame({"outcome": ["wrong"]}).to_parquet(tmp_path / "more.parquet")
    assert tally(tmp_path) == COUNTS | {"wrong": 5}
    triaged().fit(ledger, draws=400, seed=1).save(tmp_path / "fit.nc")
    assert cr.load(tmp_path / "fit.nc").summary().loc["top", "observed"] == pytest.approx(0.8 * 4 / 22)


# The likelihood


def test_the_chance_of_each_word_beside_each_audit():
    model = triaged(0.1, {"answer": 0.8, "person": 0.2}, judge={"false_positive": 0.05, "false_negative": 0.3}).model
    chances = {
        ("delivered", None): 0.8,
        ("delivered", "wrong"): 0.08,
        (None, "correct"): 0.72,
        ("wrong", "correct"): 0.72 * 0.05,
        ("correct", "wrong"): 0.08 * 0.3,
        ("wrong", "delivered"): 0.72 * 0.05 + 0.08 * 0.7,
        ("escalated", "escalated"): 0.2,
    }
    for cells, chance in chances.items():
        ledger = pd.DataFrame([cells], columns=["outcome", "true_outcome"])
        likelihood = Likelihood(model, read_evidence(model, [ledger]))
        assert np.exp(likelihood.pointwise(prior_table(model, 1))[0, 0]) == pytest.approx(chance, rel=1e-12)


def test_without_a_judge_an_audit_is_one_more_word_on_the_outcome():
    log = pd.DataFrame({"outcome": LOG["Status"].map(COLUMNS["Status"]["outcome"])})
    log["true_outcome"] = LOG["QA"].map(COLUMNS["QA"]["outcome"])
    assert counted(triaged(), log)["mean"] == pytest.approx(0.8 * 4 / 22)
    with pytest.raises(LedgerError, match="`judge`"):
        triaged().fit({"outcome": ["correct"], "true_outcome": ["wrong"]})


def test_a_weighted_count_says_which_runs_it_stands_for(tmp_path):
    """4 of the 42 runs that settle it are wrong, which is not its rate."""
    result = triaged().fit(cr.read_ledger(LOG, columns=COLUMNS), draws=200, seed=1)
    result.report(tmp_path / "report.html")
    assert "42 runs, weighted to all 100" in str(result)
    assert (tmp_path / "report.html").read_text().count("42 runs, weighted to all 100") == 2
    assert "weighted" not in str(triaged().fit({"outcome": ["correct", "wrong"]}, draws=200, seed=1))


def test_an_unused_column_beside_an_audit_may_have_chosen_it():
    def unread(log, columns):
        result = triaged().fit(cr.read_ledger(log.assign(Complaint="no"), columns=columns), draws=200, seed=1)
        return [found.about for found in result.notices if found.code == "audit_choice_unread"]

    assert unread(LOG, COLUMNS) == [("Complaint",)]
    assert not unread(LOG, COLUMNS | {"Complaint": None})
    assert not unread(LOG.dropna(), COLUMNS)


def test_delivery_alone_pairs_only_errors_that_could_stop_a_run():
    trials = pd.DataFrame({"case": [1, 1], "outcome": "delivered"})
    steps = cr.serial(cr.stage("draft", "unknown"), cr.check("review", 0.9), cr.stage("send", "unknown"))
    model = cr.Pipeline(steps).model
    assert paired_errors(model, read_evidence(model, [trials])) == ["draft"]


@pytest.mark.parametrize("judge", [None, {"false_positive": 0.05, "false_negative": 0.3}])
def test_a_simulated_audit_gives_the_rate_back(judge):
    pipeline = triaged(0.1, {"answer": 0.8, "person": 0.2}, **({"judge": judge} if judge else {}))
    log = pipeline.simulate(100_000, seed=1, columns=["outcome", "true_outcome"], hide={"true_outcome": 0.9})
    assert ("delivered" in set(log["outcome"])) == (judge is None)
    assert counted(pipeline, log)["mean"] == pytest.approx(0.08, rel=0.08)


# The ledger's own count, and alarms


def delivery_log(random, runs=5000):
    stopped, wrong = random.random(runs) < 0.2, random.random(runs) < 0.05
    outcome = words(wrong).where(random.random(runs) < 0.1, "delivered").mask(stopped, "escalated")
    return triaged(), pd.DataFrame({"outcome": outcome}), 0.04


def judged_log(random, runs=5000, share_of_flagged=0.5):
    stopped, wrong = random.random(runs) < 0.2, random.random(runs) < 0.1
    said = random.random(runs) < np.where(wrong, 0.7, 0.05)
    audited = ~stopped & (random.random(runs) < np.where(said, share_of_flagged, 0.08))
    log = {"outcome": words(said).mask(stopped, "escalated"), "true_outcome": words(wrong).where(audited)}
    return triaged(judge=UNKNOWN_JUDGE), pd.DataFrame(log), 0.08


def mildly_chosen_log(random):
    return judged_log(random, share_of_flagged=0.11)


def split_votes_log(random, runs=5000):
    wrong = random.random(runs) < 0.3
    flags = random.random((3, runs)) < np.where(wrong, 0.6, 0.1)
    votes = flags.sum(axis=0)
    outcome = words(wrong).where(random.random(runs) < np.where(votes == 1, 0.5, 0.1), "delivered")
    log = {f"{name}.flagged": row for name, row in zip(MEMBERS, flags, strict=True)}
    return reviewed(task_variation="none"), pd.DataFrame(log).assign(outcome=outcome.mask(votes > 1, "blocked")), 0.1056


LOGS = [delivery_log, judged_log, mildly_chosen_log, split_votes_log]


@pytest.mark.parametrize("log", LOGS)
def test_the_own_count_is_unbiased_and_its_interval_holds(log):
    found = []
    for seed in range(60):
        pipeline, ledger, truth = log(np.random.default_rng(seed))
        found.append(counted(pipeline, ledger))
    figures = pd.DataFrame(found)
    assert figures["mean"].mean() == pytest.approx(truth, rel=0.05)
    assert ((figures["low"] < truth) & (truth < figures["high"])).mean() > 0.8
    assert figures["sd"].mean() == pytest.approx(figures["mean"].std(), rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("log", LOGS)
def test_a_chosen_audit_neither_biases_the_fit_nor_raises_an_alarm(log):
    means = []
    alarmed = 0
    for seed in range(24):
        pipeline, ledger, truth = log(np.random.default_rng(seed))
        result = pipeline.fit(ledger, draws=1000, seed=seed)
        means.append(result.summary().loc["top", "mean"])
        alarmed += bool(alarms(result))
    assert np.mean(means) == pytest.approx(truth, rel=0.08)
    assert alarmed <= 1


def test_audits_of_runs_on_which_two_checks_disagree_are_weighted_back():
    rows = []
    for a, b in ((0, 0), (0, 1), (1, 0), (1, 1)):  # Neither column alone says anything of who is audited.
        audited, wrong = (500, 100) if a != b else (100, 2)
        rows += [(a, b, None, 1000 - audited), (a, b, 1, wrong), (a, b, 0, audited - wrong)]
    ledger = pd.DataFrame(rows, columns=["a.defect", "b.defect", "c.defect", "count"])
    pipeline = cr.Pipeline(cr.serial(*(cr.stage(name, "unknown") for name in MEMBERS)), top_events={"top": "c.defect"})
    assert counted(pipeline, ledger)["mean"] == pytest.approx(0.11)
    observed = observed_in(pipeline.model, read_evidence(pipeline.model, [ledger]))
    assert observed.selection.behind({2}) == {0, 1}


def test_audits_of_flagged_runs_alone_give_no_count():
    _, log, _ = judged_log(np.random.default_rng(0))
    log["true_outcome"] = log["true_outcome"].where(log["outcome"] == "wrong")
    assert counted(triaged(judge=UNKNOWN_JUDGE), log) is None


def test_trials_of_a_task_in_a_delivery_log_are_not_taken_as_stopped_at_a_pass():
    pipeline, log, _ = delivery_log(np.random.default_rng(0))
    trials = log.assign(case=log.index // 4)
    assert counted(pipeline, trials)["mean"] == pytest.approx(counted(pipeline, log)["mean"])
    with pytest.raises(LedgerError, match="delivered"):
        cr.repeats(trials)


def test_drift_sees_a_change_in_the_audits_and_none_in_how_many_there_are():
    def log(version, audited, wrong):
        outcomes = {"escalated": 2000, "delivered": 8000 - audited, "correct": audited - wrong, "wrong": wrong}
        return pd.DataFrame({"version": version, "outcome": list(outcomes), "count": list(outcomes.values())})

    same = pd.concat([log("1", 800, 40), log("2", 4000, 200)])
    worse = pd.concat([log("1", 800, 40), log("2", 800, 120)])
    assert alarms(triaged().fit(same, seed=1)) == []
    assert alarms(triaged().fit(worse, seed=1)) == ["sources_differ"]
    by_version = triaged().drift(worse, by="version", draws=1000, seed=1).table.loc["top", "mean"]
    assert by_version.tolist() == pytest.approx([0.04, 0.12], rel=0.05)


# The model check


def test_an_audit_refutes_a_judges_stated_rates():
    _, log, _ = judged_log(np.random.default_rng(0), 20_000)
    result = triaged(judge={"false_positive": 0.05, "false_negative": {"mean": 0.02, "weight": 1e5}}).fit(log, seed=1)
    table = result.check_fit().table
    assert table.loc["true_outcome is wrong, where outcome is correct", "verdict"] == "misfit"


def votes_on(random, runs, weight):
    """Each judge misses 3 in 10 wrong drafts. The smaller the `weight`, the more they miss the same ones."""
    wrong = random.random(runs) < 0.15
    missing = random.beta(0.3 * weight, 0.7 * weight, runs)
    flags = random.random((3, runs)) < np.where(wrong, 1 - missing, 0.1)
    audited = random.random(runs) < np.where(flags.any(axis=0), 0.6, 0.2)
    log = {f"{name}.flagged": row for name, row in zip(MEMBERS, flags, strict=True)}
    return pd.DataFrame(log | {"draft.wrong": pd.Series(wrong, dtype="boolean").where(audited)})


@pytest.mark.parametrize(
    ("weight", "keys", "is_refuted"),
    [
        (1, {"task_variation": "none"}, True),
        (1e6, {"task_variation": "none"}, False),
        (1e6, {"panel": {"spread": 3}}, True),
    ],
)
def test_judges_that_miss_together_more_or_less_than_the_model_allows(weight, keys, is_refuted):
    result = reviewed(**keys).fit(votes_on(np.random.default_rng(0), 10_000, weight), draws=1000, seed=1)
    table = result.check_fit().table
    assert (table.loc[table["kind"] == "panel", "verdict"] == "misfit").any() == is_refuted
    assert bool(alarms(result)) == is_refuted


def test_an_outcome_audited_by_many_flags_is_still_checked():
    random, runs = np.random.default_rng(0), 10_000
    defects = random.random((5, runs)) < 0.05
    wrong = defects.any(axis=0) | (random.random(runs) < 0.1)
    log = pd.DataFrame({f"s{number}.defect": row for number, row in enumerate(defects)})
    log["outcome"] = words(wrong).where(random.random(runs) < np.where(defects.any(axis=0), 0.9, 0.1))
    steps = cr.serial(*(cr.stage(f"s{number}", "unknown") for number in range(5)), cr.stage("last", 0.01))
    check = cr.Pipeline(steps, task_variation="none").fit(log, draws=1000, seed=1).check_fit()
    assert check.table.loc["outcome is wrong", "verdict"] == "misfit"


def test_the_check_leads_with_what_it_left_out():
    log = pd.DataFrame({"outcome": ["delivered", "blocked"], "count": [800, 200]})
    result = reviewed().fit(log, draws=1000, seed=1)
    check = result.check_fit()
    left_out = [notice for notice in check.notices if notice.code == "not_checked"]
    assert [notice.about for notice in left_out] == [("outcome",), ("review",)]
    assert check.conclusion.doubt.startswith(left_out[0].text)
    assert check.headline.startswith("Only a part")


def test_the_reports_first_page_says_that_the_check_is_partial(tmp_path):
    result = triaged().fit({"outcome": ["delivered", "escalated"], "count": [800, 200]}, draws=1000, seed=1)
    check = result.check_fit()
    (left_out,) = (notice.text for notice in check.notices if notice.code == "not_checked")
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.index(left_out) < page.index(check.advice)


def test_votes_that_flag_every_run_show_nothing_of_what_passes():
    votes = pd.DataFrame({"a.flagged": [1, 1, 0], "b.flagged": [1, 0, 1], "c.flagged": [0, 1, 1], "count": 30})
    assert "only_flagged_runs" in alarms(reviewed(task_variation="none").fit(votes, draws=1000, seed=1))


def test_members_stop_no_run_whose_panel_has_a_fallback():
    checks = {name: {"kind": "check", "detect": 0.8} for name in MEMBERS}
    nodes = {"draft": {"error": 0.1}, **checks, "review": {"kind": "panel"}, "person": {"error": 0.01}}
    edges = [*(["draft", name, "review"] for name in MEMBERS), {"from": "review", "to": "person", "when": "flagged"}]
    model = model_of(nodes, edges).model
    (runs,) = read_evidence(model, [{"correct": [1, 0]}])
    assert list(runs.columns) == ["outcome"]


# Impossible rows


STAGE = {"error": 0.1}
CHECK = {"kind": "check", "detect": 0.8}
VOTER = model_of(
    {**dict.fromkeys(MEMBERS, STAGE), "v": {"kind": "voter", "agree": 0.5}}, [[name, "v"] for name in MEMBERS]
)
SHARED = model_of(
    {"draft": STAGE, "lint": CHECK, "test": CHECK | {"on_flag": "escalated"}},
    [["draft", "lint", "test"], {"from": ["lint", "test"], "to": "draft", "attempts": 3}],
)
PANEL = reviewed(0.1, 0.8, 0)


@pytest.mark.parametrize(
    ("pipeline", "row", "remedy"),
    [
        (VOTER, {"outcome": "blocked"}, "`on_split: blocked` on 'v'."),
        (VOTER, {"parameter": "blocked", "events": 1, "trials": 9}, "`on_split: blocked` on 'v'."),
        (VOTER, {"outcome": "abstained", "a.wrong": 0, "b.wrong": 0}, "`k: 3` on 'v'"),
        (PANEL, {"outcome": "escalated"}, "`on_flag: escalated` on 'review'."),
        (PANEL, {"outcome": "blocked", "true_outcome": "wrong"}, "Leave `true_outcome` empty"),
        (PANEL, {"a.flagged": 1, "b.flagged": 1, "review.flagged": 0}, "`k: 3` on 'review'"),
        (PANEL, {"draft.wrong": 0, "review.flagged": 1}, "`false_alarm: unknown` on the members of 'review'"),
        (PANEL, {"draft.wrong": 0, "a.flagged": 1}, "`false_alarm: unknown` on 'a'"),
        (PANEL, {"review.flagged": 1, "outcome": "delivered"}, "`recover: unknown` on 'review'"),
        (SHARED, {"draft.attempts": 2, "outcome": "escalated"}, "`attempts: 2` on the loop from 'test'"),
        (SHARED, {"lint.flagged": 1, "outcome": "escalated"}, "`on_flag: escalated` on 'lint'."),
        (triaged(), {"outcome": "clarified"}, "`outcome: clarified` on 'person'."),
        (triaged(routes={"answer": 1, "person": 0}), {"outcome": "escalated"}, "`routes`"),
        (model_of({"s": STAGE | {"detect": 0.5}}, []), {"outcome": "escalated"}, "`on_unrecovered: escalated` on 's'"),
    ],
)
def test_an_impossible_row_names_its_key(pipeline, row, remedy):
    with pytest.raises(LedgerError) as error:
        pipeline.fit(pd.DataFrame([row]))
    assert remedy in str(error.value)
    assert "prior" not in str(error.value)


def test_a_key_that_other_rows_need_as_it_is_is_not_advised():
    with pytest.raises(LedgerError, match=r"allowed by `on_flag: abstained` on 'lint'\."):
        SHARED.fit({"outcome": ["escalated", "abstained"]})
