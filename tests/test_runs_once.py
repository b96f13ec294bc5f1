"""A run counts once, however often it is logged or given, and no count is passed over."""

import os

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.study.fitting import read_evidence

AGENT = cr.Pipeline(cr.stage("agent", "unknown", latency={"median": 4, "p99": 16}))
ENGINES = pytest.mark.parametrize("engine", [pd.DataFrame, pl.from_pandas, duckdb.from_df])


def day(rows, every=7, start=0):
    runs = np.arange(start, start + rows)
    return pd.DataFrame({"run": runs, "outcome": np.where(runs % every, "correct", "wrong")})


def read(*ledgers):
    """Return the number of runs, and the codes of the notices."""
    evidence = read_evidence(AGENT.model, ledgers)
    return sum(runs.counts.sum() for runs in evidence), {found.code for runs in evidence for found in runs.notices}


def once(runs):
    return runs, {"runs_repeated"}


@ENGINES
def test_rows_that_agree_count_once(engine):
    again = day(100).assign(outcome=lambda table: table["outcome"].str.upper())
    unnamed = pd.DataFrame({"run": [np.nan] * 5, "outcome": "wrong"})
    table = pd.concat([day(100), again, unnamed], ignore_index=True)
    table["time"] = pd.date_range("2025-01-01", periods=205, freq="h")
    assert read(engine(table)) == once(105)


@ENGINES
def test_rows_that_disagree_are_refused(engine):
    table = pd.DataFrame({"run": ["a", "b7", "b7"], "outcome": ["wrong", "wrong", "correct"]})
    with pytest.raises(cr.ChainRiskError, match=r"'b7'.*outcome.*None"):
        read(engine(table))
    assert read(engine(table.assign(case=[1, 1, 2]))) == (3, set())
    assert read(cr.read_ledger(engine(table), columns={"run": None})) == (3, set())


@ENGINES
@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (day(2000), once(2000)),
        (day(3000), once(3000)),
        (day(2000, start=1500), once(3500)),
        (day(2000, start=2000), (4000, set())),
        (day(2000, every=5), (4000, set())),
    ],
    ids=["whole", "longer", "overlapping", "next", "own numbers"],
)
def test_tables_that_share_ids(tmp_path, engine, second, expected):
    day(2000).to_csv(tmp_path / "first.csv", index=False)
    assert read(tmp_path / "first.csv", engine(second)) == expected
    assert read([engine(second), tmp_path / "first.csv"]) == expected


def test_times_tell_equal_days_apart():
    assert read(day(50).assign(time="2025-01-01"), day(50).assign(time="2025-01-02")) == (100, set())


def test_tables_that_disagree_on_a_uuid_are_refused():
    run = "123e4567-e89b-12d3-a456-426614174000"
    with pytest.raises(cr.ChainRiskError, match=run):
        read({"run": [run], "outcome": ["wrong"]}, {"run": [run], "outcome": ["correct"]})


def test_the_same_file_or_frame_counts_once_and_an_equal_one_twice(tmp_path):
    table = day(70).drop(columns="run")
    for name in ("monday.csv", "tuesday.csv"):
        table.to_csv(tmp_path / name, index=False)
    assert read(table, table) == read([table, table]) == once(70)
    assert read(tmp_path, tmp_path / "monday.csv") == read([tmp_path, tmp_path]) == once(140)
    assert read(tmp_path) == read(table, table.copy()) == (140, set())


def test_counts_that_are_given_twice_count_once():
    counts = pd.DataFrame({"parameter": ["agent.error"], "events": [1], "trials": [150]})
    for ledgers in ([counts, counts], [[counts, counts]]):
        assert [ledger.totals for ledger in read_evidence(AGENT.model, ledgers)] == [{"agent.error": (1, 150)}]


@pytest.mark.parametrize("extra", [{}, {"count": 2}, {"agent.latency": np.arange(70) + 0.5, "time": "2025-01-01"}])
def test_a_reduced_ledger_beside_its_source(tmp_path, extra):
    table = day(70).drop(columns="run").assign(**extra)
    total = 70 * extra.get("count", 1)
    table.to_csv(tmp_path / "runs.csv", index=False)
    reduced = cr.read_ledger(table).reduce(AGENT, path=tmp_path / "reduced.parquet")
    assert read(tmp_path) == read(reduced, table) == read(tmp_path / "reduced.parquet", table) == once(total)
    assert read(reduced, reduced.copy()) == (2 * total, set())
    assert read(reduced, table.assign(outcome="wrong")) == (2 * total, set())


def test_a_reduced_folder_beside_some_of_its_files(tmp_path):
    for name, rows in (("monday", 70), ("tuesday", 30)):
        day(rows).drop(columns="run").to_csv(tmp_path / f"{name}.csv", index=False)
    reduced = cr.read_ledger(tmp_path).reduce(AGENT)
    assert read(reduced, tmp_path) == read(reduced, tmp_path / "monday.csv") == once(100)
    day(5).to_csv(tmp_path / "wednesday.csv", index=False)
    assert read(reduced, tmp_path) == once(105)


def test_the_long_form():
    steps = day(70).assign(node="agent")
    assert read(pd.concat([steps, steps])) == read([steps, steps[:30]]) == read(steps, steps.copy()) == once(70)
    assert read([steps, day(70, every=5).assign(node="agent")]) == (140, set())
    assert read(pd.concat([steps.assign(case="a"), steps.assign(case="b")])) == (140, set())
    assert read({"run": [1, 1], "node": "agent", "attempt": [None, 1], "defect": "no"}) == once(1)


def test_analyses_without_a_model_and_reduce():
    table = day(140).assign(case=np.arange(140) // 4, a=np.arange(140) % 2, b=np.arange(140) % 3 == 0)
    twice = pd.concat([table, table])
    for analysis in (cr.repeats, lambda ledger: cr.dependence(ledger, nodes=["a", "b"])):
        pd.testing.assert_frame_equal(analysis(twice).table, analysis(table).table)
        assert "runs_repeated" in {found.code for found in analysis(twice).notices}
    with pytest.warns(cr.ChainRiskWarning):
        assert cr.read_ledger(twice).reduce(AGENT)["count"].sum() == 140


@pytest.mark.parametrize("header", ["count_star()", "count(1)", "COUNT(*)"])
def test_the_count_of_sql_is_taken(header):
    assert read({"outcome": ["wrong", "correct"], header: [3, 40]}) == (43, set())


@pytest.mark.parametrize("header", ["len", "size", "cnt", "n", "num_runs", "freq", "0", "qty", "Count of outcome"])
def test_what_may_be_a_count_is_refused(header):
    table = pd.DataFrame({"case": 1, "outcome": ["wrong", "correct"], header: [3, 40]})
    for job in (read, cr.repeats):
        with pytest.raises(cr.ChainRiskError, match=f"'{header}'"):
            job(table)
    assert read(cr.read_ledger(table, columns={header: "count"})) == (43, set())


def test_a_size_that_is_no_count_is_passed_over():
    assert read({"outcome": ["wrong"], "size": ["large"]}) == read(day(1).assign(size=9)) == (1, {"columns_unused"})


def test_empty_counts_are_named(tmp_path):
    (tmp_path / "runs.csv").write_text("outcome,count\ncorrect,90\nwrong,\n,\ncorrect,n/a\n")
    (found,) = read_evidence(AGENT.model, [tmp_path / "runs.csv"])[0].notices
    assert (found.code, "3, 5" in found.text) == ("count_empty", True)


def test_lists_of_runs_and_halves_of_characters_are_refused():
    with pytest.raises(cr.ChainRiskError, match="lists"):
        read(pl.DataFrame({"run": [[1]], "node": ["agent"], "defect": ["no"]}))
    with pytest.raises(cr.ChainRiskError, match="half of a character"):
        cr.read_ledger(day(1), columns={"outcome": {"outcome": {"wrong": "\ud83d"}}})


@ENGINES
def test_an_export_whose_last_runs_were_judged_later(engine):
    early = day(100).assign(outcome=lambda table: table["outcome"].mask(table["run"] > 90))
    assert read(engine(early), day(200)) == once(200)
    (runs,) = read_evidence(AGENT.model, [engine(early), day(100)])
    assert runs.counts[runs.column("outcome") >= 0].sum() == 100


@pytest.mark.parametrize("column", ["version", "case"])
def test_the_export_that_says_more_of_its_runs_is_kept(column):
    labelled = day(100).assign(**{column: np.arange(100) // 50})
    assert read(day(150), labelled) == once(150)
    (runs,) = read_evidence(AGENT.model, [day(100), labelled])
    assert len(set(runs.cases if column == "case" else runs.strata["version"])) == 2


def test_exports_of_the_same_runs_with_other_columns_are_joined_where_that_is_evident():
    defects, seconds = {"agent.defect": "no"}, {"agent.latency": 2.0}
    assert read(day(100).assign(**defects), day(100).assign(**seconds)) == once(100)
    with pytest.raises(cr.ChainRiskError, match="Join"):
        read(day(5).assign(**defects), day(5).assign(**seconds))
    (runs,) = read_evidence(AGENT.model, [day(100).assign(**defects), day(100).assign(version="v2")])
    assert (runs.counts.sum(), set(runs.strata["version"])) == (100, {"v2"})
    assert read(day(100).assign(**defects), day(100, every=5).assign(**seconds)) == (200, set())


def test_rows_with_no_run_are_not_dropped_with_the_repeats_beside_them():
    more = pd.concat([day(100), pd.DataFrame({"run": [np.nan] * 50, "outcome": "wrong"})])
    assert read(day(100), more) == read(more, more.copy()) == once(150)
    assert read(day(120), more) == once(170)


def logged(path, rows, changed, **columns):
    """Write a log that has no `run`, and return its reduction."""
    day(rows).drop(columns="run").assign(**columns).to_csv(path, index=False)
    os.utime(path, (changed, changed))
    return cr.read_ledger(path).reduce(AGENT)


@pytest.mark.parametrize("name", ["reduced.parquet", "reduced.csv"])
def test_a_source_that_has_grown_since_it_was_reduced(tmp_path, name):
    log = tmp_path / "runs.csv"
    frame = logged(log, 70, changed=1)
    cr.read_ledger(log).reduce(AGENT, path=tmp_path / name)
    logged(log, 100, changed=2)
    assert read(tmp_path) == read(frame, log) == once(100)
    logged(tmp_path / "other.csv", 100, changed=2)
    assert read(frame, tmp_path / "other.csv") == (170, set())


def test_a_reduced_folder_whose_last_file_has_grown(tmp_path):
    logged(tmp_path / "a.csv", 70, changed=1)
    logged(tmp_path / "b.csv", 30, changed=1)
    reduced = cr.read_ledger(tmp_path).reduce(AGENT)
    logged(tmp_path / "b.csv", 50, changed=2)
    assert read(reduced, tmp_path) == once(120)


def test_two_reductions_of_the_same_files(tmp_path):
    a, b, c = (tmp_path / f"{name}.csv" for name in "abc")
    first = logged(a, 70, changed=1)
    logged(b, 30, changed=1)
    logged(c, 20, changed=1)
    both = cr.read_ledger([a, b]).reduce(AGENT, path=tmp_path / "both.parquet")
    assert read(both, tmp_path / "both.parquet") == read(first, both) == once(100)
    assert read(*(rows for _, rows in both.groupby("ledger_file"))) == read(both[:2], both[2:]) == (100, set())
    assert str(tmp_path).encode() not in (tmp_path / "both.parquet").read_bytes()
    with pytest.raises(cr.ChainRiskError, match="twice"):
        read(both, cr.read_ledger([b, c]).reduce(AGENT))
    assert read(first, logged(a, 70, changed=2)) == (140, set())  # Written anew.
    minutes = pd.date_range("2025-01-01 08:15", periods=100, freq="min")
    assert read(logged(a, 70, changed=1, time=minutes[:70]), logged(a, 100, changed=2, time=minutes)) == once(100)


def test_a_source_takes_the_place_of_one_equal_day_and_no_more(tmp_path):
    days = [logged(tmp_path / f"{number}.csv", 70, changed=1) for number in range(3)]
    assert read(*days, tmp_path / "2.csv") == once(210)


def test_reduced_counts_beside_their_source(tmp_path):
    def trials(*ledgers):
        return sum(counts.totals["agent.defect"][1] for counts in read_evidence(AGENT.model, ledgers))

    (tmp_path / "counts.csv").write_text("parameter,events,trials\nagent,1,100\nagent.defect,0,50\n")
    reduced = cr.read_ledger(tmp_path / "counts.csv").reduce(AGENT, path=tmp_path / "reduced.csv")
    assert trials(tmp_path) == trials(reduced, tmp_path / "counts.csv") == trials(reduced, reduced.copy()) == 150
    assert trials(reduced, {"parameter": ["agent"], "events": [2], "trials": [150]}) == 300


def test_counts_files_of_one_name_are_not_blended(tmp_path):
    for month, events in (("may", 10), ("june", 200)):
        (tmp_path / month).mkdir()
        (tmp_path / month / "counts.csv").write_text(f"parameter,events,trials\nagent,{events},2000\n")
    with pytest.warns(cr.ChainRiskWarning):
        result = AGENT.fit(tmp_path, draws=500, seed=1)
    assert "sources_differ" in {found.code for found in result.notices}
