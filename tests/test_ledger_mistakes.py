"""Ledgers that would give a wrong figure if they were read as they stand."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.study.fitting import read_evidence

SUPPORT = cr.Pipeline(cr.serial(cr.stage("draft", "unknown"), cr.check("review", detect=0.8, false_alarm=0.03)))
TIMED = cr.Pipeline(cr.stage("draft", "unknown", latency=1), deadline=30, budgets={"steps": 5, "calls": 5})
FACTS = ["draft.wrong", "review.flagged", "outcome"]


def runs(size, seed=1, error=0.05):
    random = np.random.default_rng(seed)
    wrong = random.random(size) < error
    flagged = random.random(size) < np.where(wrong, 0.8, 0.03)
    outcome = np.where(flagged, "escalated", np.where(wrong, "wrong", "correct"))
    return pd.DataFrame({"run": range(size), "draft.wrong": wrong, "review.flagged": flagged, "outcome": outcome})


def timed(table):
    return table.assign(time=pd.Timestamp("2025-01-01") + pd.to_timedelta(table["run"] * 7, "min"))


def named(table):
    return table.assign(run=[f"{run * 2654435761 % 2**32:x}" for run in table["run"]])


def corrected(table):
    return table.assign(outcome=table["outcome"].mask(table.index == table.index[-1], "blocked"))


def read(*ledgers, pipeline=SUPPORT):
    evidence = read_evidence(pipeline.model, ledgers)
    return sum(each.counts.sum() for each in evidence), {found.code for each in evidence for found in each.notices}


def patterns(*ledgers):
    """Return each ledger's runs by what they say."""
    return [
        (list(each.columns), sorted(zip(map(tuple, each.cells.tolist()), each.counts.tolist(), strict=True)))
        for each in read_evidence(SUPPORT.model, ledgers)
    ]


CLEAN = pd.DataFrame({"run": range(1000), "outcome": "correct"})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (timed(CLEAN), timed(CLEAN)),
        (named(CLEAN), named(CLEAN)),
        (runs(3000), runs(3000)),
        (CLEAN, CLEAN.assign(run=CLEAN["run"] + 500)[:500]),
        (runs(3000), runs(3000).query("`review.flagged`")),
    ],
    ids=["times", "names", "agreement", "starts amid", "picked"],
)
def test_the_same_runs_with_one_corrected_are_refused(first, second):
    for ledgers in ([first, corrected(second)], [[corrected(second), first]]):
        with pytest.raises(cr.ChainRiskError, match=f"'{second['run'].iloc[-1]}'.*None"):
            read(*ledgers)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table,
        lambda table: table.assign(time="2025-01-01 08:00", run="run-" + table["run"].astype(str)),
        lambda table: table.sort_values(FACTS).assign(run=range(len(table))),
    ],
    ids=["plain", "one batch", "sorted"],
)
def test_tables_that_number_their_own_runs_add_up(change):
    assert read(*(change(runs(300, seed)) for seed in range(5))) == (1500, set())


def test_named_tasks_in_two_versions_add_up():
    assert read(named(runs(300)).assign(version=1), named(runs(300, 2)).assign(version=2)) == (600, set())


@pytest.mark.parametrize("form", [lambda table: table, timed, named], ids=["numbers", "times", "names"])
@pytest.mark.parametrize("audited", [FACTS, ["draft.wrong"]])
def test_an_audit_is_joined_to_its_sample(tmp_path, form, audited):
    whole = form(runs(900))
    flags = whole.drop(columns=["draft.wrong", "outcome"])
    audit = whole[whole["review.flagged"]].drop(columns=list({*FACTS} - {*audited}))
    by_hand = flags.merge(audit[["run", *{*audited} - {"review.flagged"}]], how="left")
    audit.to_csv(tmp_path / "audit.csv", index=False)
    expected = patterns(by_hand)
    assert patterns(flags, audit) == patterns(tmp_path / "audit.csv", duckdb.from_df(flags)) == expected
    assert patterns(flags.assign(**{"draft.wrong": None}), audit) == expected
    weeks = [slice(0, 500), slice(500, 900)]
    assert patterns(audit, *(flags[week] for week in weeks)) == patterns(*(by_hand[week] for week in weeks))


def test_joined_cells_keep_their_own_mapping():
    whole = timed(runs(300))[["run", "time", "draft.wrong"]]
    first = whole.assign(**{"draft.wrong": whole["draft.wrong"].where(whole["run"] >= 50)})
    audit = whole[:50].assign(passed=~whole["draft.wrong"]).drop(columns="draft.wrong")
    assert patterns(first, cr.read_ledger(audit, columns={"passed": "not draft.wrong"})) == patterns(whole)


def test_a_reduced_frame_beside_a_longer_export():
    assert read(cr.read_ledger(runs(200)[:120]).reduce(SUPPORT), runs(200)) == (200, {"runs_repeated"})


@pytest.mark.parametrize("header", ["run", "tickets"])
def test_a_grouped_table_is_refused(header):
    grouped = runs(2000).groupby(FACTS).size().reset_index(name=header)
    with pytest.raises(cr.ChainRiskError, match=f"'{header}': 'count'"):
        read(grouped)
    assert read(cr.read_ledger(grouped, columns={header: "count"})) == (2000, set())
    by_day = runs(2000).assign(day=np.arange(2000) % 3).groupby(["day", *FACTS]).size().reset_index(name=header)
    assert "looks_grouped" in read(by_day.drop_duplicates(header))[1]


@pytest.mark.parametrize("extra", [{"run": [1, 2]}, {"run": [70412, 70409]}, {"tokens": [9000, 40]}])
def test_small_ledgers_are_not_taken_for_grouped(extra):
    size, codes = read({"outcome": ["correct", "wrong"], **extra})
    assert (size, codes - {"columns_unused"}) == (2, set())


@pytest.mark.parametrize(
    ("header", "advice"),
    [
        *((name, "'duration'") for name in ("duration_s", "latency", "elapsed", "Total time", "runtime", "seconds")),
        ("durationMs", "1,000"),
        ("n_steps", "'steps'"),
        ("tool_calls", "'calls'"),
    ],
)
def test_a_measure_under_another_name_is_refused(header, advice):
    table = pd.DataFrame({"outcome": "correct", header: [3, 4]})
    for ledger in (table, table.astype(str), duckdb.from_df(table)):
        with pytest.raises(cr.ChainRiskError, match=advice):
            read(ledger, pipeline=TIMED)
    assert read(table)[0] == read(table.assign(late="no", over_budget="no"), pipeline=TIMED)[0] == 2
    assert read(table.assign(**{header: "python"}), pipeline=TIMED)[0] == 2


@pytest.mark.parametrize(
    ("cells", "about"),
    [
        ({"steps": [9, 1]}, [("calls",)]),
        ({"late": ["yes", None]}, [("late",)]),
        ({"steps": [9, 1], "calls": 1, "late": ["yes", "no"]}, []),
    ],
)
def test_a_limit_that_no_row_keeps_is_named(cells, about):
    (evidence,) = read_evidence(TIMED.model, [pd.DataFrame({"outcome": "correct", **cells})])
    assert [tuple(found.about) for found in evidence.notices if found.code == "limit_unsettled"] == about


def test_totals_by_step_are_pointed_to_counts():
    with pytest.raises(cr.ChainRiskError, match="`trials`"):
        read({"step": ["draft"], "wrong": [5], "total": [100]})


def test_a_folder_with_the_tables_of_a_report(tmp_path):
    runs(50).to_csv(tmp_path / "1-1-monday.csv", index=False)
    assert read(tmp_path) == (50, set())
    (tmp_path / "0-contents.csv").write_text("table,title\n1.1,Top events\n")
    with pytest.raises(cr.ChainRiskError, match="--tables"):
        read(tmp_path)
