"""Simulation-based calibration of `fit`: on a hidden shock with missing cells, and on tasks that differ.

Each round draws true values from the priors, simulates a ledger at them, blanks some of it at random and fits it. If
the fit is right, 90% intervals hold the truth in 90% of rounds, and its rank among the draws is uniform.
"""

import sys
import warnings
from collections import namedtuple

import numpy as np
from scipy import stats

import chainrisk_bayes as cr
from benchmarks.measuring import figure

Design = namedtuple("Design", "truth fitted size filled")
TOP = {"wrong_answer": "wrong"}


def retried_draft():
    review = cr.check("review", {"beta": [8, 2]}, false_alarm={"beta": [1, 19]}, on_flag="escalated")
    return cr.loop(cr.stage("draft", {"beta": [3, 12]}), review, attempts=3)


def hidden_shock():
    retrieve = cr.stage("retrieve", {"beta": [2, 18]}, detect={"beta": [5, 5]}, recover={"beta": [8, 2]})
    outage = {"probability": {"beta": [2, 18]}, "affects": ["retrieve", "draft", "review"], "fail": {"beta": [6, 3]}}
    pipeline = cr.Pipeline(cr.serial(retrieve, retried_draft()), shocks={"outage": outage}, top_events=TOP)
    filled = {
        "outcome": 0.9,
        "draft.attempts": 0.7,
        "retrieve.defect": 0.3,
        "draft.wrong": 0.2,
        "review#1.flagged": 0.5,
    }
    return Design(pipeline, pipeline, {"runs": 400}, filled)


def varied(steps, affects, size, filled):
    """The truth has the default prior of the spread, and the fit is told nothing."""
    truth = cr.Pipeline(steps, top_events=TOP, task_variation={"affects": affects})
    return Design(truth, cr.Pipeline(steps, top_events=TOP), size, filled)


def repeated_tasks():
    return varied(
        cr.stage("agent", {"beta": [2, 6]}), ["agent"], {"runs": 400, "repeats": 5}, {"case": 1, "outcome": 1}
    )


def varied_loop():
    steps = cr.serial(cr.stage("retrieve", {"beta": [2, 18]}), retried_draft())
    filled = {"outcome": 0.9, "draft.attempts": 0.7, "retrieve.defect": 0.5, "draft#1.defect": 0.4}
    return varied(steps, ["retrieve", "draft"], {"runs": 400}, filled)


def ranks(design, rounds):
    """Return, by name, the share of each round's draws that lie below the truth."""
    found = {}
    for seed in range(rounds):
        truth = design.truth.analyze(draws=1, seed=seed)
        columns = [name for name in design.filled if name != "case"]
        ledger = truth.simulate(**design.size, seed=seed, columns=columns)[list(design.filled)].astype(object)
        ledger = ledger.where(np.random.default_rng(seed).random(ledger.shape) < list(design.filled.values()))
        with warnings.catch_warnings(action="ignore", category=cr.ChainRiskWarning):
            posterior = design.fitted.fit(ledger, draws=2000, seed=rounds + seed, progress=False).idata["posterior"]
        for name, value in truth.idata["posterior"].data_vars.items():
            # A spread that the fit left out is 0.
            found.setdefault(name, []).append(float(np.mean(np.asarray(posterior.get(name, 0.0)) < value.item())))
    return {name: np.array(values) for name, values in found.items()}


def main(rounds=300, *names):
    rounds = int(rounds)
    low, high = np.array(stats.binom.interval(0.995, rounds, 0.9)) / rounds
    for name in names or ("hidden_shock", "repeated_tasks", "varied_loop"):
        print(f"{name}, {rounds} rounds: coverage of the 90% interval, and the p-value of uniform ranks")
        for quantity, found in ranks(globals()[name](), rounds).items():
            covered, uniform = np.mean((found >= 0.05) & (found <= 0.95)), stats.kstest(found, "uniform").pvalue
            figure(quantity, f"{covered:.1%}; p = {uniform:.2f}", f"{low:.0%} to {high:.0%}", low <= covered <= high)


if __name__ == "__main__":
    main(*sys.argv[1:])
