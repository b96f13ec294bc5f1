"""What `task_variation: auto` costs, beside the same fit under `none`. A time is that of a fit and its summary."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import chainrisk_bayes as cr
from benchmarks.measuring import figure, timed


def tried_tasks(random, tasks=500, tries=10):
    chances = np.repeat(random.beta(0.5, 1, tasks), tries)
    outcomes = np.where(random.random(len(chances)) < chances, "wrong", "correct")
    return pd.DataFrame({"case": np.repeat(np.arange(tasks), tries), "outcome": outcomes})


def votes(random, chances):
    return pd.DataFrame(random.random((len(chances), 3)) < chances[:, None], columns=["a.wrong", "b.wrong", "c.wrong"])


def beside_none(what, steps, runs, folder, most=None):
    path = folder / "runs.csv"
    runs.to_csv(path, index=False)

    def fit(variation):
        return cr.Pipeline(steps, task_variation=variation).fit(path, seed=1, progress=False).summary()

    none, auto = (timed(partial(fit, variation), repeats=7)[0] for variation in ("none", "auto"))
    ratio = auto / none
    mark = (f"at most {most}", ratio <= most) if most else ()
    figure(f"{what}: {auto:.3f} s against {none:.3f} s", f"{ratio:.1f} x", *mark)


def main():
    random = np.random.default_rng(0)
    vote = cr.voter("vote", *(cr.stage(name, "unknown") for name in "abc"))
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        folder = Path(name)
        beside_none("500 tasks of 10 tries", cr.stage("agent", "unknown"), tried_tasks(random), folder, 3)
        beside_none("a million votes on like tasks", vote, votes(random, np.full(1_000_000, 0.1)), folder, 1.5)
        beside_none("5,000 votes on tasks that differ", vote, votes(random, random.beta(0.5, 1, 5000)), folder)


if __name__ == "__main__":
    main()
