"""The checks of a model on real runs, and their error rates and cost on synthetic ones."""

from pathlib import Path

import numpy as np
import pandas as pd

import chainrisk_bayes as cr
from chainrisk_bayes import dependence
from tests.checking_data import (
    SHARED_LOADING,
    fitted,
    minute,
    paired,
    panel,
    real_runs,
    refutations,
    side_by_side,
    simplified,
    timeline,
)

TASKS = Path(__file__).parents[2] / "shared" / "data" / "runs" / "swebench_verified.csv"
SEEDS = range(100)


def gain(found):
    figures = found.figures
    return f"adds {figures['add'] or 'nothing'}, gain {figures['gain']:.1f} ± {figures['gain_se']:.1f}"


def coding_agents():
    independent = fitted(simplified("swebench-panel"), real_runs("swebench-panel"))
    found = independent.suggest()
    print(
        f"SWE-bench: the independent fit warns: {bool(refutations(independent))}; {gain(found)} (mark: task_variation)"
    )
    sonnets = [name for name in found.figures["nodes"] if "sonnet" in name]
    print(f"  a shock for the shared model on top: {gain(found.result.suggest(nodes=sonnets))}")
    if not TASKS.exists():
        print("  the folds are skipped, since the table of tasks is not here")
        return
    tasks = pd.read_csv(TASKS).rename(columns=lambda name: name.replace("__", " ").replace("_fail", ".wrong"))
    folds = [runs.filter(like=".wrong") for _, runs in tasks.groupby("fold")]
    for seen, unseen in (folds, folds[::-1]):
        row = fitted(found.pipeline, seen).check_fit(unseen).table.loc["all 8 candidates of pick fail"]
        observed, low, high = (row[key] / row["out_of"] for key in ("observed", "low", "high"))
        print(f"  all eight fail in the other fold: {observed:.3f}, predicted {low:.3f} to {high:.3f} (mark: inside)")


def judges_and_repeats():
    found = fitted(simplified("llmbar-judges", SHARED_LOADING), real_runs("llmbar-judges")).suggest()
    print(f"LLMBar: {gain(found)}, on {', '.join(found.figures['nodes'])} (mark: over two standard errors)")
    table = fitted(cr.example("tau-repeats"), real_runs("tau-repeats")).repeats().table.loc["pass^k"]
    rates = ", ".join(f"{row.observed:.3f} ({row.low:.3f} to {row.high:.3f})" for row in table.itertuples())
    print(f"tau-bench pass^k: {rates} (mark: 0.420, 0.273, 0.220, 0.200, inside)")
    for words, model in (
        ("the default", cr.example("alfworld-retries")),
        ("independence", simplified("alfworld-retries")),
    ):
        row = fitted(model, real_runs("alfworld-retries")).retries(tries=7, tasks=134).table.iloc[-1]
        mean, low, high = (1 - row[key] for key in ("mean", "new_high", "new_low"))
        print(f"ALFWorld unsolved after seven, by {words}: {mean:.3f}, {low:.3f} to {high:.3f} (observed: 0.246)")


def error_rates():
    row = dependence(paired(880, 20, 20, 80)).table.iloc[0]
    print(f"80 of 100 errors shared: {row['ratio']:.1f} times independence, {row['low']:.1f} to {row['high']:.1f}")
    model, agent, by_ledger, by_fit, placed, flagged = (
        side_by_side(6),
        cr.Pipeline(cr.stage("a", "unknown")),
        0,
        0,
        0,
        0,
    )
    for seed in SEEDS:
        runs = panel(np.random.default_rng(seed).random((1000, 6)) < [0.01, 0.03, 0.1, 0.1, 0.2, 0.5])
        by_ledger += dependence(runs).table["verdict"].str.startswith("fail").any()
        by_fit += bool(refutations(fitted(model, runs)))
        stepped, steady = (
            agent.drift(timeline(np.repeat([0.1, after], 2000), seed), windows=2, draws=200, seed=1).data["changes"]
            for after in (0.15, 0.1)
        )
        placed += len(stepped) > 0 and abs(minute(stepped["since"][0]) - 2000) <= 500
        flagged += (steady["verdict"] == "changed").any()
    print(f"independent nodes, of 100 ledgers: {by_ledger} warn in dependence, {by_fit} in fit (mark: at most 5)")
    print(f"a step from 90% to 85%: placed within 500 runs in {placed} (mark: 80); steady runs `changed` in {flagged}")


def judge():
    random = np.random.default_rng(5)
    wrong = random.random(20_000) < 0.05
    judged = np.where(wrong, random.random(20_000) > 0.2, random.random(20_000) < 0.1)
    runs = pd.DataFrame({"outcome": np.where(judged, "wrong", "correct")})
    for words, keys in (("ignored", {}), ("known", {"judge": {"false_positive": 0.1, "false_negative": 0.2}})):
        row = fitted(cr.Pipeline(cr.stage("agent", "unknown"), **keys), runs).summary().iloc[0]
        print(f"a judge's errors {words}: {row['mean']:.3f}, {row['low']:.3f} to {row['high']:.3f} (truth: 0.050)")


def main():
    for part in (coding_agents, judges_and_repeats, error_rates, judge):
        part()


if __name__ == "__main__":
    main()
