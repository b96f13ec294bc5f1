"""Simulation-based calibration of `fit`, on a model with a hidden shock, a loop and missing cells.

Each round draws true values from the priors, simulates a ledger at them, blanks most of it at random and fits it. If
the fit is right, 90% intervals hold the truth in 90% of rounds, and its rank among the draws is uniform.
"""

import sys
import warnings

import numpy as np
from scipy import stats

import chainrisk_bayes as cr
from benchmarks.measuring import figure

RUNS = 400
FILLED = {"outcome": 0.9, "draft.attempts": 0.7, "retrieve.defect": 0.3, "draft.wrong": 0.2, "review#1.flagged": 0.5}


def pipeline():
    review = cr.check("review", {"beta": [8, 2]}, false_alarm={"beta": [1, 19]}, on_flag="escalated")
    retrieve = cr.stage("retrieve", {"beta": [2, 18]}, detect={"beta": [5, 5]}, recover={"beta": [8, 2]})
    steps = cr.serial(retrieve, cr.loop(cr.stage("draft", {"beta": [3, 12]}), review, attempts=3))
    outage = {"probability": {"beta": [2, 18]}, "affects": ["retrieve", "draft", "review"], "fail": {"beta": [6, 3]}}
    return cr.Pipeline(steps, shocks={"outage": outage}, top_events={"wrong_answer": "wrong"})


def ranks(rounds):
    """Return, by name, the share of each round's draws that lie below the truth."""
    model, found = pipeline(), {}
    for seed in range(rounds):
        truth = model.analyze(draws=1, seed=seed)
        ledger = truth.simulate(runs=RUNS, seed=seed)[list(FILLED)].astype(object)
        ledger = ledger.where(np.random.default_rng(seed).random(ledger.shape) < list(FILLED.values()))
        with warnings.catch_warnings(action="ignore", category=cr.ChainRiskWarning):
            posterior = model.fit(ledger, draws=2000, seed=rounds + seed, progress=False).idata["posterior"]
        for name, value in truth.idata["posterior"].data_vars.items():
            found.setdefault(name, []).append(float((posterior[name] < value.item()).mean()))
    return {name: np.array(values) for name, values in found.items()}


def main(rounds=300):
    low, high = np.array(stats.binom.interval(0.995, rounds, 0.9)) / rounds
    print(f"{rounds} rounds of {RUNS} runs: coverage of the 90% interval, and the p-value of uniform ranks")
    for name, found in ranks(rounds).items():
        covered, uniform = np.mean((found >= 0.05) & (found <= 0.95)), stats.kstest(found, "uniform").pvalue
        figure(name, f"{covered:.1%}; p = {uniform:.2f}", f"{low:.0%} to {high:.0%}", low <= covered <= high)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
