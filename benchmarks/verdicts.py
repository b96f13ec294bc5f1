"""How often a verdict is a wrong "met", how often a right model gets an alarm, and what the checks cost.

All ledgers are synthetic. The wrong systems are drawn with NumPy alone, so they owe nothing to the package.
"""

import sys
import time
from collections import Counter

import numpy as np
import pandas as pd

import chainrisk_bayes as cr
from benchmarks.measuring import figure
from chainrisk_bayes.study.study import Study
from tests.checking_data import fitted, real_runs
from tests.verdict_cases import agent, alarms, voter, wrong

ROUNDS = 360


def log_uniform(random, low, high):
    return np.exp(random.uniform(np.log(low), np.log(high)))


def words(failed):
    return np.where(failed, "wrong", "correct")


def timed(runs):
    return runs.assign(time=pd.date_range("2025-03-01", periods=len(runs), freq="min"))


# Systems that the model gets wrong. Each takes its true rate and its target, and returns a pipeline and its ledgers.


def dependence(random, runs, rate, target):
    """Three voters fail alone now and then, and all together on hard tasks."""
    alone = np.sqrt(rate * random.uniform(0.02, 0.3) / 3)
    by_chance = 3 * alone**2 - 2 * alone**3
    hard = random.random((runs, 1)) < (rate - by_chance) / (1 - by_chance)
    failed = hard | (random.random((runs, 3)) < alone)
    ledger = pd.DataFrame(failed, columns=["a.wrong", "b.wrong", "c.wrong"])
    return voter(target), [ledger.assign(outcome=words(failed.sum(axis=1) >= 2))]


def missing_shock(random, runs, rate, target):
    """Bench tests measured a step and its check rightly. In production, an outage defeats both."""
    error, miss = 0.1, rate * random.uniform(0.5, 3)
    bench = pd.DataFrame(
        [("draft.error", random.binomial(2000, error), 2000), ("review.detect", random.binomial(2000, 1 - miss), 2000)],
        columns=["parameter", "events", "trials"],
    )
    steps = cr.serial(cr.stage("draft", "unknown"), cr.check("review", "unknown"))
    escaped = random.random(runs) < rate
    caught = random.random(runs) < error * (1 - miss)
    ledger = pd.DataFrame({"outcome": np.where(caught & ~escaped, "blocked", words(escaped))})
    return cr.Pipeline(steps, top_events=wrong(target)), [bench, ledger]


def drift(random, runs, rate, target):
    """A past that met the target is 2 to 10 times as long as the present, which has the `runs`."""
    earlier = int(runs * random.uniform(2, 10))
    chances = np.repeat([target * random.uniform(0.1, 0.6), rate], [earlier, runs])
    ledger = pd.DataFrame({"outcome": words(random.random(len(chances)) < chances)})
    told_by = random.choice(["time", "version", "ledger"])
    if told_by == "time":
        return agent(target), [timed(ledger)]
    if told_by == "version":
        return agent(target), [ledger.assign(version=np.repeat(["old", "new"], [earlier, runs]))]
    return agent(target), [ledger[:earlier], ledger[earlier:]]


def selection(random, runs, rate, target):
    """Beside a full ledger stands one of the easy route alone, ten times as long."""
    easy_rate = rate / 10
    hard = random.random(runs) < 0.3
    failed = random.random(runs) < np.where(hard, (rate - 0.7 * easy_rate) / 0.3, easy_rate)
    full = pd.DataFrame({"triage.route": np.where(hard, "hard", "easy"), "outcome": words(failed)})
    easy = pd.DataFrame({"triage.route": "easy", "outcome": words(random.random(10 * runs) < easy_rate)})
    shares = {"dirichlet": {"easy": 1, "hard": 1}}
    steps = cr.router("triage", cr.stage("easy", "unknown"), cr.stage("hard", "unknown"), routes=shares)
    return cr.Pipeline(steps, top_events=wrong(target)), [full, easy]


def repeated_rows(random, runs, rate, target):
    """Each run is logged ten times, or each task is tried ten times and always fares alike."""
    key = random.choice(["run", "case"])
    once = pd.DataFrame({key: range(runs), "outcome": words(random.random(runs) < rate)})
    return agent(target), [pd.concat([once] * 10)]


def stale_prior(random, runs, rate, target):
    """A firm prior dates from when the system met its target."""
    prior = {"mean": target * random.uniform(0.1, 0.6), "weight": 20_000}
    return agent(target, prior), [pd.DataFrame({"outcome": words(random.random(runs) < rate)})]


WRONG = (dependence, missing_shock, drift, selection, repeated_rows, stale_prior)


def wrong_models(rounds, least_events, most_events):
    """Return how each kind was judged, on ledgers in which so many events are expected."""
    verdicts = {system.__name__: Counter() for system in WRONG}
    for seed in range(rounds):
        random = np.random.default_rng([seed, least_events])
        system = WRONG[seed % len(WRONG)]
        target = log_uniform(random, 0.005, 0.05)
        rate = target * max(1.5, random.uniform(1, 3))
        runs = int(log_uniform(random, least_events, most_events) / rate)
        ledgers = []
        while not any("outcome" in ledger and ledger["outcome"].eq("wrong").any() for ledger in ledgers):
            pipeline, ledgers = system(random, runs, rate, target)
        verdicts[system.__name__][fitted(pipeline, *ledgers, seed=seed).summary().loc["top", "verdict"]] += 1
    return verdicts


def wrong_verdicts(rounds):
    for least, most, mark in ((15, 500, "under 1%"), (3, 15, "")):
        verdicts = wrong_models(rounds if mark else rounds // 2, least, most)
        total = sum(verdicts.values(), Counter())
        holds = total["met"] < total.total() / 100 if mark else None
        figure(
            f"wrong models that say met, {least} to {most} events expected",
            f"{total['met']} of {total.total()}",
            mark,
            holds,
        )
        for name, counts in verdicts.items():
            figure(f"  {name}: met, undecided, missed", f"{counts['met']}, {counts['undecided']}, {counts['missed']}")


# Right models. Each returns a pipeline with no target yet, and the options of its simulation.


def one_step():
    return cr.stage("agent", {"beta": [2, 40]}), {}, {"columns": ["outcome"]}


def three_voters():
    steps = cr.voter("vote", *(cr.stage(name, {"beta": [3, 20]}) for name in "abc"))
    return steps, {}, {"columns": ["outcome", "a.wrong", "b.wrong", "c.wrong"]}


def retry_loop():
    review = cr.check("review", {"beta": [16, 4]}, false_alarm=0.03)
    steps = cr.loop(cr.stage("draft", {"beta": [4, 16]}), review, attempts=3)
    return steps, {}, {"columns": ["outcome", "draft.attempts"]}


def shocked_pair():
    steps = cr.serial(cr.stage("a", {"beta": [2, 60]}), cr.stage("b", {"beta": [2, 60]}))
    shocks = {"outage": {"probability": {"beta": [3, 60]}, "affects": ["a", "b"], "fail": {"beta": [5, 5]}}}
    options = {"columns": ["outcome", "outage", "a.defect", "b.defect"], "hide": {"b.defect": 0.7}}
    return steps, {"shocks": shocks}, options


def routes_and_levels():
    easy = cr.stage("easy", {"by": "task", "values": {"usual": {"beta": [2, 90]}, "rare": {"beta": [3, 20]}}})
    steps = cr.router(
        "triage", easy, cr.stage("hard", {"beta": [3, 30]}), routes={"dirichlet": {"easy": 16, "hard": 4}}
    )
    conditions = {"task": {"usual": 0.97, "rare": 0.03}}
    return steps, {"conditions": conditions}, {"columns": ["outcome", "task", "triage.route"]}


def tried_four_times():
    error = {"by": "task", "values": {"usual": {"beta": [2, 40]}, "rare": {"beta": [8, 8]}}}
    conditions = {"task": {"usual": 0.9, "rare": 0.1}}
    return cr.stage("agent", error), {"conditions": conditions}, {"columns": ["outcome"], "repeats": 4}


RIGHT = (one_step, three_voters, retry_loop, shocked_pair, routes_and_levels, tried_four_times)


def sound_ledgers(random, runs):
    """Hand the same runs over as one ledger, with times, with versions too, or as two ledgers."""
    way = random.integers(4)
    if way == 0:
        return [runs]
    if way == 1:
        return [timed(runs)]
    half = len(runs) // 8 * 4
    if way == 2:
        return [timed(runs).assign(version=np.repeat(["v1", "v2"], [half, len(runs) - half]))]
    return [runs[:half], runs[half:]]


def false_alarms(rounds):
    raised = []
    for seed in range(rounds):
        random = np.random.default_rng(seed)
        steps, keys, options = RIGHT[seed % len(RIGHT)]()
        truth = cr.Pipeline(steps, top_events={"top": "wrong"}, **keys).analyze(draws=1, seed=seed)
        most = 20_000 if "repeats" in options else 1_000_000
        size = most if seed < len(RIGHT) else 4 * round(log_uniform(random, 50, most) / 4)
        runs = truth.simulate(size, seed=seed, **options)
        target = min(0.9, truth.summary()["mean"].item() * random.uniform(0.8, 3))
        pipeline = cr.Pipeline(steps, top_events=wrong(target), **keys)
        raised.append(alarms(fitted(pipeline, *sound_ledgers(random, runs), draws=2000, seed=rounds + seed)))
    doubted = sum(map(bool, raised))
    figure("right models with an alarm", f"{doubted} of {rounds}", "at most 2%", doubted <= rounds / 50)
    for code, count in Counter(code for codes in raised for code in codes).items():
        figure(f"  {code}", count)


def cpu_seconds(work):
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def cost():
    nodes = {f"s{i}": {"error": {"mean": 0.04}, "detect": {"mean": 0.6}, "recover": 0.5} for i in range(30)}
    chain = cr.Pipeline({"nodes": nodes, "edges": [list(nodes)]})
    refund = cr.example("refund-assistant")
    logged = ["outcome", "triage.route", "authority.flagged"]
    cases = {
        "the SWE-bench panel": (cr.example("swebench-panel"), real_runs("swebench-panel")),
        "tau-bench's repeats": (cr.example("tau-repeats"), real_runs("tau-repeats")),
        "30 nodes, 10,000 runs": (
            chain,
            chain.simulate(10_000, 1, at="means", columns=["*.defect", "*.detected", "outcome"]),
        ),
        "the refund assistant, with times": (refund, timed(refund.simulate(20_000, 1, at="means", columns=logged))),
        "three voters, a million runs with times": (
            voter(0.1),
            timed(voter(0.1).simulate(10**6, 1, at="draw", columns=["outcome", "*.wrong"])),
        ),
    }
    for name, (pipeline, ledger) in cases.items():
        share = share_of_checks(pipeline, ledger)
        figure(f"what the checks add to a fit and its summary: {name}", f"{share:.0%}", "a third", share <= 1 / 3)


def share_of_checks(pipeline, ledger):
    """A study of the same draws with no evidence has nothing to check."""
    study = fitted(pipeline, ledger, draws=4000).study
    whole = cpu_seconds(lambda: fitted(pipeline, ledger, draws=4000).summary())
    checked = cpu_seconds(lambda: Study(study.model, study.posterior, study.evidence).tops)
    unchecked = cpu_seconds(lambda: Study(study.model, study.posterior).tops)
    checks = checked - unchecked
    return checks / (whole - checks)


def main(rounds=ROUNDS):
    wrong_verdicts(rounds)
    false_alarms(rounds)
    cost()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
