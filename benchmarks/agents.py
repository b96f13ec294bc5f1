"""An agent's cost by its limit on steps, and its fit beside the same likelihood written by hand in PyMC.

The runs are synthetic. Each fit is timed in a new process with warm caches, from a file in long form to the draws.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import figure, fresh, timed

TOOLS = [f"tool {number}" for number in range(30)]
STEPS = 100
RUNS = 10_000
DRAWS = 4000


def truth():
    """The last row of the moves starts, and the last column finishes."""
    random = np.random.default_rng(0)
    return random.uniform(0, 0.04, len(TOOLS)), random.dirichlet([1] * len(TOOLS) + [2], len(TOOLS) + 1)


def long_ledger():
    random = np.random.default_rng(1)
    errors, moves = truth()
    cumulative = moves.cumsum(axis=1)
    rows = []
    for run in range(RUNS):
        calls = []
        while (tool := cumulative[calls[-1] if calls else -1].searchsorted(random.random())) < len(TOOLS):
            if len(calls) == STEPS:
                break
            calls.append(tool)
        is_correct = random.random() < np.prod(1 - errors[calls])
        outcome = "blocked" if tool < len(TOOLS) else "correct" if is_correct else "wrong"
        rows += [(run, TOOLS[tool], order, outcome) for order, tool in enumerate(calls)]
        rows += [] if calls else [(run, "assistant", 0, outcome)]
    return pd.DataFrame(rows, columns=["run", "node", "order", "outcome"])


def by_hand(path):
    """Counts of calls by tool, and the rows of `next` integrated out, which is the cheapest way that we know."""
    import arviz as az
    import pymc as pm
    import pytensor.tensor as pt

    table = pd.read_csv(path)
    size = len(TOOLS)
    table["tool"] = pd.Categorical(table["node"], [*TOOLS, "assistant"]).codes
    outcomes = table.groupby("run")["outcome"].first().to_numpy()
    calls = np.zeros((RUNS, size + 1))
    np.add.at(calls, (table["run"], table["tool"]), 1)
    made = table[table["tool"] < size]
    moves = np.zeros((size + 1, size + 1), int)
    np.add.at(moves, (made.groupby("run")["tool"].shift(fill_value=size), made["tool"]), 1)
    np.add.at(moves, (table.groupby("run")["tool"].last()[calls.sum(axis=1) < STEPS], size), 1)
    with pm.Model():
        error = pm.Beta("error", 0.5, 0.5, shape=size)
        log_right = pt.log1p(-error)
        pm.Potential("correct", calls[outcomes == "correct", :size].sum(axis=0) @ log_right)
        pm.Potential("wrong", pt.log1mexp(calls[outcomes == "wrong", :size] @ log_right).sum())
        weights = pm.LogNormal("concentration", np.log(4), 1.5) * pm.Dirichlet("typical", np.ones(size + 1))
        pm.DirichletMultinomial("moves", moves.sum(axis=1), weights, observed=moves)
        idata = pm.sample(DRAWS // 4, chains=4, cores=2, nuts_sampler="nutpie", random_seed=1, progressbar=False)
    summary = az.summary(idata, var_names=["error"], round_to="none")
    effective = summary[["ess_bulk", "ess_tail"]].min().min()
    return {"errors": summary["mean"].tolist(), "sds": summary["sd"].tolist(), "effective": effective}


def fitted(path):
    import chainrisk_bayes as cr

    agent = cr.agent("assistant", *(cr.stage(tool, "unknown") for tool in TOOLS), steps=STEPS, next="unknown")
    result = cr.Pipeline(agent).fit(path, draws=DRAWS, seed=1)
    errors = result.parameters().loc[[f"{tool}.error" for tool in TOOLS], "mean"]
    return {"errors": errors.tolist(), "effective": result.diagnostics()["effective_draws"].min()}


def seconds_at(steps):
    import chainrisk_bayes as cr
    from chainrisk_bayes.exact import circuits

    agent = cr.agent("assistant", *(cr.stage(tool, {"mean": 0.02}) for tool in TOOLS), steps=steps, next="unknown")

    def analyze():
        circuits.compile_structure.cache_clear()
        return cr.Pipeline(agent).analyze(draws=DRAWS, seed=1).summary()

    return timed(analyze, repeats=2)[0]


def main():
    short, long = seconds_at(50), seconds_at(500)
    figure(
        f"500 steps, {long:.1f} s; 50 steps, {short:.2f} s", f"{long / short:.1f} x", "at most 12", long <= 12 * short
    )
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "calls.csv")
        long_ledger().to_csv(path, index=False)
        (ours, own), (theirs, other) = (fresh("-m", "benchmarks.agents", way, path) for way in ("fitted", "by_hand"))
    figure(f"10,000 runs: {ours:.0f} s; PyMC, {theirs:.0f} s", f"{ours / theirs:.2f} x", "under 1", ours < theirs)
    figure("least effective draws: ours, and PyMC's", f"{own['effective']:,.0f}, {other['effective']:,.0f}")
    noise = np.array(other["sds"]) * np.sqrt(1 / own["effective"] + 1 / other["effective"])
    gap = (np.abs(np.subtract(own["errors"], other["errors"])) / noise).max()
    figure("largest difference in a tool's mean error, in Monte Carlo errors", f"{gap:.1f}", "under 4", gap < 4)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps({"fitted": fitted, "by_hand": by_hand}[sys.argv[1]](sys.argv[2])))
    else:
        main()
