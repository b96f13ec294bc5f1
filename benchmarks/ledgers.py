"""Large ledgers: the time to reach evidence beside polars' own grouping, and how time and memory grow with rows.

Each figure comes from a fresh process, after its imports. The ledger is synthetic: complete runs of ten stages.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

STAGES = [f"stage {number}" for number in range(10)]
ROWS = 10_000_000


def document():
    nodes = {name: {"error": "unknown", "detect": "unknown", "recover": 1} for name in STAGES}
    return {"nodes": nodes, "edges": [STAGES]}


def write_ledger(path, seed):
    generator, columns = np.random.default_rng(seed), {}
    wrong = np.zeros(ROWS, bool)
    for name in STAGES:
        defect = generator.random(ROWS, np.float32) < 0.03
        detected = defect & (generator.random(ROWS, np.float32) < 0.6)
        wrong |= defect & ~detected
        columns |= {f"{name}.defect": defect, f"{name}.detected": detected}
    words = pl.all().replace_strict({True: "yes", False: "no"})
    outcome = pl.Series(["correct", "wrong"]).gather(wrong.astype(np.uint8))
    pl.LazyFrame(columns).select(words, outcome=outcome).sink_parquet(path)


def measure(job, source):
    """Run one job in this process, and print its seconds, peak memory and number of runs."""
    import chainrisk_bayes as cr

    pipeline = cr.Pipeline(document())
    if job == "fit":  # So that loading the compiled kernels is not counted as reading.
        pipeline.fit(pl.scan_parquet(source).head(1000), seed=1)
    start = time.perf_counter()
    runs = ROWS
    if job == "polars":
        frame = pl.scan_parquet(source)
        runs = frame.group_by(frame.collect_schema().names()).len().collect(engine="streaming")["len"].sum()
    elif job == "reduce":
        runs = cr.read_ledger(source).opened.evidence(pipeline.model).counts.sum()
    else:
        pipeline.fit(source, seed=1).summary()
    print(json.dumps([time.perf_counter() - start, peak_gigabytes(), int(runs)]))


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def fresh(module, *arguments):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout or "null")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        many = Path(scratch)
        one = many / "day-0.parquet"
        for day in range(10):  # A child's peak memory starts at its parent's, so that stays small.
            fresh("benchmarks.ledgers", "write", many / f"day-{day}.parquet", day)
        jobs = [("polars", one), ("reduce", one), ("fit", one), ("reduce", many)]
        peer, small, fit, large = (fresh("benchmarks.ledgers", *job) for job in jobs)
    assert (peer[2], small[2], large[2]) == (ROWS, ROWS, 10 * ROWS)
    for title, (seconds, memory, _), ratio in [
        ("10 million rows, grouped by polars", peer, ""),
        ("10 million rows to counts", small, f"{small[0] / peer[0]:.2f} x polars"),
        ("10 million rows to a posterior", fit, f"{fit[0] / peer[0]:.2f} x polars (mark: 3 x, 2 GB)"),
        ("100 million rows to counts", large, f"{large[0] / small[0]:.2f} x 10 million (mark: 12 x, 2 GB)"),
    ]:
        print(f"{title:36}{seconds:6.2f} s  {memory:.2f} GB  {ratio}")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    elif sys.argv[1] == "write":
        write_ledger(sys.argv[2], int(sys.argv[3]))
    else:
        measure(*sys.argv[1:])
