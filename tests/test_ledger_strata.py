"""What a fit keeps of each run beside its facts: versions, times, files, and lateness."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import chainrisk_bayes as cr
from chainrisk_bayes.ledger.storage import from_arrays, to_arrays
from chainrisk_bayes.study.fitting import read_evidence

PLAIN = cr.Pipeline(cr.stage("agent", "unknown"))
TIMED = cr.Pipeline(cr.stage("agent", "unknown", latency={"median": 4, "p99": 16}), deadline=30, budgets={"steps": 3})


def read(source, pipeline=PLAIN):
    (runs,) = read_evidence(pipeline.model, [source])
    return runs


def sizes(runs, name):
    return pd.Series(runs.counts).groupby(runs.strata[name], dropna=False).sum().rename(index=str).to_dict()


def minutes(rows):
    outcomes = np.where(np.arange(rows) % 7, "correct", "wrong")
    return pd.DataFrame({"outcome": outcomes, "time": pd.date_range("2025-03-01", periods=rows, freq="min")})


def test_times_become_even_blocks_with_a_fine_end():
    table = minutes(16_000)
    blocks = sizes(read(table), "time")
    assert list(blocks.values()) == [1000] * 15 + [500, 250, 125, 63, 31, 31]
    assert set(blocks) <= set(table["time"].map(str))


@pytest.mark.parametrize("way", ["csv", "parquet", "duckdb", "duckdb zone", "duckdb text", "long", "reduced", "saved"])
def test_every_way_in_gives_the_same_blocks(way, tmp_path):
    table = minutes(3000).assign(count=np.arange(3000) % 3).sample(frac=1, random_state=0, ignore_index=True)
    table.loc[5, "time"] = pd.NaT
    table.to_csv(tmp_path / "runs.csv", index=False)
    table.to_parquet(tmp_path / "runs.parquet")
    source = {
        "csv": lambda: tmp_path / "runs.csv",
        "parquet": lambda: tmp_path / "runs.parquet",
        "duckdb": lambda: duckdb.from_df(table),
        "duckdb zone": lambda: duckdb.from_df(table.assign(time=table["time"].dt.tz_localize("UTC"))),
        "duckdb text": lambda: duckdb.read_csv(str(tmp_path / "runs.csv"), all_varchar=True),
        "long": lambda: table.assign(run=range(3000), node="agent"),
        "reduced": lambda: cr.read_ledger(table).reduce(PLAIN),
        "saved": lambda: from_arrays(*to_arrays(read(table))),
    }[way]()
    assert sizes(read(source), "time") == sizes(read(table), "time")
    assert way == "long" or read(source).digest == read(table.drop(columns="time")).digest


def test_times_that_are_asked_for_stay_whole():
    assert cr.read_ledger(minutes(100)).reduce(PLAIN, by=["time"])["time"].nunique() == 100


@pytest.mark.parametrize("cells", [["noon", "dusk"], ["01/02/2025", "02/02/2025"], [3.2, 1.5]], ids=str)
def test_what_is_no_time_is_warned_of(cells):
    runs = read(pd.DataFrame({"outcome": ["wrong", "correct"], "time": cells}))
    assert not runs.strata
    assert [found.code for found in runs.notices] == ["times_unread"]


def test_rising_numbers_order_the_runs():
    assert list(sizes(read(minutes(3).assign(time=[1, 2, 2])), "time").values()) == [1, 2]


def test_files_and_columns_that_only_some_have(tmp_path):
    (tmp_path / "monday.csv").write_text("outcome\nwrong\ncorrect\n")
    (tmp_path / "tuesday.csv").write_text("outcome,version,time\nwrong,v2,2025-03-04\n")
    reduced = cr.read_ledger(tmp_path).reduce(PLAIN)
    for runs in (read(tmp_path), read(reduced)):
        assert sizes(runs, "file") == {"monday.csv": 2, "tuesday.csv": 1}
        assert sizes(runs, "version") == {"v2": 1, "nan": 2}
        assert sizes(runs, "time") == {"2025-03-04 00:00:00": 1, "NaT": 2}


def test_many_files_are_grouped(tmp_path):
    for day in range(64):
        (tmp_path / f"day{day:02}.csv").write_text(f"outcome,count\nwrong,{day + 1}\n")
    files = sizes(read(tmp_path), "file")
    assert (len(files), files["day00.csv to day01.csv"]) == (32, 3)


@pytest.mark.parametrize("name", ["part-0000{}-c000.parquet", "data_{}.parquet", "hour={}/runs.parquet"])
def test_an_engines_parts_are_no_sources(tmp_path, name):
    for number in range(2):
        pl.DataFrame({"outcome": ["wrong"]}).write_parquet(tmp_path / name.format(number), mkdir=True)
    runs = read(tmp_path)
    assert not runs.strata
    assert runs.counts.sum() == 2


@pytest.mark.parametrize(
    "way", [lambda table: table, duckdb.from_df, lambda table: cr.read_ledger(table).reduce(TIMED)]
)
def test_measures_come_before_the_ledgers_own_word(way):
    table = pd.DataFrame(
        {
            "duration": [31, 30, None, None],
            "late": ["no", "yes", "yes", None],
            "steps": [4, 3, 3, None],
            "count": [1, 10, 100, 1000],
        }
    )
    runs = read(way(table), TIMED)
    assert sizes(runs, "late") == {"yes": 101, "no": 10, "nan": 1000}
    assert sizes(runs, "over_budget") == {"yes": 1, "no": 110, "nan": 1000}
