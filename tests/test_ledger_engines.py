"""The same ledger gives the same counts wherever it lives."""

import shutil

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import chainrisk_bayes as cr

MODEL = cr.Pipeline(
    {"nodes": {"gpt-4.1": {"error": "unknown"}, "b": {"error": "unknown"}}, "edges": [["gpt-4.1", "b"]]}
).model
COLUMNS = {"reward": "correct"}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    draw, rows = np.random.default_rng(1), 5000
    frame = {
        "gpt-4.1.defect": [[True, False, None][n] for n in draw.integers(3, size=rows)],
        "b.defect": draw.choice(["yes", "No ", "0", "n/a"], rows),
        "reward": draw.choice([1.0, 0.0, np.nan], rows),
        "case": draw.integers(20, size=rows),
        "time": np.datetime64("2025-01-01", "us") + np.arange(rows) * np.timedelta64(1, "m"),
        "run": np.arange(rows),
        "count": draw.integers(4, size=rows),
        "b.latency": draw.choice([0.5, 2.0, 7.0, np.nan], rows),
        "gpt-4.1.latency": draw.choice(["0,5", "3", ""], rows),
    }
    pl.concat([pl.DataFrame(frame), pl.DataFrame(frame).head(50)]).write_parquet(
        path := tmp_path_factory.mktemp("ledger") / "runs.parquet"
    )
    return path


def check_same(source, path):
    found = cr.read_ledger(source, columns=COLUMNS).opened.evidence(MODEL)
    expected = cr.read_ledger(path, columns=COLUMNS).opened.evidence(MODEL)
    frame = pd.read_parquet(path).drop_duplicates("run")
    assert found.counts[found.column("outcome") == 1].sum() == frame["count"][frame["reward"] == 0].sum()
    assert found.durations["b"][:, 1].sum() == pytest.approx((np.log(frame["b.latency"]) * frame["count"]).sum())
    assert found.digest == expected.digest
    assert np.array_equal(found.strata["time"], expected.strata["time"])
    for node in ("b", "gpt-4.1"):
        assert found.durations[node] == pytest.approx(expected.durations[node])


@pytest.mark.parametrize(
    "read", [pd.read_parquet, pl.read_parquet, pl.scan_parquet, lambda p: duckdb.read_parquet(str(p))]
)
def test_pandas_polars_and_duckdb(path, read):
    check_same(read(path), path)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")
def test_spark(path, tmp_path, monkeypatch):
    from pyspark.sql import SparkSession

    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path),
    }
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    try:
        check_same(spark.read.parquet(str(path)), path)
        nested = "named_struct('latency', interval '1 1' day to hour) as b"
        typed = spark.sql(f"select 'wrong' as outcome, cast(12 as decimal(9, 3)) as count, {nested}")
        count, logs, _ = cr.read_ledger(typed).opened.evidence(MODEL).durations["b"][0]
        assert (count, logs) == pytest.approx((12, 12 * np.log(25 * 3600)))
        log = spark.sql("select * from values ('delivered', null), ('delivered', false) as log(status, passed)")
        audited = cr.read_ledger(log, columns={"status": "outcome", "passed": "correct"}).opened.evidence(MODEL)
        assert [audited.columns["outcome"][code] for code in audited.column("outcome")] == ["wrong", "delivered"]
    finally:
        spark.stop()


def test_a_frame_with_a_column_named_opened_is_not_taken_for_a_ledger():
    frame = pd.DataFrame({"outcome": ["correct", "wrong"], "opened": ["May", "June"]})
    assert cr.read_ledger(frame).opened.names == ("outcome", "opened")
