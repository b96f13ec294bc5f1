"""Fits from run ledgers, beside the same model written by hand in PyMC and beside polars' own grouping.

Each is timed in a new process with warm caches, imports included.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import ROOT, figure, fresh, peak_gigabytes, timed

PANEL = ROOT / "tests/cases/real/swebench-panel"
DRAWS = 4000


def panel_by_hand():
    """The patterns with their counts, and the difficulty summed out on a grid as fine as the one that `fit` picks."""
    import arviz as az
    import numpy as np
    import pandas as pd
    import pymc as pm
    import pytensor.tensor as pt

    table = pd.read_csv(PANEL / "ledger.csv")
    counts, wrong = table.pop("count").to_numpy(), table.to_numpy(float)
    z = np.linspace(-6, 6, 57)
    log_weights = -(z**2) / 2 - np.log(np.exp(-(z**2) / 2).sum())
    with pm.Model():
        base, loading = pm.Beta("base", 1, 1, shape=8), pm.HalfNormal("loading", 3, shape=8)
        logits = pm.math.logit(base)[:, None] + loading[:, None] * z
        log_wrong, log_right = -pt.softplus(-logits), -pt.softplus(logits)
        pm.Potential("runs", counts @ pt.logsumexp(wrong @ log_wrong + (1 - wrong) @ log_right + log_weights, axis=1))
        pm.Deterministic("all_fail", pt.exp(log_wrong.sum(axis=0) + log_weights).sum())
        idata = pm.sample(DRAWS // 4, chains=4, cores=2, nuts_sampler="nutpie", random_seed=1, progressbar=False)
    summary = az.summary(idata, round_to="none")
    return {"mean": summary.loc["all_fail", "mean"], "effective": summary[["ess_bulk", "ess_tail"]].min().min()}


def fitted(model, ledger):
    import chainrisk_bayes as cr

    seconds, result = timed(lambda: cr.load(model).fit(ledger, draws=DRAWS, seed=1))
    more, summary = timed(result.summary)
    diagnostics = result.diagnostics()
    return {
        "mean": summary["mean"].iloc[0],
        "effective": diagnostics["effective_draws"].min() if len(diagnostics) else DRAWS,
        "seconds": seconds + more,
        "gigabytes": peak_gigabytes(),
        "patterns": len(result.study.evidence[0].counts),
        "alarms": [alarm.text for alarm in result.study.alarms],
    }


def grouped(path):
    import polars as pl

    scan = pl.scan_parquet(path)
    # Its other engine runs out of memory here.
    return {"seconds": timed(lambda: scan.group_by(pl.all()).len().collect(engine="streaming"), 2)[0]}


def run(*arguments, repeats=1):
    return fresh("-m", "benchmarks.fitting", *map(str, arguments), repeats=repeats)


def panel():
    theirs, by_hand = run("panel_by_hand", repeats=3)
    ours, found = run("fitted", PANEL / "model.yaml", PANEL / "ledger.csv", repeats=3)
    assert abs(found["mean"] - by_hand["mean"]) < 0.002
    figure("SWE-bench panel by hand in PyMC; least effective draws", f"{theirs:.1f} s; {by_hand['effective']:.0f}")
    figure("  ours", f"{ours:.1f} s; {found['effective']:.0f}")
    # Charged in full for having fewer effective draws, and given no credit for having more.
    ratio = theirs / ours * min(1, found["effective"] / by_hand["effective"])
    figure("  ratio, at an effective sample size that is equal or better", f"{ratio:.1f} x", "at least 4", ratio >= 4)
    return theirs


def complete_rows(folder):
    import polars as pl

    import chainrisk_bayes as cr

    def step(name, error):
        return cr.stage(name, {"mean": error, "weight": 200}, detect={"beta": [30, 20]}, recover={"beta": [40, 10]})

    review = cr.check("review", {"beta": [45, 5]}, false_alarm={"mean": 0.02, "weight": 200})
    routes = {"dirichlet": {"answer": 55, "propose": 35, "person": 10}}
    branches = step("answer", 0.03), cr.serial(step("propose", 0.05), review, step("execute", 0.01)), cr.stop("person")
    pipeline = cr.Pipeline(
        cr.serial(step("identity", 0.01), step("retrieve", 0.04), cr.router("triage", *branches, routes=routes))
    )
    pipeline.save(folder / "complete.yaml")
    parts = (pipeline.simulate(runs=1_000_000, seed=seed, at="means").drop(columns="first_cause") for seed in range(10))
    frame = pl.concat(pl.from_pandas(part).cast(pl.String) for part in parts)
    frame.write_parquet(folder / "complete.parquet")
    theirs = run("grouped", folder / "complete.parquet")[1]["seconds"]
    found = min(
        (run("fitted", folder / "complete.yaml", folder / "complete.parquet")[1] for _ in range(2)),
        key=lambda f: f["seconds"],
    )
    ratio = found["seconds"] / theirs
    figure(
        f"ten million rows of {frame.width} columns: polars groups them; our fit",
        f"{theirs:.2f} s; {found['seconds']:.2f} s",
    )
    figure("  ratio", f"{ratio:.1f} x", "at most 3", ratio <= 3)
    figure("  peak memory", f"{found['gigabytes']:.2f} GB", "under 2", found["gigabytes"] < 2)


def hidden_shocks(folder, panel_seconds):
    """Thirty stages, of which every second one has no column; the others show their defects, detection and output."""
    import chainrisk_bayes as cr

    names = [f"s{i:02}" for i in range(30)]
    stages = (
        cr.stage(name, {"mean": 0.01, "weight": 200}, **({"detect": {"beta": [6, 4]}, "recover": 0.9} if i % 2 else {}))
        for i, name in enumerate(names)
    )
    shocks = {
        f"shock {i}": {"probability": {"mean": 0.02, "weight": 100}, "affects": names[i::3], "fail": {"beta": [4, 4]}}
        for i in range(3)
    }
    pipeline = cr.Pipeline(cr.serial(*stages), shocks=shocks)
    pipeline.save(folder / "hidden.yaml")
    pipeline.simulate(runs=100_000, seed=1, at="means", columns=["outcome", *names[1::2]]).to_parquet(
        folder / "hidden.parquet"
    )
    seconds, found = run("fitted", folder / "hidden.yaml", folder / "hidden.parquet")
    assert not found["alarms"], found["alarms"]
    ratio = seconds / panel_seconds
    what = f"3 hidden shocks, 100,000 rows, {found['patterns']:,} patterns; effective draws"
    figure(what, f"{seconds:.1f} s; {found['effective']:.0f}")
    figure("  over the hand-written panel", f"{ratio:.1f} x", "at most 3", ratio <= 3)


def main():
    panel_seconds = panel()
    with tempfile.TemporaryDirectory() as folder:
        complete_rows(Path(folder))
        hidden_shocks(Path(folder), panel_seconds)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:]))) if sys.argv[1:] else main()
