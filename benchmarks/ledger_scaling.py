"""How reading a ledger grows with its rows, columns, cases and files, and a million latencies beside polars.

Each figure comes from a fresh process. Memory is what reading adds to its peak. The ledgers are synthetic.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measuring import figure, fresh, peak_gigabytes, timed

USUAL = {"rows": 100_000, "stages": 10, "cases": 0, "files": 1}
GROWTH = {
    "rows": ({}, {"rows": 1_000_000}),
    "columns": ({"rows": 20_000, "stages": 20}, {"rows": 20_000, "stages": 200}),
    "cases": ({"cases": 10_000}, {"rows": 1_000_000, "cases": 100_000}),
    "files that number their runs": ({"rows": 500, "files": 10}, {"rows": 500, "files": 100}),
}


def write(folder, form, rows, stages, cases, files):
    generator = np.random.default_rng(1)
    for file in range(files):
        defects = (generator.random((stages, rows), np.float32) < 0.03).astype(np.uint8)
        frame = pl.DataFrame({f"s{n}.defect": pl.Series(["no", "yes"]).gather(row) for n, row in enumerate(defects)})
        frame = frame.with_columns(pl.Series("s0.latency", generator.lognormal(size=rows).round(4)))
        if cases:
            frame = frame.with_columns(case=pl.format("task {}", pl.int_range(rows) % cases))
        if files > 1:
            frame = frame.with_row_index("run")
        if form == "Parquet":
            frame.write_parquet(folder / f"{file}.parquet")
        else:
            has_commas = form != "CSV"
            frame.write_csv(folder / f"{file}.csv", separator=";" if has_commas else ",", decimal_comma=has_commas)


def grouped_by_polars(folder, form):
    has_commas = form != "CSV"
    if form == "Parquet":
        frame = pl.scan_parquet(folder / "0.parquet")
    else:
        frame = pl.scan_csv(folder / "0.csv", separator=";" if has_commas else ",", decimal_comma=has_commas)
    logs = pl.col("s0.latency").log()
    groups = frame.group_by(pl.exclude("s0.latency")).agg(pl.len(), logs=logs.sum(), squares=(logs**2).sum())
    return groups.collect(engine="streaming")


def measure(folder, form, stages):
    import chainrisk_bayes as cr

    model = cr.Pipeline(cr.serial(*(cr.stage(f"s{n}", "unknown") for n in range(int(stages))))).model
    before = peak_gigabytes()
    seconds, runs = timed(lambda: cr.read_ledger(folder).opened.evidence(model), repeats=3)
    memory = peak_gigabytes() - before
    peer, _ = timed(lambda: grouped_by_polars(Path(folder), form), repeats=3)
    print(json.dumps({"seconds": seconds, "memory": memory, "peer": peer, "runs": int(runs.counts.sum())}))


def measured(form, size):
    size = USUAL | size
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), form, **size)
        _, found = fresh("-m", "benchmarks.ledger_scaling", folder, form, str(size["stages"]))
    assert found["runs"] == size["rows"] * size["files"]
    return found


def main():
    for form in ("Parquet", "CSV", "CSV, decimal commas"):
        found = measured(form, {"rows": 1_000_000})
        ratio = found["seconds"] / found["peer"]
        shown = f"{found['seconds']:.2f} s, {ratio:.1f} x"
        figure(f"a million rows with latencies against polars: {form}", shown, "2 x", ratio <= 2)
    for what, sizes in GROWTH.items():
        small, large = (measured("CSV", size) for size in sizes)
        for cost, unit in (("seconds", "s"), ("memory", "GB")):
            ratio = large[cost] / small[cost]
            figure(f"ten times the {what}: {cost}", f"{large[cost]:.2f} {unit}, {ratio:.1f} x", "12 x", ratio <= 12)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        measure(*sys.argv[1:])
