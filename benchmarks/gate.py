"""How often the regression gate errs, and how many fewer tasks pairing needs. It takes under two minutes of CPU."""

import warnings
from bisect import bisect_left
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import chainrisk_bayes as cr
from benchmarks.measuring import figure
from chainrisk_bayes.analysis.decisions.regression.changed_tasks import differing_tasks
from chainrisk_bayes.analysis.decisions.regression.differences import of_counts, of_tasks
from chainrisk_bayes.study.checks.frequencies import Frequency
from chainrisk_bayes.study.verdicts import gate

# The tasks, the fewest and most trials of each, the mean chance, and the margin.
SUITES = {
    "50 tasks": (50, 1, 1, 0.2, 0.1),
    "500 tasks": (500, 1, 1, 0.2, 0.03),
    "200 tasks of 5 trials": (200, 5, 5, 0.2, 0.03),
    "200 tasks of 1 to 4 trials": (200, 1, 4, 0.2, 0.05),
    "2,000 tasks, a rare event": (2000, 1, 1, 0.001, 0.002),
}


def chances_of(random, tasks, mean, spread=2):
    return random.beta(1 / spread**2 / (1 - mean), 1 / spread**2 / mean, tasks)


def tried(random, suite, rise, spread=2):
    """A rise breaks whole tasks, which is the hardest kind to bound."""
    tasks, fewest, most, mean, _ = suite
    before = chances_of(random, tasks, mean, spread)
    after = np.where(random.random(tasks) < rise / (1 - mean), 1, before)
    columns = {}
    for side, chances in (("before", before), ("after", after)):
        trials = random.integers(fewest, most + 1, tasks)
        events = random.binomial(trials, chances)
        columns |= {f"events_{side}": events, f"trials_{side}": trials, f"rate_{side}": events / trials}
    return pd.DataFrame(columns)


def paired(pairs, margin, random):
    difference = of_tasks(pairs, random)
    return gate(difference.least, difference.most, margin, 1)


def unpaired(pairs, margin, random):
    counts = (Frequency("", pairs[f"rate_{side}"].mean(), len(pairs), len(pairs)) for side in ("before", "after"))
    difference = of_counts(*counts, random)
    return gate(difference.least, difference.most, margin, 1)


def whole(pairs, margin, random):
    """Two fits and their comparison, with all the checks that may withhold a word."""
    pipeline = cr.Pipeline(cr.stage("agent", "unknown"))
    results = {}
    for side in ("before", "after"):
        outcomes = np.where(pairs[f"events_{side}"], "wrong", "correct")
        ledger = pd.DataFrame({"case": [f"task {n}" for n in pairs.index], "outcome": outcomes, "version": side})
        results[side] = pipeline.fit(ledger, draws=400, seed=1)
    return cr.compare(results, margin=margin).figures["gate"]


def words(judge, suite, rise, margin, rounds):
    random = np.random.default_rng(1)
    found = Counter(judge(tried(random, suite, rise), margin, random) for _ in range(rounds))
    return {word: found[word] / rounds for word in ("passed", "worse")}


def errors(what, judge, suite, rounds):
    margin = suite[-1]
    worse = words(judge, suite, 0, 0, rounds)["worse"]
    figure(f"{what}: unchanged, called worse at a margin of 0", f"{worse:.1%}", "at most 5%", worse <= 0.05)
    passed = words(judge, suite, margin, margin, rounds)["passed"]
    figure(f"{what}: worse by the margin, passed", f"{passed:.1%}", "at most 5%", passed <= 0.05)
    unchanged = words(judge, suite, 0, margin, rounds // 4)
    figure(f"{what}: unchanged, passed; called worse", "{passed:.0%}; {worse:.1%}".format(**unchanged))


def tasks_to_find(spread, before=0.2, after=0.25, power=0.8):
    """Return the tasks, of one trial each, at which a rise is called worse so often: paired, and unpaired.

    At a margin of 0 the gate is the exact McNemar or Fisher test, and their closed forms allow far more rounds.
    """
    random = np.random.default_rng(1)
    both = np.mean(chances_of(random, 10**6, before, spread) ** 2)
    both += (before - both) * (after - before) / (1 - before)
    cells = [both, before - both, after - both, 1 - before - after + both]

    def finds(tasks, is_paired):
        common, better, worse, _ = random.multinomial(tasks, cells, 10_000).T
        if is_paired:
            tails = stats.binom.cdf(better, better + worse, 0.5)
        else:
            old, new = common + better, random.permutation(common + worse)
            tails = stats.hypergeom.cdf(old, 2 * tasks, old + new, tasks)
        return np.mean(tails <= 0.05) >= power

    sizes = range(100, 1500, 10)
    return [sizes[bisect_left(sizes, True, key=partial(finds, is_paired=way))] for way in (True, False)]


def false_changes(rounds=100):
    random = np.random.default_rng(1)
    suites = (tried(random, (300, 10, 10, 0.3, 0), 0, spread=1).rename(index=str) for _ in range(rounds))
    share = np.mean([differing_tasks(pairs, {})["changed"].any() for pairs in suites])
    figure("300 unchanged tasks of 10 trials: any is said to have changed", f"{share:.0%}", "at most 5%", share <= 0.05)


def main():
    for what, suite in SUITES.items():
        errors(what, paired, suite, 800)
    errors("500 tasks, unpaired", unpaired, SUITES["500 tasks"], 400)
    with warnings.catch_warnings(action="ignore"):
        errors("500 tasks, fitted", whole, SUITES["500 tasks"], 100)
    false_changes()
    for spread in (1, 2, 4):
        tasks, without = tasks_to_find(spread)
        figure(f"tasks to find 20% turned 25%, spread {spread}", f"{tasks} against {without}")


if __name__ == "__main__":
    main()
