"""Fits half of each public set and predicts a joint count in the other half.

`python -m benchmarks.held_out FOLDER` names the folder of the sets. A further set needs only a reader in `SETS`.
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import chainrisk_bayes as cr
from benchmarks.measuring import figure

FOLDER = Path(__file__).parents[2] / "shared" / "data" / "runs"
SPLITS = 10
DRAWS = 1000
WAYS = {"default": {}, "none": {"task_variation": "none"}}


class Question(NamedTuple):
    """`tasks` has a row for each task, and `happened` says in which the joint event did.

    `predict(seen, count, keys)` fits the tasks seen, and returns the 90% prediction of the events in so many others.
    """

    words: str
    tasks: pd.DataFrame
    happened: pd.Series
    predict: Callable[[pd.DataFrame, int, dict], tuple[int, int]]


def fitted(pipeline, ledger):
    with warnings.catch_warnings(action="ignore", category=cr.ChainRiskWarning):
        return pipeline.fit(ledger, draws=DRAWS, seed=1, progress=False)


def new_counts(answer, measure, count):
    row = answer.table.loc[measure].iloc[-1]
    return round(row["new_low"] * count), round(row["new_high"] * count)


def of_panel(words, failed, join):
    """Several nodes work on each task. Their `join` is wrong if most of them are, or if all are."""
    failed = failed.dropna().astype(int)
    names = [f"n{number}" for number in range(failed.shape[1])]

    def predict(seen, count, keys):
        stages = [cr.stage(name, "unknown") for name in names]
        steps = cr.voter("join", *stages) if join == "most" else cr.redundant("join", *stages, select=1)
        result = fitted(cr.Pipeline(steps, top_events={"top": "wrong"}, **keys), seen)
        chances = np.resize(result.idata["posterior"]["top"].to_numpy(), 8 * DRAWS)
        return np.quantile(np.random.default_rng(0).binomial(count, chances), (0.05, 0.95), method="inverted_cdf")

    happened = failed.mean(axis=1) > 0.5 if join == "most" else failed.all(axis=1)
    return Question(words, failed.set_axis([f"{name}.wrong" for name in names], axis=1), happened, predict)


def of_repeats(words, passed, tries_seen):
    """Yield the questions of whether all of a task's tries pass, and whether none does. The fit sees the first few."""
    passed = passed.dropna().astype(bool)
    tries = passed.shape[1]

    def repeats(seen, count, keys):
        outcomes = np.where(seen.iloc[:, :tries_seen], "correct", "wrong")
        ledger = pd.DataFrame({"case": np.repeat(range(len(seen)), tries_seen), "outcome": outcomes.ravel()})
        return fitted(cr.Pipeline(cr.stage("agent", "unknown"), **keys), ledger).repeats(tries=tries, tasks=count)

    def all_pass(seen, count, keys):
        return new_counts(repeats(seen, count, keys), "pass^k", count)

    def none_passes(seen, count, keys):
        low, high = new_counts(repeats(seen, count, keys), "pass@k", count)
        return count - high, count - low

    yield Question(f"{words}: all {tries} tries pass, from {tries_seen}", passed, passed.all(axis=1), all_pass)
    yield Question(f"{words}: all {tries} tries fail, from {tries_seen}", passed, ~passed.any(axis=1), none_passes)


def of_retries(words, tasks, attempts_seen):
    """Each task is tried until it is `solved`, in so many `attempts`. The fit sees the first few."""
    limit = int(tasks["attempts"].max())
    nodes = {"agent": {"error": "unknown"}, "test": {"kind": "check", "detect": 1, "on_flag": "blocked"}}
    edges = [["agent", "test"], {"from": "test", "to": "agent", "attempts": attempts_seen}]

    def predict(seen, count, keys):
        outcomes = np.where((seen["solved"] == 1) & (seen["attempts"] <= attempts_seen), "correct", "blocked")
        ledger = pd.DataFrame({"agent.attempts": seen["attempts"].clip(upper=attempts_seen), "outcome": outcomes})
        result = fitted(cr.Pipeline({"nodes": nodes, "edges": edges, **keys}), ledger)
        low, high = new_counts(result.retries(tries=limit, tasks=count), "pass@k", count)
        return count - high, count - low

    return Question(f"{words}: unsolved after {limit}, from {attempts_seen}", tasks, tasks["solved"] == 0, predict)


def swebench(table):
    failed = table.filter(like="_fail")
    yield of_panel("SWE-bench: all 8 agents fail", failed, "all")
    yield of_panel("SWE-bench: all 4 on one model fail", failed.filter(like="sonnet4"), "all")


def llmbar(table):
    wrong = table.filter(regex="(?<!swapped)_wrong$")
    yield of_panel("LLMBar: most of 7 judges are wrong", wrong, "most")
    yield of_panel("LLMBar: all 3 on one model are wrong", wrong.filter(like="gpt4"), "all")


def terminalbench(table):
    """Only counts are known, so the order of a task's tries is drawn."""
    random = np.random.default_rng(0)
    for number, (_, runs) in enumerate(table.query("trials == 5").groupby("system"), start=1):
        passed = random.permuted(np.arange(5) >= runs[["failures"]].to_numpy(), axis=1)
        yield from of_repeats(f"Terminal-Bench, agent {number}", pd.DataFrame(passed), 2)


def tau(table):
    yield from of_repeats("tau-bench", table.pivot_table("reward", "task", "trial"), 2)


def cruxeval(table):
    yield from of_repeats("CRUXEval", table.drop(columns="item"), 3)


def alfworld(table):
    """The other arm learns from each attempt, so its attempts are no repeats."""
    yield of_retries("ALFWorld", table.query("arm == 'base'"), 3)


SETS = {
    "swebench_verified.csv": swebench,
    "llmbar_judges.csv": llmbar,
    "terminalbench_counts.csv": terminalbench,
    "tau_airline_runs.csv": tau,
    "cruxeval_samples.csv": cruxeval,
    "reflexion_alfworld_retries.csv": alfworld,
}


def held(question, keys):
    """Return in how many splits the prediction holds the other half's count."""
    inside = 0
    for split in range(SPLITS):
        seen, unseen = np.array_split(np.random.default_rng(split).permutation(len(question.tasks)), 2)
        low, high = question.predict(question.tasks.iloc[seen], len(unseen), keys)
        inside += bool(low <= question.happened.iloc[unseen].sum() <= high)
    return inside


def main(folder):
    present = [name for name in SETS if (folder / name).exists()]
    if missing := [name for name in SETS if name not in present]:
        print(f"Skipped, since {folder} lacks them: {', '.join(missing)}")
    questions = [question for name in present for question in SETS[name](pd.read_csv(folder / name))]
    totals = dict.fromkeys(WAYS, 0)
    for question in questions:
        inside = {way: held(question, keys) for way, keys in WAYS.items()}
        totals = {way: totals[way] + inside[way] for way in WAYS}
        figure(question.words, f"{inside['default']} of {SPLITS}", f"none: {inside['none']}")
    if questions:
        asked = SPLITS * len(questions)
        found = f"{totals['default']} of {asked}"
        figure("all (mark: 9 in 11)", found, f"none: {totals['none']}", totals["default"] >= asked * 9 / 11)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else FOLDER)
